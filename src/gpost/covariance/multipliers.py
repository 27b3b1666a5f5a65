"""What `by` and `growth` do to a term: numbers scale it, and a column of labels gives each level a curve."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from gpost.data.rows import Rows
from gpost.spec.base import Array

Index = Array | slice | tuple[slice, None]


@dataclass(frozen=True)
class Multiplier(ABC):
    column: str

    @abstractmethod
    def of(self, rows: Rows) -> Array:
        """The factor on the term at each row."""

    def of_pairs(self, a: Rows, b: Rows, first: Index, second: Index) -> Array:
        """The factor on the covariance of a[first] and b[second]."""
        return self.of(a)[first] * self.of(b)[second]

    def each_curve(self) -> list["Multiplier"]:
        """One for each independent copy of the term."""
        return [self]

    def curve_of(self, rows: Rows) -> Array:
        """Which copy each row sees."""
        return np.zeros(len(rows), np.intp)

    def share_seen(self, rows: Rows) -> float:
        """The share of the rows' information that reaches the best-informed curve."""
        return float(np.mean(self.of(rows) ** 2))


@dataclass(frozen=True)
class ByNumber(Multiplier):
    def of(self, rows: Rows) -> Array:
        return rows.numbers[self.column]


@dataclass(frozen=True)
class Growing(Multiplier):
    """A line that is 1 halfway through the training rows, and `growth` times as high at the last as at the first."""

    growth: float
    first: float
    span: float

    def of(self, rows: Rows) -> Array:
        share = np.maximum(rows.numbers[self.column] - self.first, 0) / self.span  # it never falls to zero
        return (1 + (self.growth - 1) * share) * (2 / (1 + self.growth))


@dataclass(frozen=True)
class AtLevel(Multiplier):
    """1 at one level, and 0 at the others."""

    level: int

    def of(self, rows: Rows) -> Array:
        return (rows.codes[self.column] == self.level).astype(float)


@dataclass(frozen=True)
class PerLevel(Multiplier):
    """A curve for each of `levels`. At a level that the fit never saw, the term's `Population` takes its place."""

    levels: int

    def of(self, rows: Rows) -> Array:
        return (rows.codes[self.column] < self.levels).astype(float)

    def of_pairs(self, a: Rows, b: Rows, first: Index, second: Index) -> Array:
        codes = a.codes[self.column][first]
        return (codes == b.codes[self.column][second]) & (codes < self.levels)

    def each_curve(self) -> list[Multiplier]:
        return [AtLevel(self.column, level) for level in range(self.levels)]

    def curve_of(self, rows: Rows) -> Array:
        return rows.codes[self.column]

    def share_seen(self, rows: Rows) -> float:
        return np.bincount(rows.codes[self.column]).max() / len(rows)
