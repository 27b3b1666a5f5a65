"""f at new rows as a mixture, with one normal for each draw.

Given θ the variance of f costs a triangular solve, and under a Gaussian likelihood so does its mean. Both are smooth
in θ, so by default they are computed at some draws and interpolated to the rest. Each row takes more of those nodes
until its own error estimate is small, or else is computed at every draw: no row's result depends on another's.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpost.covariance.newrows import NewRows
from gpost.covariance.query import Query
from gpost.covariance.sums import runs
from gpost.data.rows import spans
from gpost.posterior.drawn import DrawnFunction
from gpost.posterior.interpolation import TAIL_SCORE, Interpolant, Interpolator
from gpost.posterior.record import Posterior
from gpost.posterior.subsets import representative
from gpost.solvers.base import Solver
from gpost.spec.base import Array

BLOCK_FLOATS = 2**24  # the means held at once. Each block of rows pays again for the work on each θ.
PIECE_FLOATS = 2**17  # the means summarised at once, which should stay in the processor's cache
MOST_PIECE_ROWS = 256  # each row may become thousands of points

INTEGRATED_NODES = 18  # to start from
SAMPLED_NODES = 60  # for each parameter. They cost little beside every draw's mean, and may spare the correction below.

# Where the weights were sampled the normals may be narrow, and then single draws set a far quantile.
TAIL_SHARE = 0.005  # of the draws at each end of each row are computed in full,
HARMLESS_ERROR = 0.008  # unless no interpolated draw was seen to be out by more than this many sds

SCALE_DRAWS = 128  # enough to judge a row's sd, for the tolerances

# Where the draws' normals nearly coincide, a balanced subset has the same quantiles as all of them, to 0.02 sd. Each
# size of subset serves where no draw's own 99.9% interval ends further than the given sds from the usual one.
SUBSETS = {128: 0.55, 768: 1.25}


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


class Mixture(ABC):
    """What prediction keeps of a fit. Threads may share it: nothing is changed once it has been computed."""

    def __init__(self, posterior: Posterior, draws: int | None) -> None:
        """With `draws`, at most that many are used, and each is computed in full."""
        self.posterior = posterior
        self.solvers = posterior.assembly.solver.members
        self.index = representative(posterior, draws) if draws else np.arange(len(posterior.values))
        self.values = posterior.values[self.index]
        self.interpolates = not draws

    def pieces(self, query: Query) -> Iterator[Normals]:
        """Every row once, in no set order."""
        features = sum(solver.function.block_size for solver in self.solvers)
        per_row = max(len(self.values) * len(self.solvers), 2 * features)
        for span in spans(len(query.rows), max(BLOCK_FLOATS // per_row, 1)):
            for normals in self._block(query[span], np.arange(span.start, span.stop)):
                yield from normals.pieces()

    @abstractmethod
    def _block(self, query: Query, positions: Array) -> Iterator[Normals]:
        """The normals at rows that are few enough to hold for every draw."""


class IntegratedMixture(Mixture):
    """For a Gaussian likelihood, under which f integrates out: a draw's normal depends on its θ alone."""

    @cached_property
    def _interpolator(self) -> Interpolator:
        return Interpolator(self.posterior.flat.theta, np.ones((len(self.values), 1)), INTEGRATED_NODES)

    def _compute(self, query: Query, values: Array) -> tuple[Array, Array]:
        (solver,) = self.solvers
        chunks = NewRows(solver.function, query).chunks(solver.size)
        mean, variance = np.empty((2, len(values), len(query.rows)))
        for own, run in runs(values):
            conditional = self.posterior.evidence.condition(own)
            for span, chunk in chunks:
                mean[run, span], variance[run, span] = conditional.predict(chunk)
        return mean, variance

    @cached_property
    def _noise_spread(self) -> float:
        """A new response adds each draw's own noise, so a subset serves only where that too varies little."""
        slot = self.posterior.assembly.noise_slot
        if slot is None:
            return 0.0
        noise = self.values[:, slot]
        return float(TAIL_SCORE * np.abs(noise - noise.mean()).max() / max(noise.mean(), 1e-300))

    def _block(self, query: Query, positions: Array) -> Iterator[Normals]:
        rest = np.arange(len(positions))
        if self.interpolates:
            fitted = self._interpolator.fit(
                lambda draws, rows: self._compute(query[rows], self.values[draws]), np.zeros(len(positions))
            )
            yield from self._interpolated(fitted, positions)
            rest = rest[~fitted.settled]
        if len(rest):
            mean, variance = self._compute(query[rest], self.values)
            yield Normals(positions[rest], self.values, mean[:, None], variance[:, None])

    def _interpolated(self, fitted: Interpolant, positions: Array) -> Iterator[Normals]:
        def pieces(chosen: Array, values: Array, functions: Array) -> Iterator[Normals]:
            rows = np.flatnonzero(chosen)
            rows = rows[np.argsort(fitted.nodes[rows], kind="stable")]  # a piece costs as much as its hardest row
            for span in spans(len(rows), max(PIECE_FLOATS // len(values), 8)):
                mean = fitted.means(functions, rows[span])
                variance = fitted.variances(functions, rows[span])
                yield Normals(positions[rows[span]], values, mean[:, None], variance[:, None])

        functions = fitted.functions
        left = fitted.settled
        for size, widest in SUBSETS.items():
            alike = left & (np.maximum(fitted.spread, self._noise_spread) <= widest)
            if alike.any():
                few = representative(self.posterior, size)
                shift = functions.mean(0) - functions[few].mean(0)  # gives the subset the mean of all the draws
                yield from pieces(alike, self.values[few], functions[few] + shift)
            left = left & ~alike
        yield from pieces(left, self.values, functions)


class SampledMixture(Mixture):
    """For other likelihoods, and for the prior. Every draw's mean is computed from its own weights."""

    @cached_property
    def _functions(self) -> list[DrawnFunction]:
        weights = self.posterior.flat.weights[self.index]
        pairs = zip(self.solvers, self.posterior.assembly.solver.parts, strict=True)
        return [DrawnFunction(solver, self.values, weights[:, part]) for solver, part in pairs]

    @cached_property
    def _places(self) -> dict[Solver, list[int]]:
        """The latent functions that have each prior. Classes share one, and so they share their variances."""
        return {key: [place for place, each in enumerate(self.solvers) if each is key] for key in self.solvers}

    @cached_property
    def _interpolators(self) -> dict[Solver, Interpolator]:
        return {each: self._interpolator(each) for each in self._places if not each.has_fixed_features}

    def _interpolator(self, solver: Solver) -> Interpolator:
        """Given the weights, only the kernels' parameters set the variance, and a common amplitude just scales it."""
        processes = solver.function.left_over
        amplitudes = self.values[:, sorted({process.amplitude for process in processes})]
        units = np.square(amplitudes).sum(1, keepdims=True)
        slots = [slot for process in processes for each in process.factors for slot in (*each.lengths, *each.shape)]
        slots += [each.period for process in processes for each in process.factors if each.period is not None]
        free = np.arange(self.values.shape[1])[self.posterior.assembly.parameters.free]
        shapes = self.posterior.flat.theta[:, np.isin(free, slots)]
        ratios = np.log(amplitudes[:, 1:] / amplitudes[:, :1])
        theta = np.c_[shapes, ratios[:, np.ptp(ratios, axis=0) > 0]]
        return Interpolator(theta, units / units.mean(), SAMPLED_NODES * max(theta.shape[1], 1))

    def _block(self, query: Query, positions: Array) -> Iterator[Normals]:
        mean = np.zeros((len(self.values), len(self.solvers), len(positions)))
        variance = np.zeros(mean.shape)
        for solver, places in self._places.items():
            new = NewRows(solver.function, query)
            for place in places:
                self._functions[place].fill_means(new, mean[:, place])
            shared = variance[:, places[0]]
            if solver.has_fixed_features:
                self._functions[places[0]].add_variances(new, shared)
            else:
                self._fill_variances(solver, new, mean[:, places[0] : places[-1] + 1], shared)
            variance[:, places[1:]] = shared[:, None]
        yield Normals(positions, self.values, mean, variance)

    def _fill_variances(self, solver: Solver, new: NewRows, mean: Array, out: Array) -> None:
        """Write the variances (draw, row) to `out`, given the means (draw, function, row) that go with them."""

        def compute(draws: Array, rows: Array) -> tuple[Array, Array]:
            chunks = new[rows].chunks(solver.size)
            variance = np.empty((len(draws), len(rows)))
            for values, run in runs(self.values[draws]):
                prior = solver.condition(solver.prior(values), None)
                for span, chunk in chunks:
                    variance[run, span] = prior.variance_given_weights(chunk)
            return np.broadcast_to(0.0, variance.shape), variance

        rest = np.arange(len(new))
        if self.interpolates:
            interpolator = self._interpolators[solver]
            some = slice(None, None, max(len(mean) // SCALE_DRAWS, 1))
            fitted = interpolator.fit(compute, mean[some].var(0).min(0))
            for span in spans(len(rest), MOST_PIECE_ROWS):
                np.multiply(fitted.variances(fitted.functions, rest[span]), interpolator.units, out=out[:, span])
            self._correct_tails(solver, new, mean, out, np.flatnonzero(fitted.worst > HARMLESS_ERROR))
            rest = rest[~fitted.settled]
        if len(rest):
            out[:, rest] = compute(np.arange(len(self.values)), rest)[1]

    def _correct_tails(self, solver: Solver, new: NewRows, mean: Array, variance: Array, rows: Array) -> None:
        """At each of `rows`, compute the variances of the draws that reach furthest up and down."""
        count = int(np.ceil(TAIL_SHARE * len(mean)))
        extreme = np.zeros((len(new), len(mean)), bool)
        for span in spans(len(rows), max(PIECE_FLOATS // len(mean), 8)):
            reach = TAIL_SCORE * np.sqrt(np.abs(variance.T[rows[span]]))
            centres = mean.T[rows[span]]
            if mean.shape[1] > 1:  # it is the classes' scores that have intervals
                centres = self.posterior.assembly.main.scores(centres)
            for centre in centres.swapaxes(0, 1):
                for end in reach + centre, reach - centre:
                    extreme[rows[span]] |= end >= np.partition(end, -count)[:, [-count]]
        extreme = np.ascontiguousarray(extreme.T)
        for values, run in runs(self.values) if len(rows) else ():
            if len(chosen := np.flatnonzero(extreme[run].any(0))):
                prior = solver.condition(solver.prior(values), None)
                variance[run, chosen] = prior.variance_given_weights(new[chosen])


def normals_at(posterior: Posterior, query: Query, draws: int | None = None) -> Iterator[Normals]:
    """The normals of f at the query's rows, a few rows at a time."""
    integrates = posterior.model.conjugate and posterior.data.size > 0
    kind = IntegratedMixture if integrates else SampledMixture
    return posterior.remembered(("mixture", draws), lambda: kind(posterior, draws)).pieces(query)
