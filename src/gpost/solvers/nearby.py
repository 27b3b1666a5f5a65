"""What the two Vecchia structures share: a sum of processes at scattered places, and prediction from nearby ones."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance.basis import Basis, Statistics
from gpost.covariance.cells import Cell, Partition
from gpost.covariance.kriging import Kriged, Kriging
from gpost.covariance.neighbours import coarse_to_fine, conditioning_sets
from gpost.covariance.places import LocalKernel, Metric, Places
from gpost.covariance.processes import Process
from gpost.covariance.query import Query
from gpost.covariance.simulation import Field
from gpost.covariance.vecchia import Covariance, Whitening, factorised, roughness_of
from gpost.data.rows import Rows
from gpost.solvers.structure import Placement, Structure, reaches_of
from gpost.spec.base import Array

LEAST_VARIANCE = 1e-5  # of the largest roughness, where a multiplier is zero
# Operations, of some 2e10 to the second.
PER_KERNEL_VALUE = 75
PER_BLOCK = 8e4  # of Python's and LAPACK's overhead
PER_FACTOR = 6e6


class Sizes(NamedTuple):
    """How a Vecchia structure is laid out."""

    neighbours: int  # of each block of places
    block: int  # its places
    reach: int  # the nearest places from which a new row is predicted

    @property
    def doubled(self) -> "Sizes":
        return Sizes(*(2 * each for each in self))


def whitening_operations(places: float, processes: Sequence[Process], sizes: Sizes, columns: float) -> float:
    """Of the covariance matrix of each block and its neighbours, its factor, and solves for so many columns."""
    width = min(sizes.neighbours + sizes.block, places)
    kernels = sum(len(each.factors) for each in processes)
    per_entry = (kernels + 1) * PER_KERNEL_VALUE / 2 + width / 5 + 2 * min(columns, sizes.block)
    return PER_FACTOR + places / sizes.block * (PER_BLOCK + width**2 * per_entry + 20 * width * columns)


class Neighbourhoods:
    """The places of some processes, and which are near which."""

    def __init__(self, processes: Sequence[Process], rows: Rows, reference: Array) -> None:
        self.processes = processes
        self.places = Places(processes, rows)
        self.metric = Metric(processes, reference, self.places.rows)
        self.x = self.metric(self.places.rows)
        self.order = coarse_to_fine(self.x)

    def kernel(self, values: Array) -> LocalKernel:
        return LocalKernel(self.processes, self.places.rows, values)

    def roughness(self, values: Array) -> Array:
        """The variance of the noise that g itself is taken to have at each place."""
        variance = np.zeros(self.places.size)
        for process in self.processes:
            variance += roughness_of(process) * process.along(values, self.places.rows, self.places.rows)
        return variance + LEAST_VARIANCE * (variance.max() or 1.0)

    def covariance(self, values: Array, noise: Array | None = None) -> Covariance:
        """Of g, or of g with noise of these variances."""
        kernel = self.kernel(values)
        extra = self.roughness(values) if noise is None else noise
        return lambda sets: kernel.within(sets, extra)


class Merged(NamedTuple):
    """Sites, as one for each place, and what that leaves out."""

    precision: Array  # of each row
    total: Array  # of each place
    columns: Array  # (place, column): the weighted means of each feature, and then of the target
    within: Array  # (column, column): the weighted products of the rows' departures from those means


class NearbyStructure(Structure[Merged, "NearbyPlacement"]):
    """Its weights start with g at each place."""

    coarse_share: ClassVar[float] = 0.0  # of the places, which get twice the neighbours

    def __init__(self, near: Neighbourhoods, sizes: Sizes) -> None:
        self.sizes = sizes
        self.near = near
        self.places = near.places
        self.levels = conditioning_sets(near.x, near.order, sizes.neighbours, sizes.block, self.coarse_share)
        processes = near.processes
        self.slots = np.concatenate([each.slots for each in processes])
        self.amplitudes = np.array([each.amplitude for each in processes])

    @cached_property
    def partition(self) -> Partition:
        return Partition(self.near.x, self.sizes.reach, self.near.order)

    def digest(self, basis: Basis, target: Array, precision: Array) -> Merged:
        columns = np.concatenate([basis.apply(np.eye(basis.size)), target[None]])
        total = self.places.total(precision)
        if not self.places.has_repeats:
            return Merged(precision, total, columns.T.copy(), np.zeros((len(columns), len(columns))))
        means = self.places.total(columns * precision) / total
        departures = (columns - self.places.spread(means)) * np.sqrt(precision)
        return Merged(precision, total, means.T.copy(), departures @ departures.T)

    def whitening(self, values: Array, noise: Array | None = None) -> Whitening:
        """Of g at the places, or of g with noise of these variances."""
        return Whitening(factorised(self.levels, self.near.covariance(values, noise)))

    def latent(self, weights: Array) -> Array:
        return self.places.spread(weights[:, : self.places.size])

    def place(self, query: Query) -> "NearbyPlacement":
        return NearbyPlacement(self, query)

    def evidence_in(self, values: Array, weights: Array) -> tuple[Array, Array]:
        """What the weights (draw, weight) of one θ say of g at each place, and the variance with which they do."""
        return weights[:, : self.places.size], self.near.roughness(values)

    def standardised(self, values: Array, weights: Array, term: str) -> Array:
        """The terms share their weights."""
        return self.whitening(values).times(weights[:, : self.places.size])

    def reaches(self, values: Array) -> Array:
        angles = [slot for each in self.near.processes for slot in each.angle_slots]
        return reaches_of(values, self.slots, angles)


def as_statistics(gram: Array) -> Statistics:
    """From the products of the features, and then of the target, with each other."""
    return Statistics(np.asfortranarray(gram[:-1, :-1]), gram[:-1, -1], float(gram[-1, -1]))


class NearbyPlacement(Placement):
    def __init__(self, structure: NearbyStructure, query: Query) -> None:
        self.structure = structure
        self.near = structure.near
        self.query = query
        self.cells: list[Cell] = structure.partition.cells(self.near.metric(query.rows))

    def kriging(self, values: Array, noise: Array) -> Kriging:
        return Kriging(self.near.kernel(values), noise, self.query, self.cells)

    def given_weights(self, values: Array) -> Kriged:
        return self.kriging(values, self.near.roughness(values)).solved()

    def means(self, values: Array, weights: Array) -> Array:
        return self.given_weights(values).means(weights[:, : self.near.places.size])

    def variance(self, values: Array) -> Array:
        return self.given_weights(values).variance

    @cached_property
    def _used(self) -> Array:
        """The places that any row is predicted from."""
        return np.unique(np.concatenate([cell.neighbours for cell in self.cells]))

    @cached_property
    def _fields(self) -> list[Field]:
        used = self.near.places.rows[self._used]
        return [Field([each], self.near.metric.reference, self.query, used) for each in self.near.processes]

    def draw(self, values: Array, weights: Array, rng: Generator) -> Array:
        """Matheron's rule: a draw from the prior, plus the prediction of how far it is from what was seen."""
        lines = np.atleast_2d(weights)
        paths = np.zeros((len(lines), len(self.query.rows)))
        if self.cells:
            seen, noise = self.structure.evidence_in(values, lines)
            gaps = seen - np.sqrt(noise) * rng.standard_normal(seen.shape)
            for process, field in zip(self.near.processes, self._fields, strict=True):
                at_places, at_rows = np.split(field.draw(values, rng, len(lines))[:, 0], [len(self._used)], axis=1)
                gaps[:, self._used] -= at_places
                paths += at_rows * (process.term in self.query.terms)
            paths += self.kriging(values, noise).means(gaps)
        return paths.reshape(*weights.shape[:-1], len(self.query.rows))
