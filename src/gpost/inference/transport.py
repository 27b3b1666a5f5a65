"""The sampler for latent GPs: split Hamiltonian moves of z, and independence moves of θ that carry f along."""

from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
from numpy.random import Generator

from gpost.covariance.conditional import Conditional
from gpost.covariance.linalg import Singular
from gpost.inference.joint import JointDensity
from gpost.inference.proposal import Mirror, Mixture
from gpost.inference.trace import Trace
from gpost.inference.workers import Workers
from gpost.spec.base import Array

BATCHED_FLOATS = 25_000  # up to this size, the map from z to (f, u) is formed, and all chains move in one batch
TRAJECTORY, MOST_STEPS = 2.4, 12
MIRROR_EVERY = 2  # iterations, of which the first proposes afresh


def is_batched(joint: JointDensity) -> bool:
    size = joint.solver.size
    return (joint.observations.functions * len(joint.observations.rows) + size) * size <= BATCHED_FLOATS


class Maps:
    """z to (u, f) at each chain's θ, through the chain's conditional."""

    def __init__(self, joint: JointDensity, chains: int) -> None:
        self.conditionals: dict[int, Conditional] = {}

    def adopt(self, chain: int, conditional: Conditional, z: Array, u: Array, f: Array) -> None:
        self.conditionals[chain] = conditional

    def push(self, z: Array) -> tuple[Array, Array]:
        u, f = self.conditionals[0].push(z[0])
        return u[None], f[None]

    def force(self, u: Array, score: Array) -> Array:
        return self.conditionals[0].force(u[0], score[0])[None]


class BatchedMaps(Maps):
    """The same through one matrix for each chain, which saves Python's overhead on small problems."""

    def __init__(self, joint: JointDensity, chains: int) -> None:
        self.rows, size = joint.observations.functions * len(joint.observations.rows), joint.solver.size
        self.matrices, self.offsets = np.empty((chains, size, self.rows + size)), np.empty((chains, self.rows + size))

    def adopt(self, chain: int, conditional: Conditional, z: Array, u: Array, f: Array) -> None:
        self.matrices[chain] = conditional.linear_map().T
        self.offsets[chain] = np.concatenate([f, u]) - z @ self.matrices[chain]

    def push(self, z: Array) -> tuple[Array, Array]:
        both = np.vecmat(z, self.matrices) + self.offsets
        return both[:, self.rows :], both[:, : self.rows]

    def force(self, u: Array, score: Array) -> Array:
        return np.matvec(self.matrices, np.concatenate([score, -u], axis=1))


@dataclass
class Batch:
    """The state of the chains that move together: all of them on a small problem, and otherwise one."""

    theta: Array
    z: Array
    rng: Generator
    mirror: Mirror | None
    step: float = 0.6
    acceptance: float = 0.0


def _rate(joint: JointDensity, proposal: Mixture, thetas: Array) -> tuple[Array, Array, Array]:
    return *joint.parameters.evaluate(thetas), proposal.log_density(thetas)


def run(joint: JointDensity, proposal: Mixture, batch: Batch, draws: int, adapt: bool) -> tuple[Batch, Trace]:
    theta, z, rng, observations = batch.theta, batch.z, batch.rng, joint.observations
    chains, size = z.shape
    maps = (BatchedMaps if is_batched(joint) else Maps)(joint, chains)
    trace = Trace(*(np.empty((chains, draws, width)) for width in (theta.shape[1], size, len(joint.watched))))

    # A state's log density is its `level`, which depends on θ alone, plus its `fit`. `height` is the proposal's.
    candidates = proposal.draw(rng, draws * chains).reshape(draws, chains, -1)
    offers = [
        each.reshape(draws, chains, *each.shape[1:]) for each in _rate(joint, proposal, np.concatenate(candidates))
    ]
    (values, levels), mirror = joint.parameters.evaluate(theta), batch.mirror
    for chain in range(chains):
        conditional = joint.condition(theta[chain], values[chain])
        maps.adopt(chain, conditional, z[chain], *conditional.push(z[chain]))
        levels[chain] += conditional.log_jacobian
    u, f = maps.push(z)
    fit, accepted_thetas = observations.total(f, values) - np.vecdot(u, u) / 2, 0

    for iteration in range(draws):
        # Move z: rotate exactly under N(0, I), and kick with the rest of the force. Short steps free a stuck chain.
        momentum, moved = rng.standard_normal(z.shape), z
        energy = fit - np.vecdot(momentum, momentum) / 2
        angle = batch.step * rng.uniform(0.4, 1.3, (chains, 1)) * (joint.sites.step_scales(theta) if joint.sites else 1)
        cos, sin, steps = np.cos(angle), np.sin(angle), min(MOST_STEPS, ceil(TRAJECTORY / batch.step))
        momentum += angle / 2 * (maps.force(u, observations.score(f, values)) + z)
        for left in range(steps, 0, -1):
            moved, momentum = cos * moved + sin * momentum, cos * momentum - sin * moved
            new_u, new_f = maps.push(moved)
            momentum += (angle if left > 1 else angle / 2) * (
                maps.force(new_u, observations.score(new_f, values)) + moved
            )
        new_fit = observations.total(new_f, values) - np.vecdot(new_u, new_u) / 2
        chance = np.exp(np.minimum(np.fmax(new_fit - np.vecdot(momentum, momentum) / 2 - energy, -99), 0))
        keep = rng.random(chains) < chance
        z[keep], u[keep], f[keep], fit[keep] = moved[keep], new_u[keep], new_f[keep], new_fit[keep]
        if adapt:
            batch.step = min(1.3, batch.step * np.exp(2 * (chance.mean() - 0.8) / np.sqrt(iteration + 4)))

        # Move θ with z held: to a fresh candidate, or across the centre of the proposal.
        conditionals = {}
        if mirror and iteration % MIRROR_EVERY:
            new_theta, correction = mirror.step(theta, rng)
            new_values, new_levels = joint.parameters.evaluate(new_theta)
        else:
            new_theta, (new_values, new_levels, heights) = candidates[iteration], (each[iteration] for each in offers)
            correction = proposal.log_density(theta) - heights
        for chain in range(chains):
            try:
                conditional = conditionals[chain] = joint.condition(new_theta[chain], new_values[chain])
                new_u[chain], new_f[chain] = conditional.push(z[chain])
                new_levels[chain] += conditional.log_jacobian
            except Singular:
                new_levels[chain] = -np.inf
        new_fit = observations.total(new_f, new_values) - np.vecdot(new_u, new_u) / 2
        gain = new_fit + new_levels - fit - levels + correction
        keep = gain + rng.exponential(size=chains) > 0
        theta[keep], values[keep], levels[keep] = new_theta[keep], new_values[keep], new_levels[keep]
        u[keep], f[keep], fit[keep] = new_u[keep], new_f[keep], new_fit[keep]
        for chain in keep.nonzero()[0].tolist():
            maps.adopt(chain, conditionals[chain], z[chain], u[chain], f[chain])
            accepted_thetas += 1
        trace.theta[:, iteration], trace.weights[:, iteration], trace.watched[:, iteration] = (
            theta,
            u,
            f[:, joint.watched],
        )
    batch.acceptance = accepted_thetas / (chains * draws)
    return batch, trace


class TransportChains:
    def __init__(
        self,
        joint: JointDensity,
        proposal: Mixture,
        mirror: Mirror | None,
        starts: Array,
        rng: Generator,
        workers: Workers,
        cost: float,
    ) -> None:
        self.joint, self.proposal, self.workers, self.cost = joint, proposal, workers, cost
        groups = [starts] if is_batched(joint) else starts[:, None]
        self.batches = [
            Batch(theta.copy(), 0.3 * own.standard_normal((len(theta), joint.solver.size)), own, mirror)
            for theta, own in zip(groups, rng.spawn(len(groups)), strict=True)
        ]
        self.statistics: dict[str, float] = {}

    def advance(self, draws: int, adapt: bool = False) -> Trace:
        jobs = [partial(run, self.joint, self.proposal, batch, draws, adapt) for batch in self.batches]
        results = self.workers.map(jobs, len(jobs) * draws * self.cost, "warming up" if adapt else "sampling")
        self.batches = [batch for batch, _ in results]
        step = float(np.median([batch.step for batch in self.batches]))
        for batch in self.batches:
            batch.step = step
        self.statistics = {"acceptance": float(np.mean([each.acceptance for each in self.batches])), "step_size": step}
        return Trace.join([trace for _, trace in results])
