"""Fixed functions of the rows, held as products of per-axis factors so that the N × M matrix is never built."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.multipliers import Multiplier
from gpost.covariance.processes import JITTER, Process
from gpost.data.rows import Rows
from gpost.spec.base import Array


def row_products(axes: Sequence[Array], start: Array) -> Array:
    """For each row, the outer product of `start` (k, row) and the axes, with the last axis fastest."""
    for axis in axes:
        start = (start[:, None] * axis).reshape(-1, start.shape[-1])
    return start


def as_dense(matrix: Array) -> Array:
    """A group's indicators are a sparse array, which otherwise acts as any other here."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


@dataclass
class Tensor:
    """Features on some rows: products of one function from each axis (function, row), of which `kept` are used."""

    axes: list[Array]
    kept: Array | None = None

    def matrix(self) -> Array:
        """(feature, row), and sparse for a group's indicators."""
        if self.kept is None:
            return row_products(self.axes[1:], self.axes[0])
        leading = row_products(self.axes[1:-1], self.axes[0])
        last = self.axes[-1]
        result = np.empty((len(self.kept), last.shape[1]))
        start = 0
        for line, count in enumerate(np.bincount(self.kept // len(last)).tolist()):  # each keeps the first of `last`
            np.multiply(last[:count], leading[line], out=result[start : start + count])
            start += count
        return result

    def dense(self) -> Array:
        return as_dense(self.matrix())

    def apply(self, coefficients: Array) -> Array:
        """(batch, feature) to (batch, row)."""
        shape = [axis.shape[0] for axis in self.axes]
        if self.kept is not None:
            padded = np.zeros((len(coefficients), prod(shape)))
            padded[:, self.kept] = coefficients
            coefficients = padded
        if len(shape) == 1:
            return coefficients @ self.axes[0]
        # One matrix product sums out the first axis, and the others are summed row by row.
        result = coefficients.reshape(len(coefficients), shape[0], -1).mT.reshape(-1, shape[0]) @ self.axes[0]
        for axis in self.axes[:0:-1]:
            result = np.einsum("bjn,jn->bn", result.reshape(-1, *axis.shape), axis)
        return result

    def project(self, weights: Array) -> Array:
        """Σ weight · feature over the rows."""
        result = (self.axes[0] @ row_products(self.axes[1:], weights[None]).T).ravel()
        return result if self.kept is None else result[self.kept]


class Features(ABC):
    size: int
    by: Multiplier | None = None
    kept: Array | None = None
    is_sparse = False
    shares_a_scale = False  # whether one that is tiny beside the others is only rounding, as an aliased sine is
    has_moments = False  # whether `moments` and `gram` give the Gram matrix without the features' own

    @property
    def stored(self) -> int:
        """The floats held for each row."""
        return self.size

    @abstractmethod
    def axes(self, rows: Rows) -> list[Array]:
        """The factors (function, row), without the multiplier."""

    def on(self, rows: Rows) -> Tensor:
        axes = self.axes(rows)
        if self.by:
            axes[0] = axes[0] * self.by.of(rows)
        return Tensor(axes, self.kept)

    def moments(self, rows: Rows) -> Tensor:
        """Functions whose weighted sums over the rows determine ΦᵀWΦ."""
        raise NotImplementedError

    def gram(self, sums: Array) -> Array:
        """ΦᵀWΦ, from those sums."""
        raise NotImplementedError


class Covariate(NamedTuple):
    """A number less its centre, or a level's indicator. With no source it is 1."""

    source: Multiplier | None = None
    centre: float = 0.0
    sd: float = 1.0  # which scales the default prior of its coefficient


class Covariates(Features):
    def __init__(self, entries: Sequence[Covariate]) -> None:
        self.entries = entries
        self.size = len(entries)

    def axes(self, rows: Rows) -> list[Array]:
        matrix = np.ones((self.size, len(rows)))
        for line, entry in zip(matrix, self.entries, strict=True):
            if entry.source:
                line[:] = entry.source.of(rows) - entry.centre
        return [matrix]


class Indicators(Features):
    """For each level of a column, its indicator times each of a few covariates. A new level has none."""

    is_sparse = True

    def __init__(self, column: str, levels: int, each: Covariates) -> None:
        self.column = column
        self.levels = levels
        self.each = each
        self.size = levels * each.size

    @property
    def stored(self) -> int:
        return 2 * self.each.size

    def covariates(self, rows: Rows) -> Array:
        """(covariate, row)."""
        return self.each.axes(rows)[0]

    def axes(self, rows: Rows) -> list[Array]:
        from scipy.sparse import csc_array

        codes = rows.codes[self.column]
        is_seen = codes < self.levels
        width = self.each.size
        places = (codes * is_seen)[:, None] * width + np.arange(width)
        entries = (self.covariates(rows) * is_seen).T.ravel(), places.ravel(), np.arange(len(rows) + 1) * width
        return [csc_array(entries, shape=(self.size, len(rows)))]


class FromPoints(Features):
    """The weights by which each row takes a process from its values at some `points` (input, point)."""

    def __init__(self, process: Process, points: Array) -> None:
        self.process = process
        self.points = points
        self.size = points.shape[1]
        self.by = process.by


class Matches(FromPoints):
    """For rows that lie at the points: 1 at a row's own."""

    def axes(self, rows: Rows) -> list[Array]:
        from scipy.spatial import KDTree

        own = KDTree(self.points.T).query(self.process.inputs(rows).T)[1]
        return [np.equal.outer(np.arange(self.size), own).astype(float)]


class Interpolants(FromPoints):
    """Those of kriging, at the fixed parameter values `reference`."""

    def __init__(self, process: Process, points: Array, reference: Array) -> None:
        super().__init__(process, points)
        self.reference = reference
        matrix = process.kernel(reference, points, points).T
        self.factor = linalg.cholesky(linalg.add_to_diagonal(matrix, JITTER * process.sd(reference) ** 2))

    def axes(self, rows: Rows) -> list[Array]:
        cross = self.process.kernel(self.reference, self.points, self.process.inputs(rows))
        return [linalg.solve(self.factor, linalg.solve(self.factor, cross), transpose=True)]
