"""For normal noise that is itself a latent function g. Given g, f integrates out exactly, as it does under one noise.

Each iteration moves g given f, then θ with f integrated out, and then draws f afresh. That order keeps the posterior
(van Dyk and Park 2008), and frees the moves of θ from the noise that the sites of f would add.
"""

from functools import partial

import numpy as np

from gpost.covariance.latent import BlockPrior
from gpost.covariance.linalg import Singular
from gpost.inference.byfunction import SeparateMaps, TransportByFunction, WalkByFunction
from gpost.inference.joint import JointDensity
from gpost.inference.moves import Batch, Image, Map, Offer, overwrite
from gpost.inference.problem import Problem
from gpost.solvers.base import Sites, Transport
from gpost.spec.base import Array


class Held(Map):
    """Keeps one function where it is while the others move."""

    u: Array
    f: Array

    def adopt(self, chains: Array, conditional: Transport, z: Array, image: Image) -> None:
        self.u, self.f, _ = image

    def push(self, z: Array) -> tuple[Array, Array]:
        return self.u, self.f

    def log_prior(self, z: Array, u: Array) -> Array:
        return -np.vecdot(z, z) / 2

    def force(self, z: Array, u: Array, score: Array) -> Array:
        return -z


class CollapsedWalk(WalkByFunction):
    def __init__(self, owners: Array, joint: JointDensity, batch: Batch) -> None:
        super().__init__(owners, joint, batch)
        self.mean, self.noise = self.map.functions
        self.solver = joint.solver.members[0]
        self.prior = self.solver.prior(self.values[self.chains])
        self._keep(self._draw(self.prior, self._sites(self.f)[0]))

    def _new_map(self) -> Map:
        maps = SeparateMaps(self.joint, len(self.z))
        maps.functions[0] = maps.functions[0]._replace(map=Held())
        return maps

    def _sites(self, f: Array) -> tuple[Sites, Array]:
        """The likelihood of the mean function, given the noise in `f`, and the log of the factor that it lacks."""
        observations = self.joint.observations
        arguments = observations.arguments(self.values)
        _, variance = observations.likelihood.moments(observations.unflatten(f), **arguments)
        precision = (observations.frequencies / variance)[self.chains]
        sites = self.solver.absorb(np.broadcast_to(observations.rows.y, precision.shape), precision)
        return sites, -np.log(variance) @ observations.frequencies / 2

    def _draw(self, prior: BlockPrior, sites: Sites) -> tuple[Array, Array]:
        z = self.rng.standard_normal((len(self.z), self.solver.z_size))
        u, f = np.atleast_2d(*self.solver.condition(prior, sites).push(z[self.chains]))
        return u, f

    def _keep(self, drawn: tuple[Array, Array]) -> None:
        held = self.mean.map
        assert isinstance(held, Held)
        held.u, held.f = drawn
        self.u[:, self.mean.in_u] = held.u
        self.f[:, self.mean.in_f] = held.f
        self.fit = self._fit(Image(self.u, self.f, self.map.log_prior(self.z, self.u)), self.values)

    def move_theta(self, offer: Offer) -> Array:
        before = [each.copy() for each in (self.theta, self.values, self.level, self.u, self.f)]
        try:
            return self._move(offer)
        except Singular:  # the whole step is undone, since f has not been drawn afresh
            self.theta, self.values, self.level, self.u, self.f = before
            return np.zeros(len(self.z))

    def _move(self, offer: Offer) -> Array:
        sites, factor = self._sites(self.f)
        evidence = self.solver.condition(self.prior, sites).log_evidence + factor
        chances = []
        adopt = None
        offers = self._by_function(offer)

        if 1 in self.owners:
            own = next(offers)[1]
            z = self.z[:, self.noise.in_z]
            conditional, image = self._carry_function(1, own)
            f = np.concatenate([self.f[:, self.mean.in_f], image.f], axis=1)
            new_sites, new_factor = self._sites(f)
            new = self.solver.condition(self.prior, new_sites).log_evidence + new_factor
            gain = new - evidence + image.log_prior - self.noise.map.log_prior(z, self.u[:, self.noise.in_u])
            moved, chance = self._judge(own, gain)
            chances.append(chance)
            if moved.any():
                overwrite(moved, (self.u[:, self.noise.in_u], image.u), (self.f, f), (evidence, new))
                adopt = partial(self.noise.map.adopt, moved.nonzero()[0], conditional, z, image)
                sites, factor = (new_sites, new_factor) if moved.all() else self._sites(self.f)

        prior = self.prior
        if 0 in self.owners:
            own = next(offers)[1]
            new_prior = self.solver.prior(own.values[self.chains])
            moved, chance = self._judge(own, self.solver.condition(new_prior, sites).log_evidence + factor - evidence)
            chances.append(chance)
            if moved.any():
                prior = new_prior if moved.all() else self.solver.prior(self.values)

        drawn = self._draw(prior, sites)
        if adopt:
            adopt()
        self.prior = prior
        self._keep(drawn)
        return np.mean(chances, axis=0)


class CollapsedTransport(TransportByFunction):
    """For a Gaussian likelihood with a `Model` of its noise."""

    walk = CollapsedWalk

    def applies(self, problem: Problem) -> bool:
        if not (problem.is_latent and problem.parameters.size and len(problem.regions) == 1):
            return False
        observations = problem.propagation.observations
        likelihood = observations.likelihood
        is_censored = np.any(likelihood.censoring(observations.rows.known))
        return likelihood.normal and observations.functions == 2 and not is_censored
