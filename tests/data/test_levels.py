"""Which columns are labels, the order of their levels, and what is constant."""

from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import SEEDED, assert_mean, condition, public_data, squared_exponential

import gpost as g
from gpost import GP, GpostError, Group, Linear, Model
from gpost.api.formula import parse_formula
from gpost.covariance.layout import Layout
from gpost.data.dataset import SAMPLE_ROWS, Source, prepare
from gpost.inference.trace import Trace

RNG = np.random.default_rng(0)
DOSES = ["5mg", "10mg", "20mg"]
CODE = np.arange(60) % 3
X = RNG.uniform(0, 6, 60)
NOISE = RNG.normal(0, 0.1, 60)


def encoding_of(formula, data, likelihood=None):
    model, response = parse_formula(formula, data, likelihood)
    return prepare(model, data, response)[1].encoding


def arrow(values, order, ordered=True):
    codes = pa.array([order.index(each) for each in values], pa.int8())
    return pa.DictionaryArray.from_arrays(codes, order, ordered=ordered)


ORDERED = {
    "pandas": pd.Categorical,
    "pandas ordered": lambda values, order: pd.Series(pd.Categorical(values, order, ordered=True)),
    "polars": lambda values, order: pl.Series(values, dtype=pl.Enum(order)),
    "arrow": arrow,
    "arrow chunks": lambda values, order: pa.chunked_array([arrow(values[:1], order), arrow(values[1:], order)]),
    "arrow in pandas": lambda values, order: pd.Series(pd.arrays.ArrowExtensionArray(arrow(values, order))),
}


@pytest.mark.parametrize("category", ORDERED.values(), ids=ORDERED)
def test_a_declared_order_holds_for_inputs_by_and_responses(category):
    dose = category([DOSES[code] for code in CODE[::-1]], ["unused", *DOSES])
    state = category(["ill" if x > 3 else "well" for x in X], ["well", "dead", "ill"])
    data = {"x": X, "dose": dose, "state": state}
    for formula in "state ~ dose", "state ~ gp(x, by=dose)", "state ~ group(dose)", "state ~ factor(dose)":
        encoding = encoding_of(formula, data)
        assert list(encoding.levels.values()) == [tuple(DOSES)]
        assert encoding.labels == ("well", "ill")
    assert encoding_of("dose ~ x", data, "categorical").labels == tuple(DOSES)


def test_levels_with_no_declared_order_are_sorted():
    doses = [DOSES[code] for code in CODE]
    views = pa.array(doses, pa.string_view())
    for dose in (
        pl.Series(doses, dtype=pl.Categorical),
        arrow(doses, DOSES, ordered=False),
        views,
        pd.Series(pd.arrays.ArrowExtensionArray(views)),
    ):
        assert encoding_of("y ~ dose", {"dose": dose, "y": X}).levels["dose"] == ("10mg", "20mg", "5mg")


def test_the_order_sets_the_signs_and_the_print_out_names_it():
    code = np.arange(300) % 3
    ill = np.random.default_rng(1).random(300) < special.expit(2 * code - 2)
    frame = pd.DataFrame(
        {"dose": pd.Categorical.from_codes(code, DOSES), "state": pd.Categorical.from_codes(1 * ill, ["well", "ill"])}
    )
    fit = g.fit("state ~ dose", frame, **SEEDED)
    odds = special.logit([ill[code == each].mean() for each in range(3)])
    assert_allclose(fit.summary()["mean"][["dose[10mg]", "dose[20mg]"]], odds[1:] - odds[0], atol=0.4)
    assert "the baseline of dose is '5mg'" in repr(fit) and "'ill' counts as 1" in repr(fit)


def test_a_category_tells_the_label_that_never_occurs():
    data = {"x": X, "y": pd.Categorical(["well"] * 60, ["well", "ill"])}
    assert encoding_of("y ~ x", data, "bernoulli").labels == ("well", "ill")


@pytest.mark.parametrize(
    ("column", "base", "levels"),
    [
        (CODE, "2", (2, 0, 1)),
        (CODE - 1.0, "-1", (-1, 0, 1)),
        (CODE / 2, "0.5", (0.5, 0, 1)),
        (CODE + 2**60, str(2**60 + 1), (2**60 + 1, 2**60, 2**60 + 2)),
        (CODE > 0, "True", (True, False)),
        (np.array(["a", "it's (b), base=1", "c"])[CODE], '''"it's (b), base=1"''', ("it's (b), base=1", "a", "c")),
        (pd.Categorical.from_codes(CODE, DOSES), "'20mg'", ("20mg", "5mg", "10mg")),
        (
            np.datetime64("2024-01-01") + CODE * np.timedelta64(1, "D"),
            "'2024-01-02'",
            ("2024-01-02", "2024-01-01", "2024-01-03"),
        ),
    ],
)
def test_a_stated_base_comes_first(column, base, levels):
    encoding = encoding_of(f"y ~ factor(arm, base={base})", {"arm": column, "y": X})
    assert list(encoding.levels.values()) == [levels]


def test_results_use_the_column_inside_a_factor(tmp_path):
    frame = pd.DataFrame({"arm": CODE, "dose": X.round(2).astype(str), "y": 3.0 * CODE + X.round(2) + NOISE})
    g.fit("y ~ factor(arm, base=1) + numeric(dose)", frame, **SEEDED).save(tmp_path / "fit.nc")
    fit = g.load(tmp_path / "fit.nc")
    assert_allclose(fit.summary()["mean"][["arm[0]", "arm[2]", "dose"]], [-3, 3, 1], atol=0.1)
    assert_allclose(fit.predict({"arm": [2.0], "dose": [1.0]}).mean, 7, atol=0.1)  # without the base, and as numbers
    assert_allclose(fit.predict({"arm": 0, "dose": 1}, derivative="dose").mean, 1, atol=0.1)
    ahead = fit.forecast(2, step=1)
    assert list(ahead)[:3] == ["dose", "arm", "mean"] and len(ahead) == 6


@pytest.mark.parametrize("reading", ["factor", "numeric"])
def test_by_gives_a_curve_per_code_or_multiplies_one(reading):
    data, y = {"x": X, "id": CODE + 1}, np.sin(X + CODE) + NOISE
    term = GP(g.SquaredExponential(amplitude=1, lengthscale=2), by=f"{reading}(id)")
    fit = Model(term, intercept=0, likelihood=g.Gaussian(0.3)).fit(data, y, **SEEDED)
    link = CODE[:, None] == CODE if reading == "factor" else np.outer(CODE + 1, CODE + 1)
    kernel = squared_exponential(X, X, 2) * link
    assert_allclose(fit.predict(data).mean, condition(kernel + 0.09 * np.eye(60), kernel, kernel, y)[0], atol=1e-6)
    assert fit.model.terms[0].name == "gp(x, by=id)"


def test_a_slope_moves_a_column_under_each_of_its_names():
    kernel = g.SquaredExponential(amplitude=1, lengthscale=2)
    model = Model(Linear("dose"), GP(kernel, on="x", by="numeric(dose)"), likelihood=g.Gaussian(0.3))
    fit = model.fit({"x": X, "dose": CODE}, CODE * (1 + np.sin(X)) + NOISE, **SEEDED)
    ends = fit.predict({"x": 1.5, "dose": [0, 1]}).mean  # f is a line in dose
    assert_allclose(fit.predict({"x": 1.5, "dose": 1}, derivative="dose").mean, np.diff(ends), rtol=1e-6)


@pytest.mark.parametrize(
    "ids", [CODE + 308, CODE % 2 + 1, np.r_[np.nan, CODE[1:]], pd.array([None, *CODE[1:]], "Int64")]
)
def test_repeated_whole_numbers_are_ambiguous_as_by(ids):
    with pytest.raises(GpostError, match=r"by=factor\(id\) for a curve per value, or by=numeric\(id\)"):
        g.fit("y ~ gp(x, by=id)", {"x": X, "id": ids, "y": NOISE})


def test_switches_amounts_and_slopes_are_not_ambiguous():
    for z in CODE % 2, 2 * (CODE % 2) - 1, CODE / 2, np.arange(60):
        assert "z" in encoding_of("y ~ gp(x, by=z)", {"x": X, "z": z, "y": NOISE}).columns
    assert "z" in encoding_of("y ~ group(id, by=z)", {"id": CODE, "z": CODE[::-1], "y": NOISE}).columns


@pytest.mark.slow
def test_sleep_study_with_a_curve_per_subject():
    fit = g.fit("Reaction ~ gp(Days) + gp(Days, by=factor(Subject))", public_data("sleepstudy"), **SEEDED)
    assert 19 < np.median(fit.draws["noise"]) < 26


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ factor(site, base='nord')", "base of .* is in no complete row.*Did you mean 'north'"),
        ("y ~ factor(site, bas='north')", "factor takes one column and perhaps a baseline"),
        ("y ~ factor(log(x))", r"Write factor\(x\)"),
        ("y ~ numeric(site)", r"numeric\(site\) needs numbers, but row 0 has 'north'"),
        ("y ~ gp(factor(x))", "must hold numbers"),
        ("y ~ factor(y)", "both the response and an input"),
        ("y ~ group(long)", "'long' holds codes as floats.*dtype='Int64'"),
        ("y ~ factor(long)", "'long' holds codes as floats"),
    ],
)
def test_bad_readings_name_the_cause(formula, message):
    data = {"x": X, "site": np.array(["north", "south", "west"])[CODE], "long": 2.0**60 + CODE, "y": NOISE}
    with pytest.raises(GpostError, match=message):
        g.fit(formula, data)


@pytest.mark.parametrize("start", [2**60, 2**63])
def test_long_codes_with_a_gap_stay_apart(start):
    codes = [None, start, start + 1, start + 2]
    typed = pa.array(codes, pa.uint64())
    backed = pd.Series(pd.arrays.ArrowExtensionArray(typed))
    for column in typed, backed, pd.array(codes, "UInt64"), pl.Series(codes, dtype=pl.UInt64), [np.nan, *codes[1:]]:
        for term in "group(id)", "factor(id)":
            levels = encoding_of(f"y ~ {term}", {"id": column, "y": X[:4]}).levels
            assert list(levels.values()) == [tuple(codes[1:])]


def test_only_the_usual_pairs_of_numbers_are_labels_unasked():
    def likelihood(pair, response="y"):
        return parse_formula(f"{response} ~ x", {"x": X, "y": np.array(pair)[CODE % len(pair)]})[0].likelihood

    for pair in (0, 1), (-1.0, 1.0), (1, 2), (False, True), ("no", "yes"):
        assert likelihood(pair) == g.Bernoulli()
    for pair in (100.0, 250.0), (0, 2), (0, 0.5):
        with pytest.raises(GpostError, match="could be amounts or labels"):
            likelihood(pair)
    assert likelihood((100, 250), "factor(y)") == g.Bernoulli()
    assert likelihood((1, 2, 3), "factor(y)") == g.Categorical()


CONSTANTS = {
    "exact": np.full(60, 0.1),
    "differences": np.diff(np.linspace(0, 6, 61)),
    "single": np.where(CODE, np.float32(0.1), np.nextafter(np.float32(0.1), 1)),
    "two precisions": np.where(CODE, 0.1, float(np.float32(0.1))),
}


@pytest.mark.parametrize("z", CONSTANTS.values(), ids=CONSTANTS)
@pytest.mark.parametrize("formula", ["y ~ gp(x) + z", "y ~ gp(x, z)", "y ~ gp(x, by=z)"])
def test_a_column_that_varies_by_rounding_is_constant(formula, z):
    fit = g.fit(formula, {"x": X, "z": z, "y": np.sin(X) + NOISE}, **SEEDED)
    assert fit.posterior.encoding.columns["z"].sd == 0
    assert_allclose(fit.predict({"x": 1.5, "z": [float(np.float32(0.1)), 0.1]}).mean, np.sin(1.5), atol=0.1)


def test_small_real_differences_are_not_rounding():
    for z in 1e15 + CODE, 1e-20 * CODE, 1.7e9 + CODE / 10:
        assert encoding_of("y ~ z", {"z": z, "y": X}).columns["z"].sd == pytest.approx(z.std())


def test_a_named_index_is_a_column_that_only_its_name_brings_in():
    frame = pd.DataFrame({"t": X, "site": CODE, "z": NOISE[::-1], "y": np.sin(X) + NOISE})
    indexed = frame.set_index(["t", "site"])
    model = Model(GP(g.Matern32(amplitude=1, lengthscale=2), on="t"), Group("site", amplitude=1))
    fit = model.fit(indexed, "y", **SEEDED)
    expected = model.fit(frame, "y", **SEEDED).predict(frame).mean
    assert_allclose(fit.predict(indexed[[]]).mean, expected)
    assert list(encoding_of("y ~ gp()", indexed).columns) == ["z"]
    assert encoding_of("y ~ t", indexed["y"]).columns["t"].high == X.max()
    assert encoding_of("y ~ z", frame.set_axis(pd.Index(X, name="z"))).columns["z"].high == NOISE.max()


def test_scales_and_levels_come_from_all_the_rows():
    size = 20 * SAMPLE_ROWS
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"rare": np.zeros(size), "far": 1e9 + rng.normal(size=size), "id": 0, "y": 0.0})
    frame.loc[[5, size - 5], ["rare", "id"]] = 1

    class Thirds(Source):
        def head(self):
            return frame[:3]

        def sum(self, function):
            parts = frame[:7], frame[:0], frame[7:]
            return reduce(add, (function(part, index) for index, part in enumerate(parts)))

    for data in frame, Thirds():
        encoding = prepare(Model(Linear(["rare", "far", "factor(id)"])), data, "y")[1].encoding
        assert encoding.levels["factor(id)"] == (0, 1)
        for name, column in encoding.columns.items():
            assert column.mean == pytest.approx(frame[name].mean(), rel=1e-12)
            assert column.sd == pytest.approx(frame[name].std(ddof=0), rel=1e-6)


HEAVY = g.StudentT(4, 0, 2.5)


@pytest.fixture(scope="module")
def classes():
    """Counts of 6, 48 and 6 where x is 0, and of 40, 5 and 15 where it is 1, with heavy-tailed priors."""
    y = np.repeat([0, 1, 2, 0, 1, 2], [6, 48, 6, 40, 5, 15])
    model = Model(Linear("x", coefficients=HEAVY), intercept=HEAVY, likelihood="categorical")
    return model.fit({"x": np.repeat([0.0, 1.0], 60)}, y, **SEEDED)


def test_each_contrast_has_its_own_coefficients(classes):
    basis = np.array([[1, 1], [-1, 1], [0, -2]]) / np.sqrt([2, 6])
    axis = np.linspace(-5, 5, 81)
    scores = np.stack(np.meshgrid(axis, axis, indexing="ij"), -1) @ basis.T  # (first contrast, second, class)
    first, second = (special.log_softmax(scores, -1) @ counts for counts in ([6, 48, 6], [40, 5, 15]))
    prior = stats.t(4, scale=2.5)
    move = prior.pdf(axis[:, None] - axis)  # the slope is the difference between the contrasts at x = 1 and at 0
    start = np.exp(first - first.max()) * np.outer(prior.pdf(axis), prior.pdf(axis))
    end = np.exp(second - second.max())
    weights = start * (move @ end @ move.T), end * (move @ start @ move.T)
    at_zero, at_one = (np.tensordot(each, scores, 2) / each.sum() for each in weights)
    assert_mean(classes.draws["intercept"], at_zero)
    assert_mean(classes.draws["x"], at_one - at_zero)
    expected = [np.tensordot(each, special.softmax(scores, -1), 2) / each.sum() for each in weights]
    assert_allclose(classes.predict({"x": [0, 1]}).mean, expected, atol=0.015)


def test_a_fit_saved_with_shared_coefficients_keeps_them(classes):
    record = classes.posterior
    encoding = replace(record.encoding, contrasts_share=True)  # as the migration sets it
    assert Layout(record.model, encoding).parameters.size == 2
    trace = Trace(record.trace.theta[..., [0, 2]], *record.trace[1:])
    old = g.Fit(replace(record, data=replace(record.data, encoding=encoding), trace=trace), classes.info)
    direction = np.array([[1, 1], [-1, 1], [0, -2]]) / np.sqrt([2, 6]) @ np.ones(2)
    assert_allclose(old.draws["intercept"], old.posterior.values[:, 1].reshape(*record.shape, 1) * direction)


def test_a_slope_runs_through_the_transforms_of_its_input():
    rng = np.random.default_rng(0)
    x = rng.uniform(0.5, 6, 200)
    fit = g.fit("y ~ x + log(x)", {"x": x, "y": x + 3 * np.log(x) + rng.normal(0, 0.01, 200)}, **SEEDED)
    assert_allclose(fit.predict({"x": [1.0, 3.0]}, derivative="x").mean, [4, 2], atol=0.02)
