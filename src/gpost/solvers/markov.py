"""Terms of one input as one Markov process, whose state is theirs end to end, and its training rows in order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpost.covariance import batches
from gpost.covariance.basis import consecutive
from gpost.covariance.dynamics import Dynamics, Transitions, dynamics_of
from gpost.covariance.multipliers import Multiplier
from gpost.covariance.processes import Process
from gpost.covariance.query import Query
from gpost.data.rows import Rows
from gpost.spec.base import Array

LEAST_VARIANCE = 1e-150  # on the diagonal of Q, which is zero over a gap of none


class Component(NamedTuple):
    """One curve of one term."""

    process: Process
    dynamics: Dynamics
    states: slice


def shared_split(processes: Sequence[Process]) -> Multiplier | None:
    """The `by` that gives each of the terms a curve per level, if there is one. Each level is then its own series."""
    first = processes[0]
    return first.by if first.curves > 1 and all(each.by == first.by for each in processes) else None


def state_count(processes: Sequence[Process]) -> int:
    is_split = shared_split(processes) is not None
    pairs = [(dynamics_of(process), 1 if is_split else process.curves) for process in processes]
    return sum(dynamics.states * copies for dynamics, copies in pairs if dynamics)


class Markov:
    """Rows go by series, and within each by time. A *knot* is a distinct time of one series."""

    def __init__(self, processes: Sequence[Process], rows: Rows) -> None:
        self.split = shared_split(processes)
        self.column = processes[0].columns[0]
        curves = processes if self.split else [curve for process in processes for curve in process.each_curve()]
        dynamics = [each for each in map(dynamics_of, curves) if each]
        parts = consecutive([each.states for each in dynamics])
        self.components = [Component(*each) for each in zip(curves, dynamics, parts, strict=True)]
        self.states = parts[-1].stop

        keys = self.keys(rows)
        order = np.argsort(keys, kind="stable")
        self.order = None if (order == np.arange(len(rows))).all() else order
        self.rank = np.argsort(order)
        self.sorted_keys = keys[order]
        gaps = gaps_between(np.r_[-1, self.sorted_keys[:-1]], self.sorted_keys)
        self.gaps, self.gap_of_row = np.unique(gaps, return_inverse=True)
        self.knots = np.flatnonzero(gaps)  # the first row at each
        self.knot_of_row = np.cumsum(gaps != 0) - 1
        everything = frozenset(process.term for process in processes)
        self.loading = self.loadings(Query(rows[order], everything))[0]

    def keys(self, rows: Rows) -> Array:
        """series + i · time, as complex numbers sort by their real part first."""
        return (self.split.curve_of(rows) if self.split else 0) + 1j * rows.numbers[self.column]

    def in_order(self, columns: Array) -> Array:
        return columns if self.order is None else columns.take(self.order, axis=-1)

    def as_given(self, columns: Array) -> Array:
        return columns if self.order is None else columns.take(self.rank, axis=-1)

    def loadings(self, query: Query) -> tuple[Array, Array]:
        """What is asked for, as (state, row): the factors on each curve's value, and on its slope."""
        on_values, on_slopes = np.zeros((2, self.states, len(query.rows)))
        for process, dynamics, states in self.components:
            if process.term not in query.terms:
                continue
            multiplier = process.by.of if process.by else lambda rows: np.ones(len(rows))
            is_reached = dynamics.reaches(process.inputs(query.rows)[0])
            on_values[states.start] = query.of(multiplier) * is_reached
            if query.derivative and dynamics.states > 1:
                pace = query.of(lambda rows: rows.numbers[self.column])
                on_slopes[states.start + 1] = multiplier(query.rows) * pace * is_reached
        return on_values, on_slopes

    def rates(self, values: Array) -> Array:
        """For each state, that of its component."""
        return np.concatenate([np.full(each.dynamics.states, each.dynamics.rate(values)) for each in self.components])

    def transitions(self, values: Array, gaps: Array) -> Transitions:
        if len(self.components) == 1:
            return self.components[0].dynamics.transitions(values, gaps)
        both = np.zeros((2, self.states, self.states, len(gaps)))
        for _, dynamics, states in self.components:
            both[:, states, states] = dynamics.transitions(values, gaps)
        return Transitions(*both)

    def unreached(self, query: Query) -> list[tuple[Process, Array]]:
        """The processes of which the states say nothing at some of the rows, each with those rows."""
        pairs = [(each.process, ~each.dynamics.reaches(each.process.inputs(query.rows)[0])) for each in self.components]
        return [(process, np.flatnonzero(rows)) for process, rows in pairs if rows.any()]


def gaps_between(earlier: Array, later: Array) -> Array:
    """From keys. The gap from one series to another is infinite."""
    return np.where(earlier.real == later.real, later.imag - earlier.imag, np.inf)


def noise_roots(noise: Array) -> Array:
    """The Cholesky factor of each Q, as (state, state, gap)."""
    padded = noise + LEAST_VARIANCE * np.eye(len(noise))[..., None]
    return batches.cholesky(padded.transpose(2, 0, 1)).transpose(1, 2, 0)


def inverse_roots(noise: Array) -> Array:
    return batches.triangular_inverse(noise_roots(noise).transpose(2, 0, 1)).transpose(1, 2, 0)
