"""Rows that stand for several like observations each."""

from collections.abc import Mapping, Sequence

import numpy as np

from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign, is_sequence, show
from gpost.spec.likelihoods.arguments import Own, Value
from gpost.spec.likelihoods.base import Likelihood
from gpost.spec.likelihoods.records import Label, Rule, Scale
from gpost.spec.likelihoods.support import not_counts
from gpost.spec.likelihoods.wrapper import Wrapper, at_rows

MOST_REPEATED = 30_000  # rows, written out to scale the default priors by
WHOLE_WEIGHTS = (
    "weights count how often a row occurred, so they must be whole numbers from 0 up (for rows that differ in "
    "precision use gaussian(precision=column), and for time or area at risk, poisson(exposure=column))"
)


def repeated(weights: Array, most: int = MOST_REPEATED) -> Array:
    """The position of each row, as often as it counts; or, if that is more than `most`, in proportion."""
    ends = np.cumsum(weights)
    size = int(min(ends[-1], most))
    return np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1] / size)


class Weighted(Wrapper):
    """Each row counts `weights` times. It is what `fit(..., weights=)` makes of a likelihood.

    `log_density` is that of all a row's copies, or of one if it is given no weights.
    """

    weights: Foreign = None

    is_weighted = True

    def __post_init__(self) -> None:
        if not (isinstance(self.weights, str) or is_sequence(self.weights)):
            raise GpostError(f"weights takes a column's name, or a count for each row, not {self.weights!r}.")
        super().__post_init__()

    @property
    def conjugate(self) -> bool:
        return self.family.conjugate

    @property
    def computed(self) -> Likelihood:
        return self.replace(family=self.family.computed) if self.modelled else self

    @property
    def title(self) -> str:
        return self.family.title

    @property
    def observed_arguments(self) -> tuple[str, ...]:
        return *self.family.observed_arguments, "weights"

    def frequencies(self, known: Mapping[str, Value]) -> Value:
        return known.get("weights", 1.0)

    def once(self, known: Mapping[str, Own]) -> dict[str, Own]:
        return self._inner(known)

    def describe(self, labels: Sequence[Label]) -> str:
        return f"{self.family.describe(labels)}; weights {show(self.weights)}"

    def log_density(self, y: Array, f: Array, weights: Value = 1.0, **arguments: Own) -> Array:
        return weights * self.family.log_density(y, f, **arguments)

    def score(self, y: Array, f: Array, weights: Value = 1.0, **arguments: Own) -> Array:
        return weights * self.family.score(y, f, **arguments)

    def slope(self, name: str, y: Array, f: Array, weights: Value = 1.0, **arguments: Own) -> Array:
        return weights * self.family.slope(name, y, f, **arguments)

    def violations(self, y: Array, weights: Value | None, **arguments: Own) -> list[Rule]:
        rules = self.family.violations(y, **arguments)
        return rules if weights is None else [Rule(not_counts(weights), WHOLE_WEIGHTS), *rules]

    def check_posterior(self, y: Array) -> None:
        self.family.check_posterior(y)

    def latent_scales(self, y: Array, arguments: Mapping[str, Value | None]) -> tuple[Scale, ...]:
        weights = arguments["weights"]
        rows = repeated(np.broadcast_to(1.0 if weights is None else weights, y.shape))
        return super().latent_scales(y[rows], at_rows(arguments, rows))
