"""Columns that vary by rounding alone, and two values that a transform makes look like labels."""

import numpy as np
import pytest

import gpost as g
from gpost.api.formula import parse_formula
from gpost.data.dataset import prepare

RNG = np.random.default_rng(5)
X = RNG.uniform(0, 6, 80)
Y = np.sin(X) + RNG.normal(0, 0.2, 80)
SINGLE = X.astype(np.float32)
TENTH = np.float32(0.1)


@pytest.mark.parametrize(
    ("term", "c", "new"),
    [
        ("c", (X + 0.1) - X - 0.1, 0.01),
        ("c", (SINGLE + TENTH) - SINGLE - TENTH, 0.01),
        ("log(c)", (X + 1) - X, 1.1),
        ("c", (TENTH * SINGLE / SINGLE).astype(float), 0.12),
    ],
    ids=["zero", "single zero", "log of one", "widened"],
)
def test_rounding_does_not_blow_up_a_prediction(term, c, new):
    assert np.ptp(c) > 0
    fit = g.fit(f"y ~ gp(x) + {term}", {"x": X, "y": Y, "c": c}, seed=1, cores=1)
    assert fit.posterior.encoding.columns[term].sd == 0
    assert fit.predict({"x": [1.5], "c": [new]}).mean == pytest.approx(np.sin(1.5), abs=0.2)


def test_tiny_units_are_not_rounding():
    steps = np.arange(80) % 3
    for c in 1e-9 * X, 1.6e-19 * (steps - 1), (1e-9 * steps).astype(np.float32), 2.0 ** -(30 + steps), steps / 4:
        data = {"c": c, "y": Y}
        spec, response = parse_formula("y ~ c", data)
        assert prepare(spec, data, response)[1].encoding.columns["c"].sd == pytest.approx(c.std(), rel=1e-5, abs=0)


def test_a_transform_makes_no_labels():
    with pytest.raises(g.GpostError, match="could be amounts or labels"):
        parse_formula("log10(y) ~ x", {"x": X, "y": np.where(X > 3, 100, 10)})
