"""GP regression of a function on its gradients alone, for what a guide's quadratic leaves over.

The kernel is k = (1 + |a − b|²)^(−1/2). Its matrix of second derivatives multiplies a vector in time that is linear in
the coordinates (de Roos et al. 2021), so conjugate gradients never form it.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from gpost.spec.base import Array

RELEVANCE_POWER = 0.75
LENGTH = 2.5  # of the kernel, in sds times the root of the coordinates
NOISE = 0.005  # as a share of a gradient's prior variance
PRECONDITIONER_NOISE = 0.1  # stands for the part of the matrix that mixes the coordinates
MOST_ITERATIONS = 500
TOLERANCE = 0.01


class Remainder(NamedTuple):
    """Σ k³(x, point) · weight · (x − point), for x in units of the kernel's length."""

    scales: Array
    points: Array
    weights: Array

    def _parts(self, x: Array) -> tuple[Array, Array]:
        """k², and weight · (x − point)."""
        squares = np.vecdot(x, x)[:, None] + np.vecdot(self.points, self.points) - 2 * x @ self.points.T
        return 1 / (1 + squares), x @ self.weights.T - np.vecdot(self.weights, self.points)

    def value(self, h: Array) -> Array:
        squared, along = self._parts(h / self.scales)
        return np.vecdot(squared * np.sqrt(squared), along)

    def gradient(self, h: Array) -> Array:
        x = h / self.scales
        squared, along = self._parts(x)
        cubed = squared * np.sqrt(squared)
        pulls = 3 * cubed * squared * along
        return (cubed @ self.weights + pulls @ self.points - pulls.sum(1, keepdims=True) * x) / self.scales


def fit_remainder(h: Array, gradients: Array, trust: Array) -> Remainder:
    """`trust` divides the noise of each point. Coordinates whose gradients are large get short lengths."""
    sizes = np.sqrt(np.average(np.square(gradients), 0, trust)) + 1e-300
    relevance = (sizes / sizes.max()) ** RELEVANCE_POWER
    scales = LENGTH * np.linalg.norm(relevance) / relevance
    points = h / scales
    squared, _ = Remainder(scales, points, points)._parts(points)
    cubed = squared * np.sqrt(squared)
    fifth = 3 * cubed * squared
    noise = NOISE / trust[:, None]

    def times(flat: Array) -> Array:
        weights = flat.reshape(h.shape)
        pulls = fifth * (points @ weights.T - np.vecdot(weights, points))
        return (cubed @ weights + pulls @ points - pulls.sum(1, keepdims=True) * points + noise * weights).ravel()

    inverse = np.linalg.inv(cubed + np.diagflat(noise + PRECONDITIONER_NOISE))
    shape = h.size, h.size
    preconditioner = LinearOperator(shape, lambda flat: (inverse @ flat.reshape(h.shape)).ravel(), dtype=float)
    matrix = LinearOperator(shape, times, dtype=float)
    weights, _ = cg(matrix, (gradients * scales).ravel(), rtol=TOLERANCE, maxiter=MOST_ITERATIONS, M=preconditioner)
    return Remainder(scales, points, weights.reshape(h.shape))
