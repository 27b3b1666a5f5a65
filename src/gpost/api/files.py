"""`read`: a file as a dataframe, with the care of the command line."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpost.api.fit import Fit
from gpost.errors import GpostError
from gpost.tables.reading import ATTRIBUTE, SEPARATORS, Reading, as_keyword, line_spans
from gpost.tables.roles import LABEL, NUMBER

if TYPE_CHECKING:
    import pandas as pd

Several = str | float | Iterable[str | float]


def read(
    path: str | os.PathLike[str],
    columns: str | Sequence[str] | None = None,
    *,
    labels: str | Sequence[str] = (),
    numbers: str | Sequence[str] = (),
    like: Fit | None = None,
    na: Several = (),
    not_na: Several = (),
    sep: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    first_year: int | None = None,
    zone: str | None = None,
    join: str | Sequence[str] = (),
    encoding: str | None = None,
    names: str | Sequence[str] = (),
    fill: bool = False,
    sheet: str | None = None,
    skip: int | str | Iterable[int] = (),
) -> "pd.DataFrame":
    """Read a CSV, TSV, Parquet or xlsx file, or a folder of Parquet parts.

    The header, the separator and the spelling of numbers and dates are found from the file. Where a cell has two
    readings, or a row does not fit the table, the error names the line and the option that settles it.

    Parameters
    ----------
    path : str or path
    columns : list of str, optional
        The columns to read. The others are not looked at. By default, all that have a name.
    labels, numbers : list of str, optional
        Columns to keep as text, and to read as numbers. Unasked, a code such as 007 is text, and 201901 a month.
    like : Fit, optional
        Read as this fit's file was read, except where an option says otherwise.
    na, not_na : str, number or list
        Further marks for a missing value, such as -200; and labels that are not missing, such as "NA".
    sep : str, optional
        One character, "tab" or "space".
    decimal : {".", ","}, optional
    dates : str, optional
        "day-first", "month-first", "year-first", "serial" for a spreadsheet's count of days, or a `strptime` pattern.
    first_year : int, optional
        The earliest year that two digits mean. By default 1950.
    zone : str, optional
        The time zone of dates that have offsets from UTC, such as "Europe/Berlin". By default UTC.
    join : (str, str), optional
        A date column, and a column of times of day to add to it.
    encoding : str, optional
    names : list of str, optional
        The names of all the columns, for a file that has no header.
    fill : bool
        Whether a short row lacks only its last cells.
    sheet : str, optional
    skip : int, list of int or str
        Lines to leave out, counted from 1, as in [2, 40] or "2,40-45".

    Returns
    -------
    pandas.DataFrame
        Its `attrs` say how it was read, and a fit made from it remembers that.

    Examples
    --------
    >>> import gpost, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "sales.csv")
    ...     _ = path.write_text("quarter;sold\\n2024Q1;1.200,5\\n2024Q2;-200\\n")
    ...     print(gpost.read(path, na=-200))
         quarter    sold
    0 2024-01-01  1200.5
    1 2024-04-01     NaN
    """
    import pandas as pd

    from gpost.tables.needs import chosen_columns

    if not isinstance(path, str | os.PathLike):
        raise GpostError(f"path must be the name of a file, such as 'data.csv', not a {type(path).__name__}.")
    if not isinstance(like, Fit | None):
        raise GpostError(f"like must be a fit, not a {type(like).__name__}.")
    reading = Reading(
        na=_texts(na),
        not_na=_texts(not_na),
        sep=SEPARATORS.get(sep, sep) if isinstance(sep, str) else sep,
        decimal=decimal,
        dates=dates,
        first_year=first_year,
        zone=zone,
        join=_texts(join.split(",") if isinstance(join, str) else join),
        encoding=encoding,
        names=_texts(names.split(",") if isinstance(names, str) else names),
        fill=bool(fill),
        sheet=sheet,
        skip=[span for lines in _texts(skip) for span in line_spans(lines)],
        option=as_keyword,
    )
    chosen = chosen_columns(
        Path(path).expanduser(),
        reading.following(like.info.reading) if like else reading,
        None if columns is None else _texts(columns),
        dict.fromkeys(_texts(labels), LABEL) | dict.fromkeys(_texts(numbers), NUMBER),
        like.posterior.encoding if like else None,
    )
    frame = pd.concat(list(chosen.parts()), ignore_index=True)
    for name, column in frame.items():
        if isinstance(column.dtype, pd.Int64Dtype | pd.BooleanDtype) and not column.hasnans:
            frame[name] = column.to_numpy(column.dtype.numpy_dtype)
    frame.attrs[ATTRIBUTE] = chosen.remembered()
    return frame


def _texts(values: object) -> tuple[str, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return () if values is None else (str(values),)
    return tuple(map(str, values))


def remembering(fit: Fit, data: object) -> Fit:
    """The fit, with the way in which its frame was read."""
    attributes = getattr(data, "attrs", None)
    reading = attributes.get(ATTRIBUTE) if isinstance(attributes, dict) else None
    return Fit(fit.posterior, replace(fit.info, reading=dict(reading))) if reading else fit
