"""Predictions over two inputs, in three dimensions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, cast

import numpy as np

from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.plots import canvas, responses
from gpost.plots.canvas import GREY, HELD_OUT, INK, Legend, Size, Target, colour
from gpost.plots.fitted import SEED, Fitted, grid_predictor
from gpost.plots.inputs import Inputs, some
from gpost.plots.planes import Plane
from gpost.posterior.prediction import Prediction
from gpost.spec.base import Array, Foreign

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from mpl_toolkits.mplot3d import Axes3D

BOX = Size(6.5, 5.5)
WIRES = 9  # each way: few enough to see through several draws
EDGES = (np.s_[0, :], np.s_[-1, :], np.s_[:, 0], np.s_[:, -1])  # of a grid


class Depth(IntEnum):
    """From back to front. Matplotlib's own order, by distance, would hide whole layers."""

    FLOOR = 0
    SHEET = 1
    ROWS = 2
    DRAWS = 3
    BAND = 4


def surface(
    fit: Fitted,
    ax: Target = None,
    *,
    inputs: Sequence[str] | None = None,
    quantity: str = "mean",
    level: float = 0.8,
    limits: Foreign = None,
    points: int = 25,
    at: Mapping[str, object] | None = None,
    data: bool = True,
    paths: int = 8,
    test: tuple[Foreign, Foreign] | None = None,
    truth: tuple[Foreign, Foreign] | None = None,
) -> Axes3D:
    """Draw joint draws as wireframes over the posterior mean, with bands along the edges.

    The box on the floor holds the training rows.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : Axes3D, Figure or SubFigure, optional
        Axes made with ``projection="3d"``, or a figure to fill. By default, a new pyplot figure.
    inputs : (str, str), optional
        Two numeric inputs. By default the coordinates, or else the first two.
    quantity : {"mean", "latent", "response", "noise"}, default "mean"
        What to draw: the `kind` of `Fit.predict`.
    level : float, default 0.8
        The probability inside the bands.
    limits : (low, high), or one such pair for each input, optional
        The ends of the axes, which may reach beyond the data.
    points : int, default 25
        The grid's points along each input.
    at : dict, optional
        Values for the columns that are held still. By default, their medians and commonest levels, and no `Group`'s
        effect.
    data : bool, default True
        Whether to show the training rows.
    paths : int, default 8
        How many joint draws to show.
    test : (X, y), optional
        Held-out rows to add.
    truth : (X, values), optional
        A known surface, to draw in place of the mean.

    Returns
    -------
    Axes3D
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> import gpost
    >>> rng = np.random.default_rng(1)
    >>> x, z = rng.uniform(0, 6, (2, 40))
    >>> data = {"x": x, "z": z, "y": np.sin(x) + np.cos(z) + rng.normal(0, 0.2, 40)}
    >>> fit = gpost.fit("y ~ gp(x, z)", data, seed=1)
    >>> gpost.plots.surface(fit, points=10, paths=2).get_zlabel()
    'y'
    """
    table = Inputs(fit, at)
    if responses.has_probability_per_class(fit.posterior):
        raise GpostError("A fit with a probability per class has no single surface. Use 'maps'.")
    plane = Plane.over(table, inputs, limits, points, margin=0)
    frame = table.frame(plane.varied)
    terms = table.terms(*plane.names)
    prediction = grid_predictor(fit)(frame, quantity, level, terms=terms)

    box = _axes_3d(ax)
    entries: Legend = {}
    if truth is None:
        entries["mean"] = _draw_sheet(box, plane.shown, prediction.mean)
    else:
        rows, values = table.read_truth(truth)
        entries["truth"] = _draw_sheet(box, plane.places(rows), values)
    if paths != 0:
        for path in fit.sample(frame, paths, quantity, terms=terms, seed=SEED):
            entries["draws"] = _draw_wireframe(box, plane, path)
    entries[f"{canvas.percent(level)} band"] = _draw_edge_bands(box, plane, prediction)
    if data:
        entries |= _draw_rows(box, plane, table.rows, quantity, "training rows", INK)
    if test is not None:
        entries |= _draw_rows(box, plane, table.read(*test), quantity, "held out", HELD_OUT)
    entries["training box"] = _draw_training_box(box, plane)

    box.set_zlabel(canvas.plain(responses.quantity_label(fit.posterior, quantity)))
    box.set_box_aspect((4, 4, 3), zoom=0.92)  # leaves room for the label of the height
    plane.label_axes(box)
    canvas.legend(box, entries, table.held(*plane.names) or None, loc="upper center", columns=3)
    return box


def _axes_3d(target: Target) -> Axes3D:
    ax = cast("Axes3D", canvas.panel(target, BOX, projection="3d"))
    if ax.name != "3d":
        raise GpostError("A surface needs 3-D axes. Make them with projection='3d', or leave `ax` out.")
    ax.computed_zorder = False
    return ax


def _as_numbers(coordinates: Iterable[Array]) -> list[Array]:
    """3-D axes do not convert dates themselves."""
    from matplotlib.dates import date2num

    return [date2num(each) if each.dtype.kind == "M" else each for each in coordinates]


def _swatch(ax: Axes3D, shade: str, alpha: float | None = None) -> Artist:
    """An empty line that stands for a surface in the legend."""
    return ax.plot([], [], [], color=shade, alpha=alpha, linewidth=6)[0]


def _draw_sheet(ax: Axes3D, places: tuple[Array, Array], heights: Array) -> Artist:
    x, y = _as_numbers(places)
    sheet = ax.plot_trisurf(x.ravel(), y.ravel(), heights, color="#dddddd", alpha=0.55, linewidth=0, zorder=Depth.SHEET)
    sheet.set_rasterized(True)
    return _swatch(ax, "#bbbbbb")


def _draw_wireframe(ax: Axes3D, plane: Plane, path: Array) -> Artist:
    x, y = _as_numbers(plane.shown)
    style = {"color": colour(0), "linewidth": 0.5, "alpha": 0.45, "zorder": Depth.DRAWS}
    return ax.plot_wireframe(x, y, path.reshape(plane.shape), rcount=WIRES, ccount=WIRES, **style)


def _draw_edge_bands(ax: Axes3D, plane: Plane, prediction: Prediction) -> Artist:
    from mpl_toolkits.mplot3d.art3d import Poly3DCollection

    x, y = _as_numbers(plane.shown)
    lower = np.stack([x, y, prediction.lower.reshape(plane.shape)], axis=-1)
    upper = np.stack([x, y, prediction.upper.reshape(plane.shape)], axis=-1)
    # Each outline runs out along the lower limit, and back along the upper.
    outlines = [np.concatenate([lower[edge], upper[edge][::-1]]) for edge in EDGES]
    ax.add_collection3d(Poly3DCollection(outlines, facecolor=colour(1), alpha=0.45, linewidth=0, zorder=Depth.BAND))
    return _swatch(ax, colour(1), alpha=0.45)


def _draw_rows(ax: Axes3D, plane: Plane, rows: Rows, quantity: str, label: str, shade: str) -> Legend:
    rows = some(rows)
    heights = responses.observed(plane.inputs.posterior, rows, quantity)
    if heights is None:
        return {}
    x, y = _as_numbers(plane.places(rows))
    style = canvas.faint_dots(len(rows))
    return {label: ax.scatter(x, y, heights, color=shade, depthshade=False, zorder=Depth.ROWS, **style)}


def _draw_training_box(ax: Axes3D, plane: Plane) -> Artist:
    inputs = plane.inputs
    ends = [inputs.shown(name, np.array(inputs.limits(name))) for name in plane.names]
    (left, right), (front, back) = _as_numbers(ends)
    x = [left, right, right, left, left]
    y = [front, front, back, back, front]
    floor, ceiling = ax.get_zlim()
    (outline,) = ax.plot(x, y, floor, color=GREY, linestyle="--", linewidth=1, zorder=Depth.FLOOR)
    ax.set_zlim(floor, ceiling)  # or the floor would drop away below the outline
    return outline
