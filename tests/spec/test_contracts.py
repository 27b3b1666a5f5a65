"""The contract of each kind of part, which every registered class must pass, and what derives from the registries."""

import dataclasses
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special
from support import difference

import gpost as g
from gpost.api.formula import read_formula, read_method
from gpost.posterior.manifest import Unpacker, pack
from gpost.spec import approximations, catalogue
from gpost.spec.catalogue import KERNELS, LIKELIHOODS, METHODS, PRIORS, REGISTRIES, TERMS
from gpost.spec.kernels import Kernel, Spectral
from gpost.spec.priors import Prior
from gpost.spec.terms import APPROXIMATIONS, Term

# A value for each field that a class cannot do without, by the field's name.
REQUIRED = {"shape": 2.5, "rate": 4, "scale": 3, "df": 4, "low": 1, "high": 5, "prior": g.Gamma(3, 2), "by": 2}
REQUIRED |= {"factors": (g.Periodic(7), g.Matern32()), "on": "site", "trials": "n"}
REQUIRED |= {"family": g.Poisson(), "status": "limit", "weights": "count"}


def is_needed(field):
    return field.default is dataclasses.MISSING or field.name in ("trials", "status", "weights")


def each_in(registry):
    def example(kind):
        needed = [field.name for field in dataclasses.fields(kind) if is_needed(field)]
        stated = {"on": ("x", "z")} if kind is g.Interaction else {}
        return kind(**{name: REQUIRED[name] for name in needed} | stated)

    return [pytest.param(example(entry.kind), id=entry.name) for entry in registry]


@pytest.mark.parametrize("prior", each_in(PRIORS))
def test_the_contract_of_a_prior(prior):
    def mass(low, high):
        return integrate.quad(lambda x: np.exp(prior.log_density(np.float64(x))), low, high)[0]

    low, high = prior.support
    assert np.isfinite(low) or (low, high) == (-np.inf, np.inf)
    assert mass(low, high) == pytest.approx(1, abs=1e-7)
    levels = np.array([[0.01, 0.2], [0.6, 0.99]])
    x = prior.quantile(levels)
    assert prior.log_density(x).shape == prior.slope(x).shape == levels.shape
    assert_allclose([mass(low, each) for each in x.ravel()], levels.ravel(), atol=1e-7)
    assert_allclose(prior.slope(x), difference(prior.log_density, x), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("kernel", each_in(KERNELS))
def test_the_contract_of_a_kernel(kernel):
    assert kernel.is_periodic == any("period" in part.stated_lengths for part in kernel.parts)
    for part in kernel.parts:
        shape = np.full(len(part.shape_names), 1.7)
        assert_correlation(part, shape)
        if isinstance(part, Spectral) and part.has_spectrum:
            assert_spectrum(part, shape)


def assert_correlation(part, shape):
    r2 = np.array([0.05, 0.3, 1, 2.5, 6]) ** 2
    value = part.of_squared(r2, *shape)
    assert_allclose(part.correlation(np.sqrt(r2), *shape), value)
    assert_allclose(part.slope(r2, value, *shape), difference(lambda at: part.of_squared(at, *shape), r2), rtol=1e-4)
    for index, step in enumerate(1e-6 * np.eye(len(shape))):
        numeric = (part.of_squared(r2, *(shape + step)) - part.of_squared(r2, *(shape - step))) / 2e-6
        assert_allclose(part.shape_slope(index, r2, value, *shape), numeric, rtol=1e-5, atol=1e-8)

    ends = np.array([0, 1e30])
    at_ends = part.of_squared(ends, *shape)
    assert at_ends[0] == 1
    assert np.isfinite(part.slope(ends, at_ends, *shape)).all()

    points = np.random.default_rng(0).normal(size=(40, 3))
    matrix = part.of_squared(np.square(points[:, None] - points).sum(-1), *shape)
    assert np.linalg.eigvalsh(matrix).min() > -1e-12


def assert_spectrum(part, shape):
    """In D dimensions, the Fourier transform of a radial function is a Hankel transform."""

    def integrand(r, omega, half):
        return part.correlation(np.array([r]), *shape)[0] * special.jv(half - 1, omega * r) * r**half

    for dimensions, omega in [(1, 0.3), (2, 1.0), (3, 2.5)]:
        half = dimensions / 2
        transform = integrate.quad(integrand, 0, 40, (omega, half), limit=200)[0] * omega * (2 * np.pi / omega) ** half
        q = np.array([omega**2])
        assert_allclose(np.exp(part.log_spectrum(q, dimensions)), transform, rtol=1e-6)
        numeric = difference(lambda at, dimensions=dimensions: part.log_spectrum(at, dimensions), q)
        assert_allclose(part.spectrum_slope(q, dimensions), numeric, rtol=1e-6)


@pytest.mark.parametrize("term", each_in(TERMS))
def test_the_contract_of_a_term(term):
    fields = {field.name for field in dataclasses.fields(term)}
    assert term.by is None and term.amplitude is None
    if "by" in fields:
        term = term.replace(by="dose")
    if "amplitude" in fields:
        assert term.replace(amplitude=2).amplitude == 2

    others = ["x"] if isinstance(term, g.Trend) else ["x", "z"]  # a trend has one input
    named = term.with_columns(str.upper, others)
    expected = tuple(map(str.upper, others if term.takes_other_columns else term.inputs))
    assert type(named) is type(term) and named.inputs == expected and not named.takes_other_columns
    assert bool(named.inputs) == term.takes_columns
    columns = [use.column for use in named.uses]
    assert columns == [*expected, *(["DOSE"] if "by" in fields else [])]
    name = named.default_name("<{}>".format)
    assert name and all(f"<{column}>" in name for column in columns)


@pytest.mark.parametrize("approximation", each_in(APPROXIMATIONS))
def test_the_contract_of_an_approximation(approximation):
    assert approximation.m is None and approximation.bounds is None
    assert g.GP(approx=approximation).approximation == approximation
    if approximation.is_sized:
        assert approximation.replace(m=12).m == 12
    else:
        with pytest.raises(g.GpostError, match="option 'm'"):
            approximation.replace(m=12)


def test_a_gp_answers_for_its_kernel_and_its_approximation():
    term = g.GP(g.Periodic(7) * g.Matern32(amplitude=3))
    assert term.amplitude == 3
    assert term.approximation.m is None and term.approximation.bounds is None


@pytest.mark.parametrize("interface", [Prior, Kernel, Spectral, Term, approximations.Approximation])
def test_an_interface_cannot_be_built(interface):
    with pytest.raises(TypeError, match="abstract"):
        interface()


@pytest.mark.parametrize("part", [each for registry in catalogue.MODEL_PARTS for each in each_in(registry)])
def test_a_registered_part_is_saved_and_read(part):
    node = json.loads(json.dumps(pack(part, "fit", {})))
    assert node["type"] != "custom"
    assert Unpacker({}, g.Model, {})(node) == part


def test_each_name_and_spelling_means_one_class():
    names = [entry.name for registry in REGISTRIES for entry in registry]
    assert len(set(names)) == len(names)
    for registry in REGISTRIES:
        for entry in registry:
            assert all(registry.lookup(spelling) is entry.kind for spelling in entry.offered)


def test_registered_classes_are_public_and_visible_to_type_checkers():
    visible = vars(catalogue) | vars(approximations)
    for registry in REGISTRIES:
        for name, kind in registry.public.items():
            assert getattr(g, name) is kind is visible[name]


def test_every_spelling_is_read():
    def first_term(text):
        return read_formula(f"y ~ {text}")[0].terms[0]

    for spelling in KERNELS.spellings:
        assert type(first_term(f"gp(x, kernel={spelling})").kernel) is KERNELS.lookup(spelling)
    for spelling in APPROXIMATIONS.spellings:
        assert first_term(f"gp(approx={spelling})").approx == g.GP(approx=spelling).approx
    for spelling in TERMS.spellings:
        kind = TERMS.lookup(spelling)
        columns = "x, z" if kind is g.Interaction else "x" * kind.takes_columns
        assert type(first_term(f"{spelling}({columns})")) is kind
    for spelling in METHODS.spellings:
        assert type(read_method(spelling)) is METHODS.lookup(spelling)
    assert LIKELIHOODS.lookup("Negative-Binomial") is g.NegativeBinomial


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(g.GpostError, match=r"Unknown kernel 'matern23'\. Did you mean 'matern\d2'"):
        KERNELS.lookup("matern23")
    assert KERNELS.find("product") is None
