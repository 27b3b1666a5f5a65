"""What a fit holds."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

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
from gpost.spec.base import Array, Remembering
from gpost.spec.model import ModelSpec


@dataclass(frozen=True)
class Info:
    """The choices, timings and diagnostics of a fit, as `fit.info`. It also reads as a mapping: `info["converged"]`.

    Attributes
    ----------
    method : str
        The sampler that made the draws.
    converged : bool
        Whether the draws passed every check of the sampling.
    rhat : float
        The highest R-hat, over the hyperparameters, the coefficients, and f at some rows.
    ess : float
        The lowest effective sample size, bulk or tail, over the same.
    chains : int
        The number of chains.
    warmup, draws : int
        The iterations of each chain that were discarded, and those that were kept.
    seed : int
        The seed, whether given or drawn. It repeats the fit.
    rows, rows_left_out : int
        The rows that were fitted, and those left out for missing values.
    modes : int
        The modes of the hyperparameters that were found.
    approximations : dict of str to str
        How each GP term was computed.
    variance_left_out : dict of str to float
        The share of each approximated term's prior variance that its form lacks.
    resolved : bool
        Whether every approximation is fine enough for the data.
    jitter : float
        Times amplitude², what was added to the diagonal of kernel matrices. 0 if there are none.
    warnings : list of str
        The warnings and notes of the fit.
    seconds : dict of str to float
        The time taken by "planning" and "sampling", and the "total". Planning begins with "choosing" the kernels.
    acceptance, step_size : float or None
        The mean acceptance rate and the step size, where the sampler has them.
    gradients, divergences : int
        The gradients that the sampler evaluated, and the draws whose trajectories diverged.
    khat : float or None
        Under ADVI, the Pareto shape of the importance weights. Above 0.7 the approximation is poor.
    elbo : ndarray of shape (step,)
        Under ADVI, the evidence lower bound as it was optimised. Otherwise empty.
    reading : dict
        How the data's file was read, as options of `gpost.read`. Empty if they came from no file.
    kernels : dict of str to dict
        For each term whose kernel the data chose: the "formula" that would state it, the "runner_up", its "lead" over
        that in nats, and the number of "rows" on which they were compared.

    Examples
    --------
    >>> import gpost
    >>> fit = gpost.fit("y ~ x", {"x": [0, 1, 2, 3, 4], "y": [0.1, 1.3, 1.8, 3.2, 3.9]}, seed=1, cores=1)
    >>> fit.info.rows, fit.info["seed"]
    (5, 1)
    """

    method: str
    converged: bool
    rhat: float
    ess: float
    chains: int
    warmup: int
    draws: int
    seed: int
    rows: int
    rows_left_out: int
    modes: int
    approximations: dict[str, str]
    variance_left_out: dict[str, float]
    resolved: bool
    jitter: float
    warnings: list[str]
    seconds: dict[str, float]
    acceptance: float | None = None
    step_size: float | None = None
    gradients: int = 0
    divergences: int = 0
    khat: float | None = None
    elbo: Array = field(default_factory=lambda: np.empty(0), repr=False)
    reading: dict[str, Any] = field(default_factory=dict)
    kernels: dict[str, dict[str, str | float]] = field(default_factory=dict)

    def keys(self) -> list[str]:
        """The names of the attributes, so that `dict(info)` works.

        Returns
        -------
        list of str
            In the order above.
        """
        return [each.name for each in fields(self)]

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())


@dataclass(frozen=True)
class Posterior(Remembering):
    """Plain data only: everything else is rebuilt from these fields when first needed."""

    model: ModelSpec  # with every default filled in
    data: Dataset
    forms: dict[str, Form]
    statistics: Statistics | None  # of a Gaussian likelihood on blocks alone
    information: Array  # the sum of the sites' precisions, for each latent function
    trace: Trace
    seed: int
    unthinned: Trace | None = None  # every draw of θ and the blocks' weights, if `trace` has only some of the draws

    @classmethod
    def without_draws(cls, model: ModelSpec, data: Dataset, forms: dict[str, Form], seed: int = 0) -> Self:
        nothing = np.empty((1, 0, 0))
        return cls(model, data, forms, None, np.zeros(0), Trace(nothing, nothing, nothing), seed)

    def with_results(
        self, statistics: Statistics | None, information: Array, trace: Trace, unthinned: Trace | None = None
    ) -> Self:
        """A copy that shares the assembly, which depends on none of these and may have factorised large matrices."""
        result = replace(self, statistics=statistics, information=information, trace=trace, unthinned=unthinned)
        object.__setattr__(result, "assembly", self.assembly)
        return result

    @cached_property
    def of_parameters(self) -> "Posterior":
        """The same with every draw of the parameters, but perhaps without those of f."""
        return self.with_results(self.statistics, self.information, self.unthinned) if self.unthinned else self

    def __getstate__(self) -> dict[str, object]:
        """A pickle leaves out what is cached."""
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
        """The draws with the chains end to end. They are in C order whoever made them, as BLAS rounds by the order."""
        chains, draws = self.shape
        arrays = self.trace.theta, self.trace.weights, self.trace.watched, self.trace.statistics
        return Trace(*(np.ascontiguousarray(each).reshape(chains * draws, each.shape[2]) for each in arrays))

    @cached_property
    def values(self) -> Array:
        """(draw, parameter)."""
        return self.assembly.parameters.values(self.flat.theta)
