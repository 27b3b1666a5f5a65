"""Pictures of fits. Each function takes a fit and `ax`, returns the axes, and never calls `show`.

`ax` is as many axes as the picture has panels, a figure or subfigure to fill, or None for a new figure.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from gpost.errors import OptionError, unknown
from gpost.plots.additive import draw_all, noise_painters, term_painters, terms
from gpost.plots.canvas import is_one_axes
from gpost.plots.checks import agreement, calibration, predicted, predictive
from gpost.plots.curves import curve, effects
from gpost.plots.fields import maps, surface
from gpost.plots.inputs import Fits, Fitted, Inputs, by_name, columns_of
from gpost.plots.parameters import elbo, posterior, rank, trace
from gpost.spec.base import choice
from gpost.spec.terms import GP

__all__ = [
    "agreement",
    "calibration",
    "curve",
    "effects",
    "elbo",
    "maps",
    "plot",
    "posterior",
    "predicted",
    "predictive",
    "rank",
    "surface",
    "terms",
    "trace",
]


def plot(fit: Fits, kind: str = "auto", ax: Any = None, **options: Any) -> Any:
    """Draw with the function of this module that `kind` names. "auto" picks the one that suits the model."""
    choice(kind, "kind", ("auto", *(name for name in __all__ if name != "plot")))
    function = _suitable(fit, ax, options) if kind == "auto" else globals()[kind]
    if "known" not in (accepted := inspect.signature(function).parameters):
        for name in options.keys() - accepted:
            raise unknown(f"option of {function.__name__!r}", name, list(accepted)[2:], OptionError)
    return function(fit, ax, **options)


def _suitable(fits: Fits, ax: Any, options: dict[str, Any]) -> Callable[..., Any]:
    fit = next(iter(by_name(fits).values()))
    inputs, model = Inputs(fit), fit.posterior.model
    own = [term for term in model.terms if columns_of(term)]
    if not own or fit is not fits:
        return curve if len(inputs.varying()) == 1 else posterior
    if len(own) > 1 or getattr(own[0], "by", None) in inputs.columns:
        if len(own) == 1 or len(inputs.varying()) != 1:
            return terms
    elif isinstance(own[0], GP) and len(inputs.varying(own[0].on)) == 2:
        return maps
    elif len(set(columns_of(own[0])) & set(inputs.everything())) > 1:
        return effects
    elif not model.noise_model:
        return curve
    if "names" in options or "centred" in options:
        return terms
    return curve if is_one_axes(ax) or options.keys() - {"level"} else overview


def overview(fit: Fitted, ax: Any = None, *, level: float = 0.9) -> Any:
    """For a model of one numeric input: the whole curve, then its parts."""
    several = sum(bool(columns_of(term)) for term in fit.posterior.model.terms) > 1
    parts = term_painters(fit, level=level) if several else noise_painters(fit, level)
    return draw_all([partial(curve, fit, level=level), *parts], ax)
