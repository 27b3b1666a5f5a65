"""The questions that several pictures ask about the likelihood."""

from dataclasses import replace

import numpy as np

from gpost.data.dataset import known_arguments
from gpost.data.expressions import plain_name
from gpost.data.rows import Rows
from gpost.posterior.original import transform_of
from gpost.posterior.predictive import KINDS
from gpost.posterior.record import Posterior
from gpost.spec.base import Array
from gpost.spec.terms import Term


def has_labels(posterior: Posterior) -> bool:
    """Whether the response is one of a few labels, and the mean a probability."""
    return bool(posterior.encoding.labels)


def has_probability_per_class(posterior: Posterior) -> bool:
    """Whether the predicted mean is (row, class)."""
    return posterior.assembly.likelihood.per_class


def is_binary(posterior: Posterior) -> bool:
    """Whether the predicted mean is the probability of the second of two labels."""
    return has_labels(posterior) and not has_probability_per_class(posterior)


def is_discrete(posterior: Posterior) -> bool:
    """Whether the response is a label or a whole number."""
    return posterior.assembly.likelihood.discrete


def latent_is_on_response_scale(posterior: Posterior) -> bool:
    """Whether f is in the response's own units, with no link between them."""
    return posterior.assembly.likelihood.mean_is_latent and not is_discrete(posterior)


def parameter_terms(posterior: Posterior) -> dict[str, tuple[Term, ...]]:
    """The terms of each parameter that is modelled, such as the noise."""
    return {name: posterior.model.functions[name].terms for name in posterior.model.likelihood.modelled}


def has_band_of_new_observation(posterior: Posterior) -> bool:
    """Whether a new response is the mean plus a noise that the fit knows at any input."""
    likelihood = posterior.model.likelihood
    return likelihood.additive and not likelihood.known_of_new_rows


def columns_of_mean(posterior: Posterior) -> dict[str, float]:
    """The columns besides the inputs that the mean depends on, such as a hurdle's exposure, at their medians."""
    likelihood = posterior.model.likelihood
    stated = {name: likelihood.known.get(name) for name in likelihood.mean_arguments}
    known = posterior.sample.known
    return {column: float(np.median(known[name])) for name, column in stated.items() if isinstance(column, str)}


def censoring(posterior: Posterior, rows: Rows) -> Array:
    """For each row, −1 if its true response is lower than recorded, 1 if higher, and otherwise 0."""
    return np.broadcast_to(posterior.model.likelihood.censoring(rows.known), len(rows))


def is_survival(posterior: Posterior) -> bool:
    """Whether the responses are times to an event."""
    likelihood = posterior.model.likelihood
    is_amount = not (likelihood.discrete or likelihood.support.is_signed)
    return is_amount and ("event" in likelihood.arguments or bool(np.any(censoring(posterior, posterior.sample) > 0)))


def observed(posterior: Posterior, rows: Rows, quantity: str, original: bool = False) -> Array | None:
    """The responses on the scale of a predicted quantity, or None if they are not comparable with it."""
    if original:
        rows = replace(rows, y=transform_of(posterior).undo(rows.y))
    if quantity == "response":
        return rows.y
    if quantity not in KINDS:
        return None
    if quantity == "latent" and not latent_is_on_response_scale(posterior):
        return None
    units = _units_in_each_row(posterior, rows)
    return rows.y / np.where(units > 0, units, np.nan)


def quantity_label(posterior: Posterior, quantity: str, original: bool = False) -> str:
    """What an axis of a predicted quantity is called."""
    response = transform_of(posterior).source if original else plain_name(posterior.encoding.response)
    if quantity == "noise":
        return f"noise sd of {response}"
    if quantity not in KINDS:
        return "probability of the zero part" if quantity == "zero" else f"{quantity} of {response}"
    if quantity == "latent":
        return response if latent_is_on_response_scale(posterior) else f"latent f of {response}"
    if is_binary(posterior):
        return f"P({response} = {posterior.encoding.labels[1]})"
    if has_probability_per_class(posterior):
        return f"probability of {response}"
    unit = posterior.assembly.likelihood.mean_unit
    return f"{response} per {unit.word}" if quantity == "mean" and unit else response


def _units_in_each_row(posterior: Posterior, rows: Rows) -> Array:
    """The trials or the exposure, where the mean is per unit of them. Otherwise 1."""
    likelihood = posterior.assembly.likelihood
    unit = likelihood.mean_unit
    return np.asarray(known_arguments(likelihood, rows)[unit.argument] if unit else 1.0)
