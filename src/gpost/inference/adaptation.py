"""The tuning of a Hamiltonian sampler in warm-up: its step size, and the scale of each coordinate."""

from math import exp, log, sqrt

import numpy as np

from gpost.spec.base import Array

# Dual averaging, with the names and t₀ and κ of Hoffman and Gelman (2014).
T0 = 10  # damps the first iterations
KAPPA = 0.75  # how fast the average forgets
GAMMA = 0.2  # theirs is 0.05, whose wide swings waste gradients and leave a short warm-up with too small a step

PRIOR_DRAWS = 3  # the scales that are already in use count as this many draws


class DualAveraging:
    """Seeks the step size at which the mean chance of acceptance is `target`."""

    def __init__(self, step: float, target: float) -> None:
        self.target = target
        self.step = step  # to try next
        self._log_start = log(step)
        self._log_average = log(step)
        self._mean_shortfall = 0.0
        self._count = 0

    def update(self, acceptance: float) -> None:
        self._count += 1
        self._mean_shortfall += (self.target - acceptance - self._mean_shortfall) / (self._count + T0)
        log_step = self._log_start - sqrt(self._count) / GAMMA * self._mean_shortfall
        self._log_average += (log_step - self._log_average) * self._count**-KAPPA
        self.step = exp(log_step)

    @property
    def settled_step(self) -> float:
        """The step to keep."""
        return exp(self._log_average)


def estimate_scales(positions: Array, gradients: Array, old: Array) -> Array:
    """Each coordinate's scale, as √(sd of the draws / sd of the gradients), from arrays (draw, coordinate).

    This is the diagonal map that brings the posterior closest to N(0, I) in Fisher divergence, as nutpie's
    adaptation does. For independent normals it is exact from two draws, so short windows are enough.
    """
    estimate = np.sqrt(positions.std(0) / gradients.std(0))
    usable = np.isfinite(estimate) & (estimate > 0)
    trust = len(positions) / (len(positions) + PRIOR_DRAWS)
    return np.where(usable, estimate**trust * old ** (1 - trust), old)
