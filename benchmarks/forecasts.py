"""Default forecasts of the M3 competition's series, against statsforecast's AutoETS.

The defaults were tuned on the odd-numbered series, so this reports on even ones. Each side's CRPS is twice its mean
pinball loss over the same twenty quantiles.
"""

import argparse
import pickle
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import gpost

from .setup import python
from .workloads import ROOT

SERIES = 3003
PROBABILITIES = np.arange(0.025, 1, 0.05)
SCORED_DRAWS = 500  # all of them would double the time of the study
STEPS = {"yearly": "YS", "quarterly": "QS", "monthly": "MS", "other": "D"}


def with_peer(numbers):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.pickle")
        subprocess.run([*python("ets"), "-m", "benchmarks.tools.ets", out, *map(str, numbers)], cwd=ROOT, check=True)
        return pickle.loads(out.read_bytes())


def crps(quantiles, truth):
    """`quantiles` is (probability, step)."""
    errors = truth - np.asarray(quantiles)
    return 2 * np.mean(errors * (PROBABILITIES[:, None] - (errors < 0)))


def scored(series):
    past, future = series["past"], np.array(series["future"])
    dates = pd.date_range("1950-01-01", periods=len(past) + len(future), freq=STEPS[series["frequency"]])
    formula = "y ~ gp(date)" + " + gp(date, period='1Y')" * (series["period"] > 1)
    started = time.process_time()
    fit = gpost.fit(formula, {"date": dates[: len(past)], "y": past}, seed=1, cores=1, progress=False)
    seconds = time.process_time() - started
    forecast = fit.predict({"date": dates[len(past) :]}, kind="response", draws=SCORED_DRAWS)
    quantiles = forecast.quantile(PROBABILITIES)
    return {
        "number": series["number"],
        "frequency": series["frequency"],
        "log ratio": np.log(crps(quantiles, future) / crps(series["quantiles"], future)),
        "coverage": np.mean((forecast.lower <= future) & (future <= forecast.upper)),
        "AutoETS's coverage": series["coverage"],
        "converged": fit.info.converged and fit.info.resolved,
        "seconds": seconds,
        "choosing": fit.info.seconds["choosing"] / fit.info.seconds["total"],
    }


def summarise(results):
    both = pd.concat([results, results.assign(frequency="all")]).groupby("frequency", sort=False)
    table = both.mean().drop(columns=["number", "log ratio"])
    table.insert(0, "series", both.size())
    table.insert(1, "CRPS ratio", np.exp(both["log ratio"].mean()))
    table.insert(2, "its error", table["CRPS ratio"] * both["log ratio"].sem())
    return table


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.forecasts", description=__doc__)
    parser.add_argument("--series", type=int, default=500, help="how many, at random")
    parser.add_argument("--odd", action="store_true", help="take the odd-numbered series, to tune on")
    parser.add_argument(
        "--keep", type=Path, help="a CSV file for each series' scores, from which a stopped run goes on"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore", gpost.GpostWarning)  # `info` holds them
    numbers = np.random.default_rng(0).permutation(np.arange(2 - options.odd, SERIES + 1, 2))[: options.series]
    results = pd.read_csv(options.keep).to_dict("records") if options.keep and options.keep.exists() else []
    for series in with_peer(numbers[len(results) :]):
        results.append(scored(series))
        if options.keep:
            pd.DataFrame(results).to_csv(options.keep, index=False)
    print(summarise(pd.DataFrame(results)).round(3).to_string())


if __name__ == "__main__":
    main()
