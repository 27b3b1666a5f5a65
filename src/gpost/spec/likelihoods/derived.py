"""What a likelihood that is made from another keeps of it."""

from collections.abc import Mapping

from gpost.spec.likelihoods.arguments import Value
from gpost.spec.likelihoods.base import Likelihood
from gpost.spec.likelihoods.links import Link
from gpost.spec.likelihoods.records import Unit, Vector
from gpost.spec.likelihoods.support import Support


class Derived(Likelihood):
    """Its responses are of the same kind as those of `family`, unless a subclass says otherwise."""

    family: Likelihood

    @property
    def vector_parameters(self) -> Mapping[str, Vector]:
        return self.family.vector_parameters

    @property
    def observed_arguments(self) -> tuple[str, ...]:
        return self.family.observed_arguments

    @property
    def discrete(self) -> bool:
        return self.family.discrete

    @property
    def labelled(self) -> bool:
        return self.family.labelled

    @property
    def per_class(self) -> bool:
        return self.family.per_class

    @property
    def additive(self) -> bool:
        return self.family.additive

    @property
    def normal(self) -> bool:
        return self.family.normal

    @property
    def cdf_terms(self) -> int:
        return self.family.cdf_terms

    @property
    def support(self) -> Support:
        return self.family.support

    def censoring(self, known: Mapping[str, Value]) -> Value:
        return self.family.censoring(known)

    @property
    def mean_link(self) -> Link | None:
        return self.family.mean_link

    @property
    def mean_unit(self) -> Unit | None:
        return self.family.mean_unit
