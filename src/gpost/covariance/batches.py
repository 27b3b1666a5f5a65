"""Algebra on many small matrices at once, as (matrix, row, column).

LAPACK and BLAS take about a tenth of a microsecond for each call, however small the matrix. So the smallest are
worked on entry by entry, which is quickest if the first axis is the contiguous one.
"""

import numpy as np

from gpost.covariance.linalg import Singular
from gpost.spec.base import Array

MOST_BY_ENTRY = 4


def arranged(matrices: Array) -> Array:
    """In the memory order that suits their size."""
    return np.asfortranarray(matrices) if matrices.shape[1] <= MOST_BY_ENTRY else np.ascontiguousarray(matrices)


def product(left: Array, right: Array) -> Array:
    return np.einsum("bij,bjk->bik", left, right) if left.shape[2] <= MOST_BY_ENTRY else left @ right


def diagonals(matrices: Array) -> Array:
    """A view that can be written to."""
    return np.einsum("bii->bi", matrices)


def cholesky(matrices: Array) -> Array:
    """Reads the lower triangles."""
    size = matrices.shape[1]
    if size > MOST_BY_ENTRY:
        try:
            return np.linalg.cholesky(matrices)
        except np.linalg.LinAlgError:
            raise Singular from None
    factors = np.zeros_like(matrices)
    for column in range(size):
        rest = matrices[:, column:, column]
        if column:
            rest = rest - np.einsum("bik,bk->bi", factors[:, column:, :column], factors[:, column, :column])
        if not rest[:, 0].min(initial=1) > 0:
            raise Singular
        factors[:, column:, column] = rest / np.sqrt(rest[:, :1])
    return factors


def triangular_inverse(factors: Array) -> Array:
    """By forward substitution, a row at a time."""
    inverses = np.zeros_like(factors)
    reciprocals = 1 / diagonals(factors)
    diagonals(inverses)[:] = reciprocals
    scaled = factors * -reciprocals[..., None]
    for row in range(1, factors.shape[1]):
        inverses[:, row : row + 1, :row] = product(scaled[:, row : row + 1, :row], inverses[:, :row, :row])
    return inverses
