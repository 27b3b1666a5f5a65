"""Coordinates on the Earth, and in a turned plane."""

import numpy as np

from gpost.spec.base import Array

EARTH_RADIUS = 6371.0088  # km, the mean
KM_PER_DEGREE = EARTH_RADIUS * np.pi / 180  # along a great circle


def on_sphere(degrees: Array) -> Array:
    """(3, row) in km from the Earth's centre, for (longitude, latitude).

    A kernel of the chord is positive definite because it is so in space. One of the arc need not be.
    """
    longitude, latitude = np.radians(degrees)
    from_axis = np.cos(latitude)
    return EARTH_RADIUS * np.array([from_axis * np.cos(longitude), from_axis * np.sin(longitude), np.sin(latitude)])


def turned(x: Array, angle: Array) -> Array:
    """(..., 2, row): x (2, row) along the direction `angle`, in degrees, and across it."""
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    return np.stack([cos * x[0] + sin * x[1], cos * x[1] - sin * x[0]], axis=-2)
