"""Whether the walls of a stated box, at which every sine is zero, stand so near the data that they change the fit."""

from collections.abc import Sequence

import numpy as np

from gpost.covariance.blocks import Block
from gpost.data.encoding import Column
from gpost.data.rows import Rows
from gpost.forms.setting import Need
from gpost.spec.base import Array

TESTED_ROWS = 120
MEAN_GAP = 0.5  # posterior sds at the worst row, whose 90% interval then covers 86%
SD_GAP = 0.2  # as a share


def walls_distort(need: Need, stated_blocks: list[Block], wide_blocks: list[Block]) -> bool:
    """Compares the posterior at some rows, the outermost among them, with that in a box whose walls are far.

    The gap between the means is the one to expect under the prior, so no response is needed.
    """
    rows = _outer_and_other_rows(need)
    values = np.median(need.values, axis=0)
    stated = _covariance(stated_blocks, values, rows)
    wide = _covariance(wide_blocks, values, rows)
    # Each of these rows stands for many, so that together they tell as much as all the data.
    noise = np.eye(len(rows)) * wide.trace() / np.median(need.signal)
    stated_gain, wide_gain = (np.linalg.solve(each + noise, each).T for each in (stated, wide))
    stated_variance = np.maximum((stated_gain @ noise).diagonal(), 1e-300)
    wide_variance = np.maximum((wide_gain @ noise).diagonal(), 1e-300)
    difference = stated_gain - wide_gain
    mean_gaps = np.sqrt(np.vecdot(difference @ (wide + noise), difference) / wide_variance)
    sd_gaps = np.abs(np.sqrt(stated_variance / wide_variance) - 1)
    return bool(mean_gaps.max() > MEAN_GAP or sd_gaps.max() > SD_GAP)


def _outer_and_other_rows(need: Need) -> Rows:
    x = need.setting.sample.matrix(need.process.columns)
    spread = np.linspace(0, x.shape[1] - 1, TESTED_ROWS).astype(int)
    return need.setting.sample[np.unique(np.r_[x.argmin(1), x.argmax(1), spread])]


def _covariance(blocks: list[Block], values: Array, rows: Rows) -> Array:
    loadings = (block.loading(values, block.root(values), rows) for block in blocks)
    return sum((each.T @ each for each in loadings), np.zeros((len(rows), len(rows))))


def show_bounds(columns: Sequence[Column], bounds: Sequence[tuple[float, float]]) -> str:
    """As the user would type them."""
    pairs = []
    for column, pair in zip(columns, bounds, strict=True):
        ends = [repr(column.show(end)) if "date" in column.kind else column.show(end) for end in pair]
        pairs.append(f"({', '.join(ends)})")
    return pairs[0] if len(pairs) == 1 else f"[{', '.join(pairs)}]"
