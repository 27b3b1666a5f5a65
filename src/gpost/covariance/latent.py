"""One latent function, f = level + Σ blocks + a structured part, and its blocks' prior at given parameter values."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.basis import consecutive
from gpost.covariance.blocks import Block
from gpost.covariance.effects import Effects
from gpost.covariance.populations import Population
from gpost.covariance.processes import Process
from gpost.covariance.query import Query
from gpost.spec.base import Array

Section = Callable[[slice, bool], Array]
"""Gives C = AᵀĀ on the diagonal block at a slice of the weights: whole if the flag is set, or else its diagonal."""


class LatentFunction:
    """`structured` processes and `groups` have no blocks: the function's solver computes them itself."""

    def __init__(
        self,
        level: float,
        intercept: str,
        blocks: Sequence[Block],
        structured: Sequence[Process],
        groups: Sequence[Effects] = (),
        populations: Sequence[Population] = (),
    ) -> None:
        self.level = level
        self.intercept = intercept  # the name of the term to which the level belongs
        self.blocks = blocks
        self.structured = structured
        self.groups = groups
        self.populations = populations
        self.features = [block.features for block in blocks]
        self.block_size = sum(block.size for block in blocks)
        self.placed = list(zip(blocks, consecutive([block.size for block in blocks]), strict=True))
        self.with_means = [(block, part) for block, part in self.placed if block.has_mean]
        self.has_triangles = any(block.triangular for block in blocks)
        self.has_fixed_features = not (structured or groups) and all(block.has_fixed_features for block in blocks)

    def with_blocks(self, blocks: Sequence[Block]) -> "LatentFunction":
        return LatentFunction(self.level, self.intercept, blocks, self.structured, self.groups, self.populations)

    @property
    def terms(self) -> set[str]:
        solved = {process.term for process in self.structured} | {effects.term for effects in self.groups}
        return {block.term for block in self.blocks} | solved

    @property
    def left_over(self) -> list[Process]:
        """The processes that still vary at new rows once the weights are known."""
        return [*self.structured, *(block.process for block in self.blocks if block.process)]

    def served(self, values: Array) -> Array:
        """The parameter values at which predictions restore what the blocks leave out."""
        for block in self.blocks:
            values = block.served(values)
        return values

    def level_in(self, query: Query) -> float:
        return self.level if self.intercept in query.terms and not query.derivative else 0.0


class BlockPrior:
    """The blocks' mean and root S at one set of parameter values, or at a stack of them (θ, parameter).

    In a stack, vectors have θ as their first axis and matrices as their last, as `linalg` takes them.
    """

    def __init__(self, function: LatentFunction, values: Array) -> None:
        self.function = function
        self.values = values
        self.stack = values.shape[:-1]
        self.roots = [block.root(values) for block in function.blocks]
        self.scales = np.empty((*self.stack, function.block_size))  # 1 where S is one of `triangles`
        self.triangles: list[tuple[slice, Array]] = []
        for (block, part), root in zip(function.placed, self.roots, strict=True):
            self.scales[..., part] = 1 if block.triangular else root.factor
            if block.triangular:
                self.triangles.append((part, root.factor))
        self.mean: Array | None = None
        if function.with_means:
            self.mean = np.zeros(self.scales.shape)
            for block, part in function.with_means:
                self.mean[..., part] = block.mean(values)

    @property
    def served(self) -> "BlockPrior":
        """The prior under which predictions restore what the blocks leave out."""
        return self._shortened or self

    @cached_property
    def _shortened(self) -> "BlockPrior | None":
        values = self.function.served(self.values)
        return None if np.array_equal(values, self.values) else BlockPrior(self.function, values)

    def times(self, right: Array, transpose: bool = False) -> Array:
        """S right or Sᵀ right, with S the root over all the blocks."""
        result = right * (self.scales.T if right.ndim == self.scales.ndim else self.scales.T[:, None])
        for part, factor in self.triangles:
            result[part] = linalg.times(factor, result[part], transpose)
        return result

    def load(self, features: Array) -> Array:
        """Sᵀ features, for features (feature, ...) that do not depend on θ."""
        return self.times(features[..., None] if self.stack else features, transpose=True)

    def coefficients(self, u: Array) -> Array:
        """mean + S u, for (weight,) or (draw, weight)."""
        result = self.times(u[..., : self.function.block_size].T).T
        return result if self.mean is None else result + self.mean

    def sandwich(self, gram: Array) -> Array:
        """Sᵀ gram S, for `gram` of shape (weight, weight) or (θ, weight, weight)."""
        if not self.triangles:
            result = gram * self.scales[..., None, :]
            result *= self.scales[..., None]
            return result.T
        root = linalg.add_to_diagonal(np.zeros((*self.scales.shape, gram.shape[-1])).T, self.scales)
        for part, factor in self.triangles:
            root[part, part] = factor
        half = linalg.times(root, (np.broadcast_to(gram, root.T.shape) if self.stack else gram).T, True)
        return linalg.times(root, half.swapaxes(0, 1), True).swapaxes(0, 1)

    def gradient(self, section: Section, in_coefficients: Callable[[], Array]) -> Array:
        """The blocks' share of a gradient in the parameter values. `in_coefficients` gives that in their mean."""
        gradient = np.zeros(self.values.shape)
        for (block, part), root in zip(self.function.placed, self.roots, strict=True):
            if block.has_fixed_root:
                continue
            if not self.stack:
                block.pull(self.values, root, partial(section, part, block.triangular), gradient)
                continue
            for values, own, out in zip(self.values, section(part, block.triangular).T, gradient, strict=True):
                block.pull(values, block.root(values), own.transpose, out)
        if self.mean is not None:
            in_mean = in_coefficients()
            for block, part in self.function.with_means:
                block.pull_mean(in_mean[..., part], gradient)
        return gradient
