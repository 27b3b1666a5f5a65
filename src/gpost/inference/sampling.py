"""The driver: it tries each strategy in turn, and draws in rounds until the checks pass or a cap is reached.

Two rules keep the result honest. Draws that anything was adapted on become warm-up, so the kept draws of each chain
come from one fixed kernel. And a run that was given up is never returned, so no run is picked for its diagnostics.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from math import ceil, inf

import numpy as np

from gpost.covariance.resources import require_memory
from gpost.inference.diagnostics import ESS_TARGET, Diagnostics, diagnose
from gpost.inference.problem import Problem
from gpost.inference.progress import Stage, is_interactive
from gpost.inference.sampler import State
from gpost.inference.strategies import TOO_SLOW, Strategy, strategies
from gpost.inference.trace import Trace, whole_draws
from gpost.spec.base import Array
from gpost.spec.options import as_method

MOST_DRAWS = 5000  # of each chain, unless the user states a number
FEWEST_TO_JUDGE = 100  # draws of each chain: fewer say too little of a sampler's efficiency
STUCK = 0.003  # effective draws per draw, at which even the last strategy stops, as the cap would bring it no nearer

# A further round aims this far beyond the target, as the estimate of the effective size is itself uncertain.
ESS_MARGIN = 1.3
# Its length, as a share of the draws so far: enough to change R-hat, but not to overshoot on one poor estimate.
LEAST_GROWTH = 0.3
MOST_GROWTH = 1.5

# A round comes in parts of at least some five seconds, whose sizes depend on the clock only under a time limit.
PART_OPERATIONS = 1e11
MOST_PARTS = 8
FEWEST_IN_A_PART = 10  # draws of each chain


@dataclass(frozen=True)
class Run:
    """The kept draws of one strategy, and how they were made."""

    method: str
    strategy: str
    trace: Trace
    diagnostics: Diagnostics
    warmup: int  # iterations of each chain before the first kept draw, those of runs that were given up included
    statistics: dict[str, float]  # by their names in `Info`
    elbo: Array
    most_modes: float  # that its sampler can weigh

    @property
    def draws(self) -> int:
        """Of each chain."""
        return self.trace.theta.shape[1]

    @property
    def ess(self) -> float:
        """The lowest effective sample size, which is 0 if a chain never moved."""
        return float(np.nan_to_num(self.diagnostics.worst.ess))

    @property
    def efficiency(self) -> float:
        """Effective draws per draw."""
        return self.ess / (len(self.trace.theta) * self.draws)


class Verdict(Enum):
    """What to do after a round."""

    KEEP = auto()
    DRAW_MORE = auto()
    GIVE_UP = auto()


def sample(problem: Problem, watched: Array, plan: Sequence[Strategy] | None = None) -> Run:
    """Draw from the posterior by the first strategy that is not given up.

    Parameters
    ----------
    problem
        Its `modes` gain any that the chains find.
    watched
        The places of the weights that users see as parameters, such as the intercept's. The checks cover them.
    plan
        The strategies, in order. By default, those of the method in the problem's options.
    """
    _check_memory(problem)
    discarded = 0
    for strategy in plan or strategies(as_method(problem.options.method)):
        if not (strategy.sampler.applies(problem) and strategy.when(problem)):
            continue
        if discarded:
            problem.workers.progress.stage = f"trying {strategy.name}"
        state = strategy.sampler.warm_up(problem)
        if state is None:
            continue
        run, verdict = _run_in_rounds(problem, watched, strategy, state)
        if verdict is Verdict.KEEP:
            return replace(run, warmup=discarded + run.warmup)
        discarded += run.warmup + run.draws
        problem.learn_from_failure(run.trace)
    raise AssertionError("A plan must end with a strategy that applies and is never given up.")


def _check_memory(problem: Problem) -> None:
    solver = problem.solver
    draws = problem.chains * (problem.options.draws or 1000)
    floats = 3.0 * draws * (len(solver.block_places) + problem.parameters.size)
    if problem.is_latent:
        is_thinned = as_method(problem.options.method) == as_method("auto")
        floats += solver.size * (min(draws, whole_draws(solver.size)) if is_thinned else 3.0 * draws)
    require_memory(floats, "Keeping these draws", "Ask for fewer `draws` or `chains`, with method='auto'.")


def _run_in_rounds(problem: Problem, watched: Array, strategy: Strategy, state: State) -> tuple[Run, Verdict]:
    trace, state = _draw(problem, strategy, state, problem.options.draws or state.first_round, [])
    while True:
        run = _assess(problem, watched, strategy, state, trace)
        verdict = _judge(problem, strategy, run, state.first_round)
        # A fresh start needs time for its warm-up as well.
        stage = Stage.WARM_UP if verdict is Verdict.GIVE_UP else Stage.SAMPLING
        if verdict is not Verdict.KEEP and problem.workers.progress.must_end(stage):
            has_time = problem.workers.progress.seconds_for(Stage.SAMPLING) > 0 and not problem.options.draws
            verdict = Verdict.DRAW_MORE if has_time and run.draws < MOST_DRAWS else Verdict.KEEP
        if verdict is not Verdict.DRAW_MORE:
            return run, verdict
        wanted = ESS_MARGIN * ESS_TARGET / max(run.ess, 1) - 1
        growth = np.clip(wanted, LEAST_GROWTH, MOST_GROWTH)
        n = min(int(growth * run.draws), MOST_DRAWS - run.draws)
        later = max(min(wanted * run.draws, MOST_DRAWS - run.draws) - n, 0)
        trace, state = _draw(problem, strategy, state, n, [trace], later)
        trace = trace.with_fewer_whole()


def _draw(
    problem: Problem, strategy: Strategy, state: State, n: int, before: list[Trace], later: float = 0
) -> tuple[Trace, State]:
    """A round of n draws, after those `before`. It comes in parts, so that it can stop between them.

    `later` is the draws that will probably follow it, for the estimate of the time left.
    """
    progress = problem.workers.progress
    parts = list(before)
    fewest = max(FEWEST_IN_A_PART, state.stride)
    usual = max(ceil(n / np.clip(n * problem.chains * state.cost / PART_OPERATIONS, 1, MOST_PARTS)), fewest)
    size = usual if progress.limit == inf else fewest
    while n:
        size = n if n < size + fewest else size
        started = progress.elapsed
        try:
            part, state = strategy.sampler.draw(problem, state, size)
        except KeyboardInterrupt:
            if not (parts and is_interactive()):
                raise
            progress.interrupt()
        else:
            parts.append(part)
            n -= size
        if n and progress.must_end(Stage.SAMPLING):
            break
        seconds_each = max(progress.elapsed - started, 1e-9) / size
        progress.expect((n + later) * seconds_each)
        size = int(np.clip(progress.seconds_for(Stage.SAMPLING) / seconds_each, fewest, usual))
    return Trace.join(parts, axis=1) if len(parts) > 1 else parts[0], state


def _judge(problem: Problem, strategy: Strategy, run: Run, first_round: int) -> Verdict:
    is_last = not strategy.least_efficiency
    if problem.options.draws or not strategy.sampler.exact:
        # The length is settled, so the checks may fail through no fault of the sampler.
        acceptable = is_last or run.draws < FEWEST_TO_JUDGE or run.efficiency > TOO_SLOW
        return Verdict.KEEP if acceptable else Verdict.GIVE_UP
    if run.diagnostics.passed:
        return Verdict.KEEP
    at_cap = run.draws >= MOST_DRAWS
    if is_last:
        stuck = run.efficiency < STUCK and run.draws > first_round
        return Verdict.KEEP if at_cap or stuck else Verdict.DRAW_MORE
    is_half_way = run.ess >= ESS_TARGET / 2  # to start again, a sampler would have to be twice as quick
    if at_cap or (run.efficiency < strategy.least_efficiency and not is_half_way):
        return Verdict.GIVE_UP
    return Verdict.DRAW_MORE


def _assess(problem: Problem, watched: Array, strategy: Strategy, state: State, trace: Trace) -> Run:
    f = _where_free(trace.watched)
    checked = np.concatenate([trace.theta, problem.solver.of_blocks(trace.weights, watched), f], axis=2)
    report = strategy.sampler.report(problem, state, trace)
    statistics = {"gradients": state.gradients} | _summarise(trace.named_statistics) | report.statistics
    most_modes = strategy.sampler.most_modes(len(trace.theta))
    diagnostics = diagnose(checked)
    return Run(
        strategy.sampler.name, strategy.name, trace, diagnostics, state.warmup, statistics, report.elbo, most_modes
    )


def _where_free(f: Array) -> Array:
    """Without the rows at which the model fixes f, as at the baseline where there is no intercept.

    Those would pass for chains that never moved. If no row moves, that is what happened.
    """
    moves = np.ptp(f, axis=(0, 1)) != 0
    return f[..., moves] if moves.any() else f


def _summarise(by_draw: dict[str, Array]) -> dict[str, float]:
    """The figures for `Info` that follow from the statistics of each draw."""
    summary: dict[str, float] = {}
    if "acceptance_rate" in by_draw:
        summary["acceptance"] = float(by_draw["acceptance_rate"].mean())
    if "step_size" in by_draw:
        summary["step_size"] = float(np.median(by_draw["step_size"]))
    if "diverging" in by_draw:
        summary["divergences"] = int(by_draw["diverging"].sum())
    return summary
