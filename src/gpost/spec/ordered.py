"""Unconstrained coordinates for a vector whose entries rise."""

from math import lgamma, log

import numpy as np
from scipy.special import log_ndtr

from gpost.spec.base import Array
from gpost.spec.priors import Prior, quantile_spread

SMALLEST_GAP = 1e-100  # so that its log is finite
LOG_GAP_SD = 1.2  # a gap is about exponential, and the log of that has an sd of π/√6
EDGE = 1e-15  # the probability that is kept clear at each end of the prior, so that its quantiles are finite


class Ordered:
    """Draws from one prior on the whole line, sorted. Their density is K! times the product of the prior's.

    θ is their mean, standardised, and then the log of each gap. Data fix the gaps far better than they do the mean,
    which trades off against the level of f, so these coordinates are nearly independent.
    """

    def __init__(self, prior: Prior, positions: Array, slots: Array) -> None:
        self.prior = prior
        self.positions = positions  # in θ
        self.slots = slots  # in the values
        self.centre, self.spread = quantile_spread(prior)
        size = len(slots)
        above_gap = np.tri(size, size - 1, -1)
        self.mixing = np.c_[np.ones(size), above_gap - above_gap.mean(0)]  # from (mean, gaps); its determinant is 1
        self.spreads = np.r_[size**-0.5, np.full(size - 1, LOG_GAP_SD)]  # about the prior's, in θ
        self._log_constant = lgamma(size + 1) + log(self.spread)

    def constrain(self, theta: Array) -> tuple[Array, Array]:
        """The entries at θ (..., entry), and the log prior density of θ."""
        mean = self.centre + self.spread * theta[..., :1]
        log_gaps = theta[..., 1:]
        entries = mean + np.exp(log_gaps) @ self.mixing[:, 1:].T
        return entries, self.prior.log_density(entries).sum(-1) + log_gaps.sum(-1) + self._log_constant

    def stretches(self, theta: Array) -> Array:
        """The derivatives of the mean and the gaps, each in its own coordinate."""
        stretches = np.exp(theta)
        stretches[..., 0] = self.spread
        return stretches

    def unmixed(self, gradient: Array) -> Array:
        return gradient @ self.mixing

    def prior_gradient(self, theta: Array) -> Array:
        """That of the log prior density of θ."""
        gradient = self.prior.slope(self.constrain(theta)[0]) @ self.mixing * self.stretches(theta)
        gradient[..., 1:] += 1  # of the Jacobian
        return gradient

    def unconstrain(self, entries: Array) -> Array:
        mean = (entries.mean(-1, keepdims=True) - self.centre) / self.spread
        return np.concatenate([mean, np.log(np.maximum(np.diff(entries), SMALLEST_GAP))], axis=-1)

    def from_normal(self, z: Array) -> Array:
        """θ distributed as the prior if `z` is standard normal, by Rényi's (1953) form of sorted exponentials."""
        remaining = np.arange(len(self.slots), 0, -1)
        exponentials = np.cumsum(-log_ndtr(-z) / remaining, axis=-1)
        return self.unconstrain(self.prior.quantile(np.clip(-np.expm1(-exponentials), EDGE, 1 - EDGE)))

    def at_quantile(self, z: float) -> Array:
        return self.from_normal(np.full(len(self.slots), z))
