"""Predictions along one input at a time: the curve with its data, and the effects of many inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from gpost.data.expressions import plain_name
from gpost.data.rows import Rows
from gpost.errors import GpostError, unknown
from gpost.plots.canvas import (
    GREY,
    INK,
    MOST_PANELS,
    dots,
    legend,
    name_ticks,
    note_left_out,
    panel,
    panels,
    plain,
    returned,
    title,
)
from gpost.plots.inputs import MOST_DOTS, SEED, Fits, Fitted, Inputs, by_name, some
from gpost.spec.base import Array
from gpost.spec.likelihoods import Gaussian, StudentTNoise
from gpost.spec.terms import GP

MOST_CURVES = 10  # as many as there are colours
WIDE = 7.5, 4.2


@dataclass(frozen=True)
class Sweep:
    """Values of one input, repeated for some levels of `by`."""

    inputs: Inputs
    name: str
    x: Array
    by: str | None = None

    @classmethod
    def along(
        cls,
        inputs: Inputs,
        name: str,
        by: str | None = None,
        limits: Any = None,
        term: str | None = None,
        points: tuple[int, int] = (150, 1500),
    ) -> "Sweep":
        """`points` bounds the size of a grid that follows the shortest lengthscale."""
        if name not in inputs.columns:
            return cls(inputs, name, np.arange(len(inputs.levels[name])), by)
        low, high = limits or inputs.limits(name)
        if inputs.encoding.source(name) in inputs.levelled:
            seen = np.unique(inputs.rows.numbers[name])
            return cls(inputs, name, seen[(seen >= low) & (seen <= high)][-points[1] :], by)
        size = np.clip(6 * abs(high - low) / inputs.scales(name, term)[0], *points)
        return cls(inputs, name, np.linspace(low, high, int(size)), by)

    @property
    def codes(self) -> Array:
        return self.inputs.commonest(self.by, MOST_CURVES) if self.by else np.zeros(1, int)

    @property
    def varied(self) -> dict[str, Array]:
        codes = self.codes
        return ({self.by: codes.repeat(len(self.x))} if self.by else {}) | {self.name: np.tile(self.x, len(codes))}

    @property
    def terms(self) -> list[str]:
        return self.inputs.terms(self.name, self.by)

    def curves(self, values: Array) -> Array:
        """(row) or (row, class) as (curve, point)."""
        return values.reshape(len(self.codes), len(self.x), -1).swapaxes(1, 2).reshape(-1, len(self.x))

    def bands(self, fit: Fitted, quantity: str, level: float) -> list[Array]:
        """The mean, lower and upper, as `draw` takes them."""
        result = fit.predict(self.inputs.frame(self.varied), quantity, level, terms=self.terms)
        return [result.mean, result.lower, result.upper]

    def new_observation(self, fit: Fitted, level: float) -> list[Array]:
        """The edges of its band. It comes from a new level of each pooled group, whose effect adds as a normal."""
        mean, lower, upper = self.bands(fit, "response", level)
        inputs = self.inputs
        rows = inputs.read_inputs(inputs.frame(self.varied))[0]
        slots = inputs.posterior.assembly.parameters.slots
        variance = np.zeros(len(rows))
        for group in inputs.pooled(self.name, self.by):
            if group in inputs.posterior.model.terms:  # and not in the model of the noise
                amplitude = inputs.posterior.values[:, slots[f"{group.name}.amplitude"]]
                variance += np.mean(amplitude**2) * (rows.numbers[group.by] ** 2 if group.by else 1)
        reach = ndtri((1 + level) / 2) * np.sqrt(variance)
        return [mean - np.hypot(mean - lower, reach), mean + np.hypot(upper - mean, reach)]

    def draw(self, ax: Any, bands: Any, name: str = "", colour: int = 0) -> dict[str, Any]:
        """Returns the entries for a legend, one for each curve."""
        inputs, entries = self.inputs, {}
        levels = [inputs.levels[self.by][code] for code in self.codes] if self.by else [""]
        classes = inputs.encoding.labels if bands[0].ndim == 2 else [""]
        labels = [", ".join(filter(None, map(str, (name, level, each)))) for level in levels for each in classes]
        x = inputs.shown(self.name, self.x)
        for place, (label, mean, lower, upper) in enumerate(zip(labels, *map(self.curves, bands), strict=True)):
            shade = f"C{colour + place}"
            if self.name in inputs.columns:
                ax.fill_between(x, lower, upper, color=shade, alpha=0.25 if len(labels) < 4 else 0.12, linewidth=0)
                (entries[label],) = ax.plot(x, mean, color=shade, linewidth=1.8 if len(x) < 600 else 1, zorder=3)
            else:
                shifted = x + 0.5 * ((place + 0.5) / len(labels) - 0.5)
                ax.vlines(shifted, lower, upper, color=shade, linewidth=1.5 if len(x) < 50 else 0.5)
                (entries[label],) = ax.plot(shifted, mean, "o", color=shade, markersize=5 if len(x) < 50 else 2)
        if self.name not in inputs.columns:
            name_ticks(ax, inputs.levels[self.name])
        inputs.label_axis(ax.xaxis, self.name)
        return entries

    def legend(self, ax: Any, entries: Mapping[str, Any]) -> None:
        heading = self.by and plain_name(self.by)
        total = len(self.inputs.levels[self.by]) if self.by else 0
        heading = f"{heading} ({MOST_CURVES} of {total})" if total > MOST_CURVES else heading
        legend(ax, {label: each for label, each in entries.items() if label}, heading, ncols=1 + (len(entries) > 6))

    def visible(self, most: int) -> Rows:
        """Some of the training rows that lie within the sweep."""
        x = ((rows := self.inputs.rows).codes | rows.numbers)[self.name]
        return some(rows[np.flatnonzero((x >= self.x.min()) & (x <= self.x.max()))], most)

    def places(self, rows: Rows) -> Array:
        if self.name in self.inputs.columns:
            return self.inputs.shown(self.name, rows.numbers[self.name])
        return rows.codes[self.name] + np.random.default_rng(SEED).uniform(0.08, 0.3, len(rows))  # beside the interval

    def rug(self, ax: Any) -> None:
        """Marks where the data lie."""
        if self.name in self.inputs.columns:
            x = self.places(self.visible(500))
            ax.plot(x, np.full(len(x), 0.015), "|", color=INK, alpha=0.25, transform=ax.get_xaxis_transform())


def split_by(inputs: Inputs, name: str, by: Any = "auto") -> str | None:
    """The column whose levels each get a curve: a GP's own, or else the only one if it has few levels."""
    source = inputs.encoding.source
    choices = {source(each): each for each in inputs.factors() if source(each) != source(name)}
    if by is None:
        return None
    if by != "auto":
        if source(str(by)) not in choices:
            raise unknown("column of levels", by, choices)
        return choices[source(str(by))]
    free = [each for column, each in choices.items() if column not in inputs.at]
    splits = [source(term.by) for term in inputs.posterior.model.terms if isinstance(term, GP) and term.by]
    own = [choices[column] for column in splits if choices.get(column) in free]
    few = len(free) == 1 and len(inputs.levels[free[0]]) <= 6 and not inputs.posterior.assembly.categorical
    return own[0] if own else free[0] if few else None


def curve(
    fits: Fits,
    ax: Any = None,
    *,
    x: str | None = None,
    by: Any = "auto",
    quantity: str = "mean",
    level: float = 0.9,
    limits: Any = None,
    at: Mapping[str, Any] | None = None,
    data: bool = True,
    paths: int = 0,
    test: Any = None,
    truth: Any = None,
) -> Any:
    """The posterior mean and band along one input, over the data. A dict of fits is overlaid.

    Args:
        x: the input. By default, the first.
        by: a column whose levels each get a curve, or None.
        quantity: the `kind` of `predict`.
        limits: (low, high), which may reach beyond the data.
        at: values for the other inputs. By default, their medians and commonest levels, and no Group's effect.
        paths: how many joint draws to add as thin lines.
        test: (X, y) of held-out rows, to add as crosses.
        truth: (X, values) of a known curve.
    """
    named, drawn, entries = by_name(fits), [], dict[str, Any]()
    for name, fit in named.items():
        inputs = Inputs(fit, at)
        x = inputs.check([*inputs.everything(), *inputs.columns][0] if x is None else x)
        ends = inputs.limits(x, limits) if x in inputs.columns else None
        sweep = Sweep.along(inputs, x, split_by(inputs, x, by), ends)
        drawn.append((name, fit, sweep, sweep.bands(fit, quantity, level)))
    ax = panel(ax, WIDE)
    for name, fit, sweep, bands in drawn:
        first = len(entries)
        entries |= sweep.draw(ax, bands, name, first)
        frame = sweep.inputs.frame(sweep.varied)
        for path in fit.sample(frame, paths, quantity, terms=sweep.terms, seed=SEED) if paths != 0 else ():
            for place, values in enumerate(sweep.curves(path)):
                ax.plot(
                    sweep.inputs.shown(sweep.name, sweep.x),
                    values,
                    color=f"C{first + place}",
                    alpha=0.35,
                    linewidth=0.6,
                )
    _, fit, sweep, _ = drawn[0]
    alone, inputs, likelihood = len(entries) == 1, sweep.inputs, fit.posterior.model.likelihood
    noisy = isinstance(likelihood, Gaussian | StudentTNoise) and not likelihood.known
    if alone and x in inputs.columns:
        entries = {f"mean, {100 * level:g}% band": next(iter(entries.values()))}
        if noisy and quantity == "mean":
            edges = inputs.shown(sweep.name, sweep.x), *sweep.new_observation(fit, level)
            entries["band of a new observation"] = ax.fill_between(*edges, color="C0", alpha=0.1, linewidth=0)
    if truth is not None:
        rows, values = read_truth(inputs, truth)
        order = np.argsort(places := sweep.places(rows))
        (entries["truth"],) = ax.plot(places[order], values[order], color=INK, linestyle="--", linewidth=1.2, zorder=4)
    if data:
        _scatter(ax, sweep, quantity, len(named) == 1)
    if test is not None and (heights := inputs.observed(rows := some(inputs.read(*test)), quantity)) is not None:
        style = dots(len(rows)) | {"linewidths": 0.8, "marker": "x"}
        entries["held out"] = ax.scatter(sweep.places(rows), heights, color="C3", **style)
    if limits is not None and ends:
        ax.set_xlim(inputs.shown(sweep.name, np.array(ends)))
    ax.set_ylabel(plain(inputs.quantity_label(quantity)))
    if held := inputs.held(sweep.name, sweep.by):
        title(ax, held)
    sweep.legend(ax, entries)
    return ax


def read_truth(inputs: Inputs, truth: Any) -> tuple[Rows, Array]:
    if len(truth) != 2 or np.shape(truth[1]) != (len((found := inputs.read_inputs(truth[0]))[1]),):
        raise GpostError("truth must be (X, values), with one value for each row of X.")
    return found[0], np.asarray(truth[1], dtype=float)[found[1]]


def _scatter(ax: Any, sweep: Sweep, quantity: str, coloured: bool) -> None:
    inputs, rows = sweep.inputs, sweep.visible(MOST_DOTS)
    if (heights := inputs.observed(rows, quantity)) is None:
        return sweep.rug(ax)
    x, style = sweep.places(rows), dots(len(rows))
    if inputs.posterior.assembly.categorical:  # a row of marks for each class, above the probabilities
        for code in range(len(inputs.encoding.labels)):
            own = x[rows.y == code]
            ax.plot(own, np.full(len(own), 1.04 + 0.03 * code), "|", color=f"C{code}" if coloured else GREY, alpha=0.6)
    elif sweep.by:
        for place, code in enumerate(sweep.codes):
            own = rows.codes[sweep.by] == code
            ax.scatter(x[own], heights[own], color=f"C{place}" if coloured else INK, **style)
    else:
        ax.scatter(x, heights, color=INK, **style)


def _bands_together(fit: Fitted, sweeps: list[Sweep], quantity: str, level: float) -> list[Array]:
    """The bands of each sweep. Those with the same terms go in one call, which shares each draw's factorisation."""
    bands: dict[int, Array] = {}
    for terms in dict.fromkeys(tuple(sweep.terms) for sweep in sweeps):
        alike = {place: sweep for place, sweep in enumerate(sweeps) if tuple(sweep.terms) == terms}
        frames = [sweep.inputs.frame(sweep.varied) for sweep in alike.values()]
        whole = {name: [value for frame in frames for value in frame[name]] for name in frames[0]}
        result = fit.predict(whole, quantity, level, terms=terms)
        cuts = np.cumsum([len(sweep.x) for sweep in alike.values()])[:-1]
        pieces = np.split(np.array([result.mean, result.lower, result.upper]), cuts, axis=1)
        bands.update(zip(alike, pieces, strict=True))
    return [bands[place] for place in range(len(sweeps))]


def effects(
    fit: Fitted,
    ax: Any = None,
    *,
    inputs: Any = None,
    quantity: str = "mean",
    level: float = 0.9,
    at: Mapping[str, Any] | None = None,
) -> Any:
    """A panel for each of `inputs`, with the others held `at` given or typical values. By default, strongest first."""
    table = Inputs(fit, at)
    names = [inputs] if isinstance(inputs, str) else inputs or table.everything() or table.columns
    sweeps = [Sweep.along(table, table.check(name), points=(40, 300)) for name in names]
    found = list(zip(sweeps, _bands_together(fit, sweeps, quantity, level), strict=True))
    if inputs is None:
        found = sorted(found, key=lambda pair: -(np.fmax.reduce(pair[1][0]) - np.fmin.reduce(pair[1][0])).max())[
            :MOST_PANELS
        ]
    axes = panels(ax, len(found), (2.9, 2.4) if found[1:] else WIDE)
    low, high = min(bands[1].min() for _, bands in found), max(bands[2].max() for _, bands in found)
    for each, (sweep, bands) in zip(axes, found, strict=True):
        entries = sweep.draw(each, bands)
        sweep.rug(each)
        each.set_ylim(low - 0.08 * (high - low), high + 0.04 * (high - low))
        if not (place := each.get_subplotspec()) or place.is_first_col():
            each.set_ylabel(plain(table.quantity_label(quantity), 32))
        if each is axes[0]:
            sweep.legend(each, entries)
    note_left_out(axes, len(sweeps), "strongest", "inputs")
    return returned(axes)
