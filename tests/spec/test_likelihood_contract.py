"""What the docstring of `Likelihood` promises, for every registered family and every parameter that can be modelled."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import cumulative_simpson

import gpost as g
from gpost.spec.catalogue import LIKELIHOODS
from gpost.spec.likelihoods.censored import Censored
from gpost.spec.likelihoods.positive import GammaResponse
from gpost.spec.likelihoods.records import MAIN
from gpost.spec.likelihoods.support import FRACTIONS
from gpost.spec.likelihoods.wrapper import Wrapper
from gpost.spec.likelihoods.zeros import Hurdle, ZeroInflated

ROWS = 5
CLASSES = 4
OPTIONS = {  # without which a family cannot be built
    "Binomial": {"trials": 7},
    "BetaBinomial": {"trials": 7},
    "Censored": {"status": "status"},
    "Weighted": {"weights": "weights"},
}
MODELLED_CENTRES = {"df": 2.5, "shape": 1.2, "precision": 2.5, "sigma": -1.4}  # where densities are easy to integrate
VALUES = {  # of each argument
    "noise": 0.7,
    "df": 9.5,
    "trials": 7.0,
    "exposure": 1.5,
    "dispersion": 2.5,
    "cutpoints": np.array([[-1.0], [0.2], [1.5]]),
    "shape": 2.5,
    "sigma": 0.6,
    "precision": 9.0,
    "power": 1.4,
    "reference": 2.0,
    "zero": 0.3,
    "event": 1.0,
    "status": 0.0,  # a censored row has no density: see the tests of tails
    "weights": 1.0,
}


WRAPPERS = {entry.name: entry.kind for entry in LIKELIHOODS if issubclass(entry.kind, Wrapper)}
FAMILIES = {each.name: each.kind(**OPTIONS.get(each.name, {})) for each in LIKELIHOODS if each.name not in WRAPPERS}
REFUSED = [
    *product(["ZeroInflated", "Hurdle", "Censored"], ["Bernoulli", "Categorical", "Ordinal"]),
    *product(["ZeroInflated", "Hurdle"], ["Gaussian", "StudentTNoise"]),
]


def wrapped(wrapper, family):
    return WRAPPERS[wrapper](FAMILIES[family], **OPTIONS.get(wrapper, {}))


@pytest.mark.parametrize(("wrapper", "family"), REFUSED)
def test_a_wrapper_that_makes_no_sense_is_refused(wrapper, family):
    with pytest.raises(g.GpostError, match=f"{wrapper} cannot wrap"):
        wrapped(wrapper, family)


def variants():
    for family, plain in FAMILIES.items():
        yield plain
        if "link" in plain._options():
            yield plain.replace(link="probit")
        for name in plain.parameter_links:
            yield plain.with_arguments({name: g.Model()})
        yield from (wrapped(wrapper, family) for wrapper in WRAPPERS if (wrapper, family) not in REFUSED)
    yield g.Gaussian(precision="precision")
    yield ZeroInflated(g.NegativeBinomial(dispersion=g.Model()), zero=g.Model())
    yield Hurdle(g.NegativeBinomial(dispersion=g.Model()))
    yield Censored(Hurdle(GammaResponse(), zero=g.Model()), status="status")


@dataclass
class Case:
    likelihood: g.Likelihood
    f: np.ndarray
    y: np.ndarray
    arguments: dict
    support: np.ndarray  # every response that matters, or a fine grid of them
    places: np.ndarray  # of a few ordinary responses in it

    def log_density(self, f=None, **changes):
        return self.likelihood.log_density(self.y, self.f if f is None else f, **self.arguments | changes)

    @property
    def new_arguments(self):
        """Those that come without a response."""
        observed = self.likelihood.observed_arguments
        return {name: value for name, value in self.arguments.items() if name not in observed}

    @cached_property
    def densities(self):
        """(response, row)."""
        responses = np.repeat(self.support, ROWS)
        logs = self.likelihood.log_density(responses, np.tile(self.f, len(self.support)), **self.arguments)
        return np.exp(logs).reshape(-1, ROWS)

    def cumulative(self, weights=1.0):
        terms = self.densities * weights
        if self.likelihood.discrete:
            return terms.cumsum(0)
        if not self.likelihood.support.has_zero:
            return cumulative_simpson(terms, x=self.support, axis=0, initial=0)
        return terms[0] + np.r_[0 * terms[:1], cumulative_simpson(terms[1:], x=self.support[1:], axis=0, initial=0)]


def grid(support):
    if support.is_signed:
        return np.sinh(np.linspace(-6, 6, 1601))
    line = np.sinh(np.linspace(-3.6, 3.6, 1601)) if support.to_line is FRACTIONS.to_line else log_grid()
    return np.r_[[0.0] * support.has_zero, support.from_line(line)]


def log_grid():
    """Tweedie's density has a peak at 0, whose mass lies over many orders of magnitude."""
    return np.sinh(np.linspace(-4.6, 2.3, 2001))


@pytest.fixture(params=list(variants()), ids=repr, scope="module")
def case(request):
    likelihood = request.param.computed
    classes = CLASSES if likelihood.per_class else 2 if likelihood.labelled else 0
    functions = sum(latent.copies for latent in likelihood.latent_functions(classes))
    assert likelihood.stacked or functions == 1
    rng = np.random.default_rng(0)
    f = rng.uniform(-1, 1, (functions, ROWS) if likelihood.stacked else ROWS)
    for place, latent in enumerate(likelihood.latent_functions(classes)):
        if latent.name in MODELLED_CENTRES:
            f[place] += MODELLED_CENTRES[latent.name]
    arguments = {name: VALUES[name] for name in likelihood.arguments}
    if likelihood.labelled:
        support = np.arange(float(classes))
    elif likelihood.discrete:
        counts = np.arange(600.0)
        support = counts[~np.any(np.broadcast_arrays(*(r[0] for r in likelihood.violations(counts, **arguments))), 0)]
    else:
        support = grid(likelihood.support)
    if likelihood.discrete:
        return Case(likelihood, f, np.resize(support[:4], ROWS), arguments, support, np.arange(min(3, len(support))))
    y = likelihood.support.from_line(rng.normal(size=ROWS))
    places = np.searchsorted(support, likelihood.support.from_line(np.array([-0.5, 0.0, 1.0])))
    if likelihood.support.has_zero:
        y[0] = places[0] = 0
    return Case(likelihood, f, y, arguments, support, places)


def test_the_density_is_normalised(case):
    assert_allclose(case.cumulative()[-1], 1, rtol=1e-6)


def test_the_score_is_the_derivative_in_f(case):
    units = np.eye(len(case.f))[..., None] if case.likelihood.stacked else [1]
    numeric = [(case.log_density(case.f + 1e-6 * e) - case.log_density(case.f - 1e-6 * e)) / 2e-6 for e in units]
    for score in type(case.likelihood).score, g.Likelihood.score:
        assert_allclose(score(case.likelihood, case.y, case.f, **case.arguments), np.squeeze(numeric), atol=1e-6)


def test_a_slope_is_the_derivative_in_a_parameter(case):
    for name in [name for name, stated in case.likelihood.stated_arguments.items() if stated is None]:
        value = case.arguments[name]
        units = np.eye(len(value))[..., None] if name in case.likelihood.vector_parameters else [1]
        ends = [[case.log_density(**{name: value + step * e}) for e in units] for step in (1e-6, -1e-6)]
        for slope in type(case.likelihood).slope, g.Likelihood.slope:
            found = slope(case.likelihood, name, case.y, case.f, **case.arguments)
            assert_allclose(found, np.squeeze(np.subtract(*ends)) / 2e-6, atol=1e-6)


def test_a_log_concave_density_is(case):
    if case.likelihood.log_concave:
        steps = np.random.default_rng(1).normal(0, 1.5, (20, *case.f.shape))
        ends = case.log_density(case.f + steps) + case.log_density(case.f - steps)
        assert (ends <= 2 * case.log_density() + 1e-9).all()


def test_stacks_of_f_and_of_parameters_broadcast(case):
    scales = np.array([1.0, 1.25])
    sampled = {name: value for name, value in case.arguments.items() if name not in case.likelihood.known}
    stacked = {name: np.multiply.outer(scales, np.atleast_1d(value)) for name, value in sampled.items()}
    together = case.log_density(np.multiply.outer(scales, case.f), **stacked)
    for scale, found in zip(scales, together, strict=True):
        alone = {name: scale * value for name, value in sampled.items()}
        assert_allclose(found, case.log_density(scale * case.f, **alone))


def test_the_mean_is_that_of_the_density(case):
    likelihood = case.likelihood
    mean = likelihood.mean(case.f, **{name: case.arguments[name] for name in likelihood.mean_arguments})
    if likelihood.per_class:
        assert_allclose(mean, case.densities)
        return
    units = case.arguments.get("trials", case.arguments.get("exposure", 1))
    assert_allclose(mean * units, case.cumulative(case.support[:, None])[-1], atol=1e-6)
    if likelihood.mean_link:
        assert_allclose(likelihood.mean_link.apply(np.atleast_2d(case.f)[0]), mean)


def test_moments_and_cdf_are_those_of_the_density(case):
    if case.likelihood.per_class and case.likelihood.stacked:
        return  # labels in no order have neither
    mean, variance = case.likelihood.moments(case.f, **case.new_arguments)
    gaps = case.support[:, None] - mean
    assert_allclose(case.cumulative(gaps)[-1], 0, atol=1e-6)
    assert_allclose(case.cumulative(gaps**2)[-1], variance, rtol=1e-5)
    cumulative = case.cumulative()
    for place in case.places:
        y = np.full(ROWS, case.support[place])
        assert_allclose(case.likelihood.cdf(y, case.f, **case.new_arguments), cumulative[place], atol=1e-6)
        assert_allclose(case.likelihood.upper_tail(y, case.f, **case.new_arguments), 1 - cumulative[place], atol=1e-6)
    if not case.likelihood.support.is_signed:
        assert not case.likelihood.cdf(np.full(ROWS, -1.0), case.f, **case.new_arguments).any()


def test_the_tails_are_those_of_the_density(case):
    likelihood = case.likelihood
    if "status" not in likelihood.arguments:
        return
    for place in case.places:
        at_most = case.cumulative()[place]
        at_least = 1 - at_most + case.densities[place] * likelihood.discrete
        for side, tail in (-1, at_most), (1, at_least):
            y = np.full(ROWS, case.support[place])
            censored = replace(case, y=y, arguments=case.arguments | {"status": np.full(ROWS, side)})
            assert_allclose(np.exp(censored.log_density()), tail, atol=1e-6)
            test_the_score_is_the_derivative_in_f(censored)
            test_a_log_concave_density_is(censored)


def test_draws_follow_the_density(case):
    size = 10_000
    f = np.broadcast_to(case.f, (size, *case.f.shape))
    draws = case.likelihood.sample(np.random.default_rng(0), f, **case.new_arguments)
    cumulative = case.cumulative().clip(0, 1 - 1e-16)
    for place in case.places:
        low, high = stats.binom.interval(1 - 1e-6, size, cumulative[place])
        below = (draws <= case.support[place]).sum(0)
        assert ((low <= below) & (below <= high)).all()


def test_each_latent_function_has_a_name_and_a_scale(case):
    latents = case.likelihood.latent_functions(CLASSES)
    sampled = [name for name, stated in case.likelihood.stated_arguments.items() if stated is None]
    scales = case.likelihood.latent_scales(case.y, case.arguments | dict.fromkeys(sampled))
    assert latents[0].name == MAIN
    assert len({latent.name for latent in latents}) == len(scales)
    for scale in scales:
        assert np.isfinite(scale.centre) and scale.spread > 0
        assert scale.amplitude(scale.spread, 1.0).support[0] == 0


def test_a_subclass_must_have_a_density():
    class Empty(g.Likelihood):
        pass

    with pytest.raises(g.GpostError, match="Empty must define log_density"):
        Empty()


def test_only_a_parameter_with_a_link_takes_a_model():
    with pytest.raises(g.GpostError, match="exposure cannot be a Model"):
        g.Poisson(exposure=g.Model())


class Thinned(g.Likelihood):
    """A mean that depends on a parameter."""

    share: g.Parameter = g.Uniform(0.2, 0.8)
    discrete = True

    def log_density(self, y, f, share):
        return stats.poisson.logpmf(y, share * np.exp(f))

    def mean(self, f, share):
        return share * np.exp(f)


def test_a_mean_is_given_the_parameters_of_its_own_draw():
    x = np.linspace(-1, 1, 30)
    y = np.random.default_rng(0).poisson(8 * np.exp(x))
    fit = g.Model(g.Linear(), likelihood=Thinned()).fit(x, y, seed=1, cores=1)
    means = (fit.draws["share"][..., None] * np.exp(fit.latent([0, 29]))).reshape(-1, 2)
    prediction = fit.predict(x[[0, 29]])
    assert_allclose(prediction.mean, means.mean(0), rtol=1e-6)
    assert_allclose(prediction.sd, means.std(0), rtol=1e-3)
    assert_allclose(prediction.median, np.median(means, axis=0), rtol=1e-2)


@pytest.mark.slow
def test_a_modelled_dispersion_is_found():
    rng = np.random.default_rng(0)
    x = np.repeat([0.0, 1.0], 200)
    dispersion = np.exp(2 * x)
    data = {"x": x, "y": rng.negative_binomial(dispersion, dispersion / (dispersion + 20))}
    fit = g.fit("y ~ x", data, likelihood="negative_binomial(dispersion=linear(x))", seed=1, cores=1)
    slope = fit.draws["dispersion.x"]
    assert abs(slope.mean() - 2) < 4 * slope.std() < 1
    new = {"x": [0.0, 1.0]}
    draws = fit.sample(new, 20_000, "response", seed=1)
    assert_allclose(fit.predict(new, "response").sd, draws.std(0), rtol=0.05)


def test_moments_in_closed_form_are_those_of_quadrature_over_f(case):
    likelihood = case.likelihood
    closed = likelihood.averaged_moments(case.f, np.full(case.f.shape, 0.25), **case.new_arguments)
    if closed is None or likelihood.stacked:
        return  # it has none, or this rule of one function does not apply
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    means, variances = np.broadcast_arrays(*likelihood.moments(case.f + nodes[:, None] / 2, **case.new_arguments))
    mean = np.average(means, 0, weights)
    assert_allclose(closed, [mean, np.average(variances + (means - mean) ** 2, 0, weights)], rtol=1e-8)
