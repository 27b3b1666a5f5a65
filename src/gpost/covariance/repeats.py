"""Features that take few distinct values over the rows, as a week's harmonics do on hourly data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpost.spec.base import Array

FEWEST_FEATURES = 40  # below this their Gram matrix is not what takes the time
MOST_OTHERS = 16  # features that do not repeat, each of which needs a solve of its own
PATTERNS_PER_FEATURE = 1.5
ROUNDING = 1e-8  # of a feature's scale: rows that differ by less are the same


class Repeats(NamedTuple):
    """Φ[features] = patterns[:, codes], and Φ[others] = rest."""

    features: Array
    patterns: Array  # (feature, pattern)
    codes: Array  # for each row
    others: Array
    rest: Array  # (other feature, row)

    def apply(self, coefficients: Array) -> Array:
        repeated = (coefficients[..., self.features] @ self.patterns).take(self.codes, axis=-1)
        return repeated + coefficients[..., self.others] @ self.rest

    def project(self, weights: Array) -> Array:
        total = np.empty(len(self.features) + len(self.others))
        total[self.features] = self.patterns @ np.bincount(self.codes, weights)
        total[self.others] = self.rest @ weights
        return total


def _codes(keys: Array) -> Array:
    """Equal for keys that are equal but for rounding."""
    order = keys.argsort()
    codes = np.empty(len(keys), np.intp)
    codes[order] = np.r_[0, np.diff(keys[order]) > ROUNDING].cumsum()
    return codes


def find_repeats(matrix: Array, parts: Sequence[slice], scales: Array) -> Repeats | None:
    """Among the `parts` of a matrix (feature, row), from the largest down, those that together have few patterns.

    `scales` has the size of each feature, beside which its rounding is judged.
    """
    if len(matrix) < FEWEST_FEATURES:
        return None
    mixing = np.random.default_rng(0).standard_normal(len(matrix)) / scales
    repeats = np.zeros(len(matrix), bool)
    keys = np.zeros(matrix.shape[1])
    for part in sorted(parts, key=lambda part: part.start - part.stop):
        joined = keys + mixing[part] @ matrix[part]
        if _codes(joined).max() < min(PATTERNS_PER_FEATURE * len(matrix), len(keys) / 4):
            repeats[part] = True
            keys = joined
    features, others = np.flatnonzero(repeats), np.flatnonzero(~repeats)
    if len(others) > MOST_OTHERS:
        return None
    codes = _codes(keys)
    patterns = matrix[np.ix_(features, np.unique(codes, return_index=True)[1])]
    gaps = (
        np.abs(matrix[place] - own[codes]).max() / scales[place] for place, own in zip(features, patterns, strict=True)
    )
    return Repeats(features, patterns, codes, others, matrix[others]) if max(gaps) < ROUNDING else None
