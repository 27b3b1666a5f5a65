"""Leave-one-out cross-validation, and the comparison of fits by it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logsumexp

from gpost.covariance.solver import Solver
from gpost.data.rows import spans
from gpost.errors import GpostError
from gpost.inference.diagnostics import smooth_weights
from gpost.inference.observations import Observations
from gpost.inference.propagation import Propagation, match_rows
from gpost.posterior.draws import latent, representative
from gpost.posterior.record import Posterior
from gpost.spec.base import Array
from gpost.spec.likelihoods import normal_log_density

if TYPE_CHECKING:
    import pandas as pd

KHAT_LIMIT = 0.7


@dataclass(frozen=True)
class Loo:
    """The expected log predictive density by leave-one-out. A row is `reliable` where its Pareto k̂ is below 0.7."""

    elpd: float
    se: float
    p_loo: float  # the effective number of parameters
    pointwise: Array = field(repr=False)
    khat: Array = field(repr=False)
    fingerprint: str = field(repr=False)  # of the rows and responses

    @property
    def reliable(self) -> Array:
        return self.khat < KHAT_LIMIT

    def __str__(self) -> str:
        doubtful = int((~self.reliable).sum())
        verdict = f"{doubtful} unreliable: see .reliable" if doubtful else "all reliable"
        return f"elpd {self.elpd:.1f} (se {self.se:.1f}), p_loo {self.p_loo:.1f}; {len(self.khat):,} rows, {verdict}"


def log_likelihood(posterior: Posterior, positions: Array, index: Any = slice(None)) -> Array:
    """log p(y | f, θ) as (draw, row), at some training rows."""
    observations = posterior.assembly.observations(posterior.data.require_rows("The log likelihood")[positions])
    return observations.log_density(latent(posterior, positions, index), posterior.values[index])


def _importance_loo(log_densities: Array) -> Array:
    """From (draw, row): each row's leave-one-out log density, its k̂, and its log density with the row left in."""
    log_weights, khat = smooth_weights(-log_densities.T)
    inside = logsumexp(log_densities, axis=0) - np.log(len(log_densities))
    return np.array([logsumexp(log_weights + log_densities.T, axis=1), np.nan_to_num(khat, nan=np.inf), inside])


def _integrated(posterior: Posterior, positions: Array) -> tuple[Array, Array]:
    """log p(y | θ, the other rows) and log p(y | θ, all rows) as (draw, row), with f integrated out.

    That is exact for a Gaussian likelihood. For others, f given the other rows is EP's cavity.
    """
    assembly, rows = posterior.assembly, posterior.data.require_rows("loo")[positions]
    evidence: Any = posterior.evidence if posterior.model.conjugate else assembly.evidence()
    observations, solver = assembly.observations(rows), None if assembly.dense else Solver(assembly.predictors, rows)
    cost = evidence.condition(posterior.values[0]).operations * (1 if posterior.model.conjugate else 10)
    index = representative(posterior, int(np.clip(3e10 / cost, 128, 1000 if posterior.model.conjugate else 256)))
    left_out, left_in = np.empty((2, len(index), len(rows)))
    conditional: Any
    median = np.median(posterior.values, axis=0)
    for draw, values in enumerate(posterior.values[index]):
        if isinstance(evidence, Propagation):
            # On many rows the sites barely follow θ, so those of its median serve every draw.
            conditional, sites, moments = evidence.settle(median if solver and not evidence.fine else values)[:3]
            target, precision, scale = moments[2][:, positions], moments[3][:, positions], 1.0
        else:
            sites, scale = evidence.sites, evidence.scale(values)
            target, precision = rows.y[None], assembly.precision(rows)[None] * scale
            conditional = None if solver else evidence.condition(values)
        if solver:
            mean, variance = map(observations.unflatten, solver.condition(values, sites, scale).marginals(True))
        else:
            mean, variance = (observations.unflatten(each)[:, positions] for each in conditional.marginals(True))
        free = np.maximum(1 - precision * variance, 1e-12)
        cavity = target + (mean - target) / free, variance / free
        left_out[draw] = log_predictive(observations, values, *cavity, posterior)
        left_in[draw] = log_predictive(observations, values, mean, variance, posterior)
    return left_out, left_in


def log_predictive(observations: Observations, values: Array, mean: Array, variance: Array, fit: Posterior) -> Array:
    """log ∫ p(y | f) N(f; mean, variance) df for each row."""
    if fit.model.conjugate:
        noise = observations.arguments(values)["noise"] ** 2 + fit.assembly.noise_floor**2
        return normal_log_density(observations.rows.y - mean[0], np.sqrt(variance[0] + noise))
    if variance.max() < 1e-8:
        return observations.log_density(mean, values)
    return match_rows(observations, values, mean, np.maximum(variance, 1e-10))[2]


def loo(posterior: Posterior) -> Loo:
    """Importance sampling given f where that works, and with f integrated out for the rows where it does not."""
    rows = posterior.data.require_rows("loo")
    result, positions = np.zeros((3, len(rows))), np.arange(len(rows))
    if not (posterior.model.conjugate and (posterior.assembly.dense or len(rows) <= 1000)):
        index = representative(posterior, 2000 if len(rows) < 5000 else 512)
        for span in spans(len(rows), 2048):
            result[:, span] = _importance_loo(log_likelihood(posterior, positions[span], index))
        positions = np.flatnonzero(~((result[1] < 0.5) & (result[2] - result[0] < 0.3)))
    if len(positions):
        left_out, left_in = _integrated(posterior, positions)
        result[:, positions] = _importance_loo(left_out)
        result[2, positions] = logsumexp(left_in, axis=0) - np.log(len(left_in))
    pointwise, khat, inside = result
    kind = repr((posterior.encoding.labels, posterior.model.likelihood.discrete)).encode()
    fingerprint = hashlib.sha256(rows.y.tobytes() + posterior.data.left_out.tobytes() + kind).hexdigest()
    se = float(np.sqrt(len(rows) * pointwise.var()))
    return Loo(float(pointwise.sum()), se, float((inside - pointwise).sum()), pointwise, khat, fingerprint)


def rank(results: Mapping[str, Loo]) -> "pd.DataFrame":
    import pandas as pd

    ordered = sorted(results.items(), key=lambda item: -item[1].elpd)
    best_name, best = ordered[0]
    table = {}
    for name, each in ordered:
        if each.fingerprint != best.fingerprint:
            raise GpostError(
                f"{best_name!r} and {name!r} were not fitted to the same rows and responses, or one has a density "
                "where the other has probabilities. Fit both to the same complete rows, with one transform of y."
            )
        gaps = each.pointwise - best.pointwise
        table[name] = [
            each.elpd,
            each.se,
            gaps.sum(),
            np.sqrt(len(gaps) * gaps.var()),
            each.p_loo,
            (~each.reliable).sum(),
        ]
    columns = ["elpd", "se", "difference", "difference_se", "p_loo", "unreliable"]
    return pd.DataFrame.from_dict(table, orient="index", columns=columns)
