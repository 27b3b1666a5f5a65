"""Moments as days since 1970 in UTC, and what the clock of a time zone shows at them."""

from datetime import timezone, tzinfo
from typing import TYPE_CHECKING

import numpy as np

from gpost.spec.base import Array

if TYPE_CHECKING:
    import pandas as pd

UTC = "UTC"
UNNAMED = ""  # the zone of a column whose rows have several zones or offsets, or one that cannot be saved by name
MILLISECONDS = 86_400_000  # in a day


def zone_name(zone: tzinfo) -> str:
    """The name under which pandas finds the zone again, on any machine."""
    if isinstance(zone, timezone) or zone.utcoffset(None) is not None:  # a fixed offset
        return str(timezone(zone.utcoffset(None)))  # type: ignore[arg-type]
    # The attributes of zoneinfo, pytz and dateutil, in that order.
    name = getattr(zone, "key", None) or getattr(zone, "zone", None) or getattr(zone, "_filename", "")
    name = name.rpartition("zoneinfo/")[2]
    return UNNAMED if name.startswith("/") else name


def is_fixed_offset(zone: str) -> bool:
    """Whether a zone's name is only an offset other than UTC's, such as UTC+01:00."""
    return zone.removeprefix(UTC).startswith(("+", "-"))


def as_dates(days: Array) -> "pd.DatetimeIndex":
    """To the millisecond, which is well above the rounding of a float that counts days."""
    import pandas as pd

    return pd.DatetimeIndex(np.round(days * MILLISECONDS).astype(np.int64).astype("M8[ms]"))


def in_zone(days: Array, zone: str) -> "pd.DatetimeIndex":
    """In UTC, if the zone has no name."""
    return as_dates(days).tz_localize(UTC).tz_convert(zone or UTC)


def offsets(days: Array, zone: str) -> Array:
    """How far the zone's clock is ahead of UTC at each moment, in days."""
    if zone in (UTC, UNNAMED):
        return np.zeros(len(days))
    shown = in_zone(days, zone).tz_localize(None)
    return (shown.to_numpy() - as_dates(days).to_numpy()) / np.timedelta64(1, "D")


def follows_clock(period: float) -> bool:
    """Whether a period, in days, is a whole number of days or divides a day: the cycles that people keep."""
    ratio = max(period, 1 / period)
    return abs(ratio - round(ratio)) < 1e-6 * ratio
