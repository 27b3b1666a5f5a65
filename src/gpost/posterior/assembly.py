"""A model, the form of each term and the training rows, put together as the numerical objects."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from gpost.covariance.basis import Statistics
from gpost.covariance.layout import Layout
from gpost.data.dataset import Dataset, known_arguments
from gpost.data.rows import Rows
from gpost.forms.base import Form
from gpost.forms.compose import compose
from gpost.inference.evidence import Evidence, GaussianEvidence
from gpost.inference.observations import Observations
from gpost.inference.propagation import Propagation
from gpost.inference.tilting import Matched, match_rows
from gpost.posterior.gaussian import NOISE_FLOOR, Trend, gather_statistics, row_precisions, steep_trend
from gpost.solvers.base import Sites
from gpost.solvers.joint import JointSolver
from gpost.spec.base import Array
from gpost.spec.discrete import Categorical
from gpost.spec.model import ModelSpec
from gpost.spec.priors import Prior


def typical_values(model: ModelSpec, sample: Rows) -> list[tuple[float, float]]:
    """A centre and a spread for the latent function, then for the log noise if that is modelled."""
    rows = (
        sample if len(sample.y) else Rows(2, {}, y=np.array([0.0, 2.0]), known=dict.fromkeys(sample.known, np.ones(2)))
    )
    centre, spread = model.likelihood.typical(rows.y, **known_arguments(model.likelihood, rows))
    result = [(centre if len(sample.y) else 0.0, spread)]
    return [*result, (float(np.log(spread / 2)), 1.0)] if model.noise_model else result


class Assembly:
    def __init__(self, layout: Layout, forms: Mapping[str, Form], data: Dataset) -> None:
        self.layout = layout
        self.forms = forms
        self.data = data
        self.model = layout.model
        self.parameters = layout.parameters
        self.likelihood = self.model.effective_likelihood
        self.categorical = isinstance(self.likelihood, Categorical)
        self._composed = compose(layout, forms, data.size)
        self.functions = [each.function for each in self._composed]
        self.needs_rows = any(each.solver.needs_rows for each in self._composed)
        if self.needs_rows and data.size > len(data.sample):
            data.require_rows("The exact GP")

    @property
    def rows(self) -> Rows:
        """All of them, where they are in memory or few enough to be the sample."""
        return self.data.sample if self.data.rows is None else self.data.rows

    def _solver(self, always_with_rows: bool) -> JointSolver:
        made = {
            each: each.solver(each.function, self.rows if always_with_rows or each.solver.needs_rows else self.rows[:0])
            for each in dict.fromkeys(self._composed)
        }
        return JointSolver([made[each] for each in self._composed])

    @cached_property
    def solver(self) -> JointSolver:
        """With no more of the training rows than it needs in order to predict."""
        return self._solver(always_with_rows=False)

    @cached_property
    def solver_of_rows(self) -> JointSolver:
        """One that gives f at every training row."""
        return self.solver if all(each.solver.needs_rows for each in self._composed) else self._solver(True)

    @cached_property
    def typical(self) -> Array:
        """A centre and a spread for each latent function."""
        return np.resize(typical_values(self.model, self.data.sample), (len(self.functions), 2))

    @cached_property
    def trend(self) -> Trend:
        """Under a Gaussian likelihood."""
        return steep_trend(self.functions[0], self.data.sample, float(self.typical[0, 1]))

    @cached_property
    def noise_floor(self) -> float:
        """Under a Gaussian likelihood. A solver that holds the rows is rounded at the scale of the linear terms."""
        floor = NOISE_FLOOR * (float(self.typical[0, 1]) if self.needs_rows else self.trend.unexplained_sd)
        slot = self.layout.arguments.get("noise")
        noise = None if slot is None else self.parameters.entries[slot]
        return 0.0 if isinstance(noise, float) and noise > floor else floor

    def observations(self, rows: Rows) -> Observations:
        slots = self.layout.arguments
        sampled = tuple(name for name, slot in slots.items() if isinstance(self.parameters.entries[slot], Prior))
        functions = len(self.functions)
        return Observations(self.likelihood, rows, slots, sampled, functions, functions > 1 or self.categorical)

    def precision(self, rows: Rows) -> Array:
        """Under a Gaussian likelihood, each row's precision before a sampled or fixed noise scales it."""
        return row_precisions(rows, self.noise_floor)

    def first_sites(self, rows: Rows) -> Matched:
        """From each row alone, and a typical prior of f."""
        values = self.parameters.values(self.parameters.centre_and_spread()[0])
        centres, spreads = (np.broadcast_to(each[:, None], (len(each), len(rows))) for each in self.typical.T)
        return match_rows(self.observations(rows), values, centres, spreads**2)

    def evidence(self) -> Evidence:
        return self.gaussian_evidence() if self.model.conjugate else self.propagation()

    def propagation(self) -> Propagation:
        rows = self.data.require_rows("This likelihood")
        first = self.first_sites(rows)
        return Propagation(self.parameters, self.solver_of_rows, self.observations(rows), first.target, first.precision)

    def gaussian_evidence(self, statistics: Statistics | None = None) -> GaussianEvidence:
        """`statistics` are those of an earlier call, which spare a pass over the rows."""
        if self.needs_rows:
            sites = self.solver.absorb(self.rows.y, self.precision(self.rows))[0]
        else:
            usual_precision = self.precision(self.data.sample).mean(keepdims=True)
            sites = Sites(np.empty(0), usual_precision, statistics or self._statistics())
        noise = self.layout.arguments.get("noise")
        return GaussianEvidence(self.parameters, self.solver, sites, self.data.size, noise, self.noise_floor)

    def _statistics(self) -> Statistics:
        (function,) = self.functions
        trend = self.trend.coefficients
        gather = partial(gather_statistics, function.features, function.level, self.noise_floor, trend)
        return replace(self.data.sum(gather), reference=trend)

    def places(self, term: str) -> list[Array]:
        """Where a term's weights lie in u, for each latent function that has it as blocks."""
        places = []
        for function, whole in zip(self.functions, self.solver.parts, strict=True):
            own = [np.arange(part.start, part.stop) for block, part in function.placed if block.term == term]
            if own:
                places.append(whole.start + np.concatenate(own))
        return places
