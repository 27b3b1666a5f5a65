"""The transport sampler for latent GPs: Hamiltonian moves of z alternate with moves of θ that carry f along.

The sites give a map f(θ, z) under which z is nearly standard normal at every θ, as in the surrogate-data sampler of
Murray and Adams (2010). `moves.py` has the two moves.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from gpost.data.rows import spans
from gpost.inference.joint import JointDensity
from gpost.inference.moves import Batch, Offer, Walk, overwrite
from gpost.inference.problem import CHAINS, Problem
from gpost.inference.progress import Stage
from gpost.inference.proposal import Autoregression, Move, Proposal
from gpost.inference.sampler import Report, Round, Sampler, State
from gpost.inference.sites import MovingSites
from gpost.inference.trace import Trace, whole_draws
from gpost.spec.base import Array

STACKED_CHAINS = 8  # on a small problem the chains share Python's overhead, so more cost little
START_SPREAD = 0.3  # of z: a full draw from N(0, I) can start where the likelihood is far steeper than its sites

# The step of z, in radians, follows a Robbins-Monro recursion towards this chance of acceptance.
TARGET_ACCEPTANCE = 0.8
FIRST_STEP = 0.6
LONGEST_STEP = 1.3  # below a quarter turn, which would leave nothing for the kicks to correct

WARMUP = 30
SCREENED_WARMUP = 15  # chains start from draws that a screened proposal has already placed well
FROZEN_LEAST_ACCEPTANCE = 0.35  # of θ in warm-up: below it, sites that follow θ repay their cost
GOOD_ACCEPTANCE = 0.65  # of θ in warm-up: above it, a short first round passes the checks
SHORT_ROUND = 300
COSTLY_OPERATIONS = 1e8  # of an iteration, from which it is better to risk a second round than to overshoot,
SURE_ACCEPTANCE = 0.75  # if θ moves at least this often:
SHORTEST_ROUND = 200
SAME_CENTRE = 0.5  # sds. Costly sites are not fitted again for a smaller move.
STACKED_ROUND = 500
LONG_ROUND = 400
PILOT = 100  # iterations to refit a proposal on: a quarter of a round, and enough to visit its tails

# The correlation of θ with its autoregressive proposal.
ANTITHETIC = -0.6  # tends to cross the centre, so that errors in means cancel
LOCAL = 0.85  # stays near, which frees a chain from where the independent proposal is too thin


@dataclass(frozen=True)
class Tuning:
    joint: JointDensity
    proposal: Proposal | None  # of θ, wherever the chain is
    local: Move | None  # of θ, from where it is. If there are both, they take turns.
    step: float
    cost: float  # the operations for one iteration of one chain
    stride: int = 1  # one iteration in so many keeps all its weights
    walk: Callable[[JointDensity, Batch], Walk] = Walk


class Stretch(NamedTuple):
    """Some iterations of one batch."""

    trace: Trace
    batch: Batch
    step: float


def _iterate(tuning: Tuning, batch: Batch, n: int, adapt: bool) -> Stretch:
    """Each iteration moves z and then θ. With `adapt`, the step of z is tuned on the way."""
    joint = tuning.joint
    walk = tuning.walk(joint, batch)
    chains = len(batch.z)
    step = tuning.step

    # Independent candidates are drawn and evaluated all at once, which is much cheaper than one at a time.
    if tuning.proposal:
        candidates = tuning.proposal.draw(batch.rng, chains * (ceil(n / 2) if tuning.local else n))
        values, log_prior = joint.parameters.evaluate(candidates)
        log_proposal = tuning.proposal.log_density(candidates)
        turns = spans(len(candidates), chains)

    is_whole = (np.arange(1, n + 1) % tuning.stride == 0) & (tuning.stride > 1)
    places = joint.solver.block_places if tuning.stride > 1 or adapt else slice(None)
    whole = np.empty((chains, is_whole.sum(), joint.solver.size), np.float32)
    widths = (joint.parameters.size, walk.u[:, places].shape[1], len(joint.watched))
    thetas, weights, watched = (np.empty((chains, n, width)) for width in widths)
    log_density, acceptance = np.empty((2, chains, n))
    for iteration in range(n):
        chance = walk.move_z(step)
        if adapt:
            gain = 2 / np.sqrt(iteration + 4)  # 1 at first, and then falling
            step = min(LONGEST_STEP, step * np.exp(gain * (chance.mean() - TARGET_ACCEPTANCE)))
        if tuning.local and (iteration % 2 or not tuning.proposal):
            theta, correction = tuning.local.step(walk.theta, batch.rng)
            offer = Offer(theta, *joint.parameters.evaluate(theta), correction)
        else:
            assert tuning.proposal is not None
            turn = next(turns)
            if tuning.local or not iteration:
                log_held = tuning.proposal.log_density(walk.theta)
            offer = Offer(candidates[turn], values[turn], log_prior[turn], log_held - log_proposal[turn])
        acceptance[:, iteration] = walk.move_theta(offer)
        if not tuning.local:  # each chain holds a candidate or what it held, and a screened density is dear
            overwrite((walk.theta == offer.theta).all(1), (log_held, log_proposal[turn]))
        log_density[:, iteration] = walk.log_density
        thetas[:, iteration] = walk.theta
        weights[:, iteration] = walk.u[:, places]
        if is_whole[iteration]:
            whole[:, iteration // tuning.stride] = walk.u
        watched[:, iteration] = walk.f[:, joint.watched]
    trace = Trace(thetas, weights, watched).with_statistics(lp=log_density, acceptance_rate=acceptance)
    if tuning.stride > 1:
        trace = trace._replace(whole=whole, is_whole=np.tile(is_whole, (chains, 1)))
    return Stretch(trace, walk.batch, step)


def _advance(problem: Problem, tuning: Tuning, batches: list[Batch], n: int, adapt: bool) -> list[Stretch]:
    jobs = [partial(_iterate, tuning, batch, n, adapt) for batch in batches]
    return problem.workers.map(jobs, len(jobs) * n * tuning.cost, "warming up" if adapt else "sampling")


class Transport(Sampler[Tuning, list[Batch]]):
    """The transport sampler with sites that follow θ."""

    name = "transport sampler"
    least_acceptance = 0.0  # of θ in warm-up

    def __init__(self, thinning: int = 1) -> None:
        """Each draw takes `thinning` iterations, so that slow chains can converge without filling the memory."""
        self.thinning = thinning

    def applies(self, problem: Problem) -> bool:
        return problem.is_latent

    def warm_up(self, problem: Problem) -> State[Tuning, list[Batch]] | None:
        state = self._tuned(problem)
        if state is None:
            return None
        state = replace(state, cost=self.thinning * state.tuning.cost)
        if not problem.solver.needs_rows:
            return state
        draws = problem.options.draws or state.first_round
        stride = min(chain_count(problem) * draws // whole_draws(problem.solver.size), draws)
        if stride <= 1:
            return state
        return replace(state, tuning=replace(state.tuning, stride=stride * self.thinning), stride=stride)

    def _tuned(self, problem: Problem) -> State[Tuning, list[Batch]] | None:
        tuning, starts = self._begin(problem)
        batches = _start_batches(problem, starts)
        trusted = self._trusts_proposal(problem)
        warmup = problem.warmup(SCREENED_WARMUP if trusted else WARMUP)
        warmup = problem.workers.progress.affordable(Stage.WARM_UP, len(starts) * tuning.cost, warmup)
        usual_round = STACKED_ROUND if problem.solver.is_stacked else LONG_ROUND
        state = State(tuning, batches, warmup, SHORT_ROUND if trusted else usual_round)
        if not warmup:
            return state

        stretches = _advance(problem, tuning, batches, warmup, adapt=True)
        tuning = replace(tuning, step=float(np.median([each.step for each in stretches])))
        state = replace(state, tuning=tuning, position=[each.batch for each in stretches])
        acceptance = np.mean([each.trace.named_statistics["acceptance_rate"] for each in stretches])
        if problem.workers.progress.must_end(Stage.WARM_UP):
            return state
        if acceptance < self.least_acceptance:
            return None
        if acceptance > SURE_ACCEPTANCE and tuning.cost > COSTLY_OPERATIONS:
            return replace(state, first_round=SHORTEST_ROUND)
        if acceptance > GOOD_ACCEPTANCE:
            return replace(state, first_round=SHORT_ROUND)
        return self._refit_to_pilot(problem, state) if _needs_pilot(problem, tuning) else state

    def _begin(self, problem: Problem) -> tuple[Tuning, Array]:
        """With a starting θ for each chain."""
        joint, starts = self._prepare(problem)
        return self._tuning(problem, joint, FIRST_STEP), starts

    def _refit_to_pilot(self, problem: Problem, state: State[Tuning, list[Batch]]) -> State[Tuning, list[Batch]]:
        assert problem.learner is not None
        stretches = _advance(problem, state.tuning, state.position, PILOT, adapt=False)
        problem.learner.relearn(np.concatenate(Trace.join([each.trace for each in stretches]).theta))
        tuning = self._tuning(problem, state.tuning.joint, state.tuning.step)
        return replace(state, tuning=tuning, position=[each.batch for each in stretches], warmup=state.warmup + PILOT)

    def _tuning(self, problem: Problem, joint: JointDensity, step: float) -> Tuning:
        """With the proposals as they have been learnt so far."""
        assert problem.learner is not None
        return Tuning(
            joint, problem.learner.proposal, self._autoregression(problem), step, iteration_cost(problem, joint)
        )

    def _sites(self, problem: Problem) -> MovingSites:
        return problem.moving_sites(problem.regions)

    def _prepare(self, problem: Problem) -> tuple[JointDensity, Array]:
        """Fit the sites and the proposal. Returns the density, and a starting θ for each chain."""
        joint = problem.joint(self._sites(problem))
        draws = problem.fit_proposal(joint.approximate, iteration_cost(problem, joint), _widening(problem))
        before = problem.regions[0]
        problem.centre_on(draws)
        if problem.cost < COSTLY_OPERATIONS or before.distance(problem.regions[0].centre) > SAME_CENTRE:
            joint = problem.joint(self._sites(problem))
        return joint, draws.resample(problem.rng, chain_count(problem))

    def _trusts_proposal(self, problem: Problem) -> bool:
        """A screened proposal is so close to the posterior that no other move of θ does as well."""
        return problem.learner is not None and problem.learner.screens

    def _autoregression(self, problem: Problem) -> Autoregression | None:
        return None if self._trusts_proposal(problem) else _around_the_mode(problem, ANTITHETIC)

    def draw(self, problem: Problem, state: State[Tuning, list[Batch]], n: int) -> Round:
        stretches = _advance(problem, state.tuning, state.position, n * self.thinning, adapt=False)
        trace = Trace.join([each.trace for each in stretches]).thinned(self.thinning)
        return Round(trace, state.moved_to([each.batch for each in stretches]))

    def report(self, problem: Problem, state: State[Tuning, list[Batch]], trace: Trace) -> Report:
        return Report({"step_size": state.tuning.step})


class FrozenTransport(Transport):
    """The transport sampler with the same sites at every θ, which spares a pass over the rows for each."""

    least_acceptance = FROZEN_LEAST_ACCEPTANCE

    def applies(self, problem: Problem) -> bool:
        return problem.suits_frozen_sites

    def _prepare(self, problem: Problem) -> tuple[JointDensity, Array]:
        joint = problem.joint(problem.frozen_sites())
        draws = problem.fit_proposal(joint.approximate, problem.cost, _widening(problem))
        return joint, draws.resample(problem.rng, chain_count(problem))


class LocalTransport(Transport):
    """The transport sampler for chains that stuck. It goes on from a failed run, and adds local moves of θ."""

    def _prepare(self, problem: Problem) -> tuple[JointDensity, Array]:
        if not (problem.failures and problem.learner):  # a guided run fits no proposal
            return super()._prepare(problem)
        return problem.joint(problem.moving_sites(problem.regions)), problem.failures[-1].last_thetas

    def _trusts_proposal(self, problem: Problem) -> bool:
        return False

    def _autoregression(self, problem: Problem) -> Autoregression | None:
        return _around_the_mode(problem, LOCAL)


def _around_the_mode(problem: Problem, correlation: float) -> Autoregression | None:
    """None unless θ has just one mode: between several, the centre is nowhere."""
    if len(problem.modes) > 1 or not problem.parameters.size:
        return None
    assert problem.learner is not None
    return Autoregression(problem.learner.widened, correlation)


def _needs_pilot(problem: Problem, tuning: Tuning) -> bool:
    """Without log-concavity the proposal was fitted to a variational bound, whose thin tails trap chains.

    Draws from the posterior itself mend that, unless a failed run already has or the user has set the warm-up.
    """
    fitted_to_bound = not tuning.joint.observations.likelihood.log_concave and not problem.failures
    return fitted_to_bound and bool(tuning.proposal and tuning.local) and problem.options.warmup is None


def _widening(problem: Problem) -> float:
    """EP's evidence is too thin in the tails. A wider proposal wastes more draws the more axes there are."""
    return 1 + 0.8 / max(problem.parameters.size, 2)


def iteration_cost(problem: Problem, joint: JointDensity) -> float:
    """One iteration: a conditional, which for an exact GP also factorises K, and about eight passes over the rows."""
    solver = problem.solver
    conditioning = problem.cost * solver.map_cost
    absorbing = solver.absorb_operations if joint.sites and joint.sites.moving else 0
    return conditioning + 8 * solver.pass_operations + absorbing


def chain_count(problem: Problem) -> int:
    return problem.options.chains or (STACKED_CHAINS if problem.solver.is_stacked else CHAINS)


def _start_batches(problem: Problem, starts: Array) -> list[Batch]:
    groups = [starts] if problem.solver.is_stacked else list(starts[:, None])
    return [
        Batch(theta, START_SPREAD * rng.standard_normal((len(theta), problem.solver.z_size)), rng)
        for theta, rng in zip(groups, problem.rng.spawn(len(groups)), strict=True)
    ]
