"""The samplers: their diagnostics, their seeds, hard posteriors, and stopping."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from arviz_stats.base import array_stats
from matplotlib.figure import Figure
from scipy import signal as filters
from scipy import special
from support import STANDARD, assert_mean, fit, fit_quietly, isotropic, squared_exponential

import gpost
from gpost.covariance.layout import Layout
from gpost.data.dataset import prepare
from gpost.inference import problem, propagation, sampling, workers
from gpost.inference.diagnostics import diagnose, khat_limit, smooth_weights
from gpost.planning.closer import plan
from gpost.planning.defaults import fill_in
from gpost.planning.planner import Planner

SHORT = {"auto": "auto", "nuts": "nuts", "hmc": gpost.HMC(steps=5), "advi": gpost.ADVI(steps=100)}


def autoregressive(chains, draws, correlation):
    noise = np.random.default_rng(0).standard_normal((chains, draws, 5))
    return filters.lfilter([1], [1, -correlation], noise, axis=1)


@pytest.mark.parametrize("shape", [(4, 500), (2, 301), (4, 51), (3, 101)], ids=str)
@pytest.mark.parametrize("correlation", [0, 0.9, -0.5])
def test_diagnostics_equal_those_of_arviz(shape, correlation):
    draws = autoregressive(*shape, correlation)
    draws[0, :, 1] += 1  # a chain apart
    draws[0, :, 2] *= 3  # a wider chain
    draws[..., 3] = np.exp(2 * draws[..., 3])  # a heavy tail
    draws[..., 4] = draws[:, np.arange(shape[1]) // 3 * 3, 4]  # the ties of rejected moves
    found, by_quantity = diagnose(draws), np.moveaxis(draws, 2, 0)
    np.testing.assert_allclose(found.rhat, array_stats.rhat(by_quantity), rtol=1e-4)
    np.testing.assert_allclose(found.ess_bulk, array_stats.ess(by_quantity, method="bulk"), rtol=1e-6)
    np.testing.assert_allclose(
        found.ess_tail, array_stats.ess(by_quantity, method="tail", prob=(0.05, 0.95)), rtol=1e-6
    )


def test_the_limit_on_khat_follows_the_number_of_draws():
    assert [khat_limit(draws) for draws in (1, 100, 1000, 10_000)] == pytest.approx([0, 1 / 2, 2 / 3, 0.7])


@pytest.mark.parametrize("draws", [100, 1600])
def test_pareto_smoothing_equals_that_of_arviz(draws):
    log_weights = np.random.default_rng(0).standard_normal((4, draws)) * np.array([[0.3], [1], [2], [5]])
    for found, expected in zip(smooth_weights(log_weights), array_stats.psislw(-log_weights, axis=-1), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("stuck", [slice(0, 1), slice(None)], ids=["one", "all"])
def test_a_stuck_chain_fails(stuck):
    draws = autoregressive(4, 1000, 0)
    assert diagnose(draws).passed
    draws[stuck, :, 2] = 0.0
    assert not diagnose(draws).passed


def small_problem(binary):
    x = np.linspace(-2, 2, 15)
    y = np.sin(2 * x) + 0.5 * np.random.default_rng(0).standard_normal(15)
    likelihood = gpost.Bernoulli() if binary else gpost.Gaussian(STANDARD)
    model = gpost.Model(isotropic(STANDARD, gpost.LogNormal(0, 0.3)), likelihood=likelihood)
    return model, x, y > 0 if binary else y


def everything(result):
    return np.concatenate([result.latent(), np.stack(list(result.draws.values()), -1)], -1)


def short_fit(method, binary, **options):
    return fit_quietly(*small_problem(binary), method=SHORT[method], chains=2, warmup=20, draws=30, **options)


@pytest.mark.parametrize("binary", [False, True], ids=["gaussian", "binary"])
@pytest.mark.parametrize("method", SHORT)
def test_the_seed_decides_the_draws(method, binary):
    first = short_fit(method, binary, seed=None)
    draws = everything(first)
    np.testing.assert_array_equal(everything(short_fit(method, binary, seed=first.info.seed)), draws)
    assert not np.array_equal(everything(short_fit(method, binary, seed=first.info.seed + 1)), draws)
    assert not np.array_equal(*draws)


@pytest.mark.slow
@pytest.mark.parametrize("binary", [False, True], ids=["gaussian", "binary"])
@pytest.mark.parametrize("method", ["auto", "nuts", "hmc"])
def test_the_number_of_cores_changes_nothing(method, binary, monkeypatch):
    for threshold in "WORTH_PROCESSES", "WORTH_RUNNING_PROCESSES":
        monkeypatch.setattr(workers, threshold, -1)  # so that even a small fit is shared out
    np.testing.assert_array_equal(*(everything(short_fit(method, binary, cores=cores)) for cores in (1, 2)))


@pytest.mark.parametrize("binary", [False, True], ids=["gaussian", "binary"])
@pytest.mark.parametrize("method", SHORT)
def test_every_method_gives_the_same_shapes(method, binary, tmp_path):
    result, new = short_fit(method, binary), np.linspace(-3, 3, 7)
    names = ["amplitude", "lengthscale", "intercept"] + ["noise"] * (not binary)
    assert {name: each.shape for name, each in result.draws.items()} == dict.fromkeys(names, (2, 30))
    assert result.latent().shape == result.weights().shape == (2, 30, 15)
    assert sorted(result.summary().index) == sorted(names)
    assert result.sample(new, n=3).shape == (3, 7)
    assert result.loo().pointwise.shape == (15,)
    assert result.plot(ax=Figure().subplots()).lines
    result.save(tmp_path / "fit.nc")
    table = result.predict(new).to_frame()
    assert table.shape == (7, 4) and np.isfinite(table).all(axis=None)
    np.testing.assert_allclose(gpost.load(tmp_path / "fit.nc").predict(new).to_frame(), table)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"draws": 20}, "Leave `draws` out"),
        ({"method": gpost.HMC(step_size=1e-4, steps=1), "warmup": 0}, "step_size"),
        ({"method": gpost.HMC(step_size=50, steps=2), "warmup": 0}, "step_size"),
    ],
    ids=["few draws", "tiny steps", "huge steps"],
)
def test_an_unconverged_fit_says_so_and_what_to_try(options, advice):
    with pytest.warns(gpost.ConvergenceWarning) as caught:
        result = fit(*small_problem(False), **options)
    assert any("has not converged" in str(each.message) and advice in str(each.message) for each in caught)
    assert not result.info.converged
    assert "NO" in repr(result)


def two_explanations(name):
    """Data that a short lengthscale with little noise, or a long one with much, could have made."""
    rng = np.random.default_rng(0)
    if name == "sparse":
        x = rng.uniform(0, 5, 20)
        return x, 0.5 * np.sin(3 * x) + 0.5 * rng.standard_normal(20)
    x = rng.uniform(0, 5 if name == "two waves" else 11, 50)  # on the wider range, both modes have real weight
    return x, np.sin(1.2 * x) + 0.6 * np.sin(14 * x) + 0.05 * rng.standard_normal(50)


def grid_posterior(x, y, edges):
    """The mass of each cell (lengthscale, amplitude, noise), under LogNormal(0, 1.5) priors."""
    logs = (edges[1:] + edges[:-1]) / 2
    variances, log_density = np.exp(2 * logs), []
    for length in np.exp(logs):
        spectrum, vectors = np.linalg.eigh(squared_exponential(x, x, length))
        total = variances[:, None, None] * (spectrum + 1e-6) + variances[:, None]
        log_density.append(-(np.log(total) + (y @ vectors) ** 2 / total).sum(-1) / 2)
    return special.softmax(np.array(log_density) - sum(each**2 for each in np.ix_(logs, logs, logs)) / 4.5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sparse", "two waves", "two waves, spread out"])
def test_modes_have_their_weights_whatever_the_seed(name):
    (x, y), edges, prior = two_explanations(name), np.linspace(-7.5, 6, 136), gpost.LogNormal(0, 1.5)
    model = gpost.Model(isotropic(prior, prior), intercept=0, likelihood=gpost.Gaussian(prior))
    mass, fits = grid_posterior(x, y, edges), [fit(model, x, y, seed) for seed in range(20)]
    assert name != "two waves, spread out" or all(each.info.modes == 2 for each in fits)
    for parameter, others, cut in ("lengthscale", (1, 2), -1.3), ("noise", (0, 1), -1.5):
        expected = mass.sum(others)[edges[1:] < cut + 0.01].sum()
        below = [1.0 * (np.log(each.draws[parameter]) < cut) for each in fits]
        for each, result in zip(below, fits, strict=True):
            assert_mean(each, expected, np.sqrt(expected * (1 - expected) / result.info.ess) + 1e-3)
        shares = [each.mean() for each in below]
        assert abs(np.mean(shares) - expected) < 5 * np.std(shares) / np.sqrt(20) + 2e-3


def test_a_screened_proposal_gives_the_posterior_of_the_grid(monkeypatch):
    monkeypatch.setattr(problem, "WORTH_A_SURROGATE", 0)
    rng, edges, prior = np.random.default_rng(0), np.linspace(-7.5, 6, 136), gpost.LogNormal(0, 1.5)
    x = rng.uniform(0, 5, 25)
    y = 0.3 * x + 0.5 * rng.standard_normal(25)  # a line leaves a long tail of lengthscales
    result = fit(gpost.Model(isotropic(prior, prior), intercept=0, likelihood=gpost.Gaussian(prior)), x, y, draws=2500)
    assert result.info.modes == 1 and result.info.acceptance > 0.8
    mass, logs = grid_posterior(x, y, edges), (edges[1:] + edges[:-1]) / 2
    for name, others in ("lengthscale", (1, 2)), ("amplitude", (0, 2)), ("noise", (0, 1)):
        for power in 1, 2:
            assert_mean(np.log(result.draws[name]) ** power, mass.sum(others) @ logs**power)


def test_a_search_on_held_sites_finds_the_mode_of_the_full_one(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 3000)
    y, modes = rng.poisson(rng.gamma(3, np.exp(np.sin(x)) / 3)), []
    model = gpost.Model(gpost.GP(approx=gpost.HSGP(30, (-8, 18))), likelihood="negative_binomial")
    model, data = prepare(model, x, y)
    for rows in 10**6, 0:
        monkeypatch.setattr(propagation, "HELD_FROM_ROWS", rows)
        modes.append(
            plan(Planner(Layout(fill_in(model, data), data.encoding), data, rng, workers.Workers())).trial.modes[0]
        )
    full, held = modes
    sds = np.sqrt(full.covariance.diagonal())
    np.testing.assert_allclose((held.theta - full.theta) / sds, 0, atol=0.3)
    np.testing.assert_allclose(np.sqrt(held.covariance.diagonal()), sds, rtol=0.2)


@pytest.mark.parametrize("method", ["auto", pytest.param("nuts", marks=pytest.mark.slow)])
@pytest.mark.parametrize("noise", [0.01, 2])
def test_little_and_much_noise_converge(noise, method):
    x = np.linspace(0, 10, 200)
    result = fit(gpost.Model(), x, np.sin(x) + noise * np.random.default_rng(0).standard_normal(200), method=method)
    assert result.info.rhat < 1.01 and result.info.ess >= 400
    assert result.draws["noise"].mean() == pytest.approx(noise, rel=4.5 / np.sqrt(2 * 200))


def test_divergences_are_counted_and_reported():
    with pytest.warns(gpost.ConvergenceWarning) as caught:
        result = fit(*small_problem(False), method=gpost.HMC(step_size=50, steps=2), warmup=0, draws=25)
    assert result.info.divergences > 50
    assert any(f"{result.info.divergences} transitions diverged" in str(each.message) for each in caught)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [None, 0], ids=["sampled", "zero"])
def test_noise_free_data_are_interpolated_and_the_jitter_reported(noise):
    x, new = np.linspace(0, 1, 200), np.array([0.0123, 0.5, 0.987])
    result = fit(
        gpost.Model(gpost.GP(gpost.SquaredExponential(), approx="exact"), likelihood=gpost.Gaussian(noise)), x, x
    )
    np.testing.assert_allclose(result.predict(new).mean, new, atol=1e-3)
    assert 0 < result.info.jitter < 1e-5


def test_a_funnel_converges_to_its_posterior():
    x = np.r_[np.linspace(-2, -0.2, 10), np.linspace(0.2, 2, 10)]
    model = gpost.Model(isotropic(gpost.LogNormal(0, 2.5), 1), intercept=0, likelihood=gpost.Bernoulli())
    result = fit(model, x, x > 0)
    assert result.info.converged
    rng = np.random.default_rng(0)  # importance sampling from the prior
    logs = 2.5 * rng.standard_normal(500_000)
    f = rng.standard_normal((len(logs), 20)) @ np.linalg.cholesky(squared_exponential(x, x, 1) + 1e-6 * np.eye(20)).T
    weights = special.softmax(special.log_expit(np.sign(x) * np.exp(logs)[:, None] * f).sum(1))
    for power in 1, 2:
        mean = weights @ logs**power
        assert_mean(np.log(result.draws["amplitude"]) ** power, mean, np.linalg.norm(weights * (logs**power - mean)))


@pytest.mark.slow
def test_student_noise_ignores_gross_outliers():
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 100)
    y = np.sin(x) + 0.1 * rng.standard_normal(100)
    y[5::10] += rng.choice([-1, 1], 10) * rng.uniform(5, 10, 10)
    result = fit(gpost.Model(likelihood=gpost.StudentTNoise()), x, y)
    assert result.info.converged
    assert np.abs(result.predict(x).mean - np.sin(x)).max() < 0.15


ENDLESS = """
import signal, sys
import numpy as np
import gpost

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
method, x = sys.argv[1], np.linspace(-2, 2, 60)
model = gpost.Model(likelihood=sys.argv[2] == "binary" and gpost.Bernoulli() or gpost.Gaussian())
y = np.sin(2 * x) + np.random.default_rng(0).standard_normal(60)
y = y > 0 if sys.argv[2] == "binary" else y
model.fit(x, y, method=gpost.ADVI(steps=5) if method == "advi" else method, chains=1, warmup=5, draws=10, cores=1)
print("loaded", flush=True)
try:
    model.fit(x, y, method=gpost.ADVI(steps=10**6) if method == "advi" else method, draws=30_000, seed=1, cores=1)
    print("returned", flush=True)
except KeyboardInterrupt:
    print("interrupted", flush=True)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("method", "data"), [("auto", "real"), *((method, "binary") for method in SHORT)])
def test_ctrl_c_stops_a_fit_promptly_and_returns_nothing(method, data):
    command = [sys.executable, "-W", "ignore", "-c", ENDLESS, method, data]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "loaded\n"
            time.sleep(1.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=5)[0] == "interrupted\n"
            assert child.returncode == 0
        finally:
            child.kill()


@pytest.mark.slow
def test_a_model_with_no_sampled_hyperparameter_can_retry(monkeypatch):
    monkeypatch.setattr(sampling, "TOO_SLOW", np.inf)
    x, term = np.linspace(0, 1, 10), gpost.GP(gpost.Matern32(amplitude=1, lengthscale=0.3))
    result = fit_quietly(gpost.Model(term, likelihood="bernoulli"), x, x > 0.5, draws=100)
    assert (result.info.method, result.info.warmup) == ("NUTS", 3 * (30 + 100) + 150)


@pytest.mark.slow
def test_many_hyperparameters_converge():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((40, 12))
    result = fit(gpost.Model(gpost.GP(approx="exact")), x, np.sin(x[:, 0]) + 0.3 * rng.standard_normal(40))
    assert result.info.converged and "guided" in result.info.method
