"""Maps of the posterior mean, sd and chance of exceeding a threshold, over two inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gpost.data.columns import read
from gpost.errors import GpostError
from gpost.plots import canvas, responses
from gpost.plots.canvas import INK, MOST_PANELS, Drawn, Size, Style, Target, colour
from gpost.plots.fitted import Fitted, Names, as_list, grid_predictor
from gpost.plots.inputs import Inputs
from gpost.plots.planes import DIVERGING, ColourScale, Framing, Layer, Plane
from gpost.posterior.geography import time_beside
from gpost.posterior.prediction import Prediction
from gpost.spec.base import Array, Foreign, choice, count, is_sequence, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.contour import ContourSet

MAP = Size(4.9, 3.8)  # about square, beside its colour bar
PROBABILITY_SCALE = ColourScale(DIVERGING, 0, 1)  # white at even odds
STATISTICS = ("mean", "sd", "exceeds")
TIMES = 6
# A few high cells, as at the edge of a map of exp f, would take all the colours from the rest.
MOST_CELLS = 0.97
CAPPED_RANGE = 1.6

# A map that is drawn to scale, in inches.
MAP_AREA = 12.0
SMALL_MAP_AREA = 6.0  # one of several times
LONGEST_SIDE = 7.0
SURROUNDS = Size(1.5, 1.0)  # its labels, title and colour bar
SMALL_SURROUNDS = Size(0.7, 0.7)
TITLE_LINE = 0.2
NARROWEST_PANEL = 3.6  # for its title
WIDE_TITLE = 72  # letters
STACKED = 1.9  # maps this many times wider than tall go one above the other


def maps(
    fit: Fitted,
    ax: Target = None,
    *,
    inputs: Sequence[str] | None = None,
    by: str | None = "auto",
    quantity: str = "mean",
    limits: Foreign = None,
    points: int | None = None,
    at: Mapping[str, object] | None = None,
    data: bool = True,
    exceeds: float | None = None,
    show: Names | None = None,
    original: bool = False,
    times: Foreign = None,
    aspect: str | float = "auto",
    mask: str | bool | float = "auto",
    outline: Foreign = None,
) -> Drawn:
    """Draw maps of the posterior mean and sd over two inputs. For classes, the first shows the most probable one.

    Coordinates are drawn to scale, and only near the data. They are known by names such as lon and lat, easting and
    northing or x and y, or by a kernel that measures both alike. A GP of space and time gets a map for several times.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : Axes, array of Axes, Figure or SubFigure, optional
        As many axes as there are panels, or a figure to fill. One axes gets one map alone. By default, a new figure.
    inputs : (str, str), optional
        Two numeric inputs. By default the coordinates, or else the first two.
    by : str or None, default "auto"
        A column whose four commonest levels each get a row of maps. "auto" chooses as `curve` does.
    quantity : {"mean", "latent", "response", "noise"}, default "mean"
        What to draw: the `kind` of `Fit.predict`.
    limits : (low, high), or one such pair for each input, optional
        The ends of the axes, which may reach beyond the data.
    points : int, optional
        The grid's points along each input. By default 40 to 80, to suit the lengthscale, or 6,400 square cells.
    at : dict, optional
        Values for the columns that are held still. By default, their medians and commonest levels, and no `Group`'s
        effect.
    data : bool, default True
        Whether to show the training rows. Those at one place show as their average.
    exceeds : float, optional
        A threshold, to map the probability that the quantity is above it.
    show : str or list of {"mean", "sd", "exceeds"}, optional
        The maps to draw. By default all, or for several times or one axes only the mean, or else "exceeds".
    original : bool, default False
        For a response such as `log(y)`, whether to map y itself.
    times : int or list, optional
        For a GP of space and time, how many times to map, or which. By default 6.
    aspect : {"auto", "equal", "free"} or float, default "auto"
        The length on the page of a unit up, over that of a unit across. For degrees, "auto" is 1 / cos(latitude).
    mask : "auto", bool or float, default "auto"
        Whether to leave blank what is far from all the rows, or how far, in units of the input that goes up. "auto"
        masks a map that is drawn to scale, unless `limits` are given.
    outline : array of shape (point, 2), list of them, or GeoJSON, optional
        Borders to draw, and to cut the map to, in the inputs' units. A GeoDataFrame or a Shapely polygon will do.

    Returns
    -------
    Axes or ndarray of Axes, shape (panel,)
        The maps of `show` in order, for each level of `by` and each time.

    Examples
    --------
    >>> import numpy as np
    >>> import gpost
    >>> rng = np.random.default_rng(1)
    >>> x, z = rng.uniform(0, 6, (2, 40))
    >>> data = {"x": x, "z": z, "y": np.sin(x) + np.cos(z) + rng.normal(0, 0.2, 40)}
    >>> fit = gpost.fit("y ~ gp(x, z)", data, seed=1)
    >>> mean, sd = gpost.plots.maps(fit, points=20)
    >>> mean.get_title(), sd.get_title()
    ('mean of y', 'sd of y')
    """
    table = Inputs(fit, at)
    plane = Plane.as_map(table, inputs, limits, points, Framing(aspect, mask, outline))
    time = _time_input(plane, times)
    by = table.split_by(None if time and by == "auto" else by)
    layers = plane.layers(by)
    if time:
        layers = [plane.at_time(layer, time, each) for layer in layers for each in _moments(table, time, times)]
    is_alone = canvas.is_one_axes(ax)
    statistics = _statistics(fit, show, exceeds, only_one=is_alone or time is not None)
    if is_alone:
        layers = layers[:1]
        statistics = statistics[:1]

    # All layers go in one call, which shares each draw's factorisation.
    varied = {name: np.concatenate([layer.varied[name] for layer in layers]) for name in layers[0].varied}
    terms = table.terms(*plane.names, by, time)
    prediction = grid_predictor(fit)(table.frame(varied), quantity, terms=terms, original=original)
    fields = [_Field(plane, layers, prediction, each, exceeds, original) for each in statistics]
    letters = WIDE_TITLE if (plane.proportions or 0) > STACKED else canvas.LINE_LETTERS
    held = canvas.clauses(table.held(*plane.names, by, time), letters)

    is_series = time is not None and len(layers) > 1 and len(fields) == 1
    axes = _panels(ax, plane, len(layers), len(fields), is_series, 0 if is_series else len(held))
    for column, field in enumerate(fields):
        own_axes = axes[column :: len(fields)]
        for place, (panel, layer) in enumerate(zip(own_axes, layers, strict=True)):
            filled = field.paint(panel, place, data)
            if filled and not is_series:
                plane.colour_bar(filled, [panel])
            lines = (
                [layer.suffix.removeprefix(", ")] if is_series else [*canvas.clauses(field.title + layer.suffix), *held]
            )
            canvas.title(panel, *lines, width=letters)
        if is_series:
            _label_series(plane, own_axes, filled, [field.title, *held])
    return canvas.returned(axes)


def _time_input(plane: Plane, times: Foreign) -> str | None:
    """The input whose values each get a map."""
    inputs = plane.inputs
    time = time_beside(inputs.posterior, plane.names)
    if time is None and times is not None:
        others = [name for name in inputs.varying() if name not in plane.names]
        if len(others) != 1:
            raise GpostError("`times` needs a fit with a time beside the map's two inputs. Use `at` for any other.")
        return others[0]
    return None if time is None or (times is None and inputs.encoding.source(time) in inputs.at) else time


def _moments(inputs: Inputs, time: str, times: Foreign) -> Array:
    if is_sequence(times):
        count(len(times), "The number of times")
        moments = inputs.columns[time].encode(read(list(times), "times"), "times", np.ones(len(times), bool))
    else:
        seen = np.unique(inputs.rows.numbers[time])
        shares = np.linspace(0, 1, min(TIMES if times is None else count(times, "times"), len(seen)))
        moments = np.quantile(seen, shares, method="nearest")
    if len(moments) > MOST_PANELS:
        raise GpostError(f"A figure holds at most {MOST_PANELS} times, not {len(moments):,}. Choose fewer.")
    return moments


def _statistics(fit: Fitted, show: Names | None, threshold: float | None, only_one: bool) -> list[str]:
    if threshold is not None:
        number(threshold, "exceeds")
        if responses.has_probability_per_class(fit.posterior):
            raise GpostError("A fit with a probability per class has no one quantity to exceed. Use fit.predict.")
    if show is None:
        extra = [] if threshold is None else ["exceeds"]
        return extra or ["mean"] if only_one else ["mean", "sd", *extra]
    chosen = [choice(each, "map", STATISTICS) for each in as_list(show) or [""]]
    if "exceeds" in chosen and threshold is None:
        raise GpostError("A map of the chance of exceeding needs its threshold, as in exceeds=0.2.")
    return chosen


def _panels(target: Target, plane: Plane, layers: int, fields: int, is_series: bool, extra_lines: int) -> Array:
    """A row for each layer, unless the maps are wide or make a series."""
    proportions = plane.proportions
    columns = None if is_series else fields
    if proportions is None:
        return canvas.panels(target, layers * fields, canvas.SMALL if is_series else MAP, columns)
    height = np.sqrt((SMALL_MAP_AREA if is_series else MAP_AREA) / proportions)
    height *= min(LONGEST_SIDE / max(height, height * proportions), 1)
    surrounds = SMALL_SURROUNDS if is_series else SURROUNDS
    width = max(height * proportions + surrounds.width, 0 if is_series else NARROWEST_PANEL)
    if proportions > STACKED:
        columns = 2 if is_series and layers % 2 == 0 else 1
    return canvas.panels(
        target, layers * fields, Size(width, height + surrounds.height + TITLE_LINE * extra_lines), columns
    )


def _label_series(plane: Plane, axes: Array, filled: ContourSet | None, heading: list[str]) -> None:
    """Maps of several times share their colour bar, their heading and the labels of their axes."""
    for panel in axes:
        panel.label_outer()
    if filled:
        plane.colour_bar(filled, list(axes))
    axes[0].figure.suptitle("\n".join(canvas.plain(line, WIDE_TITLE) for line in heading if line), fontsize="medium")


@dataclass(frozen=True)
class _Field:
    """One statistic of a prediction over all the layers, which share its scale so that their colours compare."""

    plane: Plane
    layers: list[Layer]
    prediction: Prediction
    statistic: str
    threshold: float | None
    original: bool

    @property
    def per_class(self) -> bool:
        return self.prediction.mean.ndim == 2

    @property
    def is_probability(self) -> bool:
        return responses.has_labels(self.plane.inputs.posterior) and self.prediction.kind != "latent"

    @cached_property
    def values(self) -> list[Array]:
        """For each layer. With classes, the sd is that of the most probable one."""
        prediction = self.prediction
        if self.threshold is not None and self.statistic == "exceeds":
            values = prediction.exceeds(self.threshold)
        else:
            values = prediction.mean if self.statistic == "mean" else prediction.sd
        if self.per_class and self.statistic == "sd":
            values = values[np.arange(len(values)), prediction.mean.argmax(axis=1)]
        return np.split(values, len(self.layers))

    @cached_property
    def scale(self) -> ColourScale:
        if self.statistic == "exceeds" or (self.statistic == "mean" and self.is_probability):
            return PROBABILITY_SCALE
        # A value that a few draws would decide is blank.
        shown = np.ma.masked_invalid(np.array(self.values)[:, self.plane.visible[self.plane.needed]])
        low, high = (shown.min(), shown.max()) if shown.count() else (0, 1)
        most = np.quantile(shown.compressed(), MOST_CELLS) if shown.count() else high
        is_capped = bool(self.plane.stretch) and high - low > CAPPED_RANGE * (most - low) > 0
        colours, low = ("viridis", low) if self.statistic == "mean" else ("Purples", 0)
        return ColourScale(colours, low, most if is_capped else high, is_capped)

    @property
    def title(self) -> str:
        posterior = self.plane.inputs.posterior
        label = responses.quantity_label(posterior, self.prediction.kind, self.original)
        if self.statistic == "exceeds":
            return f"probability that {label} > {self.threshold:g}"
        if self.per_class:
            return (
                f"most probable {posterior.encoding.response}" if self.statistic == "mean" else "sd of its probability"
            )
        return f"{self.statistic} of {label}"

    def paint(self, ax: Axes, place: int, with_rows: bool) -> ContourSet | None:
        """Draw one layer. Returns its colours, unless they stand for classes."""
        filled = None
        if self.values[place].ndim == 2:
            self.plane.paint_classes(ax, self.values[place])
        else:
            filled = self.plane.paint(ax, self.values[place], self.scale)
        if with_rows:
            self._scatter(ax, self.layers[place], filled)
        return filled

    def _scatter(self, ax: Axes, layer: Layer, filled: ContourSet | None) -> None:
        """On the map of the mean, each place shows its responses in the map's own colours."""
        across, up = self.plane.places(layer.rows)
        if self.per_class:
            ax.scatter(across, up, c=[colour(int(code)) for code in layer.rows.y], **_ringed_dots(len(up)))
            return
        _, first, place_of = np.unique(layer.rows.matrix(self.plane.names), True, True, axis=1)
        style: Style = canvas.dots(len(first)) | {"color": INK, "zorder": 2}
        if self.statistic == "exceeds":  # whose colours are dark at both ends
            style |= {"alpha": 1, "linewidths": style["s"] / 30, "edgecolors": "white"}
        observed = responses.observed(self.plane.inputs.posterior, layer.rows, self.prediction.kind, self.original)
        # Doubt about a label depends on the labels nearby, and doubt about a number only on where the rows lie.
        shows_responses = self.statistic == "mean" or (self.statistic == "sd" and self.is_probability)
        if filled and observed is not None and shows_responses and len(first):
            colours = {"cmap": filled.cmap, "norm": filled.norm}
            if self.is_probability:
                colours = {"cmap": DIVERGING, "vmin": 0, "vmax": 1}
            average = np.bincount(place_of.ravel(), observed) / np.bincount(place_of.ravel())
            style = _ringed_dots(len(first)) | colours | {"c": average}
        ax.scatter(across[first], up[first], **style)


def _ringed_dots(rows: int) -> Style:
    """Large, solid and ringed in white, to be seen against their own colour."""
    style = canvas.dots(rows)
    area = style["s"]
    return style | {"s": 2 * area, "alpha": 1, "linewidths": area / 20, "edgecolors": "white", "zorder": 2}
