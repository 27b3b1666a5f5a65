"""A fit's records as JSON and a table of arrays, and back. Only the listed classes are ever built."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from gpost.covariance.basis import Statistics
from gpost.data.columns import TIME_KINDS, read
from gpost.data.dataset import Dataset
from gpost.data.encoding import Column, Encoding
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.forms.registry import FORMS
from gpost.posterior.record import Info
from gpost.posterior.saved import SavedDraws, SavedFit, SavedStatistics
from gpost.spec.base import Array, Spec
from gpost.spec.catalogue import MODEL_PARTS
from gpost.spec.model import ModelSpec

# These names, and those of the classes' fields, are the file format. Add to them, but never change one.
RECORDS: dict[str, type] = {
    "Column": Column,
    "Encoding": Encoding,
    "Rows": Rows,
    "Dataset": Dataset,
    "Statistics": Statistics,
    "SavedStatistics": SavedStatistics,
    "SavedDraws": SavedDraws,
    "SavedFit": SavedFit,
    "Info": Info,
}
CLASSES: dict[str, type] = {name: kind for parts in MODEL_PARTS for name, kind in parts.stored.items()}
CLASSES |= FORMS.stored | RECORDS
NAMES = {kind: name for name, kind in CLASSES.items()}
DTYPES = {"f": "<f8", "i": "<i8", "u": "<i8", "b": "i1"}  # in the file, for each of NumPy's kinds
KEY_LETTERS = 40  # of a dict's key that go into a path: netCDF allows a name 256 bytes

type Json = bool | int | float | str | Sequence["Json"] | Mapping[str, "Json"] | None


class CustomClassError(GpostError):
    """The file needs a class of the user's own, which was not given or no longer matches."""


def pack(value: object, path: str, arrays: dict[str, Array]) -> Json:
    """`value` as strict JSON. Its arrays go into `arrays`, each under its path in the record."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in DTYPES:
        return _pack_array(value, path, arrays)
    if isinstance(value, Spec) or type(value) in NAMES:
        return _pack_record(value, path, arrays)
    if isinstance(value, tuple):
        return _pack_items(value, path, arrays)
    if isinstance(value, list):
        return {"type": "list", "items": _pack_items(value, path, arrays)}
    if isinstance(value, dict):
        return _pack_dict(value, path, arrays)
    if not isinstance(value, np.ndarray):
        raw = read([value], path)  # a date, a duration, or a number of another library's type
        if raw.kind in TIME_KINDS:
            return {"type": "time", "kind": raw.kind, "days": float(raw.values[0])}
        if raw.kind != "text":
            return float(raw.values[0])
    raise GpostError(
        f"Cannot save the {type(value).__name__} in {path}: a file holds only numbers, text, arrays of numbers and "
        "priors. Make it a method or a ClassVar of your class, or pickle the fit."
    )


def _pack_record(record: Any, path: str, arrays: dict[str, Array]) -> Json:
    """A dataclass, as its name in the format and its fields."""
    names = [each.name for each in dataclasses.fields(record)]
    fields = {name: pack(getattr(record, name), f"{path}.{name}", arrays) for name in names}
    if isinstance(record, ModelSpec):
        return {"type": "Model", "fields": fields}
    if type(record) in NAMES:
        return {"type": NAMES[type(record)], "fields": fields}
    return {"type": "custom", "name": type(record).__name__, "fields": fields}


def _pack_items(items: Sequence[object], path: str, arrays: dict[str, Array]) -> list[Json]:
    return [pack(item, f"{path}.{position}", arrays) for position, item in enumerate(items)]


def _pack_dict(mapping: Mapping[object, object], path: str, arrays: dict[str, Array]) -> Json:
    items = []
    for position, (key, item) in enumerate(mapping.items()):
        # The position makes the path unique. The key, less the characters that netCDF may forbid, makes it legible.
        words = "_".join(re.findall("[A-Za-z0-9]+", str(key)))[:KEY_LETTERS]
        items.append([pack(key, path, arrays), pack(item, f"{path}.{position}_{words}", arrays)])
    return {"type": "dict", "items": items}


def _pack_array(array: Array, path: str, arrays: dict[str, Array]) -> Json:
    if array.size:  # to netCDF, a dimension of length 0 is an unlimited one
        arrays[path] = np.ascontiguousarray(array, DTYPES[array.dtype.kind])
    # BLAS rounds differently by memory order, and a loaded fit must predict to the last digit.
    order = "F" if array.ndim > 1 and abs(array.strides[0]) < abs(array.strides[-1]) else "C"
    return {"type": "array", "name": path, "kind": array.dtype.kind, "shape": list(array.shape), "order": order}


@dataclasses.dataclass(frozen=True)
class Unpacker:
    """The inverse of `pack`. `custom` has the classes of the user's own, by name."""

    arrays: Mapping[str, Array]
    model_class: type[ModelSpec]
    custom: Mapping[str, type]

    def __call__(self, node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(self, node))
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "float":
                return float(node["value"])
            case "list":
                return list(map(self, node["items"]))
            case "dict":
                return dict(map(self, node["items"]))
            case "time":
                return _time(node["kind"], node["days"])
            case "array":
                return self._array(node["name"], node["kind"], node["shape"], node["order"])
        fields = {name: self(each) for name, each in node["fields"].items()}
        if node["type"] == "Model":
            return self.model_class(*fields.pop("terms"), **fields)
        if node["type"] == "custom":
            return self._custom(node["name"], fields)
        return CLASSES[node["type"]](**fields)

    def _array(self, name: str, kind: str, shape: list[int], order: Literal["C", "F"]) -> Array:
        stored = self.arrays[name] if math.prod(shape) else np.empty(0)
        dtype = bool if kind == "b" else DTYPES[kind]
        return np.asarray(stored.reshape(shape), dtype, order=order)

    def _custom(self, name: str, fields: dict[str, object]) -> object:
        if name not in self.custom:
            raise CustomClassError(
                f"This fit uses {name!r}, a class of your own, and a saved file holds no code. "
                f"Define or import the class, and pass it: gpost.load(path, custom=[{name}])."
            )
        own = [each.name for each in dataclasses.fields(self.custom[name])]
        # Those that it inherits from one of ours may have been added since, with a default that changes nothing.
        ours = next((each for each in self.custom[name].__mro__ if each.__module__.startswith("gpost.")), None)
        inherited = set(getattr(ours, "__dataclass_fields__", ()))
        if not set(own) - inherited <= set(fields) <= set(own):
            raise CustomClassError(
                f"This fit's {name} has the fields {list(fields)}, but the class you passed has {own}. "
                "Pass the class as it was when the fit was saved."
            )
        return self.custom[name](**fields)


def _time(kind: str, days: float) -> object:
    """A date or a duration, from its days."""
    value = Column(kind, low=0, high=0, mean=0, sd=0).decode(days)[()]
    if kind != "zoned date":
        return value
    import pandas as pd

    return pd.Timestamp(value, tz="UTC")
