"""Thousands of joint draws at new rows, for the cost of a few.

A joint draw needs factorisations that depend on θ. So the draws go in strata, and those of a stratum share the θ of
its node. Under a Gaussian likelihood f is drawn afresh given that θ. Under others each draw keeps its own weights and
the mean that they give at its own θ, and only what is left to draw given the weights comes from the node.
"""

from collections.abc import Iterator
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance.newrows import NewRows
from gpost.covariance.query import Query
from gpost.covariance.resources import require_memory
from gpost.data.rows import spans
from gpost.posterior.drawn import DrawnFunctions
from gpost.posterior.draws import coefficients
from gpost.posterior.normals import drawn_functions
from gpost.posterior.paths import information_of
from gpost.posterior.record import Posterior
from gpost.posterior.strata import Stratum, strata
from gpost.solvers.base import Conditional, Solver
from gpost.spec.base import Array

DRAWS_PER_STRATUM = 125
FEWEST_STRATA = 8
BATCH_FLOATS = 2**22  # of f, or of the weights behind it


class Batch(NamedTuple):
    values: Array  # (draw, parameter)
    f: Array  # (draw, function, row)


def _spread_over(available: int, size: int) -> Array:
    """So many positions, evenly spaced, and so repeated if there are too few."""
    return np.arange(size) * available // size


def _spans(posterior: Posterior, query: Query, draws: int) -> Iterator[slice]:
    solver = posterior.assembly.solver
    return spans(draws, max(BATCH_FLOATS // (len(solver.members) * len(query.rows) + solver.size), 1))


def _weights_decide(solver: Solver, new: NewRows, values: Array) -> bool:
    """Whether f is fixed features times the weights, but for less than `sample` would draw at any of these θ."""
    if not solver.has_fixed_features or any(len(each.new_rows(new.query)) for each in solver.function.populations):
        return False
    shares = [block.undrawn_share for block in solver.function.blocks if block.process]
    if not shares:
        return True
    left_out = new.left_out(values, solver.prior(values).served.scales ** 2)
    return bool(np.all(np.abs(left_out).max(1) <= max(shares) * new.kernel_variances(values).max(1)))


def _from_coefficients(posterior: Posterior, new: list[NewRows], size: int) -> Iterator[Batch]:
    index = _spread_over(len(posterior.values), size)
    for span in _spans(posterior, new[0].query, size):
        pairs = zip(new, coefficients(posterior), strict=True)
        f = [own[index[span]] @ each.features + each.function.level_in(each.query) for each, own in pairs]
        yield Batch(posterior.values[index[span]], np.stack(f, axis=1))


def _paths(
    posterior: Posterior, conditional: Conditional, function: int, new: NewRows, u: Array, rng: Generator
) -> Array:
    paths = conditional.sample(new, u, partial(information_of, posterior, function), rng)
    return paths + new.path_of_new_levels(conditional.prior.values, rng, (len(u),))


def _integrated(posterior: Posterior, new: NewRows, parts: list[Stratum], size: int, rng: Generator) -> Iterator[Batch]:
    for stratum, share in zip(parts, np.array_split(np.arange(size), len(parts)), strict=True):
        values = posterior.values[stratum.node]
        conditional = posterior.evidence.condition(values)
        for span in _spans(posterior, new.query, len(share)):
            u = conditional.weights(rng.standard_normal((len(share[span]), conditional.solver.z_size)))
            f = _paths(posterior, conditional, 0, new, u, rng)
            yield Batch(np.broadcast_to(values, (len(u), len(values))), f[:, None])


def _means(functions: DrawnFunctions, new: NewRows) -> Array:
    means = np.empty((*functions.weights.shape[:2], len(new)))
    if not functions.fill_normals(new, means, np.empty((len(means), len(new)))):
        functions.fill_means(new, means)
    return means


def _sampled(posterior: Posterior, new: list[NewRows], parts: list[Stratum], rng: Generator) -> Iterator[Batch]:
    for stratum in parts:
        values = posterior.values[stratum.node]
        for span in _spans(posterior, new[0].query, len(stratum.draws)):
            draws = stratum.draws[span]
            f: list[Array] = []
            for solver, functions in drawn_functions(posterior).items():
                first = len(f)
                own = functions.select(draws)
                at_node = DrawnFunctions(solver, np.tile(values, (len(draws), 1)), own.weights)
                u = own.weights.reshape(-1, solver.size).astype(float)
                paths = _paths(posterior, solver.condition(solver.prior(values), None), first, new[first], u, rng)
                moved = _means(own, new[first]) - _means(at_node, new[first])
                f += list((paths.reshape(moved.shape) + moved).swapaxes(0, 1))
            yield Batch(posterior.values[draws], np.stack(f, axis=1))


def batches(posterior: Posterior, query: Query, size: int, rng: Generator) -> Iterator[Batch]:
    """`size` joint draws of f in all, in no random order."""
    solvers = posterior.assembly.solver.members
    features = sum(solver.function.block_size for solver in solvers)
    require_memory(3.0 * features * len(query.rows), f"Joint draws at {len(query.rows):,} rows", "Use a coarser grid.")
    rows_of = {solver: NewRows(solver.function, query) for solver in solvers}
    new = [rows_of[solver] for solver in solvers]
    available = len(posterior.values)
    count = min(max(ceil(size / DRAWS_PER_STRATUM), FEWEST_STRATA), size)
    draws = np.arange(available) if posterior.model.conjugate else _spread_over(available, size)
    parts = posterior.remembered(("strata", size), lambda: strata(posterior, draws, count))
    at_nodes = posterior.values[[stratum.node for stratum in parts]]
    if all(_weights_decide(solver, each, at_nodes) for solver, each in rows_of.items()):
        return _from_coefficients(posterior, new, size)
    if posterior.model.conjugate:
        return _integrated(posterior, new[0], parts, size, rng)
    return _sampled(posterior, new, parts, rng)
