"""What one pass over the rows finds. Scans of parts add up to the scan of the whole, in bounded memory."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from gpost.data.clock import UNNAMED
from gpost.data.columns import EXACT_INTEGERS, Level, Raw
from gpost.data.encoding import Column, rounding_error
from gpost.data.rows import usual_step
from gpost.spec.base import Array

STEP_VALUES = 10_000  # the highest distinct values kept. Unlike a sample they are neighbours, so their gaps are steps.
SAME_TOTAL = 1e-6  # the relative change in a column's total between passes that single precision could explain


@dataclass(frozen=True)
class Extent:
    """One numeric column over some rows."""

    count: int
    low: float
    mean: float
    variance: float
    highest: Array  # up to STEP_VALUES distinct values, in order
    rounding: float  # relative, for the type in which the values came
    zone: str

    @classmethod
    def of(cls, values: Array, raw: Raw) -> "Extent":
        """`values` are the complete rows of `raw`."""
        if not len(values):
            return cls(count=0, low=np.inf, mean=0.0, variance=0.0, highest=values, rounding=0.0, zone=raw.zone)
        seen = np.unique(values)
        return cls(
            count=len(values),
            low=float(seen[0]),
            mean=float(values.mean()),
            variance=float(values.var()),
            highest=seen[-STEP_VALUES:].copy(),
            rounding=rounding_error(raw),
            zone=raw.zone,
        )

    def __add__(self, other: "Extent") -> "Extent":
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count
        share = other.count / count
        gap = other.mean - self.mean
        within = (1 - share) * self.variance + share * other.variance
        between = share * (1 - share) * gap**2  # the law of total variance
        return Extent(
            count=count,
            low=min(self.low, other.low),
            mean=self.mean + share * gap,
            variance=within + between,
            highest=np.union1d(self.highest, other.highest)[-STEP_VALUES:],
            rounding=max(self.rounding, other.rounding),
            zone=self.zone if self.zone == other.zone else UNNAMED,
        )

    def column(self, kind: str) -> Column:
        high = float(self.highest[-1])
        # Whole numbers differ by intent, for as long as a float holds them all.
        whole = self.low.is_integer() and high.is_integer() and abs(high) <= EXACT_INTEGERS
        tolerance = 0.0 if whole else self.rounding * abs(high)
        if high - self.low <= tolerance or (tolerance and _one_number_in_two_precisions(self.highest)):
            return Column(kind, low=high, high=high, mean=high, sd=0.0, zone=self.zone)
        gaps = np.diff(self.highest)
        step = usual_step(gaps[gaps >= min(tolerance, gaps.max())])
        return Column(kind, self.low, high, self.mean, sqrt(self.variance), step, self.zone)


def _one_number_in_two_precisions(values: Array) -> bool:
    """As where a file of single precision was joined to one of double."""
    with np.errstate(over="ignore"):
        return len(values) == 2 and bool((values.astype(np.float32) == values[::-1]).any())


@dataclass(frozen=True)
class Seen:
    """One column of labels over some rows: those that occur, and each order that its type declared."""

    levels: frozenset[Level]
    orders: tuple[tuple[Level, ...], ...]

    def __add__(self, other: "Seen") -> "Seen":
        return Seen(self.levels | other.levels, tuple(dict.fromkeys(self.orders + other.orders)))


@dataclass(frozen=True)
class Fingerprint:
    """Enough of one part to tell whether a later pass read the same rows, in whatever order."""

    size: int
    totals: Array
    magnitudes: Array

    @classmethod
    def of(cls, size: int, columns: list[Array]) -> "Fingerprint":
        totals = np.array([values.sum() for values in columns])
        magnitudes = np.array([np.abs(values).sum() for values in columns])
        return cls(size, totals, magnitudes)

    def matches(self, other: "Fingerprint") -> bool:
        change = np.abs(self.totals - other.totals)
        return self.size == other.size and bool((change <= SAME_TOTAL * self.magnitudes).all())


@dataclass(frozen=True)
class Scan:
    """The complete rows of one or more parts, and counts of what was left out."""

    size: int
    dropped: int
    missing: dict[str, int]
    extents: dict[str, Extent]
    seen: dict[str, Seen]
    parts: tuple[Fingerprint, ...] = ()  # for data that is read more than once

    def __add__(self, other: "Scan") -> "Scan":
        return Scan(
            size=self.size + other.size,
            dropped=self.dropped + other.dropped,
            missing={name: number + other.missing[name] for name, number in self.missing.items()},
            extents={name: extent + other.extents[name] for name, extent in self.extents.items()},
            seen={name: seen + other.seen[name] for name, seen in self.seen.items()},
            parts=self.parts + other.parts,
        )
