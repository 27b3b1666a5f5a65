"""The likelihood that a response suggests, for a formula that states none."""

import dataclasses
import re
from functools import partial

from gpost.data.columns import Level, Raw
from gpost.data.dataset import Source
from gpost.data.expressions import plain_name
from gpost.data.levels import distinct
from gpost.data.table import Table
from gpost.data.units import have_one_unit
from gpost.errors import GpostError
from gpost.spec.likelihoods import Likelihood
from gpost.spec.likelihoods.categorical import Categorical
from gpost.spec.likelihoods.gaussian import Gaussian
from gpost.spec.likelihoods.ordinal import Ordinal
from gpost.spec.likelihoods.proportions import Bernoulli

NUMERAL = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")
BINARY_CODINGS = ({0, 1}, {-1, 1}, {1, 2})  # the pairs of numbers that are taken for labels unasked
ENOUGH_LABELS = 3  # to tell two from more
FIRST_ROWS = 1000  # these usually show that many, and save sorting the rest


@dataclasses.dataclass(frozen=True)
class _Labels:
    """Up to ENOUGH_LABELS distinct values of the response. Those of parts add up."""

    values: frozenset[Level]

    def __add__(self, other: "_Labels") -> "_Labels":
        return _Labels(frozenset(list(self.values | other.values)[:ENOUGH_LABELS]))


def _labels(raw: Raw) -> _Labels:
    for rows in (slice(FIRST_ROWS), slice(None)):
        some = raw._replace(values=raw.values[rows], missing=raw.missing[rows])
        values, _ = distinct(some, ~some.missing)
        if len(values) >= ENOUGH_LABELS:
            break
    return _Labels(frozenset(values[:ENOUGH_LABELS]))


def _labels_of_part(response: str, frame: object, index: int) -> _Labels:
    return _labels(Table(frame)[response])


def likelihood_for(response: str, table: Table, data: object) -> Likelihood:
    """Bernoulli for two labels, Ordinal or Categorical for more, and Gaussian for numbers. `table` heads `data`."""
    raw = table[response]
    labels = _labels(raw)
    if len(labels.values) < ENOUGH_LABELS and isinstance(data, Source):  # later parts may hold more
        labels = data.sum(partial(_labels_of_part, response))
    has_two = len(labels.values) == 2
    is_transformed = plain_name(response) != plain_name(table.source(response))  # log10(y) is 1 and 2 only by chance
    if raw.kind == "number" and has_two and (is_transformed or labels.values not in BINARY_CODINGS):
        low, high = sorted(labels.values)
        raise GpostError(
            f"{response!r} holds only {low:g} and {high:g}, which could be amounts or labels. State the likelihood: "
            f"'gaussian' for amounts, 'poisson' for counts, or 'bernoulli' for labels, where {high:g} counts as 1."
        )
    if raw.kind == "flag" or (raw.kind in ("number", "text") and has_two):
        return Bernoulli()
    if raw.kind != "text":
        return Gaussian()
    if raw.is_ranked:
        return Ordinal()
    if not response.startswith("factor("):
        _refuse_numbers_as_text(response, raw)
    return Categorical()


def _refuse_numbers_as_text(response: str, raw: Raw) -> None:
    """A stray "n.d." must not turn measurements into classes."""
    texts, _ = distinct(raw, ~raw.missing)
    if not raw.order and have_one_unit(map(str, texts)):
        raise GpostError(
            f"{response!r} holds numbers with a unit, such as {texts[0]!r}. Convert it to numbers, or state "
            "likelihood='categorical'."
        )
    words = [text for text in texts if not NUMERAL.fullmatch(str(text))]
    if len(words) < len(texts) / 2:
        found = f"numbers mixed with text such as {words[0]!r}" if words else "numbers stored as text"
        raise GpostError(f"{response!r} holds {found}. Convert it to numbers, or state likelihood='categorical'.")
