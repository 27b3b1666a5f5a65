"""`to_arviz`, under whichever ArviZ is installed."""

import os
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from fits.cases import CASES, ODD, fit_case, frame
from scipy import special, stats
from support import fit_quietly

import gpost
from gpost import GpostError, Group, Linear, Model
from gpost.inference.trace import Trace

az = pytest.importorskip("arviz")
pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_fit_exports_its_draws(name):
    fit = fit_case(name)
    exported = fit.to_arviz()
    assert isinstance(exported, xr.DataTree)
    assert list(exported.posterior.data_vars) == list(fit.draws)
    for parameter, draws in fit.draws.items():
        np.testing.assert_array_equal(exported.posterior[parameter], draws)
    pointwise = exported.log_likelihood[CASES[name][1]]
    assert pointwise.dims == ("chain", "draw", "row") and np.isfinite(pointwise).all()


@pytest.mark.parametrize("name", ["additive", "classes"])
def test_summary_agrees_with_ours(name):
    theirs, ours = az.summary(fit_case(name).to_arviz(), kind="stats", round_to="none"), fit_case(name).summary()
    np.testing.assert_allclose(theirs.loc[ours.index, "mean"], ours["mean"])


HAMILTONIAN = {"lp", "acceptance_rate", "diverging", "energy", "step_size", "n_steps"}


@pytest.mark.parametrize(
    ("method", "likelihood", "names"),
    [
        ("auto", "gaussian", {"lp", "acceptance_rate"}),
        ("auto", "poisson", {"lp", "acceptance_rate"}),
        ("nuts", "gaussian", HAMILTONIAN | {"tree_depth"}),
        (gpost.HMC(steps=3), "gaussian", HAMILTONIAN),
        (gpost.ADVI(steps=20), "gaussian", {"lp"}),
    ],
    ids=["independence", "transport", "nuts", "hmc", "advi"],
)
def test_the_sampler_statistics_are_exported_and_saved(method, likelihood, names, tmp_path):
    model = Model(gpost.GP(on="x"), likelihood=likelihood)
    fit = fit_quietly(model, frame(), "count", method=method, chains=2, warmup=10, draws=15)
    fit.save(tmp_path / "fit.nc")
    statistics, loaded = (each.to_arviz().sample_stats for each in (fit, gpost.load(tmp_path / "fit.nc")))
    assert set(statistics.data_vars) == names
    for name in names:
        assert statistics[name].shape == (2, 15) and np.isfinite(statistics[name]).all()
        np.testing.assert_array_equal(loaded[name], statistics[name], strict=True)
    if "diverging" in names:
        assert statistics["diverging"].dtype == bool
        assert statistics["diverging"].sum() == fit.info.divergences
        assert (statistics["energy"] >= -statistics["lp"]).all()


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_lp_is_the_log_posterior_of_the_log_noise(method):
    data, prior = frame(), gpost.LogNormal(0, 1)
    model = Model(Linear("x", coefficients=gpost.Normal(0, 1)), intercept=0, likelihood=gpost.Gaussian(prior))
    fit = fit_quietly(model, data, "y", method=method, chains=1, draws=20)
    expected = [
        stats.norm.logpdf(np.log(noise))
        + stats.multivariate_normal(cov=np.outer(data["x"], data["x"]) + noise**2 * np.eye(len(data))).logpdf(data["y"])
        for noise in fit.draws["noise"][0]
    ]
    assert np.ptp(expected) > 0.1
    assert np.ptp(fit.to_arviz().sample_stats["lp"].values[0] - expected) < 1e-6


def test_a_fit_saved_without_statistics_exports_the_rest():
    fit = fit_case("basis")
    older = replace(fit.posterior, trace=Trace(*fit.posterior.trace[:3]))
    exported = gpost.Fit(older, fit.info).to_arviz()
    assert "noise" in exported.posterior and not hasattr(exported, "sample_stats")


def test_without_arviz_the_export_is_a_data_tree(monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [])
    exported = fit_case("basis").to_arviz()
    assert isinstance(exported, xr.DataTree) and {"posterior", "sample_stats"} <= set(exported.children)


@pytest.mark.slow
def test_the_export_needs_no_writable_cache_folder(tmp_path):
    fit_case("basis").save(tmp_path / "fit.nc")
    (home := tmp_path / "a file").touch()  # no folder can be made under it, whoever runs the test
    program = "import sys, gpost; print(*gpost.load(sys.argv[1]).to_arviz().posterior.data_vars)"
    environment = os.environ | {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    result = subprocess.run([sys.executable, "-c", program, tmp_path / "fit.nc"], env=environment, capture_output=True)
    assert b"noise" in result.stdout, result.stderr


def test_entries_and_data_are_labelled():
    exported, data = fit_case("additive").to_arviz(), frame()
    assert list(fit_case("dense").to_arviz().posterior["lengthscale_dim"].values) == ["x", ODD]
    assert list(exported.posterior["group(code, by=x)_dim"].values) == ["1", "2.5"]
    np.testing.assert_array_equal(exported.observed_data["y"], data["y"])
    for column in "date", "wait", "site", "flag", "x":
        np.testing.assert_array_equal(exported.constant_data[column], data[column])
    classes = fit_case("classes").to_arviz().observed_data
    np.testing.assert_array_equal(np.array(classes.attrs["labels"])[classes["class"].astype(int)], data["class"])


def test_rows_keep_their_positions_when_some_are_left_out():
    assert list(fit_case("open").to_arviz().log_likelihood["row"].values) == list(range(1, 30))


def test_the_log_likelihood_is_that_of_scipy():
    data, (dense, poisson, classes) = frame(), map(fit_case, ["dense", "poisson", "classes"])
    expected = stats.norm.logpdf(data["y"], dense.latent(), dense.draws["noise"][..., None])
    np.testing.assert_allclose(dense.to_arviz().log_likelihood["y"], expected, atol=1e-6)
    expected = stats.poisson.logpmf(data["count"], data["n"].to_numpy() * np.exp(poisson.latent()))
    np.testing.assert_allclose(poisson.to_arviz().log_likelihood["count"], expected)
    chosen = data["class"].to_numpy()[:, None] == np.array(classes.labels)
    expected = (special.log_softmax(classes.latent(), axis=-1) * chosen).sum(-1)
    np.testing.assert_allclose(classes.to_arviz().log_likelihood["class"], expected)


def test_loo_matches_the_closed_form():
    data = frame()
    model = Model(Linear("x", coefficients=gpost.Normal(0, 1)), intercept=0, likelihood=gpost.Gaussian(1.0))
    result = az.loo(model.fit(data, "y", seed=1, cores=1, draws=1000).to_arviz())
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    precision = 1 + x @ x - x**2
    exact = stats.norm.logpdf(y, x * (x @ y - x * y) / precision, np.sqrt(1 + x**2 / precision)).sum()
    # The total log likelihood has an sd of 0.7 over the draws, of which there are 4,000: an error of about 0.011.
    assert result.elpd == pytest.approx(exact, abs=0.06)


def test_names_that_xarray_reserves_are_changed():
    data = frame().rename(columns={"site": "chain", "x": "km/h", "y": "row"})
    with warnings.catch_warnings(action="ignore", category=gpost.ConvergenceWarning):
        fit = Model(Group("chain", amplitude=1), Linear("km/h")).fit(data, "row", seed=1, cores=1, draws=20)
    exported = fit.to_arviz()
    np.testing.assert_array_equal(exported.posterior["chain_"], fit.draws["chain"])
    np.testing.assert_array_equal(exported.posterior["km_h"], fit.draws["km/h"])
    np.testing.assert_array_equal(exported.observed_data["row_"], data["row"])


def test_the_export_shares_no_memory_with_the_fit():
    fit = fit_case("basis")
    exported, y = fit.to_arviz(), fit.posterior.sample.y.copy()
    exported.observed_data["y"].values[:] = 0
    exported.posterior["noise"].values[:] = 0
    np.testing.assert_array_equal(fit.posterior.sample.y, y)
    assert fit.to_arviz().posterior["noise"].min() > 0


def test_a_log_likelihood_out_of_reach_names_the_option(monkeypatch):
    fit = fit_case("basis")
    rowless = gpost.Fit(replace(fit.posterior, data=replace(fit.posterior.data, rows=None)), fit.info)
    with pytest.raises(GpostError, match="log_likelihood=False"):
        rowless.to_arviz()
    assert "noise" in rowless.to_arviz(log_likelihood=False).posterior
    monkeypatch.setenv("GPOST_MEMORY_GB", "2e-5")
    with pytest.raises(gpost.TooLargeError, match="log_likelihood=False"):
        fit.to_arviz()
