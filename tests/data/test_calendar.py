"""Time zones, periods in the calendar's units, and the steps of a forecast."""

from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import SEEDED, condition

import gpost as g
from gpost import GP, GpostError, Linear, Model
from gpost.data.ahead import Timeline
from gpost.data.dataset import Source, prepare
from gpost.data.table import Table
from gpost.planning.defaults import fill_in

ZONE = "America/Chicago"
HOURS = pd.date_range("2023-11-02", periods=24 * 7, freq="h", tz=ZONE)  # the clocks go back on the 5th
LATER = pd.date_range("2023-11-05", periods=30, freq="5h", tz=ZONE)
RUSH = 3 * np.exp(-(((HOURS.hour.to_numpy() - 17) / 2) ** 2)) + np.random.default_rng(0).normal(0, 0.1, len(HOURS))


def days(dates):
    return ((dates - pd.Timestamp("2023-11-02", tz=dates.tz)) / pd.Timedelta("1D")).to_numpy()


def covariance(a, b, period, local, drift):
    cycle_a, cycle_b = (days(each.tz_localize(None) if local else each) for each in (a, b))
    chord = 2 * np.sin(np.pi * (cycle_a[:, None] - cycle_b) / period)
    return np.exp(-((chord / 0.8) ** 2) / 2 - ((days(a)[:, None] - days(b)) / drift) ** 2 / 2)


def fixed_fit(period, approx="exact", drift=np.inf):
    kernel = g.Periodic(period, amplitude=1, lengthscale=0.8)
    if drift < np.inf:
        kernel *= g.SquaredExponential(lengthscale=drift)
    return Model(GP(kernel, approx=approx), intercept=0, likelihood=g.Gaussian(0.3)).fit({"t": HOURS}, RUSH, **SEEDED)


def expected_mean(period, local, drift=np.inf):
    own = covariance(HOURS, HOURS, period, local, drift) + 0.09 * np.eye(len(HOURS))
    cross = covariance(LATER, HOURS, period, local, drift)
    return condition(own, cross, np.eye(len(LATER)), RUSH)[0]


@pytest.mark.parametrize("drift", [np.inf, 3.0], ids=["steady", "drifting"])
@pytest.mark.parametrize("approx", ["exact", "hsgp", g.Inducing(140)], ids=str)
def test_a_daily_cycle_keeps_the_local_clock_in_every_form(approx, drift):
    mean = fixed_fit("1D", approx, drift).predict({"t": LATER.tz_convert("Asia/Tokyo")}).mean
    assert_allclose(mean, expected_mean(1, True, drift), atol=0.01)
    assert np.abs(mean - expected_mean(1, False, drift)).max() > 0.2


@pytest.mark.parametrize(("period", "local"), [(0.5, True), (2.0, True), (0.7, False), (1.5, False)])
def test_only_whole_days_and_their_divisors_keep_the_clock(period, local):
    assert_allclose(fixed_fit(period).predict({"t": LATER}).mean, expected_mean(period, local), atol=1e-3)


def test_a_rush_hour_is_not_smeared_by_the_change_of_the_clocks(tmp_path):
    fit = g.fit("y ~ gp(t, period='1D')", {"t": HOURS, "y": RUSH}, **SEEDED)
    assert 0.085 < np.median(fit.draws["noise"]) < 0.115
    fit.save(tmp_path / "fit.nc")
    summer = pd.DatetimeIndex(["2031-07-01 17:00"], tz=ZONE)
    assert_allclose(g.load(tmp_path / "fit.nc").predict({"t": summer}).mean, 3, atol=0.15)


def test_a_fit_saved_without_its_zone_keeps_utc():
    fit = fixed_fit("1D")
    column = fit.posterior.encoding.columns["t"]
    first_fields = type(column)(column.kind, column.low, column.high, column.mean, column.sd)
    data = replace(fit.posterior.data, encoding=replace(fit.posterior.encoding, columns={"t": first_fields}))
    old = Model(*fit.model.terms, intercept=0, likelihood=g.Gaussian(0.3)).fit({"t": HOURS.tz_convert("UTC")}, RUSH)
    opened = g.Fit(replace(old.posterior, data=data), old.info)
    assert_allclose(opened.predict({"t": LATER}).mean, expected_mean(1, False), atol=1e-3)


def test_a_slope_at_the_change_of_the_clocks_is_that_of_the_hour_it_shows():
    repeated = HOURS[HOURS.hour == 1]
    slopes = fixed_fit("1D").predict({"t": repeated}, derivative="t").mean
    assert len(repeated) == 8
    assert_allclose(slopes, slopes[0], atol=0.01)


def test_zones_of_every_library_have_a_name():
    for zone, name in (f"dateutil/{ZONE}", ZONE), ("+05:30", "UTC+05:30"), ("dateutil/UTC", "UTC"), ("UTC", "UTC"):
        assert Table({"t": HOURS.tz_convert(zone)})["t"].zone == name


def test_offsets_alone_do_not_tell_the_clock():
    data = {"t": [pd.Timestamp(each.isoformat()) for each in HOURS], "y": RUSH}
    with pytest.raises(GpostError, match=r"no one named time zone.*tz_convert"):
        g.fit("y ~ gp(t, period='1D')", data)
    assert g.fit("y ~ t", data, **SEEDED).info.rows == len(HOURS)


@pytest.mark.parametrize(
    ("spellings", "length"),
    [
        (["1Y", "1y", "12M", "4Q", "1 year", "1YS"], 365.25),
        (["3M", "1Q", "0.25Y", "3 months", "3MS", "1 quarter"], 365.25 / 4),
        (["1W", "1w", "1 week", "7D"], 7),
        (["3m", "3min"], 3 / 1440),
    ],
)
def test_the_calendars_units(spellings, length):
    assert [g.Periodic(each).period for each in spellings] == pytest.approx([length] * len(spellings))


def dates(freq, size=60):
    return pd.date_range("2001-01-01", periods=size, freq=freq)


def check_period(x, period):
    fill_in(*prepare(Model(GP(g.Periodic(period))), {"t": x}, np.arange(len(x)) % 7))


@pytest.mark.parametrize(
    ("x", "period", "message"),
    [
        (dates("MS"), 12, "counts days, not rows. Write period='1Y'"),
        (dates("MS") + pd.to_timedelta(np.arange(60) ** 2 % 7, "D"), 12, "period='1Y'"),
        (dates("B").delete([9, 40]), 5, "period='1W'.*or period='5D'"),
        (dates("QE"), 4, "period='1Y'"),
        (dates("W"), 52, "period='1Y'.*or period='52D'"),
        (dates("h"), 24, "period='1D'.*or period='24D'"),
        (dates("MS"), 6, "shorter than two steps.*'1Y'"),
        (dates("MS"), g.Uniform(10, 14), "prior that ends near 13.96 days"),
        (dates("YS"), "1Y", "shorter than two steps"),
        (dates("B"), "1D", "shorter than two steps"),
        (np.arange(60) * 10, 12, "steps of 10, and a cycle shorter.*units of 't'"),
    ],
)
def test_a_period_that_the_rows_cannot_show_is_refused(x, period, message):
    with pytest.raises(GpostError, match=message):
        check_period(x, period)


def test_periods_that_the_rows_can_show_are_taken():
    uneven = np.random.default_rng(0).uniform(0, 100, 60)
    for x, period in (dates("QS"), "6M"), (dates("D"), 7), (dates("h"), 7), (dates("h"), "24D"), (uneven, 0.1):
        check_period(x, period)
    for x, period in (dates("D"), 5), (dates("B"), 7), (dates("B"), 30), (dates("D", 800), 365):
        check_period(x, period)


def test_a_year_on_monthly_dates_finds_the_season():
    months = dates("MS", 72)
    season = np.sin(2 * np.pi * months.month.to_numpy() / 12)
    y = season + np.random.default_rng(0).normal(0, 0.1, 72)
    fit = g.fit("y ~ gp(t, period='1Y')", {"t": months[:60], "y": y[:60]}, **SEEDED)
    assert_allclose(fit.predict({"t": months[60:]}).mean, season[60:], atol=0.15)


def ahead(data, count="3", step=None):
    if not isinstance(data, Source):
        data = {"t": data, "y": np.zeros(len(data))}
    dataset = prepare(Model(Linear("t")), data, "y")[1]
    timeline = Timeline.of(dataset.encoding, dataset.sample, "t", step)
    return pd.DatetimeIndex(timeline.next(timeline.count(count)))


def test_a_million_minutes_go_on_by_the_minute():
    minutes = dates("min", 1_000_003)
    frame = pd.DataFrame({"t": minutes[:-3], "y": 0.0})

    class Interleaved(Source):
        def head(self):
            return frame[:3]

        def sum(self, function):
            return reduce(add, (function(frame[index::4], index) for index in range(4)))

    assert_array_equal(ahead(minutes[:-3]), minutes[-3:])
    assert_array_equal(ahead(Interleaved()), minutes[-3:])


SERIES = {
    **{freq: dates(freq, 17) for freq in ("MS", "ME", "QS", "QE", "YS", "YE", "4W", "30D", "W", "100ms")},
    "the 28th": dates("MS", 17) + pd.Timedelta("27D"),
    "the 30th": pd.DatetimeIndex([pd.Timestamp("2001-01-30") + pd.DateOffset(months=each) for each in range(17)]),
    "two quarters": dates("QS", 5),
    "local months": dates("MS", 17).tz_localize("Australia/Sydney"),
    "local days": pd.date_range(end="2023-11-07 09:00", periods=17, freq="D", tz=ZONE),
    "days in UTC": pd.date_range(end="2023-11-06", periods=300, freq="D", tz="UTC").tz_convert(ZONE),
    "local hours": HOURS[:75],
}


@pytest.mark.parametrize("series", SERIES.values(), ids=SERIES)
def test_a_forecast_goes_on_as_the_dates_did(series):
    future = ahead(series[:-3])
    assert list(future) == list(series[-3:])
    assert str(future.tz) == str(series.tz)


def test_stated_steps_and_spans_go_by_the_calendar():
    assert list(ahead(dates("MS", 13), "1Y")) == list(dates("MS", 25)[13:])
    assert list(ahead(dates("MS", 13), "1Y", "1Q")) == list(dates("QS", 9)[5:])
