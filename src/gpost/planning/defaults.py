"""Default priors scaled to the data, so that a change of units changes nothing but the units."""

from math import hypot, log, sqrt

import numpy as np

from gpost.covariance.design import linear_entries
from gpost.data.dataset import Dataset
from gpost.data.encoding import Encoding
from gpost.errors import GpostError
from gpost.planning.names import term_name
from gpost.planning.periods import check_durations, default_period
from gpost.posterior.assembly import typical_values
from gpost.spec.kernels import Kernel, Periodic, Product, amplitude_of
from gpost.spec.likelihoods import Gaussian
from gpost.spec.model import ModelSpec
from gpost.spec.priors import HalfStudentT, LogNormal, Normal, Prior
from gpost.spec.terms import GP, Linear


def fill_in(model: ModelSpec, data: Dataset) -> ModelSpec:
    """The model with a name for every term and a prior for every parameter that was left out."""
    typical, likelihood = typical_values(model, data.sample), model.likelihood
    taken = {"intercept", "amplitude", "lengthscale", "period", "weights", *likelihood.arguments}
    filled = _fill_function(model, data, *typical[0], "", taken)
    if model.noise_model:
        return filled.replace(
            likelihood=Gaussian(_fill_function(model.noise_model, data, *typical[1], "noise.", taken))
        )
    missing = [name for name in likelihood.arguments if getattr(likelihood, name) is None]
    return filled.replace(likelihood=likelihood.replace(**{n: likelihood.default(n, typical[0][1]) for n in missing}))


def _fill_function(
    model: ModelSpec, data: Dataset, centre: float, spread: float, prefix: str, taken: set[str]
) -> ModelSpec:
    # With a fixed intercept, the terms must also reach from it to the data.
    reach = hypot(spread, centre - model.intercept) if isinstance(model.intercept, float) else spread
    terms, encoding = [], data.encoding
    for term in model.terms:
        term = term.replace(name=term_name(term, prefix, taken))
        by = encoding.columns.get(getattr(term, "by", ""))
        amplitude = HalfStudentT(3, reach / ((hypot(by.mean, by.sd) or 1) if by else 1))
        if isinstance(term, GP):
            term = term.replace(kernel=_fill_kernel(term, data, amplitude))
        elif isinstance(term, Linear):
            term = _fill_linear(term, encoding, reach, model.intercept is None)
        elif vars(term)["amplitude"] is None:
            term = term.replace(amplitude=amplitude)
        terms.append(term)
    return model.replace(terms=terms, intercept=Normal(centre, spread) if model.intercept is None else model.intercept)


def _fill_kernel(term: GP, data: Dataset, amplitude: Prior) -> Kernel:
    columns = [data.encoding.columns[name] for name in term.on]
    parts, sds = list(term.kernel.parts), [column.sd or 1.0 for column in columns]
    drifts = any(isinstance(part, Periodic) for part in parts)
    for position, part in enumerate(parts):
        if isinstance(part.lengthscale, tuple) and len(part.lengthscale) != len(columns):
            raise GpostError(
                f"{term.name} has {len(columns)} input(s) but {len(part.lengthscale)} lengthscales. "
                "Give one for each input, or one for all."
            )
        check_durations(term, part, data)
        if isinstance(part, Periodic):
            part = part.replace(period=part.period or default_period(data.sample.numbers[term.on[0]], max(sds)))
            defaults = [LogNormal(0, 0.7)] * len(columns)
        else:
            # Distances grow as the root of the number of inputs, and a season's shape drifts slowly.
            medians = [hypot(*sds)] if part.isotropic else [sd * sqrt(len(sds)) for sd in sds]
            defaults = [LogNormal(log(median * (2 if drifts else 1)), 1) for median in medians]
        stated = part.lengthscale if isinstance(part.lengthscale, tuple) else [part.lengthscale] * len(defaults)
        lengths = [default if own is None else own for own, default in zip(stated, defaults, strict=True)]
        parts[position] = part.replace(lengthscale=lengths[0] if len(set(lengths)) == 1 else lengths)
    if amplitude_of(term.kernel) is None:
        parts[0] = parts[0].replace(amplitude=amplitude)
    return parts[0] if len(parts) == 1 else Product(tuple(parts))


def _fill_linear(term: Linear, encoding: Encoding, spread: float, centred: bool) -> Linear:
    term = term.replace(centred=centred if term.centred is None else term.centred)
    entries, labels = linear_entries(term, encoding)
    stated = term.coefficients if isinstance(term.coefficients, tuple) else [term.coefficients] * len(entries)
    if len(stated) != len(entries):
        raise GpostError(f"{term.name} has coefficients for {labels}, but {len(stated)} were given. Give one for each.")
    sds = np.array([(encoding.columns[str(name)].sd or 1) if level is None else 1 for name, _, level in entries])
    priors = [Normal(0, 2 * spread / sd) if own is None else own for own, sd in zip(stated, sds, strict=True)]
    return term.replace(coefficients=priors[0] if len(set(priors)) == 1 else priors)
