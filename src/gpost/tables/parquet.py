"""A Parquet file, or a folder of them. Rows count as lines from 1."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gpost.errors import GpostError
from gpost.tables.file import File, rows_per_part
from gpost.tables.reading import Reading

BUFFER_BYTES = 1 << 20
UNNAMED_INDEXES = ("__index_level_", "__null_dask_index__")


@dataclass(frozen=True)
class Piece:
    """Some consecutive row groups of one file."""

    path: str
    groups: range
    first_row: int  # within its file
    first_line: int  # within the whole table
    constants: dict[str, Any]  # the columns that folder names hold, as in year=2024/


class ParquetFile(File):
    typed = True

    def __init__(self, path: Path, reading: Reading, wanted: Sequence[str]) -> None:
        super().__init__(path, reading)
        pd.io.parquet.get_engine("pyarrow")  # teaches Arrow pandas' own types: a period would otherwise be an integer
        with self._errors():
            self.files = _files_in(path) if path.is_dir() else {str(path.resolve()): {}}
            if not self.files:
                raise GpostError(f"{path} is a folder with no Parquet files. Name a file.")
            first, constants = next(iter(self.files.items()))
            schema = pq.read_schema(first)
        names = dict.fromkeys([*_range_indexes(schema), *schema.names, *constants])
        self.header = ["" if name.startswith(UNNAMED_INDEXES) else name for name in names]

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except pa.ArrowInvalid:
            raise GpostError(f"{self.path} is not Parquet throughout, or is cut short. Write it again.") from None

    def pieces(self, groups: int | None = None) -> Iterator[Piece]:
        """The table in pieces that can be read apart: of so many row groups each, or else of a file each."""
        line = 1
        for path, constants in self.files.items():
            with self._errors():
                layout = pq.read_metadata(path)
            starts = np.cumsum([0, *(layout.row_group(group).num_rows for group in range(layout.num_row_groups))])
            every = range(layout.num_row_groups)
            size = groups or len(every) or 1
            for first in every[::size]:
                yield Piece(path, every[first : first + size], starts[first], line + starts[first], constants)
            line += layout.num_rows

    def read(self, piece: Piece, places: Sequence[int]) -> Iterator[pd.DataFrame]:
        names = {place: self.header[place] for place in places if self.header[place]}
        with self._errors(), pq.ParquetFile(piece.path, pre_buffer=False, buffer_size=BUFFER_BYTES) as file:
            indexes = _range_indexes(file.schema_arrow)
            categories = _pandas_categories(file.schema_arrow)
            stored = [name for name in names.values() if name in file.schema_arrow.names]
            for name in set(names.values()) - {*stored, *indexes, *piece.constants}:
                raise GpostError(f"{piece.path} has no column {name!r}, unlike the first part. Write it again.")
            done = 0
            for batch in file.iter_batches(rows_per_part(len(names)), list(piece.groups), stored):
                rows = np.arange(done, done + batch.num_rows)
                done += batch.num_rows
                columns = {name: _without_chance_order(batch[name], name in categories) for name in stored}
                for name in set(names.values()) - set(stored):
                    if name in indexes:
                        columns[name] = pa.array(indexes[name].start + indexes[name].step * (piece.first_row + rows))
                    else:
                        columns[name] = pa.repeat(piece.constants[name], len(rows))
                cells = {place: _for_pandas(columns[name]) for place, name in names.items()}
                part = pd.DataFrame(cells, pd.RangeIndex(rows[0], done) + int(piece.first_line), copy=False)
                for span in self.reading.skip:
                    part = part[(part.index < span.start) | (part.index >= span.stop)]
                yield part

    def _parts(self, places: Sequence[int]) -> Iterator[pd.DataFrame]:
        for piece in self.pieces():
            yield from self.read(piece, places)


def _files_in(folder: Path) -> dict[str, dict[str, Any]]:
    """Each file, with part 2 before part 10, and the values that its path gives."""
    import pyarrow.dataset as ds

    fragments = ds.dataset(folder.resolve(), partitioning="hive").get_fragments()
    files = {each.path: ds.get_partition_keys(each.partition_expression) for each in fragments}
    return dict(sorted(files.items(), key=lambda file: re.sub(r"\d+", lambda run: run[0].zfill(20), file[0])))


def _range_indexes(schema: pa.Schema) -> dict[str, range]:
    """pandas stores an evenly spaced index as its start and step, and not as a column."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = [each for each in indexes if isinstance(each, dict) and each["name"] is not None]
    return {str(each["name"]): range(each["start"], each["stop"], each["step"]) for each in ranges}


def _pandas_categories(schema: pa.Schema) -> set[str]:
    columns = (schema.pandas_metadata or {}).get("columns", [])
    return {each["field_name"] for each in columns if each["pandas_type"] == "categorical"}


def _without_chance_order(column: pa.Array, is_category: bool) -> pa.Array:
    """A dictionary that is only an encoding lists its values as they first came, which is no one's choice."""
    is_encoding = pa.types.is_dictionary(column.type) and not (column.type.ordered or is_category)
    return column.dictionary_decode() if is_encoding else column


def _for_pandas(column: pa.Array) -> pd.arrays.ArrowExtensionArray:
    views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}  # pandas cannot work on these
    for view, plain in views.items():
        if column.type == view:
            column = pa.array(column.to_pylist(), plain)
    return pd.arrays.ArrowExtensionArray(column)
