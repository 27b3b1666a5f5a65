"""A fit's records as JSON and a table of arrays, and back. Only the listed classes are ever built."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpost.covariance.basis import Statistics
from gpost.covariance.design import Anchors, Dense, Hilbert
from gpost.data.columns import TIME_KINDS, read
from gpost.data.dataset import Dataset
from gpost.data.encoding import Column, Encoding
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.inference.trace import Trace
from gpost.posterior.record import Info, Posterior
from gpost.spec import discrete, kernels, likelihoods, priors, terms
from gpost.spec.base import Array, Spec
from gpost.spec.model import ModelSpec

# These names, and those of the classes' fields, are the file format. Add to them, but never change one.
CLASSES: dict[str, type] = {
    "Normal": priors.Normal,
    "LogNormal": priors.LogNormal,
    "HalfNormal": priors.HalfNormal,
    "Exponential": priors.Exponential,
    "Gamma": priors.Gamma,
    "InverseGamma": priors.InverseGamma,
    "StudentT": priors.StudentT,
    "HalfStudentT": priors.HalfStudentT,
    "Uniform": priors.Uniform,
    "OnVariance": priors.OnVariance,
    "Shifted": priors.Shifted,
    "SquaredExponential": kernels.SquaredExponential,
    "Matern12": kernels.Matern12,
    "Matern32": kernels.Matern32,
    "Matern52": kernels.Matern52,
    "RationalQuadratic": kernels.RationalQuadratic,
    "Periodic": kernels.Periodic,
    "Product": kernels.Product,
    "Gaussian": likelihoods.Gaussian,
    "StudentTNoise": likelihoods.StudentTNoise,
    "Bernoulli": discrete.Bernoulli,
    "Binomial": discrete.Binomial,
    "Poisson": discrete.Poisson,
    "NegativeBinomial": discrete.NegativeBinomial,
    "Categorical": discrete.Categorical,
    "GP": terms.GP,
    "Linear": terms.Linear,
    "Group": terms.Group,
    "Nugget": terms.Nugget,
    "Exact": terms.Exact,
    "HSGP": terms.HSGP,
    "Inducing": terms.Inducing,
    "Dense": Dense,
    "Hilbert": Hilbert,
    "Anchors": Anchors,
    "Column": Column,
    "Encoding": Encoding,
    "Rows": Rows,
    "Dataset": Dataset,
    "Statistics": Statistics,
    "Trace": Trace,
    "Posterior": Posterior,
    "Info": Info,
}
NAMES = {kind: name for name, kind in CLASSES.items()}
DTYPES = {"f": "<f8", "i": "<i8", "u": "<i8", "b": "i1"}


class CustomClassError(GpostError):
    """The file needs a class of the user's own, which was not given or no longer matches."""


def pack(value: Any, path: str, arrays: dict[str, Array]) -> Any:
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
        names = value._fields if isinstance(value, Trace) else [each.name for each in dataclasses.fields(value)]
        fields = {name: pack(getattr(value, name), f"{path}.{name}", arrays) for name in names}
        if name := "Model" if isinstance(value, ModelSpec) else NAMES.get(type(value)):
            return {"type": name, "fields": fields}
        return {"type": "custom", "name": type(value).__name__, "fields": fields}
    if isinstance(value, tuple | list | dict):
        # Paths use positions, as a column's name may hold characters that netCDF forbids.
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        items = [(key, pack(each, f"{path}.{index}", arrays)) for index, (key, each) in enumerate(entries)]
        if isinstance(value, dict):
            return {"type": "dict", "items": [[pack(key, path, arrays), each] for key, each in items]}
        values = [each for _, each in items]
        return values if isinstance(value, tuple) else {"type": "list", "items": values}
    if not isinstance(value, np.ndarray) and (raw := read([value], path)).kind != "text":
        number = float(raw.values[0])
        return {"type": "time", "kind": raw.kind, "days": number} if raw.kind in TIME_KINDS else number
    raise GpostError(
        f"Cannot save the {type(value).__name__} in {path}: a file holds only numbers, text, arrays of numbers and "
        "priors. Make it a method or a ClassVar of your class, or pickle the fit."
    )


def _pack_array(array: Array, path: str, arrays: dict[str, Array]) -> dict[str, Any]:
    if array.size:  # to netCDF, a dimension of length 0 is an unlimited one
        arrays[path] = np.ascontiguousarray(array, DTYPES[array.dtype.kind])
    # BLAS rounds differently by memory order, and a loaded fit must predict to the last digit.
    order = "F" if array.ndim > 1 and abs(array.strides[0]) < abs(array.strides[-1]) else "C"
    return {"type": "array", "name": path, "kind": array.dtype.kind, "shape": list(array.shape), "order": order}


@dataclasses.dataclass(frozen=True)
class Unpacker:
    arrays: Mapping[str, Array]
    model_class: type[ModelSpec]
    custom: Mapping[str, type]

    def __call__(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return tuple(map(self, node)) if isinstance(node, list) else node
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
                flat = self.arrays[node["name"]] if math.prod(node["shape"]) else np.empty(0)
                dtype = bool if node["kind"] == "b" else DTYPES[node["kind"]]
                return np.asarray(flat.reshape(node["shape"]), dtype, order=node["order"])
        fields = {name: self(each) for name, each in node["fields"].items()}
        if node["type"] == "Model":
            return self.model_class(*fields.pop("terms"), **fields)
        return self._custom(node["name"], fields) if node["type"] == "custom" else CLASSES[node["type"]](**fields)

    def _custom(self, name: str, fields: dict[str, Any]) -> Any:
        if name not in self.custom:
            raise CustomClassError(
                f"This fit uses {name!r}, a class of your own, and a saved file holds no code. "
                f"Define or import the class, and pass it: gpost.load(path, custom=[{name}])."
            )
        if set(own := [each.name for each in dataclasses.fields(self.custom[name])]) != set(fields):
            raise CustomClassError(
                f"This fit's {name} has the fields {list(fields)}, but the class you passed has {own}. "
                "Pass the class as it was when the fit was saved."
            )
        return self.custom[name](**fields)


def _time(kind: str, days: float) -> Any:
    value = Column(kind, 0, 0, 0, 0).decode(days)[()]
    if kind != "zoned date":
        return value
    import pandas as pd

    return pd.Timestamp(value, tz="UTC")
