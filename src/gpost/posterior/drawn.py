"""The latent functions that share a prior, with the weights that the sampler drew, ready to predict from."""

from copy import copy

import numpy as np

from gpost.covariance.newrows import NewRows
from gpost.covariance.sums import runs
from gpost.solvers.base import Drawn, Normal, Solver
from gpost.spec.base import Array


class DrawnFunctions:
    """Each draw's representers are found once, so that its mean at new rows needs no factorisation.

    The functions of one draw count as a run of draws with equal θ, and so they share the work on that θ.
    """

    def __init__(self, solver: Solver, values: Array, weights: Array) -> None:
        """`values` is (draw, parameter), and `weights` is (draw, function, weight)."""
        self.solver = solver
        self.values = values
        self.weights = weights
        self.representers = np.empty(0)
        self.weight_variances = np.empty((len(weights), solver.function.block_size))
        for own, run in runs(values):
            prior = solver.prior(own)
            own_weights = weights[run].reshape(-1, weights.shape[2]).astype(float)
            representers = solver.condition(prior, None).representers(own_weights)
            if not run.start:
                self.representers = np.empty((*weights.shape[:2], representers.shape[1]))
            self.representers[run] = representers.reshape(self.representers[run].shape)
            self.weight_variances[run] = prior.served.scales**2

    def select(self, draws: Array) -> "DrawnFunctions":
        chosen = copy(self)
        chosen.values = self.values[draws]
        chosen.weights = self.weights[draws]
        chosen.representers = self.representers[draws]
        chosen.weight_variances = self.weight_variances[draws]
        return chosen

    def fill_means(self, new: NewRows, means: Array) -> None:
        """Write each draw's means to `means` (draw, function, row)."""
        self.solver.fill_means(new, self._drawn, _end_to_end(means))

    def fill_normals(self, new: NewRows, means: Array, variances: Array) -> bool:
        """And the `variances` (draw, row) too, if the solver has a quick way to both."""
        of_each = np.empty(means.shape)
        is_done = self.solver.fill_normals(new, self._drawn, Normal(_end_to_end(means), _end_to_end(of_each)))
        if is_done:
            variances[:] = of_each[:, 0]
        return is_done

    @property
    def _drawn(self) -> Drawn:
        values = np.repeat(self.values, self.weights.shape[1], axis=0)
        return Drawn(values, self.weights.reshape(len(values), self.weights.shape[2]), _end_to_end(self.representers))

    def variances(self, new: NewRows) -> Array:
        """(draw, row), for a solver that `has_fixed_features`."""
        return new.left_out(self.values, self.weight_variances)


def _end_to_end(array: Array) -> Array:
    """A view of (draw, function, entry) with the first two axes as one."""
    draws, functions, entries = array.shape
    return array.reshape((draws * functions, entries), copy=False)
