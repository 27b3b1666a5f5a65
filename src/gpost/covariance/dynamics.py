"""Processes of one input that are Markov in a few states: s(t + gap) = A s(t) + N(0, Q).

The first state is the process, and the next is a multiple of its slope (Hartikainen and Särkkä 2010).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from math import comb, factorial, sqrt
from typing import NamedTuple

import numpy as np

from gpost.covariance.processes import Process, Wander
from gpost.spec.base import Array
from gpost.spec.kernels import LARGEST_EXPONENT, Matern12, Matern32, Matern52

MATERN_STATES: dict[type, int] = {Matern12: 1, Matern32: 2, Matern52: 3}
SERIES_BELOW = 1.0  # here 1 − exp(−x) Σ xᵏ/k! has lost under three digits, and the series needs
SERIES_TERMS = 17  # so many terms


class Transitions(NamedTuple):
    """Each as (state, state, gap)."""

    matrix: Array  # A
    noise: Array  # Q


class Dynamics(ABC):
    """An infinite gap leads to the first row of a series, whatever the state before."""

    states: int

    @abstractmethod
    def transitions(self, values: Array, gaps: Array) -> Transitions:
        """Over gaps that are 0 or more."""

    @abstractmethod
    def rate(self, values: Array) -> float:
        """The slope over the second state."""

    def reaches(self, times: Array) -> Array:
        """Whether the states say anything of the process at each of these times."""
        return np.ones(len(times), bool)


def dynamics_of(process: Process) -> Dynamics | None:
    """None for a process that has no such states."""
    if isinstance(process, Wander):
        return Integrated(process.amplitude, process.order)
    if len(process.columns) != 1 or len(process.factors) != 1:
        return None
    (factor,) = process.factors
    states = MATERN_STATES.get(type(factor.kernel))  # a subclass may have another formula
    return Reverting(process.amplitude, int(factor.lengths[0]), states) if states else None


@dataclass(frozen=True)
class Reverting(Dynamics):
    """Matérn, with ν = states − 1/2. State k is the k-th derivative in x = t √(2ν) / lengthscale."""

    amplitude: int
    lengthscale: int
    states: int

    def rate(self, values: Array) -> float:
        return sqrt(2 * self.states - 1) / values[self.lengthscale]

    def transitions(self, values: Array, gaps: Array) -> Transitions:
        x = np.minimum(gaps * self.rate(values), LARGEST_EXPONENT)
        in_powers, in_gammas = _matern_coefficients(self.states)
        powers = np.empty((self.states, len(x)))  # exp(−x) xᵏ
        powers[0] = np.exp(-x) * (x < LARGEST_EXPONENT)
        for k in range(1, self.states):
            powers[k] = powers[k - 1] * x
        gammas = _incomplete_gammas(2 * self.states - 1, 2 * x)
        return Transitions(in_powers @ powers, values[self.amplitude] ** 2 * in_gammas @ gammas)


@cache
def _matern_coefficients(states: int) -> tuple[Array, Array]:
    """A = exp(−x) Σ xᵏ Nᵏ/k!, where N is nilpotent. Q integrates the square of A's last column from 0 to x.

    That gives incomplete gamma functions, which keep their digits at small x, where P − APAᵀ would cancel.
    """
    nilpotent = np.eye(states) + np.eye(states, k=1)
    nilpotent[-1] -= [comb(states, k) for k in range(states)]
    in_powers = np.stack([np.linalg.matrix_power(nilpotent, k) / factorial(k) for k in range(states)], axis=-1)
    in_gammas = np.zeros((states, states, 2 * states - 1))
    for j, k in np.ndindex(states, states):
        integral = factorial(j + k) / 2 ** (j + k + 1)
        in_gammas[..., j + k] += integral * np.outer(in_powers[:, -1, j], in_powers[:, -1, k])
    return in_powers, in_gammas / in_gammas[0, 0].sum()


def _incomplete_gammas(count: int, x: Array) -> Array:
    """The regularised P(k, x) for k from 1 to `count`. SciPy's takes ten times as long as a row of the filter."""
    terms = np.empty((count + 1, len(x)))  # exp(−x) xᵏ/k!
    terms[0] = np.exp(-x)
    for k in range(1, count + 1):
        terms[k] = terms[k - 1] * (x / k)
    series = np.ones(len(x))
    for k in range(count + SERIES_TERMS, count, -1):
        series *= x
        series *= 1 / k
        series += 1
    gammas = terms[1:]
    gammas[-1] = np.where(x < SERIES_BELOW, terms[-1] * series, 1 - terms[:-1].sum(0))
    for k in range(count - 2, -1, -1):
        gammas[k] += gammas[k + 1]
    return gammas


@dataclass(frozen=True)
class Integrated(Dynamics):
    """Brownian motion, or with two states its integral. It starts from zero."""

    amplitude: int
    states: int

    def rate(self, values: Array) -> float:
        return 1.0

    def transitions(self, values: Array, gaps: Array) -> Transitions:
        goes_on = np.isfinite(gaps).astype(float)
        gaps = np.where(goes_on, gaps, 0)
        variance = values[self.amplitude] ** 2
        if self.states == 1:
            return Transitions(goes_on[None, None], variance * gaps[None, None])
        matrix = np.array([[goes_on, gaps], [0 * gaps, goes_on]])
        return Transitions(matrix, variance * np.array([[gaps**3 / 3, gaps**2 / 2], [gaps**2 / 2, gaps]]))

    def reaches(self, times: Array) -> Array:
        """It wanders backwards from its start too, independently."""
        return times >= 0
