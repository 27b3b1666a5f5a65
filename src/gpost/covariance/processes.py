"""Kernels tied to columns and to places in the parameter table."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpost.data.clock import offsets
from gpost.data.rows import Rows
from gpost.spec.base import Array
from gpost.spec.kernels import Stationary
from gpost.spec.parameters import pick

JITTER = 1e-10  # times amplitude², on the diagonal of every kernel matrix that is factorised


@dataclass(frozen=True)
class Clock:
    """The local time of one input, whose coordinate is the days elapsed since `centre`."""

    axis: int
    centre: float
    zone: str


@dataclass(frozen=True)
class Factor:
    """One kernel of a product, with the places of its parameters in `values`."""

    kernel: Stationary
    lengths: Array
    shape: tuple[int, ...]
    period: int | None
    period_is_free: bool
    clocks: tuple[Clock, ...] = ()  # for a cycle that keeps local time

    def local(self, x: Array) -> Array:
        """The inputs (input, row) as this factor sees them: in local time along each axis that has a clock."""
        if self.clocks:
            x = x.copy()
        for clock in self.clocks:
            x[clock.axis] += offsets(x[clock.axis] + clock.centre, clock.zone)
        return x

    def shape_values(self, values: Array) -> list[float]:
        return [values[slot] for slot in self.shape]

    def correlation(self, values: Array, r2: Array) -> Array:
        if self.shape and values.ndim == 2:  # a user's kernel may expect plain numbers
            return np.array([self.correlation(*pair) for pair in zip(values, r2, strict=True)])
        return self.kernel.of_squared(r2, *self.shape_values(values))

    def embed(self, values: Array, x: Array) -> Array:
        """Coordinates (axis, row) in which the kernel's r is the Euclidean distance."""
        lengths = values[self.lengths][:, None]
        if self.period is None:
            return x / lengths
        angle = self.local(x) * (2 * np.pi / values[self.period])
        return np.concatenate([np.cos(angle) / lengths, np.sin(angle) / lengths])

    def squares(self, values: Array, gaps: Array) -> Array:
        """(lengthscale, pair): r² is their sum, each over its lengthscale squared."""
        if self.period is not None:
            gaps = 2 * np.sin(gaps * (np.pi / values[..., self.period, None, None]))
        return np.square(gaps) if len(self.lengths) == gaps.shape[-2] else np.square(gaps).sum(-2, keepdims=True)


@dataclass(frozen=True)
class Multiplier:
    """What `by` does: a numeric column, the indicator of one level, or (`level` −1) every level apart."""

    column: str
    level: int | None = None

    def of(self, rows: Rows) -> Array:
        if self.level is None:
            return rows.numbers[self.column]
        return np.ones(len(rows)) if self.level < 0 else (rows.codes[self.column] == self.level).astype(float)

    def of_pairs(self, a: Rows, b: Rows, first: Any, second: Any) -> Array:
        """The factor on the covariance of a[first] and b[second]."""
        if self.level is not None and self.level < 0:
            return a.codes[self.column][first] == b.codes[self.column][second]
        return self.of(a)[first] * self.of(b)[second]


@dataclass(frozen=True)
class Process:
    """The prior covariance of one term. With no factors it is a nugget."""

    term: str
    amplitude: int
    columns: tuple[str, ...] = ()
    centre: tuple[float, ...] = ()
    factors: tuple[Factor, ...] = ()
    by: Multiplier | None = None

    def inputs(self, rows: Rows) -> Array:
        """(input, row), about the centre of the training rows."""
        return rows.matrix(self.columns) - np.array(self.centre)[:, None]

    def scales(self, values: Array, column: str) -> tuple[float, float]:
        """The shortest distance along an input over which the process changes, and its longest period (0 for none)."""
        shortest, period = np.inf, 0.0
        for factor in self.factors if column in self.columns else ():
            length = values[np.resize(factor.lengths, len(self.columns))[self.columns.index(column)]]
            if factor.period is not None:
                length, period = min(length, 1) * values[factor.period] / 6, max(period, values[factor.period])
            shortest = min(shortest, length)
        return shortest, period

    def kernel(self, values: Array, a: Array, b: Array) -> Array:
        """k(a, b) for inputs of shape (input, row), without the multiplier."""
        from scipy.spatial.distance import cdist

        result = values[self.amplitude] ** 2
        for factor in self.factors:
            r2 = cdist(factor.embed(values, a).T, factor.embed(values, b).T, "sqeuclidean")
            correlation = factor.correlation(values, r2)
            result = np.multiply(correlation, result, out=correlation)
        return result

    def between(self, values: Array, a: Rows, b: Rows, same: bool = False) -> Array:
        """The covariance matrix. `same` says that a and b are the same rows, perhaps shifted."""
        if not self.factors:
            return np.eye(len(a), len(b)) * (same * values[self.amplitude] ** 2)
        result = self.kernel(values, self.inputs(a), self.inputs(b))
        return result * self.by.of_pairs(a, b, np.s_[:, None], np.s_[:]) if self.by else result

    def along(self, values: Array, a: Rows, b: Rows) -> Any:
        """The diagonal of `between` for the same rows."""
        result = values[self.amplitude] ** 2
        for factor in self.factors if a is not b else ():
            gaps = factor.embed(values, self.inputs(a)) - factor.embed(values, self.inputs(b))
            result = result * factor.correlation(values, np.square(gaps).sum(0))
        return result * self.by.of_pairs(a, b, np.s_[:], np.s_[:]) if self.by else result


class Evaluated(NamedTuple):
    """A packed kernel matrix, with the squares, r² and correlation of each factor for its gradient."""

    packed: Array
    parts: list[tuple[Array, Array, Array]]


def _gaps(x: Array, first: Array, second: Array) -> Array:
    """x[:, first] − x[:, second], an axis at a time to halve the memory."""
    gaps = x.take(first, axis=1)
    for axis, column in zip(gaps, x, strict=True):
        axis -= column[second]
    return gaps


class Triangle:
    """A process on all pairs of some fixed points, as a packed lower triangle. Distances are computed once."""

    def __init__(self, process: Process, x: Array, rows: Rows | None = None) -> None:
        self.process, self.size, self.x, self.rows = process, x.shape[1], x, rows
        first, second = np.triu_indices(self.size)
        self.diagonal = np.flatnonzero(first == second)
        self.multiplier, self.jitter = None, JITTER
        if process.by and rows is not None:
            self.multiplier = process.by.of_pairs(rows, rows, first, second)
            self.jitter *= float(self.multiplier[self.diagonal].max()) or 1.0
        self.gaps: Any = _gaps(x, first, second)
        self.squares: list[Any] = [None] * len(process.factors)

    def __reduce__(self) -> Any:
        return Triangle, (self.process, self.x, self.rows)  # a worker finds the distances sooner than it receives them

    def _squares(self, index: int, values: Array) -> Array:
        factor = self.process.factors[index]
        if factor.period_is_free:
            return factor.squares(values, self.gaps)
        if self.squares[index] is None:
            gaps = _gaps(factor.local(self.x), *np.triu_indices(self.size)) if factor.clocks else self.gaps
            self.squares[index] = factor.squares(np.atleast_2d(values)[0], gaps)
            if all(each is not None for each in self.squares):
                self.gaps = None
        return self.squares[index]

    def evaluate(self, values: Array) -> Evaluated:
        variance = pick(values, self.process.amplitude) ** 2
        packed, parts = variance, []
        for index, factor in enumerate(self.process.factors):
            squares = self._squares(index, values)
            if len(factor.lengths) == 1:
                r2 = squares[..., 0, :] * pick(values, factor.lengths[0]) ** -2
            else:
                r2 = (values[..., None, factor.lengths] ** -2 @ squares)[..., 0, :]
            correlation = factor.correlation(values, r2)
            packed = correlation * packed
            parts.append((squares, r2, correlation))
        if not parts:
            packed = np.zeros((*values.shape[:-1], self.size * (self.size + 1) // 2))
        if self.multiplier is not None:
            packed *= self.multiplier
        if parts and self.multiplier is None:
            packed.T[self.diagonal] = packed.T[0] + variance.T * JITTER
        else:
            packed.T[self.diagonal] += variance.T * (self.jitter if parts else 1)
        return Evaluated(packed, parts)

    def pull(self, values: Array, evaluated: Evaluated, sensitivity: Array, out: Array) -> None:
        """Add the gradient of sensitivity · packed to `out`."""
        amplitude = values[self.process.amplitude]
        out[self.process.amplitude] += 2 * (sensitivity @ evaluated.packed) / amplitude
        if self.multiplier is not None:
            sensitivity = sensitivity * self.multiplier
        for factor, (squares, r2, correlation) in zip(self.process.factors, evaluated.parts, strict=True):
            weight = sensitivity
            for _, _, other in evaluated.parts:
                weight = weight if other is correlation else weight * other
            shape, lengths = factor.shape_values(values), values[factor.lengths]
            rate = weight * factor.kernel.slope(r2, correlation, *shape)
            out[factor.lengths] -= (squares @ rate) * (2 * amplitude**2 / lengths**3)
            for index, slot in enumerate(factor.shape):
                out[slot] += amplitude**2 * (weight @ factor.kernel.shape_slope(index, r2, correlation, *shape))
            if factor.period_is_free:
                angle = self.gaps * (2 * np.pi / values[factor.period])  # the square is 2 − 2 cos(angle)
                change = ((angle * np.sin(angle)) @ rate / lengths**2).sum()
                out[factor.period] -= 2 * amplitude**2 * change / values[factor.period]
