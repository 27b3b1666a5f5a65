"""Survival curves: at each row, the probability of a response above each of some times, and the median time."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gpost.covariance.query import Query
from gpost.covariance.resources import require_memory
from gpost.errors import GpostError
from gpost.inference.observations import Observations
from gpost.posterior.mixtures import spread_points
from gpost.posterior.normals import Normals, normals_at
from gpost.posterior.original import transform_of
from gpost.posterior.record import Posterior
from gpost.posterior.responses import FIRST_GAP, FURTHEST_LOG, invert
from gpost.spec.base import Array, Foreign

if TYPE_CHECKING:
    import pandas as pd

POINTS = 2048  # that stand for the posterior at each row, or one for each draw if they are more
DEFAULT_TIMES = 21  # twentieths of the range


@dataclass(frozen=True)
class Survival:
    """The survival curve and the median time of each row, as `Fit.survival` returns them.

    Attributes
    ----------
    times : ndarray of shape (time,)
    mean, lower, upper : ndarray of shape (row, time)
        The posterior mean and the central interval of P(response > time). A row with a missing input is NaN.
    median, median_lower, median_upper : ndarray of shape (row,)
        The posterior median and the central interval of the time at which a row's curve passes one half.
    level : float
        The probability of the intervals.

    Examples
    --------
    >>> import gpost
    >>> data = {"age": [50, 55, 60, 65, 70, 75], "days": [900, 400, 650, 120, 300, 60], "dead": [0, 1, 0, 1, 1, 1]}
    >>> fit = gpost.fit("days ~ age", data, likelihood="weibull(event=dead)", seed=1, cores=1)
    >>> list(fit.survival({"age": [60]}, times=365).to_frame())
    ['median', 'median_lower', 'median_upper', 'survival[365]', 'lower[365]', 'upper[365]']
    """

    times: Array
    mean: Array
    lower: Array
    upper: Array
    median: Array
    median_lower: Array
    median_upper: Array
    level: float
    _index: Foreign = field(repr=False, default=None)

    def to_frame(self) -> "pd.DataFrame":
        """A table with the index of the rows that were given.

        Returns
        -------
        pandas.DataFrame
            median, median_lower and median_upper, and then for each time t: survival[t], lower[t] and upper[t].
        """
        import pandas as pd

        columns = {"median": self.median, "median_lower": self.median_lower, "median_upper": self.median_upper}
        for place, time in enumerate(self.times):
            for name, values in ("survival", self.mean), ("lower", self.lower), ("upper", self.upper):
                columns[f"{name}[{time:.12g}]"] = values[:, place]
        return pd.DataFrame(columns, index=self._index)


def require_times(posterior: Posterior) -> None:
    likelihood = posterior.model.likelihood
    if likelihood.discrete:
        raise GpostError(
            f"Survival curves need a response of times or amounts, and {likelihood.title} has counts or labels. "
            "For the probability of a count above k, use predict(kind='response').exceeds(k)."
        )


def checked_times(posterior: Posterior, times: ArrayLike | None) -> Array:
    """By default they run to the largest response, from 0 if none is below it."""
    if times is None:
        y = transform_of(posterior).undo(posterior.sample.y)
        return np.linspace(min(y.min(), 0), y.max(), DEFAULT_TIMES)
    given = np.atleast_1d(times)
    if given.ndim > 1 or not len(given) or given.dtype.kind not in "iuf" or not np.isfinite(given).all():
        raise GpostError(f"times takes a number or a list of them, in the response's units, not {times!r:.60}.")
    return given.astype(float)


@dataclass(frozen=True)
class _Curves:
    """Some rows' curves, at points of the posterior. Times are on the scale that was fitted."""

    observations: Observations
    f: Array  # (draw, point, function, row)
    values: Array  # (draw, 1, parameter)

    @classmethod
    def of(cls, observations: Observations, normals: Normals) -> "_Curves":
        return cls(observations, spread_points(normals.mean, normals.variance, POINTS), normals.values[:, None])

    def at(self, times: Array, rows: Array) -> Array:
        """(row, point), at a time for each of these rows."""
        some = self.observations[rows]
        tails = some.likelihood.upper_tail(times, some.own(self.f[..., rows]), **some.arguments(self.values))
        return np.ascontiguousarray(tails.reshape(-1, len(rows)).T)

    def median(self, p: float, typical: Array) -> Array:
        """The quantile at p of each row's median: the time at which a share p of its curves are down to a half."""
        support = self.observations.likelihood.support
        reach = np.inf if support.is_signed else FURTHEST_LOG

        def cdf(x: Array, rows: Array) -> Array:
            below = 1 - np.quantile(self.at(support.from_line(np.clip(x, -reach, reach)), rows), p, axis=1)
            return np.where(np.abs(x) < reach, below, x > 0)

        line = support.to_line(typical)
        line = line[np.isfinite(line)]
        x = np.full(self.f.shape[-1], line.mean())
        slope = np.full(len(x), line.std() or 1.0)
        for _ in range(2):  # the second search polishes the first, as the posterior is far narrower than the curve
            x, slope = invert(cdf, 0.5, x, slope, first_gap=FIRST_GAP)
        return np.where(x > 1 - reach, support.from_line(x), 0)


def survival(
    posterior: Posterior, query: Query, complete: Array, times: Array, level: float, index: Foreign
) -> Survival:
    require_memory(4.0 * len(complete) * len(times), "These survival curves", "Ask for fewer rows or times.")
    transform = transform_of(posterior)
    tail = (1 - level) / 2
    curves = np.full((3, len(complete), len(times)), np.nan)
    medians = np.full((3, len(complete)), np.nan)
    for normals in normals_at(posterior, query):
        positions = np.flatnonzero(complete)[normals.rows]
        rows = np.arange(len(positions))
        own = _Curves.of(posterior.assembly.observations(query.rows[normals.rows]), normals)
        for place, time in enumerate(transform.apply(times)):
            points = own.at(np.full(len(rows), time), rows)
            curves[:, positions, place] = points.mean(1), *np.quantile(points, [tail, 1 - tail], axis=1)
        medians[:, positions] = [transform.undo(own.median(p, posterior.sample.y)) for p in (0.5, tail, 1 - tail)]
    mean, lower, upper = curves
    median, median_lower, median_upper = medians
    return Survival(times, mean, lower, upper, median, median_lower, median_upper, level, index)
