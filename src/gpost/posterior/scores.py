"""Scores of a fit on held-out rows."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from gpost.covariance.query import Query
from gpost.data.transforms import Transform
from gpost.inference.learning import LOG_ZERO
from gpost.inference.observations import Observations
from gpost.inference.tilting import match_rows
from gpost.posterior.mixtures import Distribution, spread_points
from gpost.posterior.normals import Normals, normals_at
from gpost.posterior.original import on_scale
from gpost.posterior.prediction import warn_of_unstable
from gpost.posterior.predictive import distribution, noise_variance
from gpost.posterior.record import Posterior
from gpost.spec.base import Array
from gpost.spec.likelihoods.gaussian import normal_log_density

SCORES = ("log_density", "rmse", "crps", "coverage", "log_loss", "accuracy")
NEED_TRUTH = ("rmse", "crps")  # and so cannot be had from a censored response
DENSITY_POINTS = 2048  # from each of two proposals
CRPS_DRAWS = 4096  # for each row
NARROWEST = 1e-10  # the least variance under which a row is matched


def _log_mean(logs: Array) -> Array:
    """Over all but the last axis."""
    logs = logs.reshape(-1, logs.shape[-1])
    highest = np.fmax(logs.max(0), LOG_ZERO)
    return highest + np.log(np.exp(logs - highest).mean(0))  # several times quicker than SciPy's logsumexp


def log_density(observations: Observations, normals: Normals) -> Array:
    """The log of the mean over the draws of ∫ p(y | f) N(f; mean, variance) df, for each row.

    Points of a wide normal would miss a sharp likelihood. So half of the points come from the normal times a
    Gaussian site that resembles the likelihood, and all are weighted as one mixture (Veach and Guibas 1995).
    """
    mean = normals.mean
    variance = normals.variance
    whole = np.maximum(mean.var(0) + variance.mean(0), NARROWEST)
    target, precision, _ = match_rows(observations, np.median(normals.values, axis=0), mean.mean(0), whole)
    inflation = 1 + precision * variance
    log_site_mean = -(np.log(inflation) + precision * (mean - target) ** 2 / inflation).sum(1) / 2
    times_site = target + (mean - target) / inflation, variance / inflation
    # All in one call, so that they share the part of the density that is free of f.
    f = np.concatenate([spread_points(*each, DENSITY_POINTS) for each in [(mean, variance), times_site]], axis=1)
    log_ratio = -(precision * (f - target) ** 2).sum(2) / 2 - log_site_mean[:, None]  # second proposal over first
    log_weight = np.log(2) - np.maximum(log_ratio, 0) - np.log1p(np.exp(-np.abs(log_ratio)))
    return _log_mean(np.fmax(observations.log_density(f, normals.values[:, None]) + log_weight, -np.inf))


def _gaussian_log_density(observations: Observations, normals: Normals, floor: float) -> Array:
    variance = normals.variance[:, 0] + noise_variance(observations, normals.values) + floor**2
    return _log_mean(normal_log_density(observations.rows.y - normals.mean[:, 0], np.sqrt(variance)))


def _crps(observations: Observations, normals: Normals, undone: Transform | None, rng: Generator) -> Array:
    """E|Y − y| − E|Y − Y′| / 2 without bias, from draws of Y.

    It is written as a sum of quantile losses, in which the furthest draw has no weight, however far out it is.
    """
    f = observations.own(spread_points(normals.mean, normals.variance, CRPS_DRAWS))
    draws = observations.likelihood.sample(rng, f, **observations.arguments(normals.values[:, None]))
    y = observations.rows.y
    errors = undone.undo(draws) - undone.undo(y) if undone else draws - y
    gaps = np.sort(np.ascontiguousarray(errors.reshape(-1, f.shape[-1]).T))
    weights = (gaps > 0) - np.linspace(0, 1, gaps.shape[1])
    return 2 * np.where(weights == 0, 0, weights * gaps).mean(1)


def is_point_mass(observations: Observations) -> Array:
    """Whether each response is an exact zero of a likelihood that otherwise has a density."""
    likelihood = observations.likelihood
    return (observations.rows.y == 0) & likelihood.support.has_zero & (not likelihood.discrete)


def log_jacobian(transform: Transform, observations: Observations) -> Array:
    """What each row's log density of T(y) gains as one of y. A probability, as of a censored row, gains nothing."""
    is_censored = observations.likelihood.censoring(observations.rows.known) != 0
    return np.where(is_point_mass(observations) | is_censored, 0, transform.log_jacobian(observations.rows.y))


def _coverage(observations: Observations, response: Distribution, tail: float) -> Array:
    """Whether y is in the interval: if neither tail beyond it is too light, which needs no search for the ends.

    A censored row gets the probability that its true response is.
    """
    likelihood = observations.likelihood
    known = observations.rows.known
    low, high = likelihood.cdf_range(observations.rows.y, lambda y: 1 - response.exceeds(y), known)
    overlap = np.maximum(np.minimum(high, 1 - tail) - np.maximum(low, tail), 0) / np.maximum(high - low, 1e-300)
    return np.where(likelihood.censoring(known) != 0, overlap, (high >= tail) & (low < 1 - tail))


def _label_scores(observations: Observations, normals: Normals) -> dict[str, Array]:
    codes = observations.rows.y.astype(int)
    probabilities, _ = distribution("mean", observations, normals).moments()
    if not observations.likelihood.per_class:
        probabilities = np.array([1 - probabilities, probabilities])
    density = log_density(observations, normals)
    predicted = probabilities.argmax(0)
    return {"predicted": predicted, "log_density": density, "log_loss": -density, "accuracy": predicted == codes}


@dataclass(frozen=True)
class Scoring:
    """How to score held-out rows."""

    level: float
    undone: Transform | None = None  # that of the response, to score on the original scale
    with_interval: bool = False  # whether to find its ends, which the scores do not need

    def by_row(self, posterior: Posterior, query: Query) -> dict[str, Array]:
        """Each row's prediction and scores. CRPS uses seeded draws, so the result is the same each time."""
        rng = np.random.default_rng(0)
        columns: dict[str, Array] = defaultdict(lambda: np.empty(len(query.rows)))
        for normals in normals_at(posterior, query):
            observations = posterior.assembly.observations(query.rows[normals.rows]).once
            if observations.likelihood.labelled:
                found = _label_scores(observations, normals)
            else:
                found = self._number_scores(posterior, observations, normals, rng)
            for name, each in found.items():
                columns[name][normals.rows] = each
        likelihood = posterior.model.likelihood
        if likelihood.is_weighted:
            columns["weight"][:] = likelihood.frequencies(query.rows.known)
        if set(likelihood.once(query.rows.known)) & set(likelihood.observed_arguments):
            columns["censored"][:] = likelihood.censoring(query.rows.known)
            for name in NEED_TRUTH:
                columns[name][columns["censored"] != 0] = np.nan
        return dict(columns)

    def _number_scores(
        self, posterior: Posterior, observations: Observations, normals: Normals, rng: Generator
    ) -> dict[str, Array]:
        y = observations.rows.y
        response = distribution("response", observations, normals)
        if posterior.model.conjugate:
            density = _gaussian_log_density(observations, normals, posterior.assembly.noise_floor)
        else:
            density = log_density(observations, normals)
        tail = (1 - self.level) / 2
        coverage = _coverage(observations, response, tail)
        if self.undone:
            y = self.undone.undo(y)
            response = on_scale(self.undone, "response", observations, normals)
            density += log_jacobian(self.undone, observations)
        mean = response.moments()[0]
        ends = {"lower": response.quantile(tail), "upper": response.quantile(1 - tail)} if self.with_interval else {}
        return {
            "mean": mean,
            **ends,
            "log_density": density,
            "rmse": np.abs(mean - y),
            "crps": _crps(observations, normals, self.undone, rng),
            "coverage": coverage,
        }


def overall(by_row: Mapping[str, Array]) -> dict[str, float]:
    """The mean of each score over the rows, or for the error its root mean square.

    Where rows are censored there is no RMSE or CRPS: the others are no fair sample to take them on.
    """

    def pooled(name: str) -> float:
        power = 2 if name == "rmse" else 1
        return float(np.average(by_row[name] ** power, weights=by_row.get("weight")) ** (1 / power))

    unknown = NEED_TRUTH if _has_censored(by_row) else ()
    return {name: pooled(name) for name in SCORES if name in by_row and name not in unknown}


def _has_censored(by_row: Mapping[str, Array]) -> bool:
    return bool(np.any(by_row.get("censored", 0)))


def warn_if_no_rmse(by_row: Mapping[str, Array]) -> None:
    if "rmse" in by_row and not _has_censored(by_row):
        remedy = "Use the CRPS and the log density"
        warn_of_unstable("mean, and so the RMSE,", np.isnan(by_row["rmse"]), remedy, stacklevel=5)


def score(posterior: Posterior, query: Query, scoring: Scoring) -> dict[str, float]:
    by_row = scoring.by_row(posterior, query)
    warn_if_no_rmse(by_row)
    return overall(by_row)
