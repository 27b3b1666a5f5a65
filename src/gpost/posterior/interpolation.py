"""Smooth functions of θ at every draw, from their values at a few draws.

This is kernel interpolation in the Newton basis (Müller and Schaback 2009), which is a partial Cholesky factor of
the kernel matrix of the draws. The basis is nested: more nodes add terms and change none. So each term shows how wrong
the interpolant was at its node before that node was added, which is an error estimate on held-out draws.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.sums import run_starts
from gpost.solvers.base import Normal
from gpost.spec.base import Array

GROWTH = 1.5
MOST_NODES = 700
MOST_NODES_PER_DRAW = 1 / 3  # beyond this, computing every draw costs little more
KERNEL_LENGTH = 1.2  # in posterior sds of θ, times the number of parameters
WIDE_SD = 0.25  # a parameter with a smaller sd gets a longer length,
LEAST_RELEVANCE = 0.15  # by at most the reciprocal of this
NUGGET = 1e-9  # keeps the basis well conditioned
CANDIDATES_PER_NODE = 4  # the extreme nodes are sought among the draws that are worst known, this many for each
FEWEST_CANDIDATES = 400
GOLDEN_RATIO = (1 + 5**0.5) / 2
ORDINARY = slice(None, None, 2)  # the nodes that were not chosen for being extreme
# On the errors in the ends of the held-out draws' own 99.9% intervals, in posterior sds. Their root mean square may be
# this times the root of the number of nodes: half of the nodes are the hardest draws of all, which matter less to the
# mixture as more of them are known. benchmarks/prediction.py measures the error that results.
TOLERANCE = 0.003
MOST_MISFIT = 0.15  # in posterior sds, at any node. The nugget can keep an extreme node from being fitted.
TAIL_SCORE = 3.3  # the normal score of the end of a 99.9% interval
VARIANCE_FLOOR = 0.002  # of a row's whole variance. It is added before the log, which so ignores rounding near zero.


def node_counts(fewest: int, distinct: int) -> Iterator[int]:
    """The numbers of nodes to try, given the number of distinct θ."""
    count = fewest
    while count <= min(MOST_NODES, MOST_NODES_PER_DRAW * distinct):
        yield count
        count = int(count * GROWTH)


def _kernel(a: Array, b: Array) -> Array:
    """A plane plus 1 / √(1 + r²), between the points (point, parameter).

    That inverse multiquadric mixes many lengths, so a few nodes give the broad shape and more of them keep adding
    detail, where a squared exponential would run into rounding.
    """
    inner = a @ b.T
    return 1 + inner + 1 / np.sqrt(1 + np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * inner)


def _more_nodes(z: Array, functions: Array, unused: Array, count: int) -> Array:
    """The next `count` nodes, from among the `unused` draws, after those of the `functions` (function, draw).

    They alternate between an ordinary draw, which tests the interpolant where most of the draws lie, and the draw that
    is worst known so far, which covers the tails of the posterior.
    """
    places = np.arange(len(functions), len(functions) + count)
    is_ordinary = places % 2 == 0
    evenly = np.argsort(np.arange(len(unused)) * GOLDEN_RATIO % 1)
    ordinary = unused[evenly[: is_ordinary.sum()]]
    others = unused[evenly[is_ordinary.sum() :]]
    unknown = 2 + np.vecdot(z, z) - linalg.squared_norms(functions)  # the kernel's diagonal, less what is explained
    doubtful = others[np.argsort(-unknown[others])[: max(CANDIDATES_PER_NODE * count, FEWEST_CANDIDATES)]]

    # A pivoted Cholesky factor among these candidates alone, which is quick.
    candidates = np.r_[ordinary, doubtful]
    unknown = unknown[candidates]
    unknown[: len(ordinary)] = -np.inf
    earlier = functions[:, candidates]
    added = np.empty((count, len(candidates)))
    chosen = np.empty(count, int)
    for j in range(count):
        node = chosen[j] = j // 2 if is_ordinary[j] else unknown.argmax()
        kernel = _kernel(z[candidates[node], None], z[candidates])[0]
        residual = kernel - earlier[:, node] @ earlier - added[:j, node] @ added[:j]
        added[j] = residual / np.sqrt(max(residual[node], 0) + NUGGET)
        unknown -= added[j] ** 2
        unknown[node] = -np.inf
    return candidates[chosen]


class NewtonBasis:
    """`count` functions of θ at every draw, and the draws that are their `nodes`."""

    nodes: Array
    functions: Array  # (function, draw)

    def __init__(self, z: Array, distinct: Array, count: int, smaller: "NewtonBasis | None") -> None:
        """`z` is θ (draw, parameter) in units of the kernel's length, and `distinct` lists one draw for each θ."""
        nodes = smaller.nodes if smaller else np.empty(0, int)
        functions = smaller.functions if smaller else np.empty((0, len(z)))
        self.added = slice(len(nodes), count)
        self.newest = slice(int(np.ceil(count / GROWTH)), count)

        added = _more_nodes(z, functions, np.setdiff1d(distinct, nodes), count - len(nodes))
        residuals = _kernel(z[added], z) - functions[:, added].T @ functions
        corner = linalg.cholesky(linalg.add_to_diagonal(np.asfortranarray(residuals[:, added]), NUGGET))
        self.nodes = np.r_[nodes, added]
        self.functions = np.concatenate([functions, linalg.solve(corner, residuals)])
        self.means = self.functions.mean(1)

        self._at_nodes = self.functions[:, self.nodes].T
        self._pivots: Array = np.r_[smaller._pivots if smaller else [], corner.diagonal()]
        factor = np.tril(self._at_nodes, -1) + np.diag(self._pivots)  # of the nodes' kernel matrix, with the nugget
        self._inverse = linalg.triangular_inverse(factor)

    def coefficients(self, at_nodes: Array) -> Array:
        """(function, row), from the values (node, row)."""
        return linalg.times(self._inverse, at_nodes)

    def misses(self, coefficients: Array) -> Array:
        """(newest node, row): how far each of the last third of the nodes was from what the nodes before it gave."""
        return np.abs(coefficients[self.newest]) * self._pivots[self.newest, None]

    def misfits(self, coefficients: Array, at_nodes: Array) -> Array:
        """(node, row): how far the interpolant is from the values that it was given."""
        return np.abs(self._at_nodes @ coefficients - at_nodes)


@dataclass(frozen=True)
class Interpolant:
    """The means and variances at some rows, as sums of the functions of one basis.

    Its methods take those `functions` at any draws, and some of its own rows. They give (draw, row), with each row's
    draws side by side in memory, which is how a mixture goes through them.
    """

    rows: Array  # their positions among those that were asked for
    basis: NewtonBasis
    spread: Array  # how far any node's 99.9% interval ends from the usual one, in sds
    worst: Array  # the largest error seen in any draw, in sds
    centre: Array
    scale: Array  # about the row's whole variance
    mean_terms: Array  # (row, function)
    log_terms: Array  # (row, function), of log(variance / scale + floor)

    def means(self, functions: Array, chosen: Array | slice) -> Array:
        means = self.mean_terms[chosen] @ functions
        means += self.centre[chosen, None]
        return means.T

    def variances(self, functions: Array, chosen: Array | slice) -> Array:
        """As multiples of each draw's unit."""
        variances = self.log_terms[chosen] @ functions
        np.exp(variances, out=variances)
        variances -= VARIANCE_FLOOR
        variances *= self.scale[chosen, None]
        return variances.T


class Interpolator:
    """Interpolates normals over the draws of one fit.

    `theta` (draw, parameter) holds all on which they depend, except for a factor on the variance, `units` (draw, 1),
    whose mean is 1.
    """

    def __init__(self, theta: Array, units: Array, fewest_nodes: int, tolerance: float = TOLERANCE) -> None:
        sds = np.maximum(theta.std(0), 1e-300)
        # θ is mostly logs, and a parameter that is known to a few percent has an effect that is nearly linear.
        relevance = np.clip(sds / WIDE_SD, LEAST_RELEVANCE, 1)
        self.z = (theta - theta.mean(0)) / sds * relevance / (KERNEL_LENGTH * max(len(sds), 1))
        self.units = units
        self.tolerance = tolerance
        self.distinct = run_starts(np.c_[theta, units])
        self.counts = list(node_counts(fewest_nodes, len(self.distinct)))
        self._bases: dict[int, NewtonBasis] = {}

    def bases(self) -> Iterator[NewtonBasis]:
        """From the smallest up. Each is made when it is first reached."""
        smaller = None
        for count in self.counts:
            if count not in self._bases:
                self._bases[count] = NewtonBasis(self.z, self.distinct, count, smaller)
            smaller = self._bases[count]
            yield smaller

    def fit(self, compute: Callable[[Array, Array], Normal], other_variance: Array) -> Iterator[Interpolant]:
        """Add nodes to each row until its errors are within the tolerance. A row where they never are is left out.

        `compute(draws, rows)` gives the means and variances (draw, row) at those positions. `other_variance` is the
        part of each row's variance that they do not account for.
        """
        rows = np.arange(len(other_variance))
        mean = variance = np.empty((0, len(rows)))
        for basis in self.bases():
            added = basis.nodes[basis.added]
            computed = compute(added, rows)
            mean = np.concatenate([mean, computed.mean])
            variance = np.concatenate([variance, computed.variance / self.units[added]])
            settled, interpolant = self._settle(basis, rows, Normal(mean, variance), other_variance[rows])
            if settled.any():
                yield interpolant
            if settled.all():
                return
            rows = rows[~settled]
            mean = mean.compress(~settled, axis=1)
            variance = variance.compress(~settled, axis=1)

    def _settle(
        self, basis: NewtonBasis, rows: Array, at_nodes: Normal, other_variance: Array
    ) -> tuple[Array, Interpolant]:
        """Which of the rows this basis is enough for, and their interpolant."""
        centre = at_nodes.mean[ORDINARY].mean(0)
        gaps = at_nodes.mean - centre
        scale = other_variance + np.mean(gaps[ORDINARY] ** 2 + at_nodes.variance[ORDINARY], axis=0)
        scale = np.maximum(scale, 1e-300)
        share = np.maximum(at_nodes.variance / scale + VARIANCE_FLOOR, 0)  # a variance far below zero never settles
        logs = np.log(share)
        mean_terms = basis.coefficients(gaps)
        log_terms = basis.coefficients(logs)

        # An error e in the log of a variance moves the end of the interval by its reach times e / 2.
        reach = np.sqrt(share * (TAIL_SCORE**2 * self.units[basis.nodes]))
        miss = basis.misses(mean_terms) / np.sqrt(scale) + reach[basis.newest] * basis.misses(log_terms) / 2
        settled = np.mean(miss**2, axis=0) <= self.tolerance**2 * len(basis.nodes)
        misfit = np.zeros(len(rows))
        misfit[settled] = np.max(reach[:, settled] * basis.misfits(log_terms[:, settled], logs[:, settled]), axis=0) / 2
        settled &= misfit <= MOST_MISFIT

        reach = reach.compress(settled, axis=1)
        shift = np.abs(gaps.compress(settled, axis=1)) / np.sqrt(scale[settled])
        return settled, Interpolant(
            rows=rows[settled],
            basis=basis,
            spread=np.max(shift + np.abs(reach - reach[ORDINARY].mean(0)), axis=0),
            worst=np.maximum(miss.max(0), misfit)[settled],
            centre=centre[settled],
            scale=scale[settled],
            mean_terms=mean_terms.T[settled],
            log_terms=log_terms.T[settled],
        )
