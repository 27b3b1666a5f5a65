"""The dense solver, for latent functions with an exact process. A = [F, L]: the blocks' columns, then chol(K)."""

from typing import Any

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.basis import Basis
from gpost.covariance.conditional import Conditional, Sites
from gpost.covariance.lazy import lazy
from gpost.covariance.predictor import Predictor, Section, State
from gpost.data.rows import Rows
from gpost.spec.base import Array


class DenseSolver:
    def __init__(self, predictor: Predictor, rows: Rows) -> None:
        self.predictor, self.width = predictor, len(rows)
        self.features = Basis(predictor.features, rows[:0]).matrix(rows)

    def absorb(self, target: Array, precision: Array) -> Sites:
        return Sites(target, precision)

    def condition(self, state: State, sites: Sites | None, scale: Any, prune: bool) -> "DenseConditional":
        if sites is not None and scale is not None:
            sites = Sites(sites.target, sites.precision * scale)
        return DenseConditional(self.features, state, sites)

    def latent(self, coefficients: Array, span: slice) -> Array:
        return coefficients[:, span]


class DenseConditional(Conditional):
    """The evidence and marginals need one factorisation, of B = K + FFᵀ + W⁻¹. Only the whitening needs L and R."""

    sites: Sites

    def __init__(self, features: Array, state: State, sites: Sites | None) -> None:
        self.features, self.state, self.sites = features, state, sites  # type: ignore[assignment]
        self.blocks = len(features)
        self.columns = state.load(features).swapaxes(0, 1)
        self.offset = state.predictor.level + (0 if state.mean is None else state.mean @ features)

    def _noisy_kernel(self) -> Array:
        return linalg.add_to_diagonal(
            self.state.predictor.kernel.matrix(self.state.evaluated), 1 / self.sites.precision
        )

    @lazy
    def noisy_factor(self) -> Array:
        matrix = self._noisy_kernel()
        return linalg.cholesky(linalg.add_outer(matrix, self.columns) if self.blocks else matrix)

    @lazy
    def whitened_target(self) -> Array:
        gap = np.broadcast_to(self.sites.target - self.offset, (*self.state.stack, len(self.columns)))
        return linalg.solve(self.noisy_factor, gap.T).T

    @property
    def _representer(self) -> Array:
        """α = B⁻¹(y − offset)."""
        return linalg.solve(self.noisy_factor, self.whitened_target.T, transpose=True).T

    @property
    def log_evidence(self) -> Any:
        determinants = linalg.log_determinant(self.noisy_factor) + np.log(self.sites.precision).sum(-1) / 2
        return -np.vecdot(self.whitened_target, self.whitened_target) / 2 - determinants

    def evidence_gradient(self, out: Array) -> float:
        alpha, state = self._representer, self.state
        doubled = linalg.add_outer(linalg.inverse(self.noisy_factor), alpha[:, None], -1.0)
        np.negative(doubled, out=doubled)  # 2B̄ = ααᵀ − B⁻¹
        state.predictor.kernel.pull(state.values, state.evaluated, doubled, out)

        def section(at: slice, thin: bool) -> Array:
            pulled = linalg.symmetric_times(doubled, self.columns[:, at])
            return np.vecdot(self.columns[:, at].T, pulled.T) if thin else self.columns[:, at].T @ pulled

        state.pull(section, lambda: self.features @ alpha, out)
        return -float(doubled.diagonal() @ (1 / self.sites.precision) + len(alpha)) / 2

    def leave_one_out(self) -> tuple[Array, Array]:
        """The mean and variance of each site's target, given the other sites."""
        variance = 1 / linalg.squared_norms(linalg.triangular_inverse(self.noisy_factor))
        return self.sites.target - self._representer * variance, variance

    def marginals(self, precise: bool = False) -> tuple[Array, Array]:
        (mean, variance), noise = self.leave_one_out(), 1 / self.sites.precision
        share = noise / variance
        return self.sites.target + share * (mean - self.sites.target), noise * np.maximum(1 - share, 1e-12)

    def block_weights(self, z: Array) -> Array:
        if not self.blocks:
            return z
        whitened = linalg.solve(self.noisy_factor, self.columns).T
        root = linalg.cholesky(linalg.add_to_diagonal(-(whitened @ whitened.mT).T, 1 + 1e-12))
        return np.matvec(whitened, self.whitened_target) + np.vecmat(z, root.T)

    def complete(self, block_weights: Array, eta: Array, noise: Array) -> Array:
        """All of u, given the blocks' weights: a prior draw, moved to agree with noisy targets.

        `eta` and `noise` are standard normal, as (draw, row).
        """
        root, noisy = self.state.exact_root.factor, linalg.cholesky(self._noisy_kernel())
        known = self.offset + np.vecmat(block_weights, self.columns.T)
        gap = self.sites.target - known - noise / np.sqrt(self.sites.precision)
        alpha = linalg.solve(noisy, linalg.solve(noisy, gap.T - linalg.times(root, eta.T)), transpose=True)
        return np.concatenate([block_weights, eta + linalg.times(root, alpha, transpose=True).T], axis=1)

    @lazy
    def factor(self) -> Array:  # type: ignore[override]
        # Rows of zeros above [F, L] make it triangular, which a third of the usual work squares.
        blocks, size, scale = self.blocks, self.state.predictor.size, np.sqrt(self.sites.precision)[..., None, :]
        padded = np.zeros((*self.state.stack, size, size))
        np.multiply(self.columns.T, scale, out=padded[..., :blocks, blocks:])
        np.multiply(self.state.exact_root.factor.T, scale, out=padded[..., blocks:, blocks:])
        return linalg.cholesky(linalg.add_to_diagonal(linalg.triangular_gram(padded.T), 1))

    @lazy
    def centre(self) -> Array:  # type: ignore[override]
        return linalg.solve(self.factor, self.gather(self.sites.precision * (self.sites.target - self.offset)).T).T

    def latent(self, u: Array) -> Array:
        exact = linalg.times(self.state.exact_root.factor, u[..., self.blocks :].T).T
        return exact + (np.vecmat(u[..., : self.blocks], self.columns.T) + self.offset)

    coefficients = latent

    def gather(self, gradient: Array) -> Array:
        exact = linalg.times(self.state.exact_root.factor, gradient.T, True).T
        return np.concatenate([np.matvec(self.columns.T, gradient), exact], -1)

    def loading(self) -> Array:
        return np.concatenate([self.columns.T, self.state.exact_root.factor.T], -2).T

    def _quadratic(self, matrix: Array) -> Array:
        moved = linalg.times(self.state.exact_root.factor, matrix[self.blocks :]) + self.columns @ matrix[: self.blocks]
        return np.einsum("ij,ij->i", moved, self.loading())

    def _pull_prior(self, section: Section, offset_gradient: Array, out: Array) -> None:
        state = self.state
        state.pull(section, lambda: self.features @ offset_gradient, out)
        state.predictor.kernel.pull_root(state.values, state.exact_root, section(slice(self.blocks, None), False), out)
