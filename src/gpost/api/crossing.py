"""What `a:b` and `a * b` mean in a formula."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import mul

from gpost.api.syntax import Cross, Node, Product, Sum
from gpost.errors import GpostError
from gpost.spec.interactions import Interaction
from gpost.spec.terms import GP, Group, Linear, Term

MOST_TERMS = 1024  # all the interactions of ten columns

Factors = tuple[Node, ...]


def key_of(factors: Factors) -> frozenset[str]:
    """a:b is b:a."""
    return frozenset(map(repr, factors))


def expand(node: Node) -> list[Factors]:
    """The terms that a node stands for, each as its factors, with the lower orders first."""
    match node:
        case Sum(parts):
            if any(sign < 0 for sign, _ in parts):
                raise GpostError("Brackets in an interaction can only add, as in (a + b) * c. Subtract outside them.")
            terms = [factors for _, part in parts for factors in expand(part)]
        case Cross(parts):
            terms = reduce(_pairs, map(expand, parts))
        case Product(parts):
            terms = reduce(lambda left, right: _distinct(left + right + _pairs(left, right)), map(expand, parts))
        case _:
            terms = [(node,)]
    return sorted(_distinct(terms), key=len)


def _pairs(left: list[Factors], right: list[Factors]) -> list[Factors]:
    if len(left) * len(right) > MOST_TERMS // 2:
        raise GpostError(f"These interactions come to over {MOST_TERMS:,} terms. Cross fewer columns, or use gp(a, b).")
    return [(*first, *(each for each in second if each not in first)) for second, first in product(right, left)]


def _distinct(terms: list[Factors]) -> list[Factors]:
    first_of_each: dict[frozenset[str], Factors] = {}
    for factors in terms:
        first_of_each.setdefault(key_of(factors), factors)
    return list(first_of_each.values())


def _is_column(term: Term) -> bool:
    return bool(term.inputs) and term == Linear(term.inputs[0])


def crossed(terms: Sequence[Term]) -> Term:
    """The one term that is the product of these. Columns multiply, kernels multiply, and a column is a term's `by`."""
    if len(terms) == 1:
        return terms[0]
    columns = [term.inputs[0] for term in terms if _is_column(term)]
    others = [term for term in terms if not _is_column(term)]
    if not others:
        return Interaction(columns)
    gps = [term for term in others if isinstance(term, GP)]
    is_one_group = len(others) == 1 and isinstance(others[0], Group)
    if not (is_one_group or gps == others):
        raise GpostError(
            "An interaction takes columns, as in a:b; GPs, as in gp(x, y):gp(t); or a GP or a group and one column, "
            "as in gp(x):site. For priors on a product of columns, write interaction(a, b, coefficients=Normal(0, 1))."
        )
    splits = [*columns, *(term.by for term in others if term.by)]
    if len(splits) > 1:
        raise GpostError(f"A term has one `by`, and this would have {splits}. Join those columns into one in the data.")
    term = _product_of(gps) if len(gps) > 1 else others[0]
    return term.replace(by=splits[0]) if splits else term


def _product_of(gps: list[GP]) -> GP:
    if not all(term.inputs for term in gps):
        raise GpostError("Each GP of an interaction must name its columns, as in gp(x, y):gp(t).")
    options = {}
    for option, default in ("approx", "auto"), ("name", None):
        stated = {getattr(term, option) for term in gps} - {default}
        if len(stated) > 1:
            raise GpostError(f"A product of GPs is one term, with one `{option}`. Give it on one factor only.")
        options[option] = stated.pop() if stated else default
    kernels = [part.replace(on=part.on or term.inputs) for term in gps for part in term.kernel.parts]
    return GP(reduce(mul, kernels)).replace(**options)
