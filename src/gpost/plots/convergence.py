"""Pictures of how the draws were made: the chains, or ADVI's optimisation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpost.errors import GpostError
from gpost.plots import canvas
from gpost.plots.canvas import INK, Drawn, Legend, Size, Target, colour
from gpost.plots.fitted import Fits, Fitted, Names, by_name
from gpost.plots.parameters import choose_panels, entries_of
from gpost.spec.base import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RANK_BINS = 20  # a chain of 1,000 draws has 50 in each, whose noise hides no trend
ELBO_PANEL = Size(6.0, 3.4)
ELBO_WINDOWS = 40  # how many spans of the running mean fit in the run: smooth, yet it follows the climb


def trace(fit: Fitted, ax: Target = None, *, names: Names | None = None) -> Drawn:
    """Draw each parameter's draws in order, with a line for each chain.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : Axes, array of Axes, Figure or SubFigure, optional
        As many axes as there are panels, or a figure to fill. By default, a new pyplot figure.
    names : str or list of str, optional
        Parameters, or single rows of the summary. By default, the first 16, without the effects of any `Group`.

    Returns
    -------
    Axes or ndarray of Axes, shape (panel,)
        The axes, in an array if there are several.

    Examples
    --------
    >>> import numpy as np
    >>> import gpost
    >>> rng = np.random.default_rng(1)
    >>> x = np.linspace(0, 6, 40)
    >>> data = {"x": x, "y": np.sin(x) + rng.normal(0, 0.2, 40)}
    >>> fit = gpost.fit("y ~ gp(x)", data, seed=1)
    >>> ax = gpost.plots.trace(fit, names="noise")
    >>> len(ax.lines) == fit.info.chains
    True
    """
    entries = entries_of(fit)
    labels, axes = choose_panels(entries, names, ax)
    for label, panel in zip(labels, axes, strict=True):
        panel.plot(entries[label].draws.T, linewidth=0.5, alpha=0.7)
        panel.set_xlabel("draw")
        canvas.title(panel, label)
    return canvas.returned(axes)


def rank(fit: Fitted, ax: Target = None, *, names: Names | None = None) -> Drawn:
    """Draw, for each chain, a histogram of its draws' ranks among all the draws.

    Chains that agree are flat. This is the rank plot of Vehtari et al. (2021).

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : Axes, array of Axes, Figure or SubFigure, optional
        As many axes as there are panels, or a figure to fill. By default, a new pyplot figure.
    names : str or list of str, optional
        Parameters, or single rows of the summary. By default, the first 16, without the effects of any `Group`.

    Returns
    -------
    Axes or ndarray of Axes, shape (panel,)
        The axes, in an array if there are several.

    Examples
    --------
    >>> import numpy as np
    >>> import gpost
    >>> rng = np.random.default_rng(1)
    >>> x = np.linspace(0, 6, 40)
    >>> data = {"x": x, "y": np.sin(x) + rng.normal(0, 0.2, 40)}
    >>> fit = gpost.fit("y ~ gp(x)", data, seed=1)
    >>> ax = gpost.plots.rank(fit, names="noise")
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('rank', 'chain')
    """
    entries = entries_of(fit)
    labels, axes = choose_panels(entries, names, ax)
    for label, panel in zip(labels, axes, strict=True):
        _draw_ranks(panel, entries[label].draws)
        canvas.title(panel, label)
    return canvas.returned(axes)


def _draw_ranks(ax: Axes, draws: Array) -> None:
    """The histograms of draws (chain, draw), stacked one unit apart."""
    chains, length = draws.shape
    ordered = np.sort(draws, axis=None)
    ranks = (np.searchsorted(ordered, draws, "left") + np.searchsorted(ordered, draws, "right")) / 2  # ties share one
    edges = np.linspace(0, draws.size, RANK_BINS + 1)
    counts = np.array([np.histogram(chain, edges)[0] for chain in ranks])
    expected = length / RANK_BINS
    count_per_unit = max(1.1 * counts.max(), 1.6 * expected)  # leaves a gap below the next chain
    flat_height = expected / count_per_unit
    for chain, own in enumerate(counts):
        ax.stairs(chain + own / count_per_unit, edges, baseline=chain, fill=True, color=colour(chain), alpha=0.7)
        ax.axhline(chain + flat_height, color=INK, linewidth=0.7, linestyle="--")
    ax.set_yticks(np.arange(chains) + flat_height / 2, [str(chain + 1) for chain in range(chains)])
    ax.set(xlabel="rank", ylabel="chain", xlim=(0, draws.size))


def elbo(fits: Fits, ax: Target = None) -> Axes:
    """Draw ADVI's estimate of the evidence lower bound at each step, with a running mean.

    Parameters
    ----------
    fits : Fit or dict of str to Fit
        A fit by ADVI, or several to overlay under their names.
    ax : Axes, Figure or SubFigure, optional
        Where to draw. By default, a new pyplot figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> import gpost
    >>> rng = np.random.default_rng(1)
    >>> x = np.linspace(0, 6, 40)
    >>> data = {"x": x, "y": np.sin(x) + rng.normal(0, 0.2, 40)}
    >>> fit = gpost.fit("y ~ x", data, method=gpost.ADVI(), seed=1)
    >>> gpost.plots.elbo(fit).get_ylabel()
    'ELBO'
    """
    named = by_name(fits)
    for fit in named.values():
        if not np.isfinite(fit.info.elbo).any():
            raise GpostError(f"Only ADVI has an ELBO, and this fit is by {fit.info.method}. Use 'trace' or 'rank'.")
    ax = canvas.panel(ax, ELBO_PANEL)
    lines: Legend = {}
    in_view = []
    for place, (name, fit) in enumerate(named.items()):
        finite = np.isfinite(fit.info.elbo)
        steps = np.flatnonzero(finite) + 1
        values = fit.info.elbo[finite]
        smooth = _running_mean(values)
        ax.plot(steps, values, color=colour(place), alpha=0.2, linewidth=0.5)
        (lines[name],) = ax.plot(_running_mean(steps), smooth, color=colour(place), zorder=3)
        # The first steps can be lower by orders of magnitude, and would flatten the rest.
        in_view += [np.quantile(smooth, 0.05), np.quantile(values, 0.995)]
    low, high = min(in_view), max(in_view)
    if high > low:
        ax.set_ylim(low - 0.6 * (high - low), high + 0.05 * (high - low))  # more room below, for the climb
    ax.set(xlabel="step", ylabel="ELBO")
    canvas.legend(ax, lines, loc="lower right")
    return ax


def _running_mean(values: Array) -> Array:
    window = max(len(values) // ELBO_WINDOWS, 1)
    return np.convolve(values, np.ones(window) / window, "valid")
