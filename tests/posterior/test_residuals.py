"""Quantile residuals, and the findings on them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit
from support import condition, fit_formula, matern, squared_exponential

import gpost
from gpost.posterior.patterns import Patterns

SIZE = 400


def subjects(fit):
    return [finding.subject for finding in Patterns.of(fit.posterior).findings]


def test_a_gaussian_residual_is_that_of_a_fit_without_its_row():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 12))
    kernel = gpost.SquaredExponential(amplitude=1, lengthscale=0.7)
    fit = gpost.Model(gpost.GP(kernel), intercept=0, likelihood=gpost.Gaussian(0.5)).fit(x, y, seed=1)
    prior = squared_exponential(x, x, 0.7) + 0.25 * np.eye(12)
    expected = []
    for row in range(12):
        rest = np.arange(12) != row
        mean, variance = condition(prior[rest][:, rest], prior[[row]][:, rest], prior[row, row], y[rest])
        expected.append((y[row] - mean.item()) / np.sqrt(variance.item()))
    assert_allclose(fit.residuals(), expected, atol=1e-5)


RESPONSES = {
    "poisson": lambda f, rng: rng.poisson(np.exp(f)),
    "bernoulli": lambda f, rng: rng.random(SIZE) < expit(f),
    "ordinal": lambda f, rng: np.digitize(f + rng.logistic(size=SIZE), [-1, 0, 2]),
    "categorical": lambda f, rng: np.argmax(np.outer(f, [0, 1, -1]) + rng.gumbel(size=(SIZE, 3)), axis=1),
    "student_t": lambda f, rng: f + rng.standard_t(4, SIZE),
}


@pytest.mark.parametrize("likelihood", RESPONSES)
@pytest.mark.slow
def test_they_are_standard_normal_under_a_right_model(likelihood):
    rng = np.random.default_rng(0)
    x = rng.normal(size=SIZE)
    fit = fit_formula("y ~ x", {"x": x, "y": RESPONSES[likelihood](x, rng)}, likelihood)
    found = fit.residuals()
    assert stats.kstest(found, "norm").pvalue > 1e-3
    assert abs(np.corrcoef(found, x)[0, 1]) < 4 / np.sqrt(SIZE)
    assert subjects(fit) == []
    assert_array_equal(found, fit.residuals())
    assert np.array_equal(found, fit.residuals(seed=1)) == (likelihood == "student_t")


@pytest.mark.slow
def test_the_neighbours_of_a_smooth_curve_lean_apart_and_raise_no_alarm():
    """With little noise, second neighbours are correlated far beyond what independent residuals would be."""
    rng = np.random.default_rng(0)
    t = np.arange(300.0)
    y = rng.multivariate_normal(np.zeros(300), matern(3, (t[:, None] - t) / 20) + 1e-6 * np.eye(300))
    fit = fit_formula("y ~ gp(t, kernel=matern32)", {"t": t, "y": y}, gpost.Gaussian(1e-3))
    assert Patterns.of(fit.posterior).autocorrelation.measured.observed[0] < -0.5
    assert subjects(fit) == []


def test_each_kind_of_structure_is_named():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, SIZE))
    assert subjects(fit_formula("y ~ a + b", {"a": a, "b": b, "y": np.cos(2 * a) + noise})) == ["input a"]
    assert "input b" in subjects(fit_formula("y ~ a + b", {"a": a, "b": b, "y": 3 * a + np.exp(b / 2) * noise}))
    counts = fit_formula("y ~ a + b", {"a": a, "b": b, "y": rng.poisson(np.exp(2 + 0.5 * noise))}, "poisson")
    assert "negative_binomial" in Patterns.of(counts.posterior).findings[-1].advice
    heavy = fit_formula("y ~ a + b", {"a": a, "b": b, "y": noise + 12 * (np.arange(SIZE) % 40 == 0)})
    assert "student_t" in Patterns.of(heavy.posterior).findings[-1].advice

    t = np.arange(SIZE)
    seasonal = fit_formula("y ~ t", {"t": t, "y": 2.0 * (t % 7 == 0) + noise / 2})
    (finding,) = Patterns.of(seasonal.posterior).findings
    assert finding.headline.startswith("Residuals repeat after 7 rows")

    x, y = rng.uniform(0, 10, (2, SIZE))
    patchy = fit_formula("z ~ x + y", {"x": x, "y": y, "z": 2 * np.sin(1.9 * x) * np.sin(1.9 * y) + noise / 2})
    assert "space" in subjects(patchy)


def test_autocorrelation_keeps_within_each_series():
    rng = np.random.default_rng(0)
    t, shop = np.divmod(np.arange(SIZE), 4)
    y = np.repeat(rng.normal(size=SIZE // 4), 4) + rng.normal(size=SIZE)  # shops agree at a time, not over time
    fit = fit_formula("y ~ t + factor(shop)", {"t": t, "shop": shop, "y": y})
    values = stats.zscore(fit.residuals())
    found = Patterns.of(fit.posterior).autocorrelation.measured.observed
    assert_allclose(found[:2], [np.mean(values[4:] * values[:-4]), np.mean(values[8:] * values[:-8])])
