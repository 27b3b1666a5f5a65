"""Rough fields on one core: beside GPBoost, against the exact GP, as maps, and at a million rows."""

import argparse
import json
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

import gpost
from gpost.covariance.newrows import NewRows
from gpost.covariance.query import Query
from gpost.covariance.resources import numerics
from gpost.data.table import Table
from gpost.forms.dense import Dense
from gpost.posterior.assembly import Assembly

from .setup import installed, python
from .workloads import DATA, ROOT

OPTIONS = {"seed": 1, "cores": 1, "progress": False}
WAVES = 3000  # of a simulated field
EXPONENTIAL = "gp(lon, lat, kernel=exponential, isotropic=True, name='long')"
SHORT = "gp(lon, lat, kernel=matern32, isotropic=True, name='short')"
HEATON = {
    "exponential": f"temp ~ {EXPONENTIAL} + lon + lat",
    "Matérn 3/2": f"temp ~ {SHORT} + lon + lat",
    "two scales": f"temp ~ {EXPONENTIAL} + {SHORT} + lon + lat",
}
HOUSES = ["median_income", "housing_median_age", "log_rooms", "log_population", "log_households"]


class Split(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame


def held_out(frame, share=0.2):
    order = np.random.default_rng(0).permutation(len(frame))
    cut = round((1 - share) * len(frame))
    return Split(frame.iloc[order[:cut]], frame.iloc[order[cut:]])


def read(name):
    return pd.read_csv(DATA / f"{name}.csv")


def heaton():
    return Split(read("heaton_satellite_train"), read("heaton_satellite_test"))


def california():
    frame = read("california_housing")
    sources = {
        "value": "median_house_value",
        "rooms": "total_rooms",
        "population": "population",
        "households": "households",
    }
    return held_out(frame.assign(**{f"log_{name}": np.log(frame[source]) for name, source in sources.items()}))


def ozone():
    return held_out(read("ozone"))


def rough_field(x, nu, lengthscale, rng, waves=WAVES):
    """A Matérn field of unit variance, as a sum of waves whose frequencies have its spectrum, Student's t."""
    frequencies = rng.standard_normal((x.shape[1], waves)) / np.sqrt(rng.chisquare(2 * nu, waves) / (2 * nu))
    phases = rng.uniform(0, 2 * np.pi, waves)
    parts = np.array_split(x / lengthscale, len(x) // 1000 + 1)
    return np.sqrt(2 / waves) * np.concatenate([np.cos(part @ frequencies + phases).sum(1) for part in parts])


def counts(rows):
    rng = np.random.default_rng(0)
    x = rng.random((rows + 2000, 2))
    frame = pd.DataFrame({"x1": x[:, 0], "x2": x[:, 1], "y": rng.poisson(np.exp(0.5 + rough_field(x, 1.5, 0.05, rng)))})
    return Split(frame[:rows], frame[rows:])


class Race(NamedTuple):
    load: Callable[[], Split]
    formula: str
    inputs: tuple[str, ...]  # GPBoost's, with time first
    covariates: tuple[str, ...]
    peer: str  # its options, as JSON


def _counts(rows):
    peer = '{"likelihood": "poisson", "cov_function": "matern", "cov_fct_shape": 1.5}'
    return Race(partial(counts, rows), "y ~ gp(x1, x2, kernel=matern32, isotropic=True)", ("x1", "x2"), (), peer)


PLACE = "lon", "lat"
PEER_EXPONENTIAL = '{"cov_function": "exponential"}'
RACES = {
    "heaton": Race(heaton, HEATON["exponential"], PLACE, PLACE, PEER_EXPONENTIAL),
    "heaton-two": Race(heaton, HEATON["two scales"], PLACE, PLACE, PEER_EXPONENTIAL),
    "california": Race(
        california,
        f"log_value ~ gp(longitude, latitude, kernel=exponential, isotropic=True) + {' + '.join(HOUSES)}",
        ("longitude", "latitude"),
        tuple(HOUSES),
        PEER_EXPONENTIAL,
    ),
    "counts-5000": _counts(5000),
    "counts-20000": _counts(20_000),
    "ozone": Race(
        ozone,
        "ozone ~ gp(lon, lat, kernel=exponential, isotropic=True):gp(day, kernel=exponential)",
        ("day", *PLACE),
        (),
        '{"cov_function": "matern_space_time", "cov_fct_shape": 0.5}',
    ),
}


def timed(call):
    started = time.perf_counter()
    return call(), time.perf_counter() - started


@cache
def gpboost(load, response, inputs, covariates, options):
    """Its seconds to fit and to predict, and its scores."""
    train, test = load()
    arrays = {"y": train[response].to_numpy(float), "options": options}
    for prefix, frame in ("", train), ("new_", test):
        arrays[f"{prefix}x"] = frame[list(inputs)].to_numpy(float)
        arrays[f"{prefix}design"] = np.c_[np.ones(len(frame)), frame[list(covariates)].to_numpy(float)]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/data.npz", **arrays)
        command = [*python("gpboost"), "-m", "benchmarks.tools.gpboost", folder]
        subprocess.run(command, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
        result = dict(np.load(f"{folder}/result.npz"))
    score = poisson_scores if "likelihood" in json.loads(options) else normal_scores
    return result["seconds"], score(test[response].to_numpy(), result["mean"], np.sqrt(result["variance"]))


def normal_scores(y, mean, sd):
    z = (y - mean) / sd
    crps = sd * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    return {
        "log_density": stats.norm.logpdf(y, mean, sd).mean(),
        "rmse": np.sqrt(np.mean((y - mean) ** 2)),
        "crps": crps.mean(),
        "coverage": np.mean(np.abs(z) < stats.norm.ppf(0.975)),
    }


def poisson_scores(y, mean, sd):
    """From the normal of the log rate, by quadrature."""
    nodes, weights = special.roots_hermitenorm(60)
    densities = stats.poisson.pmf(y, np.exp(mean + sd * nodes[:, None]))
    log_density = np.log(weights @ densities / weights.sum()).mean()
    return {"log_density": log_density, "rmse": np.sqrt(np.mean((y - np.exp(mean + sd**2 / 2)) ** 2))}


def shown(scores):
    return ", ".join(f"{name} {value:.4f}" for name, value in scores.items())


def verdict(fit):
    info = fit.info
    forms = "; ".join(dict.fromkeys(info.approximations.values()))
    return f"{info.rows:,} rows; {forms}; ESS {info.ess:.0f}; {'; '.join(info.warnings) or 'no warnings'}"


def race(name):
    load, formula, inputs, covariates, peer = RACES[name]
    train, test = load()
    response = formula.split()[0]
    likelihood = json.loads(peer).get("likelihood", "gaussian")
    fit, seconds = timed(partial(gpost.fit, formula, train, likelihood=likelihood, **OPTIONS))
    scores, scoring = timed(partial(fit.score, test, level=0.95))
    print(f"{name}: {verdict(fit)}\n  gpost: fit {seconds:.1f} s, scores {scoring:.1f} s; {shown(scores)}", flush=True)
    if installed("gpboost"):
        (theirs, predicting), scores = gpboost(load, response, inputs, covariates, peer)
        print(f"  GPBoost: fit {theirs:.1f} s, predictions {predicting:.1f} s; {shown(scores)}")
        print(f"  gpost's fit over GPBoost's: {seconds / theirs:.2f}", flush=True)


def choose():
    """Heaton's model, from the training rows alone: those under the clouds turned upside down are held out."""
    frame = read("heaton_satellite_train")
    across, up = (np.unique(frame[name].round(4), return_inverse=True)[1] for name in PLACE)
    is_seen = np.zeros((across.max() + 1, up.max() + 1), bool)
    is_seen[across, up] = True
    is_kept = is_seen[:, ::-1][across, up]
    for name, formula in HEATON.items():
        fit = gpost.fit(formula, frame[is_kept], **OPTIONS)
        new = fit.predict(frame[~is_kept], "response", draws=4)  # so many rows leave little doubt about θ
        scores = normal_scores(frame.temp[~is_kept].to_numpy(), new.mean, new.sd)
        print(f"{name}: {len(new):,} held out; {shown(scores)}", flush=True)


def exact():
    """The exact evidence at some draws gives the shift of the posterior, to first order: Cov(θ, log ratio)."""
    rng = np.random.default_rng(0)
    for (rows, nu), clustered, noise in product([(1000, 1.5), (3000, 0.5)], [False, True], [0.1, 1.0]):
        x = rng.random((rows + 300, 2))
        if clustered:
            x[:-150] = x[rng.integers(15, size=len(x) - 150)] + 0.03 * rng.standard_normal((len(x) - 150, 2))
        y = rough_field(x, nu, 0.15, rng) + noise * rng.standard_normal(len(x))
        frame = pd.DataFrame({"x1": x[:, 0], "x2": x[:, 1], "y": y})
        fit = gpost.fit(f"y ~ gp(x1, x2, kernel=matern{2 * nu:.0f}2, approx=vecchia)", frame[:rows], **OPTIONS)
        posterior = fit.posterior
        dense = Assembly(posterior.assembly.layout, dict.fromkeys(posterior.forms, Dense()), posterior.data)
        evidences = dense.evidence(), posterior.evidence
        thetas = posterior.flat.theta
        some = rng.choice(len(thetas), 16, replace=False)
        new = posterior.encoding.encode(Table(frame[rows:]), {})[0]
        query = Query(new, frozenset(dense.functions[0].terms))
        with numerics():
            log_ratios = [np.subtract(*(each.height(theta) for each in evidences)) for theta in thetas[some]]
            conditionals = [each.condition(np.median(posterior.values, axis=0)) for each in evidences]
            true, got = (each.predict(NewRows(each.solver.function, query)) for each in conditionals)
        slopes = np.linalg.lstsq(np.c_[thetas[some], np.ones(len(some))], log_ratios)[0][:-1]
        print(
            f"ν {nu}, {'clustered' if clustered else 'even'}, noise {noise}: {verdict(fit)}\n  at worst: "
            f"hyperparameters {np.abs(np.cov(thetas.T) @ slopes / thetas.std(0)).max():.3f} sd, "
            f"means {np.abs((got.mean - true.mean) / np.sqrt(true.variance)).max():.3f} sd, "
            f"sds {np.abs(np.sqrt(got.variance / true.variance) - 1).max():.2%}",
            flush=True,
        )


def grid_over(frame, inputs, side):
    axes = np.meshgrid(*(np.linspace(frame[name].min(), frame[name].max(), side) for name in inputs))
    middles = frame.select_dtypes("number").median()
    return pd.DataFrame(dict(middles) | {name: axis.ravel() for name, axis in zip(inputs, axes, strict=True)})


def maps():
    """Three small data sets, each with a map of 10,000 cells."""
    mackerel = read("mackerel").rename(columns=lambda name: name.replace(".", "_"))
    cases = {
        "rainfall": (
            held_out(read("rainfall")).train,
            "log(precip) ~ elev + gp(lon, lat, kernel=matern12, isotropic=True)",
            "gaussian",
            PLACE,
        ),
        "mackerel": (
            mackerel,
            "egg_count ~ gp(lon, lat, kernel=matern32) + b_depth + temp_surf",
            gpost.NegativeBinomial(exposure="net_area"),
            PLACE,
        ),
        "finland": (
            read("finland_disease_map"),
            "deaths ~ gp(x1, x2, kernel=matern32)",
            gpost.Poisson(exposure="expected"),
            ("x1", "x2"),
        ),
    }
    for name, (frame, formula, likelihood, inputs) in cases.items():
        fit, seconds = timed(partial(gpost.fit, formula, frame, likelihood=likelihood, **OPTIONS))
        mapping = timed(partial(fit.predict, grid_over(frame, inputs, 100)))[1]
        print(f"{name}: {verdict(fit)}\n  fit {seconds:.1f} s, map {mapping:.1f} s", flush=True)


def draws():
    """One joint draw on 100,000 cells, and then four more, under each form."""
    rng = np.random.default_rng(0)
    x = rng.random((600, 2))
    frame = pd.DataFrame(
        {"x1": x[:, 0], "x2": x[:, 1], "y": rough_field(x, 1.5, 0.3, rng) + rng.normal(0, 0.3, len(x))}
    )
    grid = grid_over(frame, ("x1", "x2"), 317)
    for kernel, approx in [("matern32", each) for each in ("exact", "hsgp", "inducing", "vecchia")] + [("se", "exact")]:
        fit = gpost.fit(f"y ~ gp(x1, x2, kernel={kernel}, approx={approx})", frame, draws=100, **OPTIONS)
        one, five = (timed(partial(fit.sample, grid, size))[1] for size in (1, 5))
        form = next(iter(fit.info.approximations.values()))
        print(f"{kernel}, {form}: one draw {one:.1f} s, and each further one {(five - one) / 4:.1f} s", flush=True)


def million():
    """The field's lengthscale shrinks with the spacing, so that it is equally rough at every size."""
    for rows in 62_500, 250_000, 1_000_000:
        rng = np.random.default_rng(0)
        x = rng.random((rows, 2))
        y = rough_field(x, 0.5, 20 / np.sqrt(rows), rng, waves=500) + rng.normal(0, 0.1, rows)
        frame = pd.DataFrame({"x1": x[:, 0], "x2": x[:, 1], "y": y})
        fit, seconds = timed(partial(gpost.fit, "y ~ gp(x1, x2, kernel=exponential, isotropic=True)", frame, **OPTIONS))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{verdict(fit)}\n  fit {seconds:.1f} s, peak memory {peak:.2f} GB", flush=True)


STUDIES = {name: partial(race, name) for name in RACES} | {
    each.__name__: each for each in (choose, exact, maps, draws, million)
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fields", description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="study", help=f"of {' '.join(STUDIES)}; default: the races")
    names = parser.parse_args().studies or list(RACES)
    if unknown := set(names) - set(STUDIES):
        parser.error(f"unknown study {min(unknown)!r}; choose from {', '.join(STUDIES)}")
    for name in names:
        STUDIES[name]()


if __name__ == "__main__":
    main()
