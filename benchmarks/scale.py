"""Time and peak memory as the rows grow, on a simulated 2-D surface with default settings. Each run is a process."""

import argparse
import multiprocessing
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

LARGEST = {"gaussian": 10_000_000, "binary": 1_000_000, "predict": 1_000_000, "cores": 100_000}
FITTED_ROWS = 100_000  # of the fit whose predictions are timed
BLOCK = 100_000  # rows simulated at a time, so that the peak memory is the fit's


def surface(x):
    return np.sin(1.5 * x[:, 0]) * np.cos(x[:, 1]) + np.exp(-np.square(x - 1).sum(1))


def simulate(likelihood, rows, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-3, 3, (rows, 2)), np.empty(rows)
    for start in range(0, rows, BLOCK):
        f = surface(x[start : start + BLOCK])
        noisy = f + rng.normal(0, 0.5, len(f)) if likelihood == "gaussian" else f + rng.logistic(size=len(f)) > 0
        y[start : start + BLOCK] = noisy
    return x, y


def peak_gigabytes():
    """Of this process alone, and so without the workers of a fit on several cores."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def fitted(likelihood, rows, cores):
    import gpost

    warnings.simplefilter("ignore", gpost.GpostWarning)  # `info` holds them
    return gpost.Model(likelihood=likelihood).fit(*simulate(likelihood, rows), seed=1, cores=cores, progress=False)


def time_fit(likelihood, rows, cores):
    fit = fitted(likelihood, rows, cores)
    info, peak, new = fit.info, peak_gigabytes(), simulate(likelihood, 1000, seed=1)[0]
    error = np.sqrt(np.mean((fit.predict(new, kind="latent").mean - surface(new)) ** 2))
    parts = [
        f"{info.seconds['total']:.1f} s ({info.seconds['planning']:.1f} planning)",
        f"{peak:.2f} GB with the data",
        f"{'converged' if info.converged else 'NOT converged'}, ESS {info.ess:.0f}",
        f"RMSE of f {error:.2g}",
        *info.approximations.values(),
        *info.warnings,
    ]
    return info.seconds["total"], " | ".join(parts)


def time_prediction(rows, cores):
    fit, new = fitted("gaussian", min(FITTED_ROWS, max(rows, 1000)), cores), simulate("gaussian", rows, seed=1)[0]
    before, started = peak_gigabytes(), time.perf_counter()
    fit.predict(new)
    seconds = time.perf_counter() - started
    return seconds, f"{seconds:.1f} s | {peak_gigabytes():.2f} GB | {before:.2f} GB after its fit to {fit.info.rows:,}"


def and_release_workers(function, *arguments):
    from joblib.externals.loky import get_reusable_executor

    try:
        return function(*arguments)
    finally:
        get_reusable_executor().shutdown()  # idle workers would keep this process from ending


def measure(label, function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        seconds, text = process.submit(and_release_workers, function, *arguments).result()
    print(f"{label} | {text}", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(LARGEST)}; by default all")
    parser.add_argument("--rows", type=int, nargs="+", help="the sizes, in place of three that are ten times apart")
    parser.add_argument("--cores", type=int, default=1, help="above 1, the workers' memory is not counted")
    options = parser.parse_args()
    if unknown := set(options.names) - set(LARGEST):
        parser.error(f"nothing is called {', '.join(sorted(unknown))}")
    for name in options.names or LARGEST:
        steps = (1,) if name == "cores" else (100, 10, 1)
        for rows in options.rows or [LARGEST[name] // step for step in steps]:
            label = f"{name}: {rows:,} rows"
            if name == "cores":
                one, two = (measure(f"{label}, binary, cores={n}", time_fit, "bernoulli", rows, n) for n in (1, 2))
                print(f"{label} | two cores are {one / two:.2f} times as fast as one")
            elif name == "predict":
                measure(label, time_prediction, rows, options.cores)
            else:
                measure(label, time_fit, "bernoulli" if name == "binary" else name, rows, options.cores)


if __name__ == "__main__":
    main()
