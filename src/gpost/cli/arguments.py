"""The commands' options and help."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from gpost.tables.reading import SEPARATORS, Reading, as_flag, line_spans

OVERVIEW = """\
examples:
  gpost fit sales.csv "sold ~ gp(date) + group(shop)" --likelihood poisson --out fit.nc
  gpost predict fit.nc new.csv --out predictions.csv
  gpost predict fit.nc --ahead 30
  gpost cross-validate fit.nc other.nc --by shop

exit codes:
  0 done, 1 unusable input, 2 wrong usage, 3 the fit did not converge (its files are written), 4 too large
"""
FORMULAS = """\
formulas (use single quotes around one that holds back-quotes):
  y ~ gp(x1, x2)                             a smooth surface
  y ~ gp(date) + gp(date, period="365.25D")  a trend and a season
  y ~ gp(x, kernel=matern32, by=kind)        a rougher curve for each kind
  y ~ gp(x, lengthscale=LogNormal(0, 1))     your own prior
  log(y) ~ gp(x) + z + group(site)           a linear term, and an effect for each site
  `body mass` ~ gp(`length (mm)`)            names with spaces or signs
"""


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gpost: error: {message}. See `{self.prog} --help`.\n")


def _checked(name: str, convert: Callable[[str], Any] = str) -> Callable[[str], Any]:
    """The type of a reading option, which reports a wrong value as wrong usage."""

    def value(text: str) -> Any:
        try:
            return getattr(Reading(**{name: convert(text)}), name)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None

    return value


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _add_reading(parser: Parser, title: str) -> None:
    group = parser.add_argument_group(title)

    def add(name: str, metavar: str, purpose: str, convert: Callable[[str], Any] = str, **settings: Any) -> None:
        group.add_argument(as_flag(name), type=_checked(name, convert), metavar=metavar, help=purpose, **settings)

    add("na", "MARK", "a further mark for missing, such as -200; repeatable", action="append", default=[])
    add("not_na", "LABEL", "a label that is not missing, such as NA", action="append", default=[])
    add("sep", "SIGN", "the separator: one character, tab or space", lambda text: SEPARATORS.get(text, text))
    add("decimal", "MARK", "the decimal mark: . or ,")
    add("dates", "ORDER", "day-first, month-first, year-first, serial (a spreadsheet's count of days) or a pattern")
    add("first_year", "YEAR", "the earliest year that two digits mean (default: 1950)", int)
    add("zone", "NAME", "the time zone of dates with offsets from UTC, such as Europe/Berlin")
    add("join", "DATE,TIME", "add a column of times of day to a column of dates", _names, default=[])
    add("encoding", "NAME", "such as cp1251 or shift_jis")
    add("names", "A,B,C", "the names of all the columns, for a file that has no header", _names, default=[])
    group.add_argument("--fill", action="store_true", help="short rows lack only their last cells")
    add("sheet", "NAME", "the sheet of a workbook")
    add("skip", "LINES", "lines to leave out, as in 2,40-45", line_spans, action="extend", default=[])


def _add_validating(parser: Parser) -> None:
    add = parser.add_argument
    add("fits", type=Path, nargs="+", metavar="FIT", help="files from `gpost fit --out`; several are compared")
    add("--level", type=float, default=0.9, help="the probability of the intervals that are counted (default: 0.9)")
    add(
        "--original",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="for a response such as log(y), score y itself (default)",
    )
    add("--cores", type=int, metavar="N", help="the most processes to use")
    add("--out", type=Path, metavar="FILE", help="write each held-out row's prediction and scores, as in rows.csv")
    add("--quiet", action="store_true", help="no progress or notes; warnings and errors stay")


def build_parser() -> Parser:
    parser = Parser(prog="gpost", description="Fully Bayesian Gaussian-process models of a table.", epilog=OVERVIEW)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, epilog: str | None = None) -> Parser:
        return commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.", epilog=epilog)

    fit = command("fit", "fit a formula to a file, and print the result", FORMULAS)
    add = fit.add_argument
    add("data", type=Path, metavar="DATA", help="a CSV, TSV, Parquet or xlsx file, or a folder of Parquet parts")
    add("formula", metavar="FORMULA", help="such as 'y ~ gp(x1, x2)'")
    add(
        "--likelihood",
        metavar="NAME",
        help="gaussian, student_t, gamma, lognormal, beta, tweedie, bernoulli, categorical, ordinal, poisson, "
        "negative_binomial, or with options: 'binomial(trials=n)', 'beta_binomial(trials=n)', 'weibull(event=dead)', "
        "'zero_inflated(poisson)', 'hurdle(gamma, zero=gp(x))', 'gaussian(censored=status)', "
        "'ordinal(order=[low, mid, high])' (default: bernoulli for two labels, categorical for more, else gaussian)",
    )
    add("--weights", metavar="COLUMN", help="how many times each row counts")
    add("--method", default="auto", help="auto (default), nuts, hmc, advi, or with options: 'nuts(target_accept=0.95)'")
    add("--seed", type=int, metavar="N", help="gives the same draws on every run")
    add("--chains", type=int, metavar="N", help="how many chains to run")
    add("--warmup", type=int, metavar="N", help="warm-up steps for each chain")
    add("--draws", type=int, metavar="N", help="draws for each chain (default: until converged)")
    add("--cores", type=int, metavar="N", help="the most processes to use")
    add("--time-limit", type=float, metavar="SECONDS", help="stop after about so long, with the draws so far")
    add("--out", type=Path, metavar="FIT", help="save the fit, as in fit.nc")
    add("--report", type=Path, metavar="PAGE", help="write pictures and checks, as in report.html")
    add("--scheduler", metavar="ADDRESS", help="gather a Gaussian model's statistics on this Dask cluster")
    add("--quiet", action="store_true", help="no progress or notes; warnings and errors stay")
    _add_reading(fit, "reading the file (needed only where a message asks)")

    predict = command("predict", "predict at new rows, or forecast, from a saved fit")
    add = predict.add_argument
    add("fit", type=Path, metavar="FIT", help="a file from `gpost fit --out`")
    add("new", type=Path, nargs="?", metavar="NEW", help="a CSV, TSV, Parquet or xlsx file with the fit's inputs")
    add("--ahead", metavar="SPAN", help="forecast so many steps (12) or so long (90D); NEW then holds other inputs")
    add("--step", help="the forecast's step, such as 0.5 or 6h (default: the data's usual one)")
    add("--along", metavar="COLUMN", help="the input that a forecast continues (default: the only date)")
    add("--out", type=Path, metavar="FILE", help="a .csv, .tsv, .parquet or .xlsx file (default: CSV on stdout)")
    add(
        "--kind",
        help="mean (default): the expected value, rate or probability; response (default with --ahead): a new "
        "observation; latent; or a parameter of the likelihood, such as noise or zero",
    )
    add(
        "--level",
        type=float,
        action="append",
        default=[],
        help="the interval's probability (default: 0.9); with --ahead, repeatable",
    )
    add(
        "--original",
        action=argparse.BooleanOptionalAction,
        help="for a response such as log(y), predict y itself (default: only with --ahead)",
    )
    add("--term", action="append", dest="terms", metavar="NAME", help="only this term of the formula; repeatable")
    add("--exclude", action="append", metavar="NAME", help="leave out this term, such as a group's; repeatable")
    add("--derivative", metavar="COLUMN", help="the slope of f along this input (per day, for dates)")
    add("--quiet", action="store_true", help="no progress or notes; warnings and errors stay")
    _add_reading(predict, "reading the file (by default, as the fit's own file was read)")

    validate = command("cross-validate", "score saved fits on rows that are held out in turn")
    add = validate.add_argument
    add("--folds", type=int, default=10, metavar="N", help="how many (default: 10)")
    add("--by", type=_names, metavar="COLUMNS", help="hold out whole levels, such as each village")
    add(
        "--blocks",
        type=_names,
        nargs="?",
        const=True,
        metavar="X,Y",
        help="hold out boxes (default: of the GP's inputs)",
    )
    add("--data", type=Path, metavar="FILE", help="the file that was fitted, for columns that the model does not use")
    add("--seed", type=int, default=0, metavar="N", help="chooses the folds")
    _add_validating(validate)

    backtest = command("backtest", "score the forecasts that saved fits would have made in the past")
    add = backtest.add_argument
    add("--ahead", required=True, metavar="SPAN", help="forecast so many steps (12) or so long (90D)")
    add("--origins", type=int, default=5, metavar="N", help="how many forecasts (default: 5)")
    add("--step", help="such as 0.5 or 6h (default: the data's usual one)")
    add("--along", metavar="COLUMN", help="the input that a forecast continues (default: the only date)")
    _add_validating(backtest)

    summary = command("summary", "print a saved fit")
    summary.add_argument("fit", type=Path, metavar="FIT", help="a file from `gpost fit --out`")
    summary.add_argument("--out", type=Path, metavar="FILE", help="also write the table of parameters, as in table.csv")

    demo = command("demo", "fit example data and draw the result")
    demo.add_argument("--out", type=Path, default=Path("gpost-demo.png"), help="the picture (default: %(default)s)")
    return parser
