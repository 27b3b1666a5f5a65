"""The joint posterior of θ and the whitened z, for likelihoods under which f cannot be integrated out."""

from math import inf

import numpy as np
from numpy.random import Generator

from gpost.covariance.conditional import Conditional
from gpost.covariance.linalg import Singular
from gpost.covariance.solver import Solver
from gpost.data.rows import spans
from gpost.inference.observations import Observations
from gpost.inference.propagation import MANY_ROWS, tilt
from gpost.inference.sites import FrozenSites
from gpost.inference.trace import Trace, watched_rows
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters

DRAWS_PER_PASS = 256  # over the rows


class JointDensity:
    """log p(θ) + log |∂u/∂z| − |u|²/2 + log p(y | f, θ). It is exact whatever the sites; with none, z = u."""

    def __init__(
        self, parameters: Parameters, solver: Solver, observations: Observations, sites: FrozenSites | None
    ) -> None:
        self.parameters, self.solver, self.observations, self.sites = parameters, solver, observations, sites
        self.watched = watched_rows(observations.functions * len(observations.rows))

    def condition(self, theta: Array, values: Array, prune: bool = True) -> Conditional:
        return self.solver.condition(values, self.sites.at(theta) if self.sites else None, prune=prune)

    def __call__(self, point: Array) -> tuple[float, Array]:
        """The log density at (θ, z), and its gradient."""
        theta, z = point[: self.parameters.size], point[self.parameters.size :]
        values, log_prior, gradient, stretches = self.parameters.differentiate(theta)
        out, observations = np.zeros(len(values)), self.observations
        try:
            sites = self.sites.at(theta) if self.sites else None
            conditional = self.solver.condition(values, sites, prune=False)
            u, f = conditional.push(z)
            value = log_prior + conditional.log_jacobian + observations.total(f, values) - u @ u / 2
        except Singular:
            return -inf, np.zeros(len(point))
        moving = self.sites is not None and self.sites.moving
        pullback = conditional.pullback(z, u, observations.score(f, values), out, moving)
        if observations.sampled:
            observations.pull(observations.unflatten(f), values, out)
        gradient += out[self.parameters.free] * stretches
        if self.sites and sites:
            gradient += self.sites.pull(theta, sites, pullback)
        gradient = np.concatenate([gradient, pullback.z])
        return (value, gradient) if abs(value + gradient.sum()) < inf else (-inf, np.zeros(len(point)))

    def push(self, thetas: Array, z: Array, prune: bool = True) -> tuple[Array, Trace]:
        """The log density at each (θ, z), and the draws that they stand for."""
        all_values, density = self.parameters.evaluate(thetas)
        u, watched = np.zeros(z.shape), np.zeros((len(z), len(self.watched)))
        functions, rows = np.divmod(self.watched, len(self.observations.rows))
        for span in spans(len(thetas), DRAWS_PER_PASS):
            coefficients = np.zeros((span.stop - span.start, sum(each.width for each in self.solver.members)))
            for at in self.solver.stacks(len(coefficients)):
                try:
                    conditional = self.condition(thetas[span][at], all_values[span][at], prune)
                    u[span][at] = conditional.weights(z[span][at])
                    coefficients[at] = conditional.coefficients(u[span][at])
                    density[span][at] += conditional.log_jacobian
                except Singular:
                    density[span][at] = -inf
            for part, f in self.solver.latents(coefficients):
                here = (part.start <= rows) & (rows < part.stop)
                watched[span, here] = f[:, functions[here], rows[here] - part.start]
                density[span] += self.observations[part].log_density(f, all_values[span]).sum(-1)
        return np.fmax(density - np.vecdot(u, u) / 2, -inf), Trace(thetas, u, watched)

    def weigh(self, thetas: Array, rng: Generator) -> tuple[Array, Trace]:
        """Draw z ~ N(0, I) for each θ, and give the joint density over the density of z."""
        z = rng.standard_normal((len(thetas), self.solver.size))
        density, trace = self.push(thetas, z)
        return density + np.vecdot(z, z) / 2, trace

    def approximate(self, thetas: Array, rng: Generator) -> tuple[Array, None]:
        """EP's log density of each θ at the frozen sites: good enough to fit a proposal to."""
        assert self.sites is not None
        all_values, density = self.parameters.evaluate(thetas)
        observations, fine = self.observations, len(self.observations.rows) <= MANY_ROWS
        for at in self.solver.stacks(len(thetas)):
            try:
                sites, values = self.sites.at(thetas[at]), all_values[at]
                conditional = self.solver.condition(values, sites)
                density[at] += conditional.log_evidence
                if self.sites.moving:
                    own = np.concatenate([each[:2] for each in sites], axis=-1)
                    moments = [observations.unflatten(each) for each in (*conditional.marginals(), *own)]
                    tilted = tilt(observations, values, moments, fine)
                    density[at] += (tilted.log_mass + tilted.allowance).sum(-1)
                elif observations.sampled:
                    density[at] += tilt(observations, values, self.sites.moments, False).log_mass.sum(-1)
            except Singular:
                density[at] = -inf
        return density, None
