"""A fit with everything under a name, as a file holds it, and the way there and back.

In memory, θ, the values and the weights are vectors whose order is the library's own affair. Here a parameter goes by
its name, weights by their terms, and a latent function by all its terms. Where several latent functions have the same
terms, as a classifier's contrasts do, they lie along an axis called `function`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from gpost.covariance.basis import Statistics
from gpost.covariance.layout import Layout
from gpost.data.dataset import Dataset
from gpost.forms.base import Form
from gpost.inference.trace import Trace
from gpost.posterior.assembly import Assembly
from gpost.posterior.record import Posterior
from gpost.spec.base import Array
from gpost.spec.model import ModelSpec
from gpost.spec.parameters import Parameters

ROUNDING = 1e-12  # relative: more than two machines' exp and log differ by, and far less than any two maps do
SHADOWED = ""  # stands for parameters whose name a later one took, as a custom likelihood's `scale` does a kernel's

type Terms = tuple[str, ...]
"""The names of some terms, sorted."""


@dataclass(frozen=True)
class SavedDraws:
    """Every array starts with the axes (chain, draw)."""

    shape: tuple[int, ...]  # (chain, draw)
    parameters: dict[str, Array]  # (…, entry): the sampled entries of each parameter, in the user's units
    unconstrained: dict[str, Array]  # the same as the sampler had them, which only restores the last digits
    weights: dict[Terms, Array]  # (…, function, weight): of one term's blocks, or of a whole structured part
    watched: dict[Terms, Array]  # (…, row): each latent function at a few rows
    sampler: dict[str, Array]  # the statistics that the sampler recorded


@dataclass(frozen=True)
class SavedStatistics:
    """Sums that stand in for the rows."""

    columns: dict[str, int]  # the terms in the order of the sums' columns, and how many each has
    sums: Statistics


@dataclass(frozen=True)
class SavedFit:
    """A `Posterior` that depends on no internal order."""

    model: ModelSpec
    data: Dataset
    forms: dict[str, Form]  # with each of their `parameter_vectors` as a dict by name
    statistics: SavedStatistics | None
    information: dict[Terms, Array]  # (function,)
    draws: SavedDraws
    seed: int
    unthinned: SavedDraws | None = None


def terms_key(names: Iterable[str]) -> Terms:
    return tuple(sorted(names))


def to_saved(posterior: Posterior) -> SavedFit:
    assembly = posterior.assembly
    functions = _function_places(assembly)
    return SavedFit(
        model=posterior.model,
        data=posterior.data,
        forms={term: _name_vectors(form, assembly.parameters) for term, form in posterior.forms.items()},
        statistics=_name_statistics(posterior.statistics, assembly) if posterior.statistics else None,
        information={terms: posterior.information[places] for terms, places in functions.items()},
        draws=_name_draws(posterior),
        seed=posterior.seed,
        unthinned=_name_draws(posterior.of_parameters) if posterior.unthinned else None,
    )


def from_saved(saved: SavedFit) -> Posterior:
    """Raises ValueError or KeyError where the draws are not those of the model."""
    parameters = Layout(saved.model, saved.data.encoding).parameters
    forms = {term: _order_vectors(form, parameters) for term, form in saved.forms.items()}
    bare = Posterior.without_draws(saved.model, saved.data, forms, saved.seed)
    assembly = bare.assembly
    return bare.with_results(
        statistics=_order_statistics(saved.statistics, assembly) if saved.statistics else None,
        information=_gather(saved.information, _function_places(assembly), ()),
        trace=_order_draws(saved.draws, assembly),
        unthinned=_order_draws(saved.unthinned, assembly) if saved.unthinned else None,
    )


# Where each named thing lies today.


def _slots(parameters: Parameters) -> dict[str, Array]:
    """The places in the values of each parameter, which between them are all the places."""
    named = {slot for slots in parameters.slots.values() for slot in slots}
    shadowed = [slot for slot in range(len(parameters.entries)) if slot not in named]
    return parameters.slots | ({SHADOWED: np.array(shadowed)} if shadowed else {})


def _coordinate_places(parameters: Parameters) -> dict[str, Array]:
    """The places in θ of the sampled entries of each parameter that has any."""
    in_theta = {slot: place for place, slot in enumerate(parameters.free)}
    places = {name: [in_theta[slot] for slot in own if slot in in_theta] for name, own in _slots(parameters).items()}
    return {name: np.array(own) for name, own in places.items() if own}


def _function_places(assembly: Assembly) -> dict[Terms, Array]:
    places: dict[Terms, list[int]] = {}
    for place, function in enumerate(assembly.functions):
        places.setdefault(terms_key(function.terms), []).append(place)
    return {terms: np.array(own) for terms, own in places.items()}


def _block_places(assembly: Assembly) -> dict[Terms, Array]:
    """The places in u, as (function, weight), of each term that is computed as blocks."""
    terms = dict.fromkeys(block.term for function in assembly.functions for block, _ in function.placed)
    return {(term,): np.array(assembly.places(term), int) for term in terms}


def _structured_places(assembly: Assembly) -> dict[Terms, Array]:
    """The places in u, as (function, weight), of each structured part. How many there are is up to its solver."""
    places: dict[Terms, list[Array]] = {}
    for function, part in zip(assembly.functions, assembly.solver.parts, strict=True):
        structured = function.terms - {block.term for block, _ in function.placed}
        if structured:
            own = np.arange(part.start + function.block_size, part.stop)
            places.setdefault(terms_key(structured), []).append(own)
    return {terms: np.array(own) for terms, own in places.items()}


def _weight_places(assembly: Assembly, is_whole: bool) -> dict[Terms, Array]:
    """In draws of all of u, or of the blocks' weights alone."""
    places = _block_places(assembly)
    if is_whole:
        return places | _structured_places(assembly)
    return {terms: assembly.solver.block_places.searchsorted(own) for terms, own in places.items()}


def _gather[Key](named: Mapping[Key, Array], places: Mapping[Key, Array], leading: tuple[int, ...]) -> Array:
    """One array (*leading, place), with each of `named` at its `places`."""
    if named.keys() != places.keys():
        raise ValueError(f"the file has {list(named)}, but the model has {list(places)}")
    size = sum(each.size for each in places.values())
    is_single = any(each.dtype == np.float32 for each in named.values())
    result = np.empty((*leading, size), np.float32 if is_single else float)
    for name, own in places.items():
        if named[name].shape != (*leading, *own.shape):
            raise ValueError(f"{name} has another shape than the model gives it")
        result[..., own] = named[name]
    return result


# The draws.


def _name_draws(posterior: Posterior) -> SavedDraws:
    assembly = posterior.assembly
    trace = posterior.trace
    coordinates = _coordinate_places(assembly.parameters)
    sampled = posterior.values[:, assembly.parameters.free].reshape(trace.theta.shape)
    weights = _weight_places(assembly, is_whole=trace.weights.shape[2] == assembly.solver.size)
    return SavedDraws(
        shape=posterior.shape,
        parameters={name: sampled.take(places, 2) for name, places in coordinates.items()},
        unconstrained={name: trace.theta.take(places, 2) for name, places in coordinates.items()},
        weights={terms: trace.weights.take(places, 2) for terms, places in weights.items()},
        watched=_name_watched(posterior),
        sampler=trace.named_statistics,
    )


def _name_watched(posterior: Posterior) -> dict[Terms, Array]:
    """The watched rows are spread evenly over the latent functions, laid end to end."""
    watched = posterior.trace.watched
    rows = posterior.data.size
    last = len(posterior.assembly.functions) * rows - 1
    owners = np.linspace(0, last, watched.shape[2]).astype(int) // rows
    functions = _function_places(posterior.assembly)
    return {terms: watched.compress(np.isin(owners, places), 2) for terms, places in functions.items()}


def _order_draws(draws: SavedDraws, assembly: Assembly) -> Trace:
    places = _weight_places(assembly, is_whole=draws.weights.keys() != _block_places(assembly).keys())
    trace = Trace(
        theta=_theta(draws, assembly.parameters),
        weights=_gather(draws.weights, places, draws.shape),
        watched=np.concatenate([draws.watched[terms] for terms in _function_places(assembly)], axis=2),
    )
    return trace.with_statistics(**draws.sampler) if draws.sampler else trace


def _theta(draws: SavedDraws, parameters: Parameters) -> Array:
    """The θ that gives the saved values.

    The values are what the file means. But unconstraining them rounds, and clips at a prior's bounds, so the sampler's
    own θ is taken for as long as it still gives them.
    """
    places = _coordinate_places(parameters)
    sampled = _gather(draws.parameters, places, draws.shape)
    theta = _gather(draws.unconstrained, places, draws.shape)
    values = parameters.values(np.concatenate(theta)).reshape(*draws.shape, len(parameters.entries))
    if np.allclose(values[..., parameters.free], sampled, rtol=ROUNDING, atol=0):
        return theta
    values[..., parameters.free] = sampled
    return parameters.unconstrain(values)


# The forms.


def _name_vectors(form: Form, parameters: Parameters) -> Form:
    def by_name(vector: Array) -> dict[str, tuple[float, ...]]:
        return {name: tuple(vector[slots].tolist()) for name, slots in _slots(parameters).items()}

    return form.replace(**{field: by_name(getattr(form, field)) for field in form.parameter_vectors})


def _order_vectors(form: Form, parameters: Parameters) -> Form:
    def in_order(named: dict[str, tuple[float, ...]]) -> Array:
        vector = np.full(len(parameters.entries), np.nan)  # a form reads only its own term's parameters
        for name, slots in _slots(parameters).items():
            vector[slots] = named.get(name, np.nan)
        return vector

    return form.replace(**{field: in_order(getattr(form, field)) for field in form.parameter_vectors})


# The sufficient statistics, which only a model with one latent function has.


def _name_statistics(statistics: Statistics, assembly: Assembly) -> SavedStatistics:
    places = _block_places(assembly)
    order = np.concatenate([own.ravel() for own in places.values()])
    return SavedStatistics({term: own.size for (term,), own in places.items()}, _permuted(statistics, order))


def _order_statistics(saved: SavedStatistics, assembly: Assembly) -> Statistics:
    counts = list(saved.columns.values())
    pieces = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
    columns: dict[Terms, Array] = {(term,): own[None] for term, own in zip(saved.columns, pieces, strict=True)}
    return _permuted(saved.sums, _gather(columns, _block_places(assembly), ()).astype(int))


def _permuted(statistics: Statistics, order: Array) -> Statistics:
    gram = np.empty_like(statistics.gram)  # in the same memory order, by which BLAS rounds
    gram[...] = statistics.among(order)
    reference = None if statistics.reference is None else statistics.reference[order]
    return replace(statistics, gram=gram, projection=statistics.projection[order], reference=reference)
