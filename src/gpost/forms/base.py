"""The interface of a form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from gpost.covariance.blocks import Block
from gpost.covariance.latent import LatentFunction
from gpost.covariance.processes import Process
from gpost.covariance.resources import require_memory
from gpost.data.rows import Rows
from gpost.forms.setting import Need, Setting, Summands
from gpost.solvers.base import Solver
from gpost.spec.base import Array, Spec

ADEQUATE_SLACK = 3  # a form is kept while it meets the tolerances with this slack
UNRESOLVED_SLACK = 8  # an automatic form that misses them even with this slack is reported
MARGIN = 1.08  # on every size, so that the next check seldom asks for more
LAST_MARGIN = 1.5  # for the last refit, which must not fall short again

Bounds = tuple[tuple[float, float], ...]
"""(low, high) for each input."""


class Advice(NamedTuple):
    """What is wrong with a size that the user stated, and options that would do."""

    fault: str
    options: dict[str, str]


class Claim(NamedTuple):
    """A structured form's offer to compute some terms of one latent function, accurately. Its nuggets go with them."""

    form: "Form"
    terms: list[str]
    operations: Callable[[float], float]  # of one factor, beside blocks of so many weights; 2e10 take a second
    requests: int = 0  # how many of the terms have an `approx` that asks for this form
    shortfall: float = 0.0  # above 1 if it is only the best that is affordable


class Form(Spec, ABC):
    """How one GP term is computed, with every size settled. Its fields are its stored record.

    A form is one of two things:

    - **blocks**: fixed features times weights, f = Φ S(θ) u, which any solver takes beside others; or
    - a **structured part**, which has a `solver` of its own. A latent function has at most one, which holds all of
      its terms of that form.

    The class methods make offers, and return None where they have none. A form knows nothing of the others: the
    planner asks each in the registry's order, and takes the cheapest that is accurate. The contract, which
    tests/forms/test_contract.py holds every form to:

    - the form that `sized` or `claims` offers has a `shortfall` of at most 1, and then gives the exact GP's posterior;
    - a larger `margin` never gives a coarser form;
    - `variance_left_out` is the share of the prior variance that the form lacks at the rows.
    """

    solver: ClassVar[type[Solver] | None] = None
    is_exact: ClassVar[bool] = False  # whether what it leaves out is too small for the data to detect
    holds_everywhere: ClassVar[bool] = False  # whether that is so at every θ, and not only where it was sized
    searched_rows: ClassVar[int] = 3000  # if so, a thorough search of over twice as many rows looks at a sample
    uses_jitter: ClassVar[bool] = True  # whether it factorises a kernel matrix
    parameter_vectors: ClassVar[tuple[str, ...]] = ()  # its fields that are ordered as `values`, and so saved by name

    @classmethod
    @abstractmethod
    def applies(cls, setting: Setting) -> bool:
        """Whether it can compute the term, and the user's `approx` lets it."""

    @classmethod
    def stated(cls, setting: Setting) -> Self | None:
        """The form, if the user's options leave nothing to choose. Raises if they ask for it and it cannot serve."""
        return None

    @classmethod
    def first(cls, setting: Setting) -> Self | None:
        """One that serves a wide range of θ, for the first search."""
        return None

    @classmethod
    def sized(cls, need: Need, margin: float, cost_to_beat: float) -> Self | None:
        """The smallest that is accurate at the draws, grown by `margin`, if that is affordable."""
        return None

    @classmethod
    def claims(cls, summands: Summands, needs: Mapping[str, Need], margin: float) -> Iterable[Claim]:
        """How a structured form offers, in place of `first` and `sized`. For the first search, `needs` is empty."""
        return ()

    @classmethod
    def dear_claims(
        cls, summands: Summands, needs: Mapping[str, Need], margin: float, to_beat: float
    ) -> Iterable[Claim]:
        """Claims that take work to size. They are asked for last, with the operations of the best so far."""
        return ()

    @classmethod
    def finest(cls, need: Need) -> Self | None:
        """The best that is affordable, for when no form has an accurate offer."""
        return None

    @classmethod
    def for_all(cls, setting: Setting, forms: Sequence["Form"], cost: float) -> Self | None:
        """One structured part in place of all the free terms of a latent function, if that is cheaper.

        `forms` are those chosen for its terms one by one, and `cost` the total for the free ones.
        """
        return None

    def solver_for(self, function: LatentFunction, rows: Rows) -> Solver:
        """Of a structured part. A form with fields passes them on."""
        assert self.solver is not None
        return self.solver(function, rows)

    def blocks(self, process: Process) -> list[Block]:
        """One for each curve of the term. A structured part has none."""
        return []

    def weights(self, process: Process) -> float:
        """About how many weights the blocks have, without building them."""
        return 0.0

    def cost(self, process: Process) -> float:
        """The number of sines that would cost as much."""
        return self.weights(process)

    @abstractmethod
    def describe(self, setting: Setting) -> str:
        """For the print-out."""

    @abstractmethod
    def shortfall(self, need: Need, slack: float) -> float:
        """Above 1 where it is too coarse for the draws, even with `slack` times the tolerances."""

    @abstractmethod
    def variance_left_out(self, need: Need) -> float:
        """As a share of the prior variance, at a typical draw."""

    def is_adequate(self, need: Need) -> bool:
        """Whether a new offer could improve nothing that is ours to choose."""
        return self.shortfall(need, ADEQUATE_SLACK) <= 1

    def is_like(self, other: Self, process: Process, tolerance: float) -> bool:
        """Whether going from `other` to this would be no real change. `tolerance` is relative, and may be 0."""
        return self == other

    def shares_modes(self, other: "Form", process: Process) -> bool:
        """Whether θ has one posterior under both, so that no new search is needed."""
        return self.is_exact and other.is_exact

    def advice(self, need: Need, afresh: Callable[[], Need], has_missed: bool) -> Advice | None:
        """For options that the user stated: None if they give the exact GP's answer.

        A fit on a poor form may have the wrong lengthscales. `afresh` gives the need under an automatic form, which
        costs a search. `has_missed` says that the residuals show structure which the fit lacks.
        """
        return None

    def shortest_lengthscales(self, process: Process) -> Array | None:
        """For each input, the shortest that a search may try. None if the form holds only where it was sized."""
        return np.zeros(len(process.columns))

    @property
    def domain(self) -> Bounds:
        """The inputs outside which it cannot predict. Empty if it can anywhere."""
        return ()


def require_weights(count: float) -> None:
    remedy = "Use a smaller `m` or fewer levels, or Inducing() where there are many inputs."
    require_memory(10.0 * count**2, f"A model with {int(count):,} basis functions", remedy)
