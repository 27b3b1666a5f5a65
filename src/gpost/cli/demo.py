"""`gpost demo`: the two-moons classifier, fitted, checked and drawn."""

from importlib.resources import files
from pathlib import Path
from time import perf_counter

import numpy as np

from gpost.api.model import Model
from gpost.errors import unknown
from gpost.plots import maps, posterior
from gpost.posterior.atomic import replacing
from gpost.spec.base import Array
from gpost.spec.kernels import SquaredExponential
from gpost.spec.likelihoods.proportions import Bernoulli
from gpost.spec.priors import LogNormal, Normal
from gpost.spec.terms import GP


def moons() -> tuple[Array, Array]:
    """The inputs and labels of scikit-learn's make_moons(50, noise=0.1, random_state=1)."""
    table = np.loadtxt((files("gpost.cli") / "moons50.csv").read_text().splitlines(), delimiter=",", skiprows=1)
    return table[:, :2], table[:, 2]


def run_demo(out: Path) -> None:
    """Print the fit and its timings, and save its picture to `out`."""
    from matplotlib.figure import Figure

    figure, suffix = Figure(figsize=(10, 6.4), layout="constrained"), out.suffix[1:].lower() or "png"
    if suffix not in (formats := ("png", "pdf", "svg", "jpg", "jpeg", "webp")):
        raise unknown("picture format", suffix, formats)

    kernel = SquaredExponential(amplitude=LogNormal(0, 1), lengthscale=LogNormal(0, 1), isotropic=True)
    fit = Model(GP(kernel), intercept=Normal(0, 1), likelihood=Bernoulli()).fit(*moons(), seed=1)
    seconds = fit.info.seconds
    print(f"Two moons: a Gaussian-process classifier of 50 points.\n\n{fit}\n")
    print(
        f"Fitted in {seconds['total']:.2f} s ({seconds['planning']:.2f} s planning, {seconds['sampling']:.2f} s "
        f"sampling): {fit.info.ess / seconds['total']:,.0f} effective draws a second.",
        flush=True,
    )

    started = perf_counter()
    rows = figure.add_gridspec(2, 1, height_ratios=[5, 3])
    maps(fit, figure.add_subfigure(rows[0]), limits=[(-1.75, 2.75), (-1.25, 1.75)])
    posterior(fit, figure.add_subfigure(rows[1]))
    with replacing(out) as temporary:
        figure.savefig(temporary, format=suffix, dpi=110)
    print(f"Predicted and drawn in {perf_counter() - started:.2f} s: {out}")
