"""The draws in equal strata of like θ, each with one draw that stands for it."""

from typing import NamedTuple

import numpy as np

from gpost.posterior.record import Posterior
from gpost.posterior.subsets import standardised
from gpost.spec.base import Array

SWEEPS = 6  # after which the choices hardly change
MOST_CROSSED = 8  # hyperparameters whose products are balanced too: with more, they would crowd out the means
# How much each kind of moment counts in the balance, beside the means of θ.
SQUARE_WEIGHT = 0.5
PRODUCT_WEIGHT = 0.25


class Stratum(NamedTuple):
    draws: Array  # their positions, in order
    node: int  # the one that stands for them


def _parts(z: Array, inside: Array, count: int) -> list[Array]:
    """`inside` in `count` equal parts, cut again and again across the axis along which they vary most."""
    if count == 1:
        return [np.sort(inside)]
    ordered = inside[np.argsort(z[inside, z[inside].var(0).argmax()], kind="stable")]
    before = count // 2
    middle = len(inside) * before // count
    return _parts(z, ordered[:middle], before) + _parts(z, ordered[middle:], count - before)


def _moments(z: Array, values: Array) -> Array:
    """(draw, feature), each with mean 0. The squared values carry the variances, which tails dominate."""
    first, second = np.triu_indices(z.shape[1] if z.shape[1] <= MOST_CROSSED else 0, 1)
    squares = standardised(np.c_[z**2, values**2])
    return np.c_[z, SQUARE_WEIGHT * squares, PRODUCT_WEIGHT * standardised(z[:, first] * z[:, second])]


def balanced_strata(theta: Array, values: Array, count: int) -> list[Stratum]:
    """At most `count` strata of the lines of `theta`. Their nodes together have nearly the moments of all of them."""
    z = standardised(theta)
    parts = _parts(z, np.arange(len(z)), min(count, len(z)))
    moments = _moments(z, values)
    nodes = np.array([part[np.square(z[part] - z[part].mean(0)).sum(1).argmin()] for part in parts])
    imbalance = moments[nodes].sum(0)
    for place, part in [*enumerate(parts)] * SWEEPS:
        imbalance -= moments[nodes[place]]
        nodes[place] = part[np.square(moments[part] + imbalance).sum(1).argmin()]
        imbalance += moments[nodes[place]]
    return [Stratum(part, int(node)) for part, node in zip(parts, nodes, strict=True)]


def strata(posterior: Posterior, draws: Array, count: int) -> list[Stratum]:
    """Of these draws, by all the hyperparameters."""
    theta = posterior.flat.theta[draws]
    if not theta.shape[1]:
        return [Stratum(draws, int(draws[0]))]
    found = balanced_strata(theta, posterior.values[draws][:, posterior.assembly.parameters.free], count)
    return [Stratum(draws[each.draws], int(draws[each.node])) for each in found]
