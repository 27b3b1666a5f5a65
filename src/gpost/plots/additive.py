"""A panel for each term of an additive model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gpost.data.expressions import plain_name
from gpost.errors import GpostError, unknown
from gpost.plots import canvas, responses, structure
from gpost.plots.canvas import GREY, INK, MOST_PANELS, WIDE, Drawn, Size, Target, plain
from gpost.plots.curves import curve
from gpost.plots.fitted import Fitted, Names, as_list, grid_predictor, predictor
from gpost.plots.inputs import Frame, Inputs, Varied
from gpost.plots.lifetimes import survival
from gpost.plots.planes import DIVERGING, ColourScale, Layer, Plane
from gpost.plots.sweeps import Band, Resolution, Sweep, centre
from gpost.posterior.prediction import Prediction
from gpost.spec.base import Array, fraction
from gpost.spec.terms import Term

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Draws one panel. Listing these first tells how many axes to make, before anything is predicted.
type Painter = Callable[["Axes"], object]

TERM_PANEL = Size(4.8, 3.2)
MOST_IN_TWO_COLUMNS = 6
TERM_RESOLUTION = Resolution(least=60, most=300)
REPEATING_CYCLES = 2  # enough to see that a season repeats
DRIFTING_CYCLES = 8  # enough to see its shape change


def terms(
    fit: Fitted, ax: Target = None, *, names: Names | None = None, level: float = 0.9, centred: bool = True
) -> Drawn:
    """Draw each term's part of f along its inputs, and any parameter that is modelled, such as the noise.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : Axes, array of Axes, Figure or SubFigure, optional
        As many axes as there are panels, or a figure to fill. By default, a new pyplot figure.
    names : str or list of str, optional
        The terms to draw. By default, all. At most 16 panels are drawn.
    level : float, default 0.9
        The probability inside each band.
    centred : bool, default True
        Whether to take from every draw its own average over the panel. A term's height trades off against the
        intercept, which would otherwise widen its band and hide its shape.

    Returns
    -------
    Axes or ndarray of Axes, shape (panel,)
        The axes, in an array if there are several.

    Examples
    --------
    >>> import numpy as np
    >>> import gpost
    >>> rng = np.random.default_rng(1)
    >>> x, z = rng.uniform(0, 6, (2, 40))
    >>> data = {"x": x, "z": z, "y": np.sin(x) + np.cos(z) + rng.normal(0, 0.2, 40)}
    >>> fit = gpost.fit("y ~ gp(x) + z", data, seed=1)
    >>> gpost.plots.terms(fit, names="gp(x)").get_ylabel()
    'effect on y'
    """
    return _draw_all(_term_painters(fit, names, level, centred), ax)


def overview(fit: Fitted, ax: Target = None, *, level: float = 0.9) -> Drawn:
    """For a model of one numeric input: the whole curve, then its parts."""
    whole = partial(curve, fit, level=level)
    if len(structure.drawable_terms(fit.posterior)) > 1:
        parts = _term_painters(fit, None, level, centred=True)
    else:
        parts = _parameter_painters(fit, level)
    return _draw_all([whole, *parts], ax)


def survival_overview(fit: Fitted, ax: Target = None, *, level: float = 0.9) -> Drawn:
    """For times to an event: the survival curves, then the terms."""
    return _draw_all([partial(survival, fit, level=level), *_term_painters(fit, None, level, centred=True)], ax)


def _draw_all(painters: list[Painter], target: Target) -> Drawn:
    shown = painters[:MOST_PANELS]
    size = TERM_PANEL if len(shown) > 1 else WIDE
    axes = canvas.panels(target, len(shown), size, columns=2 if len(shown) <= MOST_IN_TWO_COLUMNS else None)
    for ax, paint in zip(axes, shown, strict=True):
        paint(ax)
    canvas.note_left_out(axes, len(painters), "first", "names")
    return canvas.returned(axes)


def _term_painters(fit: Fitted, names: Names | None, level: float, centred: bool) -> list[Painter]:
    inputs = Inputs(fit)
    drawable = {str(term.name): term for term in structure.drawable_terms(fit.posterior)}
    painters = []
    for name in as_list(drawable if names is None else names):
        if name not in drawable:
            raise unknown("term", name, drawable)
        painters += _Part(inputs, drawable[name], fraction(level, "level"), centred).painters()
    if names is None:
        painters += _parameter_painters(fit, level)
    if not painters:
        raise GpostError("No term has an input that varies. Use 'posterior'.")
    return painters


def _parameter_painters(fit: Fitted, level: float) -> list[Painter]:
    """Each modelled parameter, along each of its inputs."""
    return [
        partial(curve, fit, x=name, by=None, quantity=parameter, level=level)
        for parameter, terms in responses.parameter_terms(fit.posterior).items()
        for name in dict.fromkeys(name for term in terms for name in structure.columns_of(term))
    ]


@dataclass(frozen=True)
class _Part:
    """One term's part of f."""

    inputs: Inputs
    term: Term
    level: float
    centred: bool

    @property
    def multiplier(self) -> str | None:
        """A numeric `by`. The term is drawn per unit of it: a slope, whose height means something and is kept."""
        by = structure.by_of(self.term)
        return by if self.inputs.is_numeric(by) else None

    @property
    def label(self) -> str:
        posterior = self.inputs.posterior
        scale = posterior.encoding.response if responses.latent_is_on_response_scale(posterior) else "f"
        per_unit = f" per {plain_name(self.multiplier)}" if self.multiplier else ""
        return plain(f"effect on {scale}{per_unit}", width=36)

    def painters(self) -> list[Painter]:
        """Maps for a GP of two inputs, and otherwise a panel along each input."""
        split = None if self.multiplier else structure.by_of(self.term)
        names = self._drawn_inputs()
        is_product = structure.is_interaction(self.term)
        if is_product and not all(map(self.inputs.is_numeric, names)):  # a curve for each level of the last factor
            *names, split = names
        if (structure.is_gp(self.term) or is_product) and len(self.inputs.varying(names)) == len(names) == 2:
            plane = Plane.as_map(self.inputs, names)
            return [partial(self._draw_map, plane, layer) for layer in plane.layers(split)]
        sweeps = [
            Sweep.along(self.inputs, name, TERM_RESOLUTION, split, self._window(name), self.term.name) for name in names
        ]
        return [partial(self._draw_profile, sweep) for sweep in sweeps]

    def _drawn_inputs(self) -> list[str]:
        columns = structure.columns_of(self.term)
        if structure.is_group(self.term):
            return list(columns)
        factors = [name for name in columns if not self.inputs.is_numeric(name)]
        return self.inputs.varying(columns) + factors

    def _window(self, name: str) -> tuple[float, float] | None:
        """The last few cycles of a seasonal term, as all of them would be a blur. None for any other term."""
        period = structure.scales(self.inputs.posterior, name, self.term.name).period
        if not period:
            return None
        cycles = REPEATING_CYCLES if structure.has_one_kernel(self.term) else DRIFTING_CYCLES
        low, high = self.inputs.limits(name)
        return max(low, high - cycles * period), high

    def _frame(self, varied: Varied, size: int) -> Frame:
        unit = {self.multiplier: np.ones(size)} if self.multiplier else {}
        return self.inputs.frame(unit | varied)

    def _predict(self, frame: Frame) -> Prediction:
        return predictor(self.inputs.fit)(frame, "latent", self.level, terms=self.term.name)

    def _draw_profile(self, sweep: Sweep, ax: Axes) -> None:
        frame = self._frame(sweep.varied, sweep.size)
        band = Band.of(self._predict(frame))
        if self.centred and not self.multiplier:
            band = self._centred_band(sweep, frame, band.mean)
        ax.axhline(0, color=GREY, linewidth=0.6)
        entries = sweep.draw(ax, band)
        sweep.legend(ax, entries)
        sweep.rug(ax)
        ax.set_ylabel(self.label)
        if self.term.name != plain_name(sweep.name):
            canvas.title(ax, self.term.name)
        elif held := self.term.inputs[1:]:  # those of a group's slopes
            canvas.title(ax, self.inputs.values_of(held, sweep.name))

    def _centred_band(self, sweep: Sweep, frame: Frame, mean: Array) -> Band:
        """A normal band, from joint draws that have each lost their own average."""
        # Where the levels have a term of their own, each curve's height trades off against that.
        pieces = len(sweep.codes) if sweep.by and self._has_own_term(sweep.by) else 1
        band = sweep.band_of_shape(frame, mean, str(self.term.name), self.level, pieces)
        (centred,) = centre(mean[None], pieces)
        return Band(*(each + centred - mean for each in band))

    def _has_own_term(self, column: str) -> bool:
        names = [name for term in self.inputs.posterior.model.terms for name in structure.columns_of(term)]
        return plain_name(column) in map(plain_name, names)

    def _draw_map(self, plane: Plane, layer: Layer, ax: Axes) -> None:
        frame = self._frame(layer.varied, len(plane.needed))
        mean = grid_predictor(self.inputs.fit)(frame, "latent", terms=self.term.name).mean
        if self.centred and structure.by_of(self.term) is None:
            mean = mean - mean.mean(axis=0)
        if mean.ndim == 2:
            plane.paint_classes(ax, mean)
        else:
            reach = np.abs(mean).max()
            bar = plane.colour_bar(plane.paint(ax, mean, ColourScale(DIVERGING, -reach, reach)), [ax])
            bar.set_label(self.label)
        ax.scatter(*plane.places(layer.rows), color=INK, zorder=2, **canvas.faint_dots(len(layer.rows)))
        canvas.title(ax, f"{self.term.name}{layer.suffix}")
