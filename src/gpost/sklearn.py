"""scikit-learn estimators: one GP on all the columns, with its hyperparameters integrated over."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
except ImportError as error:
    raise ImportError("gpost.sklearn needs scikit-learn. Install it with: pip install 'gpost[sklearn]'") from error

from gpost.api.model import Model
from gpost.errors import GpostError
from gpost.spec.base import Array
from gpost.spec.discrete import Bernoulli, Categorical
from gpost.spec.kernels import Kernel, SquaredExponential
from gpost.spec.likelihoods import Likelihood
from gpost.spec.model import as_likelihood
from gpost.spec.terms import GP

__all__ = ["GPClassifier", "GPRegressor"]


class _Estimator(BaseEstimator):
    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        likelihood: Likelihood | str | None = None,
        approx: Any = "auto",
        method: Any = "auto",
        chains: int | None = None,
        warmup: int | None = None,
        draws: int | None = None,
        random_state: Any = None,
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
            seed = check_random_state(seed).randint(2**31 - 1)
        term = GP(SquaredExponential() if self.kernel is None else self.kernel, approx=self.approx)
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

    def _named(self, X: Array) -> Any:
        """With the training frame's column names, so that `fit_` prints and plots them."""
        return dict(zip(self.feature_names_in_, X.T, strict=True)) if hasattr(self, "feature_names_in_") else X

    def _predict(self, X: Any, kind: str) -> Any:
        check_is_fitted(self, "fit_")
        return self.fit_.predict(self._named(validate_data(self, X, dtype=np.float64, reset=False)), kind=kind)


class GPRegressor(RegressorMixin, _Estimator):
    """Fully Bayesian GP regression. After `fit`, `fit_` is the `gpost.Fit`.

    `kernel` defaults to a squared exponential with a lengthscale per column, and `likelihood` to Gaussian. Priors are
    scaled to the data, so neither X nor y needs scaling. The other options are those of `gpost.Model.fit`, with
    `random_state` for `seed`, `n_jobs` for `cores` and `verbose` for `progress`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        likelihood = as_likelihood("gaussian" if self.likelihood is None else self.likelihood)
        if likelihood.labelled:
            raise GpostError(f"{likelihood!r} is a likelihood of labels. Use GPClassifier.")
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        self._fit(X, y.astype(float), likelihood)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The posterior mean; with `return_std`, also the sd of a new observation, noise included."""
        prediction = self._predict(X, "response" if return_std else "mean")
        return (prediction.mean, prediction.sd) if return_std else prediction.mean


class GPClassifier(ClassifierMixin, _Estimator):
    """Fully Bayesian GP classification, with the options of `GPRegressor`.

    `likelihood` defaults to Bernoulli for two classes and Categorical for more.
    """

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise GpostError(f"y has one class, {self.classes_[0]}. A classifier needs at least two.")
        usual = Bernoulli() if len(self.classes_) == 2 else Categorical()
        likelihood = usual if self.likelihood is None else as_likelihood(self.likelihood)
        if not likelihood.labelled:
            raise GpostError(f"{likelihood!r} is not a likelihood of labels. Use GPRegressor.")
        self._fit(X, codes, likelihood)
        return self

    def predict_proba(self, X: Any) -> Array:
        """The posterior probability of each of `classes_`: (row, class)."""
        probability = self._predict(X, "mean").mean
        return probability if probability.ndim == 2 else np.column_stack([1 - probability, probability])

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
