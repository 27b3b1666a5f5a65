"""The covariates of an interaction: products of numbers and of the indicators of levels."""

from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from gpost.covariance.features import Covariate, Covariates
from gpost.covariance.multipliers import AtLevel, ByNumber, Multiplier
from gpost.data.encoding import Encoding
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.spec.base import Array
from gpost.spec.interactions import Interaction

MOST_COEFFICIENTS = 5000  # their Gram matrix then takes 200 MB, and seconds to factorise


@dataclass(frozen=True)
class Product(Multiplier):
    factors: tuple[Covariate, ...]

    def of(self, rows: Rows) -> Array:
        return np.prod(Covariates(self.factors).axes(rows)[0], axis=0)


def _choices(term: Interaction, name: str, encoding: Encoding) -> list[tuple[str | None, Covariate]]:
    """What one column may bring to a product, with the level if it is one."""
    is_relative = name in (term.relative or ())
    if column := encoding.columns.get(name):
        return [(None, Covariate(ByNumber(name), column.mean if is_relative else 0.0, column.sd or 1.0))]
    levels = list(enumerate(encoding.levels[name]))
    return [(str(level), Covariate(AtLevel(name, code))) for code, level in levels[is_relative:]]


def product_covariates(term: Interaction, encoding: Encoding) -> list[tuple[str, Covariate]]:
    """A label and a covariate for each coefficient. As in R, the first column's levels change fastest."""
    choices = [_choices(term, name, encoding) for name in term.on]
    if (count := prod(map(len, choices))) > MOST_COEFFICIENTS:
        raise GpostError(
            f"{term.name} has {count:,} coefficients, over the limit of {MOST_COEFFICIENTS:,}. For so many levels use "
            "group(level, slopes=x), or join the labels into one column and give that a group()."
        )
    centre = 0.0
    if term.centred and not term.relative and all(name in encoding.columns for name in term.on):
        centre = prod(encoding.columns[name].mean for name in term.on)
    covariates = []
    for backwards in product(*reversed(choices)):
        levels, factors = zip(*reversed(backwards), strict=True)
        label = ":".join(level for level in levels if level is not None) or str(term.name)
        covariates.append((label, Covariate(Product(term.on[0], factors), centre, prod(each.sd for each in factors))))
    return covariates[bool(term.has_baseline) :]
