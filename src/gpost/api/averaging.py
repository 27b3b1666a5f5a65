"""`Fit.average` and `Fit.contrast`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gpost.api.arguments import Terms, generator
from gpost.api.distributed import is_dask
from gpost.api.estimate import Estimate
from gpost.covariance.query import Query
from gpost.covariance.resources import numerics, require_memory
from gpost.data.columns import Level
from gpost.data.expressions import plain_name
from gpost.data.grouping import Grouping
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.plots.responses import quantity_label
from gpost.posterior.functionals import CONTRASTS, Quantity, joined, usual_draws
from gpost.posterior.original import to_undo
from gpost.posterior.query import make_query
from gpost.posterior.record import Posterior
from gpost.spec.base import Array, Foreign, choice, count, flag, fraction

if TYPE_CHECKING:
    import pandas as pd

CONTRAST_NAMES = {"difference": "difference in", "ratio": "ratio of", "odds_ratio": "odds ratio of"}


class Averaging:
    """The part of `Fit` that combines the predictions of several rows."""

    posterior: Posterior

    def average(
        self,
        X: Foreign,
        weights: Foreign = None,
        by: Foreign = None,
        *,
        kind: str = "mean",
        level: float = 0.9,
        total: bool = False,
        original: bool = False,
        terms: Terms = None,
        exclude: Terms = None,
        derivative: str | int | None = None,
        draws: int | None = None,
        seed: int = 0,
        **known: Foreign,
    ) -> Estimate:
        """The posterior of a prediction's average over the rows of `X`, with their correlation accounted for.

        Parameters
        ----------
        X : frame, dict or array
            The rows, such as the cells of a map. Incomplete ones are left out, with a warning.
        weights : str or array of shape (row,), optional
            A column of `X`, such as each cell's population, or its values.
        by : str, list of str, or array of shape (row,), optional
            Columns of `X`, such as a district, for an average in each of their groups.
        kind : {"mean", "latent", "response", "noise"}
            As for `predict`.
        level : float
            The probability of the central interval.
        total : bool
            Whether to give the weighted sum in place of the average, such as a number of cases.
        original, terms, exclude, derivative : optional
            As for `predict`.
        draws : int, optional
            How many joint draws to make. By default 2,000, or 1,000 on more than 2,000 rows.
        seed : int
            The same seed gives the same draws.
        **known
            `trials`, `exposure` or `noise` for each new response, if not a column of `X`.

        Returns
        -------
        Estimate
            With `mean`, `sd`, `lower`, `upper`, `exceeds` and `draws`: one number, or one for each group.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> grid = {"x": [0, 2, 3, 5], "side": ["west", "west", "east", "east"]}
        >>> gpost.fit("y ~ x", data, seed=1).average(grid, by="side").to_frame()["mean"].round().to_dict()
        {'east': 4.0, 'west': 1.0}
        """
        posterior = self.posterior
        level = fraction(level, "level")
        with numerics():
            query, complete = make_query(posterior, _in_memory(X), kind, terms, derivative, known, exclude=exclude)
            grouping = Grouping.of(posterior.encoding.table(X), complete, weights, by, flag(total, "total"))
            used = query[np.flatnonzero(grouping.used[complete])]
            quantity = Quantity(posterior, used, kind, to_undo(posterior, original, kind, query.derivative))
            size = _size(draws, len(used.rows), len(grouping.is_empty))
            result = quantity.draws_of(grouping.apply, size, generator(seed))
        if not total:
            result[:, grouping.is_empty] = np.nan
        return _estimate(quantity, result, grouping.groups, level, "total" if total else "average")

    def contrast(
        self,
        X1: Foreign,
        X0: Foreign,
        how: str = "difference",
        *,
        average: bool = False,
        weights: Foreign = None,
        by: Foreign = None,
        kind: str = "mean",
        level: float = 0.9,
        original: bool = False,
        terms: Terms = None,
        exclude: Terms = None,
        derivative: str | int | None = None,
        draws: int | None = None,
        seed: int = 0,
        **known: Foreign,
    ) -> Estimate:
        """The posterior of the prediction at each row of `X1` against that at the same row of `X0`.

        Parameters
        ----------
        X1, X0 : frame, dict or array
            Such as treated and control. They have as many rows, or else one has a single row for all.
        how : {"difference", "ratio", "odds_ratio"}
            The first less the second, or over it, or the odds of one probability over those of the other.
        average : bool
            Whether to average each side over its rows first, which gives a marginal effect.
        weights, by : optional
            As for `average`, from the side with more rows, or else `X1`. Either implies `average`.
        kind, level, original, terms, exclude, derivative, draws, seed : optional
            As for `average`.
        **known
            `trials`, `exposure` or `noise` for each new response, if not a column of `X1` and `X0`.

        Returns
        -------
        Estimate
            With `mean`, `sd`, `lower`, `upper`, `exceeds` and `draws`, for each row or each average.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> gpost.fit("y ~ x", data, seed=1).contrast({"x": [2, 4]}, {"x": 1}).mean.round()
        array([1., 3.])
        """
        posterior = self.posterior
        level = fraction(level, "level")
        contrast = CONTRASTS[choice(how, "how", tuple(CONTRASTS))]
        tables = [posterior.encoding.table(_in_memory(X)) for X in (X1, X0)]
        longer = max(tables, key=lambda table: table.size)
        if min(table.size for table in tables) not in (1, longer.size):
            raise GpostError(
                f"X1 has {tables[0].size:,} rows and X0 has {tables[1].size:,}. Give as many, or just one."
            )
        with numerics():
            sides = [make_query(posterior, X, kind, terms, derivative, known, exclude=exclude) for X in (X1, X0)]
            queries, complete = zip(*sides, strict=True)
            used = complete[0] & complete[1]
            grouping = None
            if flag(average, "average") or weights is not None or by is not None:
                grouping = Grouping.of(longer, used, weights, by, total=False)
                used = grouping.used
            if not used.any():
                raise GpostError("No row is complete on both sides, so there is nothing to contrast.")
            rows = joined(posterior, [query.rows for query in queries], tables, complete)
            query, first, second = _paired(replace(queries[0], rows=rows), complete, used)
            quantity = Quantity(posterior, query, kind, to_undo(posterior, original, kind, query.derivative))
            pooled = grouping.apply if grouping else lambda values: values
            size = _size(draws, len(query.rows), len(grouping.is_empty if grouping else used))
            rng = generator(seed)
            result = quantity.draws_of(
                lambda each: contrast(pooled(each[:, first]), pooled(each[:, second])), size, rng
            )

        name = CONTRAST_NAMES[how] + " average" * bool(grouping)
        if grouping:
            result[:, grouping.is_empty] = np.nan
            estimate = _estimate(quantity, result, grouping.groups, level, name)
        else:
            estimate = _by_row(quantity, result, used, longer.index, level, name, query.rows[first], query.rows[second])
        return replace(estimate, _no_effect=float(how != "difference"))


def _in_memory(X: Foreign) -> Foreign:
    if is_dask(X):
        raise GpostError("Joint draws need all the rows in memory. Call .compute() on the frame first.")
    return X


def _size(draws: int | None, rows: int, entries: int) -> int:
    size = usual_draws(rows) if draws is None else count(draws, "draws")
    require_memory(5.0 * size * entries, f"{size:,} draws of {entries:,} results", "Ask for fewer of either.")
    return size


def _paired(both: Query, complete: Sequence[Array], used: Array) -> tuple[Query, Array, Array]:
    """The rows of `both` that the `used` pairs need, and where each pair's first and second lie among them."""
    first, second = (np.broadcast_to(each.cumsum() - 1, len(used))[used] for each in complete)
    needed, places = np.unique([first, second + complete[0].sum()], return_inverse=True)
    first, second = places.reshape(2, -1)
    return both[needed], first, second


def _estimate(quantity: Quantity, draws: Array, index: "pd.Index | None", level: float, name: str) -> Estimate:
    posterior = quantity.posterior
    labels: tuple[Level, ...] = posterior.encoding.labels if draws.ndim == 3 else ()
    subject = quantity_label(posterior, quantity.kind, original=bool(quantity.undone))
    if quantity.query.derivative:
        subject = f"slope of {subject} along {plain_name(quantity.query.derivative)}"
    scale = posterior.encoding.scale_name(quantity.undone)
    return Estimate(draws[:, 0] if index is None else draws, index, level, f"{name} {subject}", scale, labels)


def _by_row(
    quantity: Quantity, draws: Array, used: Array, index: Foreign, level: float, name: str, *sides: Rows
) -> Estimate:
    """With NaN at the rows that are not `used`."""
    import pandas as pd

    whole = np.full((len(draws), len(used), *draws.shape[2:]), np.nan)
    whole[:, used] = draws
    along = _along(quantity.posterior, sides) if used.all() else None
    if index is None:
        index = pd.RangeIndex(len(used)) if along is None else along
    return replace(_estimate(quantity, whole, index, level, name), _along=along)


def _along(posterior: Posterior, sides: Sequence[Rows]) -> "pd.Index | None":
    """The values of the one numeric input in which the rows of a side differ, if there is just one."""
    import pandas as pd

    for rows in sides:
        varying = [name for name, values in (rows.codes | rows.numbers).items() if np.ptp(values)]
        if len(varying) == 1 and varying[0] in rows.numbers:
            (name,) = varying
            return pd.Index(posterior.encoding.columns[name].decode(rows.numbers[name]), name=plain_name(name))
    return None
