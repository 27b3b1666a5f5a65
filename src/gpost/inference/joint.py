"""The joint posterior of θ and the whitened z, for likelihoods under which f cannot be integrated out."""

from math import inf

import numpy as np
from numpy.random import Generator

from gpost.covariance.linalg import Singular
from gpost.data.rows import spans
from gpost.inference.observations import Observations
from gpost.inference.sites import FrozenSites, MovingSites
from gpost.inference.tilting import Moments, tilt
from gpost.inference.trace import Trace, watched_rows
from gpost.solvers.base import DIFFERENCE_STEP, Transport
from gpost.solvers.joint import JointSolver
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters

Heights = float | Array
"""A log density at one point, or at each of a stack."""

DRAWS_PER_PASS = 256  # share one pass over the rows, as a matrix product that still fits in the cache


def _if_finite(density: Array, gradient: Array) -> tuple[Heights, Array]:
    total = density + np.add.reduce(gradient, -1)
    if gradient.ndim == 1:
        return (density, gradient) if abs(total) < inf else (-inf, np.zeros(len(gradient)))
    is_finite = np.isfinite(total)
    return np.where(is_finite, density, -inf), np.where(is_finite[:, None], gradient, 0)


class JointDensity:
    """log p(θ) + log p(z | θ) + log p(y | f, θ). It is exact whatever the sites; with none, z = u."""

    def __init__(
        self, parameters: Parameters, solver: JointSolver, observations: Observations, sites: FrozenSites | None
    ) -> None:
        self.parameters = parameters
        self.solver = solver
        self.observations = observations
        self.sites = sites
        self.watched = watched_rows(observations.functions * len(observations.rows))

    def condition(self, theta: Array, values: Array, prune: bool = True) -> Transport:
        """The map from z at θ. Pruning changes the map and its Jacobian together, so the density stays exact."""
        return self.solver.condition(values, self.sites.at(theta) if self.sites else None, prune=prune)

    def __call__(self, point: Array) -> tuple[Heights, Array]:
        """The log density at (θ, z), and its gradient. With no sites, a solver that `is_stacked` takes a stack."""
        observations = self.observations
        theta, z = point[..., : self.parameters.size], point[..., self.parameters.size :]
        values, log_prior, in_theta, stretches = self.parameters.differentiate(theta)
        try:
            sites = self.sites.at(theta) if self.sites else None
            conditional = self.solver.condition(values, sites, prune=False)
            u, f = conditional.push(z)
            density = log_prior + conditional.log_prior(z, u) + observations.total(f, values)
        except Singular:
            return -inf, np.zeros(len(point))

        if not self.solver.has_pullback:
            in_z = conditional.force(z, u, observations.score(f, values))
            return _if_finite(density, np.concatenate([self._differences(theta, z), in_z]))

        # θ acts through the prior of f, through the likelihood's own parameters, and through the sites.
        moving = self.sites is not None and self.sites.moving
        pullback = conditional.pullback(z, u, observations.score(f, values), moving)
        in_values = pullback.values
        if observations.sampled:
            observations.pull(observations.unflatten(f), values, in_values)
        in_theta += self.parameters.pull(in_values, stretches)
        if self.sites and sites:
            in_theta += self.sites.pull(theta, sites, pullback)
        return _if_finite(density, np.concatenate([in_theta, pullback.z], -1))

    def _differences(self, theta: Array, z: Array) -> Array:
        """The gradient in θ, with z held."""
        shifts = DIFFERENCE_STEP * np.eye(len(theta))
        densities = self.push(theta + np.r_[shifts, -shifts], np.tile(z, (2 * len(theta), 1)))[0]
        return (densities[: len(theta)] - densities[len(theta) :]) / (2 * DIFFERENCE_STEP)

    def push(self, thetas: Array, z: Array, prune: bool = True) -> tuple[Array, Trace]:
        """The log density at each (θ, z), and the draws that they stand for."""
        values, density = self.parameters.evaluate(thetas)
        u = np.zeros((len(z), self.solver.size))
        watched = np.zeros((len(z), len(self.watched)))
        functions, rows = np.divmod(self.watched, len(self.observations.rows))
        width = sum(member.width for member in self.solver.members)
        for span in spans(len(thetas), DRAWS_PER_PASS):
            coefficients = np.zeros((span.stop - span.start, width))
            for stack in self.solver.stacks(len(coefficients)):
                try:
                    conditional = self.condition(thetas[span][stack], values[span][stack], prune)
                    u[span][stack] = conditional.weights(z[span][stack])
                    coefficients[stack] = conditional.coefficients(u[span][stack])
                    density[span][stack] += conditional.log_prior(z[span][stack], u[span][stack])
                except Singular:
                    density[span][stack] = -inf
            for part, f in self.solver.latents(coefficients):
                here = (part.start <= rows) & (rows < part.stop)
                watched[span, here] = f[:, functions[here], rows[here] - part.start]
                density[span] += self.observations[part].log_density(f, values[span]).sum(-1)
        return np.fmax(density, -inf), Trace(thetas, u, watched)

    def weigh(self, thetas: Array, rng: Generator) -> tuple[Array, Trace]:
        """Draw z ~ N(0, I) for each θ, and give the joint density over the density of z."""
        z = rng.standard_normal((len(thetas), self.solver.z_size))
        density, trace = self.push(thetas, z)
        return density + np.vecdot(z, z) / 2, trace

    def approximate(self, thetas: Array, rng: Generator) -> Array:
        """EP's log density of each θ at these sites, with no further sweep: good enough to fit a proposal to."""
        values, density = self.parameters.evaluate(thetas)
        for stack in self.solver.stacks(len(thetas)):
            try:
                density[stack] += self._approximate_evidence(thetas[stack], values[stack])
            except Singular:
                density[stack] = -inf
        return density

    def _approximate_evidence(self, theta: Array, values: Array) -> Array:
        """The evidence of the sites, times each row's expected ratio of its likelihood to its site."""
        assert self.sites is not None
        observations = self.observations
        conditional = self.solver.condition(values, self.sites.at(theta))
        if isinstance(self.sites, MovingSites):
            moments = Moments(*map(observations.unflatten, (*conditional.marginals(), *self.sites.decoded(theta))))
            tilted = self.sites.tilter(values, moments)
            return conditional.log_evidence + (tilted.log_mass + tilted.allowance).sum(-1)
        if observations.sampled:
            tilted = tilt(observations, values, self.sites.moments, fine=False)
            return conditional.log_evidence + tilted.log_mass.sum(-1)
        return conditional.log_evidence  # frozen sites then leave the ratio nearly constant
