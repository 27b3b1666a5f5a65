"""Bases against the exact GP: how they size themselves, where they hold, and what is refused."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import special
from support import condition, fit, fit_quietly, isotropic, matern, public_data, squared_exponential, standard_error

import gpost


def description(result):
    (text,) = result.info.approximations.values()
    return text


def counts(result):
    return [int(each) for each in re.search(r"m = ([\d ×]+) on", description(result))[1].split("×")]


def probes(X):
    """Rows inside the data, at the edges of its box, just beyond them and far outside."""
    X, rng = X.reshape(len(X), -1), np.random.default_rng(0)
    centre, half = (X.max(0) + X.min(0)) / 2, np.ptp(X, axis=0) / 2
    directions = rng.uniform(-1, 1, (12, X.shape[1]))
    directions = np.r_[directions / np.abs(directions).max(1, keepdims=True), np.sign(directions[:4])]
    rings = [centre + reach * half * np.unique(directions, axis=0) for reach in (1, 1.15, 1.6, 2.5, 5, 100)]
    return np.concatenate([X[rng.choice(len(X), 20)], *rings])


def assert_like_exact(X, y, kernel=None, likelihood=None, new=None, expected="HSGP with m", draws=1000):
    """The promise of the automatic basis: means within 0.1 posterior sd, and sds within 10%.

    The fits are long enough for Monte Carlo error to take only a small part of that.
    """
    kernel, likelihood = kernel or gpost.SquaredExponential(), likelihood or gpost.Gaussian()
    models = (gpost.Model(gpost.GP(kernel, approx=each), likelihood=likelihood) for each in ("exact", "hsgp"))
    fits = [fit_quietly(model, X, y, draws=draws) for model in models]
    assert all(each.info.rhat < 1.05 for each in fits)
    assert description(fits[0]).startswith("exact")
    assert expected in description(fits[1])
    new, gaussian = probes(X) if new is None else new, isinstance(likelihood, gpost.Gaussian)
    exact, basis = (each.predict(new, draws=256 if gaussian else 10**6) for each in fits)
    mean_gap, sd_gap = np.max(np.abs(basis.mean - exact.mean) / exact.sd), np.max(np.abs(basis.sd / exact.sd - 1))
    assert mean_gap < 0.1
    assert sd_gap < 0.1


def surface(rows, axes):
    X = np.random.default_rng(axes).uniform(-1, 1, (rows, axes))
    return X, np.sin(X @ [[6], [3, 1.5]][axes - 1]) + np.cos(2 * X[:, -1])


@pytest.mark.parametrize(
    ("axes", "noise"),
    [(1, 0.02), (1, 0.7), pytest.param(2, 0.05, marks=pytest.mark.slow), pytest.param(2, 0.5, marks=pytest.mark.slow)],
)
def test_regression_is_like_the_exact_gp(axes, noise):
    X, f = surface(120, axes)
    assert_like_exact(X, f + noise * np.random.default_rng(0).standard_normal(120))


@pytest.mark.parametrize("kernel", [gpost.Matern32(), gpost.Matern52()], ids=repr)
@pytest.mark.slow
def test_matern_regression_is_like_the_exact_gp(kernel):
    X, f = surface(100, 1)
    assert_like_exact(X, f + 0.3 * np.random.default_rng(0).standard_normal(100), kernel)


@pytest.mark.slow
def test_classification_is_like_the_exact_gp():
    X, f = surface(80, 1)
    y = np.random.default_rng(0).random(80) < special.expit(2 * (f - 0.5))
    assert_like_exact(X, y, likelihood=gpost.Bernoulli(), draws=1500)


def test_motorcycle_is_like_the_exact_gp():
    frame = public_data("mcycle")
    assert_like_exact(frame["times"].to_numpy(), frame["accel"].to_numpy())


@pytest.mark.slow
def test_meuse_is_like_the_exact_gp():
    frame = public_data("meuse")
    assert_like_exact(frame[["x", "y"]].to_numpy(float), np.log(frame["zinc"].to_numpy()), draws=400)


@pytest.mark.parametrize("drifts", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["fixed", "drifting"])
def test_a_season_is_like_the_exact_gp(drifts):
    rng = np.random.default_rng(0)
    t, kernel = rng.uniform(0, 70, 120), gpost.Periodic(period=7)
    y = np.exp(np.sin(2 * np.pi * t / 7 + drifts * t / 25)) + 0.2 * rng.standard_normal(120)
    new = np.r_[np.linspace(-10, 100, 60), 300, 1e4]
    kernel = kernel * gpost.SquaredExponential() if drifts else kernel
    assert_like_exact(t, y, kernel, new=new, expected="harmonics")


def test_forecasts_are_never_mirrored():
    x = np.linspace(0, 1, 60)
    assert_like_exact(x, 3 * x + np.sin(5 * x) + 0.1 * np.random.default_rng(0).standard_normal(60), new=[1.3, 3, 50])


@pytest.fixture(scope="module")
def fast_wave():
    x = np.linspace(0, 1, 500)
    return x, np.sin(40 * x) + 0.1 * np.random.default_rng(0).standard_normal(500)


def wave_error(result, x):
    return np.sqrt(np.mean((result.predict(x).mean - np.sin(40 * x)) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize("approx", ["auto", "hsgp", "inducing"])
def test_the_default_size_resolves_a_fast_wave(fast_wave, approx):
    result = fit(gpost.Model(gpost.GP(approx=approx)), *fast_wave)
    assert result.info.resolved
    assert wave_error(result, fast_wave[0]) < 0.05


@pytest.mark.parametrize("kind", [gpost.HSGP, pytest.param(gpost.Inducing, marks=pytest.mark.slow)])
def test_too_small_a_size_warns_once_with_one_that_does(fast_wave, kind):
    with pytest.warns(gpost.ApproximationWarning) as caught:
        coarse = fit_quietly(gpost.Model(gpost.GP(approx=kind(m=5))), *fast_wave)
    assert len(caught) == 1 and not coarse.info.resolved
    size = int(re.search(r"Use m=(\d+)", str(caught[0].message))[1])
    assert size < 200
    assert wave_error(fit(gpost.Model(gpost.GP(approx=kind(m=size))), *fast_wave), fast_wave[0]) < 0.05


@pytest.mark.slow
def test_the_basis_is_larger_on_the_faster_axis():
    rng = np.random.default_rng(0)
    X = rng.random((200, 2))
    y = np.sin(20 * X[:, 0]) + X[:, 1] + 0.1 * rng.standard_normal(200)
    result, swapped = (fit(gpost.Model(gpost.GP(approx="hsgp")), each, y) for each in (X, X[:, ::-1]))
    assert counts(result)[0] > counts(result)[1]
    first, second = np.log(result.draws["lengthscale"]), np.log(swapped.draws["lengthscale"])[..., ::-1]
    gaps = first.mean((0, 1)) - second.mean((0, 1))
    assert np.all(np.abs(gaps) < 4.5 * np.hypot(standard_error(first), standard_error(second)))


def test_a_count_per_axis_is_accepted():
    X, f = surface(60, 2)
    model = gpost.Model(isotropic(1, 1, gpost.HSGP(m=[20, 15])), likelihood=gpost.Gaussian(0.5))
    result = fit(model, X, f)
    assert counts(result) == [20, 15]
    assert result.weights().shape[2] == 300


@pytest.mark.parametrize(
    ("lengths", "noise"), [((0.2, 2), 0.2), ((1, 1.5, 2), 0.2), ((1, 1.5, 2), 0.7)], ids=["2-D", "3-D", "3-D noisy"]
)
def test_a_basis_with_unequal_lengthscales_gives_the_closed_form(lengths, noise):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (150, len(lengths)))
    y, new = np.sin(X / lengths).sum(1) + noise * rng.standard_normal(150), probes(X)
    term = gpost.GP(gpost.SquaredExponential(amplitude=1, lengthscale=list(lengths)), approx="hsgp")
    result = fit_quietly(gpost.Model(term, intercept=0, likelihood=gpost.Gaussian(noise)), X, y, draws=4)
    old, cross, own = (squared_exponential(a, b, lengths) for a, b in [(X, X), (new, X), (new, new)])
    mean, covariance = condition(old + noise**2 * np.eye(150), cross, own, y)
    prediction, sd = result.predict(new, draws=1), np.sqrt(covariance.diagonal())
    assert counts(result)[0] > counts(result)[-1]
    assert np.max(np.abs(prediction.mean - mean) / sd) < 0.1
    np.testing.assert_allclose(prediction.sd, sd, rtol=0.1)


def test_the_automatic_box_keeps_the_variance_at_the_outermost_rows():
    x, length = np.linspace(-1, 1, 50), 0.375
    result = fit(gpost.Model(isotropic(1, length, "hsgp"), likelihood=gpost.Gaussian(1)), x, np.sin(3 * x))
    low, high = map(float, re.search(r"\[(.*), (.*)\]", description(result)).groups())
    frequencies = np.arange(1, counts(result)[0] + 1) * np.pi / (high - low)
    spectrum = np.sqrt(2 * np.pi) * length * np.exp(-((length * frequencies) ** 2) / 2)
    variance = spectrum @ np.sin(np.outer(frequencies, x - low)) ** 2 * 2 / (high - low)
    np.testing.assert_allclose(variance, 1, atol=0.01)


@pytest.mark.parametrize("approx", ["auto", "hsgp"])
@pytest.mark.slow
def test_pure_noise_shrinks_the_amplitude_and_the_basis_stops_growing(approx):
    rng = np.random.default_rng(0)
    x, y = rng.random(1500), rng.standard_normal(1500)
    result = fit(gpost.Model(gpost.GP(gpost.SquaredExponential() if approx == "auto" else "auto", approx=approx)), x, y)
    assert result.info.converged and result.info.resolved
    assert counts(result)[0] < 500
    assert np.median(result.draws["amplitude"]) < 0.25
    assert np.std(result.predict(x).mean) < 0.08


def test_smooth_residuals_far_below_a_stated_noise_raise_no_doubt():
    x = np.linspace(0, 1, 20_000)
    assert fit(gpost.Model(gpost.GP(gpost.Matern52()), likelihood=gpost.Gaussian(0.1)), x, np.sin(5 * x)).info.resolved


UNCENSORED = gpost.Censored(gpost.Gaussian(), status=np.zeros(1000))  # the same model, with f sampled


def matern32(a, b, amplitude, lengthscale):
    return amplitude**2 * matern(3, (a[:, None] - b) / lengthscale)


def smooth(a, b, amplitude, lengthscale):
    return amplitude**2 * squared_exponential(a, b, lengthscale)


def exact_sd(x, y, new, draws, covariance=matern32):
    """Of f with no intercept, over the draws of θ. The rows at one x enter as their mean."""
    places, where, repeats = np.unique(x, return_inverse=True, return_counts=True)
    averages = np.bincount(where, y) / repeats
    means, variances = [], []
    for *kernel, noise in zip(*(draws[name].ravel() for name in ("amplitude", "lengthscale", "noise")), strict=True):
        cross = covariance(places, new, *kernel)
        weights = np.linalg.solve(covariance(places, places, *kernel) + np.diag(noise**2 / repeats), cross)
        means.append(averages @ weights)
        variances.append(kernel[0] ** 2 - (cross * weights).sum(0))
    return np.sqrt(np.var(means, axis=0) + np.mean(variances, axis=0))


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", [gpost.Gaussian(), UNCENSORED], ids=["integrated", "sampled"])
def test_draws_whose_lengthscale_reaches_the_walls_do_not_swell_the_sd(likelihood):
    """A straight line leaves the lengthscale a long tail, along which the amplitude is large too."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 30, 1000).astype(float)
    y = x / 5 + rng.standard_normal(1000)
    model = gpost.Model(gpost.GP(gpost.Matern32(), approx="hsgp"), intercept=0, likelihood=likelihood)
    result = fit(model, x, y)
    new = np.array([0, 14.5, 29, 33])
    expected = exact_sd(x, y, new, result.draws)
    assert result.predict(new).sd == pytest.approx(expected, rel=0.08)
    assert result.sample(new, 400, seed=1).std(0) == pytest.approx(expected, rel=0.15)


def test_draws_whose_lengthscale_is_too_short_for_the_sines_do_not_swell_the_sd():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 100, 400) / 10
    y = np.log1p(x) + rng.normal(0, 0.5, 400)
    result = fit(gpost.Model(gpost.GP(gpost.SquaredExponential(), approx="hsgp"), intercept=0), x, y)
    posterior = result.posterior
    values = posterior.values.copy()
    values[::200, posterior.assembly.parameters.slots["lengthscale"]] = 0.3  # as a rare draw may be
    theta = posterior.assembly.parameters.unconstrain(values).reshape(posterior.trace.theta.shape)
    result = gpost.Fit(replace(posterior, trace=posterior.trace._replace(theta=theta)), result.info)
    new = np.array([0, 2.5, 5, 10, 12])
    assert result.predict(new).sd == pytest.approx(exact_sd(x, y, new, result.draws, smooth), rel=0.1)


@pytest.mark.parametrize("likelihood", [gpost.Gaussian(), UNCENSORED], ids=["integrated", "sampled"])
def test_an_input_of_few_values_is_exact_at_them_between_them_and_when_loaded(likelihood, tmp_path):
    rng = np.random.default_rng(0)
    x = 2000.0 + rng.integers(0, 12, 1000)
    y = np.sin(x) + rng.standard_normal(1000)
    fit(gpost.Model(gpost.GP(gpost.Matern32()), intercept=0, likelihood=likelihood), x, y).save(tmp_path / "fit.nc")
    result = gpost.load(tmp_path / "fit.nc")
    assert description(result) == "exact, at its 12 distinct inputs"
    new = 2000 + np.array([0, 4.5, 11, 13])
    expected = exact_sd(x, y, new, result.draws)
    assert result.predict(new).sd == pytest.approx(expected, rel=4 / np.sqrt(result.info.ess))


def test_a_rare_value_among_many_rows_gets_a_weight_of_its_own():
    rng = np.random.default_rng(0)
    x = np.r_[rng.integers(0, 5, 30_000), 9.0]
    y = 3.0 * (x == 9) + rng.normal(0, 0.1, len(x))
    result = fit(gpost.Model(gpost.GP(gpost.Matern12(amplitude=2, lengthscale=1))), x, y)
    assert result.predict([4, 9]).mean == pytest.approx([0, 3], abs=0.3)


def test_rough_terms_of_few_values_get_no_more_weights_than_values():
    rng = np.random.default_rng(0)
    data = {"age": rng.integers(18, 60, 2000), "year": rng.integers(2003, 2010, 2000)}
    y = np.sqrt(np.abs(data["age"] - 30)) + np.sin(data["year"]) + rng.standard_normal(2000)
    result = fit(gpost.Model(*(gpost.GP(gpost.Matern32(), on=name) for name in data)), data, y)
    assert result.info.approximations["gp(year)"] == "exact, at its 7 distinct inputs"
    assert result.info.resolved


def test_inducing_points_reach_a_stray_row_that_is_not_among_the_evenly_spaced_ones():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 12_000)
    x[1] = 30
    y = np.sin(x) + 0.1 * rng.standard_normal(len(x))
    kernel = gpost.SquaredExponential(amplitude=1, lengthscale=1)
    result = fit(gpost.Model(gpost.GP(kernel, approx="inducing"), intercept=0, likelihood=gpost.Gaussian(0.1)), x, y)
    at_stray = result.predict([30.0])
    assert at_stray.mean == pytest.approx(y[1] / 1.01, abs=0.01)  # one row, against the prior
    assert at_stray.sd == pytest.approx(0.1 / np.sqrt(1.01), rel=0.02)
