"""The blocks' features beside a state space, held in whichever way gives their statistics soonest."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpost.covariance.basis import Statistics
from gpost.covariance.repeats import Repeats
from gpost.solvers.recursions import filter_many, in_stretches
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
        for part in filter_many(factor.closed_loop, factor.gain, factor.markov.loading, weights, self.stretches):
            gram += part.T @ part
            projection += left[: len(part)] @ part
            left = left[len(part) :]
        return Statistics(gram, projection, float(np.vdot(own, own)))


class RepeatedColumns(Columns):
    """B⁻¹ is summed over the pairs of rows of each two patterns, in time that is linear in the patterns."""

    def __init__(self, repeats: Repeats) -> None:
        self.repeats = repeats
        self.indicators = repeats.indicators
        self.stretches = in_stretches(self.indicators.toarray())

    def statistics(self, factor: "Filtered", target: Array) -> Statistics:
        repeats = self.repeats
        lower = np.empty((self.stretches.shape[0] * self.stretches.shape[1], self.stretches.shape[2]))
        done = 0
        for part in factor.lower_half(self.stretches):
            lower[done : done + len(part)] = part
            done += len(part)
        half = repeats.patterns @ (self.indicators @ lower[: len(target)]) @ repeats.patterns.T
        crosses = repeats.patterns @ (self.indicators @ factor.solve_in_order(np.vstack([repeats.rest, target])).T)
        rest = FewColumns(repeats.rest).statistics(factor, target)
        gram = np.block([[half + half.T, crosses[:, :-1]], [crosses[:, :-1].T, rest.gram]])
        order = np.r_[repeats.features, repeats.others].argsort()
        return Statistics(gram[np.ix_(order, order)], np.r_[crosses[:, -1], rest.projection][order], rest.squares)
