"""Joint draws from a covariance matrix of new rows."""

import numpy as np
from numpy.random import Generator

from gpost.covariance import linalg
from gpost.covariance.processes import Process
from gpost.covariance.query import Query
from gpost.covariance.resources import require_memory
from gpost.spec.base import Array

# Of the prior variance, what a joint draw may leave undrawn. A slope's differences carry more rounding.
UNDRAWN_SHARE, UNDRAWN_SHARE_OF_SLOPE = 1e-9, 1e-6


def require_joint(rows: int) -> None:
    remedy = "Ask for fewer rows, or use predict for the mean, sd and interval at each."
    require_memory(6.0 * rows**2, f"Joint draws at {rows:,} rows", remedy)


def draw_normal(covariance: Array, tolerance: float, rng: Generator, draws: tuple[int, ...] = ()) -> Array:
    root = linalg.semidefinite_root(covariance, tolerance)
    return rng.standard_normal((*draws, root.shape[1])) @ root.T


def undrawn_variance(query: Query, prior_covariance: Array) -> float:
    share = UNDRAWN_SHARE_OF_SLOPE if query.derivative else UNDRAWN_SHARE
    return share * float(prior_covariance.diagonal().max(initial=0))


def draw_prior(
    query: Query,
    process: Process,
    values: Array,
    rng: Generator,
    known: Array | None = None,
    draws: tuple[int, ...] = (),
) -> Array:
    """A draw of the process, less its loadings `known` (weight, row) on some standard normal weights."""
    require_joint(len(query.rows))
    covariance = np.array(query.covariance(process, values))
    tolerance = undrawn_variance(query, covariance)
    return draw_normal(covariance if known is None else covariance - known.T @ known, tolerance, rng, draws)
