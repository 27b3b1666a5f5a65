"""One latent function whose weights the sampler drew, ready to predict from every draw."""

import numpy as np

from gpost.covariance.newrows import NewRows
from gpost.covariance.sums import runs
from gpost.solvers.base import Solver
from gpost.spec.base import Array


class DrawnFunction:
    """Each draw's representers are found once, so that its mean at new rows needs no factorisation."""

    def __init__(self, solver: Solver, values: Array, weights: Array) -> None:
        self.solver = solver
        self.values = values
        self.representers = np.empty(weights.shape)
        self.weight_variances = np.empty((len(weights), solver.function.block_size))
        for own, run in runs(values):
            prior = solver.prior(own)
            self.representers[run] = solver.condition(prior, None).representers(weights[run])
            self.weight_variances[run] = prior.scales**2

    def fill_means(self, new: NewRows, means: Array) -> None:
        """Write each draw's mean to `means` (draw, row)."""
        self.solver.fill_means(new, self.values, self.representers, means)

    def variances(self, new: NewRows) -> Array:
        """(draw, row), for a solver that `has_fixed_features`."""
        return new.left_out(self.values, self.weight_variances)
