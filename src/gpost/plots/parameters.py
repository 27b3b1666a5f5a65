"""Each parameter's posterior against its prior, and the choice of parameters to draw."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpost.covariance.resources import numerics
from gpost.errors import GpostError, unknown
from gpost.plots import canvas, structure
from gpost.plots.canvas import GREY, MOST_PANELS, SMALL, Drawn, Legend, Target, colour
from gpost.plots.fitted import Fits, Fitted, Names, as_list, by_name, one_fit
from gpost.posterior.named import named_draws
from gpost.posterior.summary import entry_names
from gpost.posterior.units import parameter_units
from gpost.spec.base import Array
from gpost.spec.priors import Prior

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

GRID_POINTS = 200
SHOWN_QUANTILES = (0.002, 0.998)  # so that a few stray draws do not set the axis
MARGIN = 0.15  # of the range between those, for the tails
KERNEL_CENTRES = 1000  # quantiles that stand for the draws, to bound the cost
MOST_EFFECTIVE_DRAWS = 2000  # draws are correlated, so a width that trusted more of them would show noise
TALLEST_PRIOR = 1.5  # times the posterior's peak: a prior's spike is cut off there

# A log axis suits draws whose central 99% reaches this many times above and below their median.
WIDE_ABOVE = 3.5
WIDE_BELOW = 2


class Entry(NamedTuple):
    """One sampled number: a row of the summary."""

    parameter: str
    draws: Array  # (chain, draw)
    prior: Prior | None
    by_default: bool  # whether it is drawn without being named
    unit: str = ""

    @property
    def support(self) -> tuple[float, float]:
        return self.prior.support if self.prior else (-np.inf, np.inf)


def entries_of(fit: Fitted) -> dict[str, Entry]:
    """Each sampled number, under its label in the summary. Group effects are many, and are drawn only if named."""
    record = one_fit(fit).posterior
    groups = {group.name for group in structure.groups(record)}
    with numerics():
        parameters = named_draws(record)
    units = parameter_units(record)
    entries = {}
    for name, named in parameters.items():
        for place, label in enumerate(entry_names(name, named)):
            entry = Entry(name, named.draws[..., place], named.priors[place], by_default=name not in groups)
            if name in units:
                entry = entry._replace(unit=units[name][place])
            if entry.prior or np.ptp(entry.draws) > 0:
                entries[label] = entry
    return entries


def choose_panels(entries: dict[str, Entry], names: Names | None, target: Target) -> tuple[list[str], Array]:
    """The labels of the chosen entries, and an axes for each."""
    if names is None:
        labels = [label for label, entry in entries.items() if entry.by_default]
        shown = labels[:MOST_PANELS]
    else:
        labels = [label for name in as_list(names) for label in _labels_named(entries, name)]
        shown = labels
    if not labels:
        raise GpostError("No parameter is sampled, so there is none to draw.")
    axes = canvas.panels(target, len(shown), SMALL)
    canvas.note_left_out(axes, len(labels), "first", "names")
    return shown, axes


def _labels_named(entries: dict[str, Entry], name: str) -> list[str]:
    """One entry by its label, or all those of a parameter."""
    labels = [label for label, entry in entries.items() if name in (label, entry.parameter)]
    if not labels:
        raise unknown("parameter", name, entries)
    return labels


class _Overlay(NamedTuple):
    """One fit's entry in a panel."""

    fit_name: str
    shade: str
    entry: Entry


def posterior(fits: Fits, ax: Target = None, *, names: Names | None = None, prior: bool = True) -> Drawn:
    """Draw each parameter's posterior density against its prior's.

    A positive parameter with a wide posterior gets a log axis, and the density is then that of its log.

    Parameters
    ----------
    fits : Fit or dict of str to Fit
        A fit, or several to overlay under their names.
    ax : Axes, array of Axes, Figure or SubFigure, optional
        As many axes as there are panels, or a figure to fill. By default, a new pyplot figure.
    names : str or list of str, optional
        Parameters, or single rows of the summary. By default, the first 16, without the effects of any `Group`.
    prior : bool, default True
        Whether to add the prior, as a dashed line.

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
    >>> [ax.get_title() for ax in gpost.plots.posterior(fit, names=["lengthscale", "noise"])]
    ['lengthscale', 'noise']
    """
    overlays: dict[str, list[_Overlay]] = {}
    for place, (name, fit) in enumerate(by_name(fits).items()):
        for label, entry in entries_of(fit).items():
            overlays.setdefault(label, []).append(_Overlay(name, colour(place), entry))
    labels, axes = choose_panels({label: each[-1].entry for label, each in overlays.items()}, names, ax)
    lines: Legend = {}
    for label, panel in zip(labels, axes, strict=True):
        lines |= _draw_densities(panel, overlays[label], prior)
        canvas.title(panel, label)
        panel.set_xlabel(canvas.plain(overlays[label][0].entry.unit, width=32))
    canvas.legend(axes[0], lines)
    return canvas.returned(axes)


def _draw_densities(ax: Axes, overlays: list[_Overlay], with_priors: bool) -> Legend:
    grid = _Grid.covering([each.entry for each in overlays])
    x = grid.x
    lines: Legend = {}
    top = 0.0
    for name, shade, entry in overlays:
        density = grid.posterior_density(entry)
        ax.fill_between(x, density, color=shade, alpha=0.25 / len(overlays), linewidth=0)
        (lines[name or "posterior"],) = ax.plot(x, density, color=shade)
        top = max(top, density.max())
    if with_priors:
        shades = {each.entry.prior: each.shade for each in overlays if each.entry.prior}  # a shared prior is one line
        for prior, shade in shades.items():
            inside, density = grid.prior_density(prior)
            line_colour = shade if len(shades) > 1 else GREY
            (lines["prior"],) = ax.plot(inside, density, color=line_colour, linestyle="--", linewidth=1.2)
            top = max(top, min(density.max(initial=0), TALLEST_PRIOR * top))
    ax.set(xscale="log" if grid.logged else "linear", xlim=(x[0], x[-1]), ylim=(0, 1.08 * top), yticks=[])
    if grid.logged:
        _plain_log_ticks(ax.xaxis, decades=np.log10(x[-1] / x[0]))
    else:
        ax.locator_params("x", nbins=5)
    ax.set_ylabel("density")
    return lines


@dataclass(frozen=True)
class _Grid:
    """Even steps in a parameter, or in its log."""

    points: Array
    logged: bool

    @classmethod
    def covering(cls, entries: list[Entry]) -> _Grid:
        logged = _suits_log_axis(entries)
        ends = _on_scale(np.array([np.quantile(entry.draws, SHOWN_QUANTILES) for entry in entries]), logged)
        supports = _on_scale(np.array([entry.support for entry in entries]), logged)
        margin = MARGIN * np.ptp(ends) or 0.01 * abs(ends.max()) or 1.0  # the last two are for draws that never moved
        low = max(ends.min() - margin, supports.min())
        high = min(ends.max() + margin, supports.max())
        # The ends are left out, as a density may be infinite there.
        return cls(np.linspace(low, high, GRID_POINTS + 2)[1:-1], logged)

    @property
    def x(self) -> Array:
        """The points in the parameter's own units."""
        return np.exp(self.points) if self.logged else self.points

    def posterior_density(self, entry: Entry) -> Array:
        low, high = _on_scale(np.array(entry.support), self.logged)
        density = _kernel_density(_on_scale(entry.draws, self.logged), self.points, low, high)
        return density * ((self.points > low) & (self.points < high))

    def prior_density(self, prior: Prior) -> tuple[Array, Array]:
        """Those of `x` that the prior allows, and its density there."""
        low, high = prior.support
        inside = self.x[(self.x > low) & (self.x < high)]
        jacobian = inside if self.logged else 1  # p(log x) = x p(x)
        return inside, np.exp(prior.log_density(inside)) * jacobian


def _on_scale(values: Array, logged: bool) -> Array:
    with np.errstate(all="ignore"):  # a support may end at or below zero
        return np.log(values) if logged else values


def _suits_log_axis(entries: list[Entry]) -> bool:
    priors = [entry.prior for entry in entries if entry.prior]
    if not priors or any(prior.support[0] < 0 for prior in priors):
        return False
    draws = np.concatenate([entry.draws.ravel() for entry in entries])
    low, median, high = np.quantile(draws, [0.005, 0.5, 0.995])
    return bool(draws.min() > 0 and high > WIDE_ABOVE * median and median > WIDE_BELOW * low)


def _kernel_density(draws: Array, grid: Array, low: float, high: float) -> Array:
    """A normal kernel estimate, reflected at the ends of the support.

    Its width is the normal reference rule, 1.06 min(sd, IQR / 1.34) n^(-1/5) (Silverman 1986).
    """
    centres = np.quantile(draws, (np.arange(KERNEL_CENTRES) + 0.5) / KERNEL_CENTRES)
    interquartile = centres[3 * KERNEL_CENTRES // 4] - centres[KERNEL_CENTRES // 4]
    spread = min(draws.std(), interquartile / 1.34) or draws.std()
    width = 1.06 * spread * min(draws.size, MOST_EFFECTIVE_DRAWS) ** -0.2
    width = max(width, grid[1] - grid[0])  # or a spike could fall between two points
    reflections = [2 * end - centres for end in (low, high) if np.isfinite(end)]
    z = (grid[:, None] - np.concatenate([centres, *reflections])) / width
    return np.exp(-(z**2) / 2).sum(axis=1) / (KERNEL_CENTRES * width * np.sqrt(2 * np.pi))


def _plain_log_ticks(axis: Axis, decades: float) -> None:
    """Ticks written as 0.1, 0.3, 1 and so on, without the threes if they would be crowded."""
    from matplotlib.ticker import LogLocator, NullFormatter

    axis.set_major_locator(LogLocator(subs=(1, 3) if decades < 3 else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())
