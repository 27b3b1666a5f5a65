"""A fit as HTML: a self-contained page, and the display in a notebook."""

import base64
import io
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Literal, NamedTuple

import numpy as np

from gpost.covariance.resources import numerics
from gpost.errors import GpostError
from gpost.inference.diagnostics import ESS_TARGET, RHAT_LIMIT, khat_limit
from gpost.plots import calibration, elbo, plot, posterior, predictive, rank, residuals
from gpost.plots.canvas import Drawn, Size, Target, panels
from gpost.plots.fitted import Fitted
from gpost.plots.misfit import patterns_of
from gpost.posterior.atomic import replacing
from gpost.posterior.named import named_draws
from gpost.posterior.patterns import FEWEST_ROWS
from gpost.posterior.record import Info
from gpost.posterior.summary import NOTHING_SAMPLED, summary_cells
from gpost.posterior.units import parameter_units

CSS_PIXELS_PER_INCH = 96
DPI = 130  # above that, to stay sharp on a dense screen without making the page large
MOST_LISTED_LEVELS = 200  # of a group, in a table that scrolls
CHECK_PANEL = Size(4.8, 3.8)

STYLE = """
.gpost table { border-collapse: collapse; margin: .6em 0; font-variant-numeric: tabular-nums; }
.gpost th, .gpost td { padding: .2em .7em; text-align: right; vertical-align: top; }
.gpost th[scope=row], .gpost .model td { text-align: left; overflow-wrap: anywhere; }
.gpost th[scope=row] { min-width: 6em; }
.gpost thead { border-bottom: 1px solid #8888; }
.gpost tbody tr:nth-child(even) { background: #8881; }
.gpost .scroll { overflow: auto; max-height: 36em; }
.gpost .verdict { margin: .4em 0; padding: .45em .8em; border-left: 5px solid; overflow-wrap: anywhere; }
.gpost .good { border-color: #2a8a4a; background: #2a8a4a1a; }
.gpost .bad { border-color: #c8372d; background: #c8372d1a; }
.gpost .note { border-color: #c98a00; background: #c98a001a; }
"""
PAGE_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: white; max-width: 62em; margin: 2em auto; }
body { padding: 0 1em; }
h1 { font-size: 1.6em; overflow-wrap: anywhere; }
h2 { font-size: 1.15em; margin: 1.8em 0 .3em; }
img { max-width: 100%; height: auto; }
.caption { color: #555; margin: 0 0 .6em; }
"""
PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{heading}</title>
<style>{style}</style>
</head>
<body class="gpost">
<h1>{heading}</h1>
{body}
</body>
</html>
"""


class Verdict(NamedTuple):
    tone: Literal["good", "bad", "note"]  # a class of STYLE
    headline: str
    detail: str


class Section(NamedTuple):
    """A picture on the page."""

    heading: str
    draw: Callable[..., Drawn]
    caption: str


def notebook_html(fit: Fitted) -> str:
    """The verdicts, the model and the summary. It has no pictures, so showing a fit stays quick."""
    body = "\n".join([_verdicts(fit), _model(fit), _parameters(fit)])
    return f'<div class="gpost"><style>{STYLE}</style>\n{body}</div>'


def write_report(fit: Fitted, path: str | os.PathLike[str]) -> None:
    """Write one page that needs no other file, no network and no script."""
    heading = escape(f"gpost fit of {fit.posterior.encoding.response}")
    with replacing(path) as temporary:  # first, so that a bad path fails before anything is drawn
        page = PAGE.format(heading=heading, style=PAGE_STYLE + STYLE, body=_body(fit))
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")


def _body(fit: Fitted) -> str:
    parts = [_verdicts(fit), _paragraphs(_on_the_residuals(fit))]
    parts += ["<h2>Model</h2>", _model(fit)]
    parts += ["<h2>Parameters</h2>", _parameters(fit)]
    for section in _sections(fit.info):
        parts += [f"<h2>{section.heading}</h2>", f'<p class="caption">{section.caption}</p>', _picture(fit, section)]
    return "\n".join(parts)


def _verdicts(fit: Fitted) -> str:
    info = fit.info
    is_exact = all(form.is_exact for form in fit.posterior.forms.values())
    verdicts = [_convergence(info), _basis(info, is_exact)]
    verdicts += [Verdict("note", "Warning.", text) for text in info.warnings]
    return _paragraphs(verdicts)


def _paragraphs(verdicts: list[Verdict]) -> str:
    return "\n".join(
        f'<p class="verdict {each.tone}"><b>{escape(each.headline)}</b> {escape(each.detail)}</p>' for each in verdicts
    )


def _on_the_residuals(fit: Fitted) -> list[Verdict]:
    if fit.info.rows < FEWEST_ROWS:
        return []
    try:
        with numerics():
            findings = patterns_of(fit).findings
    except GpostError:  # their section gives the reason
        return []
    if not findings:
        return [Verdict("good", "The residuals show no structure.", "They look like chance, by the checks below.")]
    return [Verdict("note", finding.headline, finding.advice) for finding in findings]


def _convergence(info: Info) -> Verdict:
    if info.khat is not None:
        limit = khat_limit(info.chains * info.draws)
        figures = f"ADVI's Pareto k-hat is {info.khat:.2f}; below {limit:.2g} is good."
    else:
        figures = (
            f"R-hat is at most {info.rhat:.3f} (it should be below {RHAT_LIMIT}), and the effective sample size at "
            f"least {info.ess:,.0f} (it should reach {ESS_TARGET})."
        )
    if info.converged:
        return Verdict("good", "Converged.", figures)
    return Verdict("bad", "Not converged: do not rely on these results.", figures)


def _basis(info: Info, is_exact: bool) -> Verdict:
    listed = "; ".join(f"{name}: {text}" for name, text in info.approximations.items()) + "."
    if not info.resolved:
        return Verdict("bad", "The basis is too small for the data.", listed)
    if is_exact:
        return Verdict("good", "No basis to size.", "The model is computed exactly.")
    return Verdict("good", "The basis is large enough.", listed)


def _table_rows(rows: Iterable[Sequence[str]]) -> str:
    """The first cell of each row is its heading."""
    lines = []
    for heading, *cells in rows:
        data = "".join(f"<td>{escape(cell)}</td>" for cell in cells)
        lines.append(f'<tr><th scope="row">{escape(heading)}</th>{data}</tr>')
    return "\n".join(lines)


def _model(fit: Fitted) -> str:
    # The verdicts give the last lines: the one on convergence, and one for each warning.
    in_verdicts = 1 + len(fit.info.warnings)
    return f'<table class="model">{_table_rows(fit.description()[:-in_verdicts])}</table>'


def _parameters(fit: Fitted) -> str:
    with numerics():
        named = named_draws(fit.posterior.of_parameters, MOST_LISTED_LEVELS)
        if not named:
            return f"<p>{NOTHING_SAMPLED}</p>"
        header, *rows = summary_cells(named, parameter_units(fit.posterior))
    head = "".join(f'<th scope="col">{name}</th>' for name in header)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{_table_rows(rows)}</tbody></table>"
    return f'<div class="scroll">{table}</div>'


def _sections(info: Info) -> list[Section]:
    if info.khat is None:
        last = Section(
            "Chains", rank, "The ranks of each chain's draws among all the draws. Chains that agree are flat."
        )
    else:
        last = Section("Optimisation", elbo, "The evidence lower bound, which should have levelled off.")
    return [
        Section("Fit", plot, "Posterior means. Bands and bars hold 90% of the posterior."),
        Section(
            "Posteriors and priors", posterior, "A posterior that follows its prior has learnt little from the data."
        ),
        Section(
            "Checks", _checks, "These use the rows that were fitted, which flatter a model. Held-out rows are stricter."
        ),
        Section(
            "Residuals",
            residuals,
            "Each row against its prediction from the others, on a standard normal scale. Under a right model the dots "
            "show no pattern, their blue averages stay near 0, and most points keep within the grey bands of chance.",
        ),
        last,
    ]


def _checks(fit: Fitted, ax: Target) -> Drawn:
    left, right = axes = panels(ax, 2, CHECK_PANEL)
    calibration(fit, left)
    predictive(fit, right)
    return axes


def _picture(fit: Fitted, section: Section) -> str:
    """An image that holds its own data, or the reason why this fit has no such picture."""
    from matplotlib.figure import Figure

    try:
        axes = section.draw(fit, ax=Figure)  # not pyplot's, which would show it in a notebook
    except GpostError as error:
        return f"<p>Not drawn. {escape(str(error))}</p>"
    figure = np.array(axes).flat[0].figure
    png = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(png, format="png", dpi=DPI)
    source = base64.b64encode(png.getvalue()).decode()
    width = round(CSS_PIXELS_PER_INCH * figure.get_figwidth())
    return f'<img alt="{section.heading}" width="{width}" src="data:image/png;base64,{source}">'
