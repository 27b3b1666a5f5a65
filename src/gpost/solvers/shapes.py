"""Prediction from sampled values of a rough process, for many draws at the cost of a few.

Kriging weights depend only on the kernel's shape, and the variance left grows with its size. So draws whose kernels
have nearly one shape share their weights. What that leaves out is the spread of the prediction within such a group,
which is about 1/50 of its spread over θ with two lengthscales, itself a small part.
"""

import heapq
from collections.abc import Iterator, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from gpost.covariance.processes import Process
from gpost.spec.base import Array

FEWEST_SHAPES, MOST_SHAPES = 32, 160
SHAPE_ROWS = 16_000  # over the training rows, gives the groups: fewer rows leave the shape less certain, and cost less
FEWEST_ALIKE = 8  # draws in a group, on average
SIZE_POWER = 0.15  # on a group's draws, which add a little to its claim to be halved


class Alike(NamedTuple):
    draws: Array
    shape: Array  # their mean parameter values, with the amplitudes scaled to a total variance of 1
    variances: Array  # each draw's own total


def alike_in_shape(processes: Sequence[Process], values: Array, rows: int) -> Iterator[Alike]:
    """The draws `values` (draw, parameter), in groups."""
    amplitudes = [each.amplitude for each in processes]
    variances = np.square(values[:, amplitudes]).sum(1)
    shapes = values.copy()
    shapes[:, amplitudes] /= np.sqrt(variances)[:, None]

    slots = np.concatenate([each.slots for each in processes])
    is_angle = np.isin(slots, [slot for each in processes for slot in each.angle_slots])
    units = np.where(is_angle, np.degrees(1.0), np.median(np.abs(shapes[:, slots]), axis=0))
    logs = np.arcsinh(10 * shapes[:, slots] / units)  # which unlike a log serves either sign
    groups = min(max(SHAPE_ROWS // rows, FEWEST_SHAPES), MOST_SHAPES, ceil(len(values) / FEWEST_ALIKE))
    for draws in _narrow_groups(logs, groups):
        yield Alike(draws, shapes[draws].mean(0), variances[draws])


def _narrow_groups(x: Array, count: int) -> list[Array]:
    """At most `count` groups of the points x (point, axis), by halving the range of the widest again and again.

    Unlike groups of equal size, these leave alone the outlying draws that decide a prediction's tails.
    """

    def entry(members: Array) -> tuple[float, int, Array]:
        return -np.ptp(x[members], axis=0).max() * len(members) ** SIZE_POWER, members[0], members

    heap = [entry(np.arange(len(x)))]
    while len(heap) < count and heap[0][0] < 0:
        members = heapq.heappop(heap)[2]
        along = x[members, np.ptp(x[members], axis=0).argmax()]
        is_low = along - along.min() <= np.ptp(along) / 2
        heapq.heappush(heap, entry(members[is_low]))
        heapq.heappush(heap, entry(members[~is_low]))
    return [members for *_, members in heap]
