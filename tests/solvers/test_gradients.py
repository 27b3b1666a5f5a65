"""Every whole target against finite differences, and the two solvers against plain linear algebra."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from support import squared_exponential

import gpost
from gpost import GP, Group, Linear, Model, Nugget
from gpost.covariance import basis
from gpost.covariance.layout import Layout
from gpost.data.dataset import prepare
from gpost.forms.dense import Dense
from gpost.forms.harmonics import Harmonics
from gpost.forms.hilbert import Hilbert
from gpost.forms.inducing import InducingPoints
from gpost.inference.joint import JointDensity
from gpost.inference.sites import FrozenSites, MovingSites, Region, expand
from gpost.inference.workers import Workers
from gpost.planning.defaults import fill_in
from gpost.posterior.assembly import Assembly
from gpost.solvers import weightspace

rng = np.random.default_rng(0)
N = 24
FRAME = {
    "a": rng.uniform(0, 3, N),
    "b": rng.uniform(0, 3, N),
    "z": rng.normal(size=N),
    "site": rng.choice(["p", "q", "r"], N),
    "known": rng.uniform(0.5, 1, N),
}
COUNTS = rng.integers(0, 3, N)
WIDE = [f"w{index}" for index in range(17)]
FRAME |= {name: np.resize(rng.normal(size=N - 1), N) for name in WIDE}  # with one row repeated
BOX = ((-2.0, 5.0), (-2.0, 5.0))


class Stable(gpost.Stationary):
    power: gpost.Parameter = gpost.Uniform(0.5, 2)

    def correlation(self, r, power):
        return np.exp(-(r**power))


class Logistic(gpost.Likelihood):
    width: gpost.Parameter = gpost.LogNormal(0, 1)

    def log_density(self, y, f, width):
        return -2 * np.logaddexp((y - f) / width / 2, (f - y) / width / 2) - np.log(width)


def gp(kernel, **options):
    return GP(kernel, **{"on": ["a", "b"], "name": "g"} | options)


TERMS = {
    "squared exponential": ([gp(gpost.SquaredExponential(lengthscale=gpost.Gamma(20, 40)))], Dense()),
    "matern12": ([gp(gpost.Matern12(isotropic=True, amplitude=gpost.OnVariance(gpost.Exponential(1))))], Dense()),
    "matern32 by level": ([gp(gpost.Matern32(lengthscale=[0.7, gpost.InverseGamma(3, 2)]), by="site")], Dense()),
    "rational quadratic": ([gp(gpost.RationalQuadratic(lengthscale=gpost.Uniform(0.2, 0.8)), by="z")], Dense()),
    "many inputs": ([gp(gpost.Matern12(), on=WIDE)], Dense()),
    "many inputs alike": ([gp(gpost.SquaredExponential(isotropic=True), on=WIDE, by="z")], Dense()),
    "own kernel": ([gp(Stable()), Nugget(), Group("site")], Dense()),
    "unknown period": ([gp(gpost.Periodic() * gpost.Matern52())], Dense()),
    "linear": ([gp(gpost.Matern52()), Linear(["z", "site"], coefficients=[gpost.StudentT(3), None, 0.3])], Dense()),
    "hilbert": ([gp(gpost.Matern52()), Linear("z", coefficients=gpost.HalfNormal(1))], Hilbert((4, 3), BOX)),
    "hilbert by level": (
        [gp(gpost.SquaredExponential(isotropic=True), by="site")],
        Hilbert((3, 3), BOX, 0, True, True),
    ),
    "series": ([gp(gpost.Periodic(2.0)), Group("site", by="z")], Harmonics(2)),
    "drifting series": ([gp(gpost.Periodic(2.0) * gpost.Matern32(), on="a")], Hilbert((3,), BOX[:1], 2)),
    "anchors": ([gp(gpost.Matern52()), Group("site")], "anchors"),
}
LIKELIHOODS = {
    "gaussian": (gpost.Gaussian(), COUNTS),
    "known noise": (gpost.Gaussian("known"), COUNTS),
    "varying noise": (gpost.Gaussian(Model(GP(gpost.Matern32(), on="z"))), COUNTS),
    "logit": (gpost.Bernoulli(), COUNTS > 0),
    "probit": (gpost.Bernoulli("probit"), COUNTS > 0),
    "binomial": (gpost.Binomial(3, "probit"), COUNTS),
    "poisson": (gpost.Poisson("known"), COUNTS),
    "negative binomial": (gpost.NegativeBinomial(), COUNTS),
    "student": (gpost.StudentTNoise(), COUNTS),
    "categorical": (gpost.Categorical(), COUNTS),
    "ordinal": (gpost.Ordinal(), COUNTS),
    "ordinal probit": (gpost.Ordinal(link="probit"), COUNTS),
    "varying dispersion": (gpost.NegativeBinomial(dispersion=Model(Linear("z"))), COUNTS),
    "own likelihood": (Logistic(), COUNTS),
}
CASES = [(terms, name) for terms in TERMS for name in ("gaussian", "logit")]
CASES += [(terms, name) for terms in ("linear", "hilbert") for name in LIKELIHOODS if name not in ("gaussian", "logit")]


def assemble(model, frame, y, form):
    model, data = prepare(model, frame, y)
    layout = Layout(fill_in(model, data), data.encoding)
    if form == "anchors":
        reference = layout.parameters.values(layout.parameters.centre_and_spread()[0])
        form = InducingPoints(layout.processes["g"].inputs(data.sample[:7]), reference)
    return Assembly(
        layout,
        {name: form if name == "g" else Dense() for name, each in layout.processes.items() if each.factors},
        data,
    )


def assert_gradient(function, point):
    value, gradient = function(point)
    steps = 1e-5 * np.eye(len(point))
    differences = [(function(point + step)[0] - function(point - step)[0]) / 2e-5 for step in steps]
    assert np.isfinite(value)
    np.testing.assert_allclose(gradient, differences, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(("terms", "likelihood"), CASES)
def test_gradient_of_each_target(terms, likelihood):
    (terms, form), (likelihood, y) = TERMS[terms], LIKELIHOODS[likelihood]
    intercept = gpost.StudentT(4, 0.5, 2) if len(terms) > 1 else gpost.Normal(0.3, 1)
    assembly, rng = (
        assemble(Model(*terms, intercept=intercept, likelihood=likelihood), FRAME, y, form),
        np.random.default_rng(1),
    )
    evidence, parameters = assembly.evidence(), assembly.parameters
    centre = parameters.centre_and_spread()[0]
    theta = centre + 0.2 * rng.normal(size=len(centre))
    if assembly.model.conjugate:
        return assert_gradient(evidence, theta)
    for sites in (
        None,
        FrozenSites(evidence, centre),
        MovingSites(evidence, [expand(evidence, Region(centre, 0.1 * np.eye(len(centre))), Workers())]),
    ):
        joint = JointDensity(parameters, evidence.solver, evidence.observations, sites)
        assert_gradient(joint, np.r_[theta, 0.5 * rng.normal(size=evidence.solver.size)])


@pytest.mark.parametrize(("terms", "likelihood"), CASES)
def test_a_stack_of_thetas_gives_what_each_gives_alone(terms, likelihood):
    (terms, form), (likelihood, y) = TERMS[terms], LIKELIHOODS[likelihood]
    assembly = assemble(Model(*terms, intercept=gpost.StudentT(4), likelihood=likelihood), FRAME, y, form)
    evidence, centre = assembly.evidence(), assembly.parameters.centre_and_spread()[0]
    thetas = centre + 0.3 * np.random.default_rng(1).normal(size=(5, len(centre)))
    if not assembly.model.conjugate:
        regions = [Region(centre + shift, 0.1 * np.eye(len(centre))) for shift in (-0.1, 0.1)]
        sites = MovingSites(evidence, [expand(evidence, region, Workers()) for region in regions])
        joint = JointDensity(assembly.parameters, evidence.solver, evidence.observations, sites)
        plain = JointDensity(assembly.parameters, evidence.solver, evidence.observations, None)
        points = np.c_[thetas, 0.3 * np.random.default_rng(3).normal(size=(5, evidence.solver.size))]
    assert evidence.solver.is_stacked
    results = []
    for evidence.solver.is_stacked in True, False:
        density, trace = (evidence if assembly.model.conjugate else joint).weigh(thetas, np.random.default_rng(2))
        results.append({"density": density, "weights": trace.weights})
        if not assembly.model.conjugate:
            results[-1]["approximate density"] = joint.approximate(thetas, None)
            density, gradient = plain(points) if evidence.solver.is_stacked else zip(*map(plain, points), strict=True)
            results[-1] |= {"non-centred density": density, "gradient": gradient}
    stacked, alone = results
    for name in alone:
        assert np.isfinite(alone[name]).all()
        np.testing.assert_allclose(
            stacked[name],
            alone[name],
            rtol=1e-5 if name == "gradient" else 1e-7,
            atol=1e-4 if name == "weights" else 1e-5,
        )


def test_dense_evidence_is_the_normal_density():
    kernel = gpost.SquaredExponential(amplitude=1.3, lengthscale=[0.6, 1.1])
    model = Model(
        gp(kernel), Group("site", amplitude=0.4), intercept=gpost.Normal(1, 2), likelihood=gpost.Gaussian(0.5)
    )
    x = np.c_[FRAME["a"], FRAME["b"]]
    covariance = 1.69 * squared_exponential(x, x, [0.6, 1.1]) + 0.16 * (FRAME["site"][:, None] == FRAME["site"]) + 4
    expected = multivariate_normal(np.ones(N), covariance + 0.25 * np.eye(N)).logpdf(COUNTS) + N / 2 * np.log(2 * np.pi)
    assert assemble(model, FRAME, COUNTS, Dense()).evidence()(np.empty(0))[0] == pytest.approx(expected, abs=1e-7)


def test_the_evidence_of_many_inputs_is_the_normal_density():
    lengths = np.linspace(2, 9, len(WIDE))
    kernel = gpost.SquaredExponential(amplitude=1.3, lengthscale=list(lengths))
    model = Model(gp(kernel, on=WIDE), intercept=0, likelihood=gpost.Gaussian(0.5))
    x = np.array([FRAME[name] for name in WIDE]).T
    covariance = 1.69 * squared_exponential(x, x, lengths) + 0.25 * np.eye(N)
    expected = multivariate_normal(cov=covariance).logpdf(COUNTS) + N / 2 * np.log(2 * np.pi)
    assert assemble(model, FRAME, COUNTS, Dense()).evidence()(np.empty(0))[0] == pytest.approx(expected, abs=1e-7)


def test_an_ample_basis_has_the_dense_evidence_with_and_without_pruning(monkeypatch):
    model = Model(
        gp(gpost.SquaredExponential(amplitude=1.3, lengthscale=[0.8, 1.1]), by="z"), likelihood=gpost.Gaussian(0.5)
    )
    ample = Hilbert((40, 40), ((-6.0, 9.0),) * 2)
    dense, pruned = (assemble(model, FRAME, COUNTS, form).evidence()(np.empty(0))[0] for form in (Dense(), ample))
    assert pruned == pytest.approx(dense, abs=weightspace.PRUNED_NATS)
    monkeypatch.setattr(weightspace, "PRUNED_FROM", 10**6)
    assert assemble(model, FRAME, COUNTS, ample).evidence()(np.empty(0))[0] == pytest.approx(dense, abs=1e-6)


@pytest.mark.parametrize("terms", [name for name, (_, form) in TERMS.items() if form != Dense()])
def test_moments_and_factored_products_match_the_plain_matrix(terms, monkeypatch):
    monkeypatch.setattr(basis, "MERGED_FLOATS", 0)
    rng, size = np.random.default_rng(2), 9000
    frame = {name: rng.choice(column, size) for name, column in FRAME.items()}
    assembly = assemble(Model(*TERMS[terms][0]), frame, np.arange(size), TERMS[terms][1])
    chunked = basis.Basis(assembly.functions[0].features, assembly.data.rows)
    matrix, (y, w), beta = (
        basis.feature_matrix(chunked.features, chunked.rows),
        rng.random((2, size)),
        rng.random((3, chunked.size)),
    )
    statistics = chunked.statistics(y, w)
    np.testing.assert_allclose(statistics.gram, (matrix * w) @ matrix.T, atol=1e-8)
    np.testing.assert_allclose(statistics.projection, matrix @ (w * y), atol=1e-8)
    np.testing.assert_allclose(chunked.apply(beta), beta @ matrix, atol=1e-10)
    np.testing.assert_allclose(chunked.project(y), matrix @ y, atol=1e-8)
