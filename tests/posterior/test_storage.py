"""Saved and pickled fits: they predict as before, and a bad file is refused."""

import datetime
import json
import pickle
import subprocess
import sys
import warnings
from dataclasses import replace

import h5netcdf
import h5py
import numpy as np
import pandas as pd
import pytest
from fits.cases import CASES, CUSTOM, Cauchy, Laplace, answers, fit_case, frame
from support import FITS

import gpost
from gpost import GP, HSGP, GpostError, Model
from gpost.data.dataset import Source
from gpost.posterior import manifest, storage
from gpost.spec.base import Spec
from gpost.spec.methods import Method

NEW_PROCESS = """
import pickle, sys
from pathlib import Path
import gpost
from fits.cases import CASES, CUSTOM, answers
folder = Path(sys.argv[1])
loaded = {name: answers(gpost.load(folder / f"{name}.nc", CUSTOM)) for name in CASES}
pickled = {name: answers(pickle.loads((folder / f"{name}.pickle").read_bytes())) for name in CASES}
(folder / "answers").write_bytes(pickle.dumps({"file": loaded, "pickle": pickled}))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fits")
    for name in CASES:
        fit_case(name).save(folder / f"{name}.nc")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(fit_case(name)))
    return folder


@pytest.fixture(scope="module")
def elsewhere(folder):
    subprocess.run([sys.executable, "-c", NEW_PROCESS, folder], cwd=FITS.parent, check=True)
    return pickle.loads((folder / "answers").read_bytes())


@pytest.fixture
def path(tmp_path):
    fit_case("basis").save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_new_process_gives_the_same_answers_to_the_last_digit(name, elsewhere):
    expected = answers(fit_case(name))
    for way in "file", "pickle":
        np.testing.assert_equal(elsewhere[way][name], expected, err_msg=way)


@pytest.mark.parametrize("name", CASES)
def test_the_description_comes_back(name, folder):
    fit, loaded = fit_case(name), gpost.load(folder / f"{name}.nc", CUSTOM)
    assert type(loaded.model) is Model and loaded.model == fit.model
    assert repr(loaded.posterior.encoding) == repr(fit.posterior.encoding)  # tells True from 1
    np.testing.assert_equal(dict(loaded.info), dict(fit.info))
    assert loaded.posterior.data.rows is loaded.posterior.sample


def test_the_cases_cover_every_class_of_the_format(folder):
    texts = b""
    for path in [*folder.glob("*.nc"), *FITS.glob("samples/format2/*.nc")]:
        with h5py.File(path) as file:
            texts += file["gpost/manifest"][:].tobytes()
    unused = [name for name in manifest.CLASSES if f'"type":"{name}"'.encode() not in texts]
    assert not unused
    public = [each for name in gpost.__all__ if isinstance(each := getattr(gpost, name), type)]
    unlisted = {each for each in public if issubclass(each, Spec) and not issubclass(each, Method)}
    assert unlisted - set(manifest.NAMES) == {Model, gpost.Stationary, gpost.Likelihood}


@pytest.mark.parametrize(
    "value",
    [np.datetime64("2024-03-01"), pd.Timestamp("2024-03-01 12:30", tz="Asia/Tokyo"), datetime.timedelta(hours=3)],
    ids=str,
)
def test_times_among_the_options_come_back(value):
    node = json.loads(json.dumps(manifest.pack(HSGP(bounds=(value, value)), "fit", {})))
    assert manifest.Unpacker({}, Model, {})(node).bounds[0] == value


def test_the_file_is_netcdf(path):
    with h5netcdf.File(path) as file:
        assert file.attrs["format"] == "gpost fit" and file.attrs["format_version"] == 2
        assert file["noise"].dimensions == ("chain", "draw")
        np.testing.assert_array_equal(file["noise"][:], fit_case("basis").draws["noise"])
        assert file["gpost/fit.draws.weights.0_gp_x"].dimensions[:2] == ("chain", "draw")
        assert not any(name.startswith("fit.data.rows") for name in file["gpost"].variables)  # they are the sample
        assert b"gpost." not in file["gpost/manifest"][:].tobytes()  # no module's path


def test_a_large_gaussian_fit_is_saved_without_its_rows(tmp_path):
    rng, sizes, new = np.random.default_rng(0), [], np.linspace(0, 1, 5)
    for rows in 230_000, 460_000:
        x, noise = rng.uniform(size=rows), rng.uniform(0.5, 1, rows)
        y = np.where(np.arange(rows) % 10, x + noise * rng.normal(size=rows), np.nan)
        term = GP(gpost.SquaredExponential(amplitude=1, lengthscale=1), approx=HSGP(m=12, bounds=(-3, 4)))
        with warnings.catch_warnings(action="ignore", category=gpost.GpostWarning):
            fit = Model(term, likelihood=gpost.Gaussian(noise)).fit(x, y, seed=1, cores=1, chains=2, draws=50)
        fit.save(tmp_path / "fit.nc")
        sizes.append((tmp_path / "fit.nc").stat().st_size)
    loaded = gpost.load(tmp_path / "fit.nc")
    assert abs(sizes[1] - sizes[0]) < 4096 and sizes[1] < 1e6
    assert (loaded.info.rows, loaded.info.rows_left_out) == (414_000, 46_000)
    assert len(fit.posterior.data.rows) == 414_000  # saving leaves the fit whole
    np.testing.assert_array_equal(loaded.predict(new).upper, fit.predict(new).upper)
    np.testing.assert_array_equal(*(each.sample(new, 3, "response", seed=1, noise=1) for each in (loaded, fit)))
    with pytest.raises(GpostError, match=r"needs all 414,000 rows.*saved file"):
        loaded.loo()


def test_a_streamed_fit_is_saved_and_pickled(tmp_path):
    class Halves(Source):
        def head(self):
            return frame()[:2]

        def sum(self, function):
            return function(frame()[:15], 0) + function(frame()[15:], 1)

    with warnings.catch_warnings(action="ignore", category=gpost.GpostWarning):
        fit = CASES["basis"][0].fit(Halves(), "y", seed=1, cores=1, chains=2, draws=20)
    fit.save(tmp_path / "fit.nc")
    for loaded in gpost.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit)):
        assert loaded.posterior.data.rows is None
        np.testing.assert_array_equal(loaded.predict(frame()).upper, fit.predict(frame()).upper)


def test_rows_that_are_not_the_sample_are_kept(tmp_path):
    fit = fit_case("basis")
    data = replace(fit.posterior.data, sample=fit.posterior.sample[:10])
    gpost.Fit(replace(fit.posterior, data=data), fit.info).save(tmp_path / "fit.nc")
    loaded = gpost.load(tmp_path / "fit.nc")
    assert len(loaded.posterior.sample) == 10
    np.testing.assert_array_equal(loaded.latent(), fit.latent())


def test_own_classes_must_be_passed_and_must_match(folder):
    with pytest.raises(GpostError, match=r"'Laplace', a class of your own.*custom=\[Laplace\]"):
        gpost.load(folder / "custom.nc", [Cauchy])
    with pytest.raises(GpostError, match=r"Cauchy has the fields.*'power'.*as it was"):
        gpost.load(folder / "custom.nc", [type("Cauchy", (gpost.Stationary,), {}), Laplace])
    with pytest.raises(GpostError, match="custom must list"):
        gpost.load(folder / "custom.nc", [Cauchy(), Laplace])


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    class Linked(gpost.Gaussian):
        link: object = abs

    before, fit = path.read_bytes(), fit_case("basis")
    linked = Linked(fit.model.likelihood.noise)
    with pytest.raises(GpostError, match=r"Cannot save.*likelihood\.link.*pickle"):
        gpost.Fit(replace(fit.posterior, model=fit.model.replace(likelihood=linked)), fit.info).save(path)

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(storage.os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        fit_case("dense").save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_bad_paths_are_named(tmp_path):
    with pytest.raises(GpostError, match="folder does not exist"):
        fit_case("basis").save(tmp_path / "nowhere" / "fit.nc")
    for path in tmp_path / "absent.nc", tmp_path:
        with pytest.raises(GpostError, match="no such file"):
            gpost.load(path)
    with pytest.raises(GpostError, match="path must be the name of a file"):
        gpost.load(None)


def test_a_truncated_file_is_refused(path):
    whole = path.read_bytes()
    for size in 0, 5, 100, len(whole) // 2, len(whole) - 1:
        path.write_bytes(whole[:size])
        with pytest.raises(GpostError, match="cut short"):
            gpost.load(path)


def test_a_changed_byte_is_refused_or_harmless(path):
    whole, expected, refused = path.read_bytes(), pickle.dumps(gpost.load(path)), 0
    for position in np.linspace(8, len(whole) - 1, 60).astype(int):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x10]) + whole[position + 1 :])
        try:
            assert pickle.dumps(gpost.load(path)) == expected
        except GpostError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > 20


def test_foreign_files_are_refused(path):
    for content in b"x,y\n1,2\n", pickle.dumps(fit_case("basis")), b"CDF\x01" + bytes(100):
        path.write_bytes(content)
        with pytest.raises(GpostError, match="not a gpost fit"):
            gpost.load(path)
    for attributes in {}, {"format": [1, 2]}:
        with h5netcdf.File(path, "w") as file:
            file.attrs.update(attributes)
        with pytest.raises(GpostError, match="not a gpost fit"):
            gpost.load(path)


def test_a_newer_format_is_refused(path):
    with h5netcdf.File(path, "a") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(GpostError, match=r"format 3, from a newer gpost.*Upgrade"):
        gpost.load(path)


@pytest.mark.parametrize("name", ["builtins.print", "print", "Unpacker"])
def test_a_class_that_is_not_listed_is_never_called(name, path, monkeypatch):
    monkeypatch.setitem(manifest.NAMES, HSGP, name)
    fit_case("basis").save(path)
    with pytest.raises(GpostError, match="damaged") as caught:
        gpost.load(path)
    assert isinstance(caught.value.__cause__, KeyError)


@pytest.mark.parametrize("name", ["gpost/manifest", "gpost", "noise"])
def test_no_other_file_is_read(name, path):
    other = path.with_name("other.nc")
    other.write_bytes(path.read_bytes())
    with h5py.File(path, "a") as file:
        del file[name]
        file[name] = h5py.ExternalLink(str(other), name)
    with pytest.raises(GpostError, match="damaged") as caught:
        gpost.load(path)
    assert "is a link" in str(caught.value.__cause__)


def test_format_1_opens_for_good():
    """Never write these two files again. `fits/format1.py` made them."""
    fit, stored = gpost.load(FITS / "format1.nc"), json.loads((FITS / "format1.json").read_text())
    assert [term.name for term in fit.model.terms] == stored["terms"]
    assert fit.draws.keys() == stored["draws"].keys()
    for name, mean in stored["draws"].items():
        np.testing.assert_allclose(fit.draws[name].mean((0, 1)), mean, rtol=1e-9)
    # Any 32 or more of the draws give a mean within about 2 sd/√32 of the mean of all.
    prediction, sd = fit.predict(pd.DataFrame(stored["new"])), np.array(stored["sd"])
    assert np.all(np.abs(prediction.mean - stored["mean"]) < 0.35 * sd)
    np.testing.assert_allclose(prediction.sd, sd, rtol=0.2)
