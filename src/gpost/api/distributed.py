"""Dask dataframes as data: statistics are gathered where the partitions are, and predictions stay lazy."""

import operator
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial

from gpost.data.dataset import Source
from gpost.data.table import Table
from gpost.errors import GpostError
from gpost.spec.base import Foreign

HEAD_ROWS = 1000  # enough to show what kind of values each column holds


def is_dask(data: object) -> bool:
    """Whether `data` is a Dask dataframe or series. Imports nothing: whoever made one has imported Dask."""
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(data, module.DataFrame | module.Series)


class DaskSource(Source):
    """The partitions of a Dask dataframe, read by whichever scheduler is current."""

    def __init__(self, frame: Foreign) -> None:
        self.frame = frame.to_frame() if frame.ndim == 1 else frame

    @cached_property
    def _head(self) -> Foreign:
        # Dask's own description of the columns has no rows, and so cannot tell dates from text.
        for partition in self.frame.partitions:
            head = partition.map_partitions(_first_rows, meta=self.frame._meta).compute()
            if len(head):
                return head
        raise GpostError("X has no rows. Pass at least one.")

    def head(self) -> Foreign:
        return self._head

    def select(self, names: Sequence[str]) -> "DaskSource":
        # Dask moves the selection down to where the files are read.
        table = Table(self.frame._meta)
        used = {table.source(table.resolve(name)) for name in names}
        return DaskSource(self.frame[[column for column in self.frame.columns if str(column) in used]])

    def sum[T](self, function: Callable[[Foreign, int], T]) -> T:
        from dask import delayed

        gather = delayed(function, traverse=False)
        add = delayed(operator.add)
        sums = [gather(part, index) for index, part in enumerate(self.frame.to_delayed())]
        while len(sums) > 1:  # a fixed tree, so that the rounding does not depend on which worker finishes first
            pairs = [sums[start : start + 2] for start in range(0, len(sums), 2)]
            sums = [add(*pair) if len(pair) == 2 else pair[0] for pair in pairs]
        return sums[0].compute()


def as_source(data: Foreign) -> Foreign:
    """A Dask frame as a `Source`, and anything else as it is."""
    return DaskSource(data) if is_dask(data) else data


def predict_lazily(predict: Callable[[Foreign], Foreign], frame: Foreign, columns: set[str] | None) -> Foreign:
    """A Dask dataframe of `predict(partition)`, with the partitions and index of `frame`. It reads only `columns`."""
    if columns is not None and frame.ndim == 2:
        frame = frame[[name for name in frame.columns if str(name) in columns]]
    source = DaskSource(frame)
    first = source.head().iloc[:1]
    empty = predict(first).set_axis(first.index).iloc[:0]  # a wrong column or option fails now, not on a worker
    return source.frame.map_partitions(partial(_predict_part, predict, empty), meta=empty)


def _first_rows(part: Foreign) -> Foreign:
    return part.head(HEAD_ROWS)


def _predict_part(predict: Callable[[Foreign], Foreign], empty: Foreign, part: Foreign) -> Foreign:
    return predict(part).set_axis(part.index) if len(part) else empty
