"""The independence proposal for θ: a mixture of Student-t densities, fitted by adaptive importance sampling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from gpost.inference.search import Mode
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters

DEGREES_OF_FREEDOM = 6
WIDE_SHARE, PRIOR_SHARE, AXIS_SHARE = 0.03, 0.01, 0.06  # these parts keep every importance weight bounded


class Proposal(Protocol):
    def draw(self, rng: Generator, size: int) -> Array: ...

    def log_density(self, thetas: Array, /) -> Array:
        """Up to a constant."""
        ...


@dataclass(frozen=True)
class Mixture:
    weights: Array
    means: Array
    scales: Array

    @classmethod
    def around(cls, modes: Sequence[Mode]) -> "Mixture":
        weights = softmax([mode.log_mass / 3 for mode in modes])  # a rough mass should not starve a mode
        return cls(weights, np.array([mode.theta for mode in modes]), np.array([mode.covariance for mode in modes]))

    @cached_property
    def roots(self) -> Array:
        return np.linalg.cholesky(self.scales)

    @cached_property
    def _whitening(self) -> tuple[Array, Array]:
        return np.linalg.inv(self.roots).mT, np.log(self.weights) - np.log(self.roots.diagonal(0, 1, 2)).sum(1)

    def draw(self, rng: Generator, size: int, heavy: bool = True) -> Array:
        part = self.weights.cumsum()[:-1].searchsorted(rng.random(size))
        stretch = np.sqrt(DEGREES_OF_FREEDOM / rng.chisquare(DEGREES_OF_FREEDOM, (size, 1))) if heavy else 1
        return self.means[part] + stretch * np.matvec(self.roots[part], rng.normal(size=(size, self.means.shape[1])))

    def log_parts(self, points: Array) -> Array:
        """(part, point), up to one constant."""
        inverse_roots, heights = self._whitening
        gaps = (points - self.means[:, None]) @ inverse_roots
        power = (DEGREES_OF_FREEDOM + points.shape[1]) / 2
        return heights[:, None] - power * np.log1p(np.einsum("kij,kij->ki", gaps, gaps) / DEGREES_OF_FREEDOM)

    def log_density(self, points: Array) -> Array:
        return np.logaddexp.reduce(self.log_parts(points))

    def moments(self) -> tuple[Array, Array]:
        """The centre of all the parts together, and a root of their scale."""
        centre = self.weights @ self.means
        gaps = self.means - centre
        return centre, np.linalg.cholesky(np.tensordot(self.weights, self.scales, 1) + gaps.T * self.weights @ gaps)

    def widened(self, factor: float) -> "Mixture":
        return Mixture(self.weights, self.means, self.scales * factor)

    def defended(self, parameters: Parameters, axis_share: float = AXIS_SHARE) -> "Mixture":
        """With a wide copy of each part, a stand-in for the prior, and a part that reaches for it along each axis.

        Those cover the plateaus on which one lengthscale is long, or one amplitude small.
        """
        (centre, spread), size = parameters.centre_and_spread(), parameters.size
        own, root = self.moments()
        shifts, axis_share = (centre - own) / 2, axis_share * (size > 1)
        reaches = root @ root.T + np.eye(size)[:, None] * np.diag(spread**2 + shifts**2)
        shares = (1 - WIDE_SHARE - PRIOR_SHARE - axis_share) * self.weights, WIDE_SHARE * self.weights, [PRIOR_SHARE]
        axes = slice(size if axis_share else 0)
        return Mixture(
            np.concatenate([*shares, np.full(size, axis_share / max(size, 1))[axes]]),
            np.r_[self.means, self.means, [centre], (own + np.diag(shifts))[axes]],
            np.r_[self.scales, (1 + 9 / max(size, 3)) * self.scales, [np.diag(2 * spread**2)], reaches[axes]],
        )

    def refit(self, points: Array, weights: Array, size: float) -> "Mixture":
        """Weighted EM from this mixture. The points are worth `size` draws, and more parts are added as that allows."""
        dimensions, mixture = points.shape[1], self
        affordable = min(size / (12 + 1.5 * dimensions * (dimensions + 3)), 5)
        for _ in range(3):
            for _ in range(8):
                shares = softmax(mixture.log_parts(points), axis=0) * weights * size
                counts, held = shares.sum(1), dimensions + 2.0  # each part's old shape counts as `held` points
                means = (shares @ points + mixture.means) / (counts + 1)[:, None]
                gaps = points - means[:, None]
                scatter = (gaps * shares[..., None]).mT @ gaps
                scales = (0.95 * scatter + held * mixture.scales) / (counts + held)[:, None, None]
                mixture = Mixture(softmax(0.8 * np.log(counts + 0.01 * size)), means, scales)
            if len(mixture.weights) + 1 > affordable:
                break
            mixture = mixture._split()
        return mixture

    def _split(self) -> "Mixture":
        """Halve the heaviest part along its longest axis."""
        part = int(self.weights.argmax())
        variances, directions = np.linalg.eigh(self.scales[part])
        shift, order = 0.6 * np.sqrt(variances[-1]) * directions[:, -1], np.r_[: len(self.weights), part]
        weights, means, scales = self.weights[order], self.means[order], self.scales[order]
        weights[[part, -1]] /= 2
        means[[part, -1]] += [shift, -shift]
        scales[[part, -1]] -= np.outer(shift, shift)
        return Mixture(weights, means, scales)


class Mirror:
    """A move that leaves one Student-t invariant and tends to cross its centre, so that errors in means cancel.

    A `cautious` one stays near instead, which frees a chain from where the proposal is too thin.
    """

    def __init__(self, mixture: Mixture, cautious: bool) -> None:
        self.correlation = 0.85 if cautious else -0.6
        self.centre, root = mixture.moments()
        self.root, self.inverse, self.freedom = root.T, np.linalg.inv(root).T, DEGREES_OF_FREEDOM + len(root)

    def step(self, thetas: Array, rng: Generator) -> tuple[Array, Array]:
        """New points, and the log ratio of the t density at the old to that at the new."""
        old = (thetas - self.centre) @ self.inverse
        radius = DEGREES_OF_FREEDOM + np.vecdot(old, old)
        variance = (1 - self.correlation**2) * radius / rng.chisquare(self.freedom, len(old))
        new = self.correlation * old + np.sqrt(variance)[:, None] * rng.standard_normal(old.shape)
        return self.centre + new @ self.root, self.freedom / 2 * np.log(
            (DEGREES_OF_FREEDOM + np.vecdot(new, new)) / radius
        )


def effective_size(log_weights: Array) -> float:
    return float(1 / np.square(softmax(log_weights)).sum())


def adapt(
    log_density: Callable[[Array], Array], mixture: Mixture, parameters: Parameters, rng: Generator, batch: int
) -> tuple[Mixture, Array, Array]:
    """Refit the mixture to all the points so far, round by round. Also returns the points and their weights."""
    proposals: list[Mixture] = []
    points, values, best = np.empty((0, parameters.size)), np.empty(0), 0.0
    for _ in range(10):
        proposals.append(mixture.defended(parameters))
        new = proposals[-1].draw(rng, batch)
        points, values = np.r_[points, new], np.r_[values, np.fmax(log_density(new), -1e300)]
        efficiency = effective_size(values[-batch:] - proposals[-1].log_density(new)) / batch
        ratios = values - np.logaddexp.reduce([each.log_density(points) for each in proposals])
        ratios = np.minimum(ratios, np.sort(ratios)[-3])
        size = effective_size(ratios)
        # Too few good points cannot fix a shape: flatten the weights until enough count.
        power = next((p for p in 0.7 ** np.arange(40) if effective_size(p * ratios) > 0.2 * batch), 0.0)
        weights = softmax(power * ratios)
        mixture = mixture.refit(points, weights, effective_size(power * ratios))
        if efficiency > 0.7 or (size > batch and (efficiency > 0.5 or efficiency < 1.1 * best)):
            break
        best = max(best, efficiency)
    return mixture, points, weights


def longest_stay(draws: Array) -> Array:
    """The θ that was drawn most often, and so the one that the sampler serves worst."""
    thetas, stays = np.unique(draws, axis=0, return_counts=True)
    return thetas[stays.argmax()]


class Learner:
    """Fits the proposal to `log_density`, and again to the draws of chains that it served badly."""

    def __init__(self, mixture: Mixture, parameters: Parameters, rng: Generator, batch: int, widening: float) -> None:
        self.mixture, self.parameters, self.rng, self.batch, self.widening = mixture, parameters, rng, batch, widening

    @property
    def proposal(self) -> Proposal:
        return self.mixture.widened(self.widening).defended(self.parameters)

    def learn(self, log_density: Callable[[Array], Array]) -> tuple[Array, Array]:
        """Returns weighted draws of θ."""
        if not self.parameters.size:
            return np.empty((1, 0)), np.ones(1)
        self.mixture, thetas, weights = adapt(log_density, self.mixture, self.parameters, self.rng, self.batch)
        return thetas, weights

    def relearn(self, draws: Array) -> None:
        if self.parameters.size:
            old = self.mixture.refit(draws, np.full(len(draws), 1 / len(draws)), len(draws) / 20)
            root = old.moments()[1]
            weights, means = np.r_[0.9 * old.weights, 0.1], np.r_[old.means, [longest_stay(draws)]]
            self.mixture = Mixture(weights, means, np.r_[old.scales, [root @ root.T / 2]])
            self.widening = max(self.widening, 1.3)
