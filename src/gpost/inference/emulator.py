"""A costly evidence between the θ at which it was computed, by GP regression, with the error to expect at each."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from gpost.covariance import linalg
from gpost.covariance.linalg import Singular
from gpost.inference.guide import NO_KNEE, Warp
from gpost.inference.learning import LOG_ZERO
from gpost.inference.proposal import Mixture, Moments
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters

QUADRATIC_VARIANCE = 100.0  # of each coefficient in whitened θ, where they are about 1/2: as good as flat
# The rest of the kernel is chosen from these by its own evidence. Lengths are in sds, times the root of the axes.
LENGTHS = (1.0, 2.0, 4.0)
VARIANCES = tuple(10.0**power for power in range(-4, 6))
AXIS_SHARES = (0.03, 3.0)
FULL_SEARCH_POINTS = 150  # with more, the search for a kernel starts from an earlier emulator's,
WARP_SEARCH_POINTS = 330  # and with more than this its warp is kept
KNOTS = np.arange(-15, 15.1, 1.5)  # in sds: the places of the bumps along each axis
BUMP_WIDTH = 2.5
WIDE_SD = 0.15  # of a coordinate of θ, beyond which it may reach a plateau
PLATEAUS = (2.0, 3.0), (2.0, 0.0), (-1.0, 1.0)  # the rates and knees, in sds, of the warps that are tried
NOISE_SD = 2e-3  # nats, at the peak
# A θ that lies this many nats below the peak, and one more for each axis, counts as having an error of a tenth of a
# nat. Further down that grows quickly, so that such θ mark where the mass ends and do not bend the fit where it lies.
FAR_NATS = 8
FARTHEST = 6  # times that drop, beyond which a θ is left out
OVERLAP = 0.02  # a mode's patch also learns from the θ of which it has this share
FLATTENING = 0.3  # the power of the density by which those θ count in its moments


class Kernel(NamedTuple):
    """A quadratic, plus a smooth function of all the axes, plus one of each axis alone for the plateaus."""

    length: float
    variance: float
    axis_share: float

    def of(self, pairs: "Pairs") -> Array:
        smooth = np.exp(-np.minimum(pairs.squares / (2 * self.length**2), 60))
        return pairs.quadratic + self.variance * (smooth + self.axis_share * pairs.along_axes)

    def is_beside(self, other: "Kernel") -> bool:
        """Whether it is within a step of the other, in each respect."""
        return 0.4 < self.length / other.length < 2.5 and 0.05 < self.variance / other.variance < 20


KERNELS = list(map(Kernel._make, product(LENGTHS, VARIANCES, AXIS_SHARES)))


class Pairs(NamedTuple):
    """What every candidate kernel needs of two sets of θ."""

    quadratic: Array
    squares: Array  # the mean over the axes
    along_axes: Array


class Features(NamedTuple):
    whitened: Array
    bumps: Array


class Candidate(NamedTuple):
    evidence: float
    kernel: Kernel
    factor: Array


class Estimate(NamedTuple):
    log_density: Array
    sd: Array
    summaries: Array  # (θ, entry)


class Patch:
    """One regression of the log density of θ and the `summaries`. `moments` whiten θ, roughly."""

    kernel: Kernel
    warp: Warp

    def __init__(
        self,
        parameters: Parameters,
        moments: Moments,
        thetas: Array,
        densities: Array,
        summaries: Array,
        earlier: "Patch | None",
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
        if earlier is None or len(self.thetas) <= FULL_SEARCH_POINTS:
            kernel = self._choose_warp(KERNELS, heights, noise)
        elif len(self.thetas) <= WARP_SEARCH_POINTS:
            kernel = self._choose_warp(list(filter(earlier.kernel.is_beside, KERNELS)), heights, noise)
        else:
            kernel, self.warp = earlier.kernel, earlier.warp
        _, self.kernel, self.factor = self._best_of(list(filter(kernel.is_beside, KERNELS)), heights, noise)
        self.known = self._features(self.thetas)
        if not self.factor.size:
            raise Singular
        self.whitened = linalg.solve(self.factor, targets - self.levels)

    def _choose_warp(self, kernels: list[Kernel], heights: Array, noise: Array) -> Kernel:
        """Axis by axis, from the widest, keep each plateau that raises the evidence. Returns the best kernel."""
        self.warp = Warp(np.ones(len(self.centre)), self.centre + NO_KNEE)
        best = self._best_of(kernels, heights, noise)
        wide = np.flatnonzero(self.sds > WIDE_SD)
        for axis, (rate, sds) in product(wide[np.argsort(-self.sds[wide])], PLATEAUS):
            before = self.warp
            is_axis = np.arange(len(self.centre)) == axis
            knee = self.centre + np.sign(rate) * sds * self.sds
            self.warp = Warp(np.where(is_axis, rate, before.rate), np.where(is_axis, knee, before.knee))
            smaller = best.kernel._replace(variance=max(best.kernel.variance / 10, VARIANCES[0]))
            found = self._best_of([best.kernel, smaller], heights, noise)
            if found.evidence > best.evidence:
                best = found
            else:
                self.warp = before
        return best.kernel

    def _best_of(self, kernels: list[Kernel], targets: Array, noise: Array) -> Candidate:
        features = self._features(self.thetas)
        pairs = _pairs(features, features)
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

    def _features(self, thetas: Array) -> Features:
        """From the gaps to the centre, in coordinates that level off on the plateaus and are θ itself near it."""
        at_centre, stretch = self.warp.at(self.centre)
        gaps = (self.warp.at(thetas)[0] - at_centre) / stretch
        bumps = np.exp(-np.minimum(np.square(((gaps / self.sds)[..., None] - KNOTS) / BUMP_WIDTH), 40))
        return Features(gaps @ self.whitening, bumps.reshape(len(thetas), -1) / np.sqrt(2 * len(self.centre)))

    def __call__(self, thetas: Array) -> Estimate:
        own = self._features(thetas)
        cross = linalg.solve(self.factor, self.kernel.of(_pairs(own, self.known)).T)
        quadratic = QUADRATIC_VARIANCE * (1 + np.vecdot(own.whitened, own.whitened)) ** 2
        variance = self.kernel.of(Pairs(quadratic, np.zeros(len(thetas)), np.vecdot(own.bumps, own.bumps)))
        sd = np.sqrt(np.maximum(variance - linalg.squared_norms(cross), 0))
        means = cross.T @ self.whitened + self.levels
        return Estimate(means[:, 0] + self.parameters.evaluate(thetas)[1], sd, means[:, 1:])


class Emulator:
    """Of the log density of θ, and of any other smooth `summaries` (θ, entry), with a patch for each part of `modes`.

    Whitening all the modes at once would blur the narrow ridge of each. `moments` are those of the whole posterior.
    """

    def __init__(
        self,
        parameters: Parameters,
        modes: Mixture,
        moments: Moments,
        thetas: Array,
        densities: Array,
        summaries: Array,
        earlier: "Emulator | None",
    ) -> None:
        self.modes = modes
        self.entries = summaries.shape[1]
        self.patches: dict[int, Patch] = {}
        is_own = (softmax(modes.log_parts(thetas), axis=0) > OVERLAP) & (densities > LOG_ZERO)
        for part in np.flatnonzero(is_own.any(1)).tolist():
            own = is_own[part]
            around = moments if len(is_own) == 1 else self._moments(part, thetas[own], densities[own])
            before = earlier.patches.get(part) if earlier else None
            self.patches[part] = Patch(parameters, around, thetas[own], densities[own], summaries[own], before)
        if not self.patches:
            raise Singular

    def _moments(self, part: int, thetas: Array, densities: Array) -> Moments:
        weights = softmax(FLATTENING * densities)
        mode = Mixture.single(self.modes.means[part], self.modes.scales[part])
        return mode.em_step(thetas, weights, 1 / (weights @ weights)).moments()

    def __call__(self, thetas: Array) -> Estimate:
        nearest = self.modes.log_parts(thetas)[list(self.patches)].argmax(0)
        whole = Estimate(np.empty(len(thetas)), np.empty(len(thetas)), np.empty((len(thetas), self.entries)))
        for place, patch in enumerate(self.patches.values()):
            if (own := nearest == place).any():
                for field, found in zip(whole, patch(thetas[own]), strict=True):
                    field[own] = found
        return whole


def _pairs(left: Features, right: Features) -> Pairs:
    a, b = left.whitened, right.whitened
    inner = a @ b.T
    squares = (np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * inner) / a.shape[1]
    return Pairs(QUADRATIC_VARIANCE * (1 + inner) ** 2, squares, left.bumps @ right.bumps.T)
