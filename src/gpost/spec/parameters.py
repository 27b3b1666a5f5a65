"""The table of a model's hyperparameters, and the map from unconstrained θ to their values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf, log
from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtr

from gpost.spec.base import Array
from gpost.spec.priors import Prior, quantile_spread


def pick(values: Array, slot: int) -> Any:
    """One parameter's value, or from several sets of values a column, which broadcasts along the rows."""
    return values[slot] if values.ndim == 1 else values[..., slot, None]


class Coordinate:
    """An unconstrained coordinate for one prior: a log, a logit, or a shift and scale."""

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self.low, self.high = prior.support
        self.centre, self.spread = quantile_spread(prior)

    def constrain(self, theta: Any) -> tuple[Any, Any, Any, Any]:
        """The value, its derivative in θ, the log of that derivative, and the slope of the log."""
        if self.low == -inf:
            return self.centre + self.spread * theta, self.spread, log(self.spread), 0.0
        if self.high == inf:
            excess = np.exp(theta)
            return self.low + excess, excess, theta, 1.0
        share, width = expit(theta), self.high - self.low
        stretch = width * share * expit(-theta)
        return self.low + width * share, stretch, np.log(stretch), 1 - 2 * share

    def unconstrain(self, value: Any) -> Any:
        if self.low == -inf:
            return (value - self.centre) / self.spread
        if self.high == inf:
            return np.log(np.maximum(value - self.low, 1e-100))
        return logit(np.clip((value - self.low) / (self.high - self.low), 1e-9, 1 - 1e-9))


@dataclass
class Parameters:
    """`values` holds every parameter, fixed or sampled; θ holds one coordinate for each sampled one."""

    entries: list[Prior | float] = field(default_factory=list)
    slots: dict[str, Array] = field(default_factory=dict)
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    free: list[int] = field(default_factory=list)
    _positions: dict[Prior, list[int]] = field(default_factory=dict)
    _groups: list[tuple[Coordinate, Any, Any]] = field(default_factory=list)
    _fixed: Array = field(default_factory=lambda: np.empty(0))

    def add(self, name: str, entries: Sequence[Any], labels: Sequence[str] = ()) -> Array:
        """Add a named parameter with one or more entries, and return their places in `values`."""
        self.slots[name] = np.arange(len(entries)) + len(self.entries)
        self.labels[name] = tuple(labels)
        for entry in entries:
            if isinstance(entry, Prior):
                self._positions.setdefault(entry, []).append(len(self.free))
                self.free.append(len(self.entries))
            self.entries.append(entry)
        return self.slots[name]

    def add_one(self, name: str, entry: Any) -> int:
        return int(self.add(name, [entry])[0])

    def finish(self) -> None:
        """Group the entries that share a prior, so that each group costs one vectorised call."""
        self._fixed = np.array([np.nan if isinstance(entry, Prior) else entry for entry in self.entries], float)
        for prior, positions in self._positions.items():
            at = positions[0] if len(positions) == 1 else np.array(positions)
            self._groups.append((Coordinate(prior), at, np.array(self.free)[at]))

    @property
    def size(self) -> int:
        return len(self.free)

    def evaluate(self, thetas: Array) -> tuple[Array, Array]:
        """The values, and the log prior density of θ, for each row of `thetas`."""
        values, terms = self._fixed[None].repeat(len(thetas), 0), np.empty(thetas.shape)
        for coordinate, at, slots in self._groups:
            value, _, log_stretch, _ = coordinate.constrain(thetas[:, at])
            values[:, slots], terms[:, at] = value, coordinate.prior.log_density(value) + log_stretch
        return values, np.fmax(terms.sum(1), -inf)

    def values(self, theta: Array) -> Array:
        return self.evaluate(np.atleast_2d(theta))[0].reshape(*theta.shape[:-1], len(self._fixed))

    def differentiate(self, theta: Array) -> tuple[Array, float, Array, Array]:
        """The values, the log prior, its gradient, and the derivative of each sampled value in its coordinate."""
        values, (terms, gradient, stretches) = self._fixed.copy(), np.empty((3, len(theta)))
        for coordinate, at, slots in self._groups:
            value, stretch, log_stretch, bend = coordinate.constrain(theta[at])
            values[slots], stretches[at] = value, stretch
            terms[at] = coordinate.prior.log_density(value) + log_stretch
            gradient[at] = coordinate.prior.slope(value) * stretch + bend
        return values, terms.sum(), gradient, stretches

    def unconstrain(self, values: Array) -> Array:
        theta = np.empty((*values.shape[:-1], self.size))
        for coordinate, at, slots in self._groups:
            theta[..., at] = coordinate.unconstrain(values[..., slots])
        return theta

    def from_normal(self, z: Array) -> Array:
        """θ at the same quantile of the prior as `z` is of the standard normal."""
        theta = np.empty(z.shape)
        for coordinate, at, _ in self._groups:
            value = coordinate.prior.quantile(ndtr(z[..., at]))
            theta[..., at] = coordinate.unconstrain(np.clip(value, 1e-100, 1e100) if coordinate.low >= 0 else value)
        return theta

    def centre_and_spread(self) -> tuple[Array, Array]:
        """The prior's median in θ, and a width to match its central 95%."""
        low, centre, high = self.from_normal(np.outer([-2, 0, 2], np.ones(self.size)))
        return centre, np.minimum((high - low) / 4, 3)
