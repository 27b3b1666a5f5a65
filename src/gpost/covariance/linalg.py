"""LAPACK and BLAS on whole matrices. Triangular and symmetric matrices are Fortran-ordered and held in the lower part.

A *stack* holds one matrix for each of several θ, along its last axis, and so does whatever it is applied to.

SciPy's wrappers get their options by position, as keywords take as long as a small solve. In order, they are:

    dpotrf: lower, clean, overwrite          dtrsv: incx, offx, lower, trans
    dtrtri: lower, unitdiag, overwrite       dtrmv: offx, incx, lower, trans
    dlauum: lower, overwrite                 dtrsm, dtrmm: side (1 is the right), lower, trans, diag, overwrite
    dpotri: lower                            dsyrk: beta, c, trans, lower, overwrite
                                             dsymv: beta, y, offx, incx, offy, incy, lower
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.linalg import blas, lapack

from gpost.spec.base import Array


class Singular(ArithmeticError):
    """A matrix that rounding or overflow has left indefinite. Samplers reject such a point."""


def _pairwise(routine: Callable[..., Array], stack: Array, right: Array, *options: bool) -> Array:
    return np.array([routine(a.T, b.T, *options).T for a, b in zip(stack.T, right.T, strict=True)]).T


def cholesky(matrix: Array) -> Array:
    """Overwrites `matrix`. In a stack, an indefinite member becomes NaN."""
    if matrix.ndim == 3:
        stack = np.asfortranarray(matrix)
        for each in stack.transpose(2, 0, 1):
            if lapack.dpotrf(each, 1, 1, 1)[1]:
                each[:] = np.nan
        return stack
    factor, failed = lapack.dpotrf(matrix, 1, 1, 1)
    if failed or (factor.size and not factor[-1, -1] < np.inf):
        raise Singular
    return factor


def add_to_diagonal(matrix: Array, values: Array | float) -> Array:
    diagonal = matrix.ravel("K")[:: len(matrix) + 1] if matrix.ndim == 2 else np.einsum("iib->bi", matrix)
    diagonal += values
    return matrix


def log_determinant(factor: Array) -> Array:
    return np.add.reduce(np.log(factor.diagonal()), -1)


def solve(factor: Array, right: Array, transpose: bool = False) -> Array:
    """L⁻¹ right, or L⁻ᵀ right."""
    if not len(right):
        return right
    if right.ndim == 1:
        return blas.dtrsv(factor, right, 1, 0, 1, transpose)
    if factor.ndim == 3:
        if right.size == factor[0].size:  # one vector each, for which every Python call counts
            pairs = zip(factor.transpose(2, 0, 1), right.T.reshape(-1, len(right)), strict=True)
            return np.array([blas.dtrsv(a, b, 1, 0, 1, transpose) for a, b in pairs]).T.reshape(right.shape)
        return _pairwise(solve, factor, right, transpose)
    if right.flags.f_contiguous:
        return blas.dtrsm(1.0, factor, right, 0, 1, transpose)
    return blas.dtrsm(1.0, factor, right.T, 1, 1, not transpose).T


def times(factor: Array, right: Array, transpose: bool = False) -> Array:
    """L right, or Lᵀ right."""
    if right.ndim == 1:
        return blas.dtrmv(factor, right, 0, 1, 1, transpose)
    if factor.ndim == 3:
        return _pairwise(times, factor, right, transpose)
    if right.flags.f_contiguous:
        return blas.dtrmm(1.0, factor, right, 0, 1, transpose)
    return blas.dtrmm(1.0, factor, right.T, 1, 1, not transpose).T


def _in_place(routine: Callable[[Array], object], matrix: Array) -> Array:
    for each in matrix.T if matrix.ndim == 3 else [matrix.T]:
        routine(each.T)
    return matrix


def triangular_gram(factor: Array) -> Array:
    """LᵀL. Overwrites `factor`."""
    return _in_place(lambda each: lapack.dlauum(each, 1, 1), np.asfortranarray(factor))


def triangular_inverse(factor: Array) -> Array:
    if not len(factor):
        return factor
    return _in_place(lambda each: lapack.dtrtri(each, 1, 0, 1), factor.copy("F"))


def inverse(factor: Array) -> Array:
    """(LLᵀ)⁻¹."""
    return lapack.dpotri(factor, 1)[0]


def add_outer(matrix: Array, columns: Array, weight: float = 1.0) -> Array:
    """matrix + weight · columns columnsᵀ. Overwrites `matrix`."""
    if matrix.ndim == 3:
        return np.add(matrix.T, weight * columns.T.mT @ columns.T, out=matrix.T).T
    return blas.dsyrk(weight, columns, 1.0, matrix, 0, 1, 1)


def symmetric_times(matrix: Array, right: Array) -> Array:
    if right.ndim == 1:
        return blas.dsymv(1.0, matrix, right, 0.0, None, 0, 1, 0, 1, 1)
    return blas.dsymm(1.0, matrix, right, lower=1)


@lru_cache(maxsize=8)
def _lower(size: int) -> Array:
    return np.tri(size, dtype=bool)


def symmetrise(matrix: Array) -> Array:
    return np.where(_lower(len(matrix)), matrix, matrix.T)


def solve_both_sides(factor: Array, matrix: Array) -> tuple[Array, Array]:
    """X L⁻¹ and L⁻ᵀ X L⁻¹ in full, for a symmetric X."""
    half = blas.dtrsm(1.0, factor, symmetrise(matrix).T, 1, 1, 0, 0, 1)
    return half, blas.dtrsm(1.0, factor, half.T, 1, 1, 0, 0, 0)  # OpenBLAS solves from the right fastest


def between_inverses(factor: Array, matrix: Array) -> Array:
    """The second of those alone, for one matrix or a stack."""
    return solve_both_sides(factor, matrix)[1] if factor.ndim == 2 else _pairwise(between_inverses, factor, matrix)


def pack(matrix: Array) -> Array:
    """The lower triangle, column by column, as (entry,) or (θ, entry)."""
    return lapack.dtrttp(matrix, "L")[0] if matrix.ndim == 2 else np.array([pack(each.T) for each in matrix.T])


@lru_cache(maxsize=8)
def _packed_places(size: int) -> Array:
    return symmetrise(unpack(size, np.arange(size * (size + 1) // 2, dtype=float))).astype(np.intp)


def unpack(size: int, packed: Array) -> Array:
    """`packed` is (entry,) or (θ, entry)."""
    return lapack.dtpttr(size, packed, "L")[0] if packed.ndim == 1 else packed.take(_packed_places(size), 1).T


def semidefinite_root(matrix: Array, tolerance: float) -> Array:
    """A root with as few columns as leave at most `tolerance` on the diagonal, by pivoted Cholesky.

    Of a matrix that is slightly indefinite, the root could give a row far more than its variance. It is cut back.
    """
    root = np.zeros((len(matrix), 0))
    if matrix.diagonal().max(initial=0) > tolerance:
        factor, order, rank, _ = lapack.dpstrf(matrix.T, tolerance, 1)
        root = np.empty((len(matrix), rank))
        root[order - 1] = np.tril(factor[:, :rank])
        allowed = np.maximum(matrix.diagonal(), 0) / np.maximum(np.vecdot(root, root), 1e-300)
        root *= np.sqrt(np.minimum(allowed, 1))[:, None]
    return root


def banded_solve(band: Array, right: Array, transpose: bool = False) -> Array:
    """T⁻¹ right or T⁻ᵀ right, for a lower-triangular T with a unit diagonal, in LAPACK's band storage.

    Overwrites `right`, which is (entry, column) in Fortran order.
    """
    return lapack.dtbtrs(band, right, "L", "T" if transpose else "N", "U", 1)[0] if right.size else right


def squared_norms(columns: Array) -> Array:
    return np.einsum("ij...,ij...->...j", columns, columns)
