"""What every form must do: its offer gives the exact GP's posterior, and it knows how good it is."""

from dataclasses import replace

import numpy as np
import pytest

import gpost
from gpost.covariance.layout import Layout
from gpost.covariance.newrows import NewRows
from gpost.covariance.query import Query
from gpost.data.dataset import prepare
from gpost.forms.base import MARGIN
from gpost.forms.registry import FORMS
from gpost.forms.setting import Need
from gpost.forms.vecchia import Neighbours
from gpost.planning.choosing import Chooser
from gpost.planning.defaults import fill_in
from gpost.posterior.assembly import Assembly

AMPLITUDE, LENGTH, NOISE = 1.5, 0.8, 0.3
# For each form: a kernel and an `approx` that it serves, the rows, and the correlation at a gap.
CASES = {
    "DistinctInputs": (gpost.Matern12(), "auto", 300, lambda gap: np.exp(-np.abs(gap) / LENGTH)),
    "Dense": (gpost.Matern12(), "auto", 100, lambda gap: np.exp(-np.abs(gap) / LENGTH)),
    "LowRank": (gpost.SquaredExponential(), "exact", 300, lambda gap: np.exp(-((gap / LENGTH) ** 2) / 2)),
    "Harmonics": (gpost.Periodic(3), "hsgp", 300, lambda gap: np.exp(-2 * (np.sin(np.pi * gap / 3) / LENGTH) ** 2)),
    "Hilbert": (gpost.SquaredExponential(), "hsgp", 300, lambda gap: np.exp(-((gap / LENGTH) ** 2) / 2)),
    "InducingPoints": (
        gpost.RationalQuadratic(alpha=1),
        "inducing",
        300,
        lambda gap: 1 / (1 + (gap / LENGTH) ** 2 / 2),
    ),
    "States": (gpost.Matern12(), "statespace", 300, lambda gap: np.exp(-np.abs(gap) / LENGTH)),
    "BlockDiagonal": (gpost.SquaredExponential(), "auto", 300, lambda gap: np.exp(-((gap / LENGTH) ** 2) / 2)),
    "NoisyNeighbours": (gpost.Matern12(), "vecchia", 300, lambda gap: np.exp(-np.abs(gap) / LENGTH)),
    "FieldNeighbours": (gpost.Matern12(), "vecchia", 300, lambda gap: np.exp(-np.abs(gap) / LENGTH)),
}
CURVES = {"BlockDiagonal": 40}
STEPS = {"DistinctInputs": 0.25}  # to which the inputs are rounded


class Case:
    def __init__(self, name):
        kernel, approx, rows, correlation = CASES[name]
        rng = np.random.default_rng(0)
        x = rng.uniform(0, 10, rows)
        x = np.round(x / STEPS[name]) * STEPS[name] if name in STEPS else x
        self.kind = FORMS.stored[name]
        curve = np.arange(rows) % CURVES.get(name, 1)
        self.covariance = AMPLITUDE**2 * correlation(x[:, None] - x) * (curve[:, None] == curve)
        self.y = rng.multivariate_normal(np.zeros(rows), self.covariance + NOISE**2 * np.eye(rows))
        term = gpost.GP(kernel, on="x", by="factor(curve)" if name in CURVES else None, approx=approx, name="g")
        model = gpost.Model(term, intercept=0, likelihood=gpost.Gaussian(NOISE))
        model, self.data = prepare(model, {"x": x, "curve": curve}, self.y)
        self.layout = Layout(fill_in(model, self.data), self.data.encoding)
        self.values = self.layout.parameters.values(np.log([AMPLITUDE, LENGTH]))
        (self.summands,) = Chooser(self.layout, self.data).functions
        if name == "FieldNeighbours":  # it is offered under a Gaussian likelihood only where the noise is large
            self.summands.settings[0] = replace(self.summands.settings[0], is_conjugate=False)
        self.need = Need(self.summands.settings[0], self.values[None], rows / NOISE**2)
        self.offer = self.offered(self.need, MARGIN)

    def offered(self, need, margin):
        claims = list(self.kind.claims(self.summands, {"g": need}, margin))
        claims += self.kind.dear_claims(self.summands, {"g": need}, margin, np.inf)
        return claims[0].form if claims else self.kind.sized(need, margin, np.inf)

    def assembly(self, form):
        return Assembly(self.layout, {"g": form}, self.data)


@pytest.fixture(scope="module", params=[entry.name for entry in FORMS])
def case(request):
    return Case(request.param)


def test_the_offer_meets_its_own_tolerances(case):
    assert case.kind.applies(case.need.setting)
    assert type(case.offer) is case.kind
    assert case.offer.shortfall(case.need, 1) <= 1 and case.offer.is_adequate(case.need)
    assert case.offer.advice(case.need, lambda: case.need, False) is None
    assert case.offer.describe(case.need.setting).startswith("exact") == case.offer.is_exact
    assert case.offer.is_like(case.offer, case.need.process, 0.0)


def test_the_offer_gives_the_posterior_of_the_exact_gp(case):
    assembly = case.assembly(case.offer)
    new = NewRows(assembly.functions[0], Query(case.data.sample, frozenset("g")))
    got = assembly.evidence().condition(case.values).predict(new)
    gain = np.linalg.solve(case.covariance + NOISE**2 * np.eye(len(case.y)), case.covariance)
    sd = NOISE * np.sqrt(gain.diagonal())
    tolerance = 1e-3 if case.offer.is_exact else 0.1
    assert np.max(np.abs(got.mean - gain @ case.y) / sd) < tolerance
    assert np.max(np.abs(np.sqrt(got.variance) / sd - 1)) < tolerance


def test_it_is_blocks_or_a_structured_part_and_knows_its_size(case):
    blocks = case.offer.blocks(case.need.process)
    assert bool(blocks) != bool(case.offer.solver)
    assert case.offer.weights(case.need.process) == sum(block.size for block in blocks)


def test_a_larger_margin_or_more_information_is_never_coarser(case):
    process = case.need.process
    for need, margin in (case.need, 1.3), (case.need.with_information(10), MARGIN):
        assert case.offered(need, margin).cost(process) >= case.offer.cost(process)


def test_it_knows_what_it_leaves_out_at_a_shorter_lengthscale(case):
    values = case.values.copy()
    values[case.need.process.lengthscale_slots] /= 4
    need = replace(case.need, values=values[None])
    solver = case.assembly(case.offer).solver_of_rows
    nothing = solver.absorb(np.zeros(len(case.y)), np.full(len(case.y), 1e-12))
    root = solver.condition(values, nothing, prune=False).push(np.eye(solver.z_size))[1]
    left_out = 1 - np.square(root).sum(0).mean() / AMPLITUDE**2
    if not isinstance(case.offer, Neighbours):  # which leave no variance out, and do better at a shorter lengthscale
        assert (case.offer.shortfall(need, 1) > 1) != case.offer.holds_everywhere
    # Fixed interpolation may overshoot, so that it errs by more than the variance that it lacks.
    reported = case.offer.variance_left_out(need)
    assert reported == pytest.approx(left_out, abs=0.02) or (case.offer.uses_jitter and left_out < reported < 0.5)
