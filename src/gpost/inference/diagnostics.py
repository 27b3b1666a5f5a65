"""Rank-normalised R-hat and effective sample size (Vehtari et al. 2021), for many quantities at once.

They equal those of arviz-stats, whose import and loop over quantities cost more than a small fit does.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from gpost.spec.base import Array

RHAT_LIMIT = 1.01
ESS_TARGET = 400


class Diagnostics(NamedTuple):
    """One entry for each quantity. NaN marks a chain that never moved, or too few draws to tell."""

    rhat: Array
    ess_bulk: Array
    ess_tail: Array

    @property
    def worst(self) -> tuple[float, float]:
        """The highest R-hat and the lowest effective sample size."""
        return float(self.rhat.max(initial=1)), float(np.minimum(self.ess_bulk, self.ess_tail).min(initial=np.inf))

    @property
    def passed(self) -> bool:
        rhat, ess = self.worst
        return rhat < RHAT_LIMIT and ess >= ESS_TARGET


def diagnose(draws: Array) -> Diagnostics:
    """`draws` is (chain, draw, quantity)."""
    half = draws.shape[1] // 2
    if half < 3 or not draws.shape[2]:
        return Diagnostics(*np.full((3, draws.shape[2]), np.nan))
    with np.errstate(all="ignore"):
        split = np.ascontiguousarray(np.concatenate([draws[:, :half], draws[:, -half:]]).transpose(2, 0, 1))
        scores, ordered = _normal_scores(split)
        last = ordered.shape[1] - 1
        median = ordered[:, [last // 2, (last + 1) // 2]].mean(1)[:, None, None]
        rhat = np.maximum(_rhat(scores), _rhat(_normal_scores(np.abs(split - median))[0]))
        tails = (_ess((split <= ordered[:, int(p * last), None, None]).astype(float)) for p in (0.05, 0.95))
        return Diagnostics(rhat, _ess(scores), np.minimum(*tails))


def _normal_scores(split: Array) -> tuple[Array, Array]:
    """Normal quantiles of the ranks, with ties sharing their mean rank; and the sorted draws."""
    flat = split.reshape(len(split), -1)
    size = flat.shape[1]
    order = (flat.argsort(1) + size * np.arange(len(flat))[:, None]).ravel()
    ordered = flat.ravel()[order]
    new = np.r_[True, ordered[1:] != ordered[:-1]]
    new[::size] = True
    starts = np.flatnonzero(new)
    lengths = np.diff(starts, append=len(ordered))
    by_twice_rank = ndtri((np.arange(2 * size) / 2 + 5 / 8) / (size + 1 / 4))
    scores = np.empty(len(ordered))
    scores[order] = by_twice_rank[2 * (starts % size) + lengths - 1].repeat(lengths)
    return scores.reshape(split.shape), ordered.reshape(flat.shape)


def _rhat(split: Array) -> Array:
    length, within = split.shape[2], split.var(2, ddof=1).mean(1)
    return np.sqrt((length - 1) / length + split.mean(2).var(1, ddof=1) / np.where(within > 1e-20, within, np.nan))


def _ess(split: Array) -> Array:
    """Geyer's initial monotone sequence."""
    _, chains, length = split.shape
    means, padded = split.mean(2, keepdims=True), 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(split - means, padded).view(float)
    power = np.einsum("qcf,qcf->qf", spectrum, spectrum)
    covariance = np.fft.irfft(power[:, ::2] + power[:, 1::2], padded)[:, :length] / (length * chains)
    within = covariance[:, :1] * length / (length - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + means.var(1, ddof=1))
    correlation[:, 0] = 1
    usable = (length - 1) // 2 * 2
    pairs = correlation[:, 0:usable:2] + correlation[:, 1:usable:2]
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    kept[:, -1] = False
    last_even = correlation[np.arange(len(split)), 2 * kept.sum(1)]
    time = 2 * (np.minimum.accumulate(pairs, axis=1) * kept).sum(1) - 1 + np.maximum(last_even, 0)
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))


def smooth_weights(log_weights: Array) -> tuple[Array, Array]:
    """Pareto-smoothed, normalised log importance weights along the last axis, and the tail index k̂."""
    from arviz_stats.base import array_stats

    flat = np.fmax(log_weights, np.nanmax(log_weights, -1, keepdims=True) - 700).reshape(-1, log_weights.shape[-1])
    smoothed, khat = flat - np.logaddexp.reduce(flat, axis=1, keepdims=True), np.zeros(len(flat))
    if flat.shape[1] < 25:
        khat[:] = np.inf
    # Weights this even are bounded, and have no tail to fit.
    elif (uneven := np.sort(flat)[:, -1] - np.sort(flat)[:, -flat.shape[1] // 5] > 0.1).any():
        smoothed[uneven], khat[uneven] = array_stats.psislw(-flat[uneven], axis=-1)  # it negates its input
    return smoothed.reshape(log_weights.shape), khat.reshape(log_weights.shape[:-1])
