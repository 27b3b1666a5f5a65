"""The draws of each parameter, by name and in the user's units."""

from typing import NamedTuple

import numpy as np

from gpost.covariance.effects import Effects
from gpost.covariance.layout import TermSum
from gpost.data.expressions import plain_name
from gpost.posterior.draws import wholes
from gpost.posterior.record import Posterior
from gpost.spec.base import Array
from gpost.spec.composite import Composite
from gpost.spec.likelihoods.records import Label, Latent
from gpost.spec.priors import Prior

MOST_LEVELS = 10_000  # of a group whose effects are among the draws: a thousand draws of them take 80 MB


class Named(NamedTuple):
    """Draws (chain, draw, entry) of one parameter, with a label and a prior (None where it has none alone) for each."""

    draws: Array
    labels: tuple[str, ...]
    priors: tuple[Prior | None, ...]

    @property
    def squeezed(self) -> Array:
        return self.draws[..., 0] if self.draws.shape[2] == 1 else self.draws


def named_draws(posterior: Posterior, most_levels: int = MOST_LEVELS) -> dict[str, Named]:
    """Every sampled parameter, in the user's units, and the effects of each group of up to `most_levels`."""
    layout = posterior.assembly.layout
    parameters = layout.parameters
    result = {}
    for name, slots in parameters.slots.items():
        if name not in layout.blocks and parameters.is_sampled(slots):
            result[name] = Named(posterior.values[:, slots], parameters.labels[name], parameters.marginal_priors(name))
    for name, inputs in shared_lengthscales(posterior).items():
        draws, _, priors = result[name]
        result[name] = Named(draws.repeat(len(inputs), 1), inputs, priors * len(inputs))
    for name in layout.blocks:
        function = next(each for each in layout.functions if name in each.terms)
        own = {}
        if name in layout.effects:
            result |= _correlations(posterior, layout.effects[name], result)
            own = _effects(posterior, layout.effects[name]) if len(layout.labels[name]) <= most_levels else {}
        elif any(layout.priors[name]):
            own = {name: _coefficients(posterior, name, function)}
        result |= {key: _by_class(each, function.latent, posterior.encoding.labels) for key, each in own.items()}
    return {name: each._replace(draws=each.draws.reshape(*posterior.shape, -1)) for name, each in result.items()}


def shared_lengthscales(posterior: Posterior) -> dict[str, tuple[str, ...]]:
    """Where the data chose one lengthscale for all inputs, each has its entry, so that no shape depends on the data."""
    layout = posterior.assembly.layout
    result = {}
    for term in posterior.model.terms:
        if isinstance(term, Composite) and term.shares_lengthscale:
            (slot,) = layout.processes[str(term.name)].lengthscale_slots
            name = next(name for name, slots in layout.parameters.slots.items() if slot in slots)
            result[name] = tuple(map(plain_name, term.on))
    return result


def _block_weights(posterior: Posterior, name: str) -> Array:
    """(draw, copy, weight)."""
    assembly = posterior.assembly
    return assembly.solver.of_blocks(posterior.flat.weights, np.array(assembly.places(name)))


def _coefficients(posterior: Posterior, name: str, function: TermSum) -> Named:
    """Of an intercept or a `Linear`, as (draw, copy, entry)."""
    layout = posterior.assembly.layout
    blocks = layout.coefficients[name]
    level = function.level if name == function.intercept else 0.0
    means = np.stack([each.mean(posterior.values) for each in blocks], axis=1)
    draws = means + blocks[0].sds * _block_weights(posterior, name) + level
    return Named(draws, layout.labels[name], layout.priors[name])


def _correlations(posterior: Posterior, effects: Effects, sampled: dict[str, Named]) -> dict[str, Named]:
    """In place of the partial correlations that were sampled, where those differ."""
    name = f"{effects.term}.correlation"
    if name not in sampled or len(effects.partial_correlations) == 1:
        return {}
    root = effects.correlation_root(posterior.values)
    draws = (root @ root.mT)[:, *np.tril_indices(len(effects.sds), -1)]
    return {name: Named(draws, sampled[name].labels, (None,) * draws.shape[1])}


def _effects(posterior: Posterior, effects: Effects) -> dict[str, Named]:
    """A group's effects, and any slopes, each as (draw, copy, entry)."""
    name = effects.term
    draws = _coefficients_by_level(posterior, effects)
    if draws is None:
        return {}
    layout = posterior.assembly.layout
    levels = layout.labels[name]
    result = {name: Named(draws[..., 0], levels, (None,) * len(levels))}
    if slopes := layout.parameters.labels.get(f"{name}.slope_amplitude"):
        labels = tuple(f"{level}, {slope}" for level in levels for slope in slopes) if len(slopes) > 1 else levels
        result[f"{name}.slopes"] = Named(draws[..., 1:].reshape(*draws.shape[:2], -1), labels, (None,) * len(labels))
    return result


def _coefficients_by_level(posterior: Posterior, effects: Effects) -> Array | None:
    """(draw, copy, level, coefficient). None if they were drawn, but too many to keep."""
    solver = posterior.assembly.solver
    shape = len(posterior.values), -1, effects.features.levels, len(effects.sds)
    if posterior.assembly.places(effects.term):
        return _block_weights(posterior, effects.term).reshape(shape) @ effects.root(posterior.values).mT[:, None]
    if posterior.flat.weights.shape[1] < solver.size and not posterior.model.conjugate:
        return None
    owns = [(part, member.own_weights(effects.term)) for member, part in zip(solver.members, solver.parts, strict=True)]
    places = np.array([part.start + np.arange(own.start, own.stop) for part, own in owns if own])
    return np.concatenate([whole.weights[:, places] for whole in wholes(posterior)]).reshape(shape)


def _by_class(effects: Named, latent: Latent, classes: tuple[Label, ...]) -> Named:
    """Where copies mix into a score per class, the effect on each score. Those have no prior of their own."""
    if latent.basis is None:
        return effects
    if effects.labels:
        labels = tuple(f"{each}, {label}" if label else str(each) for each in classes for label in effects.labels)
    else:
        labels = tuple(map(str, classes))
    return Named(latent.scores(effects.draws), labels, (None,) * len(labels))
