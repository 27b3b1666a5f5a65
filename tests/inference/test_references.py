"""Posteriors against long runs of Stan, quadrature and published figures."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from support import (
    STANDARD,
    assert_mean,
    assert_moments,
    assert_predicted,
    fit_quietly,
    isotropic,
    moons_model,
    public_data,
    reference_posterior,
    reference_rows,
    squared_exponential,
    standard_error,
)

import gpost

SHORT_STEPS = gpost.HMC(step_size=0.03, steps=20)  # for the surface, whose log noise has an sd of 0.028
QUANTILES = {"q05": 0.05, "q25": 0.25, "q50": 0.5, "q75": 0.75, "q95": 0.95}


def assert_marginal(draws, reference):
    assert array_stats.ess(draws) > 100  # or the standard errors would be so wide that anything passed
    assert_moments(draws, reference["mean"], reference["sd"], reference.get("mcse_mean", 0))
    for name, p in QUANTILES.items():
        assert_mean(1.0 * (draws < reference[name]), p, np.sqrt(p * (1 - p) / reference.get("ess_bulk", np.inf)))


def assert_field(draws, reference):
    assert_moments(draws, reference["mean"], reference["sd"], reference["mcse_mean"])


def assert_moons(fit):
    reference = reference_posterior("moons50")
    assert_marginal(np.log(fit.draws["amplitude"]), reference["hyperparameters"]["log_alpha"])
    assert_marginal(np.log(fit.draws["lengthscale"]), reference["hyperparameters"]["log_rho"])
    assert_marginal(fit.draws["intercept"], reference["hyperparameters"]["beta"])
    assert_mean(fit.latent(), reference["f"]["mean"], reference["f"]["mcse_mean"])


def assert_surface(fit, hyperparameters, reference, power):
    """The reference's amplitude is ours to the given power."""
    assert_marginal(power * np.log(fit.draws["amplitude"]), hyperparameters["log_amplitude"])
    assert_marginal(np.log(fit.draws["lengthscale"]), hyperparameters["log_lengthscale"])
    assert_marginal(np.log(fit.draws["noise"]), hyperparameters["log_noise"])
    for name in "test", "grid":
        X, truth = reference_rows(f"surface_{name}")
        prediction, expected = fit.predict(X, draws=500), reference[f"f_{name}"]
        assert_predicted(fit, prediction, expected["mean"], expected["sd"])
        assert np.sqrt(np.mean((prediction.mean - truth) ** 2)) == pytest.approx(reference[f"{name}_rmse"], abs=2e-3)


def surface_model(amplitude, approx):
    term = isotropic(amplitude, gpost.Exponential(rate=1), approx)
    return gpost.Model(term, intercept=0, likelihood=gpost.Gaussian(noise=STANDARD))


def fit_hsgp640(**options):
    model = surface_model(gpost.OnVariance(STANDARD), gpost.HSGP(m=5, bounds=(-7.5, 7.5)))
    with pytest.warns(gpost.ApproximationWarning, match="too coarse"):
        return fit_quietly(model, *reference_rows("surface_train"), **options)


@pytest.fixture(scope="module")
def moons():
    return moons_model().fit(*reference_rows("moons50"), draws=1500, seed=1, cores=1)


def test_moons_posterior(moons):
    assert_moons(moons)


def test_moons_predictions(moons):
    grid = reference_posterior("moons50")["grid"]
    p = grid["p"]
    probability = moons.predict(grid["x"], draws=1500)
    error = np.hypot(np.divide(p["sd"], np.sqrt(min(moons.info.ess, 1500))), p["mcse_mean"])
    assert np.all(np.abs(probability.mean - p["mean"]) < 4.5 * error)
    # A probability's squared deviation is below its absolute one, so its variance is known as well as its mean.
    assert np.all(np.abs(probability.sd**2 - np.square(p["sd"])) < 4.5 * error)


@pytest.mark.slow
def test_moons_latent_predictions(moons):
    grid = reference_posterior("moons50")["grid"]
    mean, sd, reference_error = (np.array(grid["f"][name]) for name in ("mean", "sd", "mcse_mean"))
    latent = moons.predict(grid["x"], kind="latent", draws=moons.info.chains * moons.info.draws)

    # The amplitude's heavy tail makes a variance far less certain than a normal's, so its error is measured: on draws
    # of f at the grid, made here by dense algebra. The reference's is in proportion to the error of its mean.
    x, rng = reference_rows("moons50")[0], np.random.default_rng(0)
    parameters = (moons.draws[name].ravel() for name in ("amplitude", "lengthscale", "intercept"))
    draws = []
    for amplitude, length, intercept, f in zip(*parameters, np.concatenate(moons.latent()), strict=True):
        cross = squared_exponential(x, grid["x"], length)
        gain = np.linalg.solve(squared_exponential(x, x, length) + 1e-8 * np.eye(len(x)), cross)
        spread = amplitude * np.sqrt(np.maximum(1 - (gain * cross).sum(0), 0))
        draws.append(intercept + (f - intercept) @ gain + spread * rng.standard_normal(len(mean)))
    draws = np.reshape(draws, (moons.info.chains, -1, len(mean)))
    with_reference = np.hypot(1, reference_error / standard_error(draws))
    assert np.all(np.abs(latent.mean - mean) < 4.5 * with_reference * standard_error(draws))
    assert np.all(np.abs(latent.sd**2 - sd**2) < 4.5 * with_reference * standard_error((draws - mean) ** 2))


def test_the_default_prediction_of_the_moons(moons):
    grid = reference_posterior("moons50")["grid"]
    sd = np.array(grid["p"]["sd"])
    error = np.hypot(sd / np.sqrt(moons.info.ess), grid["p"]["mcse_mean"])
    assert np.all(np.abs(moons.predict(grid["x"]).mean - grid["p"]["mean"]) < 4.5 * error + 0.03 * sd)


@pytest.mark.slow
def test_exact_surface():
    fit = surface_model(STANDARD, "exact").fit(*reference_rows("surface_train"), seed=1, cores=1)
    reference = reference_posterior("exact640")
    assert_surface(fit, reference["hyperparameters"], reference, 1)
    assert fit.score(*reference_rows("surface_test"))["rmse"] == pytest.approx(0.5625, abs=2e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"method": "nuts", "draws": 500}, marks=pytest.mark.slow),
        pytest.param({"method": SHORT_STEPS, "chains": 2, "warmup": 50, "draws": 500}, marks=pytest.mark.slow),
    ],
    ids=["auto", "nuts", "hmc"],
)
def test_hilbert_space_surface(options):
    fit, reference = fit_hsgp640(**options), reference_posterior("hsgp640")
    assert fit.info.converged if not options else fit.info.rhat < 1.05
    assert_surface(fit, reference["quadrature"], reference, 2)
    assert_field(fit.weights(), reference["z"])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "hmc"])
def test_moons_by_hamiltonian_methods(method):
    fit = fit_quietly(moons_model(), *reference_rows("moons50"), method=method, chains=2, warmup=200, draws=600)
    assert fit.info.method == method.upper()
    assert fit.info.rhat < 1.1
    assert_moons(fit)


@pytest.mark.slow
def test_advi_halves_the_amplitude_of_the_moons_and_says_so():
    with pytest.warns(gpost.ConvergenceWarning, match="k-hat"):
        fit = moons_model().fit(*reference_rows("moons50"), method=gpost.ADVI(steps=4000, samples=2), seed=1, cores=1)
    assert 4 < fit.draws["amplitude"].mean() < 5.5
    assert not fit.info.converged
    assert fit.info.elbo[-500:].mean() > fit.info.elbo[:50].mean()


def assert_posteriordb(draws, name):
    """The references hold 10,000 nearly independent draws."""
    table = public_data(f"reference/{name}_summary").set_index("parameter")
    assert set(draws) == set(table.index)
    for parameter, row in table.iterrows():
        assert_moments(draws[parameter], row["mean"], row["sd"], row["sd"] / 100)


def posteriordb_fit(response, likelihood):
    model = gpost.Model(isotropic(gpost.HalfNormal(2), gpost.Gamma(25, 4), on="x"), intercept=0, likelihood=likelihood)
    fit = model.fit(public_data("gp_pois_regr"), response, draws=1500, seed=1, cores=1)
    return fit, {"rho": fit.draws["lengthscale"], "alpha": fit.draws["amplitude"]}


def test_posteriordb_regression():
    fit, draws = posteriordb_fit("y", gpost.Gaussian(noise=gpost.OnVariance(gpost.HalfNormal(1))))
    assert_posteriordb(draws | {"sigma": fit.draws["noise"] ** 2}, "gp_regr")


def test_posteriordb_poisson():
    fit, draws = posteriordb_fit("k", gpost.Poisson())
    f = np.moveaxis(fit.latent(), 2, 0)
    assert_posteriordb(draws | {f"f[{row}]": each for row, each in enumerate(f, 1)}, "gp_pois_regr")


def motorcycle(variant):
    """Models a, b and c of Vehtari's case study."""
    frame = public_data("mcycle")
    frame = (frame - frame.mean()) / frame.std()
    reach, unit = 1.5 * frame["times"].max(), gpost.HalfNormal(1)
    basis, near_zero = gpost.HSGP(m=40, bounds=(-reach, reach)), gpost.Normal(0, 0.1)
    if variant == "c":
        f = g = isotropic(gpost.HalfNormal(0.5), unit, basis)
        model = gpost.Model(f, intercept=near_zero, likelihood=gpost.Gaussian(gpost.Model(g, intercept=near_zero)))
    else:
        approx, intercept = ("exact", gpost.Normal(0, 1)) if variant == "a" else (basis, near_zero)
        model = gpost.Model(isotropic(unit, unit, approx), intercept=intercept, likelihood=gpost.Gaussian(unit))
    return model.fit(frame, "accel", seed=1, cores=1)


def assert_published(draws, mean, sd):
    """The figures have two digits, and come from runs with some 500 effective draws."""
    for found, expected in (draws.mean(), mean), (draws.std(), sd):
        rounding = 0.5 * 10 ** (np.floor(np.log10(expected)) - 1)
        assert abs(found - expected) < rounding + 4.5 * np.hypot(standard_error(draws), sd / np.sqrt(500))


@pytest.mark.parametrize(
    ("variant", "published"),
    [
        ("a", {"amplitude": (1.1, 0.31), "lengthscale": (0.40, 0.063), "noise": (0.47, 0.030)}),
        ("b", {"amplitude": (1.0, 0.28), "lengthscale": (0.40, 0.061)}),
    ],
)
def test_motorcycle(variant, published):
    fit = motorcycle(variant)
    for name, figures in published.items():
        assert_published(fit.draws[name], *figures)


@pytest.mark.slow
def test_motorcycle_with_varying_noise():
    fit = motorcycle("c")
    assert_published(fit.draws["amplitude"], 0.80, 0.16)
    assert_published(fit.draws["lengthscale"], 0.34, 0.050)
    assert_published(fit.draws["noise.amplitude"], 1.3, 0.23)
    assert_published(fit.draws["noise.lengthscale"], 0.51, 0.10)
    table = gpost.compare({"constant": motorcycle("b"), "varying": fit})
    assert list(table.index) == ["varying", "constant"]
    assert table.loc["constant", "difference"] == pytest.approx(-49.5, abs=3)
    assert table.loc["constant", "difference_se"] == pytest.approx(10.0, abs=1)
