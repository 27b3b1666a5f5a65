"""The training places from which each new row is predicted.

Space is cut into cells by halving, and the new rows in a cell share one set of neighbours. The cuts depend on the
training places alone, so no row's result depends on the other rows. A cell's set has the places nearest to it, and the
nearest of ever sparser subsets, which tell the longer scales. In a wide gap, or beside a cluster, the nearest all lie
on one side. So the set also has those nearest to rings of points about the cell, which surround it.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from gpost.covariance.neighbours import coarse_to_fine
from gpost.covariance.places import distinct
from gpost.spec.base import Array

WHOLE = 3  # with up to this many times the nearest places, one set of them all costs no more, and is exact
THINNING = 6  # each subset over the next
SPARSE_SHARE = 0.2  # the neighbours from each subset, over the nearest
RING_SHARE = 0.32  # and those of each ring
RING_RADII = np.array([0.7, 1.2, 2])  # in distances from the cell's centre to the furthest of its nearest places
MOST_RING_AXES = 4  # with more, every row is in a gap
# A cell is small enough once its nearest neighbours fill a ball that is this many times as wide as it is. Every row in
# it then has all its own neighbours out to one less than that.
MARGIN = 1.6
MOST_HALVINGS = 40  # of each axis, by when only places that coincide are left


class Cell(NamedTuple):
    rows: Array  # the new rows in it
    neighbours: Array


class Partition:
    """`x` (place, axis) are the training places, and `count` the number of nearest ones in each set."""

    def __init__(self, x: Array, count: int, order: Array | None = None) -> None:
        from scipy.spatial import KDTree

        self.count = min(count, len(x))
        self.is_whole = len(x) <= WHOLE * count
        self.size = len(x)
        self.corner = x.min(0)
        self.side = float(np.ptp(x, axis=0).max()) * 1.0001 or 1.0  # the last places stay inside
        self.tree = KDTree(x)
        self.order = coarse_to_fine(x) if order is None else order
        self.sparse_count = max(int(SPARSE_SHARE * self.count), 1)
        self.sparse_trees = []
        kept = len(x)
        while kept > THINNING * self.sparse_count:
            kept //= THINNING
            self.sparse_trees.append(KDTree(x[self.order[:kept]]))

    def cells(self, new: Array) -> list[Cell]:
        """Of the new rows (row, axis)."""
        if self.is_whole:
            return [Cell(np.arange(len(new)), np.arange(self.size))] if len(new) else []
        found = []
        for centres, rows in self._settled(new):
            distances, nearest = self.tree.query(centres, range(1, self.count + 1))
            near = [nearest, *self._around(centres, distances[:, -1])]
            near += [self.order[tree.query(centres, range(1, self.sparse_count + 1))[1]] for tree in self.sparse_trees]
            found += [Cell(own, np.unique(each)) for own, each in zip(rows, np.hstack(near), strict=True)]
        return sorted(found, key=lambda cell: len(cell.neighbours))  # those of one size share their packing

    def _around(self, centres: Array, radii: Array) -> list[Array]:
        """(cell, place): those nearest to each cell's rings, among all the places and among the first subset."""
        axes = centres.shape[1]
        if axes > MOST_RING_AXES:
            return []
        directions = _directions(axes)
        rings = centres[:, None] + radii[:, None, None] * np.multiply.outer(RING_RADII, directions).reshape(-1, axes)
        ranks = range(1, max(round(RING_SHARE * self.count / len(directions)), 1) + 1)
        near = [self.tree.query(rings, ranks)[1]]
        near += [self.order[tree.query(rings, ranks)[1]] for tree in self.sparse_trees[:1]]
        return [each.reshape(len(centres), -1) for each in near]

    def _settled(self, new: Array) -> Iterator[tuple[Array, list[Array]]]:
        """For each size of cell: the centres of those that need no more halving, and the rows in each."""
        axes = new.shape[1]
        sides = np.full(axes, self.side)
        waiting = np.arange(len(new))
        for cut in range(axes * MOST_HALVINGS, -1, -1):
            if not len(waiting):
                return
            keys = np.floor((new[waiting] - self.corner) / sides)
            first, cell = distinct(keys)
            centres = self.corner + (keys[first] + 0.5) * sides
            reach = MARGIN * np.linalg.norm(sides) / 2
            # With a bound, the search ends at once for a cell that is far from every place.
            is_settled = np.isinf(self.tree.query(centres, [self.count], distance_upper_bound=reach)[0][:, 0])
            is_settled |= cut == 0
            done = is_settled[cell]
            if done.any():
                ends = np.bincount(cell[done])
                rows = np.split(waiting[done][np.argsort(cell[done], kind="stable")], ends[ends > 0].cumsum()[:-1])
                yield centres[is_settled], rows
            waiting = waiting[~done]
            sides[cut % axes] /= 2


def _directions(axes: int) -> Array:
    """(direction, axis): both ways along each axis, and along the diagonals of each pair of them."""
    steps = np.array([each for each in product([-1, 0, 1], repeat=axes) if np.count_nonzero(each) in (1, 2)])
    return steps / np.linalg.norm(steps, axis=1, keepdims=True)
