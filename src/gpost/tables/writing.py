"""Tables to CSV, TSV, Parquet or xlsx, a part at a time. Text stays text in a spreadsheet."""

import datetime
import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from gpost.errors import GpostError
from gpost.posterior.atomic import replacing
from gpost.tables.file import TEXT, require_arrow
from gpost.tables.header import RUNS_AS_FORMULA

# The limits of a spreadsheet.
SHEET_ROWS = 1_048_576
CELL_CHARACTERS = 32_767
DIGITS = 15
FIRST_DAY = datetime.date(1900, 3, 1)  # programs disagree on the days before, as Excel has a 29 February 1900
# Characters that XML forbids are written as _xFFFF_, and so an underscore that seems to start such a code is too.
NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def _protect(cell: object) -> object:
    """CSV has no types, so an apostrophe is the only way to tell a spreadsheet that =1+1 is text."""
    return f"'{cell}" if isinstance(cell, str) and RUNS_AS_FORMULA.match(cell) else cell


def _for_text(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "biufmM":
        return column
    return pd.Series([_protect(cell) for cell in column.astype(object)], column.index, object)


def write_text(parts: Iterable[pd.DataFrame], stream: BinaryIO, sep: str = ",") -> None:
    for index, part in enumerate(parts):
        safe = pd.concat([_for_text(column) for _, column in part.items()], axis=1)
        header = list(map(_protect, part.columns)) if index == 0 else False
        stream.write(safe.to_csv(sep=sep, index=False, header=header, lineterminator="\n").encode())


def _write_parquet(parts: Iterable[pd.DataFrame], stream: BinaryIO) -> None:
    require_arrow("Writing Parquet")
    import pyarrow as pa
    import pyarrow.parquet as pq

    writer = None
    try:
        for part in parts:
            if part.columns.has_duplicates:
                name = part.columns[part.columns.duplicated()][0]
                raise GpostError(f"Parquet cannot hold two columns named {name!r}. Rename one, or write CSV.")
            mixed = [name for name, column in part.items() if pd.api.types.infer_dtype(column).startswith("mixed")]
            part = part.astype({name: TEXT for name in mixed if part[name].dtype == object})
            table = pa.Table.from_pandas(part, preserve_index=False).replace_schema_metadata()
            writer = writer or pq.ParquetWriter(stream, table.schema)
            try:
                table = table.cast(writer.schema)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise GpostError(f"A column changes its type part way, which Parquet forbids: {error}") from None
            writer.write_table(table)
    finally:
        if writer:
            writer.close()


def _fits_a_cell(value: object) -> bool:
    """Whether a spreadsheet has a type that holds the value whole."""
    match value:
        case float():
            return math.isfinite(value) and not (value.is_integer() and 10**DIGITS <= abs(value) <= 2**53)
        case int():
            return abs(value) < 10**DIGITS
        case Decimal():
            return value.is_finite() and len(value.normalize().as_tuple().digits) <= DIGITS
        case datetime.datetime():
            return value.tzinfo is None and value.date() >= FIRST_DAY
        case datetime.date():
            return value >= FIRST_DAY
        case datetime.time():
            return value.tzinfo is None
        case datetime.timedelta():
            return value.days >= 0
    return False


def _write_workbook(parts: Iterable[pd.DataFrame], stream: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    held: list[pd.DataFrame] = []
    for part in parts:
        held.append(part)
        if sum(map(len, held)) >= SHEET_ROWS:
            raise GpostError(f"A sheet holds at most {SHEET_ROWS:,} rows. Write .csv or .parquet instead.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("gpost")

    def cell(name: str, value: object) -> object:
        if pd.isna(value) is True:
            return None
        if _fits_a_cell(value):
            return value
        escaped = NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value))
        if len(escaped) > CELL_CHARACTERS:
            sheet.close()
            raise GpostError(
                f"{name!r} has a text of {len(escaped):,} characters, and a spreadsheet's cell holds at most "
                f"{CELL_CHARACTERS:,}. Write .csv or .parquet instead."
            )
        text = WriteOnlyCell(sheet, escaped)
        text.data_type = "s"  # openpyxl takes text that starts with = for a formula
        return text

    names = list(held[0].columns)
    sheet.append(list(map(cell, names, names, strict=True)))
    for part in held:
        for row in part.astype(object).itertuples(index=False, name=None):
            sheet.append(list(map(cell, names, row, strict=True)))
    book.save(stream)


WRITERS: dict[str, Callable[[Iterable[pd.DataFrame], BinaryIO], None]] = {
    ".csv": write_text,
    ".tsv": partial(write_text, sep="\t"),
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}


def check_format(path: Path) -> None:
    if path.suffix.lower() not in WRITERS:
        raise GpostError(f"Cannot tell a format from the name {path}. End it in one of {', '.join(WRITERS)}.")


def write_table(parts: Iterable[pd.DataFrame], path: Path) -> None:
    """To `path`, which changes only once every part is written."""
    check_format(path)
    with replacing(path) as temporary, open(temporary, "wb") as stream:
        WRITERS[path.suffix.lower()](parts, stream)
