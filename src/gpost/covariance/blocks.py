"""Blocks: each adds Φ (mean + S u) to a latent function, with Φ fixed, u ~ N(0, I), and S a root that depends on θ.

S is a vector of scales or a lower-triangular matrix. A gradient reaches a block as C = SᵀS̄, where S̄ is the
gradient in S: its diagonal for scales, and its lower triangle for a matrix.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.features import Covariates, Features, Indicators, Interpolants, Waves
from gpost.covariance.processes import Evaluated, Process, Triangle
from gpost.data.rows import Rows
from gpost.spec.base import Array
from gpost.spec.kernels import Periodic, Spectral
from gpost.spec.parameters import pick


class Root(NamedTuple):
    """A block's S, and whatever of its making the gradient can reuse."""

    factor: Array
    work: Any = None


class Block:
    term: str
    features: Features
    process: Process | None = None  # set where predictions restore the variance that the block leaves out
    triangular = False

    @property
    def size(self) -> int:
        return self.features.size

    def root(self, values: Array) -> Root:
        raise NotImplementedError

    def pull(self, values: Array, root: Root, gradient: Array, out: Array) -> None:
        """Add to `out` the gradient in the parameter values that C implies."""

    def loading(self, values: Array, root: Root, rows: Rows) -> Array:
        """The covariance of u with the block's function at `rows`: (weight, row)."""
        return self.features.on(rows).dense() * root.factor[:, None]


class CoefficientBlock(Block):
    """An intercept or slopes. One with a normal prior is a weight; any other is a parameter, which enters as a mean."""

    def __init__(self, term: str, features: Covariates, sds: Array, means: Array, slots: Array) -> None:
        self.term, self.features, self.sds, self.means, self.slots = term, features, sds, means, slots

    def root(self, values: Array) -> Root:
        return Root(self.sds)

    def mean(self, values: Array) -> Array:
        mean = np.tile(self.means, (*values.shape[:-1], 1))
        mean[..., self.sds == 0] += values[..., self.slots]
        return mean


class GroupBlock(Block):
    def __init__(self, term: str, features: Indicators, amplitude: int) -> None:
        self.term, self.features, self.amplitude = term, features, amplitude

    def root(self, values: Array) -> Root:
        return Root(np.ones(self.size) * pick(values, self.amplitude))

    def pull(self, values: Array, root: Root, gradient: Array, out: Array) -> None:
        out[self.amplitude] += gradient.sum() / values[self.amplitude]


class WaveBlock(Block):
    """Weight j has variance amplitude² times the spectral density at its frequency, times its harmonic's share."""

    features: Waves

    def __init__(self, process: Process, features: Waves, restores: bool) -> None:
        self.term, self.features, self.amplitude = process.term, features, process.amplitude
        self.process = process if restores else None
        self.dimensions = len(process.columns)
        self.smooth: Any = next((each for each in process.factors if isinstance(each.kernel, Spectral)), None)
        self.season = next((each for each in process.factors if isinstance(each.kernel, Periodic)), None)
        self.squares = np.square(features.frequencies)
        if self.smooth and len(self.smooth.lengths) < self.dimensions:
            self.squares = self.squares.sum(0, keepdims=True)
        index = features.index[len(features.counts) :]
        self.orders = np.where(index > features.harmonics, index - features.harmonics, index)

    def root(self, values: Array) -> Root:
        scales, q, slopes = pick(values, self.amplitude), None, []
        if self.smooth:
            lengths = values.take(self.smooth.lengths, -1)
            q = (lengths * lengths) @ self.squares
            log_density = np.maximum(self.smooth.kernel.log_spectrum(q, self.dimensions), -100)  # no subnormals
            volume = np.multiply.reduce(lengths, -1, keepdims=True) ** (self.dimensions / len(self.squares))
            scales = np.exp(log_density / 2) * (scales * np.sqrt(volume))
        if self.season:
            for orders, slot in zip(self.orders, np.resize(self.season.lengths, self.dimensions), strict=True):
                variances, slope = Periodic.series(self.features.harmonics, pick(values, slot))
                scales = scales * np.sqrt(np.maximum(variances, 1e-40)).take(orders, -1)
                slopes.append((slot, slope.take(orders, -1)))
        return Root(scales, (q, slopes))

    def pull(self, values: Array, root: Root, gradient: Array, out: Array) -> None:
        total, (q, slopes) = gradient.sum(), root.work
        out[self.amplitude] += total / values[self.amplitude]
        if self.smooth:
            lengths = values[self.smooth.lengths]
            shape_part = lengths * (self.squares @ (gradient * self.smooth.kernel.spectrum_slope(q, self.dimensions)))
            out[self.smooth.lengths] += total * self.dimensions / len(lengths) / 2 / lengths + shape_part
        for slot, slope in slopes:
            out[slot] += gradient @ slope / 2 / values[slot]


class KernelMatrix:
    """A sum of processes on fixed points."""

    def __init__(self, triangles: Sequence[Triangle]) -> None:
        self.triangles, self.size = triangles, triangles[0].size

    def evaluate(self, values: Array) -> list[Evaluated]:
        return [triangle.evaluate(values) for triangle in self.triangles]

    def matrix(self, evaluated: list[Evaluated]) -> Array:
        packed = evaluated[0].packed
        for other in evaluated[1:]:
            packed = packed + other.packed
        return linalg.unpack(self.size, packed)

    def root(self, evaluated: list[Evaluated]) -> Root:
        return Root(linalg.cholesky(self.matrix(evaluated)), evaluated)

    def pull(self, values: Array, evaluated: list[Evaluated], doubled: Array, out: Array) -> None:
        """`doubled` is twice the gradient in the matrix."""
        sensitivity = linalg.pack(doubled)
        sensitivity[self.triangles[0].diagonal] /= 2  # the entries off the diagonal each stand for two
        for triangle, each in zip(self.triangles, evaluated, strict=True):
            triangle.pull(values, each, sensitivity, out)

    def pull_root(self, values: Array, root: Root, gradient: Array, out: Array) -> None:
        """The Cholesky pullback: 2K̄ = L⁻ᵀ X L⁻¹, where the symmetric X has the lower triangle of LᵀL̄."""
        self.pull(values, root.work, linalg.solve_both_sides(root.factor, gradient)[1], out)


class AnchorBlock(Block):
    """The process at a few anchors. The rows interpolate it with fixed weights, so their Gram matrix is made once."""

    features: Interpolants
    process: Process
    triangular = True

    def __init__(self, process: Process, features: Interpolants) -> None:
        self.term, self.process, self.features = process.term, process, features
        self.kernel = KernelMatrix([Triangle(process, features.points)])

    def root(self, values: Array) -> Root:
        return self.kernel.root(self.kernel.evaluate(values))

    def pull(self, values: Array, root: Root, gradient: Array, out: Array) -> None:
        self.kernel.pull_root(values, root, gradient, out)

    def loading(self, values: Array, root: Root, rows: Rows) -> Array:
        loading = linalg.solve(
            root.factor, self.process.kernel(values, self.features.points, self.process.inputs(rows))
        )
        return loading * self.process.by.of(rows) if self.process.by else loading
