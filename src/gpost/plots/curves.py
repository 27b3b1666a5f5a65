"""Predictions along one input at a time: the curve with its data, and the effects of many inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpost.plots import canvas, responses
from gpost.plots.canvas import GREY, HELD_OUT, INK, MOST_PANELS, SMALL, WIDE, Drawn, Legend, Target, colour, plain
from gpost.plots.fitted import SEED, Fits, Fitted, Names, as_list, by_name, predictor
from gpost.plots.inputs import MOST_DOTS, Inputs, some
from gpost.plots.sweeps import Band, Resolution, Sweep
from gpost.spec.base import Foreign

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CURVE_RESOLUTION = Resolution(least=150, most=1500)
EFFECT_RESOLUTION = Resolution(least=40, most=300)  # the panels are small, and many
FIRST_CLASS_ROW = 1.04  # the height of the first class's data, just above any probability
CLASS_ROW_GAP = 0.03
BOUND_MARKS = {-1: "v", 1: "^"}  # a censored response points to where the true one lies


class Profile(NamedTuple):
    """A prediction along a sweep."""

    sweep: Sweep
    band: Band

    @property
    def strength(self) -> float:
        """How far the mean moves, for the class that moves most."""
        return (np.fmax.reduce(self.band.mean) - np.fmin.reduce(self.band.mean)).max()


def curve(
    fits: Fits,
    ax: Target = None,
    *,
    x: str | None = None,
    by: str | None = "auto",
    quantity: str = "mean",
    level: float = 0.9,
    limits: Foreign = None,
    at: Mapping[str, object] | None = None,
    data: bool = True,
    paths: int = 0,
    test: tuple[Foreign, Foreign] | None = None,
    truth: tuple[Foreign, Foreign] | None = None,
) -> Axes:
    """Draw the posterior mean and its band along one input, over the data.

    Parameters
    ----------
    fits : Fit or dict of str to Fit
        A fit, or several to overlay under their names.
    ax : Axes, Figure or SubFigure, optional
        Where to draw. By default, a new pyplot figure.
    x : str, optional
        The input. By default, the first.
    by : str or None, default "auto"
        A column whose levels each get a curve. "auto" takes a GP's own `by`, or else the only column of levels if it
        has at most six.
    quantity : {"mean", "latent", "response", "noise"}, default "mean"
        What to draw: the `kind` of `Fit.predict`.
    level : float, default 0.9
        The probability inside the band.
    limits : (low, high), optional
        The ends of the axis, which may reach beyond the data.
    at : dict, optional
        Values for the columns that are held still. By default, their medians and commonest levels, and no `Group`'s
        effect.
    data : bool, default True
        Whether to show the training rows.
    paths : int, default 0
        How many joint draws to add as thin lines.
    test : (X, y), optional
        Held-out rows, to add as crosses. The curve reaches as far as they do.
    truth : (X, values), optional
        A known curve, to add as a dashed line.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> import gpost
    >>> rng = np.random.default_rng(1)
    >>> x = np.linspace(0, 6, 40)
    >>> data = {"x": x, "y": np.sin(x) + rng.normal(0, 0.2, 40)}
    >>> fit = gpost.fit("y ~ gp(x)", data, seed=1)
    >>> ax = gpost.plots.curve(fit, limits=(0, 8), paths=3)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('x', 'y')
    """
    profiles = {}
    for name, fit in by_name(fits).items():
        inputs = Inputs(fit, at)
        x = inputs.find([*inputs.everything(), *inputs.columns][0] if x is None else x)
        ends = inputs.limits(x, limits) if inputs.is_numeric(x) else None
        if ends and limits is None and test is not None:
            held_out = inputs.read(*test).numbers[x]
            ends = min(ends[0], held_out.min()), max(ends[1], held_out.max())
        sweep = Sweep.along(inputs, x, CURVE_RESOLUTION, inputs.split_by(by, along=x), ends)
        profiles[name] = Profile(sweep, sweep.band(quantity, level))

    ax = canvas.panel(ax, WIDE)
    entries: Legend = {}
    for name, (sweep, band) in profiles.items():
        first_colour = len(entries)
        entries |= sweep.draw(ax, band, name, first_colour)
        if paths != 0:
            _draw_paths(ax, sweep, quantity, paths, first_colour)

    # The rest is drawn once, from the first fit.
    sweep = next(iter(profiles.values())).sweep
    inputs = sweep.inputs
    if len(entries) == 1 and sweep.is_numeric:
        (line,) = entries.values()
        entries = {f"mean, {canvas.percent(level)} band": line}
        if quantity == "mean" and responses.has_band_of_new_observation(inputs.posterior):
            entries |= _draw_new_observation(ax, sweep, level)
    if truth is not None:
        entries |= _draw_truth(ax, sweep, truth)
    if data:
        _draw_training_rows(ax, sweep, quantity, coloured=len(profiles) == 1)
    if test is not None:
        entries |= _draw_held_out(ax, sweep, quantity, test)
    if limits is not None and ends:
        ax.set_xlim(*inputs.shown(sweep.name, np.array(ends)))
    ax.set_ylabel(plain(responses.quantity_label(inputs.posterior, quantity)))
    if held := inputs.held(sweep.name, sweep.by):
        canvas.title(ax, *canvas.clauses(held))
    sweep.legend(ax, entries)
    return ax


def _draw_paths(ax: Axes, sweep: Sweep, quantity: str, paths: int, first_colour: int) -> None:
    for path in sweep.inputs.fit.sample(sweep.frame, paths, quantity, terms=sweep.terms, seed=SEED):
        for place, values in enumerate(sweep.curves(path), start=first_colour):
            ax.plot(sweep.shown, values, color=colour(place), alpha=0.35, linewidth=0.6)


def _draw_new_observation(ax: Axes, sweep: Sweep, level: float) -> Legend:
    band = sweep.band_of_new_observation(level)
    area = ax.fill_between(sweep.shown, band.lower, band.upper, color=colour(0), alpha=0.1, linewidth=0)
    return {"band of a new observation": area}


def _draw_truth(ax: Axes, sweep: Sweep, truth: tuple[Foreign, Foreign]) -> Legend:
    rows, values = sweep.inputs.read_truth(truth)
    places = sweep.places(rows)
    order = np.argsort(places)
    (line,) = ax.plot(places[order], values[order], color=INK, linestyle="--", linewidth=1.2, zorder=4)
    return {"truth": line}


def _draw_held_out(ax: Axes, sweep: Sweep, quantity: str, test: tuple[Foreign, Foreign]) -> Legend:
    rows = some(sweep.inputs.read(*test))
    heights = responses.observed(sweep.inputs.posterior, rows, quantity)
    if heights is None:
        return {}
    style: canvas.Style = canvas.dots(len(rows)) | {"linewidths": 0.8, "marker": "x"}
    return {"held out": ax.scatter(sweep.places(rows), heights, color=HELD_OUT, **style)}


def _draw_training_rows(ax: Axes, sweep: Sweep, quantity: str, coloured: bool) -> None:
    """`coloured` gives each row the colour of its own curve."""
    posterior = sweep.inputs.posterior
    rows = sweep.visible_rows(MOST_DOTS)
    heights = responses.observed(posterior, rows, quantity)
    if heights is None:
        sweep.rug(ax)
        return
    x = sweep.places(rows)
    style = canvas.dots(len(rows))
    if responses.has_probability_per_class(posterior):  # a row of marks for each class
        for code in range(len(posterior.encoding.labels)):
            marks = x[rows.y == code]
            height = FIRST_CLASS_ROW + CLASS_ROW_GAP * code
            ax.plot(marks, np.full(len(marks), height), "|", color=colour(code) if coloured else GREY, alpha=0.6)
        return
    sides = responses.censoring(posterior, rows)
    for place, code in enumerate(sweep.codes):
        shade = colour(place) if coloured and sweep.by else INK
        for side in np.unique(sides):
            own = (sides == side) & (rows.codes[sweep.by] == code if sweep.by else True)
            open_mark: canvas.Style = (
                {"marker": BOUND_MARKS[side], "facecolors": "none", "linewidths": 0.7} if side else {}
            )
            ax.scatter(x[own], heights[own], color=shade, **style | open_mark)


def effects(
    fit: Fitted,
    ax: Target = None,
    *,
    inputs: Names | None = None,
    quantity: str = "mean",
    level: float = 0.9,
    at: Mapping[str, object] | None = None,
) -> Drawn:
    """Draw the prediction along each input with the others held still, on one scale.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : Axes, array of Axes, Figure or SubFigure, optional
        As many axes as there are panels, or a figure to fill. By default, a new pyplot figure.
    inputs : str or list of str, optional
        The inputs that get a panel. By default, the 16 that move the mean most, strongest first.
    quantity : {"mean", "latent", "response", "noise"}, default "mean"
        What to draw: the `kind` of `Fit.predict`.
    level : float, default 0.9
        The probability inside each band.
    at : dict, optional
        Values for the columns that are held still. By default, their medians and commonest levels, and no `Group`'s
        effect.

    Returns
    -------
    Axes or ndarray of Axes, shape (panel,)
        The axes, in an array if there are several.

    Examples
    --------
    >>> import numpy as np
    >>> import gpost
    >>> rng = np.random.default_rng(1)
    >>> x, z = rng.uniform(0, 6, (2, 40))
    >>> data = {"x": x, "z": z, "y": np.sin(x) + np.cos(z) + rng.normal(0, 0.2, 40)}
    >>> fit = gpost.fit("y ~ gp(x, z)", data, seed=1)
    >>> [ax.get_xlabel() for ax in gpost.plots.effects(fit, inputs=["z", "x"])]
    ['z', 'x']
    """
    table = Inputs(fit, at)
    names = as_list(inputs or table.everything() or table.columns)
    sweeps = [Sweep.along(table, table.find(name), EFFECT_RESOLUTION) for name in names]
    profiles = _predict_together(fit, sweeps, quantity, level)
    if inputs is None:
        profiles = sorted(profiles, key=lambda profile: -profile.strength)[:MOST_PANELS]

    axes = canvas.panels(ax, len(profiles), SMALL if len(profiles) > 1 else WIDE)
    low = min(profile.band.lower.min() for profile in profiles)
    high = max(profile.band.upper.max() for profile in profiles)
    for panel, (sweep, band) in zip(axes, profiles, strict=True):
        entries = sweep.draw(panel, band)
        sweep.rug(panel)
        panel.set_ylim(low - 0.08 * (high - low), high + 0.04 * (high - low))  # more room below, for the rug
        place = panel.get_subplotspec()
        if place is None or place.is_first_col():
            panel.set_ylabel(plain(responses.quantity_label(fit.posterior, quantity), width=32))
        if panel is axes[0]:
            sweep.legend(panel, entries)
    canvas.note_left_out(axes, len(sweeps), "strongest", "inputs")
    return canvas.returned(axes)


def _predict_together(fit: Fitted, sweeps: list[Sweep], quantity: str, level: float) -> list[Profile]:
    """Sweeps with the same terms go in one call, which shares each draw's factorisation."""
    places_by_terms: dict[tuple[str, ...], list[int]] = {}
    for place, sweep in enumerate(sweeps):
        places_by_terms.setdefault(tuple(sweep.terms), []).append(place)

    bands = {}
    for terms, places in places_by_terms.items():
        frames = [sweeps[place].frame for place in places]
        stacked = {name: [value for frame in frames for value in frame[name]] for name in frames[0]}
        prediction = predictor(fit)(stacked, quantity, level, terms=terms)
        start = 0
        for place in places:
            stop = start + sweeps[place].size
            bands[place] = Band.of(prediction, slice(start, stop))
            start = stop
    return [Profile(sweep, bands[place]) for place, sweep in enumerate(sweeps)]
