"""How the files in samples/ were made: by the gpost that wrote each format, with that format's number as the argument.

They stand for users' old files, so those of a format are never made again. Those in released/ are fits of ordinary
formulas by the last gpost that wrote only format 1, with their expected values in the same form.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import gpost as g
from gpost import GP, HSGP, Group, Linear, Model
from gpost.data.dataset import Source

NEW = {
    "x": [0.5, 3.0, 4.5],
    "z": [0.0, 1.0, -1.0],
    "site": ["a", "b", "c"],
    "when": ["2024-03-20T06:00+01:00", "2024-03-31T12:00+02:00", "2024-04-09T18:00+02:00"],
}


class Tailed(g.Stationary):
    scale: g.Parameter = g.Gamma(4, 4)  # the likelihood's has the same name

    def correlation(self, r, scale):
        return (1 + r**2) ** -scale


class Rounded(g.Likelihood):
    width: g.Parameter = 0.1
    scale: g.Parameter = g.LogNormal(-1, 0.5)

    def log_density(self, y, f, scale, width):  # in another order than the fields
        return -np.hypot(y - f, width) / scale - np.log(2 * scale)


CUSTOM = [Tailed, Rounded]


def rows(size=30):
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 5, size)
    y = np.sin(x) + rng.normal(0, 0.3, size)
    columns = {
        "x": x,
        "z": rng.normal(size=size),
        "site": np.resize(["a", "b", "c"], size),
        "when": pd.date_range("2024-03-20", periods=size, freq="17h", tz="Europe/Berlin"),
        "y": y,
        "kind": np.array(["low", "mid", "top"])[np.digitize(y, [-0.4, 0.4])],
    }
    return pd.DataFrame(columns)


class Halves(Source):
    def head(self):
        return rows()[:2]

    def sum(self, function):
        return function(rows()[:15], 0) + function(rows()[15:], 1)


def fits():
    """For each file: the model, the data and the response."""
    weekly = GP(g.Periodic(period="7D"), on="when", approx=HSGP(m=3))
    sines = GP(on="x", by="site", approx=HSGP(m=5, bounds=(-2, 7)))
    points = GP(g.RationalQuadratic(lengthscale=[g.Uniform(0.5, 4), 2]), on=["x", "z"], approx=g.Inducing(6))
    slopes = Linear(["z", "site"], coefficients=[g.StudentT(4), 0.25, g.Normal(1, 2)])
    fixed = GP(g.Matern32(amplitude=1, lengthscale=2), on="x")
    noise = Model(GP(on="z", approx=HSGP(m=4, bounds=(-6, 6))), Group("site"), intercept=g.StudentT(4, -1, 1))
    classes = Model(GP(on="x"), slopes, Group("site"), intercept=g.StudentT(4), likelihood="categorical")
    return {
        "zoned": (Model(weekly, GP(g.Matern52(), on="when")), rows(), "y"),
        "classes": (classes, rows(), "kind"),
        "custom": (Model(GP(Tailed(), on="x", approx=g.Inducing(6)), likelihood=Rounded()), rows(), "y"),
        "fixed": (Model(fixed, intercept=0.5, likelihood=g.Gaussian(0.3)), rows(), "y"),
        "streamed": (Model(sines, points, slopes), Halves(), "y"),
        "noise": (Model(GP(on="x"), g.Nugget(0.1), likelihood=g.Gaussian(noise)), rows(), "y"),
        "low-rank": (Model(GP(on="x", approx="exact")), rows(200), "y"),
        "trimmed": (Model(GP(g.SquaredExponential(lengthscale=3), on=["x", "z"], approx=HSGP())), rows(), "y"),
    }


def outcome(fit, new):
    """What a file must go on giving."""
    prediction = fit.predict(pd.DataFrame(new), kind="latent", draws=10**6)
    return {
        "forms": fit.info.approximations,
        "mean": prediction.mean.tolist(),
        "sd": prediction.sd.tolist(),
        "draws": {name: each.mean((0, 1)).tolist() for name, each in fit.draws.items()},
    }


if __name__ == "__main__":
    folder = Path(__file__).parent / "samples" / f"format{sys.argv[1]}"
    folder.mkdir(parents=True)
    expected = {}
    for name, (model, data, response) in fits().items():
        with warnings.catch_warnings(action="ignore"):
            fit = model.fit(data, response, chains=2, warmup=30, draws=15, seed=1, cores=1)
        fit.save(folder / f"{name}.nc")
        expected[name] = outcome(fit, NEW)
    (folder / "expected.json").write_text(json.dumps({"new": NEW, "fits": expected}) + "\n")
