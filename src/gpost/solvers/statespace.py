"""The state-space solver: Kalman's filter, and the smoother of Bryson and Frazier, which inverts no covariance.

With h the loading of a row, P the covariance of its state given the rows before, S = hᵀPh + 1/w and k = Ph/S:

    mean        a[t + 1] = L a[t] + A k y,      with L = A (I − k hᵀ) and the innovation v = y − hᵀa
    adjoint     r[t] = Lᵀ r[t + 1] + h v/S,     so that the state given all the rows has the mean a + P r
    its variance  N[t] = Lᵀ N[t + 1] L + h hᵀ/S,  and the covariance P − P N P

See Durbin and Koopman (2012), chapter 4.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpost.covariance.basis import Basis, Statistics
from gpost.covariance.linalg import Singular
from gpost.covariance.processes import Process
from gpost.covariance.query import Query
from gpost.covariance.resources import require_memory
from gpost.data.rows import Rows
from gpost.solvers.bridges import Bridges
from gpost.solvers.columns import Columns, FewColumns, ManyColumns, RepeatedColumns
from gpost.solvers.markov import Markov, inverse_roots, noise_roots, state_count
from gpost.solvers.recursions import (
    Linear,
    Riccati,
    StretchedFilter,
    accumulate,
    apply,
    apply_to_each,
    dot,
    gather,
    in_stretches,
    spread,
    transposed,
)
from gpost.solvers.structure import Factor, Pulled, Structure
from gpost.solvers.structured import StructuredSolver
from gpost.spec.base import Array

MANY_FEATURES = 6  # from here they are filtered together


def state_space_operations(rows: int, states: int, features: float) -> float:
    """Of one factor. The constants are measured, at 2e10 to the second."""
    python = 3e5 * np.sqrt(rows) + 5e6
    covariances = 400 * states**2 + 15 * states**3
    return python + rows * (covariances + (features + 1) * (150 * states + features))


class StateSpaceSolver(StructuredSolver):
    @classmethod
    def check_size(cls, block_weights: float, structured: Sequence[Process], rows: int) -> None:
        states = state_count([process for process in structured if not process.is_nugget])
        floats = rows * (20.0 * states**2 + 20 * states + 3 * block_weights)
        request = f"A state space of {rows:,} rows, {states} states and {int(block_weights):,} basis functions"
        require_memory(floats, request, "Use fewer rows or terms, or a smooth kernel with `approx` left out.")

    def build(self) -> "States":
        return States([process for process in self.function.structured if not process.is_nugget], self.rows)


class Ordered(NamedTuple):
    """The features and the sites, with the rows in order."""

    features: Columns
    target: Array
    noise: Array


class States(Structure[Ordered, Bridges]):
    """u is the state at each knot. z is the noise of the states at each row, and then that of the targets."""

    def __init__(self, processes: Sequence[Process], rows: Rows) -> None:
        self.markov = markov = Markov(processes, rows)
        self.rows = len(rows)
        self.riccati = Riccati(markov.gap_of_row, markov.loading)
        self.next_gap = np.roll(markov.gap_of_row, -1)  # after the last row comes the first's, which is infinite
        self.size = len(markov.knots) * markov.states
        self.z_size = len(rows) * (markov.states + 1)
        self.slots = np.concatenate([process.slots for process in processes])
        self.amplitudes = np.array([process.amplitude for process in processes])
        self._features: tuple[Basis, Columns] | None = None

    def digest(self, basis: Basis, target: Array, precision: Array) -> Ordered:
        if self._features is None or self._features[0] is not basis:
            self._features = basis, self._columns(basis)
        return Ordered(self._features[1], self.markov.in_order(target), 1 / self.markov.in_order(precision))

    def _columns(self, basis: Basis) -> Columns:
        in_order = self.markov.in_order
        if repeats := basis.repeats:
            return RepeatedColumns(repeats._replace(codes=in_order(repeats.codes), rest=in_order(repeats.rest)))
        matrix = basis.merged if basis.merged is not None else np.hstack([each for _, each in basis.matrices()])
        return (
            ManyColumns(in_stretches(in_order(matrix)))
            if len(matrix) >= MANY_FEATURES
            else FewColumns(in_order(matrix))
        )

    def factor(self, values: Array, digest: Ordered, scale: float) -> "Filtered":
        return Filtered(self, values, digest._replace(noise=digest.noise / scale))

    def latent(self, weights: Array) -> Array:
        markov = self.markov
        states = weights.reshape(len(weights), -1, markov.states)
        if len(markov.knots) < self.rows:
            states = states.take(markov.knot_of_row, axis=1)
        return markov.as_given(gather(markov.loading, states))

    def place(self, query: Query) -> Bridges:
        return Bridges(self.markov, query)

    def standardised(self, values: Array, weights: Array, term: str) -> Array:
        """The innovations, knot by knot."""
        markov = self.markov
        matrix, noise = markov.transitions(values, markov.gaps)
        gaps = markov.gap_of_row[markov.knots]
        states = weights.reshape(len(weights), -1, markov.states)
        innovations = states - apply_to_each(matrix[..., gaps], np.roll(states, 1, axis=1))
        own = np.concatenate(
            [np.arange(markov.states)[each.states] for each in markov.components if each.process.term == term]
        )
        return apply_to_each(inverse_roots(noise)[own][..., gaps], innovations).reshape(len(weights), -1)

    def operations(self, features: int) -> float:
        return state_space_operations(self.rows, self.markov.states, features)


class Smoothed(NamedTuple):
    """For some columns, with the rows in order."""

    means: Array  # a
    weighted: Array  # v/S
    adjoints: Array  # r


class Filtered(Factor[Bridges]):
    def __init__(self, structure: States, values: Array, sites: Ordered) -> None:
        self.structure = structure
        self.markov = markov = structure.markov
        self.values = values
        self.sites = sites
        self.transitions = markov.transitions(values, markov.gaps)
        self.covariance = structure.riccati.predicted(self.transitions, sites.noise)  # P
        self.shared = apply(self.covariance, markov.loading)  # Ph
        self.variance = dot(markov.loading, self.shared) + sites.noise  # S
        if not 0 < self.variance.min() <= self.variance.max() < np.inf:
            raise Singular
        self.onward = self.transitions.matrix.take(structure.next_gap, axis=2)  # A
        self.gain = apply(self.onward, self.shared) / self.variance  # A k
        self.closed_loop = self.onward - self.gain[:, None] * markov.loading  # L
        self.recursion = Linear(self.closed_loop)

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.variance / self.sites.noise).sum())

    def _filter(self, columns: Array) -> tuple[Array, Array]:
        """a and v."""
        means = self.recursion.forward(spread(self._gain_before, np.roll(columns, 1, axis=1)))
        return means, columns - gather(self.markov.loading, means)

    @cached_property
    def _gain_before(self) -> Array:
        return np.roll(self.gain, 1, axis=1)

    def _smooth(self, columns: Array) -> Smoothed:
        means, innovations = self._filter(columns)
        innovations /= self.variance
        return Smoothed(means, innovations, self.recursion.backward(spread(self.markov.loading, innovations)))

    def whiten(self, columns: Array) -> Array:
        """v/√S, whose products are those of the columns under B⁻¹."""
        return self._filter(columns)[1] * self.variance**-0.5

    def lower_half(self) -> StretchedFilter:
        """The lower triangle of B⁻¹, with half its diagonal.

        The rows before t reach entry t of B⁻¹y only through a, as −(h/S − LᵀN[t + 1] A k)ᵀa.
        """
        later = apply(np.roll(self._adjoint_variance, -1, axis=2), self.gain)
        through = self.markov.loading / self.variance - apply(transposed(self.closed_loop), later)
        half = self._inverse_diagonal / 2
        return StretchedFilter(self.closed_loop, self.gain, through / half, half)

    @property
    def statistics(self) -> Statistics:
        return self.sites.features.statistics(self, self.sites.target)

    def solve_in_order(self, columns: Array) -> Array:
        _, weighted, adjoints = self._smooth(columns)
        weighted[:, :-1] -= gather(self.gain[:, :-1], adjoints[:, 1:])
        return weighted

    def solve(self, columns: Array) -> Array:
        return self.markov.as_given(self.solve_in_order(self.markov.in_order(columns)))

    @cached_property
    def _adjoint_variance(self) -> Array:
        """N."""
        loading = self.markov.loading
        terms = loading[:, None] * (loading / self.variance)
        return accumulate(transposed(self.closed_loop)[..., ::-1], terms[..., ::-1])[..., ::-1]

    @cached_property
    def _inverse_diagonal(self) -> Array:
        return 1 / self.variance + dot(self.gain, apply(np.roll(self._adjoint_variance, -1, axis=2), self.gain))

    def inverse_diagonal(self) -> Array:
        return self.markov.as_given(self._inverse_diagonal)

    @cached_property
    def _prior(self) -> tuple[Array, Linear]:
        """The root of each row's process noise, and the recursion that it drives."""
        return noise_roots(self.transitions.noise).take(self.markov.gap_of_row, axis=2), Linear(self.onward)

    def draw(self, columns: Array, z: Array) -> Array:
        """Durbin and Koopman (2002): a draw from the prior, moved to agree with targets that have noise added."""
        markov = self.markov
        roots, recursion = self._prior
        z = z.reshape(len(z), markov.states + 1, -1)
        states = recursion.forward(apply_to_each(roots, z[:, :-1].mT))
        simulated = gather(markov.loading, states) + np.sqrt(self.sites.noise) * z[:, -1]
        smoothed = self._smooth(markov.in_order(columns) - simulated)
        states += smoothed.means
        states += apply_to_each(self.covariance, smoothed.adjoints)
        return (states.take(markov.knots, axis=1) if len(markov.knots) < len(columns.T) else states).reshape(len(z), -1)

    def pull(self, gradient: Array) -> Pulled:
        """g = y − noise − B⁻¹(y − noise − the prior's draw)/w."""
        markov = self.markov
        roots, recursion = self._prior
        gradient = markov.in_order(gradient)
        in_prior = self.solve_in_order((self.sites.noise * gradient)[None])
        in_column = gradient - in_prior[0]
        in_noises = apply(transposed(roots), recursion.backward(spread(markov.loading, in_prior))[0].T)
        return Pulled(np.append(in_noises, -np.sqrt(self.sites.noise) * in_column), markov.as_given(in_column))

    def _filtered_covariance(self, rows: Array) -> Array:
        """Of the state at each of `rows`, given that row too."""
        shared = self.shared[:, rows]
        return self.covariance[..., rows] - shared[:, None] * (shared / self.variance[rows])

    def means_at(self, placement: Bridges, columns: Array) -> Array:
        before = placement.before
        reading = placement.read(self.values, self._filtered_covariance(before))
        means, weighted, adjoints = self._smooth(self.markov.in_order(columns))
        from_before = gather(reading.before, means.take(before, axis=1))
        from_before += weighted[:, before] * dot(reading.before, self.shared[:, before])
        return from_before + gather(reading.after, adjoints.take(placement.after, axis=1))

    def variance_at(self, placement: Bridges) -> Array:
        reading = placement.read(self.values, self._filtered_covariance(placement.before))
        explained = dot(reading.after, apply(self._adjoint_variance[..., placement.after], reading.after))
        return np.maximum(reading.variance - explained, 0) + placement.unreached_variance(self.values)
