"""Every public name. The package loads them from here when one is first used.

Priors, kernels, terms, approximations, likelihoods and methods come from their registries. The rest are listed here.
"""

from typing import TYPE_CHECKING

from gpost.api.comparing import compare
from gpost.api.estimate import Estimate
from gpost.api.files import read
from gpost.api.fit import Fit
from gpost.api.model import Model, fit, load
from gpost.errors import (
    ApproximationWarning,
    ConvergenceWarning,
    GpostError,
    GpostWarning,
    LongFitWarning,
    MissingValuesWarning,
    NewLevelsWarning,
    ReadingNote,
    TooLargeError,
)
from gpost.posterior.checks import Loo
from gpost.posterior.prediction import Prediction
from gpost.posterior.survival import Survival
from gpost.posterior.validation import Validation
from gpost.spec.catalogue import REGISTRIES
from gpost.spec.kernels import Stationary
from gpost.spec.likelihoods import Likelihood
from gpost.spec.priors import Parameter

_OTHERS = (
    ApproximationWarning,
    ConvergenceWarning,
    Estimate,
    Fit,
    GpostError,
    GpostWarning,
    Likelihood,
    Loo,
    LongFitWarning,
    MissingValuesWarning,
    Model,
    NewLevelsWarning,
    Prediction,
    ReadingNote,
    Stationary,
    Survival,
    TooLargeError,
    Validation,
    compare,
    fit,
    load,
    read,
)

if TYPE_CHECKING:
    # Type checkers run no code. They find each registered class among the names of these two modules.
    from gpost.spec.approximations import *  # noqa: F403
    from gpost.spec.catalogue import *  # noqa: F403
else:
    _public = {"Parameter": Parameter} | {each.__name__: each for each in _OTHERS}
    for _registry in REGISTRIES:
        _public |= _registry.public
    globals().update(_public)
    __all__ = sorted(_public)
