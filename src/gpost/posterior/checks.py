"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari et al. 2017)."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from gpost.data.rows import spans
from gpost.inference.diagnostics import KHAT_CEILING, khat_limit, smooth_weights
from gpost.inference.observations import Observations
from gpost.inference.tilting import match_rows
from gpost.posterior.cavities import cavities, interpolated_cavities
from gpost.posterior.draws import latent
from gpost.posterior.predictive import noise_variance
from gpost.posterior.record import Posterior
from gpost.posterior.scores import NARROWEST
from gpost.posterior.subsets import representative
from gpost.spec.base import Array
from gpost.spec.likelihoods.gaussian import normal_log_density

# Reweighting draws of f is kept for a row whose weights have a variance, and whose own f it barely moves.
FINITE_VARIANCE_KHAT = 0.5
MOST_GAIN = 0.3  # nats by which the row's density is higher with it left in
ALWAYS_INTEGRATED_ROWS = 1000  # under a Gaussian likelihood, up to here the exact way is as cheap
ROWS_PER_PASS = 2048  # bounds the memory for their log densities
KNOWN_VARIANCE = 1e-8  # below which f counts as known

# The most draws in a balanced subset, which has between half as many and as many.
MANY_DRAWS = 2048  # enough for the full limit on k̂, or nearly
FEW_DRAWS = 1024  # from MANY_ROWS on
MANY_ROWS = 5000
FEWEST_DRAWS = 512  # where each needs a factorisation that is costly, or expectation propagation
INTEGRATION_OPERATIONS = 3e10  # a second or two, within which more than the fewest draws are used
MOST_INTERPOLATED = 5  # hyperparameters, over which the cavities are interpolated where many draws cost more

# k̂ describes the shape of the weights' tail and not its size, so it can be high for weights that barely vary.
# Where none exceeds this many times their mean, the tail has no say in the estimate.
HARMLESS_WEIGHT = 3.0

# Left in, a row gains about its leverage h in log density, which is why the sum of the gains counts parameters. But as
# the noise vanishes the gain grows like −log(1 − h)/2, without bound. The two part about here.
HIGH_LEVERAGE = 0.6


@dataclass(frozen=True)
class Loo:
    """How well a fit predicts each of its rows from the others.

    Attributes
    ----------
    elpd : float
        The expected log predictive density: the sum of `pointwise`. Higher is better.
    se : float
        Its standard error over rows.
    p_loo : float
        The effective number of parameters.
    pointwise : ndarray of shape (row,)
        The log density of each response, given the other rows. A weighted row has that of one copy, times its weight.
    khat : ndarray of shape (row,)
        The Pareto k̂ of each row's importance weights, and 0 where they are nearly even.
    khat_limit : ndarray of shape (row,)
        min(1 − 1/log₁₀ S, 0.7), for the S draws that each row's estimate used.

    Examples
    --------
    >>> import gpost
    >>> model = gpost.Model(gpost.Linear(), likelihood=gpost.Gaussian(noise=1.0))
    >>> loo = model.fit([0.0, 1.0, 2.0, 3.0], [0.1, 0.9, 2.2, 2.8], seed=1).loo()
    >>> loo.pointwise.shape, bool(loo.reliable.all())
    ((4,), True)
    """

    elpd: float
    se: float
    p_loo: float
    pointwise: Array = field(repr=False)
    khat: Array = field(repr=False)
    khat_limit: Array = field(repr=False)

    @property
    def reliable(self) -> Array:
        """Whether each row's k̂ is below its limit."""
        return self.khat < self.khat_limit

    def __str__(self) -> str:
        doubtful = int((~self.reliable).sum())
        verdict = f"{doubtful} unreliable: see .reliable" if doubtful else "all reliable"
        return f"elpd {self.elpd:.1f} (se {self.se:.1f}), p_loo {self.p_loo:.1f}; {len(self.khat):,} rows, {verdict}"


class Estimates(NamedTuple):
    """One entry for each of some rows."""

    log_density: Array  # with the row left out
    parameters: Array  # its share of p_loo
    khat: Array
    khat_limit: Array

    def put(self, positions: Array, new: "Estimates") -> None:
        for column, entries in zip(self, new, strict=True):
            column[positions] = entries


def log_likelihood(posterior: Posterior, positions: Array, index: Array | slice = slice(None)) -> Array:
    """log p(y | f, θ) as (draw, row), at some training rows. That of a weighted row is for one of its copies."""
    observations = posterior.assembly.observations(posterior.data.require_rows("The log likelihood")[positions])
    return observations.once.log_density(latent(posterior, positions, index), posterior.values[index])


def log_predictive(observations: Observations, values: Array, mean: Array, variance: Array, fit: Posterior) -> Array:
    """log ∫ p(y | f) N(f; mean, variance) df for each row."""
    if fit.assembly.conjugate:
        noise = noise_variance(observations, values) + fit.assembly.noise_floor**2
        return normal_log_density(observations.rows.y - mean[0], np.sqrt(variance[0] + noise))
    if variance.max() < KNOWN_VARIANCE:
        return observations.log_density(mean, values)
    return match_rows(observations, values, mean, np.maximum(variance, NARROWEST)).log_mass


def _reweight(log_densities: Array, shares: Array) -> Estimates:
    """From the log density (draw, row) of each row at distinct draws, which make up these `shares` of the sample.

    To weigh each draw by 1 / density leaves the row out. Repeated draws would be ties, which no Pareto tail fits.
    """
    by_row = log_densities.T
    log_weights, khat = smooth_weights(-by_row)
    harmless = np.isfinite(khat) & (log_weights.max(1) < np.log(HARMLESS_WEIGHT / len(shares)))
    khat = np.where(harmless, 0, np.nan_to_num(khat, nan=np.inf, posinf=np.inf))
    weights = np.exp(log_weights) * shares
    left_out = logsumexp(by_row + log_weights, axis=1, b=shares) - np.log(weights.sum(1))
    gain = logsumexp(by_row, axis=1, b=shares) - left_out
    return Estimates(left_out, gain, khat, np.full(len(khat), khat_limit(len(shares))))


def _distinct(index: Array, draws: Array) -> tuple[Array, Array]:
    """Of the `draws` at `index`, those that differ from the one before, and the share that each stands for."""
    chosen = draws[index]
    starts = np.flatnonzero(np.r_[True, (chosen[1:] != chosen[:-1]).any(1)])
    return index[starts], np.diff(starts, append=len(index)) / len(index)


def _given_f(posterior: Posterior, positions: Array, most_draws: int) -> Estimates:
    """By reweighting the draws of f and θ."""
    flat = posterior.flat
    index, shares = _distinct(representative(posterior, most_draws), np.c_[flat.theta, flat.weights[:, :1]])
    parts = [
        _reweight(log_likelihood(posterior, positions[span], index), shares)
        for span in spans(len(positions), ROWS_PER_PASS)
    ]
    return Estimates(*map(np.concatenate, zip(*parts, strict=True)))


def _integrated(posterior: Posterior, positions: Array, most_draws: int) -> Estimates:
    """By reweighting the draws of θ alone, with f integrated out."""
    observations = posterior.assembly.observations(posterior.data.require_rows("loo")[positions]).once
    index, shares = _distinct(representative(posterior, most_draws), posterior.flat.theta)
    all_values = posterior.values[index]
    left_out, left_in, leverage = np.empty((3, len(index), len(positions)))
    found = interpolated_cavities(posterior, positions, index) if _repays_interpolation(posterior) else None
    for draw, cavity in enumerate(found or cavities(posterior, positions, all_values)):
        left_out[draw] = log_predictive(observations, all_values[draw], *cavity.without, posterior)
        left_in[draw] = log_predictive(observations, all_values[draw], *cavity.within, posterior)
        leverage[draw] = cavity.leverage

    estimates = _reweight(left_out, shares)
    gain = logsumexp(left_in.T, axis=1, b=shares) - estimates.log_density
    mean_leverage = shares @ leverage
    is_high = mean_leverage > HIGH_LEVERAGE * observations.functions
    # Such a row counts as its leverage plus its gain through θ, and pins down at most one value of each function.
    bounded = np.minimum(mean_leverage + estimates.parameters, observations.functions)
    estimates = estimates._replace(parameters=np.where(is_high, bounded, gain))
    if not posterior.assembly.parameters.size:  # θ is known, so nothing was reweighted
        return estimates._replace(khat=np.zeros(len(positions)), khat_limit=np.full(len(positions), KHAT_CEILING))
    return estimates


def _cost_of_one_theta(posterior: Posterior) -> float:
    return posterior.remembered("cost", lambda: posterior.evidence.condition(posterior.values[0]).operations)


def _repays_interpolation(posterior: Posterior) -> bool:
    is_suited = posterior.model.conjugate and 0 < posterior.assembly.parameters.size <= MOST_INTERPOLATED
    return is_suited and MANY_DRAWS * _cost_of_one_theta(posterior) > INTEGRATION_OPERATIONS


def _affordable_draws(posterior: Posterior) -> int:
    if not posterior.model.conjugate:
        return FEWEST_DRAWS
    return int(np.clip(INTEGRATION_OPERATIONS / _cost_of_one_theta(posterior), FEWEST_DRAWS, MANY_DRAWS))


def _estimate(posterior: Posterior) -> Estimates:
    """Each row by the cheapest way that is reliable for it."""
    rows = len(posterior.data.require_rows("loo"))
    pending = np.arange(rows)
    if posterior.model.conjugate and (posterior.assembly.needs_rows or rows <= ALWAYS_INTEGRATED_ROWS):
        estimates = Estimates(*np.empty((len(Estimates._fields), rows)))
    else:
        estimates = _given_f(posterior, pending, MANY_DRAWS if rows < MANY_ROWS else FEW_DRAWS)
        light_tailed = estimates.khat < np.minimum(estimates.khat_limit, FINITE_VARIANCE_KHAT)
        pending = pending[~(light_tailed & (estimates.parameters < MOST_GAIN))]
    if not len(pending):
        return estimates

    affordable = _affordable_draws(posterior)
    estimates.put(pending, _integrated(posterior, pending, affordable))
    # On few draws k̂ is noisy and its limit low, which is no reason to call a row unreliable while there are more.
    doubtful = np.flatnonzero(~(estimates.khat < estimates.khat_limit))
    if len(doubtful) and affordable < min(MANY_DRAWS, len(posterior.values)):
        estimates.put(doubtful, _integrated(posterior, doubtful, MANY_DRAWS))
    return estimates


def standard_error(terms: Array, frequencies: Array | float) -> float:
    """Of their sum. Each is the total of so many equal parts."""
    counts = np.broadcast_to(frequencies, terms.shape)
    return float(np.sqrt(counts @ np.square(terms / counts - terms.sum() / counts.sum())))


def loo(posterior: Posterior) -> Loo:
    """Importance sampling given f where that works, and with f integrated out for the rows where it does not."""
    estimates = _estimate(posterior)
    rows = posterior.data.require_rows("loo")
    likelihood = posterior.model.likelihood
    frequencies = likelihood.frequencies(rows.known)
    pointwise = frequencies * estimates.log_density
    return Loo(
        elpd=float(pointwise.sum()),
        se=standard_error(pointwise, frequencies),
        p_loo=float(np.sum(frequencies * estimates.parameters)),
        pointwise=pointwise,
        khat=estimates.khat,
        khat_limit=estimates.khat_limit,
    )
