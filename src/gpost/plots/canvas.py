"""Axes to draw on, and users' text made safe for them. Matplotlib is imported only when something is drawn."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpost.errors import GpostError
from gpost.spec.base import Array

INK, GREY = "#222222", "#888888"
MOST_PANELS = 16


def plain(text: object, width: int = 48) -> str:
    """Text that Matplotlib shows as it is, on one line, and never reads as mathematics."""
    from matplotlib import rcParams

    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    line = line if len(line) <= width else f"{line[: width - 13]}…{line[-12:]}"
    return line.replace("$", r"\$") if rcParams["text.parse_math"] else line


def is_one_axes(ax: Any) -> bool:
    return hasattr(ax, "plot")


def panels(ax: Any, number: int, size: tuple[float, float] = (3.4, 2.6), columns: int = 0, **settings: Any) -> Array:
    """`number` axes in a flat array.

    `ax` is that many axes, a figure or subfigure to fill, a function that makes a figure, or None for pyplot's.
    """
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure
    columns = min(columns or (3 if number in (5, 6, 9) else 4), number)
    rows = -(-number // columns)
    if callable(ax):
        ax = ax(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
        ax.get_layout_engine().set(h_pad=0.08, w_pad=0.08)
    if hasattr(ax, "add_subplot"):
        spare = columns == 2 and number % 2  # the first panel takes a whole row, to leave no gap
        places = [(1, 1 + spare), *range(2 + spare, number + 1 + spare)]
        axes = np.array([ax.add_subplot(rows, columns, place, **settings) for place in places])
        for each in axes:
            each.spines[["top", "right"]].set_visible(False)
        return axes
    axes = np.array(ax, dtype=object).ravel()
    if len(axes) < number or not all(map(is_one_axes, axes)):
        raise GpostError(f"This picture has {number} panel(s). As `ax`, pass that many axes, a figure, or nothing.")
    return axes[:number]


def panel(ax: Any, size: tuple[float, float] = (4.6, 4.0), **settings: Any) -> Any:
    return panels(ax, 1, size, **settings)[0]


def returned(axes: Array) -> Any:
    return axes[0] if len(axes) == 1 else axes


def note_left_out(axes: Array, total: int, which: str, option: str) -> None:
    if total > len(axes):
        text = f"The {which} {len(axes)} of {total}. Choose others with {option}=."
        axes[0].figure.supxlabel(text, fontsize="small", color=GREY)


def legend(ax: Any, entries: Mapping[Any, Any], title: str | None = None, **settings: Any) -> None:
    """A legend of {label: artist}. The labels go in afterwards, as Matplotlib drops those that start with "_"."""
    if entries:
        style = {"fontsize": "small", "title_fontsize": "small", "framealpha": 0.85, "edgecolor": "none"} | settings
        box = ax.legend(list(entries.values()), ["-"] * len(entries), title=title and plain(title), **style)
        for text, label in zip(box.get_texts(), entries, strict=True):
            text.set_text(plain(label))


def title(ax: Any, text: object) -> None:
    ax.set_title(plain(text), fontsize="medium")


def name_ticks(ax: Any, labels: Any) -> None:
    """A tick for each label, at 0, 1, 2 and so on, thinned and turned where they would collide."""
    places = range(0, len(labels), -(-len(labels) // 20))
    texts = [plain(labels[place], 24) for place in places]
    crowded = len(texts) * max(map(len, texts)) > 32
    turned = {"rotation": 60, "ha": "right", "rotation_mode": "anchor", "fontsize": "small"}
    ax.set_xticks(places, texts, **turned if crowded else {})
    ax.set_xlim(-0.6, len(labels) - 0.4)


def dots(rows: int) -> dict[str, Any]:
    """The style of a scatter: the more rows, the smaller and fainter."""
    size, alpha = np.interp(np.log10(max(rows, 1)), [1.7, 3.5], [16, 3]), np.interp(rows, [50, 2000], [0.75, 0.3])
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": rows > 1000}


def diagonal(ax: Any) -> None:
    """Equal limits on both axes, and the line y = x."""
    low, high = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.axline((low, low), (high, high), color=GREY, linewidth=1, linestyle="--", zorder=1)
    ax.set(xlim=(low, high), ylim=(low, high))
