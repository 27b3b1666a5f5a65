"""Default predictions against the plain answer from all the draws, and the parts that summarise a mixture."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import fit_quietly, isotropic, moons_model, reference_rows, squared_exponential, wave

import gpost
from gpost.covariance import sums
from gpost.covariance.newrows import NewRows
from gpost.covariance.resources import numerics
from gpost.posterior.mixtures import NormalMixture
from gpost.posterior.query import make_query
from gpost.solvers.base import predict_each
from gpost.solvers.series import SeriesPredictor

ALL = 10**6
NEW = np.array([-40, -4.5, -3.2, -1, 0.1, 2.9, 3.6, 6])


def mixture_quantile(p, means, sds):
    reach = np.abs(means).max() + 10 * sds.max()
    return optimize.brentq(lambda x: special.ndtr((x - means) / sds).mean() - p, -reach, reach)


def assert_is_mixture(prediction, means, variances):
    """Within 0.03 sd of the normals (draw, row)."""
    sd = np.sqrt(means.var(0) + variances.mean(0))
    tail = (1 - prediction.level) / 2
    columns = list(zip(means.T, np.sqrt(variances).T, strict=True))
    ends = [[mixture_quantile(p, *each) for each in columns] for p in (tail, 0.5, 1 - tail)]
    found = [prediction.mean, prediction.sd, prediction.lower, prediction.median, prediction.upper]
    assert np.max(np.abs(np.subtract(found, [means.mean(0), sd, *ends])) / sd) < 0.03


@pytest.fixture(scope="module")
def regression():
    return fit_quietly(gpost.Model(isotropic(None, None), intercept=0), *wave(), draws=500)


@pytest.mark.parametrize("kind", ["latent", "response"])
def test_a_regression_is_the_mixture_over_all_its_draws(regression, kind):
    x, y = wave()
    means, variances = [], []
    draws = (regression.draws[name].ravel() for name in ("amplitude", "lengthscale", "noise"))
    for amplitude, length, noise in zip(*draws, strict=True):
        cross = amplitude**2 * squared_exponential(x, NEW, length)
        gain = np.linalg.solve(amplitude**2 * squared_exponential(x, x, length) + noise**2 * np.eye(len(x)), cross)
        means.append(y @ gain)
        variances.append(amplitude**2 - (cross * gain).sum(0) + noise**2 * (kind == "response"))
    assert_is_mixture(regression.predict(NEW, kind, 0.999), np.array(means), np.array(variances))


@pytest.fixture(scope="module")
def moons():
    return fit_quietly(moons_model(), *reference_rows("moons50"), draws=375)


def test_a_classifier_is_the_mixture_over_all_its_draws(moons):
    X = reference_rows("moons50")[0]
    new = np.r_[X[:3] + 0.02, [[0.5, 0.25], [2.5, 1], [-2, -1], [9, 9]]]
    means, variances = [], []
    draws = (moons.draws[name].ravel() for name in ("amplitude", "lengthscale", "intercept"))
    for amplitude, length, intercept, eta in zip(*draws, np.concatenate(moons.weights()), strict=True):
        root = np.linalg.cholesky(squared_exponential(X, X, length) + moons.info.jitter * np.eye(50))
        whitened = amplitude * np.linalg.solve(root, squared_exponential(X, new, length))
        means.append(intercept + eta @ whitened)
        variances.append(np.maximum(amplitude**2 - (whitened**2).sum(0), 1e-12))
    means, variances = np.array(means), np.array(variances)
    assert_is_mixture(moons.predict(new, "latent", 0.999), means, variances)
    p = special.expit(means + np.sqrt(variances) * special.ndtri((np.arange(200) + 0.5) / 200)[:, None, None])
    prediction = moons.predict(new)
    assert np.max(np.abs(prediction.mean - p.mean((0, 1))) / prediction.sd) < 0.03
    np.testing.assert_allclose(prediction.sd, p.std((0, 1)), rtol=0.03)


@pytest.mark.parametrize("approx", [gpost.HSGP(), gpost.Inducing()], ids=["hsgp", "inducing"])
@pytest.mark.parametrize("rows", [40, 2000])
def test_approximations_agree_with_every_draw_computed_in_full(approx, rows):
    result = fit_quietly(gpost.Model(gpost.GP(gpost.SquaredExponential(), approx=approx)), *wave(rows), draws=250)
    for options in {"kind": "response"}, {"kind": "latent"}, {"kind": "latent", "derivative": 0}:
        default, plain = (result.predict(NEW, level=0.999, draws=draws, **options) for draws in (None, ALL))
        assert np.max(np.abs(default.to_frame() - plain.to_frame()).to_numpy().T / plain.sd) < 0.03


def surface(rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-2, 2, (rows, 3)), columns=["u", "v", "w"])
    return frame.assign(y=5 + frame.w + np.sin(frame.u) * np.cos(frame.v) + rng.normal(0, 0.2, rows))


@pytest.mark.parametrize("by", [None, "w"])
@pytest.mark.parametrize("on", [["u"], ["u", "v"]], ids=["curve", "surface"])
def test_a_series_of_cosines_gives_what_a_solve_for_each_row_gives(on, by):
    kernel = gpost.SquaredExponential(lengthscale=1.5)
    term = gpost.GP(kernel, on=on, by=by, approx="hsgp", name="smooth")
    model = gpost.Model(term, gpost.Linear("w", name="line"), intercept=gpost.Normal(3, 2))
    posterior = fit_quietly(model, surface(300), "y", draws=20).posterior
    (solver,) = posterior.assembly.solver.members
    values = posterior.values[::20]
    predictor = solver.predictor(posterior.evidence.condition, values)
    assert isinstance(predictor, SeriesPredictor)
    rows = pd.concat([surface(20), surface(20) * 8])  # some are beyond the walls
    for terms in None, "smooth", "line":
        new = NewRows(solver.function, make_query(posterior, rows, "latent", terms, None, {})[0])
        expected = predict_each(posterior.evidence.condition, values, new)
        np.testing.assert_allclose(predictor(new), expected, rtol=1e-7, atol=1e-12)


def test_many_rows_on_a_basis_give_what_each_gives_alone():
    result = fit_quietly(gpost.Model(gpost.GP(gpost.SquaredExponential(), approx="hsgp")), *wave(2000), draws=500)
    new = np.linspace(-5, 5, 9000)  # several blocks, and every size of subset
    whole = result.predict(new, level=0.999).to_frame().to_numpy()[::1000]
    alone = [result.predict([x], level=0.999).to_frame().to_numpy()[0] for x in new[::1000]]
    np.testing.assert_allclose(whole, alone, atol=1e-6)


@pytest.mark.slow
def test_draws_on_a_basis_have_the_predicted_sd_when_rows_beyond_the_data_are_asked_for_too():
    rng = np.random.default_rng(0)
    x, new = rng.uniform(-3, 3, 3000), np.linspace(-3, 30, 100)
    term = gpost.GP(gpost.Matern52(amplitude=8, lengthscale=3), approx="hsgp")
    model = gpost.Model(term, intercept=0, likelihood=gpost.Gaussian(0.03))
    result = fit_quietly(model, x, np.sin(x) + rng.normal(0, 0.03, 3000), draws=200)
    sd = result.sample(new, 800, "latent", seed=1).std(0)
    np.testing.assert_allclose(sd, result.predict(new, "latent").sd, rtol=4.5 / np.sqrt(1600))


def test_a_grid_gives_what_its_rows_give_alone(moons):
    grid = np.stack(np.meshgrid(np.linspace(-2, 3, 12), np.linspace(-1, 2, 9)), -1).reshape(-1, 2)
    whole, some = moons.predict(grid, "latent"), moons.predict(grid[::17], "latent")
    np.testing.assert_allclose(whole.to_frame()[::17], some.to_frame(), atol=1e-6)


@pytest.mark.parametrize("width", [0, 0.01, 0.3, 3])
@pytest.mark.parametrize("p", [0.0004, 0.0512, 0.5003, 0.9996])
def test_quantiles_of_narrow_wide_and_heavy_tailed_mixtures(width, p):
    rng = np.random.default_rng(0)
    means = rng.standard_t(3, (3000, 30))
    sds = 1e-9 + width * rng.lognormal(0, 1, means.shape)
    mixture = NormalMixture(means, sds**2)
    expected = [mixture_quantile(p, *each) for each in zip(means.T, sds.T, strict=True)]
    with numerics():
        assert np.max(np.abs(mixture.quantile(p) - expected) / mixture.sd) < 0.015


@pytest.mark.parametrize("p", [0.0205, 0.0505])
def test_quantiles_of_narrow_normals_that_a_chain_has_repeated(p):
    rng = np.random.default_rng(0)
    means = np.repeat(rng.standard_t(4, (1000, 400)), 4, axis=0)
    sds = np.repeat(0.01 * rng.lognormal(0, 3, (1000, 400)).clip(0.1, 300), 4, axis=0)
    mixture = NormalMixture(means, sds**2)
    expected = [mixture_quantile(p, *each) for each in zip(means.T, sds.T, strict=True)]
    with numerics():
        assert np.max(np.abs(mixture.quantile(p) - expected) / mixture.sd) < 0.015


def test_quantiles_have_the_shapes_and_values_of_the_interval(moons, regression):
    x = np.linspace(-3, 3, 18)
    classes = fit_quietly(gpost.Model(gpost.Linear("x"), likelihood="categorical"), x, np.resize(list("abc"), 18))
    predictions = [regression.predict([0, np.nan, 4], kind, 0.8) for kind in ("mean", "latent", "response", "noise")]
    for kind in "mean", "latent", "response":
        predictions += [moons.predict([[0, 1], [np.nan, 0]], kind, 0.8), classes.predict([0, np.nan], kind, 0.8)]
    for each in predictions:
        np.testing.assert_allclose(each.quantile([0.1, 0.5, 0.9]), [each.lower, each.median, each.upper], atol=1e-5)
        assert each.quantile(0.3).shape == each.mean.shape
        assert np.isnan(each.median[1]).all()


@pytest.mark.parametrize("q", [0, 1, 90, -0.1, np.nan, "0.5", None, [[0.5]], [0.5, 2]])
def test_a_quantile_needs_a_probability(regression, q):
    with pytest.raises(gpost.GpostError, match="above 0 and below 1"):
        regression.predict([0.0]).quantile(q)


def counts(amplitude):
    x = np.arange(30.0)
    y = np.random.default_rng(0).poisson(np.exp(1.5 + 1.5 * np.cos(x / 9)))
    return fit_quietly(gpost.Model(isotropic(amplitude, 15), intercept=1, likelihood="poisson"), x, y, draws=500)


@pytest.mark.parametrize("kind", ["mean", "response"])
def test_a_mean_that_does_not_exist_is_not_given(kind):
    result = counts(gpost.HalfStudentT(2, 3))
    assert np.isfinite(result.predict(np.arange(30.0), kind).to_frame()).all(axis=None)
    with pytest.warns(gpost.GpostWarning, match="mean.* 1 of 2 rows.*Use the median"):
        prediction = result.predict([10, 500], kind)
    np.testing.assert_equal(np.isnan([prediction.mean, prediction.sd]), [[False, True]] * 2)
    assert prediction.median[1] == pytest.approx(np.e, abs=0.01 if kind == "mean" else 1)
    with pytest.warns(gpost.GpostWarning, match="RMSE"):
        scores = result.score([10, 500], [9, 3])
    assert np.isnan(scores.pop("rmse"))
    assert np.isfinite(list(scores.values())).all()


def test_a_large_mean_that_exists_is_given():
    prediction = counts(2.0).predict([500], "response")
    rate = stats.lognorm(2, scale=np.e)
    np.testing.assert_allclose(
        [prediction.mean[0], prediction.sd[0] ** 2], [rate.mean(), rate.mean() + rate.var()], 1e-3
    )


def test_the_density_of_a_sharp_likelihood_far_out_in_a_wide_forecast():
    held = np.array([0, 3, 400, 200_000])
    f = np.linspace(-12, 16, 200_001)
    mass = stats.poisson.pmf(held[:, None], np.exp(f)) @ special.softmax(-(((f - 1) / 2) ** 2) / 2)
    assert counts(2.0).score(np.full(4, 500), held)["log_density"] == pytest.approx(np.log(mass).mean(), abs=0.005)


def test_scores_apply_the_transform_of_the_fit_once():
    x, y = wave()
    frame = pd.DataFrame({"x": x, "y": (8 + y) ** 2})
    frame["other"] = frame["y"]
    result = gpost.fit("sqrt(y) ~ x", frame, seed=1, cores=1)
    expected = result.score(frame)
    assert expected["rmse"] == pytest.approx(np.sqrt(np.mean((result.predict(frame).mean - 8 - y) ** 2)))
    for given in "y", "other", "sqrt(y)", "sqrt(other)", frame["y"], frame["y"].to_numpy():
        assert result.score(frame, given) == expected
    assert result.score(frame[["x"]], list(frame["y"])) == expected
    with pytest.raises(gpost.GpostError, match=r"cannot be scored on log\(y\)"):
        result.score(frame, "log(y)")


def test_a_lopsided_link_is_scored_by_its_own_density():
    class Cloglog(gpost.Likelihood):
        labelled = discrete = True

        def log_density(self, y, f):
            return np.where(y > 0, np.log(-np.expm1(-np.exp(f))), -np.exp(f))

        def mean(self, f):
            return -np.expm1(-np.exp(f))

    x, y = wave(40)
    labels = y + np.random.default_rng(1).logistic(size=40) > 0.5
    result = fit_quietly(gpost.Model(gpost.Linear("x"), likelihood=Cloglog()), x, labels, draws=200)
    p = Cloglog().mean(np.concatenate(result.latent())).mean(0)
    scores = result.score(x, labels)
    assert scores["log_loss"] == pytest.approx(-np.log(np.where(labels, p, 1 - p)).mean(), abs=1e-4)
    assert scores["accuracy"] == np.mean((p > 0.5) == labels)


def test_threads_may_predict_from_one_fit():
    result = fit_quietly(gpost.Model(gpost.GP(gpost.SquaredExponential(), approx="hsgp")), *wave(200), draws=100)
    expected = result.predict(NEW).to_frame()
    fresh = pickle.loads(pickle.dumps(result))
    with ThreadPoolExecutor(6) as pool:
        for each in pool.map(fresh.predict, [NEW] * 6):
            pd.testing.assert_frame_equal(each.to_frame(), expected, check_exact=True)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [gpost.Matern12(), gpost.Matern52()], ids=repr)
def test_draws_that_share_their_kriging_weights_agree_with_every_draw_in_full(kernel):
    rng = np.random.default_rng(0)
    frame = surface(260)
    frame["y"] = rng.poisson(np.exp(1 + np.sin(2 * frame.u) * np.cos(3 * frame.v)))
    model = gpost.Model(gpost.Linear("w"), gpost.GP(kernel, on=["u", "v"], approx="exact"), likelihood="poisson")
    result = fit_quietly(model, frame, "y", draws=100)
    assert result.posterior.assembly.solver.members[0].shares_shapes
    new = pd.concat([frame[:20] + 0.01, frame[20:40] * 1.3, frame[40:50] * 5])
    default, plain = (result.predict(new, "latent", draws=draws) for draws in (None, ALL))
    assert np.max(np.abs(default.to_frame() - plain.to_frame()).to_numpy().T / plain.sd) < 0.03


@pytest.mark.parametrize("likelihood", ["student_t", "beta"])
def test_strata_give_the_interval_and_moments_of_a_continuous_response(likelihood):
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    frame = {"x": x, "y": special.expit(x / 2 + 0.4 * rng.standard_t(5, 40))}
    result = gpost.fit("y ~ x", frame, likelihood, seed=1, cores=1)
    prediction = result.predict(frame, "response")
    f = np.concatenate(result.latent())
    draws = {name: each.reshape(-1, 1) for name, each in result.draws.items()}
    if likelihood == "beta":
        by_draw = stats.beta(special.expit(f) * draws["precision"], special.expit(-f) * draws["precision"])
        np.testing.assert_allclose(prediction.sd**2, by_draw.mean().var(0) + by_draw.var().mean(0), rtol=0.01)
    else:
        by_draw = stats.t(draws["df"], f, draws["noise"])
    np.testing.assert_allclose(by_draw.cdf(prediction.lower).mean(0), 0.05, atol=0.002)
    np.testing.assert_allclose(by_draw.sf(prediction.upper).mean(0), 0.05, atol=0.002)


def test_strata_of_a_dispersion_give_the_tail_of_every_draw():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    frame = {"x": x, "y": rng.poisson(rng.gamma(2, np.exp(1 + x / 2)))}
    result = gpost.fit("y ~ x", frame, "negative_binomial", seed=1, cores=1)
    prediction = result.predict(frame, "response")
    dispersion = result.draws["dispersion"].reshape(-1, 1)
    counts = stats.nbinom(dispersion, dispersion / (dispersion + np.exp(np.concatenate(result.latent()))))
    for end in prediction.lower, prediction.upper:
        np.testing.assert_allclose(prediction.exceeds(end), counts.sf(end).mean(0), atol=0.002)


class Tent(gpost.Stationary):
    """It has a kink, which no polynomial in its lengthscale can follow."""

    def correlation(self, r):
        return np.maximum(1 - r, 0)


@pytest.mark.parametrize(
    ("kind", "correlation", "most_matrices"),
    [(gpost.SquaredExponential, lambda r: np.exp(-(r**2) / 2), 200), (Tent, lambda r: np.maximum(1 - r, 0), 1200)],
)
def test_kernel_sums_of_many_lengthscales_are_exact(kind, correlation, most_matrices, monkeypatch):
    rng = np.random.default_rng(0)
    (process,) = fit_quietly(
        gpost.Model(gpost.GP(kind())), *wave(), draws=10
    ).posterior.assembly.layout.processes.values()
    values = np.exp(0.3 * rng.standard_normal((1000, 3)))
    alpha, points = rng.standard_normal((1000, 20)), rng.uniform(-3, 3, (1, 20))
    calls = []
    plain = sums.KernelSums.__call__
    monkeypatch.setattr(sums.KernelSums, "__call__", lambda *arguments: calls.append(1) or plain(*arguments))
    found = np.zeros((1000, len(NEW)))
    for draws, part in sums.kernel_sums(process, points, NEW[None], values, alpha):
        found[draws] += part
    amplitudes, lengths = values.T[process.slots, :, None, None]
    expected = np.vecmat(alpha, amplitudes**2 * correlation(np.abs(points.T - NEW) / lengths))
    np.testing.assert_allclose(found, expected, atol=1e-11)
    assert len(calls) < most_matrices
