"""Rank-normalised R-hat, effective sample size and Pareto smoothing (Vehtari et al.), for many quantities at once.

They equal those of arviz-stats, whose import and loop over quantities cost more than a small fit does.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, softmax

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
    flat = np.fmax(log_weights - np.nanmax(log_weights, -1, keepdims=True), -700).reshape(-1, log_weights.shape[-1])
    weights, khat, draws = np.exp(flat), np.full(len(flat), np.inf), flat.shape[1]
    if draws >= 25:
        size = int(min(draws / 5, 3 * np.sqrt(draws)))
        order = weights.argsort(1)[:, -size - 1 :]
        tail = np.take_along_axis(weights, order, 1)
        even = tail[:, 0] > 0.9  # such weights are bounded, and have no tail to fit
        khat, scale = _fit_pareto(np.maximum(tail[:, 1:] - tail[:, :1], 1e-300))
        levels = -np.log1p(-(np.arange(size) + 0.5) / size)
        fitted = np.minimum(tail[:, :1] + (scale / khat)[:, None] * np.expm1(np.outer(khat, levels)), 1)
        np.put_along_axis(weights, order[:, 1:], np.where(even[:, None] | np.isnan(fitted), tail[:, 1:], fitted), 1)
        khat[even] = 0
    return np.log(weights / weights.sum(1, keepdims=True)).reshape(log_weights.shape), khat.reshape(
        log_weights.shape[:-1]
    )


def _fit_pareto(excess: Array) -> tuple[Array, Array]:
    """The generalised Pareto's shape and scale for each sorted line, by Zhang and Stephens's (2009) grid."""
    size = excess.shape[1]
    points = 30 + int(np.sqrt(size))
    steps = (np.sqrt(points / (np.arange(points) + 0.5)) - 1) / 3
    rates = steps[:, None] / excess[:, int(size / 4 + 0.5) - 1] - 1 / excess[:, -1]  # shape over scale
    shapes = np.array([np.log1p(rate[:, None] * excess).mean(1) for rate in rates])
    rate = np.sum(rates * softmax(size * (np.log(rates / shapes) - shapes), axis=0), axis=0)
    shape = np.log1p(rate[:, None] * excess).mean(1)
    return (size * shape + 5) / (size + 10), shape / rate  # a weak prior draws the shape towards 0.5
