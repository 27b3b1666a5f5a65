"""Likelihoods of labels, proportions and counts."""

from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from scipy import special

from gpost.errors import GpostError
from gpost.spec.base import Array, choice, count, number
from gpost.spec.likelihoods import LOCATING_ROWS, LOGIT_SPREAD, Likelihood, normal_log_density, probability_amplitude
from gpost.spec.locating import sd_of_log_rates
from gpost.spec.priors import InverseGamma, Parameter, Prior, parameter

MANY_ZEROS = 0.2  # as a share of the counts


def softplus(f: Array) -> Array:
    return np.maximum(f, 0) + np.log(1 + np.exp(-np.abs(f)))  # a third faster than log1p, and as good in a sum


def not_counts(y: Any) -> Any:
    return (y < 0) | (y != np.floor(y))


class Proportion(Likelihood):
    """Successes with probability link⁻¹(f)."""

    discrete: ClassVar[bool] = True
    log_concave: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        choice(self._link, "link", ("logit", "probit"))

    @property
    def _link(self) -> str:
        return vars(self)["link"]

    def mean(self, f: Array) -> Array:
        return special.expit(f) if self._link == "logit" else special.ndtr(f)

    def _log_odds_part(self, y: Array, f: Array, trials: Any) -> Array:
        if self._link == "logit":
            return y * f - trials * softplus(f)
        return y * special.log_ndtr(f) + (trials - y) * special.log_ndtr(-f)

    def score(self, y: Array, f: Array, trials: Any = 1) -> Array:
        if self._link == "logit":
            return y - trials * special.expit(f)
        density = normal_log_density(f, 1)
        return y * np.exp(density - special.log_ndtr(f)) - (trials - y) * np.exp(density - special.log_ndtr(-f))

    def moments(self, f: Array, trials: Any = 1) -> tuple[Any, Any]:
        p = self.mean(f)
        return trials * p, trials * p * (1 - p)

    def cdf(self, y: Array, f: Array, trials: Any = 1) -> Array:
        inside = special.betainc(np.maximum(trials - y, 1), np.maximum(y, 0) + 1, self.mean(-f))
        return np.where(y < 0, 0, np.where(y >= trials, 1, inside))

    def sample(self, rng: Generator, f: Array, trials: Any = 1) -> Array:
        return rng.binomial(np.asarray(trials, dtype=np.int64), self.mean(f))

    def typical(self, y: Array, trials: Any = 1) -> tuple[float, float]:
        return 0.0, LOGIT_SPREAD if self._link == "logit" else 1.5

    def default_amplitude(self, spread: float, multiplier: float = 1.0) -> Prior:
        return probability_amplitude(spread, multiplier)


class Bernoulli(Proportion):
    """Two labels: 0/1, −1/1, booleans or text. The later one in sorted order counts as 1."""

    link: str = "logit"
    labelled: ClassVar[bool] = True

    def log_density(self, y: Array, f: Array) -> Array:
        return self._log_odds_part(y, f, 1) if self.link == "logit" else special.log_ndtr((2 * y - 1) * f)


class Binomial(Proportion):
    """y successes of `trials`: a number, a column's name or an array."""

    trials: Any = None
    link: str = "logit"

    def _check_argument(self, name: str, value: Any) -> Any:
        if value is None:
            raise GpostError("Binomial needs `trials`: a number, a column's name or an array.")
        return float(count(int(value) if isinstance(value, float) and value.is_integer() else value, name))

    def log_density(self, y: Array, f: Array, trials: Any) -> Array:
        return self._log_odds_part(y, f, trials) - (np.log1p(trials) + special.betaln(y + 1, trials - y + 1))

    def violations(self, y: Array, trials: Any) -> list[tuple[Any, str]]:
        return [
            (not_counts(trials), "trials must be whole numbers from 0 up"),
            (not_counts(y) | (y > trials), "the response must be a whole number from 0 to the trials"),
        ]


class Counts(Likelihood):
    """Counts with mean exposure · exp(f)."""

    exposure: Any = 1.0
    discrete: ClassVar[bool] = True
    log_concave: ClassVar[bool] = True

    def _check_argument(self, name: str, value: Any) -> Any:
        if name != "exposure":
            return parameter(value, name)
        if isinstance(value, Prior):
            raise GpostError("exposure is known, not sampled. Give a number, a column's name or an array.")
        return 1.0 if value is None else number(value, name, positive=True)

    def mean(self, f: Array) -> Array:
        return np.exp(f)

    def mean_moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        rate = np.exp(mean + variance / 2)
        return rate, rate**2 * np.expm1(variance)

    def violations(self, y: Array, exposure: Any, **others: Any) -> list[tuple[Any, str]]:
        return [
            (exposure <= 0, "exposure must be above zero"),
            (not_counts(y), "the response must be a whole number from 0 up"),
        ]

    def typical(self, y: Array, exposure: Any, **others: Any) -> tuple[float, float]:
        exposure = np.broadcast_to(exposure, y.shape)
        rate = (y.sum() + 0.5) / exposure.sum()
        log_rates = np.log((y + 0.5) / (exposure + 0.5 / rate))
        spread = max(float(log_rates.std()), 1.0)
        if np.mean(y == 0) > MANY_ZEROS:
            some = slice(None, None, -(-len(y) // LOCATING_ROWS))
            spread = max(spread, sd_of_log_rates(y[some], rate * exposure[some]))
        return float(np.log(rate)), spread


def draw_poisson(rng: Generator, mean: Array) -> Array:
    return rng.poisson(np.minimum(mean, 1e18))  # the generator's limit


class Poisson(Counts):
    """y ~ Poisson(exposure · exp f)."""

    def log_density(self, y: Array, f: Array, exposure: Any) -> Array:
        return y * f - exposure * np.exp(f) + (y * np.log(exposure) - special.gammaln(y + 1))

    def score(self, y: Array, f: Array, exposure: Any) -> Array:
        return y - exposure * np.exp(f)

    def moments(self, f: Array, exposure: Any) -> tuple[Any, Any]:
        mean = exposure * np.exp(f)
        return mean, mean

    def cdf(self, y: Array, f: Array, exposure: Any) -> Array:
        return np.where(y < 0, 0, special.pdtr(np.maximum(y, 0), exposure * np.exp(f)))

    def sample(self, rng: Generator, f: Array, exposure: Any) -> Array:
        return draw_poisson(rng, exposure * np.exp(f))


class NegativeBinomial(Counts):
    """Counts with mean μ = exposure · exp f and variance μ + μ²/dispersion."""

    dispersion: Any = None

    def log_density(self, y: Array, f: Array, exposure: Any, dispersion: Any) -> Array:
        log_odds = f + np.log(exposure / dispersion)
        constant = np.log(y + dispersion) + special.betaln(y + 1, dispersion)
        return y * log_odds - (y + dispersion) * softplus(log_odds) - constant

    def score(self, y: Array, f: Array, exposure: Any, dispersion: Any) -> Array:
        return y - (y + dispersion) * special.expit(f + np.log(exposure / dispersion))

    def slope(self, name: str, y: Array, f: Array, exposure: Any, dispersion: Any) -> Array:
        constant = special.digamma(y + dispersion) - special.digamma(dispersion)
        return (
            constant - softplus(f + np.log(exposure / dispersion)) - self.score(y, f, exposure, dispersion) / dispersion
        )

    def moments(self, f: Array, exposure: Any, dispersion: Any) -> tuple[Any, Any]:
        mean = exposure * np.exp(f)
        return mean, mean + mean**2 / dispersion

    def cdf(self, y: Array, f: Array, exposure: Any, dispersion: Any) -> Array:
        failure = special.expit(-f - np.log(exposure / dispersion))
        return np.where(y < 0, 0, special.betainc(dispersion, np.maximum(y, 0) + 1, failure))

    def sample(self, rng: Generator, f: Array, exposure: Any, dispersion: Any) -> Array:
        return draw_poisson(rng, rng.gamma(dispersion, exposure * np.exp(f) / dispersion))

    def default(self, name: str, spread: float) -> Parameter:
        return InverseGamma(1, 1)  # 1/dispersion is exponential, so the Poisson limit stays in reach


@cache
def contrasts(classes: int) -> Array:
    """Helmert's orthonormal basis of the vectors that sum to zero: (class, contrast)."""
    order = np.arange(1, classes)
    return (np.triu(np.ones((classes, classes - 1))) - np.eye(classes, classes - 1, -1) * order) / np.sqrt(
        order * (order + 1)
    )


class Categorical(Likelihood):
    """A softmax over C labels. The C − 1 orthonormal contrasts of the class scores share one kernel.

    A fit takes its classes from the labels. `classes` says how many to simulate from the prior.
    """

    classes: int | None = None
    discrete: ClassVar[bool] = True
    log_concave: ClassVar[bool] = True
    labelled: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.classes is not None:
            self._set("classes", count(self.classes, "classes", 2))

    def class_scores(self, f: Array) -> Array:
        return contrasts(f.shape[-2] + 1) @ f

    def mean(self, f: Array) -> Array:
        odds = np.exp(self._below_highest(f))
        return odds / odds.sum(-2, keepdims=True)

    def _below_highest(self, f: Array) -> Array:
        scores = self.class_scores(f)
        return scores - scores.max(-2, keepdims=True)

    def log_density(self, y: Array, f: Array) -> Array:
        scores = self._below_highest(f)
        return scores[..., y.astype(np.intp), np.arange(len(y))] - np.log(np.exp(scores).sum(-2))

    def score(self, y: Array, f: Array) -> Array:
        basis = contrasts(f.shape[-2] + 1)
        return basis[y.astype(np.intp)].T - basis.T @ self.mean(f)

    def sample(self, rng: Generator, f: Array) -> Array:
        scores = self.class_scores(f)
        return (scores + rng.gumbel(size=scores.shape)).argmax(-2)
