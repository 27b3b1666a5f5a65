"""Maps to scale, forecasts, folded curves and residuals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpost
from gpost.plots.ground import Outline

SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1.0]])


def fixed(formula, data):
    """With nothing to sample, so that it is quick."""
    return gpost.fit(formula, data, gpost.Gaussian(0.1), seed=1, cores=1)


def pixel(ax, x, y):
    """The colour that is drawn at a point."""
    ax.figure.canvas.draw()
    image = np.asarray(ax.figure.canvas.buffer_rgba())
    across, up = ax.transData.transform((x, y)).round().astype(int)
    return tuple(image[len(image) - up, across, :3])


@pytest.fixture(scope="module")
def river():
    """Five times as wide as tall, with no rows in its middle."""
    rng = np.random.default_rng(1)
    x = np.r_[rng.uniform(0, 1.5, 40), rng.uniform(3.5, 5, 40)]
    y, age = rng.random((2, 80))
    data = {"x": x, "y": y, "age": np.round(age), "z": np.exp(x / 5 + rng.normal(0, 0.1, 80))}
    return fixed("log(z) ~ gp(y, x, amplitude=1, lengthscale=2) + age", data)


def test_coordinates_are_to_scale_and_masked_far_from_the_data(river):
    mean, sd = gpost.plots.maps(river, data=False, at={"age": 1})
    assert mean.get_aspect() == 1 and (mean.get_xlabel(), mean.get_ylabel()) == ("x", "y")
    assert mean.get_title() == "mean of log(z)\nat age = 1" and sd.get_title().endswith("at age = 1")
    assert pixel(mean, 2.5, 0.5) == (255, 255, 255) != pixel(mean, 0.7, 0.5)
    assert pixel(gpost.plots.maps(river, mask=False, show="mean"), 2.5, 0.5) != (255, 255, 255)
    assert gpost.plots.maps(river, aspect="free", show="sd").get_aspect() == "auto"


@pytest.mark.slow
def test_an_outline_cuts_the_map_and_may_have_holes(river):
    rings = [(SQUARE * [5, 1]).tolist(), (SQUARE * 0.4 + 0.3).tolist()]
    feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": rings}}
    ax = river.plot(outline={"features": [feature]}, mask=False, show="mean", data=False)
    assert pixel(ax, 0.5, 0.5) == (255, 255, 255) != pixel(ax, 2.5, 0.5)
    assert len(Outline.of(np.r_[SQUARE, [[np.nan, np.nan]], SQUARE + 2]).rings) == 2


@pytest.mark.slow
def test_the_chance_of_exceeding_is_on_the_scale_asked_for(river):
    ax = river.plot(exceeds=1.6, original=True, show="exceeds", data=False)
    assert ax.get_title().startswith("probability that z > 1.6\n")
    (red, _, blue), (far_red, _, far_blue) = pixel(ax, 0.7, 0.5), pixel(ax, 4.3, 0.5)
    assert blue > red and far_red > far_blue


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outline": SQUARE + 100}, "No cell"),
        ({"outline": "border.shp"}, "GeoJSON"),
        ({"show": "exceeds"}, "threshold"),
        ({"mask": -1}, "above zero"),
        ({"aspect": "true"}, "equal"),
    ],
)
def test_a_map_refuses(river, options, message):
    with pytest.raises(gpost.GpostError, match=message):
        gpost.plots.maps(river, **options)


@pytest.mark.slow
def test_space_and_time_get_a_map_for_each_time_across_the_date_line():
    rng = np.random.default_rng(1)
    lon, lat = np.tile([rng.uniform(175, 185, 20), rng.uniform(58, 62, 20)], 3)
    date = pd.date_range("2024-01-01", periods=3).repeat(20)
    data = {"lon": (lon + 180) % 360 - 180, "lat": lat, "date": date, "z": rng.normal(size=60)}
    fit = fixed("z ~ gp(lon, lat, date, amplitude=1, lengthscale=3)", data)
    axes = fit.plot()
    assert [ax.get_title() for ax in axes] == [f"date = 2024-01-0{day}" for day in (1, 2, 3)]
    assert_allclose(axes[0].get_aspect(), 2, rtol=0.02)
    assert 170 < axes[0].get_xlim()[0] < 180 < axes[0].get_xlim()[1] < 190
    assert fit.plot(times=["2024-01-05"]).get_title() == "mean of z, date = 2024-01-05"


@pytest.fixture(scope="module")
def weekly():
    rng = np.random.default_rng(1)
    date = pd.date_range("2024-01-01", periods=260)
    frame = pd.DataFrame({"date": date, "y": np.exp((date.day_of_week == 5) + rng.normal(0, 0.1, 260))})
    return fixed("log(y) ~ gp(date, period='7D', amplitude=1, lengthscale=0.5)", frame[:250]), frame[250:]


def test_a_forecast_follows_its_history_and_reaches_the_held_out_rows(weekly):
    fit, held_out = weekly
    ax = fit.plot("forecast", test=held_out, history=20)
    history, median, truth = (line.get_ydata() for line in ax.lines)
    assert len(history) == 21 and ax.get_ylabel() == "y"
    assert_allclose(median, fit.forecast(10)["median"])
    assert_allclose(truth, held_out.y)
    curve = fit.plot("curve", test=(held_out, "y"))
    assert curve.lines[0].get_xdata()[-1] == held_out.date.iloc[-1]


def test_many_cycles_are_folded_onto_one(weekly):
    ax = weekly[0].plot()
    phases, heights = ax.collections[-1].get_offsets().T
    assert_allclose(phases[heights > 0.5], 5 / 7)
    assert_allclose(ax.lines[0].get_xdata()[ax.lines[0].get_ydata().argmax()], 5 / 7, atol=0.01)
    assert ax.get_xticklabels()[5].get_text() == "Sat" and ax.get_title().endswith("7 days")


def test_residuals_are_drawn_and_reported_in_words(river, tmp_path):
    rng = np.random.default_rng(1)
    t = np.arange(120)
    fit = gpost.fit("y ~ t", {"t": t, "y": np.sin(t / 10) + rng.normal(0, 0.2, 120)}, seed=1)
    axes = fit.plot("residuals")
    assert_allclose(axes[0].collections[0].get_offsets()[:, 1], fit.residuals())
    assert axes[-1].get_ylabel() == "autocorrelation" and axes[-1].get_title() == "shows structure"
    assert river.plot("residuals")[-1].get_ylabel() == "semivariance"
    fit.report(tmp_path / "page.html")
    assert "The model misses a pattern along t." in (tmp_path / "page.html").read_text()


def test_lengths_print_with_their_units_and_enough_digits():
    rng = np.random.default_rng(1)
    t = np.sort(rng.uniform(0, 3000, 60))
    data = {"t": pd.to_timedelta(t, "D"), "y": np.sin(2 * np.pi * t / 0.51234) + rng.normal(0, 0.1, 60)}
    fit = fixed("y ~ gp(t, period=Uniform(0.5123, 0.5124), amplitude=1, lengthscale=1)", data)
    _, _, _, lower, upper, _, _, *unit = next(
        line for line in str(fit).splitlines() if line.startswith("period ")
    ).split()
    assert float(lower) < float(upper) and " ".join(unit) == "days (about 12.3 hours)"
