"""The transport sampler for several latent functions, each with hyperparameters of its own.

With z held, a move of θ is judged by a log ratio whose noise grows with all that it moves. Here each function's sites
follow its own θ alone, so its share of a proposal can be accepted by itself, at no further factorisation.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance.basis import consecutive
from gpost.covariance.linalg import Singular
from gpost.inference.joint import JointDensity
from gpost.inference.moves import Batch, Image, Map, Offer, SingleMap, StackedMap, Walk, overwrite
from gpost.inference.problem import Problem
from gpost.inference.proposal import Autoregression, Mixture, acceptance_chance
from gpost.inference.sites import MovingSites, Region, expand
from gpost.inference.transport import ANTITHETIC, Transport, Tuning
from gpost.solvers.base import Sites
from gpost.solvers.base import Transport as Conditional
from gpost.solvers.joint import JointSolver, JointTransport
from gpost.spec.base import Array


def _owners(problem: Problem) -> Array:
    """The latent function to which each coordinate of θ belongs."""
    return problem.propagation.observations.owners[problem.parameters.free]


class SeparateSites(MovingSites):
    """Each function's sites follow its own θ, and no other's."""

    def __init__(self, problem: Problem) -> None:
        owners = _owners(problem)
        (region,) = problem.regions
        apart = Region(region.centre, region.covariance * (owners[:, None] == owners))
        expansion = expand(problem.propagation, apart, problem.workers)
        function_of_row = np.arange(len(problem.solver.members)).repeat(len(problem.solver.rows))
        is_own = np.tile(owners[:, None] == function_of_row, (2, 2))  # the odd and even shapes, and the two codes
        super().__init__(problem.propagation, [expansion._replace(slopes=expansion.slopes * is_own)])

    def of_function(self, place: int, theta: Array) -> Sites:
        rows = len(self.solver.rows)
        target, precision = (each[..., place * rows : (place + 1) * rows] for each in self.decoded(theta))
        return self.solver.members[place].absorb(target, precision)


@dataclass(frozen=True)
class Margins:
    """Each function's θ is proposed by itself. Densities and corrections are (θ, function)."""

    places: list[Array]  # of each function's coordinates in θ
    mixtures: list[Mixture]

    @classmethod
    def of(cls, mixture: Mixture, owners: Array) -> "Margins":
        places = [np.flatnonzero(owners == function) for function in np.unique(owners)]
        margins = [
            Mixture(mixture.weights, mixture.means[:, own], mixture.scales[:, own[:, None], own]) for own in places
        ]
        return cls(places, margins)

    def joined(self, parts: list[Array]) -> Array:
        return np.concatenate(parts, axis=1)[:, np.concatenate(self.places).argsort()]

    def draw(self, rng: Generator, size: int) -> Array:
        return self.joined([mixture.draw(rng, size) for mixture in self.mixtures])

    def log_density(self, thetas: Array) -> Array:
        pairs = zip(self.mixtures, self.places, strict=True)
        return np.stack([mixture.log_density(thetas[:, own]) for mixture, own in pairs], axis=1)


class Autoregressions(Autoregression):
    """One for each of some margins."""

    def __init__(self, margins: Margins, correlation: float) -> None:
        self.margins = margins
        self.each = [Autoregression(mixture, correlation) for mixture in margins.mixtures]

    def step(self, thetas: Array, rng: Generator) -> tuple[Array, Array]:
        steps = [each.step(thetas[:, own], rng) for each, own in zip(self.each, self.margins.places, strict=True)]
        return self.margins.joined([theta for theta, _ in steps]), np.stack([ratio for _, ratio in steps], axis=1)


class _Function(NamedTuple):
    map: Map
    in_z: slice
    in_u: slice
    in_f: slice


class SeparateMaps(Map):
    def __init__(self, joint: JointDensity, chains: int) -> None:
        solver = joint.solver
        in_f = consecutive([len(solver.rows)] * len(solver.members))
        maps = [
            StackedMap(JointSolver([each]), chains) if solver.is_stacked else SingleMap() for each in solver.members
        ]
        self.functions = [_Function(*each) for each in zip(maps, solver.z_parts, solver.parts, in_f, strict=True)]

    def adopt(self, chains: Array, conditional: Conditional, z: Array, image: Image) -> None:
        assert isinstance(conditional, JointTransport)
        for function, own in zip(self.functions, conditional.of_functions, strict=True):
            own_z = z[:, function.in_z]
            u = image.u[:, function.in_u]
            function.map.adopt(chains, own, own_z, Image(u, image.f[:, function.in_f], own.log_prior(own_z, u)))

    def push(self, z: Array) -> tuple[Array, Array]:
        u, f = zip(*(each.map.push(z[:, each.in_z]) for each in self.functions), strict=True)
        return np.concatenate(u, axis=1), np.concatenate(f, axis=1)

    def log_priors(self, z: Array, u: Array) -> list[Array]:
        return [each.map.log_prior(z[:, each.in_z], u[:, each.in_u]) for each in self.functions]

    def log_prior(self, z: Array, u: Array) -> Array:
        return np.add.reduce(self.log_priors(z, u))

    def force(self, z: Array, u: Array, score: Array) -> Array:
        forces = [each.map.force(z[:, each.in_z], u[:, each.in_u], score[:, each.in_f]) for each in self.functions]
        return np.concatenate(forces, axis=1)


class WalkByFunction(Walk):
    """Moves of z are joint, and those of θ take the functions in turn."""

    map: SeparateMaps

    def __init__(self, owners: Array, joint: JointDensity, batch: Batch) -> None:
        self.owners = owners
        self.chains = slice(None) if joint.solver.is_stacked else 0  # picks what the solvers take
        super().__init__(joint, batch)

    def _new_map(self) -> Map:
        return SeparateMaps(self.joint, len(self.z))

    def _by_function(self, offer: Offer) -> Iterator[tuple[int, Offer]]:
        """Each function's share of the offer, from the last to the first, beside the others' θ as it then is."""
        for turn, place in reversed(list(enumerate(np.unique(self.owners)))):
            theta = np.where(self.owners == place, offer.theta, self.theta)
            yield place, Offer(theta, *self.joint.parameters.evaluate(theta), offer.correction[:, turn])

    def _carry_function(self, place: int, offer: Offer) -> tuple[Conditional, Image]:
        """One function's conditional at the offered θ, and where it sends that function's z."""
        assert isinstance(self.joint.sites, SeparateSites)
        member = self.joint.solver.members[place]
        sites = self.joint.sites.of_function(place, offer.theta[self.chains])
        conditional = member.condition(member.prior(offer.values[self.chains]), sites)
        z = self.z[:, self.map.functions[place].in_z]
        u, f = np.atleast_2d(*conditional.push(z[self.chains]))
        return conditional, Image(u, f, conditional.log_prior(z, u))

    def _judge(self, offer: Offer, gain: Array) -> tuple[Array, Array]:
        """Which chains take the offered θ, given the `gain` in all but its prior; and the chance that each had."""
        log_ratio = gain + offer.log_prior - self.level + offer.correction
        moved = log_ratio + self.rng.exponential(size=len(log_ratio)) > 0
        overwrite(moved, (self.theta, offer.theta), (self.values, offer.values), (self.level, offer.log_prior))
        return moved, acceptance_chance(log_ratio)

    def move_theta(self, offer: Offer) -> Array:
        """Returns each chain's mean chance of acceptance."""
        return np.mean([self._move_function(*each) for each in self._by_function(offer)], axis=0)

    def _move_function(self, place: int, offer: Offer) -> Array:
        try:
            conditional, own = self._carry_function(place, offer)
        except Singular:
            return np.zeros(len(self.z))
        function = self.map.functions[place]
        u = self.u.copy()
        f = self.f.copy()
        u[:, function.in_u] = own.u
        f[:, function.in_f] = own.f
        log_priors = self.map.log_priors(self.z, self.u)
        log_priors[place] = own.log_prior
        fit = self._fit(Image(u, f, np.add.reduce(log_priors)), offer.values)
        moved, chance = self._judge(offer, fit - self.fit)
        if moved.any():
            function.map.adopt(moved.nonzero()[0], conditional, self.z[:, function.in_z], own)
            overwrite(moved, (self.u, u), (self.f, f), (self.fit, fit))
        return chance


class TransportByFunction(Transport):
    """For a likelihood with a `Model` of a parameter, where two or more functions have hyperparameters."""

    walk = WalkByFunction

    def applies(self, problem: Problem) -> bool:
        return problem.is_latent and len(problem.regions) == 1 and len(np.unique(_owners(problem))) > 1

    def _sites(self, problem: Problem) -> MovingSites:
        return SeparateSites(problem)

    def _trusts_proposal(self, problem: Problem) -> bool:
        return False

    def _tuning(self, problem: Problem, joint: JointDensity, step: float) -> Tuning:
        assert problem.learner is not None
        owners = _owners(problem)
        mixture = problem.learner.widened
        return replace(
            super()._tuning(problem, joint, step),
            proposal=Margins.of(mixture.defended(problem.parameters), owners),
            local=Autoregressions(Margins.of(mixture, owners), ANTITHETIC),
            walk=partial(self.walk, owners),
        )
