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
from gpost.inference.evidence import Counts, Evidence, GaussianEvidence
from gpost.inference.observations import Observations
from gpost.inference.propagation import Propagation
from gpost.inference.tilting import Matched, match_rows
from gpost.posterior.gaussian import NOISE_FLOOR, Trend, gather_statistics, row_precisions, steep_trend
from gpost.solvers.base import Sites
from gpost.solvers.joint import JointSolver
from gpost.spec.base import Array
from gpost.spec.likelihoods.records import Scale
from gpost.spec.model import ModelSpec


def latent_scales(model: ModelSpec, sample: Rows) -> list[Scale]:
    """Where each latent function is expected to lie. With no response, f is taken to be of unit scale about zero."""
    likelihood = model.likelihood.computed
    if len(sample.y):
        return list(likelihood.latent_scales(sample.y, known_arguments(likelihood, sample)))
    y = np.array([0.0, 2.0]) if likelihood.discrete else likelihood.support.from_line(np.array([-1.0, 1.0]))
    unit_sd = Rows(2, {}, y=y, known=dict.fromkeys(sample.known, np.ones(2)))
    main, *others = likelihood.latent_scales(unit_sd.y, known_arguments(likelihood, unit_sd))
    return [main._replace(centre=0.0), *others]


class Assembly:
    """`functions`, `latents` and the solver's members have an entry for each copy of each latent function."""

    def __init__(self, layout: Layout, forms: Mapping[str, Form], data: Dataset) -> None:
        self.layout = layout
        self.forms = forms
        self.data = data
        self.model = layout.model
        self.conjugate = layout.model.conjugate
        self.parameters = layout.parameters
        self.likelihood = layout.likelihood
        self.latents = tuple(each.latent for each in layout.functions for _ in range(each.latent.copies))
        self.main = self.latents[0]  # what `kind="latent"` reports
        self.noise_slot = layout.arguments.get("noise")  # None unless the noise is one number for all rows
        self._composed = compose(layout, forms, data.size)
        self.functions = [each.function for each in self._composed]
        self.needs_rows = any(each.solver.needs_rows for each in self._composed)
        if self.needs_rows and data.size > len(data.sample):
            data.require_rows("An exact or structured form")

    @property
    def rows(self) -> Rows:
        """All of them, where they are in memory or few enough to be the sample."""
        return self.data.sample if self.data.rows is None else self.data.rows

    def _solver(self, always_with_rows: bool) -> JointSolver:
        made = {}
        for each in dict.fromkeys(self._composed):
            rows = self.rows if always_with_rows or each.solver.needs_rows else self.rows[:0]
            made[each] = each.solver_for(rows)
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
    def scales(self) -> list[Scale]:
        """One for each of `functions`."""
        named = zip(self.layout.functions, latent_scales(self.model, self.data.sample), strict=True)
        return [scale for terms, scale in named for _ in range(terms.latent.copies)]

    @cached_property
    def trend(self) -> Trend:
        """Under a Gaussian likelihood."""
        return steep_trend(self.functions[0], self.data.sample, self.scales[0].spread)

    @cached_property
    def noise_floor(self) -> float:
        """Under a Gaussian likelihood. A solver that holds the rows is rounded at the scale of the linear terms."""
        floor = NOISE_FLOOR * (self.scales[0].spread if self.needs_rows else self.trend.unexplained_sd)
        noise = None if self.noise_slot is None else self.parameters.entries[self.noise_slot]
        return 0.0 if isinstance(noise, float) and noise > floor else floor

    def observations(self, rows: Rows) -> Observations:
        return replace(self._observations, rows=rows)

    @cached_property
    def _observations(self) -> Observations:
        places: dict[str, Array | int] = {**self.layout.arguments, **self.layout.vectors}
        return Observations(
            self.likelihood,
            self.rows[:0],
            slots=self.layout.arguments,
            vectors=self.layout.vectors,
            sampled=tuple(name for name, slots in places.items() if self.parameters.is_sampled(slots)),
            latents=self.latents,
            functions=len(self.latents),
            stacked=self.likelihood.stacked,
            owners=self.layout.owners,
        )

    def precision(self, rows: Rows) -> Array:
        """Under a Gaussian likelihood, each row's precision before a sampled or fixed noise scales it."""
        return row_precisions(rows, self.noise_floor)

    def first_sites(self, rows: Rows) -> Matched:
        """From each row alone, and a typical prior of f."""
        values = self.parameters.values(self.parameters.centre_and_spread()[0])
        shape = len(self.scales), len(rows)
        centres = np.broadcast_to([[scale.centre] for scale in self.scales], shape)
        variances = np.broadcast_to([[scale.spread**2] for scale in self.scales], shape)
        return match_rows(self.observations(rows), values, centres, variances)

    def evidence(self) -> Evidence:
        return self.gaussian_evidence() if self.conjugate else self.propagation()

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
        rows = Counts(self.data.size, self.data.observations(self.likelihood))
        return GaussianEvidence(self.parameters, self.solver, sites, rows, self.noise_slot, self.noise_floor)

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
