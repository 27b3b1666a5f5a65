"""A costly evidence between the θ at which it was computed, by GP regression, with the error to expect at each."""

from itertools import product
from typing import NamedTuple

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.linalg import Singular
from gpost.inference.guide import NO_KNEE, Warp
from gpost.inference.proposal import Moments
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters

QUADRATIC_VARIANCE = 100.0  # of each coefficient in whitened θ, where they are about 1/2: as good as flat
# The rest of the kernel is chosen from these by its own evidence. Lengths are in sds, times the root of the axes.
LENGTHS = (1.0, 2.0, 4.0)
VARIANCES = 10.0 ** np.arange(-4, 6)
AXIS_SHARES = (0.03, 3.0)
AXIS_LENGTH = 2.5
WIDE_SD = 0.15  # of a coordinate of θ, beyond which it may reach a plateau
PLATEAUS = (2.0, 3.0), (2.0, 0.0), (-1.0, 1.0)  # the rates and knees, in sds, of the warps that are tried
NOISE_SD = 2e-3  # nats, at the peak
# A θ that lies this many nats below the peak, and one more for each axis, counts as having an error of a tenth of a
# nat. Further down that grows quickly, so that such θ mark where the mass ends and do not bend the fit where it lies.
FAR_NATS = 8
FARTHEST = 6  # times that drop, beyond which a θ is left out


class Kernel(NamedTuple):
    """A quadratic, plus a smooth function of all the axes, plus one of each axis alone for the plateaus."""

    length: float
    variance: float
    axis_share: float

    def of(self, pairs: "Pairs") -> Array:
        smooth = np.exp(-np.minimum(pairs.squares / (2 * self.length**2), 60))
        return pairs.quadratic + self.variance * (smooth + self.axis_share * pairs.along_axes)


KERNELS = list(map(Kernel._make, product(LENGTHS, VARIANCES, AXIS_SHARES)))


class Pairs(NamedTuple):
    """What every candidate kernel needs of two sets of θ."""

    quadratic: Array
    squares: Array  # the mean over the axes
    along_axes: Array


class Candidate(NamedTuple):
    evidence: float
    kernel: Kernel
    factor: Array


class Estimate(NamedTuple):
    log_density: Array
    sd: Array
    summaries: Array  # (θ, entry)


class Emulator:
    """Of the log density of θ, and of any other smooth `summaries` (θ, entry). `moments` whiten θ, roughly."""

    def __init__(
        self, parameters: Parameters, moments: Moments, thetas: Array, densities: Array, summaries: Array
    ) -> None:
        self.parameters = parameters
        self.centre = moments.centre
        self.whitening = np.linalg.inv(moments.root).T
        self.sds = np.linalg.norm(moments.root, axis=1)
        drops = (densities.max() - densities) / (FAR_NATS + parameters.size)
        kept = drops < FARTHEST
        self.thetas = thetas[kept]
        noise = NOISE_SD**2 + 0.01 * drops[kept] ** 8
        targets = np.c_[densities[kept] - parameters.evaluate(self.thetas)[1], summaries[kept]]
        self.levels = np.median(targets, axis=0)
        heights = targets[:, 0] - self.levels[0]
        self._choose_warp(heights, noise)
        _, self.kernel, self.factor = self._best_of(KERNELS, heights, noise)
        if not self.factor.size:
            raise Singular
        self.whitened = linalg.solve(self.factor, targets - self.levels)

    def _choose_warp(self, heights: Array, noise: Array) -> None:
        """Axis by axis, from the widest, keep each plateau that raises the evidence."""
        self.warp = Warp(np.ones(len(self.centre)), self.centre + NO_KNEE)
        best = self._best_of(KERNELS, heights, noise)
        wide = np.flatnonzero(self.sds > WIDE_SD)
        for axis, (rate, sds) in product(wide[np.argsort(-self.sds[wide])], PLATEAUS):
            before = self.warp
            is_axis = np.arange(len(self.centre)) == axis
            knee = self.centre + np.sign(rate) * sds * self.sds
            self.warp = Warp(np.where(is_axis, rate, before.rate), np.where(is_axis, knee, before.knee))
            smaller = best.kernel._replace(variance=best.kernel.variance / 10)
            found = self._best_of([best.kernel, smaller], heights, noise)
            if found.evidence > best.evidence:
                best = found
            else:
                self.warp = before

    def _best_of(self, kernels: list[Kernel], targets: Array, noise: Array) -> Candidate:
        pairs = self._pairs(self.thetas)
        best = Candidate(-np.inf, kernels[0], np.empty(0))
        for kernel in kernels:
            try:
                factor = linalg.cholesky(linalg.add_to_diagonal(kernel.of(pairs).T, noise))
            except Singular:
                continue
            whitened = linalg.solve(factor, targets)
            if (evidence := -whitened @ whitened / 2 - linalg.log_determinant(factor)) > best.evidence:
                best = Candidate(evidence, kernel, factor)
        return best

    def _gaps(self, thetas: Array) -> Array:
        """From the centre, in coordinates that level off on the plateaus and are θ itself near the centre."""
        at_centre, stretch = self.warp.at(self.centre)
        return (self.warp.at(thetas)[0] - at_centre) / stretch

    def _pairs(self, thetas: Array) -> Pairs:
        """With the known θ."""
        own, known = self._gaps(thetas), self._gaps(self.thetas)
        a, b = own @ self.whitening, known @ self.whitening
        inner = a @ b.T
        squares = (np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * inner) / len(self.centre)
        along_axes = np.zeros(inner.shape)
        for left, right in zip((own / self.sds).T, (known / self.sds).T, strict=True):
            along_axes += np.exp(-np.minimum(np.subtract.outer(left, right) ** 2 / (2 * AXIS_LENGTH**2), 60))
        return Pairs(QUADRATIC_VARIANCE * (1 + inner) ** 2, squares, along_axes / len(self.centre))

    def __call__(self, thetas: Array) -> Estimate:
        cross = linalg.solve(self.factor, self.kernel.of(self._pairs(thetas)).T)
        z = self._gaps(thetas) @ self.whitening
        own = Pairs(QUADRATIC_VARIANCE * (1 + np.vecdot(z, z)) ** 2, np.zeros(len(z)), np.ones(len(z)))
        sd = np.sqrt(np.maximum(self.kernel.of(own) - linalg.squared_norms(cross), 0))
        means = cross.T @ self.whitened + self.levels
        return Estimate(means[:, 0] + self.parameters.evaluate(thetas)[1], sd, means[:, 1:])
