"""The columns of a file that a model uses."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from gpost.errors import GpostError
from gpost.tables import roles
from gpost.tables.cells import PROBE, ColumnReader
from gpost.tables.doubts import Census
from gpost.tables.file import TEXT, File, require_arrow
from gpost.tables.header import PADDING, filled_width, find_column, names_in, unprotect
from gpost.tables.reading import ORDERS, Reading, note
from gpost.tables.roles import Role
from gpost.tables.spellings import NUMBERS
from gpost.tables.text import TextFile

OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers", ".json", ".jsonl", ".zip", ".zst", ".lz4", ".nc", ".feather")
TOTALS = re.compile(r"(grand |sub)?totals?:?|sum|summe|gesamt|average", re.IGNORECASE)


def open_file(path: Path, reading: Reading, wanted: Iterable[str]) -> File:
    """`wanted` are names that the header should hold, which is how it is told from the lines above it."""
    suffix = path.suffix.lower()
    if not (path.is_file() or path.is_dir()):
        raise GpostError(f"{path} is not a file." if path.exists() else f"There is no file {path}.")
    if path.is_dir() or suffix in (".parquet", ".pq"):
        require_arrow(f"Reading {path} as Parquet")
        from gpost.tables.parquet import ParquetFile

        return ParquetFile(path, reading, list(wanted))
    if suffix in (".xlsx", ".xlsm"):
        from gpost.tables.workbook import Workbook

        return Workbook(path, reading, list(wanted))
    if suffix in OTHER_FORMATS:
        raise GpostError(f"gpost reads CSV, TSV, Parquet and xlsx, not {suffix}. Save {path} as one of them.")
    return TextFile(path, reading, list(wanted))


class Columns:
    """Some columns of a file, under the names that the model has for them."""

    def __init__(self, file: File, needs: Iterable[tuple[str, Role]]) -> None:
        self.file = file
        self.places: dict[str, int] = {}
        self.roles: dict[str, Role] = {}
        for spelt, role in needs:
            name, (place,), wrapper = file.locate(spelt)
            if wrapper == "factor":
                role = role if role in (roles.LABEL, roles.SEEN_LEVEL) else roles.LEVEL
            elif wrapper:
                role = roles.NUMBER
            self.places[name] = place
            self.roles[name] = role & self.roles.get(name, role)
        self.joined, self.clock = self._join()
        self.readers: dict[str, ColumnReader] = {}
        self.census: Census | None = Census()

    def _join(self) -> tuple[str | None, int | None]:
        """The model's name for the date column that takes a time of day, and the place of the times."""
        reading = self.file.reading
        dates = self.file.locate(reading.join[0]).places if reading.join else []
        for name, place in self.places.items():
            if place in dates:
                self.roles[name] = roles.DATE
                if reading.habits and not find_column(reading.join[1], self.file.header).places:
                    note(f"{self.file.path} has no column {reading.join[1]!r}, so {name!r} is taken as it is.")
                    break
                return name, self.file.locate(reading.join[1]).places[0]
        return None, None

    @property
    def used(self) -> list[int]:
        return sorted({*self.places.values(), *([] if self.clock is None else [self.clock])})

    def read(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The values in one part of the file."""
        if not self.readers:
            mark = self._likely_mark()
            self.readers = {name: self._reader(name, role, mark) for name, role in self.roles.items()}
        try:
            values = {name: read(cells[self.places[name]]) for name, read in self.readers.items()}
            if self.joined and self.clock is not None:
                times = self._reader(self.file.header[self.clock], roles.TIME, None)(cells[self.clock])
                values[self.joined] = pd.to_datetime(values[self.joined]).dt.normalize() + pd.to_timedelta(times)
        except GpostError as error:
            raise GpostError(f"{self.file.path}: {error}") from None
        return pd.DataFrame(values, cells.index, copy=False)

    def _reader(self, name: str, role: Role, mark: str | None) -> ColumnReader:
        return ColumnReader(name, role, self.file.reading, self.file.sep, mark)

    def _likely_mark(self) -> str | None:
        """The decimal mark that the file's cells show, or else that of the fit's file. None if they disagree."""
        text = pd.Series([cell for row in self.file.top[:PROBE] for cell in row if isinstance(cell, str)], dtype=TEXT)
        point, comma = (NUMBERS[mark].read(text.str.strip(PADDING)).notna() for mark in ".,")
        shown = {mark for mark, only in {".": point & ~comma, ",": comma & ~point}.items() if only.any()}
        reading = self.file.reading
        habit = reading.habit("decimal")
        # Files with commas seldom have decimal commas, and those with semicolons mostly do.
        foreign = self.file.sep != reading.habit("sep") and (self.file.sep, habit) in ((",", ","), (";", "."))
        if habit and not (foreign and len(self.file.header) > 1):
            shown.add(habit)
        return shown.pop() if len(shown) == 1 else None

    def parts(self) -> Iterator[pd.DataFrame]:
        """The values to fit, a part at a time. The first whole pass ends by pointing out any that are doubtful."""
        census = self.census
        for cells, following in pairwise(chain(self.file.parts(self.used), [None])):
            assert cells is not None
            if following is None and not self.file.typed:
                self._refuse_totals(int(cells.index[-1]))
            elif not self.readers and not self.file.typed:  # a later code may hold a letter
                self.roles = {name: roles.LABEL if role.codes else role for name, role in self.roles.items()}
            values = self.read(cells)
            if census:
                census += Census.of(values)
            yield values
        if census:
            census.warn(self.file.reading, self.roles)
            self._suggest_join(values)
        self.census = None

    def _refuse_totals(self, line: int) -> None:
        for cell in names_in(self.file.last_row):
            if TOTALS.fullmatch(cell) and sum(cell in names_in(row) for row in self.file.top) <= 1:
                raise GpostError(
                    f"{self.file.path}, line {line}, says {cell!r} and seems to sum up the lines above. Leave it out "
                    f"with `{self.file.reading.option('skip', line)}`, or reword that cell if the line is data."
                )

    def _suggest_join(self, values: pd.DataFrame) -> None:
        unused = [self.file.header[at] for at in find_column("time", self.file.header).places if at not in self.used]
        for name, column in values.items():
            if unused and column.dtype.kind == "M" and column.dropna().duplicated().any():
                option = self.file.reading.option("join", f"{name},{unused[0]}")
                note(f"Dates repeat in {name!r}. To add the time of day to them, give `{option}`.")

    def remembered(self) -> dict[str, Any]:
        """How the file was read: the options, and whatever its cells settled."""
        settled = [each.spellings[0] for each in self.readers.values() if len(each.spellings) == 1]
        found = {"sep": self.file.sep} if self.file.sep else {}
        for option, choices in {"decimal": (".", ","), "dates": tuple(ORDERS)}.items():
            values = {spelling.value for spelling in settled if spelling.value in choices}
            if len(values) == 1:
                found[option] = values.pop()
        return found | replace(self.file.reading, join=self.file.reading.join if self.joined else ()).remembered()

    def for_output(self, cells: pd.DataFrame, values: pd.DataFrame) -> pd.DataFrame:
        """Every column as it came, but with the numbers and dates that the model uses in one spelling."""
        if self.file.typed:
            return cells.set_axis([self.file.header[place] for place in cells], axis=1)
        read = {place: values[name] for name, place in self.places.items() if not self.readers[name].labelled}
        filled = max(map(filled_width, self.file.top), default=0)
        columns = []
        for place, name in enumerate(self.file.header):
            column = read[place] if place in read else _as_it_came(cells[place])
            if name or place < filled:
                columns.append(column.rename(name or f"column {place + 1}"))
        return pd.concat(columns, axis=1)


def _as_it_came(cells: pd.Series) -> pd.Series:
    if cells.dtype == object:  # a workbook's
        return cells.convert_dtypes()
    protected = cells.str.startswith("'")
    if protected.any():  # the writer puts the apostrophe back where the format needs one
        cells = cells.mask(protected, cells[protected].map(unprotect))
    return cells.mask(cells == "")
