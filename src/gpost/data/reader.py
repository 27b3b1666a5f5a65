"""The columns that a model uses, read from a table and checked."""

from dataclasses import dataclass

import numpy as np

from gpost.data.columns import TIME_KINDS, Level, Raw
from gpost.data.encoding import complete_rows, per_row, to_numbers
from gpost.data.known import frequencies_in, read_argument
from gpost.data.levels import check_codes_are_whole, distinct, in_order
from gpost.data.scan import Extent, Fingerprint, Scan, Seen
from gpost.data.table import Table
from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign
from gpost.spec.likelihoods import Likelihood
from gpost.spec.likelihoods.records import SeenLabels
from gpost.spec.model import ModelSpec
from gpost.spec.terms import Role


@dataclass(frozen=True)
class Reader:
    """Reads the columns that a model uses from a table."""

    kinds: dict[str, str]  # of the inputs that are read as numbers or times
    levelled: tuple[str, ...]  # the inputs that are read as labels
    y: Foreign  # a column's name, the values themselves, or None
    likelihood: Likelihood

    def outputs(self, table: Table) -> tuple[dict[str, Raw], Raw | None]:
        """The likelihood's arguments that are known per row, and the response."""
        known = self._known(table)
        if self.y is None:
            return known, None
        y = per_row(self.y, "y", table)
        frequencies = self._frequencies(table)
        return known, y if frequencies is None else y._replace(missing=y.missing | (frequencies == 0))

    def _known(self, table: Table) -> dict[str, Raw]:
        stated = self.likelihood.known
        needed = [name for name in stated if self.y is not None or name not in self.likelihood.observed_arguments]
        return {name: read_argument(self.likelihood, name, stated[name], table) for name in needed}

    def _frequencies(self, table: Table) -> Array | None:
        """Of every row, or None if each counts once. A row that counts 0 times is left out, and nothing is missing."""
        if self.y is None or not self.likelihood.is_weighted:
            return None
        return frequencies_in(self.likelihood, self._known(table), table.size)

    def _used(self, table: Table) -> dict[str, Raw]:
        """Every column that a row needs, under the name by which a count of missing values reports it."""
        known, y = self.outputs(table)
        used = {name: table[name] for name in (*self.kinds, *self.levelled)}
        for name, raw in known.items():
            stated = self.likelihood.known[name]
            used[stated if isinstance(stated, str) else f"the {name}"] = raw
        if y is not None:
            used[self.y if isinstance(self.y, str) else "the response"] = y
        return used

    def scan(self, table: Table) -> Scan:
        used = self._used(table)
        keep = complete_rows(table.size, list(used.values()))
        sources = {source: "number" for source in map(table.source, self.kinds) if table[source].kind == "number"}
        frequencies = self._frequencies(table)
        kept_frequencies = None if frequencies is None else frequencies[keep]
        extents = {
            name: Extent.of(to_numbers(table[name], name, keep, kind), table[name], kept_frequencies)
            for name, kind in (sources | self.kinds).items()
        }
        seen = {}
        for name in self.levelled:
            check_codes_are_whole(table[name], name)
            levels, _ = distinct(table[name], keep, name)
            seen[name] = Seen(frozenset(levels), orders=(table[name].order,))
        size = int(keep.sum())
        counts = np.ones(table.size, bool) if frequencies is None else frequencies > 0
        missing = {name: int((raw.missing & counts).sum()) for name, raw in used.items()}
        total_weight = size if kept_frequencies is None else kept_frequencies.sum()
        return Scan(size, int(counts.sum()) - size, missing, extents, seen, total_weight=float(total_weight))

    def fingerprint(self, table: Table) -> Fingerprint:
        """Of a part of a stream, whose response is a column of numbers."""
        keep = complete_rows(table.size, list(self._used(table).values()))
        kinds = self.kinds | {self.y: "number"}
        columns = [to_numbers(table[name], name, keep, kind) for name, kind in kinds.items()]
        return Fingerprint.of(int(keep.sum()), columns)

    def labels(self, table: Table) -> tuple[Level, ...]:
        """The classes of the response in order, or none if the likelihood is not one of labels."""
        _, y = self.outputs(table)
        if not self.likelihood.labelled:
            return ()
        if y is None:
            return tuple(range(self.likelihood.simulated_classes))
        name = self.y if isinstance(self.y, str) else "y"
        keep = complete_rows(table.size, list(self._used(table).values()))
        values, positions = distinct(y, keep, name)
        rarest = np.bincount(positions).argmin()
        seen = SeenLabels(
            labels=in_order(values, name, [y.order]),
            declared=y.order,
            is_ranked=y.is_ranked,
            rarest=values[rarest],
            row_of_rarest=int(np.flatnonzero(keep)[np.argmax(positions == rarest)]),
        )
        labels = self.likelihood.choose_labels(seen)
        return tuple(labels) if self.likelihood.orders_labels else in_order(labels, name, [y.order])


def reader_for(model: ModelSpec, table: Table, y: Foreign) -> Reader:
    """Settle, from what each term needs and what each column holds, which inputs are numbers and which are labels."""
    for term in model.all_terms:
        if term.by and table[term.by].kind in ("date", "zoned date"):
            raise GpostError(f"`by` takes labels or numbers, but {term.by!r} holds dates. Convert it to one of those.")
    uses = [use for term in model.all_terms for use in term.uses]
    splits = [name for name, role in uses if role is Role.SPLIT and table[name].kind in ("text", "flag")]

    def is_levelled(name: str, role: Role) -> bool:
        if role in (Role.NUMBERS, Role.LEVELS):
            return role is Role.LEVELS
        return table[name].kind == "text" or name in splits

    levelled = [name for name, role in uses if is_levelled(name, role)]
    numeric = [name for name, role in uses if not is_levelled(name, role)]
    for name in splits:
        if name in numeric and table[name].kind == "flag":
            raise GpostError(
                f"{name!r} gives a curve per level, and is also used as a number. Write numeric({name}) for that."
            )
    kinds = {name: table[name].kind if table[name].kind in TIME_KINDS else "number" for name in numeric}
    return Reader(kinds, tuple(dict.fromkeys(levelled)), y, model.likelihood)
