"""Encoded rows, as the numerical code sees them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpost.data.clock import offsets
from gpost.data.expressions import derived
from gpost.spec.base import Array

STEP_JITTER = 0.02  # of a step: how far from a whole number of steps a gap on a regular grid may be
SINGLE_STEPS = 0.05  # the share of gaps that must be the smallest, lest one chance pair of close values set the step


@dataclass(frozen=True)
class Rows:
    """Float columns, level codes, the response, and the likelihood's arguments that are known per row."""

    size: int
    numbers: dict[str, Array]
    codes: dict[str, Array] = field(default_factory=dict)
    known: dict[str, Array] = field(default_factory=dict)
    y: Array = field(default_factory=lambda: np.empty(0))
    zones: dict[str, str] = field(default_factory=dict)  # of the columns of dates whose clock is not UTC's

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: slice | Array) -> "Rows":
        """The rows in a slice, or at an array of positions."""
        return Rows(
            size=len(range(self.size)[index]) if isinstance(index, slice) else len(index),
            numbers=_select(self.numbers, index),
            codes=_select(self.codes, index),
            known=_select(self.known, index),
            y=self.y[index] if self._has_response else self.y,
            zones=self.zones,
        )

    def __add__(self, other: "Rows") -> "Rows":
        """These rows, and then the other's."""
        return Rows(
            size=self.size + other.size,
            numbers=_join(self.numbers, other.numbers),
            codes=_join(self.codes, other.codes),
            known=_join(self.known, other.known),
            y=np.concatenate([self.y, other.y]) if self._has_response else self.y,
            zones=self.zones,
        )

    @property
    def _has_response(self) -> bool:
        return len(self.y) == self.size

    def matrix(self, names: Sequence[str]) -> Array:
        """The named columns as (input, row)."""
        return np.array([self.numbers[name] for name in names]).reshape(len(names), self.size)

    def shifted(self, name: str, step: float) -> "Rows":
        """One side of a central difference along an input, and so along all that is made from it, such as log(x)."""
        values = self.numbers[name]
        if name in self.zones:
            values = _clear_of_clock_changes(values, self.zones[name], abs(step))
        moved = {each: derived(each, name, values + step) for each in self.numbers}
        return replace(self, numbers={each: self.numbers[each] if new is None else new for each, new in moved.items()})


def _select(columns: dict[str, Array], index: slice | Array) -> dict[str, Array]:
    return {name: values[index] for name, values in columns.items()}


def _join(first: dict[str, Array], second: dict[str, Array]) -> dict[str, Array]:
    return {name: np.concatenate([values, second[name]]) for name, values in first.items()}


def _clear_of_clock_changes(days: Array, zone: str, reach: float) -> Array:
    """A daily cycle jumps when the clocks change. A moment within `reach` of that moves off, on its own side."""
    own = offsets(days, zone)
    just_after = offsets(days - reach, zone) != own
    just_before = offsets(days + reach, zone) != own
    return days + reach * just_after - reach * just_before


def spans(size: int, length: int) -> Iterator[slice]:
    """Consecutive slices that cover range(size)."""
    return (slice(start, min(start + length, size)) for start in range(0, size, length))


def positions_by_code(codes: Array) -> list[Array]:
    """The positions of the rows of each code that occurs, in the order of the codes."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(codes) else []


def usual_step(gaps: Array) -> float:
    """Of the gaps between an input's distinct values. A sample of a long series skips steps, so its smallest is one."""
    multiples = gaps / gaps.min()
    single = multiples < 1.5  # nearer to one step than to two
    on_grid = np.allclose(multiples, np.round(multiples), rtol=0, atol=STEP_JITTER)
    if on_grid and single.mean() > SINGLE_STEPS:
        return float(gaps[single].mean())
    return float(np.median(gaps))
