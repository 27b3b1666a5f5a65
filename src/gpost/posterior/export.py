"""A fit as ArviZ holds one: an xarray DataTree."""

from collections.abc import Callable, Iterable
from importlib import metadata
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpost.covariance.resources import require_memory
from gpost.data.folds import positions_in_data
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.posterior import checks
from gpost.posterior.named import named_draws
from gpost.posterior.record import Info, Posterior
from gpost.spec.base import Array

if TYPE_CHECKING:
    import xarray as xr

SAMPLE: tuple[str, ...] = ("chain", "draw")
ROW = ("row",)
WITHOUT = "Pass log_likelihood=False to export the rest."


class Variable(NamedTuple):
    axes: tuple[str, ...]
    values: Array


class Group(NamedTuple):
    """What an xarray Dataset is made of."""

    variables: dict[str, Variable]
    coordinates: dict[str, Array]  # the labels along each axis


def to_arviz(posterior: Posterior, info: Info, log_likelihood: bool) -> "xr.DataTree":
    import xarray as xr

    attributes = {
        "inference_library": "gpost",
        "inference_library_version": metadata.version("gpost"),
        "method": info.method,
        "sampling_time": info.seconds["sampling"],
    }
    groups = _groups(posterior, log_likelihood)
    datasets = {name: xr.Dataset(group.variables, group.coordinates, attributes) for name, group in groups.items()}
    if posterior.encoding.labels and "observed_data" in datasets:
        datasets["observed_data"].attrs["labels"] = list(map(str, posterior.encoding.labels))
    return xr.DataTree.from_dict(datasets)


def _groups(posterior: Posterior, log_likelihood: bool) -> dict[str, Group]:
    data = posterior.data
    response = posterior.encoding.response
    draws = labelled_draws(posterior, _legal, ROW)
    coordinates = dict(draws.coordinates)
    if data.rows is not None:
        coordinates["row"] = positions_in_data(data)

    def group(axes: tuple[str, ...], arrays: dict[str, Array]) -> Group:
        taken = {*coordinates, *ROW}
        variables = {_claim(_legal(name), taken): Variable(axes, each) for name, each in arrays.items()}
        return Group(variables, {axis: coordinates[axis] for axis in axes if variables})

    groups = {"posterior": draws}
    if statistics := posterior.trace.named_statistics:
        groups["sample_stats"] = group(SAMPLE, statistics)
    if log_likelihood:
        groups["log_likelihood"] = group(SAMPLE + ROW, {response: _log_likelihood(posterior)})
    if data.rows is not None:
        groups["observed_data"] = group(ROW, {response: data.rows.y.copy()})
        groups["constant_data"] = group(ROW, _inputs(posterior, data.rows))
    return groups


def labelled_draws(posterior: Posterior, legal: Callable[[str], str], reserved: Iterable[str]) -> Group:
    """`fit.draws` under `legal` names, with a labelled axis for each parameter that has several entries."""
    named = named_draws(posterior)
    taken = {*SAMPLE, *reserved}
    coordinates = {axis: np.arange(length) for axis, length in zip(SAMPLE, posterior.shape, strict=True)}
    axes = dict.fromkeys(named, SAMPLE)
    for name, each in named.items():
        entries = each.draws.shape[2]
        if entries > 1:
            axis = _claim(f"{legal(name)}_dim", taken)
            coordinates[axis] = np.array(each.labels or range(entries))
            axes[name] = (*SAMPLE, axis)
    variables = {_claim(legal(name), taken): Variable(axes[name], each.squeezed) for name, each in named.items()}
    return Group(variables, coordinates)


def _legal(name: str) -> str:
    return name.replace("/", "_")  # a slash separates the groups of a DataTree, and of a netCDF file


def _claim(name: str, taken: set[str]) -> str:
    """Add a name to `taken`. One that is there already, as that of Group("chain") would be, gains an underscore."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name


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
