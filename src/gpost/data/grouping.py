"""The weights and the groups of an average over new rows."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpost.data.clock import as_dates, in_zone
from gpost.data.columns import Raw
from gpost.data.encoding import complete_rows, per_row, to_numbers
from gpost.data.levels import distinct, in_order
from gpost.data.table import Table
from gpost.errors import GpostError, MissingValuesWarning
from gpost.spec.base import Array, Foreign

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Grouping:
    used: Array  # whether each row counts
    matrix: "csr_array"  # (group, row that counts)
    groups: "pd.Index | None"  # None for one average of all the rows

    @classmethod
    def of(cls, table: Table, complete: Array, weights: Foreign, by: Foreign, total: bool) -> "Grouping":
        """`complete` marks the rows that can be predicted. With `total`, the weights are not scaled to sum to 1."""
        from scipy.sparse import csr_array

        raw = per_row(1.0 if weights is None else weights, "weights", table)
        keys = _keys(table, by)
        kept = complete & complete_rows(table.size, [raw, *keys.values()])
        sizes = to_numbers(raw, "weights", kept)
        if (sizes < 0).any():
            row = np.flatnonzero(kept)[sizes.argmin()]
            raise GpostError(f"weights cannot be negative, but row {row} has {sizes.min():g}. See contrast.")
        if not sizes.any():
            raise GpostError("No complete row has a weight above zero, so there is nothing to average.")
        if not kept.all():
            text = f"{np.count_nonzero(~kept):,} of {table.size:,} rows were left out for missing values."
            warnings.warn(text, MissingValuesWarning, stacklevel=4)
        groups, group_of_row = _groups(keys, kept)
        sums = np.bincount(group_of_row, sizes)
        counts = sizes > 0
        shares = sizes[counts] / (1.0 if total else sums[group_of_row[counts]])
        matrix = csr_array((shares, (group_of_row[counts], np.arange(len(shares)))), shape=(len(sums), len(shares)))
        used = kept.copy()
        used[kept] = counts
        return cls(used, matrix, groups)

    def apply(self, draws: Array) -> Array:
        """(draw, row, ...) as (draw, group, ...)."""
        by_row = np.moveaxis(draws, 1, 0)
        sums = self.matrix @ by_row.reshape(len(by_row), -1)
        return np.moveaxis(sums.reshape(-1, *by_row.shape[1:]), 0, 1)

    @property
    def is_empty(self) -> Array:
        """Whether each group has no weight at all."""
        return np.diff(self.matrix.indptr) == 0


def _keys(table: Table, by: Foreign) -> dict[str, Raw]:
    if by is None:
        return {}
    is_list = isinstance(by, list | tuple) and len(by) > 0 and all(isinstance(each, str) for each in by)
    if is_list and (len(by) != table.size or set(by) <= set(table.readable)):
        return {name: table[name] for name in by}
    name = by if isinstance(by, str) else getattr(by, "name", None)
    return {name if isinstance(name, str) and name else "group": per_row(by, "by", table)}


def _groups(keys: dict[str, Raw], kept: Array) -> tuple["pd.Index | None", Array]:
    """The combinations of the keys that occur, in order, and that of each kept row."""
    if not keys:
        return None, np.zeros(np.count_nonzero(kept), int)
    import pandas as pd

    levels = []
    codes = []
    for name, raw in keys.items():
        if "date" in raw.kind:
            days, positions = np.unique(raw.values[kept], return_inverse=True)
            levels.append(in_zone(days, raw.zone) if raw.kind == "zoned date" else as_dates(days))
        else:
            seen, positions = distinct(raw, kept, name)
            ordered = in_order(set(seen), "", [raw.order] if raw.order else [])
            rank = {level: place for place, level in enumerate(ordered)}
            positions = np.array([rank[level] for level in seen])[positions]
            levels.append(pd.Index(list(ordered)))
        codes.append(positions)
    occurring, group_of_row = np.unique(codes, axis=1, return_inverse=True)
    index = pd.MultiIndex(levels, occurring, names=list(keys))
    return index if len(keys) > 1 else index.get_level_values(0), group_of_row.ravel()
