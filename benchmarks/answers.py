"""The cost and the accuracy of averages, contrasts, cross-validation and the findings on residuals."""

import argparse
import pickle
import sys
import time
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import gpost
from gpost.posterior.patterns import Patterns

from .measure import timed
from .report import markdown

SIDE = 100  # of the grid that is averaged
COARSE_SIDE = 12  # of the one that brute force can afford
BRUTE_DRAWS = 4000


@dataclass(frozen=True)
class Case:
    kernel: str
    smoothness: float  # of the truth: 1 is an exponential kernel, and 2 a squared exponential
    likelihood: str
    rows: int = 300

    @property
    def formula(self):
        return f"z ~ gp(x, y, kernel={self.kernel}) + t"

    def frame(self, seed=0):
        rng = np.random.default_rng(seed)
        places = rng.random((self.rows, 2))
        distances = np.linalg.norm(places[:, None] - places, axis=2) / 0.35
        root = np.linalg.cholesky(np.exp(-(distances**self.smoothness)) + 1e-8 * np.eye(self.rows))
        treated = rng.integers(2, size=self.rows)
        f = root @ rng.normal(size=self.rows) + 0.5 * treated
        responses = {
            "gaussian": f + rng.normal(0, 0.3, self.rows),
            "poisson": rng.poisson(np.exp(1 + f)),
            "bernoulli": rng.random(self.rows) < expit(2 * f),
        }
        return pd.DataFrame({"x": places[:, 0], "y": places[:, 1], "t": treated, "z": responses[self.likelihood]})

    def fit(self, frame=None, seed=1):
        return gpost.fit(self.formula, self.frame() if frame is None else frame, self.likelihood, seed=seed, cores=1)


CASES = {
    "smooth": Case("se", 2, "gaussian"),
    "rough": Case("matern12", 1, "gaussian"),
    "counts": Case("matern32", 1, "poisson"),
    "labels": Case("se", 2, "bernoulli"),
}


def grid(side, reach=1.0):
    x, y = np.meshgrid(*[np.linspace(0, reach, side)] * 2)
    cells = pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "t": 0})
    return cells.assign(district=(2.999 * cells.x / reach).astype(int) + 3 * (2.999 * cells.y / reach).astype(int))


def seconds(call):
    return timed(call, time.process_time).seconds


def first_and_again(fit, call, repeats):
    """The first call on a fit that has cached nothing, and the quickest of those that follow."""
    fresh = pickle.loads(pickle.dumps(fit))
    return seconds(lambda: call(fresh)), min((seconds(lambda: call(fresh)) for _ in range(repeats)), default=np.nan)


def averages(case):
    fit = case.fit()
    cells = grid(SIDE)
    fit.average(cells[:2], by="district")  # for the imports
    predicting, _ = first_and_again(fit, lambda each: each.predict(cells), 0)
    averaging, _ = first_and_again(fit, lambda each: each.average(cells, by="district"), 0)
    hundred = first_and_again(fit, lambda each: each.predict(cells[::101]), 3)
    pair = first_and_again(fit, lambda each: each.contrast(cells[3333:3334].assign(t=1), cells[6666:6667]), 3)
    return {
        "Predict 10,000, s": f"{predicting:.2f}",
        "Average them, s": f"{averaging:.2f}",
        "Ratio": f"{averaging / predicting:.2f}",
        "Predict 100, ms": "{:.0f}, {:.0f}".format(*1000 * np.array(hundred)),
        "Contrast two, ms": "{:.0f}, {:.0f}".format(*1000 * np.array(pair)),
        "Ratios": "{:.2f}, {:.2f}".format(*np.divide(pair, hundred)),
    }


def errors(found, exact):
    """The largest gaps of the mean, the sd and the ends of the 90% interval, in Monte Carlo errors of the gap."""
    rng = np.random.default_rng(0)

    def summaries(draws):
        return np.array([draws.mean(0), draws.std(0), *np.quantile(draws, [0.05, 0.95], axis=0)])

    spreads = [np.std([summaries(rng.choice(each, len(each))) for _ in range(100)], axis=0) for each in (found, exact)]
    return ((summaries(found) - summaries(exact)) / np.hypot(*spreads)).ravel()


def accuracy(case):
    """On a grid that reaches half as far again as the data."""
    fit = case.fit()
    cells = grid(COARSE_SIDE, reach=1.5)
    brute = fit.sample(cells, BRUTE_DRAWS, seed=1)
    by_district = np.array([brute[:, cells.district == each].mean(1) for each in range(9)]).T
    row = {}
    for draws in 2000, 1000:
        z = np.r_[
            errors(fit.average(cells, by="district", draws=draws).draws, by_district),
            errors(fit.contrast(cells[13::13], cells[:1], draws=draws).draws, brute[:, 13::13] - brute[:, :1]),
        ]
        row[f"{draws:,} draws: RMS and largest z"] = f"{np.sqrt(np.mean(z**2)):.2f}, {np.abs(z).max():.1f}"
    return row


def folds(case):
    frame = case.frame()
    case.fit(frame[:30]).cross_validate(2, cores=1)  # for the imports
    fits = []
    fitting = seconds(lambda: fits.append(case.fit(frame)))
    results = []
    validating = seconds(lambda: results.append(fits[0].cross_validate(10, cores=1)))
    return {"Fit, s": f"{fitting:.2f}", "Ten folds, s": f"{validating:.2f}", "Ratio": f"{validating / fitting:.1f}"}


def refits(case):
    frame = case.frame()
    result = case.fit(frame).cross_validate(10, cores=1)
    held = [(result.rows.fold == fold).to_numpy() for fold in result.folds.index]
    afresh = np.array([case.fit(frame[~each]).score(frame[each])["log_density"] * each.sum() for each in held])
    gaps = result.folds.log_density * result.folds.rows - afresh
    return {
        "elpd": f"{result.elpd:.2f}",
        "From scratch": f"{afresh.sum():.2f}",
        "Largest gap of a fold": f"{np.abs(gaps).max():.2f}",
        "se": f"{result.se:.1f}",
    }


def alarms(case, sets=25):
    """On data from the model itself."""
    small = Case("se" if case.smoothness == 2 else "matern12", case.smoothness, case.likelihood, rows=120)
    found = [Patterns.of(small.fit(small.frame(seed)).posterior).findings for seed in range(sets)]
    return {"Data sets": sets, "With a finding": sum(map(bool, found))}


STUDIES = {each.__name__: each for each in (averages, accuracy, folds, refits, alarms)}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.answers", description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} (default: all)")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", gpost.GpostWarning)
    rows = []
    for name in arguments.cases or CASES:
        rows.append({"Case": name} | STUDIES[arguments.study](CASES[name]))
        print(rows[-1], file=sys.stderr, flush=True)
    print(markdown(list(rows[0]), [{name: str(cell) for name, cell in row.items()} for row in rows]))


if __name__ == "__main__":
    main()
