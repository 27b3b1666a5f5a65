"""Draws as the samplers make them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpost.spec.base import Array

WATCHED_ROWS = 24  # enough to notice a part of f that mixes badly, and few enough to diagnose in milliseconds

SMALL_WHOLE_FLOATS = 2**25  # up to so many weights, over all the draws, every draw is kept
ENOUGH_WHOLE = 400  # beyond that, as many as the checks ask to be effective, in single precision,
MOST_WHOLE_FLOATS = 2**28  # while they fit in a gigabyte,
FEWEST_WHOLE = 100  # and never fewer than this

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
    # Where all of u would fill the memory, `weights` holds the blocks' alone, and a few draws are kept whole.
    whole: Array = np.empty((0, 0, 0), np.float32)  # (chain, kept draw, weight)
    is_whole: Array = np.empty((0, 0), bool)  # (chain, draw), the same in every chain

    @staticmethod
    def join(traces: Sequence["Trace"], axis: int = 0) -> "Trace":
        return Trace(*(np.concatenate(group, axis) for group in zip(*traces, strict=True)))

    def select(self, index: Array | None) -> "Trace":
        """The draws at `index` along the first axis."""
        statistics = self.statistics[index] if self.statistics.size else self.statistics
        return Trace(self.theta[index], self.weights[index], self.watched[index], statistics)

    def thinned(self, thinning: int) -> "Trace":
        """The last of every `thinning` draws of each chain."""
        fewer = Trace(*(np.ascontiguousarray(each[:, thinning - 1 :: thinning]) for each in self))
        return fewer._replace(whole=self.whole)

    def with_fewer_whole(self) -> "Trace":
        """If later rounds have doubled the draws that are kept whole, every other one of them."""
        chains, kept, size = self.whole.shape
        if not size or chains * kept < 2 * whole_draws(size):
            return self
        is_whole = self.is_whole & (self.is_whole.cumsum(1) % 2 == 1)
        return self._replace(whole=self.whole[:, ::2].copy(), is_whole=is_whole)

    @property
    def kept(self) -> "Trace":
        """The draws that have all the weights that the sampler drew."""
        if not self.whole.size:
            return self
        at = self.is_whole[0]
        return Trace(self.theta[:, at], self.whole, self.watched[:, at], self.statistics[:, at])

    @property
    def rest(self) -> "Trace | None":
        """Every draw, with the blocks' weights alone, if only some are `kept`."""
        return Trace(self.theta, self.weights, self.watched, self.statistics) if self.whole.size else None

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


def whole_draws(size: int) -> int:
    """How many draws of so many weights are kept whole, over all the chains."""
    enough = np.clip(MOST_WHOLE_FLOATS / size, FEWEST_WHOLE, ENOUGH_WHOLE)
    return int(max(SMALL_WHOLE_FLOATS / size, enough))


def watched_rows(size: int) -> Array:
    return np.unique(np.linspace(0, size - 1, WATCHED_ROWS).astype(int))
