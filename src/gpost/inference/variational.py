"""Automatic-differentiation variational inference: a normal approximation, fitted by Adam."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.inference.target import Target
from gpost.spec.base import Array
from gpost.spec.methods import ADVI


class Guide(NamedTuple):
    """point = mean + scales · (I + mixing) ε, with `mixing` strictly lower triangular, or None for mean-field."""

    mean: Array
    log_scales: Array
    mixing: Array | None

    def offsets(self, noise: Array) -> Array:
        return np.exp(self.log_scales) * (noise if self.mixing is None else noise + noise @ self.mixing.T)

    def log_density(self, noise: Array) -> Array:
        return -np.vecdot(noise, noise) / 2 - self.log_scales.sum()


def learning_rates(method: ADVI) -> Array:
    progress = np.linspace(0, 1, method.steps)
    if method.schedule == "constant":
        return np.full(method.steps, method.learning_rate)
    return method.learning_rate * np.interp(progress, [0, 0.3, 0.85, 1], [1 / 25, 1, 1 / 25, 1e-4])


def optimise(
    target: Target, method: ADVI, start: Array, scales: Array, rng: Generator, tick: Callable[[int], None]
) -> tuple[Guide, Array]:
    """The fitted guide, and the estimate of the ELBO at each step."""
    size = len(start)
    state = np.concatenate([start, np.log(scales), np.zeros(size * size * method.full_rank)])
    gradient, first, second = np.zeros((3, len(state)))
    guide, slopes = (
        Guide(each[:size], each[size : 2 * size], each[2 * size :].reshape(size, size) if method.full_rank else None)
        for each in (state, gradient)
    )
    elbo, pulls, values = np.empty(method.steps), np.empty((method.samples, size)), np.empty(method.samples)
    # Dividing by √size keeps the many small steps of the mixing from adding up to a large one.
    reach = np.r_[np.ones(2 * size), np.full(len(state) - 2 * size, max(size, 1) ** -0.5)]
    for step, rate in enumerate(learning_rates(method).tolist()):
        noise = rng.standard_normal(pulls.shape)
        offsets = guide.offsets(noise)
        for sample, offset in enumerate(offsets):
            values[sample], pulls[sample] = target(guide.mean + offset)
        elbo[step] = (values - guide.log_density(noise)).sum() / method.samples
        if not step % 100:
            tick(step)
        if elbo[step] == -np.inf:
            continue
        slopes.mean[:], slopes.log_scales[:] = pulls.sum(0), (pulls * offsets).sum(0) + method.samples
        if slopes.mixing is not None:
            slopes.mixing[:] = np.tril((pulls * np.exp(guide.log_scales)).T @ noise, -1)
        first += 0.1 * (gradient - first)
        second += 0.001 * (gradient * gradient - second)
        correction = rate * (1 - 0.999 ** (step + 1)) ** 0.5 / (1 - 0.9 ** (step + 1))
        state += correction * reach * first / (np.sqrt(second) + 1e-8)
    return guide, elbo
