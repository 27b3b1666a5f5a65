"""Every public name. The package loads them from here when one is first used."""

from gpost.api.files import read
from gpost.api.fit import Fit, compare
from gpost.api.model import Model, fit, load
from gpost.errors import (
    ApproximationWarning,
    ConvergenceWarning,
    GpostError,
    GpostWarning,
    MissingValuesWarning,
    ReadingNote,
    TooLargeError,
)
from gpost.posterior.checks import Loo
from gpost.posterior.prediction import Prediction
from gpost.spec.discrete import Bernoulli, Binomial, Categorical, NegativeBinomial, Poisson
from gpost.spec.kernels import Matern12, Matern32, Matern52, Periodic, RationalQuadratic, SquaredExponential, Stationary
from gpost.spec.likelihoods import Gaussian, Likelihood, StudentTNoise
from gpost.spec.methods import ADVI, HMC, NUTS
from gpost.spec.priors import (
    Exponential,
    Gamma,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    LogNormal,
    Normal,
    OnVariance,
    Parameter,
    Shifted,
    StudentT,
    Uniform,
)
from gpost.spec.terms import GP, HSGP, Exact, Group, Inducing, Linear, Nugget

__all__ = [
    "ADVI",
    "GP",
    "HMC",
    "HSGP",
    "NUTS",
    "ApproximationWarning",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "ConvergenceWarning",
    "Exact",
    "Exponential",
    "Fit",
    "Gamma",
    "Gaussian",
    "GpostError",
    "GpostWarning",
    "Group",
    "HalfNormal",
    "HalfStudentT",
    "Inducing",
    "InverseGamma",
    "Likelihood",
    "Linear",
    "LogNormal",
    "Loo",
    "Matern12",
    "Matern32",
    "Matern52",
    "MissingValuesWarning",
    "Model",
    "NegativeBinomial",
    "Normal",
    "Nugget",
    "OnVariance",
    "Parameter",
    "Periodic",
    "Poisson",
    "Prediction",
    "RationalQuadratic",
    "ReadingNote",
    "Shifted",
    "SquaredExponential",
    "Stationary",
    "StudentT",
    "StudentTNoise",
    "TooLargeError",
    "Uniform",
    "compare",
    "fit",
    "load",
    "read",
]
