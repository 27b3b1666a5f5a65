"""The draws of each parameter, by name and in the user's units."""

from typing import NamedTuple

import numpy as np

from gpost.covariance.blocks import CoefficientBlock, GroupBlock
from gpost.posterior.record import Posterior
from gpost.spec.base import Array
from gpost.spec.discrete import contrasts
from gpost.spec.priors import Prior


class Named(NamedTuple):
    """Draws (chain, draw, entry) of one parameter, with a label and a prior (None where it has none alone) for each."""

    draws: Array
    labels: tuple[str, ...]
    priors: tuple[Prior | None, ...]

    @property
    def squeezed(self) -> Array:
        return self.draws[..., 0] if self.draws.shape[2] == 1 else self.draws


def named_draws(posterior: Posterior) -> dict[str, Named]:
    """Every sampled parameter, in the user's units."""
    assembly, values = posterior.assembly, posterior.values
    layout, result = assembly.layout, {}
    for name, slots in assembly.parameters.slots.items():
        entries = [assembly.parameters.entries[slot] for slot in slots]
        if name not in layout.blocks and any(isinstance(entry, Prior) for entry in entries):
            priors = tuple(entry if isinstance(entry, Prior) else None for entry in entries)
            result[name] = Named(values[:, slots], assembly.parameters.labels[name], priors)
    for name, block in layout.blocks.items():
        u, labels = np.stack([posterior.flat.weights[:, at] for at in assembly.places(name)], 1), layout.labels[name]
        if isinstance(block, CoefficientBlock):
            level = next((each.level for each in assembly.functions if each.intercept == name), 0.0)
            means = np.stack([each.mean(values) for each in layout.coefficients[name]], 1)  # (draw, contrast, entry)
            draws = means + block.sds * u + level
            priors = layout.priors[name]
        else:
            assert isinstance(block, GroupBlock)
            draws, priors = values[:, block.amplitude, None, None] * u, (None,) * block.size
        if assembly.categorical:
            classes = posterior.encoding.labels
            draws, priors = contrasts(len(classes)) @ draws, (None,) * len(classes) * block.size
            labels = tuple(f"{each}, {label}" if label else str(each) for each in classes for label in labels or [""])
        if block.size and (isinstance(block, GroupBlock) or any(layout.priors[name])):
            result[name] = Named(draws.reshape(len(draws), -1), labels, priors)
    return {name: each._replace(draws=each.draws.reshape(*posterior.shape, -1)) for name, each in result.items()}
