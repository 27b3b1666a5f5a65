"""Randomised quantile residuals (Dunn and Smyth 1996), of each row against its prediction from the other rows.

Under a right model each is standard normal, whatever the likelihood. They are not independent: each row helps to
predict its neighbours, and so theirs lean apart. `simulated` gives residuals with that dependence.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import ndtr, ndtri

from gpost.covariance.query import Query
from gpost.data.rows import Rows
from gpost.inference.observations import Observations
from gpost.posterior.cavities import cavities
from gpost.posterior.mixtures import spread_points
from gpost.posterior.normals import Normals, normals_at
from gpost.posterior.predictive import noise_variance
from gpost.posterior.record import Posterior
from gpost.posterior.subsets import representative
from gpost.solvers.base import Chosen, Sites
from gpost.spec.base import Array

SEED = 0x7265_7369  # not one that simulated data are likely to share, which would put a pattern in the residuals
THETAS = 32  # a balanced subset of at most so many draws. One row hardly moves θ, so they are not reweighted.
FEW_THETAS = 8  # from MANY_ROWS on
MANY_ROWS = 1000
LOW_LEVERAGE = 0.05  # below it, f is much better known than a response is
POINTS = 4096  # of f, for a row's cdf
FEW_POINTS = 64  # at low leverage
SMALLEST_TAIL = 1e-16  # which puts the largest residual at 8.2
LEAST_PRECISION = 1e-8
VAGUE = 1e-4  # sites so much weaker than the rows' leave the prior as it is, in all that residuals can show


class Residuals(NamedTuple):
    values: Array
    predicted: Array  # the mean of the first latent function at each row, given the other rows
    leverage: float  # the rows' average


def _cdf(observations: Observations, normals: Normals, points: int, floor: float) -> Callable[[Array], Array]:
    """Each row's probability of a response of at most y. Labels count in their order."""
    likelihood = observations.likelihood
    if likelihood.conjugate:
        sd = np.sqrt(normals.variance[:, 0] + noise_variance(observations, normals.values) + floor**2)
        return lambda y: ndtr((y - normals.mean[:, 0]) / sd).mean(0)
    f = spread_points(normals.mean, normals.variance, points)
    values = normals.values[:, None]
    if not likelihood.labelled:
        return lambda y: likelihood.cdf(y, observations.own(f), **observations.arguments(values)).mean((0, 1))
    shares = observations.mean(f, values).mean((0, 1))
    by_label = shares if likelihood.per_class else np.array([1 - shares, shares])
    return lambda y: np.sum(by_label, axis=0, where=np.arange(len(by_label))[:, None] <= y)


def _from_normals(
    posterior: Posterior, rows: Rows, pieces: Iterator[Normals], leverage: Array, rng: Generator
) -> Residuals:
    low, high, predicted = np.empty((3, len(rows)))
    floor = posterior.assembly.noise_floor if posterior.model.conjugate else 0.0
    for normals in pieces:
        observations = posterior.assembly.observations(rows[normals.rows]).once
        points = FEW_POINTS if leverage[normals.rows].max() < LOW_LEVERAGE else POINTS
        cdf = _cdf(observations, normals, points, floor)
        own = observations.rows
        low[normals.rows], high[normals.rows] = observations.likelihood.cdf_range(own.y, cdf, own.known)
        predicted[normals.rows] = normals.mean[:, 0].mean(0)
    uniform = np.clip(low + rng.random(len(rows)) * (high - low), SMALLEST_TAIL, 1 - SMALLEST_TAIL)
    return Residuals(ndtri(uniform), predicted, float(leverage.mean()))


def residuals(posterior: Posterior, positions: Array, rng: Generator) -> Residuals:
    """At some training rows."""
    rows = posterior.data.require_rows("A residual")[positions]
    values = posterior.values[representative(posterior, THETAS if posterior.data.size < MANY_ROWS else FEW_THETAS)]
    each = list(cavities(posterior, positions, values))
    mean, variance = np.stack([cavity.without for cavity in each], axis=1)
    leverage = np.mean([cavity.leverage for cavity in each], axis=0)
    order = np.argsort(leverage)  # so that a few rows of high leverage do not cost all the rest their shortcut
    normals = Normals(order, values, mean[..., order], variance[..., order])
    return _from_normals(posterior, rows, normals.pieces(), leverage, rng)


def of_many_rows(posterior: Posterior, query: Query, rng: Generator) -> Residuals:
    """At training rows that are so many that leaving one out would change nothing."""
    pieces = normals_at(posterior, query, FEW_THETAS)
    return _from_normals(posterior, query.rows, pieces, np.zeros(len(query.rows)), rng)


def simulated(posterior: Posterior, positions: Array, count: int, rng: Generator) -> Array:
    """(count, row): the residuals of data sets drawn from the model at a typical θ, with Gaussian sites as noise."""
    assembly = posterior.assembly
    rows = posterior.data.require_rows("A residual")
    distances = np.square(posterior.flat.theta - np.median(posterior.flat.theta, axis=0)).sum(1)
    values = posterior.values[distances.argmin()]
    if posterior.model.conjugate:
        precision = assembly.precision(rows) * posterior.evidence.scale(values)
    else:
        precision = np.maximum(assembly.propagation().converge(values).sites[0].precision, LEAST_PRECISION)
    solver = assembly.solver_of_rows.members[0]
    prior = solver.prior(values)
    vague = solver.condition(prior, solver.absorb(np.full(len(rows), solver.function.level), VAGUE * precision))
    chosen = Chosen(positions, rows[positions])
    result = np.empty((count, len(positions)))
    for line in result:
        _, f = vague.push(rng.standard_normal(solver.z_size))
        target = f + rng.standard_normal(len(rows)) / np.sqrt(precision)
        own = Sites(target[positions], precision[positions])
        without = solver.condition(prior, solver.absorb(target, precision)).leave_one_out(chosen, own).without
        line[:] = (own.target - without.mean) / np.sqrt(without.variance + 1 / own.precision)
    return result
