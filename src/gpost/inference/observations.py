"""A likelihood tied to the responses and to its parameters' places in `values`."""

from dataclasses import dataclass, replace

import numpy as np

from gpost.data.rows import Rows
from gpost.spec.base import Array
from gpost.spec.likelihoods import Likelihood
from gpost.spec.likelihoods.records import Latent
from gpost.spec.parameters import pick


@dataclass(frozen=True)
class Observations:
    """f has shape (..., function, row), and `values` either no leading axes or the same ones."""

    likelihood: Likelihood
    rows: Rows
    slots: dict[str, int]  # of its scalar parameters
    vectors: dict[str, Array]  # the slots of the others
    sampled: tuple[str, ...]  # the parameters that are not fixed
    latents: tuple[Latent, ...]  # one for each position on the function axis
    functions: int  # the length of that axis
    stacked: bool  # whether the likelihood expects it
    owners: Array  # for each slot, the latent function whose terms it belongs to. The likelihood's own are the first's.

    def __getitem__(self, span: slice | Array) -> "Observations":
        return replace(self, rows=self.rows[span])

    @property
    def frequencies(self) -> Array:
        """How many times each row counts."""
        return np.broadcast_to(self.likelihood.frequencies(self.rows.known), len(self.rows))

    @property
    def once(self) -> "Observations":
        """With each row counted once, whatever its weight."""
        return replace(self, rows=replace(self.rows, known=self.likelihood.once(self.rows.known)))

    def arguments(self, values: Array) -> dict[str, Array]:
        """As the likelihood's methods take them."""
        if not (self.slots or self.vectors):
            return self.rows.known
        arguments = {name: pick(values, slot) for name, slot in self.slots.items()}
        for name, slots in self.vectors.items():
            arguments[name] = values[..., slots, None]
        return arguments | self.rows.known

    def mean(self, f: Array, values: Array) -> Array:
        """(..., row), or (..., class, row)."""
        arguments = self.arguments(values)
        return self.likelihood.mean(self.own(f), **{name: arguments[name] for name in self.likelihood.mean_arguments})

    def own(self, f: Array) -> Array:
        """f in the shape that the likelihood takes."""
        return f if self.stacked else f[..., 0, :]

    def unflatten(self, f: Array) -> Array:
        return f.reshape(*f.shape[:-1], self.functions, -1)

    def log_density(self, f: Array, values: Array) -> Array:
        """One term for each row."""
        return self.likelihood.log_density(self.rows.y, self.own(f), **self.arguments(values))

    def scores(self, f: Array, values: Array) -> Array:
        """The slope of that in f, which has the shape that the likelihood takes."""
        return self.likelihood.score(self.rows.y, f, **self.arguments(values))

    def total(self, flat: Array, values: Array) -> Array:
        """The log likelihood, for the functions laid end to end as the solver gives them."""
        f = self.unflatten(flat) if self.stacked else flat
        return self.likelihood.log_density(self.rows.y, f, **self.arguments(values)).sum(-1)

    def score(self, flat: Array, values: Array) -> Array:
        return self.scores(self.unflatten(flat) if self.stacked else flat, values).reshape(flat.shape)

    def pull(self, f: Array, values: Array, out: Array, weights: Array | float = 1.0) -> None:
        """Add to `out` the gradient of the weighted log likelihood in its sampled parameters."""
        if values.ndim == 2:
            for each in zip(f, values, out, strict=True):
                self.pull(*each, weights)
            return
        for name in self.sampled:
            slopes = self.likelihood.slope(name, self.rows.y, self.own(f), **self.arguments(values))
            if name in self.slots:
                out[self.slots[name]] += (weights * slopes).sum()
            else:
                out[self.vectors[name]] += (weights * slopes).reshape(len(slopes), -1).sum(1)
