"""Rough fields on one core: beside GPBoost, against the exact GP, as maps, and at a million rows."""

import argparse
import resource
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

import gpost
from gpost.covariance.newrows import NewRows
from gpost.covariance.query import Query
from gpost.covariance.resources import numerics
from gpost.data.table import Table
from gpost.forms.dense import Dense
from gpost.posterior.assembly import Assembly

from .datasets import HOUSES, Split, california, heaton, ozone, rainfall, read
from .measure import timed
from .rivals import ON_CALIFORNIA, ON_HEATON, ON_OZONE, PLACE, GPBoost, normal_scores

OPTIONS = {"seed": 1, "cores": 1, "progress": False}
WAVES = 3000  # of a simulated field
EXPONENTIAL = "gp(lon, lat, kernel=exponential, isotropic=True, name='long')"
SHORT = "gp(lon, lat, kernel=matern32, isotropic=True, name='short')"
HEATON = {
    "exponential": f"temp ~ {EXPONENTIAL} + lon + lat",
    "Matérn 3/2": f"temp ~ {SHORT} + lon + lat",
    "two scales": f"temp ~ {EXPONENTIAL} + {SHORT} + lon + lat",
}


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
    peer: GPBoost


def _counts(rows):
    peer = GPBoost(("x1", "x2"), cov_function="matern", shape=1.5, likelihood="poisson")
    return Race(partial(counts, rows), "y ~ gp(x1, x2, kernel=matern32, isotropic=True)", peer)


RACES = {
    "heaton": Race(heaton, HEATON["exponential"], ON_HEATON),
    "heaton-two": Race(heaton, HEATON["two scales"], ON_HEATON),
    "california": Race(
        california,
        f"log_value ~ gp(longitude, latitude, kernel=exponential, isotropic=True) + {' + '.join(HOUSES)}",
        ON_CALIFORNIA,
    ),
    "counts-5000": _counts(5000),
    "counts-20000": _counts(20_000),
    "ozone": Race(
        ozone, "ozone ~ gp(lon, lat, kernel=exponential, isotropic=True):gp(day, kernel=exponential)", ON_OZONE
    ),
}


def shown(scores):
    return ", ".join(f"{name} {value:.4f}" for name, value in scores.items())


def verdict(fit):
    info = fit.info
    forms = "; ".join(dict.fromkeys(info.approximations.values()))
    return f"{info.rows:,} rows; {forms}; ESS {info.ess:.0f}; {'; '.join(info.warnings) or 'no warnings'}"


def race(name):
    load, formula, peer = RACES[name]
    train, test = load()
    seconds, fit = timed(partial(gpost.fit, formula, train, likelihood=peer.likelihood, **OPTIONS))
    scoring, scores = timed(partial(fit.score, test, level=0.95))
    print(f"{name}: {verdict(fit)}\n  gpost: fit {seconds:.1f} s, scores {scoring:.1f} s; {shown(scores)}", flush=True)
    if peer.is_installed:
        theirs = peer.run(load, formula.split()[0], level=0.95)
        print(f"  GPBoost: fit {theirs.seconds:.1f} s; {shown(theirs.scores)}")
        print(f"  gpost's fit over GPBoost's: {seconds / theirs.seconds:.2f}", flush=True)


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
        scores = normal_scores(frame.temp[~is_kept].to_numpy(), new.mean, new.sd, level=0.95)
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
            rainfall().train,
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
        seconds, fit = timed(partial(gpost.fit, formula, frame, likelihood=likelihood, **OPTIONS))
        mapping = timed(partial(fit.predict, grid_over(frame, inputs, 100))).seconds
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
        one, five = (timed(partial(fit.sample, grid, size)).seconds for size in (1, 5))
        form = next(iter(fit.info.approximations.values()))
        print(f"{kernel}, {form}: one draw {one:.1f} s, and each further one {(five - one) / 4:.1f} s", flush=True)


def million():
    """The field's lengthscale shrinks with the spacing, so that it is equally rough at every size."""
    for rows in 62_500, 250_000, 1_000_000:
        rng = np.random.default_rng(0)
        x = rng.random((rows, 2))
        y = rough_field(x, 0.5, 20 / np.sqrt(rows), rng, waves=500) + rng.normal(0, 0.1, rows)
        frame = pd.DataFrame({"x1": x[:, 0], "x2": x[:, 1], "y": y})
        seconds, fit = timed(partial(gpost.fit, "y ~ gp(x1, x2, kernel=exponential, isotropic=True)", frame, **OPTIONS))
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
