"""Gaussian conditioning, on which every sampler, prediction and cross-validation is built.

With f = offset + A u and u ~ N(0, I), *sites* stand in exp(−w (f − y)²/2) for each row's likelihood. Then u has
precision H = I + AᵀWA = RRᵀ, and u = R⁻ᵀ(o + z) with o = R⁻¹AᵀW(y − offset) turns a standard normal z into a draw.
Without sites, u = z: the textbook non-centred model.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.basis import consecutive
from gpost.covariance.predictor import Section, State
from gpost.spec.base import Array


class Sites(NamedTuple):
    """Targets y and precisions w on the rows, and the solver's digest of them."""

    target: Array
    precision: Array
    statistics: Any = None


class Pullback(NamedTuple):
    """The gradients in z and, if asked for, in the sites' targets and precisions."""

    z: Array
    target: Any = None
    precision: Any = None


class Conditional:
    """One latent function, given the sites. Subclasses supply A and the whitening (R, o).

    For a small model the state may be a stack of θ, which shares Python's overhead. A stack has no gradients in θ.
    """

    state: State
    sites: Sites | None
    factor: Any  # R
    centre: Any  # o

    @property
    def log_evidence(self) -> Any:
        """The log of the prior expectation of the sites."""
        raise NotImplementedError

    def evidence_gradient(self, out: Array) -> float:
        """Add the gradient in the parameter values to `out`. Return that in the log of a factor on every w."""
        raise NotImplementedError

    def marginals(self, precise: bool = False) -> tuple[Array, Array]:
        """The mean and variance of f at the training rows. Unless `precise`, the variance may be an estimate."""
        raise NotImplementedError

    def block_weights(self, z: Array) -> Array:
        """Draws of the blocks' weights alone, from z of shape (draw, weight)."""
        raise NotImplementedError

    def coefficients(self, u: Array) -> Array:
        """What the solver's `latents` turns into f. Stacking these lets many draws share one pass over the rows."""
        raise NotImplementedError

    def latent(self, u: Array) -> Array:
        raise NotImplementedError

    def gather(self, gradient: Array) -> Array:
        """Aᵀ gradient."""
        raise NotImplementedError

    def loading(self) -> Array:
        """A as (row, weight), for small problems."""
        raise NotImplementedError

    def _quadratic(self, matrix: Array) -> Array:
        """The diagonal of A matrix Aᵀ."""
        raise NotImplementedError

    def _pull_prior(self, section: Section, offset_gradient: Array, out: Array) -> None:
        raise NotImplementedError

    @property
    def operations(self) -> float:
        """The rough cost of making such a conditional. It guides choices that a clock would make random."""
        predictor = self.state.predictor
        size = predictor.size if predictor.exact else len(self.factor)
        return 1e6 + (1 if predictor.diagonal else 8) * size**3 / 3 + 100 * size**2

    @property
    def log_jacobian(self) -> Any:
        """log |∂u/∂z|."""
        return 0.0 if self.sites is None else -linalg.log_determinant(self.factor)

    def _solve(self, right: Array, transpose: bool = False) -> Array:
        return right if self.sites is None else linalg.solve(self.factor, right, transpose)

    def weights(self, z: Array) -> Array:
        """u, for z of shape (weight,) or (draw, weight)."""
        return z if self.sites is None else self._solve((self.centre + z).T, True).T

    def push(self, z: Array) -> tuple[Array, Array]:
        u = self.weights(z)
        return u, self.latent(u)

    def force(self, u: Array, score: Array) -> Array:
        """The gradient in z of log likelihood − |u|²/2, given the score in f."""
        return self._solve(self.gather(score) - u)

    def linear_maps(self, chosen: Array) -> list[Array]:
        """∂(f, u)/∂z as (θ, z, row and weight), for each latent function, at some θ of a stack."""
        inverse = linalg.triangular_inverse(self.factor.T[chosen].T).T.mT
        return [np.concatenate([inverse @ self.loading().T[chosen], inverse], axis=2)]

    def pullback(self, z: Array, u: Array, score: Array, out: Array, to_sites: bool = False) -> Pullback:
        """Differentiate log likelihood − |u|²/2 + log Jacobian, adding the parameters' share to `out`."""
        gathered = self.gather(score)
        force = self._solve(gathered - u)
        if self.sites is None:
            self._pull_prior(lambda at, thin: _outer(gathered[None], u[None], at, thin), score, out)
            return Pullback(force)
        shift, adjoint = linalg.times(self.factor, self.centre), self._solve(force, True)
        # Twice the gradient in H is −R⁻ᵀXR⁻¹, where X has the lower triangle of I + (z + o) forceᵀ + force oᵀ.
        inner = np.array([force, self.centre]).T @ np.array([z + self.centre, force])  # X, transposed
        half, bend = linalg.solve_both_sides(self.factor, linalg.add_to_diagonal(inner, 1).T)
        left, right = np.array([gathered, shift]), np.array([u, adjoint])

        def section(at: slice, thin: bool) -> Array:  # as AᵀWA = RRᵀ − I, its product with `bend` needs only R
            product = np.vecdot(self.factor[at], half.T[at]) if thin else linalg.times(self.factor, half)[at, at]
            return (bend.diagonal()[at] if thin else bend[at, at]) - product + _outer(left, right, at, thin)

        offset = self.latent(np.zeros(len(u))) if self.state.mean is not None else self.state.predictor.level
        moved = self.latent(adjoint) - offset
        self._pull_prior(section, score - self.sites.precision * moved, out)
        if not to_sites:
            return Pullback(force)
        in_precision = (self.sites.target - offset) * moved - self._quadratic(bend) / 2
        return Pullback(force, self.sites.precision * moved, in_precision)


def _outer(left: Array, right: Array, at: slice, thin: bool) -> Array:
    """The sum of the outer products of the lines of `left` and `right`."""
    return np.vecdot(left.T[at], right.T[at]) if thin else np.dot(right.T[at], left[:, at]).T


class Joint(Conditional):
    """Several latent functions, independent given diagonal sites. Their z, u and f are laid end to end."""

    def __init__(self, members: Sequence[Conditional]) -> None:
        self.members = members
        self.placed = list(zip(members, consecutive([each.state.predictor.size for each in members]), strict=True))

    def _by_member(self, rows: Array) -> Array:
        return rows.reshape(len(self.members), -1)

    @property
    def log_evidence(self) -> Any:
        return sum(each.log_evidence for each in self.members)

    @property
    def log_jacobian(self) -> Any:
        return sum(each.log_jacobian for each in self.members)

    @property
    def operations(self) -> float:
        return sum(each.operations for each in self.members)

    def evidence_gradient(self, out: Array) -> float:
        return sum(each.evidence_gradient(out) for each in self.members)

    def marginals(self, precise: bool = False) -> tuple[Array, Array]:
        mean, variance = np.concatenate([each.marginals(precise) for each in self.members], axis=-1)
        return mean, variance

    def weights(self, z: Array) -> Array:
        return np.concatenate([each.weights(z[..., at]) for each, at in self.placed], axis=-1)

    def coefficients(self, u: Array) -> Array:
        return np.concatenate([each.coefficients(u[..., at]) for each, at in self.placed], axis=-1)

    def latent(self, u: Array) -> Array:
        return np.concatenate([each.latent(u[..., at]) for each, at in self.placed], axis=-1)

    def force(self, u: Array, score: Array) -> Array:
        pairs = zip(self.placed, self._by_member(score), strict=True)
        return np.concatenate([each.force(u[at], own) for (each, at), own in pairs])

    def linear_maps(self, chosen: Array) -> list[Array]:
        return [matrices for each in self.members for matrices in each.linear_maps(chosen)]

    def pullback(self, z: Array, u: Array, score: Array, out: Array, to_sites: bool = False) -> Pullback:
        pairs = zip(self.placed, self._by_member(score), strict=True)
        parts = [each.pullback(z[at], u[at], own, out, to_sites) for (each, at), own in pairs]
        return Pullback(*(np.concatenate(group) for group in zip(*parts, strict=True) if group[0] is not None))
