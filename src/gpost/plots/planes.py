"""A grid over two inputs, and the colours that are painted on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpost.data.expressions import plain_name
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.plots import structure
from gpost.plots.canvas import Legend, colour, legend
from gpost.plots.ground import Mask, Outline
from gpost.plots.inputs import Inputs, Varied, some
from gpost.plots.sweeps import Resolution
from gpost.posterior.geography import Coordinates, as_coordinates, coordinates_of, time_beside
from gpost.spec.base import Array, Foreign, choice, count, is_sequence, number

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.colorbar import Colorbar
    from matplotlib.contour import ContourSet

MOST_LAYERS = 4  # each takes a row of the figure
MARGIN = 0.06  # of the data's range, so that no point lies on the edge
POINTS_PER_LENGTHSCALE = 3  # half a curve's, as the cost goes with the square
RESOLUTION = Resolution(least=40, most=80)
MAP_CELLS = 6400  # on a map of coordinates, whose fields are often rough
SMALL_MAP_CELLS = 2000  # on one of several times
OUTLINE_MARGIN = 0.02
WIDEST_MARGIN = 0.12
RIM = 2  # cells
ABOUT_THEN = 0.025  # of the whole time, before and after a panel's own
BAR_WIDTH = 0.045  # of a square map's
LONG_TICKS = 1e4  # coordinates from here on, such as metres, need room for their digits
CONTOURS = 20  # enough to read as a smooth shading
DEEPEST_TINT = 0.6  # of a class's colour, so that its points stand out against it
DIVERGING = "RdBu_r"


class ColourScale(NamedTuple):
    colours: str  # the name of a colour map
    low: float
    high: float
    is_capped: bool = False  # whether some values are higher still


class Layer(NamedTuple):
    """The plane at one level of a column, or the only plane."""

    suffix: str  # for a title, to name the level
    varied: Varied
    rows: Rows  # the training rows to show on it


class Framing(NamedTuple):
    """The options of `maps` that say what part of the plane to show, and in what shape."""

    aspect: str | float = "auto"
    mask: str | bool | float = "auto"
    outline: Foreign = None


@dataclass(frozen=True)
class Plane:
    """A grid over two inputs."""

    inputs: Inputs
    names: tuple[str, ...]  # across, then up
    grid: tuple[Array, ...]  # each input's values, as (up, across)
    stretch: float | None = None  # the length on the page of a unit up, over that of a unit across; None to fill it
    mask: Mask | None = None
    outline: Outline | None = None
    over_date_line: bool = False  # whether longitudes below 0 are shown beyond 180

    @classmethod
    def over(
        cls,
        inputs: Inputs,
        names: Sequence[str] | None = None,
        limits: Foreign = None,
        points: int | None = None,
        margin: float = MARGIN,
    ) -> Plane:
        """`limits` is one pair for both inputs, or a pair for each. By default `points` follows the lengthscales."""
        names = _two_inputs(inputs, names)
        pair_for_each = is_sequence(limits) and len(limits) == 2 and is_sequence(limits[0])
        pairs = limits if pair_for_each else (limits, limits)
        sides = []
        for name, pair in zip(names, pairs, strict=True):
            low, high = inputs.limits(name, pair, margin)
            size = _points_for(inputs, name, abs(high - low)) if points is None else count(points, "points", 2)
            sides.append(np.linspace(low, high, size))
        return cls(inputs, names, np.meshgrid(*sides))

    @classmethod
    def as_map(
        cls,
        inputs: Inputs,
        names: Sequence[str] | None = None,
        limits: Foreign = None,
        points: int | None = None,
        framing: Framing = Framing(),  # noqa: B008  (it is immutable)
    ) -> Plane:
        """Like `over`, but coordinates are drawn to scale, east across, and only near the data."""
        chosen = _two_inputs(inputs, names)
        coordinates = as_coordinates(inputs.posterior, chosen)
        if coordinates and (names is None or limits is None):
            chosen = coordinates.names
        elif coordinates and coordinates.names != chosen:
            coordinates = Coordinates(coordinates.names, 1 / coordinates.stretch)
        outline = None if framing.outline is None else Outline.of(framing.outline)
        plane = replace(cls.over(inputs, chosen, limits, points), outline=outline)
        plane = replace(plane, stretch=_stretch(framing.aspect, coordinates))
        has_dates = any("date" in inputs.columns[name].kind for name in chosen)
        if has_dates and (plane.stretch or outline or framing.mask not in ("auto", False)):
            raise GpostError("A map with dates along one side takes no `aspect`, `mask` or `outline`.")
        if limits is None and coordinates and coordinates.in_degrees and not outline:
            east = inputs.rows.numbers[chosen[0]]
            plane = replace(plane, over_date_line=bool(np.ptp(east % 360) < np.ptp(east) / 2))
        places = np.stack(plane.places(inputs.rows), axis=1)
        is_automatic = isinstance(framing.mask, str) and choice(framing.mask, "mask", ("auto",))
        if (plane.stretch and limits is None) if is_automatic else framing.mask is not False:
            reach = None if is_automatic or framing.mask is True else number(framing.mask, "mask", positive=True)
            units = np.array([plane.stretch, 1]) if plane.stretch else np.ptp(places, axis=0)
            plane = replace(plane, mask=Mask.around(places, units, reach))
        return plane._fitted_to(places, points) if limits is None and (plane.stretch or outline) else plane

    def _fitted_to(self, places: Array, points: int | None) -> Plane:
        """With a grid of square cells around the outline, or the places."""
        ends = self.outline.limits if self.outline else np.stack([places.min(0), places.max(0)], axis=1)
        units = np.array([self.stretch, 1]) if self.stretch else np.ptp(ends, axis=1)
        size = np.sqrt(np.prod(np.ptp(ends, axis=1) / units))
        margin = min(self.mask.reach, WIDEST_MARGIN * size) if self.mask else MARGIN * size
        ends = ends + np.outer((OUTLINE_MARGIN * size if self.outline else margin) * units, [-1, 1])
        if not self.over_date_line:
            ends = np.array([self.inputs.within_reach(*each) for each in zip(self.names, *ends.T, strict=True)])
        lengths = np.ptp(ends, axis=1) / units
        time = time_beside(self.inputs.posterior, self.names)
        cells = SMALL_MAP_CELLS if time and self.inputs.encoding.source(time) not in self.inputs.at else MAP_CELLS
        counts = np.ceil(lengths * np.sqrt(cells / lengths.prod())) if points is None else [points, points]
        sides = [
            np.linspace(low, high, int(np.clip(n, 2, MAP_CELLS))) for (low, high), n in zip(ends, counts, strict=True)
        ]
        return replace(self, grid=np.meshgrid(*sides))

    @property
    def proportions(self) -> float | None:
        """Its width on the page over its height, if that is fixed."""
        across, up = map(np.ptp, self.grid)
        return float(across / up / self.stretch) if self.stretch else None

    @cached_property
    def visible(self) -> Array:
        """Whether each point is shown."""
        points = np.stack([each.ravel() for each in self.grid], axis=1)
        shown = self.outline.contains(points) if self.outline else np.ones(self.size, bool)
        if self.mask:
            shown &= self.mask.distances(points) <= self.mask.reach
        if not shown.any():
            raise GpostError("No cell lies near the data and inside the outline. Check its units, or widen `mask`.")
        return shown

    @cached_property
    def needed(self) -> Array:
        """The positions of the points to predict at: the visible ones, and a rim for the shading to reach the edge."""
        from scipy.ndimage import binary_dilation

        return np.flatnonzero(binary_dilation(self.visible.reshape(self.shape), np.ones((3, 3)), RIM))

    def on_grid(self, values: Array) -> Array:
        """Values at the `needed` points, with NaN at the rest."""
        filled = np.full((self.size, *values.shape[1:]), np.nan)
        filled[self.needed] = values
        return filled

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid[0].shape

    @property
    def size(self) -> int:
        return self.grid[0].size

    @property
    def varied(self) -> Varied:
        """The `needed` points."""
        across, up = (values.ravel()[self.needed] for values in self.grid)
        if self.over_date_line:
            across = np.where(across > 180, across - 360, across)
        return dict(zip(self.names, (across, up), strict=True))

    @property
    def shown(self) -> tuple[Array, Array]:
        """The grid as the axes take it."""
        across, up = map(self.inputs.shown, self.names, self.grid, strict=True)
        return across, up

    def places(self, rows: Rows) -> tuple[Array, Array]:
        """Where rows go on the axes."""
        across, up = (self.inputs.shown(name, rows.numbers[name]) for name in self.names)
        return (across % 360 if self.over_date_line else across), up

    def layers(self, by: str | None) -> list[Layer]:
        """One for each of the commonest levels of `by`."""
        rows = self.inputs.rows
        if by is None:
            return [Layer("", self.varied, some(rows))]
        return [
            Layer(
                suffix=f", {plain_name(by)} = {self.inputs.levels[by][code]}",
                varied=self.varied | {by: np.full(len(self.needed), code)},
                rows=some(rows[np.flatnonzero(rows.codes[by] == code)]),
            )
            for code in self.inputs.commonest(by, MOST_LAYERS)
        ]

    def at_time(self, layer: Layer, name: str, moment: float) -> Layer:
        """The layer at one value of a third input, with the rows of that moment, or else of about then."""
        rows = self.inputs.rows
        gaps = np.abs(rows.numbers[name] - moment)
        is_repeated = np.count_nonzero(gaps == 0) > 1
        reach = 0 if is_repeated else ABOUT_THEN * np.ptp(rows.numbers[name])
        is_shown = gaps <= reach
        for by in layer.varied.keys() & rows.codes.keys():
            is_shown &= rows.codes[by] == layer.varied[by][0]
        suffix = f"{layer.suffix}, {plain_name(name)} = {self.inputs.spelt(name, moment)}"
        varied = layer.varied | {name: np.full(len(self.needed), moment)}
        return Layer(suffix, varied, some(rows[np.flatnonzero(is_shown)]))

    def paint(self, ax: Axes, values: Array, scale: ColourScale) -> ContourSet:
        """Filled contours of a value for each of the `needed` points."""
        from matplotlib.ticker import MaxNLocator

        levels = np.asarray(MaxNLocator(CONTOURS).tick_values(scale.low, scale.high))
        heights = self.on_grid(np.clip(values, levels[0], None if scale.is_capped else levels[-1])).reshape(self.shape)
        filled = ax.contourf(
            *self.shown, heights, levels, cmap=scale.colours, extend="max" if scale.is_capped else None
        )
        self._finish(ax, filled)
        return filled

    def colour_bar(self, filled: ContourSet, axes: Sequence[Axes]) -> Colorbar:
        """One for all these axes."""
        from matplotlib.ticker import MaxNLocator

        first, *others = axes
        is_low = (self.proportions or 0) > 2 and not others
        low, high = np.asarray(filled.levels)[[0, -1]]
        ticks = [tick for tick in MaxNLocator(4 if is_low else 6).tick_values(low, high) if low <= tick <= high]
        if self.proportions and not others:  # so that it is as tall as the map, however that is squeezed
            width = BAR_WIDTH / np.sqrt(self.proportions)
            bar = first.figure.colorbar(filled, cax=first.inset_axes((1 + width / 2, 0, width, 1)), ticks=ticks)
        else:
            bar = first.figure.colorbar(filled, ax=list(axes) if others else first, ticks=ticks, pad=0.02)
        bar.ax.spines["outline"].set_visible(False)
        return bar

    def paint_classes(self, ax: Axes, scores: Array) -> None:
        """From scores (point, class), the leading class's colour, paler where its lead is small."""
        from matplotlib.colors import to_rgba_array

        labels = self.inputs.encoding.labels
        colours = to_rgba_array([colour(code) for code in range(len(labels))])
        ordered = np.sort(scores, axis=1)
        lead = ordered[:, -1] - ordered[:, -2]
        tint = DEEPEST_TINT * lead / max(lead.max(), 1)
        leading_rgb = colours[scores.argmax(axis=1), :3]
        image = 1 - np.nan_to_num(self.on_grid((1 - leading_rgb) * tint[:, None]))  # mixed with white
        mesh = ax.pcolormesh(*self.shown, image.reshape(*self.shape, 3), shading="gouraud", rasterized=True)
        keys: Legend = {str(label): ax.scatter([], [], color=colours[code]) for code, label in enumerate(labels)}
        legend(ax, keys)
        self._finish(ax, mesh)

    def label_axes(self, ax: Axes) -> None:
        across, up = self.names
        self.inputs.label_axis(ax.xaxis, across)
        self.inputs.label_axis(ax.yaxis, up)

    def _finish(self, ax: Axes, painted: Artist) -> None:
        x, y = self.shown
        covers = [self.mask.draw(ax, x[0], y[:, 0], on_land=bool(self.outline))] if self.mask else []
        if self.outline:
            self.outline.draw(ax, [painted, *covers])
        if self.stretch:
            ax.set_aspect(self.stretch)
            ax.ticklabel_format(style="plain", useOffset=False)
            ax.locator_params(nbins="auto" if np.abs(x).max() < LONG_TICKS else 4, axis="x")
        ax.set(xlim=(x[0, 0], x[-1, -1]), ylim=(y[0, 0], y[-1, -1]))
        self.label_axes(ax)


def _two_inputs(inputs: Inputs, names: Sequence[str] | None) -> tuple[str, ...]:
    if names is None:
        coordinates = coordinates_of(inputs.posterior)
        names = coordinates.names if coordinates else inputs.varying()[:2]
    if not is_sequence(names) or len(set(names)) != 2:
        raise GpostError(f"This picture needs two numeric inputs, but has {names!r}. For one, use 'curve'.")
    return tuple(inputs.find(name, numeric=True) for name in names)


def _stretch(aspect: str | float, coordinates: Coordinates | None) -> float | None:
    if not isinstance(aspect, str):
        return number(aspect, "aspect", positive=True)
    automatic = coordinates.stretch if coordinates else None
    return {"auto": automatic, "equal": 1.0, "free": None}[choice(aspect, "aspect", ("auto", "equal", "free"))]


def _points_for(inputs: Inputs, name: str, width: float) -> int:
    lengthscale = structure.scales(inputs.posterior, name).shortest
    return int(np.clip(POINTS_PER_LENGTHSCALE * width / lengthscale, RESOLUTION.least, RESOLUTION.most))
