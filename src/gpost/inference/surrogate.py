"""A sharper proposal where each θ costs much: a regression on the θ tried so far screens the mixture's draws."""

from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.random import Generator

from gpost.covariance import linalg
from gpost.inference.proposal import Learner, Mixture, Proposal, adapt, effective_size
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters

MOST_ROUNDS, MOST_POINTS = 6, 1000
LEAST_FACTOR, MOST_FACTOR = 0.1, 16.0  # by which screening may change the mixture's density
FAR_NATS = 15  # plus one for each axis: further below the peak, a θ is left out of the regression
KNOTS = np.linspace(-3, 3, 7)  # in sds


class Surrogate:
    """GP regression of the log likelihood on θ. Where that is unsure, it leans on the mixture, and errs high.

    The kernel adds a squared exponential, a quadratic, and steps along each axis. The steps level off, as the
    likelihood does once a lengthscale is long or an amplitude small.
    """

    def __init__(self, parameters: Parameters, mixture: Mixture, thetas: Array, values: Array) -> None:
        self.parameters, self.mixture, drops = parameters, mixture, values.max() - values
        self.centre, root = mixture.moments()
        self.sds = np.linalg.norm(root, axis=1)
        self.whitening = self.sds[:, None] * np.linalg.inv(root).T / np.sqrt(parameters.size)
        near = np.flatnonzero(drops <= min(max(parameters.size + FAR_NATS, np.median(drops)), 1e4))[-MOST_POINTS:]
        thetas, values, drops = thetas[near], values[near], drops[near]
        self.points, self.steps = self._features(thetas)
        self.offset = np.median(values - mixture.log_density(thetas))
        likelihoods = values - parameters.evaluate(thetas)[1]
        self.level = likelihoods.mean()
        roughness = 1 + (drops / (parameters.size + 2)) ** 6  # far points must not bend the fit where the mass is
        fits = []
        for self.length, self.share in product((0.8, 1.6, 3.2), (1, 20)):
            matrix = self._kernel(self.points, self.steps).T
            for nugget in 1e-6, 1e-3, 1e-2:
                factor = linalg.cholesky(
                    linalg.add_to_diagonal(matrix.copy("F"), nugget * roughness + 1e-12 * matrix.diagonal())
                )
                whitened = linalg.solve(factor, likelihoods - self.level)
                variance = whitened @ whitened / len(whitened) + 1e-300
                cost = len(whitened) * np.log(variance) / 2 + linalg.log_determinant(factor)  # − log evidence
                fits.append((cost, self.length, self.share, variance, factor, whitened))
        _, self.length, self.share, self.variance, self.factor, self.whitened = min(fits, key=lambda fit: fit[0])

    def _features(self, thetas: Array) -> tuple[Array, Array]:
        x = (thetas - self.centre) / self.sds
        steps = np.tanh((x[..., None] - KNOTS) / 1.2).reshape(len(x), -1)
        return 2 * np.arcsinh(x / 2) @ self.whitening, steps / np.sqrt(steps.shape[1])

    def _kernel(self, x: Array, steps: Array) -> Array:
        """(x, point)."""
        inner = x @ self.points.T
        halves = np.vecdot(x, x)[:, None] / 2 + np.vecdot(self.points, self.points) / 2
        smooth = np.exp(np.maximum(inner - halves, -40) / self.length**2)
        return smooth + np.square(1 + inner) + self.share * steps @ self.steps.T

    def __call__(self, thetas: Array) -> Array:
        x, steps = self._features(thetas)
        cross = linalg.solve(self.factor, self._kernel(x, steps).T)
        prior = 1 + np.square(1 + np.vecdot(x, x)) + self.share * np.vecdot(steps, steps)
        doubt = self.variance * np.maximum(prior - linalg.squared_norms(cross), 0)
        fallback = self.mixture.log_density(thetas) + self.offset
        gap = self.whitened @ cross + self.level + self.parameters.evaluate(thetas)[1] - fallback
        return fallback + np.maximum(gap, -1e3) / (1 + doubt / 16) + 0.7 * np.minimum(np.sqrt(doubt), 2)


class Screened:
    """A mixture's draws, each kept with a chance that follows the surrogate's ratio to the mixture."""

    def __init__(self, mixture: Mixture, surrogate: Surrogate, rng: Generator) -> None:
        self.mixture, self.surrogate = mixture, surrogate
        ratios = self._log_ratio(mixture.draw(rng, 1000))
        ratios = np.minimum(ratios, np.sort(ratios)[-3])
        mean = np.logaddexp.reduce(ratios) - np.log(len(ratios))
        self.bounds = mean + np.log(LEAST_FACTOR), min(ratios.max() + 1, mean + np.log(MOST_FACTOR))

    def _log_ratio(self, thetas: Array) -> Array:
        return np.fmax(self.surrogate(thetas) - self.mixture.log_density(thetas), -1e300)

    def _log_chance(self, thetas: Array) -> Array:
        return np.clip(self._log_ratio(thetas), *self.bounds) - self.bounds[1]

    def draw(self, rng: Generator, size: int) -> Array:
        kept = np.empty((0, self.mixture.means.shape[1]))
        while len(kept) < size:
            thetas = self.mixture.draw(rng, 128)
            kept = np.r_[kept, thetas[self._log_chance(thetas) + rng.exponential(size=len(thetas)) > 0]]
        return kept[:size]

    def log_density(self, thetas: Array) -> Array:
        return self.mixture.log_density(thetas) + self._log_chance(thetas)


class SurrogateLearner(Learner):
    """Needs far fewer θ: the mixture is fitted to the surrogate, and that to the θ tried so far."""

    def __init__(self, mixture: Mixture, parameters: Parameters, rng: Generator) -> None:
        super().__init__(mixture, parameters, rng, 12 + 12 * parameters.size, 1.2)
        self.thetas, self.values = np.empty((0, parameters.size)), np.empty(0)
        self.screened: Screened | None = None
        self.best = 0.0  # the highest share of effective draws in a round

    @property
    def proposal(self) -> Proposal:
        return self.screened or self.mixture

    def _probes(self, thetas: Array) -> Array:
        """Each θ with one coordinate moved most of the way to a draw from its prior."""
        jumps = self.parameters.from_normal(1.2 * self.rng.standard_normal(thetas.shape)) - thetas
        axes = np.arange(len(thetas))[:, None] % thetas.shape[1] == np.arange(thetas.shape[1])
        reach = 8 * np.linalg.norm(self.mixture.moments()[1], axis=1)
        return thetas + axes * np.clip(0.8 * jumps, -reach, reach)

    def _add(self, thetas: Array) -> tuple[Array, Array]:
        self.latest = values = np.fmax(self.log_density(thetas), -1e300)
        if self.screened:  # a far θ that the surrogate took for a good one must stay in, to correct it
            floor = self.values.max() - self.parameters.size - FAR_NATS
            values = np.where(self.screened.surrogate(thetas) > floor + 8, np.maximum(values, floor + 2), values)
        self.thetas, self.values = np.r_[self.thetas, thetas], np.r_[self.values, values]
        surrogate = Surrogate(self.parameters, self.mixture, self.thetas, self.values)
        batch = 150 + 100 * self.parameters.size
        self.mixture, points, weights = adapt(surrogate, self.mixture, self.parameters, self.rng, batch)
        self.screened = Screened(
            self.mixture.widened(self.widening).defended(self.parameters, 0.3), surrogate, self.rng
        )
        return points, weights

    def learn(self, log_density: Callable[[Array], Array]) -> tuple[Array, Array]:
        self.log_density = log_density
        # A few draws can look even while a tail is missed, and more so the more axes there are.
        return self._refine(self.parameters.size // 3)

    def _refine(self, least_rounds: int) -> tuple[Array, Array]:
        probes = self.batch // 3
        for turn in range(MOST_ROUNDS):
            proposal = self.proposal
            probed, drawn = np.split(proposal.draw(self.rng, self.batch), [probes])
            result = self._add(np.r_[self._probes(probed), drawn])
            efficiency = effective_size(self.latest[-len(drawn) :] - proposal.log_density(drawn)) / len(drawn)
            if turn + 1 >= least_rounds and (efficiency > 0.7 or 0.5 < efficiency < 1.1 * self.best):
                break
            self.best = max(self.best, efficiency)
        return result

    def relearn(self, draws: Array) -> None:
        """Try the θ at which the chains stayed longest, and others near the worst of them."""
        thetas, stays = np.unique(draws, axis=0, return_counts=True)
        longest = thetas[np.argsort(-stays)[: self.batch // 2]]
        around = self.rng.choice(thetas, self.batch // 2, p=stays**3.0 / np.sum(stays**3.0))
        steps = self.rng.standard_normal(around.shape) @ self.mixture.moments()[1].T
        self._add(np.r_[longest, around + 0.6 * steps])
        self._refine(1)
