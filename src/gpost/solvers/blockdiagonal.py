"""The block-diagonal solver, for groups and curves that are all nested in the levels of one column.

Each such level has one tile of each matrix. With u = Lη and η ~ N(0, I), the sites give η the precision
H = I + LᵀZᵀWZL = RRᵀ. So u has the covariance CCᵀ, with C = LR⁻ᵀ, and B⁻¹ = W − WZCCᵀZᵀW.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance import batches
from gpost.covariance.basis import Basis, Statistics, consecutive
from gpost.covariance.features import as_dense
from gpost.covariance.query import Query
from gpost.data.rows import Rows
from gpost.solvers.members import CurvesMember, GroupMember, Member, pairs_within
from gpost.solvers.structure import Factor, Placement, Pulled, Structure
from gpost.solvers.structured import StructuredSolver
from gpost.solvers.tiles import Tiling, tiling_operations
from gpost.spec.base import Array

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

OVERHEAD_OPERATIONS = 4e6  # of SciPy's sparse matrices
SPARSE_SHARE = 0.05  # of a matrix's entries, below which a sparse product beats BLAS


def block_diagonal_operations(sizes: Array, features: float) -> float:
    """Of one factor with tiles of these sizes."""
    crossing = (features + 1) * (20.0 * (sizes @ sizes) + sizes.sum() * features)
    return OVERHEAD_OPERATIONS + tiling_operations(sizes) + float(crossing)


class BlockDiagonalSolver(StructuredSolver):
    def build(self) -> "Tiles":
        members: list[Member] = [GroupMember(effects, self.rows) for effects in self.function.groups]
        members += [CurvesMember(each, self.rows) for each in self.function.structured if not each.is_nugget]
        return Tiles(members, self.rows)


class Sums(NamedTuple):
    """All that a factor needs of the sites."""

    precision: Array
    of_features: Statistics
    information: list[Array]  # ZᵀWZ, as batches of tiles
    cross: "Array | csr_array"  # ZᵀW[Φ, y]


class Tiles(Structure[Sums, "Crossed"]):
    """u holds the members' weights, end to end. With no member, it is the structure of a nugget alone."""

    def __init__(self, members: Sequence[Member], rows: Rows) -> None:
        from scipy.sparse import csc_array, vstack

        self.members = members
        self.parts = consecutive([len(each.level_of_weight) for each in members])
        self.design = vstack([csc_array((0, len(rows))), *(each.design for each in members)], format="csr")  # Zᵀ
        self.size = self.z_size = self.design.shape[0]
        self.slots = _joined([each.slots for each in members])
        self.amplitudes = _joined([each.amplitudes for each in members])
        self.tiling = Tiling(_tile_of_weight(members, rows))
        self._padding = self.tiling.identity()
        pairs = [np.add(pairs_within(each.level_of_weight), at.start) for each, at in self.placed]
        self._prior_places = _joined([self.tiling.places(*each) for each in pairs])

    @property
    def placed(self) -> list[tuple[Member, slice]]:
        return list(zip(self.members, self.parts, strict=True))

    @cached_property
    def _outer_products(self) -> "csc_array":
        """(place among the tiles, row): the product of each pair of weights that a row loads on."""
        from scipy.sparse import csc_array

        by_row = self.design.tocsc()
        rows = by_row.shape[1]
        loads = by_row.data.reshape(rows, -1)  # each row has as many
        weights = by_row.indices.reshape(rows, -1)
        places = self.tiling.places(weights[:, :, None], weights[:, None, :])
        entries = (loads[:, :, None] * loads[:, None, :]).ravel(), places.ravel(), np.arange(rows + 1) * places[0].size
        return csc_array(entries, shape=(self.tiling.floats, rows))

    def roots(self, values: Array) -> list[Array]:
        """L."""
        flat = self._padding.copy()
        flat[self._prior_places] = np.concatenate([np.empty(0), *(each.covariances(values) for each in self.members)])
        return [batches.cholesky(each) for each in self.tiling.batches(flat)]

    def whitening(self, roots: list[Array]) -> "csr_array":
        """L⁻¹."""
        return self.tiling.lower([batches.triangular_inverse(each) for each in roots])

    def digest(self, basis: Basis, target: Array, precision: Array) -> Sums:
        information = self.tiling.batches(self._outer_products @ precision)
        return Sums(precision, basis.statistics(target, precision), information, self._cross(basis, target, precision))

    def _cross(self, basis: Basis, target: Array, precision: Array) -> "Array | csr_array":
        from scipy.sparse import csr_array, hstack

        design = self.design
        weighted = csr_array((design.data * precision[design.indices], design.indices, design.indptr), design.shape)
        of_target = (weighted @ target)[:, None]
        if basis.merged is not None:
            return np.hstack([weighted @ basis.merged.T, of_target])
        by_row = weighted.tocsc()
        totals = [csr_array((self.size, each.size)) for each in basis.features]
        for span, chunk in basis.chunks():
            for index, tensor in enumerate(chunk.tensors):
                totals[index] = totals[index] + by_row[:, span] @ csr_array(tensor.matrix().T)
        cross = hstack([*totals, csr_array(of_target)], format="csr")
        return cross if cross.nnz < SPARSE_SHARE * np.prod(cross.shape) else cross.toarray()

    def factor(self, values: Array, digest: Sums, scale: float) -> "Tiled":
        return Tiled(self, values, digest, scale)

    def latent(self, weights: Array) -> Array:
        return (self._by_row @ weights.T).T

    @cached_property
    def _by_row(self) -> "csr_array":
        """Z."""
        return self.design.T.tocsr()

    def place(self, query: Query) -> "Crossed":
        return Crossed(self, query)

    def own_weights(self, term: str) -> slice | None:
        return next((part for member, part in self.placed if member.term == term), None)

    def standardised(self, values: Array, weights: Array, term: str) -> Array:
        return (self.whitening(self.roots(values)) @ weights.T).T[:, self.own_weights(term)]

    def reaches(self, values: Array) -> Array:
        return np.concatenate([np.empty(0), *(each.reaches(values) for each in self.members)])

    def operations(self, features: int) -> float:
        return block_diagonal_operations(self.tiling.padded, features)


def _joined(arrays: list[Array]) -> Array:
    return np.concatenate([np.empty(0, np.intp), *arrays])


def _tile_of_weight(members: Sequence[Member], rows: Rows) -> Array:
    """The level of the coarsest column, in which all the others are nested."""
    if not members:
        return _joined([])
    coarsest = min((rows.codes[each.column] for each in members), key=lambda codes: len(np.unique(codes)))
    tiles = []
    for member in members:
        # A level with no row, as in a sample of them, has a tile to itself.
        tile_of_level = coarsest.max() + 1 + np.arange(member.level_of_weight[-1] + 1)
        tile_of_level[rows.codes[member.column]] = coarsest
        tiles.append(tile_of_level[member.level_of_weight])
    return _joined(tiles)


def _squared_norms(columns: "csr_array | csc_array") -> Array:
    return np.asarray(columns.power(2).sum(0))


class Crossed(Placement):
    """What is asked for is aᵀη and an independent rest, with a = L⁻¹ times its covariance with u."""

    def __init__(self, tiles: Tiles, query: Query) -> None:
        self.tiles = tiles
        self.query = query

    def cross(self, values: Array) -> "csc_array":
        from scipy.sparse import csc_array, vstack

        rows = len(self.query.rows)
        parts = [
            member.cross(values, self.query)
            if member.term in self.query.terms
            else csc_array((len(member.level_of_weight), rows))
            for member in self.tiles.members
        ]
        return vstack([csc_array((0, rows)), *parts], format="csc")

    def rest(self, values: Array, loading: "csr_array") -> Array:
        chosen = [member for member in self.tiles.members if member.term in self.query.terms]
        return np.maximum(sum(member.variance(values, self.query) for member in chosen) - _squared_norms(loading), 0)

    def means(self, values: Array, weights: Array) -> Array:
        whitening = self.tiles.whitening(self.tiles.roots(values))
        return (self.cross(values).T @ (whitening.T @ (whitening @ weights.T))).T

    def variance(self, values: Array) -> Array:
        return self.rest(values, self.tiles.whitening(self.tiles.roots(values)) @ self.cross(values))

    def draw(self, values: Array, weights: Array, rng: Generator) -> Array:
        whitening = self.tiles.whitening(self.tiles.roots(values))
        eta = (whitening @ weights.T).T
        draws = weights.shape[:-1]
        path = np.zeros((*draws, len(self.query.rows)))
        for member, part in self.tiles.placed:
            loading = whitening[part, part] @ member.cross(values, self.query)
            own = eta[..., part] @ loading + member.draw_rest(values, self.query, loading, rng, draws)
            path += own * (member.term in self.query.terms)
        return path


class Tiled(Factor[Crossed]):
    def __init__(self, tiles: Tiles, values: Array, sums: Sums, scale: float) -> None:
        self.tiles = tiles
        self.values = values
        self.sums = sums
        self.scale = scale
        self._last: tuple[Crossed, csr_array] | None = None
        self.roots = tiles.roots(values)
        factors = []
        for root, information in zip(self.roots, sums.information, strict=True):
            precision = batches.product(root.mT, batches.product(information, root))
            precision *= scale
            batches.diagonals(precision)[:] += 1
            factors.append(batches.cholesky(precision))
        self._log_determinant = 2 * sum(float(np.log(batches.diagonals(each)).sum()) for each in factors)
        self.root = tiles.tiling.lower(self.roots)  # L
        self.shrinking = tiles.tiling.lower([batches.triangular_inverse(each) for each in factors])  # R⁻¹

    @property
    def log_determinant(self) -> float:
        return self._log_determinant

    @cached_property
    def _precision(self) -> Array:
        return self.sums.precision * self.scale

    @cached_property
    def _transposes(self) -> tuple["csc_array", "csc_array"]:
        return self.root.T, self.shrinking.T

    def _whiten(self, right: Array) -> Array:
        """Cᵀ right."""
        return self.shrinking @ (self._transposes[0] @ right)

    def _colour(self, right: Array) -> Array:
        """C right."""
        return self.root @ (self._transposes[1] @ right)

    def _centres(self, columns: Array) -> Array:
        """CᵀZᵀW times each column, as (weight, column)."""
        return self._whiten(self.tiles.design @ (columns * self._precision).T)

    @property
    def statistics(self) -> Statistics:
        whitened = self._whiten(self.sums.cross)
        taken = as_dense(whitened.T @ whitened) * self.scale**2
        plain = self.sums.of_features
        return Statistics(
            plain.gram * self.scale - taken[:-1, :-1],
            plain.projection * self.scale - taken[-1, :-1],
            plain.squares * self.scale - taken[-1, -1],
        )

    def solve(self, columns: Array) -> Array:
        return (columns - self.tiles.latent(self._colour(self._centres(columns)).T)) * self._precision

    def inverse_diagonal(self) -> Array:
        return self._precision * (1 - self._precision * _squared_norms(self._whiten(self.tiles.design)))

    def draw(self, columns: Array, z: Array) -> Array:
        return self._colour(self._centres(columns) + z.T).T

    def pull(self, gradient: Array) -> Pulled:
        in_z = self._whiten(self.tiles.design @ gradient)
        return Pulled(in_z, self.tiles.latent(self._colour(in_z)) * self._precision)

    def _loading(self, placement: Crossed) -> "csr_array":
        """a. It is kept, as the same rows are asked about several times."""
        last = self._last
        if last is None or last[0] is not placement:
            last = self._last = placement, self.tiles.whitening(self.roots) @ placement.cross(self.values)
        return last[1]

    def means_at(self, placement: Crossed, columns: Array) -> Array:
        return (self._loading(placement).T @ (self._transposes[1] @ self._centres(columns))).T

    def variance_at(self, placement: Crossed) -> Array:
        loading = self._loading(placement)
        return placement.rest(self.values, loading) + _squared_norms(self.shrinking @ loading)
