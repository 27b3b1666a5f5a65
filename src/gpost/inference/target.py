"""A log density with its gradient, in the coordinates that a gradient-based method works in."""

import numpy as np
from numpy.random import Generator

from gpost.inference.evidence import GaussianEvidence
from gpost.inference.joint import JointDensity
from gpost.inference.trace import Trace
from gpost.spec.base import Array


class Target:
    """A point is (x, z), with θ = centre + axes x. Under a Gaussian likelihood there is no z."""

    def __init__(self, density: GaussianEvidence | JointDensity, frame: tuple[Array, Array] | None = None) -> None:
        self.density, self.frame, self.free = density, frame, density.parameters.size
        self.size = self.free + (density.solver.size if isinstance(density, JointDensity) else 0)

    def __call__(self, point: Array) -> tuple[float, Array]:
        if self.frame is None:
            return self.density(point)
        value, gradient = self.density(np.concatenate([self.theta(point), point[self.free :]]))
        gradient[: self.free] = gradient[: self.free] @ self.frame[1]
        return value, gradient

    def theta(self, points: Array) -> Array:
        x = points[..., : self.free]
        return x if self.frame is None else self.frame[0] + x @ self.frame[1].T

    def record(self, points: Array, rng: Generator) -> tuple[Array, Trace]:
        """The log density at each point, and the draws that the points stand for."""
        if isinstance(self.density, JointDensity):
            return self.density.push(self.theta(points), points[:, self.free :], prune=False)
        return self.density.weigh(self.theta(points), rng)
