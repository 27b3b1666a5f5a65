"""Amounts that are often exactly zero: a Poisson number of gamma amounts, added up."""

from collections.abc import Callable, Mapping
from math import exp, log
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special

from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign, number
from gpost.spec.likelihoods.arguments import Own, Value, between
from gpost.spec.likelihoods.base import Likelihood
from gpost.spec.likelihoods.counts import draw_poisson
from gpost.spec.likelihoods.links import WIDE_LOG, Moments, ParameterLink, log_normal_moments, logit_between
from gpost.spec.likelihoods.locating import sd_of
from gpost.spec.likelihoods.records import Rule, Scale
from gpost.spec.likelihoods.support import POSITIVE, Support, above_zero, as_terms, response_rule
from gpost.spec.priors import LogNormal, Parameter, Uniform, parameter

POWERS = 1.05, 1.95  # nearer to 1 the density has a peak at each multiple of one amount, and at 2 there are no zeros
POWER_LINK = logit_between(*POWERS)

# The series over the number of amounts. Its terms are bell-shaped, so a wide bell needs only every few of them: with
# so many to an sd, the trapezoid rule errs by exp(−2π² · 1.5²), which is nothing.
TERMS_PER_SD = 1.5
REACH = 6.5  # sds either side of the largest term
WINDOW = np.arange(41.0)  # the terms that then cover that reach
MOST_SHARED = 150  # terms, up to which all rows take the same ones, and so share their gamma functions
NEGLIGIBLE = 1e-10  # the probability of a number of amounts that the cdf leaves out


class Compound(NamedTuple):
    """Poisson(`rate`) amounts, each Gamma(`shape`) times `size`."""

    rate: Array
    shape: Value
    size: Array

    @classmethod
    def of(cls, f: Array, dispersion: Value, power: Value, reference: Value) -> "Compound":
        rate = np.exp((2 - power) * (f - np.log(reference))) / (dispersion * (2 - power))
        shape = (2 - power) / (power - 1)
        return cls(rate, shape, np.exp(f) / (rate * shape))


class Series(NamedTuple):
    log_sum: Array
    mean_count: Array  # the expected number of amounts, given their total


def _series(y: Array, dispersion: Value, power: Value) -> Series:
    """Σ zʲ / (j! Γ(j · shape)) over j ≥ 1, the part of the density at y > 0 that is free of f (Dunn and Smyth 2005)."""
    shape = np.asarray((2 - power) / (power - 1))
    log_z = shape * np.log(y / (power - 1)) - (1 + shape) * np.log(dispersion) - np.log(2 - power)
    likeliest = y ** (2 - power) / ((2 - power) * dispersion)
    sd = np.sqrt(likeliest * (power - 1))
    most = np.max(likeliest + REACH * (sd + 1), initial=1)
    is_shared = most <= (MOST_SHARED if shape.size < log_z.size else len(WINDOW))
    if is_shared:
        stride = np.ones(1)
        counts = np.arange(1, most + 1)
    else:
        stride = np.maximum(np.floor(sd / TERMS_PER_SD), 1)
        first = np.maximum(np.round(likeliest) - stride * (len(WINDOW) // 2 - 1), 1)
        counts = first[..., None] + stride[..., None] * WINDOW
    logs = counts * log_z[..., None] - (special.gammaln(counts + 1) + special.gammaln(counts * shape[..., None]))
    highest = logs.max(-1)
    terms = np.exp(np.maximum(logs - highest[..., None], -200))  # subnormal numbers are slow
    total = terms.sum(-1)
    return Series(highest + np.log(total * stride), np.vecdot(terms, counts) / total)


def _over_counts(incomplete_gamma: Callable[[Array, Array], Array], y: Array, parts: Compound) -> Array:
    """Σ P(j amounts) · incomplete_gamma(j · shape, y / size) over j ≥ 1."""
    broadcast = np.broadcast_arrays(parts.rate, parts.shape, np.maximum(y, 0) / parts.size)
    rate, shape, x = (each.ravel() for each in broadcast)
    stride = np.maximum(np.floor(np.sqrt(rate / (1 + shape)) / TERMS_PER_SD), 1)
    count = np.maximum(np.floor(rate - REACH * np.sqrt(rate)), 1)
    log_rate = np.log(rate)
    total = np.zeros(len(rate))
    going = np.flatnonzero(np.isfinite(log_rate))
    while len(going):
        j = count[going]
        weight = stride[going] * np.exp(j * log_rate[going] - rate[going] - special.gammaln(j + 1))
        term = incomplete_gamma(j * shape[going], x[going])
        total[going] += weight * term
        count[going] += stride[going]
        is_past = (j > rate[going]) & (weight < NEGLIGIBLE)
        going = going[~is_past & (count[going] > j) & (j < rate[going] + 2 * REACH * (np.sqrt(rate[going]) + 1))]
    return total.reshape(broadcast[0].shape)


class Tweedie(Likelihood):
    """Amounts from 0 up, such as rainfall, catches and claims, with mean μ = exp f. In a formula, ``tweedie``.

    The variance is dispersion · reference² · (μ / reference)^power, and exactly 0 has a probability of its own.

    Parameters
    ----------
    dispersion : prior, float, str, array of shape (row,), or Model, optional
        The squared coefficient of variation where μ = `reference`. A `Model` is one of its log. The default is
        LogNormal(0, 2).
    power : prior, float, str, array of shape (row,), or Model, optional
        Between 1, which is like Poisson, and 2, which is gamma. The default is Uniform(1.05, 1.95), and a `Model` is
        one of its logit within that range.
    reference : float, optional
        With 1, the variance is the textbook's dispersion · μ^power. That is the default where a number, a prior or
        a column is given for `dispersion`. Otherwise it is the mean response, which frees `dispersion` of units.

    Examples
    --------
    >>> import gpost
    >>> gpost.Tweedie(power=1.5)
    Tweedie(power=1.5)
    """

    dispersion: Foreign = None
    power: Foreign = None
    reference: Foreign = None

    log_concave = True
    cdf_terms = 12

    def _checked(self, name: str, value: Foreign) -> object:
        if name == "reference":
            return None if value is None else number(value, name, positive=True)
        return super()._checked(name, value)

    def _check_argument(self, name: str, value: object) -> Parameter:
        return between(value, name, 1, 2) if name == "power" else parameter(value, name)

    @property
    def parameter_links(self) -> Mapping[str, ParameterLink]:
        return {"dispersion": WIDE_LOG, "power": POWER_LINK}

    @property
    def support(self) -> Support:
        return POSITIVE._replace(has_zero=True)

    def log_density(self, y: Array, f: Array, dispersion: Value, power: Value, reference: Value) -> Array:
        parts = Compound.of(f, dispersion, power, reference)
        amounts = _without_zeros(y)
        free_of_f = _series(amounts / reference, dispersion, power).log_sum - np.log(amounts)
        return np.where(y > 0, free_of_f, 0) - parts.rate - y / parts.size

    def score(self, y: Array, f: Array, dispersion: Value, power: Value, reference: Value) -> Array:
        log_ratio = f - np.log(reference)
        return (y * np.exp(-f) - 1) * np.exp((2 - power) * log_ratio) / dispersion

    def slope(self, name: str, y: Array, f: Array, dispersion: Value, power: Value, reference: Value) -> Array:
        if name != "dispersion":
            return super().slope(name, y, f, dispersion=dispersion, power=power, reference=reference)
        parts = Compound.of(f, dispersion, power, reference)
        count = np.where(y > 0, _series(_without_zeros(y) / reference, dispersion, power).mean_count, 0)
        return (parts.rate + y / parts.size - (1 + parts.shape) * count) / dispersion

    def mean(self, f: Array) -> Array:
        return np.exp(f)

    def mean_moments(self, mean: Array, variance: Array) -> Moments:
        return log_normal_moments(mean, variance)

    def moments(self, f: Array, dispersion: Value, power: Value, reference: Value) -> tuple[Value, Value]:
        return np.exp(f), dispersion * reference ** (2 - power) * np.exp(power * f)

    def averaged_moments(
        self, mean: Array, variance: Array, dispersion: Value, power: Value, reference: Value
    ) -> Moments:
        centre, of_centre = log_normal_moments(mean, variance)
        _, within = self.moments(mean + power * variance / 2, dispersion, power, reference)  # from E exp(power f)
        return centre, of_centre + within

    def cdf(self, y: Array, f: Array, **arguments: Own) -> Array:
        parts = Compound.of(f, **arguments)
        above_zero = _over_counts(special.gammainc, y, parts) if np.any(y > 0) else 0
        return np.where(y < 0, 0, np.minimum(np.exp(-parts.rate) + above_zero, 1))

    def upper_tail(self, y: Array, f: Array, **arguments: Own) -> Array:
        return np.where(y < 0, 1, np.minimum(_over_counts(special.gammaincc, y, Compound.of(f, **arguments)), 1))

    def sample(self, rng: Generator, f: Array, **arguments: Own) -> Array:
        parts = Compound.of(f, **arguments)
        return rng.gamma(draw_poisson(rng, parts.rate) * parts.shape, parts.size)

    def violations(self, y: Array, dispersion: Value | None, power: Value | None, **others: Own) -> list[Rule]:
        rules = above_zero({"dispersion": dispersion})
        if power is not None:
            rules.append(Rule((power <= 1) | (power >= 2), f"power must lie between 1 and 2{as_terms('power')}"))
        return [*rules, response_rule(y, y < 0, "0 or more")]

    def typical(self, y: Array, **arguments: Own) -> tuple[float, float]:
        amounts = y[y > 0]
        if not len(amounts):
            raise GpostError("Every response is 0, so Tweedie has no scale for the amounts. Check the column.")
        hidden_by_zeros = log(len(y) / len(amounts))  # the means of the rows that are zero lie lower
        return log(y.mean()), float(np.hypot(sd_of(np.log(amounts)), hidden_by_zeros)) or 1.0

    def default_at(self, name: str, scale: Scale) -> Parameter:
        if name == "reference":
            return exp(scale.centre) if self.dispersion is None or "dispersion" in self.modelled else 1.0
        if name == "power":
            return Uniform(*POWERS)
        if self.reference is None:
            return LogNormal(0, 2)
        gap = scale.centre - log(self.reference)  # a stated reference gives it units, to the power 2 − power
        return LogNormal(gap / 2, float(np.hypot(2, gap / 3)))


def _without_zeros(y: Array) -> Array:
    """With the least amount in place of each zero, whose series is short and is not used."""
    amounts = y[y > 0]
    return np.where(y > 0, y, amounts.min() if len(amounts) else 1.0)
