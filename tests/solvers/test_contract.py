"""What every solver must do, against plain dense algebra on covariances that are written out here."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from support import assert_mean, matern

import gpost
from gpost.covariance.basis import feature_matrix
from gpost.covariance.layout import Layout
from gpost.covariance.newrows import NewRows
from gpost.covariance.query import Query
from gpost.covariance.vecchia import ROUGHNESS
from gpost.data.dataset import prepare
from gpost.data.table import Table
from gpost.forms import registry
from gpost.forms.blockdiagonal import BlockDiagonal
from gpost.forms.dense import Dense
from gpost.forms.hilbert import Hilbert
from gpost.forms.inducing import InducingPoints
from gpost.forms.statespace import States
from gpost.forms.vecchia import FieldNeighbours, NoisyNeighbours
from gpost.planning.defaults import fill_in
from gpost.posterior.assembly import Assembly
from gpost.solvers.base import Chosen, Drawn, Sites

RNG = np.random.default_rng(0)
ROWS, NEW = 14, 8
SHUFFLE = RNG.permutation(ROWS)
# One time is repeated. New rows lie between, at, before and after the training rows.
X = np.r_[np.r_[np.linspace(0, 5, ROWS - 1), 2.5][SHUFFLE], 0.3, 2.2, 2.4, 5.5, 7, 2.5, -0.4, -1]
Z = RNG.normal(size=ROWS + NEW)
SITE = np.resize(["a", "b", "c"], ROWS + NEW)
PLOT = np.resize(["a1", "b1", "c1", "a2", "b2", "c1"], ROWS + NEW)  # nested in the sites
ALL = {"x": X, "z": Z, "site": SITE, "plot": PLOT, "day": np.resize(["mon", "tue"], ROWS + NEW)}
TARGET, PRECISION = RNG.normal(1, 1, ROWS), RNG.uniform(1, 6, ROWS)
GAPS = np.abs(X[:, None] - X)


def same(column):
    return ALL[column][:, None] == ALL[column]


def smooth(amplitude, lengthscale):
    return amplitude**2 * np.exp(-((GAPS / lengthscale) ** 2) / 2)


def rough(order, amplitude, lengthscale):
    return amplitude**2 * matern(order, GAPS / lengthscale)


def wander(level, slope):
    near = np.minimum.outer(np.abs(X), np.abs(X)) * (np.outer(X, X) > 0)
    return level**2 * near + slope**2 * (near**3 / 3 + GAPS * near**2 / 2)


def slopes(sd, slope_sd, correlation):
    return sd**2 + correlation * sd * slope_sd * (Z[:, None] + Z) + slope_sd**2 * np.outer(Z, Z)


def gp(kernel=gpost.SquaredExponential, name="g", **options):
    return gpost.GP(kernel(), on="x", name=name, **options)


class Case(NamedTuple):
    """Its terms come before an intercept ~ N(0.5, 2²) and a slope that is a parameter."""

    terms: list
    forms: Callable  # of the training inputs and the values
    values: list
    covariance: Callable  # of its own values


def plain(form):
    return Case(
        [gp(), gpost.Group("site")],
        lambda points, values: {"g": form(points, values)},
        [1.3, 0.45, 0.4],
        lambda a, ell, sd: smooth(a, ell) + sd**2 * same("site"),
    )


def all_of(form, *names):
    return lambda points, values: dict.fromkeys(names, form)


TREND = gpost.Trend("x", drift=0, name="t")
WITH_SLOPES = gpost.Group("site", slopes="z", centred=False)
CASES = {
    "dense": plain(lambda points, values: Dense()),
    "sines": plain(lambda points, values: Hilbert((80,), ((-6.0, 11.0),), open=True)),
    "points": plain(lambda points, values: InducingPoints(np.unique(points)[None], values)),
    "dense trend beside slopes": Case(
        [TREND, WITH_SLOPES],
        all_of(Dense(), "t.level", "t.slope"),
        [0.6, 0.3, 0.5, 0.8, -0.4],
        lambda level, slope, *group: wander(level, slope) + slopes(*group) * same("site"),
    ),
    "slopes in weight space": Case([WITH_SLOPES], all_of(None), [0.5, 0.8, 0.6], lambda *v: slopes(*v) * same("site")),
    "states beside a group": Case(
        [gp(gpost.Matern32), gpost.Group("site")],
        all_of(States(), "g"),
        [1.3, 0.45, 0.4],
        lambda a, ell, sd: rough(3, a, ell) + sd**2 * same("site"),
    ),
    "states of a series per level": Case(
        [gp(gpost.Matern52, by="site"), gp(gpost.Matern12, "h", by="site")],
        all_of(States(), "g", "h"),
        [1.3, 1.5, 0.4, 3],
        lambda a, ell, b, long: (rough(5, a, ell) + rough(1, b, long)) * same("site"),
    ),
    "stacked states and a nugget": Case(
        [gp(gpost.Matern32, by="day"), gp(gpost.Matern12, "h", by="z"), TREND, gpost.Nugget()],
        all_of(States(), "g", "h", "t.level", "t.slope", "nugget"),
        [1.3, 1.5, 0.4, 3, 0.6, 0.3, 0.5],
        lambda a, ell, b, long, level, slope, sd: (
            rough(3, a, ell) * same("day")
            + rough(1, b, long) * np.outer(Z, Z)
            + wander(level, slope)
            + sd**2 * np.eye(len(X))
        ),
    ),
    "tiles of nested and crossed groups": Case(
        [WITH_SLOPES, gpost.Group("plot"), gpost.Group("day")],
        all_of(BlockDiagonal(), "site", "plot"),
        [0.5, 0.8, 0.6, 0.7, 0.3],
        lambda sd, slope, r, plot, day: (
            slopes(sd, slope, r) * same("site") + plot**2 * same("plot") + day**2 * same("day")
        ),
    ),
    "tiles of curves and a nugget": Case(
        [gp(by="plot"), gpost.Group("site"), gpost.Nugget()],
        all_of(BlockDiagonal(), "g", "site", "nugget"),
        [1.3, 0.9, 0.4, 0.5],
        lambda a, ell, sd, own: smooth(a, ell) * same("plot") + sd**2 * same("site") + own**2 * np.eye(len(X)),
    ),
    # With so few rows every earlier one is a neighbour, and so these are exact.
    "neighbours of the response": Case(
        [gp(gpost.Matern32), gp(gpost.Matern12, "h"), gpost.Group("site")],
        lambda points, values: dict.fromkeys("gh", NoisyNeighbours(("g", "h"), 24, 100, values)),
        [1.3, 0.45, 0.4, 3, 0.4],
        lambda a, ell, b, long, sd: rough(3, a, ell) + rough(1, b, long) + sd**2 * same("site"),
    ),
    "neighbours of f and a nugget": Case(
        [gp(gpost.Matern12, by="day"), gpost.Nugget()],
        lambda points, values: dict.fromkeys(["g", "nugget"], FieldNeighbours(("g",), 16, 40, values)),
        [1.3, 1.5, 0.5],
        lambda a, ell, sd: (rough(1, a, ell) + ROUGHNESS * a**2 * (GAPS == 0)) * same("day") + sd**2 * np.eye(len(X)),
    ),
    "a nugget alone": Case(
        [gpost.Nugget()], all_of(BlockDiagonal(), "nugget"), [0.5], lambda sd: sd**2 * np.eye(len(X))
    ),
}


class Made:
    def __init__(self, case):
        self.case = case
        self.values = np.r_[case.values, 0.7, 1.0]  # then the slope, and the noise
        slope = gpost.Linear("z", coefficients=gpost.StudentT(4), centred=False)
        model = gpost.Model(*case.terms, slope, intercept=gpost.Normal(0.5, 2))
        model, data = prepare(model, {name: column[:ROWS] for name, column in ALL.items()}, TARGET)
        layout = Layout(fill_in(model, data), data.encoding)
        # A drift that is fixed has a place among the values too.
        for name in layout.parameters.slots.keys() & {"t.drift"}:
            self.values = np.insert(self.values, layout.parameters.slots[name][0], 0.0)
        self.free = layout.parameters.free
        self.forms = case.forms(X[None, :ROWS] - 2.5, self.values)
        (self.solver,) = Assembly(layout, self.forms, data).solver_of_rows.members
        rows = data.encoding.encode(Table({name: column[ROWS:] for name, column in ALL.items()}), {})[0]
        self.new = NewRows(self.solver.function, Query(rows, frozenset(self.solver.function.terms)))
        self.conditional = self.condition(self.solver.absorb(TARGET, PRECISION))
        self.mean, self.covariance = self.posterior()

    def condition(self, sites, scale=1.0):
        return self.solver.condition(self.solver.prior(self.values), sites, scale, prune=False)

    def prior(self, values):
        """The mean and covariance of f at the training rows and then the new ones."""
        *own, slope, _ = values[self.free]
        return 0.5 + slope * Z, self.case.covariance(*own) + 4

    def posterior(self, kept=slice(ROWS)):
        mean, covariance = self.prior(self.values)
        kept = np.arange(ROWS)[kept]
        gain = np.linalg.solve(covariance[np.ix_(kept, kept)] + np.diag(1 / PRECISION[kept]), covariance[kept]).T
        return mean + gain @ (TARGET[kept] - mean[kept]), covariance - gain @ covariance[kept]

    def log_evidence(self, shift=0.0, scale=1.0):
        mean, covariance = self.prior(self.values + shift)
        normal = multivariate_normal(mean[:ROWS], covariance[:ROWS, :ROWS] + np.diag(1 / PRECISION / scale))
        return normal.logpdf(TARGET) + np.log(2 * np.pi / PRECISION / scale).sum() / 2


@pytest.fixture(scope="module", params=CASES)
def made(request):
    return Made(CASES[request.param])


def test_every_solver_is_a_case():
    tested = {type(Made(case).solver) for case in CASES.values()}
    assert {entry.kind.solver for entry in registry.FORMS} - {None} <= tested


def test_the_evidence(made):
    assert made.conditional.log_evidence == pytest.approx(made.log_evidence(), abs=1e-6)
    scaled = made.condition(made.solver.absorb(TARGET, PRECISION), 3.0)
    assert scaled.log_evidence == pytest.approx(made.log_evidence(scale=3.0), abs=1e-6)


def test_the_gradient_of_the_evidence(made):
    gradient = made.conditional.evidence_gradient()
    steps = 1e-5 * np.eye(len(made.values))[made.free]
    expected = [(made.log_evidence(step) - made.log_evidence(-step)) / 2e-5 for step in steps]
    assert_allclose(gradient.values[made.free], expected, atol=1e-4)
    in_scale = (made.log_evidence(scale=np.exp(1e-5)) - made.log_evidence(scale=np.exp(-1e-5))) / 2e-5
    assert gradient.log_scale == pytest.approx(in_scale, abs=1e-4)


def test_the_marginals(made):
    assert_allclose(made.conditional.marginals(), [made.mean[:ROWS], made.covariance.diagonal()[:ROWS]], atol=1e-6)


def test_the_map_sends_a_standard_normal_to_the_posterior_and_pull_is_its_transpose(made):
    solver, conditional = made.solver, made.conditional
    centre = conditional.push(np.zeros(solver.z_size))[1]
    matrix = np.array([conditional.push(z)[1] - centre for z in np.eye(solver.z_size)])
    assert_allclose(centre, made.mean[:ROWS], atol=1e-6)
    assert_allclose(matrix.T @ matrix, made.covariance[:ROWS, :ROWS], atol=1e-6)
    assert_allclose(conditional.pull(TARGET), matrix @ TARGET, atol=1e-8)
    coefficients = conditional.coefficients(conditional.weights(np.zeros(solver.z_size)))
    assert_allclose(solver.latents(coefficients[None], slice(2, 9))[0], centre[2:9], atol=1e-10)


def test_the_prior_of_z_is_the_evidence_times_a_standard_normal_over_the_sites(made):
    conditional = made.conditional
    z = np.random.default_rng(1).standard_normal(made.solver.z_size)
    u, f = conditional.push(z)
    expected = made.log_evidence() - z @ z / 2 + PRECISION @ (f - TARGET) ** 2 / 2
    assert conditional.log_prior(z, u) == pytest.approx(expected, abs=1e-6)

    def density(z):
        u, f = conditional.push(z)
        return conditional.log_prior(z, u) + np.sin(f).sum()

    slopes = [(density(z + step) - density(z - step)) / 2e-5 for step in 1e-5 * np.eye(len(z))]
    assert_allclose(conditional.force(z, u, np.cos(f)), slopes, atol=1e-6)


def test_leave_one_out(made):
    positions = np.array([0, 6])
    own = Sites(TARGET[positions], PRECISION[positions])
    cavity = made.conditional.leave_one_out(Chosen(positions, made.solver.rows[positions]), own)
    for place, row in enumerate(positions):
        mean, covariance = made.posterior(np.arange(ROWS) != row)
        assert_allclose(np.array(cavity.without)[:, place], [mean[row], covariance[row, row]], atol=1e-5)
    assert_allclose(cavity.leverage, (PRECISION * made.covariance.diagonal()[:ROWS])[positions], atol=1e-6)


def test_predictions(made):
    expected = made.mean[ROWS:], made.covariance.diagonal()[ROWS:]
    assert_allclose(made.conditional.predict(made.new), expected, atol=1e-5)


def test_predictions_from_drawn_weights_average_to_the_same(made):
    solver = made.solver
    weights = made.conditional.weights(np.eye(solver.z_size + 1)[:, 1:])
    prior = made.condition(None)
    means = np.empty((len(weights), NEW))
    values = np.tile(made.values, (len(weights), 1))
    solver.fill_means(made.new, Drawn(values, weights, prior.representers(weights)), means)
    variance = np.square(means[1:] - means[0]).sum(0) + prior.variance_given_weights(made.new)
    assert_allclose([means[0], variance], [made.mean[ROWS:], made.covariance.diagonal()[ROWS:]], atol=1e-5)


def test_joint_draws(made):
    rng = np.random.default_rng(2)

    def information(block):
        features = feature_matrix([block.features], made.solver.rows)
        return features * PRECISION @ features.T

    weights = made.conditional.weights(rng.standard_normal((600, made.solver.z_size)))
    gaps = made.conditional.sample(made.new, weights, information, rng)[None] - made.mean[ROWS:]
    # Whitened, so that the small differences between close rows count as much as the large ones.
    whitened = gaps @ np.linalg.inv(np.linalg.cholesky(made.covariance[ROWS:, ROWS:] + 1e-3 * np.eye(NEW))).T
    whitened += (
        rng.standard_normal(gaps.shape)
        @ np.linalg.inv(np.linalg.cholesky(1e3 * made.covariance[ROWS:, ROWS:] + np.eye(NEW))).T
    )
    assert_mean(whitened, 0)
    assert_mean(whitened[..., None] * whitened[..., None, :], np.eye(NEW))


def test_the_draws_that_a_gaussian_fit_stores_are_the_margin_of_the_weights(made):
    blocks = made.solver.function.block_size
    whole = made.conditional.weights(np.eye(made.solver.z_size + 1)[:, 1:])[:, :blocks]
    stored = made.conditional.block_weights(np.eye(blocks + 1)[:, 1:])
    assert_allclose(stored[0], whole[0], atol=1e-6)
    assert_allclose(*((each[1:] - each[0]).T @ (each[1:] - each[0]) for each in (stored, whole)), atol=1e-6)


def test_completing_those_gives_the_posterior(made):
    solver, conditional = made.solver, made.conditional
    blocks = solver.function.block_size
    z = np.eye(1 + blocks + np.prod(solver.completion))[:, 1:]
    normals = z[:, blocks:].reshape(len(z), *solver.completion).swapaxes(0, 1)
    f = conditional.latent(conditional.complete(conditional.block_weights(z[:, :blocks]), normals))
    assert_allclose(f[0], made.mean[:ROWS], atol=1e-6)
    assert_allclose((f[1:] - f[0]).T @ (f[1:] - f[0]), made.covariance[:ROWS, :ROWS], atol=1e-6)
