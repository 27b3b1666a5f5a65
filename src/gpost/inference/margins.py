"""Sites on the margins between classes, for labels so many or so separable that other sites would be poor."""

from dataclasses import dataclass, replace

import numpy as np

from gpost.inference.observations import Observations
from gpost.inference.propagation import Propagation
from gpost.inference.tilting import Moments, Tilted, tilt
from gpost.solvers.rivals import RivalSolver
from gpost.spec.base import Array

SEPARABLE_VARIANCE = 2.0  # of f at a typical row. A label bends over about one unit of f, so here it is a wall.
MANY_CLASSES = 5  # of which few are likely at any row
MOST_ROWS = 1500  # as it factorises a matrix of the rows
CORRELATION = 0.5  # of two margins of one row, as in the prior
FIRST_SITE = 2.0, 0.05  # the target and precision of every margin


@dataclass(frozen=True)
class Line(Observations):
    """The likelihood of each row along one line through f, as a function of the distance along it."""

    origin: Array  # (function, row)
    direction: Array

    def __getitem__(self, span: slice | Array) -> "Line":
        return replace(self, rows=self.rows[span], origin=self.origin[:, span], direction=self.direction[:, span])

    def log_density(self, f: Array, values: Array) -> Array:
        return super().log_density(self.origin + self.direction * f, values)


@dataclass(frozen=True)
class MarginTilter:
    """One margin at a time, with the others at their means. Walls factorise, so for them that loses nothing."""

    observations: Observations
    directions: Array  # (rival, function, row): how f moves with each margin

    def __call__(self, values: Array, moments: Moments) -> Tilted:
        steps = self.directions * moments.mean[:, None]
        centre = steps.sum(0)
        shared = dict(vars(self.observations))
        shared["functions"] = 1
        parts = []
        for rival, (direction, step) in enumerate(zip(self.directions, steps, strict=True)):
            line = Line(**shared, origin=centre - step, direction=direction)
            parts.append(tilt(line, values, Moments(*(each[[rival]] for each in moments)), fine=True))
        log_masses, allowances, precisions, slopes = map(np.array, zip(*parts, strict=True))
        counted_again = (len(parts) - 1) * self.observations.log_density(centre, values)
        # Two rivals' margins have a cross curvature of about the product of their precisions, which no line sees.
        spreads = moments.precision * np.sqrt(moments.variance)
        crossed = CORRELATION * (np.square(spreads.sum(0)) - np.square(spreads).sum(0)) / 2
        return Tilted(log_masses.sum(0) - counted_again + crossed, allowances.sum(0), precisions[:, 0], slopes[:, 0])


def on_margins(propagation: Propagation, theta: Array) -> Propagation | None:
    """The same posterior with sites on the margins, if it has classes that are many, or nearly separable at θ."""
    observations = propagation.observations
    basis = observations.latents[0].basis
    if basis is None or len(basis) < 3 or len(observations.rows) > MOST_ROWS or not propagation.solver.has_pullback:
        return None
    variances = propagation.converge(propagation.parameters.values(theta)).moments.variance
    if len(basis) < MANY_CLASSES and np.median(variances) < SEPARABLE_VARIANCE:
        return None
    solver = RivalSolver(propagation.solver.members, basis, observations.rows.y.astype(np.intp))
    target, precision = (np.full(solver.rivals.shape, each) for each in FIRST_SITE)
    tilter = MarginTilter(observations, -basis[solver.rivals].mT)
    return Propagation(propagation.parameters, solver, observations, target, precision, tilter)
