"""Draws as the samplers make them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpost.spec.base import Array

WATCHED_ROWS = 24  # enough to notice a part of f that mixes badly, and few enough to diagnose in milliseconds

# What a sampler may record of each draw, under ArviZ's names.
STATISTICS = {
    "lp": float,
    "acceptance_rate": float,
    "diverging": bool,
    "energy": float,
    "step_size": float,
    "tree_depth": int,
    "n_steps": int,
}


class Trace(NamedTuple):
    """Draws, with leading axes (chain, draw) or (draw,).

    Under a Gaussian likelihood only the blocks' weights are drawn: the exact GP's are left until asked for.
    """

    theta: Array
    weights: Array  # u
    watched: Array  # f at a few rows, for the diagnostics
    statistics: Array = np.empty((0, 0, 0))  # a column for each of STATISTICS; empty where no sampler made the draws

    @staticmethod
    def join(traces: Sequence["Trace"], axis: int = 0) -> "Trace":
        return Trace(*(np.concatenate(group, axis) for group in zip(*traces, strict=True)))

    def select(self, index: Array | None) -> "Trace":
        """The draws at `index` along the first axis."""
        statistics = self.statistics[index] if self.statistics.size else self.statistics
        return Trace(self.theta[index], self.weights[index], self.watched[index], statistics)

    def thinned(self, thinning: int) -> "Trace":
        """The last of every `thinning` draws of each chain."""
        return Trace(*(np.ascontiguousarray(each[:, thinning - 1 :: thinning]) for each in self))

    def with_statistics(self, **columns: Array | float) -> "Trace":
        """The same draws with these of STATISTICS. The others are NaN."""
        table = np.full((*self.theta.shape[:-1], len(STATISTICS)), np.nan)
        for name, column in columns.items():
            table[..., list(STATISTICS).index(name)] = column
        return self._replace(statistics=table)

    @property
    def named_statistics(self) -> dict[str, Array]:
        """A copy of each statistic that the sampler recorded."""
        columns = zip(STATISTICS.items(), np.moveaxis(self.statistics, -1, 0), strict=False)
        return {name: column.astype(kind) for (name, kind), column in columns if not np.isnan(column).all()}


def watched_rows(size: int) -> Array:
    return np.unique(np.linspace(0, size - 1, WATCHED_ROWS).astype(int))
