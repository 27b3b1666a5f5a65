"""The mean and variance of one latent function at new rows, given a draw. Nothing here is approximate."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.blocks import AnchorBlock
from gpost.covariance.conditional import Conditional
from gpost.covariance.dense import DenseConditional
from gpost.covariance.predictor import Predictor, State
from gpost.covariance.processes import Process
from gpost.covariance.weightspace import WeightConditional
from gpost.data.rows import Rows, spans
from gpost.posterior.draws import runs
from gpost.posterior.query import Query
from gpost.spec.base import Array
from gpost.spec.kernels import Periodic, SquaredExponential

CACHE_FLOATS = 2**16  # a matrix of weights by rows stays in the processor's cache up to about this size
FEWEST_ROWS = 512  # below this, Python's overhead and a slower BLAS cost more than the cache saves
GRID_SLACK = 4  # a grid may have this many cells for each row, and must save this factor of kernel values


class NewRows:
    """A query on one latent function, with the features that do not depend on θ."""

    def __init__(self, predictor: Predictor, query: Query) -> None:
        self.predictor = predictor
        self.query = query
        self.exact = [process for process in predictor.exact if process.term in query.terms]

    def __len__(self) -> int:
        return len(self.query.rows)

    @cached_property
    def features(self) -> Array:
        """(weight, row). It is zero for inducing points, whose features follow θ, and for terms not asked for."""
        features = np.zeros((self.predictor.block_size, len(self)))
        for block, part in self.predictor.placed:
            if block.term in self.query.terms and not block.triangular:
                features[part] = self.query.of(lambda rows: block.features.on(rows).dense())  # noqa: B023
        return features

    def chunks(self) -> list[tuple[slice, "NewRows"]]:
        length = max(CACHE_FLOATS // max(self.predictor.size, 1), FEWEST_ROWS)
        return [(span, NewRows(self.predictor, self.query[span])) for span in spans(len(self), length)]

    def _loading(self, state: State) -> tuple[Array, Array]:
        """The covariance (weight, row) of the blocks' weights with f, and the prior variance of f that they leave."""
        loading = self.features * state.scales[:, None]
        rest = np.zeros(len(self))
        for (block, part), root in zip(self.predictor.placed, state.roots, strict=True):
            if block.term not in self.query.terms:
                continue
            if block.triangular:
                loading[part] = self.query.of(lambda rows: block.loading(state.values, root, rows))  # noqa: B023
            if block.process:
                rest += self.query.variance(block.process, state.values) - linalg.squared_norms(loading[part])
        for process in self.exact:
            rest += self.query.variance(process, state.values)
        return loading, rest

    def _cross(self, values: Array) -> Array:
        """The covariance (training row, row) of the exact terms here with their sum at the training rows."""
        training = self.predictor.rows
        each = (self.query.of(lambda rows: process.between(values, training, rows)) for process in self.exact)  # noqa: B023
        return sum(each, next(each))

    def variance_given_weights(self, state: State) -> Array:
        """What is left of f once u is known. It depends on θ alone."""
        variance = self._loading(state)[1]
        if self.exact and len(self.predictor.rows):
            variance -= linalg.squared_norms(linalg.solve(state.exact_root.factor, self._cross(state.values)))
        return variance

    def given_data(self, conditional: Conditional) -> tuple[Array, Array]:
        """The mean and variance given θ under a Gaussian likelihood (Rasmussen and Williams 2006, chapter 2)."""
        state = conditional.state
        loading, variance = self._loading(state)
        mean = np.full(len(self), self.query.level(state.predictor))
        if state.mean is not None:
            mean += state.mean @ self.features
        if isinstance(conditional, WeightConditional):
            return mean + conditional.mean @ loading, variance + linalg.squared_norms(conditional.spread(loading))
        assert isinstance(conditional, DenseConditional)
        cross = conditional.columns @ loading
        if self.exact:
            cross += self._cross(state.values)
        whitened = linalg.solve(conditional.noisy_factor, cross)
        variance += linalg.squared_norms(loading) - linalg.squared_norms(whitened)
        return mean + conditional.whitened_target @ whitened, variance


class KernelSums:
    """Σ αᵢ k(pointᵢ, x) at fixed inputs x, for one θ after another. Points and inputs are (input, row)."""

    def __init__(self, process: Process, points: Array, inputs: Array) -> None:
        self.process = process
        self.points = points
        length = max(CACHE_FLOATS // points.shape[1], FEWEST_ROWS // 4)
        self.chunks = [inputs[:, span] for span in spans(inputs.shape[1], length)]

    def __call__(self, values: Array, alpha: Array) -> Array:
        """(draw, row), from `alpha` (draw, point) of the draws that share these parameter values."""
        return np.hstack([alpha @ self.process.kernel(values, self.points, chunk) for chunk in self.chunks])


class GridSums:
    """The same sums for a kernel that is a product over the inputs, which on a grid needs only the grid's two sides.

    One side is the distinct values of one input, and the other is the distinct values of all the rest.
    """

    def __init__(self, process: Process, points: Array, inputs: Array) -> None:
        self.process = process
        first = np.arange(len(inputs))[:, None] == np.argmax([len(np.unique(each)) for each in inputs])
        self.points = points * first, points * ~first  # an input that is zero in both adds no distance
        across, line = np.unique(inputs * first, axis=1, return_inverse=True)
        along, column = np.unique(inputs * ~first, axis=1, return_inverse=True)
        self.sides = across, along
        self.cells = line.ravel() * along.shape[1] + column.ravel()

    @property
    def pays(self) -> bool:
        """Whether the rows fill enough of a large enough grid."""
        across, along = (each.shape[1] for each in self.sides)
        return GRID_SLACK * (across + along) <= len(self.cells) and across * along <= GRID_SLACK * len(self.cells)

    def __call__(self, values: Array, alpha: Array) -> Array:
        across, along = (self.process.kernel(values, *pair) for pair in zip(self.points, self.sides, strict=True))
        scaled = alpha / values[self.process.amplitude] ** 2  # each side has brought the amplitude
        return np.array([((across.T * each) @ along).take(self.cells) for each in scaled])


def kernel_sums(process: Process, points: Array, inputs: Array) -> Callable[[Array, Array], Array]:
    # A subclass of these kernels may have another correlation, and so does not count.
    if all(type(factor.kernel) in (SquaredExponential, Periodic) for factor in process.factors):
        grid = GridSums(process, points, inputs)
        if grid.pays:
            return grid
    return KernelSums(process, points, inputs)


class SampledFunction:
    """One latent function whose weights u were drawn by the sampler.

    A draw's mean at new rows is features · coefficients + k(rows, points) · α. The points are the training rows or
    the inducing points, and α = K⁻¹f there. It is found once for each draw, so that a mean needs no factorisation.
    """

    def __init__(self, predictor: Predictor, values: Array, weights: Array) -> None:
        self.predictor = predictor
        self.values = values
        self.coefficients = np.empty(weights.shape)  # with α in the places of the weights of a kernel matrix
        self.prior_variances = np.empty((len(weights), predictor.block_size))
        exact = slice(predictor.block_size, None)
        for own, run in runs(values):
            state = State(predictor, own)
            self.coefficients[run, : predictor.block_size] = state.coefficients(weights[run])
            self.prior_variances[run] = state.scales**2
            factors = state.triangles
            if predictor.size > predictor.block_size:
                factors = [*factors, (exact, state.exact_root.factor)]
            for part, factor in factors:
                self.coefficients[run, part] = linalg.solve(factor, weights[run, part].T, transpose=True).T

    def fill_means(self, new: NewRows, means: Array) -> None:
        """Write each draw's mean to `means` (draw, row)."""
        predictor, query = self.predictor, new.query
        np.matmul(self.coefficients[:, : predictor.block_size], new.features, out=means)
        means += query.level(predictor)
        for rows, weight in query.stencil:
            for block, part in predictor.placed:
                if isinstance(block, AnchorBlock) and block.term in query.terms:
                    process = block.process
                    scale = weight * (process.by.of(rows) if process.by else 1.0)
                    sums = kernel_sums(process, block.features.points, process.inputs(rows))
                    for values, run in runs(self.values):
                        means[run] += scale * sums(values, self.coefficients[run, part])
            for process in new.exact if len(predictor.rows) else ():
                self._add_exact(means, process, rows, weight)

    def _add_exact(self, means: Array, process: Process, rows: Rows, weight: float) -> None:
        training = self.predictor.rows
        alpha = self.coefficients[:, self.predictor.block_size :] * weight
        if process.by:
            for values, run in runs(self.values):
                means[run] += alpha[run] @ process.between(values, training, rows)
        elif process.factors:  # a nugget at new rows has nothing in common with the training rows
            sums = kernel_sums(process, process.inputs(training), process.inputs(rows))
            for values, run in runs(self.values):
                means[run] += sums(values, alpha[run])

    def fill_variances(self, new: NewRows, variances: Array) -> None:
        """Add to `variances` (draw, row) what the features leave out of the kernel. They must all be fixed."""
        query = new.query
        for block, part in self.predictor.placed:
            if not block.process or block.term not in query.terms:
                continue
            variances -= self.prior_variances[:, part] @ new.features[part] ** 2
            if query.derivative:
                for values, run in runs(self.values):
                    variances[run] += query.variance(block.process, values)
            else:
                unit = query.variance(block.process, np.ones(self.values.shape[1]))
                variances += self.values[:, block.process.amplitude, None] ** 2 * unit
