"""The Hamiltonian samplers: NUTS, split HMC, and HMC with a fixed step. Each chain, or stack of them, is one job."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.inference.adaptation import DualAveraging, estimate_scales
from gpost.inference.problem import Problem
from gpost.inference.progress import Stage
from gpost.inference.sampler import Round, Sampler, State
from gpost.inference.target import Target, non_centred, whitened
from gpost.inference.trace import Trace
from gpost.inference.trajectories import Density, Point, Transition, fixed_steps, no_u_turn, split_steps
from gpost.spec.base import Array
from gpost.spec.methods import HMC, NUTS

Kernel = Callable[[Density, Point, float, Array, Generator], Transition]

NUTS_WARMUP = 150  # the frame is already whitened, so this need only mend its scales and find a step
NUTS_LEAST_DRAWS = 1200  # over all the chains, which usually give 400 effective ones
NUTS_TYPICAL_STEPS = 7  # in one trajectory, for judging the cost
SCALE_SHARE = 0.6  # of warm-up, in which the scales are learnt; the rest finds the step that suits them
SCALE_WINDOW = 10  # iterations between estimates of the scales

HURRIED_SHARE = 0.15  # of the time left for warm-up, for a stage: trajectories may be several times as long as usual

SPLIT_ACCEPTANCE = 0.8

HMC_WARMUP = 500
HMC_FIRST_ROUND = 500


@dataclass(frozen=True)
class Tuning:
    target: Target
    kernel: Kernel
    cost: float  # the operations for one transition
    scales: Array  # of each coordinate
    steps: tuple[float, ...]  # the step size of each chain


class Stretch(NamedTuple):
    """Some iterations of one chain."""

    point: Point
    gradients: int
    trace: Trace


class Adapted(NamedTuple):
    """One chain after a stage of warm-up."""

    point: Point
    gradients: int
    step: float
    scales: Array


def _iterate(tuning: Tuning, n: int, point: Point, step: float, rng: Generator) -> Stretch:
    positions = np.empty((n, *point.position.shape))
    records = []
    for iteration in range(n):
        point, statistics = tuning.kernel(tuning.target, point, step, tuning.scales, rng)
        positions[iteration] = point.position
        records.append(statistics | {"lp": point.log_density})
    columns = {name: np.ravel([record[name] for record in records]) for name in records[0]}
    trace = tuning.target.record(positions.reshape(-1, tuning.target.size), rng)[1].with_statistics(
        step_size=step, **columns
    )
    by_chain = np.arange(len(trace.theta)).reshape(n, -1).T
    return Stretch(point, int(columns["n_steps"].sum()), trace.select(by_chain))


def _burn_in(tuning: Tuning, n: int, point: Point, step: float, rng: Generator) -> Adapted:
    """Move a chain without tuning or recording anything."""
    gradients = 0
    for _ in range(n):
        point, statistics = tuning.kernel(tuning.target, point, step, tuning.scales, rng)
        gradients += int(np.sum(statistics["n_steps"]))
    return Adapted(point, gradients, step, tuning.scales)


def _adapt(
    target_accept: float, window: int | None, tuning: Tuning, n: int, point: Point, step: float, rng: Generator
) -> Adapted:
    """Tune one chain's step and, after each `window` of iterations, its scales."""
    averaging = DualAveraging(step, target_accept)
    scales = tuning.scales
    visited: list[Point] = []
    gradients = 0
    for iteration in range(1, n + 1):
        point, statistics = tuning.kernel(tuning.target, point, averaging.step, scales, rng)
        averaging.update(float(statistics["acceptance_rate"]))
        gradients += int(statistics["n_steps"])
        visited.append(point)
        if window and iteration % window == 0:
            recent = visited[iteration // 4 :]  # the first draws are still on their way to the posterior
            positions = np.array([each.position for each in recent])
            scales = estimate_scales(positions, np.array([each.gradient for each in recent]), scales)
    return Adapted(point, gradients, averaging.settled_step, scales)


def _jobs(
    work: Callable[..., object], problem: Problem, state: State[Tuning, list[Point]], n: int
) -> Sequence[partial]:
    """`work` for n iterations of each chain."""
    chains = zip(state.position, state.tuning.steps, problem.rng.spawn(len(state.position)), strict=True)
    return [partial(work, state.tuning, n, point, step, rng) for point, step, rng in chains]


def _warm(
    work: Callable[..., Adapted], problem: Problem, state: State[Tuning, list[Point]], n: int
) -> State[Tuning, list[Point]]:
    """One stage of warm-up. The chains then share their scales, which several know far better than one."""
    affordable = problem.workers.progress.affordable(Stage.WARM_UP, len(state.position) * state.cost, n, HURRIED_SHARE)
    jobs = _jobs(work, problem, state, affordable)
    chains: list[Adapted] = problem.workers.map(jobs, len(jobs) * n * state.tuning.cost, "warming up")
    scales = np.exp(np.mean([np.log(chain.scales) for chain in chains], axis=0))
    tuning = replace(state.tuning, scales=scales, steps=tuple(chain.step for chain in chains))
    moved = state.moved_to([chain.point for chain in chains], sum(chain.gradients for chain in chains))
    return replace(moved, tuning=tuning, warmup=state.warmup - n + affordable)


def _starting_thetas(problem: Problem) -> Array:
    """Chains start within an sd of each mode in turn, so that R-hat shows it if they fail to mix between modes."""
    thetas = []
    for chain in range(problem.chains):
        region = problem.regions[chain % len(problem.modes)]
        theta = region.centre + region.axes @ problem.rng.uniform(-1, 1, problem.parameters.size)
        thetas.append(theta if problem.evidence(theta)[0] > -np.inf else region.centre)
    return np.array(thetas)


def _points(target: Target, positions: Array) -> list[Point]:
    return [Point(position, *target(position)) for position in positions]


class _Hamiltonian(Sampler[Tuning, list[Point]]):
    def applies(self, problem: Problem) -> bool:
        """There must be something to move."""
        return problem.is_latent or problem.parameters.size > 0

    def most_modes(self, chains: int) -> float:
        """A chain starts in each."""
        return chains

    def draw(self, problem: Problem, state: State[Tuning, list[Point]], n: int) -> Round:
        jobs = _jobs(_iterate, problem, state, n)
        chains: list[Stretch] = problem.workers.map(jobs, len(jobs) * n * state.tuning.cost, "sampling")
        moved = state.moved_to([chain.point for chain in chains], sum(chain.gradients for chain in chains))
        return Round(Trace.join([chain.trace for chain in chains]), moved)


class _Adaptive(_Hamiltonian):
    """In the frame that the mode's curvature and the sites have whitened, with scales and a step from warm-up."""

    def __init__(self, kernel: Kernel, target_accept: float) -> None:
        self.kernel = kernel
        self.target_accept = target_accept

    def warm_up(self, problem: Problem) -> State[Tuning, list[Point]]:
        thetas = _starting_thetas(problem)
        target = whitened(problem)
        z = problem.rng.uniform(-1, 1, (len(thetas), target.size - target.free))
        points = _points(target, np.c_[target.coordinates(thetas), z])

        # A gradient costs about three conditionals, or ten if it must also pass back through the sites' map.
        gradient_cost = 3 * problem.cost
        if problem.is_latent:
            gradient_cost = 10 * problem.cost + 2 * problem.solver.pass_operations
        first_step = target.size**-0.25  # how the best step shrinks with the dimension of a normal (Neal 2011)
        cost = NUTS_TYPICAL_STEPS * gradient_cost
        tuning = Tuning(target, self.kernel, cost, np.ones(target.size), (first_step,) * len(points))
        warmup = problem.warmup(NUTS_WARMUP)
        # Cheap gradients still cost Python's overhead, so NUTS earns a longer first round much later than others.
        state = State(tuning, points, warmup, problem.first_round(100 * gradient_cost, NUTS_LEAST_DRAWS), cost=cost)

        for_scales = int(SCALE_SHARE * warmup)
        state = _warm(partial(_adapt, self.target_accept, SCALE_WINDOW), problem, state, for_scales)
        return _warm(partial(_adapt, self.target_accept, None), problem, state, warmup - for_scales)


class NoUTurn(_Adaptive):
    name = "NUTS"

    def __init__(self, method: NUTS) -> None:
        super().__init__(partial(no_u_turn, max_depth=method.max_depth), method.target_accept)


class SplitHamiltonian(_Adaptive):
    """For hundreds of hyperparameters, of which the data move few from their prior."""

    name = "split HMC"

    def __init__(self) -> None:
        super().__init__(split_steps, SPLIT_ACCEPTANCE)

    def applies(self, problem: Problem) -> bool:
        return super().applies(problem) and (problem.solver.has_pullback or not problem.is_latent)


class FixedStep(_Hamiltonian):
    """HMC exactly as the user states it: nothing is tuned."""

    name = "HMC"

    def __init__(self, method: HMC) -> None:
        self.method = method

    def warm_up(self, problem: Problem) -> State[Tuning, list[Point]]:
        target, positions = non_centred(problem, _starting_thetas(problem), spread=1)
        if problem.is_latent and problem.solver.is_stacked and len(positions) > 1:
            positions = positions[None]  # the chains share Python's overhead
        kernel = partial(fixed_steps, steps=self.method.steps)
        cost = 3 * problem.cost * self.method.steps
        tuning = Tuning(target, kernel, cost, np.ones(target.size), (self.method.step_size,) * len(positions))
        warmup = problem.warmup(HMC_WARMUP)
        state = State(tuning, _points(target, positions), warmup, HMC_FIRST_ROUND, cost=cost)
        return _warm(_burn_in, problem, state, warmup)
