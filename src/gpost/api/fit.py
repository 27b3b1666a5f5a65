"""`Fit`."""

import os
import textwrap
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from gpost.api.arguments import Seed, Terms, generator
from gpost.api.averaging import Averaging
from gpost.api.checking import Checking
from gpost.api.distributed import is_dask, predict_lazily
from gpost.api.forecasting import Forecasting
from gpost.api.printout import describe
from gpost.api.survival import Surviving
from gpost.api.validating import Validating
from gpost.covariance.resources import numerics
from gpost.errors import GpostError
from gpost.posterior import checks, draws, paths, prediction, scores, summary
from gpost.posterior.named import Named, named_draws
from gpost.posterior.original import to_undo
from gpost.posterior.query import make_query
from gpost.posterior.record import Info, Posterior
from gpost.posterior.units import parameter_units
from gpost.spec.base import Array, Foreign, choice, count, fraction
from gpost.spec.model import ModelSpec

if TYPE_CHECKING:
    import pandas as pd


MOST_SHOWN_LEVELS = 12  # of a group, in the print-out
PAGE_WIDTH = 120


class Fit(Averaging, Forecasting, Validating, Checking, Surviving):
    """The posterior of a model, as `gpost.fit`, `Model.fit` and `gpost.load` return it.

    Print it for the priors, the sampler, the verdict on convergence and a summary. Its methods and shapes are the
    same whichever method or approximation made it.

    Attributes
    ----------
    info : Info
        The choices, timings and diagnostics, such as `info.converged` and `info.resolved`.
    draws : dict of str to ndarray
        Each sampled parameter as (chain, draw), with a last axis if there are several.
    model : Model
        The model, with every default prior filled in.
    labels : tuple
        A classifier's labels, in order.

    Examples
    --------
    >>> import gpost
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
    >>> fit = gpost.fit("y ~ gp(x)", data, seed=1, chains=4, draws=1000)
    >>> fit.info.converged
    True
    >>> sorted(fit.draws)
    ['amplitude', 'intercept', 'lengthscale', 'noise']
    """

    def __init__(self, posterior: Posterior, info: Info) -> None:
        self.posterior = posterior
        self.info = info

    def __reduce__(self) -> tuple[type, tuple[Posterior, Info]]:
        return Fit, (self.posterior, self.info)

    @property
    def model(self) -> ModelSpec:
        """The model, with every default prior filled in."""
        return self.posterior.model

    @property
    def labels(self) -> tuple[object, ...]:
        """A classifier's labels, in order. For Bernoulli, the last one counts as 1."""
        return self.posterior.encoding.labels

    @cached_property
    def _named(self) -> dict[str, Named]:
        with numerics():
            return named_draws(self.posterior.of_parameters)

    @property
    def draws(self) -> dict[str, Array]:
        """Each sampled parameter as (chain, draw), with a last axis if there are several."""
        return {name: each.squeezed.copy() for name, each in self._named.items()}

    def latent(self, rows: int | slice | Sequence[int] | None = None) -> Array:
        """Draws of the latent function f at the training rows.

        Parameters
        ----------
        rows : int, slice or sequence of int, optional
            Positions among the rows that were fitted. All by default.

        Returns
        -------
        ndarray of shape (chain, draw, row)
            `Categorical` adds a last axis over the classes.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> fit = gpost.fit("y ~ gp(x)", data, seed=1, chains=4, draws=1000)
        >>> fit.latent(rows=[0, 5]).shape
        (4, 1000, 2)
        """
        positions = np.atleast_1d(np.arange(self.posterior.data.size)[slice(None) if rows is None else rows])
        with numerics():
            f = draws.latent(self.posterior, positions)
        main = self.posterior.assembly.main
        f = main.for_user(main.scores(f[:, : main.copies]))
        return f.reshape(*self.posterior.shape, *f.shape[1:])

    def weights(self, term: str | None = None) -> Array:
        """Draws of a GP term's standard-normal coefficients: η of the exact GP, or β of a basis.

        Parameters
        ----------
        term : str, optional
            The term's name. It may be left out where there is one GP term. Exact terms that are computed as one
            matrix share their η.

        Returns
        -------
        ndarray of shape (chain, draw, weight)
            `Categorical` adds a last axis over the contrasts of the classes.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> fit = gpost.fit("y ~ gp(x)", data, seed=1, chains=4, draws=1000)
        >>> fit.weights().shape
        (4, 1000, 6)
        """
        with numerics():
            u = draws.term_weights(self.posterior, term)
        u = self.posterior.assembly.main.for_user(u)
        return u.reshape(*self.posterior.shape, *u.shape[1:]).copy()

    def summary(self, level: float = 0.9, interval: str = "central", weights: bool = False) -> "pd.DataFrame":
        """A table of the posterior of each parameter.

        Parameters
        ----------
        level : float
            The probability of the interval.
        interval : {"central", "hdi"}
            Equal tails, or the shortest interval.
        weights : bool
            Whether to add a row for each of `weights()`.

        Returns
        -------
        pandas.DataFrame
            A row for each parameter, with mean, sd, median, lower, upper, ess_bulk, ess_tail and r_hat.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> fit = gpost.fit("y ~ x", data, seed=1)
        >>> round(float(fit.summary().loc["x", "mean"]))
        1
        """
        named = self._named
        if weights:
            with numerics():  # at the draws that have weights, which may be only some
                named = named_draws(self.posterior)
            named |= {"weights": Named(self.weights().reshape(*self.posterior.shape, -1), (), ())}
        return summary.summary_frame(named, fraction(level, "level"), choice(interval, "interval", ("central", "hdi")))

    def predict(
        self,
        X: Foreign,
        kind: str = "mean",
        level: float = 0.9,
        *,
        terms: Terms = None,
        exclude: Terms = None,
        derivative: str | int | None = None,
        draws: int | None = None,
        original: bool = False,
        **known: Foreign,
    ) -> prediction.Prediction:
        """The posterior mean, sd and interval at each row of `X`.

        Parameters
        ----------
        X : frame, dict or array
            The new rows. A Dask frame gives a lazy Dask frame.
        kind : {"mean", "latent", "response", "noise"}
            A probability, a rate per unit or an expected value; f; a new observation; or the noise. Any other parameter
            of the likelihood goes by its name too, such as "zero" or "dispersion".
        level : float
            The probability of the central interval.
        terms : str or list of str, optional
            The terms to add up, "intercept" among them. All by default.
        exclude : str or list of str, optional
            Terms to leave out, such as a group's for a typical level. `X` then needs none of their columns.
        derivative : str, optional
            An input's name, for the slope of f along it (per day, for dates).
        draws : int, optional
            Use a balanced subset of at most this many draws, each computed in full. By default all of them count,
            and what is smooth in the hyperparameters is interpolated between them, to within 0.03 posterior sds.
        original : bool
            For a response such as `log(y)`, whether to predict y itself. "mean" is then the expected value of y,
            which is above exp(f), and "latent" its median.
        **known
            `trials`, `exposure` or `noise` for each new response, if not a column of `X`.

        Returns
        -------
        Prediction
            With `mean`, `sd`, `lower`, `upper` and `median` of shape (row,), or (row, class) for classes.

        Warns
        -----
        GpostWarning
            If a few draws would decide a mean or an sd, as they can for counts far from the data. It is then NaN.
        NewLevelsWarning
            If a level of a `Group`, or of a `by`, was never seen. It is drawn from the population.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> gpost.fit("y ~ x", data, seed=1, cores=1).predict({"x": [1, 3]}).mean.round()
        array([1., 3.])
        """
        draws = draws and count(draws, "draws")
        if is_dask(X):
            options = {"kind": kind, "level": level, "terms": terms, "derivative": derivative, "draws": draws}
            predict = partial(self._predict_frame, **options, exclude=exclude, original=original, **known)
            return predict_lazily(predict, X, self._reads(known))
        with numerics():
            query, complete = make_query(self.posterior, X, kind, terms, derivative, known, exclude=exclude)
            undone = to_undo(self.posterior, original, kind, query.derivative)
            request = prediction.Request(self.posterior, query, complete, kind, draws, undone)
            return prediction.predict(request, fraction(level, "level"), X.index if hasattr(X, "iloc") else None)

    def _reads(self, known: dict[str, Foreign]) -> set[str] | None:
        """The columns that a prediction may read, or None where it takes them by position."""
        encoding = self.posterior.encoding
        stated = (self.model.likelihood.known | known).values()
        names = {spelt for each in stated if isinstance(each, str) for spelt in (each, encoding.source(each))}
        return names | set(encoding.layout) if encoding.named else None

    def _predict_frame(self, frame: Foreign, **options: Foreign) -> "pd.DataFrame":
        return self.predict(frame, **options).to_frame()

    def sample(
        self,
        X: Foreign,
        n: int = 20,
        kind: str = "mean",
        *,
        terms: Terms = None,
        exclude: Terms = None,
        derivative: str | int | None = None,
        original: bool = False,
        seed: Seed = None,
        **known: Foreign,
    ) -> Array:
        """Joint posterior draws at the rows of `X`: whole curves or maps, where `predict` gives each row alone.

        Parameters
        ----------
        X : frame, dict or array
            The new rows.
        n : int
            How many draws.
        kind : {"mean", "latent", "response", "noise"}
            As for `predict`.
        terms : str or list of str, optional
            The terms to add up. With one seed, the draws of the terms add up to the draws of the whole.
        exclude : str or list of str, optional
            Terms to leave out.
        derivative : str, optional
            An input's name, for the slope of f along it.
        original : bool
            As for `predict`.
        seed : int or numpy.random.Generator, optional
            The same seed gives the same draws.
        **known
            `trials`, `exposure` or `noise` for each new response, if not a column of `X`.

        Returns
        -------
        ndarray of shape (n, row)
            A probability for each class adds a last axis. A row with a missing input is NaN.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> fit = gpost.fit("y ~ x", data, seed=1)
        >>> fit.sample({"x": [1, 2, 3]}, n=5, seed=1).shape
        (5, 3)
        """
        with numerics():
            query, complete = make_query(self.posterior, X, kind, terms, derivative, known, exclude=exclude)
            undone = to_undo(self.posterior, original, kind, query.derivative)
            return paths.sample(self.posterior, query, complete, kind, count(n, "n"), generator(seed), undone)

    def loo(self) -> checks.Loo:
        """Leave-one-out cross-validation, without refitting.

        Returns
        -------
        Loo
            `elpd`, `se` and `p_loo`, and by row `pointwise`, `khat` and `reliable`.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> fit = gpost.fit("y ~ x", data, seed=1)
        >>> fit.loo().pointwise.shape
        (6,)
        """
        with numerics():
            return self.posterior.remembered("loo", lambda: checks.loo(self.posterior))

    def score(
        self,
        X: Foreign,
        y: Foreign = None,
        level: float = 0.9,
        *,
        exclude: Terms = None,
        original: bool = False,
        **known: Foreign,
    ) -> dict[str, float]:
        """Scores on held-out rows. Incomplete rows are left out.

        Parameters
        ----------
        X : frame, dict or array
            The rows.
        y : str or array of shape (row,), optional
            The responses as they were observed, or their column's name. By default, the column that was fitted.
            A fit of `sqrt(y)` takes their roots itself, and its scores are on that scale.
        level : float
            The probability of the interval whose coverage is counted.
        exclude : str or list of str, optional
            Terms to leave out.
        original : bool
            For a response such as `log(y)`, whether to score y itself. The log density then has the Jacobian.
        **known
            `trials`, `exposure` or `noise` for each row, if not a column of `X`.

        Returns
        -------
        dict
            Means over the rows: `log_density`, with `rmse`, `crps` and `coverage` for numbers, or with `log_loss`
            and `accuracy` for labels. Rows count by their weights, if `X` has those. Where some are censored there
            is no `rmse` or `crps`.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> gpost.fit("y ~ x", data, seed=1, cores=1).score({"x": [2.5]}, [2.5])["coverage"]
        1.0
        """
        with numerics():
            response = self.posterior.encoding.response if y is None else y
            query = make_query(self.posterior, X, "response", None, None, known, response, exclude)[0]
            if not len(query.rows):
                raise GpostError("No row is complete, so there is nothing to score.")
            scoring = scores.Scoring(fraction(level, "level"), to_undo(self.posterior, original, "response"))
            return scores.score(self.posterior, query, scoring)

    def plot(self, kind: str = "auto", ax: Foreign = None, **options: Foreign) -> Foreign:
        """Draw the picture that suits the model, or a named one.

        Parameters
        ----------
        kind : str
            "auto", or the name of a function in `gpost.plots`, such as "curve", "maps" or "trace".
        ax : matplotlib Axes, or an array of them, optional
            Where to draw. By default, on a new figure.
        **options
            Passed on to that function.

        Returns
        -------
        matplotlib Axes, or an array of them

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> fit = gpost.fit("y ~ x", data, seed=1)
        >>> fit.plot().get_xlabel()
        'x'
        """
        from gpost.plots import plot

        return plot(self, kind, ax, **options)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page: the verdict, the summary and the pictures.

        Parameters
        ----------
        path : str or path
            The file to write. An earlier one is replaced only once the new one is whole.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> fit = gpost.fit("y ~ x", data, seed=1)
        >>> fit.report("report.html")
        """
        from gpost.plots.report import write_report

        write_report(self, path)

    def _repr_html_(self) -> str:
        from gpost.plots.report import notebook_html

        return notebook_html(self)

    def to_arviz(self, log_likelihood: bool = True) -> Foreign:
        """The labelled draws, the sampler's statistics and the data, for ArviZ.

        Parameters
        ----------
        log_likelihood : bool
            Whether to add the log likelihood of each row at each draw, which on many rows is large.

        Returns
        -------
        xarray.DataTree
            As ArviZ takes it.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> fit = gpost.fit("y ~ x", data, seed=1)
        >>> fit.to_arviz().posterior["noise"].dims
        ('chain', 'draw')
        """
        from gpost.posterior.export import to_arviz

        with numerics():
            return to_arviz(self.posterior, self.info, log_likelihood)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, with the columns that it uses, as one netCDF file. `gpost.load` reads it back.

        Parameters
        ----------
        path : str or path
            The file to write. An earlier one is replaced only once the new one is whole.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> fit = gpost.fit("y ~ x", data, seed=1)
        >>> fit.save("fit.nc")
        """
        from gpost.posterior.storage import save

        save(self.posterior, self.info, path)

    def description(self) -> list[tuple[str, str]]:
        """The lines that head the print-out.

        Returns
        -------
        list of (str, str)
            A label and a text for the response, each term, the sampler and each warning.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> fit = gpost.fit("y ~ x", data, seed=1)
        >>> fit.description()[0]
        ('response', 'y (6 rows)')
        """
        return describe(self.posterior, self.info)

    def __repr__(self) -> str:
        lines = self.description()
        width = max(len(label) for label, _ in lines) + 2
        wrap = partial(textwrap.fill, width=PAGE_WIDTH, subsequent_indent=" " * width, max_lines=5, placeholder=" ...")
        with numerics():
            shown = named_draws(self.posterior.of_parameters, MOST_SHOWN_LEVELS)
            table = summary.summary_text(shown, parameter_units(self.posterior))
        return "\n".join(wrap(label.ljust(width) + text) for label, text in lines) + "\n\n" + table
