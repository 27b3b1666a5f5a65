"""One column, of whatever type and library, as NumPy values of a few kinds."""

from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpost.errors import GpostError
from gpost.spec.base import Array, is_sequence

TIME_KINDS = ("date", "zoned date", "duration")
PER_SECOND = {"ps": 1e12, "fs": 1e15, "as": 1e18}  # units in which NumPy cannot count a day


class Raw(NamedTuple):
    """One column. Times are float days, since 1970 for dates and in UTC for zoned ones."""

    kind: str  # "number", "flag", "text", or one of TIME_KINDS
    values: Array
    missing: Array


def read(series: Any, name: str) -> Raw:
    library = type(series).__module__.partition(".")[0]
    if library in ("pandas", "polars") and hasattr(series, "columns"):
        if (width := len(series.columns)) != 1:
            raise GpostError(f"{name!r} must be one column, but there are {width}. Select or rename them.")
        series = series.iloc[:, 0] if library == "pandas" else series.to_series()
    if library == "pyarrow":
        return _read_with_pandas(series.to_pandas(integer_object_nulls=True), name)
    if library == "pandas" and is_sequence(series):
        return _read_with_pandas(series, name)
    if library == "polars" and hasattr(series, "null_count"):
        return _read_polars(series, name)
    values = as_array(series)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        found = f"has shape {values.shape}" if values.ndim else f"is a {type(series).__name__}"
        raise GpostError(f"{name!r} must be one column of values, but {found}. Pass a list or array, one to a row.")
    raw = _read_typed(values, name) if values.dtype.kind in "biufMm" else _read_with_pandas(values, name)
    return raw._replace(missing=raw.missing | np.ma.getmaskarray(series).ravel()) if np.ma.is_masked(series) else raw


def as_array(data: Any) -> Array:
    """Lists that mix words and numbers, or differ in length, keep each cell as it is."""
    try:
        array = np.asarray(data)
    except ValueError:
        return np.fromiter(data, object)
    return np.array(data, dtype=object) if array.dtype.kind in "US" and isinstance(data, list | tuple) else array


def _read_polars(series: Any, name: str) -> Raw:
    if series.dtype.is_integer() and (series.null_count() or "128" in str(series.dtype)):
        return _read_with_pandas(np.array(series.to_list(), dtype=object), name)  # as floats, long codes would merge
    raw = read(series.to_numpy(), name)  # which is in UTC
    return raw._replace(kind="zoned date") if getattr(series.dtype, "time_zone", None) else raw


def _read_typed(values: Array, name: str) -> Raw:
    if values.dtype.kind not in "Mm":
        missing = np.isnan(values) if values.dtype.kind == "f" else np.zeros(len(values), bool)
        return Raw("flag" if values.dtype.kind == "b" else "number", values, missing)
    code, unit, missing = values.dtype.kind, np.datetime_data(values.dtype)[0], np.isnat(values)
    if code == "m" and unit in ("Y", "M", "generic") and not missing.all():
        raise GpostError(f"{name!r} holds durations in a unit of no fixed length. Convert them to days or numbers.")
    if unit in PER_SECOND or unit == "generic":
        days = values.astype(np.int64) / (86_400 * PER_SECOND.get(unit, 1))
    else:  # whole days and the rest apart, so that one moment gives the same float in every unit
        whole = values.astype(f"{code}8[D]")
        days = whole.astype(np.int64) + (values - whole) / np.timedelta64(1, "D")
    return Raw("date" if code == "M" else "duration", np.where(missing, np.nan, days), missing)


def _read_with_pandas(values: Any, name: str) -> Raw:
    import pandas as pd

    if isinstance(values, np.ndarray) and values.dtype.names:
        raise GpostError(f"{name!r} must be one column, but has the fields {values.dtype.names}. Select one.")
    series = pd.Series(values, dtype=object if values.dtype == object else None)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufMm":
        return _read_typed(series.to_numpy(), name)
    missing = series.isna().to_numpy()
    present = series[~missing]
    found = pd.api.types.infer_dtype(present) if len(present) else "floating"
    if found.startswith("mixed") and all(isinstance(each, Real | Decimal) for each in present):
        found = "floating"
    if found == "complex":
        raise GpostError(f"{name!r} holds complex numbers. Pass the real and imaginary parts as two columns.")
    if found == "boolean":
        return Raw("flag", _spread(present.to_numpy(bool), missing), missing)
    if found == "integer" and max(-int(present.min()), int(present.max())) < 2**63:
        return Raw("number", _spread(present.to_numpy(np.int64), missing), missing)
    if found in ("integer", "floating", "decimal"):
        numbers = _spread(_floats(present), missing)
        return Raw("number", numbers, missing | np.isnan(numbers))
    if found in ("timedelta", "timedelta64"):
        return _read_typed(pd.TimedeltaIndex(pd.to_timedelta(series)).to_numpy(), name)
    if found in ("date", "datetime", "datetime64", "period"):
        return _read_dates(series, present, name, found == "period")
    if found != "string" and series.dtype.kind == "O":
        for row in (row for row, cell in enumerate(series) if isinstance(cell, list | np.ndarray | dict | set)):
            raise GpostError(f"{name!r} has several values in row {row}. Give each its own column.")
    return Raw("text", series.to_numpy(dtype=object), missing)


def _floats(present: Any) -> Array:
    try:
        return present.to_numpy(float)
    except OverflowError:  # infinity is refused later, with its row
        return np.array([np.inf if abs(each) > 1e300 else float(each) for each in present])


def _spread(present: Array, missing: Array) -> Array:
    values = np.zeros(len(missing), present.dtype)
    values[~missing] = present
    return values


def _read_dates(series: Any, present: Any, name: str, periods: bool) -> Raw:
    import pandas as pd

    zoned = {
        getattr(each, "tzinfo", None) is not None for each in present.iloc[: None if series.dtype == object else 1]
    }
    if len(zoned) > 1:
        raise GpostError(f"{name!r} has dates with a time zone and dates without. Give all of them one, or none.")
    dates = pd.PeriodIndex(series).to_timestamp() if periods else pd.to_datetime(series, utc=True)
    raw = _read_typed(pd.DatetimeIndex(dates).tz_localize(None).to_numpy(), name)
    return raw._replace(kind="zoned date") if zoned.pop() else raw
