"""Sines on a box and harmonics of a period, as features."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from math import prod

import numpy as np

from gpost.covariance.features import Features, Tensor
from gpost.covariance.processes import Process
from gpost.data.rows import Rows
from gpost.spec.base import Array
from gpost.spec.kernels import Periodic

MOST_CACHED = 600  # weights, up to which the places of the moments in the Gram matrix are kept


def multiples(angle: Array, highest: int, cosines: Array | None = None) -> Array:
    """cos(k · angle) for k = 0 … highest; or, given those cosines, the sines. Each step doubles the table."""
    table = np.empty((max(highest, 1) + 1, len(angle)))
    table[0], table[1] = (1, np.cos(angle)) if cosines is None else (0, np.sin(angle))
    cosines = table if cosines is None else cosines
    done = 1
    while done < highest:  # g((k + j)a) = 2 g(ka) cos(ja) − g((k − j)a), for g = cos and g = sin alike
        new = min(done, highest - done)
        np.multiply(cosines[1 : new + 1], 2 * table[done], out=table[done + 1 : done + new + 1])
        table[done + 1 : done + new + 1] -= table[done - new : done][::-1]
        done += new
    return table[: highest + 1]


class Waves(Features):
    """Sines that vanish on the walls of a box and beyond, times the harmonics of a period. Either may be absent."""

    shares_a_scale = True

    def __init__(
        self,
        process: Process,
        counts: Sequence[int] = (),
        bounds: Sequence[tuple[float, float]] = (),
        harmonics: int = 0,
        trimmed: bool = False,
    ) -> None:
        self.process = process
        self.by = process.by
        self.counts = counts
        self.harmonics = harmonics
        self.has_moments = not harmonics
        self.lows, highs = np.reshape(bounds, (-1, 2)).T
        self.widths = highs - self.lows

        seasonal_axes = len(process.columns) if harmonics else 0
        self.shape = (*counts, *[2 * harmonics + 1] * seasonal_axes)
        self.index = np.indices(self.shape).reshape(len(self.shape), -1)  # (axis, feature)
        if trimmed and len(counts) > 1:  # the corners of the tensor hold frequencies that no axis asked for
            self.kept = np.flatnonzero(np.square(self.index[: len(counts)].T / counts).sum(1) < 1)
            self.index = self.index[:, self.kept]
        self.size = self.index.shape[1]

    @property
    def stored(self) -> int:
        return sum(self.shape)

    @property
    def frequencies(self) -> Array:
        """(axis, feature), of the sines."""
        return (self.index[: len(self.counts)] + 1) * (np.pi / self.widths[:, None])

    @property
    def orders(self) -> Array:
        """(axis, feature), of the harmonics. The cosines come first, and then the sines."""
        index = self.index[len(self.counts) :]
        return np.where(index > self.harmonics, index - self.harmonics, index)

    def _angles(self, rows: Rows) -> Array:
        x = rows.matrix(self.process.columns[: len(self.counts)])
        return np.clip((x - self.lows[:, None]) * (np.pi / self.widths[:, None]), 0, np.pi)

    def _phases(self, rows: Rows) -> Array:
        season = self.process.season
        assert season is not None and isinstance(season.kernel, Periodic)
        return season.local(self.process.inputs(rows)) * (2 * np.pi / season.kernel.period)

    def axes(self, rows: Rows) -> list[Array]:
        axes = []
        for angle, count, width in zip(self._angles(rows), self.counts, self.widths, strict=True):
            sines = multiples(angle, count, multiples(angle, count // 2))[1:]
            axes.append(np.multiply(sines, np.sqrt(2 / width), out=sines))
        if self.harmonics:
            for phase in self._phases(rows):
                cosines = multiples(phase, self.harmonics)
                axes.append(np.concatenate([cosines, multiples(phase, self.harmonics, cosines)[1:]]))
        return axes

    def moments(self, rows: Rows) -> Tensor:
        axes = [multiples(angle, 2 * count) for angle, count in zip(self._angles(rows), self.counts, strict=True)]
        if self.by:
            axes[0] *= self.by.of(rows) ** 2
        return Tensor(axes)

    def gram(self, sums: Array) -> Array:
        """As sin a · sin b = (cos(a − b) − cos(a + b)) / 2 on each axis, each entry is a signed sum of moments."""
        gram = np.zeros((self.size, self.size))
        for sign, positions in self._cached_places if self.size <= MOST_CACHED else self.signed_places():
            (np.add if sign > 0 else np.subtract)(gram, sums.take(positions), out=gram)
        return np.divide(gram, self.widths.prod(), out=gram)

    @cached_property
    def _cached_places(self) -> list[tuple[int, Array]]:
        return list(self.signed_places())

    def signed_places(self) -> Iterator[tuple[int, Array]]:
        """For each choice of difference or sum on every axis: its sign, and which moment each entry takes."""
        orders = (self.index + 1).astype(np.int32)
        for signs in itertools.product((1, -1), repeat=len(self.counts)):
            positions = np.zeros((1, 1), np.int32)
            for sign, order, count in zip(signs, orders, self.counts, strict=True):
                positions = positions * (2 * count + 1) + np.abs(order[:, None] - sign * order)
            yield prod(signs), positions
