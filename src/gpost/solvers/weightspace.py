"""The weight-space solver, for latent functions made of blocks alone. Given the statistics, it never sees a row."""

from collections.abc import Callable
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance import linalg
from gpost.covariance.basis import Basis, DeferredStatistics, Statistics, feature_matrix
from gpost.covariance.latent import BlockPrior, LatentFunction, Section
from gpost.covariance.newrows import Information, NewRows, block_representers
from gpost.data.rows import Rows
from gpost.solvers.base import Chosen, Conditional, EvidenceGradient, Normal, Predictor, Scale, Sites, Solver
from gpost.solvers.series import Coefficients, SeriesPredictor, sine_block
from gpost.solvers.whitened import Whitened
from gpost.spec.base import Array

PRUNED_FROM = 64  # weights
PRUNED_NATS = 0.01  # the most by which leaving weights out of a factorisation may change the log evidence
EXACT_VARIANCE_OPERATIONS = 2e8  # beyond this, the variances that fit the sites are estimated from a few draws
VARIANCE_DRAWS = 12
LEAST_VARIANCE = 1e-200


class WeightSolver(Solver):
    """A = ΦS."""

    needs_rows: ClassVar[bool] = False
    can_stack: ClassVar[bool] = True

    def __init__(self, function: LatentFunction, rows: Rows) -> None:
        super().__init__(function, rows)
        self.size = self.z_size = self.width = function.block_size
        self._chosen: tuple[Chosen, Basis] | None = None

    @cached_property
    def basis(self) -> Basis:
        return Basis(self.function.features, self.rows)

    def basis_of(self, chosen: Chosen) -> Basis:
        """Kept for the next conditional, which will ask about the same rows."""
        last = self._chosen
        if last is None or last[0] is not chosen:
            last = self._chosen = chosen, Basis(self.function.features, chosen.rows)
        return last[1]

    def absorb(self, target: Array, precision: Array) -> Sites:
        gap = target - self.function.level
        if self.basis.merged is None:
            return Sites(target, precision, self.basis.statistics(gap, precision))
        return Sites(target, precision, DeferredStatistics(self.basis.merged, gap, precision))

    def condition(
        self, prior: BlockPrior, sites: Sites | None, scale: Scale = 1.0, prune: bool = True
    ) -> "WeightConditional":
        return WeightConditional(self, prior, sites, scale, prune)

    def latents(self, coefficients: Array, span: slice) -> Array:
        return coefficients @ feature_matrix(self.function.features, self.rows[span]) + self.function.level

    def predictor(self, condition: Callable[[Array], Conditional], values: Array) -> Predictor:
        plain = super().predictor(condition, values)
        sines = sine_block(self.function)
        if sines is None:
            return plain

        def coefficients(own: Array) -> Coefficients:
            conditional = condition(own)
            assert isinstance(conditional, WeightConditional)
            return conditional.posterior_of_coefficients()

        return SeriesPredictor(self.function, sines, values, coefficients, for_slopes=plain)

    @property
    def absorb_operations(self) -> float:
        return len(self.rows) * self.size**2 / 2


class Centring(NamedTuple):
    """The coefficients as reference + offset + S (u − origin), where the offset is small. None stands for zero."""

    offset: Array | None
    origin: Array | None


def _centring(prior: BlockPrior, reference: Array | None) -> Centring:
    if reference is None:
        return Centring(prior.mean, None)
    offset = np.zeros(prior.scales.shape) - reference + (0 if prior.mean is None else prior.mean)
    is_weight = (reference != 0) & (prior.scales > 0)
    origin = -np.divide(offset, prior.scales, out=np.zeros(offset.shape), where=is_weight)
    return Centring(np.where(is_weight, 0, offset), origin)


def _all_but_the_least(costs: Array, allowed: float) -> Array:
    """The positions, in order, that remain when the smallest costs up to a total of `allowed` are left out."""
    order = costs.argsort()
    left_out = costs[order].cumsum().searchsorted(allowed)
    return np.sort(order[min(left_out, len(order) - 1) :])


class WeightConditional(Whitened):
    """Weights that the sites barely inform may be *pruned*: left out of the factorisation, with u = z."""

    solver: WeightSolver

    def __init__(self, solver: WeightSolver, prior: BlockPrior, sites: Sites | None, scale: Scale, prune: bool) -> None:
        self.solver = solver
        self.prior = prior
        self.sites = sites
        self.scale = scale
        self.active: Array | None = None  # the weights that are not pruned, or None for all
        if sites is None:
            return
        assert sites.statistics is not None
        self.statistics = statistics = sites.statistics
        self.projection = statistics.projection
        self.squares = statistics.squares
        offset, self.origin = _centring(prior, statistics.reference)
        if offset is not None:
            moved = statistics.times(offset)
            self.squares = self.squares + np.vecdot(offset, moved - 2 * self.projection)
            self.projection = self.projection - moved
        shift = prior.times((self.projection * scale + np.zeros(prior.scales.shape)).T, transpose=True)
        if self.origin is not None:
            shift -= self.origin.T
        elif prune and len(shift) > PRUNED_FROM and not prior.triangles and not prior.stack:
            self._factorise_the_informed(statistics, shift)
            return
        precision = prior.sandwich(statistics.gram)
        precision *= np.ravel(scale)
        self._factorise(precision, shift)

    def _factorise(self, precision: Array, shift: Array) -> None:
        self.factor = linalg.cholesky(linalg.add_to_diagonal(precision, 1))
        self._active_centre = linalg.solve(self.factor, shift).T

    def _factorise_the_informed(self, statistics: Statistics | DeferredStatistics, shift: Array) -> None:
        """A weight that is left out changes the log evidence by (pull² − ratio) / 2, to first order.

        Its ratio of signal to noise is known beforehand. Its pull is the slope that the residuals of the others
        give it, which is large where the data hold far more of its frequency than the prior expects.
        """
        scales = self.prior.scales
        ratios = scales**2 * statistics.diagonal() * self.scale
        self.active = _all_but_the_least(ratios, PRUNED_NATS)
        while True:
            own = scales[self.active]
            precision = statistics.among(self.active).T
            precision *= own * self.scale
            precision *= own[:, None]
            self._factorise(precision, shift[self.active])
            squared_pulls = np.square(shift - scales * statistics.times(scales * self.mean) * self.scale)
            squared_pulls[self.active] = 0
            if not squared_pulls.sum() > 2 * PRUNED_NATS:
                return
            self.active = np.union1d(self.active, _all_but_the_least(squared_pulls, PRUNED_NATS))

    @property
    def operations(self) -> float:
        return self._operations(len(self.factor))

    @property
    def centre(self) -> Array:  # type: ignore[override]
        if self.origin is not None:
            return self._active_centre + linalg.times(self.factor, self.origin.T, transpose=True).T
        if self.active is None:
            return self._active_centre
        centre = np.zeros(len(self.projection))
        centre[self.active] = self._active_centre
        return centre

    def solve(self, right: Array, transpose: bool = False) -> Array:
        if self.active is None:
            return super().solve(right, transpose)
        result = right.copy()
        result[self.active] = linalg.solve(self.factor, right[self.active], transpose)
        return result

    @property
    def mean(self) -> Array:
        """μ, the posterior mean of u."""
        return self.solve(self.centre.T, transpose=True).T

    @property
    def _misfit(self) -> Array:
        """(y − offset)ᵀ(AAᵀ + W⁻¹)⁻¹(y − offset)."""
        misfit = np.squeeze(self.scale) * self.squares - np.vecdot(self._active_centre, self._active_centre)
        return misfit if self.origin is None else misfit + np.vecdot(self.origin, self.origin)

    @property
    def log_evidence(self) -> Array:
        return self._log_jacobian - self._misfit / 2

    def evidence_gradient(self) -> EvidenceGradient:
        mean = self.mean
        inverse = linalg.triangular_inverse(self.factor)
        shrinkage = np.zeros(len(mean))  # 1 less the posterior variance of each weight
        shrinkage[slice(None) if self.active is None else self.active] = 1 - linalg.squared_norms(inverse)

        def section(at: slice, whole: bool) -> Array:
            """C = μμᵀ + H⁻¹ − I."""
            if whole:
                return linalg.add_to_diagonal(inverse[:, at].T @ inverse[:, at] + np.outer(mean[at], mean[at]), -1)
            return mean[at] ** 2 - shrinkage[at]

        def in_coefficients() -> Array:
            moved = mean if self.origin is None else mean - self.origin
            return self.scale * (self.projection - self.statistics.times(self.prior.times(moved)))

        in_log_scale = -(self._misfit - mean @ mean + shrinkage.sum()) / 2
        return EvidenceGradient(self.prior.gradient(section, in_coefficients), float(in_log_scale))

    def marginals(self) -> Normal:
        basis = self.solver.basis
        if basis.merged is not None or len(basis.rows) * basis.size**2 < EXACT_VARIANCE_OPERATIONS:
            return self._marginals_on(basis)
        z = np.random.default_rng(0).standard_normal((basis.size, VARIANCE_DRAWS))
        deviations = basis.apply(self.prior.times(self.solve(z, transpose=True)).T)
        variance = linalg.squared_norms(deviations) / VARIANCE_DRAWS
        return Normal(self.latent(self.mean), np.maximum(variance, LEAST_VARIANCE))

    def marginals_at(self, chosen: Chosen) -> Normal:
        return self._marginals_on(self.solver.basis_of(chosen))

    def _marginals_on(self, basis: Basis) -> Normal:
        mean = basis.apply(self.prior.coefficients(self.mean)) + self.prior.function.level
        variance = np.empty(mean.shape)
        for span, matrix in basis.matrices():
            variance[..., span] = linalg.squared_norms(self.solve(self.prior.load(matrix)))
        return Normal(mean, np.maximum(variance, LEAST_VARIANCE))

    def block_weights(self, z: Array) -> Array:
        return self.weights(z)

    def complete(self, block_weights: Array, normals: Array) -> Array:
        return block_weights

    def predict(self, new: NewRows) -> Normal:
        loading, rest = new.loading(self.prior)
        mean = new.offset(self.prior) + self.mean @ loading
        return Normal(mean, rest + linalg.squared_norms(self.solve(loading)))

    def posterior_of_coefficients(self) -> Coefficients:
        """For blocks whose roots are scales. The covariance is S H⁻¹ S, and a pruned weight keeps its prior."""
        scales = self.prior.scales
        covariance = linalg.inverse(self.factor)
        if self.active is not None:
            among_active = covariance
            covariance = np.eye(len(scales), order="F")
            covariance.T[np.ix_(self.active, self.active)] = among_active.T
        covariance *= scales
        covariance *= scales[:, None]
        return Coefficients(self.prior.coefficients(self.mean), covariance, self.prior.served.scales**2)

    def representers(self, u: Array) -> Array:
        return block_representers(self.prior, u)

    def variance_given_weights(self, new: NewRows) -> Array:
        return new.loading(self.prior).rest

    def sample(self, new: NewRows, u: Array, information: Information, rng: Generator) -> Array:
        return new.block_paths(self.prior, u, information, rng)

    def coefficients(self, u: Array) -> Array:
        return self.prior.coefficients(u)

    def latent(self, u: Array) -> Array:
        return self.solver.basis.apply(self.prior.coefficients(u)) + self.prior.function.level

    def _gather(self, gradient: Array) -> Array:
        return self.prior.times(self.solver.basis.project(gradient).T, transpose=True).T

    def loading(self) -> Array:
        return self.prior.load(np.hstack([matrix for _, matrix in self.solver.basis.matrices()])).swapaxes(0, 1)

    def _quadratic(self, matrix: Array) -> Array:
        inner = self.prior.times(self.prior.times(matrix).T)
        chunks = self.solver.basis.matrices()
        return np.concatenate([np.einsum("ij,ij->j", inner @ features, features) for _, features in chunks])

    def prior_gradient(self, section: Section, in_offset: Array) -> Array:
        return self.prior.gradient(section, lambda: self.solver.basis.project(in_offset))
