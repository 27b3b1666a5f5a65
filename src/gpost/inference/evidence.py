"""The posterior of the hyperparameters θ with f integrated out: exact for a Gaussian likelihood."""

from math import inf, log
from typing import Any

import numpy as np
from numpy.random import Generator

from gpost.covariance.conditional import Conditional, Sites
from gpost.covariance.linalg import Singular
from gpost.covariance.solver import Solver
from gpost.inference.trace import Trace
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters, pick


class Evidence:
    """log p(θ) + log p(y | θ), up to a constant of the data alone."""

    parameters: Parameters
    solver: Solver
    precise: dict[int, float]  # a guess at the posterior variance of parameters that every row informs, by slot

    def condition(self, values: Array) -> Conditional:
        """The posterior of f given the parameter values, or its Gaussian stand-in."""
        raise NotImplementedError

    def precisions(self, values: Array) -> Array:
        """The sum of the sites' precisions, for each latent function."""
        raise NotImplementedError

    def near(self, theta: Array) -> "Evidence":
        """A stand-in with the same value and gradient at θ, where one is much cheaper."""
        return self

    def _value(self, values: Array, out: Array) -> float:
        """log p(y | θ), with its gradient in the values added to `out`."""
        raise NotImplementedError

    def __call__(self, theta: Array) -> tuple[float, Array]:
        values, log_prior, gradient, stretches = self.parameters.differentiate(theta)
        out = np.zeros(len(values))
        try:
            value = log_prior + self._value(values, out)
        except Singular:
            value = -inf
        gradient += out[self.parameters.free] * stretches
        return (value, gradient) if np.isfinite(value + gradient.sum()) else (-inf, np.zeros(len(theta)))


class GaussianEvidence(Evidence):
    """The sites are the likelihood itself. A sampled noise only scales their precision."""

    def __init__(
        self, parameters: Parameters, solver: Solver, sites: Sites, rows: int, noise: int | None, floor: float
    ) -> None:
        self.parameters, self.solver, self.sites, self.rows = parameters, solver, [sites], rows
        self.noise, self.floor = noise, floor
        self.precise = {} if noise is None else {noise: 1 / (2 * rows)}

    def scale(self, values: Array) -> Any:
        return 1.0 if self.noise is None else 1 / (pick(values, self.noise) ** 2 + self.floor**2)

    def condition(self, values: Array) -> Conditional:
        scale = self.scale(values)
        if values.ndim == 1 and not scale > 0:
            raise Singular
        return self.solver.condition(values, self.sites, scale)

    def precisions(self, values: Array) -> Array:
        return np.array([self.rows * self.sites[0].precision.mean() * self.scale(values)])

    def _value(self, values: Array, out: Array) -> float:
        conditional, scale = self.condition(values), self.scale(values)
        in_log_scale = conditional.evidence_gradient(out) + self.rows / 2
        if self.noise is not None:
            out[self.noise] -= 2 * values[self.noise] * scale * in_log_scale
        return conditional.log_evidence + self.rows / 2 * log(scale)

    def weigh(self, thetas: Array, rng: Generator) -> tuple[Array, Trace]:
        """The log density of each θ, and a draw of the blocks' weights given it."""
        all_values, density = self.parameters.evaluate(thetas)
        weights = rng.standard_normal((len(thetas), self.solver.predictors[0].block_size))
        conditional = None
        for at in self.solver.stacks(len(thetas)):
            try:
                if conditional is None or self.parameters.size or self.solver.small:
                    conditional = self.condition(all_values[at])
                density[at] += conditional.log_evidence + self.rows / 2 * np.log(self.scale(all_values[at])).squeeze()
                weights[at] = conditional.block_weights(weights[at])
            except Singular:
                density[at] = -inf
        return np.fmax(density, -inf), Trace(thetas, weights, np.empty((len(thetas), 0)))
