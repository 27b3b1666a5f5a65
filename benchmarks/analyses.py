"""Real data, with default settings: a line for each, with its time, checks and scores, and its peer's.

With --kernels, each GP that states no kernel is also fitted with each fixed one, and the default held against the best.
"""

import argparse
import re
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import gpost
from gpost.covariance.resources import numerics
from gpost.posterior.query import make_query
from gpost.posterior.scores import Scoring

from . import datasets
from .datasets import Split, last_held_out, of_r, shipped, split, whole
from .report import markdown, number
from .rivals import ON_CALIFORNIA, ON_HEATON, ON_OZONE, PLACE, GPBoost, InPython, InR, Rival

LEVEL = 0.9  # the default of `score`
PASSED = "passed"
COLUMNS = ["Data", ">Rows", ">Seconds", "Checks", "Result", "Peer", ">Its seconds", "Its result"]
FIXED_KERNELS = "matern12", "matern32", "matern52", "se"
UNSTATED_GP = re.compile(r"gp\((?![^)]*(?:kernel|period)=)([^()]*)\)")
ETS = InPython("ETS", "smoothing")
CLASSIFIER = InPython("scikit-learn", "classifier")
REGRESSOR = InPython("scikit-learn", "regressor")
SEASONAL = "y ~ gp(date) + gp(date, period='1Y')"


@dataclass(frozen=True)
class Analysis:
    formula: str
    load: Callable[[], Split]
    options: dict = field(default_factory=dict)
    peer: Rival | None = None


ANALYSES = {
    "airline": Analysis(SEASONAL, last_held_out("airline", 24), peer=ETS),
    "gdp": Analysis("y ~ gp(date)", last_held_out("gdp", 12), peer=ETS),
    "co2": Analysis(SEASONAL, last_held_out("mauna_loa_co2_monthly", 120, datasets.monthly), peer=ETS),
    "melbourne": Analysis(SEASONAL, last_held_out("melbourne", 365), peer=InPython("statsmodels", "components")),
    "beijing": Analysis(
        "pm25 ~ gp(date)", split("beijing", 21_176, pd.DataFrame.dropna), peer=InPython("celerite2", "celerite")
    ),
    "bikes": Analysis(
        "cnt ~ gp(datetime) + gp(datetime, period='1D') + gp(datetime, period='7D')",
        whole("bike_sharing_hourly"),
        {"likelihood": "negative_binomial"},
    ),
    "star": Analysis(
        "mag ~ gp(t, kernel=periodic)",
        whole("star"),
        {"likelihood": "gaussian(noise=magerr)"},
        InPython("Lomb–Scargle", "periodogram"),
    ),
    "sleepstudy": Analysis("Reaction ~ Days + group(Subject, slopes=Days)", whole("sleepstudy"), peer=InR("lme4")),
    "chickweight": Analysis("weight ~ gp(Time, by=factor(Diet)) + gp(Time, by=factor(Chick))", whole("chickweight")),
    "pbcseq": Analysis("log(bili) ~ gp(day) + gp(day, by=factor(id))", whole("pbcseq"), peer=InR("nlme")),
    "gambia": Analysis("pos ~ gp(x, y) + group(village) + age + netuse", split("gambia", 1628, datasets.with_villages)),
    "sic100": Analysis("rain ~ gp(x, y)", datasets.swiss_rainfall),
    "rainfall": Analysis("log(precip) ~ elev + gp(lon, lat)", datasets.rainfall, peer=GPBoost(PLACE, ("elev",))),
    "quakes": Analysis("depth ~ gp(long, lat, sphere=True)", split("quakes", 800, datasets.about_the_date_line)),
    "mackerel": Analysis(
        "`egg.count` ~ gp(lon, lat) + gp(`b.depth`) + gp(`temp.20m`)",
        split("mackerel", 507),
        {"likelihood": "negative_binomial(exposure=`net.area`)"},
        InR("mgcv"),
    ),
    "finland": Analysis(
        "deaths ~ gp(x1, x2)", split("finland_disease_map", 729), {"likelihood": "poisson(exposure=expected)"}
    ),
    "california": Analysis(
        f"log_value ~ gp(longitude, latitude) + {' + '.join(datasets.HOUSES)}", datasets.california, peer=ON_CALIFORNIA
    ),
    "heaton": Analysis("temp ~ gp(lon, lat) + lon + lat", datasets.heaton, peer=ON_HEATON),
    "ozone": Analysis("ozone ~ gp(lon, lat):gp(day)", datasets.ozone, peer=ON_OZONE),
    "leukaemia": Analysis(
        "time ~ gp(xcoord, ycoord) + age + wbc + tpi", whole("leukaemia"), {"likelihood": "weibull(event=cens)"}
    ),
    "housing": Analysis(
        "Sat ~ Infl + Type + Cont",
        whole("housing"),
        {"likelihood": gpost.Ordinal(order=["Low", "Medium", "High"]), "weights": "Freq"},
        InPython("statsmodels", "ordered"),
    ),
    "pima": Analysis("y ~ gp()", split("pima", 614), {"likelihood": "bernoulli"}, CLASSIFIER),
    "ionosphere": Analysis("y ~ gp()", whole("ionosphere"), {"likelihood": "bernoulli"}, CLASSIFIER),
    "iris": Analysis("target ~ gp()", shipped("iris", 100), {"likelihood": "categorical"}, CLASSIFIER),
    "wine": Analysis("target ~ gp()", shipped("wine", 120), {"likelihood": "categorical"}, CLASSIFIER),
    "cancer": Analysis("target ~ gp()", shipped("breast_cancer", 400), {"likelihood": "bernoulli"}, CLASSIFIER),
    "boston": Analysis("y ~ gp()", split("boston", 350), peer=REGRESSOR),
    "concrete": Analysis("strength ~ gp()", split("concrete", 824), peer=REGRESSOR),
    "branin": Analysis("y ~ gp()", datasets.branin, peer=REGRESSOR),
    "borehole": Analysis("y ~ gp()", datasets.borehole, peer=REGRESSOR),
    "sunspots": Analysis("value ~ gp(time)", of_r("datasets", "sunspot.month", 2500)),
    "seatbelts": Analysis(
        "DriversKilled ~ gp(date) + gp(date, period='1Y') + law",
        of_r("datasets", "Seatbelts", prepare=datasets.from_1969),
        {"likelihood": "negative_binomial"},
    ),
    "airquality": Analysis("log(Ozone) ~ gp(`Solar.R`, Wind, Temp)", of_r("datasets", "airquality", 120)),
    "theophylline": Analysis("conc ~ gp(Time) + gp(Time, by=factor(Subject))", of_r("datasets", "Theoph")),
    "epilepsy": Analysis("y ~ trt + gp(lbase) + group(subject)", of_r("MASS", "epil"), {"likelihood": "poisson"}),
    "veterans": Analysis(
        "time ~ gp(karno) + gp(age) + celltype + factor(trt)",
        of_r("survival", "veteran"),
        {"likelihood": "weibull(event=status)"},
    ),
    "penguins": Analysis(
        "species ~ gp(bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g)",
        of_r("palmerpenguins", "penguins", 275),
    ),
    "diamonds": Analysis("log(price) ~ gp(carat) + cut + color + clarity", of_r("ggplot2", "diamonds", 50_000)),
    "sacramento": Analysis(
        "log(price) ~ gp(longitude, latitude) + gp(sqft) + type", of_r("modeldata", "Sacramento", 750)
    ),
    "credit": Analysis("default ~ gp(balance, income) + student", of_r("ISLR", "Default", 8000)),
}


def fitted(formula, frame, options):
    """The fit, and its CPU seconds on one core."""
    started = time.process_time()
    fit = gpost.fit(formula, frame, cores=1, progress=False, **options)
    return fit, time.process_time() - started


def shown(scores):
    labels = {
        "log_density": "log density {:.3f}",
        "rmse": "RMSE {:.3g}",
        "coverage": "coverage {:.0%}",
        "period": "period {:.6f}",
    }
    return ", ".join(label.format(scores[name]) for name, label in labels.items() if name in scores)


def choices(fit):
    """What gpost chose, and any warnings."""
    info = fit.info
    kernels = " + ".join(str(choice["formula"]) for choice in info.kernels.values())
    choosing = f"{info.seconds['choosing'] / info.seconds['total']:.0%} of the time choosing"
    parts = [kernels, choosing, info.method, *dict.fromkeys(info.approximations.values()), *info.warnings]
    return "; ".join(filter(None, parts))


def run(name, seed, tries_kernels):
    """One line of the table."""
    analysis = ANALYSES[name]
    options = analysis.options | {"seed": seed}
    train, test = analysis.load()
    fit, seconds = fitted(analysis.formula, train, options)
    started = time.process_time()
    scores = {} if test is None else fit.score(test)
    print(f"{name}: {choices(fit)}; {time.process_time() - started:.1f} s to score", file=sys.stderr, flush=True)
    if "period" in fit.draws:
        scores["period"] = np.median(fit.draws["period"])
    if tries_kernels and test is not None:
        print(against_fixed_kernels(analysis, fit, train, test, options), file=sys.stderr, flush=True)
    faults = ["not converged"] * (not fit.info.converged) + ["not resolved"] * (not fit.info.resolved)
    line = {
        "Data": name,
        "Rows": f"{fit.info.rows:,}",
        "Seconds": number(seconds),
        "Checks": ", ".join(faults) or PASSED,
        "Result": shown(scores),
    }
    if analysis.peer and analysis.peer.is_installed:
        theirs = analysis.peer.run(analysis.load, analysis.formula.split()[0].strip("`"), LEVEL)
        line |= {"Peer": analysis.peer.name, "Its seconds": number(theirs.seconds), "Its result": shown(theirs.scores)}
    return line


def log_densities(fit, test):
    """Of each row."""
    posterior = fit.posterior
    with numerics():
        query = make_query(posterior, test, "response", None, None, {}, posterior.encoding.response)[0]
        return Scoring(level=LEVEL).by_row(posterior, query)["log_density"]


def against_fixed_kernels(analysis, fit, train, test, options):
    found = {}
    for kernel in FIXED_KERNELS:
        formula = UNSTATED_GP.sub(rf"gp(\1, kernel={kernel})", analysis.formula).replace("(, ", "(")
        fixed, seconds = fitted(formula, train, options)
        found[kernel] = log_densities(fixed, test)
        print(
            f"  {kernel}: {found[kernel].mean():.3f} in {seconds:.0f} s; {choices(fixed)}", file=sys.stderr, flush=True
        )
    best = max(found, key=lambda kernel: found[kernel].mean())
    gaps = log_densities(fit, test) - found[best]
    return f"  the default less {best}: {gaps.mean():+.3f} ± {gaps.std(ddof=1) / np.sqrt(len(gaps)):.3f}"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.analyses", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(ANALYSES)}; by default all")
    parser.add_argument("--kernels", action="store_true", help="also fit each fixed kernel, where rows are held out")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(ANALYSES):
        parser.error(f"no analysis is called {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore", gpost.GpostWarning)  # `info` holds them
    print(markdown(COLUMNS, []), end="")
    failures = 0
    for name in arguments.names or ANALYSES:
        line = run(name, arguments.seed, arguments.kernels)
        failures += line["Checks"] != PASSED
        print(markdown(COLUMNS, [line]).splitlines()[-1], flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main() > 0)
