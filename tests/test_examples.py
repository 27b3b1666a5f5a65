"""The example scripts run, and their short versions give the right answers."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import reference_posterior

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[1] / "examples"


def run(script, out, *options):
    command = [sys.executable, EXAMPLES / script, out, "--quick", *options]
    done = subprocess.run(command, env=os.environ | {"MPLBACKEND": "Agg"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {path.stem.partition("-")[2] for path in out.glob("*.png")}


def test_moons(tmp_path):
    assert run("moons.py", tmp_path / "new") == {"maps", "posteriors", "elbo"}
    results = pd.read_csv(tmp_path / "new" / "moons-results.csv", index_col=0)
    assert 3 < results.amplitude["ADVI"] < 6.5
    expected = reference_posterior("moons50")["hyperparameters"]["rho"]["mean"]
    np.testing.assert_allclose(results.lengthscale[["HMC", "NUTS", "auto"]], expected, atol=0.12)
    with np.load(tmp_path / "new" / "moons-draws-NUTS.npz") as draws:
        assert set(draws) == {"amplitude", "lengthscale", "intercept", "eta", "f"}
        assert draws["eta"].shape == draws["f"].shape == (1, 100, 50)


@pytest.mark.parametrize(("stem", "options"), [("surface", ()), ("line", ("--dimensions", "1"))])
def test_surface(tmp_path, stem, options):
    figures = run("surface.py", tmp_path, *options)
    assert figures == {"ranks", "posteriors", "predictions", "draws-nuts", "draws-advi", "draws-auto"}
    results = pd.read_csv(tmp_path / f"{stem}-results.csv", index_col=[0, 1])
    assert len(results) == 6
    np.testing.assert_allclose(results.noise, 0.5, atol=0.1)
    assert results.test_rmse.between(0.42, 0.65).all()
    summaries = pd.read_csv(tmp_path / f"{stem}-summaries.csv")
    assert len(summaries.query("model == 'HSGP' and method == 'NUTS'")) == 3 + (25 if stem == "surface" else 5)
