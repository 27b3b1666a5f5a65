"""A log density with its gradient, in the coordinates that a gradient-based method works in."""

import numpy as np
from numpy.random import Generator

from gpost.inference.evidence import GaussianEvidence
from gpost.inference.joint import Heights, JointDensity
from gpost.inference.problem import Problem
from gpost.inference.sites import Region
from gpost.inference.trace import Trace
from gpost.spec.base import Array


class Target:
    """A point is (x, z), with θ = centre + axes x in a `frame`, and otherwise θ = x.

    Under a Gaussian likelihood there is no z.
    """

    def __init__(self, density: GaussianEvidence | JointDensity, frame: Region | None = None) -> None:
        self.density = density
        self.free = density.parameters.size  # the length of x
        self.size = self.free + (density.solver.z_size if isinstance(density, JointDensity) else 0)
        self.centre = frame.centre if frame else np.zeros(self.free)
        self.axes = frame.axes if frame else None

    def __call__(self, point: Array) -> tuple[Heights, Array]:
        if self.axes is None:
            return self.density(point)
        value, gradient = self.density(np.concatenate([self.theta(point), point[self.free :]]))
        gradient[: self.free] = gradient[: self.free] @ self.axes
        return value, gradient

    def theta(self, points: Array) -> Array:
        x = points[..., : self.free]
        return x if self.axes is None else self.centre + x @ self.axes.T

    def coordinates(self, thetas: Array) -> Array:
        """The x of each θ."""
        return thetas if self.axes is None else np.linalg.solve(self.axes, (thetas - self.centre).T).T

    def record(self, points: Array, rng: Generator) -> tuple[Array, Trace]:
        """The log density at each point, and the draws that the points stand for."""
        if isinstance(self.density, JointDensity):
            return self.density.push(self.theta(points), points[:, self.free :], prune=False)
        return self.density.weigh(self.theta(points), rng)


def whitened(problem: Problem) -> Target:
    """The target in which the heaviest mode is close to N(0, I)."""
    frame = problem.regions[0]
    if isinstance(problem.evidence, GaussianEvidence):
        return Target(problem.evidence, frame)
    # One region only: sites that switched between regions would make the density jump.
    sites = problem.frozen_sites() if problem.suits_frozen_sites else problem.moving_sites([frame])
    return Target(problem.joint(sites), frame)


def non_centred(problem: Problem, thetas: Array, spread: float) -> tuple[Target, Array]:
    """The textbook target, of θ and the prior's weights u, and a point in it for each θ.

    Each point's u is drawn from the sites' approximate posterior, with its sd multiplied by `spread`. A solver
    with no pullback has no such weights, and keeps its z.
    """
    if isinstance(problem.evidence, GaussianEvidence):
        return Target(problem.evidence), thetas
    normals = spread * problem.rng.standard_normal((len(thetas), problem.solver.z_size))
    if not problem.solver.has_pullback:
        return Target(problem.joint(problem.frozen_sites())), np.c_[thetas, normals]
    weights = [
        problem.evidence.condition(problem.parameters.values(theta)).weights(z)
        for theta, z in zip(thetas, normals, strict=True)
    ]
    return Target(problem.joint(None)), np.c_[thetas, weights]
