"""Sites on the margins between classes, against dense algebra on all the contrasts at once."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import gpost
from gpost.covariance.layout import Layout
from gpost.data.dataset import prepare
from gpost.forms.dense import Dense
from gpost.forms.hilbert import Hilbert
from gpost.planning.defaults import fill_in
from gpost.posterior.assembly import Assembly
from gpost.solvers import rivals
from gpost.spec.likelihoods.categorical import contrasts

RNG = np.random.default_rng(0)
ROWS, CLASSES = 11, 4
X = np.linspace(0, 5, ROWS)
LABELS = np.resize([2, 0, 3, 1], ROWS)
TARGET, PRECISION = RNG.normal(2, 1, 3 * ROWS), RNG.uniform(0.05, 0.3, 3 * ROWS)
VALUES = np.array([3.0, 0.6])
LEVEL = 0.5


@pytest.fixture(params=[0, 100], ids=["whole", "by Woodbury"])
def low_rank(request):
    return request.param


@pytest.fixture(params=[Dense(), Hilbert((80,), ((-6.0, 11.0),), open=True)], ids=["dense", "sines"])
def solver(request, monkeypatch, low_rank):
    monkeypatch.setattr(rivals, "SHARPNESS", 1e6)
    monkeypatch.setattr(rivals, "LOW_RANK", low_rank)
    term = gpost.GP(gpost.SquaredExponential(), name="g")
    model, data = prepare(
        gpost.Model(term, intercept=gpost.Normal(LEVEL, 2), likelihood=gpost.Categorical()), X, LABELS
    )
    members = Assembly(Layout(fill_in(model, data), data.encoding), {"g": request.param}, data).solver_of_rows.members
    return rivals.RivalSolver(members, contrasts(CLASSES), LABELS)


def margins():
    """(rival and row, contrast and row)."""
    matrix = np.zeros((CLASSES - 1, ROWS, CLASSES - 1, ROWS))
    for row, label in enumerate(LABELS):
        matrix[:, row, :, row] = contrasts(CLASSES)[label] - np.delete(contrasts(CLASSES), label, 0)
    return matrix.reshape(3 * ROWS, -1)


def by_dense_algebra(amplitude, lengthscale):
    """The log evidence, and the mean and covariance of f."""
    prior = block_diag(*[amplitude**2 * np.exp(-(((X[:, None] - X) / lengthscale) ** 2) / 2) + 4] * 3)
    cross = prior @ margins().T
    inverse = np.linalg.inv(margins() @ cross + np.diag(1 / PRECISION))
    gap = TARGET - LEVEL * margins().sum(1)
    evidence = (np.linalg.slogdet(inverse / PRECISION)[1] - gap @ inverse @ gap) / 2
    return evidence, LEVEL + cross @ inverse @ gap, prior - cross @ inverse @ cross.T


def test_the_evidence_its_gradient_and_the_marginals(solver):
    conditional = solver.condition(VALUES, solver.absorb(TARGET, PRECISION))
    evidence, mean, covariance = by_dense_algebra(*VALUES)
    assert conditional.log_evidence == pytest.approx(evidence, abs=1e-3)
    rises = [by_dense_algebra(*VALUES + step)[0] - by_dense_algebra(*VALUES - step)[0] for step in 1e-5 * np.eye(2)]
    assert_allclose(conditional.evidence_gradient().values, np.array(rises) / 2e-5, rtol=1e-3)
    expected = margins() @ mean, np.diag(margins() @ covariance @ margins().T)
    assert_allclose(conditional.marginals(), expected, atol=1e-3)


def test_the_map_gives_the_posterior_and_its_density_undoes_the_sites(solver):
    conditional = solver.condition(VALUES, solver.absorb(TARGET, PRECISION))
    evidence, mean, covariance = by_dense_algebra(*VALUES)
    f = np.array([conditional.push(z)[1] for z in np.eye(solver.z_size + 1)[:, 1:]])
    assert_allclose(f[0], mean, atol=1e-3)
    assert_allclose((f[1:] - f[0]).T @ (f[1:] - f[0]), covariance, atol=1e-3)

    z, direction = np.random.default_rng(1).normal(size=(2, solver.z_size))
    u, f = conditional.push(z)
    misfit = PRECISION @ (margins() @ f - TARGET) ** 2
    assert conditional.log_prior(z, u) == pytest.approx(evidence - z @ z / 2 + misfit / 2, abs=1e-3)

    def density(z):
        u, f = conditional.push(z)
        return conditional.log_prior(z, u) + np.sin(f).sum()

    rise = (density(z + 1e-3 * direction) - density(z - 1e-3 * direction)) / 2e-3
    assert conditional.force(z, u, np.cos(f)) @ direction == pytest.approx(rise, rel=1e-4)
