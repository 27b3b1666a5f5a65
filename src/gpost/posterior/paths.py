"""Joint draws of f at new rows. Every term is always drawn, so that for one seed the terms add up to the whole."""

from functools import partial

import numpy as np
from numpy.random import Generator

from gpost.covariance.basis import Basis
from gpost.covariance.blocks import Block
from gpost.covariance.newrows import NewRows
from gpost.covariance.query import Query
from gpost.covariance.resources import require_memory
from gpost.data.transforms import Transform
from gpost.posterior.draws import whole_weights
from gpost.posterior.original import expected
from gpost.posterior.predictive import KINDS, place_of
from gpost.posterior.record import Posterior
from gpost.spec.base import Array


def information_of(posterior: Posterior, function: int, block: Block) -> Array:
    """About ΦᵀWΦ, from the sample of rows and the total of their precisions."""
    rows = posterior.sample
    ones = np.ones(len(rows))
    gram = posterior.remembered(("gram", block), lambda: Basis([block.features], rows).statistics(ones, ones).gram)
    return gram * posterior.information[function] / max(len(rows), 1)


def latent_paths(posterior: Posterior, query: Query, index: Array, rng: Generator) -> Array:
    """(draw, function, row), for the draws at `index`."""
    solver = posterior.assembly.solver
    shape = len(index), len(solver.members), len(query.rows)
    require_memory(
        3.0 * np.prod(shape), f"{len(index):,} draws at {len(query.rows):,} rows", "Ask for fewer of either."
    )
    new = [NewRows(member.function, query) for member in solver.members]
    result = np.empty(shape)
    for paths, draw in zip(result, index, strict=True):
        weights = whole_weights(posterior, draw, rng)
        for function, prior in enumerate(solver.condition_each(posterior.values[draw], None)):
            information = partial(information_of, posterior, function)
            paths[function] = prior.sample(new[function], weights[solver.parts[function]], information, rng)
            paths[function] += new[function].path_of_new_levels(posterior.values[draw], rng)
    return result


def as_numbers(
    posterior: Posterior, query: Query, kind: str, f: Array, values: Array, rng: Generator, undone: Transform | None
) -> Array:
    """Draws of f (draw, function, row) as (draw, row), or (draw, row, class). Labels come as their codes."""
    observations = posterior.assembly.observations(query.rows)
    if undone and kind == "mean":
        return expected(undone, observations, f, values)
    if undone:
        return undone.undo(as_numbers(posterior, query, kind, f, values, rng, None))
    if kind == "latent":
        main = posterior.assembly.main
        return main.for_user(main.scores(f[:, : main.copies]))
    if kind == "mean":
        mean = observations.mean(f, values)
        return mean.mT if observations.likelihood.per_class else mean
    if kind not in KINDS:
        place = place_of(kind, observations)
        if place is None:
            return np.broadcast_to(observations.arguments(values)[kind], f[:, 0].shape).copy()
        return observations.latents[place].link.apply(f[:, place])
    return observations.likelihood.sample(rng, observations.own(f), **observations.arguments(values))


def as_kind(
    posterior: Posterior,
    query: Query,
    kind: str,
    f: Array,
    values: Array,
    rng: Generator,
    undone: Transform | None = None,
) -> Array:
    """The same with labels as they were given."""
    y = as_numbers(posterior, query, kind, f, values, rng, undone)
    labels = posterior.encoding.labels
    if not labels or kind != "response":
        return y
    is_one_type = len({type(label) for label in labels}) == 1
    return np.array(labels, dtype=None if is_one_type else object)[y]


def sample(
    posterior: Posterior,
    query: Query,
    complete: Array,
    kind: str,
    size: int,
    rng: Generator,
    undone: Transform | None = None,
) -> Array:
    """`size` joint draws at all the user's rows, with NaN or None at those that are not `complete`."""
    index = np.resize(rng.permutation(len(posterior.values)), size)
    f = latent_paths(posterior, query, index, rng)
    draws = as_kind(posterior, query, kind, f, posterior.values[index], rng, undone)
    if complete.all():
        return draws
    numeric = draws.dtype.kind in "iuf"
    result = np.full((size, len(complete), *draws.shape[2:]), np.nan if numeric else None)
    result[:, complete] = draws
    return result
