"""Independence Metropolis. Candidates do not depend on a chain's state, so they are weighed in parallel first."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from gpost.data.rows import spans
from gpost.inference.proposal import Mixture
from gpost.inference.trace import Trace
from gpost.inference.workers import Workers
from gpost.spec.base import Array

Weigh = Callable[[Array, Generator], tuple[Array, Any]]


def weigh_all(weigh: Weigh, thetas: Array, rng: Generator, workers: Workers, cost: float, label: str) -> list[Any]:
    """`weigh` in batches whose size and seeds depend on the problem alone. `cost` is the operations for one θ."""
    batches = int(np.clip(len(thetas) * cost / 2e9, 1, 16 if len(thetas) > 400 else 8))
    parts = list(spans(len(thetas), -(-len(thetas) // batches)))
    jobs = [partial(weigh, thetas[part], own) for part, own in zip(parts, rng.spawn(len(parts)), strict=True)]
    return workers.map(jobs, len(thetas) * cost, label)


class IndependenceChains:
    """Each chain has candidates of its own, so the chains are independent."""

    def __init__(self, weigh: Weigh, proposal: Mixture, chains: int, rng: Generator, workers: Workers, cost: float):
        self.weigh, self.proposal, self.rng, self.workers, self.cost = weigh, proposal, rng, workers, cost
        self.levels = np.full(chains, -np.inf)
        self.state: Trace | None = None
        self.statistics: dict[str, float] = {}

    def advance(self, draws: int) -> Trace:
        chains = len(self.levels)
        thetas = self.proposal.draw(self.rng, chains * draws)
        densities, traces = zip(
            *weigh_all(self.weigh, thetas, self.rng, self.workers, self.cost, "sampling"), strict=True
        )
        ratios = np.concatenate(densities) - self.proposal.log_density(thetas)
        candidates = Trace.join([*traces, self.state or traces[0].select(np.zeros(chains, int))])
        bars = (ratios + self.rng.exponential(size=len(ratios))).tolist()
        held = np.empty((chains, draws), int)
        for chain in range(chains):
            current, level, path = chains * draws + chain, self.levels[chain], []
            for index in range(chain * draws, (chain + 1) * draws):
                if bars[index] > level:
                    current, level = index, ratios[index]
                path.append(current)
            held[chain], self.levels[chain] = path, level
        self.state = candidates.select(held[:, -1])
        self.statistics["acceptance"] = float(np.mean(held.ravel() == np.arange(held.size)))
        return candidates.select(held)
