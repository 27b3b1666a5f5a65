"""What `average` and `contrast` return."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gpost.data.columns import Level
from gpost.errors import GpostError
from gpost.posterior.averages import pooled_if_stable
from gpost.posterior.prediction import as_table, probabilities, warn_of_unstable
from gpost.spec.base import Array, Foreign

if TYPE_CHECKING:
    import pandas as pd

MOST_PRINTED = 40  # lines


@dataclass(frozen=True, repr=False, eq=False)
class Estimate:
    """The posterior of an average or a contrast, as `Fit.average` and `Fit.contrast` return it.

    Each summary is one number for an average of all the rows, and otherwise has an entry for each group or each row.
    A probability for each class adds a last axis.

    Attributes
    ----------
    draws : ndarray
        With the draw as the first axis. They are joint over the entries, so any function of them has its posterior
        too. Those of two calls are not joint.
    index : pandas.Index or None
        The group or the row of each entry.
    level : float
        The probability of the interval.
    name : str
        What was estimated, in words.
    scale : str
        The response whose scale this is, such as "log(y)".
    labels : tuple
        The classes, if there is a last axis over them.

    Examples
    --------
    >>> import gpost
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
    >>> average = gpost.fit("y ~ x", data, seed=1).average({"x": [1, 2, 3]})
    >>> round(float(average.mean)), bool(average.exceeds(1) > 0.9)
    (2, True)
    """

    draws: Array
    index: "pd.Index | None"
    level: float
    name: str
    scale: str
    labels: tuple[Level, ...] = ()
    _along: "pd.Index | None" = None  # the one input in which the rows differ
    _no_effect: float | None = None  # the value of a contrast between equals

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        flat = self.draws.reshape(len(self.draws), -1)
        with np.errstate(all="ignore"):
            mean, variance = pooled_if_stable(flat, np.zeros(flat.shape))
        return mean.reshape(self.draws.shape[1:])[()], np.sqrt(variance).reshape(self.draws.shape[1:])[()]

    def _checked(self, name: str, moment: Array) -> Array:
        undecided = np.isnan(moment) & ~np.isnan(self.draws).all(0)
        warn_of_unstable(name, np.ravel(undecided), "Use the median and the interval")
        return moment

    @property
    def mean(self) -> Array:
        """The posterior mean. It is NaN, with a warning, where a few draws would decide it, as they may a ratio's."""
        return self._checked("mean", self._moments[0])

    @property
    def sd(self) -> Array:
        """The posterior sd, or NaN like the mean."""
        return self._checked("sd", self._moments[1])

    @property
    def lower(self) -> Array:
        """The lower end of the central interval."""
        return self.quantile((1 - self.level) / 2)

    @property
    def upper(self) -> Array:
        """The upper end of the central interval."""
        return self.quantile((1 + self.level) / 2)

    @property
    def median(self) -> Array:
        """The posterior median."""
        return self.quantile(0.5)

    def quantile(self, q: ArrayLike) -> Array:
        """Posterior quantiles.

        Parameters
        ----------
        q : float or list of float
            Probabilities, each above 0 and below 1.

        Returns
        -------
        ndarray
            In the shape of `mean` for one number. A list adds a first axis.
        """
        return np.quantile(self.draws, probabilities(q), axis=0, method="inverted_cdf")

    def exceeds(self, threshold: ArrayLike) -> Array:
        """The posterior probability of a value above a threshold.

        Parameters
        ----------
        threshold : float, or array with one for each group or row

        Returns
        -------
        ndarray
            In the shape of `mean`.
        """
        limits = np.asarray(threshold)
        entries = () if self.index is None else (len(self.index),)
        if limits.shape not in ((), entries) or limits.dtype.kind not in "biuf":
            raise GpostError("threshold must be one number, or one for each group or row.")
        shares = np.mean(self.draws > (limits[..., None] if self.labels else limits), axis=0)
        return np.where(np.isnan(self.draws).any(0), np.nan, shares)[()]

    def to_frame(self) -> "pd.DataFrame":
        """The estimate as a table, with a row for each group or row.

        Returns
        -------
        pandas.DataFrame
            Columns mean, sd, lower and upper. With classes there is a set for each: mean[a], sd[a] and so on.
        """
        return self._table(self.mean, self.sd)

    def _table(self, mean: Array, sd: Array) -> "pd.DataFrame":
        columns = {"mean": mean, "sd": sd, "lower": self.lower, "upper": self.upper}
        if self.index is None:
            columns = {name: np.asarray(each)[None] for name, each in columns.items()}
        return as_table(columns, self.labels, self.scale, self.index)

    def plot(self, ax: Foreign = None) -> Foreign:
        """Draw the median and the interval: as a curve along an input, or else for each group or row.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib Axes
        """
        from gpost.plots.estimates import Intervals, draw_intervals

        places = self.index if self._along is None else self._along
        ends = self.quantile([0.5, (1 - self.level) / 2, (1 + self.level) / 2])
        return draw_intervals(ax, Intervals(ends, places, self.labels, self.level, self.name, self._no_effect))

    def __repr__(self) -> str:
        style = {"float_format": "{:.4g}".format, "max_rows": MOST_PRINTED, "index": self.index is not None}
        return f"{self.name}, with {100 * self.level:g}% intervals\n{self._table(*self._moments).to_string(**style)}"
