"""What `predict` returns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from gpost.covariance.resources import numerics
from gpost.data.rows import spans
from gpost.errors import GpostError
from gpost.posterior.normals import Normals
from gpost.posterior.predictive import POINTS, Distribution, distribution
from gpost.posterior.query import Query
from gpost.posterior.record import Posterior
from gpost.spec.base import Array

if TYPE_CHECKING:
    import pandas as pd


def normals_of(posterior: Posterior, draws: int | None) -> Normals:
    if ("normals", draws) not in posterior.cache:
        posterior.cache["normals", draws] = Normals(posterior, draws)
    return posterior.cache["normals", draws]


def pieces(posterior: Posterior, query: Query, draws: int | None) -> Iterator[tuple[slice, Any]]:
    """Stretches of rows small enough for the cache, each with the arguments of `distribution` that follow `kind`."""
    normals = normals_of(posterior, draws)
    for block, mean, variance in normals.blocks(query):
        per_row = len(mean) if posterior.model.conjugate else POINTS // 4 * mean.shape[1]
        for at in spans(mean.shape[2], max(2**16 // per_row, 16)):
            span = slice(block.start + at.start, block.start + at.stop)
            observations = posterior.assembly.observations(query.rows[span])
            yield span, (observations, normals.values, mean[..., at], variance[..., at])


@dataclass(frozen=True)
class Request:
    posterior: Posterior
    query: Query
    complete: Array
    kind: str
    draws: int | None

    def blank(self) -> Array:
        classes = (len(self.posterior.encoding.labels),) if self.posterior.assembly.categorical else ()
        return np.full((len(self.complete), *classes), np.nan)

    def distributions(self) -> Iterator[tuple[Array, Distribution]]:
        positions = np.flatnonzero(self.complete)
        for span, arguments in pieces(self.posterior, self.query, self.draws):
            yield positions[span], distribution(self.kind, *arguments)


@dataclass(frozen=True)
class Prediction:
    """The posterior mean, sd and central interval at each row: (row, class) for `Categorical`.

    A row with a missing input is NaN. `labels` are a classifier's, in order; Bernoulli predicts the last one.
    """

    mean: Array
    sd: Array
    lower: Array
    upper: Array
    kind: str
    level: float
    labels: tuple[Any, ...]
    _request: Request = field(repr=False)
    _index: Any = field(repr=False, default=None)

    def __len__(self) -> int:
        return len(self.mean)

    @property
    def label(self) -> Array:
        """A classifier's most probable label at each row, or None where an input is missing."""
        if not self.labels or self.kind == "latent":
            raise GpostError("Labels come from Bernoulli and Categorical fits, with kind='mean'.")
        codes = self.mean.argmax(1) if self.mean.ndim == 2 else (self.mean > 0.5).astype(int)
        if self._request.complete.all() and len({type(each) for each in self.labels}) == 1:
            return np.array(self.labels)[codes]
        return np.where(self._request.complete, np.array(self.labels, dtype=object)[codes], np.array(None))

    def exceeds(self, threshold: Any) -> Array:
        """The posterior probability that the predicted quantity is above `threshold`: one number, or one per row."""
        if np.shape(threshold) not in ((), (len(self),)) or np.asarray(threshold).dtype.kind not in "biuf":
            raise GpostError(f"threshold must be one number, or one for each of the {len(self)} rows.")
        result, thresholds = self._request.blank(), np.broadcast_to(threshold, len(self))
        with numerics():
            for positions, each in self._request.distributions():
                result[positions] = each.exceeds(thresholds[positions]).T
        return result

    def to_frame(self) -> "pd.DataFrame":
        """Columns mean, sd, lower and upper. For `Categorical` there is a set per class: mean[a], sd[a] and so on."""
        import pandas as pd

        columns = {name: getattr(self, name) for name in ("mean", "sd", "lower", "upper")}
        if self.mean.ndim == 2:
            classes = list(enumerate(self.labels))
            columns = {f"{name}[{label}]": each[:, code] for code, label in classes for name, each in columns.items()}
        return pd.DataFrame(columns, index=self._index)


def predict(request: Request, level: float, index: Any = None) -> Prediction:
    mean, sd, lower, upper = (request.blank() for _ in range(4))
    for positions, each in request.distributions():
        centre, variance = each.moments()
        mean[positions], sd[positions] = centre.T, np.sqrt(variance).T
        lower[positions], upper[positions] = each.quantile((1 - level) / 2).T, each.quantile((1 + level) / 2).T
    return Prediction(mean, sd, lower, upper, request.kind, level, request.posterior.encoding.labels, request, index)
