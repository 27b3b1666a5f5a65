"""Recursions along a series, with no Python loop over its rows.

Matrices are (state, state, row) and vectors (state, row). Several series of vectors are (column, row, state), which
is the order in which LAPACK goes through them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.dynamics import Transitions
from gpost.data.rows import spans
from gpost.spec.base import Array

FORGOTTEN = 1e-15  # a product of transitions below this carries nothing further
LENGTH_PER_ROOT = 0.15  # of a chunk, over the root of the rows: it balances the calls within chunks and across them
CACHE_FLOATS = 2**15
STRETCH = 16  # rows. A longer one costs more to make, and a shorter one leaves more to LAPACK.
MOST_CHUNKS = 2000  # beyond which a step across them would not stay in the processor's cache


def times(left: Array, right: Array) -> Array:
    return np.einsum("ijn,jkn->ikn", left, right)


def apply(matrices: Array, vectors: Array) -> Array:
    return np.einsum("ijn,jn->in", matrices, vectors)


def dot(left: Array, right: Array) -> Array:
    return np.einsum("in,in->n", left, right)


def transposed(matrices: Array) -> Array:
    return matrices.swapaxes(0, 1)


def sandwich(outer: Array, inner: Array) -> Array:
    """outer · inner · outerᵀ."""
    return np.einsum("ijn,kjn->ikn", times(outer, inner), outer)


def spread(vectors: Array, columns: Array) -> Array:
    """(column, row, state): each row's vector times its entry in each column."""
    result = np.empty((*columns.shape, len(vectors)))
    for state, line in enumerate(vectors):
        np.multiply(columns, line, out=result[..., state])
    return result


def gather(vectors: Array, states: Array) -> Array:
    """(column, row): the transpose of `spread`."""
    result = states[..., 0] * vectors[0]
    for state in range(1, len(vectors)):
        result += states[..., state] * vectors[state]
    return result


def apply_to_each(matrices: Array, states: Array) -> Array:
    """`apply`, on (column, row, state)."""
    return np.stack([gather(line, states) for line in matrices], axis=-1)


class Linear:
    """x[t + 1] = M[t] x[t] + c[t + 1], which is a banded triangular system. Its methods overwrite c."""

    def __init__(self, matrices: Array) -> None:
        """The last of the matrices is not used."""
        states, _, rows = matrices.shape
        band = np.zeros((rows, states, 2 * states))
        for i, j in np.ndindex(states, states):
            np.negative(matrices[i, j], out=band[:, j, states + i - j])
        self.band = band.reshape(-1, 2 * states).T

    def forward(self, c: Array) -> Array:
        return linalg.banded_solve(self.band, _as_columns(c)).T.reshape(c.shape)

    def backward(self, c: Array) -> Array:
        """x[t] = M[t]ᵀ x[t + 1] + c[t]."""
        return linalg.banded_solve(self.band, _as_columns(c), transpose=True).T.reshape(c.shape)


def _as_columns(states: Array) -> Array:
    columns, rows, count = states.shape
    return states.reshape(columns, rows * count).T


def in_stretches(columns: Array) -> Array:
    """(column, row) as (stretch, row, column), padded with zeros."""
    padded = np.zeros((-(-columns.shape[1] // STRETCH) * STRETCH, len(columns)))
    padded[: columns.shape[1]] = columns.T
    return padded.reshape(-1, STRETCH, len(columns))


class StretchedFilter:
    """weight · (y − hᵀx), where x[t + 1] = M x[t] + gain · y, for many columns y.

    LAPACK would take one column at a time. Here each stretch of rows becomes a matrix, which takes them all at once.
    """

    def __init__(self, matrices: Array, gains: Array, loading: Array, weights: Array) -> None:
        self.states = states = len(matrices)
        stretches = -(-len(weights) // STRETCH)

        def by_step(array: Array) -> Array:
            lines = in_stretches(array.reshape(-1, array.shape[-1])).transpose(1, 2, 0)
            return np.ascontiguousarray(lines).reshape(STRETCH, *array.shape[:-1], -1)

        # The state, and each result, as linear functions of the entering state and then the stretch's own rows.
        state = np.zeros((states, states + STRETCH, stretches))
        state[:, :states] = np.eye(states)[..., None]
        results = np.zeros((STRETCH, *state.shape[1:]))
        steps = zip(*map(by_step, (matrices, gains, -loading * weights, weights)), strict=True)
        for known, (matrix, gain, weighted_loading, weight) in enumerate(steps, start=states):
            np.einsum("in,ijn->jn", weighted_loading, state[:, :known], out=results[known - states, :known])
            results[known - states, known] = weight
            state[:, :known] = times(matrix, state[:, :known])
            state[:, known] = gain
        self.across = Linear(state[:, :states])
        self.additions = np.ascontiguousarray(state[:, states:].transpose(2, 0, 1))  # (stretch, state, row)
        self.results = np.ascontiguousarray(results.transpose(2, 0, 1))  # (stretch, row, state and row)

    def _entering(self, added: Array) -> Array:
        """The state before each stretch, from what each adds to it. Both are (column, stretch, state)."""
        entering = np.zeros(added.shape)
        entering[:, 1:] = added[:, :-1]
        return self.across.forward(entering)

    def of(self, columns: Array) -> Iterator[Array]:
        """For `columns` in stretches. It comes as (row, column), a cacheful at a time, with zeros after the last."""
        entering = self._entering((self.additions @ columns).transpose(2, 0, 1)).transpose(1, 2, 0)
        for span in spans(len(columns), max(CACHE_FLOATS // columns[0].size, 16)):
            part = self.results[span] @ np.concatenate([entering[span], columns[span]], axis=1)
            yield part.reshape(-1, columns.shape[2])

    def between_codes(self, codes: Array) -> Array:
        """(code, code): for the indicator of the second as y, the sum of the results over the rows of the first."""
        count = codes.max() + 1
        codes = in_stretches(codes[None]).astype(np.intp)  # (stretch, row, 1)
        width = len(codes) * self.states
        places = (codes * width + np.arange(width).reshape(-1, 1, self.states)).ravel()

        def by_code(array: Array) -> Array:
            return np.bincount(places, array.ravel(), count * width).reshape(count, -1, self.states)

        entering = self._entering(by_code(self.additions.mT)).reshape(count, -1)
        within = np.bincount((codes * count + codes.mT).ravel(), self.results[..., self.states :].ravel(), count**2)
        return by_code(self.results[..., : self.states]).reshape(count, -1) @ entering.T + within.reshape(count, -1)


def accumulate(matrices: Array, terms: Array) -> Array:
    """X[t] = M[t] X[t − 1] M[t]ᵀ + C[t], from zero, by cyclic reduction: each pair of steps is one step."""
    rows = terms.shape[-1]
    if rows == 1 or np.abs(matrices).max() < FORGOTTEN:
        return terms
    odd_matrices = np.ascontiguousarray(matrices[..., 1::2])
    pairs = sandwich(odd_matrices, terms[..., : rows - 1 : 2]) + terms[..., 1::2]
    odd = accumulate(times(odd_matrices, matrices[..., : rows - 1 : 2]), pairs)
    result = terms.copy()
    result[..., 1::2] = odd
    result[..., 2::2] += sandwich(np.ascontiguousarray(matrices[..., 2::2]), odd[..., : (rows - 1) // 2])
    return result


def inverse(matrices: Array) -> Array:
    """LAPACK takes far longer over the smallest than their closed forms do."""
    if len(matrices) == 1:
        return 1 / matrices
    if len(matrices) == 2:
        (a, b), (c, d) = matrices
        return np.array([[d, -b], [-c, a]]) / (a * d - b * c)
    try:
        return np.linalg.inv(matrices.transpose(2, 0, 1)).transpose(1, 2, 0).copy()
    except np.linalg.LinAlgError:
        raise linalg.Singular from None


class Summary(NamedTuple):
    """Stretches of rows, each filtered as if the state before it were known. All are (state, state, stretch)."""

    covariance: Array  # of the last state
    transition: Array  # how its mean depends on the state before
    information: Array  # that the rows hold on the state before

    def select(self, index: slice) -> "Summary":
        return Summary(*(each[..., index] for each in self))

    def after(self, before: Array) -> tuple[Array, Array]:
        """The last state's covariance when the state before has the covariance `before`, and (I + PJ)⁻¹."""
        shrinkage = inverse(times(before, self.information) + np.eye(len(before))[..., None])
        return sandwich(self.transition, times(shrinkage, before)) + self.covariance, shrinkage

    def then(self, later: "Summary") -> "Summary":
        """Särkkä and García-Fernández (2021)."""
        covariance, shrinkage = later.after(self.covariance)
        carried = times(shrinkage, self.transition)
        information = times(transposed(self.transition), times(later.information, carried)) + self.information
        return Summary(covariance, times(later.transition, carried), information)

    def filtered(self) -> Array:
        """The covariance of each last state given all the rows so far, by cyclic reduction."""
        count = self.covariance.shape[-1]
        if count == 1 or not np.abs(self.transition).max() >= FORGOTTEN:
            return self.covariance
        result = self.covariance.copy()
        result[..., 1::2] = self.select(np.s_[: count - 1 : 2]).then(self.select(np.s_[1::2])).filtered()
        result[..., 2::2] = self.select(np.s_[2::2]).after(result[..., 1 : count - 1 : 2])[0]
        return result


class Riccati:
    """The Kalman filter's covariances. The rows are cut into chunks, which take each step together.

    A first pass summarises each chunk, the summaries give the covariance with which each is entered, and a second pass
    goes on from there. Nothing inverts the process noise, which is nearly singular where rows are close.
    """

    def __init__(self, gap_of_row: Array, loading: Array) -> None:
        self.rows = rows = len(gap_of_row)
        length = max(int(LENGTH_PER_ROOT * np.sqrt(rows)) + 2, -(-rows // MOST_CHUNKS))
        chunks = -(-rows // length)
        self.index = np.minimum(np.arange(chunks * length), rows - 1).reshape(chunks, length).T.copy()  # (step, chunk)
        self.gaps = gap_of_row[self.index]
        self.loadings = loading[:, self.index].swapaxes(0, 1).copy()

    def predicted(self, transitions: Transitions, noise: Array) -> Array:
        """The covariance of each row's state, given the rows before it."""
        states = len(transitions.matrix)
        length, chunks = self.index.shape
        matrices, noises = (each.take(self.gaps, axis=2).transpose(2, 0, 1, 3) for each in transitions)
        steps = list(zip(matrices, noises, self.loadings, noise[self.index], strict=True))

        both = np.zeros((states, 2 * states, chunks))  # the covariance, beside the transition
        both[:, states:] = np.eye(states)[..., None]
        information = np.zeros((states, states, chunks))
        for matrix, process_noise, loading, site_noise in steps:
            both = times(matrix, both)
            np.add(np.einsum("ijn,kjn->ikn", both[:, :states], matrix), process_noise, out=both[:, :states])
            seen = np.einsum("in,ijn->jn", loading, both)
            scaled = seen / (dot(loading, seen[:states]) + site_noise)
            both -= seen[:states, None] * scaled
            information += seen[states:, None] * scaled[states:]

        covariance = np.zeros((states, states, chunks))
        covariance[..., 1:] = Summary(both[:, :states], both[:, states:], information).filtered()[..., :-1]
        result = np.empty((length, states, states, chunks))
        for predicted, (matrix, process_noise, loading, site_noise) in zip(result, steps, strict=True):
            np.add(sandwich(matrix, covariance), process_noise, out=predicted)
            seen = apply(predicted, loading)
            covariance = predicted - seen[:, None] * (seen / (dot(loading, seen) + site_noise))
        return result.transpose(1, 2, 3, 0).reshape(states, states, -1)[..., : self.rows]
