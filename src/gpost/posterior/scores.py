"""Scores of a fit on held-out rows."""

from typing import Any

import numpy as np
from scipy.special import logsumexp

from gpost.inference.observations import Observations
from gpost.posterior.checks import log_predictive
from gpost.posterior.prediction import pieces
from gpost.posterior.predictive import distribution, spread_points
from gpost.posterior.query import Query
from gpost.posterior.record import Posterior
from gpost.spec.base import Array


def _held_out_densities(fit: Posterior, observations: Observations, values: Array, mean: Array, variance: Array) -> Any:
    """Log densities (point, row) whose mean is the predictive density."""
    if fit.model.conjugate or np.any(variance.mean(0) > 0.1 * mean.var(0)):
        return [log_predictive(observations, *each, fit) for each in zip(values, mean, variance, strict=True)]
    return np.concatenate(observations.log_density(spread_points(mean, variance), values[:, None]))  # narrow normals


def score(posterior: Posterior, query: Query, level: float) -> dict[str, float]:
    """Means over the rows. CRPS uses seeded draws of the response, so the result is the same each time."""
    likelihood, rng = posterior.assembly.likelihood, np.random.default_rng(0)
    terms: dict[str, list[Array]] = {}
    for _, piece in pieces(posterior, query, None):
        observations, values, mean, variance = piece
        y = observations.rows.y
        if likelihood.labelled:
            p = distribution("mean", *piece).moments()[0]
            p = (
                p
                if p.ndim == 2
                else np.array([distribution("mean", observations, values, -mean, variance).moments()[0], p])
            )
            density = np.log(np.maximum(p[y.astype(int), np.arange(len(y))], 1e-300))
            new = {"log_density": density, "log_loss": -density, "accuracy": p.argmax(0) == y}
        else:
            densities = _held_out_densities(posterior, *piece)
            response = distribution("response", *piece)
            f = observations.own(spread_points(mean, variance, 1024))
            draws = np.sort(
                np.concatenate(likelihood.sample(rng, f, **observations.arguments(values[:, None]))), axis=0
            )
            ranks = (2 * np.arange(len(draws)) + 1 - len(draws)) / (len(draws) * (len(draws) - 1))
            new = {
                "log_density": logsumexp(densities, axis=0) - np.log(len(densities)),
                "rmse": (response.moments()[0] - y) ** 2,
                "crps": np.abs(draws - y).mean(0) - ranks @ draws,
                "coverage": (response.quantile((1 - level) / 2) <= y) & (y <= response.quantile((1 + level) / 2)),
            }
        for name, each in new.items():
            terms.setdefault(name, []).append(each)
    return {name: float(np.concatenate(each).mean() ** (0.5 if name == "rmse" else 1)) for name, each in terms.items()}
