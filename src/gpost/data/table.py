"""One view of whatever the user passes as inputs: an array, lists, a dict, or a pandas or Polars frame."""

import re
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpost.errors import GpostError, unknown
from gpost.spec.base import Array

TRANSFORMS = {"log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p, "sqrt": np.sqrt, "exp": np.exp}
TRANSFORMED = re.compile(rf"({'|'.join(TRANSFORMS)})\((.+)\)", re.DOTALL)
TIME_KINDS = ("date", "zoned date", "duration")


class Raw(NamedTuple):
    """One column. Times are float days, since 1970 for dates and in UTC for zoned ones."""

    kind: str  # "number", "flag", "text", or one of TIME_KINDS
    values: Array
    missing: Array


def read(series: Any, name: str) -> Raw:
    zoned = getattr(getattr(series, "dtype", None), "time_zone", None)  # Polars converts to UTC itself
    if type(series).__module__.startswith("pandas"):
        return _read_with_pandas(series, name)
    values = series.to_numpy() if hasattr(series, "to_numpy") else np.asarray(series)
    if values.dtype.kind in "US" and isinstance(series, list | tuple):
        values = np.array(series, dtype=object)  # NumPy would spell a NaN among words "nan"
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise GpostError(f"{name!r} must be one column of values, but has shape {values.shape}.")
    if values.dtype.kind not in "biufMm":
        return _read_with_pandas(values, name)
    raw = _read_typed(values)
    if np.ma.is_masked(series):
        raw = raw._replace(missing=raw.missing | np.ma.getmaskarray(series).ravel())
    return raw._replace(kind="zoned date") if zoned else raw


def _read_typed(values: Array) -> Raw:
    if values.dtype.kind in "Mm":
        kind, origin = ("date", np.datetime64(0, "D")) if values.dtype.kind == "M" else ("duration", 0)
        return Raw(kind, (values - origin) / np.timedelta64(1, "D"), np.isnat(values))
    missing = np.isnan(values) if values.dtype.kind == "f" else np.zeros(len(values), bool)
    return Raw("flag" if values.dtype.kind == "b" else "number", values, missing)


def _read_with_pandas(values: Any, name: str) -> Raw:
    import pandas as pd

    if getattr(values, "ndim", 1) != 1:
        if values.shape[1] != 1:
            raise GpostError(f"{name!r} must be one column, but there are {values.shape[1]}. Select or rename them.")
        values = values.iloc[:, 0]
    series = pd.Series(values)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufMm":
        return _read_typed(series.to_numpy())
    missing, found = series.isna().to_numpy(), pd.api.types.infer_dtype(series, skipna=True)
    if found == "complex":
        raise GpostError(f"{name!r} holds complex numbers. Pass the real and imaginary parts as two columns.")
    if found == "boolean":
        return Raw("flag", series.to_numpy(dtype=bool, na_value=False), missing)
    if found == "integer" and not missing.any():
        return Raw("number", series.to_numpy(dtype=np.int64), missing)
    if found in ("integer", "floating", "mixed-integer-float", "decimal", "empty") or missing.all():
        return Raw("number", series.to_numpy(dtype=float, na_value=np.nan), missing)
    if found in ("timedelta", "timedelta64"):
        return _read_typed(pd.to_timedelta(series).to_numpy(dtype="m8[us]"))
    if found in ("date", "datetime", "datetime64", "period"):
        zoned = getattr(series[~missing].iloc[0], "tzinfo", None) is not None
        dates = pd.PeriodIndex(series).to_timestamp() if found == "period" else pd.to_datetime(series, utc=True)
        raw = _read_typed(pd.DatetimeIndex(dates).tz_localize(None).to_numpy())
        return raw._replace(kind="zoned date") if zoned else raw
    return Raw("text", series.to_numpy(dtype=object), missing)


class Table:
    """Named columns, read only when asked for. An array's columns are named x, or x1, x2 and so on."""

    def __init__(self, data: Any, names: Sequence[str] | None = None) -> None:
        """`names` are the columns expected, in order: data without names of its own takes them."""
        self.named = isinstance(data, Mapping) or hasattr(data, "columns")
        self._read: dict[str, Raw] = {}
        if hasattr(data, "collect") and not hasattr(data, "shape"):
            raise GpostError("X is a lazy frame. Call .collect() on it first.")
        if self.named:
            keys = data.keys() if isinstance(data, Mapping) else getattr(data, "column_names", data.columns)
            self._columns = {str(key): data[key] for key in keys}
        else:
            columns = _split(data)
            if names is None and isinstance(own := getattr(data, "name", None), str) and own:
                names, self.named = [own], True
            elif names is None:
                names = ["x"] if len(columns) == 1 else [f"x{i + 1}" for i in range(len(columns))]
            elif len(names) != len(columns):
                raise GpostError(
                    f"X has {len(columns)} column(s), but the model needs {len(names)}: {', '.join(names)}. "
                    f"Pass a frame with those columns, or an array of shape (rows, {len(names)})."
                )
            self._columns = dict(zip(names, columns, strict=True))
        lengths = {name: np.size(each) if np.isscalar(each) else len(each) for name, each in self._columns.items()}
        if len(set(lengths.values())) > 1:
            raise GpostError(f"The columns of X differ in length: {lengths}. Give each one value per row.")
        self.names = tuple(self._columns)
        self.size = next(iter(lengths.values()), 0)

    def renamed(self, names: Sequence[str]) -> "Table":
        return Table(dict(zip(names, self._columns.values(), strict=True)))

    def source(self, name: str) -> str:
        """The column that `name` reads: itself, or the x of log(x)."""
        match = name not in self._columns and TRANSFORMED.fullmatch(name)
        return self.source(match[2]) if match else name

    def resolve(self, key: Any) -> str:
        """The name of a column given by name or position."""
        if isinstance(key, Integral) and str(key) not in self._columns:
            if not -len(self.names) <= int(key) < len(self.names):
                raise GpostError(f"X has {len(self.names)} column(s), so none at position {key}. Count from 0.")
            return self.names[int(key)]
        if self.source(str(key)) not in self._columns:
            raise unknown("column", self.source(str(key)), self.names)
        return str(key)

    def __getitem__(self, name: str) -> Raw:
        if name not in self._read:
            match = self.resolve(name) not in self._columns and TRANSFORMED.fullmatch(name)
            self._read[name] = self._transform(*match.groups()) if match else read(self._columns[name], name)
        return self._read[name]

    def _transform(self, function: str, name: str) -> Raw:
        raw = self[name]
        if raw.kind not in ("number", "flag"):
            raise GpostError(f"{function}({name}) needs numbers, but {name!r} holds {raw.kind} values.")
        with np.errstate(all="ignore"):
            values = TRANSFORMS[function](raw.values.astype(float))
        for row in np.flatnonzero(~np.isfinite(values) & ~raw.missing)[:1]:
            raise GpostError(
                f"{function}({name}) is not finite in row {row}, where {name!r} is {raw.values[row]:g}. "
                "Remove the row, or use another transform."
            )
        return Raw("number", values, raw.missing)


def _split(data: Any) -> list[Any]:
    """The columns of data that has no column names."""
    if getattr(data, "ndim", None) == 1 or (hasattr(data, "to_numpy") and len(data.shape) == 1):
        return [data]
    if hasattr(data, "tocsr"):
        raise GpostError("X is a sparse matrix. Call .toarray() on it first.")
    try:
        array = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
    except ValueError:
        raise GpostError("The rows of X differ in length. Give every row the same inputs.") from None
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        array = np.array(data, dtype=object)  # keep the numbers among the words as numbers
    if array.ndim not in (1, 2):
        raise GpostError(f"X must be a frame, or an array of shape (rows, inputs), but has shape {array.shape}.")
    return [array] if array.ndim == 1 else list(array.T)
