"""What the pictures show is read back from their artists, and compared with `predict` or with the truth."""

import io
import subprocess
import sys
import warnings
from dataclasses import replace
from functools import cache

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats

import gpost
from gpost import plots

LABELS = ["<script>", "$x$", "=1+1", "_a \"b\" 'c'"]
KERNEL = gpost.SquaredExponential(amplitude=1.5, lengthscale=1.5)


@cache
def table(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    x, (z, w, noise), code = rng.uniform(0.5, 6, rows), rng.normal(size=(3, rows)), np.arange(rows) % 4
    exposure, days = rng.uniform(5, 20, rows), np.arange(rows) * 12
    columns = {"x": x, "z": z, "w": w, "g": np.array(LABELS)[code], "exposure": exposure, "code": code}
    columns |= {
        "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
        "y": np.sin(x) + 0.2 * noise,
        "shifted": np.sin(x) + code + 0.2 * noise,
        "plane": np.sin(x) + z + 0.2 * noise,
        "product": np.sin(x) * z + 0.1 * noise,
        "seasonal": 300 + days / 200 + np.sin(2 * np.pi * days / 365.25) + 0.1 * noise,
        "fanning": np.sin(x) + 0.05 * np.exp(x / 2) * noise,
        "events": rng.poisson(exposure * np.exp(np.sin(x))),
        "successes": rng.binomial(10, 1 / (1 + np.exp(-np.sin(x)))),
        "label": np.array(LABELS)[np.digitize(x + 0.2 * noise, [2.3, 4.2])],
        "answer": np.where(x + 0.5 * noise > 3, "yes", "no"),
    }
    return pd.DataFrame(columns)


def quickly(fit, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=gpost.errors.ConvergenceWarning):
        return fit(*arguments, **{"seed": 1, "cores": 1, "chains": 2, "warmup": 50, "draws": 100} | options)


@cache
def fitted(formula, likelihood=None):
    return quickly(gpost.fit, formula, table(), likelihood)


def draw(fit, kind="auto", **options):
    return plots.plot(fit, kind, Figure, **options)


def texts(axes):
    """Every piece of text as it is rendered: SVG keeps plain text as text, and turns mathematics into pieces."""
    from xml.etree import ElementTree

    with matplotlib.rc_context({"svg.fonttype": "none"}):
        np.ravel(axes)[0].figure.savefig(buffer := io.StringIO(), format="svg")
    return {each.text for each in ElementTree.fromstring(buffer.getvalue()).findall(".//{*}text")}


def legend_of(ax):
    return [each.get_text() for each in ax.get_legend().findobj(Text) if each.get_text()]


def curves_of(ax):
    return [each.get_data() for each in ax.lines if each.get_linestyle() == "-" and len(each.get_xdata()) > 2]


def edges(band):
    corners = pd.DataFrame(band.get_paths()[0].vertices).groupby(0)[1]
    return corners.min().to_numpy(), corners.max().to_numpy()


def test_one_input_gives_the_curve_its_bands_and_the_data():
    fit = fitted("y ~ gp(x)")
    ax = draw(fit, level=0.8)
    ((x, mean),), (band, wide, points) = curves_of(ax), ax.collections
    expected, response = fit.predict({"x": x}, level=0.8), fit.predict({"x": x}, "response", 0.8)
    np.testing.assert_allclose([mean, *edges(band)], [expected.mean, expected.lower, expected.upper])
    np.testing.assert_allclose(edges(wide), [response.lower, response.upper])
    np.testing.assert_allclose(points.get_offsets(), table()[["x", "y"]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "y")


def test_each_level_gets_its_own_curve_under_its_own_label():
    ax = draw(fitted("shifted ~ gp(x, by=g)"))
    assert set(LABELS) <= texts(ax)
    for label, (x, mean) in zip(sorted(LABELS), curves_of(ax), strict=True):
        assert np.abs(mean - np.sin(x) - LABELS.index(label)).mean() < 0.15
    assert legend_of(ax)[1:] == [label.replace("$", r"\$") for label in sorted(LABELS)]


def test_a_transformed_input_moves_with_its_source():
    fit = fitted("y ~ gp(log(x)) + x")
    ax = draw(fit, "curve")
    ((logs, mean),) = curves_of(ax)
    assert ax.get_xlabel() == "log(x)"
    np.testing.assert_allclose(mean, fit.predict({"x": np.exp(logs)}).mean)


def test_a_column_may_be_both_numeric_and_a_group():
    fit = fitted("shifted ~ code + group(code)")
    ((_, mean),) = curves_of(draw(fit)[0])
    np.testing.assert_allclose(mean, fit.predict({"code": [0, 1, 2, 3]}).mean)


def test_additive_terms_are_recovered_with_dates_on_the_axes():
    axes = whole, trend, season = draw(fitted("seasonal ~ gp(date) + gp(date, period='365.25D')"))
    assert {"2021", "2022"} <= texts(axes)
    assert np.ptp(curves_of(trend)[0][1]) == pytest.approx(119 * 12 / 200, abs=0.3)
    ((dates, wave),) = curves_of(season)
    days = (dates - np.datetime64("2020-01-01")) / np.timedelta64(1, "D")
    assert np.ptp(days) == pytest.approx(2 * 365.25)
    assert np.abs(wave - np.sin(2 * np.pi * days / 365.25)).max() < 0.1
    assert curves_of(whole)[0][1].min() > 299


def test_centring_takes_the_intercepts_doubt_out_of_a_term():
    fit = fitted("seasonal ~ gp(date, kernel=se) + gp(date, kernel=periodic('365.25D'))")
    centred, raw = (draw(fit, "terms", names="gp(date)", centred=each).collections[0] for each in (True, False))
    assert np.diff(edges(centred), axis=0).mean() < 0.2 < 2 < np.diff(edges(raw), axis=0).mean()


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_limits_reach_beyond_the_last_date(zone):
    frame = table().assign(date=table().date.dt.tz_localize(zone))
    fit = quickly(gpost.fit, "seasonal ~ gp(date) + z", frame)
    limits = pd.to_datetime(["2023-01-01", "2026-01-01"]).tz_localize(zone and "UTC")
    ((dates, mean),) = curves_of(ax := draw(fit, "curve", limits=limits, at={"z": 1.0}))
    assert dates[-1] == np.datetime64("2026-01-01")
    assert ax.get_title() == "at z = 1"
    np.testing.assert_allclose(mean[[0, -1]], fit.predict({"date": limits, "z": [1.0, 1.0]}).mean)
    assert len(draw(fit, "effects")) == 2


def test_group_and_linear_terms():
    groups, line = draw(fitted("shifted ~ group(g) + z"), "terms")
    expected = [LABELS.index(label) - 1.5 for label in sorted(LABELS)]
    np.testing.assert_allclose(groups.lines[1].get_ydata(), expected, atol=0.35)
    assert set(LABELS) <= texts(groups)
    slope = fitted("shifted ~ group(g) + z").draws["z"].mean()
    assert np.polyfit(*curves_of(line)[0], 1)[0] == pytest.approx(slope, abs=0.02)


def test_a_numeric_multiplier_gives_the_slope_curve():
    ax = draw(fitted("product ~ gp(x, by=z)"))
    ((x, slope),) = curves_of(ax)
    assert np.abs(slope - np.sin(x)).max() < 0.15
    assert ax.get_ylabel() == "effect on product per z"


def test_a_slope_for_each_group():
    fit = fitted("plane ~ group(g, by=z)")
    np.testing.assert_allclose(draw(fit).lines[1].get_ydata(), fit.draws["group(g, by=z)"].mean((0, 1)), atol=0.03)


@pytest.mark.slow
def test_maps_put_each_value_in_its_place():
    fit = fitted("plane ~ gp(x, z)")
    mean, sd = draw(fit)
    assert (mean.get_xlabel(), mean.get_ylabel(), sd.get_title()) == ("x", "z", "sd of plane")
    for ax, name, tolerance in (mean, "mean", 0.02), (sd, "sd", 0.01):
        filled = ax.collections[0]
        middle = len(filled.levels) // 2
        values = getattr(fit.predict(filled.get_paths()[middle].vertices), name)
        assert filled.levels[middle] - tolerance < values.min() < values.max() < filled.levels[middle + 1] + tolerance
    assert plots.maps(fit, own := Figure().add_subplot()) is own


def test_maps_stay_inside_stated_bounds():
    term = gpost.GP(KERNEL, on=["x", "z"], approx=gpost.HSGP(m=8, bounds=[(0.4, 6.1), (-9, 9)]))
    with warnings.catch_warnings(action="ignore", category=gpost.errors.ApproximationWarning):
        fit = quickly(gpost.Model(term).fit, table(), "plane")
    assert draw(fit)[0].get_xlim() == pytest.approx((0.4, 6.1))


def test_many_inputs_give_effects_strongest_first():
    fit = fitted("plane ~ gp(w, x, z)")
    axes = draw(fit)
    assert [each.get_xlabel() for each in axes] == ["z", "x", "w"]
    ((x, mean),) = curves_of(draw(fit, inputs="x", at={"z": 1.0}))
    assert np.abs(mean - np.sin(x) - 1).max() < 0.3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("response", "likelihood", "size", "label"),
    [
        ("events", gpost.Poisson(exposure="exposure"), table().exposure, "events per exposure"),
        ("successes", gpost.Binomial(trials=10), 10, "successes per trial"),
    ],
)
def test_counts_are_drawn_as_rates(response, likelihood, size, label):
    fit = fitted(f"{response} ~ gp(x)", likelihood)
    ax = draw(fit)
    np.testing.assert_allclose(ax.collections[-1].get_offsets()[:, 1], table()[response] / size)
    assert ax.get_ylabel() == label
    stated, found = draw(fit, "calibration", X=table(600, 1)).lines[0].get_data()
    assert np.abs(stated - found).max() < 0.08
    assert sum(bar.get_height() for bar in draw(fit, "predictive").patches) == 120


def test_classes():
    fit = quickly(gpost.Model(gpost.GP(KERNEL, on="x"), likelihood="categorical").fit, table(), "label")
    ax = draw(fit)
    probabilities = np.array([mean for _, mean in curves_of(ax)])
    np.testing.assert_allclose(probabilities.sum(0), 1)
    assert [fit.labels[code] for code in probabilities.argmax(0)[[0, 75, -1]]] == LABELS[:3]
    assert set(LABELS[:3]) <= texts(ax) & texts(check := draw(fit, "predictive"))
    assert [bar.get_height() for bar in check.patches] == [(table().label == each).sum() for each in fit.labels]
    fit = quickly(gpost.Model(gpost.GP(KERNEL, on=["x", "z"]), likelihood="categorical").fit, table()[:40], "label")
    assert set(LABELS[:3]) | {"most probable label"} <= texts(draw(fit, points=8))


def test_a_classifiers_calibration_counts_the_rows():
    fit, new = fitted("answer ~ gp(x)"), table(600, 1)
    assert draw(fit).get_ylabel() == "P(answer = yes)"
    p, happened = fit.predict(new).mean, new.answer == "yes"
    stated, found = draw(fit, "calibration", X=new, bins=2).lines[0].get_data()
    np.testing.assert_allclose(
        [stated, found], [[v[p < 0.5].mean(), v[p >= 0.5].mean()] for v in (p, happened)], atol=0.01
    )


def test_calibration_exposes_intervals_that_are_too_narrow():
    noisier = table(600, 1).assign(y=lambda frame: 3 * frame.y - 2 * np.sin(frame.x))
    stated, found = draw(fitted("y ~ gp(x)"), "calibration", X=noisier).lines[0].get_data()
    assert found[np.isclose(stated, 0.9)] == pytest.approx(2 * stats.norm.cdf(1.645 / 3) - 1, abs=0.1)


def test_varying_noise_gets_a_panel():
    noise = gpost.Gaussian(noise=gpost.Model(gpost.Linear("x")))
    _, panel = draw(quickly(gpost.Model(gpost.GP(KERNEL, on="x"), likelihood=noise).fit, table(), "fanning"))
    ((x, sd),) = curves_of(panel)
    np.testing.assert_allclose(sd, 0.05 * np.exp(x / 2), rtol=0.35)


def test_a_streamed_fit_is_drawn_from_its_sample():
    fit = quickly(gpost.fit, "y ~ gp(x, approx=hsgp)", table())
    streamed = type(fit)(replace(fit.posterior, data=replace(fit.posterior.data, rows=None)), fit.info)
    np.testing.assert_allclose(curves_of(draw(streamed)), curves_of(draw(fit)))
    for kind in "calibration", "predictive", "predicted":
        assert "120 training rows" in draw(streamed, kind).get_title()


def test_posterior_densities_match_the_draws_and_the_prior():
    fit = fitted("y ~ gp(x, lengthscale=Gamma(4, 2))")
    assert [each.get_title() for each in draw(fit, "posterior")] == list(fit.draws)
    (x, density), (at, prior) = (line.get_data() for line in draw(fit, "posterior", names="lengthscale").lines)
    assert np.trapezoid(density, x) == pytest.approx(1, abs=0.02)
    assert np.trapezoid(x * density, x) == pytest.approx(fit.draws["lengthscale"].mean(), rel=0.02)
    np.testing.assert_allclose(prior, stats.gamma(4, scale=0.5).pdf(at))


def test_a_log_axis_shows_the_density_of_the_log():
    fit = quickly(gpost.fit, "y ~ gp(x, amplitude=LogNormal(-9, 1), lengthscale=1)", table(), draws=500)
    ax = draw(fit, "posterior", names="amplitude")
    (x, density), (_, prior) = (line.get_data() for line in ax.lines)
    assert ax.get_xscale() == "log"
    np.testing.assert_allclose(prior, stats.norm(-9, 1).pdf(np.log(x)))
    np.testing.assert_allclose(density, prior, atol=0.08)  # so small an amplitude learns nothing from the data


def test_rank_and_trace_show_chains_that_disagree():
    fit = fitted("y ~ gp(x)")
    trace = fit.posterior.trace
    apart = replace(fit.posterior, trace=trace._replace(theta=trace.theta + np.array([0, 20])[:, None, None]))
    apart = type(fit)(apart, fit.info)
    first, second = (each.get_data() for each in draw(apart, "rank", names="noise").patches)
    assert not (first.values - first.baseline)[11:].any() and not (second.values - second.baseline)[:9].any()
    lines = draw(fit, "trace", names="noise").lines
    np.testing.assert_array_equal([each.get_ydata() for each in lines], fit.draws["noise"])


def test_the_elbo():
    fit = quickly(gpost.fit, "y ~ gp(x)", table(), method=gpost.ADVI(steps=200), warmup=None)
    np.testing.assert_array_equal(draw(fit, "elbo").lines[0].get_ydata(), fit.info.elbo)


def test_overlaid_fits():
    fits, new = {"_smooth": fitted("y ~ gp(x)"), "$line$": fitted("y ~ x")}, table(600, 1)
    for kind in "auto", "posterior", "calibration":
        assert set(fits) <= texts(draw(fits, kind))
    expected = {f"{name}: RMSE {fit.score(new)['rmse']:.4g}" for name, fit in fits.items()}
    assert expected <= texts(draw(fits, "predicted", X=new))
    points = draw(fits, "agreement", X=new).collections[0].get_offsets()
    np.testing.assert_allclose(points.T, [fit.predict(new).mean for fit in fits.values()])


def test_a_surface_has_a_wireframe_for_each_draw():
    new = table(600, 1)
    ax = draw(fitted("plane ~ gp(x, z)"), "surface", paths=3, test=(new, "plane"), truth=(new, np.sin(new.x) + new.z))
    assert sum(type(each).__name__ == "Line3DCollection" for each in ax.collections) == 3
    assert {"truth", "draws", "80% band", "training rows", "held out", "training box", "plane"} <= texts(ax)


def test_column_names_stay_text():
    names = first, second, response = "$x$", "_<script> 'a' \"b\"", r"=1+1 $\nonsense$"
    frame = table()[["x", "z", "plane"]].set_axis(names, axis=1)
    fit = quickly(gpost.Model(gpost.GP()).fit, frame, response)
    for kind in "effects", "surface":
        assert set(names) <= texts(draw(fit, kind))
    assert {first, second, f"mean of {response}"} <= texts(draw(fit))
    assert f"gp({first}, {second})" in texts(draw(fit, "terms"))
    for kind in "posterior", "rank", "trace":
        assert f"lengthscale[{first}]" in texts(draw(fit, kind))
    assert response in texts(draw(fit, "predictive"))
    assert f"true {response}" in texts(draw(fit, "predicted"))


def test_matplotlibs_conventions(monkeypatch):
    from matplotlib import pyplot

    monkeypatch.setattr(pyplot, "show", pytest.fail)
    fit, (_, own) = fitted("y ~ gp(x)"), pyplot.subplots(1, 2)
    before, figures = dict(matplotlib.rcParams), pyplot.get_fignums()
    assert fit.plot(ax=own[0]) is own[0]
    assert list(fit.plot("trace", own, names=["noise", "amplitude"])) == list(own)
    assert pyplot.get_fignums() == figures
    assert fit.plot().figure.number not in figures
    assert dict(matplotlib.rcParams) == before


def test_importing_plots_does_not_import_matplotlib():
    code = "import sys, gpost.plots.report; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("ranks", {}, "Did you mean 'rank'"),
        ("auto", {"levl": 0.5}, "Did you mean 'level'"),
        ("curve", {"x": "X"}, "Did you mean 'x'"),
        ("curve", {"at": {"w": 1}}, "Unknown column in `at` 'w'"),
        ("curve", {"limits": 3}, r"must be \(low, high\)"),
        ("curve", {"truth": ([1, 2], [1])}, "one value for each row"),
        ("maps", {}, "needs two numeric inputs"),
        ("terms", {"names": "gp"}, "Unknown term"),
        ("posterior", {"names": "nois"}, "Did you mean 'noise'"),
        ("posterior", {"ax": Figure().add_subplot()}, "has 4 panel"),
        ("elbo", {}, "Only ADVI"),
        ("agreement", {}, "two fits"),
        ("calibration", {"bin": 3}, "'bin' is not an option"),
    ],
)
def test_mistakes_are_named(kind, options, message):
    with pytest.raises(gpost.GpostError, match=message):
        fitted("y ~ gp(x)").plot(kind, **{"ax": Figure} | options)


def test_a_group_is_drawn_as_its_population():
    rng = np.random.default_rng(3)
    subject, day = np.divmod(np.arange(200), 10)
    effects = np.r_[8, rng.normal(0, 2, 19)]  # the first subject, who would stand for all, is far from them
    frame = pd.DataFrame({"subject": subject, "day": day, "y": day + effects[subject] + rng.normal(0, 0.3, 200)})
    fit = quickly(gpost.fit, "y ~ day + group(subject)", frame)
    whole = draw(fit)[0]
    x, mean = whole.lines[0].get_data()
    np.testing.assert_allclose(mean, x + effects.mean(), atol=0.5)
    assert whole.get_title() == "for a typical subject"
    band = whole.collections[1].get_paths()[0]  # of a new observation, which comes from a new subject
    assert band.contains_points(np.c_[day.clip(0.01, 8.99), frame.y]).mean() > 0.8
    chosen = draw(fit, "curve", at={"subject": 0}).lines[0]
    np.testing.assert_allclose(chosen.get_ydata(), x + 8, atol=0.4)
    by_day, by_subject = draw(fit, "effects", inputs=["day", "subject"])
    np.testing.assert_allclose(by_day.lines[0].get_ydata()[0], effects.mean(), atol=0.5)
    np.testing.assert_allclose(by_subject.lines[0].get_ydata(), 4 + effects, atol=0.4)


def test_the_band_of_a_new_observation_fans_out_with_the_slopes_of_a_group():
    rng = np.random.default_rng(3)
    subject, day = np.divmod(np.arange(200), 10)
    y = rng.normal(0, 1, 20)[subject] + rng.normal(1, 1, 20)[subject] * day + rng.normal(0, 0.3, 200)
    fit = quickly(gpost.fit, "y ~ day + group(subject, slopes=day)", {"subject": subject, "day": day, "y": y})
    whole, _, by_subject = draw(fit)
    x, edges = whole.collections[1].get_paths()[0].vertices.T
    with pytest.warns(gpost.NewLevelsWarning):
        expected = fit.predict({"day": [0, 9], "subject": 99}, "response")
    np.testing.assert_allclose([np.ptp(edges[x == end]) for end in (0, 9)], expected.upper - expected.lower, rtol=0.05)
    assert by_subject.get_title() == "at day = 4"


@pytest.mark.slow
@pytest.mark.parametrize(
    "formula",
    [
        "shifted ~ gp(x, by=factor(code)) + group(code)",
        "shifted ~ gp(x) + factor(code, base=2)",
        "shifted ~ gp(x, by=numeric(code)) + factor(code)",
        "shifted ~ gp(x, numeric(code))",
    ],
)
def test_pictures_name_the_column_inside_factor_and_numeric(formula):
    fit = fitted(formula)
    for kind in "auto", "effects", "terms", "predicted":
        assert not [text for text in texts(draw(fit, kind)) if "factor" in str(text) or "numeric" in str(text)]
    x, mean = draw(fit, "curve", x="x", at={"code": 3}).lines[0].get_data()
    np.testing.assert_allclose(mean, fit.predict({"x": x, "code": 3}).mean, atol=1e-9)


def test_zoned_dates_are_shown_on_their_own_clock():
    t = pd.date_range("2024-07-01 09:00", periods=9, freq="h", tz="America/Chicago")
    ax = draw(quickly(gpost.fit, "y ~ t + group(t)", {"t": t, "y": table().y[:9]}), "curve")
    shown = texts(ax)
    assert {"t (America/Chicago)", "10:00"} <= shown and "20:00" not in shown
