"""Time everything that users call, for each likelihood, form and interface, beside the bare cost of its work."""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.linalg import blas, lapack
from threadpoolctl import threadpool_limits

import gpost
from gpost import GP, Model

from .report import markdown, number

NEW_ROWS, JOINT_ROWS, PATHS = 2500, 400, 20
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
}
# form: (inputs, terms)
FORMS = {
    "auto": (2, lambda names: [GP(on=names)]),
    "exact": (2, lambda names: [GP(gpost.Matern32(), on=names, approx="exact")]),
    "inducing": (4, lambda names: [GP(on=names, approx=gpost.Inducing())]),
    "additive": (2, lambda names: [GP(on="x1"), GP(gpost.Periodic(2.0), on="x2")]),
}


@dataclass(frozen=True)
class Case:
    likelihood: str
    form: str
    rows: int

    def __str__(self):
        return f"{self.likelihood}-{self.form}-{self.rows}"

    def frame(self, rows, seed):
        """Smooth random functions, the same for every `seed`, at random inputs."""
        inputs, own, rng = (
            FORMS[self.form][0],
            np.random.default_rng(list(str(self).encode())),
            np.random.default_rng(seed),
        )
        x, frequencies = rng.uniform(0, 10, (rows, inputs)), own.normal(0, 1.2 / inputs**1.5, (inputs, 60))
        if self.form == "additive":
            frequencies[1] = 0
        f, g = own.normal(size=(2, 60)) @ np.cos(x @ frequencies + own.uniform(0, 7, 60)).T / np.sqrt(30)
        f += np.sin(np.pi * x[:, 1]) * (self.form == "additive")
        frame = pd.DataFrame(x, columns=[f"x{axis + 1}" for axis in range(inputs)])
        return frame.assign(y=LIKELIHOODS[self.likelihood][1](rng, f, g))

    def model(self, names):
        return Model(*FORMS[self.form][1](names), likelihood=LIKELIHOODS[self.likelihood][0])


CASES = [
    *(Case(likelihood, "auto", rows) for rows in (60, 5000) for likelihood in LIKELIHOODS),
    Case("gaussian", "exact", 600),
    Case("bernoulli", "exact", 300),
    Case("gaussian", "inducing", 5000),
    Case("bernoulli", "inducing", 5000),
    Case("gaussian", "additive", 60),
    Case("poisson", "additive", 5000),
]
THROUGH_INTERFACES = [Case(likelihood, "auto", rows) for likelihood in ("gaussian", "bernoulli") for rows in (60, 5000)]


def timed(call):
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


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


def time_calls(case, folder):
    """{call: (seconds, yardstick)} through the Python API, and the fit."""
    frame, new, path = case.frame(case.rows, 1), case.frame(NEW_ROWS, 2), folder / "fit.nc"
    model = case.model(list(frame)[:-1])
    seconds, fit = timed(lambda: model.fit(frame, "y", seed=1, progress=False))
    bare = Yardsticks(fit)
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
    fitting, fit = timed(lambda: case.model(["x1", "x2"]).fit(frame, "y", seed=1, progress=False))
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
    frames = [Case("gaussian", "auto", 30).frame(30, seed) for seed in range(9)]
    return np.median([timed(partial(Model().fit, frame, "y", seed=1))[0] for frame in frames])


def table(results):
    lines = [
        {"case": str(case)}
        | {name: f"{seconds:.2g} ({number(seconds / bare)})" for name, (seconds, bare) in cells.items()}
        for case, cells in results.items()
    ]
    return markdown(["case", *(f">{name}" for name in list(lines[0])[1:])], lines) if lines else ""


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.grid", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold one of these, as in `exact`")
    words = parser.parse_args().words or [""]
    warnings.simplefilter("ignore", gpost.GpostWarning)  # the verdicts are printed
    cases, calls = [case for case in CASES if any(word in str(case) for word in words)], {}
    with tempfile.TemporaryDirectory() as name:
        time_calls(Case("gaussian", "auto", 10), Path(name))  # so that imports are not timed
        for case in cases:
            calls[case], fit = time_calls(case, Path(name))
            info = fit.info
            verdicts = f"converged {info.converged}, resolved {info.resolved}, {info.chains} × {info.draws}"
            print(case, verdicts, info.method, *info.approximations.values(), sep="; ", file=sys.stderr, flush=True)
        print("Seconds (times the yardstick)\n", table(calls), sep="\n", flush=True)
        print(table({case: time_interfaces(case, Path(name)) for case in cases if case in THROUGH_INTERFACES}))
    print(f"Refitting 30 rows takes {refit_seconds():.2g} s.")


if __name__ == "__main__":
    main()
