"""f at new rows as a mixture: one normal for each representative draw."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.basis import Basis
from gpost.covariance.predictor import State
from gpost.data.rows import spans
from gpost.posterior.draws import representative
from gpost.posterior.query import Query
from gpost.posterior.record import Posterior
from gpost.spec.base import Array

BLOCK_FLOATS = 2**21


def draws_to_average(posterior: Posterior) -> int:
    """A Gaussian likelihood needs fewest, as only θ is averaged over; fixed features make each draw cheap."""
    predictors = posterior.assembly.predictors
    if posterior.model.conjugate:
        return 32 if posterior.data.size > 20_000 else 128 if predictors[0].size < 400 else 64
    return 1024 if all(each.diagonal and not each.exact for each in predictors) else 256


class Normals:
    def __init__(self, posterior: Posterior, draws: int | None = None) -> None:
        self.posterior, self.assembly = posterior, posterior.assembly
        self.index = representative(posterior, draws or draws_to_average(posterior))
        self.values = posterior.values[self.index]
        self.integrates = posterior.model.conjugate and posterior.data.size > 0
        self.fixed = {
            function: FixedFeatures(self, function)
            for function, each in enumerate(self.assembly.predictors)
            if each.diagonal and not each.exact
        }

    def belief(self, function: int, draw: int) -> tuple[State, Any]:
        """The prior at one draw's parameters, with its weights u or, where they integrate out, their conditional."""
        if self.integrates:
            conditional = self.posterior.evidence.condition(self.values[draw])
            return conditional.state, conditional
        u = self.posterior.flat.weights[self.index[draw], self.assembly.parts[function]]
        return State(self.assembly.predictors[function], self.values[draw]), u

    def blocks(self, query: Query) -> Iterator[tuple[slice, Array, Array]]:
        """Means and variances (draw, function, row), for one stretch of rows after another."""
        draws, functions = len(self.index), len(self.assembly.predictors)
        for span in spans(len(query.rows), max(BLOCK_FLOATS // (draws * functions), 1)):
            block = query[span]
            mean, variance = np.empty((2, draws, functions, len(block.rows)))
            for function, predictor in enumerate(self.assembly.predictors):
                chunks = [(at, block[at]) for at in spans(len(block.rows), max(2**16 // max(predictor.size, 1), 512))]
                if function in self.fixed:
                    for at, chunk in chunks:
                        mean[:, function, at], variance[:, function, at] = self.fixed[function].moments(chunk)
                    continue
                for draw in range(draws):
                    state, belief = self.belief(function, draw)
                    for at, chunk in chunks:
                        mean[draw, function, at], variance[draw, function, at] = _moments(state, belief, chunk)
            yield span, *_without_negatives(mean, variance)


def _moments(state: State, belief: Any, query: Query) -> tuple[Array, Array]:
    predictor, values, size = state.predictor, state.values, len(query.rows)
    mean, variance, loading = query.offset(state), np.zeros(size), np.zeros((predictor.block_size, size))
    for (block, part), root in zip(predictor.placed, state.roots, strict=True):
        if block.term in query.terms:
            loading[part] = query.of(lambda rows: block.loading(values, root, rows))  # noqa: B023
            if block.process:
                variance += query.variance(block.process, values) - linalg.squared_norms(loading[part])
    cross: Any = None  # the covariance of the exact terms here with their sum at the training rows
    for process in predictor.exact:
        if process.term in query.terms:
            variance += query.variance(process, values)
            own = query.of(lambda rows: process.between(values, rows, predictor.rows)).T  # noqa: B023
            cross = own if cross is None else cross + own
    if isinstance(belief, np.ndarray):
        mean += belief[: len(loading)] @ loading
        if cross is not None and len(cross):
            whitened = linalg.solve(state.exact_root.factor, cross)
            return mean + belief[len(loading) :] @ whitened, variance - linalg.squared_norms(whitened)
        return mean, variance
    if not predictor.exact:
        return mean + belief.mean @ loading, variance + linalg.squared_norms(belief.spread(loading))
    through_blocks = (loading.T @ belief.columns.T).T
    whitened = linalg.solve(belief.noisy_factor, through_blocks if cross is None else through_blocks + cross)
    variance += linalg.squared_norms(loading) - linalg.squared_norms(whitened)
    return mean + belief.whitened_target @ whitened, variance


class FixedFeatures:
    """Where the features do not depend on θ, all the draws share one matrix product.

    The weights' conditional covariance is pooled over the draws. That keeps the mixture's mean and variance exact.
    """

    def __init__(self, normals: Normals, function: int) -> None:
        self.predictor, self.values = normals.assembly.predictors[function], normals.values
        draws, size = len(self.values), self.predictor.size
        self.coefficients, self.variances = np.empty((2, draws, size))
        self.pooled = np.zeros((size, size) if normals.integrates else 0)
        for draw in range(draws):
            self.state, belief = normals.belief(function, draw)
            self.coefficients[draw] = self.state.coefficients(belief.mean if normals.integrates else belief)
            self.variances[draw] = self.state.scales**2
            if normals.integrates:
                belief.add_covariance(self.pooled)
        self.pooled /= draws

    @cached_property
    def root(self) -> Array:
        """A root of the pooled covariance. Its small eigenvalues matter where the data are, so none is cut."""
        matrix = linalg.add_to_diagonal(self.pooled.T, 1e-12 * self.pooled.diagonal() + 1e-300)
        return linalg.cholesky(matrix)

    def moments(self, query: Query) -> tuple[Array, Any]:
        matrix = query.of(Basis(self.predictor.features, query.rows[:0]).matrix)
        variance: Any = 0.0
        for block, part in self.predictor.placed:
            if block.term not in query.terms:
                matrix[part] = 0
            elif block.process and query.derivative:
                prior = np.array([query.variance(block.process, values) for values in self.values])
                variance = variance + prior - self.variances[:, part] @ matrix[part] ** 2
            elif block.process:
                unit = query.variance(block.process, np.ones(self.values.shape[1]))
                prior = self.values[:, block.process.amplitude, None] ** 2 * unit
                variance = variance + prior - self.variances[:, part] @ matrix[part] ** 2
        if len(self.pooled):
            variance = variance + linalg.squared_norms(linalg.times(self.root, matrix, transpose=True))
        return self.coefficients @ matrix + query.level(self.state), variance


def _without_negatives(mean: Array, variance: Array) -> tuple[Array, Array]:
    """Near a wall the sines' slopes vary more than the kernel's, and the variance left out is negative.

    Taking that excess from the spread of the means keeps the total right.
    """
    if variance.min(initial=0) < 0:
        excess, centre = np.minimum(variance, 0).mean(0), mean.mean(0)
        shrink = np.sqrt(np.maximum(1 + excess / np.maximum(mean.var(0), 1e-300), 0))
        mean = centre + (mean - centre) * shrink
    return mean, np.maximum(variance, 0)
