"""A fit's columns as pictures need them: grids to predict on, the rows that were observed, and names for axes."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np

from gpost.covariance.design import Hilbert
from gpost.data.clock import UTC
from gpost.data.columns import read
from gpost.data.dataset import known_arguments
from gpost.data.encoding import to_numbers
from gpost.data.expressions import TRANSFORMED, plain_name
from gpost.data.rows import Rows
from gpost.errors import GpostError, unknown
from gpost.plots.canvas import plain
from gpost.posterior.prediction import Prediction
from gpost.posterior.query import make_query
from gpost.posterior.record import Info, Posterior
from gpost.spec.base import Array, is_sequence
from gpost.spec.discrete import Binomial, Counts
from gpost.spec.terms import GP, Group, Linear, Term

INVERSES: dict[str, Any] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda x: 10.0**x,
    "log1p": np.expm1,
    "sqrt": np.square,
    "exp": np.log,
    "factor": np.asarray,
    "numeric": np.asarray,
}
MOST_DOTS = 3000
SEED = 0x6770_6F73  # not one that simulated data are likely to share, which would put a pattern in the jitter

Frame: TypeAlias = dict[str, Any]


class Fitted(Protocol):
    """What pictures use of a `Fit`."""

    posterior: Posterior
    info: Info

    def predict(self, X: Any, *arguments: Any, **options: Any) -> Prediction: ...

    def sample(self, X: Any, *arguments: Any, **options: Any) -> Array: ...

    def description(self) -> list[tuple[str, str]]: ...


Fits: TypeAlias = Fitted | Mapping[str, Fitted]


def by_name(fits: Fits) -> dict[str, Fitted]:
    """Fits to overlay. One alone has the empty name."""
    named = {str(name): fit for name, fit in fits.items()} if isinstance(fits, Mapping) else {"": fits}
    if not named or not all(hasattr(fit, "posterior") for fit in named.values()):
        raise GpostError("Pass a fit, or a dict of fits to overlay, as in {'a': fit_a, 'b': fit_b}.")
    return named


def columns_of(term: Term) -> tuple[str, ...]:
    return (term.on,) if isinstance(term, Group) else term.on if isinstance(term, GP | Linear) else ()


def some(rows: Rows, most: int = MOST_DOTS) -> Rows:
    return rows if len(rows) <= most else rows[np.sort(np.random.default_rng(SEED).choice(len(rows), most, False))]


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


class Inputs:
    """Values are encoded, as in `Rows`: days for dates, codes for levels, and the log itself for "log(x)"."""

    def __init__(self, fit: Fitted, at: Mapping[str, Any] | None = None) -> None:
        """`at` holds columns at the given values, in place of their medians and commonest levels."""
        if not hasattr(fit, "posterior"):
            raise GpostError(f"This picture takes one fit, not a {type(fit).__name__}.")
        self.posterior, self.at = fit.posterior, dict(at or {})
        self.encoding, self.rows = fit.posterior.encoding, fit.posterior.sample
        self.columns, self.levels = self.encoding.columns, self.encoding.levels
        # One name for each column of the data that has levels, as id and factor(id) have the same.
        self.levelled = {self.encoding.source(name): name for name in reversed(self.levels)}
        for name in self.at.keys() - {self.source(name)[0] for name in (*self.columns, *self.levels)}:
            raise unknown("column in `at`", name, self.encoding.layout)

    def source(self, name: str, values: Any = 1.0) -> tuple[str, Any]:
        """The column that `name` reads, and its values: x and exp(values) for "log(x)"."""
        match = name not in self.encoding.layout and TRANSFORMED.fullmatch(name)
        return self.source(match["inner"], INVERSES[match["function"]](values)) if match else (name, values)

    def varying(self, names: Any = None) -> list[str]:
        """The numeric inputs that are not constant, counting x and log(x) as one."""
        first: dict[str, str] = {}
        for name in self.columns if names is None else names:
            if name in self.columns and self.columns[name].low < self.columns[name].high:
                first.setdefault(self.source(name)[0], name)
        return list(first.values())

    def factors(self) -> list[str]:
        """The columns of levels that are not also numeric inputs."""
        numeric = {self.encoding.source(name) for name in self.columns}
        return [
            name for name in self.levels if name in self.levelled.values() and self.encoding.source(name) not in numeric
        ]

    def everything(self) -> list[str]:
        return [*self.varying(), *self.factors()]

    def check(self, name: Any, numeric: bool = False) -> str:
        """The fit's own name for an input: dose may be numeric(dose), and id factor(id)."""
        choices = [*self.columns, *(() if numeric else self.levels)]
        for choice in sorted(choices, key=lambda each: each != name):
            if plain_name(choice) == plain_name(str(name)):
                return choice
        raise unknown("numeric input" if numeric else "input", name, dict.fromkeys(map(plain_name, choices)))

    def pooled(self, *varied: str | None) -> list[Group]:
        """The Group terms that a picture leaves at zero, to show the population and not one level that stands for it.

        A group keeps its effect where its level is drawn, is chosen by `at`, or has to be chosen for another term.
        """
        terms = self.posterior.model.all_terms
        needed = [*varied, *self.at, *self.columns]
        for term in terms:
            if not isinstance(term, Group):
                needed += [*columns_of(term), getattr(term, "by", None)]
        real = {self.encoding.source(name) for name in needed if name}
        return [term for term in terms if isinstance(term, Group) and self.encoding.source(term.on) not in real]

    def terms(self, *varied: str | None) -> list[str]:
        """The `terms` of a prediction along `varied`: all but those that are `pooled`."""
        left_out = {group.name for group in self.pooled(*varied)}
        functions = self.posterior.assembly.layout.functions
        return [name for _, intercept, names in functions for name in (intercept, *names) if name not in left_out]

    def _numbers(self, name: str, values: Array) -> Frame:
        column = self.columns[name]
        source, raw = self.source(name, values)
        if source in self.levelled:  # only the values that the fit saw have an effect of their own
            labels = self.levelled[source]
            seen, first = np.unique(self.rows.numbers[name], return_index=True)
            nearest = np.searchsorted(seen[:-1], values)
            if "date" not in column.kind:
                return self._codes(labels, self.rows.codes[labels][first][nearest])
            raw = seen[nearest]
        if column.kind == "zoned date":
            import pandas as pd

            return {source: pd.Series(column.decode(raw)).dt.tz_localize(UTC).dt.tz_convert(column.zone or UTC)}
        return {source: column.decode(raw)}

    def _codes(self, name: str, codes: Array) -> Frame:
        levels = self.levels[name]
        one_type = len(set(map(type, levels))) == 1
        return {self.encoding.source(name): np.array(levels, dtype=None if one_type else object)[codes]}

    def frame(self, varied: Mapping[str, Array]) -> Frame:
        """Rows to predict at, with every input that is not `varied` held still."""
        size, frame = len(next(iter(varied.values()))), Frame()
        for name, values in self.rows.numbers.items():
            frame |= self._numbers(name, np.full(size, np.quantile(values, 0.5, method="lower")))
        for name in self.factors():
            frame |= self._codes(name, np.full(size, self.commonest(name, 1)[0]))
        frame |= {name: [value] * size for name, value in self.at.items()}
        for name, values in varied.items():
            frame |= self._numbers(name, values) if name in self.columns else self._codes(name, values)
        return frame

    def held(self, *varied: str | None) -> str:
        """In words, the values of the inputs that a picture holds still. Empty if there are none."""
        pooled = dict.fromkeys(self.encoding.source(group.on) for group in self.pooled(*varied))
        unsaid = {self.encoding.source(name) for name in varied if name} | pooled.keys()
        names = [source for name in self.everything() if (source := self.encoding.source(name)) not in unsaid]
        phrases = [f"for a typical {' and '.join(pooled)}"] if pooled else []
        if len(names) > 2:
            phrases.append(f"with {len(names)} other inputs held still")
        elif names:
            first = self.check(varied[0])
            frame = self.frame({first: (self.rows.codes | self.rows.numbers)[first][:1]})
            phrases.append("at " + ", ".join(f"{name} = {_short(frame[name][0])}" for name in names))
        return ", ".join(phrases)

    def frame_of(self, rows: Rows) -> Frame:
        return self.frame(rows.codes | rows.numbers)

    def commonest(self, name: str, most: int) -> Array:
        """The codes of the commonest levels, in order."""
        return np.sort(np.argsort(-np.bincount(self.rows.codes[name]), kind="stable")[:most])

    def read(self, X: Any, y: Any = None, **known: Any) -> Rows:
        """Other rows with their responses, less the incomplete ones."""
        response = self.encoding.response if y is None else y
        rows = make_query(self.posterior, X, "response", None, None, known, response)[0].rows
        if not len(rows):
            raise GpostError("No row is complete, so there is nothing to draw.")
        return rows

    def read_inputs(self, X: Any) -> tuple[Rows, Array]:
        """The complete rows of `X`, and which they are."""
        return self.encoding.encode(self.encoding.table(X), {})

    def limits(self, name: str, given: Any = None, margin: float = 0.0) -> tuple[float, float]:
        """The ends of an axis: those given, or the data's with a margin that stays inside any stated bounds."""
        column = self.columns[name]
        if given is not None:
            if not is_sequence(given) or len(given) != 2:
                raise GpostError(f"The limits of {name!r} must be (low, high), not {given!r}.")
            low, high = to_numbers(read(list(given), "limits"), "limits", np.ones(2, bool), column.kind)
            return low, high
        margin *= (column.high - column.low) * all(plain_name(each) in self.encoding.layout for each in self.columns)
        low, high = column.low - margin, column.high + margin
        for term in self.posterior.model.all_terms:
            form = self.posterior.forms.get(str(term.name))
            if isinstance(term, GP) and isinstance(form, Hilbert) and not form.open:
                walls = dict(zip(term.on, form.bounds, strict=False)).get(name, (low, high))
                low, high = max(low, walls[0]), min(high, walls[1])
        return low, high

    def scales(self, name: str, term: str | None = None) -> tuple[float, float]:
        """Those of `Process.scales`, over one term or all."""
        values, processes = np.median(self.posterior.values, axis=0), self.posterior.assembly.layout.processes.values()
        found = [(np.inf, 0.0), *(each.scales(values, name) for each in processes if term in (None, each.term))]
        return min(length for length, _ in found), max(period for _, period in found)

    def shown(self, name: str, values: Array) -> Array:
        """Values as an axis takes them: dates as dates, and durations in days."""
        column = self.columns.get(name)
        return column.decode(values) if column and "date" in column.kind else values

    def label_axis(self, axis: Any, name: str) -> None:
        column = self.columns.get(name)
        kind = column.kind if column else ""
        zone = column.zone or UTC if column else UTC
        axis.set_label_text(plain(plain_name(name) + {"duration": " (days)", "zoned date": f" ({zone})"}.get(kind, "")))
        if "date" in kind:
            import pandas as pd
            from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

            clock = pd.Timestamp(0, tz=zone).tzinfo  # places are in UTC, and the ticks read as local time
            locator = AutoDateLocator(clock, minticks=3, maxticks=7)
            axis.set_major_locator(locator)
            axis.set_major_formatter(ConciseDateFormatter(locator, clock))

    def observed(self, rows: Rows, quantity: str) -> Array | None:
        """The responses on the scale of a predicted quantity, or None if they are not comparable with it."""
        likelihood = self.posterior.assembly.likelihood
        if quantity == "response":
            return rows.y
        if quantity == "noise" or (quantity == "latent" and likelihood.discrete):
            return None
        known = known_arguments(likelihood, rows)
        size = known["trials"] if isinstance(likelihood, Binomial) else 1
        size = known["exposure"] if isinstance(likelihood, Counts) else size
        return rows.y / np.where(size > 0, size, np.nan)

    def quantity_label(self, quantity: str) -> str:
        likelihood = self.posterior.assembly.likelihood
        response = plain_name(self.encoding.response)
        labels = self.encoding.labels
        if quantity == "noise":
            return f"noise sd of {response}"
        if quantity == "latent":
            return f"latent f of {response}" if likelihood.discrete else response
        if labels:
            return (
                f"probability of {response}" if self.posterior.assembly.categorical else f"P({response} = {labels[1]})"
            )
        if quantity == "mean" and isinstance(likelihood, Binomial):
            return f"{response} per trial"
        if quantity == "mean" and isinstance(likelihood, Counts) and not np.array_equal(likelihood.exposure, 1.0):
            return f"{response} per {likelihood.exposure if isinstance(likelihood.exposure, str) else 'exposure'}"
        return response
