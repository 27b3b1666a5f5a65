"""Draws of f at the training rows, and of the standard-normal weights."""

from collections.abc import Iterator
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


class Whole(NamedTuple):
    """Every draw of a fit that has a structured part."""

    weights: Array  # (draw, weight)
    latent: Array  # (draw, function, row)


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
        return conditional.complete(stored, rng.standard_normal((2, 1, posterior.data.size)))[0]
    return stored[0]


def _fixed_normals(posterior: Posterior) -> Array:
    """(2, draw, row), from the fit's seed. They are dealt out run by run, and a saved fit relies on that order."""
    draws = len(posterior.values)
    starts = run_starts(posterior.values)
    lengths = np.diff(starts, append=draws)
    first = np.arange(draws) + starts.repeat(lengths)
    normals = np.random.default_rng([posterior.seed, 1]).standard_normal((2 * draws, posterior.data.size))
    return normals[np.array([first, first + lengths.repeat(lengths)])]


def _whole(posterior: Posterior) -> Whole:
    def compute() -> Whole:
        stored = posterior.flat.weights
        solver = posterior.assembly.solver_of_rows
        u = np.empty((len(stored), solver.size))
        f = np.empty((len(stored), len(solver.members) * posterior.data.size))
        normals = _fixed_normals(posterior) if _is_incomplete(posterior) else None
        for values, span in _stretches(posterior, solver.floats if solver.is_stacked else None):
            if normals is None:
                u[span] = stored[span]
                f[span] = solver.condition(values, None).latent(u[span])
            else:
                conditional = posterior.evidence.condition(values)
                u[span] = conditional.complete(stored[span], normals[:, span])
                f[span] = conditional.latent(u[span])
        return Whole(u, f.reshape(len(stored), len(solver.members), -1))

    return posterior.remembered("whole", compute)


def _coefficients(posterior: Posterior) -> list[Array]:
    """For a fit on blocks alone: (draw, feature) for each latent function."""

    def of(function: LatentFunction, u: Array) -> Array:
        coefficients = np.empty(u.shape)
        for values, span in _stretches(posterior, function.block_size ** (2 if function.has_triangles else 1)):
            coefficients[span] = BlockPrior(function, values).coefficients(u[span])
        return coefficients

    pairs = zip(posterior.assembly.functions, posterior.assembly.solver.parts, strict=True)
    return posterior.remembered("coefficients", lambda: [of(each, posterior.flat.weights[:, at]) for each, at in pairs])


def latent(posterior: Posterior, positions: Array, index: Array | slice = slice(None)) -> Array:
    """f (draw, function, row) at some training rows, for the draws at `index`."""
    functions = posterior.assembly.functions
    draws = len(posterior.values[index])
    remedy = "Ask for some rows, as in latent(rows=slice(1000)), or use predict for the mean and sd."
    require_memory(2.0 * draws * len(functions) * len(positions), f"{draws:,} draws at {len(positions):,} rows", remedy)
    if posterior.assembly.needs_rows:
        return _whole(posterior).latent[index][..., positions]
    result = np.empty((draws, len(functions), len(positions)))
    rows = posterior.data.require_rows("f at the training rows")[positions]
    for place, (function, coefficients) in enumerate(zip(functions, _coefficients(posterior), strict=True)):
        for span, matrix in Basis(function.features, rows, reused=False).matrices():
            result[:, place, span] = coefficients[index] @ matrix + function.level
    return result


def term_weights(posterior: Posterior, term: str | None) -> Array:
    """The standard-normal weights of a GP term: (draw, function, weight)."""
    assembly = posterior.assembly
    if term is None:
        own = [name for name in assembly.layout.functions[0].terms if name in posterior.forms]
        if len(own) != 1:
            raise GpostError(f"weights() needs the name of one GP term. The choices are: {list(posterior.forms)}.")
        term = own[0]
    if term not in posterior.forms:
        raise unknown("GP term", term, posterior.forms)
    places = assembly.places(term)
    if places and posterior.forms[term].is_exact:
        return _whitened_at_the_rows(posterior, term)
    if places:
        return np.stack([posterior.flat.weights[:, at] for at in places], 1)
    u = _whole(posterior).weights
    pairs = zip(assembly.functions, assembly.solver.parts, strict=True)
    return np.stack([u[:, at][:, function.block_size :] for function, at in pairs if term in function.terms], 1)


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
            f = eta[span] * values[process.amplitude]
            for block, part in function.placed:
                if block.term == term:
                    f += u[:, part] @ block.loading(values, block.root(values), rows)
            eta[span] = linalg.solve(kernel.root(kernel.evaluate(values)), f.T).T
        result.append(eta)
    return np.stack(result, 1)
