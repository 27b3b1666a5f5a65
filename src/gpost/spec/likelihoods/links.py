"""Increasing maps from a latent function to a mean or a parameter, and the default amplitude on each scale."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpost.spec.base import Array
from gpost.spec.priors import HalfNormal, Prior, Uniform

# The spread of f for a probability. Two of these either side of 0 reach from under 1% to over 99%.
LOGIT_SPREAD = 2.5
PROBIT_SPREAD = 1.5
PROBABILITY_SPREADS = {"logit": LOGIT_SPREAD, "probit": PROBIT_SPREAD}

Moments = tuple[Array, Array]
"""A mean and a variance."""

Amplitude = Callable[[float, float], Prior]
"""The default prior of a term's amplitude, from the spread of f and the size of the term's `by`."""


@dataclass(frozen=True)
class Link:
    apply: Callable[[Array], Array]  # to f
    moments: Callable[[Array, Array], Moments | None]  # of the result for a normal f, or None if not in closed form


@dataclass(frozen=True)
class ParameterLink(Link):
    """The scale on which a `Model` of a parameter adds up its terms."""

    name: str
    slope: Callable[[Array], Array]  # the derivative of `apply`
    invert: Callable[[float], float]
    amplitude: Amplitude


def bounded_amplitude(spread: float, multiplier: float = 1.0) -> Prior:
    """The default amplitude where the mean is exp f.

    Far from the data that mean is E[exp(amplitude²/2)]. It is infinite under a half-t or a wide half-normal, and
    under lighter tails it still rests on amplitudes too rare to be drawn. A bound makes every moment finite.
    """
    return Uniform(0, (1.5 * spread + 0.5) / multiplier)


def probability_amplitude(spread: float, multiplier: float = 1.0) -> Prior:
    """The default amplitude where the mean is a probability.

    Separable labels never rule out a larger amplitude, so only the prior's tail keeps it from running away.
    """
    return HalfNormal(2 * spread / multiplier)


def log_normal_moments(mean: Array, variance: Array) -> Moments:
    """Those of exp f."""
    expected = np.exp(mean + variance / 2)
    return expected, expected**2 * np.expm1(variance)


def softplus(f: Array) -> Array:
    """log(1 + exp f), without overflow."""
    return np.maximum(f, 0) + np.log(1 + np.exp(-np.abs(f)))  # a third faster than log1p, and as good in a sum


def _normal_moments(mean: Array, variance: Array) -> Moments:
    return mean, variance


IDENTITY = Link(np.asarray, _normal_moments)
LOG = ParameterLink(np.exp, log_normal_moments, "log", slope=np.exp, invert=np.log, amplitude=bounded_amplitude)
