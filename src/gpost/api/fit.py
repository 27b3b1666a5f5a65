"""`Fit`, and the comparison of fits."""

import textwrap
from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpost.api.distributed import is_dask, predict_lazily
from gpost.api.printout import describe
from gpost.covariance.resources import numerics
from gpost.errors import GpostError
from gpost.posterior import checks, draws, paths, prediction, scores, summary
from gpost.posterior.named import Named, named_draws
from gpost.posterior.query import make_query
from gpost.posterior.record import Info, Posterior
from gpost.spec.base import Array, choice, count, fraction
from gpost.spec.discrete import contrasts
from gpost.spec.terms import Group

if TYPE_CHECKING:
    import pandas as pd


def generator(seed: Any) -> np.random.Generator:
    return (
        seed
        if isinstance(seed, np.random.Generator)
        else np.random.default_rng(seed if seed is None else count(seed, "seed", 0))
    )


class Fit:
    """The posterior of a model. Its methods and shapes are the same whichever method or approximation made it."""

    def __init__(self, posterior: Posterior, info: Info) -> None:
        self.posterior, self.info = posterior, info

    def __reduce__(self) -> Any:
        return Fit, (self.posterior, self.info)

    @property
    def model(self) -> Any:
        """The model, with every default prior filled in."""
        return self.posterior.model

    @property
    def labels(self) -> tuple[Any, ...]:
        """A classifier's labels, in order. For Bernoulli, the last one counts as 1."""
        return self.posterior.encoding.labels

    @cached_property
    def _named(self) -> dict[str, Named]:
        with numerics():
            return named_draws(self.posterior)

    @property
    def draws(self) -> dict[str, Array]:
        """Each sampled parameter as (chain, draw), with a last axis if there are several."""
        return {name: each.squeezed.copy() for name, each in self._named.items()}

    def latent(self, rows: Any = None) -> Array:
        """f at the training rows, or at those in a slice or list: (chain, draw, row), then class for `Categorical`."""
        positions = np.atleast_1d(np.arange(self.posterior.data.size)[slice(None) if rows is None else rows])
        with numerics():
            f = draws.latent(self.posterior, positions)
        f = (contrasts(len(self.labels)) @ f).mT if self.posterior.assembly.categorical else f[:, 0]
        return f.reshape(*self.posterior.shape, *f.shape[1:])

    def weights(self, term: str | None = None) -> Array:
        """A GP term's standard-normal coefficients, η of the exact GP or β of a basis: (chain, draw, weight).

        `Categorical` adds a last axis over contrasts. Exact terms computed as one dense matrix share their η.
        """
        with numerics():
            u = draws.term_weights(self.posterior, term)
        u = u.mT if self.posterior.assembly.categorical else u[:, 0]
        return u.reshape(*self.posterior.shape, *u.shape[1:]).copy()

    def summary(self, level: float = 0.9, interval: str = "central", weights: bool = False) -> "pd.DataFrame":
        """Mean, sd, median, interval ("central" or "hdi"), ESS and R-hat. `weights` adds those of `weights()`."""
        named = self._named
        if weights:
            named = named | {"weights": Named(self.weights().reshape(*self.posterior.shape, -1), (), ())}
        return summary.summary_frame(named, fraction(level, "level"), choice(interval, "interval", ("central", "hdi")))

    def predict(
        self,
        X: Any,
        kind: str = "mean",
        level: float = 0.9,
        *,
        terms: Any = None,
        derivative: Any = None,
        draws: int | None = None,
        **known: Any,
    ) -> prediction.Prediction:
        """The posterior mean, sd and interval at each row of `X`.

        Parameters
        ----------
        X : frame, dict or array
            The new rows. A Dask frame gives a lazy Dask frame.
        kind : {"mean", "latent", "response", "noise"}
            A probability, a rate per unit or an expected value; f; a new observation; or the noise.
        level : float
            The probability of the central interval.
        terms : str or list of str, optional
            The terms to add up, "intercept" among them. All by default.
        derivative : str, optional
            An input's name, for the slope of f along it (per day, for dates).
        draws : int, optional
            Use a balanced subset of at most this many draws, each computed in full. By default all of them count,
            and what is smooth in the hyperparameters is interpolated between them, to within 0.03 posterior sds.
        **known
            `trials`, `exposure` or `noise` for each new response, if not a column of `X`.

        Returns
        -------
        Prediction
            With `mean`, `sd`, `lower`, `upper` and `median` of shape (row,), or (row, class) for `Categorical`.

        Warns
        -----
        GpostWarning
            If a few draws would decide a mean or an sd, as they can for counts far from the data. It is then NaN.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> gpost.fit("y ~ x", data, seed=1, cores=1).predict({"x": [1, 3]}).mean.round()
        array([1., 3.])
        """
        options = {"terms": terms, "derivative": derivative, "draws": draws and count(draws, "draws")}
        if is_dask(X):
            return predict_lazily(
                partial(self._predict_frame, kind=kind, level=level, **options, **known), X, self._reads(known)
            )
        with numerics():
            query, complete = make_query(self.posterior, X, kind, terms, derivative, known)
            request = prediction.Request(self.posterior, query, complete, kind, options["draws"])
            return prediction.predict(request, fraction(level, "level"), X.index if hasattr(X, "iloc") else None)

    def _reads(self, known: dict[str, Any]) -> set[str] | None:
        """The columns that a prediction may read, or None where it takes them by position."""
        encoding = self.posterior.encoding
        stated = (self.model.likelihood.known | known).values()
        names = {spelt for each in stated if isinstance(each, str) for spelt in (each, encoding.source(each))}
        return names | set(encoding.layout) if encoding.named else None

    def _predict_frame(self, frame: Any, **options: Any) -> "pd.DataFrame":
        return self.predict(frame, **options).to_frame()

    def sample(
        self,
        X: Any,
        n: int = 20,
        kind: str = "mean",
        *,
        terms: Any = None,
        derivative: Any = None,
        seed: Any = None,
        **known: Any,
    ) -> Array:
        """Joint posterior draws at the rows of `X`, as (n, row). The options are those of `predict`.

        With one seed, the draws of the terms add up to the draws of the whole.
        """
        with numerics():
            query, complete = make_query(self.posterior, X, kind, terms, derivative, known)
            return paths.sample(self.posterior, query, complete, kind, count(n, "n"), generator(seed))

    def loo(self) -> checks.Loo:
        """Leave-one-out cross-validation: `elpd`, `se`, `p_loo`, and `pointwise`, `khat` and `reliable` by row."""
        with numerics():
            return self.posterior.remembered("loo", lambda: checks.loo(self.posterior))

    def score(self, X: Any, y: Any = None, level: float = 0.9, **known: Any) -> dict[str, float]:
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
        **known
            `trials`, `exposure` or `noise` for each row, if not a column of `X`.

        Returns
        -------
        dict
            Means over the rows: `log_density`, with `rmse`, `crps` and `coverage` for numbers, or with `log_loss`
            and `accuracy` for labels.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> gpost.fit("y ~ x", data, seed=1, cores=1).score({"x": [2.5]}, [2.5])["coverage"]
        1.0
        """
        with numerics():
            response = self.posterior.encoding.response if y is None else y
            query = make_query(self.posterior, X, "response", None, None, known, response)[0]
            if not len(query.rows):
                raise GpostError("No row is complete, so there is nothing to score.")
            return scores.score(self.posterior, query, fraction(level, "level"))

    def plot(self, kind: str = "auto", ax: Any = None, **options: Any) -> Any:
        """Draw the picture that suits the model, or the one named by `kind`. Returns the axes. See `gpost.plots`."""
        from gpost.plots import plot

        return plot(self, kind, ax, **options)

    def report(self, path: Any) -> None:
        """Write one self-contained HTML page: the verdict, the summary and the pictures."""
        from gpost.plots.report import write_report

        write_report(self, path)

    def _repr_html_(self) -> str:
        from gpost.plots.report import notebook_html

        return notebook_html(self)

    def to_arviz(self, log_likelihood: bool = True) -> Any:
        """The labelled draws, data and pointwise log likelihood, in the container of the installed ArviZ."""
        from gpost.posterior.export import to_arviz

        with numerics():
            return to_arviz(self.posterior, self.info, log_likelihood)

    def save(self, path: Any) -> None:
        """Write one netCDF file, atomically. `gpost.load` reads it back."""
        from gpost.posterior.storage import save

        save(self.posterior, self.info, path)

    def description(self) -> list[tuple[str, str]]:
        """The (label, text) lines that head the print-out."""
        return describe(self.posterior, self.info)

    def __repr__(self) -> str:
        lines = self.description()
        width = max(len(label) for label, _ in lines) + 2
        wrap = partial(textwrap.fill, width=120, subsequent_indent=" " * width, max_lines=5, placeholder=" ...")
        groups = {term.name for term in self.model.all_terms if isinstance(term, Group)}
        shown = {name: each for name, each in self._named.items() if name not in groups or len(each.labels) <= 12}
        with numerics():
            table = summary.summary_text(shown)
        return "\n".join(wrap(label.ljust(width) + text) for label, text in lines) + "\n\n" + table


def compare(fits: Mapping[str, Fit]) -> "pd.DataFrame":
    """Rank fits by leave-one-out elpd, best first, with the standard error of each one's difference from the best."""
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(each, Fit) for each in fits.values()):
        raise GpostError("compare takes a dict of fits, as in compare({'a': fit_a, 'b': fit_b}).")
    return checks.rank({name: each.loo() for name, each in fits.items()})
