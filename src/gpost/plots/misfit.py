"""Pictures of the residuals: against each input, over time, and over space."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from gpost.covariance.resources import numerics
from gpost.data.expressions import plain_name
from gpost.data.folds import columns_for
from gpost.errors import GpostError
from gpost.plots import canvas, responses
from gpost.plots.canvas import GREY, HELD_OUT, INK, MOST_PANELS, Drawn, Size, Target, colour, plain
from gpost.plots.fitted import SEED, Fitted, Names, as_list, one_fit
from gpost.plots.inputs import MOST_DOTS, Inputs
from gpost.posterior.patterns import Patterns, Profile, bins_of
from gpost.spec.base import Array, Foreign

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PANEL = Size(3.5, 2.7)
ALONE = Size(6.0, 3.6)
CHANCE = 0.95  # the probability inside the grey bands, and the bars
JITTER = 0.25  # of a level's dots, to each side


def patterns_of(fit: Fitted, along: str | None = None) -> Patterns:
    with numerics():
        return Patterns.of(one_fit(fit).posterior, along)


def residuals(fit: Fitted, ax: Target = None, *, inputs: Names | None = None) -> Drawn:
    """Draw the residuals of `Fit.residuals` against each input, the prediction and the normal's quantiles.

    A series also gets their autocorrelation, and a map their variogram. Under a right model the dots show no pattern,
    and their averages, in blue with 95% bars, stay near 0. A panel that shows structure says so in its title.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : Axes, array of Axes, Figure or SubFigure, optional
        As many axes as there are panels, or a figure to fill. By default, a new pyplot figure.
    inputs : str or list of str, optional
        The inputs to draw against, with no other panel. By default, up to 12, those with structure first.

    Returns
    -------
    Axes or ndarray of Axes, shape (panel,)
        The axes, in an array if there are several.

    Examples
    --------
    >>> import numpy as np
    >>> import gpost
    >>> x = np.linspace(0, 6, 80)
    >>> data = {"x": x, "y": np.sin(x) + np.random.default_rng(1).normal(0, 0.2, 80)}
    >>> gpost.plots.residuals(gpost.fit("y ~ x", data, seed=1), inputs="x").get_title()
    'shows structure'
    """
    table = Inputs(fit)
    patterns = patterns_of(fit)
    with numerics():
        flagged = {finding.subject for finding in patterns.findings}
    others: dict[str, Callable[[Axes], None]] = {}
    if inputs is None:
        if not responses.has_probability_per_class(fit.posterior):
            others["prediction"] = partial(_draw_against_prediction, patterns)
        others["distribution"] = partial(_draw_quantiles, patterns.found.values)
        if patterns.autocorrelation and patterns.time:
            others["time"] = partial(_draw_autocorrelation, patterns.autocorrelation, patterns.time)
        if patterns.variogram and patterns.coordinates:
            others["space"] = partial(_draw_variogram, patterns.variogram, patterns.coordinates.unit)
        every = sorted(table.everything(), key=lambda name: f"input {name}" not in flagged)
        names = every[: MOST_PANELS - 4]
    else:
        names = every = [table.find(name) for name in as_list(inputs) or [""]]
    painters = {f"input {name}": partial(_draw_against_input, table, patterns, name) for name in names} | others

    axes = canvas.panels(ax, len(painters), PANEL if len(painters) > 1 else ALONE, 2 if len(painters) == 4 else None)
    for panel, (subject, paint) in zip(axes, painters.items(), strict=True):
        paint(panel)
        _flag(panel, subject in flagged)
    canvas.note_left_out(axes[: len(names)], len(every), "first", "inputs")
    return canvas.returned(axes)


def _flag(ax: Axes, shows_structure: bool | np.bool) -> None:
    if shows_structure:
        ax.set_title("shows structure", fontsize="medium", color=HELD_OUT)


def _some(size: int) -> Array:
    return np.sort(np.random.default_rng(SEED).permutation(size)[:MOST_DOTS])


def _draw_against(ax: Axes, x: Array, values: Array, bins: Array, show: Callable[[Array], Array]) -> None:
    """`show` gives places as the axis takes them."""
    some = _some(len(x))
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.scatter(show(x[some]), values[some], color=INK, **canvas.faint_dots(len(some)))
    _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
    centres, means = (np.bincount(bins, each) / counts for each in (x, values))
    reach = ndtri((1 + CHANCE) / 2) / np.sqrt(counts)
    ax.errorbar(show(centres), means, reach, fmt="o", color=colour(0), markersize=3, linewidth=1)
    ax.set_ylabel("residual")


def _draw_against_input(inputs: Inputs, patterns: Patterns, name: str, ax: Axes) -> None:
    values = patterns.found.values
    if inputs.is_numeric(name):
        x = patterns.rows.numbers[name]
        _draw_against(ax, x, values, bins_of(x), partial(inputs.shown, name))
        if "date" not in inputs.columns[name].kind:
            ax.locator_params(axis="x", nbins=4)
    else:
        codes = patterns.rows.codes[name]
        jitter = np.random.default_rng(SEED).uniform(-JITTER, JITTER, len(codes))
        _draw_against(ax, codes + jitter, values, codes, np.asarray)
        canvas.name_ticks(ax, inputs.levels[name])
    inputs.label_axis(ax.xaxis, name)


def _draw_against_prediction(patterns: Patterns, ax: Axes) -> None:
    values, predicted, _ = patterns.found
    _draw_against(ax, predicted, values, bins_of(predicted), np.asarray)
    ax.set_xlabel(plain(f"predicted {responses.quantity_label(patterns.posterior, 'latent')}", width=40))


def _draw_quantiles(values: Array, ax: Axes) -> None:
    normal = ndtri((np.arange(len(values)) + 0.5) / len(values))
    ax.scatter(normal, np.sort(values), color=INK, **canvas.dots(len(values)))
    ax.axline((0, 0), slope=1, color=GREY, linewidth=1, linestyle="--", zorder=1)
    ax.set(xlabel="quantile of the normal", ylabel="residual")


def _draw_profile(ax: Axes, profile: Profile, expected: float) -> None:
    ax.fill_between(profile.places, *profile.measured.band(CHANCE), color=GREY, alpha=0.25, linewidth=0)
    ax.axhline(expected, color=GREY, linewidth=0.8)
    shades = np.where(profile.stands_out, HELD_OUT, colour(0)).tolist()
    ax.vlines(profile.places, expected, profile.measured.observed, colors=shades, linewidth=1)
    ax.scatter(profile.places, profile.measured.observed, c=shades, s=10, zorder=3)


def _draw_autocorrelation(profile: Profile, time: str, ax: Axes) -> None:
    _draw_profile(ax, profile, expected=0)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel=plain(f"lag, in rows along {plain_name(time)}", width=40), ylabel="autocorrelation")


def _draw_variogram(profile: Profile, unit: str, ax: Axes) -> None:
    _draw_profile(ax, profile, expected=1)
    ax.locator_params(axis="x", nbins=4)
    ax.set(xlabel=plain(f"distance, in {unit}", width=40), ylabel="semivariance", ylim=(0, None))


def autocorrelation(fit: Fitted, ax: Target = None, *, along: str | None = None) -> Axes:
    """Draw the correlation of each residual with those that follow it in the same series.

    The grey band holds 95% of what chance gives. It may reach far below 0, since each row helps to predict the next.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : Axes, Figure or SubFigure, optional
        Where to draw. By default, a new pyplot figure.
    along : str, optional
        The input that orders the rows. By default, the one that a forecast would continue.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> import gpost
    >>> data = {"t": np.arange(40), "y": np.random.default_rng(1).normal(size=40)}
    >>> gpost.plots.autocorrelation(gpost.fit("y ~ t", data, seed=1)).get_xlabel()
    'lag, in rows along t'
    """
    patterns = patterns_of(fit, along)
    if patterns.time is None:
        raise GpostError("It is unclear which input orders the rows. Name it with `along`.")
    if patterns.autocorrelation is None:
        raise GpostError("Too few rows follow one another in a series to show an autocorrelation.")
    ax = canvas.panel(ax, ALONE)
    _draw_autocorrelation(patterns.autocorrelation, patterns.time, ax)
    _flag(ax, patterns.autocorrelation.stands_out.any())
    return ax


def variogram(fit: Fitted, ax: Target = None, *, inputs: Foreign = None) -> Axes:
    """Draw half the mean squared difference of the residuals at two places, against their distance.

    The residuals are scaled to a variance of 1. Points below the grey band, which holds 95% of what chance gives, mean
    that nearby places are more alike than the model says.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : Axes, Figure or SubFigure, optional
        Where to draw. By default, a new pyplot figure.
    inputs : list of str, or a frame with a row for each training row, optional
        The coordinates. By default, those that `maps` would take as such.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> import gpost
    >>> x, y, z = np.random.default_rng(1).normal(size=(3, 60))
    >>> gpost.plots.variogram(gpost.fit("z ~ x + y", {"x": x, "y": y, "z": z}, seed=1)).get_ylabel()
    'semivariance'
    """
    patterns = patterns_of(fit)
    if inputs is not None:
        columns = columns_for(fit.posterior.data, inputs, "inputs", numeric=True)
        profile = patterns.variogram_over(np.stack(list(columns.values()), axis=1)[patterns.positions])
        unit = f"units of {' and '.join(columns)}"
    elif patterns.coordinates:
        profile = patterns.variogram
        unit = patterns.coordinates.unit
    else:
        raise GpostError("It is unclear which inputs are coordinates. Name them, as in inputs=['a', 'b'].")
    if profile is None:
        raise GpostError("There are too few pairs of rows for a variogram.")
    ax = canvas.panel(ax, ALONE)
    _draw_variogram(profile, unit, ax)
    _flag(ax, profile.stands_out.any())
    return ax
