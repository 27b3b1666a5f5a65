"""The commands' options and help."""

import argparse
import codecs
import re
from pathlib import Path
from typing import Any, NoReturn

OVERVIEW = """\
examples:
  gpost fit sales.csv "sold ~ gp(date) + group(shop)" --likelihood poisson --out fit.nc
  gpost predict fit.nc new.csv --out predictions.csv
  gpost predict fit.nc --ahead 30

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
SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gpost: error: {message}. See `{self.prog} --help`.\n")


def separator(text: str) -> str:
    sign = SEPARATORS.get(text, text)
    if len(sign) != 1 or not sign.isascii() or sign in '"\r\n':
        raise argparse.ArgumentTypeError("give one character, `tab` or `space`")
    return sign


def encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an encoding, such as utf-8 or cp1252") from None
    return "utf-8-sig" if codecs.lookup(text).name == "utf-8" else text


def date_format(text: str) -> str:
    if text not in ("day-first", "month-first", "year-first") and "%" not in text:
        raise argparse.ArgumentTypeError("give day-first, month-first, year-first or a pattern such as %Y%m%d")
    return text


def lines(text: str) -> list[range]:
    spans = [re.fullmatch(r"(\d{1,15})(?:-(\d{1,15}))?", each.strip()) for each in text.split(",")]
    if not all(spans):
        raise argparse.ArgumentTypeError("give line numbers, as in 2 or 2,40-45")
    return [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]


def _add_reading(parser: Parser) -> None:
    add = parser.add_argument_group("reading the file (needed only where a message asks)").add_argument
    add(
        "--na", action="append", default=[], metavar="MARK", help="a further mark for missing, such as -200; repeatable"
    )
    add("--not-na", action="append", default=[], metavar="LABEL", help="a label that is not missing, such as NA")
    add("--sep", type=separator, help="the separator: one character, tab or space")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--dates", type=date_format, metavar="ORDER", help="day-first, month-first, year-first or a strptime pattern")
    add("--encoding", type=encoding, metavar="NAME", help="such as cp1251 or shift_jis")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--skip", type=lines, action="extend", default=[], metavar="LINES", help="lines to leave out, as in 2,40-45")


def build_parser() -> Parser:
    parser = Parser(prog="gpost", description="Fully Bayesian Gaussian-process models of a table.", epilog=OVERVIEW)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, epilog: str | None = None) -> Parser:
        return commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.", epilog=epilog)

    fit = command("fit", "fit a formula to a file, and print the result", FORMULAS)
    add = fit.add_argument
    add("data", type=Path, metavar="DATA", help="a CSV, TSV, Parquet or xlsx file")
    add("formula", metavar="FORMULA", help="such as 'y ~ gp(x1, x2)'")
    add(
        "--likelihood",
        metavar="NAME",
        help="gaussian, student_t, bernoulli, categorical, poisson, negative_binomial, or with options, as in "
        "'binomial(trials=n)' (default: bernoulli for two labels, categorical for more, else gaussian)",
    )
    add("--method", default="auto", help="auto (default), nuts, hmc, advi, or with options: 'nuts(target_accept=0.95)'")
    add("--seed", type=int, metavar="N", help="gives the same draws on every run")
    add("--chains", type=int, metavar="N", help="how many chains to run")
    add("--warmup", type=int, metavar="N", help="warm-up steps for each chain")
    add("--draws", type=int, metavar="N", help="draws for each chain (default: until converged)")
    add("--cores", type=int, metavar="N", help="the most processes to use")
    add("--out", type=Path, metavar="FIT", help="save the fit, as in fit.nc")
    add("--report", type=Path, metavar="PAGE", help="write pictures and checks, as in report.html")
    add("--scheduler", metavar="ADDRESS", help="gather a Gaussian model's statistics on this Dask cluster")
    add("--quiet", action="store_true", help="no progress or notes; warnings and errors stay")
    _add_reading(fit)

    predict = command("predict", "predict at new rows, or forecast, from a saved fit")
    add = predict.add_argument
    add("fit", type=Path, metavar="FIT", help="a file from `gpost fit --out`")
    add("new", type=Path, nargs="?", metavar="NEW", help="a CSV, TSV, Parquet or xlsx file with the fit's inputs")
    add("--ahead", metavar="SPAN", help="in place of NEW, forecast so many steps (12) or so long (90D)")
    add("--step", help="the forecast's step, such as 0.5 or 6h (default: the data's usual one)")
    add("--out", type=Path, metavar="FILE", help="a .csv, .tsv, .parquet or .xlsx file (default: CSV on stdout)")
    add(
        "--kind",
        choices=["mean", "response", "latent", "noise"],
        default="mean",
        help="mean (default): the expected value, rate or probability; response: a new observation",
    )
    add("--level", type=float, default=0.9, help="the interval's probability (default: 0.9)")
    add("--term", action="append", dest="terms", metavar="NAME", help="only this term of the formula; repeatable")
    add("--derivative", metavar="COLUMN", help="the slope of f along this input (per day, for dates)")
    add("--quiet", action="store_true", help="no progress or notes; warnings and errors stay")
    _add_reading(predict)

    summary = command("summary", "print a saved fit")
    summary.add_argument("fit", type=Path, metavar="FIT", help="a file from `gpost fit --out`")
    summary.add_argument("--out", type=Path, metavar="FILE", help="also write the table of parameters, as in table.csv")

    demo = command("demo", "fit example data and draw the result")
    demo.add_argument("--out", type=Path, default=Path("gpost-demo.png"), help="the picture (default: %(default)s)")
    return parser
