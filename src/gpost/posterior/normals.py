"""f at new rows as a mixture, with one normal for each draw.

Given θ the variance of f costs a triangular solve, and under a Gaussian likelihood so does its mean. Both are smooth
in θ, so by default they are computed at some draws and interpolated to the rest. Each row takes more of those nodes
until its own error estimate is small, or else is computed at every draw: no row's result depends on another's.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpost.covariance.predictor import State
from gpost.data.rows import spans
from gpost.posterior.draws import representative, run_starts, runs
from gpost.posterior.interpolation import NewtonBasis, node_counts
from gpost.posterior.moments import NewRows, SampledFunction
from gpost.posterior.query import Query
from gpost.posterior.record import Posterior
from gpost.spec.base import Array

BLOCK_FLOATS = 2**24  # the means held at once. Each block of rows pays again for the work on each θ.
PIECE_FLOATS = 2**17  # the means summarised at once, which should stay in the processor's cache
MOST_PIECE_ROWS = 256  # each row may become thousands of points

# Errors are in posterior sds of f at the row, and are root mean squares over the draws.
MEAN_TOLERANCE = 0.02
SD_TOLERANCE = 0.01  # an interval's end moves by up to three times as much
VARIANCE_FLOOR = 0.01  # of the row's whole variance. It is added before the log, which so ignores rounding near zero.

# Where the draws' normals all but coincide, a balanced subset has the same quantiles as all of them.
ALIKE_DRAWS = 128
ALIKE_SDS = 0.75  # how far the end of any draw's own 99.9% interval may lie from the usual one
TAIL_SCORE = 3.3  # of that end


@dataclass(frozen=True)
class Normals:
    """The equally weighted normals of f at some rows."""

    rows: Array  # their positions in the query
    values: Array  # (draw, parameter)
    mean: Array  # (draw, function, row)
    variance: Array  # (draw, function, row)

    def pieces(self) -> Iterator["Normals"]:
        length = np.clip(PIECE_FLOATS // self.mean[..., :1].size, 8, MOST_PIECE_ROWS)
        for span in spans(len(self.rows), int(length)):
            mean, variance = _without_negatives(self.mean[..., span].copy(), self.variance[..., span].copy())
            yield Normals(self.rows[span], self.values, mean, variance)


def _without_negatives(mean: Array, variance: Array) -> tuple[Array, Array]:
    """Sines can vary more than the kernel that they stand for, and then the variance left out is negative.

    Taking that excess from the spread of the means keeps the mixture's mean and variance exact.
    """
    if variance.min() >= 0:
        return mean, variance
    excess = -np.minimum(variance, 0).mean(0)
    centre = mean.mean(0)
    mean -= centre
    spread = np.einsum("i...,i...->...", mean, mean) / len(mean)
    mean *= np.sqrt(np.maximum(1 - excess / np.maximum(spread, 1e-300), 0))
    mean += centre
    return mean, np.maximum(variance, 0)


class Interpolant:
    """The means and variances at some rows as functions of θ. Rows that are not `settled` have none."""

    def __init__(self, rows: int, nodes: int) -> None:
        self.settled = np.zeros(rows, bool)
        self.alike = np.zeros(rows, bool)
        self.nodes = np.zeros(rows, int)
        self.centre = np.zeros(rows)
        self.scale = np.zeros(rows)  # about the row's whole variance
        self.mean_terms = np.zeros((nodes, rows))
        self.log_terms = np.zeros((nodes, rows))  # of log(variance / scale + floor)

    def means(self, functions: Array, rows: Array) -> Array:
        nodes = self.nodes[rows].max()
        means = functions[:, :nodes] @ self.mean_terms[:nodes, rows]
        means += self.centre[rows]
        return means

    def variances(self, functions: Array, rows: Array) -> Array:
        nodes = self.nodes[rows].max()
        variances = np.exp(functions[:, :nodes] @ self.log_terms[:nodes, rows])
        variances -= VARIANCE_FLOOR
        variances *= self.scale[rows]
        return variances


class Mixture:
    """What prediction keeps of a fit. Threads may share it: nothing is changed once it has been computed."""

    def __init__(self, posterior: Posterior, draws: int | None) -> None:
        """With `draws`, at most that many are used, and each is computed in full."""
        self.posterior = posterior
        self.predictors = posterior.assembly.predictors
        self.index = representative(posterior, draws) if draws else np.arange(len(posterior.values))
        self.values = posterior.values[self.index]
        self.distinct = run_starts(self.values)
        self.node_counts = [] if draws else list(node_counts(len(self.distinct)))
        self._bases: dict[int, NewtonBasis] = {}

    def pieces(self, query: Query) -> Iterator[Normals]:
        """Every row once, in no set order."""
        per_row = max(len(self.values) * len(self.predictors), 2 * sum(each.block_size for each in self.predictors))
        for span in spans(len(query.rows), max(BLOCK_FLOATS // per_row, 1)):
            for normals in self._block(query[span], np.arange(span.start, span.stop)):
                yield from normals.pieces()

    def _block(self, query: Query, positions: Array) -> Iterator[Normals]:
        raise NotImplementedError

    @property
    def _theta(self) -> Array:
        """The parameters on which the normals depend."""
        return self.posterior.flat.theta

    def _basis(self, count: int) -> NewtonBasis:
        if count not in self._bases:
            self._bases[count] = NewtonBasis(self._theta, self.distinct, count)
        return self._bases[count]

    def _interpolate(
        self, compute: Callable[[Array, Array], tuple[Array, Array]], other_variance: Array
    ) -> tuple[Interpolant, Array]:
        """The interpolant at each row, and the basis functions (draw, function) that it needs.

        `compute(values, rows)` gives the means and variances (θ, row) to interpolate. `other_variance` is the part
        of each row's variance that they do not account for.
        """
        result = Interpolant(len(other_variance), max(self.node_counts, default=0))
        functions = np.empty((len(self.values), 0))
        rows = np.arange(len(other_variance))
        mean = variance = np.empty((0, len(rows)))
        for count in self.node_counts:
            basis = self._basis(count)
            functions = basis.functions
            new_mean, new_variance = compute(self.values[basis.nodes[len(mean) :]], rows)
            mean = np.concatenate([mean, new_mean])
            variance = np.concatenate([variance, new_variance])
            centre = mean[::2].mean(0)  # every other node is an ordinary draw
            scale = np.maximum(other_variance[rows] + mean[::2].var(0) + variance[::2].mean(0), 1e-300)
            share = np.maximum(variance / scale + VARIANCE_FLOOR, 0)  # a variance far below zero never settles
            mean_terms = basis.coefficients(mean - centre)
            log_terms = basis.coefficients(np.log(share))
            settled = basis.error(mean_terms) <= MEAN_TOLERANCE * np.sqrt(scale)
            settled &= basis.error(log_terms) / 2 * np.sqrt(share.mean(0)) <= SD_TOLERANCE
            sd = np.sqrt(share)
            distance = np.abs(mean - centre) / np.sqrt(scale) + TAIL_SCORE * np.abs(sd - sd[::2].mean(0))
            done = rows[settled]
            result.settled[done] = True
            result.alike[done] = distance.max(0)[settled] <= ALIKE_SDS
            result.nodes[done] = count
            result.centre[done] = centre[settled]
            result.scale[done] = scale[settled]
            result.mean_terms[:count, done] = mean_terms[:, settled]
            result.log_terms[:count, done] = log_terms[:, settled]
            rows, mean, variance = rows[~settled], mean[:, ~settled], variance[:, ~settled]
            if not len(rows):
                break
        return result, functions


class IntegratedMixture(Mixture):
    """For a Gaussian likelihood, under which f integrates out: a draw's normal depends on its θ alone."""

    def _compute(self, query: Query, values: Array) -> tuple[Array, Array]:
        chunks = NewRows(self.predictors[0], query).chunks()
        mean, variance = np.empty((2, len(values), len(query.rows)))
        for own, run in runs(values):
            conditional = self.posterior.evidence.condition(own)
            for span, chunk in chunks:
                mean[run, span], variance[run, span] = chunk.given_data(conditional)
        return mean, variance

    @cached_property
    def _noise_is_alike(self) -> bool:
        """A new response adds each draw's own noise, so a subset serves only where that too varies little."""
        slot = self.posterior.assembly.layout.arguments.get("noise")
        if slot is None:
            return True
        noise = self.values[:, slot]
        return bool(TAIL_SCORE * np.abs(noise - noise.mean()).max() <= ALIKE_SDS * noise.mean())

    def _block(self, query: Query, positions: Array) -> Iterator[Normals]:
        fitted, functions = self._interpolate(
            lambda values, rows: self._compute(query[rows], values), np.zeros(len(positions))
        )

        def interpolated(chosen: Array, values: Array, functions: Array) -> Iterator[Normals]:
            rows = np.flatnonzero(chosen)
            for span in spans(len(rows), max(PIECE_FLOATS // len(values), 8)):
                mean = fitted.means(functions, rows[span])
                variance = fitted.variances(functions, rows[span])
                yield Normals(positions[rows[span]], values, mean[:, None], variance[:, None])

        alike = fitted.alike & self._noise_is_alike
        if alike.any():
            few = representative(self.posterior, ALIKE_DRAWS)
            recentred = functions[few] + (functions.mean(0) - functions[few].mean(0))  # to the mean of all the draws
            yield from interpolated(alike, self.values[few], recentred)
        yield from interpolated(fitted.settled & ~alike, self.values, functions)
        if len(rest := np.flatnonzero(~fitted.settled)):
            mean, variance = self._compute(query[rest], self.values)
            yield Normals(positions[rest], self.values, mean[:, None], variance[:, None])


class SampledMixture(Mixture):
    """For other likelihoods, and for the prior. Every draw's mean is computed from its own weights."""

    @cached_property
    def _functions(self) -> list[SampledFunction]:
        weights = self.posterior.flat.weights[self.index]
        pairs = zip(self.predictors, self.posterior.assembly.parts, strict=True)
        return [SampledFunction(predictor, self.values, weights[:, part]) for predictor, part in pairs]

    @property
    def _theta(self) -> Array:
        """Given the weights, the likelihood's own parameters say nothing of f."""
        assembly = self.posterior.assembly
        slots = np.arange(self.values.shape[1])[assembly.parameters.free]
        return self.posterior.flat.theta[:, ~np.isin(slots, list(assembly.layout.arguments.values()))]

    def _block(self, query: Query, positions: Array) -> Iterator[Normals]:
        mean = np.zeros((len(self.values), len(self.predictors), len(positions)))
        variance = np.zeros(mean.shape)
        for place, function in enumerate(self._functions):
            new = NewRows(function.predictor, query)
            function.fill_means(new, mean[:, place])
            if function.predictor.diagonal and not function.predictor.exact:
                function.fill_variances(new, variance[:, place])
            else:
                self._fill_variances(new, mean[:, place], variance[:, place])
        yield Normals(positions, self.values, mean, variance)

    def _fill_variances(self, new: NewRows, mean: Array, out: Array) -> None:
        def compute(values: Array, rows: Array) -> tuple[Array, Array]:
            chunks = NewRows(new.predictor, new.query[rows]).chunks()
            variance = np.empty((len(values), len(rows)))
            for own, run in runs(values):
                state = State(new.predictor, own)
                for span, chunk in chunks:
                    variance[run, span] = chunk.variance_given_weights(state)
            return np.broadcast_to(0.0, variance.shape), variance

        some = slice(None, None, max(len(mean) // ALIKE_DRAWS, 1))  # enough to set the scale of the tolerance
        fitted, functions = self._interpolate(compute, mean[some].var(0))
        everywhere = np.arange(len(new))
        for span in spans(len(mean), max(PIECE_FLOATS // len(new), 64)) if fitted.settled.any() else ():
            out[span] = fitted.variances(functions[span], everywhere)
        if len(rest := np.flatnonzero(~fitted.settled)):
            out[:, rest] = compute(self.values, rest)[1]


def normals_at(posterior: Posterior, query: Query, draws: int | None = None) -> Iterator[Normals]:
    """The normals of f at the query's rows, a few rows at a time."""
    if ("mixture", draws) not in posterior.cache:
        integrates = posterior.model.conjugate and posterior.data.size > 0
        posterior.cache["mixture", draws] = (IntegratedMixture if integrates else SampledMixture)(posterior, draws)
    return posterior.cache["mixture", draws].pieces(query)
