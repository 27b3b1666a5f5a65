"""Pictures of fits. Each function takes a fit and `ax`, returns the axes, and never calls `show`.

`ax` is as many axes as the picture has panels, a figure or subfigure to fill, or None for a new figure.
"""

import inspect
from collections.abc import Callable, Mapping, Set

from gpost.errors import OptionError, unknown
from gpost.plots import responses, structure
from gpost.plots.additive import overview, survival_overview, terms
from gpost.plots.canvas import Drawn, Target, is_one_axes
from gpost.plots.checks import agreement, calibration, predicted, predictive
from gpost.plots.convergence import elbo, rank, trace
from gpost.plots.curves import curve, effects
from gpost.plots.fields import maps
from gpost.plots.fitted import Fits, by_name
from gpost.plots.inputs import Inputs
from gpost.plots.lifetimes import survival
from gpost.plots.misfit import autocorrelation, residuals, variogram
from gpost.plots.parameters import posterior
from gpost.plots.series import folded, forecast, has_many_cycles
from gpost.plots.surfaces import surface
from gpost.posterior.geography import coordinates_of, time_beside
from gpost.spec.base import choice

__all__ = [
    "agreement",
    "autocorrelation",
    "calibration",
    "curve",
    "effects",
    "elbo",
    "folded",
    "forecast",
    "maps",
    "plot",
    "posterior",
    "predicted",
    "predictive",
    "rank",
    "residuals",
    "surface",
    "survival",
    "terms",
    "trace",
    "variogram",
]

_PICTURES: dict[str, Callable[..., Drawn]] = {name: globals()[name] for name in __all__ if name != "plot"}

FORECAST_OPTIONS = {"ahead", "history"}
MAP_OPTIONS = {"exceeds", "outline", "mask", "aspect", "times", "show"}
SURVIVAL_OPTIONS = {"X", "by", "level"}
FOLD_OPTIONS = {"term", "level", "data"}


def plot(fit: Fits, kind: str = "auto", ax: Target = None, **options: object) -> Drawn:
    """Draw the picture that suits the model, or a named one.

    Parameters
    ----------
    fit : Fit or dict of str to Fit
        A fit, or several for a picture that overlays them.
    kind : str, default "auto"
        The name of a function of `gpost.plots`. "auto" takes `curve` for one input, `maps` for a GP of two, `effects`
        for one term of more, and `terms` for several terms. With one numeric input in all, the whole curve comes first.
        Times to an event get `survival` and then the terms, and an interaction of two inputs `curve` or `maps`.
        A lone periodic term with many cycles is `folded`, and an option that only `maps` or `forecast` has chooses it.
    ax : Axes, array of Axes, Figure or SubFigure, optional
        As many axes as there are panels, or a figure to fill. By default, a new pyplot figure.
    **options
        Those of the function that draws.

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
    >>> gpost.plots.plot(fit).get_xlabel()
    'x'
    >>> gpost.plots.plot(fit, "trace", names="noise").get_title()
    'noise'
    """
    choice(kind, "kind", ("auto", *_PICTURES))
    picture = _suitable(fit, ax, options.keys()) if kind == "auto" else _PICTURES[kind]
    _check_options(picture, options.keys())
    return picture(fit, ax, **options)


def _check_options(picture: Callable[..., Drawn], options: Set[str]) -> None:
    parameters = inspect.signature(picture).parameters
    if "known" in parameters:  # it takes any name, and checks them against the likelihood's
        return
    accepted = [name for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY]
    for name in options - set(accepted):
        raise unknown(f"option of {picture.__name__!r}", name, accepted, OptionError)


def _suitable(fits: Fits, ax: Target, options: Set[str]) -> Callable[..., Drawn]:
    """The picture that "auto" stands for."""
    fit = next(iter(by_name(fits).values()))
    inputs = Inputs(fit)
    drawable = structure.drawable_terms(fit.posterior)
    one_numeric_input = len(inputs.varying()) == 1
    if isinstance(fits, Mapping) or not drawable:
        return curve if one_numeric_input else posterior
    if options & FORECAST_OPTIONS:
        return forecast
    if options & MAP_OPTIONS:
        return maps
    if responses.is_survival(fit.posterior) and options <= SURVIVAL_OPTIONS:
        return survival if is_one_axes(ax) or options - {"level"} else survival_overview
    is_crossed = any(map(structure.is_interaction, drawable))
    if is_crossed and len(inputs.everything()) == 2 and not options & {"names", "centred"}:
        return maps if len(inputs.varying()) == 2 else curve
    if len(drawable) > 1:
        return _whole_or_parts(ax, options) if one_numeric_input else terms

    (term,) = drawable
    columns = structure.columns_of(term)
    if inputs.is_numeric(structure.by_of(term)):
        return terms
    coordinates = coordinates_of(fit.posterior)
    has_time = coordinates is not None and time_beside(fit.posterior, coordinates.names) is not None
    if structure.is_gp(term) and len(inputs.varying(columns)) == 2 + has_time:
        return maps
    if has_many_cycles(fit.posterior, str(term.name)) and structure.has_one_kernel(term) and options <= FOLD_OPTIONS:
        return folded
    if len(set(columns) & set(inputs.everything())) > 1:
        return effects
    return _whole_or_parts(ax, options) if responses.parameter_terms(fit.posterior) else curve


def _whole_or_parts(ax: Target, options: Set[str]) -> Callable[..., Drawn]:
    """For a curve that has parts: both, unless the axes or the options suit only one."""
    if options & {"names", "centred"}:
        return terms
    if is_one_axes(ax) or options - {"level"}:
        return curve
    return overview
