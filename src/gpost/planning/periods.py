"""The default prior of a period, and the checks on stated periods and durations."""

from math import log

import numpy as np

from gpost.data.calendar import months_per_step
from gpost.data.clock import UNNAMED, follows_clock
from gpost.data.columns import TIME_KINDS
from gpost.data.dataset import Dataset
from gpost.data.encoding import Column
from gpost.data.rows import usual_step
from gpost.errors import GpostError
from gpost.spec.base import Array
from gpost.spec.kernels import Periodic, Stationary
from gpost.spec.lengths import MONTH, YEAR, Days
from gpost.spec.priors import LogNormal, Prior, Shifted
from gpost.spec.terms import GP

GRID_JITTER = 0.02  # of a step: rows that stray further can tell a short period from its aliases
GRID_SHARE = 0.9  # of the gaps must be whole steps, which leaves room for changes of the clocks and stray rows
FEWEST_GAPS = 3  # that make a grid
CYCLES = {"1h": 1 / 24, "1D": 1.0, "1W": 7.0, "1Y": YEAR}  # what people count the steps of, in days
SAME_CYCLE = 0.005  # relative: 52 weeks are meant as a year


def default_period(x: Array, sd: float) -> Prior:
    """On a regular grid, every period under two steps is the alias of a longer one, and so is ruled out."""
    prior, gaps = LogNormal(log(sd / 2), 1.2), np.diff(np.unique(x))
    step = usual_step(gaps) if len(gaps) > 2 else np.nan
    on_grid = np.abs(gaps / step - np.maximum(np.round(gaps / step), 1)) < 0.11  # months count as regular
    return Shifted(prior, 2 * step) if on_grid.sum() > 0.9 * len(gaps) else prior


def check_durations(term: GP, part: Stationary, data: Dataset) -> None:
    """Refuse a stated lengthscale or period that cannot mean what it seems to on these inputs."""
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
    if isinstance(part, Periodic) and part.period is not None:
        for name, column in zip(term.on, columns, strict=True):
            subject = f"The period of {term.name}"
            _check_steps(subject, part.period, name, column, data.sample.numbers[name])
            _check_clock(subject, part.period, name, column)


def _grid_step(column: Column, x: Array) -> float:
    """The step of the regular grid on which the values `x` lie, or 0 if there is none."""
    seen = np.unique(x)
    if len(seen) <= FEWEST_GAPS:
        return 0.0
    if months := months_per_step(column, seen, column.step):
        return months * MONTH
    steps = np.diff(seen) / column.step
    whole = np.abs(steps - np.maximum(np.round(steps), 1)) < GRID_JITTER
    return column.step if whole.mean() > GRID_SHARE else 0.0


def _check_steps(subject: str, period: float | Prior, name: str, column: Column, x: Array) -> None:
    """Refuse a period that the rows are too far apart to show, or one that was meant as a number of rows."""
    step = _grid_step(column, x)
    dated = column.kind in TIME_KINDS
    unit = " days" if dated else ""
    if isinstance(period, float) and not isinstance(period, Days) and dated and abs(step - 1) > GRID_JITTER:
        for spelling, cycle in CYCLES.items():
            if period > 1 and period not in CYCLES.values() and abs(period * step / cycle - 1) < SAME_CYCLE:
                literal = f", or period='{period:g}D' if days are meant" if period >= 2 * step else ""
                raise GpostError(
                    f"{subject} is {period:g}, and on {name!r} a plain number counts days, not rows. "
                    f"Write period={spelling!r} for {period:g} of the data's steps{literal}."
                )
    longest = float(period.quantile(np.array(0.99))) if isinstance(period, Prior) else period
    if longest < 2 * step * (1 - SAME_CYCLE):
        remedy = f"Give a longer one, in the units of {name!r} and not as a number of rows."
        if dated:
            remedy = "Give a longer one, with its unit, as in period='1Y', '3M', '1W' or '1D'."
        size = f"a prior that ends near {longest:.4g}" if isinstance(period, Prior) else f"{period:g}"
        raise GpostError(
            f"{subject} is {size}{unit}, but {name!r} moves in steps of {step:.4g}{unit}, and a cycle "
            f"shorter than two steps cannot be seen. {remedy}"
        )


def _check_clock(subject: str, period: float | Prior, name: str, column: Column) -> None:
    if column.zone == UNNAMED and isinstance(period, float) and follows_clock(period):
        raise GpostError(
            f"{subject} follows the local clock, but the dates of {name!r} have no one named time zone. Give them "
            "one, as with pandas.to_datetime(dates, utc=True).dt.tz_convert('Europe/Berlin'), or leave them in UTC."
        )
