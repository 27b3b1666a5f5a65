"""Priors, kernels and likelihoods against SciPy, closed forms and finite differences."""

import copy
import datetime
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from support import difference

import gpost as g
from gpost.spec.likelihoods.categorical import contrasts
from gpost.spec.parameters import Parameters

LEVELS = np.array([1e-6, 0.01, 0.2, 0.5, 0.8, 0.99, 1 - 1e-6])


def assert_slope(ours, numeric):
    """A difference over 1e-6 has a rounding error of about 1e-10 times the function's value."""
    assert_allclose(ours, numeric, rtol=1e-5, atol=1e-8)


PRIORS = [
    (g.Normal(1.5, 2), stats.norm(1.5, 2)),
    (g.LogNormal(-1, 0.7), stats.lognorm(0.7, scale=np.exp(-1))),
    (g.HalfNormal(3), stats.halfnorm(scale=3)),
    (g.Exponential(rate=4), stats.expon(scale=1 / 4)),
    (g.Gamma(shape=2.5, rate=4), stats.gamma(2.5, scale=1 / 4)),
    (g.Gamma(0.4, 2), stats.gamma(0.4, scale=1 / 2)),
    (g.InverseGamma(shape=3, scale=5), stats.invgamma(3, scale=5)),
    (g.StudentT(4, -2, 3), stats.t(4, -2, 3)),
    (g.HalfStudentT(1, 2), stats.halfcauchy(scale=2)),
    (g.Uniform(-1, 4), stats.uniform(-1, 5)),
    (g.OnVariance(g.Gamma(2, 0.5)), stats.chi(4)),
    (g.Shifted(g.Gamma(2, 0.5), 3), stats.gamma(2, 3, 2)),
    (g.OnVariance(g.Uniform(0, 4)), stats.powerlaw(2, scale=2)),
]
each_prior = pytest.mark.parametrize(("prior", "oracle"), PRIORS, ids=[repr(prior) for prior, _ in PRIORS])


@each_prior
def test_priors_match_scipy(prior, oracle):
    x = oracle.ppf(LEVELS)
    assert_allclose(prior.log_density(x), oracle.logpdf(x), rtol=1e-10, atol=1e-12)
    assert_allclose(prior.quantile(LEVELS), x, rtol=1e-5)
    assert prior.support == oracle.support()
    assert_allclose(prior.slope(x[1:-1]), difference(oracle.logpdf, x[1:-1]), rtol=1e-5, atol=1e-7)


@each_prior
def test_the_unconstrained_prior_has_the_same_distribution(prior, oracle):
    table = Parameters()
    table.add("a", [2.0, prior])
    table.finish()
    theta = table.from_normal(np.linspace(-1, 2, 4001)[:, None])
    values, log_density = table.evaluate(theta)
    assert (values[:, 0] == 2).all()
    assert_allclose(values[:, 1], oracle.ppf(special.ndtr(np.linspace(-1, 2, 4001))), atol=1e-9)
    assert_allclose(table.unconstrain(values), theta, atol=1e-9)
    mass = integrate.simpson(np.exp(log_density), x=theta[:, 0])  # wrong if the Jacobian is
    assert mass == pytest.approx(special.ndtr(2) - special.ndtr(-1), rel=1e-7)
    _, density, gradient, stretch = table.differentiate(theta[100])
    assert density == pytest.approx(log_density[100])
    assert_allclose(gradient, difference(lambda at: table.evaluate(at[None])[1], theta[100]), rtol=1e-5)
    assert_allclose(stretch, difference(lambda at: table.values(at)[1], theta[100]), rtol=1e-5)


class Wave(g.Stationary):
    """A user's kernel, with values only."""

    power: g.Parameter = 2.0

    def correlation(self, r, power):
        return (1 + r**2) ** -power


def matern(nu):
    def correlation(r):
        t = np.sqrt(2 * nu) * r
        return 2 ** (1 - nu) / special.gamma(nu) * t**nu * special.kv(nu, t)

    return correlation


SPECTRAL = [
    (g.SquaredExponential(), lambda r: np.exp(-(r**2) / 2)),
    (g.Matern12(), matern(0.5)),
    (g.Matern32(), matern(1.5)),
    (g.Matern52(), matern(2.5)),
]
KERNELS = [
    *((kernel, (), oracle) for kernel, oracle in SPECTRAL),
    (g.RationalQuadratic(), (1.7,), lambda r, alpha: (1 + r**2 / (2 * alpha)) ** -alpha),
    (g.Periodic(), (), lambda chord: np.exp(-(chord**2) / 2)),
    (Wave(), (1.3,), lambda r, power: (1 + r**2) ** -power),
]
each_spectral = pytest.mark.parametrize(("kernel", "oracle"), SPECTRAL, ids=[repr(each[0]) for each in SPECTRAL])


@pytest.mark.parametrize(("kernel", "shape", "oracle"), KERNELS, ids=[repr(each[0]) for each in KERNELS])
def test_kernels_match_their_closed_forms(kernel, shape, oracle):
    r = np.array([0.05, 0.3, 1, 2.5, 6])
    value = kernel.of_squared(r**2, *shape)
    assert_allclose(value, oracle(r, *shape), rtol=1e-10)
    assert_allclose(kernel.correlation(r, *shape), value)
    assert_allclose(kernel.slope(r**2, value, *shape), difference(lambda r2: oracle(r2**0.5, *shape), r**2), rtol=1e-4)
    for each in shape:
        assert_slope(kernel.shape_slope(0, r**2, value, each), difference(lambda s: oracle(r, s), each))
    ends = np.array([0, 1e30])
    assert_allclose(kernel.of_squared(ends, *shape), [1, 0], atol=1e-20)
    assert np.isfinite(kernel.slope(ends, kernel.of_squared(ends, *shape), *shape)).all()


def prior_covariance(kernel, x, approx="exact"):
    """From the solver's own square root A of the prior, in f = Au."""
    model = g.Model(g.GP(kernel, approx=approx), intercept=0, likelihood=g.Gaussian(1.0))
    with warnings.catch_warnings(action="ignore", category=g.ConvergenceWarning):  # the draws are not used
        posterior = model.fit(x, np.zeros(len(x)), seed=1, cores=1, chains=1, warmup=0, draws=4).posterior
    solver = posterior.assembly.solver_of_rows
    root = solver.condition(posterior.values[0], None).latent(np.eye(solver.size))
    return root.T @ root


def test_distance_is_euclidean():
    covariance = prior_covariance(g.Matern52(amplitude=1, lengthscale=1), [[1, 1], [2, 2]])
    assert covariance[0, 1] == pytest.approx(0.3172833640, abs=1e-9)


@pytest.mark.parametrize("approx", ["exact", g.HSGP(m=(110, 14), bounds=[(-3, 4), (-7, 8)])], ids=["exact", "basis"])
def test_each_input_has_its_own_lengthscale(approx):
    x = np.random.default_rng(0).uniform(size=(12, 2))
    expected = 4 * np.exp(-(((x[:, None] - x) / [0.2, 2]) ** 2).sum(-1) / 2)
    kernel = g.SquaredExponential(amplitude=2, lengthscale=[0.2, 2])
    assert_allclose(prior_covariance(kernel, x, approx), expected, atol=1e-6)


@pytest.mark.parametrize("approx", ["exact", g.HSGP(m=12)], ids=["exact", "basis"])
def test_the_amplitude_of_a_periodic_kernel_is_its_sd(approx):
    x = np.linspace(0, 20, 15)
    expected = 4 * np.exp(-2 * np.sin(np.pi * (x[:, None] - x) / 7) ** 2)
    assert_allclose(prior_covariance(g.Periodic(7, amplitude=2, lengthscale=1), x, approx), expected, atol=1e-8)


def test_a_product_multiplies_the_correlations():
    x = np.linspace(0, 20, 15)
    lag = np.abs(x[:, None] - x)
    kernel = g.Periodic(7, lengthscale=0.8) * g.Matern12(amplitude=3, lengthscale=10)
    expected = 9 * np.exp(-2 * np.sin(np.pi * lag / 7) ** 2 / 0.64 - lag / 10)
    assert_allclose(prior_covariance(kernel, x), expected, atol=1e-8)


@each_spectral
@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_the_spectral_density_integrates_to_the_variance(kernel, oracle, dimensions):
    sphere = 2 * np.pi ** (dimensions / 2) / special.gamma(dimensions / 2)
    for length in 0.1, 3:
        omega = np.exp(np.linspace(-25, 25, 2001))
        density = 4 * length**dimensions * np.exp(kernel.log_spectrum((length * omega) ** 2, dimensions))
        total = np.trapezoid(sphere * omega**dimensions * density, np.log(omega))
        assert total == pytest.approx(4 * (2 * np.pi) ** dimensions, rel=1e-7)


@each_spectral
@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_the_spectral_density_is_the_fourier_transform(kernel, oracle, dimensions):
    for omega in 0.3, 1, 2.5:  # in D dimensions, a radial function's transform is a Hankel transform

        def integrand(r, omega=omega):
            return oracle(r) * special.jv(dimensions / 2 - 1, omega * r) * r ** (dimensions / 2)

        transform = integrate.quad(integrand, 0, 40, limit=200)[0] * omega * (2 * np.pi / omega) ** (dimensions / 2)
        assert np.exp(kernel.log_spectrum(omega**2, dimensions)) == pytest.approx(transform, rel=1e-6)
        slope = difference(lambda q: kernel.log_spectrum(q, dimensions), omega**2)
        assert kernel.spectrum_slope(omega**2, dimensions) == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize(("kind", "nu"), [(g.Matern32, 1.5), (g.Matern52, 2.5)])
@pytest.mark.parametrize(("dimensions", "m"), [(1, 60), (2, 40), (3, 34)])
def test_an_ample_basis_gives_the_matern_covariance(kind, nu, dimensions, m):
    x = np.random.default_rng(0).uniform(-0.4, 0.4, (6, dimensions))
    omega = np.arange(1, m + 1) * np.pi / 3  # on [−1.5, 1.5]
    frequencies = np.stack(np.meshgrid(*[omega] * dimensions), -1).reshape(-1, dimensions)
    sines = np.sin(frequencies * (x[:, None] + 1.5)).prod(-1) / 1.5 ** (dimensions / 2)
    variances = 0.5**dimensions * np.exp(kind().log_spectrum(0.25 * (frequencies**2).sum(1), dimensions))
    expected = matern(nu)(np.linalg.norm(x[:, None] - x, axis=-1) / 0.5 + 1e-12)
    assert_allclose(sines * variances @ sines.T, expected, atol=0.01)
    if dimensions < 3:  # the solver's basis too, where it is small enough to factorise quickly
        kernel, approx = kind(amplitude=1, lengthscale=0.5), g.HSGP(m=m if dimensions == 1 else 26, bounds=(-1.5, 1.5))
        assert_allclose(prior_covariance(kernel, x, approx), expected, atol=0.01)


@pytest.mark.parametrize("length", [0.02, 1, 50])
def test_the_periodic_series_neither_overflows_nor_loses_variance(length):
    variances, slopes = g.Periodic.series(400, length)
    assert np.isfinite(slopes).all() and (variances > 0).all()
    angle = np.linspace(0, np.pi, 200)
    expected = np.exp(-2 * np.sin(angle / 2) ** 2 / length**2)
    assert_allclose(np.cos(np.outer(angle, np.arange(401))) @ variances, expected, atol=1e-10)
    numeric = length * difference(lambda at: np.log(g.Periodic.series(400, at)[0]), length)
    assert_allclose(slopes[variances > 1e-100], numeric[variances > 1e-100], rtol=1e-5, atol=1e-7)


F = np.array([-2.5, -0.4, 0.1, 0.9, 2.0])
COUNTS, TRIALS = np.array([0.0, 3, 1, 7, 9]), np.array([4.0, 3, 20, 9, 12])
LABELS, REALS = np.array([0.0, 1, 0, 1, 0]), np.array([-1, 0.3, 0.2, 4, 2.2])
LIKELIHOODS = [
    (g.Gaussian(), REALS, {"noise": 0.7}, lambda f, noise: stats.norm(f, noise)),
    (g.StudentTNoise(), REALS, {"noise": 0.7, "df": 5.5}, lambda f, noise, df: stats.t(df, f, noise)),
    (g.Bernoulli(), LABELS, {}, lambda f: stats.bernoulli(stats.logistic.cdf(f))),
    (g.Bernoulli("probit"), LABELS, {}, lambda f: stats.bernoulli(stats.norm.cdf(f))),
    (g.Binomial("n"), COUNTS, {"trials": TRIALS}, lambda f, trials: stats.binom(trials, stats.logistic.cdf(f))),
    (g.Binomial("n", "probit"), COUNTS, {"trials": TRIALS}, lambda f, trials: stats.binom(trials, stats.norm.cdf(f))),
    (g.Poisson(), COUNTS, {"exposure": TRIALS / 3}, lambda f, exposure: stats.poisson(exposure * np.exp(f))),
    (
        g.NegativeBinomial(),
        COUNTS,
        {"exposure": TRIALS / 3, "dispersion": 2.5},
        lambda f, exposure, dispersion: stats.nbinom(dispersion, dispersion / (dispersion + exposure * np.exp(f))),
    ),
]
each_likelihood = pytest.mark.parametrize(
    ("likelihood", "y", "arguments", "oracle"), LIKELIHOODS, ids=[repr(each[0]) for each in LIKELIHOODS]
)


def log_density_of(distribution, y):
    return distribution.logpmf(y) if hasattr(distribution.dist, "pmf") else distribution.logpdf(y)


def assert_frequency(events, probability):
    """An exact binomial test along the first axis, which a correct sampler fails once in a million."""
    low, high = stats.binom.interval(1 - 1e-6, len(events), np.clip(probability, 1e-300, 1 - 1e-16))
    assert ((low <= events.sum(0)) & (events.sum(0) <= high)).all()


@each_likelihood
def test_likelihoods_match_scipy(likelihood, y, arguments, oracle):
    exact = oracle(F, **arguments)
    assert_allclose(likelihood.log_density(y, F, **arguments), log_density_of(exact, y), rtol=1e-9)
    assert_allclose(np.broadcast_arrays(*likelihood.moments(F, **arguments)), exact.stats(), rtol=1e-9)
    for at in y, y - 1, y + 30:
        assert_allclose(likelihood.cdf(at, F, **arguments), exact.cdf(at), rtol=1e-9)
    per_unit = exact.mean() / arguments.get("trials", arguments.get("exposure", 1))
    assert_allclose(likelihood.mean(F), per_unit)


@each_likelihood
def test_likelihood_derivatives_match_differences(likelihood, y, arguments, oracle):
    numeric = difference(lambda f: log_density_of(oracle(f, **arguments), y), F)
    assert_slope(likelihood.score(y, F, **arguments), numeric)
    assert_slope(g.Likelihood.score(likelihood, y, F, **arguments), numeric)
    for name in arguments.keys() - {"trials", "exposure"}:
        numeric = difference(lambda v: log_density_of(oracle(F, **arguments | {name: v}), y), arguments[name])  # noqa: B023
        assert_slope(likelihood.slope(name, y, F, **arguments), numeric)
        assert_slope(g.Likelihood.slope(likelihood, name, y, F, **arguments), numeric)


@each_likelihood
def test_simulated_responses_follow_the_distribution(likelihood, y, arguments, oracle):
    draws, exact = (
        likelihood.sample(np.random.default_rng(0), np.tile(F, (20_000, 1)), **arguments),
        oracle(F, **arguments),
    )
    for point in map(exact.ppf, [0.03, 0.3, 0.6, 0.97]):
        assert_frequency(draws <= point, exact.cdf(point))


@each_likelihood
def test_extreme_latent_values_stay_finite(likelihood, y, arguments, oracle):
    for f in np.full(5, -300.0), np.full(5, 300.0):
        assert np.isfinite([likelihood.log_density(y, f, **arguments), likelihood.score(y, f, **arguments)]).all()


def test_the_moments_of_a_rate_are_lognormal():
    assert_allclose(g.Poisson().mean_moments(F, 0.49), stats.lognorm(0.7, scale=np.exp(F)).stats())


def test_a_student_variance_may_be_infinite():
    assert g.StudentTNoise().moments(F, 1.0, 1.5)[1] == np.inf


def assert_score(likelihood, y, f):
    for function, unit in enumerate(np.eye(len(f))[..., None]):
        numeric = (likelihood.log_density(y, f + 1e-6 * unit) - likelihood.log_density(y, f - 1e-6 * unit)) / 2e-6
        assert_slope(likelihood.score(y, f)[function], numeric)


def test_varying_noise_is_normal():
    likelihood = g.Gaussian(g.Model()).computed
    f, exact = np.array([F, F[::-1] / 2]), stats.norm(F, np.exp(F[::-1] / 2))
    assert_allclose(likelihood.log_density(REALS, f), exact.logpdf(REALS))
    assert_allclose(likelihood.cdf(REALS, f), exact.cdf(REALS))
    assert_allclose(likelihood.moments(f), exact.stats())
    assert_score(likelihood, REALS, f)
    assert_frequency(likelihood.sample(np.random.default_rng(0), np.tile(f, (20_000, 1, 1))) < exact.ppf(0.2), 0.2)


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_categorical_is_a_softmax(classes):
    rng, basis, likelihood = np.random.default_rng(0), contrasts(classes), g.Categorical()
    assert_allclose(basis @ basis.T, np.eye(classes) - 1 / classes, atol=1e-15)  # so no class is special
    scores, y = rng.normal(size=(classes, 5)), np.arange(5.0) % classes
    f, p = basis.T @ scores, np.exp(scores) / np.exp(scores).sum(0)
    assert_allclose(likelihood.mean(f), p)
    assert_allclose(likelihood.log_density(y, f), stats.multinomial.logpmf(np.eye(classes)[y.astype(int)], 1, p.T))
    assert_score(likelihood, y, f)
    draws = likelihood.sample(rng, np.tile(f, (20_000, 1, 1)))
    assert_frequency(draws[:, None] == np.arange(classes)[:, None], p)


@pytest.mark.parametrize(
    "period", ["36h", "1.5D", "1.5d", "2160min", datetime.timedelta(hours=36), np.timedelta64(36, "h"), 1.5], ids=repr
)
def test_durations_become_days(period):
    assert g.Periodic(period).period == 1.5


def test_descriptions_are_immutable_values():
    def model(exposure):
        return g.Model(g.GP(g.Periodic(7) * g.Matern32()), g.Group("site"), likelihood=g.Poisson(exposure))

    exposure = np.array([1.0, 2.0])
    first = model(exposure)
    exposure[0] = 5
    assert first == model([1, 2]) == copy.deepcopy(first) == pickle.loads(pickle.dumps(first))
    assert first != model([1, 3]) and hash(first) == hash(model([1, 2]))
    assert g.Matern32() != g.Matern52()
    with pytest.raises(AttributeError):
        first.intercept = 1


def test_a_users_kernel_may_have_a_parameter_called_period():
    class Damped(g.Stationary):
        period: g.Parameter = 2.0

        def correlation(self, r, period):
            return np.exp(-r) * np.cos(2 * np.pi * r / period)

    model = g.Model(g.GP(Damped(amplitude=1, lengthscale=1)), intercept=0, likelihood=g.Gaussian(1e-3))
    fit = model.fit([0.0, 100.0], [1.0, 0.0], seed=1, cores=1)
    assert fit.predict([1.0]).mean == pytest.approx(-np.exp(-1), abs=1e-3)
