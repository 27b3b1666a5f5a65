"""Joint draws at very many rows, each block of them given its neighbours among those drawn before."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator

from gpost.covariance import packed
from gpost.covariance.linalg import Singular
from gpost.covariance.neighbours import coarse_to_fine, conditioning_sets
from gpost.covariance.places import LocalKernel, Metric, distinct, place_keys
from gpost.covariance.processes import Process
from gpost.covariance.query import Query
from gpost.covariance.vecchia import Factorised, Whitening, roughness_of
from gpost.data.rows import Rows
from gpost.spec.base import Array

NEIGHBOURS = 36  # for each process
BLOCK = 12
ROUGHNESS_OF_REMAINDER = 1e-4  # of what some weights leave of a process, which is a difference with larger errors
LEAST_VARIANCE = 1e-12  # of the prior's, which is above the rounding of that difference


class Field:
    """Some processes at the rows of a query, and at `extra` rows before those, with all that does not depend on θ.

    A *variable* is one process at one of the distinct rows: its value, or for the query's rows perhaps its slope.
    The neighbours are those under the `reference` values.
    """

    def __init__(self, processes: Sequence[Process], reference: Array, query: Query, extra: Rows | None = None) -> None:
        self.processes = processes
        before = query.rows[:0] if extra is None else extra
        rows = _inputs(processes, before) + _inputs(processes, query.rows)
        is_slope = (np.arange(len(rows)) >= len(before)) & bool(query.derivative)
        self.first, self.of_row = distinct(np.c_[place_keys(processes, rows), is_slope])
        self.count = len(self.first)
        # A variable is a weighted sum over the sides of the stencil, whose points are stacked side after side.
        sides = [(_inputs(processes, before) + _inputs(processes, each.rows))[self.first] for each in query.stencil]
        self.points = sum(sides[1:], sides[0])
        self.weights = np.array([np.where(is_slope, each.weight, 1 / len(sides))[self.first] for each in query.stencil])
        rows = rows[self.first]
        x = np.tile(Metric(processes, reference, rows)(rows), (len(processes), 1))
        self.levels = conditioning_sets(x, coarse_to_fine(x), NEIGHBOURS * len(processes), BLOCK * len(processes))

    def draw(self, values: Array, rng: Generator, draws: int, known: Array | None = None) -> Array:
        """(draw, process, row). `known` (weight, process × row) are loadings on standard normals, to be left out."""
        shape = len(self.processes), self.count
        normals = rng.standard_normal((draws, shape[0] * shape[1]))
        return Whitening(self._factorised(values, known)).colour(normals).reshape(draws, *shape)[..., self.of_row]

    def _factorised(self, values: Array, known: Array | None) -> Iterator[Factorised]:
        kernels = [LocalKernel([each], self.points, values) for each in self.processes]
        columns = (len(self.of_row) * np.arange(len(kernels))[:, None] + self.first).ravel()  # of `known`
        by_row = None if known is None else np.ascontiguousarray(known.T)
        roughness = max(map(roughness_of, self.processes)) if known is None else ROUGHNESS_OF_REMAINDER
        for level in self.levels:
            for blocks in level.chunks():
                places = packed.packing(blocks.width)
                matrices = self._prior(kernels, blocks.sets)
                floor = LEAST_VARIANCE * (matrices[:, places.diagonal].max() or 1.0)
                if by_row is not None:
                    loadings = by_row.take(columns[blocks.sets], axis=0)
                    matrices -= (loadings @ loadings.mT).reshape(len(matrices), -1).take(places.flat, axis=1)
                matrices[:, places.diagonal] += roughness * np.abs(matrices[:, places.diagonal]) + floor
                yield Factorised(blocks, _factorise_nearest(matrices, blocks.width, floor))

    def _prior(self, kernels: list[LocalKernel], sets: Array) -> Array:
        """Packed. Different processes are independent."""
        if len(kernels) == 1:
            return self._of_process(kernels[0], sets)
        places = packed.packing(sets.shape[1])
        process, row = np.divmod(sets, self.count)
        shared = np.where(process[:, places.row] == process[:, places.column], process[:, places.row], -1)
        return np.sum([self._of_process(kernel, row) * (shared == number) for number, kernel in enumerate(kernels)], 0)

    def _of_process(self, kernel: LocalKernel, sets: Array) -> Array:
        nothing = np.broadcast_to(0.0, len(self.points))
        sides = len(self.weights)
        if sides == 1:
            return kernel.within(sets, nothing)
        width = sets.shape[1]
        points = np.hstack([sets + side * self.count for side in range(sides)])
        whole = packed.unpack(kernel.within(points, nothing), sides * width).reshape(-1, sides, width, sides, width)
        weights = self.weights[:, sets]
        matrices = np.einsum("asi,saibj,bsj->sij", weights, whole, weights)
        return matrices.reshape(len(sets), -1).take(packed.packing(width).flat, axis=1)


def _inputs(processes: Sequence[Process], rows: Rows) -> Rows:
    """Only the columns that the processes read, which training rows and new ones both have."""
    names = {name for each in processes for name in each.columns} | {each.by.column for each in processes if each.by}
    numbers = {name: column for name, column in rows.numbers.items() if name in names}
    return Rows(len(rows), numbers, {name: column for name, column in rows.codes.items() if name in names})


def _factorise_nearest(matrices: Array, width: int, floor: float) -> Array:
    """What sines leave of a kernel can be a little indefinite. Eigenvalues then rise to the size of that error."""
    try:
        return packed.factorise(matrices.copy(), width)
    except Singular:
        sizes, directions = np.linalg.eigh(packed.unpack(matrices, width))
        sizes = np.maximum(sizes, np.maximum(-sizes[:, :1], floor))
        whole = directions * sizes[:, None] @ directions.mT
        return packed.factorise(whole.reshape(len(whole), -1).take(packed.packing(width).flat, axis=1), width)
