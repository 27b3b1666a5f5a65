"""Draws of f at the training rows, and of the standard-normal weights."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator

from gpost.covariance import linalg
from gpost.covariance.basis import Basis
from gpost.covariance.blocks import KernelMatrix
from gpost.covariance.design import Anchors
from gpost.covariance.predictor import State
from gpost.covariance.processes import JITTER, Triangle
from gpost.covariance.resources import require_memory
from gpost.covariance.solver import SMALL_FLOATS, STACK_FLOATS, Solver
from gpost.data.rows import spans
from gpost.errors import GpostError, unknown
from gpost.posterior.record import Posterior
from gpost.spec.base import Array
from gpost.spec.terms import GP


def run_starts(values: Array) -> Array:
    return np.flatnonzero(np.r_[True, (values[1:] != values[:-1]).any(1)])


def runs(values: Array) -> Iterator[tuple[Array, slice]]:
    """Runs of draws with equal parameter values, as rejections leave them, each with those values."""
    return ((values[start], slice(start, stop)) for start, stop in pairwise([*run_starts(values), len(values)]))


def stretches(posterior: Posterior, floats: int) -> Iterator[tuple[Array, slice]]:
    """Stretches of draws to work on together, with their parameter values. The work takes `floats` for one θ.

    Where that is little, a stretch is a stack. Otherwise it is a run of equal θ, which share their factorisations.
    """
    values = posterior.values
    if floats <= SMALL_FLOATS:
        return ((values[span], span) for span in spans(len(values), STACK_FLOATS // max(floats, 1)))
    return runs(values)


def whole_weights(posterior: Posterior, values: Array, stored: Array, rng: Generator) -> Array:
    """All of u for some draws at `values`, drawing those weights of an exact GP that the sampler integrated out."""
    if stored.shape[1] == posterior.assembly.parts[-1].stop:
        return stored
    conditional: Any = posterior.evidence.condition(values)
    return conditional.complete(stored, *rng.standard_normal((2, len(stored), posterior.data.size)))


def _fixed_normals(posterior: Posterior) -> Array:
    """(2, draw, row), from the fit's seed. They are dealt out run by run, and a saved fit relies on that order."""
    draws, starts = len(posterior.values), run_starts(posterior.values)
    lengths = np.diff(starts, append=draws)
    first = np.arange(draws) + starts.repeat(lengths)
    normals = np.random.default_rng([posterior.seed, 1]).standard_normal((2 * draws, posterior.data.size))
    return normals[np.array([first, first + lengths.repeat(lengths)])]


def _weights_and_latent(posterior: Posterior) -> tuple[Array, Array]:
    """For a fit with a dense term: u and f (draw, function · row) of every draw."""
    if "dense" not in posterior.cache:
        stored, solver = posterior.flat.weights, Solver(posterior.assembly.predictors, posterior.sample)
        u, f = np.empty((len(stored), solver.size)), np.empty((len(stored), len(solver.members) * posterior.data.size))
        normals = _fixed_normals(posterior) if stored.shape[1] < solver.size else None
        for values, span in stretches(posterior, solver.floats):
            if normals is not None:
                conditional: Any = posterior.evidence.condition(values)
                u[span] = conditional.complete(stored[span], *normals[:, span])
            else:
                conditional, u[span] = solver.condition(values, None), stored[span]
            f[span] = conditional.latent(u[span])
        posterior.cache["dense"] = u, f
    return posterior.cache["dense"]


def coefficients(posterior: Posterior) -> list[Array]:
    """For a fit on blocks alone: (draw, feature) for each latent function."""
    if "coefficients" not in posterior.cache:
        assembly, u = posterior.assembly, posterior.flat.weights
        result = [np.empty((len(u), each.size)) for each in assembly.predictors]
        for predictor, part, out in zip(assembly.predictors, assembly.parts, result, strict=True):
            for values, span in stretches(posterior, predictor.size ** (1 if predictor.diagonal else 2)):
                out[span] = State(predictor, values).coefficients(u[span, part])
        posterior.cache["coefficients"] = result
    return posterior.cache["coefficients"]


def latent(posterior: Posterior, positions: Array, index: Any = slice(None)) -> Array:
    """f (draw, function, row) at some training rows, for the draws at `index`."""
    predictors, draws = posterior.assembly.predictors, len(posterior.values[index])
    remedy = "Ask for some rows, as in latent(rows=slice(1000)), or use predict for the mean and sd."
    require_memory(
        2.0 * draws * len(predictors) * len(positions), f"{draws:,} draws at {len(positions):,} rows", remedy
    )
    if posterior.assembly.dense:
        return _weights_and_latent(posterior)[1][index].reshape(draws, len(predictors), -1)[..., positions]
    result = np.empty((draws, len(predictors), len(positions)))
    rows = posterior.data.require_rows("f at the training rows")[positions]
    for function, (predictor, each) in enumerate(zip(predictors, coefficients(posterior), strict=True)):
        for span, matrix in Basis(predictor.features, rows, reused=False).matrices():
            result[:, function, span] = each[index] @ matrix + predictor.level
    return result


def term_weights(posterior: Posterior, term: str | None) -> Array:
    """The standard-normal weights of a GP term: (draw, function, weight)."""
    assembly = posterior.assembly
    names = [str(each.name) for each in posterior.model.all_terms if isinstance(each, GP)]
    own = [name for name in names if any(each.name == name for each in posterior.model.terms)]
    if term is None and len(own) != 1:
        raise GpostError(f"weights() needs the name of one GP term. The choices are: {names}.")
    if (term := term or own[0]) not in names:
        raise unknown("GP term", term, names)
    form = posterior.forms[term]
    if isinstance(form, Anchors) and form.exact:
        return _whiten(posterior, term)
    if places := assembly.places(term):
        return np.stack([posterior.flat.weights[:, at] for at in places], 1)
    pairs, u = zip(assembly.predictors, assembly.parts, strict=True), _weights_and_latent(posterior)[0]
    return np.stack([u[:, at][:, each.block_size :] for each, at in pairs if term in [p.term for p in each.exact]], 1)


def _whiten(posterior: Posterior, term: str) -> Array:
    """η = chol(K)⁻¹f for an exact GP that was computed at low rank. The jitter supplies the directions left out."""
    assembly, rows, rng = posterior.assembly, posterior.sample, np.random.default_rng([posterior.seed, 1])
    process, result = assembly.layout.processes[term], []
    kernel = KernelMatrix([Triangle(process, process.inputs(rows), rows)])
    for predictor, part in zip(assembly.predictors, assembly.parts, strict=True):
        own = [(index, block, at) for index, (block, at) in enumerate(predictor.placed) if block.term == term]
        eta = rng.standard_normal((len(posterior.values), len(rows))) * np.sqrt(JITTER)
        for values, span in runs(posterior.values) if own else ():
            roots, u = State(predictor, values).roots, posterior.flat.weights[span, part]
            f = sum(u[:, at] @ block.loading(values, roots[index], rows) for index, block, at in own)
            jittered = f + eta[span] * values[process.amplitude]
            eta[span] = linalg.solve(kernel.root(kernel.evaluate(values)).factor, jittered.T).T
        result += [eta] if own else []
    return np.stack(result, 1)


def representative(posterior: Posterior, most: int) -> Array:
    """At most `most` draws whose first two moments match all the draws', far better than thinning would.

    The draws are halved again and again, keeping of each pair the one that offsets the imbalance so far.
    """
    if ("representative", most) not in posterior.cache:
        index = np.arange(len(posterior.values))
        plain = _standardised(np.c_[posterior.flat.theta, posterior.flat.watched])
        sampled = _standardised(posterior.values[:, posterior.assembly.parameters.free])
        features = np.c_[plain, _standardised(np.c_[plain**2, sampled**2]), sampled]
        imbalance = np.zeros(features.shape[1])
        while len(index) > most:
            pairs, kept = index[: len(index) // 2 * 2].reshape(-1, 2), []
            for (first, second), gap in zip(pairs.tolist(), features[pairs[:, 0]] - features[pairs[:, 1]], strict=True):
                keep_first = imbalance @ gap <= 0
                imbalance += gap if keep_first else -gap
                kept.append(first if keep_first else second)
            index, imbalance = np.array(kept), imbalance / 2
        posterior.cache["representative", most] = index
    return posterior.cache["representative", most]


def _standardised(columns: Array) -> Array:
    return (columns - columns.mean(0)) / np.maximum(columns.std(0), 1e-300)
