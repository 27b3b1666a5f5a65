"""The Hilbert-space basis: the sines of a box, weighted by the kernel's spectrum (Solin and Särkkä 2020)."""

from collections.abc import Callable
from math import ceil, inf, pi, prod
from typing import ClassVar, Self

import numpy as np

from gpost.covariance.blocks import Block, Served, WaveBlock
from gpost.covariance.processes import SMOOTH, Process
from gpost.covariance.waves import Waves
from gpost.forms.base import ADEQUATE_SLACK, MARGIN, Advice, Bounds, Form
from gpost.forms.harmonics import FIRST_HARMONICS, harmonics_needed, share_kept
from gpost.forms.setting import Need, Setting
from gpost.forms.spectrum import Spectrum
from gpost.forms.walls import show_bounds, walls_distort
from gpost.forms.waves import CHECKED_SHARE, EFFORTS, Effort, budget, stated_bounds, stated_counts, wants_waves
from gpost.spec.base import Array

FIRST_SINES = 200  # for one input with no season,
FIRST_SINES_BESIDE = 100  # or so many beside terms of other inputs, as they all add to one matrix
FIRST_ON_A_LATENT_MAP = 400  # where f must be sampled, rows tell less, and each sweep over them costs the square
FIRST_WEIGHTS = 700  # for the others
FIRST_REACH = 1.6  # the first box, over the data's
UNFELT_IF_SMOOTH, UNFELT_IF_ROUGH = 3.0, 3.8  # lengthscales to a wall that takes next to none of the rows' variance
LAST_RESORT = Effort(2, 0.75)
BALL_SHARES = {2: 0.82, 3: 0.6, 4: 0.42}  # of a box of frequencies, that trimming keeps
MOST_UNTRIMMED = 10**6
MOST_COMPARED = 20_000  # weights, in the test of the walls


class Hilbert(Form):
    """`counts` sines along each input, times `harmonics` of a season if the kernel has one."""

    counts: tuple[int, ...]
    bounds: Bounds
    harmonics: int = 0
    open: bool = False  # the box is so wide that the data tell nothing at its walls, and predictions may pass them
    trimmed: bool = False  # the corners, whose frequencies no axis asked for, are left out
    longest: tuple[float, ...] = ()  # along each input of an open box, the lengthscale from which rows feel its walls,
    shortest: tuple[float, ...] = ()  # and the least for which its sines were counted

    uses_jitter: ClassVar[bool] = False

    @classmethod
    def applies(cls, setting: Setting) -> bool:
        return wants_waves(setting) and setting.process.smooth_factor is not None

    @classmethod
    def stated(cls, setting: Setting) -> Self | None:
        if not cls.applies(setting):
            return None
        counts = stated_counts(setting)
        bounds = stated_bounds(setting)
        return cls(counts, bounds) if counts and bounds and not setting.process.season else None

    @classmethod
    def first(cls, setting: Setting) -> Self | None:
        if not cls.applies(setting) or setting.is_patchy:
            return None
        process = setting.process
        counts = stated_counts(setting)
        bounds = stated_bounds(setting)
        gaps = [(FIRST_REACH - 1) / 2 * (each.high - each.low or 1) for each in setting.columns]
        harmonics = FIRST_HARMONICS if process.season else 0
        form = cls(counts or (10**4,) * setting.axes, bounds or _box(setting, gaps), harmonics, trimmed=not counts)
        form = form if bounds else form._opened(setting)
        if counts:
            return form
        return form._shrunk(process, min(budget(setting), _first_weights(setting) * process.curves))

    @classmethod
    def sized(cls, need: Need, margin: float, cost_to_beat: float) -> Self | None:
        counts = stated_counts(need.setting)
        for effort in EFFORTS:
            form = cls._wanted(need, stated_bounds(need.setting), effort, margin)
            if counts:
                return form.replace(counts=counts, trimmed=False)
            if form.weights(need.process) <= budget(need.setting) and prod(form.counts) < MOST_UNTRIMMED:
                shortest = np.quantile(Spectrum.of(need).lengths, 1 - effort.share_served, axis=0)
                return form.replace(shortest=tuple(shortest.tolist())) if form.open else form
        return None

    @classmethod
    def finest(cls, need: Need) -> Self | None:
        setting = need.setting
        if setting.is_patchy and setting.is_automatic:  # sines would be spent on empty space
            return None
        return cls._wanted(need, stated_bounds(setting), LAST_RESORT)._shrunk(need.process, budget(setting))

    @classmethod
    def _wanted(cls, need: Need, bounds: Bounds | None, effort: Effort, margin: float = 1.0) -> Self:
        """Whatever it costs, on the given bounds or on open ones."""
        spectrum = Spectrum.of(need)
        # A long lengthscale that lacks room does less harm than a short one that lacks sines.
        box = bounds or _box(need.setting, (margin * spectrum.wall_gaps(effort.share_served - 0.07)).tolist())
        counts = np.ceil(margin * spectrum.highest_frequencies(effort) * np.ptp(box, axis=1) / pi)
        counts = np.clip(counts, 3, 1e9).astype(int)
        harmonics = ceil(margin * harmonics_needed(need, effort))
        form = cls(tuple(counts.tolist()), box, harmonics, trimmed=True)
        return form if bounds else form._opened(need.setting)

    def _opened(self, setting: Setting) -> Self:
        unfelt = UNFELT_IF_SMOOTH if setting.process.smoothness > SMOOTH else UNFELT_IF_ROUGH
        gaps = [column.low - low for column, (low, _) in zip(setting.columns, self.bounds, strict=True)]
        return self.replace(open=True, longest=tuple(gap / unfelt for gap in gaps))

    def _shrunk(self, process: Process, weights: float) -> Self:
        share = min(weights / self.weights(process), 1) ** (1 / len(self.counts))
        return self.replace(counts=tuple(max(int(share * count), 2) for count in self.counts))

    def blocks(self, process: Process) -> list[Block]:
        served = Served(self.shortest or (0.0,), self.longest or (inf,))
        return [
            WaveBlock(each, Waves(each, self.counts, self.bounds, self.harmonics, self.trimmed), self.open, served)
            for each in process.each_curve()
        ]

    def weights(self, process: Process) -> float:
        axes = len(self.counts)
        kept = BALL_SHARES.get(axes, 1) if self.trimmed else 1
        return kept * prod(self.counts) * (2 * self.harmonics + 1) ** axes * process.curves

    def describe(self, setting: Setting) -> str:
        box = " × ".join(f"[{low:.5g}, {high:.5g}]" for low, high in self.bounds)
        sines = f"HSGP with m = {' × '.join(map(str, self.counts))} on {box}"
        return f"{sines}, times a series of {self.harmonics} harmonics" if self.harmonics else sines

    def shortfall(self, need: Need, slack: float) -> float:
        wanted = self._wanted(need, self.bounds, Effort(slack, CHECKED_SHARE))
        return max(*np.divide(wanted.counts, self.counts), wanted.harmonics / max(self.harmonics, 1))

    def variance_left_out(self, need: Need) -> float:
        kept = 1 - Spectrum.of(need).share_beyond(pi / self._half_waves)
        return max(1 - kept * share_kept(need, self.harmonics), 0.0)

    def is_adequate(self, need: Need) -> bool:
        if self.open and not self._walls_are_far(need):
            return False
        if need.setting.states_size:
            return harmonics_needed(need, Effort(ADEQUATE_SLACK, CHECKED_SHARE)) <= self.harmonics
        return super().is_adequate(need)

    def _walls_are_far(self, need: Need) -> bool:
        pairs = zip(need.setting.columns, self.bounds, strict=True)
        gaps = [min(column.low - low, high - column.high) for column, (low, high) in pairs]
        return bool((gaps >= 0.85 * Spectrum.of(need).wall_gaps(0.7)).all())  # with slack, as for the sines

    def is_like(self, other: Self, process: Process, tolerance: float) -> bool:
        if not tolerance:
            return self == other
        mine, theirs = ([*each.counts, each.harmonics, *np.ptp(each.bounds, axis=1)] for each in (self, other))
        return np.allclose(mine, theirs, rtol=0.1, atol=0)

    def advice(self, need: Need, afresh: Callable[[], Need], has_missed: bool) -> Advice | None:
        has_m = need.setting.states_size
        is_cramped = self._is_cramped(need)
        if is_cramped or (has_m and has_missed):
            need = afresh()
        if not (is_cramped or (has_m and self.shortfall(need, ADEQUATE_SLACK) > 1)):
            return None
        wanted = self._wanted(need, None if is_cramped or self.open else self.bounds, EFFORTS[0], MARGIN)
        options = {}
        if has_m:
            options["m"] = str(wanted.counts if len(wanted.counts) > 1 else wanted.counts[0])
        if is_cramped:
            options["bounds"] = show_bounds(need.setting.columns, wanted.bounds)
        return Advice("has walls too near the data" if is_cramped else "is too coarse", options)

    def _is_cramped(self, need: Need) -> bool:
        """Both boxes get the frequencies that the data need, so that only their walls differ."""
        if self.open or self._walls_are_far(need):
            return False
        process = need.process
        stated, wide = (
            self._wanted(need, box, EFFORTS[0])._shrunk(process, MOST_COMPARED) for box in (self.bounds, None)
        )
        return walls_distort(need, stated.blocks(process), wide.blocks(process))

    @property
    def _half_waves(self) -> Array:
        """Of the finest sine on each axis."""
        return np.ptp(self.bounds, axis=1) / self.counts

    def shortest_lengthscales(self, process: Process) -> Array | None:
        return 0.7 * self._half_waves

    @property
    def domain(self) -> Bounds:
        return () if self.open else self.bounds


def _first_weights(setting: Setting) -> int:
    if setting.axes == 2 and not setting.is_conjugate:
        return FIRST_ON_A_LATENT_MAP
    if setting.axes > 1 or setting.process.season:
        return FIRST_WEIGHTS
    has_others = any(each.columns not in ((), setting.process.columns) for each in setting.neighbours)
    return FIRST_SINES_BESIDE if has_others else FIRST_SINES


def _box(setting: Setting, gaps: list[float]) -> Bounds:
    return tuple((each.low - gap, each.high + gap) for each, gap in zip(setting.columns, gaps, strict=True))
