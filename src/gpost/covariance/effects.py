"""The prior of a `Group`: each level has a few coefficients, which may be correlated."""

from dataclasses import dataclass

import numpy as np

from gpost.covariance.features import Indicators
from gpost.spec.base import Array

STEP = 1e-6  # relative, of the differences that give the root's derivatives


@dataclass(frozen=True, eq=False)
class Effects:
    """Its arrays are places in `values`. The partial correlations run along the rows of a lower triangle."""

    term: str
    features: Indicators
    sds: Array
    partial_correlations: Array

    @property
    def slots(self) -> Array:
        return np.r_[self.sds, self.partial_correlations]

    def correlation_root(self, values: Array) -> Array:
        """(…, coefficient, coefficient), from canonical partial correlations (Lewandowski et al. 2009)."""
        count = len(self.sds)
        partial = np.zeros((*values.shape[:-1], count, count)) + np.eye(count)
        partial[..., *np.tril_indices(count, -1)] = values[..., self.partial_correlations]
        unexplained = np.cumprod(1 - partial[..., :-1] ** 2, axis=-1)
        partial[..., 1:] *= np.sqrt(unexplained)
        return partial

    def root(self, values: Array) -> Array:
        """The Cholesky factor of the covariance of one level's coefficients."""
        return values[..., self.sds, None] * self.correlation_root(values)

    def covariance(self, values: Array) -> Array:
        root = self.root(values)
        return root @ root.mT

    def reaches(self, values: Array) -> Array:
        """How far each of `slots` is from its nearest bound."""
        return np.r_[values[self.sds], 1 - np.abs(values[self.partial_correlations])]

    def root_slopes(self, values: Array) -> Array:
        """The derivative of the root in each of `slots`."""
        steps = STEP * self.reaches(values)
        shifts = np.eye(len(values))[self.slots] * steps[:, None]
        return (self.root(values + shifts) - self.root(values - shifts)) / (2 * steps[:, None, None])
