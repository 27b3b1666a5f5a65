"""The ways that people spell numbers, dates and times. Each checks a column's form, and pandas converts it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from gpost.errors import GpostError
from gpost.tables.file import HAS_ARROW
from gpost.tables.reading import ORDERS

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "null", "<NA>", "#N/A", r"\N")
SPACES = " \u00a0\u202f\u2009'’"  # between thousands
CLOCK = r"(?:[T ,]+[0-9]{1,2}:[0-9]{2}.*)?"
ZONED = r":[0-9.]+ ?(?:[AP]M )?(?:Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?)$"
YEAR = r"(?:1[6-9]|2[01])[0-9]{2}"
MONTH = r"(?:0?[1-9]|1[0-2])"
MONTH_NAME = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
DAY = r"([0-9]{1,2})(?:st|nd|rd|th|\.)?"
WEEKDAY = r"(?:[A-Za-z]+,? )?"
DAY_THEN_NAME = rf"{WEEKDAY}{DAY}[-/ ]*({MONTH_NAME})[-/ ,]*"
NAME_THEN_DAY = rf"{WEEKDAY}({MONTH_NAME})[- ]+{DAY}[-, ]+"
YEAR_FIRST = rf"[0-9]{{4}}[-/.]{MONTH}[-/.][0-9]{{1,2}}{CLOCK}"
TWO_NUMBERS = r"([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]"
SHORT_YEAR = rf"(?:{TWO_NUMBERS}|{DAY_THEN_NAME}|{NAME_THEN_DAY})[0-9]{{2}}{CLOCK}"


@dataclass(frozen=True)
class Spelling:
    """One way to write a column. `read` takes text, and gives NA for a cell that is not written in this way."""

    kind: str
    read: Callable[[pd.Series], pd.Series]
    option: str = ""  # the option that chooses this spelling over another that also fits
    value: str = ""
    short_year: str = SHORT_YEAR  # the form of the dates whose century was made up


def matches(text: pd.Series, pattern: str) -> pd.Series:
    return text.str.fullmatch(f"(?:{pattern})").fillna(False).astype(bool)


def _rewrite(text: pd.Series, forms: dict[str, str]) -> pd.Series:
    """Each cell as the first form that it has rewrites it, and NA where it has none."""
    rewritten = pd.Series(pd.NA, text.index, text.dtype)
    for form, template in forms.items():
        fitting = rewritten.isna() & matches(text, form)
        if fitting.any():
            cells = text if fitting.all() else text[fitting]
            cells = cells.str.replace(f"^{form}$", template, regex=True) if template else cells
            rewritten = cells if fitting.all() else rewritten.fillna(cells)
        if rewritten.notna().all():
            break
    return rewritten


def _read_numbers(decimal: str, text: pd.Series) -> pd.Series:
    point = re.escape(decimal)
    plain = rf"-?(?:[0-9]+{point}?[0-9]*|{point}[0-9]+)(?:[eE][-+]?[0-9]+)?"
    if not matches(text, plain).all():
        thousands = "[" + SPACES + ("," if decimal == "." else ".") + "]"
        grouped = rf"-?[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{3}})+(?:{point}[0-9]*)?"
        text = text.str.replace("−", "-", regex=False).str.replace(r"^\+([^-])", r"\1", regex=True)
        text = text.where(matches(text, f"{plain}|{grouped}")).str.replace(thousands, "", regex=True)
    if decimal == ",":
        text = text.str.replace(",", ".", regex=False)
    numbers = text.astype("float64[pyarrow]" if HAS_ARROW else "Float64")
    return pd.Series(numbers.to_numpy(float, na_value=np.nan), text.index)


def _read_flags(text: pd.Series) -> pd.Series:
    lower = text.str.lower()
    return lower.eq("true").astype("boolean").where(lower.isin(["true", "false"]))


def _read_times(text: pd.Series) -> pd.Series:
    """Times of day and durations."""
    forms = {
        r"(?:[0-9]+ days? )?[0-9]{1,4}:[0-5][0-9]:[0-5][0-9](?:\.[0-9]+)?": "",
        r"([0-9]{1,4}:[0-5][0-9])": r"\1:00",
        r"([0-2]?[0-9])\.([0-5][0-9])\.00": r"\1:\2:00",
    }
    times = pd.to_timedelta(_rewrite(text, forms).astype(object), errors="coerce").dt.as_unit("us")
    if times.hasnans:
        on_a_day = _read_dates({r"([0-9:]{4,8} ?[AaPp][Mm])": r"1970-01-01 \1"}, text)
        times = times.fillna(on_a_day - pd.Timestamp(0)).dt.as_unit("us")
    return times


def _to_dates(pattern: str, text: pd.Series) -> pd.Series:
    zoned = text.str.contains(ZONED, na=False).astype(bool)
    if zoned.any():
        text = text.where(zoned)  # a time with no zone among times with one could be in any
    try:
        dates = pd.to_datetime(text.astype(object), format=pattern, errors="coerce", utc=zoned.any() or "%z" in pattern)
    except (ValueError, re.error) as error:
        raise GpostError(f"Cannot read dates with the pattern {pattern!r}: {error}") from None
    return dates.dt.as_unit("us")


def _read_dates(forms: dict[str, str], text: pd.Series) -> pd.Series:
    return _to_dates("mixed", _rewrite(text, forms))


def _read_ordered_dates(order: str, text: pd.Series) -> pd.Series:
    year, month, day = (rf"\{order.index(part) + 1}" for part in "ymd")
    forms = {
        rf"{TWO_NUMBERS}([0-9]{{4}})({CLOCK})": rf"{year}-{month}-{day}\4",
        rf"{TWO_NUMBERS}([0-9]{{2}})({CLOCK})": rf"20{year}-{month}-{day}\4",
    }
    return _read_dates({YEAR_FIRST: ""}, _rewrite(text, forms))


def _read_serial_dates(text: pd.Series) -> pd.Series:
    """A spreadsheet's count of days. Only those of 1927 to 2091 are taken, so that other columns stay numbers."""
    days = _read_numbers(".", text.where(matches(text, r"[1-6][0-9]{4}(?:[.,][0-9]+)?")).str.replace(",", "."))
    return pd.to_datetime(days, unit="D", origin="1899-12-30").dt.round("s").dt.as_unit("us")


QUARTERS = {1: "01", 2: "04", 3: "07", 4: "10"}
# Dates that have one reading, and how to rewrite them for pandas. A month or a quarter is its first day.
CLEAR_DATES = {
    YEAR_FIRST: "",
    rf"{DAY_THEN_NAME}([0-9]{{4}}{CLOCK})": r"\1 \2 \3",
    rf"{NAME_THEN_DAY}([0-9]{{4}}{CLOCK})": r"\2 \1 \3",
    rf"{DAY_THEN_NAME}([0-9]{{2}}{CLOCK})": r"\1 \2 20\3",
    rf"{NAME_THEN_DAY}([0-9]{{2}}{CLOCK})": r"\2 \1 20\3",
    rf"([0-9]{{4}})(?:[-/]|[- ]?[Mm])({MONTH})": r"\1-\2-01",
    rf"({MONTH})[-/]({YEAR})": r"\2-\1-01",
    rf"({MONTH_NAME})[-/ ,]*([0-9]{{4}})": r"1 \1 \2",
    rf"([0-9]{{4}})[-/ ]?({MONTH_NAME})": r"1 \2 \1",
    **{rf"([0-9]{{4}})[-/:. ]?[Qq]{quarter}": rf"\1-{month}-01" for quarter, month in QUARTERS.items()},
    **{rf"(?:[Qq]{each}|{each}[Qq])[-/ ]?([0-9]{{4}})": rf"\1-{month}-01" for each, month in QUARTERS.items()},
}
# Dates that are also numbers. A column is taken for these only if every cell has the one form.
DATES_IN_DIGITS = {
    rf"({YEAR})(0[1-9]|1[0-2])([0-3][0-9])": r"\1-\2-\3",
    rf"({YEAR})(0[1-9]|1[0-2])([0-3][0-9])([0-2][0-9])": r"\1-\2-\3 \4:00",
    rf"({YEAR})(0[1-9]|1[0-2])([0-3][0-9])([0-2][0-9](?:[0-5][0-9]){{1,2}})": r"\1\2\3T\4",
    rf"({YEAR})(0[1-9]|1[0-2])": r"\1-\2-01",
    rf"({MONTH})\.({YEAR})": r"\2-\1-01",
    rf"({YEAR})\.(0[1-9]|1[0-2])": r"\1-\2-01",
}

NUMBERS = {mark: Spelling("number", partial(_read_numbers, mark), "decimal", mark) for mark in ".,"}
DATES = Spelling("date", partial(_read_dates, CLEAR_DATES))
ORDERED = {name: Spelling("date", partial(_read_ordered_dates, order), "dates", name) for name, order in ORDERS.items()}
IN_DIGITS = [Spelling("date", partial(_read_dates, {form: iso})) for form, iso in DATES_IN_DIGITS.items()]
TIMES = Spelling("time", _read_times)
FLAGS = Spelling("flag", _read_flags)


def stated(dates: str) -> list[Spelling]:
    """The spelling that is tried only when the user names it: serial numbers, or a pattern of `strptime`."""
    if dates == "serial":
        return [Spelling("date", _read_serial_dates)]
    short_year = ".*" if "%y" in dates else ""
    return [Spelling("date", partial(_to_dates, dates), short_year=short_year)] if "%" in dates else []
