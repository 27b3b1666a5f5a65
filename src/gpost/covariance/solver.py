"""The prior of all the latent functions on the training rows: what the samplers see of a model's terms."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpost.covariance.basis import consecutive
from gpost.covariance.conditional import Conditional, Joint, Sites
from gpost.covariance.dense import DenseSolver
from gpost.covariance.predictor import Predictor, State
from gpost.covariance.weightspace import WeightSolver
from gpost.data.rows import Rows, spans
from gpost.spec.base import Array

ROWS_PER_STRETCH = 512
SMALL_FLOATS = 25_000  # for one θ; up to here Python's overhead matters, and θ go in stacks
STACK_FLOATS = 2**17


class Solver:
    """Arrays over the rows hold the latent functions end to end."""

    def __init__(self, predictors: Sequence[Predictor], rows: Rows) -> None:
        self.predictors, self.rows = predictors, rows
        made: dict[Predictor, DenseSolver | WeightSolver] = {
            each: DenseSolver(each, rows) if each.exact else WeightSolver(each, rows) for each in set(predictors)
        }
        self.members = [made[each] for each in predictors]
        self.size = sum(each.size for each in predictors)
        self.dense = any(each.exact for each in predictors)
        self.floats = max((len(rows) + each.size) * each.size for each in predictors)  # in a map from z to (f, u)
        self.small = self.floats <= SMALL_FLOATS

    def stacks(self, count: int) -> Iterator[Any]:
        """How to go through many θ: slices that fit in the cache for a small model, and otherwise one at a time."""
        return spans(count, STACK_FLOATS // self.floats) if self.small else iter(range(count))

    def absorb(self, target: Array, precision: Array) -> list[Sites]:
        """Digest sites once, to condition on them at any parameter values."""
        if len(self.members) == 1:
            return [self.members[0].absorb(target, precision)]
        pairs = zip(self.members, spans(target.shape[-1], len(self.rows)), strict=True)
        return [member.absorb(target[..., at], precision[..., at]) for member, at in pairs]

    def condition(self, values: Array, sites: list[Sites] | None, scale: Any = None, prune: bool = True) -> Conditional:
        """`scale` multiplies every precision. A pullback needs `prune=False`."""
        own: Sequence[Sites | None] = [None] * len(self.members) if sites is None else sites
        if len(self.members) == 1:
            return self.members[0].condition(State(self.predictors[0], values), own[0], scale, prune)
        states = {each: State(each, values) for each in set(self.predictors)}  # classes share one factor of K
        pairs = zip(self.members, own, strict=True)
        return Joint([member.condition(states[member.predictor], each, scale, prune) for member, each in pairs])

    def latents(self, coefficients: Array) -> Iterator[tuple[slice, Array]]:
        """f (draw, function, row) from the conditionals' `coefficients`, on stretches that fit in the cache."""
        parts = list(zip(self.members, consecutive([member.width for member in self.members]), strict=True))
        for span in spans(len(self.rows), ROWS_PER_STRETCH):
            yield span, np.stack([member.latent(coefficients[:, at], span) for member, at in parts], axis=1)

    @property
    def pass_operations(self) -> float:
        """The rough cost of f and its likelihood at every row."""
        return len(self.rows) * (300.0 * len(self.predictors) + 4 * self.size)

    @property
    def absorb_operations(self) -> float:
        """The rough cost of digesting new sites."""
        return 0.0 if self.dense else len(self.rows) * sum(each.size**2 for each in self.predictors) / 2
