"""A cheap stand-in for the density of θ, fitted to its gradients, along which trajectories cost almost nothing.

The log likelihood levels off as an amplitude shrinks or a lengthscale grows, and is far nearer to a quadratic in
coordinates h that level off too. So the stand-in is the prior, a quadratic in h, and a curve in each h alone.
It only shapes proposals: its errors cost speed, never correctness.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.special import expit

from gpost.inference.remainder import Remainder, fit_remainder
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters

RATES = (-2.0, -1.0, 1.0, 2.0)  # the power of a parameter in which the likelihood may be linear, on its plateau
KNEES = (-2.0, -0.7, 0.7, 3.0)  # where the plateau may end, in sds from the centre towards its steep side
NO_KNEE = -50.0  # so far off that h is a line
SWEEPS = 2  # over the coordinates, to choose their warps
KNOTS = np.linspace(0.05, 0.95, 5)  # of each curve, as quantiles of h
RIDGE = 1e-5  # times the sum of squares of each feature
FLAT = 0.1  # of the largest dh/dθ: on a plateau flatter than this, a gradient in θ says little of that in h
OUTLIER = 2.0  # times the median residual, beyond which a point counts for less


class Warp(NamedTuple):
    """h = softplus(rate · (θ − knee)) / rate, for each coordinate."""

    rate: Array
    knee: Array

    def at(self, thetas: Array) -> tuple[Array, Array]:
        """h and dh/dθ."""
        x = self.rate * (thetas - self.knee)
        return np.logaddexp(0, x) / self.rate, expit(x)


class Shape(NamedTuple):
    """The stand-in's log likelihood, in standardised h."""

    warp: Warp
    centre: Array
    sd: Array
    knots: Array  # (θ, knot)

    def at(self, thetas: Array) -> tuple[Array, Array]:
        """Standardised h, and its derivative."""
        h, stretch = self.warp.at(thetas)
        return (h - self.centre) / self.sd, stretch / self.sd


@dataclass(frozen=True)
class Guide:
    """Up to a constant, log p(θ) + bᵀh + hᵀAh/2 + Σ c · log cosh(h − knot). Methods take a stack of θ."""

    parameters: Parameters
    shape: Shape
    linear: Array  # b
    quadratic: Array  # A
    bends: Array  # c, as (θ, knot)
    remainder: Remainder | None = None

    def log_density(self, thetas: Array) -> Array:
        h, _ = self.shape.at(thetas)
        gaps = h[..., None] - self.shape.knots
        curves = np.vecdot(np.logaddexp(gaps, -gaps), self.bends).sum(-1)
        if self.remainder:
            curves += self.remainder.value(h)
        return self.parameters.evaluate(thetas)[1] + np.vecdot(h, self.linear + h @ self.quadratic / 2) + curves

    def gradient(self, thetas: Array) -> Array:
        h, stretch = self.shape.at(thetas)
        curves = np.vecdot(np.tanh(h[..., None] - self.shape.knots), self.bends)
        if self.remainder:
            curves += self.remainder.gradient(h)
        return self.parameters.prior_gradient(thetas) + stretch * (self.linear + h @ self.quadratic + curves)


def fit_guide(parameters: Parameters, thetas: Array, gradients: Array, weights: Array, covariance: Array) -> Guide:
    """By least squares on `gradients` of the log density, with errors measured in the metric of `covariance`."""
    targets = gradients - parameters.prior_gradient(thetas)
    warp = _chosen_warp(thetas, targets, weights)
    h, _ = warp.at(thetas)
    centre = np.average(h, 0, weights)
    sd = np.sqrt(np.average(np.square(h - centre), 0, weights)) + 1e-12
    shape = Shape(warp, centre, sd, np.quantile((h - centre) / sd, KNOTS, axis=0).T)
    root = np.linalg.cholesky(covariance)
    guide = _least_squares(parameters, shape, thetas, targets, weights, covariance)
    residuals = np.linalg.norm((guide.gradient(thetas) - gradients) @ root, axis=1)
    robust = weights / np.maximum(residuals / (OUTLIER * np.median(residuals) + 1e-300), 1) ** 2
    guide = _least_squares(parameters, shape, thetas, targets, robust, covariance)
    h, stretch = shape.at(thetas)
    in_h = (gradients - guide.gradient(thetas)) * stretch / (stretch**2 + (FLAT * stretch.max(0)) ** 2)
    # Along any direction in which it curved upwards it would rise without end. The remainder takes that over.
    curvatures, directions = np.linalg.eigh(guide.quadratic)
    upward = directions * np.maximum(curvatures, 0) @ directions.T
    remainder = fit_remainder(h, in_h + h @ upward, np.sqrt(weights * robust))
    return replace(guide, quadratic=guide.quadratic - upward, remainder=remainder)


def _chosen_warp(thetas: Array, targets: Array, weights: Array) -> Warp:
    """For each coordinate, that under which its own gradient is most nearly stretch · (a line in h)."""
    centre = np.average(thetas, 0, weights)
    sds = np.sqrt(np.average(np.square(thetas - centre), 0, weights))
    rates, knees = np.array([(1.0, NO_KNEE), *product(RATES, KNEES)]).T
    offered = Warp(rates[:, None] + 0 * centre, centre + np.outer(knees * np.sign(rates), np.maximum(sds, 0.3)))
    hs, stretches = Warp(offered.rate[:, None], offered.knee[:, None]).at(thetas)  # (warp, point, θ)
    hs = (hs - hs.mean(1, keepdims=True)) / (hs.std(1, keepdims=True) + 1e-300)
    chosen = np.zeros(len(centre), int)
    lines = np.c_[hs[0], np.ones(len(thetas))]
    roots = np.sqrt(weights)
    for _, axis in product(range(SWEEPS), range(len(centre))):
        features = np.repeat(lines[None], len(rates), 0)
        features[..., axis] = hs[..., axis]
        features *= (stretches[..., axis] * roots)[..., None]
        gram = features.mT @ features
        gram += RIDGE * np.eye(lines.shape[1]) * gram
        projection = (targets[:, axis] * roots) @ features
        chosen[axis] = np.vecdot(projection, np.linalg.solve(gram, projection[..., None])[..., 0]).argmax()
        lines[:, axis] = hs[chosen[axis], :, axis]
    return Warp(*(each[chosen, np.arange(len(centre))] for each in offered))


def _least_squares(
    parameters: Parameters, shape: Shape, thetas: Array, targets: Array, weights: Array, metric: Array
) -> Guide:
    """Coordinate j's gradient is linear in h, 1 and its own bends. Each entry of A serves two coordinates."""
    h, stretch = shape.at(thetas)
    points, size = h.shape
    own = np.concatenate([np.ones((points, size, 1)), np.tanh(h[..., None] - shape.knots)], axis=2)
    features = np.concatenate([np.broadcast_to(h[:, None], (points, size, size)), own], axis=2)
    features *= (stretch * np.sqrt(weights)[:, None])[..., None]

    pairs = size * (size + 1) // 2
    places = np.zeros((size, size), int)
    places[np.tril_indices(size)] = np.arange(pairs)
    places = np.c_[np.maximum(places, places.T), pairs + np.arange(own[0].size).reshape(size, -1)]
    count = places.max() + 1
    gram = np.zeros((count, count))
    flat = features.reshape(points, -1)
    for axis in range(size):
        block = (features[:, axis].T @ flat).reshape(-1, size, places.shape[1]) * metric[axis, :, None]
        for other in range(size):
            gram[np.ix_(places[axis], places[other])] += block[:, other]
    weighted = (targets * np.sqrt(weights)[:, None]) @ metric
    projection = np.bincount(places.ravel(), np.einsum("njk,nj->jk", features, weighted).ravel())
    scales = (gram.diagonal() + 1e-300) ** -0.5
    normalised = gram * np.outer(scales, scales) + RIDGE * np.eye(count)
    coefficients = (scales * solve(normalised, scales * projection, assume_a="pos", check_finite=False))[places]
    return Guide(parameters, shape, coefficients[:, size], coefficients[:, :size], coefficients[:, size + 1 :])
