"""Groups and curves of many levels, and a nugget, as a block-diagonal matrix: exact, and linear in the levels."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from gpost.data.rows import Rows
from gpost.forms.base import Claim
from gpost.forms.exact import ExactForm
from gpost.forms.setting import Need, Setting, Summands
from gpost.solvers.base import Solver
from gpost.solvers.blockdiagonal import BlockDiagonalSolver, block_diagonal_operations
from gpost.solvers.members import distinct_points
from gpost.spec.base import Array

MOST_TILE_ENTRIES = 2**26  # over all the tiles, of which a factor holds about ten copies


class _Candidate(NamedTuple):
    term: str
    column: str
    weights: Array  # for each level


class BlockDiagonal(ExactForm):
    solver: ClassVar[type[Solver]] = BlockDiagonalSolver

    @classmethod
    def applies(cls, setting: Setting) -> bool:
        return cls.may_serve(setting) and setting.process.curves > 1

    @classmethod
    def claims(cls, summands: Summands, needs: Mapping[str, Need], margin: float) -> Iterator[Claim]:
        """For each column of levels, the terms that are nested in it. A nugget has a claim that needs no other."""
        rows = summands.rows
        if summands.nuggets:
            yield Claim(cls(), [], partial(_operations, summands, np.empty(0, int)))
        candidates = summands.remembered(cls, lambda: list(cls._candidates(summands)))
        for column in dict.fromkeys(each.column for each in candidates):
            tiles = [(each, _nesting(rows, each, column)) for each in candidates]
            nested = [(each, own) for each, own in tiles if own is not None]
            levels = len(summands.data.encoding.levels[column])
            sizes = np.sum([np.bincount(own, each.weights, levels) for each, own in nested], axis=0).astype(int)
            if np.square(sizes, dtype=float).sum() <= MOST_TILE_ENTRIES:
                yield Claim(cls(), [each.term for each, _ in nested], partial(_operations, summands, sizes))

    @classmethod
    def _candidates(cls, summands: Summands) -> Iterator[_Candidate]:
        rows = summands.rows
        for effects in summands.groups:
            features = effects.features
            yield _Candidate(effects.term, features.column, np.full(features.levels, features.each.size))
        for setting in filter(cls.applies, summands.settings):
            process = setting.process
            assert process.by is not None
            curve_of_point = process.by.curve_of(rows)[distinct_points(process, rows)[0]]
            yield _Candidate(setting.name, process.by.column, np.bincount(curve_of_point, minlength=process.curves))

    def describe(self, setting: Setting) -> str:
        return "exact, level by level"


def _nesting(rows: Rows, inner: _Candidate, outer: str) -> Array | None:
    """The level of `outer` in which each of the candidate's levels lies, or None if any lies in several."""
    outer_of_inner = np.zeros(len(inner.weights), np.intp)
    outer_of_inner[rows.codes[inner.column]] = rows.codes[outer]
    return outer_of_inner if (outer_of_inner[rows.codes[inner.column]] == rows.codes[outer]).all() else None


def _operations(summands: Summands, sizes: Array, features: float) -> float:
    """A nugget changes every row's precision with θ, and so costs a pass over the rows."""
    of_pass = summands.data.size * (300 + features * (30 + features)) if summands.nuggets else 0.0
    return block_diagonal_operations(sizes, features) + of_pass
