"""Small fits that between them use every prior, kernel, term, form, likelihood, method and kind of column."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import gpost as g
from gpost import GP, HSGP, Group, Linear, Model

ODD = 'a/b "<é>"\n'  # a name that netCDF would not take


class Cauchy(g.Stationary):
    power: g.Parameter = 1.0

    def correlation(self, r, power):
        return (1 + r**2) ** -power


class Laplace(g.Likelihood):
    scale: g.Parameter = 0.3

    def log_density(self, y, f, scale):
        return -np.hypot(y - f, 0.1) / scale - np.log(2 * scale)


CUSTOM = [Cauchy, Laplace]


def frame(rows=30, seed=0):
    rng, index = np.random.default_rng(seed), np.arange(rows)
    x, hours = rng.uniform(0, 5, rows), pd.to_timedelta(rng.integers(0, 24 * 28, rows), unit="h")
    y = np.sin(x) + rng.normal(0, 0.3, rows)
    columns = {
        "x": x,
        ODD: rng.normal(size=rows),
        "date": pd.Timestamp("2024-01-01") + hours,
        "zoned": pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + hours,
        "wait": hours,
        "site": np.array(["north", "süd", "=1+1"])[index % 3],
        "code": np.array([1, 2.5])[index % 2],
        "flag": index % 4 == 0,
        "pair": index // 2,
        "n": rng.integers(5, 9, rows),
        "y": y,
        "high": y > 0,
        "size": np.exp(y),
        "share": 1 / (1 + np.exp(-y)),
        "side": np.array([0, 0, 0, -1, 1])[index % 5],
        "count": np.minimum(rng.poisson(np.exp(y)), 5),
        "class": np.array(["low", "mid", "top"])[np.digitize(y, [-0.4, 0.4])],
    }
    return pd.DataFrame(columns)


def curve(kind=g.SquaredExponential, approx="auto", **options):
    return GP(kind(lengthscale=1.5, **options), on="x", approx=approx)


BASIS = HSGP(m=8, bounds=(-2, 7))
SEASON = g.Periodic(period="7D", amplitude=g.Exponential(3), lengthscale=1) * g.Matern52(lengthscale="40D")
DATES = HSGP(m=3, bounds=("2023-12-01", np.datetime64("2024-03-01")))
NOISE = [None, *np.linspace(0.2, 0.4, 29)]
CASES = {
    "dense": (
        Model(GP(g.RationalQuadratic(lengthscale=[g.Shifted(g.Gamma(3, 2), 0.1), 4]), on=["x", ODD]), g.Nugget(0.1)),
        "y",
        "auto",
    ),
    "basis": (Model(curve(approx=BASIS), intercept=0), "y", "auto"),
    "open": (Model(curve(approx=HSGP(), amplitude=1), likelihood=g.Gaussian(NOISE)), "y", "auto"),
    "anchors": (Model(GP(g.Matern32(isotropic=True), on=["x", ODD], approx=g.Inducing(9))), "y", "auto"),
    "neighbours": (
        Model(GP(g.Matern(nu=0.8, lengthscale=2, rotated=True), on=["x", ODD], approx=g.Vecchia(6))),
        "y",
        "auto",
    ),
    "field": (
        Model(
            GP(
                g.Matern12(on=["x", ODD], sphere=True, lengthscale=200) * g.Matern32(on="n", lengthscale=9),
                approx="vecchia",
            ),
            likelihood=g.Poisson(),
        ),
        "count",
        "auto",
    ),
    "additive": (
        Model(
            GP(SEASON, on="date", approx=DATES),
            GP(g.Matern12(amplitude=0.2, lengthscale="9D"), on="zoned", by="flag", approx="exact"),
            Linear(["log(n)", "wait", "site"]),
            Group("code", amplitude=g.OnVariance(g.InverseGamma(3, 1)), by="x"),
            intercept=g.StudentT(5),
            likelihood=g.Gaussian(g.Uniform(0.1, 2)),
        ),
        "y",
        "auto",
    ),
    "levels": (Model(GP(g.Matern32(), on="x", by="factor(n)", approx="exact"), g.Nugget()), "y", "auto"),
    "pooled": (Model(GP(g.Matern52(lengthscale=g.Pooled(1)), on=["x", ODD])), "y", "auto"),
    "chosen": (Model(GP(on="x")), "y", "auto"),
    "states": (Model(curve(g.Matern32, g.StateSpace()), g.Trend("x"), likelihood="poisson"), "count", "auto"),
    "slopes": (
        Model(Group("site", slopes="x", correlation=g.LKJ(3)), g.Nugget(), likelihood="poisson"),
        "count",
        "auto",
    ),
    "many levels": (Model(GP(g.Matern32(), on="x", by="factor(pair)")), "y", "auto"),
    "few values": (Model(GP(g.Matern32(), on="n", by="site"), likelihood="poisson"), "count", "auto"),
    "bernoulli": (Model(curve(amplitude=g.HalfNormal(2)), likelihood=g.Bernoulli("probit")), "high", "auto"),
    "binomial": (Model(curve(approx=BASIS), likelihood=g.Binomial("n")), "count", g.HMC(steps=3)),
    "poisson": (Model(curve(approx=BASIS), likelihood=g.Poisson("n")), "count", g.NUTS(max_depth=3)),
    "overdispersed": (Model(Linear("x"), likelihood="negative_binomial"), "count", g.ADVI(steps=50)),
    "student": (Model(Linear("x"), likelihood=g.StudentTNoise(0.5, 4)), "y", "auto"),
    "classes": (Model(curve(amplitude=2), Linear(["n", "x"]), likelihood="categorical"), "class", "auto"),
    "ordinal": (Model(Linear("x"), likelihood="ordinal"), "count", "auto"),
    "varying": (Model(curve(amplitude=1), likelihood=g.Gaussian(Model(Linear("x")))), "y", "auto"),
    "interaction": (Model(Linear("x"), g.Interaction(["x", "site"]), likelihood="gamma"), "size", "auto"),
    "lognormal": (Model(Linear("x"), likelihood=g.Hurdle(g.LogNormalResponse())), "count", "auto"),
    "zeros": (Model(Linear("x"), likelihood=g.ZeroInflated(g.BetaBinomial("n"))), "count", "auto"),
    "shares": (Model(Linear("x"), likelihood="beta"), "share", "auto"),
    "tweedie": (Model(Linear("x"), likelihood="tweedie"), "count", "auto"),
    "survival": (Model(Linear("x"), likelihood=g.Weibull(event="flag")), "size", "auto"),
    "censored": (Model(Linear("x"), likelihood=g.Censored(g.Gaussian(), status="side")), "y", "auto"),
    "weighted": (Model(Linear("x"), likelihood="poisson"), "count", "auto"),
    "custom": (Model(curve(Cauchy, amplitude=1), likelihood=Laplace()), "y", "auto"),
}
ROWS = {"many levels": 400, "few values": 160}
WEIGHTS = {"weighted": "n"}


@cache
def fit_case(name):
    model, response, method = CASES[name]
    with warnings.catch_warnings(action="ignore", category=g.GpostWarning):  # the draws are too few to converge
        options = {"method": method, "chains": 2, "warmup": 30, "draws": 20, "seed": 1, "cores": 1}
        return model.fit(frame(ROWS.get(name, 30)), response, weights=WEIGHTS.get(name), **options)


def answers(fit):
    new, likelihood = frame(6, seed=1), fit.model.likelihood
    known = {name: 0.5 for name, value in likelihood.known.items() if not isinstance(value, str)}
    prediction = fit.predict(new)
    return {
        "draws": fit.draws,
        "latent": fit.latent(),
        "prediction": [prediction.mean, prediction.sd, prediction.lower, prediction.upper],
        "sample": fit.sample(new, 3, "mean" if isinstance(likelihood, Laplace) else "response", seed=2, **known),
    }
