"""Default priors follow the data's units and shape, and subclasses are computed as they were written."""

from typing import ClassVar

import numpy as np
import pytest
from scipy import special
from support import assert_mean, standard_error

import gpost
from gpost.data.spacing import Spacing


def filled(model, x, y):
    with pytest.warns(gpost.ConvergenceWarning):
        return model.fit(x, y, seed=1, cores=1, draws=4).model


def lengthscale_prior(x):
    y = np.random.default_rng(0).standard_normal(len(x))
    return filled(gpost.Model(), x, y).terms[0].kernel.lengthscale


@pytest.mark.parametrize("far", [1e3, 1e8, -9999])
def test_one_far_value_does_not_set_the_lengthscale_prior(far):
    x = np.random.default_rng(0).uniform(0, 6, 60)
    prior = lengthscale_prior(np.r_[x, far])
    assert prior.mu == pytest.approx(np.log(x.std()))
    assert prior.sigma == 1


@pytest.mark.parametrize("draw", ["uniform", "standard_normal", "exponential"])
def test_ordinary_inputs_get_a_prior_about_their_sd(draw):
    x = getattr(np.random.default_rng(0), draw)(size=100)
    assert lengthscale_prior(x) == gpost.LogNormal(np.log(x.std()), 1)


def test_the_prior_of_clustered_inputs_spans_both_of_their_scales():
    rng = np.random.default_rng(0)
    x = (rng.uniform(0, 2000, (6, 1)) + rng.uniform(0, 0.25, (6, 15))).ravel()
    low, high = lengthscale_prior(x).quantile(np.array([0.025, 0.975]))
    assert low < 0.1 and high > 2000


def test_an_indicator_has_no_far_values():
    assert not Spacing.of(np.r_[np.zeros(99), 1.0]).has_far_values


@pytest.mark.slow
def test_the_mean_of_a_far_count_forecast_exists_and_is_stable():
    x = np.arange(80.0)
    y = np.random.default_rng(2).poisson(np.exp(1.5 + 1.5 * np.cos(x / 9)))
    fits = [gpost.Model(likelihood="poisson").fit(x, y, seed=seed, cores=1) for seed in range(3)]
    # Far away f is normal about the intercept, so each draw's mean is known in closed form.
    rates = [np.exp(each.draws["intercept"] + each.draws["amplitude"] ** 2 / 2) for each in fits]
    pooled = np.mean([each.mean() for each in rates])
    assert y.mean() < pooled < 2 * y.max()
    for each in rates:
        assert standard_error(each) < 0.1 * pooled
        assert_mean(each, pooled)


def test_rare_large_counts_leave_room_for_a_large_amplitude():
    rng = np.random.default_rng(0)
    site = np.arange(150)
    y = rng.poisson(np.exp(rng.normal(-2, 2.5, 150)))
    model = filled(gpost.Model(gpost.Group("site"), likelihood="poisson"), {"site": site}, y)
    assert model.terms[0].amplitude.high > 2.5


class GammaResponse(gpost.Likelihood):
    shape: gpost.Parameter = gpost.LogNormal(2, 1)

    def log_density(self, y, f, shape):
        return shape * (np.log(shape * y) - f - y * np.exp(-f)) - np.log(y) - special.gammaln(shape)

    def mean(self, f):
        return np.exp(f)


class Laplace(gpost.Likelihood):
    scale: gpost.Parameter = 1.0

    def log_density(self, y, f, scale):
        return -np.abs(y - f) / scale - np.log(2 * scale)


class OwnPoisson(gpost.Likelihood):
    discrete: ClassVar[bool] = True

    def log_density(self, y, f):
        return y * f - np.exp(f) - special.gammaln(y + 1)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 50.0, 1e9])
def test_a_custom_likelihood_is_scaled_where_its_density_peaks(unit):
    y = unit * np.random.default_rng(0).gamma(3, size=200)
    assert GammaResponse().typical(y, shape=None) == pytest.approx((np.log(y).mean(), np.log(y).std()), abs=1e-4)
    assert Laplace(unit).typical(y, scale=unit) == pytest.approx((y.mean(), y.std()), rel=1e-3)


def test_a_custom_count_of_zero_counts_as_the_lowest_other():
    y = np.array([0.0, 0, 2, 20, 200, 2000])
    logs = np.log(np.maximum(y, 2))
    assert OwnPoisson().typical(y) == pytest.approx((logs.mean(), logs.std()), abs=1e-4)


def test_a_custom_likelihood_forecasts_alike_in_any_units():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, 30)
    y = rng.gamma(10, np.exp(np.sin(x)) / 10)
    fits = [gpost.Model(likelihood=GammaResponse()).fit(x, unit * y, seed=1, cores=1) for unit in (1, 1e6)]
    plain, scaled = (each.predict([3.0, 30.0], kind="latent") for each in fits)
    error = 4.5 * np.sqrt(sum(1 / each.info.ess for each in fits))
    assert np.all(np.abs(scaled.mean - np.log(1e6) - plain.mean) < error * plain.sd)
    np.testing.assert_allclose(scaled.sd, plain.sd, rtol=error)


class Rough(gpost.Matern32):
    def correlation(self, r):
        return np.exp(-r)


class Squared(gpost.Matern12):
    def correlation(self, r):
        return super().correlation(r) ** 2


@pytest.mark.parametrize("rows", [30, 1000])
@pytest.mark.parametrize(("kind", "decay"), [(Rough, 1), (Squared, 2)])
def test_a_subclass_of_a_kernel_is_computed_from_its_own_correlation(kind, decay, rows):
    x = np.linspace(0, 10, rows)
    y = np.sin(x) + np.random.default_rng(0).normal(0, 0.3, rows)
    model = gpost.Model(gpost.GP(kind(amplitude=1, lengthscale=20)), intercept=0, likelihood=gpost.Gaussian(0.3))
    new = np.array([2.2, 11.0])
    covariance = np.exp(-decay * np.abs(np.r_[x, new][:, None] - x) / 20)
    expected = covariance[rows:] @ np.linalg.solve(covariance[:rows] + 0.09 * np.eye(rows), y)
    prediction = model.fit(x, y, seed=1, cores=1).predict(new)
    assert np.all(np.abs(prediction.mean - expected) < 0.1 * prediction.sd)


def test_a_basis_declines_a_kernel_with_a_correlation_of_its_own():
    class Season(gpost.Periodic):
        def correlation(self, r):
            return np.exp(-r)

    for kernel in Rough(), Season(period=3):
        with pytest.raises(gpost.GpostError, match="correlation of your own"):
            gpost.Model(gpost.GP(kernel, approx="hsgp")).fit(np.arange(9.0), np.arange(9.0))


def test_a_subclass_of_a_likelihood_keeps_nothing_derived_from_the_old_density():
    class Doubled(gpost.Poisson):
        def log_density(self, y, f, exposure):
            return super().log_density(y, 2 * f, exposure)

        def mean(self, f):
            return np.exp(2 * f)

    y, f = np.array([3.0]), np.array([0.4])
    assert Doubled().score(y, f, exposure=1.0) == pytest.approx(2 * (y - np.exp(2 * f)))
    assert Doubled().mean_moments(f, f) is None
    with pytest.raises(gpost.GpostError, match=r"Doubled\.cdf"):
        Doubled().cdf(y, f, exposure=1.0)


def test_no_parameter_hides_another_of_its_name():
    class Scaled(gpost.Stationary):
        scale: gpost.Parameter = 1.0

        def correlation(self, r, scale):
            return np.exp(-r / scale)

    data = {"x": np.arange(9.0), "alpha": np.arange(9.0) % 2, "y": np.sin(np.arange(9.0))}
    fit = gpost.fit("y ~ gp(x, kernel=rational_quadratic) + alpha", data, seed=1, cores=1)
    assert {"alpha", "alpha_2"} <= set(fit.draws)
    with pytest.raises(gpost.GpostError, match="both have a parameter 'scale'"):
        gpost.Model(gpost.GP(Scaled(), on="x"), likelihood=Laplace()).fit(data, "y")
