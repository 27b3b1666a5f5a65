"""Simulated fits that are long or awkward. Each must finish, or say within ten seconds how long it will take."""

import argparse
import time
import warnings

import numpy as np

import gpost
from gpost.inference.progress import Progress, in_words

PATIENCE = 10.0  # seconds


def levels(rng):
    level = np.arange(25_000) % 5000
    return "y ~ group(level)", {"level": level, "y": rng.normal(size=5000)[level] + rng.normal(size=len(level))}, None


def classes(rng):
    x = rng.normal(size=(1000, 2))
    scores = np.cos(x @ rng.normal(size=(2, 20)) + rng.uniform(0, 6, 20))
    y = (3 * scores + rng.gumbel(size=scores.shape)).argmax(1)
    return "y ~ gp(a, b)", {"a": x[:, 0], "b": x[:, 1], "y": y}, "categorical"


def inputs(rng):
    x = rng.normal(size=(500, 300))
    y = np.sin(x[0]) + x[1] + rng.normal(0, 0.3, 300)
    return "y ~ gp()", {f"x{index}": each for index, each in enumerate(x)} | {"y": y}, None


def zeros(rng):
    y = np.where(rng.random(80) < 0.8, 0, rng.exponential(size=80))
    return "y ~ gp(x)", {"x": rng.uniform(0, 10, 80), "y": y}, "student_t"


def clusters(rng):
    x = rng.uniform(0, 10, 2000) + 1000 * (np.arange(2000) % 2)
    return "y ~ gp(x)", {"x": x, "y": np.sin(x) + rng.normal(0, 0.3, 2000)}, None


CASES = {each.__name__: each for each in (levels, classes, inputs, zeros, clusters)}


def run(name, time_limit):
    formula, data, likelihood = CASES[name](np.random.default_rng(0))
    estimates = []
    guess = Progress.guess

    def noted(progress, seconds):
        if progress.elapsed < PATIENCE:
            estimates.append(progress.elapsed + seconds)
        guess(progress, seconds)

    Progress.guess = noted
    started = time.process_time()
    try:
        info = gpost.fit(formula, data, likelihood, seed=1, cores=1, progress=False, time_limit=time_limit).info
    except gpost.GpostError as error:
        print(f"{name}: refused after {time.process_time() - started:.1f} s | {error}")
        return
    finally:
        Progress.guess = guess
    verdict = "converged" if info.converged else "NOT converged"
    said = f"after {PATIENCE:.0f} s it expected {in_words(estimates[-1])} in all"
    print(f"{name}: {time.process_time() - started:.1f} s | {verdict}, ESS {info.ess:.0f} | {said} | {info.method}")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.endless", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--time-limit", type=float, help="in seconds, for each")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(CASES):
        parser.error(f"no case is called {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore", gpost.GpostWarning)  # `info` holds them
    for name in arguments.names or CASES:
        run(name, arguments.time_limit)


if __name__ == "__main__":
    main()
