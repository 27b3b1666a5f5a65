"""A panel for each term of an additive model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from gpost.data.expressions import plain_name
from gpost.errors import GpostError, unknown
from gpost.plots.canvas import GREY, INK, MOST_PANELS, dots, note_left_out, panels, plain, returned, title
from gpost.plots.curves import WIDE, Sweep, curve
from gpost.plots.fields import Plane
from gpost.plots.inputs import SEED, Fitted, Inputs, columns_of
from gpost.spec.base import Array, fraction
from gpost.spec.terms import GP, Group, Term

CENTRING_DRAWS = 64
Painter = Callable[[Any], Any]


def terms(fit: Fitted, ax: Any = None, *, names: Any = None, level: float = 0.9, centred: bool = True) -> Any:
    """Each term's part of f along its inputs, and the noise if it varies. `names` chooses the terms.

    A term's height trades off against the intercept, which would widen its band and hide its shape. So each is
    `centred`: every draw has its own average over the panel taken away.
    """
    return draw_all(term_painters(fit, names, level, centred), ax)


def draw_all(painters: list[Painter], ax: Any) -> Any:
    shown = painters[:MOST_PANELS]
    axes = panels(ax, len(shown), (4.8, 3.2) if shown[1:] else WIDE, columns=2 if len(shown) <= 6 else 0)
    for each, paint in zip(axes, shown, strict=True):
        paint(each)
    note_left_out(axes, len(painters), "first", "names")
    return returned(axes)


def term_painters(fit: Fitted, names: Any = None, level: float = 0.9, centred: bool = True) -> list[Painter]:
    inputs, model = Inputs(fit), fit.posterior.model
    drawable = {str(term.name): term for term in model.terms if columns_of(term)}
    painters: list[Painter] = []
    for name in [names] if isinstance(names, str) else drawable if names is None else names:
        if name not in drawable:
            raise unknown("term", name, drawable)
        term = drawable[name]
        by, on = getattr(term, "by", None), columns_of(term)
        split = by if by not in inputs.columns else None
        along = on if isinstance(term, Group) else [*inputs.varying(on), *(n for n in on if n not in inputs.columns)]
        if isinstance(term, GP) and len(along) == 2:
            plane = Plane.over(inputs, along, None, None)
            painters += [partial(_map, fit, term, plane, layer, centred) for layer in plane.layers(split)]
            continue
        for each in along:
            limits = _window(inputs, term, each) if isinstance(term, GP) else None
            sweep = Sweep.along(inputs, each, split, limits, name, (60, 300))
            painters.append(partial(_profile, fit, term, sweep, fraction(level, "level"), centred))
    painters += noise_painters(fit, level) if names is None else []
    if not painters:
        raise GpostError("No term has an input that varies. Use 'posterior'.")
    return painters


def noise_painters(fit: Fitted, level: float) -> list[Painter]:
    model = fit.posterior.model.noise_model
    names = dict.fromkeys(name for term in (model.terms if model else ()) for name in columns_of(term))
    return [partial(curve, fit, x=name, by=None, quantity="noise", level=level) for name in names]


def _window(inputs: Inputs, term: GP, name: str) -> tuple[float, float]:
    """The last few cycles of a seasonal term, as all of them would be a blur."""
    (low, high), period = inputs.limits(name), inputs.scales(name, term.name)[1]
    cycles = 2 if len(term.kernel.parts) == 1 else 8
    return (max(low, high - cycles * period) if period else low), high


def _unit_multiplier(inputs: Inputs, term: Term, size: int) -> dict[str, Array]:
    by = getattr(term, "by", None)
    return {by: np.ones(size)} if by in inputs.columns else {}


def _effect_label(inputs: Inputs, term: Term) -> str:
    by = getattr(term, "by", None)
    scale = "f" if inputs.posterior.assembly.likelihood.discrete else inputs.encoding.response
    return f"effect on {scale}" + (f" per {plain_name(str(by))}" if by in inputs.columns else "")


def _profile(fit: Fitted, term: Term, sweep: Sweep, level: float, centred: bool, ax: Any) -> None:
    inputs, varied = sweep.inputs, sweep.varied
    multiplier = _unit_multiplier(inputs, term, len(varied[sweep.name]))
    frame = inputs.frame(multiplier | varied)
    result = fit.predict(frame, "latent", level, terms=term.name)
    bands = [result.mean, result.lower, result.upper]
    if centred and not multiplier:
        # Where the levels have a term of their own, each curve's height trades off against that.
        own_terms = {plain_name(name) for other in fit.posterior.model.terms for name in columns_of(other)}
        apart = sweep.by is not None and plain_name(sweep.by) in own_terms
        draws = np.r_[result.mean[None], fit.sample(frame, CENTRING_DRAWS, "latent", terms=term.name, seed=SEED)]
        parts = np.split(draws, len(sweep.codes) if apart else 1, axis=1)
        draws = np.concatenate([part - part.mean(1, keepdims=True) for part in parts], axis=1)
        reach = ndtri((1 + level) / 2) * np.sqrt(((draws[1:] - draws[0]) ** 2).mean(0))
        bands = [draws[0], draws[0] - reach, draws[0] + reach]
    ax.axhline(0, color=GREY, linewidth=0.6)
    sweep.legend(ax, sweep.draw(ax, bands))
    sweep.rug(ax)
    ax.set_ylabel(plain(_effect_label(inputs, term), 36))
    if term.name != plain_name(sweep.name):
        title(ax, term.name)


def _map(fit: Fitted, term: Term, plane: Plane, layer: Any, centred: bool, ax: Any) -> None:
    inputs, (heading, varied, rows) = plane.inputs, layer
    multiplier = _unit_multiplier(inputs, term, plane.grid[0].size)
    mean = fit.predict(inputs.frame(multiplier | varied), "latent", terms=term.name).mean
    mean = mean - mean.mean(0) if centred and not (multiplier or heading) else mean
    if mean.ndim == 2:
        plane.paint_classes(ax, mean)
    else:
        filled = plane.paint(ax, mean, "RdBu_r", -np.abs(mean).max(), np.abs(mean).max())
        filled.colorbar.set_label(plain(_effect_label(inputs, term), 36))
    ax.scatter(*plane.places(rows), color=INK, **dots(4 * len(rows)))
    title(ax, f"{term.name}{heading}")
