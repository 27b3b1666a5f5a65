"""Prior distributions: a log density, its slope and a quantile function each."""

import dataclasses
from math import inf, lgamma, log, pi
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from gpost.errors import GpostError
from gpost.spec.base import Array, Spec, number

LOG_ROOT_TWO_PI = log(2 * pi) / 2


class Prior(Spec):
    """A distribution over one parameter, in the user's units."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            positive = field.name not in ("mean", "mu", "location", "low", "high")
            label = f"{type(self).__name__}'s {field.name}"
            self._set(field.name, number(getattr(self, field.name), label, positive))

    def __repr__(self) -> str:
        values = (getattr(self, field.name) for field in dataclasses.fields(self))
        return f"{type(self).__name__}({', '.join(f'{v:.4g}' if isinstance(v, float) else repr(v) for v in values)})"

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, inf

    def log_density(self, x: Any) -> Any:
        """The normalised log density, inside the support."""
        raise NotImplementedError

    def slope(self, x: Any) -> Any:
        """The derivative of the log density."""
        raise NotImplementedError

    def quantile(self, p: Any) -> Any:
        raise NotImplementedError


class Normal(Prior):
    mean: float = 0.0
    sd: float = 1.0

    @property
    def support(self) -> tuple[float, float]:
        return -inf, inf

    def log_density(self, x: Any) -> Any:
        return -(((x - self.mean) / self.sd) ** 2) / 2 - (log(self.sd) + LOG_ROOT_TWO_PI)

    def slope(self, x: Any) -> Any:
        return (self.mean - x) / self.sd**2

    def quantile(self, p: Any) -> Any:
        return self.mean + self.sd * special.ndtri(p)


class LogNormal(Prior):
    """log x ~ Normal(mu, sigma)."""

    mu: float = 0.0
    sigma: float = 1.0

    def log_density(self, x: Any) -> Any:
        log_x = np.log(x)
        return -(((log_x - self.mu) / self.sigma) ** 2) / 2 - log_x - (log(self.sigma) + LOG_ROOT_TWO_PI)

    def slope(self, x: Any) -> Any:
        return ((self.mu - np.log(x)) / self.sigma**2 - 1) / x

    def quantile(self, p: Any) -> Any:
        return np.exp(self.mu + self.sigma * special.ndtri(p))


class HalfNormal(Prior):
    scale: float = 1.0

    def log_density(self, x: Any) -> Any:
        return -((x / self.scale) ** 2) / 2 - (log(self.scale / 2) + LOG_ROOT_TWO_PI)

    def slope(self, x: Any) -> Any:
        return -x / self.scale**2

    def quantile(self, p: Any) -> Any:
        return self.scale * np.sqrt(2) * special.erfinv(p)


class Exponential(Prior):
    rate: float = 1.0

    def log_density(self, x: Any) -> Any:
        return log(self.rate) - self.rate * x

    def slope(self, x: Any) -> Any:
        return 0 * x - self.rate

    def quantile(self, p: Any) -> Any:
        return -np.log1p(-p) / self.rate


class Gamma(Prior):
    shape: float
    rate: float

    def log_density(self, x: Any) -> Any:
        return (self.shape - 1) * np.log(x) - self.rate * x + (self.shape * log(self.rate) - lgamma(self.shape))

    def slope(self, x: Any) -> Any:
        return (self.shape - 1) / x - self.rate

    def quantile(self, p: Any) -> Any:
        return special.gammaincinv(self.shape, p) / self.rate


class InverseGamma(Prior):
    shape: float
    scale: float

    def log_density(self, x: Any) -> Any:
        return -(self.shape + 1) * np.log(x) - self.scale / x + (self.shape * log(self.scale) - lgamma(self.shape))

    def slope(self, x: Any) -> Any:
        return (self.scale / x - self.shape - 1) / x

    def quantile(self, p: Any) -> Any:
        return self.scale / special.gammainccinv(self.shape, p)


def student_log_density(gap: Any, df: Any, scale: Any) -> Any:
    constant = -special.betaln(df / 2, 0.5) - np.log(df) / 2 - np.log(scale)
    return constant - (df + 1) / 2 * np.log1p((gap / scale) ** 2 / df)


def student_slope(gap: Any, df: Any, scale: Any) -> Any:
    return -(df + 1) * gap / (df * scale**2 + gap**2)


class StudentT(Prior):
    df: float
    location: float = 0.0
    scale: float = 1.0

    @property
    def support(self) -> tuple[float, float]:
        return -inf, inf

    def log_density(self, x: Any) -> Any:
        return student_log_density(x - self.location, self.df, self.scale)

    def slope(self, x: Any) -> Any:
        return student_slope(x - self.location, self.df, self.scale)

    def quantile(self, p: Any) -> Any:
        return self.location + self.scale * special.stdtrit(self.df, p)


class HalfStudentT(Prior):
    df: float
    scale: float = 1.0

    def log_density(self, x: Any) -> Any:
        return student_log_density(x, self.df, self.scale) + log(2)

    def slope(self, x: Any) -> Any:
        return student_slope(x, self.df, self.scale)

    def quantile(self, p: Any) -> Any:
        return self.scale * special.stdtrit(self.df, (1 + p) / 2)


class Uniform(Prior):
    low: float
    high: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low >= self.high:
            raise GpostError(f"Uniform's low, {self.low:g}, must be below its high, {self.high:g}.")

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def log_density(self, x: Any) -> Any:
        return 0 * x - log(self.high - self.low)

    def slope(self, x: Any) -> Any:
        return 0 * x

    def quantile(self, p: Any) -> Any:
        return self.low + (self.high - self.low) * p


class OnVariance(Prior):
    """Puts `prior` on the square of a parameter. The draws stay standard deviations."""

    prior: Prior

    def __post_init__(self) -> None:
        if not isinstance(self.prior, Prior):
            raise GpostError(f"OnVariance takes a prior, such as LogNormal(0, 1), not {self.prior!r}.")
        parameter(self.prior, "A variance")

    @property
    def support(self) -> tuple[float, float]:
        low, high = self.prior.support
        return low**0.5, high**0.5

    def log_density(self, x: Any) -> Any:
        return self.prior.log_density(x * x) + np.log(2 * x)

    def slope(self, x: Any) -> Any:
        return 2 * x * self.prior.slope(x * x) + 1 / x

    def quantile(self, p: Any) -> Any:
        return np.sqrt(self.prior.quantile(p))


class Shifted(Prior):
    """`by` plus a draw from a positive `prior`."""

    prior: Prior
    by: float

    def __post_init__(self) -> None:
        if not isinstance(self.prior, Prior):
            raise GpostError(f"Shifted takes a prior, such as LogNormal(0, 1), not {self.prior!r}.")
        parameter(self.prior, "What Shifted adds to")
        self._set("by", number(self.by, "Shifted's by", False))

    @property
    def support(self) -> tuple[float, float]:
        low, high = self.prior.support
        return low + self.by, high + self.by

    def log_density(self, x: Any) -> Any:
        return self.prior.log_density(x - self.by)

    def slope(self, x: Any) -> Any:
        return self.prior.slope(x - self.by)

    def quantile(self, p: Any) -> Any:
        return self.prior.quantile(p) + self.by


Parameter: TypeAlias = Prior | float | None
"""A prior (sampled), a number (fixed) or None (a default prior scaled to the data)."""


def parameter(value: Any, name: str, positive: bool = True) -> Parameter:
    """Check what the user gave for a parameter."""
    if isinstance(value, Prior):
        if positive and value.support[0] < 0:
            raise GpostError(
                f"{name} is positive, but its prior {value!r} allows negative values. "
                "Use a positive prior, such as LogNormal or HalfNormal."
            )
        return value
    if isinstance(value, type):
        raise GpostError(f"{name} got the class {value.__name__}. Give it its numbers, as in LogNormal(0, 1).")
    return None if value is None else number(value, f"{name}, if not a prior,", positive)


def quantile_spread(prior: Prior) -> tuple[float, float]:
    """The median, and half the width of the central 68%."""
    quantiles: Array = prior.quantile(special.ndtr(np.array([-1.0, 0.0, 1.0])))
    return float(quantiles[1]), float(quantiles[2] - quantiles[0]) / 2
