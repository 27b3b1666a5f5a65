"""Joint draws of processes at new rows: from their covariance matrix, or on a large grid from neighbours."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.linalg import block_diag

from gpost.covariance import linalg
from gpost.covariance.processes import Process
from gpost.covariance.query import Query
from gpost.covariance.resources import require_memory
from gpost.covariance.simulation import Field
from gpost.data.rows import spans
from gpost.spec.base import Array

# Of the prior variance, what a joint draw may leave undrawn. A slope's differences carry more rounding.
UNDRAWN_SHARE, UNDRAWN_SHARE_OF_SLOPE = 1e-9, 1e-6
MOST_DENSE = 1500  # rows times processes, up to which the whole matrix takes a tenth of a second
LOADING_FLOATS = 2**19  # that are computed at once
REMEDY = "Ask for fewer rows, or use predict for the mean, sd and interval at each."


class Joint:
    """Some independent processes at a query's rows. It keeps the neighbours that it finds at the first `values`."""

    def __init__(self, processes: Sequence[Process], query: Query, values: Array) -> None:
        self.processes = processes
        self.query = query
        self.reference = values
        self.rows = len(query.rows)

    @cached_property
    def _field(self) -> Field:
        return Field(self.processes, self.reference, self.query)

    def loadings(self, weights: int, at: Callable[[Process, Query], Array]) -> Array:
        """(weight, process × row), from `at`, which gives (weight, row) for one process at some of the rows."""
        require_memory(1.2 * weights * len(self.processes) * self.rows, f"Joint draws at {self.rows:,} rows", REMEDY)
        result = np.empty((len(self.processes), self.rows, weights))
        for own, process in zip(result, self.processes, strict=True):
            for span in spans(self.rows, max(LOADING_FLOATS // max(weights, 1), MOST_DENSE)):
                own[span] = at(process, self.query[span]).T
        return result.reshape(len(self.processes) * self.rows, weights).T

    def draw(
        self,
        values: Array,
        rng: Generator,
        known: Array | None = None,
        draws: tuple[int, ...] = (),
        undrawn_share: float | None = None,
    ) -> Array:
        """(*draws, process, row), less the loadings `known` (weight, process × row) on some standard normal weights."""
        shape = *draws, len(self.processes), self.rows
        size = len(self.processes) * self.rows
        if size > MOST_DENSE and all(each.factors for each in self.processes):
            return self._field.draw(values, rng, int(np.prod(draws)), known).reshape(shape)
        require_memory(6.0 * size**2, f"Joint draws at {self.rows:,} rows", REMEDY)
        covariance = block_diag(*(self.query.covariance(each, values) for each in self.processes))
        share = undrawn_share or (UNDRAWN_SHARE_OF_SLOPE if self.query.derivative else UNDRAWN_SHARE)
        tolerance = share * float(covariance.diagonal().max(initial=0))
        root = linalg.semidefinite_root(covariance if known is None else covariance - known.T @ known, tolerance)
        return (rng.standard_normal((*draws, root.shape[1])) @ root.T).reshape(shape)


def draw_prior(
    query: Query,
    process: Process,
    values: Array,
    rng: Generator,
    known: Array | None = None,
    draws: tuple[int, ...] = (),
) -> Array:
    """A draw of the process, less its loadings `known` (weight, row) on some standard normal weights."""
    return Joint([process], query, values).draw(values, rng, known, draws)[..., 0, :]
