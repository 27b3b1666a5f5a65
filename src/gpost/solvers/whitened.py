"""Conditionals that have a root of the weights' posterior precision, and so a square map with a cheap gradient.

With f = offset + A u and u ~ N(0, I), the sites give u the precision H = I + AᵀWA = RRᵀ. Then u = R⁻ᵀ(o + z), with
o = R⁻¹AᵀW(y − offset), turns a standard normal z into a draw. Without sites u = z: the textbook non-centred model.
"""

from abc import abstractmethod
from functools import cached_property, partial

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.latent import Section
from gpost.solvers.base import Conditional, Pullback
from gpost.spec.base import Array

OVERHEAD_OPERATIONS = 1e6  # as many as Python's own work for one conditional would take


def factor_operations(size: float, factorisations: int = 1) -> float:
    """The rough cost of a conditional with so many weights."""
    return OVERHEAD_OPERATIONS + factorisations * size**3 / 3 + 100 * size**2


class Whitened(Conditional):
    """Subclasses supply A, R and o."""

    factor: Array  # R
    centre: Array  # o

    @abstractmethod
    def _gather(self, gradient: Array) -> Array:
        """Aᵀ gradient."""

    @abstractmethod
    def loading(self) -> Array:
        """A as (row, weight), for small problems."""

    @abstractmethod
    def _quadratic(self, matrix: Array) -> Array:
        """The diagonal of A matrix Aᵀ."""

    @abstractmethod
    def prior_gradient(self, section: Section, in_offset: Array) -> Array:
        """The gradient in the parameter values, from C = AᵀĀ and the gradient in the offset."""

    def _operations(self, size: int) -> float:
        # A triangular root is made, and multiplies both sides.
        return factor_operations(size, factorisations=8 if self.prior.triangles else 1)

    @cached_property
    def _log_jacobian(self) -> Array:
        """log |∂u/∂z|."""
        return np.zeros(()) if self.sites is None else -linalg.log_determinant(self.factor)

    def solve(self, right: Array, transpose: bool = False) -> Array:
        """R⁻¹ right, or R⁻ᵀ right."""
        return right if self.sites is None else linalg.solve(self.factor, right, transpose)

    def weights(self, z: Array) -> Array:
        return z if self.sites is None else self.solve((self.centre + z).T, True).T

    def pull(self, gradient: Array) -> Array:
        return self.solve(self._gather(gradient))

    def log_prior(self, z: Array, u: Array) -> Array:
        return self._log_jacobian - np.vecdot(u, u) / 2

    def force(self, z: Array, u: Array, score: Array) -> Array:
        return self.solve(self._gather(score) - u)

    def linear_maps(self, chosen: Array) -> list[Array]:
        inverse = linalg.triangular_inverse(self.factor.T[chosen].T).T.mT
        return [np.concatenate([inverse @ self.loading().T[chosen], inverse], axis=2)]

    def pullback(self, z: Array, u: Array, score: Array, to_sites: bool = False) -> Pullback:
        """The symbols are those of "The gradient of the joint density" in docs/architecture.md."""
        gathered = self._gather(score)  # Aᵀg
        if self.sites is None:
            return Pullback(gathered - u, self.prior_gradient(partial(_outer_section, gathered, u), score))
        force = self.solve(gathered - u)  # p
        adjoint = self.solve(force, transpose=True)  # a = R⁻ᵀp, the gradient in b
        shift = linalg.times(self.factor, self.centre)  # b = AᵀW(y − offset)

        # X mirrors the lower triangle of I + (z + o) pᵀ + p oᵀ, and M = R⁻ᵀXR⁻¹ is −2 times the gradient in H.
        transposed = np.array([force, self.centre]).T @ np.array([z + self.centre, force])
        half, bend = linalg.solve_both_sides(self.factor, linalg.add_to_diagonal(transposed, 1).T)  # XR⁻¹ and M
        outer = _Outer(np.array([gathered, shift]), np.array([u, adjoint]))

        def section(at: slice, whole: bool) -> Array:
            """C = Aᵀg uᵀ + b aᵀ + M − R X R⁻¹, as AᵀWA = RRᵀ − I."""
            if whole:
                return bend[at, at] - linalg.times(self.factor, half)[at, at] + outer(at, whole)
            return bend.diagonal()[at] - np.vecdot(self.factor[at], half.T[at]) + outer(at, whole)

        has_mean = self.prior.mean is not None
        offset = self.latent(np.zeros(len(u))) if has_mean else self.prior.function.level
        moved = self.latent(adjoint) - offset  # A a
        in_values = self.prior_gradient(section, score - self.sites.precision * moved)
        if not to_sites:
            return Pullback(force, in_values)
        in_precision = (self.sites.target - offset) * moved - self._quadratic(bend) / 2
        return Pullback(force, in_values, self.sites.precision * moved, in_precision)


def _outer_section(left: Array, right: Array, at: slice, whole: bool) -> Array:
    """Of left rightᵀ, for one θ or a stack."""
    return (right[..., at, None] * left[..., None, at] if whole else left[..., at] * right[..., at]).T


class _Outer:
    """Sections of the sum of the outer products of the lines of `left` and `right`."""

    def __init__(self, left: Array, right: Array) -> None:
        self.left = left
        self.right = right

    def __call__(self, at: slice, whole: bool) -> Array:
        if whole:
            return np.dot(self.right.T[at], self.left[:, at]).T
        return np.vecdot(self.left.T[at], self.right.T[at])
