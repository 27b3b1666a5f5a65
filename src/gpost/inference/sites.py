"""Sites as a fixed function of θ, which is what makes the map from (θ, z) to f one that a sampler can use."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gpost.covariance.linalg import Singular
from gpost.inference.propagation import Propagation
from gpost.inference.tilting import Moments
from gpost.inference.workers import Workers
from gpost.solvers.base import Pullback, Sites
from gpost.spec.base import Array

TOLERANCE = 0.03  # of EP, in sds: half the search's, since slopes in θ are differences of fitted sites
LABEL_SPAN = 1.7  # sds in an axis under labels, whose chains would otherwise stick at high amplitudes
REGRESSION_SPAN = 2.0  # sds in an axis, where the sites are regressed on θ
REACH = 6.0  # axes from the centre, by which the sites level off

# Under labels, the step of z follows this power of the sites' mean root precision, within these bounds on its log.
STEP_POWER = 1.3
LOG_STEP_BOUNDS = (-2.5, 0.4)


@dataclass(frozen=True)
class Region:
    """A part of the posterior of θ, as a normal."""

    centre: Array
    covariance: Array

    @cached_property
    def axes(self) -> Array:
        """As columns, each one sd long."""
        return np.linalg.cholesky(self.covariance)

    def distance(self, theta: Array) -> float:
        """From the centre, in sds."""
        return float(np.linalg.norm(np.linalg.solve(self.axes, theta - self.centre)))


class FrozenSites:
    """The same at every θ, so the solver digests them once."""

    moving = False

    def __init__(self, propagation: Propagation, theta: Array) -> None:
        sweep = propagation.converge(propagation.parameters.values(theta), TOLERANCE)
        self.moments = sweep.moments
        self.sites = sweep.sites

    def at(self, theta: Array) -> list[Sites]:
        return self.sites

    def pull(self, theta: Array, sites: list[Sites], pullback: Pullback) -> Array | float:
        """The gradient in θ that acts through the sites."""
        return 0.0

    def step_scales(self, thetas: Array) -> Array | float:
        """A factor on the Hamiltonian step at each θ, as (θ, 1)."""
        return 1.0


class Expansion(NamedTuple):
    """The sites' code near one centre: level + shapes(x) · slopes, where x = inverse_axes (θ − centre).

    The code of sites with targets y and precisions w is log √w and then (y − origin) √w, which are nearly linear in θ.
    """

    centre: Array
    inverse_axes: Array
    origin: Array
    level: Array
    slopes: Array

    def code(self, theta: Array) -> Array:
        return np.vecmat(_shapes(np.matvec(self.inverse_axes, theta - self.centre)), self.slopes) + self.level


def _shapes(x: Array) -> Array:
    """An odd and an even function of each coordinate: near the centre a line and a parabola, then two lines."""
    x = REACH * np.tanh(x / REACH)
    return np.concatenate([x, np.sqrt(1 + 4 * x * x) - 1], -1)


def _moments_at(propagation: Propagation, theta: Array) -> Moments:
    moments = propagation.converge(propagation.parameters.values(theta), TOLERANCE).moments
    return Moments(*(each.ravel() for each in moments))


def _moments_beside(propagation: Propagation, theta: Array) -> Moments | None:
    """On a copy, so that each θ starts from the same sites wherever it is computed."""
    try:
        return _moments_at(copy(propagation), theta)
    except Singular:
        return None


def _origin(propagation: Propagation, central: Moments) -> Array:
    """Labels fix no location, and their f grows with the amplitude. Other responses pin f near its mean."""
    return central.mean * (not propagation.observations.likelihood.labelled)


def _encoded(target: Array, precision: Array, origin: Array) -> Array:
    return np.concatenate([np.log(precision) / 2, (target - origin) * np.sqrt(precision)])


def regress(propagation: Propagation, region: Region, thetas: Array, sites: Array) -> Expansion:
    """To EP's `sites` at some typical θ. With many axes those lie far out, where steps along each mislead."""
    origin = _origin(propagation, _moments_at(propagation, region.centre))
    codes = np.array([_encoded(target, precision, origin) for target, precision in sites])
    inverse_axes = np.diag(region.covariance.diagonal() ** -0.5) / REGRESSION_SPAN
    shapes = _shapes((thetas - region.centre) @ inverse_axes)
    gaps = shapes - shapes.mean(0)
    slopes = np.linalg.solve(gaps.T @ gaps + np.eye(len(gaps.T)), gaps.T @ codes)  # a ridge of about one point
    return Expansion(region.centre, inverse_axes, origin, codes.mean(0) - shapes.mean(0) @ slopes, slopes)


def expand(propagation: Propagation, region: Region, workers: Workers) -> Expansion:
    """Through EP's sites at the centre, and at the centre ± each axis."""
    labelled = propagation.observations.likelihood.labelled
    centre = region.centre
    axes = (LABEL_SPAN if labelled else 1.0) * region.axes

    central = _moments_at(propagation, centre)
    origin = _origin(propagation, central)
    level = _encoded(central.target, central.precision, origin)
    jobs = [partial(_moments_beside, propagation, theta) for theta in np.r_[centre + axes.T, centre - axes.T]]
    beside = workers.map(jobs, len(jobs) * propagation.gradient_operations(centre), "fitting sites")
    ends = [level if moments is None else _encoded(moments.target, moments.precision, origin) for moments in beside]
    above, below = np.reshape(ends, (2, len(centre), len(level)))
    odd_and_even = np.r_[above - below, above + below - 2 * level] / 2
    slopes = odd_and_even / _shapes(np.ones(len(centre)))[:, None]
    return Expansion(centre, np.linalg.inv(axes), origin, level, slopes)


class MovingSites(FrozenSites):
    """Sites that follow θ, by the expansion of the nearest region."""

    moving = True

    def __init__(self, propagation: Propagation, expansions: Sequence[Expansion]) -> None:
        self.solver = propagation.solver
        self.tilter = propagation.tilter
        self.labelled = propagation.observations.likelihood.labelled
        self.expansions = list(expansions)
        self.stacked = Expansion(*(np.array(field) for field in zip(*self.expansions, strict=True)))

    def _nearest(self, theta: Array) -> Expansion:
        """For a stack of θ, a stack of expansions."""
        if len(self.expansions) == 1:
            return self.expansions[0]
        x = np.matvec(self.stacked.inverse_axes, theta[..., None, :] - self.stacked.centre)
        nearest = np.square(x).sum(-1).argmin(-1)
        return Expansion(*(field[nearest] for field in self.stacked))

    def at(self, theta: Array) -> list[Sites]:
        return self.solver.absorb(*self.decoded(theta))

    def decoded(self, theta: Array) -> tuple[Array, Array]:
        """The targets and the precisions, with the functions end to end."""
        expansion = self._nearest(theta)
        code = expansion.code(theta)
        rows = expansion.origin.shape[-1]
        root_precision = np.exp(code[..., :rows])
        target = expansion.origin + code[..., rows:] / root_precision
        return target, root_precision * root_precision

    def step_scales(self, thetas: Array) -> Array | float:
        """As the amplitude grows, labels become hard constraints on z, which the weakening of the sites measures."""
        if not self.labelled:
            return 1.0
        first = self.expansions[0]
        change = self._nearest(thetas).code(thetas) - first.level
        log_root_change = change[:, : first.origin.size].mean(1, keepdims=True)
        return np.exp(np.clip(STEP_POWER * log_root_change, *LOG_STEP_BOUNDS))

    def pull(self, theta: Array, sites: list[Sites], pullback: Pullback) -> Array:
        """The chain rule, from the targets and precisions back through the code and the shapes."""
        expansion = self._nearest(theta)
        target = np.concatenate([each.target for each in sites])
        precision = np.concatenate([each.precision for each in sites])
        in_log_root = 2 * precision * pullback.precision - (target - expansion.origin) * pullback.target
        in_code = np.concatenate([in_log_root, pullback.target / np.sqrt(precision)])
        in_odd, in_even = (expansion.slopes @ in_code).reshape(2, -1)
        tanh = np.tanh(expansion.inverse_axes @ (theta - expansion.centre) / REACH)
        even_slope = 4 * tanh / np.sqrt(REACH**-2 + 4 * tanh * tanh)
        return (in_odd + in_even * even_slope) * (1 - tanh * tanh) @ expansion.inverse_axes
