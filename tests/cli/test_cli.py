"""The commands, against the library called directly."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import PUBLISHED

import gpost
from gpost.cli import main
from gpost.data.ahead import Timeline
from gpost.data.dataset import prepare
from gpost.spec.model import ModelSpec
from gpost.tables import file, streaming
from gpost.tables.writing import write_table

FORMULA = "sold ~ gp(date, name='trend') + shop"
ANSWERS = ["mean", "sd", "lower", "upper"]


@pytest.fixture(scope="module")
def sales():
    rng, shop = np.random.default_rng(0), np.tile(["=1+1", "<script>"], 20)
    sold = np.sin(np.arange(40) / 6) + (shop == "=1+1") + rng.normal(0, 0.1, 40)
    return pd.DataFrame({"date": pd.date_range("2024-01-01", periods=40), "shop": shop, "sold": sold.round(4)})


@pytest.fixture(scope="module")
def folder(tmp_path_factory, sales):
    folder = tmp_path_factory.mktemp("sales")
    sales.to_csv(folder / "sales.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    assert main(["fit", str(folder / "sales.csv"), FORMULA, "--seed=1", f"--out={folder / 'fit.nc'}"]) == 0
    return folder


@pytest.fixture(scope="module")
def expected(sales):
    return gpost.fit(FORMULA, sales, seed=1, progress=False)


@pytest.fixture
def run(capsys, folder, monkeypatch):
    monkeypatch.chdir(folder)

    def run(*arguments):
        capsys.readouterr()
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run


def test_help_imports_no_numerical_library():
    script = "import sys; from gpost.cli import main; main(['--help']); main(['fit', '--help']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"--likelihood", "gpost.cli"} <= set(words)
    assert not {"numpy", "scipy", "pandas", "pyarrow", "matplotlib"} & set(words)


def test_summary_is_that_of_the_library(run, expected, tmp_path):
    code, out, _ = run("summary", "fit.nc", "--out", tmp_path / "table.parquet")
    assert code == 0
    assert "lengthscale" in out
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "table.parquet")["mean"], expected.summary()["mean"])


@pytest.mark.parametrize(
    ("suffix", "read"),
    [(".csv", pd.read_csv), (".tsv", pd.read_table), (".parquet", pd.read_parquet), (".xlsx", pd.read_excel)],
)
def test_predictions_follow_the_input_rows(run, expected, tmp_path, suffix, read):
    (tmp_path / "new.csv").write_text("id;Date;shop;mean\n007;20/01/2024;<script>;1,5\n8;;=1+1;2\n9;02/01/2024;=1+1;\n")
    assert run("predict", "fit.nc", tmp_path / "new.csv", "--level=0.5", "--out", tmp_path / f"p{suffix}")[0] == 0
    written = read(tmp_path / f"p{suffix}", **({} if suffix == ".parquet" else {"dtype": {"id": str}}))
    new = {"date": pd.to_datetime(["2024-01-20", None, "2024-01-02"]), "shop": ["<script>", "=1+1", "=1+1"]}
    assert list(written) == ["id", "Date", "shop", "mean", *(f"predicted_{name}" for name in ANSWERS)]
    assert list(written.id) == ["007", "8", "9"]
    assert list(written["mean"].fillna("")) == ["1,5", "2", ""]
    np.testing.assert_allclose(written.iloc[:, 4:], expected.predict(new, level=0.5).to_frame()[ANSWERS], rtol=1e-6)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_predicting_in_parts_changes_nothing(run, sales, expected, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(file, "PART_CELLS", 45)
    sales.to_parquet(tmp_path / "new.parquet")
    new = "sales.csv" if suffix == ".csv" else tmp_path / "new.parquet"
    assert run("predict", "fit.nc", new, "--out", tmp_path / "p.parquet")[0] == 0
    written = pd.read_parquet(tmp_path / "p.parquet")
    assert list(written.date) == list(sales.date)
    np.testing.assert_allclose(written[ANSWERS], expected.predict(sales).to_frame()[ANSWERS], rtol=1e-6)


def test_forecast_goes_to_stdout_for_each_level(run, expected):
    code, out, _ = run("predict", "fit.nc", "--ahead", "2", "--kind", "response")
    written = pd.read_csv(io.StringIO(out))
    new = {"date": pd.to_datetime(["2024-02-10", "2024-02-11"] * 2), "shop": ["<script>"] * 2 + ["=1+1"] * 2}
    assert code == 0
    assert list(written.date) == ["2024-02-10", "2024-02-11"] * 2
    np.testing.assert_allclose(written.sd, expected.predict(new, kind="response").sd, rtol=1e-6)


@pytest.mark.parametrize(
    ("seen", "ahead", "step", "future"),
    [
        ([1990, 1991, 1993, 1994], "2", None, [1995, 1996]),
        ([0, 0.1, 0.2], "2", "0.05", [0.25, 0.3]),
        (["2023-11-01", "2023-12-01", "2024-01-01"], "2", None, ["2024-02-01", "2024-03-01"]),
        (["2023-11-30", "2023-12-31", "2024-01-31"], "60D", None, ["2024-02-29", "2024-03-31"]),
        (["2024-01-01 10:00", "2024-01-01 11:00"], "2h", None, ["2024-01-01 12:00", "2024-01-01 13:00"]),
    ],
)
def test_forecast_rows(seen, ahead, step, future):
    convert = pd.to_datetime if isinstance(seen[0], str) else np.array
    data = prepare(ModelSpec(), {"t": convert(seen)}, np.arange(len(seen)))[1]
    timeline = Timeline.of(data.encoding, data.sample, "t", step)
    assert list(timeline.next(timeline.count(ahead))) == list(convert(future))


def test_a_large_file_gives_the_fit_in_memory(run, tmp_path, monkeypatch):
    rng, formula = np.random.default_rng(0), "y ~ gp(x, m=40, bounds=(-15, 15))"
    frame = pd.DataFrame({"x": rng.uniform(-3, 3, 2000)}).assign(y=lambda f: np.sin(f.x) + rng.normal(0, 0.2, 2000))
    frame.to_csv(tmp_path / "large.csv")
    monkeypatch.setattr(file, "PART_CELLS", 1500)
    monkeypatch.setattr(streaming, "STREAM_ABOVE", 10_000)
    code, _, err = run("fit", tmp_path / "large.csv", formula, "--seed=1", "--out", tmp_path / "fit.nc")
    assert code == 0
    assert "part by part" in err
    noise = gpost.fit(formula, frame, seed=1, progress=False).draws["noise"]
    np.testing.assert_allclose(gpost.load(tmp_path / "fit.nc").draws["noise"], noise, rtol=1e-3)


@pytest.mark.slow
def test_a_fit_that_did_not_converge_has_its_own_code_and_is_saved(run, tmp_path):
    outputs = ["--out", tmp_path / "fit.nc", "--report", tmp_path / "report.html"]
    code, _, err = run("fit", "sales.csv", FORMULA, "--seed=1", "--draws=10", "--quiet", *outputs)
    assert code == 3
    assert all(line.startswith("gpost: warning:") for line in err.splitlines() or [""])
    assert "<html" in (tmp_path / "report.html").read_text()
    assert run("summary", tmp_path / "fit.nc")[0] == 3


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["fit", "sales.csv"], 2, "FORMULA"),
        (["fit", "absent.csv", FORMULA], 1, "no file absent.csv"),
        (["fit", "sales.csv", "sold ~ gp(dat)"], 1, "Did you mean 'date'?"),
        (["fit", "sales.csv", FORMULA, "--method=nut"], 1, "Did you mean 'nuts'?"),
        (["fit", "sales.csv", FORMULA, "--likelihood=poisson"], 1, "Line 2 has response"),
        (["fit", "sales.csv", FORMULA, "--report=absent/report.html"], 1, "folder does not exist"),
        (["fit", "sales.csv", FORMULA, "--report=sales.csv"], 1, "would replace"),
        (["predict", "fit.nc"], 2, "--ahead"),
        (["predict", "fit.nc", "--ahead=0"], 1, "between 1 and"),
        (["predict", "fit.nc", "--ahead=2", "--level=90"], 1, "between 0 and 1"),
        (["predict", "sales.csv", "--ahead=2"], 1, "sales.csv"),
    ],
)
def test_a_failure_is_one_line_and_leaves_the_output(run, tmp_path, arguments, code, message):
    (tmp_path / "out.csv").write_text("earlier")
    result, out, err = run(*arguments, "--quiet", "--out", tmp_path / "out.csv")
    assert (result, out, len(err.splitlines())) == (code, "", 1)
    assert message in err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_failure_part_way_leaves_the_output(run, tmp_path, monkeypatch):
    monkeypatch.setattr(file, "PART_CELLS", 10)
    (tmp_path / "new.csv").write_text("date,shop\n" + "2024-01-01,<script>\n" * 20 + "2024-01-01,elsewhere\n")
    (tmp_path / "p.csv").write_text("earlier")
    code, _, err = run("predict", "fit.nc", tmp_path / "new.csv", "--out", tmp_path / "p.csv")
    assert code == 1
    assert "line 22" in err
    assert (tmp_path / "p.csv").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.csv", "p.csv"]


def test_a_placeholder_in_new_rows_is_pointed_out(run, tmp_path):
    gpost.fit("y ~ x", {"x": range(6), "y": [0, 1.1, 1.9, 3.2, 3.9, 5]}, seed=1).save(tmp_path / "line.nc")
    (tmp_path / "new.csv").write_text("x\n1\n2\n3\n4\n5\n-999\n")
    assert "--na -999" in run("predict", tmp_path / "line.nc", tmp_path / "new.csv")[2]
    _, out, err = run("predict", tmp_path / "line.nc", tmp_path / "new.csv", "--na=-999")
    assert not err
    assert list(pd.read_csv(io.StringIO(out))["mean"].isna()) == [False] * 5 + [True]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_unused_cells_pass_through_as_typed(run, tmp_path, suffix):
    unused = {
        "version": ["1.10", "1.1"],
        "price": ["008.45", "1e3"],
        "big": ["12345678901234567890", "5"],
        "when": ["3-4-05", "13-4-05"],
        "note": ["NA", "TRUE"],
    }
    pd.DataFrame({"date": "2024-01-20", "shop": "<script>", **unused}).to_csv(tmp_path / "new.csv", index=False)
    assert run("predict", "fit.nc", tmp_path / "new.csv", "--out", tmp_path / f"p{suffix}")[0] == 0
    if suffix == ".parquet":
        written = pd.read_parquet(tmp_path / "p.parquet")
    else:
        read = pd.read_csv if suffix == ".csv" else pd.read_excel
        written = read(tmp_path / f"p{suffix}", dtype=str, keep_default_na=False)
    assert written[list(unused)].to_dict("list") == unused


@pytest.fixture(scope="module")
def remembering(tmp_path_factory):
    """A fit whose file took several options to read."""
    folder = tmp_path_factory.mktemp("remembering")
    rows = [f"{1 + i % 7}.500;0{1 + i % 9}/02/2024;{('NA', 'Тула')[i % 2]};{i % 5}\n" for i in range(40)]
    (folder / "data.csv").write_bytes(("x;t;g;y\n" + "".join(rows)).encode("cp1251"))
    options = ["--decimal=,", "--dates=day-first", "--na=-200", "--not-na=NA", "--encoding=cp1251"]
    assert main(["fit", str(folder / "data.csv"), "y ~ x + t + g", *options, f"--out={folder}/fit.nc", "--seed=1"]) == 0
    return folder / "fit.nc"


@pytest.mark.parametrize(
    ("options", "x", "t"),
    [([], [2500, 0], "2024-02-03"), (["--decimal=.", "--dates=month-first", "--na=-1"], [2.5, -200], "2024-03-02")],
)
def test_predict_reads_as_the_fit_did_unless_told_otherwise(run, remembering, tmp_path, options, x, t):
    (tmp_path / "new.csv").write_bytes("x;t;g\n2.500;03/02/2024;NA\n-200;03/02/2024;Тула\n".encode("cp1251"))
    written = pd.read_csv(io.StringIO(run("predict", remembering, tmp_path / "new.csv", *options)[1]))
    assert list(written.x.fillna(0)) == x
    assert list(written.t) == [t, t]
    assert list(written["mean"].notna()) == [True, bool(options)]


def test_a_file_of_another_dialect_is_read_as_itself_or_asked_about(run, remembering, tmp_path):
    (tmp_path / "new.csv").write_text("x,t,g\n2500.5,2024-02-03,NA\n")
    assert "\n2500.5,2024-02-03,NA," in run("predict", remembering, tmp_path / "new.csv")[1]
    (tmp_path / "new.csv").write_text("x,t,g\n2.500,2024-02-03,NA\n")
    assert "may be 2.5 or 2500" in run("predict", remembering, tmp_path / "new.csv")[2]


def test_factor_and_numeric_say_how_a_column_is_read(run, tmp_path):
    rows = [f"{('01', '1', '1.10')[i % 3]},{201901 + i % 12},{np.sin(i)}\n" for i in range(36)]
    (tmp_path / "data.csv").write_text("arm,code,y\n" + "".join(rows))
    formula = "y ~ factor(arm, base='1') + numeric(code)"
    assert run("fit", tmp_path / "data.csv", formula, "--seed=1", "--out", tmp_path / "fit.nc")[0] == 0
    assert list(gpost.load(tmp_path / "fit.nc").posterior.encoding.levels.values()) == [("1", "01", "1.10")]
    assert "\n01,201901" in run("predict", tmp_path / "fit.nc", tmp_path / "data.csv")[1]


def test_a_response_with_units_is_not_taken_for_classes(run, tmp_path):
    (tmp_path / "data.csv").write_text("x,y\n1,60 kg\n2,61 kg\n3,62 kg\n")
    code, _, err = run("fit", tmp_path / "data.csv", "y ~ x")
    assert code == 1
    assert "with a unit, such as '60 kg'" in err


def test_long_identifiers_with_a_gap_stay_apart(run, tmp_path):
    ids = [2**60 + each for each in range(3)]
    frame = pd.DataFrame({"id": pd.array([*ids * 10, None], "Int64"), "y": np.sin(np.arange(31))})
    write_table([frame], tmp_path / "data.parquet")
    write_table([frame], tmp_path / "data.csv")
    run("fit", tmp_path / "data.parquet", "y ~ group(id)", "--seed=1", "--out", tmp_path / "fit.nc")
    assert gpost.load(tmp_path / "fit.nc").posterior.encoding.levels == {"id": tuple(ids)}
    for name in "data.parquet", "data.csv":
        assert f"\n{ids[1]}," in run("predict", tmp_path / "fit.nc", tmp_path / name)[1]


@pytest.mark.slow
@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="the published files are not part of the repository")
@pytest.mark.parametrize(
    "arguments",
    [
        ["co2_mm_mlo.csv", "average ~ gp(`decimal date`) + gp(`decimal date`, period=1)"],
        ["AirQualityUCI.csv", "`CO(GT)` ~ gp(T) + group(Time)", "--na", "-200"],
        ["GLB.Ts+dSST.csv", "`J-D` ~ gp(Year)"],
        ["bikes.csv", "`Berri 1` ~ gp(Date)"],
        ["penguins_raw.csv", "Sex ~ gp(`Body Mass (g)`) + Species"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_published_files_fit(run, arguments):
    assert run("fit", PUBLISHED / arguments[0], *arguments[1:], "--seed=1")[0] == 0


def test_ratings_are_numbers_in_a_file_of_several_parts(run, tmp_path, monkeypatch):
    monkeypatch.setattr(file, "PART_CELLS", 20)
    x = np.linspace(-2, 2, 40)
    ratings = np.digitize(x + np.random.default_rng(0).logistic(size=40), [-1, 1]) + 8
    pd.DataFrame({"x": x, "rating": ratings}).to_csv(tmp_path / "survey.csv", index=False)
    options = "--likelihood=ordinal", "--seed=1", f"--out={tmp_path / 'fit.nc'}"
    assert run("fit", tmp_path / "survey.csv", "rating ~ x", *options)[0] == 0
    assert gpost.load(tmp_path / "fit.nc").predict({"x": [0]}).labels == (8, 9, 10)


def test_a_trend_that_names_no_column_takes_the_other_one(run, tmp_path, sales):
    sales[["date", "sold"]].to_csv(tmp_path / "series.csv", index=False)
    assert run("fit", tmp_path / "series.csv", "sold ~ trend()", "--seed=1", f"--out={tmp_path / 'fit.nc'}")[0] == 0
    assert gpost.load(tmp_path / "fit.nc").model.terms[0].inputs == ("date",)


def test_one_term_needs_only_its_own_columns(run, tmp_path, sales, expected):
    sales[["date"]].to_csv(tmp_path / "dates.csv", index=False)
    status, out, _ = run("predict", "fit.nc", tmp_path / "dates.csv", "--term=trend", "--kind=latent")
    assert status == 0
    wanted = expected.predict(sales, "latent", terms="trend").mean
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out))["mean"], wanted, atol=1e-4)


def test_a_name_with_no_format_is_refused_before_any_refit(run):
    status, out, error = run("cross-validate", "fit.nc", "--out=rows.txt")
    assert (bool(status), out) == (True, "")
    assert "Cannot tell a format" in error


def test_a_parameter_is_forecast_on_its_own_scale(run, tmp_path, sales):
    sales.assign(sold=np.exp(sales.sold)).to_csv(tmp_path / "series.csv", index=False)
    options = "--likelihood=student_t", "--seed=1", f"--out={tmp_path / 'fit.nc'}"
    run("fit", tmp_path / "series.csv", "log(sold) ~ date", *options)
    status, out, _ = run("predict", tmp_path / "fit.nc", "--ahead=2", "--kind=df")
    assert status == 0
    df = gpost.load(tmp_path / "fit.nc").draws["df"].mean()
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out))["mean"], df, rtol=1e-4)
