"""What a finished fit must tell its user: rows left out, forms that fall short, and draws that cannot be trusted."""

from functools import partial

import numpy as np
from scipy.special import softmax

from gpost.covariance.layout import Layout
from gpost.data.dataset import Dataset
from gpost.errors import ApproximationWarning, ConvergenceWarning, GpostWarning, MissingValuesWarning
from gpost.forms.base import UNRESOLVED_SLACK
from gpost.forms.setting import Need
from gpost.inference.diagnostics import ESS_TARGET, RHAT_LIMIT, khat_limit
from gpost.inference.progress import Stage
from gpost.inference.sampling import Run
from gpost.inference.search import Mode
from gpost.planning.closer import Plan, SecondLook, plan
from gpost.planning.periodogram import PEAKS, shortest_period
from gpost.planning.planner import Planner, Trial
from gpost.spec.options import Options
from gpost.spec.priors import Prior

MOST_DIVERGENCES = 0.01  # as a share of the draws
MATTERS = 0.005  # a mode's share of the mass
UNSEARCHED_MASS = 0.01  # of a period's prior
FRESH_ROWS = 5000  # on which a term is planned afresh, to see what size it needs


def missing_warnings(data: Dataset) -> list[GpostWarning]:
    counts = ", ".join(f"{number:,} in {name}" for name, number in data.missing.items())
    text = f"{data.dropped:,} of {data.dropped + data.size:,} rows were left out for missing values ({counts})."
    return [MissingValuesWarning(text)] if data.dropped else []


def approximation_warnings(planner: Planner, final: Plan, needs: dict[str, Need]) -> list[GpostWarning]:
    texts = []
    for name, need in needs.items():
        form = final.trial.forms[name]
        if form.is_exact:
            continue
        has_m = need.setting.states_size
        used = f"{name}, as {form.describe(need.setting)},"
        has_missed = has_m and SecondLook(planner).has_missed(final.trial, name)
        if advice := form.advice(need, partial(_need_afresh, planner, name), has_missed):
            better = ", ".join(f"{option}={value}" for option, value in advice.options.items())
            stated = " and ".join(f"`{option}`" for option in advice.options)
            texts.append(f"{used} {advice.fault} to give the exact GP's answer. Use {better}, or leave {stated} out.")
        elif not has_m and (name in final.unexplained or form.shortfall(need, UNRESOLVED_SLACK) > 1):
            texts.append(
                f"{used} does not resolve the finer structure in the data, and no affordable form does. "
                "Expect a smoother fit and a larger noise than the exact GP's. Give a larger `m`, use Exact(), "
                "or fit smaller regions apart."
            )
    return [ApproximationWarning(text) for text in texts]


def _need_afresh(planner: Planner, name: str) -> Need:
    """What the term needs when its form is left to us."""
    model = planner.layout.model
    terms = [term.replace(approx="auto") if term.name == name else term for term in model.all_terms]
    fresh = planner.on_fewer_rows(FRESH_ROWS, Layout(model.with_terms(terms), planner.data.encoding))
    return planner.needs(plan(fresh).trial)[name]


def convergence_warnings(run: Run, options: Options, trial: Trial, hurried: set[Stage]) -> list[GpostWarning]:
    texts = _on_the_draws(run, options, bool(hurried)) + _on_the_modes(run, trial.modes) + _on_the_periods(trial)
    if Stage.SEARCH in hurried:
        texts.append(
            "The time limit cut short the search, which may have missed a better kernel or a heavier mode. "
            "Give a longer `time_limit`."
        )
    return [ConvergenceWarning(text) for text in texts]


def _on_the_draws(run: Run, options: Options, was_stopped: bool) -> list[str]:
    chains, draws = run.trace.theta.shape[:2]
    texts = []
    if "khat" in run.statistics:
        khat = run.statistics["khat"]
        limit = khat_limit(chains * draws)
        if not khat < limit:
            texts.append(
                f"ADVI fits this posterior poorly (Pareto k-hat {khat:.2f}; below {limit:.2g} is good), "
                "so expect biased means and intervals that are too narrow. Use method='auto' for exact draws."
            )
    elif not run.diagnostics.passed:
        rhat, ess = run.diagnostics.worst
        remedy = "Tighten very wide priors, remove terms that duplicate each other, or ask for more `draws`."
        if was_stopped:
            remedy = f"It was stopped after {draws:,} draws of each chain. Give it more time."
        elif run.method == "HMC":
            remedy = "Change `step_size` and `steps`, or use method='auto'."
        elif options.draws:
            remedy = "Leave `draws` out, to sample until the checks pass."
        texts.append(
            f"The fit has not converged: R-hat is {rhat:.3f} (needs to be below {RHAT_LIMIT}) and the effective "
            f"sample size {ess:.0f} (needs {ESS_TARGET}). {remedy}"
        )
    divergences = run.statistics.get("divergences", 0)
    if divergences > MOST_DIVERGENCES * chains * draws:
        texts.append(
            f"{divergences} transitions diverged, so the draws may miss part of the posterior. "
            "Use a smaller step, as with NUTS(target_accept=0.95), or tighter priors."
        )
    return texts


def _on_the_modes(run: Run, found: list[Mode]) -> list[str]:
    modes = len(found)
    if modes > run.most_modes:
        return [
            f"The posterior has {modes} separate modes, and {run.method} cannot be relied on to weigh them. "
            "Use method='auto' with few hyperparameters, or priors that single one out."
        ]
    # The periodogram offers so many peaks. If the last of them still matters, so may those beyond it.
    if modes >= PEAKS and softmax([mode.log_mass for mode in found])[PEAKS - 1] > MATTERS:
        return [
            f"The posterior has at least {modes} separate modes, and the search may have missed others. "
            "Use priors that single out a few, as by a narrower range for an unknown period."
        ]
    return []


def _on_the_periods(trial: Trial) -> list[str]:
    assembly = trial.assembly
    texts = []
    for process in assembly.layout.processes.values():
        for factor in process.factors:
            prior = None if factor.period is None else assembly.parameters.entries[factor.period]
            if not isinstance(prior, Prior):
                continue
            shortest = max(map(shortest_period, assembly.data.sample.matrix(process.columns)))
            if prior.quantile(np.array(UNSEARCHED_MASS)) < shortest:
                texts.append(
                    f"The period of {process.term} was searched for only down to {shortest:.3g}, and its prior reaches "
                    "further. Give a prior that starts above that, or fit a shorter span."
                )
    return texts
