"""Independence Metropolis on a costly evidence, which is interpolated wherever that is known to be safe.

The density of a few hyperparameters is smooth, so a hundred or so values fix it to a few hundredths of a nat. An error
whose sd over the posterior is ε moves no posterior mean by more than ε sds. That is measured on draws which the
interpolation has not seen, and must be below the Monte Carlo error. Any θ at which it is unsure is computed in full.
"""

from dataclasses import dataclass
from functools import partial
from math import comb, inf, log

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from gpost.covariance.linalg import Singular
from gpost.inference.emulator import Emulator, Estimate
from gpost.inference.evidence import GaussianEvidence
from gpost.inference.independence import WARMUP, MarginalIndependence, Position, Tuning
from gpost.inference.learning import LEAST_WIDENING, LOG_ZERO, adapt, longest_stays, mended
from gpost.inference.problem import Computed, Problem
from gpost.inference.progress import Stage
from gpost.inference.proposal import Mixture
from gpost.inference.sampler import State
from gpost.inference.trace import Trace
from gpost.spec.base import Array

WORTH_INTERPOLATING = 4e7  # operations for one θ, some two milliseconds
MOST_WEIGHTS = 60  # of the blocks, whose mean and root are interpolated too
MOST_ERROR = 0.04  # nats, in the root mean square. The Monte Carlo error of 400 effective draws is 0.05 sd.
MOST_WEIGHT_ERROR = 0.02  # of a weight's mean and sd, over its sd
UNSURE_SD = 0.1  # nats
HOPELESS_NATS = 6  # a θ whose weight is surely this far below the usual is too seldom accepted for its error to matter
SURELY = 3  # sds
TESTED = 16  # draws in each round
CANDIDATES = 1600  # in each round, and about the draws of a run
# Of the proposal, the share that has the usual defences. Most of their θ lie so far out that the emulator learns
# nothing from them, so each is computed in full. The rounds have already followed any plateau that leads from the mode.
DEFENDED_SHARE = 0.15
MENDED_SHARE = 0.35  # after a failure, for a fit to that run, which knows where the tails were too thin
OUT_OF_REACH_NATS = 100  # below the peak: unsure θ that seem to lie further down are the last to be computed
MOST_COMPUTED = 400  # θ, by when they would serve as well to fit a proposal, and sampling take only twice as many
COSTLY, MOST_IF_COSTLY = 1e9, 1200  # where the emulator's own work counts for nothing beside one θ


def _computed(evidence: GaussianEvidence, thetas: Array, rng: Generator | None = None) -> Array:
    """For each θ: its log density, and then the mean and the root of the blocks' weights."""
    values, log_priors = evidence.parameters.evaluate(thetas)
    size = evidence.solver.members[0].function.block_size
    result = np.zeros((len(thetas), 1 + size + size * size))
    for line, own, log_prior in zip(result, values, log_priors, strict=True):
        try:
            conditional = evidence.condition(own)
            weights = conditional.block_weights(np.eye(size + 1, size, -1))
            weights[1:] -= weights[0]
            line[:] = np.r_[log_prior + evidence.log_likelihood(conditional, own), weights.ravel()]
        except Singular:
            line[0] = -inf
    result[~np.isfinite(result).all(1), 0] = -inf
    return result


@dataclass(frozen=True)
class Interpolation:
    """One fixed function of θ, so that the chains have one target."""

    evidence: GaussianEvidence
    emulator: Emulator
    proposal: Mixture
    usual_weight: float  # the log of a typical draw's density over the proposal's

    def is_unsure(self, thetas: Array, estimate: Estimate) -> Array:
        """A θ adds to the mean square error in proportion to its weight, so a light one may have a larger sd."""
        highest_weight = estimate.log_density + SURELY * estimate.sd - self.proposal.log_density(thetas)
        lightness = np.maximum(self.usual_weight - highest_weight, 0)
        return (estimate.sd * np.exp(-lightness / 2) > UNSURE_SD) & (lightness < HOPELESS_NATS)

    def weigh(self, thetas: Array, rng: Generator) -> tuple[Array, Trace]:
        estimate = self.emulator(thetas)
        lines = np.c_[estimate.log_density, estimate.summaries]
        unsure = self.is_unsure(thetas, estimate)
        lines[unsure] = _computed(self.evidence, thetas[unsure])
        size = self.evidence.solver.members[0].function.block_size
        maps = lines[:, 1:].reshape(len(thetas), size + 1, size)
        weights = maps[:, 0] + np.vecmat(rng.standard_normal((len(thetas), size)), maps[:, 1:])
        return np.fmax(lines[:, 0], -inf), Trace(thetas, weights, np.empty((len(thetas), 0)))


def interpolates(problem: Problem) -> bool:
    """Whether each θ is costly enough, and the user has not asked for an exact form."""
    if problem.solver.members[0].is_approximate:
        return problem.cost > WORTH_INTERPOLATING
    return problem.cost > COSTLY and not problem.must_be_exact


class InterpolatedIndependence(MarginalIndependence):
    name = "independence sampler, with f integrated out and the evidence interpolated"

    def applies(self, problem: Problem) -> bool:
        solver = problem.solver.members[0]
        is_simple = problem.parameters.size > 0 and solver.function.block_size <= MOST_WEIGHTS
        return super().applies(problem) and is_simple and interpolates(problem)

    def warm_up(self, problem: Problem) -> State[Tuning, Position] | None:  # type: ignore[override]
        try:
            learnt = _learn(problem)
        except Singular:
            return None
        if learnt is None:
            return None
        interpolation, unsure_share = learnt
        warmup = max(problem.warmup(WARMUP), 1)
        tuning = Tuning(interpolation.weigh, problem.cost * unsure_share, interpolation.proposal)
        first_round = problem.first_round(tuning.cost, CANDIDATES)
        return self.draw(
            problem, State(tuning, Position(np.full(problem.chains, -inf)), warmup, first_round), warmup
        ).state


def _learn(problem: Problem) -> tuple[Interpolation, float] | None:
    """Compute θ in rounds, until few are unsure and the rest pass the test. Also gives the share that are unsure."""
    evidence = problem.gaussian
    parameters = problem.parameters
    rng = problem.rng

    def compute(thetas: Array) -> Array:
        return np.concatenate(
            problem.in_batches(partial(_computed, evidence), thetas, problem.cost, "fitting the proposal")
        )

    batch = comb(parameters.size + 2, 2) + 8  # a few more than a quadratic has coefficients
    mixture = modes = Mixture.around(problem.modes)
    remedy = None
    if problem.failures:
        draws = np.concatenate(problem.failures[-1].thetas)
        mixture = mended(mixture, draws)
        remedy = mixture.widened(LEAST_WIDENING)
        thetas = longest_stays(draws, batch)
    else:
        thetas = mixture.defended(parameters).draw(rng, batch + TESTED)
    known = compute(thetas)
    if problem.computed:
        thetas = np.r_[problem.computed.thetas, thetas]
        known = np.r_[problem.computed.lines, known]
    emulator = None
    has_passed = False
    unsure_before = inf
    most = MOST_IF_COSTLY if problem.cost > COSTLY else MOST_COMPUTED
    while (len(thetas) < most or has_passed) and not problem.workers.progress.must_end(Stage.SAMPLING):
        emulator = Emulator(parameters, modes, mixture.moments(), thetas, known[:, 0], known[:, 1:], emulator)
        cautious = partial(_lower_bound, emulator, known[:, 0].max())
        mixture = adapt(cautious, mixture, parameters, rng, 150 + 100 * parameters.size)[0]
        proposal = Mixture.blend((1 - DEFENDED_SHARE, mixture), (DEFENDED_SHARE, mixture.defended(parameters)))
        if remedy:
            proposal = Mixture.blend((1 - MENDED_SHARE, proposal), (MENDED_SHARE, remedy))
        candidates = proposal.draw(rng, CANDIDATES)
        log_weights = cautious(candidates) - proposal.log_density(candidates)
        usual_weight = float(np.logaddexp.reduce(log_weights) - log(CANDIDATES))
        interpolation = Interpolation(evidence, emulator, proposal, usual_weight)
        estimate = emulator(candidates)
        is_unsure = interpolation.is_unsure(candidates, estimate)
        # Once it has passed, a round is worth its cost only if it spares more θ than it computes.
        is_enough = is_unsure.sum() < 3 * batch or unsure_before - is_unsure.sum() < batch or len(thetas) >= most
        if has_passed and is_enough:
            problem.computed = Computed(thetas, known, has_passed=True)
            return interpolation, float(max(is_unsure.mean(), 1 / CANDIDATES))
        unsure_before = is_unsure.sum()
        chances = softmax(np.where(is_unsure, LOG_ZERO, log_weights))
        tested = candidates[rng.choice(CANDIDATES, TESTED, p=chances)]
        is_far = estimate.log_density[is_unsure] < known[:, 0].max() - OUT_OF_REACH_NATS
        added = np.r_[tested, candidates[is_unsure][np.argsort(is_far, kind="stable")[:batch]]]
        results = compute(added)
        has_passed = _passes(emulator(tested), results[:TESTED])
        thetas = np.r_[thetas, added]
        known = np.r_[known, results]
    problem.computed = Computed(thetas, known, has_passed=False)
    return None


def _lower_bound(emulator: Emulator, highest: float, thetas: Array) -> Array:
    """So that the proposal is not drawn to where the emulator is only guessing."""
    estimate = emulator(thetas)
    return np.fmax(
        np.minimum(estimate.log_density, highest + HOPELESS_NATS) - np.maximum(2 * estimate.sd - 1, 0), LOG_ZERO
    )


def _passes(estimate: Estimate, computed: Array) -> bool:
    size = int(np.sqrt(estimate.summaries.shape[1]))
    guessed, true = (each.reshape(len(computed), size + 1, size) for each in (estimate.summaries, computed[:, 1:]))
    sds = np.linalg.norm(true[:, 1:], axis=1)
    errors = np.r_[guessed[:, 0] - true[:, 0], np.linalg.norm(guessed[:, 1:], axis=1) - sds] / np.r_[sds, sds]
    is_close = np.sqrt(np.mean(np.square(estimate.log_density - computed[:, 0]))) < MOST_ERROR
    return bool(is_close and np.sqrt(np.square(errors).mean(0)).max(initial=0) < MOST_WEIGHT_ERROR)
