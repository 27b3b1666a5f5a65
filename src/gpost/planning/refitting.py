"""A fit again, to some of its rows. It starts from the fit, and is as long as a score needs."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpost.data.dataset import SAMPLE_ROWS, Dataset
from gpost.inference.search import find_modes
from gpost.inference.workers import Workers
from gpost.planning.closer import plan
from gpost.planning.defaults import fill_in
from gpost.planning.fitting import planner_for, record_of, sample_until_the_forms_hold
from gpost.planning.kernels import Note, choose_kernels
from gpost.planning.planner import Planner, Trial
from gpost.posterior.record import Info, Posterior
from gpost.posterior.subsets import representative
from gpost.spec.base import Array, Spec
from gpost.spec.composite import Composite
from gpost.spec.model import ModelSpec
from gpost.spec.options import Options
from gpost.spec.priors import Prior

# A score averages over rows as well as draws, and needs no quantile of θ. So a short run serves.
RUNS = Options(chains=4, draws=60), Options(chains=4, draws=200), Options()  # the last goes on as a fit does
LEAST_ESS = 60  # or else the next of those is tried
STARTS_PER_MODE = 4
# Their default priors owe nothing to the response, but for where an angle's range lies, which changes no prediction.
FROM_THE_INPUTS = ("lengthscale", "period", "angle")


class Refitted(NamedTuple):
    posterior: Posterior
    converged: bool


def _is_prior(value: object) -> bool:
    return isinstance(value, Prior) or (isinstance(value, tuple) and all(map(_is_prior, value)) and bool(value))


def _without_priors[T](value: T) -> T:
    """A description with every prior left out that a default could have supplied."""
    if isinstance(value, tuple):
        return tuple(map(_without_priors, value))  # type: ignore[return-value]
    if not isinstance(value, Spec) or isinstance(value, Prior):
        return value
    changes = {}
    for field in fields(value):
        own = getattr(value, field.name)
        is_optional = field.default is None or field.name == "intercept"
        if field.name not in FROM_THE_INPUTS:
            changes[field.name] = None if is_optional and _is_prior(own) else _without_priors(own)
    return value.replace(**changes)


def _swapped[T](value: T, old: T, new: T) -> T:
    """`value` with the prior of `new` wherever it has that of `old`."""
    if _is_prior(value):
        return new if value == old else value
    if isinstance(value, tuple) and isinstance(old, tuple) and isinstance(new, tuple):
        return tuple(map(_swapped, value, old, new, strict=True)) if len(value) == len(old) == len(new) else value  # type: ignore
    if not isinstance(value, Spec) or type(value) is not type(old):
        return value
    names = [field.name for field in fields(value)]
    return value.replace(**{name: _swapped(*(getattr(each, name) for each in (value, old, new))) for name in names})


def rescaled(model: ModelSpec, data: Dataset, fewer: Dataset) -> ModelSpec:
    """The model with the default priors of `fewer` rows. Those of all the `data` have seen the held-out responses."""
    blank = _without_priors(model)
    return _swapped(model, fill_in(blank, data), fill_in(blank, fewer))


def _subset(data: Dataset, kept: Array) -> Dataset:
    """The encoding stays, and so a level that no row has any longer gets its effect from the population."""
    rows = data.require_rows("Holding rows out")[kept]
    some = np.sort(np.random.default_rng(0).permutation(len(rows))[:SAMPLE_ROWS])
    return replace(data, size=len(rows), rows=rows, sample=rows[some] if len(rows) > SAMPLE_ROWS else rows)


def _starts(posterior: Posterior, modes: int) -> Array:
    """Parameter values from which to climb."""
    if modes > 1:
        return posterior.values[representative(posterior, 2 * STARTS_PER_MODE * modes)]
    return np.median(posterior.values, axis=0, keepdims=True)


def _as_stated(model: ModelSpec) -> ModelSpec:
    """With each kernel that the data chose left open again."""
    terms = [(isinstance(term, Composite) and term.as_stated) or term for term in model.terms]
    return model.replace(terms=terms)


def _formulas(notes: Mapping[str, Note]) -> dict[str, object]:
    return {name: note["formula"] for name, note in notes.items()}


def _from_the_fit(planner: Planner, posterior: Posterior, modes: int) -> Trial:
    """The modes under the fit's forms. The choice's own are starts too, as an angle's range may have moved."""
    trial = Trial.with_forms(planner.layout, posterior.forms, planner.data, [])
    starts = planner.layout.parameters.unconstrain(_starts(posterior, modes))
    trial.modes = find_modes(trial.evidence, [*starts, *planner.hints.thetas], [], planner.workers)
    return trial


def refit(posterior: Posterior, info: Info, kept: Array, seed: int) -> Refitted:
    """The posterior given the rows at `kept`. They alone choose the kernels, or a trend would have hindsight."""
    data = _subset(posterior.data, kept)
    model = _as_stated(rescaled(posterior.model, posterior.data, data))
    rng = np.random.default_rng(seed)
    workers = Workers()
    choice = choose_kernels(model, data, partial(Planner, data=data, rng=rng, workers=workers))
    planner = planner_for(choice, data, Options(), rng, workers)
    is_same = _formulas(choice.notes) == _formulas(info.kernels)
    trial = _from_the_fit(planner, posterior, info.modes) if is_same else plan(planner).trial
    for options in RUNS:
        trial, run, *_ = sample_until_the_forms_hold(planner, trial, options)
        converged = run.diagnostics.ess_bulk.min(initial=np.inf) >= LEAST_ESS
        if converged:
            break
    return Refitted(record_of(trial, run, seed), bool(converged))
