"""The lines that head a fit's print-out."""

from gpost.data.encoding import Encoding
from gpost.data.expressions import plain_name
from gpost.posterior.record import Info, Posterior
from gpost.spec.base import show
from gpost.spec.discrete import Bernoulli
from gpost.spec.terms import Linear


def describe(posterior: Posterior, info: Info) -> list[tuple[str, str]]:
    """(label, text) for the response, each term, the sampler and each warning."""
    model, response, labels = posterior.model, posterior.encoding.response, posterior.encoding.labels
    likelihood = "Gaussian(noise=a model of its log)" if model.noise_model else repr(model.likelihood)
    if isinstance(model.likelihood, Bernoulli):
        likelihood += f", where {labels[1]!r} counts as 1"
    elif labels:
        likelihood += f" over {', '.join(map(repr, labels))}"
    left_out = f", {info.rows_left_out:,} left out" if info.rows_left_out else ""
    lines = [("response", f"{response} ({info.rows:,} rows{left_out})"), ("likelihood", likelihood)]
    for term in model.all_terms:
        lines.append((str(term.name), repr(getattr(term, "kernel", None) or term.replace(name=None))))
        if isinstance(term, Linear):
            lines += [("", text) for text in _baselines(term, posterior.encoding)]
        if term.name in info.approximations:
            share = info.variance_left_out.get(term.name, 0)
            note = f"; leaves out {100 * share:.2g}% of the variance" if share > 1e-6 else ""
            lines.append(("", info.approximations[term.name] + note))
    sampler = f"{info.method}; {info.chains} × {info.draws:,} draws in {info.seconds['total']:.3g} s; seed {info.seed}"
    verdict = f"R-hat at most {info.rhat:.3f}, effective sample size at least {info.ess:,.0f}"
    verdict = verdict if info.khat is None else f"Pareto k-hat {info.khat:.2f}"
    verdict += f", {info.divergences} divergences" if info.method in ("NUTS", "HMC") else ""
    lines += [("intercept", show(model.intercept)), ("method", sampler)]
    lines.append(("converged", f"{'yes' if info.converged else 'NO'}: {verdict}"))
    return lines + [("warning", text) for text in info.warnings]


def _baselines(term: Linear, encoding: Encoding) -> list[str]:
    """The level that has no coefficient, for each column of labels."""
    labelled = [name for name in term.on if name not in encoding.columns]
    return [f"the baseline of {plain_name(name)} is {encoding.levels[name][0]!r}" for name in labelled]
