"""Whether neighbouring rows have like residuals, and over what distance: a sign of a mode that the search missed.

Rows are put in cells, of every size from a few rows up. If the residuals r are unrelated, the sum of rᵢrⱼ over the
pairs that share a cell has mean 0 and variance Σ rᵢ²rⱼ². Their ratio is the score test for a process of that scale.
The sums add over parts of the rows, so streamed data are tested whole.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gpost.covariance.basis import Basis
from gpost.covariance.features import Features
from gpost.covariance.processes import Factor, Process
from gpost.covariance.resources import numerics
from gpost.data.rows import Rows
from gpost.data.spacing import Spacing
from gpost.inference.evidence import Evidence, GaussianEvidence
from gpost.posterior.assembly import Assembly
from gpost.posterior.gaussian import parts_of, row_precisions
from gpost.spec.base import Array

AXIS_BITS = 13  # no affordable form is finer than 2¹³ cells along an axis
CELL_BITS = 20
FEWEST_CELLS = 6  # with fewer, the statistic is far from normal
CLIP_SDS = 3.0  # so that two outliers side by side are no structure
ONE_EVENT = 1.0  # the score of a rare label or count, which is no outlier: clipped, it would bias all its neighbours
CLEAR_Z = 3.0  # below this, a test's share is mostly chance

Scores = Callable[[Rows], Array]
"""The slope of each row's log likelihood in f, at the fitted f: (function, row)."""


class Clue(NamedTuple):
    """Like residuals within cells that are cut along some of a factor's inputs."""

    factor: Factor
    axes: tuple[int, ...]
    widths: Array  # (2, axis): of a small cell and of a typical one, along each of `axes`
    cells: int
    z: float
    share: float  # of the residuals' variance, that close neighbours have in common


class Test(NamedTuple):
    """The score test at one size of cell."""

    z: float
    share: float
    cells: int
    bins: int  # of the finest, across one cell


@dataclass(frozen=True)
class CellSums:
    """For each occupied cell: its key, and the sums over its rows of 1, r, r² and r⁴."""

    keys: Array
    powers: Array  # (power, cell)

    def __add__(self, other: "CellSums") -> "CellSums":
        return CellSums.merged(np.r_[self.keys, other.keys], np.c_[self.powers, other.powers])

    @classmethod
    def of(cls, keys: Array, residuals: Array) -> "CellSums":
        counts = np.bincount(keys)
        occupied = np.flatnonzero(counts)
        squares = np.square(residuals)
        sums = [np.bincount(keys, each)[occupied] for each in (residuals, squares, np.square(squares))]
        return cls(occupied, np.array([counts[occupied], *sums]))

    @classmethod
    def merged(cls, keys: Array, powers: Array) -> "CellSums":
        distinct, positions = np.unique(keys, return_inverse=True)
        return cls(distinct, np.array([np.bincount(positions, each) for each in powers]))

    def z_and_share(self, least_variance: float) -> tuple[float, float]:
        counts, sums, squares, fourths = self.powers
        products = sums @ sums - squares.sum()
        null_variance = 2 * (squares @ squares - fourths.sum())
        pairs = counts @ (counts - 1)
        if not (pairs and null_variance > 0):
            return 0.0, 0.0
        variance = max(squares.sum() / counts.sum(), least_variance)
        return float(products / np.sqrt(null_variance)), float(products / pairs / variance)


@dataclass(frozen=True)
class Grid:
    """Cells that hold equal shares of the rows along each axis, so that they are small where the rows are dense."""

    process: Process
    factor: Factor
    values: Array
    edges: Array  # (axis, 2**bits + 1)

    @classmethod
    def over(cls, process: Process, factor: Factor, values: Array, sample: Rows) -> "Grid":
        bits = int(np.clip(np.log2(len(sample) / process.curves), 1, AXIS_BITS))
        ordered = np.sort(_coordinates(process, factor, values, sample), axis=1)
        edges = ordered[:, np.linspace(0, len(sample) - 1, 2**bits + 1).astype(int)]
        return cls(process, factor, values, edges)

    @property
    def bits(self) -> int:
        return (self.edges.shape[1] - 1).bit_length() - 1

    @property
    def spare_bits(self) -> int:
        return max(CELL_BITS - (self.process.curves - 1).bit_length(), 1)

    @property
    def directions(self) -> list[tuple[int, ...]]:
        """All the axes together, and each that has a lengthscale of its own."""
        axes = range(len(self.edges))
        alone = [(axis,) for axis in axes] if len(self.factor.lengths) > 1 else []
        return [tuple(axes[: self.spare_bits]), *alone]

    def bits_along(self, axes: tuple[int, ...]) -> int:
        return min(self.bits, self.spare_bits // len(axes))

    def sums(self, rows: Rows, residuals: Array) -> Iterator[CellSums]:
        """For each direction. A key holds the curve, and then each axis's bits."""
        by = self.process.by
        curve = by.curve_of(rows) if by else np.zeros(len(rows), np.intp)
        residuals = residuals * by.of(rows) if by else residuals
        pairs = zip(self.edges, _coordinates(self.process, self.factor, self.values, rows), strict=True)
        bins = [edges[1:-1].searchsorted(x) for edges, x in pairs]
        for axes in self.directions:
            bits = self.bits_along(axes)
            keys = curve
            for axis in axes:
                keys = keys << bits | bins[axis] >> (self.bits - bits)
            yield CellSums.of(keys, residuals)

    def clue(self, axes: tuple[int, ...], sums: CellSums, least_variance: float) -> Clue:
        """The size of cell at which the residuals are most clearly alike."""
        bits = self.bits_along(axes)
        tests = []
        for dropped in range(bits):
            low_bits = sum(((1 << dropped) - 1) << (bits * place) for place in range(len(axes)))
            sums = CellSums.merged(sums.keys & ~low_bits, sums.powers)
            if len(sums.keys) >= FEWEST_CELLS:
                bins = 2 ** (self.bits - bits + dropped)
                tests.append(Test(*sums.z_and_share(least_variance), len(sums.keys), bins))
        best = max(tests, default=Test(0.0, 0.0, 1, 1))
        share = max((each.share for each in tests if each.z >= min(best.z, CLEAR_Z)), default=0.0)
        widths = np.array([self._widths(axis, best.bins) for axis in axes]).T
        return Clue(self.factor, axes, widths, best.cells, best.z, share)

    def _widths(self, axis: int, bins: int) -> Array:
        """Where values repeat a cell may hold only one, and then reaches to the next."""
        edges = self.edges[axis]
        spacing = Spacing.of(edges)
        widths = np.quantile(np.diff(edges[::bins]), [0.2, 0.5])
        return np.maximum(widths, [spacing.smallest_gap, spacing.gap]) if spacing.gap else np.ones(2)


def _coordinates(process: Process, factor: Factor, values: Array, rows: Rows) -> Array:
    """(axis, row), in the units of the factor's lengthscale: the inputs, or a season's phase in radians."""
    x = process.inputs(rows)
    if factor.period is None:
        return factor.local(x)
    cosines, sines = np.split(factor.embed(values, x), 2)
    return np.arctan2(sines, cosines)


@dataclass(frozen=True)
class Totals:
    """The sums for each function, grid and direction in turn."""

    sums: list[CellSums]

    def __add__(self, other: "Totals") -> "Totals":
        return Totals([mine + theirs for mine, theirs in zip(self.sums, other.sums, strict=True)])


def _totals(scores: Scores, functions: Sequence[int], limits: Array, grids: Sequence[Grid], rows: Rows) -> Totals:
    with numerics():
        residuals = np.clip(scores(rows), -limits, limits)
        return Totals([sums for at in functions for grid in grids for sums in grid.sums(rows, residuals[at])])


def _gaussian_scores(
    features: list[Features], coefficients: Array, level: float, floor: float, scale: float, rows: Rows
) -> Array:
    f = np.concatenate([Basis(features, part, reused=False).apply(coefficients) for part in parts_of(rows)]) + level
    return ((rows.y - f) * row_precisions(rows, floor) * scale)[None]


class FittedScores(NamedTuple):
    some: Array  # of all the rows, or of the sample
    of_rows: Scores | None  # where those are not all: a function that can follow the data to where it is kept


def scores_at(assembly: Assembly, evidence: Evidence, values: Array) -> FittedScores:
    conditional = evidence.condition(values)
    if isinstance(evidence, GaussianEvidence) and not assembly.needs_rows:
        (function,) = assembly.functions
        coefficients = conditional.coefficients(conditional.weights(np.zeros(assembly.solver.z_size)))
        floor = assembly.noise_floor
        scale = float(evidence.scale(values))
        scores = partial(_gaussian_scores, function.features, coefficients, function.level, floor, scale)
        return FittedScores(scores(assembly.data.sample), scores)
    rows = assembly.rows
    f = conditional.marginals().mean
    if isinstance(evidence, GaussianEvidence):
        return FittedScores(((rows.y - f) * assembly.precision(rows) * evidence.scale(values))[None], None)
    observations = assembly.observations(rows)
    return FittedScores(observations.unflatten(observations.score(f, values)), None)


def find_clues(assembly: Assembly, evidence: Evidence, values: Array, term: str) -> list[Clue]:
    """One for each of a term's factors and directions, the clearest first. Chance gives a z of about 2."""
    data = assembly.data
    process = assembly.layout.processes[term]
    functions = [place for place, function in enumerate(assembly.functions) if term in function.terms]
    grids = [Grid.over(process, factor, values, data.sample) for factor in process.factors]
    some, scores = scores_at(assembly, evidence, values)
    limits = CLIP_SDS * np.sqrt(np.square(some).mean(1, keepdims=True))
    if assembly.likelihood.discrete:
        limits = np.maximum(limits, ONE_EVENT)
    if scores is None or some.shape[1] == data.size:
        totals = _totals(lambda rows: some, functions, limits, grids, assembly.rows)
    else:
        totals = data.sum(partial(_totals, scores, functions, limits, grids))

    # A score's variance is the row's precision. Residuals far below a stated noise are no sign of anything.
    least_variances = evidence.precisions(values) / data.size / 4
    places = [(at, grid, axes) for at in functions for grid in grids for axes in grid.directions]
    pairs = zip(places, totals.sums, strict=True)
    clues = [grid.clue(axes, sums, least_variances[at]) for (at, grid, axes), sums in pairs]
    return sorted(clues, key=lambda clue: -clue.z)
