"""`fit.average` and `fit.contrast`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import condition, squared_exponential

import gpost

RNG = np.random.default_rng(0)
X = np.sort(RNG.uniform(0, 10, 40))
DATA = pd.DataFrame({"x": X, "arm": np.tile(["a", "b"], 20), "site": np.tile(list("pqrst"), 8)})
F = np.sin(X) + 0.5 * (DATA.arm == "b")
GRID = pd.DataFrame({"x": np.linspace(6, 13, 12), "arm": "a", "site": "p", "people": np.arange(12.0)})
GRID["district"] = np.where(GRID.x < 10, "near", "far")
LIMIT = 4.5  # standard errors


def assert_alike(first, second):
    """Two sets of independent draws have the same means and sds, within their Monte Carlo errors."""
    centre = np.concatenate([first, second]).mean(0)
    for power in 1, 2:
        a, b = (first - centre) ** power, (second - centre) ** power
        error = np.sqrt(a.var(0) / len(a) + b.var(0) / len(b))
        assert np.all(np.abs(a.mean(0) - b.mean(0)) <= LIMIT * error)


@pytest.fixture(scope="module")
def line():
    rng = np.random.default_rng(1)
    return gpost.fit("y ~ x + arm + group(site)", DATA.assign(y=F + rng.normal(0, 0.3, 40)), seed=1, cores=1)


def test_with_known_hyperparameters_they_are_normal_with_the_covariance_of_the_rows():
    rng = np.random.default_rng(1)
    y = np.sin(X) + rng.normal(0, 0.3, 40)
    term = gpost.GP(gpost.SquaredExponential(amplitude=1, lengthscale=1.5), on="x")
    fit = gpost.Model(term, intercept=0, likelihood=gpost.Gaussian(0.3)).fit({"x": X}, y, seed=1)
    new = GRID.x.to_numpy()
    prior = squared_exponential(X, X, 1.5) + 0.09 * np.eye(40)
    mean, covariance = condition(prior, squared_exponential(new, X, 1.5), squared_exponential(new, new, 1.5), y)
    found = [fit.average(GRID, "people").draws, fit.contrast(GRID[-1:], GRID[-2:-1]).draws[:, 0]]
    for draws, weights in zip(found, [GRID.people / 66, np.r_[np.zeros(10), -1, 1]], strict=True):
        exact = stats.norm(weights @ mean, np.sqrt(weights @ covariance @ weights))
        assert stats.kstest(draws, exact.cdf).pvalue > 1e-4


CASES = {
    "dense": ("y ~ gp(x, kernel=se, approx=exact) + arm", None, F + RNG.normal(0, 0.3, 40)),
    "basis": ("y ~ gp(x, kernel=se, approx=hsgp) + arm", None, F + RNG.normal(0, 0.3, 40)),
    "state space": ("y ~ gp(x, kernel=matern32, approx=statespace, by=arm)", None, F + RNG.normal(0, 0.3, 40)),
    "counts": ("y ~ gp(x, kernel=matern32) + arm", "poisson", RNG.poisson(np.exp(1 + F))),
    "classes": (
        "y ~ gp(x, kernel=se, amplitude=2) + arm",
        "categorical",
        np.digitize(F + RNG.normal(0, 0.5, 40), [0, 1]),
    ),
}


@pytest.mark.parametrize("case", [pytest.param(each, marks=[pytest.mark.slow] * (each != "dense")) for each in CASES])
def test_they_agree_with_joint_draws_at_every_theta(case):
    formula, likelihood, y = CASES[case]
    fit = gpost.fit(formula, DATA.assign(y=y), likelihood, seed=1, cores=1)
    treated = GRID.assign(arm="b")
    on, off = np.split(fit.sample(pd.concat([treated, GRID]), 1500, seed=1), 2, axis=1)
    shares = np.array([GRID.people * (GRID.district == name) for name in ("far", "near")])
    shares /= shares.sum(1, keepdims=True)
    assert_alike(fit.average(GRID, "people", "district").draws, np.einsum("gr,dr...->dg...", shares, off))
    assert_alike(fit.contrast(treated, GRID).draws, on - off)
    assert_alike(fit.contrast(treated, GRID, average=True).draws, (on - off).mean(1))


def test_the_odds_ratio_of_a_row_is_the_coefficient_and_that_of_averages_is_nearer_one():
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 300))
    data = pd.DataFrame({"x": x, "t": 1 * (z > 0)})
    fit = gpost.fit("y ~ x + t", data.assign(y=2 * x + data.t + rng.logistic(size=300) > 0), seed=1, cores=1)
    on, off = data.assign(t=1), data.assign(t=0)
    by_row = fit.contrast(on[:2], off[:2], "odds_ratio")
    assert_alike(np.log(by_row.draws), np.repeat(fit.draws["t"].reshape(-1, 1), 2, axis=1))
    assert 1 < fit.contrast(on, off, "odds_ratio", average=True).median < by_row.median[0]
    risks = [fit.predict(each).mean.mean() for each in (on, off)]
    difference = fit.contrast(on, off, average=True)
    assert abs(difference.mean - (risks[0] - risks[1])) < LIMIT * difference.sd / np.sqrt(2000)


def test_a_new_level_is_one_individual_on_both_sides(line):
    first = {"x": 1, "arm": "b", "site": ["new", "other"]}
    with pytest.warns(gpost.NewLevelsWarning):
        found = line.contrast(first, {"x": 1, "arm": "b", "site": ["other", "other"]})
    assert found.sd[0] > 0.01 and np.abs(found.draws[:, 1]).max() < 1e-12


def test_totals_groups_and_missing_rows(line):
    average = line.average(GRID, "people", exclude="site")
    total = line.average(GRID.drop(columns="site"), GRID.people.to_numpy(), exclude="site", total=True)
    assert_allclose(total.draws, 66 * average.draws)
    assert np.ndim(average.mean) == 0 and average.lower < average.median < average.upper
    assert_allclose(average.exceeds(average.upper), 0.05, atol=1e-3)

    holed = GRID.assign(x=GRID.x.mask(GRID.index == 3), people=GRID.people * (GRID.district == "near"))
    with pytest.warns(gpost.MissingValuesWarning, match="1 of 12 rows"):
        found = line.average(holed, "people", ["district", "arm"])
    assert list(found.index) == [("far", "a"), ("near", "a")] and np.isnan(found.exceeds(0)[0])
    assert_allclose(found.draws[:, 1], line.average(GRID[:7].drop(3), "people").draws)
    by_row = line.contrast(holed, GRID[:1])
    assert_array_equal(np.isnan(by_row.mean), GRID.index == 3)
    assert_allclose(by_row.draws[:, 11], 11 * by_row.draws[:, 1])


def test_a_transformed_response_is_averaged_on_its_own_scale():
    rng = np.random.default_rng(1)
    fit = gpost.fit("log(y) ~ x", DATA.assign(y=np.exp(X / 5 + rng.normal(0, 0.5, 40))), seed=1, cores=1)
    for kind in "mean", "response":
        found = fit.average(GRID, kind=kind, original=True)
        assert abs(found.mean - fit.predict(GRID, original=True).mean.mean()) < LIMIT * found.sd / np.sqrt(2000)
    assert str(fit.average(GRID)).startswith("average log(y)") and found.scale == "y"
    assert_alike(fit.average(GRID, derivative="x").draws, fit.draws["x"].ravel())


def test_a_ratio_whose_denominator_may_be_zero_has_no_mean(line):
    zero = GRID.x[np.abs(line.predict(GRID).mean).argmin()]
    found = line.contrast(GRID[:1].assign(x=-100), GRID[:1].assign(x=zero), "ratio")
    with pytest.warns(gpost.GpostWarning, match="few draws"):
        assert np.isnan(found.sd)


def test_it_draws_a_curve_or_an_interval_for_each_group(line):
    found = line.contrast({"x": GRID.x.to_numpy(), "arm": "b", "site": "p"}, GRID[:1])
    ax = found.plot()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "difference in y")
    assert_allclose(ax.lines[0].get_xydata(), np.c_[GRID.x, found.median])
    assert [each.get_text() for each in line.average(GRID, by="district").plot().get_xticklabels()] == ["far", "near"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.average(GRID, -GRID.people), "cannot be negative"),
        (lambda fit: fit.average(GRID, 0 * GRID.people), "nothing to average"),
        (lambda fit: fit.average(GRID, by="distrikt"), "Did you mean 'district'"),
        (lambda fit: fit.average(GRID, "district"), "must hold numbers"),
        (lambda fit: fit.average(GRID, draws=10**12), "would need about"),
        (lambda fit: fit.contrast(GRID, GRID[:2]), "Give as many, or just one"),
        (lambda fit: fit.contrast(GRID, GRID, "odds"), "odds_ratio"),
        (lambda fit: fit.contrast(GRID.assign(x=-100), GRID, "odds_ratio"), "needs probabilities"),
    ],
)
def test_refusals(line, call, message):
    with pytest.raises(gpost.GpostError, match=message):
        call(line)
