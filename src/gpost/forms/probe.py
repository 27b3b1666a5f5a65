"""How far Vecchia's approximation is from the exact GP, judged by doubling its neighbours on some patches of the rows.

No response enters. The divergence is that between the two approximations' distributions of the data.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpost.covariance.basis import Basis
from gpost.covariance.cells import Partition
from gpost.covariance.kriging import Kriging
from gpost.covariance.linalg import Singular
from gpost.covariance.neighbours import shuffled
from gpost.covariance.places import Metric, Places
from gpost.covariance.processes import Process
from gpost.covariance.query import Query
from gpost.data.rows import Rows
from gpost.solvers.field import FieldVecchia
from gpost.solvers.nearby import Neighbourhoods, Sizes
from gpost.solvers.noisy import NoisyVecchia
from gpost.solvers.structure import Factor
from gpost.spec.base import Array

PATCHES = 4
PATCH_PLACES = 750  # many times any block's neighbours
SIMULATED = 128  # data sets, which give a divergence to within an eighth
DETECTABLE_ROUGHNESS = 0.01  # of the noise's variance
TESTED_ROWS = 24
NOISY_SHARE = 0.5  # of the places: with fewer degrees of freedom, noise has much weakened the screening


class Probe:
    """At the typical `values`, a row's noise has the variance `noise`. `reference` chooses the neighbours."""

    def __init__(self, processes: Sequence[Process], rows: Rows, values: Array, noise: float, reference: Array) -> None:
        self.processes = processes
        self.values = values
        self.reference = reference
        places = Places(processes, rows)
        self.all_places = places.size
        chosen = _patches(Metric(processes, reference, places.rows)(places.rows))
        self.rows = places.rows[chosen]
        self.precision = places.total(np.ones(len(rows)))[chosen] / noise
        self.near = Neighbourhoods(processes, self.rows, reference)

    def _factor(self, structure: NoisyVecchia | FieldVecchia) -> Factor:
        sites = structure.digest(Basis([], self.rows), np.zeros(len(self.rows)), self.precision)
        return structure.factor(self.values, sites, 1.0)

    @cached_property
    def freedom(self) -> float:
        """The degrees of freedom that the terms spend: the sum of the leverages."""
        factor = self._factor(NoisyVecchia(self.near, Sizes(36, 12, 0)))
        return max(float(np.sum(1 - factor.inverse_diagonal() / self.precision)), 1.0)

    @property
    def is_noisy(self) -> bool:
        return self.freedom < NOISY_SHARE * len(self.rows)

    def noisy_divergence(self, sizes: Sizes) -> float:
        """For each degree of freedom. Each conditional is exact, so only the determinants differ."""
        try:
            coarse, fine = (self._factor(NoisyVecchia(self.near, each)) for each in (sizes, sizes.doubled))
            return (coarse.log_determinant - fine.log_determinant) / 2 / self.freedom
        except Singular:
            return np.inf

    def field_divergence(self, sizes: Sizes) -> float:
        """For each degree of freedom, from the log ratio of the evidences of data drawn from the finer.

        A small divergence is that ratio's mean, and also half its variance, which far fewer data sets can tell.
        """
        if np.median(self.near.roughness(self.values) * self.precision) > DETECTABLE_ROUGHNESS:
            return np.inf
        structures = [FieldVecchia(self.near, each) for each in (sizes, sizes.doubled)]
        g, noise = np.random.default_rng(0).standard_normal((2, SIMULATED, len(self.rows)))
        try:
            y = structures[1].whitening(self.values).colour(g) + noise / np.sqrt(self.precision)
            coarse, fine = (np.vecdot(y, each.solve(y)) for each in map(self._factor, structures))
            return float(np.var((coarse - fine) / 2)) / 2 / self.freedom
        except Singular:
            return np.inf

    @cached_property
    def _tested(self) -> Query:
        """Places moved a third of the way to another that is near, and then to any other, which crosses the gaps."""
        from scipy.spatial import KDTree

        own = shuffled(len(self.rows))[:TESTED_ROWS]
        near = KDTree(self.near.x).query(self.near.x[own], [min(6, len(self.rows))])[1][:, 0]
        other = np.r_[near, np.roll(own, 1)]
        own = np.r_[own, own]
        numbers = {name: (2 * column[own] + column[other]) / 3 for name, column in self.rows.numbers.items()}
        rows = Rows(len(own), numbers, self.rows[own].codes)
        return Query(rows, frozenset(each.term for each in self.processes))

    def _variance(self, reach: int, noise: Array) -> Array:
        cells = Partition(self.near.x, reach, self.near.order).cells(self.near.metric(self._tested.rows))
        return Kriging(self.near.kernel(self.values), noise, self._tested, cells).solved().variance

    def prediction_error(self, reach: int, is_noisy: bool) -> float:
        """The mean square by which doubling the `reach` would move a prediction, over its posterior variance.

        That is the fall in the variance left, among the places or in the gaps, whichever is larger.
        Unless `is_noisy`, predictions are from g itself.
        """
        roughness = self.near.roughness(self.values)
        noise = np.maximum(1 / self.precision, roughness)
        try:
            coarse, fine = (self._variance(each, noise if is_noisy else roughness) for each in (reach, 2 * reach))
            posterior = fine if is_noisy else self._variance(2 * reach, noise)
        except Singular:
            return 0.0
        return float(((coarse - fine) / (posterior + roughness.mean())).reshape(2, -1).mean(1).max())


def _patches(x: Array) -> Array:
    """The places nearest to each of a few, or all of them if they are not many more."""
    if len(x) <= PATCHES * PATCH_PLACES:
        return np.arange(len(x))
    distances = (np.square(x - centre).sum(1) for centre in x[shuffled(len(x))[:PATCHES]])
    return np.unique([np.argpartition(each, PATCH_PLACES)[:PATCH_PLACES] for each in distances])
