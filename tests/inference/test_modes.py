"""Several modes under other likelihoods, and of an unknown period, against integration on a grid."""

import numpy as np
import pytest
from scipy import special
from support import assert_mean, isotropic, squared_exponential
from threadpoolctl import threadpool_limits

import gpost

pytestmark = pytest.mark.slow
SEEDS = 4
# For each: the log density up to a constant, its slope and its curvature.
LIKELIHOODS = {
    "poisson": lambda y, f: (y * f - np.exp(f), y - np.exp(f), np.exp(f)),
    "bernoulli": lambda y, f: (y * f - np.logaddexp(0, f), y - special.expit(f), special.expit(f) * special.expit(-f)),
}


@pytest.fixture(autouse=True)
def one_thread():
    """The grids make thousands of small factorisations, which threads slow down when tests share the cores."""
    with threadpool_limits(1):
        yield


def log_evidence(kernel, y, level, likelihood):
    """By importance sampling from Laplace's approximation, or in closed form for a noise sd of 0.5."""
    spectrum, vectors = np.linalg.eigh(kernel)
    if likelihood == "gaussian":
        return -(np.log(spectrum + 0.25) + ((y - level) @ vectors) ** 2 / (spectrum + 0.25)).sum() / 2
    root = (vectors * np.sqrt(np.abs(spectrum)))[:, spectrum > 1e-6]
    u = np.zeros(root.shape[1])
    for step in [0.3] * 4 + [1] * 6:
        _, slope, curvature = LIKELIHOODS[likelihood](y, level + root @ u)
        precision = np.eye(len(u)) + root.T * curvature @ root
        u += step * np.linalg.solve(precision, slope @ root - u)
    factor, z = np.linalg.cholesky(precision), np.random.default_rng(0).standard_normal((1000, len(u)))
    draws = u + z @ np.linalg.inv(factor)
    ratios = LIKELIHOODS[likelihood](y, level + draws @ root.T)[0].sum(1) + (z**2 - draws**2).sum(1) / 2
    return special.logsumexp(ratios) - np.log(factor.diagonal()).sum()


def assert_weights(model, x, y, name, logs, log_density, cuts):
    """The mass below each cut, where it must part real modes, for every seed and over them all."""
    mass, fits = special.softmax(log_density), [model.fit(x, y, seed=seed, cores=1) for seed in range(SEEDS)]
    for cut in np.log(cuts):
        expected, below = mass[logs < cut].sum(), [1.0 * (np.log(each.draws[name]) < cut) for each in fits]
        assert 0.02 < expected < 0.98
        for each, result in zip(below, fits, strict=True):
            assert_mean(each, expected, np.sqrt(expected * (1 - expected) / result.info.ess) + 0.005)
        assert_mean(np.concatenate([each[:4, :300] for each in below]), expected, 0.005)


def simulate(likelihood, f, rng):
    if likelihood == "gaussian":
        return f + 0.5 * rng.standard_normal(len(f))
    return rng.poisson(np.exp(f)) if likelihood == "poisson" else rng.binomial(1, special.expit(f))


def test_two_lengthscales_of_counts():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 70)
    y = simulate("poisson", 1.5 + 0.8 * np.sin(0.8 * x) + 0.35 * np.sin(9 * x), rng)
    logs = np.linspace(-4.5, 3, 150)
    evidence = [log_evidence(0.49 * squared_exponential(x, x, length), y, 1.5, "poisson") for length in np.exp(logs)]
    model = gpost.Model(isotropic(0.7, gpost.LogNormal(-1.5, 1)), intercept=1.5, likelihood="poisson")
    assert_weights(model, x, y, "lengthscale", logs, evidence - (logs + 1.5) ** 2 / 2, [0.6])


@pytest.mark.parametrize(("likelihood", "rows"), [("gaussian", 12), ("poisson", 16), ("bernoulli", 40)])
def test_the_aliases_of_an_unknown_period(likelihood, rows):
    rng, amplitude = np.random.default_rng(0), 2 if likelihood == "bernoulli" else 1
    x = rng.uniform(0, 20, rows)
    y = simulate(likelihood, 0.5 + amplitude * np.sin(2 * np.pi * x / 3), rng)
    logs, gaps = np.linspace(np.log(0.8), np.log(12), 1000), x[:, None] - x
    kernels = (amplitude**2 * np.exp(-2 * np.sin(np.pi * gaps / period) ** 2) for period in np.exp(logs))
    evidence = np.array([log_evidence(kernel, y, 0.5, likelihood) for kernel in kernels])
    kernel = gpost.Periodic(gpost.Uniform(0.8, 12), amplitude=amplitude, lengthscale=1)
    model = gpost.Model(
        gpost.GP(kernel), intercept=0.5, likelihood=gpost.Gaussian(0.5) if likelihood == "gaussian" else likelihood
    )
    assert_weights(model, x, y, "period", logs, evidence + logs, [3.0, 4.5])


def rippled_season(ripple):
    """A smooth season, or a sharp one that also explains the ripple. Returns the model, the data and the grid."""
    rng, logs = np.random.default_rng(0), np.linspace(-3.5, 2, 220)
    x = rng.uniform(0, 5, 200)
    y = simulate("gaussian", np.sin(2 * np.pi * x) + ripple * np.sin(16 * np.pi * x), rng)
    kernels = (np.exp(-2 * (np.sin(np.pi * (x[:, None] - x)) / length) ** 2) for length in np.exp(logs))
    log_density = np.array([log_evidence(kernel, y, 0, "gaussian") for kernel in kernels]) - (logs / 0.7) ** 2 / 2
    model = gpost.Model(gpost.GP(gpost.Periodic(1, amplitude=1)), intercept=0, likelihood=gpost.Gaussian(0.5))
    return model, x, y, logs, log_density


def test_two_lengthscales_of_a_season():
    model, x, y, logs, log_density = rippled_season(0.33)
    assert_weights(model, x, y, "lengthscale", logs, log_density, [0.5])
    assert model.fit(x, y, seed=0).info.modes == 2


def test_a_mode_that_only_the_chains_find_is_kept(monkeypatch):
    monkeypatch.setattr("gpost.planning.planner.ladders", lambda assembly: [])
    model, x, y, logs, log_density = rippled_season(0.4)
    result = model.replace(terms=[model.terms[0].replace(approx="exact")]).fit(x, y, seed=0, draws=1000)
    assert result.info.converged and result.info.acceptance > 0.5
    assert_mean(np.log(result.draws["lengthscale"]), special.softmax(log_density) @ logs, 0.005)


def weekly(days):
    x = np.arange(days, dtype=float)
    return x, np.sin(2 * np.pi * x / 7) + 0.5 * np.random.default_rng(0).standard_normal(days)


def periodic_model(period):
    return gpost.Model(
        gpost.GP(gpost.Periodic(period, amplitude=1, lengthscale=1)), intercept=0, likelihood=gpost.Gaussian(0.5)
    )


def test_aliases_shorter_than_the_spacing_get_the_weight_of_a_stated_prior():
    (x, y), logs = weekly(30), np.linspace(np.log(0.4), np.log(10), 12_000)
    kernels = (np.exp(-2 * np.sin(np.pi * (x[:, None] - x) / period) ** 2) for period in np.exp(logs))
    log_density = np.array([log_evidence(kernel, y, 0, "gaussian") for kernel in kernels]) - (logs - 0.7) ** 2 / 0.5
    assert_weights(periodic_model(gpost.LogNormal(0.7, 0.5)), x, y, "period", logs, log_density, [1, 2])


def test_the_default_prior_leaves_those_aliases_out():
    period = periodic_model(None).fit(*weekly(60), seed=1).draws["period"]
    multiple = np.maximum(np.round(period / 7), 1)
    assert period.min() > 2 and np.quantile(np.abs(period / multiple - 7), 0.99) < 0.3


def test_a_fit_says_when_there_are_too_many_aliases():
    with pytest.warns(gpost.ConvergenceWarning, match="may have missed others|has not converged") as caught:
        result = periodic_model(gpost.Uniform(0.05, 1.5)).fit(*weekly(30), seed=1)
    assert not result.info.converged and any("may have missed" in str(each.message) for each in caught)
