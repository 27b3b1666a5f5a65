"""A sheet of an xlsx workbook."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.utils.escape import unescape

from gpost.errors import GpostError, unknown
from gpost.tables.cells import Uncalculated
from gpost.tables.file import File
from gpost.tables.header import HEADER_WITHIN, Header, filled_width, find_header, names_in
from gpost.tables.reading import Reading


class Workbook(File):
    def __init__(self, path: Path, reading: Reading, wanted: Sequence[str]) -> None:
        super().__init__(path, reading)
        with self._sheets(results=True) as sheets:
            tops = {name: list(islice(self._values(sheet), HEADER_WITHIN)) for name, sheet in sheets.items()}
        headers = {name: find_header(top, wanted) for name, top in tops.items()}
        self.sheet = self._choose(headers, len(wanted))
        self.rows_above = self._take_header(tops[self.sheet], headers[self.sheet])
        self.top = tops[self.sheet][self.rows_above :]

    @contextmanager
    def _sheets(self, results: bool) -> Iterator[dict[str, Any]]:
        """openpyxl gives either the formulas or their stored results."""
        try:
            with (
                self.path.open("rb") as stream,
                warnings.catch_warnings(action="ignore"),  # openpyxl's concern styles
                closing(openpyxl.load_workbook(stream, read_only=True, data_only=results)) as book,
            ):
                for sheet in book.worksheets:
                    sheet.reset_dimensions()  # some programs record a size that is too small
                yield {sheet.title: sheet for sheet in book.worksheets}
        except zipfile.BadZipFile, KeyError, SyntaxError:
            raise GpostError(f"{self.path} is not an xlsx workbook, or is damaged or locked. Save it again.") from None

    def _values(self, sheet: Any) -> Iterator[list[Any]]:
        for line, row in enumerate(sheet.rows, 1):
            yield [] if self.reading.skips(line) else [_value(cell) for cell in row]

    def _choose(self, headers: dict[str, Header], wanted: int) -> str:
        if self.reading.sheet is not None:
            if self.reading.sheet not in headers:
                raise unknown("sheet", self.reading.sheet, headers)
            return self.reading.sheet
        complete = [name for name, header in headers.items() if header.found == wanted and (wanted or header.named > 1)]
        if len(complete) > 1:
            raise GpostError(
                f"The sheets {', '.join(map(repr, complete))} of {self.path} could each be the table. "
                f"Choose with `{self.reading.option('sheet')}`."
            )
        return max(headers, key=lambda name: (headers[name].found, headers[name].named))

    def _rows(self) -> list[list[Any]]:
        with self._sheets(results=False) as sheets:
            rows = list(self._values(sheets[self.sheet]))
        if any(isinstance(cell, Uncalculated) for row in rows for cell in row):
            with self._sheets(results=True) as sheets:
                for row, results in zip(rows, sheets[self.sheet].rows, strict=True):
                    for place, result in enumerate(results if row else ()):
                        if result.value is not None or result.data_type != "n":  # a formula may give empty text
                            row[place] = _value(result)
        return rows

    def _parts(self, places: Sequence[int]) -> Iterator[pd.DataFrame]:
        width = len(self.header)
        table = {}
        comments = []
        for line, row in islice(enumerate(self._rows(), 1), self.rows_above, None):
            if filled_width(row) == 1 and str(row[0]).startswith("# "):
                comments.append(line)
            elif any(names_in(row[:width])):
                self.last_row = row[:width]
                table[line] = [row[place] if place < len(row) else None for place in places]
        self._count_comments(comments)
        yield pd.DataFrame(list(table.values()), list(table), list(places), dtype=object)


def _value(cell: Any) -> Any:
    if cell.data_type == "f":
        return Uncalculated(getattr(cell.value, "text", cell.value))
    return unescape(cell.value) if isinstance(cell.value, str) else cell.value
