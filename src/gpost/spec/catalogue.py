"""Every built-in part. A line here gives a class its public name, its spelling in formulas and its place in files.

The first text of an entry, and the names of its class's fields, are the file format: add to them, but never change
one. The approximations are listed in `terms`, because `GP` reads their spellings.
"""

from typing import Any

from gpost.spec.automatic import AutoKernel
from gpost.spec.base import refuse_class
from gpost.spec.composite import Composite
from gpost.spec.interactions import Interaction
from gpost.spec.kernels import (
    Kernel,
    Matern,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    Product,
    RationalQuadratic,
    SquaredExponential,
)
from gpost.spec.likelihoods import Likelihood
from gpost.spec.likelihoods.beta import BetaBinomial, BetaResponse
from gpost.spec.likelihoods.categorical import Categorical
from gpost.spec.likelihoods.censored import Censored
from gpost.spec.likelihoods.counts import NegativeBinomial, Poisson
from gpost.spec.likelihoods.gaussian import Gaussian
from gpost.spec.likelihoods.ordinal import Ordinal
from gpost.spec.likelihoods.positive import GammaResponse, LogNormalResponse
from gpost.spec.likelihoods.proportions import Bernoulli, Binomial
from gpost.spec.likelihoods.student import StudentTNoise
from gpost.spec.likelihoods.tweedie import Tweedie
from gpost.spec.likelihoods.weibull import Weibull
from gpost.spec.likelihoods.weighted import Weighted
from gpost.spec.likelihoods.zeros import Hurdle, ZeroInflated
from gpost.spec.methods import ADVI, HMC, NUTS, Auto, Method
from gpost.spec.priors import (
    LKJ,
    Exponential,
    Gamma,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    LogNormal,
    Normal,
    OnVariance,
    Pooled,
    Prior,
    Shifted,
    StudentT,
    Uniform,
)
from gpost.spec.registry import Entry, Registry
from gpost.spec.terms import APPROXIMATIONS, GP, Group, Linear, Nugget, Term
from gpost.spec.trend import Trend

PRIORS = Registry[Prior](
    "prior",
    Entry("Normal", Normal),
    Entry("LogNormal", LogNormal),
    Entry("HalfNormal", HalfNormal),
    Entry("Exponential", Exponential),
    Entry("Gamma", Gamma),
    Entry("InverseGamma", InverseGamma),
    Entry("StudentT", StudentT),
    Entry("HalfStudentT", HalfStudentT),
    Entry("Uniform", Uniform),
    Entry("LKJ", LKJ),
    Entry("OnVariance", OnVariance),
    Entry("Shifted", Shifted),
    Entry("Pooled", Pooled),
)

KERNELS = Registry[Kernel](
    "kernel",
    Entry("SquaredExponential", SquaredExponential, ("squared_exponential", "se", "rbf")),
    Entry("Matern12", Matern12, ("matern12", "exponential")),
    Entry("Matern32", Matern32, ("matern32",)),
    Entry("Matern52", Matern52, ("matern52",)),
    Entry("Matern", Matern, ("matern",)),
    Entry("RationalQuadratic", RationalQuadratic, ("rational_quadratic",)),
    Entry("Periodic", Periodic, ("periodic",)),
    Entry("AutoKernel", AutoKernel, ("auto",), public=False),
    Entry("Product", Product, public=False),  # written as a * b
)

TERMS = Registry[Term](
    "term",
    Entry("GP", GP, ("gp",)),
    Entry("Linear", Linear, ("linear",)),
    Entry("Interaction", Interaction, ("interaction",)),
    Entry("Group", Group, ("group",)),
    Entry("Nugget", Nugget, ("nugget",)),
    Entry("Trend", Trend, ("trend",)),
    Entry("Composite", Composite, public=False),  # a GP whose kernel the data chose
)

LIKELIHOODS = Registry[Likelihood](
    "likelihood",
    Entry("Gaussian", Gaussian, ("gaussian",)),
    Entry("Bernoulli", Bernoulli, ("bernoulli",)),
    Entry("Binomial", Binomial, ("binomial",)),
    Entry("Poisson", Poisson, ("poisson",)),
    Entry("NegativeBinomial", NegativeBinomial, ("negative_binomial",)),
    Entry("StudentTNoise", StudentTNoise, ("student_t",)),
    Entry("Categorical", Categorical, ("categorical",)),
    Entry("Ordinal", Ordinal, ("ordinal",)),
    Entry("GammaResponse", GammaResponse, ("gamma",)),
    Entry("LogNormalResponse", LogNormalResponse, ("lognormal",)),
    Entry("BetaResponse", BetaResponse, ("beta",)),
    Entry("BetaBinomial", BetaBinomial, ("beta_binomial",)),
    Entry("Tweedie", Tweedie, ("tweedie",)),
    Entry("Weibull", Weibull, ("weibull",)),
    Entry("ZeroInflated", ZeroInflated, ("zero_inflated",)),
    Entry("Hurdle", Hurdle, ("hurdle",)),
    Entry("Censored", Censored, ("censored",)),
    Entry("Weighted", Weighted, public=False),  # written as fit(..., weights=)
)

METHODS = Registry[Method](
    "method",
    Entry("Auto", Auto, ("auto",), public=False),
    Entry("NUTS", NUTS, ("nuts",)),
    Entry("HMC", HMC, ("hmc",)),
    Entry("ADVI", ADVI, ("advi",)),
)

MODEL_PARTS: tuple[Registry[Any], ...] = (PRIORS, KERNELS, TERMS, APPROXIMATIONS, LIKELIHOODS)  # a file holds these
REGISTRIES: tuple[Registry[Any], ...] = (*MODEL_PARTS, METHODS)


def as_likelihood(value: object) -> Likelihood:
    """A likelihood as it is, or the one that `value` names, with its default options."""
    if isinstance(value, Likelihood):
        return value
    refuse_class(value, "likelihood")
    return LIKELIHOODS.lookup(value)()
