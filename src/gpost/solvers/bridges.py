"""A Markov process at new rows. Each lies between two training rows of its series, or beyond one end.

The state at the row before is carried forward to the new row, and then corrected for all that comes after.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance.normal import draw_prior
from gpost.covariance.query import Query
from gpost.solvers.markov import Markov, gaps_between, inverse_roots, noise_roots
from gpost.solvers.recursions import Linear, apply, apply_to_each, dot, gather, sandwich, transposed
from gpost.solvers.structure import Placement
from gpost.spec.base import Array


class Gaps(NamedTuple):
    distinct: Array
    of_row: Array

    @classmethod
    def between(cls, earlier: Array, later: Array) -> "Gaps":
        return cls(*np.unique(gaps_between(earlier, later), return_inverse=True))


class Reading(NamedTuple):
    """The mean at each new row is before · (the mean of the state before) + after · (the adjoint of the one after)."""

    before: Array
    after: Array
    variance: Array  # of the row, given only what comes before it


class Bridges(Placement):
    def __init__(self, markov: Markov, query: Query) -> None:
        self.markov = markov
        self.query = query
        self.keys = markov.keys(query.rows)
        self.interval = markov.sorted_keys.searchsorted(self.keys, side="right")
        # Where there is no such row, the gap is infinite, and any row will do.
        self.before = np.maximum(self.interval - 1, 0)
        self.after = np.minimum(self.interval, len(markov.sorted_keys) - 1)
        ends = np.r_[-1, markov.sorted_keys, -1]
        self.key_before = ends[self.interval]
        self.key_after = ends[self.interval + 1]
        self.since = Gaps.between(self.key_before, self.keys)
        self.until = Gaps.between(self.keys, self.key_after)
        self.on_values, self.on_slopes = markov.loadings(query)
        self.unreached = markov.unreached(query)

    def _over(self, values: Array, gaps: Gaps) -> tuple[Array, Array]:
        matrix, noise = self.markov.transitions(values, gaps.distinct)
        return matrix.take(gaps.of_row, axis=2), noise.take(gaps.of_row, axis=2)

    def _loading(self, values: Array) -> Array:
        return self.on_values + self.on_slopes * self.markov.rates(values)[:, None]

    def read(self, values: Array, covariance: Array | None = None) -> Reading:
        """`covariance` is that of the state before each row, unless it is known."""
        loading = self._loading(values)
        matrix, carried = self._over(values, self.since)
        if covariance is not None:
            carried += sandwich(matrix, covariance)
        shared = apply(carried, loading)
        after = apply(self._over(values, self.until)[0], shared)
        return Reading(apply(transposed(matrix), loading), after, dot(loading, shared))

    def unreached_variance(self, values: Array) -> Array:
        variance = np.zeros(len(self.keys))
        for process, rows in self.unreached:
            if process.term in self.query.terms:
                variance[rows] += self.query[rows].variance(process, values)
        return variance

    @cached_property
    def _across(self) -> Gaps:
        return Gaps.between(self.key_before, self.key_after)

    def _whitening(self, values: Array) -> tuple[Array, Array]:
        """A and Q^(−1/2) from the row before to the row after."""
        matrix, noise = self.markov.transitions(values, self._across.distinct)
        return matrix.take(self._across.of_row, axis=2), inverse_roots(noise).take(self._across.of_row, axis=2)

    def _means(self, values: Array, before: Array, after: Array) -> Array:
        """Given the states (draw, row, state) on both sides. The adjoint is then Q⁻¹ times the innovation."""
        reading = self.read(values)
        matrix, whitening = self._whitening(values)
        on_innovation = apply(transposed(whitening), apply(whitening, reading.after))
        return gather(reading.before, before) + gather(on_innovation, after - apply_to_each(matrix, before))

    def _sides(self, weights: Array) -> tuple[Array, Array]:
        states = weights.reshape(len(weights), -1, self.markov.states)
        knots = self.markov.knot_of_row
        return states.take(knots[self.before], axis=1), states.take(knots[self.after], axis=1)

    def means(self, values: Array, weights: Array) -> Array:
        return self._means(values, *self._sides(weights))

    def variance(self, values: Array) -> Array:
        reading = self.read(values)
        explained = apply(self._whitening(values)[1], reading.after)
        return np.maximum(reading.variance - dot(explained, explained), 0) + self.unreached_variance(values)

    @cached_property
    def _walk(self) -> "_Walk":
        order = np.argsort(self.keys, kind="stable")
        keys = self.keys[order]
        is_first = np.r_[True, (np.diff(self.interval[order]) != 0) | (np.diff(keys.real) != 0)]
        last = np.flatnonzero(np.r_[is_first[1:], True])[np.cumsum(is_first) - 1]
        steps = Gaps.between(np.where(is_first, self.key_before[order], np.roll(keys, 1)), keys)
        rank = np.argsort(order)
        return _Walk(rank, is_first, last[rank], steps, Gaps.between(keys[last[rank]], self.key_after))

    def draw(self, values: Array, weights: Array, rng: Generator) -> Array:
        """Matheron's rule: a free walk from zero through each interval, and the bridge that makes its end agree."""
        draws = weights.shape[:-1]
        if not len(self.keys):
            return np.empty((*draws, 0))
        walk = self._walk
        before, after = self._sides(np.atleast_2d(weights))
        matrix, noise = self._over(values, walk.steps)
        steps = apply_to_each(noise_roots(noise), rng.standard_normal(before.shape))
        free = Linear(np.roll(matrix * ~walk.is_first, -1, axis=2)).forward(steps)
        matrix, noise = self._over(values, walk.last_step)
        last_normals = rng.standard_normal(before.shape)[:, walk.last]
        end = apply_to_each(matrix, free[:, walk.last]) + apply_to_each(noise_roots(noise), last_normals)

        path = gather(self._loading(values), free[:, walk.rank]) + self._means(values, before, after - end)
        path = path.reshape(*draws, -1)
        for process, rows in self.unreached:
            own = draw_prior(self.query[rows], process, values, rng, draws=draws)
            path[..., rows] += own * (process.term in self.query.terms)
        return path


class _Walk(NamedTuple):
    """The new rows in order, through one interval after another."""

    rank: Array  # each row's place in that order
    is_first: Array  # at each place, whether it is the first in its interval
    last: Array  # for each row, the last place in its interval
    steps: Gaps  # to each place
    last_step: Gaps  # for each row, from that last place to the end of the interval
