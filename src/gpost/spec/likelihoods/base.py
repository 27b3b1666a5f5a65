"""The interface of a likelihood."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from numpy.random import Generator

from gpost.errors import GpostError
from gpost.spec.base import Array, drop_stale_overrides
from gpost.spec.likelihoods.arguments import Own, Value, names_in
from gpost.spec.likelihoods.labels import ReadsResponses
from gpost.spec.likelihoods.links import IDENTITY, LOGIT_SPREAD, Link, Moments, bounded_amplitude, probability_amplitude
from gpost.spec.likelihoods.locating import grows_exponentially, likeliest_latents, locating_rows
from gpost.spec.likelihoods.records import MAIN, Label, Latent, Scale, Unit
from gpost.spec.priors import HalfStudentT, Prior, quantile_spread

STEP = 1e-5  # relative step of the finite differences that stand in for derivatives not written out
LEAST_SIZE = 1e-3  # of f, to which that step is relative
THINNEST_TAIL = 1e-290  # a probability below this is about to underflow


class Likelihood(ReadsResponses, ABC):
    """How a response depends on latent functions. A subclass needs only `log_density(self, y, f, ...)`.

    **Arguments.** Each further argument of `log_density` is a field of the same name. It holds a prior, a number,
    values known per row (a column's name or an array), or, if it is in `parameter_links`, a `Model`. Methods get the
    arguments by keyword, and must broadcast. One that is in `vector_parameters` comes as (..., entry, 1).

    **Latent functions.** `latent_functions` names them, and `latent_scales` says where each should lie. y is (row,).
    f is (..., row), or (..., function, row) if `stacked`, with every copy of every function in order.

    **The response** is a number that must pass `violations`. If `labelled`, it is a position in `choose_labels`.

    **Densities.** Given f, rows are independent. `log_density` is normalised, `score` and `slope` are its
    derivatives, and `moments`, `cdf` and `sample` describe the same distribution. The derivatives default to finite
    differences. The other three are needed only to predict a new response.

    **Bounds.** A censored row's likelihood is `log_tail`, which follows from `cdf` and `upper_tail`. The arguments in
    `observed_arguments` come only with responses, and so `moments`, `cdf` and `sample` must do without them.

    **Predictions.** `kind="latent"` reports the first latent function, `kind="mean"` reports `mean`, and
    the name of any scalar argument, such as `kind="noise"`, reports that.

    Examples
    --------
    >>> import numpy as np
    >>> import gpost
    >>> class Waiting(gpost.Likelihood):
    ...     def log_density(self, y, f):
    ...         return -f - y * np.exp(-f)
    ...     def mean(self, f):
    ...         return np.exp(f)
    >>> model = gpost.Model(gpost.Linear(), likelihood=Waiting())
    >>> model.fit([0, 1, 2, 3, 4, 5], [0.5, 1.2, 0.9, 3.0, 2.2, 6.1], seed=1).predict([2.5]).mean.shape
    (1,)
    """

    def __init_subclass__(cls, init: bool = True) -> None:
        super().__init_subclass__(init)
        derived = ["score", "slope", "moments", "averaged_moments", "cdf", "sample", "log_concave"]
        derived += ["upper_tail", "log_tail", "tail_score", "normal"]
        drop_stale_overrides(cls, Likelihood, "log_density", derived)
        drop_stale_overrides(cls, Likelihood, "mean", ["mean_moments"])

    def __new__(cls, *args: object, **options: object) -> Self:
        if inspect.isabstract(cls):
            raise GpostError(f"{cls.__name__} must define log_density(self, y, f).")
        return super().__new__(cls, *args, **options)

    # What it is.

    @property
    def arguments(self) -> tuple[str, ...]:
        return names_in(type(self).log_density)[3:]  # after self, y and f

    @property
    def stacked(self) -> bool:
        """Whether f has an axis over latent functions."""
        return False

    @property
    def log_concave(self) -> bool:
        """Whether the log density is concave in f, which lets the sampler fit closer sites."""
        return False

    @property
    def conjugate(self) -> bool:
        """Whether y ~ Normal(f, noise) with the noise not modelled, so that f integrates out exactly."""
        return False

    @property
    def additive(self) -> bool:
        """Whether a response is f plus a noise."""
        return False

    @property
    def normal(self) -> bool:
        """Whether a new response given f is normal."""
        return False

    @property
    def cdf_terms(self) -> int:
        """About how many special functions one value of `cdf` takes."""
        return 1

    @property
    def computed(self) -> "Likelihood":
        """The likelihood that a fit computes with, in which each `Model` of a parameter is a latent function."""
        from gpost.spec.likelihoods.modelled import Modelled  # which is itself a Likelihood

        return Modelled(self) if self.modelled else self

    def latent_functions(self, classes: int) -> tuple[Latent, ...]:
        """The latent functions, with the one that follows the model's own terms first.

        Parameters
        ----------
        classes : int
            The number of labels, or 0 for a response of numbers.

        Returns
        -------
        tuple of Latent
        """
        return (Latent(MAIN),)

    def describe(self, labels: Sequence[Label]) -> str:
        """Its line in a fit's print-out.

        Parameters
        ----------
        labels : sequence
            Those of the response, if any.

        Returns
        -------
        str
        """
        return f"{self!r} over {', '.join(map(repr, labels))}" if labels else repr(self)

    # The distribution of a response, given f.

    @abstractmethod
    def log_density(self, y: Array, f: Array, *args: Own, **arguments: Own) -> Array:
        """The log density, or log probability, of each row's response.

        Parameters
        ----------
        y, f, *args, **arguments : ndarray

        Returns
        -------
        ndarray of shape (..., row)
        """

    def score(self, y: Array, f: Array, *args: Own, **arguments: Own) -> Array:
        """The derivative of the log density in f.

        Parameters
        ----------
        y, f, *args, **arguments : ndarray

        Returns
        -------
        ndarray in the shape of `f`
        """
        step = STEP * (LEAST_SIZE + np.abs(f).mean(-1, keepdims=True))

        def change(shift: Array) -> Array:
            return self.log_density(y, f + shift, **arguments) - self.log_density(y, f - shift, **arguments)

        if not self.stacked:
            return change(step) / (2 * step)
        return np.stack([change(step * unit[:, None]) for unit in np.eye(f.shape[-2])], axis=-2) / (2 * step)

    def slope(self, name: str, y: Array, f: Array, *args: Own, **arguments: Own) -> Array:
        """The derivative of the log density in one argument.

        Parameters
        ----------
        name : str
        y, f, *args, **arguments : ndarray

        Returns
        -------
        ndarray of shape (..., row), or (entry, ..., row) for a vector
        """
        value = arguments[name]

        def change(shift: Value) -> Array:
            above = self.log_density(y, f, **arguments | {name: value + shift})
            return above - self.log_density(y, f, **arguments | {name: value - shift})

        if name in self.vector_parameters:
            step = STEP * (np.abs(value).max() or 1)
            return np.array([change(step * unit[:, None]) for unit in np.eye(value.shape[-2])]) / (2 * step)
        step = STEP * (abs(value) + (value == 0))
        return change(step) / (2 * step)

    def moments(self, f: Array, *args: Own, **arguments: Own) -> tuple[Value, Value]:
        """The mean and variance of a response.

        Parameters
        ----------
        f, *args, **arguments : ndarray

        Returns
        -------
        mean, variance : ndarray
        """
        raise self._lacks("moments")

    def averaged_moments(self, mean: Array, variance: Array, *args: Own, **arguments: Own) -> Moments | None:
        """The mean and variance of a response when f is normal, where they have a closed form.

        Parameters
        ----------
        mean, variance, *args, **arguments : ndarray

        Returns
        -------
        pair of ndarray, or None to have `moments` integrated
        """
        return None

    def cdf(self, y: Array, f: Array, *args: Own, **arguments: Own) -> Array:
        """The probability of a response of at most y.

        Parameters
        ----------
        y, f, *args, **arguments : ndarray

        Returns
        -------
        ndarray of shape (..., row)
        """
        raise self._lacks("cdf")

    def upper_tail(self, y: Array, f: Array, *args: Own, **arguments: Own) -> Array:
        """The probability of a response above y. Written out, it keeps the digits that 1 − `cdf` loses.

        Parameters
        ----------
        y, f, *args, **arguments : ndarray

        Returns
        -------
        ndarray of shape (..., row)
        """
        return 1 - self.cdf(y, f, **arguments)

    def log_tail(self, side: int, y: Array, f: Array, *args: Own, **arguments: Own) -> Array:
        """The log probability of a response of at most y, or of at least y.

        Parameters
        ----------
        side : {-1, 1}
            Which of the two.
        y, f, *args, **arguments : ndarray

        Returns
        -------
        ndarray of shape (..., row)
        """
        tail = self.cdf(y, f, **arguments) if side < 0 else self.upper_tail(y - self.discrete, f, **arguments)
        is_lost = tail < THINNEST_TAIL
        if not is_lost.any():
            return np.log(tail)
        # So far out, the density at the bound is within a few nats of the tail, and still says which way is up.
        return np.where(is_lost, self.log_density(y, f, **arguments), np.log(np.maximum(tail, THINNEST_TAIL)))

    def tail_score(self, side: int, y: Array, f: Array, *args: Own, **arguments: Own) -> Array:
        """The derivative of `log_tail` in f.

        Parameters
        ----------
        side : {-1, 1}
        y, f, *args, **arguments : ndarray

        Returns
        -------
        ndarray of shape (..., row)
        """
        step = STEP * (LEAST_SIZE + np.abs(f).mean(-1, keepdims=True))
        above = self.log_tail(side, y, f + step, **arguments)
        return (above - self.log_tail(side, y, f - step, **arguments)) / (2 * step)

    def sample(self, rng: Generator, f: Array, *args: Own, **arguments: Own) -> Array:
        """A response for each f.

        Parameters
        ----------
        rng : numpy.random.Generator
        f, *args, **arguments : ndarray

        Returns
        -------
        ndarray of shape (..., row)
        """
        raise self._lacks("sample")

    def _lacks(self, method: str) -> GpostError:
        name = type(self).__name__
        return GpostError(f"Predicting a response needs {name}.{method}. Define it, or ask for the mean.")

    # What `kind="mean"` predicts.

    def mean(self, f: Array, *args: Own, **arguments: Own) -> Array:
        """A probability, a rate per unit or an expected value. It is given only the arguments that it names.

        Parameters
        ----------
        f, *args, **arguments : ndarray
            If it depends on one latent function and nothing else, it must rise with that.

        Returns
        -------
        ndarray of shape (..., row), or (..., class, row) if `per_class`
        """
        return f

    def mean_moments(self, mean: Array, variance: Array) -> Moments | None:
        """The mean and variance of `mean(f)` when f is normal, where they have a closed form.

        Parameters
        ----------
        mean, variance : ndarray

        Returns
        -------
        pair of ndarray, or None to have `mean` integrated
        """
        return None

    @property
    def mean_arguments(self) -> tuple[str, ...]:
        """The arguments on which the mean depends."""
        return tuple(name for name in self.arguments if name in names_in(type(self).mean))

    @property
    def mean_link(self) -> Link | None:
        """The mean as an increasing function of the first latent function alone, or None if it is not one."""
        if type(self).mean is Likelihood.mean:
            return IDENTITY
        if self.stacked or self.per_class or self.mean_arguments:
            return None
        return Link(self.mean, self.mean_moments)

    @property
    def mean_is_latent(self) -> bool:
        """Whether the mean is the first latent function itself."""
        return self.mean_link is IDENTITY

    @property
    def mean_unit(self) -> Unit | None:
        """What the mean is per, if anything."""
        return None

    # Default priors.

    def check_posterior(self, y: Array) -> None:
        """Raise if these responses would leave the default priors with no posterior.

        Parameters
        ----------
        y : ndarray
        """

    def latent_scales(self, y: Array, arguments: Mapping[str, Value | None]) -> tuple[Scale, ...]:
        """Where each of `latent_functions` is expected to lie.

        Parameters
        ----------
        y : ndarray
        arguments : dict
            With None for those that are sampled.

        Returns
        -------
        tuple of Scale
        """
        centre, spread = self.typical(y, **arguments)
        return (Scale(centre, spread, self.default_amplitude),)

    def typical(self, y: Array, *args: Own, **arguments: Own) -> tuple[float, float]:
        """A centre and a spread of the first latent function. By default, those of each row's likeliest f.

        Parameters
        ----------
        y, *args, **arguments : ndarray
            Sampled arguments are None.

        Returns
        -------
        centre, spread : float
        """
        if self.labelled:
            return 0.0, LOGIT_SPREAD
        some = locating_rows(len(y))
        values = {name: self._plausible(name, value, some) for name, value in arguments.items()}
        with np.errstate(all="ignore"):
            latents = likeliest_latents(lambda f: self.log_density(y[some], f, **values), y[some])
        if not len(latents):
            return 0.0, LOGIT_SPREAD
        centre = float(latents.mean())
        spread = float(latents.std())
        if self.discrete:
            return centre, max(spread, 1.0)  # a few distinct counts understate how far f ranges
        return centre, spread or abs(centre) or 1.0

    def _plausible(self, name: str, value: Value | None, rows: slice) -> Value:
        """An argument's values on some rows."""
        if value is None:
            return self._median(name)
        return value[rows] if isinstance(value, np.ndarray) else value

    def _median(self, name: str) -> Value:
        """Of a parameter's prior, or of its default one."""
        stated = self.stated_arguments[name]
        prior = self.default(name, 1.0) if stated is None or name in self.modelled else stated
        median = np.asarray(quantile_spread(prior)[0] if isinstance(prior, Prior) else prior)
        return median.reshape(-1, 1) if name in self.vector_parameters else float(median)

    def default_amplitude(self, spread: float, multiplier: float = 1.0) -> Prior:
        """The prior of an amplitude that was left out of a term of the first latent function.

        Parameters
        ----------
        spread, multiplier : float
            The typical spread of f, and the size of the term's `by`.

        Returns
        -------
        prior
        """
        if self.labelled:
            return probability_amplitude(spread, multiplier)
        values = {name: 1.0 if name in self.known else self._median(name) for name in self.mean_arguments}
        if not self.stacked and grows_exponentially(lambda f: self.mean(f, **values)):
            return bounded_amplitude(spread, multiplier)
        return HalfStudentT(3, spread / multiplier)
