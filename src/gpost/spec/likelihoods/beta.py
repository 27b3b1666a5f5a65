"""Shares between 0 and 1, and successes out of trials whose probability is such a share."""

from collections.abc import Mapping
from math import log

import numpy as np
from numpy.random import Generator
from scipy import special

from gpost.spec.base import Array, Foreign
from gpost.spec.likelihoods.arguments import Own, Value
from gpost.spec.likelihoods.base import Likelihood
from gpost.spec.likelihoods.links import LOGIT_SPREAD, WIDE_LOG, ParameterLink, probability_amplitude
from gpost.spec.likelihoods.locating import sd_of
from gpost.spec.likelihoods.positive import TINY
from gpost.spec.likelihoods.proportions import checked_trials, log_choose, trial_rules
from gpost.spec.likelihoods.records import Rule, Scale, Unit
from gpost.spec.likelihoods.support import FRACTIONS, Support, above_zero, response_rule
from gpost.spec.priors import InverseGamma, LogNormal, Parameter, Prior, parameter

NEAREST_ONE = 1 - 2.0**-53  # stands for a draw that rounds to one, which is outside the support
MOST_SUMMED = 300  # trials, up to which adding probabilities is quicker than integrating
# A trapezoid rule in t, for a logit that lies sinh(t) sds from its mode. It reaches 27 sds, as the tails are long.
RULE_STEPS = np.linspace(-4, 4, 41)


def _shapes(f: Array, precision: Value) -> tuple[Array, Array]:
    """Those of the beta distribution with mean logit⁻¹(f)."""
    return precision * special.expit(f), precision * special.expit(-f)


class Shares(Likelihood):
    """A beta distribution with mean logit⁻¹(f), and shapes that add up to `precision`."""

    @property
    def parameter_links(self) -> Mapping[str, ParameterLink]:
        return {"precision": WIDE_LOG}

    def mean(self, f: Array) -> Array:
        return special.expit(f)

    def default_amplitude(self, spread: float, multiplier: float = 1.0) -> Prior:
        return probability_amplitude(spread, multiplier)


class BetaResponse(Shares):
    """Shares strictly between 0 and 1, with mean μ = logit⁻¹(f). In a formula, ``beta``.

    Parameters
    ----------
    precision : prior, float, str, array of shape (row,), or Model, optional
        The variance is μ(1 − μ) / (1 + precision). A `Model` is one of its log. The default is log-normal, with
        sigma 2 and the median at which the terms would explain half the variance of logit y.

    Examples
    --------
    >>> import gpost
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "cover": [0.1, 0.3, 0.25, 0.6, 0.7, 0.9]}
    >>> list(gpost.fit("cover ~ x", data, likelihood="beta", seed=1, cores=1).summary().index)
    ['precision', 'x', 'intercept']
    """

    precision: Foreign = None

    def _check_argument(self, name: str, value: object) -> Parameter:
        return parameter(value, name)

    @property
    def support(self) -> Support:
        return FRACTIONS

    def log_density(self, y: Array, f: Array, precision: Value) -> Array:
        a, b = _shapes(f, precision)
        log_beta = special.gammaln(a) + special.gammaln(b) - special.gammaln(precision)
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - log_beta

    def score(self, y: Array, f: Array, precision: Value) -> Array:
        a, b = _shapes(f, precision)
        return a * b / precision * (special.logit(y) - special.digamma(a) + special.digamma(b))

    def slope(self, name: str, y: Array, f: Array, precision: Value) -> Array:
        a, b = _shapes(f, precision)
        weighted = a * (np.log(y) - special.digamma(a)) + b * (np.log1p(-y) - special.digamma(b))
        return weighted / precision + special.digamma(precision)

    def moments(self, f: Array, precision: Value) -> tuple[Value, Value]:
        mean = special.expit(f)
        return mean, mean * special.expit(-f) / (1 + precision)

    def cdf(self, y: Array, f: Array, precision: Value) -> Array:
        return special.betainc(*_shapes(f, precision), np.clip(y, 0, 1))

    def upper_tail(self, y: Array, f: Array, precision: Value) -> Array:
        return self.cdf(1 - y, -f, precision)

    def sample(self, rng: Generator, f: Array, precision: Value) -> Array:
        return np.clip(rng.beta(*np.maximum(_shapes(f, precision), TINY)), TINY, NEAREST_ONE)

    def violations(self, y: Array, **arguments: Own) -> list[Rule]:
        return [*above_zero(arguments), response_rule(y, (y <= 0) | (y >= 1), "above 0 and below 1")]

    def typical(self, y: Array, **arguments: Own) -> tuple[float, float]:
        # Shares next to an end have far logits that say little about the mean.
        return float(special.logit(y.mean())), min(sd_of(special.logit(y)), LOGIT_SPREAD) or 1.0

    def default_at(self, name: str, scale: Scale) -> Parameter:
        # logit y has a variance near 1 / (precision · μ(1 − μ)).
        share = special.expit(scale.centre) * special.expit(-scale.centre)
        return LogNormal(log(2 / (share * scale.spread**2)), 2)


class BetaBinomial(Shares):
    """Successes out of trials, with more scatter than `Binomial` allows. In a formula, ``beta_binomial(trials=n)``.

    Each row has a probability of its own, from a beta distribution. The predicted mean is that of the probability,
    logit⁻¹(f).

    Parameters
    ----------
    trials : int, str or array of shape (row,)
        One number for all rows, a column's name, or a number for each row.
    precision : prior, float, str, array of shape (row,), or Model, optional
        The larger, the nearer to binomial: two trials of a row have the correlation 1 / (1 + precision). A `Model`
        is one of its log. The default is InverseGamma(1, 3).

    Examples
    --------
    >>> import gpost
    >>> gpost.BetaBinomial(trials="litter")
    BetaBinomial(trials='litter')
    """

    trials: Foreign = None
    precision: Foreign = None

    discrete = True

    def _check_argument(self, name: str, value: object) -> Parameter:
        return checked_trials(value, type(self).__name__) if name == "trials" else parameter(value, name)

    @property
    def mean_unit(self) -> Unit:
        return Unit("trials", "trial")

    def log_density(self, y: Array, f: Array, trials: Value, precision: Value) -> Array:
        a, b = _shapes(f, precision)
        of_successes = special.gammaln(a + y) - special.gammaln(a)
        of_failures = special.gammaln(b + (trials - y)) - special.gammaln(b)
        of_trials = special.gammaln(precision + trials) - special.gammaln(precision)
        return of_successes + of_failures + (log_choose(trials, y) - of_trials)

    def _shape_slopes(self, y: Array, a: Array, b: Array, trials: Value) -> tuple[Array, Array]:
        """The derivatives of the log density in each shape, less what they have in common."""
        return special.digamma(a + y) - special.digamma(a), special.digamma(b + (trials - y)) - special.digamma(b)

    def score(self, y: Array, f: Array, trials: Value, precision: Value) -> Array:
        a, b = _shapes(f, precision)
        in_a, in_b = self._shape_slopes(y, a, b, trials)
        return a * b / precision * (in_a - in_b)

    def slope(self, name: str, y: Array, f: Array, trials: Value, precision: Value) -> Array:
        a, b = _shapes(f, precision)
        in_a, in_b = self._shape_slopes(y, a, b, trials)
        return (a * in_a + b * in_b) / precision + special.digamma(precision) - special.digamma(precision + trials)

    def moments(self, f: Array, trials: Value, precision: Value) -> tuple[Value, Value]:
        mean = trials * special.expit(f)
        return mean, mean * special.expit(-f) * (precision + trials) / (precision + 1)

    def cdf(self, y: Array, f: Array, trials: Value, precision: Value) -> Array:
        successes = np.clip(np.floor(y), 0, np.maximum(trials - 1, 0))
        method = _summed_cdf if np.max(trials, initial=0) <= MOST_SUMMED else _integrated_cdf
        inside = method(successes, np.maximum(trials, 1), *np.maximum(_shapes(f, precision), TINY))
        return np.where(y < 0, 0, np.where(y >= trials, 1, np.minimum(inside, 1)))

    def upper_tail(self, y: Array, f: Array, trials: Value, precision: Value) -> Array:
        return self.cdf(trials - np.floor(y) - 1, -f, trials, precision)  # of the failures

    def sample(self, rng: Generator, f: Array, trials: Value, precision: Value) -> Array:
        probability = rng.beta(*np.maximum(_shapes(f, precision), TINY))
        return rng.binomial(np.asarray(trials, dtype=np.int64), probability)

    def violations(self, y: Array, trials: Value, **arguments: Own) -> list[Rule]:
        return [*above_zero(arguments), *trial_rules(y, trials)]

    def typical(self, y: Array, **arguments: Own) -> tuple[float, float]:
        return 0.0, LOGIT_SPREAD

    def default(self, name: str, spread: float) -> Parameter:
        return InverseGamma(1, 3)  # 1/precision is exponential, so the binomial limit stays in reach


def _summed_cdf(y: Array, trials: Array, a: Array, b: Array) -> Array:
    """Each probability is the one before times a ratio. They are added in logs, as the first may underflow."""
    log_term = special.betaln(a, b + trials) - special.betaln(a, b)
    total = np.exp(log_term) + np.zeros(np.shape(y))
    for count in range(1, int(y.max(initial=0)) + 1):
        failures = np.maximum(trials - count, 0)
        log_term += np.log((failures + 1) / count * (a + (count - 1)) / (b + failures))
        total += np.exp(np.where(count <= y, log_term, -np.inf))
    return total


def _integrated_cdf(y: Array, trials: Array, a: Array, b: Array) -> Array:
    """At most y succeed if p ~ Beta(a, b) is below q ~ Beta(y + 1, trials − y), the next of the trials' uniforms.

    The cdf of the wider of the two is averaged over the narrower. p < q is also 1 − q < 1 − p, which swaps them.
    """
    of_p = a, b
    of_q = y + 1, trials - y
    is_q_narrower = 1 / of_q[0] + 1 / of_q[1] < 1 / a + 1 / b  # the variances of their logits
    first, second = (np.where(is_q_narrower, own, other) for own, other in zip(of_q, of_p[::-1], strict=True))
    wider = [np.where(is_q_narrower, own, other) for own, other in zip(of_p, of_q[::-1], strict=True)]
    mode = np.log(first / second)
    sd = np.sqrt(1 / first + 1 / second)
    log_peak = first * special.log_expit(mode) + second * special.log_expit(-mode)
    total = np.zeros(mode.shape)
    weights = np.zeros(mode.shape)
    for step in RULE_STEPS:
        x = mode + sd * np.sinh(step)
        weight = np.cosh(step) * np.exp(first * special.log_expit(x) + second * special.log_expit(-x) - log_peak)
        total += weight * special.betainc(*wider, special.expit(x))
        weights += weight
    return total / weights
