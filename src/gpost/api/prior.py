"""Simulation from a model's prior."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpost.api.arguments import Seed, Terms, generator
from gpost.covariance.resources import numerics
from gpost.inference.trace import Trace
from gpost.planning import fitting
from gpost.posterior import paths
from gpost.posterior.named import named_draws
from gpost.posterior.query import make_query
from gpost.posterior.record import Posterior
from gpost.spec.base import Array, Foreign, count
from gpost.spec.model import ModelSpec


class Simulation(NamedTuple):
    """Draws from the prior that belong together, each with the draw as its first axis."""

    parameters: dict[str, Array]
    latent: Array
    response: Array


class PriorPredictive:
    """A model's prior at some rows, as `Model.prior` returns it."""

    def __init__(self, model: ModelSpec, data: Foreign) -> None:
        self._data = data
        with numerics():
            self._record = fitting.prior_record(model, data)
        self._known = dict(self._record.assembly.likelihood.known)

    def __repr__(self) -> str:
        terms = [f"{term.name}: {term!r}" for term in self._record.model.all_terms]
        note = "With no data to choose by, a GP that states no kernel has the squared exponential."
        return "\n".join(["The prior of", *terms, note])

    def _draw(self, n: int, rng: np.random.Generator) -> Posterior:
        """The prior as a fit with one chain of `n` draws."""
        assembly = self._record.assembly
        theta = assembly.parameters.from_normal(rng.standard_normal((1, count(n, "n"), assembly.parameters.size)))
        weights = rng.standard_normal((1, n, assembly.solver.size))
        return replace(self._record, trace=Trace(theta, weights, np.empty((1, n, 0))))

    def sample(self, n: int = 1, kind: str = "latent", *, terms: Terms = None, seed: Seed = None) -> Array:
        """Joint draws, each under parameters of its own.

        Parameters
        ----------
        n : int
            How many draws.
        kind : {"latent", "mean", "response", "noise"}
            As for `Fit.predict`.
        terms : str or list of str, optional
            The terms to add up. All by default.
        seed : int or numpy.random.Generator, optional
            The same seed gives the same draws.

        Returns
        -------
        ndarray of shape (n, row)
        """
        rng = generator(seed)
        with numerics():
            record = self._draw(n, rng)
            query, complete = make_query(record, self._data, kind, terms, None, self._known)
            return paths.sample(record, query, complete, kind, n, rng)

    def simulate(self, n: int = 1, *, seed: Seed = None) -> Simulation:
        """Parameters, f and responses together, at the complete rows.

        Parameters
        ----------
        n : int
            How many data sets.
        seed : int or numpy.random.Generator, optional
            The same seed gives the same draws.

        Returns
        -------
        Simulation
            `parameters` by name, and `latent` and `response` as (n, row).
        """
        rng = generator(seed)
        with numerics():
            record = self._draw(n, rng)
            query = make_query(record, self._data, "response", None, None, self._known)[0]
            f = paths.latent_paths(record, query, np.arange(n), rng)
            return Simulation(
                parameters={name: each.squeezed[0] for name, each in named_draws(record).items()},
                latent=paths.as_kind(record, query, "latent", f, record.values, rng),
                response=paths.as_kind(record, query, "response", f, record.values, rng),
            )
