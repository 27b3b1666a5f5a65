"""Predictions against observations: on held-out rows `X` and `y` if given, and otherwise on the training rows."""

from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtri

from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.plots.canvas import GREY, INK, diagonal, dots, legend, name_ticks, panel, plain, title
from gpost.plots.inputs import SEED, Fits, Fitted, Frame, Inputs, by_name, some
from gpost.spec.base import Array, count, fraction

MOST_TRAINING_ROWS = 1000
MOST_JOINT_ROWS = 400  # joint draws cost the cube of the rows


def _cases(fit: Fitted, X: Any, y: Any, known: dict[str, Any], most: int | None = None) -> tuple[Frame, Rows]:
    inputs = Inputs(fit)
    if X is None and (y is not None or known):
        raise GpostError(f"{next(iter(known), 'y')!r} is not an option here, or needs the held-out rows `X` too.")
    rows = some(inputs.rows, MOST_TRAINING_ROWS) if X is None else inputs.read(X, y, **known)
    rows = some(rows, most or len(rows))
    return inputs.frame_of(rows), rows


def _heading(X: Any, rows: Rows) -> str:
    return f"{len(rows):,} {'training' if X is None else 'held-out'} rows"


def calibration(fits: Fits, ax: Any = None, *, X: Any = None, y: Any = None, bins: int = 10, **known: Any) -> Any:
    """Stated probabilities against observed frequencies: of the labels, or else of falling in central intervals.

    The bars or the grey band show what chance allows, at 90%. Training rows flatter a fit. A dict is overlaid.
    """
    cases = {name: (fit, *_cases(fit, X, y, known)) for name, fit in by_name(fits).items()}
    ax, lines, bins = panel(ax), {}, count(bins, "bins")
    for place, (name, (fit, frame, rows)) in enumerate(cases.items()):
        if fit.posterior.encoding.labels:
            lines[name] = _reliability(ax, fit.predict(frame).mean, rows.y, bins, f"C{place}")
            ax.set(xlabel="predicted probability", ylabel="observed frequency")
            continue
        result = fit.predict(frame, "response", **rows.known)
        above = result.exceeds(rows.y)
        if fit.posterior.model.likelihood.discrete:  # a count takes a random place within its own probability
            above += np.random.default_rng(SEED).random(len(rows)) * (result.exceeds(rows.y - 1) - above)
        stated = np.linspace(0, 1, 101)
        (lines[name],) = ax.plot(stated, (np.abs(2 * above - 1) <= stated[:, None]).mean(1), color=f"C{place}")
        if not place:
            chance = ndtri(0.95) * np.sqrt(stated * (1 - stated) / len(rows))
            ax.fill_between(stated, stated - chance, stated + chance, color=GREY, alpha=0.2, linewidth=0)
        ax.set(xlabel="probability of the central interval", ylabel="share of responses inside")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    diagonal(ax)
    title(ax, f"calibration, {_heading(X, rows)}")
    legend(ax, {name: line for name, line in lines.items() if name}, loc="upper left")
    return ax


def _reliability(ax: Any, p: Array, y: Array, bins: int, colour: str) -> Any:
    """With several classes, every class of every row counts as a forecast."""
    p, happened = (p.ravel(), (y[:, None] == np.arange(p.shape[1])).ravel()) if p.ndim == 2 else (p, y)
    which = np.unique(np.minimum(p * bins, bins - 1).astype(int), return_inverse=True)[1]
    rows, hits, stated = np.bincount(which), np.bincount(which, happened), np.bincount(which, p)
    lower, upper = (betaincinv(hits + 0.5, rows - hits + 0.5, tail) for tail in (0.05, 0.95))  # Jeffreys' interval
    share = hits / rows
    ax.vlines(stated / rows, np.minimum(lower, share), np.maximum(upper, share), color=colour, alpha=0.5)
    return ax.plot(stated / rows, share, "o", color=colour, markersize=5)[0]


def predictive(
    fit: Fitted, ax: Any = None, *, X: Any = None, y: Any = None, n: int = 50, level: float = 0.9, **known: Any
) -> Any:
    """The histogram of the responses, against those of `n` data sets simulated from the posterior."""
    frame, rows = _cases(fit, X, y, known, MOST_JOINT_ROWS)
    encoding, tail = fit.posterior.encoding, (1 - fraction(level, "level")) / 2
    simulated = fit.sample(frame, n, "response", seed=SEED, **rows.known)
    if encoding.labels:
        simulated = np.argmax([simulated == label for label in encoding.labels], axis=0)
        edges = np.arange(len(encoding.labels) + 1) - 0.5
    else:
        low, high = np.quantile(np.r_[np.quantile(simulated, [0.002, 0.998]), rows.y], [0, 1])
        if fit.posterior.model.likelihood.discrete:
            width = np.ceil((high - low + 1) / 20)
            edges = np.arange(np.floor(low), high + width + 0.5, width) - 0.5
        else:
            edges = np.histogram_bin_edges([low, high], int(np.clip(np.sqrt(len(rows)), 6, 20)))
    centres, counts = (edges[1:] + edges[:-1]) / 2, [np.histogram(each, edges)[0] for each in simulated]
    lower, middle, upper = np.quantile(counts, [tail, 0.5, 1 - tail], axis=0)
    ax = panel(ax)
    bars = ax.bar(centres, np.histogram(rows.y, edges)[0], 0.9 * np.diff(edges), color="C0", alpha=0.4)
    marks = ax.errorbar(centres, middle, [middle - lower, upper - middle], fmt="o", color=INK, markersize=3, lw=1)
    if encoding.labels:
        name_ticks(ax, encoding.labels)
    ax.set(xlabel=plain(encoding.response), ylabel="rows", ylim=(0, 1.2 * ax.get_ylim()[1]))
    title(ax, f"predictive check, {_heading(X, rows)}")
    legend(ax, {"observed": bars, f"simulated, {100 * level:g}% range": marks})
    return ax


def predicted(fits: Fits, ax: Any = None, *, X: Any = None, y: Any = None, level: float = 0.9, **known: Any) -> Any:
    """Predicted against true responses, with the RMSE. One fit also gets its intervals; a dict is overlaid."""
    cases = {name: (fit, *_cases(fit, X, y, known)) for name, fit in by_name(fits).items()}
    if any(fit.posterior.encoding.labels for fit, _, _ in cases.values()):
        raise GpostError("Labels have no scale to draw them on. Use 'calibration'.")
    ax, marks = panel(ax), {}
    for place, (name, (fit, frame, rows)) in enumerate(cases.items()):
        result = fit.predict(frame, "response", level, **rows.known)
        label = f"{name}{': ' * bool(name)}RMSE {np.sqrt(np.mean((result.mean - rows.y) ** 2)):.4g}"
        if len(cases) == 1 and len(rows) <= MOST_TRAINING_ROWS:
            ax.vlines(rows.y, result.lower, result.upper, color="C0", alpha=0.12, linewidth=0.8)
        marks[label] = ax.scatter(rows.y, result.mean, color=f"C{place}", **dots(len(rows)))
    response = plain(fit.posterior.encoding.response, 36)
    ax.set(xlabel=f"true {response}", ylabel=f"predicted {response}")
    diagonal(ax)
    title(ax, _heading(X, rows))
    legend(ax, marks, loc="upper left")
    return ax


def agreement(fits: Fits, ax: Any = None, *, X: Any = None, quantity: str = "mean") -> Any:
    """The posterior means of the second of two fits against the first's, at the same rows."""
    if len(named := by_name(fits)) != 2:
        raise GpostError("agreement takes a dict of two fits, as in {'exact': fit_a, 'HSGP': fit_b}.")
    frame = _cases(next(iter(named.values())), None, None, {})[0] if X is None else X
    first, second = (fit.predict(frame, quantity).mean.ravel() for fit in named.values())
    ax = panel(ax)
    ax.scatter(first, second, color="C0", **dots(len(first)))
    for axis, (name, fit) in zip((ax.xaxis, ax.yaxis), named.items(), strict=True):
        axis.set_label_text(plain(f"{Inputs(fit).quantity_label(quantity)}, {name}"))
    diagonal(ax)
    title(ax, f"RMS difference {np.sqrt(np.nanmean((first - second) ** 2)):.2g}")
    return ax
