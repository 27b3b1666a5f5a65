"""Gaussian sites for other likelihoods, by expectation propagation (EP). They affect speed, never the posterior."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from gpost.covariance.conditional import Conditional, Sites
from gpost.covariance.linalg import Singular
from gpost.covariance.solver import Solver
from gpost.data.rows import spans
from gpost.inference.evidence import Evidence
from gpost.inference.observations import Observations
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters

MANY_ROWS = 2000  # beyond this each row tells little, and a few nodes and a Newton step do as well as EP
HELD_FROM_ROWS = 10_000  # from here a sweep costs so much that the search holds the sites while it climbs
KNOWN_SHARE = 1e-8  # of a site's variance: the marginal variance given to an f that θ alone fixes
MOST_ALLOWANCE = 0.5  # nats for one row
# The least that a site's precision times its marginal variance may be, as a share of the mean over the rows. Where
# curvature changes sign, a high floor keeps the sites smooth in θ.
CONCAVE_FLOOR, OTHER_FLOOR = 0.02, 0.3


@cache
def normal_nodes(dimensions: int, fine: bool) -> tuple[Array, Array]:
    """Nodes (node, dimension) and weights that integrate against a standard normal."""
    if dimensions == 1 and fine:
        nodes = np.linspace(-6, 6, 33)[:, None]
        weights = np.exp(-(nodes[:, 0] ** 2) / 2)
    elif dimensions <= 2:
        points, shares = np.polynomial.hermite_e.hermegauss(9 if fine else 3)
        index = np.indices([len(points)] * dimensions).reshape(dimensions, -1).T
        nodes, weights = points[index], shares[index].prod(1)
    else:
        half = ndtri(lattice((24 if fine else 8) * dimensions, dimensions))
        nodes = np.concatenate([half, -half]) @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
        weights = np.ones(len(nodes))
    return nodes, weights / weights.sum()


def lattice(points: int, dimensions: int) -> Array:
    """Evenly spread points of the unit cube, each coordinate hitting the middle of every one of `points` strata."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (dimensions + 1))  # the generalised golden ratio
    phases = np.outer(np.arange(1, points + 1), ratio ** -np.arange(1.0, dimensions + 1)) % 1
    return (phases.argsort(0).argsort(0) + 0.5) / points


class Tilted(NamedTuple):
    """log E[likelihood / site] for each row, and the changes to w and to the slope at the mean that EP asks for."""

    log_mass: Array
    allowance: Array  # about how far a variational log mass is below the true one
    precision: Array
    slope: Array


def tilt(
    observations: Observations, values: Array, moments: Sequence[Array], fine: bool, zoom: bool = False, out: Any = None
) -> Tilted:
    """`moments` are the marginal mean and variance and the site's target and precision, each (..., function, row).

    EP is only safe with a log-concave likelihood or a proper prior (`zoom`). Otherwise the step and the log mass
    are the variational ones, which can never overstate the evidence.
    If `out` is given, the gradient of the total log mass in the likelihood's parameters is added to it.
    """
    nodes, weights = normal_nodes(observations.functions, fine)
    stack, rows = values.shape[:-1], len(observations.rows)
    result = Tilted(*np.zeros((2, *stack, rows)), *np.empty((2, *stack, observations.functions, rows)))
    linear, quadratic = weights[:, None] * nodes, weights[:, None] * (nodes**2 - 1)
    for span in spans(rows, max(2**16 // nodes.size, 64)):
        mean, variance, target, precision = (each[..., None, :, span] for each in moments)
        here, sd = observations if mean.shape[-1] == rows else observations[span], np.sqrt(variance)
        f = mean + nodes[:, :, None] * sd
        ratio = here.log_density(f, values[:, None] if stack else values) + (precision / 2 * (f - target) ** 2).sum(-2)
        peak = ratio.max(-2)
        ratio = np.fmax(ratio - peak[..., None, :], -1e30)
        # Stein's identities give the mean slope and curvature of the log ratio, however far its peak is.
        slope, curvature = linear.T @ ratio, -quadratic.T @ ratio
        if zoom or (fine and observations.likelihood.log_concave):
            mass = np.exp(np.maximum(ratio, -200)) * weights[:, None]
            total = mass.sum(-2)
            mass /= total[..., None, :]
            shift = nodes.T @ mass
            spread = np.maximum((nodes**2).T @ mass - shift**2, 0.1)
            near = zoom or np.abs(shift).max(-2, keepdims=True) < 2.5
            slope, curvature = np.where(near, shift / spread, slope), np.where(near, 1 / spread - 1, curvature)
            result.log_mass[..., span] = peak + np.log(total)
        else:
            mass, result.log_mass[..., span] = weights[:, None], peak + weights @ ratio
            if fine:
                gap = np.log(weights @ np.exp(np.maximum(ratio, -200))) - weights @ ratio
                result.allowance[..., span] = np.minimum(gap, MOST_ALLOWANCE)
        if out is not None:
            here.pull(f, values, out, mass)
        result.precision[..., span], result.slope[..., span] = (
            curvature / variance[..., 0, :, :],
            slope / sd[..., 0, :, :],
        )
    return result


def updated(moments: Sequence[Array], tilted: Tilted, step: float, share: float = CONCAVE_FLOOR) -> tuple[Array, Array]:
    """The sites after a damped step. Where curvature is negative, w stops at a floor and the mean is still matched."""
    mean, variance, target, precision = moments
    floor = share * np.maximum((precision * variance).mean(1, keepdims=True), 1e-9) / variance
    change = np.maximum(tilted.precision, floor - precision)
    slope = tilted.slope * (1 + change * variance) / np.maximum(1 + tilted.precision * variance, 0.25)
    new_precision = precision + step * change
    return mean + (precision * (target - mean) + step * slope) / new_precision, new_precision


def match_rows(observations: Observations, values: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """Match each row alone under its own normal prior (function, row), zooming in on likelihoods that are sharp.

    Returns the sites' targets and precisions, and the log of the prior expectation of each row's likelihood.
    """
    target, precision = mean, 1e-3 / variance
    for _ in range(10):
        inflation = 1 + precision * variance
        moments = target + (mean - target) / inflation, variance / inflation, target, precision
        tilted = tilt(observations, values, moments, fine=True, zoom=True)
        log_mass = tilted.log_mass - (np.log(inflation) + precision * (mean - target) ** 2 / inflation).sum(0) / 2
        target, precision = updated(moments, tilted, 1.0)
        if (tilted.precision * moments[1]).max() < 3:
            break
    return target, precision, log_mass


class Sweep(NamedTuple):
    conditional: Conditional
    sites: list[Sites]
    moments: list[Array]
    tilted: Tilted
    value: float  # the approximate log evidence


class Propagation(Evidence):
    """EP's approximation to the evidence. Each call refits the sites, starting from the last ones."""

    def __init__(self, parameters: Parameters, solver: Solver, observations: Observations, start: Any) -> None:
        self.parameters, self.solver, self.observations = parameters, solver, observations
        self.precise = {observations.slots[name]: 4 / len(observations.rows) for name in observations.sampled}
        self.fine = len(observations.rows) <= MANY_ROWS
        self.start, self.best = (start[0], start[1], solver.absorb(*start)), -np.inf
        self.last: tuple[Array, float, Sweep] | None = None

    def _sweep(self, values: Array, target: Array, precision: Array, sites: list[Sites]) -> Sweep:
        conditional = self.solver.condition(values, sites)
        mean, variance = conditional.marginals()
        # Where every coefficient is a parameter, f has no variance, and differences across it would be rounding.
        variance = np.where(variance > 1e-200, variance, KNOWN_SHARE / precision)
        moments = [self.observations.unflatten(each) for each in (mean, variance, target, precision)]
        tilted = tilt(self.observations, values, moments, self.fine)
        value = conditional.log_evidence + tilted.log_mass.sum()
        return Sweep(conditional, sites, moments, tilted, value if np.isfinite(value + tilted.slope.sum()) else -np.inf)

    def settle(self, values: Array, tolerance: float = 0.06) -> Sweep:
        """Sweep until the marginals move by less than `tolerance` of their sd."""
        if self.last and np.array_equal(values, self.last[0]) and tolerance >= self.last[1]:
            return self.last[2]
        now, step, last = self._sweep(values, *self.start), 0.8 if self.fine else 1.0, np.inf
        floor = CONCAVE_FLOOR if self.observations.likelihood.log_concave else OTHER_FLOOR
        is_bound = not (self.fine and self.observations.likelihood.log_concave)
        if now.value == -np.inf:
            raise Singular
        for _ in range(25):
            target, precision = (each.ravel() for each in updated(now.moments, now.tilted, step, floor))
            try:
                new = self._sweep(values, target, precision, self.solver.absorb(target, precision))
            except Singular:
                new = now._replace(value=-np.inf)
            if new.value == -np.inf or (is_bound and new.value < now.value - 0.5):
                if (step := step / 3) < 0.02:
                    break
                continue
            (mean, variance), (old_mean, old_variance) = new.moments[:2], now.moments[:2]
            moves = (mean - old_mean) ** 2 / variance + np.log(variance / old_variance) ** 2 / 2
            now, change = new, np.sqrt(moves.mean()) / step
            if change < tolerance:
                break
            step, last = max(step * 0.6, 0.15) if change > last else min(1.2 * step, max(step, 0.8)), change
        if now.value > self.best - 50:  # sites from a hopeless θ would be a poor start for the next
            self.start, self.best = (
                (now.moments[2].ravel(), now.moments[3].ravel(), now.sites),
                max(self.best, now.value),
            )
        self.last = values, tolerance, now
        return now

    def near(self, theta: Array) -> Evidence:
        if len(self.observations.rows) < HELD_FROM_ROWS:
            return self
        try:
            return HeldSites(self, self.settle(self.parameters.values(theta)))
        except Singular:
            return self

    def condition(self, values: Array) -> Conditional:
        return self.settle(values).conditional

    def precisions(self, values: Array) -> Array:
        return self.settle(values).moments[3].sum(1)

    def _value(self, values: Array, out: Array) -> float:
        sweep = self.settle(values)
        sweep.conditional.evidence_gradient(out)  # at a fixed point the sites add no gradient
        if self.observations.sampled:
            tilt(self.observations, values, sweep.moments, self.fine, out=out)
        return sweep.value


class HeldSites(Evidence):
    """EP's evidence with the sites of one sweep, and so with no more work on the rows than the likelihood's own."""

    def __init__(self, propagation: Propagation, sweep: Sweep) -> None:
        self.parameters, self.solver = propagation.parameters, propagation.solver
        self.observations, self.sweep = propagation.observations, sweep

    def _value(self, values: Array, out: Array) -> float:
        conditional, tilted = self.solver.condition(values, self.sweep.sites), self.sweep.tilted
        conditional.evidence_gradient(out)
        if self.observations.sampled:
            tilted = tilt(self.observations, values, self.sweep.moments, False, out=out)
        return conditional.log_evidence + tilted.log_mass.sum()
