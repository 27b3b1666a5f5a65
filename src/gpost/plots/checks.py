"""Predictions against observations: on held-out rows `X` and `y` if given, and otherwise on the training rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import betaincinv

from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.plots import canvas, lifetimes, responses
from gpost.plots.canvas import GREY, INK, Legend, Target, colour, plain
from gpost.plots.fitted import SEED, Fits, Fitted, by_name, predictor
from gpost.plots.inputs import Frame, Inputs, encoded, some
from gpost.plots.sweeps import Band, normal_reach
from gpost.posterior.original import transform_of
from gpost.posterior.record import Posterior
from gpost.spec.base import Array, Foreign, count, fraction
from gpost.spec.likelihoods.weighted import repeated

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.container import Container

MOST_TRAINING_ROWS = 1000  # they give a frequency to about 0.016, which is as fine as the eye reads it
MOST_WRITTEN_OUT = 5000  # copies of weighted rows
MOST_JOINT_ROWS = 400  # joint draws cost the cube of the rows
MOST_INTERVALS = 1000  # more merge into a block
CHANCE = 0.9  # the probability inside the bars and the band of `calibration`
FEWEST_BINS = 6
MOST_BINS = 20  # about 20 rows in each, of the most that are simulated
SIMULATED_QUANTILES = (0.002, 0.998)  # so that a heavy tail does not set the bins


@dataclass(frozen=True)
class _Check:
    """A fit, and the rows that it is checked on."""

    fit: Fitted
    rows: Rows
    frame: Frame  # their inputs
    held_out: bool

    @classmethod
    def on(cls, fit: Fitted, X: Foreign, y: Foreign, known: dict[str, Foreign], most: int | None = None) -> _Check:
        inputs = Inputs(fit)
        if X is not None:
            rows = inputs.read(X, y, **known)
        elif y is not None or known:
            raise GpostError(f"{next(iter(known), 'y')!r} is not an option here, or needs the held-out rows `X` too.")
        else:
            rows = inputs.rows
        likelihood = fit.posterior.model.likelihood
        if likelihood.is_weighted:  # written out, so that each row counts once
            counts = np.broadcast_to(likelihood.frequencies(rows.known), len(rows))
            rows = replace(rows, known=likelihood.once(rows.known))[repeated(counts, most or MOST_WRITTEN_OUT)]
        if X is None:
            rows = some(rows, MOST_TRAINING_ROWS)
        if most is not None:
            rows = some(rows, most)
        return cls(fit, rows, inputs.frame(encoded(rows)), held_out=X is not None)

    @property
    def heading(self) -> str:
        return f"{len(self.rows):,} {'held-out' if self.held_out else 'training'} rows"

    @property
    def known(self) -> dict[str, Foreign]:
        """The rows' trials, exposure or noise, as options of `predict` and `sample`."""
        return self.rows.known

    @property
    def is_censored(self) -> Array:
        return responses.censoring(self.fit.posterior, self.rows) != 0


def calibration(
    fits: Fits, ax: Target = None, *, X: Foreign = None, y: Foreign = None, bins: int = 10, **known: Foreign
) -> Axes:
    """Draw stated probabilities against observed frequencies: of the labels, or else of falling in central intervals.

    A calibrated fit follows the diagonal. The bars or the grey band show what chance allows, at 90%.

    Parameters
    ----------
    fits : Fit or dict of str to Fit
        A fit, or several to overlay under their names.
    ax : Axes, Figure or SubFigure, optional
        Where to draw. By default, a new pyplot figure.
    X : frame, dict or array, optional
        Held-out rows. By default, some of the training rows, which flatter a fit.
    y : array of shape (row,) or str, optional
        Their responses, or a column of `X`. By default, the column that was fitted.
    bins : int, default 10
        For labels, how many equal ranges of probability to count in.
    **known
        `trials`, `exposure` or `noise` for each held-out row, if not a column of `X`.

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
    >>> fit = gpost.fit("y ~ gp(x)", data, seed=1)
    >>> gpost.plots.calibration(fit).get_title()
    'calibration, 40 training rows'
    """
    checks = {name: _Check.on(fit, X, y, known) for name, fit in by_name(fits).items()}
    bins = count(bins, "bins")
    ax = canvas.panel(ax)
    lines: Legend = {}
    for place, (name, check) in enumerate(checks.items()):
        if responses.has_labels(check.fit.posterior):
            lines[name] = _draw_reliability(ax, check, bins, colour(place))
        else:
            lines[name] = _draw_coverage(ax, check, colour(place), with_chance=place == 0)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    canvas.diagonal(ax)
    canvas.title(ax, f"calibration, {check.heading}")
    canvas.legend(ax, lines, loc="upper left")
    return ax


def _draw_reliability(ax: Axes, check: _Check, bins: int, shade: str) -> Artist:
    """How often a label came, in each bin of its predicted probability."""
    posterior = check.fit.posterior
    probability = predictor(check.fit)(check.frame).mean
    happened = check.rows.y
    if responses.has_probability_per_class(posterior):  # every class of every row counts as a forecast
        happened = (happened[:, None] == np.arange(probability.shape[1])).ravel()
        probability = probability.ravel()
    bin_of = np.minimum(probability * bins, bins - 1).astype(int)
    _, bin_of = np.unique(bin_of, return_inverse=True)  # numbered again, without the empty ones
    forecasts = np.bincount(bin_of)
    hits = np.bincount(bin_of, happened)
    stated = np.bincount(bin_of, probability) / forecasts
    frequency = hits / forecasts
    # Jeffreys' interval: the quantiles of Beta(hits + ½, misses + ½).
    tail = (1 - CHANCE) / 2
    lower, upper = (betaincinv(hits + 0.5, forecasts - hits + 0.5, each) for each in (tail, 1 - tail))
    ax.vlines(stated, np.minimum(lower, frequency), np.maximum(upper, frequency), color=shade, alpha=0.5)
    ax.set(xlabel="predicted probability", ylabel="observed frequency")
    return ax.plot(stated, frequency, "o", color=shade, markersize=5)[0]


def _draw_coverage(ax: Axes, check: _Check, shade: str, with_chance: bool) -> Artist:
    """How often the response fell in the central interval of each probability."""
    posterior = check.fit.posterior
    y = check.rows.y
    prediction = predictor(check.fit)(check.frame, "response", **check.known)
    low, high = posterior.model.likelihood.cdf_range(y, lambda at: 1 - prediction.exceeds(at), check.known)
    # A count or a bound takes a random place within its own probability: the randomised probability integral transform.
    below = high - np.random.default_rng(SEED).random(len(y)) * (high - low)
    narrowest = np.abs(2 * below - 1)  # the probability of the narrowest central interval that holds each response
    stated = np.linspace(0, 1, 101)
    inside = np.mean(narrowest <= stated[:, None], axis=1)
    (line,) = ax.plot(stated, inside, color=shade)
    if with_chance:
        reach = normal_reach(CHANCE) * np.sqrt(stated * (1 - stated) / len(y))
        ax.fill_between(stated, stated - reach, stated + reach, color=GREY, alpha=0.2, linewidth=0)
    ax.set(xlabel="probability of the central interval", ylabel="share of responses inside")
    return line


def predictive(
    fit: Fitted,
    ax: Target = None,
    *,
    X: Foreign = None,
    y: Foreign = None,
    n: int = 50,
    level: float = 0.9,
    **known: Foreign,
) -> Axes:
    """Draw the histogram of up to 400 responses, against those of data sets simulated from the posterior.

    Where a response can be exactly zero, the zeros have a bar of their own. Censored responses have no histogram, and
    their survival curve is drawn in its place.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : Axes, Figure or SubFigure, optional
        Where to draw. By default, a new pyplot figure.
    X : frame, dict or array, optional
        Held-out rows. By default, some of the training rows, which flatter a fit.
    y : array of shape (row,) or str, optional
        Their responses, or a column of `X`. By default, the column that was fitted.
    n : int, default 50
        How many data sets to simulate.
    level : float, default 0.9
        The share of the simulated counts inside each bar.
    **known
        `trials`, `exposure` or `noise` for each held-out row, if not a column of `X`.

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
    >>> fit = gpost.fit("y ~ gp(x)", data, seed=1)
    >>> gpost.plots.predictive(fit, n=20).get_title()
    'predictive check, 40 training rows'
    """
    check = _Check.on(fit, X, y, known, MOST_JOINT_ROWS)
    tail = (1 - fraction(level, "level")) / 2
    simulated = fit.sample(check.frame, n, "response", seed=SEED, **check.known)
    ax = canvas.panel(ax)
    draw = _draw_survival if check.is_censored.any() else _draw_histogram
    observed, ranges = draw(ax, check, simulated, tail)
    canvas.title(ax, f"predictive check, {check.heading}")
    canvas.legend(ax, {"observed": observed, f"simulated, {canvas.percent(level)} range": ranges})
    return ax


def _draw_survival(ax: Axes, check: _Check, simulated: Array, tail: float) -> tuple[Artist, Artist]:
    posterior = check.fit.posterior
    times = lifetimes.times_over(posterior, check.rows.y)
    shares = (simulated[..., None] > transform_of(posterior).apply(times)).mean(1)
    ranges = lifetimes.draw_band(ax, times, Band(*np.quantile(shares, [0.5, tail, 1 - tail], axis=0)), colour(0))
    lifetimes.label_axes(ax, posterior)
    return lifetimes.draw_observed(ax, posterior, check.rows, INK), ranges


def _draw_histogram(ax: Axes, check: _Check, simulated: Array, tail: float) -> tuple[Container, Container]:
    posterior = check.fit.posterior
    encoding = posterior.encoding
    if responses.has_labels(posterior):  # as codes, like the observed ones
        simulated = np.argmax([simulated == label for label in encoding.labels], axis=0)
    edges = _bin_edges(posterior, check.rows.y, simulated)
    centres = (edges[1:] + edges[:-1]) / 2
    observed_counts, _ = np.histogram(check.rows.y, edges)
    simulated_counts = [np.histogram(each, edges)[0] for each in simulated]
    lower, median, upper = np.quantile(simulated_counts, [tail, 0.5, 1 - tail], axis=0)

    bars = ax.bar(centres, observed_counts, 0.9 * np.diff(edges), color=colour(0), alpha=0.4)
    ranges = ax.errorbar(centres, median, [median - lower, upper - median], fmt="o", color=INK, markersize=3, lw=1)
    if responses.has_labels(posterior):
        canvas.name_ticks(ax, encoding.labels)
    elif edges[0] < 0 and posterior.model.likelihood.support.has_zero:
        bars[0].set_facecolor(colour(1))
        ax.annotate("zeros", (edges[0], max(observed_counts[0], upper[0])), (0, 3), textcoords="offset points")
    _, top = ax.get_ylim()
    ax.set(xlabel=plain(encoding.response), ylabel="rows", ylim=(0, 1.2 * top))  # with room for the legend
    return bars, ranges


def _bin_edges(posterior: Posterior, observed: Array, simulated: Array) -> Array:
    """Bins that hold every observed response and nearly every simulated one. One that starts below 0 holds zeros."""
    if responses.has_labels(posterior):
        return np.arange(len(posterior.encoding.labels) + 1) - 0.5
    covered = np.concatenate([np.quantile(simulated, SIMULATED_QUANTILES), observed])
    low, high = covered.min(), covered.max()
    has_zeros = low == 0 and posterior.model.likelihood.support.has_zero
    if responses.is_discrete(posterior):  # as many whole numbers in each bin
        width = np.ceil((high - low + 1) / MOST_BINS)
        return np.arange(1 - width if has_zeros else np.floor(low), high + width + 0.5, width) - 0.5
    edges = np.histogram_bin_edges(
        [low, high if high > low else low + 1], int(np.clip(np.sqrt(len(observed)), FEWEST_BINS, MOST_BINS))
    )
    return np.r_[-edges[1], np.finfo(float).tiny, edges[1:]] if has_zeros else edges


def predicted(
    fits: Fits, ax: Target = None, *, X: Foreign = None, y: Foreign = None, level: float = 0.9, **known: Foreign
) -> Axes:
    """Draw predicted against true responses, with the RMSE. It does not apply to labels.

    Parameters
    ----------
    fits : Fit or dict of str to Fit
        A fit, or several to overlay under their names.
    ax : Axes, Figure or SubFigure, optional
        Where to draw. By default, a new pyplot figure.
    X : frame, dict or array, optional
        Held-out rows. By default, some of the training rows, which flatter a fit.
    y : array of shape (row,) or str, optional
        Their responses, or a column of `X`. By default, the column that was fitted.
    level : float, default 0.9
        The probability inside each row's interval. Intervals are drawn for one fit, on up to 1,000 rows.
    **known
        `trials`, `exposure` or `noise` for each held-out row, if not a column of `X`.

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
    >>> fit = gpost.fit("y ~ gp(x)", data, seed=1)
    >>> ax = gpost.plots.predicted(fit, X={"x": [1.0, 2.0, 4.0]}, y=[0.8, 1.0, -0.7])
    >>> ax.get_title()
    '3 held-out rows'
    """
    checks = {name: _Check.on(fit, X, y, known) for name, fit in by_name(fits).items()}
    if any(responses.has_labels(check.fit.posterior) for check in checks.values()):
        raise GpostError("Labels have no scale to draw them on. Use 'calibration'.")
    ax = canvas.panel(ax)
    marks: Legend = {}
    for place, (name, check) in enumerate(checks.items()):
        true = check.rows.y
        prediction = predictor(check.fit)(check.frame, "response", level, **check.known)
        if len(checks) == 1 and len(true) <= MOST_INTERVALS:
            ax.vlines(true, prediction.lower, prediction.upper, color=colour(0), alpha=0.12, linewidth=0.8)
        bounds = check.is_censored
        rmse = np.sqrt(np.mean((prediction.mean - true) ** 2))
        text = "not censored" if bounds.any() else f"RMSE {rmse:.4g}"
        style = canvas.dots(len(true))
        dots = ax.scatter(true[~bounds], prediction.mean[~bounds], color=colour(place), **style)
        marks[f"{name}: {text}" if name else text] = dots
        if bounds.any():
            marks["censored"] = ax.scatter(true[bounds], prediction.mean[bounds], color=GREY, marker="s", **style)
    response = plain(check.fit.posterior.encoding.response, width=36)
    ax.set(xlabel=f"true {response}", ylabel=f"predicted {response}")
    canvas.diagonal(ax)
    canvas.title(ax, check.heading)
    canvas.legend(ax, marks, loc="upper left")
    return ax


def agreement(fits: Fits, ax: Target = None, *, X: Foreign = None, quantity: str = "mean") -> Axes:
    """Draw the posterior means of one fit against another's, at the same rows.

    Parameters
    ----------
    fits : dict of str to Fit
        Two fits. The first goes across, and the second up.
    ax : Axes, Figure or SubFigure, optional
        Where to draw. By default, a new pyplot figure.
    X : frame, dict or array, optional
        The rows to predict at. By default, up to 1,000 of the first fit's training rows.
    quantity : {"mean", "latent", "response", "noise"}, default "mean"
        What to draw: the `kind` of `Fit.predict`.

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
    >>> fit = gpost.fit("y ~ gp(x)", data, seed=1)
    >>> line = gpost.fit("y ~ x", data, seed=1)
    >>> gpost.plots.agreement({"curve": fit, "line": line}).get_ylabel()
    'y, line'
    """
    named = by_name(fits)
    if len(named) != 2:
        raise GpostError("agreement takes a dict of two fits, as in {'exact': fit_a, 'HSGP': fit_b}.")
    first, second = named.values()
    if X is None:
        X = _Check.on(first, X=None, y=None, known={}).frame
    across = first.predict(X, quantity).mean.ravel()
    up = second.predict(X, quantity).mean.ravel()
    ax = canvas.panel(ax)
    ax.scatter(across, up, color=colour(0), **canvas.dots(len(across)))
    for axis, (name, fit) in zip((ax.xaxis, ax.yaxis), named.items(), strict=True):
        axis.set_label_text(plain(f"{responses.quantity_label(fit.posterior, quantity)}, {name}"))
    canvas.diagonal(ax)
    difference = np.sqrt(np.nanmean((across - up) ** 2))
    canvas.title(ax, f"RMS difference {difference:.2g}")
    return ax
