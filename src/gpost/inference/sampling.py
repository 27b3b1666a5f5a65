"""Runs one method from the modes that the search found, until its draws pass their checks or a cap is reached."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator

from gpost.covariance.resources import require_memory
from gpost.inference import variational
from gpost.inference.diagnostics import ESS_TARGET, Diagnostics, diagnose, smooth_weights
from gpost.inference.evidence import Evidence, GaussianEvidence
from gpost.inference.hamiltonian import RETUNING, HamiltonianChains
from gpost.inference.independence import IndependenceChains, Weigh, weigh_all
from gpost.inference.joint import JointDensity
from gpost.inference.propagation import MANY_ROWS, Propagation
from gpost.inference.proposal import Learner, Mirror, Mixture, longest_stay
from gpost.inference.search import Mode, find_modes
from gpost.inference.sites import FrozenSites, MovingSites
from gpost.inference.surrogate import SurrogateLearner
from gpost.inference.target import Target
from gpost.inference.trace import Trace
from gpost.inference.transport import TransportChains
from gpost.inference.workers import Workers
from gpost.spec.base import Array
from gpost.spec.methods import ADVI, HMC, NUTS, Options

MOST_INDEPENDENT = 12  # hyperparameters; with more, `auto` goes straight to NUTS
WORTH_A_SURROGATE = 1.5e8  # operations for one θ, times its size
MOST_DRAWS = 5000  # per chain
# In effective draws per draw:
WORTH_RELEARNING = 0.2  # below this, the proposal is fitted again before the chains go on
HOPELESS = 0.008
ATTEMPTS = 0.04, 0.025, HOPELESS  # below these, each attempt is given up in turn; NUTS comes last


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
        self.evidence, self.watched, self.options = evidence, watched, options
        self.rng, self.workers, self.parameters, self.solver = rng, workers, evidence.parameters, evidence.solver
        self.chains = options.chains or 4
        self._start_from(modes)
        self.cost = evidence.condition(self.parameters.values(modes[0].theta)).operations
        floats = 3.0 * self.chains * (options.draws or 1000) * (self.solver.size + self.parameters.size)
        require_memory(floats, "Keeping these draws", "Ask for fewer `draws` or `chains`.")

    def _start_from(self, modes: list[Mode]) -> None:
        self.modes, self.regions = modes, [(mode.theta, mode.covariance) for mode in modes]
        self.learner: Learner | None = None

    def run(self) -> Run:
        method = self.options.method
        if isinstance(method, ADVI):
            return self._variational(method)
        if isinstance(method, NUTS | HMC) and (self.parameters.size or isinstance(self.evidence, Propagation)):
            return self._hamiltonian(method)
        runs: list[Run] = []
        for least in ATTEMPTS if self.parameters.size <= MOST_INDEPENDENT else ():
            if isinstance(self.evidence, GaussianEvidence):
                name = "independence sampler, with f integrated out"
                runs.append(self._independent(name, self.evidence.weigh, self.cost, least))
            else:
                runs.append(self._latent(runs[-1].trace.theta[:, -1] if runs else None, least))
            if self._acceptable(runs[-1]):
                return runs[-1]
            if not self._adopt_missed_modes(runs[-1].trace.theta):
                self._learn_from(np.concatenate(runs[-1].trace.theta))
        runs.append(self._hamiltonian(NUTS(target_accept=0.9 if runs else 0.8)))
        return max(runs, key=lambda run: (run.diagnostics.passed, np.nan_to_num(run.diagnostics.worst[1])))

    def _acceptable(self, run: Run) -> bool:
        if self.options.draws is None:
            return run.diagnostics.passed
        return run.efficiency > 3 * HOPELESS or self.options.draws < 100  # short runs say too little to judge by

    def _adopt_missed_modes(self, chains: Array) -> bool:
        """A chain may have stuck in a mode that the search missed, and that later attempts would leave out."""
        if not self.parameters.size:
            return False
        modes = find_modes(self.evidence, list(map(longest_stay, chains)), [], lambda: None, self.modes)
        if all(any(mode is known for known in self.modes) for mode in modes):
            return False
        self._start_from(modes)
        return True

    def _learn_from(self, thetas: Array) -> None:
        """After a poor run: mend the proposal, and give the place where a chain stuck its own sites."""
        if self.learner and self.parameters.size:
            self.learner.relearn(thetas)
            self._centre_on(thetas, np.full(len(thetas), 1 / len(thetas)))
            stuck, covariance = longest_stay(thetas), self.regions[0][1]
            if all((stuck - c) @ np.linalg.solve(v, stuck - c) > 4 for c, v in self.regions):
                self.regions.append((stuck, covariance))

    def _centre_on(self, thetas: Array, weights: Array) -> None:
        if self.parameters.size and len(self.modes) == 1:
            covariance = np.atleast_2d(np.cov(thetas.T, aweights=weights, ddof=0))
            self.regions[0] = weights @ thetas, 0.9 * covariance + 0.1 * self.regions[0][1]

    def _diagnose(self, trace: Trace) -> Diagnostics:
        return diagnose(np.concatenate([trace.theta, trace.weights[..., self.watched], trace.watched], axis=2))

    def _converge(
        self, name: str, chains: Any, first: int, warmup: int, least: float, learner: Learner | None = None
    ) -> Run:
        """Draw in rounds until the checks pass, or the effective draws per draw fall below `least`."""

        def advance(draws: int) -> Trace:
            return chains.advance(draws, learner.proposal) if learner else chains.advance(draws)

        trace = advance(self.options.draws or first)
        while True:
            run = Run(name, trace, self._diagnose(trace), warmup, chains.statistics)
            done, ess = trace.theta.shape[1], np.nan_to_num(run.diagnostics.worst[1])
            stuck = run.efficiency < least and (done > first or least > HOPELESS)
            if self.options.draws or run.diagnostics.passed or done >= MOST_DRAWS or stuck:
                return run
            if learner and run.efficiency < WORTH_RELEARNING:
                learner.relearn(np.concatenate(trace.theta))
            more = int(done * np.clip(1.3 * ESS_TARGET / max(ess, 1) - 1, 0.3, 1.5))
            more = max(more, 3 * RETUNING) if name == "NUTS" else more
            trace = Trace.join([trace, advance(min(more, MOST_DRAWS - done))], axis=1)

    def _first_draws(self, cost: float, least: int) -> int:
        """Draws per chain in the first round: more where they are cheap."""
        return -(-int(np.clip(2e10 / cost, least, 4000)) // (50 * self.chains)) * 50

    def _learn(self, weigh: Weigh, cost: float, widening: float = 1.0) -> tuple[Learner, Array, Array]:
        """Fit a proposal. Also returns weighted draws of θ."""

        def log_density(thetas: Array) -> Array:
            batches = weigh_all(weigh, thetas, self.rng, self.workers, cost, "fitting the proposal")
            return np.concatenate([density for density, _ in batches])

        mixture, size = Mixture.around(self.modes), self.parameters.size
        if cost * size > WORTH_A_SURROGATE and len(self.modes) == 1:
            self.learner = SurrogateLearner(mixture, self.parameters, self.rng)
        else:
            batch = int(np.clip(1e9 / cost, 40 + 25 * size, 100 + 100 * size))
            self.learner = Learner(mixture, self.parameters, self.rng, batch, widening)
        return self.learner, *self.learner.learn(log_density)

    def _independent(self, name: str, weigh: Weigh, cost: float, least: float, guide: Weigh | None = None) -> Run:
        """`guide` is a cheaper density that is good enough to fit the proposal to."""
        learner = self.learner or self._learn(guide or weigh, cost)[0]
        sharp = isinstance(learner, SurrogateLearner)
        chains = IndependenceChains(weigh, self.chains, self.rng, self.workers, cost)
        chains.advance(warmup := max(self._warmup(5 if sharp else 15), 1), learner.proposal)
        return self._converge(name, chains, self._first_draws(cost, 1000 if sharp else 1200), warmup, least, learner)

    def _warmup(self, default: int) -> int:
        return default if self.options.warmup is None else self.options.warmup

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

    def _latent(self, starts: Array | None, least: float, moving: bool = False) -> Run:
        """`starts` are where an earlier run ended. The proposal has then been fitted to its draws."""
        learner, size = self.learner, self.parameters.size
        moving = moving or starts is not None or self._needs_moving_sites()
        joint, passes = self._joint(moving), self.solver.pass_operations
        if not moving:
            # With many rows the sites may be so good that z can be proposed along with θ.
            trial = Mixture.around(self.modes).draw(self.rng, 32, heavy=False)
            if np.std(joint.weigh(trial, self.rng)[0] - joint.approximate(trial, self.rng)[0]) < 0.8:
                name = "independence sampler of θ and f"
                return self._independent(name, joint.weigh, self.cost + passes, least, joint.approximate)
        cost = self.cost * (3 if self.solver.dense else 1) + 8 * passes + moving * self.solver.absorb_operations
        cautious = starts is not None
        if starts is None or learner is None:
            widening = 1 + 0.8 / max(size, 2)  # EP's evidence is thin in the tails
            learner, thetas, weights = self._learn(joint.approximate, cost if moving else self.cost, widening)
            if moving:
                self._centre_on(thetas, weights)
                joint = self._joint(moving)
            starts = self.rng.choice(thetas, self.options.chains or (8 if self.solver.small else 4), p=weights)
        sharp = isinstance(learner, SurrogateLearner) and not cautious
        mirrored = len(self.modes) == 1 and size and not sharp
        mirror = Mirror(learner.mixture.widened(learner.widening), cautious) if mirrored else None
        chains = TransportChains(joint, mirror, starts, self.rng, self.workers, cost)
        if warmup := self._warmup(15 if sharp else 30):
            chains.advance(warmup, learner.proposal, adapt=True)
            if not moving and chains.statistics["acceptance"] < 0.35:
                return self._latent(None, least, moving=True)
        first = 300 if sharp or chains.statistics.get("acceptance", 0) > 0.65 else 500 if self.solver.small else 400
        return self._converge("transport sampler", chains, first, warmup, least, learner)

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
        regions = [self.regions[chain % len(self.modes)] for chain in range(self.chains)]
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
        return self._converge(type(method).__name__, chains, first, warmup, HOPELESS / 3)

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
