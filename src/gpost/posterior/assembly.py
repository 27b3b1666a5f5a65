"""A model, the form of each term and the training rows, put together as the numerical objects."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.basis import Basis, Statistics, consecutive
from gpost.covariance.blocks import CoefficientBlock
from gpost.covariance.conditional import Sites
from gpost.covariance.design import Form, Layout
from gpost.covariance.features import Features
from gpost.covariance.predictor import Predictor
from gpost.covariance.processes import JITTER
from gpost.covariance.resources import numerics
from gpost.covariance.solver import Solver
from gpost.data.dataset import Dataset, known_arguments
from gpost.data.rows import Rows, spans
from gpost.inference.evidence import Evidence, GaussianEvidence
from gpost.inference.observations import Observations
from gpost.inference.propagation import Propagation, match_rows
from gpost.spec.base import Array
from gpost.spec.discrete import Categorical
from gpost.spec.model import ModelSpec
from gpost.spec.priors import Prior

NOISE_FLOOR = 1e-6  # times the response's spread, added in quadrature to a Gaussian noise that could be zero
STEEP = 1e-3  # linear terms that leave less than this share of the spread are taken out before any sum of squares
LEAST_LEFT = 1e-7  # of the largest response, so that the floor stays above its rounding
TREND_ROWS = 2000


def typical_values(model: ModelSpec, sample: Rows) -> list[tuple[float, float]]:
    """A centre and a spread for the latent function, then for the log noise if that is modelled."""
    rows = (
        sample if len(sample.y) else Rows(2, {}, y=np.array([0.0, 2.0]), known=dict.fromkeys(sample.known, np.ones(2)))
    )
    centre, spread = model.likelihood.typical(rows.y, **known_arguments(model.likelihood, rows))
    result = [(centre if len(sample.y) else 0.0, spread)]
    return [*result, (float(np.log(spread / 2)), 1.0)] if model.noise_model else result


def gaussian_precision(rows: Rows, floor: float) -> Array:
    return 1 / (rows.known["noise"] ** 2 + floor**2) if rows.known else np.ones(len(rows))


def _statistics(features: list[Features], level: float, floor: float, trend: Array | None, rows: Rows) -> Statistics:
    def of_part(part: Rows) -> Statistics:
        basis = Basis(features, part, reused=False)
        target = part.y - level - (0 if trend is None else basis.apply(trend))
        return basis.statistics(target, gaussian_precision(part, floor))

    with numerics():
        each = (of_part(rows[span]) for span in spans(max(len(rows), 1), 2**20))
        statistics = sum(each, next(each))
    # Like the dense form's jitter, this keeps the factorisation sound on data with next to no noise.
    linalg.add_to_diagonal(statistics.gram, JITTER * statistics.gram.diagonal())
    return statistics


def _steep_trend(predictor: Predictor, sample: Rows, spread: float) -> tuple[Array | None, float]:
    """The least-squares coefficients of the linear terms if they explain nearly all of y, and the sd that is left."""
    placed = [(block, part) for block, part in predictor.placed if isinstance(block, CoefficientBlock)]
    rows = sample[:: -(-len(sample) // TREND_ROWS) or 1]
    if not 1 < sum(block.size for block, _ in placed) < len(rows.y) / 2:
        return None, spread
    design = np.concatenate([block.features.on(rows).dense() for block, _ in placed]).T
    norms = np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    fitted = np.linalg.lstsq(design / norms, rows.y - predictor.level)[0] / norms
    left = float(np.sqrt(np.mean(np.square(rows.y - predictor.level - design @ fitted))))
    if left > STEEP * spread:
        return None, spread
    trend = np.zeros(predictor.block_size)
    trend[np.concatenate([np.arange(part.start, part.stop) for _, part in placed])] = fitted
    return trend, max(left, LEAST_LEFT * float(np.abs(rows.y).max()))


class Assembly:
    def __init__(self, layout: Layout, forms: Mapping[str, Form], data: Dataset) -> None:
        self.layout, self.forms, self.data = layout, forms, data
        self.model, self.parameters = layout.model, layout.parameters
        self.likelihood = self.model.effective_likelihood
        self.predictors = layout.predictors(forms, data.sample if data.rows is None else data.rows, data.size)
        self.parts = consecutive([each.size for each in self.predictors])
        self.dense = any(each.exact for each in self.predictors)
        if self.dense and data.size > len(data.sample):
            data.require_rows("The exact GP")
        self.categorical = isinstance(self.likelihood, Categorical)
        self.typical = np.resize(typical_values(self.model, data.sample), (len(self.predictors), 2))
        spread = float(self.typical[0, 1])
        self.trend, self.unexplained_sd = None, spread
        if self.model.conjugate:
            self.trend, self.unexplained_sd = _steep_trend(self.predictors[0], data.sample, spread)
        # A dense matrix holds the linear terms too, and so is rounded at their scale.
        floor = NOISE_FLOOR * (spread if self.dense else self.unexplained_sd)
        noise = getattr(self.likelihood, "noise", None)
        self.noise_floor = 0.0 if isinstance(noise, float) and noise > floor else floor

    def observations(self, rows: Rows) -> Observations:
        slots = self.layout.arguments
        sampled = tuple(name for name, slot in slots.items() if isinstance(self.parameters.entries[slot], Prior))
        functions = len(self.predictors)
        return Observations(self.likelihood, rows, slots, sampled, functions, functions > 1 or self.categorical)

    def precision(self, rows: Rows) -> Array:
        """Under a Gaussian likelihood, each row's precision before a sampled or fixed noise scales it."""
        return gaussian_precision(rows, self.noise_floor)

    def first_sites(self, rows: Rows) -> tuple[Array, Array]:
        """Targets and precisions (function, row), from each row alone and a typical prior of f."""
        values = self.parameters.values(self.parameters.centre_and_spread()[0])
        centres, spreads = (np.broadcast_to(each[:, None], (len(each), len(rows))) for each in self.typical.T)
        return match_rows(self.observations(rows), values, centres, spreads**2)[:2]

    def evidence(self, statistics: Statistics | None = None) -> Evidence:
        """`statistics` are those of an earlier call, which spare a pass over the rows."""
        data, first = self.data, self.predictors[0]
        if not self.model.conjugate:
            rows = data.require_rows("This likelihood")
            observations = self.observations(rows)
            start = [each.ravel() for each in self.first_sites(rows)]
            return Propagation(self.parameters, Solver(self.predictors, rows), observations, start)
        if self.dense:
            solver, sites = Solver([first], first.rows), Sites(first.rows.y, self.precision(first.rows))
        else:
            if statistics is None:
                gather = partial(_statistics, first.features, first.level, self.noise_floor, self.trend)
                statistics = replace(data.sum(gather), reference=self.trend)
            solver = Solver([first], data.sample[:0])
            sites = Sites(np.empty(0), self.precision(data.sample).mean(keepdims=True), statistics)
        noise = self.layout.arguments.get("noise")
        return GaussianEvidence(self.parameters, solver, sites, data.size, noise, self.noise_floor)

    def places(self, term: str) -> list[Array]:
        """Where a term's weights lie in u, for each latent function that has it as blocks."""
        places = [
            [np.arange(part.start, part.stop) + whole.start for block, part in predictor.placed if block.term == term]
            for predictor, whole in zip(self.predictors, self.parts, strict=True)
        ]
        return [np.concatenate(each) for each in places if each]
