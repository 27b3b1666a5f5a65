"""A checked request about f at new rows: which terms, and whether their values or their slopes."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpost.covariance.query import Query
from gpost.data.columns import Raw
from gpost.data.dataset import check_support
from gpost.data.encoding import Encoding, per_row
from gpost.data.expressions import plain_name
from gpost.data.known import read_argument
from gpost.data.rows import Rows
from gpost.data.table import TRANSFORMED, Table
from gpost.errors import GpostError, NewLevelsWarning, OptionError, unknown
from gpost.posterior.predictive import KINDS
from gpost.posterior.record import Posterior
from gpost.spec.base import Array, Foreign, choice
from gpost.spec.likelihoods import Likelihood
from gpost.spec.terms import Role

SLOPE_STEP = 1e-4  # of the shortest lengthscale: the error is of this order for Matern32, and its square otherwise


def make_query(
    posterior: Posterior,
    data: Foreign,
    kind: str,
    terms: str | Iterable[str] | None,
    derivative: str | int | None,
    known: Mapping[str, Foreign],
    y: Foreign = None,
    exclude: str | Iterable[str] | None = None,
) -> tuple[Query, Array]:
    """The query on the complete rows of `data`, and which rows those are."""
    encoding = posterior.encoding
    likelihood = posterior.model.likelihood
    if kind == "noise" and "noise" not in likelihood.arguments:
        raise GpostError(f"{likelihood.title} has no noise. Ask for another `kind`.")
    choice(kind, "kind", (*KINDS, *likelihood.parameter_names))
    table = encoding.table(data)
    arguments = _known_per_row(likelihood, table, kind, known, y is not None)
    response = None if y is None else _response(encoding, table, y)
    excluded = _pieces(posterior, exclude)
    chosen = _chosen_terms(posterior, terms) - excluded
    inputs = _inputs(posterior, table, chosen, excluded)
    rows, complete = encoding.encode(table, arguments, response, inputs.unread, inputs.extensible)
    _tell_of_new_levels(encoding, rows, inputs.needed)
    if y is not None:
        check_support(likelihood, rows, complete)
    elif arguments and kind != "mean":
        check_support(likelihood, replace(rows, y=np.full(len(rows), likelihood.support.example)), complete)
    _check_bounds(posterior, rows, complete)
    query = Query(rows, chosen)
    if derivative is None:
        return query, complete

    if not (kind == "latent" or (kind == "mean" and likelihood.mean_is_latent)):
        raise GpostError("Slopes are those of the latent function. Pass kind='latent' with `derivative`.")
    if isinstance(derivative, int) and 0 <= derivative < len(encoding.layout):
        derivative = encoding.layout[derivative]
    column = encoding.numeric_input(str(derivative))
    return replace(query, derivative=column, step=_slope_step(posterior, query.terms, column)), complete


def _known_per_row(
    likelihood: Likelihood, table: Table, kind: str, given: Mapping[str, Foreign], has_responses: bool
) -> dict[str, Raw]:
    """The arguments known per row that this kind of prediction needs: as `given`, or from their columns."""
    for name in given.keys() - likelihood.known.keys():
        raise unknown(
            "option", name, ["kind", "level", "terms", "exclude", "derivative", *likelihood.known], OptionError
        )
    needed = {"latent": (), "mean": likelihood.mean_arguments}.get(kind, likelihood.arguments)
    arguments = {}
    for name, stated in likelihood.known.items():
        if name not in needed or (name in likelihood.observed_arguments and not has_responses):
            continue
        is_column = isinstance(stated, str) and table.source(stated) in table.readable
        if name not in given and not is_column:
            if name not in likelihood.once(likelihood.known):  # held-out rows with no weights count once each
                continue
            column = f"add the column {stated!r}, or " if isinstance(stated, str) else ""
            raise GpostError(f"A new response needs its {name}: {column}pass {name}= with a value for each row.")
        arguments[name] = read_argument(likelihood, name, given.get(name, stated), table)
    return arguments


def _transforms(name: str, columns: Collection[str]) -> tuple[list[str], str]:
    """The transforms in a name such as log(sqrt(y)), outermost first, and the column to which they apply."""
    functions = []
    while name not in columns and (match := TRANSFORMED.fullmatch(name)):
        functions.append(match[1])
        name = match[2]
    return functions, name


def _response(encoding: Encoding, table: Table, y: Foreign) -> Raw:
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


def _chosen_terms(posterior: Posterior, terms: str | Iterable[str] | None) -> frozenset[str]:
    """The named terms. A latent function of which none is named keeps all of its own."""
    functions = [[function.intercept, *function.terms] for function in posterior.assembly.layout.functions]
    chosen = _pieces(posterior, terms)
    if terms is not None and not chosen:
        raise unknown("term", "", posterior.assembly.layout.pieces)
    untouched = [names for names in functions if chosen.isdisjoint(names)]
    return chosen.union(*untouched)


def _pieces(posterior: Posterior, terms: str | Iterable[str] | None) -> frozenset[str]:
    """Of the terms that a user names."""
    pieces = posterior.assembly.layout.pieces
    names = [] if terms is None else [terms] if isinstance(terms, str) else list(terms)
    for name in names:
        if name not in pieces:
            raise unknown("term", name, pieces)
    return frozenset(piece for name in names for piece in pieces[name])


class _Inputs(NamedTuple):
    needed: set[str]
    unread: set[str]
    extensible: set[str]


def _inputs(posterior: Posterior, table: Table, chosen: frozenset[str], excluded: frozenset[str]) -> _Inputs:
    """A term that is neither chosen nor excluded is read if it can be, so that for one seed the terms' draws add up."""
    pieces = [piece for term in posterior.model.all_terms for piece in term.pieces]
    needed = [use for piece in pieces if piece.name in chosen for use in piece.uses]
    wanted = {use.column for piece in pieces if piece.name not in excluded for use in piece.uses}
    present = {name for name in wanted if posterior.encoding.source(name) in table.readable}
    everything = {*posterior.encoding.columns, *posterior.encoding.levels}
    names = {use.column for use in needed}
    with_coefficients = {use.column for use in needed if use.role is Role.COVARIATE}
    return _Inputs(names, everything - names - present, everything - with_coefficients)


def _tell_of_new_levels(encoding: Encoding, rows: Rows, needed: set[str]) -> None:
    counts = []
    for name, levels in encoding.levels.items():
        is_new = rows.codes[name] >= len(levels)
        if name in needed and is_new.any():
            new = int(rows.codes[name].max()) + 1 - len(levels)
            where = f"in {is_new.sum():,} of {len(rows):,} rows"
            counts.append(f"{plain_name(name)!r} has {new:,} new level{'s' * (new > 1)}, {where}")
    if counts:
        text = f"{'; '.join(counts)}. The fit has no data on them, so each is drawn from the population."
        warnings.warn(text, NewLevelsWarning, stacklevel=4)


def _slope_step(posterior: Posterior, terms: frozenset[str], column: str) -> float:
    """The step of the differences that give a slope along `column`."""
    shortest = posterior.encoding.columns[column].sd or 1.0
    lowest = np.quantile(posterior.values, 0.01, axis=0)
    for process in posterior.assembly.layout.processes.values():
        if process.term in terms and column in process.columns:
            if process.smoothness < 1:
                raise GpostError(f"{process.term} {process.why_rough}")
            shortest = min(shortest, process.scales(lowest, column)[0])
    extent = max(abs(posterior.encoding.columns[column].low), abs(posterior.encoding.columns[column].high))
    # A power of two, well above the spacing of floats there, adds to the inputs without rounding.
    return 2.0 ** round(np.log2(max(SLOPE_STEP * shortest, 4 * np.spacing(extent))))


def _check_bounds(posterior: Posterior, rows: Rows, complete: Array) -> None:
    for term, process in posterior.assembly.layout.processes.items():
        domain = posterior.forms[term].domain if term in posterior.forms else ()
        for name, (low, high) in zip(process.columns, domain, strict=False):
            x = rows.numbers[name]
            outside = np.flatnonzero((x < low) | (x > high))
            if len(outside):
                show = posterior.encoding.columns[name].show
                raise GpostError(
                    f"{name!r} is {show(x[outside[0]])} in row {np.flatnonzero(complete)[outside[0]]}, outside the "
                    f"bounds you gave, [{show(low)}, {show(high)}]. "
                    "Widen them, or leave `bounds` out to predict at any distance."
                )
