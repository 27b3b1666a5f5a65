"""The state space against dense algebra, from lengthscales far below a step to far beyond the rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammainc

import gpost
from gpost.covariance import repeats
from gpost.covariance.dynamics import _incomplete_gammas
from gpost.covariance.layout import Layout
from gpost.covariance.newrows import NewRows
from gpost.covariance.query import Query
from gpost.data.dataset import prepare
from gpost.data.table import Table
from gpost.forms.harmonics import Harmonics
from gpost.forms.statespace import States
from gpost.planning.defaults import fill_in
from gpost.posterior.assembly import Assembly

KERNELS = {gpost.Matern12: 1, gpost.Matern32: 3, gpost.Matern52: 5}
AMPLITUDE, NOISE, ROWS = 1.7, 0.2, 300
RNG = np.random.default_rng(0)
UNEVEN = np.cumsum(RNG.exponential(size=ROWS) * RNG.choice([0, 1e-6, 1, 1, 1, 5], ROWS))
TIMES = {"even": np.arange(ROWS) * 1.0, "uneven and repeated": RNG.permutation(UNEVEN)}
Y = RNG.normal(size=ROWS)
FEATURES = RNG.normal(size=(ROWS, 7))  # so many are filtered together


def covariance(order, lengthscale, a, b, slope=False):
    """With `slope`, that of the slope at a and the value at b."""
    rate = np.sqrt(order) / lengthscale
    gaps = a[:, None] - b
    t = rate * np.abs(gaps)
    if slope:
        return -(AMPLITUDE**2) * rate**2 * gaps * {3: 1, 5: (1 + t) / 3}[order] * np.exp(-t)
    return AMPLITUDE**2 * {1: 1, 3: 1 + t, 5: 1 + t + t**2 / 3}[order] * np.exp(-t)


def conditioned(kernel, lengthscale, x):
    columns = {f"z{index}": column for index, column in enumerate(FEATURES.T)}
    linear = gpost.Linear(list(columns), coefficients=gpost.Normal(0, 1), centred=False)
    model = gpost.Model(gpost.GP(kernel(), on="x", name="g"), linear, intercept=0)
    model, data = prepare(model, {"x": x, **columns}, Y)
    assembly = Assembly(Layout(fill_in(model, data), data.encoding), {"g": States()}, data)
    return assembly, assembly.evidence().condition(np.array([AMPLITUDE, lengthscale, NOISE]))


def asked(assembly, x, **options):
    rows = assembly.data.encoding.encode(Table({"x": x}), {}, unread=[f"z{index}" for index in range(7)])[0]
    return NewRows(assembly.functions[0], Query(rows, frozenset("g"), **options))


@pytest.mark.parametrize("times", TIMES)
@pytest.mark.parametrize("lengthscale", [0.1, 3, 100, 10_000])
@pytest.mark.parametrize("kernel", KERNELS)
def test_it_agrees_with_dense_algebra_to_rounding(kernel, lengthscale, times):
    x, order = TIMES[times], KERNELS[kernel]
    assembly, conditional = conditioned(kernel, lengthscale, x)
    noise = NOISE**2 + assembly.noise_floor**2
    prior = covariance(order, lengthscale, x, x) + FEATURES @ FEATURES.T
    inverse = np.linalg.inv(prior + noise * np.eye(ROWS))
    expected = (np.linalg.slogdet(noise * inverse)[1] - Y @ inverse @ Y) / 2
    assert conditional.log_evidence == pytest.approx(expected, rel=1e-10)

    new = np.r_[-3, x[:5], x[5:15] + 0.3, x.max() + 2]
    cross = covariance(order, lengthscale, new, x)
    variance = AMPLITUDE**2 - np.vecdot(cross @ inverse, cross)
    assert_allclose(conditional.predict(asked(assembly, new)), [cross @ inverse @ Y, variance], rtol=1e-6, atol=1e-9)

    # The map is affine, so its image of the identity gives the covariance of the draws with no Monte Carlo error.
    f = conditional.push(np.eye(conditional.solver.z_size + 1)[:, 1:])[1]
    assert_allclose(f[0], Y - noise * inverse @ Y, atol=1e-9)
    assert_allclose((f[1:] - f[0]).T @ (f[1:] - f[0]), noise * np.eye(ROWS) - noise**2 * inverse, atol=1e-10)

    if order > 1:
        cross = covariance(order, lengthscale, new, x, slope=True)
        own = AMPLITUDE**2 * {3: 3, 5: 5 / 3}[order] / lengthscale**2
        mean, variance = conditional.predict(asked(assembly, new, derivative="x", step=2.0**-10))
        assert_allclose(mean, cross @ inverse @ Y, atol=1e-7 * np.sqrt(own))
        assert_allclose(variance, own - np.vecdot(cross @ inverse, cross), rtol=1e-6)


def test_the_incomplete_gamma_functions_keep_their_digits():
    x = np.geomspace(1e-12, 120, 200)
    assert_allclose(_incomplete_gammas(5, x), gammainc(np.arange(1, 6)[:, None], x), rtol=1e-12)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_season_on_a_grid_gives_the_same_by_its_repeats(kernel, monkeypatch):
    rng = np.random.default_rng(1)
    hours = rng.permutation(4000)[:3500]
    data = {"day": hours / 24, "z": rng.normal(size=len(hours))}
    season = gpost.GP(gpost.Periodic(period=2), on="day", name="s")
    model, data = prepare(
        gpost.Model(gpost.GP(kernel(), on="day", name="g"), season, gpost.Linear("z")), data, np.sin(hours)
    )
    forms = {"g": States(), "s": Harmonics(25)}
    z = rng.normal(size=4 * len(hours) + 60)

    def results():
        assembly = Assembly(Layout(fill_in(model, data), data.encoding), forms, data)
        conditional = assembly.evidence().condition(np.array([AMPLITUDE, 0.7, 0.9, 0.2, 2, NOISE]))
        assert bool(conditional.solver.blocks.basis.repeats) == (repeats.FEWEST_FEATURES < 60)
        return conditional.log_evidence, conditional.push(z[: conditional.solver.z_size])[1], conditional.pull(z[:3500])

    found = results()
    monkeypatch.setattr(repeats, "FEWEST_FEATURES", 1000)
    for own, plain in zip(found, results(), strict=True):
        assert_allclose(own, plain, rtol=1e-7, atol=1e-7)
