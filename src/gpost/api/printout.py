"""The lines that head a fit's print-out."""

import numpy as np

from gpost.data.encoding import Encoding
from gpost.data.expressions import plain_name
from gpost.posterior.record import Info, Posterior
from gpost.spec.base import show
from gpost.spec.interactions import Interaction
from gpost.spec.terms import GP, Linear, Term

FEWEST_RANKED = 4  # inputs
LEAST_SHOWN_SHARE = 1e-6  # of the variance that an approximation leaves out


def describe(posterior: Posterior, info: Info) -> list[tuple[str, str]]:
    """(label, text) for the response, each term, the sampler and each warning."""
    model = posterior.model
    encoding = posterior.encoding
    left_out = f", {info.rows_left_out:,} left out" if info.rows_left_out else ""
    lines = [
        ("response", f"{encoding.response} ({info.rows:,} rows{left_out})"),
        ("likelihood", model.likelihood.computed.describe(encoding.labels)),
    ]
    for term in model.all_terms:
        lines += _term_lines(term, encoding, info) + _ranking(posterior, str(term.name))
    sampler = f"{info.method}; {info.chains} × {info.draws:,} draws in {info.seconds['total']:.3g} s; seed {info.seed}"
    lines += [("intercept", show(model.intercept)), ("method", sampler)]
    if posterior.unthinned:
        kept = " × ".join(f"{count:,}" for count in posterior.shape)
        lines.append(("kept", f"{kept} of the draws of f, to save memory; predictions rest on those"))
    return [*lines, ("converged", _verdict(info)), *(("warning", text) for text in info.warnings)]


def _term_lines(term: Term, encoding: Encoding, info: Info) -> list[tuple[str, str]]:
    notes = _baselines(term, encoding) if isinstance(term, Linear) else []
    for name in (piece.name for piece in term.pieces if piece.name in info.approximations):
        share = info.variance_left_out.get(str(name), 0)
        loss = f"; leaves out {100 * share:.2g}% of the variance" if share > LEAST_SHOWN_SHARE else ""
        notes.append(info.approximations[str(name)] + loss)
    if choice := info.kernels.get(str(term.name)):
        lead = f", {choice['lead']:.1f} nats ahead of {choice['runner_up']}" if "lead" in choice else ""
        notes.insert(0, f"the data chose {choice['formula']}{lead}")
    beside = [each for each in term.pieces[1:] if isinstance(term, GP)]
    lines = [(str(term.name), _shown(term)), *(("", note) for note in dict.fromkeys(notes))]
    return lines + [(str(each.name), _shown(each)) for each in beside]


def _ranking(posterior: Posterior, name: str) -> list[tuple[str, str]]:
    """An input matters as its lengthscale is short beside its sd."""
    process = posterior.assembly.layout.processes.get(name)
    if not process or len(process.factors) != 1 or len(process.factors[0].lengths) < FEWEST_RANKED:
        return []
    sds = [posterior.encoding.columns[column].sd for column in process.columns]
    relevance = np.median(sds / posterior.values[:, process.factors[0].lengths], axis=0)
    ranked = (f"{plain_name(process.columns[at])} {relevance[at]:.2g}" for at in np.argsort(-relevance))
    return [("", f"inputs by sd / lengthscale: {', '.join(ranked)}")]


def _shown(term: Term) -> str:
    return repr(term.kernel if isinstance(term, GP) else term.replace(name=None))


def _verdict(info: Info) -> str:
    if info.khat is None:
        evidence = f"R-hat at most {info.rhat:.3f}, effective sample size at least {info.ess:,.0f}"
    else:
        evidence = f"Pareto k-hat {info.khat:.2f}"
    if info.method in ("NUTS", "HMC"):
        evidence += f", {info.divergences} divergences"
    return f"{'yes' if info.converged else 'NO'}: {evidence}"


def _baselines(term: Linear, encoding: Encoding) -> list[str]:
    """The level that has no coefficient, for each column of labels."""
    if isinstance(term, Interaction):
        from_mean = [name for name in term.relative if name in encoding.columns]
        columns = [(plain_name(name), encoding.columns[name]) for name in from_mean]
        return [f"{name} counts from its mean, {column.show(column.mean)}" for name, column in columns]
    labelled = [name for name in term.on if name not in encoding.columns]
    return [f"the baseline of {plain_name(name)} is {encoding.levels[name][0]!r}" for name in labelled]
