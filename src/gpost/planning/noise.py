"""Two ways in which a fitted noise is not the data's: rows that were entered twice, and the limits of arithmetic."""

from typing import NamedTuple

import numpy as np

from gpost.covariance.processes import JITTER
from gpost.data.dataset import Dataset
from gpost.data.rows import Rows
from gpost.errors import ApproximationWarning, GpostWarning
from gpost.posterior.assembly import Assembly
from gpost.spec.base import Array

FLOOR_BINDS = 3.0  # a noise within this factor of the floor is set by it
COPIED_SHARE = 0.9  # of the pairs of rows with the same inputs, that also have the same response
CHANCE_SHARE = 0.3  # where neighbours agree more often than this, as labels do, copies cannot be told
CHANCE = 1e-4  # so many copies must be less likely than this
ROUNDED = 3e-6  # of a column's sd: a copy that went through single precision, or was printed to six decimals
MANY_ROUNDED = 0.1  # of the rows. Fewer may lie so close by chance.
DWARFED = 1e-4  # of a GP's amplitude, or of what the linear terms leave: a higher floor is no longer mere rounding


class NoiseWarnings(NamedTuple):
    raised: list[GpostWarning]
    noted: list[GpostWarning]  # only printed with the fit: a noiseless response is no fault


def noise_warnings(assembly: Assembly, values: Array) -> NoiseWarnings:
    """`values` is (draw, parameter)."""
    floor = _floor_reached(assembly, values)
    repeats = _repeated_rows_warnings(assembly, is_at_floor=floor is not None)
    if repeats or floor is None:
        return NoiseWarnings(repeats, [])
    # A floor that is high only because one term dwarfs the others may hide a real noise.
    amplitudes = [np.median(process.sd(values)) for process in assembly.layout.processes.values()]
    hides_noise = floor > DWARFED * min([assembly.trend.unexplained_sd, *amplitudes]) > 0
    if hides_noise and not assembly.trend.is_exact:
        return NoiseWarnings(raised=[_floor_warning(floor)], noted=[])
    return NoiseWarnings(raised=[], noted=[_floor_warning(floor)])


def _floor_reached(assembly: Assembly, values: Array) -> float | None:
    """The smallest noise that the arithmetic resolves, if a Gaussian noise is at it."""
    if not assembly.conjugate:
        return None
    typical = np.median(values, axis=0)
    amplitudes = [float(process.sd(typical)) for process in assembly.layout.processes.values()]
    jittered = max(amplitudes, default=0.0) if assembly.needs_rows else assembly.trend.unexplained_sd
    floor = float(np.hypot(assembly.noise_floor, np.sqrt(JITTER) * jittered))
    slot = assembly.noise_slot
    noise = np.median(assembly.data.sample.known["noise"]) if slot is None else typical[slot]
    return floor if 0 < noise < FLOOR_BINDS * floor else None


def _floor_warning(floor: float) -> GpostWarning:
    return ApproximationWarning(
        f"The noise is too small for the arithmetic, and may be anything up to about {FLOOR_BINDS * floor:.2g}, "
        "whatever its draws say. If the response has no noise, state Gaussian(noise=0). If a steep trend or large "
        "offsets dwarf it, subtract those first."
    )


def _repeated_rows_warnings(assembly: Assembly, is_at_floor: bool) -> list[GpostWarning]:
    """Rows that repeat another in every column, far more often than chance would have them."""
    data = assembly.data
    slot = assembly.noise_slot
    is_stated = assembly.conjugate and (slot is None or not assembly.parameters.is_sampled(slot))
    if is_stated or len(data.sample) < 2:
        return []
    if is_at_floor and data.observations(assembly.likelihood) > data.size:
        return [
            GpostWarning(
                "Weights count a row as so many exact copies, and these have driven the noise to zero. If each "
                "response is a mean of that many values, leave `weights` out and use gaussian(precision=column)."
            )
        ]
    tolerance = 0.0
    if is_at_floor and np.logical_and(*_like_the_next(data.sample, ROUNDED)).mean() > MANY_ROUNDED:
        tolerance = ROUNDED
    same_inputs, same_response = _like_the_next(data.sample, tolerance)
    copies = int((same_inputs & same_response).sum())
    # How often neighbours with different inputs agree, by Laplace's rule of succession.
    chance = (same_response[~same_inputs].sum() + 1) / ((~same_inputs).sum() + 2)
    agree = _pairs(same_inputs & same_response) > COPIED_SHARE * _pairs(same_inputs)
    is_rife = agree and chance < CHANCE_SHARE and chance**copies < CHANCE
    if not (is_rife or (is_at_floor and copies and chance < CHANCE_SHARE)):
        return []
    effect = "have driven the noise to zero" if is_at_floor else "make the intervals too narrow"
    return [
        GpostWarning(
            f"{_count_copies(data, tolerance)} of {data.size:,} rows repeat another row, in the inputs and the "
            f"response. If they are copies, and not new measurements, they {effect}. "
            "Drop them, as with drop_duplicates()."
        )
    ]


def _like_the_next(rows: Rows, tolerance: float) -> tuple[Array, Array]:
    """With the rows sorted by their inputs: whether each has the inputs of the next, and whether its response.

    Values count as the same within `tolerance` sds of their column.
    """
    columns = [rows.y, *rows.numbers.values(), *rows.codes.values(), *rows.known.values()]
    keys = np.array([_clusters(column, tolerance) for column in columns] if tolerance else columns)
    differs = np.diff(keys[:, np.lexsort(keys)]) != 0
    return np.asarray(~differs[1:].any(0)), ~differs[0]


def _clusters(column: Array, tolerance: float) -> Array:
    order = column.argsort()
    labels = np.empty(len(column))
    labels[order] = np.r_[0, np.cumsum(np.diff(column[order]) > tolerance * column.std())]
    return labels


def _pairs(like_the_next: Array) -> float:
    """Within all the runs of like rows."""
    sizes = np.diff(np.flatnonzero(np.r_[True, ~like_the_next, True]))
    return float(sizes @ (sizes - 1) / 2)


def _count_copies(data: Dataset, tolerance: float) -> str:
    count = np.logical_and(*_like_the_next(data.rows or data.sample, tolerance)).sum()
    return f"{count:,}" if data.rows or data.size == len(data.sample) else f"At least {count:,}"
