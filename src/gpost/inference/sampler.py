"""The interface that every sampler implements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from math import inf
from typing import ClassVar, NamedTuple, Self

import numpy as np

from gpost.inference.problem import Problem
from gpost.inference.trace import Trace
from gpost.spec.base import Array


@dataclass(frozen=True)
class State[Tuning, Position]:
    """Chains that are ready to draw."""

    tuning: Tuning  # all that warm-up chose, such as a proposal or a step size
    position: Position  # where the chains are
    warmup: int  # the iterations of each chain that warm-up took
    first_round: int  # the draws of each chain that will probably pass the checks
    gradients: int = 0  # evaluations in θ so far, over all the chains
    cost: float = 0.0  # the operations for one draw of one chain
    stride: int = 1  # the fewest draws that are worth asking for

    def moved_to(self, position: Position, gradients: int = 0) -> Self:
        return replace(self, position=position, gradients=self.gradients + gradients)


class Round(NamedTuple):
    """What one call of `Sampler.draw` gives."""

    trace: Trace
    state: State


@dataclass(frozen=True)
class Report:
    """A sampler's figures about a whole run, beyond those that it records for each draw."""

    statistics: dict[str, float] = field(default_factory=dict)  # by their names in `Info`
    elbo: Array = field(default_factory=lambda: np.empty(0))


class Sampler[Tuning, Position](ABC):
    """One way to draw from a posterior. It knows of no other sampler, and never decides when to stop.

    The contract, which `tests/inference/test_samplers.py` checks for every implementation:

    1. `applies` says whether the sampler suits a problem. The other methods are called only if it does.
    2. `warm_up` does all the adapting, and returns a frozen `State`. It honours the user's `chains` and `warmup`.
    3. `draw(state, n)` gives n draws of each chain, with their `lp`, and the state from which the chains go on. That
       state has the very same `tuning`, so the draws of successive calls are one Markov chain with one kernel.
    4. If the sampler is `exact`, that kernel leaves the posterior invariant however poor the tuning is.
    5. All randomness comes from `problem.rng`, and no result depends on the number of processes.

    A sampler holds only its settings, so one instance can serve any number of problems.
    """

    name: ClassVar[str]  # as `info.method` shows it
    exact: ClassVar[bool] = True  # if not, more draws would mend nothing, so one round is all that is drawn

    @abstractmethod
    def applies(self, problem: Problem) -> bool:
        """Whether this sampler can draw from the problem's posterior, and is likely to do so well."""

    @abstractmethod
    def warm_up(self, problem: Problem) -> State[Tuning, Position] | None:
        """Tune, and bring the chains to the posterior. None if that showed the sampler not to suit after all."""

    @abstractmethod
    def draw(self, problem: Problem, state: State[Tuning, Position], n: int) -> Round:
        """n more draws of each chain, as (chain, draw, ...)."""

    def most_modes(self, chains: int) -> float:
        """How many separate modes it can weigh, or else show by R-hat that it has not."""
        return inf

    def report(self, problem: Problem, state: State[Tuning, Position], trace: Trace) -> Report:
        """The figures of a run that ended in `state`, and whose kept draws are `trace`."""
        return Report()
