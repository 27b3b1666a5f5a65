"""Hamiltonian trajectories along a `Guide`, each judged by one value of the true density (Rasmussen 2003).

A gradient of the evidence costs several values of it, and a trajectory takes several gradients. Here only warm-up
computes any: they are what the guide is fitted to.
"""

from copy import copy
from dataclasses import replace
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.inference.evidence import Evidence
from gpost.inference.guide import fit_guide
from gpost.inference.metropolis import TOGETHER_BELOW, Batch, Marginal, MarginalMetropolis, start_batches
from gpost.inference.problem import Problem
from gpost.inference.progress import Stage
from gpost.inference.proposal import Mixture, acceptance_chance
from gpost.inference.rehearsal import LONGEST_TRAJECTORY, Trajectories, rehearse
from gpost.inference.sampler import State
from gpost.inference.sites import MovingSites, Region, regress
from gpost.inference.transport import FIRST_STEP, Transport, Tuning, chain_count, iteration_cost
from gpost.spec.base import Array

MOST_GUIDED = 60  # hyperparameters. The guide has half the square of that many coefficients.
FIRST_SPREAD = 0.8  # of the first θ about the modes, in their sds
PROBE_SDS = 0.7
MOST_PROBES = 16  # in a round
FEWEST_ROUNDS, MOST_ROUNDS = 3, 8  # of warm-up, each with a guide fitted to those before
FAR_NATS = 8  # below the usual density, beyond which a θ counts for ever less in the fit

TRAJECTORY_OPERATIONS = 2e7  # about what one costs. The more a θ costs, the more of them make a proposal.
LEAST_ACCEPTANCE = 0.45  # by the true density, below which trajectories are shortened
SHORTENING = 0.7  # by at most the square of this in a round
LEAST_JOINT_ACCEPTANCE = 0.1  # where f moves too, below which split HMC is quicker
SHORT_SHARE = 0.35  # of such moves: in the tails, where the sites are poor, only a short one can carry f along
MOST_SITES = 50_000  # as warm-up keeps those of every θ
LEAST_DRAWS = 1200


class Aim(NamedTuple):
    trajectories: tuple[int, int]  # the fewest and the most in a proposal
    acceptance: float  # by the true density, at which warm-up may end


MARGINAL_AIM = Aim((2, 4), 0.78)
JOINT_AIM = Aim((1, 1), 0.6)  # most rejections are then due to f, and neither a longer move nor a better guide helps


class Points(NamedTuple):
    thetas: Array
    densities: Array
    gradients: Array
    sites: Array

    @classmethod
    def at(cls, evidence: Evidence, thetas: Array) -> "Points":
        found = [(*evidence(theta), evidence.fitted_sites(evidence.parameters.values(theta))) for theta in thetas]
        return cls(thetas, *map(np.array, zip(*found, strict=True)))

    @classmethod
    def join(cls, parts: list["Points"]) -> "Points":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, index: Array | slice) -> "Points":
        return Points(*(each[index] for each in self))


def _points_apart(evidence: Evidence, thetas: Array, rng: Generator) -> Points:
    """On a copy, as EP starts from its last sites, and no job may depend on which others ran before it."""
    return Points.at(copy(evidence), thetas)


class Explored(NamedTuple):
    """A stretch of one chain's warm-up."""

    tried: Points
    held: Points
    acceptance: float


def _explore(evidence: Evidence, kernel: Trajectories, held: Points, n: int, rng: Generator) -> Explored:
    evidence = copy(evidence)
    tried, path, chances = [], [], []
    for _ in range(n):
        thetas, correction = kernel.step(held.thetas, rng)
        new = Points.at(evidence, thetas)
        chances.append(acceptance_chance(new.densities - held.densities + correction)[0])
        held = new if rng.random() < chances[-1] else held
        tried.append(new)
        path.append(held)
    return Explored(Points.join(tried), Points.join(path), float(np.mean(chances)))


class Tuned(NamedTuple):
    kernel: Trajectories
    probes: Array  # θ beyond the guide's own tails, which chains that follow it would never try


def _probes(draws: Array, region: Region, rng: Generator) -> Array:
    """From the furthest draw along each axis and each way, a little further, with the others following."""
    furthest = draws[np.r_[draws.argmax(0), draws.argmin(0)]]
    steps = region.covariance / np.sqrt(region.covariance.diagonal())[:, None]
    return rng.permutation(furthest + PROBE_SDS * np.r_[steps, -steps])[:MOST_PROBES]


def _tuned(problem: Problem, tried: Points, usual: Points, region: Region, length: float) -> Tuned:
    """With a guide fitted to the θ `tried`, and the step and metric that suit many chains on that guide alone."""
    tried = tried.select(np.isfinite(tried.densities))
    weights = np.maximum((np.median(usual.densities) - tried.densities) / FAR_NATS, 1) ** -4
    guide = fit_guide(problem.parameters, tried.thetas, tried.gradients, weights, region.covariance)
    too_high = guide.log_density(usual.thetas).max() + problem.parameters.size / 2 + FAR_NATS
    kernel, draws = rehearse(guide, usual.thetas, region, too_high, problem.rng)
    return Tuned(replace(kernel, length=length), _probes(draws, kernel.region, problem.rng))


class Learnt(NamedTuple):
    kernel: Trajectories
    thetas: Array  # where the chains ended
    iterations: int  # of each chain
    tried: Points


def learn_guide(problem: Problem, chains: int, aim: Aim) -> Learnt:
    """Fit a guide about the mode, and then again to the θ that chains try as they follow it."""
    size = problem.parameters.size
    cost = problem.evidence.gradient_operations(problem.modes[0].theta)
    region = problem.regions[0]

    def compute(thetas: Array) -> Points:
        return Points.join(problem.in_batches(partial(_points_apart, problem.evidence), thetas, cost, "warming up"))

    first = Mixture.around(problem.modes).widened(FIRST_SPREAD**2).draw(problem.rng, 20 + 2 * size, heavy=False)
    tried = compute(first)
    path = tried.select(np.argsort(-tried.densities)[: len(first) // 2])
    peaks = compute(np.array([mode.theta for mode in problem.modes]))
    held = peaks.select(np.arange(chains) % len(problem.modes))
    kernel, probes = _tuned(problem, tried, path, region, LONGEST_TRAJECTORY)
    longest = LONGEST_TRAJECTORY * np.clip(round(problem.cost / TRAJECTORY_OPERATIONS) + 1, *aim.trajectories)

    each_round = ceil((14 + 2 * size) * (1 + len(problem.failures)) / chains)
    warmup = problem.warmup(MOST_ROUNDS * each_round)
    least = problem.warmup(FEWEST_ROUNDS * each_round)
    done = 0
    while done < warmup and not problem.workers.progress.must_end(Stage.WARM_UP):
        n = min(ceil(least / FEWEST_ROUNDS), warmup - done)
        done += n
        starts = [held.select(slice(chain, chain + 1)) for chain in range(chains)]
        pairs = zip(starts, problem.rng.spawn(chains), strict=True)
        jobs = [partial(_explore, problem.evidence, kernel, start, n, rng) for start, rng in pairs]
        explored: list[Explored] = problem.workers.map(jobs, chains * n * cost, "warming up")
        held = Points.join([each.held.select(slice(-1, None)) for each in explored])
        tried = Points.join([tried, compute(probes), *(each.tried for each in explored)])
        path = Points.join([path, *(each.held for each in explored)])
        acceptance = np.mean([each.acceptance for each in explored])
        length = kernel.length * max(acceptance / LEAST_ACCEPTANCE, SHORTENING) ** 2
        kernel, probes = _tuned(problem, tried, path, kernel.region, min(length, longest))
        if done >= least and acceptance > aim.acceptance:
            break
    return Learnt(kernel, held.thetas, done, tried)


def _applies(problem: Problem) -> bool:
    return 0 < problem.parameters.size <= MOST_GUIDED


class GuidedMarginal(MarginalMetropolis):
    """For a Gaussian likelihood, under which the density of θ is known exactly."""

    name = "guided sampler, with f integrated out"

    def applies(self, problem: Problem) -> bool:
        return not problem.is_latent and _applies(problem)

    def most_modes(self, chains: int) -> float:
        """A chain starts in each."""
        return chains

    def warm_up(self, problem: Problem) -> State[Marginal, list[Batch]]:
        learnt = learn_guide(problem, problem.chains, MARGINAL_AIM)
        first_round = problem.first_round(problem.cost + TOGETHER_BELOW, LEAST_DRAWS)
        return State(
            Marginal(problem.gaussian, learnt.kernel),
            start_batches(problem, learnt.thetas),
            learnt.iterations,
            first_round,
            len(learnt.tried.thetas),
            problem.cost,
        )


class GuidedTransport(Transport):
    """The transport sampler with every move of θ along a guide, which is fitted to EP's evidence."""

    name = "guided transport sampler"
    least_acceptance = LEAST_JOINT_ACCEPTANCE

    def applies(self, problem: Problem) -> bool:
        sites = len(problem.solver.rows) * len(problem.solver.members)
        is_suited = problem.is_latent and problem.propagation.observations.likelihood.log_concave
        return is_suited and _applies(problem) and sites <= MOST_SITES

    def most_modes(self, chains: int) -> float:
        """A chain starts in each."""
        return chains

    def _trusts_proposal(self, problem: Problem) -> bool:
        return False

    def _begin(self, problem: Problem) -> tuple[Tuning, Array]:
        learnt = learn_guide(problem, chain_count(problem), JOINT_AIM)
        tried = learnt.tried
        typical = tried.select(tried.densities > np.median(tried.densities) - 2 * FAR_NATS)
        expansion = regress(problem.propagation, learnt.kernel.region, typical.thetas, typical.sites)
        joint = problem.joint(MovingSites(problem.propagation, [expansion]))
        kernel = replace(learnt.kernel, short_share=SHORT_SHARE)
        return Tuning(joint, None, kernel, FIRST_STEP, iteration_cost(problem, joint)), learnt.thetas
