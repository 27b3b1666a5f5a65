"""The values that a response can take, and what to suggest when it takes others."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from gpost.spec.base import Array
from gpost.spec.likelihoods.records import Rule


class Support(NamedTuple):
    """`to_line` maps it onto the whole line, in about the units of f, and `from_line` maps that back."""

    to_line: Callable[[Array], Array]
    from_line: Callable[[Array], Array]
    example: float  # a response that is always possible
    is_signed: bool = False  # whether a response may be negative
    has_zero: bool = False  # whether exactly 0 has a probability of its own


def _log_of_count(y: Array) -> Array:
    return np.log(y + 0.5)  # half a count spares log 0


def _count_of_log(x: Array) -> Array:
    return np.maximum(np.exp(x) - 0.5, 0)


REAL = Support(np.asarray, np.asarray, example=0.0, is_signed=True)
POSITIVE = Support(np.log, np.exp, example=1.0)
FRACTIONS = Support(logit, expit, example=0.5)
COUNTS = Support(_log_of_count, _count_of_log, example=0.0, has_zero=True)


def not_counts(y: Array | float) -> Array:
    return np.asarray(np.less(y, 0) | (y != np.floor(y)))


def response_rule(y: Array, broken: Array, what: str) -> Rule:
    """The rule that the response must be `what`."""
    return Rule(broken, f"the response must be {what}", _suited_to(y) if broken.any() else "")


def _suited_to(y: Array) -> str:
    """Likelihoods under which every one of these responses is possible, as a formula spells them."""
    if y.min() < 0:
        return "'gaussian' or 'student_t'"
    if not not_counts(y).any():
        return "'bernoulli'" if y.max() <= 1 else "'poisson' or 'negative_binomial'"
    has_zeros = y.min() == 0
    if y.max() < 1:
        return "'hurdle(beta)'" if has_zeros else "'beta'"
    if y.max() == 1:
        ends = "'binomial(trials=n)' on the counts behind the shares"
        return f"{ends}, or 'gaussian(censored=column)'" if has_zeros else f"{ends}, or 'hurdle(beta)' on 1 − y"
    return "'tweedie' or 'hurdle(gamma)'" if has_zeros else "'gamma' or 'lognormal'"


def above_zero(arguments: dict[str, Array | float | None]) -> list[Rule]:
    """A rule for each of these arguments that is not sampled."""
    given = {name: value for name, value in arguments.items() if value is not None}
    return [Rule(value <= 0, f"{name} must be above zero{as_terms(name)}") for name, value in given.items()]


def as_terms(name: str) -> str:
    """For the user who named a column in order to model a parameter by it."""
    return f" (a bare column gives its values; to model it, write {name}=linear(x) or {name}=gp(x))"
