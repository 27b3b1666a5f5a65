"""Proposals for θ: a mixture of Student-t densities, and an autoregressive move about its centre."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from gpost.inference.search import Mode
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters

DEGREES_OF_FREEDOM = 6  # tails heavier than a posterior's in log coordinates, at little cost in the centre
MASS_TEMPERING = 3  # a mode's mass is only Laplace's estimate, which should not starve it of draws

# The shares of the defensive parts, which keep every importance weight bounded (Hesterberg 1995).
WIDE_SHARE = 0.03
PRIOR_SHARE = 0.01
AXIS_SHARE = 0.06

LOG_STRIDES = -1.5, 0.3  # the range of a random factor on a stride

# Refitting by EM.
MOST_PARTS = 5
MOST_SPLITS = 3  # in one refit
EM_ITERATIONS = 8  # between splits: a proposal need not be the best fit
SCATTER_SHARE = 0.95  # a t density is wider than its scale, so the scale is a little below the points' scatter
WEIGHT_POWER = 0.8  # flattens the parts' weights, so that the tails get more than their share
WEIGHT_FLOOR = 0.01  # of the points, added to each part's count so that none dies
SPLIT_SHIFT = 0.6  # sds by which the halves of a part move apart


class Proposal(Protocol):
    def draw(self, rng: Generator, size: int) -> Array: ...

    def log_density(self, thetas: Array, /) -> Array:
        """Up to a constant."""
        ...


class Move(Protocol):
    def step(self, thetas: Array, rng: Generator) -> tuple[Array, Array]:
        """A new θ from each, and log q(old | new) − log q(new | old)."""
        ...


def acceptance_chance(log_ratio: Array) -> Array:
    """Metropolis's min(1, ratio), and 0 where the ratio is not a number."""
    return np.exp(np.minimum(np.fmax(log_ratio, -np.inf), 0))


class Moments(NamedTuple):
    centre: Array
    root: Array  # the lower Cholesky factor of the scale matrix


@dataclass(frozen=True)
class Mixture:
    """Student-t densities, each called a part."""

    weights: Array  # (part,)
    means: Array  # (part, θ)
    scales: Array  # (part, θ, θ)

    @classmethod
    def around(cls, modes: Sequence[Mode]) -> "Mixture":
        weights = softmax([mode.log_mass / MASS_TEMPERING for mode in modes])
        return cls(weights, np.array([mode.theta for mode in modes]), np.array([mode.covariance for mode in modes]))

    @classmethod
    def blend(cls, *shares: tuple[float, "Mixture"]) -> "Mixture":
        """All the parts of several mixtures, each mixture with its share of the weight."""
        return cls(
            np.concatenate([share * mixture.weights for share, mixture in shares]),
            np.concatenate([mixture.means for _, mixture in shares]),
            np.concatenate([mixture.scales for _, mixture in shares]),
        )

    @classmethod
    def single(cls, mean: Array, scale: Array) -> "Mixture":
        return cls(np.ones(1), mean[None], scale[None])

    @cached_property
    def roots(self) -> Array:
        return np.linalg.cholesky(self.scales)

    @cached_property
    def _inverse_roots(self) -> Array:
        return np.linalg.inv(self.roots).mT

    @cached_property
    def _log_heights(self) -> Array:
        return np.log(self.weights) - np.log(self.roots.diagonal(0, 1, 2)).sum(1)

    def draw(self, rng: Generator, size: int, heavy: bool = True) -> Array:
        """Unless `heavy`, the parts are normal."""
        part = self.weights.cumsum()[:-1].searchsorted(rng.random(size))
        stretch = np.sqrt(DEGREES_OF_FREEDOM / rng.chisquare(DEGREES_OF_FREEDOM, (size, 1))) if heavy else 1
        normals = rng.normal(size=(size, self.means.shape[1]))
        return self.means[part] + stretch * np.matvec(self.roots[part], normals)

    def log_parts(self, points: Array) -> Array:
        """The log of each part's weight times its density, as (part, point), up to one constant."""
        gaps = (points - self.means[:, None]) @ self._inverse_roots
        squared_distance = np.einsum("kij,kij->ki", gaps, gaps)
        power = (DEGREES_OF_FREEDOM + points.shape[1]) / 2
        return self._log_heights[:, None] - power * np.log1p(squared_distance / DEGREES_OF_FREEDOM)

    def log_density(self, points: Array) -> Array:
        return np.logaddexp.reduce(self.log_parts(points))

    def step(self, thetas: Array, rng: Generator) -> tuple[Array, Array]:
        """As a `Move`: a leap to a fresh draw."""
        new = self.draw(rng, len(thetas))
        old_density, new_density = self.log_density(np.r_[thetas, new]).reshape(2, -1)
        return new, old_density - new_density

    def moments(self) -> Moments:
        """Of all the parts together."""
        centre = self.weights @ self.means
        gaps = self.means - centre
        within = np.tensordot(self.weights, self.scales, 1)
        between = gaps.T * self.weights @ gaps
        return Moments(centre, np.linalg.cholesky(within + between))

    def widened(self, factor: float) -> "Mixture":
        return Mixture(self.weights, self.means, self.scales * factor)

    def defended(self, parameters: Parameters, axis_share: float = AXIS_SHARE) -> "Mixture":
        """With a wide copy of each part, a stand-in for the prior, and a part that reaches for it along each axis."""
        centre, spread = parameters.centre_and_spread()
        wide = self.widened(1 + 9 / max(parameters.size, 3))  # twice the sd, but less where volume grows fast
        defences = [(WIDE_SHARE, wide), (PRIOR_SHARE, Mixture.single(centre, np.diag(2 * spread**2)))]
        if parameters.size > 1:
            defences.append((axis_share, self._along_axes(centre, spread)))
        return Mixture.blend((1 - sum(share for share, _ in defences), self), *defences)

    def _along_axes(self, prior_centre: Array, prior_spread: Array) -> "Mixture":
        """Parts for the plateaus on which one lengthscale is long, or one amplitude small, and the rest is as usual."""
        centre, root = self.moments()
        size = len(centre)
        shifts = (prior_centre - centre) / 2
        reaches = np.eye(size)[:, None] * np.diag(prior_spread**2 + shifts**2)
        return Mixture(np.full(size, 1 / size), centre + np.diag(shifts), root @ root.T + reaches)

    def refit(self, points: Array, weights: Array, size: float) -> "Mixture":
        """Weighted EM from this mixture (Cappé et al. 2008).

        The points are worth `size` draws, and parts are added as that allows.
        """
        dimensions = points.shape[1]
        unknowns = dimensions * (dimensions + 3) / 2  # in the mean and scale of a part
        affordable = min(size / (12 + 3 * unknowns), MOST_PARTS)  # three draws for each, and a dozen to spare
        mixture = self
        for _ in range(MOST_SPLITS):
            for _ in range(EM_ITERATIONS):
                mixture = mixture.em_step(points, weights, size)
            if len(mixture.weights) + 1 > affordable:
                break
            mixture = mixture._split()
        return mixture

    def em_step(self, points: Array, weights: Array, size: float) -> "Mixture":
        """Each part's old mean counts as one point, and its old scale as enough to keep the new one regular."""
        shares = softmax(self.log_parts(points), axis=0) * weights * size
        counts = shares.sum(1)
        means = (shares @ points + self.means) / (counts + 1)[:, None]
        gaps = points - means[:, None]
        scatter = (gaps * shares[..., None]).mT @ gaps
        held = points.shape[1] + 2.0
        scales = (SCATTER_SHARE * scatter + held * self.scales) / (counts + held)[:, None, None]
        return Mixture(softmax(WEIGHT_POWER * np.log(counts + WEIGHT_FLOOR * size)), means, scales)

    def _split(self) -> "Mixture":
        """Halve the heaviest part along its longest axis, keeping its mean and scale."""
        heaviest = int(self.weights.argmax())
        variances, directions = np.linalg.eigh(self.scales[heaviest])
        shift = SPLIT_SHIFT * np.sqrt(variances[-1]) * directions[:, -1]
        order = np.r_[: len(self.weights), heaviest]
        split = Mixture(self.weights[order], self.means[order], self.scales[order])
        halves = [heaviest, -1]
        split.weights[halves] /= 2
        split.means[halves] += [shift, -shift]
        split.scales[halves] -= np.outer(shift, shift)
        return split


class Stride(NamedTuple):
    """A move by a multiple of the gap between two θ of a swarm, and so along any ridge (ter Braak 2006)."""

    swarm: Array

    def step(self, thetas: Array, rng: Generator) -> tuple[Array, Array]:
        count, size = thetas.shape
        first, second = self.swarm[rng.integers(len(self.swarm), size=(2, count))]
        multiples = 1.7 / np.sqrt(size) * np.exp(rng.uniform(*LOG_STRIDES, (count, 1)))
        return thetas + multiples * (first - second), np.zeros(count)


class Autoregression:
    """A move of θ that is reversible for the one Student-t with a mixture's moments.

    It is the preconditioned Crank-Nicolson move, with the t's hidden variance drawn first given the old point.
    """

    def __init__(self, mixture: Mixture, correlation: float) -> None:
        self.correlation = correlation
        self.centre, root = mixture.moments()
        self.colouring = root.T
        self.whitening = np.linalg.inv(root).T
        self.freedom = DEGREES_OF_FREEDOM + len(root)

    def step(self, thetas: Array, rng: Generator) -> tuple[Array, Array]:
        """New points, and the log ratio of the t density at the old to that at the new."""
        old = (thetas - self.centre) @ self.whitening
        old_radius = DEGREES_OF_FREEDOM + np.vecdot(old, old)
        variance = (1 - self.correlation**2) * old_radius / rng.chisquare(self.freedom, len(old))
        new = self.correlation * old + np.sqrt(variance)[:, None] * rng.standard_normal(old.shape)
        new_radius = DEGREES_OF_FREEDOM + np.vecdot(new, new)
        return self.centre + new @ self.colouring, self.freedom / 2 * np.log(new_radius / old_radius)
