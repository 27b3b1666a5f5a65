"""All the features of one latent function on the training rows, worked through in chunks of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpost.covariance.features import Features, Tensor, Waves
from gpost.covariance.lazy import lazy
from gpost.data.rows import Rows, spans
from gpost.spec.base import Array

CACHED_FLOATS = 2**25  # per-axis factors up to this size are kept between passes
MERGED_FLOATS = 2**17  # below this size one plain matrix is faster than the factors,
MERGED_ROWS = 1000  # and so it is for rows that would make one chunk


@dataclass(frozen=True)
class Statistics:
    """All that the weights' posterior needs of the sites: ΦᵀWΦ, ΦᵀWy and yᵀWy. They add over parts of the rows.

    Where a steep trend would swamp the noise in those sums, y is what the coefficients `reference` leave of it.
    """

    gram: Array
    projection: Array
    squares: float
    reference: Array | None = None

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(self.gram + other.gram, self.projection + other.projection, self.squares + other.squares)

    def diagonal(self) -> Array:
        return self.gram.diagonal()

    def times(self, coefficients: Array) -> Array:
        return np.matvec(self.gram, coefficients)

    def among(self, features: Array) -> Array:
        """A copy of the Gram matrix of some features."""
        return self.gram.take(features, 0).take(features, 1)


class DeferredStatistics:
    """The same for a few rows under sites that are used once, where pruning spares most of the Gram matrix."""

    reference = None

    def __init__(self, matrix: Array, target: Array, precision: Array) -> None:
        root = np.sqrt(precision)
        self.scaled, whitened = matrix * root[..., None, :], target * root
        self.projection, self.squares = np.matvec(self.scaled, whitened), np.vecdot(whitened, whitened)

    @lazy
    def gram(self) -> Array:
        return self.scaled @ self.scaled.mT

    def diagonal(self) -> Array:
        return np.vecdot(self.scaled, self.scaled)

    def times(self, coefficients: Array) -> Array:
        return np.matvec(self.scaled, np.vecmat(coefficients, self.scaled))

    def among(self, features: Array) -> Array:
        scaled = self.scaled[features]
        return scaled @ scaled.T


def consecutive(sizes: Sequence[int]) -> list[slice]:
    ends = np.cumsum(sizes, dtype=int).tolist()
    return [slice(end - size, end) for end, size in zip(ends, sizes, strict=True)]


class Basis:
    def __init__(self, features: Sequence[Features], rows: Rows, reused: bool = True) -> None:
        self.features, self.rows = features, rows
        self.parts = consecutive([each.size for each in features])
        self.size = sum(each.size for each in features)
        stored = sum(each.stored for each in features)
        self.spans = list(spans(len(rows), int(np.clip(2**17 // max(stored, 1), 1024, 8192))))
        self._cache: dict[Any, Any] | None = {} if reused and stored * len(rows) <= CACHED_FLOATS else None
        few = self.size * len(rows) <= MERGED_FLOATS or len(rows) <= MERGED_ROWS
        self.merged = self.matrix(rows) if self.size * len(rows) and few else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": None if self._cache is None else {}}

    def matrix(self, rows: Rows) -> Array:
        """(feature, row), for a few rows."""
        return np.concatenate([np.empty((0, len(rows))), *(each.on(rows).dense() for each in self.features)])

    def _remembered(self, key: Any, make: Any) -> Any:
        if self._cache is None:
            return make()
        if key not in self._cache:
            self._cache[key] = make()
        return self._cache[key]

    def _chunks(self) -> Iterator[tuple[slice, list[Tensor]]]:
        for span in self.spans:
            yield span, self._remembered(span.start, lambda: [each.on(self.rows[span]) for each in self.features])  # noqa: B023

    def matrices(self) -> Iterator[tuple[slice, Array]]:
        """Each chunk of rows with its (feature, row) matrix."""
        if self.merged is not None:
            yield slice(None), self.merged
            return
        for span, tensors in self._chunks():
            yield span, np.concatenate([tensor.dense() for tensor in tensors])

    def apply(self, coefficients: Array) -> Array:
        """Φβ: (…, feature) to (…, row)."""
        if self.merged is not None:
            return coefficients @ self.merged
        batch = np.atleast_2d(coefficients)
        result = np.zeros((len(batch), len(self.rows)))
        for span, tensors in self._chunks():
            for part, tensor in zip(self.parts, tensors, strict=True):
                result[:, span] += tensor.apply(batch[:, part])
        return result.reshape(*coefficients.shape[:-1], -1)

    def project(self, weights: Array) -> Array:
        """Φᵀ weights."""
        if self.merged is not None:
            return self.merged @ weights
        return sum(
            np.concatenate([each.project(weights[span]) for each in tensors]) for span, tensors in self._chunks()
        )  # type: ignore[return-value]

    def statistics(self, target: Array, precision: Array) -> Statistics:
        if self.merged is not None:
            plain = DeferredStatistics(self.merged, target, precision)
            return Statistics(plain.gram, plain.projection, float(plain.squares))
        shift = precision * target
        gram, projection = np.zeros((self.size, self.size)), np.zeros(self.size)
        sines = {i: each for i, each in enumerate(self.features) if isinstance(each, Waves) and not each.harmonics}
        moments: dict[int, Any] = dict.fromkeys(sines, 0)
        smallest_first = sorted(range(len(self.features)), key=lambda i: self.features[i].size)
        for span, tensors in self._chunks():
            weights, matrices = precision[span], dict[int, Any]()
            for i in smallest_first:
                here, tensor = self.parts[i], tensors[i]
                projection[here] += tensor.project(shift[span])
                if i in sines:
                    cosines = self._remembered((span.start, i), lambda: sines[i].cosines(self.rows[span]))  # noqa: B023
                    moments[i] += cosines.project(weights)
                if i not in sines or i != smallest_first[-1] or any(each.shape[0] > 8 for each in matrices.values()):
                    scaled = tensor.matrix() * np.sqrt(weights)
                    crosses = {j: _product(other, scaled) for j, other in matrices.items()}
                    matrices[i] = scaled
                    if i not in sines:
                        gram[here, here] += _product(scaled, scaled)
                else:  # a few columns against the largest basis: its factors do that without its matrix
                    crosses = {j: _against(other, np.sqrt(weights), tensor) for j, other in matrices.items()}
                for j, cross in crosses.items():
                    gram[self.parts[j], here] += cross
                    gram[here, self.parts[j]] += cross.T
        for i, waves in sines.items() if self.spans else ():
            gram[self.parts[i], self.parts[i]] = waves.gram(moments[i])
        return Statistics(gram, projection, float(shift @ target))


def _dense(matrix: Any) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _product(a: Any, b: Any) -> Array:
    return _dense(a @ b.T)


def _against(few: Any, root_weights: Array, tensor: Tensor) -> Array:
    return np.array([tensor.project(line * root_weights) for line in _dense(few)])
