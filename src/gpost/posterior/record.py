"""What a fit holds."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from gpost.covariance.basis import Statistics
from gpost.covariance.layout import Layout
from gpost.data.dataset import Dataset
from gpost.data.encoding import Encoding
from gpost.data.rows import Rows
from gpost.forms.base import Form
from gpost.inference.evidence import GaussianEvidence
from gpost.inference.trace import Trace
from gpost.posterior.assembly import Assembly
from gpost.spec.base import Array
from gpost.spec.model import ModelSpec

T = TypeVar("T")


@dataclass(frozen=True)
class Info:
    """The choices, timings and diagnostics of a fit. It also reads as a mapping: `info["converged"]`."""

    method: str
    converged: bool
    rhat: float  # the highest, over the hyperparameters, coefficients and f at some rows
    ess: float  # the lowest, bulk or tail, over the same
    chains: int
    warmup: int
    draws: int
    seed: int
    rows: int
    rows_left_out: int
    modes: int
    approximations: dict[str, str]  # for each GP term
    variance_left_out: dict[str, float]  # the share of each approximated term's prior variance
    resolved: bool  # whether every approximation is fine enough for the data
    jitter: float  # times amplitude², on the diagonal of kernel matrices; 0 if there are none
    warnings: list[str]
    seconds: dict[str, float]
    acceptance: float | None = None
    step_size: float | None = None
    gradients: int = 0
    divergences: int = 0
    khat: float | None = None
    elbo: Array = field(default_factory=lambda: np.empty(0), repr=False)
    reading: dict[str, Any] = field(default_factory=dict)  # how the data's file was read, as options of `gpost.read`

    def keys(self) -> list[str]:
        return [each.name for each in fields(self)]

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())


@dataclass(frozen=True)
class Posterior:
    """Plain data only: everything else is rebuilt from these fields when first needed."""

    model: ModelSpec  # with every default filled in
    data: Dataset
    forms: dict[str, Form]
    statistics: Statistics | None  # of a Gaussian likelihood on blocks alone
    information: Array  # the sum of the sites' precisions, for each latent function
    trace: Trace
    seed: int

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def encoding(self) -> Encoding:
        return self.data.encoding

    @property
    def sample(self) -> Rows:
        return self.data.sample

    @property
    def shape(self) -> tuple[int, ...]:
        """(chain, draw)."""
        return self.trace.theta.shape[:2]

    @cached_property
    def assembly(self) -> Assembly:
        return Assembly(Layout(self.model, self.encoding), self.forms, self.data)

    @cached_property
    def evidence(self) -> GaussianEvidence:
        """For a Gaussian likelihood."""
        return self.assembly.gaussian_evidence(self.statistics)

    @cached_property
    def flat(self) -> Trace:
        """The draws with the chains end to end."""
        return Trace(*(each.reshape(self.shape[0] * self.shape[1], each.shape[2]) for each in self.trace))

    @cached_property
    def values(self) -> Array:
        """(draw, parameter)."""
        return self.assembly.parameters.values(self.flat.theta)

    @cached_property
    def _memory(self) -> dict[Hashable, Any]:
        return {}

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """For results that cost much and depend on the record alone. Two threads may both compute one."""
        if key not in self._memory:
            self._memory[key] = compute()
        return self._memory[key]
