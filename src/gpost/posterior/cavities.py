"""What each row's f would be without that row, given θ: its cavity."""

from collections.abc import Iterator

import numpy as np

from gpost.inference.propagation import MANY_ROWS
from gpost.posterior.interpolation import Interpolator
from gpost.posterior.normals import INTEGRATED_NODES
from gpost.posterior.record import Posterior
from gpost.solvers.base import Cavity, Chosen, Conditional, Normal, Sites
from gpost.spec.base import Array

TOLERANCE = 0.015  # that of `Interpolator`, which is on far tails: a row's own response is seldom in one


def cavities(posterior: Posterior, positions: Array, all_values: Array) -> Iterator[Cavity]:
    """At some training rows, for each line of parameter values. The normals are (function, row).

    They are exact for a Gaussian likelihood. For others they are expectation propagation's (Vehtari et al. 2016).
    """
    chosen = Chosen(positions, posterior.data.require_rows("loo")[positions])
    by_function = _exact if posterior.model.conjugate else _by_propagation
    return map(_stacked, by_function(posterior, chosen, all_values))


def interpolated_cavities(posterior: Posterior, positions: Array, index: Array) -> Iterator[Cavity] | None:
    """The same at the draws `index` of a Gaussian model, from a few of them. None if some row would need them all."""
    all_values = posterior.values[index]
    rows = posterior.data.require_rows("loo")[positions]
    of_one_copy = posterior.assembly.precision(rows) / posterior.model.likelihood.frequencies(rows.known)
    precisions = of_one_copy * np.array([posterior.evidence.scale(values) for values in all_values])[:, None]

    def compute(nodes: Array, chosen: Array) -> Normal:
        found = [each.without for each in cavities(posterior, positions[chosen], all_values[nodes])]
        return Normal(*np.array(found)[:, :, 0].swapaxes(0, 1))

    interpolator = Interpolator(posterior.flat.theta[index], np.ones((len(index), 1)), INTEGRATED_NODES, TOLERANCE)
    means, variances = np.full((2, len(index), len(positions)), np.nan)
    for fitted in interpolator.fit(compute, np.broadcast_to(np.mean(1 / precisions, axis=0), len(positions))):
        means[:, fitted.rows] = fitted.means(fitted.basis.functions, slice(None))
        variances[:, fitted.rows] = np.maximum(fitted.variances(fitted.basis.functions, slice(None)), 0)
    if np.isnan(means).any():
        return None

    def with_own_site(mean: Array, variance: Array, precision: Array) -> Cavity:
        leverage = precision * variance / (1 + precision * variance)
        within = Normal(mean + leverage * (rows.y - mean), leverage / precision)
        return _stacked([Cavity(Normal(mean, variance), within, leverage)])

    return map(with_own_site, means, variances, precisions, strict=True)


def _stacked(each: list[Cavity]) -> Cavity:
    without = Normal(*np.array([cavity.without for cavity in each]).swapaxes(0, 1))
    within = Normal(*np.array([cavity.within for cavity in each]).swapaxes(0, 1))
    return Cavity(without, within, np.array([cavity.leverage for cavity in each]).sum(0))


def _exact(posterior: Posterior, chosen: Chosen, all_values: Array) -> Iterator[list[Cavity]]:
    evidence = posterior.evidence
    precision = posterior.assembly.precision(chosen.rows)
    for values in all_values:
        own = Sites(chosen.rows.y, precision * evidence.scale(values))
        yield [_one_copy_out(posterior, evidence.condition(values), chosen, own)]


def _by_propagation(posterior: Posterior, chosen: Chosen, all_values: Array) -> Iterator[list[Cavity]]:
    evidence = posterior.assembly.propagation()
    # On many rows the sites barely follow θ, so those of its median serve every draw.
    is_steady = len(evidence.solver.rows) > MANY_ROWS and not evidence.solver.needs_rows
    steady = evidence.converge(np.median(posterior.values, axis=0)) if is_steady else None
    for values in all_values:
        sites = (steady or evidence.converge(values)).sites
        owns = [Sites(each.target[chosen.positions], each.precision[chosen.positions]) for each in sites]
        pairs = zip(evidence.solver.condition_each(values, sites), owns, strict=True)
        yield [_one_copy_out(posterior, conditional, chosen, own) for conditional, own in pairs]


def _one_copy_out(posterior: Posterior, conditional: Conditional, chosen: Chosen, own: Sites) -> Cavity:
    """A row that counts several times keeps the share of its site that belongs to its other copies."""
    cavity = conditional.leave_one_out(chosen, own)
    likelihood = posterior.model.likelihood
    if not likelihood.is_weighted:
        return cavity
    copies = likelihood.frequencies(chosen.rows.known)
    inflation = 1 + own.precision * (1 - 1 / copies) * cavity.without.variance
    without = Normal(own.target + (cavity.without.mean - own.target) / inflation, cavity.without.variance / inflation)
    return Cavity(without, cavity.within, cavity.leverage / copies)
