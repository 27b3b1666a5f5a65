"""Arguments that several of a fit's methods take."""

from collections.abc import Sequence

import numpy as np

from gpost.spec.base import count

Seed = int | np.random.Generator | None
Terms = str | Sequence[str] | None


def generator(seed: Seed) -> np.random.Generator:
    if seed is None or isinstance(seed, np.random.Generator):
        return np.random.default_rng(seed)
    return np.random.default_rng(count(seed, "seed", 0))
