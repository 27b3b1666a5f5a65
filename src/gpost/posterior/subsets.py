"""Subsets of the draws that stand for them all."""

from collections.abc import Iterator

import numpy as np

from gpost.posterior.record import Posterior
from gpost.spec.base import Array


def representative(posterior: Posterior, most: int) -> Array:
    """At most `most` draws whose first two moments match all the draws', far better than thinning would."""

    def compute() -> Array:
        return next(subset for subset in halvings(_features(posterior)) if len(subset) <= most)

    return posterior.remembered(("representative", most), compute)


def _features(posterior: Posterior) -> Array:
    """(draw, feature): the quantities whose means the subset should keep."""
    plain = standardised(np.c_[posterior.flat.theta, posterior.flat.watched])
    in_units = standardised(posterior.values[:, posterior.assembly.parameters.free])
    return np.c_[plain, standardised(np.c_[plain**2, in_units**2]), in_units]


def halvings(features: Array) -> Iterator[Array]:
    """All the draws, then half of them, and so on, each subset with nearly the means of `features` (draw, feature).

    Of each pair of draws, the one is kept that offsets the imbalance so far.
    """
    index = np.arange(len(features))
    imbalance = np.zeros(features.shape[1])
    yield index
    while len(index) > 1:
        pairs = index[: len(index) // 2 * 2].reshape(-1, 2)
        gaps = features[pairs[:, 0]] - features[pairs[:, 1]]
        kept = []
        for (first, second), gap in zip(pairs.tolist(), gaps, strict=True):
            if imbalance.dot(gap) <= 0:
                imbalance += gap
                kept.append(first)
            else:
                imbalance -= gap
                kept.append(second)
        index = np.array(kept)
        imbalance /= 2
        yield index


def standardised(columns: Array) -> Array:
    return (columns - columns.mean(0)) / np.maximum(columns.std(0), 1e-300)
