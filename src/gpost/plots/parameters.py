"""Pictures of the parameters' draws, and of how they were made."""

from typing import Any, NamedTuple

import numpy as np

from gpost.covariance.resources import numerics
from gpost.errors import GpostError, unknown
from gpost.plots.canvas import GREY, INK, MOST_PANELS, legend, note_left_out, panel, panels, returned, title
from gpost.plots.inputs import Fits, Fitted, Inputs, by_name
from gpost.posterior.named import named_draws
from gpost.posterior.summary import entry_names
from gpost.spec.base import Array
from gpost.spec.priors import Prior
from gpost.spec.terms import Group

RANK_BINS = 20


class Entry(NamedTuple):
    parameter: str
    draws: Array  # (chain, draw)
    prior: Prior | None
    by_default: bool


def _entries(fit: Fitted) -> dict[str, Entry]:
    """Each sampled number, under its name in the summary. Group effects are many, and are drawn only if named."""
    record = Inputs(fit).posterior
    groups = {term.name for term in record.model.all_terms if isinstance(term, Group)}
    with numerics():
        named = named_draws(record)
    return {
        label: Entry(name, each.draws[..., place], each.priors[place], name not in groups)
        for name, each in named.items()
        for place, label in enumerate(entry_names(name, each))
        if each.priors[place] or np.ptp(each.draws[..., place]) > 0
    }


def _choose(entries: dict[str, Entry], names: Any, ax: Any) -> list[tuple[str, Any]]:
    """The labels of the chosen entries, each with its axes."""
    labels = [label for label, each in entries.items() if each.by_default] if names is None else []
    for name in [names] if isinstance(names, str) else names or ():
        if not (found := [label for label, each in entries.items() if name in (label, each.parameter)]):
            raise unknown("parameter", name, entries)
        labels += found
    if not labels:
        raise GpostError("No parameter is sampled, so there is none to draw.")
    shown = labels[:MOST_PANELS] if names is None else labels
    axes = panels(ax, len(shown), (2.9, 2.4))
    note_left_out(axes, len(labels), "first", "names")
    return list(zip(shown, axes, strict=True))


def _axes(chosen: list[tuple[str, Any]]) -> Any:
    return returned(np.array([ax for _, ax in chosen]))


def _is_wide(draws: Array) -> bool:
    """Whether a log axis shows the draws better."""
    low, middle, high = np.quantile(draws, [0.005, 0.5, 0.995])
    return bool(draws.min() > 0 and high > 3.5 * middle and middle > 2 * low)


def _density(draws: Array, grid: Array, low: float, high: float) -> Array:
    """A normal kernel estimate with the normal reference width, reflected at the ends of the support."""
    points = np.quantile(draws, (np.arange(1000) + 0.5) / 1000)
    width = 1.06 * (min(draws.std(), (points[750] - points[250]) / 1.34) or draws.std()) * min(draws.size, 2000) ** -0.2
    width = max(width, grid[1] - grid[0])
    mirrored = np.concatenate([points, *(2 * end - points for end in (low, high) if np.isfinite(end))])
    return np.exp(-(((grid[:, None] - mirrored) / width) ** 2) / 2).sum(1) / (1000 * width * np.sqrt(2 * np.pi))


def posterior(fits: Fits, ax: Any = None, *, names: Any = None, prior: bool = True) -> Any:
    """Each parameter's posterior density against its prior's. A dict of fits is overlaid.

    On a log axis, the density is that of the log. `names` chooses parameters, or entries of the summary.
    """
    found = {name: _entries(fit) for name, fit in by_name(fits).items()}
    chosen = _choose({label: each for own in found.values() for label, each in own.items()}, names, ax)
    lines: dict[str, Any] = {}
    for label, each in chosen:
        present = [(f"C{n}", name, own[label]) for n, (name, own) in enumerate(found.items()) if label in own]
        priors = {entry.prior: colour for colour, _, entry in present if entry.prior}
        positive = len(priors) > 0 and all(one.support[0] >= 0 for one in priors)
        logged = positive and _is_wide(np.concatenate([entry.draws.ravel() for _, _, entry in present]))
        forward, back = (np.log, np.exp) if logged else (np.asarray, np.asarray)
        ends = forward([np.quantile(entry.draws, [0.002, 0.998]) for _, _, entry in present])
        margin = 0.15 * np.ptp(ends) or 0.01 * abs(ends.max()) or 1.0
        with np.errstate(all="ignore"):
            supports = forward([entry.prior.support if entry.prior else (-np.inf, np.inf) for _, _, entry in present])
        grid = np.linspace(max(ends.min() - margin, supports.min()), min(ends.max() + margin, supports.max()), 202)[
            1:-1
        ]
        x, top = back(grid), 0.0
        for (colour, name, entry), support in zip(present, supports, strict=True):
            density = _density(forward(entry.draws), grid, *support) * ((grid > support[0]) & (grid < support[1]))
            each.fill_between(x, density, color=colour, alpha=0.25 / len(present), linewidth=0)
            (lines[name or "posterior"],) = each.plot(x, density, color=colour)
            top = max(top, density.max())
        for one, colour in priors.items() if prior else ():
            inside = x[(x > one.support[0]) & (x < one.support[1])]
            density = np.exp(one.log_density(inside)) * (inside if logged else 1)
            style = {"color": colour if len(priors) > 1 else GREY, "linestyle": "--", "linewidth": 1.2}
            (lines["prior"],) = each.plot(inside, density, **style)
            top = max(top, min(density.max(initial=0), 1.5 * top))
        each.set(xscale="log" if logged else "linear", xlim=(x[0], x[-1]), ylim=(0, 1.08 * top), yticks=[])
        if logged:
            _plain_log_ticks(each.xaxis, x[-1] / x[0])
        else:
            each.locator_params("x", nbins=5)
        each.set_ylabel("density")
        title(each, label)
    legend(chosen[0][1], lines)
    return _axes(chosen)


def _plain_log_ticks(axis: Any, ratio: float) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    axis.set_major_locator(LogLocator(subs=(1, 3) if ratio < 1000 else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def trace(fit: Fitted, ax: Any = None, *, names: Any = None) -> Any:
    """Each parameter's draws in order, a line for each chain."""
    entries = _entries(fit)
    for label, each in (chosen := _choose(entries, names, ax)):
        each.plot(entries[label].draws.T, linewidth=0.5, alpha=0.7)
        each.set_xlabel("draw")
        title(each, label)
    return _axes(chosen)


def rank(fit: Fitted, ax: Any = None, *, names: Any = None) -> Any:
    """For each chain, a histogram of its draws' ranks among all the draws. Chains that agree are flat."""
    entries = _entries(fit)
    for label, each in (chosen := _choose(entries, names, ax)):
        draws = entries[label].draws
        ordered, edges = np.sort(draws, axis=None), np.linspace(0, draws.size, RANK_BINS + 1)
        ranks = (np.searchsorted(ordered, draws) + np.searchsorted(ordered, draws, "right")) / 2  # ties share one
        counts = np.array([np.histogram(chain, edges)[0] for chain in ranks])
        even = draws.shape[1] / RANK_BINS
        row = max(1.1 * counts.max(), 1.6 * even)
        for chain, heights in enumerate(counts):
            each.stairs(chain + heights / row, edges, baseline=chain, fill=True, color=f"C{chain}", alpha=0.7)
            each.axhline(chain + even / row, color=INK, linewidth=0.7, linestyle="--")
        each.set_yticks(np.arange(len(draws)) + even / row / 2, map(str, range(1, len(draws) + 1)))
        each.set(xlabel="rank", ylabel="chain", xlim=(0, draws.size))
        title(each, label)
    return _axes(chosen)


def elbo(fits: Fits, ax: Any = None) -> Any:
    """ADVI's estimate of the evidence lower bound at each step, with a running mean. A dict of fits is overlaid."""
    named, lines, smooth = by_name(fits), {}, []
    for fit in named.values():
        if not np.isfinite(fit.info.elbo).any():
            raise GpostError(f"Only ADVI has an ELBO, and this fit is by {fit.info.method}. Use 'trace' or 'rank'.")
    ax = panel(ax, (6.0, 3.4))
    for place, (name, fit) in enumerate(named.items()):
        steps = np.flatnonzero(np.isfinite(fit.info.elbo))
        values, window = fit.info.elbo[steps], max(len(steps) // 40, 1)
        running = [np.convolve(each, np.ones(window) / window, "valid") for each in (steps + 1, values)]
        ax.plot(steps + 1, values, color=f"C{place}", alpha=0.2, linewidth=0.5)
        (lines[name],) = ax.plot(*running, color=f"C{place}", zorder=3)
        smooth.append([np.quantile(running[1], 0.05), np.quantile(values, 0.995)])
    low, high = np.min(smooth), np.max(smooth)  # the first steps can be lower by orders of magnitude
    if high > low:
        ax.set_ylim(low - 0.6 * (high - low), high + 0.05 * (high - low))
    ax.set(xlabel="step", ylabel="ELBO")
    legend(ax, {name: line for name, line in lines.items() if name}, loc="lower right")
    return ax
