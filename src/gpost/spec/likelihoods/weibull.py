"""Times to an event, some of which had not come when observation ended."""

from collections.abc import Mapping
from math import log

import numpy as np
from numpy.random import Generator
from scipy import special

from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign
from gpost.spec.likelihoods.arguments import Own, Value
from gpost.spec.likelihoods.links import LOG, Moments, ParameterLink, log_normal_moments
from gpost.spec.likelihoods.locating import completed
from gpost.spec.likelihoods.positive import TINY, Amounts, log_or_less
from gpost.spec.likelihoods.records import Rule
from gpost.spec.priors import LogNormal, Parameter, parameter

EVENT_CODES = "event must be 1 where the event happened, and 0 where the time is censored"


class Weibull(Amounts):
    """Survival times, with P(time > t) = exp(−(t / exp f)^shape). In a formula, ``weibull(event=dead)``.

    The terms multiply the time, so a positive coefficient means a longer life. Its log hazard ratio is
    −shape × the coefficient. `Fit.survival` gives each row's curve and median.

    Parameters
    ----------
    event : str or array of shape (row,), optional
        1 or True where the event happened, and 0 or False where the time is censored. By default none is.
    shape : prior, float, str, array of shape (row,), or Model, optional
        Above 1 the hazard rises with time, and below 1 it falls. A `Model` is one of its log. The default is
        log-normal, with sigma 1 and median 1.8 / the sd of log time.

    Examples
    --------
    >>> import gpost
    >>> data = {"age": [50, 55, 60, 65, 70, 75], "days": [900, 400, 650, 120, 300, 60], "dead": [0, 1, 0, 1, 1, 1]}
    >>> fit = gpost.fit("days ~ age", data, likelihood="weibull(event=dead)", seed=1, cores=1)
    >>> list(fit.summary().index)
    ['shape', 'age', 'intercept']
    """

    event: Foreign = 1.0
    shape: Foreign = None

    def _check_argument(self, name: str, value: object) -> Parameter:
        if name != "event":
            return parameter(value, name)
        if value not in (None, 1):
            raise GpostError(f"event takes a column's name or an array of 1 and 0, not {value!r}.")
        return 1.0

    @property
    def parameter_links(self) -> Mapping[str, ParameterLink]:
        return {"shape": LOG}

    @property
    def observed_arguments(self) -> tuple[str, ...]:
        return ("event",) if "event" in self.known else ()

    def censoring(self, known: Mapping[str, Value]) -> Value:
        return 1 - known.get("event", 1.0)

    # With x = shape · (log t − f), the cumulative hazard is exp x, and the hazard shape · exp(x) / t.

    def log_density(self, y: Array, f: Array, event: Value, shape: Value) -> Array:
        log_y = np.log(y)
        x = shape * (log_y - f)
        return event * (x + (np.log(shape) - log_y)) - np.exp(x)

    def score(self, y: Array, f: Array, event: Value, shape: Value) -> Array:
        return shape * (np.exp(shape * (np.log(y) - f)) - event)

    def slope(self, name: str, y: Array, f: Array, event: Value, shape: Value) -> Array:
        gap = np.log(y) - f
        return event / shape + gap * (event - np.exp(shape * gap))

    def mean(self, f: Array, shape: Value) -> Array:
        return np.exp(f + special.gammaln(1 + 1 / shape))

    def moments(self, f: Array, shape: Value, **others: Own) -> tuple[Value, Value]:
        mean = self.mean(f, shape)
        return mean, mean**2 * np.expm1(special.gammaln(1 + 2 / shape) - 2 * special.gammaln(1 + 1 / shape))

    def averaged_moments(self, mean: Array, variance: Array, shape: Value, **others: Own) -> Moments:
        unit_mean, unit_variance = self.moments(np.zeros(1), shape)
        scale, of_scale = log_normal_moments(mean, variance)
        return unit_mean * scale, unit_mean**2 * of_scale + unit_variance * (scale**2 + of_scale)

    def _cumulative_hazard(self, y: Array, f: Array, shape: Value) -> Array:
        return np.exp(shape * (log_or_less(y) - f))

    def cdf(self, y: Array, f: Array, shape: Value, **others: Own) -> Array:
        return -np.expm1(-self._cumulative_hazard(y, f, shape))

    def upper_tail(self, y: Array, f: Array, shape: Value, **others: Own) -> Array:
        return np.exp(-self._cumulative_hazard(y, f, shape))

    def sample(self, rng: Generator, f: Array, shape: Value, **others: Own) -> Array:
        return np.maximum(np.exp(f + np.log(rng.standard_exponential(f.shape)) / shape), TINY)

    def violations(self, y: Array, event: Value | None, **arguments: Own) -> list[Rule]:
        rules = super().violations(y, **arguments)
        return rules if event is None else [Rule((event != 0) & (event != 1), EVENT_CODES), *rules]

    def typical(self, y: Array, event: Value | None, **arguments: Own) -> tuple[float, float]:
        return super().typical(y if event is None else completed(y, 1 - event, self.support))

    def default(self, name: str, spread: float) -> Parameter:
        return LogNormal(log(1.8 / spread), 1)  # log t has sd 1.28 / shape, and terms may explain half its variance
