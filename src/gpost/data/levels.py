"""The levels of a column of labels, and their order. The first is the baseline; of two labels, the last counts as 1."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from gpost.data.clock import as_dates
from gpost.data.columns import EXACT_INTEGERS, Level, Raw, as_level, finite
from gpost.data.expressions import stated_base
from gpost.errors import GpostError, unknown
from gpost.spec.base import Array


def distinct(raw: Raw, keep: Array, name: str = "y") -> tuple[list[Level], Array]:
    """The distinct values of the kept rows as plain Python values, and each row's position among them."""
    if raw.kind == "text":
        import pandas as pd

        positions, values = pd.factorize(raw.values[keep])
    else:
        finite(raw, name, keep)
        values, positions = np.unique(raw.values[keep], return_inverse=True)
    if "date" in raw.kind:
        values = np.datetime_as_string(as_dates(values).to_numpy(), unit="auto")
    return [as_level(value) for value in values], positions


def check_codes_are_whole(raw: Raw, name: str) -> None:
    """Long codes that were turned into floats, as pandas does beside a missing value, may have merged."""
    if raw.values.dtype == np.float64 and (np.abs(raw.values[np.isfinite(raw.values)]) > EXACT_INTEGERS).any():
        raise GpostError(
            f"{name!r} holds codes as floats, which are too short for all their digits, so different codes may have "
            "become one. Read the column again as text, or as integers (in pandas, with dtype='Int64')."
        )


def as_factor(raw: Raw, name: str) -> Raw:
    """The column as labels, whatever it holds."""
    if raw.kind == "text":
        return raw
    check_codes_are_whole(raw, name)
    levels, positions = distinct(raw, ~raw.missing, name)
    labels = np.full(len(raw.values), None)
    labels[~raw.missing] = np.array(levels, dtype=object)[positions]
    return Raw("text", labels, raw.missing)


def _sorted(levels: Iterable[Level]) -> list[Level]:
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def in_order(levels: Collection[Level], name: str, declared: Sequence[tuple[Level, ...]] = ()) -> tuple[Level, ...]:
    """The levels that occur: in the order that the column's type declares, or else sorted; a stated base first.

    `declared` has the order of each part of the data. Parts that found their own categories have each sorted a
    different few, which says nothing about the whole.
    """
    if all(list(order) == _sorted(order) for order in declared):
        ordered = _sorted(levels)
    else:
        fullest_first = sorted(declared, key=len, reverse=True)
        listed = [level for order in fullest_first for level in order if level in levels]
        ordered = list(dict.fromkeys([*listed, *_sorted(levels)]))
    base = stated_base(name)
    if base is None:
        return tuple(ordered)
    first = next((level for level in ordered if _spells(base, level)), None)
    if first is None:
        raise GpostError(f"The base of {name} is in no complete row. {unknown('level', base, ordered)}")
    return (first, *(level for level in ordered if level is not first))


def _spells(text: str, level: Level) -> bool:
    return text == str(level) or (isinstance(level, int) and text == f"{level}.0")


def to_codes(raw: Raw, name: str, keep: Array, levels: tuple[Level, ...], may_be_new: bool = False) -> Array:
    """The position among `levels` of each kept row. If levels `may_be_new`, those are numbered on from there."""
    values, positions = distinct(raw, keep, name)
    code = {level: index for index, level in enumerate(levels)}
    new = [value for value in values if value not in code]
    by_spelling = {_spelling(level): level for level in levels} if new else {}
    for value in new:
        alike = by_spelling.get(_spelling(value))
        if may_be_new and (alike is None or type(alike) is type(value)):
            continue
        row = np.flatnonzero(keep)[np.argmax(positions == values.index(value))]
        remedy = f"It has {value!r} where the fit had {alike!r}. Convert the column to the fit's type."
        cause = unknown("level", value, levels) if alike is None or type(alike) is type(value) else remedy
        raise GpostError(f"{name!r}, row {row}, has a level that the fit never saw. {cause}")
    code |= {value: len(levels) + index for index, value in enumerate(_sorted(new))}
    return np.array([code[value] for value in values], dtype=np.intp)[positions]


def _spelling(level: Level) -> str:
    """The same for a code as a number and as text: 7, "7", "007" and "7.0"."""
    return str(level).removesuffix(".0").lstrip("0")
