"""A covariance matrix C by Vecchia's approximation: U C Uᵀ ≈ I, where U is sparse and triangular.

With L the Cholesky factor of the covariance of a block's neighbours and members, the block's rows of U are the last
rows of L⁻¹. They give each member less its conditional mean, over its conditional sd.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpost.covariance import packed
from gpost.covariance.neighbours import Blocks
from gpost.covariance.processes import SMOOTH, Process
from gpost.spec.base import Array

# Shares of a process's variance that are taken to be noise. The first bounds the precision, which must keep enough
# digits for differences in θ. The second is for very smooth processes, whose neighbours are nearly dependent: weights
# on them magnify the errors among them, and with the first share a squared exponential's variance came out 27 times
# too large.
ROUGHNESS = 1e-7
ROUGHNESS_OF_SMOOTH = 1e-4

Covariance = Callable[[Array], Array]
"""Gives the packed covariance (set, entry) of each of some sets of places (set, member)."""


def roughness_of(process: Process) -> float:
    is_smooth = any(factor.kernel.smoothness > SMOOTH for factor in process.factors)
    return ROUGHNESS_OF_SMOOTH if is_smooth else ROUGHNESS


class Factorised(NamedTuple):
    blocks: Blocks
    factors: Array  # packed

    @property
    def log_sd(self) -> float:
        """The sum of the logs of the members' conditional sds, which is their share of half of log |C|."""
        own = packed.packing(self.blocks.width).diagonal[-self.blocks.own :]
        return float(np.log(self.factors[:, own]).sum())

    def rows(self) -> Array:
        """(block, member, width): of U."""
        return packed.last_rows_of_inverse(self.factors, self.blocks.width, self.blocks.own)

    def whiten(self, columns: Array) -> Array:
        """(member, column): these rows of U times `columns` (place, column)."""
        local = columns.take(self.blocks.sets, axis=0)
        if columns.shape[1] > self.blocks.own:  # then U itself takes fewer solves
            return (self.rows() @ local).reshape(-1, columns.shape[1])
        return packed.solve(self.factors, local.mT).mT[:, -self.blocks.own :].reshape(-1, columns.shape[1])


def factorised(levels: Iterable[Blocks], covariance: Covariance) -> Iterator[Factorised]:
    """A few blocks at a time, in order."""
    for level in levels:
        for blocks in level.chunks():
            yield Factorised(blocks, packed.factorise(covariance(blocks.sets), blocks.width))


class Whitening:
    """U itself. It is held in the order of the blocks, but every vector outside is in that of the places."""

    def __init__(self, chunks: Iterable[Factorised]) -> None:
        blocks, rows = zip(*((each.blocks, each.rows().ravel()) for each in chunks), strict=True)
        self.order = np.concatenate([each.members.ravel() for each in blocks])
        self.rank = np.argsort(self.order).astype(np.int32)
        columns = np.concatenate([np.repeat(self.rank[each.sets], each.own, axis=0).ravel() for each in blocks])
        widths = np.concatenate([np.full(each.members.size, each.width) for each in blocks])
        starts = np.r_[0, widths.cumsum()].astype(np.int32)
        self.matrix = sparse.csr_array((np.concatenate(rows), columns, starts), (len(widths), len(widths)))
        self.matrix.eliminate_zeros()  # those above the diagonal, within a block

    def times(self, columns: Array) -> Array:
        """U times each of `columns` (column, place)."""
        return (self.matrix @ columns.T[self.order])[self.rank].T

    def inverse_times(self, columns: Array) -> Array:
        """C⁻¹ = UᵀU times each."""
        return (self.matrix.T @ (self.matrix @ columns.T[self.order]))[self.rank].T

    def inverse_diagonal(self) -> Array:
        return np.bincount(self.matrix.indices, np.square(self.matrix.data))[self.rank]

    def colour(self, normals: Array, transpose: bool = False) -> Array:
        """U⁻¹ or U⁻ᵀ times each of `normals` (draw, place). The first gives draws with the covariance C."""
        from scipy.sparse.linalg import spsolve_triangular

        matrix = self.matrix.T if transpose else self.matrix
        return spsolve_triangular(matrix, normals.T[self.order], lower=not transpose)[self.rank].T
