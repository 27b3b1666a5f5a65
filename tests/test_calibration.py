"""A seeded part of benchmarks/calibration.py, and proof that it notices a wrong sampler."""

import numpy as np
import pytest

from benchmarks.calibration import FORMS, LIKELIHOODS, Case, calibrate, coverage, draw, uniformity
from gpost.inference.proposal import Mixture
from gpost.spec.parameters import Coordinate

PASSES = 0.001
FEW_ROWS = Case("gaussian", rows=4, draws=75)  # the priors then matter, and each fit is quick
REPLICATES = 100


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


def test_the_sampler_passes_where_its_broken_copies_fail(tmp_path):
    assert_calibrated(result := calibrate(FEW_ROWS, REPLICATES))
    draw({FEW_ROWS: result}, tmp_path / "ranks.png")
    assert (tmp_path / "ranks.png").stat().st_size


@pytest.mark.slow
def test_a_dropped_jacobian_is_caught(monkeypatch):
    constrain = Coordinate.constrain
    monkeypatch.setattr(Coordinate, "constrain", lambda self, theta: (*constrain(self, theta)[:2], 0.0, 0.0))
    assert_caught(calibrate(FEW_ROWS, REPLICATES))


@pytest.mark.slow
def test_a_dropped_proposal_density_is_caught(monkeypatch):
    monkeypatch.setattr(Mixture, "log_density", lambda self, points: np.zeros(len(points)))
    assert_caught(calibrate(FEW_ROWS, REPLICATES))


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_each_likelihood_is_calibrated(likelihood, form):
    assert_calibrated(calibrate(Case(likelihood, form, draws=75), 20))


@pytest.mark.slow
def test_automatic_intervals_cover():
    assert 0.85 < np.mean([coverage(seed)[0] for seed in range(6)]) < 0.95
