"""The arguments of a likelihood: what each may hold, and how that is checked."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any, Self

import numpy as np

from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign, Spec, is_sequence, number
from gpost.spec.likelihoods.links import ParameterLink
from gpost.spec.likelihoods.records import Scale, Vector
from gpost.spec.priors import Parameter, Prior, parameter

type Own = Any
"""Each family names its own arguments. Only `*args` and `**arguments` of this type let an override do so."""

Value = Array | float
"""An argument as a method gets it: a number, or an array that broadcasts against one latent function."""


class SumOfTerms:
    """Marks a `Model`, which likelihoods may hold but, as it holds them, cannot import."""


class HasArguments(Spec):
    """The half of `Likelihood` that holds what the user stated. A wrapper forwards these members to what it wraps."""

    def __post_init__(self) -> None:
        for name, value in self.stated_arguments.items():
            self._set(name, self._checked(name, value))

    def _checked(self, name: str, value: Foreign) -> object:
        if name in self.vector_parameters:
            return _vector(value, name, self.vector_parameters[name])
        if isinstance(value, SumOfTerms):
            if name not in self.parameter_links:
                raise GpostError(f"{type(self).__name__}'s {name} cannot be a Model. Give a prior, number or column.")
            return value
        if is_sequence(value):
            return decoded(value, name, self.codes[name]) if name in self.codes else _per_row(value, name)
        return value if isinstance(value, str) else self._check_argument(name, value)

    def _check_argument(self, name: str, value: object) -> Parameter:
        """A prior, a number or None, checked. Override it to restrict one."""
        return parameter(value, name, positive=False)

    @property
    def arguments(self) -> tuple[str, ...]:
        """The names of the parameters, and of the values known per row."""
        return ()

    @property
    def vector_parameters(self) -> Mapping[str, Vector]:
        """The arguments that have several entries."""
        return {}

    @property
    def parameter_links(self) -> Mapping[str, ParameterLink]:
        """The arguments that may hold a `Model`, each with the scale of its terms."""
        return {}

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The arguments that are one number at each row, and so can be predicted there."""
        return tuple(name for name in self.arguments if name not in (*self.vector_parameters, *self.observed_arguments))

    @property
    def observed_arguments(self) -> tuple[str, ...]:
        """The arguments that say how a response was recorded. New rows do not need them."""
        return ()

    @property
    def codes(self) -> Mapping[str, Mapping[str, float]]:
        """For each argument whose column may hold words, the number that each word stands for."""
        return {}

    @property
    def stated_arguments(self) -> dict[str, Foreign]:
        """What each argument holds. One that was left out holds None."""
        return {name: getattr(self, name) for name in self.arguments}

    @property
    def known(self) -> dict[str, str | Array]:
        """The arguments given per row."""
        return {name: each for name, each in self.stated_arguments.items() if isinstance(each, str | np.ndarray)}

    @property
    def known_of_new_rows(self) -> dict[str, str | Array]:
        """Those of `known` that a new response needs."""
        return {name: each for name, each in self.known.items() if name not in self.observed_arguments}

    @property
    def modelled(self) -> tuple[str, ...]:
        """The names of the arguments that hold a `Model`."""
        return tuple(name for name, each in self.stated_arguments.items() if isinstance(each, SumOfTerms))

    def with_arguments(self, changes: Mapping[str, object]) -> Self:
        """A copy in which some arguments hold something else.

        Parameters
        ----------
        changes : dict
            By the names in `arguments`.

        Returns
        -------
        Likelihood
        """
        return self.replace(**changes)

    def default(self, name: str, spread: float) -> Parameter:
        """The prior of an argument that was left out.

        Parameters
        ----------
        name : str
        spread : float
            The typical spread of f.

        Returns
        -------
        prior or float
        """
        raise GpostError(f"{type(self).__name__} needs a prior, a number or a column for `{name}`.")

    def default_at(self, name: str, scale: Scale) -> Parameter:
        """`default`, for a prior that also depends on where f lies.

        Parameters
        ----------
        name : str
        scale : Scale
            That of the first latent function.

        Returns
        -------
        prior or float
        """
        return self.default(name, scale.spread)


def between(value: object, name: str, low: float, high: float) -> Parameter:
    """A parameter that must stay within two bounds, checked."""
    checked = parameter(value, name, positive=False)
    if isinstance(checked, Prior) and not low <= checked.support[0] < checked.support[1] <= high:
        raise GpostError(f"{name} lies between {low} and {high}, unlike {value!r}. Use a Uniform within those.")
    if isinstance(checked, float) and not low < checked < high:
        raise GpostError(f"{name} must lie between {low} and {high}, not {value!r}.")
    return checked


def decoded(values: Foreign, name: str, codes: Mapping[str, float]) -> Array:
    """Words, or the numbers that they stand for, as floats. What is missing is NaN."""
    import pandas as pd

    positions, distinct = pd.factorize(np.asarray(values, dtype=object))
    numbers = np.full(len(distinct) + 1, np.nan)  # the last is for position −1, which is missing
    for place, value in enumerate(distinct):
        word = str(value).strip().lower().replace("−", "-")
        try:
            numbers[place] = codes[word] if word in codes else float(word)
        except ValueError:
            choices = ", ".join(f"{each} or {code:g}" for each, code in codes.items())
            raise GpostError(
                f"Row {np.argmax(positions == place)} has {name} {value!r}. Recode it as one of: {choices}."
            ) from None
    return numbers[positions]


@cache
def names_in(method: object) -> tuple[str, ...]:
    """The parameters that a method names, `self` among them."""
    parameters = inspect.signature(method).parameters.values() if inspect.isfunction(method) else ()
    return tuple(each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD)


def _per_row(values: Foreign, name: str) -> Array:
    """A float copy, with NaN for each kind of missing value."""
    try:
        if hasattr(values, "isna"):  # pandas' NA has no float
            values = values.to_numpy(dtype=float, na_value=np.nan)
        return np.ma.array(values, dtype=float, copy=True).filled(np.nan)
    except TypeError, ValueError:
        raise GpostError(f"{name} must hold a number for each row. Convert it, or give a column's name.") from None


def _vector(value: Foreign, name: str, shape: Vector) -> Prior | tuple[float, ...] | None:
    if isinstance(value, Prior) and shape.ordered and value.support != (-np.inf, np.inf):
        raise GpostError(f"{name} needs a prior on the whole line, such as Normal or StudentT, not {value!r}.")
    if value is None or isinstance(value, Prior):
        return value
    if not is_sequence(value) or len(value) == 0:
        raise GpostError(f"{name} takes one prior for all its entries, or a list of numbers, not {value!r}.")
    numbers = tuple(number(each, f"Each entry of {name}") for each in value)
    if shape.ordered and np.any(np.diff(numbers) <= 0):
        raise GpostError(f"{name} must rise from each entry to the next, unlike {list(numbers)}. Sort them.")
    return numbers
