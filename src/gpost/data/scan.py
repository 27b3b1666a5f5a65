"""What one pass over the rows finds. Scans of parts add up to the scan of the whole, in bounded memory."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from gpost.data.clock import UNNAMED
from gpost.data.columns import EXACT_INTEGERS, Level, Raw
from gpost.data.encoding import DOUBLE_ROUNDING, SINGLE_ROUNDING, Column, rounding_error
from gpost.data.rows import usual_step
from gpost.spec.base import Array

STEP_VALUES = 10_000  # the highest distinct values kept. Unlike a sample they are neighbours, so their gaps are steps.
SAME_TOTAL = 1e-6  # the relative change in a column's total between passes that single precision could explain
# What is left of a − a is tiny, and has only the last few bits of a. A real quantity in tiny units uses all its bits.
# For double and single precision: the largest such residue, and the most bits that it has.
RESIDUES = {DOUBLE_ROUNDING: 16, 2 * SINGLE_ROUNDING: 8}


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
    def of(cls, values: Array, raw: Raw, frequencies: Array | None = None) -> "Extent":
        """`values` are the complete rows of `raw`. Each counts once, or as `frequencies` says."""
        if not len(values):
            return cls(count=0, low=np.inf, mean=0.0, variance=0.0, highest=values, rounding=0.0, zone=raw.zone)
        seen = np.unique(values)
        mean = np.average(values, weights=frequencies)
        return cls(
            count=len(values) if frequencies is None else int(frequencies.sum()),
            low=float(seen[0]),
            mean=float(mean),
            variance=float(np.average(np.square(values - mean), weights=frequencies)),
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

    @property
    def _tolerance(self) -> float:
        """The difference between two values that rounding could explain."""
        high = float(self.highest[-1])
        # Whole numbers differ by intent, for as long as a float holds them all.
        whole = self.low.is_integer() and high.is_integer() and abs(high) <= EXACT_INTEGERS
        return 0.0 if whole else self.rounding * abs(high)

    @property
    def _is_constant(self) -> bool:
        """Up to rounding."""
        if self.highest[-1] - self.low <= self._tolerance:
            return True
        if not self.rounding or self.low < self.highest[0]:  # rounding makes few distinct values
            return False
        return _is_residue(self.highest) or (self._tolerance > 0 and _is_one_single(self.highest))

    def column(self, kind: str, source: "Extent") -> Column:
        """`source` is the extent of x where this is that of log(x), which is constant if x is. Otherwise it is this."""
        high = float(self.highest[-1])
        if self._is_constant or source._is_constant:
            value = 0.0 if self.low <= 0 <= high else high
            return Column(kind, low=value, high=value, mean=value, sd=0.0, zone=self.zone)
        gaps = np.diff(self.highest)
        step = usual_step(gaps[gaps >= min(self._tolerance, gaps.max())])
        return Column(kind, self.low, high, self.mean, sqrt(self.variance), step, self.zone)


def _is_residue(values: Array) -> bool:
    """Whether some sorted values are zero up to rounding."""
    if not values[0] <= 0 <= values[-1]:
        return False
    mantissas, _ = np.frexp(values)
    largest = np.abs(values).max()
    return any(largest <= size and not (mantissas * 2**bits % 1).any() for size, bits in RESIDUES.items())


def _is_one_single(values: Array) -> bool:
    """Whether some sorted values are one number rounded to single precision, perhaps beside the number itself."""
    if values[-1] - values[0] > SINGLE_ROUNDING * abs(values[-1]):
        return False
    with np.errstate(over="ignore"):
        singles = values.astype(np.float32)
    return bool(np.isin(singles, values).all() and np.count_nonzero(singles != values) <= 1)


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
    total_weight: float = 0.0  # the number of observations that the rows stand for

    def __add__(self, other: "Scan") -> "Scan":
        return Scan(
            size=self.size + other.size,
            dropped=self.dropped + other.dropped,
            missing={name: number + other.missing[name] for name, number in self.missing.items()},
            extents={name: extent + other.extents[name] for name, extent in self.extents.items()},
            seen={name: seen + other.seen[name] for name, seen in self.seen.items()},
            parts=self.parts + other.parts,
            total_weight=self.total_weight + other.total_weight,
        )
