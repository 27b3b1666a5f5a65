"""`fit.forecast`, and `--ahead`."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import gpost
from gpost.cli import main

DATES = pd.date_range("2020-01-01", periods=42, freq="MS")
PAST, NEXT = DATES[:36], DATES[36:]
PRICES = [1.0, 2.0, 3.0]


@pytest.fixture(scope="module")
def sales():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"date": np.tile(PAST, 2), "shop": np.repeat(["a", "b"], 36), "price": rng.uniform(1, 3, 72)})
    level = np.tile(np.arange(36) / 30, 2) + (frame.shop == "b") - 0.3 * frame.price
    return frame.assign(sold=np.exp(3 + level + rng.normal(0, 0.2, 72)), area=np.where(frame.shop == "a", "n", "s"))


@pytest.fixture(scope="module")
def priced(sales):
    return gpost.fit("log(sold) ~ date + price + shop", sales, seed=1)


def test_it_is_a_new_observation_on_the_original_scale(sales):
    fit = gpost.fit("log(sold) ~ date + shop", sales, seed=1)
    found = fit.forecast(6, level=[0.8, 0.95])
    rows = {"date": np.tile(NEXT, 2), "shop": np.repeat(["a", "b"], 6)}
    assert list(found) == ["date", "shop", "mean", "sd", "lower_80", "upper_80", "lower_95", "upper_95", "median"]
    assert list(found.date) == list(rows["date"]) and list(found.shop) == list(rows["shop"])
    quantiles = np.exp(fit.predict(rows, "response").quantile([0.1, 0.975, 0.5]))
    assert_allclose(found[["lower_80", "upper_95", "median"]].T, quantiles)
    assert found.attrs["scale"] == "sold"
    assert fit.forecast("6M", original=False).attrs["scale"] == "log(sold)"
    assert len(fit.forecast(pd.Timedelta(days=181))) == len(fit.forecast(np.timedelta64(181, "D"))) == 12


@pytest.mark.parametrize(
    ("ahead", "future"),
    [
        (3, {"price": PRICES}),
        (3, pl.DataFrame({"price": PRICES})),
        (3, pd.DataFrame({"price": [9.0, *PRICES, 9.0]}, index=pd.Index(DATES[35:40], name="date"))),
        (3, {"date": ["2023-01-01", "2023-02-01", "2023-03-01"], "price": PRICES}),
        (None, pd.DataFrame({"date": NEXT[:3], "price": PRICES})),
        (pd.DataFrame({"date": NEXT[:3], "price": PRICES}), None),
    ],
)
def test_other_inputs_come_from_a_frame(priced, ahead, future):
    rows = {"date": np.tile(NEXT[:3], 2), "shop": np.repeat(["a", "b"], 3), "price": PRICES * 2}
    assert_allclose(priced.forecast(ahead, future)["mean"], priced.predict(rows, "response", original=True).mean)


def test_one_row_serves_every_step(priced):
    found = priced.forecast(2, {"price": 2.0, "shop": "b"})
    assert found[["shop", "price"]].to_dict("list") == {"shop": ["b", "b"], "price": [2.0, 2.0]}


def test_only_the_levels_that_went_together_are_forecast(sales):
    found = gpost.fit("sold ~ date + group(shop) + area", sales, seed=1).forecast(1)
    assert sorted(zip(found.shop, found.area, strict=True)) == [("a", "n"), ("b", "s")]


@pytest.mark.parametrize(
    ("ahead", "future", "message"),
    [
        (3, None, "future values of 'price'"),
        (3, {"price": [1, 2]}, "2 rows for 3 steps"),
        (3, {"date": NEXT[:2], "price": 1}, "no row for date = 2023-03-01"),
        (2.5, {"price": 1}, "whole number of steps"),
        (None, {"price": 1}, "whole number of steps"),
        (10**400, {"price": 1}, "between 1 and"),
        ("-3D", {"price": 1}, "above zero"),
        (3, [1, 2, 3], "frame or a dict"),
    ],
    ids=range(8),
)
def test_what_cannot_be_forecast_is_refused(priced, ahead, future, message):
    with pytest.raises(gpost.GpostError, match=message):
        priced.forecast(ahead, future)


def test_the_input_to_continue_can_be_named():
    rng = np.random.default_rng(0)
    fit = gpost.fit("y ~ t + z", {"t": np.arange(9), "z": rng.random(9), "y": rng.random(9)}, seed=1)
    with pytest.raises(gpost.GpostError, match="along"):
        fit.forecast(2)
    assert list(fit.forecast(2, {"z": 0}).t) == list(fit.forecast(2, {"z": 0}, along="t").t) == [9, 10]


def test_the_command_follows_it(priced, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    priced.save("fit.nc")
    pd.DataFrame({"price": PRICES}).to_csv("prices.csv", index=False)
    assert main(["predict", "fit.nc", "prices.csv", "--ahead=3", "--level=0.5", "--level=0.9"]) == 0
    written = pd.read_csv(io.StringIO(capsys.readouterr().out))
    expected = priced.forecast(3, {"price": PRICES}, [0.5, 0.9])
    assert_allclose(written.iloc[:, 2:], expected.iloc[:, 2:], rtol=1e-6)

    written.iloc[:, :3].to_csv("new.csv", index=False)
    assert main(["predict", "fit.nc", "new.csv"]) == 0
    assert "predictions of log(sold). For sold, add --original" in capsys.readouterr().err
    assert main(["predict", "fit.nc", "new.csv", "--original"]) == 0
    assert_allclose(pd.read_csv(io.StringIO(capsys.readouterr().out))["mean"], expected["mean"], rtol=1e-4)


def test_an_excluded_term_needs_no_future(sales):
    fit = gpost.fit("sold ~ date + price + group(shop)", sales, seed=1)
    found = fit.forecast(2, exclude=["price", "shop"])
    assert_allclose(found["mean"], fit.predict({"date": NEXT[:2]}, terms=["intercept", "date"]).mean, rtol=1e-3)
