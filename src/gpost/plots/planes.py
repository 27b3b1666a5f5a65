"""A grid over two inputs, and the colours that are painted on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpost.data.expressions import plain_name
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.plots import structure
from gpost.plots.canvas import Legend, colour, legend
from gpost.plots.fitted import UserData
from gpost.plots.inputs import Inputs, Varied, some
from gpost.plots.sweeps import Resolution
from gpost.spec.base import Array, count, is_sequence

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colorbar import Colorbar

MOST_LAYERS = 4  # each takes a row of the figure
MARGIN = 0.06  # of the data's range, so that no point lies on the edge
POINTS_PER_LENGTHSCALE = 3  # half a curve's, as the cost goes with the square
RESOLUTION = Resolution(least=40, most=80)
CONTOURS = 20  # enough to read as a smooth shading
DEEPEST_TINT = 0.6  # of a class's colour, so that its points stand out against it
DIVERGING = "RdBu_r"


class ColourScale(NamedTuple):
    colours: str  # the name of a colour map
    low: float
    high: float


class Layer(NamedTuple):
    """The plane at one level of a column, or the only plane."""

    suffix: str  # for a title, to name the level
    varied: Varied
    rows: Rows  # the training rows to show on it


@dataclass(frozen=True)
class Plane:
    """A grid over two inputs."""

    inputs: Inputs
    names: tuple[str, ...]  # across, then up
    grid: tuple[Array, ...]  # each input's values, as (up, across)

    @classmethod
    def over(
        cls,
        inputs: Inputs,
        names: Sequence[str] | None = None,
        limits: UserData = None,
        points: int | None = None,
        margin: float = MARGIN,
    ) -> Plane:
        """`limits` is one pair for both inputs, or a pair for each. By default `points` follows the lengthscales."""
        if names is None:
            names = inputs.varying()[:2]
        if not is_sequence(names) or len(set(names)) != 2:
            raise GpostError(f"This picture needs two numeric inputs, but has {names!r}. For one, use 'curve'.")
        names = tuple(inputs.find(name, numeric=True) for name in names)
        pair_for_each = is_sequence(limits) and len(limits) == 2 and is_sequence(limits[0])
        pairs = limits if pair_for_each else (limits, limits)
        sides = []
        for name, pair in zip(names, pairs, strict=True):
            low, high = inputs.limits(name, pair, margin)
            size = _points_for(inputs, name, abs(high - low)) if points is None else count(points, "points", 2)
            sides.append(np.linspace(low, high, size))
        return cls(inputs, names, np.meshgrid(*sides))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid[0].shape

    @property
    def size(self) -> int:
        return self.grid[0].size

    @property
    def varied(self) -> Varied:
        return {name: values.ravel() for name, values in zip(self.names, self.grid, strict=True)}

    @property
    def shown(self) -> tuple[Array, Array]:
        """The grid as the axes take it."""
        across, up = map(self.inputs.shown, self.names, self.grid)
        return across, up

    def places(self, rows: Rows) -> tuple[Array, Array]:
        """Where rows go on the axes."""
        across, up = (self.inputs.shown(name, rows.numbers[name]) for name in self.names)
        return across, up

    def layers(self, by: str | None) -> list[Layer]:
        """One for each of the commonest levels of `by`."""
        rows = self.inputs.rows
        if by is None:
            return [Layer("", self.varied, some(rows))]
        return [
            Layer(
                suffix=f", {plain_name(by)} = {self.inputs.levels[by][code]}",
                varied=self.varied | {by: np.full(self.size, code)},
                rows=some(rows[np.flatnonzero(rows.codes[by] == code)]),
            )
            for code in self.inputs.commonest(by, MOST_LAYERS)
        ]

    def paint(self, ax: Axes, values: Array, scale: ColourScale) -> Colorbar:
        """Filled contours of a value for each point. Returns their colour bar."""
        from matplotlib.ticker import MaxNLocator

        levels = np.asarray(MaxNLocator(CONTOURS).tick_values(scale.low, scale.high))
        filled = ax.contourf(*self.shown, values.reshape(self.shape), levels, cmap=scale.colours)
        bar = ax.figure.colorbar(filled, ax=ax, ticks=MaxNLocator(6), pad=0.02)
        bar.ax.spines["outline"].set_visible(False)
        self._set_axes(ax)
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
        image = 1 - (1 - leading_rgb) * tint[:, None]  # mixed with white
        ax.pcolormesh(*self.shown, image.reshape(*self.shape, 3), shading="gouraud", rasterized=True)
        keys: Legend = {str(label): ax.scatter([], [], color=colours[code]) for code, label in enumerate(labels)}
        legend(ax, keys)
        self._set_axes(ax)

    def label_axes(self, ax: Axes) -> None:
        across, up = self.names
        self.inputs.label_axis(ax.xaxis, across)
        self.inputs.label_axis(ax.yaxis, up)

    def _set_axes(self, ax: Axes) -> None:
        x, y = self.shown
        ax.set(xlim=(x[0, 0], x[-1, -1]), ylim=(y[0, 0], y[-1, -1]))
        self.label_axes(ax)


def _points_for(inputs: Inputs, name: str, width: float) -> int:
    lengthscale = structure.scales(inputs.posterior, name).shortest
    return int(np.clip(POINTS_PER_LENGTHSCALE * width / lengthscale, RESOLUTION.least, RESOLUTION.most))
