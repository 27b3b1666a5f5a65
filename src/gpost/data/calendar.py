"""Dates that go by calendar months: monthly, quarterly or yearly, on any day of the month."""

from typing import TYPE_CHECKING

import numpy as np

from gpost.data.clock import as_dates, offsets
from gpost.data.encoding import Column
from gpost.spec.base import Array
from gpost.spec.lengths import MONTH

if TYPE_CHECKING:
    import pandas as pd

SHORTEST_MONTH = 28 - 1 / 24  # days: February, less an hour at a change of the clocks
SAME_PLACE = 3  # days by which a monthly date may move, for a weekend or a short month


def local_dates(column: Column, days: Array) -> "pd.DatetimeIndex":
    """As the data's own clock shows them, without a zone."""
    return as_dates(days + offsets(days, column.zone))


def months_per_step(column: Column, seen: Array, step: float) -> int:
    """How many months a step is, if the distinct dates `seen` keep their place in the month. Otherwise 0."""
    if "date" not in column.kind or step < SHORTEST_MONTH:
        return 0
    dates = local_dates(column, seen)
    from_start = np.ptp(dates.day.to_numpy())
    from_end = np.ptp((dates.days_in_month - dates.day).to_numpy())
    drift = min(from_start, from_end)
    by_days = np.ptp(np.diff(seen)) < 0.5  # as every 28 or 30 days, which a few dates alone would not give away
    return round(step / MONTH) if drift <= (0 if by_days else SAME_PLACE) else 0


def months_after(seen: "pd.DatetimeIndex", months: Array) -> "pd.DatetimeIndex":
    """The dates so many months after the last of `seen`, on their usual day of the month and at its time of day."""
    import pandas as pd

    last = seen[-1]
    day = 31 if seen.is_month_end.all() else int(np.bincount(seen.day).argmax())
    month = np.datetime64(last.to_datetime64(), "M") + months.astype("m8[M]")
    on_the_day = month.astype("M8[D]") + np.timedelta64(day - 1, "D")
    month_end = (month + np.timedelta64(1, "M")).astype("M8[D]") - np.timedelta64(1, "D")
    return pd.DatetimeIndex(np.minimum(on_the_day, month_end)) + (last - last.normalize())
