"""The classes' scores together, under sites on the margins by which each row's own class leads its rivals.

Where classes are nearly separable a label is a wall across each margin, which no site on one function at a time can
fit. A site on a margin is one on the rival's score s + a, where the offset a is free at each row, and a sharp site
holds that of the row's own class at zero. With Bₖ = K + Wₖ⁻¹ for class k and M = Σ Bₖ⁻¹, the targets then have the
precision P = B⁻¹ − B⁻¹M⁻¹B⁻¹. So the cost is linear in the classes (as in Rasmussen and Williams 2006, section 3.5).
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpost.covariance import linalg
from gpost.solvers.base import Cavity, EvidenceGradient, Normal, Scale, Sites, Solver, Transport
from gpost.solvers.joint import JointSolver
from gpost.solvers.whitened import Whitened, factor_operations
from gpost.spec.base import Array

SHARPNESS = 200  # of the site on a row's own class, over its rivals' together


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

    def condition(self, values: Array, sites: list[Sites] | None, scale: Scale = 1.0, prune: bool = True) -> Transport:
        member = self.members[0]
        prior = member.condition(member.prior(values), None)
        assert sites is not None and isinstance(prior, Whitened)
        return Rivals(self, prior, sites[0])

    @property
    def absorb_operations(self) -> float:
        return 0.0


class Rivals(Transport):
    """For one θ and one z. Each contrast is offset + A u."""

    def __init__(self, solver: RivalSolver, prior: Whitened, sites: Sites) -> None:
        self.solver = solver
        self.basis = solver.basis
        self.prior = prior
        self.sites = sites
        self.loading = np.asfortranarray(prior.loading())  # A
        self.offset = prior.latent(np.zeros(self.loading.shape[1]))
        self.kernel = self.loading @ self.loading.T
        self.noise_sds = sites.precision**-0.5
        self._log_determinant = np.log(sites.precision).sum() / 2 - np.log(sites.precision.sum(0)).sum() / 2
        self.inverses = []  # of each B
        for precision in sites.precision:
            factor = linalg.cholesky(linalg.add_to_diagonal(self.kernel.T.copy("F"), 1 / precision))
            self._log_determinant += linalg.log_determinant(factor)
            self.inverses.append(linalg.inverse(factor))
        self.factor = linalg.cholesky(sum(self.inverses[1:], self.inverses[0]))  # of M
        self._log_determinant += linalg.log_determinant(self.factor)
        self.gaps = sites.target - np.outer(self.basis.sum(1), self.offset)
        self.alpha = self._solve(self.gaps)

    def _solve(self, columns: Array) -> Array:
        """P times (class, row)."""
        apart = np.array([linalg.symmetric_times(*each) for each in zip(self.inverses, columns, strict=True)])
        offsets = linalg.solve(self.factor, linalg.solve(self.factor, apart.sum(0)), transpose=True)
        return apart - [linalg.symmetric_times(each, offsets) for each in self.inverses]

    def _by_contrast(self, flat: Array) -> Array:
        return flat.reshape(self.basis.shape[1], -1)

    @property
    def operations(self) -> float:
        rows = len(self.kernel)
        return len(self.basis) * factor_operations(rows, 3) + factor_operations(rows, 5)

    @cached_property
    def log_evidence(self) -> Array:  # type: ignore[override]
        return -self._log_determinant - np.vdot(self.gaps, self.alpha) / 2

    @cached_property
    def _shared(self) -> list[Array]:
        """For each class, the root of B⁻¹M⁻¹B⁻¹."""
        return [linalg.solve(self.factor, linalg.symmetrise(each)) for each in self.inverses]

    def evidence_gradient(self) -> EvidenceGradient:
        """2K̄ = Σ ααᵀ − P over the classes, and so C = 2AᵀK̄A."""
        doubled = self.alpha.T @ self.alpha - linalg.symmetrise(sum(self.inverses[1:], self.inverses[0]))
        for each in self._shared:
            doubled += each.T @ each
        pulled = doubled @ self.loading

        def section(at: slice, whole: bool) -> Array:
            own = self.loading[:, at].T
            return own @ pulled[:, at] if whole else np.vecdot(own, pulled[:, at].T)

        return EvidenceGradient(self.prior.prior_gradient(section, self.basis.sum(1) @ self.alpha), np.nan)

    def marginals(self) -> Normal:
        """Of the margins."""
        diagonal = np.array([each.diagonal() for each in self.inverses])
        diagonal -= [linalg.squared_norms(each) for each in self._shared]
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
        taken = self._solve(self.basis @ (in_f @ self.kernel))
        in_drawn = (in_f - self.basis.T @ taken) @ self.loading
        return np.concatenate([in_drawn.ravel(), -(self.noise_sds * taken).ravel()]) - z
