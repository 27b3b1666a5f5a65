"""Interactions, offsets and weights, against least squares on design matrices that are written out."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import gpost

ROWS = 300


def frame_of(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(3, 1, rows), "z": rng.normal(-20, 5, rows), "area": rng.uniform(1, 9, rows)})
    frame["a"] = rng.choice(["p", "q", "r"], rows)
    frame["b"] = rng.choice(["no", "yes"], rows)
    slope = np.where(frame.a == "q", 2, 1)
    frame["y"] = 5 + slope * frame.x + 0.1 * frame.x * frame.z + (frame.b == "yes") + rng.normal(0, 1, rows)
    frame["count"] = rng.poisson(frame.area * np.exp(0.3 * frame.x - 1))
    return frame


FRAME = frame_of(ROWS, 0)
NEW = frame_of(12, 1)
Q, R, YES = "(a == 'q')", "(a == 'r')", "(b == 'yes')"

# Each formula's columns beside the intercept, as R codes them, under the names of their coefficients.
DESIGNS = {
    "x * z": {"x": "x", "z": "z", "x:z": "x * z"},
    "x:z": {"x:z": "x * z"},
    "x * a": {"x": "x", "a[q]": Q, "a[r]": R, "x:a[q]": f"x * {Q}", "x:a[r]": f"x * {R}"},
    "x:a": {"x:a[p]": "x * (a == 'p')", "x:a[q]": f"x * {Q}", "x:a[r]": f"x * {R}"},
    "a * b": {"a[q]": Q, "a[r]": R, "b[yes]": YES, "a:b[q:yes]": f"{Q} & {YES}", "a:b[r:yes]": f"{R} & {YES}"},
    "x * factor(b, base='yes')": {"x": "x", "b[no]": f"~{YES}", "x:b[no]": "x * (b == 'no')"},
    "(x + z) * b - z:b": {"x": "x", "z": "z", "b[yes]": YES, "x:b[yes]": f"x * {YES}"},
}


def design(frame, columns):
    return np.column_stack([np.ones(len(frame)), *(frame.eval(each, engine="python") for each in columns.values())])


@pytest.mark.parametrize("terms", DESIGNS)
def test_coefficients_and_predictions_are_those_of_least_squares(terms, tmp_path):
    columns = DESIGNS[terms]
    matrix = design(FRAME, columns)
    estimates, (squares,), *_ = np.linalg.lstsq(matrix, FRAME.y)
    covariance = squares / (ROWS - matrix.shape[1]) * np.linalg.inv(matrix.T @ matrix)
    errors = np.sqrt(covariance.diagonal())

    gpost.fit(f"y ~ {terms}", FRAME, seed=1, cores=1).save(tmp_path / "fit.nc")
    fit = gpost.load(tmp_path / "fit.nc")
    summary = fit.summary().drop(["noise", "intercept"])
    assert list(summary.index) == list(columns)
    assert np.abs((summary["mean"] - estimates[1:]) / errors[1:]).max() < 0.25
    np.testing.assert_allclose(summary["sd"], errors[1:], rtol=0.1)

    new = design(NEW, columns)
    sd = np.sqrt(np.vecdot(new @ covariance, new))
    prediction = fit.predict(NEW)
    assert np.abs((prediction.mean - new @ estimates) / sd).max() < 0.25
    np.testing.assert_allclose(prediction.sd, sd, rtol=0.1)


def test_an_offset_enters_with_a_coefficient_of_one():
    def log_mean(point, frame):
        return point[0] + point[1] * frame.x + np.log(frame.area)

    def deviance(point):
        return (np.exp(log_mean(point, FRAME)) - FRAME["count"] * log_mean(point, FRAME)).sum()

    peak = optimize.minimize(deviance, [0, 0]).x
    fit = gpost.fit("count ~ x + offset(log(area))", FRAME, "poisson", seed=1, cores=1)
    assert sorted(fit.summary().index) == ["intercept", "x"]
    prediction = fit.predict(NEW, "latent")
    assert np.abs((prediction.mean - log_mean(peak, NEW)) / prediction.sd).max() < 0.25


@pytest.mark.filterwarnings("ignore:.*rows repeat another row")
@pytest.mark.parametrize(
    ("formula", "likelihood"), [("y ~ x * a", None), ("count ~ gp(x, kernel=matern32)", "poisson")]
)
def test_weights_count_as_repeated_rows(formula, likelihood):
    some = FRAME[:30].assign(times=np.arange(30) % 4)
    weighted = gpost.fit(formula, some, likelihood, weights="times", seed=1, cores=1)
    repeated = gpost.fit(formula, some.loc[some.index.repeat(some.times)], likelihood, seed=1, cores=1)
    found = weighted.predict(NEW, "latent")
    expected = repeated.predict(NEW, "latent")
    assert np.abs((found.mean - expected.mean) / expected.sd).max() < 0.15
    np.testing.assert_allclose(found.sd, expected.sd, rtol=0.1)


def test_crossed_gps_multiply_their_kernels():
    terms = "gp(x, kernel=se(amplitude=2, lengthscale=1)):gp(z, kernel=matern12(lengthscale=8))"
    some = FRAME[:40]
    fit = gpost.fit(f"y ~ 0 + {terms}", some, "gaussian(noise=1)", seed=1, cores=1)

    def kernel(first, second):
        x, z = (first[name].to_numpy()[:, None] - second[name].to_numpy() for name in "xz")
        return 4 * np.exp(-(x**2) / 2 - np.abs(z) / 8)

    expected = kernel(NEW, some) @ np.linalg.solve(kernel(some, some) + np.eye(40), some.y)
    np.testing.assert_allclose(fit.predict(NEW).mean, expected, atol=1e-4)
