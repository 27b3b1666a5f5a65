"""The likelihood's arguments that are known per row, read from a table."""

import numpy as np

from gpost.data.columns import Raw
from gpost.data.encoding import per_row
from gpost.data.table import Table
from gpost.spec.base import Array, Foreign
from gpost.spec.likelihoods import Likelihood
from gpost.spec.likelihoods.arguments import decoded


def read_argument(likelihood: Likelihood, name: str, value: Foreign, table: Table) -> Raw:
    """From a column's name or from the values. Words that the likelihood has codes for become those."""
    raw = per_row(value, name, table)
    if name not in likelihood.codes or raw.kind not in ("text", "flag"):
        return raw
    words = np.where(raw.missing, np.array(None), raw.values.astype(bool) if raw.kind == "flag" else raw.values)
    return Raw("number", decoded(words, name, likelihood.codes[name]), raw.missing)


def frequencies_in(likelihood: Likelihood, known: dict[str, Raw], size: int) -> Array:
    """How many times each row of a table counts. It is 1 where that is missing or is no count, for others to refuse."""
    numbers = {name: np.where(raw.missing, 1, raw.values) for name, raw in known.items() if raw.kind != "text"}
    frequencies = np.broadcast_to(likelihood.frequencies(numbers), size)
    return np.where(np.isfinite(frequencies) & (frequencies >= 0), frequencies, 1.0)
