"""Long series, many levels and new levels, as a user meets them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import assert_mean, fit_formula, public_data, standard_error

import gpost
from gpost.inference import trace


def panel(levels, each, seed=0):
    rng = np.random.default_rng(seed)
    level = np.repeat(np.arange(levels), each)
    x = rng.uniform(0, 10, len(level))
    f = rng.normal(size=levels)[level] + np.sin(x + rng.uniform(0, 6, levels)[level])
    y = f + rng.normal(0, 0.3, len(x))
    return pd.DataFrame({"id": [f"s{each}" for each in level], "x": x, "y": y, "count": rng.poisson(np.exp(f))})


def series(rows, seed=0):
    rng = np.random.default_rng(seed)
    f = np.convolve(rng.normal(size=rows + 8), np.hanning(9) / 1.7, "valid")
    return pd.DataFrame(
        {"x": np.arange(rows) * 1.0, "y": f + rng.normal(0, 0.3, rows), "count": rng.poisson(np.exp(f))}
    )


def assert_same_posterior(got, expected, rows):
    for name, draws in expected.draws.items():
        assert_mean(got.draws[name], draws.mean((0, 1)), standard_error(draws))
    first, second = (each.predict(rows, kind="latent") for each in (got, expected))
    assert np.max(np.abs(first.mean - second.mean) / second.sd) < 4.5 * np.sqrt(2 / 400)
    assert np.max(np.abs(first.sd / second.sd - 1)) < 4.5 * np.sqrt(1 / 400)


STRUCTURED = {
    "a series": ("y ~ gp(x, kernel=matern32, approx=statespace)", series(120), "state-space"),
    "a trend": ("y ~ trend(x, level=0)", series(400).assign(y=lambda each: each.y + (each.x / 80) ** 2), "state-space"),
    "curves": ("y ~ gp(x, by=id, kernel=se) + group(id)", panel(60, 6), "level by level"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STRUCTURED)
def test_everything_on_a_fit_works(name, tmp_path):
    formula, data, form = STRUCTURED[name]
    made = fit_formula(formula, data)
    assert made.info.converged and all(form in each for each in made.info.approximations.values())
    new = data[:8].assign(x=data.x[:8] + 0.4)
    whole = made.predict(new)
    names = ["intercept", *(term.name for term in made.model.terms)]
    assert_allclose(sum(made.predict(new, terms=each).mean for each in names), whole.mean, atol=0.03 * whole.sd.min())
    paths = made.sample(new, 5, seed=2)
    assert_allclose(sum(made.sample(new, 5, terms=each, seed=2) for each in names), paths, atol=1e-8)

    above, below = (made.predict(new.assign(x=new.x + step), draws=50).mean for step in (1e-3, -1e-3))
    assert_allclose(made.predict(new, derivative="x", draws=50).mean, (above - below) / 2e-3, atol=1e-3)
    assert_mean(made.latent(rows=slice(8)), made.predict(data[:8]).mean)
    assert made.loo().reliable.mean() > 0.95

    made.save(tmp_path / "fit.nc")
    assert_allclose(gpost.load(tmp_path / "fit.nc").predict(new).mean, whole.mean, rtol=1e-10)
    assert any(ax.lines or ax.collections for ax in np.ravel(made.plot()))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_counts_in_a_state_space_have_the_posterior_of_the_kernel_matrix(method):
    data = series(40 if method == "auto" else 12)
    formula = "count ~ gp(x, kernel=matern32, lengthscale=4, approx={})"
    got = fit_formula(formula.format("statespace"), data, likelihood="poisson", method=method)
    assert_same_posterior(
        got, fit_formula(formula.format("exact"), data, likelihood="poisson"), {"x": [-1, 3.5, 8, 42]}
    )


def test_many_levels_are_solved_level_by_level_and_agree_with_the_closed_form():
    data = panel(3000, 2)
    made = fit_formula("y ~ group(id, amplitude=1.2) + intercept(0)", data, likelihood=gpost.Gaussian(0.7), draws=100)
    variance = 1 / (2 / 0.7**2 + 1 / 1.2**2)
    mean = data.groupby("id").y.sum() * variance / 0.7**2
    assert_allclose(made.predict(data[:6]).mean, mean[data.id[:6]], atol=1e-8)
    assert_allclose(made.predict(data[:6]).sd, np.sqrt(variance), rtol=1e-5)
    standardised = (made.draws["id"] - mean.to_numpy()) / np.sqrt(variance)
    assert_mean(np.c_[standardised.mean(2)[..., None], np.square(standardised).mean(2)[..., None]], [0, 1])


@pytest.mark.slow
def test_draws_of_f_that_would_fill_the_memory_are_thinned(monkeypatch, tmp_path):
    data = panel(400, 3)
    whole = fit_formula("count ~ x + group(id)", data, likelihood="poisson")
    monkeypatch.setattr(trace, "SMALL_WHOLE_FLOATS", 1000)
    thinned = fit_formula("count ~ x + group(id)", data, likelihood="poisson")
    assert np.array_equal(thinned.draws["x"], whole.draws["x"]) and "to save memory" in repr(thinned)
    kept = thinned.latent(rows=slice(5))
    assert 400 <= kept[..., 0].size < 800 < whole.draws["x"].size
    assert_mean(kept, whole.predict(data[:5], kind="latent").mean)
    assert "to save memory" in thinned._repr_html_()
    thinned.save(tmp_path / "fit.nc")
    loaded = gpost.load(tmp_path / "fit.nc")
    assert np.array_equal(loaded.draws["x"], whole.draws["x"]) and np.array_equal(loaded.latent(rows=slice(5)), kept)


@pytest.mark.slow
def test_a_nugget_beside_a_basis_recovers_its_sd_on_many_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 10_000)
    counts = rng.poisson(np.exp(2 + np.sin(x) + rng.normal(0, 0.4, len(x))))
    made = fit_formula("y ~ gp(x, kernel=se) + nugget()", {"x": x, "y": counts}, likelihood="poisson")
    draws = made.draws["nugget.amplitude"]
    assert made.info.converged and abs(draws.mean() - 0.4) < 4.5 * draws.std() < 0.03


# lme4's REML estimates (Bates et al. 2015).
SLEEP = {"intercept": 251.405, "Days": 10.467}
SLEEP_ERRORS = {"intercept": 6.825, "Days": 1.546}
SLEEP_SPREADS = {"Subject.amplitude": 24.741, "Subject.slope_amplitude": 5.922, "Subject.correlation": 0.0656}


def test_sleepstudy_agrees_with_lme4():
    data = public_data("sleepstudy")
    stated = ", ".join(f"{name.split('.')[1]}={value}" for name, value in SLEEP_SPREADS.items())
    flat = "linear(Days, coefficients=Normal(0, 10000), centred=False) + intercept(Normal(250, 10000))"
    given = fit_formula(
        f"Reaction ~ {flat} + group(Subject, slopes=Days, {stated})", data, likelihood=gpost.Gaussian(25.592)
    )
    fixed = (
        given.predict({"Days": [0]}, exclude="Subject"),
        given.predict({"Days": [0]}, exclude="Subject", derivative="Days"),
    )
    assert_allclose([each.mean[0] for each in fixed], list(SLEEP.values()), atol=1e-3)
    assert_allclose([each.sd[0] for each in fixed], list(SLEEP_ERRORS.values()), atol=1e-3)
    assert_mean(np.stack([given.draws["Subject"][..., 0], given.draws["Subject.slopes"][..., 0]], -1), [2.259, 9.199])

    draws = fit_formula("Reaction ~ Days + group(Subject, slopes=Days)", data).draws
    for name, value in (SLEEP_SPREADS | {"Days": SLEEP["Days"], "noise": 25.592}).items():
        assert abs(np.median(draws[name]) - value) < 0.5 * draws[name].std()


def test_the_prior_of_several_correlations_is_lkj():
    term = gpost.Group("id", slopes=["a", "b"], correlation=gpost.LKJ(1.5))
    rows = {"id": ["p", "q", "q"], "a": [0, 1, 2], "b": [1, 0, 3]}
    drawn = gpost.Model(term).prior(rows).simulate(3000, seed=1).parameters["id.correlation"][None]
    assert_mean(drawn, 0)
    assert_mean(drawn**2, 1 / (2 * 1.5 + 3 - 1))  # each has the margin Beta(η + d/2 − 1) on (−1, 1)


FIXED = (
    "gp(x, by=id, kernel=se(amplitude=0.8, lengthscale=2))"
    " + group(id, slopes=x, amplitude=1.2, slope_amplitude=0.1, correlation=-0.5)"
)


@pytest.mark.parametrize("levels", [4, 80])
@pytest.mark.parametrize("response", ["y", pytest.param("count", marks=pytest.mark.slow)])
def test_a_new_level_is_drawn_from_the_population(response, levels):
    likelihood = gpost.Gaussian(0.3) if response == "y" else "poisson"
    made = fit_formula(f"{response} ~ {FIXED} + intercept(0.5)", panel(levels, 5), likelihood=likelihood)
    x = np.array([1.0, 3.0, 1.0, 1.0])
    new = {"id": ["new", "new", "other", "s0"], "x": x}
    expected = (
        0.8**2 * np.exp(-np.square((x[:, None] - x) / 2) / 2) + 1.2**2 - 0.06 * (x[:, None] + x) + 0.01 * np.outer(x, x)
    )
    expected = expected[:3, :3] * [[1, 1, 0], [1, 1, 0], [0, 0, 1]]

    with pytest.warns(gpost.NewLevelsWarning, match="'id' has 2 new levels, in 3 of 4 rows") as said:
        predicted = made.predict(new, kind="latent")
    assert len(said) == 1 and said[0].filename == __file__
    assert_allclose([predicted.mean[:3], predicted.sd[:3] ** 2], [[0.5] * 3, expected.diagonal()], rtol=1e-6)
    assert predicted.sd[3] == pytest.approx(made.predict({"id": ["s0"], "x": [1]}, kind="latent").sd[0], rel=0.02)
    with pytest.warns(gpost.NewLevelsWarning):
        gaps = made.sample(new, 400, kind="latent", seed=1)[None, :, :3] - 0.5
    assert_mean(gaps[..., None] * gaps[..., None, :], expected)


def test_excluded_terms_need_no_columns_and_a_linear_term_refuses_a_new_level():
    data = panel(8, 5).assign(arm=lambda each: np.where(each.index % 2, "drug", "placebo"))
    made = fit_formula("y ~ x + arm + group(id)", data)
    without = made.predict(data[:3].drop(columns="id"), exclude="id")
    assert_allclose(without.mean, made.predict(data[:3], terms=["intercept", "x", "arm"]).mean)
    assert_allclose(made.predict(data[:3].assign(id=None), exclude=["id"]).mean, without.mean)
    assert made.score(data.drop(columns="id"), exclude="id")["rmse"] > made.score(data)["rmse"]
    with pytest.raises(gpost.GpostError, match="'arm', row 0, has a level that the fit never saw"):
        made.predict(data[:3].assign(arm="herb"))
    with pytest.raises(gpost.GpostError, match="Unknown term 'ids'"):
        made.predict(data, exclude="ids")


def test_a_code_that_changed_its_type_is_no_new_level():
    made = fit_formula("y ~ group(id)", {"id": [1, 1, 2, 2, 3, 3], "y": [0.1, 0.3, 1.0, 1.2, -1.0, -0.7]})
    with pytest.raises(gpost.GpostError, match="It has '02' where the fit had 2"):
        made.predict({"id": ["02"]})


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ gp(x, kernel=se, approx=statespace)", "no state-space form"),
        ("y ~ gp(x, count, kernel=matern32, approx=statespace)", "needs one input"),
        ("y ~ trend(x, count)", "A trend has one input"),
        ("y ~ group(id, slopes=x, by=x)", "or `by`, for a slope alone"),
        ("y ~ group(id, correlation=0)", "no `slopes`"),
        ("y ~ group(id, slopes=x, correlation=1)", "between -1 and 1"),
        ("y ~ group(id, slopes=[x, count], correlation=0.5)", "Give LKJ"),
    ],
)
def test_what_cannot_be_computed_is_refused_with_a_remedy(formula, message):
    with pytest.raises(gpost.GpostError, match=message):
        fit_formula(formula, panel(4, 5))


def test_a_state_space_beyond_the_memory_limit_is_refused(monkeypatch):
    monkeypatch.setenv("GPOST_MEMORY_GB", "0.01")
    with pytest.raises(gpost.TooLargeError, match="A state space of 20,000 rows"):
        fit_formula("y ~ gp(x, kernel=matern32, approx=statespace)", series(20_000))


def test_a_thinned_fit_summarises_its_weights(monkeypatch):
    monkeypatch.setattr(trace, "SMALL_WHOLE_FLOATS", 1000)
    data = {"x": np.arange(20.0), "count": np.random.default_rng(0).poisson(3, 20)}
    thinned = fit_formula("count ~ gp(x, kernel=matern12, approx=exact)", data, likelihood="poisson")
    assert thinned.posterior.unthinned
    means = thinned.summary(weights=True)["mean"].to_numpy()[-20:]
    np.testing.assert_allclose(means, thinned.weights().mean((0, 1)), atol=1e-6)
