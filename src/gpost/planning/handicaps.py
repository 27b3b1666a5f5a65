"""The nats that a candidate kernel gives away before its evidence is heard.

Evidence measures interpolation. Too smooth a kernel, or too little trend, does its harm in a forecast, so on one input
those must win clearly. So must the roughest kernel, whose curves have no slope.
"""

from typing import NamedTuple

from gpost.data.dataset import Dataset
from gpost.forms.exact import MOST_DENSE_ROWS
from gpost.forms.setting import PILOT_ROWS
from gpost.planning.recipes import SMOOTHNESSES, Carried, OpenTerm, Recipe
from gpost.spec.kernels import Matern12, Matern32

# A drifting season is cheap only in a kernel matrix. Beside a state space it needs a large basis.
OF_COSTLY_DRIFT = 10.0
OF_ROTATION = 3.0  # its lengthscales are no longer those of the inputs, and no basis can compute it
OF_GROWTH = 4.0  # for each term. Where it is less than clear, it makes forecasts too wide.
# In place of Matérn 1/2's own, beside a wandering trend: a rough level and a smooth slope win a tie in a series.
OF_LOCAL_TREND = -1.0
# A second scale beside a wandering trend. Three parts can stand in for each other, and are very slow to sample.
OF_A_THIRD_PART = 4.0


class Handicaps(NamedTuple):
    kernels: tuple[float, float, float, float]  # Matérn 1/2, 3/2 and 5/2, and the squared exponential
    second_scale: float
    no_trend: float = 0.0
    wandering_trend: float = 0.0


# These were tuned on the odd-numbered series of M3, where two scales and a wandering trend forecast better than
# their evidence says.
ON_DATES = Handicaps((2.0, 0.0, 2.0, 3.0), second_scale=-1.0, no_trend=3.0, wandering_trend=-1.0)
ON_ONE_INPUT = Handicaps((2.0, 0.0, 1.0, 1.0), second_scale=1.5, no_trend=1.0, wandering_trend=0.5)
ON_SEVERAL_INPUTS = Handicaps((1.0, 0.0, 0.3, 0.0), second_scale=1.5)
# A sample that cannot tell the kernels apart says that the function is smooth, and a rougher one would cost far more.
# So would a second scale or a wandering trend, and so many rows show them clearly where they matter.
ON_MANY_ROWS = Handicaps((6.0, 4.5, 4.0, 0.0), second_scale=6.0, no_trend=1.0, wandering_trend=3.0)
# A long series is judged on thousands of rows, where a second scale that gains less than this changes no prediction.
ON_A_LONG_SERIES = ON_MANY_ROWS._replace(second_scale=12.0)


def handicap(term: OpenTerm, recipe: Recipe, data: Dataset) -> float:
    grows = recipe.growth != term.term.growth
    return _of_kernel(term, recipe, data) + OF_GROWTH * grows + OF_ROTATION * recipe.rotated


def _of_kernel(term: OpenTerm, recipe: Recipe, data: Dataset) -> float:
    if recipe.kernel is None:
        return 0.0
    if term.drift:
        return 0.0 if data.size <= PILOT_ROWS else OF_COSTLY_DRIFT
    table = _table(term, data)
    total = table.kernels[SMOOTHNESSES.index(recipe.kernel)]
    wanders = recipe.trend is Carried.WANDERING
    if table is ON_DATES and wanders and recipe.kernel is Matern12:
        total = OF_LOCAL_TREND
    elif recipe.second_scale or wanders:  # either is at least as rough as this
        total = max(total, table.kernels[SMOOTHNESSES.index(Matern32)])
    if recipe.second_scale:
        total += max(table.second_scale, OF_A_THIRD_PART) if wanders else table.second_scale
    of_trends = {Carried.NONE: table.no_trend, Carried.LINE: 0, Carried.WANDERING: table.wandering_trend}
    return total + of_trends[recipe.trend]


def _table(term: OpenTerm, data: Dataset) -> Handicaps:
    if data.size > MOST_DENSE_ROWS or term.needs_a_basis:
        return ON_MANY_ROWS if len(term.term.on) > 1 else ON_A_LONG_SERIES
    if len(term.term.on) > 1:
        return ON_SEVERAL_INPUTS
    return ON_DATES if "date" in data.encoding.columns[term.term.on[0]].kind else ON_ONE_INPUT
