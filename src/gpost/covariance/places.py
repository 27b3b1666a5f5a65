"""A sum of processes at scattered places: which rows share one, how far apart they are, and their covariances."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpost.covariance import packed
from gpost.covariance.processes import JITTER, Process
from gpost.data.rows import Rows
from gpost.spec.base import Array

ROUNDING = 2e-15  # of |a|² + |b|² − 2a·b, relative to |a|² + |b|². A smaller r² is taken for 0.
FLAT_AXIS = 1e-12  # of the widest axis's variance, below which an axis of the metric only repeats the others
CURVE_GAP = 4.0  # between independent curves, in the extent of one


def distinct(keys: Array) -> tuple[Array, Array]:
    """For keys (row, entry): the first row with each key, in order, and for each row the number of its key."""
    order = np.lexsort(keys.T)
    ordered = keys[order]
    starts = np.r_[True, (ordered[1:] != ordered[:-1]).any(1)][: len(keys)]
    first = np.empty(len(keys), np.intp)
    first[order] = order[starts][starts.cumsum() - 1]
    is_first = first == np.arange(len(keys))
    return np.flatnonzero(is_first), (is_first.cumsum() - 1)[first]


def place_keys(processes: Sequence[Process], rows: Rows) -> Array:
    """(row, entry): all that the processes read of each row."""
    keys = [rows.numbers[name] for name in dict.fromkeys(name for each in processes for name in each.columns)]
    keys += [key for each in processes if each.by for key in (each.by.of(rows), each.by.curve_of(rows))]
    return np.transpose(keys)


class Places:
    """The distinct places of some rows, in the order in which they first occur. Rows at one place share their f."""

    def __init__(self, processes: Sequence[Process], rows: Rows) -> None:
        self.first, self.of_row = distinct(place_keys(processes, rows))
        self.size = len(self.first)
        self.has_repeats = self.size < len(rows)
        self.rows = rows[self.first] if self.has_repeats else rows
        self._adder = sparse.csr_array(
            (np.ones(len(rows)), (self.of_row, np.arange(len(rows)))), (self.size, len(rows))
        )

    def total(self, values: Array) -> Array:
        """(..., place): the sums of `values` (..., row) over the rows at each place."""
        return (self._adder @ values.T).T if self.has_repeats else values

    def spread(self, values: Array) -> Array:
        """(..., row), from `values` (..., place)."""
        return values.take(self.of_row, -1) if self.has_repeats else values


class Metric:
    """Coordinates in which near places are those that are most alike, at the `reference` parameter values.

    Each process adds its inputs over its lengthscales, times its amplitude. Processes of the same inputs add no axes.
    """

    def __init__(self, processes: Sequence[Process], reference: Array, rows: Rows) -> None:
        self.processes = processes
        self.reference = reference
        x = self._joined(rows)
        self.projection: Array | None = None
        variances, axes = np.linalg.eigh(x.T @ x)
        is_real = variances > FLAT_AXIS * variances[-1]
        if len(processes) > 1 and is_real.any():
            self.projection = axes[:, is_real]
        has_curves = all(each.curves > 1 and each.by == processes[0].by for each in processes)
        self.curves = processes[0].by if has_curves else None
        self.curve_gap = CURVE_GAP * float(np.linalg.norm(np.ptp(x, axis=0)) or 1.0)

    def _joined(self, rows: Rows) -> Array:
        largest = max(self.reference[each.amplitude] for each in self.processes)
        parts = [
            factor.embed(self.reference, each.inputs(rows)) * (self.reference[each.amplitude] / largest)
            for each in self.processes
            for factor in each.factors
        ]
        return np.concatenate(parts).T

    def __call__(self, rows: Rows) -> Array:
        """(row, axis)."""
        x = self._joined(rows)
        if self.projection is not None:
            x = np.einsum("ri,ia->ra", x, self.projection)  # unlike BLAS, it rounds each row alike wherever it stands
        if self.curves:
            x = np.c_[x, self.curves.curve_of(rows) * self.curve_gap]
        return np.ascontiguousarray(x)


class _Embedded(NamedTuple):
    process: Process
    coordinates: list[Array]  # for each factor: (row, axis), in which its r is the Euclidean distance


class LocalKernel:
    """The sum of some processes on some rows, at one θ. It gives the covariances within small sets of the rows."""

    def __init__(self, processes: Sequence[Process], rows: Rows, values: Array) -> None:
        self.rows = rows
        self.values = values
        self.terms = [
            _Embedded(each, [factor.embed(values, each.inputs(rows)).T.copy() for factor in each.factors])
            for each in processes
        ]

    @property
    def variance(self) -> Array:
        """At each row."""
        return sum(
            (each.process.along(self.values, self.rows, self.rows) for each in self.terms), np.zeros(len(self.rows))
        )

    def within(self, sets: Array, extra_variance: Array) -> Array:
        """(set, entry): the packed covariance of each of `sets` (set, member), plus each row's `extra_variance`."""
        places = packed.packing(sets.shape[1])
        total = None
        for process, coordinates in self.terms:
            term = self._scaled(process, [_squared_distances(x, sets, places.flat) for x in coordinates])
            if process.by:
                term *= process.by.of_pairs(self.rows, self.rows, sets[:, places.row], sets[:, places.column])
            total = term if total is None else np.add(total, term, out=total)
        assert total is not None
        diagonal = total[:, places.diagonal]
        total[:, places.diagonal] = diagonal * (1 + JITTER) + extra_variance[sets]
        return total

    def across(self, own: Array, other: "LocalKernel", theirs: Array) -> Array:
        """(their row, own row): the covariance of `other`'s processes, which are among these, with them."""
        from scipy.spatial.distance import cdist

        mine = {each.process.term: each.coordinates for each in self.terms}
        total = np.zeros((len(theirs), len(own)))
        for process, coordinates in other.terms:
            pairs = zip(coordinates, mine[process.term], strict=True)
            term = self._scaled(process, [cdist(a[theirs], b[own], "sqeuclidean") for a, b in pairs])
            if process.by:
                term *= process.by.of_pairs(other.rows, self.rows, theirs[:, None], own)
            total += term
        return total

    def _scaled(self, process: Process, squares: list[Array]) -> Array:
        """The kernel, from each factor's r²."""
        result = self.values[process.amplitude] ** 2
        for factor, r2 in zip(process.factors, squares, strict=True):
            correlation = factor.correlation(self.values, r2)
            result = np.multiply(correlation, result, out=correlation)
        return result


def _squared_distances(x: Array, sets: Array, entries: Array) -> Array:
    """By one product of matrices, |a|² + |b|² − 2a·b, about a member of each set so that little cancels."""
    points = x.take(sets, axis=0)
    points -= points[:, -1:].copy()
    count, width, axes = points.shape
    norms = np.einsum("sma,sma->sm", points, points) * (1 - ROUNDING)
    left = np.ones((count, axes + 2, width))
    right = np.ones((count, axes + 2, width))
    left[:, :axes] = points.mT
    np.multiply(left[:, :axes], -2, out=right[:, :axes])
    left[:, axes] = right[:, axes + 1] = norms
    squares = (left.mT @ right).reshape(count, -1).take(entries, axis=1)
    return squares.clip(0, np.inf, out=squares)
