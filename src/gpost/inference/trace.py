"""Draws as the samplers make them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpost.spec.base import Array

WATCHED_ROWS = 24


class Trace(NamedTuple):
    """θ, the weights u, and f at a few rows for the diagnostics. The leading axes are (chain, draw) or (draw,).

    Under a Gaussian likelihood only the blocks' weights are drawn: the exact GP's are left until asked for.
    """

    theta: Array
    weights: Array
    watched: Array

    @staticmethod
    def join(traces: Sequence["Trace"], axis: int = 0) -> "Trace":
        return Trace(*(np.concatenate(group, axis) for group in zip(*traces, strict=True)))

    def select(self, index: object) -> "Trace":
        return Trace(*(each[index] for each in self))  # type: ignore[call-overload]


def watched_rows(size: int) -> Array:
    return np.unique(np.linspace(0, size - 1, WATCHED_ROWS).astype(int))
