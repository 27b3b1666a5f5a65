"""The table of posterior summaries."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from gpost.inference.diagnostics import diagnose
from gpost.posterior.named import Named
from gpost.posterior.units import with_reading
from gpost.spec.base import Array

if TYPE_CHECKING:
    import pandas as pd

NOTHING_SAMPLED = "No parameter is sampled."
PRINTED_LEVEL = 0.9
FEWEST_DIGITS = 3
LONGEST_WHOLE = 1e7
MOST_DIGITS = 12  # beyond which the draws are rounding error


def entry_names(name: str, named: Named) -> list[str]:
    size = named.draws.shape[2]
    if size == 1 and named.labels in ((), (name,)):
        return [name]
    return [f"{name}[{label}]" for label in named.labels or range(size)]


def highest_density(flat: Array, level: float) -> tuple[Array, Array]:
    """The shortest interval that holds `level` of each column."""
    ordered = np.sort(flat, axis=0)
    span = int(level * len(flat))
    widths = ordered[span:] - ordered[: len(flat) - span]
    start = widths.argmin(0)
    columns = np.arange(flat.shape[1])
    return ordered[start, columns], ordered[start + span, columns]


def summary_columns(named: dict[str, Named], level: float, interval: str) -> tuple[list[str], dict[str, Array]]:
    """The name of each row, and the columns by name."""
    if not named:
        return [], {}
    draws = np.concatenate([each.draws for each in named.values()], axis=2)
    flat = draws.reshape(-1, draws.shape[2])
    diagnostics = diagnose(draws)
    tails = [(1 - level) / 2, (1 + level) / 2]
    lower, upper = highest_density(flat, level) if interval == "hdi" else np.quantile(flat, tails, axis=0)
    columns = {
        "mean": flat.mean(0),
        "sd": flat.std(0, ddof=min(len(flat) - 1, 1)),
        "median": np.median(flat, axis=0),
        "lower": lower,
        "upper": upper,
        "ess_bulk": diagnostics.ess_bulk,
        "ess_tail": diagnostics.ess_tail,
        "r_hat": diagnostics.rhat,
    }
    return [entry for name, each in named.items() for entry in entry_names(name, each)], columns


def summary_frame(named: dict[str, Named], level: float, interval: str) -> "pd.DataFrame":
    import pandas as pd

    names, columns = summary_columns(named, level, interval)
    return pd.DataFrame(columns, index=names)


def _significant_digits(columns: dict[str, Array]) -> Array:
    """Enough to show the first two digits of the sd, or of the interval's width where far draws make the sd larger."""
    width = columns["upper"] - columns["lower"]
    spread = np.where(width > 0, np.minimum(columns["sd"], width), columns["sd"])
    above_spread = np.nan_to_num(np.ceil(np.log10(np.abs(columns["median"]) / spread)))
    return np.clip(above_spread + 2, FEWEST_DIGITS, MOST_DIGITS).astype(int)


def _number(value: float, digits: int) -> str:
    """With its trailing zeros, and as 1530 in place of 1.53e+03."""
    text = f"{value:#.{digits}g}"
    return f"{value:.0f}" if "e+" in text and abs(value) < LONGEST_WHOLE else text.removesuffix(".")


def summary_cells(named: dict[str, Named], units: Mapping[str, tuple[str, ...]]) -> list[list[str]]:
    """The header and the rows of the print-out's table. The last cell is a unit, or empty."""
    names, columns = summary_columns(named, PRINTED_LEVEL, "central")
    digits = _significant_digits(columns)
    each_unit = [unit for name, each in named.items() for unit in units.get(name, [""] * each.draws.shape[2])]
    table = [["", "mean", "sd", "5%", "95%", "ESS", "R-hat", ""]]
    for row, name in enumerate(names):
        own = {key: column[row] for key, column in columns.items()}
        mean, lower, upper = (_number(own[key], digits[row]) for key in ("mean", "lower", "upper"))
        checks = f"{own['ess_bulk']:.0f}", f"{own['r_hat']:.3f}"
        unit = with_reading(each_unit[row], own["mean"])
        table.append([name, mean, _number(own["sd"], FEWEST_DIGITS), lower, upper, *checks, unit])
    return table


def summary_text(named: dict[str, Named], units: Mapping[str, tuple[str, ...]]) -> str:
    if not named:
        return NOTHING_SAMPLED
    table = summary_cells(named, units)
    name_width, *widths, _ = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = []
    for name, *cells, unit in table:
        numbers = (cell.rjust(width + 2) for cell, width in zip(cells, widths, strict=True))
        lines.append(f"{name.ljust(name_width)}{''.join(numbers)}  {unit}".rstrip())
    return "\n".join(lines)
