"""The interface of a structured part that is never a dense matrix. `structured.py` makes a solver of any such part.

The part is g = Z u, with covariance K at the training rows, and B = K + W⁻¹. Its weights u are in its own units, such
as states or effects. A *column* is a vector over the training rows, and several of them are (column, row).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance.basis import Basis, Statistics
from gpost.covariance.query import Query
from gpost.spec.base import Array


class Placement(ABC):
    """A query's rows among the training rows, with all the work that does not depend on θ."""

    @abstractmethod
    def means(self, values: Array, weights: Array) -> Array:
        """(draw, row): the mean of the chosen terms, given weights (draw, weight)."""

    @abstractmethod
    def variance(self, values: Array) -> Array:
        """What is left of the chosen terms once the weights are known."""

    @abstractmethod
    def draw(self, values: Array, weights: Array, rng: Generator) -> Array:
        """A joint draw for each line of `weights` (..., weight). For one seed, the terms' add up to the whole's."""


class Pulled(NamedTuple):
    """A gradient in g at the training rows, as gradients in what g was drawn from."""

    z: Array
    column: Array


class Factor[Placed: Placement](ABC):
    """The part at one θ, given the sites' precisions. It raises `Singular` where it cannot be computed."""

    @property
    @abstractmethod
    def log_determinant(self) -> float:
        """log |BW|."""

    @property
    @abstractmethod
    def statistics(self) -> Statistics:
        """ΦᵀB⁻¹Φ, ΦᵀB⁻¹y and yᵀB⁻¹y, for the features and the target that were digested."""

    @abstractmethod
    def solve(self, columns: Array) -> Array:
        """B⁻¹ times each column."""

    @abstractmethod
    def inverse_diagonal(self) -> Array:
        """Of B⁻¹."""

    @abstractmethod
    def draw(self, columns: Array, z: Array) -> Array:
        """The weights (draw, weight), given each column as the targets. It is linear, and z is standard normal."""

    @abstractmethod
    def pull(self, gradient: Array) -> Pulled:
        """The transpose of the map from one column and its z to g."""

    @abstractmethod
    def means_at(self, placement: Placed, columns: Array) -> Array:
        """(column, row): the mean of the chosen terms at new rows, given each column as the targets."""

    @abstractmethod
    def variance_at(self, placement: Placed) -> Array:
        """Their variance, which is the same for any targets."""


class Structure[Digest, Placed: Placement](ABC):
    """Some terms of one latent function on the training rows."""

    size: int  # of u
    z_size: int
    slots: Array  # the places in `values` of its parameters,
    amplitudes: Array  # and of those that are sds: multiplying them all by c multiplies K by c²

    @abstractmethod
    def digest(self, basis: Basis, target: Array, precision: Array) -> Digest:
        """The work on the blocks' features and the sites that does not depend on θ."""

    @abstractmethod
    def factor(self, values: Array, digest: Digest, scale: float) -> Factor[Placed]:
        """`scale` multiplies every precision."""

    @abstractmethod
    def latent(self, weights: Array) -> Array:
        """g (draw, row), from the weights (draw, weight)."""

    @abstractmethod
    def place(self, query: Query) -> Placed:
        """A term gives zero at a level that the fit never saw."""

    @abstractmethod
    def standardised(self, values: Array, weights: Array, term: str) -> Array:
        """(draw, weight): one term's weights, in coordinates that are standard normal in the prior."""

    @abstractmethod
    def operations(self, features: int) -> float:
        """The rough cost of one factor, beside so many features."""

    def own_weights(self, term: str) -> slice | None:
        """Where a term's weights lie in u, if they lie together."""
        return None

    def reaches(self, values: Array) -> Array:
        """For each of `slots`, how far the parameter could move. A small share of that is the step of a difference."""
        return reaches_of(values, self.slots)


def reaches_of(values: Array, slots: Array, angles: Sequence[int] = ()) -> Array:
    """Each parameter's own size, but a radian for an angle, whose zero is nowhere special."""
    sizes = np.where(values[slots] != 0, np.abs(values[slots]), 1)
    return np.where(np.isin(slots, angles), np.degrees(1.0), sizes)
