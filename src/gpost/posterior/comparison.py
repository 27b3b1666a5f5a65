"""Fits ranked by the log density that they give to rows that they have not seen."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from gpost.data.folds import positions_in_data
from gpost.data.transforms import Transform
from gpost.errors import GpostError
from gpost.posterior.checks import Loo, standard_error
from gpost.posterior.original import transform_of
from gpost.posterior.record import Posterior
from gpost.posterior.scores import is_point_mass, log_jacobian
from gpost.spec.base import Array

if TYPE_CHECKING:
    import pandas as pd

ROUND_TRIP = 1e-12  # the relative error of a response that was transformed and taken back


@dataclass(frozen=True)
class HeldOut:
    """Log densities of held-out rows, with all that decides whether another fit's are comparable."""

    log_density: Array  # of all the copies of each row
    frequencies: Array
    transform: Transform  # of the response
    jacobian: Array  # the log of each row's
    has_jacobian: bool  # whether `log_density` includes it
    responses: Array  # on the original scale
    censoring: Array  # −1 or 1 where they are only bounds, and 2 on a point mass
    measure: tuple[object, ...]  # whether they have densities or probabilities, and of which labels
    positions: Array  # of the rows, in the user's data
    folds: Array  # of each row; empty where each was left out alone
    units: Array
    columns: dict[str, float] = field(default_factory=dict)  # further ones for the table

    @classmethod
    def of(
        cls, posterior: Posterior, held: Array, log_density: Array, has_jacobian: bool, folds: Array, units: Array
    ) -> "HeldOut":
        """`held` are positions among the rows that were fitted, and `log_density` is that of one copy of each."""
        rows = posterior.data.require_rows("A comparison")[held]
        transform = transform_of(posterior)
        observations = posterior.assembly.observations(rows)
        likelihood = observations.likelihood
        is_mass = is_point_mass(observations)
        return cls(
            observations.frequencies * log_density,
            observations.frequencies,
            transform,
            observations.frequencies * log_jacobian(transform, observations),
            has_jacobian,
            transform.undo(rows.y),
            np.where(is_mass, 2, likelihood.censoring(rows.known)),
            (posterior.encoding.labels, posterior.model.likelihood.discrete),
            positions_in_data(posterior.data)[held],
            folds,
            units,
        )

    @classmethod
    def of_loo(cls, posterior: Posterior, loo: Loo) -> "HeldOut":
        each = np.arange(len(loo.pointwise))
        copies = posterior.model.likelihood.frequencies(posterior.data.require_rows("loo").known)
        result = cls.of(posterior, each, loo.pointwise / copies, has_jacobian=False, folds=each[:0], units=each)
        result.columns.update(p_loo=loo.p_loo, unreliable=int((~loo.reliable).sum()))
        return result

    def standard_error(self, terms: Array) -> float:
        """Of the sum of a term for each row. The terms of one unit may share their errors."""
        gaps = terms - self.frequencies * terms.sum() / self.frequencies.sum()
        sums = np.bincount(np.unique(self.units, return_inverse=True)[1], gaps)
        if 1 < len(sums) < len(terms):
            return float(np.sqrt(sums @ sums * len(sums) / (len(sums) - 1)))
        return standard_error(terms, self.frequencies)

    @property
    def scale(self) -> tuple[object, ...]:
        return self.transform.functions, self.has_jacobian and bool(self.transform)

    def on_original_scale(self, name: str) -> Array:
        if not np.isfinite(self.jacobian).all():
            raise GpostError(
                f"{name!r} has no density on the original scale in row {self.positions[np.argmax(self.jacobian)]}, "
                "where its transform is infinitely steep, as sqrt is at 0. Compare it with fits of the same transform."
            )
        return self.log_density if self.has_jacobian else self.log_density + self.jacobian


def _check_alike(first_name: str, first: HeldOut, name: str, other: HeldOut) -> None:
    both = f"{first_name!r} and {name!r}"
    if bool(len(first.folds)) != bool(len(other.folds)):
        raise GpostError(f"{both} are a fit and a validation. Pass fits, or results with the same folds.")
    same_rows = np.array_equal(first.positions, other.positions)
    if len(first.folds) and not (same_rows and np.array_equal(first.folds, other.folds)):
        raise GpostError(f"{both} did not hold out the same rows. Use the same complete rows, folds and seed for both.")
    same_responses = same_rows and np.allclose(first.responses, other.responses, ROUND_TRIP, ROUND_TRIP**2)
    same_records = np.array_equal([first.frequencies, first.censoring], [other.frequencies, other.censoring])
    if not (same_responses and same_records and first.measure == other.measure):
        raise GpostError(
            f"{both} were not fitted to the same rows and responses, or one has a density where the other has "
            "probabilities. Fit both to the same complete rows, and write any transform in the formula, as log(y)."
        )


def rank(results: Mapping[str, HeldOut]) -> "pd.DataFrame":
    """A row for each result, best first, with its paired difference from the best."""
    import pandas as pd

    first_name, first = next(iter(results.items()))
    for name, each in results.items():
        _check_alike(first_name, first, name, each)
    one_scale = all(each.scale == first.scale for each in results.values())
    terms = {name: each.log_density if one_scale else each.on_original_scale(name) for name, each in results.items()}
    ordered = sorted(terms, key=lambda name: -terms[name].sum())
    table = {}
    for name in ordered:
        gaps = terms[name] - terms[ordered[0]]
        table[name] = {
            "elpd": terms[name].sum(),
            "se": first.standard_error(terms[name]),
            "difference": gaps.sum(),
            "difference_se": first.standard_error(gaps),
            **results[name].columns,
        }
    return pd.DataFrame.from_dict(table, orient="index")
