"""The worst error of `predict` against every draw computed in full, and the time of a 50 x 50 map beside the fit's."""

import argparse
import pickle
import time
import warnings

import numpy as np
import pandas as pd

import gpost

from .grid import CASES
from .report import markdown
from .tools.gpost import make_model
from .workloads import WORKLOADS

MAPPED = ("moons50", "moons300", "exact640", "hsgp640")
SIDE = 50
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


def map_rows(fit):
    """A grid over the first two inputs, with any others at their centres."""
    box = ranges(fit, 0.1)
    sides = [np.linspace(low, high, SIDE) for low, high in list(box.values())[:2]]
    centres = {name: np.mean(ends) for name, ends in box.items()}
    return pd.DataFrame(centres | dict(zip(box, map(np.ravel, np.meshgrid(*sides)), strict=False)))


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


def timed(call):
    started = time.process_time()
    result = call()
    return time.process_time() - started, result


def measure(name, seed):
    model, X, y = problem(name)
    fit_seconds, fit = timed(lambda: model.fit(X, y, seed=seed, cores=1))
    rows = map_rows(fit)
    saved = pickle.dumps(fit)  # each timing starts from a fit that has cached nothing
    map_seconds = min(timed(lambda: pickle.loads(saved).predict(rows))[0] for _ in range(2))
    stated_bounds = name in WORKLOADS and WORKLOADS[name].basis
    mean, sd, quantile = errors(fit, scattered_rows(fit, (0, 0.1) if stated_bounds else MARGINS))
    return {
        "case": name,
        "draws": f"{len(fit.posterior.values):,}",
        "fit (s)": f"{fit_seconds:.2f}",
        "map (s)": f"{map_seconds:.2f}",
        "map / fit": f"{map_seconds / fit_seconds:.1f}",
        "mean": f"{mean:.3f}",
        "sd": f"{sd:.3f}",
        "quantiles": f"{quantile:.3f}",
    }


def main():
    names = [*MAPPED, *map(str, CASES)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"all by default: {', '.join(names)}")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for name in set(options.cases) - set(names):
        parser.error(f"unknown case {name!r}")
    warnings.simplefilter("ignore", gpost.GpostWarning)
    model, X, y = problem("moons50")
    model.fit(X, y, seed=0, cores=1).predict(X)  # so that no case pays for the imports
    columns = ["case", ">draws", ">fit (s)", ">map (s)", ">map / fit", ">mean", ">sd", ">quantiles"]
    print(markdown(columns, []), end="")
    for name in options.cases or names:
        print(markdown(columns, [measure(name, options.seed)]).splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
