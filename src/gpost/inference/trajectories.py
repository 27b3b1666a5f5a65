"""Hamiltonian transitions: a fixed number of leapfrog steps, a short split trajectory, and the No-U-Turn sampler.

The metric is diagonal. It enters as a `scale` for each coordinate, so that the momentum is always standard normal.
"""

from collections.abc import Callable
from math import ceil, exp, inf, log1p, sin, tan
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.inference.joint import Heights
from gpost.inference.proposal import acceptance_chance
from gpost.spec.base import Array

Density = Callable[[Array], tuple[Heights, Array]]  # the log density and its gradient

DIVERGENCE = 1000.0  # the error in energy at which a trajectory has left the posterior (Hoffman and Gelman 2014)

# Split trajectories, in radians.
SPLIT_LENGTHS = 1.0, 2.8  # about a quarter turn, at random
SPLIT_JITTER = 0.6, 1.0  # a factor on the step, whose short end frees a chain from where the posterior is stiff
LONGEST_SPLIT_STEP = 0.9
MOST_SPLIT_STEPS = 40


class Point(NamedTuple):
    """Of one chain or, under `fixed_steps`, of a stack of chains."""

    position: Array
    log_density: Heights
    gradient: Array


class Phase(NamedTuple):
    """A point with its momentum."""

    point: Point
    momentum: Array

    @property
    def energy(self) -> Array:
        return np.vecdot(self.momentum, self.momentum) / 2 - self.point.log_density


class Transition(NamedTuple):
    """Where a transition ended, and its statistics under ArviZ's names."""

    point: Point
    statistics: dict[str, float | Array]


def leapfrog(density: Density, phase: Phase, kick: Array, drift: Array) -> Phase:
    """One step. `drift` is the step size times each coordinate's scale, negative to go back, and `kick` about half."""
    momentum = phase.momentum + kick * phase.point.gradient
    position = phase.point.position + drift * momentum
    log_density, gradient = density(position)
    momentum += kick * gradient
    return Phase(Point(position, log_density, gradient), momentum)


def _trajectory(density: Density, start: Point, kick: Array, drift: Array, rng: Generator, steps: int) -> Transition:
    first = last = Phase(start, rng.standard_normal(start.position.shape))
    for _ in range(steps):
        last = leapfrog(density, last, kick, drift)
    error = np.fmin(last.energy - first.energy, inf)  # an overflow counts as infinite
    moved = rng.exponential(size=error.shape) > error
    position, log_density, gradient = (
        np.where(moved, np.transpose(new), np.transpose(old)).T for new, old in zip(last.point, start, strict=True)
    )
    statistics: dict[str, float | Array] = {
        "acceptance_rate": acceptance_chance(-error),
        "diverging": error > DIVERGENCE,
        "energy": np.where(moved, last.energy, first.energy),
        "n_steps": np.full(error.shape, steps),
    }
    return Transition(Point(position, log_density, gradient), statistics)


def fixed_steps(density: Density, start: Point, step: float, scales: Array, rng: Generator, steps: int) -> Transition:
    """Plain Hamiltonian Monte Carlo (Neal 2011)."""
    return _trajectory(density, start, step / 2 * scales, step * scales, rng, steps)


def split_steps(density: Density, start: Point, step: float, scales: Array, rng: Generator) -> Transition:
    """Split HMC (Shahbaba et al. 2014): kicks of tan(h/2) and a drift of sin h turn any unit normal exactly by h.

    So the error in energy comes only from what is not normal, where a leapfrog's grows with every coordinate.
    """
    length = rng.uniform(*SPLIT_LENGTHS)
    longest = min(step, LONGEST_SPLIT_STEP) * rng.uniform(*SPLIT_JITTER)
    steps = min(ceil(length / longest), MOST_SPLIT_STEPS)
    angle = min(length / steps, longest)
    return _trajectory(density, start, tan(angle / 2) * scales, sin(angle) * scales, rng, steps)


class Tree(NamedTuple):
    """A stretch of trajectory, which grew from `inner` to `outer`."""

    inner: Phase
    outer: Phase
    chosen: Phase  # one of its phases, drawn in proportion to exp(−energy)
    log_weight: float  # the log of the sum of exp(−energy error)
    momentum_sum: Array

    def reversed(self) -> "Tree":
        return Tree(self.outer, self.inner, self.chosen, self.log_weight, self.momentum_sum)


def _turned(momentum_sum: Array, one_end: Phase, other_end: Phase) -> bool:
    return not (momentum_sum.dot(one_end.momentum) > 0 and momentum_sum.dot(other_end.momentum) > 0)


def _makes_u_turn(old: Tree, new: Tree, momentum_sum: Array) -> bool:
    """The generalised criterion (Betancourt 2017), on the two trees together and on each with the other's first step.

    Without the last two checks, a trajectory on a nearly normal posterior can circle many times unnoticed.
    """
    if _turned(momentum_sum, old.inner, new.outer):
        return True
    if old.inner is old.outer:  # two single steps, for which the three checks are the same
        return False
    if _turned(old.momentum_sum + new.inner.momentum, old.inner, new.inner):
        return True
    return _turned(new.momentum_sum + old.outer.momentum, old.outer, new.outer)


def _log_sum(first: float, second: float) -> float:
    return max(first, second) + log1p(exp(-abs(first - second)))


class _TreeBuilder:
    """Grows the trees of one transition, and counts what happened on the way."""

    def __init__(self, density: Density, initial_energy: float, rng: Generator) -> None:
        self.density = density
        self.initial_energy = initial_energy
        self.rng = rng
        self.steps = 0
        self.acceptance_sum = 0.0
        self.diverged = False

    def grow(self, edge: Phase, stride: Array, depth: int) -> Tree | None:
        """The 2**depth steps after `edge`, or None if they diverge or turn back within themselves."""
        if depth == 0:
            return self._step(edge, stride)
        old = self.grow(edge, stride, depth - 1)
        if old is None:
            return None
        new = self.grow(old.outer, stride, depth - 1)
        if new is None:
            return None
        momentum_sum = old.momentum_sum + new.momentum_sum
        if _makes_u_turn(old, new, momentum_sum):
            return None
        log_weight = _log_sum(old.log_weight, new.log_weight)
        chosen = new.chosen if self.rng.exponential() > log_weight - new.log_weight else old.chosen
        return Tree(old.inner, new.outer, chosen, log_weight, momentum_sum)

    def _step(self, edge: Phase, stride: Array) -> Tree | None:
        phase = leapfrog(self.density, edge, stride / 2, stride)
        error = float(phase.energy) - self.initial_energy
        error = error if error > -inf else inf  # where the trajectory overflowed
        self.steps += 1
        self.acceptance_sum += exp(-max(error, 0))
        if error > DIVERGENCE:
            self.diverged = True
            return None
        return Tree(phase, phase, phase, -error, phase.momentum)


def no_u_turn(density: Density, start: Point, step: float, scales: Array, rng: Generator, max_depth: int) -> Transition:
    """NUTS (Hoffman and Gelman 2014), with the multinomial choice of the next point (Betancourt 2017).

    The trajectory doubles, forwards or backwards at random, until it turns back or has doubled `max_depth` times.
    """
    stride = step * scales
    first = Phase(start, rng.standard_normal(len(stride)))
    builder = _TreeBuilder(density, float(first.energy), rng)
    tree = Tree(first, first, first, 0.0, first.momentum)
    depth = 0
    while depth < max_depth:
        if rng.random() < 0.5:
            tree = tree.reversed()
            stride = -stride
        new = builder.grow(tree.outer, stride, depth)
        if new is None:
            break
        depth += 1
        # The new half is favoured, with chance min(1, its weight / the old weight), which moves the chain further.
        chosen = new.chosen if rng.exponential() > tree.log_weight - new.log_weight else tree.chosen
        momentum_sum = tree.momentum_sum + new.momentum_sum
        turned = _makes_u_turn(tree, new, momentum_sum)
        tree = Tree(tree.inner, new.outer, chosen, _log_sum(tree.log_weight, new.log_weight), momentum_sum)
        if turned:
            break
    statistics: dict[str, float | Array] = {
        "acceptance_rate": builder.acceptance_sum / builder.steps,
        "diverging": builder.diverged,
        "energy": tree.chosen.energy,
        "tree_depth": depth,
        "n_steps": builder.steps,
    }
    return Transition(tree.chosen.point, statistics)
