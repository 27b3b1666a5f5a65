"""Linear terms in products of columns, and those that are offsets."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

from gpost.errors import GpostError
from gpost.spec.base import flag
from gpost.spec.terms import Linear, Term


class Interaction(Linear):
    """Coefficients for the product of some columns, coded as in R. In a formula, ``a:b``; ``a * b`` is ``a + b + a:b``.

    A column of labels has a coefficient for each level. Where the model also has the term without that column, the
    first level is the baseline and has none. The coefficients of the other terms are those at zero and at the baseline.

    Parameters
    ----------
    on : sequence of str or int
        Two or more columns, by name or position.
    coefficients : prior, float or sequence of them, optional
        One for all, or one each. A number fixes it. By default, a prior scaled to the data.
    centred : bool, optional
        For numeric columns alone, whether to subtract the product of their means, so that the intercept is f at
        those means. It is the default when the model's intercept is left out.
    relative : sequence of str, optional
        The columns that count from their first level, or for numbers from their mean. By default, each column of labels
        or dates for which the model also has the term without it.
    has_baseline : bool, optional
        Whether the first combination of levels has no coefficient. By default it has none if all the others would
        only repeat the intercept.
    name : str, optional
        What results call it. By default, one such as "a:b".

    Examples
    --------
    >>> import gpost
    >>> data = {"x": [0, 1, 2, 0, 1, 2], "arm": list("aaabbb"), "y": [0.1, 1.1, 1.9, 0.0, 3.2, 5.9]}
    >>> list(gpost.fit("y ~ x * arm", data, seed=1).summary().index)
    ['noise', 'x', 'arm[b]', 'x:arm[b]', 'intercept']
    """

    _: KW_ONLY
    relative: Any = None
    has_baseline: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.inputs) < 2:
            raise GpostError("An interaction takes two or more columns, as in a:b. For one, use a linear term.")
        if self.relative is not None:
            self._set("relative", (self.relative,) if isinstance(self.relative, str) else tuple(self.relative))
            for name in self.relative:
                if name not in self.inputs:
                    raise GpostError(f"`relative` names {name!r}, which is not among the columns {list(self.inputs)}.")
        if self.has_baseline is not None:
            self._set("has_baseline", flag(self.has_baseline, "has_baseline"))

    def default_name(self, show: Callable[[str], str]) -> str:
        return ":".join(map(show, self.inputs))


def offset(column: str, shown: str) -> Linear:
    """A column that is added to f as it is."""
    return Linear(column, coefficients=1.0, centred=False, name=f"offset({shown})")


def is_offset(term: Term) -> bool:
    return type(term) is Linear and term.coefficients == 1.0 and term.centred is False
