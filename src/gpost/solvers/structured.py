"""A solver for any `Structure`, with the blocks and a nugget joined to it. docs/architecture.md has the formulas.

With the structure integrated out, the blocks see sites whose covariance is B. So the weight-space solver conditions
them, from statistics under B⁻¹: this is Woodbury's identity. A nugget only adds to each site's variance.
"""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from gpost.covariance import linalg
from gpost.covariance.basis import Basis, consecutive
from gpost.covariance.latent import BlockPrior, LatentFunction
from gpost.covariance.newrows import Information, NewRows, block_representers
from gpost.covariance.sums import runs
from gpost.data.rows import Rows, spans
from gpost.solvers.base import Cavity, Chosen, Conditional, Drawn, EvidenceGradient, Normal, Scale, Sites, Solver
from gpost.solvers.structure import Factor, Placement, Structure
from gpost.solvers.weightspace import VARIANCE_DRAWS, WeightConditional, WeightSolver
from gpost.spec.base import Array

STEP = 2e-6  # relative, of the forward differences that give the gradient in the structure's parameters
COLUMN_FLOATS = 2**19  # the columns that are solved at once
MERGED_FLOATS = 2**25  # up to here the blocks' features are held as one matrix
EXACT_VARIANCE_FLOATS = 2**17  # of that matrix. Beyond it, the blocks' share of the marginals is estimated from draws.


class StructuredSolver(Solver):
    """u holds the blocks' weights, then the structure's, and then the nugget at each row. So does z."""

    has_pullback: ClassVar[bool] = False

    def __init__(self, function: LatentFunction, rows: Rows) -> None:
        super().__init__(function, rows)
        self.nuggets = [process for process in function.structured if process.is_nugget]
        self.structure = self.build()
        self.blocks = WeightSolver(function, rows)
        self.blocks.basis = Basis(function.features, rows, merged_floats=self._merged_floats)
        nuggets = len(rows) if self.nuggets else 0
        self.parts = consecutive([function.block_size, self.structure.size, nuggets])
        self.z_parts = consecutive([function.block_size, self.structure.z_size, nuggets])
        self.size = self.parts[-1].stop
        self.z_size = self.z_parts[-1].stop
        self.width = len(rows)
        self.completion = 1, self.z_size - function.block_size

    @abstractmethod
    def build(self) -> Structure:
        """The structure of the function's groups, and of its structured processes other than nuggets."""

    @property
    def _merged_floats(self) -> int:
        """A group's indicators are better left sparse."""
        sparse = sum(each.size for each in self.function.features if each.is_sparse)
        return 0 if sparse > self.function.block_size - sparse + VARIANCE_DRAWS else MERGED_FLOATS

    def absorb(self, target: Array, precision: Array) -> Sites:
        return Sites(target, precision, digest=None if self.nuggets else self.digest(target, precision))

    def digest(self, target: Array, precision: Array) -> object:
        return self.structure.digest(self.blocks.basis, target - self.function.level, precision)

    def condition(
        self, prior: BlockPrior, sites: Sites | None, scale: Scale = 1.0, prune: bool = True
    ) -> "StructuredConditional":
        return StructuredConditional(self, prior, sites, float(scale))

    def latents(self, coefficients: Array, span: slice) -> Array:
        return coefficients[:, span]

    def placement(self, new: NewRows) -> Placement:
        return new.remembered(self.structure, partial(self.structure.place, new.query))

    def chunks(self, new: NewRows) -> list[tuple[slice, NewRows]]:
        return [(slice(0, len(new)), new)]

    @property
    def rows_worth_a_pass(self) -> int:
        return len(self.rows) // 4

    def fill_means(self, new: NewRows, drawn: Drawn, means: Array) -> None:
        super().fill_means(new, drawn, means)
        for values, run in runs(drawn.values):
            means[run] += self.placement(new).means(values, drawn.weights[run, self.parts[1]].astype(float))

    def own_weights(self, term: str) -> slice | None:
        own = self.structure.own_weights(term)
        start = self.function.block_size
        return own and slice(start + own.start, start + own.stop)

    def standardised(self, values: Array, u: Array, term: str) -> Array:
        return self.structure.standardised(values, u[:, self.parts[1]], term)


class StructuredConditional(Conditional):
    """The map draws the blocks' weights, then the structure given them, and then the nugget given both."""

    solver: StructuredSolver
    sites: Sites
    _last: tuple[Array, Array] | None = None

    def __init__(self, solver: StructuredSolver, prior: BlockPrior, sites: Sites | None, scale: float) -> None:
        self.solver = solver
        self.prior = prior
        self.nugget = sum(prior.values[each.amplitude] ** 2 for each in solver.nuggets)  # its variance
        self.blocks = WeightConditional(solver.blocks, prior, None, 1.0, prune=False)
        self.sites = sites  # type: ignore[assignment]  # the methods that need them are not called on a prior
        if sites is None:
            return
        self._condition_at = partial(solver.condition, sites=sites, scale=scale)
        self.sites = Sites(sites.target, sites.precision * scale)
        self.factor = self._factorise(sites.digest, scale)
        through_the_structure = Sites(np.empty(0), np.empty(0), self.factor.statistics)
        self.blocks = WeightConditional(solver.blocks, prior, through_the_structure, 1.0, prune=False)

    def _factorise(self, digest: object, scale: float) -> Factor:
        if self.solver.nuggets:
            digest = self.solver.digest(self.sites.target, self.sites.precision * self._kept)
            scale = 1.0
        return self.solver.structure.factor(self.prior.values, digest, scale)

    @cached_property
    def _kept(self) -> Array:
        """The share of each site's precision that the nugget leaves it."""
        return 1 / (1 + self.nugget * self.sites.precision)

    @cached_property
    def _nugget_sd(self) -> Array:
        """Given all else."""
        return np.sqrt(self.nugget * self._kept)

    @property
    def operations(self) -> float:
        digesting = self.solver.blocks.absorb_operations + 300 * self.solver.width if self.solver.nuggets else 0
        return self.solver.structure.operations(self.solver.function.block_size) + self.blocks.operations + digesting

    @cached_property
    def log_evidence(self) -> Array:  # type: ignore[override]
        of_nugget = np.log(self._kept).sum() if self.solver.nuggets else 0.0
        return self.blocks.log_evidence + (of_nugget - self.factor.log_determinant) / 2

    def evidence_gradient(self) -> EvidenceGradient:
        """That in the blocks' parameters is written out, and that in the structure's few is by differences."""
        structure = self.solver.structure
        values = self.prior.values
        gradient, in_log_scale = self.blocks.evidence_gradient()
        nuggets = np.array([each.amplitude for each in self.solver.nuggets], int)
        steps = STEP * np.r_[structure.reaches(values), values[nuggets]]
        for slot, step in zip(np.r_[structure.slots, nuggets], steps, strict=True):
            moved = self._condition_at(self.solver.prior(values + step * (np.arange(len(values)) == slot)))
            gradient[slot] += (moved.log_evidence - self.log_evidence) / step
        # The blocks' gradient is in a factor on B⁻¹, which is one on W together with its reciprocal on K.
        amplitudes = np.r_[structure.amplitudes, nuggets]
        return EvidenceGradient(gradient, in_log_scale + float(values[amplitudes] @ gradient[amplitudes]) / 2)

    # At the training rows.

    @cached_property
    def _residual(self) -> Array:
        """The targets, less the blocks' posterior mean."""
        return self.sites.target - self.blocks.latent(self.blocks.mean)

    def _columns(self, coefficients: Array) -> Iterator[tuple[slice, Array]]:
        """Φ times each line of `coefficients`, a few at a time."""
        for span in spans(len(coefficients), max(COLUMN_FLOATS // self.solver.width, 1)):
            yield span, self.solver.blocks.basis.apply(coefficients[span])

    def _cavities(self, directions: Array) -> Cavity:
        """The outer products of `directions` (weight, direction) must sum to the identity, or to about that."""
        inverse_diagonal = self.factor.inverse_diagonal()
        for _, columns in self._columns(self.prior.times(self.blocks.solve(directions, transpose=True)).T):
            inverse_diagonal = inverse_diagonal - linalg.squared_norms(self.factor.solve(columns))
        alpha = self.factor.solve(self._residual[None])[0]
        return Cavity.from_inverse(self.sites, alpha, inverse_diagonal)

    @cached_property
    def _exact_cavities(self) -> Cavity:
        return self._cavities(np.eye(self.solver.function.block_size))

    def marginals(self) -> Normal:
        weights = self.solver.function.block_size
        if weights <= VARIANCE_DRAWS or weights * self.solver.width <= EXACT_VARIANCE_FLOATS:
            return self._exact_cavities.within
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (weights, VARIANCE_DRAWS))
        return self._cavities(signs / np.sqrt(VARIANCE_DRAWS)).within

    def marginals_at(self, chosen: Chosen) -> Normal:
        return self._exact_cavities.at(chosen.positions).within

    def leave_one_out(self, chosen: Chosen, own: Sites) -> Cavity:
        return self._exact_cavities.at(chosen.positions)

    # The map from z.

    def block_weights(self, z: Array) -> Array:
        return self.blocks.weights(z)

    def weights(self, z: Array) -> Array:
        return self.push(z)[0]

    def push(self, z: Array) -> tuple[Array, Array]:
        lines = np.atleast_2d(z)
        blocks = self.solver.function.block_size
        drawn = self._completed(self.blocks.weights(lines[:, :blocks]), lines[:, blocks:])
        u, f = (each.reshape(*z.shape[:-1], -1) for each in drawn)
        if z.ndim == 1:
            self._last = u.copy(), f.copy()
        return u, f

    def complete(self, block_weights: Array, normals: Array) -> Array:
        return self._completed(block_weights, normals[0])[0]

    def _completed(self, block_weights: Array, z: Array) -> tuple[Array, Array]:
        """u and f."""
        structure = self.solver.structure
        f = self.blocks.latent(block_weights)
        own = self.factor.draw(self.sites.target - f, z[:, : structure.z_size])
        f += structure.latent(own)
        if not self.solver.nuggets:
            return np.concatenate([block_weights, own], axis=1), f
        nugget = (1 - self._kept) * (self.sites.target - f) + self._nugget_sd * z[:, structure.z_size :]
        return np.concatenate([block_weights, own, nugget], axis=1), f + nugget

    def latent(self, u: Array) -> Array:
        last = self._last  # a sampler asks about the draw that it has just pushed
        if last and u.size == last[0].size and (u == last[0]).all():
            return last[1].reshape(*u.shape[:-1], -1).copy()
        block_weights, own, nugget = (np.atleast_2d(u)[:, part] for part in self.solver.parts)
        f = self.blocks.latent(block_weights) + self.solver.structure.latent(own)
        if self.solver.nuggets:
            f += nugget
        return f.reshape(*u.shape[:-1], -1)

    def coefficients(self, u: Array) -> Array:
        return self.latent(u)

    def pull(self, gradient: Array) -> Array:
        in_nugget = np.empty(0)
        if self.solver.nuggets:
            in_nugget = self._nugget_sd * gradient
            gradient = self._kept * gradient
        pulled = self.factor.pull(gradient)
        return np.concatenate([self.blocks.pull(gradient - pulled.column), pulled.z, in_nugget])

    # At new rows.

    def _nugget_variance(self, new: NewRows) -> float:
        chosen = [each for each in new.structured if each.is_nugget and not new.query.derivative]
        return sum(self.prior.values[each.amplitude] ** 2 for each in chosen)

    def predict(self, new: NewRows) -> Normal:
        placement = self.solver.placement(new)
        loading, variance = new.block_loading(self.prior)
        mean = new.offset(self.prior) + self.blocks.mean @ loading
        mean += self.factor.means_at(placement, self._residual[None])[0]
        # Whatever a weight adds at the training rows, the structure makes up for, as far as it can.
        offsets = np.empty(loading.shape)
        for span, features in self._columns(np.eye(len(loading))):
            offsets[span] = self.factor.means_at(placement, features)
        variance += linalg.squared_norms(self.blocks.solve(loading - self.prior.load(offsets)))
        return Normal(mean, variance + self.factor.variance_at(placement) + self._nugget_variance(new))

    def representers(self, u: Array) -> Array:
        return block_representers(self.prior, u)

    def variance_given_weights(self, new: NewRows) -> Array:
        own = self.solver.placement(new).variance(self.prior.values)
        return new.block_loading(self.prior).rest + own + self._nugget_variance(new)

    def sample(self, new: NewRows, u: Array, information: Information, rng: Generator) -> Array:
        path = new.block_paths(self.prior, u, information, rng)
        path += self.solver.placement(new).draw(self.prior.values, u[..., self.solver.parts[1]], rng)
        return path + new.nugget_paths(self.solver.nuggets, self.prior.values, rng, path.shape)
