"""A fit as ArviZ holds one: an InferenceData for ArviZ 0.x, and an xarray DataTree from 1.0 on."""

from importlib import metadata
from typing import Any

import numpy as np

from gpost.covariance.resources import require_memory
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.posterior import checks
from gpost.posterior.named import named_draws
from gpost.posterior.record import Info, Posterior
from gpost.spec.base import Array

SAMPLE = ("chain", "draw")
WITHOUT = "Pass log_likelihood=False to export the rest."


def to_arviz(posterior: Posterior, info: Info, log_likelihood: bool) -> Any:
    import xarray as xr

    data, response = posterior.data, posterior.encoding.response
    coordinates = dict(zip(SAMPLE, map(np.arange, posterior.shape), strict=True))
    groups = {"posterior": _parameters(posterior, coordinates)}
    if log_likelihood:
        groups["log_likelihood"] = {response: ((*SAMPLE, "row"), _log_likelihood(posterior))}
    if data.rows is not None:
        coordinates["row"] = np.delete(np.arange(data.size + len(data.left_out)), data.left_out)
        groups["observed_data"] = {response: (("row",), data.rows.y.copy())}
        groups["constant_data"] = {name: (("row",), each) for name, each in _inputs(posterior, data.rows).items()}

    attributes = {
        "inference_library": "gpost",
        "inference_library_version": metadata.version("gpost"),
        "method": info.method,
        "sampling_time": info.seconds["sampling"],
    }
    datasets: dict[str, Any] = {}
    for group, variables in groups.items():
        axes = {axis for dims, _ in variables.values() for axis in dims} | set(SAMPLE if group == "posterior" else ())
        own = {axis: labels for axis, labels in coordinates.items() if axis in axes}
        datasets[group] = xr.Dataset(_renamed(variables, {*coordinates, "row"}), own, attributes)
    if posterior.encoding.labels and data.rows is not None:
        datasets["observed_data"].attrs["labels"] = list(map(str, posterior.encoding.labels))
    if not _has_old_arviz():
        return xr.DataTree.from_dict(datasets)
    import arviz

    return arviz.InferenceData(**datasets)


def _has_old_arviz() -> bool:
    return any(each.version.startswith("0.") for each in metadata.distributions(name="arviz"))


def _legal(name: str) -> str:
    return name.replace("/", "_")  # a slash separates the groups of a DataTree, and of a netCDF file


def _renamed(variables: dict[str, Any], axes: set[str]) -> dict[str, Any]:
    """A name that is already an axis's, as Group("chain") would have, gains an underscore."""
    result: dict[str, Any] = {}
    for name, variable in variables.items():
        name = _legal(name)
        while name in axes or name in result:
            name += "_"
        result[name] = variable
    return result


def _parameters(posterior: Posterior, coordinates: dict[str, Array]) -> dict[str, Any]:
    """Adds the labels of each parameter that has several entries to `coordinates`."""
    variables = {}
    for name, each in named_draws(posterior).items():
        axes: tuple[str, ...] = SAMPLE
        if (size := each.draws.shape[2]) > 1:
            axes += (f"{_legal(name)}_dim",)
            coordinates[axes[2]] = np.array(each.labels or range(size))
        variables[name] = axes, each.squeezed
    return variables


def _log_likelihood(posterior: Posterior) -> Array:
    size, count = posterior.data.size, len(posterior.values)
    if posterior.data.rows is None:
        raise GpostError(f"The log likelihood needs the {size:,} rows, which this fit does not hold. {WITHOUT}")
    floats = 4.0 * count * size * len(posterior.assembly.predictors)
    require_memory(floats, f"The log likelihood of {count:,} draws at {size:,} rows", WITHOUT)
    return checks.log_likelihood(posterior, np.arange(size)).reshape(*posterior.shape, size)


def _inputs(posterior: Posterior, rows: Rows) -> dict[str, Array]:
    """The columns as the user gave them: dates as dates, and levels by name."""
    encoding = posterior.encoding
    levels = {name: np.array(encoding.levels[name])[codes] for name, codes in rows.codes.items()}
    numbers = {name: encoding.columns[name].decode(values) for name, values in rows.numbers.items()}
    return {name: values.copy() for name, values in (rows.known | levels | numbers).items()}
