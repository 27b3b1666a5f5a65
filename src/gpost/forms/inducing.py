"""The GP interpolated from some of the rows, chosen by greedy pivoted Cholesky (Harbrecht et al. 2012)."""

from collections.abc import Callable
from math import ceil
from typing import ClassVar, NamedTuple, Self

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.blocks import Block, InducingBlock
from gpost.covariance.features import Interpolants
from gpost.covariance.processes import JITTER, SMOOTH, Process
from gpost.data.rows import spans
from gpost.errors import GpostError
from gpost.forms.base import ADEQUATE_SLACK, Advice, Form, require_weights
from gpost.forms.setting import PILOT_ROWS, PRIOR_SHARE, VARIANCE_SHARE, Need, Setting
from gpost.spec.approximations import Inducing
from gpost.spec.base import Array

MOST_POINTS = {True: 1000, False: 600}  # with and without a Gaussian likelihood
MOST_SUGGESTED = 2000
CANDIDATE_ROWS = 5000  # from which the points are chosen
STRAY_ROWS = 300  # that those explain worst join them, if they hold most of what is left out
TESTED_ROWS = 400
COST_PER_POINT = 2.0  # in sines: each θ needs a kernel matrix and its factor, and nothing is pruned
CLEARLY_CHEAPER = 1.5  # what points must save to replace sines, which also predict faster
CHEAP_COST = 700  # below so many sines, choosing points would take longer than it saves,
CHEAP_IF_ROUGH = 30  # unless they are a rough term's, which are not pruned, and whose cost other terms multiply
MANY_ROWS = 200_000  # from here the pass over the rows dominates, and sines make it far faster
SHORTER_SDS = 1.5  # points chosen at a short lengthscale serve all longer ones

Allowance = Callable[[float], float]
"""From the degrees of freedom so far: how much W times the variance left out may be."""


class Errors(NamedTuple):
    left_out: Array  # the share of the prior variance, at each of some draws
    freedom: float  # the degrees of freedom that the term spends


class InducingPoints(Form):
    """The rows interpolate the process at `points` with fixed weights: those of kriging at the values `reference`."""

    points: Array  # (input, point), about the centre of the rows
    reference: Array

    parameter_vectors: ClassVar[tuple[str, ...]] = ("reference",)

    @classmethod
    def applies(cls, setting: Setting) -> bool:
        if isinstance(setting.term.approx, Inducing):
            return True
        return setting.is_automatic and setting.rows > PILOT_ROWS and not setting.process.has_free_period

    @classmethod
    def stated(cls, setting: Setting) -> Self | None:
        approx = setting.term.approx
        if isinstance(approx, Inducing):
            if setting.process.has_free_period:
                raise GpostError(
                    f"{setting.name} has an unknown period, which needs Exact(). Fix the period, or use that."
                )
            require_weights(min(approx.m or 0, setting.rows) * setting.process.curves)
        return None  # even with `m`, where the points go depends on θ

    @classmethod
    def sized(cls, need: Need, margin: float, cost_to_beat: float) -> Self | None:
        setting = need.setting
        if setting.states_size:
            return cls._with_count(need, setting.term.approx.m)
        most = most_points(setting)
        if setting.is_automatic:
            if cost_to_beat <= _cheap_cost(setting) or (cost_to_beat < np.inf and setting.rows >= MANY_ROWS):
                return None
            affordable = min(cost_to_beat / CLEARLY_CHEAPER, setting.rows) / COST_PER_POINT
            most = min(most, int(affordable / setting.process.curves))
        return cls._accurate(need, most, short_reference(need, SHORTER_SDS * margin))

    @classmethod
    def finest(cls, need: Need) -> Self | None:
        return cls._with_count(need, most_points(need.setting))

    @classmethod
    def _accurate(cls, need: Need, most: int, reference: Array) -> Self | None:
        points, is_enough = choose_points(need, most, reference, lambda freedom: _share(need.process) * freedom / 2)
        return cls(points, reference) if is_enough else None

    @classmethod
    def _with_count(cls, need: Need, count: int) -> Self:
        reference = short_reference(need, 0)
        return cls(choose_points(need, count, reference, lambda freedom: -np.inf)[0], reference)

    @property
    def count(self) -> int:
        return self.points.shape[1]

    def blocks(self, process: Process) -> list[Block]:
        return [InducingBlock(each, Interpolants(each, self.points, self.reference)) for each in process.each_curve()]

    def weights(self, process: Process) -> float:
        return self.count * process.curves

    def cost(self, process: Process) -> float:
        return COST_PER_POINT * self.weights(process)

    def describe(self, setting: Setting) -> str:
        return f"{self.count:,} inducing points"

    def shortfall(self, need: Need, slack: float) -> float:
        draws = _spread_draws(need, 5)
        errors = self.errors(need, draws)
        allowed = slack * _share(need.process) * errors.freedom
        return float(np.median(errors.left_out * need.signal[draws]) / allowed)

    def variance_left_out(self, need: Need) -> float:
        return float(np.median(self.errors(need, _spread_draws(need, 3)).left_out))

    def errors(self, need: Need, draws: Array) -> Errors:
        """At some of the draws, on some of the rows."""
        process = need.process
        sample = need.setting.sample
        rows = sample[1 :: max(len(sample) // TESTED_ROWS, 1)] or sample
        (weights,) = Interpolants(process, self.points, self.reference).axes(rows)
        x = process.inputs(rows)
        left_out = []
        for values in need.values[draws]:
            inner = process.kernel(values, self.points, self.points)
            # Var(f − wᵀf_points) = k − 2 wᵀk_points + wᵀK w
            explained = np.einsum("ij,ij->", weights, 2 * process.kernel(values, self.points, x) - inner @ weights)
            share = process.variance_shares(x).mean() - explained / len(rows) / process.sd(values) ** 2
            left_out.append(max(share, 0))
        root = linalg.cholesky(linalg.add_to_diagonal(inner.T, 100 * JITTER * inner.diagonal().max()))
        ratios = need.information * np.square(linalg.times(root, weights, transpose=True)).mean(1)
        return Errors(np.array(left_out), 1 + float((ratios / (1 + ratios)).sum()))

    def is_like(self, other: Self, process: Process, tolerance: float) -> bool:
        lengths = process.lengthscale_slots
        moved = np.abs(np.log(self.reference[lengths] / other.reference[lengths])).sum() / max(len(lengths), 1)
        return self.count == other.count and moved < max(tolerance, 0.1)

    def advice(self, need: Need, afresh: Callable[[], Need], has_missed: bool) -> Advice | None:
        if not need.setting.states_size:
            return None
        need = afresh() if has_missed else need
        if self.shortfall(need, ADEQUATE_SLACK) <= 1:
            return None
        better = self._accurate(need, MOST_SUGGESTED, short_reference(need, 1))
        return Advice("is too coarse", {"m": str(better.count) if better else f"{MOST_SUGGESTED} or more"})

    def shortest_lengthscales(self, process: Process) -> Array | None:
        return None


def _cheap_cost(setting: Setting) -> float:
    is_rough_summand = setting.process.smoothness < SMOOTH and len(setting.neighbours) > 1
    return CHEAP_IF_ROUGH if is_rough_summand else CHEAP_COST


def most_points(setting: Setting) -> int:
    return max(MOST_POINTS[setting.is_conjugate] // setting.process.curves, 2)


def choose_points(need: Need, most: int, reference: Array, allowance: Allowance) -> tuple[Array, bool]:
    """From evenly spaced rows, and any strays that those miss. Also says whether `most` were enough."""
    process = need.process
    unit = reference.copy()
    unit[process.amplitude] = process.unit_variance**-0.5
    x = process.inputs(need.setting.sample)
    stride = ceil(x.shape[1] / max(CANDIDATE_ROWS, 2 * most))
    counts = np.zeros(x.shape[1])  # how many rows each candidate stands for
    counts[::stride] = stride

    def pivoted() -> tuple[Array, bool]:
        return _pivoted(need, unit, x[:, counts > 0], counts[counts > 0] / counts.sum(), most, allowance)

    points, is_enough = pivoted()
    if stride == 1 or not is_enough:
        return points, is_enough
    left_out = _left_out(process, unit, points, x)
    strays = np.argsort(-left_out)[:STRAY_ROWS]
    if left_out[strays].sum() < left_out.sum() / 2:
        return points, True
    counts[strays] = np.maximum(counts[strays], 1)
    return pivoted()


def _pivoted(need: Need, unit: Array, x: Array, shares: Array, most: int, allowance: Allowance) -> tuple[Array, bool]:
    """Add the candidate that is explained worst, until little enough is left out. Each has its share of the rows."""
    process = need.process
    signal = np.quantile(need.signal, 0.9)
    residual = process.variance_shares(x)
    factor = np.empty((min(most, len(shares)), len(shares)))
    freedom = 1.0
    pivots: list[int] = []
    for step in range(len(factor)):
        pivot = int(residual.argmax())
        pivots.append(pivot)
        column = process.kernel(unit, x[:, [pivot]], x)[0] - factor[:step, pivot] @ factor[:step]
        factor[step] = column / np.sqrt(residual[pivot])
        explained = np.square(factor[step])
        residual -= explained
        freedom += 1 - 1 / (1 + signal * (shares @ explained))
        left_out = shares @ residual
        is_enough = signal * left_out < allowance(freedom) and left_out < PRIOR_SHARE
        if is_enough or residual.max() < 10 * JITTER:
            return x[:, pivots], True
    return x[:, pivots], False


def _left_out(process: Process, unit: Array, points: Array, x: Array) -> Array:
    """The share of the prior variance that the points leave at each input."""
    root = Interpolants(process, points, unit).factor
    crosses = (process.kernel(unit, points, x[:, span]) for span in spans(x.shape[1], CANDIDATE_ROWS))
    return process.variance_shares(x) - np.concatenate([linalg.squared_norms(linalg.solve(root, k)) for k in crosses])


def short_reference(need: Need, sds: float) -> Array:
    """The median values, with each lengthscale shortened by so many posterior sds."""
    reference = np.median(need.values, axis=0)
    lengths = need.process.lengthscale_slots
    one_sd_down = np.quantile(need.values[:, lengths], 0.16, axis=0)
    reference[lengths] *= (one_sd_down / reference[lengths]) ** sds
    if sds > 2:  # skewed draws can reach further than their spread says
        reference[lengths] = np.minimum(reference[lengths], need.values[:, lengths].min(0))
    return reference


def _share(process: Process) -> float:
    """Of the posterior variance, that may be left out. For a smooth kernel a few more points buy much."""
    is_smooth = process.smoothness > SMOOTH
    return VARIANCE_SHARE / (10 if is_smooth else 2)


def _spread_draws(need: Need, count: int) -> Array:
    return np.linspace(0, len(need.values) - 1, count).astype(int)
