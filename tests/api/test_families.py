"""Each likelihood as a user meets it, against SciPy's densities and their maximum."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, logit
from support import public_data

import gpost
from gpost.cli import main

ROWS = 400
NEW = pd.DataFrame({"x": [-0.8, 0.1, 0.9], "n": 12, "w": 2.0})


class Mixed(NamedTuple):
    """0 with some probability, and otherwise a draw from `rest`."""

    zero: np.ndarray
    rest: object

    def rvs(self, random_state):
        y = self.rest.rvs(random_state=random_state)
        return y * (random_state.random(y.shape) > self.zero)

    def logpdf(self, y):
        own = self.rest.pmf(y) if hasattr(self.rest, "pmf") else self.rest.pdf(y) * (y > 0)
        return np.log(self.zero * (y == 0) + (1 - self.zero) * own)

    def mean(self):
        return (1 - self.zero) * self.rest.mean()


class PositivePoisson(NamedTuple):
    rate: np.ndarray

    def rvs(self, random_state):
        return stats.poisson.ppf(random_state.uniform(np.exp(-self.rate), 1), self.rate)

    def pmf(self, y):
        return stats.poisson.pmf(y, self.rate) * (y > 0) / -np.expm1(-self.rate)

    def mean(self):
        return self.rate / -np.expm1(-self.rate)


class Compound(NamedTuple):
    """Tweedie with the power 1.5: a Poisson number of exponential amounts."""

    mu: np.ndarray
    dispersion: np.ndarray

    @property
    def rate(self):
        return 2 * np.sqrt(self.mu) / self.dispersion

    def rvs(self, random_state):
        return random_state.gamma(random_state.poisson(self.rate), self.mu / self.rate)

    def logpdf(self, y):
        size = self.mu / self.rate
        amounts = stats.ncx2.logpdf(2 * self.rate, 4, 2 * y / size) + np.log(2 / size)  # the same Bessel function
        return np.where(y > 0, amounts, -self.rate)

    def mean(self):
        return self.mu


class Family(NamedTuple):
    likelihood: str
    distribution: Callable  # of f, the rows, and the parameters
    parameters: dict  # true values, on the scales of `unconstrained`
    limits: tuple = (-np.inf, np.inf)  # beyond which responses are censored
    per: float = 1  # the units in a response, for a mean that is per unit


def gamma(f, shape):
    return stats.gamma(shape, scale=np.exp(f) / shape)


def shapes(f, precision):
    return precision * expit(f), precision * expit(-f)


FAMILIES = {
    "gamma": Family("gamma", lambda f, rows, a: gamma(f, np.exp(a)), {"shape": 1}),
    "lognormal": Family("lognormal", lambda f, rows, s: stats.lognorm(np.exp(s), scale=np.exp(f)), {"sigma": -0.5}),
    "beta": Family("beta", lambda f, rows, p: stats.beta(*shapes(f, np.exp(p))), {"precision": 2}),
    "beta-binomial": Family(
        "beta_binomial(trials=n)",
        lambda f, rows, p: stats.betabinom(12, *shapes(f, np.exp(p))),
        {"precision": 1},
        per=12,
    ),
    "tweedie": Family(
        "tweedie(power=1.5, reference=1)", lambda f, rows, d: Compound(np.exp(f), np.exp(d)), {"dispersion": 0.5}
    ),
    "weibull": Family(
        "weibull(event=seen)",
        lambda f, rows, k: stats.weibull_min(np.exp(k), scale=np.exp(f)),
        {"shape": 0.4},
        limits=(-np.inf, 2.5),
    ),
    "zero-inflated": Family(
        "zero_inflated(poisson)", lambda f, rows, z: Mixed(expit(z), stats.poisson(np.exp(f))), {"zero": -0.5}
    ),
    "hurdle of counts": Family(
        "hurdle(poisson)", lambda f, rows, z: Mixed(expit(z), PositivePoisson(np.exp(f))), {"zero": -0.5}
    ),
    "modelled hurdle": Family(
        "hurdle(gamma, zero=linear(x))",
        lambda f, rows, a, level, slope: Mixed(expit(level + slope * rows.x.to_numpy()), gamma(f, np.exp(a))),
        {"shape": 1, "zero.intercept": -0.5, "zero.x": -1},
    ),
    "censored": Family(
        "gaussian(censored=status)", lambda f, rows, s: stats.norm(f, np.exp(s)), {"noise": -0.5}, limits=(0, 1.5)
    ),
    "censored amounts": Family(
        "gamma(censored=status)", lambda f, rows, a: gamma(f, np.exp(a)), {"shape": 1}, limits=(0.6, np.inf)
    ),
    "precision": Family(
        "gaussian(precision=w)",
        lambda f, rows, s: stats.norm(f, np.exp(s) / np.sqrt(rows.w.to_numpy())),
        {"noise": -0.5},
    ),
}
each_family = pytest.mark.parametrize("name", FAMILIES)


def unconstrained(name, draws):
    if name == "zero":
        return logit(draws)
    return np.log(draws) if name in ("shape", "sigma", "precision", "dispersion", "noise") else draws


def distribution(family, point, rows):
    """`point` has the intercept, the slope and then the family's parameters, on its first axis."""
    return family.distribution(point[0] + point[1] * rows.x.to_numpy(), rows, *point[2:])


def log_likelihood(family, point, rows):
    each = distribution(family, point, rows)
    y = rows.y.to_numpy()
    density = each.logpmf(y) if hasattr(each, "logpmf") else each.logpdf(y)
    if rows.seen.all():
        return density
    return np.select([rows.status == "left", rows.status == "right"], [each.logcdf(y), each.logsf(y)], density)


@cache
def rows_of(name):
    family = FAMILIES[name]
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": np.linspace(-1, 1, ROWS), "n": 12, "w": rng.uniform(0.5, 4, ROWS)})
    y = distribution(family, [0.6, 0.8, *family.parameters.values()], rows).rvs(random_state=rng)
    status = np.array(["left", "none", "right"])[np.digitize(y, family.limits)]
    return rows.assign(y=np.clip(y, *family.limits), status=status, seen=status == "none")


@cache
def fit_of(name):
    return gpost.fit("y ~ x", rows_of(name), FAMILIES[name].likelihood, seed=1, cores=1)


def points_of(name):
    """The draws, as (coordinate, draw, 1)."""
    draws = fit_of(name).draws
    keys = ["intercept", "x", *FAMILIES[name].parameters]
    return np.array([unconstrained(key, draws[key]).reshape(-1, 1) for key in keys])


def assert_near_the_maximum(points, total, start):
    """With 400 rows the posterior is close to the normal at the likelihood's peak; a quarter of an sd allows for the
    prior, the skew and the Monte Carlo error."""
    peak = optimize.minimize(lambda point: -total(point), start).x
    steps = 1e-3 * np.eye(len(peak))
    differences = [
        [total(peak + a + b) - total(peak + a - b) - total(peak - a + b) + total(peak - a - b) for a in steps]
        for b in steps
    ]
    errors = np.sqrt(np.linalg.inv(np.divide(differences, -4e-6)).diagonal())
    assert np.abs((points.mean(1) - peak) / errors).max() < 0.25
    np.testing.assert_allclose(points.std(1), errors, rtol=0.12)


@each_family
@pytest.mark.slow
def test_a_linear_model_agrees_with_maximum_likelihood(name):
    family = FAMILIES[name]
    assert fit_of(name).info.converged
    start = [0.6, 0.8, *family.parameters.values()]
    assert_near_the_maximum(points_of(name)[..., 0], lambda at: log_likelihood(family, at, rows_of(name)).sum(), start)


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.slow
def test_weighted_ordered_labels_agree_with_maximum_likelihood(link):
    noise = stats.logistic if link == "logit" else stats.norm
    rng = np.random.default_rng(0)
    x = rng.integers(-2, 3, ROWS)
    rows = pd.DataFrame(
        {"x": x - x.mean(), "y": np.digitize(0.5 * x + noise.rvs(size=ROWS, random_state=rng), [-1, 1])}
    )
    counted = rows.value_counts().reset_index()
    fit = gpost.fit("y ~ x", counted, f"ordinal(link={link})", weights="count", seed=1, cores=1)

    def total(point):
        edges = np.r_[-np.inf, point[1:], np.inf]
        f = point[0] * rows.x
        return np.log(noise.cdf(edges[rows.y + 1] - f) - noise.cdf(edges[rows.y] - f)).sum()

    assert_near_the_maximum(np.c_[fit.draws["x"].ravel(), fit.draws["cutpoints"].reshape(-1, 2)].T, total, [0.5, -1, 1])


@pytest.mark.parametrize("baseline", [0, 1e-7])
def test_rows_at_which_the_model_fixes_f_do_no_harm(baseline):
    """With no intercept, f is 0 at the baseline whatever the coefficients."""
    rng = np.random.default_rng(0)
    x = np.maximum(rng.integers(3, size=ROWS), baseline)
    y = stats.nbinom.rvs(3, 3 / (3 + np.exp(0.8 * x)), random_state=rng)
    fit = gpost.fit("y ~ 0 + x", {"x": x, "y": y}, "negative_binomial", seed=1, cores=1)

    def total(point):
        return stats.nbinom.logpmf(y, np.exp(point[1]), expit(point[1] - point[0] * x)).sum()

    assert_near_the_maximum(np.array([fit.draws["x"].ravel(), np.log(fit.draws["dispersion"]).ravel()]), total, [1, 1])


@each_family
def test_predictions_and_scores_are_averages_over_the_draws(name):
    family = FAMILIES[name]
    fit = fit_of(name)
    points = points_of(name)
    at_new = distribution(family, points, NEW)
    means = at_new.mean() / family.per
    prediction = fit.predict(NEW)
    assert np.abs((prediction.mean - means.mean(0)) / means.std(0)).max() < 0.05
    np.testing.assert_allclose(prediction.sd, means.std(0), rtol=0.05)

    rng = np.random.default_rng(0)
    responses = np.concatenate([at_new.rvs(random_state=rng) for _ in range(5)])
    threshold = np.quantile(responses, 0.7, axis=0, method="lower")
    above = (responses > threshold).mean(0)
    np.testing.assert_allclose(fit.predict(NEW, "response").exceeds(threshold), above, atol=2.5 / len(responses) ** 0.5)
    np.testing.assert_allclose((fit.sample(NEW, 1000, "response", seed=1) > threshold).mean(0), above, atol=0.07)

    some = rows_of(name)[::20]
    densities = np.exp(log_likelihood(family, points, some))
    assert fit.score(some)["log_density"] == pytest.approx(np.log(densities.mean(0)).mean(), abs=0.003)
    np.testing.assert_allclose(fit.loo().pointwise[::20], -np.log((1 / densities).mean(0)), atol=0.02)
    assert stats.kstest(fit.residuals(seed=1), "norm").pvalue > 1e-4


def test_a_modelled_parameter_is_predicted_by_its_name():
    points = points_of("modelled hurdle")
    zero = expit(points[3] + points[4] * NEW.x.to_numpy())
    prediction = fit_of("modelled hurdle").predict(NEW, "zero")
    assert np.abs((prediction.mean - zero.mean(0)) / zero.std(0)).max() < 0.05
    np.testing.assert_allclose(fit_of("modelled hurdle").predict(NEW, "shape").mean, np.exp(points[2]).mean())


def test_survival_curves_and_medians_are_averages_over_the_draws():
    times = distribution(FAMILIES["weibull"], points_of("weibull"), NEW)
    curves = fit_of("weibull").survival(NEW, times=[0.5, 3])
    np.testing.assert_allclose(curves.mean.T, [times.sf(0.5).mean(0), times.sf(3).mean(0)], atol=0.003)
    np.testing.assert_allclose(curves.lower[:, 0], np.quantile(times.sf(0.5), 0.05, axis=0), atol=0.005)
    np.testing.assert_allclose(curves.median, np.median(times.median(), axis=0), rtol=0.01)


@each_family
def test_a_saved_fit_predicts_the_same(name, tmp_path):
    fit_of(name).save(tmp_path / "fit.nc")
    loaded = gpost.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit_of(name))
    np.testing.assert_allclose(loaded.predict(NEW, "response").sd, fit_of(name).predict(NEW, "response").sd)


@pytest.mark.slow
@each_family
def test_the_default_plot_and_the_report_are_drawn(name, tmp_path):
    axes = np.ravel(fit_of(name).plot())
    assert "x" in [each.get_xlabel() for each in axes]
    fit_of(name).report(tmp_path / "report.html")
    assert "Not drawn" not in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("name", "kind"), [("modelled hurdle", "zero"), ("weibull", "mean"), ("censored", "response")])
def test_the_command_line_gives_the_library_s_predictions(name, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows_of(name).to_csv("rows.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    options = ["--likelihood", FAMILIES[name].likelihood, "--seed=1", "--cores=1", "--out=fit.nc"]
    assert main(["fit", "rows.csv", "y ~ x", *options]) == 0
    assert main(["predict", "fit.nc", "new.csv", "--kind", kind, "--out=out.csv"]) == 0
    expected = fit_of(name).predict(NEW, kind)
    assert np.abs((pd.read_csv("out.csv")["mean"] - expected.mean) / expected.sd).max() < 0.2


@pytest.mark.parametrize(
    ("likelihood", "y", "suggested"),
    [
        ("gamma", [1.5, 2, 0, 3], "tweedie"),
        ("lognormal", [1.5, 2, -1, 3], "gaussian"),
        ("weibull", [1.5, 2, 0, 3], "hurdle(gamma)"),
        ("beta", [0.1, 0.5, 0, 0.3], "hurdle(beta)"),
        ("beta", [0.1, 0.5, 7.5, 0.3], "gamma"),
        ("tweedie", [0, 2, -1, 3], "gaussian"),
        ("zero_inflated(poisson)", [0, 2, 1.5, 3], "tweedie"),
        ("hurdle(gamma)", [0, 2, -1, 3], "gaussian"),
        ("beta_binomial(trials=5)", [0, 2, 7, 3], "poisson"),
    ],
)
def test_a_response_outside_the_support_names_its_row_and_a_remedy(likelihood, y, suggested):
    with pytest.raises(gpost.GpostError) as caught:
        gpost.fit("y ~ x", {"x": [0, 1, 2, 3], "y": y}, likelihood)
    assert "row 2" in str(caught.value).lower()
    assert suggested in str(caught.value)


def test_the_housing_survey_gives_the_estimates_of_statsmodels():
    """From statsmodels' OrderedModel, with the logit link, on each row repeated Freq times."""
    frame = public_data("housing")
    formula = "Sat ~ factor(Infl, base='Low') + factor(Type, base='Tower') + factor(Cont, base='Low')"
    fit = gpost.fit(formula, frame, "ordinal(order=[Low, Medium, High])", weights="Freq", seed=1, cores=1)
    assert fit.info.converged
    summary = fit.summary().loc[["Infl[High]", "Type[Terrace]", "Cont[High]"]]
    np.testing.assert_allclose(summary["mean"], [1.2888, -1.0910, 0.3603], atol=0.03)
    np.testing.assert_allclose(summary["sd"], [0.1272, 0.1515, 0.0955], rtol=0.12)


def test_readings_that_are_all_below_the_limit_put_the_mean_below_it():
    data = {"x": np.linspace(0, 1, 25), "y": np.full(25, -0.8), "status": ["left"] * 25}
    fit = gpost.fit("y ~ gp(x, kernel=se, approx=hsgp)", data, "gaussian(censored=status)", seed=1, cores=1)
    assert fit.predict({"x": [0.5]}).upper[0] < -0.8


@pytest.mark.parametrize("family", [gpost.GammaResponse(), gpost.BetaResponse(), gpost.Tweedie()], ids=repr)
def test_a_constant_response_does_not_take_rounding_for_its_spread(family):
    arguments = dict.fromkeys(family.arguments)
    spreads = [family.latent_scales(np.full(25, each), arguments)[0].spread for each in np.linspace(0.05, 0.95, 19)]
    assert min(spreads) > 0.1


def test_student_noise_is_refused_where_most_responses_are_one_value():
    data = {"x": np.arange(40.0), "y": np.where(np.arange(40) % 5, 0, np.arange(40.0))}
    with pytest.raises(gpost.GpostError, match=r"82% of the responses are 0\..*hurdle"):
        gpost.fit("y ~ gp(x)", data, "student_t")
    counted = {"x": [0.0, 1, 2, 3], "y": [0.0, 1.5, 2.5, 4], "n": [17, 1, 1, 1]}
    with pytest.raises(gpost.GpostError, match="85% of the responses are 0"):
        gpost.fit("y ~ x", counted, "student_t", weights="n")
    assert gpost.fit("y ~ x", data, "student_t(noise=1)", seed=1, cores=1).info.converged
