"""What a model needs of each column of a file."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpost.data.encoding import Encoding
from gpost.spec import terms
from gpost.spec.model import ModelSpec
from gpost.spec.terms import GP
from gpost.tables.columns import Columns, open_file
from gpost.tables.header import find_column
from gpost.tables.reading import Reading
from gpost.tables.roles import ANY, CYCLE, DATE, LABEL, LEVEL, NUMBER, OUTCOME, SEEN_LEVEL, TIME, UNKNOWN, VALUE, Role


def training_columns(path: Path, reading: Reading, model: ModelSpec, response: str, stated: bool) -> Columns:
    """`stated` says that the user chose the likelihood. If not, the response may hold labels."""
    needs = [(response, _response_role(model, stated)), *_known_needs(model, True), *_term_needs(model)]
    file = open_file(path, reading, dict(needs))
    if any(term.takes_other_columns for term in model.all_terms):
        taken = [file.locate(name).places[0] for name in (*dict(needs), *reading.join[1:])]
        needs += [(name, ANY) for place, name in enumerate(file.header) if name and place not in taken]
        needs.sort(key=lambda need: file.locate(need[0]).places)
    return Columns(file, needs)


def new_columns(path: Path, reading: Reading, model: ModelSpec, encoding: Encoding) -> Columns:
    """The inputs of a fit, in a file of new rows."""
    needs = list(_fitted_needs(encoding))
    file = open_file(path, reading, dict(needs))
    # The fit says so itself if a prediction needs one of these and it is absent.
    needs += [need for need in _known_needs(model) if find_column(need[0], file.header).places]
    return Columns(file, needs)


def future_columns(path: Path, reading: Reading, model: ModelSpec, encoding: Encoding) -> Columns:
    """Those of a fit's inputs that a file has, as a forecast supplies the rest."""
    needs = [*_fitted_needs(encoding), *_known_needs(model)]
    file = open_file(path, reading, ())
    return Columns(file, [need for need in needs if find_column(encoding.source(need[0]), file.header).places])


def chosen_columns(
    path: Path, reading: Reading, names: Sequence[str] | None, stated: Mapping[str, Role], encoding: Encoding | None
) -> Columns:
    """The named columns, or all. Each is read as `stated`, or as in a fit's `encoding`, or as whatever it holds."""
    file = open_file(path, reading, (*(names or ()), *stated))
    roles: dict[int, Role] = {}
    for name, role in _fitted_needs(encoding) if encoding else ():
        roles |= dict.fromkeys(find_column(name, file.header).places, role)
    roles |= {file.locate(name).places[0]: role for name, role in stated.items()}
    names = names or [_without_mark(name) if place == 0 else name for place, name in enumerate(file.header) if name]
    return Columns(file, [(name, roles.get(file.locate(name).places[0], UNKNOWN)) for name in names])


def _without_mark(name: str) -> str:
    """The first name of a header that was written as a comment."""
    return name.lstrip("#").strip() or name


def _fitted_needs(encoding: Encoding) -> Iterator[tuple[str, Role]]:
    for name, levels in encoding.levels.items():
        yield name, LABEL if all(isinstance(level, str) for level in levels) else SEEN_LEVEL
    for name, column in encoding.columns.items():
        yield name, {"number": NUMBER, "duration": TIME}.get(column.kind, DATE)


def _response_role(model: ModelSpec, stated: bool) -> Role:
    if model.likelihood.per_class:
        return SEEN_LEVEL if model.likelihood.labels_are_numbers else LEVEL
    return NUMBER if stated and not model.likelihood.labelled else OUTCOME


def _known_needs(model: ModelSpec, with_responses: bool = False) -> Iterator[tuple[str, Role]]:
    likelihood = model.likelihood
    stated = likelihood.known if with_responses else likelihood.known_of_new_rows
    for argument, column in stated.items():
        if isinstance(column, str):
            yield column, SEEN_LEVEL if argument in likelihood.codes else NUMBER


def _term_needs(model: ModelSpec) -> Iterator[tuple[str, Role]]:
    for term in model.all_terms:
        of_numbers = CYCLE if isinstance(term, GP) and term.kernel.is_periodic else VALUE
        roles = {terms.Role.LEVELS: LEVEL, terms.Role.NUMBERS: of_numbers}
        yield from ((use.column, roles.get(use.role, ANY)) for use in term.uses)
