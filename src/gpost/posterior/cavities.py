"""What each row's f would be without that row, given θ: its cavity."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpost.covariance.dense import DenseConditional
from gpost.covariance.solver import Solver
from gpost.inference.propagation import Propagation
from gpost.posterior.record import Posterior
from gpost.spec.base import Array

LEAST_FREEDOM = 1e-12  # of 1 − leverage, below which it is rounding error


class Normal(NamedTuple):
    """Independent normals, as (function, row)."""

    mean: Array
    variance: Array


class Cavity(NamedTuple):
    without: Normal  # f given the other rows
    within: Normal  # f given all the rows
    leverage: Array  # (row,): how far f follows the row's own response, from 0 to 1 for each function


def cavities(posterior: Posterior, positions: Array, all_values: Array) -> Iterator[Cavity]:
    """At some training rows, for each line of parameter values.

    They are exact for a Gaussian likelihood. For others they are expectation propagation's (Vehtari et al. 2016).
    """
    if not posterior.model.conjugate:
        return _by_propagation(posterior, positions, all_values)
    if posterior.assembly.dense:
        return _of_dense(posterior, positions, all_values)
    return _of_blocks(posterior, positions, all_values)


def _remove_site(within: Normal, target: Array, precision: Array) -> Cavity:
    """Divide the marginal by the row's site."""
    freedom = np.maximum(1 - precision * within.variance, LEAST_FREEDOM)
    without = Normal(target + (within.mean - target) / freedom, within.variance / freedom)
    return Cavity(without, within, (1 - freedom).sum(0))


def _of_dense(posterior: Posterior, positions: Array, all_values: Array) -> Iterator[Cavity]:
    """Straight from the inverse covariance: with little noise, dividing by the site would lose every digit."""
    for values in all_values:
        conditional = posterior.evidence.condition(values)
        assert isinstance(conditional, DenseConditional)
        mean, variance = (each[None, positions] for each in conditional.leave_one_out())  # of y
        y = conditional.sites.target[positions]
        noise = 1 / conditional.sites.precision[positions]
        leverage = np.maximum(1 - noise / variance, 0)
        within = Normal(mean + leverage * (y - mean), leverage * noise)
        yield Cavity(Normal(mean, leverage * variance), within, leverage[0])


def _of_blocks(posterior: Posterior, positions: Array, all_values: Array) -> Iterator[Cavity]:
    evidence = posterior.evidence
    rows = posterior.data.require_rows("loo")[positions]
    solver = Solver(posterior.assembly.predictors, rows)
    precision = posterior.assembly.precision(rows)
    for values in all_values:
        scale = evidence.scale(values)
        mean, variance = solver.condition(values, evidence.sites, scale).marginals(precise=True)
        yield _remove_site(Normal(mean[None], variance[None]), rows.y, precision * scale)


def _by_propagation(posterior: Posterior, positions: Array, all_values: Array) -> Iterator[Cavity]:
    assembly = posterior.assembly
    evidence = assembly.evidence()
    assert isinstance(evidence, Propagation)
    # On a basis, a solver of these rows alone spares the marginals of the others.
    rows = posterior.data.require_rows("loo")[positions]
    solver = None if assembly.dense else Solver(assembly.predictors, rows)
    # On many rows the sites barely follow θ, so those of its median serve every draw.
    fixed = evidence.settle(np.median(posterior.values, axis=0)) if solver and not evidence.fine else None
    for values in all_values:
        sweep = fixed or evidence.settle(values)
        mean, variance, target, precision = (each[:, positions] for each in sweep.moments)
        if solver:
            marginals = solver.condition(values, sweep.sites).marginals(precise=True)
            mean, variance = map(evidence.observations.unflatten, marginals)
        yield _remove_site(Normal(mean, variance), target, precision)
