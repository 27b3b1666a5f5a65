"""Prediction at new rows from a few hundred training places about each.

With C the covariance of what is seen at a row's neighbours, and k their covariance with the row, its weights are C⁻¹k.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpost.covariance import packed
from gpost.covariance.cells import Cell
from gpost.covariance.places import LocalKernel
from gpost.covariance.query import Query
from gpost.data.rows import spans
from gpost.spec.base import Array

MOST_ROWS = 256  # of one cell at a time, which keeps k in the processor's cache


class Kriged(NamedTuple):
    weights: sparse.csr_array  # (row, place)
    variance: Array  # what is left at each row

    def means(self, columns: Array) -> Array:
        """(column, row), from what is seen (column, place)."""
        return (self.weights @ columns.T).T


class Kriging:
    """Of the terms of a `query`, from the sum of all the kernel's, seen at each place with the variance `noise`."""

    def __init__(self, kernel: LocalKernel, noise: Array, query: Query, cells: list[Cell]) -> None:
        self.kernel = kernel
        self.noise = noise
        self.query = query
        self.asked = [each.process for each in kernel.terms if each.process.term in query.terms]
        self.cells = cells if self.asked else []
        self.stencil = [(LocalKernel(self.asked, rows, kernel.values), weight) for rows, weight in query.stencil]

    def _factor(self, cell: Cell) -> Array:
        return packed.factorise(self.kernel.within(cell.neighbours[None], self.noise), len(cell.neighbours))

    def _crosses(self, cell: Cell) -> Iterator[tuple[Array, Array]]:
        """Some of the cell's rows, with their k as (row, neighbour)."""
        for span in spans(len(cell.rows), MOST_ROWS):
            rows = cell.rows[span]
            first, *others = (weight * self.kernel.across(cell.neighbours, new, rows) for new, weight in self.stencil)
            yield rows, sum(others, first)

    def means(self, seen: Array) -> Array:
        """(column, row), from `seen` (column, place). It solves for each column, where `solved` does for each row."""
        means = np.zeros((len(seen), len(self.query.rows)))
        for cell in self.cells:
            factor = self._factor(cell)
            alpha = packed.solve(factor, packed.solve(factor, seen[None, :, cell.neighbours]), transpose=True)[0]
            for rows, cross in self._crosses(cell):
                means[:, rows] = alpha @ cross.T
        return means

    def solved(self) -> Kriged:
        counts = np.zeros(len(self.query.rows), np.intp)
        for cell in self.cells:
            counts[cell.rows] = len(cell.neighbours)
        starts = np.r_[0, counts.cumsum()]
        entries = np.empty(starts[-1])
        places = np.empty(starts[-1], np.intp)
        variance = np.zeros(len(counts))
        for process in self.asked:
            variance += self.query.variance(process, self.kernel.values)
        for cell in self.cells:
            factor = self._factor(cell)
            for rows, cross in self._crosses(cell):
                whitened = packed.solve(factor, cross[None])
                variance[rows] -= np.vecdot(whitened, whitened)[0]
                own = starts[rows, None] + np.arange(len(cell.neighbours))
                entries[own] = packed.solve(factor, whitened, transpose=True)[0]
                places[own] = cell.neighbours
        weights = sparse.csr_array((entries, places, starts), (len(counts), len(self.noise)))
        return Kriged(weights, np.maximum(variance, 0))
