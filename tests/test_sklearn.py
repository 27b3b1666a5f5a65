"""The scikit-learn estimators, against gpost's own interface and scikit-learn's checks."""

import numpy as np
import pandas as pd
import pytest

import gpost

pytest.importorskip("sklearn")

from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpost.sklearn import GPClassifier, GPRegressor

RNG = np.random.default_rng(0)
X = RNG.uniform(-3, 3, (60, 1))
Y = np.sin(X[:, 0]) + RNG.normal(0, 0.2, 60)
SHORT = {"chains": 2, "warmup": 50, "draws": 50}
short_chains = pytest.mark.filterwarnings("ignore::gpost.GpostWarning")


def test_regressor_is_the_same_fit_and_is_silent(capfd):
    regressor = GPRegressor(gpost.Matern52(), random_state=3).fit(X, Y)
    mean, sd = regressor.predict(X, return_std=True)
    assert capfd.readouterr() == ("", "")
    expected = gpost.Model(gpost.GP(gpost.Matern52())).fit(X, Y, seed=3, progress=False).predict(X, kind="response")
    np.testing.assert_allclose([mean, regressor.predict(X), sd], [expected.mean, expected.mean, expected.sd])
    assert 0.15 < np.median(sd) < 0.3  # the noise is included


@short_chains
@pytest.mark.parametrize("names", [["right", "left"], ["west", "middle", "east"]])
def test_probabilities_follow_the_order_of_the_classes(names):
    labels = np.array(names)[np.digitize(X[:, 0], np.linspace(-3, 3, len(names) + 1)[1:-1])]
    classifier = GPClassifier(random_state=0, **SHORT).fit(pd.DataFrame({"place": X[:, 0]}), labels)
    centres = pd.DataFrame({"place": np.linspace(-2, 2, len(names))})
    probability = classifier.predict_proba(centres)
    assert list(classifier.classes_) == sorted(names)
    assert list(classifier.predict(centres)) == list(classifier.classes_[probability.argmax(1)]) == names
    np.testing.assert_allclose(probability.sum(1), 1)


@short_chains
def test_pipeline_and_cross_validation():
    pipeline = make_pipeline(StandardScaler(), GPRegressor(random_state=0, **SHORT))
    errors = -cross_val_score(pipeline, X, Y, cv=KFold(3), scoring="neg_root_mean_squared_error")
    assert 0.15 < errors.mean() < 0.28  # the noise is 0.2, and the mean alone gives 0.7


def test_a_likelihood_of_the_wrong_kind_is_refused():
    with pytest.raises(ValueError, match="Use GPClassifier"):
        GPRegressor(likelihood="bernoulli").fit(X, Y > 0)
    with pytest.raises(ValueError, match="Use GPRegressor"):
        GPClassifier(likelihood="poisson").fit(X, Y > 0)


CHEAP = {"kernel": gpost.SquaredExponential(isotropic=True), "chains": 2, "warmup": 20, "draws": 20}


@pytest.mark.slow
@short_chains
@parametrize_with_checks([GPRegressor(**CHEAP), GPClassifier(**CHEAP)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_order_of_a_category_does_not_change_the_columns_of_the_probabilities():
    x = np.linspace(-2, 2, 40)[:, None]
    y = pd.Series(pd.Categorical(np.where(x[:, 0] > 0, "ill", "well"), ["well", "unused", "ill"]))
    classifier = GPClassifier(gpost.Matern32(amplitude=3, lengthscale=2), random_state=0).fit(x, y)
    assert list(classifier.classes_) == ["ill", "well"]
    assert classifier.predict_proba([[1.5]])[0, 0] > 0.8
    assert list(classifier.predict([[-1.5], [1.5]])) == ["well", "ill"]
