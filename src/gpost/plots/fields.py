"""Predictions over two inputs: maps of the mean and sd, and surfaces in three dimensions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpost.data.expressions import plain_name
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.plots.canvas import GREY, INK, dots, is_one_axes, legend, panel, panels, plain, returned, title
from gpost.plots.curves import read_truth, split_by
from gpost.plots.inputs import SEED, Fitted, Inputs, some
from gpost.spec.base import Array, count, is_sequence

MOST_LEVELS = 4
MAP = 4.9, 3.8


@dataclass(frozen=True)
class Plane:
    """A grid over two inputs."""

    inputs: Inputs
    names: tuple[str, str]
    grid: tuple[Array, ...]

    @classmethod
    def over(cls, inputs: Inputs, names: Any, limits: Any, points: int | None, margin: float = 0.06) -> "Plane":
        names = inputs.varying()[:2] if names is None else names
        if not is_sequence(names) or len(set(names)) != 2:
            raise GpostError(f"This picture needs two numeric inputs, but has {names!r}. For one, use 'curve'.")
        pairs = limits if is_sequence(limits) and len(limits) == 2 and is_sequence(limits[0]) else (limits, limits)
        names = [inputs.check(name, numeric=True) for name in names]
        axes = []
        for name, pair in zip(names, pairs, strict=True):
            low, high = inputs.limits(name, pair, margin)
            size = np.clip(3 * abs(high - low) / inputs.scales(name)[0], 40, 80) if points is None else points
            axes.append(np.linspace(low, high, count(int(size) if points is None else size, "points", 2)))
        return cls(inputs, tuple(names), np.meshgrid(*axes))

    @property
    def varied(self) -> dict[str, Array]:
        return {name: each.ravel() for name, each in zip(self.names, self.grid, strict=True)}

    @property
    def shown(self) -> list[Array]:
        return [self.inputs.shown(name, each) for name, each in zip(self.names, self.grid, strict=True)]

    def places(self, rows: Rows) -> list[Array]:
        return [self.inputs.shown(name, rows.numbers[name]) for name in self.names]

    def layers(self, by: str | None) -> list[tuple[str, dict[str, Array], Rows]]:
        """For each level of `by` that gets a map: a heading, the inputs of the grid, and the data."""
        rows = self.inputs.rows
        if by is None:
            return [("", self.varied, some(rows))]
        return [
            (
                f", {plain_name(by)} = {self.inputs.levels[by][code]}",
                self.varied | {by: np.full(self.grid[0].size, code)},
                some(rows[np.flatnonzero(rows.codes[by] == code)]),
            )
            for code in self.inputs.commonest(by, MOST_LEVELS)
        ]

    def paint(self, ax: Any, values: Array, colours: str, low: float, high: float) -> Any:
        """Filled contours with a colour bar."""
        from matplotlib.ticker import MaxNLocator

        levels = np.asarray(MaxNLocator(20).tick_values(low, high))
        filled = ax.contourf(*self.shown, values.reshape(self.grid[0].shape), levels, cmap=colours)
        ax.figure.colorbar(filled, ax=ax, ticks=MaxNLocator(6), pad=0.02).outline.set_visible(False)
        self.frame(ax)
        return filled

    def paint_classes(self, ax: Any, scores: Array) -> None:
        """The leading class's colour, paler where its lead is small."""
        from matplotlib.colors import to_rgba_array

        ordered, labels = np.sort(scores, axis=1), self.inputs.encoding.labels
        lead, colours = ordered[:, -1] - ordered[:, -2], to_rgba_array([f"C{code}" for code in range(len(labels))])
        image = 1 - (1 - colours[scores.argmax(1), :3]) * 0.6 * lead[:, None] / max(lead.max(), 1)
        ax.pcolormesh(*self.shown, image.reshape(*self.grid[0].shape, 3), shading="gouraud", rasterized=True)
        legend(ax, {label: ax.scatter([], [], color=each) for label, each in zip(labels, colours, strict=True)})
        self.frame(ax)

    def frame(self, ax: Any) -> None:
        x, y = self.shown
        ax.set(xlim=(x[0, 0], x[-1, -1]), ylim=(y[0, 0], y[-1, -1]))
        self.inputs.label_axis(ax.xaxis, self.names[0])
        self.inputs.label_axis(ax.yaxis, self.names[1])


def maps(
    fit: Fitted,
    ax: Any = None,
    *,
    inputs: Any = None,
    by: Any = "auto",
    quantity: str = "mean",
    limits: Any = None,
    points: int | None = None,
    at: Mapping[str, Any] | None = None,
    data: bool = True,
) -> Any:
    """Maps of the posterior mean and sd over two `inputs`, with the data. On a single `ax`, the mean alone.

    `limits` is (low, high) for both inputs, or one such pair for each. The rest is as for `curve`.
    """
    table = Inputs(fit, at)
    plane, label = Plane.over(table, inputs, limits, points), table.quantity_label(quantity)
    by = split_by(table, "", by)
    layers, held = plane.layers(by)[: 1 if is_one_axes(ax) else None], table.held(*plane.names, by)
    terms = table.terms(*plane.names, by)
    results = [fit.predict(table.frame(varied), quantity, terms=terms) for _, varied, _ in layers]
    axes = panels(ax, 1 if is_one_axes(ax) else 2 * len(layers), MAP, columns=2)
    probability = bool(table.encoding.labels) and quantity != "latent"
    means = np.ma.masked_invalid([each.mean for each in results])  # one that a few draws would decide is left blank
    widest = np.nan_to_num([each.sd for each in results]).max()
    scale = ("RdBu_r", 0, 1) if probability else ("viridis", means.min(), means.max())
    for place, ((heading, _, rows), result) in enumerate(zip(layers, results, strict=True)):
        left, sd, observed = axes[2 * place], result.sd, table.observed(rows, quantity)
        colours: dict[str, Any] = {"color": INK}
        if result.mean.ndim == 2:
            plane.paint_classes(left, result.mean)
            sd, colours = sd[np.arange(len(sd)), result.mean.argmax(1)], {"c": [f"C{int(code)}" for code in rows.y]}
            title(left, f"most probable {table.encoding.response}{heading}")
        else:
            filled = plane.paint(left, result.mean, *scale)
            colours = colours if observed is None else {"c": observed, "cmap": filled.cmap, "norm": filled.norm}
            title(left, f"mean of {label}{heading}")
        if held:
            left.set_title(f"{left.get_title()}\n{plain(held)}", fontsize="medium")
        style = dots(len(rows))
        marked = style | {"s": 2 * style["s"], "alpha": 1, "linewidths": style["s"] / 20, "edgecolors": "white"}
        if data:
            left.scatter(*plane.places(rows), **colours, **marked)
        for right in axes[2 * place + 1 : 2 * place + 2]:
            plane.paint(right, sd, "Purples", 0, widest)
            title(right, f"sd of {'its probability' if result.mean.ndim == 2 else label}{heading}")
            if data:
                right.scatter(*plane.places(rows), **colours | marked if probability else style | {"color": INK})
    return returned(axes)


def surface(
    fit: Fitted,
    ax: Any = None,
    *,
    inputs: Any = None,
    quantity: str = "mean",
    level: float = 0.8,
    limits: Any = None,
    points: int = 25,
    at: Mapping[str, Any] | None = None,
    data: bool = True,
    paths: int = 8,
    test: Any = None,
    truth: Any = None,
) -> Any:
    """Joint draws as wireframes over the posterior mean, or over `truth`, with bands along the edges.

    The box on the floor holds the training rows. The options are those of `curve` and `maps`.
    """
    from matplotlib.dates import date2num
    from mpl_toolkits.mplot3d.art3d import Poly3DCollection

    table = Inputs(fit, at)
    if fit.posterior.assembly.categorical:
        raise GpostError("A Categorical fit has no single surface. Use 'maps'.")
    plane, entries = Plane.over(table, inputs, limits, points, margin=0), {}
    frame, shape = table.frame(plane.varied), plane.grid[0].shape
    terms = table.terms(*plane.names)
    result = fit.predict(frame, quantity, level, terms=terms)
    ax = panel(ax, (6.5, 5.5), projection="3d")
    if ax.name != "3d":
        raise GpostError("A surface needs 3-D axes. Make them with projection='3d', or leave `ax` out.")
    ax.computed_zorder = False  # Matplotlib's own depth order would hide whole layers

    def flat(values: list[Array]) -> list[Array]:
        return [date2num(each) if each.dtype.kind == "M" else each for each in values]

    x, y = flat(plane.shown)
    where, heights = [x.ravel(), y.ravel()], result.mean
    if truth is not None:
        rows, heights = read_truth(table, truth)
        where = flat(plane.places(rows))
    sheet = ax.plot_trisurf(*where, heights, color="#dddddd", alpha=0.55, linewidth=0, zorder=1)
    entries["mean" if truth is None else "truth"] = ax.plot([], [], [], color="#bbbbbb", linewidth=6)[0]
    sheet.set_rasterized(True)
    for path in fit.sample(frame, paths, quantity, terms=terms, seed=SEED) if paths != 0 else ():
        style = {"rcount": 9, "ccount": 9, "color": "C0", "linewidth": 0.5, "alpha": 0.45, "zorder": 3}
        entries["draws"] = ax.plot_wireframe(x, y, path.reshape(shape), **style)
    lower, upper = (np.stack([x, y, each.reshape(shape)], -1) for each in (result.lower, result.upper))
    walls = [np.r_[lower[edge], upper[edge][::-1]] for edge in (0, -1, np.s_[:, 0], np.s_[:, -1])]
    ax.add_collection3d(Poly3DCollection(walls, facecolor="C1", alpha=0.45, linewidth=0, zorder=4))
    entries[f"{100 * level:g}% band"] = ax.plot([], [], [], color="C1", alpha=0.45, linewidth=6)[0]
    marks = [("training rows", table.rows, INK)] if data else []
    for name, rows, colour in marks + ([("held out", table.read(*test), "C3")] if test is not None else []):
        if (observed := table.observed(rows := some(rows), quantity)) is not None:
            style = dots(4 * len(rows)) | {"color": colour, "depthshade": False, "zorder": 2}
            entries[name] = ax.scatter(*flat(plane.places(rows)), observed, **style)
    (left, right), (front, back) = flat([table.shown(name, np.array(table.limits(name))) for name in plane.names])
    floor, ceiling = ax.get_zlim()
    corners = [left, right, right, left, left], [front, front, back, back, front], floor
    (entries["training box"],) = ax.plot(*corners, color=GREY, linestyle="--", linewidth=1, zorder=0)
    ax.set(zlim=(floor, ceiling), zlabel=plain(table.quantity_label(quantity)))
    ax.set_box_aspect((4, 4, 3), zoom=0.92)
    for axis, name in zip((ax.xaxis, ax.yaxis), plane.names, strict=True):
        table.label_axis(axis, name)
    legend(ax, entries, table.held(*plane.names) or None, loc="upper center", ncols=3)
    return ax
