"""Kernels: k = amplitude² · correlation, with the correlation a function of scaled distance."""

import dataclasses
from dataclasses import KW_ONLY
from math import gamma, inf, log, pi, sqrt
from typing import Any, ClassVar

import numpy as np
from scipy.special import ive

from gpost.errors import GpostError
from gpost.spec.base import Array, Spec, drop_stale_overrides, flag
from gpost.spec.lengths import length
from gpost.spec.priors import Gamma, Parameter, parameter

STEP = 1e-6  # relative step of the finite differences that stand in for derivatives not written out


class Kernel(Spec):
    """One stationary kernel, or a product of them."""

    @property
    def parts(self) -> tuple["Stationary", ...]:
        raise NotImplementedError

    def __mul__(self, other: object) -> "Product":
        if not isinstance(other, Kernel):
            raise GpostError(f"A kernel multiplies only another kernel, not {other!r}. To scale it, set `amplitude`.")
        return Product(self.parts + other.parts)

    __rmul__ = __mul__

    def __add__(self, other: object) -> "Kernel":
        raise GpostError("Kernels do not add. Give each its own term: Model(GP(first), GP(second)).")


class Stationary(Kernel):
    """The base of every kernel. A subclass needs only `correlation`; any fields it adds are shape parameters.

    `lengthscale` is one per input unless `isotropic`. One prior or number applies to each; a list gives one each.
    """

    _: KW_ONLY
    amplitude: Parameter = None
    lengthscale: Any = None
    isotropic: bool = False

    smoothness: ClassVar[float] = inf  # Matérn's ν: the process has a slope where it is above 1
    has_spectrum: ClassVar[bool] = False  # whether `log_spectrum`, or a periodic `series`, is that of the correlation

    def __init_subclass__(cls, init: bool = True) -> None:
        super().__init_subclass__(init)
        if "of_squared" in vars(cls) and "correlation" not in vars(cls):
            # Tied to this class's formula, so that a subclass's own correlation can call super().correlation.
            formula = cls.of_squared
            cls.correlation = lambda self, r, *shape: formula(self, np.square(r), *shape)  # type: ignore[method-assign]
        derived = ["of_squared", "slope", "shape_slope", "has_spectrum"]
        drop_stale_overrides(cls, Stationary, "correlation", derived)

    def __post_init__(self) -> None:
        self._set("amplitude", parameter(self.amplitude, "amplitude"))
        self._set("lengthscale", length(self.lengthscale, "lengthscale"))
        self._set("isotropic", flag(self.isotropic, "isotropic"))
        if self.isotropic and isinstance(self.lengthscale, tuple):
            raise GpostError("An isotropic kernel has one lengthscale. Give one, or leave `isotropic` out.")
        for name in self.shape_names:
            self._set(name, self._check_shape(name, getattr(self, name)))

    def _check_shape(self, name: str, value: Any) -> Parameter:
        if value is None:
            raise GpostError(f"{type(self).__name__} needs a prior or a number for `{name}`.")
        return parameter(value, name, positive=False)

    @property
    def parts(self) -> tuple["Stationary", ...]:
        return (self,)

    @property
    def shape_names(self) -> tuple[str, ...]:
        common = ("amplitude", "lengthscale", "isotropic", "period")
        return tuple(field.name for field in dataclasses.fields(self) if field.name not in common)

    def correlation(self, r: Array, *shape: Any) -> Array:
        """The correlation at distance `r`, measured in lengthscales."""
        raise GpostError(f"{type(self).__name__} must define correlation(self, r).")

    def of_squared(self, r2: Array, *shape: Any) -> Array:
        """The correlation as a function of r², which is what the solvers hold."""
        return self.correlation(np.sqrt(r2), *shape)

    def slope(self, r2: Array, value: Array, *shape: Any) -> Array:
        """The derivative of the correlation in r². It is only ever used times r², so r = 0 may give any number."""
        rise = self.of_squared(r2 * (1 + STEP), *shape) - self.of_squared(r2 * (1 - STEP), *shape)
        return rise / np.maximum(2 * STEP * r2, 1e-300)

    def shape_slope(self, index: int, r2: Array, value: Array, *shape: Any) -> Array:
        """The derivative of the correlation in one shape parameter."""
        step = np.zeros(len(shape))
        step[index] = STEP * (abs(shape[index]) or 1)
        return (self.of_squared(r2, *(shape + step)) - self.of_squared(r2, *(shape - step))) / (2 * step[index])


class Spectral(Stationary):
    """A kernel whose spectral density is known, which is all that the Hilbert-space basis needs."""

    has_spectrum: ClassVar[bool] = True

    def log_spectrum(self, q: Array, dimensions: int) -> Array:
        """The log spectral density at unit amplitude and lengthscale, with q = |ω|²."""
        raise NotImplementedError

    def spectrum_slope(self, q: Array, dimensions: int) -> Any:
        """The derivative of `log_spectrum` in q."""
        raise NotImplementedError


class SquaredExponential(Spectral):
    """exp(−r²/2): infinitely smooth functions."""

    def of_squared(self, r2: Array, *shape: Any) -> Array:
        return gaussian_decay(r2)

    def slope(self, r2: Array, value: Array, *shape: Any) -> Array:
        return -0.5 * value

    def log_spectrum(self, q: Array, dimensions: int) -> Array:
        return dimensions / 2 * log(2 * pi) - q / 2

    def spectrum_slope(self, q: Array, dimensions: int) -> Any:
        return -0.5


def gaussian_decay(r2: Array) -> Array:
    # The cap keeps subnormal numbers, which are a hundred times slower, out of the factorisations.
    exponent = np.minimum(r2, 120.0)
    exponent *= -0.5
    return np.exp(exponent, out=exponent)


class Matern(Spectral):
    """The Matérn family, in t = √(2ν) r."""

    def _decay(self, r2: Array) -> tuple[Array, Array]:
        t = np.minimum(np.sqrt(r2) * sqrt(2 * self.smoothness), 60.0)
        return t, np.exp(-t)

    def log_spectrum(self, q: Array, dimensions: int) -> Array:
        nu, power = self.smoothness, self.smoothness + dimensions / 2
        constant = (4 * pi) ** (dimensions / 2) * gamma(power) * (2 * nu) ** nu / gamma(nu)
        return log(constant) - power * np.log(2 * nu + q)

    def spectrum_slope(self, q: Array, dimensions: int) -> Any:
        return -(self.smoothness + dimensions / 2) / (2 * self.smoothness + q)


class Matern12(Matern):
    """exp(−r): continuous functions with no slope."""

    smoothness: ClassVar[float] = 0.5

    def of_squared(self, r2: Array, *shape: Any) -> Array:
        return self._decay(r2)[1]

    def slope(self, r2: Array, value: Array, *shape: Any) -> Array:
        return value / (-2 * np.sqrt(np.maximum(r2, 1e-200)))


class Matern32(Matern):
    """(1 + t) exp(−t) with t = √3 r: functions with one derivative."""

    smoothness: ClassVar[float] = 1.5

    def of_squared(self, r2: Array, *shape: Any) -> Array:
        t, decay = self._decay(r2)
        return (1 + t) * decay

    def slope(self, r2: Array, value: Array, *shape: Any) -> Array:
        return -1.5 * value / (1 + np.sqrt(3 * r2))


class Matern52(Matern):
    """(1 + t + t²/3) exp(−t) with t = √5 r: functions with two derivatives."""

    smoothness: ClassVar[float] = 2.5

    def of_squared(self, r2: Array, *shape: Any) -> Array:
        t, decay = self._decay(r2)
        return (1 + t * (1 + t / 3)) * decay

    def slope(self, r2: Array, value: Array, *shape: Any) -> Array:
        t = np.sqrt(5 * r2)
        return -5 / 6 * value * (1 + t) / (1 + t * (1 + t / 3))


class RationalQuadratic(Stationary):
    """(1 + r²/2α)^−α: a mixture of squared exponentials over lengthscales, wider as α falls."""

    _: KW_ONLY
    alpha: Parameter = Gamma(2, 0.5)

    def _check_shape(self, name: str, value: Any) -> Parameter:
        return parameter(value, name) or RationalQuadratic.alpha

    def of_squared(self, r2: Array, *shape: Any) -> Array:
        return gaussian_decay(2 * shape[0] * np.log1p(r2 / (2 * shape[0])))

    def slope(self, r2: Array, value: Array, *shape: Any) -> Array:
        return value / (-2 - r2 / shape[0])

    def shape_slope(self, index: int, r2: Array, value: Array, *shape: Any) -> Array:
        ratio = r2 / (2 * shape[0])
        return value * (ratio / (1 + ratio) - np.log1p(ratio))


class Periodic(Stationary):
    """exp(−2 sin²(πτ/period)/ℓ²): a squared exponential of the chord 2 sin(πτ/period). ℓ has no unit."""

    period: Any = None
    has_spectrum: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("period", length(self.period, "period"))
        if isinstance(self.period, tuple):
            raise GpostError("Periodic has one period. For several seasons, use one GP term each.")

    def of_squared(self, r2: Array, *shape: Any) -> Array:
        return gaussian_decay(r2)

    def slope(self, r2: Array, value: Array, *shape: Any) -> Array:
        return -0.5 * value

    @staticmethod
    def series(harmonics: int, lengthscale: Any) -> tuple[Array, Array]:
        """The variance of harmonics 0, 1, …, and the derivative of its log in log ℓ."""
        order, a = np.arange(harmonics + 2), np.minimum(lengthscale**-2, 1e8)
        bessel = np.maximum(ive(order, a), 1e-200)
        slope = -2 * (a * (bessel[..., 1:] / bessel[..., :-1] - 1) + order[:-1])  # as Iⱼ′ = Iⱼ₊₁ + j Iⱼ / a
        return np.where(order == 0, 1, 2)[:-1] * bessel[..., :-1], slope


class Product(Kernel):
    """`a * b`: the product of correlations on the same inputs, with one amplitude."""

    factors: tuple[Stationary, ...]

    def __post_init__(self) -> None:
        if sum(factor.amplitude is not None for factor in self.factors) > 1:
            raise GpostError("A product of kernels has one amplitude. Set it on one factor only.")

    @property
    def parts(self) -> tuple[Stationary, ...]:
        return self.factors

    def __repr__(self) -> str:
        return " * ".join(map(repr, self.factors))


def amplitude_of(kernel: Kernel) -> Parameter:
    return next((part.amplitude for part in kernel.parts if part.amplitude is not None), None)
