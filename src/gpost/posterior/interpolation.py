"""Smooth functions of θ at every draw, from their values at a few draws.

This is kernel interpolation in the Newton basis (Müller and Schaback 2009), which is a partial Cholesky factor of
the kernel matrix of the draws. The basis is nested: more nodes add terms and change none. So each term shows how wrong
the interpolant was at its node before that node was added, which is an error estimate on held-out draws.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import solve_triangular

from gpost.covariance.sums import run_starts
from gpost.spec.base import Array

GROWTH = 1.5
MOST_NODES = 700
MOST_NODES_PER_DRAW = 1 / 3  # beyond this, computing every draw costs little more
KERNEL_LENGTH = 0.55  # in posterior sds of θ, times the number of parameters
WIDE_SD = 0.25  # a parameter with a smaller sd gets a longer length,
LEAST_RELEVANCE = 0.15  # by at most the reciprocal of this
NUGGET = 1e-9  # keeps the basis well conditioned
GOLDEN_RATIO = (1 + 5**0.5) / 2
ORDINARY = slice(None, None, 2)  # the nodes that were not chosen for being extreme
# On the errors in the ends of the held-out draws' own 99.9% intervals, in posterior sds. Their root mean square may be
# this times the root of the number of nodes: half of the nodes are the hardest draws of all, which matter less to the
# mixture as more of them are known. benchmarks/prediction.py measures the error that results.
TOLERANCE = 0.0035
MOST_MISFIT = 0.15  # in posterior sds, at any node. The nugget can keep an extreme node from being fitted.
TAIL_SCORE = 3.3  # the normal score of the end of a 99.9% interval
VARIANCE_FLOOR = 0.002  # of a row's whole variance. It is added before the log, which so ignores rounding near zero.


def node_counts(fewest: int, distinct: int) -> Iterator[int]:
    """The numbers of nodes to try, given the number of distinct θ."""
    count = fewest
    while count <= min(MOST_NODES, MOST_NODES_PER_DRAW * distinct):
        yield count
        count = int(count * GROWTH)


class NewtonBasis:
    """`count` functions of θ at every draw, and the draws that are their `nodes`.

    The nodes alternate between the draw that is worst known so far, which covers the tails of the posterior, and
    an ordinary draw, which tests the interpolant where most of the draws lie.
    """

    functions: Array

    def __init__(self, z: Array, distinct: Array, count: int, smaller: "NewtonBasis | None") -> None:
        """`z` is θ (draw, parameter) in units of the kernel's length, and `distinct` lists one draw for each θ."""
        functions = np.empty((count, len(z)))
        self.nodes = np.empty(count, int)
        known = len(smaller.nodes) if smaller else 0
        if smaller:
            functions[:known] = smaller.functions.T
            self.nodes[:known] = smaller.nodes
        squares = np.vecdot(z, z)
        # The diagonal of the kernel below, less what the nodes explain.
        unknown = 2 + squares - np.einsum("ij,ij->j", functions[:known], functions[:known])
        unused = np.zeros(len(z), bool)
        unused[distinct] = True
        unused[self.nodes[:known]] = False
        for j in range(known, count):
            candidates = np.flatnonzero(unused)
            place = int(j * GOLDEN_RATIO % 1 * len(candidates)) if j % 2 == 0 else unknown[candidates].argmax()
            node = self.nodes[j] = candidates[place]
            unused[node] = False
            inner = z @ z[node]
            kernel = 1 + inner + np.exp(inner - (squares + squares[node]) / 2)  # a plane plus a squared exponential
            residual = kernel - functions[:j, node] @ functions[:j]
            functions[j] = residual / np.sqrt(max(residual[node], 0) + NUGGET)
            unknown -= functions[j] ** 2
        self.functions = functions.T  # (draw, function)
        self._factor = np.tril(self.functions[self.nodes])
        pivots = self._factor.diagonal()  # p / √(p + nugget), of which the factor needs √(p + nugget)
        np.fill_diagonal(self._factor, (pivots + np.sqrt(pivots**2 + 4 * NUGGET)) / 2)
        self.newest = slice(int(np.ceil(count / GROWTH)), count)

    def coefficients(self, at_nodes: Array) -> Array:
        """(function, row), from the values (node, row)."""
        return solve_triangular(self._factor, at_nodes, lower=True, check_finite=False)

    def misses(self, coefficients: Array) -> Array:
        """(newest node, row): how far each of the last third of the nodes was from what the nodes before it gave."""
        return np.abs(coefficients[self.newest]) * self._factor.diagonal()[self.newest, None]


class Interpolant:
    """The means and variances at some rows as functions of θ. Rows that are not `settled` have none."""

    def __init__(self, rows: int, nodes: int, draws: int) -> None:
        self.functions = np.empty((draws, 0))
        self.settled = np.zeros(rows, bool)
        self.spread = np.full(rows, np.inf)  # how far any node's 99.9% interval ends from the usual one, in sds
        self.worst = np.zeros(rows)  # the largest error seen in any draw, in sds
        self.nodes = np.zeros(rows, int)
        self.centre = np.zeros(rows)
        self.scale = np.zeros(rows)  # about the row's whole variance
        self.mean_terms = np.zeros((nodes, rows))
        self.log_terms = np.zeros((nodes, rows))  # of log(variance / scale + floor)

    def means(self, functions: Array, rows: Array) -> Array:
        """(draw, row), from some lines of `functions`."""
        nodes = self.nodes[rows].max()
        means = functions[:, :nodes] @ self.mean_terms[:nodes, rows]
        means += self.centre[rows]
        return means

    def variances(self, functions: Array, rows: Array) -> Array:
        """(draw, row), as multiples of each draw's unit."""
        nodes = self.nodes[rows].max()
        variances = functions[:, :nodes] @ self.log_terms[:nodes, rows]
        np.exp(variances, out=variances)
        variances -= VARIANCE_FLOOR
        variances *= self.scale[rows]
        return variances


class Interpolator:
    """Interpolates normals over the draws of one fit.

    `theta` (draw, parameter) holds all on which they depend, except for a factor on the variance, `units` (draw, 1),
    whose mean is 1.
    """

    def __init__(self, theta: Array, units: Array, fewest_nodes: int) -> None:
        sds = np.maximum(theta.std(0), 1e-300)
        # θ is mostly logs, and a parameter that is known to a few percent has an effect that is nearly linear.
        relevance = np.clip(sds / WIDE_SD, LEAST_RELEVANCE, 1)
        self.z = (theta - theta.mean(0)) / sds * relevance / (KERNEL_LENGTH * max(len(sds), 1))
        self.units = units
        self.distinct = run_starts(np.c_[theta, units])
        self.counts = list(node_counts(fewest_nodes, len(self.distinct)))
        self._bases: dict[int, NewtonBasis] = {}

    def _basis(self, count: int, smaller: NewtonBasis | None) -> NewtonBasis:
        if count not in self._bases:
            self._bases[count] = NewtonBasis(self.z, self.distinct, count, smaller)
        return self._bases[count]

    def fit(self, compute: Callable[[Array, Array], tuple[Array, Array]], other_variance: Array) -> Interpolant:
        """Add nodes to each row until its errors are within the tolerance.

        `compute(draws, rows)` gives the means and variances (draw, row) at those positions. `other_variance` is the
        part of each row's variance that they do not account for.
        """
        rows = np.arange(len(other_variance))
        result = Interpolant(len(rows), max(self.counts, default=0), len(self.z))
        mean = variance = np.empty((0, len(rows)))
        basis = None
        for count in self.counts:
            basis = self._basis(count, basis)
            result.functions = basis.functions
            added = basis.nodes[len(mean) :]
            new_mean, new_variance = compute(added, rows)
            mean = np.concatenate([mean, new_mean])
            variance = np.concatenate([variance, new_variance / self.units[added]])

            centre = mean[ORDINARY].mean(0)
            scale = np.maximum(other_variance[rows] + mean[ORDINARY].var(0) + variance[ORDINARY].mean(0), 1e-300)
            share = np.maximum(variance / scale + VARIANCE_FLOOR, 0)  # a variance far below zero never settles
            mean_terms = basis.coefficients(mean - centre)
            log_terms = basis.coefficients(np.log(share))

            sd = np.sqrt(share * self.units[basis.nodes])
            sd_miss = sd[basis.newest] * basis.misses(log_terms) / 2
            miss = basis.misses(mean_terms) / np.sqrt(scale) + TAIL_SCORE * sd_miss
            misfit = TAIL_SCORE * sd * np.abs(basis.functions[basis.nodes] @ log_terms - np.log(share)) / 2
            settled = np.sqrt(np.mean(miss**2, axis=0)) <= TOLERANCE * np.sqrt(count)
            settled &= misfit.max(0) <= MOST_MISFIT
            distance = np.abs(mean - centre) / np.sqrt(scale) + TAIL_SCORE * np.abs(sd - sd[ORDINARY].mean(0))

            done = rows[settled]
            result.settled[done] = True
            result.spread[done] = distance.max(0)[settled]
            result.worst[done] = np.maximum(miss.max(0), misfit.max(0))[settled]
            result.nodes[done] = count
            result.centre[done] = centre[settled]
            result.scale[done] = scale[settled]
            result.mean_terms[:count, done] = mean_terms[:, settled]
            result.log_terms[:count, done] = log_terms[:, settled]
            rows, mean, variance = rows[~settled], mean[:, ~settled], variance[:, ~settled]
            if not len(rows):
                break
        return result
