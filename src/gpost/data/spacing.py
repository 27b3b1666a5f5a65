"""How the values of one input are spread out, in terms that a far value or tight clusters do not distort."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from gpost.spec.base import Array

OUTER_SHARE = 0.05  # of the rows at each end, which may be far values
FAR_WIDTHS = 3.0  # a value this many widths of the inner rows beyond them is far
ROUNDING = 1e-12  # relative gaps below this are rounding, not spacing
GAP_OVER = 4  # gaps are averaged over so many values, so that mere pairs of close ones are no cluster
NEIGHBOUR_ROWS = 300  # all pairs of so many rows are cheap to compare
DENSEST_SHARE = 0.1  # of the gaps, which stand for where the values are densest


@dataclass(frozen=True)
class Spacing:
    """`sd` and `extent` leave far values out. Each length is 0 for a constant input."""

    sd: float
    extent: float
    gap: float  # the median distance from one distinct value to the next
    smallest_gap: float  # the same where the values are densest
    distinct: int
    has_far_values: bool

    @classmethod
    def of(cls, x: Array) -> "Spacing":
        ordered = np.sort(x)
        near = _without_far_values(ordered)
        is_new = np.diff(near) > ROUNDING * np.abs(near[1:])
        values = near[np.r_[True, is_new]]
        if len(values) < 2:
            return cls(sd=0.0, extent=0.0, gap=0.0, smallest_gap=0.0, distinct=1, has_far_values=False)
        over = min(GAP_OVER, len(values) - 1)
        gaps = (values[over:] - values[:-over]) / over
        return cls(
            sd=float(near.std()),
            extent=float(near[-1] - near[0]),
            gap=float(np.median(gaps)),
            smallest_gap=float(np.quantile(gaps, DENSEST_SHARE)),
            distinct=len(values),
            has_far_values=len(near) < len(ordered),
        )

    @property
    def clustering(self) -> float:
        """How many times closer neighbours are than they would be if spread evenly with the same sd."""
        even_gap = np.sqrt(12) * self.sd / self.distinct  # a uniform's width is √12 times its sd
        return max(float(even_gap / self.gap), 1.0) if self.gap else 1.0


def _without_far_values(ordered: Array) -> Array:
    outer = max(int(OUTER_SHARE * len(ordered)), 1)
    if len(ordered) < 5 * outer:
        return ordered
    low = ordered[outer]
    high = ordered[-1 - outer]
    if low == high:  # as in an indicator, whose few other values are the whole point
        return ordered
    reach = FAR_WIDTHS * (high - low)
    return ordered[(ordered >= low - reach) & (ordered <= high + reach)]


def neighbour_distance(x: Array) -> float:
    """How close the denser of the points (axis, row) lie to their third-nearest distinct ones. Infinite if none do."""
    axes, size = x.shape
    stride = ceil(size / NEIGHBOUR_ROWS)
    some = x[:, ::stride]
    squares = sum(np.square(axis[:, None] - axis) for axis in some)
    if len(some[0]) <= 3:
        return np.inf
    to_distinct = np.where(squares > ROUNDING**2, squares, np.inf)
    to_third = np.partition(to_distinct, 2, axis=1)[:, 2]
    lower_quartile = np.sort(to_third)[len(to_third) // 4]
    thinning = (some.shape[1] / size) ** (1 / axes)  # how much closer neighbours are among all the rows
    return float(np.sqrt(lower_quartile) * thinning)
