"""The two Metropolis moves of the transport sampler. Both are corrected with the true likelihood."""

from abc import ABC, abstractmethod
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance.basis import consecutive
from gpost.covariance.linalg import Singular
from gpost.inference.joint import JointDensity
from gpost.inference.proposal import acceptance_chance
from gpost.solvers.base import Transport
from gpost.solvers.joint import JointSolver
from gpost.spec.base import Array

# Trajectories are in radians. One a little beyond a quarter turn makes successive z slightly antithetic.
TRAJECTORY = 2.4
MOST_STEPS = 12  # beyond this, a move of θ gains more for the same work
STEP_JITTER = (0.4, 1.3)  # the range of a random factor on the step, whose short end frees a stuck chain
# Where so few steps are enough z is nearly normal, and a half turn would leave its size as it was.
NEAR_NORMAL_STEPS = 3
NEAR_NORMAL_TRAJECTORY = 2.0


class Batch(NamedTuple):
    """Chains that move together: all of them on a small problem, and otherwise one."""

    theta: Array  # (chain, θ)
    z: Array  # (chain, weight)
    rng: Generator


class Offer(NamedTuple):
    """A proposed θ for each chain of a batch."""

    theta: Array
    values: Array
    log_prior: Array
    correction: Array  # log q(current | proposed) − log q(proposed | current)


class Image(NamedTuple):
    """Where a map sends z."""

    u: Array
    f: Array
    log_prior: Array  # of z


class Map(ABC):
    """The affine map from z to (u, f) at each chain's θ."""

    @abstractmethod
    def adopt(self, chains: Array, conditional: Transport, z: Array, image: Image) -> None:
        """For these chains, take the map of `conditional`, which sends z to `image`."""

    @abstractmethod
    def push(self, z: Array) -> tuple[Array, Array]:
        """u and f."""

    @abstractmethod
    def log_prior(self, z: Array, u: Array) -> Array:
        """Of z."""

    @abstractmethod
    def force(self, z: Array, u: Array, score: Array) -> Array:
        """The gradient in z of log likelihood + `log_prior`, given the score in f."""


class SingleMap(Map):
    """For one chain, through its conditional."""

    def adopt(self, chains: Array, conditional: Transport, z: Array, image: Image) -> None:
        self.conditional = conditional

    def push(self, z: Array) -> tuple[Array, Array]:
        u, f = self.conditional.push(z[0])
        return u[None], f[None]

    def log_prior(self, z: Array, u: Array) -> Array:
        return self.conditional.log_prior(z, u)

    def force(self, z: Array, u: Array, score: Array) -> Array:
        return self.conditional.force(z[0], u[0], score[0])[None]


class _FunctionMap(NamedTuple):
    """[f, u] = z · matrix + offset, for one latent function and each chain."""

    rows: slice  # its place in f
    weights: slice  # its place in z and u
    matrix: Array
    offset: Array


class StackedMap(Map):
    """For a stack of chains, through explicit matrices, so that one product serves them all."""

    def __init__(self, solver: JointSolver, chains: int) -> None:
        self.rows = rows = len(solver.rows)
        sizes = [each.size for each in solver.members]
        self.log_jacobians = np.empty(chains)
        self.functions = [
            _FunctionMap(in_f, in_u, np.empty((chains, size, rows + size)), np.empty((chains, rows + size)))
            for in_f, in_u, size in zip(consecutive([rows] * len(sizes)), consecutive(sizes), sizes, strict=True)
        ]

    def adopt(self, chains: Array, conditional: Transport, z: Array, image: Image) -> None:
        u, f, log_prior = image
        self.log_jacobians[chains] = (log_prior + np.vecdot(u, u) / 2)[chains]
        for function, matrix in zip(self.functions, conditional.linear_maps(chains), strict=True):
            both = np.concatenate([f[chains, function.rows], u[chains, function.weights]], axis=1)
            function.matrix[chains] = matrix
            function.offset[chains] = both - np.vecmat(z[chains, function.weights], matrix)

    def push(self, z: Array) -> tuple[Array, Array]:
        images = [np.vecmat(z[:, each.weights], each.matrix) + each.offset for each in self.functions]
        u = _side_by_side([image[:, self.rows :] for image in images])
        f = _side_by_side([image[:, : self.rows] for image in images])
        return u, f

    def log_prior(self, z: Array, u: Array) -> Array:
        return self.log_jacobians - np.vecdot(u, u) / 2

    def force(self, z: Array, u: Array, score: Array) -> Array:
        forces = [
            np.matvec(each.matrix, _side_by_side([score[:, each.rows], -u[:, each.weights]])) for each in self.functions
        ]
        return _side_by_side(forces)


def _side_by_side(parts: list[Array]) -> Array:
    return np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]


class Walk:
    """A batch while it runs. Every array has the chain as its first axis.

    The log density is the sum of `level`, log p(θ), and `fit`, log p(z | θ) + log p(y | f, θ).
    """

    def __init__(self, joint: JointDensity, batch: Batch) -> None:
        self.joint = joint
        self.rng = batch.rng
        self.theta = batch.theta.copy()
        self.z = batch.z.copy()
        self.values, self.level = joint.parameters.evaluate(self.theta)
        conditional, image = self._carry(self.theta, self.values)
        self.u = image.u
        self.f = image.f
        self.fit = self._fit(image, self.values)
        self.map = self._new_map()
        self.map.adopt(np.arange(len(self.z)), conditional, self.z, image)

    def _new_map(self) -> Map:
        solver = self.joint.solver
        return StackedMap(solver, len(self.z)) if solver.is_stacked else SingleMap()

    @property
    def batch(self) -> Batch:
        return Batch(self.theta, self.z, self.rng)

    @property
    def log_density(self) -> Array:
        return self.level + self.fit

    def _fit(self, image: Image, values: Array) -> Array:
        return self.joint.observations.total(image.f, values) + image.log_prior

    def _carry(self, theta: Array, values: Array) -> tuple[Transport, Image]:
        """The conditional at θ, and where it sends the current z."""
        chains = slice(None) if self.joint.solver.is_stacked else 0
        conditional = self.joint.condition(theta[chains], values[chains])
        u, f = np.atleast_2d(*conditional.push(self.z[chains]))
        return conditional, Image(u, f, conditional.log_prior(self.z, u))

    def _kick(self, z: Array, u: Array, f: Array) -> Array:
        """The force on z, less that of N(0, I)."""
        return self.map.force(z, u, self.joint.observations.score(f, self.values)) + z

    def _angles(self, step: float, steps: int) -> Array:
        """Each chain's step. It depends on θ, which this move holds, and never on z."""
        angle = step * self.rng.uniform(*STEP_JITTER, (len(self.z), 1))
        if self.joint.sites:
            angle *= self.joint.sites.step_scales(self.theta)
        return np.minimum(angle, NEAR_NORMAL_TRAJECTORY / steps) if steps <= NEAR_NORMAL_STEPS else angle

    def move_z(self, step: float) -> Array:
        """Split HMC (Shahbaba et al. 2014): rotate exactly under N(0, I), and kick with the rest of the force.

        Returns each chain's chance of acceptance.
        """
        momentum = self.rng.standard_normal(self.z.shape)
        before = self.fit - np.vecdot(momentum, momentum) / 2
        steps = min(MOST_STEPS, ceil(TRAJECTORY / step))
        angle = self._angles(step, steps)
        cos, sin = np.cos(angle), np.sin(angle)

        z = self.z
        momentum += angle / 2 * self._kick(z, self.u, self.f)
        for steps_left in range(steps, 0, -1):
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
            u, f = self.map.push(z)
            momentum += (angle if steps_left > 1 else angle / 2) * self._kick(z, u, f)

        fit = self._fit(Image(u, f, self.map.log_prior(z, u)), self.values)
        chance = acceptance_chance(fit - np.vecdot(momentum, momentum) / 2 - before)
        moved = self.rng.random(len(z)) < chance
        overwrite(moved, (self.z, z), (self.u, u), (self.f, f), (self.fit, fit))
        return chance

    def move_theta(self, offer: Offer) -> Array:
        """Metropolis-Hastings on θ with z held, so that f moves too. Returns each chain's chance of acceptance."""
        try:
            conditional, image = self._carry(offer.theta, offer.values)
        except Singular:
            return np.zeros(len(offer.theta))
        fit = self._fit(image, offer.values)
        log_ratio = fit + offer.log_prior - self.log_density + offer.correction
        moved = log_ratio + self.rng.exponential(size=len(log_ratio)) > 0
        if moved.any():
            overwrite(moved, (self.theta, offer.theta), (self.values, offer.values), (self.level, offer.log_prior))
            overwrite(moved, (self.u, image.u), (self.f, image.f), (self.fit, fit))
            self.map.adopt(moved.nonzero()[0], conditional, self.z, image)
        return acceptance_chance(log_ratio)


def overwrite(chains: Array, *pairs: tuple[Array, Array]) -> None:
    """In each pair (old, new), copy the rows of these chains from the new to the old."""
    for old, new in pairs:
        np.copyto(old.T, new.T, where=chains)
