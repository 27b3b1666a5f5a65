"""Metropolis on θ alone, with any move, under a Gaussian likelihood."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.inference.evidence import GaussianEvidence
from gpost.inference.problem import Problem
from gpost.inference.proposal import Move, acceptance_chance
from gpost.inference.sampler import Round, Sampler, State
from gpost.inference.trace import Trace
from gpost.spec.base import Array

TOGETHER_BELOW = 1e8  # operations for one θ, below which the chains share Python's overhead


class Batch(NamedTuple):
    """Chains that move together, with their current draws."""

    log_density: Array
    draws: Trace
    rng: Generator


class Marginal(NamedTuple):
    evidence: GaussianEvidence
    move: Move
    moves_per_draw: int = 1


def start_batches(problem: Problem, thetas: Array) -> list[Batch]:
    """A chain at each θ."""
    groups = [thetas] if problem.cost < TOGETHER_BELOW else list(thetas[:, None])
    pairs = zip(groups, problem.rng.spawn(len(groups)), strict=True)
    return [Batch(*problem.gaussian.weigh(group, rng), rng) for group, rng in pairs]


def _move(tuning: Marginal, batch: Batch) -> tuple[Array, Batch]:
    """Returns each chain's chance of acceptance too."""
    log_density, held, rng = batch
    thetas, correction = tuning.move.step(held.theta, rng)
    new_density, new = tuning.evidence.weigh(thetas, rng)
    chance = acceptance_chance(new_density - log_density + correction)
    moved = rng.random(len(thetas)) < chance
    held = Trace.join([held, new]).select(np.arange(len(thetas)) + len(thetas) * moved)
    return chance, Batch(np.where(moved, new_density, log_density), held, rng)


def _iterate(tuning: Marginal, batch: Batch, n: int) -> tuple[Trace, Batch]:
    path = []
    for _ in range(n):
        chances = []
        for _ in range(tuning.moves_per_draw):
            chance, batch = _move(tuning, batch)
            chances.append(chance)
        recorded = batch.draws.with_statistics(lp=batch.log_density, acceptance_rate=np.mean(chances, axis=0))
        path.append(Trace(*(each[:, None] for each in recorded[:4])))
    return Trace.join(path, axis=1), batch


class MarginalMetropolis(Sampler[Marginal, list[Batch]]):
    """A subclass's warm-up chooses the move."""

    def draw(self, problem: Problem, state: State[Marginal, list[Batch]], n: int) -> Round:
        jobs = [partial(_iterate, state.tuning, batch, n) for batch in state.position]
        chains = sum(len(batch.log_density) for batch in state.position)
        traces, batches = zip(*problem.workers.map(jobs, chains * n * state.cost, "sampling"), strict=True)
        return Round(Trace.join(traces), state.moved_to(list(batches)))
