"""The rows under a Gaussian likelihood: their precisions, and the sums that can stand in for them."""

from typing import NamedTuple

import numpy as np

from gpost.covariance import linalg
from gpost.covariance.basis import Basis, Statistics
from gpost.covariance.blocks import CoefficientBlock
from gpost.covariance.features import Features
from gpost.covariance.latent import LatentFunction
from gpost.covariance.processes import JITTER
from gpost.covariance.resources import numerics
from gpost.data.rows import Rows, spans
from gpost.spec.base import Array

NOISE_FLOOR = 1e-6  # times the response's spread, added in quadrature to a noise that could be zero
STEEP = 1e-3  # linear terms that leave less than this share of the spread are taken out before any sum of squares
LEAST_LEFT = 1e-7  # of the largest response, so that the floor stays above its rounding
ROUNDING = 1e-14  # of the largest response
TREND_ROWS = 2000  # enough for a least-squares fit that only has to be near
ROWS_AT_ONCE = 2**20  # bounds the memory of a pass


class Trend(NamedTuple):
    """The least-squares fit of the linear terms, where that is nearly all of the response."""

    coefficients: Array | None
    unexplained_sd: float
    is_exact: bool = False  # whether it leaves only rounding


def row_precisions(rows: Rows, floor: float) -> Array:
    """Before a noise that is a parameter scales them."""
    known = rows.known
    precisions = 1 / (known["noise"] ** 2 + floor**2) if "noise" in known else np.ones(len(rows))
    for factor in (known[name] for name in ("precision", "weights") if name in known):
        precisions = precisions * factor
    return precisions


def parts_of(rows: Rows) -> list[Rows]:
    return [rows[span] for span in spans(max(len(rows), 1), ROWS_AT_ONCE)]


def gather_statistics(
    features: list[Features], level: float, floor: float, trend: Array | None, rows: Rows
) -> Statistics:
    """Of the response less `level` and the `trend`. It runs where the rows are, which may be another process."""

    def of_part(part: Rows) -> Statistics:
        basis = Basis(features, part, reused=False)
        target = part.y - level
        if trend is not None:
            target = target - basis.apply(trend)
        return basis.statistics(target, row_precisions(part, floor))

    with numerics():
        each = map(of_part, parts_of(rows))
        statistics = sum(each, next(each))
    # Like the kernel matrix's jitter, this keeps the factorisation sound on data with next to no noise.
    linalg.add_to_diagonal(statistics.gram, JITTER * statistics.gram.diagonal())
    return statistics


def steep_trend(function: LatentFunction, sample: Rows, spread: float) -> Trend:
    """`spread` is that of the response, and is what counts as unexplained unless the linear terms dwarf the rest."""
    placed = [(block, part) for block, part in function.placed if isinstance(block, CoefficientBlock)]
    rows = sample[:: -(-len(sample) // TREND_ROWS) or 1]
    coefficient_count = sum(block.size for block, _ in placed)
    if not 1 < coefficient_count < len(rows.y) / 2:  # an intercept alone, or enough to fit noise
        return Trend(None, spread)
    design = np.concatenate([block.features.on(rows).dense() for block, _ in placed]).T
    norms = np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    target = rows.y - function.level
    fitted = np.linalg.lstsq(design / norms, target)[0] / norms
    left = float(np.sqrt(np.mean(np.square(target - design @ fitted))))
    if left > STEEP * spread:
        return Trend(None, spread)
    coefficients = np.zeros(function.block_size)
    coefficients[np.concatenate([np.arange(part.start, part.stop) for _, part in placed])] = fitted
    largest = float(np.abs(rows.y).max())
    return Trend(coefficients, max(left, LEAST_LEFT * largest), is_exact=left < ROUNDING * largest)
