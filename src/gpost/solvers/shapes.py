"""Prediction from sampled values of a rough process, for many draws at the cost of a few.

Kriging weights depend only on the kernel's shape, and the variance left grows with its size. So draws whose kernels
have nearly one shape share their weights. What that leaves out is the spread of the prediction within such a group,
which is about 1/50 of its spread over θ with two lengthscales, itself a small part.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpost.covariance.neighbours import compact_groups
from gpost.covariance.processes import Process
from gpost.spec.base import Array

SHAPES = 32


class Alike(NamedTuple):
    draws: Array
    shape: Array  # their mean parameter values, with the amplitudes scaled to a total variance of 1
    variances: Array  # each draw's own total


def alike_in_shape(processes: Sequence[Process], values: Array) -> Iterator[Alike]:
    """The draws `values` (draw, parameter), in groups."""
    amplitudes = [each.amplitude for each in processes]
    variances = np.square(values[:, amplitudes]).sum(1)
    shapes = values.copy()
    shapes[:, amplitudes] /= np.sqrt(variances)[:, None]

    slots = np.concatenate([each.slots for each in processes])
    is_angle = np.isin(slots, [slot for each in processes for slot in each.angle_slots])
    units = np.where(is_angle, np.degrees(1.0), np.median(np.abs(shapes[:, slots]), axis=0))
    logs = np.arcsinh(10 * shapes[:, slots] / units)  # which unlike a log serves either sign
    for draws in compact_groups(logs, np.arange(len(values)), -(-len(values) // SHAPES)):
        yield Alike(draws, shapes[draws].mean(0), variances[draws])
