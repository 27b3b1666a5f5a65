"""Rough fields as a user fits them, against dense algebra that is written out here."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from scipy import special, stats
from scipy.spatial.distance import cdist
from support import assert_moments, condition, matern, public_data

import gpost
from gpost import GP, Gaussian, Matern12, Matern32, Model
from gpost.planning import refitting

OPTIONS = {"seed": 1, "cores": 1, "progress": False}
PLACE = ["x", "y"]
LENGTH = 0.15


def exponential(a, b, length=LENGTH):
    return matern(1, cdist(a, b) / length)


def matern32(a, b, length=LENGTH):
    return matern(3, cdist(a, b) / length)


def scattered(rows, rng, clustered=False):
    x = rng.random((rows, 2))
    return x[rng.integers(12, size=rows)] + 0.03 * rng.standard_normal((rows, 2)) if clustered else x


def drawn(covariance, rng):
    return np.linalg.cholesky(covariance + 1e-9 * np.eye(len(covariance))) @ rng.standard_normal(len(covariance))


def frame_of(x, names=PLACE, **columns):
    return pd.DataFrame(x, columns=names).assign(**columns)


def fixed(kernel, on, noise, *terms, approx="vecchia"):
    return Model(GP(kernel, on=on, approx=approx), *terms, intercept=0, likelihood=Gaussian(noise=noise))


def assert_like_the_exact_gp(model, train, new, kernel, noise, tolerance):
    """`kernel` takes two frames. The errors are in the exact posterior's sds."""
    fit = model.fit(train, "r", draws=20, **OPTIONS)
    mean, covariance = condition(
        kernel(train, train) + noise**2 * np.eye(len(train)), kernel(new, train), kernel(new, new), train.r
    )
    sd = np.sqrt(covariance.diagonal())
    prediction = fit.predict(new)
    errors = (prediction.mean - mean) / sd, prediction.sd / sd - 1
    worst_mean, worst_sd = np.abs(errors).max(1)
    assert worst_mean < tolerance
    assert worst_sd < tolerance
    return fit


@pytest.mark.filterwarnings("ignore::gpost.ConvergenceWarning")
class TestFixedHyperparameters:
    @pytest.mark.parametrize("noise", [0.1, 1.0])
    @pytest.mark.parametrize("clustered", [False, True])
    def test_predictions_among_the_rows_in_gaps_and_beyond(self, clustered, noise):
        rng = np.random.default_rng(0)
        x = scattered(1200, rng, clustered)
        x = x[np.linalg.norm(x - 0.5, axis=1) > 0.2]
        train = frame_of(x, r=drawn(exponential(x, x), rng) + noise * rng.standard_normal(len(x)))
        new = frame_of(np.r_[rng.uniform(-0.2, 1.2, (150, 2)), x[:50] + 0.002, [[0.5, 0.5]]])
        model = fixed(Matern12(amplitude=1, lengthscale=LENGTH), PLACE, noise)
        fit = assert_like_the_exact_gp(model, train, new, lambda a, b: exponential(a[PLACE], b[PLACE]), noise, 0.1)
        assert "Vecchia" in fit.info.approximations["gp(x, y)"]

    def test_repeated_places_beside_a_slope_a_group_and_a_nugget(self):
        def kernel(a, b):
            same_level = np.equal.outer(a.g.to_numpy(), b.g.to_numpy())
            own = 0.04 * np.eye(len(a)) if a is b else 0
            return exponential(a[PLACE], b[PLACE]) + np.outer(a.z, b.z) + 0.25 * same_level + own

        rng = np.random.default_rng(1)
        x = scattered(600, rng)[rng.integers(600, size=1300)]
        z = rng.standard_normal(1300)
        z[:1200] -= z[:1200].mean()  # so that it does not matter where the slope is centred
        frame = frame_of(x, z=z, g=rng.choice(list("abcde"), 1300))
        frame["r"] = drawn(kernel(frame, frame), rng) + 0.3 * rng.standard_normal(1300)
        terms = (
            gpost.Linear("z", coefficients=gpost.Normal(0, 1)),
            gpost.Group("g", amplitude=0.5),
            gpost.Nugget(amplitude=0.2),
        )
        model = fixed(Matern12(amplitude=1, lengthscale=LENGTH), PLACE, 0.3, *terms)
        assert_like_the_exact_gp(model, frame[:1200], frame[1200:], kernel, 0.3, 0.1)

    @pytest.mark.parametrize(("approx", "tolerance"), [("exact", 1e-4), ("vecchia", 0.1)])
    @pytest.mark.parametrize("case", ["sphere", "rotated", "product", "nu"])
    def test_kernels_of_space(self, case, approx, tolerance):
        def chords(a, b):
            """By the haversine formula."""
            (lon_a, lat_a), (lon_b, lat_b) = np.radians(a[PLACE].to_numpy().T), np.radians(b[PLACE].to_numpy().T)
            half = np.sin(np.subtract.outer(lat_a, lat_b) / 2) ** 2
            half += np.outer(np.cos(lat_a), np.cos(lat_b)) * np.sin(np.subtract.outer(lon_a, lon_b) / 2) ** 2
            return 2 * 6371.0088 * np.sqrt(half)

        def turned(rows):
            z = (rows.x + 1j * rows.y).to_numpy() * np.exp(-1j * np.radians(30))
            return np.c_[z.real / 0.4, z.imag / 0.1]

        def bessel(a, b):
            t = np.maximum(1.6**0.5 * cdist(a[PLACE], b[PLACE]) / LENGTH, 1e-12)
            return 2**0.2 / special.gamma(0.8) * t**0.8 * special.kv(0.8, t)

        kernel, on, formula = {
            "sphere": (
                Matern12(amplitude=1, lengthscale=900, sphere=True),
                PLACE,
                lambda a, b: np.exp(-chords(a, b) / 900),
            ),
            "rotated": (
                Matern32(amplitude=1, lengthscale=[0.4, 0.1], rotated=True, angle=30),
                PLACE,
                lambda a, b: matern32(turned(a), turned(b), 1),
            ),
            "product": (
                Matern32(amplitude=1, lengthscale=0.3, on=PLACE) * Matern12(lengthscale=0.5, on="t"),
                None,
                lambda a, b: matern32(a[PLACE], b[PLACE], 0.3) * exponential(a[["t"]], b[["t"]], 0.5),
            ),
            "nu": (gpost.Matern(nu=0.8, amplitude=1, lengthscale=LENGTH), PLACE, bessel),
        }[case]
        rng = np.random.default_rng(2)
        frame = frame_of(rng.random((500, 3)), [*PLACE, "t"])
        if case == "sphere":  # across the date line, and up to the pole
            frame = frame.assign(x=(frame.x * 80 + 320) % 360 - 180, y=frame.y * 50 + 40)
        frame["r"] = drawn(formula(frame, frame), rng) + 0.2 * rng.standard_normal(500)
        model = fixed(kernel, on, 0.2, approx=approx)
        assert_like_the_exact_gp(model, frame[:450], frame[450:], formula, 0.2, tolerance)

    @pytest.mark.parametrize("approx", ["exact", pytest.param("hsgp", marks=pytest.mark.slow), "inducing", "vecchia"])
    def test_joint_draws_on_a_grid_too_large_for_its_matrix(self, approx):
        """Whitened by the exact posterior, the draws at a patch of cells and at far ones are standard normal."""
        rng = np.random.default_rng(3)
        x = scattered(150, rng)
        train = frame_of(x, r=drawn(matern32(x, x, 0.3), rng) + 0.8 * rng.standard_normal(150))
        model = fixed(Matern32(amplitude=1, lengthscale=0.3), PLACE, 0.8, approx=approx)
        side = np.linspace(-0.1, 1.1, 45)
        grid = np.stack(np.meshgrid(side, side), -1).reshape(-1, 2)
        fit = model.fit(train, "r", draws=20, **OPTIONS)
        paths = fit.sample(frame_of(grid), 12, seed=1)
        chosen = np.unique(np.r_[np.arange(900, 1080), rng.choice(len(grid), 100)])
        new = grid[chosen]
        prior = matern32(x, x, 0.3) + 0.64 * np.eye(150)
        mean, covariance = condition(prior, matern32(new, x, 0.3), matern32(new, new, 0.3), train.r)
        z = np.linalg.solve(np.linalg.cholesky(covariance), (paths[:, chosen] - mean).T)
        assert abs(z.mean()) < 4.5 * z.size**-0.5
        assert abs(z.var() - 1) < 4.5 * (2 / z.size) ** 0.5


@cache
def rough_fit():
    rng = np.random.default_rng(4)
    x = scattered(1000, rng)
    train = frame_of(x, r=drawn(exponential(x, x), rng) + 0.2 * rng.standard_normal(1000))
    return train, fixed(
        Matern12(amplitude=1, lengthscale=gpost.LogNormal(-2, 1), isotropic=True), PLACE, 0.2, approx="auto"
    ).fit(train, "r", **OPTIONS)


@pytest.mark.slow
def test_a_rough_field_takes_vecchia_and_has_the_lengthscale_of_quadrature():
    train, fit = rough_fit()
    assert "Vecchia" in fit.info.approximations["gp(x, y)"]
    logs = np.linspace(-0.5, 0.5, 21) + np.log(LENGTH)
    densities = stats.norm.logpdf(logs, -2, 1)
    for place, log in enumerate(logs):
        root = np.linalg.cholesky(exponential(train[PLACE], train[PLACE], np.exp(log)) + 0.04 * np.eye(1000))
        densities[place] -= np.log(root.diagonal()).sum() + np.square(np.linalg.solve(root, train.r)).sum() / 2
    weights = special.softmax(densities)
    mean = weights @ logs
    sd = np.sqrt(weights @ (logs - mean) ** 2)
    assert_moments(np.log(fit.draws["lengthscale"]), mean, sd, error=0.2 * sd / 4.5)


@pytest.mark.slow
def test_loo_is_that_of_the_exact_gp():
    train, fit = rough_fit()
    covariance = exponential(train[PLACE], train[PLACE], fit.draws["lengthscale"].mean()) + 0.04 * np.eye(1000)
    inverse = np.linalg.inv(covariance)
    expected = stats.norm.logpdf(inverse @ train.r / inverse.diagonal(), 0, inverse.diagonal() ** -0.5)
    loo = fit.loo()
    assert np.abs(loo.pointwise - expected).mean() < 0.03
    assert loo.elpd == pytest.approx(expected.sum(), abs=0.2 * loo.se)


def test_a_row_is_predicted_alike_alone_among_others_and_after_saving(tmp_path):
    _, fit = rough_fit()
    new = frame_of(np.random.default_rng(5).uniform(-0.3, 1.3, (60, 2)))
    together = fit.predict(new).to_frame()
    fit.save(tmp_path / "fit.nc")
    for each in fit, gpost.load(tmp_path / "fit.nc"):
        for rows in [7], [41, 3]:
            pd.testing.assert_frame_equal(each.predict(new.iloc[rows]).to_frame(), together.iloc[rows], rtol=1e-7)


@pytest.mark.slow
def test_the_map_shows_the_predictions():
    train, fit = rough_fit()
    ax = gpost.plots.maps(fit, show="mean", data=False)
    bands = next(each for each in ax.collections if isinstance(each, ContourSet) and each.filled)
    plt.close(ax.figure)
    means = fit.predict(train).mean
    assert ax.get_aspect() == 1
    np.testing.assert_allclose([bands.zmin, bands.zmax], [means.min(), means.max()], atol=0.15 * np.ptp(means))


@pytest.mark.slow
def test_the_angle_and_the_smoothness_are_learnt():
    rng = np.random.default_rng(6)
    x = scattered(200, rng)
    z = (x @ [1, 1j]) * np.exp(-1j * np.radians(125))
    along = np.c_[z.real / 0.6, z.imag / 0.12]
    frame = frame_of(x, r=drawn(matern32(along, along, 1), rng) + 0.03 * rng.standard_normal(200))
    draws = gpost.fit("r ~ gp(x, y, kernel=matern, rotated=True)", frame, **OPTIONS).draws
    turns = (draws["angle"] - 125 + 90) % 180 - 90
    assert abs(turns.mean()) < 4 * turns.std() < 15
    assert np.mean(draws["lengthscale"][..., 0] > 2 * draws["lengthscale"][..., 1]) > 0.99
    assert abs(np.log(draws["nu"] / 1.5).mean()) < 4 * np.log(draws["nu"]).std() < 1.2


def test_the_formula_for_space_by_time_is_a_product():
    rng = np.random.default_rng(7)
    frame = frame_of(np.repeat(scattered(12, rng), 8, axis=0), t=np.tile(np.arange(8.0), 12))
    frame["r"] = rng.standard_normal(96)
    fit = gpost.fit("r ~ gp(x, y, kernel=matern32, isotropic=True):gp(t, kernel=exponential)", frame, **OPTIONS)
    kernel = Matern32(on=PLACE, isotropic=True) * Matern12(on="t")
    expected = Model(GP(kernel)).fit(frame, "r", **OPTIONS)
    np.testing.assert_allclose(fit.summary().to_numpy(float), expected.summary().to_numpy(float))


@pytest.mark.slow
def test_counts_have_the_posterior_of_the_exact_gp():
    rng = np.random.default_rng(8)
    x = scattered(200, rng)
    frame = frame_of(x, r=rng.poisson(np.exp(1 + drawn(exponential(x, x), rng))))
    formula = "r ~ gp(x, y, kernel=exponential, isotropic=True, approx={})"
    near, exact = (gpost.fit(formula.format(each), frame[:170], "poisson", **OPTIONS) for each in ("vecchia", "exact"))
    error = np.hypot(near.info.ess**-0.5, exact.info.ess**-0.5)
    for name in "amplitude", "lengthscale":
        got, expected = np.log(near.draws[name]), np.log(exact.draws[name])
        assert abs(got.mean() - expected.mean()) < 4.5 * error * expected.std()
    got, expected = (each.predict(frame[170:], kind="latent") for each in (near, exact))
    assert np.abs((got.mean - expected.mean) / expected.sd).max() < 4.5 * error
    assert np.abs(got.sd / expected.sd - 1).max() < 0.1


@pytest.mark.slow
def test_earthquakes_do_not_jump_at_the_date_line():
    quakes = public_data("quakes")
    quakes["long"] = (quakes["long"] + 180) % 360 - 180
    fit = gpost.fit("depth ~ gp(long, lat, kernel=matern32, sphere=True)", quakes, **OPTIONS)
    west, east = fit.predict({"long": [179.999, -179.999], "lat": [-20, -20]}).mean
    assert abs(west - east) < 1


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("r ~ gp(y, x, kernel=matern32, sphere=True)", "'x' is the latitude"),
        ("r ~ gp(x, kernel=matern32, sphere=True)", "longitude and then latitude"),
        ("r ~ gp(x, y, t, kernel=matern32, rotated=True)", "two inputs"),
        ("r ~ gp(x, y, kernel=matern32, rotated=True, isotropic=True)", "none can be rotated"),
        ("r ~ gp(x, y, kernel=matern32, angle=30)", "Add rotated=True"),
    ],
)
def test_a_geometry_that_makes_no_sense_is_refused(formula, message):
    frame = frame_of(np.random.default_rng(9).random((30, 4)) * [170, 80, 1, 1], [*PLACE, "t", "r"])
    with pytest.raises(gpost.GpostError, match=message):
        gpost.fit(formula, frame, **OPTIONS)


def test_the_weights_of_vecchias_approximation_are_standard_normal_where_the_data_say_nothing():
    rng = np.random.default_rng(0)
    frame = frame_of(scattered(100, rng), r=rng.normal(size=100))
    kernel = Matern12(amplitude=1, lengthscale=LENGTH, isotropic=True)
    weights = fixed(kernel, PLACE, 1e3, approx=gpost.Vecchia(m=10)).fit(frame, "r", draws=100, **OPTIONS).weights()
    assert weights.shape == (4, 100, 100)
    assert_moments(weights[..., ::20], 0, 1)


@pytest.mark.slow
def test_a_refit_keeps_the_range_of_its_angle():
    rng = np.random.default_rng(0)
    x = scattered(60, rng)
    fit = gpost.fit("r ~ gp(x, y, kernel=matern32, rotated=True)", frame_of(x, r=rng.normal(size=60)), **OPTIONS)
    assert refitting._without_priors(fit.model).terms[0].kernel.angle == fit.model.terms[0].kernel.angle
    assert fit.cross_validate(3, cores=1).converged
