"""More zeros than a family allows, or zeros where it allows none."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.random import Generator

from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign
from gpost.spec.likelihoods.arguments import Own, Value, between
from gpost.spec.likelihoods.base import Likelihood
from gpost.spec.likelihoods.links import LOGIT, Link, Moments, ParameterLink
from gpost.spec.likelihoods.records import Rule, Scale
from gpost.spec.likelihoods.support import Support, as_terms
from gpost.spec.likelihoods.wrapper import Wrapper, at_rows
from gpost.spec.priors import Parameter, Uniform

RAREST_POSITIVE = 1e-10  # the least probability of a response above zero: less would be lost to rounding
REDRAWS = 12  # each is far cheaper than inverting a cdf
HALVINGS = 60  # bring a bracket down to one whole number, or to rounding


def _of(arguments: dict[str, Array], rows: Array) -> dict[str, Array]:
    return {name: values[rows] for name, values in arguments.items()}


def _with_zeros(zero: Value, mean: Value, variance: Value) -> Moments:
    """The moments of a response that is replaced by 0 with this chance."""
    return np.asarray((1 - zero) * mean), np.asarray((1 - zero) * (variance + zero * mean**2))


class WithoutZero(Wrapper):
    """A family that has zeros, given that the response is above zero."""

    @property
    def support(self) -> Support:
        return self.family.support._replace(has_zero=False, example=1.0)

    @property
    def log_concave(self) -> bool:
        return False

    def _positive(self, f: Array, arguments: Mapping[str, Value]) -> Array:
        """The family's probability of a response above zero."""
        log_zero = self.family.log_density(np.zeros(f.shape[-1]), f, **arguments)
        return np.maximum(-np.expm1(log_zero), RAREST_POSITIVE)

    def _odds_of_zero(self, f: Array, arguments: Mapping[str, Value]) -> Array:
        """d(−log positive) = these odds · d(log P(0)), and nothing where the floor holds."""
        positive = self._positive(f, arguments)
        return np.where(positive > RAREST_POSITIVE, 1 / positive - 1, 0)

    def log_density(self, y: Array, f: Array, **arguments: Own) -> Array:
        return self.family.log_density(y, f, **arguments) - np.log(self._positive(f, arguments))

    def score(self, y: Array, f: Array, **arguments: Own) -> Array:
        of_zero = self.family.score(np.zeros(len(y)), f, **arguments)
        return self.family.score(y, f, **arguments) + self._odds_of_zero(f, arguments) * of_zero

    def slope(self, name: str, y: Array, f: Array, **arguments: Own) -> Array:
        of_zero = self.family.slope(name, np.zeros(len(y)), f, **arguments)
        return self.family.slope(name, y, f, **arguments) + self._odds_of_zero(f, arguments) * of_zero

    def mean(self, f: Array, **arguments: Own) -> Array:
        return super().mean(f, **arguments) / self._positive(f, arguments)

    @property
    def mean_arguments(self) -> tuple[str, ...]:
        return self.arguments

    def moments(self, f: Array, **arguments: Own) -> tuple[Value, Value]:
        mean, variance = self.family.moments(f, **arguments)
        positive = self._positive(f, arguments)
        return mean / positive, np.maximum((variance + mean**2) / positive - (mean / positive) ** 2, 0)

    def averaged_moments(self, mean: Array, variance: Array, **arguments: Own) -> Moments | None:
        return None

    def upper_tail(self, y: Array, f: Array, **arguments: Own) -> Array:
        tail = self.family.upper_tail(y, f, **arguments) / self._positive(f, arguments)
        return np.where(y <= 0, 1, np.minimum(tail, 1))

    def cdf(self, y: Array, f: Array, **arguments: Own) -> Array:
        return 1 - self.upper_tail(y, f, **arguments)

    def sample(self, rng: Generator, f: Array, **arguments: Own) -> Array:
        """The family's draws, again where they are zero. Where that could take for ever, the cdf is inverted."""
        y = self.family.sample(rng, f, **arguments)
        again = y == 0
        given = {name: np.broadcast_to(value, y.shape)[again] for name, value in arguments.items()}
        f = np.broadcast_to(f, y.shape)[again]
        new = np.zeros(len(f))
        rows = np.arange(len(f))
        for _ in range(REDRAWS):
            new[rows] = self.family.sample(rng, f[rows], **_of(given, rows))
            rows = rows[new[rows] == 0]
        new[rows] = self._with_tail(1 - rng.random(len(rows)), f[rows], _of(given, rows))
        y[again] = new
        return y

    def _with_tail(self, tail: Array, f: Array, arguments: dict[str, Array]) -> Array:
        """The least response whose upper tail is at most `tail`: by doubling, and then by halving."""

        def is_enough(y: Array, rows: Array) -> Array:
            return ~(self.upper_tail(y, f[rows], **_of(arguments, rows)) > tail[rows])

        low = np.zeros(len(f))
        high = np.ones(len(f)) if self.discrete else np.array(self.moments(f, **arguments)[0])
        rows = np.arange(len(f))
        while len(rows := rows[~is_enough(high[rows], rows)]):
            low[rows] = high[rows]
            high[rows] *= 2
        for _ in range(HALVINGS):
            rows = np.flatnonzero(high - low > self.discrete)
            if not len(rows):
                break
            middle = (low[rows] + high[rows]) / 2  # of counts it is whole, as the bracket is a power of two
            enough = is_enough(middle, rows)
            high[rows[enough]] = middle[enough]
            low[rows[~enough]] = middle[~enough]
        return high


class ExtraZeros(Wrapper):
    """0 with probability `zero`, and otherwise a response from `_rest`."""

    zero: Foreign = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.family.labelled or self.family.support.is_signed:
            raise self._refusal("it needs a family of counts, amounts or shares, such as Poisson or GammaResponse.")
        if self.family.observed_arguments:
            raise self._refusal("censoring goes outside, as in Censored(Hurdle(GammaResponse()), status=column).")

    def _check_argument(self, name: str, value: object) -> Parameter:
        return between(value, name, 0, 1)

    @cached_property
    def _rest(self) -> Likelihood:
        return self.family

    @property
    def parameter_links(self) -> Mapping[str, ParameterLink]:
        return {**self.family.parameter_links, "zero": LOGIT}

    @property
    def support(self) -> Support:
        return self.family.support._replace(has_zero=True)

    @property
    def log_concave(self) -> bool:
        return self._rest.log_concave and not self._rest.support.has_zero

    def _possible(self, y: Array) -> Array:
        """Responses that the rest can be asked about."""
        support = self._rest.support
        return y if support.has_zero else np.where(y == 0, support.example, y)

    def _from_rest(self, y: Array, f: Array, zero: Value, arguments: Mapping[str, Value]) -> Array:
        """The probability that each response came from the rest, and is no extra zero."""
        if not self._rest.support.has_zero:
            return y != 0
        own = (1 - zero) * np.exp(self._rest.log_density(np.zeros(len(y)), f, **arguments))
        return np.where(y == 0, own / (zero + own), 1)

    def log_density(self, y: Array, f: Array, zero: Value, **arguments: Own) -> Array:
        of_rest = np.log1p(-zero) + self._rest.log_density(self._possible(y), f, **arguments)
        either = zero + np.exp(of_rest) if self._rest.support.has_zero else zero
        return np.where(y == 0, np.log(either), of_rest)

    def score(self, y: Array, f: Array, zero: Value, **arguments: Own) -> Array:
        share = self._from_rest(y, f, zero, arguments)
        return np.where(share > 0, share * self._rest.score(self._possible(y), f, **arguments), 0)

    def slope(self, name: str, y: Array, f: Array, zero: Value, **arguments: Own) -> Array:
        share = self._from_rest(y, f, zero, arguments)
        if name == "zero":
            return (1 - share) / zero - share / (1 - zero) + np.zeros(f.shape)
        return np.where(share > 0, share * self._rest.slope(name, self._possible(y), f, **arguments), 0)

    def mean(self, f: Array, zero: Value, **arguments: Own) -> Array:
        return (1 - zero) * self._rest.mean(f, **arguments)

    @property
    def mean_arguments(self) -> tuple[str, ...]:
        return *self._rest.mean_arguments, "zero"

    @property
    def mean_link(self) -> Link | None:
        return None

    def moments(self, f: Array, zero: Value, **arguments: Own) -> tuple[Value, Value]:
        return _with_zeros(zero, *self._rest.moments(f, **arguments))

    def averaged_moments(self, mean: Array, variance: Array, zero: Value, **arguments: Own) -> Moments | None:
        of_rest = self._rest.averaged_moments(mean, variance, **arguments)
        return of_rest and _with_zeros(zero, *of_rest)

    def cdf(self, y: Array, f: Array, zero: Value, **arguments: Own) -> Array:
        return np.where(y < 0, 0, zero + (1 - zero) * self._rest.cdf(y, f, **arguments))

    def upper_tail(self, y: Array, f: Array, zero: Value, **arguments: Own) -> Array:
        return np.where(y < 0, 1, (1 - zero) * self._rest.upper_tail(y, f, **arguments))

    def sample(self, rng: Generator, f: Array, zero: Value, **arguments: Own) -> Array:
        y = self._rest.sample(rng, f, **arguments)
        return np.where(rng.random(y.shape) < zero, 0, y)

    def violations(self, y: Array, zero: Value | None, **arguments: Own) -> list[Rule]:
        own = self.family.support
        rules = self.family.violations(y if own.has_zero else np.where(y == 0, own.example, y), **arguments)
        if zero is None:
            return rules
        return [Rule((zero <= 0) | (zero >= 1), f"zero must lie between 0 and 1{as_terms('zero')}"), *rules]

    def latent_scales(self, y: Array, arguments: Mapping[str, Value | None]) -> tuple[Scale, ...]:
        # Any of the zeros may be extra, so f lies between where all the rows put it and where the others do.
        positive = np.flatnonzero(y)
        if not len(positive):
            raise GpostError(f"Every response is 0, which leaves {self.title} nothing to fit. Check the column.")
        (scale,) = self.family.latent_scales(y[positive], at_rows(self._inner(arguments), positive))
        if not self.family.support.has_zero:
            return (scale,)
        half_gap = (scale.centre - super().latent_scales(y, arguments)[0].centre) / 2
        return (scale._replace(centre=scale.centre - half_gap, spread=float(np.hypot(scale.spread, half_gap))),)

    def default_at(self, name: str, scale: Scale) -> Parameter:
        return Uniform(0, 1) if name == "zero" else super().default_at(name, scale)


class ZeroInflated(ExtraZeros):
    """A family's responses, mixed with extra zeros. In a formula, ``zero_inflated(poisson, zero=gp(x))``.

    The terms are those of the family, and the predicted mean counts the zeros in. A family with no zeros of its
    own, such as `BetaResponse`, makes it the same as `Hurdle`.

    Parameters
    ----------
    family : Likelihood or str
        One of counts, amounts or shares.
    zero : prior, float, str, array of shape (row,), or Model, optional
        The probability of an extra zero. A `Model` is one of its logit. The default is Uniform(0, 1).

    Examples
    --------
    >>> import gpost
    >>> gpost.ZeroInflated(gpost.Poisson(exposure="hours"), zero=gpost.Model(gpost.Linear("depth"))).modelled
    ('zero',)
    """


class Hurdle(ExtraZeros):
    """0, or else a family's response given that it is above 0. In a formula, ``hurdle(gamma, zero=gp(x))``.

    The terms are those of the family, and the predicted mean counts the zeros in.

    Parameters
    ----------
    family : Likelihood or str
        One of counts, amounts or shares.
    zero : prior, float, str, array of shape (row,), or Model, optional
        The probability of a zero. A `Model` is one of its logit. The default is Uniform(0, 1).

    Examples
    --------
    >>> import gpost
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "rain": [0, 0.7, 0, 3.1, 8.0, 6.5]}
    >>> list(gpost.fit("rain ~ x", data, likelihood=gpost.Hurdle("gamma"), seed=1, cores=1).summary().index)
    ['shape', 'zero', 'x', 'intercept']
    """

    @cached_property
    def _rest(self) -> Likelihood:
        return WithoutZero(self.family) if self.family.support.has_zero else self.family
