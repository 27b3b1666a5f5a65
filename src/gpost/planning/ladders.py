"""Where the search for modes looks: along each term's lengthscales, and at the peaks of a periodogram."""

from collections.abc import Iterator

import numpy as np

from gpost.covariance.processes import Factor, Process
from gpost.data.spacing import Spacing, neighbour_distance
from gpost.inference.search import NEGLIGIBLE_NATS, Ladder, Mode
from gpost.planning.periodogram import Peaks, likely_periods
from gpost.planning.residuals import Clue
from gpost.posterior.assembly import Assembly
from gpost.spec.base import Array
from gpost.spec.parameters import Parameters
from gpost.spec.priors import Prior

RUNG_RATIO = 2.5  # most modes' basins are wider than this
SEASON_RUNGS = RUNG_RATIO ** np.arange(-3.0, 1)  # a periodic lengthscale has no unit
FINEST_RUNG = 0.7  # times the distance between neighbours; below it, the process is only noise
COARSEST_START = 0.3  # of the extent: the ladder reaches at least this far down
CELL_SHARES = np.array([0.25, 0.6])  # a clue's rungs run from this share of a small cell to that of a typical one
LONG_Z = 1.5  # an input that does not matter has a lengthscale about this many sds up its prior
END_Z = 1.3  # a tenth of the way in from an end of an angle's range
MOST_AXES_ALONE = 3  # up to here each input gets a ladder of its own,
MOST_ROWS_ALONE = 150  # on rows too few for their residuals to show the way
MOST_AXES_DROPPED = 12
TWIN_SDS = 4.0  # how far from a mode to look for its twin,
TWIN_LEAST = 0.55  # and at least so far in log lengthscale: about half a rung
NARROW_SD = 0.35  # from a mode wider than this, the ladder's own rungs are as close
PERIOD_RATIOS = np.r_[1 / np.array([2, 3, 5, 7, 11, 13, 17, 19]), 2, 3]  # repeated, primes reach the other fractions
EXCHANGE_NATS_PER_ROW = 0.02  # by which a few steps from an exchange of roles may still fall short of its peak
FEWEST_PERIODIC_ROWS = 5  # a cubic trend takes four


def ladders(assembly: Assembly) -> list[Ladder]:
    """For a first search."""
    found: list[Ladder] = []
    for process in assembly.layout.processes.values():
        if process.is_nugget or assembly.forms[process.term].shortest_lengthscales(process) is None:
            continue
        for factor in process.factors:
            if factor.period_is_free:
                found += period_ladders(assembly, process, factor, *_working_response(assembly))
            if factor.period is None:
                found += _distance_ladders(assembly, process, factor)
            else:
                rungs = np.outer(SEASON_RUNGS, np.ones(len(factor.lengths)))
                found.append(_lengthscale_ladder(assembly, factor, rungs))
    return [each for each in found if len(each.rungs) > each.connected and len(each.coordinates)]


def ladders_beside(parameters: Parameters, process: Process, mode: Mode) -> Iterator[Ladder]:
    """Either side of each lengthscale that the mode fixes closely, where a twin of it may hide."""
    for coordinate in np.flatnonzero(np.isin(parameters.free, process.lengthscale_slots)):
        sd = np.sqrt(mode.covariance[coordinate, coordinate])
        if sd < NARROW_SD:
            rungs = mode.theta[coordinate] + max(TWIN_SDS * sd, TWIN_LEAST) * np.array([[-1], [1]])
            yield Ladder(np.array([coordinate]), rungs, connected=False, origin=mode.theta, within=NEGLIGIBLE_NATS)


def exchange_ladder(assembly: Assembly, first: Process, second: Process, mode: Mode) -> Ladder:
    """Two terms of the same inputs, each with the other's amplitude and scale: either kernel may be the short one."""
    parameters = assembly.parameters
    values = parameters.values(mode.theta)
    ratio = np.exp(np.log(values[second.lengthscale_slots]).mean() - np.log(values[first.lengthscale_slots]).mean())
    values[first.lengthscale_slots] *= ratio
    values[second.lengthscale_slots] /= ratio
    values[[first.amplitude, second.amplitude]] = values[[second.amplitude, first.amplitude]]
    # The lengthscales climb too, as one number means another range under each kernel.
    within = 3 * NEGLIGIBLE_NATS + EXCHANGE_NATS_PER_ROW * assembly.data.size
    return Ladder(np.empty(0, int), np.empty((1, 0)), False, origin=parameters.unconstrain(values), within=within)


def clue_ladder(assembly: Assembly, values: Array, clue: Clue) -> Ladder:
    """About the scale at which the residuals under `values` are alike."""
    lengths = clue.factor.lengths
    widths = clue.widths if len(lengths) > 1 else clue.widths.mean(1, keepdims=True)
    own = _geometric(*CELL_SHARES[:, None] * widths)
    if len(lengths) == 1:
        return _lengthscale_ladder(assembly, clue.factor, own)
    # Along the other axes, the cells run the whole way.
    rungs = np.tile(np.maximum(values, _prior_values(assembly.parameters, 0))[lengths], (len(own), 1))
    rungs[:, clue.axes] = own
    return _lengthscale_ladder(assembly, clue.factor, rungs)


def _distance_ladders(assembly: Assembly, process: Process, factor: Factor) -> Iterator[Ladder]:
    """All the lengthscales together. Then, as modes may differ in which inputs matter, each alone and each left out."""
    parameters = assembly.parameters
    x = factor.local(process.inputs(assembly.data.sample))
    rungs = _lengthscale_rungs(assembly, process, x, list(range(len(x))))
    origin = parameters.centre_and_spread()[0] if len(assembly.layout.processes) == 1 else None
    together = _lengthscale_ladder(assembly, factor, rungs if len(factor.lengths) > 1 else rungs.mean(1, keepdims=True))
    yield together._replace(origin=origin)

    if factor.angle is not None:  # its range's two ends are one direction, and each may hold a mode
        ends = np.array([[_prior_values(parameters, z)[factor.angle]] for z in (-END_Z, END_Z)])
        yield Ladder(
            *_as_coordinates(parameters, np.array([factor.angle]), ends), connected=False, within=NEGLIGIBLE_NATS
        )

    axes = range(len(factor.lengths))
    long = _prior_values(parameters, LONG_Z)[factor.lengths]
    if 1 < len(axes) <= MOST_AXES_ALONE and assembly.data.size <= MOST_ROWS_ALONE:
        for axis in axes:
            own = _lengthscale_rungs(assembly, process, x, [axis])
            rungs = np.where(np.equal(axes, axis), own, long)
            yield _lengthscale_ladder(assembly, factor, rungs)._replace(origin=origin, within=3 * NEGLIGIBLE_NATS)
    if 1 < len(axes) <= MOST_AXES_DROPPED:
        for axis in axes:
            coordinates, thetas = _as_coordinates(parameters, factor.lengths[[axis]], long[None, [axis]])
            yield Ladder(coordinates, thetas, connected=False, within=1.5 * NEGLIGIBLE_NATS)


def _lengthscale_ladder(assembly: Assembly, factor: Factor, rungs: Array) -> Ladder:
    """From lengthscales (rung, axis), kept within reach of their priors."""
    parameters = assembly.parameters
    # The likelihood can overcome a few nats a row, so more rows reach further into the prior's lower tail.
    lowest_z = -np.clip(2 * np.sqrt(assembly.data.size), 6, 20)
    lowest = _prior_values(parameters, lowest_z)
    highest = _prior_values(parameters, 2.5)
    rungs = np.clip(rungs, lowest[factor.lengths], highest[factor.lengths])
    coordinates, thetas = _as_coordinates(parameters, factor.lengths, rungs)
    is_new = np.r_[True, np.diff(thetas, axis=0).any(1)]
    return Ladder(coordinates, thetas[is_new], connected=True)


def period_ladders(assembly: Assembly, process: Process, factor: Factor, y: Array, weights: Array) -> Iterator[Ladder]:
    """The peaks of the periodogram of `y` along each input, on the curve that has most rows."""
    rows = assembly.data.sample
    curves = [each.by.of(rows) if each.by else np.ones(len(rows)) for each in process.each_curve()]
    multiplier = max(curves, key=np.count_nonzero)
    seen = multiplier != 0
    for x in rows.matrix(factor.inputs_among(process.columns))[:, seen]:
        if len(x) >= FEWEST_PERIODIC_ROWS and np.ptp(x) > 0:
            own = y[seen] / multiplier[seen]
            peaks = likely_periods(x, own, (weights * multiplier**2)[seen], _period_prior(assembly, factor))
            yield _period_ladder(assembly, factor, peaks)


def harmonic_ladder(assembly: Assembly, factor: Factor, mode: Mode) -> Ladder:
    """Fractions and multiples of a mode's period: a curve that repeats every P also repeats every 2P, 3P and so on."""
    parameters = assembly.parameters
    values = parameters.values(mode.theta)
    one_sd_up = parameters.values(mode.theta + np.sqrt(mode.covariance.diagonal()))
    periods = values[factor.period] * PERIOD_RATIOS
    sds = np.abs(one_sd_up - values)[factor.period] * PERIOD_RATIOS
    low, high = _period_prior(assembly, factor).support
    inside = (periods > low) & (periods < high)
    # At a multiple of the period, the lengthscale has shrunk to fit several cycles into one.
    values[factor.lengths] = _prior_values(parameters, 0)[factor.lengths]
    ladder = _period_ladder(assembly, factor, Peaks(periods[inside], sds[inside]))
    return ladder._replace(origin=parameters.unconstrain(values), within=3 * NEGLIGIBLE_NATS)


def _period_prior(assembly: Assembly, factor: Factor) -> Prior:
    assert factor.period is not None
    prior = assembly.parameters.entries[factor.period]
    assert isinstance(prior, Prior)
    return prior


def _period_ladder(assembly: Assembly, factor: Factor, peaks: Peaks) -> Ladder:
    slots = np.array([factor.period])
    coordinates, thetas = _as_coordinates(assembly.parameters, slots, peaks.periods[:, None])
    shifted = _as_coordinates(assembly.parameters, slots, (peaks.periods - peaks.sds)[:, None])[1]
    return Ladder(coordinates, thetas, connected=False, variances=np.square(shifted - thetas))


def _working_response(assembly: Assembly) -> tuple[Array, Array]:
    """What each row says of f, and with what precision."""
    rows = assembly.data.sample
    if assembly.conjugate:
        return rows.y, assembly.precision(rows)
    sites = assembly.first_sites(rows)
    return sites.target[0], sites.precision[0]


def _as_coordinates(parameters: Parameters, slots: Array, rungs: Array) -> tuple[Array, Array]:
    """The coordinates of θ for those of the slots that are sampled, and their values at each rung."""
    values = np.tile(_prior_values(parameters, 0), (len(rungs), 1))
    values[:, slots] = rungs
    coordinates = np.flatnonzero(np.isin(parameters.free, slots))
    return coordinates, parameters.unconstrain(values)[:, coordinates]


def _prior_values(parameters: Parameters, z: float) -> Array:
    """Each parameter at the quantile of its prior that `z` is of the standard normal."""
    return parameters.values(parameters.at_quantile(z))


def _lengthscale_rungs(assembly: Assembly, process: Process, x: Array, axes: list[int]) -> Array:
    """(rung, axis): from the distance between neighbours on those axes, up to the extent of the inputs."""
    spacings = [Spacing.of(x[axis]) for axis in axes]
    extents = np.array([each.extent or 1.0 for each in spacings])
    if len(axes) == 1:
        between = min(spacings[0].gap, 2 * spacings[0].smallest_gap) / extents[0] or 1.0
    else:
        between = min(assembly.data.size ** (-1 / len(axes)), 2 * neighbour_distance(x[axes] / extents[:, None]))
    finest = FINEST_RUNG * between
    shortest = assembly.forms[process.term].shortest_lengthscales(process)
    assert shortest is not None
    if shortest.any():  # only a basis has such a limit, and its axes are the inputs
        finest = max(finest, (shortest[axes] / extents).min())
    return _geometric(min(finest, COARSEST_START) * extents, extents)


def _geometric(shortest: Array, longest: Array) -> Array:
    steps = np.ceil(np.log(longest / shortest).max() / np.log(RUNG_RATIO))
    return np.geomspace(shortest, longest, 1 + int(steps))
