"""The exact GP at its numerical rank: so many inducing points that the data cannot tell the difference."""

from typing import ClassVar, Self

import numpy as np

from gpost.covariance.processes import JITTER, Process
from gpost.forms.base import LAST_MARGIN
from gpost.forms.inducing import COST_PER_POINT, InducingPoints, choose_points, most_points, short_reference
from gpost.forms.setting import PILOT_ROWS, Need, Setting
from gpost.spec.approximations import Exact

NATS = 1e-4  # W times the variance left out, which bounds twice the change in the log evidence
NATS_AT_WORST = 0.05  # the same, at the draws with the shortest lengthscales
SHORTER_SDS = 2.8  # it must hold at nearly every draw
TESTED_QUANTILES = np.array([0.002, 0.01, 0.05, 0.5])  # of the lengthscales


class LowRank(InducingPoints):
    is_exact: ClassVar[bool] = True

    @classmethod
    def applies(cls, setting: Setting) -> bool:
        return isinstance(setting.term.approx, Exact) or (setting.is_automatic and setting.rows <= PILOT_ROWS)

    @classmethod
    def stated(cls, setting: Setting) -> Self | None:
        return None

    @classmethod
    def sized(cls, need: Need, margin: float, cost_to_beat: float) -> Self | None:
        if margin >= LAST_MARGIN:  # it has fallen short twice
            return None
        if np.quantile(need.signal, 0.9) * JITTER > 30 * NATS:
            return None  # such precise data detect even the jitter, which only the kernel matrix has
        setting = need.setting
        most = min(int(setting.rows / COST_PER_POINT / setting.process.curves), most_points(setting))
        reference = short_reference(need, SHORTER_SDS * margin)
        points, is_enough = choose_points(need, most, reference, lambda freedom: NATS)
        return cls(points, reference) if is_enough else None

    @classmethod
    def finest(cls, need: Need) -> Self | None:
        return None

    def describe(self, setting: Setting) -> str:
        return f"exact, at its numerical rank of {self.count}"

    def shortfall(self, need: Need, slack: float) -> float:
        shortest_first = np.log(need.values[:, need.process.lengthscale_slots]).sum(1).argsort()
        draws = shortest_first[(TESTED_QUANTILES * len(shortest_first)).astype(int)]
        return float((self.errors(need, draws).left_out * need.signal[draws]).max() / NATS_AT_WORST)

    def is_like(self, other: Self, process: Process, tolerance: float) -> bool:
        return self is other
