"""The clock of a fit, driven by a fake one: limits, interruptions and estimates."""

import re
import sys
import time
import warnings

import numpy as np
import pytest

import gpost
from gpost.inference import progress, sampling
from gpost.inference.independence import MarginalIndependence
from gpost.inference.progress import Progress

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 6, 40)
Y = np.sin(X) + RNG.normal(0, 0.3, 40)
MODEL = gpost.Model(gpost.GP(gpost.Matern52()))


@pytest.fixture
def drawn(monkeypatch):
    """Each draw of the chains takes a second, and nothing else takes any time."""
    sizes = []
    draw = MarginalIndependence.draw

    def counted(self, problem, state, n):
        sizes.append(n)
        return draw(self, problem, state, n)

    monkeypatch.setattr(MarginalIndependence, "draw", counted)
    monkeypatch.setattr(Progress, "elapsed", property(lambda _: float(sum(sizes))))
    return sizes


def test_a_time_limit_keeps_the_draws_so_far_and_says_that_they_are_too_few(drawn):
    with pytest.warns(gpost.ConvergenceWarning, match="stopped after"):
        fit = MODEL.fit(X, Y, seed=1, time_limit=80)
    assert 80 <= sum(drawn) <= 80 + sampling.FEWEST_IN_A_PART
    assert fit.info.draws + fit.info.warmup == sum(drawn) and not fit.info.converged
    assert np.isfinite(fit.predict([1.0]).mean).all()


def test_a_limit_that_is_not_reached_changes_no_verdict(drawn):
    assert MODEL.fit(X, Y, seed=1, time_limit=1e6).info.converged


@pytest.mark.parametrize("method", ["auto", "nuts", "hmc", "advi"])
@pytest.mark.parametrize("likelihood", ["gaussian", "bernoulli"])
def test_with_no_time_at_all_a_fit_still_comes_back_and_owns_up(method, likelihood):
    y = Y > 0 if likelihood == "bernoulli" else Y
    with pytest.warns(gpost.ConvergenceWarning):
        fit = gpost.Model(likelihood=likelihood).fit(X, y, method=method, seed=1, time_limit=1e-6)
    assert not fit.info.converged and any("cut short the search" in text for text in fit.info.warnings)
    assert fit.info.draws <= 2 * sampling.FEWEST_IN_A_PART


@pytest.fixture
def interrupted_in_the_third_part(monkeypatch, drawn):
    draw = MarginalIndependence.draw

    def interrupted(self, problem, state, n):
        if len(drawn) == 3:  # the first is warm-up
            raise KeyboardInterrupt
        return draw(self, problem, state, n)

    monkeypatch.setattr(MarginalIndependence, "draw", interrupted)
    monkeypatch.setattr(sampling, "PART_OPERATIONS", 1)
    monkeypatch.setattr(progress, "LONG_SECONDS", np.inf)


def test_ctrl_c_at_a_prompt_keeps_the_draws_so_far(interrupted_in_the_third_part, drawn, monkeypatch):
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    with pytest.warns(gpost.ConvergenceWarning, match="stopped after"):
        fit = MODEL.fit(X, Y, seed=1, draws=200)
    assert fit.info.draws == sum(drawn[1:]) == 50


def test_ctrl_c_ends_a_script(interrupted_in_the_third_part):
    with pytest.raises(KeyboardInterrupt):
        MODEL.fit(X, Y, seed=1, draws=200)


def test_a_long_fit_says_so_before_it_starts_and_names_what_is_faster(monkeypatch):
    monkeypatch.setattr("gpost.planning.fitting.choose_kernels", None)  # the first of the work
    with warnings.catch_warnings(action="error"), pytest.raises(gpost.LongFitWarning, match="isotropic=True"):
        gpost.Model().fit(RNG.normal(size=(1000, 200)), RNG.normal(size=1000))


def test_the_line_shows_the_stage_and_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    clock = Progress(visible=True)
    clock.stage = "sampling"
    clock.guess(300)
    shown = ""
    for _ in range(1000):
        shown += capsys.readouterr().err
        if "left" not in shown:
            time.sleep(0.01)
    clock.close()
    assert re.search("gpost: sampling, about 5 min left", shown)


def test_a_time_limit_must_be_positive():
    with pytest.raises(gpost.GpostError, match="time_limit must be above zero"):
        MODEL.fit(X, Y, time_limit=0)
