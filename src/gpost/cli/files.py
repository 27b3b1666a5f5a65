"""Files as named columns of cells, a part at a time. A part's index holds the line numbers."""

import csv
import io
import unicodedata
import warnings
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from gpost.data.table import TRANSFORMED
from gpost.errors import GpostError, unknown

PART_CELLS = 500_000
HEADER_WITHIN = 1000  # lines
SAMPLE_BYTES = 1 << 20
# Guesses among the other legacy encodings are often wrong on tables, which hold few words.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")
PADDING = " \t\n\0\u00a0\u200b\u3000\ufeff"
TEXT = pd.StringDtype("pyarrow")


@dataclass(frozen=True)
class Reading:
    """What the user said about a file, and where to send notes on what was assumed."""

    na: Sequence[str] = ()
    not_na: Sequence[str] = ()
    sep: str | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip: Sequence[range] = ()
    note: Callable[[str], object] = str


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().lstrip("#").split())


def find_column(name: str, header: Sequence[str]) -> tuple[str, list[int]]:
    """The column that `name` reads (x, for log(x)), and its places in the header: exact, or but for case and spaces."""
    places = [at for at, each in enumerate(header) if each == name]
    places = places or [at for at, each in enumerate(header) if each and _plain(each) == _plain(name)]
    transformed = TRANSFORMED.fullmatch(name)
    return find_column(transformed[2], header) if transformed and not places else (name, places)


def _names(row: Sequence[Any]) -> list[str]:
    return ["" if cell is None else unprotect(str(cell).strip()) for cell in row]


def unprotect(text: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running text as a formula."""
    return text[1:] if text[:2] in ("'=", "'+", "'-", "'@") else text


def _best_header(rows: Sequence[Sequence[Any]], wanted: Sequence[str]) -> tuple[tuple[int, int], int]:
    """The score and place of the row that names most of the wanted columns: titles and comments name none."""
    spellings = []
    for name in wanted:
        spellings.append({_plain(name)})
        while transformed := TRANSFORMED.fullmatch(name):
            name = transformed[2]
            spellings[-1].add(_plain(name))
    best = (0, 0), 0
    for at, row in enumerate(rows):
        names = [_plain(name) for name in _names(row) if name]
        score = sum(not each.isdisjoint(names) for each in spellings), len(names)
        if score > best[0]:
            best = score, at
        if score[0] == len(wanted) and score[1] > 1:
            break
    return best


class File(ABC):
    """`header` names each column, with "" for one that has no name."""

    header: list[str]
    sep = ","

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.reading = path, reading

    @abstractmethod
    def _parts(self, places: Sequence[int]) -> Iterator[pd.DataFrame]: ...

    def parts(self, places: Sequence[int]) -> Iterator[pd.DataFrame]:
        """The rows below the header, with columns labelled by their place. At least those at `places` are there."""
        empty = True
        for part in map(self.without_skipped, self._parts(places)):
            if len(part):
                empty = False
                yield part
        if empty:
            raise GpostError(f"{self.path} has column names but no rows. Check how it was exported.")

    def without_skipped(self, part: pd.DataFrame) -> pd.DataFrame:
        for span in self.reading.skip:
            part = part[(part.index < span.start) | (part.index >= span.stop)]
        return part

    def locate(self, name: str) -> tuple[str, int]:
        name, places = find_column(name, self.header)
        if not places:
            names = [each for each in self.header if each]
            hint = " If these are several columns, give --sep." if len(names) == 1 and type(self) is TextFile else ""
            raise GpostError(f"{self.path}: {unknown('column', name, names)}{hint}")
        if len(places) > 1:
            raise GpostError(f"{self.path} has {len(places)} columns named {name!r}. Rename all but one.")
        return name, places[0]


class TextFile(File):
    def __init__(self, path: Path, reading: Reading, wanted: Sequence[str]) -> None:
        import chardet

        super().__init__(path, reading)
        with pa.input_stream(path) as stream:  # also unpacks .gz
            sample = stream.read(SAMPLE_BYTES)
        found = (
            reading.encoding or chardet.detect(sample, max_bytes=SAMPLE_BYTES, include_encodings=ENCODINGS)["encoding"]
        )
        if found is None:
            raise GpostError(f"{path} is not text in a known encoding. Give --encoding, or its true extension.")
        self.encoding = "utf-8" if found == "ascii" else found
        if not reading.encoding and "1252" in found:
            reading.note(f"{path} is not UTF-8, and was read as {found}. If its text looks wrong, give --encoding.")
        with self._open() as text:
            top = list(islice(text, HEADER_WITHIN))
            rows = {sep: list(self._records(top, sep)) for sep in reading.sep or ",;\t|"}
        headers = {sep: _best_header(each, wanted) for sep, each in rows.items()}
        self.sep = max(headers, key=lambda sep: headers[sep][0])
        (_, named), self.header_at = headers[self.sep]
        if not named:
            raise GpostError(f"{path} is empty. Check how it was exported.")
        self.header = _names(rows[self.sep][self.header_at])
        self.width = max(map(len, rows[self.sep][self.header_at :]))

    @staticmethod
    def _records(lines: Any, sep: str) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=sep, skipinitialspace=True)

    @contextmanager
    def _open(self) -> Iterator[io.TextIOWrapper]:
        try:
            with io.TextIOWrapper(pa.input_stream(self.path), encoding=self.encoding) as text:
                yield text
        except UnicodeError:
            raise GpostError(
                f"{self.path} is not {self.encoding} throughout. Give --encoding, as in --encoding cp1252."
            ) from None
        except (csv.Error, pd.errors.ParserError) as error:
            raise GpostError(
                f"{self.path} has an unclosed quote or a line with too many cells. Correct it, or give --sep. "
                f"Counting from below the header: {str(error).split('C error: ')[-1].strip()}."
            ) from None

    def _parts(self, places: Sequence[int]) -> Iterator[pd.DataFrame]:
        with self._open() as text:
            for _ in islice(self._records(text, self.sep), self.header_at + 1):
                pass
            for part in pd.read_csv(
                text,
                sep=self.sep,
                names=range(self.width + 1),  # a spare column, as pandas can drop a long line's end silently
                index_col=False,
                dtype=object,
                na_filter=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                chunksize=max(PART_CELLS // self.width, 1),
            ):
                cells = part.astype(TEXT).apply(lambda column: column.str.strip(PADDING))
                yield self._data_rows(cells.set_axis(part.index + self.header_at + 2))

    def _data_rows(self, cells: pd.DataFrame) -> pd.DataFrame:
        filled = cells.ne("").astype(bool)
        alone = ~filled.iloc[:, 1:].any(axis=1) & (len(self.header) > 1)
        comment = cells[0].str.startswith("# ") | (alone & cells[0].str.startswith(("#", "```")))
        keep = filled.any(axis=1) & ~comment
        if (comment & ~alone).any():
            self.reading.note(f"Left out the lines that start with '# ', from line {(comment & ~alone).idxmax()}.")
        for line in self.without_skipped(cells[keep & filled.iloc[:, len(self.header) :].any(axis=1)]).index[:1]:
            raise GpostError(
                f"{self.path}, line {line}, has more cells than the header's {len(self.header)}. Put quotes "
                f"around a value that holds {self.sep!r}, give --sep, or leave the line out with --skip {line}."
            )
        return cells.loc[keep, : len(self.header) - 1]


class Workbook(File):
    def __init__(self, path: Path, reading: Reading, wanted: Sequence[str]) -> None:
        import openpyxl

        super().__init__(path, reading)
        try:
            with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):  # they concern styles
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
                sheets = {sheet.title: sheet for sheet in book.worksheets}
                for sheet in sheets.values():
                    sheet.reset_dimensions()  # some programs record a size that is too small
                tops = {name: list(islice(sheet.values, HEADER_WITHIN)) for name, sheet in sheets.items()}
                headers = {name: _best_header(top, wanted) for name, top in tops.items()}
                name = self._choose({name: score for name, (score, _) in headers.items()}, len(wanted))
                self.rows = list(sheets[name].values)
        except (zipfile.BadZipFile, KeyError, SyntaxError):
            raise GpostError(f"{path} is not an xlsx workbook, or is damaged or locked. Save it again.") from None
        self.header_at = headers[name][1]
        self.header = _names(self.rows[self.header_at])

    def _choose(self, scores: dict[str, tuple[int, int]], wanted: int) -> str:
        if self.reading.sheet is not None and self.reading.sheet not in scores:
            raise unknown("sheet", self.reading.sheet, scores)
        complete = [name for name, (found, _) in scores.items() if found == wanted]
        if self.reading.sheet is None and len(complete) > 1:
            raise GpostError(f"The sheets {', '.join(map(repr, complete))} all have the columns. Choose with --sheet.")
        name = self.reading.sheet or max(scores, key=scores.__getitem__)
        if not scores[name][1]:
            raise GpostError(f"Sheet {name!r} of {self.path} is empty. Check how it was exported.")
        return name

    def _parts(self, places: Sequence[int]) -> Iterator[pd.DataFrame]:
        width = len(self.header)
        rows = {
            line: [*row[:width], *[None] * (width - len(row))]
            for line, row in enumerate(self.rows[self.header_at + 1 :], self.header_at + 2)
            if any(_names(row[:width]))
        }
        yield pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)


class ParquetFile(File):
    """Its rows count as lines from 1."""

    def __init__(self, path: Path, reading: Reading, wanted: Sequence[str]) -> None:
        super().__init__(path, reading)
        with self._open() as file:
            self.header = ["" if name.startswith("__index_level_") else name for name in file.schema_arrow.names]

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import pyarrow.parquet as pq

        try:
            with pq.ParquetFile(self.path, pre_buffer=False, buffer_size=SAMPLE_BYTES) as file:
                yield file
        except pa.ArrowInvalid:
            raise GpostError(f"{self.path} is not a Parquet file, or is cut short. Write it again.") from None

    def _parts(self, places: Sequence[int]) -> Iterator[pd.DataFrame]:
        places, line = [at for at in places if self.header[at]], 1
        with self._open() as file:
            names = [self.header[at] for at in places]
            for batch in file.iter_batches(max(PART_CELLS // len(places), 1), columns=names):
                part = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)[names]
                yield part.set_axis(places, axis=1).set_axis(range(line, line + len(part)))
                line += len(part)


def open_file(path: Path, reading: Reading, wanted: Sequence[str]) -> File:
    """`wanted` are names that the header should hold, which is how it is told from the lines above it."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise GpostError(f"{path} is not a file." if path.exists() else f"There is no file {path}.")
    if suffix in (".xls", ".ods", ".numbers", ".json", ".zip", ".nc"):
        raise GpostError(f"gpost reads CSV, TSV, Parquet and xlsx, not {suffix}. Save {path} as one of them.")
    if suffix in (".xlsx", ".xlsm"):
        return Workbook(path, reading, wanted)
    return ParquetFile(path, reading, wanted) if suffix in (".parquet", ".pq") else TextFile(path, reading, wanted)
