"""Levels that the fit never saw. The data say nothing of them, so each is a fresh draw from its term's prior.

Blocks and solvers give zero for such a term at such a row, and this is added to whatever they give.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from gpost.covariance.effects import Effects
from gpost.covariance.normal import draw_prior
from gpost.covariance.processes import Process
from gpost.covariance.query import Query
from gpost.covariance.sums import runs
from gpost.data.rows import positions_by_code
from gpost.spec.base import Array


@dataclass(frozen=True, eq=False)
class Population(ABC):
    """A term with an independent copy for each level of a column. Codes from `levels` up are new."""

    term: str
    column: str
    levels: int

    def new_rows(self, query: Query) -> Array:
        return np.flatnonzero(query.rows.codes[self.column] >= self.levels)

    @abstractmethod
    def variances(self, query: Query, values: Array) -> Array:
        """Of one copy in the prior, as (θ, row)."""

    @abstractmethod
    def draw(self, query: Query, values: Array, rng: Generator, draws: tuple[int, ...] = ()) -> Array:
        """(*draws, row), at rows whose levels are all new."""


@dataclass(frozen=True, eq=False)
class Curves(Population):
    process: Process  # of one curve

    def variances(self, query: Query, values: Array) -> Array:
        variances = np.empty((len(values), len(query.rows)))
        for own, run in runs(values):
            variances[run] = query.variance(self.process, own)
        return variances

    def draw(self, query: Query, values: Array, rng: Generator, draws: tuple[int, ...] = ()) -> Array:
        path = np.empty((*draws, len(query.rows)))
        for rows in positions_by_code(query.rows.codes[self.column]):
            path[..., rows] = draw_prior(query[rows], self.process, values, rng, draws=draws)
        return path


@dataclass(frozen=True, eq=False)
class Coefficients(Population):
    effects: Effects

    def variances(self, query: Query, values: Array) -> Array:
        covariates = query.of(self.effects.features.covariates)
        products = (covariates[:, None] * covariates).reshape(-1, len(query.rows))
        return self.effects.covariance(values).reshape(len(values), -1) @ products

    def draw(self, query: Query, values: Array, rng: Generator, draws: tuple[int, ...] = ()) -> Array:
        levels, level_of_row = np.unique(query.rows.codes[self.column], return_inverse=True)
        drawn = self.effects.root(values) @ rng.standard_normal((*draws, len(self.effects.sds), len(levels)))
        return (drawn[..., level_of_row] * query.of(self.effects.features.covariates)).sum(-2)
