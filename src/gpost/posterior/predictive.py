"""Predictive distributions of each kind, built from the normals of f. The same fit always gives the same ones."""

from functools import cached_property

import numpy as np

from gpost.inference.observations import Observations
from gpost.posterior.averages import joint_moments_by_draw, moments_by_draw, pooled, pooled_if_stable
from gpost.posterior.mixtures import Distribution, NormalMixture, spread_points
from gpost.posterior.normals import Normals
from gpost.posterior.responses import STRATA, FixedResponse, Response, StratifiedResponse, points_for
from gpost.spec.base import Array
from gpost.spec.likelihoods.links import IDENTITY, Link

KINDS = ("mean", "latent", "response")  # any other kind of prediction is a parameter of the likelihood, by its name
LINK_POINTS = 2**14  # that stand for the mixture, for the moments of a probability
MEAN_POINTS = 2**13  # that stand for it where a mean depends on more than one latent function
REACH = 200.0  # in sds. By Chebyshev's bound, at most one draw in 40,000 lies further out.
HALVINGS = 60  # bring that range down to rounding


class Linked(Distribution):
    """An increasing function of a normal mixture."""

    def __init__(self, mixture: NormalMixture, link: Link) -> None:
        self.mixture = mixture
        self.link = link

    def moments(self) -> tuple[Array, Array]:
        means = self.mixture.means
        variances = self.mixture.variances
        link = self.link.apply
        if closed := self.link.moments(means, variances):
            return pooled_if_stable(*closed)
        if not self.link.gives_probabilities:
            return pooled_if_stable(*moments_by_draw(lambda f, _: (link(f), np.zeros(1)), means, variances))
        f, weights = self.mixture.nodes(LINK_POINTS)
        probabilities = link(f)
        mean = weights @ probabilities
        return np.clip(mean, probabilities[0], probabilities[-1]), weights @ (probabilities - mean) ** 2

    def quantile(self, p: float) -> Array:
        return self.link.apply(self.mixture.quantile(p))

    def exceeds(self, threshold: Array) -> Array:
        low = self.mixture.mean - REACH * self.mixture.sd
        high = self.mixture.mean + REACH * self.mixture.sd
        for _ in range(HALVINGS):  # for the f at which the link passes the threshold
            middle = (low + high) / 2
            above = self.link.apply(middle) > threshold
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


class MeansAtPoints(Empirical):
    """The likelihood's mean at points of f, each with its own draw's parameters. A far tail gets more points."""

    def __init__(self, observations: Observations, normals: Normals) -> None:
        self._observations = observations
        self._normals = normals
        self._finer: dict[int, Empirical] = {}
        super().__init__(self._at(MEAN_POINTS))

    def _at(self, count: int) -> Array:
        """(point, row), or (point, class, row)."""
        f = spread_points(self._normals.mean, self._normals.variance, count)
        _, _, functions, rows = f.shape
        if self._observations.likelihood.mean_arguments:
            means = self._observations.mean(f, self._normals.values[:, None])
            return means.reshape(-1, *means.shape[2:])
        # All points are then alike. With the functions first, the work runs along whole lines.
        lines = self._observations.mean(np.moveaxis(f, 2, 0).reshape(functions, -1), self._normals.values[0])
        return np.moveaxis(lines.reshape(*lines.shape[:-1], -1, rows), -2, 0)

    def moments(self) -> tuple[Array, Array]:
        if self._observations.likelihood.labelled:
            return super().moments()
        # It may grow without bound, and points would miss its tail.
        observations = self._observations
        values = self._normals.values

        def given_f(f: Array, rows: Array) -> tuple[Array, Array]:
            return observations[rows].mean(f, values), np.zeros(1)

        return pooled_if_stable(*joint_moments_by_draw(given_f, self._normals.mean, self._normals.variance))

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
    """The distribution of one kind of prediction. A parameter that is not modelled needs no normals."""
    if kind == "response":
        return _response(observations, normals)
    if kind == "mean":
        link = observations.likelihood.mean_link
        return MeansAtPoints(observations, normals) if link is None else _of_function(normals, 0, link)
    if kind not in KINDS:
        place = place_of(kind, observations)
        assert place is not None
        return _of_function(normals, place, observations.latents[place].link)
    basis = observations.latents[0].basis
    if basis is None:
        return _of_function(normals, 0, IDENTITY)
    copies = slice(basis.shape[1])  # which are independent within a draw
    return NormalMixture(basis @ normals.mean[:, copies], basis**2 @ normals.variance[:, copies])


def _of_function(normals: Normals, place: int, link: Link) -> Distribution:
    mixture = NormalMixture(normals.mean[:, place], normals.variance[:, place])
    return mixture if link is IDENTITY else Linked(mixture, link)


def _response(observations: Observations, normals: Normals) -> Distribution:
    likelihood = observations.likelihood
    if likelihood.labelled:
        probability, _ = distribution("mean", observations, normals).moments()
        return Indicator(probability)
    if likelihood.conjugate:
        return NormalMixture(normals.mean[:, 0], normals.variance[:, 0] + noise_variance(observations, normals.values))
    if observations.stacked or (observations.sampled and observations.vectors):
        return Response(observations, normals)
    if observations.sampled:
        return (StratifiedResponse if len(observations.sampled) in STRATA else Response)(observations, normals)
    return FixedResponse(observations, normals)


def place_of(name: str, observations: Observations) -> int | None:
    """The latent function that models a parameter, if one does."""
    return next((place for place, latent in enumerate(observations.latents) if latent.name == name), None)


def noise_variance(observations: Observations, values: Array) -> Array:
    """Under a Gaussian likelihood, that of one response at each row. It broadcasts against (draw, row)."""
    return np.asarray(observations.likelihood.moments(np.zeros(1), **observations.arguments(values))[1])
