"""Any likelihood with a `Model` in place of some of its parameters."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.random import Generator

from gpost.spec.base import Array, Foreign, show
from gpost.spec.likelihoods.arguments import Own, Value
from gpost.spec.likelihoods.derived import Derived
from gpost.spec.likelihoods.links import ParameterLink
from gpost.spec.likelihoods.records import Label, Latent, Rule, Scale
from gpost.spec.priors import Prior, quantile_spread


class Modelled(Derived):
    """`family` has one latent function of its own, f₀. Its kth modelled parameter is link(f_k).

    Users never write it: it is `family.computed`. The data are read, and the fit is saved, by `family` itself.
    """

    stacked = True

    def __post_init__(self) -> None:
        """The family has checked its arguments."""

    @cached_property
    def _links(self) -> dict[str, ParameterLink]:
        return {name: self.family.parameter_links[name] for name in self.family.modelled}

    def _given(self, f: Array, arguments: Mapping[str, Value]) -> dict[str, Value]:
        """All the arguments of the family."""
        links = enumerate(self._links.items(), start=1)
        return {**arguments, **{name: link.apply(f[..., place, :]) for place, (name, link) in links}}

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(name for name in self.family.arguments if name not in self._links)

    @property
    def stated_arguments(self) -> dict[str, Foreign]:
        return {name: self.family.stated_arguments[name] for name in self.arguments}

    @property
    def title(self) -> str:
        return self.family.title

    def latent_functions(self, classes: int) -> tuple[Latent, ...]:
        return *self.family.latent_functions(classes), *(Latent(name, link) for name, link in self._links.items())

    def describe(self, labels: Sequence[Label]) -> str:
        options = [f"{name}=a model of its {link.name}" for name, link in self._links.items()]
        options += [f"{name}={show(value)}" for name, value in self.stated_arguments.items()]
        return f"{self.title} with {', '.join(options)}" if "(" in self.title else f"{self.title}({', '.join(options)})"

    def log_density(self, y: Array, f: Array, **arguments: Own) -> Array:
        return self.family.log_density(y, f[..., 0, :], **self._given(f, arguments))

    def score(self, y: Array, f: Array, **arguments: Own) -> Array:
        given = self._given(f, arguments)
        scores = [self.family.score(y, f[..., 0, :], **given)]
        for place, (name, link) in enumerate(self._links.items(), start=1):
            scores.append(self.family.slope(name, y, f[..., 0, :], **given) * link.slope(f[..., place, :]))
        return np.stack(scores, axis=-2)

    def slope(self, name: str, y: Array, f: Array, **arguments: Own) -> Array:
        return self.family.slope(name, y, f[..., 0, :], **self._given(f, arguments))

    def moments(self, f: Array, **arguments: Own) -> tuple[Value, Value]:
        return self.family.moments(f[..., 0, :], **self._given(f, arguments))

    def cdf(self, y: Array, f: Array, **arguments: Own) -> Array:
        return self.family.cdf(y, f[..., 0, :], **self._given(f, arguments))

    def upper_tail(self, y: Array, f: Array, **arguments: Own) -> Array:
        return self.family.upper_tail(y, f[..., 0, :], **self._given(f, arguments))

    def sample(self, rng: Generator, f: Array, **arguments: Own) -> Array:
        return self.family.sample(rng, f[..., 0, :], **self._given(f, arguments))

    def violations(self, y: Array, **arguments: Own) -> list[Rule]:
        return self.family.violations(y, **arguments, **dict.fromkeys(self._links))

    def mean(self, f: Array, **arguments: Own) -> Array:
        given = self._given(f, arguments)
        return self.family.mean(f[..., 0, :], **{name: given[name] for name in self.family.mean_arguments})

    @property
    def mean_arguments(self) -> tuple[str, ...]:
        return tuple(name for name in self.family.mean_arguments if name not in self._links)

    def latent_scales(self, y: Array, arguments: Mapping[str, Value | None]) -> tuple[Scale, ...]:
        (main,) = self.family.latent_scales(y, {**arguments, **dict.fromkeys(self._links)})
        scales = [main]
        for name, link in self._links.items():
            centre = float(link.invert(self._typical_value(name, main)))
            scales.append(Scale(centre, link.spread, link.amplitude))
        return tuple(scales)

    def _typical_value(self, name: str, scale: Scale) -> float:
        """Of a modelled parameter: the median of the prior that it would have had as a constant."""
        default = self.family.default_at(name, scale)
        return quantile_spread(default)[0] if isinstance(default, Prior) else float(default or 1)
