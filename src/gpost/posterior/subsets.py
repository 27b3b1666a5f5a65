"""A subset of the draws that stands for them all."""

import numpy as np

from gpost.posterior.record import Posterior
from gpost.spec.base import Array


def representative(posterior: Posterior, most: int) -> Array:
    """At most `most` draws whose first two moments match all the draws', far better than thinning would.

    The draws are halved again and again, keeping of each pair the one that offsets the imbalance so far.
    """
    return posterior.remembered(("representative", most), lambda: _halved(_features(posterior), most))


def _features(posterior: Posterior) -> Array:
    """(draw, feature): the quantities whose means the subset should keep."""
    plain = _standardised(np.c_[posterior.flat.theta, posterior.flat.watched])
    in_units = _standardised(posterior.values[:, posterior.assembly.parameters.free])
    return np.c_[plain, _standardised(np.c_[plain**2, in_units**2]), in_units]


def _halved(features: Array, most: int) -> Array:
    index = np.arange(len(features))
    imbalance = np.zeros(features.shape[1])
    while len(index) > most:
        pairs = index[: len(index) // 2 * 2].reshape(-1, 2)
        gaps = features[pairs[:, 0]] - features[pairs[:, 1]]
        kept = []
        for (first, second), gap in zip(pairs.tolist(), gaps, strict=True):
            keep_first = imbalance @ gap <= 0
            imbalance += gap if keep_first else -gap
            kept.append(first if keep_first else second)
        index = np.array(kept)
        imbalance /= 2
    return index


def _standardised(columns: Array) -> Array:
    return (columns - columns.mean(0)) / np.maximum(columns.std(0), 1e-300)
