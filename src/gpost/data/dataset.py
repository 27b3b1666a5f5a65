"""The training data of a model, in memory or read part by part."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from gpost.data.clock import follows_clock, is_fixed_offset
from gpost.data.encoding import Column, Encoding, per_row
from gpost.data.expressions import plain_name
from gpost.data.levels import in_order
from gpost.data.reader import Reader, reader_for
from gpost.data.rows import Rows
from gpost.data.scan import Fingerprint, Scan
from gpost.data.table import Table
from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign, is_sequence
from gpost.spec.likelihoods import Likelihood
from gpost.spec.likelihoods.records import Rule
from gpost.spec.model import ModelSpec
from gpost.spec.terms import GP, Nugget, Role, Term

SAMPLE_ROWS = 30_000  # rows held for default priors, pilot fits and pictures
MULTIPLYING_PAIRS = ({0, 1}, {-1, 1})  # as `by`, they switch a curve on or flip it
FEWEST_CODES = 3  # so many whole numbers that each repeat may be labels, whatever else the column holds


class Source(ABC):
    """Rows that are read a part at a time, because they may not fit in memory. Pass one to `fit` as X."""

    @abstractmethod
    def head(self) -> Foreign:
        """A small frame with the columns and types of every part."""

    @abstractmethod
    def sum[T](self, function: Callable[[Foreign, int], T]) -> T:
        """function(frame, index) of each part, added with `+` in the parts' order."""

    def select(self, names: Sequence[str]) -> "Source":
        """The same rows with at least the columns that `names` read. Override it where fewer are cheaper to read."""
        return self


class Stream(Protocol):
    """A pass over all the rows: the sum of `function` over their parts."""

    def __call__[T](self, function: Callable[[Rows], T]) -> T: ...


def known_arguments(likelihood: Likelihood, rows: Rows) -> dict[str, Array | float | None]:
    """The likelihood's arguments, with None for those that are sampled."""
    stated = likelihood.stated_arguments
    fixed = {name: value if isinstance(value, float | int) else None for name, value in stated.items()}
    return {**fixed, **rows.known}


def check_support(likelihood: Likelihood, rows: Rows, complete: Array) -> None:
    """Refuse the first row that the likelihood rules out. `complete` marks `rows` among the user's."""
    for each in likelihood.violations(rows.y, **known_arguments(likelihood, rows)):
        rule = Rule(*each)  # a user's own likelihood gives plain pairs
        if np.any(rule.broken):
            row = np.argmax(rule.broken)
            instead = f"a likelihood that suits it: {rule.instead}" if rule.instead else "another likelihood"
            outputs = {"response": rows.y, **rows.known}
            found = ", ".join(f"{name} {values[row]:g}" for name, values in outputs.items())
            raise GpostError(
                f"Row {np.flatnonzero(complete)[row]} has {found}, but under {likelihood.title} {rule.words}. "
                f"Correct the row, or choose {instead}."
            )


def _encode(reader: Reader, encoding: Encoding, table: Table) -> tuple[Rows, Array]:
    """The complete training rows, and which of the table's rows they are."""
    rows, complete = encoding.encode(table, *reader.outputs(table))
    if reader.y is not None:
        check_support(reader.likelihood, rows, complete)
    return rows, complete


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
    stream: Stream | None = None
    total_weight: float = 0.0  # of rows that are weighted

    def observations(self, likelihood: Likelihood) -> float:
        """The number of rows, with each counted as often as its weight says."""
        if not (likelihood.is_weighted and self.size):
            return self.size
        return self.total_weight if self.rows is None else float(np.sum(likelihood.frequencies(self.rows.known)))

    @property
    def has_all_rows(self) -> bool:
        """In memory, if only as the sample."""
        return self.rows is not None or len(self.sample) == self.size

    def sum[T](self, function: Callable[[Rows], T]) -> T:
        """`function` of all the rows, or the sum of it over their parts."""
        if self.stream and self.rows is None:
            return self.stream(function)
        return function(self.require_rows("This"))

    def require_rows(self, purpose: str) -> Rows:
        if self.rows is None:
            raise GpostError(
                f"{purpose} needs all {self.size:,} rows in memory, and they were read part by part or left out of "
                "the saved file, as only Gaussian models on a basis or inducing points allow. Fit a frame in memory "
                "(for Dask, call .compute())."
            )
        return self.rows


def _own_column(y: Foreign, table: Table) -> str | None:
    """The column of X that `y` is, as in fit(frame, frame["y"]), so that it is not taken for an input as well."""
    name = getattr(y, "name", None)
    if not (isinstance(name, str) and table.named and name in table.names and len(table.names) > 1):
        return None
    given = per_row(y, "y", table)
    column = table[name]
    if not np.array_equal(given.missing, column.missing):
        return None
    present = ~given.missing
    return name if np.array_equal(given.values[present], column.values[present]) else None


def name_columns(model: ModelSpec, table: Table, y: Foreign) -> ModelSpec:
    """The model with every `on` and `by` spelt out as names of the table's columns."""
    if not table.readable:
        raise GpostError("X has no columns. Pass at least one input.")
    y = _own_column(y, table) or y
    stated = (y, *model.likelihood.known.values())
    outputs = {table.source(table.resolve(each)) for each in stated if isinstance(each, str)}

    def spell_out(term: Term) -> Term:
        by = None if term.by is None else plain_name(table.resolve(term.by))
        others = [name for name in table.names if name not in outputs and name != by]
        if term.takes_other_columns and not others:
            raise GpostError("X has no input columns besides the response. Add at least one.")
        term = term.with_columns(table.resolve, others)
        if isinstance(y, str) and any(plain_name(use.column) == plain_name(y) for use in term.uses):
            raise GpostError(f"{y!r} is both the response and an input. Take it out of the inputs.")
        return term

    return model.with_terms([spell_out(term) for term in model.all_terms])


def _refuse_ambiguous_by(model: ModelSpec, encoding: Encoding, sample: Rows) -> None:
    """Whole numbers that repeat may be codes, each with a curve of its own, or amounts that multiply one curve."""
    splits = [use.column for term in model.all_terms for use in term.uses if use.role is Role.SPLIT]
    for by in splits:
        is_number = by in encoding.columns and encoding.columns[by].kind == "number"
        is_bare = encoding.source(by) == by  # numeric(x) and log(x) say what is meant
        if is_number and is_bare and _could_be_codes(sample.numbers[by]):
            raise GpostError(
                f"{by!r} holds whole numbers that repeat, so as `by` it could mean two things. Write "
                f"by=factor({by}) for a curve per value, or by=numeric({by}) to multiply one curve by it. "
                f"In Python, give that as text: by={f'factor({by})'!r}."
            )


def _could_be_codes(column: Array) -> bool:
    values, counts = np.unique(column, return_counts=True)
    if (values % 1 != 0).any():
        return False
    repeated = np.count_nonzero(counts > 1)
    if len(values) == repeated == 2:
        return set(values) not in MULTIPLYING_PAIRS
    return bool(repeated >= FEWEST_CODES)


def in_use(source: Source, model: ModelSpec, y: Foreign) -> Source:
    """The source with only the columns that the model reads, if it names them all."""
    if any(term.takes_other_columns for term in model.all_terms):
        return source
    inputs = [use.column for term in model.all_terms for use in term.uses]
    names = [y, *model.likelihood.known.values(), *inputs]
    columns = [name for name in names if isinstance(name, str)]
    return source.select(columns) if len(columns) == len(names) else source


@dataclass(frozen=True)
class _Parts:
    """Reads each part of a source again, and checks that it is as the first pass found it."""

    reader: Reader
    encoding: Encoding
    first_pass: tuple[Fingerprint, ...]

    def rows(self, frame: Foreign, index: int) -> Rows:
        table = Table(frame)
        if index >= len(self.first_pass) or not self.first_pass[index].matches(self.reader.fingerprint(table)):
            raise _changed(f"Part {index} of the data")
        return _encode(self.reader, self.encoding, table)[0]

    def apply[T](self, function: Callable[[Rows], T], frame: Foreign, index: int) -> T:
        return function(self.rows(frame, index))

    def pick(self, chosen: Array, frame: Foreign, index: int) -> Rows:
        """The part's share of the rows at the positions `chosen` in the whole."""
        rows = self.rows(frame, index)
        positions = chosen - sum(part.size for part in self.first_pass[:index])
        return rows[positions[(positions >= 0) & (positions < len(rows))]]


def _changed(what: str) -> GpostError:
    return GpostError(
        f"{what} changed between two passes, and a fit reads its rows several times. Give any random step a seed, "
        "stop what writes to the files, or hold the rows still (for Dask, call .persist())."
    )


def _scan_part(reader: Reader, frame: Foreign, index: int) -> Scan:
    try:
        table = Table(frame)
        return replace(reader.scan(table), parts=(reader.fingerprint(table),))
    except GpostError as error:
        raise GpostError(f"In part {index} of the data: {error}") from None


def _keeps_clock(model: ModelSpec, name: str) -> bool:
    """Whether the input has a cycle that follows the local clock."""
    kernels = [term.kernel for term in model.all_terms if isinstance(term, GP) and name in term.on]
    periods = [part.stated_lengths.get("period") for kernel in kernels for part in kernel.parts]
    return any(isinstance(period, float) and follows_clock(period) for period in periods)


def _encoding(model: ModelSpec, reader: Reader, table: Table, scan: Scan) -> Encoding:
    def column(name: str, kind: str) -> Column:
        extent = scan.extents[name]
        found = extent.column(kind, source=scan.extents.get(table.source(name), extent))
        return replace(found, offset_only=is_fixed_offset(found.zone) and _keeps_clock(model, name))

    used = {table.source(name) for name in (*reader.kinds, *reader.levelled)}
    own_name = reader.y if isinstance(reader.y, str) else getattr(reader.y, "name", None)
    return Encoding(
        layout=tuple(name for name in table.readable if name in used or not table.named),
        named=table.named,
        columns={name: column(name, kind) for name, kind in reader.kinds.items()},
        levels={name: in_order(seen.levels, name, seen.orders) for name, seen in scan.seen.items()},
        response=own_name if isinstance(own_name, str) and own_name else "y",
        labels=reader.labels(table),
    )


def prepare(model: ModelSpec, data: Foreign, y: Foreign) -> tuple[ModelSpec, Dataset]:
    """Check and encode the data. Returns the model with its columns spelt out, and the data set."""
    source = in_use(data, model, y) if isinstance(data, Source) else None
    table = Table(source.head() if source else data)
    outputs_are_columns = all(isinstance(each, str) for each in (y, *model.likelihood.known.values()))
    if source and not (model.conjugate and outputs_are_columns):
        raise GpostError(
            "This model needs its rows in memory. Only a Gaussian likelihood streams, with the response named as a "
            "column. Fit a frame in memory instead (for Dask, call .compute())."
        )
    if not source and table.names and table.size == 0:
        raise GpostError("X has no rows. Pass at least one.")
    if not (y is None or isinstance(y, str) or is_sequence(y)):
        raise GpostError(f"y must hold a value for each row, or be a column's name as text, not {y!r:.40}.")
    if model.likelihood.is_weighted and any(isinstance(term, Nugget) for term in model.all_terms):
        raise GpostError(
            "A nugget gives every observation an effect of its own, so weighted rows cannot stand for several. "
            "Repeat the rows, as with frame.loc[frame.index.repeat(frame.count_column)], or leave the nugget out."
        )
    model = name_columns(model, table, y)
    reader = reader_for(model, table, y)
    scan = source.sum(partial(_scan_part, reader)) if source else reader.scan(table)
    missing = {name: number for name, number in scan.missing.items() if number}
    if scan.size == 0 and model.likelihood.is_weighted and not missing:
        raise GpostError("Every weight is 0, so no row counts. Check the weights.")
    if scan.size == 0:
        raise GpostError(f"No row is complete. Missing values by column: {missing}. Leave out the empty columns.")
    encoding = _encoding(model, reader, table, scan)

    # The sample depends on the number of rows alone, so that splitting them into parts changes nothing.
    rng = np.random.default_rng(0)
    chosen = np.sort(rng.choice(scan.size, min(scan.size, SAMPLE_ROWS), replace=False))
    if source:
        parts = _Parts(reader, encoding, scan.parts)
        sample = source.sum(partial(parts.pick, chosen))
        if len(sample) < len(chosen):
            raise _changed("The number of parts of the data")

        def stream[T](function: Callable[[Rows], T]) -> T:
            return source.sum(partial(parts.apply, function))

        left_out = np.empty(0, np.intp)  # a stream's rows have no positions
        dataset = Dataset(encoding, scan.size, sample, None, scan.dropped, missing, left_out, stream)
    else:
        rows, complete = _encode(reader, encoding, table)
        sample = rows[chosen] if scan.size > SAMPLE_ROWS else rows
        dataset = Dataset(encoding, scan.size, sample, rows, scan.dropped, missing, np.flatnonzero(~complete))
    _refuse_ambiguous_by(model, encoding, sample)
    return model, replace(dataset, total_weight=scan.total_weight) if model.likelihood.is_weighted else dataset
