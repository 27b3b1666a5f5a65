"""Leave-one-out against refits, scores against closed forms, and each likelihood's posterior against quadrature."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import assert_moments, condition, fit, fit_quietly, isotropic, public_data, squared_exponential, wave

import gpost
from gpost.inference.trace import Trace
from gpost.posterior.cavities import cavities, interpolated_cavities

PRIOR = gpost.LogNormal(0, 0.5)


def fixed_model(approx="exact", length=0.8):
    return gpost.Model(isotropic(1, length, approx), intercept=gpost.Normal(0, 1), likelihood=gpost.Gaussian(0.3))


def predictive(x, y, new):
    """The normal of a new response under `fixed_model`."""
    old, cross, own = (1 + squared_exponential(a, b, 0.8) for a, b in [(x, x), (new, x), (new, new)])
    mean, covariance = condition(old + 0.09 * np.eye(len(x)), cross, own, y)
    return stats.norm(mean, np.sqrt(covariance.diagonal() + 0.09))


@pytest.mark.parametrize(("approx", "tolerance"), [("exact", 1e-3), ("hsgp", 0.05), ("inducing", 0.05)])
def test_loo_with_fixed_hyperparameters_has_its_closed_form(approx, tolerance):
    x, y = wave(30)
    loo = fit(fixed_model(approx), x, y).loo()
    expected = np.concatenate([predictive(np.delete(x, i), np.delete(y, i), x[[i]]).logpdf(y[i]) for i in range(30)])
    np.testing.assert_allclose(loo.pointwise, expected, atol=tolerance)
    assert loo.reliable.shape == (30,) and loo.reliable.all()
    assert loo.elpd == pytest.approx(loo.pointwise.sum())
    assert loo.se == pytest.approx(np.sqrt(30) * expected.std(), rel=0.02)
    assert loo.p_loo == pytest.approx((predictive(x, y, x).logpdf(y) - expected).sum(), rel=0.02)


def test_loo_of_many_rows_has_its_closed_form():
    x, y = wave(1200)
    precision = np.linalg.inv(1 + squared_exponential(x, x, 0.8) + 0.09 * np.eye(1200))
    expected = stats.norm.logpdf(precision @ y / precision.diagonal(), 0, precision.diagonal() ** -0.5)
    loo = fit(fixed_model("hsgp"), x, y).loo()
    np.testing.assert_allclose(loo.pointwise, expected, atol=0.1)
    assert loo.elpd == pytest.approx(expected.sum(), abs=1)


def test_loo_of_a_lone_count_among_many_is_that_of_a_fit_without_it():
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(0, 4, 2500), 5.0]
    y = rng.poisson(np.exp(2 + np.sin(x)))
    model = gpost.Model(isotropic(PRIOR, PRIOR, gpost.HSGP(m=25, bounds=(-6, 11))), likelihood="poisson")
    expected = fit(model, x[:-1], y[:-1]).score(x[-1:], y[-1:])["log_density"]
    assert fit(model, x, y).loo().pointwise[-1] == pytest.approx(expected, abs=2 / np.sqrt(128))


def refit_case(name):
    rng, rows = np.random.default_rng(0), 30 if name == "gaussian" else 12
    x, y = wave(rows)
    if name == "gaussian":
        return x, y, gpost.Gaussian(gpost.LogNormal(-1, 0.5))
    if name == "bernoulli":
        return x, 1 * (rng.random(rows) < special.expit(3 * np.sin(x))), gpost.Bernoulli()
    return x, rng.poisson(np.exp(1.5 + np.sin(2 * x))), gpost.Poisson()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gaussian", "bernoulli", "poisson"])
def test_loo_matches_refits(name):
    x, y, likelihood = refit_case(name)
    model = gpost.Model(isotropic(PRIOR, PRIOR), intercept=gpost.Normal(0, 1), likelihood=likelihood)
    refits = [
        fit_quietly(model, np.delete(x, i), np.delete(y, i), draws=250, seed=i).score(x[[i]], y[[i]])["log_density"]
        for i in range(len(x))
    ]
    loo = fit(model, x, y).loo()
    # A refit's density averages 128 or more draws, whose densities vary by less than their mean.
    error = 1 / np.sqrt(128)
    assert loo.reliable.mean() > 0.8
    assert np.abs(loo.pointwise - refits)[loo.reliable].max() < 3 * error
    assert abs(loo.elpd - sum(refits)) < min(2 * error * np.sqrt(len(x)), loo.se)


def test_loo_with_a_sampled_noise_matches_quadrature():
    """The noise may be tiny, and the density of a row that is left in then has no bound."""
    x, y = wave(20)
    kernel = gpost.Matern12(amplitude=1, lengthscale=0.5)
    model = gpost.Model(gpost.GP(kernel), intercept=0, likelihood=gpost.Gaussian(gpost.LogNormal(-4, 1.5)))
    logs = np.linspace(-12, 2, 141)
    precisions = np.linalg.inv(np.exp(-np.abs(x[:, None] - x) / 0.5) + np.exp(2 * logs)[:, None, None] * np.eye(20))
    weights = special.softmax(np.linalg.slogdet(precisions)[1] / 2 - precisions @ y @ y / 2 - (logs + 4) ** 2 / 4.5)
    diagonals = precisions.diagonal(0, 1, 2)
    inverse_densities = 1 / stats.norm.pdf(precisions @ y / diagonals, 0, diagonals**-0.5)
    mean = weights @ inverse_densities
    relative_sd = np.sqrt(weights @ (inverse_densities / mean - 1) ** 2)

    result = fit(model, x, y)
    loo = result.loo()
    assert loo.reliable.all()
    assert np.all(np.abs(loo.pointwise + np.log(mean)) < 4.5 * relative_sd / np.sqrt(result.info.ess))
    trace_of_the_hat_matrix = weights @ (1 - np.exp(2 * logs)[:, None] * diagonals).sum(1)
    assert trace_of_the_hat_matrix - 0.1 < loo.p_loo < len(y) + 1e-9


def test_loo_of_noise_free_rows_far_from_zero_has_its_closed_form():
    x, y = wave(20)
    term = gpost.GP(gpost.Matern12(amplitude=1, lengthscale=0.5))
    loo = fit(gpost.Model(term, intercept=1e6, likelihood=gpost.Gaussian(0)), x, y + 1e6).loo()
    precision = np.linalg.inv(np.exp(-np.abs(x[:, None] - x) / 0.5))
    expected = stats.norm.logpdf(precision @ y / precision.diagonal(), 0, precision.diagonal() ** -0.5)
    np.testing.assert_allclose(loo.pointwise, expected, atol=1e-4)
    assert loo.p_loo == pytest.approx(20, abs=1e-3)


def test_swiss_rainfall_has_about_one_parameter_a_row():
    result = gpost.fit("rain ~ gp(x, y, kernel=matern12, isotropic=True)", public_data("sic100"), seed=1, cores=1)
    assert 90 < result.loo().p_loo <= 100


def test_the_limit_on_khat_is_that_of_the_draws_in_use():
    loo = fit_quietly(gpost.Model(), *wave(30), chains=2, draws=50).loo()
    assert np.all((loo.khat_limit > 0.3) & (loo.khat_limit <= 1 - 1 / np.log10(100)))
    assert not replace(loo, khat=np.full(30, 0.65)).reliable.any()


def test_chains_that_repeat_their_draws_raise_no_false_alarm():
    result = fit(gpost.Model(), *wave(100))
    repeating = Trace(*(each[:, :50].repeat(20, axis=1) for each in result.posterior.trace))
    loo = gpost.Fit(replace(result.posterior, trace=repeating), result.info).loo()
    assert (~loo.reliable).sum() <= 2  # the largest residuals do move the noise


def test_a_row_that_decides_the_noise_is_unreliable():
    x, y = wave(30)
    y[7] += 15
    unreliable = set(np.flatnonzero(~fit(gpost.Model(gpost.GP(gpost.SquaredExponential())), x, y).loo().reliable))
    assert {7} <= unreliable <= {6, 7, 8}  # its neighbours decide whether it is noise


def test_compare_ranks_by_paired_differences():
    x, y = wave(30)
    fits = {"flat": fit(fixed_model(length=5), x, y), "right": fit(fixed_model(), x, y)}
    table, gaps = gpost.compare(fits), fits["flat"].loo().pointwise - fits["right"].loo().pointwise
    assert list(table.index) == ["right", "flat"]
    np.testing.assert_allclose(table["difference"], [0, gaps.sum()])
    np.testing.assert_allclose(table["difference_se"], [0, np.sqrt(30) * gaps.std()], rtol=0.02)
    np.testing.assert_allclose(table["elpd"], [fits[name].loo().elpd for name in table.index])


def test_compare_refuses_other_rows_and_responses():
    x, y = wave(20)
    counts = np.round(np.exp(y))
    first, poisson = fit(fixed_model(), x, counts), fixed_model().replace(likelihood=gpost.Poisson())
    for other in fit(fixed_model(), x[1:], counts[1:]), fit(fixed_model(), x, y), fit(poisson, x, counts):
        with pytest.raises(gpost.GpostError, match="same rows and responses"):
            gpost.compare({"a": first, "b": other})
    with pytest.raises(gpost.GpostError, match="dict of fits"):
        gpost.compare([first])


def test_regression_scores_have_their_closed_forms():
    x, y = wave(130)
    train = np.arange(130) % 5 == 0
    normal, held = predictive(x[train], y[train], x[~train]), y[~train]
    z = (held - normal.mean()) / normal.std()
    crps = normal.std() * (z * (2 * special.ndtr(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi))
    scores = fit(fixed_model(), x[train], y[train]).score(x[~train], held, level=0.6)
    assert scores == {
        "log_density": pytest.approx(normal.logpdf(held).mean(), abs=1e-4),
        "rmse": pytest.approx(np.sqrt(np.mean((held - normal.mean()) ** 2)), abs=1e-4),
        "crps": pytest.approx(crps.mean(), abs=4.5 * 0.35 / np.sqrt(1024 * len(held))),
        "coverage": pytest.approx(np.mean(np.abs(z) < special.ndtri(0.8))),
    }


@pytest.mark.parametrize("labels", [["no", "yes"], ["a", "b", "c"]], ids=len)
def test_classification_scores_follow_from_the_probabilities(labels):
    x, y = wave(60)
    codes = np.digitize(y, np.linspace(-1.5, 1.5, len(labels) + 1)[1:-1])
    frame = pd.DataFrame({"x": x, "y": np.array(labels)[codes]})
    likelihood = gpost.Bernoulli() if len(labels) == 2 else gpost.Categorical()
    result = fit(gpost.Model(isotropic(2, 0.8), likelihood=likelihood), frame[::3], "y")
    p = result.predict(frame).mean
    p = p if p.ndim == 2 else np.c_[1 - p, p]
    loss = -np.log(p[np.arange(60), codes]).mean()
    expected = {"log_density": -loss, "log_loss": loss, "accuracy": np.mean(p.argmax(1) == codes)}
    assert result.score(frame) == pytest.approx(expected, abs=2e-3)


def test_count_scores_match_quadrature():
    model = gpost.Model(isotropic(1, 1), intercept=0, likelihood=gpost.Poisson())
    result, held = fit(model, [0.0, 0.5, 1], [2, 0, 3]), np.tile([0, 1, 2, 4, 9], 10)
    f, support = np.linspace(-7, 7, 1401), np.arange(300)  # far from the data, f is standard normal
    mass = stats.poisson.pmf(support[:, None], np.exp(f)) @ special.softmax(-(f**2) / 2)
    crps = ((mass.cumsum() - (support >= held[:, None])) ** 2).sum(1)
    assert result.score(np.full(50, 100.0), held) == {
        "log_density": pytest.approx(np.log(mass[held]).mean(), abs=2e-3),
        "rmse": pytest.approx(np.sqrt(np.mean((held - np.exp(0.5)) ** 2)), rel=0.01),
        "crps": pytest.approx(crps.mean(), rel=0.02),
        "coverage": pytest.approx(np.mean(held <= np.searchsorted(mass.cumsum(), 0.95))),
    }


# Six rows at two inputs, so that the posterior of (f₁, f₂, log amplitude, log extra) can be summed on a grid.
PLACE = np.array([0, 0, 0, 1, 1, 1])
SIZES = np.array([1, 3, 8, 2, 5, 4])
LABELS, COUNTS, REALS = np.array([1, 1, 0, 0, 0, 0]), np.array([1, 2, 7, 0, 1, 0]), np.array([0.9, 1.3, 4, -1, -0.2, 0])
TINY = {
    "gaussian": (gpost.Gaussian(PRIOR), REALS, lambda y, f, n, s: stats.norm.logpdf(y, f, s)),
    "known noise": (gpost.Gaussian(SIZES / 4), REALS, lambda y, f, n, s: stats.norm.logpdf(y, f, n / 4)),
    "student": (gpost.StudentTNoise(PRIOR, df=3), REALS, lambda y, f, n, s: stats.t.logpdf(y, 3, f, s)),
    "logit": (gpost.Bernoulli(), LABELS, lambda y, f, n, s: special.log_expit((2 * y - 1) * f)),
    "probit": (gpost.Bernoulli("probit"), LABELS, lambda y, f, n, s: special.log_ndtr((2 * y - 1) * f)),
    "binomial": (gpost.Binomial(SIZES), COUNTS, lambda y, f, n, s: stats.binom.logpmf(y, n, special.expit(f))),
    "poisson": (gpost.Poisson(SIZES), COUNTS, lambda y, f, n, s: stats.poisson.logpmf(y, n * np.exp(f))),
    "negative binomial": (
        gpost.NegativeBinomial(SIZES, dispersion=PRIOR),
        COUNTS,
        lambda y, f, n, s: stats.nbinom.logpmf(y, s, s / (s + n * np.exp(f))),
    ),
}
CORRELATION = squared_exponential(np.arange(2), np.arange(2), 1)


def assert_matches_grid(draws, points, log_density):
    weights = special.softmax(log_density)
    mean = (weights * points).sum()
    assert_moments(draws, mean, np.sqrt((weights * (points - mean) ** 2).sum()))


@pytest.mark.parametrize("name", TINY)
def test_each_posterior_matches_quadrature(name):
    likelihood, y, oracle = TINY[name]
    result = fit(gpost.Model(isotropic(PRIOR, 1), intercept=0, likelihood=likelihood), PLACE, y)
    extra = set(result.draws) - {"amplitude"}
    axis, logs = np.linspace(-12, 12, 201), np.linspace(-2.4, 2.4, 17)
    first, second, amplitude, other = np.ix_(axis, axis, logs, logs if extra else [0.0])
    f, precision = (first, second), np.linalg.inv(CORRELATION)
    form = sum(precision[i, j] * f[i] * f[j] for i in (0, 1) for j in (0, 1))
    log_density = -form * np.exp(-2 * amplitude) / 2 - 2 * amplitude - 2 * amplitude**2 - 2 * other**2
    log_density += sum(oracle(y[row], f[PLACE[row]], SIZES[row], np.exp(other)) for row in range(6))
    found = [result.latent()[..., 0], result.latent()[..., 3]] + [
        np.log(result.draws[k]) for k in ["amplitude", *extra]
    ]
    for draws, points in zip(found, [first, second, amplitude, other], strict=False):
        assert_matches_grid(draws, points, log_density)


def two_functions(amplitudes):
    """A grid over two independent latent functions, each as its pair of values, and its log prior density."""
    z = np.ix_(*[np.linspace(-5, 5, 33)] * 4)
    lean, rest = np.linalg.cholesky(CORRELATION)[1]
    pairs = [(a * z[at], a * (lean * z[at] + rest * z[at + 1])) for a, at in zip(amplitudes, (0, 2), strict=True)]
    return pairs, -sum(each**2 for each in z) / 2


def test_the_categorical_posterior_matches_quadrature():
    y, ((g, h), log_density) = np.array([0, 0, 1, 2, 2, 0]), two_functions([1.5, 1.5])
    angles = 2 * np.pi * np.arange(3) / 3  # any orthonormal contrasts give the same prior on the class scores
    scores = [np.array([np.sqrt(2 / 3) * (np.cos(a) * g[at] + np.sin(a) * h[at]) for a in angles]) for at in (0, 1)]
    for label, at in zip(y, PLACE, strict=True):
        log_density = log_density + special.log_softmax(scores[at], axis=0)[label]
    f = fit(gpost.Model(isotropic(1.5, 1), intercept=0, likelihood=gpost.Categorical()), PLACE, y).latent()
    for at, label in np.ndindex(2, 3):
        assert_matches_grid(f[..., 3 * at, label], scores[at][label], log_density)


def test_the_posterior_with_varying_noise_matches_quadrature():
    (f, g), log_density = two_functions([1, 0.5])
    log_density = log_density + sum(
        stats.norm.logpdf(y, f[at], np.exp(g[at])) for y, at in zip(REALS, PLACE, strict=True)
    )
    likelihood = gpost.Gaussian(gpost.Model(isotropic(0.5, 1), intercept=0))
    result = fit(gpost.Model(isotropic(1, 1), intercept=0, likelihood=likelihood), PLACE, REALS)
    noise, weights = result.predict([0, 1], kind="noise"), special.softmax(log_density)
    for at in 0, 1:
        assert_matches_grid(result.latent()[..., 3 * at], f[at], log_density)
        assert abs(noise.mean[at] - (weights * np.exp(g[at])).sum()) < 4.5 * noise.sd[at] / np.sqrt(128)


@pytest.mark.slow
@pytest.mark.parametrize("is_weighted", [False, True])
def test_interpolated_cavities_give_what_each_draw_gives(is_weighted):
    rng = np.random.default_rng(0)
    frame = {"x": rng.uniform(0, 10, 150), "copies": rng.integers(1, 3, 150)}
    frame["y"] = np.sin(frame["x"]) + rng.normal(0, 0.3, 150)
    weights = "copies" if is_weighted else None
    result = gpost.fit("y ~ gp(x, kernel=matern32, approx=exact)", frame, weights=weights, seed=1, cores=1)
    posterior, positions = result.posterior, np.arange(150)
    index = np.arange(0, len(posterior.values), 8)
    interpolated = list(interpolated_cavities(posterior, positions, index))
    for own, exact in zip(interpolated, cavities(posterior, positions, posterior.values[index]), strict=True):
        np.testing.assert_allclose(
            [own.without.mean, own.within.mean], [exact.without.mean, exact.within.mean], atol=0.02
        )
        np.testing.assert_allclose(own.leverage, exact.leverage, atol=0.02)
