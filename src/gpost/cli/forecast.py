"""The rows that continue a fit's one input beyond its data."""

from itertools import product
from math import prod

import numpy as np
import pandas as pd

from gpost.data.calendar import local_dates, months_after, months_per_step
from gpost.data.clock import MILLISECONDS, UTC, as_dates, offsets
from gpost.data.columns import TIME_KINDS
from gpost.data.encoding import Column, Encoding
from gpost.data.expressions import plain_name
from gpost.data.rows import Rows, usual_step
from gpost.errors import GpostError
from gpost.spec.base import Array, number
from gpost.spec.lengths import MONTH, days, months

MOST_ROWS = 1_000_000
LAST_DAY = 100_000  # since 1970: the year 2243, near the end of pandas' finest dates
SPARE = 0.05  # of a step, that a duration may overshoot: 366 days are 12 months, not 13


def rows_ahead(encoding: Encoding, sample: Rows, ahead: str, step: str | None) -> pd.DataFrame:
    """`ahead` is a number of steps, or a duration. A model with levels gets the steps for each of them."""
    name = _only_input(encoding)
    column = encoding.columns[name]
    seen = np.union1d(sample.numbers[name], column.high)
    if step:
        size = _length(step, "--step", column)
        calendar = _whole_months(step, column)
    elif len(seen) < 2:
        raise GpostError("The data has one value of its input, and so no usual step. Give --step.")
    else:
        size = column.step or usual_step(np.diff(seen))
        calendar = months_per_step(column, seen, size)
    if calendar:
        size = calendar * MONTH

    source = encoding.source(name)
    if ahead.isdecimal():
        steps = float(ahead)
    elif column.kind in TIME_KINDS:
        steps = np.ceil(days(ahead, "--ahead") / size - SPARE)
    else:
        raise GpostError(f"{source!r} holds numbers, so --ahead takes a whole number of steps, not {ahead!r}.")
    levels = {encoding.source(other): values for other, values in encoding.levels.items()}
    levels.pop(source, None)
    if not 1 <= steps * prod(map(len, levels.values())) <= MOST_ROWS:
        raise GpostError(f"--ahead {ahead} must come to between 1 and {MOST_ROWS:,} rows. Change it, or --step.")
    future = _continue(column, seen, np.arange(1, int(steps) + 1), size, calendar)
    frames = [
        pd.DataFrame({source: future, **dict(zip(levels, each, strict=True))}) for each in product(*levels.values())
    ]
    return pd.concat(frames, ignore_index=True)


def _only_input(encoding: Encoding) -> str:
    name = next(iter(encoding.columns), "")
    if {plain_name(each) for each in encoding.columns} != {plain_name(encoding.source(name))}:
        raise GpostError(
            f"--ahead continues one plain input, but this fit has {', '.join(map(repr, encoding.columns)) or 'none'}. "
            "Give a file of new rows instead."
        )
    return name


def _length(text: str, option: str, column: Column) -> float:
    try:
        length = float(text)
    except ValueError:
        if column.kind not in TIME_KINDS:
            raise GpostError(f"The input holds numbers, so {option} takes a number, not {text!r}.") from None
        length = days(text, option)
    return number(length, option, positive=True)


def _whole_months(step: str, column: Column) -> int:
    """The months in a stated step such as 3M, if it can go by the calendar. Otherwise 0."""
    count = months(step) or 0.0
    return int(count) if "date" in column.kind and count.is_integer() else 0


def _continue(column: Column, seen: Array, steps: Array, size: float, calendar: int) -> Array | pd.Index:
    """The values so many `steps` after the last: each of `calendar` months, or else of `size`."""
    values = column.high + steps * size
    if column.kind not in TIME_KINDS:
        return np.array([float(f"{value:.14g}") for value in values])  # 0.3, not 0.30000000000000004
    if values[-1] > LAST_DAY:
        raise GpostError("The forecast runs centuries ahead. Shorten --ahead, or --step.")
    if column.kind == "duration":
        return column.decode(values)
    zone = column.zone or UTC
    if calendar:
        shown = months_after(local_dates(column, seen), steps * calendar)
    else:
        if abs(size * MILLISECONDS - round(size * MILLISECONDS)) < 0.01:  # or its rounding would grow with the steps
            values = column.high + steps * round(size * MILLISECONDS) / MILLISECONDS
        if not _steps_by_the_clock(seen, size, zone):
            dates = as_dates(values)
            return dates.tz_localize(UTC).tz_convert(zone) if column.kind == "zoned date" else dates
        shown = as_dates(values + offsets(seen[-1:], zone))
    if column.kind != "zoned date":
        return shown
    return shown.tz_localize(zone, ambiguous=np.ones(len(shown), bool), nonexistent="shift_forward")


def _steps_by_the_clock(seen: Array, size: float, zone: str) -> bool:
    """Whether the rows keep their local times of day when the clocks change. If unknown, whole days do."""
    step = max(round(size * MILLISECONDS), 1)

    def phases(moments: Array) -> int:
        return len(np.unique(np.round(moments * MILLISECONDS) % step))

    elapsed = phases(seen)
    local = phases(seen + offsets(seen, zone))
    return local < elapsed or (local == elapsed and step % MILLISECONDS == 0)
