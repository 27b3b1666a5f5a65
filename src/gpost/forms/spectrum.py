"""The frequencies and the box that a term's sines need, from its kernel's spectral density."""

from dataclasses import dataclass
from functools import cached_property
from math import gamma, pi

import numpy as np

from gpost.covariance.processes import SMOOTH, Factor
from gpost.forms.setting import PRIOR_SHARE, Need, bands_to_keep
from gpost.forms.waves import Effort
from gpost.spec.base import Array

RADII = np.geomspace(0.02, 3000, 240)  # |ℓω| of each band
WALL_GAP = 3.6  # lengthscales from the data to a wall, beyond which the data tell nothing
CROWDING_ROWS = 4000


@dataclass(frozen=True)
class Spectrum:
    need: Need
    factor: Factor

    @classmethod
    def of(cls, need: Need) -> "Spectrum":
        factor = need.process.smooth_factor
        assert factor is not None
        return cls(need, factor)

    @cached_property
    def lengths(self) -> Array:
        """(draw, axis)."""
        return self.need.values[:, np.resize(self.factor.lengths, self.need.setting.axes)]

    @cached_property
    def density(self) -> Array:
        """At each of RADII, for unit amplitude and lengthscale."""
        return np.exp(self.factor.spectral.log_spectrum(RADII**2, self.need.setting.axes))

    @cached_property
    def shares(self) -> Array:
        """Of the prior variance, in each band: the density times the volume of its shell, over (2π)ᵈ."""
        axes = self.need.setting.axes
        shells = RADII**axes * np.log(RADII[1] / RADII[0]) * 2 * pi ** (axes / 2) / gamma(axes / 2)
        return self.density * shells / (2 * pi) ** axes

    @cached_property
    def crowding(self) -> float:
        """The share of the rows in a typical row's cell, per unit of volume, for cells a lengthscale wide."""
        lengths = np.median(self.lengths, axis=0)
        x = self.need.process.inputs(self.need.setting.sample[:CROWDING_ROWS])
        cells = np.floor((x - x.min(1, keepdims=True)) / lengths[:, None])
        keys = np.sqrt(np.arange(2, len(x) + 2) * pi) @ cells  # irrational weights give each cell its own
        counts = np.unique(keys, return_counts=True)[1]
        share_of_pairs = (counts @ counts - x.shape[1]) / x.shape[1] ** 2 + 1 / self.need.setting.rows
        return share_of_pairs / lengths.prod()

    def highest_frequencies(self, effort: Effort) -> Array:
        """On each axis."""
        signal = self.need.signal
        ratios = np.outer(signal * self.lengths.prod(1) * self.crowding, self.density)
        radii = RADII[bands_to_keep(np.outer(signal, self.shares), ratios, self.need.setting.rows, effort.slack)]
        by_the_data = np.quantile(radii[:, None] / self.lengths, effort.share_served, axis=0)
        # A rough kernel's spectrum falls so slowly that it must be let off more.
        prior_share = PRIOR_SHARE * effort.slack * (1 + 6 / self.factor.kernel.smoothness**2)
        bands = int((self.shares[::-1].cumsum()[::-1] > prior_share).sum())
        by_the_prior = RADII[min(bands, len(RADII) - 1)] / np.median(self.lengths, axis=0)
        return np.maximum(by_the_data, by_the_prior)

    def wall_gaps(self, share_served: float) -> Array:
        """The distance from the data to the walls on each axis."""
        gap = WALL_GAP
        if self.factor.kernel.smoothness > SMOOTH:  # precise data on a smooth function tell of points further off
            signal_to_noise = np.median(self.need.signal * self.lengths.prod(1)) * self.crowding
            gap += 0.15 * max(np.log10(signal_to_noise) - 3, 0)
        return gap * np.quantile(self.lengths, share_served, axis=0)

    def share_beyond(self, frequencies: Array) -> float:
        """Of the prior variance, above these frequencies on some axis, at a typical draw."""
        radius = (np.median(self.lengths, axis=0) * frequencies).min()
        return float(self.shares[radius < RADII].sum())
