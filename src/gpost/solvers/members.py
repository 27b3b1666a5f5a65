"""The terms that the block-diagonal solver takes. Each has a few weights for each level of a column."""

from abc import ABC, abstractmethod
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from gpost.covariance.effects import Effects
from gpost.covariance.features import as_dense
from gpost.covariance.matrices import Pairs
from gpost.covariance.normal import draw_prior
from gpost.covariance.processes import Process
from gpost.covariance.query import Query
from gpost.data.rows import Rows, positions_by_code
from gpost.solvers.structure import reaches_of
from gpost.spec.base import Array

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array


def ranges(starts: Array, counts: Array) -> Array:
    """Consecutive integers from each start, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)


def pairs_within(codes: Array) -> tuple[Array, Array]:
    """Each pair of positions that have one code, with the first no earlier than the second. `codes` must be sorted."""
    starts = codes.searchsorted(codes)
    counts = np.arange(len(codes)) - starts + 1
    return np.repeat(np.arange(len(codes)), counts), ranges(starts, counts)


class Member(ABC):
    """Its weights are in the order of their levels, and those of different levels are independent."""

    term: str
    column: str
    level_of_weight: Array
    design: "csc_array"  # (weight, row)
    slots: Array
    amplitudes: Array

    @abstractmethod
    def covariances(self, values: Array) -> Array:
        """Of the weights in `pairs_within` their levels."""

    @abstractmethod
    def cross(self, values: Array, query: Query) -> "csc_array":
        """(weight, row): their covariance with what is asked for."""

    @abstractmethod
    def variance(self, values: Array, query: Query) -> Array:
        """In the prior."""

    def draw_rest(
        self, values: Array, query: Query, loading: "csr_array", rng: Generator, draws: tuple[int, ...]
    ) -> Array:
        """A draw of what the weights leave. `loading` is on their standard normals."""
        return np.zeros(len(query.rows))

    def reaches(self, values: Array) -> Array:
        return reaches_of(values, self.slots)


class GroupMember(Member):
    """The weights are each level's coefficients."""

    def __init__(self, effects: Effects, rows: Rows) -> None:
        self.effects = effects
        self.features = features = effects.features
        self.term = effects.term
        self.column = features.column
        self.level_of_weight = np.repeat(np.arange(features.levels), features.each.size)
        self.design = self._indicators(rows)
        self.slots = effects.slots
        self.amplitudes = effects.sds

    def _indicators(self, rows: Rows) -> "csc_array":
        return self.features.axes(rows)[0]

    def covariances(self, values: Array) -> Array:
        covariance = self.effects.covariance(values)
        return np.tile(covariance[np.tril_indices(len(covariance))], self.features.levels)

    def cross(self, values: Array, query: Query) -> "csc_array":
        cross = self._indicators(query.rows)
        cross.data = self._covariates(query).T.dot(self.effects.covariance(values)).ravel()
        return cross

    def _covariates(self, query: Query) -> Array:
        return query.of(self.features.covariates) * (query.rows.codes[self.column] < self.features.levels)

    def variance(self, values: Array, query: Query) -> Array:
        return np.square(self.effects.root(values).T @ self._covariates(query)).sum(0)

    def reaches(self, values: Array) -> Array:
        return self.effects.reaches(values)


class CurvesMember(Member):
    """The weights are each level's curve at that level's distinct inputs."""

    def __init__(self, process: Process, rows: Rows) -> None:
        from scipy.sparse import csc_array

        assert process.by is not None
        self.process = process
        self.term = process.term
        self.column = process.by.column
        first_rows, weight_of_row = distinct_points(process, rows)
        self.points = rows[first_rows]
        self.level_of_weight = self.points.codes[self.column]
        entries = np.ones(len(rows)), weight_of_row, np.arange(len(rows) + 1)
        self.design = csc_array(entries, shape=(len(first_rows), len(rows)))
        self.pairs = Pairs(process, process.inputs(self.points), *pairs_within(self.level_of_weight))
        self.slots = process.slots
        self.amplitudes = np.array([process.amplitude])

    def reaches(self, values: Array) -> Array:
        return reaches_of(values, self.slots, self.process.angle_slots)

    def covariances(self, values: Array) -> Array:
        return self.pairs.evaluate(values).packed

    def cross(self, values: Array, query: Query) -> "csc_array":
        from scipy.sparse import csc_array

        codes = query.rows.codes[self.column]
        starts = self.level_of_weight.searchsorted(codes)
        counts = self.level_of_weight.searchsorted(codes, side="right") - starts
        weights = ranges(starts, counts)
        repeated = query[np.repeat(np.arange(len(codes)), counts)]
        entries = repeated.of(partial(self.process.along, values, self.points[weights]))
        return csc_array((entries, weights, np.r_[0, counts.cumsum()]), shape=(len(self.points), len(codes)))

    def variance(self, values: Array, query: Query) -> Array:
        return query.variance(self.process, values)

    def draw_rest(
        self, values: Array, query: Query, loading: "csr_array", rng: Generator, draws: tuple[int, ...]
    ) -> Array:
        path = np.zeros((*draws, len(query.rows)))
        codes = query.rows.codes[self.column]
        for rows in positions_by_code(codes):
            start, stop = self.level_of_weight.searchsorted([codes[rows[0]], codes[rows[0]] + 1])
            if stop > start:
                known = as_dense(loading[start:stop][:, rows])
                path[..., rows] = draw_prior(query[rows], self.process, values, rng, known, draws)
        return path


def distinct_points(process: Process, rows: Rows) -> tuple[Array, Array]:
    """Of each curve in turn: a row at each of its distinct inputs, and which of those each row is at."""
    assert process.by is not None
    keys = np.vstack([process.inputs(rows), process.by.curve_of(rows)])
    order = np.lexsort(keys)
    is_new = np.r_[True, np.diff(keys[:, order]).any(0)]
    point_of_row = np.empty(len(rows), np.intp)
    point_of_row[order] = np.cumsum(is_new) - 1
    return order[is_new], point_of_row
