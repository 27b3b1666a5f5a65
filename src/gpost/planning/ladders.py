"""Where the search for modes looks: along each term's lengthscales, and at the peaks of a periodogram."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpost.covariance.design import Anchors, Hilbert
from gpost.covariance.processes import Factor, Process
from gpost.inference.search import MOST_CANDIDATES, Ladder
from gpost.posterior.assembly import Assembly
from gpost.spec.base import Array
from gpost.spec.priors import Prior

RUNG_RATIO = 2.5
SEASON_RUNGS = RUNG_RATIO ** np.arange(-3.0, 1)  # a periodic lengthscale has no unit


def ladders(assembly: Assembly) -> list[Ladder]:
    parameters, result = assembly.parameters, []
    z = np.outer([0, -6, 2.5], np.ones(parameters.size))
    centre, lowest, highest = parameters.values(parameters.from_normal(z))
    for process in assembly.layout.processes.values():
        for factor in process.factors:
            for slots, rungs in _rungs(assembly, process, factor):
                values = np.tile(centre, (len(rungs), 1))
                values[:, slots] = np.clip(rungs, lowest[slots], highest[slots])
                coordinates = np.flatnonzero(np.isin(parameters.free, slots))
                thetas = parameters.unconstrain(values)[:, coordinates]
                thetas = thetas[np.r_[True, np.diff(thetas, axis=0).any(1)]]
                if len(thetas) > 1:
                    result.append(Ladder(coordinates, thetas, connected=slots is factor.lengths))
    return result


def _rungs(assembly: Assembly, process: Process, factor: Factor) -> Iterator[tuple[Array, Array]]:
    form, x = assembly.forms[process.term], process.inputs(assembly.data.sample)
    if isinstance(form, Anchors):
        return
    if factor.period is not None:
        if factor.period_is_free and len(x[0]) > 3 and np.ptp(x[0]) > 0:
            prior: Any = assembly.parameters.entries[factor.period]
            periods = _likely_periods(x[0], assembly.data.sample.y, prior)
            yield np.array([factor.period]), periods[:, None]
        yield factor.lengths, np.outer(SEASON_RUNGS, np.ones(len(factor.lengths)))
        return
    ranges = np.where(np.ptp(x, axis=1) > 0, np.ptp(x, axis=1), 1)
    finest = 0.7 / min(assembly.data.size, len(np.unique(x[0])) if len(x) == 1 else np.inf) ** (1 / len(x))
    if isinstance(form, Hilbert):
        finest = max(finest, (0.7 * np.ptp(form.bounds, axis=1) / form.counts / ranges).min())
    shares = np.geomspace(min(finest, 0.3), 1, 1 + int(np.ceil(np.log(1 / min(finest, 0.3)) / np.log(RUNG_RATIO))))
    yield factor.lengths, np.outer(shares, ranges if len(factor.lengths) > 1 else ranges.mean())


def _likely_periods(x: Array, y: Array, prior: Prior) -> Array:
    """The strongest periods left by a cubic trend, with their doubles and triples, whose harmonics they may be."""
    span, t = np.ptp(x), (x - x.mean()) / np.ptp(x)
    residual = y - np.polynomial.polynomial.polyval(t, np.linalg.lstsq(np.vander(t, 4, True), y)[0])
    shortest, short, longest = prior.quantile(np.array([1e-9, 0.005, 0.995]))
    top = min(span / shortest, max(span / short, 0.5 * span / np.median(np.diff(np.unique(x)))))
    low = min(max(span / longest, 1.0), top / 2)
    cycles = np.linspace(low, top, int(np.clip(10 * (top - low), 20, 2e7 / len(x))))
    power = np.array([abs(np.exp(2j * np.pi * each * t) @ residual) for each in cycles])
    peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    # The log of a sinusoid's evidence, plus that of the prior's mass in its peak, which is as wide as period².
    heights = -len(x) / 2 * np.log1p(-np.minimum(2 * power[peaks] ** 2 / len(x) / (residual @ residual), 0.9))
    periods = span / cycles[peaks]
    best = periods[np.argsort(-heights - prior.log_density(periods) - 2 * np.log(periods))[:MOST_CANDIDATES]]
    periods = np.r_[best, 2 * best[:2], 3 * best[:1], np.sqrt(shortest * longest)]
    return periods[(periods >= shortest) & (periods <= longest)]
