"""One column, of whatever type and library, as NumPy values of a few kinds."""

from decimal import Decimal
from numbers import Real
from typing import NamedTuple

import numpy as np

from gpost.data.clock import UNNAMED, UTC, zone_name
from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign, is_sequence
from gpost.spec.likelihoods.records import Label

TIME_KINDS = ("date", "zoned date", "duration")
TYPED = "biufMm"  # NumPy's codes for flags, numbers, dates and durations
PER_SECOND = {"ps": 1e12, "fs": 1e15, "as": 1e18}  # units in which NumPy cannot count a day
EXACT_INTEGERS = 2**53  # up to here a float holds every whole number
LARGEST = 1e100  # so that squares, and sums of them, stay finite
NEAR_OVERFLOW = 1e300  # a whole number beyond this may not convert to a float
SECONDS = 86_400  # in a day

Level = Label


class Raw(NamedTuple):
    """One column. Times are float days, since 1970 for dates and in UTC for zoned ones."""

    kind: str  # "number", "flag", "text", or one of TIME_KINDS
    values: Array
    missing: Array
    order: tuple[Level, ...] = ()  # of the categories, used or not, where the column's type declares one
    zone: str = UTC  # of zoned dates
    is_ranked: bool = False  # whether the type says that `order` runs from low to high


def as_level(value: object) -> Level:
    """A label as a plain value that can be saved. The code 3.0 is the code 3."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, Level) else str(value)


def finite(raw: Raw, name: str, keep: Array) -> Array:
    """The kept rows as floats, or an error that names the first that is too large."""
    values = raw.values[keep].astype(float, copy=False)
    in_range = np.abs(values) < LARGEST
    if not in_range.all():
        row = np.argmin(in_range)
        raise GpostError(
            f"{name!r} is {values[row]:g} in row {np.flatnonzero(keep)[row]}. Values must be finite and below 1e100: "
            "correct it, or mark it missing (NaN) to leave the row out."
        )
    return values


def read(series: Foreign, name: str) -> Raw:
    """A list, an array, or a column of pandas, Polars or Arrow. `name` is what errors call it."""
    library = type(series).__module__.partition(".")[0]
    if library in ("pandas", "polars") and hasattr(series, "columns"):
        if (width := len(series.columns)) != 1:
            raise GpostError(f"{name!r} must be one column, but there are {width}. Select or rename them.")
        series = series.iloc[:, 0] if library == "pandas" else series.to_series()
    if library == "pyarrow":
        return _read_arrow(series, name)
    if library == "pandas" and hasattr(getattr(series, "dtype", None), "pyarrow_dtype"):
        array: Foreign = getattr(series, "array", series)
        return _read_arrow(array.__arrow_array__(), name)
    if library == "pandas" and is_sequence(series):
        return _read_with_pandas(series, name)
    if library == "polars" and hasattr(series, "null_count"):
        return _read_polars(series, name)
    return _read_array(series, name)


def _read_array(series: Foreign, name: str) -> Raw:
    values = as_array(series)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        found = f"has shape {values.shape}" if values.ndim else f"is a {type(series).__name__}"
        raise GpostError(f"{name!r} must be one column of values, but {found}. Pass a list or array, one to a row.")
    raw = _read_typed(values, name) if values.dtype.kind in TYPED else _read_with_pandas(values, name)
    if np.ma.is_masked(series):
        return raw._replace(missing=raw.missing | np.ma.getmaskarray(series).ravel())
    return raw


def as_array(data: Foreign) -> Array:
    """Lists that mix words and numbers, differ in length, or hold long codes keep each cell as it is."""
    try:
        array = np.asarray(data)
    except ValueError:
        return np.fromiter(data, object)
    if not isinstance(data, list | tuple):
        return array
    rounded = array.dtype == np.float64 and (np.abs(array) > EXACT_INTEGERS).any()
    return np.array(data, dtype=object) if rounded or array.dtype.kind in "US" else array


def _read_arrow(array: Foreign, name: str) -> Raw:
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        whole = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        categories = whole.dictionary.to_pylist()
        codes = whole.indices.cast(pa.int64()).fill_null(len(categories)).to_numpy()
        raw = _read_categories(np.array([*categories, None], dtype=object), codes)
        # An unordered dictionary lists its values as they first came, which is no one's choice.
        return raw._replace(is_ranked=True) if array.type.ordered else raw._replace(order=())
    if pa.types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    return _read_with_pandas(array.to_pandas(integer_object_nulls=True), name)  # as floats, long codes would merge


def _read_categories(categories: Array, codes: Array) -> Raw:
    """`categories` are in their order, with None for the code of a missing value."""
    absent = np.array([each is None for each in categories])
    return Raw("text", categories[codes], absent[codes], tuple(map(as_level, categories[~absent])))


def _read_polars(series: Foreign, name: str) -> Raw:
    import polars as pl

    if series.dtype.is_integer() and (series.null_count() or "128" in str(series.dtype)):
        return _read_with_pandas(np.array(series.to_list(), dtype=object), name)  # as floats, long codes would merge
    raw = read(series.to_numpy(), name)  # which is in UTC
    if isinstance(series.dtype, pl.Enum):
        return raw._replace(order=tuple(series.dtype.categories), is_ranked=True)
    if isinstance(series.dtype, pl.Datetime) and series.dtype.time_zone:
        return raw._replace(kind="zoned date", zone=series.dtype.time_zone)
    return raw


def _read_typed(values: Array, name: str) -> Raw:
    if values.dtype.kind not in "Mm":
        missing = np.isnan(values) if values.dtype.kind == "f" else np.zeros(len(values), bool)
        return Raw("flag" if values.dtype.kind == "b" else "number", values, missing)
    return _read_times(values, name)


def _read_times(values: Array, name: str) -> Raw:
    code = values.dtype.kind  # M for dates, m for durations
    unit, _ = np.datetime_data(values.dtype)
    missing = np.isnat(values)
    if code == "m" and unit in ("Y", "M", "generic") and not missing.all():
        raise GpostError(f"{name!r} holds durations in a unit of no fixed length. Convert them to days or numbers.")
    if unit in PER_SECOND or unit == "generic":
        days = values.astype(np.int64) / (SECONDS * PER_SECOND.get(unit, 1))
    else:  # whole days and the rest apart, so that one moment gives the same float in every unit
        whole = values.astype(f"{code}8[D]")
        days = whole.astype(np.int64) + (values - whole) / np.timedelta64(1, "D")
    return Raw("date" if code == "M" else "duration", np.where(missing, np.nan, days), missing)


def _read_with_pandas(values: Foreign, name: str) -> Raw:
    import pandas as pd

    if isinstance(values, np.ndarray) and values.dtype.names:
        raise GpostError(f"{name!r} must be one column, but has the fields {values.dtype.names}. Select one.")
    series = pd.Series(values, dtype=object if values.dtype == object else None)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in TYPED:
        return _read_typed(series.to_numpy(), name)
    if isinstance(series.dtype, pd.CategoricalDtype):
        categories = np.fromiter([*series.cat.categories, None], object)  # a missing value has the code −1
        return _read_categories(categories, series.cat.codes.to_numpy())._replace(is_ranked=bool(series.cat.ordered))
    return _read_cells(series, name)


def _read_cells(series: Foreign, name: str) -> Raw:
    """A pandas series whose type does not settle its kind, so that its values must."""
    import pandas as pd

    missing = series.isna().to_numpy()
    present = series[~missing]
    found = pd.api.types.infer_dtype(present) if len(present) else "floating"
    if found.startswith("mixed") and all(isinstance(each, Real | Decimal) for each in present):
        found = "floating"
    if found == "complex":
        raise GpostError(f"{name!r} holds complex numbers. Pass the real and imaginary parts as two columns.")
    if found == "boolean":
        return Raw("flag", _spread(present.to_numpy(bool), missing), missing)
    if found == "integer" and (largest := max(-int(present.min()), int(present.max()))) < LARGEST:
        whole = present.to_numpy(np.int64 if largest < 2**63 else object)
        return Raw("number", _spread(whole, missing), missing)
    if found in ("integer", "floating", "decimal"):
        numbers = _spread(_floats(present), missing)
        return Raw("number", numbers, missing | np.isnan(numbers))
    if found in ("timedelta", "timedelta64"):
        return _read_typed(pd.TimedeltaIndex(pd.to_timedelta(series)).to_numpy(), name)
    if found in ("date", "datetime", "datetime64", "period"):
        return _read_dates(series, present, name, periods=found == "period")
    if found != "string" and series.dtype.kind == "O":
        for row, cell in enumerate(series):
            if isinstance(cell, list | np.ndarray | dict | set):
                raise GpostError(f"{name!r} has several values in row {row}. Give each its own column.")
    return Raw("text", series.to_numpy(dtype=object), missing)


def _floats(present: Foreign) -> Array:
    try:
        return present.to_numpy(float)
    except OverflowError:  # infinity is refused later, with its row
        return np.array([np.inf if abs(each) > NEAR_OVERFLOW else float(each) for each in present])


def _spread(present: Array, missing: Array) -> Array:
    """The present values in their rows, with zeros between."""
    values = np.zeros(len(missing), present.dtype)
    values[~missing] = present
    return values


def _read_dates(series: Foreign, present: Foreign, name: str, periods: bool) -> Raw:
    import pandas as pd

    # Only in a column of objects can each row have a zone of its own.
    telling = present if series.dtype == object else present.iloc[:1]
    zones = [getattr(each, "tzinfo", None) for each in telling]
    zoned = {zone is not None for zone in zones}
    if len(zoned) > 1:
        raise GpostError(f"{name!r} has dates with a time zone and dates without. Give all of them one, or none.")
    dates = pd.PeriodIndex(series).to_timestamp() if periods else pd.to_datetime(series, utc=True)
    raw = _read_typed(pd.DatetimeIndex(dates).tz_localize(None).to_numpy(), name)
    if not zoned.pop():
        return raw
    names = {zone_name(zone) for zone in zones if zone is not None}
    return raw._replace(kind="zoned date", zone=names.pop() if len(names) == 1 else UNNAMED)
