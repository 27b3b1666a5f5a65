"""How large a basis, or how many anchors, a term needs at given draws of its parameters.

Both are judged by what the data could detect: the variance left out, times the sum W of the rows' precisions,
against the number of degrees of freedom that the term spends. That ratio is the variance left out over the
posterior variance, and half its numerator bounds the change in the log evidence.
"""

from dataclasses import dataclass
from math import ceil, gamma, pi
from typing import Any

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.design import Anchors, Hilbert
from gpost.covariance.features import Interpolants
from gpost.covariance.processes import JITTER, Process
from gpost.data.encoding import Column
from gpost.data.rows import Rows
from gpost.spec.base import Array
from gpost.spec.kernels import Periodic, Spectral

VARIANCE_SHARE = 0.05  # the variance left out may be this share of the posterior variance,
MEAN_SHARE = 2e-4  # and the squared error of the mean this share
PRIOR_SHARE = 0.004  # and it may be this share of the prior variance, for the squared exponential
EXACT_NATS = 1e-4  # W times the variance left out, for anchors that count as exact
EXACT_NATS_AT_WORST = 0.05  # and the same at the draws with the shortest lengthscales
WALL_GAP = 3.6  # lengthscales from the data to a wall, beyond which the data tell nothing
RADII = np.geomspace(0.02, 3000, 240)  # |ℓω|
CANDIDATES = 5000  # rows from which anchors are chosen


def has_basis(process: Process) -> bool:
    """Whether the kernel is a spectral one, a periodic one of known period, or one of each."""
    if not all(each.kernel.has_spectrum for each in process.factors):
        return False
    smooth = sum(isinstance(each.kernel, Spectral) for each in process.factors)
    seasons = sum(isinstance(each.kernel, Periodic) and not each.period_is_free for each in process.factors)
    return smooth <= 1 and seasons <= 1 and smooth + seasons == len(process.factors)


@dataclass(frozen=True)
class Need:
    """One term, with draws (draw, parameter) of the values and the W of the rows that a curve of it sees."""

    process: Process
    columns: list[Column]
    sample: Rows
    size: int
    values: Array
    information: float

    def factor(self, kind: type) -> Any:
        return next((each for each in self.process.factors if isinstance(each.kernel, kind)), None)

    @property
    def signal(self) -> Array:
        """amplitude² W for each draw, up to where the jitter hides the rest."""
        return np.minimum(self.values[:, self.process.amplitude] ** 2 * self.information, self.size / JITTER)

    @property
    def is_noiseless(self) -> bool:
        return bool(np.median(self.signal) > 1e-3 * self.size / JITTER)

    @property
    def lengths(self) -> Array:
        """(draw, axis), of the spectral factor."""
        return self.values[:, np.resize(self.factor(Spectral).lengths, len(self.columns))]

    def _crowding(self) -> float:
        """The share of the rows in a typical row's cell, per unit of volume, for cells a lengthscale wide."""
        lengths, x = np.median(self.lengths, axis=0), self.process.inputs(self.sample[:4000])
        cells = np.floor((x - x.min(1, keepdims=True)) / lengths[:, None])
        counts = np.unique(np.sqrt(np.arange(2, len(x) + 2) * pi) @ cells, return_counts=True)[1]
        pairs = (counts @ counts - x.shape[1]) / x.shape[1] ** 2 + 1 / self.size
        return pairs / lengths.prod()

    def _spectrum(self) -> Array:
        """The share of the prior variance at each of RADII."""
        dimensions = len(self.columns)
        shells = np.exp(self.factor(Spectral).kernel.log_spectrum(RADII**2, dimensions)) * RADII**dimensions
        return shells * np.log(RADII[1] / RADII[0]) * 2 / (4 * pi) ** (dimensions / 2) / gamma(dimensions / 2)

    def frequencies(self, slack: float, quantile: float) -> Array:
        """The highest frequency needed on each axis by that share of the draws."""
        kernel, lengths, shares = self.factor(Spectral).kernel, self.lengths, self._spectrum()
        density = np.exp(kernel.log_spectrum(RADII**2, len(self.columns)))
        ratios = np.outer(self.signal * lengths.prod(1) * self._crowding(), density)
        radii = RADII[_cut(np.outer(self.signal, shares), ratios, self.size, slack)]
        prior_share = PRIOR_SHARE * slack * (1 + 6 / kernel.smoothness**2)
        floor = RADII[min((shares[::-1].cumsum()[::-1] > prior_share).sum(), len(RADII) - 1)]
        return np.maximum(np.quantile(radii[:, None] / lengths, quantile, axis=0), floor / np.median(lengths, axis=0))

    def gaps(self, quantile: float) -> Array:
        """The distance from the data to the walls on each axis. Precise data tell more about far points."""
        ratio = np.median(self.signal * self.lengths.prod(1)) * self._crowding()
        extra = 0.15 * max(np.log10(ratio) - 3, 0) if self.factor(Spectral).kernel.smoothness > 3 else 0
        return (WALL_GAP + extra) * np.quantile(self.lengths, quantile, axis=0)

    def harmonics(self, slack: float, quantile: float) -> int:
        if (season := self.factor(Periodic)) is None:
            return 0
        shortest = np.quantile(self.values[:, season.lengths].min(1), 1 - quantile)
        shares = Periodic.series(min(int(8 / shortest) + 20, 5000), shortest)[0]
        signals = np.quantile(self.signal, quantile) * shares[None]
        by_prior = (shares[::-1].cumsum()[::-1] > PRIOR_SHARE * slack / 4).sum()
        return max(int(_cut(signals, signals / 2, self.size, slack)[0]), int(by_prior), 2)

    def hilbert(self, bounds: Any = None, slack: float = 1.0, quantile: float = 0.97, margin: float = 1.0) -> Hilbert:
        """The basis that serves `quantile` of the draws, on the given bounds or on open ones."""
        harmonics = ceil(margin * self.harmonics(slack, quantile))
        if self.factor(Spectral) is None:
            return Hilbert((), (), harmonics)
        box = np.array(bounds if bounds else [(each.low, each.high) for each in self.columns])
        if not bounds:
            box += np.outer(self.gaps(quantile - 0.07), [-margin, margin])
        counts = np.ceil(margin * self.frequencies(slack, quantile) * np.ptp(box, axis=1) / pi)
        counts = np.clip(counts, 3, 1e9).astype(int)
        return Hilbert(tuple(counts.tolist()), tuple(map(tuple, box.tolist())), harmonics, not bounds, True)

    def anchors(self, most: int, exact: bool, reference: Array, all_of_them: bool = False) -> Anchors | None:
        """Greedy pivoted Cholesky at `reference`, until little enough is left out. None if `most` are too few."""
        process, x = self.process, self.process.inputs(self.sample)
        x = x[:, :: -(-x.shape[1] // max(CANDIDATES, 2 * most))]
        unit = reference.copy()
        unit[process.amplitude] = 1
        signal, rows = np.quantile(self.signal, 0.9), x.shape[1]
        residual, factor, freedom = np.ones(rows), np.empty((min(most, rows), rows)), 1.0
        pivots: list[int] = []
        for step in range(len(factor)):
            pivots.append(pivot := int(residual.argmax()))
            column = process.kernel(unit, x[:, [pivot]], x)[0] - factor[:step, pivot] @ factor[:step]
            factor[step] = column = column / np.sqrt(residual[pivot])
            residual -= column * column
            freedom += 1 - 1 / (1 + signal * (column @ column) / rows)
            allowed = EXACT_NATS if exact else self._anchor_share() * freedom / 2
            enough = signal * residual.mean() < allowed and residual.mean() < PRIOR_SHARE
            if (enough and not all_of_them) or residual.max() < 10 * JITTER:
                break
        else:
            if not all_of_them:
                return None
        # Very precise data can detect even the jitter, which only the dense form treats as part of the GP.
        return None if exact and signal * JITTER > 30 * EXACT_NATS else Anchors(x[:, pivots], reference, exact)

    def short_reference(self, sds: float) -> Array:
        """The median values, with each lengthscale shortened: anchors that serve it serve all longer ones."""
        reference = np.median(self.values, axis=0)
        for factor in self.process.factors:
            low = np.quantile(self.values[:, factor.lengths], 0.16, axis=0)
            reference[factor.lengths] *= (low / reference[factor.lengths]) ** sds
            if sds > 2:  # skewed draws can reach further than their spread says
                reference[factor.lengths] = np.minimum(reference, self.values.min(0))[factor.lengths]
        return reference

    def _anchor_share(self) -> float:
        return VARIANCE_SHARE / (10 if min(each.kernel.smoothness for each in self.process.factors) > 3 else 2)

    def anchor_errors(self, form: Anchors, draws: Any) -> tuple[Array, float]:
        """The share of the prior variance that interpolation leaves out at some draws, and the degrees of freedom."""
        process, rows = self.process, self.sample[1 :: max(len(self.sample) // 400, 1)] or self.sample
        (weights,), x = Interpolants(process, form.points, form.reference).axes(rows), process.inputs(rows)
        errors = []
        for values in self.values[draws]:
            inner = process.kernel(values, form.points, form.points)
            explained = np.einsum("ij,ij->", weights, 2 * process.kernel(values, form.points, x) - inner @ weights)
            errors.append(max(1 - explained / len(rows) / values[process.amplitude] ** 2, 0))
        root = linalg.cholesky(linalg.add_to_diagonal(inner.T, 100 * JITTER * inner[0, 0]))
        ratios = self.information * np.square(linalg.times(root, weights, transpose=True)).mean(1)
        return np.array(errors), 1 + float((ratios / (1 + ratios)).sum())

    def shortfall(self, form: Hilbert | Anchors, slack: float) -> float:
        """Above 1 where the form is too coarse for the draws, even with `slack` times the tolerances."""
        if isinstance(form, Anchors):
            if form.exact:  # tried where the lengthscales are shortest
                order = (
                    np.log(self.values[:, np.concatenate([f.lengths for f in self.process.factors])]).sum(1).argsort()
                )
                draws = order[(np.array([0.002, 0.01, 0.05, 0.5]) * len(order)).astype(int)]
                return float((self.anchor_errors(form, draws)[0] * self.signal[draws]).max() / EXACT_NATS_AT_WORST)
            draws = np.linspace(0, len(self.values) - 1, 5).astype(int)
            errors, freedom = self.anchor_errors(form, draws)
            return float(np.median(errors * self.signal[draws]) / (slack * self._anchor_share() * freedom))
        wanted = self.hilbert(form.bounds, slack, 0.8)
        return max([*np.divide(wanted.counts, form.counts), wanted.harmonics / max(form.harmonics, 1)])

    def walls_are_far(self, form: Hilbert) -> bool:
        if not form.counts:
            return True
        gaps = [
            min(each.low - low, high - each.high) for each, (low, high) in zip(self.columns, form.bounds, strict=True)
        ]
        return bool((gaps >= 0.85 * self.gaps(0.7)).all())

    def variance_left_out(self, form: Hilbert | Anchors) -> float:
        """As a share of the prior variance, at a typical draw."""
        if isinstance(form, Anchors):
            return float(np.median(self.anchor_errors(form, np.linspace(0, len(self.values) - 1, 3).astype(int))[0]))
        kept = 1.0
        if form.counts:
            radius = (np.median(self.lengths, axis=0) * pi * form.counts / np.ptp(form.bounds, axis=1)).min()
            kept -= self._spectrum()[radius < RADII].sum()
        if season := self.factor(Periodic):
            kept *= Periodic.series(form.harmonics, np.median(self.values[:, season.lengths]))[0].sum()
        return float(max(1 - kept, 0))


def _cut(signals: Array, ratios: Array, rows: int, slack: float) -> Array:
    """For each draw, how many bands of frequency to keep.

    `signals` is W times the prior variance in each band, and `ratios` the signal-to-noise ratio of a weight there.
    """
    freedom = np.clip((signals / (1 + ratios)).sum(1, keepdims=True), 1, rows)
    variance, mean = (each[:, ::-1].cumsum(1) for each in (signals, signals * ratios / (1 + ratios)))
    too_much = (variance > VARIANCE_SHARE * slack * freedom) | (mean > MEAN_SHARE * slack**2 * freedom)
    return np.minimum(too_much.sum(1), signals.shape[1] - 1)
