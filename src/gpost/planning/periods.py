"""The default prior of a period, and the checks on stated periods and durations."""

from math import log

import numpy as np

from gpost.data.calendar import months_per_step
from gpost.data.clock import UNNAMED, follows_clock
from gpost.data.columns import TIME_KINDS
from gpost.data.dataset import Dataset
from gpost.data.encoding import Column
from gpost.data.rows import usual_step
from gpost.data.spacing import Spacing
from gpost.errors import GpostError
from gpost.planning.periodogram import shortest_period
from gpost.spec.base import Array
from gpost.spec.kernels import Stationary
from gpost.spec.lengths import MONTH, YEAR, Days
from gpost.spec.priors import LogNormal, Prior, Shifted
from gpost.spec.terms import GP

GRID_JITTER = 0.02  # of a step: rows that stray further can tell a short period from its aliases
GRID_SHARE = 0.9  # of the gaps must be whole steps, which leaves room for changes of the clocks and stray rows
FEWEST_GAPS = 3  # that make a grid
CYCLES = {"1h": 1 / 24, "1D": 1.0, "1W": 7.0, "1Y": YEAR}  # what people count the steps of, in days
SAME_CYCLE = 0.005  # relative: 52 weeks are meant as a year
CYCLE_JITTER = 0.02  # relative: monthly dates may fall on any day of the first week
PERIOD_SPREAD = 1.2  # the least sd of the log of a period: its central 95% spans two orders of magnitude
SEARCH_MARGIN = 5.0  # keeps 99% of a period's prior within reach of the periodogram
MONTH_JITTER = 0.11  # of a step: February is a tenth shorter than the usual month, and months count as regular
LONGEST_QUANTILE = 0.99  # where the prior of a period is taken to end


def default_period(x: Array, sd: float) -> Prior:
    """Its central 95% runs from beyond the span down to the gap between the closest rows, or further.

    On a regular grid, every period under two steps is the alias of a longer one, and so is ruled out.
    """
    prior = LogNormal(log(sd / 2), PERIOD_SPREAD)
    gaps = np.diff(np.unique(x))
    if len(gaps) < FEWEST_GAPS:
        return prior
    usual_shortest, longest = np.log(prior.quantile(np.array([0.025, 0.975])))
    shortest = log(max(Spacing.of(x).smallest_gap, SEARCH_MARGIN * shortest_period(x)))
    if shortest < usual_shortest:
        prior = LogNormal((shortest + longest) / 2, PERIOD_SPREAD * (longest - shortest) / (longest - usual_shortest))
    step = usual_step(gaps)
    return Shifted(prior, 2 * step) if _is_grid(gaps / step, MONTH_JITTER) else prior


def _is_grid(steps: Array, jitter: float) -> bool:
    """Whether nearly all the gaps, measured in steps, are within `jitter` of a whole number above 0."""
    nearest = np.maximum(np.round(steps), 1)
    return bool(np.mean(np.abs(steps - nearest) < jitter) > GRID_SHARE)


def check_durations(term: GP, part: Stationary, data: Dataset) -> None:
    """Refuse a stated lengthscale or period that cannot mean what it seems to on these inputs."""
    names = part.inputs_among(term.on)
    columns = [data.encoding.columns[name] for name in names]
    for option, value in part.stated_lengths.items():
        values = value if isinstance(value, tuple) else [value] * len(columns)
        for name, column, own in zip(names, columns, values, strict=True):
            if isinstance(own, Days) and column.kind not in TIME_KINDS:
                raise GpostError(
                    f"The {option} of {term.name} is a duration, but {name!r} holds plain numbers, whose unit is "
                    f"unknown. Give the {option} as a number in that column's units, or convert the column to dates."
                )
    period = part.stated_lengths.get("period")
    if not isinstance(period, float | Prior):
        return
    subject = f"The period of {term.name}"
    for name, column in zip(names, columns, strict=True):
        step = _grid_step(column, data.sample.numbers[name])
        if column.kind in TIME_KINDS and not isinstance(period, Prior | Days):
            _refuse_count_of_rows(subject, period, name, data.sample.numbers[name], step)
        _refuse_under_two_steps(subject, period, name, column, step)
        _check_clock(subject, period, name, column)


def _grid_step(column: Column, x: Array) -> float:
    """The step of the regular grid on which the values `x` lie, or 0 if there is none."""
    seen = np.unique(x)
    if len(seen) <= FEWEST_GAPS:
        return 0.0
    if months := months_per_step(column, seen, column.step):
        return months * MONTH
    return column.step if _is_grid(np.diff(seen) / column.step, GRID_JITTER) else 0.0


def _refuse_count_of_rows(subject: str, period: float, name: str, x: Array, step: float) -> None:
    """On dates a plain number counts days. Refuse one that was plainly meant as rows, such as 12 on monthly data."""
    if period <= 1 or any(abs(period / cycle - 1) < CYCLE_JITTER for cycle in CYCLES.values()):
        return
    seen = np.unique(x)
    rows = round(period)
    spans = seen[rows:] - seen[:-rows]  # of so many rows, which are regular even where the steps are not
    for spelling, cycle in CYCLES.items():
        on_grid = abs(period * step / cycle - 1) < SAME_CYCLE
        matching = np.count_nonzero(np.abs(spans / cycle - 1) < CYCLE_JITTER)
        if on_grid or (rows == period and matching > max(len(spans) / 2, FEWEST_GAPS)):
            literal = f", or period='{period:g}D' if days are meant" if period >= 2 * cycle / period else ""
            raise GpostError(
                f"{subject} is {period:g}, and on {name!r} a plain number counts days, not rows. "
                f"Write period={spelling!r} for {period:g} of the data's steps{literal}."
            )


def _refuse_under_two_steps(subject: str, period: float | Prior, name: str, column: Column, step: float) -> None:
    """Refuse a period that the rows are too far apart to show."""
    dated = column.kind in TIME_KINDS
    if isinstance(period, Prior) and not dated:
        return  # its unit cannot be mistaken, and the search weighs the aliases
    unit = " days" if dated else ""
    longest = float(period.quantile(np.array(LONGEST_QUANTILE))) if isinstance(period, Prior) else period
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
