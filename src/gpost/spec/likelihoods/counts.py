"""Counts with a log link."""

from collections.abc import Mapping

import numpy as np
from numpy.random import Generator
from scipy import special

from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign, number
from gpost.spec.likelihoods.arguments import Own, Value
from gpost.spec.likelihoods.base import Likelihood
from gpost.spec.likelihoods.links import LOG, Moments, ParameterLink, log_normal_moments, softplus
from gpost.spec.likelihoods.locating import locating_rows, sd_of_log_rates
from gpost.spec.likelihoods.records import Rule, Unit
from gpost.spec.likelihoods.support import above_zero, not_counts, response_rule
from gpost.spec.priors import InverseGamma, Parameter, Prior, parameter

MANY_ZEROS = 0.2  # as a share of the counts
LARGEST_MEAN = 1e18  # that NumPy's generator takes


def draw_poisson(rng: Generator, mean: Array) -> Array:
    return rng.poisson(np.minimum(mean, LARGEST_MEAN))


class Counts(Likelihood):
    """Counts with mean exposure · exp(f)."""

    exposure: Foreign = 1.0

    discrete = True
    log_concave = True

    def _check_argument(self, name: str, value: object) -> Parameter:
        if name != "exposure":
            return parameter(value, name)
        if isinstance(value, Prior):
            raise GpostError("exposure is known, not sampled. Give a number, a column's name or an array.")
        return 1.0 if value is None else number(value, name, positive=True)

    def mean(self, f: Array) -> Array:
        return np.exp(f)

    def mean_moments(self, mean: Array, variance: Array) -> Moments:
        return log_normal_moments(mean, variance)

    @property
    def mean_unit(self) -> Unit | None:
        if np.array_equal(self.exposure, 1.0):
            return None
        return Unit("exposure", self.exposure if isinstance(self.exposure, str) else "exposure")

    def violations(self, y: Array, exposure: Value, **others: Own) -> list[Rule]:
        return [
            Rule(exposure <= 0, "exposure must be above zero"),
            *above_zero({name: others[name] for name in self.parameter_links}),
            response_rule(y, not_counts(y), "a whole number from 0 up"),
        ]

    def typical(self, y: Array, exposure: Value, **others: Own) -> tuple[float, float]:
        exposures = np.broadcast_to(exposure, y.shape)
        rate = (y.sum() + 0.5) / exposures.sum()
        log_rates = np.log((y + 0.5) / (exposures + 0.5 / rate))  # half a count at the overall rate spares log 0
        spread = max(float(log_rates.std()), 1.0)
        if np.mean(y == 0) > MANY_ZEROS:
            some = locating_rows(len(y))
            spread = max(spread, sd_of_log_rates(y[some], rate * exposures[some]))
        return float(np.log(rate)), spread


class Poisson(Counts):
    """y ~ Poisson(exposure · exp f). The predicted mean is the rate per unit of exposure.

    Parameters
    ----------
    exposure : float, str or array of shape (row,), default 1
        The time, area or population behind each count: one number, a column's name, or a number for each row.

    Examples
    --------
    >>> import gpost
    >>> gpost.Poisson(exposure="years")
    Poisson(exposure='years')
    """

    def log_density(self, y: Array, f: Array, exposure: Value) -> Array:
        return y * f - exposure * np.exp(f) + (y * np.log(exposure) - special.gammaln(y + 1))

    def score(self, y: Array, f: Array, exposure: Value) -> Array:
        return y - exposure * np.exp(f)

    def moments(self, f: Array, exposure: Value) -> tuple[Value, Value]:
        mean = exposure * np.exp(f)
        return mean, mean

    def averaged_moments(self, mean: Array, variance: Array, exposure: Value) -> Moments:
        rate, of_rate = log_normal_moments(mean + np.log(exposure), variance)
        return rate, rate + of_rate

    def cdf(self, y: Array, f: Array, exposure: Value) -> Array:
        return np.where(y < 0, 0, special.pdtr(np.maximum(y, 0), exposure * np.exp(f)))

    def upper_tail(self, y: Array, f: Array, exposure: Value) -> Array:
        return np.where(y < 0, 1, special.pdtrc(np.maximum(y, 0), exposure * np.exp(f)))

    def sample(self, rng: Generator, f: Array, exposure: Value) -> Array:
        return draw_poisson(rng, exposure * np.exp(f))


class NegativeBinomial(Counts):
    """Counts with mean μ = exposure · exp f and variance μ + μ²/dispersion.

    Parameters
    ----------
    exposure : float, str or array of shape (row,), default 1
        As for `Poisson`.
    dispersion : prior, float, str, array of shape (row,), or Model, optional
        The larger, the nearer to Poisson. A `Model` is one of its log. The default is InverseGamma(1, 1).

    Examples
    --------
    >>> import gpost
    >>> gpost.NegativeBinomial(dispersion=gpost.LogNormal(2, 1))
    NegativeBinomial(dispersion=LogNormal(2, 1))
    """

    dispersion: Foreign = None

    @property
    def parameter_links(self) -> Mapping[str, ParameterLink]:
        return {"dispersion": LOG}

    def log_density(self, y: Array, f: Array, exposure: Value, dispersion: Value) -> Array:
        log_odds = f + np.log(exposure / dispersion)
        constant = np.log(y + dispersion) + special.betaln(y + 1, dispersion)
        return y * log_odds - (y + dispersion) * softplus(log_odds) - constant

    def score(self, y: Array, f: Array, exposure: Value, dispersion: Value) -> Array:
        return y - (y + dispersion) * special.expit(f + np.log(exposure / dispersion))

    def slope(self, name: str, y: Array, f: Array, exposure: Value, dispersion: Value) -> Array:
        of_constant = special.digamma(y + dispersion) - special.digamma(dispersion)
        log_odds = f + np.log(exposure / dispersion)
        return of_constant - softplus(log_odds) - self.score(y, f, exposure, dispersion) / dispersion

    def moments(self, f: Array, exposure: Value, dispersion: Value) -> tuple[Value, Value]:
        mean = exposure * np.exp(f)
        return mean, mean + mean**2 / dispersion

    def averaged_moments(self, mean: Array, variance: Array, exposure: Value, dispersion: Value) -> Moments:
        rate, of_rate = log_normal_moments(mean + np.log(exposure), variance)
        return rate, rate + of_rate + (rate**2 + of_rate) / dispersion

    def cdf(self, y: Array, f: Array, exposure: Value, dispersion: Value) -> Array:
        failure = special.expit(-f - np.log(exposure / dispersion))
        return np.where(y < 0, 0, special.betainc(dispersion, np.maximum(y, 0) + 1, failure))

    def upper_tail(self, y: Array, f: Array, exposure: Value, dispersion: Value) -> Array:
        success = special.expit(f + np.log(exposure / dispersion))
        return np.where(y < 0, 1, special.betainc(np.maximum(y, 0) + 1, dispersion, success))

    def sample(self, rng: Generator, f: Array, exposure: Value, dispersion: Value) -> Array:
        return draw_poisson(rng, rng.gamma(dispersion, exposure * np.exp(f) / dispersion))

    def default(self, name: str, spread: float) -> Parameter:
        return InverseGamma(1, 1)  # 1/dispersion is exponential, so the Poisson limit stays in reach
