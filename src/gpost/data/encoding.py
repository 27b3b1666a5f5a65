"""How columns become numbers: fixed by the training rows, and applied unchanged to new ones."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpost.data.columns import TIME_KINDS, Raw, read
from gpost.data.rows import Rows
from gpost.data.table import Table
from gpost.errors import GpostError, unknown
from gpost.spec.base import Array


@dataclass(frozen=True)
class Column:
    """A numeric input as the training rows showed it. Dates are days since 1970."""

    kind: str
    low: float
    high: float
    mean: float
    sd: float

    def decode(self, values: Any) -> Array:
        """Numbers back to dates or durations, if that is what the column held."""
        if self.kind not in TIME_KINDS:
            return np.asarray(values)
        microseconds = np.round(np.asarray(values) * 86_400e6).astype(np.int64)
        return microseconds.astype("m8[us]" if self.kind == "duration" else "M8[us]")

    def show(self, value: float) -> str:
        return str(self.decode(value).astype("M8[s]")) if "date" in self.kind else f"{value:.6g}"


@dataclass(frozen=True)
class Encoding:
    """The columns that a fit uses. `layout` lists those of the training data, to name an array's columns by."""

    layout: tuple[str, ...]
    named: bool
    columns: dict[str, Column]
    levels: dict[str, tuple[Any, ...]]
    response: str = "y"
    labels: tuple[Any, ...] = ()

    def table(self, data: Any) -> Table:
        table = Table(data, self.layout)
        if not self.named and len(table.names) == len(self.layout) and set(table.names) != set(self.layout):
            return table.renamed(self.layout)
        return table

    def encode(self, table: Table, known: dict[str, Raw], y: Raw | None = None) -> tuple[Rows, Array]:
        """The complete rows, and which of the table's rows they are."""
        used = [table[name] for name in (*self.columns, *self.levels)]
        complete = complete_rows(table.size, [*used, *known.values(), *([y] if y else [])])
        numbers = {name: to_numbers(table[name], name, complete, each.kind) for name, each in self.columns.items()}
        codes = {name: to_codes(table[name], name, complete, levels) for name, levels in self.levels.items()}
        arguments = {name: to_numbers(raw, name, complete) for name, raw in known.items()}
        if y is None:
            response = np.empty(0)
        elif self.labels:
            response = to_codes(y, self.response, complete, self.labels).astype(float)
        else:
            response = to_numbers(y, self.response, complete)
        return Rows(int(complete.sum()), numbers, codes, arguments, response), complete


def complete_rows(size: int, columns: list[Raw]) -> Array:
    complete = np.ones(size, bool)
    for raw in columns:
        complete &= ~raw.missing
    return complete


def per_row(value: Any, name: str, table: Table) -> Raw:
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


def _is_reordering(first: Any, second: Any) -> bool:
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
    return _finite(raw, name, keep)


def _finite(raw: Raw, name: str, keep: Array) -> Array:
    values = raw.values[keep].astype(float, copy=False)
    for row in np.flatnonzero(~(np.abs(values) < 1e100))[:1]:
        raise GpostError(
            f"{name!r} is {values[row]:g} in row {np.flatnonzero(keep)[row]}. Values must be finite and below 1e100: "
            "correct it, or mark it missing (NaN) to leave the row out."
        )
    return values


def _spells_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _parse_dates(raw: Raw, name: str) -> Raw:
    import pandas as pd

    try:
        # Offsets may differ from row to row, as they do across a change of the clocks.
        zoned = all(re.search(r":.*(Z|[+-]\d\d(:?\d\d)?)$", str(each)) for each in raw.values[~raw.missing])
        return read(pd.to_datetime(pd.Series(raw.values).mask(raw.missing), format="ISO8601", utc=zoned), name)
    except (TypeError, ValueError):
        raise GpostError(f"{name!r} must hold dates. Convert it, or write them as in 2024-03-31.") from None


def distinct(raw: Raw, keep: Array, name: str = "y") -> tuple[list[Any], Array]:
    """The distinct values of the kept rows as plain Python values, and each row's position among them."""
    if raw.kind == "text":
        import pandas as pd

        positions, values = pd.factorize(raw.values[keep])
    else:
        _finite(raw, name, keep)
        values, positions = np.unique(raw.values[keep], return_inverse=True)
    if "date" in raw.kind:
        values = np.datetime_as_string(np.round(values * 86_400e3).astype(np.int64).astype("M8[ms]"), unit="auto")
    plain = (value.item() if isinstance(value, np.generic) else value for value in values)
    return [_level(value) for value in plain], positions


def _level(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, bool | int | float | str) else str(value)


def in_order(levels: Any) -> tuple[Any, ...]:
    return tuple(sorted(levels, key=lambda level: (isinstance(level, str), level)))


def _unknown_level(value: Any, levels: tuple[Any, ...]) -> str:
    for level in (level for level in levels if str(level) == str(value)):
        return f"It has {value!r} where the fit had {level!r}. Convert the column to the fit's type."
    return str(unknown("level", value, levels))


def to_codes(raw: Raw, name: str, keep: Array, levels: tuple[Any, ...]) -> Array:
    values, positions = distinct(raw, keep, name)
    code = {level: index for index, level in enumerate(levels)}
    for index, value in enumerate(values):
        if value not in code:
            row = np.flatnonzero(keep)[np.argmax(positions == index)]
            raise GpostError(
                f"{name!r}, row {row}, has a level that the fit never saw. {_unknown_level(value, levels)}"
            )
    return np.array([code[value] for value in values], dtype=np.intp)[positions]
