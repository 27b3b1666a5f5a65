"""A season of known period as a Fourier series, whose variances are Bessel functions (Solin and Särkkä 2014)."""

from collections.abc import Callable
from math import ceil
from typing import ClassVar, Self

import numpy as np

from gpost.covariance.blocks import Block, WaveBlock
from gpost.covariance.processes import Process
from gpost.covariance.waves import Waves
from gpost.forms.base import ADEQUATE_SLACK, MARGIN, Advice, Form
from gpost.forms.setting import PRIOR_SHARE, Need, Setting, bands_to_keep
from gpost.forms.waves import CHECKED_SHARE, EFFORTS, Effort, budget, stated_counts, wants_waves
from gpost.spec.kernels import Periodic

FIRST_HARMONICS = 12
MOST_TRIED = 5000


class Harmonics(Form):
    """A constant, and the cosine and sine of each of `count` multiples of the period's frequency, on each input."""

    count: int

    uses_jitter: ClassVar[bool] = False

    @classmethod
    def applies(cls, setting: Setting) -> bool:
        return wants_waves(setting) and setting.process.smooth_factor is None

    @classmethod
    def stated(cls, setting: Setting) -> Self | None:
        counts = stated_counts(setting) if cls.applies(setting) else None
        return cls(max(counts)) if counts else None

    @classmethod
    def first(cls, setting: Setting) -> Self | None:
        return cls(FIRST_HARMONICS) if cls.applies(setting) else None

    @classmethod
    def sized(cls, need: Need, margin: float, cost_to_beat: float) -> Self | None:
        for effort in EFFORTS:
            form = cls(ceil(margin * harmonics_needed(need, effort)))
            if form.weights(need.process) <= budget(need.setting):
                return form
        return None

    @classmethod
    def finest(cls, need: Need) -> Self | None:
        per_axis = (budget(need.setting) / need.process.curves) ** (1 / need.setting.axes)
        return cls(min(harmonics_needed(need, EFFORTS[-1]), int(per_axis) // 2))

    def blocks(self, process: Process) -> list[Block]:
        return [WaveBlock(each, Waves(each, harmonics=self.count), restores=False) for each in process.each_curve()]

    def weights(self, process: Process) -> float:
        return (2 * self.count + 1) ** len(process.columns) * process.curves

    def describe(self, setting: Setting) -> str:
        return f"a series of {self.count} harmonics"

    def shortfall(self, need: Need, slack: float) -> float:
        return harmonics_needed(need, Effort(slack, CHECKED_SHARE)) / max(self.count, 1)

    def variance_left_out(self, need: Need) -> float:
        return max(1 - share_kept(need, self.count), 0.0)

    def is_like(self, other: Self, process: Process, tolerance: float) -> bool:
        return abs(self.count - other.count) <= min(tolerance, 0.1) * other.count

    def advice(self, need: Need, afresh: Callable[[], Need], has_missed: bool) -> Advice | None:
        if not need.setting.states_size:
            return None
        need = afresh() if has_missed else need
        if self.shortfall(need, ADEQUATE_SLACK) <= 1:
            return None
        return Advice("is too coarse", {"m": str(ceil(MARGIN * harmonics_needed(need, EFFORTS[0])))})


def harmonics_needed(need: Need, effort: Effort) -> int:
    """0 for a term with no season."""
    season = need.process.season
    if season is None:
        return 0
    shortest = np.quantile(need.values[:, season.lengths].min(1), 1 - effort.share_served)
    shares = Periodic.series(min(int(8 / shortest) + 20, MOST_TRIED), shortest)[0]
    signals = np.quantile(need.signal, effort.share_served) * shares[None]
    by_the_data = bands_to_keep(signals, signals / 2, need.setting.rows, effort.slack)[0]  # two weights a band
    by_the_prior = (shares[::-1].cumsum()[::-1] > PRIOR_SHARE * effort.slack / 4).sum()
    return max(int(by_the_data), int(by_the_prior), 2)


def share_kept(need: Need, count: int) -> float:
    """Of a season's prior variance, at a typical draw. 1 for a term with no season."""
    season = need.process.season
    if season is None:
        return 1.0
    return float(Periodic.series(count, np.median(need.values[:, season.lengths]))[0].sum())
