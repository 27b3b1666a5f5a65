"""A whole model: terms, an intercept and a likelihood."""

from typing import Any, Self

from gpost.errors import GpostError
from gpost.spec.base import Spec, show
from gpost.spec.catalogue import as_likelihood
from gpost.spec.kernels import Kernel
from gpost.spec.likelihoods import Gaussian, Likelihood, VaryingGaussian
from gpost.spec.priors import Parameter, parameter
from gpost.spec.terms import GP, Term


class ModelSpec(Spec, init=False):
    """The description behind `gpost.Model`."""

    terms: tuple[Term, ...]
    intercept: Parameter
    likelihood: Likelihood

    def __init__(self, *terms: Term, intercept: Parameter = None, likelihood: Likelihood | str = "gaussian") -> None:
        for term in terms:
            if not isinstance(term, Term):
                remedy = "Wrap it in GP(...)." if isinstance(term, Kernel) else "Other options go by keyword."
                raise GpostError(f"Model takes GP, Linear, Group and Nugget terms, not {term!r}. {remedy}")
        self._set("terms", terms or (GP(),))
        self._set("intercept", parameter(intercept, "intercept", positive=False))
        self._set("likelihood", as_likelihood(likelihood))
        if self.noise_model and self.noise_model.likelihood != Gaussian():
            raise GpostError("A model of the noise has no likelihood of its own. Leave it out.")

    def replace(self, **changes: Any) -> Self:
        options = vars(self) | changes
        return type(self)(*options.pop("terms"), **options)

    def __repr__(self) -> str:
        intercept = [] if self.intercept is None else [f"intercept={show(self.intercept)}"]
        return f"Model({', '.join([*map(repr, self.terms), *intercept, f'likelihood={self.likelihood!r}'])})"

    @property
    def noise_model(self) -> "ModelSpec | None":
        """The model of the log noise, if there is one."""
        noise = self.likelihood.noise if isinstance(self.likelihood, Gaussian) else None
        return noise if isinstance(noise, ModelSpec) else None

    @property
    def all_terms(self) -> tuple[Term, ...]:
        """The terms of the mean, then those of the noise."""
        return self.terms + (self.noise_model.terms if self.noise_model else ())

    @property
    def effective_likelihood(self) -> Likelihood:
        return VaryingGaussian() if self.noise_model else self.likelihood

    @property
    def conjugate(self) -> bool:
        """Whether f can be integrated out exactly."""
        return type(self.effective_likelihood) is Gaussian

    def with_terms(self, terms: list[Term]) -> Self:
        """A copy with `all_terms` replaced."""
        model, own = self.replace(terms=terms[: len(self.terms)]), len(self.terms)
        if self.noise_model:
            return model.replace(likelihood=Gaussian(self.noise_model.replace(terms=terms[own:])))
        return model
