"""Real responses with outliers."""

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
from gpost.spec.likelihoods.records import Rule
from gpost.spec.likelihoods.support import above_zero
from gpost.spec.priors import Gamma, HalfStudentT, Parameter, parameter, student_log_density, student_slope

FEWEST_TIES = 5  # fewer gain too little to outweigh the priors of the amplitude and the noise


class StudentTNoise(Likelihood):
    """y = f + noise · t(df): regression that discounts outliers.

    Parameters
    ----------
    noise : prior, float, str, array of shape (row,), or Model, optional
        The scale of the noise. A column's name or an array gives it for each row, and a `Model` is one of its log.
        The default is HalfStudentT(3, half the width of the response's central 68%).
    df : prior, float, str, array of shape (row,), or Model, optional
        The degrees of freedom: the fewer, the heavier the tails. A `Model` is one of their log. The default is
        Gamma(2, 0.1).

    Examples
    --------
    >>> import gpost
    >>> gpost.StudentTNoise(df=4)
    StudentTNoise(df=4)
    """

    noise: Foreign = None
    df: Foreign = None

    additive = True

    def _check_argument(self, name: str, value: object) -> Parameter:
        return parameter(value, name)

    @property
    def parameter_links(self) -> Mapping[str, ParameterLink]:
        return {"noise": LOG, "df": LOG}

    def log_density(self, y: Array, f: Array, noise: Value, df: Value) -> Array:
        return student_log_density(y - f, df, noise)

    def score(self, y: Array, f: Array, noise: Value, df: Value) -> Array:
        return student_slope(f - y, df, noise)

    def slope(self, name: str, y: Array, f: Array, noise: Value, df: Value) -> Array:
        ratio = ((y - f) / noise) ** 2 / df
        in_log_noise = (df + 1) * ratio / (1 + ratio) - 1
        if name == "noise":
            return in_log_noise / noise
        of_constant = special.digamma((df + 1) / 2) - special.digamma(df / 2)
        return (of_constant - np.log1p(ratio) + in_log_noise / df) / 2

    def moments(self, f: Array, noise: Value, df: Value) -> tuple[Value, Value]:
        return f, np.where(df > 2, noise**2 * df / np.maximum(df - 2, 1e-12), np.inf)

    def averaged_moments(self, mean: Array, variance: Array, noise: Value, df: Value) -> Moments:
        return mean, variance + self.moments(mean, noise, df)[1]

    def cdf(self, y: Array, f: Array, noise: Value, df: Value) -> Array:
        return special.stdtr(df, (y - f) / noise)

    def upper_tail(self, y: Array, f: Array, noise: Value, df: Value) -> Array:
        return self.cdf(-y, -f, noise, df)

    def tail_score(self, side: int, y: Array, f: Array, noise: Value, df: Value) -> Array:
        return side * np.exp(self.log_density(y, f, noise, df) - self.log_tail(side, y, f, noise=noise, df=df))

    def sample(self, rng: Generator, f: Array, noise: Value, df: Value) -> Array:
        return f + noise * rng.standard_t(df, f.shape)

    def violations(self, y: Array, **arguments: Own) -> list[Rule]:
        return above_zero({name: arguments.get(name) for name in ("noise", "df")})

    def check_posterior(self, y: Array) -> None:
        # As the noise vanishes, each tied row gains a factor 1 / noise, and each other row loses only noise^df.
        values, counts = np.unique(y, return_counts=True)
        tied, others = counts.max(), len(y) - counts.max()
        df = self.df if isinstance(self.df, float) else 1.0
        if self.noise is None and tied > max(df * others, FEWEST_TIES):
            raise GpostError(
                f"{tied / len(y):.0%} of the responses are {values[counts.argmax()]:g}. Student-t noise would shrink "
                "to nothing to fit them, and call the rest outliers. For amounts with many zeros use tweedie or "
                "hurdle(gamma), and for readings at a limit gaussian(censored=). Or state `noise`."
            )

    def typical(self, y: Array, **arguments: Own) -> tuple[float, float]:
        low, middle, high = np.quantile(y, [0.16, 0.5, 0.84])  # outliers must not set the scale
        return float(middle), float(high - low) / 2 or mean_and_sd(y)[1]

    def default(self, name: str, spread: float) -> Parameter:
        return HalfStudentT(3, spread) if name == "noise" else Gamma(2, 0.1)  # Juárez and Steel (2010)
