"""A likelihood that changes one thing about another."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numpy.random import Generator

from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign
from gpost.spec.likelihoods.arguments import Own, Value, names_in
from gpost.spec.likelihoods.derived import Derived
from gpost.spec.likelihoods.links import Moments, ParameterLink
from gpost.spec.likelihoods.records import Label, Latent, Rule, Scale, SeenLabels
from gpost.spec.priors import Parameter


def at_rows(arguments: Mapping[str, Own], rows: Array) -> dict[str, Own]:
    """Arguments at some of the rows. One that is the same for all has no axis of rows, or one of length 1."""
    return {name: each[..., rows] if np.shape(each)[-1:] > (1,) else each for name, each in arguments.items()}


class Wrapper(Derived):
    """Its arguments are those of `family`, and then its own: those that its `log_density` names.

    Whatever a subclass does not override is the family's, given the family's arguments alone.
    """

    def __post_init__(self) -> None:
        from gpost.spec.catalogue import as_likelihood  # which lists the wrappers

        self._set("family", as_likelihood(self.family))
        for name in self._own:
            if name in self.family.arguments:
                raise GpostError(f"{self.family!r} already has `{name}`, so {type(self).__name__} cannot wrap it.")
            self._set(name, self._checked(name, getattr(self, name)))

    @cached_property
    def _own(self) -> tuple[str, ...]:
        return names_in(type(self).log_density)[3:]

    def _inner(self, arguments: Mapping[str, Own]) -> dict[str, Own]:
        return {name: value for name, value in arguments.items() if name not in self._own}

    def _refusal(self, reason: str) -> GpostError:
        return GpostError(f"{type(self).__name__} cannot wrap {self.family!r}: {reason}")

    # The arguments.

    @property
    def arguments(self) -> tuple[str, ...]:
        return *self.family.arguments, *self._own

    @property
    def stated_arguments(self) -> dict[str, Foreign]:
        return self.family.stated_arguments | {name: getattr(self, name) for name in self._own}

    def with_arguments(self, changes: Mapping[str, object]) -> Self:
        own = {name: changes[name] for name in self._own if name in changes}
        return self.replace(family=self.family.with_arguments(self._inner(changes)), **own)

    @property
    def parameter_links(self) -> Mapping[str, ParameterLink]:
        return self.family.parameter_links

    @property
    def codes(self) -> Mapping[str, Mapping[str, float]]:
        return self.family.codes

    def default_at(self, name: str, scale: Scale) -> Parameter:
        return self.family.default_at(name, scale)

    # The response.

    @property
    def title(self) -> str:
        return f"{type(self).__name__}({self.family.title})"

    @property
    def labels_are_numbers(self) -> bool:
        return self.family.labels_are_numbers

    @property
    def orders_labels(self) -> bool:
        return self.family.orders_labels

    @property
    def simulated_classes(self) -> int:
        return self.family.simulated_classes

    def choose_labels(self, seen: SeenLabels) -> Sequence[Label]:
        return self.family.choose_labels(seen)

    def violations(self, y: Array, *args: Own, **arguments: Own) -> list[Rule]:
        return self.family.violations(y, **self._inner(arguments))

    # The distribution.

    @property
    def stacked(self) -> bool:
        return self.family.stacked

    @property
    def log_concave(self) -> bool:
        return self.family.log_concave

    def latent_functions(self, classes: int) -> tuple[Latent, ...]:
        return self.family.latent_functions(classes)

    def latent_scales(self, y: Array, arguments: Mapping[str, Value | None]) -> tuple[Scale, ...]:
        return self.family.latent_scales(y, self._inner(arguments))

    def moments(self, f: Array, *args: Own, **arguments: Own) -> tuple[Value, Value]:
        return self.family.moments(f, **self._inner(arguments))

    def averaged_moments(self, mean: Array, variance: Array, *args: Own, **arguments: Own) -> Moments | None:
        return self.family.averaged_moments(mean, variance, **self._inner(arguments))

    def cdf(self, y: Array, f: Array, *args: Own, **arguments: Own) -> Array:
        return self.family.cdf(y, f, **self._inner(arguments))

    def upper_tail(self, y: Array, f: Array, *args: Own, **arguments: Own) -> Array:
        return self.family.upper_tail(y, f, **self._inner(arguments))

    def sample(self, rng: Generator, f: Array, *args: Own, **arguments: Own) -> Array:
        return self.family.sample(rng, f, **self._inner(arguments))

    def mean(self, f: Array, *args: Own, **arguments: Own) -> Array:
        return self.family.mean(f, **{name: arguments[name] for name in self.family.mean_arguments})

    @property
    def mean_arguments(self) -> tuple[str, ...]:
        return self.family.mean_arguments
