"""Amounts above zero, such as costs and concentrations."""

from collections.abc import Mapping
from math import log

import numpy as np
from numpy.random import Generator
from scipy import special

from gpost.spec.base import Array, Foreign
from gpost.spec.likelihoods.arguments import Own, Value
from gpost.spec.likelihoods.base import Likelihood
from gpost.spec.likelihoods.gaussian import normal_log_density, normal_log_tail, normal_tail_score
from gpost.spec.likelihoods.links import LOG, WIDE_LOG, Moments, ParameterLink, bounded_amplitude, log_normal_moments
from gpost.spec.likelihoods.locating import sd_of
from gpost.spec.likelihoods.records import Rule
from gpost.spec.likelihoods.support import POSITIVE, Support, above_zero, response_rule
from gpost.spec.priors import HalfNormal, LogNormal, Parameter, Prior, parameter

TINY = 1e-300  # stands for a draw that underflows to zero, which is outside the support


def log_or_less(y: Array) -> Array:
    """log y, and −∞ at or below zero."""
    return np.log(y, out=np.full(np.shape(y), -np.inf), where=np.greater(y, 0))


class Amounts(Likelihood):
    """A positive response whose scale is exp f, so that the terms multiply it."""

    log_concave = True

    def _check_argument(self, name: str, value: object) -> Parameter:
        return parameter(value, name)

    @property
    def support(self) -> Support:
        return POSITIVE

    def violations(self, y: Array, *args: Own, **arguments: Own) -> list[Rule]:
        positive = {name: arguments[name] for name in self.parameter_links}
        return [*above_zero(positive), response_rule(y, y <= 0, "above zero")]

    def typical(self, y: Array, *args: Own, **arguments: Own) -> tuple[float, float]:
        logs = np.log(y)
        return float(logs.mean()), sd_of(logs) or 1.0

    def default_amplitude(self, spread: float, multiplier: float = 1.0) -> Prior:
        return bounded_amplitude(spread, multiplier)


class GammaResponse(Amounts):
    """Positive amounts with mean μ = exp f and variance μ²/shape. In a formula, ``gamma``.

    Parameters
    ----------
    shape : prior, float, str, array of shape (row,), or Model, optional
        The larger, the less scatter: the coefficient of variation is 1/√shape. A `Model` is one of its log. The
        default is log-normal, with sigma 2 and median 2 / the variance of log y.

    Examples
    --------
    >>> import gpost
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "cost": [1.2, 0.7, 2.9, 3.1, 8.0, 6.5]}
    >>> list(gpost.fit("cost ~ x", data, likelihood="gamma", seed=1, cores=1).summary().index)
    ['shape', 'x', 'intercept']
    """

    shape: Foreign = None

    @property
    def parameter_links(self) -> Mapping[str, ParameterLink]:
        return {"shape": WIDE_LOG}

    def log_density(self, y: Array, f: Array, shape: Value) -> Array:
        log_y = np.log(y)
        log_ratio = log_y - f
        return shape * (log_ratio - np.exp(log_ratio)) + (shape * np.log(shape) - special.gammaln(shape) - log_y)

    def score(self, y: Array, f: Array, shape: Value) -> Array:
        return shape * (y * np.exp(-f) - 1)

    def slope(self, name: str, y: Array, f: Array, shape: Value) -> Array:
        log_ratio = np.log(y) - f
        return log_ratio - np.expm1(log_ratio) + (np.log(shape) - special.digamma(shape))

    def mean(self, f: Array) -> Array:
        return np.exp(f)

    def mean_moments(self, mean: Array, variance: Array) -> Moments:
        return log_normal_moments(mean, variance)

    def moments(self, f: Array, shape: Value) -> tuple[Value, Value]:
        mean = np.exp(f)
        return mean, mean**2 / shape

    def averaged_moments(self, mean: Array, variance: Array, shape: Value) -> Moments:
        centre, of_centre = log_normal_moments(mean, variance)
        return centre, of_centre + (centre**2 + of_centre) / shape

    def cdf(self, y: Array, f: Array, shape: Value) -> Array:
        return special.gammainc(shape, shape * np.maximum(y, 0) * np.exp(-f))

    def upper_tail(self, y: Array, f: Array, shape: Value) -> Array:
        return special.gammaincc(shape, shape * np.maximum(y, 0) * np.exp(-f))

    def sample(self, rng: Generator, f: Array, shape: Value) -> Array:
        return np.maximum(rng.gamma(shape, np.exp(f) / shape), TINY)

    def default(self, name: str, spread: float) -> Parameter:
        return LogNormal(log(2 / spread**2), 2)  # log y has a variance near 1/shape, and terms may explain half


class LogNormalResponse(Amounts):
    """log y ~ Normal(f, sigma), with predictions in the units of y. In a formula, ``lognormal``.

    exp f is the median, and the predicted mean is exp(f + sigma²/2).

    Parameters
    ----------
    sigma : prior, float, str, array of shape (row,), or Model, optional
        The sd of log y. A `Model` is one of its log. The default is HalfNormal(the sd of all the log responses).

    Examples
    --------
    >>> import gpost
    >>> gpost.LogNormalResponse(sigma=gpost.HalfNormal(0.5))
    LogNormalResponse(sigma=HalfNormal(0.5))
    """

    sigma: Foreign = None

    @property
    def parameter_links(self) -> Mapping[str, ParameterLink]:
        return {"sigma": LOG}

    def log_density(self, y: Array, f: Array, sigma: Value) -> Array:
        log_y = np.log(y)
        return normal_log_density(log_y - f, sigma) - log_y

    def score(self, y: Array, f: Array, sigma: Value) -> Array:
        return (np.log(y) - f) / sigma**2

    def slope(self, name: str, y: Array, f: Array, sigma: Value) -> Array:
        return (((np.log(y) - f) / sigma) ** 2 - 1) / sigma

    def mean(self, f: Array, sigma: Value) -> Array:
        return np.exp(f + sigma**2 / 2)

    def moments(self, f: Array, sigma: Value) -> tuple[Value, Value]:
        return log_normal_moments(f, np.asarray(sigma) ** 2)

    def averaged_moments(self, mean: Array, variance: Array, sigma: Value) -> Moments:
        return log_normal_moments(mean, variance + sigma**2)

    def cdf(self, y: Array, f: Array, sigma: Value) -> Array:
        return special.ndtr((log_or_less(y) - f) / sigma)

    def upper_tail(self, y: Array, f: Array, sigma: Value) -> Array:
        return special.ndtr((f - log_or_less(y)) / sigma)

    def log_tail(self, side: int, y: Array, f: Array, sigma: Value) -> Array:
        return normal_log_tail(side, np.log(y) - f, sigma)

    def tail_score(self, side: int, y: Array, f: Array, sigma: Value) -> Array:
        return normal_tail_score(side, np.log(y) - f, sigma)

    def sample(self, rng: Generator, f: Array, sigma: Value) -> Array:
        return np.exp(f + sigma * rng.standard_normal(f.shape))

    def default(self, name: str, spread: float) -> Parameter:
        return HalfNormal(spread)  # a half-t would leave the response no finite mean
