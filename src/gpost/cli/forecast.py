"""The rows that continue a fit's one input beyond its data."""

from itertools import product
from math import prod

import numpy as np
import pandas as pd

from gpost.data.columns import TIME_KINDS
from gpost.data.encoding import Column, Encoding
from gpost.data.rows import Rows, usual_step
from gpost.data.table import TRANSFORMED
from gpost.errors import GpostError
from gpost.spec.base import Array, number
from gpost.spec.lengths import days

MOST_ROWS = 1_000_000
MONTH = 365.25 / 12


def rows_ahead(encoding: Encoding, sample: Rows, ahead: str, step: str | None) -> pd.DataFrame:
    """`ahead` is a number of steps, or a duration. A model with levels gets the steps for each of them."""
    if len(encoding.columns) != 1 or TRANSFORMED.fullmatch(next(iter(encoding.columns))):
        raise GpostError(
            f"--ahead continues one plain input, but this fit has {', '.join(map(repr, encoding.columns)) or 'none'}. "
            "Give a file of new rows instead."
        )
    ((name, column),) = encoding.columns.items()
    seen = np.unique(sample.numbers[name])
    if not step and len(seen) < 2:
        raise GpostError("The data has one value of its input, and so no usual step. Give --step.")
    size = _length(step, "--step", column) if step else usual_step(np.diff(seen))
    months = 0 if step else _calendar_months(seen, column, size)
    if ahead.isdecimal():
        steps = float(ahead)
    elif column.kind in TIME_KINDS:
        steps = np.ceil(days(ahead, "--ahead") / (months * MONTH or size) - 0.05)  # 366 days are 12 months, not 13
    else:
        raise GpostError(f"{name!r} holds numbers, so --ahead takes a whole number of steps, not {ahead!r}.")
    levels = {other: values for other, values in encoding.levels.items() if other != name}
    if not 1 <= steps * prod(map(len, levels.values())) <= MOST_ROWS:
        raise GpostError(f"--ahead {ahead} must come to between 1 and {MOST_ROWS:,} rows. Change it, or --step.")
    future = _continue(column, np.arange(1, int(steps) + 1), size, months)
    frames = [
        pd.DataFrame({name: future, **dict(zip(levels, each, strict=True))}) for each in product(*levels.values())
    ]
    return pd.concat(frames, ignore_index=True)


def _length(text: str, option: str, column: Column) -> float:
    try:
        length = float(text)
    except ValueError:
        if column.kind not in TIME_KINDS:
            raise GpostError(f"The input holds numbers, so {option} takes a number, not {text!r}.") from None
        length = days(text, option)
    return number(length, option, positive=True)


def _dates(column: Column, values: Array) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(column.decode(values)).round("ms")


def _calendar_months(seen: Array, column: Column, size: float) -> int:
    """How many months a step is, for dates that keep their place in the month; otherwise 0."""
    if "date" not in column.kind or size < 28:
        return 0
    dates = _dates(column, seen)
    return round(size / MONTH) if dates.day.nunique() == 1 or dates.is_month_end.all() else 0


def _continue(column: Column, steps: Array, size: float, months: int) -> Array | pd.Index:
    values = column.high + steps * size
    if column.kind not in TIME_KINDS:
        return np.array([float(f"{value:.14g}") for value in values])  # 0.3, not 0.30000000000000004
    if values[-1] > 100_000:
        raise GpostError("The forecast runs centuries ahead. Shorten --ahead, or --step.")
    if column.kind == "duration":
        return column.decode(values)
    dates = _dates(column, values)
    if months:
        last = _dates(column, np.array([column.high]))[0]
        offset = pd.offsets.MonthEnd if last.is_month_end else lambda count: pd.DateOffset(months=count)
        dates = pd.DatetimeIndex([last + offset(int(step) * months) for step in steps])
    return dates.tz_localize("UTC") if column.kind == "zoned date" else dates
