"""One latent function: f = level + Σ blocks + the exact processes, and its prior at given parameter values."""

from collections.abc import Callable, Sequence

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.basis import consecutive
from gpost.covariance.blocks import AnchorBlock, Block, CoefficientBlock, KernelMatrix, Root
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
        self.diagonal = not any(isinstance(block, AnchorBlock) for block in blocks)

    @lazy
    def kernel(self) -> KernelMatrix:
        return KernelMatrix([Triangle(process, process.inputs(self.rows), self.rows) for process in self.exact])


class State:
    """A predictor's prior at one set of parameter values."""

    def __init__(self, predictor: Predictor, values: Array) -> None:
        self.predictor, self.values = predictor, values
        self.roots = [block.root(values) for block in predictor.blocks]
        self.triangles: list[tuple[slice, Array]] = []
        if len(self.roots) == 1 and predictor.diagonal:
            self.scales = self.roots[0].factor
        else:
            self.scales = np.ones(predictor.block_size)
            for part, root in zip(predictor.parts, self.roots, strict=True):
                if root.factor.ndim == 1:
                    self.scales[part] = root.factor
                else:
                    self.triangles.append((part, root.factor))
        self.mean: Array | None = None
        if predictor.with_means:
            self.mean = np.zeros(predictor.block_size)
            for block, part in predictor.with_means:
                self.mean[part] = block.mean(values)

    @lazy
    def evaluated(self) -> list[Evaluated]:
        return self.predictor.kernel.evaluate(self.values)

    @lazy
    def exact_root(self) -> Root:
        return self.predictor.kernel.root(self.evaluated)

    def times(self, right: Array, transpose: bool = False) -> Array:
        """S right or Sᵀ right, with S the root over all the blocks."""
        result = right * (self.scales if right.ndim == 1 else self.scales[:, None])
        for part, factor in self.triangles:
            result[part] = linalg.times(factor, right[part], transpose)
        return result

    def coefficients(self, u: Array) -> Array:
        """The blocks' coefficients, mean + S u, for (weight,) or (draw, weight)."""
        result = self.times(u[..., : self.predictor.block_size].T).T
        return result if self.mean is None else result + self.mean

    def sandwich(self, gram: Array) -> Array:
        """Sᵀ gram S."""
        if not self.triangles:
            result = gram * self.scales
            result *= self.scales[:, None]
            return result.T
        root = np.diag(self.scales).T
        for part, factor in self.triangles:
            root[part, part] = factor
        return linalg.times(root, linalg.times(root, gram.T, True).T, True).T

    def pull(self, section: Section, mean_gradient: Callable[[], Array], out: Array) -> None:
        """Add the blocks' share of a gradient to `out`."""
        for (block, part), root in zip(self.predictor.placed, self.roots, strict=True):
            if not isinstance(block, CoefficientBlock):
                block.pull(self.values, root, section(part, root.factor.ndim == 1), out)
        if self.mean is not None:
            gradient = mean_gradient()
            for block, part in self.predictor.with_means:
                out[block.slots] += gradient[part][block.sds == 0]
