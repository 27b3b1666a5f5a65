"""The latent functions of a model, put together from the forms of its terms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpost.covariance.blocks import Block
from gpost.covariance.effects import Effects
from gpost.covariance.latent import LatentFunction
from gpost.covariance.layout import Layout, TermSum
from gpost.covariance.processes import Process
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.forms.base import Form, require_weights
from gpost.forms.registry import PLAIN
from gpost.solvers.base import Solver
from gpost.solvers.weightspace import WeightSolver


@dataclass(frozen=True, eq=False)
class Composed:
    function: LatentFunction
    structure: Form | None  # the form of its structured part

    @property
    def solver(self) -> type[Solver]:
        return (self.structure and self.structure.solver) or WeightSolver

    def solver_for(self, rows: Rows) -> Solver:
        return self.structure.solver_for(self.function, rows) if self.structure else WeightSolver(self.function, rows)


class _Structure(NamedTuple):
    processes: list[Process]
    groups: list[Effects]
    form: Form | None


def compose(layout: Layout, forms: Mapping[str, Form], rows: int) -> list[Composed]:
    """One for each copy of each latent function. Those with the same parameters are one object, and share factors.

    `forms` has one for each GP, and for each group or nugget that a form has claimed.
    """
    check_sizes(layout, forms, rows)
    return [copy for terms in layout.functions for copy in _copies(layout, terms, _compose(layout, forms, terms))]


def check_sizes(layout: Layout, forms: Mapping[str, Form], rows: int) -> None:
    """Refuse what would not fit in memory. Terms that have no form yet do not count."""
    for terms in layout.functions:
        weights = sum(layout.blocks[name].size for name in terms.terms if name in layout.blocks and name not in forms)
        formed = [name for name in terms.terms if name in forms and name in layout.processes]
        weights += int(sum(forms[name].weights(layout.processes[name]) for name in formed))
        require_weights(weights)
        processes, _, form = _structure(layout, forms, terms)
        if form and form.solver:
            form.solver.check_size(weights, processes, rows)


def _structure(layout: Layout, forms: Mapping[str, Form], terms: TermSum) -> _Structure:
    nuggets = {name: PLAIN for name in terms.terms if name in layout.processes and layout.processes[name].is_nugget}
    formed = nuggets | {name: forms[name] for name in terms.terms if name in forms}
    structured = [name for name in terms.terms if name in formed and formed[name].solver]
    assert len({formed[name].solver for name in structured}) <= 1, "a latent function has one structured part"
    return _Structure(
        processes=[layout.processes[name] for name in structured if name in layout.processes],
        groups=[layout.effects[name] for name in structured if name in layout.effects],
        form=formed[structured[0]] if structured else None,
    )


def _compose(layout: Layout, forms: Mapping[str, Form], terms: TermSum) -> Composed:
    blocks: list[Block] = []
    for name in terms.terms:
        if name in forms and name in layout.processes:
            blocks += forms[name].blocks(layout.processes[name])
        elif name in layout.blocks and name not in forms:
            blocks.append(layout.blocks[name])
    processes, groups, form = _structure(layout, forms, terms)
    populations = [layout.populations[name] for name in terms.terms if name in layout.populations]
    function = LatentFunction(terms.level, terms.intercept, blocks, processes, groups, populations)
    if not (form or function.block_size):
        raise GpostError("The model has nothing to fit. Add a term, or give the intercept a prior.")
    return Composed(function, form)


def _copies(layout: Layout, terms: TermSum, first: Composed) -> list[Composed]:
    """Copies differ only where each has parameters of its own for its coefficients."""
    own = {name: blocks for name, blocks in layout.coefficients.items() if name in terms.terms and len(blocks) > 1}
    if not own:
        return [first] * terms.latent.copies
    composed = []
    for copy in range(terms.latent.copies):
        blocks = [own[block.term][copy] if block.term in own else block for block in first.function.blocks]
        composed.append(replace(first, function=first.function.with_blocks(blocks)))
    return composed
