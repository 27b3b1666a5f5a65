"""The joint prior of a vector whose entries are `Pooled`."""

from math import log

import numpy as np

from gpost.spec.base import Array
from gpost.spec.priors import LOG_ROOT_TWO_PI, Pooled


class PooledVector:
    """θ is the log of each entry. With the shared shift integrated out it is normal, of covariance diag(σ²) + ssᵀ."""

    def __init__(self, priors: list[Pooled], positions: Array, slots: Array) -> None:
        self.positions = positions
        self.slots = slots
        self.means, self.sigmas, shared = np.array([(each.mu, each.sigma, each.shared) for each in priors]).T
        self.spreads = np.hypot(self.sigmas, shared)
        # In units of σ the covariance is I, but for one direction.
        length = np.linalg.norm(shared / self.sigmas)
        self._direction = shared / self.sigmas / length
        self._sd_along = np.hypot(1, length)
        self._log_constant = -np.log(self.sigmas).sum() - log(self._sd_along) - len(priors) * LOG_ROOT_TWO_PI

    def _stretched(self, x: Array, factor: float) -> Array:
        return x + (factor - 1) * (x @ self._direction)[..., None] * self._direction

    def constrain(self, theta: Array) -> tuple[Array, Array]:
        z = self._stretched((theta - self.means) / self.sigmas, 1 / self._sd_along)
        return np.exp(theta), self._log_constant - np.vecdot(z, z) / 2

    def stretches(self, theta: Array) -> Array:
        return np.exp(theta)

    def unmixed(self, gradient: Array) -> Array:
        return gradient

    def prior_gradient(self, theta: Array) -> Array:
        return self._stretched((self.means - theta) / self.sigmas, self._sd_along**-2) / self.sigmas

    def unconstrain(self, entries: Array) -> Array:
        return np.log(np.maximum(entries, 1e-100))

    def from_normal(self, z: Array) -> Array:
        return self.means + self.sigmas * self._stretched(z, self._sd_along)

    def at_quantile(self, z: float) -> Array:
        return self.means + self.spreads * z
