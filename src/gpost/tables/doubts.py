"""Values that were read without a hitch, and may yet not mean what they say."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gpost.errors import GpostWarning
from gpost.spec.base import Array
from gpost.tables.header import plain
from gpost.tables.reading import Reading, note
from gpost.tables.roles import ANY, Role
from gpost.tables.spellings import YEAR

KEPT_NUMBERS = 200  # of a column's distinct values: enough for their quartiles
KEPT_LABELS = 5000
FEWEST_VALUES = 5  # to tell that one lies far from the rest
FILL_DISTANCE = 1000  # times the size of every other value: no measurement lies so far out, but a fill of 1e20 does
YEAR_AND_PART = re.compile(rf"({YEAR})\.?([0-9]{{1,3}})")
# How many of each a year has, and how gpost reads them.
PARTS_OF_A_YEAR = {
    4: "quarters or months. Write them as 2019Q1 or 2019-01",
    12: "months. Write them as 2019-01, or give their pattern, as in `{months}`",
    53: "weeks. Write each as its first day, as in 2019-01-07",
    366: "days. Give their pattern, as in `{days}`",
}
LATE_IN_THE_YEAR = 0.75  # the parts of a year pass this share of their number, and other codes need not
SERIAL_DATES = (20_000, 60_000)  # a spreadsheet's numbers for the days of 1954 to 2064


@dataclass(frozen=True)
class Census:
    """How often each value occurs, by column. A census of parts adds up, in memory that does not grow."""

    rows: int = 0
    numbers: dict[str, Counter[float]] = field(default_factory=dict)
    labels: dict[str, Counter[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Census":
        census = cls(len(frame))
        for name, column in frame.items():
            if column.dtype.kind in "iuf":
                census.numbers[str(name)] = _count_numbers(column.to_numpy(float, na_value=np.nan))
            elif isinstance(column.dtype, pd.StringDtype):
                census.labels[str(name)] = Counter(column.value_counts().head(KEPT_LABELS).to_dict())
        return census

    def __add__(self, other: "Census") -> "Census":
        census = Census(self.rows + other.rows)
        for name in self.numbers | other.numbers:
            counts = self.numbers.get(name, Counter()) + other.numbers.get(name, Counter())
            census.numbers[name] = Counter({value: counts[value] for value in _thinned(sorted(counts))})
        for name in self.labels | other.labels:
            labels = self.labels.get(name, Counter()) + other.labels.get(name, Counter())
            census.labels[name] = Counter(dict(labels.most_common(KEPT_LABELS)))
        return census

    def warn(self, reading: Reading, roles: Mapping[str, Role]) -> None:
        for name, role in roles.items():
            doubts = [*self._of_labels(name, role, reading), *self._of_numbers(name, role, reading)]
            for doubt in doubts:
                note(f"{name!r} {doubt}", GpostWarning)

    def _of_numbers(self, name: str, role: Role, reading: Reading) -> Iterator[str]:
        """A placeholder for no reading, or dates in disguise."""
        counts = self.numbers.get(name, Counter())
        values = np.array(sorted(counts))
        if role.codes or len(values) < FEWEST_VALUES:
            return
        for end, rest in ((0, values[1:]), (-1, values[:-1])):
            value = values[end]
            if _is_placeholder(value, counts[value], rest):
                spelt = repr(float(value)).removesuffix(".0")
                yield (
                    f"is {spelt} in {counts[value]:,} of {self.rows:,} rows, far from its other values. "
                    f"If that marks a missing value, give `{reading.option('na', spelt)}`."
                )
        if "date" in name.lower() and SERIAL_DATES[0] < values[0] and values[-1] < SERIAL_DATES[1]:
            option = reading.option("dates", "serial")
            yield f"was read as numbers. If they are a spreadsheet's serial dates, give `{option}`."
        if role.dates_in_digits and (parts := _parts_of_a_year(values)):
            remedy = PARTS_OF_A_YEAR[parts].format(
                months=reading.option("dates", "%Y.%m"), days=reading.option("dates", "%Y%j")
            )
            yield f"was read as numbers, but seems to hold years with their {remedy}."

    def _of_labels(self, name: str, role: Role, reading: Reading) -> Iterator[str]:
        """One label spelt in two ways, or labels that are really measurements."""
        labels = list(self.labels.get(name, ()))
        seen: dict[str, str] = {}
        for label in labels:
            if (other := seen.setdefault(plain(label), label)) != label:
                yield (
                    f"has both {other!r} and {label!r}, which differ only in case or spacing, and count as two labels. "
                    "If they are one, spell them alike."
                )
                break
        figures = all(re.search(r"\d", label) for label in labels)
        if role is ANY and figures and len(labels) > max(self.rows / 2, 2 * FEWEST_VALUES):
            yield (
                f"was read as labels, such as {labels[0]!r}, so nearly every row gets its own coefficient. "
                f"If they are dates, give their pattern, as in `{reading.option('dates', '%b-%y')}`."
            )


def _is_placeholder(value: float, count: int, rest: Array) -> bool:
    """Whether a column's least or greatest value stands for no reading. The less it looks so, the further it lies."""
    distance = np.abs(rest - value).min()
    nines = set(f"{abs(value):.15g}") <= set("9.") and abs(value) > 9
    if count > 1 and (nines or value < min(rest[0], 0)):
        reach = np.ptp(np.quantile(rest, [0.25, 0.75]))
    elif nines:
        reach = np.ptp(np.quantile(rest, [0.05, 0.95]))
    else:
        reach = FILL_DISTANCE * np.abs(rest).max()
    return bool(distance > reach)


def _parts_of_a_year(values: Array) -> int:
    """How many parts a year has, if every value is a year and then its part, as 20194 and 2019.12 are. Otherwise 0."""
    found = [match for value in values if (match := YEAR_AND_PART.fullmatch(f"{value:.15g}"))]
    if len(found) < len(values):
        return 0
    years = np.unique([int(match[1]) for match in found])
    parts = {int(match[2]) for match in found}
    if 0 in parts or len(parts) < min(PARTS_OF_A_YEAR) or (np.diff(years) > 1).any():
        return 0
    count = next((each for each in PARTS_OF_A_YEAR if LATE_IN_THE_YEAR * each < max(parts) <= each), 0)
    # Within one year the numbers are in step with time, but for 2019.10, which comes before 2019.2.
    return count if len(years) > 1 or (count == 12 and values[0] % 1) else 0


def _count_numbers(values: Array) -> Counter[float]:
    """The counts of the least and the greatest value, with their neighbours and a sample of the rest."""
    if not np.isfinite(values).all():
        values = values[np.isfinite(values)]
    if len(values) == 0:
        return Counter()
    low = values.min()
    high = values.max()
    counts = Counter(values[:: len(values) // KEPT_NUMBERS + 1].tolist())
    counts.update([values.min(where=values > low, initial=high), values.max(where=values < high, initial=low)])
    for end in low, high:
        counts[end] = int(np.count_nonzero(values == end))
    return counts


def _thinned(values: Sequence[float] | Array) -> list[float]:
    """Evenly spaced ones of some sorted values, with the two at each end."""
    return [*values[:2], *values[2 : -2 : len(values) // KEPT_NUMBERS + 1], *values[2:][-2:]]
