"""NUTS through nutpie, and Hamiltonian Monte Carlo with a fixed step. Each chain is one job."""

import threading
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.inference.target import Target
from gpost.inference.trace import Trace
from gpost.inference.workers import Workers
from gpost.spec.base import Array
from gpost.spec.methods import HMC, NUTS

RETUNING = 100  # nutpie cannot resume a chain, so each further stretch tunes again from where the last one ended


class Stretch(NamedTuple):
    points: Array
    gradients: int
    divergences: int


def fixed_steps(target: Target, method: HMC, point: Array, warmup: int, draws: int, rng: Generator) -> Stretch:
    (value, gradient), points, divergences = target(point), np.empty((draws, len(point))), 0
    for iteration in range(-warmup, draws):
        momentum, moved = rng.standard_normal(len(point)), point
        energy = value - momentum @ momentum / 2
        momentum += method.step_size / 2 * gradient
        for left in range(method.steps, 0, -1):
            moved = moved + method.step_size * momentum
            new_value, new_gradient = target(moved)
            momentum += method.step_size * (1 if left > 1 else 0.5) * new_gradient
        change = new_value - momentum @ momentum / 2 - energy
        if change + rng.exponential() > 0:
            point, value, gradient = moved, new_value, new_gradient
        if iteration >= 0:
            points[iteration], divergences = point, divergences + (not change > -1000)
    return Stretch(points, (warmup + draws) * method.steps, int(divergences))


def no_u_turn(target: Target, method: NUTS, point: Array, warmup: int, draws: int, rng: Generator) -> Stretch:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    stop, errors, calls = threading.Event(), [], [0]

    def density(position: Array) -> tuple[float, Array]:
        # This runs in nutpie's thread, where an exception would become a Rust panic.
        calls[0] += 1
        try:
            with np.errstate(all="ignore"):
                if not stop.is_set():
                    return target(position)
        except BaseException as error:
            errors.append(error)
            stop.set()
        return -np.inf, np.zeros(len(position))

    model = from_pyfunc(
        len(point),
        lambda: density,
        lambda *seeds: lambda position: {"point": position.copy()},
        [np.dtype(float)],
        [point.shape],
        ["point"],
        make_initial_point_fn=lambda seed: point.copy(),
    )
    settings: dict[str, Any] = {"target_accept": method.target_accept, "maxdepth": method.max_depth}
    settings |= {"chains": 1, "cores": 1, "progress_bar": False, "save_warmup": False, "return_raw_trace": True}
    # A blocking call would return chains cut short by Ctrl-C as if they were whole.
    sampler = nutpie.sample(
        model, draws=draws, tune=max(warmup, 1), seed=int(rng.integers(2**31)), blocking=False, **settings
    )
    try:
        (table,), (statistics,) = sampler.wait().get_arrow_trace()
    except BaseException:
        stop.set()
        if not errors:
            raise
    if errors:
        raise errors[0]
    import pyarrow

    points = np.array(pyarrow.record_batch(table)["point"].to_pylist()[-draws:])
    return Stretch(points, calls[0], sum(pyarrow.record_batch(statistics)["diverging"].to_pylist()[-draws:]))


def run(target: Target, method: Any, point: Array, warmup: int, draws: int, rng: Generator) -> tuple[Stretch, Trace]:
    stretch = (no_u_turn if isinstance(method, NUTS) else fixed_steps)(target, method, point, warmup, draws, rng)
    return stretch, target.record(stretch.points, rng)[1].select(None)


class HamiltonianChains:
    def __init__(
        self, target: Target, method: Any, points: Array, warmup: int, rng: Generator, workers: Workers, cost: float
    ) -> None:
        self.target, self.method, self.points, self.warmup = target, method, points, warmup
        self.rng, self.workers, self.cost = rng, workers, cost
        self.statistics: dict[str, float] = {"gradients": 0, "divergences": 0}

    def advance(self, draws: int) -> Trace:
        starts = zip(self.points, self.rng.spawn(len(self.points)), strict=True)
        jobs = [partial(run, self.target, self.method, point, self.warmup, draws, rng) for point, rng in starts]
        # Processes must each import nutpie first, so only longer work pays for them.
        operations = len(jobs) * (self.warmup + draws) * self.cost * getattr(self.method, "steps", 3)
        stretches, traces = zip(*self.workers.map(jobs, operations, "sampling"), strict=True)
        self.points = np.array([stretch.points[-1] for stretch in stretches])
        self.warmup = min(self.warmup, RETUNING) if isinstance(self.method, NUTS) else 0
        self.statistics["gradients"] += sum(stretch.gradients for stretch in stretches)
        self.statistics["divergences"] += sum(stretch.divergences for stretch in stretches)
        return Trace.join(traces)
