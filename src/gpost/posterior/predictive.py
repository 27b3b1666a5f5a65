"""Predictive distributions of each kind, built from the normals of f. The same fit always gives the same ones."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpost.errors import GpostError
from gpost.inference.observations import Observations
from gpost.posterior.averages import moments_by_draw, pooled, pooled_if_stable
from gpost.posterior.mixtures import Distribution, NormalMixture, spread_points
from gpost.posterior.normals import Normals
from gpost.posterior.responses import FixedResponse, Response, VaryingResponse, points_for
from gpost.spec.base import Array
from gpost.spec.discrete import Categorical, Poisson, contrasts
from gpost.spec.likelihoods import Gaussian, Likelihood, VaryingGaussian

LINK_POINTS = 2**14  # that stand for the mixture, for the moments of a probability
CLASS_POINTS = 2**13
LINK_LIMIT = 1e3  # a link that is still within [0, 1] at this f gives probabilities
REACH = 200.0  # in sds. By Chebyshev's bound, at most one draw in 40,000 lies further out.
HALVINGS = 60  # bring that range down to rounding


class Linked(Distribution):
    """`likelihood.mean` of a normal mixture."""

    def __init__(self, mixture: NormalMixture, likelihood: Likelihood) -> None:
        self.mixture = mixture
        self.likelihood = likelihood

    def moments(self) -> tuple[Array, Array]:
        means, variances, link = self.mixture.means, self.mixture.variances, self.likelihood.mean
        if closed := self.likelihood.mean_moments(means, variances):
            return pooled_if_stable(*closed)
        if not np.all(np.abs(link(np.array([-LINK_LIMIT, LINK_LIMIT]))) <= 1):
            return pooled_if_stable(*moments_by_draw(lambda f, _: (link(f), np.zeros(1)), means, variances))
        f, weights = self.mixture.nodes(LINK_POINTS)
        probabilities = link(f)
        mean = weights @ probabilities
        return np.clip(mean, probabilities[0], probabilities[-1]), weights @ (probabilities - mean) ** 2

    def quantile(self, p: float) -> Array:
        return self.likelihood.mean(self.mixture.quantile(p))

    def exceeds(self, threshold: Array) -> Array:
        low = self.mixture.mean - REACH * self.mixture.sd
        high = self.mixture.mean + REACH * self.mixture.sd
        for _ in range(HALVINGS):  # for the f at which the link passes the threshold
            middle = (low + high) / 2
            above = self.likelihood.mean(middle) > threshold
            low = np.where(above, low, middle)
            high = np.where(above, middle, high)
        return self.mixture.exceeds(high)


class Empirical(Distribution):
    """Equally weighted `points` (point, ..., row). One column of them may stand for every row."""

    def __init__(self, points: Array) -> None:
        self.points = points

    @cached_property
    def _sorted(self) -> Array:
        return np.sort(np.ascontiguousarray(np.moveaxis(self.points, 0, -1)))

    def moments(self) -> tuple[Array, Array]:
        return pooled(self.points, 0.0)

    def quantile(self, p: float) -> Array:
        place = p * (len(self.points) - 1)
        below = self._sorted[..., int(np.floor(place))]
        above = self._sorted[..., int(np.ceil(place))]
        return below + place % 1 * (above - below)

    def exceeds(self, threshold: Array) -> Array:
        return (self.points > threshold).mean(0)


class ClassProbabilities(Empirical):
    """The softmax of points of f. A far tail gets more points."""

    def __init__(self, softmax: Callable[[Array], Array], normals: Normals) -> None:
        self._softmax = softmax
        self._normals = normals
        self._finer: dict[int, Empirical] = {}
        super().__init__(self._at(CLASS_POINTS))

    def _at(self, count: int) -> Array:
        f = spread_points(self._normals.mean, self._normals.variance, count)
        # With the functions first, the softmax runs along whole lines.
        lines = self._softmax(np.moveaxis(f, 2, 0).reshape(f.shape[2], -1))
        return lines.reshape(len(lines), -1, f.shape[3]).swapaxes(0, 1)

    def quantile(self, p: float) -> Array:
        count = points_for(p)
        if count <= len(self.points):
            return super().quantile(p)
        if count not in self._finer:
            self._finer[count] = Empirical(self._at(count))
        return self._finer[count].quantile(p)


class Indicator(Distribution):
    """1 with the given probability, and otherwise 0."""

    def __init__(self, probability: Array) -> None:
        self.probability = probability

    def moments(self) -> tuple[Array, Array]:
        return self.probability, self.probability * (1 - self.probability)

    def quantile(self, p: float) -> Array:
        return (self.probability > 1 - p).astype(float)

    def exceeds(self, threshold: Array) -> Array:
        return np.where(threshold < 0, 1, self.probability * (threshold < 1))


def distribution(kind: str, observations: Observations, normals: Normals) -> Distribution:
    """The distribution of one kind of prediction. A noise that is not modelled needs no normals: see `noise_of`."""
    likelihood, mean, variance = observations.likelihood, normals.mean, normals.variance
    if kind == "noise":
        return Linked(NormalMixture(mean[:, 1], variance[:, 1]), Poisson())  # its mean is exp(f)
    if kind == "response":
        return _response(observations, normals)
    if isinstance(likelihood, Categorical):
        if kind == "mean":
            return ClassProbabilities(likelihood.mean, normals)
        basis = contrasts(mean.shape[1] + 1)
        return NormalMixture(basis @ mean, basis**2 @ variance)
    mixture = NormalMixture(mean[:, 0], variance[:, 0])
    return mixture if kind == "latent" or type(likelihood).mean is Likelihood.mean else Linked(mixture, likelihood)


def _response(observations: Observations, normals: Normals) -> Distribution:
    likelihood = observations.likelihood
    if likelihood.labelled:
        return Indicator(distribution("mean", observations, normals).moments()[0])
    if type(likelihood) is Gaussian:
        noise = noise_of(observations, normals.values)
        return NormalMixture(normals.mean[:, 0], normals.variance[:, 0] + noise**2)
    if isinstance(likelihood, VaryingGaussian):
        return VaryingResponse(observations, normals)
    return (Response if observations.sampled else FixedResponse)(observations, normals)


def noise_of(observations: Observations, values: Array) -> Array:
    """(draw, 1), or (row,) where it is known for each row."""
    if "noise" not in (arguments := observations.arguments(values)):
        raise GpostError(f"{type(observations.likelihood).__name__} has no noise. Ask for another `kind`.")
    return arguments["noise"]
