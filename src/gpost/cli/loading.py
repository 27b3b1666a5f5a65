"""The columns of a file that a model uses, as a frame in memory or as parts to stream."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import add
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import pandas as pd

from gpost.cli.cells import CODE, ColumnReader, Role, as_text, decimal_mark, doubts
from gpost.cli.files import File, ParquetFile, Reading, TextFile, open_file
from gpost.cli.spellings import matches
from gpost.data.dataset import Source
from gpost.data.encoding import Encoding
from gpost.errors import GpostError, GpostWarning
from gpost.spec.discrete import Categorical
from gpost.spec.model import ModelSpec
from gpost.spec.terms import GP, Group, Linear

STREAM_ABOVE = 64 << 20  # bytes of the used columns
TOTALS = re.compile(r"(grand |sub)?totals?:?|sum|summe|gesamt|average", re.IGNORECASE)
T = TypeVar("T")


class Columns:
    """Some columns of a file, under the names that the model has for them."""

    def __init__(self, file: File, roles: dict[str, Role]) -> None:
        self.file = file
        self.places: dict[str, int] = {}
        self.roles: dict[str, Role] = {}
        for spelt, role in roles.items():
            name, place = file.locate(spelt)
            self.places[name] = place
            self.roles[name] = role if name == spelt and name not in self.roles else "value"
        self.readers: dict[str, ColumnReader] = {}
        self.mark: str | None = None

    def read(self, cells: pd.DataFrame) -> pd.DataFrame:
        if not self.readers:
            self.mark = decimal_mark(cells)
            self.readers = {name: self._reader(name, role, self.file.reading) for name, role in self.roles.items()}
        try:
            return pd.DataFrame({name: read(cells[self.places[name]]) for name, read in self.readers.items()})
        except GpostError as error:
            raise GpostError(f"{self.file.path}: {error}") from None

    def _reader(self, name: str, role: Role, reading: Reading) -> ColumnReader:
        return ColumnReader(name, role, reading, self.file.sep, self.mark)

    def training_parts(self) -> Iterator[pd.DataFrame]:
        for cells, last in with_last(self.file.parts(sorted(set(self.places.values())))):
            if last and not isinstance(self.file, ParquetFile):
                self._refuse_totals(cells)
            if not (last or self.readers) and isinstance(self.file, TextFile):  # a later code may hold a letter
                self.roles = {name: "text" if role == "code" else role for name, role in self.roles.items()}
            yield self.read(cells)

    def _refuse_totals(self, cells: pd.DataFrame) -> None:
        for place, cell in cells.iloc[-1].items():
            if isinstance(cell, str) and TOTALS.fullmatch(cell.strip()) and (cells[place] == cell).sum() == 1:
                line = cells.index[-1]
                raise GpostError(
                    f"{self.file.path}, line {line}, says {cell!r} and seems to sum up the lines above. "
                    f"Leave it out with --skip {line}, or reword that cell if the line is data."
                )

    def for_output(self, cells: pd.DataFrame, used: pd.DataFrame, whole: bool) -> pd.DataFrame:
        """Every named column, with numbers and dates in one spelling. `whole` says that no other part follows."""
        if isinstance(self.file, ParquetFile):
            return cells.set_axis([self.file.header[place] for place in cells], axis=1)
        read = {place: used[name] for name, place in self.places.items()}
        silent, columns = replace(self.file.reading, note=str, na=()), []
        for place, name in enumerate(self.file.header):
            text, values = as_text(cells[place]), read.get(place)
            if not name and (not whole or text.eq("").all()):
                continue
            identifier = matches(text, r"\+.*|[0-9]+(?:[eE][0-9]+)?").to_numpy() & ~matches(text, CODE)
            if values is None and whole and not identifier.any():
                with suppress(GpostError):  # a column that the model does not use must not stop it
                    values = self._reader(name, "any", silent)(cells[place])
            if values is None or values.dtype.kind not in "fMb":
                values = text.mask(text == "")
            elif whole and values.dtype.kind == "f" and (values.dropna() % 1 == 0).all() and values.abs().max() < 1e15:
                values = values.astype("Int64")
            columns.append(values.rename(name or f"column {place + 1}"))
        return pd.concat(columns, axis=1)


def with_last(parts: Iterable[T]) -> Iterator[tuple[T, bool]]:
    """Each part, and whether it is the last."""
    held: list[T] = []
    for part in parts:
        if held:
            yield held.pop(), False
        held.append(part)
    yield from ((part, True) for part in held)


def training_columns(path: Path, reading: Reading, model: ModelSpec, response: str, stated: bool) -> Columns:
    """`stated` says that the user chose the likelihood. If not, the response may hold labels."""
    roles: dict[str, Role] = {}

    def need(name: str, role: Role) -> None:
        roles[name] = role if roles.get(name, role) == role else "value"

    if isinstance(model.likelihood, Categorical):
        need(response, "code")
    else:
        need(response, "value" if stated and not model.likelihood.labelled else "any")
    for name in model.likelihood.known.values():
        if isinstance(name, str):
            need(name, "value")
    for term in model.all_terms:
        if isinstance(term, Group):
            need(term.on, "code")
        for name in (term.on or ()) if isinstance(term, GP | Linear) else ():
            need(name, "value" if isinstance(term, GP) else "any")
        if by := getattr(term, "by", None):
            roles.setdefault(by, "any")
    file = open_file(path, reading, list(roles))
    if any(isinstance(term, GP | Linear) and term.on is None for term in model.all_terms):
        taken = {file.locate(name)[1] for name in roles}
        roles |= {name: "any" for place, name in enumerate(file.header) if name and place not in taken}
        roles = dict(sorted(roles.items(), key=lambda item: file.locate(item[0])[1]))
    return Columns(file, roles)


def input_roles(encoding: Encoding) -> dict[str, Role]:
    """What a fit needs of the columns of new rows."""
    roles: dict[str, Role] = {
        name: "text" if all(isinstance(level, str) for level in levels) else "any"
        for name, levels in encoding.levels.items()
    }
    return roles | {name: "date" if "date" in each.kind else "value" for name, each in encoding.columns.items()}


class Parts(Source):
    def __init__(self, read: Callable[[], Iterable[pd.DataFrame]], head: pd.DataFrame) -> None:
        self.read, self._head = read, head

    def head(self) -> pd.DataFrame:
        return self._head

    def sum(self, function: Callable[[Any, int], T]) -> T:
        return reduce(add, (function(part, index) for index, part in enumerate(self.read())))


@contextmanager
def training_data(columns: Columns, streams: bool, scheduler: str | None = None) -> Iterator[Any]:
    """A frame, or where the model `streams` and the columns are large or a cluster is named, something to stream."""
    parts, held, size = columns.training_parts(), [], 0
    for part in parts:
        held.append(part)
        size += part.memory_usage(index=False, deep=True).sum()
        if scheduler or size > STREAM_ABOVE:
            break
    else:
        frame = pd.concat(held)
        warn_of_doubts(frame)
        yield frame
        return
    note, head = columns.file.reading.note, held[0]
    warn_of_doubts(head)
    if not streams:
        yield load_all(columns, chain(_drain(held), parts))
        return
    note(f"Reading {columns.file.path} part by part.")
    with ExitStack() as stack:
        if scheduler:
            stack.enter_context(_connect(scheduler))
        if isinstance(columns.file, ParquetFile):
            held.clear()
            yield _parquet_on_cluster(columns, head) if scheduler else Parts(columns.training_parts, head)
            return
        # A fit makes several passes, and reading text is the slowest part of one.
        folder, paths = Path(stack.enter_context(TemporaryDirectory(prefix="gpost-"))), []
        for index, part in enumerate(chain(_drain(held), parts)):
            paths.append(folder / f"{index}.parquet")
            part.to_parquet(paths[-1], use_dictionary=False)
        yield _files_on_cluster(paths, head) if scheduler else Parts(lambda: map(pd.read_parquet, paths), head)


def warn_of_doubts(frame: pd.DataFrame) -> None:
    for name, column in frame.items():
        for doubt in doubts(str(name), column):
            warnings.warn(doubt, GpostWarning, stacklevel=2)


def load_all(columns: Columns, parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    names = ", ".join(map(repr, columns.places))
    columns.file.reading.note(f"This model needs its rows in memory. Loading only {names}.")
    return pd.concat(parts)


def _drain(parts: list[T]) -> Iterator[T]:
    while parts:
        yield parts.pop(0)


def _connect(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise GpostError("--scheduler needs Dask. Install it with: pip install 'gpost[dask]'") from None
    try:
        return Client(scheduler)
    except (OSError, ValueError) as error:
        raise GpostError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from None


def _files_on_cluster(paths: list[Path], head: pd.DataFrame) -> Any:
    import dask.dataframe as dd

    return dd.from_map(pd.read_parquet, paths, meta=head.iloc[:0], enforce_metadata=False)


def _parquet_on_cluster(columns: Columns, head: pd.DataFrame) -> Any:
    import dask.dataframe as dd
    import pyarrow.parquet as pq

    path, places = columns.file.path.resolve(), sorted(set(columns.places.values()))
    names, layout = [columns.file.header[place] for place in places], pq.read_metadata(path)
    starts = [1]
    for group in range(layout.num_row_groups):
        starts.append(starts[-1] + layout.row_group(group).num_rows)

    def read(group: int) -> pd.DataFrame:
        with pq.ParquetFile(path) as file:
            cells = file.read_row_group(group, names).to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
        lines = range(starts[group], starts[group + 1])
        return columns.read(columns.file.without_skipped(cells[names].set_axis(places, axis=1).set_axis(lines)))

    return dd.from_map(read, range(layout.num_row_groups), meta=head.iloc[:0], enforce_metadata=False)
