"""Structure in a fit's residuals, measured against what chance gives, and said in plain words.

A statistic stands out only if it is beyond both independent residuals and those of data simulated from the fit.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from gpost.data.columns import TIME_KINDS
from gpost.data.expressions import plain_name
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.posterior import residuals
from gpost.posterior.geography import Coordinates, coordinates_of, time_beside
from gpost.posterior.record import Posterior
from gpost.posterior.requests import whole_query
from gpost.spec.base import Array

MOST_ROWS = 20_000
RUN_ROWS = 2000  # of a longer series, runs of neighbours are taken
INDEPENDENT_SETS = 60
SIMULATED_SETS = 20
FEWEST_ROWS = 20  # to judge by

# Chance reaches this many sds about once in 30,000 tries, and a fit has some tens of statistics.
CLEAR = 4.0
# On many rows a trifle is clear too, so each finding also has a least size beyond what chance gives.
LEAST_CORRELATION = 0.08
LEAST_SHARE = 0.01  # of the residuals' variance
LEAST_SPREAD_SHARE = 0.03  # of the variance of their sizes
LEAST_EXCESS_SD = 0.15
FAR = 3.3  # one residual in 1,000 lies beyond
LEAST_FAR_SHARE = 0.005

ROWS_PER_BIN = 12
FEW_BINS = 3
MOST_BINS = 12
MOST_LAGS = 60
FEWEST_PAIRS = 10
NEIGHBOURS = 6
RANDOM_PAIRS = 60_000
DISTANCE_BINS = 14

Statistic = Callable[[Array], Array]
"""From sets of residuals (set, row) to (set,) or (set, entry)."""


class Measured(NamedTuple):
    """A statistic, with its mean and sd by chance under each reference as (reference, ...)."""

    observed: Array
    means: Array
    sds: Array

    def above_chance(self, least: float, sign: float = 1.0) -> Array:
        """Whether it is clearly higher, or for a `sign` of −1 lower."""
        return np.all(sign * (self.observed - self.means) > np.maximum(CLEAR * self.sds, least), axis=0)

    def band(self, level: float) -> tuple[Array, Array]:
        reach = ndtri((1 + level) / 2) * self.sds
        return (self.means - reach).min(0), (self.means + reach).max(0)


class Profile(NamedTuple):
    """A statistic of pairs of rows, by how far apart they are."""

    places: Array  # lags or distances
    measured: Measured
    stands_out: Array


class Finding(NamedTuple):
    subject: str  # "input x", or "time", "space", "prediction" or "distribution"
    headline: str
    advice: str


def _standardised(sets: Array) -> Array:
    centred = sets - sets.mean(1, keepdims=True)
    return centred / np.maximum(centred.std(1, keepdims=True), 1e-300)


def bins_of(values: Array, most: int = MOST_BINS) -> Array:
    """Each row's bin, of about equal counts. Equal values share one."""
    ordered = np.sort(values)
    middle_ranks = (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2
    return (middle_ranks / len(values) * np.clip(len(values) // ROWS_PER_BIN, 2, most)).astype(int)


def _between(bins: Array, sets: Array) -> Array:
    """The cube root of the share of each set's variance that lies between the bins, which is nearly normal."""
    counts = np.maximum(np.bincount(bins), 1)
    return np.cbrt([np.sum(np.bincount(bins, each) ** 2 / counts) / len(bins) for each in _standardised(sets)])


def _keys(columns: Sequence[Array], size: int) -> Array:
    """A code for each row, which rows that agree in every column share."""
    return np.unique(columns, axis=1, return_inverse=True)[1].ravel() if columns else np.zeros(size, int)


@dataclass(frozen=True, eq=False)
class Patterns:
    """The residuals at up to MOST_ROWS of the training rows."""

    posterior: Posterior
    positions: Array
    rows: Rows
    runs: Array  # rows of one run are consecutive in the data's time order
    found: residuals.Residuals
    references: list[Array]  # each is (set, row)
    time: str | None
    coordinates: Coordinates | None

    @classmethod
    def of(cls, posterior: Posterior, along: str | None = None) -> "Patterns":
        """`along` names the time. By default it is the input that a forecast would continue, if there is one."""
        return posterior.remembered(("patterns", along), lambda: cls._make(posterior, along))

    @classmethod
    def _make(cls, posterior: Posterior, along: str | None) -> "Patterns":
        rng = np.random.default_rng(residuals.SEED)
        coordinates = coordinates_of(posterior)
        time = posterior.encoding.numeric_input(along) if along else _time(posterior, coordinates)
        everything = posterior.sample if posterior.data.rows is None else posterior.data.rows
        positions, runs = _chosen(everything, time)
        if posterior.model.likelihood.is_weighted:  # each copy has a residual, but no neighbours to be unlike
            positions = _copies(positions, posterior.assembly.observations(everything[positions]).frequencies, rng)
            runs = np.arange(len(positions))
            coordinates = None
        rows = everything[positions]
        if posterior.data.rows is None:
            found = residuals.of_many_rows(posterior, whole_query(posterior, rows), rng)
        else:
            found = residuals.residuals(posterior, positions, rng)
        references = [rng.standard_normal((INDEPENDENT_SETS, len(rows)))]
        if found.leverage > residuals.LOW_LEVERAGE:
            references.append(residuals.simulated(posterior, positions, SIMULATED_SETS, rng))
        return cls(posterior, positions, rows, runs, found, references, time, coordinates)

    def measure(self, statistic: Statistic) -> Measured:
        by_chance = [statistic(each) for each in self.references]
        means = np.array([each.mean(0) for each in by_chance])
        sds = np.array([each.std(0, ddof=1) for each in by_chance])
        return Measured(statistic(self.found.values[None])[0], means, sds)

    # Along time

    @property
    def _has_several_series(self) -> bool:
        has_repeats = self.time is not None and len(np.unique(self.rows.numbers[self.time])) < len(self.rows)
        return has_repeats and bool(self.rows.codes or self.coordinates)

    @cached_property
    def _lagged(self) -> list[tuple[Array, Array]]:
        """For each lag, the earlier and the later row of each pair within one series."""
        assert self.time is not None
        times = self.rows.numbers[self.time]
        levels = list(self.rows.codes.values()) if self._has_several_series else []
        places = [self.rows.numbers[name] for name in self.coordinates.names] if self.coordinates else []
        series = _keys([self.runs, *levels, *places], len(times))
        order = np.lexsort((times, series))
        pairs = []
        for lag in range(1, min(MOST_LAGS, max(int(np.bincount(series).max()) // 3, 1)) + 1):
            is_pair = series[order[lag:]] == series[order[:-lag]]
            if is_pair.sum() >= FEWEST_PAIRS:
                pairs.append((order[:-lag][is_pair], order[lag:][is_pair]))
        return pairs

    @cached_property
    def autocorrelation(self) -> Profile | None:
        if self.time is None or not self._lagged:
            return None

        def correlations(sets: Array) -> Array:
            by_row = np.ascontiguousarray(_standardised(sets).T)
            return np.stack([np.einsum("is,is->s", by_row[a], by_row[b]) / len(a) for a, b in self._lagged], axis=1)

        measured = self.measure(correlations)
        return Profile(np.arange(len(self._lagged)) + 1, measured, measured.above_chance(LEAST_CORRELATION))

    # Over space

    @cached_property
    def variogram(self) -> Profile | None:
        if self.coordinates is None:
            return None
        east, north = (self.rows.numbers[name] for name in self.coordinates.names)
        return self.variogram_over(self.coordinates.on_the_ground(east, north))

    def variogram_over(self, places: Array) -> Profile | None:
        """`places` is (row, axis). A GP of space and time has its pairs taken at equal times."""
        time = self.coordinates and time_beside(self.posterior, self.coordinates.names)
        a, b = _pairs(places, _keys([self.rows.numbers[time]] if time else [], len(places)))
        distances = np.linalg.norm(places[a] - places[b], axis=1)
        # The bins are narrowest at short distances, where structure shows. Rows at one place have one of their own.
        edges = np.linalg.norm(np.ptp(places, axis=0)) / 2 * np.linspace(0, 1, DISTANCE_BINS) ** 2
        bins = np.searchsorted(edges, distances)
        counts = np.bincount(bins, minlength=DISTANCE_BINS + 1)
        kept = np.flatnonzero(counts[:DISTANCE_BINS] >= FEWEST_PAIRS)
        if not len(kept):
            return None

        def semivariances(sets: Array) -> Array:
            sums = [np.bincount(bins, np.square(each[a] - each[b]))[kept] for each in _standardised(sets)]
            return np.array(sums) / (2 * counts[kept])

        measured = self.measure(semivariances)
        mean_distances = np.bincount(bins, distances)[kept] / counts[kept]
        return Profile(mean_distances, measured, measured.above_chance(LEAST_CORRELATION, sign=-1))

    # In words

    @cached_property
    def findings(self) -> list[Finding]:
        if len(self.rows) < FEWEST_ROWS:
            return []
        return [*self._along_inputs(), *self._in_time(), *self._in_space(), *self._in_spread(), *self._in_tails()]

    def _varies(self, values: Array, least_share: float, of_sizes: bool = False) -> bool:
        """Along a number. Few bins find a trend in fewer rows, and many a finer pattern."""
        return any(self._differs(bins_of(values, most), least_share, of_sizes) for most in (FEW_BINS, MOST_BINS))

    def _differs(self, bins: Array, least_share: float, of_sizes: bool) -> bool:
        measured = self.measure(lambda sets: _between(bins, np.abs(sets) if of_sizes else sets))
        return bool(measured.above_chance(0) and measured.observed**3 - measured.means.max() ** 3 > least_share)

    @property
    def _numeric_inputs(self) -> dict[str, Array]:
        by_source = {self.posterior.encoding.source(name): name for name in reversed(self.rows.numbers)}
        return {name: values for name, values in self.rows.numbers.items() if name in by_source.values()}

    def _along_inputs(self) -> Iterator[Finding]:
        for name, values in self._numeric_inputs.items():
            if self._varies(values, LEAST_SHARE):
                shown = plain_name(name)
                advice = f"Give it a curve, gp({shown}), or allow the one that it has a shorter lengthscale."
                yield Finding(f"input {name}", f"The model misses a pattern along {shown}.", advice)

    def _in_time(self) -> Iterator[Finding]:
        profile = self.autocorrelation
        if self.time is None or profile is None or not profile.stands_out.any():
            return
        name = plain_name(self.time)
        correlations = profile.measured.observed
        lag = int(np.argmax(np.where(profile.stands_out, correlations, -1)))
        figure = f"(correlation {correlations[lag]:.2f})"
        if profile.stands_out[0]:
            each = ", or a slope or a curve for each series" if self._has_several_series else ""
            advice = f"Intervals are then too narrow. Add a rough curve, gp({name}, kernel=matern12){each}."
            yield Finding("time", f"Neighbours in {name} have like residuals {figure}.", advice)
        # A season is a peak that follows a dip.
        rises = np.where(profile.stands_out, correlations - np.minimum.accumulate(correlations), 0)
        if rises.max() > 2 * LEAST_CORRELATION:
            is_peak = (rises > 0.7 * rises.max()) & (np.diff(correlations, append=-1) < 0)
            lag = int(is_peak.argmax() if is_peak.any() else rises.argmax())
            a, b = self._lagged[lag]
            gap = np.median(self.rows.numbers[self.time][b] - self.rows.numbers[self.time][a])
            unit = " days" if self.posterior.encoding.columns[self.time].kind in TIME_KINDS else ""
            headline = f"Residuals repeat after {lag + 1} rows, or {gap:.4g}{unit} of {name}"
            advice = f"The model may lack a season, gp({name}, period=...), or its season may change over time."
            yield Finding("time", f"{headline} (correlation {correlations[lag]:.2f}).", advice)

    def _in_space(self) -> Iterator[Finding]:
        profile = self.variogram
        if self.coordinates is None or profile is None or not profile.stands_out[:3].any():
            return
        names = ", ".join(map(plain_name, self.coordinates.names))
        if profile.places[profile.stands_out].max() == 0:
            advice = "Intervals are then too narrow. Add an effect for each place, group(place)."
            yield Finding("space", "Rows at the same place have like residuals.", advice)
        else:
            advice = f"Intervals are then too narrow. Add a rough field, gp({names}, kernel=matern12)."
            yield Finding("space", "Nearby places have like residuals.", advice)

    def _in_spread(self) -> Iterator[Finding]:
        likelihood = self.posterior.model.likelihood
        if likelihood.labelled:
            return
        if self._varies(self.found.predicted, LEAST_SPREAD_SHARE, of_sizes=True):
            advice = (
                "Change the response's scale, as with log(y), or choose a likelihood whose spread follows its mean."
            )
            yield Finding("prediction", "The spread of the residuals changes with the prediction.", advice)
        for name, values in (self.rows.codes | self._numeric_inputs).items():
            changes = self._varies if name in self.rows.numbers else self._differs
            if changes(values, LEAST_SPREAD_SHARE, of_sizes=True):
                advice = "Intervals are too narrow in places and too wide in others. Give the noise a model."
                yield Finding(f"input {name}", f"The spread of the residuals changes with {plain_name(name)}.", advice)

    def _in_tails(self) -> Iterator[Finding]:
        is_count = self.posterior.model.likelihood.discrete
        spread = self.measure(lambda sets: sets.std(1))
        far = int(np.count_nonzero(np.abs(self.found.values) > FAR))
        expected = len(self.rows) / 1000
        figure = f"their residuals have an sd of {spread.observed:.2f}, not 1."
        if spread.above_chance(LEAST_EXCESS_SD):
            advice = "Try negative_binomial or beta_binomial." if is_count else "Let the noise be learnt."
            yield Finding("distribution", f"The responses scatter more than the likelihood allows: {figure}", advice)
        elif spread.above_chance(LEAST_EXCESS_SD, sign=-1):
            yield Finding(
                "distribution", f"The responses scatter less than expected: {figure}", "Intervals are too wide."
            )
        elif far > expected + max(CLEAR * np.sqrt(expected) + 2, LEAST_FAR_SHARE * len(self.rows)):
            headline = f"{far:,} residuals are beyond ±{FAR}, where chance would give about {expected:.2g}."
            advice = "Look at those rows, or choose a likelihood with heavier tails" + (
                "." if is_count else ": student_t."
            )
            yield Finding("distribution", headline, advice)


def _time(posterior: Posterior, coordinates: Coordinates | None) -> str | None:
    from gpost.posterior.future import time_of

    if coordinates and (beside := time_beside(posterior, coordinates.names)):
        return beside
    try:
        return time_of(posterior)
    except GpostError:
        return None


def _chosen(rows: Rows, time: str | None) -> tuple[Array, Array]:
    """The positions of the rows to look at, and the run of each."""
    if len(rows) <= MOST_ROWS:
        return np.arange(len(rows)), np.zeros(len(rows), int)
    order = np.argsort(rows.numbers[time], kind="stable") if time else np.random.default_rng(0).permutation(len(rows))
    starts = np.linspace(0, len(rows) - RUN_ROWS, MOST_ROWS // RUN_ROWS).astype(int)
    return order[np.add.outer(starts, np.arange(RUN_ROWS)).ravel()], np.repeat(starts, RUN_ROWS)


def _copies(positions: Array, frequencies: Array, rng: Generator) -> Array:
    """Each position as often as its row counts, or in proportion if that would be too many."""
    expected = frequencies * min(MOST_ROWS / frequencies.sum(), 1)
    return np.repeat(positions, (expected + rng.random(len(expected))).astype(int))


def _pairs(places: Array, groups: Array) -> tuple[Array, Array]:
    """Distinct pairs of rows within each group: every row with its nearest, and others at random."""
    from scipy.spatial import KDTree

    size = len(places)
    rng = np.random.default_rng(0)
    apart = np.c_[places, groups * 2 * np.ptp(places, axis=0).sum()]
    nearest = KDTree(apart).query(apart, np.arange(min(NEIGHBOURS + 1, size)) + 1)[1]
    order = np.argsort(groups, kind="stable")
    counts = np.bincount(groups)
    some = rng.integers(size, size=RANDOM_PAIRS)
    partners = order[(counts.cumsum() - counts)[groups[some]] + rng.integers(counts[groups[some]])]
    first = np.r_[np.repeat(np.arange(size), nearest.shape[1]), some]
    second = np.r_[nearest.ravel(), partners]
    a, b = np.divmod(np.unique(np.minimum(first, second) * size + np.maximum(first, second)), size)
    is_pair = (a != b) & (groups[a] == groups[b])
    return a[is_pair], b[is_pair]
