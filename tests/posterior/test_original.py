"""Predictions on the scale of a response that was fitted through a transform."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gpost
from gpost.data.transforms import Transform

X = np.linspace(0, 4, 30)
NEW = {"x": np.array([0.5, 3.0, 7.0])}
NOISE = 0.4
LATENT = 2 + 0.3 * X + np.random.default_rng(0).normal(0, NOISE, len(X))
UNDO = {
    "log(y)": np.exp,
    "log2(y)": np.exp2,
    "log10(y)": lambda t: 10**t,
    "log1p(y)": np.expm1,
    "sqrt(y)": lambda t: np.maximum(t, 0) ** 2,
    "sqrt(log(y))": lambda t: np.exp(np.maximum(t, 0) ** 2),
}


def normal_mean(function, mean, sd):
    z = np.linspace(-9, 9, 601)
    return np.trapezoid(function(np.add.outer(mean, sd * z)) * stats.norm.pdf(z), z)


@cache
def known_noise(name):
    """With no hyperparameter, f is exactly normal, and so all that follows from it is one integral."""
    scale = 0.3 if "sqrt(log" in name else 1
    data = {"x": X, "y": UNDO[name](scale * LATENT)}
    return gpost.fit(f"{name} ~ x", data, gpost.Gaussian(noise=scale * NOISE), seed=1), scale * NOISE


@pytest.mark.parametrize("name", UNDO)
@pytest.mark.parametrize("kind", ["response", "latent", "mean"])
def test_each_kind_agrees_with_quadrature(name, kind):
    fit, noise = known_noise(name)
    fitted = fit.predict(NEW, "response" if kind == "response" else "latent")
    undo = (lambda f: normal_mean(UNDO[name], f, noise)) if kind == "mean" else UNDO[name]
    found = fit.predict(NEW, kind, original=True)
    means = np.array([normal_mean(undo, *each) for each in zip(fitted.mean, fitted.sd, strict=True)])
    assert_allclose(found.mean, means, rtol=1e-4)
    variance = normal_mean(lambda t: (undo(t) - means[0]) ** 2, fitted.mean[0], fitted.sd[0])
    assert_allclose(found.sd[0], np.sqrt(variance), rtol=2e-3)
    upper = np.array([undo(each) for each in fitted.mean + fitted.sd * stats.norm.ppf(0.95)])
    assert_allclose(found.upper, upper, rtol=3e-3)
    assert_allclose(found.exceeds(upper), 0.05, atol=1e-3)
    assert_allclose(found.exceeds(-5), 1)
    assert (found.scale, fitted.scale, fitted.to_frame().attrs["scale"]) == ("y", name, name)


def test_a_root_that_may_be_negative_counts_as_zero():
    mean, variance = Transform.of("sqrt(y)").moments(np.array(0.3), np.array(0.25))
    expected = normal_mean(UNDO["sqrt(y)"], 0.3, 0.5)
    fourth = normal_mean(lambda t: np.maximum(t, 0) ** 4, 0.3, 0.5)
    assert_allclose([mean, variance], [expected, fourth - expected**2], rtol=1e-6)


@pytest.mark.parametrize("noise", [None, gpost.Model(gpost.Linear("x"))], ids=["sampled", "modelled"])
def test_the_mean_averages_to_that_of_a_new_response(noise):
    fit = gpost.fit("log(y) ~ x", {"x": X, "y": np.exp(LATENT)}, gpost.Gaussian(noise=noise), seed=1, cores=1)
    new = {"x": [0.5, 3.0]}
    response = fit.predict(new, "response", original=True)
    assert_allclose(fit.predict(new, original=True).mean, response.mean, rtol=1e-3)
    draws = fit.sample(new, 4000, "response", original=True, seed=1)
    assert np.all(np.abs(draws.mean(0) - response.mean) < 4.5 * response.sd / np.sqrt(len(draws)))


def test_heavy_tailed_noise_has_a_median_but_no_mean():
    fit = gpost.fit("log(y) ~ x", {"x": X, "y": np.exp(LATENT)}, "student_t", seed=1, cores=1)
    with pytest.raises(gpost.GpostError, match="kind='latent' for its median"):
        fit.predict(NEW, original=True)
    with pytest.warns(gpost.GpostWarning, match="heavy-tailed noise"):
        found = fit.predict(NEW, "response", original=True)
    assert np.isnan(found.mean).all()
    assert_allclose(found.upper, np.exp(fit.predict(NEW, "response").upper))


def test_scores_on_the_original_scale_are_those_of_a_log_normal():
    fit, _ = known_noise("log(y)")
    y = np.array([7.0, 25.0, 50.0])
    fitted = fit.predict(NEW, "response")
    law = stats.lognorm(fitted.sd, scale=np.exp(fitted.mean))
    scores = fit.score(NEW, y, original=True)
    assert_allclose(scores["log_density"], law.logpdf(y).mean(), rtol=1e-6)
    assert_allclose(scores["rmse"], np.sqrt(np.mean((law.mean() - y) ** 2)), rtol=1e-6)
    grid = np.linspace(0, 1000, 200_001)[:, None]
    crps = np.trapezoid((law.cdf(grid) - (grid >= y)) ** 2, grid, axis=0).mean()
    assert_allclose(scores["crps"], crps, rtol=0.05)  # three times the error of its draws


def test_what_has_no_original_scale_is_refused():
    fit, _ = known_noise("log(y)")
    for options in {"kind": "noise"}, {"derivative": "x"}:
        with pytest.raises(gpost.GpostError, match="no original scale"):
            fit.predict(NEW, original=True, **options)
    with pytest.raises(gpost.GpostError, match="True or False"):
        fit.predict(NEW, original="yes")


def test_a_plain_response_is_left_as_it_is():
    fit = gpost.fit("y ~ x", {"x": X, "y": LATENT}, seed=1)
    assert_allclose(fit.predict(NEW, original=True).upper, fit.predict(NEW).upper)
