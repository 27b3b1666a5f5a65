"""Long series and many levels: effective draws a second beside NumPyro, and how time and memory grow."""

import argparse
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import gpost

from .measure import diagnose, one_core
from .scale import measure, peak_gigabytes
from .setup import python
from .workloads import ROOT

ROWS = 10_000
LENGTHSCALE = 20
# For each likelihood, the ways in which the peer is written, with their iterations of warm-up and of sampling.
WAYS = {
    "gaussian": {"celerite": (300, 700), "tinygp": (150, 200)},
    "poisson": {"circulant": (150, 150)},
}


def series(likelihood, rows):
    """White noise through two exponential filters is close to Matérn 3/2."""
    rng = np.random.default_rng(0)
    decay = np.exp(-np.sqrt(3) / LENGTHSCALE)
    f = lfilter([1], [1, -2 * decay, decay**2], rng.standard_normal(rows + 20 * LENGTHSCALE))[-rows:]
    f /= f.std()
    return np.arange(float(rows)), f + rng.normal(0, 0.5, rows) if likelihood == "gaussian" else rng.poisson(np.exp(f))


def fit_series(likelihood, rows):
    """With the priors that the peer has."""
    kernel = gpost.Matern32(amplitude=gpost.LogNormal(0, 1), lengthscale=gpost.LogNormal(3, 1))
    family = gpost.Gaussian(gpost.LogNormal(-1, 1)) if likelihood == "gaussian" else gpost.Poisson()
    model = gpost.Model(gpost.GP(kernel), intercept=gpost.Normal(0, 1), likelihood=family)
    return model.fit(*series(likelihood, rows), seed=1, cores=1, progress=False)


def fit_levels(likelihood, levels):
    """Five rows a level."""
    rng = np.random.default_rng(0)
    codes = np.arange(5 * levels) // 5
    x = rng.normal(size=len(codes))
    f = rng.normal(0, 0.7, levels)[codes] + 0.3 * x
    y = f + rng.normal(size=len(f)) if likelihood == "gaussian" else rng.poisson(np.exp(f))
    return gpost.fit("y ~ x + group(g)", {"x": x, "g": codes, "y": y}, likelihood, seed=1, cores=1, progress=False)


def rate(label, draws, seconds):
    ess = diagnose(draws)["ess"]
    means = ", ".join(f"{name} {values.mean():.3f}" for name, values in sorted(draws.items()))
    print(f"  {label}: {seconds:.1f} s, ESS {ess:.0f}, {ess / seconds:.3g} a second | {means}", flush=True)
    return ess / seconds


def beside_the_peer(likelihood, ways):
    print(likelihood, flush=True)
    started = time.process_time()
    fit = fit_series(likelihood, ROWS)
    ours = rate("gpost", fit.draws, time.process_time() - started)
    x, y = series(likelihood, ROWS)
    pin, environment = one_core()
    theirs = []
    with tempfile.TemporaryDirectory() as folder:
        data, out = Path(folder, "data.npz"), Path(folder, "out.npz")
        np.savez(data, x=x, y=y.astype(float))
        for way, lengths in ways.items():
            command = [*pin, *python("numpyro"), "-m", "benchmarks.tools.series", data, out, way, *map(str, lengths)]
            subprocess.run(command, cwd=ROOT, env=environment, check=True)
            draws = dict(np.load(out))
            seconds = float(draws.pop("seconds"))
            theirs.append(rate(way, draws, seconds))
    print(f"  lead over the best: {ours / max(theirs):.3g}", flush=True)


def growth(make_fit, likelihood, size):
    warnings.simplefilter("ignore", gpost.GpostWarning)  # `info` holds them
    info = make_fit(likelihood, size).info
    verdict = "converged" if info.converged else "NOT converged"
    return info.seconds["total"], f"{info.seconds['total']:.1f} s | {peak_gigabytes():.2f} GB | {verdict}"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.series", description=__doc__)
    parser.add_argument("study", choices=["peers", "rows", "levels"])
    parser.add_argument("--likelihood", choices=list(WAYS), default="gaussian")
    parser.add_argument("--sizes", type=int, nargs="+", help="in place of three that are ten times apart")
    parser.add_argument("--ways", nargs="+", help="of writing the peer; by default all")
    options = parser.parse_args()
    if options.study == "peers":
        ways = WAYS[options.likelihood]
        beside_the_peer(options.likelihood, {way: ways[way] for way in options.ways or ways})
        return
    make_fit, smallest = (fit_series, ROWS) if options.study == "rows" else (fit_levels, 2000)
    for size in options.sizes or [smallest, 10 * smallest, 100 * smallest]:
        measure(f"{size:,} {options.study}", growth, make_fit, options.likelihood, size)


if __name__ == "__main__":
    main()
