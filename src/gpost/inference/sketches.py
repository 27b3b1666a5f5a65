"""A cheap stand-in for a costly evidence, for the search: a sketch of it, tilted to agree with it at one θ.

The sketch supplies the curvature and the evidence itself the slope. So climbing from one stand-in to the next ends at
the true peak, after a few gradients of the whole (as in Johnson and Zhang 2013).
"""

from collections.abc import Callable
from functools import partial
from math import inf

import numpy as np

from gpost.inference.workers import Workers
from gpost.spec.base import Array

STEP = 1e-5  # in θ, of a forward difference. Its bias moves a peak by half of that.
TILT_REACH = 1.0  # in θ. The tilt levels off beyond it, or it would lead the climb away along any plateau.

Height = Callable[[Array], float]
"""The log density of θ, which is −∞ where it cannot be computed."""


def _beside(theta: Array) -> Array:
    """θ, and then a step from it along each axis."""
    return theta + np.r_[np.zeros((1, len(theta))), STEP * np.eye(len(theta))]


def _value_and_slope(heights: list[float]) -> tuple[float, Array]:
    if not np.isfinite(heights).all():
        return -inf, np.zeros(len(heights) - 1)
    return heights[0], (np.array(heights[1:]) - heights[0]) / STEP


class Tilted:
    """Gives a log density and its gradient. `cost` is that of one height of the whole."""

    def __init__(self, whole: Height, sketch: Height, theta: Array, cost: float, workers: Workers) -> None:
        self.sketch = sketch
        self.centre = theta
        jobs = [partial(whole, each) for each in _beside(theta)]
        value, slope = _value_and_slope(workers.map(jobs, len(jobs) * cost, "searching"))
        sketched_value, sketched_slope = self._sketched(theta)
        self.offset = value - sketched_value if sketched_value > -inf else -inf
        self.tilt = slope - sketched_slope

    def _sketched(self, theta: Array) -> tuple[float, Array]:
        return _value_and_slope([self.sketch(each) for each in _beside(theta)])

    def __call__(self, theta: Array) -> tuple[float, Array]:
        value, slope = self._sketched(theta)
        if value + self.offset == -inf:
            return -inf, np.zeros(len(theta))
        gap = theta - self.centre
        damping = (1 + gap @ gap / TILT_REACH**2) ** -0.5
        rise = float(self.tilt @ gap) * damping
        return value + self.offset + rise, slope + damping * (self.tilt - rise * damping * gap / TILT_REACH**2)
