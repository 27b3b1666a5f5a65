"""Prior distributions: a log density, its slope and a quantile function each."""

from abc import ABC, abstractmethod
from math import hypot, inf, lgamma, log, pi
from typing import ClassVar

import numpy as np
from scipy import special

from gpost.errors import GpostError
from gpost.spec.base import Array, Spec, number

LOG_ROOT_TWO_PI = log(2 * pi) / 2


class Prior(Spec, ABC):
    """A distribution over one parameter, in the user's units.

    An implementation gives `log_density`, which integrates to 1 over `support`; `slope`, its derivative; and
    `quantile`, the inverse of its integral. Each works entry by entry, on an array of any shape or a NumPy scalar.
    The support is the whole line, or has a finite lower end. Fields are numbers, and positive unless in `_signed`.
    """

    _signed: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for name, value in self._options().items():
            label = f"{type(self).__name__}'s {name}"
            self._set(name, number(value, label, positive=name not in self._signed))

    def __repr__(self) -> str:
        shown = (f"{value:.4g}" if isinstance(value, float) else repr(value) for value in self._options().values())
        return f"{type(self).__name__}({', '.join(shown)})"

    @property
    def support(self) -> tuple[float, float]:
        """The lowest and highest values that it allows."""
        return 0.0, inf

    @abstractmethod
    def log_density(self, x: Array) -> Array:
        """The normalised log density.

        Parameters
        ----------
        x : ndarray
            Values inside the support.

        Returns
        -------
        ndarray
            With the shape of `x`.
        """

    @abstractmethod
    def slope(self, x: Array) -> Array:
        """The derivative of the log density.

        Parameters
        ----------
        x : ndarray
            Values inside the support.

        Returns
        -------
        ndarray
            With the shape of `x`.
        """

    @abstractmethod
    def quantile(self, p: Array) -> Array:
        """The value below which lies the probability `p`.

        Parameters
        ----------
        p : ndarray
            Probabilities between 0 and 1.

        Returns
        -------
        ndarray
            With the shape of `p`.
        """


class Normal(Prior):
    """The normal prior, for a parameter of either sign.

    Parameters
    ----------
    mean : float, default 0
        Its centre.
    sd : float, default 1
        Its standard deviation.

    Examples
    --------
    >>> import gpost
    >>> gpost.Linear("dose", coefficients=gpost.Normal(0, 2))
    Linear(on=['dose'], coefficients=Normal(0, 2))
    """

    mean: float = 0.0
    sd: float = 1.0

    _signed = ("mean",)

    @property
    def support(self) -> tuple[float, float]:
        return -inf, inf

    def log_density(self, x: Array) -> Array:
        return -(((x - self.mean) / self.sd) ** 2) / 2 - (log(self.sd) + LOG_ROOT_TWO_PI)

    def slope(self, x: Array) -> Array:
        return (self.mean - x) / self.sd**2

    def quantile(self, p: Array) -> Array:
        return self.mean + self.sd * special.ndtri(p)


class LogNormal(Prior):
    """A positive prior under which log x ~ Normal(mu, sigma).

    Parameters
    ----------
    mu : float, default 0
        The mean of log x, so that the median of x is exp(mu).
    sigma : float, default 1
        The standard deviation of log x.

    Examples
    --------
    >>> import gpost
    >>> print(f"{gpost.LogNormal(1, 0.5).quantile(0.5):.2f}")  # the median
    2.72
    """

    mu: float = 0.0
    sigma: float = 1.0

    _signed = ("mu",)

    def log_density(self, x: Array) -> Array:
        log_x = np.log(x)
        return -(((log_x - self.mu) / self.sigma) ** 2) / 2 - log_x - (log(self.sigma) + LOG_ROOT_TWO_PI)

    def slope(self, x: Array) -> Array:
        return ((self.mu - np.log(x)) / self.sigma**2 - 1) / x

    def quantile(self, p: Array) -> Array:
        return np.exp(self.mu + self.sigma * special.ndtri(p))


class Pooled(Prior):
    """A log-normal prior for the lengthscales of many inputs, whose logs share one unknown shift.

    log x = mu + shift + Normal(0, sigma), where shift ~ Normal(0, shared) is the same for all the lengthscales of a
    kernel. If most inputs do not matter the shift grows, and they drop out together. It is integrated out, and so is
    not among the draws. The methods are those of one entry by itself.

    Parameters
    ----------
    mu : float, default 0
        The mean of log x.
    sigma : float, default 1
        The standard deviation of log x, given the shift.
    shared : float, default 1
        The standard deviation of the shift.

    Examples
    --------
    >>> import gpost
    >>> gpost.Matern32(lengthscale=gpost.Pooled(1, 0.5))
    Matern32(lengthscale=Pooled(1, 0.5, 1))
    """

    mu: float = 0.0
    sigma: float = 1.0
    shared: float = 1.0

    _signed = ("mu",)

    @property
    def _alone(self) -> LogNormal:
        return LogNormal(self.mu, hypot(self.sigma, self.shared))

    def log_density(self, x: Array) -> Array:
        return self._alone.log_density(x)

    def slope(self, x: Array) -> Array:
        return self._alone.slope(x)

    def quantile(self, p: Array) -> Array:
        return self._alone.quantile(p)


class HalfNormal(Prior):
    """The positive half of a normal about zero. Its light tail rules out large values.

    Parameters
    ----------
    scale : float, default 1
        The standard deviation of the whole normal.

    Examples
    --------
    >>> import gpost
    >>> print(f"{gpost.HalfNormal(2).quantile(0.5):.2f}")  # the median
    1.35
    """

    scale: float = 1.0

    def log_density(self, x: Array) -> Array:
        return -((x / self.scale) ** 2) / 2 - (log(self.scale / 2) + LOG_ROOT_TWO_PI)

    def slope(self, x: Array) -> Array:
        return -x / self.scale**2

    def quantile(self, p: Array) -> Array:
        return self.scale * np.sqrt(2) * special.erfinv(p)


class Exponential(Prior):
    """A positive prior with density ∝ exp(−rate x).

    Parameters
    ----------
    rate : float, default 1
        One over its mean.

    Examples
    --------
    >>> import gpost
    >>> print(f"{gpost.Exponential(rate=2).quantile(0.5):.2f}")  # the median
    0.35
    """

    rate: float = 1.0

    def log_density(self, x: Array) -> Array:
        return log(self.rate) - self.rate * x

    def slope(self, x: Array) -> Array:
        return 0 * x - self.rate

    def quantile(self, p: Array) -> Array:
        return -np.log1p(-p) / self.rate


class Gamma(Prior):
    """A positive prior with density ∝ x^(shape − 1) exp(−rate x).

    Parameters
    ----------
    shape : float
        Above 1, it keeps x away from zero.
    rate : float
        One over the scale. The mean is shape / rate.

    Examples
    --------
    >>> import gpost
    >>> print(f"{gpost.Gamma(shape=2, rate=0.5).quantile(0.5):.2f}")  # the median
    3.36
    """

    shape: float
    rate: float

    def log_density(self, x: Array) -> Array:
        return (self.shape - 1) * np.log(x) - self.rate * x + (self.shape * log(self.rate) - lgamma(self.shape))

    def slope(self, x: Array) -> Array:
        return (self.shape - 1) / x - self.rate

    def quantile(self, p: Array) -> Array:
        return special.gammaincinv(self.shape, p) / self.rate


class InverseGamma(Prior):
    """A positive prior with density ∝ x^(−shape − 1) exp(−scale / x). It rules out tiny values, as of a lengthscale.

    Parameters
    ----------
    shape : float
        The larger, the lighter the upper tail.
    scale : float
        The mode is scale / (shape + 1).

    Examples
    --------
    >>> import gpost
    >>> print(f"{gpost.InverseGamma(shape=5, scale=5).quantile(0.5):.2f}")  # the median
    1.07
    """

    shape: float
    scale: float

    def log_density(self, x: Array) -> Array:
        return -(self.shape + 1) * np.log(x) - self.scale / x + (self.shape * log(self.scale) - lgamma(self.shape))

    def slope(self, x: Array) -> Array:
        return (self.scale / x - self.shape - 1) / x

    def quantile(self, p: Array) -> Array:
        return self.scale / special.gammainccinv(self.shape, p)


def student_log_density(gap: Array, df: Array | float, scale: Array | float) -> Array:
    """Of Student's t, at the distance `gap` from its centre."""
    constant = -special.betaln(df / 2, 0.5) - np.log(df) / 2 - np.log(scale)
    return constant - (df + 1) / 2 * np.log1p((gap / scale) ** 2 / df)


def student_slope(gap: Array, df: Array | float, scale: Array | float) -> Array:
    return -(df + 1) * gap / (df * scale**2 + gap**2)


class StudentT(Prior):
    """Student's t: a prior of either sign, with heavier tails than the normal.

    Parameters
    ----------
    df : float
        The degrees of freedom. The fewer, the heavier the tails.
    location : float, default 0
        Its centre.
    scale : float, default 1
        Its width.

    Examples
    --------
    >>> import gpost
    >>> print(f"{gpost.StudentT(4, location=10, scale=3).quantile(0.5):.2f}")  # the median
    10.00
    """

    df: float
    location: float = 0.0
    scale: float = 1.0

    _signed = ("location",)

    @property
    def support(self) -> tuple[float, float]:
        return -inf, inf

    def log_density(self, x: Array) -> Array:
        return student_log_density(x - self.location, self.df, self.scale)

    def slope(self, x: Array) -> Array:
        return student_slope(x - self.location, self.df, self.scale)

    def quantile(self, p: Array) -> Array:
        return self.location + self.scale * special.stdtrit(self.df, p)


class HalfStudentT(Prior):
    """The positive half of a Student's t about zero.

    Parameters
    ----------
    df : float
        The degrees of freedom. 1 gives the half-Cauchy.
    scale : float, default 1
        The width of the whole t.

    Examples
    --------
    >>> import gpost
    >>> print(f"{gpost.HalfStudentT(1, scale=2).quantile(0.5):.2f}")  # the median
    2.00
    """

    df: float
    scale: float = 1.0

    def log_density(self, x: Array) -> Array:
        return student_log_density(x, self.df, self.scale) + log(2)

    def slope(self, x: Array) -> Array:
        return student_slope(x, self.df, self.scale)

    def quantile(self, p: Array) -> Array:
        return self.scale * special.stdtrit(self.df, (1 + p) / 2)


class Uniform(Prior):
    """A flat prior between two bounds.

    Parameters
    ----------
    low, high : float
        The bounds. For a positive parameter, `low` is at least 0.

    Examples
    --------
    >>> import gpost
    >>> gpost.Periodic(period=gpost.Uniform(9, 13))
    Periodic(period=Uniform(9, 13))
    """

    low: float
    high: float

    _signed = ("low", "high")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low >= self.high:
            raise GpostError(f"Uniform's low, {self.low:g}, must be below its high, {self.high:g}.")

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def log_density(self, x: Array) -> Array:
        return 0 * x - log(self.high - self.low)

    def slope(self, x: Array) -> Array:
        return 0 * x

    def quantile(self, p: Array) -> Array:
        return self.low + (self.high - self.low) * p


class LKJ(Prior):
    """The prior of Lewandowski, Kurowicka and Joe (2009), for the correlations of a `Group` with slopes.

    The density of a correlation matrix is its determinant to the power `eta` − 1. For one correlation r, that is
    proportional to (1 − r²) ** (eta − 1).

    Parameters
    ----------
    eta : float, default 2
        At 1, all correlation matrices are equally likely. Higher values favour weak correlations.

    Examples
    --------
    >>> import gpost
    >>> gpost.Group("subject", slopes="day", correlation=gpost.LKJ(1))
    Group('subject', slopes=['day'], correlation=LKJ(1))
    """

    eta: float = 2.0

    @property
    def support(self) -> tuple[float, float]:
        return -1.0, 1.0

    def log_density(self, x: Array) -> Array:
        return special.xlog1py(self.eta - 1, -x * x) - special.betaln(0.5, self.eta)

    def slope(self, x: Array) -> Array:
        return 2 * (1 - self.eta) * x / (1 - x * x)

    def quantile(self, p: Array) -> Array:
        return 2 * special.betaincinv(self.eta, self.eta, p) - 1


class OnVariance(Prior):
    """Puts a prior on the square of a parameter. The draws stay standard deviations.

    Parameters
    ----------
    prior : prior
        A positive prior, of the variance.

    Examples
    --------
    >>> import gpost
    >>> print(f"{gpost.OnVariance(gpost.Uniform(0, 8)).quantile(0.5):.2f}")  # the median
    2.00
    """

    prior: Prior

    def __post_init__(self) -> None:
        if not isinstance(self.prior, Prior):
            raise GpostError(f"OnVariance takes a prior, such as LogNormal(0, 1), not {self.prior!r}.")
        parameter(self.prior, "A variance")

    @property
    def support(self) -> tuple[float, float]:
        low, high = self.prior.support
        return low**0.5, high**0.5

    def log_density(self, x: Array) -> Array:
        return self.prior.log_density(x * x) + np.log(2 * x)  # the Jacobian of the square

    def slope(self, x: Array) -> Array:
        return 2 * x * self.prior.slope(x * x) + 1 / x

    def quantile(self, p: Array) -> Array:
        return np.sqrt(self.prior.quantile(p))


class Shifted(Prior):
    """A number plus a draw from a positive prior, for a parameter with a known floor.

    Parameters
    ----------
    prior : prior
        A positive prior, of the excess over `by`.
    by : float
        The floor.

    Examples
    --------
    >>> import gpost
    >>> gpost.Shifted(gpost.Gamma(2, 0.1), by=2).support
    (2.0, inf)
    """

    prior: Prior
    by: float

    def __post_init__(self) -> None:
        if not isinstance(self.prior, Prior):
            raise GpostError(f"Shifted takes a prior, such as LogNormal(0, 1), not {self.prior!r}.")
        parameter(self.prior, "What Shifted adds to")
        self._set("by", number(self.by, "Shifted's by"))

    @property
    def support(self) -> tuple[float, float]:
        low, high = self.prior.support
        return low + self.by, high + self.by

    def log_density(self, x: Array) -> Array:
        return self.prior.log_density(x - self.by)

    def slope(self, x: Array) -> Array:
        return self.prior.slope(x - self.by)

    def quantile(self, p: Array) -> Array:
        return self.prior.quantile(p) + self.by


type Parameter = Prior | float | None
"""A prior (sampled), a number (fixed) or None (a default prior scaled to the data)."""


def parameter(value: object, name: str, positive: bool = True) -> Parameter:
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
    low, median, high = prior.quantile(special.ndtr(np.array([-1.0, 0.0, 1.0])))
    return float(median), float(high - low) / 2
