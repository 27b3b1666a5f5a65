"""Data, models and Monte Carlo comparisons that several test files share."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats

import gpost

REFERENCE = Path(__file__).parent / "reference"
DATA = Path(os.environ.get("GPOST_DATA", Path(__file__).parents[2] / "shared" / "data"))
PUBLISHED = DATA / "as-published"
FITS = Path(__file__).parent / "fits"
SEEDED = {"seed": 1, "cores": 1}
STANDARD = gpost.LogNormal(0, 1)


def reference_rows(name):
    table = np.loadtxt(REFERENCE / f"{name}.csv", delimiter=",", skiprows=1)
    return table[:, :2], table[:, 2]


def reference_posterior(name):
    return json.loads((REFERENCE / f"{name}.json").read_text())


def public_data(name):
    """Other people's data is read in place, and is not part of the repository."""
    if not (DATA / f"{name}.csv").exists():
        pytest.skip(f"{name}.csv is not in {DATA}")
    return pd.read_csv(DATA / f"{name}.csv")


def wave(rows=25):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(-3, 3, rows))
    return x, np.sin(2 * x) + 0.3 * rng.standard_normal(rows)


def isotropic(amplitude, lengthscale, approx="exact", **options):
    kernel = gpost.SquaredExponential(amplitude=amplitude, lengthscale=lengthscale, isotropic=True)
    return gpost.GP(kernel, approx=approx, **options)


def moons_model():
    return gpost.Model(isotropic(STANDARD, STANDARD), intercept=gpost.Normal(0, 1), likelihood=gpost.Bernoulli())


def standard_error(draws):
    """Of the mean, for draws (chain, draw, ...)."""
    return array_stats.mcse(np.moveaxis(draws, (0, 1), (-2, -1)), chain_axis=-2, draw_axis=-1)


def assert_mean(draws, expected, error=0.0):
    """Within 4.5 standard errors, which a correct sampler misses once in 150,000 comparisons."""
    z = (draws.mean((0, 1)) - np.asarray(expected)) / np.hypot(standard_error(draws), error)
    assert np.abs(z).max() < 4.5, f"mean {draws.mean((0, 1))}, expected {expected}, z {z}"


def assert_moments(draws, mean, sd, error=0.0):
    """`error` is the reference's own, in its mean."""
    mean, sd = np.asarray(mean), np.asarray(sd)
    assert_mean(draws, mean, error)
    assert_mean((draws - mean) ** 2, sd**2, 2 * sd * np.asarray(error))


def difference(function, x, step=1e-6):
    """The slope, over a step that is relative to x."""
    step = step * np.where(x == 0, 1, np.abs(x))
    return (function(x + step) - function(x - step)) / (2 * step)


def squared_exponential(a, b, lengthscale):
    a, b = np.reshape(a, (len(a), -1)) / lengthscale, np.reshape(b, (len(b), -1)) / lengthscale
    return np.exp(-((a[:, None] - b) ** 2).sum(-1) / 2)


def matern(order, gaps):
    """The correlation of Matérn `order` / 2, at gaps in lengthscales."""
    t = np.sqrt(order) * np.abs(gaps)
    return {1: 1, 3: 1 + t, 5: 1 + t + t**2 / 3}[order] * np.exp(-t)


def assert_predicted(fit, prediction, mean, sd, error=0.0):
    """For a prediction averaged over many draws. Its error is at most that of as many draws of the quantity."""
    relative = np.hypot(fit.info.ess**-0.5, np.asarray(error) / sd)
    assert np.max(np.abs(prediction.mean - mean) / sd / relative) < 4.5
    assert np.max(np.abs(prediction.sd / sd - 1) / relative) < 4.5


def fit(model, X, y, seed=1, **options):
    return model.fit(X, y, seed=seed, cores=1, **options)


def fit_formula(formula, data, likelihood=None, **options):
    return gpost.fit(formula, data, likelihood, **SEEDED, **options)


def fit_quietly(model, X, y, **options):
    """For runs too short, or too crude, to pass the convergence checks."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gpost.ConvergenceWarning)
        return model.fit(X, y, **SEEDED | options)


def condition(prior, cross, own, residual):
    """The mean and covariance at new rows, from the covariances (old, old), (new, old) and (new, new)."""
    gain = np.linalg.solve(prior, cross.T).T
    return gain @ residual, own - gain @ cross.T
