"""Vecchia's approximation: each place given its nearest earlier ones. It suits rough functions of any inputs."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import ClassVar, Self

import numpy as np

from gpost.covariance.latent import LatentFunction
from gpost.covariance.places import Places
from gpost.covariance.processes import SMOOTH, Process
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.forms.base import ADEQUATE_SLACK, MARGIN, Advice, Claim, Form
from gpost.forms.probe import PATCH_PLACES, PATCHES, Probe
from gpost.forms.setting import Need, Setting, Summands
from gpost.solvers.base import Solver
from gpost.solvers.field import field_operations
from gpost.solvers.nearby import Sizes
from gpost.solvers.noisy import noisy_operations
from gpost.solvers.vecchia import FieldSolver, NoisySolver, VecchiaSolver
from gpost.spec.approximations import Vecchia
from gpost.spec.base import Array

FEWEST_ROWS = 400  # below this the kernel matrix is about as quick
MOST_FIRST_ROWS = 2000  # where f must be sampled. With more, a first search on a sample of the rows is quicker.
MOST_GAUSSIAN_ROWS = 5000  # for the form of f. With more, its factor and its predictions cost too much.
HANDICAP = 1.5  # on its cost: an exact form is worth some time
# Beyond the probe's size the tolerance grows with the places, up to this factor, as the sds that it refers to shrink.
MOST_LENIENCE = 4
# Of the posterior variance: 0.01 sd, which keeps the worst rows within 0.1 sd. With the lenience, at most 0.04 sd.
PREDICTION_ERROR = 1e-4
REACH_GROWTH = 1.5
MOST_REACH = 300  # the growth stops once past this, as the cost of a cell grows with its cube
AFFORDABLE_OPERATIONS = 2e9  # a factor may always cost this much,
AFFORDABLE_GROWTH = 2.5  # or this many times as much as with the fewest neighbours
SAME_METRIC = 0.4  # in the log of a ratio of lengthscales. Such a change alters few neighbours.


class Neighbours(Form):
    """The `terms` together, with `count` neighbours for each block of places, and `reach` for each new row."""

    terms: tuple[str, ...]
    count: int
    reach: int
    reference: Array  # the parameter values that say which places are near

    parameter_vectors: ClassVar[tuple[str, ...]] = ("reference",)
    solver: ClassVar[type[VecchiaSolver]]
    counts: ClassVar[tuple[int, ...]]  # to choose from
    per_member: ClassVar[int]  # neighbours of a block, for each of its own places
    least_reach: ClassVar[int]

    @classmethod
    def applies(cls, setting: Setting) -> bool:
        is_able = bool(setting.process.factors) and not setting.process.has_free_period
        return is_able and (_is_asked_for(setting) or (setting.is_automatic and setting.rows > FEWEST_ROWS))

    @classmethod
    def stated(cls, setting: Setting) -> Self | None:
        if not _is_asked_for(setting):
            return None
        if setting.process.has_free_period:
            raise GpostError(f"{setting.name} has an unknown period, so no rows are known to be near. Use Exact().")
        cls.solver.check_size(0, [setting.process], setting.rows)  # before millions of places are counted
        return None

    @classmethod
    @abstractmethod
    def suits(cls, summands: Summands, probe: Callable[[], Probe] | None) -> bool:
        """Whether it is one to offer. There is no probe before the first search."""

    @abstractmethod
    def operations(self, places: int, processes: Sequence[Process], weights: float) -> float:
        """Of one factor, beside blocks of so many weights."""

    @abstractmethod
    def divergence(self, probe: Probe) -> float:
        """From the form with twice the neighbours, for each degree of freedom."""

    @abstractmethod
    def tolerance(self, setting: Setting) -> float:
        """Of that divergence. The hyperparameters then move by about 3 √tolerance of their sds."""

    @classmethod
    def claims(cls, summands: Summands, needs: Mapping[str, Need], margin: float) -> Iterator[Claim]:
        """For the first search only, with the neighbours of the prior's median."""
        if needs or not cls.suits(summands, None):
            return
        for settings in cls._groups(summands):
            first = settings[0]
            is_rough = all(each.process.smoothness < SMOOTH and each.axes > 1 for each in settings)
            is_quick = first.is_conjugate or first.rows <= MOST_FIRST_ROWS
            if is_quick and (is_rough or any(map(_is_asked_for, settings))):
                count = _stated_count(settings) or cls.counts[0]
                yield cls(_names(settings), count, cls.least_reach, summands.typical)._claim(summands, settings)

    @classmethod
    def dear_claims(
        cls, summands: Summands, needs: Mapping[str, Need], margin: float, to_beat: float
    ) -> Iterator[Claim]:
        for settings in cls._groups(summands):
            need = max((needs[each.name] for each in settings), key=lambda each: each.information)
            form = cls(_names(settings), cls.counts[0], cls.least_reach, np.median(need.values, axis=0))
            is_asked_for = any(map(_is_asked_for, settings))
            could_win = is_asked_for or form._costs_less(summands, settings, to_beat)
            if could_win and cls.suits(summands, partial(form._probe, need)):
                yield from form._sized(summands, settings, need, margin, np.inf if is_asked_for else to_beat)

    @classmethod
    def _groups(cls, summands: Summands) -> list[list[Setting]]:
        """The sets of terms that it may take: those of the same inputs, and all. Each has all that ask for it."""
        able = [each for each in summands.settings if cls.applies(each)]
        if not (summands.data.has_all_rows or any(map(_is_asked_for, able))):
            return []
        inputs = dict.fromkeys(frozenset(each.process.columns) for each in able)
        groups = [[each for each in able if set(each.process.columns) == own or _is_asked_for(each)] for own in inputs]
        return list({_names(group): group for group in [*groups, able] if group}.values())

    def _sized(
        self, summands: Summands, settings: list[Setting], need: Need, margin: float, to_beat: float
    ) -> Iterator[Claim]:
        """The fewest neighbours that will do. If none is affordable, the most that are, unless another form will do."""
        stated = _stated_count(settings)
        offers = [self.replace(count=count) for count in ([stated] if stated else self.counts)]
        costs = [each._claim(summands, settings).operations(0) for each in offers]
        affordable = min(max(AFFORDABLE_OPERATIONS, AFFORDABLE_GROWTH * costs[0]), to_beat)
        offers = [each for each, cost in zip(offers, costs, strict=True) if cost <= affordable]
        accurate = next((each for each in offers if stated or each.shortfall(need, (MARGIN / margin) ** 2) <= 1), None)
        form = accurate or (offers[-1] if to_beat == np.inf else None)
        if form:
            shortfall = 0.0 if accurate else form.shortfall(need, 1)
            yield form._with_reach(need)._claim(summands, settings)._replace(shortfall=shortfall)

    def _with_reach(self, need: Need) -> Self:
        reach = self.reach
        while reach < MOST_REACH and self._misprediction(self._probe(need), reach) > 1:
            reach = int(reach * REACH_GROWTH)
        return self.replace(reach=reach)

    def _misprediction(self, probe: Probe, reach: int) -> float:
        """Over its tolerance."""
        tolerance = PREDICTION_ERROR * _lenience(probe) ** 2
        return probe.prediction_error(reach, is_noisy=self.solver is NoisySolver) / tolerance

    def _costs_less(self, summands: Summands, settings: list[Setting], to_beat: float) -> bool:
        """The sample's places are a lower bound, which often spares a count of millions."""
        processes = [each.process for each in settings]
        least = HANDICAP * self.operations(Places(processes, summands.data.sample).size, processes, 0)
        return least < to_beat and self._claim(summands, settings).operations(0) < to_beat

    def _claim(self, summands: Summands, settings: list[Setting]) -> Claim:
        processes = [each.process for each in settings]
        places = summands.remembered(("places", self.terms), lambda: Places(processes, summands.rows).size)
        return Claim(
            self,
            terms=list(self.terms),
            operations=lambda weights: HANDICAP * self.operations(places, processes, weights),
            requests=sum(map(_is_asked_for, settings)),
        )

    def _probe(self, need: Need) -> Probe:
        def build() -> Probe:
            setting = need.setting
            values = np.median(need.values, axis=0)
            nuggets = [each.amplitude for each in setting.neighbours if each.is_nugget]
            noise = setting.rows / need.information + float(np.square(values[nuggets]).sum())
            processes = [each for each in setting.neighbours if each.term in self.terms]
            return Probe(processes, setting.held, values, noise, self.reference)

        return need.remembered((self.terms, self.reference.tobytes()), build)

    @property
    def sizes(self) -> Sizes:
        return Sizes(self.count, max(self.count // self.per_member, 1), self.reach)

    def solver_for(self, function: LatentFunction, rows: Rows) -> Solver:
        return self.solver(function, rows, self.sizes, self.reference)

    def shortfall(self, need: Need, slack: float) -> float:
        probe = self._probe(need)
        return float(self.divergence(probe) / (self.tolerance(need.setting) * _lenience(probe) * slack))

    def is_adequate(self, need: Need) -> bool:
        """A first search leaves it unsized, so it is held to nearly the tolerances themselves."""
        probe = self._probe(need)
        is_fine = need.setting.states_size or self.shortfall(need, ADEQUATE_SLACK / 2) <= 1
        return is_fine and (self.reach >= MOST_REACH or self._misprediction(probe, self.reach) <= ADEQUATE_SLACK / 2)

    def variance_left_out(self, need: Need) -> float:
        return 0.0

    def is_like(self, other: Self, process: Process, tolerance: float) -> bool:
        lengths = process.lengthscale_slots
        angles = process.angle_slots
        turned = np.radians(np.abs(self.reference[angles] - other.reference[angles])).sum()
        moved = np.ptp(np.log(self.reference[lengths] / other.reference[lengths])) + turned
        is_as_large = self.count == other.count and self.reach <= other.reach
        return self.terms == other.terms and is_as_large and bool(moved < SAME_METRIC + tolerance)

    def shares_modes(self, other: Form, process: Process) -> bool:
        """The reach alters only predictions."""
        return type(other) is type(self) and self.replace(reach=0).is_like(other, process, 0.0)

    def advice(self, need: Need, afresh: Callable[[], Need], has_missed: bool) -> Advice | None:
        if not need.setting.states_size or self.shortfall(need, ADEQUATE_SLACK**2) <= 1:
            return None
        larger = [self.replace(count=count) for count in self.counts if count > self.count]
        better = next(
            (each.count for each in larger if each.shortfall(need, 1) <= 1), max(self.counts[-1], 2 * self.count)
        )
        return Advice("has too few neighbours", {"m": str(better)})


class NoisyNeighbours(Neighbours):
    """Of the response, under a Gaussian likelihood. Noise weakens how far near rows screen off the rest."""

    solver: ClassVar[type[VecchiaSolver]] = NoisySolver
    counts: ClassVar[tuple[int, ...]] = 24, 36, 48, 72, 108, 162
    per_member: ClassVar[int] = 3
    least_reach: ClassVar[int] = 100

    @classmethod
    def suits(cls, summands: Summands, probe: Callable[[], Probe] | None) -> bool:
        return all(each.is_conjugate for each in summands.settings)

    def operations(self, places: int, processes: Sequence[Process], weights: float) -> float:
        return noisy_operations(places, processes, self.sizes, weights)

    def divergence(self, probe: Probe) -> float:
        return probe.noisy_divergence(self.sizes)

    def tolerance(self, setting: Setting) -> float:
        return 4e-4

    def describe(self, setting: Setting) -> str:
        return f"Vecchia's approximation to the response, with {self.count} neighbours"


class FieldNeighbours(Neighbours):
    """Of f itself, under any likelihood. It takes a sparse factorisation, and noise does it no harm."""

    solver: ClassVar[type[VecchiaSolver]] = FieldSolver
    counts: ClassVar[tuple[int, ...]] = 16, 24, 36, 54, 80
    per_member: ClassVar[int] = 2
    least_reach: ClassVar[int] = 40

    @classmethod
    def suits(cls, summands: Summands, probe: Callable[[], Probe] | None) -> bool:
        """A Gaussian likelihood has it as a second way, where the noise is large."""
        if not any(each.is_conjugate for each in summands.settings):
            return True
        is_open = len(summands.rows) <= MOST_GAUSSIAN_ROWS and not any(each.states_size for each in summands.settings)
        return is_open and probe is not None and probe().is_noisy

    def operations(self, places: int, processes: Sequence[Process], weights: float) -> float:
        return field_operations(places, processes, self.sizes, weights)

    def divergence(self, probe: Probe) -> float:
        return probe.field_divergence(self.sizes)

    def tolerance(self, setting: Setting) -> float:
        """Predictions move by √(2 tolerance) sds. Where f is sampled, that is about their Monte Carlo error."""
        return 1.5e-4 if setting.is_conjugate else 1e-3

    def describe(self, setting: Setting) -> str:
        return f"Vecchia's approximation to f, with {self.count} neighbours"


def _is_asked_for(setting: Setting) -> bool:
    return isinstance(setting.term.approx, Vecchia)


def _lenience(probe: Probe) -> float:
    return float(np.clip(probe.all_places / (PATCHES * PATCH_PLACES), 1, MOST_LENIENCE))


def _names(settings: list[Setting]) -> tuple[str, ...]:
    return tuple(each.name for each in settings)


def _stated_count(settings: list[Setting]) -> int | None:
    """The terms share their neighbours, so the largest `m` serves them all."""
    return max((each.term.approx.m for each in settings if each.states_size), default=None)
