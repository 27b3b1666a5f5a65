"""The training data of a model, in memory or read part by part."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gpost.data.columns import TIME_KINDS, Raw
from gpost.data.encoding import Column, Encoding, complete_rows, distinct, in_order, per_row, to_numbers
from gpost.data.rows import Rows
from gpost.data.table import Table
from gpost.errors import GpostError
from gpost.spec.base import Array, is_sequence
from gpost.spec.discrete import Bernoulli
from gpost.spec.likelihoods import Likelihood
from gpost.spec.model import ModelSpec
from gpost.spec.terms import GP, Group, Linear, Term

SAMPLE_ROWS = 30_000  # rows held for default priors, pilot fits and pictures
MOST_CLASSES = 50
T = TypeVar("T")


class Source(ABC):
    """Rows that are read a part at a time, because they may not fit in memory. Pass one to `fit` as X."""

    @abstractmethod
    def head(self) -> Any:
        """A small frame with the columns and types of every part."""

    @abstractmethod
    def sum(self, function: Callable[[Any, int], T]) -> T:
        """function(frame, index) of each part, added with `+` in the parts' order."""


@dataclass(frozen=True)
class Scan:
    """What one look at some rows finds. Scans add."""

    sizes: tuple[int, ...]
    missing: dict[str, int]
    dropped: int
    ranges: dict[str, tuple[float, float]]
    levels: dict[str, frozenset[Any]]

    def __add__(self, other: "Scan") -> "Scan":
        ranges = {
            n: (min(low, other.ranges[n][0]), max(high, other.ranges[n][1])) for n, (low, high) in self.ranges.items()
        }
        return Scan(
            self.sizes + other.sizes,
            {name: number + other.missing[name] for name, number in self.missing.items()},
            self.dropped + other.dropped,
            ranges,
            {name: levels | other.levels[name] for name, levels in self.levels.items()},
        )


@dataclass(frozen=True)
class Reader:
    """Reads the columns that a model uses from a table."""

    kinds: dict[str, str]
    levelled: tuple[str, ...]
    y: Any
    likelihood: Likelihood

    def _outputs(self, table: Table) -> tuple[dict[str, Raw], Raw | None]:
        known = {name: per_row(value, name, table) for name, value in self.likelihood.known.items()}
        return known, None if self.y is None else per_row(self.y, "y", table)

    def _used(self, table: Table) -> dict[str, Raw]:
        known, y = self._outputs(table)
        used = {name: table[name] for name in (*self.kinds, *self.levelled)}
        for name, raw in known.items():
            used[stated if isinstance(stated := self.likelihood.known[name], str) else f"the {name}"] = raw
        if y:
            used[self.y if isinstance(self.y, str) else "the response"] = y
        return used

    def scan(self, table: Table) -> Scan:
        used = self._used(table)
        keep = complete_rows(table.size, list(used.values()))
        ranges = {}
        for name, kind in self.kinds.items():
            values = to_numbers(table[name], name, keep, kind)
            ranges[name] = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
        missing, size = {name: int(raw.missing.sum()) for name, raw in used.items()}, int(keep.sum())
        levels = {name: frozenset(distinct(table[name], keep, name)[0]) for name in self.levelled}
        return Scan((size,), missing, table.size - size, ranges, levels)

    def labels(self, table: Table) -> tuple[Any, ...]:
        y = self._outputs(table)[1]
        if not self.likelihood.labelled:
            return ()
        if y is None:
            return tuple(range(getattr(self.likelihood, "classes", None) or 2))
        keep = complete_rows(table.size, list(self._used(table).values()))
        values, positions = distinct(y, keep, self.y if isinstance(self.y, str) else "y")
        if isinstance(self.likelihood, Bernoulli):
            if len(values) > 2:
                rarest = np.bincount(positions).argmin()
                row = np.flatnonzero(keep)[np.argmax(positions == rarest)]
                raise GpostError(
                    f"Bernoulli needs two labels, but the response has {len(values)}; row {row} has "
                    f"{values[rarest]!r}. Correct it, or use Categorical."
                )
            for pair in [(False, True)] if y.kind == "flag" else [(0, 1), (-1, 1)]:
                if set(values) <= set(pair):
                    return pair
        if not 2 <= len(values) <= MOST_CLASSES:
            raise GpostError(
                f"The response has {len(values)} distinct label(s), and a classifier needs 2 to {MOST_CLASSES}. "
                "For one class alone, code it as 0 or 1 and use Bernoulli; for numbers, use another likelihood."
            )
        if (classes := getattr(self.likelihood, "classes", None)) not in (None, len(values)):
            raise GpostError(f"classes is {classes}, but the response has {len(values)} labels. Leave `classes` out.")
        return in_order(values)

    def rows(self, encoding: Encoding, table: Table) -> tuple[Rows, Array]:
        rows, complete = encoding.encode(table, *self._outputs(table))
        if self.y is not None:
            check_support(self.likelihood, rows, complete)
        return rows, complete


def known_arguments(likelihood: Likelihood, rows: Rows) -> dict[str, Any]:
    """The likelihood's arguments, with None for those that are sampled."""
    stated = {name: getattr(likelihood, name) for name in likelihood.arguments}
    return {name: value if isinstance(value, float | int) else None for name, value in stated.items()} | rows.known


def check_support(likelihood: Likelihood, rows: Rows, complete: Array) -> None:
    for broken, rule in likelihood.violations(rows.y, **known_arguments(likelihood, rows)):
        for row in np.flatnonzero(broken)[:1]:
            found = ", ".join(f"{name} {values[row]:g}" for name, values in {"response": rows.y, **rows.known}.items())
            raise GpostError(
                f"Row {np.flatnonzero(complete)[row]} has {found}, but under {type(likelihood).__name__} {rule}. "
                "Correct the row, or choose another likelihood."
            )


@dataclass(frozen=True)
class Dataset:
    """`rows` is None if streamed, or saved without them. `sample` is all the rows, or SAMPLE_ROWS of them at random."""

    encoding: Encoding
    size: int
    sample: Rows
    rows: Rows | None
    dropped: int
    missing: dict[str, int]
    left_out: Array  # positions of the dropped rows, for data in memory
    stream: Callable[[Callable[[Rows], Any]], Any] | None = None

    def sum(self, function: Callable[[Rows], T]) -> T:
        """`function` of all the rows, or the sum of it over their parts."""
        return self.stream(function) if self.stream and self.rows is None else function(self.require_rows("This"))

    def require_rows(self, purpose: str) -> Rows:
        if self.rows is None:
            raise GpostError(
                f"{purpose} needs all {self.size:,} rows in memory, and they were read part by part or left out of "
                "the saved file, as only Gaussian models on a basis or inducing points allow. Fit a frame in memory "
                "(for Dask, call .compute())."
            )
        return self.rows


def _own_column(y: Any, table: Table) -> str | None:
    """The column of X that `y` is, as in fit(frame, frame["y"]), so that it is not taken for an input as well."""
    name = getattr(y, "name", None)
    if not (isinstance(name, str) and table.named and name in table.names and len(table.names) > 1):
        return None
    own, column = per_row(y, "y", table), table[name]
    same = np.array_equal(own.missing, column.missing)
    return name if same and np.array_equal(own.values[~own.missing], column.values[~own.missing]) else None


def name_columns(model: ModelSpec, table: Table, y: Any) -> ModelSpec:
    """The model with every `on` and `by` spelt out as names of the table's columns."""
    if not table.names:
        raise GpostError("X has no columns. Pass at least one input.")
    y = _own_column(y, table) or y
    outputs = {
        table.source(table.resolve(each)) for each in (y, *model.likelihood.known.values()) if isinstance(each, str)
    }

    def spell_out(term: Term) -> Term:
        if getattr(term, "by", None) is not None:
            term = term.replace(by=table.resolve(vars(term)["by"]))
        if isinstance(term, Group):
            term = term.replace(on=table.resolve(term.on))
        elif isinstance(term, GP | Linear):
            rest = [name for name in table.names if name not in outputs and name != getattr(term, "by", None)]
            if not (term.on or rest):
                raise GpostError("X has no input columns besides the response. Add at least one.")
            term = term.replace(on=[table.resolve(key) for key in term.on or rest])
        inputs = *np.atleast_1d(getattr(term, "on", ())), getattr(term, "by", None)
        if isinstance(y, str) and y in inputs:
            raise GpostError(f"{y!r} is both the response and an input. Take it out of the inputs.")
        return term

    return model.with_terms([spell_out(term) for term in model.all_terms])


def _reader(model: ModelSpec, table: Table, y: Any) -> Reader:
    numeric: list[str] = []
    levelled: list[str] = []
    splits = [term.by for term in model.all_terms if isinstance(term, GP) and term.by]
    splits = [name for name in splits if table[name].kind in ("text", "flag")]
    for term in model.all_terms:
        if (by := getattr(term, "by", None)) and table[by].kind in ("date", "zoned date"):
            raise GpostError(f"`by` takes labels or numbers, but {by!r} holds dates. Convert it to one of those.")
        if isinstance(term, GP):
            numeric += term.on
        if isinstance(term, Group):
            levelled.append(term.on)
            numeric += [term.by] if term.by else []
        for name in term.on if isinstance(term, Linear) else [term.by] if isinstance(term, GP) and term.by else []:
            (levelled if table[name].kind == "text" or name in splits else numeric).append(name)
    for name in (name for name in splits if name in numeric and table[name].kind == "flag"):
        raise GpostError(f"{name!r} gives a curve per level, and is also used as a number. Use a copy of it for that.")
    kinds = {name: table[name].kind if table[name].kind in TIME_KINDS else "number" for name in numeric}
    return Reader(kinds, tuple(dict.fromkeys(levelled)), y, model.likelihood)


def _on_part(function: Callable[[Rows], T], reader: Reader, encoding: Encoding, frame: Any, index: int) -> T:
    return function(reader.rows(encoding, Table(frame))[0])


def _scan_part(reader: Reader, frame: Any, index: int) -> Scan:
    try:
        return reader.scan(Table(frame))
    except GpostError as error:
        raise GpostError(f"In part {index} of the data: {error}") from None


def _sample_part(reader: Reader, encoding: Encoding, chosen: Array, starts: Array, frame: Any, index: int) -> Rows:
    inside = chosen[(chosen >= starts[index]) & (chosen < starts[index + 1])]
    return reader.rows(encoding, Table(frame))[0][inside - starts[index]]


def prepare(model: ModelSpec, data: Any, y: Any) -> tuple[ModelSpec, Dataset]:
    """Check and encode the data. Returns the model with its columns spelt out, and the data set."""
    source = data if isinstance(data, Source) else None
    table = Table(source.head() if source else data)
    if source and not (model.conjugate and all(isinstance(v, str) for v in (y, *model.likelihood.known.values()))):
        raise GpostError(
            "This model needs its rows in memory. Only a Gaussian likelihood streams, with the response named as a "
            "column. Fit a frame in memory instead (for Dask, call .compute())."
        )
    if not source and table.names and table.size == 0:
        raise GpostError("X has no rows. Pass at least one.")
    if not (y is None or isinstance(y, str) or is_sequence(y)):
        raise GpostError(f"y must hold a value for each row, or be a column's name as text, not {y!r:.40}.")
    model = name_columns(model, table, y)
    reader = _reader(model, table, y)
    scan = source.sum(partial(_scan_part, reader)) if source else reader.scan(table)
    size, missing = sum(scan.sizes), {name: number for name, number in scan.missing.items() if number}
    if size == 0:
        raise GpostError(f"No row is complete. Missing values by column: {missing}. Leave out the empty columns.")

    used = {table.source(name) for name in (*reader.kinds, *reader.levelled)}
    own_name = y if isinstance(y, str) else getattr(y, "name", None)
    encoding = Encoding(
        tuple(name for name in table.names if name in used or not table.named),
        table.named,
        {name: Column(kind, *scan.ranges[name], 0.0, 0.0) for name, kind in reader.kinds.items()},
        {name: in_order(levels) for name, levels in scan.levels.items()},
        own_name if isinstance(own_name, str) and own_name else "y",
        reader.labels(table),
    )
    # The sample depends on the number of rows alone, so that splitting them into parts changes nothing.
    chosen = np.sort(np.random.default_rng(0).choice(size, min(size, SAMPLE_ROWS), replace=False))
    if source:
        rows, left_out = None, np.empty(0, np.intp)
        sample = source.sum(partial(_sample_part, reader, encoding, chosen, np.cumsum((0, *scan.sizes))))
    else:
        rows, complete = reader.rows(encoding, table)
        sample, left_out = rows[chosen] if size > SAMPLE_ROWS else rows, np.flatnonzero(~complete)
    columns = {
        name: replace(each, mean=float(sample.numbers[name].mean()), sd=float(sample.numbers[name].std()))
        for name, each in encoding.columns.items()
    }
    encoding = replace(encoding, columns=columns)
    stream = (lambda function: source.sum(partial(_on_part, function, reader, encoding))) if source else None
    return model, Dataset(encoding, size, sample, rows, scan.dropped, missing, left_out, stream)
