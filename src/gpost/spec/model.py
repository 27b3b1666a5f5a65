"""A whole model: terms, an intercept and a likelihood."""

from collections.abc import Mapping
from itertools import islice
from typing import Any, Self

from gpost.errors import GpostError
from gpost.spec.base import Spec, show
from gpost.spec.catalogue import as_likelihood
from gpost.spec.kernels import Kernel
from gpost.spec.likelihoods import Likelihood
from gpost.spec.likelihoods.arguments import SumOfTerms
from gpost.spec.likelihoods.gaussian import Gaussian
from gpost.spec.likelihoods.records import MAIN
from gpost.spec.likelihoods.weighted import Weighted
from gpost.spec.priors import Parameter, parameter
from gpost.spec.terms import GP, Term


class ModelSpec(Spec, SumOfTerms, init=False):
    """The description behind `gpost.Model`."""

    terms: tuple[Term, ...]
    intercept: Parameter
    likelihood: Likelihood

    def __init__(self, *terms: Term, intercept: Parameter = None, likelihood: Likelihood | str = "gaussian") -> None:
        for term in terms:
            if not isinstance(term, Term):
                remedy = "Wrap it in GP(...)." if isinstance(term, Kernel) else "Other options go by keyword."
                raise GpostError(f"Model takes GP, Trend, Linear, Group and Nugget terms, not {term!r}. {remedy}")
        self._set("terms", terms or (GP(),))
        self._set("intercept", parameter(intercept, "intercept", positive=False))
        self._set("likelihood", as_likelihood(likelihood))
        for name, model in self._parameter_models.items():
            if model.likelihood != Gaussian():
                raise GpostError(f"A model of the {name} has no likelihood of its own. Leave it out.")

    def replace(self, **changes: Any) -> Self:
        options = vars(self) | changes
        return type(self)(*options.pop("terms"), **options)

    def __repr__(self) -> str:
        intercept = [] if self.intercept is None else [f"intercept={show(self.intercept)}"]
        return f"Model({', '.join([*map(repr, self.terms), *intercept, f'likelihood={self.likelihood!r}'])})"

    @property
    def _parameter_models(self) -> dict[str, "ModelSpec"]:
        stated = self.likelihood.stated_arguments
        return {name: stated[name] for name in self.likelihood.modelled}

    @property
    def functions(self) -> dict[str, "ModelSpec"]:
        """The model that each latent function follows, by its name: this one, then those of parameters."""
        return {MAIN: self} | self._parameter_models

    @property
    def all_terms(self) -> tuple[Term, ...]:
        """The terms of every latent function, in their order."""
        return tuple(term for model in self.functions.values() for term in model.terms)

    @property
    def conjugate(self) -> bool:
        """Whether f can be integrated out exactly."""
        return self.likelihood.conjugate

    def with_functions(self, functions: Mapping[str, "ModelSpec"]) -> Self:
        """A copy with other terms and intercepts for the latent functions.

        Parameters
        ----------
        functions : dict
            A model for each name in `functions`.

        Returns
        -------
        Model
        """
        main = functions[MAIN]
        others = {name: model for name, model in functions.items() if name != MAIN}
        likelihood = self.likelihood.with_arguments(others) if others else self.likelihood
        return self.replace(terms=main.terms, intercept=main.intercept, likelihood=likelihood)

    def with_terms(self, terms: list[Term]) -> Self:
        """A copy with other terms.

        Parameters
        ----------
        terms : list
            One in place of each of `all_terms`.

        Returns
        -------
        Model
        """
        remaining = iter(terms)
        functions = {
            name: model.replace(terms=tuple(islice(remaining, len(model.terms))))
            for name, model in self.functions.items()
        }
        return self.with_functions(functions)


def weighted[AnyModel: ModelSpec](model: AnyModel, weights: object) -> AnyModel:
    """The model with each row counted `weights` times, in place of any weights that it had. None changes nothing."""
    if weights is None:
        return model
    likelihood = model.likelihood
    if likelihood.is_weighted:
        return model.replace(likelihood=likelihood.with_arguments({"weights": weights}))
    return model.replace(likelihood=Weighted(likelihood, weights))
