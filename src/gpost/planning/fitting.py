"""A whole fit: prepare the data, plan, sample, check, and fit again if a form fell short."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance.basis import Statistics
from gpost.covariance.layout import Layout
from gpost.covariance.processes import JITTER
from gpost.data.dataset import Dataset, prepare
from gpost.errors import GpostWarning
from gpost.forms.base import LAST_MARGIN
from gpost.forms.registry import PLAIN
from gpost.inference.evidence import GaussianEvidence
from gpost.inference.problem import Problem
from gpost.inference.progress import Progress, Stage
from gpost.inference.sampling import Run, sample
from gpost.inference.strategies import follows_gradients, moves_by_transport
from gpost.inference.workers import Workers
from gpost.planning.choosing import Chooser
from gpost.planning.closer import Plan, plan
from gpost.planning.defaults import fill_in
from gpost.planning.duration import foresee, foresee_sampling
from gpost.planning.kernels import Choice, choose_kernels, theta_near
from gpost.planning.noise import noise_warnings
from gpost.planning.planner import Hints, Planner, Trial
from gpost.planning.verdicts import approximation_warnings, convergence_warnings, missing_warnings
from gpost.posterior.assembly import Assembly
from gpost.posterior.record import Info, Posterior
from gpost.spec.base import Array, Foreign
from gpost.spec.likelihoods.weighted import repeated
from gpost.spec.model import ModelSpec
from gpost.spec.options import Options, as_method

REFIT_MARGINS = 1.25, LAST_MARGIN  # on the forms, for each time that the draws show them to be too small
CHECKED_DRAWS = 250


class Fitted(NamedTuple):
    posterior: Posterior
    info: Info
    warnings: list[GpostWarning]  # for the caller to raise


class Sampled(NamedTuple):
    trial: Trial
    run: Run
    thetas: Array  # some of the draws, on which the forms are checked
    seconds: float


def fit(model: ModelSpec, data: Foreign, y: Foreign, options: Options) -> Fitted:
    with closing(Progress(options.progress, options.time_limit)) as progress:
        return _fit(model, data, y, options, progress)


def _fit(model: ModelSpec, data: Foreign, y: Foreign, options: Options, progress: Progress) -> Fitted:
    started = perf_counter()
    seed = int(np.random.default_rng().integers(2**32)) if options.seed is None else options.seed
    model, dataset = prepare(model, data, y)
    sample_rows = dataset.sample
    frequencies = np.broadcast_to(model.likelihood.frequencies(sample_rows.known), len(sample_rows))
    model.likelihood.check_posterior(sample_rows.y[repeated(frequencies)])
    workers = Workers(options.cores, progress)
    rng = np.random.default_rng(seed)
    foresee(progress, model, dataset)
    choice = choose_kernels(model, dataset, partial(Planner, data=dataset, rng=rng, workers=workers))
    choosing_seconds = perf_counter() - started
    planner = planner_for(choice, dataset, options, rng, workers)
    first = plan(planner)
    trial, run, thetas, sampling_seconds = sample_until_the_forms_hold(planner, first.trial, options)
    needs = planner.needs(trial, thetas)
    coarse = approximation_warnings(planner, Plan(trial, first.unexplained), needs)

    doubts = convergence_warnings(run, options, trial, progress.hurried)
    noise = noise_warnings(trial.assembly, trial.assembly.parameters.values(thetas))
    warnings = missing_warnings(dataset) + noise.raised + coarse + doubts
    forms = {name: trial.forms[name] for name in needs}
    rhat, ess = run.diagnostics.worst
    seconds = perf_counter() - started
    info = Info(
        method=run.method,
        converged=not doubts,
        rhat=rhat,
        ess=ess,
        chains=run.trace.theta.shape[0],
        warmup=run.warmup,
        draws=run.trace.theta.shape[1],
        seed=seed,
        rows=dataset.size,
        rows_left_out=dataset.dropped,
        modes=len(trial.modes),
        approximations={name: form.describe(needs[name].setting) for name, form in forms.items()},
        variance_left_out={
            name: form.variance_left_out(needs[name]) for name, form in forms.items() if not form.holds_everywhere
        },
        resolved=not coarse,
        jitter=JITTER * any(form.uses_jitter for form in forms.values()),
        warnings=[str(warning) for warning in warnings + noise.noted],
        seconds={
            "choosing": choosing_seconds,
            "planning": seconds - sampling_seconds,
            "sampling": sampling_seconds,
            "total": seconds,
        },
        kernels=choice.notes,
        acceptance=run.statistics.get("acceptance"),
        step_size=run.statistics.get("step_size"),
        gradients=int(run.statistics.get("gradients", 0)),
        divergences=int(run.statistics.get("divergences", 0)),
        khat=run.statistics.get("khat"),
        elbo=run.elbo,
    )
    return Fitted(record_of(trial, run, seed), info, warnings)


def planner_for(choice: Choice, data: Dataset, options: Options, rng: Generator, workers: Workers) -> Planner:
    """With what the choice of kernels has found."""
    layout = Layout(choice.model, data.encoding)
    needs_pullback = follows_gradients(as_method(options.method), layout.parameters.size)
    planner = Planner(layout, data, rng, workers, needs_pullback)
    planner.hints = Hints([theta_near(each, layout.parameters) for each in choice.modes], choice.in_full)
    return planner


def record_of(trial: Trial, run: Run, seed: int) -> Posterior:
    information = trial.evidence.precisions(trial.best_values)
    data = replace(trial.assembly.data, stream=None)
    model = trial.assembly.model
    return Posterior(model, data, trial.forms, _statistics(trial), information, run.trace.kept, seed, run.trace.rest)


def sample_until_the_forms_hold(planner: Planner, trial: Trial, options: Options) -> Sampled:
    sampled = _sample(planner, trial, options)
    for margin in REFIT_MARGINS:
        if planner.workers.progress.seconds_for(Stage.SAMPLING) < sampled.seconds:
            break  # the verdict on the forms will say if they fell short
        grown = planner.after_sampling(sampled.trial, sampled.thetas, margin)
        if grown is sampled.trial:
            break
        again = _sample(planner, grown, options)
        sampled = again._replace(seconds=sampled.seconds + again.seconds)
    return sampled


def _sample(planner: Planner, trial: Trial, options: Options) -> Sampled:
    started = perf_counter()
    must_be_exact = not all(setting.is_automatic for setting in planner.chooser.settings.values())
    problem = Problem(trial.evidence, trial.modes, options, planner.rng, planner.workers, must_be_exact)
    if moves_by_transport(as_method(options.method), problem.parameters.size):
        problem.couple_classes()
    foresee_sampling(problem)
    run = sample(problem, _coefficient_places(trial.assembly))
    thetas = np.concatenate(run.trace.theta)
    thetas = thetas[:: max(len(thetas) // CHECKED_DRAWS, 1)]
    return Sampled(replace(trial, modes=problem.modes), run, thetas, perf_counter() - started)


def _coefficient_places(assembly: Assembly) -> Array:
    """The weights that users see as parameters, such as the intercept's."""
    places = [
        own[blocks[0].sds > 0] for name, blocks in assembly.layout.coefficients.items() for own in assembly.places(name)
    ]
    return np.concatenate([np.empty(0, int), *places])


def _statistics(trial: Trial) -> Statistics | None:
    """Those that stand in for the rows, if any do."""
    statistics = trial.evidence.sites.statistics if isinstance(trial.evidence, GaussianEvidence) else None
    return statistics if isinstance(statistics, Statistics) else None


def prior_record(model: ModelSpec, data: Foreign) -> Posterior:
    """The prior as a posterior given no rows, with no draws yet. Only a basis that is fully stated is used."""
    model, dataset = prepare(model, data, None)
    model = fill_in(model, dataset)
    chooser = Chooser(Layout(model, dataset.encoding), dataset)
    forms = {name: chooser.stated.get(name, PLAIN) for name in chooser.settings}
    nothing = dataset.sample[:0]
    dataset = replace(dataset, size=0, sample=nothing, rows=nothing)
    return Posterior.without_draws(model, dataset, forms)
