"""What every solver must do, against plain dense algebra. One with no square map and no gradient must do it too."""

from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from support import assert_mean, squared_exponential, standard_error

import gpost
from gpost.covariance.basis import feature_matrix
from gpost.covariance.layout import Layout
from gpost.covariance.newrows import NewRows
from gpost.covariance.query import Query
from gpost.data.dataset import prepare
from gpost.data.table import Table
from gpost.forms import registry
from gpost.forms.dense import Dense
from gpost.forms.hilbert import Hilbert
from gpost.forms.inducing import InducingPoints
from gpost.planning.defaults import fill_in
from gpost.posterior.assembly import Assembly
from gpost.solvers.base import Chosen, Conditional, Normal, Sites, Solver
from gpost.solvers.dense import DenseSolver


class Perturbing(Solver):
    """As a state-space solver would be: u is f, and z perturbs the prior and the targets. It has only what it must."""

    def __init__(self, function, rows):
        super().__init__(function, rows)
        self.size = self.width = function.block_size + len(rows)
        self.z_size = self.size + len(rows)
        self.features = feature_matrix(function.features, rows)
        self.dense = DenseSolver(function, rows)

    def condition(self, prior, sites, scale=1.0, prune=True):
        return Perturbed(self, prior, sites and Sites(sites.target, sites.precision * scale))

    def latents(self, coefficients, span):
        return coefficients[:, self.function.block_size :][:, span]

    def fill_means(self, new, values, representers, means):
        self.dense.fill_means(new, values, representers, means)


class Perturbed(Conditional):
    """u holds the blocks' weights, and then f."""

    operations = 1e6

    def __init__(self, solver, prior, sites):
        self.solver, self.prior, self.sites = solver, prior, sites
        self.blocks = solver.function.block_size
        self.plain = solver.dense.condition(solver.dense.prior(prior.values), sites)  # for the rows that are new
        columns = np.c_[self.plain.prior.columns, self.plain.prior.root]
        self.root = np.r_[np.eye(self.blocks, solver.size), columns]
        self.mean = np.r_[np.zeros(self.blocks), np.zeros(len(columns)) + self.plain.prior.offset]
        if sites:
            self.noisy = columns @ columns.T + np.diag(1 / sites.precision)
            gain = np.linalg.solve(self.noisy, columns @ self.root.T).T
            self.gap = sites.target - self.mean[self.blocks :]
            self.centre = self.mean + gain @ self.gap
            self.map = np.c_[self.root - gain @ columns, gain / np.sqrt(sites.precision)]

    @property
    def log_evidence(self):
        determinant = np.linalg.slogdet(self.noisy * self.sites.precision)[1]
        return -(self.gap @ np.linalg.solve(self.noisy, self.gap) + determinant) / 2

    def marginals(self):
        return Normal(self.latent(self.centre), np.square(self.map[self.blocks :]).sum(1))

    def weights(self, z):
        return self.centre + z @ self.map.T

    def latent(self, u):
        return u[..., self.blocks :]

    def coefficients(self, u):
        return u

    def pull(self, gradient):
        return gradient @ self.map[self.blocks :]

    def block_weights(self, z):
        return self.plain.block_weights(z)

    def complete(self, block_weights, normals):
        return self.mean + self.plain.complete(block_weights, normals) @ self.root.T

    def _whitened(self, u):
        return np.linalg.solve(self.root, (u - self.mean).T).T

    def predict(self, new):
        return self.plain.predict(new)

    def representers(self, u):
        return self.plain.representers(self._whitened(u))

    def variance_given_weights(self, new):
        return self.plain.variance_given_weights(new)

    def sample(self, new, u, information, rng):
        return self.plain.sample(new, self._whitened(u), information, rng)


class Perturbation(Dense):
    solver: ClassVar = Perturbing


RNG = np.random.default_rng(0)
ROWS, NEW = 14, 5
ALL = {"x": np.r_[np.linspace(0, 5, ROWS), 0.3, 2.2, 2.4, 5.5, 7], "z": RNG.normal(size=ROWS + NEW)}
ALL["site"] = np.resize(["a", "b", "c"], ROWS + NEW)
TARGET, PRECISION = RNG.normal(1, 1, ROWS), RNG.uniform(1, 6, ROWS)
VALUES = np.array([1.3, 0.45, 0.4, 0.7, 1.0])  # amplitude, lengthscale, the group's amplitude, the slope, the noise
FORMS = {
    "dense": lambda points: Dense(),
    "weight space, on sines": lambda points: Hilbert((60,), ((-4.0, 11.0),), open=True),
    "weight space, on points": lambda points: InducingPoints(points, VALUES),
    "no square map": lambda points: Perturbation(),
}


def prior(values):
    """The mean and covariance of f at the training rows and then the new ones."""
    amplitude, lengthscale, group, slope, _ = values
    covariance = amplitude**2 * squared_exponential(ALL["x"], ALL["x"], lengthscale)
    return 0.5 + slope * ALL["z"], covariance + group**2 * (ALL["site"][:, None] == ALL["site"]) + 4


def posterior(kept=slice(ROWS)):
    mean, covariance = prior(VALUES)
    kept = np.arange(ROWS)[kept]
    gain = np.linalg.solve(covariance[np.ix_(kept, kept)] + np.diag(1 / PRECISION[kept]), covariance[kept]).T
    return mean + gain @ (TARGET[kept] - mean[kept]), covariance - gain @ covariance[kept]


def log_evidence(values, scale=1.0):
    mean, covariance = prior(values)
    normal = multivariate_normal(mean[:ROWS], covariance[:ROWS, :ROWS] + np.diag(1 / PRECISION / scale))
    return normal.logpdf(TARGET) + np.log(2 * np.pi / PRECISION / scale).sum() / 2


MEAN, COVARIANCE = posterior()


@pytest.fixture(scope="module", params=FORMS)
def case(request):
    slope = gpost.Linear("z", coefficients=gpost.StudentT(4), centred=False)
    model = gpost.Model(gpost.GP(on="x", name="g"), gpost.Group("site"), slope, intercept=gpost.Normal(0.5, 2))
    model, data = prepare(model, {name: column[:ROWS] for name, column in ALL.items()}, TARGET)
    layout = Layout(fill_in(model, data), data.encoding)
    form = FORMS[request.param](layout.processes["g"].inputs(data.sample))
    (solver,) = Assembly(layout, {"g": form}, data).solver_of_rows.members
    rows = data.encoding.encode(Table({name: column[ROWS:] for name, column in ALL.items()}), {})[0]
    new = NewRows(solver.function, Query(rows, frozenset(solver.function.terms)))
    return solver, solver.condition(solver.prior(VALUES), solver.absorb(TARGET, PRECISION), prune=False), new


def test_every_solver_is_a_case():
    tested = {make(None).solver for make in FORMS.values()}
    assert {entry.kind.solver for entry in registry.FORMS} <= tested


def test_the_evidence(case):
    solver, conditional, _ = case
    assert conditional.log_evidence == pytest.approx(log_evidence(VALUES), abs=1e-6)
    scaled = solver.condition(solver.prior(VALUES), conditional.sites, 3.0, prune=False)
    assert scaled.log_evidence == pytest.approx(log_evidence(VALUES, 3.0), abs=1e-6)


def test_the_gradient_of_the_evidence(case):
    gradient = case[1].evidence_gradient()
    expected = [(log_evidence(VALUES + step) - log_evidence(VALUES - step)) / 2e-5 for step in 1e-5 * np.eye(5)]
    assert_allclose(gradient.values, expected, atol=1e-4)
    in_scale = (log_evidence(VALUES, np.exp(1e-5)) - log_evidence(VALUES, np.exp(-1e-5))) / 2e-5
    assert gradient.log_scale == pytest.approx(in_scale, abs=1e-4)


def test_the_marginals(case):
    assert_allclose(case[1].marginals(), [MEAN[:ROWS], COVARIANCE.diagonal()[:ROWS]], atol=1e-6)


def test_the_map_sends_a_standard_normal_to_the_posterior_and_pull_is_its_transpose(case):
    solver, conditional, _ = case
    centre = conditional.push(np.zeros(solver.z_size))[1]
    matrix = np.array([conditional.push(z)[1] - centre for z in np.eye(solver.z_size)])
    assert_allclose(centre, MEAN[:ROWS], atol=1e-6)
    assert_allclose(matrix.T @ matrix, COVARIANCE[:ROWS, :ROWS], atol=1e-6)
    assert_allclose(conditional.pull(TARGET), matrix @ TARGET, atol=1e-8)
    coefficients = conditional.coefficients(conditional.weights(np.zeros(solver.z_size)))
    assert_allclose(solver.latents(coefficients[None], slice(2, 9))[0], centre[2:9], atol=1e-10)


def test_the_prior_of_z_is_the_evidence_times_a_standard_normal_over_the_sites(case):
    solver, conditional, _ = case
    z = np.random.default_rng(1).standard_normal(solver.z_size)
    u, f = conditional.push(z)
    expected = log_evidence(VALUES) - z @ z / 2 + PRECISION @ (f - TARGET) ** 2 / 2
    assert conditional.log_prior(z, u) == pytest.approx(expected, abs=1e-6)

    def density(z):
        u, f = conditional.push(z)
        return conditional.log_prior(z, u) + np.sin(f).sum()

    slopes = [(density(z + step) - density(z - step)) / 2e-5 for step in 1e-5 * np.eye(len(z))]
    assert_allclose(conditional.force(z, u, np.cos(f)), slopes, atol=1e-6)


def test_leave_one_out(case):
    solver, conditional, _ = case
    positions = np.array([0, 6])
    own = Sites(TARGET[positions], PRECISION[positions])
    cavity = conditional.leave_one_out(Chosen(positions, solver.rows[positions]), own)
    for place, row in enumerate(positions):
        mean, covariance = posterior(np.arange(ROWS) != row)
        assert_allclose(np.array(cavity.without)[:, place], [mean[row], covariance[row, row]], atol=1e-5)
    assert_allclose(cavity.leverage, (PRECISION * COVARIANCE.diagonal()[:ROWS])[positions], atol=1e-6)


def test_predictions(case):
    _, conditional, new = case
    assert_allclose(conditional.predict(new), [MEAN[ROWS:], COVARIANCE.diagonal()[ROWS:]], atol=1e-5)


def test_predictions_from_drawn_weights_average_to_the_same(case):
    solver, conditional, new = case
    z = np.r_[np.zeros((1, solver.z_size)), np.eye(solver.z_size)]
    plain = solver.condition(solver.prior(VALUES), None)
    means = np.empty((len(z), NEW))
    solver.fill_means(new, np.tile(VALUES, (len(z), 1)), plain.representers(conditional.weights(z)), means)
    variance = np.square(means[1:] - means[0]).sum(0) + plain.variance_given_weights(new)
    assert_allclose([means[0], variance], [MEAN[ROWS:], COVARIANCE.diagonal()[ROWS:]], atol=1e-5)


def test_joint_draws(case):
    solver, conditional, new = case
    rng = np.random.default_rng(2)

    def information(block):
        features = feature_matrix([block.features], solver.rows)
        return features * PRECISION @ features.T

    weights = conditional.weights(rng.standard_normal((1500, solver.z_size)))
    gaps = np.array([conditional.sample(new, u, information, rng) for u in weights])[None] - MEAN[ROWS:]
    assert_mean(gaps, 0)
    assert_mean(gaps[..., None] * gaps[..., None, :], COVARIANCE[ROWS:, ROWS:])


def test_the_draws_that_a_gaussian_fit_stores_are_the_margin_of_the_weights(case):
    solver, conditional, _ = case
    blocks = solver.function.block_size
    whole = conditional.weights(np.r_[np.zeros((1, solver.z_size)), np.eye(solver.z_size)])[:, :blocks]
    stored = conditional.block_weights(np.r_[np.zeros((1, blocks)), np.eye(blocks)])
    assert_allclose(stored[0], whole[0], atol=1e-6)
    assert_allclose(*((each[1:] - each[0]).T @ (each[1:] - each[0]) for each in (stored, whole)), atol=1e-6)


def test_completing_those_gives_the_posterior(case):
    solver, conditional, _ = case
    blocks = solver.function.block_size
    z = np.r_[np.zeros((1, blocks + 2 * ROWS)), np.eye(blocks + 2 * ROWS)]
    normals = z[:, blocks:].reshape(len(z), 2, ROWS).swapaxes(0, 1)
    f = conditional.latent(conditional.complete(conditional.block_weights(z[:, :blocks]), normals))
    assert_allclose(f[0], MEAN[:ROWS], atol=1e-6)
    assert_allclose((f[1:] - f[0]).T @ (f[1:] - f[0]), COVARIANCE[:ROWS, :ROWS], atol=1e-6)


@pytest.mark.slow
def test_a_whole_fit_runs_on_a_solver_with_no_square_map(monkeypatch):
    counts = np.random.default_rng(3).poisson(np.exp(1 + np.sin(ALL["x"])))
    model = gpost.Model(likelihood="poisson")
    plain = model.fit(ALL["x"], counts, seed=1, cores=1)
    latent, expected = plain.latent(), plain.predict([1.0, 6.0], kind="latent")
    monkeypatch.setattr(Dense, "solver", Perturbing)
    other = model.fit(ALL["x"], counts, seed=1, cores=1)
    assert other.info.converged and other.info.method == "transport sampler"
    for name, draws in plain.draws.items():
        assert_mean(other.draws[name], draws.mean(), standard_error(draws))
    assert_mean(other.latent(), latent.mean((0, 1)), standard_error(latent))
    got = other.predict([1.0, 6.0], kind="latent")
    assert np.all(np.abs(got.mean - expected.mean) < 4.5 * np.sqrt(2 / 400) * expected.sd)
    with pytest.raises(gpost.GpostError, match="no gradient"):
        model.fit(ALL["x"], counts, seed=1, cores=1, method="nuts")
