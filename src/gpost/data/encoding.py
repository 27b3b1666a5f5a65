"""How columns become numbers: fixed by the training rows, and applied unchanged to new ones."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpost.data.clock import UTC, offsets
from gpost.data.columns import SECONDS, TIME_KINDS, Level, Raw, finite, read
from gpost.data.expressions import plain_name, source_of
from gpost.data.levels import to_codes
from gpost.data.rows import Rows
from gpost.data.table import Table
from gpost.data.transforms import Transform
from gpost.errors import GpostError, unknown
from gpost.spec.base import Array, Foreign

# The relative spread that rounding alone may give a constant. Double precision is allowed that of a long sum or of
# a difference of large numbers. Single precision has no digits to spare, and is allowed four of its last place.
DOUBLE_ROUNDING = 1e-12
SINGLE_ROUNDING = 4 * float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Column:
    """A numeric input as all the training rows showed it. Dates are days since 1970."""

    kind: str
    low: float
    high: float
    mean: float
    sd: float
    step: float = 0.0  # the usual gap between neighbouring values; 0 for a constant, or in a fit saved without it
    zone: str = UTC  # whose clock zoned dates keep
    offset_only: bool = False  # whether a cycle follows that clock, of which only a fixed offset from UTC is known

    def encode(self, raw: Raw, name: str, keep: Array) -> Array:
        """The kept rows as floats. Where the column was constant, values that differ by rounding are that constant."""
        if self.offset_only and raw.kind == "text":  # so as to learn its offset
            raw = _parse_dates(raw, name)
        values = to_numbers(raw, name, keep, self.kind)
        if self.offset_only and (offsets(values, raw.zone) != offsets(values, self.zone)).any():
            raise GpostError(
                f"The cycle on {name!r} was fitted at {self.zone}, and new rows have another offset, so it is unclear "
                "whether the clocks changed. Fit again with the zone's name: `--zone Europe/Berlin`, or in Python "
                f".dt.tz_convert('Europe/Berlin'). If the clocks never change, give the new rows at {self.zone}."
            )
        if self.low < self.high:
            return values
        is_the_constant = np.abs(values - self.high) <= rounding_error(raw) * abs(self.high)
        return np.where(is_the_constant, self.high, values)

    def decode(self, values: ArrayLike) -> Array:
        """Numbers back to dates or durations, if that is what the column held."""
        if self.kind not in TIME_KINDS:
            return np.asarray(values)
        microseconds = np.round(np.asarray(values) * (SECONDS * 1e6)).astype(np.int64)
        return microseconds.astype("m8[us]" if self.kind == "duration" else "M8[us]")

    def show(self, value: float) -> str:
        return str(self.decode(value).astype("M8[s]")) if "date" in self.kind else f"{value:.6g}"


@dataclass(frozen=True)
class Encoding:
    """The columns that a fit uses. `layout` lists those of the training data, to name an array's columns by."""

    layout: tuple[str, ...]
    named: bool
    columns: dict[str, Column]
    levels: dict[str, tuple[Level, ...]]
    response: str = "y"
    labels: tuple[Level, ...] = ()
    # Whether a Categorical's contrasts share each coefficient whose prior is not normal, as in the first saved fits.
    contrasts_share: bool = False

    def source(self, name: str) -> str:
        """The column of the data that an input reads: the x of log(x) or factor(x)."""
        return source_of(name, self.layout)

    def scale_name(self, undone: Transform | None) -> str:
        """The response that results are in the units of: log(y), or y if that transform was `undone`."""
        return undone.source if undone else self.response

    def numeric_input(self, name: str) -> str:
        """The key in `columns` of an input as a user names it: dose is also numeric(dose)."""
        for each in self.columns:
            if plain_name(each) == plain_name(str(name)):
                return each
        raise unknown("numeric input", name, map(plain_name, self.columns))

    def table(self, data: Foreign) -> Table:
        """New data as a table. After a fit to an array, a frame with other names is read by position."""
        table = Table(data, self.layout)
        if not self.named and len(table.names) == len(self.layout) and set(table.names) != set(self.layout):
            return table.renamed(self.layout)
        return table

    def encode(
        self,
        table: Table,
        known: dict[str, Raw],
        y: Raw | None = None,
        unread: Collection[str] = (),
        extensible: Collection[str] = (),
    ) -> tuple[Rows, Array]:
        """The complete rows, and which of the table's rows they are.

        The inputs that are `unread` take a usual value, and those that are `extensible` may have new levels.
        """
        used = [table[name] for name in (*self.columns, *self.levels) if name not in unread]
        used += known.values()
        if y is not None:
            used.append(y)
        complete = complete_rows(table.size, used)
        size = int(complete.sum())
        numbers = {
            name: np.full(size, each.mean) if name in unread else each.encode(table[name], name, complete)
            for name, each in self.columns.items()
        }
        codes = {
            name: np.zeros(size, np.intp)
            if name in unread
            else to_codes(table[name], name, complete, levels, may_be_new=name in extensible)
            for name, levels in self.levels.items()
        }
        arguments = {name: to_numbers(raw, name, complete) for name, raw in known.items()}
        if y is None:
            response = np.empty(0)
        elif self.labels:
            response = to_codes(y, self.response, complete, self.labels).astype(float)
        else:
            response = to_numbers(y, self.response, complete)
        zones = {name: each.zone for name, each in self.columns.items() if each.zone != UTC}
        return Rows(size, numbers, codes, arguments, response, zones), complete


def rounding_error(raw: Raw) -> float:
    """The relative difference below which two of the column's values may be one number, rounded two ways."""
    if raw.kind != "number" or raw.values.dtype.kind != "f":
        return 0.0
    return DOUBLE_ROUNDING if raw.values.dtype.itemsize >= 8 else SINGLE_ROUNDING


def complete_rows(size: int, columns: list[Raw]) -> Array:
    complete = np.ones(size, bool)
    for raw in columns:
        complete &= ~raw.missing
    return complete


def per_row(value: Foreign, name: str, table: Table) -> Raw:
    """A column's name, an array with a value for each row, or one number for all."""
    if isinstance(value, str):
        return table[value]
    raw = read(np.full(table.size, value) if np.isscalar(value) else value, name)
    if len(raw.values) != table.size:
        raise GpostError(f"X has {table.size} rows but {name} has {len(raw.values)}. Give one value for each row.")
    index = value.index if hasattr(value, "iloc") else None
    if _is_reordering(index, table.index):
        raise GpostError(
            f"{name} has the index of X in another order, so it is unclear which rows belong together. "
            f"Pass {name}.loc[X.index] to match them by label, or {name}.to_numpy() to match them by position."
        )
    return raw


def _is_reordering(first: Foreign, second: Foreign) -> bool:
    if first is None or second is None or first.equals(second):
        return False
    return first.is_unique and second.is_unique and first.nlevels == second.nlevels and first.isin(second).all()


def to_numbers(raw: Raw, name: str, keep: Array, kind: str = "number") -> Array:
    """A float64 copy of the kept rows, which must be finite and of the given kind."""
    if not keep.any():
        return np.empty(0)
    if raw.kind == "text" and "date" in kind:
        raw = _parse_dates(raw, name)
    if raw.kind == "text":
        rows = np.flatnonzero(keep)
        row = next((row for row in rows if not _spells_number(raw.values[row])), rows[0])
        found = f"the {'text' if isinstance(raw.values[row], str) else 'category'} {raw.values[row]!r}"
        raise GpostError(
            f"{name!r} must hold {kind}s, but row {row} has {found}. Convert it to numbers or dates. "
            "For categories, use Group, Linear or `by=` on an input, and Bernoulli or Categorical on a response."
        )
    if raw.kind != kind and (raw.kind in TIME_KINDS or kind in TIME_KINDS):
        zones = "date" in kind and "date" in raw.kind
        remedy = "Add or remove its time zone, to match the fit." if zones else "Convert the column."
        raise GpostError(f"{name!r} must hold a {kind} in each row, but holds a {raw.kind}. {remedy}")
    return finite(raw, name, keep)


def _spells_number(value: Level) -> bool:
    try:
        float(value)
    except TypeError, ValueError:
        return False
    return True


def _parse_dates(raw: Raw, name: str) -> Raw:
    import pandas as pd

    try:
        # Offsets may differ from row to row, as they do across a change of the clocks.
        found = [re.search(r":.*(Z|[+-]\d\d(:?\d\d)?)$", str(each)) for each in raw.values[~raw.missing]]
        mixed = all(found) and len({match[1] for match in found if match}) > 1
        return read(pd.to_datetime(pd.Series(raw.values).mask(raw.missing), format="ISO8601", utc=mixed), name)
    except TypeError, ValueError:
        raise GpostError(f"{name!r} must hold dates. Convert it, or write them as in 2024-03-31.") from None
