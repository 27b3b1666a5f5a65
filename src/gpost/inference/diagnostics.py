"""R-hat, effective sample size (Vehtari et al. 2021) and Pareto smoothing (Vehtari et al. 2024), for many at once.

They equal those of arviz-stats, as the tests check, and are here for speed. On 28 quantities of 4 × 1,000 draws
`diagnose` took a quarter of the time of arviz-stats 0.8 (18 ms against 73), whose import took a further 0.8 s. A small
fit takes about 0.1 s in all, and is diagnosed after every round.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, softmax

from gpost.spec.base import Array

# The thresholds that those papers recommend.
RHAT_LIMIT = 1.01
ESS_TARGET = 400
TAILS = (0.05, 0.95)
KHAT_CEILING = 0.7

FEWEST_DRAWS = 6  # of a chain, so that each half has an autocorrelation to estimate
FEWEST_WEIGHTS = 25  # which give a tail of five
EVEN_WEIGHTS = 0.9  # a tail that starts at this share of the largest weight is bounded, and has no shape to fit
LOG_TINY = -700  # about the log of the smallest normal float


class Worst(NamedTuple):
    rhat: float  # the highest
    ess: float  # the lowest, bulk or tail


class Diagnostics(NamedTuple):
    """One entry for each quantity. NaN marks a chain that never moved, or too few draws to tell."""

    rhat: Array
    ess_bulk: Array
    ess_tail: Array

    @property
    def worst(self) -> Worst:
        ess = np.minimum(self.ess_bulk, self.ess_tail)
        return Worst(float(self.rhat.max(initial=1)), float(ess.min(initial=np.inf)))

    @property
    def passed(self) -> bool:
        worst = self.worst
        return worst.rhat < RHAT_LIMIT and worst.ess >= ESS_TARGET


def diagnose(draws: Array) -> Diagnostics:
    """`draws` is (chain, draw, quantity)."""
    _, length, quantities = draws.shape
    if length < FEWEST_DRAWS or not quantities:
        return Diagnostics(*np.full((3, quantities), np.nan))
    with np.errstate(all="ignore"):
        # Each half of a chain counts as a chain, so that a drift shows. An odd length loses its middle draw.
        halves = np.concatenate([draws[:, : length // 2], draws[:, -(length // 2) :]])
        split = np.ascontiguousarray(halves.transpose(2, 0, 1))
        scores = _normal_scores(split)
        folded = np.abs(split - np.median(split, axis=(1, 2), keepdims=True))
        rhat = np.maximum(_rhat(scores), _rhat(_normal_scores(folded)))
        # The quantiles are those of all the draws, the middle ones included.
        quantiles = np.quantile(draws.reshape(-1, quantities), TAILS, axis=0)
        lower, upper = (_ess((split <= quantile[:, None, None]).astype(float)) for quantile in quantiles)
        return Diagnostics(rhat, _ess(scores), np.minimum(lower, upper))


def _normal_scores(split: Array) -> Array:
    """Blom's normal quantiles of the ranks within each quantity, with ties sharing their mean rank."""
    flat = split.reshape(len(split), -1)
    size = flat.shape[1]
    order = (flat.argsort(1) + size * np.arange(len(flat))[:, None]).ravel()
    ordered = flat.ravel()[order]

    starts_a_tie = np.r_[True, ordered[1:] != ordered[:-1]]
    starts_a_tie[::size] = True
    starts = np.flatnonzero(starts_a_tie)
    lengths = np.diff(starts, append=len(ordered))
    # A mean rank is a whole or a half number, so one table of quantiles serves every quantity.
    twice_ranks = 2 * (starts % size) + lengths - 1
    table = ndtri((np.arange(2 * size) / 2 + 5 / 8) / (size + 1 / 4))

    scores = np.empty(len(ordered))
    scores[order] = table[twice_ranks].repeat(lengths)
    return scores.reshape(split.shape)


def _rhat(split: Array) -> Array:
    """From (quantity, chain, draw)."""
    length = split.shape[2]
    within = split.var(2, ddof=1).mean(1)
    between = split.mean(2).var(1, ddof=1)
    return np.sqrt((length - 1) / length + between / np.where(within > 1e-20, within, np.nan))


def _autocorrelation(split: Array) -> Array:
    """(quantity, lag), over all the chains. A gap between the chains' means counts as correlation at every lag."""
    _, chains, length = split.shape
    means = split.mean(2, keepdims=True)
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(split - means, padded).view(float)  # real and imaginary parts alternate
    squares = np.einsum("qcf,qcf->qf", spectrum, spectrum)
    covariance = np.fft.irfft(squares[:, ::2] + squares[:, 1::2], padded)[:, :length] / (length * chains)
    within = covariance[:, :1] * length / (length - 1)
    total = covariance[:, :1] + means.var(1, ddof=1)
    correlation = 1 - (within - covariance) / total
    correlation[:, 0] = 1
    return correlation


def _ess(split: Array) -> Array:
    """Geyer's (1992) initial monotone sequence: sums of pairs of lags count while they are positive, and never rise."""
    quantities, chains, length = split.shape
    correlation = _autocorrelation(split)
    lags = (length - 1) // 2 * 2
    pairs = correlation[:, 0:lags:2] + correlation[:, 1:lags:2]
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    kept[:, -1] = False
    next_even = correlation[np.arange(quantities), 2 * kept.sum(1)]  # steadies the estimate for antithetic chains
    time = 2 * (np.minimum.accumulate(pairs, axis=1) * kept).sum(1) - 1 + np.maximum(next_even, 0)
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))


def khat_limit(draws: int) -> float:
    """The Pareto k̂ below which importance sampling with this many draws can be trusted."""
    return min(1 - 1 / float(np.log10(max(draws, 10))), KHAT_CEILING)


class Smoothed(NamedTuple):
    log_weights: Array  # normalised
    khat: Array  # the shape of their tail: 1/k̂ moments are finite


def smooth_weights(log_weights: Array) -> Smoothed:
    """Along the last axis, replace the largest importance weights by quantiles of a Pareto tail fitted to them."""
    draws = log_weights.shape[-1]
    relative = log_weights - np.nanmax(log_weights, -1, keepdims=True)
    weights = np.exp(np.fmax(relative, LOG_TINY)).reshape(-1, draws)
    khat = np.full(len(weights), np.inf)
    if draws >= FEWEST_WEIGHTS:
        size = int(min(draws / 5, 3 * np.sqrt(draws)))
        order = weights.argsort(1)[:, -size - 1 :]
        threshold, tail = np.split(np.take_along_axis(weights, order, 1), [1], axis=1)
        khat, scale = _fit_pareto(np.maximum(tail - threshold, 1e-300))
        exponential_quantiles = -np.log1p(-(np.arange(size) + 0.5) / size)
        excess = (scale / khat)[:, None] * np.expm1(np.outer(khat, exponential_quantiles))
        fitted = np.minimum(threshold + excess, 1)
        even = threshold > EVEN_WEIGHTS
        np.put_along_axis(weights, order[:, 1:], np.where(even | np.isnan(fitted), tail, fitted), 1)
        khat[even[:, 0]] = 0
    normalised = np.log(weights / weights.sum(1, keepdims=True))
    return Smoothed(normalised.reshape(log_weights.shape), khat.reshape(log_weights.shape[:-1]))


def _fit_pareto(excess: Array) -> tuple[Array, Array]:
    """The generalised Pareto's shape and scale for each sorted line, by Zhang and Stephens's (2009) grid."""
    size = excess.shape[1]
    points = 30 + int(np.sqrt(size))
    quartile = excess[:, int(size / 4 + 0.5) - 1]
    steps = (np.sqrt(points / (np.arange(points) + 0.5)) - 1) / 3
    rates = steps[:, None] / quartile - 1 / excess[:, -1]  # shape over scale
    shapes = np.array([np.log1p(rate[:, None] * excess).mean(1) for rate in rates])
    log_likelihood = size * (np.log(rates / shapes) - shapes)
    rate = np.sum(rates * softmax(log_likelihood, axis=0), axis=0)
    shape = np.log1p(rate[:, None] * excess).mean(1)
    return (size * shape + 5) / (size + 10), shape / rate  # a prior worth ten points draws the shape towards 0.5
