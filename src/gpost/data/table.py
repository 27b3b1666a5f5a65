"""One view of whatever the user passes as inputs: an array, lists, a dict, or a pandas or Polars frame."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np

from gpost.data.columns import Raw, as_array, read
from gpost.data.expressions import TRANSFORMED, TRANSFORMS, source_of
from gpost.data.levels import as_factor, distinct
from gpost.errors import GpostError, unknown
from gpost.spec.base import Foreign, is_sequence


class Table:
    """Named columns, read only when asked for. An array's columns are named x, or x1, x2 and so on.

    A named pandas index can be read like a column. It is not among `names`, so only a model that names it uses it.
    """

    def __init__(self, data: Foreign, names: Sequence[str] | None = None) -> None:
        """`names` are the columns expected, in order: data without names of its own takes them."""
        if hasattr(data, "collect") and not hasattr(data, "shape"):
            raise GpostError("X is a lazy frame. Call .collect() on it first.")
        data = _by_column(data)
        self.named = isinstance(data, Mapping) or hasattr(data, "columns")
        self.index = data.index if hasattr(data, "iloc") else None
        self._read: dict[str, Raw] = {}
        if self.named:
            self._columns = _named_columns(data)
        else:
            series_name = getattr(data, "name", None)
            if names is None and isinstance(series_name, str) and series_name:
                names = [series_name]
                self.named = True
            self._columns = _with_names(_split(data), names)
        self.names = tuple(self._columns)
        self.size = self._count_rows()
        for name, column in self._columns.items():
            if not is_sequence(column):  # one value stands for every row
                self._columns[name] = [column] * self.size
        if self.named and self.index is not None:
            for position, name in enumerate(self.index.names):
                if isinstance(name, str):
                    self._columns.setdefault(name, self.index.get_level_values(position))

    def _count_rows(self) -> int:
        lengths = {name: len(column) for name, column in self._columns.items() if is_sequence(column)}
        if len(set(lengths.values())) > 1:
            raise GpostError(f"The columns of X differ in length: {lengths}. Give each one value per row.")
        if self.index is not None:
            return len(self.index)
        if lengths:
            return next(iter(lengths.values()))
        return 1 if self._columns else 0

    @property
    def readable(self) -> tuple[str, ...]:
        """The names of the columns, then those of the index."""
        return tuple(self._columns)

    def renamed(self, names: Sequence[str]) -> "Table":
        return Table({new: self._columns[old] for new, old in zip(names, self.names, strict=True)})

    def source(self, name: str) -> str:
        """The column that `name` reads: itself, or the x of log(x) or factor(x)."""
        return source_of(name, self._columns)

    def resolve(self, key: object) -> str:
        """The name of a column given by name or position."""
        if isinstance(key, Integral) and str(key) not in self._columns:
            if not -len(self.names) <= int(key) < len(self.names):
                raise GpostError(f"X has {len(self.names)} column(s), so none at position {key}. Count from 0.")
            return self.names[int(key)]
        if self.source(str(key)) not in self._columns:
            raise unknown("column", self.source(str(key)), self.readable)
        return str(key)

    def __getitem__(self, name: str) -> Raw:
        if name not in self._read:
            self._read[name] = self._evaluate(self.resolve(name))
        return self._read[name]

    def _evaluate(self, name: str) -> Raw:
        match = name not in self._columns and TRANSFORMED.fullmatch(name)
        if not match:
            return read(self._columns[name], name)
        function = match["function"]
        inner = match["inner"]
        if function == "factor":
            if inner not in self._columns:
                raise GpostError(f"factor takes a column as it is, not {inner}. Write factor({self.source(inner)}).")
            return as_factor(self[inner], inner)
        if match["base"]:
            raise GpostError(f"Only factor takes a base. Write {function}({inner}).")
        if function == "numeric":
            return _as_numeric(self[inner], inner)
        return _transform(function, self[inner], inner)


def _as_numeric(raw: Raw, name: str) -> Raw:
    """Flags as 0 and 1, and text or categories as the numbers that they spell."""
    if raw.kind in ("number", "flag"):
        return Raw("number", raw.values, raw.missing)
    if raw.kind != "text":
        raise GpostError(f"{name!r} holds {raw.kind}s, which already count as days. Use it without numeric().")
    labels, positions = distinct(raw, ~raw.missing, name)
    numbers = np.empty(len(labels))
    for index, label in enumerate(labels):
        try:
            numbers[index] = float(label)
        except ValueError:
            row = np.flatnonzero(~raw.missing)[np.argmax(positions == index)]
            raise GpostError(
                f"numeric({name}) needs numbers, but row {row} has {label!r}. Correct it, or mark it missing."
            ) from None
    values = np.full(len(raw.values), np.nan)
    values[~raw.missing] = numbers[positions]
    return Raw("number", values, np.isnan(values))


def _transform(function: str, raw: Raw, name: str) -> Raw:
    if raw.kind not in ("number", "flag"):
        raise GpostError(f"{function}({name}) needs numbers, but {name!r} holds {raw.kind} values.")
    with np.errstate(all="ignore"):
        values = TRANSFORMS[function](raw.values.astype(float))
    undefined = ~np.isfinite(values) & ~raw.missing
    if undefined.any():
        row = np.argmax(undefined)
        raise GpostError(
            f"{function}({name}) is not finite in row {row}, where {name!r} is {raw.values[row]:g}. "
            "Remove the row, or use another transform."
        )
    return Raw("number", values, raw.missing)


def _by_column(data: Foreign) -> Foreign:
    """A structured array, or a list with a dict for each row, as a dict of columns."""
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        keys = dict.fromkeys(key for row in data for key in row)
        return {key: [row.get(key) for row in data] for key in keys}
    return data


def _named_columns(data: Foreign) -> dict[str, Foreign]:
    """The columns of a dict or a frame. Arrow's `columns` are the values, so its names are asked for first."""
    keys = data.keys() if isinstance(data, Mapping) else getattr(data, "column_names", None) or data.columns
    columns = {str(key): data[key] for key in keys}
    if len(columns) < len(set(keys)):
        raise GpostError("Two columns of X have names that read the same, as 1 and '1' do. Rename one.")
    return columns


def _with_names(columns: list[Foreign], names: Sequence[str] | None) -> dict[str, Foreign]:
    if names is None:
        names = ["x"] if len(columns) == 1 else [f"x{position + 1}" for position in range(len(columns))]
    if len(names) != len(columns):
        raise GpostError(
            f"X has {len(columns)} column(s), but the model needs {len(names)}: {', '.join(names)}. "
            f"Pass a frame with those columns, or an array of shape (rows, {len(names)})."
        )
    return dict(zip(names, columns, strict=True))


def _split(data: Foreign) -> list[Foreign]:
    """The columns of data that has no column names."""
    if getattr(data, "ndim", None) == 1 or (hasattr(data, "to_numpy") and len(data.shape) == 1):
        return [data]
    if hasattr(data, "tocsr"):
        raise GpostError("X is a sparse matrix. Call .toarray() on it first.")
    if isinstance(data, str | os.PathLike):
        raise GpostError(f"X must be the data itself, not {data!r}. Read a file first, as with pandas.read_csv.")
    array = data if isinstance(data, np.ma.MaskedArray) else as_array(data)
    if array.ndim == 0 and array.dtype.kind != "O":
        return [array[None]]
    if array.ndim == 1 and array.dtype.kind == "O" and any(map(is_sequence, array)):
        raise GpostError("The rows of X differ in length. Give every row the same inputs.")
    if array.ndim not in (1, 2):
        found = f"has shape {array.shape}" if array.ndim else f"is a {type(data).__name__}"
        raise GpostError(f"X must be a frame, or an array of shape (rows, inputs), but {found}.")
    return [array] if array.ndim == 1 else list(array.T)
