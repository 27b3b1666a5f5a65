"""What a file means: old ones keep opening, and no change of internal order or coordinates can alter one."""

import json
import warnings
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fits import make_samples
from fits.cases import CASES, CUSTOM, ODD, answers, fit_case, frame
from fits.make_samples import outcome
from numpy.testing import assert_allclose, assert_array_equal
from support import FITS

import gpost
from gpost.covariance.latent import LatentFunction
from gpost.forms.registry import FORMS
from gpost.posterior.saved import to_saved
from gpost.spec.parameters import Coordinate, Parameters

KEPT = sorted([*FITS.glob("released/*.nc"), *FITS.glob("samples/*/*.nc")])
kept_files = pytest.mark.parametrize("path", KEPT, ids=lambda path: f"{path.parent.name}/{path.stem}")


def assert_same(found, expected):
    assert found["forms"] == expected["forms"]
    assert found["draws"].keys() == expected["draws"].keys()
    for name, mean in expected["draws"].items():
        assert_allclose(found["draws"][name], mean, rtol=1e-9, atol=1e-12, err_msg=name)
    sd = np.array(expected["sd"])
    assert_allclose(found["sd"], sd, rtol=1e-3)
    assert_allclose((found["mean"] - np.array(expected["mean"])) / sd, 0, atol=1e-3)


def assert_keeps_its_meaning(path):
    expected = json.loads(path.with_name("expected.json").read_text())
    fit = gpost.load(path, make_samples.CUSTOM)
    assert_same(outcome(fit, expected["new"]), expected["fits"][path.stem])
    return fit


def reorder(monkeypatch):
    """A later gpost, which has θ, the values and each function's blocks in other orders."""
    add, make_function = Parameters.add, LatentFunction.__init__

    def add_shifted(self, name, entries, labels=()):
        add(self, f"unused {len(self.entries)}", [1.0])  # shifts every place in the values
        return add(self, name, entries, labels)

    def finish_backwards(self, finish=Parameters.finish):
        last = len(self.free) - 1
        self.free.reverse()
        self._positions = {key: [last - each for each in own] for key, own in self._positions.items()}
        finish(self)

    def blocks_by_name(self, level, intercept, blocks, *others, **options):
        make_function(self, level, intercept, sorted(blocks, key=lambda block: block.term), *others, **options)

    monkeypatch.setattr(Parameters, "add", add_shifted)
    monkeypatch.setattr(Parameters, "finish", finish_backwards)
    monkeypatch.setattr(LatentFunction, "__init__", blocks_by_name)


def change_coordinates(monkeypatch):
    """A later gpost, whose sampler has −θ where today's has θ."""
    constrain, unconstrain = Coordinate.constrain, Coordinate.unconstrain
    monkeypatch.setattr(Coordinate, "constrain", lambda self, theta: constrain(self, -theta))
    monkeypatch.setattr(Coordinate, "unconstrain", lambda self, value: -unconstrain(self, value))


@kept_files
def test_a_kept_file_gives_what_it_gave(path):
    assert_keeps_its_meaning(path)


@kept_files
def test_a_kept_file_gives_the_same_under_other_orders_and_coordinates(path, monkeypatch):
    reorder(monkeypatch)
    change_coordinates(monkeypatch)
    assert_keeps_its_meaning(path)


def test_the_other_orders_are_other(monkeypatch):
    path = FITS / "samples" / "format2" / "streamed.nc"
    before = gpost.load(path).posterior
    reorder(monkeypatch)
    after = gpost.load(path).posterior
    assert_array_equal(after.trace.theta, before.trace.theta[..., ::-1])
    assert not np.array_equal(after.trace.weights, before.trace.weights)
    assert not np.array_equal(after.statistics.gram, before.statistics.gram)
    assert len(after.forms["gp(x, z)"].reference) > len(before.forms["gp(x, z)"].reference)


def test_the_samples_of_format_2_cover_every_form():
    paths = FITS.glob("samples/format2/*.nc")
    forms = {type(form) for path in paths for form in gpost.load(path, make_samples.CUSTOM).posterior.forms.values()}
    assert forms == {FORMS.stored[name] for name in ("Dense", "LowRank", "Harmonics", "Hilbert", "InducingPoints")}


@pytest.mark.slow
@pytest.mark.parametrize("path", [each for each in KEPT if each.parent.name != "format2"], ids=lambda path: path.stem)
def test_a_file_of_format_1_opens_whole_and_is_saved_again(path, tmp_path):

    new = pd.DataFrame(json.loads(path.with_name("expected.json").read_text())["new"])
    fit = gpost.load(path, make_samples.CUSTOM)
    fit.save(tmp_path / "again.nc")
    again = gpost.load(tmp_path / "again.nc", make_samples.CUSTOM)
    np.testing.assert_equal(again.draws, fit.draws)
    assert_array_equal(again.sample(new, 3, seed=1), fit.sample(new, 3, seed=1))
    has_rows = fit.posterior.data.rows is not None
    with warnings.catch_warnings(action="ignore", category=gpost.GpostWarning):  # the draws are few
        assert str(fit.summary())
        exported = fit.to_arviz(log_likelihood=has_rows)
        assert set(getattr(exported, "posterior", ())) == set(fit.draws)  # ArviZ drops an empty group
        if has_rows:
            assert_array_equal(again.latent(), fit.latent())
            assert np.isfinite(fit.loo().elpd)
        fit.plot()


def test_the_migration_states_what_the_first_files_left_unsaid():
    encoding = gpost.load(FITS / "samples" / "format1" / "zoned.nc").posterior.encoding
    assert encoding.contrasts_share and encoding.columns["when"].zone == "UTC"
    assert gpost.load(FITS / "samples" / "format2" / "zoned.nc").posterior.encoding.columns["when"].zone != "UTC"


@pytest.mark.parametrize("name", CASES)
def test_xarray_shows_the_draws(name, tmp_path):
    fit = fit_case(name)
    fit.save(tmp_path / "fit.nc")
    with xr.open_dataset(tmp_path / "fit.nc", engine="h5netcdf") as shown:
        assert list(shown) == list(fit.draws)
        for parameter, draws in fit.draws.items():
            assert shown[parameter].dims[:2] == ("chain", "draw")
            assert_array_equal(shown[parameter], draws)
        if name == "dense":
            assert list(shown["lengthscale_dim"].values) == ["x", ODD.replace("\n", "_")]


@pytest.mark.parametrize("name", ["chain", "gpost", "a/b", ".", " x\0 ", "é" * 300, "fit.model", "manifest"], ids=ascii)
def test_any_name_of_a_term_is_saved(name, tmp_path):
    data = frame().assign(site=np.resize(["a\0b", "", "é"], 30))
    with warnings.catch_warnings(action="ignore", category=gpost.GpostWarning):
        fit = gpost.Model(gpost.Group("site", name=name)).fit(data, "y", chains=2, draws=10, seed=1, cores=1)
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_equal(gpost.load(tmp_path / "fit.nc").draws, fit.draws)


def test_the_record_has_the_parameters_in_the_users_units_and_the_weights_by_term():
    fit = fit_case("additive")
    draws = to_saved(fit.posterior).draws
    assert_array_equal(draws.parameters["noise"][..., 0], fit.draws["noise"])
    assert_array_equal(
        draws.weights[("group(code, by=x)",)][:, :, 0] * draws.parameters["group(code, by=x).amplitude"],
        fit.draws["group(code, by=x)"],
    )


def test_draws_at_a_bound_and_far_in_a_tail_come_back_to_the_last_digit(tmp_path):
    fit = fit_case("additive")
    parameters = fit.posterior.assembly.parameters
    theta = fit.posterior.trace.theta.copy()
    theta[0, :2, parameters.free.index(parameters.slots["noise"][0])] = -30, 40  # of a Uniform
    theta[1, 0, parameters.free.index(parameters.slots["group(code, by=x).amplitude"][0])] = -300
    extreme = gpost.Fit(replace(fit.posterior, trace=fit.posterior.trace._replace(theta=theta)), fit.info)
    assert not np.allclose(parameters.unconstrain(extreme.posterior.values), extreme.posterior.flat.theta)
    extreme.save(tmp_path / "fit.nc")
    np.testing.assert_equal(answers(gpost.load(tmp_path / "fit.nc", CUSTOM)), answers(extreme))


def test_a_change_to_the_shown_draws_is_refused(tmp_path):
    fit_case("basis").save(tmp_path / "fit.nc")
    with h5py.File(tmp_path / "fit.nc", "a") as file:
        file["noise"][0, 0] = 1
    with pytest.raises(gpost.GpostError, match="damaged"):
        gpost.load(tmp_path / "fit.nc")
