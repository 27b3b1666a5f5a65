"""Many small symmetric matrices, as (matrix, entry) in LAPACK's rectangular full packed format.

It holds one triangle, so a kernel is evaluated half as often, and it factorises as fast as a whole matrix.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.linalg import lapack

from gpost.covariance.linalg import Singular
from gpost.spec.base import Array


@dataclass(frozen=True)
class Packing:
    """Where each packed entry lies in the whole matrix."""

    flat: Array  # row · width + column
    diagonal: Array  # the packed place of each entry of the diagonal, in order

    @cached_property
    def row(self) -> Array:
        return self.flat // len(self.diagonal)

    @cached_property
    def column(self) -> Array:
        return self.flat % len(self.diagonal)


@lru_cache(maxsize=32)
def packing(width: int) -> Packing:
    flat = triangle_of(np.arange(width * width, dtype=float).reshape(width, width)).astype(np.intp)
    on_diagonal = np.flatnonzero(triangle_of(np.eye(width).T) > 0)
    return Packing(flat, on_diagonal[np.argsort(flat[on_diagonal])])


def triangle_of(whole: Array) -> Array:
    """The lower triangle of one matrix, packed."""
    return lapack.dtrttf(whole, "N", "L")[0] if len(whole) else np.empty(0)


def entry_numbers(width: int) -> Array:
    """(width, width): the packed place of each entry of a symmetric matrix."""
    if not width:
        return np.empty((0, 0), np.intp)
    lower = np.tril(lapack.dtfttr(width, np.arange(width * (width + 1) / 2), "N", "L")[0]).astype(np.intp)
    return np.maximum(lower, lower.T)


def factorise(matrices: Array, width: int) -> Array:
    """The lower Cholesky factor of each. Overwrites `matrices`, which must be contiguous."""
    for each in matrices:
        if lapack.dpftrf(width, each, "N", "L", 1)[1]:
            raise Singular
    return matrices


def solve(factors: Array, vectors: Array, transpose: bool = False) -> Array:
    """L⁻¹ v or L⁻ᵀ v, for `vectors` of shape (matrix, vector, width). It may overwrite them."""
    vectors = np.ascontiguousarray(vectors)
    operation = "T" if transpose else "N"
    if vectors.size:
        for factor, own in zip(factors, vectors.mT, strict=True):
            lapack.dtfsm(1.0, factor, own, "N", "L", "L", operation, "N", 1)
    return vectors


def last_rows_of_inverse(factors: Array, width: int, count: int) -> Array:
    """(matrix, count, width): the last rows of each L⁻¹."""
    units = np.zeros((len(factors), count, width))
    units[:, :, width - count :] = np.eye(count)
    return solve(factors, units, transpose=True)


def unpack(matrices: Array, width: int) -> Array:
    """(matrix, width, width), with both triangles."""
    places = packing(width)
    whole = np.empty((len(matrices), width, width))
    whole[:, places.row, places.column] = whole[:, places.column, places.row] = matrices
    return whole
