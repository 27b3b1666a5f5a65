"""Where the responses put f, before any term is fitted. Default priors are scaled by it."""

from collections.abc import Callable

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from gpost.spec.base import Array
from gpost.spec.likelihoods.support import Support

LOCATING_ROWS = 1000  # enough to scale a prior by
LINK_RANGE = np.linspace(-60, 60, 121)  # wide enough for the log of a response in any units
ZOOMS = 8  # each narrows the bracket fivefold
ZOOM_POINTS = 11
FLAT_NATS = 1e-9  # a density that falls by less has not fallen
RATE_GRID = np.linspace(-15, 12, 109)  # log rates, about the overall one
EM_STEPS = 60  # few enough that counts which say little about their spread leave it near 1
COMPLETING_STEPS = 100  # enough where nine rows in ten are censored, and cheap
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples spread evenly over (0, 1), however many are taken


def locating_rows(rows: int) -> slice:
    """At most LOCATING_ROWS of them, evenly spread."""
    return slice(None, None, -(-rows // LOCATING_ROWS))


def sd_of(values: Array) -> float:
    """Exactly 0 for a constant, where NumPy's may be a rounding error."""
    return float(values.std()) if np.ptp(values) else 0.0


def mean_and_sd(y: Array) -> tuple[float, float]:
    """A constant response has no sd, and then its size stands in."""
    mean = float(y.mean())
    return mean, sd_of(y) or abs(mean) or 1.0


def grows_exponentially(mean: Callable[[Array], Array]) -> bool:
    """Whether a function of f grows faster than any likely power of it."""
    with np.errstate(all="ignore"):
        near, far = mean(np.array([20.0, 40.0]))
    return bool(far > 1000 * near > 0)


def likeliest_latents(log_density: Callable[[Array], Array], y: Array) -> Array:
    """For each row, the f under which its response is likeliest. Empty if no row has one.

    `log_density` takes f as (candidate, row). A row with no finite peak, such as a count of zero, gets the most
    extreme f of the other rows on its side.
    """
    rows = np.arange(len(y))
    on_the_data = np.r_[y.min() - np.ptp(y), np.quantile(y, np.linspace(0, 1, 41)), y.max() + np.ptp(y)]
    beyond = 4 * max(np.abs(y).max(), LINK_RANGE[-1])
    grid = np.unique(np.r_[-beyond, LINK_RANGE, on_the_data, beyond])
    candidates = np.broadcast_to(grid[:, None], (len(grid), len(y)))

    heights = np.fmax(log_density(candidates), -np.inf)
    highest = heights.max(0)
    rises_to_the_left = heights[grid <= LINK_RANGE[0]].max(0) >= highest - FLAT_NATS
    rises_to_the_right = heights[grid >= LINK_RANGE[-1]].max(0) >= highest - FLAT_NATS
    is_unbounded = (rises_to_the_left | rises_to_the_right) & (np.abs(y) < LINK_RANGE[-1] - 1)
    is_unbounded |= np.maximum(heights[0], heights[-1]) >= highest - FLAT_NATS
    if is_unbounded.all():
        return np.empty(0)

    for _ in range(ZOOMS):
        best = heights.argmax(0)
        low = candidates[np.maximum(best - 1, 0), rows]
        high = candidates[np.minimum(best + 1, len(candidates) - 1), rows]
        candidates = np.linspace(low, high, ZOOM_POINTS)
        heights = np.fmax(log_density(candidates), -np.inf)
    peaks = candidates[heights.argmax(0), rows]
    finite = peaks[~is_unbounded]
    return np.where(is_unbounded, np.where(rises_to_the_left, finite.min(), finite.max()), peaks)


def sd_of_log_rates(counts: Array, expected: Array) -> float:
    """The sd of log-normal rates behind Poisson counts, by EM on a grid. Zeros hide it from the counts' own logs."""
    log_likelihood = np.outer(counts, RATE_GRID) - np.outer(expected, np.exp(RATE_GRID))
    likelihood = np.exp(np.maximum(log_likelihood - log_likelihood.max(1, keepdims=True), -200))
    mean = 0.0
    variance = 1.0
    for _ in range(EM_STEPS):
        prior = np.exp(np.maximum(-((RATE_GRID - mean) ** 2) / (2 * variance), -200))
        posterior = prior * ((1 / (likelihood @ prior)) @ likelihood) / len(counts)
        mean = posterior @ RATE_GRID
        variance = max(posterior @ (RATE_GRID - mean) ** 2, 1.0)
    return float(np.sqrt(variance))


def completed(y: Array, sides: Array | float, support: Support) -> Array:
    """The responses with a likely value for each that is censored, since bounds understate how far they range.

    On the support's line, the values are spread over the tail of a normal, which is fitted to them in turn.
    """
    with np.errstate(divide="ignore"):
        line = np.array(support.to_line(y), dtype=float)
    usable = np.isfinite(line)  # a zero among amounts stays as it is
    sides = np.broadcast_to(sides, y.shape)
    rows = np.flatnonzero(usable & (sides != 0))
    if len(rows) in (0, usable.sum()):  # bounds alone have no scale
        return y
    bounds = line[rows]
    side = sides[rows]
    log_shares = np.log((0.5 + np.arange(len(rows)) * GOLDEN_RATIO) % 1 * 0.98 + 0.01)  # of the tail, beyond each value
    for _ in range(COMPLETING_STEPS):
        mean, sd = mean_and_sd(line[usable])
        line[rows] = mean - side * sd * ndtri_exp(log_shares + log_ndtr(side * (mean - bounds) / sd))
    result = y.copy()
    result[rows] = support.from_line(line[rows])
    return result
