"""The peers that give point estimates of real data. Each runs in its own environment, on one thread."""

import subprocess
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from gpost.data.table import Table

from .datasets import HOUSES
from .measure import one_core
from .setup import PEERS_DIR, installed, python
from .workloads import ROOT


class Outcome(NamedTuple):
    seconds: float  # of its fit
    scores: dict[str, float]


class Rival(ABC):
    """Its program reads train.csv and any test.csv from a folder, with the response as `response`.

    It writes result.csv, with its `seconds` and, for each held-out row, a `mean` and `sd` or a `log_density`.
    """

    name: str
    environment: str

    @property
    def is_installed(self):
        return installed(self.environment)

    @abstractmethod
    def command(self):
        """To which the folder is added."""

    def scores(self, y, result, level):
        if "sd" in result:
            return normal_scores(y, result["mean"].to_numpy(), result["sd"].to_numpy(), level)
        return dict(result.drop(columns="seconds").mean())

    def run(self, load, response, level):
        y, result = _result(self, load, response)
        return Outcome(result.seconds[0], self.scores(y, result, level))


@cache
def _result(rival, load, response):
    """The held-out responses, and what the rival wrote."""
    frames = {name: frame for name, frame in load()._asdict().items() if frame is not None}
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in frames.items():
            y = frame[response] if response in frame else Table(frame)[response].values
            frames[name] = frame.drop(columns=response, errors="ignore").assign(response=y)
            frames[name].to_csv(Path(folder, f"{name}.csv"), index=False)
        subprocess.run([*rival.command(), folder], cwd=ROOT, env=one_core()[1], check=True)
        return frames["test"].response.to_numpy() if "test" in frames else None, pd.read_csv(Path(folder, "result.csv"))


@dataclass(frozen=True)
class InPython(Rival):
    name: str
    function: str  # of tools/points.py

    environment = "points"

    def command(self):
        return [*python(self.environment), "-m", "benchmarks.tools.points", self.function]


@dataclass(frozen=True)
class InR(Rival):
    name: str  # a package, and a function of tools/points.R

    environment = "r"

    def command(self):
        return [PEERS_DIR / "r" / "bin" / "Rscript", "benchmarks/tools/points.R", self.name]


@dataclass(frozen=True)
class GPBoost(Rival):
    inputs: tuple[str, ...]  # with time first
    covariates: tuple[str, ...] = ()
    cov_function: str = "matern"
    shape: float = 0.5
    likelihood: str = "gaussian"

    name = "GPBoost"
    environment = "gpboost"

    def command(self):
        options = ",".join(self.inputs), ",".join(self.covariates), self.cov_function, str(self.shape), self.likelihood
        return [*python(self.environment), "-m", "benchmarks.tools.gpboost", *options]

    def scores(self, y, result, level):
        if self.likelihood == "poisson":
            return poisson_scores(y, result["mean"].to_numpy(), result["sd"].to_numpy())
        return super().scores(y, result, level)


PLACE = "lon", "lat"
ON_HEATON = GPBoost(PLACE, PLACE)
ON_CALIFORNIA = GPBoost(("longitude", "latitude"), HOUSES)
ON_OZONE = GPBoost(("day", *PLACE), cov_function="matern_space_time")


def normal_scores(y, mean, sd, level):
    z = (y - mean) / sd
    crps = sd * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    return {
        "log_density": stats.norm.logpdf(y, mean, sd).mean(),
        "rmse": np.sqrt(np.mean((y - mean) ** 2)),
        "crps": crps.mean(),
        "coverage": np.mean(np.abs(z) < stats.norm.ppf((1 + level) / 2)),
    }


def poisson_scores(y, mean, sd):
    """From the normal of the log rate, by quadrature."""
    nodes, weights = special.roots_hermitenorm(60)
    densities = stats.poisson.pmf(y, np.exp(mean + sd * nodes[:, None]))
    log_density = np.log(weights @ densities / weights.sum()).mean()
    return {"log_density": log_density, "rmse": np.sqrt(np.mean((y - np.exp(mean + sd**2 / 2)) ** 2))}
