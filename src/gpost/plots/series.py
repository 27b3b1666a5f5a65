"""Pictures of a series: its forecast, and its cycles folded onto one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpost.data.clock import follows_clock, offsets
from gpost.data.expressions import plain_name
from gpost.data.rows import Rows
from gpost.errors import GpostError, unknown
from gpost.plots import canvas, responses
from gpost.plots.canvas import HELD_OUT, INK, WIDE, Drawn, Legend, Size, Target, colour, plain
from gpost.plots.fitted import Fitted, predictor
from gpost.plots.inputs import Inputs, encoded, some
from gpost.plots.sweeps import Band, Sweep
from gpost.posterior.record import Posterior
from gpost.posterior.units import unit_of
from gpost.spec.base import Array, Foreign, fraction
from gpost.spec.lengths import YEAR

if TYPE_CHECKING:
    from matplotlib.axes import Axes

USUAL_REACH = 0.15  # of the history, for a forecast of no stated length
MOST_USUAL_STEPS = 200
HISTORY = 8  # lengths of the forecast, so that it keeps a fair part of the picture
FEWEST_HISTORY_STEPS = 100
MOST_SERIES = 6
ONE_OF_SEVERAL = Size(5.2, 2.8)
MOST_MARKED = 60  # rows, which get a mark each as well as a line

CYCLE_POINTS = 200
MANY_CYCLES = 30  # from which a curve across the page is a blur
MONDAY = 4.0  # the first, in days since 1970
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
HOURS = tuple(f"{hour}:00" for hour in range(0, 24, 3))
CALENDARS = {1.0: HOURS, 7.0: WEEKDAYS, YEAR: MONTHS, 365.0: MONTHS}  # even ticks, by the period in days


def forecast(
    fit: Fitted,
    ax: Target = None,
    *,
    ahead: Foreign = None,
    X: Foreign = None,
    test: Foreign = None,
    level: float | Sequence[float] = (0.5, 0.9),
    history: Foreign = None,
    original: bool = True,
    step: Foreign = None,
    along: str | None = None,
    **known: Foreign,
) -> Drawn:
    """Draw a forecast of new observations after its history, with any rows that were held out.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : Axes, array of Axes, Figure or SubFigure, optional
        As many axes as there are series, up to six, or a figure to fill. By default, a new pyplot figure.
    ahead : int or duration, optional
        As for `Fit.forecast`. By default to the rows of `X` or `test`, or else about a seventh of the history.
    X : frame or dict, optional
        The future values of other inputs, or the one level to draw. By default, those in `test`.
    test : frame, or (X, y), optional
        What then happened.
    level : float or list of float, default (0.5, 0.9)
        The probability inside each band.
    history : int or duration, optional
        How far back to draw. By default, up to eight times as far as ahead.
    original : bool, default True
        For a response such as `log(y)`, whether to draw y itself.
    step, along : optional
        As for `Fit.forecast`.
    **known
        `trials`, `exposure` or `noise` for each new response, if not a column of `X`.

    Returns
    -------
    Axes or ndarray of Axes, shape (panel,)
        The axes, in an array if there are several.

    Examples
    --------
    >>> import numpy as np
    >>> import gpost
    >>> t = np.arange(30)
    >>> data = {"t": t, "y": t / 10 + np.random.default_rng(1).normal(0, 0.2, 30)}
    >>> fit = gpost.fit("y ~ t", data, seed=1)
    >>> gpost.plots.forecast(fit, ahead=6, test={"t": [30, 31], "y": [3.1, 2.9]}).get_xlabel()
    't'
    """
    from gpost.data.ahead import Timeline, as_frame
    from gpost.posterior.future import future_rows, time_of

    inputs = Inputs(fit)
    posterior = fit.posterior
    if responses.has_probability_per_class(posterior):
        raise GpostError("A fit with a probability per class has no single series. Use 'curve', with `limits`.")
    levels = sorted(fraction(each, "level") for each in np.array(level, object, ndmin=1))
    test = test if test is None or isinstance(test, tuple) else (test, None)
    held_out = None if test is None else inputs.read(*test, **known)
    if X is None and test is not None and (ahead is None or len(inputs.varying()) > 1):
        X = test[0]
    given = list(as_frame(X))
    timeline = Timeline.of(inputs.encoding, inputs.rows, time_of(posterior, along, given), step)
    if ahead is None and timeline.source not in given:
        usual = np.ceil(USUAL_REACH * np.ptp(timeline.seen) / timeline.step)
        ahead = len(as_frame(X)) if len(as_frame(X)) > 1 else int(np.clip(usual, 1, MOST_USUAL_STEPS))
    frame = future_rows(posterior, ahead, X, step, timeline.name)
    future, complete = inputs.read_inputs(frame)
    if not len(future):
        raise GpostError("No row is complete, so there is nothing to draw.")

    reach = future.numbers[timeline.name].max() - timeline.column.high
    back = max(HISTORY * reach, FEWEST_HISTORY_STEPS * timeline.step)
    if history is not None:
        back = timeline.count(history) * timeline.step
    past = inputs.rows if posterior.data.rows is None else posterior.data.rows
    past = past[np.flatnonzero(past.numbers[timeline.name] >= timeline.column.high - back)]
    quantity = "mean" if responses.has_labels(posterior) else "response"
    each_series = _series_of(inputs, future, timeline.name)
    chosen = each_series[: 1 if canvas.is_one_axes(ax) else MOST_SERIES]

    tails = [(1 + sign * each) / 2 for each in levels for sign in (-1, 1)]
    drawn = np.logical_or.reduce([_is_of(future, series) for series in chosen])
    known = {name: np.asarray(each)[complete][drawn] if np.ndim(each) else each for name, each in known.items()}
    prediction = predictor(fit)(frame[complete][drawn], quantity, original=original, **known)
    quantiles = prediction.quantile([0.5, *tails])
    future = future[np.flatnonzero(drawn)]

    axes = canvas.panels(ax, len(chosen), WIDE if len(chosen) == 1 else ONE_OF_SEVERAL, columns=2)
    for panel, series in zip(axes, chosen, strict=True):
        trace = _Trace(panel, inputs, timeline.name, series, original)
        entries = trace.draw_rows(past, "history", INK) | trace.draw_fan(future, quantiles, levels)
        if held_out is not None:
            entries |= trace.draw_rows(held_out, "held out", HELD_OUT)
        inputs.label_axis(panel.xaxis, timeline.name)
        panel.set_ylabel(plain(responses.quantity_label(posterior, quantity, original)))
        canvas.title(panel, ", ".join(f"{plain_name(by)} = {inputs.levels[by][code]}" for by, code in series.items()))
        if panel is axes[0]:
            canvas.legend(panel, entries)
    if not canvas.is_one_axes(ax):
        canvas.note_left_out(axes, len(each_series), "first", "X")
    return canvas.returned(axes)


def _series_of(inputs: Inputs, future: Rows, time: str) -> list[dict[str, int]]:
    """The codes of the levels that tell series apart. A level that changes with time, like a weekday, does not."""

    def runs_beside_others(name: str) -> bool:
        pairs = np.unique([inputs.rows.numbers[time], inputs.rows.codes[name]], axis=1)
        return len(np.unique(pairs[0])) < pairs.shape[1] or len(np.unique(future.codes[name])) == 1

    has_repeats = len(np.unique(future.numbers[time])) < len(future)
    names = [name for name in inputs.factors() if runs_beside_others(name)] or inputs.factors() * has_repeats
    combinations: Iterable[Iterable[int]] = (
        np.unique([future.codes[name] for name in names], axis=1).T if names else [[]]
    )
    return [dict(zip(names, codes, strict=True)) for codes in combinations]


def _is_of(rows: Rows, series: Mapping[str, int]) -> Array:
    return np.logical_and.reduce([np.ones(len(rows), bool), *(rows.codes[by] == code for by, code in series.items())])


@dataclass(frozen=True)
class _Trace:
    """One series on its axes."""

    ax: Axes
    inputs: Inputs
    time: str
    series: Mapping[str, int]
    original: bool

    def _in_order(self, rows: Rows) -> Array:
        own = np.flatnonzero(_is_of(rows, self.series))
        return own[np.argsort(rows.numbers[self.time][own], kind="stable")]

    def draw_rows(self, rows: Rows, label: str, shade: str) -> Legend:
        own = rows[self._in_order(rows)]
        times = own.numbers[self.time]
        heights = responses.observed(self.inputs.posterior, own, "response", self.original)
        assert heights is not None
        is_joined = bool(np.all(np.diff(times) > 0)) and not responses.has_labels(self.inputs.posterior)
        marker = "." if len(own) <= MOST_MARKED or not is_joined else ""
        style: canvas.Style = {
            "linestyle": "-" if is_joined else "",
            "linewidth": 0.9,
            "marker": marker,
            "markersize": 4,
        }
        return {label: self.ax.plot(self.inputs.shown(self.time, times), heights, color=shade, zorder=4, **style)[0]}

    def draw_fan(self, future: Rows, quantiles: Array, levels: list[float]) -> Legend:
        """`quantiles` has the median, and then the two ends of each level."""
        own = self._in_order(future)
        times = self.inputs.shown(self.time, future.numbers[self.time][own])
        median, *ends = quantiles[:, own]
        is_one_step = len(own) == 1
        entries: Legend = {"median": self.ax.plot(times, median, "o" if is_one_step else "-", color=colour(0))[0]}
        for place, level in enumerate(levels):
            lower, upper = ends[2 * place : 2 * place + 2]
            style: canvas.Style = {"color": colour(0), "alpha": 0.3 / (place + 1) + 0.05, "linewidth": 6 * is_one_step}
            entries[f"{canvas.percent(level)} interval"] = self.ax.fill_between(times, lower, upper, **style)
        return entries


class Cycle(NamedTuple):
    """A periodic term of one input."""

    term: str
    input: str
    period: float  # its posterior median
    is_stated: bool


def cycles(posterior: Posterior) -> dict[str, Cycle]:
    """Those of f, by the name of their term."""
    found = {}
    own = {term.name for term in posterior.model.terms}
    for process in posterior.assembly.layout.processes.values():
        season = process.season
        if process.term in own and season and season.period is not None and len(process.columns) == 1:
            period = float(np.quantile(posterior.values[:, season.period], 0.5, method="lower"))
            found[process.term] = Cycle(process.term, process.columns[0], period, not season.period_is_free)
    return found


def has_many_cycles(posterior: Posterior, term: str) -> bool:
    if not (cycle := cycles(posterior).get(term)):
        return False
    column = posterior.encoding.columns[cycle.input]
    return column.high - column.low > MANY_CYCLES * cycle.period


def folded(fit: Fitted, ax: Target = None, *, term: str | None = None, level: float = 0.9, data: bool = True) -> Axes:
    """Draw one cycle of a periodic term, with the rows of every cycle folded onto it.

    Beside other terms, each row is drawn less what they predict for it.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : Axes, Figure or SubFigure, optional
        Where to draw. By default, a new pyplot figure.
    term : str, optional
        The term's name. By default, the first that is periodic.
    level : float, default 0.9
        The probability inside the band. It is for a cycle in the middle of the data, or beside other terms its shape.
    data : bool, default True
        Whether to show the training rows.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> import gpost
    >>> rng = np.random.default_rng(1)
    >>> t = rng.uniform(0, 200, 40)
    >>> data = {"t": t, "y": np.sin(2 * np.pi * t / 3) + rng.normal(0, 0.2, 40)}
    >>> fit = gpost.fit("y ~ gp(t, period=3)", data, seed=1)
    >>> gpost.plots.folded(fit).get_xlabel()
    'phase of t, in cycles'
    """
    inputs = Inputs(fit)
    posterior = fit.posterior
    found = cycles(posterior)
    if not found or responses.has_probability_per_class(posterior):
        raise GpostError("This picture needs one curve with a period, as in gp(date, period='1Y'). Use 'curve'.")
    if term is not None and term not in found:
        raise unknown("periodic term", term, found)
    cycle = found[term or next(iter(found))]
    fold = _Fold(inputs, cycle)
    sweep = Sweep(inputs, cycle.input, fold.middle_cycle(), inputs.split_by("auto", cycle.input))
    is_alone = len(posterior.model.terms) == 1
    quantity = "mean" if is_alone else "latent"
    band = Band.of(predictor(fit)(sweep.frame, quantity, level, terms=None if is_alone else cycle.term))
    if not is_alone:  # its height trades off against the other terms, so the band is that of its shape
        band = sweep.band_of_shape(sweep.frame, band.mean, cycle.term, level, pieces=len(sweep.codes))

    ax = canvas.panel(ax, WIDE)
    phases = np.linspace(0, 1, CYCLE_POINTS)
    entries: Legend = {}
    own_by = next(each.by for each in posterior.model.terms if each.name == cycle.term)
    codes = sweep.codes if sweep.by and sweep.by == own_by else sweep.codes[:1]
    for place, (code, mean, lower, upper) in enumerate(zip(codes, *map(sweep.curves, band), strict=False)):
        ax.fill_between(phases, lower, upper, color=colour(place), alpha=0.25, linewidth=0, zorder=2)
        name = inputs.levels[own_by][code] if own_by and len(codes) > 1 else f"mean, {canvas.percent(level)} band"
        entries[str(name)] = ax.plot(phases, mean, color=colour(place), zorder=3)[0]
    rows = some(inputs.rows)
    heights = responses.observed(posterior, rows, quantity) if data else None
    if heights is not None:
        if not is_alone:
            others = [name for name in inputs.terms(*inputs.everything()) if name != cycle.term]
            heights = heights - predictor(fit)(inputs.frame(encoded(rows)), "latent", terms=others).mean
        ax.scatter(fold.phases(rows.numbers[cycle.input]), heights, color=INK, **canvas.dots(len(rows)))
    label = responses.quantity_label(posterior, quantity)
    ax.set(xlim=(-0.01, 1.01), ylabel=plain(label if is_alone else f"{label}, less the other terms"))
    fold.label(ax)
    canvas.legend(ax, entries)
    return ax


@dataclass(frozen=True)
class _Fold:
    """Where times fall in a cycle. Days start at midnight, weeks on Monday and years in January."""

    inputs: Inputs
    cycle: Cycle

    @property
    def calendar(self) -> tuple[str, ...]:
        is_date = "date" in self.inputs.columns[self.cycle.input].kind
        return CALENDARS.get(self.cycle.period, ()) if is_date else ()

    def _ahead_of_origin(self, times: Array) -> Array:
        column = self.inputs.columns[self.cycle.input]
        if self.cycle.is_stated and column.kind == "zoned date" and follows_clock(self.cycle.period):
            times = times + offsets(times, column.zone)
        if not self.calendar:
            return times - (0.0 if self.cycle.is_stated else column.mean)
        if self.calendar is MONTHS:  # the January nearest the data, as 365 days drift
            return times - YEAR * round(column.mean / YEAR)
        return times - MONDAY

    def phases(self, times: Array) -> Array:
        return self._ahead_of_origin(times) / self.cycle.period % 1

    def middle_cycle(self) -> Array:
        """The times of one cycle, where a learnt period leaves the least doubt about the phase."""
        middle = np.array([self.inputs.columns[self.cycle.input].mean])
        return middle + self.cycle.period * (np.linspace(0, 1, CYCLE_POINTS) - self.phases(middle))

    def label(self, ax: Axes) -> None:
        name = plain_name(self.cycle.input)
        if self.calendar:
            ax.set_xticks(np.arange(len(self.calendar)) / len(self.calendar), self.calendar)
        ax.set_xlabel(plain(name if self.calendar else f"phase of {name}, in cycles"))
        unit = unit_of(self.inputs.columns[self.cycle.input], self.cycle.input)
        canvas.title(ax, self.cycle.term, f"folded at a period of {self.cycle.period:.8g} {unit}")
