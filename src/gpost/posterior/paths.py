"""Joint draws of f at new rows. Every term is always drawn, so that for one seed the terms add up to the whole."""

from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.linalg import block_diag

from gpost.covariance import linalg
from gpost.covariance.basis import Basis
from gpost.covariance.blocks import Block, Root, WaveBlock
from gpost.covariance.predictor import State
from gpost.covariance.resources import require_memory
from gpost.data.rows import spans
from gpost.posterior.draws import whole_weights
from gpost.posterior.predictive import noise_of
from gpost.posterior.query import Query
from gpost.posterior.record import Posterior
from gpost.spec.base import Array
from gpost.spec.discrete import Categorical

WAVE_TOLERANCE = 1e-3  # of the prior variance. Where the sines leave out less at every row, no more is drawn.
DRAWN_TOLERANCE = 0.1  # times that: what may stay undrawn once the rows' covariance matrix has been paid for
# A direction of the weights counts as informed if it would be by this many times the data. What little the data say
# of the other directions is lost, so the error of the draws falls as this rises.
INFORMED_MARGIN = 1000


def _require_joint(rows: int) -> None:
    remedy = "Ask for fewer rows, or use predict for the mean, sd and interval at each."
    require_memory(6.0 * rows**2, f"Joint draws at {rows:,} rows", remedy)


def _draw(covariance: Array, tolerance: float, rng: Generator) -> Array:
    root = linalg.semidefinite_root(covariance, tolerance)
    return root @ rng.standard_normal(root.shape[1])


def _block_path(
    posterior: Posterior, function: int, block: Block, root: Root, values: Array, u: Array, query: Query, rng: Generator
) -> Array:
    """The block's own part, and a draw of what it leaves out where that is not negligible."""
    path, explained = np.empty((2, len(query.rows)))
    for span in spans(len(path), 4096):
        loading = query[span].of(lambda rows: block.loading(values, root, rows))
        path[span], explained[span] = u @ loading, linalg.squared_norms(loading)
    if block.process is None or not len(path):
        return path
    prior = query.variance(block.process, values)
    tolerance = np.max(prior) * (WAVE_TOLERANCE if isinstance(block, WaveBlock) else 1e-6)
    if np.abs(prior - explained).max() <= tolerance:
        return path
    _require_joint(len(path))
    loading = query.of(lambda rows: block.loading(values, root, rows))
    if isinstance(block, WaveBlock):
        # Only the directions of u that the data inform are kept, and the kernel supplies the rest.
        # Otherwise the path would kink at the walls, where every sine ends.
        rows = posterior.sample
        if ("gram", block) not in posterior.cache:
            posterior.cache["gram", block] = Basis([block.features], rows).statistics(*np.ones((2, len(rows)))).gram
        strength = INFORMED_MARGIN * posterior.information[function] / max(len(rows), 1)
        precision = posterior.cache["gram", block] * np.outer(root.factor, root.factor * strength)
        factor = linalg.cholesky(linalg.add_to_diagonal(precision.T, 1 + 1e-13 * precision.trace()))
        loading = loading - linalg.solve(factor, linalg.solve(factor, loading), transpose=True)
        path = u @ loading
    rest = query.covariance(block.process, values) - loading.T @ loading
    return path + _draw(rest, tolerance * DRAWN_TOLERANCE, rng)


def _exact_paths(state: State, eta: Array, query: Query, rng: Generator) -> Array:
    """(process, row). Knowing their sum at the training rows ties the exact terms to each other."""
    predictor, values, size = state.predictor, state.values, len(query.rows)
    _require_joint(size * len(predictor.exact))
    covariance = block_diag(*(query.covariance(process, values) for process in predictor.exact))
    tolerance, mean = covariance.diagonal().max(initial=0) * (1e-6 if query.derivative else 1e-9), np.zeros(1)
    if len(eta):
        cross = [query.of(lambda rows: each.between(values, predictor.rows, rows)) for each in predictor.exact]  # noqa: B023
        whitened = linalg.solve(state.exact_root.factor, np.hstack(cross))
        covariance -= whitened.T @ whitened
        mean = eta @ whitened
    return (mean + _draw(covariance, tolerance, rng)).reshape(len(predictor.exact), size)


def latent_paths(posterior: Posterior, query: Query, index: Array, rng: Generator) -> Array:
    """(draw, function, row), for the draws at `index`."""
    assembly, shape = posterior.assembly, (len(index), len(posterior.assembly.predictors), len(query.rows))
    require_memory(3.0 * np.prod(shape), f"{shape[0]:,} draws at {shape[2]:,} rows", "Ask for fewer of either.")
    result = np.empty(shape)
    for paths, draw in zip(result, index, strict=True):
        values = posterior.values[draw]
        (weights,) = whole_weights(posterior, values, posterior.flat.weights[[draw]], rng)
        for function, (predictor, whole) in enumerate(zip(assembly.predictors, assembly.parts, strict=True)):
            state, u, terms = State(predictor, values), weights[whole], []
            for (block, part), root in zip(predictor.placed, state.roots, strict=True):
                terms.append((block.term, _block_path(posterior, function, block, root, values, u[part], query, rng)))
            if predictor.exact:
                exact = _exact_paths(state, u[predictor.block_size :], query, rng)
                terms += zip([process.term for process in predictor.exact], exact, strict=True)
            paths[function] = sum((path for term, path in terms if term in query.terms), query.offset(state))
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
