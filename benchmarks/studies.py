"""Fits of public data sets with default settings: one line for each, with its time, verdicts and scores."""

import argparse
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import gpost
from gpost import GP, Group, HalfNormal, Linear, LogNormal, Model, Normal

from .workloads import DATA, standardise

FOLDS = 10


class Runner:
    """Reads the data and fits it, as the command line asks, and keeps the fits' `info` for the printed line."""

    def __init__(self, options):
        self.options, self.infos = options, []

    def read(self, name, **options):
        frame = pd.read_csv(DATA / f"{name}.csv", **options)
        return frame.sample(min(self.options.rows or len(frame), len(frame)), random_state=0).sort_index()

    def fit(self, model, frame, response):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gpost.GpostWarning)  # `info` holds them
            fit = model.fit(frame, response, seed=self.options.seed, cores=self.options.cores, progress=False)
        self.infos.append(fit.info)
        return fit

    def line(self, name, figures):
        infos, last = self.infos, self.infos[-1]
        seconds = np.mean([info.seconds["total"] for info in infos])
        parts = [
            f"{name}: {last.rows:,} rows",
            f"{seconds:.1f} s" + " a fit" * (len(infos) > 1),
            f"converged {sum(info.converged for info in infos)}/{len(infos)}",
            f"R-hat {np.max([info.rhat for info in infos]):.3f}, ESS {np.min([info.ess for info in infos]):.0f}",
            ", ".join(f"{label} {value:.5g}" for label, value in figures.items()),
            last.method,
            "; ".join(f"{term}: {form}" for term, form in last.approximations.items()),
            " ".join(dict.fromkeys(text for info in infos for text in info.warnings)) or "no warnings",
        ]
        return " | ".join(filter(None, parts))


def floating_holidays(frame):
    """Memorial Day; Labor Day and the next day; Thanksgiving and the next day."""

    def falls_on(month, weekday, first, days_after=0):
        date = frame.date - pd.Timedelta(days=days_after)
        return (date.dt.month == month) & (date.dt.day_of_week == weekday) & date.dt.day.between(first, first + 6)

    holidays = {
        "memorial": falls_on(5, 0, 25),
        "labor": falls_on(9, 0, 1) | falls_on(9, 0, 1, 1),
        "thanksgiving": falls_on(11, 3, 22) | falls_on(11, 3, 22, 1),
    }
    return pd.DataFrame(holidays, dtype=float)


def births(number, run):
    """Vehtari's birthdays models with their priors, on bases that gpost sizes. The season keeps its constant term."""
    frame = run.read("births_usa_1969", parse_dates=["date"])
    frame["y"] = standardise(np.log(frame.births.to_numpy()))
    holidays = floating_holidays(frame)
    frame["ordinary"] = 1 - holidays.sum(axis=1) * (number == 7)  # a holiday replaces the weekday and day of the year
    weekdays = pd.DataFrame({f"day{day}": (frame.day_of_week == day) * frame.ordinary for day in range(2, 8)})
    trend = gpost.SquaredExponential(amplitude=HalfNormal(1), lengthscale=LogNormal(np.log(700), 1))
    season = gpost.Periodic(period=365.25, amplitude=HalfNormal(1), lengthscale=HalfNormal(0.1))
    terms = [
        GP(trend, on="date", name="trend"),
        GP(season, on="date", name="season"),
        Linear(list(weekdays), coefficients=Normal(0, 1), name="weekday"),
        Group("day_of_year2", amplitude=HalfNormal(0.1), by="ordinary" if number == 7 else None),
        Linear(list(holidays), coefficients=Normal(0, 1), name="holiday"),
    ]
    model = Model(*terms[: {3: 3, 6: 4, 7: 5}[number]], intercept=0, likelihood=gpost.Gaussian(HalfNormal(0.5)))
    fit = run.fit(model, pd.concat([frame, weekdays, holidays], axis=1), "y")
    return {"noise": fit.draws["noise"].mean(), "trend lengthscale, days": fit.draws["trend.lengthscale"].mean()}


def coal(run):
    fit = run.fit(Model(likelihood="poisson"), run.read("coal_yearly"), "disasters")
    return dict(zip(("rate in 1870", "rate in 1920"), fit.predict({"year": [1870, 1920]}).mean, strict=True))


def loaloa(run):
    frame, place = run.read("loaloa"), ["longitude", "latitude"]
    fit = run.fit(Model(GP(on=place), likelihood=gpost.Binomial(trials="no_exam")), frame, "no_inf")
    axes = np.meshgrid(*(np.linspace(frame[name].min(), frame[name].max(), 50) for name in place))
    risk = fit.predict(dict(zip(place, map(np.ravel, axes), strict=True))).exceeds(0.2)
    if run.options.figures:
        ax = Figure((7.5, 3.8), layout="constrained").subplots()
        filled = ax.contourf(*axes, risk.reshape(50, 50), np.linspace(0, 1, 11), cmap="YlOrRd")
        ax.scatter(frame.longitude, frame.latitude, 8, "black", linewidths=0)
        ax.figure.colorbar(filled, label="P(prevalence > 0.2)")
        ax.set(xlabel="longitude", ylabel="latitude", aspect=1, title="Loa loa; the dots are the surveyed villages")
        ax.figure.savefig(run.options.figures / "loaloa.png", dpi=110, bbox_inches="tight")
    return {"share of a 50 × 50 map with P(prevalence > 0.2) > 0.9": np.mean(risk > 0.9)}


def rongelap(run):
    model = Model(GP(on=["east", "north"]), gpost.Nugget(), likelihood=gpost.Poisson(exposure="seconds"))
    return {"nugget": run.fit(model, run.read("rongelap"), "count").draws["nugget.amplitude"].mean()}


def banana(run):
    run.fit(Model(likelihood="bernoulli"), run.read("banana"), "y")


def folds(name, run):
    """Ten-fold log loss beside scikit-learn's. Both get standardised inputs and one lengthscale."""
    from sklearn.gaussian_process import GaussianProcessClassifier, kernels
    from sklearn.metrics import log_loss
    from sklearn.model_selection import StratifiedKFold
    from sklearn.preprocessing import StandardScaler

    frame, scores = run.read(name), []
    x, y = frame.drop(columns="y").to_numpy(float), frame.y.to_numpy()
    model = Model(GP(gpost.SquaredExponential(isotropic=not run.options.per_input)), likelihood="bernoulli")
    for train, test in list(StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(x, y))[: run.options.splits]:
        scaled = StandardScaler().fit(x[train]).transform(x)
        ours = run.fit(model, scaled[train], y[train]).score(scaled[test], y[test])
        peer = GaussianProcessClassifier(1.0 * kernels.RBF(np.sqrt(x.shape[1])))
        started = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            peer.fit(scaled[train], y[train])
        seconds = time.perf_counter() - started
        theirs = log_loss(y[test], peer.predict_proba(scaled[test]), labels=[0, 1])
        scores.append([ours["log_loss"], ours["accuracy"], theirs, seconds])
    labels = "log loss", "accuracy", "scikit-learn's log loss", "its seconds"
    return dict(zip(labels, np.mean(scores, axis=0), strict=True))


def splits(name, response, kernel, run):
    """Mean scores over the first of the standard 90/10 splits."""
    frame, held, scores = run.read(name), pd.read_csv(DATA / f"{name}_test_splits.csv"), []
    for split in range(run.options.splits or 3):
        test = frame.index.isin(held.row[held.split == split])
        scores.append(run.fit(Model(GP(kernel)), frame[~test], response).score(frame[test]))
    return pd.DataFrame(scores).mean().to_dict()


STUDIES = {
    **{f"births{number}": partial(births, number) for number in (3, 6, 7)},
    **{study.__name__: study for study in (coal, loaloa, rongelap, banana)},
    **{f"{name}-folds": partial(folds, name) for name in ("pima", "crabs", "sonar", "ionosphere")},
    "concrete-splits": partial(splits, "concrete", "strength", gpost.SquaredExponential()),
    "concrete-splits-matern": partial(splits, "concrete", "strength", gpost.Matern32()),
    "energy-splits": partial(splits, "energy", "heating_load", gpost.SquaredExponential()),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.studies", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(STUDIES)}; by default all")
    parser.add_argument("--rows", type=int, help="use this many random rows of each file, for a quick look")
    parser.add_argument("--splits", type=int, help="how many folds or splits to run; by default 10 and 3")
    parser.add_argument("--per-input", action="store_true", help="in the folds, give gpost a lengthscale per input")
    parser.add_argument("--figures", type=Path, help="a folder for the map of loaloa")
    parser.add_argument("--cores", type=int)
    parser.add_argument("--seed", type=int, default=1)
    options, failures = parser.parse_args(), 0
    if unknown := set(options.names) - set(STUDIES):
        parser.error(f"no study is called {', '.join(sorted(unknown))}")
    for name in options.names or STUDIES:
        run = Runner(options)
        try:
            figures = STUDIES[name](run)
        except (FileNotFoundError, gpost.GpostError) as error:
            print(f"{name}: {error}", flush=True)
            failures += 1
        else:
            print(run.line(name, figures or {}), flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main() > 0)
