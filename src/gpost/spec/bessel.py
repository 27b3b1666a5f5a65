"""The Matérn correlation of any smoothness ν: c(t) = 2 (t/2)^ν K_ν(t) / Γ(ν), with t = √(2ν r²).

A Bessel function costs as much as some hundred exponentials. So c is tabulated once for each ν, and interpolated
in s = log t by quintics that match it and two derivatives at each end. Bessel's equation gives the second derivative:
c″ = 2ν c′ + t² c, with primes in s.
"""

from functools import lru_cache
from math import lgamma, log

import numpy as np
from scipy.special import kve

from gpost.spec.base import Array

MOST_NU = 50  # beyond this the kernel is within 0.005 of the squared exponential, and stays as it is here
LOWEST = -24.0  # of s. Below it, 1 − c falls as a power of t.
HIGHEST = 5.0  # c is as good as 0 there, and stays clear of subnormal numbers
PIECES = 928  # of width 1/32, which leaves an error of some 10⁻¹², below the jitter
WIDTH = (HIGHEST - LOWEST) / PIECES
# The coefficients of 1, u, …, u⁵, from the value and two derivatives at u = 0 and then at u = 1.
QUINTIC = np.array(
    [
        [1, 0, 0, 0, 0, 0],
        [0, 1, 0, 0, 0, 0],
        [0, 0, 0.5, 0, 0, 0],
        [-10, -6, -1.5, 10, -4, 0.5],
        [15, 8, 1.5, -15, 7, -1],
        [-6, -3, -0.5, 6, -3, 0.5],
    ]
)


@lru_cache(maxsize=16)
def _table(nu: float) -> Array:
    """(power, piece)."""
    s = np.linspace(LOWEST, HIGHEST, PIECES + 1)
    t = np.exp(s)
    log_factor = log(2) + nu * (s - log(2)) - lgamma(nu) - t
    with np.errstate(all="ignore"):  # K overflows only where c is 1 to all digits
        value = np.exp(log_factor + np.log(kve(nu, t)))
        first = -np.exp(log_factor + s + np.log(kve(nu - 1, t)))
    is_flat = ~(np.isfinite(value) & np.isfinite(first))
    value[is_flat] = 1
    first[is_flat] = -(t[is_flat] ** 2) / (2 * max(nu - 1, 1))
    second = 2 * nu * first + t**2 * value
    ends = np.array([value, first * WIDTH, second * WIDTH**2])
    return QUINTIC @ np.r_[ends[:, :-1], ends[:, 1:]]


def _place(r2: Array, nu: float) -> Array:
    """The distance along the table, in pieces. It is negative before the start."""
    place = np.log(np.maximum(np.atleast_1d(r2), 1e-300))
    place *= 0.5 / WIDTH
    place += (log(2 * nu) / 2 - LOWEST) / WIDTH
    return np.fmin(place, PIECES - 1e-9, out=place)


def _polynomial(coefficients: Array, place: Array) -> Array:
    within = np.maximum(place, 0)
    piece = within.astype(np.intp)
    within -= piece
    result = coefficients[-1].take(piece)
    for line in coefficients[-2::-1]:
        result *= within
        result += line.take(piece)
    return result


def matern_correlation(r2: Array, nu: float) -> Array:
    nu = min(nu, MOST_NU)
    table = _table(nu)
    place = _place(r2, nu)
    result = _polynomial(table, place)
    before = place < 0
    power = np.exp(np.maximum(2 * nu * WIDTH * place[before], -60))
    result[before] = 1 - (1 - table[0, 0]) * power
    return result.reshape(np.shape(r2))


def matern_slope(r2: Array, nu: float) -> Array:
    """The derivative in r², for a use in which it is multiplied by r²: ds/dr² = 1 / 2r²."""
    nu = min(nu, MOST_NU)
    place = _place(r2, nu)
    in_s = _polynomial(_table(nu)[1:] * np.arange(1, 6)[:, None] / WIDTH, place)
    in_s[place < 0] = 0
    return in_s.reshape(np.shape(r2)) / (2 * np.maximum(r2, 1e-100))
