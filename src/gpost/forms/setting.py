"""What a form is asked about: one GP term on its data, and then the same at draws of θ."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpost.covariance.effects import Effects
from gpost.covariance.processes import JITTER, Process
from gpost.data.dataset import Dataset
from gpost.data.encoding import Column
from gpost.data.rows import Rows
from gpost.data.spacing import Spacing
from gpost.spec.base import Array, Remembering
from gpost.spec.terms import GP
from gpost.spec.trend import Walk

PILOT_ROWS = 800  # up to here a search on the kernel matrix takes seconds
PATCHY = 20  # an input's range, over the length that its values would take at their usual gap
NOISELESS = 1e-3  # the jitter's share of the noise's variance, from which the data count as having none

# Every form is sized by what the data could detect. With W the sum of the rows' precisions, W times the variance
# left out, over the degrees of freedom that the term spends, is that variance as a share of the posterior's.
VARIANCE_SHARE = 0.05  # the variance left out may be this share of the posterior variance,
MEAN_SHARE = 2e-4  # the squared error of the mean this share,
PRIOR_SHARE = 0.004  # and the variance left out this share of the prior variance, for the squared exponential


@dataclass(frozen=True)
class Setting:
    """One GP term and its data, before anything is known of θ."""

    term: GP | Walk
    process: Process
    columns: list[Column]
    sample: Rows
    rows: int
    is_conjugate: bool
    neighbours: list[Process]  # every process of the same latent function, this one and any nugget among them
    held: Rows  # all the rows if they are in memory, and otherwise the sample

    @property
    def name(self) -> str:
        return self.process.term

    @property
    def axes(self) -> int:
        return len(self.columns)

    @property
    def is_automatic(self) -> bool:
        return self.term.approx == "auto"

    @property
    def asks_for_approximation(self) -> bool:
        return self.term.approximation.is_sized

    @property
    def states_size(self) -> bool:
        return self.term.approximation.m is not None

    @property
    def needs_matrix(self) -> bool:
        """Whether the latent function has a part that no low rank could replace: an unknown period."""
        return any(each.has_free_period for each in self.neighbours)

    @cached_property
    def is_patchy(self) -> bool:
        """Whether the rows fill only a small part of their box, as clusters and far values make them."""
        for column, x in zip(self.columns, self.sample.matrix(self.process.columns), strict=True):
            spacing = Spacing.of(x)
            if column.high - column.low > PATCHY * spacing.gap * spacing.distinct > 0:
                return True
        return False


@dataclass(frozen=True)
class Summands(Remembering):
    """All the terms of one latent function, on their data."""

    settings: list[Setting]
    groups: list[Effects]
    nuggets: list[str]
    fixed: dict[str, int]  # the weights of each group and each set of coefficients, as blocks
    data: Dataset
    typical: Array  # the parameters' prior medians

    @property
    def rows(self) -> Rows:
        """All of them if they are in memory, and otherwise the sample."""
        return self.data.sample if self.data.rows is None else self.data.rows


@dataclass(frozen=True)
class Need(Remembering):
    """What the posterior asks of a term."""

    setting: Setting
    values: Array  # (draw, parameter)
    information: float  # W: the sum of the precisions of the rows that one curve of the term sees

    @property
    def process(self) -> Process:
        return self.setting.process

    @property
    def signal(self) -> Array:
        """amplitude² W for each draw, up to where the jitter hides the rest."""
        return np.minimum(self.process.sd(self.values) ** 2 * self.information, self.setting.rows / JITTER)

    @property
    def is_noiseless(self) -> bool:
        return bool(np.median(self.signal) > NOISELESS * self.setting.rows / JITTER)

    def with_information(self, factor: float) -> "Need":
        return replace(self, information=self.information * factor)


def bands_to_keep(signals: Array, ratios: Array, rows: int, slack: float) -> Array:
    """For each draw, how many bands of frequency meet the tolerances, with `slack` times their size.

    Both arrays are (draw, band), from the lowest band up. `signals` is W times the prior variance in a band, and
    `ratios` the ratio of signal to noise for one weight there.
    """
    freedom = np.clip((signals / (1 + ratios)).sum(1, keepdims=True), 1, rows)
    variance_beyond = signals[:, ::-1].cumsum(1)
    mean_error_beyond = (signals * ratios / (1 + ratios))[:, ::-1].cumsum(1)
    is_needed = variance_beyond > VARIANCE_SHARE * slack * freedom
    is_needed |= mean_error_beyond > MEAN_SHARE * slack**2 * freedom
    return np.minimum(is_needed.sum(1), signals.shape[1] - 1)
