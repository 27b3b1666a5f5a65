"""A sharper proposal where each θ costs much: a regression on the θ tried so far screens the mixture's draws.

The regression only shapes the proposal, whose density is known exactly. Its errors cost speed, never correctness.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance import linalg
from gpost.inference.learning import (
    FAIR,
    GOOD,
    LOG_ZERO,
    PROGRESS,
    Learner,
    WeightedDraws,
    adapt,
    clip_largest,
    effective_size,
)
from gpost.inference.proposal import Mixture, Proposal
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters

# The regression.
MOST_POINTS = 1000  # beyond this its own factorisations cost as much as the θ that it saves
FAR_NATS = 15  # plus one for each axis: further below the peak, a θ is left out
FARTHEST_NATS = 1e4  # even if that leaves out most of them
KNOTS = np.linspace(-3, 3, 7)  # the places of the steps, in sds
STEP_WIDTH = 1.2  # a little more than the knots' spacing, so that neighbouring steps overlap
# Its hyperparameters are chosen from these by evidence.
LENGTHSCALES = (0.8, 1.6, 3.2)
STEP_VARIANCES = (1, 20)
NUGGETS = (1e-6, 1e-3, 1e-2)
# Where it is unsure it leans on the mixture, and errs high: a proposal that is too thin traps chains.
HALF_TRUST_VARIANCE = 16  # nats², at which it counts for as much as the mixture
OPTIMISM = 0.7  # sds added to it
MOST_DOUBT = 2  # nats, of that sd

# Screening.
LEAST_FACTOR = 0.1  # by which it may change the mixture's density, so that the tails stay covered
MOST_FACTOR = 16.0  # which bounds the draws that are thrown away for each one kept
CALIBRATION_DRAWS = 1000  # to find the typical factor
SCREENING_BATCH = 128
SCREENED_AXIS_SHARE = 0.3  # wasted draws are now nearly free, so the plateaus can be covered generously
SCREENED_WIDENING = 1.2

MOST_ROUNDS = 6


class Features(NamedTuple):
    points: Array  # θ whitened, with its far values drawn in
    steps: Array


class Kernel(NamedTuple):
    """A squared exponential, plus a quadratic, plus steps along each axis.

    The steps level off, as the likelihood does once a lengthscale is long or an amplitude small.
    """

    lengthscale: float
    step_variance: float

    def matrix(self, left: Features, right: Features) -> Array:
        inner = left.points @ right.points.T
        halves = np.vecdot(left.points, left.points)[:, None] / 2 + np.vecdot(right.points, right.points) / 2
        smooth = np.exp(np.maximum(inner - halves, -40) / self.lengthscale**2)  # the floor avoids slow subnormals
        return smooth + np.square(1 + inner) + self.step_variance * left.steps @ right.steps.T

    def diagonal(self, at: Features) -> Array:
        return 1 + np.square(1 + np.vecdot(at.points, at.points)) + self.step_variance * np.vecdot(at.steps, at.steps)


class Regression(NamedTuple):
    kernel: Kernel
    factor: Array  # Cholesky's, of the kernel matrix with its noise
    whitened: Array  # factor⁻¹ targets

    @property
    def variance(self) -> float:
        """The kernel's multiplier that the evidence prefers."""
        return float(self.whitened @ self.whitened / len(self.whitened) + 1e-300)

    @property
    def log_evidence(self) -> float:
        return float(-len(self.whitened) * np.log(self.variance) / 2 - linalg.log_determinant(self.factor))


def _best_regression(features: Features, targets: Array, relative_noise: Array) -> Regression:
    candidates = []
    for lengthscale, step_variance in product(LENGTHSCALES, STEP_VARIANCES):
        kernel = Kernel(lengthscale, step_variance)
        matrix = kernel.matrix(features, features).T
        for nugget in NUGGETS:
            noise = nugget * relative_noise + 1e-12 * matrix.diagonal()
            factor = linalg.cholesky(linalg.add_to_diagonal(matrix.copy("F"), noise))
            candidates.append(Regression(kernel, factor, linalg.solve(factor, targets)))
    return max(candidates, key=lambda each: each.log_evidence)


class Surrogate:
    """The log density of θ, from GP regression of the log likelihood on the θ tried so far (Rasmussen 2003)."""

    def __init__(self, parameters: Parameters, mixture: Mixture, thetas: Array, densities: Array) -> None:
        self.parameters = parameters
        self.mixture = mixture
        self.centre, root = mixture.moments()
        self.sds = np.linalg.norm(root, axis=1)
        self.whitening = self.sds[:, None] * np.linalg.inv(root).T / np.sqrt(parameters.size)

        drops = densities.max() - densities
        largest_drop = min(max(parameters.size + FAR_NATS, np.median(drops)), FARTHEST_NATS)
        near = np.flatnonzero(drops <= largest_drop)[-MOST_POINTS:]
        self.features = self._features(thetas[near])
        self.mixture_offset = np.median(densities[near] - mixture.log_density(thetas[near]))
        likelihoods = densities[near] - parameters.evaluate(thetas[near])[1]
        self.level = likelihoods.mean()
        # Points far below the posterior's usual drop count as noisy, so as not to bend the fit where the mass is.
        relative_noise = 1 + (drops[near] / (parameters.size + 2)) ** 6
        self.regression = _best_regression(self.features, likelihoods - self.level, relative_noise)

    def _features(self, thetas: Array) -> Features:
        x = (thetas - self.centre) / self.sds
        steps = np.tanh((x[..., None] - KNOTS) / STEP_WIDTH).reshape(len(x), -1)
        return Features(2 * np.arcsinh(x / 2) @ self.whitening, steps / np.sqrt(steps.shape[1]))

    def __call__(self, thetas: Array) -> Array:
        regression = self.regression
        features = self._features(thetas)
        cross = linalg.solve(regression.factor, regression.kernel.matrix(features, self.features).T)
        mean = regression.whitened @ cross + self.level + self.parameters.evaluate(thetas)[1]
        unexplained = regression.kernel.diagonal(features) - linalg.squared_norms(cross)
        variance = regression.variance * np.maximum(unexplained, 0)

        fallback = self.mixture.log_density(thetas) + self.mixture_offset
        gap = np.maximum(mean - fallback, -1e3)  # finite even where the prior is zero
        bonus = OPTIMISM * np.minimum(np.sqrt(variance), MOST_DOUBT)
        return fallback + gap / (1 + variance / HALF_TRUST_VARIANCE) + bonus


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
        return np.fmax(self.surrogate(thetas) - self.mixture.log_density(thetas), LOG_ZERO)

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


class SurrogateLearner(Learner):
    """Needs far fewer θ: the mixture is fitted to the surrogate, and that to the θ tried so far."""

    screens = True

    def __init__(self, mixture: Mixture, parameters: Parameters, rng: Generator) -> None:
        super().__init__(mixture, parameters, rng, batch=12 + 12 * parameters.size, widening=SCREENED_WIDENING)
        self.thetas = np.empty((0, parameters.size))
        self.densities = np.empty(0)
        self.screened: Screened | None = None
        self.best_efficiency = 0.0

    @property
    def proposal(self) -> Proposal:
        return self.screened or self.mixture

    def learn(self, log_density: Callable[[Array], Array], must_end: Callable[[], bool]) -> WeightedDraws:
        self.log_density = log_density
        self.must_end = must_end
        # A few draws can look even while a tail is missed, and more so the more axes there are.
        return self._refine(least_rounds=self.parameters.size // 3)

    def relearn(self, draws: Array) -> None:
        """Try the θ at which the chains stayed longest, and others about half an sd from the worst of them."""
        thetas, stays = np.unique(draws, axis=0, return_counts=True)
        longest = thetas[np.argsort(-stays)[: self.batch // 2]]
        worst = self.rng.choice(thetas, self.batch // 2, p=stays**3.0 / np.sum(stays**3.0))
        steps = self.rng.standard_normal(worst.shape) @ self.mixture.moments().root.T
        tried = np.r_[longest, worst + 0.6 * steps]
        self._add(tried, self._evaluate(tried))
        self._refine(least_rounds=1)

    def _evaluate(self, thetas: Array) -> Array:
        return np.fmax(self.log_density(thetas), LOG_ZERO)

    def _refine(self, least_rounds: int) -> WeightedDraws:
        """In each round a third of the θ probe the tails, and the rest tell how good the proposal is."""
        probes = self.batch // 3
        for rounds in range(1, MOST_ROUNDS + 1):
            proposal = self.proposal
            thetas = proposal.draw(self.rng, self.batch)
            thetas[:probes] = self._probes(thetas[:probes])
            densities = self._evaluate(thetas)
            draws = self._add(thetas, densities)
            log_weights = densities[probes:] - proposal.log_density(thetas[probes:])
            efficiency = effective_size(log_weights) / len(log_weights)
            if rounds >= least_rounds and (efficiency > GOOD or FAIR < efficiency < PROGRESS * self.best_efficiency):
                break
            if self.must_end():
                break
            self.best_efficiency = max(self.best_efficiency, efficiency)
        return draws

    def _probes(self, thetas: Array) -> Array:
        """Each θ with one coordinate moved most of the way to a draw from a widened prior, but at most eight sds."""
        jumps = self.parameters.from_normal(1.2 * self.rng.standard_normal(thetas.shape)) - thetas
        is_moved = np.arange(len(thetas))[:, None] % thetas.shape[1] == np.arange(thetas.shape[1])
        reach = 8 * np.linalg.norm(self.mixture.moments().root, axis=1)
        return thetas + is_moved * np.clip(0.8 * jumps, -reach, reach)

    def _add(self, thetas: Array, densities: Array) -> WeightedDraws:
        """Fit the surrogate, the mixture and the screen again, with these θ among the points."""
        if self.screened:
            # A far θ that the surrogate took for a good one is raised to just inside the cut, so as to correct it.
            cut = self.densities.max() - self.parameters.size - FAR_NATS
            mistaken = self.screened.surrogate(thetas) > cut + 8
            densities = np.where(mistaken, np.maximum(densities, cut + 2), densities)
        self.thetas = np.r_[self.thetas, thetas]
        self.densities = np.r_[self.densities, densities]
        surrogate = Surrogate(self.parameters, self.mixture, self.thetas, self.densities)
        batch = 150 + 100 * self.parameters.size  # the surrogate is cheap
        self.mixture, draws = adapt(surrogate, self.mixture, self.parameters, self.rng, batch)
        self.screened = Screened(self.widened.defended(self.parameters, SCREENED_AXIS_SHARE), surrogate, self.rng)
        return draws
