"""Means and variances of functions of f that can grow without bound, such as the rate of a count.

E exp(f) is the mean over θ of exp(m + v / 2). Where the posterior of v has a heavy tail that mean is infinite, and
an average of draws is whatever the largest of them happens to be. Such an average is given as NaN.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from gpost.spec.base import Array

# The Gauss-Hermite orders that integrate exp(2f) to a thousandth, each with the largest sd of f for which it does.
ORDERS = ((4, 0.35), (9, 1.0), (40, np.inf))

# Limits on the Monte Carlo error of an average, as a share of it. The sd's error is half that of the variance.
MEAN_ERROR = 0.1
VARIANCE_ERROR = 0.2
HOPELESS_ERROR = 0.5  # one draw is about half of the sum
HEAVY_TAIL = 0.7  # the Pareto shape from which more draws hardly help (Vehtari and others 2024)
# In a short run any average has a large error. So the largest term must also be this many times an ordinary one,
# or for a variance the square of that.
OUTLYING = 25.0
FEWEST_DRAWS = 4  # that can be parted into a tail and the rest


@cache
def _hermite_rule(order: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    return nodes, weights / weights.sum()


def moments_by_draw(
    given_f: Callable[[Array, Array], tuple[Array, Array]], means: Array, variances: Array
) -> tuple[Array, Array]:
    """The mean and variance (draw, row) of a quantity under each normal of f.

    `given_f(f, rows)` is the quantity's mean and variance at f (draw, row), for the rows at those positions.
    """
    sds = np.sqrt(variances)
    choice = np.searchsorted([reach for _, reach in ORDERS[:-1]], sds.max(0))
    result = np.empty((2, *means.shape))
    for place in np.unique(choice):
        rows = np.flatnonzero(choice == place)
        mean = means[:, rows]
        sd = sds[:, rows]
        centre = given_f(mean, rows)[0]  # taken out, so that the squares keep their digits
        shift = np.zeros(mean.shape)  # E[value − centre]
        square = np.zeros(mean.shape)  # E[(quantity − centre)²]
        for node, weight in zip(*_hermite_rule(ORDERS[place][0]), strict=True):
            value, variance = given_f(mean + node * sd, rows)
            gap = value - centre
            shift += weight * gap
            square += weight * (gap**2 + variance)
        result[:, :, rows] = centre + shift, np.maximum(square - shift**2, 0)
    return result[0], result[1]


def joint_moments_by_draw(
    given_f: Callable[[Array, Array], tuple[Array, Array]], means: Array, variances: Array
) -> tuple[Array, Array]:
    """`moments_by_draw` for independent normals (draw, function, row), by integrating one function at a time."""

    def given_first(first: Array, rows: Array) -> tuple[Array, Array]:
        if means.shape[1] == 1:
            return given_f(first[:, None], rows)

        def given_rest(rest: Array, some: Array) -> tuple[Array, Array]:
            return given_f(np.concatenate([first[:, None, some], rest], axis=1), rows[some])

        return joint_moments_by_draw(given_rest, means[:, 1:, rows], variances[:, 1:, rows])

    return moments_by_draw(given_first, means[:, 0], variances[:, 0])


def pooled(means: Array, variances: Array | float) -> tuple[Array, Array]:
    """The mean and variance of a mixture, from those (draw, row) of its parts."""
    mean = means.mean(0)
    return mean, ((means - mean) ** 2 + variances).mean(0)


def pooled_if_stable(means: Array, variances: Array) -> tuple[Array, Array]:
    """`pooled`, with NaN for a moment that a few draws decide."""
    mean = means.mean(0)
    squares = (means - mean) ** 2 + variances
    no_mean = _dominated(np.abs(means), MEAN_ERROR, power=1)
    no_variance = no_mean | _dominated(squares, VARIANCE_ERROR, power=2)
    return np.where(no_mean, np.nan, mean), np.where(no_variance, np.nan, squares.mean(0))


def _dominated(terms: Array, limit: float, power: int) -> Array:
    """For each row, whether the average of `terms` (draw, row), each a `power` of the quantity, rests on a few."""
    draws = len(terms)
    total = terms.sum(0)
    dominated = ~np.isfinite(total)
    if draws < FEWEST_DRAWS:
        return dominated
    shares = terms / np.maximum(total, 1e-300)
    error = np.sqrt(np.maximum(np.einsum("ij,ij->j", shares, shares) - 1 / draws, 0))
    doubtful = np.flatnonzero(error > limit)
    ordinary, tail = np.split(np.sort(shares[:, doubtful], axis=0), [-int(np.sqrt(draws))])
    shape = np.log(tail / ordinary[-1]).mean(0)  # Hill's (1975) estimate
    heavy = (error[doubtful] > HOPELESS_ERROR) | (shape > power * HEAVY_TAIL)
    dominated[doubtful] = heavy & (tail[-1] > OUTLYING**power * ordinary.mean(0))
    return dominated
