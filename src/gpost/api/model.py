"""`Model`, and the one-line `fit`."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpost.api.distributed import as_source
from gpost.api.files import remembering
from gpost.api.fit import Fit, generator
from gpost.covariance.resources import numerics
from gpost.errors import GpostError
from gpost.inference.trace import Trace
from gpost.planning import fitting
from gpost.posterior import paths
from gpost.posterior.named import named_draws
from gpost.posterior.query import make_query
from gpost.spec.base import Array, count
from gpost.spec.methods import Options
from gpost.spec.model import ModelSpec


class Model(ModelSpec, init=False):
    """An immutable description: `Model(*terms, intercept=, likelihood=)`. With no terms, one GP of every input.

    Each parameter is a prior (sampled), a number (fixed), or left out (a default prior scaled to the data).
    """

    def fit(self, X: Any, y: Any, **options: Any) -> Fit:
        """Draw from the posterior. `X` is an array or a frame, and `y` an array or the name of a column.

        Options:
            method: "auto", "nuts", "hmc", "advi", or NUTS(...), HMC(...), ADVI(...).
            chains, warmup, draws: per chain. With `draws` left out, sampling goes on until R-hat is below 1.01
                and the effective sample size reaches 400, up to 5,000 draws a chain.
            seed: the same seed gives the same draws.
            cores: the most processes to use, where that pays. It does not change the draws.
            progress: whether long work shows a bar. By default, it does on a terminal or in a notebook.
        """
        return _fit(self, X, y, options)

    def prior(self, X: Any) -> "PriorPredictive":
        """The model's prior at the rows of `X`, to simulate from."""
        return PriorPredictive(self, X)


def _fit(model: Model, data: Any, y: Any, options: dict[str, Any]) -> Fit:
    settings = Options(**options)
    if y is None:
        raise GpostError("y is None. Pass the response as an array, or the name of its column.")
    with numerics():
        posterior, info, raised = fitting.fit(model, as_source(data), y, settings)
    for warning in raised:
        warnings.warn(warning, stacklevel=3)
    return remembering(Fit(posterior, info), data)


def fit(formula: str, data: Any, likelihood: Any = None, **options: Any) -> Fit:
    """Fit a formula such as "y ~ gp(x1, x2) + z + group(site)" to a frame. The options are those of `Model.fit`."""
    from gpost.api.formula import parse_formula

    data = as_source(data)
    spec, response = parse_formula(formula, data, likelihood)
    return _fit(Model(*spec.terms, intercept=spec.intercept, likelihood=spec.likelihood), data, response, options)


def load(path: Any, custom: Sequence[type] = ()) -> Fit:
    """Read a saved fit. Nothing in the file is executed, so list any kernel or likelihood classes of your own."""
    from gpost.posterior import storage

    return Fit(*storage.load(path, Model, custom))


class Simulation(NamedTuple):
    """Draws from the prior that belong together, each with the draw as its first axis."""

    parameters: dict[str, Array]
    latent: Array
    response: Array


class PriorPredictive:
    """Default priors follow the scale of `X`, and assume a response of unit scale about zero."""

    def __init__(self, model: Model, data: Any) -> None:
        self._data = data
        with numerics():
            self._record = fitting.prior_record(model, data)

    def _draw(self, n: int, rng: np.random.Generator) -> Any:
        assembly = self._record.assembly
        theta = assembly.parameters.from_normal(rng.standard_normal((1, count(n, "n"), assembly.parameters.size)))
        weights = rng.standard_normal((1, n, assembly.solver.size))
        return replace(self._record, trace=Trace(theta, weights, np.empty((1, n, 0))))

    def _known(self) -> dict[str, Any]:
        return dict(self._record.assembly.likelihood.known)

    def sample(self, n: int = 1, kind: str = "latent", *, terms: Any = None, seed: Any = None) -> Array:
        """Joint draws as (n, row). `kind` is "latent", "mean", "response" or "noise"."""
        rng = generator(seed)
        with numerics():
            record = self._draw(n, rng)
            return paths.sample(record, *make_query(record, self._data, kind, terms, None, self._known()), kind, n, rng)

    def simulate(self, n: int = 1, *, seed: Any = None) -> Simulation:
        """Parameters, f and responses together, at the complete rows."""
        rng = generator(seed)
        with numerics():
            record = self._draw(n, rng)
            query = make_query(record, self._data, "response", None, None, self._known())[0]
            f = paths.latent_paths(record, query, np.arange(n), rng)
            latent, response = (
                paths.as_kind(record, query, kind, f, record.values, rng) for kind in ("latent", "response")
            )
            return Simulation({name: each.squeezed[0] for name, each in named_draws(record).items()}, latent, response)
