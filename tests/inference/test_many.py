"""Many inputs and classes: the hierarchical prior, the guide, and the samplers for them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.optimize import approx_fprime

import gpost
from gpost.inference import problem
from gpost.inference.guide import fit_guide
from gpost.inference.margins import on_margins
from gpost.spec.parameters import Parameters


def table(*entries):
    parameters = Parameters()
    parameters.add("lengthscale", entries)
    parameters.finish()
    return parameters


def test_pooled_entries_are_jointly_log_normal():
    parameters = table(gpost.Pooled(1, 0.5, 2), 3.0, gpost.Pooled(-1, 1, 1), gpost.Pooled(0, 2, 0.5))
    joint = stats.multivariate_normal([1, -1, 0], np.diag([0.25, 1, 4]) + np.outer([2, 1, 0.5], [2, 1, 0.5]))
    thetas = joint.rvs(5, random_state=0)
    values, log_prior = parameters.evaluate(thetas)
    assert_allclose(log_prior, joint.logpdf(thetas))
    assert_allclose(values, np.insert(np.exp(thetas), 1, 3, axis=1))
    assert_allclose(
        parameters.prior_gradient(thetas), [approx_fprime(each, joint.logpdf) for each in thetas], atol=1e-5
    )
    root = parameters.from_normal(np.eye(3)) - joint.mean
    assert_allclose(root.T @ root, joint.cov)


def test_a_guide_recovers_a_density_with_a_plateau_and_a_bent_ridge():
    """Data that fix the sum of two variances, as a noise and a rough term do."""
    parameters = table(gpost.LogNormal(0, 1), gpost.LogNormal(0, 1))

    def log_density(theta):
        total = np.exp(2 * theta).sum(-1)
        return stats.norm.logpdf(theta).sum(-1) - 20 * (np.log(total) + 2 / total)

    rng = np.random.default_rng(0)
    pool = rng.normal(size=(20_000, 2))
    thetas = rng.choice(pool, 300, replace=False, p=special.softmax(log_density(pool)))
    known, new = thetas[:100], thetas[100:]
    gradients = np.array([approx_fprime(each, log_density) for each in known])
    guide = fit_guide(parameters, known, gradients, np.ones(100), np.cov(known.T))
    normal = stats.multivariate_normal(known.mean(0), np.cov(known.T))
    assert np.std(guide.log_density(new) - log_density(new)) < 0.2 * np.std(normal.logpdf(new) - log_density(new))
    slopes = [approx_fprime(each, lambda theta: guide.log_density(theta[None])[0], 1e-7) for each in new[:5]]
    assert_allclose(guide.gradient(new[:5]), slopes, atol=1e-3)


@pytest.fixture(scope="module")
def two_of_fourteen():
    rng = np.random.default_rng(0)
    data = {name: rng.normal(size=80) for name in "abcdefghijklmn"}
    data["y"] = np.sin(2 * data["c"]) + data["k"] + rng.normal(0, 0.2, 80)
    return data, gpost.fit("y ~ gp(kernel=se)", data, seed=1, cores=1)


def test_inputs_that_do_not_matter_drop_out_and_the_others_are_ranked(two_of_fourteen):
    _, fit = two_of_fourteen
    assert fit.info.converged and "guided" in fit.info.method
    assert "inputs by sd / lengthscale: c " in repr(fit)
    lengths = np.median(fit.draws["lengthscale"], axis=(0, 1))
    assert list(lengths.argsort()[:2]) == [2, 10] and np.sort(lengths)[2] > 20


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["gaussian", "bernoulli"])
def test_the_guided_samplers_agree_with_nuts(two_of_fourteen, likelihood):
    data, _ = two_of_fourteen
    data = data | {"y": data["y"] > 0} if likelihood == "bernoulli" else data
    guided, nuts = (
        gpost.fit("y ~ gp(kernel=se)", data, likelihood, method=method, seed=2, cores=1) for method in ("auto", "nuts")
    )
    assert "guided" in guided.info.method
    assert_same_posterior(guided, nuts)


def assert_same_posterior(*fits):
    error = np.sqrt(sum(1 / fit.info.ess for fit in fits))
    for name in "amplitude", "lengthscale":
        ours, theirs = (np.log(fit.draws[name]) for fit in fits)
        assert_allclose((ours.mean((0, 1)) - theirs.mean((0, 1))) / theirs.std((0, 1)), 0, atol=4 * error)
        assert_allclose(ours.std((0, 1)) / theirs.std((0, 1)), 1, atol=4 * error)


def three_classes():
    rng = np.random.default_rng(0)
    labels = np.arange(45) % 3
    return {"a": labels + rng.normal(0, 0.22, 45), "b": rng.normal(size=45), "y": labels}


@pytest.mark.slow
def test_sites_on_the_margins_between_classes_agree_with_nuts(monkeypatch):
    coupled = []
    monkeypatch.setattr(problem, "on_margins", lambda *given: coupled.append(on_margins(*given)) or coupled[-1])
    ours, nuts = (
        gpost.fit("y ~ gp(kernel=se)", three_classes(), "categorical", method=method, seed=2, cores=1)
        for method in ("auto", gpost.NUTS(target_accept=0.95))
    )
    assert len(coupled) == 1 and coupled[0] is not None
    assert_same_posterior(ours, nuts)
    new = {"a": [0, 0.5, 1, 1.4, 3], "b": [0, 1, 0, -1, 0]}
    found, expected = (fit.predict(new, kind="latent") for fit in (ours, nuts))
    assert_allclose((found.mean - expected.mean) / expected.sd, 0, atol=4 * np.sqrt(2 / 400))


@pytest.mark.slow
def test_eighty_inputs_are_sampled_by_split_hmc_as_by_nuts():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 80))
    y = 2 * np.tanh(x[:, 7]) + rng.normal(0, 0.3, 60)
    model = gpost.Model(gpost.GP(gpost.SquaredExponential()))
    ours, nuts = (model.fit(x, y, method=method, seed=1, cores=1) for method in ("auto", "nuts"))
    assert ours.info.method == "split HMC"
    assert np.median(ours.draws["lengthscale"], axis=(0, 1)).argmin() == 7
    assert_same_posterior(ours, nuts)
