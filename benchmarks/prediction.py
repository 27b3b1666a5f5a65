"""The worst error of `predict` against every draw computed in full."""

import argparse
import warnings

import numpy as np
import pandas as pd

import gpost

from .grid import CASES
from .report import markdown
from .tools.gpost import make_model
from .workloads import WORKLOADS

MAPPED = ("moons50", "moons300", "exact640", "hsgp640")
ALL_DRAWS = 10**6
TAIL = [0.0005, 0.05, 0.5, 0.95, 0.9995]
MARGINS = (0, 0.2, 1)  # beyond the data on each side, as shares of their range
ROWS_PER_MARGIN = 50


def problem(name):
    """The model, X and y."""
    if name in WORKLOADS:
        return make_model(WORKLOADS[name]), *WORKLOADS[name].data()
    case = next(each for each in CASES if str(each) == name)
    frame = case.frame(case.rows, 0)
    return case.model, frame, "y"


def ranges(fit, margin):
    columns = fit.posterior.encoding.columns
    return {
        name: (each.low - margin * (each.high - each.low), each.high + margin * (each.high - each.low))
        for name, each in columns.items()
    }


def scattered_rows(fit, margins):
    rng = np.random.default_rng(0)
    boxes = (ranges(fit, margin) for margin in margins)
    return pd.concat(
        pd.DataFrame({name: rng.uniform(*ends, ROWS_PER_MARGIN) for name, ends in box.items()}) for box in boxes
    )


def errors(fit, rows):
    """The worst errors in the mean, the sd and the quantiles, over rows and kinds, in sds of the plain answer.

    A discrete response is left out, as the least change may move its quantile by a whole step.
    """
    worst = np.zeros(3)
    for kind in ["latent", "mean"] + ["response"] * (not fit.model.likelihood.discrete):
        default, plain = (fit.predict(rows, kind, draws=draws) for draws in (None, ALL_DRAWS))
        gaps = default.mean - plain.mean, default.sd - plain.sd, default.quantile(TAIL) - plain.quantile(TAIL)
        worst = np.fmax(worst, [np.fmax.reduce(np.abs(gap / plain.sd), axis=None) for gap in gaps])
    return worst


def measure(name, seed):
    model, X, y = problem(name)
    fit = model.fit(X, y, seed=seed, cores=1)
    stated_bounds = name in WORKLOADS and WORKLOADS[name].basis
    mean, sd, quantile = errors(fit, scattered_rows(fit, (0, 0.1) if stated_bounds else MARGINS))
    return {
        "case": name,
        "draws": f"{len(fit.posterior.values):,}",
        "mean": f"{mean:.3f}",
        "sd": f"{sd:.3f}",
        "quantiles": f"{quantile:.3f}",
    }


def main():
    names = [*MAPPED, *(str(case) for case in CASES if case.shape != "levels")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"all by default: {', '.join(names)}")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for name in set(options.cases) - set(names):
        parser.error(f"unknown case {name!r}")
    warnings.simplefilter("ignore", gpost.GpostWarning)
    columns = ["case", ">draws", ">mean", ">sd", ">quantiles"]
    print(markdown(columns, []), end="")
    for name in options.cases or names:
        print(markdown(columns, [measure(name, options.seed)]).splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
