"""Several latent functions as one. Given sites that do not couple them they are independent.

Their z, u and f are laid end to end.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpost.covariance.basis import consecutive
from gpost.data.rows import spans
from gpost.solvers.base import Conditional, EvidenceGradient, Normal, Pullback, Sites, Solver, Transport
from gpost.spec.base import Array

ROWS_PER_STRETCH = 512
SMALL_FLOATS = 25_000  # for one θ; up to here Python's overhead matters, and θ go in stacks
STACK_FLOATS = 2**17  # a stack should stay in the processor's cache
LIKELIHOOD_OPERATIONS = 300  # for one row and function


class JointSolver:
    """What the samplers see of a model's terms. Functions that have one prior, as classes do, share one member."""

    def __init__(self, members: Sequence[Solver]) -> None:
        self.members = members
        self.rows = members[0].rows
        self.size = sum(each.size for each in members)
        self.z_size = sum(each.z_size for each in members)
        self.parts = consecutive([each.size for each in members])  # of u
        self.z_parts = consecutive([each.z_size for each in members])
        self.needs_rows = any(each.needs_rows for each in members)
        self.has_pullback = all(each.has_pullback for each in members)
        self.map_cost = max(each.map_cost for each in members)
        self.floats = max((len(each.rows) + each.size) * each.size for each in members)  # in a map from z to (f, u)
        self.is_stacked = self.floats <= SMALL_FLOATS and all(each.can_stack for each in members)

    @cached_property
    def block_places(self) -> Array:
        """Where the blocks' weights lie in u."""
        pairs = zip(self.members, self.parts, strict=True)
        return np.concatenate([part.start + np.arange(member.function.block_size) for member, part in pairs])

    def of_blocks(self, weights: Array, places: Array) -> Array:
        """The blocks' weights at these `places` in u, from draws that may hold no others."""
        return weights[..., places if weights.shape[-1] == self.size else self.block_places.searchsorted(places)]

    def stacks(self, count: int) -> Iterator[slice | int]:
        """How to go through many θ: slices that fit in the cache for a small model, and otherwise one at a time."""
        return spans(count, STACK_FLOATS // max(self.floats, 1)) if self.is_stacked else iter(range(count))

    def absorb(self, target: Array, precision: Array) -> list[Sites]:
        """Digest sites once, to condition on them at any parameter values."""
        if len(self.members) == 1:
            return [self.members[0].absorb(target, precision)]
        pairs = zip(self.members, spans(target.shape[-1], len(self.rows)), strict=True)
        return [member.absorb(target[..., at], precision[..., at]) for member, at in pairs]

    def condition_each(self, values: Array, sites: list[Sites] | None, prune: bool = True) -> list[Conditional]:
        priors = {member: member.prior(values) for member in dict.fromkeys(self.members)}
        return [
            member.condition(priors[member], sites[index] if sites else None, prune=prune)
            for index, member in enumerate(self.members)
        ]

    def condition(self, values: Array, sites: list[Sites] | None, prune: bool = True) -> Transport:
        """A pullback needs `prune=False`."""
        if len(self.members) == 1:
            member = self.members[0]
            return member.condition(member.prior(values), sites[0] if sites else None, prune=prune)
        conditionals = self.condition_each(values, sites, prune)
        return JointTransport([_Placed(*each) for each in zip(conditionals, self.z_parts, self.parts, strict=True)])

    def latents(self, coefficients: Array) -> Iterator[tuple[slice, Array]]:
        """f (draw, function, row) from the conditionals' `coefficients`, on stretches that fit in the cache."""
        placed = list(zip(self.members, consecutive([member.width for member in self.members]), strict=True))
        for span in spans(len(self.rows), ROWS_PER_STRETCH):
            yield span, np.stack([member.latents(coefficients[:, at], span) for member, at in placed], axis=1)

    @property
    def pass_operations(self) -> float:
        """The rough cost of f and its likelihood at every row."""
        return len(self.rows) * (LIKELIHOOD_OPERATIONS * len(self.members) + 4.0 * self.size)

    @property
    def absorb_operations(self) -> float:
        return sum(each.absorb_operations for each in self.members)


class _Placed(NamedTuple):
    conditional: Conditional
    in_z: slice
    in_u: slice


class JointTransport(Transport):
    def __init__(self, members: list[_Placed]) -> None:
        self.members = members

    @property
    def of_functions(self) -> list[Conditional]:
        return [each.conditional for each in self.members]

    def _with_scores(self, score: Array) -> Iterator[tuple[_Placed, Array]]:
        return zip(self.members, np.split(score, len(self.members), axis=-1), strict=True)

    @property
    def log_evidence(self) -> Array:
        return np.add.reduce([each.conditional.log_evidence for each in self.members])

    @property
    def operations(self) -> float:
        return sum(each.conditional.operations for each in self.members)

    def evidence_gradient(self) -> EvidenceGradient:
        gradients = [each.conditional.evidence_gradient() for each in self.members]
        in_values = np.add.reduce([each.values for each in gradients])
        return EvidenceGradient(in_values, sum(each.log_scale for each in gradients))

    def marginals(self) -> Normal:
        return Normal(*np.concatenate([each.conditional.marginals() for each in self.members], axis=-1))

    def weights(self, z: Array) -> Array:
        return np.concatenate([each.conditional.weights(z[..., each.in_z]) for each in self.members], axis=-1)

    def coefficients(self, u: Array) -> Array:
        return np.concatenate([each.conditional.coefficients(u[..., each.in_u]) for each in self.members], axis=-1)

    def latent(self, u: Array) -> Array:
        return np.concatenate([each.conditional.latent(u[..., each.in_u]) for each in self.members], axis=-1)

    def log_prior(self, z: Array, u: Array) -> Array:
        first, *others = (each.conditional.log_prior(z[..., each.in_z], u[..., each.in_u]) for each in self.members)
        return sum(others, first)

    def force(self, z: Array, u: Array, score: Array) -> Array:
        pairs = self._with_scores(score)
        return np.concatenate([each.conditional.force(z[each.in_z], u[each.in_u], own) for each, own in pairs])

    def linear_maps(self, chosen: Array) -> list[Array]:
        return [matrices for each in self.members for matrices in each.conditional.linear_maps(chosen)]

    def pullback(self, z: Array, u: Array, score: Array, to_sites: bool = False) -> Pullback:
        pairs = self._with_scores(score)
        parts = [each.conditional.pullback(z[..., each.in_z], u[..., each.in_u], own, to_sites) for each, own in pairs]
        return Pullback(
            z=np.concatenate([each.z for each in parts], axis=-1),
            values=np.add.reduce([each.values for each in parts]),
            target=np.concatenate([each.target for each in parts]),
            precision=np.concatenate([each.precision for each in parts]),
        )
