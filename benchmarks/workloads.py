"""The workloads: data, priors, and who runs them for how long. Needs NumPy only, since every peer imports it."""

import importlib.util
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT / "tests" / "reference"
DATA = ROOT / os.environ.get("GPOST_DATA", "../shared/data")
FULL = (4, 500)  # chains, and warm-up (= draws) per chain; anything less is reported as shortened
TRIALS, STUDENT_DF, CLASSES = 10, 4, 3
CUTPOINTS = (-1.5, 0, 1.5)
FOLLOW_UP, DETECTION_LIMIT = 2.0, -0.5  # at which times are censored on the right, and readings on the left
DAYS = 7305
DAY_SD = float(np.arange(DAYS).std(ddof=1))
YEAR, TREND_BASIS, HARMONICS = 365.25 / DAY_SD, (20, 1.5 * (DAYS - 1) / 2 / DAY_SD), 20


@dataclass(frozen=True)
class Workload:
    data: Callable  # () -> x, y
    likelihood: str
    priors: dict  # name in gpost's draws: (family, *arguments), spelt alike in gpost, NumPyro and PyMC
    peers: dict  # peer: (chains, warm-up = draws per chain) of its NUTS run
    form: str = "exact"  # of f: "exact", "ard" (a lengthscale per input), "hsgp" or "births"
    basis: tuple | None = None  # functions per axis, half-width of the box
    accept: float = 0.8  # the peers' target acceptance
    rewrite: str | None = None  # a cheaper way to write the same density; the usual way is then extrapolated
    extras: tuple = ()  # methods beside gpost's default and the peers' NUTS
    xla_flags: str = ""


def watched_rows(n):
    """The rows whose f enters ESS and R-hat: all, or 1,000 evenly spaced."""
    return np.linspace(0, n - 1, min(n, 1000)).round().astype(int)


def table(path):
    values = np.loadtxt(path, delimiter=",", skiprows=1)
    return np.ascontiguousarray(values[:, :-1]), values[:, -1].copy()


def standardise(values):
    sd = values.std(0, ddof=1)
    return (values - values.mean(0)) / np.where(sd > 0, sd, 1)


def ours(name):
    return partial(table, REFERENCE / f"{name}.csv")


def subset(name, n=150):
    x, y = table(DATA / f"{name}.csv")
    rows = np.random.default_rng(0).permutation(len(y))[:n]
    return standardise(x[rows]), standardise(y[rows]) if name == "concrete" else y[rows]


def classes(name):
    """One of scikit-learn's sets, copied to where a peer without scikit-learn can read it."""
    path = Path(tempfile.gettempdir(), f"gpost-{name}.npy")
    if importlib.util.find_spec("sklearn"):
        from sklearn import datasets

        np.save(path, np.column_stack(getattr(datasets, f"load_{name}")(return_X_y=True)))
    values = np.load(path)
    return standardise(values[:, :-1]), values[:, -1]


def births():
    """Inputs: standardised day, and weekday (1 is Monday). Response: standardised log births."""
    count, weekday, day = np.loadtxt(DATA / "births_usa_1969.csv", delimiter=",", skiprows=1, usecols=(4, 6, 7)).T
    return np.column_stack([standardise(day), weekday]), standardise(np.log(count))


def simulate(likelihood, n, lengthscale):
    """Responses to unit-variance squared-exponential GP draws at n uniform points of [-3, 3]²."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (n, 2))
    omega = np.pi * np.arange(1, 41) / 16
    scale = np.sqrt(np.sqrt(2 * np.pi) * lengthscale * np.exp(-0.5 * (lengthscale * omega) ** 2) / 8)
    a, b = (np.sin(np.outer(column + 8, omega)) * scale for column in x.T)

    def surface():
        return ((a @ rng.standard_normal((40, 40))) * b).sum(1)

    def shares(precision):
        return rng.beta(precision / (1 + np.exp(-f)), precision / (1 + np.exp(f)))

    f = surface()
    y = {
        "gaussian": lambda: f + 0.5 * rng.standard_normal(n),
        "bernoulli": lambda: rng.binomial(1, 1 / (1 + np.exp(-f))),
        "binomial": lambda: rng.binomial(TRIALS, 1 / (1 + np.exp(-f))),
        "poisson": lambda: rng.poisson(np.exp(1 + f)),
        "negbinomial": lambda: rng.negative_binomial(4, 4 / (4 + np.exp(1 + f))),
        "student": lambda: f + 0.3 * rng.standard_t(STUDENT_DF, n),
        "categorical": lambda: np.argmax([2 * surface() + rng.gumbel(size=n) for _ in range(CLASSES)], axis=0),
        "varying-noise": lambda: f + np.exp(0.6 * surface() - 1) * rng.standard_normal(n),
        "ordinal": lambda: np.digitize(1.5 * f + rng.logistic(size=n), CUTPOINTS),
        "gamma": lambda: rng.gamma(4, np.exp(f) / 4),
        "lognormal": lambda: rng.lognormal(f, 0.5),
        "beta": lambda: shares(10),
        "beta-binomial": lambda: rng.binomial(TRIALS, shares(10)),
        "tweedie": lambda: rng.gamma(rng.poisson(2 * np.exp(f / 2)), np.exp(f / 2) / 2),  # power 1.5, dispersion 1
        "weibull": lambda: np.minimum(np.exp(f) * rng.weibull(1.5, n), FOLLOW_UP),
        "zero-inflated": lambda: rng.poisson(np.exp(1 + f)) * (rng.random(n) > 0.3),
        "hurdle": lambda: rng.gamma(4, np.exp(f) / 4) * (rng.random(n) > 0.3),
        "censored": lambda: np.maximum(f + 0.5 * rng.standard_normal(n), DETECTION_LIMIT),
    }[likelihood]()
    return x, y - y.mean() if likelihood == "gaussian" else y.astype(float)


LOGNORMAL, NORMAL = ("LogNormal", 0, 1), ("Normal", 0, 1)
LATENT = {"amplitude": LOGNORMAL, "lengthscale": LOGNORMAL, "intercept": NORMAL}
SURFACE = {"amplitude": LOGNORMAL, "lengthscale": ("Exponential", 1), "noise": LOGNORMAL}
SURFACE_BASIS = SURFACE | {"amplitude": ("LogNormal", 0, 0.5)}  # the example's LogNormal(0, 1) on the variance
BIRTHS = {
    "trend.amplitude": ("HalfNormal", 1),
    "trend.lengthscale": ("LogNormal", float(np.log(700 / DAY_SD)), 1),
    "season.amplitude": ("HalfNormal", 1),
    "season.lengthscale": ("HalfNormal", 0.1),
    "weekday": NORMAL,
    "noise": ("HalfNormal", 0.5),
}
NOISE_GP = {"noise.amplitude": ("LogNormal", -0.5, 0.5), "noise.lengthscale": LOGNORMAL, "noise.intercept": NORMAL}


def ard(name, likelihood, log_lengthscale, **priors):
    priors |= {"amplitude": LOGNORMAL, "lengthscale": ("LogNormal", log_lengthscale, 1)}
    return Workload(partial(subset, name), likelihood, priors, {"numpyro": (1, 500), "pymc": (1, 500)}, "ard")


def three_classes(name, lengthscale):
    """With gpost's default priors."""
    priors = {"amplitude": ("HalfNormal", 5), "lengthscale": lengthscale, "intercept": ("Normal", 0, 2.5)}
    return Workload(partial(classes, name), "categorical", priors, {"numpyro": (1, 250)}, "ard")


def small(likelihood, priors):
    priors = LATENT | priors
    if "cutpoints" in priors:  # they take the intercept's place
        del priors["intercept"]
    return Workload(partial(simulate, likelihood, 100, 1.5), likelihood, priors, {"numpyro": (1, 500)})


HSGP20K = Workload(
    partial(simulate, "gaussian", 20_000, 0.8),
    "gaussian",
    SURFACE_BASIS,
    {"numpyro": (2, 500), "stan": (2, 500), "pymc": (2, 500)},
    form="hsgp",
    basis=(16, 4.5),
    rewrite="sufficient statistics",
)
WORKLOADS = {
    "moons50": Workload(
        ours("moons50"),
        "bernoulli",
        LATENT,
        {"numpyro": FULL, "stan": FULL, "pymc": FULL, "pyro": (1, 500), "tfp": (1, 500)},
        extras=("nuts", "hmc", "advi", "cold", "threads"),
    ),
    "moons300": Workload(
        ours("moons300"),
        "bernoulli",
        LATENT,
        {"numpyro": (1, 150), "stan": (1, 150), "pymc": (1, 500)},
        extras=("grad", "threads"),
    ),
    "exact640": Workload(
        ours("surface_train"),
        "gaussian",
        SURFACE,
        {"numpyro": (1, 100), "stan": (1, 150), "pymc": (1, 150)},
        extras=("grad", "threads", "optimise"),
    ),
    "hsgp640": Workload(
        ours("surface_train"),
        "gaussian",
        SURFACE_BASIS,
        {"numpyro": FULL, "stan": FULL, "pymc": FULL},
        form="hsgp",
        basis=(5, 7.5),
        accept=0.95,
    ),
    "hsgp20k": HSGP20K,
    "binary20k": replace(
        HSGP20K,
        data=partial(simulate, "bernoulli", 20_000, 0.8),
        likelihood="bernoulli",
        priors=LATENT,
        peers={"numpyro": (1, 250)},
        rewrite="factored basis",
        xla_flags="--xla_cpu_experimental_ynn_fusion_type=",  # with that fusion, JAX 0.12 leaks over 100 MB a second
    ),
    "births3": Workload(births, "gaussian", BIRTHS, {"numpyro": FULL}, "births", rewrite="sufficient statistics"),
    "pima": ard("pima", "bernoulli", 1, intercept=NORMAL),
    "concrete": ard("concrete", "gaussian", 1, noise=("LogNormal", -1, 1)),
    "ionosphere": ard("ionosphere", "bernoulli", 2, intercept=NORMAL),
    "iris": three_classes("iris", ("LogNormal", float(np.log(4) / 2), 1)),
    "wine": three_classes("wine", ("Pooled", float(np.log(13) / 2), 1, 1)),
    "binomial": small("binomial", {}),
    "poisson": small("poisson", {}),
    "negbinomial": small("negbinomial", {"dispersion": ("LogNormal", 1, 1)}),
    "student": small("student", {"noise": ("LogNormal", -1, 1)}),
    "categorical": small("categorical", {}),
    "varying-noise": small("varying-noise", NOISE_GP),
    "ordinal": small("ordinal", {"cutpoints": ("Normal", 0, 2)}),
    "gamma": small("gamma", {"shape": ("LogNormal", 1, 1)}),
    "lognormal": small("lognormal", {"sigma": ("LogNormal", -1, 1)}),
    "beta": small("beta", {"precision": ("LogNormal", 2, 1)}),
    "beta-binomial": small("beta-binomial", {"precision": ("LogNormal", 2, 1)}),
    "tweedie": small("tweedie", {"dispersion": LOGNORMAL, "power": ("Uniform", 1.05, 1.95)}),
    "weibull": small("weibull", {"shape": LOGNORMAL}),
    "zero-inflated": small("zero-inflated", {"zero": ("Uniform", 0, 1)}),
    "hurdle": small("hurdle", {"shape": ("LogNormal", 1, 1), "zero": ("Uniform", 0, 1)}),
    "censored": small("censored", {"noise": ("LogNormal", -1, 1)}),
}
