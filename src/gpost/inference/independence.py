"""Independence Metropolis (Tierney 1994), of θ alone or of θ and f together.

Candidates do not depend on a chain's state, so they are all weighed first, in parallel. Each chain has candidates of
its own, so the chains are independent.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from gpost.inference.problem import LogDensity, Problem
from gpost.inference.proposal import Mixture, Proposal, acceptance_chance
from gpost.inference.sampler import Round, Sampler, State
from gpost.inference.trace import Trace
from gpost.spec.base import Array

# Gives the log density of each θ, and the draw that each would become.
Weigh = Callable[[Array, Generator], tuple[Array, Trace]]

# A chain forgets its start at its first accepted move, and a screened proposal is nearly always accepted.
WARMUP = 15
SCREENED_WARMUP = 5
# Draws over all the chains that usually give 400 effective ones.
LEAST_DRAWS = 1200
SCREENED_LEAST_DRAWS = 800
SCREENING_OPERATIONS = 1e7  # for each draw

TRIAL_DRAWS = 32  # enough to know the sd below to an eighth
MOST_WEIGHT_SD = 0.8  # of the log weight that proposing z adds: more would lose half of the effective draws


@dataclass(frozen=True)
class Tuning:
    weigh: Weigh
    cost: float  # the operations to weigh one θ
    proposal: Proposal


@dataclass(frozen=True)
class Position:
    """The current draw of each chain. Before the first there is none, and any candidate is accepted."""

    log_density: Array
    draws: Trace | None = None


class _Independence(Sampler[Tuning, Position]):
    batch: ClassVar[int] = 1  # the fewest θ that are worth weighing together

    def _warm_up(self, problem: Problem, weigh: Weigh, guide: LogDensity, cost: float) -> State[Tuning, Position]:
        """`guide` is the density that the proposal is fitted to, unless an earlier run left one."""
        if problem.learner is None:
            problem.fit_proposal(guide, cost)
        assert problem.learner is not None
        screened = problem.learner.screens
        warmup = max(problem.warmup(SCREENED_WARMUP if screened else WARMUP), 1)
        start = State(
            Tuning(weigh, cost, problem.learner.proposal),
            Position(np.full(problem.chains, -np.inf)),
            warmup,
            first_round=problem.first_round(
                cost + screened * SCREENING_OPERATIONS, SCREENED_LEAST_DRAWS if screened else LEAST_DRAWS
            ),
            cost=cost,
            stride=self.batch,
        )
        return self.draw(problem, start, warmup).state

    def draw(self, problem: Problem, state: State[Tuning, Position], n: int) -> Round:
        tuning = state.tuning
        chains = len(state.position.log_density)
        thetas = tuning.proposal.draw(problem.rng, chains * n)
        weighed = problem.in_batches(tuning.weigh, thetas, tuning.cost, "sampling", self.batch)
        densities, traces = zip(*weighed, strict=True)

        # The pool holds the candidates, chain by chain, and then each chain's current draw.
        current = state.position.draws or traces[0].select(np.zeros(chains, int))
        pool = Trace.join([*traces, current])
        log_density = np.concatenate([*densities, state.position.log_density])
        log_weights = log_density - tuning.proposal.log_density(pool.theta)
        held = _metropolis(log_weights, chains, problem.rng)

        held_before = np.c_[chains * n + np.arange(chains), held[:, :-1]]
        log_ratio = log_weights[: chains * n].reshape(chains, n) - log_weights[held_before]
        acceptance = acceptance_chance(log_ratio)
        trace = pool.select(held).with_statistics(lp=log_density[held], acceptance_rate=acceptance)
        last = held[:, -1]
        return Round(trace, state.moved_to(Position(log_density[last], pool.select(last))))


def _metropolis(log_weights: Array, chains: int, rng: Generator) -> Array:
    """The place in the pool of each chain's draw at each iteration, as (chain, draw).

    A candidate is accepted with chance min(1, its weight / the current weight), and −log U is exponential.
    """
    n = len(log_weights) // chains - 1
    bids = (log_weights + rng.exponential(size=len(log_weights))).tolist()
    levels = log_weights.tolist()
    held = np.empty((chains, n), int)
    for chain in range(chains):
        current = chains * n + chain
        path = []
        for candidate in range(chain * n, (chain + 1) * n):
            if bids[candidate] > levels[current]:
                current = candidate
            path.append(current)
        held[chain] = path
    return held


def _density_alone(weigh: Weigh, thetas: Array, rng: Generator) -> Array:
    return weigh(thetas, rng)[0]


class MarginalIndependence(_Independence):
    """For a Gaussian likelihood, under which the density of θ is known exactly."""

    name = "independence sampler, with f integrated out"

    def applies(self, problem: Problem) -> bool:
        return not problem.is_latent

    def warm_up(self, problem: Problem) -> State[Tuning, Position]:
        weigh = problem.gaussian.weigh
        return self._warm_up(problem, weigh, partial(_density_alone, weigh), problem.cost)


class JointIndependence(_Independence):
    """For many rows, where the sites are so good that z ~ N(0, I) can be proposed along with θ."""

    name = "independence sampler of the hyperparameters and f"
    batch = 100  # a batch makes every row's features again, which costs as much as some forty draws

    def applies(self, problem: Problem) -> bool:
        return problem.suits_frozen_sites

    def warm_up(self, problem: Problem) -> State[Tuning, Position] | None:
        joint = problem.joint(problem.frozen_sites())
        trial = Mixture.around(problem.modes).draw(problem.rng, TRIAL_DRAWS, heavy=False)
        added_by_z = joint.weigh(trial, problem.rng)[0] - joint.approximate(trial, problem.rng)
        if not np.std(added_by_z) < MOST_WEIGHT_SD:
            return None
        return self._warm_up(problem, joint.weigh, joint.approximate, problem.cost + problem.solver.pass_operations)
