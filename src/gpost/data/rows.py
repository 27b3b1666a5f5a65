"""Encoded rows, as the numerical code sees them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpost.spec.base import Array


@dataclass(frozen=True)
class Rows:
    """Float columns, level codes, the response, and the likelihood's arguments that are known per row."""

    size: int
    numbers: dict[str, Array]
    codes: dict[str, Array] = field(default_factory=dict)
    known: dict[str, Array] = field(default_factory=dict)
    y: Array = field(default_factory=lambda: np.empty(0))

    def __len__(self) -> int:
        return self.size

    def _combine(self, size: int, change: Callable[[Callable[["Rows"], Array]], Array]) -> "Rows":
        groups = (
            {name: change(lambda rows: getattr(rows, group)[name]) for name in getattr(self, group)}  # noqa: B023
            for group in ("numbers", "codes", "known")
        )
        return Rows(size, *groups, change(lambda rows: rows.y) if len(self.y) == self.size else self.y)  # type: ignore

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
        return replace(self, numbers=self.numbers | {name: self.numbers[name] + step})


def spans(size: int, length: int) -> Iterator[slice]:
    """Consecutive slices that cover range(size)."""
    return (slice(start, min(start + length, size)) for start in range(0, size, length))


def usual_step(gaps: Array) -> float:
    """Of the gaps between an input's distinct values. A sample of a long series skips steps, so its smallest is one."""
    multiples = gaps / gaps.min()
    regular = np.allclose(multiples, np.round(multiples), rtol=0, atol=0.02) and np.mean(multiples < 1.5) > 0.05
    return float(gaps[multiples < 1.5].mean() if regular else np.median(gaps))
