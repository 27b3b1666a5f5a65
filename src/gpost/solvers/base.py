"""The interfaces of a solver and of the conditional that it makes. docs/architecture.md derives the formulas.

*Sites* stand in exp(−w (f − y)²/2) for each row's likelihood. Under a Gaussian likelihood they are exact.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance.basis import DeferredStatistics, Statistics
from gpost.covariance.latent import BlockPrior, LatentFunction
from gpost.covariance.newrows import Information, NewRows
from gpost.covariance.processes import Process
from gpost.covariance.sums import runs
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.spec.base import Array

DIFFERENCE_STEP = 1e-5  # relative
LEAST_FREEDOM = 1e-12  # of 1 − leverage, below which it is rounding error

Scale = float | Array
"""A factor on every site's precision: a number, or (θ, 1) for a stack."""


class Sites(NamedTuple):
    """Targets y and precisions w on the rows, and the solver's digest of them."""

    target: Array
    precision: Array
    statistics: Statistics | DeferredStatistics | None = None  # of the weight-space solver
    digest: object = None  # of a structure


class Normal(NamedTuple):
    """Independent normals."""

    mean: Array
    variance: Array


Predictor = Callable[[NewRows], Normal]
"""Gives f at new rows for several θ, as (θ, row)."""


class Cavity(NamedTuple):
    without: Normal  # f given the other rows' sites
    within: Normal  # f given all of them
    leverage: Array  # how far f follows the row's own target, from 0 to 1

    @classmethod
    def from_inverse(cls, sites: Sites, alpha: Array, inverse_diagonal: Array) -> "Cavity":
        """From B⁻¹(y − offset) and the diagonal of B⁻¹, where B is the prior covariance of the targets.

        With little noise, dividing a marginal by its site would lose every digit.
        """
        variance = 1 / inverse_diagonal  # of a target, left out
        mean = sites.target - alpha * variance
        noise = 1 / sites.precision
        leverage = np.maximum(1 - noise / variance, LEAST_FREEDOM)
        within = Normal(mean + leverage * (sites.target - mean), leverage * noise)
        return cls(Normal(mean, leverage * variance), within, leverage)

    def at(self, positions: Array) -> "Cavity":
        without, within = (Normal(each.mean[positions], each.variance[positions]) for each in self[:2])
        return Cavity(without, within, self.leverage[positions])


class Drawn(NamedTuple):
    """Draws of one latent function, with the draw as the first axis."""

    values: Array
    weights: Array  # u
    representers: Array


@dataclass(frozen=True, eq=False)
class Chosen:
    """Some of the training rows."""

    positions: Array
    rows: Rows


class EvidenceGradient(NamedTuple):
    values: Array  # in the parameter values
    log_scale: float  # in the log of a factor on every w


class Pullback(NamedTuple):
    """The gradients of log likelihood + `log_prior`. Those in the sites are empty unless they were asked for."""

    z: Array
    values: Array
    target: Array = np.empty(0)
    precision: Array = np.empty(0)


class Transport(ABC):
    """What a sampler sees of a conditional: the evidence, and a map from standard normal z to f.

    The map goes through the *weights* u, which are what a fit stores of a draw. It is affine, need not be square, and
    sends N(0, I) to the posterior of f given the sites. Arrays may have a leading axis, over draws or over a stack.
    """

    @property
    @abstractmethod
    def log_evidence(self) -> Array:
        """The log of the prior expectation of the sites."""

    @abstractmethod
    def evidence_gradient(self) -> EvidenceGradient:
        """Of `log_evidence`, for one θ."""

    @abstractmethod
    def marginals(self) -> Normal:
        """f at the training rows. On very many rows the variance may be an estimate, which serves to fit sites."""

    @abstractmethod
    def weights(self, z: Array) -> Array:
        """u."""

    @abstractmethod
    def latent(self, u: Array) -> Array:
        """f at the training rows."""

    def push(self, z: Array) -> tuple[Array, Array]:
        """u and f."""
        u = self.weights(z)
        return u, self.latent(u)

    @abstractmethod
    def coefficients(self, u: Array) -> Array:
        """What the solver's `latents` turns into f. Stacking these lets many draws share one pass over the rows."""

    @abstractmethod
    def log_prior(self, z: Array, u: Array) -> Array:
        """The log density of z that makes f a draw from its prior: evidence · N(z) / sites(f), up to a constant.

        Times p(θ) and the likelihood, its margin in θ and f is the exact posterior, whatever the sites.
        """

    @abstractmethod
    def force(self, z: Array, u: Array, score: Array) -> Array:
        """The gradient in z of log likelihood + `log_prior`, given the likelihood's score in f."""

    @property
    @abstractmethod
    def operations(self) -> float:
        """The rough cost of making it. It guides choices that a clock would make random."""

    def pullback(self, z: Array, u: Array, score: Array, to_sites: bool = False) -> Pullback:
        """`force`, and the same gradient in the parameter values. Only NUTS, HMC and ADVI need it.

        Without sites, it takes a stack of θ.
        """
        raise GpostError("This form has no gradient of f in its hyperparameters. Use method='auto'.")

    def linear_maps(self, chosen: Array) -> list[Array]:
        """∂(f, u)/∂z as (θ, z, row and weight) for each latent function, at some θ of a stack.

        Only a solver that `can_stack` needs it, and its `log_prior` must then be a constant less |u|²/2.
        """
        raise NotImplementedError


class Conditional(Transport):
    """One latent function at given parameter values, given the sites. With none, it is the prior.

    No matrix leaves it. A new solver must supply the abstract methods; all the rest have defaults that need no dense
    factor, no square map and no gradient. tests/solvers/test_contract.py holds each to plain dense algebra.
    """

    solver: "Solver"
    prior: BlockPrior
    sites: Sites | None

    @abstractmethod
    def pull(self, gradient: Array) -> Array:
        """The transpose of the map from z to f."""

    @abstractmethod
    def block_weights(self, z: Array) -> Array:
        """Draws of the blocks' weights alone, from standard normals of their shape. A Gaussian fit stores only them."""

    @abstractmethod
    def complete(self, block_weights: Array, normals: Array) -> Array:
        """All of u, given the blocks' weights and standard `normals` (layer, draw, entry), sized as `completion`."""

    @abstractmethod
    def predict(self, new: NewRows) -> Normal:
        """f at new rows, given the sites."""

    @abstractmethod
    def representers(self, u: Array) -> Array:
        """For draws (draw, weight): what the solver's `fill_means` needs, so that it never factorises."""

    @abstractmethod
    def variance_given_weights(self, new: NewRows) -> Array:
        """What is left of f at new rows once u is known."""

    @abstractmethod
    def sample(self, new: NewRows, u: Array, information: Information, rng: Generator) -> Array:
        """A joint draw at new rows for each line of u (..., weight). For one seed, the terms' add up to the whole's."""

    def log_prior(self, z: Array, u: Array) -> Array:
        assert self.sites is not None
        gap = self.latent(u) - self.sites.target
        return self.log_evidence - np.vecdot(z, z) / 2 + np.vecdot(self.sites.precision * gap, gap) / 2

    def force(self, z: Array, u: Array, score: Array) -> Array:
        assert self.sites is not None
        return self.pull(score + self.sites.precision * (self.latent(u) - self.sites.target)) - z

    def evidence_gradient(self) -> EvidenceGradient:
        """By central differences."""
        values = self.prior.values

        def rise(shift: Array, log_scale: float) -> float:
            above, below = (
                self.solver.condition(self.solver.prior(values + sign * shift), self.sites, np.exp(sign * log_scale))
                for sign in (1, -1)
            )
            return float(above.log_evidence - below.log_evidence) / 2

        steps = DIFFERENCE_STEP * np.where(values != 0, np.abs(values), 1)
        in_values = np.array([rise(shift, 0.0) for shift in np.diag(steps)]) / steps
        return EvidenceGradient(in_values, rise(0 * values, DIFFERENCE_STEP) / DIFFERENCE_STEP)

    def marginals_at(self, chosen: Chosen) -> Normal:
        """Never an estimate."""
        mean, variance = self.marginals()
        return Normal(mean[chosen.positions], variance[chosen.positions])

    def leave_one_out(self, chosen: Chosen, own: Sites) -> Cavity:
        """Each chosen row's marginal, divided by its `own` site."""
        within = self.marginals_at(chosen)
        freedom = np.maximum(1 - own.precision * within.variance, LEAST_FREEDOM)
        without = Normal(own.target + (within.mean - own.target) / freedom, within.variance / freedom)
        return Cavity(without, within, 1 - freedom)


class Solver(ABC):
    """One latent function on the training rows: its blocks, and a structured part of the kind that the solver knows.

    It knows nothing of likelihoods, samplers or column names.
    """

    needs_rows: ClassVar[bool] = True  # or else sums over parts of the rows will do, and data may stream
    can_stack: ClassVar[bool] = False  # whether it conditions on a stack of θ at once
    has_pullback: ClassVar[bool] = True  # or else gradients in θ at a fixed z are found by differences
    is_approximate: ClassVar[bool] = False  # whether its evidence is so far from exact that interpolation adds nothing
    map_cost: ClassVar[float] = 1.0  # of a conditional's `push`, over that of its evidence

    size: int  # of u, which starts with the blocks' weights
    z_size: int
    width: int  # of a conditional's `coefficients`
    completion = 0, 0  # the layers and entries of the normals that a conditional needs to `complete` one draw

    def __init__(self, function: LatentFunction, rows: Rows) -> None:
        self.function = function
        self.rows = rows

    @classmethod
    def check_size(cls, block_weights: float, structured: Sequence[Process], rows: int) -> None:
        """Refuse what would not fit in memory, before any is allocated."""
        return

    def prior(self, values: Array) -> BlockPrior:
        """The work on θ that does not depend on the sites. Functions with one prior share it."""
        return BlockPrior(self.function, values)

    def absorb(self, target: Array, precision: Array) -> Sites:
        """Digest sites once, to condition on them at any parameter values."""
        return Sites(target, precision)

    @abstractmethod
    def condition(self, prior: BlockPrior, sites: Sites | None, scale: Scale = 1.0, prune: bool = True) -> Conditional:
        """`scale` multiplies every precision. Unless `prune`, it takes no shortcut that a pullback could not follow."""

    @abstractmethod
    def latents(self, coefficients: Array, span: slice) -> Array:
        """f (draw, row) on some of the rows, from the conditionals' `coefficients`."""

    def predictor(self, condition: Callable[[Array], Conditional], values: Array) -> Predictor:
        """f at any new rows for each line of `values` (θ, parameter), of which `condition` makes the conditional.

        The result is kept for as long as the fit is. So it may hold what saves time, but no factor.
        """
        return partial(predict_each, condition, values)

    def chunks(self, new: NewRows) -> list[tuple[slice, NewRows]]:
        """The new rows, in parts of the size that a conditional predicts fastest."""
        return new.chunks(self.size)

    @property
    def rows_worth_a_pass(self) -> int:
        """So many new rows cost as much as the work on the training rows that each call to predict repeats."""
        return 0

    def fill_means(self, new: NewRows, drawn: Drawn, means: Array) -> None:
        """Write to `means` (draw, row) the mean of f given each draw's weights."""
        new.fill_means(drawn.values, drawn.representers, means)

    def fill_normals(self, new: NewRows, drawn: Drawn, out: Normal) -> bool:
        """Write each draw's means and the variances left, as (draw, row), if it has a quick way to both at once."""
        return False

    def sketch(self) -> "Solver | None":
        """One that takes the same sites, and estimates the evidence at a small share of the cost."""
        return None

    @property
    def operations(self) -> float:
        """The rough cost of one evidence, for a solver that has a `sketch`."""
        return 0.0

    def own_weights(self, term: str) -> slice | None:
        """Where a structured term's weights lie in u, if it shares them with no other."""
        return None

    def standardised(self, values: Array, u: Array, term: str) -> Array:
        """(draw, weight): a structured term's weights, in coordinates that are standard normal in the prior."""
        return u[:, self.function.block_size :]

    @property
    def has_fixed_features(self) -> bool:
        """Whether f at new rows is one matrix times the coefficients, so that all the draws share one product."""
        return self.function.has_fixed_features

    @property
    def absorb_operations(self) -> float:
        """The rough cost of digesting new sites."""
        return 0.0


def predict_each(condition: Callable[[Array], Conditional], values: Array, new: NewRows) -> Normal:
    """f (θ, row) at new rows, from one conditional after another."""
    mean, variance = np.empty((2, len(values), len(new)))
    chunks = None
    for own, run in runs(values):
        conditional = condition(own)
        chunks = chunks or conditional.solver.chunks(new)
        for span, chunk in chunks:
            mean[run, span], variance[run, span] = conditional.predict(chunk)
    return Normal(mean, variance)
