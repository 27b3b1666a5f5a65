"""Real responses with normal noise."""

from collections.abc import Mapping

import numpy as np
from numpy.random import Generator
from scipy import special

from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign
from gpost.spec.likelihoods.arguments import Own, Value
from gpost.spec.likelihoods.base import Likelihood
from gpost.spec.likelihoods.links import LOG, Moments, ParameterLink
from gpost.spec.likelihoods.locating import mean_and_sd
from gpost.spec.likelihoods.modelled import Modelled
from gpost.spec.likelihoods.records import Rule, Scale
from gpost.spec.priors import LOG_ROOT_TWO_PI, HalfStudentT, Parameter, parameter


def normal_log_density(gap: Array, sd: Value) -> Array:
    return -((gap / sd) ** 2) / 2 - np.log(sd) - LOG_ROOT_TWO_PI


def normal_log_tail(side: int, gap: Array, sd: Value) -> Array:
    """The log probability of a normal noise beyond `gap`, on one side."""
    return special.log_ndtr(-side * gap / sd)


def normal_tail_score(side: int, gap: Array, sd: Value) -> Array:
    """Its derivative in the mean: the inverse of Mills's ratio."""
    return side * np.sqrt(2 / np.pi) / (sd * special.erfcx(side * gap / (np.sqrt(2) * sd)))


class Gaussian(Likelihood):
    """y ~ Normal(f, noise). This is the default likelihood, and the fastest.

    Parameters
    ----------
    noise : prior, float, str, array of shape (row,), or Model, optional
        The sd of the noise. It may be 0. A column's name or an array gives it for each row, and a `Model` is one of
        its log. The default is HalfStudentT(3, sd of the response).
    precision : str or array of shape (row,), optional
        Divides each row's noise variance. For a response that is a mean, it is the number of values behind it.

    Examples
    --------
    >>> import gpost
    >>> gpost.Gaussian(noise="standard_error")
    Gaussian(noise='standard_error')
    >>> gpost.Gaussian(noise=gpost.Model(gpost.GP(on="x"))).modelled
    ('noise',)
    """

    noise: Foreign = None
    precision: Foreign = None

    additive = True
    normal = True
    log_concave = True

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(name for name in super().arguments if name != "precision" or self.precision is not None)

    def _check_argument(self, name: str, value: object) -> Parameter:
        if name == "precision":
            raise GpostError("precision is known for each row. Give a column's name or an array, or else set `noise`.")
        is_zero = parameter(value, name, positive=False) == 0
        return 0.0 if is_zero else parameter(value, name)

    @property
    def parameter_links(self) -> Mapping[str, ParameterLink]:
        return {"noise": LOG}

    @property
    def conjugate(self) -> bool:
        return type(self) is Gaussian and not self.modelled  # a subclass may have another density

    @property
    def computed(self) -> Likelihood:
        is_plain = type(self) is Gaussian and self.precision is None
        return VaryingGaussian(self) if is_plain and self.modelled else super().computed

    def log_density(self, y: Array, f: Array, noise: Value, precision: Value = 1.0) -> Array:
        return normal_log_density(y - f, noise / precision**0.5)

    def score(self, y: Array, f: Array, noise: Value, precision: Value = 1.0) -> Array:
        return (y - f) * (precision / noise**2)

    def moments(self, f: Array, noise: Value, precision: Value = 1.0) -> tuple[Value, Value]:
        return f, noise**2 / precision

    def cdf(self, y: Array, f: Array, noise: Value, precision: Value = 1.0) -> Array:
        return special.ndtr((y - f) * (precision**0.5 / noise))

    def upper_tail(self, y: Array, f: Array, **arguments: Own) -> Array:
        return self.cdf(-y, -f, **arguments)

    def log_tail(self, side: int, y: Array, f: Array, noise: Value, precision: Value = 1.0) -> Array:
        return normal_log_tail(side, y - f, noise / precision**0.5)

    def tail_score(self, side: int, y: Array, f: Array, noise: Value, precision: Value = 1.0) -> Array:
        return normal_tail_score(side, y - f, noise / precision**0.5)

    def sample(self, rng: Generator, f: Array, noise: Value, precision: Value = 1.0) -> Array:
        return f + noise / precision**0.5 * rng.standard_normal(f.shape)

    def violations(self, y: Array, noise: Value | None, precision: Value | None = None, **others: Own) -> list[Rule]:
        rules = [] if noise is None else [Rule(noise < 0, "a known noise cannot be negative")]
        return rules if precision is None else [*rules, Rule(precision <= 0, "precision must be above zero")]

    def typical(self, y: Array, **arguments: Own) -> tuple[float, float]:
        return mean_and_sd(y)

    def default(self, name: str, spread: float) -> Parameter:
        return HalfStudentT(3, spread)

    def latent_scales(self, y: Array, arguments: Mapping[str, Value | None]) -> tuple[Scale, ...]:
        (scale,) = super().latent_scales(y, arguments)
        precision = arguments.get("precision")
        return (scale if precision is None else scale._replace(noise_factor=float(np.mean(1 / precision) ** -0.5)),)

    def default_at(self, name: str, scale: Scale) -> Parameter:
        return self.default(name, scale.spread * scale.noise_factor)


class VaryingGaussian(Modelled):
    """y ~ Normal(f₀, exp f₁), with the formulas written out for speed."""

    def log_density(self, y: Array, f: Array, **arguments: Own) -> Array:
        log_noise = f[..., 1, :]
        return -(((y - f[..., 0, :]) * np.exp(-log_noise)) ** 2) / 2 - log_noise - LOG_ROOT_TWO_PI

    def score(self, y: Array, f: Array, **arguments: Own) -> Array:
        gap = y - f[..., 0, :]
        pull = gap * np.exp(-2 * f[..., 1, :])
        return np.stack([pull, pull * gap - 1], axis=-2)

    def averaged_moments(self, mean: Array, variance: Array) -> Moments:
        noise_variance = np.exp(2 * (mean[..., 1, :] + variance[..., 1, :]))  # E exp(2 f₁)
        return mean[..., 0, :], variance[..., 0, :] + noise_variance

    # Its density is that of any modelled Gaussian, so these still hold.
    normal = True

    def moments(self, f: Array, **arguments: Own) -> tuple[Value, Value]:
        return super().moments(f)

    def cdf(self, y: Array, f: Array, **arguments: Own) -> Array:
        return super().cdf(y, f)

    def upper_tail(self, y: Array, f: Array, **arguments: Own) -> Array:
        return super().upper_tail(y, f)

    def sample(self, rng: Generator, f: Array, **arguments: Own) -> Array:
        return super().sample(rng, f)

    def _typical_value(self, name: str, scale: Scale) -> float:
        return scale.spread / 2  # the terms of the mean are expected to explain the rest
