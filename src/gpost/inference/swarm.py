"""Leaps and local moves of θ, learnt by a swarm on the true density. It mends what defeats a fitted proposal.

Independent proposals stick wherever they are too thin, as in the funnel where the noise vanishes. A local move walks
out of such a place. It needs many values of the density, but no gradient.
"""

from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
from numpy.random import Generator

from gpost.inference.evidence import GaussianEvidence
from gpost.inference.learning import LOG_ZERO, WeightedDraws, mended
from gpost.inference.metropolis import Batch, Marginal, MarginalMetropolis, start_batches
from gpost.inference.problem import Problem
from gpost.inference.progress import Stage
from gpost.inference.proposal import Mixture, Stride
from gpost.inference.sampler import State
from gpost.inference.surrogate import PARTICLES, wander
from gpost.spec.base import Array

POWER = 0.8  # of the density, over which the swarm wanders, so that it holds the tails
ROUNDS, STEPS = 4, 8  # of the swarm, whose mixture is refitted after each round
CHAINS = 8  # which share Python's overhead
LEAP_SHARE = 0.5  # of the chains' moves
AXIS_SHARE = 0.3  # of the swarm's leaps, which look for a plateau along one axis
MOVES_PER_DRAW = 6  # as every kept draw costs each prediction a factorisation
WARMUP = 10
LEAST_DRAWS = 1200


@dataclass(frozen=True)
class LeapOrStride:
    """A draw from the mixture, or else a step by the difference of two fixed θ (ter Braak and Vrugt 2008)."""

    mixture: Mixture
    stride: Stride

    def step(self, thetas: Array, rng: Generator) -> tuple[Array, Array]:
        move = self.mixture if rng.random() < LEAP_SHARE else self.stride
        return move.step(thetas, rng)


class SwarmMarginal(MarginalMetropolis):
    name = "swarm sampler, with f integrated out"

    def applies(self, problem: Problem) -> bool:
        return not problem.is_latent and problem.parameters.size > 0

    def warm_up(self, problem: Problem) -> State[Marginal, list[Batch]]:
        archive, mixture = _gather(problem)
        move = LeapOrStride(mixture.defended(problem.parameters), Stride(archive))
        chains = problem.options.chains or CHAINS
        batches = start_batches(problem, problem.rng.choice(archive, chains))
        warmup = problem.warmup(WARMUP)
        tuning = Marginal(problem.gaussian, move, MOVES_PER_DRAW)
        state = State(tuning, batches, warmup, ceil(LEAST_DRAWS / chains), cost=problem.cost * MOVES_PER_DRAW)
        return self.draw(problem, state, warmup).state if warmup else state


def _flattened(evidence: GaussianEvidence, thetas: Array, rng: Generator) -> Array:
    return POWER * np.fmax(evidence.weigh(thetas, rng)[0], LOG_ZERO)


def _gather(problem: Problem) -> tuple[Array, Mixture]:
    """The places of the swarm in the later half of its wandering, and a mixture that is fitted to them."""

    def log_density(thetas: Array) -> Array:
        work = partial(_flattened, problem.gaussian)
        return np.concatenate(problem.in_batches(work, thetas, problem.cost, "warming up"))

    mixture = Mixture.around(problem.modes)
    for failure in problem.failures:
        mixture = mended(mixture, np.concatenate(failure.thetas))
    swarms = [mixture.draw(problem.rng, PARTICLES, heavy=False)]
    archive = swarms[0]
    for _ in range(ROUNDS):
        if problem.workers.progress.must_end(Stage.WARM_UP):
            break
        leaps = mixture.defended(problem.parameters, AXIS_SHARE)
        swarms.append(wander(log_density, swarms[-1], leaps, problem.rng, STEPS))
        archive = np.concatenate(swarms[ceil(len(swarms) / 2) :])
        mixture = mixture.refit(*WeightedDraws.equal(archive), len(archive))
    return archive, mixture
