"""Values that were read without a hitch, and may yet not mean what they say."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gpost.errors import GpostWarning
from gpost.tables.header import plain
from gpost.tables.reading import Reading
from gpost.tables.roles import ANY, Role

KEPT_VALUES = 1000  # of a column's distinct values
FEWEST_VALUES = 5  # to tell that one lies far from the rest
YEARS = (1600, 2200)
SERIAL_DATES = (20_000, 60_000)  # a spreadsheet's numbers for the days of 1954 to 2064


@dataclass(frozen=True)
class Census:
    """How often each value occurs, by column. A census of parts adds up, in memory that does not grow."""

    rows: int = 0
    counts: dict[str, pd.Series] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Census":
        counts = {}
        for name, column in frame.items():
            if column.dtype.kind in "iuf":
                values, numbers = np.unique(column.dropna().to_numpy(float), return_counts=True)
                counts[str(name)] = _thinned(pd.Series(numbers, values))
            elif isinstance(column.dtype, pd.StringDtype):
                counts[str(name)] = column.value_counts().head(KEPT_VALUES).astype(int)
        return cls(len(frame), {name: each for name, each in counts.items() if len(each)})

    def __add__(self, other: "Census") -> "Census":
        counts = self.counts | other.counts
        for name in self.counts.keys() & other.counts.keys():
            counts[name] = _thinned(self.counts[name].add(other.counts[name], fill_value=0))
        return Census(self.rows + other.rows, counts)

    def warn(self, reading: Reading, roles: Mapping[str, Role]) -> None:
        for name, counts in self.counts.items():
            doubts = self._of_numbers if counts.index.dtype.kind == "f" else self._of_labels
            for doubt in doubts(name, roles[name], counts, reading):
                warnings.warn(f"{name!r} {doubt}", GpostWarning, stacklevel=2)

    def _of_numbers(self, name: str, role: Role, counts: pd.Series, reading: Reading) -> Iterator[str]:
        """A placeholder for no reading, or dates in disguise."""
        values = counts.index.to_numpy()
        if len(values) < FEWEST_VALUES or role.codes or not np.isfinite(values).all():
            return
        for end, rest in ((0, values[1:]), (-1, values[:-1])):
            value = values[end]
            nines = set(f"{abs(value):.15g}") <= set("9.") and abs(value) > 9
            repeated = end == 0 and value < 0 and counts.iloc[0] > 1
            if (nines or repeated) and abs(value - rest[end]) > np.ptp(np.quantile(rest, [0.25, 0.75])):
                yield (
                    f"is {value:.15g} in {counts.iloc[end]:,.0f} of {self.rows:,} rows, far from its other values. "
                    f"If that marks a missing value, give `{reading.option('na', f'{value:.15g}')}`."
                )
        if "date" in name.lower() and SERIAL_DATES[0] < values[0] and values[-1] < SERIAL_DATES[1]:
            yield "seems to hold a spreadsheet's serial dates, and was read as numbers. Save them as dates."
        fractions = set(np.round(values % 1, 6))
        periods = fractions <= {0.1, 0.2, 0.3, 0.4} or fractions <= set(np.arange(1, 13) / 100)
        if periods and len(fractions) >= 4 and YEARS[0] < values[0] and values[-1] < YEARS[1]:
            yield "seems to hold quarters or months, and was read as decimals. Write them as 2019Q1 or 2019-01."

    def _of_labels(self, name: str, role: Role, counts: pd.Series, reading: Reading) -> Iterator[str]:
        """One label spelt in two ways, or labels that are really measurements."""
        seen: dict[str, str] = {}
        for label in counts.index:
            if (other := seen.setdefault(plain(label), label)) != label:
                yield (
                    f"has both {other!r} and {label!r}, which differ only in case or spacing, and count as two labels. "
                    "If they are one, spell them alike."
                )
                break
        figures = counts.index.str.contains(r"\d").all()
        if role is ANY and figures and len(counts) > max(self.rows / 2, 2 * FEWEST_VALUES):
            yield (
                f"was read as labels, such as {counts.index[0]!r}, so nearly every row gets its own coefficient. "
                f"If they are dates, give their pattern, as in `{reading.option('dates', '%b-%y')}`."
            )


def _thinned(counts: pd.Series) -> pd.Series:
    """Evenly spaced entries of sorted counts, with the two at each end."""
    if len(counts) <= KEPT_VALUES:
        return counts
    middle = np.linspace(1, len(counts) - 2, KEPT_VALUES - 2).astype(int)
    return counts.iloc[[0, *middle, -1]]
