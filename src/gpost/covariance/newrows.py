"""The blocks of one latent function at new rows: their means, their variances and their joint draws."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance import linalg
from gpost.covariance.blocks import Block, InducingBlock, Root
from gpost.covariance.latent import BlockPrior, LatentFunction
from gpost.covariance.normal import Joint
from gpost.covariance.processes import Process
from gpost.covariance.query import Query
from gpost.covariance.sums import kernel_sums, runs
from gpost.data.rows import Rows, spans
from gpost.spec.base import Array, Remembering

CACHE_FLOATS = 2**16  # a matrix of weights by rows stays in the processor's cache up to about this size
FEWEST_ROWS = 512  # below this, Python's overhead and a slower BLAS cost more than the cache saves
PATH_ROWS = 4096
DRAWN_TOLERANCE = 0.1  # times a block's `undrawn_share`: what may stay undrawn once the rows' matrix is paid for


Information = Callable[[Block], Array]
"""About ΦᵀWΦ of a block, over the training rows."""


class Loading(NamedTuple):
    weights: Array  # (weight, row): the covariance of the blocks' weights with f
    rest: Array  # the prior variance of f that they leave, that of the structured part included


class NewRows(Remembering):
    """A query on one latent function, with the features that do not depend on θ."""

    def __init__(self, function: LatentFunction, query: Query) -> None:
        self.function = function
        self.query = query
        self.structured = [process for process in function.structured if process.term in query.terms]

    def __len__(self) -> int:
        return len(self.query.rows)

    def __getitem__(self, rows: slice | Array) -> "NewRows":
        return NewRows(self.function, self.query[rows])

    def chunks(self, weights: int) -> list[tuple[slice, "NewRows"]]:
        return [(span, self[span]) for span in spans(len(self), max(CACHE_FLOATS // max(weights, 1), FEWEST_ROWS))]

    @cached_property
    def features(self) -> Array:
        """(weight, row). It is zero for inducing points, whose features follow θ, and for terms not asked for."""
        features = np.zeros((self.function.block_size, len(self)))
        for block, part in self.function.placed:
            if block.term in self.query.terms and block.has_fixed_features:
                features[part] = self.query.of(partial(_features, block))
        return features

    def offset(self, prior: BlockPrior) -> Array:
        """The part of the chosen terms that does not depend on the weights."""
        offset = np.full(len(self), self.function.level_in(self.query))
        return offset if prior.mean is None else offset + prior.mean @ self.features

    def loading(self, prior: BlockPrior) -> Loading:
        loading, rest = self.block_loading(prior)
        for process in self.structured:
            rest += self.query.variance(process, prior.values)
        return Loading(loading, rest)

    def block_loading(self, prior: BlockPrior) -> Loading:
        """As if there were no structured part."""
        served = prior.served
        loading = self._weights_loading(prior)
        explained = loading if served is prior else self._weights_loading(served)
        rest = np.zeros(len(self))
        for block, part in self.function.placed:
            if block.process and block.term in self.query.terms:
                rest += self.query.variance(block.process, served.values) - linalg.squared_norms(explained[part])
        return Loading(loading, rest)

    def _weights_loading(self, prior: BlockPrior) -> Array:
        loading = self.features * prior.scales[:, None]
        for (block, part), root in zip(self.function.placed, prior.roots, strict=True):
            if block.triangular and block.term in self.query.terms:
                loading[part] = self.query.of(partial(block.loading, prior.values, root))
        return loading

    def fill_means(self, values: Array, representers: Array, means: Array) -> None:
        """Write the level and the blocks' means to `means` (draw, row), from `block_representers` of each draw."""
        np.matmul(representers[:, : self.function.block_size], self.features, out=means)
        means += self.function.level_in(self.query)
        for block, part in self.function.placed:
            if not (isinstance(block, InducingBlock) and block.term in self.query.terms):
                continue
            process = block.process
            for rows, weight in self.query.stencil:
                scale = weight * (process.by.of(rows) if process.by else 1.0)
                alpha = representers[:, part]
                for draws, sums in kernel_sums(process, block.features.points, process.inputs(rows), values, alpha):
                    means[draws] += scale * sums

    def kernel_variances(self, values: Array) -> Array:
        """(draw, row): the prior variance of the chosen blocks that stand for a kernel, by that kernel."""
        variances = np.zeros((len(values), len(self)))
        for block in self.function.blocks:
            if not block.process or block.term not in self.query.terms:
                continue
            if self.query.derivative:
                for own, run in runs(block.served(values)):
                    variances[run] += self.query.variance(block.process, own)
            else:
                unit = self.query.variance(block.process, np.ones(values.shape[1]))
                variances += values[:, block.process.amplitude, None] ** 2 * unit
        return variances

    def left_out(self, values: Array, weight_variances: Array) -> Array:
        """(draw, row): the variance that fixed features leave out of their kernels, for all the draws at once.

        `weight_variances` are those of the `served` priors.
        """
        variances = self.kernel_variances(values)
        for block, part in self.function.placed:
            if block.process and block.term in self.query.terms:
                variances -= weight_variances[:, part] @ self.features[part] ** 2
        return variances

    def add_variances_of_new_levels(self, values: Array, variances: Array) -> None:
        """To `variances` (θ, row)."""
        for population in self.function.populations:
            rows = population.new_rows(self.query)
            if len(rows) and population.term in self.query.terms:
                variances[:, rows] += population.variances(self.query[rows], values)

    def path_of_new_levels(self, values: Array, rng: Generator, draws: tuple[int, ...] = ()) -> Array:
        path = np.zeros((*draws, len(self)))
        for population in self.function.populations:
            if len(rows := population.new_rows(self.query)):
                own = population.draw(self.query[rows], values, rng, draws)
                path[..., rows] += own * (population.term in self.query.terms)
        return path

    def nugget_paths(self, nuggets: list[Process], values: Array, rng: Generator, shape: tuple[int, ...]) -> Array:
        """All are drawn, so that for one seed the terms add up."""
        total = np.zeros(shape)
        for each in nuggets:
            is_chosen = each in self.structured and not self.query.derivative
            total += rng.standard_normal(shape) * (is_chosen * values[each.amplitude])
        return total

    def block_paths(self, prior: BlockPrior, u: Array, information: Information, rng: Generator) -> Array:
        """A joint draw of the level and the chosen blocks. All are drawn, so that for one seed the terms add up."""
        total = np.full((*u.shape[:-1], len(self)), self.function.level_in(self.query))
        for (block, part), root in zip(self.function.placed, prior.roots, strict=True):
            path = self._block_path(block, root, prior.values, u[..., part], information, rng)
            if block.term in self.query.terms:
                total += path
                if prior.mean is not None and block.has_mean:
                    total += prior.mean[part] @ self.query.of(partial(_features, block))
        return total

    def _block_path(
        self, block: Block, root: Root, values: Array, u: Array, information: Information, rng: Generator
    ) -> Array:
        """The block's own part, and a draw of what it leaves out where that is not negligible."""
        served = block.served(values)
        is_served = np.array_equal(served, values)
        served_root = root if is_served else block.root(served)
        loading_at = partial(block.loading, values, root)
        served_at = partial(block.loading, served, served_root)
        path = np.empty((*u.shape[:-1], len(self)))
        explained = np.empty(len(self))
        for span in spans(len(self), PATH_ROWS):
            loading = self.query[span].of(loading_at)
            path[..., span] = u @ loading
            explained[span] = linalg.squared_norms(loading if is_served else self.query[span].of(served_at))
        if block.process is None or not len(self):
            return path
        variance = self.query.variance(block.process, served)
        tolerance = np.max(variance) * block.undrawn_share
        if np.abs(variance - explained).max() <= tolerance:
            return path
        joint = self.joint([block.process], served)
        drawn = block.drawn_part(served_root, information)
        loading = joint.loadings(block.size, lambda process, query: drawn(query.of(served_at)))
        rest = joint.draw(served, rng, loading, u.shape[:-1], block.undrawn_share * DRAWN_TOLERANCE)
        if not is_served:
            loading = block.drawn_part(root, information)(self.query.of(loading_at))
        return u @ loading + rest[..., 0, :]

    def joint(self, processes: list[Process], values: Array) -> Joint:
        return self.remembered(tuple(processes), partial(Joint, processes, self.query, values))


def _features(block: Block, rows: Rows) -> Array:
    return block.features.on(rows).dense()


def block_representers(prior: BlockPrior, u: Array) -> Array:
    """(draw, weight): the coefficients of fixed features, and α = K⁻¹f in the places of inducing points."""
    representers = prior.coefficients(u)
    for (block, part), root in zip(prior.function.placed, prior.roots, strict=True):
        if not block.has_fixed_features:
            representers[:, part] = linalg.solve(root.factor, u[:, part].T, transpose=True).T
    return representers
