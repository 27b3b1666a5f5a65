"""The posterior of the hyperparameters θ with f integrated out: exact for a Gaussian likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance.linalg import Singular
from gpost.inference.sketches import Tilted
from gpost.inference.trace import Trace
from gpost.inference.workers import Workers
from gpost.solvers.base import Conditional, Scale, Sites, Transport
from gpost.solvers.joint import JointSolver
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters, pick

GRADIENT_COST = 4.0  # in conditionings, roughly

Differentiable = Callable[[Array], tuple[float, Array]]
"""Gives a log density of θ, and its gradient."""


class LogDensity(ABC):
    """log p(θ) + log p(y | θ), up to a constant of the data alone."""

    parameters: Parameters

    @abstractmethod
    def _log_evidence(self, values: Array) -> tuple[float, Array]:
        """log p(y | θ), and its gradient in the parameter values."""

    def __call__(self, theta: Array) -> tuple[float, Array]:
        """The log density and its gradient. Where it cannot be computed it is −∞."""
        values, log_prior, gradient, stretches = self.parameters.differentiate(theta)
        try:
            log_evidence, in_values = self._log_evidence(values)
        except Singular:
            return -inf, np.zeros(len(theta))
        value = float(log_prior + log_evidence)
        gradient += self.parameters.pull(in_values, stretches)
        return (value, gradient) if np.isfinite(value + gradient.sum()) else (-inf, np.zeros(len(theta)))


class Evidence(LogDensity):
    """The same, with the posterior of f that goes with it."""

    solver: JointSolver
    precise: dict[int, float]  # a guess at the posterior variance of parameters that every row informs, by slot

    @abstractmethod
    def condition(self, values: Array) -> Transport:
        """The posterior of f given the parameter values, or its Gaussian stand-in."""

    @abstractmethod
    def precisions(self, values: Array) -> Array:
        """The sum of the sites' precisions, for each latent function."""

    def fitted_sites(self, values: Array) -> Array:
        """Their targets and precisions as (2, site), or (2, 0) where they do not depend on θ."""
        return np.empty((2, 0))

    def near(self, theta: Array, workers: Workers) -> Differentiable:
        """A stand-in with the same value and gradient at θ, where one is much cheaper."""
        return self

    def gradient_operations(self, theta: Array) -> float:
        """The rough cost of one call of the stand-in."""
        return GRADIENT_COST * self.condition(self.parameters.values(theta)).operations


class Counts(NamedTuple):
    rows: int
    observations: float  # which are more, where rows have weights


class GaussianEvidence(Evidence):
    """The sites are the likelihood itself. A noise that is a parameter, in the slot `noise`, scales their precision."""

    def __init__(
        self, parameters: Parameters, solver: JointSolver, sites: Sites, counts: Counts, noise: int | None, floor: float
    ) -> None:
        self.parameters = parameters
        self.solver = solver
        self.sites = sites
        self.rows, self.observations = counts
        self.noise = noise
        self.floor = floor
        self.precise = {} if noise is None else {noise: 1 / (2 * self.observations)}

    def scale(self, values: Array) -> Scale:
        return 1.0 if self.noise is None else 1 / (pick(values, self.noise) ** 2 + self.floor**2)

    def condition(self, values: Array) -> Conditional:
        scale = self.scale(values)
        if values.ndim == 1 and not scale > 0:
            raise Singular
        (member,) = self.solver.members
        return member.condition(member.prior(values), self.sites, scale)

    def precisions(self, values: Array) -> Array:
        return np.array([self.rows * self.sites.precision.mean() * self.scale(values)])

    def log_likelihood(self, conditional: Conditional, values: Array) -> Array:
        """log p(y | θ). A site lacks the normal's factor of √w, which is added here."""
        return conditional.log_evidence + self.observations / 2 * np.log(self.scale(values)).squeeze()

    def height(self, theta: Array) -> float:
        """The log density alone."""
        (values,), (log_prior,) = self.parameters.evaluate(theta[None])
        try:
            return float(np.fmax(log_prior + self.log_likelihood(self.condition(values), values), -inf))
        except Singular:
            return -inf

    @cached_property
    def _sketch(self) -> "GaussianEvidence | None":
        solver = self.solver.members[0].sketch()
        if solver is None:
            return None
        counts = Counts(self.rows, self.observations)
        return GaussianEvidence(self.parameters, JointSolver([solver]), self.sites, counts, self.noise, self.floor)

    def near(self, theta: Array, workers: Workers) -> Differentiable:
        if self._sketch is None:
            return self
        return Tilted(self.height, self._sketch.height, theta, self.solver.members[0].operations, workers)

    def gradient_operations(self, theta: Array) -> float:
        return self._sketch.gradient_operations(theta) if self._sketch else super().gradient_operations(theta)

    def _log_evidence(self, values: Array) -> tuple[float, Array]:
        conditional = self.condition(values)
        scale = self.scale(values)
        gradient = conditional.evidence_gradient()
        if self.noise is not None:
            gradient.values[self.noise] -= 2 * values[self.noise] * scale * (gradient.log_scale + self.observations / 2)
        return float(self.log_likelihood(conditional, values)), gradient.values

    def weigh(self, thetas: Array, rng: Generator) -> tuple[Array, Trace]:
        """The log density of each θ, and a draw of the blocks' weights given it."""
        values, density = self.parameters.evaluate(thetas)
        weights = rng.standard_normal((len(thetas), self.solver.members[0].function.block_size))
        is_one_theta = not self.parameters.size and not self.solver.is_stacked
        conditional = None
        for at in self.solver.stacks(len(thetas)):
            try:
                if conditional is None or not is_one_theta:
                    conditional = self.condition(values[at])
                density[at] += self.log_likelihood(conditional, values[at])
                weights[at] = conditional.block_weights(weights[at])
            except Singular:
                density[at] = -inf
        return np.fmax(density, -inf), Trace(thetas, weights, np.empty((len(thetas), 0)))
