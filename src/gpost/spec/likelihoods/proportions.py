"""Two labels, and successes out of trials."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator
from scipy import special

from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign, choice, count
from gpost.spec.likelihoods.arguments import Own, Value
from gpost.spec.likelihoods.base import Likelihood
from gpost.spec.likelihoods.gaussian import normal_log_density
from gpost.spec.likelihoods.labels import counted
from gpost.spec.likelihoods.links import PROBABILITY_SPREADS, probability_amplitude, softplus
from gpost.spec.likelihoods.records import Label, Rule, SeenLabels, Unit
from gpost.spec.likelihoods.support import not_counts, response_rule
from gpost.spec.priors import Parameter, Prior


def checked_trials(value: object, title: str) -> float:
    if value is None:
        raise GpostError(f"{title} needs `trials`: a number, a column's name or an array.")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return float(count(value, "trials"))


def trial_rules(y: Array, trials: Value) -> list[Rule]:
    return [
        Rule(not_counts(trials), "trials must be whole numbers from 0 up"),
        response_rule(y, not_counts(y) | (y > trials), "a whole number from 0 to the trials"),
    ]


def log_choose(trials: Value, y: Array) -> Array:
    """The log of the binomial coefficient."""
    return -(np.log1p(trials) + special.betaln(y + 1, trials - y + 1))


class Proportion(Likelihood):
    """Successes with probability link⁻¹(f)."""

    discrete = True
    log_concave = True

    if TYPE_CHECKING:  # each subclass has the field, in its own place among its options

        @property
        def link(self) -> str: ...

    def __post_init__(self) -> None:
        super().__post_init__()
        choice(self.link, "link", tuple(PROBABILITY_SPREADS))

    def mean(self, f: Array) -> Array:
        return special.expit(f) if self.link == "logit" else special.ndtr(f)

    def _log_sequence(self, y: Array, f: Array, trials: Value) -> Array:
        """The log probability of one sequence of trials with y successes."""
        if self.link == "logit":
            return y * f - trials * softplus(f)
        return y * special.log_ndtr(f) + (trials - y) * special.log_ndtr(-f)

    def score(self, y: Array, f: Array, trials: Value = 1) -> Array:
        if self.link == "logit":
            return y - trials * special.expit(f)
        log_density = normal_log_density(f, 1)
        of_success = np.exp(log_density - special.log_ndtr(f))
        of_failure = np.exp(log_density - special.log_ndtr(-f))
        return y * of_success - (trials - y) * of_failure

    def moments(self, f: Array, trials: Value = 1) -> tuple[Value, Value]:
        p = self.mean(f)
        return trials * p, trials * p * (1 - p)

    def cdf(self, y: Array, f: Array, trials: Value = 1) -> Array:
        inside = special.betainc(np.maximum(trials - y, 1), np.maximum(y, 0) + 1, self.mean(-f))
        return np.where(y < 0, 0, np.where(y >= trials, 1, inside))

    def upper_tail(self, y: Array, f: Array, trials: Value = 1) -> Array:
        return self.cdf(trials - y - 1, -f, trials)  # of the failures

    def sample(self, rng: Generator, f: Array, trials: Value = 1) -> Array:
        return rng.binomial(np.asarray(trials, dtype=np.int64), self.mean(f))

    def typical(self, y: Array, **arguments: Own) -> tuple[float, float]:
        return 0.0, PROBABILITY_SPREADS[self.link]

    def default_amplitude(self, spread: float, multiplier: float = 1.0) -> Prior:
        return probability_amplitude(spread, multiplier)


class Bernoulli(Proportion):
    """Two labels: 0/1, −1/1, booleans or text. The later one, in a category's order or else sorted, counts as 1.

    Parameters
    ----------
    link : {"logit", "probit"}, default "logit"
        The scale on which the terms add up.

    Examples
    --------
    >>> import gpost
    >>> model = gpost.Model(gpost.Linear(), likelihood=gpost.Bernoulli("probit"))
    >>> model.fit([0, 1, 2, 3, 4, 5], ["no", "no", "yes", "no", "yes", "yes"], seed=1).labels
    ('no', 'yes')
    """

    link: str = "logit"

    labelled = True

    def log_density(self, y: Array, f: Array) -> Array:
        return self._log_sequence(y, f, 1) if self.link == "logit" else special.log_ndtr((2 * y - 1) * f)

    def choose_labels(self, seen: SeenLabels) -> Sequence[Label]:
        if len(seen.labels) > 2:
            raise GpostError(
                f"Bernoulli needs two labels, but the response has {len(seen.labels)}; row {seen.row_of_rarest} has "
                f"{seen.rarest!r}. Correct it, or use Categorical."
            )
        return counted(seen.labels if len(seen.labels) == 2 else _with_absent_label(seen))

    def describe(self, labels: Sequence[Label]) -> str:
        return f"{self!r}, where {labels[1]!r} counts as 1"


def _with_absent_label(seen: SeenLabels) -> Sequence[Label]:
    """Both labels of a binary response that shows only one, where its type or its coding tells the other."""
    (label,) = seen.labels
    usual = [(False, True)] if isinstance(label, bool) else [(0, 1), (-1, 1)]
    for pair in [seen.declared, *usual]:
        if len(pair) == 2 and label in pair:
            return pair
    return seen.labels


class Binomial(Proportion):
    """y successes out of some trials. The predicted mean is the probability of a success.

    Parameters
    ----------
    trials : int, str or array of shape (row,)
        One number for all rows, a column's name, or a number for each row.
    link : {"logit", "probit"}, default "logit"
        The scale on which the terms add up.

    Examples
    --------
    >>> import gpost
    >>> gpost.Binomial(trials="tested")
    Binomial(trials='tested')
    """

    trials: Foreign = None
    link: str = "logit"

    def _check_argument(self, name: str, value: object) -> Parameter:
        return checked_trials(value, "Binomial")

    @property
    def mean_unit(self) -> Unit:
        return Unit("trials", "trial")

    def log_density(self, y: Array, f: Array, trials: Value) -> Array:
        return self._log_sequence(y, f, trials) + log_choose(trials, y)

    def violations(self, y: Array, trials: Value) -> list[Rule]:
        return trial_rules(y, trials)
