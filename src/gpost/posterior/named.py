"""The draws of each parameter, by name and in the user's units."""

from typing import NamedTuple

import numpy as np

from gpost.covariance.blocks import CoefficientBlock, GroupBlock
from gpost.covariance.layout import TermSum
from gpost.posterior.record import Posterior
from gpost.spec.base import Array
from gpost.spec.likelihoods.records import Label, Latent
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
    layout = posterior.assembly.layout
    parameters = layout.parameters
    result = {}
    for name, slots in parameters.slots.items():
        if name not in layout.blocks and parameters.is_sampled(slots):
            result[name] = Named(posterior.values[:, slots], parameters.labels[name], parameters.marginal_priors(name))
    for name, block in layout.blocks.items():
        function = next(each for each in layout.functions if name in each.terms)
        if block.size and (isinstance(block, GroupBlock) or any(layout.priors[name])):
            result[name] = _by_class(_effects(posterior, name, function), function.latent, posterior.encoding.labels)
    return {name: each._replace(draws=each.draws.reshape(*posterior.shape, -1)) for name, each in result.items()}


def _effects(posterior: Posterior, name: str, function: TermSum) -> Named:
    """The coefficients of an intercept, a `Linear` or a `Group`, as (draw, copy, entry)."""
    layout = posterior.assembly.layout
    block = layout.blocks[name]
    values = posterior.values
    weights = np.stack([posterior.flat.weights[:, places] for places in posterior.assembly.places(name)], axis=1)
    if isinstance(block, GroupBlock):
        return Named(values[:, block.amplitude, None, None] * weights, layout.labels[name], (None,) * block.size)
    assert isinstance(block, CoefficientBlock)
    level = function.level if name == function.intercept else 0.0
    means = np.stack([each.mean(values) for each in layout.coefficients[name]], axis=1)
    return Named(means + block.sds * weights + level, layout.labels[name], layout.priors[name])


def _by_class(effects: Named, latent: Latent, classes: tuple[Label, ...]) -> Named:
    """Where copies mix into a score per class, the effect on each score. Those have no prior of their own."""
    if latent.basis is None:
        return effects
    if effects.labels:
        labels = tuple(f"{each}, {label}" if label else str(each) for each in classes for label in effects.labels)
    else:
        labels = tuple(map(str, classes))
    return Named(latent.scores(effects.draws), labels, (None,) * len(labels))
