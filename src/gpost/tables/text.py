"""CSV and its relatives. The `csv` module splits the lines: unlike pandas, it tells a short row from empty cells."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpost.errors import GpostError
from gpost.tables.file import File, rows_per_part, text_array
from gpost.tables.header import FIGURE, HEADER_WITHIN, PADDING, REMARK, filled_width, find_column, find_header, names_in
from gpost.tables.reading import Reading, note
from gpost.tables.spellings import MISSING

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
BYTE_ORDER_MARKS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16", codecs.BOM_UTF8[:2]: "utf-8-sig"}
COMMENT_MARKS = ("#", "```")
UNUSUAL_START = frozenset(["", "#", "`", *PADDING])  # of a row that may be blank or a comment
NULLS_IN_TEXT = 0.125  # a greater share of the characters shows a binary file, or UTF-16 with no mark
PROSE_WORDS = 3  # more than any other name has. "day of year" beside "x" is still a name.
LONGEST_CELL = 1 << 24  # characters; the `csv` module's own limit is only 131,072


def _as_windows_text(error: Any) -> tuple[str, int]:
    note("Read text that is not UTF-8 as Windows-1252. If it looks wrong, give `--encoding` (`encoding=` in Python).")
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("gpost.cp1252", _as_windows_text)


def _split(lines: Iterable[str], sep: str, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    if sep == " ":  # any run of blanks, except that after a comment's mark, which is not a cell
        lines = (re.sub(r"^# +", "#\u00a0", line.expandtabs(1).strip()) for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


class TextFile(File):
    sep: str

    def __init__(self, path: Path, reading: Reading, wanted: Sequence[str]) -> None:
        super().__init__(path, reading)
        with self._lines() as lines:
            top = list(islice(lines, HEADER_WITHIN))
        start = "".join(top[:5])
        if start.count("\0") > NULLS_IN_TEXT * len(start) and not reading.encoding:
            raise GpostError(f"{path} is not UTF-8 text. Give `{reading.option('encoding')}`, or its true extension.")
        separators = reading.sep or (reading.habit("sep") or "") + ",;\t|"
        rows = {sep: list(_split(top, sep)) for sep in separators}
        headers = {sep: find_header(each, wanted) for sep, each in rows.items()}
        self.sep = max(headers, key=lambda sep: (headers[sep].found, headers[sep].named))
        above = self._take_header(rows[self.sep], headers[self.sep])
        records = _split(top, self.sep)
        list(islice(records, above))
        self.lines_above = records.line_num
        if REMARK.match(self.header[0]) and self._header_is_prose(top[self.lines_above - 1], wanted):
            raise GpostError(
                f"{path} has no header, and the words of a comment need not line up with its columns. Name every "
                f"column in order, as in `{reading.option('names', 'a,b,c')}`."
            )
        if self.header[0].startswith("#") and self.header[0] != "#" and not reading.names:
            note(
                f"Took the line behind # as the header of {path}: {', '.join(self.header)}. If it is only a "
                f"comment, name the columns with `{reading.option('names')}`."
            )
        self._measure(list(records))

    def _header_is_prose(self, line: str, wanted: Sequence[str]) -> bool:
        """Whether a header behind # may be a sentence, as is "# Monthly table of date, x, y"."""
        if self.sep == " ":  # a name of two words would shift the rest
            return True
        if f"{self.sep} " not in line or any(find_column(name, self.header[:1]).places for name in wanted):
            return False
        first, *others = (len(re.sub(r"#|[(\[].*", "", name).split()) for name in self.header)  # units are no words
        return first >= max(others, default=first) + PROSE_WORDS

    @contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        """The file's lines, with blanks in place of those to skip."""
        try:
            with OPENERS.get(self.path.suffix.lower(), open)(self.path, "rb") as stream:
                stated = BYTE_ORDER_MARKS.get(stream.peek(2)[:2], self.reading.encoding)
                errors = "strict" if stated not in (None, "utf-8-sig") else "gpost.cp1252"
                lines: Iterator[str] = io.TextIOWrapper(stream, stated or "utf-8", errors)
                if self.reading.skip:
                    lines = ("\n" if self.reading.skips(number) else line for number, line in enumerate(lines, 1))
                yield lines
        except UnicodeError:
            option = self.reading.option("encoding")
            raise GpostError(f"{self.path} is not {stated} throughout. Give its true `{option}`.") from None
        except EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile:
            raise GpostError(f"{self.path} cannot be unpacked: it is damaged or cut short. Copy it again.") from None

    def _measure(self, rows: list[list[str]]) -> None:
        """Learn the table's shape from its first rows. Programs differ in how many empty cells they end a row with."""
        self.top = [row for row in rows if filled_width(row)]
        rows = [row for row in rows if filled_width(row) and not row[0].startswith(COMMENT_MARKS)] or [self.header]
        filled = [width for width in map(filled_width, rows) if width <= len(self.header)]
        self.filled = max(filled, default=0)
        self.always_filled = len(set(filled)) == 1
        self.width = max(Counter(map(len, rows)).most_common(1)[0][0], self.filled)
        if max(map(len, rows)) < filled_width(self.header):  # no row reaches the last name
            self.width = self.filled = filled_width(self.header)
        self.holds_figures = any(FIGURE.fullmatch(cell) for row in self.top for cell in names_in(row[1:]))

    def _has_shape(self, row: list[str]) -> bool:
        """Whether each cell of the row can only belong to the column that it is in."""
        filled = filled_width(row)
        if filled > len(self.header):
            return False
        if len(row) == self.width or self.reading.fill:
            return True
        return filled == self.filled and (len(row) < self.width or self.always_filled)

    def _is_comment(self, row: list[str]) -> bool:
        """A line that starts with # is data if it has the table's shape, and figures where the table has them."""
        if not row[0].startswith(COMMENT_MARKS):
            return False
        others = [cell for cell in names_in(row[1:]) if cell]
        if not REMARK.match(row[0]):  # as #N/A, #12 and #end
            return not others and len(self.header) > 1
        figures = any(FIGURE.fullmatch(cell) or cell in MISSING for cell in others)
        return not others or not self._has_shape(row) or (self.holds_figures and not figures)

    def _ragged(self, row: list[str], line: int) -> GpostError:
        option = self.reading.option
        if len(row) > len(self.header):
            fault = f"has more cells than the header's {len(self.header)}"
            remedy = f"Put quotes around a value that holds {self.sep!r}, give `{option('sep')}`"
        else:
            fault = f"has {len(row)} cell(s) where the table has {self.width}, so it is unclear which are missing"
            remedy = f"Correct it, give `{option('fill', True)}` if short rows lack only their last cells"
        return GpostError(
            f"{self.path}, line {line}, {fault}. {remedy}, name every column with `{option('names')}`, "
            f"or leave the line out with `{option('skip', line)}`."
        )

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """The table's rows, with a cell for each name, and the line on which each starts."""
        named = len(self.header)
        usual = named if self.width == named else None  # most rows need no closer look
        comments: list[int] = []
        marked: list[int] = []  # data, though it starts with #
        with self._lines() as lines:
            records = _split(islice(lines, self.lines_above, None), self.sep, strict=True)
            line = first = self.lines_above + 1
            try:
                for row in records:
                    if len(row) == usual and row[0][:1] not in UNUSUAL_START:
                        yield line, row
                    elif not "".join(row).strip(PADDING):
                        pass
                    elif self._is_comment(row):
                        comments.append(line)
                    elif self._has_shape(row):
                        if row[0].startswith("#") and row[0] not in MISSING:
                            marked.append(line)
                        yield line, row[:named] + [""] * (named - len(row))
                    else:
                        raise self._ragged(row, line)
                    line = first + records.line_num
            except csv.Error:
                raise GpostError(
                    f"{self.path}, line {line}, has an unclosed quote, or text after a closing one. Correct it, "
                    f"or leave the line out with `{self.reading.option('skip', line)}`."
                ) from None
        self._count_comments(comments)
        if marked:
            note(
                f"Read {len(marked):,} line(s) of {self.path} that start with # as data. To leave them out, name "
                f"them, as in `{self.reading.option('skip', marked[0])}`."
            )

    def _parts(self, places: Sequence[int]) -> Iterator[pd.DataFrame]:
        rows = self._rows()
        named = len(self.header)
        while True:
            lines = []
            cells = []  # row after row: a list for each would keep the garbage collector busy
            for line, row in islice(rows, rows_per_part(named)):
                lines.append(line)
                cells += row
            if not lines:
                return
            self.last_row = cells[-named:]
            columns = {place: text_array(cells[place::named]) for place in places}
            yield pd.DataFrame(columns, np.array(lines))
