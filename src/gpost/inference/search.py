"""The search for every mode of θ that matters. R-hat cannot see a mode that no chain is proposed to."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpost.errors import GpostError
from gpost.inference.evidence import Evidence
from gpost.spec.base import Array

NEGLIGIBLE_NATS = 10.0
LONGEST_STEP = 1.5
MOST_CANDIDATES = 12  # unrelated rungs to climb from


class Mode(NamedTuple):
    theta: Array
    value: float
    covariance: Array

    @property
    def log_mass(self) -> float:
        return self.value + np.linalg.slogdet(self.covariance)[1] / 2


class Ladder(NamedTuple):
    """Trial values (rung, coordinate) for some coordinates of θ, in order if `connected` and otherwise unrelated."""

    coordinates: Array
    rungs: Array
    connected: bool


def climb(evidence: Evidence, theta: Array, inverse: Array, calls: int, gain: float) -> Mode:
    """BFGS with a bounded step, until it expects less than `gain`. Coordinates with a zero row in `inverse` stay.

    Unlike SciPy's it hands its curvature on to the next rung, and copes with the noise of EP's evidence.
    """
    value, gradient = evidence(theta)
    shrink, moving = 1.0, inverse.diagonal() > 0
    for _ in range(calls):
        step = inverse @ gradient
        if shrink * (step @ gradient) / 2 < gain:
            break
        step *= shrink * min(1, LONGEST_STEP / np.abs(step).max())
        new_value, new_gradient = evidence(theta + step)
        change = (gradient - new_gradient) * moving
        curvature, improved = step @ change, new_value > value
        learnt = curvature > 0 and new_value > value - 10 * (step @ gradient)
        if learnt:
            turn = np.eye(len(theta)) - np.outer(step, change) / curvature
            inverse = turn @ inverse @ turn.T + np.outer(step, step) / curvature
        elif improved:
            inverse = inverse + 2 * np.outer(step, step) / (step @ gradient)  # convex here: go further
        if improved:
            theta, value, gradient = theta + step, new_value, new_gradient
        shrink = min(1.0, 2 * shrink) if improved else shrink * (0.6 if learnt else 0.25)
    return Mode(theta, value, inverse)


def ascend(evidence: Evidence, theta: Array, inverse: Array, calls: int) -> tuple[Evidence, Mode]:
    """Climb on stand-ins for the evidence until they agree on the peak. Also returns the last one."""
    for _ in range(6):
        if (local := evidence.near(theta)) is evidence:
            break
        height, peak = local(theta)[0], climb(local, theta, inverse, calls, 0.005)
        if not peak.value > height + 1:
            return local, peak
        theta, inverse = peak.theta, peak.covariance
    return evidence, climb(evidence, theta, inverse, calls, 0.005)


def curvature(evidence: Evidence, peak: Mode, widest: Array) -> Mode:
    """The covariance from differences of the gradient, no wider than `widest` on any axis."""
    steps = np.minimum(np.sqrt(peak.covariance.diagonal()), 0.3)
    columns = []
    for step, shift in zip(steps, np.diag(steps), strict=True):
        (up, above), (down, below) = evidence(peak.theta + shift), evidence(peak.theta - shift)
        columns.append((below - above) / (2 * step) if min(up, down) > -np.inf else shift / step**3)
    hessian = np.reshape(columns, (len(steps), len(steps)))
    trust = 1 / np.maximum(np.abs(hessian.diagonal()), widest**-2)[:, None]  # a stiff axis's secant bends most
    hessian = (trust * hessian + (trust * hessian).T) / (trust + trust.T) * np.outer(widest, widest)
    curvatures, directions = np.linalg.eigh(hessian)
    covariance = directions / np.maximum(np.abs(curvatures), 1) @ directions.T * np.outer(widest, widest)
    return Mode(peak.theta, peak.value, covariance)


def find_modes(
    evidence: Evidence,
    starts: Sequence[Array],
    ladders: Sequence[Ladder],
    tick: Callable[[], None],
    known: Sequence[Mode] = (),
) -> list[Mode]:
    """Climb from each start, and from each peak of the profile along each ladder. The heaviest mode comes first."""
    parameters = evidence.parameters
    widest = parameters.centre_and_spread()[1]
    guess = [evidence.precise.get(slot, 0.1) for slot in parameters.free]
    first = np.diag(np.minimum(guess, widest**2))
    calls, modes = 40 + 5 * parameters.size, list(known)

    def add(theta: Array) -> None:
        tick()
        if _is_new(theta, modes):
            local, peak = ascend(evidence, theta, first, calls)
            best = max((mode.value for mode in modes), default=-np.inf)
            if peak.value > best - 3 * NEGLIGIBLE_NATS and _is_new(peak.theta, modes):
                mode = curvature(local, peak, widest)
                if (polished := climb(local, mode.theta, mode.covariance, calls, 0.05)).value > mode.value + 0.3:
                    mode = curvature(local, polished, widest)
                if _is_new(mode.theta, modes):
                    modes.append(mode)

    for start in starts:
        add(start)
    for ladder in ladders:
        best = max(modes, key=lambda mode: mode.value, default=None)
        theta, inverse, profile = best.theta if best and len(ladders) > 1 else starts[0], first.copy(), list[Mode]()
        inverse[ladder.coordinates], local = 0, evidence.near(best.theta if best else theta)
        for rung in ladder.rungs:
            tick()
            theta = theta.copy()
            theta[ladder.coordinates] = rung
            profile.append(climb(local, theta, inverse, 3 + parameters.size // 3 + 3 * (not profile), 0.3))
            theta = profile[-1].theta if ladder.connected else theta
        heights = np.r_[-np.inf, [each.value for each in profile], -np.inf]
        peaks = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]))
        candidates = peaks.tolist() if ladder.connected else list(range(len(profile)))
        candidates.sort(key=lambda index: -heights[index + 1])
        for index in candidates[: 3 if ladder.connected else MOST_CANDIDATES]:
            add(profile[index].theta)
    if not modes:
        raise GpostError(
            "The posterior density is zero or overflows wherever it was tried. "
            "Check that the priors and fixed values suit the units of the data."
        )
    modes.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in modes if mode.log_mass >= modes[0].log_mass - NEGLIGIBLE_NATS]


def _is_new(theta: Array, modes: Sequence[Mode]) -> bool:
    return all((theta - mode.theta) @ np.linalg.solve(mode.covariance, theta - mode.theta) > 1.5 for mode in modes)
