"""Time everything that users call, for each likelihood, form and interface, beside the bare cost of its work."""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from scipy import special
from scipy.linalg import blas, lapack
from threadpoolctl import threadpool_limits

import gpost
from gpost import GP, Model
from gpost.solvers.structured import StructuredSolver

from .measure import timed
from .report import load, markdown, number

NEW_ROWS, JOINT_ROWS, PATHS = 2500, 400, 20
SMOOTH_WAVES, ROUGH_WAVES = 60, 1000
STEPS_AHEAD = 100
WORST_CELLS = 12
NEEDED_DRAWS = 1000  # about the fewest that pass the checks
LIKELIHOODS = {
    "gaussian": ("gaussian", lambda rng, f, g: f + 0.4 * rng.normal(size=len(f))),
    "student": ("student_t", lambda rng, f, g: f + 0.3 * rng.standard_t(3, len(f))),
    "bernoulli": ("bernoulli", lambda rng, f, g: 1.5 * f + rng.logistic(size=len(f)) > 0),
    "binomial": (gpost.Binomial(trials=8), lambda rng, f, g: rng.binomial(8, 1 / (1 + np.exp(-f)))),
    "poisson": ("poisson", lambda rng, f, g: rng.poisson(np.exp(1 + 0.7 * f))),
    "negbinomial": ("negative_binomial", lambda rng, f, g: rng.poisson(rng.gamma(3, np.exp(0.7 * f)))),
    "categorical": (
        "categorical",
        lambda rng, f, g: (np.array([f, g, 0 * f]) + rng.gumbel(size=(3, len(f)))).argmax(0),
    ),
    "varying-noise": (gpost.Gaussian(Model()), lambda rng, f, g: f + np.exp(g / 2 - 1) * rng.normal(size=len(f))),
    "ordinal": ("ordinal", lambda rng, f, g: np.digitize(1.5 * f + rng.logistic(size=len(f)), [-1, 0, 1])),
    "gamma": ("gamma", lambda rng, f, g: rng.gamma(4, np.exp(0.7 * f))),
    "beta": ("beta", lambda rng, f, g: rng.beta(10 * special.expit(f / 2), 10 * special.expit(-f / 2))),
    "tweedie": ("tweedie", lambda rng, f, g: rng.gamma(2 * rng.poisson(np.exp(0.5 + 0.5 * f)))),
    "zero-inflated": (
        gpost.ZeroInflated(gpost.Poisson()),
        lambda rng, f, g: rng.poisson(np.exp(1 + 0.7 * f)) * (rng.random(len(f)) > 0.3),
    ),
}


class Shape(NamedTuple):
    """Of the true function, and of the model that is fitted to it."""

    inputs: int
    terms: Callable[[list[str]], list]
    roughness: float = 0.0  # the frequencies have Student's t with one over this as its freedom, as a Matérn's do
    rate: float = 1.2  # their scale
    has_season: bool = False  # along the second input, in place of the waves
    rows_per_level: int = 0  # of a group


def default(names):
    return [GP(on=names)]


SHAPES = {
    "smooth": Shape(2, default),
    "rough": Shape(2, default, roughness=1),
    "series": Shape(1, default, roughness=1 / 3, rate=20),
    "levels": Shape(1, lambda names: [GP(on=names), gpost.Group("level")], rows_per_level=5),
    "exact": Shape(2, lambda names: [GP(gpost.Matern32(), on=names, approx="exact")]),
    "inducing": Shape(4, lambda names: [GP(on=names, approx=gpost.Inducing())]),
    "additive": Shape(2, lambda names: [GP(on="x1"), GP(gpost.Periodic(2.0), on="x2")], has_season=True),
}


@dataclass(frozen=True)
class Case:
    likelihood: str
    shape: str
    rows: int

    def __str__(self):
        return f"{self.likelihood}-{self.shape}-{self.rows}"

    @property
    def inputs(self):
        return [f"x{axis + 1}" for axis in range(SHAPES[self.shape].inputs)]

    def frame(self, rows, seed):
        """Random functions, the same for every `seed`, at random inputs."""
        shape = SHAPES[self.shape]
        own = np.random.default_rng(list(str(self).encode()))
        rng = np.random.default_rng(seed)
        waves = ROUGH_WAVES if shape.roughness else SMOOTH_WAVES
        x = rng.uniform(0, 10, (rows, shape.inputs))
        frequencies = own.normal(0, shape.rate / shape.inputs**1.5, (shape.inputs, waves))
        if shape.roughness:
            frequencies /= np.sqrt(own.chisquare(1 / shape.roughness, waves) * shape.roughness)
        if shape.has_season:
            frequencies[1] = 0
        f, g = own.normal(size=(2, waves)) @ np.cos(x @ frequencies + own.uniform(0, 7, waves)).T / np.sqrt(waves / 2)
        frame = pd.DataFrame(x, columns=self.inputs)
        if shape.has_season:
            f += np.sin(np.pi * x[:, 1])
        if shape.rows_per_level:
            effects = own.normal(0, 0.5, self.rows // shape.rows_per_level)
            frame["level"] = np.arange(rows) % len(effects)
            f += effects[frame.level]
        return frame.assign(y=LIKELIHOODS[self.likelihood][1](rng, f, g))

    @property
    def model(self):
        return Model(*SHAPES[self.shape].terms(self.inputs), likelihood=LIKELIHOODS[self.likelihood][0])


CASES = [
    *(Case(likelihood, "smooth", rows) for rows in (60, 5000) for likelihood in LIKELIHOODS),
    *(Case(likelihood, "rough", 60) for likelihood in ("gaussian", "poisson")),
    Case("gaussian", "rough", 5000),
    Case("poisson", "rough", 1000),
    *(Case(likelihood, shape, 5000) for shape in ("series", "levels") for likelihood in ("gaussian", "poisson")),
    Case("gaussian", "exact", 600),
    Case("bernoulli", "exact", 300),
    Case("gaussian", "inducing", 5000),
    Case("bernoulli", "inducing", 5000),
    Case("gaussian", "additive", 60),
    Case("poisson", "additive", 5000),
]
THROUGH_INTERFACES = [
    Case(likelihood, "smooth", rows) for likelihood in ("gaussian", "bernoulli") for rows in (60, 5000)
]


def fastest(call):
    with threadpool_limits(1):
        return min(timed(call)[0] for _ in range(4))


@cache
def cholesky_seconds(size):
    matrix = np.asfortranarray(np.eye(size) + 0.5)
    return fastest(lambda: lapack.dpotrf(matrix, 1))


@cache
def multiplication_seconds():
    """For one multiplication and addition inside a matrix product."""
    matrix = np.ones((400, 400), order="F")
    return fastest(lambda: blas.dgemm(1.0, matrix, matrix)) / 400**3


def render(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=130)


@cache
def panel_seconds():
    """What Matplotlib takes to lay out and save one panel with a line in it."""
    return fastest(lambda: render(Figure((4.6, 4), layout="constrained").subplots().plot([0, 1])[0].figure))


class Yardsticks:
    """The seconds that one core's LAPACK and BLAS need for the factorisations and products of each call."""

    def __init__(self, fit):
        self.solvers, self.gaussian = fit.posterior.assembly.solver.members, fit.posterior.model.conjugate
        self.rows, self.averaged = fit.info.rows, len(fit.posterior.values)
        self.unit = multiplication_seconds()

    def _sum(self, seconds):
        return sum(seconds(each.size, not each.has_fixed_features) for each in self.solvers)

    def fit(self):
        def draw(size, kernel):
            if self.gaussian:
                return cholesky_seconds(size)
            return (3 if kernel else 1) * cholesky_seconds(size) + self.unit * self.rows * size

        return NEEDED_DRAWS * self._sum(draw)

    def predict(self):
        def draws(size, kernel):
            solve = self.unit * NEW_ROWS * size**2 / 2
            if kernel:
                return self.averaged * (cholesky_seconds(size) + solve)
            means = self.averaged * self.unit * NEW_ROWS * size
            return means + self.gaussian * (self.averaged * 3 * cholesky_seconds(size) + solve)

        return self._sum(draws)

    def sample(self):
        def path(size, kernel):
            if kernel:
                return cholesky_seconds(size) + cholesky_seconds(JOINT_ROWS) + self.unit * JOINT_ROWS * size**2 / 2
            return self.unit * JOINT_ROWS * size

        return PATHS * self._sum(path)

    def loo(self):
        def draw(size, kernel):
            return 2 * kernel * cholesky_seconds(size) + self.unit * self.rows * size

        return NEEDED_DRAWS * self._sum(draw)


class StructuredYardsticks:
    """A state space, the levels of a group and Vecchia's blocks have no one matrix. Their unit is one conditioning."""

    NODES = 18  # the θ from which predictions are interpolated

    def __init__(self, fit):
        posterior = fit.posterior
        solver = posterior.assembly.solver.members[0]
        sites = solver.absorb(np.zeros(len(solver.rows)), np.ones(len(solver.rows)))
        self.once = fastest(lambda: solver.condition(solver.prior(posterior.values[0]), sites).log_evidence)
        self.share = NEW_ROWS / fit.info.rows

    def fit(self):
        return NEEDED_DRAWS * self.once

    def predict(self):
        return self.NODES * self.once * (1 + self.share)

    def sample(self):
        return PATHS * self.once

    def loo(self):
        return NEEDED_DRAWS * self.once


def time_calls(case, folder):
    """{call: (seconds, yardstick)} through the Python API, and the fit."""
    frame, new, path = case.frame(case.rows, 1), case.frame(NEW_ROWS, 2), folder / "fit.nc"
    seconds, fit = timed(lambda: case.model.fit(frame, "y", seed=1, progress=False))
    is_structured = isinstance(fit.posterior.assembly.solver.members[0], StructuredSolver)
    bare = StructuredYardsticks(fit) if is_structured else Yardsticks(fit)
    cells = {"fit": (seconds, bare.fit())}
    cells["save"] = timed(lambda: fit.save(path))[0], fastest(partial(rewrite, path))
    cells["load"] = timed(lambda: gpost.load(path))[0], fastest(path.read_bytes)

    def first(call):
        return timed(partial(call, gpost.load(path)))  # a fresh copy has nothing cached

    for kind in "mean", "latent", "response":
        cells[kind] = first(lambda fit: fit.predict(new, kind))[0], bare.predict()  # noqa: B023
    term = fit.model.terms[0].name
    cells["term"] = first(lambda fit: fit.predict(new, "latent", terms=[term]))[0], bare.predict()
    cells["sample"] = first(lambda fit: fit.sample(new[:JOINT_ROWS], PATHS, seed=1))[0], bare.sample()
    cells["loo"] = first(lambda fit: fit.loo())[0], bare.loo()
    cells["score"] = first(lambda fit: fit.score(new))[0], bare.predict()
    cells["average"] = first(lambda fit: fit.average(new))[0], bare.predict()
    if case.likelihood != "categorical":
        cells["residuals"] = first(lambda fit: fit.residuals())[0], bare.loo()
    if case.shape == "series":
        cells["forecast"] = first(lambda fit: fit.forecast(STEPS_AHEAD))[0], bare.predict()
    seconds, panels = first(draw)
    cells["plot"] = seconds, panels * panel_seconds()
    panels += 2 + 2 * len(fit.summary())
    cells["report"] = first(lambda fit: fit.report(folder / "page.html"))[0], panels * panel_seconds()
    return cells, fit


def rewrite(path):
    with path.with_suffix(".copy").open("wb") as file:
        file.write(path.read_bytes())
        os.fsync(file.fileno())


def draw(fit):
    figure = np.ravel(fit.plot(ax=Figure))[0].figure
    render(figure)
    return len(figure.axes)


def time_interfaces(case, folder):
    """{interface: (seconds, those of the Python API for the same work)}. A command also starts Python and reads."""
    from gpost.sklearn import GPClassifier, GPRegressor

    frame, new = case.frame(case.rows, 1), case.frame(NEW_ROWS, 2)
    fitting, fit = timed(lambda: case.model.fit(frame, "y", seed=1, progress=False))
    predicting = timed(lambda: fit.predict(new))[0]
    estimator = (GPRegressor if case.likelihood == "gaussian" else GPClassifier)(random_state=1)
    frame.to_csv(folder / "data.csv", index=False)
    new.to_csv(folder / "new.csv", index=False)

    def command(*words):
        subprocess.run([Path(sys.executable).with_name("gpost"), *words], cwd=folder, capture_output=True, check=True)

    formula = "y ~ gp(x1, x2)"
    calls = {
        "formula fit": lambda: gpost.fit(formula, frame, case.likelihood, seed=1, progress=False),
        "scikit-learn fit": lambda: estimator.fit(frame[["x1", "x2"]], frame.y),
        "scikit-learn predict": lambda: estimator.predict(new[["x1", "x2"]]),
        "command fit": lambda: command("fit", "data.csv", formula, "--seed", "1", "--out", "fit.nc"),
        "command predict": lambda: command("predict", "fit.nc", "new.csv", "--out", "out.csv"),
    }
    return {name: (timed(call)[0], fitting if "fit" in name else predicting) for name, call in calls.items()}


def refit_seconds():
    """The median over new sets of 30 rows, as in an optimisation loop."""
    frames = [Case("gaussian", "smooth", 30).frame(30, seed) for seed in range(9)]
    return np.median([timed(partial(Model().fit, frame, "y", seed=1))[0] for frame in frames])


def worst_cells(records):
    """Those that lose the most seconds to their yardsticks."""
    cells = [(record["case"], call, *cell) for record in records for call, cell in record["cells"].items()]
    lines = [
        {"Case": case, "Call": call, "Seconds": number(seconds), "Times the yardstick": number(seconds / bare)}
        for case, call, seconds, bare in sorted(cells, key=lambda cell: cell[3] - cell[2])[:WORST_CELLS]
    ]
    return markdown(["Case", "Call", ">Seconds", ">Times the yardstick"], lines)


def chart(records, path):
    """The seconds of every cell, as colours."""
    seconds = pd.DataFrame({each["case"]: {call: cell[0] for call, cell in each["cells"].items()} for each in records})
    figure = Figure(figsize=(0.24 * len(records) + 2.5, 0.24 * len(seconds) + 2), layout="constrained")
    ax = figure.subplots()
    image = ax.imshow(seconds, cmap="magma_r", norm=LogNorm(0.03, 100), aspect="auto")
    ax.set_xticks(range(len(records)), seconds.columns, rotation=90, fontsize=8)
    ax.set_yticks(range(len(seconds)), seconds.index, fontsize=8)
    figure.colorbar(image, label="Seconds", format="%g", extend="both")
    figure.savefig(path, dpi=110)


def measure(case, folder):
    cells, fit = time_calls(case, folder)
    info = fit.info
    verdicts = f"converged {info.converged}, resolved {info.resolved}, {info.chains} × {info.draws}"
    print(case, verdicts, info.method, *info.approximations.values(), sep="; ", file=sys.stderr, flush=True)
    if case in THROUGH_INTERFACES:
        cells |= time_interfaces(case, folder)
    return {"case": str(case), "cells": cells}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.grid", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold one of these, as in `exact`")
    parser.add_argument("--keep", type=Path, help="a file for each case's times, from which a stopped run goes on")
    parser.add_argument("--figure", type=Path, default=Path("grid.png"))
    options = parser.parse_args()
    warnings.simplefilter("ignore", gpost.GpostWarning)  # the verdicts are printed
    cases = [case for case in CASES if any(word in str(case) for word in options.words or [""])]
    records = {record["case"]: record for record in load(options.keep)} if options.keep else {}
    with tempfile.TemporaryDirectory() as name:
        time_calls(Case("gaussian", "smooth", 10), Path(name))  # so that imports are not timed
        for case in cases:
            if str(case) not in records:
                records[str(case)] = measure(case, Path(name))
            if options.keep:
                options.keep.write_text("".join(json.dumps(record) + "\n" for record in records.values()))
    chosen = [records[str(case)] for case in cases]
    print(worst_cells(chosen))
    chart(chosen, options.figure)
    print(f"Refitting 30 rows takes {refit_seconds():.2g} s. Every cell is in {options.figure}.")


if __name__ == "__main__":
    main()
