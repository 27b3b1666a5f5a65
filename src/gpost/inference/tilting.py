"""One row at a time: how its likelihood differs from its Gaussian site, by quadrature over the marginal of f."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from gpost.data.rows import spans
from gpost.inference.observations import Observations
from gpost.spec.base import Array

CHUNK_FLOATS = 2**16  # the nodes of a chunk of rows should stay in the processor's cache
MOST_ALLOWANCE = 0.5  # nats for one row
TRUSTED_SHIFT = 2.5  # sds. A tilted mean further off than this is too near the last node to be believed.
LEAST_SPREAD = 0.1  # of the tilted variance, over the marginal's: the nodes resolve nothing narrower
LEAST_LOG = -200  # keeps subnormal numbers out of the sums
# The least that a site's precision times its marginal variance may be, as a share of the mean over the rows. Where
# curvature changes sign, a high floor keeps the sites smooth in θ.
CONCAVE_FLOOR = 0.02
OTHER_FLOOR = 0.3
MOST_ZOOMS = 10  # each narrows a row's marginal by up to 1 / LEAST_SPREAD in variance
SETTLED_NARROWING = 3  # a site that adds less than this times the precision leaves over half the sd


class Moments(NamedTuple):
    """The marginal of f and the site, each as (..., function, row)."""

    mean: Array
    variance: Array
    target: Array
    precision: Array


class Tilted(NamedTuple):
    """What the ratio of likelihood to site does to each row's marginal."""

    log_mass: Array  # log E[likelihood / site]
    allowance: Array  # about how far a variational log mass is below the true one
    precision: Array  # the change to w that would match it
    slope: Array  # and the change to the slope at the mean


Tilter = Callable[[Array, Moments], Tilted]
"""Takes the parameter values, and the marginals and sites."""


class Matched(NamedTuple):
    target: Array
    precision: Array
    log_mass: Array  # the log of the prior expectation of each row's likelihood


class Rule(NamedTuple):
    """Integrates against a standard normal."""

    nodes: Array  # (node, dimension)
    weights: Array


@cache
def normal_rule(dimensions: int, fine: bool) -> Rule:
    if dimensions == 1 and fine:  # the trapezoid rule, which copes with a likelihood's sharp edge
        nodes = np.linspace(-6, 6, 33)[:, None]
        weights = np.exp(-(nodes[:, 0] ** 2) / 2)
    elif dimensions <= 2:  # Gauss-Hermite on each axis
        points, shares = np.polynomial.hermite_e.hermegauss(9 if fine else 3)
        index = np.indices([len(points)] * dimensions).reshape(dimensions, -1).T
        nodes = points[index]
        weights = shares[index].prod(1)
    else:  # mirrored and whitened, so that the first three moments are exact
        half = ndtri(lattice((24 if fine else 2) * dimensions, dimensions))
        nodes = np.concatenate([half, -half]) @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
        weights = np.ones(len(nodes))
    return Rule(nodes, weights / weights.sum())


def lattice(points: int, dimensions: int) -> Array:
    """Evenly spread points of the unit cube, each coordinate hitting the middle of every one of `points` strata."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (dimensions + 1))  # the generalised golden ratio
    phases = np.outer(np.arange(1, points + 1), ratio ** -np.arange(1.0, dimensions + 1)) % 1
    return (phases.argsort(0).argsort(0) + 0.5) / points


def tilt(
    observations: Observations,
    values: Array,
    moments: Moments,
    fine: bool,
    zoom: bool = False,
    gradient: Array | None = None,
) -> Tilted:
    """Expectation propagation's step where that is safe, and otherwise the variational one.

    EP is safe with a log-concave likelihood, or with a proper prior (`zoom`). The variational log mass can never
    overstate the evidence. The gradient of the total log mass in the likelihood's parameters is added to `gradient`.
    """
    nodes, weights = normal_rule(observations.functions, fine)
    stack = values.shape[:-1]
    rows = len(observations.rows)
    result = Tilted(*np.zeros((2, *stack, rows)), *np.empty((2, *stack, observations.functions, rows)))
    first_moment = weights[:, None] * nodes
    second_moment = weights[:, None] * (nodes**2 - 1)
    for span in spans(rows, max(CHUNK_FLOATS // nodes.size, 64)):
        mean, variance, target, precision = (each[..., None, :, span] for each in moments)
        here = observations if mean.shape[-1] == rows else observations[span]
        sd = np.sqrt(variance)
        f = mean + nodes[:, :, None] * sd
        log_site = -(precision / 2 * (f - target) ** 2).sum(-2)
        ratio = here.log_density(f, values[:, None] if stack else values) - log_site
        peak = ratio.max(-2)
        ratio = np.fmax(ratio - peak[..., None, :], -1e30)

        # Stein's identities give the mean slope and curvature of the log ratio, however far its peak is.
        slope = first_moment.T @ ratio
        curvature = -second_moment.T @ ratio
        if zoom or (fine and observations.likelihood.log_concave):
            mass = np.exp(np.maximum(ratio, LEAST_LOG)) * weights[:, None]
            total = mass.sum(-2)
            mass /= total[..., None, :]
            shift = nodes.T @ mass
            spread = np.maximum((nodes**2).T @ mass - shift**2, LEAST_SPREAD)
            is_trusted = zoom or np.abs(shift).max(-2, keepdims=True) < TRUSTED_SHIFT
            slope = np.where(is_trusted, shift / spread, slope)
            curvature = np.where(is_trusted, 1 / spread - 1, curvature)
            result.log_mass[..., span] = peak + np.log(total)
        else:
            mass = weights[:, None]
            result.log_mass[..., span] = peak + weights @ ratio
            if not fine and observations.functions > 2:  # so few nodes need the score, in which noise is of lower order
                scores = here.scores(f, values[:, None] if stack else values) + precision * (f - target)
                slope = np.einsum("n,...nfr->...fr", weights, scores * sd)
                curvature = -np.einsum("nf,...nfr->...fr", first_moment, scores * sd)
            if fine:
                jensen_gap = np.log(weights @ np.exp(np.maximum(ratio, LEAST_LOG))) - weights @ ratio
                result.allowance[..., span] = np.minimum(jensen_gap, MOST_ALLOWANCE)
        if gradient is not None:
            here.pull(f, values, gradient, mass)
        result.precision[..., span] = curvature / variance[..., 0, :, :]
        result.slope[..., span] = slope / sd[..., 0, :, :]
    return result


def updated(moments: Moments, tilted: Tilted, step: float, share: float = CONCAVE_FLOOR) -> tuple[Array, Array]:
    """Targets and precisions after a damped step. Where w would fall below a floor, only the mean is matched."""
    mean, variance, target, precision = moments
    floor = share * np.maximum((precision * variance).mean(1, keepdims=True), 1e-9) / variance
    change = np.maximum(tilted.precision, floor - precision)
    slope = tilted.slope * (1 + change * variance) / np.maximum(1 + tilted.precision * variance, 0.25)
    new_precision = precision + step * change
    return mean + (precision * (target - mean) + step * slope) / new_precision, new_precision


def match_rows(observations: Observations, values: Array, mean: Array, variance: Array) -> Matched:
    """Match each row alone under its own normal prior (function, row), zooming in on likelihoods that are sharp."""
    target = mean
    precision = 1e-3 / variance  # next to no site
    for _ in range(MOST_ZOOMS):
        inflation = 1 + precision * variance
        moments = Moments(target + (mean - target) / inflation, variance / inflation, target, precision)
        tilted = tilt(observations, values, moments, fine=True, zoom=True)
        log_site_mass = -(np.log(inflation) + precision * (mean - target) ** 2 / inflation).sum(0) / 2
        target, precision = updated(moments, tilted, 1.0)
        if (tilted.precision * moments.variance).max() < SETTLED_NARROWING:
            break
    return Matched(target, precision, tilted.log_mass + log_site_mass)
