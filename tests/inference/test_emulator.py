"""The emulator of a density, against the density itself."""

import numpy as np

import gpost
from gpost.inference.emulator import Emulator
from gpost.inference.interpolated import MOST_ERROR
from gpost.inference.proposal import Mixture
from gpost.spec.parameters import Parameters


def test_two_modes_with_narrow_ridges_that_cross_are_both_emulated():
    rng = np.random.default_rng(0)
    parameters = Parameters()
    parameters.add("theta", [gpost.Normal(0, 10)] * 4)
    turns = np.linalg.qr(rng.standard_normal((2, 4, 4)))[0]
    modes = Mixture(np.full(2, 0.5), np.array([[0.0] * 4, [3.0] * 4]), turns * [0.5, 0.2, 0.01, 0.001] @ turns.mT)

    def log_density(thetas):
        gaps = thetas - modes.means[:, None]
        return np.logaddexp.reduce(-np.vecdot(gaps @ np.linalg.inv(modes.scales), gaps) / 2)

    known, new = modes.draw(rng, 150), modes.draw(rng, 500, heavy=False)
    emulator = Emulator(parameters, modes, modes.moments(), known, log_density(known), np.empty((150, 0)), None)
    assert np.sqrt(np.mean(np.square(emulator(new).log_density - log_density(new)))) < MOST_ERROR
