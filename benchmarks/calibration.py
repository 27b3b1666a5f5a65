"""Simulation-based calibration: fitted to data from its own prior, a model must rank the truth uniformly."""

import argparse
import itertools
import json
import re
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from joblib import Parallel, delayed
from scipy import special, stats

import gpost
from gpost.inference import sampling
from gpost.inference.strategies import AUTOMATIC
from gpost.solvers.joint import JointSolver

from .workloads import CLASSES, TRIALS

ROWS = 25
FUNCTIONS = "smooth", "rough", "trending"  # of the study of coverage, in turn
KEPT = 99  # about so many draws, evenly thinned, among which the truth is ranked
ORDER = 4  # of the smooth test: shift, spread, skew and tails
SIGNIFICANCE = 0.01
SHORT_NUTS = {"chains": 1, "warmup": 50, "draws": 50}  # ranks need few draws, and NUTS is slow
FORMS = {"exact": gpost.Exact(), "hsgp": gpost.HSGP(m=20, bounds=(-3.5, 3.5))}
NOISE = gpost.LogNormal(-1, 0.5)
SHAPE = gpost.LogNormal(1, 0.5)
PRECISION = gpost.LogNormal(2.5, 0.5)
ZERO = gpost.Uniform(0.05, 0.6)
FOLLOW_UP = 2.0  # at which times are censored
LIMITS = -0.8, 1.2  # beyond which readings are censored
LEAST_SHARE = 1e-12  # a share nearer than this to 0 or 1 is lost to rounding


def gp(form, amplitude):
    kernel = gpost.SquaredExponential(amplitude=amplitude, lengthscale=gpost.LogNormal(-0.3, 0.4))
    return gpost.GP(kernel, approx=FORMS[form])


def varying_noise(form):
    return gpost.Gaussian(noise=gpost.Model(gp(form, gpost.LogNormal(-1, 0.4)), intercept=gpost.Normal(-1, 0.3)))


def varying_zero(form):
    zero = gpost.Model(gp(form, gpost.LogNormal(0, 0.4)), intercept=gpost.Normal(-0.5, 0.5))
    return gpost.Hurdle(gpost.GammaResponse(shape=SHAPE), zero=zero)


def gamma(y, f, p):
    return stats.gamma.logpdf(np.where(y > 0, y, 1), p["shape"], scale=np.exp(f) / p["shape"]) * (y > 0)


def shapes(f, p):
    return p["precision"] * special.expit(f), p["precision"] * special.expit(-f)


def ordinal(y, f, p):
    """Only the first cut point is ranked, so this is the likelihood of whether each label is the first."""
    return stats.bernoulli.logpmf(y == 0, special.expit(p["cutpoints"] - f))


def tweedie(y, f, p):
    """The part of the log density that depends on f."""
    power = p["power"]
    return (y * np.exp((1 - power) * f) / (1 - power) - np.exp((2 - power) * f) / (2 - power)) / p["dispersion"]


def weibull(y, f, p):
    times = stats.weibull_min(p["shape"], scale=np.exp(f))
    return np.where(y < FOLLOW_UP, times.logpdf(y), times.logsf(y))


def censored(y, f, p):
    readings = stats.norm(f, p["noise"])
    return np.select([y <= LIMITS[0], y >= LIMITS[1]], [readings.logcdf(y), readings.logsf(y)], readings.logpdf(y))


# How some responses are recorded: each gives the recorded responses, and the column that says how.
RECORDINGS = {
    "weibull": lambda y: (np.minimum(y, FOLLOW_UP), {"event": y < FOLLOW_UP}),
    "censored": lambda y: (np.clip(y, *LIMITS), {"status": np.digitize(y, LIMITS) - 1}),
}

# For each: its likelihood given the form, and SciPy's log density of y given f and the parameters p.
LIKELIHOODS = {
    "gaussian": (lambda _: gpost.Gaussian(noise=NOISE), lambda y, f, p: stats.norm.logpdf(y, f, p["noise"])),
    "student": (
        lambda _: gpost.StudentTNoise(noise=NOISE, df=gpost.Gamma(6, 1)),
        lambda y, f, p: stats.t.logpdf(y, p["df"], f, p["noise"]),
    ),
    "bernoulli": (lambda _: gpost.Bernoulli(), lambda y, f, p: stats.bernoulli.logpmf(y, special.expit(f))),
    "binomial": (
        lambda _: gpost.Binomial(trials=TRIALS),
        lambda y, f, p: stats.binom.logpmf(y, TRIALS, special.expit(f)),
    ),
    "poisson": (lambda _: gpost.Poisson(), lambda y, f, p: stats.poisson.logpmf(y, np.exp(f))),
    "negbinomial": (
        lambda _: gpost.NegativeBinomial(dispersion=gpost.LogNormal(1.5, 0.7)),
        lambda y, f, p: stats.nbinom.logpmf(y, p["dispersion"], special.expit(np.log(p["dispersion"]) - f)),
    ),
    "categorical": (
        lambda _: gpost.Categorical(classes=CLASSES),
        lambda y, f, p: special.log_softmax(f, axis=-1)[:, np.arange(len(y)), y],
    ),
    "varying-noise": (varying_noise, lambda y, f, p: -((y - f) ** 2)),  # a simulation does not hold each row's noise
    "ordinal": (lambda _: gpost.Ordinal(cutpoints=gpost.Normal(0, 1.5), order=range(CLASSES)), ordinal),
    "gamma": (lambda _: gpost.GammaResponse(shape=SHAPE), gamma),
    "lognormal": (
        lambda _: gpost.LogNormalResponse(sigma=NOISE),
        lambda y, f, p: stats.lognorm.logpdf(y, p["sigma"], scale=np.exp(f)),
    ),
    "beta": (lambda _: gpost.BetaResponse(precision=PRECISION), lambda y, f, p: stats.beta.logpdf(y, *shapes(f, p))),
    "beta-binomial": (
        lambda _: gpost.BetaBinomial(trials=TRIALS, precision=PRECISION),
        lambda y, f, p: stats.betabinom.logpmf(y, TRIALS, *shapes(f, p)),
    ),
    "tweedie": (lambda _: gpost.Tweedie(dispersion=gpost.LogNormal(0, 0.5), power=gpost.Uniform(1.2, 1.8)), tweedie),
    "weibull": (lambda _: gpost.Weibull(event="event", shape=gpost.LogNormal(0.4, 0.4)), weibull),
    "zero-inflated": (
        lambda _: gpost.ZeroInflated(gpost.Poisson(), zero=ZERO),
        lambda y, f, p: np.log(p["zero"] * (y == 0) + (1 - p["zero"]) * stats.poisson.pmf(y, np.exp(f))),
    ),
    "hurdle": (
        lambda _: gpost.Hurdle(gpost.GammaResponse(shape=SHAPE), zero=ZERO),
        lambda y, f, p: gamma(y, f, p) + stats.bernoulli.logpmf(y == 0, p["zero"]),
    ),
    "varying-zero": (varying_zero, gamma),
    "censored": (lambda _: gpost.Censored(gpost.Gaussian(noise=NOISE), status="status"), censored),
}


@dataclass(frozen=True)
class Case:
    likelihood: str
    form: str = "exact"
    method: str = "auto"
    rows: int = ROWS
    draws: int | None = None
    fallback: str | None = None  # a strategy that a fit takes only when others have failed, to start from

    def __str__(self):
        return f"{self.likelihood} {self.form} {self.method}"

    @property
    def model(self):
        likelihood = LIKELIHOODS[self.likelihood][0](self.form)
        intercept = 0 if self.likelihood == "ordinal" else gpost.Normal(0, 1)
        return gpost.Model(gp(self.form, gpost.LogNormal(0, 0.6)), intercept=intercept, likelihood=likelihood)

    @property
    def plan(self):
        """The strategies to try, or None for the method's own."""
        if self.fallback is None:
            return None
        first, *rest = itertools.dropwhile(lambda each: each.name != self.fallback, AUTOMATIC)
        return replace(first, when=lambda _: True), *rest

    def inputs(self, rng):
        return {"x": rng.uniform(-1.5, 1.5, self.rows)}

    def quantities(self, parameters, f, y):
        """What is ranked, each as (draw,). The arguments have the draw as their first axis."""
        f, y = f[:, :ROWS], y[:ROWS]
        columns = {name: each.reshape(len(f), -1)[:, :1] for name, each in parameters.items()}
        first = f.reshape(len(f), len(y), -1)[..., 0]
        return {name: each[:, 0] for name, each in columns.items()} | {
            "f[0]": first[:, 0],
            "f[1]": first[:, 1],
            "log likelihood": LIKELIHOODS[self.likelihood][1](y, f, columns).sum(1),
        }


@dataclass(frozen=True, kw_only=True)
class Route(Case):
    """A model of the size and kind at which a default fit takes some form or sampler."""

    kernels: tuple[Callable, ...] = (gpost.SquaredExponential,)  # a GP for each
    width: int = 1  # how many inputs
    lengthscale: float = 0.7  # the median of its prior
    amplitude: float = 1.0
    levels: int = 0  # of a group
    decimals: int = 15  # of the inputs

    def __str__(self):
        return self.form

    @property
    def model(self):
        amplitude, lengthscale = (gpost.LogNormal(np.log(each), 0.4) for each in (self.amplitude, self.lengthscale))
        inputs = [f"x{axis}" for axis in range(self.width)]
        terms = [
            gpost.GP(kernel(amplitude=amplitude, lengthscale=lengthscale), on=inputs, name=f"gp{place}")
            for place, kernel in enumerate(self.kernels)
        ]
        terms += [gpost.Group("level", amplitude=NOISE)] * bool(self.levels)
        return gpost.Model(*terms, intercept=gpost.Normal(0, 1), likelihood=LIKELIHOODS[self.likelihood][0]("exact"))

    def inputs(self, rng):
        columns = {f"x{axis}": rng.uniform(-1.5, 1.5, self.rows).round(self.decimals) for axis in range(self.width)}
        return columns | ({"level": np.arange(self.rows) % self.levels} if self.levels else {})


def isotropic(kernel):
    return partial(kernel, isotropic=True)


ROUGH_PAIR = gpost.Matern12, gpost.Matern32  # the two scales that the default may choose
ROUTES = {
    each.form: each
    for each in [
        Route("gaussian", "low-rank", rows=400),
        Route("gaussian", "pruned", rows=1200, width=2, lengthscale=0.7),
        Route("gaussian", "inducing", rows=1500, width=4, lengthscale=5),
        Route("poisson", "distinct", rows=300, kernels=(gpost.Matern32,), decimals=1),
        Route("gaussian", "surrogate", rows=300, width=2, kernels=(gpost.Matern32,)),
        Route("gaussian", "states", rows=600, kernels=(gpost.Matern32,), lengthscale=0.03),
        Route("gaussian", "harmonics", rows=3000, kernels=(partial(gpost.Periodic, period=0.7),)),
        Route("gaussian", "two-scales", rows=300, width=2, kernels=tuple(map(isotropic, ROUGH_PAIR))),
        Route("gaussian", "swarm", rows=60, kernels=ROUGH_PAIR, fallback="swarm"),
        Route("gaussian", "levels", rows=1200, levels=400),
        Route("gaussian", "vecchia", rows=1500, width=2, kernels=(gpost.Matern12,), lengthscale=0.3),
        Route("gaussian", "guided", rows=50, width=9, lengthscale=4),
        Route("gaussian", "split", rows=30, width=61, lengthscale=10),
        Route("bernoulli", "joint", rows=2500),
        Route("bernoulli", "frozen", rows=2500, fallback="transport with frozen sites"),
        Route("poisson", "local", rows=60, fallback="transport with local moves"),
        Route("poisson", "latent-states", rows=500, kernels=(gpost.Matern32,), lengthscale=0.03),
        Route("poisson", "latent-vecchia", rows=600, width=2, kernels=(gpost.Matern12,), lengthscale=0.3),
        Route("poisson", "guided-transport", rows=40, width=12, lengthscale=5),
        Route("categorical", "margins", rows=45, amplitude=8),
    ]
}


@dataclass(frozen=True)
class Result:
    ranks: dict  # for each quantity, the truth's rank in each replicate, spread over (0, 1)
    converged: float  # the share of the replicates
    crashes: list
    ran: Counter = field(default_factory=Counter)  # how often each sampler and form was taken

    @property
    def p_values(self):
        return {name: rank_p_value(ranks) for name, ranks in self.ranks.items()}

    @property
    def p_value(self):
        """For all the quantities together, by Bonferroni's bound."""
        return min(1.0, len(self.ranks) * min(self.p_values.values(), default=0))


def smooth_statistic(values):
    """Neyman's, along the last axis: under uniformity, the Legendre polynomials have mean zero."""
    means = np.polynomial.legendre.legvander(2 * values - 1, ORDER).mean(-2)[..., 1:]
    return values.shape[-1] * means**2 @ (2 * np.arange(1, ORDER + 1) + 1)


@cache
def null_statistics(size):
    rng = np.random.default_rng(0)
    return np.concatenate([smooth_statistic(rng.random((1000, size))) for _ in range(100)])


def uniformity(values):
    """The p-value. For few values the χ² limit has too light a tail, so the null is simulated."""
    if len(values) < 100:
        return float(np.mean(null_statistics(len(values)) >= smooth_statistic(values)))
    return float(stats.chi2.sf(smooth_statistic(values), ORDER))


def spread(values):
    """The p-value of the squared normal scores, which is the most powerful test of a posterior's width."""
    total = np.square(special.ndtri(values)).sum()
    return float(2 * min(stats.chi2.cdf(total, len(values)), stats.chi2.sf(total, len(values))))


def rank_p_value(ranks):
    """For the two tests together, by Bonferroni's bound."""
    return min(1.0, 2 * min(uniformity(ranks), spread(ranks)))


def quiet_fit(model, x, y, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gpost.GpostWarning)  # `info` holds the verdicts
        return model.fit(x, y, cores=1, progress=False, **options)


@contextmanager
def samplers_noted(plan):
    """Gives a list that will name the strategy of the kept draws, the solver, and any shortcuts that they took."""
    noted = []

    def sample(problem, watched):
        run = sampling.sample(problem, watched, plan)
        solver = problem.solver.members[0]
        conditional = problem.evidence.condition(problem.parameters.values(problem.modes[0].theta))
        shortcuts = {
            "screened": problem.learner and problem.learner.screens,
            "several modes": len(problem.modes) > 1,
            "pruned": getattr(conditional, "active", None) is not None,
            "on margins": type(problem.solver) is not JointSolver,
        }
        noted[:] = [run.strategy, type(solver).__name__, *(name for name, taken in shortcuts.items() if taken)]
        return run

    with patch("gpost.planning.fitting.sample", sample):
        yield noted


class Fitted(NamedTuple):
    """One replicate: for each quantity, its true value and its thinned draws."""

    truth: dict
    draws: dict
    converged: bool
    ran: str  # the sampler and the forms, without their sizes

    def ranks(self, rng):
        """The truth's rank among the draws, spread over (0, 1)."""
        return {
            name: ((draws < self.truth[name]).sum() + rng.random()) / (len(draws) + 1)
            for name, draws in self.draws.items()
        }


def can_be_fitted(case, y):
    if case.likelihood == "beta":
        return np.minimum(y, 1 - y).min() > LEAST_SHARE
    if case.likelihood in ("tweedie", "zero-inflated", "hurdle", "varying-zero"):
        return y.any()
    return len(np.unique(y)) >= {"bernoulli": 2, "categorical": CLASSES}.get(case.likelihood, 1)


def simulate_and_fit(case, seed, rng):
    model = case.model
    x = case.inputs(rng)
    record = RECORDINGS.get(case.likelihood, lambda y: (y, {}))
    prior = model.prior(x | record(np.ones(case.rows))[1])  # it simulates responses before any censoring
    truth = prior.simulate(seed=rng)
    while not can_be_fitted(case, truth.response):  # selecting on the data leaves the ranks uniform
        truth = prior.simulate(seed=rng)
    y, columns = record(truth.response[0])
    sizes = SHORT_NUTS if case.method == "nuts" else {"draws": case.draws}
    with samplers_noted(case.plan) as noted:
        fit = quiet_fit(model, x | columns, y, method=case.method, seed=seed, **sizes)
    # Only the draws that are ranked need f, which may cost a factorisation each.
    thinning = max(fit.info.chains * fit.info.draws // KEPT, 1)
    thinned = gpost.Fit(replace(fit.posterior, trace=fit.posterior.trace.thinned(thinning)), fit.info)
    parameters = {name: np.concatenate(each) for name, each in thinned.draws.items()}
    draws = case.quantities(parameters, np.concatenate(thinned.latent(rows=slice(ROWS))), y)
    forms = (re.sub(r"\d[\d,]* ?| with m = .*", "", each).strip() for each in fit.info.approximations.values())
    ran = " | ".join([*noted, *sorted(set(forms))])
    return Fitted(case.quantities(truth.parameters, truth.latent, y), draws, fit.info.converged, ran)


def replicate(case, seed):
    """The truth's ranks, whether the fit converged and what ran, or else the text of its error."""
    rng = np.random.default_rng([seed, *str(case).encode()])
    try:
        fitted = simulate_and_fit(case, seed, rng)
    except Exception as error:
        return f"seed {seed}: {error!r}"
    return fitted.ranks(rng), fitted.converged, fitted.ran


def run_replicates(case, replicates, jobs, folder):
    """With a `folder`, each outcome is added to the case's file there, and a later run goes on from it."""
    path = folder and folder / f"{case}.jsonl".replace(" ", "_")
    outcomes = list(map(json.loads, path.read_text().splitlines())) if path and path.exists() else []
    seeds = range(len(outcomes), replicates)
    for outcome in Parallel(jobs, return_as="generator")(delayed(replicate)(case, seed) for seed in seeds):
        outcomes.append(outcome)
        if path:
            with path.open("a") as file:
                print(json.dumps(outcome), file=file)
    return outcomes[:replicates]


def calibrate(case, replicates, jobs=1, folder=None):
    return collect(run_replicates(case, replicates, jobs, folder))


def collect(outcomes):
    done = [each for each in outcomes if not isinstance(each, str)]
    ranks = {name: np.array([own[name] for own, *_ in done]) for name in (done[0][0] if done else ())}
    crashes = [each for each in outcomes if isinstance(each, str)]
    converged = sum(converged for _, converged, _ in done) / len(outcomes)
    return Result(ranks, converged, crashes, Counter(ran for *_, ran in done))


def pooled(results):
    """The ranks of the quantities that all the results have."""
    shared = sorted(set.intersection(*(set(result.ranks) for result in results)))
    ranks = {name: np.concatenate([result.ranks[name] for result in results]) for name in shared}
    return Result(ranks, np.nan, [crash for result in results for crash in result.crashes])


def draw(results, path):
    """A panel for each case: each quantity's empirical distribution of ranks, less the uniform one."""
    from matplotlib.figure import Figure

    across = min(len({(case.form, case.method) for case in results}), 4)
    down, grid = -(-len(results) // across), np.linspace(0, 1, 101)
    figure = Figure(figsize=(max(2.6 * across, 7.5), 1.35 * down + 1.2), layout="constrained")
    axes = figure.subplots(down, across, sharex=True, sharey=True, squeeze=False)
    colours = {"f[": ("f", "tab:orange"), "lo": ("log likelihood", "tab:green")}
    for ax, (case, result) in zip(axes.flat, results.items(), strict=False):
        if size := max(map(len, result.ranks.values()), default=0):
            low, high = np.divide(stats.binom.interval(0.99, size, grid), size) - grid
            ax.fill_between(grid, low, high, color="0.88", linewidth=0, label="99% at each point")
        for name, ranks in result.ranks.items():
            label, colour = colours.get(name[:2], ("parameters", "tab:blue"))
            ax.plot(grid, (ranks[:, None] <= grid).mean(0) - grid, color=colour, linewidth=0.8, label=label)
        ax.set_title(f"{case}, p = {result.p_value:.2g}", fontsize=8)
        ax.tick_params(labelsize=7)
    handles, labels = axes[0, 0].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    figure.supxlabel("Rank of the true value among the draws", fontsize=9)
    figure.supylabel("Cumulative share, less uniform", fontsize=9)
    figure.savefig(path, dpi=110)


def kind_of(seed):
    return FUNCTIONS[seed % len(FUNCTIONS)]


def coverage(seed, most_rows=3000, new=200):
    """For one regression with nothing stated: the share of new responses in their 90% intervals, and the verdicts."""
    rng = np.random.default_rng(seed)
    rows, inputs = int(30 * (most_rows / 30) ** rng.random()), int(rng.integers(1, 4))
    x = rng.uniform(-1, 1, (rows + new, inputs))
    frequencies = rng.normal(size=(inputs, 300)) / rng.uniform(0.25, 1, (inputs, 1)) / np.sqrt(inputs)
    if kind_of(seed) == "rough":  # Student's t is the spectrum of Matérn 1/2 or 3/2
        freedom = rng.choice([1, 3])
        frequencies /= np.sqrt(rng.chisquare(freedom, 300) / freedom)
    f = np.cos(x @ frequencies + rng.uniform(0, 2 * np.pi, 300)) @ rng.normal(size=300) / np.sqrt(150)
    if kind_of(seed) == "trending":
        f += x @ rng.normal(0, 5, inputs)
    y = (f + 0.03 * 30 ** rng.random() * rng.normal(size=len(f)) + rng.normal(0, 10)) * 10 ** rng.uniform(-3, 3)
    x = (x + rng.normal(0, 10, inputs)) * 10 ** rng.uniform(-3, 3, inputs)
    fit = quiet_fit(gpost.Model(), x[:rows], y[:rows], seed=seed)
    p = fit.predict(x[rows:], kind="response")
    return np.mean((p.lower <= y[rows:]) & (y[rows:] <= p.upper)), fit.info.converged, fit.info.resolved


def report_coverage(replicates, jobs):
    covered, converged, resolved = np.transpose(Parallel(jobs)(delayed(coverage)(seed) for seed in range(replicates)))
    print(
        f"90% intervals cover {covered.mean():.1%} (se {stats.sem(covered):.1%}) over {replicates} data sets; "
        f"{converged.mean():.1%} converged, {resolved.mean():.1%} resolved"
    )
    for first, kind in enumerate(FUNCTIONS):
        own = covered[first :: len(FUNCTIONS)]
        print(f"  {kind}: {own.mean():.1%} (se {stats.sem(own):.1%})")
    return 0.88 <= covered.mean() <= 0.92


def report_ranks(cases, replicates, jobs, figure, folder):
    results = {}
    for case in cases:
        started = time.perf_counter()
        results[case] = result = calibrate(case, replicates, jobs, folder)
        worst = min(result.p_values, key=result.p_values.get, default="none")
        converged = f"converged {result.converged:6.1%}" if case.method == "auto" else ""
        print(
            f"{case!s:26} p {result.p_value:<8.2g} {converged:16}  crashed {len(result.crashes)}  "
            f"{time.perf_counter() - started:5.0f} s  lowest p: {worst}",
            *(f"{count} × {ran}" for ran, count in result.ran.most_common()),
            *result.crashes[:3],
            sep="\n    ",
            flush=True,
        )
    together = pooled(results.values())
    print(f"Pooled: p {together.p_value:.2g}, over {', '.join(together.ranks)}.")
    draw(results, figure)
    if shares := [each.converged for case, each in results.items() if case.method == "auto"]:
        print(f"{np.mean(shares):.2%} of {replicates * len(shares):,} default fits converged.")
    print(f"The ranks are in {figure}.")
    return all(each.p_value > SIGNIFICANCE / len(cases) and not each.crashes for each in results.values())


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("--replicates", type=int, default=500, help="of each case")
    parser.add_argument("--likelihoods", nargs="+", choices=LIKELIHOODS, default=list(LIKELIHOODS))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--methods", nargs="+", choices=("auto", "nuts"), default=["auto", "nuts"])
    parser.add_argument("--routes", nargs="*", choices=ROUTES, help="the larger models instead; by default all")
    parser.add_argument("--jobs", type=int, default=-1, help="processes; by default one for each core")
    parser.add_argument("--figure", type=Path, default=Path("calibration.png"))
    parser.add_argument("--folder", type=Path, help="keep the outcomes here, so that a stopped run can go on")
    parser.add_argument("--coverage", action="store_true", help="measure the intervals of automatic fits instead")
    options = parser.parse_args()
    if options.coverage:
        return report_coverage(options.replicates, options.jobs)
    cases = [Case(*each) for each in itertools.product(options.likelihoods, options.forms, options.methods)]
    if options.routes is not None:
        cases = [ROUTES[name] for name in options.routes or ROUTES]
    if options.folder:
        options.folder.mkdir(parents=True, exist_ok=True)
    return report_ranks(cases, options.replicates, options.jobs, options.figure, options.folder)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
