"""What every sampler is given: the posterior, the user's options, and what is known so far of where θ lies."""

from collections.abc import Callable
from functools import cached_property, partial
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.data.rows import spans
from gpost.inference.evidence import Evidence, GaussianEvidence
from gpost.inference.joint import JointDensity
from gpost.inference.learning import Learner, WeightedDraws, longest_stay
from gpost.inference.margins import on_margins
from gpost.inference.progress import Stage
from gpost.inference.propagation import MANY_ROWS, Propagation
from gpost.inference.proposal import Mixture
from gpost.inference.search import Mode, find_modes
from gpost.inference.sites import FrozenSites, MovingSites, Region, expand
from gpost.inference.surrogate import SurrogateLearner
from gpost.inference.trace import Trace
from gpost.inference.workers import Workers
from gpost.spec.base import Array
from gpost.spec.options import Options

LogDensity = Callable[[Array, Generator], Array]

CHAINS = 4  # the fewest on which R-hat is reliable (Vehtari et al. 2021)

# Costs are counted in operations, some 2e10 to the second, since choices made by a clock would not repeat.
BATCH_OPERATIONS = 2e9  # the least that is worth a job of its own
LONG_BATCH = 2e10  # one that repays sending any model, so that long work has jobs enough for a cluster
MOST_BATCHES = 64
LEARNING_OPERATIONS = 1e9  # for one round of fitting the proposal, where θ are cheap
ROUND_OPERATIONS = 2e10  # a first round may cost this much, even if fewer draws would pass the checks
LARGEST_FIRST_ROUND = 4000  # draws, over all the chains
ROUND_MULTIPLE = 50  # draws of each chain, so that the print-out shows a round number
WORTH_A_SURROGATE = 1.5e7  # the cost of one θ, from which an emulator is cheaper than more θ,
SEVERAL = 6  # as it is at any cost with so many hyperparameters, whose ridges and plateaus a mixture misses.
MOST_SPREAD = 12  # The modes together may be at most so many times as wide as any one
PINNED_NATS = 2.0  # lost over one sd, as if the posterior were half as wide

MODE_SHARE = 0.1  # of a region's covariance, which keeps it positive definite when the draws are few
OWN_REGION_DISTANCE = 2.0  # sds from every centre, beyond which a place where a chain stuck gets sites of its own


class Failure(NamedTuple):
    """A run that was given up."""

    acceptance: float  # the mean chance of a move of θ
    thetas: Array  # (chain, draw, θ)

    @property
    def last_thetas(self) -> Array:
        return self.thetas[:, -1]


class Computed(NamedTuple):
    thetas: Array
    lines: Array  # for each θ, its log density and then whatever else is interpolated
    has_passed: bool  # whether the interpolation between them was accurate


class Problem:
    """A posterior to draw from. Warm-up and failed runs add to what it knows, and later warm-ups start from that.

    Attributes
    ----------
    modes : the modes of θ, heaviest first.
    regions : where sites are fitted: one for each mode, and then one for each place where a chain stuck.
    computed : what a sampler that interpolates has computed, from which its next try or the learner goes on.
    failures : the runs that were given up since the modes last changed.
    must_be_exact : whether the user asked for an exact form, whose evidence is then never interpolated.
    cost : the operations that conditioning on one θ takes.
    """

    def __init__(
        self,
        evidence: Evidence,
        modes: list[Mode],
        options: Options,
        rng: Generator,
        workers: Workers,
        must_be_exact: bool = True,
    ) -> None:
        self.must_be_exact = must_be_exact
        self.evidence = evidence
        self.parameters = evidence.parameters
        self.solver = evidence.solver
        self.options = options
        self.rng = rng
        self.workers = workers
        self.computed: Computed | None = None
        self._start_from(modes)

    def couple_classes(self) -> None:
        """Put the sites on the margins between classes, where that pays. Only the transport samplers can use them."""
        coupled = on_margins(self.propagation, self.modes[0].theta) if self.is_latent else None
        if coupled:
            self.evidence = coupled
            self.solver = coupled.solver
            self._start_from(find_modes(coupled, [mode.theta for mode in self.modes], [], self.workers))

    def _start_from(self, modes: list[Mode]) -> None:
        self.modes = modes
        vars(self).pop("_pins_a_parameter", None)  # it was probed at the old mode
        self.cost = self.evidence.condition(self.parameters.values(modes[0].theta)).operations
        self.regions = [Region(mode.theta, mode.covariance) for mode in modes]
        self._learner: Learner | None = None
        self._unlearnt: list[Array] = []  # the draws of failed runs
        self.failures: list[Failure] = []

    @property
    def learner(self) -> Learner | None:
        """What fits the proposal for θ, if one has been fitted. Mending it is costly, so that waits until now."""
        while self._learner and self._unlearnt:
            self._learner.relearn(self._unlearnt.pop(0))
        return self._learner

    @property
    def chains(self) -> int:
        return self.options.chains or CHAINS

    def warmup(self, default: int) -> int:
        return default if self.options.warmup is None else self.options.warmup

    def first_round(self, cost: float, least: int) -> int:
        """Draws of each chain: at least `least` in all, and more where the `cost` of one is small."""
        total = int(np.clip(ROUND_OPERATIONS / cost, least, LARGEST_FIRST_ROUND))
        return ceil(total / (ROUND_MULTIPLE * self.chains)) * ROUND_MULTIPLE

    def in_batches[T](
        self, work: Callable[[Array, Generator], T], thetas: Array, cost: float, label: str, fewest: int = 1
    ) -> list[T]:
        """`work` on batches of θ whose sizes and seeds depend on the problem alone.

        `cost` is that of one θ, in a batch of the `fewest` that are worth taking together.
        """
        operations = len(thetas) * cost
        most = 8 if len(thetas) > 400 else 4  # each batch is sent the whole model, which a few θ do not repay
        batches = int(np.clip(operations / BATCH_OPERATIONS, 1, np.clip(operations / LONG_BATCH, most, MOST_BATCHES)))
        batches = min(batches, max(len(thetas) // fewest, 1))
        parts = list(spans(len(thetas), ceil(len(thetas) / batches)))
        jobs = [partial(work, thetas[part], rng) for part, rng in zip(parts, self.rng.spawn(len(parts)), strict=True)]
        return self.workers.map(jobs, operations, label)

    @property
    def is_latent(self) -> bool:
        """Whether f must be sampled, because the likelihood does not let it be integrated out."""
        return isinstance(self.evidence, Propagation)

    @property
    def suits_frozen_sites(self) -> bool:
        """With many rows and one mode the sites barely follow θ, and on a basis it saves much to digest them once."""
        many_rows = len(self.solver.rows) > MANY_ROWS / 2
        is_simple = self.is_latent and many_rows and not self.solver.needs_rows and len(self.modes) == 1
        return is_simple and not (self.propagation.observations.sampled and self._pins_a_parameter)

    @cached_property
    def _pins_a_parameter(self) -> bool:
        """Whether frozen sites hide a ridge on which f follows the likelihood's parameters, as it does cut points."""
        mode = self.modes[0]
        steps = Region(mode.theta, mode.covariance).axes.T  # each should lose half a nat
        thetas = mode.theta + np.r_[np.zeros((1, len(steps))), steps, -steps]
        heights = self.joint(FrozenSites(self.propagation, mode.theta)).approximate(thetas, self.rng)
        return bool(np.max(heights[0] - heights[1:].reshape(2, -1).mean(0)) > PINNED_NATS)

    @property
    def propagation(self) -> Propagation:
        assert isinstance(self.evidence, Propagation)
        return self.evidence

    @property
    def gaussian(self) -> GaussianEvidence:
        assert isinstance(self.evidence, GaussianEvidence)
        return self.evidence

    def frozen_sites(self) -> FrozenSites:
        self.workers.progress.stage = "fitting sites"
        return FrozenSites(self.propagation, self.regions[0].centre)

    def moving_sites(self, regions: list[Region]) -> MovingSites:
        self.workers.progress.stage = "fitting sites"
        return MovingSites(self.propagation, [expand(self.propagation, each, self.workers) for each in regions])

    def joint(self, sites: FrozenSites | None) -> JointDensity:
        """The density of θ and z. Without sites, z is the non-centred coordinate."""
        return JointDensity(self.parameters, self.solver, self.propagation.observations, sites)

    def suits_a_surrogate(self, cost: float) -> bool:
        """One emulator cannot serve modes that are narrow beside the gaps between them."""
        is_several = self.parameters.size >= SEVERAL and not self.is_latent
        if not self.parameters.size or (cost < WORTH_A_SURROGATE and not is_several):
            return False
        root = Mixture.around(self.modes).moments().root
        spreads = [
            np.linalg.norm(np.linalg.solve(Region(mode.theta, mode.covariance).axes, root), 2) for mode in self.modes
        ]
        return bool(max(spreads) <= MOST_SPREAD)

    def fit_proposal(self, log_density: LogDensity, cost: float, widening: float = 1.0) -> WeightedDraws:
        """Make `learner` afresh, and fit it to a density of θ that costs `cost` each time."""
        mixture = Mixture.around(self.modes)
        size = self.parameters.size
        self._unlearnt = []
        if self.suits_a_surrogate(cost):
            self._learner = SurrogateLearner(mixture, self.parameters, self.rng, widening)
            if self.computed:
                self._learner.remember(self.computed.thetas, self.computed.lines[:, 0])
        else:
            # The bounds give each axis 25 to 100 points, which fix its scale to about a tenth.
            batch = int(np.clip(LEARNING_OPERATIONS / cost, 40 + 25 * size, 100 + 100 * size))
            self._learner = Learner(mixture, self.parameters, self.rng, batch, widening)

        def batched(thetas: Array) -> Array:
            return np.concatenate(self.in_batches(log_density, thetas, cost, "fitting the proposal"))

        return self._learner.learn(batched, partial(self.workers.progress.must_end, Stage.WARM_UP))

    def centre_on(self, draws: WeightedDraws) -> None:
        """Move the region of a lone mode to where the mass is, which in a skewed posterior is not the peak."""
        if self.parameters.size and len(self.modes) == 1:
            covariance = np.atleast_2d(np.cov(draws.thetas.T, aweights=draws.weights, ddof=0))
            blended = (1 - MODE_SHARE) * covariance + MODE_SHARE * self.regions[0].covariance
            self.regions[0] = Region(draws.weights @ draws.thetas, blended)

    def learn_from_failure(self, trace: Trace) -> None:
        """Start afresh if the chains found a new mode. Otherwise mend the proposal and sites where they stuck."""
        if self.parameters.size and self._adopt_missed_modes(trace):
            return
        acceptance = float(trace.named_statistics["acceptance_rate"].mean())
        self.failures.append(Failure(acceptance, trace.theta))
        if not (self._learner and self.parameters.size):
            return
        thetas = np.concatenate(trace.theta)
        self._unlearnt.append(thetas)
        self.centre_on(WeightedDraws.equal(thetas))
        stuck = longest_stay(thetas)
        if all(region.distance(stuck) > OWN_REGION_DISTANCE for region in self.regions):
            self.regions.append(Region(stuck, self.regions[0].covariance))

    def _adopt_missed_modes(self, trace: Trace) -> bool:
        """A chain may have stuck in a mode that the search missed, and that later runs would leave out."""
        starts = [longest_stay(chain) for chain in trace.theta]
        modes = find_modes(self.evidence, starts, [], self.workers, self.modes)
        if all(any(mode is known for known in self.modes) for mode in modes):
            return False
        self._start_from(modes)
        return True
