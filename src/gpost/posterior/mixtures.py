"""Equally weighted mixtures of normals, one for each row: their moments, quantiles and quadrature rules."""

from functools import cached_property, lru_cache

import numpy as np
from scipy.special import ndtr, ndtri

from gpost.inference.tilting import lattice
from gpost.spec.base import Array

# The search for a quantile, in sds of the mixture.
NARROWEST = 0.002  # no normal counts as narrower than this, so that the cdf has a slope
LAST_STEP = 0.02  # Newton's error after a step this short is of the order of its square
NARROWEST_BRACKET = 0.002
LAST_GAP = 0.02  # in normal scores,
SMOOTH_SD = 0.3  # where every normal is wider than this.
ROUGH_GAP = 0.002  # Otherwise one narrow normal can make a step short that should be long, and so the gap must decide.
SMOOTH_TAIL = 30  # With fewer draws beyond the quantile the cdf may rise in steps, and the gap must be smaller still,
LEAST_GAP = 1e-4  # down to this.
TRUSTED_STEPS = 5  # after these, every other step halves the bracket
MOST_STEPS = 60
# Where p is a whole number of draws and their normals are narrow, the cdf equals p all across a gap between two of
# them, and rounding would choose the quantile. A larger p, by this share of at most two draws, chooses the inner end.
TIE_BREAK = 0.002

# The upper tail of the standard normal is φ(z) Σ bₖ tᵏ, with t = 1 / (1 + pz), to within 1e-7
# (Abramowitz and Stegun, 26.2.17). In single precision that is several times faster than `ndtr`.
TAIL_P = 0.2316419
TAIL_B = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)  # from the highest power down
ROOT_TWO_PI = np.sqrt(2 * np.pi)

NODES = 512
NODE_REACH = 4.5  # the cells of the nodes are evenly spaced in normal scores, out to this one


class Distribution:
    """One distribution for each row, or for each class and row."""

    def moments(self) -> tuple[Array, Array]:
        """The mean and variance. Either is NaN where a few draws would decide it."""
        raise NotImplementedError

    def quantile(self, p: float) -> Array:
        raise NotImplementedError

    def exceeds(self, threshold: Array) -> Array:
        """The probability of a value above each row's threshold."""
        raise NotImplementedError


@lru_cache(maxsize=16)
def normal_scores(draws: int, functions: int, points: int) -> Array:
    """About `points` standard-normal scores (draw, point, function), and at least one for each draw.

    They are spread evenly within each draw, and over them all.
    """
    each = max(round(points / draws), 1)
    scores = ndtri(lattice(draws * each, functions))
    return (scores / (scores.std() or 1)).reshape(draws, each, functions)


def spread_points(mean: Array, variance: Array, points: int) -> Array:
    """About `points` values of f (draw, point, function, row), from the normals (draw, function, row)."""
    return mean[:, None] + np.sqrt(variance)[:, None] * normal_scores(*mean.shape[:2], points)[..., None]


def _cdf_and_density(x: Array, means: Array, precisions: Array) -> tuple[Array, Array]:
    """Of each row's mixture at its x. `means` and `precisions`, which are 1 / sd, are (row, draw)."""
    z = x.astype(np.float32)[:, None] - means
    z *= precisions
    size = np.abs(z)
    np.clip(size, 0, 12, out=size)  # further out, the density would be a subnormal number, which is slow
    density = np.square(size)
    density *= -0.5
    np.exp(density, out=density)
    size += 1 / TAIL_P
    t = np.divide(1 / TAIL_P, size, out=size)
    tail = TAIL_B[0] * t
    for coefficient in TAIL_B[1:]:
        tail += coefficient
        tail *= t
    # Φ(z) is the tail for a normal that lies above x, and 1 less the tail for one below.
    below = np.bitwise_count(np.packbits(~np.signbit(z), axis=1)).sum(1)  # several times faster than a plain count
    cdf = below - np.vecdot(np.copysign(tail, z, out=tail), density) / ROOT_TWO_PI
    return cdf / z.shape[1], np.vecdot(density, precisions) / (ROOT_TWO_PI * z.shape[1])


def _by_row(values: Array, scale: Array) -> Array:
    """`values` (draw, ..., row) times `scale` (..., row), as (row, draw) in single precision."""
    scaled = np.empty((*scale.shape, len(values)), np.float32)
    np.multiply(np.moveaxis(values, 0, -1), scale[..., None], out=scaled)
    return scaled.reshape(-1, len(values))


class NormalMixture(Distribution):
    """`means` and `variances` are (draw, row) or (draw, class, row)."""

    def __init__(self, means: Array, variances: Array) -> None:
        self.means = means
        self.variances = variances
        self.mean = means.mean(0)
        self._gaps = means - self.mean
        self._within = variances.mean(0)
        self.variance = np.einsum("i...,i...->...", self._gaps, self._gaps) / len(means) + self._within
        self.sd = np.sqrt(self.variance)

    def moments(self) -> tuple[Array, Array]:
        return self.mean, self.variance

    def exceeds(self, threshold: Array) -> Array:
        return ndtr((self.means - threshold) / np.sqrt(self.variances + 1e-300)).mean(0)

    @cached_property
    def _standardised(self) -> tuple[Array, Array]:
        """The normals' means and sds as (row, draw), in units of the mixture's sd, for which single precision does."""
        scale = 1 / np.maximum(self.sd, 1e-150)
        means = _by_row(self._gaps, scale)
        variances = _by_row(self.variances, scale**2)
        return means, np.sqrt(variances, out=variances)

    @cached_property
    def _precisions(self) -> Array:
        return 1 / np.clip(self._standardised[1], NARROWEST, np.inf)

    @cached_property
    def _is_smooth(self) -> Array:
        return self._standardised[1].min(1) > SMOOTH_SD

    def _start(self, p: float, means: Array) -> Array:
        """A normal's quantile or, where the normals are narrow, that of one point from each."""
        x = np.full(len(means), ndtri(p))
        narrow = (self._within < self.variance / 2).ravel()
        if narrow.any():
            scores = normal_scores(means.shape[1], 1, 1).ravel().astype(np.float32)
            x[narrow] = np.sort(means[narrow] + self._standardised[1][narrow] * scores)[:, int(p * means.shape[1])]
        return x

    def quantile(self, p: float) -> Array:
        """Newton's method on the scale of normal scores, kept inside a bracket. Each row stops by itself."""
        sign = 1 if p <= 0.5 else -1  # an upper tail is the lower one of the mirror image, which keeps its digits
        p = min(p, 1 - p)
        beyond = p * len(self.means)
        if np.isclose(beyond, round(beyond)):
            p += TIE_BREAK * min(p, 2 / len(self.means))
        means = sign * self._standardised[0]
        precisions = self._precisions
        x = self._start(p, means)
        high = np.full(len(x), 1 / np.sqrt(p))  # Chebyshev's bound
        low = -high
        rows = np.arange(len(x))
        rough_gap = max(ROUGH_GAP * min(beyond / SMOOTH_TAIL, 1) ** 2, LEAST_GAP)
        last_gap = np.where(self._is_smooth, LAST_GAP, rough_gap)
        for count in range(MOST_STEPS):
            here = x[rows]
            cdf, density = _cdf_and_density(here, means, precisions)
            score = ndtri(cdf)
            gap = ndtri(p) - score
            low = np.where(gap > 0, here, low)
            high = np.where(gap > 0, high, here)
            step = gap * np.exp(-(score**2) / 2) / (ROOT_TWO_PI * density)
            inside = (low <= here + step) & (here + step <= high)
            arrived = inside & (np.abs(step) <= LAST_STEP) & (np.abs(gap) <= last_gap[rows])
            trusted = count < TRUSTED_STEPS or count % 2 == 0
            x[rows] = np.where(arrived | (inside & trusted), here + step, (low + high) / 2)
            going = ~arrived & (high - low > NARROWEST_BRACKET)
            if not going.any():
                break
            if not going.all():
                rows, low, high, means, precisions = (each[going] for each in (rows, low, high, means, precisions))
        return self.mean + sign * self.sd * x.reshape(self.mean.shape)

    def nodes(self, points: int, cells: slice = slice(None)) -> tuple[Array, Array]:
        """A quadrature rule for each row: values (node, row), and weights (node,) that the rows share.

        About `points` points of the mixture are sorted, and each cell of neighbours gives way to its mean.
        The cells are finest in the tails. `cells` picks some of their edges, for a coarser rule.
        """
        means, sds = self._standardised
        scores = normal_scores(means.shape[1], 1, points)[..., 0].T.astype(np.float32, order="C")
        cloud = sds[:, None] * scores
        cloud += means[:, None]
        cloud = cloud.reshape(len(means), -1)
        cloud.sort()
        edges = np.round(scores.size * ndtr(np.linspace(-NODE_REACH, NODE_REACH, NODES)[cells])).astype(int)
        edges = np.unique(np.r_[0, edges, scores.size])
        counts = np.diff(edges)
        centres = np.add.reduceat(cloud, edges[:-1], axis=1) / counts
        return self.mean + self.sd * centres.T, counts / scores.size
