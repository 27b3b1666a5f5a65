"""A fit's columns as pictures need them: grids to predict on, the rows that were observed, and names for axes.

An *input* is a name that a term reads, such as "log(x)" or "factor(id)". Its *source* is the column of the data.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from gpost.data.clock import UTC
from gpost.data.columns import read
from gpost.data.encoding import to_numbers
from gpost.data.expressions import TRANSFORMED, plain_name
from gpost.data.rows import Rows
from gpost.data.transforms import INVERSES
from gpost.errors import GpostError, unknown
from gpost.plots import responses, structure
from gpost.plots.canvas import plain
from gpost.plots.fitted import SEED, Fitted, one_fit
from gpost.posterior.query import make_query
from gpost.spec.base import Array, Foreign, is_sequence
from gpost.spec.terms import Group

if TYPE_CHECKING:
    from matplotlib.axis import Axis

type Frame = dict[str, Foreign]  # by source and in the user's units, as `predict` takes it
type Varied = dict[str, Array]  # by input, and encoded

MOST_DOTS = 3000  # more only darken a scatter
MOST_NAMED_IN_TITLE = 8  # inputs held still, whose values fit on a few lines
MOST_AUTOMATIC_LEVELS = 6  # whose bands can be told apart, when nobody asked for a curve each


def some(rows: Rows, most: int = MOST_DOTS) -> Rows:
    """At most so many rows, in order, and the same ones each time."""
    if len(rows) <= most:
        return rows
    chosen = np.random.default_rng(SEED).choice(len(rows), most, replace=False)
    return rows[np.sort(chosen)]


def encoded(rows: Rows) -> Varied:
    """Each input's values: numbers where it has them, and otherwise the codes of its levels."""
    return rows.codes | rows.numbers


def _short(value: object) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto")).replace("T", " ")
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e3 or abs(value) > 1e9 else f"{value:.0f}"
    return str(value)


class Inputs:
    """The inputs of one fit. Values are encoded: days for dates, codes for levels, and the log itself for "log(x)".

    `at` holds columns at the given values, in place of their medians and commonest levels.
    """

    def __init__(self, fit: Fitted, at: Mapping[str, object] | None = None) -> None:
        self.fit = one_fit(fit)
        self.at = dict(at or {})
        self.posterior = fit.posterior
        self.encoding = fit.posterior.encoding
        self.rows = fit.posterior.sample
        self.columns = self.encoding.columns
        self.levels = self.encoding.levels
        # The first input with levels for each source, as id and factor(id) have the same.
        self.levelled = {self.encoding.source(name): name for name in reversed(self.levels)}
        sources = {self._source(name) for name in (*self.columns, *self.levels)}
        for name in self.at.keys() - sources:
            raise unknown("column in `at`", name, self.encoding.layout)

    # Which inputs there are

    def is_numeric(self, name: str | None) -> bool:
        return name in self.columns

    def varying(self, names: Iterable[str] | None = None) -> list[str]:
        """The numeric inputs that are not constant, counting x and log(x) as one."""
        first_of_source: dict[str, str] = {}
        held = structure.offset_columns(self.posterior)
        for name in (name for name in self.columns if name not in held) if names is None else names:
            if self.is_numeric(name) and self.columns[name].low < self.columns[name].high:
                first_of_source.setdefault(self._source(name), name)
        return list(first_of_source.values())

    def factors(self) -> list[str]:
        """The inputs with levels whose source is not also a numeric input."""
        numeric = {self.encoding.source(name) for name in self.columns}
        distinct = [name for name in self.levels if name in self.levelled.values()]
        return [name for name in distinct if self.encoding.source(name) not in numeric]

    def everything(self) -> list[str]:
        return [*self.varying(), *self.factors()]

    def find(self, name: object, numeric: bool = False) -> str:
        """The fit's own name for an input: dose may be numeric(dose), and id factor(id)."""
        choices = [*self.columns] if numeric else [*self.columns, *self.levels]
        if name in choices:
            return str(name)
        for choice in choices:
            if plain_name(choice) == plain_name(str(name)):
                return choice
        raise unknown("numeric input" if numeric else "input", name, dict.fromkeys(map(plain_name, choices)))

    def commonest(self, name: str, most: int) -> Array:
        """The codes of the commonest levels, in order."""
        counts = np.bincount(self.rows.codes[name])
        return np.sort(np.argsort(-counts, kind="stable")[:most])

    def split_by(self, by: str | None, along: str = "") -> str | None:
        """The input whose levels each get a curve. "auto" is a GP's own, or else the only one if it has few levels."""
        if by is None:
            return None
        source = self.encoding.source
        choices = {source(name): name for name in self.factors() if source(name) != source(along)}
        if by != "auto":
            if source(str(by)) not in choices:
                raise unknown("column of levels", by, choices)
            return choices[source(str(by))]
        free = {column: name for column, name in choices.items() if column not in self.at}
        for term in filter(structure.is_gp, self.posterior.model.terms):
            own = structure.by_of(term)
            if own and source(own) in free:
                return free[source(own)]
        for term in filter(structure.is_interaction, self.posterior.model.terms):
            crossed = [free[source(name)] for name in term.inputs if source(name) in free]
            if crossed and not responses.has_probability_per_class(self.posterior):
                return crossed[-1]
        if len(free) != 1 or responses.has_probability_per_class(self.posterior):  # classes use up the colours
            return None
        (only,) = free.values()
        return only if len(self.levels[only]) <= MOST_AUTOMATIC_LEVELS else None

    # What is held still while some inputs vary

    def pooled(self, *varied: str | None) -> list[Group]:
        """The Group terms that a picture leaves at zero, to show the population and not one level that stands for it.

        A group keeps its effect where its level is drawn, is chosen by `at`, or has to be chosen for another term.
        """
        needed = [*varied, *self.at, *self.columns]
        for term in self.posterior.model.all_terms:
            if not structure.is_group(term):
                needed += [*structure.columns_of(term), structure.by_of(term)]
        sources = {self.encoding.source(name) for name in needed if name}
        return [group for group in structure.groups(self.posterior) if self.encoding.source(group.on) not in sources]

    def terms(self, *varied: str | None) -> list[str]:
        """The `terms` of a prediction along `varied`: all but those that are `pooled`."""
        left_out = {group.name for group in self.pooled(*varied)}
        return [name for name in structure.term_names(self.posterior) if name not in left_out]

    def held(self, *varied: str | None) -> str:
        """In words, the values of the inputs that a picture holds still. Empty if there are none."""
        source = self.encoding.source
        pooled = dict.fromkeys(source(group.on) for group in self.pooled(*varied))
        unsaid = {source(name) for name in varied if name} | pooled.keys()
        inputs = [*self.everything(), *sorted(structure.offset_columns(self.posterior))]
        still = [source(name) for name in inputs if source(name) not in unsaid]
        phrases = []
        if pooled:
            phrases.append(f"for a typical {' and '.join(pooled)}")
        if len(still) > MOST_NAMED_IN_TITLE:
            phrases.append(f"with {len(still)} other inputs held still")
        elif still:
            phrases.append(self.values_of(still, self.find(varied[0])))
        return ", ".join(phrases)

    def values_of(self, names: Iterable[str], varied: str) -> str:
        """In words, where some inputs are held while another varies."""
        one_row = self.frame({varied: encoded(self.rows)[varied][:1]})
        return "at " + ", ".join(f"{name} = {_short(one_row[name][0])}" for name in map(self.encoding.source, names))

    # From encoded values to the user's

    def frame(self, varied: Varied) -> Frame:
        """Rows to predict at, with every input that is not `varied` held still."""
        size = len(next(iter(varied.values())))
        frame: Frame = {}
        for name, values in self.rows.numbers.items():
            median = np.quantile(values, 0.5, method="lower")
            frame |= self._decode_numbers(name, np.full(size, median))
        for name in self.factors():
            commonest = self.commonest(name, 1)[0]
            frame |= self._decode_levels(name, np.full(size, commonest))
        for name, value in (responses.columns_of_mean(self.posterior) | self.at).items():
            if name in self.at or name not in frame:
                frame[name] = [value] * size
        for name, values in varied.items():
            decode = self._decode_numbers if self.is_numeric(name) else self._decode_levels
            frame |= decode(name, values)
        return frame

    def _undo_transforms(self, name: str, values: Array) -> tuple[str, Array]:
        """The source of an input, and its values: x and exp(values) for "log(x)"."""
        while name not in self.encoding.layout and (match := TRANSFORMED.fullmatch(name)):
            name = match["inner"]
            if match["function"] in INVERSES:
                values = INVERSES[match["function"]].apply(values)
        return name, values

    def _source(self, name: str) -> str:
        return self._undo_transforms(name, np.empty(0))[0]

    def _decode_numbers(self, name: str, values: Array) -> Frame:
        column = self.columns[name]
        source, raw = self._undo_transforms(name, values)
        if source in self.levelled:  # only the values that the fit saw have an effect of their own
            seen, first_rows = np.unique(self.rows.numbers[name], return_index=True)
            nearest = np.searchsorted(seen[:-1], values)
            if "date" not in column.kind:
                factor = self.levelled[source]
                return self._decode_levels(factor, self.rows.codes[factor][first_rows[nearest]])
            raw = seen[nearest]
        if column.kind == "zoned date":
            import pandas as pd

            moments = pd.Series(column.decode(raw)).dt.tz_localize(UTC)
            return {source: moments.dt.tz_convert(column.zone or UTC)}
        return {source: column.decode(raw)}

    def _decode_levels(self, name: str, codes: Array) -> Frame:
        levels = self.levels[name]
        one_type = len(set(map(type, levels))) == 1
        return {self.encoding.source(name): np.array(levels, dtype=None if one_type else object)[codes]}

    # From the user's values to encoded ones

    def read(self, X: Foreign, y: Foreign = None, **known: Foreign) -> Rows:
        """Other rows with their responses, less the incomplete ones."""
        response = self.encoding.response if y is None else y
        query, _ = make_query(self.posterior, X, "response", None, None, known, response)
        if not len(query.rows):
            raise GpostError("No row is complete, so there is nothing to draw.")
        return query.rows

    def read_inputs(self, X: Foreign) -> tuple[Rows, Array]:
        """The complete rows of `X`, and a mask of which they are."""
        return self.encoding.encode(self.encoding.table(X), {})

    def read_truth(self, truth: tuple[Foreign, Foreign]) -> tuple[Rows, Array]:
        """The complete rows of (X, values), and their values."""
        if len(truth) == 2:
            X, values = truth
            rows, complete = self.read_inputs(X)
            if np.shape(values) == (len(complete),):
                return rows, np.asarray(values, dtype=float)[complete]
        raise GpostError("truth must be (X, values), with one value for each row of X.")

    # Axes

    def limits(self, name: str, given: Foreign = None, margin: float = 0.0) -> tuple[float, float]:
        """The ends of an axis: those given, or the data's, widened by the share `margin` where the fit can predict."""
        column = self.columns[name]
        if given is not None:
            if not is_sequence(given) or len(given) != 2:
                raise GpostError(f"The limits of {name!r} must be (low, high), not {given!r}.")
            low, high = to_numbers(read(list(given), "limits"), "limits", np.ones(2, bool), column.kind)
            return low, high
        # A margin could leave the domain of a transform, such as log.
        transformed = any(plain_name(each) not in self.encoding.layout for each in self.columns)
        extra = 0.0 if transformed else margin * (column.high - column.low)
        return self.within_reach(name, column.low - extra, column.high + extra)

    def within_reach(self, name: str, low: float, high: float) -> tuple[float, float]:
        """As much of that range as the fit can predict on."""
        lowest, highest = structure.predictable_range(self.posterior, name)
        return max(low, lowest), min(high, highest)

    def spelt(self, name: str, value: float) -> str:
        """One value of a numeric input, for a title."""
        (values,) = self._decode_numbers(name, np.array([value])).values()
        return _short(values[0])

    def shown(self, name: str, values: Array) -> Array:
        """Values as an axis takes them: dates as dates, and durations in days."""
        column = self.columns.get(name)
        return column.decode(values) if column and "date" in column.kind else values

    def label_axis(self, axis: Axis, name: str) -> None:
        """Name an axis after an input, with its unit, and mark it in dates if it holds them."""
        label = plain_name(name)
        if column := self.columns.get(name):
            zone = column.zone or UTC
            if column.kind == "duration":
                label += " (days)"
            if column.kind == "zoned date":
                label += f" ({zone})"
            if "date" in column.kind:
                _date_ticks(axis, zone)
        axis.set_label_text(plain(label))


def _date_ticks(axis: Axis, zone: str) -> None:
    """Places along the axis are in UTC, and the ticks read as local time."""
    import pandas as pd
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    clock = pd.Timestamp(0, tz=zone).tzinfo
    locator = AutoDateLocator(clock, minticks=3, maxticks=7)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator, clock))
