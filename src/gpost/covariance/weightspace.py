"""The weight-space solver, for latent functions made of blocks alone. Given the statistics, it never sees a row."""

from typing import Any

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.basis import Basis, DeferredStatistics, Statistics
from gpost.covariance.conditional import Conditional, Sites
from gpost.covariance.predictor import Predictor, Section, State
from gpost.data.rows import Rows
from gpost.spec.base import Array

PRUNED_FROM = 64  # weights
PRUNED_NATS = 0.01  # the most by which leaving weights out of a factorisation may change the log evidence
EXACT_VARIANCE_FLOPS = 2e8


class WeightSolver:
    def __init__(self, predictor: Predictor, rows: Rows, reused: bool = True) -> None:
        self.predictor, self.width = predictor, predictor.size
        self.basis = Basis(predictor.features, rows, reused)

    def absorb(self, target: Array, precision: Array) -> Sites:
        gap, merged = target - self.predictor.level, self.basis.merged
        if merged is None:
            return Sites(target, precision, self.basis.statistics(gap, precision))
        return Sites(target, precision, DeferredStatistics(merged, gap, precision))

    def condition(self, state: State, sites: Sites | None, scale: Any, prune: bool) -> "WeightConditional":
        return WeightConditional(self.basis, state, sites, scale, prune)

    def latent(self, coefficients: Array, span: slice) -> Array:
        return coefficients @ self.basis.matrix(self.basis.rows[span]) + self.predictor.level


def _all_but_the_least(costs: Array, allowed: float) -> Array:
    """The positions, in order, that remain when the smallest costs up to a total of `allowed` are left out."""
    order = costs.argsort()
    left_out = costs[order].cumsum().searchsorted(allowed)
    return np.sort(order[min(left_out, len(order) - 1) :])


def _about_reference(state: State, reference: Array | None) -> tuple[Array | None, Array | None]:
    """Write the coefficients as reference + offset + S (u − origin), with a small offset. Returns those two."""
    if reference is None:
        return state.mean, None
    offset = np.zeros(state.scales.shape) - reference + (0 if state.mean is None else state.mean)
    is_weight = (reference != 0) & (state.scales > 0)
    origin = -np.divide(offset, state.scales, out=np.zeros(offset.shape), where=is_weight)
    return np.where(is_weight, 0, offset), origin


class WeightConditional(Conditional):
    """Weights that the sites barely inform may be left out of the factorisation: there, u = z."""

    def __init__(self, basis: Basis, state: State, sites: Sites | None, scale: Any, prune: bool) -> None:
        self.basis, self.state, self.sites = basis, state, sites
        self.scale = 1.0 if scale is None else scale
        self.active: Array | None = None
        if sites is None:
            return
        statistics: Statistics | DeferredStatistics = sites.statistics
        self.projection, self.squares = statistics.projection, statistics.squares
        offset, self.origin = _about_reference(state, statistics.reference)
        if offset is not None:
            moved = statistics.times(offset)
            self.squares = self.squares + np.vecdot(offset, moved - 2 * self.projection)
            self.projection = self.projection - moved
        shift = state.times((self.projection * self.scale + np.zeros(state.scales.shape)).T, transpose=True)
        if self.origin is not None:
            shift -= self.origin.T
        elif prune and len(shift) > PRUNED_FROM and not state.triangles and not state.stack:
            self._factorise_the_informed(statistics, shift)
            return
        precision = state.sandwich(statistics.gram)
        precision *= np.ravel(self.scale)
        self._factorise(precision, shift)

    def _factorise(self, precision: Array, shift: Array) -> None:
        self.factor = linalg.cholesky(linalg.add_to_diagonal(precision, 1))
        self.active_centre = linalg.solve(self.factor, shift).T

    def _factorise_the_informed(self, statistics: Statistics | DeferredStatistics, shift: Array) -> None:
        """A weight that is left out changes the log evidence by (pull² − ratio) / 2, to first order.

        Its ratio of signal to noise is known beforehand. Its pull is the slope that the residuals of the others
        give it, which is large where the data hold far more of its frequency than the prior expects.
        """
        scales = self.state.scales
        costs = scales**2 * statistics.diagonal() * self.scale
        self.active = _all_but_the_least(costs, PRUNED_NATS)
        while True:
            own = scales[self.active]
            precision = statistics.among(self.active).T
            precision *= own * self.scale
            precision *= own[:, None]
            self._factorise(precision, shift[self.active])
            costs = np.square(shift - scales * statistics.times(scales * self.mean) * self.scale)
            costs[self.active] = 0
            if not costs.sum() > 2 * PRUNED_NATS:
                return
            self.active = np.union1d(self.active, _all_but_the_least(costs, PRUNED_NATS))

    @property
    def centre(self) -> Array:  # type: ignore[override]
        if self.origin is not None:
            return self.active_centre + linalg.times(self.factor, self.origin.T, transpose=True).T
        if self.active is None:
            return self.active_centre
        centre = np.zeros(len(self.projection))
        centre[self.active] = self.active_centre
        return centre

    def _solve(self, right: Array, transpose: bool = False) -> Array:
        if self.active is None:
            return super()._solve(right, transpose)
        result = right.copy()
        result[self.active] = linalg.solve(self.factor, right[self.active], transpose)
        return result

    @property
    def _misfit(self) -> Any:
        """(y − offset)ᵀ(AAᵀ + W⁻¹)⁻¹(y − offset)."""
        misfit = np.squeeze(self.scale) * self.squares - np.vecdot(self.active_centre, self.active_centre)
        return misfit if self.origin is None else misfit + np.vecdot(self.origin, self.origin)

    @property
    def log_evidence(self) -> Any:
        return self.log_jacobian - self._misfit / 2

    @property
    def mean(self) -> Array:
        return self._solve(self.centre.T, transpose=True).T

    def spread(self, loading: Array) -> Array:
        """R⁻¹ loading: its columns' inner products are posterior covariances."""
        return self._solve(loading)

    def evidence_gradient(self, out: Array) -> float:
        assert self.sites is not None
        mean, shrinkage = self.mean, np.zeros(len(self.projection))
        inverse = linalg.triangular_inverse(self.factor)
        shrinkage[slice(None) if self.active is None else self.active] = 1 - linalg.squared_norms(inverse)
        statistics = self.sites.statistics
        moved = mean if self.origin is None else mean - self.origin

        def section(at: slice, thin: bool) -> Array:  # C = μμᵀ + H⁻¹ − I
            if thin:
                return mean[at] ** 2 - shrinkage[at]
            return linalg.add_to_diagonal(inverse[:, at].T @ inverse[:, at] + np.outer(mean[at], mean[at]), -1)

        def in_the_means() -> Array:
            return self.scale * (self.projection - statistics.times(self.state.times(moved)))

        self.state.pull(section, in_the_means, out)
        return -(self._misfit - mean @ mean + shrinkage.sum()) / 2

    def marginals(self, precise: bool = False) -> tuple[Array, Array]:
        mean = self.latent(self.mean)
        variance = np.empty(mean.shape)
        if precise or self.basis.merged is not None or mean.size * self.basis.size**2 < EXACT_VARIANCE_FLOPS:
            for span, matrix in self.basis.matrices():
                variance[..., span] = linalg.squared_norms(self.spread(self.state.load(matrix)))
        else:
            z = np.random.default_rng(0).standard_normal((self.basis.size, 12))
            variance = linalg.squared_norms(self.basis.apply(self.state.times(self._solve(z, True)).T)) / z.shape[1]
        return mean, np.maximum(variance, 1e-200)

    def block_weights(self, z: Array) -> Array:
        return self.weights(z)

    def coefficients(self, u: Array) -> Array:
        return self.state.coefficients(u)

    def latent(self, u: Array) -> Array:
        return self.basis.apply(self.state.coefficients(u)) + self.state.predictor.level

    def gather(self, gradient: Array) -> Array:
        return self.state.times(self.basis.project(gradient), transpose=True)

    def loading(self) -> Array:
        return self.state.load(np.hstack([matrix for _, matrix in self.basis.matrices()])).swapaxes(0, 1)

    def _quadratic(self, matrix: Array) -> Array:
        inner = self.state.times(self.state.times(matrix).T)
        return np.concatenate([np.einsum("ij,ij->j", inner @ each, each) for _, each in self.basis.matrices()])

    def _pull_prior(self, section: Section, offset_gradient: Array, out: Array) -> None:
        self.state.pull(section, lambda: self.basis.project(offset_gradient), out)
