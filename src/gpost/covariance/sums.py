"""Weighted sums of a kernel over fixed points, for one draw of θ after another."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from gpost.covariance.processes import Process
from gpost.data.rows import spans
from gpost.spec.base import Array

CACHE_FLOATS = 2**16  # a matrix of points by rows stays in the processor's cache up to about this size
FEWEST_ROWS = 128
GRID_SLACK = 4  # a grid may have this many cells for each row, and must save this factor of kernel values

# The usual kernels are analytic in the log lengthscale, so on this width so many nodes leave an error under 1e-14.
PANEL_WIDTH = 0.3
NODES = 15
WORTH_A_PANEL = 2  # distinct lengthscales for each node
ROUNDING = 1e-13  # of Σ |α| amplitude²

type Sums = Callable[[Array, Array], Array]
type Part = tuple[Array, Array]  # the positions of some draws, and their sums (draw, row)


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


def kernel_sums(process: Process, points: Array, inputs: Array, values: Array, alpha: Array) -> Iterator[Part]:
    """Σ αᵢ k(pointᵢ, x) at each input, for the draws `values` and `alpha`, a few draws at a time."""
    sums: Sums = KernelSums(process, points, inputs)
    slot = _lone_lengthscale(process, values)
    if process.factors and all(factor.is_separable for factor in process.factors):
        grid = GridSums(process, points, inputs)
        if grid.pays:
            sums, slot = grid, None
    is_left = np.ones(len(values), bool)
    if slot is not None:
        for draws in _panels(values[:, slot]):
            found = _across_lengthscales(sums, process, slot, values[draws], alpha[draws])
            if found is not None:
                is_left[draws] = False
                yield draws, found
    left = np.flatnonzero(is_left)
    for own, run in runs(values[left]) if len(left) else ():
        yield left[run], sums(own, alpha[left[run]])


def _lone_lengthscale(process: Process, values: Array) -> int | None:
    """Its slot, if the draws' kernels differ in nothing else but their amplitude."""
    varying = [slot for slot in process.slots[1:] if np.ptp(values[:, slot])]
    return varying[0] if len(varying) == 1 and varying[0] in process.lengthscale_slots else None


def _panels(lengths: Array) -> Iterator[Array]:
    """Sets of many draws whose lengthscales differ little."""
    panel = np.log(lengths / lengths.min()) // PANEL_WIDTH
    for draws in (np.flatnonzero(panel == each) for each in np.unique(panel)):
        if len(np.unique(lengths[draws])) > WORTH_A_PANEL * NODES:
            yield draws


def _across_lengthscales(sums: Sums, process: Process, slot: int, values: Array, alpha: Array) -> Array | None:
    """By Chebyshev interpolation of the kernel in its log lengthscale. None unless that is exact to rounding."""
    logs = np.log(values[:, slot])
    centre, half = (logs.max() + logs.min()) / 2, np.ptp(logs) / 2
    nodes = chebpts1(NODES)
    weights = chebvander((logs - centre) / half, NODES - 1) @ np.linalg.inv(chebvander(nodes, NODES - 1))
    scaled = alpha * values[:, [process.amplitude]] ** 2
    at_nodes = np.tile(values[0], (NODES, 1))
    at_nodes[:, process.amplitude] = 1
    at_nodes[:, slot] = np.exp(centre + half * nodes)
    total = sums(at_nodes[0], weights[:, :1] * scaled)
    for own, weight in zip(at_nodes[1:], weights.T[1:], strict=True):
        total += sums(own, weight[:, None] * scaled)
    tested = logs.argmin()  # an end of the panel, where the error is greatest
    error = np.abs(total[tested] - sums(values[tested], alpha[[tested]])).max()
    return total if error <= ROUNDING * np.abs(scaled[tested]).sum() else None
