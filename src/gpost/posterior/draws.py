"""Draws of f at the training rows, and of the standard-normal weights."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance import linalg
from gpost.covariance.basis import Basis
from gpost.covariance.latent import BlockPrior, LatentFunction
from gpost.covariance.matrices import KernelMatrix, Triangle
from gpost.covariance.processes import JITTER
from gpost.covariance.resources import require_memory
from gpost.covariance.sums import run_starts, runs
from gpost.data.rows import spans
from gpost.errors import GpostError, unknown
from gpost.posterior.record import Posterior
from gpost.solvers.joint import SMALL_FLOATS, STACK_FLOATS
from gpost.spec.base import Array

REMEMBERED_FLOATS = 2**24  # of all the weights of all the draws
RUN_FLOATS = 2**21  # of the draws that are completed at once


class Whole(NamedTuple):
    """Some consecutive draws of a fit that has a structured part."""

    span: slice
    values: Array  # one set for them all, or a stack
    weights: Array  # (draw, weight)


def _stretches(posterior: Posterior, floats: int | None) -> Iterator[tuple[Array, slice]]:
    """Stretches of draws to work on together, with their parameter values. The work takes `floats` for one θ.

    Where that is little, a stretch is a stack. Otherwise it is a run of equal θ, which share their factorisations.
    """
    values = posterior.values
    if floats is not None and floats <= SMALL_FLOATS:
        return ((values[span], span) for span in spans(len(values), STACK_FLOATS // max(floats, 1)))
    return runs(values)


def _is_incomplete(posterior: Posterior) -> bool:
    """Whether the sampler integrated out the weights of a structured part."""
    return posterior.flat.weights.shape[1] < posterior.assembly.solver.size


def whole_weights(posterior: Posterior, draw: int, rng: Generator) -> Array:
    """All of u for one draw. Those that were integrated out are drawn now."""
    stored = posterior.flat.weights[[draw]]
    if _is_incomplete(posterior):
        conditional = posterior.evidence.condition(posterior.values[draw])
        return conditional.complete(stored, _normals(posterior, 1, rng))[0]
    return stored[0].astype(float)


def _normals(posterior: Posterior, draws: int, rng: Generator) -> Array:
    layers, entries = posterior.assembly.solver.members[0].completion
    return rng.standard_normal((layers, draws, entries))


def _completed(posterior: Posterior) -> Iterator[Whole]:
    """The normals come from the fit's seed. They are dealt out run by run, and a saved fit relies on that order."""
    stored = posterior.flat.weights
    solver = posterior.assembly.solver_of_rows
    rng = np.random.default_rng([posterior.seed, 1])
    stretches = _stretches(posterior, solver.floats if solver.is_stacked else None)
    if not _is_incomplete(posterior):
        yield from (Whole(span, values, stored[span].astype(float)) for values, span in stretches)
    elif solver.is_stacked:
        lengths = np.diff(run_starts(posterior.values), append=len(stored))
        normals = np.concatenate([_normals(posterior, length, rng) for length in lengths], axis=1)
        for values, span in stretches:
            yield Whole(span, values, posterior.evidence.condition(values).complete(stored[span], normals[:, span]))
    else:
        for values, run in stretches:
            conditional = posterior.evidence.condition(values)
            most = len(stored) if solver.has_pullback else max(RUN_FLOATS // solver.size, 1)
            for part in spans(run.stop - run.start, most):
                span = slice(run.start + part.start, run.start + part.stop)
                normals = _normals(posterior, part.stop - part.start, rng)
                yield Whole(span, values, conditional.complete(stored[span], normals))


def wholes(posterior: Posterior) -> Iterable[Whole]:
    """All of u for every draw, which is the same each time."""
    if len(posterior.values) * posterior.assembly.solver.size > REMEMBERED_FLOATS:
        return _completed(posterior)
    return posterior.remembered("whole", lambda: list(_completed(posterior)))


def _structured_latent(posterior: Posterior, positions: Array, index: Array) -> Array:
    solver = posterior.assembly.solver_of_rows
    shape = len(solver.members), posterior.data.size

    def of(whole: Whole) -> Array:
        return solver.condition(whole.values, None).latent(whole.weights).reshape(-1, *shape)

    if len(posterior.values) * np.prod(shape) <= REMEMBERED_FLOATS:
        f = posterior.remembered("latent", lambda: np.concatenate([of(whole) for whole in wholes(posterior)]))
        return f[index][..., positions]
    result = np.empty((len(index), shape[0], len(positions)))
    for whole in wholes(posterior):
        if len(wanted := np.flatnonzero((whole.span.start <= index) & (index < whole.span.stop))):
            result[wanted] = of(whole)[index[wanted] - whole.span.start][..., positions]
    return result


def coefficients(posterior: Posterior) -> list[Array]:
    """For a fit on blocks alone: (draw, feature) for each latent function."""

    def of(function: LatentFunction, u: Array) -> Array:
        result = np.empty(u.shape)
        for values, span in _stretches(posterior, function.block_size ** (2 if function.has_triangles else 1)):
            result[span] = BlockPrior(function, values).coefficients(u[span])
        return result

    pairs = zip(posterior.assembly.functions, posterior.assembly.solver.parts, strict=True)
    return posterior.remembered("coefficients", lambda: [of(each, posterior.flat.weights[:, at]) for each, at in pairs])


def latent(posterior: Posterior, positions: Array, index: Array | slice = slice(None)) -> Array:
    """f (draw, function, row) at some training rows, for the draws at `index`."""
    functions = posterior.assembly.functions
    draws = len(posterior.values[index])
    remedy = "Ask for some rows, as in latent(rows=slice(1000)), or use predict for the mean and sd."
    require_memory(2.0 * draws * len(functions) * len(positions), f"{draws:,} draws at {len(positions):,} rows", remedy)
    if posterior.assembly.needs_rows:
        return _structured_latent(posterior, positions, np.arange(len(posterior.values))[index])
    result = np.empty((draws, len(functions), len(positions)))
    rows = posterior.data.require_rows("f at the training rows")[positions]
    for place, (function, own) in enumerate(zip(functions, coefficients(posterior), strict=True)):
        for span, matrix in Basis(function.features, rows, reused=False).matrices():
            result[:, place, span] = own[index] @ matrix + function.level
    return result


def term_weights(posterior: Posterior, term: str | None) -> Array:
    """The standard-normal weights of a GP term: (draw, function, weight)."""
    assembly = posterior.assembly
    names = [name for name, process in assembly.layout.processes.items() if not process.is_nugget]
    if term is None:
        own = [str(each.name) for each in posterior.model.terms if each.name in names]
        if len(own) != 1:
            raise GpostError(f"weights() needs the name of one GP term. The choices are: {names}.")
        term = own[0]
    if term not in names:
        raise unknown("GP term", term, names)
    places = assembly.places(term)
    if places and posterior.forms[term].is_exact:
        return _whitened_at_the_rows(posterior, term)
    if places:
        return np.stack([posterior.flat.weights[:, at] for at in places], 1)
    solver = assembly.solver
    require_memory(2.0 * len(posterior.values) * solver.size, "These weights", "Use latent(rows=...) or sample.")
    members = [(each, at) for each, at in zip(solver.members, solver.parts, strict=True) if term in each.function.terms]
    parts = [
        np.stack([member.standardised(whole.values, whole.weights[:, at], term) for member, at in members], 1)
        for whole in wholes(posterior)
    ]
    return np.concatenate(parts)


def _whitened_at_the_rows(posterior: Posterior, term: str) -> Array:
    """η = chol(K)⁻¹f for an exact GP that was computed as blocks. The jitter supplies the directions left out."""
    assembly = posterior.assembly
    rows = posterior.sample
    rng = np.random.default_rng([posterior.seed, 1])
    process = assembly.layout.processes[term]
    kernel = KernelMatrix([Triangle(process, process.inputs(rows), rows)])
    result = []
    for function, whole in zip(assembly.functions, assembly.solver.parts, strict=True):
        eta = rng.standard_normal((len(posterior.values), len(rows))) * np.sqrt(JITTER)
        if term not in function.terms:
            continue
        for values, span in runs(posterior.values):
            u = posterior.flat.weights[span, whole]
            f = eta[span] * process.sd(values)
            for block, part in function.placed:
                if block.term == term:
                    f += u[:, part] @ block.loading(values, block.root(values), rows)
            eta[span] = linalg.solve(kernel.root(kernel.evaluate(values)), f.T).T
        result.append(eta)
    return np.stack(result, 1)
