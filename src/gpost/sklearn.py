"""scikit-learn estimators: one GP on all the columns, with its hyperparameters integrated over."""

from numbers import Integral
from typing import Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
except ImportError as error:
    raise ImportError("gpost.sklearn needs scikit-learn. Install it with: pip install 'gpost[sklearn]'") from error

from gpost.api.model import Model
from gpost.data.reader import Reader
from gpost.data.table import Table
from gpost.errors import GpostError
from gpost.posterior.prediction import Prediction
from gpost.spec.approximations import Approximation
from gpost.spec.base import Array
from gpost.spec.catalogue import as_likelihood
from gpost.spec.kernels import Kernel
from gpost.spec.likelihoods import Likelihood
from gpost.spec.likelihoods.categorical import Categorical
from gpost.spec.likelihoods.proportions import Bernoulli
from gpost.spec.methods import Method
from gpost.spec.terms import GP

__all__ = ["GPClassifier", "GPRegressor"]

SEEDS = 2**31 - 1  # a RandomState draws below this on every platform


class _Estimator(BaseEstimator):
    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        likelihood: Likelihood | str | None = None,
        approx: Approximation | str = "auto",
        method: Method | str = "auto",
        chains: int | None = None,
        warmup: int | None = None,
        draws: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.likelihood = likelihood
        self.approx = approx
        self.method = method
        self.chains = chains
        self.warmup = warmup
        self.draws = draws
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _fit(self, X: Array, y: Array, likelihood: Likelihood) -> None:
        seed = self.random_state  # a number is the seed itself, so that the draws are those of Model.fit
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(SEEDS)
        term = GP(GP.kernel if self.kernel is None else self.kernel, approx=self.approx)
        self.fit_ = Model(term, likelihood=likelihood).fit(
            self._named(X),
            y,
            method=self.method,
            chains=self.chains,
            warmup=self.warmup,
            draws=self.draws,
            seed=seed,
            cores=effective_n_jobs(self.n_jobs),
            progress=bool(self.verbose),
        )

    def _named(self, X: Array) -> Array | dict[str, Array]:
        """With the training frame's column names, so that `fit_` prints and plots them."""
        if hasattr(self, "feature_names_in_"):
            return dict(zip(self.feature_names_in_, X.T, strict=True))
        return X

    def _predict(self, X: ArrayLike, kind: str) -> Prediction:
        check_is_fitted(self, "fit_")
        inputs = validate_data(self, X, dtype=np.float64, reset=False)
        return self.fit_.predict(self._named(inputs), kind=kind)


class GPRegressor(RegressorMixin, _Estimator):
    """Fully Bayesian GP regression. Priors are scaled to the data, so neither X nor y needs scaling.

    Parameters
    ----------
    kernel : kernel, optional
        By default the data choose it, as for ``gpost.GP()``.
    likelihood : likelihood or str, optional
        By default, Gaussian.
    approx : str or approximation, default "auto"
        How the GP is computed, as for ``gpost.GP``.
    method : {"auto", "nuts", "hmc", "advi"}, NUTS, HMC or ADVI, default "auto"
        How the posterior is sampled.
    chains, warmup, draws : int, optional
        The number of chains, and of warm-up and kept draws in each. By default the sampler chooses.
    random_state : int or RandomState, optional
        A number gives the draws of ``gpost.Model.fit`` with that `seed`.
    n_jobs : int, optional
        The number of cores. None is one, and -1 is all.
    verbose : bool, default False
        Whether to show progress.

    Attributes
    ----------
    fit_ : gpost.Fit
        The whole posterior, for summaries, checks and plots.

    Examples
    --------
    >>> import numpy as np
    >>> from gpost.sklearn import GPRegressor
    >>> X = np.linspace(0, 6, 20)[:, None]
    >>> y = np.sin(X[:, 0]) + np.random.default_rng(1).normal(0, 0.2, 20)
    >>> mean, sd = GPRegressor(random_state=1).fit(X, y).predict([[1.5], [4.5]], return_std=True)
    >>> mean.round()
    array([ 1., -1.])
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Sample the posterior.

        Parameters
        ----------
        X : array-like of shape (rows, inputs)
            Numbers, with none missing.
        y : array-like of shape (rows,)
            The response.

        Returns
        -------
        GPRegressor
            Itself, fitted.
        """
        likelihood = as_likelihood("gaussian" if self.likelihood is None else self.likelihood)
        if likelihood.labelled:
            raise GpostError(f"{likelihood!r} is a likelihood of labels. Use GPClassifier.")
        inputs, response = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        self._fit(inputs, response.astype(float), likelihood)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The posterior mean of the response.

        Parameters
        ----------
        X : array-like of shape (rows, inputs)
            Numbers, with none missing.
        return_std : bool, default False
            Whether to return the standard deviation too.

        Returns
        -------
        mean : ndarray of shape (rows,)
        sd : ndarray of shape (rows,)
            Of a new observation, noise included. Only with `return_std`.
        """
        prediction = self._predict(X, "response" if return_std else "mean")
        return (prediction.mean, prediction.sd) if return_std else prediction.mean


class GPClassifier(ClassifierMixin, _Estimator):
    """Fully Bayesian GP classification. Priors are scaled to the data, so X needs no scaling.

    Parameters
    ----------
    kernel : kernel, optional
        By default the data choose it, as for ``gpost.GP()``.
    likelihood : likelihood or str, optional
        By default, Bernoulli for two classes and Categorical for more.
    approx : str or approximation, default "auto"
        How the GP is computed, as for ``gpost.GP``.
    method : {"auto", "nuts", "hmc", "advi"}, NUTS, HMC or ADVI, default "auto"
        How the posterior is sampled.
    chains, warmup, draws : int, optional
        The number of chains, and of warm-up and kept draws in each. By default the sampler chooses.
    random_state : int or RandomState, optional
        A number gives the draws of ``gpost.Model.fit`` with that `seed`.
    n_jobs : int, optional
        The number of cores. None is one, and -1 is all.
    verbose : bool, default False
        Whether to show progress.

    Attributes
    ----------
    fit_ : gpost.Fit
        The whole posterior, for summaries, checks and plots.
    classes_ : ndarray of shape (classes,)
        The labels, sorted.

    Examples
    --------
    >>> import numpy as np
    >>> from gpost.sklearn import GPClassifier
    >>> X = np.linspace(-3, 3, 20)[:, None]
    >>> y = np.where(X[:, 0] > 0, "high", "low")
    >>> GPClassifier(random_state=1).fit(X, y).predict([[-2], [2]]).tolist()
    ['low', 'high']
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Sample the posterior.

        Parameters
        ----------
        X : array-like of shape (rows, inputs)
            Numbers, with none missing.
        y : array-like of shape (rows,)
            The labels, of two or more classes.

        Returns
        -------
        GPClassifier
            Itself, fitted.
        """
        inputs, response = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(response)
        self.classes_, codes = np.unique(response, return_inverse=True)
        if len(self.classes_) < 2:
            raise GpostError(f"y has one class, {self.classes_[0]}. A classifier needs at least two.")
        usual = Bernoulli() if len(self.classes_) == 2 else Categorical()
        likelihood = usual if self.likelihood is None else as_likelihood(self.likelihood)
        if not likelihood.labelled:
            raise GpostError(f"{likelihood!r} is not a likelihood of labels. Use GPRegressor.")
        Reader({}, (), response, likelihood).labels(Table(inputs))  # codes would hide labels that it refuses
        self._fit(inputs, codes, likelihood)
        return self

    def predict_proba(self, X: ArrayLike) -> Array:
        """The posterior probability of each class.

        Parameters
        ----------
        X : array-like of shape (rows, inputs)
            Numbers, with none missing.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`.
        """
        probability = self._predict(X, "mean").mean
        return probability if probability.ndim == 2 else np.column_stack([1 - probability, probability])

    def predict(self, X: ArrayLike) -> Array:
        """The most probable class.

        Parameters
        ----------
        X : array-like of shape (rows, inputs)
            Numbers, with none missing.

        Returns
        -------
        ndarray of shape (rows,)
            Labels from `classes_`.
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
