"""Predictive distributions of each kind, built from the normals of f. Nothing here is random."""

from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from gpost.errors import GpostError
from gpost.inference.observations import Observations
from gpost.inference.propagation import lattice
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
        for _ in range(18):  # bisection for the f at which the mean passes the threshold
            above = self.likelihood.mean(middle := (low + high) / 2) > threshold
            low, high = np.where(above, low, middle), np.where(above, middle, high)
        return self.mixture.exceeds(high)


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
    """The likelihood, averaged over points of f. Its cdf is dear, and so gets fewer points than its moments."""

    def __init__(self, observations: Observations, values: Array, mean: Array, variance: Array) -> None:
        self.observations, self.likelihood = observations, observations.likelihood
        self.values, self.normals = values[:, None], (mean, variance)
        coarse = slice(None, None, max(len(mean) // 512, 1))
        self.few, self.few_values = (
            observations.own(spread_points(mean[coarse], variance[coarse], 512)),
            values[coarse, None],
        )

    def moments(self) -> tuple[Array, Array]:
        f = self.observations.own(spread_points(*self.normals))
        return _pooled(*self.likelihood.moments(f, **self.observations.arguments(self.values)), (0, 1))

    def _cdf(self, y: Any, rows: Any = slice(None)) -> Array:
        arguments = self.observations[rows].arguments(self.few_values)
        return self.likelihood.cdf(y, self.few[..., rows], **arguments).mean((0, 1))

    def exceeds(self, threshold: Any) -> Array:
        return 1 - self._cdf(np.floor(threshold) if self.likelihood.discrete else threshold)

    @cached_property
    def _rough(self) -> tuple[Array, Array, Array]:
        """The median of the means, their spread below and above it, and the sd about them."""
        means, variances = self.likelihood.moments(self.few, **self.observations.arguments(self.few_values))
        means, variances = (np.sort(np.concatenate(each), 0) for each in np.broadcast_arrays(means, variances))
        low, middle, high = means[(np.array([0.05, 0.5, 0.95]) * len(means)).astype(int)]
        sd = np.sqrt(variances[len(variances) // 2])
        sd = np.where(np.isfinite(sd), sd, 1e-3 * np.abs(middle) + high - low)
        return middle, np.array([middle - low, high - middle]) / ndtri(0.95), sd

    def quantile(self, p: float) -> Array:
        """Secants on the normal scale, kept inside a bracket. Each row stops by itself."""
        (middle, spreads, sd), target, whole = self._rough, ndtri(p), self.likelihood.discrete
        width = np.minimum(np.hypot(spreads[int(p > 0.5)], sd), 1e15) + 1e-300  # the change of y per unit of score
        x, result, rows = np.minimum(middle, 1e15) + target * width, np.empty(len(sd)), np.arange(len(sd))
        low, high, last, last_gap = np.outer([-np.inf, np.inf, np.nan, np.nan], np.ones(len(x)))
        for step in range(200):
            x = np.clip(np.floor(x), low + 1, high - 1) if whole else x
            cdf = self._cdf(x, rows)
            gap, reached = ndtri(np.clip(cdf, 1e-15, 1 - 1e-15)) - target, cdf >= p
            low, high, secant = np.where(reached, low, x), np.where(reached, x, high), (x - last) / (gap - last_gap)
            width = np.where(secant > 0, np.minimum(secant, 4 * width), width * (4 if step else 1))
            new = x - gap * width
            result[rows] = high if whole else np.clip(new, low, high)
            done = high - low <= np.maximum(whole, 1e-14 * np.abs(x))
            done |= ~np.isfinite(gap) if whole else ~(np.abs(gap) > (0.03 if step else 0.003))
            halve = np.isfinite(high - low) & ((new <= low) | (new > high) | (step % 4 == 3))
            state = np.where(halve, (low + high) / 2, new), low, high, x, gap, width, rows
            x, low, high, last, last_gap, width, rows = (each[~done] for each in state)
            if not len(rows):
                break
        return result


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
