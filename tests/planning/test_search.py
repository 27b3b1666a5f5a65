"""Modes that awkward inputs hide, stated bounds, pruning, and noise that is not the data's."""

import ast
import re

import numpy as np
import pytest
from scipy import special, stats
from support import assert_mean, fit, public_data
from threadpoolctl import threadpool_limits

import gpost
from gpost.inference.search import Search, find_modes
from gpost.inference.workers import Workers
from gpost.planning.periodogram import Periodogram
from gpost.planning.residuals import find_clues
from gpost.solvers.weightspace import PRUNED_NATS
from gpost.spec.parameters import Parameters

SMOOTH = gpost.GP(gpost.SquaredExponential())


def assert_noise(result, errors):
    """A missed mode calls the signal noise. The right one is as sure of the noise as the errors' own sd allows."""
    assert result.info.converged and result.info.resolved
    assert abs(np.log(np.median(result.draws["noise"]) / errors.std())) < 4.5 / np.sqrt(len(errors))


def bursts(rows, axes, rng):
    return rng.uniform(0, 2000, (8, axes)).repeat(rows // 8, 0) + rng.uniform(0, 0.25, (rows, axes))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "axes"),
    [(200, 1), (200, 2), (240, 5), (2000, 1), (4000, 2), (100_000, 1)],
)
def test_structure_within_bursts_is_found(rows, axes):
    rng = np.random.default_rng(0)
    X, errors = bursts(rows, axes, rng), rng.normal(0, 0.1, rows)
    model = gpost.Model(gpost.GP(gpost.SquaredExponential(isotropic=axes > 2)))
    assert_noise(fit(model, X, np.sin([30, 12, 4][min(axes, 3) - 1] * X.sum(1)) + errors), errors)


def test_a_stated_prior_far_from_the_bursts_is_overcome():
    rng = np.random.default_rng(0)
    x, errors = bursts(200, 1, rng)[:, 0], rng.normal(0, 0.1, 200)
    model = gpost.Model(gpost.GP(gpost.SquaredExponential(lengthscale=gpost.LogNormal(6, 1))))
    assert_noise(fit(model, x, np.sin(30 * x) + errors), errors)


@pytest.mark.parametrize("rows", [300, 5000])
def test_one_far_input_changes_nothing(rows):
    rng = np.random.default_rng(0)
    x, errors = rng.uniform(0, 6, rows), rng.normal(0, 0.1, rows)
    y = np.sin(x) + errors
    x[10] = 1e8
    assert_noise(fit(gpost.Model(SMOOTH), x, y), errors)


def test_a_mode_in_which_only_one_input_matters_is_found():
    rng = np.random.default_rng(0)
    X, errors = rng.uniform(0, 1, (300, 2)), rng.normal(0, 0.3, 300)
    assert_noise(fit(gpost.Model(SMOOTH), X, np.sin(150 * X[:, 0]) + errors), errors)


@pytest.mark.slow
def test_a_ripple_that_only_all_the_rows_show_is_found(monkeypatch):
    monkeypatch.setattr("gpost.data.dataset.SAMPLE_ROWS", 1000)
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 60_000)
    ripple = 0.12 * np.sin(500 * x)
    result = fit(gpost.Model(SMOOTH), x, ripple + rng.standard_normal(len(x)), draws=300)
    assert np.corrcoef(result.predict(x[:500], draws=20).mean, ripple[:500])[0, 1] > 0.5


@pytest.mark.slow
def test_a_harmonic_beyond_the_first_basis_is_found():
    rng = np.random.default_rng(0)
    t, errors = rng.uniform(0, 50, 3000), rng.normal(0, 0.3, 3000)
    y = np.sin(2 * np.pi * t) + np.sin(2 * np.pi * 30 * t) + errors
    assert_noise(fit(gpost.Model(gpost.GP(gpost.Periodic(1))), t, y), errors)


def test_the_periodogram_is_the_gain_of_weighted_least_squares():
    rng = np.random.default_rng(0)
    x, weights = rng.uniform(0, 100, 40), rng.uniform(0.1, 1, 40)
    periodogram = Periodogram.of(x, np.sin(x) + rng.standard_normal(40), weights)
    root, expected = np.sqrt(periodogram.weights), []
    for cycles in 3.0 + 1.7 * np.arange(50):
        angle = 2 * np.pi * cycles * periodogram.times
        left = np.linalg.lstsq((root * [np.cos(angle), np.sin(angle)]).T, root * periodogram.residuals)[1][0]
        expected.append(20 * (1 - left))
    np.testing.assert_allclose(periodogram.gains(3.0, 1.7, 50), expected, atol=1e-9)


def test_a_short_period_is_found_among_twenty_thousand_cycles():
    rng = np.random.default_rng(0)
    t, errors = rng.uniform(0, 1500, 90), np.where(rng.random(90) < 0.3, 5.0, 0.2)
    y = np.sin(2 * np.pi * t / 0.0731) + errors * rng.standard_normal(90)
    model = gpost.Model(gpost.GP(gpost.Periodic(gpost.Uniform(0.05, 0.14))), likelihood=gpost.Gaussian(errors))
    np.testing.assert_allclose(fit(model, t, y).draws["period"], 0.0731, rtol=1e-5)


def test_a_weak_period_is_found_beside_a_strong_term():
    rng = np.random.default_rng(0)
    frame = {"t": rng.uniform(0, 300, 100), "z": rng.standard_normal(100)}
    frame["y"] = 30 * frame["z"] + np.sin(2 * np.pi * frame["t"] / 1.37) + rng.normal(0, 0.2, 100)
    result = gpost.fit("y ~ z + gp(t, kernel=periodic(period=Uniform(1, 2)))", frame, seed=1, cores=1)
    np.testing.assert_allclose(result.draws["period"], 1.37, rtol=1e-3)


@pytest.mark.slow
def test_the_period_of_a_star_is_the_multiple_that_quadrature_prefers():
    star = public_data("star")
    formula = "mag ~ gp(t, kernel=periodic(period=Uniform(0.05, 1.2)))"
    result = gpost.fit(formula, star, "gaussian(noise=magerr)", seed=1, cores=1)
    gaps, intercept = star.t.to_numpy()[:, None] - star.t.to_numpy(), result.model.intercept

    def log_mass(multiple):
        heights = []
        for period in multiple * np.linspace(0.1075052, 0.1075065, 9):
            for length in np.geomspace(0.15, 2, 7):
                covariance = 0.15**2 * np.exp(-2 * (np.sin(np.pi * gaps / period) / length) ** 2) + intercept.sd**2
                normal = stats.multivariate_normal(cov=covariance + np.diag(star.magerr**2))
                heights.append(normal.logpdf(star.mag - intercept.mean) - (np.log(length) / 0.7) ** 2 / 2)
        return special.logsumexp(heights) + np.log(multiple)

    with threadpool_limits(1):
        multiple = max(range(1, 5), key=log_mass)
    assert np.median(result.draws["period"]) == pytest.approx(multiple * 0.107506, rel=1e-5)


@pytest.mark.parametrize("m", [None, 40])
def test_tight_bounds_are_reported_with_some_that_do(m):
    x = np.linspace(0, 10, 200)
    y = x / 2 + np.random.default_rng(2).normal(0, 0.3, 200)

    def on(**options):
        return fit(gpost.Model(gpost.GP(gpost.SquaredExponential(), approx=gpost.HSGP(**options))), x, y)

    with pytest.warns(gpost.ApproximationWarning, match="walls too near") as caught:
        assert not on(m=m, bounds=(-0.05, 10.05)).info.resolved
    advice = dict(re.findall(r"(m|bounds)=(\d+|\(.*?\))", str(caught[0].message).partition("Use")[2]))
    mended = on(**{name: ast.literal_eval(text) for name, text in advice.items()}).predict([10.0])
    exact = fit(gpost.Model(gpost.GP(gpost.SquaredExponential(), approx="exact")), x, y).predict([10.0])
    assert abs(mended.mean - exact.mean) < 0.2 * exact.sd


def test_pruning_keeps_the_evidence_where_the_data_defy_the_prior():
    x = np.linspace(0, 1, 2000)
    y = np.sin(60 * x) + np.random.default_rng(0).normal(0, 0.1, 2000)
    term = gpost.GP(gpost.SquaredExponential(), approx=gpost.HSGP(m=150, bounds=(-1, 2)))
    evidence = fit(gpost.Model(term), x, y).posterior.evidence
    pruned = 0
    for length in np.geomspace(0.02, 0.3, 60):
        values = np.array([1.0, length, 0.1])
        (solver,) = evidence.solver.members
        short, whole = (solver.condition(solver.prior(values), evidence.sites, 100.0, prune) for prune in (True, False))
        pruned += len(short.factor) < 100
        assert abs(short.log_evidence - whole.log_evidence) < 1.1 * PRUNED_NATS
    assert pruned > 30


@pytest.mark.parametrize("slope", [1e3, 1e5, 1e9])
@pytest.mark.parametrize("prior", ["Normal", "StudentT"])
def test_a_steep_line_leaves_the_noise_as_it_is(slope, prior):
    rng = np.random.default_rng(2)
    x, errors = rng.uniform(0, 6, 80), rng.normal(0, 0.1, 80)
    coefficients = gpost.Normal(0, slope) if prior == "Normal" else gpost.StudentT(3, slope, 1)
    result = fit(gpost.Model(gpost.Linear(coefficients=coefficients)), x, slope * x + errors)
    (gain, _), (squares,) = np.polyfit(x, errors, 1, full=True)[:2]
    assert not result.info.warnings
    # With priors this flat, squares / noise² is χ² on 77 degrees of freedom.
    assert_mean(squares / result.draws["noise"] ** 2, 77)
    assert_mean(result.draws["x"] - slope, gain)


@pytest.mark.parametrize("term", ["z", "group(z)"])
def test_a_floor_that_hides_the_noise_is_reported(term):
    rng = np.random.default_rng(0)
    frame = {"x": rng.uniform(0, 6, 80), "z": np.arange(80.0) % 5}
    frame["y"] = np.sin(frame["x"]) + 1e7 * frame["z"] + rng.normal(0, 0.1, 80)
    with pytest.warns(gpost.ApproximationWarning, match="too small for the arithmetic"):
        gpost.fit(f"y ~ gp(x) + {term}", frame, seed=1, cores=1)


def test_a_noiseless_response_is_noted_but_raises_nothing():
    x = np.linspace(0, 6, 40)
    assert "too small for the arithmetic" in str(fit(gpost.Model(SMOOTH), x, np.sin(x)).info.warnings)


@pytest.mark.parametrize(("rows", "copies"), [(40, 40), (40, 10), (160, 160)])
def test_rows_pasted_twice_are_counted(rows, copies):
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 6, rows)
    y = np.sin(x) + rng.normal(0, 0.1, rows)
    with pytest.warns(gpost.GpostWarning, match=f"^{copies:,} of {rows + copies:,} rows repeat another"):
        fit(gpost.Model(SMOOTH), np.r_[x, x[:copies]], np.r_[y, y[:copies]])


def test_a_copy_in_single_precision_is_counted_too():
    rng = np.random.default_rng(5)
    x = rng.uniform(0, 6, 40)
    y = np.sin(x) + rng.normal(0, 0.2, 40)
    with pytest.warns(gpost.GpostWarning, match="^40 of 80 rows repeat another"):
        fit(gpost.Model(SMOOTH), np.r_[x, x.astype("f4")], np.r_[y, y.astype("f4")])


def test_rounded_replicates_are_not_taken_for_copies():
    x = np.arange(10.0).repeat(8)
    y = np.round(3 * np.sin(x) + np.random.default_rng(0).normal(0, 0.6, 80))
    assert not fit(gpost.Model(SMOOTH), x, y).info.warnings


def test_many_counts_at_a_few_inputs_are_not_taken_for_copies():
    site = np.arange(600) % 3
    y = np.random.default_rng(0).poisson(5.0 * 4**site)
    assert not fit(gpost.Model(gpost.Linear(), likelihood="poisson"), site * 1.0, y).info.warnings


def test_a_prior_beyond_the_reach_of_the_periodogram_is_reported(monkeypatch):
    monkeypatch.setattr("gpost.planning.periodogram.MOST_FREQUENCIES", 3200)
    t = np.r_[0, np.random.default_rng(0).uniform(0, 100, 60), 100]
    y = np.sin(2 * np.pi * t / 1.7) + np.random.default_rng(1).normal(0, 0.2, 62)
    with pytest.warns(gpost.ConvergenceWarning, match="only down to 1, and its prior reaches further"):
        fit(gpost.Model(gpost.GP(gpost.Periodic(gpost.Uniform(0.5, 2)))), t, y)


@pytest.mark.slow
def test_two_modes_within_one_rung_are_both_found():
    airline = public_data("airline").astype({"date": "datetime64[ns]"})
    result = gpost.fit("y ~ gp(date, kernel=se) + gp(date, kernel=periodic('1Y'))", airline, seed=1, cores=1)
    assert result.info.modes == 2
    assert 0.1 < np.mean(result.draws["gp(date).lengthscale"] < 125) < 0.5  # their Laplace masses are as 1 to 3


@pytest.mark.slow
@pytest.mark.parametrize("beside", ["a slope", "a multiplier", "levels", "outliers"])
def test_an_unknown_period_is_not_taken_for_a_multiple(beside):
    rng = np.random.default_rng(0)
    frame = {"t": rng.uniform(0, 100, 100), "z": rng.standard_normal(100), "site": rng.choice(["a", "b"], 100)}
    season, errors = np.sin(2 * np.pi * frame["t"] / 2.3), rng.normal(0, 0.2, 100)
    term, frame["y"] = {
        "a slope": ("gp(t, kernel=periodic) + z", season + 3 * frame["z"] + errors),
        "a multiplier": ("gp(t, kernel=periodic, by=z)", season * frame["z"] + errors),
        "levels": ("gp(t, kernel=periodic) + site", season + 20 * (frame["site"] == "a") + errors),
        "outliers": ("gp(t, kernel=periodic)", season + errors + 50 * (np.arange(100) < 3)),
    }[beside]
    result = gpost.fit(f"y ~ {term}", frame, "student_t" if beside == "outliers" else None, seed=1, cores=1)
    assert np.median(result.draws["period"]) == pytest.approx(2.3, rel=0.005)


@pytest.mark.slow
def test_rare_events_leave_no_false_clue():
    """Nearly all the events lie where x is large, and the fit has the true model."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=6000)
    y = rng.random(len(x)) < 1 / (1 + np.exp(6 - 2.7 * x))
    assembly = gpost.fit("y ~ x + gp(x, kernel=se)", {"x": x, "y": y}, seed=1, cores=1).posterior.assembly
    values = assembly.parameters.values(assembly.parameters.centre_and_spread()[0])
    assert find_clues(assembly, assembly.evidence(), values, "gp(x)")[0].z < 4


def test_a_stand_in_that_is_too_flat_does_not_lead_the_search_away():
    class Parabola:
        parameters = Parameters()
        parameters.add_one("x", gpost.LogNormal(0, 3))
        parameters.finish()

        def __init__(self):
            self.precise = {}

        def __call__(self, theta):
            return -theta @ theta / 2, -theta

        def near(self, centre, workers):
            value, slope = self(centre)
            return lambda theta: (
                value + slope @ (theta - centre) - np.square(theta - centre).sum() / 200,
                slope - (theta - centre) / 100,
            )

        def gradient_operations(self, theta):
            return 1.0

    (mode,) = find_modes(Parabola(), [np.array([0.25])], [], Workers())
    assert abs(mode.theta[0]) < 0.3


@pytest.mark.slow
def test_a_noise_that_is_far_too_small_takes_long_steps():
    x = np.linspace(0, 10, 400)
    y = np.cumsum(np.random.default_rng(0).normal(0, 0.1, 400)) + np.random.default_rng(1).normal(0, 0.2, 400)
    posterior = fit(gpost.Model(gpost.GP(gpost.Matern12())), x, y).posterior
    search = Search(posterior.evidence, [], Workers())
    peak = np.median(posterior.flat.theta, axis=0)
    at_peak, on_plateau = (
        search._loosened(posterior.evidence, theta, search.variances)[search.is_precise]
        for theta in (peak, peak - 6 * search.is_precise)
    )
    assert at_peak < 2 * posterior.flat.theta.var(0)[search.is_precise] < on_plateau / 5
