"""The classes' scores together, under sites on the margins by which each row's own class leads its rivals.

Where classes are many or nearly separable a label bears on a few margins, which sites on one function at a time cannot
follow. A site on a margin is one on the rival's score s + a, where the offset a is free at each row, and a sharp site
holds that of the row's own class at zero. With Bₖ = K + Wₖ⁻¹ for class k and M = Σ Bₖ⁻¹, the targets then have the
precision P = B⁻¹ − B⁻¹M⁻¹B⁻¹. So the cost is linear in the classes (as in Rasmussen and Williams 2006, section 3.5).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpost.covariance import linalg
from gpost.solvers.base import Cavity, EvidenceGradient, Normal, Sites, Solver, Transport
from gpost.solvers.joint import JointSolver
from gpost.solvers.whitened import Whitened, factor_operations
from gpost.spec.base import Array

SHARPNESS = 200  # of the site on a row's own class, over its rivals' together
LOW_RANK = 0.3  # weights for each row, below which no class needs a matrix of the rows


class RivalSolver(JointSolver):
    """Its sites are (rival, row), end to end. z holds the weights of a draw from the prior, and then the sites' noise.

    The `members` are one solver that has a pullback, once for each contrast of `basis` (class, contrast).
    """

    def __init__(self, members: Sequence[Solver], basis: Array, labels: Array) -> None:
        super().__init__(members)
        self.basis = basis
        places = np.arange(len(members))[:, None]
        self.rivals = places + (places >= labels)  # (rival, row)
        self.z_size = self.size + len(basis) * len(labels)
        self.has_pullback = self.is_stacked = False
        self.map_cost = 1.0

    def absorb(self, target: Array, precision: Array) -> list[Sites]:
        """As sites on each class's s + a."""
        precision = precision.reshape(self.rivals.shape)
        precisions = np.tile(SHARPNESS * precision.sum(0), (len(self.basis), 1))
        targets = np.zeros(precisions.shape)
        np.put_along_axis(precisions, self.rivals, precision, 0)
        np.put_along_axis(targets, self.rivals, -target.reshape(self.rivals.shape), 0)
        return [Sites(targets, precisions)]

    def condition(self, values: Array, sites: list[Sites] | None, prune: bool = True) -> Transport:
        member = self.members[0]
        prior = member.condition(member.prior(values), None)
        assert sites is not None and isinstance(prior, Whitened)
        return Rivals(self, prior, sites[0])

    @property
    def absorb_operations(self) -> float:
        return 0.0


class Inverse(ABC):
    """B⁻¹ for one class."""

    log_determinant: float  # log |BW| / 2

    @abstractmethod
    def times(self, right: Array) -> Array: ...

    @abstractmethod
    def diagonal(self) -> Array: ...

    @abstractmethod
    def add_to(self, matrix: Array) -> Array:
        """To the lower triangle, in place."""


class WholeInverse(Inverse):
    def __init__(self, kernel: Array, precision: Array) -> None:
        factor = linalg.cholesky(linalg.add_to_diagonal(kernel.T.copy("F"), 1 / precision))
        self.log_determinant = linalg.log_determinant(factor) + np.log(precision).sum() / 2
        self.matrix = linalg.inverse(factor)

    def times(self, right: Array) -> Array:
        return linalg.symmetric_times(self.matrix, right)

    def diagonal(self) -> Array:
        return self.matrix.diagonal()

    def add_to(self, matrix: Array) -> Array:
        return np.add(matrix, self.matrix, out=matrix)


class LowRankInverse(Inverse):
    """W − UUᵀ, by Woodbury's identity, for few weights beside the rows."""

    def __init__(self, loading: Array, precision: Array) -> None:
        weighted = loading * precision[:, None]
        factor = linalg.cholesky(linalg.add_to_diagonal((weighted.T @ loading).T, 1))
        self.log_determinant = float(linalg.log_determinant(factor))
        self.precision = precision
        self.taken = linalg.solve(factor, weighted.T).T  # U

    def times(self, right: Array) -> Array:
        return (right.T * self.precision).T - self.taken @ (self.taken.T @ right)

    def diagonal(self) -> Array:
        return self.precision - np.vecdot(self.taken, self.taken)

    def add_to(self, matrix: Array) -> Array:
        return linalg.add_to_diagonal(linalg.add_outer(matrix, self.taken, -1.0), self.precision)


def _inverses(loading: Array, precisions: Array) -> list[Inverse]:
    rows, weights = loading.shape
    if weights < LOW_RANK * rows:
        return [LowRankInverse(loading, each) for each in precisions]
    kernel = loading @ loading.T
    return [WholeInverse(kernel, each) for each in precisions]


class Rivals(Transport):
    """For one θ and one z. Each contrast is offset + A u."""

    def __init__(self, solver: RivalSolver, prior: Whitened, sites: Sites) -> None:
        self.solver = solver
        self.basis = solver.basis
        self.prior = prior
        self.sites = sites
        self.loading = np.asfortranarray(prior.loading())  # A
        rows, weights = self.loading.shape
        self.offset = prior.latent(np.zeros(weights))
        self.noise_sds = sites.precision**-0.5
        self.inverses = _inverses(self.loading, sites.precision)
        total = np.zeros((rows, rows), order="F")
        for each in self.inverses:
            total = each.add_to(total)
        self.factor = linalg.cholesky(total)  # of M
        self.gaps = sites.target - np.outer(self.basis.sum(1), self.offset)
        self.alpha = self._solve(self.gaps)

    def _solve(self, columns: Array) -> Array:
        """P times (class, row)."""
        apart = np.array([inverse.times(column) for inverse, column in zip(self.inverses, columns, strict=True)])
        offsets = linalg.solve(self.factor, linalg.solve(self.factor, apart.sum(0)), transpose=True)
        return apart - [each.times(offsets) for each in self.inverses]

    def _by_contrast(self, flat: Array) -> Array:
        return flat.reshape(self.basis.shape[1], -1)

    @property
    def operations(self) -> float:
        rows, weights = self.loading.shape
        return len(self.basis) * rows * weights * (2.0 * rows + 300) + factor_operations(rows, 2)

    @cached_property
    def log_evidence(self) -> Array:  # type: ignore[override]
        of_offsets = linalg.log_determinant(self.factor) - np.log(self.sites.precision.sum(0)).sum() / 2
        return -of_offsets - sum(each.log_determinant for each in self.inverses) - np.vdot(self.gaps, self.alpha) / 2

    def evidence_gradient(self) -> EvidenceGradient:
        """C = Σ Aᵀ(ααᵀ − P)A, over the classes."""
        pulled = self.alpha @ self.loading
        total = pulled.T @ pulled
        for inverse in self.inverses:
            solved = inverse.times(self.loading)
            shared = linalg.solve(self.factor, solved)
            total += shared.T @ shared - self.loading.T @ solved

        def section(at: slice, whole: bool) -> Array:
            return total[at, at] if whole else total.diagonal()[at]

        return EvidenceGradient(self.prior.prior_gradient(section, self.basis.sum(1) @ self.alpha), np.nan)

    def marginals(self) -> Normal:
        """Of the margins."""
        root = linalg.triangular_inverse(self.factor).T  # of M⁻¹
        diagonal = np.array([each.diagonal() - linalg.squared_norms(each.times(root).T) for each in self.inverses])
        within = Cavity.from_inverse(self.sites, self.alpha, diagonal).within
        mean, variance = (np.take_along_axis(each, self.solver.rivals, 0).ravel() for each in within)
        return Normal(-mean, variance)

    def weights(self, z: Array) -> Array:
        """Matheron's rule: a draw from the prior, moved to agree with targets that have noise added."""
        drawn = self._by_contrast(z[: self.solver.size])
        noise = self.noise_sds * z[self.solver.size :].reshape(self.noise_sds.shape)
        alpha = self.alpha - self._solve(self.basis @ (drawn @ self.loading.T) + noise)
        return (drawn + self.basis.T @ alpha @ self.loading).ravel()

    def latent(self, u: Array) -> Array:
        return (self._by_contrast(u) @ self.loading.T + self.offset).ravel()

    def coefficients(self, u: Array) -> Array:
        return self.prior.coefficients(self._by_contrast(u)).ravel()

    def _misses(self, u: Array) -> Array:
        """s + a less the targets, at the a that suits each row best."""
        misses = self.basis @ self._by_contrast(self.latent(u)) - self.sites.target
        return misses - (self.sites.precision * misses).sum(0) / self.sites.precision.sum(0)

    def log_prior(self, z: Array, u: Array) -> Array:
        return self.log_evidence - np.vecdot(z, z) / 2 + np.vdot(self.sites.precision, self._misses(u) ** 2) / 2

    def force(self, z: Array, u: Array, score: Array) -> Array:
        in_f = self._by_contrast(score) + self.basis.T @ (self.sites.precision * self._misses(u))
        taken = self._solve(self.basis @ (in_f @ self.loading @ self.loading.T))
        in_drawn = (in_f - self.basis.T @ taken) @ self.loading
        return np.concatenate([in_drawn.ravel(), -(self.noise_sds * taken).ravel()]) - z
