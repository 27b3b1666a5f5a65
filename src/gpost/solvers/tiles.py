"""Block-diagonal matrices over some weights, held as batches of tiles that are padded to a few sizes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpost.covariance import batches
from gpost.covariance.basis import consecutive
from gpost.solvers.members import ranges
from gpost.spec.base import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

CALL_OPERATIONS = 4e6  # Python's own work for one more batch
ENTRY_OPERATIONS = 600  # for each entry of a tile, apart from the factorisations


def tile_operations(size: Array | int) -> Array:
    return ENTRY_OPERATIONS * np.square(size, dtype=float) + 8 * np.power(size, 3, dtype=float)


def padded_sizes(sizes: Array) -> Array:
    """Each size, or a larger one that occurs, where padding to that costs less than a batch of its own."""
    distinct, counts = np.unique(sizes, return_counts=True)
    padded = distinct.copy()
    waste = 0.0
    for place in range(len(distinct) - 2, -1, -1):
        waste += float(counts[place] * (tile_operations(padded[place + 1]) - tile_operations(distinct[place])))
        if waste < CALL_OPERATIONS:
            padded[place] = padded[place + 1]
        else:
            waste = 0.0
    return padded[distinct.searchsorted(sizes)]


def tiling_operations(sizes: Array) -> float:
    padded = padded_sizes(sizes)
    return len(np.unique(padded)) * CALL_OPERATIONS + float(tile_operations(padded).sum())


class Tiling:
    """Within a tile, the weights keep their order. So a triangle of tiles is a triangle over the weights."""

    def __init__(self, tile_of_weight: Array) -> None:
        self.size = len(tile_of_weight)
        _, self.tile_of_weight, sizes = np.unique(tile_of_weight, return_inverse=True, return_counts=True)
        order = np.argsort(self.tile_of_weight, kind="stable")
        self.position = np.empty(self.size, np.intp)  # of each weight in its tile
        self.position[order] = ranges(0 * sizes, sizes)

        # All the tiles lie in one flat array, batch by batch.
        self.padded = padded_sizes(sizes)
        widths, counts = np.unique(self.padded, return_counts=True)
        self.shapes = [(int(count), int(width), int(width)) for count, width in zip(counts, widths, strict=True)]
        self.spans = consecutive((counts * widths**2).tolist())
        self.floats = int(counts @ widths**2)
        by_size = np.argsort(self.padded, kind="stable")
        self.start = np.empty(len(sizes), np.intp)
        self.start[by_size] = np.cumsum(self.padded[by_size] ** 2) - self.padded[by_size] ** 2

        # The lower triangles, as the entries of a sparse matrix.
        lengths = self.position + 1
        self._columns = order[ranges((sizes.cumsum() - sizes)[self.tile_of_weight], lengths)].astype(np.int32)
        self._row_starts = np.r_[0, lengths.cumsum()].astype(np.int32)
        self._entries = self.places(np.repeat(np.arange(self.size), lengths), self._columns)

    def places(self, rows: Array, columns: Array) -> Array:
        """In the flat array, for pairs of weights that share a tile."""
        tiles = self.tile_of_weight[rows]
        return self.start[tiles] + self.position[rows] * self.padded[tiles] + self.position[columns]

    def identity(self) -> Array:
        """As a flat array."""
        return np.concatenate(
            [np.empty(0), *(np.tile(np.eye(width).ravel(), count) for count, width, _ in self.shapes)]
        )

    def batches(self, flat: Array) -> list[Array]:
        return [
            batches.arranged(flat[span].reshape(shape)) for span, shape in zip(self.spans, self.shapes, strict=True)
        ]

    def lower(self, tiles: Sequence[Array]) -> "csr_array":
        """The lower triangle of batches of tiles, as a sparse matrix over the weights."""
        from scipy.sparse import csr_array

        flat = np.concatenate([np.empty(0), *(each.ravel() for each in tiles)])
        return csr_array((flat[self._entries], self._columns, self._row_starts), shape=(self.size, self.size))
