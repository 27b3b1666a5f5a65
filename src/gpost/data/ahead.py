"""The rows that continue one of a fit's inputs beyond its data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
import pandas as pd

from gpost.data.calendar import local_dates, months_after, months_per_step
from gpost.data.clock import MILLISECONDS, UTC, as_dates, in_zone, offsets
from gpost.data.columns import TIME_KINDS, read
from gpost.data.encoding import Column, Encoding
from gpost.data.expressions import plain_name
from gpost.data.rows import Rows, usual_step
from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign, is_sequence, number
from gpost.spec.lengths import MONTH, days, months

MOST_ROWS = 1_000_000
LAST_DAY = 100_000  # since 1970: the year 2243, near the end of pandas' finest dates
SPARE = 0.1  # of a step, that a duration may overshoot: 366 days are 12 months, and 215 days may be 7
SAME_MOMENT = 0.01  # of a step


@dataclass(frozen=True)
class Timeline:
    """The input that a forecast continues, and its step."""

    name: str  # in the encoding
    source: str  # in the data
    column: Column
    seen: Array  # its distinct values
    step: float
    months: int  # in a step that goes by the calendar, and otherwise 0

    @classmethod
    def of(cls, encoding: Encoding, sample: Rows, name: str, step: Foreign = None) -> "Timeline":
        column = encoding.columns[name]
        seen = np.union1d(sample.numbers[name], column.high)
        if step is not None:
            size = _length(step, column)
            calendar = _whole_months(step, column)
        elif len(seen) < 2:
            raise GpostError("The data has one value of its input, and so no usual step. Give the step.")
        else:
            size = column.step or usual_step(np.diff(seen))
            calendar = months_per_step(column, seen, size)
        return cls(name, encoding.source(name), column, seen, calendar * MONTH or size, calendar)

    def steps_in(self, lengths: Array | float) -> Array:
        """How many steps reach so far."""
        return np.asarray(np.maximum(np.ceil(lengths / self.step - SPARE), 1))

    def count(self, ahead: Foreign) -> int:
        """The steps in a number of them, or in a duration."""
        if isinstance(ahead, str) and ahead.isdecimal():
            steps = float(ahead)
        elif isinstance(ahead, Integral) and not isinstance(ahead, bool | np.timedelta64):
            steps = min(int(ahead), MOST_ROWS + 1)
        elif self.column.kind not in TIME_KINDS:
            raise GpostError(f"{self.source!r} holds numbers, so ahead takes a whole number of steps, not {ahead!r}.")
        elif isinstance(ahead, Real | None) and not isinstance(ahead, np.timedelta64):
            raise GpostError(f"ahead must be a whole number of steps, or a duration such as '90D', not {ahead!r}.")
        else:
            steps = float(self.steps_in(number(days(ahead, "ahead"), "ahead", positive=True)))
        _check_size(steps)
        return int(steps)

    def next(self, steps: int) -> Array | pd.Index:
        """The values that follow the last, as the user's column holds them."""
        return _continue(self.column, self.seen, np.arange(1, steps + 1), self.step, self.months)

    def decode(self, values: Array) -> Array | pd.Index:
        """As the user's column holds them."""
        if self.column.kind == "zoned date":
            return in_zone(values, self.column.zone)
        return as_dates(values) if self.column.kind == "date" else self.column.decode(values)

    def encode(self, values: Foreign) -> Array:
        raw = read(values, self.source)
        if raw.missing.any():
            raise GpostError(f"{self.source!r} is missing in row {raw.missing.argmax()}. Give every row its own.")
        return self.column.encode(raw, self.source, ~raw.missing)


def _check_size(rows: float) -> None:
    if not 1 <= rows <= MOST_ROWS:
        raise GpostError(f"A forecast must come to between 1 and {MOST_ROWS:,} rows. Change `ahead`, or the step.")


def time_input(
    encoding: Encoding, along: str | None = None, curves: Collection[str] = (), given: Collection[str] = ()
) -> str:
    """The input to continue: the one stated, or the only one that is a date, has a curve, or is not `given`."""
    plain = {plain_name(each): each for each in encoding.columns if plain_name(each) == encoding.source(each)}
    names = list(plain.values())
    if along is not None:
        if (name := encoding.numeric_input(along)) in names:
            return name
        raise GpostError(f"A forecast continues a plain input, not {along}. Use predict on the new rows instead.")
    dates = [name for name in names if "date" in encoding.columns[name].kind]
    with_curves = [name for name in names if name in curves]
    not_given = [name for name in names if encoding.source(name) not in given]
    # Beside log(t), a plain covariate would be the wrong guess.
    alone = names if set(map(encoding.source, encoding.columns)) == plain.keys() else []
    for choices in dates, with_curves, alone, not_given if given else []:
        if len(choices) == 1:
            return choices[0]
    listed = ", ".join(map(repr, encoding.columns)) or "none"
    remedy = "Name it with `along`, or use" if names else "Use"
    raise GpostError(f"A forecast continues one plain input, but this fit has {listed}. {remedy} predict on new rows.")


def as_frame(future: Foreign) -> pd.DataFrame:
    """Future values of the inputs, with a named index as a column. None gives one row with no columns."""
    if future is None:
        return pd.DataFrame(index=[0])
    if isinstance(future, Mapping):
        lengths = {len(values) for values in future.values() if is_sequence(values)}
        if len(lengths) > 1:
            raise GpostError("The columns of X differ in length. Give each one value per row.")
        future = pd.DataFrame(dict(future) if lengths else [future])
    elif hasattr(future, "to_pandas"):
        future = future.to_pandas()
    if not isinstance(future, pd.DataFrame):
        raise GpostError(f"X must be a frame or a dict with the future inputs, not a {type(future).__name__}.")
    named = [name for name in future.index.names if isinstance(name, str) and name not in future.columns]
    return (future.reset_index(named) if named else future).reset_index(drop=True).rename(columns=str)


def rows_ahead(
    encoding: Encoding, sample: Rows, timeline: Timeline, ahead: Foreign, future: pd.DataFrame
) -> pd.DataFrame:
    """The steps `ahead`, with their values in `future`. Levels that it does not give each get all the steps."""
    if ahead is None and timeline.source in future:
        rows = future
    else:
        rows = _with_future(timeline, timeline.next(timeline.count(ahead)), future)
    series = _series(encoding, sample, given=list(rows))
    _check_size(len(series) * len(rows))
    order = list(dict.fromkeys([timeline.source, *series, *rows]))
    return series.merge(rows, how="cross")[order]


def _with_future(timeline: Timeline, times: Array | pd.Index, future: pd.DataFrame) -> pd.DataFrame:
    source = timeline.source
    if source not in future:
        if len(future) not in (1, len(times)):
            raise GpostError(
                f"X has {len(future):,} rows for {len(times):,} steps ahead. Give one for each step, or one for all, "
                f"or add the column {source!r}."
            )
        return future.iloc[np.arange(len(times)) % len(future)].assign(**{source: times})
    wanted = timeline.encode(times)
    given = timeline.encode(future[source])
    slack = SAME_MOMENT * timeline.step
    step = np.minimum(np.searchsorted(wanted, given - slack), len(wanted) - 1)
    matches = np.abs(wanted[step] - given) <= slack
    for absent in np.setdiff1d(np.arange(len(wanted)), step[matches]):
        raise GpostError(
            f"X has no row for {source} = {timeline.column.show(wanted[absent])}, step {absent + 1} of the forecast. "
            "Add it, or leave out `ahead` to forecast at the rows of X."
        )
    return future[matches].assign(**{source: times[step[matches]]})


def _series(encoding: Encoding, sample: Rows, given: Collection[str]) -> pd.DataFrame:
    """The combinations of levels that the data had, in the columns that are not `given`."""
    names = {encoding.source(name): name for name in encoding.levels if encoding.source(name) not in given}
    if not names:
        return pd.DataFrame(index=[0])
    if len(names) == 1:  # all of them, though the sample may lack some
        return pd.DataFrame({source: list(encoding.levels[name]) for source, name in names.items()})
    seen = np.unique([sample.codes[name] for name in names.values()], axis=1)
    pairs = zip(names.items(), seen, strict=True)
    return pd.DataFrame({source: [encoding.levels[name][code] for code in codes] for (source, name), codes in pairs})


def _length(step: Foreign, column: Column) -> float:
    try:
        length = float(step) if isinstance(step, str) else step
    except ValueError:
        length = step
    if isinstance(length, np.timedelta64) or not isinstance(length, Real):
        if column.kind not in TIME_KINDS:
            raise GpostError(f"The input holds numbers, so the step must be a number, not {step!r}.")
        length = days(step, "step")
    return number(length, "step", positive=True)


def _whole_months(step: Foreign, column: Column) -> int:
    """The months in a stated step such as 3M, if it can go by the calendar. Otherwise 0."""
    count = months(step) or 0.0
    return int(count) if "date" in column.kind and count.is_integer() else 0


def _continue(column: Column, seen: Array, steps: Array, size: float, calendar: int) -> Array | pd.Index:
    """The values so many `steps` after the last: each of `calendar` months, or else of `size`."""
    values = column.high + steps * size
    if column.kind not in TIME_KINDS:
        return np.array([float(f"{value:.14g}") for value in values])  # 0.3, not 0.30000000000000004
    if values[-1] > LAST_DAY:
        raise GpostError("The forecast runs centuries ahead. Shorten `ahead`, or the step.")
    if column.kind == "duration":
        return column.decode(values)
    zone = column.zone or UTC
    if calendar:
        shown = months_after(local_dates(column, seen), steps * calendar)
    else:
        if abs(size * MILLISECONDS - round(size * MILLISECONDS)) < 0.01:  # or its rounding would grow with the steps
            values = column.high + steps * round(size * MILLISECONDS) / MILLISECONDS
        if not _steps_by_the_clock(seen, size, zone):
            return in_zone(values, zone) if column.kind == "zoned date" else as_dates(values)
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
