"""Smooth functions of θ at every draw, from their values at a few draws.

This is kernel interpolation in the Newton basis (Müller and Schaback 2009), which is a partial Cholesky factor of
the kernel matrix of the draws. The basis is nested: more nodes add terms and change none. So the size of the last
terms shows how wrong the interpolant was without them.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import solve_triangular

from gpost.spec.base import Array

FEWEST_NODES = 18
GROWTH = 1.5
MOST_NODES = 700
MOST_NODES_PER_DRAW = 1 / 3  # beyond this, computing every draw costs little more
KERNEL_LENGTH = 3.0  # in posterior sds of θ, times the root of the number of parameters
NUGGET = 1e-7  # keeps the basis well conditioned
GOLDEN_RATIO = (1 + 5**0.5) / 2


def node_counts(distinct: int) -> Iterator[int]:
    """The numbers of nodes to try, given the number of distinct θ."""
    count = FEWEST_NODES
    while count <= min(MOST_NODES, MOST_NODES_PER_DRAW * distinct):
        yield count
        count = int(count * GROWTH)


class NewtonBasis:
    """`count` functions of θ at every draw, and the draws that are their `nodes`.

    The nodes alternate between the draw that is worst known so far, which covers the tails of the posterior, and
    an ordinary draw, which tests the interpolant where most of the draws lie.
    """

    def __init__(self, theta: Array, distinct: Array, count: int) -> None:
        """`theta` is (draw, parameter), and `distinct` lists one draw for each θ."""
        z = (theta - theta.mean(0)) / np.maximum(theta.std(0), 1e-300)
        z /= KERNEL_LENGTH * np.sqrt(max(z.shape[1], 1))
        squares = np.vecdot(z, z)
        unknown = 2 + squares  # the diagonal of the kernel below, less what the nodes explain
        unused = np.zeros(len(z), bool)
        unused[distinct] = True
        functions = np.empty((count, len(z)))
        self.nodes = np.empty(count, int)
        for j in range(count):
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
        self._newest = slice(int(np.ceil(count / GROWTH)), count)
        self._newest_gram = functions[self._newest] @ functions[self._newest].T / len(z)

    def coefficients(self, at_nodes: Array) -> Array:
        """(function, row), from the values (node, row)."""
        return solve_triangular(self._factor, at_nodes, lower=True, check_finite=False)

    def error(self, coefficients: Array) -> Array:
        """For each row, the root mean square over the draws of what the last third of the nodes changed."""
        newest = coefficients[self._newest]
        return np.sqrt(np.abs(np.vecdot(newest, self._newest_gram @ newest, axis=0)))
