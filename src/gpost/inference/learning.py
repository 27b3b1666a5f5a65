"""Fitting the proposal for θ, by adaptive multiple importance sampling (Cornuet et al. 2012)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from gpost.inference.proposal import Mixture, Proposal
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters

LOG_ZERO = -1e300  # stands in for the log of a zero density, so that differences stay numbers
MOST_ROUNDS = 10
CLIPPED_WEIGHTS = 3  # the largest few are made equal, so that no one point decides a fit
LEAST_EFFECTIVE_SHARE = 0.2  # of a batch: the weights are flattened until they are worth this many points
TEMPERING_POWERS = 0.7 ** np.arange(40)

# In effective draws per draw of one round.
GOOD = 0.7  # another round would cost more than it gained
FAIR = 0.5
PROGRESS = 1.1  # the factor by which a round must beat the best so far to count as better

# Refitting to a run that the proposal served badly.
DRAWS_PER_EFFECTIVE = 20  # such a run's draws are worth about this much less than their number
STUCK_SHARE = 0.1  # for a new part where a chain stayed longest
LEAST_WIDENING = 1.3


class WeightedDraws(NamedTuple):
    thetas: Array
    weights: Array  # which sum to 1

    @classmethod
    def equal(cls, thetas: Array) -> "WeightedDraws":
        return cls(thetas, np.full(len(thetas), 1 / len(thetas)))

    def resample(self, rng: Generator, size: int) -> Array:
        return rng.choice(self.thetas, size, p=self.weights)


def effective_size(log_weights: Array) -> float:
    """Kish's: (Σw)² / Σw²."""
    return float(1 / np.square(softmax(log_weights)).sum())


def clip_largest(log_weights: Array) -> Array:
    return np.minimum(log_weights, np.sort(log_weights)[-CLIPPED_WEIGHTS])


def _tempered(log_weights: Array, least_size: float) -> Array:
    """Too few good points cannot fix a shape, so flatten the weights until enough of them count."""
    power = next((power for power in TEMPERING_POWERS if effective_size(power * log_weights) > least_size), 0.0)
    return power * log_weights


def adapt(
    log_density: Callable[[Array], Array],
    mixture: Mixture,
    parameters: Parameters,
    rng: Generator,
    batch: int,
    must_end: Callable[[], bool] = bool,
) -> tuple[Mixture, WeightedDraws]:
    """Draw a batch and refit the mixture to all the points so far, round by round, until that stops helping."""
    proposals: list[Mixture] = []
    points = np.empty((0, parameters.size))
    densities = np.empty(0)
    best = 0.0
    for _ in range(MOST_ROUNDS):
        proposal = mixture.defended(parameters)
        new_points = proposal.draw(rng, batch)
        new_densities = np.fmax(log_density(new_points), LOG_ZERO)
        efficiency = effective_size(new_densities - proposal.log_density(new_points)) / batch

        proposals.append(proposal)
        points = np.r_[points, new_points]
        densities = np.r_[densities, new_densities]
        # Every point is weighed as a draw from all the rounds' proposals together.
        log_weights = clip_largest(densities - np.logaddexp.reduce([each.log_density(points) for each in proposals]))
        tempered = _tempered(log_weights, LEAST_EFFECTIVE_SHARE * batch)
        weights = softmax(tempered)
        mixture = mixture.refit(points, weights, effective_size(tempered))

        enough_points = effective_size(log_weights) > batch
        if efficiency > GOOD or (enough_points and (efficiency > FAIR or efficiency < PROGRESS * best)):
            break
        if must_end():
            break
        best = max(best, efficiency)
    return mixture, WeightedDraws(points, weights)


def longest_stay(draws: Array) -> Array:
    """The θ that was drawn most often, and so the one that the sampler serves worst."""
    return longest_stays(draws, 1)[0]


def longest_stays(draws: Array, count: int) -> Array:
    thetas, stays = np.unique(draws, axis=0, return_counts=True)
    return thetas[np.argsort(-stays, kind="stable")[:count]]


def mended(mixture: Mixture, draws: Array) -> Mixture:
    """Refitted to the draws of a run that it served badly, with a new part where a chain stayed longest."""
    refitted = mixture.refit(*WeightedDraws.equal(draws), len(draws) / DRAWS_PER_EFFECTIVE)
    root = refitted.moments().root
    where_stuck = Mixture.single(longest_stay(draws), root @ root.T / 2)
    return Mixture.blend((1 - STUCK_SHARE, refitted), (STUCK_SHARE, where_stuck))


class Learner:
    """Fits the proposal to a density, and again to the draws of chains that it served badly.

    Each `proposal` that it hands out is immutable, so later learning cannot change a running sampler.
    """

    screens = False  # whether the proposal is so close to the posterior that few of its draws are rejected

    def __init__(self, mixture: Mixture, parameters: Parameters, rng: Generator, batch: int, widening: float) -> None:
        self.mixture = mixture
        self.parameters = parameters
        self.rng = rng
        self.batch = batch  # the θ tried in one round
        self.widening = widening  # a factor on the fitted scales

    @property
    def widened(self) -> Mixture:
        return self.mixture.widened(self.widening)

    @property
    def proposal(self) -> Proposal:
        return self.widened.defended(self.parameters)

    def learn(self, log_density: Callable[[Array], Array], must_end: Callable[[], bool]) -> WeightedDraws:
        if not self.parameters.size:
            return WeightedDraws.equal(np.empty((1, 0)))
        self.mixture, draws = adapt(log_density, self.mixture, self.parameters, self.rng, self.batch, must_end)
        return draws

    def relearn(self, draws: Array) -> None:
        self.mixture = mended(self.mixture, draws)
        self.widening = max(self.widening, LEAST_WIDENING)
