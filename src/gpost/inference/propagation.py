"""Gaussian sites by parallel expectation propagation (EP; Minka 2001). They affect speed, never the posterior."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpost.covariance.linalg import Singular
from gpost.inference.evidence import Evidence, LogDensity
from gpost.inference.observations import Observations
from gpost.inference.tilting import CONCAVE_FLOOR, OTHER_FLOOR, Moments, Tilted, Tilter, tilt, updated
from gpost.inference.workers import Workers
from gpost.solvers.base import Sites, Transport
from gpost.solvers.joint import JointSolver
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters

MANY_ROWS = 2000  # beyond this each row tells little, and a few nodes and a Newton step do as well as EP
MOST_FINE_FUNCTIONS = 4  # with more, no affordable nodes find the moments that EP needs
HELD_FROM_ROWS = 10_000  # from here a sweep costs so much that the search holds the sites while it climbs
KNOWN_SHARE = 1e-8  # of a site's variance: the marginal variance given to an f that θ alone fixes
TOLERANCE = 0.06  # sds by which a sweep may still move the marginals
MOST_SWEEPS = 25
USUAL_STEP = 0.8  # parallel updates overshoot, so they are damped,
LEAST_STEP = 0.15  # and more so while they oscillate
HOPELESS_STEP = 0.02
ROUNDING_NATS = 0.5  # by which a variational bound may fall before its step is called too long
HOPELESS_NATS = 50  # sites from a θ so far below the best would be a poor start for the next


def is_fine(solver: JointSolver) -> bool:
    """Whether each row tells so much that it needs EP itself. Under a structured part it does, however many."""
    return (len(solver.rows) <= MANY_ROWS or solver.needs_rows) and len(solver.members) <= MOST_FINE_FUNCTIONS


class Start(NamedTuple):
    """Sites to sweep from: the functions' targets and precisions end to end, and the solver's digest of them."""

    target: Array
    precision: Array
    sites: list[Sites]


class Sweep(NamedTuple):
    conditional: Transport
    sites: list[Sites]
    moments: Moments
    tilted: Tilted
    value: float  # the approximate log evidence
    is_known: Array  # where θ alone fixes f, as (function, row)


class _Converged(NamedTuple):
    values: Array
    tolerance: float
    sweep: Sweep


class Propagation(Evidence):
    """EP's approximation to the evidence. Each call refits the sites, starting from the last ones."""

    def __init__(
        self,
        parameters: Parameters,
        solver: JointSolver,
        observations: Observations,
        target: Array,
        precision: Array,
        tilter: Tilter | None = None,
    ) -> None:
        self.parameters = parameters
        self.solver = solver
        self.observations = observations
        scalars = [slot for name, slot in observations.slots.items() if name in observations.sampled]
        self.precise = {slot: 4 / len(observations.rows) for slot in scalars}
        self.fine = is_fine(solver) or tilter is not None
        self.tilter = tilter or partial(tilt, observations, fine=self.fine)
        self.start = self._digested(target, precision)
        self._best = -np.inf
        self._last: _Converged | None = None

    def _digested(self, target: Array, precision: Array) -> Start:
        target = target.ravel()
        precision = precision.ravel()
        return Start(target, precision, self.solver.absorb(target, precision))

    def _sweep(self, values: Array, start: Start) -> Sweep:
        conditional = self.solver.condition(values, start.sites)
        mean, variance = conditional.marginals()
        # f has no variance where every coefficient is a parameter, or at the baseline of a model with no intercept.
        # Differences across it would be rounding.
        is_known = ~(variance > 1e-200)
        variance = np.where(is_known, KNOWN_SHARE / start.precision, variance)
        moments = Moments(*map(self.observations.unflatten, (mean, variance, start.target, start.precision)))
        tilted = self.tilter(values, moments)
        value = float(conditional.log_evidence + tilted.log_mass.sum())
        is_sound = np.isfinite(value + tilted.slope.sum())
        value = value if is_sound else -np.inf
        return Sweep(conditional, start.sites, moments, tilted, value, self.observations.unflatten(is_known))

    def _stepped(self, values: Array, now: Sweep, step: float) -> Sweep | None:
        """The next sweep, or None if the step was too long."""
        is_concave = self.observations.likelihood.log_concave
        target, precision = updated(now.moments, now.tilted, step, CONCAVE_FLOOR if is_concave else OTHER_FLOOR)
        # A site changes nothing where f is known, and the floor would raise its precision without end.
        target = np.where(now.is_known, now.moments.target, target)
        precision = np.where(now.is_known, now.moments.precision, precision)
        try:
            new = self._sweep(values, self._digested(target, precision))
        except Singular:
            return None
        is_lower_bound = not (self.fine and is_concave)
        return None if new.value == -np.inf or (is_lower_bound and new.value < now.value - ROUNDING_NATS) else new

    def converge(self, values: Array, tolerance: float = TOLERANCE) -> Sweep:
        """Sweep until the marginals move by less than `tolerance` of their sd."""
        last = self._last
        if last and np.array_equal(values, last.values) and tolerance >= last.tolerance:
            return last.sweep
        now = self._sweep(values, self.start)
        if now.value == -np.inf:
            raise Singular
        step = USUAL_STEP if self.fine else 1.0
        last_change = np.inf
        for _ in range(MOST_SWEEPS):
            new = self._stepped(values, now, step)
            if new is None:
                step /= 3
                if step < HOPELESS_STEP:
                    break
                continue
            change = _distance(new.moments, now.moments) / step
            now = new
            if change < tolerance:
                break
            step = max(0.6 * step, LEAST_STEP) if change > last_change else min(1.2 * step, max(step, USUAL_STEP))
            last_change = change
        if now.value > self._best - HOPELESS_NATS:
            self.start = Start(now.moments.target.ravel(), now.moments.precision.ravel(), now.sites)
            self._best = max(self._best, now.value)
        self._last = _Converged(values, tolerance, now)
        return now

    def near(self, theta: Array, workers: Workers) -> LogDensity:
        observations = self.observations
        has_cut_points = any(name in observations.vectors for name in observations.sampled)
        if len(observations.rows) < HELD_FROM_ROWS or has_cut_points:  # held sites would keep f from following those
            return self
        try:
            return HeldSites(self, self.converge(self.parameters.values(theta)))
        except Singular:
            return self

    def condition(self, values: Array) -> Transport:
        return self.converge(values).conditional

    def fitted_sites(self, values: Array) -> Array:
        try:
            moments = self.converge(values).moments
        except Singular:
            return np.array(self.start[:2])
        return np.array([moments.target.ravel(), moments.precision.ravel()])

    def precisions(self, values: Array) -> Array:
        return self.converge(values).moments.precision.sum(1)

    def _log_evidence(self, values: Array) -> tuple[float, Array]:
        sweep = self.converge(values)
        gradient = sweep.conditional.evidence_gradient().values  # at a fixed point the sites add no gradient
        if self.observations.sampled:
            tilt(self.observations, values, sweep.moments, self.fine, gradient=gradient)
        return sweep.value, gradient


def _distance(new: Moments, old: Moments) -> float:
    """The root mean square move of the marginals, in Fisher's metric."""
    squares = (new.mean - old.mean) ** 2 / new.variance + np.log(new.variance / old.variance) ** 2 / 2
    return float(np.sqrt(squares.mean()))


class HeldSites(LogDensity):
    """EP's evidence with the sites of one sweep, and so with no more work on the rows than the likelihood's own."""

    def __init__(self, propagation: Propagation, sweep: Sweep) -> None:
        self.parameters = propagation.parameters
        self.solver = propagation.solver
        self.observations = propagation.observations
        self.sweep = sweep

    def _log_evidence(self, values: Array) -> tuple[float, Array]:
        conditional = self.solver.condition(values, self.sweep.sites)
        gradient = conditional.evidence_gradient().values
        tilted = self.sweep.tilted
        if self.observations.sampled:
            tilted = tilt(self.observations, values, self.sweep.moments, is_fine(self.solver), gradient=gradient)
        return float(conditional.log_evidence + tilted.log_mass.sum()), gradient
