"""The sampler for latent GPs: split Hamiltonian moves of z, and independence moves of θ that carry f along."""

from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
from numpy.random import Generator

from gpost.covariance.basis import consecutive
from gpost.covariance.conditional import Conditional
from gpost.covariance.linalg import Singular
from gpost.data.rows import spans
from gpost.inference.joint import JointDensity
from gpost.inference.proposal import Mirror, Proposal
from gpost.inference.trace import Trace
from gpost.inference.workers import Workers
from gpost.spec.base import Array

TRAJECTORY, NEAR_NORMAL_TRAJECTORY = 2.4, 2.0  # in radians
MOST_STEPS = 12


class Maps:
    """z to (u, f) at a chain's θ, through its conditional."""

    def adopt(self, chains: Array, conditional: Conditional, z: Array, u: Array, f: Array) -> None:
        self.conditional = conditional

    def push(self, z: Array) -> tuple[Array, Array]:
        u, f = self.conditional.push(z[0])
        return u[None], f[None]

    def force(self, u: Array, score: Array) -> Array:
        return self.conditional.force(u[0], score[0])[None]


class StackedMaps(Maps):
    """The same for a stack of chains, through one matrix for each chain and latent function."""

    def __init__(self, joint: JointDensity, chains: int) -> None:
        sizes, self.rows = [each.size for each in joint.solver.predictors], len(joint.observations.rows)
        self.places = list(zip(consecutive([self.rows] * len(sizes)), consecutive(sizes), strict=True))
        self.matrices = [np.empty((chains, size, self.rows + size)) for size in sizes]
        self.offsets = [np.empty((chains, self.rows + size)) for size in sizes]

    def adopt(self, chains: Array, conditional: Conditional, z: Array, u: Array, f: Array) -> None:
        for function, (new, (rows, at)) in enumerate(zip(conditional.linear_maps(chains), self.places, strict=True)):
            self.matrices[function][chains] = new
            both = np.concatenate([f[chains, rows], u[chains, at]], axis=1)
            self.offsets[function][chains] = both - np.vecmat(z[chains, at], new)

    def push(self, z: Array) -> tuple[Array, Array]:
        triples = zip(self.places, self.matrices, self.offsets, strict=True)
        parts = [np.vecmat(z[:, at], matrices) + offsets for (_, at), matrices, offsets in triples]
        return _join([each[:, self.rows :] for each in parts]), _join([each[:, : self.rows] for each in parts])

    def force(self, u: Array, score: Array) -> Array:
        pairs = zip(self.places, self.matrices, strict=True)
        return _join([np.matvec(matrices, _join([score[:, rows], -u[:, at]])) for (rows, at), matrices in pairs])


def _join(parts: list[Array]) -> Array:
    return np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]


@dataclass
class Batch:
    """The state of the chains that move together: all of them on a small problem, and otherwise one."""

    theta: Array
    z: Array
    rng: Generator
    step: float = 0.6
    acceptance: float = 0.0


class Walk:
    """A batch while it runs. Its log density is its `level`, which depends on θ alone, plus its `fit`."""

    def __init__(self, joint: JointDensity, batch: Batch) -> None:
        self.joint, self.batch, self.rng, chains = joint, batch, batch.rng, len(batch.z)
        self.maps = StackedMaps(joint, chains) if joint.solver.small else Maps()
        self.values, self.level = joint.parameters.evaluate(batch.theta)
        conditional, self.u, self.f = self._carry(batch.theta, self.values)
        self.maps.adopt(np.arange(chains), conditional, batch.z, self.u, self.f)
        self.level += conditional.log_jacobian
        self.fit = self._fit(self.u, self.f, self.values)

    def _fit(self, u: Array, f: Array, values: Array) -> Array:
        return self.joint.observations.total(f, values) - np.vecdot(u, u) / 2

    def _carry(self, theta: Array, values: Array) -> tuple[Conditional, Array, Array]:
        at = slice(None) if self.joint.solver.small else 0
        conditional = self.joint.condition(theta[at], values[at])
        return conditional, *np.atleast_2d(*conditional.push(self.batch.z[at]))

    def move_z(self) -> Array:
        """Rotate exactly under N(0, I), and kick with the rest of the force. Returns the chances of acceptance."""
        batch, maps, score, sites = self.batch, self.maps, self.joint.observations.score, self.joint.sites
        momentum, z = self.rng.standard_normal(batch.z.shape), batch.z
        energy = self.fit - np.vecdot(momentum, momentum) / 2
        angle = batch.step * self.rng.uniform(0.4, 1.3, (len(z), 1))  # short steps free a stuck chain
        angle *= sites.step_scales(batch.theta) if sites else 1
        steps = min(MOST_STEPS, ceil(TRAJECTORY / batch.step))
        if steps <= 3:  # z is nearly normal, and a half turn would leave its size as it was
            angle = np.minimum(angle, NEAR_NORMAL_TRAJECTORY / steps)
        cos, sin = np.cos(angle), np.sin(angle)
        momentum += angle / 2 * (maps.force(self.u, score(self.f, self.values)) + z)
        for left in range(steps, 0, -1):
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
            u, f = maps.push(z)
            momentum += (angle if left > 1 else angle / 2) * (maps.force(u, score(f, self.values)) + z)
        fit = self._fit(u, f, self.values)
        chance = np.exp(np.minimum(np.fmax(fit - np.vecdot(momentum, momentum) / 2 - energy, -99), 0))
        _keep(self.rng.random(len(z)) < chance, (batch.z, z), (self.u, u), (self.f, f), (self.fit, fit))
        return chance

    def move_theta(self, theta: Array, values: Array, level: Array, correction: Array) -> Array:
        """Propose θ with z held. `level` is its log prior. Returns which chains moved."""
        try:
            conditional, u, f = self._carry(theta, values)
        except Singular:
            return np.zeros(len(theta), bool)
        level, fit = level + conditional.log_jacobian, self._fit(u, f, values)
        moved = fit + level - self.fit - self.level + correction + self.rng.exponential(size=len(theta)) > 0
        if moved.any():
            _keep(moved, (self.batch.theta, theta), (self.values, values), (self.level, level))
            _keep(moved, (self.u, u), (self.f, f), (self.fit, fit))
            self.maps.adopt(moved.nonzero()[0], conditional, self.batch.z, u, f)
        return moved


def _keep(chains: Array, *pairs: tuple[Array, Array]) -> None:
    for old, new in pairs:
        np.copyto(old.T, new.T, where=chains)


def run(
    joint: JointDensity, proposal: Proposal, mirror: Mirror | None, batch: Batch, draws: int, adapt: bool
) -> tuple[Batch, Trace]:
    """Each iteration moves z and then θ: to a fresh candidate or, every other time, by the mirror."""
    walk, (chains, size), accepted = Walk(joint, batch), batch.z.shape, 0
    trace = Trace(*(np.empty((chains, draws, width)) for width in (batch.theta.shape[1], size, len(joint.watched))))
    thetas = proposal.draw(batch.rng, chains * (ceil(draws / 2) if mirror else draws))
    offers = thetas, *joint.parameters.evaluate(thetas), proposal.log_density(thetas)
    turns = spans(len(thetas), chains)
    for iteration in range(draws):
        chance = walk.move_z()
        if adapt:
            batch.step = min(1.3, batch.step * np.exp(2 * (chance.mean() - 0.8) / np.sqrt(iteration + 4)))
        if mirror and iteration % 2:
            theta, correction = mirror.step(batch.theta, batch.rng)
            values, level = joint.parameters.evaluate(theta)
        else:
            turn = next(turns)
            theta, values, level, height = (each[turn] for each in offers)
            correction = proposal.log_density(batch.theta) - height
        accepted += int(np.count_nonzero(walk.move_theta(theta, values, level, correction)))
        for kept, now in zip(trace, (batch.theta, walk.u, walk.f[:, joint.watched]), strict=True):
            kept[:, iteration] = now
    batch.acceptance = accepted / (chains * draws)
    return batch, trace


class TransportChains:
    def __init__(
        self,
        joint: JointDensity,
        mirror: Mirror | None,
        starts: Array,
        rng: Generator,
        workers: Workers,
        cost: float,
    ) -> None:
        self.joint, self.mirror, self.workers, self.cost = joint, mirror, workers, cost
        groups = [starts] if joint.solver.small else starts[:, None]
        self.batches = [
            Batch(theta.copy(), 0.3 * own.standard_normal((len(theta), joint.solver.size)), own)
            for theta, own in zip(groups, rng.spawn(len(groups)), strict=True)
        ]
        self.statistics: dict[str, float] = {}

    def advance(self, draws: int, proposal: Proposal, adapt: bool = False) -> Trace:
        jobs = [partial(run, self.joint, proposal, self.mirror, batch, draws, adapt) for batch in self.batches]
        results = self.workers.map(jobs, len(jobs) * draws * self.cost, "warming up" if adapt else "sampling")
        self.batches = [batch for batch, _ in results]
        step = float(np.median([batch.step for batch in self.batches]))
        for batch in self.batches:
            batch.step = step
        self.statistics = {"acceptance": float(np.mean([each.acceptance for each in self.batches])), "step_size": step}
        return Trace.join([trace for _, trace in results])
