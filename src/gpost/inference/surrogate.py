"""A sharper proposal where each θ costs much: an emulator of the density screens a mixture's draws (Rasmussen 2003).

Chains stick wherever the proposal is too thin, which is mostly far along a ridge or a plateau. So a swarm of particles
wanders over the emulator, flattened, and the θ that are computed are those of its particles that it knows least well.
The emulator only shapes the proposal, whose density is known exactly. Its errors cost speed, never correctness.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from gpost.inference.emulator import Emulator
from gpost.inference.learning import LOG_ZERO, Learner, WeightedDraws, clip_largest, longest_stays
from gpost.inference.proposal import Mixture, Proposal, Stride
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters

# The surrogate errs high where it is a little unsure, and low where it is guessing, or the swarm would run away.
OPTIMISM = 0.7  # sds of the emulator,
MOST_DOUBT = 2.0  # of which so many nats count. Beyond that,
PESSIMISM = 2.0  # so many are taken off.
HEADROOM = 2.0  # nats above the highest θ computed
DEPTH = 1e4  # nats below it

# Powers of the density.
EXPLORING_POWER = 0.6
PROPOSING_POWER = 0.92  # a chain leaves quickly a tail that is proposed too often

PARTICLES = 400
STEPS = 15  # of the swarm, in a round
LEAP_EVERY = 4  # steps, for a draw from the mixture, which can cross between modes

FEWEST_ROUNDS, MOST_ROUNDS = 3, 8
GOOD_ERROR = 0.4  # nats, in the root mean square over the posterior
MOST_ERROR = 3.0  # nats that one θ can add to it
PROBE_SHARE = 1 / 8  # of a round's θ, which jump along one axis to look for a plateau
FARTHEST_PROBE = 8  # sds

# Screening.
LEAST_FACTOR = 0.1  # by which it may change the mixture's density, so that the tails stay covered
MOST_FACTOR = 16.0  # which bounds the draws that are thrown away for each one kept
CALIBRATION_DRAWS = 1000  # to find the typical factor
SCREENING_BATCH = 128
SCREENED_AXIS_SHARE = 0.2  # wasted draws are now nearly free, so the plateaus can be covered generously


@dataclass(frozen=True)
class Surrogate:
    """A stand-in for a power of the density of θ."""

    emulator: Emulator
    highest: float
    power: float

    def __call__(self, thetas: Array) -> Array:
        log_density, sd, _ = self.emulator(thetas)
        allowance = OPTIMISM * np.minimum(sd, MOST_DOUBT) - PESSIMISM * np.maximum(sd - MOST_DOUBT, 0)
        height = np.minimum(log_density - self.highest, HEADROOM) + allowance
        return self.power * np.fmax(height, -DEPTH)


class Screened:
    """A mixture's draws, each kept with a chance that follows the surrogate's ratio to the mixture."""

    def __init__(self, mixture: Mixture, surrogate: Surrogate, rng: Generator) -> None:
        self.mixture = mixture
        self.surrogate = surrogate
        log_ratios = clip_largest(self._log_ratio(mixture.draw(rng, CALIBRATION_DRAWS)))
        log_mean = np.logaddexp.reduce(log_ratios) - np.log(len(log_ratios))
        self.floor = log_mean + np.log(LEAST_FACTOR)
        self.ceiling = min(log_ratios.max() + 1, log_mean + np.log(MOST_FACTOR))

    def _log_ratio(self, thetas: Array) -> Array:
        return self.surrogate(thetas) - self.mixture.log_density(thetas)

    def _log_chance(self, thetas: Array) -> Array:
        return np.clip(self._log_ratio(thetas), self.floor, self.ceiling) - self.ceiling

    def draw(self, rng: Generator, size: int) -> Array:
        kept = np.empty((0, self.mixture.means.shape[1]))
        while len(kept) < size:
            thetas = self.mixture.draw(rng, SCREENING_BATCH)
            passed = self._log_chance(thetas) + rng.exponential(size=len(thetas)) > 0
            kept = np.r_[kept, thetas[passed]]
        return kept[:size]

    def log_density(self, thetas: Array) -> Array:
        return self.mixture.log_density(thetas) + self._log_chance(thetas)


def wander(log_density: Callable[[Array], Array], swarm: Array, mixture: Mixture, rng: Generator, steps: int) -> Array:
    """Metropolis for every particle, mostly by strides."""
    particles = len(swarm)
    heights = log_density(swarm)
    for step in range(steps):
        move = Stride(swarm) if step % LEAP_EVERY else mixture
        new, correction = move.step(swarm, rng)
        new_heights = log_density(new)
        moved = new_heights - heights + correction + rng.exponential(size=particles) > 0
        swarm = np.where(moved[:, None], new, swarm)
        heights = np.where(moved, new_heights, heights)
    return swarm


class SurrogateLearner(Learner):
    """Needs far fewer θ: the mixture is fitted to the surrogate, and that to the θ computed so far."""

    screens = True

    def __init__(self, mixture: Mixture, parameters: Parameters, rng: Generator, widening: float) -> None:
        super().__init__(mixture, parameters, rng, 10 + 8 * parameters.size, widening)
        self.modes = mixture
        self.thetas = np.empty((0, parameters.size))
        self.densities = np.empty(0)
        self.swarm = mixture.draw(rng, PARTICLES, heavy=False)
        self.emulator: Emulator | None = None
        self.screened: Screened | None = None

    @property
    def proposal(self) -> Proposal:
        return self.screened or self.mixture

    def remember(self, thetas: Array, densities: Array) -> None:
        self.thetas = np.r_[self.thetas, thetas]
        self.densities = np.r_[self.densities, np.fmax(densities, LOG_ZERO)]

    def learn(self, log_density: Callable[[Array], Array], must_end: Callable[[], bool]) -> WeightedDraws:
        self.log_density = log_density
        self.must_end = must_end
        if len(self.thetas):
            return self._refine(fewest_rounds=1)
        first = self.mixture.defended(self.parameters).draw(self.rng, self.batch + self.parameters.size**2 // 2)
        self.remember(first, log_density(first))
        return self._refine(FEWEST_ROUNDS)

    def relearn(self, draws: Array) -> None:
        """Compute the θ at which the chains stayed longest, and send a quarter of the swarm to the worst of them."""
        longest = longest_stays(draws, self.batch)
        self.remember(longest, self.log_density(longest))
        thetas, stays = np.unique(draws, axis=0, return_counts=True)
        self.swarm[::4] = self.rng.choice(thetas, len(self.swarm[::4]), p=stays**3.0 / np.sum(stays**3.0))
        self._refine(fewest_rounds=2)

    def _refine(self, fewest_rounds: int) -> WeightedDraws:
        surrogate = self._explore()
        for rounds in range(1, MOST_ROUNDS + 1):
            if self.must_end():
                break
            error = self._compute_more(surrogate)
            surrogate = self._explore()
            if rounds >= fewest_rounds and error < GOOD_ERROR:
                break
        self.screened = self._screened(replace(surrogate, power=PROPOSING_POWER / np.sqrt(self.widening)))
        return WeightedDraws(self.swarm.copy(), softmax(self._log_weights(surrogate)))

    def _explore(self) -> Surrogate:
        """Fit the emulator to the θ so far, and let the swarm and then the mixture follow it."""
        nothing = np.empty((len(self.thetas), 0))
        moments = self.mixture.moments()
        self.emulator = Emulator(
            self.parameters, self.modes, moments, self.thetas, self.densities, nothing, self.emulator
        )
        surrogate = Surrogate(self.emulator, self.densities.max(), EXPLORING_POWER)
        self.swarm = wander(surrogate, self.swarm, self._leaps, self.rng, STEPS)
        self.mixture = self.mixture.refit(self.swarm, softmax(self._log_weights(surrogate) / 2), PARTICLES)
        return surrogate

    @property
    def _leaps(self) -> Mixture:
        return self.mixture.defended(self.parameters, axis_share=0.5)

    def _log_weights(self, surrogate: Surrogate) -> Array:
        """That take the swarm from its flattened density to the posterior."""
        return clip_largest(surrogate(self.swarm) * (1 / surrogate.power - 1))

    def _compute_more(self, surrogate: Surrogate) -> float:
        """Returns the emulator's error at them, weighted as over the posterior."""
        expected, sds, _ = surrogate.emulator(self.swarm)
        weights = PARTICLES * softmax(self._log_weights(surrogate))
        appeal = np.square(np.clip(sds, 1e-3, MOST_ERROR)) * weights**0.25 + 1e-12
        probes = int(PROBE_SHARE * self.batch)
        chosen = self.rng.choice(PARTICLES, self.batch - probes, replace=False, p=appeal / appeal.sum())
        thetas = np.r_[self.swarm[chosen], self._probes(probes)]
        self.remember(thetas, self.log_density(thetas))

        errors = np.clip(self.densities[-len(thetas) :][: len(chosen)] - expected[chosen], -MOST_ERROR, MOST_ERROR)
        shares = weights[chosen] * np.exp(np.maximum(errors, 0)) * np.maximum(appeal.mean() / appeal[chosen], 0.1)
        return float(np.sqrt(np.mean(shares * errors**2)))

    def _probes(self, count: int) -> Array:
        """Draws from the mixture, each with one coordinate moved most of the way to a draw from a widened prior."""
        thetas = self.mixture.draw(self.rng, count, heavy=False)
        jumps = self.parameters.from_normal(1.2 * self.rng.standard_normal(thetas.shape)) - thetas
        is_moved = self.rng.integers(self.parameters.size, size=(count, 1)) == np.arange(self.parameters.size)
        reach = FARTHEST_PROBE * np.linalg.norm(self.mixture.moments().root, axis=1)
        return thetas + is_moved * np.clip(0.8 * jumps, -reach, reach)

    def _screened(self, surrogate: Surrogate) -> Screened:
        """Its mixture is fitted to a flatter density than the surrogate's, so that it covers the tails."""
        flatter = replace(surrogate, power=(surrogate.power + EXPLORING_POWER) / 2)
        swarms = [self.swarm]
        for _ in range(3):
            swarms.append(wander(flatter, swarms[-1], self._leaps, self.rng, STEPS // 3))
        envelope = self.mixture.refit(*WeightedDraws.equal(np.concatenate(swarms[1:])), 3 * PARTICLES)
        return Screened(envelope.defended(self.parameters, SCREENED_AXIS_SHARE), surrogate, self.rng)
