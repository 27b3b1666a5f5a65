"""Vecchia's approximation to the covariance of noisy values, C = K + N, which suits a Gaussian likelihood.

It needs no sparse factorisation, so its cost is linear in the places. The rows at one place enter as their weighted
mean, whose noise variance N is the reciprocal of their total precision, and their departures from that mean.
"""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import ClassVar

import numpy as np

from gpost.covariance.basis import Statistics
from gpost.covariance.kriging import Kriged
from gpost.covariance.neighbours import Blocks
from gpost.covariance.processes import Process
from gpost.covariance.vecchia import Whitening, factorised
from gpost.solvers.nearby import (
    Merged,
    NearbyPlacement,
    NearbyStructure,
    Neighbourhoods,
    Sizes,
    as_statistics,
    whitening_operations,
)
from gpost.solvers.structure import Factor, Pulled
from gpost.spec.base import Array

SKETCHED_PLACES = 1200  # of each level. The curvature of the evidence is then known to about a tenth.
LARGEST_SKETCH = 0.4  # of the whole cost, beyond which it would not repay its corrections


def noisy_operations(places: float, processes: Sequence[Process], sizes: Sizes, features: float) -> float:
    return 1.1 * whitening_operations(places, processes, sizes, features + 1) + places * features**2


class NoisyVecchia(NearbyStructure):
    """A draw's weights are g at each place, and then the targets and the noise variances that it was drawn from.

    New rows are drawn from those, as predicting them from g would magnify the approximation's small errors in g.
    """

    coarse_share: ClassVar[float] = 1 / 16  # they carry the longest scales, at a tenth of the cost

    def __init__(self, near: Neighbourhoods, sizes: Sizes) -> None:
        super().__init__(near, sizes)
        self.size = 3 * self.places.size
        self.z_size = 2 * self.places.size
        self.counts = [1.0] * len(self.levels)  # how many blocks each one of a level stands for

    def factor(self, values: Array, digest: Merged, scale: float) -> "NoisyFactor":
        return NoisyFactor(self, values, digest, scale)

    def evidence_in(self, values: Array, weights: Array) -> tuple[Array, Array]:
        _, targets, noise = np.split(weights, 3, axis=1)
        return targets, np.maximum(noise[0], self.near.roughness(values))

    def operations(self, features: int) -> float:
        places = sum(level.members.size for level in self.levels)
        return noisy_operations(places, self.near.processes, self.sizes, features)

    def sketch(self) -> "NoisyVecchia | None":
        """An even sample of the blocks of each level. The evidence is a sum over blocks, so it estimates that."""
        sketch = copy(self)
        sketch.levels = [_sampled(level) for level in self.levels]
        sketch.counts = [
            len(whole.sets) / len(part.sets) for whole, part in zip(self.levels, sketch.levels, strict=True)
        ]
        return sketch if sketch.operations(0) < LARGEST_SKETCH * self.operations(0) else None


def _sampled(level: Blocks) -> Blocks:
    count = min(-(-SKETCHED_PLACES // level.own), len(level.sets))
    return Blocks(level.sets[((np.arange(count) + 0.5) * len(level.sets) / count).astype(int)], level.own)


class NoisyFactor(Factor[NearbyPlacement]):
    def __init__(self, structure: NoisyVecchia, values: Array, sites: Merged, scale: float) -> None:
        self.structure = structure
        self.places = structure.places
        self.values = values
        self.sites = sites
        self.scale = scale
        self.noise = 1 / (scale * sites.total)
        self._last: tuple[NearbyPlacement, Kriged] | None = None
        covariance = structure.near.covariance(values, self.noise)
        self._gram = scale * sites.within
        self._log_determinant = 0.0
        for level, count in zip(structure.levels, structure.counts, strict=True):
            self._log_determinant -= count * np.log(self.noise[level.members]).sum()
            for chunk in factorised([level], covariance):
                whitened = chunk.whiten(sites.columns)
                self._gram += count * (whitened.T @ whitened)
                self._log_determinant += 2 * count * chunk.log_sd

    @property
    def log_determinant(self) -> float:
        return self._log_determinant

    @property
    def statistics(self) -> Statistics:
        return as_statistics(self._gram)

    @cached_property
    def _whitening(self) -> Whitening:
        return self.structure.whitening(self.values, self.noise)

    @cached_property
    def _of_prior(self) -> Whitening:
        return self.structure.whitening(self.values)

    @cached_property
    def _shares(self) -> Array:
        """Of each row in its place's mean."""
        return self.sites.precision / self.places.spread(self.sites.total)

    def _means(self, columns: Array) -> Array:
        return self.places.total(columns * self._shares)

    def solve(self, columns: Array) -> Array:
        means = self._means(columns)
        within = self.scale * self.sites.precision * (columns - self.places.spread(means))
        return within + self._shares * self.places.spread(self._whitening.inverse_times(means))

    def inverse_diagonal(self) -> Array:
        within = self.scale * self.sites.precision * (1 - self._shares)
        return within + self._shares**2 * self.places.spread(self._whitening.inverse_diagonal())

    def draw(self, columns: Array, z: Array) -> Array:
        """Matheron's rule, g₀ + KC⁻¹(y − e − g₀) for draws g₀ and e from the prior, with KC⁻¹ = I − NC⁻¹."""
        means = np.broadcast_to(self._means(columns), (len(z), self.places.size))
        of_prior, of_noise = np.split(z, 2, axis=1)
        perturbed = means - np.sqrt(self.noise) * of_noise
        g = perturbed - self.noise * self._whitening.inverse_times(perturbed - self._of_prior.colour(of_prior))
        return np.concatenate([g, means, np.broadcast_to(self.noise, g.shape)], axis=1)

    def pull(self, gradient: Array) -> Pulled:
        in_g = self.places.total(gradient)
        in_prior = self._whitening.inverse_times((self.noise * in_g)[None])
        in_perturbed = in_g - in_prior[0]
        z = np.concatenate([self._of_prior.colour(in_prior, transpose=True)[0], -np.sqrt(self.noise) * in_perturbed])
        return Pulled(z, self._shares * self.places.spread(in_perturbed))

    def _kriged(self, placement: NearbyPlacement) -> Kriged:
        last = self._last
        if last is None or last[0] is not placement:
            last = self._last = placement, placement.kriging(self.values, self.noise).solved()
        return last[1]

    def means_at(self, placement: NearbyPlacement, columns: Array) -> Array:
        return self._kriged(placement).means(self._means(columns))

    def variance_at(self, placement: NearbyPlacement) -> Array:
        return self._kriged(placement).variance
