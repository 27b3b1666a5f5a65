"""Every LAPACK and BLAS call. Triangular and symmetric matrices are Fortran-ordered and held in the lower part."""

from functools import lru_cache

import numpy as np
from scipy.linalg import blas, lapack

from gpost.spec.base import Array


class Singular(ArithmeticError):
    """A matrix that rounding or overflow has left indefinite. Samplers reject such a point."""


def cholesky(matrix: Array) -> Array:
    """Overwrites `matrix`."""
    factor, failed = lapack.dpotrf(matrix, 1, 1, 1)
    if failed or not factor[-1, -1] < np.inf:
        raise Singular
    return factor


def add_to_diagonal(matrix: Array, values: Array | float) -> Array:
    matrix.ravel("K")[:: len(matrix) + 1] += values
    return matrix


def log_determinant(factor: Array) -> float:
    return np.add.reduce(np.log(factor.diagonal()))


def solve(factor: Array, right: Array, transpose: bool = False) -> Array:
    """L⁻¹ right, or L⁻ᵀ right."""
    if right.ndim == 1:
        return blas.dtrsv(factor, right, 1, 0, 1, transpose)
    if right.flags.f_contiguous:
        return blas.dtrsm(1.0, factor, right, 0, 1, transpose)
    return blas.dtrsm(1.0, factor, right.T, 1, 1, not transpose).T


def times(factor: Array, right: Array, transpose: bool = False) -> Array:
    """L right, or Lᵀ right."""
    if right.ndim == 1:
        return blas.dtrmv(factor, right, 0, 1, 1, transpose)
    if right.flags.f_contiguous:
        return blas.dtrmm(1.0, factor, right, 0, 1, transpose)
    return blas.dtrmm(1.0, factor, right.T, 1, 1, not transpose).T


def triangular_gram(factor: Array) -> Array:
    """LᵀL. Overwrites `factor`."""
    return lapack.dlauum(factor, 1, 1)[0]


def triangular_inverse(factor: Array) -> Array:
    return lapack.dtrtri(factor, 1)[0]


def inverse(factor: Array) -> Array:
    """(LLᵀ)⁻¹."""
    return lapack.dpotri(factor, 1)[0]


def add_outer(matrix: Array, columns: Array, weight: float = 1.0) -> Array:
    """matrix + weight · columns columnsᵀ. Overwrites `matrix`."""
    return blas.dsyrk(weight, columns, 1.0, matrix, 0, 1, 1)


def symmetric_times(matrix: Array, right: Array) -> Array:
    return blas.dsymm(1.0, matrix, right, lower=1)


@lru_cache(maxsize=8)
def _lower(size: int) -> Array:
    return np.tri(size, dtype=bool)


def symmetrise(matrix: Array) -> Array:
    return np.where(_lower(len(matrix)), matrix, matrix.T)


def solve_both_sides(factor: Array, matrix: Array) -> Array:
    """L⁻ᵀ X L⁻¹ in full, for a symmetric X."""
    half = blas.dtrsm(1.0, factor, symmetrise(matrix).T, 1, 1, 0, 0, 1)
    return blas.dtrsm(1.0, factor, half.T, 1, 1, 0, 0, 1)  # OpenBLAS solves from the right fastest


def pack(matrix: Array) -> Array:
    """The lower triangle, column by column."""
    return lapack.dtrttp(matrix, "L")[0]


def unpack(size: int, packed: Array) -> Array:
    return lapack.dtpttr(size, packed, "L")[0]


def semidefinite_root(matrix: Array, tolerance: float) -> Array:
    """A root with as few columns as leave at most `tolerance` on the diagonal, by pivoted Cholesky."""
    root = np.zeros((len(matrix), 0))
    if matrix.diagonal().max(initial=0) > tolerance:
        factor, order, rank, _ = lapack.dpstrf(matrix.T, tolerance, 1)
        root = np.empty((len(matrix), rank))
        root[order - 1] = np.tril(factor[:, :rank])
    return root


def squared_norms(columns: Array) -> Array:
    return np.einsum("ij,ij->j", columns, columns)
