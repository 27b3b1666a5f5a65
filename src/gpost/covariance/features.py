"""Fixed functions of the rows, held as products of per-axis factors so that the N × M matrix is never built."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.processes import JITTER, Multiplier, Process
from gpost.data.rows import Rows
from gpost.spec.base import Array


def multiples(angle: Array, highest: int, cosines: Array | None = None) -> Array:
    """cos(k · angle) for k = 0 … highest; or, given those cosines, the sines. Each step doubles the table."""
    table = np.empty((max(highest, 1) + 1, len(angle)))
    table[0], table[1] = (1, np.cos(angle)) if cosines is None else (0, np.sin(angle))
    cosines = table if cosines is None else cosines
    done = 1
    while done < highest:  # g((k + j)a) = 2 g(ka) cos(ja) − g((k − j)a), for g = cos and g = sin alike
        new = min(done, highest - done)
        np.multiply(cosines[1 : new + 1], 2 * table[done], out=table[done + 1 : done + new + 1])
        table[done + 1 : done + new + 1] -= table[done - new : done][::-1]
        done += new
    return table[: highest + 1]


def row_products(axes: Sequence[Array], start: Array) -> Array:
    """For each row, the outer product of `start` (k, row) and the axes, with the last axis fastest."""
    for axis in axes:
        start = (start[:, None] * axis).reshape(-1, start.shape[-1])
    return start


@dataclass
class Tensor:
    """Features on some rows: products of one function from each axis (function, row), of which `kept` are used."""

    axes: list[Any]
    kept: Array | None = None

    def matrix(self) -> Any:
        """(feature, row). It is sparse for a group's indicators."""
        if self.kept is None:
            return row_products(self.axes[1:], self.axes[0])
        lead, last = row_products(self.axes[1:-1], self.axes[0]), self.axes[-1]
        result, start = np.empty((len(self.kept), last.shape[1])), 0
        for line, count in enumerate(np.bincount(self.kept // len(last)).tolist()):  # each keeps the first of `last`
            np.multiply(last[:count], lead[line], out=result[start : start + count])
            start += count
        return result

    def dense(self) -> Array:
        matrix = self.matrix()
        return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()

    def apply(self, coefficients: Array) -> Array:
        """(batch, feature) to (batch, row)."""
        shape = [axis.shape[0] for axis in self.axes]
        if self.kept is not None:
            coefficients, given = np.zeros((len(coefficients), prod(shape))), coefficients
            coefficients[:, self.kept] = given
        if len(shape) == 1:
            return coefficients @ self.axes[0]
        result = coefficients.reshape(len(coefficients), shape[0], -1).mT.reshape(-1, shape[0]) @ self.axes[0]
        for axis in self.axes[:0:-1]:
            result = np.einsum("bjn,jn->bn", result.reshape(-1, *axis.shape), axis)
        return result

    def project(self, weights: Array) -> Array:
        """Σ weight · feature over the rows."""
        result = (self.axes[0] @ row_products(self.axes[1:], weights[None]).T).ravel()
        return result if self.kept is None else result[self.kept]


class Features:
    size: int
    by: Multiplier | None = None
    kept: Array | None = None

    @property
    def stored(self) -> int:
        """The floats held for each row."""
        return self.size

    def axes(self, rows: Rows) -> list[Any]:
        raise NotImplementedError

    def on(self, rows: Rows) -> Tensor:
        axes = self.axes(rows)
        if self.by:
            axes[0] = axes[0] * self.by.of(rows)
        return Tensor(axes, self.kept)


class Covariates(Features):
    """Each entry is (column, centre, level): a number less its centre, a level's indicator, or with no column, 1."""

    def __init__(self, entries: Sequence[tuple[str | None, float, int | None]]) -> None:
        self.entries, self.size = entries, len(entries)

    def axes(self, rows: Rows) -> list[Any]:
        matrix = np.ones((self.size, len(rows)))
        for line, (column, centre, level) in zip(matrix, self.entries, strict=True):
            if column is not None:
                line[:] = Multiplier(column, level).of(rows) - centre
        return [matrix]


class Indicators(Features):
    def __init__(self, column: str, levels: int, by: Multiplier | None) -> None:
        self.column, self.size, self.by = column, levels, by

    @property
    def stored(self) -> int:
        return 2

    def axes(self, rows: Rows) -> list[Any]:
        from scipy.sparse import csc_array

        entries = np.ones(len(rows)), rows.codes[self.column], np.arange(len(rows) + 1)
        return [csc_array(entries, shape=(self.size, len(rows)))]


class Interpolants(Features):
    """The weights that krige a process from its anchors, at the fixed parameter values `reference`."""

    def __init__(self, process: Process, points: Array, reference: Array) -> None:
        self.process, self.points, self.reference = process, points, reference
        self.size, self.by = points.shape[1], process.by
        matrix = process.kernel(reference, points, points).T
        self.factor = linalg.cholesky(linalg.add_to_diagonal(matrix, JITTER * reference[process.amplitude] ** 2))

    def axes(self, rows: Rows) -> list[Any]:
        cross = self.process.kernel(self.reference, self.points, self.process.inputs(rows))
        return [linalg.solve(self.factor, linalg.solve(self.factor, cross), transpose=True)]


class Waves(Features):
    """Sines that vanish on the walls of a box and beyond, times the harmonics of a period. Either may be absent."""

    def __init__(
        self, process: Process, counts: Sequence[int], bounds: Array, harmonics: int, period: float, trimmed: bool
    ) -> None:
        self.process, self.by, self.counts, self.bounds = process, process.by, counts, bounds
        self.harmonics, self.period = harmonics, period
        self.shape = (*counts, *[2 * harmonics + 1] * (len(process.columns) if harmonics else 0))
        self.index = np.indices(self.shape).reshape(len(self.shape), -1)
        if trimmed and len(counts) > 1:  # the corners of the tensor hold frequencies that no axis asked for
            self.kept = np.flatnonzero(np.square(self.index[: len(counts)].T / counts).sum(1) < 1)
            self.index = self.index[:, self.kept]
        self.size = self.index.shape[1]
        self.widths = bounds[:, 1] - bounds[:, 0]
        self.frequencies = (self.index[: len(counts)] + 1) * (np.pi / self.widths[:, None])

    @property
    def stored(self) -> int:
        return sum(self.shape)

    def _angles(self, rows: Rows) -> Array:
        x = rows.matrix(self.process.columns[: len(self.counts)])
        return np.clip((x - self.bounds[:, :1]) * (np.pi / self.widths[:, None]), 0, np.pi)

    def _cycle_inputs(self, rows: Rows) -> Array:
        cycle = next(factor for factor in self.process.factors if factor.period is not None)
        return cycle.local(self.process.inputs(rows))

    def axes(self, rows: Rows) -> list[Any]:
        axes = []
        for angle, count, width in zip(self._angles(rows), self.counts, self.widths, strict=True):
            sines = multiples(angle, count, multiples(angle, count // 2))[1:]
            axes.append(np.multiply(sines, np.sqrt(2 / width), out=sines))
        for x in self._cycle_inputs(rows) if self.harmonics else ():
            angle = x * (2 * np.pi / self.period)
            cosines = multiples(angle, self.harmonics)
            axes.append(np.concatenate([cosines, multiples(angle, self.harmonics, cosines)[1:]]))
        return axes

    def cosines(self, rows: Rows) -> Tensor:
        """The functions whose weighted sums, the cosine moments, give the Gram matrix of the sines."""
        axes = [multiples(angle, 2 * count) for angle, count in zip(self._angles(rows), self.counts, strict=True)]
        if self.by:
            axes[0] *= self.by.of(rows) ** 2
        return Tensor(axes)

    def gram(self, moments: Array) -> Array:
        """As sin a · sin b = (cos(a − b) − cos(a + b)) / 2 on each axis, each entry is a signed sum of moments."""
        gram = np.zeros((self.size, self.size))
        for sign, positions in self._cached_terms if self.size <= 600 else self._terms():
            (np.add if sign > 0 else np.subtract)(gram, moments.take(positions), out=gram)
        return np.divide(gram, self.widths.prod(), out=gram)

    @cached_property
    def _cached_terms(self) -> list[tuple[int, Array]]:
        return list(self._terms())

    def _terms(self) -> Any:
        for signs in itertools.product((1, -1), repeat=len(self.counts)):
            positions: Any = 0
            for sign, order, count in zip(signs, (self.index + 1).astype(np.int32), self.counts, strict=True):
                positions = positions * (2 * count + 1) + np.abs(order[:, None] - sign * order)
            yield prod(signs), positions
