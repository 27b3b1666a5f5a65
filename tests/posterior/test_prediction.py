"""Predictions and joint draws against closed forms, and against simulation from the posterior's own draws."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import condition, fit, fit_quietly, isotropic, moons_model, reference_rows, squared_exponential

import gpost
from gpost.covariance import linalg

AMPLITUDE, LENGTH, NOISE, LEVEL, LEVEL_SD = 2.0, 0.8, 0.3, 1.5, 0.7
NEW = np.array([-9, -3.6, -3, -1.1, -1, 0, 0.4, 2.9, 3.3, 4.5, 40])
# Each with the error that it may make, in posterior sds.
FORMS = {"exact": ("exact", 1e-3), "hsgp": (gpost.HSGP(), 0.1), "inducing": (gpost.Inducing(), 0.1)}
MANY = 1000  # draws to average over


def wave(rows=60, noise=NOISE):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(-3, 3, rows))
    return x, 1 + 2 * np.sin(2 * x) + noise * rng.standard_normal(rows)


def kernel(a, b):
    return AMPLITUDE**2 * squared_exponential(a, b, LENGTH)


def assert_normal_draws(draws, mean, covariance, slack=0.0):
    """Independent draws (n, row). `slack` is the error allowed to an approximation, in sds."""
    sd, error = np.sqrt(covariance.diagonal()), 5 / np.sqrt(len(draws))
    assert np.max(np.abs(draws.mean(0) - mean) / sd) < error + slack
    assert np.max(np.abs(np.cov(draws.T) - covariance) / np.outer(sd, sd)) < np.sqrt(2) * error + 2 * slack


class Known:
    """A regression with every hyperparameter fixed, beside its closed form at NEW."""

    def __init__(self, approx, tolerance):
        self.x, self.y = x, y = wave()
        term, intercept = isotropic(AMPLITUDE, LENGTH, approx), gpost.Normal(LEVEL, LEVEL_SD)
        self.fit = fit(gpost.Model(term, intercept=intercept, likelihood=gpost.Gaussian(NOISE)), x, y)
        self.tolerance, self.noisy = tolerance, kernel(x, x) + LEVEL_SD**2 + NOISE**2 * np.eye(len(x))
        self.mean, self.covariance = self.at(NEW)
        self.sd = np.sqrt(self.covariance.diagonal())

    def at(self, new):
        cross, own = kernel(new, self.x) + LEVEL_SD**2, kernel(new, new) + LEVEL_SD**2
        mean, covariance = condition(self.noisy, cross, own, self.y - LEVEL)
        return LEVEL + mean, covariance

    def assert_normal(self, prediction, mean, sd):
        z = stats.norm.ppf((1 + prediction.level) / 2)
        found = [prediction.mean, prediction.sd, prediction.lower, prediction.upper]
        gaps = np.abs(np.subtract(found, [mean, sd, mean - z * sd, mean + z * sd])) / sd
        assert np.all(gaps.max(1) < self.tolerance * np.array([1, 1, 1 + z, 1 + z]))


@pytest.fixture(scope="module", params=FORMS)
def known(request):
    return Known(*FORMS[request.param])


@pytest.mark.parametrize(("kind", "noise"), [("latent", 0), ("mean", 0), ("response", NOISE)])
def test_each_kind_has_its_closed_form(known, kind, noise):
    sd, prediction = np.hypot(known.sd, noise), known.fit.predict(NEW, kind=kind, level=0.8)
    known.assert_normal(prediction, known.mean, sd)
    for threshold in 1.0, known.mean + sd:
        expected = stats.norm.sf(threshold, known.mean, sd)
        np.testing.assert_allclose(prediction.exceeds(threshold), expected, atol=known.tolerance / 2)


def test_a_fixed_noise_is_predicted_as_given(known):
    prediction = known.fit.predict(NEW, kind="noise")
    np.testing.assert_allclose([prediction.mean, prediction.lower, prediction.upper], NOISE)
    np.testing.assert_allclose(known.fit.sample(NEW, n=3, kind="noise"), NOISE)


@pytest.mark.parametrize(("kind", "noise"), [("latent", 0), ("response", NOISE)])
def test_joint_draws_have_the_closed_form_covariance(known, kind, noise):
    draws = known.fit.sample(NEW, n=1000, kind=kind, seed=2)
    assert_normal_draws(draws, known.mean, known.covariance + noise**2 * np.eye(len(NEW)), known.tolerance)


def test_latent_draws_have_the_closed_form_covariance(known):
    assert_normal_draws(np.concatenate(known.fit.latent())[:, ::6], *known.at(known.x[::6]), known.tolerance)


def test_slopes_have_their_closed_form(known):
    cross = -(NEW[:, None] - known.x) / LENGTH**2 * kernel(NEW, known.x)
    own = kernel(NEW, NEW) * (1 - ((NEW[:, None] - NEW) / LENGTH) ** 2) / LENGTH**2
    mean, covariance = condition(known.noisy, cross, own, known.y - LEVEL)
    known.assert_normal(known.fit.predict(NEW, kind="latent", derivative=0), mean, np.sqrt(covariance.diagonal()))
    draws = known.fit.sample(NEW, n=1000, kind="latent", derivative=0, seed=2)
    assert_normal_draws(draws, mean, covariance, known.tolerance)


def test_a_component_has_its_closed_form(known):
    mean, covariance = condition(known.noisy, kernel(NEW, known.x), kernel(NEW, NEW), known.y - LEVEL)
    prediction = known.fit.predict(NEW, kind="latent", terms=known.fit.model.terms[0].name)
    known.assert_normal(prediction, mean, np.sqrt(covariance.diagonal()))


def assert_same_rows(whole, part, positions, rtol=1e-10):
    for name in "mean", "sd", "lower", "upper":
        np.testing.assert_allclose(getattr(part, name), getattr(whole, name)[positions], rtol=rtol, atol=1e-10)


@pytest.mark.parametrize("form", FORMS)
def test_a_row_does_not_depend_on_the_others_asked_for(form):
    x = np.linspace(-5, 5, 100)
    y = np.sin(x) + 0.2 * np.random.default_rng(0).standard_normal(100)
    result, grid = fit(gpost.Model(gpost.GP(approx=FORMS[form][0])), x, y), np.arange(-50, 61) / 10
    assert_same_rows(result.predict(grid), result.predict([0.0]), [50])


@pytest.mark.parametrize("form", ["exact", "hsgp"])
@pytest.mark.slow
def test_count_forecasts_do_not_depend_on_the_horizon_or_the_order(form):
    t = np.arange(1.0, 96)
    y = np.random.default_rng(0).poisson(np.exp(2 + np.sin(t[:75] / 8)))
    term = isotropic(gpost.HalfNormal(0.5), None, FORMS[form][0])  # so that every forecast has an sd
    result = fit(gpost.Model(term, likelihood=gpost.Poisson()), t[:75], y)
    rounding = 1e-7  # a noise-free kernel matrix is ill conditioned, and BLAS rounds by the shape of a block
    for kind in "mean", "response":
        whole = result.predict(t, kind=kind)
        assert_same_rows(whole, result.predict(t[:75], kind=kind), slice(75), rounding)
        assert_same_rows(whole, result.predict(t[::-1], kind=kind), slice(None, None, -1), rounding)


def test_beyond_the_users_bounds_is_an_error():
    term = isotropic(AMPLITUDE, LENGTH, gpost.HSGP(bounds=(-6, 6)))
    result = fit(gpost.Model(term, intercept=0, likelihood=gpost.Gaussian(NOISE)), *wave())
    assert np.all(result.predict([-5.9, 5.9]).sd > 0)
    for method in result.predict, result.sample:
        with pytest.raises(gpost.GpostError, match=r"row 1, outside the bounds"):
            method([0, 6.5])


@pytest.mark.parametrize("form", ["exact", "hsgp"])
def test_the_slope_band_covers_the_truth_and_matches_differences_of_draws(form):
    x, new = np.linspace(0, 10, 100), np.linspace(0.5, 9.5, 10)
    y = np.sin(x) + 0.05 * np.random.default_rng(0).standard_normal(100)
    result = fit(gpost.Model(gpost.GP(approx=FORMS[form][0])), x, y)
    slope = result.predict(new, kind="latent", derivative=0, level=0.999)
    assert np.all((slope.lower < np.cos(new)) & (np.cos(new) < slope.upper) & (slope.sd < 0.1))
    draws = result.sample(np.r_[new + 0.05, new - 0.05], n=600, kind="latent", seed=2)
    differences = (draws[:, :10] - draws[:, 10:]) / 0.1
    assert np.max(np.abs(differences.mean(0) - slope.mean) / slope.sd) < 5 / np.sqrt(600)
    np.testing.assert_allclose(differences.std(0), slope.sd, rtol=5 / np.sqrt(600))


@pytest.mark.parametrize(("kind", "curvature"), [(gpost.Matern32, 3), (gpost.Matern52, 5 / 3)])
def test_matern_slopes_at_training_rows(kind, curvature):
    X = np.random.default_rng(0).uniform(-2, 2, (30, 2))
    term = gpost.GP(kind(amplitude=AMPLITUDE, lengthscale=[LENGTH, 1.5]), approx="exact")
    result = fit(gpost.Model(term, intercept=0, likelihood=gpost.Gaussian(NOISE)), X, np.sin(X).sum(1))
    for axis, (step, length) in enumerate(zip(1e-3 * np.eye(2), [LENGTH, 1.5], strict=True)):
        slope = result.predict(X, kind="latent", derivative=axis)
        differences = (result.predict(X + step).mean - result.predict(X - step).mean) / 2e-3
        np.testing.assert_allclose(slope.mean, differences, atol=2e-3)
        prior_sd = AMPLITUDE * np.sqrt(curvature) / length
        assert np.all((slope.sd > 0) & (slope.sd < prior_sd))
        assert result.predict([[99, 99]], kind="latent", derivative=axis).sd == pytest.approx(prior_sd, rel=1e-3)


@pytest.mark.parametrize("forms", [("exact", "exact"), ("hsgp", "hsgp"), ("exact", "hsgp")], ids="+".join)
def test_components_add_up_and_have_their_closed_forms(forms):
    t, new = np.arange(70.0), np.arange(60.0, 85, 2)
    y = 3 + np.sin(t / 15) + 0.5 * np.sin(2 * np.pi * t / 7) + 0.2 * np.random.default_rng(0).standard_normal(70)
    week = gpost.GP(gpost.Periodic(period=7, amplitude=0.5, lengthscale=1.2), approx=forms[1], name="week")
    terms = isotropic(1, 20, forms[0], name="trend"), week
    result = fit(gpost.Model(*terms, intercept=gpost.Normal(0, 4), likelihood=gpost.Gaussian(0.2)), t, y)
    kernels = {
        "trend": lambda a, b: squared_exponential(a, b, 20),
        "week": lambda a, b: 0.25 * np.exp(-2 * (np.sin(np.pi * (a[:, None] - b) / 7) / 1.2) ** 2),
        "intercept": lambda a, b: np.full((len(a), len(b)), 16.0),
    }
    noisy = sum(each(t, t) for each in kernels.values()) + 0.04 * np.eye(70)
    draws = {name: result.sample(new, n=300, kind="latent", terms=[name], seed=2) for name in kernels}
    np.testing.assert_allclose(sum(draws.values()), result.sample(new, n=300, kind="latent", seed=2), atol=1e-8)
    for name, each in kernels.items():
        mean, covariance = condition(noisy, each(new, t), each(new, new), y)
        prediction = result.predict(new, kind="latent", terms=[name])
        assert np.max(np.abs(prediction.mean - mean) / prediction.sd) < 0.05
        np.testing.assert_allclose(prediction.sd**2, covariance.diagonal(), rtol=0.1)
        assert_normal_draws(draws[name], mean, covariance, 0.05)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("by", ["site", "dose"])
def test_by_gives_a_curve_per_level_or_a_multiplied_one(form, by):
    (x, y), rng = wave(90), np.random.default_rng(1)
    frame = pd.DataFrame({"x": x, "site": rng.choice(list("abc"), 90), "dose": rng.normal(1, 1, 90)})
    new = pd.DataFrame({"x": NEW, "site": np.resize(list("cab"), len(NEW)), "dose": np.linspace(-2, 3.5, len(NEW))})
    y = y * (frame["dose"] if by == "dose" else frame["site"].map({"a": 1, "b": -1, "c": 0.3})).to_numpy()

    def covariance(a, b):
        combine = np.equal if by == "site" else np.multiply
        return kernel(a["x"].to_numpy(), b["x"].to_numpy()) * combine.outer(a[by].to_numpy(), b[by].to_numpy())

    approx, tolerance = FORMS[form]
    term = isotropic(AMPLITUDE, LENGTH, approx, on="x", by=by)
    result = fit(gpost.Model(term, intercept=0, likelihood=gpost.Gaussian(NOISE)), frame, y)
    noisy = covariance(frame, frame) + NOISE**2 * np.eye(90)
    mean, expected = condition(noisy, covariance(new, frame), covariance(new, new), y)
    prediction = result.predict(new)
    assert np.max(np.abs(prediction.mean - mean) / prediction.sd) < tolerance
    np.testing.assert_allclose(prediction.sd, np.sqrt(expected.diagonal()), rtol=tolerance)
    assert_normal_draws(result.sample(new, n=400, seed=2), mean, expected, tolerance)
    if by == "site":
        with pytest.warns(gpost.NewLevelsWarning, match="'site' has 1 new level"):
            unseen = result.predict(new.assign(site="elsewhere"))
        np.testing.assert_allclose(unseen.sd, AMPLITUDE, rtol=tolerance)


@pytest.fixture(scope="module")
def moons():
    return fit(moons_model(), *reference_rows("moons50"))


def test_the_map_is_one_half_far_from_the_data(moons):
    """There f is the intercept plus a normal with the amplitude as its sd."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(200)
    f = moons.draws["intercept"].reshape(-1, 1) + moons.draws["amplitude"].reshape(-1, 1) * nodes
    expected = np.mean(special.expit(f) @ weights / weights.sum())
    assert moons.predict([[500, 500]]).mean == pytest.approx(expected, abs=0.003)
    assert expected == pytest.approx(0.5, abs=0.02)


def test_the_probability_interval_widens_far_from_the_data(moons):
    near, far = moons.predict(reference_rows("moons50")[0]), moons.predict([[5, 5], [-4, 3]])
    assert np.min(far.upper - far.lower) > max(0.95, np.max(near.upper - near.lower))
    np.testing.assert_allclose(far.mean, 0.5, atol=0.03)


def assert_summarises(prediction, draws, effective):
    """A continuous prediction against draws (n, row) of the same quantity."""
    error = 5 / np.sqrt(effective)
    assert np.max(np.abs(prediction.mean - draws.mean(0)) / draws.std(0)) < error
    tail = (1 - prediction.level) / 2
    for share in (draws < prediction.lower).mean(0), (draws > prediction.upper).mean(0):
        np.testing.assert_allclose(share, tail, atol=error * np.sqrt(tail * (1 - tail)))
    np.testing.assert_allclose(prediction.exceeds(np.quantile(draws, 0.3, axis=0)), 0.7, atol=error / 2)


def test_probabilities_summarise_the_latent_draws(moons):
    prediction = moons.predict(reference_rows("moons50")[0], draws=MANY)
    p = special.expit(np.concatenate(moons.latent()))
    assert_summarises(prediction, p, MANY / 2)
    squares = (p - p.mean(0)) ** 2
    assert np.all(np.abs(prediction.sd**2 - squares.mean(0)) < 5 * squares.std(0) / np.sqrt(MANY / 2))


def test_a_binary_response_is_one_with_the_mean_probability(moons):
    new = [[0, 0.6], [0.5, 0.25], [1, -0.5], [3, 3]]
    p, response = moons.predict(new).mean, moons.predict(new, kind="response")
    np.testing.assert_allclose([response.mean, response.exceeds(0.5), response.sd**2], [p, p, p * (1 - p)])
    ones = moons.sample(new, n=200, kind="response", seed=2).sum(0)
    assert np.all(np.minimum(stats.binom.sf(ones - 1, 200, p), stats.binom.cdf(ones, 200, p)) > 1e-7)


def test_exact_weights_reproduce_the_latent_draws(moons):
    X, draws = reference_rows("moons50")[0], moons.draws
    for at in (0, 0), (1, 17), (3, 200):
        correlation = squared_exponential(X, X, draws["lengthscale"][at]) + moons.info.jitter * np.eye(50)
        f = draws["intercept"][at] + draws["amplitude"][at] * np.linalg.cholesky(correlation) @ moons.weights()[at]
        np.testing.assert_allclose(moons.latent()[at], f, atol=1e-5)


@pytest.mark.parametrize("rows", [40, 300])
def test_regression_weights_reproduce_the_latent_draws(rows):
    x, y = wave(rows)
    result = fit_quietly(gpost.Model(gpost.GP(approx="exact")), x, y, draws=25)
    draws, jitter = result.draws, result.info.jitter
    for at in (0, 0), (3, 20):
        root = np.linalg.cholesky(squared_exponential(x, x, draws["lengthscale"][at]) + jitter * np.eye(rows))
        gaps = (result.latent()[at] - draws["intercept"][at]) / draws["amplitude"][at] - root @ result.weights()[at]
        assert np.abs(gaps).max() < 6 * np.sqrt(jitter)
    assert result.weights()[..., rows // 2 :].std() == pytest.approx(1, abs=0.1)


def test_basis_weights_reproduce_the_latent_draws():
    x, y = wave()
    result = fit(gpost.Model(isotropic(None, LENGTH, gpost.HSGP(m=40, bounds=(-5, 7)))), x, y)
    frequencies = np.arange(1, 41) * np.pi / 12
    basis = np.sin(np.outer(frequencies, x + 5)) / np.sqrt(6)
    scales = np.sqrt(np.sqrt(2 * np.pi) * LENGTH * np.exp(-((LENGTH * frequencies) ** 2) / 2))
    f = result.draws["amplitude"][..., None] * (result.weights() * scales) @ basis
    np.testing.assert_allclose(result.latent(), result.draws["intercept"][..., None] + f, atol=1e-8)


@pytest.mark.slow
def test_three_classes():
    centres, codes = np.array([[0, 2.0], [-2, -1], [2, -1]]), np.arange(36) % 3
    X = centres[codes] + 0.4 * np.random.default_rng(0).standard_normal((36, 2))
    model, new = gpost.Model(isotropic(3, 2), likelihood=gpost.Categorical()), np.r_[centres, [[0, 0], [1, 1]]]
    result, renamed = (fit(model, X, np.array(list(names))[codes]) for names in ("abc", "zxy"))
    prediction = result.predict(new, draws=MANY)
    assert list(prediction.label[:3]) == ["a", "b", "c"]
    assert prediction.mean.diagonal().min() > 0.8
    np.testing.assert_allclose(prediction.mean.sum(1), 1)
    error = prediction.sd * np.sqrt(1 / result.info.ess + 1 / renamed.info.ess + 2 / MANY)
    assert np.all(np.abs(renamed.predict(new, draws=MANY).mean[:, [2, 0, 1]] - prediction.mean) < 4.5 * error)
    draws = result.sample(new, n=500, seed=2)
    assert np.all(np.abs(draws.mean(0) - prediction.mean) < 5 * prediction.sd * np.sqrt(1 / 500 + 2 / MANY))


def test_separable_labels_give_probabilities():
    x = np.r_[np.linspace(-3, -1, 15), np.linspace(1, 3, 15)]
    p = fit(gpost.Model(gpost.GP(gpost.SquaredExponential()), likelihood=gpost.Bernoulli()), x, x > 0).predict(
        [-2, 2, 0, 100]
    )
    assert np.all((p.lower >= 0) & (p.lower < p.upper) & (p.upper <= 1) & np.isfinite(p.sd))
    assert p.mean[0] < 0.1 and p.mean[1] > 0.9


RESPONSES = {
    "poisson": (gpost.Poisson("size"), lambda f, size: stats.poisson(size * np.exp(f))),
    "negative binomial": (
        gpost.NegativeBinomial("size", dispersion=4),
        lambda f, size: stats.nbinom(4, 4 / (4 + size * np.exp(f))),
    ),
    "binomial": (gpost.Binomial("size"), lambda f, size: stats.binom(size, special.expit(f))),
    "student": (gpost.StudentTNoise(noise=0.4, df=5), lambda f, size: stats.t(5, f, 0.4)),
}


@pytest.mark.parametrize("name", RESPONSES)
def test_responses_match_simulation(name):
    (likelihood, oracle), x, rng = RESPONSES[name], np.linspace(-3, 3, 20), np.random.default_rng(0)
    frame = pd.DataFrame({"x": x, "size": np.resize([1, 4, 30, 200], 20)})
    y = oracle(np.sin(x), frame["size"]).rvs(random_state=rng)
    result = fit(gpost.Model(isotropic(1, 1.5, on="x"), intercept=0, likelihood=likelihood), frame, y)
    new = pd.DataFrame({"x": [-2.5, -1, 0.2, 1, 3.5], "size": [1, 10, 1000, 3, 50]})
    f, sampling = result.sample(new, n=1000, kind="latent", seed=2), np.sqrt(1 / 1000 + 2 / MANY)
    given, prediction = oracle(f, new["size"].to_numpy()), result.predict(new, kind="response", draws=MANY)

    def cdf(y):
        """With the error of the draws of f, and that of the 512 nodes that stand for them."""
        return given.cdf(y).mean(0), given.cdf(y).std(0) * (5 * sampling + 1 / np.sqrt(512)) + 1e-6

    for p, quantile in (0.05, prediction.lower), (0.95, prediction.upper):
        at, error = cdf(quantile)
        below, error_below = cdf(quantile - likelihood.discrete)
        assert np.all((below - error_below < p) & (p < at + error))
        assert np.all(np.abs(1 - prediction.exceeds(quantile) - at) < error)
    assert np.all(np.abs(prediction.mean - given.mean().mean(0)) < 5 * given.mean().std(0) * sampling)
    squares = given.var() + (given.mean() - prediction.mean) ** 2
    assert np.all(np.abs(prediction.sd**2 - squares.mean(0)) < 5 * squares.std(0) * sampling)
    draws = result.sample(new, n=300, kind="response", seed=3)
    assert np.all(np.abs(draws.mean(0) - prediction.mean) < 5 * prediction.sd * np.sqrt(1 / 300 + 2 / MANY))


@pytest.mark.parametrize("approx", ["exact", gpost.HSGP(m=60, bounds=(-8, 8))], ids=["exact", "hsgp"])
def test_the_prior_has_the_kernels_covariance(approx):
    x, intercept = np.linspace(-3, 3, 9), gpost.Normal(LEVEL, LEVEL_SD)
    prior = gpost.Model(isotropic(AMPLITUDE, LENGTH, approx), intercept=intercept, likelihood=gpost.Gaussian(2)).prior(
        x
    )
    covariance = kernel(x, x) + LEVEL_SD**2
    assert_normal_draws(prior.sample(1500, seed=1), LEVEL, covariance)
    assert_normal_draws(prior.sample(1500, kind="response", seed=1), LEVEL, covariance + 4 * np.eye(9))


def test_simulated_parameters_belong_to_their_draws():
    likelihood = gpost.Gaussian(gpost.Exponential(rate=2))
    model = gpost.Model(isotropic(gpost.LogNormal(1, 0.5), 1), intercept=gpost.Normal(3, 2), likelihood=likelihood)
    parameters, latent, response = model.prior([0.0, 1.0]).simulate(1000, seed=1)
    amplitude, intercept, noise = (parameters[name][:, None] for name in ("amplitude", "intercept", "noise"))
    scores = [(np.log(amplitude) - 1) / 0.5, (intercept - 3) / 2, stats.norm.ppf(stats.expon.cdf(noise, scale=0.5))]
    for z in [*scores, (latent - intercept) / amplitude, (response - latent) / noise]:
        assert stats.kstest(z[:, 0], "norm").pvalue > 1e-6


def test_a_map_factorises_less_than_once_a_draw_and_changes_nothing(moons, monkeypatch):
    sizes, factorise, before = [], linalg.lapack.dpotrf, pickle.dumps(moons)
    monkeypatch.setattr(linalg.lapack, "dpotrf", lambda matrix, *rest: sizes.append(1) or factorise(matrix, *rest))
    grid = np.stack(np.meshgrid(*[np.linspace(-2, 3, 50)] * 2), -1).reshape(-1, 2)
    assert np.isfinite(moons.predict(grid).to_frame()).all(axis=None)
    assert 0 < len(sizes) < moons.info.chains * moons.info.draws
    assert pickle.dumps(moons) == before
