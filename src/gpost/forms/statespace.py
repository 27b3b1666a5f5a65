"""Matérn terms and trends of one input as a Markov process: exact, in time that is linear in the rows."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import combinations
from typing import ClassVar, Self

from gpost.covariance.dynamics import dynamics_of
from gpost.errors import GpostError
from gpost.forms.base import Claim
from gpost.forms.exact import ExactForm
from gpost.forms.setting import Need, Setting, Summands
from gpost.solvers.base import Solver
from gpost.solvers.markov import state_count
from gpost.solvers.statespace import StateSpaceSolver, state_space_operations
from gpost.spec.approximations import StateSpace

MOST_LEFT_OUT = 2  # of the terms of one input, that a claim may leave to a basis


class States(ExactForm):
    solver: ClassVar[type[Solver]] = StateSpaceSolver
    uses_jitter: ClassVar[bool] = False

    @classmethod
    def applies(cls, setting: Setting) -> bool:
        return (_is_asked_for(setting) or cls.may_serve(setting)) and dynamics_of(setting.process) is not None

    @classmethod
    def stated(cls, setting: Setting) -> Self | None:
        if _is_asked_for(setting) and not cls.applies(setting):
            raise GpostError(
                f"{setting.name} has no state-space form: that needs one input, and the kernel Matern12, Matern32 or "
                "Matern52. State one, as in kernel=matern32, or leave `approx` out."
            )
        return None

    @classmethod
    def claims(cls, summands: Summands, needs: Mapping[str, Need], margin: float) -> Iterator[Claim]:
        """For each input: all its terms, or all but a few, which may cost less as a basis."""
        able = [setting for setting in summands.settings if cls.applies(setting)]
        for columns in dict.fromkeys(setting.process.columns for setting in able):
            own = [setting for setting in able if setting.process.columns == columns]
            for size in range(len(own), max(len(own) - MOST_LEFT_OUT, 1) - 1, -1):
                for chosen in combinations(own, size):
                    states = state_count([setting.process for setting in chosen])
                    yield Claim(
                        cls(),
                        terms=[setting.name for setting in chosen],
                        operations=partial(state_space_operations, summands.data.size, states),
                        requests=sum(map(_is_asked_for, chosen)),
                    )

    def describe(self, setting: Setting) -> str:
        return "exact, as a state-space model"


def _is_asked_for(setting: Setting) -> bool:
    return isinstance(setting.term.approx, StateSpace)
