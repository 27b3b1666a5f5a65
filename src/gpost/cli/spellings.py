"""The ways that people spell numbers, dates and times. Each reads a column of text, with NA where a cell fails."""

import datetime
import re
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from gpost.errors import GpostError

SPACES = " \u00a0\u202f\u2009'’"  # between thousands
EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
CLOCK = r"(?:[T ,]+[0-9]{1,2}:[0-9]{2}.*)?"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
YEAR_FIRST = rf"[0-9]{{4}}(?:-[0-9]{{2}}|[-/.](?:0?[1-9]|1[0-2])[-/.][0-9]{{1,2}}{CLOCK})"
DAY = r"[0-9]{1,2}(?:st|nd|rd|th|\.)?"
NAMED_MONTH = (
    rf"(?:[A-Za-z]+,? )?(?:{DAY}[- ]{MONTH}[- ,]+(?:[0-9]{{2}}){{1,2}}|{MONTH}[- ](?:{DAY},? )?[0-9]{{4}}){CLOCK}"
)
THREE_NUMBERS = r"^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4}|[0-9]{2})(" + CLOCK + ")$"
ZONED = r".*:[0-9.]+ ?(?:[AP]M )?(?:Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?)"


def matches(text: pd.Series, pattern: str) -> pd.Series:
    return text.str.fullmatch(f"(?:{pattern})").fillna(False).astype(bool)


@dataclass(frozen=True)
class Spelling:
    """`option` is what the user gives to choose this spelling over another that also fits."""

    kind: str
    read: Callable[[pd.Series], pd.Series]
    option: str = ""


def read_numbers(decimal: str, text: pd.Series) -> pd.Series:
    point, thousands = re.escape(decimal), SPACES + ("," if decimal == "." else ".")
    plain = rf"-?(?:[0-9]+{point}?[0-9]*|{point}[0-9]+){EXPONENT}"
    if not matches(text, plain).all():
        text = text.str.replace("−", "-", regex=False).str.replace(r"^\+([^-])", r"\1", regex=True)
        grouped = rf"-?[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+(?:{point}[0-9]*)?"
        text = text.where(matches(text, f"{plain}|{grouped}")).str.replace(f"[{thousands}]", "", regex=True)
    text = text.str.replace(",", ".", regex=False) if decimal == "," else text
    return pd.Series(text.astype("float64[pyarrow]").to_numpy(float, na_value=float("nan")), text.index)


def read_flags(text: pd.Series) -> pd.Series:
    lower = text.str.lower()
    return lower.eq("true").astype("boolean").where(lower.isin(["true", "false"]))


def _to_dates(text: pd.Series, pattern: str = "mixed") -> pd.Series:
    zoned = matches(text, ZONED)
    if zoned.any():
        text = text.where(zoned)  # a time with no zone among times with one could be in any
    try:
        dates = pd.to_datetime(text.astype(object), format=pattern, errors="coerce", utc=bool(zoned.any()))
    except (ValueError, re.error) as error:
        raise GpostError(f"Cannot read dates with the pattern {pattern!r}: {error}") from None
    return dates.dt.as_unit("us")


def read_dates(text: pd.Series) -> pd.Series:
    """Dates that have one reading: the year comes first, or the month has its name."""
    return _to_dates(text.where(matches(text, f"{YEAR_FIRST}|{NAMED_MONTH}")))


def read_patterned_dates(pattern: str, text: pd.Series) -> pd.Series:
    return _to_dates(text, pattern)


def read_ordered_dates(order: str, text: pd.Series) -> pd.Series:
    found = text.where(matches(text, THREE_NUMBERS[1:-1])).str.extract(THREE_NUMBERS)
    year, month, day = (found[order.index(part)] for part in "ymd")
    latest = datetime.date.today().year + 20  # so that 58 is 1958: data mostly lies in the past
    full = (latest - (latest - year.astype("Int64")) % 100).astype(text.dtype)
    return read_dates(year.where(year.str.len() != 2, full) + "-" + month + "-" + day + found[3].fillna(""))


def read_times(text: pd.Series) -> pd.Series:
    """Times of day and durations, as hours:minutes[:seconds] or 18.30.00."""
    text = text.where(matches(text, r"[0-9]{1,4}:[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?)?|[0-2]?[0-9]\.[0-5][0-9]\.00"))
    text = text.str.replace(r"^(\d+)\.(\d+)\.", r"\1:\2:", regex=True).str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True)
    return pd.to_timedelta(text.astype(object), errors="coerce").dt.as_unit("us")
