"""Data as people hold it gives one answer, and bad input gets an error that says what to do."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import SEEDED, assert_mean, squared_exponential, standard_error

import gpost as g
from gpost import GP, GpostError, Group, Linear, Model

RNG, ROWS = np.random.default_rng(0), 24
X = RNG.integers(0, 40, (ROWS, 2)) / 8  # exact in float32 and in decimals
Y = np.round(64 * (np.sin(X[:, 0]) + RNG.normal(0, 0.3, ROWS))) / 64
SITES = np.array(["north", "south", "west"])[np.arange(ROWS) % 3]
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "site": SITES, "y": Y})
HOURS = np.arange("2024-03-30T20", "2024-03-31T20", dtype="M8[h]")  # across a change of the clocks in Europe
QUICK = SEEDED | {"chains": 2, "warmup": 50, "draws": 50}  # for answers that do not depend on convergence
pytestmark = pytest.mark.filterwarnings("ignore:The fit has not converged.*Leave `draws` out")


def fixed(on=None, by=None, kernel=None, likelihood=None):
    """With nothing sampled, predictions have a closed form."""
    kernel = kernel or g.SquaredExponential(amplitude=1, lengthscale=2)
    return Model(GP(kernel, on=on, by=by), intercept=0, likelihood=likelihood or g.Gaussian(0.3))


def closed_form(kernel, y=Y):
    """The posterior mean at the training rows."""
    return kernel @ np.linalg.solve(kernel + 0.09 * np.eye(len(y)), y)


def changed(values, row, value):
    values = list(values)
    values[row] = value
    return values


def assert_same_distribution(first, second):
    assert_mean(first, second.mean((0, 1)), standard_error(second))


COLUMNS = {"a": X[:, 0], "b": X[:, 1]}
TABLES = {
    "array": X,
    "fortran": np.asfortranarray(X),
    "float32": X.astype(np.float32),
    "objects": X.astype(object),
    "masked": np.ma.array(X),
    "lists": X.tolist(),
    "tuples": tuple(map(tuple, X)),
    "dict": COLUMNS,
    "dict of lists": {name: each.tolist() for name, each in COLUMNS.items()},
    "records": FRAME[["a", "b"]].to_dict("records"),
    "structured": FRAME[["a", "b"]].to_records(index=False),
    "pandas": pd.DataFrame(COLUMNS),
    "numbered": pd.DataFrame(X),
    "nullable": pd.DataFrame(COLUMNS, dtype="Float32"),
    "arrow-backed": pd.DataFrame(COLUMNS, dtype="double[pyarrow]"),
    "decimals": pd.DataFrame(COLUMNS).map(decimal.Decimal),
    "polars": pl.DataFrame(COLUMNS),
    "polars decimals": pl.DataFrame(COLUMNS).cast(pl.Decimal(9, 3)),
    "arrow": pa.table(COLUMNS),
}
RESPONSES = [Y.tolist(), Y[:, None], Y.astype("f4"), pd.Series(Y), pd.DataFrame(Y), pl.Series(Y), pa.array(Y)]


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_every_kind_of_table_gives_the_closed_form(table):
    fit, expected = fixed().fit(table, Y, **QUICK), closed_form(squared_exponential(X, X, 2))
    assert_allclose(fit.predict(table).mean, expected, atol=1e-7)
    assert_allclose(fit.predict(X).mean, expected, atol=1e-7)


@pytest.mark.parametrize("y", RESPONSES, ids=lambda y: type(y).__name__)
def test_every_kind_of_response(y):
    assert_allclose(fixed().fit(X, y, **QUICK).predict(X).mean, closed_form(squared_exponential(X, X, 2)), atol=1e-7)


def test_the_response_is_not_taken_for_an_input():
    for data in FRAME[["a", "b", "y"]], pl.DataFrame(COLUMNS | {"y": Y}):
        for y in "y", data["y"]:
            assert fixed().fit(data, y, **QUICK).model.terms[0].on == ("a", "b")
    # A series computed from a column keeps its name.
    assert fixed().fit(FRAME[["a", "b"]], np.sin(FRAME["a"]), **QUICK).model.terms[0].on == ("a", "b")


def test_the_fit_does_not_share_the_users_arrays():
    x, y = X.copy(), Y.copy()
    fit = fixed().fit(x, y, **QUICK)
    assert_array_equal(np.c_[x, y], np.c_[X, Y])
    x[:], y[:] = 0, 0
    assert_allclose(fit.predict(X).mean, closed_form(squared_exponential(X, X, 2)), atol=1e-7)


def test_one_value_stands_for_a_whole_column():
    fit, line = fixed().fit(COLUMNS, Y, **QUICK), fixed().fit(X[:, 0], Y, **QUICK)
    assert_array_equal(fit.predict({"a": [1, 2], "b": 3}).mean, fit.predict([[1, 3], [2, 3]]).mean)
    assert_array_equal(line.predict(1.5).mean, line.predict([1.5]).mean)
    assert line.predict([]).mean.shape == (0,)


@pytest.mark.parametrize("dtype", ["i1", "u1", "u8", "f2", "Int8", "UInt64", "int32[pyarrow]"])
def test_narrow_numbers_do_not_wrap_around(dtype):
    x = pd.Series(5 * np.arange(ROWS)).astype(dtype)
    expected = closed_form(squared_exponential(*[5 * np.arange(ROWS)] * 2, 2))
    assert_allclose(fixed().fit(x, Y, **QUICK).predict(x).mean, expected, atol=1e-7)


def test_integers_beyond_int64_keep_their_size():
    for x in pd.Series([1, 2**64 - 1], dtype="UInt64"), [1, 2**64 - 1], pl.Series([1, 2**64 - 1], dtype=pl.Int128):
        assert fixed().fit(x, [0, 1], **QUICK).posterior.encoding.columns["x"].high == 2.0**64


NAIVE = pd.Series(HOURS.astype("M8[ns]"))
ZONED = NAIVE.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
DATES = {
    **{unit: HOURS.astype(f"M8[{unit}]") for unit in ("h", "m", "s", "ms", "us", "ns")},
    "pandas": NAIVE,
    "index": pd.DatetimeIndex(NAIVE),
    "periods": NAIVE.dt.to_period("h"),
    "datetimes": HOURS.tolist(),
    "arrow-backed": NAIVE.astype("timestamp[ms][pyarrow]"),
    "polars": pl.Series(HOURS.astype("M8[ms]")),
}
ZONED_DATES = {
    "pandas zoned": ZONED,
    "another zone": ZONED.dt.tz_convert("Asia/Kathmandu").dt.as_unit("s"),
    "datetimes zoned": [each.to_pydatetime() for each in ZONED],
    "polars zoned": pl.from_pandas(ZONED),
    "arrow zoned": pa.chunked_array([pa.array(ZONED)]),
}
DURATIONS = {
    "timedelta64": HOURS - HOURS[5],
    "timedeltas": (HOURS - HOURS[5]).tolist(),
    "pandas durations": NAIVE - NAIVE[5],
    "polars durations": pl.from_pandas(NAIVE - NAIVE[5]),
}


@pytest.mark.parametrize("name", DATES | ZONED_DATES | DURATIONS)
def test_times_of_every_unit_and_zone_are_days(name):
    family = next(each for each in (DATES, ZONED_DATES, DURATIONS) if name in each)
    kernel = g.Periodic("1D", amplitude=1, lengthscale=1) * g.Matern12(lengthscale="12h")
    fit, lag = fixed(kernel=kernel).fit({"t": family[name]}, Y, **QUICK), np.abs(np.arange(ROWS)[:, None] - range(ROWS))
    in_berlin = family is ZONED_DATES and name != "another zone"
    hours = ZONED.dt.hour.to_numpy() if in_berlin else np.arange(ROWS)  # the cycle keeps the local clock
    expected = closed_form(np.exp(-2 * np.sin(np.pi * (hours[:, None] - hours) / 24) ** 2 - lag / 12))
    answers = [fit.predict({"t": other}).mean for other in family.values()]
    assert_allclose(answers[0], expected, atol=1e-7)
    assert_array_equal(answers, [answers[0]] * len(answers))


@pytest.mark.parametrize("dates", [NAIVE, ZONED], ids=["naive", "zoned"])
def test_new_dates_may_be_written_as_text(dates):
    fit = fixed().fit({"t": dates}, Y, **QUICK)
    answer = fit.predict({"t": [None, *(each.isoformat() for each in dates)]}).mean
    assert_array_equal(answer, [np.nan, *fit.predict({"t": dates}).mean])


@pytest.mark.parametrize(
    ("dates", "days"),
    [
        (np.array(["1970", "1972"], "M8[Y]"), 730),
        (np.array(["1970-01", "1970-03"], "M8[M]"), 59),
        ([datetime.date(1500, 1, 1), datetime.date(3000, 1, 1)], 547_864),
        (pl.Series([datetime.date(2024, 2, 28), datetime.date(2024, 3, 1)]), 2),
        (np.array([0, 864], "m8[ps]"), 1e-14),
    ],
)
def test_coarse_distant_and_tiny_times(dates, days):
    column = fixed().fit({"t": dates}, [0, 1], **QUICK).posterior.encoding.columns["t"]
    assert column.high - column.low == pytest.approx(days, rel=1e-12, abs=0)


def test_a_lengthscale_on_dates_is_in_days():
    y = np.sin(np.arange(ROWS) / 3) + Y / 10
    dated, hourly = (Model().fit(x, y, **SEEDED).draws["lengthscale"] for x in (HOURS, np.arange(ROWS)))
    assert_same_distribution(np.log(24 * dated), np.log(hourly))


LEVELS = {
    "text": SITES,
    "list": SITES.tolist(),
    "string": pd.Series(SITES, dtype="string"),
    "category": pd.Categorical(SITES, ["west", "unused", "north", "south"]),
    "numbered category": pd.Categorical(np.arange(ROWS) % 3),
    "mixed": [1, "1", 2.5] * 8,
    "polars": pl.Series(SITES),
    "polars category": pl.Series(SITES, dtype=pl.Categorical),
    "polars enum": pl.Series(SITES, dtype=pl.Enum(["west", "north", "south"])),
}
SAME_SITE = SITES[:, None] == SITES


@pytest.mark.parametrize("site", LEVELS.values(), ids=LEVELS)
def test_every_kind_of_label_gives_a_curve_per_level(site):
    data = {"a": X[:, 0], "site": site}
    expected = closed_form(squared_exponential(X[:, 0], X[:, 0], 2) * SAME_SITE)
    assert_allclose(fixed(by="site").fit(data, Y, **QUICK).predict(data).mean, expected, atol=1e-7)


@pytest.mark.parametrize("dtype", [bool, "boolean", object])
def test_a_flag_gives_a_curve_per_level_even_beside_a_linear_term(dtype):
    flag = SITES == "west"
    data = {"a": X[:, 0], "flag": pd.Series(flag, dtype=dtype)}
    model = fixed(by="flag")
    model = model.replace(terms=[*model.terms, Linear("flag", coefficients=0.0)])
    expected = closed_form(squared_exponential(X[:, 0], X[:, 0], 2) * (flag[:, None] == flag))
    assert_allclose(model.fit(data, Y, **QUICK).predict(data).mean, expected, atol=1e-7)


def test_long_codes_and_close_times_stay_apart():
    codes, model = [None, 2**60, 2**60 + 1], Model(Group("id", amplitude=1), likelihood=g.Gaussian(1.0))
    for column in codes, pd.Series(codes, dtype="Int64"), pl.Series(codes), np.array(["NaT", 1, 2], "M8[ms]"):
        with pytest.warns(g.MissingValuesWarning):
            assert model.fit({"id": column}, [0, 1, 2], **QUICK).draws["id"].shape[2] == 2


HIGH = Y > 0
CODINGS = [
    (HIGH, (False, True)),
    (HIGH.astype(float), (0, 1)),
    (2 * HIGH - 1, (-1, 1)),
    (np.where(HIGH, "yes", "no"), ("no", "yes")),
    (pd.Categorical(np.where(HIGH, "yes", "no")), ("no", "yes")),
    (pd.Series(HIGH, dtype="boolean"), (False, True)),
    (pl.Series(np.where(HIGH, "yes", "no"), dtype=pl.Categorical), ("no", "yes")),
]


@pytest.fixture(scope="module")
def probabilities():
    return fixed(likelihood="bernoulli").fit(X, HIGH.astype(int), **QUICK).predict(X).mean


@pytest.mark.parametrize(("y", "labels"), CODINGS, ids=[str(labels) for _, labels in CODINGS])
def test_every_label_coding_gives_the_same_probabilities(y, labels, probabilities):
    fit = fixed(likelihood="bernoulli").fit(X, y, **QUICK)
    assert repr(fit.labels) == repr(labels)
    assert_array_equal(fit.predict(X).mean, probabilities)
    assert probabilities[HIGH].mean() > probabilities[~HIGH].mean() + 0.1
    assert set(fit.sample(X, 5, "response", seed=1).ravel()) == set(labels)


@pytest.fixture(scope="module")
def wave():
    x, y = np.arange(100.0), np.sin(np.arange(100) / 8) + np.random.default_rng(1).normal(0, 0.2, 100)
    return x, y, Model().fit(x, y, **SEEDED)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shift", "stretch", "offset", "scale", "dtype"),
    [(1e12, 1, 0, 1, "f8"), (0, 1e-6, 0, 1, "f8"), (0, 1, 7, 50_000, "f8"), (0, 1, 0, 1, "f4")],
    ids=["far from zero", "tiny", "scaled response", "float32"],
)
def test_units_change_nothing_but_the_units(wave, shift, stretch, offset, scale, dtype):
    x, y, plain = wave
    fit = Model().fit((shift + stretch * x).astype(dtype), (offset + scale * y).astype(dtype), **SEEDED)
    for name, unit in {"lengthscale": stretch, "amplitude": scale, "noise": scale}.items():
        assert_same_distribution(np.log(fit.draws[name] / unit), np.log(plain.draws[name]))
    assert_same_distribution((fit.draws["intercept"] - offset) / scale, plain.draws["intercept"])
    assert_same_distribution((fit.latent([0, 50]) - offset) / scale, plain.latent([0, 50]))
    new, error = np.array([10.5, 99, 110]), 4.5 * np.sqrt(2 / 400)  # in sds, from two fits of 400 effective draws
    ours, theirs = fit.predict(shift + stretch * new), plain.predict(new)
    assert (np.abs((ours.mean - offset) / scale - theirs.mean) < error * theirs.sd).all()
    assert_allclose(ours.sd / scale, theirs.sd, rtol=error / np.sqrt(2))
    assert ours.mean.dtype == np.float64


@pytest.mark.parametrize(
    ("x", "y", "likelihood"),
    [
        ([[1, 2], [2, 2]], [0, 0], "gaussian"),
        ([[1, 2]], [3], "gaussian"),
        ([[1, 2]] * 3, [1, 2, 4], "gaussian"),
        ([[1, 2], [2, 3], [3, 1]], [0, 0, 0], "bernoulli"),
        ([[1, 2], [2, 3], [3, 1]], [1, 1, 1], "bernoulli"),
        ([[1, 2], [2, 3], [3, 1]], [0, 0, 0], "poisson"),
    ],
    ids=["constant", "one row", "one place", "all 0", "all 1", "no counts"],
)
@pytest.mark.filterwarnings("ignore::gpost.ConvergenceWarning")
def test_degenerate_data_gets_a_finite_answer(x, y, likelihood):
    prediction = Model(likelihood=likelihood).fit(x, y, draws=200, **SEEDED).predict([[1, 2], [5, 5]])
    assert np.isfinite([prediction.mean, prediction.sd, prediction.lower, prediction.upper]).all()
    assert prediction.lower[0] - 0.3 <= np.mean(y) <= prediction.upper[0] + 0.3


def test_a_stated_prior_is_in_the_units_of_the_input(wave):
    x, y, _ = wave
    fit = Model(GP(g.SquaredExponential(lengthscale=g.LogNormal(np.log(5), 0.01)))).fit(x, y, **SEEDED)
    assert fit.draws["lengthscale"].mean() == pytest.approx(5, rel=0.02)


def test_missing_rows_are_left_out_and_counted_once(wave):
    x, y, _ = wave
    gappy_x, gappy_y = np.where(np.isin(x, [0, 1]), np.nan, x), np.where(x % 5, y, np.nan)
    with pytest.warns(g.MissingValuesWarning) as caught:
        fit = Model(GP(on="x")).fit({"x": gappy_x, "y": gappy_y, "unused": np.full(100, np.nan)}, "y", **QUICK)
    assert [str(each.message) for each in caught if each.category is g.MissingValuesWarning] == [
        "21 of 100 rows were left out for missing values (2 in x, 20 in y)."
    ]
    assert caught[0].filename == __file__ and fit.info.rows_left_out == 21
    complete = np.isfinite(gappy_x + gappy_y)
    np.testing.assert_equal(fit.draws, Model().fit(x[complete], y[complete], **QUICK).draws)


GAPS = {
    "None": ("a", changed(X[:, 0], 3, None)),
    "NA": ("a", changed(X[:, 0], 3, pd.NA)),
    "masked": ("a", np.ma.array(X[:, 0], mask=np.arange(ROWS) == 3)),
    "nullable": ("a", pd.Series(changed(X[:, 0], 3, None), dtype="Float64")),
    "arrow NaN": ("a", pd.Series(pd.arrays.ArrowExtensionArray(pa.array(changed(X[:, 0], 3, np.nan))))),
    "arrow null": ("a", pa.array(changed(X[:, 0], 3, None))),
    "polars null": ("a", pl.Series(changed(X[:, 0], 3, None))),
    "NaN among words": ("site", changed(SITES.tolist(), 3, np.nan)),
    "masked words": ("site", np.ma.array(SITES, mask=np.arange(ROWS) == 3)),
    "category": ("site", pd.Categorical(changed(SITES, 3, None))),
    "polars words": ("site", pl.Series(changed(SITES.tolist(), 3, None))),
}


@pytest.mark.parametrize(("name", "column"), GAPS.values(), ids=GAPS)
def test_every_spelling_of_a_missing_input(name, column):
    data, kept = {"a": X[:, 0], "site": SITES, name: column}, np.arange(ROWS) != 3
    with pytest.warns(g.MissingValuesWarning, match=f"1 of 24 rows.*1 in {name}"):
        prediction = fixed(by="site").fit(data, Y, **QUICK).predict(data)
    kernel = squared_exponential(X[:, 0], X[:, 0], 2) * SAME_SITE
    assert_allclose(prediction.mean, np.insert(closed_form(kernel[kept][:, kept], Y[kept]), 3, np.nan), atol=1e-7)
    assert np.isnan([prediction.sd[3], prediction.lower[3], prediction.upper[3]]).all()


def test_a_missing_known_noise_leaves_its_row_out():
    noise = changed([0.3] * ROWS, 3, None)
    for column in noise, pd.Series(noise, dtype="Float64"), np.ma.array([0.3] * ROWS, mask=np.arange(ROWS) == 3):
        with pytest.warns(g.MissingValuesWarning, match="1 of 24 rows.*noise"):
            fixed(likelihood=g.Gaussian(column)).fit(X, Y, **QUICK)


def test_a_label_of_an_incomplete_row_does_not_count():
    with pytest.warns(g.MissingValuesWarning):
        y = changed(np.where(HIGH, "yes", "no"), 3, "unknown")
        assert fixed(likelihood="bernoulli").fit(changed(X[:, 0], 3, None), y, **QUICK).labels == ("no", "yes")


@pytest.fixture(scope="module")
def grouped():
    return fixed(["a", "b"], "site").fit(FRAME, "y", **QUICK)


def test_the_layout_of_new_rows_does_not_matter(grouped):
    expected, order = grouped.predict(FRAME).mean, np.random.default_rng(0).permutation(ROWS)
    new = FRAME.assign(extra="text")[["extra", "site", "b", "a"]].iloc[order]
    for table in new, pl.from_pandas(new), new.to_dict("list"):
        assert_allclose(grouped.predict(table).mean, expected[order], atol=1e-12)
    assert_array_equal(grouped.predict(new).to_frame().index, order)
    assert_allclose(grouped.predict(FRAME[SITES == "west"]).mean, expected[SITES == "west"], atol=1e-12)


def fitting(x=X, y=Y, model=None, **options):
    return lambda: (model or Model()).fit(x, y, **options)


def counts(row, value, likelihood):
    return fitting(changed(X[:, 0], 0, None), changed([1] * ROWS, row, value), Model(likelihood=likelihood))


BAD = [
    (fitting(y=Y[1:]), "X has 24 rows but y has 23. Give one value for each row"),
    (fitting({"a": [1, 2], "b": [1]}), "columns of X differ in length.*'a': 2, 'b': 1.*one value per row"),
    (fitting([[1, 2], [3]]), "rows of X differ in length. Give every row"),
    (fitting(np.empty((0, 2)), []), "X has no rows. Pass at least one"),
    (fitting(np.empty((ROWS, 0))), "X has no columns. Pass at least one"),
    (fitting(FRAME[["y"]], "y"), "no input columns besides the response. Add"),
    (fitting(X[..., None]), r"X must be .* shape \(rows, inputs\), but has shape \(24, 2, 1\)"),
    (fitting(None), "X must be a frame"),
    (fitting("data.csv"), "X must be the data itself.*read_csv"),
    (fitting(pl.DataFrame(COLUMNS).lazy()), r"lazy frame. Call .collect\(\)"),
    (fitting(FRAME[["a", "a"]]), "'a' must be one column, but there are 2. Select or rename"),
    (fitting({1: Y, "1": Y}), "names that read the same.*Rename"),
    (fitting(y=X), r"'y' must be one column of values, but has shape \(24, 2\)"),
    (fitting(y=1), "y must hold a value for each row, or be a column's name"),
    (fitting(y=None), "y is None. Pass the response"),
    (fitting(FRAME[["a"]], FRAME["y"][::-1]), r"y has the index of X in another order.*y.loc\[X.index\]"),
    (fitting(y=np.full(ROWS, np.nan)), "No row is complete.*'the response': 24"),
    (fitting(y=HOURS), "'y' must hold a number in each row, but holds a date. Convert"),
    (fitting(y=SITES), "'y' must hold numbers, but row 0 has the text 'north'.*Bernoulli or Categorical"),
    (fitting({"a": changed(changed(Y, 0, None), 5, np.inf)}), "'a' is inf in row 5.*correct it, or mark it missing"),
    (fitting(y=changed(Y, 7, -np.inf)), "'y' is -inf in row 7.*correct it"),
    (fitting({"a": changed([1] * ROWS, 2, 10**400)}), "'a' is inf in row 2"),
    (fitting({"a": changed(Y, 2, np.inf)}, model=Model(Group("a"))), "'a' is inf in row 2"),
    (fitting(FRAME, "y"), "'site' must hold numbers, but row 0 has the text 'north'.*Group, Linear or `by=`"),
    (fitting({"a": changed(Y, 9, "n/a")}), "'a' must hold numbers, but row 9 has the text 'n/a'"),
    (fitting({"a": pd.Categorical([1] * ROWS)}), "'a' must hold numbers, but row 0 has the category 1. Convert"),
    (fitting({"a": Y + 1j}), "'a' holds complex numbers. Pass the real and imaginary"),
    (fitting({"a": changed(Y, 4, [1, 2])}), "'a' has several values in row 4. Give each its own column"),
    (fitting({"t": changed(HOURS.tolist(), 1, ZONED[0])}), "'t' has dates with a time zone and dates without"),
    (fitting({"t": np.arange(ROWS).astype("m8[M]")}), "'t' holds durations in a unit of no fixed length. Convert"),
    (fitting({"a": Y, "t": HOURS}, model=Model(GP(by="t"))), "`by` takes labels or numbers, but 't' holds dates"),
    (fitting({"a": Y, "f": HIGH}, model=Model(GP(by="f"), GP())), "'f' gives a curve per level.*Write numeric"),
    (fitting(FRAME, "yy"), "Unknown column 'yy'. Did you mean 'y'"),
    (fitting(FRAME, "y", Model(Group("sight"))), "Unknown column 'sight'.*'site'"),
    (fitting(model=Model(GP(on=2))), "X has 2 column.*none at position 2. Count from 0"),
    (fitting(FRAME, "y", Model(GP(on=["a", "y"]))), "'y' is both the response and an input. Take it out"),
    (fitting(FRAME, "y", Model(Group("y"))), "'y' is both the response and an input"),
    (fitting(FRAME, "y", Model(GP(on="a", by="y"))), "'y' is both the response and an input"),
    (fitting({"a": Y, "y": changed([1] * ROWS, 6, 0)}, "log(y)"), r"log\(y\) is not finite in row 6.*Remove the row"),
    (fitting(model=Model(GP(g.Matern52(lengthscale=[1, 2, 3])))), "2 input.*3 lengthscales. Give one for each"),
    (fitting(y=changed(1 * HIGH, 11, 2), model=fixed(likelihood="bernoulli")), "row 11 has 2. Correct it.*Categorical"),
    (fitting(y=["a"] * ROWS, model=fixed(likelihood="bernoulli")), "1 distinct label.*code it as 0 or 1"),
    (fitting(y=SITES, model=fixed(likelihood=g.Categorical(2))), "classes is 2, but the response has 3 labels"),
    (counts(5, -1, "poisson"), "Row 5 has response -1.*whole number from 0 up. Correct the row"),
    (counts(6, 0.5, "negative_binomial"), "Row 6 has response 0.5.*NegativeBinomial"),
    (counts(7, 4, g.Binomial(3)), "Row 7 has response 4.*from 0 to the trials"),
    (counts(1, 1, g.Binomial(changed([3] * ROWS, 8, 2.5))), "Row 8 .*trials 2.5.*trials must be whole numbers"),
    (counts(1, 1, g.Binomial([3, 3])), "X has 24 rows but trials has 2"),
    (counts(1, 1, g.Poisson(changed([1] * ROWS, 9, 0))), "Row 9 .*exposure must be above zero"),
    (counts(1, 1, g.Poisson("area")), "Unknown column 'area'"),
    (counts(1, 1, g.Gaussian(changed([1] * ROWS, 10, -1))), "Row 10 .*noise cannot be negative"),
    (fitting(chain=2), "Unknown fit option 'chain'. Did you mean 'chains'"),
    (fitting(draws=0), "draws must be a whole number of at least 1, not 0"),
    (fitting(seed=-1), "seed must be a whole number of at least 0"),
    (fitting(method="nut"), "Unknown method 'nut'. Did you mean 'nuts'"),
    (fitting(method=g.NUTS), r"method got the class NUTS. Write NUTS\(\)"),
    (lambda: g.Matern52(length_scale=1), "Unknown Matern52 option 'length_scale'. Did you mean 'lengthscale'"),
    (lambda: g.Matern52(1, 2), "Give its options by name: amplitude, lengthscale"),
    (lambda: g.Matern52(lengthscale=g.Normal(1, 1)), "lengthscale is positive, but its prior.*LogNormal"),
    (lambda: g.Matern52(amplitude=g.Uniform(-1, 1)), "amplitude is positive, but its prior"),
    (lambda: g.Matern52(amplitude=g.LogNormal), "amplitude got the class LogNormal. Give it its numbers"),
    (lambda: g.Matern52(amplitude=0), "amplitude.*must be above zero"),
    (lambda: g.Matern52(lengthscale={1: 5}), "lengthscale.*must be a finite number"),
    (lambda: g.Matern52(lengthscale=[[1, 2]]), "lengthscale must be .* a flat list"),
    (lambda: g.Matern52(lengthscale=[1, 2], isotropic=True), "isotropic kernel has one lengthscale"),
    (lambda: g.Periodic("1 fortnight"), "period got '1 fortnight'.*'1Y'"),
    (lambda: g.Periodic("7"), "period got '7', which is not a duration"),
    (lambda: Model(GP(g.Periodic("1D"))).fit(X[:, 0], Y), "period of .* is a duration, but .* holds plain numbers"),
    (lambda: g.fit("y ~ gp(a, b, lengthscale=[2, '3h'])", FRAME), "lengthscale of .* is a duration, but 'b'"),
    (lambda: g.Matern52() + g.Matern32(), "Kernels do not add. Give each its own term"),
    (lambda: 2 * g.Matern52(), "set `amplitude`"),
    (lambda: g.Matern52(amplitude=1) * g.Periodic(amplitude=1), "one amplitude. Set it on one factor"),
    (lambda: GP() + GP(), r"Model\(first, second\)"),
    (lambda: GP("x"), "GP takes a kernel first.*`on=`"),
    (lambda: GP(on={"a", "b"}), "`on` takes a column's name or position"),
    (lambda: GP(approx="hgsp"), "Unknown approx 'hgsp'. Did you mean 'hsgp'"),
    (lambda: Linear(centred="no"), "centred must be True or False"),
    (lambda: g.HSGP(bounds=3), r"bounds must be \(low, high\)"),
    (lambda: g.HSGP(m=2.5), "m must be a whole number"),
    (lambda: Model(g.Matern52()), r"Wrap it in GP\(...\)"),
    (lambda: Model(liklihood="poisson"), "Did you mean 'likelihood'"),
    (lambda: Model(likelihood="poison"), "Did you mean 'poisson'"),
    (lambda: Model(likelihood=g.Gaussian(Model(likelihood="poisson"))), "noise has no likelihood of its own"),
    (lambda: g.Gaussian(g.Normal(0, 1)), "noise is positive, but its prior"),
    (lambda: g.Gaussian(["a", "b"]), "noise must hold a number for each row"),
    (lambda: g.Binomial(), "Binomial needs `trials`"),
    (lambda: g.Bernoulli("logistic"), "Unknown link 'logistic'. Did you mean 'logit'"),
    (lambda: g.Poisson(g.Gamma(1, 1)), "exposure is known, not sampled"),
    (lambda: g.Normal(0, -1), "Normal's sd must be above zero"),
    (lambda: g.Normal(np.nan), "Normal's mean must be a finite number"),
    (lambda: g.Gamma(2, scale=1), "Unknown Gamma option 'scale'.*'rate'"),
    (lambda: g.Gamma(), "Gamma: missing a required argument: 'shape'"),
    (lambda: g.Uniform(2, 1), "low, 2, must be below its high, 1"),
    (lambda: g.OnVariance(g.Normal()), "variance is positive"),
]


@pytest.mark.parametrize(("action", "message"), BAD, ids=[message[:40] for _, message in BAD])
def test_bad_input_names_the_cause_and_the_remedy(action, message):
    with pytest.raises(GpostError, match=message):
        action()


BAD_ROWS = [
    (FRAME[["a", "site"]], {}, "Unknown column 'b'"),
    (X, {}, r"X has 2 column\(s\), but the model needs 3: a, b, site. Pass a frame"),
    (FRAME.assign(a=changed(Y, 2, np.inf)), {}, "'a' is inf in row 2"),
    (FRAME.assign(a=NAIVE), {}, "'a' must hold a number in each row, but holds a date"),
    (FRAME, {"kind": "latnet"}, "Did you mean 'latent'"),
    (FRAME, {"level": 95}, "level must lie between 0 and 1"),
    (FRAME, {"levle": 0.9}, "Did you mean 'level'"),
]


@pytest.mark.parametrize(("new", "options", "message"), BAD_ROWS, ids=[each[2][:40] for each in BAD_ROWS])
def test_bad_new_rows_name_the_cause(grouped, new, options, message):
    with pytest.raises(GpostError, match=message):
        grouped.predict(new, **options)


def test_new_columns_must_be_of_the_fitted_kind():
    dated = fixed().fit({"t": NAIVE}, Y, **QUICK)
    for new, message in (
        (ZONED, "zoned date. Add or remove its time zone"),
        (Y, "holds a number"),
        (["3/4/24"], "2024-"),
    ):
        with pytest.raises(GpostError, match=f"'t' must hold .*{message}"):
            dated.predict({"t": new})
    coded = Model(Group("id", amplitude=1), likelihood=g.Gaussian(1.0)).fit({"id": [1, 2]}, [0, 1], **QUICK)
    with pytest.raises(GpostError, match=r"has '1' where the fit had 1. Convert the column"):
        coded.predict({"id": ["1"]})
