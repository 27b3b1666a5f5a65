"""`fit.cross_validate`, `fit.backtest`, and `compare` across transforms and validations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import SEEDED, condition, squared_exponential

import gpost
from gpost.cli import main
from gpost.data.folds import in_blocks
from gpost.inference import workers

RNG = np.random.default_rng(0)
SIZE = 48
DATA = pd.DataFrame({"x": RNG.uniform(0, 6, SIZE), "site": np.repeat(list("abcdef"), 8)})
DATA["y"] = np.exp(DATA.x / 3 + np.repeat(RNG.normal(0, 0.5, 6), 8) + RNG.normal(0, 0.2, SIZE))


@pytest.fixture(scope="module")
def logged():
    return gpost.fit("log(y) ~ x + group(site)", DATA, **SEEDED)


@pytest.fixture(scope="module")
def plain():
    return gpost.fit("y ~ x", DATA, **SEEDED)


def test_with_known_hyperparameters_a_held_out_level_comes_from_the_population():
    kernel = gpost.SquaredExponential(amplitude=1, lengthscale=2)
    terms = gpost.GP(kernel, on="x"), gpost.Group("site", amplitude=0.5)
    fit = gpost.Model(*terms, intercept=0, likelihood=gpost.Gaussian(0.2)).fit(DATA, "log(y)", **SEEDED)
    result = fit.cross_validate(by="site", original=False, cores=1)
    x, site, t = DATA.x.to_numpy(), np.array(DATA.site, str), np.log(DATA.y.to_numpy())
    prior = squared_exponential(x, x, 2) + 0.25 * (site[:, None] == site) + 0.04 * np.eye(SIZE)
    sums = []
    for held in (site == each for each in "abcdef"):
        mean, covariance = condition(prior[~held][:, ~held], prior[held][:, ~held], prior[held][:, held], t[~held])
        exact = stats.norm(mean, np.sqrt(covariance.diagonal()))
        assert_allclose(result.rows.log_density[held], exact.logpdf(t[held]), atol=1e-5)
        assert_allclose(result.rows.upper[held], exact.ppf(0.95), atol=0.01)
        sums.append(exact.logpdf(t[held]).sum())
    assert_allclose([result.elpd, result.se], [sum(sums), np.sqrt(6) * np.std(sums, ddof=1)], atol=1e-4)
    assert (result.scale, len(result.folds)) == ("log(y)", 6)


@pytest.mark.slow
@pytest.mark.parametrize(("formula", "likelihood"), [("log(y) ~ gp(x, kernel=se)", None), ("n ~ x", "poisson")])
def test_it_agrees_with_fits_from_scratch(formula, likelihood):
    data = DATA.assign(n=DATA.y.round())
    result = gpost.fit(formula, data, likelihood, **SEEDED).cross_validate(3, cores=1)
    for fold, found in result.folds.iterrows():
        held = result.rows.fold == fold
        afresh = gpost.fit(formula, data[~held], likelihood, **SEEDED).score(data[held], original=True)
        # Sixty effective draws give a mean to 0.13 posterior sds, and those are under a third of a response's.
        assert_allclose(found.log_density, afresh["log_density"], atol=0.05)
        assert_allclose(found.crps, afresh["crps"], rtol=0.05)


@pytest.mark.parametrize("formula", ["y ~ x + group(site)", "y ~ gp(x) + group(site)"])
@pytest.mark.slow
def test_a_held_out_response_has_no_say_in_its_own_prediction(formula):
    """Not even through the default priors and kernel, which follow the responses."""
    moved = DATA.assign(y=DATA.y + 1000 * (DATA.site == "a"))
    results = [gpost.fit(formula, each, **SEEDED).cross_validate(by="site") for each in (DATA, moved)]
    before, after = (each.rows[DATA.site == "a"] for each in results)
    width = (before.upper - before.lower).mean()
    assert_allclose(after[["mean", "lower", "upper"]], before[["mean", "lower", "upper"]], atol=0.15 * width)


def test_columns_that_the_model_lacks_come_by_value_and_missing_rows_keep_their_places(logged):
    data = DATA.assign(x=DATA.x.mask(DATA.index == 2))
    with pytest.warns(gpost.MissingValuesWarning):
        result = gpost.fit("y ~ x", data, **SEEDED).cross_validate(3, by=data.site)
    assert list(result.rows.index) == [0, 1, *range(3, SIZE)]
    assert_allclose(result.rows.observed, data.y.drop(2))
    assert (result.rows.fold.groupby(data.site).nunique() == 1).all() and list(result.folds.rows) == [16, 16, 15]


def test_blocks_are_boxes_that_keep_a_place_whole():
    rng = np.random.default_rng(1)
    x, y = np.repeat(rng.random((2, 60)) * [[3], [1]], 2, axis=1)
    splits = in_blocks({"x": x, "y": y}, 6).splits
    assert [len(split.held) for split in splits] == [20] * 6
    for kept, held in splits:
        inside = [(each[held].min() <= each[kept]) & (each[kept] <= each[held].max()) for each in (x, y)]
        assert not np.any(inside[0] & inside[1])


@pytest.mark.slow
def test_the_result_does_not_depend_on_the_processes(logged, monkeypatch):
    monkeypatch.setattr(workers, "WORTH_PROCESSES", 0)
    assert_array_equal(logged.cross_validate(2, cores=2).pointwise, logged.cross_validate(2, cores=1).pointwise)


def test_compare_takes_densities_to_one_scale(logged, plain):
    table = gpost.compare({"plain": plain, "logged": logged})
    assert_allclose(table.elpd, [logged.loo().elpd - np.log(DATA.y).sum(), plain.loo().elpd])
    assert gpost.compare({"logged": logged}).elpd["logged"] == logged.loo().elpd

    folds = {"plain": plain.cross_validate(3, by=DATA.site), "logged": logged.cross_validate(3, by="site")}
    table = gpost.compare(folds)
    assert_allclose(table.loc["logged", ["elpd", "rmse"]], [folds["logged"].elpd, folds["logged"].scores["rmse"]])
    as_fitted = logged.cross_validate(3, by="site", original=False, cores=1)
    assert_allclose(gpost.compare(folds | {"logged": as_fitted}).elpd, table.elpd)
    with pytest.raises(gpost.GpostError, match="a fit and a validation"):
        gpost.compare(folds | {"logged": logged})
    with pytest.raises(gpost.GpostError, match="did not hold out the same rows"):
        gpost.compare(folds | {"logged": logged.cross_validate(3)})
    zeros = {name: gpost.fit(f"{name} ~ x", DATA.assign(y=DATA.y // 2), **SEEDED) for name in ("y", "sqrt(y)")}
    with pytest.raises(gpost.GpostError, match="infinitely steep"):
        gpost.compare(zeros)


def test_a_backtest_chooses_its_kernel_without_the_rows_that_follow(tmp_path):
    rng = np.random.default_rng(0)
    t = np.arange(80.0)
    data = pd.DataFrame({"t": t, "y": np.sin(t / 3) + np.maximum(t - 50, 0) ** 1.5 + rng.normal(0, 0.05, 80)})
    gpost.fit("y ~ gp(t)", data, **SEEDED).save(tmp_path / "fit.nc")
    fit = gpost.load(tmp_path / "fit.nc")
    then = gpost.fit("y ~ gp(t)", data[:50], **SEEDED)
    assert fit.info.kernels["gp(t)"]["formula"] != then.info.kernels["gp(t)"]["formula"]
    expected = then.forecast(6)
    found = fit.backtest(6, [49], cores=1).rows
    assert_allclose(found.upper - found.lower, expected.upper - expected.lower, rtol=0.2)  # 60 effective draws or more


def test_a_backtest_scores_what_a_forecast_would_have_said():
    rng = np.random.default_rng(1)
    dates = pd.date_range("2020-01-01", periods=40, freq="MS")
    data = pd.DataFrame({"date": dates, "y": np.exp(np.cumsum(rng.normal(0.05, 0.05, 40)))})
    formula = "log(y) ~ gp(date, kernel=matern12, amplitude=1, lengthscale='20Y')"
    fit = gpost.fit(formula, data, gpost.Gaussian(0.01), **SEEDED)
    result = fit.backtest(7, origins=2)
    assert list(result.folds.index) == [dates[25], dates[32]]
    assert result.horizons.rows.to_dict() == dict.fromkeys(range(1, 8), 2)
    then = gpost.fit(formula, data[:33], gpost.Gaussian(0.01), **SEEDED).forecast(7)
    last = result.rows[-7:]
    assert list(last.date) == list(then.date)
    assert_allclose(last[["mean", "lower", "upper"]], then[["mean", "lower", "upper"]], rtol=1e-3)
    errors = result.rows[result.rows.horizon == 3].eval("mean - observed")
    assert_allclose(result.horizons.rmse[3], np.sqrt(np.mean(errors**2)))
    assert list(fit.backtest("2M", ["2022-06-15"]).rows.date) == list(dates[30:32])
    with pytest.raises(gpost.GpostError, match="earliest origin leaves"):
        fit.backtest(38)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"by": "site"}, r"by=frame\['site'\]"),
        ({"by": [1, 2]}, "each of the 48 rows"),
        ({"by": np.ones(SIZE)}, "two distinct values"),
        ({"blocks": True}, "has none"),
        ({"blocks": "x", "by": "x"}, "not both"),
    ],
)
def test_refusals(plain, options, message):
    with pytest.raises(gpost.GpostError, match=message):
        plain.cross_validate(**options)


def test_the_commands(logged, plain, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logged.save("logged.nc")
    plain.save("plain.nc")
    DATA.to_csv("data.csv", index=False)
    command = ["cross-validate", "logged.nc", "plain.nc", "--by=site", "--cores=1", "--out=rows.csv"]
    assert main(command) == 1 and "--data" in capsys.readouterr().err
    assert main([*command, "--data=data.csv"]) == 0 and "difference_se" in capsys.readouterr().out
    written = pd.read_csv("rows.csv").query("fit == 'logged.nc'")
    assert_allclose(written.log_density, logged.cross_validate(by="site", cores=1).pointwise, atol=1e-4)
    assert main(["backtest", "plain.nc", "--ahead=2", "--step=0.5", "--origins=2"]) == 0
    assert "2 steps ahead from 2 origins" in capsys.readouterr().out
