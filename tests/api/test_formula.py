"""Formulas against the models that they should equal."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpost
from gpost.api.formula import parse_formula, read_method
from gpost.data.dataset import Source
from gpost.errors import GpostError
from gpost.spec import kernels, priors
from gpost.spec.automatic import AutoKernel
from gpost.spec.kernels import Matern32, Periodic, SquaredExponential
from gpost.spec.methods import HMC, NUTS
from gpost.spec.model import ModelSpec
from gpost.spec.priors import LogNormal, Normal
from gpost.spec.terms import GP, HSGP, Exact, Group, Inducing, Linear, Nugget

AWKWARD = ["body mass (g)", "a`b", "<script>", "$x$", "=1+1", 'it\'s "so"', "a~b", "2020", "class", "Sepal.Length", "µ"]
DATA = {name: np.array([1.0, 2.0, 4.0]) for name in ["y", "x", "x2", "z", "n", *AWKWARD]} | {"site": list("aba")}


def model(right, likelihood=None):
    return parse_formula(f"y ~ {right}", DATA, likelihood)[0]


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("gp(x, x2) + z + site", [GP(on=["x", "x2"]), Linear("z"), Linear("site")]),
        ("gp()", [GP()]),
        ("gp(log(x)) +\n sqrt(z)", [GP(on="log(x)"), Linear("sqrt(z)")]),
        ("gp(x, kernel=matern32, by=site, name='trend')", [GP(Matern32(), on="x", by="site", name="trend")]),
        ("gp(x, kernel='Matern52', amplitude=2)", [GP(kernels.Matern52(amplitude=2), on="x")]),
        ("gp(x, kernel=rational_quadratic(alpha=3))", [GP(kernels.RationalQuadratic(alpha=3), on="x")]),
        ("gp(x, period='36h', lengthscale=1)", [GP(Periodic(period=1.5, lengthscale=1), on="x")]),
        ("gp(x, period=7, kernel=matern32)", [GP(Periodic(period=7) * Matern32(), on="x")]),
        ("gp(x, kernel=se * periodic, period=7)", [GP(SquaredExponential() * Periodic(period=7), on="x")]),
        (
            "gp(x, kernel=periodic(7) * se(lengthscale=90), amplitude=LogNormal(-1, .5))",
            [GP(Periodic(7, amplitude=LogNormal(-1, 0.5)) * SquaredExponential(lengthscale=90), on="x")],
        ),
        (
            "gp(x, z, lengthscale=[1e-1, Gamma(shape=2, rate=3)])",
            [GP(AutoKernel(lengthscale=[0.1, priors.Gamma(2, 3)]), on=["x", "z"])],
        ),
        ("gp(x, isotropic=True)", [GP(AutoKernel(isotropic=True), on="x")]),
        ("gp(x, z, m=[5, 6], bounds=(-7.5, 7.5))", [GP(on=["x", "z"], approx=HSGP((5, 6), (-7.5, 7.5)))]),
        ("gp(x, approx=exact)", [GP(on="x", approx=Exact())]),
        ("gp(x, approx=inducing, m=9)", [GP(on="x", approx=Inducing(9))]),
        ("gp(x, approx=HSGP(m=9))", [GP(on="x", approx=HSGP(9))]),
        ("group(site, by=x, amplitude=1) + nugget(0.1)", [Group("site", by="x", amplitude=1), Nugget(0.1)]),
        (
            "linear(x, z, coefficients=Normal(0, 2), centred=False)",
            [Linear(["x", "z"], coefficients=Normal(0, 2), centred=False)],
        ),
        ("class + Sepal.Length + µ", [Linear("class"), Linear("Sepal.Length"), Linear("µ")]),
    ],
)
def test_terms(text, terms):
    assert model(text) == ModelSpec(*terms)


@pytest.mark.parametrize(
    "prior",
    [
        "LogNormal(0, 1)",
        "HalfNormal(2)",
        "Exponential(rate=2)",
        "Gamma(2, 3)",
        "InverseGamma(2, 3)",
        "HalfStudentT(3, 2)",
        "Uniform(1, 2)",
        "OnVariance(HalfNormal(1))",
        "Normal(-1, 2)",
        "StudentT(3, 0, 1)",
    ],
)
def test_priors_mean_what_they_do_in_python(prior):
    assert model(f"x + intercept({prior})").intercept == eval(prior, vars(priors).copy())


@pytest.mark.parametrize(("text", "intercept"), [("0 + x", 0), ("x - 1", 0), ("-1 + x", 0), ("1 + x", None)])
def test_intercept(text, intercept):
    assert model(text) == ModelSpec(Linear("x"), intercept=intercept)


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ("negative-binomial", gpost.NegativeBinomial()),
        (gpost.Poisson(exposure="n"), gpost.Poisson(exposure="n")),
        ("binomial(trials=n, link=probit)", gpost.Binomial("n", "probit")),
        ("poisson(exposure=`body mass (g)`)", gpost.Poisson("body mass (g)")),
        ("student_t(df=4)", gpost.StudentTNoise(df=4)),
        ("gaussian(noise=z)", gpost.Gaussian("z")),
        ("gaussian(noise=LogNormal(0, 1))", gpost.Gaussian(LogNormal(0, 1))),
        ("gaussian(noise=gp(x) + z)", gpost.Gaussian(ModelSpec(GP(on="x"), Linear("z")))),
    ],
)
def test_likelihoods(stated, expected):
    assert model("gp(x)", stated).likelihood == expected


def test_methods():
    assert (read_method("nuts"), read_method("hmc(step_size=0.1, steps=5)")) == (NUTS(), HMC(0.1, 5))


@pytest.mark.parametrize("name", AWKWARD)
def test_back_quotes_reach_any_name(name):
    quoted = "`" + name.replace("`", "``") + "`"
    assert model(f"gp({quoted})").terms[0].on == (name,)
    assert parse_formula(f"log({quoted}) ~ x", DATA)[1] == f"log({name})"


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([0, 1, 1, 0], "Bernoulli"),
        ([True, True, True, True], "Bernoulli"),
        (["no", "yes", None, "no"], "Bernoulli"),
        (["a", "b", "c", "a"], "Categorical"),
        ([0, 1, 2, 1], "Gaussian"),
        ([0.0, 1.0] * 600 + [0.5], "Gaussian"),
    ],
)
def test_likelihood_follows_the_response(y, expected):
    assert type(parse_formula("y ~ gp(x)", {"y": y, "x": range(len(y))})[0].likelihood).__name__ == expected


def test_a_stray_word_does_not_make_classes_of_numbers():
    with pytest.raises(GpostError, match=r"mixed with text such as 'n\.d\.'"):
        parse_formula("y ~ gp(x)", {"y": ["1.5", "2.5", "n.d.", "4"], "x": range(4)})


@pytest.mark.parametrize(("later", "expected"), [([1, 0], "Bernoulli"), ([1, 7], "Gaussian")])
def test_the_head_of_a_stream_does_not_settle_two_labels(later, expected):
    class Two(Source):
        def head(self):
            return pd.DataFrame({"x": [1, 2], "y": [0, 1]})

        def sum(self, function):
            return function(self.head(), 0) + function(self.head().assign(y=later), 1)

    assert type(parse_formula("y ~ gp(x)", Two())[0].likelihood).__name__ == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ gp(sitte)", "Did you mean 'site'?"),
        ("log(yy) ~ x", "Did you mean 'y'?"),
        ("y ~ gp(x, lenghtscale=1)", "Did you mean 'lengthscale'?"),
        ("y ~ gp(x, kernel=matern33)", "Did you mean 'matern3"),
        ("y ~ gp(x, amplitude=Gamma(2))", "shape, rate"),
        ("y ~ gp(x, kernel=se + matern32)", "Kernels do not add"),
        ("y ~ gp(x, kernel=se(lengthscale=1), lengthscale=2)", "given twice"),
        ("y ~ gp(x, period=7, kernel=se, lengthscale=2)", "for each factor"),
        ("y ~ gp(x, m=3, m=4)", "twice"),
        ("y ~ gp(x, amplitude=1e999)", "finite"),
        ("y ~ gp(x", "brackets do not match"),
        ("y ~ body mass", "back-quote"),
        ("y ~ x + (1 | site)", "group(site)"),
        ("y ~ gp(x * z)", "A surface is gp(x, z)"),
        ("y ~ x - z", "subtracts only the intercept"),
        ("y ~ gp(y)", "both the response and an input"),
        ("gp(x)", "one ~"),
        ("y ~ 1", "no term"),
    ],
)
def test_errors_name_the_remedy(text, message):
    with pytest.raises(GpostError, match=re.escape(message)):
        parse_formula(text, DATA)


def test_nothing_is_executed(tmp_path):
    call = f"open({str(tmp_path / 'made')!r}, 'w')"
    for text in [call, f"gp(x, amplitude={call})", f"gp({call})", f"gp(x, kernel={call})"]:
        with pytest.raises(GpostError, match="'open'"):
            model(text)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "right",
    [
        "(" * 5000 + "x" + ")" * 5000,
        "-" * 15000 + "x",
        "x*" * 5000 + "x",
        "x+" * 9000 + "x",
        "gp" + "()" * 5000,
        "`" + "log(" * 3000 + "x" + ")" * 3000 + "`",
        "gp(x, m=" + "9" * 9000 + ")",
        "gp(x, period='" + "9" * 400 + "D')",
        "gp(x\0)",
        "`\ud800`",
        "x" * 10**6,
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_extreme_text_is_refused(right):
    with pytest.raises(GpostError):
        model(right)


FUNCTIONS = "gp group linear nugget intercept log se periodic hsgp inducing Normal Gamma Uniform OnVariance gaussian "
FUNCTIONS += "binomial poisson student_t bernoulli"
OPTIONS = "kernel by name approx m bounds period amplitude lengthscale isotropic alpha noise trials link coefficients"
ATOMS = st.sampled_from(["x", "site", "0", "1", "-2.5", "1e999", "'7D'", "''", "True", "None", "se", "exact", "[]"])


def grow(inner):
    def call(function, arguments, options):
        return f"{function}({', '.join([*arguments, *(f'{name}={value}' for name, value in options.items())])})"

    options = st.dictionaries(st.sampled_from(OPTIONS.split()), inner, max_size=2)
    calls = st.builds(call, st.sampled_from(FUNCTIONS.split()), st.lists(inner, max_size=2), options)
    return calls | st.builds(str.format, st.sampled_from(["{} + {}", "{} * {}", "[{}, {}]", "{} - {}"]), inner, inner)


EXPRESSIONS = st.recursive(ATOMS, grow, max_leaves=5)
FORMULAS = st.one_of(
    st.text(),
    st.text("xy01~+-*=,()[]`'. \n").map("y ~ {}".format),
    EXPRESSIONS.map("y ~ {}".format),
    st.builds("y ~ gp(x, {}={})".format, st.sampled_from(OPTIONS.split()), EXPRESSIONS),
)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(FORMULAS, st.none() | EXPRESSIONS)
def test_any_text_gives_a_model_or_a_gpost_error(formula, likelihood):
    for arguments in [(formula, DATA), ("y ~ x", DATA, likelihood)]:
        try:
            result, response = parse_formula(*arguments)
        except GpostError:
            continue
        assert isinstance(result, ModelSpec)
        assert response in DATA
