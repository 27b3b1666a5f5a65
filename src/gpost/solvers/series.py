"""Predictions from a basis of sines, at a cost for each row that is linear in the size of the basis.

The variance of f is φᵀCφ, where C is the covariance of the coefficients. A product of two sines is a difference of
two cosines, so over M sines in d inputs that quadratic form is one series of about 2ᵈM cosines. Its terms are sums of
entries of C, which makes this the transpose of the way in which `Waves.gram` finds ΦᵀWΦ. Nothing is approximated.
"""

from collections.abc import Callable
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.latent import LatentFunction
from gpost.covariance.newrows import NewRows
from gpost.covariance.waves import Waves
from gpost.data.rows import spans
from gpost.solvers.base import Normal, Predictor
from gpost.spec.base import Array

MOST_OTHER_FEATURES = 16  # each keeps a line of C for every θ, and costs as much as the mean
CHUNK_FLOATS = 2**20  # held at once for a chunk of rows: near the processor's cache, with little of Python's overhead
FEWEST_ROWS = 32  # that repay reading the series


class Coefficients(NamedTuple):
    """The posterior of the features' coefficients at one θ."""

    mean: Array
    covariance: Array  # its lower triangle, with zeros above
    prior_variances: Array  # those that predictions replace by the kernel's


class Sines(NamedTuple):
    term: str
    waves: Waves
    part: slice  # of the function's features

    @property
    def orders(self) -> list[int]:
        """The number of cosines along each input."""
        return [2 * count + 1 for count in self.waves.counts]


class Series(NamedTuple):
    """All that is kept of the coefficients, for each θ."""

    mean: Array  # (θ, feature)
    cosines: Array  # (θ, cosine): the form among the sines
    lines: Array  # (other feature, θ, feature): the rest of the form, as the other features' lines of C


def sine_block(function: LatentFunction) -> Sines | None:
    """The function's sines, if all else that it has is a few fixed features, and the series is the shorter way."""
    if function.has_triangles or not function.blocks:
        return None
    block, part = max(function.placed, key=lambda placed: placed[0].size)
    waves = block.features
    if not (isinstance(waves, Waves) and waves.has_moments) or function.block_size - block.size > MOST_OTHER_FEATURES:
        return None
    sines = Sines(block.term, waves, part)
    return sines if prod(sines.orders) < block.size**2 / 2 else None


class SeriesPredictor:
    """f at new rows for each line of `values`. A slope involves pairs of rows, and is left to `for_slopes`."""

    def __init__(
        self,
        function: LatentFunction,
        sines: Sines,
        values: Array,
        coefficients: Callable[[Array], Coefficients],
        for_slopes: Predictor,
    ) -> None:
        self.function = function
        self.sines = sines
        self.values = values
        self.coefficients = coefficients
        self.for_slopes = for_slopes
        self.others = np.delete(np.arange(function.block_size), sines.part)

    @cached_property
    def _series(self) -> Series:
        part = self.sines.part
        size = self.function.block_size
        # Predictions give these blocks their kernel's variance, in place of the prior variance of their features.
        restored = np.concatenate([np.full(block.size, block.process is not None) for block in self.function.blocks])
        signed_places = [
            (sign, linalg.pack(places).astype(np.int32)) for sign, places in self.sines.waves.signed_places()
        ]

        mean = np.empty((len(self.values), size))
        cosines = np.zeros((len(self.values), prod(self.sines.orders)))
        lines = np.empty((len(self.others), len(self.values), size))
        for index, own in enumerate(self.values):
            posterior = self.coefficients(own)
            half = posterior.covariance  # becomes T, such that the form is 2 φᵀTφ
            np.fill_diagonal(half, (half.diagonal() - restored * posterior.prior_variances) / 2)
            among_sines = linalg.pack(half[part, part])
            for sign, places in signed_places:
                cosines[index] += sign * np.bincount(places, among_sines, cosines.shape[1])
            lines[:, index] = half[self.others]
            lines[:, index, part] += half[part, self.others].T
            mean[index] = posterior.mean
        return Series(mean, 2 * cosines / self.sines.waves.widths.prod(), 2 * lines)

    def __call__(self, new: NewRows) -> Normal:
        if new.query.derivative:
            return self.for_slopes(new)
        mean, variance = np.empty((2, len(self.values), len(new)))
        floats_per_row = self.function.block_size + len(self.values) * prod(self.sines.orders[1:])
        for span in spans(len(new), max(CHUNK_FLOATS // floats_per_row, FEWEST_ROWS)):
            mean[:, span], variance[:, span] = self._at(new[span])
        return Normal(mean, variance)

    def _at(self, new: NewRows) -> Normal:
        series = self._series
        features = new.features
        variance = new.kernel_variances(self.values)
        for feature, line in zip(features[self.others], series.lines, strict=True):
            variance += (line @ features) * feature
        if self.sines.term in new.query.terms:
            variance += self.sines.waves.moments(new.query.rows).apply(series.cosines)
        return Normal(series.mean @ features + self.function.level_in(new.query), variance)
