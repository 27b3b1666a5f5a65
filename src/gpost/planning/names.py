"""The name of each term."""

from gpost.data.expressions import plain_name
from gpost.errors import GpostError
from gpost.spec.terms import Term


def term_name(term: Term, prefix: str, taken: set[str]) -> str:
    """The stated name, or one made from the term's columns. It is added to `taken`."""
    if term.name is None:
        name = _first_free(prefix + term.default_name(plain_name), taken)
    else:
        name = term.name if term.name.startswith(prefix) else prefix + term.name
        if name in taken:
            raise GpostError(f"The name {name!r} is already that of a term or parameter. Give the term another `name`.")
    taken.add(name)
    return name


def _first_free(stem: str, taken: set[str]) -> str:
    """The first of stem, stem_2, stem_3 and so on that is not taken."""
    name = stem
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name
