"""Blocks: each adds Φ (mean + S u) to a latent function, with Φ fixed, u ~ N(0, I), and S a root that depends on θ.

S is a vector of scales or a lower-triangular matrix. A gradient reaches a block as C = SᵀS̄, where S̄ is the
gradient in S: its diagonal for scales, and its lower triangle for a matrix.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.effects import Effects
from gpost.covariance.features import Covariates, Features, FromPoints
from gpost.covariance.matrices import Evaluated, KernelMatrix, Triangle
from gpost.covariance.processes import Process
from gpost.covariance.waves import Waves
from gpost.data.rows import Rows
from gpost.spec.base import Array
from gpost.spec.kernels import Periodic
from gpost.spec.parameters import pick

LEAST_LOG_DENSITY = -100  # keeps subnormal numbers, which are slow, out of the factorisations
# In a joint draw, a direction of the weights counts as informed if it would be by this many times the data. What
# little the data say of the other directions is lost, so the error of the draws falls as this rises.
INFORMED_MARGIN = 1000


class Root[Work](NamedTuple):
    """A block's S, and whatever of its making the gradient can reuse."""

    factor: Array
    work: Work


class Block(ABC):
    term: str
    features: Features
    process: Process | None = None  # set where predictions restore the variance that the block leaves out
    triangular = False  # whether S is a matrix
    has_fixed_features = True  # or else, at new rows, they follow θ
    has_fixed_root = False
    has_mean = False
    undrawn_share = 1e-6  # of the prior variance. Where it leaves out less at every row, a joint draw adds nothing.

    @property
    def size(self) -> int:
        return self.features.size

    @abstractmethod
    def root(self, values: Array) -> Root:
        """S, at one set of parameter values or a stack of them."""

    @abstractmethod
    def pull(self, values: Array, root: Root, section: Callable[[], Array], gradient: Array) -> None:
        """Add to `gradient` the gradient in the parameter values that C = section() implies."""

    def mean(self, values: Array) -> Array:
        return np.zeros((*values.shape[:-1], self.size))

    def pull_mean(self, in_mean: Array, gradient: Array) -> None:
        """Add to `gradient` what follows from the gradient in the mean."""
        return

    def loading(self, values: Array, root: Root, rows: Rows) -> Array:
        """The covariance of u with the block's function at `rows`: (weight, row)."""
        return self.features.on(rows).dense() * root.factor[:, None]

    def served(self, values: Array) -> Array:
        """The parameter values at which predictions restore what the block leaves out."""
        return values

    def drawn_part(self, root: Root, information: Callable[["Block"], Array]) -> Callable[[Array], Array]:
        """Gives the part of a loading that a joint draw takes from u, when it takes the rest from the kernel.

        `information` gives about ΦᵀWΦ.
        """
        return lambda loading: loading


class CoefficientBlock(Block):
    """An intercept or slopes. One with a normal prior is a weight; any other is a parameter, which enters as a mean."""

    has_fixed_root = True

    def __init__(self, term: str, features: Covariates, sds: Array, means: Array, slots: Array) -> None:
        self.term = term
        self.features = features
        self.sds = sds  # 0 for a parameter
        self.means = means
        self.slots = slots
        self.has_mean = bool(means.any() or len(slots))

    def root(self, values: Array) -> Root[None]:
        return Root(self.sds, None)

    def pull(self, values: Array, root: Root, section: Callable[[], Array], gradient: Array) -> None:
        """Its scales are fixed."""

    def mean(self, values: Array) -> Array:
        mean = np.tile(self.means, (*values.shape[:-1], 1))
        mean[..., self.sds == 0] += values[..., self.slots]
        return mean

    def pull_mean(self, in_mean: Array, gradient: Array) -> None:
        gradient[..., self.slots] += in_mean[..., self.sds == 0]


class GroupBlock(Block):
    """An effect for each level, all with one amplitude."""

    def __init__(self, effects: Effects) -> None:
        self.term = effects.term
        self.features = effects.features
        self.amplitude = int(effects.sds[0])

    def root(self, values: Array) -> Root[None]:
        return Root(np.ones(self.size) * pick(values, self.amplitude), None)

    def pull(self, values: Array, root: Root, section: Callable[[], Array], gradient: Array) -> None:
        gradient[self.amplitude] += section().sum() / values[self.amplitude]


class SlopesBlock(Block):
    """Several correlated coefficients for each level. S repeats their root along its diagonal."""

    triangular = True

    def __init__(self, effects: Effects) -> None:
        self.term = effects.term
        self.features = effects.features
        self.effects = effects
        self.levels = effects.features.levels

    def root(self, values: Array) -> Root[Array]:
        own = self.effects.root(values)
        return Root(np.kron(np.eye(self.levels), own.mT).T, own)

    def pull(self, values: Array, root: Root[Array], section: Callable[[], Array], gradient: Array) -> None:
        """The change in the function is tr(Cᵀ S⁻¹ dS)."""
        width = len(root.work)
        total = np.einsum("kikj->ij", section().reshape(self.levels, width, self.levels, width))
        relative = np.linalg.solve(root.work, self.effects.root_slopes(values))
        gradient[self.effects.slots] += (relative * np.tril(total)).sum((1, 2))

    def loading(self, values: Array, root: Root, rows: Rows) -> Array:
        return linalg.times(root.factor, self.features.on(rows).dense(), transpose=True)


class WaveWork(NamedTuple):
    scaled_squares: Array | None  # |ℓω|² of each sine
    season_slopes: list[tuple[int, Array]]  # for each periodic lengthscale: its slot, and d log variance / d log ℓ


class Served(NamedTuple):
    """The range of lengthscales that some sines can stand for, along each input or along all."""

    shortest: tuple[float, ...]
    longest: tuple[float, ...]


class WaveBlock(Block):
    """Weight j has variance amplitude² times the spectral density at its frequency, times its harmonic's share."""

    features: Waves
    undrawn_share = 1e-3  # what sines leave out is only semidefinite to about this

    def __init__(self, process: Process, features: Waves, restores: bool, lengths: Served | None = None) -> None:
        self.lengths = lengths
        self.term = process.term
        self.features = features
        self.process = process if restores else None
        self.amplitude = process.amplitude
        self.axes = len(process.columns)
        self.smooth = process.smooth_factor
        self.season = process.season
        self.orders = features.orders
        self.squares = np.square(features.frequencies)  # (lengthscale, weight)
        if self.smooth and len(self.smooth.lengths) < self.axes:
            self.squares = self.squares.sum(0, keepdims=True)

    def root(self, values: Array) -> Root[WaveWork]:
        scales = pick(values, self.amplitude)
        scaled_squares = None
        if self.smooth:
            lengths = values.take(self.smooth.lengths, -1)
            scaled_squares = (lengths * lengths) @ self.squares
            log_density = np.maximum(self.smooth.spectral.log_spectrum(scaled_squares, self.axes), LEAST_LOG_DENSITY)
            volume = np.multiply.reduce(lengths, -1, keepdims=True) ** (self.axes / len(self.squares))
            scales = np.exp(log_density / 2) * (scales * np.sqrt(volume))
        season_slopes = []
        if self.season:
            for orders, slot in zip(self.orders, np.resize(self.season.lengths, self.axes), strict=True):
                variances, slope = Periodic.series(self.features.harmonics, pick(values, slot))
                scales = scales * np.sqrt(np.maximum(variances, 1e-40)).take(orders, -1)
                season_slopes.append((slot, slope.take(orders, -1)))
        return Root(scales, WaveWork(scaled_squares, season_slopes))

    def pull(self, values: Array, root: Root[WaveWork], section: Callable[[], Array], gradient: Array) -> None:
        in_log_scales = section()
        total = in_log_scales.sum()
        gradient[self.amplitude] += total / values[self.amplitude]
        if self.smooth and root.work.scaled_squares is not None:
            lengths = values[self.smooth.lengths]
            slope = self.smooth.spectral.spectrum_slope(root.work.scaled_squares, self.axes)
            through_volume = total * self.axes / len(lengths) / 2 / lengths
            through_shape = lengths * (self.squares @ (in_log_scales * slope))
            gradient[self.smooth.lengths] += through_volume + through_shape
        for slot, slope in root.work.season_slopes:
            gradient[slot] += in_log_scales @ slope / 2 / values[slot]

    def served(self, values: Array) -> Array:
        """With no lengthscale so long that the rows feel the walls, or so short that the sines cannot follow it.

        What the basis then lacks, the data would have fixed. It must not come back as doubt.
        """
        if not (self.lengths and self.smooth):
            return values
        slots = self.smooth.lengths
        shortest, longest = (each if len(slots) > 1 else min(each) for each in self.lengths)
        served = values.copy()
        served[..., slots] = np.clip(values[..., slots], shortest, longest)
        return served

    def drawn_part(self, root: Root, information: Callable[[Block], Array]) -> Callable[[Array], Array]:
        """Only the directions that the data inform. Otherwise a path would kink at the walls, where every sine ends."""
        precision = information(self) * np.outer(root.factor, root.factor * INFORMED_MARGIN)
        factor = linalg.cholesky(linalg.add_to_diagonal(precision.T, 1 + 1e-13 * precision.trace()))
        return lambda loading: loading - linalg.solve(factor, linalg.solve(factor, loading), transpose=True)


class InducingBlock(Block):
    """The process at a few points. The rows interpolate it with fixed weights, so their Gram matrix is made once."""

    features: FromPoints
    process: Process
    triangular = True
    has_fixed_features = False

    def __init__(self, process: Process, features: FromPoints) -> None:
        self.term = process.term
        self.process = process
        self.features = features
        self.kernel = KernelMatrix([Triangle(process, features.points)])

    def root(self, values: Array) -> Root[list[Evaluated]]:
        evaluated = self.kernel.evaluate(values)
        return Root(self.kernel.root(evaluated), evaluated)

    def pull(self, values: Array, root: Root[list[Evaluated]], section: Callable[[], Array], gradient: Array) -> None:
        self.kernel.pull_root(values, root.work, root.factor, section(), gradient)

    def loading(self, values: Array, root: Root, rows: Rows) -> Array:
        """By the kernel at these values, which is closer than the fixed interpolation."""
        cross = self.process.kernel(values, self.features.points, self.process.inputs(rows))
        loading = linalg.solve(root.factor, cross)
        return loading * self.process.by.of(rows) if self.process.by else loading
