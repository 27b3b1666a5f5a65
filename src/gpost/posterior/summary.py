"""The table of posterior summaries."""

from typing import TYPE_CHECKING

import numpy as np

from gpost.inference.diagnostics import diagnose
from gpost.posterior.named import Named
from gpost.spec.base import Array

if TYPE_CHECKING:
    import pandas as pd

NOTHING_SAMPLED = "No parameter is sampled."


def entry_names(name: str, named: Named) -> list[str]:
    size = named.draws.shape[2]
    return (
        [name] if size == 1 and named.labels in ((), (name,)) else [f"{name}[{e}]" for e in named.labels or range(size)]
    )


def highest_density(flat: Array, level: float) -> tuple[Array, Array]:
    """The shortest interval that holds `level` of each column."""
    ordered, span, columns = np.sort(flat, axis=0), int(level * len(flat)), np.arange(flat.shape[1])
    start = (ordered[span:] - ordered[: len(flat) - span]).argmin(0)
    return ordered[start, columns], ordered[start + span, columns]


def summary_columns(named: dict[str, Named], level: float, interval: str) -> tuple[list[str], dict[str, Array]]:
    if not named:
        return [], {}
    draws = np.concatenate([each.draws for each in named.values()], axis=2)
    flat, diagnostics = draws.reshape(-1, draws.shape[2]), diagnose(draws)
    tails = [(1 - level) / 2, (1 + level) / 2]
    lower, upper = highest_density(flat, level) if interval == "hdi" else np.quantile(flat, tails, axis=0)
    columns = {"mean": flat.mean(0), "sd": flat.std(0, ddof=min(len(flat) - 1, 1)), "median": np.median(flat, axis=0)}
    columns |= {"lower": lower, "upper": upper, "ess_bulk": diagnostics.ess_bulk, "ess_tail": diagnostics.ess_tail}
    return [entry for item in named.items() for entry in entry_names(*item)], columns | {"r_hat": diagnostics.rhat}


def summary_frame(named: dict[str, Named], level: float, interval: str) -> "pd.DataFrame":
    import pandas as pd

    names, columns = summary_columns(named, level, interval)
    return pd.DataFrame(columns, index=names)


def summary_cells(named: dict[str, Named]) -> list[list[str]]:
    """The header and the rows of the print-out's table."""
    names, columns = summary_columns(named, 0.9, "central")
    digits = np.clip(np.nan_to_num(np.ceil(np.log10(np.abs(columns["mean"]) / columns["sd"]))) + 2, 3, 12).astype(int)
    table = [["", "mean", "sd", "5%", "95%", "ESS", "R-hat"]]
    for row, (name, figures) in enumerate(zip(names, digits, strict=True)):
        mean, lower, upper = (f"{columns[key][row]:.{figures}g}" for key in ("mean", "lower", "upper"))
        sd, ess, rhat = (columns[key][row] for key in ("sd", "ess_bulk", "r_hat"))
        table.append([name, mean, f"{sd:.3g}", lower, upper, f"{ess:.0f}", f"{rhat:.3f}"])
    return table


def summary_text(named: dict[str, Named]) -> str:
    if not named:
        return NOTHING_SAMPLED
    table = summary_cells(named)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        line[0].ljust(widths[0]) + "".join(map(str.rjust, line[1:], np.add(widths[1:], 2))) for line in table
    )
