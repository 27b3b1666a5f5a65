"""A request about f at new rows: which terms, and whether their values or their slopes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpost.covariance.processes import Process
from gpost.data.rows import Rows
from gpost.spec.base import Array


class Weighted(NamedTuple):
    rows: Rows
    weight: float


@dataclass(frozen=True)
class Query:
    """A slope is the central difference of f, which is linear in f: so all that follows holds for both."""

    rows: Rows
    terms: frozenset[str]
    derivative: str | None = None
    step: float = 0.0

    def __getitem__(self, span: slice | Array) -> "Query":
        return replace(self, rows=self.rows[span])

    @property
    def stencil(self) -> list[Weighted]:
        """What is asked for is the weighted sum of f at these rows."""
        if self.derivative is None:
            return [Weighted(self.rows, 1.0)]
        return [Weighted(self.rows.shifted(self.derivative, step), 0.5 / step) for step in (self.step, -self.step)]

    def of(self, function: Callable[[Rows], Array]) -> Array:
        """The value or slope of any function of the rows."""
        if self.derivative is None:
            return function(self.rows)
        above, below = self.stencil
        return (function(above.rows) - function(below.rows)) * above.weight

    def variance(self, process: Process, values: Array) -> Array:
        return self._over_pairs(lambda a, b: process.along(values, a, b))

    def covariance(self, process: Process, values: Array) -> Array:
        return self._over_pairs(lambda a, b: process.between(values, a, b, same=True))

    def _over_pairs(self, kernel: Callable[[Rows, Rows], Array]) -> Array:
        stencil = self.stencil
        first, *others = (a.weight * b.weight * kernel(a.rows, b.rows) for a in stencil for b in stencil)
        return sum(others, first)
