"""Every question that pictures ask about a model's terms, and how they are computed."""

import numpy as np

from gpost.covariance.processes import Scales
from gpost.data.rows import Rows
from gpost.posterior.record import Posterior
from gpost.spec.base import Array
from gpost.spec.interactions import Interaction, is_offset
from gpost.spec.terms import GP, Group, Term
from gpost.spec.trend import Trend


def is_gp(term: Term) -> bool:
    return isinstance(term, GP | Trend)


def is_group(term: Term) -> bool:
    return isinstance(term, Group)


def groups(posterior: Posterior) -> list[Group]:
    """The Group terms of every latent function."""
    return [term for term in posterior.model.all_terms if isinstance(term, Group)]


def columns_of(term: Term) -> tuple[str, ...]:
    """The columns that a term can be drawn along."""
    if isinstance(term, Group):
        return (term.on,)
    return term.inputs


def by_of(term: Term) -> str | None:
    """The column that multiplies a term, or splits it by level."""
    return term.by if isinstance(term, GP | Group) else None


def has_one_kernel(term: Term) -> bool:
    """Whether a term is a GP whose kernel is no product. If it is periodic, its cycles are then all alike."""
    return isinstance(term, GP) and len(term.kernel.parts) == 1


def drawable_terms(posterior: Posterior) -> list[Term]:
    """The terms of f that have an input, and something to learn about it."""
    return [term for term in posterior.model.terms if columns_of(term) and not is_offset(term)]


def is_interaction(term: Term) -> bool:
    return isinstance(term, Interaction)


def offset_columns(posterior: Posterior) -> set[str]:
    """The inputs that only offsets read. Pictures hold them still."""
    terms = posterior.model.all_terms
    others = {use.column for term in terms if not is_offset(term) for use in term.uses}
    return {name for term in terms for name in term.inputs} - others


def term_names(posterior: Posterior) -> list[str]:
    """All that `predict` takes as `terms`, the intercepts included."""
    return list(posterior.assembly.layout.pieces)


def variance_between_levels(posterior: Posterior, group: Group, rows: Rows) -> Array:
    """The posterior mean, at each row, of the variance of a new level's effect, with any slopes."""
    effects = posterior.assembly.layout.effects[str(group.name)]
    roots = effects.root(posterior.values)
    covariates = effects.features.covariates(rows)
    return (covariates * (np.mean(roots @ roots.mT, axis=0) @ covariates)).sum(0)


def scales(posterior: Posterior, column: str, term: str | None = None) -> Scales:
    """The scales along a column at the posterior medians, over one term or all."""
    medians = np.median(posterior.values, axis=0)
    shortest = np.inf
    longest_period = 0.0
    layout = posterior.assembly.layout
    for process in layout.processes.values():
        if term is None or process.term in layout.pieces[term]:
            length, period = process.scales(medians, column)
            shortest = min(shortest, length)
            longest_period = max(longest_period, period)
    return Scales(shortest, longest_period)


def predictable_range(posterior: Posterior, column: str) -> tuple[float, float]:
    """The values of a column at which every term can predict."""
    low, high = -np.inf, np.inf
    for term, process in posterior.assembly.layout.processes.items():
        domain = posterior.forms[term].domain if term in posterior.forms else ()
        for name, bounds in zip(process.columns, domain, strict=False):
            if name == column:
                low = max(low, bounds[0])
                high = min(high, bounds[1])
    return low, high
