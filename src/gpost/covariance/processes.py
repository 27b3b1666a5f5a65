"""Kernels tied to columns and to places in the parameter table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from gpost.covariance.geometry import KM_PER_DEGREE, on_sphere, turned
from gpost.covariance.multipliers import Multiplier
from gpost.data.clock import offsets
from gpost.data.rows import Rows
from gpost.spec.base import Array
from gpost.spec.kernels import Periodic, Spectral, SquaredExponential, Stationary
from gpost.spec.parameters import pick

SMOOTH = 3  # Matérn's ν, beyond which a kernel is much like the squared exponential
JITTER = 1e-10  # times amplitude², on the diagonal of every kernel matrix that is factorised
WANDER_STRETCHES = 50  # Brownian motion has no lengthscale, so pictures take this share of its span for one


@dataclass(frozen=True)
class Clock:
    """The local time of one input, whose coordinate is the days elapsed since `centre`."""

    axis: int
    centre: float
    zone: str


@dataclass(frozen=True, eq=False)
class Factor:
    """One kernel of a product, with the places of its parameters in `values`."""

    kernel: Stationary
    lengths: Array
    shape: tuple[int, ...]
    period: int | None = None
    period_is_free: bool = False
    clocks: tuple[Clock, ...] = ()  # for a cycle that keeps local time
    axes: tuple[int, ...] | None = None  # the process's inputs that it sees, unless it sees them all in their order
    angle: int | None = None
    origin: tuple[float, ...] = ()  # on the sphere: the longitude and latitude about which the inputs are given

    @property
    def is_plain(self) -> bool:
        """Whether its axes are just the process's inputs."""
        return self.axes is None and not (self.kernel.sphere or self.kernel.rotated)

    @property
    def has_fixed_squares(self) -> bool:
        return not self.period_is_free and self.angle is None

    def inputs_among(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        return columns if self.axes is None else tuple(columns[axis] for axis in self.axes)

    @property
    def spectral(self) -> Spectral:
        """The kernel, for a factor that is known to have a spectral density."""
        assert isinstance(self.kernel, Spectral)
        return self.kernel

    @property
    def is_separable(self) -> bool:
        """Whether the correlation is a product over the inputs."""
        is_product = isinstance(self.kernel, SquaredExponential | Periodic) and self.kernel.has_spectrum
        return is_product and not (self.kernel.sphere or self.kernel.rotated)

    def local(self, x: Array) -> Array:
        """The inputs (input, row) as this factor sees them: only its own, in local time, or as points in space."""
        if self.clocks:
            x = x.copy()
        for clock in self.clocks:
            x[clock.axis] += offsets(x[clock.axis] + clock.centre, clock.zone)
        if self.axes is not None:
            x = x[list(self.axes)]
        return on_sphere(x + np.array(self.origin)[:, None]) if self.kernel.sphere else x

    def shape_values(self, values: Array) -> list[float]:
        return [values[slot] for slot in self.shape]

    def correlation(self, values: Array, r2: Array) -> Array:
        if self.shape and values.ndim == 2:  # a user's kernel may expect plain numbers
            return np.array([self.correlation(*pair) for pair in zip(values, r2, strict=True)])
        return self.kernel.of_squared(r2, *self.shape_values(values))

    def embed(self, values: Array, x: Array) -> Array:
        """Coordinates (axis, row) in which the kernel's r is the Euclidean distance."""
        lengths = values[self.lengths][:, None]
        x = self.local(x)
        if self.period is None:
            return (x if self.angle is None else turned(x, values[self.angle])) / lengths
        angle = x * (2 * np.pi / values[self.period])
        return np.concatenate([np.cos(angle) / lengths, np.sin(angle) / lengths])

    def squares(self, values: Array, gaps: Array) -> Array:
        """(lengthscale, pair): r² is their sum, each over its lengthscale squared."""
        if self.period is not None:
            gaps = 2 * np.sin(gaps * (np.pi / values[..., self.period, None, None]))  # the chord
        if self.angle is not None:
            gaps = turned(gaps, pick(values, self.angle))
        squares = np.square(gaps)
        return squares if len(self.lengths) == gaps.shape[-2] else squares.sum(-2, keepdims=True)


class Scales(NamedTuple):
    """Of a process along one input."""

    shortest: float  # the distance over which it changes
    period: float  # its longest, or 0 for none


@dataclass(frozen=True, eq=False)
class Process:
    """The prior covariance of one term. With no columns it is a nugget."""

    term: str
    amplitude: int  # its place in `values`
    columns: tuple[str, ...] = ()
    centre: tuple[float, ...] = ()
    factors: tuple[Factor, ...] = ()
    by: Multiplier | None = None

    why_rough: ClassVar[str] = "has a Matern12 kernel, whose curves have no slope. Use Matern32, as in kernel=matern32."

    @property
    def is_nugget(self) -> bool:
        return not self.columns

    @property
    def smoothness(self) -> float:
        """Matérn's ν: it has a slope where this is above 1."""
        return min((factor.kernel.smoothness for factor in self.factors), default=0.0)

    @property
    def has_free_period(self) -> bool:
        return any(factor.period_is_free for factor in self.factors)

    @cached_property
    def smooth_factor(self) -> Factor | None:
        """The first of the family whose spectral density is known."""
        return next((factor for factor in self.factors if isinstance(factor.kernel, Spectral)), None)

    @cached_property
    def season(self) -> Factor | None:
        """The first periodic factor."""
        return next((factor for factor in self.factors if factor.period is not None), None)

    @property
    def lengthscale_slots(self) -> Array:
        return np.concatenate([np.empty(0, int), *(factor.lengths for factor in self.factors)])

    @property
    def slots(self) -> Array:
        """The places of all its parameters."""
        shapes = [slot for factor in self.factors for slot in factor.shape]
        periods = [factor.period for factor in self.factors if factor.period is not None]
        return np.array([self.amplitude, *self.lengthscale_slots, *shapes, *periods, *self.angle_slots])

    @property
    def angle_slots(self) -> list[int]:
        return [factor.angle for factor in self.factors if factor.angle is not None]

    @property
    def unit_variance(self) -> float:
        """The largest prior variance among the training rows, over amplitude² and apart from the multiplier."""
        return 1.0

    def variance_shares(self, x: Array) -> Array:
        """The prior variance at each of the inputs (input, row), as a share of that largest."""
        return np.ones(x.shape[1])

    def sd(self, values: Array) -> Array:
        """The size of its changes, in the units of f."""
        return values[..., self.amplitude] * np.sqrt(self.unit_variance)

    @cached_property
    def curves(self) -> int:
        return len(self.by.each_curve()) if self.by else 1

    def each_curve(self) -> list["Process"]:
        return [replace(self, by=each) for each in self.by.each_curve()] if self.by else [self]

    def inputs(self, rows: Rows) -> Array:
        """(input, row), about the centre of the training rows."""
        return rows.matrix(self.columns) - np.array(self.centre)[:, None]

    def scales(self, values: Array, column: str) -> Scales:
        shortest = np.inf
        longest_period = 0.0
        if column not in self.columns:
            return Scales(shortest, longest_period)
        for factor in self.factors:
            own = factor.inputs_among(self.columns)
            if column not in own:
                continue
            lengths = values[np.resize(factor.lengths, len(own))]
            length = lengths.min() if factor.kernel.rotated else lengths[own.index(column)]
            if factor.kernel.sphere:
                length = length / KM_PER_DEGREE
            if factor.period is not None:
                length = min(length, 1) * values[factor.period] / 6  # a radian is about a sixth of the period
                longest_period = max(longest_period, values[factor.period])
            shortest = min(shortest, length)
        return Scales(shortest, longest_period)

    def kernel(self, values: Array, a: Array, b: Array) -> Array:
        """k(a, b) for inputs of shape (input, row), without the multiplier."""
        from scipy.spatial.distance import cdist

        result = values[self.amplitude] ** 2
        for factor in self.factors:
            r2 = cdist(factor.embed(values, a).T, factor.embed(values, b).T, "sqeuclidean")
            correlation = factor.correlation(values, r2)
            result = np.multiply(correlation, result, out=correlation)
        return result

    def between(self, values: Array, a: Rows, b: Rows, same: bool = False) -> Array:
        """The covariance matrix. `same` says that a and b are the same rows, perhaps shifted."""
        if self.is_nugget:
            return np.eye(len(a), len(b)) * (same * values[self.amplitude] ** 2)
        result = self.kernel(values, self.inputs(a), self.inputs(b))
        return result * self.by.of_pairs(a, b, np.s_[:, None], np.s_[:]) if self.by else result

    def along(self, values: Array, a: Rows, b: Rows) -> Array:
        """The diagonal of `between` for the same rows, perhaps shifted. It may be one number for all."""
        result = values[self.amplitude] ** 2
        if a is not b:
            for factor in self.factors:
                gaps = factor.embed(values, self.inputs(a)) - factor.embed(values, self.inputs(b))
                result = result * factor.correlation(values, np.square(gaps).sum(0))
        return result * self.by.of_pairs(a, b, np.s_[:], np.s_[:]) if self.by else result


@dataclass(frozen=True, eq=False)
class Wander(Process):
    """Brownian motion (order 1) or its integral (order 2), which runs both ways from zero at `centre`.

    Its amplitude is the sd of the motion over one unit of the input.
    """

    order: int = 1
    span: float = 1.0  # of the training rows

    why_rough: ClassVar[str] = "wanders at every scale, and so has no slope. For a smooth trend, state level=0."

    @property
    def unit_variance(self) -> float:
        return float(self._unit_kernel(np.array(self.span), np.array(self.span)))

    def variance_shares(self, x: Array) -> Array:
        return self._unit_kernel(x[0], x[0]) / self.unit_variance

    @property
    def smoothness(self) -> float:
        return self.order - 0.5

    def scales(self, values: Array, column: str) -> Scales:
        return Scales(self.span / WANDER_STRETCHES if column in self.columns else np.inf, 0.0)

    def _unit_kernel(self, a: Array, b: Array) -> Array:
        nearer = np.minimum(np.abs(a), np.abs(b)) * (a * b > 0)
        return nearer if self.order == 1 else nearer**2 * (3 * np.maximum(np.abs(a), np.abs(b)) - nearer) / 6

    def kernel(self, values: Array, a: Array, b: Array) -> Array:
        return values[self.amplitude] ** 2 * self._unit_kernel(a.T, b)

    def along(self, values: Array, a: Rows, b: Rows) -> Array:
        return values[self.amplitude] ** 2 * self._unit_kernel(self.inputs(a)[0], self.inputs(b)[0])
