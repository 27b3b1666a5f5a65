"""The picture of an average or a contrast."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpost.data.columns import Level
from gpost.plots import canvas
from gpost.plots.canvas import GREY, Legend, Size, Target, colour, plain
from gpost.spec.base import Array

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

PICTURE = Size(6.0, 3.8)
FEWEST_IN_CURVE = 8  # fewer numbers may well be codes
DODGE = 0.5


class Intervals(NamedTuple):
    ends: Array  # the median, the lower end and the upper, each over the entries and classes
    places: pd.Index | None  # of the entries
    labels: tuple[Level, ...]
    level: float
    name: str
    no_effect: float | None


def draw_intervals(target: Target, intervals: Intervals) -> Axes:
    ax = canvas.panel(target, PICTURE)
    places = intervals.places
    entries = 1 if places is None else len(places)
    by_class = np.moveaxis(intervals.ends.reshape(3, entries, -1), -1, 0)
    is_curve = places is not None and bool(places.name) and places.dtype.kind in "ifM" and entries >= FEWEST_IN_CURVE
    lines: Legend = {}
    for code, ends in enumerate(by_class):
        label = (
            str(intervals.labels[code]) if intervals.labels else f"median, {canvas.percent(intervals.level)} interval"
        )
        if places is not None and is_curve:
            order = places.argsort()
            median, lower, upper = ends[:, order]
            ax.fill_between(places[order], lower, upper, color=colour(code), alpha=0.25, linewidth=0)
            (lines[label],) = ax.plot(places[order], median, color=colour(code))
        else:
            x = np.arange(entries) + DODGE * ((code + 0.5) / len(by_class) - 0.5)
            ax.vlines(x, ends[1], ends[2], color=colour(code))
            (lines[label],) = ax.plot(x, ends[0], "o", color=colour(code))
    if not is_curve:
        keys = ["all rows"] if places is None else places
        canvas.name_ticks(ax, [", ".join(map(str, key)) if isinstance(key, tuple) else key for key in keys])
    if intervals.no_effect is not None:
        ax.axhline(intervals.no_effect, color=GREY, linewidth=0.8)
    ax.set_xlabel("" if places is None else plain(", ".join(str(name or "row") for name in places.names)))
    ax.set_ylabel(plain(intervals.name))
    canvas.legend(ax, lines)
    return ax
