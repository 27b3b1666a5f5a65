"""Files as people save them give the clean file's values, or a message with the option that settles it."""

import datetime
import gzip
import re
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import PUBLISHED

from gpost.api.formula import read_formula
from gpost.data.dataset import Source
from gpost.errors import GpostError, GpostWarning, ReadingNote
from gpost.tables import file, streaming, text
from gpost.tables.needs import training_columns
from gpost.tables.reading import Reading
from gpost.tables.streaming import training_data
from gpost.tables.writing import write_table

pytestmark = pytest.mark.filterwarnings("ignore::gpost.ReadingNote")
FORMULA = "y ~ gp(date, x) + site"
CLEAN = "date,x,site,y\n2024-01-05,0.5,Zürich,1200.25\n2024-01-15,-1.25,Genève,1310.5\n2024-02-03,2,Zürich,990\n"
VALUES = {
    "y": [1200.25, 1310.5, 990],
    "date": [pd.Timestamp(day) for day in ("2024-01-05", "2024-01-15", "2024-02-03")],
    "x": [0.5, -1.25, 2],
    "site": ["Zürich", "Genève", "Zürich"],
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def columns_of(path, formula, **reading):
    return training_columns(path, Reading(**reading), *read_formula(formula), stated=False)


def read(path, formula=FORMULA, **reading):
    with training_data(columns_of(path, formula, **reading), streams=False) as frame:
        return frame


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def dated(pattern):
    return re.sub(r"2024-..-..", lambda day: datetime.date.fromisoformat(day[0]).strftime(pattern), CLEAN)


SAME = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "padding": CLEAN.replace("Genève", "Genève\u00a0\0"),
    "bars": CLEAN.replace(",", " | "),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200").replace("1310", "1.310"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u00a0200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "signs": CLEAN.replace(",-", ",−").replace("0.5,Z", "+.5,Z").replace("990", "9.9E+2"),
    "title": "Sales, by day; all shops\n\n" + CLEAN,
    "two header rows": "When,What,Where,Result\n" + CLEAN,
    "comments": "# date, by y\n" + CLEAN.replace("2024-02", "# moved, see log\n2024-02") + "#end\n",
    "commented header": "# " + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n  \n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "header case": CLEAN.replace("date,x", "Date ,X"),
    "day first": dated("%d.%m.%Y"),
    "month first": dated("%m/%d/%y"),
    "year first": dated("%Y/%m/%d 00:00"),
    "month names": dated("%d-%b-%y"),
    "long dates": dated('"%B %d, %Y"'),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_same_values_as_the_clean_file(saved, content):
    assert read(saved(content)).to_dict("list") == VALUES


def test_other_formats(saved, tmp_path):
    pd.DataFrame(VALUES).set_index("date").to_parquet(tmp_path / "data.parquet")
    with pd.ExcelWriter(tmp_path / "data.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"About": ["notes"]}).to_excel(book, sheet_name="About")
        pd.DataFrame(VALUES | {"x": [0.5, "-1.25", 2]}).to_excel(book, sheet_name="Data", startrow=2, startcol=1)
    saved(gzip.compress(CLEAN.encode()), "data.csv.gz")
    for path in tmp_path.iterdir():
        assert read(path).to_dict("list") == VALUES


def test_two_sheets_with_the_columns_need_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame(VALUES).to_excel(book, sheet_name="Old")
        pd.DataFrame(VALUES | {"y": [1, 2, 3]}).to_excel(book, sheet_name="New")
    with pytest.raises(GpostError, match="--sheet"):
        read(tmp_path / "data.xlsx")
    assert list(read(tmp_path / "data.xlsx", sheet="New").y) == [1, 2, 3]


@pytest.mark.parametrize(
    ("content", "message", "option", "x"),
    [
        ("x,y\n01/02/2024,1\n", "2024-02-01 or 2024-01-02.*--dates", {"dates": "day-first"}, ["2024-02-01"]),
        ("x,y\n01/02/2024,1\n", "line 2.*--dates month-first", {"dates": "month-first"}, ["2024-01-02"]),
        ("x,y\n24/01/05,1\n", "--dates year-first", {"dates": "year-first"}, ["2024-01-05"]),
        ("x,y\nJan-24,1\n", "--dates", {"dates": "%b-%y"}, ["2024-01-01"]),
        ("x;y\n1.234;1\n5;2\n", r"1\.234 or 1234.*--decimal", {"decimal": ","}, [1234, 5]),
        ('x,y\n"1,234",1\n', r"1234 or 1\.234.*--decimal", {"decimal": ","}, [1.234]),
        ("x,y\n1,1\n2,2\nbroken,3\n", "'broken' on line 4.*--na", {"na": ["broken"]}, [1, 2, np.nan]),
        ("x,y\nm,kg\n1,1\n2,2\n", "--skip 2", {"skip": [range(2, 3)]}, [1, 2]),
        ("id,x,y\na,1,1\nb,2,2\nTotal,3,3\n", "--skip 4", {"skip": [range(4, 5)]}, [1, 2]),
        ("x,y\n1,1\n2,5,2\n", "line 3, has more cells", {"skip": [range(3, 4)]}, [1]),
        ("x y\n1  1\n2 2\n", "--sep", {"sep": " "}, [1, 2]),
    ],
)
def test_what_is_unclear_names_the_option_that_settles_it(saved, content, message, option, x):
    with pytest.raises(GpostError, match=message):
        read(saved(content), "y ~ gp(x)")
    expected = np.array(x, "M8[us]" if isinstance(x[0], str) else float)
    np.testing.assert_array_equal(read(saved(content), "y ~ gp(x)", **option).x, expected)


@pytest.mark.parametrize(
    ("content", "x"),
    [
        ("x,y\n1.234,1\n", [1.234]),
        ("x;y\n1.234;0,5\n", [1234]),
        ("x\ty\n1.234\t0.5\n", [1.234]),
        ("x,y\n0.1234567890123456789,1\n", [0.1234567890123456789]),
        ("x,y\nNA,1\n***,1\n#DIV/0!,1\n,1\n3,1\n", [np.nan] * 4 + [3]),
        ("x,y\n12/31/69 6:00 PM,1\n", np.array(["1969-12-31T18"], "M8[us]")),
        ("x,y\n2024-03,1\n", np.array(["2024-03-01"], "M8[us]")),
        ("x,y\n6:30,1\n18.00.00,1\n", np.array([390, 1080], "m8[m]")),
    ],
)
def test_values(saved, content, x):
    np.testing.assert_array_equal(read(saved(content), "y ~ gp(x)").x, x)


def test_a_cycle_needs_the_zone_of_offsets_that_change(saved):
    formula = "y ~ gp(x) + gp(x, period=1)"
    assert len(read(saved("x,y\n2024-03-30T08:00+01,1\n2024-03-30T09:30+01,2\n"), formula)) == 2
    with pytest.raises(GpostError, match="--zone"):
        read(saved("x,y\n2024-03-30T08:00+01:00,1\n2024-03-31T08:00+02:00,2\n"), formula)


def test_offsets_become_utc(saved):
    frame = read(saved("x,y\n2024-03-31T01:00+01:00,1\n2024-03-31T03:00+02:00,2\n"), "y ~ gp(x)")
    assert list(frame.x) == [pd.Timestamp("2024-03-31T00:00Z"), pd.Timestamp("2024-03-31T01:00Z")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("xx,y\n1,2\n", "Did you mean 'xx'"),
        ("x,x,y\n1,2,3\n", "2 columns named 'x'"),
        ('x,y\n1,2\n"3,4\n5,6\n', "unclosed quote"),
        ("x;y\n1,5;1\n2.5;2\n3,5;3\n", "line 3.*--decimal"),
        ("x,y\n13/01/2024,1\n01/13/2024,2\n", "line 3, which is not a date"),
        ("x,y\n2024-01-05,1\n2024-13-01,2\n", "line 3, which is not a date"),
        ("x,y\n2024-01-05 10:00Z,1\n2024-01-05 11:00,2\n", "line 3, which is not a date"),
        ("x,y\n1,1\n2,2\n3,<0.5\n", "'y' has '<0.5' on line 4"),
        ("x,y\n1,10%\n2,20%\n3,35%\n", "'y' holds numbers with a unit, such as '10%' on line 2"),
    ],
)
def test_refusals(saved, content, message):
    with pytest.raises(GpostError, match=message):
        read(saved(content), "y ~ gp(x)")


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet", "data.xls"])
def test_a_file_that_is_not_what_its_name_says(saved, name):
    with pytest.raises(GpostError, match=name):
        read(saved(CLEAN, name))


def test_labels_are_not_taken_for_numbers_or_gaps(saved):
    path = saved("a,b,c,y\n01,1.1,None,1\n1,1.10,-,2\n001,2,NA,3\n")
    frame = read(path, "y ~ group(a) + group(b) + c", not_na=["NA"])
    assert frame[["a", "b", "c"]].to_numpy().T.tolist() == [
        ["01", "1", "001"],
        ["1.1", "1.10", "2"],
        ["None", "-", "NA"],
    ]


def test_another_encoding_is_noted_and_can_be_stated(saved):
    path = saved("g,y\nМосква,1\n".encode("cp1251"))
    with pytest.warns(ReadingNote, match="--encoding"):
        read(path, "y ~ g")
    assert list(read(path, "y ~ g", encoding="cp1251").g) == ["Москва"]


@pytest.mark.parametrize(
    ("x", "message"),
    [(np.arange(45292, 45298), "serial dates"), ([2019.1, 2019.2, 2019.3, 2019.4, 2020.1], "quarters or months")],
)
def test_dates_that_look_like_numbers_are_pointed_out(saved, x, message):
    with pytest.warns(GpostWarning, match=message):
        read(saved("date,y\n" + "".join(f"{each},1\n" for each in x)), "y ~ gp(date)")


def test_a_placeholder_for_missing_is_pointed_out(saved):
    path = saved("x;y\n" + "".join(f"{x};{y}\n" for x, y in enumerate(["-200", "-200,0", 1, 2, 3, 4, 5])))
    with pytest.warns(GpostWarning, match="--na -200"):
        read(path, "y ~ gp(x)")
    assert read(path, "y ~ gp(x)", na=["-200"]).y.isna().sum() == 2


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_a_large_file_streams_the_used_columns(tmp_path, monkeypatch, name):
    monkeypatch.setattr(file, "PART_CELLS", 60)
    monkeypatch.setattr(streaming, "STREAM_ABOVE", 500)
    write_table([pd.DataFrame({"x": np.arange(100) / 4, "other": "text", "y": np.arange(100) ** 2})], tmp_path / name)
    with training_data(columns_of(tmp_path / name, "y ~ gp(x)"), streams=True) as source:
        assert isinstance(source, Source)
        parts = source.sum(lambda part, index: [part])
    assert max(map(len, parts)) <= 30
    assert pd.concat(parts).to_dict("list") == {"y": list(np.arange(100) ** 2), "x": list(np.arange(100) / 4)}


@pytest.mark.parametrize("late", ["1.234,9", "1;2;3;4"])
@pytest.mark.parametrize("before", [9, 10])
def test_a_later_part_keeps_to_the_first(saved, monkeypatch, late, before):
    monkeypatch.setattr(file, "PART_CELLS", 20)
    monkeypatch.setattr(text, "HEADER_WITHIN", 5)
    with pytest.raises(GpostError, match=r"line \d+"):
        read(saved("x;y\n" + "0.5;1\n" * before + f"{late};1\n"), "y ~ gp(x)")


def test_whole_numbers_in_the_first_part_do_not_settle_the_decimal_mark(saved, monkeypatch):
    monkeypatch.setattr(file, "PART_CELLS", 20)
    assert read(saved("x;y\n" + "5;1\n" * 30 + "1,5;1\n"), "y ~ gp(x)").x.iloc[-1] == 1.5
    with pytest.raises(GpostError, match="--decimal"):
        read(saved("x;y\n" + "5;1\n" * 30 + "1,500;1\n"), "y ~ gp(x)")


HOSTILE = ["=1+1", "<script>alert(1)</script>", 'it\'s "so", yes', "@SUM(A1)", "-2+3", "$x$", "two\nlines"]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet", "out.xlsx"])
def test_text_comes_back_as_it_was_written(tmp_path, name):
    frame = pd.DataFrame({"=1+1": HOSTILE, "y": -np.arange(7) / 3})
    write_table([frame[:3], frame[3:]], tmp_path / name)
    back = read(tmp_path / name, "y ~ `=1+1`")
    assert list(back["=1+1"]) == HOSTILE
    np.testing.assert_allclose(back.y, frame.y, rtol=1e-15)


def test_a_spreadsheet_finds_no_formula(tmp_path):
    for name in ("out.csv", "out.xlsx"):
        write_table([pd.DataFrame({"=A1": ["=1+1", "-1.5"], "y": [-1.0, 2.0]})], tmp_path / name)
    assert (tmp_path / "out.csv").read_text() == "'=A1,y\n'=1+1,-1.0\n-1.5,2.0\n"
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=A1", "s"), ("=1+1", "s"), ("-1.5", "s")]


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="the published files are not part of the repository")
@pytest.mark.parametrize(
    ("name", "formula", "rows", "first"),
    [
        ("co2_mm_mlo.csv", "average ~ gp(`decimal date`)", 792, [315.7, 1958.2027]),
        ("AirQualityUCI.csv", "`CO(GT)` ~ gp(Date)", 2000, [2.6, pd.Timestamp("2004-03-10")]),
        ("GLB.Ts+dSST.csv", "`J-D` ~ gp(Year)", 143, [-0.16, 1880]),
        ("bikes.csv", "`Côte-Sainte-Catherine` ~ gp(Date)", 310, [0, pd.Timestamp("2012-01-01")]),
        ("penguins_raw.csv", "Sex ~ gp(`Body Mass (g)`)", 344, ["MALE", 3750]),
    ],
)
def test_published_files(name, formula, rows, first):
    frame = read(PUBLISHED / name, formula, na=["-200"])
    assert (len(frame), list(frame.iloc[0])) == (rows, first)
