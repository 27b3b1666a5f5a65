"""Point estimates by other Python libraries: python -m benchmarks.tools.points FUNCTION FOLDER

Each function fits, and returns a function that gives the columns of the result for the held-out rows.
"""

import sys
import time
import warnings
from pathlib import Path

import celerite2
import numpy as np
import pandas as pd
from astropy.timeseries import LombScargle
from scipy import optimize
from sklearn import gaussian_process as gp
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.statespace.structural import UnobservedComponents


def days(frame):
    return ((pd.to_datetime(frame.date) - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()


def smoothing(train):
    """The best by AICc of some models with a trend. Monthly series have a season."""
    is_monthly = np.median(np.diff(days(train))) < 32
    kinds = [("add", "add"), ("mul", "mul")] if is_monthly else [("add", None), ("mul", None)]
    fits = [
        ETSModel(train.response.astype(float), error, "add", damped, season, 12 if season else None).fit(disp=False)
        for error, season in kinds
        for damped in (False, True)
    ]
    best = min(fits, key=lambda fit: fit.aicc)

    def predict(test):
        paths = best.simulate(len(test), anchor="end", repetitions=4000, rng=np.random.default_rng(0)).to_numpy()
        return {"mean": paths.mean(1), "sd": paths.std(1)}

    return predict


def components(train):
    season = [{"period": 365.25, "harmonics": 2}]
    model = UnobservedComponents(train.response, "llevel", freq_seasonal=season, autoregressive=1)
    fit = model.fit(disp=False)

    def predict(test):
        forecast = fit.get_forecast(len(test))
        return {"mean": forecast.predicted_mean.to_numpy(), "sd": forecast.se_mean.to_numpy()}

    return predict


def celerite(train):
    """Matérn 3/2, by maximum likelihood."""
    t, y = days(train), train.response.to_numpy(float)

    def process(logs):
        amplitude, lengthscale, noise = np.exp(logs)
        kernel = celerite2.terms.Matern32Term(sigma=amplitude, rho=lengthscale)
        return celerite2.GaussianProcess(kernel, t, yerr=noise, mean=y.mean())

    best = optimize.minimize(
        lambda logs: -process(logs).log_likelihood(y), np.log([y.std(), 1, y.std() / 10]), method="L-BFGS-B"
    ).x

    def predict(test):
        fitted = process(best)
        parts = [fitted.predict(y, each, return_var=True) for each in np.array_split(days(test), 20)]
        mean, variance = np.concatenate(parts, axis=1)
        return {"mean": mean, "sd": np.sqrt(variance + np.exp(2 * best[2]))}

    return predict


def periodogram(train):
    frequencies, powers = LombScargle(train.t, train.response, train.magerr).autopower(maximum_frequency=24)
    return lambda test: {"period": [1 / frequencies[powers.argmax()]]}


def ordered(train):
    rows = train.loc[train.index.repeat(train.Freq)]
    y = rows.response.astype(pd.CategoricalDtype(["Low", "Medium", "High"], ordered=True))
    design = pd.get_dummies(rows[["Infl", "Type", "Cont"]], drop_first=True, dtype=float)
    OrderedModel(y, design, distr="logit").fit(method="bfgs", disp=False)
    return lambda test: {}


def _on_standardised_inputs(model, train):
    return make_pipeline(StandardScaler(), model).fit(train.drop(columns="response"), train.response)


def regressor(train):
    """With a lengthscale for each input."""
    kernel = gp.kernels.ConstantKernel() * gp.kernels.RBF(np.ones(train.shape[1] - 1)) + gp.kernels.WhiteKernel()
    model = _on_standardised_inputs(gp.GaussianProcessRegressor(kernel, normalize_y=True), train)
    return lambda test: dict(
        zip(["mean", "sd"], model.predict(test.drop(columns="response"), return_std=True), strict=True)
    )


def classifier(train):
    """With one lengthscale for all the inputs."""
    model = _on_standardised_inputs(gp.GaussianProcessClassifier(gp.kernels.ConstantKernel() * gp.kernels.RBF()), train)

    def predict(test):
        probabilities = model.predict_proba(test.drop(columns="response"))
        return {"log_density": np.log(probabilities[np.arange(len(test)), model.classes_.searchsorted(test.response)])}

    return lambda test: {} if test is None else predict(test)


FUNCTIONS = {
    each.__name__: each for each in (smoothing, components, celerite, periodogram, ordered, regressor, classifier)
}


def main(name, folder):
    warnings.simplefilter("ignore")
    train, test = (pd.read_csv(path) if path.exists() else None for path in (folder / "train.csv", folder / "test.csv"))
    started = time.process_time()
    predict = FUNCTIONS[name](train)
    seconds = time.process_time() - started
    pd.DataFrame(predict(test) or {"seconds": [seconds]}).assign(seconds=seconds).to_csv(
        folder / "result.csv", index=False
    )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
