"""The default prior of a period, and the checks on stated periods and durations."""

from math import log

import numpy as np

from gpost.data.columns import TIME_KINDS
from gpost.data.dataset import Dataset
from gpost.data.rows import usual_step
from gpost.errors import GpostError
from gpost.spec.base import Array
from gpost.spec.kernels import Stationary
from gpost.spec.lengths import Days
from gpost.spec.priors import LogNormal, Prior, Shifted
from gpost.spec.terms import GP


def default_period(x: Array, sd: float) -> Prior:
    """On a regular grid, every period under two steps is the alias of a longer one, and so is ruled out."""
    prior, gaps = LogNormal(log(sd / 2), 1.2), np.diff(np.unique(x))
    step = usual_step(gaps) if len(gaps) > 2 else np.nan
    on_grid = np.abs(gaps / step - np.maximum(np.round(gaps / step), 1)) < 0.11  # months count as regular
    return Shifted(prior, 2 * step) if on_grid.sum() > 0.9 * len(gaps) else prior


def check_durations(term: GP, part: Stationary, data: Dataset) -> None:
    columns = [data.encoding.columns[name] for name in term.on]
    for option in "lengthscale", "period":
        value = getattr(part, option, None)
        values = value if isinstance(value, tuple) else [value] * len(columns)
        for name, column, own in zip(term.on, columns, values, strict=True):
            if isinstance(own, Days) and column.kind not in TIME_KINDS:
                raise GpostError(
                    f"The {option} of {term.name} is a duration, but {name!r} holds plain numbers, whose unit is "
                    f"unknown. Give the {option} as a number in that column's units, or convert the column to dates."
                )
