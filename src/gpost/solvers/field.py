"""Vecchia's approximation to the prior of g itself, K⁻¹ ≈ UᵀU, which suits any likelihood.

The prior does not depend on the sites, as the samplers require. Given them, g has the sparse precision
H = UᵀU + D = LLᵀ, where D holds the total precision at each place.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.basis import Statistics
from gpost.covariance.frontal import LEAF_VARIABLES, Dissection, SparseCholesky
from gpost.covariance.processes import Process
from gpost.covariance.resources import require_memory
from gpost.covariance.vecchia import factorised
from gpost.data.rows import spans
from gpost.solvers.nearby import (
    Merged,
    NearbyPlacement,
    NearbyStructure,
    Neighbourhoods,
    Sizes,
    as_statistics,
    whitening_operations,
)
from gpost.solvers.structure import Factor, Pulled
from gpost.spec.base import Array

SOLVED_FLOATS = 2**21  # the right-hand sides of one solve
# Of the cost of a factor, fitted to timings.
FRONT_SCALE = 1.1
PER_ENTRY = 240
MOST_AXES = 6
FACTORS_HELD = 5  # a chain's, its proposal's, those of the sites, and the tables of places


def field_operations(places: int, processes: Sequence[Process], sizes: Sizes, features: float) -> float:
    """Before the dissection is known. In d dimensions the top front has about n^(1 − 1/d) m^(1/d) variables."""
    axes = min(len({name for each in processes for name in each.columns}), MOST_AXES)
    front = min(FRONT_SCALE * places ** (1 - 1 / axes) * (sizes.neighbours + sizes.block) ** (1 / axes), places)
    factor = front**3 * (1 + 2 / axes) + places * (sizes.neighbours + LEAF_VARIABLES) * (PER_ENTRY + 4 * features)
    return whitening_operations(places, processes, sizes, sizes.block) + factor + 2 * features**2 * places


class FieldVecchia(NearbyStructure):
    """Its weights are g at each place."""

    def __init__(self, near: Neighbourhoods, sizes: Sizes) -> None:
        super().__init__(near, sizes)
        self.size = self.z_size = self.places.size

    @cached_property
    def dissection(self) -> Dissection:
        """Each block and its neighbours are an element."""
        dissection = Dissection(self.near.x, [level.sets for level in self.levels])
        request = f"A sparse factor of {self.size:,} places with {self.sizes.neighbours} neighbours"
        require_memory(FACTORS_HELD * dissection.entries, request, "Use a smaller `m`, or pool nearby rows.")
        return dissection

    def factor(self, values: Array, digest: Merged, scale: float) -> "FieldFactor":
        return FieldFactor(self, values, digest, scale)

    def operations(self, features: int) -> float:
        solves = 2 * (features + 1) * self.dissection.entries + 2 * features**2 * self.size
        return (
            whitening_operations(self.size, self.near.processes, self.sizes, self.sizes.block)
            + self.dissection.operations
            + solves
        )


class FieldFactor(Factor[NearbyPlacement]):
    def __init__(self, structure: FieldVecchia, values: Array, sites: Merged, scale: float) -> None:
        self.places = structure.places
        self.values = values
        self.precision = scale * sites.precision
        covariance = structure.near.covariance(values)
        roots = []
        log_sd = 0.0
        for level in structure.levels:
            chunks = list(factorised([level], covariance))
            roots.append(np.concatenate([chunk.rows() for chunk in chunks]))
            log_sd += sum(chunk.log_sd for chunk in chunks)
        dissection = structure.dissection
        self.cholesky = SparseCholesky(dissection, dissection.pattern.assemble(roots), scale * sites.total)
        self._log_determinant = 2 * (self.cholesky.log_determinant + log_sd)  # log |H| + log |K|
        weighted = scale * sites.total[:, None] * sites.columns
        self.whitened = whitened = self.cholesky.forward(weighted)  # (place, column): L⁻¹D times each
        self._gram = scale * sites.within + sites.columns.T @ weighted - whitened.T @ whitened

    @property
    def log_determinant(self) -> float:
        return self._log_determinant

    @property
    def statistics(self) -> Statistics:
        return as_statistics(self._gram)

    def _half_solved(self, columns: Array) -> Array:
        """L⁻¹ times the weighted sum of each column at each place, as (place, column)."""
        return self.cholesky.forward(self.places.total(columns * self.precision).T)

    def _means(self, columns: Array) -> Array:
        """Of g at the places, given each column as the targets."""
        return self.cholesky.backward(self._half_solved(columns)).T

    def solve(self, columns: Array) -> Array:
        return self.precision * (columns - self.places.spread(self._means(columns)))

    def inverse_diagonal(self) -> Array:
        return self.precision * (1 - self.precision * self.places.spread(self.cholesky.inverse_diagonal()))

    def draw(self, columns: Array, z: Array) -> Array:
        return self.cholesky.backward(self._half_solved(columns) + z.T).T

    def pull(self, gradient: Array) -> Pulled:
        in_z = self.cholesky.forward(self.places.total(gradient))
        return Pulled(in_z, self.precision * self.places.spread(self.cholesky.backward(in_z)))

    def means_at(self, placement: NearbyPlacement, columns: Array) -> Array:
        return placement.means(self.values, self._means(columns))

    def variance_at(self, placement: NearbyPlacement) -> Array:
        weights, variance = placement.given_weights(self.values)
        for span in spans(len(variance), max(SOLVED_FLOATS // self.places.size, 1)):
            variance[span] += linalg.squared_norms(self.cholesky.forward(weights[span].toarray().T))
        return variance
