"""The GP at the distinct values of its inputs, where many rows share few of them, as ages, years and ratings do."""

from typing import Self

from gpost.covariance.blocks import Block, InducingBlock
from gpost.covariance.features import Matches
from gpost.covariance.places import distinct
from gpost.covariance.processes import Process
from gpost.data.rows import Rows
from gpost.forms.dense import PLAIN_ROWS
from gpost.forms.exact import ExactForm
from gpost.forms.inducing import COST_PER_POINT
from gpost.forms.setting import PILOT_ROWS, Need, Setting
from gpost.spec.base import Array

# The most weights with which it is cheaper than the sines that a search would start from,
MOST_FIRST_ON_A_LINE, MOST_FIRST = 100, 350
MOST_KEPT = 60  # and with which a form that is sized to the posterior would save too little to matter.
ROWS_PER_WEIGHT = 3  # with fewer, the kernel matrix of the rows is as quick
GLANCED_ROWS = 1000  # among which most inputs already show too many values


class DistinctInputs(ExactForm):
    """One weight for each of the `points`, and every row lies at one of them. So nothing is left out."""

    points: Array  # (input, point), about the centre of the rows

    @classmethod
    def applies(cls, setting: Setting) -> bool:
        has_all_rows = len(setting.held) == setting.rows
        return cls.may_serve(setting) and has_all_rows and setting.rows > PLAIN_ROWS and not setting.needs_matrix

    @classmethod
    def first(cls, setting: Setting) -> Self | None:
        if not cls.applies(setting):
            return None
        return cls._up_to(setting, MOST_FIRST_ON_A_LINE if setting.axes == 1 else MOST_FIRST)

    @classmethod
    def sized(cls, need: Need, margin: float, cost_to_beat: float) -> Self | None:
        return cls._up_to(need.setting, MOST_KEPT)

    @classmethod
    def _up_to(cls, setting: Setting, most_weights: int) -> Self | None:
        process = setting.process
        # On few rows a neighbour with many values gets the kernel matrix, which then holds this term for nothing.
        sharing = setting.neighbours if setting.rows <= PILOT_ROWS else [process]
        if any(each.is_nugget for each in sharing):
            return None
        glance = setting.held[:GLANCED_ROWS]
        if sum(_weights(each, glance) for each in sharing) > setting.rows / ROWS_PER_WEIGHT:
            return None
        if _weights(process, glance) > most_weights:
            return None
        form = cls(_points(process, setting.held))
        return form if form.weights(process) <= most_weights else None

    def blocks(self, process: Process) -> list[Block]:
        return [InducingBlock(each, Matches(each, self.points)) for each in process.each_curve()]

    def weights(self, process: Process) -> float:
        return self.points.shape[1] * process.curves

    def cost(self, process: Process) -> float:
        return COST_PER_POINT * self.weights(process)

    def describe(self, setting: Setting) -> str:
        return f"exact, at its {self.points.shape[1]} distinct inputs"


def _points(process: Process, rows: Rows) -> Array:
    x = process.inputs(rows)
    return x[:, distinct(x.T)[0]]


def _weights(process: Process, rows: Rows) -> int:
    return _points(process, rows).shape[1] * process.curves
