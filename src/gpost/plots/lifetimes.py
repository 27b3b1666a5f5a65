"""Survival curves: those of the data, which allow for censoring, beside those of the fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpost.covariance.resources import numerics
from gpost.data.expressions import plain_name
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.plots import canvas
from gpost.plots.canvas import INK, WIDE, Legend, Target, colour, plain
from gpost.plots.fitted import SEED, Fitted
from gpost.plots.inputs import Inputs
from gpost.plots.sweeps import MOST_CURVES, Band
from gpost.posterior import survival as by_row
from gpost.posterior.draws import latent
from gpost.posterior.original import transform_of
from gpost.posterior.query import make_query
from gpost.posterior.record import Posterior
from gpost.posterior.subsets import representative
from gpost.spec.base import Array, Foreign, fraction

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

TIMES = 60  # on a curve
AVERAGED_ROWS = 1000  # of each curve, which they give to about a hundredth
AVERAGED_DRAWS = 256  # they give the band's ends to about a tenth of an sd
MOST_SWEEPS = 2000
SETTLED = 1e-6  # the change in any probability at which the sweeps stop


def observed_survival(y: Array, sides: Array, counts: Array) -> tuple[Array, Array]:
    """The distinct responses, and the estimated probability of a response above each.

    Each censored row's count is shared among the values beyond its bound, in proportion to their probabilities, until
    those settle (Turnbull 1974). Where all the censoring is on the right, this is Kaplan and Meier's curve.
    """
    values, places = np.unique(y, return_inverse=True)
    left, exact, right = (np.bincount(places + 1, counts * (sides == side), len(values) + 2) for side in (-1, 0, 1))
    # The first and last places hold what lies beyond all the values. A time censored at t is taken to exceed t.
    mass = exact + np.roll(right, 1) + left
    mass /= mass.sum()
    for _ in range(MOST_SWEEPS):
        at_most = np.maximum(mass.cumsum(), 1e-300)
        above = np.maximum(mass[::-1].cumsum()[::-1] - mass, 1e-300)
        from_left = (left / at_most)[::-1].cumsum()[::-1]
        from_right = np.r_[0, (right / above).cumsum()[:-1]]
        mass, before = (exact + mass * (from_left + from_right)) / counts.sum(), mass
        if np.abs(mass - before).max() < SETTLED / len(values):
            break
    return values, 1 - mass.cumsum()[1:-1]


def draw_observed(ax: Axes, posterior: Posterior, rows: Rows, shade: str) -> Artist:
    """On the scale of the data, where the response is a transform."""
    likelihood = posterior.model.likelihood
    y, sides, counts = np.broadcast_arrays(rows.y, likelihood.censoring(rows.known), likelihood.frequencies(rows.known))
    values, above = observed_survival(y, sides, counts)
    return ax.step(transform_of(posterior).undo(values), above, where="post", color=shade, linewidth=1, zorder=4)[0]


def draw_band(ax: Axes, times: Array, band: Band, shade: str) -> Artist:
    ax.fill_between(times, band.lower, band.upper, color=shade, alpha=0.25, linewidth=0)
    return ax.plot(times, band.mean, color=shade, linewidth=1.8)[0]


def label_axes(ax: Axes, posterior: Posterior) -> None:
    response = plain_name(transform_of(posterior).source)
    ax.set(xlabel=plain(response), ylabel=plain(f"share with a greater {response}"), ylim=(0, 1.02))


def times_over(posterior: Posterior, y: Array) -> Array:
    """Closer together at the start, where a falling hazard makes the curve steep."""
    y = transform_of(posterior).undo(y)
    return y.min() + np.ptp(y) * np.linspace(0, 1, TIMES) ** 2


def survival(fit: Fitted, ax: Target = None, *, X: Foreign = None, by: str | None = "auto", level: float = 0.9) -> Axes:
    """Draw survival curves: the average over the training rows beside the data's own, or those of some new rows.

    Parameters
    ----------
    fit : Fit
        A fit of times or amounts, censored or not.
    ax : Axes, Figure or SubFigure, optional
        Where to draw. By default, a new pyplot figure.
    X : frame, dict or array, optional
        Up to ten rows, to draw a curve for each.
    by : str or None, default "auto"
        Without `X`, a column whose levels each get a curve. "auto" takes the only one, if it has at most six.
    level : float, default 0.9
        The probability inside each band.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import gpost
    >>> data = {"arm": list("aaabbb"), "days": [900, 400, 650, 120, 300, 60], "dead": [0, 1, 1, 1, 1, 1]}
    >>> fit = gpost.fit("days ~ arm", data, likelihood="weibull(event=dead)", seed=1, cores=1)
    >>> gpost.plots.survival(fit).get_xlabel()
    'days'
    """
    inputs = Inputs(fit)
    posterior = inputs.posterior
    by_row.require_times(posterior)
    level = fraction(level, "level")
    times = times_over(posterior, inputs.rows.y)
    if X is None:
        by = inputs.split_by(by)
        ax = canvas.panel(ax, WIDE)
        entries = _draw_averages(ax, inputs, by, times, level)
        canvas.title(ax, "survival: fitted, and observed in steps")
    else:
        by = None
        bands = _bands_of_rows(posterior, X, times, level)
        ax = canvas.panel(ax, WIDE)
        entries = {name: draw_band(ax, times, band, colour(place)) for place, (name, band) in enumerate(bands.items())}
    label_axes(ax, posterior)
    canvas.legend(ax, entries, by and plain_name(by), loc="upper right")
    return ax


def _bands_of_rows(posterior: Posterior, X: Foreign, times: Array, level: float) -> dict[str, Band]:
    query, complete = make_query(posterior, X, "response", None, None, {})
    if len(complete) > MOST_CURVES:
        raise GpostError(
            f"X has {len(complete):,} rows, and at most {MOST_CURVES} curves can be told apart. Pass fewer."
        )
    found = by_row.survival(posterior, query, complete, times, level, None)
    names = X.index if hasattr(X, "iloc") and X.index.is_unique else range(len(complete))
    return {f"row {name}": Band(found.mean[row], found.lower[row], found.upper[row]) for row, name in enumerate(names)}


def _draw_averages(ax: Axes, inputs: Inputs, by: str | None, times: Array, level: float) -> Legend:
    posterior = inputs.posterior
    rows = posterior.data.require_rows("The average survival curve")
    groups = {"": np.arange(len(rows))}
    if by:
        codes = inputs.commonest(by, MOST_CURVES)
        groups = {str(inputs.levels[by][code]): np.flatnonzero(rows.codes[by] == code) for code in codes}
    entries: Legend = {}
    for place, (name, positions) in enumerate(groups.items()):
        entries[name] = draw_band(ax, times, _average(posterior, rows, positions, times, level), colour(place))
        draw_observed(ax, posterior, rows[positions], colour(place) if by else INK)
    return entries


def _average(posterior: Posterior, rows: Rows, positions: Array, times: Array, level: float) -> Band:
    """The mean of these rows' curves, in each of some draws."""
    if len(positions) > AVERAGED_ROWS:
        positions = np.sort(np.random.default_rng(SEED).choice(positions, AVERAGED_ROWS, replace=False))
    observations = posterior.assembly.observations(rows[positions])
    index = representative(posterior, AVERAGED_DRAWS)
    with numerics():
        f = observations.own(latent(posterior, positions, index))
        arguments = observations.arguments(posterior.values[index])
        shares = observations.frequencies / observations.frequencies.sum()
        fitted = transform_of(posterior).apply(times)
        curves = [observations.likelihood.upper_tail(np.full(len(shares), t), f, **arguments) @ shares for t in fitted]
    lower, upper = np.quantile(curves, [(1 - level) / 2, (1 + level) / 2], axis=1)
    return Band(np.mean(curves, axis=1), lower, upper)
