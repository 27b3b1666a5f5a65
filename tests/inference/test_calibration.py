"""A seeded part of benchmarks/calibration.py, and proof that it notices a wrong sampler."""

import numpy as np
import pytest
from scipy import special

from benchmarks.calibration import (
    FORMS,
    LIKELIHOODS,
    Case,
    calibrate,
    collect,
    coverage,
    draw,
    pooled,
    rank_p_value,
    simulate_and_fit,
    uniformity,
)
from gpost.inference.proposal import Mixture
from gpost.spec.parameters import Coordinate

PASSES = 0.001
FEW_ROWS = Case("gaussian", rows=4, draws=75)  # the priors then matter, and each fit is quick
REPLICATES = 320  # enough to catch an sd that is 30% off, as a test below shows
QUANTITIES = 7


def assert_calibrated(result):
    assert not result.crashes
    assert result.p_value > PASSES, result.p_values


def assert_caught(result):
    assert not result.crashes
    assert result.p_value < PASSES, result.p_values


def test_uniformity_tells_flat_ranks_from_shifted_narrow_and_wide_posteriors():
    rng = np.random.default_rng(0)
    assert 0.03 < np.mean([uniformity(rng.random(100)) < 0.05 for _ in range(1000)]) < 0.07
    for shape in (1.5, 1), (0.6, 0.6), (1.8, 1.8):
        assert uniformity(rng.beta(*shape, 500)) < 1e-6


@pytest.mark.parametrize(("sd", "least", "most"), [(1, 0, 0.005), (1.3, 0.95, 1), (0.7, 0.95, 1)])
def test_this_many_replicates_catch_an_sd_that_is_30_percent_off(sd, least, most):
    ranks = special.ndtr(np.random.default_rng(0).standard_normal((500, REPLICATES)) / sd)
    assert least <= np.mean([QUANTITIES * rank_p_value(each) < PASSES for each in ranks]) <= most


@pytest.fixture(scope="module")
def replicates():
    """These fits are so quick that twice as many are affordable."""
    return [simulate_and_fit(FEW_ROWS, seed, np.random.default_rng([seed, 1])) for seed in range(2 * REPLICATES)]


def ranked(replicates):
    rng = np.random.default_rng(0)
    return collect([(each.ranks(rng), each.converged, each.ran) for each in replicates])


@pytest.mark.slow
def test_the_sampler_is_calibrated(replicates, tmp_path):
    assert_calibrated(result := ranked(replicates))
    assert len(result.ranks) == QUANTITIES
    draw({FEW_ROWS: result}, tmp_path / "ranks.png")
    assert (tmp_path / "ranks.png").stat().st_size


@pytest.mark.slow
@pytest.mark.parametrize("factor", [0.7, 1.3])
@pytest.mark.parametrize("name", ["amplitude", "lengthscale", "noise", "intercept", "f[0]"])
def test_one_sd_that_is_30_percent_off_is_caught(replicates, name, factor):
    def stretched(draws):
        return draws | {name: draws[name].mean() + factor * (draws[name] - draws[name].mean())}

    assert_caught(ranked([each._replace(draws=stretched(each.draws)) for each in replicates]))


@pytest.mark.slow
def test_a_dropped_jacobian_is_caught(monkeypatch):
    constrain = Coordinate.constrain
    monkeypatch.setattr(Coordinate, "constrain", lambda self, theta: (*constrain(self, theta)[:2], 0.0, 0.0))
    assert_caught(calibrate(FEW_ROWS, 100))


@pytest.mark.slow
def test_a_dropped_proposal_density_is_caught(monkeypatch):
    monkeypatch.setattr(Mixture, "log_density", lambda self, points: np.zeros(len(points)))
    assert_caught(calibrate(FEW_ROWS, 100))


@pytest.mark.slow
def test_the_likelihoods_are_calibrated_together():
    """Pooled, they have the power above. A fault of one likelihood alone is for the quadrature in test_checks.py."""
    cases = [Case(likelihood, form, draws=75) for likelihood in LIKELIHOODS for form in FORMS]
    results = [calibrate(case, REPLICATES // len(cases)) for case in cases]
    together = pooled(results)
    assert set(together.ranks) >= {"amplitude", "lengthscale", "f[0]", "log likelihood"}
    assert_calibrated(together)
    assert min(result.p_value for result in results) > PASSES / len(cases)


@pytest.mark.slow
def test_automatic_intervals_cover():
    assert 0.85 < np.mean([coverage(seed, most_rows=300)[0] for seed in range(12)]) < 0.95
