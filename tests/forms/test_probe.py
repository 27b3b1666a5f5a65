"""The probe by which Vecchia's form sizes itself, against dense algebra."""

import numpy as np
import pytest

import gpost
from gpost.covariance.basis import Basis
from gpost.covariance.layout import Layout
from gpost.data.dataset import prepare
from gpost.forms.probe import Probe
from gpost.planning.defaults import fill_in
from gpost.solvers.field import FieldVecchia
from gpost.solvers.nearby import Sizes


@pytest.mark.parametrize("neighbours", [16, 36, 54])
def test_even_a_tiny_divergence_is_found_to_within_a_half(neighbours):
    """A mean over simulated data sets is mostly noise there, and would pass too few neighbours by chance."""
    rng = np.random.default_rng(0)
    model = gpost.Model(gpost.GP(gpost.Matern32(amplitude=1, lengthscale=0.15)))
    model, data = prepare(model, rng.random((400, 2)), rng.normal(size=400))
    layout = Layout(fill_in(model, data), data.encoding)
    values = layout.parameters.values(layout.parameters.centre_and_spread()[0])
    probe = Probe(list(layout.processes.values()), data.sample, values, 1.0, values)
    sizes = Sizes(neighbours, neighbours // 2, 40)

    def precision(own):
        structure = FieldVecchia(probe.near, own)
        sites = structure.digest(Basis([], probe.rows), np.zeros(400), probe.precision)
        return structure.factor(values, sites, 1.0).solve(np.eye(400))

    ratios = np.linalg.eigvals(precision(sizes) @ np.linalg.inv(precision(sizes.doubled))).real
    exact = np.sum(ratios - 1 - np.log(ratios)) / 2
    assert probe.field_divergence(sizes) * probe.freedom == pytest.approx(exact, rel=0.5)
