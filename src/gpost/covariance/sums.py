"""Weighted sums of a kernel over fixed points, for one draw of θ after another."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from gpost.covariance.processes import Process
from gpost.data.rows import spans
from gpost.spec.base import Array

CACHE_FLOATS = 2**16  # a matrix of points by rows stays in the processor's cache up to about this size
FEWEST_ROWS = 128
GRID_SLACK = 4  # a grid may have this many cells for each row, and must save this factor of kernel values


def run_starts(values: Array) -> Array:
    return np.flatnonzero(np.r_[True, (values[1:] != values[:-1]).any(1)])


def runs(values: Array) -> Iterator[tuple[Array, slice]]:
    """Runs of draws with equal parameter values, as rejections leave them, each with those values."""
    return ((values[start], slice(start, stop)) for start, stop in pairwise([*run_starts(values), len(values)]))


class KernelSums:
    """Σ αᵢ k(pointᵢ, x) at fixed inputs x, for one θ after another. Points and inputs are (input, row)."""

    def __init__(self, process: Process, points: Array, inputs: Array) -> None:
        self.process = process
        self.points = points
        length = max(CACHE_FLOATS // points.shape[1], FEWEST_ROWS)
        self.chunks = [inputs[:, span] for span in spans(inputs.shape[1], length)]

    def __call__(self, values: Array, alpha: Array) -> Array:
        """(draw, row), from `alpha` (draw, point) of the draws that share these parameter values."""
        return np.hstack([alpha @ self.process.kernel(values, self.points, chunk) for chunk in self.chunks])


class GridSums:
    """The same sums for a kernel that is a product over the inputs, which on a grid needs only the grid's two sides.

    One side is the distinct values of one input, and the other is the distinct values of all the rest.
    """

    def __init__(self, process: Process, points: Array, inputs: Array) -> None:
        self.process = process
        first = np.arange(len(inputs))[:, None] == np.argmax([len(np.unique(each)) for each in inputs])
        self.points = points * first, points * ~first  # an input that is zero in both adds no distance
        across, line = np.unique(inputs * first, axis=1, return_inverse=True)
        along, column = np.unique(inputs * ~first, axis=1, return_inverse=True)
        self.sides = across, along
        self.cells = line.ravel() * along.shape[1] + column.ravel()

    @property
    def pays(self) -> bool:
        """Whether the rows fill enough of a large enough grid."""
        across, along = (each.shape[1] for each in self.sides)
        return GRID_SLACK * (across + along) <= len(self.cells) and across * along <= GRID_SLACK * len(self.cells)

    def __call__(self, values: Array, alpha: Array) -> Array:
        across, along = (self.process.kernel(values, *pair) for pair in zip(self.points, self.sides, strict=True))
        scaled = alpha / values[self.process.amplitude] ** 2  # each side has brought the amplitude
        return np.array([((across.T * each) @ along).take(self.cells) for each in scaled])


def kernel_sums(process: Process, points: Array, inputs: Array) -> Callable[[Array, Array], Array]:
    if process.factors and all(factor.is_separable for factor in process.factors):
        grid = GridSums(process, points, inputs)
        if grid.pays:
            return grid
    return KernelSums(process, points, inputs)
