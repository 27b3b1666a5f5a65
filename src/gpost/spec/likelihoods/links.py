"""Increasing maps from a latent function to a mean or a parameter, and the default amplitude on each scale."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit, logit

from gpost.spec.base import Array
from gpost.spec.priors import HalfNormal, Prior, Uniform

# The spread of f for a probability. Two of these either side of 0 reach from under 1% to over 99%.
LOGIT_SPREAD = 2.5
PROBIT_SPREAD = 1.5
PROBABILITY_SPREADS = {"logit": LOGIT_SPREAD, "probit": PROBIT_SPREAD}
SUREST_LOGIT = 36.0  # beyond this a probability would round to 1, and its complement have no log

FAR_OUT = 1e3  # a link that is still within [0, 1] at this f gives probabilities

Moments = tuple[Array, Array]
"""A mean and a variance."""

Amplitude = Callable[[float, float], Prior]
"""The default prior of a term's amplitude, from the spread of f and the size of the term's `by`."""


@dataclass(frozen=True)
class Link:
    apply: Callable[[Array], Array]  # to f
    moments: Callable[[Array, Array], Moments | None]  # of the result for a normal f, or None if not in closed form

    @property
    def gives_probabilities(self) -> bool:
        return bool(np.all(np.abs(self.apply(np.array([-FAR_OUT, FAR_OUT]))) <= 1))


@dataclass(frozen=True)
class ParameterLink(Link):
    """The scale on which a `Model` of a parameter adds up its terms."""

    name: str
    slope: Callable[[Array], Array]  # the derivative of `apply`
    invert: Callable[[float], float]
    amplitude: Amplitude
    spread: float = 1.0  # of those terms: under a log, a factor of e either way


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


def _no_closed_form(mean: Array, variance: Array) -> None:
    return None


def _within(low: float, high: float, f: Array) -> Array:
    return low + (high - low) * expit(np.minimum(f, SUREST_LOGIT))


def _slope_within(low: float, high: float, f: Array) -> Array:
    share = expit(f)
    return (high - low) * share * (1 - share)


def _logit_within(low: float, high: float, value: float) -> float:
    return float(logit((value - low) / (high - low)))


def logit_between(low: float, high: float) -> ParameterLink:
    """For a parameter with two bounds."""
    return ParameterLink(
        partial(_within, low, high),
        _no_closed_form,
        "logit",
        slope=partial(_slope_within, low, high),
        invert=partial(_logit_within, low, high),
        amplitude=_parameter_amplitude,
        spread=LOGIT_SPREAD,
    )


def _parameter_amplitude(spread: float, multiplier: float = 1.0) -> Prior:
    """Half that of a response's own probability, as the data say less about one that they only show in part."""
    return HalfNormal(spread / multiplier)


IDENTITY = Link(np.asarray, _normal_moments)
LOG = ParameterLink(np.exp, log_normal_moments, "log", slope=np.exp, invert=np.log, amplitude=bounded_amplitude)
WIDE_LOG = replace(LOG, spread=2.0)  # for a parameter that is like a variance, where LOG's is like an sd
LOGIT = logit_between(0.0, 1.0)
