"""The likely periods of unevenly spaced, weighted data: Lomb and Scargle's periodogram, summed over harmonics."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpost.data.rows import spans
from gpost.spec.base import Array
from gpost.spec.priors import Prior

STEPS_PER_CYCLE = 8  # a peak is one cycle over the span wide, and a quarter of that for the fourth harmonic
HARMONICS = 4  # a shape that is no sinusoid may have most of its power in any of these
MOST_PRODUCTS = 3e9  # rows times frequencies: a few seconds
MOST_FREQUENCIES = 2**23
PEAKS = 10  # taken from the plain periodogram, and as many others from the sum over harmonics
SAME_PEAK = 0.3  # cycles
OUTLIER_SDS = 5.0
NEGLECTED_TAIL = 1e-6  # of the prior, at each end


class Peaks(NamedTuple):
    periods: Array
    sds: Array  # about how closely the data fix each period


@dataclass(frozen=True)
class Periodogram:
    """Times are shares of the span, so that a frequency is a number of cycles."""

    times: Array
    residuals: Array  # of unit weighted variance
    weights: Array  # they sum to 1

    @classmethod
    def of(cls, x: Array, y: Array, weights: Array) -> "Periodogram":
        """Of what a cubic trend leaves, with outliers cut back."""
        times = (x - x.mean()) / np.ptp(x)
        weights = weights / weights.sum()
        trend = np.vander(times, 4)
        root = np.sqrt(weights)
        residuals = y - trend @ np.linalg.lstsq(trend * root[:, None], y * root)[0]
        # 1.48 times the median deviation estimates the sd.
        limit = OUTLIER_SDS * 1.48 * np.median(np.abs(residuals * root)) or np.inf
        residuals = np.clip(residuals * root, -limit, limit) / np.maximum(root, 1e-300)
        return cls(times, residuals / (np.sqrt(weights @ residuals**2) or 1), weights)

    def gains(self, first: float, step: float, count: int) -> Array:
        """The nats that a sinusoid gains at each of `count` evenly spaced frequencies."""
        # exp(2πi (a + b) t) is a product, so all the sums over the rows are one product of two small tables.
        width = int(np.sqrt(count)) + 1
        fine = np.exp(2j * np.pi * np.outer(self.times, step * np.arange(width)))
        starts = first + step * np.arange(0, count, width)
        shares = []
        for span in spans(len(starts), 256):
            coarse = np.exp(2j * np.pi * np.outer(starts[span], self.times))
            projection = (coarse * (self.weights * self.residuals)) @ fine
            window = (coarse**2 * self.weights) @ fine**2  # how far sine and cosine are from orthogonal
            power = np.abs(projection) ** 2
            skew = (projection**2 * window.conj()).real
            shares.append(2 * (power - skew) / np.maximum(1 - np.abs(window) ** 2, 0.02))
        return len(self.times) / 2 * np.concatenate(shares).ravel()[:count]

    @property
    def price(self) -> float:
        """The nats that one more harmonic must gain to be worth its two weights."""
        return float(np.log1p(len(self.times) / 10)) + 1

    def with_harmonics(self, gains: Array) -> Array:
        """From gains (harmonic, frequency): the total of the best number of harmonics."""
        return np.cumsum(gains - self.price, axis=0).max(0)

    def refined(self, cycles: float) -> float:
        """The top of the peak that lies within one step of the grid."""
        points = 41
        offsets = np.linspace(-1, 1, points) / STEPS_PER_CYCLE
        first = cycles + offsets[0]
        step = offsets[1] - offsets[0]
        gains = np.array([self.gains(order * first, order * step, points) for order in range(1, HARMONICS + 1)])
        return float(cycles + offsets[self.with_harmonics(gains).argmax()])


def shortest_period(x: Array) -> float:
    """That the periodogram can afford to reach."""
    most_cycles = min(MOST_FREQUENCIES, MOST_PRODUCTS / len(x)) / HARMONICS / STEPS_PER_CYCLE
    return float(np.ptp(x) / most_cycles)


def likely_periods(x: Array, y: Array, weights: Array, prior: Prior) -> Peaks:
    """The periods that hold most of the posterior's mass, roughly, over the whole range of the prior."""
    periodogram = Periodogram.of(x, y, weights)
    span = float(np.ptp(x))
    shortest, longest = prior.quantile(np.array([NEGLECTED_TAIL, 1 - NEGLECTED_TAIL]))
    shortest = max(shortest, shortest_period(x))
    count = int(STEPS_PER_CYCLE * span / shortest) + 3

    gains = periodogram.gains(0.0, 1 / STEPS_PER_CYCLE, HARMONICS * count)
    by_harmonic = np.array([gains[::order][:count] for order in range(1, HARMONICS + 1)])
    candidates: set[float] = set()
    for heights in by_harmonic[0], periodogram.with_harmonics(by_harmonic):
        is_peak = (heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])
        steps = 1 + np.flatnonzero(is_peak)
        periods = STEPS_PER_CYCLE * span / steps
        inside = (periods >= shortest) & (periods <= min(longest, span))
        # The prior's mass in a peak is its density times the peak's width, which grows as period².
        log_mass = heights[steps[inside]] + prior.log_density(periods[inside]) + 2 * np.log(periods[inside])
        ranked = steps[inside][np.argsort(-log_mass)[: 2 * PEAKS]] / STEPS_PER_CYCLE
        new = [each for each in ranked if all(abs(each - known) > SAME_PEAK for known in candidates)]
        candidates.update(new[:PEAKS])

    cycles = np.sort([periodogram.refined(each) for each in candidates])
    cycles = cycles[np.diff(cycles, prepend=-np.inf) > 1 / STEPS_PER_CYCLE]
    periods = span / cycles
    periods = periods[(periods > shortest) & (periods < longest)]
    return Peaks(periods, periods**2 / span / np.sqrt(len(x)) / 2)
