"""Sites as a fixed function of θ, which is what makes the map from (θ, z) to f one that a sampler can use."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpost.covariance.conditional import Pullback, Sites
from gpost.covariance.linalg import Singular
from gpost.inference.propagation import Propagation
from gpost.spec.base import Array


class FrozenSites:
    """The same at every θ, so the solver digests them once."""

    moving = False

    def __init__(self, propagation: Propagation, theta: Array) -> None:
        sweep = propagation.settle(propagation.parameters.values(theta), 0.03)
        self.solver, self.moments, self.sites = propagation.solver, sweep.moments, sweep.sites

    def at(self, theta: Array) -> list[Sites]:
        return self.sites

    def pull(self, theta: Array, sites: list[Sites], pullback: Pullback) -> Any:
        return 0.0

    def step_scales(self, thetas: Array) -> Any:
        """A factor on the Hamiltonian step at each θ, as (θ, 1)."""
        return 1.0


class MovingSites(FrozenSites):
    """Near each centre, log w and (y − origin)·√w follow θ, through their values at centre ± each axis."""

    moving = True
    LABEL_SPAN = 1.7  # sds in an axis under labels, whose chains would otherwise stick at high amplitudes
    REACH = 6.0  # axes from the centre, by which the sites level off

    def __init__(self, propagation: Propagation, regions: Sequence[tuple[Array, Array]]) -> None:
        """`regions` holds a centre and a covariance for each mode."""
        self.solver, fitted = propagation.solver, []
        self.labelled = propagation.observations.likelihood.labelled
        span = self.LABEL_SPAN if self.labelled else 1.0
        for centre, covariance in regions:
            values, axes = propagation.parameters.values, span * np.linalg.cholesky(covariance)
            mean, _, target, precision = (each.ravel() for each in propagation.settle(values(centre), 0.03).moments)
            # Labels fix no location, and their f grows with the amplitude. Other responses pin f near its mean.
            origin = 0 * mean if self.labelled else mean
            middle = propagation.start
            level, ends = _encode(target, precision, origin), []
            for theta in np.concatenate([centre + axes.T, centre - axes.T]):
                try:
                    moments = propagation.settle(values(theta), 0.03).moments
                    ends.append(_encode(moments[2].ravel(), moments[3].ravel(), origin))
                except Singular:
                    ends.append(level)
                propagation.start = middle
            above, below = np.reshape(ends, (2, len(centre), len(level)))
            slopes = np.r_[above - below, above + below - 2 * level] / 2 / self._shapes(np.ones(len(centre)))[:, None]
            fitted.append((centre, np.linalg.inv(axes), origin, level, slopes))
        self.regions, self.together = fitted, [np.array(each) for each in zip(*fitted, strict=True)]

    def _shapes(self, x: Array) -> Array:
        """An odd and an even function of each coordinate: near the centre a line and a parabola, then two lines."""
        x = self.REACH * np.tanh(x / self.REACH)
        return np.concatenate([x, np.sqrt(1 + 4 * x * x) - 1], -1)

    def step_scales(self, thetas: Array) -> Any:
        """As the amplitude grows, labels become walls in z, which the weakening of the sites measures."""
        if not self.labelled:
            return 1.0
        change = (self._code(thetas)[1] - self.regions[0][3])[:, : self.regions[0][2].size].mean(1, keepdims=True)
        return np.exp(np.clip(1.3 * change, -2.5, 0.4))

    def _nearest(self, theta: Array) -> tuple[Any, ...]:
        if len(self.regions) == 1:
            return self.regions[0]
        centres, inverse_axes = self.together[:2]
        nearest = np.square(np.matvec(inverse_axes, theta[..., None, :] - centres)).sum(-1).argmin(-1)
        return tuple(each[nearest] for each in self.together)

    def _code(self, theta: Array) -> tuple[Array, Array]:
        centre, inverse_axes, origin, level, slopes = self._nearest(theta)
        return origin, np.vecmat(self._shapes(np.matvec(inverse_axes, theta - centre)), slopes) + level

    def at(self, theta: Array) -> list[Sites]:
        origin, code = self._code(theta)
        rows = origin.shape[-1]
        root = np.exp(code[..., :rows])
        return self.solver.absorb(origin + code[..., rows:] / root, root * root)

    def pull(self, theta: Array, sites: list[Sites], pullback: Pullback) -> Any:
        """The gradient in θ that acts through the sites."""
        centre, inverse_axes, origin, _, slopes = self._nearest(theta)
        target, precision = np.concatenate([each[:2] for each in sites], axis=1)
        in_log_root = 2 * precision * pullback.precision - (target - origin) * pullback.target
        in_code = np.concatenate([in_log_root, pullback.target / np.sqrt(precision)])
        (odd, even), x = (slopes @ in_code).reshape(2, -1), np.tanh(inverse_axes @ (theta - centre) / self.REACH)
        return (odd + even * 4 * x / np.sqrt(self.REACH**-2 + 4 * x * x)) * (1 - x * x) @ inverse_axes


def _encode(target: Array, precision: Array, origin: Array) -> Array:
    return np.concatenate([np.log(precision) / 2, (target - origin) * np.sqrt(precision)])
