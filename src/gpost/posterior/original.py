"""Predictions of a transformed response, such as log(y), on the scale of y itself.

A new response and f are taken back through the transform. The mean is not: it is E[y | f], which under a log is
exp(f + noise²/2), so that it averages to the mean of a new response and adds up over rows.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpost.data.transforms import Transform
from gpost.errors import GpostError
from gpost.inference.observations import Observations
from gpost.posterior.averages import joint_moments_by_draw, pooled_if_stable
from gpost.posterior.mixtures import Distribution, NormalMixture, spread_points
from gpost.posterior.normals import Normals
from gpost.posterior.predictive import KINDS, MEAN_POINTS, Empirical, distribution, noise_variance
from gpost.posterior.record import Posterior
from gpost.spec.base import Array, flag
from gpost.spec.likelihoods.links import Moments


def transform_of(posterior: Posterior) -> Transform:
    """That of the response. Labels have none."""
    encoding = posterior.encoding
    return Transform(encoding.response) if encoding.labels else Transform.of(encoding.response)


def to_undo(posterior: Posterior, original: object, kind: str, derivative: str | None = None) -> Transform | None:
    """The transform that a request with this `original` must undo, if any."""
    transform = transform_of(posterior)
    if not (flag(original, "original") and transform):
        return None
    likelihood = posterior.assembly.likelihood
    fitted = posterior.encoding.response
    if derivative is not None or kind not in KINDS:
        what = "A slope" if kind in KINDS else f"The {kind}"
        raise GpostError(f"{what} is that of {fitted}, and has no original scale. Leave out `original`.")
    if kind != "response" and not likelihood.mean_is_latent:
        raise GpostError("Under this likelihood only a new response has an original scale. Pass kind='response'.")
    if kind == "mean" and not likelihood.normal:
        raise GpostError(
            f"The mean of {transform.source} may be infinite unless the noise of {fitted} is Gaussian. Pass "
            "kind='latent' for its median, or kind='response' for a new observation."
        )
    return transform


def _moments_given_f(transform: Transform, observations: Observations, f: Array, values: Array) -> Moments:
    """Of y, under normal noise."""
    mean, variance = observations.likelihood.moments(observations.own(f), **observations.arguments(values))
    return transform.moments(np.asarray(mean), np.asarray(variance))


def expected(transform: Transform, observations: Observations, f: Array, values: Array) -> Array:
    """E[y | f] as (..., row), for f (..., function, row)."""
    return _moments_given_f(transform, observations, f, values)[0]


class Undone(Distribution):
    """y, from the distribution of t = T(y) and a function that gives the moments of y under each draw."""

    def __init__(self, fitted: Distribution, transform: Transform, by_draw: Callable[[], Moments]) -> None:
        self.fitted = fitted
        self.transform = transform
        self.by_draw = by_draw

    def moments(self) -> Moments:
        return pooled_if_stable(*self.by_draw())

    def quantile(self, p: float) -> Array:
        return self.transform.undo(self.fitted.quantile(p))

    def exceeds(self, threshold: Array) -> Array:
        t = self.transform.apply(threshold.astype(float))
        is_below_all = np.isneginf(t)
        return np.where(is_below_all, 1.0, self.fitted.exceeds(np.where(is_below_all, 0.0, t)))


class ExpectedValues(Distribution):
    """E[y | f] at points of f, each with its own draw's noise."""

    def __init__(self, transform: Transform, observations: Observations, normals: Normals) -> None:
        self.transform = transform
        self.observations = observations
        self.normals = normals

    @cached_property
    def _points(self) -> Empirical:
        f = spread_points(self.normals.mean, self.normals.variance, MEAN_POINTS)
        means = expected(self.transform, self.observations, f, self.normals.values[:, None])
        return Empirical(means.reshape(-1, means.shape[-1]))

    def moments(self) -> Moments:
        def given_f(f: Array, rows: Array) -> Moments:
            return expected(self.transform, self.observations[rows], f, self.normals.values), np.zeros(1)

        return pooled_if_stable(*joint_moments_by_draw(given_f, self.normals.mean, self.normals.variance))

    def quantile(self, p: float) -> Array:
        return self._points.quantile(p)

    def exceeds(self, threshold: Array) -> Array:
        return self._points.exceeds(threshold)


def _of_normals(transform: Transform, means: Array, variances: Array) -> Distribution:
    return Undone(NormalMixture(means, variances), transform, lambda: transform.moments(means, variances))


def _response_moments(transform: Transform, observations: Observations, normals: Normals) -> Moments:
    """(draw, row), under any likelihood but the conjugate one."""
    likelihood = observations.likelihood
    if likelihood.normal:

        def given_f(f: Array, rows: Array) -> Moments:
            return _moments_given_f(transform, observations[rows], f, normals.values)

        return joint_moments_by_draw(given_f, normals.mean, normals.variance)
    if transform.has_logarithm and likelihood.additive and not likelihood.log_concave:
        infinite = np.full(normals.mean[:, 0].shape, np.inf)  # as E exp(t) is, for a t with heavy tails
        return infinite, infinite
    f = observations.own(spread_points(normals.mean, normals.variance, MEAN_POINTS))
    t = likelihood.sample(np.random.default_rng(0), f, **observations.arguments(normals.values[:, None]))
    y = transform.undo(t)
    return y.mean(1), y.var(1)


def on_scale(transform: Transform | None, kind: str, observations: Observations, normals: Normals) -> Distribution:
    """The distribution of one kind of prediction, with the transform undone if there is one."""
    if transform is None:
        return distribution(kind, observations, normals)
    means = normals.mean[:, 0]
    variances = normals.variance[:, 0]
    if kind == "latent":
        return _of_normals(transform, means, variances)
    if observations.likelihood.conjugate:
        noise = noise_variance(observations, normals.values)
        if kind == "response":
            return _of_normals(transform, means, variances + noise)
        if transform.rate:
            return _of_normals(transform, means + transform.rate * noise / 2, variances)
    if kind == "mean":
        return ExpectedValues(transform, observations, normals)
    fitted = distribution(kind, observations, normals)
    return Undone(fitted, transform, lambda: _response_moments(transform, observations, normals))
