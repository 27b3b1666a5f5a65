"""All the features of one latent function on some rows, worked through in chunks of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpost.covariance.features import Features, Tensor, as_dense
from gpost.covariance.repeats import Repeats, find_repeats
from gpost.data.rows import Rows, spans
from gpost.spec.base import Array

CACHED_FLOATS = 2**25  # per-axis factors up to this size are kept between passes
MERGED_FLOATS = 2**17  # below this size one plain matrix is faster than the factors,
MERGED_ROWS = 1000  # and so it is for rows that would make one chunk
CHUNK_FLOATS = 2**17  # a chunk's factors should stay in the processor's cache,
CHUNK_ROWS = 1024, 8192  # within these limits
FEW_FEATURES = 8  # up to so many are projected one by one on a basis, which spares its matrix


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
        whitened = target * root
        self.scaled = matrix * root[..., None, :]
        self.projection = np.matvec(self.scaled, whitened)
        self.squares = np.vecdot(whitened, whitened)

    @cached_property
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
    """Slices of these sizes, end to end."""
    ends = np.cumsum(sizes, dtype=int).tolist()
    return [slice(end - size, end) for end, size in zip(ends, sizes, strict=True)]


def feature_matrix(features: Sequence[Features], rows: Rows) -> Array:
    """(feature, row), for a few rows."""
    return np.concatenate([np.empty((0, len(rows))), *(each.on(rows).dense() for each in features)])


class Chunk:
    """Some rows, with their features once those have been asked for."""

    def __init__(self, features: Sequence[Features], rows: Rows) -> None:
        self.features = features
        self.rows = rows

    @cached_property
    def tensors(self) -> list[Tensor]:
        return [each.on(self.rows) for each in self.features]

    @cached_property
    def moments(self) -> dict[int, Tensor]:
        return {index: each.moments(self.rows) for index, each in enumerate(self.features) if each.has_moments}


class Basis:
    """Φ on all of `rows`. One that is `reused` keeps its chunks, if they fit."""

    def __init__(
        self, features: Sequence[Features], rows: Rows, reused: bool = True, merged_floats: int = MERGED_FLOATS
    ) -> None:
        self.features = features
        self.rows = rows
        self.parts = consecutive([each.size for each in features])
        self.size = sum(each.size for each in features)
        stored = sum(each.stored for each in features)
        self.spans = list(spans(len(rows), int(np.clip(CHUNK_FLOATS // max(stored, 1), *CHUNK_ROWS))))
        self._keeps_chunks = reused and stored * len(rows) <= CACHED_FLOATS
        self._chunks: dict[int, Chunk] = {}
        is_small = self.size * len(rows) <= merged_floats or len(rows) <= MERGED_ROWS
        self.merged = feature_matrix(features, rows) if len(rows) and is_small else None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_chunks": {}}  # a worker makes them sooner than it receives them

    @cached_property
    def repeats(self) -> Repeats | None:
        if self.merged is None or self.merged.size <= MERGED_FLOATS:
            return None
        largest = np.maximum(np.abs(self.merged).max(1), 1e-300)
        for features, part in zip(self.features, self.parts, strict=True):
            if features.shares_a_scale:
                largest[part] = largest[part].max()
        return find_repeats(self.merged, self.parts, largest)

    def chunks(self) -> Iterator[tuple[slice, Chunk]]:
        for span in self.spans:
            chunk = self._chunks.get(span.start) or Chunk(self.features, self.rows[span])
            if self._keeps_chunks:
                self._chunks[span.start] = chunk
            yield span, chunk

    def matrices(self) -> Iterator[tuple[slice, Array]]:
        """Each chunk of rows with its (feature, row) matrix."""
        if self.merged is not None:
            yield slice(None), self.merged
            return
        for span, chunk in self.chunks():
            yield span, np.concatenate([tensor.dense() for tensor in chunk.tensors])

    def apply(self, coefficients: Array) -> Array:
        """Φβ: (…, feature) to (…, row)."""
        if self.merged is not None:
            return self.repeats.apply(coefficients) if self.repeats else coefficients @ self.merged
        batch = np.atleast_2d(coefficients)
        result = np.zeros((len(batch), len(self.rows)))
        for span, chunk in self.chunks():
            for part, tensor in zip(self.parts, chunk.tensors, strict=True):
                result[:, span] += tensor.apply(batch[:, part])
        return result.reshape(*coefficients.shape[:-1], -1)

    def project(self, weights: Array) -> Array:
        """Φᵀ weights. Only a small basis takes several lines of them."""
        if self.merged is not None:
            return self.repeats.project(weights) if self.repeats else weights @ self.merged.T
        total = np.zeros(self.size)
        for span, chunk in self.chunks():
            total += np.concatenate([tensor.project(weights[span]) for tensor in chunk.tensors])
        return total

    def statistics(self, target: Array, precision: Array) -> Statistics:
        if self.merged is not None:
            plain = DeferredStatistics(self.merged, target, precision)
            return Statistics(plain.gram, plain.projection, float(plain.squares))
        weighted = precision * target
        gram = np.zeros((self.size, self.size))
        projection = np.zeros(self.size)
        sums: dict[int, Array] = {}
        for span, chunk in self.chunks():
            projection += np.concatenate([tensor.project(weighted[span]) for tensor in chunk.tensors])
            for index, moments in chunk.moments.items():
                sums[index] = sums.get(index, 0) + moments.project(precision[span])
            self._add_products(gram, chunk.tensors, np.sqrt(precision[span]))
        for index, own in sums.items():
            gram[self.parts[index], self.parts[index]] = self.features[index].gram(own)
        return Statistics(gram, projection, float(weighted @ target))

    def _add_products(self, gram: Array, tensors: list[Tensor], root_weights: Array) -> None:
        """Add one chunk's share of every block of ΦᵀWΦ, but for the diagonal blocks that come from moments."""
        smallest_first = sorted(range(len(self.features)), key=lambda index: self.features[index].size)
        earlier: dict[int, Array] = {}  # √W Φ of the smaller features
        for index in smallest_first:
            tensor = tensors[index]
            has_moments = self.features[index].has_moments
            others_are_few = all(each.shape[0] <= FEW_FEATURES for each in earlier.values())
            if has_moments and index == smallest_first[-1] and others_are_few:
                crosses = {other: _against(each, root_weights, tensor) for other, each in earlier.items()}
            else:
                scaled = tensor.matrix() * root_weights
                crosses = {other: as_dense(each @ scaled.T) for other, each in earlier.items()}
                earlier[index] = scaled
                if not has_moments:
                    gram[self.parts[index], self.parts[index]] += as_dense(scaled @ scaled.T)
            for other, cross in crosses.items():
                gram[self.parts[other], self.parts[index]] += cross
                gram[self.parts[index], self.parts[other]] += cross.T


def _against(few: Array, root_weights: Array, tensor: Tensor) -> Array:
    products = [tensor.project(line * root_weights) for line in as_dense(few)]
    return np.array(products) if products else np.empty((0, len(tensor.project(root_weights))))
