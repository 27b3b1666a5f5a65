"""Lengthscales and periods as users state them: numbers, priors or durations."""

import datetime
import re
from typing import Any

import numpy as np

from gpost.errors import GpostError
from gpost.spec.base import is_sequence, number
from gpost.spec.priors import Parameter, parameter

YEAR = 365.25  # days, on average from 1901 to 2099
MONTH = YEAR / 12
# The months in each unit of the calendar. pandas' own names are among them; a small m is a minute.
CALENDAR_UNITS = {
    "Y[SE]?|y|(?i:yrs?|years?)": 12,
    "Q[SE]?|q|(?i:quarters?)": 3,
    "M[SE]?|(?i:mo|months?)": 1,
}


class Days(float):
    """A length that was given as a duration, and so suits only an input of dates or durations."""


def length(value: Any, name: str) -> Parameter | tuple[object, ...]:
    """Check a lengthscale or period: one parameter, or one per input. A duration becomes days."""
    if is_sequence(value):
        if not len(value) or any(map(is_sequence, value)):
            raise GpostError(f"{name} must be a prior or a number, or a flat list with one per input, not {value!r}.")
        return tuple(length(each, name) for each in value)
    if isinstance(value, str | datetime.timedelta | np.timedelta64):
        return Days(number(days(value, name), name, positive=True))
    return value if isinstance(value, Days) else parameter(value, name)


def months(duration: object) -> float | None:
    """The months in text such as '1Y', '2Q' or '3M', and None for any other duration."""
    for unit, size in CALENDAR_UNITS.items():
        if match := re.fullmatch(rf"\s*(\d+\.?\d*|\.\d+)\s*(?:{unit})\s*", str(duration)):
            return float(match[1]) * size
    return None


def days(duration: object, name: str) -> float:
    """A duration in days. Years, quarters and months have their average length."""
    import pandas as pd

    if isinstance(duration, str) and (count := months(duration)) is not None:
        return count * MONTH
    try:
        spelt = _as_pandas_spells(duration) if isinstance(duration, str) else duration
        return float(pd.Timedelta(spelt) / pd.Timedelta(days=1))
    except ValueError, OverflowError:
        raise GpostError(
            f"{name} got {duration!r}, which is not a duration. Write a number and its unit, "
            "as in '1Y', '1Q', '3M', '1W', '10D', '12h' or '30min'."
        ) from None


def _as_pandas_spells(duration: str) -> str:
    """With D for days and W for weeks. A bare number is refused, as pandas would take it for nanoseconds."""
    if not any(letter.isalpha() for letter in duration):
        raise ValueError("no unit")
    return re.sub(r"(?<![a-zA-Z])(d|w|weeks?)\b", lambda unit: unit[0][0].upper(), duration)
