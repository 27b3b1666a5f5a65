"""f at new rows as a mixture, with one normal for each draw.

Given θ the variance of f costs a triangular solve, and under a Gaussian likelihood so does its mean. Both are smooth
in θ, so by default they are computed at some draws and interpolated to the rest. Each row takes more of those nodes
until its own error estimate is small, or else is computed at every draw: no row's result depends on another's.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from gpost.covariance.basis import consecutive
from gpost.covariance.newrows import NewRows
from gpost.covariance.query import Query
from gpost.covariance.sums import runs
from gpost.data.rows import spans
from gpost.posterior.drawn import DrawnFunctions
from gpost.posterior.interpolation import TAIL_SCORE, Interpolant, Interpolator
from gpost.posterior.record import Posterior
from gpost.posterior.subsets import halvings, representative
from gpost.solvers.base import Normal, Predictor, Solver, predict_each
from gpost.spec.base import Array

BLOCK_FLOATS = 2**24  # the means held at once. Each block of rows pays again for the work on each θ.
INTERPOLATED_DRAWS = 2**12  # a row's interpolation holds several arrays over its nodes, at most about this much
PRODUCT_FLOATS = 2**19  # the means interpolated at once: enough rows to repay reading the basis
PIECE_FLOATS = 2**17  # the means summarised at once, which should stay in the processor's cache
MOST_PIECE_ROWS = 256  # each row may become thousands of points

INTEGRATED_NODES = 18  # to start from
# Each node of an approximate solver is costly, and is itself out by 0.01 sd or more. So it takes fewer.
APPROXIMATE_NODES, APPROXIMATE_TOLERANCE = 9, 0.02
SAMPLED_NODES = 60  # for each parameter. They cost little beside every draw's mean, and may spare the correction below.

# Where the weights were sampled the normals may be narrow, and then single draws set a far quantile.
TAIL_SHARE = 0.03  # of the draws at each end of each row are computed in full,
HARMLESS_ERROR = 0.008  # unless no interpolated draw was seen to be out by more than this many sds

SCALE_DRAWS = 128  # enough to judge a row's sd, for the tolerances

# Where the draws' normals nearly coincide, a balanced subset has the same quantiles as all of them, to 0.015 sd. So
# many draws or more serve where no draw's own 99.9% interval ends further than the given sds from the usual one.
SUBSETS = {60: 0.6, 240: 1.0, 960: 1.6}
BALANCED_BASES = 4  # the subsets are balanced in the functions of this basis, counting from the smallest.
BALANCE_POWER = 0.75  # Its later functions are small but hold the tails, so each is divided by this power of its sd.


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
            # Each row's draws go side by side in memory, as every summary runs along them.
            mean = np.asfortranarray(self.mean[..., span])
            variance = np.asfortranarray(self.variance[..., span])
            yield Normals(self.rows[span], self.values, *_without_negatives(mean, variance))


def _without_negatives(mean: Array, variance: Array) -> tuple[Array, Array]:
    """Sines can vary more than the kernel that they stand for, and then the variance left out is negative.

    Taking that excess from the spread of the means keeps the mixture's mean and variance exact.
    """
    if variance.min() >= 0:
        return mean, variance
    excess = -np.minimum(variance, 0).mean(0)
    centre = mean.mean(0)
    mean = mean - centre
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
        for normals in self._blocks(query):
            yield from normals.pieces()

    def _spans(self, rows: int, draws: int, least: int = 1) -> Iterator[slice]:
        """Blocks of rows that are few enough to hold for so many draws."""
        features = sum(solver.function.block_size for solver in self.solvers)
        per_row = max(draws * len(self.solvers), 2 * features)
        return spans(rows, max(BLOCK_FLOATS // per_row, least, 1))

    @abstractmethod
    def _blocks(self, query: Query) -> Iterator[Normals]:
        """Every row once, in blocks of any size."""


class IntegratedMixture(Mixture):
    """For a Gaussian likelihood, under which f integrates out: a draw's normal depends on its θ alone."""

    def __init__(self, posterior: Posterior, draws: int | None) -> None:
        super().__init__(posterior, draws)
        (self.solver,) = self.solvers
        self._predictors: dict[bytes, Predictor] = {}

    @cached_property
    def _interpolator(self) -> Interpolator:
        theta = self.posterior.flat.theta
        units = np.ones((len(self.values), 1))
        if self.solver.is_approximate:
            return Interpolator(theta, units, APPROXIMATE_NODES, APPROXIMATE_TOLERANCE)
        return Interpolator(theta, units, INTEGRATED_NODES)

    def _at_nodes(self, nodes: Array, query: Query) -> Normal:
        key = nodes.tobytes()
        if key not in self._predictors:
            self._predictors[key] = self.solver.predictor(self.posterior.evidence.condition, self.values[nodes])
        new = NewRows(self.solver.function, query)
        normal = self._predictors[key](new)
        new.add_variances_of_new_levels(self.values[nodes], normal.variance)
        return normal

    @cached_property
    def _noise_spread(self) -> float:
        """A new response adds each draw's own noise, so a subset serves only where that too varies little."""
        slot = self.posterior.assembly.noise_slot
        if slot is None:
            return 0.0
        noise = self.values[:, slot]
        return float(TAIL_SCORE * np.abs(noise - noise.mean()).max() / max(noise.mean(), 1e-300))

    @cached_property
    def _halvings(self) -> list[Array]:
        """Ever larger subsets, which are balanced in θ and in the functions that the normals are sums of."""
        *_, basis = islice(self._interpolator.bases(), BALANCED_BASES)
        features = np.c_[self.posterior.flat.theta, basis.functions.T]
        features /= np.maximum(features.std(0), 1e-300) ** BALANCE_POWER
        # Draws that lie equally far out are paired, so that each subset has its share of the tails.
        order = np.argsort(-np.linalg.norm(self._interpolator.z, axis=1), kind="stable")
        return [order[subset] for subset in halvings(features[order])][::-1]

    def _subset(self, fewest: int) -> Array:
        return next((draws for draws in self._halvings if len(draws) >= fewest), self.index)

    def _blocks(self, query: Query) -> Iterator[Normals]:
        positions = np.arange(len(query.rows))
        done = np.zeros(len(positions), bool)
        if self.interpolates:
            for span in self._spans(len(positions), INTERPOLATED_DRAWS, self.solver.rows_worth_a_pass):
                for normals in self._interpolated(query[span], positions[span]):
                    done[normals.rows] = True
                    yield normals
        rest = positions[~done]
        for span in self._spans(len(rest), len(self.values)):
            new = NewRows(self.solver.function, query[rest[span]])
            mean, variance = predict_each(self.posterior.evidence.condition, self.values, new)
            new.add_variances_of_new_levels(self.values, variance)
            yield Normals(rest[span], self.values, mean[:, None], variance[:, None])

    def _interpolated(self, query: Query, positions: Array) -> Iterator[Normals]:
        """The rows that can be interpolated, each at the fewest draws that serve."""

        def compute(nodes: Array, rows: Array) -> Normal:
            return self._at_nodes(nodes, query[rows])

        sizes = [*SUBSETS, len(self.values)]
        for fitted in self._interpolator.fit(compute, np.zeros(len(positions))):
            choices = np.searchsorted(list(SUBSETS.values()), np.maximum(fitted.spread, self._noise_spread))
            for choice in np.unique(choices):
                yield from self._at_subset(fitted, np.flatnonzero(choices == choice), sizes[choice], positions)

    def _at_subset(self, fitted: Interpolant, chosen: Array, fewest: int, positions: Array) -> Iterator[Normals]:
        """The normals of `fewest` draws or more, at the `chosen` ones of the interpolant's rows."""
        functions = fitted.basis.functions
        values = self.values
        if 2 * fewest <= len(values):
            draws = self._subset(fewest)
            values = values[draws]
            functions = functions.take(draws, axis=1)
            functions += (fitted.basis.means - functions.mean(1))[:, None]  # so it has the mean of all the draws
        for span in spans(len(chosen), max(PRODUCT_FLOATS // len(values), 1)):
            mean = fitted.means(functions, chosen[span])
            variance = fitted.variances(functions, chosen[span])
            yield Normals(positions[fitted.rows[chosen[span]]], values, mean[:, None], variance[:, None])


class SampledMixture(Mixture):
    """For other likelihoods, and for the prior. Every draw's mean is computed from its own weights."""

    @cached_property
    def _places(self) -> dict[Solver, slice]:
        """The latent functions that have each prior: one each, or for classes one for all, with their variances."""
        counts = Counter(self.solvers)
        return dict(zip(counts, consecutive(list(counts.values())), strict=True))

    @cached_property
    def functions(self) -> dict[Solver, DrawnFunctions]:
        weights = self.posterior.flat.weights[slice(None) if self.interpolates else self.index]
        parts = self.posterior.assembly.solver.parts
        functions = {}
        for solver, places in self._places.items():
            own = weights[:, parts[places][0].start : parts[places][-1].stop]
            functions[solver] = DrawnFunctions(solver, self.values, own.reshape(len(own), len(parts[places]), -1))
        return functions

    @cached_property
    def _interpolators(self) -> dict[Solver, Interpolator]:
        return {
            each: self._interpolator(each)
            for each in self._places
            if each.function.left_over and not each.has_fixed_features
        }

    def _interpolator(self, solver: Solver) -> Interpolator:
        """Given the weights, only the kernels' parameters set the variance, and a common amplitude just scales it."""
        processes = solver.function.left_over
        sds = {process.amplitude: process.sd(self.values) for process in processes}
        amplitudes = np.array([sds[slot] for slot in sorted(sds)]).T
        units = np.square(amplitudes).sum(1, keepdims=True)
        slots = [slot for process in processes for slot in process.slots[1:]]
        free = np.arange(self.values.shape[1])[self.posterior.assembly.parameters.free]
        shapes = self.posterior.flat.theta[:, np.isin(free, slots)]
        ratios = np.log(amplitudes[:, 1:] / amplitudes[:, :1])
        theta = np.c_[shapes, ratios[:, np.ptp(ratios, axis=0) > 0]]
        return Interpolator(theta, units / units.mean(), SAMPLED_NODES * max(theta.shape[1], 1))

    def _blocks(self, query: Query) -> Iterator[Normals]:
        for span in self._spans(len(query.rows), len(self.values)):
            yield self._block(query[span], np.arange(span.start, span.stop))

    def _block(self, query: Query, positions: Array) -> Normals:
        mean = np.empty((len(self.values), len(self.solvers), len(positions)))  # is filled draw by draw,
        variance = np.empty((len(self.values), len(self._places), len(positions)), order="F")  # and this row by row
        for prior, (solver, places) in enumerate(self._places.items()):
            new = NewRows(solver.function, query)
            if not (
                self.interpolates and self.functions[solver].fill_normals(new, mean[:, places], variance[:, prior])
            ):
                self._fill_in_turn(solver, new, mean[:, places], variance[:, prior])
            new.add_variances_of_new_levels(self.values, variance[:, prior])
        return Normals(positions, self.values, mean, np.broadcast_to(variance, mean.shape))

    def _fill_in_turn(self, solver: Solver, new: NewRows, mean: Array, variance: Array) -> None:
        self.functions[solver].fill_means(new, mean)
        if not solver.function.left_over:
            variance[:] = 0
        elif solver.has_fixed_features:
            for span in spans(len(new), MOST_PIECE_ROWS):
                variance[:, span] = self.functions[solver].variances(new[span])
        else:
            self._fill_variances(solver, new, mean, variance)

    def _fill_variances(self, solver: Solver, new: NewRows, mean: Array, out: Array) -> None:
        """Write the variances (draw, row) to `out`, given the means (draw, function, row) that go with them."""

        def compute(draws: Array, rows: Array) -> Normal:
            chunks = solver.chunks(new[rows])
            variance = np.empty((len(draws), len(rows)))
            for values, run in runs(self.values[draws]):
                prior = solver.condition(solver.prior(values), None)
                for span, chunk in chunks:
                    variance[run, span] = prior.variance_given_weights(chunk)
            return Normal(np.broadcast_to(0.0, variance.shape), variance)

        done = np.zeros(len(new), bool)
        doubtful = np.zeros(len(new), bool)
        if self.interpolates:
            interpolator = self._interpolators[solver]
            some = slice(None, None, max(len(mean) // SCALE_DRAWS, 1))
            for fitted in interpolator.fit(compute, mean[some].var(0).min(0)):
                for span in spans(len(fitted.rows), max(PRODUCT_FLOATS // len(mean), 1)):
                    variances = fitted.variances(fitted.basis.functions, span)
                    variances *= interpolator.units
                    out[:, fitted.rows[span]] = variances
                done[fitted.rows] = True
                doubtful[fitted.rows] = fitted.worst > HARMLESS_ERROR
        if doubtful.any():
            self._correct_tails(solver, new, mean, out, np.flatnonzero(doubtful))
        if not done.all():
            rest = np.flatnonzero(~done)
            out[:, rest] = compute(np.arange(len(self.values)), rest).variance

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
        for values, run in runs(self.values):
            if len(chosen := np.flatnonzero(extreme[run].any(0))):
                prior = solver.condition(solver.prior(values), None)
                variance[run, chosen] = prior.variance_given_weights(new[chosen])


def drawn_functions(posterior: Posterior) -> dict[Solver, DrawnFunctions]:
    """Those of every draw, which `normals_at` shares, under a likelihood that is not Gaussian."""
    return posterior.remembered(("mixture", None), lambda: SampledMixture(posterior, None)).functions


def normals_at(posterior: Posterior, query: Query, draws: int | None = None) -> Iterator[Normals]:
    """The normals of f at the query's rows, a few rows at a time."""
    integrates = posterior.model.conjugate and posterior.data.size > 0
    kind = IntegratedMixture if integrates else SampledMixture
    return posterior.remembered(("mixture", draws), lambda: kind(posterior, draws)).pieces(query)
