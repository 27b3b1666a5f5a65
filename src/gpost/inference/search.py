"""The search for every mode of θ that matters. R-hat cannot see a mode that no chain is proposed to."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from gpost.errors import GpostError
from gpost.inference.evidence import Differentiable, Evidence
from gpost.inference.progress import Stage
from gpost.inference.workers import Workers
from gpost.spec.base import Array

NEGLIGIBLE_NATS = 10.0  # a mode this much lighter than the heaviest is dropped
LONGEST_STEP = 1.5  # in any coordinate of θ, most of which are logs
MOST_CANDIDATES = 20  # unrelated rungs to climb from
MOST_PEAKS = 3  # of a connected ladder's profile, to climb from
MOST_STAND_INS = 6
TRUSTED_GAIN = 1.0  # nats on a stand-in, beyond which the evidence itself must confirm a climb
USUAL_VARIANCE = 0.1  # of a coordinate of θ, as a first guess at the curvature
PROBE_STEP = 0.1  # in θ, to test a guess at the curvature
SAME_MODE = 1.5  # squared Mahalanobis distance within which a point belongs to a known mode
# A climb stops when it expects to gain less than this many nats:
ON_A_RUNG, WHEN_POLISHING, AT_A_PEAK = 0.3, 0.05, 0.005


class Mode(NamedTuple):
    """A peak of the log density of θ, with the covariance of the normal approximation there."""

    theta: Array
    value: float
    covariance: Array

    @property
    def log_mass(self) -> float:
        """By Laplace's approximation, up to a constant."""
        return self.value + np.linalg.slogdet(self.covariance)[1] / 2


class Ladder(NamedTuple):
    """Trial values for some coordinates of θ. At each rung those are held while the others climb."""

    coordinates: Array
    rungs: Array  # (rung, coordinate)
    connected: bool  # whether the rungs are in order along one profile, or unrelated
    variances: Array | None = None  # of the coordinates at each rung, where their peaks are unusually narrow
    origin: Array | None = None  # where the other coordinates start; by default, at the best mode so far
    within: float = np.inf  # nats below the best mode, beyond which a rung is not climbed from


def climb(evidence: Differentiable, theta: Array, inverse: Array, calls: int, least_gain: float) -> Mode:
    """BFGS with a bounded step, from the inverse Hessian `inverse`. Coordinates with a zero row in it stay.

    Unlike SciPy's it starts from a given curvature, and copes with the noise of EP's evidence.
    """
    value, gradient = evidence(theta)
    is_moving = inverse.diagonal() > 0
    trust = 1.0
    for _ in range(calls):
        step = inverse @ gradient
        if trust * (step @ gradient) / 2 < least_gain:
            break
        step *= trust * min(1, LONGEST_STEP / np.abs(step).max())
        expected_gain = step @ gradient
        new_value, new_gradient = evidence(theta + step)
        change = (gradient - new_gradient) * is_moving
        bend = step @ change
        improved = new_value > value
        # A step that fell off a cliff says nothing of the curvature here.
        is_informative = bend > 0 and new_value > value - 10 * expected_gain
        if is_informative:
            turned = inverse - np.outer(step, change @ inverse) / bend
            inverse = turned + np.outer(step - turned @ change, step) / bend
        elif improved:
            inverse = inverse + 2 * np.outer(step, step) / expected_gain  # convex here: go further
        if improved:
            theta = theta + step
            value, gradient = new_value, new_gradient
            trust = min(1.0, 2 * trust)
        else:
            trust *= 0.6 if is_informative else 0.25
    return Mode(theta, value, inverse)


def _apart[T](work: Callable[[Differentiable, Array], T], evidence: Differentiable, theta: Array) -> T:
    """On a copy, as EP starts from its last sites: so no job depends on which others ran in the same process."""
    return work(copy(evidence), theta)


def _evaluate(evidence: Differentiable, theta: Array) -> tuple[float, Array]:
    return evidence(theta)


def curvature(evidence: Differentiable, peak: Mode, widest: Array, workers: Workers, cost: float) -> Mode:
    """The peak with a covariance from differences of the gradient, no wider than the sds `widest` in any direction."""
    steps = np.minimum(np.sqrt(peak.covariance.diagonal()), 0.3)
    columns = []
    jobs = [
        partial(_apart, _evaluate, evidence, peak.theta + sign * shift) for shift in np.diag(steps) for sign in (1, -1)
    ]
    sides = iter(workers.map(jobs, len(jobs) * cost, "searching"))
    for step, shift in zip(steps, np.diag(steps), strict=True):
        height_above, slope_above = next(sides)
        height_below, slope_below = next(sides)
        is_finite = min(height_above, height_below) > -np.inf
        columns.append((slope_below - slope_above) / (2 * step) if is_finite else shift / step**3)
    hessian = np.reshape(columns, (len(steps), len(steps)))

    # Each mixed derivative has two estimates. The one from the softer axis is better: a stiff one's secant bends more.
    variances = 1 / np.maximum(np.abs(hessian.diagonal()), widest**-2)
    weighted = variances[:, None] * hessian
    hessian = (weighted + weighted.T) / np.add.outer(variances, variances)

    # Inverted at a unit diagonal, as a period's variance can be 10⁻¹⁴ of the others'.
    units = np.outer(np.sqrt(variances), np.sqrt(variances))
    curvatures, directions = np.linalg.eigh(hessian * units)
    covariance = directions / np.maximum(np.abs(curvatures), 1e-6) @ directions.T * units

    widths, directions = np.linalg.eigh(covariance / np.outer(widest, widest))
    excess = directions * np.maximum(widths - 1, 0) @ directions.T * np.outer(widest, widest)
    return Mode(peak.theta, peak.value, covariance - excess)


class Search:
    """The modes found so far, and the two ways to find more."""

    def __init__(self, evidence: Evidence, known: Sequence[Mode], workers: Workers) -> None:
        self.evidence = evidence
        self.modes = list(known)
        self.workers = workers
        self._stand_ins: dict[bytes, Differentiable] = {}
        parameters = evidence.parameters
        self.widest = parameters.centre_and_spread()[1]
        guesses = [evidence.precise.get(slot, USUAL_VARIANCE) for slot in parameters.free]
        self.variances = np.minimum(guesses, self.widest**2)
        self.is_precise = np.isin(parameters.free, list(evidence.precise))
        self.calls = 40 + 5 * parameters.size

    def _loosened(self, local: Differentiable, theta: Array, variances: Array) -> Array:
        """The guesses, with those of the precise coordinates tested at θ.

        A noise that is far too small hardly matters, and steps sized for its peak would never leave that plateau.
        """
        if not self.is_precise.any():
            return variances
        bends = np.abs(local(theta + PROBE_STEP * self.is_precise)[1] - local(theta)[1]) / PROBE_STEP
        measured = 1 / np.maximum(bends, 1 / USUAL_VARIANCE)
        return np.where(self.is_precise, np.maximum(variances, measured), variances)

    def _ascend(self, theta: Array, inverse: Array) -> tuple[Differentiable, Mode]:
        """Climb on stand-ins for the evidence until they agree on the peak. Also returns the last one.

        Once one has led downhill, the evidence itself is climbed from the highest point, with the curvature there.
        """
        best = Mode(theta, -np.inf, inverse)
        for _ in range(MOST_STAND_INS):
            local = self._near(theta)
            if local is self.evidence:
                break
            height = local(theta)[0]
            if height < best.value:
                theta = best.theta
                inverse = self._with_curvature(self._near(theta), best).covariance
                break
            best = Mode(theta, height, inverse)
            peak = climb(local, theta, inverse, self.calls, AT_A_PEAK)
            if not peak.value > height + TRUSTED_GAIN:
                return local, peak
            theta, inverse = peak.theta, peak.covariance
        return self.evidence, climb(self.evidence, theta, inverse, self.calls, AT_A_PEAK)

    def _with_curvature(self, local: Differentiable, peak: Mode) -> Mode:
        return curvature(local, peak, self.widest, self.workers, self.evidence.gradient_operations(peak.theta))

    def climb_from(self, theta: Array, variances: Array) -> None:
        self.workers.progress.stage = "searching"
        if not self._is_new(theta):
            return
        variances = self._loosened(self._near(theta), theta, variances)
        local, peak = self._ascend(theta, np.diag(variances))
        highest = max((mode.value for mode in self.modes), default=-np.inf)
        if not (peak.value > highest - 3 * NEGLIGIBLE_NATS and self._is_new(peak.theta)):
            return
        mode = self._with_curvature(local, peak)
        polished = climb(local, mode.theta, mode.covariance, self.calls, WHEN_POLISHING)
        if local is not self.evidence and polished.value > mode.value + TRUSTED_GAIN:
            local, polished = self._ascend(mode.theta, mode.covariance)
        if polished.value > mode.value + ON_A_RUNG:
            mode = self._with_curvature(local, polished)
        if self._is_new(mode.theta):
            self.modes.append(mode)

    def follow(self, ladder: Ladder, origin: Array) -> None:
        """Climb from each peak of the profile along the ladder."""
        local = self._near(self.best.theta if self.modes else origin)
        profile = self._profile(local, ladder, origin)
        heights = np.array([each.value for each in profile])
        if ladder.connected:
            padded = np.r_[-np.inf, heights, -np.inf]
            candidates = np.flatnonzero((heights > padded[:-2]) & (heights >= padded[2:]))
        else:
            candidates = np.arange(len(heights))
        candidates = candidates[np.argsort(-heights[candidates], kind="stable")]
        for rung in candidates[: MOST_PEAKS if ladder.connected else MOST_CANDIDATES]:
            if self.modes and heights[rung] < self.best.value - ladder.within:
                break
            variances = self.variances.copy()
            if ladder.variances is not None:
                variances[ladder.coordinates] = np.minimum(variances[ladder.coordinates], ladder.variances[rung])
            theta = profile[rung].theta
            if local is not self.evidence:  # most climbs lead back to a known mode, which the stand-in shows cheaply
                inverse = np.diag(self._loosened(local, theta, variances))
                theta = climb(local, theta, inverse, self.calls, AT_A_PEAK).theta
            self.climb_from(theta, variances)

    def _near(self, theta: Array) -> Differentiable:
        if theta.tobytes() not in self._stand_ins:
            self._stand_ins[theta.tobytes()] = self.evidence.near(theta, self.workers)
        return self._stand_ins[theta.tobytes()]

    def _profile(self, local: Differentiable, ladder: Ladder, origin: Array) -> list[Mode]:
        inverse = np.diag(self._loosened(local, origin, self.variances))
        inverse[ladder.coordinates] = 0
        profile: list[Mode] = []
        for rung in ladder.rungs:
            self.workers.progress.stage = "searching"
            theta = (profile[-1].theta if profile and ladder.connected else origin).copy()
            theta[ladder.coordinates] = rung
            calls = (3 if profile else 6) + len(theta) // 3
            profile.append(climb(local, theta, inverse, calls, ON_A_RUNG))
        return profile

    @property
    def best(self) -> Mode:
        return max(self.modes, key=lambda mode: mode.value)

    def _is_new(self, theta: Array) -> bool:
        gaps = [(theta - mode.theta, mode.covariance) for mode in self.modes]
        return all(gap @ np.linalg.solve(covariance, gap) > SAME_MODE for gap, covariance in gaps)


def find_modes(
    evidence: Evidence,
    starts: Sequence[Array],
    ladders: Sequence[Ladder],
    workers: Workers,
    known: Sequence[Mode] = (),
) -> list[Mode]:
    """Climb from each start, and from each peak of the profile along each ladder. The heaviest mode comes first."""
    search = Search(evidence, known, workers)
    for start in starts:
        search.climb_from(start, search.variances)
    for ladder in ladders:
        if search.modes and workers.progress.must_end(Stage.SEARCH):
            break
        origin = ladder.origin
        if origin is None:
            # With several terms, each ladder keeps what the others have found. Alone, it starts afresh.
            origin = search.best.theta if search.modes and len(ladders) > 1 else starts[0]
        search.follow(ladder, origin)
    if not search.modes:
        raise GpostError(
            "The posterior density is zero or overflows wherever it was tried. "
            "Check that the priors and fixed values suit the units of the data."
        )
    modes = sorted(search.modes, key=lambda mode: -mode.log_mass)
    return [mode for mode in modes if mode.log_mass >= modes[0].log_mass - NEGLIGIBLE_NATS]
