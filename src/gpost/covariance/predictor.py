"""One latent function: f = level + Σ blocks + the exact processes, and its prior at given parameter values."""

from collections.abc import Callable, Sequence

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.basis import consecutive
from gpost.covariance.blocks import Block, CoefficientBlock, KernelMatrix, Root
from gpost.covariance.lazy import lazy
from gpost.covariance.processes import Evaluated, Process, Triangle
from gpost.data.rows import Rows
from gpost.spec.base import Array

Section = Callable[[slice, bool], Array]
"""Gives C = AᵀĀ on the diagonal block at a slice of the weights: all of it, or only its diagonal."""


class Predictor:
    """u holds the blocks' weights, then one for each training row if any process is exact."""

    def __init__(self, level: float, intercept: str, blocks: Sequence[Block], exact: Sequence[Process], rows: Rows):
        self.level, self.intercept, self.blocks, self.exact, self.rows = level, intercept, blocks, exact, rows
        self.parts = consecutive([block.size for block in blocks])
        self.block_size = sum(block.size for block in blocks)
        self.size = self.block_size + (len(rows) if exact else 0)
        self.features = [block.features for block in blocks]
        self.placed = list(zip(blocks, self.parts, strict=True))
        self.with_means = [
            (block, part)
            for block, part in self.placed
            if isinstance(block, CoefficientBlock) and (block.means.any() or len(block.slots))
        ]
        self.diagonal = not any(block.triangular for block in blocks)

    def with_blocks(self, blocks: Sequence[Block]) -> "Predictor":
        return Predictor(self.level, self.intercept, blocks, self.exact, self.rows)

    @lazy
    def kernel(self) -> KernelMatrix:
        return KernelMatrix([Triangle(process, process.inputs(self.rows), self.rows) for process in self.exact])


class State:
    """A predictor's prior at one set of parameter values, or at a stack of them (θ, parameter).

    In a stack, vectors have θ as their first axis and matrices as their last, as `linalg` takes them.
    """

    def __init__(self, predictor: Predictor, values: Array) -> None:
        self.predictor, self.values, self.stack = predictor, values, values.shape[:-1]
        self.roots = [block.root(values) for block in predictor.blocks]
        self.triangles: list[tuple[slice, Array]] = []
        self.scales = np.empty((*self.stack, predictor.block_size))
        for (block, part), root in zip(predictor.placed, self.roots, strict=True):
            self.scales[..., part] = 1 if block.triangular else root.factor
            if block.triangular:
                self.triangles.append((part, root.factor))
        self.mean: Array | None = None
        if predictor.with_means:
            self.mean = np.zeros(self.scales.shape)
            for block, part in predictor.with_means:
                self.mean[..., part] = block.mean(values)

    @lazy
    def evaluated(self) -> list[Evaluated]:
        return self.predictor.kernel.evaluate(self.values)

    @lazy
    def exact_root(self) -> Root:
        return self.predictor.kernel.root(self.evaluated)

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
        """The blocks' coefficients, mean + S u, for (weight,) or (draw, weight)."""
        result = self.times(u[..., : self.predictor.block_size].T).T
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

    def pull(self, section: Section, mean_gradient: Callable[[], Array], out: Array) -> None:
        """Add the blocks' share of a gradient to `out`."""
        for (block, part), root in zip(self.predictor.placed, self.roots, strict=True):
            if not isinstance(block, CoefficientBlock):
                block.pull(self.values, root, section(part, not block.triangular), out)
        if self.mean is not None:
            gradient = mean_gradient()
            for block, part in self.predictor.with_means:
                out[block.slots] += gradient[part][block.sds == 0]
