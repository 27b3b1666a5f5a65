"""The rows to fit: as a frame in memory, as parts to stream, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from itertools import chain
from operator import add
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from gpost.data.dataset import Source
from gpost.errors import GpostError
from gpost.tables.columns import Columns
from gpost.tables.doubts import Census
from gpost.tables.reading import note

STREAM_ABOVE = 64 << 20  # bytes of the used columns


class Parts(Source):
    def __init__(self, read: Callable[[], Iterable[pd.DataFrame]], head: pd.DataFrame) -> None:
        self.read = read
        self._head = head

    def head(self) -> pd.DataFrame:
        return self._head

    def sum[T](self, function: Callable[[Any, int], T]) -> T:
        return reduce(add, (function(part, index) for index, part in enumerate(self.read())))


@contextmanager
def training_data(columns: Columns, streams: bool, scheduler: str | None = None) -> Iterator[Any]:
    """A frame, or where the model `streams` and the columns are large or a cluster is named, something to stream."""
    unread = columns.parts()
    held: deque[pd.DataFrame] = deque()
    size = 0
    for part in unread:
        held.append(part)
        size += part.memory_usage(index=False, deep=True).sum()
        if scheduler or size > STREAM_ABOVE:
            break
    else:
        yield pd.concat(held)
        return

    head = held[0]
    parts = chain((held.popleft() for _ in range(len(held))), unread)
    if not streams:
        yield load_all(columns, parts)
        return
    note(f"Reading {columns.file.path} part by part.")
    with ExitStack() as stack:
        if scheduler:
            stack.enter_context(_connect(scheduler))
        if columns.file.typed:
            held.clear()
            yield _parquet_on_cluster(columns, head) if scheduler else Parts(columns.parts, head)
            return
        # A fit makes several passes, and reading text is the slowest part of one. The folder is this user's alone,
        # so the pickles that are read are those that were written.
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="gpost-")))
        paths = []
        for index, part in enumerate(parts):
            paths.append(folder / f"{index}.pickle")
            part.to_pickle(paths[-1])
        yield _on_cluster(pd.read_pickle, paths, head) if scheduler else Parts(lambda: map(pd.read_pickle, paths), head)


def load_all(columns: Columns, parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    note(f"This model needs its rows in memory. Loading only {', '.join(map(repr, columns.places))}.")
    return pd.concat(parts)


def _connect(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise GpostError("--scheduler needs Dask. Install it with: pip install 'gpost[dask]'") from None
    try:
        return Client(scheduler)
    except (OSError, ValueError) as error:
        raise GpostError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from None


def _on_cluster[T](read: Callable[[T], pd.DataFrame], pieces: list[T], head: pd.DataFrame) -> Any:
    import dask.dataframe as dd

    return dd.from_map(read, pieces, meta=head.iloc[:0], enforce_metadata=False)


def _parquet_on_cluster(columns: Columns, head: pd.DataFrame) -> Any:
    import dask

    from gpost.tables.parquet import ParquetFile, Piece

    file = columns.file
    assert isinstance(file, ParquetFile)

    def read(piece: Piece) -> pd.DataFrame:
        return pd.concat([columns.read(cells) for cells in file.read(piece, columns.used)] or [head.iloc[:0]])

    frame = _on_cluster(read, list(file.pieces(groups=1)), head)
    censuses = dask.compute(*map(dask.delayed(Census.of), frame.to_delayed()))
    sum(censuses, Census()).warn(file.reading, columns.roles)
    return frame
