"""Tables to CSV, TSV, Parquet or xlsx, a part at a time. Text stays text in a spreadsheet."""

import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa

from gpost.errors import GpostError
from gpost.posterior.atomic import replacing

RUNS_AS_FORMULA = re.compile(r"[=@]|[-+](?![-+]*$|[\d.,]+(?:[eE][-+]?\d+)?$)")
SHEET_ROWS = 1_048_576


def _protect(cell: Any) -> Any:
    """CSV has no types, so an apostrophe is the only way to tell a spreadsheet that =1+1 is text."""
    return f"'{cell}" if isinstance(cell, str) and RUNS_AS_FORMULA.match(cell.lstrip()) else cell


def _write_text(sep: str, parts: Iterable[pd.DataFrame], stream: BinaryIO) -> None:
    for index, part in enumerate(parts):
        columns = [
            each if each.dtype.kind in "biufmM" else each.astype(object).map(_protect) for _, each in part.items()
        ]
        safe = pd.concat(columns, axis=1).set_axis(list(map(_protect, part.columns)), axis=1)
        stream.write(safe.to_csv(sep=sep, index=False, header=index == 0, lineterminator="\n").encode())


def _write_parquet(parts: Iterable[pd.DataFrame], stream: BinaryIO) -> None:
    import pyarrow.parquet as pq

    writer = None
    try:
        for part in parts:
            if part.columns.has_duplicates:
                name = part.columns[part.columns.duplicated()][0]
                raise GpostError(f"Parquet cannot hold two columns named {name!r}. Rename one, or write CSV.")
            table = pa.Table.from_pandas(part, preserve_index=False).replace_schema_metadata()
            writer = writer or pq.ParquetWriter(stream, table.schema)
            writer.write_table(table.cast(writer.schema))
    finally:
        if writer:
            writer.close()


def _write_workbook(parts: Iterable[pd.DataFrame], stream: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, KNOWN_TYPES

    held: list[pd.DataFrame] = []
    for part in parts:
        held.append(part)
        if sum(map(len, held)) >= SHEET_ROWS:
            raise GpostError(f"A sheet holds at most {SHEET_ROWS:,} rows. Write .csv or .parquet instead.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("gpost")

    def cell(value: Any) -> Any:
        if pd.isna(value) is True:
            return None
        if isinstance(value, KNOWN_TYPES) and not isinstance(value, str | bytes):
            zoned, infinite = getattr(value, "tzinfo", None), value in (float("inf"), -float("inf"))
            if not (zoned or infinite):  # a workbook has neither
                return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
        text.data_type = "s"  # openpyxl takes text that starts with = for a formula
        return text

    sheet.append(list(map(cell, held[0].columns)))
    for part in held:
        for row in part.astype(object).itertuples(index=False, name=None):
            sheet.append(list(map(cell, row)))
    book.save(stream)


WRITERS: dict[str, Callable[[Iterable[pd.DataFrame], BinaryIO], None]] = {
    ".csv": partial(_write_text, ","),
    ".tsv": partial(_write_text, "\t"),
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}


def write_table(parts: Iterable[pd.DataFrame], path: Path | None) -> None:
    """To `path`, which changes only once every part is written; or with no path, as CSV to stdout."""
    if path is None:
        sys.stdout.flush()
        return _write_text(",", parts, sys.stdout.buffer)
    if path.suffix.lower() not in WRITERS:
        raise GpostError(f"Cannot tell a format from the name {path}. End it in one of {', '.join(WRITERS)}.")
    with replacing(path) as temporary, open(temporary, "wb") as stream:
        WRITERS[path.suffix.lower()](parts, stream)
