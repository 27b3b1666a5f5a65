"""The table of a model's hyperparameters, and the map from unconstrained θ to their values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf, log
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit, logit, ndtr

from gpost.spec.base import Array
from gpost.spec.ordered import Ordered
from gpost.spec.pooled import PooledVector
from gpost.spec.priors import Parameter, Pooled, Prior, quantile_spread

SMALLEST = 1e-100  # of a positive value, so that its log is finite
LARGEST = 1e100  # so that a value's square is finite
EDGE = 1e-9  # the share of a bounded range that is kept clear at each end, so that the logit is finite
WIDEST_SPREAD = 3  # in θ: a very vague prior must not scatter the starting points over many orders of magnitude


def pick(values: Array, slot: int) -> Array:
    """One parameter's value, or from several sets of values a column, which broadcasts along the rows."""
    return values[slot] if values.ndim == 1 else values[..., slot, None]


class Coordinate:
    """An unconstrained coordinate for one prior: a shift and scale, a log, or a logit, as its support requires."""

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self.low, self.high = prior.support
        self.centre, self.spread = quantile_spread(prior)

    def constrain(self, theta: Array) -> tuple[Array, Array | float, Array | float, Array | float]:
        """The value x, its stretch dx/dθ, the log of the stretch, and the derivative of that log in θ.

        The tuple is plain because this runs for every prior at every step of a sampler.
        """
        if self.low == -inf:
            return self.centre + self.spread * theta, self.spread, log(self.spread), 0.0
        if self.high == inf:
            excess = np.exp(theta)
            return self.low + excess, excess, theta, 1.0
        share = expit(theta)
        width = self.high - self.low
        stretch = width * share * expit(-theta)
        return self.low + width * share, stretch, np.log(stretch), 1 - 2 * share

    def unconstrain(self, value: Array) -> Array:
        if self.low == -inf:
            return (value - self.centre) / self.spread
        if self.high == inf:
            return np.log(np.maximum(value - self.low, SMALLEST))
        share = (value - self.low) / (self.high - self.low)
        return logit(np.clip(share, EDGE, 1 - EDGE))


class JointVector(Protocol):
    """Entries that depend on each other in the prior. Every θ is their own part of it, with any leading axes."""

    positions: Array  # in θ
    slots: Array  # in the values
    spreads: Array  # about the prior's sd of each coordinate

    def constrain(self, theta: Array) -> tuple[Array, Array]:
        """The entries, and the log prior density of θ."""

    def unconstrain(self, entries: Array) -> Array: ...

    def prior_gradient(self, theta: Array) -> Array: ...

    def stretches(self, theta: Array) -> Array: ...

    def unmixed(self, gradient: Array) -> Array:
        """A gradient in the entries is one in θ once it has been through this, and multiplied by the stretches."""

    def from_normal(self, z: Array) -> Array:
        """θ distributed as the prior if `z` is standard normal."""

    def at_quantile(self, z: float) -> Array:
        """A θ that is as far up its prior in each coordinate as z is up the standard normal."""


class _Group(NamedTuple):
    """The sampled entries that share one prior. For a single entry the indices are integers, which is faster."""

    coordinate: Coordinate
    positions: Array | int  # in θ
    slots: Array | int  # in the values


class Differentiated(NamedTuple):
    """The parameters at one θ or a stack, with what a gradient in θ needs."""

    values: Array  # of every parameter
    log_prior: Array  # the density of θ, Jacobian included
    gradient: Array  # of `log_prior` in θ
    stretches: Array  # for `Parameters.pull`


@dataclass
class Parameters:
    """`values` holds every parameter, fixed or sampled; θ holds one coordinate for each sampled one.

    `add` each parameter, and then call `finish` once.
    """

    entries: list[Prior | float] = field(default_factory=list)
    slots: dict[str, Array] = field(default_factory=dict)  # the places in `values` of each named parameter
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    free: list[int] = field(default_factory=list)  # the place in `values` of each coordinate of θ
    _positions: dict[Prior, list[int]] = field(default_factory=dict)
    _groups: list[_Group] = field(default_factory=list)
    _vectors: dict[str, JointVector] = field(default_factory=dict)
    _fixed: Array = field(default_factory=lambda: np.empty(0))  # NaN where sampled

    def add(self, name: str, entries: Sequence[Parameter], labels: Sequence[str] = ()) -> Array:
        """Add a named parameter with a prior or a number for each entry, and return their places in `values`."""
        self.slots[name] = np.arange(len(entries)) + len(self.entries)
        self.labels[name] = tuple(labels)
        pooled: dict[int, Pooled] = {}  # by position in θ
        for entry in entries:
            assert entry is not None, "defaults are filled in first"
            if isinstance(entry, Pooled):
                pooled[len(self.free)] = entry
            elif isinstance(entry, Prior):
                self._positions.setdefault(entry, []).append(len(self.free))
            if isinstance(entry, Prior):
                self.free.append(len(self.entries))
            self.entries.append(entry)
        if pooled:
            positions = np.array(list(pooled))
            self._vectors[name] = PooledVector(list(pooled.values()), positions, np.array(self.free)[positions])
        return self.slots[name]

    def add_one(self, name: str, entry: Parameter) -> int:
        return int(self.add(name, [entry])[0])

    def add_ordered(self, name: str, prior: Prior, labels: Sequence[str]) -> Array:
        """Add a vector of rising entries, which are draws from `prior`, sorted."""
        steps = np.arange(len(labels))
        slots = self.slots[name] = len(self.entries) + steps
        self.labels[name] = tuple(labels)
        self._vectors[name] = Ordered(prior, self.size + steps, slots)
        self.free += slots.tolist()
        self.entries += [prior] * len(labels)
        return slots

    def is_sampled(self, slots: Array | int) -> bool:
        """Whether any of these entries has a prior."""
        return any(isinstance(self.entries[slot], Prior) for slot in np.atleast_1d(slots))

    def marginal_priors(self, name: str) -> tuple[Prior | None, ...]:
        """The prior of each entry by itself, or None where it is fixed or depends on the others."""
        entries = [self.entries[slot] for slot in self.slots[name]]
        is_sorted = isinstance(self._vectors.get(name), Ordered)
        return tuple(each if isinstance(each, Prior) and not is_sorted else None for each in entries)

    def finish(self) -> None:
        """Group the entries that share a prior, so that each group costs one vectorised call."""
        self._fixed = np.array([np.nan if isinstance(entry, Prior) else entry for entry in self.entries], float)
        free = np.array(self.free)
        for prior, listed in self._positions.items():
            positions = listed[0] if len(listed) == 1 else np.array(listed)
            self._groups.append(_Group(Coordinate(prior), positions, free[positions]))

    @property
    def size(self) -> int:
        """The length of θ."""
        return len(self.free)

    def evaluate(self, thetas: Array) -> tuple[Array, Array]:
        """The values, and the log prior density of θ, for each row of `thetas`."""
        values = self._fixed[None].repeat(len(thetas), 0)
        log_densities = np.zeros(thetas.shape)
        for coordinate, positions, slots in self._groups:
            value, _, log_stretch, _ = coordinate.constrain(thetas[:, positions])
            values[:, slots] = value
            log_densities[:, positions] = coordinate.prior.log_density(value) + log_stretch
        for vector in self._vectors.values():
            entries, log_density = vector.constrain(thetas[:, vector.positions])
            values[:, vector.slots] = entries
            log_densities[:, vector.positions[0]] = log_density
        return values, np.asarray(np.fmax(log_densities.sum(1), -inf))  # NaN, from an overflow, counts as impossible

    def values(self, theta: Array) -> Array:
        """The values at one θ, or at each of a stack of them."""
        values, _ = self.evaluate(np.atleast_2d(theta))
        return values.reshape(*theta.shape[:-1], len(self._fixed))

    def differentiate(self, theta: Array) -> Differentiated:
        """At one θ or a stack. The work is on the transposes, where one entry of one θ is a plain number."""
        values = self._fixed.copy() if theta.ndim == 1 else self._fixed[:, None].repeat(len(theta), 1)
        log_densities, gradient, stretches = np.zeros((3, *theta.T.shape))
        for coordinate, positions, slots in self._groups:
            value, stretch, log_stretch, log_stretch_slope = coordinate.constrain(theta.T[positions])
            values[slots] = value
            stretches[positions] = stretch
            log_densities[positions] = coordinate.prior.log_density(value) + log_stretch
            gradient[positions] = coordinate.prior.slope(value) * stretch + log_stretch_slope
        for vector in self._vectors.values():
            own = theta[..., vector.positions]
            values.T[..., vector.slots], log_densities[vector.positions[0]] = vector.constrain(own)
            stretches.T[..., vector.positions] = vector.stretches(own)
            gradient.T[..., vector.positions] = vector.prior_gradient(own)
        return Differentiated(values.T, np.add.reduce(log_densities), gradient.T, stretches.T)

    def prior_gradient(self, thetas: Array) -> Array:
        """That of the log prior density, for each row of `thetas`."""
        gradient = np.empty(thetas.shape)
        for coordinate, positions, _ in self._groups:
            value, stretch, _, log_stretch_slope = coordinate.constrain(thetas[:, positions])
            gradient[:, positions] = coordinate.prior.slope(value) * stretch + log_stretch_slope
        for vector in self._vectors.values():
            gradient[:, vector.positions] = vector.prior_gradient(thetas[:, vector.positions])
        return gradient

    def pull(self, in_values: Array, stretches: Array) -> Array:
        """A gradient in the values as one in θ, given the `stretches` that `differentiate` found there."""
        gradient = in_values.take(self.free, -1)
        for vector in self._vectors.values():
            gradient[..., vector.positions] = vector.unmixed(gradient[..., vector.positions])
        return gradient * stretches

    def unconstrain(self, values: Array) -> Array:
        theta = np.empty((*values.shape[:-1], self.size))
        for coordinate, positions, slots in self._groups:
            theta[..., positions] = coordinate.unconstrain(values[..., slots])
        for vector in self._vectors.values():
            theta[..., vector.positions] = vector.unconstrain(values[..., vector.slots])
        return theta

    def from_normal(self, z: Array) -> Array:
        """θ at the same quantile of the prior as `z` is of the standard normal."""
        theta = np.empty(z.shape)
        for coordinate, positions, _ in self._groups:
            value = coordinate.prior.quantile(ndtr(z[..., positions]))
            if coordinate.low >= 0:
                value = np.clip(value, SMALLEST, LARGEST)
            theta[..., positions] = coordinate.unconstrain(value)
        for vector in self._vectors.values():
            theta[..., vector.positions] = vector.from_normal(z[..., vector.positions])
        return theta

    def at_quantile(self, z: float) -> Array:
        """θ with each coordinate as far up its own prior as z is up the standard normal."""
        theta = self.from_normal(np.full(self.size, z))
        for vector in self._vectors.values():
            theta[vector.positions] = vector.at_quantile(z)
        return theta

    def centre_and_spread(self) -> tuple[Array, Array]:
        """The prior's median in θ, and a width to match its central 95%."""
        low, centre, high = self.from_normal(np.outer([-2, 0, 2], np.ones(self.size)))
        spread = (high - low) / 4
        for vector in self._vectors.values():
            spread[vector.positions] = vector.spreads
        return centre, np.minimum(spread, WIDEST_SPREAD)
