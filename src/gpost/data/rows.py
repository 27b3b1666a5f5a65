"""Encoded rows, as the numerical code sees them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpost.data.clock import offsets
from gpost.data.expressions import derived
from gpost.spec.base import Array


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

    def _combine(self, size: int, change: Callable[[Callable[["Rows"], Array]], Array]) -> "Rows":
        def changed(group: Callable[["Rows"], dict[str, Array]]) -> dict[str, Array]:
            return {name: change(lambda rows: group(rows)[name]) for name in group(self)}  # noqa: B023

        return replace(
            self,
            size=size,
            numbers=changed(lambda rows: rows.numbers),
            codes=changed(lambda rows: rows.codes),
            known=changed(lambda rows: rows.known),
            y=change(lambda rows: rows.y) if len(self.y) == self.size else self.y,
        )

    def __getitem__(self, index: Any) -> "Rows":
        """The rows in a slice, or at an array of positions."""
        size = len(range(self.size)[index]) if isinstance(index, slice) else len(index)
        return self._combine(size, lambda column: column(self)[index])

    def __add__(self, other: "Rows") -> "Rows":
        return self._combine(self.size + other.size, lambda column: np.concatenate([column(self), column(other)]))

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


def _clear_of_clock_changes(days: Array, zone: str, reach: float) -> Array:
    """A daily cycle jumps when the clocks change. A moment within `reach` of that moves off, on its own side."""
    own = offsets(days, zone)
    just_after = offsets(days - reach, zone) != own
    just_before = offsets(days + reach, zone) != own
    return days + reach * just_after - reach * just_before


def spans(size: int, length: int) -> Iterator[slice]:
    """Consecutive slices that cover range(size)."""
    return (slice(start, min(start + length, size)) for start in range(0, size, length))


def usual_step(gaps: Array) -> float:
    """Of the gaps between an input's distinct values. A sample of a long series skips steps, so its smallest is one."""
    multiples = gaps / gaps.min()
    regular = np.allclose(multiples, np.round(multiples), rtol=0, atol=0.02) and np.mean(multiples < 1.5) > 0.05
    return float(gaps[multiples < 1.5].mean() if regular else np.median(gaps))
