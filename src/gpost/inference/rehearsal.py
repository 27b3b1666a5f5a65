"""Hamiltonian Monte Carlo on a `Guide` alone, and its tuning by many chains at once.

Trajectories run in x = asinh((θ − centre) / scale), which draws in the long tails of the plateaus.
"""

from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.inference.adaptation import DualAveraging
from gpost.inference.guide import Guide
from gpost.inference.proposal import acceptance_chance
from gpost.inference.sites import Region
from gpost.spec.base import Array

LINEAR_SDS = 1.5  # within which x is nearly θ itself
LONGEST_TRAJECTORY = 2.2  # in sds, before jitter: a little beyond a quarter turn
SHORT_TRAJECTORY = 0.35
LOG_JITTER = (-0.9, 0.7)  # its short end frees a chain from where the guide is poor
STEP_JITTER = (0.4, 1.2)  # and this one's from where it is stiff
FIRST_STEP = 0.3
LONGEST_STEP = 0.6
MOST_STEPS = 25
ACCEPTANCE = 0.9  # steps are cheap, so few trajectories should be lost to them
CHAINS, TRANSITIONS = 50, 15  # of each of the two stages of a rehearsal
OLD_SHARE = 0.1  # of a metric, that is kept from the one before


class Frame(NamedTuple):
    centre: Array
    scale: Array
    axes: Array  # a root of the covariance of x, which is the metric

    @classmethod
    def of(cls, draws: Array, old: Region) -> "Frame":
        """`old` keeps it regular where the draws are few."""
        low, centre, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0)
        old_sds = np.sqrt(old.covariance.diagonal())
        scale = LINEAR_SDS * ((1 - OLD_SHARE) * (high - low) / 2 + OLD_SHARE * old_sds)
        old_in_x = old.covariance / np.outer(old_sds, old_sds) / LINEAR_SDS**2
        covariance = _blended(np.arcsinh((draws - centre) / scale), old_in_x)
        return cls(centre, scale, np.linalg.cholesky(covariance))

    def x(self, thetas: Array) -> Array:
        return np.arcsinh((thetas - self.centre) / self.scale)

    def thetas(self, x: Array) -> Array:
        return self.centre + self.scale * np.sinh(x)


def _blended(draws: Array, old: Array) -> Array:
    """The covariance of the draws. That from before counts as ten draws for each axis, or at least for its share."""
    share = max(OLD_SHARE, 10 * len(old) / (10 * len(old) + len(draws)))
    return (1 - share) * np.cov(draws.T) + share * old


class Proposed(NamedTuple):
    thetas: Array
    correction: Array  # the log of the guide's density at the old θ over that at the new
    chance: Array  # that each chain's trajectories had on average, under the guide


@dataclass(frozen=True)
class Trajectories:
    """Transitions that together are reversible for the guide."""

    guide: Guide
    region: Region  # where the guide's mass lies
    frame: Frame
    step_size: float
    length: float  # of them all
    short_share: float = 0.0  # of the proposals, that go only a little way

    def propose(self, thetas: Array, rng: Generator) -> Proposed:
        is_short = self.short_share and rng.random() < self.short_share
        total = SHORT_TRAJECTORY if is_short else self.length
        count = ceil(total / LONGEST_TRAJECTORY)
        density = before = self.guide.log_density(thetas)
        chances = np.zeros(len(thetas))
        for _ in range(count):
            length = total / count * np.exp(rng.uniform(*LOG_JITTER))
            thetas, density, chance = self._transition(thetas, density, length, rng)
            chances += chance / count
        return Proposed(thetas, before - density, chances)

    def _force(self, x: Array) -> Array:
        return self.guide.gradient(self.frame.thetas(x)) * self.frame.scale * np.cosh(x) + np.tanh(x)

    def _transition(self, thetas: Array, density: Array, length: float, rng: Generator) -> tuple[Array, Array, Array]:
        """The new θ, the guide's density there, and the chance of acceptance."""
        step = self.step_size * rng.uniform(*STEP_JITTER)
        steps = min(ceil(length / step), MOST_STEPS)
        stride = min(length / steps, step) * self.frame.axes
        x = self.frame.x(thetas)
        momentum = rng.standard_normal(x.shape)
        before = density + _rest_of_energy(x, momentum)
        momentum += self._force(x) @ stride / 2
        for steps_left in range(steps, 0, -1):
            x = x + momentum @ stride.T
            momentum += self._force(x) @ stride / (1 if steps_left > 1 else 2)
        new = self.frame.thetas(x)
        new_density = self.guide.log_density(new)
        chance = acceptance_chance(new_density + _rest_of_energy(x, momentum) - before)
        moved = rng.random(len(thetas)) < chance
        return np.where(moved[:, None], new, thetas), np.where(moved, new_density, density), chance

    def step(self, thetas: Array, rng: Generator) -> tuple[Array, Array]:
        """Where the guide itself has rejected the move, so does the caller."""
        new, correction, _ = self.propose(thetas, rng)
        return new, np.where((new == thetas).all(1), -np.inf, correction)


def _rest_of_energy(x: Array, momentum: Array) -> Array:
    """The log of dθ/dx, less the kinetic energy."""
    return np.logaddexp(x, -x).sum(1) - np.vecdot(momentum, momentum) / 2


def rehearse(guide: Guide, usual: Array, region: Region, too_high: float, rng: Generator) -> tuple[Trajectories, Array]:
    """The step and the frame that suit chains which start from the `usual` θ, and those chains' draws.

    Far from its points a guide may rise without end, so a chain starts again if its density gets `too_high`.
    """
    starts = thetas = rng.choice(usual, CHAINS)
    kernel = Trajectories(guide, region, Frame.of(usual, region), FIRST_STEP, LONGEST_TRAJECTORY)
    for is_last in False, True:
        averaging = DualAveraging(kernel.step_size, ACCEPTANCE)
        drawn = [usual]
        for _ in range(TRANSITIONS):
            thetas, _, chance = replace(kernel, step_size=min(averaging.step, LONGEST_STEP)).propose(thetas, rng)
            averaging.update(float(chance.mean()))
            thetas = np.where(guide.log_density(thetas)[:, None] < too_high, thetas, starts)
            drawn.append(thetas)
        draws = np.concatenate(drawn)
        kernel = replace(kernel, step_size=min(averaging.settled_step, LONGEST_STEP))
        if not is_last:
            found = Region(draws.mean(0), _blended(draws, region.covariance))
            kernel = replace(kernel, region=found, frame=Frame.of(draws, region))
    return kernel, draws
