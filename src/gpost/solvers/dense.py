"""The dense solver, whose structured part is a kernel matrix K. A = [F, L]: the blocks' columns, then chol(K)."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from gpost.covariance import linalg
from gpost.covariance.basis import feature_matrix
from gpost.covariance.latent import BlockPrior, LatentFunction, Section
from gpost.covariance.matrices import MOST_STORED_AXES, Evaluated, KernelMatrix, triangle_of
from gpost.covariance.newrows import Information, NewRows, block_representers
from gpost.covariance.processes import Process
from gpost.covariance.query import Query
from gpost.covariance.resources import require_memory
from gpost.covariance.sums import kernel_sums, runs
from gpost.data.rows import Rows
from gpost.solvers.base import Cavity, Chosen, Drawn, EvidenceGradient, Normal, Scale, Sites, Solver
from gpost.solvers.shapes import alike_in_shape
from gpost.solvers.whitened import Whitened
from gpost.spec.base import Array

MATRICES = 10  # of the rows' size that a gradient holds at once, besides the distances
# Draws of nearly one shape share their kriging weights where those change little with it:
FEWEST_SHARING_ROWS = 20
SMOOTHEST_SHARING = 2.5  # Matérn's ν
MOST_SHARING_SHAPES = 3  # the parameters of the kernel, but for one amplitude


class DenseSolver(Solver):
    """u holds the blocks' weights, and then η, one for each row."""

    can_stack: ClassVar[bool] = True
    map_cost: ClassVar[float] = 3.0  # L, AᵀWA and R, against one factor of B

    def __init__(self, function: LatentFunction, rows: Rows) -> None:
        super().__init__(function, rows)
        self.size = self.z_size = function.block_size + len(rows)
        self.width = len(rows)
        self.completion = 2, len(rows)

    @classmethod
    def check_size(cls, block_weights: float, structured: Sequence[Process], rows: int) -> None:
        remedy = "Leave `approx` out, or use HSGP() or Inducing()."
        matrices = MATRICES + sum(min(len(process.columns), MOST_STORED_AXES) + 2 for process in structured)
        require_memory(matrices * (rows + block_weights) ** 2, f"The exact GP on {rows:,} rows", remedy)

    @cached_property
    def features(self) -> Array:
        return feature_matrix(self.function.features, self.rows)

    @cached_property
    def kernel(self) -> KernelMatrix:
        return KernelMatrix([triangle_of(each, self.rows) for each in self.function.structured])

    def prior(self, values: Array) -> "DensePrior":
        return DensePrior(self, values)

    def condition(
        self, prior: BlockPrior, sites: Sites | None, scale: Scale = 1.0, prune: bool = True
    ) -> "DenseConditional":
        assert isinstance(prior, DensePrior)
        return DenseConditional(self, prior, sites and Sites(sites.target, sites.precision * scale))

    def latents(self, coefficients: Array, span: slice) -> Array:
        return coefficients[:, span]

    def fill_means(self, new: NewRows, drawn: Drawn, means: Array) -> None:
        super().fill_means(new, drawn, means)
        if not len(self.rows):
            return
        for rows, weight in new.query.stencil:
            alpha = drawn.representers[:, self.function.block_size : self.size] * weight
            for process in new.structured:
                self._add_means(process, rows, drawn.values, alpha, means)

    @cached_property
    def shares_shapes(self) -> bool:
        processes = self.function.structured
        smoothnesses = [each.smoothness for each in processes if not each.is_nugget]
        is_simple = len(smoothnesses) == 1 and sum(len(each.slots) for each in processes) <= 1 + MOST_SHARING_SHAPES
        is_rough = max(smoothnesses, default=0) <= SMOOTHEST_SHARING
        is_steady = not any(each.has_free_period for each in processes)
        return is_simple and is_rough and is_steady and len(self.rows) >= FEWEST_SHARING_ROWS

    def fill_normals(self, new: NewRows, drawn: Drawn, out: Normal) -> bool:
        if not (self.shares_shapes and new.structured) or new.query.derivative:
            return False
        new.fill_means(drawn.values, drawn.representers, out.mean)
        for values, run in runs(drawn.values):
            out.variance[run] = new.block_loading(self.prior(values)).rest
        chunks = self.chunks(new)
        for alike in alike_in_shape(self.function.structured, drawn.values, len(self.rows)):
            prior = self.condition(self.prior(alike.shape), None)
            eta = linalg.solve(prior.prior.root, drawn.representers[alike.draws, self.size :].T).T
            for span, chunk in chunks:
                loading = prior.structured_loading(chunk)
                whole = sum(chunk.query.variance(each, alike.shape) for each in chunk.structured)
                out.mean[alike.draws, span] += eta @ loading
                out.variance[alike.draws, span] += np.outer(alike.variances, whole - linalg.squared_norms(loading))
        return True

    def _add_means(self, process: Process, rows: Rows, values: Array, alpha: Array, means: Array) -> None:
        if process.by:
            for own, run in runs(values):
                means[run] += alpha[run] @ process.between(own, self.rows, rows)
        elif not process.is_nugget:  # which at new rows has nothing in common with the training rows
            for draws, sums in kernel_sums(process, process.inputs(self.rows), process.inputs(rows), values, alpha):
                means[draws] += sums


class DensePrior(BlockPrior):
    def __init__(self, solver: DenseSolver, values: Array) -> None:
        super().__init__(solver.function, values)
        self.solver = solver

    @cached_property
    def evaluated(self) -> list[Evaluated]:
        return self.solver.kernel.evaluate(self.values)

    @cached_property
    def root(self) -> Array:
        """L."""
        return self.solver.kernel.root(self.evaluated)

    @cached_property
    def columns(self) -> Array:
        """F."""
        return self.load(self.solver.features).swapaxes(0, 1)

    @cached_property
    def offset(self) -> Array | float:
        return self.function.level + (0.0 if self.mean is None else self.mean @ self.solver.features)


class DenseConditional(Whitened):
    """The evidence, marginals and predictions need one factor, of B = K + FFᵀ + W⁻¹. Only the map needs L and R."""

    solver: DenseSolver
    prior: DensePrior
    sites: Sites

    def __init__(self, solver: DenseSolver, prior: DensePrior, sites: Sites | None) -> None:
        self.solver = solver
        self.prior = prior
        self.sites = sites  # type: ignore[assignment]  # the methods that need them are not called on a prior
        self.blocks = solver.function.block_size

    @property
    def operations(self) -> float:
        return self._operations(self.solver.size)

    # Through B (Rasmussen and Williams 2006, chapters 2 and 5).

    def _noisy_kernel(self) -> Array:
        return linalg.add_to_diagonal(self.solver.kernel.matrix(self.prior.evaluated), 1 / self.sites.precision)

    @cached_property
    def _noisy_factor(self) -> Array:
        matrix = self._noisy_kernel()
        return linalg.cholesky(linalg.add_outer(matrix, self.prior.columns) if self.blocks else matrix)

    @cached_property
    def _whitened_target(self) -> Array:
        gap = np.broadcast_to(self.sites.target - self.prior.offset, (*self.prior.stack, self.solver.width))
        return linalg.solve(self._noisy_factor, gap.T).T

    @property
    def _alpha(self) -> Array:
        """B⁻¹(y − offset)."""
        return linalg.solve(self._noisy_factor, self._whitened_target.T, transpose=True).T

    @property
    def log_evidence(self) -> Array:
        determinants = linalg.log_determinant(self._noisy_factor) + np.log(self.sites.precision).sum(-1) / 2
        return -np.vecdot(self._whitened_target, self._whitened_target) / 2 - determinants

    def evidence_gradient(self) -> EvidenceGradient:
        alpha = self._alpha
        columns = self.prior.columns
        doubled = linalg.add_outer(linalg.inverse(self._noisy_factor), alpha[:, None], -1.0)
        np.negative(doubled, out=doubled)  # 2B̄ = ααᵀ − B⁻¹

        def section(at: slice, whole: bool) -> Array:
            pulled = linalg.symmetric_times(doubled, columns[:, at])
            return columns[:, at].T @ pulled if whole else np.vecdot(columns[:, at].T, pulled.T)

        gradient = self.prior.gradient(section, lambda: self.solver.features @ alpha)
        self.solver.kernel.pull(self.prior.values, self.prior.evaluated, doubled, gradient)
        in_log_scale = -(doubled.diagonal() @ (1 / self.sites.precision) + len(alpha)) / 2
        return EvidenceGradient(gradient, float(in_log_scale))

    def _cavities(self) -> Cavity:
        inverse_diagonal = linalg.squared_norms(linalg.triangular_inverse(self._noisy_factor))
        return Cavity.from_inverse(self.sites, self._alpha, inverse_diagonal)

    def marginals(self) -> Normal:
        return self._cavities().within

    def leave_one_out(self, chosen: Chosen, own: Sites) -> Cavity:
        return self._cavities().at(chosen.positions)

    def block_weights(self, z: Array) -> Array:
        if not self.blocks:
            return z
        whitened = linalg.solve(self._noisy_factor, self.prior.columns).T
        root = linalg.cholesky(linalg.add_to_diagonal(-(whitened @ whitened.mT).T, 1 + 1e-12))  # of I − FᵀB⁻¹F
        return np.matvec(whitened, self._whitened_target) + np.vecmat(z, root.T)

    def complete(self, block_weights: Array, normals: Array) -> Array:
        """Matheron's rule: a draw of η from its prior, moved to agree with targets that have noise added."""
        eta, noise = normals
        root = self.prior.root
        noisy = linalg.cholesky(self._noisy_kernel())
        known = self.prior.offset + np.vecmat(block_weights, self.prior.columns.T)
        gap = self.sites.target - known - noise / np.sqrt(self.sites.precision)
        alpha = linalg.solve(noisy, linalg.solve(noisy, gap.T - linalg.times(root, eta.T)), transpose=True)
        return np.concatenate([block_weights, eta + linalg.times(root, alpha, transpose=True).T], axis=1)

    # At new rows.

    def _cross(self, new: NewRows, processes: list[Process]) -> list[Array]:
        """For each process, its covariance (training row, new row)."""
        return [new.query.of(partial(each.between, self.prior.values, self.solver.rows)) for each in processes]

    def predict(self, new: NewRows) -> Normal:
        loading, variance = new.loading(self.prior)
        cross = self.prior.columns @ loading
        for each in self._cross(new, new.structured):
            cross += each
        whitened = linalg.solve(self._noisy_factor, cross)
        variance += linalg.squared_norms(loading) - linalg.squared_norms(whitened)
        return Normal(new.offset(self.prior) + self._whitened_target @ whitened, variance)

    def representers(self, u: Array) -> Array:
        """The blocks', and then K⁻¹ times the structured part at the training rows, and that part if it is needed."""
        eta = u[:, self.blocks :]
        alpha = linalg.solve(self.prior.root, eta.T, transpose=True).T if eta.size else eta
        parts = [block_representers(self.prior, u), alpha]
        if self.solver.shares_shapes:
            parts.append(linalg.times(self.prior.root, eta.T).T)
        return np.concatenate(parts, axis=1)

    def structured_loading(self, new: NewRows) -> Array:
        """(training row, new row): the covariance of η with the chosen terms."""
        first, *others = self._cross(new, new.structured)
        return linalg.solve(self.prior.root, sum(others, first))

    def variance_given_weights(self, new: NewRows) -> Array:
        variance = new.loading(self.prior).rest
        if new.structured and len(self.solver.rows):
            variance -= linalg.squared_norms(self.structured_loading(new))
        return variance

    def sample(self, new: NewRows, u: Array, information: Information, rng: Generator) -> Array:
        """Knowing their sum at the training rows ties the structured terms to each other."""
        total = new.block_paths(self.prior, u, information, rng)
        values = self.prior.values
        nuggets = [each for each in self.solver.function.structured if each.is_nugget]
        processes = [each for each in self.solver.function.structured if not each.is_nugget]
        if processes:
            joint = new.joint(processes, values)
            known = joint.loadings(len(self.solver.rows), self._whitened_cross)
            paths = joint.draw(values, rng, known, u.shape[:-1])
            paths += (u[..., self.blocks :] @ known).reshape(paths.shape)
            total += paths[..., [process in new.structured for process in processes], :].sum(-2)
        return total + new.nugget_paths(nuggets, values, rng, total.shape)

    def _whitened_cross(self, process: Process, query: Query) -> Array:
        if not len(self.solver.rows):
            return np.empty((0, len(query.rows)))
        return linalg.solve(self.prior.root, query.of(partial(process.between, self.prior.values, self.solver.rows)))

    # The map from z.

    @cached_property
    def factor(self) -> Array:  # type: ignore[override]
        # Rows of zeros above [F, L] make it triangular, which a third of the usual work squares.
        blocks = self.blocks
        root_precision = np.sqrt(self.sites.precision)[..., None, :]
        padded = np.zeros((*self.prior.stack, self.solver.size, self.solver.size))
        np.multiply(self.prior.columns.T, root_precision, out=padded[..., :blocks, blocks:])
        np.multiply(self.prior.root.T, root_precision, out=padded[..., blocks:, blocks:])
        return linalg.cholesky(linalg.add_to_diagonal(linalg.triangular_gram(padded.T), 1))

    @cached_property
    def centre(self) -> Array:  # type: ignore[override]
        weighted = self.sites.precision * (self.sites.target - self.prior.offset)
        return linalg.solve(self.factor, self._gather(weighted).T).T

    def latent(self, u: Array) -> Array:
        structured = linalg.times(self.prior.root, u[..., self.blocks :].T).T
        return structured + (np.vecmat(u[..., : self.blocks], self.prior.columns.T) + self.prior.offset)

    def coefficients(self, u: Array) -> Array:
        return self.latent(u)

    def _gather(self, gradient: Array) -> Array:
        structured = linalg.times(self.prior.root, gradient.T, transpose=True).T
        return np.concatenate([np.matvec(self.prior.columns.T, gradient), structured], -1)

    def loading(self) -> Array:
        return np.concatenate([self.prior.columns.T, self.prior.root.T], -2).T

    def _quadratic(self, matrix: Array) -> Array:
        moved = linalg.times(self.prior.root, matrix[self.blocks :]) + self.prior.columns @ matrix[: self.blocks]
        return np.einsum("ij,ij->i", moved, self.loading())

    def prior_gradient(self, section: Section, in_offset: Array) -> Array:
        prior = self.prior
        gradient = prior.gradient(section, lambda: in_offset @ self.solver.features.T)
        scaled = section(slice(self.blocks, None), True)
        self.solver.kernel.pull_root(prior.values, prior.evaluated, prior.root, scaled, gradient)
        return gradient
