"""Work is not lost, and nothing is left behind: outputs, signals, and streams that are missing or odd."""

import io
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import joblib
import psutil
import pytest

import gpost
from gpost.cli import commands, main
from gpost.inference.workers import Workers
from gpost.posterior.atomic import replacing

FIT = ["fit", "data.csv", "y ~ x", "--seed=1", "--cores=1"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and permissions")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(gpost.__file__).parents[1]))
    Path("data.csv").write_text("x,y\n" + "".join(f"{x},{x + x % 3}\n" for x in range(30)))
    return tmp_path


def fail(error, *arguments, **options):
    raise error


def test_a_folder_that_cannot_be_written_is_found_before_the_fit(monkeypatch, capsys):
    denied = PermissionError(13, "Permission denied")  # chmod would not stop root
    monkeypatch.setattr(Path, "touch", partial(fail, denied))
    monkeypatch.setattr(commands, "_fit", partial(fail, AssertionError))
    assert main([*FIT, "--out=fit.nc"]) == 1
    assert "Cannot write fit.nc: Permission denied" in capsys.readouterr().err


def test_a_read_only_file_is_not_replaced(capsys):
    Path("fit.nc").write_text("earlier")
    Path("fit.nc").chmod(0o444)
    assert main([*FIT, "--out=fit.nc"]) == 1
    assert "read-only" in capsys.readouterr().err
    assert Path("fit.nc").read_text() == "earlier"


@posix
def test_a_file_is_made_beside_its_target_with_the_usual_rights(folder):
    Path("private").touch(0o600)
    for name, like in ("new", "data.csv"), ("private", "private"):
        with replacing(name) as temporary:
            assert temporary.parent == folder.resolve()
            assert temporary.stat().st_mode == Path(like).stat().st_mode
    assert sorted(os.listdir()) == ["data.csv", "new", "private"]


def test_a_failing_report_does_not_lose_the_fit(monkeypatch):
    monkeypatch.setattr(gpost.Fit, "report", partial(fail, OSError("The disk is full")))
    assert main([*FIT, "--out=fit.nc", "--report=report.html"]) == 1
    assert gpost.load("fit.nc").info.rows == 30


def test_a_failing_standard_output_does_not_lose_the_fit(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys.stdout, "write", partial(fail, OSError("Bad file descriptor")))
        assert main([*FIT, "--out=fit.nc"]) == 1
    assert gpost.load("fit.nc").info.rows == 30


@pytest.mark.parametrize("name", ["stdout", "stderr"])
def test_a_stream_may_be_absent(monkeypatch, name):
    monkeypatch.setattr(sys, name, None)
    assert main([*FIT, "--out=fit.nc"]) == 0
    assert main(["predict", "fit.nc", "data.csv", "--out=p.csv"]) == 0


def test_standard_output_may_be_in_a_windows_code_page(monkeypatch):
    Path("data.csv").write_text(Path("data.csv").read_text().replace("x", "δ"), encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    assert main(["fit", "data.csv", "y ~ δ", "--seed=1", "--out=fit.nc"]) == 0
    assert main(["predict", "fit.nc", "data.csv"]) == 0
    assert "δ,y,mean".encode() in written.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"backend": "multiprocessing"}, {"require": "sharedmem"}])
def test_the_callers_joblib_settings_do_not_matter(settings):
    with joblib.parallel_config(**settings):
        processes = Workers(2).map([os.getpid] * 2, 1e12, "")
    assert os.getpid() not in processes


WAITING = """
import os, pathlib, sys, time
from gpost.api.model import Model
from gpost.cli import main
from gpost.inference.workers import Workers
from gpost.tables import file, streaming

def job():
    pathlib.Path(f"{os.getpid()}.started").touch()
    time.sleep(100)

def long_fit(*arguments, **options):
    Workers(2).map([job, job], 1e12, "")

Model.fit = long_fit
file.PART_CELLS = streaming.STREAM_ABOVE = 20
sys.exit(main(sys.argv[1:]) if sys.argv[1:] else long_fit())
"""


def wait_until(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.1)
    raise TimeoutError


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@posix
@pytest.mark.slow
@pytest.mark.parametrize(("arguments", "code"), [(FIT, 143), ([], -signal.SIGTERM)], ids=["command", "library"])
def test_sigterm_leaves_no_worker_and_no_copy_of_the_data(folder, monkeypatch, arguments, code):
    (folder / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder / "tmp"))
    with subprocess.Popen([sys.executable, "-c", WAITING, *arguments]) as parent:
        try:
            wait_until(lambda: len(list(folder.glob("*.started"))) == 2)
            assert bool(list(folder.glob("tmp/gpost-*/*"))) == bool(arguments)
            children = psutil.Process(parent.pid).children(recursive=True)
        finally:
            parent.terminate()
    assert parent.returncode == code
    wait_until(lambda: all(map(has_ended, children)))
    assert not list(folder.glob("tmp/gpost-*"))
