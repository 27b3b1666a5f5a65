"""What could be misread is said aloud, and what is ordinary is not."""

import warnings

import numpy as np
import pandas as pd
import pytest

import gpost
from gpost import GpostError, GpostWarning, ReadingNote
from gpost.api.formula import parse_formula
from gpost.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::gpost.ReadingNote")
RNG = np.random.default_rng(0)


def test_a_header_behind_a_hash_is_noted_and_a_sentence_is_refused(read):
    rows = "\n2000,1,2\n2001,3,4\n"
    for header in "# date,x,y", "# day of year, x, y", "# time (in s from the start), x, y":
        with pytest.warns(ReadingNote, match="behind # as the header.*names="):
            read(header + rows, ["x", "y"])
    with pytest.raises(GpostError, match=r"words of a comment.*names="):
        read("# Monthly table of date, x, y" + rows, ["x", "y"])
    assert list(read("# Monthly table of date, x, y" + rows, names="date,y,x").x) == [2, 4]


def test_rows_behind_a_hash_are_counted(read):
    with pytest.warns(ReadingNote, match=r"2 line\(s\).*start with # as data.*skip=3"):
        read("id,x,y\n1,1,2\n# 2,3,900\n#3,3,900\n#N/A,4,8\n", ["x", "y"])


@pytest.mark.parametrize(
    ("form", "years", "parts", "message"),
    [
        ("{}.{}", [2019], 12, "months.*%Y.%m"),
        ("{}.{}", [2019, 2020], 12, "months.*%Y.%m"),
        ("{}{}", [2019, 2020], 4, "quarters"),
        ("{}{:02}", range(2010, 2020), 52, "weeks"),
        ("{}{:03}", [2019, 2020], 365, "days.*%Y%j"),
    ],
)
def test_a_year_with_its_part_is_pointed_out(read, form, years, parts, message):
    with pytest.warns(GpostWarning, match=message):
        read(form.format(year, part + 1) for year in years for part in range(parts))


def test_the_pattern_that_is_offered_reads_the_months(read):
    assert list(read([f"2019.{month}" for month in range(1, 13)], dates="%Y.%m").x.dt.month) == list(range(1, 13))


@pytest.mark.parametrize("pattern", ["%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_dates_in_digits_may_have_a_time(read, pattern):
    hours = pd.date_range("2019-01-01", periods=48, freq="h")
    assert list(read(hours.strftime(pattern)).x) == list(hours)


def test_seasons_are_pointed_out(read):
    with pytest.warns(GpostWarning, match="seasons, such as '2001-02'"):
        read(f"{year}-{year - 1999:02}" for year in range(2001, 2012))


ORDINARY = {
    "years": range(1990, 2020),
    "decimal years": np.round(np.arange(2000, 2005, 1 / 12) + 1 / 24, 3),
    "quarters of years": np.arange(2000, 2005, 0.25),
    "codes": range(20001, 20060),
    "longer codes": range(200001, 200051),
    "prices": RNG.integers(170, 210, 30) * 1000 + 950,
    "measurements": np.round(RNG.normal(2000, 1, 40), 1),
    "skewed": np.round(RNG.lognormal(0, 3, 500), 4),
    "one 99": [*range(7, 53), 54, 56, 60, 63, 99],
    "months": ["2001-02", "2001-03", "2002-03"],
}


@pytest.mark.parametrize("cells", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_columns_raise_no_doubt(read, cells):
    with warnings.catch_warnings():
        warnings.simplefilter("error", GpostWarning)
        found = read(cells).x
    assert isinstance(cells[0], str) or list(found) == pytest.approx(list(cells))


@pytest.mark.parametrize("fill", ["1e+20", "9.96921e+36", "9.969209968386869e+36", "-1e+30", "999"])
def test_a_fill_value_is_pointed_out_and_the_remedy_works(read, fill):
    cells = [*range(20), fill]
    with pytest.warns(GpostWarning, match=f"na='{fill.replace('+', '.')}'"):
        read(cells)
    assert read(cells, na=fill).x.isna().sum() == 1


def test_a_message_shows_the_century_that_is_used(read):
    with pytest.raises(GpostError, match="may be 1940-02-01 or 1940-01-02"):
        read(["01/02/40"], first_year=1930)


@pytest.mark.parametrize("cells", [["EUR 10", "EUR 20", "EUR 30"], ["1h 10m", "45m", "2h"], ["$7", "$8", "$9"]])
def test_a_response_with_a_unit_is_refused(tmp_path, capsys, cells):
    frame = pd.DataFrame({"x": range(9), "y": cells * 3})
    frame.to_csv(tmp_path / "data.csv", index=False)
    assert main(["fit", str(tmp_path / "data.csv"), "y ~ x"]) == 1
    assert f"with a unit, such as {cells[0]!r} on line 2" in capsys.readouterr().err
    with pytest.raises(GpostError, match="with a unit"):
        parse_formula("y ~ x", frame)


def test_numbered_classes_have_no_unit():
    for cells in ["CIN 1", "CIN 2", "CIN 3"], ["1st", "2nd", "3rd"], ["1a", "1b", "2a"]:
        assert parse_formula("y ~ x", {"x": range(3), "y": cells})[0].likelihood == gpost.Categorical()


def test_a_daily_cycle_at_one_offset_asks_for_the_zone_of_another(read):
    hours = pd.date_range("2023-03-10", periods=48, freq="h", tz="Europe/Berlin")
    frame = read(hours).assign(y=np.cos(2 * np.pi * hours.hour / 24))

    def fit(period):
        cycle = gpost.GP(gpost.Periodic(period, amplitude=1, lengthscale=1))
        return gpost.Model(cycle, intercept=0, likelihood=gpost.Gaussian(0.01)).fit(frame, "y", seed=1, cores=1)

    daily = fit("1D")
    winter = ["2023-03-01 06:00+01:00"]
    summer = ["2023-07-01 06:00+02:00"]
    for same in read(winter), {"x": winter}, read(winter, zone="Europe/Berlin"):
        assert daily.predict(same).mean == pytest.approx(0, abs=0.02)
    for other in read(summer), {"x": summer}, read(winter + summer), read(summer, zone="Europe/Berlin"):
        with pytest.raises(GpostError, match="--zone"):
            daily.predict(other)
    assert np.isfinite(fit("1Y").predict(read(summer)).mean).all()
