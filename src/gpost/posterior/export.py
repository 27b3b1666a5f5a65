"""A fit as ArviZ holds one: an InferenceData for ArviZ 0.x, and otherwise an xarray DataTree."""

from importlib import metadata
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpost.covariance.resources import require_memory
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.posterior import checks
from gpost.posterior.named import named_draws
from gpost.posterior.record import Info, Posterior
from gpost.spec.base import Array

if TYPE_CHECKING:
    import arviz
    import xarray as xr

SAMPLE = ("chain", "draw")
ROW = ("row",)
WITHOUT = "Pass log_likelihood=False to export the rest."


class Variable(NamedTuple):
    axes: tuple[str, ...]
    values: Array


def to_arviz(posterior: Posterior, info: Info, log_likelihood: bool) -> "arviz.InferenceData | xr.DataTree":
    import xarray as xr

    data = posterior.data
    response = posterior.encoding.response
    coordinates = dict(zip(SAMPLE, map(np.arange, posterior.shape), strict=True))
    groups = {"posterior": _parameters(posterior, coordinates)}
    if statistics := posterior.trace.named_statistics:
        groups["sample_stats"] = {name: Variable(SAMPLE, each) for name, each in statistics.items()}
    if log_likelihood:
        groups["log_likelihood"] = {response: Variable(SAMPLE + ROW, _log_likelihood(posterior))}
    if data.rows is not None:
        coordinates["row"] = np.delete(np.arange(data.size + len(data.left_out)), data.left_out)
        groups["observed_data"] = {response: Variable(ROW, data.rows.y.copy())}
        groups["constant_data"] = {name: Variable(ROW, each) for name, each in _inputs(posterior, data.rows).items()}

    attributes = {
        "inference_library": "gpost",
        "inference_library_version": metadata.version("gpost"),
        "method": info.method,
        "sampling_time": info.seconds["sampling"],
    }
    datasets = {}
    for group, variables in groups.items():
        axes = {axis for variable in variables.values() for axis in variable.axes}
        if group == "posterior":  # ArviZ needs these even where no parameter is sampled
            axes.update(SAMPLE)
        own = {axis: labels for axis, labels in coordinates.items() if axis in axes}
        datasets[group] = xr.Dataset(_renamed(variables, {*coordinates, *ROW}), own, attributes)
    if posterior.encoding.labels and data.rows is not None:
        datasets["observed_data"].attrs["labels"] = list(map(str, posterior.encoding.labels))
    return _container(datasets)


def _container(datasets: dict[str, "xr.Dataset"]) -> "arviz.InferenceData | xr.DataTree":
    """Only ArviZ 0.x has a container of its own, and only it is ever imported."""
    import xarray as xr

    if any(each.version.startswith("0.") for each in metadata.distributions(name="arviz")):
        try:
            import arviz
        except OSError:  # 0.23 writes to the user's cache folder when imported, so it cannot be used without one
            pass
        else:
            return arviz.InferenceData(attrs=None, warn_on_custom_groups=False, **datasets)
    return xr.DataTree.from_dict(datasets)


def _legal(name: str) -> str:
    return name.replace("/", "_")  # a slash separates the groups of a DataTree, and of a netCDF file


def _renamed(variables: dict[str, Variable], axes: set[str]) -> dict[str, Variable]:
    """A name that is already an axis's, as Group("chain") would have, gains an underscore."""
    result: dict[str, Variable] = {}
    for name, variable in variables.items():
        name = _legal(name)
        while name in axes or name in result:
            name += "_"
        result[name] = variable
    return result


def _parameters(posterior: Posterior, coordinates: dict[str, Array]) -> dict[str, Variable]:
    """Adds the labels of each parameter that has several entries to `coordinates`."""
    variables = {}
    for name, each in named_draws(posterior).items():
        axes: tuple[str, ...] = SAMPLE
        if (size := each.draws.shape[2]) > 1:
            entries = f"{_legal(name)}_dim"
            coordinates[entries] = np.array(each.labels or range(size))
            axes += (entries,)
        variables[name] = Variable(axes, each.squeezed)
    return variables


def _log_likelihood(posterior: Posterior) -> Array:
    rows = posterior.data.size
    draws = len(posterior.values)
    if posterior.data.rows is None:
        raise GpostError(f"The log likelihood needs the {rows:,} rows, which this fit does not hold. {WITHOUT}")
    floats = 4.0 * draws * rows * len(posterior.assembly.functions)  # f, the result, and two temporaries
    require_memory(floats, f"The log likelihood of {draws:,} draws at {rows:,} rows", WITHOUT)
    return checks.log_likelihood(posterior, np.arange(rows)).reshape(*posterior.shape, rows)


def _inputs(posterior: Posterior, rows: Rows) -> dict[str, Array]:
    """The columns as the user gave them: dates as dates, and levels by name."""
    encoding = posterior.encoding
    levels = {name: np.array(encoding.levels[name])[codes] for name, codes in rows.codes.items()}
    numbers = {name: encoding.columns[name].decode(values) for name, values in rows.numbers.items()}
    return {name: values.copy() for name, values in (rows.known | levels | numbers).items()}
