"""Joint draws of f at new rows. Every term is always drawn, so that for one seed the terms add up to the whole."""

from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from gpost.covariance.basis import Basis
from gpost.covariance.blocks import Block
from gpost.covariance.newrows import NewRows
from gpost.covariance.query import Query
from gpost.covariance.resources import require_memory
from gpost.posterior.draws import whole_weights
from gpost.posterior.predictive import noise_of
from gpost.posterior.record import Posterior
from gpost.spec.base import Array
from gpost.spec.discrete import Categorical


def _information(posterior: Posterior, function: int, block: Block) -> Array:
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
            information = partial(_information, posterior, function)
            paths[function] = prior.sample(new[function], weights[solver.parts[function]], information, rng)
    return result


def as_kind(posterior: Posterior, query: Query, kind: str, f: Array, values: Array, rng: Generator) -> Array:
    """Draws of f (draw, function, row) as (draw, row), or (draw, row, class). Labels come back as they were given."""
    observations = posterior.assembly.observations(query.rows)
    likelihood, labels = observations.likelihood, posterior.encoding.labels
    if kind == "noise":
        return np.exp(f[:, 1]) if posterior.model.noise_model else noise_of(observations, values) + 0 * f[:, 0]
    if kind == "response":
        y: Any = likelihood.sample(rng, observations.own(f), **observations.arguments(values))
        return np.array(labels, dtype=None if len(set(map(type, labels))) == 1 else object)[y] if labels else y
    if isinstance(likelihood, Categorical):
        return (likelihood.mean(f) if kind == "mean" else likelihood.class_scores(f)).mT
    return likelihood.mean(f[:, 0]) if kind == "mean" else f[:, 0]


def sample(posterior: Posterior, query: Query, complete: Array, kind: str, size: int, rng: Generator) -> Array:
    index = np.resize(rng.permutation(len(posterior.values)), size)
    draws = as_kind(posterior, query, kind, latent_paths(posterior, query, index, rng), posterior.values[index], rng)
    if complete.all():
        return draws
    numeric = draws.dtype.kind in "iuf"
    result = np.full((size, len(complete), *draws.shape[2:]), np.nan if numeric else None)
    result[:, complete] = draws
    return result
