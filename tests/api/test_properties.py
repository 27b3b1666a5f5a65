"""What must hold for any data: symmetries, valid variances, and no trace left on the process."""

import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from support import SEEDED, assert_mean, standard_error
from threadpoolctl import threadpool_info, threadpool_limits

import gpost as g
from gpost import GP, Model

QUICK = SEEDED | {"chains": 1, "warmup": 0, "draws": 4}  # with every parameter fixed, predictions use no draws
SPECTRAL = [g.SquaredExponential, g.Matern12, g.Matern32, g.Matern52]
# A basis of a stated size is the same model in any units, however coarse.
pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(is too coarse|walls too near the data) to give:gpost.ApproximationWarning"),
    pytest.mark.filterwarnings("ignore:The fit has not converged.*Leave `draws` out"),
]


def examples(number):
    return settings(max_examples=number, derandomize=True, deadline=None, database=None)


def powers(lowest, highest):
    return st.floats(lowest, highest).map(lambda exponent: 10.0**exponent)


def kernel(kind, lengths, amplitude=1.0, unit=1.0):
    """`lengths` are in units of `unit`."""
    if kind == "periodic":
        return g.Periodic(1.7 * unit, amplitude=amplitude, lengthscale=lengths)
    if kind == "product":
        return kernel("periodic", lengths, amplitude, unit) * g.Matern32(lengthscale=2 * unit)
    shape = {"alpha": 0.7} if kind is g.RationalQuadratic else {}
    return kind(amplitude=amplitude, lengthscale=np.multiply(lengths, unit), **shape)


KINDS = st.sampled_from([*SPECTRAL, g.RationalQuadratic, "periodic", "product"])


@st.composite
def problems(draw):
    """Inputs, often with ties, a response, a lengthscale for each input, and a kernel's kind."""
    rows, inputs = draw(st.integers(1, 12)), draw(st.integers(1, 3))
    x = draw(arrays(float, (rows, inputs), elements=st.integers(-32, 32).map(lambda k: k / 16), fill=st.nothing()))
    y = draw(arrays(float, rows, elements=st.integers(-48, 48).map(lambda k: k / 16), fill=st.nothing()))
    return x, y, draw(arrays(float, inputs, elements=powers(-0.7, 0.7))), draw(KINDS)


def answer(kind, lengths, x, y, new, basis, shift=0.0, unit=1.0, offset=0.0, scale=1.0):
    """Fit in the given units, and report in the plain ones."""
    basis = basis and kind in SPECTRAL
    approx = g.HSGP(m=4, bounds=(shift - 4 * unit, shift + 4 * unit)) if basis else "exact"
    term = GP(kernel(kind, lengths, scale, unit), approx=approx)
    model = Model(term, intercept=offset, likelihood=g.Gaussian(0.3 * scale))
    p = model.fit(shift + unit * x, offset + scale * y, **QUICK).predict(shift + unit * new, "response")
    return np.array([p.mean - offset, p.sd, p.lower - offset, p.upper - offset]) / scale


def new_rows(x):
    return np.r_[x[:2], x[:2] + 0.75]


@examples(30)
@given(problems(), st.booleans(), st.floats(-1e5, 1e5), powers(-9, 9), st.floats(-1e5, 1e5), powers(-9, 9))
def test_units_change_nothing_when_the_parameters_follow_them(problem, basis, shift, unit, offset, scale):
    x, y, lengths, kind = problem
    changed = answer(kind, lengths, x, y, new_rows(x), basis, shift * unit, unit, offset * scale, scale)
    assert_allclose(changed, answer(kind, lengths, x, y, new_rows(x), basis), atol=1e-6)


@examples(30)
@given(problems(), st.booleans(), st.data())
def test_the_order_of_rows_and_columns_changes_nothing(problem, basis, data):
    x, y, lengths, kind = problem
    rows, columns = (data.draw(st.permutations(range(size))) for size in x.shape)
    reordered = answer(kind, lengths[columns], x[rows][:, columns], y[rows], new_rows(x)[::-1, columns], basis)
    assert_allclose(reordered[:, ::-1], answer(kind, lengths, x, y, new_rows(x), basis), atol=1e-7)


RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (30, 2))
SIGNAL = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1]
RESPONSES = {"gaussian": SIGNAL + RNG.normal(0, 0.3, 30), "poisson": RNG.poisson(np.exp(1 + SIGNAL))}


def smooth_model(likelihood):
    """The kernel is stated, as whether the data may choose a shared lengthscale depends on the inputs' units."""
    return Model(GP(g.SquaredExponential()), likelihood=likelihood)


@pytest.fixture(scope="module", params=RESPONSES)
def plain(request):
    return request.param, smooth_model(request.param).fit(X, RESPONSES[request.param], **SEEDED)


@examples(2)
@given(
    arrays(float, 2, elements=st.floats(-1e5, 1e5)),
    arrays(float, 2, elements=powers(-9, 9)),
    st.floats(-1e5, 1e5),
    powers(-9, 9),
    st.permutations(range(30)),
)
def test_default_priors_follow_the_units_and_the_order(plain, shift, unit, offset, scale, rows):
    (likelihood, before), y = plain, RESPONSES[plain[0]]
    if likelihood == "gaussian":
        y = (y + offset) * scale
    else:
        offset, scale = 0.0, 1.0
    after = smooth_model(likelihood).fit(((X + shift) * unit)[rows, ::-1], y[rows], **SEEDED)
    pairs = [
        (np.log(after.draws["lengthscale"][..., ::-1] / unit), np.log(before.draws["lengthscale"])),
        (after.draws["amplitude"] / scale, before.draws["amplitude"]),
        (after.latent([0, 1]) / scale - offset, before.latent(rows[:2])),
    ]
    for ours, theirs in pairs:
        assert_mean(ours, theirs.mean((0, 1)), standard_error(theirs))


@examples(40)
@given(problems(), powers(-3, 4), st.sampled_from([0, 1e-9, 1e-3, 1e3]), st.sampled_from(["exact", g.Inducing(4)]))
def test_variances_are_never_negative(problem, stretch, noise, approx):
    x, y, lengths, kind = problem
    model = Model(GP(kernel(kind, lengths * stretch), approx=approx), intercept=0, likelihood=g.Gaussian(noise))
    fit, new = model.fit(x, y, **QUICK), np.r_[x, x + 1e-9, x + 1e6]
    prediction = fit.predict(new, "latent")
    assert (prediction.sd >= 0).all() and (prediction.sd <= 1 + 1e-4).all()  # data cannot add to the prior's
    assert (prediction.lower <= prediction.upper).all() and np.isfinite(fit.sample(new, 2, seed=1)).all()


@examples(60)
@given(KINDS, st.integers(0, 2**32), st.integers(1, 4), powers(-2, 2))
def test_kernel_matrices_are_positive_semi_definite(kind, seed, inputs, length):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, inputs))[rng.integers(0, 40, 40)]
    model = Model(GP(kernel(kind, length * rng.uniform(0.5, 2, inputs))), intercept=0, likelihood=g.Gaussian(1.0))
    posterior = model.fit(x, np.zeros(40), **QUICK).posterior
    (process,) = posterior.assembly.layout.processes.values()
    matrix = process.between(posterior.values[0], posterior.sample, posterior.sample)
    assert_allclose(matrix, matrix.T, atol=1e-14)
    assert_allclose(matrix.diagonal(), 1)
    assert np.linalg.eigvalsh(matrix)[0] > -1e-12


def global_state():
    return {
        "numpy's generator": repr(np.random.get_state()),  # noqa: NPY002
        "python's generator": random.getstate(),
        "threads": {pool["filepath"]: pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"},
        "warnings": list(warnings.filters),
        "errors": np.geterr(),
        "printing": np.get_printoptions(),
    }


@pytest.mark.filterwarnings("ignore::gpost.ConvergenceWarning")
@pytest.mark.parametrize("method", ["auto", g.NUTS(max_depth=3), g.HMC(steps=3), g.ADVI(steps=30)], ids=str)
def test_no_global_state_is_left_changed(method, tmp_path):
    def use():
        fit = Model().fit(X, RESPONSES["gaussian"], method=method, chains=2, warmup=30, draws=30, cores=1)
        fit.predict(X), fit.sample(X), fit.summary(), fit.loo(), repr(fit), fit.save(tmp_path / "fit.nc")
        g.load(tmp_path / "fit.nc").model.prior(X).sample()
        with pytest.raises(g.GpostError):
            fit.predict(X[:, 0])

    use()  # other libraries add warning filters as they are imported
    with threadpool_limits(2, "blas"), np.errstate(all="raise"), warnings.catch_warnings():
        warnings.simplefilter("default", FutureWarning)
        before = global_state()
        use()
        assert global_state() == before


@pytest.mark.filterwarnings("ignore::gpost.ConvergenceWarning")
@pytest.mark.parametrize("method", ["auto", g.NUTS(max_depth=3)], ids=str)
def test_fits_in_two_threads_do_not_disturb_each_other(method):
    def run(likelihood):
        options = {"method": method, "chains": 2, "warmup": 25, "draws": 25}
        fit = Model(likelihood=likelihood).fit(X, RESPONSES[likelihood], **options, **SEEDED)
        return fit.draws, fit.predict(X).mean

    alone = list(map(run, RESPONSES))
    before = global_state()
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(run, RESPONSES))
    assert global_state() == before
    np.testing.assert_equal(together, alone)
