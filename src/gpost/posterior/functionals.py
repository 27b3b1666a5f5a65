"""Draws of averages and contrasts, which are functions of a joint draw at many rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from gpost.covariance.query import Query
from gpost.data.levels import distinct
from gpost.data.rows import Rows
from gpost.data.table import Table
from gpost.data.transforms import Transform
from gpost.errors import GpostError
from gpost.posterior.batches import batches
from gpost.posterior.paths import as_numbers
from gpost.posterior.record import Posterior
from gpost.spec.base import Array

# The mean's Monte Carlo error is then 0.02 or 0.03 sds, where a fit that just passes its checks has 0.05.
DRAWS = 2000
DRAWS_ON_MANY_ROWS = 1000
MANY_ROWS = 2000


def _odds_ratio(first: Array, second: Array) -> Array:
    if any(np.any((each < 0) | (each > 1)) for each in (first, second)):
        raise GpostError("An odds ratio needs probabilities, and these are not. Use how='ratio' or 'difference'.")
    return first * (1 - second) / (second * (1 - first))


CONTRASTS: dict[str, Callable[[Array, Array], Array]] = {
    "difference": np.subtract,
    "ratio": np.divide,
    "odds_ratio": _odds_ratio,
}


def usual_draws(rows: int) -> int:
    return DRAWS if rows <= MANY_ROWS else DRAWS_ON_MANY_ROWS


@dataclass(frozen=True)
class Quantity:
    """One kind of prediction at some rows."""

    posterior: Posterior
    query: Query
    kind: str
    undone: Transform | None

    def draws_of(self, function: Callable[[Array], Array], size: int, rng: Generator) -> Array:
        """Of a `function` that takes joint draws (draw, row), or (draw, row, class)."""
        per_class = self.kind == "response" and self.posterior.assembly.likelihood.per_class
        results = []
        for values, f in batches(self.posterior, self.query, size, rng):
            draws = as_numbers(self.posterior, self.query, self.kind, f, values, rng, self.undone)
            if per_class:
                draws = draws[..., None] == np.arange(len(self.posterior.encoding.labels))
            results.append(function(draws.astype(float, copy=False)))
        return rng.permutation(np.concatenate(results))


def joined(posterior: Posterior, rows: Sequence[Rows], tables: Sequence[Table], complete: Sequence[Array]) -> Rows:
    """The complete rows of several tables end to end. A level that the fit never saw is the same one in all of them."""
    whole = sum(rows[1:], rows[0])
    for name, levels in posterior.encoding.levels.items():
        is_new = whole.codes[name] >= len(levels)
        if is_new.any() and all(table.source(name) in table.readable for table in tables):
            seen = [distinct(table[name], kept, name) for table, kept in zip(tables, complete, strict=True)]
            labels = np.concatenate([np.array(values, object)[positions] for values, positions in seen])
            order = {label: code for code, label in enumerate(dict.fromkeys(labels[is_new]), start=len(levels))}
            codes = whole.codes[name].copy()
            codes[is_new] = [order[label] for label in labels[is_new]]
            whole = replace(whole, codes=whole.codes | {name: codes})
    return whole
