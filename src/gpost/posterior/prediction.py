"""What `predict` returns."""

import reprlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gpost.covariance.query import Query
from gpost.covariance.resources import numerics
from gpost.data.columns import Level
from gpost.data.rows import spans
from gpost.data.transforms import Transform
from gpost.errors import GpostError, GpostWarning
from gpost.posterior.mixtures import Distribution
from gpost.posterior.normals import MOST_PIECE_ROWS, normals_at
from gpost.posterior.original import on_scale
from gpost.posterior.predictive import KINDS, Empirical
from gpost.posterior.record import Posterior
from gpost.spec.base import Array, Foreign
from gpost.spec.likelihoods.records import MAIN

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Request:
    """All that is needed to compute a prediction's distributions, which are too large to keep."""

    posterior: Posterior
    query: Query
    complete: Array
    kind: str
    draws: int | None
    undone: Transform | None = None  # that of the response, to predict on the original scale

    @property
    def scale(self) -> str:
        return self.posterior.encoding.scale_name(self.undone)

    def blank(self, *leading: int) -> Array:
        """NaN for each row, or for each row and class."""
        assembly = self.posterior.assembly
        per_class = assembly.main.basis is not None if self.kind == "latent" else assembly.likelihood.per_class
        classes = (len(self.posterior.encoding.labels),) if per_class and self.kind in KINDS else ()
        return np.full((*leading, len(self.complete), *classes), np.nan)

    def _only_function(self) -> str | None:
        """The one latent function on which the prediction depends, if there is no other."""
        if self.kind not in KINDS:
            return self.kind
        has_link = self.kind == "mean" and not self.undone and self.posterior.assembly.likelihood.mean_link
        return MAIN if self.kind == "latent" or has_link else None

    def _needed(self) -> Query:
        """Without the terms of the other functions, each of which costs as much."""
        name = self._only_function()
        if name is None:
            return self.query
        own = next(each for each in self.posterior.assembly.layout.functions if each.latent.name == name)
        return replace(self.query, terms=self.query.terms & {own.intercept, *own.terms})

    def distributions(self) -> Iterator[tuple[Array, Distribution]]:
        """The positions of a few rows at a time, with their distributions."""
        positions = np.flatnonzero(self.complete)
        assembly = self.posterior.assembly
        rows = self.query.rows
        if self.kind not in (*KINDS, *assembly.model.functions):
            for span in spans(len(rows), MOST_PIECE_ROWS):
                parameter = assembly.observations(rows[span]).arguments(self.posterior.values)[self.kind]
                yield positions[span], Empirical(np.atleast_2d(parameter))
            return
        for normals in normals_at(self.posterior, self._needed(), self.draws):
            observations = assembly.observations(rows[normals.rows])
            yield positions[normals.rows], on_scale(self.undone, self.kind, observations, normals)


@dataclass(frozen=True)
class Prediction:
    """The posterior of a predicted quantity at each row, as `Fit.predict` returns it.

    Attributes
    ----------
    mean, sd : ndarray of shape (row,), or (row, class) for `Categorical` and `Ordinal`
        A row with a missing input is NaN. So, with a warning, is a mean or an sd that a few draws would decide.
    lower, upper : ndarray of the same shape
        The ends of the central interval.
    kind : str
        What was predicted.
    level : float
        The probability of the interval.
    labels : tuple
        A classifier's labels, in order. Bernoulli predicts the last one.
    scale : str
        The response as it was fitted, such as "log(y)", or "y" where `original=True` undid the transform.

    Examples
    --------
    >>> import gpost
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
    >>> prediction = gpost.fit("y ~ x", data, seed=1, cores=1).predict({"x": [1, 2, 3]})
    >>> list(prediction.to_frame())
    ['mean', 'sd', 'lower', 'upper']
    """

    mean: Array
    _sd: Array
    lower: Array
    upper: Array
    kind: str
    level: float
    labels: tuple[Level, ...]
    scale: str
    _request: Request = field(repr=False)
    _index: Foreign = field(repr=False, default=None)

    def __len__(self) -> int:
        return len(self.mean)

    @property
    def sd(self) -> Array:
        """The posterior sd. A count's is often undecided where its mean is not, so only reading it warns of that."""
        if self.mean.ndim == 1:
            undecided = np.isnan(self._sd) & ~np.isnan(self.mean)
            warn_of_unstable("sd", undecided, "Use the interval and the quantiles", stacklevel=3)
        return self._sd

    @property
    def label(self) -> Array:
        """A classifier's most probable label at each row, or None where an input is missing."""
        if not self.labels or self.kind == "latent":
            raise GpostError("Labels come from Bernoulli, Categorical and Ordinal fits, with kind='mean'.")
        codes = self.mean.argmax(1) if self.mean.ndim == 2 else (self.mean > 0.5).astype(int)
        if self._request.complete.all() and len({type(each) for each in self.labels}) == 1:
            return np.array(self.labels)[codes]
        return np.where(self._request.complete, np.array(self.labels, dtype=object)[codes], np.array(None))

    @cached_property
    def median(self) -> Array:
        """The posterior median, in the shape of `mean`. It is computed when first asked for."""
        return self.quantile(0.5)

    def quantile(self, q: ArrayLike) -> Array:
        """Posterior quantiles of the predicted quantity.

        Parameters
        ----------
        q : float or list of float
            Probabilities, each above 0 and below 1. A list is quicker than one call for each.

        Returns
        -------
        ndarray
            In the shape of `mean` for one number. A list adds a first axis, as in `numpy.quantile`.
            For counts and labels it is the least value whose cumulative probability reaches `q`.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> prediction = gpost.fit("y ~ x", data, seed=1, cores=1).predict({"x": [1, 2, 3]})
        >>> prediction.quantile([0.1, 0.9]).shape
        (2, 3)
        """
        levels = probabilities(q)
        result = self._request.blank(levels.size)
        with numerics():
            for positions, each in self._request.distributions():
                for line, level in zip(result, levels.flat, strict=True):
                    line[positions] = each.quantile(float(level)).T
        return result if levels.ndim else result[0]

    def exceeds(self, threshold: ArrayLike) -> Array:
        """The posterior probability that the predicted quantity is above a threshold.

        Parameters
        ----------
        threshold : float or array of shape (row,)

        Returns
        -------
        ndarray
            In the shape of `mean`.
        """
        if np.shape(threshold) not in ((), (len(self),)) or np.asarray(threshold).dtype.kind not in "biuf":
            raise GpostError(f"threshold must be one number, or one for each of the {len(self)} rows.")
        result = self._request.blank()
        thresholds = np.broadcast_to(threshold, len(self))
        with numerics():
            for positions, each in self._request.distributions():
                result[positions] = each.exceeds(thresholds[positions]).T
        return result

    def to_frame(self) -> "pd.DataFrame":
        """The prediction as a table, with the index of the rows that were given.

        Returns
        -------
        pandas.DataFrame
            Columns mean, sd, lower and upper. With classes there is a set for each: mean[a], sd[a] and so on.
            Its `attrs["scale"]` is `scale`.
        """
        columns = {"mean": self.mean, "sd": self.sd, "lower": self.lower, "upper": self.upper}
        return as_table(columns, self.labels, self.scale, self._index)


def as_table(columns: dict[str, Array], labels: tuple[Level, ...], scale: str, index: Foreign = None) -> "pd.DataFrame":
    """Columns (row,) as they are, or (row, class) as a set for each class."""
    import pandas as pd

    if columns["mean"].ndim == 2:
        columns = {
            f"{name}[{label}]": each[:, code] for code, label in enumerate(labels) for name, each in columns.items()
        }
    frame = pd.DataFrame(columns, index=index)
    frame.attrs["scale"] = scale
    return frame


def probabilities(q: ArrayLike) -> Array:
    levels = np.asarray(q, dtype=object)
    numbers = levels.ndim <= 1 and all(isinstance(each, Real) for each in levels.flat)
    if not numbers or not all(0 < each < 1 for each in levels.flat):
        raise GpostError(
            f"q must be a probability above 0 and below 1, or a list of them, not {reprlib.repr(q)}. "
            "For the 90th percentile, pass 0.9."
        )
    return levels.astype(float)


def warn_of_unstable(moment: str, unstable: Array, remedy: str, stacklevel: int = 4) -> None:
    """Say why a moment is NaN at the rows marked `unstable`, if there are any."""
    if unstable.any():
        warnings.warn(
            f"The {moment} is NaN at {unstable.sum():,} of {len(unstable):,} rows (the first is row "
            f"{unstable.argmax()}), where a few draws would decide it. On a log scale, heavy-tailed noise or a large "
            f"amplitude or slope makes it huge or infinite. {remedy}, which are not affected. A tighter "
            "prior, such as amplitude=Uniform(0, 1.5), would settle it.",
            GpostWarning,
            stacklevel=stacklevel,
        )


def predict(request: Request, level: float, index: Foreign = None) -> Prediction:
    mean, sd, lower, upper = request.blank(4)
    for positions, each in request.distributions():
        centre, variance = each.moments()
        mean[positions] = centre.T
        sd[positions] = np.sqrt(variance).T
        lower[positions] = each.quantile((1 - level) / 2).T
        upper[positions] = each.quantile((1 + level) / 2).T
    if mean.ndim == 1:
        no_mean = np.isnan(mean) & request.complete
        warn_of_unstable("mean, like the sd,", no_mean, "Use the median and the interval")
    labels = request.posterior.encoding.labels
    return Prediction(mean, sd, lower, upper, request.kind, level, labels, request.scale, request, index)
