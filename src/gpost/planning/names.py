"""The name of each term."""

from gpost.data.expressions import plain_name
from gpost.errors import GpostError
from gpost.spec.kernels import Periodic
from gpost.spec.terms import GP, Group, Linear, Term

MOST_NAMED_INPUTS = 4


def term_name(term: Term, prefix: str, taken: set[str]) -> str:
    """The stated name, or one made from the term's columns. It is added to `taken`."""
    if term.name is not None:
        name = term.name if term.name.startswith(prefix) else prefix + term.name
        if name in taken:
            raise GpostError(f"The name {name!r} is already that of a term or parameter. Give the term another `name`.")
    else:
        stem = _stem(term)
        candidates = (prefix + stem + (f"_{number}" if number > 1 else "") for number in range(1, len(taken) + 2))
        name = next(each for each in candidates if each not in taken)
    taken.add(name)
    return name


def _stem(term: Term) -> str:
    if isinstance(term, Linear):
        return ", ".join(map(plain_name, term.on))
    if isinstance(term, Group):
        column = plain_name(term.on)
        return f"group({column}, by={plain_name(term.by)})" if term.by else column
    if not isinstance(term, GP):
        return "nugget"
    arguments = [plain_name(name) for name in term.on]
    if len(arguments) > MOST_NAMED_INPUTS:
        arguments = [arguments[0], "..."]
    if term.by:
        arguments.append(f"by={plain_name(term.by)}")
    seasonal = any(isinstance(part, Periodic) for part in term.kernel.parts)
    return f"{'periodic' if seasonal else 'gp'}({', '.join(arguments)})"
