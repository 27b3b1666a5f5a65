"""A grid along one input, and the curves and bands that are drawn on it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import ndtri

from gpost.data.expressions import plain_name
from gpost.data.rows import Rows
from gpost.plots import structure
from gpost.plots.canvas import INK, Legend, colour, legend, name_ticks
from gpost.plots.fitted import SEED, predictor
from gpost.plots.inputs import Frame, Inputs, Varied, encoded, some
from gpost.posterior.prediction import Prediction
from gpost.spec.base import Array

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

CENTRING_DRAWS = 500  # they give the band's width to about 1 / √(2 · 500), or 3%
MOST_CURVES = 10  # as many as there are colours
POINTS_PER_LENGTHSCALE = 6  # at which straight pieces look smooth
MOST_RUG_MARKS = 500  # more merge into a bar
MOST_LEGEND_ROWS = 6
DODGE = 0.5  # the width over which one level's intervals are spread, where levels are 1 apart
BESIDE_INTERVAL = (0.08, 0.3)  # where a level's data are scattered, clear of its interval and of the next level

# From these numbers on, marks are drawn lighter so that they do not hide each other.
MANY_BANDS = 4
MANY_POINTS = 600
MANY_LEVELS = 50


class Resolution(NamedTuple):
    """Bounds on the points of a grid: enough to look smooth, and no more than a panel's pixels can show."""

    least: int
    most: int


class Band(NamedTuple):
    """A mean and its interval, each (row) or (row, class)."""

    mean: Array
    lower: Array
    upper: Array

    @classmethod
    def of(cls, prediction: Prediction, rows: slice = slice(None)) -> Band:
        return cls(prediction.mean[rows], prediction.lower[rows], prediction.upper[rows])


def normal_reach(level: float) -> float:
    """How many sds a normal's central interval reaches to each side."""
    return ndtri((1 + level) / 2)


def centre(draws: Array, pieces: int) -> Array:
    """(draw, row, ...), less each draw's average over each of `pieces` equal runs of rows."""
    runs = np.split(draws, pieces, axis=1)
    return np.concatenate([run - run.mean(axis=1, keepdims=True) for run in runs], axis=1)


@dataclass(frozen=True)
class Sweep:
    """The values `x` of one input, repeated for some levels of `by`. Its rows run through `x` level by level."""

    inputs: Inputs
    name: str
    x: Array
    by: str | None = None

    @classmethod
    def along(
        cls,
        inputs: Inputs,
        name: str,
        resolution: Resolution,
        by: str | None = None,
        limits: tuple[float, float] | None = None,
        term: str | None = None,
    ) -> Sweep:
        """Every level of an input, or a grid that follows the shortest lengthscale of `term`, or of all terms."""
        if not inputs.is_numeric(name):
            return cls(inputs, name, np.arange(len(inputs.levels[name])), by)
        low, high = limits or inputs.limits(name)
        if inputs.encoding.source(name) in inputs.levelled:  # only the values that the fit saw can be predicted
            seen = np.unique(inputs.rows.numbers[name])
            inside = seen[(seen >= low) & (seen <= high)]
            return cls(inputs, name, inside[-resolution.most :], by)
        lengthscale = structure.scales(inputs.posterior, name, term).shortest
        size = np.clip(POINTS_PER_LENGTHSCALE * abs(high - low) / lengthscale, resolution.least, resolution.most)
        return cls(inputs, name, np.linspace(low, high, int(size)), by)

    @property
    def is_numeric(self) -> bool:
        return self.inputs.is_numeric(self.name)

    @property
    def codes(self) -> Array:
        """The levels of `by` that are drawn. Without `by` there is one."""
        return self.inputs.commonest(self.by, MOST_CURVES) if self.by else np.zeros(1, int)

    @property
    def size(self) -> int:
        return len(self.codes) * len(self.x)

    @property
    def varied(self) -> Varied:
        levels = {self.by: self.codes.repeat(len(self.x))} if self.by else {}
        return levels | {self.name: np.tile(self.x, len(self.codes))}

    @property
    def frame(self) -> Frame:
        return self.inputs.frame(self.varied)

    @property
    def terms(self) -> list[str]:
        return self.inputs.terms(self.name, self.by)

    @property
    def shown(self) -> Array:
        """`x` as the axis takes it."""
        return self.inputs.shown(self.name, self.x)

    def curves(self, values: Array) -> Array:
        """(row) or (row, class) as (curve, point)."""
        by_level = values.reshape(len(self.codes), len(self.x), -1)
        return by_level.swapaxes(1, 2).reshape(-1, len(self.x))

    def band(self, quantity: str, level: float) -> Band:
        return Band.of(predictor(self.inputs.fit)(self.frame, quantity, level, terms=self.terms))

    def band_of_shape(self, frame: Frame, mean: Array, term: str, level: float, pieces: int) -> Band:
        """A normal band about a term's mean, from joint draws that have each lost their own average."""
        first = {name: column[:1] for name, column in frame.items()}  # a contrast's draws share their factorisations
        draws = self.inputs.fit.contrast(frame, first, kind="latent", terms=term, draws=CENTRING_DRAWS).draws
        reach = normal_reach(level) * np.sqrt(np.mean(centre(draws - mean, pieces) ** 2, axis=0))
        return Band(mean, mean - reach, mean + reach)

    def band_of_new_observation(self, level: float) -> Band:
        """The observation comes from a new level of each pooled group, whose effect adds as a normal."""
        posterior = self.inputs.posterior
        rows, _ = self.inputs.read_inputs(self.frame)
        variance = np.zeros(len(rows))
        for group in self.inputs.pooled(self.name, self.by):
            if group in posterior.model.terms:  # and not in the model of the noise
                variance += structure.variance_between_levels(posterior, group, rows)
        reach = normal_reach(level) * np.sqrt(variance)
        mean, lower, upper = self.band("response", level)
        return Band(mean, mean - np.hypot(mean - lower, reach), mean + np.hypot(upper - mean, reach))

    def draw(self, ax: Axes, band: Band, fit_name: str = "", first_colour: int = 0) -> Legend:
        """Draw a curve for each level and class, and return their entries for a legend."""
        labels = self._labels(fit_name, per_class=band.mean.ndim == 2)
        means, lowers, uppers = map(self.curves, band)
        entries: Legend = {}
        for place, label in enumerate(labels):
            own = Band(means[place], lowers[place], uppers[place])
            shade = colour(first_colour + place)
            if self.is_numeric:
                entries[label] = self._draw_curve(ax, own, shade, crowded=len(labels) >= MANY_BANDS)
            else:
                shift = DODGE * ((place + 0.5) / len(labels) - 0.5)
                entries[label] = self._draw_intervals(ax, own, shade, shift)
        if not self.is_numeric:
            name_ticks(ax, self.inputs.levels[self.name])
        self.inputs.label_axis(ax.xaxis, self.name)
        return entries

    def _labels(self, fit_name: str, per_class: bool) -> list[str]:
        """For each curve, whichever of its fit, level and class tell it from the others."""
        levels = [str(self.inputs.levels[self.by][code]) for code in self.codes] if self.by else [""]
        classes = [str(label) for label in self.inputs.encoding.labels] if per_class else [""]
        return [", ".join(filter(None, (fit_name, level, label))) for level in levels for label in classes]

    def _draw_curve(self, ax: Axes, band: Band, shade: str, crowded: bool) -> Artist:
        ax.fill_between(self.shown, band.lower, band.upper, color=shade, alpha=0.12 if crowded else 0.25, linewidth=0)
        width = 1.8 if len(self.x) < MANY_POINTS else 1
        return ax.plot(self.shown, band.mean, color=shade, linewidth=width, zorder=3)[0]

    def _draw_intervals(self, ax: Axes, band: Band, shade: str, shift: float) -> Artist:
        crowded = len(self.x) >= MANY_LEVELS
        ax.vlines(self.x + shift, band.lower, band.upper, color=shade, linewidth=0.5 if crowded else 1.5)
        return ax.plot(self.x + shift, band.mean, "o", color=shade, markersize=2 if crowded else 5)[0]

    def legend(self, ax: Axes, entries: Legend) -> None:
        heading = None
        if self.by:
            heading = plain_name(self.by)
            total = len(self.inputs.levels[self.by])
            if total > MOST_CURVES:
                heading += f" ({MOST_CURVES} of {total})"
        legend(ax, entries, heading, columns=2 if len(entries) > MOST_LEGEND_ROWS else 1)

    def visible_rows(self, most: int) -> Rows:
        """Some of the training rows that lie within the sweep."""
        rows = self.inputs.rows
        x = encoded(rows)[self.name]
        inside = (x >= self.x.min()) & (x <= self.x.max())
        return some(rows[np.flatnonzero(inside)], most)

    def places(self, rows: Rows) -> Array:
        """Where rows go along the axis."""
        if self.is_numeric:
            return self.inputs.shown(self.name, rows.numbers[self.name])
        jitter = np.random.default_rng(SEED).uniform(*BESIDE_INTERVAL, len(rows))
        return rows.codes[self.name] + jitter

    def rug(self, ax: Axes) -> None:
        """Mark where the data lie, along the foot of the axes."""
        if self.is_numeric:
            x = self.places(self.visible_rows(MOST_RUG_MARKS))
            ax.plot(x, np.full(len(x), 0.015), "|", color=INK, alpha=0.25, transform=ax.get_xaxis_transform())
