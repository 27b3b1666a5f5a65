"""Which earlier places each place is conditioned on, in the approximation of Vecchia (1988).

The places are ordered from coarse to fine (Guinness 2018) and cut into levels. Each level is cut into compact blocks,
whose members share their neighbours and so one factorisation (Stein, Chi and Welty 2004).
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpost.data.rows import spans
from gpost.spec.base import Array

ORDER_GROWTH = 1.25  # the places whose distance to the earlier ones is found at once, over those earlier ones
ORDER_PASSES = 2  # a second one halved the divergence from the exact GP on clustered places
LEVEL_GROWTH = 4  # against 2, this halved it: a denser level has more compact blocks
HEAD_WIDTHS = 2  # at least this many blocks' widths of the first places are taken jointly, and so exactly
COARSE_RANK = 3.0  # the k-th neighbour in coarser levels counts as this times the k-th of all: they are sparser
SEARCHED_AT_ONCE = 2**20  # neighbours
CHUNK_ENTRIES = 2**15  # of packed matrices: with their temporaries, they then stay in the processor's cache


class Blocks(NamedTuple):
    """Blocks of one shape. Each line of `sets` holds a block's neighbours, and then its `own` places."""

    sets: Array
    own: int

    @property
    def width(self) -> int:
        return self.sets.shape[1]

    @property
    def members(self) -> Array:
        return self.sets[:, self.width - self.own :]

    @property
    def neighbours(self) -> Array:
        return self.sets[:, : self.width - self.own]

    def chunks(self) -> Iterator["Blocks"]:
        length = max(2 * CHUNK_ENTRIES // self.width**2, 1)
        return (Blocks(self.sets[span], self.own) for span in spans(len(self.sets), length))


def coarse_to_fine(x: Array) -> Array:
    """An order of the places x (place, axis) in which each is about as far as it can be from the earlier ones.

    Any order sorted by each place's distance to those before it has its first places at least that far apart.
    """
    from scipy.spatial import KDTree

    order = np.argsort(_scrambled(len(x)))
    for _ in range(ORDER_PASSES):
        gaps = np.full(len(x), np.inf)
        start = 1
        while start < len(x):
            stop = int(start * ORDER_GROWTH) + 1
            tree = KDTree(x[order[:start]], balanced_tree=False)
            gaps[start:stop] = tree.query(x[order[start:stop]], eps=_slack(x))[0]
            start = stop
        order = order[np.argsort(-gaps.astype(np.float32), kind="stable")]  # on a grid, rounding must not break ties
    return order


def _scrambled(count: int) -> Array:
    """Numbers that look random, by the mixing steps of SplitMix64. Unlike a generator's, they can never change."""
    keys = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(multiplier)
    return keys


def shuffled(count: int) -> Array:
    """A fixed order that looks random."""
    return np.argsort(_scrambled(count))


def _slack(x: Array) -> float:
    """How much further than the nearest a neighbour may be. With many axes an exact search visits every place."""
    return 0.0 if x.shape[1] <= 4 else 1.0


def compact_groups(x: Array, members: Array, size: int) -> list[Array]:
    """Halve the `members` along their widest axis until each group has `size`. Only the last may have fewer."""
    if len(members) <= size:
        return [members]
    half = -(-len(members) // size) // 2 * size
    own = x[members]
    order = np.argsort(own[:, (own.max(0) - own.min(0)).argmax()], kind="stable")
    return compact_groups(x, members[order[:half]], size) + compact_groups(x, members[order[half:]], size)


def conditioning_sets(x: Array, order: Array, neighbours: int, size: int, coarse_share: float = 0.0) -> list[Blocks]:
    """One `Blocks` for each level, from coarse to fine. A block's neighbours all lie in earlier blocks.

    The first `coarse_share` of the places get twice the neighbours, and blocks of twice the `size`.
    """
    ends = [len(x)]
    shapes: list[tuple[int, int]] = []
    while True:
        doubling = 2 if ends[-1] <= coarse_share * len(x) * 1.05 else 1
        own = doubling * size
        start = max(ends[-1] // LEVEL_GROWTH, HEAD_WIDTHS * (neighbours + size))
        start = ends[-1] - (ends[-1] - start) // own * own  # so that every block is full
        if start >= ends[-1] - (neighbours + size):
            break
        ends.append(start)
        shapes.append((doubling * neighbours, own))
    levels = [Blocks(order[None, : ends[-1]], ends[-1])]
    for (start, stop), (count, own) in zip(pairwise(ends[::-1]), shapes[::-1], strict=True):
        levels.append(_level(x, order[:start], order[start:stop], count, own))
    return levels


def _level(x: Array, coarser: Array, places: Array, count: int, size: int) -> Blocks:
    """Each member in turn brings its nearest earlier place, then its next, and so on, until there are `count`."""
    from scipy.spatial import KDTree

    members = np.array(compact_groups(x, places, size))
    ordered = np.r_[coarser, members.ravel()]
    tree = KDTree(x[ordered])
    coarse_tree = KDTree(x[coarser])
    firsts = len(coarser) + size * np.arange(len(members))  # of each block, in `ordered`
    searched = min(count + size, len(ordered))
    coarse_searched = max(count // 4, 1)
    found = []
    for span in spans(len(members), max(SEARCHED_AT_ONCE // (size * searched), 1)):
        points = x[members[span]]
        near = tree.query(points, range(1, searched + 1), eps=_slack(x))[1]
        is_earlier = near < firsts[span, None, None]
        ranks = np.where(is_earlier, is_earlier.cumsum(2), np.inf)
        coarse = coarse_tree.query(points, range(1, coarse_searched + 1), eps=_slack(x))[1]
        coarse_ranks = np.broadcast_to(COARSE_RANK * np.arange(1, coarse_searched + 1), coarse.shape)
        # Those about the block's centre make up the number where the members' own are too few.
        spare = coarse_tree.query(points.mean(1), range(1, count + 1), eps=_slack(x))[1]
        spare_ranks = np.broadcast_to(COARSE_RANK * np.arange(1, count + 1) + coarse_searched, spare.shape)
        candidates = [each.reshape(len(points), -1) for each in (near, coarse, spare)]
        scores = [each.reshape(len(points), -1) for each in (ranks, coarse_ranks, spare_ranks)]
        found.append(ordered[_best_distinct(np.hstack(candidates), np.hstack(scores), count)])
    return Blocks(np.hstack([np.concatenate(found), members]), size)


def _best_distinct(candidates: Array, ranks: Array, count: int) -> Array:
    """In each line, the `count` different candidates of lowest rank. Both go in one integer, which sorts quickest."""
    worst = 2**20 - 1
    keys = np.sort(candidates << 20 | np.minimum(ranks, worst).astype(np.int64), axis=1)
    candidates = keys >> 20
    whole_ranks = keys & worst
    whole_ranks[:, 1:][candidates[:, 1:] == candidates[:, :-1]] = worst
    return np.sort(whole_ranks << 40 | candidates, axis=1)[:, :count] & (2**40 - 1)
