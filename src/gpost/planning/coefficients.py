"""How interactions are coded, and what they and offsets do to the default priors of the other terms."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from math import prod

import numpy as np

from gpost.covariance.features import Covariate
from gpost.data.encoding import Column, Encoding
from gpost.data.expressions import plain_name
from gpost.data.rows import Rows
from gpost.spec.base import Array
from gpost.spec.interactions import Interaction, is_offset
from gpost.spec.model import ModelSpec
from gpost.spec.terms import Linear, Term

FAR_ZERO = 1000  # sds from a column's mean: a product that counted from there would be lost to rounding

Margin = frozenset[str]
"""The columns of a linear term or an interaction, as results show them. The intercept has none."""

INTERCEPT: Margin = frozenset()


def margin_of(columns: Sequence[str]) -> Margin:
    return frozenset(map(plain_name, columns))


def margin_of_coefficient(term: Linear, covariate: Covariate) -> Margin:
    assert covariate.source is not None
    return margin_of(term.on if isinstance(term, Interaction) else [covariate.source.column])


def _margins(terms: Sequence[Term]) -> set[Margin]:
    linear = [term for term in terms if isinstance(term, Linear) and not is_offset(term)]
    products = {margin_of(term.on) for term in linear if isinstance(term, Interaction)}
    return products | {margin_of([name]) for term in linear if not isinstance(term, Interaction) for name in term.on}


def _has_no_useful_zero(column: Column) -> bool:
    return "date" in column.kind or abs(column.mean) > FAR_ZERO * column.sd


def coded(term: Term, terms: Sequence[Term], encoding: Encoding, has_level: bool) -> Term:
    """An interaction with R's coding filled in. `has_level` says that something else sets the height of f."""
    if not isinstance(term, Interaction):
        return term
    relative = term.relative
    if relative is None:
        others = _margins(terms)
        relative = [
            name
            for name in term.on
            if margin_of(term.on) - margin_of([name]) in others
            and (name not in encoding.columns or _has_no_useful_zero(encoding.columns[name]))
        ]
    repeats_level = has_level and not relative and not any(name in encoding.columns for name in term.on)
    return term.replace(
        relative=relative, has_baseline=repeats_level if term.has_baseline is None else term.has_baseline
    )


def added_sds(terms: Sequence[Term], encoding: Encoding, effect: float) -> dict[Margin, float]:
    """What the default prior sd of each term's coefficients must gain, in quadrature.

    In x:g the numbers count from zero, so g's coefficients are those at x = 0. To leave g's effect among the data as
    free as it was, they must be able to undo mean(x) times a coefficient of x:g, whose sd is `effect` / sd(x).
    """
    variances: dict[Margin, float] = defaultdict(float)
    for term in terms:
        if not isinstance(term, Interaction):
            continue
        numbers = {name: encoding.columns[name] for name in term.on if name in encoding.columns}
        sd = effect / prod(column.sd or 1.0 for column in numbers.values())
        from_zero = [name for name in numbers if name not in term.relative]
        for count in range(1, len(from_zero) + 1):
            for some in combinations(from_zero, count):
                variance = (sd * prod(numbers[name].mean for name in some)) ** 2
                if rest := margin_of(term.on) - margin_of(some):
                    variances[rest] += variance
                is_centred = not rest and term.centred is not False
                if count == len(numbers) and not term.relative and not is_centred:  # even the baseline has a slope
                    variances[INTERCEPT] += variance
    return {margin: variance**0.5 for margin, variance in variances.items()}


def offsets_of(model: ModelSpec, rows: Rows) -> Array:
    """The sum of a function's offsets at each row."""
    names = [name for term in model.terms if is_offset(term) for name in term.inputs if name in rows.numbers]
    return rows.matrix(names).sum(0)


def without_offsets(model: ModelSpec, rows: Rows) -> Rows:
    """The rows with about the responses that they would have if every offset were at its mean."""
    offsets = offsets_of(model, rows)
    likelihood = model.likelihood
    if not (offsets.any() and len(rows.y)) or likelihood.labelled:
        return rows
    shifts = offsets.mean() - offsets
    support = likelihood.support
    if support.is_signed:
        return replace(rows, y=rows.y + shifts) if likelihood.mean_is_latent else rows
    if likelihood.discrete:
        return replace(rows, y=rows.y * np.exp(shifts))
    with np.errstate(divide="ignore"):  # a zero stays one
        return replace(rows, y=support.from_line(support.to_line(rows.y) + shifts))
