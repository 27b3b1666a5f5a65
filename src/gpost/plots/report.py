"""A fit as HTML: a self-contained page, and the display in a notebook."""

import base64
import io
import os
import warnings
from collections.abc import Iterator
from html import escape
from typing import Any

import numpy as np

from gpost.covariance.resources import numerics
from gpost.errors import GpostError
from gpost.inference.diagnostics import ESS_TARGET, RHAT_LIMIT, khat_limit
from gpost.plots import calibration, elbo, plot, posterior, predictive, rank
from gpost.plots.canvas import panels
from gpost.plots.inputs import Fitted
from gpost.posterior.atomic import replacing
from gpost.posterior.named import named_draws
from gpost.posterior.summary import NOTHING_SAMPLED, summary_cells

DPI = 130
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


def _convergence(fit: Fitted) -> tuple[bool, str, str]:
    info = fit.info
    if info.khat is not None:
        limit = khat_limit(info.chains * info.draws)
        figures = f"ADVI's Pareto k-hat is {info.khat:.2f}; below {limit:.2g} is good."
    else:
        figures = (
            f"R-hat is at most {info.rhat:.3f} (it should be below {RHAT_LIMIT}), and the effective sample size at "
            f"least {info.ess:,.0f} (it should reach {ESS_TARGET})."
        )
    return info.converged, "Converged." if info.converged else "Not converged: do not rely on these results.", figures


def _basis(fit: Fitted) -> tuple[bool, str, str]:
    info = fit.info
    forms = "; ".join(f"{name}: {form}" for name, form in info.approximations.items())
    if not info.resolved:
        return False, "The basis is too small for the data.", f"{forms}."
    if all(form.startswith("exact") for form in info.approximations.values()):
        return True, "No basis to size.", "The model is computed exactly."
    return True, "The basis is large enough.", f"{forms}."


def _verdicts(fit: Fitted) -> str:
    lines = [("good" if good else "bad", *texts) for good, *texts in (_convergence(fit), _basis(fit))]
    lines += [("note", "Warning.", text) for text in fit.info.warnings]
    return "\n".join(f'<p class="verdict {kind}"><b>{head}</b> {escape(text)}</p>' for kind, head, text in lines)


def _rows(rows: Any) -> str:
    return "\n".join(
        f'<tr><th scope="row">{escape(name)}</th>{"".join(f"<td>{escape(cell)}</td>" for cell in cells)}</tr>'
        for name, *cells in rows
    )


def _model(fit: Fitted) -> str:
    # The verdicts give the last lines: the one on convergence, and one for each warning.
    return f'<table class="model">{_rows(fit.description()[: -1 - len(fit.info.warnings)])}</table>'


def _parameters(fit: Fitted) -> str:
    with numerics():
        if not (named := named_draws(fit.posterior)):
            return f"<p>{NOTHING_SAMPLED}</p>"
        header, *rows = summary_cells(named)
    head = "".join(f'<th scope="col">{name}</th>' for name in header)
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{_rows(rows)}</tbody></table></div>'


def notebook_html(fit: Fitted) -> str:
    """The verdicts, the model and the summary. It has no pictures, so showing a fit stays quick."""
    return f'<div class="gpost"><style>{STYLE}</style>\n{_verdicts(fit)}\n{_model(fit)}\n{_parameters(fit)}</div>'


def _checks(fit: Fitted, ax: Any) -> Any:
    left, right = panels(ax, 2, (4.8, 3.8))
    calibration(fit, left)
    return predictive(fit, right)


def _picture(draw: Any, fit: Fitted, description: str) -> str:
    from matplotlib.figure import Figure

    try:
        figure = np.ravel(draw(fit, ax=Figure))[0].figure  # not pyplot's, which would show it in a notebook
    except GpostError as error:
        return f"<p>Not drawn. {escape(str(error))}</p>"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=DPI)
    source, width = base64.b64encode(buffer.getvalue()).decode(), round(96 * figure.get_figwidth())
    return f'<img alt="{description}" width="{width}" src="data:image/png;base64,{source}">'


def _sections(fit: Fitted) -> Iterator[str]:
    yield f"{_verdicts(fit)}\n<h2>Model</h2>\n{_model(fit)}"
    yield f"<h2>Parameters</h2>\n{_parameters(fit)}"
    sampler = (
        ("Chains", rank, "The ranks of each chain's draws among all the draws. Chains that agree are flat.")
        if fit.info.khat is None
        else ("Optimisation", elbo, "The evidence lower bound, which should have levelled off.")
    )
    for heading, draw, caption in (
        ("Fit", plot, "Posterior means. Bands and bars hold 90% of the posterior."),
        ("Posteriors and priors", posterior, "A posterior that follows its prior has learnt little from the data."),
        ("Checks", _checks, "These use the rows that were fitted, which flatter a model. Held-out rows are stricter."),
        sampler,
    ):
        yield f'<h2>{heading}</h2>\n<p class="caption">{caption}</p>\n{_picture(draw, fit, heading)}'


def write_report(fit: Fitted, path: str | os.PathLike[str]) -> None:
    """Write one page that needs no other file, no network and no script."""
    heading = escape(f"gpost fit of {fit.posterior.encoding.response}")
    with replacing(path) as temporary:
        body = "\n".join(_sections(fit))
        page = f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{heading}</title>
<style>{PAGE_STYLE}{STYLE}</style>
</head>
<body class="gpost">
<h1>{heading}</h1>
{body}
</body>
</html>
"""
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")
