"""The Cholesky factor of a sparse matrix that is a sum of small dense ones, by the multifrontal method (Liu 1992).

The small matrices, or *elements*, are halved in space again and again, which is nested dissection (George 1973). A
variable is eliminated at the lowest node of that tree which has all its elements. A node's *front* is the dense matrix
of its own variables, the *pivots*, and of the later ones that they touch, its *boundary*. All the arithmetic is BLAS.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from gpost.covariance import packed
from gpost.covariance.linalg import Singular
from gpost.spec.base import Array

LEAF_VARIABLES = 100  # about so many to a leaf: smaller fronts cost more in Python than they save


class Node(NamedTuple):
    """Variables are numbered in the order of their elimination."""

    pivots: slice
    front: Array  # the pivots, and then the boundary
    children: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.pivots.stop - self.pivots.start

    @property
    def boundary(self) -> Array:
        return self.front[self.size :]

    @property
    def stored(self) -> int:
        """The length of the front as it is stored: the pivots' block, that below it, and the boundary's, packed."""
        rest = len(self.front) - self.size
        return len(self.front) * self.size + rest * (rest + 1) // 2

    def stored_places(self) -> Array:
        """(variable, variable): where each entry of the front is stored. Every block is in LAPACK's order."""
        size = self.size
        rest = len(self.front) - size
        corner = np.arange(size * size).reshape(size, size)
        corner = np.minimum(corner, corner.T)
        below = size * size + np.arange(size * rest).reshape(size, rest)
        return np.block([[corner, below], [below.T, len(self.front) * size + packed.entry_numbers(rest)]])


class Dissection:
    """All that depends only on which variables each element has. `elements` are arrays (element, variable)."""

    def __init__(self, x: Array, elements: Sequence[Array]) -> None:
        self.size = len(x)
        self.elements = elements
        depth = max(round(np.log2(self.size / LEAF_VARIABLES)), 0)
        leaves = _leaves(np.concatenate([x[each].mean(1) for each in elements]), depth)
        leaf = np.repeat(leaves, np.concatenate([np.full(len(each), each.shape[1]) for each in elements]))
        variable = np.concatenate([each.ravel() for each in elements])
        lowest = np.full(self.size, 2**depth)
        highest = np.zeros(self.size, int)
        np.minimum.at(lowest, variable, leaf)
        np.maximum.at(highest, variable, leaf)
        height = np.frexp(lowest ^ highest)[1].astype(int)  # of their common ancestor, above the leaves
        # Sorted by a node's last leaf and then by its height, every node comes after its children.
        keys = (highest | (1 << height) - 1) * (depth + 1) + height
        self.order = np.argsort(keys, kind="stable")
        self.rank = np.argsort(self.order)
        self.nodes: list[Node] = []
        by_leaf = np.argsort(leaf, kind="stable")
        touched = np.split(self.rank[variable[by_leaf]], np.bincount(leaf, minlength=2**depth).cumsum()[:-1])
        ordered = keys[self.order]

        def add(last_leaf: int, height: int) -> int:
            halves = (last_leaf - 2 ** (height - 1), last_leaf) if height else ()
            children = tuple(add(half, height - 1) for half in halves)
            parts = [self.nodes[child].boundary for child in children] or [touched[last_leaf]]
            start, stop = ordered.searchsorted(last_leaf * (depth + 1) + height + np.arange(2)).tolist()
            self.nodes.append(Node(slice(start, stop), np.unique(np.concatenate(parts)), children))
            return len(self.nodes) - 1

        add(2**depth - 1, depth)

    @cached_property
    def entries(self) -> int:
        """Of the factor."""
        return sum(node.size * len(node.front) for node in self.nodes)

    @cached_property
    def operations(self) -> float:
        """Of a factorisation."""
        return float(sum(node.size * len(node.front) ** 2 + 20 * len(node.front) ** 2 for node in self.nodes))

    @cached_property
    def in_parent(self) -> dict[int, Array]:
        """The places of each node's boundary in its parent's front."""
        return {
            child: node.front.searchsorted(self.nodes[child].boundary) for node in self.nodes for child in node.children
        }

    @cached_property
    def pattern(self) -> "Pattern":
        return Pattern(self)


class Pattern:
    """The entries of one triangle that the elements touch, sorted by the node that eliminates the earlier variable."""

    def __init__(self, dissection: Dissection) -> None:
        size = dissection.size
        keys = []
        self.triangles = [np.flatnonzero(np.tri(each.shape[1])) for each in dissection.elements]
        for each, triangle in zip(dissection.elements, self.triangles, strict=True):
            first, second = (dissection.rank[each[:, side]] for side in np.divmod(triangle, each.shape[1]))
            keys.append((np.minimum(first, second) * size + np.maximum(first, second)).ravel())
        distinct, self.of_entry = np.unique(np.concatenate(keys), return_inverse=True)
        earlier, later = np.divmod(distinct, size)
        self.diagonal = np.flatnonzero(earlier == later)[dissection.rank]
        self.parts: list[tuple[slice, Array]] = []  # for each node: its entries, and their places in its front
        self.in_parent: dict[int, Array] = {}  # for each node: the places of its update's entries in its parent's front
        for node in dissection.nodes:
            own = slice(*earlier.searchsorted([node.pivots.start, node.pivots.stop]))
            stored = node.stored_places()
            self.parts.append((own, stored[earlier[own] - node.pivots.start, node.front.searchsorted(later[own])]))
            for child in node.children:
                places = dissection.in_parent[child]
                self.in_parent[child] = packed.triangle_of(stored.take(places, 0).take(places, 1)).astype(np.int32)

    def assemble(self, roots: Sequence[Array]) -> Array:
        """The entries of Σ RᵀR, given each element's R in arrays (element, row, variable)."""
        products = [
            (root.mT.copy() @ root).reshape(len(root), -1).take(triangle, axis=1).ravel()
            for root, triangle in zip(roots, self.triangles, strict=True)
        ]
        return np.bincount(self.of_entry, np.concatenate(products))


def _leaves(centres: Array, depth: int) -> Array:
    """The leaf of each element, after `depth` halvings, each along the axis in which the elements spread most."""
    groups = [np.arange(len(centres))]
    for _ in range(depth):
        groups = [half for group in groups for half in np.array_split(group[_along_widest(centres[group])], 2)]
    leaves = np.empty(len(centres), int)
    for leaf, group in enumerate(groups):
        leaves[group] = leaf
    return leaves


def _along_widest(points: Array) -> Array:
    return np.argsort(points[:, points.std(0).argmax()], kind="stable") if len(points) else np.empty(0, int)


class SparseCholesky:
    """LLᵀ = A + diag(`diagonal`), where A has the `entries` of the dissection's pattern.

    With L₁ a node's block of pivots and L₂ that below it, each node keeps the *panel* [L₁⁻¹; −L₂L₁⁻¹]. A solve is then
    one product for each node.
    """

    def __init__(self, dissection: Dissection, entries: Array, diagonal: Array) -> None:
        self.dissection = dissection
        pattern = dissection.pattern
        entries = entries.copy()
        entries[pattern.diagonal] += diagonal
        self.panels: list[tuple[Node, Array]] = []
        pivots = np.empty(dissection.size)
        updates: dict[int, Array] = {}
        for number, (node, (own, places)) in enumerate(zip(dissection.nodes, pattern.parts, strict=True)):
            size = node.size
            width = len(node.front)
            front = np.zeros(node.stored)
            front[places] = entries[own]
            for child in node.children:
                np.add.at(front, pattern.in_parent[child], updates.pop(child))
            updates[number] = front[width * size :]
            if not size:
                continue
            corner, failed = lapack.dpotrf(front[: size * size].reshape(size, size).T, 1, 0, 1)
            if failed:
                raise Singular
            pivots[node.pivots] = corner.diagonal()
            panel = np.empty((size, width)).T
            inverse = panel[:size] = lapack.dtrtri(corner, 1, 0, 1)[0]
            if width > size:
                below = blas.dtrmm(1.0, inverse, front[size * size : width * size].reshape(size, -1).T, 1, 1, 1, 0, 1)
                updates[number] = lapack.dsfrk(width - size, size, -1.0, below, 1.0, updates[number], "N", "L", "N", 1)
                panel[size:] = blas.dtrmm(-1.0, inverse, below, 1, 1, 0, 0, 1)
            self.panels.append((node, panel))
        self.log_determinant = float(np.log(pivots).sum())  # of L
        if not np.isfinite(self.log_determinant):
            raise Singular

    def forward(self, right: Array) -> Array:
        """L⁻¹ right, for (variable,) or (variable, column). The result is in the order of elimination."""
        result = right[self.dissection.order]
        for node, panel in self.panels:
            product = panel @ result[node.pivots]
            result[node.pivots] = 0
            result[node.front] += product
        return result

    def backward(self, right: Array) -> Array:
        """L⁻ᵀ right: the transpose of `forward`."""
        result = np.array(right, order="C")
        for node, panel in reversed(self.panels):
            result[node.pivots] = panel.T @ result[node.front]
        return result[self.dissection.rank]

    def inverse_diagonal(self) -> Array:
        """By the recursion of Takahashi, Fagan and Chen (1973): each front's part of the inverse, from its parent's."""
        dissection = self.dissection
        panels = {node.pivots.start: panel for node, panel in self.panels}
        diagonal = np.empty(dissection.size)
        waiting = [(len(dissection.nodes) - 1, np.empty((0, 0)))]
        while waiting:
            number, inverse = waiting.pop()
            node = dissection.nodes[number]
            if node.size:
                corner, below = np.split(panels[node.pivots.start], [node.size])
                cross = inverse @ below
                own = corner.T @ corner + below.T @ cross
                diagonal[node.pivots] = own.diagonal()
                inverse = np.block([[own, cross.T], [cross, inverse]]) if node.children else own
            for child in node.children:
                places = dissection.in_parent[child]
                waiting.append((child, inverse.take(places, 0).take(places, 1)))
        return diagonal[dissection.rank]
