"""The likelihood interface, and the likelihoods of real-valued responses."""

import inspect
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from scipy import special

from gpost.errors import GpostError
from gpost.spec.base import Array, Spec, drop_stale_overrides, is_sequence
from gpost.spec.locating import likeliest_latents
from gpost.spec.priors import (
    LOG_ROOT_TWO_PI,
    Gamma,
    HalfNormal,
    HalfStudentT,
    Parameter,
    Prior,
    Uniform,
    parameter,
    quantile_spread,
    student_log_density,
    student_slope,
)

STEP = 1e-5  # relative step of the finite differences that stand in for derivatives not written out
LOGIT_SPREAD = 2.5  # two of these either side of 0 reach from 1% to 99%
LOCATING_ROWS = 1000  # enough to scale a prior by


def bounded_amplitude(spread: float, multiplier: float = 1.0) -> Prior:
    """The default amplitude where the mean is exp f.

    Far from the data that mean is E[exp(amplitude²/2)]. It is infinite under a half-t or a wide half-normal, and
    under lighter tails it still rests on amplitudes too rare to be drawn. A bound makes every moment finite.
    """
    return Uniform(0, (1.5 * spread + 0.5) / multiplier)


def probability_amplitude(spread: float, multiplier: float = 1.0) -> Prior:
    """The default amplitude where the mean is a probability.

    Separable labels never rule out a larger amplitude, so only the prior's tail keeps it from running away.
    """
    return HalfNormal(2 * spread / multiplier)


class Likelihood(Spec):
    """How a response depends on the latent f. A subclass needs only `log_density(self, y, f, ...)`.

    Each further argument of `log_density` is a field of the same name. It holds a prior, a number, or values
    known per row (a column's name or an array). Methods get the arguments by keyword and must broadcast.
    With several latent functions, f has shape (..., function, row).
    """

    discrete: ClassVar[bool] = False
    log_concave: ClassVar[bool] = False  # in f; it lets the sampler fit closer sites
    labelled: ClassVar[bool] = False  # the response holds class labels

    def __init_subclass__(cls, init: bool = True) -> None:
        super().__init_subclass__(init)
        derived = ["score", "slope", "moments", "cdf", "sample", "log_concave"]
        drop_stale_overrides(cls, Likelihood, "log_density", derived)
        drop_stale_overrides(cls, Likelihood, "mean", ["mean_moments"])

    def __post_init__(self) -> None:
        for name in self.arguments:
            value = getattr(self, name)
            if is_sequence(value):
                self._set(name, _per_row(value, name))
            elif not isinstance(value, str):
                self._set(name, self._check_argument(name, value))

    def _check_argument(self, name: str, value: Any) -> Any:
        return parameter(value, name, positive=False)

    @property
    def arguments(self) -> tuple[str, ...]:
        return _argument_names(type(self).log_density)

    @property
    def known(self) -> dict[str, Any]:
        """The arguments given per row."""
        values = {name: getattr(self, name) for name in self.arguments}
        return {name: value for name, value in values.items() if isinstance(value, str | np.ndarray)}

    def log_density(self, y: Array, f: Array, *args: Any, **arguments: Any) -> Array:
        raise GpostError(f"{type(self).__name__} must define log_density(self, y, f).")

    def score(self, y: Array, f: Array, *args: Any, **arguments: Any) -> Array:
        """The derivative of the log density in f."""
        step = STEP * (1e-3 + np.abs(f).mean(-1, keepdims=True))
        return (self.log_density(y, f + step, **arguments) - self.log_density(y, f - step, **arguments)) / (2 * step)

    def slope(self, name: str, y: Array, f: Array, *args: Any, **arguments: Any) -> Array:
        """The derivative of the log density in one argument."""
        step = STEP * (abs(arguments[name]) or 1)
        above, below = (self.log_density(y, f, **arguments | {name: arguments[name] + s}) for s in (step, -step))
        return (above - below) / (2 * step)

    def mean(self, f: Array) -> Array:
        """What `kind="mean"` predicts: a probability, a rate per unit or an expected value. It must rise with f."""
        return f

    def mean_moments(self, mean: Array, variance: Array) -> tuple[Array, Array] | None:
        """The mean and variance of `mean(f)` for a normal f, where they have a closed form."""
        return (mean, variance) if type(self).mean is Likelihood.mean else None

    def moments(self, f: Array, *args: Any, **arguments: Any) -> tuple[Any, Any]:
        """The mean and variance of a response."""
        raise self._lacks("moments")

    def cdf(self, y: Array, f: Array, *args: Any, **arguments: Any) -> Array:
        raise self._lacks("cdf")

    def sample(self, rng: Generator, f: Array, *args: Any, **arguments: Any) -> Array:
        raise self._lacks("sample")

    def violations(self, y: Array, *args: Any, **arguments: Any) -> list[tuple[Any, str]]:
        """For each rule on the data: which rows break it, and the rule in words. Sampled arguments are None."""
        return []

    def typical(self, y: Array, *args: Any, **arguments: Any) -> tuple[float, float]:
        """A centre and spread of f to scale the default priors by. Sampled arguments are None."""
        if self.labelled:
            return 0.0, LOGIT_SPREAD
        some = slice(None, None, -(-len(y) // LOCATING_ROWS))
        values = {name: self._plausible(name, value, some) for name, value in arguments.items()}
        with np.errstate(all="ignore"):
            latents = likeliest_latents(lambda f: self.log_density(y[some], f, **values), y[some])
        if not len(latents):
            return 0.0, LOGIT_SPREAD
        centre = float(latents.mean())
        spread = float(latents.std())
        if self.discrete:
            return centre, max(spread, 1.0)  # a few distinct counts understate how far f ranges
        return centre, spread or abs(centre) or 1.0

    def _plausible(self, name: str, value: Any, rows: slice) -> Any:
        """An argument's values on some rows, with the prior's median for one that is sampled."""
        if value is not None:
            return value[rows] if np.ndim(value) else value
        prior = getattr(self, name) or self.default(name, 1.0)
        return quantile_spread(prior)[0] if isinstance(prior, Prior) else prior

    def default_amplitude(self, spread: float, multiplier: float = 1.0) -> Prior:
        """The prior of a term's amplitude that was left out. `multiplier` is the size of the term's `by`."""
        if self.labelled:
            return probability_amplitude(spread, multiplier)
        with np.errstate(all="ignore"):
            near, far = self.mean(np.array([20.0, 40.0]))
        if far > 1000 * near > 0:  # it grows faster than any likely power of f
            return bounded_amplitude(spread, multiplier)
        return HalfStudentT(3, spread / multiplier)

    def default(self, name: str, spread: float) -> Parameter:
        """The prior of an argument that was left out."""
        raise GpostError(f"{type(self).__name__} needs a prior, a number or a column for `{name}`.")

    def _lacks(self, method: str) -> GpostError:
        return GpostError(
            f"Predicting a response needs {type(self).__name__}.{method}. Define it, or ask for the mean."
        )


def _per_row(values: Any, name: str) -> Array:
    """A float copy, with NaN for each kind of missing value."""
    try:
        if hasattr(values, "isna"):  # pandas' NA has no float
            values = values.to_numpy(dtype=float, na_value=np.nan)
        return np.ma.array(values, dtype=float, copy=True).filled(np.nan)
    except (TypeError, ValueError):
        raise GpostError(f"{name} must hold a number for each row. Convert it, or give a column's name.") from None


@cache
def _argument_names(log_density: Any) -> tuple[str, ...]:
    parameters = list(inspect.signature(log_density).parameters.values())[3:]
    return tuple(each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD)


def _mean_and_sd(y: Array) -> tuple[float, float]:
    mean = float(y.mean())
    return mean, float(y.std()) or abs(mean) or 1.0


def normal_log_density(gap: Any, sd: Any) -> Any:
    return -((gap / sd) ** 2) / 2 - np.log(sd) - LOG_ROOT_TWO_PI


class Gaussian(Likelihood):
    """y ~ Normal(f, noise). `noise` may also be 0, known per row, or a `Model` of its log."""

    noise: Any = None

    def _check_argument(self, name: str, value: Any) -> Any:
        if hasattr(value, "terms"):
            return value
        return 0.0 if parameter(value, name, positive=False) == 0 else parameter(value, name)

    def log_density(self, y: Array, f: Array, noise: Any) -> Array:
        return normal_log_density(y - f, noise)

    def score(self, y: Array, f: Array, noise: Any) -> Array:
        return (y - f) / noise**2

    def moments(self, f: Array, noise: Any) -> tuple[Any, Any]:
        return f, noise**2

    def cdf(self, y: Array, f: Array, noise: Any) -> Array:
        return special.ndtr((y - f) / noise)

    def sample(self, rng: Generator, f: Array, noise: Any) -> Array:
        return f + noise * rng.standard_normal(f.shape)

    def violations(self, y: Array, noise: Any) -> list[tuple[Any, str]]:
        return [] if noise is None else [(noise < 0, "a known noise cannot be negative")]

    def typical(self, y: Array, noise: Any, **others: Any) -> tuple[float, float]:
        return _mean_and_sd(y)

    def default(self, name: str, spread: float) -> Parameter:
        return HalfStudentT(3, spread)


class VaryingGaussian(Likelihood):
    """y ~ Normal(f₀, exp f₁): what `Gaussian(noise=Model(...))` computes with."""

    def log_density(self, y: Array, f: Array) -> Array:
        return -(((y - f[..., 0, :]) * np.exp(-f[..., 1, :])) ** 2) / 2 - f[..., 1, :] - LOG_ROOT_TWO_PI

    def score(self, y: Array, f: Array) -> Array:
        gap = y - f[..., 0, :]
        pull = gap * np.exp(-2 * f[..., 1, :])
        return np.stack([pull, pull * gap - 1], axis=-2)

    def moments(self, f: Array) -> tuple[Any, Any]:
        return f[..., 0, :], np.exp(2 * f[..., 1, :])

    def cdf(self, y: Array, f: Array) -> Array:
        return Gaussian().cdf(y, f[..., 0, :], np.exp(f[..., 1, :]))

    def sample(self, rng: Generator, f: Array) -> Array:
        return Gaussian().sample(rng, f[..., 0, :], np.exp(f[..., 1, :]))


class StudentTNoise(Likelihood):
    """y = f + noise · t(df): regression that discounts outliers."""

    noise: Any = None
    df: Any = None

    def _check_argument(self, name: str, value: Any) -> Any:
        return parameter(value, name)

    def log_density(self, y: Array, f: Array, noise: Any, df: Any) -> Array:
        return student_log_density(y - f, df, noise)

    def score(self, y: Array, f: Array, noise: Any, df: Any) -> Array:
        return student_slope(f - y, df, noise)

    def slope(self, name: str, y: Array, f: Array, noise: Any, df: Any) -> Array:
        ratio = ((y - f) / noise) ** 2 / df
        excess = (df + 1) * ratio / (1 + ratio) - 1
        if name == "noise":
            return excess / noise
        return (special.digamma((df + 1) / 2) - special.digamma(df / 2) - np.log1p(ratio) + excess / df) / 2

    def moments(self, f: Array, noise: Any, df: Any) -> tuple[Any, Any]:
        return f, np.where(df > 2, noise**2 * df / np.maximum(df - 2, 1e-12), np.inf)

    def cdf(self, y: Array, f: Array, noise: Any, df: Any) -> Array:
        return special.stdtr(df, (y - f) / noise)

    def sample(self, rng: Generator, f: Array, noise: Any, df: Any) -> Array:
        return f + noise * rng.standard_t(df, f.shape)

    def violations(self, y: Array, noise: Any, df: Any) -> list[tuple[Any, str]]:
        given = {"noise": noise, "df": df}
        return [(value <= 0, f"{name} must be above zero") for name, value in given.items() if value is not None]

    def typical(self, y: Array, noise: Any, df: Any) -> tuple[float, float]:
        low, middle, high = np.quantile(y, [0.16, 0.5, 0.84])  # outliers must not set the scale
        return float(middle), float(high - low) / 2 or _mean_and_sd(y)[1]

    def default(self, name: str, spread: float) -> Parameter:
        return HalfStudentT(3, spread) if name == "noise" else Gamma(2, 0.1)
