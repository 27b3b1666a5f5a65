"""Runs one method from the modes that the search found, until its draws pass their checks or a cap is reached."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.random import Generator

from gpost.covariance.resources import require_memory
from gpost.inference import proposal, transport, variational
from gpost.inference.diagnostics import ESS_TARGET, Diagnostics, diagnose, smooth_weights
from gpost.inference.evidence import Evidence, GaussianEvidence
from gpost.inference.hamiltonian import HamiltonianChains
from gpost.inference.independence import IndependenceChains, Weigh, weigh_all
from gpost.inference.joint import JointDensity
from gpost.inference.proposal import Mixture
from gpost.inference.search import Mode
from gpost.inference.sites import MANY_ROWS, FrozenSites, MovingSites, Propagation
from gpost.inference.target import Target
from gpost.inference.trace import Trace
from gpost.inference.workers import Workers
from gpost.spec.base import Array
from gpost.spec.methods import ADVI, HMC, NUTS, Options

MOST_INDEPENDENT = 12  # hyperparameters; with more, `auto` goes straight to NUTS
MOST_DRAWS = 5000  # per chain
HOPELESS = 0.008  # effective draws per draw, below which `auto` tries another sampler
WORTH_RELEARNING = 0.04  # and below which the first proposal of a latent model is fitted again, to its draws


class Chains(Protocol):
    statistics: dict[str, float]

    def advance(self, draws: int) -> Trace: ...


@dataclass
class Run:
    method: str
    trace: Trace
    diagnostics: Diagnostics
    warmup: int
    statistics: dict[str, float]
    elbo: Array = field(default_factory=lambda: np.empty(0))

    @property
    def efficiency(self) -> float:
        return float(np.nan_to_num(self.diagnostics.worst[1])) / np.prod(self.trace.theta.shape[:2])


class Sampler:
    """`watched` lists the weights that users see as parameters, such as the intercept's."""

    def __init__(
        self, evidence: Evidence, modes: list[Mode], watched: Array, options: Options, rng: Generator, workers: Workers
    ) -> None:
        self.evidence, self.modes, self.watched, self.options = evidence, modes, watched, options
        self.rng, self.workers, self.parameters, self.solver = rng, workers, evidence.parameters, evidence.solver
        self.mixture, self.chains = Mixture.around(modes), options.chains or 4
        self.least_efficiency = HOPELESS / 3
        self.regions = [(mode.theta, mode.covariance) for mode in modes]
        self.cost = evidence.condition(self.parameters.values(modes[0].theta)).operations
        floats = 3.0 * self.chains * (options.draws or 1000) * (self.solver.size + self.parameters.size)
        require_memory(floats, "Keeping these draws", "Ask for fewer `draws` or `chains`.")

    def run(self) -> Run:
        method = self.options.method
        if isinstance(method, ADVI):
            return self._variational(method)
        if isinstance(method, NUTS | HMC) and (self.parameters.size or isinstance(self.evidence, Propagation)):
            return self._hamiltonian(method)
        runs: list[Run] = []
        for attempt in range(2 if self.parameters.size <= MOST_INDEPENDENT else 0):
            gaussian = isinstance(self.evidence, GaussianEvidence)
            self.least_efficiency = HOPELESS if attempt or gaussian else WORTH_RELEARNING
            runs.append(self._marginal() if gaussian else self._latent(runs[-1].trace.theta[:, -1] if runs else None))
            if self._acceptable(runs[-1]):
                return runs[-1]
            self._learn_from(np.concatenate(runs[-1].trace.theta))
        self.least_efficiency, self.chains = HOPELESS / 3, self.options.chains or 4
        runs.append(self._hamiltonian(NUTS(target_accept=0.9 if runs else 0.8)))
        return max(runs, key=lambda run: (run.diagnostics.passed, np.nan_to_num(run.diagnostics.worst[1])))

    def _acceptable(self, run: Run) -> bool:
        if self.options.draws is None:
            return run.diagnostics.passed
        return run.efficiency > 3 * HOPELESS or self.options.draws < 100  # short runs say too little to judge by

    def _learn_from(self, thetas: Array, weights: Array | None = None) -> None:
        """Centre the regions, and without `weights` the mixture too, on draws of θ."""
        if not self.parameters.size:
            return
        if weights is None:
            weights = np.full(len(thetas), 1 / len(thetas))
            self.mixture = self.mixture.refit(thetas, weights, len(thetas) / 20).widened(1.3)
        if len(self.modes) == 1:
            covariance = np.atleast_2d(np.cov(thetas.T, aweights=weights, ddof=0))
            self.regions = [(weights @ thetas, 0.9 * covariance + 0.1 * self.regions[0][1])]

    def _diagnose(self, trace: Trace) -> Diagnostics:
        return diagnose(np.concatenate([trace.theta, trace.weights[..., self.watched], trace.watched], axis=2))

    def _converge(self, name: str, chains: Chains, first: int, warmup: int) -> Run:
        trace = chains.advance(self.options.draws or first)
        while True:
            run = Run(name, trace, self._diagnose(trace), warmup, chains.statistics)
            done, ess = trace.theta.shape[1], np.nan_to_num(run.diagnostics.worst[1])
            stuck = run.efficiency < self.least_efficiency and (done > first or self.least_efficiency > HOPELESS)
            if self.options.draws or run.diagnostics.passed or done >= MOST_DRAWS or stuck:
                return run
            more = int(done * np.clip(1.3 * ESS_TARGET / max(ess, 1) - 1, 0.5, 2))
            trace = Trace.join([trace, chains.advance(min(more, MOST_DRAWS - done))], axis=1)

    def _first_draws(self, cost: float, least: int) -> int:
        """Draws per chain in the first round: more where they are cheap."""
        return -(-int(np.clip(2e10 / cost, least, 4000)) // (50 * self.chains)) * 50

    def _adapt(self, weigh: Weigh, cost: float) -> tuple[Array, Array]:
        """Fit the mixture. Returns weighted draws of θ."""

        def log_density(thetas: Array) -> Array:
            batches = weigh_all(weigh, thetas, self.rng, self.workers, cost, "fitting the proposal")
            return np.concatenate([density for density, _ in batches])

        if not self.parameters.size:
            return np.empty((self.chains, 0)), np.full(self.chains, 1 / self.chains)
        batch = int(np.clip(1e9 / cost, 40 + 25 * self.parameters.size, 150 + 150 * self.parameters.size))
        self.mixture, thetas, weights = proposal.adapt(log_density, self.mixture, self.parameters, self.rng, batch)
        return thetas, weights

    def _independent(self, name: str, weigh: Weigh, cost: float) -> Run:
        self._adapt(weigh, cost)
        mixture, warmup = self.mixture.defended(self.parameters), max(self._warmup(15), 1)
        chains = IndependenceChains(weigh, mixture, self.chains, self.rng, self.workers, cost)
        chains.advance(warmup)
        return self._converge(name, chains, self._first_draws(cost, 1200), warmup)

    def _warmup(self, default: int) -> int:
        return default if self.options.warmup is None else self.options.warmup

    def _marginal(self) -> Run:
        assert isinstance(self.evidence, GaussianEvidence)
        return self._independent("independence sampler, with f integrated out", self.evidence.weigh, self.cost)

    def _joint(self, moving: bool | None) -> JointDensity:
        """With `moving=None`, there are no sites."""
        evidence = self.evidence
        assert isinstance(evidence, Propagation)
        sites: Any = None
        if moving is not None:
            self.workers.show("fitting sites")
            sites = MovingSites(evidence, self.regions) if moving else FrozenSites(evidence, self.regions[0][0])
        return JointDensity(self.parameters, self.solver, evidence.observations, sites)

    def _needs_moving_sites(self) -> bool:
        return self.solver.dense or len(self.solver.rows) <= MANY_ROWS / 2 or len(self.modes) > 1

    def _latent(self, starts: Array | None, moving: bool = False) -> Run:
        """`starts` are where an earlier run ended. The mixture has then been fitted to its draws."""
        cautious = starts is not None
        moving = moving or cautious or self._needs_moving_sites()
        joint, passes = self._joint(moving), self.solver.pass_operations
        if not moving:
            # With many rows the sites may be so good that z can be proposed along with θ.
            trial = self.mixture.draw(self.rng, 32, heavy=False)
            gaps = joint.weigh(trial, self.rng)[0] - joint.approximate(trial, self.rng)[0]
            if np.std(gaps) < 0.8:
                return self._independent("independence sampler of θ and f", joint.weigh, self.cost + passes)
        cost = self.cost * (3 if self.solver.dense else 1) + 8 * passes + moving * self.solver.absorb_operations
        if starts is None:
            thetas, weights = self._adapt(joint.approximate, self.cost + moving * (cost - self.cost))
            if moving:
                self._learn_from(thetas, weights)
                joint = self._joint(moving)
            if transport.is_batched(joint) and not self.options.chains:
                self.chains = 8
            starts = self.rng.choice(thetas, self.chains, p=weights)
        wide = self.mixture.widened(1 + 0.8 / max(self.parameters.size, 2))  # EP's evidence is thin in the tails
        mixture, warmup = wide.defended(self.parameters), self._warmup(30)
        mirror = proposal.Mirror(wide, cautious) if len(self.modes) == 1 and self.parameters.size else None
        chains = transport.TransportChains(joint, mixture, mirror, starts, self.rng, self.workers, cost)
        if warmup:
            chains.advance(warmup, adapt=True)
            if not moving and chains.statistics["acceptance"] < 0.35:
                return self._latent(None, moving=True)
        first = 500 if transport.is_batched(joint) else 400
        return self._converge("transport sampler", chains, first, warmup)

    def _non_centred_starts(self, thetas: Array, spread: float) -> tuple[Target, Array]:
        if isinstance(self.evidence, GaussianEvidence):
            return Target(self.evidence), thetas
        z = spread * self.rng.standard_normal((len(thetas), self.solver.size))
        weights = [
            self.evidence.condition(self.parameters.values(t)).weights(own) for t, own in zip(thetas, z, strict=True)
        ]
        return Target(self._joint(None)), np.c_[thetas, weights]

    def _hamiltonian(self, method: NUTS | HMC) -> Run:
        # Chains start in every mode, so that R-hat shows it if they fail to mix between them.
        regions = [self.regions[chain % len(self.regions)] for chain in range(self.chains)]
        thetas = np.array([c + np.linalg.cholesky(v) @ self.rng.uniform(-1, 1, len(c)) for c, v in regions])
        thetas = np.array(
            [t if self.evidence(t)[0] > -np.inf else c for t, (c, _) in zip(thetas, regions, strict=True)]
        )
        cost = 3 * self.cost
        if isinstance(method, HMC):
            (target, points), warmup = self._non_centred_starts(thetas, 1), self._warmup(500)
        else:
            centre, axes = self.regions[0][0], np.linalg.cholesky(self.regions[0][1])
            density: Any = self.evidence
            if isinstance(density, Propagation):
                self.regions = self.regions[:1]  # sites that switch between modes would make the density jump
                density = self._joint(self._needs_moving_sites())
                cost = 10 * self.cost + 2 * self.solver.pass_operations
            target, warmup = Target(density, (centre, axes)), self._warmup(150)
            z = self.rng.uniform(-1, 1, (self.chains, target.size - len(centre)))
            points = np.c_[np.linalg.solve(axes, (thetas - centre).T).T, z]
        chains = HamiltonianChains(target, method, points, warmup, self.rng, self.workers, cost)
        first = self._first_draws(100 * cost, 1200) if isinstance(method, NUTS) else 500
        return self._converge(type(method).__name__, chains, first, warmup)

    def _variational(self, method: ADVI) -> Run:
        mode = self.modes[0]
        target, (start,) = self._non_centred_starts(mode.theta[None], 0)
        if method.full_rank:
            require_memory(8.0 * target.size**2, "Full-rank ADVI", "Use full_rank=False.")
        scales = np.r_[np.minimum(np.sqrt(mode.covariance.diagonal()), 0.1), np.full(target.size - target.free, 0.1)]
        guide, elbo = variational.optimise(
            target, method, start, scales, self.rng, lambda step: self.workers.show("optimising", step, method.steps)
        )
        chains = self.options.chains or 1
        noise = self.rng.standard_normal((chains * (self.options.draws or 1000), target.size))
        density, trace = target.record(guide.mean + guide.offsets(noise), self.rng)
        usable = np.resize(np.flatnonzero(density > -np.inf), len(noise))
        statistics = {"gradients": method.steps * method.samples}
        khat = float(smooth_weights(density - guide.log_density(noise))[1])
        trace = trace.select(usable.reshape(chains, -1))
        return Run("ADVI", trace, self._diagnose(trace), 0, statistics | {"khat": khat}, elbo)
