"""`Model`, and the one-line `fit`."""

import os
import warnings
from collections.abc import Sequence

from gpost.api.distributed import as_source
from gpost.api.files import remembering
from gpost.api.fit import Fit
from gpost.api.prior import PriorPredictive
from gpost.covariance.resources import numerics
from gpost.errors import GpostError
from gpost.planning import fitting
from gpost.spec.base import Foreign
from gpost.spec.likelihoods import Likelihood
from gpost.spec.model import ModelSpec, weighted
from gpost.spec.options import Options


class Model(ModelSpec, init=False):
    """A model: a sum of terms and an intercept, seen through a likelihood. It is immutable, and holds no data.

    Each parameter of each part is a prior (sampled), a number (fixed), or left out (a default prior scaled to
    the data).

    Parameters
    ----------
    *terms : GP, Trend, Linear, Group or Nugget
        With none, one GP of every input.
    intercept : prior or float, optional
        0 leaves it out.
    likelihood : Likelihood or str
        Such as `Poisson(exposure="years")` or "bernoulli". Gaussian by default.

    Examples
    --------
    >>> import gpost
    >>> model = gpost.Model(gpost.GP(gpost.Matern52()), likelihood="poisson")
    >>> fit = model.fit([0, 1, 2, 3, 4, 5], [1, 2, 6, 9, 4, 2], seed=1)
    >>> fit.predict([2.5, 3.5]).mean.shape
    (2,)
    """

    def fit(self, X: Foreign, y: Foreign, *, weights: Foreign = None, **options: Foreign) -> Fit:
        """Draw from the posterior.

        Parameters
        ----------
        X : frame, dict of columns, or array of shape (row, input)
            A frame may be of pandas, Polars, Arrow or Dask.
        y : str or array of shape (row,)
            The response, or the name of its column.
        weights : str or array of shape (row,), optional
            How many times each row counts: whole numbers, or the name of their column.
        **options
            Those below.

        Other Parameters
        ----------------
        method : {"auto", "nuts", "hmc", "advi"}, or NUTS(...), HMC(...), ADVI(...)
            "auto", the default, is gpost's own samplers, which are the fastest.
        chains, warmup, draws : int, optional
            The last two are for each chain. With `draws` left out, sampling goes on until R-hat is below 1.01 and
            the effective sample size reaches 400, up to 5,000 draws a chain.
        seed : int, optional
            The same seed gives the same draws.
        cores : int, optional
            The most processes to use, where that pays. It does not change the draws.
        progress : bool, optional
            Whether long work shows its stage and the time left. By default it does, on a terminal or in a notebook.
        time_limit : float, optional
            Stop after about so many seconds, with the draws so far and a verdict on them.

        Returns
        -------
        Fit
            Print it for the verdict and a summary. It has `predict`, `sample`, `plot`, `loo`, `score` and `save`.

        Warns
        -----
        ConvergenceWarning, ApproximationWarning, MissingValuesWarning
            If the draws fail their checks, a basis is too coarse, or rows were left out. Each names its remedy.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> gpost.Model(gpost.Linear("x")).fit(data, "y", seed=1).info.converged
        True
        """
        return _fit(weighted(self, weights), X, y, options)

    def prior(self, X: Foreign) -> PriorPredictive:
        """The model's prior at some rows, to simulate from.

        Parameters
        ----------
        X : frame, dict of columns, or array of shape (row, input)
            Default priors follow its scale, and assume a response of unit scale about zero.

        Returns
        -------
        PriorPredictive
            With `sample` and `simulate`.

        Examples
        --------
        >>> import gpost
        >>> gpost.Model().prior([0, 1, 2]).sample(n=4, seed=1).shape
        (4, 3)
        """
        return PriorPredictive(self, X)


def _fit(model: Model, data: Foreign, y: Foreign, options: dict[str, Foreign]) -> Fit:
    settings = Options(**options)
    if y is None:
        raise GpostError("y is None. Pass the response as an array, or the name of its column.")
    with numerics():
        posterior, info, raised = fitting.fit(model, as_source(data), y, settings)
    for warning in raised:
        warnings.warn(warning, stacklevel=3)
    return remembering(Fit(posterior, info), data)


def fit(
    formula: str,
    data: Foreign,
    likelihood: Likelihood | str | None = None,
    *,
    weights: Foreign = None,
    **options: Foreign,
) -> Fit:
    """Draw from the full posterior of a model that is written as a formula.

    Parameters
    ----------
    formula : str
        `response ~ term + term + ...`. It is parsed, never executed. The terms are:

        - `gp(x1, x2)`: a smooth function. Its options include `kernel=matern32`, `period='1Y'` for a season,
          `by=site` for a curve per level, and priors such as `lengthscale=LogNormal(0, 1)`.
        - `z`: a linear term, with a coefficient for each level but the first of a text column.
        - `group(site)`: a partially pooled effect for each level. `nugget()`: one for each row.

        A column may be wrapped in `log`, `sqrt` and the like, or in `factor` or `numeric` to say how it is read.
        Put a name that holds spaces in back-quotes. `0 +` leaves the intercept out.
    data : frame or dict of columns
        A frame may be of pandas, Polars, Arrow or Dask. Dates count in days. Incomplete rows are left out.
    likelihood : str or Likelihood, optional
        "gaussian", "student_t", "gamma", "lognormal", "beta", "tweedie", "bernoulli", "categorical", "ordinal",
        "poisson", "negative_binomial", or one with options: "binomial(trials=n)", "beta_binomial(trials=n)",
        "weibull(event=dead)", "zero_inflated(poisson)", "hurdle(gamma, zero=gp(x))", "gaussian(censored=status)".
        By default labels get "bernoulli" or "categorical", an ordered category "ordinal", and numbers "gaussian".
    weights : str or array of shape (row,), optional
        How many times each row counts: whole numbers, or the name of their column.
    **options
        Those below.

    Other Parameters
    ----------------
    method : {"auto", "nuts", "hmc", "advi"}, or NUTS(...), HMC(...), ADVI(...)
        "auto", the default, is gpost's own samplers, which are the fastest.
    chains, warmup, draws : int, optional
        The last two are for each chain. With `draws` left out, sampling goes on until R-hat is below 1.01 and
        the effective sample size reaches 400, up to 5,000 draws a chain.
    seed : int, optional
        The same seed gives the same draws.
    cores : int, optional
        The most processes to use, where that pays. It does not change the draws.
    progress : bool, optional
        Whether long work shows its stage and the time left. By default it does, on a terminal or in a notebook.
    time_limit : float, optional
        Stop after about so many seconds, with the draws so far and a verdict on them.

    Returns
    -------
    Fit
        Print it for the verdict and a summary. It has `predict`, `sample`, `plot`, `loo`, `score` and `save`.

    Warns
    -----
    ConvergenceWarning, ApproximationWarning, MissingValuesWarning
        If the draws fail their checks, a basis is too coarse, or rows were left out. Each names its remedy.

    Examples
    --------
    >>> import gpost
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
    >>> fit = gpost.fit("y ~ gp(x)", data, seed=1)
    >>> fit.info.converged
    True
    >>> list(fit.predict({"x": [2.5, 9]}).to_frame())
    ['mean', 'sd', 'lower', 'upper']
    """
    from gpost.api.formula import parse_formula

    data = as_source(data)
    spec, response = parse_formula(formula, data, likelihood, weights)
    return _fit(Model(*spec.terms, intercept=spec.intercept, likelihood=spec.likelihood), data, response, options)


def load(path: str | os.PathLike[str], custom: Sequence[type] = ()) -> Fit:
    """Read a saved fit. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path
        A file from `Fit.save` or `gpost fit --out`, of this version of gpost or an earlier one.
    custom : sequence of type
        Any kernel or likelihood classes of your own that the fit uses.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import gpost
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
    >>> fit = gpost.fit("y ~ x", data, seed=1)
    >>> fit.save("fit.nc")
    >>> gpost.load("fit.nc").info.rows
    6
    """
    from gpost.posterior import storage

    return Fit(*storage.load(path, Model, custom))
