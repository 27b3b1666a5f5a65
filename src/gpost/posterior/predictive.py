"""Predictive distributions of each kind, built from the normals of f. Nothing here is random."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from gpost.errors import GpostError
from gpost.inference.observations import Observations
from gpost.inference.sites import lattice
from gpost.spec.base import Array
from gpost.spec.discrete import Categorical, Poisson, contrasts
from gpost.spec.likelihoods import Gaussian, Likelihood, VaryingGaussian

POINTS = 2048  # that stand for a mixture where a formula is lacking


class Distribution:
    """One distribution for each row, or for each class and row."""

    def moments(self) -> tuple[Array, Array]:
        """The mean and variance."""
        raise NotImplementedError

    def quantile(self, p: float) -> Array:
        raise NotImplementedError

    def exceeds(self, threshold: Any) -> Array:
        raise NotImplementedError


@cache
def _scores(draws: int, functions: int, points: int) -> Array:
    """Standard-normal scores (draw, point, function, 1), spread evenly within each draw and over them all."""
    scores = ndtri(lattice(draws * max(points // draws, 1), functions))
    return (scores / (scores.std() or 1)).reshape(draws, -1, functions, 1)


def spread_points(mean: Array, variance: Array, points: int = POINTS) -> Array:
    """(draw, point, function, row) from the normals (draw, function, row)."""
    return mean[:, None] + np.sqrt(variance)[:, None] * _scores(*mean.shape[:2], points)


def _pooled(means: Array, variances: Any, axis: Any = 0) -> tuple[Array, Array]:
    return means.mean(axis), means.var(axis) + np.broadcast_to(variances, means.shape).mean(axis)


class NormalMixture(Distribution):
    def __init__(self, mean: Array, variance: Array) -> None:
        self.means, self.variances = mean, variance
        self.mean, self.variance = _pooled(mean, variance)

    def moments(self) -> tuple[Array, Array]:
        return self.mean, self.variance

    def exceeds(self, threshold: Any) -> Array:
        return ndtr((self.means - threshold) / np.sqrt(self.variances + 1e-300)).mean(0)

    def quantile(self, p: float) -> Array:
        """Newton's method on the normal scale, kept inside a bracket. Each row stops by itself."""
        scale = np.sqrt(self.variance.ravel()) + 1e-300
        means = (self.means - self.mean).reshape(len(self.means), -1) / scale
        sds = np.sqrt(self.variances).reshape(means.shape) / scale
        x, points = np.full(len(scale), ndtri(p)), sds.mean(0) < 0.1
        x[points] = np.quantile(means[:, points], p, axis=0)  # the components are too narrow to matter
        reach = 1 / np.sqrt(min(p, 1 - p))  # Chebyshev's bound
        active, precisions = np.flatnonzero(~points), 1 / np.maximum(sds, 1e-3)
        low, high = np.full(len(active), -reach), np.full(len(active), reach)
        for _ in range(40):
            if not len(active):
                break
            here, sharpness = x[active], precisions if len(active) == len(x) else precisions[:, active]
            z = (here - (means if len(active) == len(x) else means[:, active])) * sharpness
            score = ndtri(ndtr(z).mean(0))
            density = (np.exp(np.maximum(z * z * -0.5, -50)) * sharpness).mean(0)
            low, high = np.where(score < ndtri(p), here, low), np.where(score < ndtri(p), high, here)
            new = here + (ndtri(p) - score) * np.exp(-(score**2) / 2) / density
            inside = (new >= low) & (new <= high)
            x[active] = new = np.where(inside, new, (low + high) / 2)
            going = np.abs(new - here) > np.where(inside, 0.02, 1e-3)
            active, low, high = active[going], low[going], high[going]
        return self.mean + (scale * x).reshape(self.mean.shape)


def _solve_rising(function: Callable[[Array], Array], target: Any, low: Array, high: Array, whole: bool) -> Array:
    """The least x in (low, high] at which a rising function reaches `target`, by bisection."""
    for _ in range(64 if whole else 18):
        middle = np.floor((low + high) / 2) if whole else (low + high) / 2
        if whole and not (middle > low).any():
            break
        reached = function(middle) >= target
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high


class Linked(Distribution):
    """`likelihood.mean` of a normal mixture."""

    def __init__(self, mixture: NormalMixture, likelihood: Likelihood) -> None:
        self.mixture, self.likelihood = mixture, likelihood

    def moments(self) -> tuple[Array, Array]:
        means, variances = self.mixture.means, self.mixture.variances
        if closed := self.likelihood.mean_moments(means, variances):
            return _pooled(*closed)
        return _pooled(self.likelihood.mean(spread_points(means[:, None], variances[:, None])[:, :, 0]), 0, (0, 1))

    def quantile(self, p: float) -> Array:
        return self.likelihood.mean(self.mixture.quantile(p))

    def exceeds(self, threshold: Any) -> Array:
        low, high = (self.mixture.mean + reach * np.sqrt(self.mixture.variance) for reach in (-40, 40))
        above = np.nextafter(threshold, np.inf)
        return self.mixture.exceeds(_solve_rising(self.likelihood.mean, above, low, high, False))


class Empirical(Distribution):
    def __init__(self, points: Array) -> None:
        self.points = points

    def moments(self) -> tuple[Array, Array]:
        return _pooled(self.points, 0)

    def quantile(self, p: float) -> Array:
        return np.quantile(self.points, p, axis=0)

    def exceeds(self, threshold: Any) -> Array:
        return (self.points > threshold).mean(0)


class Indicator(Distribution):
    """1 with the given probability, and otherwise 0."""

    def __init__(self, probability: Array) -> None:
        self.probability = probability

    def moments(self) -> tuple[Array, Array]:
        return self.probability, self.probability * (1 - self.probability)

    def quantile(self, p: float) -> Array:
        return (self.probability > 1 - p).astype(float)

    def exceeds(self, threshold: Any) -> Array:
        return np.where(threshold < 0, 1, self.probability * (threshold < 1))


class Response(Distribution):
    """The likelihood, averaged over points of f."""

    def __init__(self, observations: Observations, values: Array, mean: Array, variance: Array) -> None:
        self.likelihood, self.arguments = observations.likelihood, observations.arguments(values[:, None])
        self.f = observations.own(spread_points(mean, variance))
        coarse = slice(None, None, max(len(mean) // 512, 1))
        self.few = observations.own(spread_points(mean[coarse], variance[coarse], 512))
        self.few_arguments = observations.arguments(values[coarse, None])

    def moments(self) -> tuple[Array, Array]:
        return _pooled(*self.likelihood.moments(self.f, **self.arguments), (0, 1))

    def _cdf(self, y: Any) -> Array:
        return self.likelihood.cdf(y, self.few, **self.few_arguments).mean((0, 1))

    def exceeds(self, threshold: Any) -> Array:
        return 1 - self._cdf(np.floor(threshold) if self.likelihood.discrete else threshold)

    def quantile(self, p: float) -> Array:
        means, variances = self.likelihood.moments(self.few, **self.few_arguments)
        centre = np.quantile(means, p, axis=(0, 1))
        width = np.sqrt(np.median(np.broadcast_to(variances, means.shape), axis=(0, 1)))
        width = np.where(np.isfinite(width), width, 1e-3 * np.abs(centre) + means.std((0, 1))) + 1e-12
        whole = self.likelihood.discrete
        if whole:
            centre, width = np.floor(np.minimum(centre, 1e15)), np.ceil(np.minimum(width, 1e15))
        low, high = centre - 2 * width, centre + 2 * width
        for _ in range(40):
            too_high, too_low, width = self._cdf(low) >= p, self._cdf(high) < p, high - low
            if not (too_high | too_low).any():
                break
            low, high = low - 2 * width * too_high, high + 2 * width * too_low
        return _solve_rising(self._cdf, p, low, high, whole)


def distribution(kind: str, observations: Observations, values: Array, mean: Array, variance: Array) -> Distribution:
    """`values` is (draw, parameter), and the normals of f are (draw, function, row)."""
    likelihood = observations.likelihood
    if kind == "noise":
        if isinstance(likelihood, VaryingGaussian):
            return Linked(NormalMixture(mean[:, 1], variance[:, 1]), Poisson())  # its mean is exp(f)
        return Empirical(np.broadcast_to(noise_of(observations, values), mean[:, 0].shape))
    if kind == "response" and likelihood.labelled:
        return Indicator(distribution("mean", observations, values, mean, variance).moments()[0])
    if isinstance(likelihood, Categorical):
        if kind == "mean":
            return Empirical(np.concatenate(likelihood.mean(spread_points(mean, variance))))
        basis = contrasts(mean.shape[1] + 1)
        return NormalMixture(basis @ mean, basis**2 @ variance)
    if kind == "response":
        if type(likelihood) is Gaussian:
            return NormalMixture(mean[:, 0], variance[:, 0] + noise_of(observations, values) ** 2)
        return Response(observations, values, mean, variance)
    mixture = NormalMixture(mean[:, 0], variance[:, 0])
    return mixture if kind == "latent" or type(likelihood).mean is Likelihood.mean else Linked(mixture, likelihood)


def noise_of(observations: Observations, values: Array) -> Array:
    if "noise" not in (arguments := observations.arguments(values)):
        raise GpostError(f"{type(observations.likelihood).__name__} has no noise. Ask for another `kind`.")
    return arguments["noise"]
