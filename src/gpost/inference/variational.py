"""Automatic-differentiation variational inference (Kucukelbir et al. 2017): a normal approximation, fitted by Adam."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance.resources import require_memory
from gpost.inference.diagnostics import smooth_weights
from gpost.inference.problem import Problem
from gpost.inference.progress import Stage
from gpost.inference.sampler import Report, Round, Sampler, State
from gpost.inference.target import Target, non_centred
from gpost.inference.trace import Trace
from gpost.spec.base import Array
from gpost.spec.methods import ADVI

DRAWS = 1000
START_SCALE = 0.1  # a narrow start keeps the first gradients, which are the noisiest, near the mode

# Adam's defaults (Kingma and Ba 2015).
MEAN_MEMORY = 0.9
SQUARE_MEMORY = 0.999
EPSILON = 1e-8

# The one-cycle schedule: the share of the learning rate at each share of the steps.
ONE_CYCLE = {0.0: 1 / 25, 0.3: 1.0, 0.85: 1 / 25, 1.0: 1e-4}


class Guide(NamedTuple):
    """point = mean + scales · (I + mixing) ε, with `mixing` strictly lower triangular, or None for mean-field."""

    mean: Array
    log_scales: Array
    mixing: Array | None

    @classmethod
    def view(cls, flat: Array, size: int) -> "Guide":
        """The guide whose fields are stretches of one vector, on which Adam can work in place."""
        mixing = flat[2 * size :].reshape(size, size) if len(flat) > 2 * size else None
        return cls(flat[:size], flat[size : 2 * size], mixing)

    def offsets(self, noise: Array) -> Array:
        return np.exp(self.log_scales) * (noise if self.mixing is None else noise + noise @ self.mixing.T)

    def log_density(self, noise: Array) -> Array:
        """At the points that `noise` gives, up to a constant."""
        return -np.vecdot(noise, noise) / 2 - self.log_scales.sum()


class Adam:
    def __init__(self, size: int) -> None:
        self.mean = np.zeros(size)
        self.square = np.zeros(size)

    def direction(self, gradient: Array, step: int) -> Array:
        """The move at step 0, 1, ... for a learning rate of 1."""
        self.mean += (1 - MEAN_MEMORY) * (gradient - self.mean)
        self.square += (1 - SQUARE_MEMORY) * (gradient * gradient - self.square)
        unbiasing = (1 - SQUARE_MEMORY ** (step + 1)) ** 0.5 / (1 - MEAN_MEMORY ** (step + 1))
        return unbiasing * self.mean / (np.sqrt(self.square) + EPSILON)


def learning_rates(method: ADVI) -> Array:
    if method.schedule == "constant":
        return np.full(method.steps, method.learning_rate)
    progress = np.linspace(0, 1, method.steps)
    return method.learning_rate * np.interp(progress, list(ONE_CYCLE), list(ONE_CYCLE.values()))


def optimise(
    target: Target, method: ADVI, start: Array, scales: Array, rng: Generator, must_end: Callable[[], bool]
) -> tuple[Guide, Array]:
    """The fitted guide, and the estimate of the ELBO at each step."""
    size = len(start)
    mixing_size = size * size if method.full_rank else 0
    flat = np.concatenate([start, np.log(scales), np.zeros(mixing_size)])
    flat_gradient = np.zeros(len(flat))
    guide = Guide.view(flat, size)
    elbo_gradient = Guide.view(flat_gradient, size)
    # Dividing by √size keeps the many small steps of the mixing from adding up to a large one.
    reach = np.r_[np.ones(2 * size), np.full(mixing_size, max(size, 1) ** -0.5)]

    adam = Adam(len(flat))
    elbo = np.empty(method.steps)
    densities = np.empty(method.samples)
    gradients = np.empty((method.samples, size))
    for step, rate in enumerate(learning_rates(method).tolist()):
        if step and must_end():
            return guide, elbo[:step]
        noise = rng.standard_normal(gradients.shape)
        offsets = guide.offsets(noise)
        for sample, offset in enumerate(offsets):
            densities[sample], gradients[sample] = target(guide.mean + offset)
        elbo[step] = (densities - guide.log_density(noise)).sum() / method.samples
        if elbo[step] == -np.inf:
            continue
        # The reparameterisation gradient, summed over the samples. The entropy adds 1 for each log scale.
        elbo_gradient.mean[:] = gradients.sum(0)
        elbo_gradient.log_scales[:] = (gradients * offsets).sum(0) + method.samples
        if elbo_gradient.mixing is not None:
            elbo_gradient.mixing[:] = np.tril((gradients * np.exp(guide.log_scales)).T @ noise, -1)
        flat += rate * reach * adam.direction(flat_gradient, step)
    return guide, elbo


@dataclass(frozen=True)
class Tuning:
    target: Target
    guide: Guide
    elbo: Array


class Variational(Sampler[Tuning, Array]):
    """Draws are independent, so there is no position: in its place are the log importance weights so far."""

    name = "ADVI"
    exact = False

    def __init__(self, method: ADVI) -> None:
        self.method = method

    def applies(self, problem: Problem) -> bool:
        return True

    def most_modes(self, chains: int) -> float:
        return 1

    def warm_up(self, problem: Problem) -> State[Tuning, Array]:
        method = self.method
        mode = problem.modes[0]
        target, (start,) = non_centred(problem, mode.theta[None], spread=0)
        if method.full_rank:
            require_memory(8.0 * target.size**2, "Full-rank ADVI", "Use full_rank=False.")
        scales = np.full(target.size, START_SCALE)
        scales[: target.free] = np.minimum(np.sqrt(mode.covariance.diagonal()), START_SCALE)
        progress = problem.workers.progress
        progress.stage = "optimising"
        guide, elbo = optimise(target, method, start, scales, problem.rng, partial(progress.must_end, Stage.WARM_UP))
        gradients = len(elbo) * method.samples
        return State(Tuning(target, guide, elbo), np.empty(0), warmup=0, first_round=DRAWS, gradients=gradients)

    def draw(self, problem: Problem, state: State[Tuning, Array], n: int) -> Round:
        target = state.tuning.target
        guide = state.tuning.guide
        chains = problem.options.chains or 1
        noise = problem.rng.standard_normal((chains * n, target.size))
        log_density, trace = target.record(guide.mean + guide.offsets(noise), problem.rng)
        log_weights = np.r_[state.position, log_density - guide.log_density(noise)]
        # A point of zero density has no f, so others are repeated in its place.
        usable = np.resize(np.flatnonzero(log_density > -np.inf), (chains, n))
        return Round(trace.with_statistics(lp=log_density).select(usable), state.moved_to(log_weights))

    def report(self, problem: Problem, state: State[Tuning, Array], trace: Trace) -> Report:
        """The Pareto k̂ of the importance weights tells how far the guide is from the posterior (Yao et al. 2018)."""
        return Report({"khat": float(smooth_weights(state.position).khat)}, state.tuning.elbo)
