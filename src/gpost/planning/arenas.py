"""Samples of the rows for choosing kernels and for the search. A random one would show nothing of finer scales."""

import numpy as np
from numpy.random import Generator

from gpost.data.dataset import Dataset
from gpost.data.rows import Rows, positions_by_code
from gpost.spec.base import Array
from gpost.spec.terms import Term

MOST_SEARCHED_ROWS = 2_000_000  # beyond which the neighbours are those in the data's own sample
CENTRES = 6
RANDOM_SHARE = 0.3
FEWEST_CURVES = 8  # that a sample must hold whole, or else it takes parts of each
NEARLY_ALL = 1.2  # times the size: up to here all the rows are taken


def at_every_scale(data: Dataset, term: Term, size: int, rng: Generator) -> Rows:
    """About `size` rows: some at random, and the others around a few centres, ever sparser further out."""
    rows = data.sample if data.rows is None or data.size > MOST_SEARCHED_ROWS else data.rows
    if len(rows) <= NEARLY_ALL * size:
        return rows
    curve = rows.codes.get(term.by or "", np.zeros(len(rows), np.intp))
    if len(rows) / (curve.max() + 1) * FEWEST_CURVES <= size:
        curves = positions_by_code(curve)
        whole = np.concatenate([curves[each] for each in rng.permutation(len(curves))[:size]])
        return rows[np.sort(whole[:size])]

    x = rows.matrix(term.inputs)
    x = x / np.maximum(x.std(1, keepdims=True), 1e-300)
    ranks = _ranks(int((1 - RANDOM_SHARE) * size / CENTRES), len(rows) // CENTRES)
    chosen = []
    for centre in rng.choice(len(rows), CENTRES, replace=False):
        distances = np.where(curve == curve[centre], np.square(x - x[:, [centre]]).sum(0), np.inf)
        chosen.append(distances.argsort()[ranks])
    near = np.unique(chosen)
    others = rng.choice(np.setdiff1d(np.arange(len(rows)), near, assume_unique=True), size - len(near), replace=False)
    return rows[np.sort(np.r_[near, others])]


def _ranks(count: int, furthest: int) -> Array:
    """Consecutive for a third of the way, and then as many in each doubling of the distance."""
    beyond = np.geomspace(1, max(furthest - count, 1), count - count // 3).astype(int)
    return np.arange(count) + np.r_[np.zeros(count // 3, int), beyond - 1]
