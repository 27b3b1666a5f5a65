"""A file as named columns of cells, a part at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from gpost.errors import GpostError, unknown
from gpost.tables.header import Header, Match, find_column, names_in
from gpost.tables.reading import Reading, note

PART_CELLS = 500_000
HAS_ARROW = find_spec("pyarrow") is not None  # it has no wheels for Windows on Arm
TEXT = pd.StringDtype("pyarrow" if HAS_ARROW else "python")


def require_arrow(purpose: str) -> None:
    if not HAS_ARROW:
        raise GpostError(f"{purpose} needs pyarrow, which is not installed. Install it, or use CSV or xlsx.")


def text_array(cells: list[str]) -> pd.api.extensions.ExtensionArray:
    if not HAS_ARROW:
        return pd.array(cells, TEXT)
    import pyarrow as pa

    return pd.arrays.ArrowStringArray(pa.array(cells, pa.large_string()))  # pandas would check each cell first


def rows_per_part(columns: int) -> int:
    return max(PART_CELLS // max(columns, 1), 1)


class File(ABC):
    """A subclass is made from (path, reading, wanted), where `wanted` are names by which to know the header."""

    header: list[str]  # "" for a column that has no name
    sep: str | None = None  # for text
    top: Sequence[Sequence[object]] = ()  # the first rows of a file that people may have typed
    last_row: Sequence[object] = ()  # and its latest
    typed = False  # whether the file states each column's type, and so is quick to read again

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path = path
        self.reading = reading

    @abstractmethod
    def _parts(self, places: Sequence[int]) -> Iterator[pd.DataFrame]: ...

    def parts(self, places: Sequence[int]) -> Iterator[pd.DataFrame]:
        """The columns at `places`, labelled by place and indexed by line, with their cells as they came."""
        empty = True
        for part in self._parts(places):
            if len(part):
                empty = False
                yield part
        if empty:
            raise GpostError(f"{self.path} has column names but no rows. Check how it was exported.")

    def locate(self, name: str) -> Match:
        match = find_column(name, self.header)
        if not match.places:
            names = [each for each in self.header if each]
            hint = f" If the file has no header, name its columns with `{self.reading.option('names')}`."
            if self.sep and len(names) == 1:
                hint = f" If these are several columns, give `{self.reading.option('sep')}`."
            raise GpostError(f"{self.path}: {unknown('column', match.column, names)}{'' if self.typed else hint}")
        if len(match.places) > 1:
            raise GpostError(f"{self.path} has {len(match.places)} columns named {match.column!r}. Rename all but one.")
        return match

    def _take_header(self, rows: Sequence[Sequence[object]], found: Header) -> int:
        """Set `header` from the options or from the top `rows`, and return how many rows lie above the data."""
        if not any(any(names_in(row)) for row in rows):
            raise GpostError(f"{self.path} is empty. Check how it was exported.")
        if self.reading.names:
            self.header = list(self.reading.names)
            return 0
        if self.reading.habit("names") and not (found.found and found.uncommented):
            self.header = list(self.reading.habit("names"))
            note(f"{self.path} has no header, so its columns are named as for the fit: {', '.join(self.header)}.")
            return 0
        if found.row < 0:
            raise GpostError(
                f"{self.path} has no line of column names. Name its columns, as in "
                f"`{self.reading.option('names', 'a,b,c')}`, or if its names are figures, ask for some of them by name."
            )
        self.header = names_in(rows[found.row])
        if above := sum(any(names_in(row)) for row in rows[: found.row]):
            note(f"Left out {above:,} line(s) above the header of {self.path}.")
        return found.row + 1

    def _count_comments(self, lines: Sequence[int]) -> None:
        if lines:
            note(f"Left out {len(lines):,} comment line(s) of {self.path}, the first on line {lines[0]}.")
