"""A checked request about f at new rows: which terms, and whether their values or their slopes."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from gpost.covariance.query import Query
from gpost.data.columns import Raw
from gpost.data.dataset import check_support
from gpost.data.encoding import Encoding, per_row
from gpost.data.rows import Rows
from gpost.data.table import TRANSFORMED, Table
from gpost.errors import GpostError, OptionError, unknown
from gpost.posterior.record import Posterior
from gpost.spec.base import Array, choice
from gpost.spec.likelihoods import Likelihood

KINDS = ("mean", "latent", "response", "noise")
SLOPE_STEP = 1e-4  # of the shortest lengthscale: the error is of this order for Matern32, and its square otherwise


def make_query(
    posterior: Posterior, data: Any, kind: str, terms: Any, derivative: Any, known: dict[str, Any], y: Any = None
) -> tuple[Query, Array]:
    """The query on the complete rows of `data`, and which rows those are."""
    choice(kind, "kind", KINDS)
    encoding, likelihood = posterior.encoding, posterior.assembly.likelihood
    table, arguments = encoding.table(data), {}
    for name in known.keys() - likelihood.known.keys():
        raise unknown("option", name, ["kind", "level", "terms", "derivative", *likelihood.known], OptionError)
    for name, stated in likelihood.known.items() if kind in ("response", "noise") else ():
        if name not in known and not (isinstance(stated, str) and table.source(stated) in table.readable):
            column = f"add the column {stated!r}, or " if isinstance(stated, str) else ""
            raise GpostError(f"A new response needs its {name}: {column}pass {name}= with a value for each row.")
        arguments[name] = per_row(known.get(name, stated), name, table)
    rows, complete = encoding.encode(table, arguments, None if y is None else _response(encoding, table, y))
    if arguments or y is not None:
        check_support(likelihood, rows if y is not None else replace(rows, y=np.zeros(len(rows))), complete)
    _check_bounds(posterior, rows, complete)
    query = Query(rows, _chosen_terms(posterior, terms))
    if derivative is None:
        return query, complete
    if kind == "response" or kind == "noise" or (kind == "mean" and type(likelihood).mean is not Likelihood.mean):
        raise GpostError("Slopes are those of the latent function. Pass kind='latent' with `derivative`.")
    if isinstance(derivative, int) and 0 <= derivative < len(encoding.layout):
        derivative = encoding.layout[derivative]
    derivative = encoding.numeric_input(derivative)
    return replace(query, derivative=derivative, step=_slope_step(posterior, query.terms, derivative)), complete


def _transforms(name: str, columns: Collection[str]) -> tuple[list[str], str]:
    """The transforms in a name such as log(sqrt(y)), outermost first, and the column to which they apply."""
    functions = []
    while name not in columns and (match := TRANSFORMED.fullmatch(name)):
        functions.append(match[1])
        name = match[2]
    return functions, name


def _response(encoding: Encoding, table: Table, y: Any) -> Raw:
    """Held-out responses on the scale that was fitted. A name that spells that transform out is on it already."""
    raw = per_row(y, "y", table)
    fitted, source = _transforms(encoding.response, table.names)
    name = y if isinstance(y, str) else getattr(y, "name", None)
    spelt = _transforms(name, ())[0] if isinstance(name, str) else []
    if not fitted or spelt[: len(fitted)] == fitted:
        return raw
    if spelt and name not in table.names:
        raise GpostError(f"The fit is of {encoding.response}, so it cannot be scored on {name}. Name the plain column.")
    if raw.kind not in ("number", "flag"):
        raise GpostError(f"{encoding.response} needs numbers, but y holds {raw.kind} values.")
    return Table({source: np.where(raw.missing, np.nan, raw.values.astype(float))})[encoding.response]


def _chosen_terms(posterior: Posterior, terms: Any) -> frozenset[str]:
    """The named terms. A latent function of which none is named keeps all of its own."""
    functions = [[intercept, *names] for _, intercept, names in posterior.assembly.layout.functions]
    everything = dict.fromkeys(name for names in functions for name in names)
    chosen = list(everything) if terms is None else [terms] if isinstance(terms, str) else list(terms)
    for name in chosen or [""]:
        if name not in everything:
            raise unknown("term", name, everything)
    return frozenset(chosen).union(*(names for names in functions if not set(names) & set(chosen)))


def _slope_step(posterior: Posterior, terms: frozenset[str], column: str) -> float:
    shortest, lowest = posterior.encoding.columns[column].sd or 1.0, np.quantile(posterior.values, 0.01, axis=0)
    for process in posterior.assembly.layout.processes.values():
        if process.term in terms and column in process.columns:
            if any(factor.kernel.smoothness < 1 for factor in process.factors):
                raise GpostError(f"{process.term} has a Matern12 kernel, whose curves have no slope. Use Matern32.")
            shortest = min(shortest, process.scales(lowest, column)[0])
    extent = max(abs(posterior.encoding.columns[column].low), abs(posterior.encoding.columns[column].high))
    # A power of two, well above the spacing of floats there, adds to the inputs without rounding.
    return 2.0 ** round(np.log2(max(SLOPE_STEP * shortest, 4 * np.spacing(extent))))


def _check_bounds(posterior: Posterior, rows: Rows, complete: Array) -> None:
    for term, form in posterior.forms.items():
        inputs = posterior.assembly.layout.processes[term].columns
        for name, (low, high) in zip(inputs, form.domain, strict=False):
            x = rows.numbers[name]
            outside = np.flatnonzero((x < low) | (x > high))
            if len(outside):
                show = posterior.encoding.columns[name].show
                raise GpostError(
                    f"{name!r} is {show(x[outside[0]])} in row {np.flatnonzero(complete)[outside[0]]}, outside the "
                    f"bounds you gave, [{show(low)}, {show(high)}]. "
                    "Widen them, or leave `bounds` out to predict at any distance."
                )
