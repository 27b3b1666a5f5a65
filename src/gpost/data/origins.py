"""Rolling origins: moments in the past from which to forecast what then happened."""

from typing import NamedTuple

import numpy as np

from gpost.data.ahead import SPARE, Timeline
from gpost.data.folds import Folds, Split
from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign, count, is_sequence

KEPT_SHARE = 0.5  # of the history, which origins leave to fit to where they can
FEWEST_KEPT = 3  # distinct times before an origin


class Rolling(NamedTuple):
    folds: Folds
    origins: Array  # for each fold, the last time that it was fitted to
    horizons: Array  # for each held-out row in turn, its steps after the origin


def _spaced(timeline: Timeline, seen: Array, steps: int, number: int) -> Array:
    """The last leaves room for one forecast. They are a forecast apart, or closer if the history is short."""
    last = seen[-1] - (steps - SPARE) * timeline.step
    spare_steps = (last - seen[int(KEPT_SHARE * (len(seen) - 1))]) / timeline.step
    gap = np.clip(spare_steps // max(number - 1, 1), 1, steps)
    return last - gap * timeline.step * np.arange(min(number, len(seen)))


def rolling(timeline: Timeline, times: Array, ahead: Foreign, origins: Foreign) -> Rolling:
    """`origins` is how many, or their times."""
    steps = timeline.count(ahead)
    seen = np.unique(times)
    if is_sequence(origins) and len(origins):
        moments = timeline.encode(origins)
    else:
        moments = _spaced(timeline, seen, steps, count(origins, "origins"))
    kept_times = np.searchsorted(seen, moments, side="right")
    if kept_times.min() < FEWEST_KEPT:
        raise GpostError(
            f"The earliest origin leaves {kept_times.min()} of the {len(seen):,} values of {timeline.source!r} to fit "
            f"to, and needs {FEWEST_KEPT}. Look less far ahead, or use fewer or later origins."
        )
    if kept_times.max() == len(seen):
        raise GpostError(f"An origin must come before the last row, at {timeline.column.show(seen[-1])}.")
    splits = []
    starts = []
    horizons = []
    for start in seen[np.unique(kept_times) - 1]:
        horizon = timeline.steps_in(times - start)
        held = np.flatnonzero((times > start) & (horizon <= steps))
        if len(held):  # or a gap in the data follows
            splits.append(Split(np.flatnonzero(times <= start), held))
            starts.append(start)
            horizons.append(horizon[held].astype(int))
    if not splits:
        raise GpostError("No row lies so soon after an origin. Look further ahead, or give a longer step.")
    units = np.repeat(np.arange(len(splits)), [len(split.held) for split in splits])
    description = f"{steps:,} step{'s' * (steps > 1)} ahead from {len(splits)} origin{'s' * (len(splits) > 1)}"
    return Rolling(Folds(splits, units, description), np.array(starts), np.concatenate(horizons))
