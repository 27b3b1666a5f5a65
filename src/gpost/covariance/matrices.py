"""Kernel matrices on fixed points, made again for each θ from distances that are computed once."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.geometry import turned
from gpost.covariance.processes import JITTER, Process
from gpost.data.rows import Rows
from gpost.spec.base import Array
from gpost.spec.parameters import pick

MOST_STORED_AXES = 15  # with more, one matrix product is quicker than the squared gaps along each
ROUNDING = 1e-13  # of the largest squared norm, below which a distance found from products is zero
ROUNDED_BITS = 8  # of a square's 52, which is under 1e-13 of it
MOST_DISTINCT_SHARE = 0.4  # of the pairs: with more, looking a value up saves too little


class Squares(NamedTuple):
    """A factor's squared gaps. Along a regular series few are distinct, and the kernel is computed at those alone."""

    distinct: Array  # (lengthscale, gap)
    codes: Array | None = None  # each pair's gap, unless each has its own

    @classmethod
    def merged(cls, squares: Array) -> "Squares":
        """From (lengthscale, pair). Those that differ only by rounding count as one."""
        if len(squares) > 1:
            return cls(squares)
        keys = squares[0].view(np.int64) >> ROUNDED_BITS
        ordered = np.sort(keys)
        if np.count_nonzero(np.diff(ordered)) > MOST_DISTINCT_SHARE * len(keys):
            return cls(squares)
        _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
        return cls(squares[:, first], codes)

    def to_pairs(self, by_gap: Array) -> Array:
        return by_gap if self.codes is None else by_gap.take(self.codes, axis=-1)

    def to_gaps(self, by_pair: Array) -> Array:
        """The sum over each gap's pairs."""
        if self.codes is None:
            return by_pair
        return np.apply_along_axis(partial(np.bincount, self.codes), -1, by_pair)


class FactorValues(NamedTuple):
    """One factor of a kernel at each distinct gap."""

    squares: Squares
    r2: Array
    correlation: Array

    @property
    def at_pairs(self) -> Array:
        return self.squares.to_pairs(self.correlation)


class Evaluated(NamedTuple):
    """A packed kernel matrix, with what its gradient needs of each factor."""

    packed: Array
    factors: list[FactorValues]


def _gaps(x: Array, first: Array, second: Array) -> Array:
    """x[:, first] − x[:, second], an axis at a time to halve the memory."""
    gaps = x.take(first, axis=1)
    for axis, column in zip(gaps, x, strict=True):
        axis -= column[second]
    return gaps


class Pairs:
    """A process on some pairs of the points `x`, of which the first pair is a point with itself.

    With `rows`, its multiplier applies.
    """

    def __init__(self, process: Process, x: Array, first: Array, second: Array, rows: Rows | None = None) -> None:
        self.process = process
        self.x = x
        self.rows = rows
        self.diagonal = np.flatnonzero(first == second)
        self.multiplier: Array | None = None
        self.jitter = JITTER
        if process.by and rows is not None:
            self.multiplier = process.by.of_pairs(rows, rows, first, second)
            self.jitter *= float(self.multiplier[self.diagonal].max()) or 1.0
        self.gaps = self._plain_gaps(first, second)
        self._local_gaps = {
            index: _gaps(factor.local(x), first, second)
            for index, factor in enumerate(process.factors)
            if factor.clocks or not factor.is_plain
        }
        self._fixed_squares: dict[int, Squares] = {}
        self._pulls_stacks = all(factor.has_fixed_squares and not factor.shape for factor in process.factors)
        self._unit = None if process.factors else self._at_unit_amplitude(first, second)

    def _plain_gaps(self, first: Array, second: Array) -> Array:
        return _gaps(self.x, first, second)

    def _at_unit_amplitude(self, first: Array, second: Array) -> Array:
        """For a process that has no other parameter."""
        if self.process.is_nugget:
            return (first == second).astype(float)
        unit = self.process.kernel(np.ones(self.process.amplitude + 1), self.x, self.x)[first, second]
        unit[self.diagonal] += JITTER * self.process.unit_variance
        return unit

    def _squares(self, index: int, values: Array) -> Squares:
        factor = self.process.factors[index]
        # Read first, as another thread may free it once it has all the squares.
        gaps = self._local_gaps.get(index, self.gaps)
        if index in self._fixed_squares:
            return self._fixed_squares[index]
        if not factor.has_fixed_squares:
            return Squares(factor.squares(values, gaps))
        self._fixed_squares[index] = Squares.merged(factor.squares(np.atleast_2d(values)[0], gaps))
        if len(self._fixed_squares) == len(self.process.factors):
            self.gaps = np.empty(0)
        return self._fixed_squares[index]

    def _distances(self, index: int, values: Array) -> tuple[Squares, Array]:
        """One factor's squares, and r²."""
        lengths = self.process.factors[index].lengths
        squares = self._squares(index, values)
        if len(lengths) == 1:
            return squares, squares.distinct[..., 0, :] * pick(values, lengths[0]) ** -2
        return squares, (values[..., None, lengths] ** -2 @ squares.distinct)[..., 0, :]

    def _weighted_squares(self, own: FactorValues, weights: Array) -> Array:
        """For each lengthscale, the sum over the gaps of its square times their weight."""
        return (own.squares.distinct @ weights[..., None])[..., 0]

    def evaluate(self, values: Array) -> Evaluated:
        variance = pick(values, self.process.amplitude) ** 2
        if self._unit is not None:
            return Evaluated(variance * self._unit, [])
        packed = variance
        factors = []
        for index, factor in enumerate(self.process.factors):
            squares, r2 = self._distances(index, values)
            factors.append(FactorValues(squares, r2, factor.correlation(values, r2)))
            packed = factors[-1].at_pairs * packed
        if self.multiplier is None:
            packed.T[self.diagonal] = packed.T[0] + variance.T * JITTER
        else:
            packed *= self.multiplier
            packed.T[self.diagonal] += variance.T * self.jitter
        return Evaluated(packed, factors)

    def pull(self, values: Array, evaluated: Evaluated, sensitivity: Array, gradient: Array) -> None:
        """Add the gradient of sensitivity · packed in the parameter values to `gradient`."""
        if values.ndim == 2 and not self._pulls_stacks:
            for own_values, own_sensitivity, own_gradient in zip(values, sensitivity, gradient, strict=True):
                self.pull(own_values, self.evaluate(own_values), own_sensitivity, own_gradient)
            return
        amplitude = values.T[self.process.amplitude]
        gradient.T[self.process.amplitude] += 2 * np.vecdot(sensitivity, evaluated.packed) / amplitude
        if self.multiplier is not None:
            sensitivity = sensitivity * self.multiplier
        for position, (factor, own) in enumerate(zip(self.process.factors, evaluated.factors, strict=True)):
            weight = sensitivity  # the sensitivity to this factor's correlation, over amplitude²
            for other in evaluated.factors:
                if other is not own:
                    weight = weight * other.at_pairs
            weight = own.squares.to_gaps(weight)
            shape = factor.shape_values(values)
            lengths = values.T[factor.lengths]
            in_r2 = weight * factor.kernel.slope(own.r2, own.correlation, *shape)
            gradient.T[factor.lengths] -= self._weighted_squares(own, in_r2).T * (2 * amplitude**2 / lengths**3)
            for index, slot in enumerate(factor.shape):
                slope = factor.kernel.shape_slope(index, own.r2, own.correlation, *shape)
                gradient[slot] += amplitude**2 * (weight @ slope)
            gaps = self._local_gaps.get(position, self.gaps)
            if factor.angle is not None:  # per radian, the gaps u along and v across it change by v and −u
                products = turned(gaps, values[factor.angle]).prod(0)
                in_radians = 2 * amplitude**2 * (products @ in_r2) * (lengths[0] ** -2 - lengths[1] ** -2)
                gradient[factor.angle] += np.radians(in_radians)
            if factor.period_is_free:
                period = values[factor.period]
                angle = gaps * (2 * np.pi / period)  # the chord's square is 2 − 2 cos(angle)
                change = ((angle * np.sin(angle)) @ in_r2 / lengths**2).sum()
                gradient[factor.period] -= 2 * amplitude**2 * change / period


class Triangle(Pairs):
    """All the pairs, as a packed lower triangle."""

    def __init__(self, process: Process, x: Array, rows: Rows | None = None) -> None:
        self.size = x.shape[1]
        super().__init__(process, x, *np.triu_indices(self.size), rows=rows)  # type: ignore[misc]

    def __reduce__(self) -> tuple[type, tuple[Process, Array, Rows | None]]:
        # A worker finds the distances sooner than it receives them.
        return type(self), (self.process, self.x, self.rows)


class WideTriangle(Triangle):
    """For one kernel of many inputs, with nothing kept for each input: |a − b|² = |a|² + |b|² − 2 a · b."""

    def __init__(self, process: Process, x: Array, rows: Rows | None = None) -> None:
        super().__init__(process, x, rows)
        self._pulls_stacks = False

    @staticmethod
    def suits(process: Process) -> bool:
        is_plain = all(each.is_plain and each.period is None for each in process.factors)
        return len(process.columns) > MOST_STORED_AXES and len(process.factors) == 1 and is_plain

    def _plain_gaps(self, first: Array, second: Array) -> Array:
        return np.empty(0)

    def _distances(self, index: int, values: Array) -> tuple[Squares, Array]:
        if values.ndim == 2:
            return Squares(np.empty(0)), np.array([self._distances(index, each)[1] for each in values])
        points = (self.x / values[self.process.factors[index].lengths, None]).T
        norms = np.vecdot(points, points)
        r2 = linalg.pack(linalg.add_outer(np.add.outer(norms, norms).T, points, -2.0))
        r2 *= r2 > ROUNDING * norms.max()
        return Squares(np.empty(0)), r2

    def _weighted_squares(self, own: FactorValues, weights: Array) -> Array:
        """With G the symmetric matrix of the weights, Σ G (a − b)² / 2 = x² · G1 − x · Gx along each axis."""
        matrix = linalg.unpack(self.size, weights * (own.r2 > 0))
        pulled = linalg.symmetric_times(matrix, np.c_[self.x.T, np.ones(self.size)])
        totals = np.square(self.x) @ pulled[:, -1] - np.vecdot(self.x, pulled[:, :-1].T)
        return totals if len(self.process.factors[0].lengths) > 1 else totals.sum(keepdims=True)


def triangle_of(process: Process, rows: Rows) -> Triangle:
    return (WideTriangle if WideTriangle.suits(process) else Triangle)(process, process.inputs(rows), rows)


class KernelMatrix:
    """A sum of processes on the same points."""

    def __init__(self, triangles: Sequence[Triangle]) -> None:
        self.triangles = triangles
        self.size = triangles[0].size

    def evaluate(self, values: Array) -> list[Evaluated]:
        return [triangle.evaluate(values) for triangle in self.triangles]

    def matrix(self, evaluated: list[Evaluated]) -> Array:
        packed = evaluated[0].packed
        for other in evaluated[1:]:
            packed = packed + other.packed
        return linalg.unpack(self.size, packed)

    def root(self, evaluated: list[Evaluated]) -> Array:
        return linalg.cholesky(self.matrix(evaluated))

    def pull(self, values: Array, evaluated: list[Evaluated], doubled: Array, gradient: Array) -> None:
        """Add to `gradient` what follows from `doubled`, which is twice the gradient in the matrix."""
        sensitivity = linalg.pack(doubled)
        sensitivity.T[self.triangles[0].diagonal] /= 2  # the entries off the diagonal each stand for two
        for triangle, each in zip(self.triangles, evaluated, strict=True):
            triangle.pull(values, each, sensitivity, gradient)

    def pull_root(self, values: Array, evaluated: list[Evaluated], root: Array, scaled: Array, gradient: Array) -> None:
        """Through the Cholesky factor L (Murray 2016): 2K̄ = L⁻ᵀ X L⁻¹, where X mirrors the lower part of LᵀL̄."""
        self.pull(values, evaluated, linalg.between_inverses(root, scaled), gradient)
