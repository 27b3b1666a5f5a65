"""A whole fit: prepare the data, plan, sample, check, and fit again if a form fell short."""

from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from gpost.covariance.blocks import CoefficientBlock
from gpost.covariance.design import Anchors, Dense, Form, Hilbert, Layout
from gpost.covariance.processes import JITTER
from gpost.data.dataset import Dataset, prepare
from gpost.errors import ApproximationWarning, ConvergenceWarning, GpostWarning, MissingValuesWarning
from gpost.inference.diagnostics import ESS_TARGET, RHAT_LIMIT, khat_limit
from gpost.inference.evidence import GaussianEvidence
from gpost.inference.problem import Problem
from gpost.inference.sampling import Run, sample
from gpost.inference.search import MOST_CANDIDATES
from gpost.inference.trace import Trace
from gpost.inference.workers import Workers
from gpost.planning.defaults import fill_in
from gpost.planning.forms import LAST_MARGIN, Chooser, describe
from gpost.planning.noise import floor_warning, hides_real_noise, noise_floor, repeated_rows_warnings
from gpost.planning.planner import UNRESOLVED_SLACK, Planner, Trial, is_exact
from gpost.planning.sizing import Need
from gpost.posterior.assembly import Assembly
from gpost.posterior.record import Info, Posterior
from gpost.spec.methods import Options
from gpost.spec.model import ModelSpec

MOST_DIVERGENCES = 0.01  # as a share of the draws


def fit(model: ModelSpec, data: Any, y: Any, options: Options) -> tuple[Posterior, Info, list[GpostWarning]]:
    started = perf_counter()
    seed = int(np.random.default_rng().integers(2**32)) if options.seed is None else options.seed
    rng, workers = np.random.default_rng(seed), Workers(options.cores, options.progress)
    model, dataset = prepare(model, data, y)
    model = fill_in(model, dataset)
    planner, sampling = Planner(Layout(model, dataset.encoding), dataset, rng, workers), 0.0
    try:
        trial = planner.plan()
        for growth in 1.25, LAST_MARGIN, None:
            before = perf_counter()
            problem = Problem(trial.evidence, trial.modes, options, rng, workers)
            run = sample(problem, _coefficient_places(trial.assembly))
            trial.modes = problem.modes
            sampling += perf_counter() - before
            thetas = run.trace.theta.reshape(np.prod(run.trace.theta.shape[:2]), -1)
            thetas = thetas[:: max(len(thetas) // 250, 1)]
            if growth is None or (grown := planner.settle(trial, True, thetas, growth)) is trial:
                break
            trial = grown
        needs = planner.needs(trial, thetas)
        coarse = _approximation_warnings(planner, trial, needs)
    finally:
        workers.close()

    doubts = _convergence_warnings(run, options, len(trial.modes))
    floor = noise_floor(trial.assembly, trial.assembly.parameters.values(thetas))
    repeats = repeated_rows_warnings(trial.assembly, floor is not None)
    warnings = _missing_warnings(dataset) + repeats + coarse + doubts
    notes: list[GpostWarning] = []  # printed with the fit, but not raised: a noiseless response is no fault
    if floor and not repeats:
        (warnings if hides_real_noise(trial.assembly, floor) else notes).append(floor_warning(floor))
    approximated = {name: form for name, form in trial.forms.items() if isinstance(form, Hilbert | Anchors)}
    left_out = {name: needs[name].variance_left_out(form) for name, form in approximated.items()}
    chains, draws = run.trace.theta.shape[:2]
    total, extras = perf_counter() - started, dict[str, Any](run.statistics)
    info = Info(
        run.method,
        not doubts,
        *run.diagnostics.worst,
        chains=chains,
        warmup=run.warmup,
        draws=draws,
        seed=seed,
        rows=dataset.size,
        rows_left_out=dataset.dropped,
        modes=len(trial.modes),
        approximations={name: describe(planner.chooser.terms[name], form) for name, form in trial.forms.items()},
        variance_left_out=left_out,
        resolved=not coarse,
        jitter=JITTER * any(not isinstance(form, Hilbert) for form in trial.forms.values()),
        warnings=[str(warning) for warning in warnings + notes],
        seconds={"planning": total - sampling, "sampling": sampling, "total": total},
        elbo=run.elbo,
        **extras,
    )
    evidence = trial.evidence
    statistics = evidence.sites[0].statistics if isinstance(evidence, GaussianEvidence) else None
    information = evidence.precisions(trial.best_values)
    posterior = Posterior(model, replace(dataset, stream=None), trial.forms, statistics, information, run.trace, seed)
    return posterior, info, warnings


def _coefficient_places(assembly: Assembly) -> Any:
    blocks = {name: block for name, block in assembly.layout.blocks.items() if isinstance(block, CoefficientBlock)}
    places = [at[block.sds > 0] for name, block in blocks.items() for at in assembly.places(name)]
    return np.concatenate([np.empty(0, int), *places])


def _missing_warnings(data: Dataset) -> list[GpostWarning]:
    counts = ", ".join(f"{number:,} in {name}" for name, number in data.missing.items())
    text = f"{data.dropped:,} of {data.dropped + data.size:,} rows were left out for missing values ({counts})."
    return [MissingValuesWarning(text)] if data.dropped else []


def _approximation_warnings(planner: Planner, trial: Trial, needs: dict[str, Need]) -> list[GpostWarning]:
    texts = []
    for name, form in trial.forms.items():
        term = planner.chooser.terms[name]
        if not isinstance(form, Hilbert | Anchors) or is_exact(form):
            continue
        used = f"{name}, as {describe(term, form)},"
        has_m = bool(getattr(term.approx, "m", None))
        has_bounds = bool(getattr(term.approx, "bounds", None))
        if (has_m or has_bounds) and (options := planner.sufficient_options(trial, name, needs[name])):
            fault = "has walls too near the data" if "bounds" in options else "is too coarse"
            better = ", ".join(f"{option}={value}" for option, value in options.items())
            stated = " and ".join(f"`{option}`" for option in options)
            texts.append(f"{used} {fault} to give the exact GP's answer. Use {better}, or leave {stated} out.")
        elif not has_m and (name in planner.unexplained or needs[name].shortfall(form, UNRESOLVED_SLACK) > 1):
            texts.append(
                f"{used} does not resolve the finer structure in the data, and no affordable form does. "
                "Expect a smoother fit and a larger noise than the exact GP's. Give a larger `m`, use Exact(), "
                "or fit smaller regions apart."
            )
    return [ApproximationWarning(text) for text in texts]


def _convergence_warnings(run: Run, options: Options, modes: int) -> list[GpostWarning]:
    (rhat, ess), texts, chains = run.diagnostics.worst, [], len(run.trace.theta)
    if "khat" in run.statistics:
        limit = khat_limit(int(np.prod(run.trace.theta.shape[:2])))
        if not run.statistics["khat"] < limit:
            texts.append(
                f"ADVI fits this posterior poorly (Pareto k-hat {run.statistics['khat']:.2f}; below {limit:.2g} is "
                "good), so expect biased means and intervals that are too narrow. Use method='auto' for exact draws."
            )
    elif not run.diagnostics.passed:
        remedy = "Tighten very wide priors, remove terms that duplicate each other, or ask for more `draws`."
        if run.method == "HMC":
            remedy = "Change `step_size` and `steps`, or use method='auto'."
        elif options.draws:
            remedy = "Leave `draws` out, to sample until the checks pass."
        texts.append(
            f"The fit has not converged: R-hat is {rhat:.3f} (needs to be below {RHAT_LIMIT}) and the effective "
            f"sample size {ess:.0f} (needs {ESS_TARGET}). {remedy}"
        )
    divergences = run.statistics.get("divergences", 0)
    if divergences > MOST_DIVERGENCES * np.prod(run.trace.theta.shape[:2]):
        texts.append(
            f"{divergences} transitions diverged, so the draws may miss part of the posterior. "
            "Use a smaller step, as with NUTS(target_accept=0.95), or tighter priors."
        )
    # Chains start in every mode, so where there are enough of them, R-hat shows whether they mix between modes.
    if modes > {"NUTS": chains, "HMC": chains, "ADVI": 1}.get(run.method, modes):
        texts.append(
            f"The posterior has {modes} separate modes, and {run.method} cannot be relied on to weigh them. "
            "Use method='auto' with few hyperparameters, or priors that single one out."
        )
    elif modes >= MOST_CANDIDATES:
        texts.append(
            f"The posterior has at least {modes} separate modes, and the search may have missed others. "
            "Use priors that single out a few, as by a narrower range for an unknown period."
        )
    return [ConvergenceWarning(text) for text in texts]


def prior_record(model: ModelSpec, data: Any) -> Posterior:
    """The prior as a posterior given no rows, with no draws yet. Only a basis that is fully stated is used."""
    model, dataset = prepare(model, data, None)
    model = fill_in(model, dataset)
    chooser = Chooser(Layout(model, dataset.encoding), dataset)
    forms: dict[str, Form] = {
        name: chooser.trial_basis(name, 0, 0) if chooser.is_settled(name) else Dense() for name in chooser.terms
    }
    nothing = dataset.sample[:0]
    dataset = replace(dataset, size=0, sample=nothing, rows=nothing)
    return Posterior(model, dataset, forms, None, np.zeros(0), Trace(*np.empty((3, 1, 0, 0))), 0)
