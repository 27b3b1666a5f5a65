"""The name of each term."""

from gpost.errors import GpostError
from gpost.spec.kernels import Periodic
from gpost.spec.terms import GP, Group, Linear, Term


def term_name(term: Term, prefix: str, taken: set[str]) -> str:
    if term.name is not None:
        name = term.name if term.name.startswith(prefix) else prefix + term.name
        if name in taken:
            raise GpostError(f"The name {name!r} is already that of a term or parameter. Give the term another `name`.")
    else:
        if isinstance(term, GP):
            seasonal = any(isinstance(part, Periodic) for part in term.kernel.parts)
            stem = (
                f"{'periodic' if seasonal else 'gp'}({', '.join(term.on if len(term.on) < 5 else [term.on[0], '...'])})"
            )
        else:
            stem = term.on if isinstance(term, Group) else ", ".join(term.on) if isinstance(term, Linear) else "nugget"
        candidates = (prefix + stem + (f"_{number}" if number > 1 else "") for number in range(1, len(taken) + 2))
        name = next(each for each in candidates if each not in taken)
    taken.add(name)
    return name
