"""The way back from a transformed column, such as log(y), to the column itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from gpost.data.expressions import READINGS, TRANSFORMED, TRANSFORMS
from gpost.spec.base import Array

HERMITE_ORDER = 12  # reaches 5.5 sds, for the moments that have no closed form


class Inverse(NamedTuple):
    """Of one transform t = T(y). It is increasing, and defined for every t."""

    apply: Callable[[Array], Array]
    log_slope: Callable[[Array], Array]  # log dy/dt, at t
    rate: float = 0.0  # the b of y = exp(bt) + c, for a logarithm


def _of_logarithm(apply: Callable[[Array], Array], base: float) -> Inverse:
    rate = float(np.log(base))
    return Inverse(apply, lambda t: rate * t + np.log(rate), rate)


INVERSES = {
    "log": _of_logarithm(np.exp, np.e),
    "log2": _of_logarithm(np.exp2, 2),
    "log10": _of_logarithm(lambda t: 10.0**t, 10),
    "log1p": _of_logarithm(np.expm1, np.e),
    "sqrt": Inverse(lambda t: np.square(np.maximum(t, 0)), lambda t: np.log(2 * t)),  # a negative root counts as 0
    "exp": Inverse(lambda t: np.log(np.maximum(t, 0)), lambda t: -np.log(t)),
}


@dataclass(frozen=True)
class Transform:
    """t = T(y), as the name of a column spells it. It is false where it changes nothing."""

    source: str
    functions: tuple[str, ...] = ()  # outermost first

    @classmethod
    def of(cls, name: str) -> "Transform":
        functions = []
        while match := TRANSFORMED.fullmatch(name):
            if match["function"] not in READINGS:
                functions.append(match["function"])
            name = match["inner"]
        return cls(name, tuple(functions))

    def __bool__(self) -> bool:
        return bool(self.functions)

    @property
    def rate(self) -> float:
        """The b of y = exp(bt) + c, or 0 if T is not one logarithm."""
        return INVERSES[self.functions[0]].rate if len(self.functions) == 1 else 0.0

    @property
    def has_logarithm(self) -> bool:
        return any(INVERSES[function].rate for function in self.functions)

    def apply(self, y: Array) -> Array:
        """t, which is −∞ for a y below all that T takes."""
        for function in reversed(self.functions):
            y = np.fmax(TRANSFORMS[function](y), -np.inf)
        return y

    def undo(self, t: Array) -> Array:
        for function in self.functions:
            t = INVERSES[function].apply(t)
        return t

    def log_jacobian(self, t: Array) -> Array:
        """log dt/dy, which turns a log density of t into one of y."""
        total = np.zeros(np.shape(t))
        for function in self.functions:
            total -= INVERSES[function].log_slope(t)
            t = INVERSES[function].apply(t)
        return total

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The mean and variance of y where t is normal."""
        if rate := self.rate:
            centre = mean + rate * variance / 2
            return self.undo(centre), np.exp(2 * rate * centre) * np.expm1(rate**2 * variance)
        if self.functions == ("sqrt",):
            return _moments_of_square(mean, variance)
        nodes, weights = np.polynomial.hermite_e.hermegauss(HERMITE_ORDER)
        values = np.array([self.undo(mean + node * np.sqrt(variance)) for node in nodes])
        expected = np.average(values, 0, weights)
        return expected, np.average((values - expected) ** 2, 0, weights)


def _moments_of_square(mean: Array, variance: Array) -> tuple[Array, Array]:
    """Of max(t, 0)², from the normal's second and fourth moments above zero."""
    sd = np.sqrt(variance + 1e-300)
    above = ndtr(mean / sd)
    edge = mean * sd * np.exp(-((mean / sd) ** 2) / 2) / np.sqrt(2 * np.pi)
    second = (mean**2 + variance) * above + edge
    fourth = (mean**4 + 6 * mean**2 * variance + 3 * variance**2) * above + (mean**2 + 5 * variance) * edge
    return second, np.maximum(fourth - second**2, 0)
