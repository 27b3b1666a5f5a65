"""Kernels: k = amplitude² · correlation, with the correlation a function of scaled distance."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY
from math import gamma, inf, log, pi, sqrt
from typing import Any, ClassVar

import numpy as np
from scipy.special import ive

from gpost.errors import GpostError
from gpost.spec.base import Array, Spec, drop_stale_overrides, flag
from gpost.spec.bessel import MOST_NU, matern_correlation, matern_slope
from gpost.spec.keys import checked_columns
from gpost.spec.lengths import length
from gpost.spec.priors import Gamma, LogNormal, Parameter, Prior, parameter

STEP = 1e-6  # relative step of the finite differences that stand in for derivatives not written out
TINY_STEP = 1e-300  # stands in for a step of 0 in a divisor
# Any other field of a kernel is a shape parameter.
COMMON_FIELDS = ("amplitude", "lengthscale", "isotropic", "on", "sphere", "rotated", "angle")
LARGEST_EXPONENT = 60.0  # exp(−60) is as good as 0, and keeps subnormal numbers, a hundred times slower, out of LAPACK
TINY = 1e-200  # stands in for 0 under a root or a log
SHARPEST_SEASON = 1e8  # the largest 1/ℓ² of a periodic kernel; SciPy's scaled Bessel function fails not far above it


class Kernel(Spec, ABC):
    """A covariance function: amplitude² times the product of the correlations of its `parts`.

    Each part is a `Stationary`, whose correlation is 1 at distance 0 and positive definite. Its `slope` and
    `shape_slope` are the derivatives of `of_squared`, and are finite at every distance. Where a `Spectral` part
    `has_spectrum`, `log_spectrum` is the log of the Fourier transform of its correlation.
    """

    @property
    @abstractmethod
    def parts(self) -> tuple["Stationary", ...]:
        """The factors of a product, or else the kernel alone."""

    @property
    @abstractmethod
    def is_periodic(self) -> bool:
        """Whether any of its parts has a period."""

    def __mul__(self, other: object) -> "Product":
        if not isinstance(other, Kernel):
            raise GpostError(f"A kernel multiplies only another kernel, not {other!r}. To scale it, set `amplitude`.")
        return Product(self.parts + other.parts)

    __rmul__ = __mul__

    def __add__(self, other: object) -> "Kernel":
        raise GpostError("Kernels do not add. Give each its own term: Model(GP(first), GP(second)).")


class Stationary(Kernel):
    """The base of every kernel. Subclass it, and write `correlation`, for a kernel of your own.

    Any field that the subclass adds is a shape parameter. It holds a prior or a number, and its value is passed to
    `correlation` after `r`.

    Parameters
    ----------
    amplitude : prior or float, optional
        The function's standard deviation. A number fixes it. By default, a prior scaled to the data.
    lengthscale : prior, float, duration or sequence of them, optional
        In the inputs' units, or such as "30D" for dates. One applies to each input; a list gives one each.
    isotropic : bool, default False
        Whether the inputs share one lengthscale.
    on : str, int or sequence of them, optional
        The columns that this factor of a product sees, as in ``Matern32(on=["x", "y"]) * Matern12(on="t")``.
        By default, all of its term's.
    sphere : bool, default False
        Whether the two inputs are longitude and latitude, in that order and in degrees. Distance is then the chord
        through the Earth, and there is one lengthscale, in km.
    rotated : bool, default False
        Whether the two lengthscales lie along a learnt direction and across it. The inputs must share a unit.
    angle : prior or float, optional
        That direction, in degrees from the first input's axis towards the second's. By default all are equally likely.

    Examples
    --------
    >>> import gpost
    >>> class Cauchy(gpost.Stationary):
    ...     power: gpost.Parameter = gpost.Gamma(4, 4)
    ...
    ...     def correlation(self, r, power):
    ...         return (1 + r**2) ** -power
    >>> gpost.GP(Cauchy(power=2))
    GP(kernel=Cauchy(power=2))
    """

    _: KW_ONLY
    amplitude: Parameter = None
    lengthscale: Any = None
    isotropic: bool = False
    on: Any = None
    sphere: bool = False
    rotated: bool = False
    angle: Parameter = None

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
        self._set("on", checked_columns(self.on))
        self._check_geometry()
        for name in self.shape_names:
            self._set(name, self._check_shape(name, getattr(self, name)))

    def _check_geometry(self) -> None:
        self._set("sphere", flag(self.sphere, "sphere"))
        self._set("rotated", flag(self.rotated, "rotated"))
        self._set("angle", parameter(self.angle, "angle", positive=False))
        if self.angle is not None and not self.rotated:
            raise GpostError("`angle` is the direction of a rotated kernel. Add rotated=True.")
        if self.rotated and (self.isotropic or self.sphere):
            other = "sphere" if self.sphere else "isotropic"
            raise GpostError(f"With {other}=True all directions are alike, so none can be rotated. Leave out one.")
        if self.sphere and isinstance(self.lengthscale, tuple):
            raise GpostError("On the sphere there is one lengthscale, in km. Give one, or leave `sphere` out.")
        if self.is_periodic and (self.sphere or self.rotated):
            raise GpostError("Periodic takes neither `sphere` nor `rotated`. Multiply it by a kernel that does.")

    def _check_shape(self, name: str, value: object) -> Parameter:
        if value is None:
            raise GpostError(f"{type(self).__name__} needs a prior or a number for `{name}`.")
        return parameter(value, name, positive=False)

    @property
    def parts(self) -> tuple["Stationary", ...]:
        return (self,)

    @property
    def is_periodic(self) -> bool:
        return False

    @property
    def has_one_lengthscale(self) -> bool:
        """Whether all of its inputs share it."""
        return self.isotropic or self.sphere

    def inputs_among(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        """The columns that it sees.

        Parameters
        ----------
        columns : tuple of str
            Those of its term.

        Returns
        -------
        tuple of str
        """
        return self.on or columns

    @property
    def shape_names(self) -> tuple[str, ...]:
        """The names of its shape parameters, in the order in which its methods take them."""
        return tuple(name for name in self._options() if name not in COMMON_FIELDS)

    @property
    def stated_lengths(self) -> dict[str, object]:
        """The options that may be given as durations, by name."""
        return {"lengthscale": self.lengthscale}

    def correlation(self, r: Array, *shape: Array | float) -> Array:
        """The correlation, which is 1 at distance 0.

        Parameters
        ----------
        r : ndarray
            Distances, in lengthscales.
        *shape : float
            The value of each shape parameter.

        Returns
        -------
        ndarray
            With the shape of `r`.
        """
        raise GpostError(f"{type(self).__name__} must define correlation(self, r).")

    def of_squared(self, r2: Array, *shape: Array | float) -> Array:
        """The correlation as a function of r², which is what the solvers hold.

        Parameters
        ----------
        r2 : ndarray
            Squared distances, in lengthscales.
        *shape : float
            The value of each shape parameter.

        Returns
        -------
        ndarray
            With the shape of `r2`.
        """
        return self.correlation(np.sqrt(r2), *shape)

    def slope(self, r2: Array, value: Array, *shape: Array | float) -> Array:
        """The derivative of the correlation in r². It is only used times r², so r = 0 may give any finite number.

        Parameters
        ----------
        r2 : ndarray
            Squared distances, in lengthscales.
        value : ndarray
            `of_squared` at `r2`.
        *shape : float
            The value of each shape parameter.

        Returns
        -------
        ndarray
            With the shape of `r2`.
        """
        rise = self.of_squared(r2 * (1 + STEP), *shape) - self.of_squared(r2 * (1 - STEP), *shape)
        return rise / np.maximum(2 * STEP * r2, TINY_STEP)

    def shape_slope(self, index: int, r2: Array, value: Array, *shape: float) -> Array:
        """The derivative of the correlation in one shape parameter.

        Parameters
        ----------
        index : int
            The parameter's place in `shape_names`.
        r2 : ndarray
            Squared distances, in lengthscales.
        value : ndarray
            `of_squared` at `r2`.
        *shape : float
            The value of each shape parameter.

        Returns
        -------
        ndarray
            With the shape of `r2`.
        """
        step = np.zeros(len(shape))
        step[index] = STEP * (abs(shape[index]) or 1)
        above = self.of_squared(r2, *(shape + step))
        below = self.of_squared(r2, *(shape - step))
        return (above - below) / (2 * step[index])


class Spectral(Stationary):
    """A kernel whose spectral density is known, which is all that the Hilbert-space basis needs."""

    has_spectrum: ClassVar[bool] = True

    @abstractmethod
    def log_spectrum(self, q: Array, dimensions: int) -> Array:
        """The log spectral density at unit amplitude and lengthscale.

        Parameters
        ----------
        q : ndarray
            Squared angular frequencies, ω · ω.
        dimensions : int
            The number of inputs.

        Returns
        -------
        ndarray
            With the shape of `q`.
        """

    @abstractmethod
    def spectrum_slope(self, q: Array, dimensions: int) -> Array | float:
        """The derivative of `log_spectrum` in q.

        Parameters
        ----------
        q : ndarray
            Squared angular frequencies, ω · ω.
        dimensions : int
            The number of inputs.

        Returns
        -------
        ndarray or float
            It broadcasts against `q`.
        """


class SquaredExponential(Spectral):
    """The correlation exp(−r²/2), at r lengthscales: infinitely smooth functions.

    Parameters
    ----------
    amplitude : prior or float, optional
        The function's standard deviation. A number fixes it. By default, a prior scaled to the data.
    lengthscale : prior, float, duration or sequence of them, optional
        In the inputs' units, or such as "30D" for dates. One applies to each input; a list gives one each.
    isotropic : bool, default False
        Whether the inputs share one lengthscale.
    on, sphere, rotated, angle : optional
        Its columns, and how distance is measured among them. See `Stationary`.

    Examples
    --------
    >>> import gpost
    >>> gpost.SquaredExponential(lengthscale=[0.5, gpost.LogNormal(0, 1)])
    SquaredExponential(lengthscale=[0.5, LogNormal(0, 1)])
    """

    def of_squared(self, r2: Array, *shape: Array | float) -> Array:
        return gaussian_decay(r2)

    def slope(self, r2: Array, value: Array, *shape: Array | float) -> Array:
        return -0.5 * value

    def log_spectrum(self, q: Array, dimensions: int) -> Array:
        return dimensions / 2 * log(2 * pi) - q / 2

    def spectrum_slope(self, q: Array, dimensions: int) -> Array | float:
        return -0.5


def gaussian_decay(r2: Array) -> Array:
    """exp(−r²/2), with one temporary array."""
    exponent = np.minimum(r2, 2 * LARGEST_EXPONENT)
    exponent *= -0.5
    return np.exp(exponent, out=exponent)


class MaternFamily(Spectral):
    """The Matérn family, in t = √(2ν) r: Rasmussen and Williams (2006), equations 4.14 to 4.17."""

    def _decay(self, r2: Array) -> tuple[Array, Array]:
        """t and exp(−t)."""
        t = np.minimum(np.sqrt(r2) * sqrt(2 * self.smoothness), LARGEST_EXPONENT)
        return t, np.exp(-t)

    def log_spectrum(self, q: Array, dimensions: int) -> Array:
        nu = self.smoothness
        power = nu + dimensions / 2
        constant = (4 * pi) ** (dimensions / 2) * gamma(power) * (2 * nu) ** nu / gamma(nu)
        return log(constant) - power * np.log(2 * nu + q)

    def spectrum_slope(self, q: Array, dimensions: int) -> Array | float:
        return -(self.smoothness + dimensions / 2) / (2 * self.smoothness + q)


class Matern12(MaternFamily):
    """The correlation exp(−r), at r lengthscales: continuous functions with no slope.

    Parameters
    ----------
    amplitude : prior or float, optional
        The function's standard deviation. A number fixes it. By default, a prior scaled to the data.
    lengthscale : prior, float, duration or sequence of them, optional
        In the inputs' units, or such as "30D" for dates. One applies to each input; a list gives one each.
    isotropic : bool, default False
        Whether the inputs share one lengthscale.
    on, sphere, rotated, angle : optional
        Its columns, and how distance is measured among them. See `Stationary`.

    Examples
    --------
    >>> import gpost
    >>> gpost.Matern12(isotropic=True)
    Matern12(isotropic=True)
    """

    smoothness: ClassVar[float] = 0.5

    def of_squared(self, r2: Array, *shape: Array | float) -> Array:
        return self._decay(r2)[1]

    def slope(self, r2: Array, value: Array, *shape: Array | float) -> Array:
        return value / (-2 * np.sqrt(np.maximum(r2, TINY)))


class Matern32(MaternFamily):
    """The correlation (1 + t) exp(−t), with t = √3 r at r lengthscales: functions with one derivative.

    Parameters
    ----------
    amplitude : prior or float, optional
        The function's standard deviation. A number fixes it. By default, a prior scaled to the data.
    lengthscale : prior, float, duration or sequence of them, optional
        In the inputs' units, or such as "30D" for dates. One applies to each input; a list gives one each.
    isotropic : bool, default False
        Whether the inputs share one lengthscale.
    on, sphere, rotated, angle : optional
        Its columns, and how distance is measured among them. See `Stationary`.

    Examples
    --------
    >>> import gpost
    >>> gpost.Matern32(lengthscale="2W").lengthscale  # in days
    14.0
    """

    smoothness: ClassVar[float] = 1.5

    def of_squared(self, r2: Array, *shape: Array | float) -> Array:
        t, decay = self._decay(r2)
        return (1 + t) * decay

    def slope(self, r2: Array, value: Array, *shape: Array | float) -> Array:
        return -1.5 * value / (1 + np.sqrt(3 * r2))


class Matern52(MaternFamily):
    """The correlation (1 + t + t²/3) exp(−t), with t = √5 r at r lengthscales: functions with two derivatives.

    Parameters
    ----------
    amplitude : prior or float, optional
        The function's standard deviation. A number fixes it. By default, a prior scaled to the data.
    lengthscale : prior, float, duration or sequence of them, optional
        In the inputs' units, or such as "30D" for dates. One applies to each input; a list gives one each.
    isotropic : bool, default False
        Whether the inputs share one lengthscale.
    on, sphere, rotated, angle : optional
        Its columns, and how distance is measured among them. See `Stationary`.

    Examples
    --------
    >>> import gpost
    >>> gpost.Matern52(amplitude=gpost.HalfNormal(2))
    Matern52(amplitude=HalfNormal(2))
    """

    smoothness: ClassVar[float] = 2.5

    def of_squared(self, r2: Array, *shape: Array | float) -> Array:
        t, decay = self._decay(r2)
        return (1 + t * (1 + t / 3)) * decay

    def slope(self, r2: Array, value: Array, *shape: Array | float) -> Array:
        t = np.sqrt(5 * r2)
        return -5 / 6 * value * (1 + t) / (1 + t * (1 + t / 3))


class Matern(MaternFamily):
    """The correlation 2 (t/2)^ν K_ν(t) / Γ(ν), with t = √(2ν) r at r lengthscales: functions of any smoothness ν.

    `Matern12`, `Matern32` and `Matern52` are its cases ν = 1/2, 3/2 and 5/2, and are quicker.

    Parameters
    ----------
    nu : prior or float, default LogNormal(0, 0.7)
        The smoothness, up to 50. The function has a slope where it is above 1.
    amplitude : prior or float, optional
        The function's standard deviation. A number fixes it. By default, a prior scaled to the data.
    lengthscale : prior, float, duration or sequence of them, optional
        In the inputs' units, or such as "30D" for dates. One applies to each input; a list gives one each.
    isotropic : bool, default False
        Whether the inputs share one lengthscale.
    on, sphere, rotated, angle : optional
        Its columns, and how distance is measured among them. See `Stationary`.

    Examples
    --------
    >>> import gpost
    >>> gpost.Matern(nu=1, sphere=True)
    Matern(sphere=True, nu=1)
    """

    nu: Parameter = LogNormal(0, 0.7)  # 95% between 1/4 and 4

    def _check_shape(self, name: str, value: object) -> Parameter:
        stated = parameter(value, name) or Matern.nu
        if isinstance(stated, float) and stated > MOST_NU:
            raise GpostError(f"nu may be at most {MOST_NU}. Use SquaredExponential(), which is the limit of large nu.")
        return stated

    @property
    def smoothness(self) -> float:  # type: ignore[override]
        """ν, or the lower tail of its prior: what can be counted on."""
        return float(self.nu.quantile(np.array(0.01)) if isinstance(self.nu, Prior) else self.nu or 0)

    @property
    def has_spectrum(self) -> bool:  # type: ignore[override]
        """Only for a fixed ν, as a basis takes no shape parameter."""
        return not isinstance(self.nu, Prior)

    def of_squared(self, r2: Array, *shape: Array | float) -> Array:
        return matern_correlation(r2, float(shape[0]))

    def slope(self, r2: Array, value: Array, *shape: Array | float) -> Array:
        return matern_slope(r2, float(shape[0]))


class RationalQuadratic(Stationary):
    """The correlation (1 + r²/2α)^−α, at r lengthscales: a mixture of squared exponentials over lengthscales.

    Parameters
    ----------
    amplitude : prior or float, optional
        The function's standard deviation. A number fixes it. By default, a prior scaled to the data.
    lengthscale : prior, float, duration or sequence of them, optional
        In the inputs' units, or such as "30D" for dates. One applies to each input; a list gives one each.
    isotropic : bool, default False
        Whether the inputs share one lengthscale.
    on, sphere, rotated, angle : optional
        Its columns, and how distance is measured among them. See `Stationary`.
    alpha : prior or float, default Gamma(2, 0.5)
        The smaller, the wider the mixture.

    Examples
    --------
    >>> import gpost
    >>> gpost.RationalQuadratic(alpha=1)
    RationalQuadratic(alpha=1)
    """

    _: KW_ONLY
    alpha: Parameter = Gamma(2, 0.5)

    def _check_shape(self, name: str, value: object) -> Parameter:
        return parameter(value, name) or RationalQuadratic.alpha

    def of_squared(self, r2: Array, *shape: Array | float) -> Array:
        alpha = shape[0]
        return gaussian_decay(2 * alpha * np.log1p(r2 / (2 * alpha)))

    def slope(self, r2: Array, value: Array, *shape: Array | float) -> Array:
        alpha = shape[0]
        return value / (-2 - r2 / alpha)

    def shape_slope(self, index: int, r2: Array, value: Array, *shape: float) -> Array:
        alpha = shape[0]
        ratio = r2 / (2 * alpha)
        return value * (ratio / (1 + ratio) - np.log1p(ratio))


class Periodic(Stationary):
    """The correlation exp(−2 sin²(πτ/period)/ℓ²), at the lag τ: functions that repeat exactly.

    It is a squared exponential of the chord 2 sin(πτ/period). Multiply it by another kernel to let the cycle drift.

    Parameters
    ----------
    period : prior, float or duration, optional
        In the input's units, or such as "1Y" for dates. Left out, it is learnt.
    amplitude : prior or float, optional
        The function's standard deviation. A number fixes it. By default, a prior scaled to the data.
    lengthscale : prior, float or sequence of them, optional
        ℓ, which has no unit. The smaller, the more detail within a cycle.
    isotropic : bool, default False
        Whether the inputs share one lengthscale.
    on : str or sequence of str, optional
        Its columns, among those of the term. See `Stationary`.
    sphere, rotated, angle : optional
        Not for a periodic kernel, which refuses them.

    Examples
    --------
    >>> import gpost
    >>> gpost.Periodic("1W") * gpost.Matern32()
    Periodic(period=7) * Matern32()
    """

    period: Any = None
    has_spectrum: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("period", length(self.period, "period"))
        if isinstance(self.period, tuple):
            raise GpostError("Periodic has one period. For several seasons, use one GP term each.")

    @property
    def is_periodic(self) -> bool:
        return True

    @property
    def shape_names(self) -> tuple[str, ...]:
        return tuple(name for name in super().shape_names if name != "period")

    @property
    def stated_lengths(self) -> dict[str, object]:
        return {"lengthscale": self.lengthscale, "period": self.period}

    def of_squared(self, r2: Array, *shape: Array | float) -> Array:
        return gaussian_decay(r2)

    def slope(self, r2: Array, value: Array, *shape: Array | float) -> Array:
        return -0.5 * value

    @staticmethod
    def series(harmonics: int, lengthscale: Array | float) -> tuple[Array, Array]:
        """The kernel as a Fourier series (Solin and Särkkä, 2014).

        With a = 1/ℓ², harmonic j has the variance 2 Iⱼ(a) exp(−a), and the constant has half of that.

        Parameters
        ----------
        harmonics : int
            The highest harmonic.
        lengthscale : float or ndarray of shape (..., 1)
            ℓ.

        Returns
        -------
        variances, slopes : ndarray of shape (..., harmonics + 1)
            The variance of harmonics 0, 1, …, and the derivative of its log in log ℓ.
        """
        orders = np.arange(harmonics + 2)  # one more, for the derivative
        a = np.minimum(lengthscale**-2, SHARPEST_SEASON)
        bessel = np.maximum(ive(orders, a), TINY)
        own = bessel[..., :-1]
        following = bessel[..., 1:]
        variances = np.where(orders[:-1] == 0, 1, 2) * own
        slopes = -2 * (a * (following / own - 1) + orders[:-1])  # as Iⱼ′ = Iⱼ₊₁ + j Iⱼ / a
        return variances, slopes


class Product(Kernel):
    """`a * b`: the product of correlations, each on its own columns or on all, with one amplitude."""

    factors: tuple[Stationary, ...]

    def __post_init__(self) -> None:
        if sum(factor.amplitude is not None for factor in self.factors) > 1:
            raise GpostError("A product of kernels has one amplitude. Set it on one factor only.")

    @property
    def parts(self) -> tuple[Stationary, ...]:
        return self.factors

    @property
    def is_periodic(self) -> bool:
        return any(factor.is_periodic for factor in self.factors)

    def __repr__(self) -> str:
        return " * ".join(map(repr, self.factors))


def amplitude_of(kernel: Kernel) -> Parameter:
    """The stated amplitude, on whichever part holds it."""
    return next((part.amplitude for part in kernel.parts if part.amplitude is not None), None)


def columns_of(kernel: Kernel) -> tuple[str, ...]:
    """Those that its parts name with `on`, in order."""
    return tuple(dict.fromkeys(key for part in kernel.parts for key in part.on or ()))


def with_columns(kernel: Kernel, resolve: Callable[[str], str]) -> Kernel:
    """A copy whose parts spell out their columns as names."""
    if not columns_of(kernel):
        return kernel
    parts = [part.replace(on=[resolve(key) for key in part.on]) if part.on else part for part in kernel.parts]
    return parts[0] if len(parts) == 1 else Product(tuple(parts))


def term_columns(kernel: Kernel, on: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """The inputs of a GP term, from its own `on` and those of its kernel's parts."""
    named = columns_of(kernel)
    is_complete = all(part.on for part in kernel.parts)
    if on is None and named and not is_complete:
        raise GpostError("Some factors of the kernel name their columns and some do not. Give each one its `on`.")
    if on is None:
        return named or None
    if stray := [key for key in named if key not in on]:
        raise GpostError(f"The kernel is on {stray[0]!r}, which is not among the term's inputs {list(on)}. Add it.")
    if is_complete and (unused := [key for key in on if key not in named]):
        raise GpostError(f"No factor of the kernel is on the input {unused[0]!r}. Give it one, or leave it out.")
    return on
