"""The latent functions of a model, put together from the forms of its terms."""

from collections.abc import Mapping
from typing import NamedTuple

from gpost.covariance.blocks import Block
from gpost.covariance.latent import LatentFunction
from gpost.covariance.layout import Layout, TermSum
from gpost.covariance.processes import Process
from gpost.errors import GpostError
from gpost.forms.base import Form, require_weights
from gpost.forms.registry import PLAIN
from gpost.solvers.base import Solver
from gpost.solvers.weightspace import WeightSolver


class Composed(NamedTuple):
    function: LatentFunction
    solver: type[Solver]


class _Structure(NamedTuple):
    processes: list[Process]
    solver: type[Solver]


def compose(layout: Layout, forms: Mapping[str, Form], rows: int) -> list[Composed]:
    """One for each copy of each latent function. Those with the same parameters are one object, and share factors."""
    check_sizes(layout, forms, rows)
    return [copy for terms in layout.functions for copy in _copies(layout, terms, _compose(layout, forms, terms))]


def check_sizes(layout: Layout, forms: Mapping[str, Form], rows: int) -> None:
    """Refuse what would not fit in memory. Terms that have no form yet do not count."""
    for terms in layout.functions:
        weights = sum(layout.blocks[name].size for name in terms.terms if name in layout.blocks)
        weights += int(sum(forms[name].weights(layout.processes[name]) for name in terms.terms if name in forms))
        require_weights(weights)
        processes, solver = _structure(layout, forms, terms)
        solver.check_size(weights, [len(process.columns) for process in processes], rows)


def _structure(layout: Layout, forms: Mapping[str, Form], terms: TermSum) -> _Structure:
    processes = []
    solvers = set()
    for name in terms.terms:
        process = layout.processes.get(name)
        form = PLAIN if process and process.is_nugget else forms.get(name)
        if process and form and form.solver:
            processes.append(process)
            solvers.add(form.solver)
    assert len(solvers) <= 1, "a latent function has one structured part"
    return _Structure(processes, solvers.pop() if solvers else WeightSolver)


def _compose(layout: Layout, forms: Mapping[str, Form], terms: TermSum) -> Composed:
    blocks: list[Block] = []
    for name in terms.terms:
        if name in layout.blocks:
            blocks.append(layout.blocks[name])
        elif name in forms:
            blocks += forms[name].blocks(layout.processes[name])
    processes, solver = _structure(layout, forms, terms)
    function = LatentFunction(terms.level, terms.intercept, blocks, processes)
    if not (processes or function.block_size):
        raise GpostError("The model has nothing to fit. Add a term, or give the intercept a prior.")
    return Composed(function, solver)


def _copies(layout: Layout, terms: TermSum, first: Composed) -> list[Composed]:
    """Copies differ only where each has parameters of its own for its coefficients."""
    own = {name: blocks for name, blocks in layout.coefficients.items() if name in terms.terms and len(blocks) > 1}
    if not own:
        return [first] * terms.latent.copies
    composed = []
    for copy in range(terms.latent.copies):
        blocks = [own[block.term][copy] if block.term in own else block for block in first.function.blocks]
        composed.append(Composed(first.function.with_blocks(blocks), first.solver))
    return composed
