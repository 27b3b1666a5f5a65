"""`gpost.read`: tables of an odd shape, periods and centuries, typed files, and what a workbook can hold."""

import datetime
import doctest
import subprocess
import sys
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpost
from gpost import GpostError, GpostWarning, ReadingNote
from gpost.api import files
from gpost.tables import file
from gpost.tables.writing import write_table

pytestmark = pytest.mark.filterwarnings("ignore::gpost.ReadingNote")
MONTHS = pd.date_range("2019-08-01", periods=8, freq="MS")
QUARTERS = pd.date_range("2019-07-01", periods=8, freq="QS")


def column(cells):
    return "x,y\n" + "".join(f'"{cell}",1\n' for cell in cells)


def test_the_example_runs():
    assert doctest.testmod(files) == (0, 2)


def test_every_column_gets_its_own_type(read):
    frame = read("Shops, all\n\nzip,n,when,open,town\n01234,1,2024-01-05,true,Nice\n75001,2,2024-01-06,FALSE,\n")
    assert [dtype.kind for dtype in frame.dtypes] == list("OiMbO")
    assert list(frame.zip) == ["01234", "75001"]
    assert list(read("v,y\n1.10,1\n1.1,2\n", labels="v").v) == ["1.10", "1.1"]


def test_columns_that_are_not_asked_for_are_not_looked_at(read):
    content = "when,y\n01/02/2024,1\n"
    with pytest.raises(GpostError, match=r"line 2.*`dates='day-first'`"):
        read(content)
    assert read(content, "y").to_dict("list") == {"y": [1]}


GAUGE = "# Gauge\n#        decimal  monthly\n#        date     average  days read\n 2001 1 2001.04  52.0  28\n"


def test_the_words_of_a_comment_are_not_the_header(read):
    with pytest.raises(GpostError, match=r"words of a comment.*names="):
        read(GAUGE, ["date", "average"], sep="space")
    frame = read(GAUGE, ["date", "average"], sep="space", names="year,month,date,average,days")
    assert frame.to_dict("list") == {"date": [2001.04], "average": [52]}


@pytest.mark.parametrize("columns", [None, ["x", "y"]])
@pytest.mark.parametrize(
    ("content", "sep"),
    [
        ("x y\n1 2\n3\t4 \n", "space"),
        ("# x y\n x   y\n1 2\n# gap here\n3 4\n", "space"),
        ("#x y\n1 2\n3 4\n", "space"),
        ("# x,y\n1,2\n3,4\n", None),
        ("# y, x\nx,y\n1,2\n3,4\n", None),
        ("Title,\nx,y\n1,2\n# a note,\n3,4\n", None),
        ("x,y\n1,2,\n3,4\n", None),
        ("x,y,\n1,2\n3,4\n", None),
    ],
)
def test_shapes_that_have_one_reading(read, content, sep, columns):
    assert read(content, columns, sep=sep).to_dict("list") == {"x": [1, 3], "y": [2, 4]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y,z\n1,2,3\n4,5\n7,8,9\n", r"line 3, has 2 cell.*fill=True"),
        ("x,y,z\n1,2\n4,5\n7,8,9\n", "line 2, has 2 cell"),
        ("x,y,z\n1,2\n4,5\n", "line 2, has 2 cell"),
        ("x,y,z,\n1,2,3,\n4,5,\n7,8,9,\n", "line 3, has 3 cell"),
        ("x,y,z\n1,2,\n4,5,5,\n7,8,\n", "line 3, has more cells"),
        ("x,y\na,1,2\nb,3,4\n", r"line 2, has more cells.*names="),
        ('x,y,z\n1,2,"a\nb"\n4,5\n', "line 4, has 2 cell"),
        ('x,y,z\n1,2,"a\n4,5,"b\n', "line 2, has an unclosed quote"),
        ("a,1.5\nb,2.5\n", "no line of column names"),
        ("1,2\n3,4\n", "no line of column names.*names="),
    ],
)
def test_a_ragged_table_is_refused_with_its_line(read, content, message):
    with pytest.raises(GpostError, match=message):
        read(content, ["x", "y"])


def test_short_rows_can_be_filled(read):
    assert list(read("x,y,note\n1,2\n4,5,late\n", fill=True).y) == [2, 5]


def test_a_line_with_the_shape_of_the_table_is_data(read):
    with pytest.warns(ReadingNote, match=r"2 comment line\(s\).*line 4"):
        frame = read("item,x,y\n# 0,1,2\n#1,3,4\n# moved\n# see a, b, c\n# 2,NA,NA\n")
    assert list(frame.item) == ["# 0", "#1", "# 2"]


@pytest.mark.parametrize(
    "pattern", ["%Y%m", "%m.%Y", "%Y.%m", "%YM%m", "%Y/%m", "%Y-%m", "%m/%Y", "%b %Y", "%B, %Y", "%Y %b", "%Y%m%d"]
)
def test_months_are_dates(read, pattern):
    assert list(read(column(MONTHS.strftime(pattern))).x) == list(MONTHS)


@pytest.mark.parametrize("form", ["{0}Q{1}", "{0}-Q{1}", "{0} q{1}", "Q{1} {0}", "{1}Q{0}"])
def test_quarters_are_dates(read, form):
    assert list(read(column(form.format(day.year, day.quarter) for day in QUARTERS)).x) == list(QUARTERS)


def test_months_in_digits_in_typed_files_and_as_numbers(read, tmp_path):
    numbers = MONTHS.year * 100 + MONTHS.month
    for name in ("data.parquet", "data.xlsx"):
        write_table([pd.DataFrame({"x": numbers})], tmp_path / name)
        assert list(gpost.read(tmp_path / name).x) == list(MONTHS)
    assert list(read(column(numbers), numbers="x").x) == list(numbers)
    assert list(read(column([*numbers, 201913])).x) == [*numbers, 201913]


@pytest.mark.parametrize(
    ("pattern", "dates"),
    [("%d-%b-%y", None), ("%d/%m/%y", None), ("%b %d, %y", None), ("%d%b%y", None), ("%d%m%y", "%d%m%y")],
)
def test_two_digit_years_have_one_rule(read, pattern, dates):
    days = pd.to_datetime(["1952-02-29", "1961-01-15", "1977-01-15", "2000-02-29", "2024-01-15"])
    with pytest.warns(ReadingNote, match="1952 to 2024"):
        assert list(read(column(days.strftime(pattern)), dates=dates).x) == list(days)


@pytest.mark.parametrize("cells", [2, 1000])
def test_a_century_in_doubt_is_asked_for(read, monkeypatch, cells):
    monkeypatch.setattr(file, "PART_CELLS", cells)
    content = column(["15-Jan-45", "15-Jan-49", "15-Jan-55"])
    with pytest.raises(GpostError, match="first_year=1945"):
        read(content)
    assert list(read(content, first_year=1945).x.dt.year) == [1945, 1949, 1955]


def test_serial_dates(read):
    frame = read("x,y\n45292,1\n45292.75,2\n", dates="serial")
    assert frame.to_dict("list") == {"x": list(pd.to_datetime(["2024-01-01 00:00", "2024-01-01 18:00"])), "y": [1, 2]}


def test_decimal_commas_in_one_column_settle_the_others(read, tmp_path):
    assert list(read('x,y\n1.596,"9,7"\n').x) == [1596]
    assert list(gpost.read(workbook(tmp_path / "data.xlsx", ["x", "y"], ["1.596", "9,7"])).x) == [1596]


def test_a_date_and_a_time_are_joined(read):
    content = "Date;Time;y\n13/03/2004;18.00.00;1\n13/03/2004;7:30 PM;2\n14/03/2004;;3\n"
    with pytest.warns(ReadingNote, match="join='Date,Time'"):
        read(content, ["Date", "y"])
    joined = read(content, ["Date", "y"], join=("Date", "Time")).Date
    np.testing.assert_array_equal(joined, np.array(["2004-03-13T18:00", "2004-03-13T19:30", "NaT"], "M8[us]"))


CHANGE_OF_CLOCKS = ["2024-03-30T08:00+01:00", "2024-03-31T08:00+02:00"]


def test_offsets_that_change_can_be_given_their_zone(read):
    with pytest.warns(ReadingNote, match="zone='Europe/Berlin'") as notes:
        assert list(read(column(CHANGE_OF_CLOCKS)).x.dt.hour) == [7, 6]
    assert notes[0].filename == read.__code__.co_filename  # the caller's
    assert list(read(column(CHANGE_OF_CLOCKS), zone="Europe/Berlin").x.dt.hour) == [8, 8]


def test_units_and_near_twins_are_not_silently_labels(read):
    with pytest.raises(GpostError, match="unit, such as '60 kg' on line 2"):
        read(column(f"{weight} kg" for weight in range(60, 70)))
    assert list(read(column(["10mg", "20mg"])).x) == ["10mg", "20mg"]
    with pytest.warns(GpostWarning, match="'Nice' and 'NICE'"):
        read(column(["Nice", "Lyon", "Nice", "NICE"]))


def test_a_placeholder_in_a_late_part_gets_the_warning_of_a_small_file(read, monkeypatch):
    content = column([*np.linspace(0, 1, 3000), -9999, 0.5, -9999])
    messages = []
    for cells in (10_000, 500):
        monkeypatch.setattr(file, "PART_CELLS", cells)
        with pytest.warns(GpostWarning, match="-9999 in 2 of 3,003 rows") as caught:
            read(content)
        messages.append([str(each.message) for each in caught])
    assert messages[0] == messages[1]


def test_windows_text_may_start_late(tmp_path):
    (tmp_path / "data.csv").write_bytes(("g,y\n" + "Bern,1\n" * 3000 + "Zürich,2\n").encode("cp1252"))
    assert gpost.read(tmp_path / "data.csv").g.iloc[-1] == "Zürich"


@pytest.mark.parametrize(
    "options", [{"decimal": ";"}, {"sep": ", "}, {"dates": "iso"}, {"skip": "top"}, {"join": "a"}, {"encoding": "x"}]
)
def test_a_wrong_option_is_refused(read, options):
    with pytest.raises(GpostError, match=next(iter(options))):
        read("x,y\n1,2\n", **options)


def test_parquet_keeps_what_its_types_say(tmp_path):
    ids = [2**60 + 1, None, 2**60 + 2]
    table = {"id": ids, "town": pa.array(["a", None, "b"], pa.string_view()), "at": [datetime.time(6, 30)] * 3}
    pq.write_table(pa.table(table), tmp_path / "data.parquet")
    frame = gpost.read(tmp_path / "data.parquet")
    assert list(frame.id.dropna()) == [2**60 + 1, 2**60 + 2]
    assert list(gpost.read(tmp_path / "data.parquet", labels="id").id.dropna()) == [str(2**60 + 1), str(2**60 + 2)]
    assert list(frame.town.dropna()) == ["a", "b"]
    assert frame["at"][0] == pd.Timedelta(minutes=390)


@pytest.mark.parametrize("index", [pd.RangeIndex(1990, 1996, 2), pd.Index([3, 1, 2]), MONTHS[:3].to_period()])
def test_a_named_index_is_a_column(tmp_path, index):
    pd.DataFrame({"y": [1, 2, 3]}, index.rename("t")).to_parquet(tmp_path / "data.parquet", row_group_size=2)
    assert list(gpost.read(tmp_path / "data.parquet").t) == list(index)


@pytest.mark.parametrize("ordered", [True, False])
def test_a_pandas_category_keeps_its_order(tmp_path, ordered):
    pd.DataFrame({"g": pd.Categorical(["low", "high"], ["low", "high"], ordered)}).to_parquet(tmp_path / "data.parquet")
    assert list(gpost.read(tmp_path / "data.parquet").g.cat.categories) == ["low", "high"]


def test_a_dictionary_that_is_only_an_encoding_sets_no_order(tmp_path):
    pq.write_table(pa.table({"g": pa.array(["low", "high"]).dictionary_encode()}), tmp_path / "data.parquet")
    assert list(gpost.read(tmp_path / "data.parquet").g.astype("category").cat.categories) == ["high", "low"]


def test_a_folder_of_parts_is_read_in_order(tmp_path):
    for part in range(12):
        (tmp_path / f"site={'ab'[part // 11]}").mkdir(exist_ok=True)
        pd.DataFrame({"y": [part]}).to_parquet(tmp_path / f"site={'ab'[part // 11]}" / f"part.{part}.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert gpost.read(tmp_path).to_dict("list") == {"y": list(range(12)), "site": ["a"] * 11 + ["b"]}


def workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def test_a_formula_without_its_result_is_named(tmp_path):
    path = workbook(tmp_path / "data.xlsx", ["x", "y"], [1, 2], [2, "=A3*2"])
    with pytest.raises(GpostError, match=r"formula =A3\*2 on line 3"):
        gpost.read(path)
    assert list(gpost.read(path, "x").x) == [1, 2]


def test_durations_of_over_a_day(tmp_path):
    path = workbook(tmp_path / "data.xlsx", ["x"], [datetime.time(6)], [datetime.timedelta(hours=30)], ["49:00"])
    assert list(gpost.read(path).x) == list(pd.to_timedelta([6, 30, 49], "h"))


def test_what_a_spreadsheet_cannot_hold_is_written_as_text(tmp_path):
    cells = [1234567890123456789, "a\uffff\x01_x0041_", datetime.date(1850, 1, 2), Decimal("0.1234567890123456789")]
    write_table([pd.DataFrame({"x": cells})], tmp_path / "out.xlsx")
    assert {cell.data_type for cell in openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]} == {"s"}
    assert list(gpost.read(tmp_path / "out.xlsx", labels="x").x) == list(map(str, cells))
    with pytest.raises(GpostError, match="'note' has a text of 40,000 characters"):
        write_table([pd.DataFrame({"note": ["a" * 40_000]})], tmp_path / "out.xlsx")


def test_a_fit_remembers_how_its_frame_was_read(read, tmp_path):
    frame = read("x;y\n" + "".join(f"{x}.500;{x + x % 3}\n" for x in range(1, 9)), decimal=",", na=-200)
    with warnings.catch_warnings(action="ignore"):
        gpost.fit("y ~ x", frame[frame.x > 2000], seed=1, cores=1).save(tmp_path / "fit.nc")
    new = read("x\n2.500\n-200\n", like=gpost.load(tmp_path / "fit.nc"))
    np.testing.assert_array_equal(new.x, [2500, np.nan])


@pytest.mark.slow
def test_csv_needs_no_arrow_and_a_fit_needs_no_arviz(tmp_path):
    rows = [f"{13 + t}.01.2024;{'ab'[t % 2]};{t},{t % 3}\n" for t in range(9)]
    (tmp_path / "data.csv").write_text("t;g;y\n" + "".join(rows))
    program = """if True:
        import sys
        sys.modules.update(pyarrow=None, arviz=None, nutpie=None)
        from gpost.cli import main
        print(main(["fit", "data.csv", "y ~ t + g", "--out=fit.nc", "--seed=1", "--cores=1"]))
        print(main(["predict", "fit.nc", "data.csv"]), main(["predict", "fit.nc", "data.csv", "--out=p.parquet"]))
    """
    source = {"PYTHONPATH": str(Path(gpost.__file__).parents[1])}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path, env=source)
    assert "\n2024-01-21,a," in done.stdout, done.stderr
    assert done.stdout.endswith("0 1\n")
    assert "Parquet needs pyarrow" in done.stderr
