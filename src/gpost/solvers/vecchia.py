"""The solvers of the two Vecchia structures."""

from collections.abc import Sequence
from copy import copy
from typing import ClassVar

import numpy as np

from gpost.covariance.latent import BlockPrior, LatentFunction
from gpost.covariance.newrows import NewRows
from gpost.covariance.processes import Process
from gpost.covariance.resources import require_memory
from gpost.covariance.sums import runs
from gpost.data.rows import Rows
from gpost.solvers.base import Drawn, Normal, Scale, Sites
from gpost.solvers.field import FieldFactor, FieldVecchia
from gpost.solvers.nearby import NearbyStructure, Neighbourhoods, Sizes
from gpost.solvers.noisy import NoisyVecchia
from gpost.solvers.shapes import alike_in_shape
from gpost.solvers.structured import StructuredConditional, StructuredSolver
from gpost.spec.base import Array

FLOATS_PER_ROW = 300  # at the peak, which is when U is held whole


class VecchiaSolver(StructuredSolver):
    is_approximate: ClassVar[bool] = True
    kind: ClassVar[type[NearbyStructure]]
    structure: NearbyStructure

    def __init__(self, function: LatentFunction, rows: Rows, sizes: Sizes, reference: Array) -> None:
        self.sizes = sizes
        self.reference = reference
        super().__init__(function, rows)

    def build(self) -> NearbyStructure:
        processes = [each for each in self.function.structured if not each.is_nugget]
        return self.kind(Neighbourhoods(processes, self.rows, self.reference), self.sizes)

    @property
    def operations(self) -> float:
        return self.structure.operations(self.function.block_size)

    @classmethod
    def check_size(cls, block_weights: float, structured: Sequence[Process], rows: int) -> None:
        beside = f", beside {int(block_weights):,} other weights," if block_weights > 1 else ""
        request = f"Vecchia's approximation on {rows:,} rows{beside}"
        require_memory(rows * (FLOATS_PER_ROW + 4.0 * block_weights), request, "Use fewer rows or fewer levels.")


class NoisySolver(VecchiaSolver):
    kind: ClassVar[type[NearbyStructure]] = NoisyVecchia
    structure: NoisyVecchia

    def sketch(self) -> "NoisySolver | None":
        structure = self.structure.sketch()
        if structure is None:
            return None
        solver = copy(self)
        solver.structure = structure
        return solver


class FieldConditional(StructuredConditional):
    """The factor has already solved for the features and the target, which halves the solves of `push` and `pull`."""

    factor: FieldFactor

    def push(self, z: Array) -> tuple[Array, Array]:
        if z.ndim > 1:
            return super().push(z)
        of_blocks, own = np.split(z, [self.solver.function.block_size])
        weights = self.blocks.weights(of_blocks)
        left = self.factor.whitened @ np.r_[-self.prior.coefficients(weights), 1]
        u = np.r_[weights, self.factor.cholesky.backward(left + own)]
        return u, self.latent(u)

    def pull(self, gradient: Array) -> Array:
        own = self.factor.cholesky.forward(self.factor.places.total(gradient))
        in_coefficients = self.solver.blocks.basis.project(gradient) - own @ self.factor.whitened[:, :-1]
        return np.r_[self.blocks.solve(self.prior.times(in_coefficients, transpose=True)), own]


class FieldSolver(VecchiaSolver):
    kind: ClassVar[type[NearbyStructure]] = FieldVecchia

    def condition(
        self, prior: BlockPrior, sites: Sites | None, scale: Scale = 1.0, prune: bool = True
    ) -> StructuredConditional:
        kind = StructuredConditional if self.nuggets else FieldConditional
        return kind(self, prior, sites, float(scale))

    def fill_normals(self, new: NewRows, drawn: Drawn, out: Normal) -> bool:
        new.fill_means(drawn.values, drawn.representers, out.mean)
        nuggets = [each for each in new.structured if each.is_nugget]
        for values, run in runs(drawn.values):
            out.variance[run] = sum(
                (new.query.variance(each, values) for each in nuggets), new.block_loading(self.prior(values)).rest
            )
        placement = self.structure.place(new.query)
        for alike in alike_in_shape(self.structure.near.processes, drawn.values, len(self.rows)):
            kriged = placement.given_weights(alike.shape)
            out.mean[alike.draws] += kriged.means(drawn.weights[alike.draws, self.parts[1]])
            out.variance[alike.draws] += np.outer(alike.variances, kriged.variance)
        return True
