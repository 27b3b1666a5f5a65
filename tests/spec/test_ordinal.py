"""`Ordinal` and its ordered cut points, against direct calculation and through all that a fit offers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from support import assert_moments

import gpost as g
from gpost.cli import main
from gpost.spec.parameters import Parameters

LEVELS = ["poor", "fair", "good", "great"]  # not in the order of the alphabet
NOISES = {"logit": stats.logistic, "probit": stats.norm}


def ratings(rows, effect=np.sin, link="logit"):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, rows)
    codes = np.searchsorted([-1.5, 0, 1], 1.5 * effect(x) + NOISES[link].rvs(size=rows, random_state=rng))
    return pd.DataFrame({"x": x, "y": pd.Categorical.from_codes(codes, LEVELS, ordered=True)})


@pytest.fixture(scope="module")
def fit():
    return g.fit("y ~ gp(x)", ratings(60), likelihood="ordinal", seed=1, cores=1)


@pytest.fixture
def parameters():
    table = Parameters()
    table.add_one("before", g.HalfNormal(1))
    table.add_ordered("cuts", g.Normal(1, 2), "abc")
    table.add_one("after", g.Normal(0, 1))
    table.finish()
    return table


def test_ordered_coordinates_invert_and_have_the_density_of_sorted_draws(parameters):
    theta = np.random.default_rng(0).normal(size=5)
    values, log_prior, gradient, stretches = parameters.differentiate(theta)
    assert_allclose(parameters.unconstrain(parameters.values(theta)), theta)
    above, below = (parameters.evaluate(theta + step * np.eye(5)) for step in (1e-6, -1e-6))
    jacobian = (above[0] - below[0]) / 2e-6
    density = stats.halfnorm.pdf(values[0]) * 6 * stats.norm(1, 2).pdf(values[1:4]).prod() * stats.norm.pdf(values[4])
    assert_allclose(log_prior, np.log(density * abs(np.linalg.det(jacobian))))
    assert_allclose(gradient, (above[1] - below[1]) / 2e-6, atol=1e-6)
    assert_allclose(parameters.pull(np.arange(5.0), stretches), jacobian @ np.arange(5.0), atol=1e-6)


def test_the_prior_draws_order_statistics(parameters):
    values = parameters.values(parameters.from_normal(np.random.default_rng(0).normal(size=(5000, 5))))
    for rank in 1, 2, 3:
        assert stats.kstest(stats.norm(1, 2).cdf(values[:, rank]), stats.beta(rank, 4 - rank).cdf).pvalue > 1e-5


@pytest.mark.parametrize("link", NOISES)
def test_far_latent_values_stay_finite(link):
    y = np.arange(3.0)
    cutpoints = np.array([[-1.0], [1.0]])
    for f in np.full(3, -300.0), np.full(3, 300.0):
        assert np.isfinite(g.Ordinal(link=link).log_density(y, f, cutpoints)).all()
        assert np.isfinite(g.Ordinal(link=link).score(y, f, cutpoints)).all()


@pytest.mark.slow
@pytest.mark.parametrize(("link", "method"), [("logit", "auto"), ("probit", "nuts")])
def test_a_linear_fit_agrees_with_importance_sampling(link, method):
    data = ratings(100, lambda x: x / 2, link)
    fit = g.fit("y ~ x", data, likelihood=f"ordinal(link={link})", method=method, seed=1, cores=1)
    x = (data.x - data.x.mean()).to_numpy()
    codes = data.y.cat.codes.to_numpy()
    sds = [fit.model.likelihood.cutpoints.sd] * 3 + [fit.model.terms[0].coefficients.sd]

    def log_posterior(points):
        edges = np.pad(points[:, :3], [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        f = points[:, 3:] * x
        masses = NOISES[link].cdf(edges[:, codes + 1] - f) - NOISES[link].cdf(edges[:, codes] - f)
        return np.log(masses.clip(1e-300)).sum(1) + stats.norm(0, sds).logpdf(points).sum(1)

    mode = optimize.minimize(lambda point: -log_posterior(point[None])[0], [-1, 0, 1, 0])
    proposal = stats.multivariate_t(mode.x, 1.5 * mode.hess_inv, df=8, seed=0)
    points = proposal.rvs(20_000)
    weights = np.exp(log_posterior(points) + mode.fun - proposal.logpdf(points))
    mean = np.average(points, 0, weights)
    sd = np.sqrt(np.average((points - mean) ** 2, 0, weights))
    table = fit.summary()
    error = 4.5 * np.sqrt(1 / table.ess_bulk.min() + (weights**2).sum() / weights.sum() ** 2)
    assert list(table.index) == ["cutpoints[poor|fair]", "cutpoints[fair|good]", "cutpoints[good|great]", "x"]
    assert (np.abs(table["mean"] - mean) < error * sd).all()
    assert_allclose(table["sd"], sd, rtol=error)


def test_predictions_are_those_of_the_draws(fit):
    assert fit.info.converged and fit.labels == tuple(LEVELS)
    new = ratings(60).iloc[:3]
    f = fit.latent([0, 1, 2]).reshape(-1, 3, 1)
    cumulative = stats.logistic.cdf(fit.draws["cutpoints"].reshape(-1, 1, 3) - f)
    probabilities = np.diff(cumulative, prepend=0, append=1)
    prediction = fit.predict(new)
    assert_allclose(prediction.mean, probabilities.mean(0), atol=2e-3)
    assert_allclose(prediction.quantile([0.1, 0.5]), np.quantile(probabilities, [0.1, 0.5], axis=0), atol=5e-3)
    assert_array_equal(prediction.label, np.array(LEVELS)[prediction.mean.argmax(1)])
    assert_allclose(fit.predict(new, "response").mean, prediction.mean)
    assert_allclose(fit.predict(new, "latent").mean, f.mean(0)[:, 0], atol=0.02)
    assert fit.sample(new, 7, seed=1).shape == (7, 3, 4)
    frequencies = (fit.sample(new, 2000, "response", seed=1)[..., None] == LEVELS).mean(0)
    assert_allclose(frequencies, prediction.mean, atol=4.5 * 0.5 / np.sqrt(2000))
    own = prediction.mean[np.arange(3), new.y.cat.codes]
    assert fit.score(new, "y")["log_density"] == pytest.approx(np.log(own).mean(), abs=0.01)


def test_it_is_checked_saved_exported_and_drawn(fit, tmp_path):
    loo = fit.loo()
    assert loo.reliable.all() and 2 < loo.p_loo < 10
    fit.save(tmp_path / "fit.nc")
    loaded = g.load(tmp_path / "fit.nc")
    assert loaded.model == fit.model
    assert_allclose(loaded.predict({"x": [0.0]}).mean, fit.predict({"x": [0.0]}).mean)
    assert_array_equal(fit.to_arviz().posterior["cutpoints"], fit.draws["cutpoints"])
    assert fit.plot().get_ylabel() == "probability of y"


@pytest.mark.slow
def test_a_default_fit_converges_on_a_basis():
    fit = g.fit("y ~ gp(x)", ratings(3000), likelihood="ordinal", seed=1, cores=1)
    assert fit.info.converged and "HSGP" in fit.info.approximations["gp(x)"]
    gaps = np.diff(fit.draws["cutpoints"]).reshape(-1, 2)
    assert (np.abs(gaps.mean(0) - [1.5, 1]) < 4 * gaps.std(0)).all()


def labels_of(y, **options):
    model = g.Model(g.Linear(), likelihood=g.Ordinal(**options))
    return model.fit(np.arange(6.0), y, seed=1, cores=1).labels


def test_levels_come_from_the_type_or_from_whole_numbers():
    import polars as pl

    words = ["poor", "good", "poor", "great", "good", "great"]
    assert labels_of(pl.Series(words, dtype=pl.Enum(LEVELS))) == tuple(LEVELS)  # with one that no row has
    assert labels_of([10, 2, 2, 5, 10, 5.0], cutpoints=[-1, 1]) == (2, 5, 10)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (list("abcabc"), {}, "labels in an order"),
        (pd.Categorical(["low", "high", "mid"] * 2), {}, "ordered=True"),
        ([0.5, 1, 2] * 2, {}, "has 0.5"),
        (pd.Categorical([1, 2, 3] * 2, [2, 1, 3]), {}, "order is unclear"),
        ([1, 2, 3] * 2, {"cutpoints": [0]}, "but 1 were given"),
        ([1, 2, 3] * 2, {"cutpoints": [1, 0]}, "must rise"),
        ([1, 2, 3] * 2, {"cutpoints": g.HalfNormal(1)}, "whole line"),
        ([1, 2, 3] * 2, {"link": "log"}, "link"),
    ],
)
def test_bad_input_is_refused(y, options, message):
    with pytest.raises(g.GpostError, match=message):
        labels_of(y, **options)


def test_a_classifier_does_not_order_text_by_the_alphabet():
    from gpost.sklearn import GPClassifier

    with pytest.raises(g.GpostError, match="labels in an order"):
        GPClassifier(likelihood="ordinal").fit(np.arange(6.0)[:, None], ["low", "mid", "high"] * 2)


def test_the_prior_simulates_labels():
    simulation = g.Model(likelihood=g.Ordinal(classes=5)).prior(np.arange(8.0)).simulate(200, seed=1)
    assert (np.diff(simulation.parameters["cutpoints"]) > 0).all()
    assert set(simulation.response.flat) == set(range(5))


@pytest.mark.parametrize("name", ["ratings.csv", "ratings.parquet"])
def test_the_command_line_fits_it(name, tmp_path):
    data = ratings(40)
    path = tmp_path / name
    if path.suffix == ".csv":
        data.assign(y=data.y.cat.codes).to_csv(path, index=False)
    else:
        data.to_parquet(path)
    out = tmp_path / "fit.nc"
    assert main(["fit", str(path), "y ~ x", "--likelihood", "ordinal", "--seed", "1", "--out", str(out)]) == 0
    assert g.load(out).labels == ((0, 1, 2, 3) if path.suffix == ".csv" else tuple(LEVELS))


@pytest.mark.parametrize("rows", [1500, pytest.param(12_000, marks=pytest.mark.slow)])
def test_many_rows_leave_the_cut_points_free_to_follow_a_shift_of_f(rows):
    rng = np.random.default_rng(0)
    site = np.arange(rows) % 2
    data = {"site": site, "y": np.digitize(site - 0.5 + rng.logistic(size=rows), [-1, 1])}
    model = g.Model(g.Group("site", amplitude=1), likelihood=g.Ordinal(cutpoints=g.Normal(0, 2)))
    fit = model.fit(data, "y", seed=1, cores=1)
    assert fit.info.method == "transport sampler"
    # The data fix only differences. A common shift has the precision of two effects and two cut points in the prior.
    sd = (2 / 1**2 + 2 / 2**2) ** -0.5
    assert_moments(fit.draws["cutpoints"].mean(-1), 0, sd, error=2 / np.sqrt(rows))
