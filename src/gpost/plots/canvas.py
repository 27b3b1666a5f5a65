"""Axes to draw on, and users' text made safe for them. Matplotlib is imported only when something is drawn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import ceil
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpost.errors import GpostError
from gpost.spec.base import Array

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.container import Container
    from matplotlib.figure import Figure, FigureBase

# Where to draw: enough axes, a figure or subfigure to fill, a function that makes a figure, or None for pyplot's.
type Target = "Axes | Sequence[Axes] | Array | FigureBase | Callable[..., Figure] | None"
type Drawn = "Axes | Array"  # one axes, or a flat array of several
type Legend = "dict[str, Artist | Container]"
type Style = dict[str, Any]  # keyword arguments for Matplotlib


class Size(NamedTuple):
    """Of one panel, in inches."""

    width: float
    height: float


SMALL = Size(2.9, 2.4)  # one of many
SQUARE = Size(4.6, 4.0)  # with its labels, for axes that share a scale
WIDE = Size(7.5, 4.2)  # a curve on its own

INK = "#222222"
GREY = "#888888"
HELD_OUT = "C3"  # red, in the default cycle

MOST_PANELS = 16  # four rows of four fill a page
PANEL_PADDING = 0.08  # inches
LINE_LETTERS = 48  # of a title or a label, which fit over a panel
KEPT_ENDING = 12  # letters of a shortened name, since long names often differ only at the end
MOST_TICKS = 20  # named ones, which fit a small panel when turned
MOST_LEVEL_LETTERS = 32  # in all the ticks' names, before they are turned
MOST_VECTOR_DOTS = 1000  # more would make a PDF or SVG large and slow


def colour(place: int) -> str:
    """A colour of the user's own cycle."""
    return f"C{place}"


def percent(level: float) -> str:
    return f"{100 * level:g}%"


def plain(text: object, width: int = LINE_LETTERS) -> str:
    """Text that Matplotlib shows as it is, on one line, and never reads as mathematics."""
    from matplotlib import rcParams

    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    if len(line) > width:
        line = f"{line[: width - KEPT_ENDING - 1]}…{line[-KEPT_ENDING:]}"
    return line.replace("$", r"\$") if rcParams["text.parse_math"] else line


def is_one_axes(target: object) -> bool:
    from matplotlib.axes import Axes

    return isinstance(target, Axes)


def panels(target: Target, number: int, size: Size, columns: int | None = None, projection: str | None = None) -> Array:
    """`number` axes in a flat array. `size` applies only to a new figure."""
    from matplotlib.figure import FigureBase

    if columns is None:
        columns = 3 if number in (5, 6, 9) else 4  # whichever leaves fewer gaps
    columns = min(columns, number)
    rows = ceil(number / columns)
    if target is None:
        from matplotlib import pyplot

        target = pyplot.figure
    if callable(target):
        target = target(figsize=(size.width * columns, size.height * rows), layout="constrained")
        target.set_layout_engine("constrained", h_pad=PANEL_PADDING, w_pad=PANEL_PADDING)
    if isinstance(target, FigureBase):
        return _fill(target, number, rows, columns, projection)
    axes = np.array(target, dtype=object).ravel()
    if len(axes) < number or not all(map(is_one_axes, axes)):
        raise GpostError(f"This picture has {number} panel(s). As `ax`, pass that many axes, a figure, or nothing.")
    return axes[:number]


def _fill(figure: FigureBase, number: int, rows: int, columns: int, projection: str | None) -> Array:
    """Add the axes row by row. Of an odd number in two columns, the first takes a whole row, to leave no gap."""
    first_width = 2 if columns == 2 and number % 2 else 1
    places = [(1, first_width), *range(first_width + 1, first_width + number)]
    axes = np.array([figure.add_subplot(rows, columns, place, projection=projection) for place in places])
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return axes


def panel(target: Target, size: Size = SQUARE, projection: str | None = None) -> Axes:
    return panels(target, 1, size, projection=projection)[0]


def returned(axes: Array) -> Drawn:
    """What a picture gives back: one axes alone, and several in their array."""
    return axes[0] if len(axes) == 1 else axes


def note_left_out(axes: Array, total: int, which: str, option: str) -> None:
    """Say so if there are fewer panels than things to draw, and name the option that chooses them."""
    if total > len(axes):
        text = f"The {which} {len(axes)} of {total}. Choose others with {option}=."
        axes[0].figure.supxlabel(text, fontsize="small", color=GREY)


def legend(ax: Axes, entries: Legend, heading: str | None = None, loc: str | None = None, columns: int = 1) -> None:
    """A legend of the entries that have a label."""
    labelled = {label: artist for label, artist in entries.items() if label}
    if not labelled:
        return
    style: Style = {"fontsize": "small", "title_fontsize": "small", "framealpha": 0.85, "edgecolor": "none"}
    style |= {"title": heading and plain(heading), "loc": loc, "ncols": columns}
    # The labels go in afterwards, as Matplotlib drops those that start with "_".
    box = ax.legend(list(labelled.values()), ["-"] * len(labelled), **style)
    for text, label in zip(box.get_texts(), labelled, strict=True):
        text.set_text(plain(label))


def title(ax: Axes, *lines: object, width: int = LINE_LETTERS) -> None:
    """A title of those lines that are not empty."""
    ax.set_title("\n".join(plain(line, width) for line in lines if line), fontsize="medium")


def clauses(text: str, width: int = LINE_LETTERS) -> list[str]:
    """The text as lines for a title, broken at its commas."""
    lines: list[str] = []
    for clause in text.split(", "):
        if lines and len(lines[-1]) + len(clause) + 3 <= width:
            lines[-1] += f", {clause}"
        else:
            lines.append(clause)
    return [f"{line}," for line in lines[:-1]] + lines[-1:]


def name_ticks(ax: Axes, labels: Sequence[object]) -> None:
    """A tick for each label, at 0, 1, 2 and so on, thinned and turned where they would collide."""
    places = range(0, len(labels), ceil(len(labels) / MOST_TICKS))
    texts = [plain(labels[place], width=24) for place in places]
    if len(texts) * max(map(len, texts)) > MOST_LEVEL_LETTERS:
        ax.set_xticks(places, texts, rotation=60, ha="right", rotation_mode="anchor", fontsize="small")
    else:
        ax.set_xticks(places, texts)
    margin = 0.6
    ax.set_xlim(-margin, len(labels) - 1 + margin)


def dots(rows: int) -> Style:
    """The style of a scatter: from about 50 rows to a few thousand, the dots grow smaller and fainter."""
    area = np.interp(np.log10(max(rows, 1)), [1.7, 3.5], [16, 3])
    alpha = np.interp(rows, [50, 2000], [0.75, 0.3])
    return {"s": area, "alpha": alpha, "linewidths": 0, "rasterized": rows > MOST_VECTOR_DOTS}


def faint_dots(rows: int) -> Style:
    """The style of a scatter that should not hide what lies under it."""
    return dots(4 * rows)


def diagonal(ax: Axes) -> None:
    """Equal limits on both axes, and the line y = x."""
    left, right = ax.get_xlim()
    bottom, top = ax.get_ylim()
    low = min(left, bottom)
    high = max(right, top)
    ax.axline((low, low), (high, high), color=GREY, linewidth=1, linestyle="--", zorder=1)
    ax.set(xlim=(low, high), ylim=(low, high))
