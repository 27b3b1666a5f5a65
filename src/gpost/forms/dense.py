"""The kernel matrix of the training rows."""

from collections.abc import Sequence
from typing import ClassVar, Self

from gpost.forms.base import Form
from gpost.forms.exact import MOST_DENSE_ROWS, ExactForm
from gpost.forms.setting import PILOT_ROWS, Need, Setting
from gpost.solvers.base import Solver
from gpost.solvers.dense import DenseSolver
from gpost.spec.approximations import Exact, Inducing, Vecchia

PLAIN_ROWS = 150  # up to here nothing beats it
COST_PER_ROW = 1.1  # in sines, which need no kernel matrix and are pruned


class Dense(ExactForm):
    """The GP itself. Its cost grows as the cube of the rows."""

    solver: ClassVar[type[Solver]] = DenseSolver
    searched_rows: ClassVar[int] = 600

    @classmethod
    def applies(cls, setting: Setting) -> bool:
        return not (setting.states_size or isinstance(setting.term.approx, Inducing | Vecchia))

    @classmethod
    def first(cls, setting: Setting) -> Self | None:
        is_asked_for = isinstance(setting.term.approx, Exact)
        return cls() if setting.rows <= PILOT_ROWS or is_asked_for or _is_forced(setting) else None

    @classmethod
    def sized(cls, need: Need, margin: float, cost_to_beat: float) -> Self | None:
        setting = need.setting
        is_plain = setting.rows <= PLAIN_ROWS and not setting.asks_for_approximation
        is_noiseless = need.is_noiseless and setting.rows <= MOST_DENSE_ROWS  # such data detect any approximation
        return cls() if is_plain or is_noiseless or _is_forced(setting) else None

    @classmethod
    def finest(cls, need: Need) -> Self | None:
        return cls() if need.setting.rows <= MOST_DENSE_ROWS or isinstance(need.setting.term.approx, Exact) else None

    @classmethod
    def for_all(cls, setting: Setting, forms: Sequence[Form], cost: float) -> Self | None:
        """Once there is a kernel matrix, more terms in it cost next to nothing."""
        is_cheaper = setting.rows <= MOST_DENSE_ROWS and cost > COST_PER_ROW * setting.rows
        return cls() if is_cheaper or cls() in forms else None

    def describe(self, setting: Setting) -> str:
        return "exact, as no affordable basis resolves the data" if setting.asks_for_approximation else "exact"


def _is_forced(setting: Setting) -> bool:
    return setting.needs_matrix and not setting.asks_for_approximation
