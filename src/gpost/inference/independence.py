"""Independence Metropolis. Candidates do not depend on a chain's state, so they are weighed in parallel first."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from gpost.data.rows import spans
from gpost.inference.proposal import Proposal
from gpost.inference.trace import Trace
from gpost.inference.workers import Workers
from gpost.spec.base import Array

Weigh = Callable[[Array, Generator], tuple[Array, Any]]


def weigh_all(weigh: Weigh, thetas: Array, rng: Generator, workers: Workers, cost: float, label: str) -> list[Any]:
    """`weigh` in batches whose size and seeds depend on the problem alone. `cost` is the operations for one θ."""
    batches = int(np.clip(len(thetas) * cost / 2e9, 1, 8 if len(thetas) > 400 else 4))
    parts = list(spans(len(thetas), -(-len(thetas) // batches)))
    jobs = [partial(weigh, thetas[part], own) for part, own in zip(parts, rng.spawn(len(parts)), strict=True)]
    return workers.map(jobs, len(thetas) * cost, label)


class IndependenceChains:
    """Each chain has candidates of its own, so the chains are independent."""

    def __init__(self, weigh: Weigh, chains: int, rng: Generator, workers: Workers, cost: float) -> None:
        self.weigh, self.rng, self.workers, self.cost = weigh, rng, workers, cost
        self.densities = np.full(chains, -np.inf)
        self.state: Trace | None = None
        self.statistics: dict[str, float] = {}

    def advance(self, draws: int, proposal: Proposal) -> Trace:
        chains = len(self.densities)
        thetas = proposal.draw(self.rng, chains * draws)
        parts, traces = zip(*weigh_all(self.weigh, thetas, self.rng, self.workers, self.cost, "sampling"), strict=True)
        candidates = Trace.join([*traces, self.state or traces[0].select(np.zeros(chains, int))])
        densities = np.concatenate([*parts, self.densities])
        ratios = densities - proposal.log_density(candidates.theta)
        bars, levels = (ratios + self.rng.exponential(size=len(ratios))).tolist(), ratios.tolist()
        held = np.empty((chains, draws), int)
        for chain in range(chains):
            current, path = chains * draws + chain, []
            for index in range(chain * draws, (chain + 1) * draws):
                if bars[index] > levels[current]:
                    current = index
                path.append(current)
            held[chain] = path
        self.state, self.densities = candidates.select(held[:, -1]), densities[held[:, -1]]
        self.statistics["acceptance"] = float(np.mean(held.ravel() == np.arange(held.size)))
        return candidates.select(held)
