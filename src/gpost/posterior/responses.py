"""The distribution of a new response: the likelihood, averaged over the normals of f."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
from scipy.special import ndtr, ndtri

from gpost.inference.observations import Observations
from gpost.posterior.averages import joint_moments_by_draw, pooled, pooled_if_stable
from gpost.posterior.mixtures import Distribution, NormalMixture, normal_scores
from gpost.posterior.normals import Normals
from gpost.posterior.strata import Stratum, balanced_strata
from gpost.spec.base import Array

FEWEST_POINTS = 4096
POINTS_IN_TAIL = 64  # beyond any quantile asked for
MOST_POINTS = 2**17
SORTED_POINTS = 4  # times as many where they are only sorted, which costs far less than a cdf
CONTINUOUS_POINTS = 2  # times as many for a continuous response, whose quantile shows every error in the cdf
COSTLY_SHARE = 2  # a cdf that is a series gets a sample of one in so many, which still outnumbers the effective draws
STRATA = {1: 8, 2: 16}  # of the draws, for so many sampled parameters
ROUGH_POINTS = 256
ROUGH_ERRORS = 5.0  # standard errors by which a rough cdf must miss p, for its side of p to be certain

# The search for a quantile, on the scale of normal scores.
LAST_GAP = 0.03  # a secant's error after closing this gap is of the order of its square
FIRST_GAP = 0.003  # while the slope is a guess
MOST_STEPS = 200
MOST_GROWTH = 4  # of the slope in one step
HALVING_EVERY = 4  # steps, so that the bracket shrinks however the secants fare
LARGEST = 1e15  # whole numbers are exact up to about here
FURTHEST_LOG = 700.0  # and beyond this one an amount overflows


def points_for(p: float) -> int:
    """How many points resolve the tail beyond the quantile at p."""
    wanted = np.clip(POINTS_IN_TAIL / min(p, 1 - p), FEWEST_POINTS, MOST_POINTS)
    return 2 ** int(np.ceil(np.log2(wanted)))


@dataclass(frozen=True)
class Points:
    """Weighted values of f, each with the parameter values that go with it."""

    f: Array  # (point, row), or (point, function, row) for a likelihood that takes that
    values: Array  # (point, parameter), or (1, parameter) if they all have the same
    weights: Array  # (point,)


@lru_cache(maxsize=8)
def _shuffled(size: int) -> Array:
    """A fixed order, whose first entries are a fair sample. Every nth point of a lattice would not be."""
    return np.random.default_rng(0).permutation(size)


def invert(
    cdf_at: Callable[[Array, Array], Array],
    p: float,
    y: Array,
    slope: Array,
    whole: bool = False,
    first_gap: float = LAST_GAP,
) -> tuple[Array, Array]:
    """The least y, a `whole` number or any, at which `cdf_at(y, rows)` reaches p; and the last slope.

    It takes secants on the scale of normal scores, kept inside a bracket, and each row stops by itself.
    `y` is a first value, and `slope` the change of y for each unit of normal score.
    """
    result = np.empty(len(y))
    last_slope = np.empty(len(y))
    rows = np.arange(len(y))
    high = np.full(len(y), np.inf)
    low = -high
    last_y = last_gap = np.full(len(y), np.nan)
    for step in range(MOST_STEPS):
        if whole:
            y = np.clip(np.floor(y), low + 1, high - 1)
        cdf = cdf_at(y, rows)
        gap = ndtri(np.clip(cdf, 1e-15, 1 - 1e-15)) - ndtri(p)
        low = np.where(cdf >= p, low, y)
        high = np.where(cdf >= p, y, high)
        if step:  # where the cdf is flat, the steps lengthen by degrees
            secant = (y - last_y) / (gap - last_gap)
            slope = np.where(secant > 0, np.minimum(secant, MOST_GROWTH * slope), MOST_GROWTH * slope)
        new = y - gap * slope
        result[rows] = high if whole else np.clip(new, low, high)
        last_slope[rows] = slope
        going = np.isfinite(gap) & (high - low > np.maximum(whole, 1e-14 * np.abs(y)))
        if not whole:
            going &= np.abs(gap) > (LAST_GAP if step else first_gap)
        if not going.any():
            break
        is_outside = (new <= low) | (new > high)
        halve = np.isfinite(high - low) & (is_outside | ((step + 1) % HALVING_EVERY == 0))
        last_y = y[going]
        last_gap = gap[going]
        y = np.where(halve, (low + high) / 2, new)[going]
        rows, low, high, slope = (each[going] for each in (rows, low, high, slope))
    return result, last_slope


class Response(Distribution):
    """For any likelihood. A draw's parameters and latent functions go with one another, so every draw has points."""

    def __init__(self, observations: Observations, normals: Normals) -> None:
        self.observations = observations
        self.likelihood = observations.likelihood
        self.normals = normals
        self._fineness = 1 if self.likelihood.discrete else CONTINUOUS_POINTS

    def moments(self) -> tuple[Array, Array]:
        means, variances = self._moments_by_draw()
        if not self.likelihood.mean_is_latent:
            return pooled_if_stable(means, variances)
        mean, variance = pooled(means, variances)
        if self.observations.stacked:  # the mean is f itself, but another function may give the variance a heavy tail
            _, within_draws = pooled_if_stable(np.zeros(variances.shape), variances)
            variance = np.where(np.isfinite(within_draws), variance, np.nan)
        return mean, variance

    def _moments_by_draw(self) -> tuple[Array, Array]:
        observations = self.observations
        normals = self.normals
        of_f = observations.own(normals.mean), observations.own(normals.variance)
        if closed := self.likelihood.averaged_moments(*of_f, **observations.arguments(normals.values)):
            return closed

        def given_f(f: Array, rows: Array) -> tuple[Array, Array]:
            arguments = observations[rows].arguments(normals.values)
            mean, variance = self.likelihood.moments(observations.own(f), **arguments)
            return np.asarray(mean), np.asarray(variance)

        return joint_moments_by_draw(given_f, normals.mean, normals.variance)

    def _points(self, count: int, most: int | None = None) -> Points:
        """About `count` points, or a fair sample of `most` of them."""
        mean = self.normals.mean
        variance = self.normals.variance
        scores = normal_scores(*mean.shape[:2], count)
        size = scores[..., 0].size
        draw, place = np.divmod(np.arange(size) if most is None else _shuffled(size)[:most], scores.shape[1])
        f = mean[draw] + np.sqrt(variance[draw]) * scores[draw, place][..., None]
        return Points(self.observations.own(f), self.normals.values[draw], np.full(len(draw), 1 / len(draw)))

    def _fine_points(self, count: int) -> Points:
        is_costly = self.likelihood.cdf_terms > 1
        return self._points(count * self._fineness, count // COSTLY_SHARE if is_costly else None)

    def _cdfs(self, y: Array, points: Points, rows: Array) -> Array:
        """(point, row)."""
        return self.likelihood.cdf(y, points.f[..., rows], **self.observations[rows].arguments(points.values))

    def _cdf(self, points: Points, y: Array, rows: Array) -> Array:
        return points.weights @ self._cdfs(y, points, rows)

    def exceeds(self, threshold: Array) -> Array:
        y = np.floor(threshold) if self.likelihood.discrete else threshold
        points = self._fine_points(FEWEST_POINTS)
        return np.clip(1 - self._cdf(points, y, np.arange(points.f.shape[-1])), 0, 1)

    def _cdf_near(self, p: float, rough: Points, points: Points, y: Array, rows: Array) -> Array:
        """The cdf at y. It is precise only where it is near p, and elsewhere on the right side of p."""
        terms = self._cdfs(y, rough, rows)
        cdf = terms.mean(0)
        error = terms.std(0) / np.sqrt(len(terms)) + 1 / len(terms)  # the last is for rare points that were missed
        near = np.abs(cdf - p) < ROUGH_ERRORS * error
        if near.any():
            cdf[near] = self._cdf(points, y[near], rows[near])
        return cdf

    def _guess(self, p: float, rough: Points) -> tuple[Array, Array]:
        """A first value of the quantile, and the change of y for each unit of normal score near it."""
        moments = self.likelihood.moments(rough.f, **self.observations.arguments(rough.values))
        means, variances = (np.sort(each, axis=0) for each in np.broadcast_arrays(*moments))
        low, middle, high = means[np.searchsorted(rough.weights.cumsum(), [0.05, 0.5, 0.95])]
        spread = (high - middle if p > 0.5 else middle - low) / ndtri(0.95)
        sd = np.sqrt(variances[len(variances) // 2])
        sd = np.where(np.isfinite(sd), sd, 1e-3 * np.abs(middle) + high - low)
        slope = np.minimum(np.hypot(spread, sd), LARGEST) + 1e-300
        return np.minimum(middle, LARGEST) + ndtri(p) * slope, slope

    def quantile(self, p: float) -> Array:
        count = points_for(p) * self._fineness
        points = self._fine_points(points_for(p))
        rough = self._points(count, ROUGH_POINTS)
        if self.likelihood.discrete:
            return invert(partial(self._cdf_near, p, rough, points), p, *self._guess(p, rough), whole=True)[0]
        if not self.likelihood.support.is_signed:
            return self._bounded_quantile(p, rough, points)
        y, slope = invert(partial(self._cdf, rough), p, *self._guess(p, rough), first_gap=FIRST_GAP)
        return y if rough is points else invert(partial(self._cdf, points), p, y, slope)[0]

    def _bounded_quantile(self, p: float, rough: Points, points: Points) -> Array:
        """For amounts and shares. The search is on their log or logit, among the responses that are above zero."""
        support = self.likelihood.support
        quantiles = np.zeros(points.f.shape[-1])
        rows = np.arange(len(quantiles))
        at_zero = self._cdf(points, quantiles, rows) if support.has_zero else np.zeros(len(rows))
        rows = rows[at_zero < p]
        if not len(rows):
            return quantiles
        score = ndtri((p - at_zero[rows]) / (1 - at_zero[rows]))  # which differs by row

        def gaps_at(some: Points) -> Callable[[Array, Array], Array]:
            """Gives a cdf that is shifted in normal scores, so as to be 1/2 at each row's quantile."""
            zeros = self._cdf(some, quantiles[rows], rows) if support.has_zero else np.zeros(len(rows))

            def shifted(x: Array, places: Array) -> Array:
                y = support.from_line(np.clip(x, -FURTHEST_LOG, FURTHEST_LOG))
                share = (self._cdf(some, y, rows[places]) - zeros[places]) / (1 - zeros[places])
                share = np.where(np.abs(x) < FURTHEST_LOG, share, x > 0)
                return ndtr(ndtri(np.clip(share, 1e-15, 1 - 1e-15)) - score[places])

            return shifted

        centre, spread = self._on_the_line(rough)
        x, slope = invert(gaps_at(rough), 0.5, centre[rows] + score * spread[rows], spread[rows], first_gap=FIRST_GAP)
        if rough is not points:
            x, _ = invert(gaps_at(points), 0.5, x, slope)
        quantiles[rows] = support.from_line(x)
        return quantiles

    def _on_the_line(self, rough: Points) -> tuple[Array, Array]:
        """About the centre and the spread of the log or logit of a response."""
        means, variances = self.likelihood.moments(rough.f, **self.observations.arguments(rough.values))
        line = np.clip(self.likelihood.support.to_line(np.asarray(means)), -FURTHEST_LOG, FURTHEST_LOG)
        scatter = np.nan_to_num(np.median(np.log1p(variances / np.square(means)), axis=0), nan=1.0, posinf=1.0)
        return np.median(line, axis=0), np.sqrt(line.var(0) + scatter) + 1e-12


class NodalResponse(Response, ABC):
    """One function with few parameters, so that some hundred weighted nodes can stand for all the draws."""

    @property
    @abstractmethod
    def _nodes(self) -> Points:
        """As fine as `FEWEST_POINTS`."""

    def moments(self) -> tuple[Array, Array]:
        link = self.likelihood.mean_link
        if link is None or not link.gives_probabilities:  # nodes would miss the tail of a mean that has no bound
            return super().moments()
        nodes = self._nodes
        moments = self.likelihood.moments(nodes.f, **self.observations.arguments(nodes.values))
        means, variances = np.broadcast_arrays(*moments)
        mean = nodes.weights @ means
        return mean, nodes.weights @ (np.square(means - mean) + variances)


class StratifiedResponse(NodalResponse):
    """The draws go in strata by the likelihood's parameters, and a few dozen nodes stand for each."""

    @cached_property
    def _nodes(self) -> Points:
        normals = self.normals
        slots = [self.observations.slots[name] for name in self.observations.sampled]
        strata = _strata(normals.values[:, slots].tobytes(), len(slots))
        parts = []
        for place, (draws, node) in enumerate(strata):
            mixture = NormalMixture(normals.mean[draws, 0], normals.variance[draws, 0])
            # Each has other edges, so that together they are as fine as one whole rule.
            f, weights = mixture.nodes(SORTED_POINTS * FEWEST_POINTS // len(strata), slice(place, None, len(strata)))
            parts.append((f, normals.values[np.full(len(f), node)], weights * len(draws) / len(normals.values)))
        return Points(*map(np.concatenate, zip(*parts, strict=True)))

    def _fine_points(self, count: int) -> Points:
        """A far tail may come from a few draws of a parameter, which strata would miss."""
        return self._nodes if count <= FEWEST_POINTS else super()._fine_points(count)


@lru_cache(maxsize=4)
def _strata(values: bytes, parameters: int) -> list[Stratum]:
    """Of the draws (draw, parameter), which are the same for every piece of a prediction."""
    draws = np.frombuffer(values).reshape(-1, parameters)
    scores = ndtri((draws.argsort(0).argsort(0) + 0.5) / len(draws))
    return balanced_strata(scores, scores, STRATA[parameters])


class FixedResponse(NodalResponse):
    """A likelihood with no sampled parameter, under which only the margin of f matters."""

    def __init__(self, observations: Observations, normals: Normals) -> None:
        super().__init__(observations, normals)
        self._mixture = NormalMixture(normals.mean[:, 0], normals.variance[:, 0])
        self._rules: dict[int, Points] = {}

    @property
    def _nodes(self) -> Points:
        return self._points(FEWEST_POINTS)

    def _points(self, count: int, most: int | None = None) -> Points:
        if count not in self._rules:
            f, weights = self._mixture.nodes(SORTED_POINTS * count)
            self._rules[count] = Points(f, self.normals.values[:1], weights)
        return self._rules[count]

    def _cdf_near(self, p: float, rough: Points, points: Points, y: Array, rows: Array) -> Array:
        return self._cdf(points, y, rows)
