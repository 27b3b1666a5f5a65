"""What the text of a date may leave open: its century, and whose clock it is on."""

import re
from datetime import UTC, tzinfo

import numpy as np
import pandas as pd

from gpost.errors import GpostError, GpostWarning
from gpost.tables.reading import Reading, note
from gpost.tables.roles import Role
from gpost.tables.spellings import Spelling, matches

FIRST_YEAR = 1950  # the earliest that two digits mean, unless the user says otherwise
SEASON = r"[0-9]{4}[-/][0-9]{2}"
OFFSET = r"[-+][0-9]{2}(?::?[0-9]{2})?"


class Calendar:
    """Completes the dates of one column, part after part."""

    def __init__(self, name: str, role: Role, reading: Reading) -> None:
        self.name = name
        self.role = role
        self.reading = reading
        self.short_years: set[int] = set()
        self.offsets: set[str] = set()
        self.zone: tzinfo | None = None  # the first part's, so that all parts have one type

    def complete(self, dates: pd.Series, text: pd.Series, spelling: Spelling) -> pd.Series:
        """Check the dates that `in_century` gave, and put them on their clock."""
        if spelling.short_year and (short := matches(text, spelling.short_year)).any():
            self._check_century(dates[short], text)
        if dates.dt.tz is None:
            self._check_seasons(dates, text)
            return dates
        if self.reading.zone:
            return dates.dt.tz_convert(self.reading.zone)
        self._check_offsets(text)
        self.zone = self.zone or self._shared_offset()
        return dates.dt.tz_convert(self.zone)

    def in_century(self, dates: pd.Series, text: pd.Series, spelling: Spelling) -> pd.Series:
        """Move the dates that have two-digit years into the hundred years from the first."""
        if spelling.kind != "date" or not spelling.short_year:
            return dates
        short = matches(text, spelling.short_year)
        if not short.any():
            return dates
        first = self.reading.first_year or FIRST_YEAR
        shifts = (first + (dates.dt.year - first) % 100 - dates.dt.year).where(short, 0)
        for years in set(shifts.unique()) - {0}:
            dates = dates.mask(shifts == years, dates + pd.DateOffset(years=int(years)))
        return dates

    def _check_century(self, dates: pd.Series, text: pd.Series) -> None:
        if self.reading.first_year:
            return
        years = sorted(self.short_years.union(dates.dt.year.unique().tolist()))
        gaps = np.diff(years)
        if gaps.max(initial=0) > years[0] + 100 - years[-1]:  # other centuries would bring the years closer together
            line = dates.idxmax()
            option = self.reading.option("first_year", years[gaps.argmax() + 1] - 100)
            raise GpostError(
                f"{self.name!r} has two-digit years, such as {text[line]!r} on line {line}, whose century is in doubt. "
                f"Give the earliest year, as in `{option}`."
            )
        if not self.short_years:
            option = self.reading.option("first_year")
            note(f"Read the years in {self.name!r} as {years[0]} to {years[-1]}. If that is wrong, give `{option}`.")
        self.short_years = set(years)

    def _check_seasons(self, dates: pd.Series, text: pd.Series) -> None:
        """In the season 2001-02, what looks like a month is the next year."""
        if self.reading.dates or not matches(text.head(1), SEASON).all():
            return
        if dates.nunique() > 1 and (dates.dt.month == (dates.dt.year + 1) % 100).all():
            note(
                f"{self.name!r} seems to hold seasons, such as {text.iloc[0]!r}, and was read as months. Write each as "
                f"its first year, or for months give `{self.reading.option('dates', f'%Y{text.iloc[0][4]}%m')}`.",
                GpostWarning,
            )

    def _shared_offset(self) -> tzinfo:
        """The offset that every date so far has, or else UTC."""
        offset, *others = self.offsets
        if others or not re.fullmatch(OFFSET, offset):
            return UTC
        return pd.Timestamp(f"2000-01-01 00:00{offset}").tzinfo or UTC

    def _check_offsets(self, text: pd.Series) -> None:
        """Offsets that change show a clock that does, and a daily cycle in UTC would smear across the change."""
        if len(self.offsets) > 1:
            return
        self.offsets.update(text.str[-6:].str.replace(r"^.*?([-+][0-9:]+|[A-Z]+)$", r"\1", regex=True).unique())
        if len(self.offsets) > 1:
            message = (
                f"{self.name!r} has several offsets from UTC. For a cycle to follow the local clock, name the time "
                f"zone, as in `{self.reading.option('zone', 'Europe/Berlin')}`; or give UTC."
            )
            if self.role.cyclic:
                raise GpostError(message)
            if self.reading.habits is None:  # new rows may be in any zone
                note(message)
