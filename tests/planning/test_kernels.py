"""The kernel that the data choose, on functions whose kind is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from support import fit_formula, fit_quietly, public_data

import gpost
from gpost.api.formula import parse_formula
from gpost.data.dataset import prepare
from gpost.inference.workers import Workers
from gpost.planning.kernels import choose_kernels
from gpost.planning.planner import Planner

SEASONAL = "y ~ gp(date) + gp(date, period='1Y')"


def chosen(formula, data):
    """The formula that the choice would print, with no sampling."""
    model, response = parse_formula(formula, data, None)
    model, dataset = prepare(model, data, response)
    rng = np.random.default_rng(0)
    choice = choose_kernels(model, dataset, lambda layout: Planner(layout, dataset, rng, Workers()))
    return " + ".join(note["formula"] for note in choice.notes.values())


def walk(rows, drift=0.0):
    return {"x": np.arange(float(rows)), "y": np.cumsum(np.random.default_rng(0).normal(drift, 1, rows))}


def growing_season(rows=96):
    rng = np.random.default_rng(0)
    t = np.arange(rows)
    y = (20 + t) * (1 + 0.2 * np.sin(2 * np.pi * t / 12) + rng.normal(0, 0.01, rows))
    return pd.DataFrame({"date": pd.date_range("2010-01-01", periods=rows, freq="MS"), "y": y})


@pytest.mark.parametrize("rows", [60, 5000])
def test_a_smooth_function_keeps_the_squared_exponential(rows):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0, 4, (2, rows))
    data = {"a": a, "b": b, "y": np.sin(a) * np.cos(b) + rng.normal(0, 0.01, rows)}
    assert chosen("y ~ gp(a, b)", data) in ("gp(a, b, kernel=se)", "gp(a, b, kernel=se(isotropic=True))")


@pytest.mark.parametrize("rows", [200, 5000])
def test_a_random_walk_gets_the_roughest_kernel(rows):
    assert "matern12" in chosen("y ~ gp(x)", walk(rows))


@pytest.mark.slow
def test_brief_memory_in_a_long_series_is_not_taken_for_a_smooth_function():
    rng = np.random.default_rng(0)
    data = {"x": np.arange(4000.0), "y": lfilter([1], [1, -0.45], rng.standard_normal(4000))}
    assert "matern" in chosen("y ~ gp(x)", data)


def test_a_shared_lengthscale_is_shown_for_each_input_with_its_unit():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0, 6, (2, 40))
    fit = gpost.fit("y ~ gp(a, b)", {"a": a, "b": b, "y": np.sin(a) + np.cos(b) + rng.normal(0, 0.2, 40)}, seed=1)
    assert "isotropic" in fit.info.kernels["gp(a, b)"]["formula"]
    with_units = [line.split()[0] for line in repr(fit).splitlines() if line.endswith("units of a and b")]
    assert with_units == ["lengthscale[a]", "lengthscale[b]"]
    assert fit._repr_html_().count("units of a and b") == 2


@pytest.mark.parametrize(
    ("names", "stretch", "is_rotated"),
    [(("east", "north"), 8, True), (("east", "north"), 1, False), (("dose", "age"), 8, False)],
    ids=["ridges", "no ridges", "no map"],
)
def test_a_map_with_slanting_ridges_is_rotated(names, stretch, is_rotated):
    rng = np.random.default_rng(0)
    u, v = rng.uniform(0, 4, (2, 150))
    along, across = np.subtract.outer(u + v, u + v) / stretch, np.subtract.outer(u - v, u - v)
    y = np.linalg.cholesky(np.exp(-np.hypot(along, across)) + 0.01 * np.eye(150)) @ rng.normal(size=150)
    formula = f"value ~ gp({', '.join(names)})"
    assert ("rotated=True" in chosen(formula, {names[0]: u, names[1]: v, "value": y})) == is_rotated


def test_an_input_that_does_not_matter_gets_a_lengthscale_of_its_own():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0, 6, (2, 80))
    assert "isotropic" not in chosen("y ~ gp(a, b)", {"a": a, "b": b, "y": np.sin(2 * a) + rng.normal(0, 0.1, 80)})


@pytest.mark.parametrize("options", ["kernel=matern52", "m=20", "bounds=(-20, 80)", "lengthscale=5"])
def test_what_is_stated_is_left_alone(options):
    assert chosen(f"y ~ gp(x, {options})", walk(60)) == ""


@pytest.mark.parametrize(("approx", "absent"), [("hsgp", "matern12"), ("statespace", "kernel=se")])
def test_a_stated_form_chooses_among_the_kernels_that_it_computes(approx, absent):
    data = walk(100) if approx == "hsgp" else {"x": np.arange(50.0), "y": np.sin(np.arange(50) / 5)}
    formula = chosen(f"y ~ gp(x, approx={approx})", data)
    assert "matern" in formula and absent not in formula


def test_a_trend_goes_on_and_the_printed_formula_states_the_same_model():
    data, ahead = walk(80, drift=1.0), {"x": [100, 160]}
    automatic = fit_formula("y ~ gp(x)", data)
    formula = automatic.info.kernels["gp(x)"]["formula"]
    assert f"the data chose {formula}" in str(automatic)
    assert {"amplitude", "lengthscale"} <= set(automatic.draws)
    forecast = automatic.predict(ahead)
    assert 0.7 < np.diff(forecast.mean)[0] / 60 < 1.5
    stated = fit_formula(f"y ~ {formula}", data).predict(ahead)
    np.testing.assert_allclose(stated.mean, forecast.mean, atol=0.25 * forecast.sd.max())  # 400 effective draws each
    np.testing.assert_allclose(stated.sd, forecast.sd, rtol=0.2)
    whole = automatic.predict(ahead, terms=["gp(x)", "intercept"], kind="latent")
    np.testing.assert_allclose(whole.mean, forecast.mean, atol=1e-6 * forecast.mean.max())


def test_a_season_keeps_an_amplitude_that_is_stated_in_its_kernel():
    t = np.arange(72.0)
    data = {"t": t, "y": np.sin(np.pi * t / 6) + np.random.default_rng(0).normal(0, 0.1, 72)}
    result = fit_formula("y ~ gp(t, period=12, kernel=auto(amplitude=3))", data)
    assert not any("amplitude" in name for name in result.draws)


@pytest.mark.slow
def test_a_season_that_grows_is_forecast_to_go_on_growing():
    frame = growing_season()
    result = fit_formula(SEASONAL, frame[:72])
    assert "growth=" in result.info.kernels["periodic(date)"]["formula"]
    truth = frame.y[72:].to_numpy()
    assert np.abs(result.forecast(24)["mean"] / truth - 1).max() < 0.06  # a season of fixed size is 10% out


@pytest.mark.parametrize("approx", ["exact", "statespace"])
def test_growth_multiplies_the_curve_by_a_line(approx):
    data, new = walk(30), np.array([-5.0, 7.5, 40.0])
    kernel = "matern32(amplitude=2, lengthscale=6)"
    result = fit_formula(
        f"y ~ 0 + gp(x, kernel={kernel}, growth=3, approx={approx})", data, likelihood="gaussian(noise=0.5)"
    )

    def covariance(a, b):
        lag = np.sqrt(3) * np.abs(a[:, None] - b) / 6
        lines = [0.5 + np.maximum(each, 0) / 29 for each in (a, b)]
        return 4 * np.outer(*lines) * (1 + lag) * np.exp(-lag)

    def mean(at):
        return covariance(at, data["x"]) @ np.linalg.solve(covariance(*[data["x"]] * 2) + 0.25 * np.eye(30), data["y"])

    np.testing.assert_allclose(result.predict({"x": new}).mean, mean(new), atol=1e-6)
    slopes = (mean(new + 1e-4) - mean(new - 1e-4)) / 2e-4
    np.testing.assert_allclose(result.predict({"x": new}, derivative="x").mean, slopes, atol=1e-3)


@pytest.mark.parametrize(
    ("term", "message"),
    [("gp(x, growth=0.5)", "1 or more"), ("gp(x, by=z, growth=2)", "not both"), ("gp(x, z, growth=2)", "needs one")],
)
def test_growth_is_refused_where_it_has_no_meaning(term, message):
    with pytest.raises(gpost.GpostError, match=message):
        fit_formula(f"y ~ {term}", walk(20) | {"z": np.sqrt(np.arange(20))})


def test_the_slope_of_a_rough_choice_is_an_error_that_names_a_remedy():
    with pytest.raises(gpost.GpostError, match="kernel=matern32"):
        fit_formula("y ~ gp(x)", walk(120)).predict({"x": [5]}, derivative="x")


def test_a_response_that_is_exactly_a_line_raises_no_warning():
    x = np.linspace(0, 1, 30)
    np.testing.assert_allclose(fit_formula("y ~ gp(x)", {"x": x, "y": 2 * x}).predict({"x": [3]}).mean, 6, rtol=1e-3)


def test_the_prior_says_which_kernel_it_uses():
    assert "SquaredExponential" in repr(gpost.Model().prior(np.arange(5.0)))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "formula", "ahead"), [("gdp", "y ~ gp(date)", 12), ("airline", SEASONAL, 24)])
def test_forecasts_of_real_series_cover_what_happened(name, formula, ahead):
    frame = public_data(name).astype({"date": "datetime64[ns]"})
    assert fit_formula(formula, frame[:-ahead]).score(frame[-ahead:])["coverage"] >= 0.7


@pytest.mark.slow
def test_a_long_walk_whose_drift_changes_is_forecast_to_go_on():
    data = walk(1000, drift=np.linspace(-0.5, 1, 1000))
    fit = fit_quietly(gpost.Model(), data, "y", draws=50)
    assert "trend" in fit.info.kernels["gp(x)"]["formula"]
    assert fit.forecast(100)["lower"].iloc[-1] > data["y"][-1]
