"""The ways to name a column: x itself, a transform such as log(x), or a reading, factor(x) or numeric(x)."""

import re
from collections.abc import Callable, Container

import numpy as np

from gpost.spec.base import Array

TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "exp": np.exp,
}
READINGS = ("factor", "numeric")  # they say how the values are taken, and leave them as they are
FUNCTIONS = (*TRANSFORMS, *READINGS)
TRANSFORMED = re.compile(
    rf"""(?P<function>{"|".join(FUNCTIONS)})
         \( (?P<inner>.+?) (?: ,\s*base\s*=\s* (?P<base>'[^']*'|"[^"]*"|[^()'"]+) )? \)""",
    re.DOTALL | re.VERBOSE,
)


def source_of(name: str, columns: Container[str] = ()) -> str:
    """The column that `name` reads: the x of log(x). A name among `columns` is a column, whatever it looks like."""
    match = name not in columns and TRANSFORMED.fullmatch(name)
    return source_of(match["inner"], columns) if match else name


def plain_name(name: str) -> str:
    """`name` as results show it, without its readings: arm for factor(arm, base='placebo'), but log(x) as it is."""
    match = TRANSFORMED.fullmatch(name)
    if not match:
        return name
    inner = plain_name(match["inner"])
    return inner if match["function"] in READINGS else f"{match['function']}({inner})"


def derived(name: str, source: str, values: Array) -> Array | None:
    """The column `name` where `source` takes these values, or None if it is no function of `source`."""
    if plain_name(name) == plain_name(source):
        return values
    match = TRANSFORMED.fullmatch(plain_name(name))
    if match is None or (inner := derived(match["inner"], source, values)) is None:
        return None
    return TRANSFORMS[match["function"]](inner)


def stated_base(name: str) -> str | None:
    """The text of the baseline in factor(x, base=...), or None if `name` states none."""
    match = TRANSFORMED.fullmatch(name)
    if not match or match["base"] is None:
        return None
    base = match["base"]
    return base[1:-1] if base[0] in "'\"" else base.strip()
