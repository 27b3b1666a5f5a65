"""The blocks' features beside a state space, held in whichever way gives their statistics soonest."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpost.covariance.basis import Statistics
from gpost.covariance.repeats import Repeats
from gpost.solvers.recursions import StretchedFilter, in_stretches
from gpost.spec.base import Array

if TYPE_CHECKING:
    from gpost.solvers.statespace import Filtered


class Columns(ABC):
    """The blocks' features, with the rows in order."""

    @abstractmethod
    def statistics(self, factor: "Filtered", target: Array) -> Statistics:
        """Under B⁻¹."""


@dataclass(frozen=True)
class FewColumns(Columns):
    matrix: Array  # (feature, row)

    def statistics(self, factor: "Filtered", target: Array) -> Statistics:
        whitened, (own,) = factor.whiten(self.matrix), factor.whiten(target[None])
        return Statistics(whitened @ whitened.T, whitened @ own, float(own @ own))


@dataclass(frozen=True)
class ManyColumns(Columns):
    stretches: Array

    def statistics(self, factor: "Filtered", target: Array) -> Statistics:
        own = factor.whiten(target[None])
        gram = np.zeros((self.stretches.shape[2],) * 2)
        projection = np.zeros(len(gram))
        left = in_stretches(own).ravel()
        weights = factor.variance**-0.5
        for part in StretchedFilter(factor.closed_loop, factor.gain, factor.markov.loading, weights).of(self.stretches):
            gram += part.T @ part
            projection += left[: len(part)] @ part
            left = left[len(part) :]
        return Statistics(gram, projection, float(np.vdot(own, own)))


@dataclass(frozen=True)
class RepeatedColumns(Columns):
    """B⁻¹ is summed over the pairs of rows of each two patterns, with no pass over the features at each row."""

    repeats: Repeats

    def statistics(self, factor: "Filtered", target: Array) -> Statistics:
        repeats = self.repeats
        half = repeats.patterns @ factor.lower_half().between_codes(repeats.codes) @ repeats.patterns.T
        solved = factor.solve_in_order(np.vstack([repeats.rest, target]))
        crosses = repeats.patterns @ np.array([np.bincount(repeats.codes, each) for each in solved]).T
        rest = FewColumns(repeats.rest).statistics(factor, target)
        gram = np.block([[half + half.T, crosses[:, :-1]], [crosses[:, :-1].T, rest.gram]])
        order = np.r_[repeats.features, repeats.others].argsort()
        return Statistics(gram[np.ix_(order, order)], np.r_[crosses[:, -1], rest.projection][order], rest.squares)
