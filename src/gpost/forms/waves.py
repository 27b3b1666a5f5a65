"""What the two bases of waves share: which terms they suit, their budget, and the options that users state."""

from typing import NamedTuple

import numpy as np

from gpost.data.encoding import per_row, to_numbers
from gpost.data.table import Table
from gpost.errors import GpostError
from gpost.forms.base import Bounds
from gpost.forms.setting import Setting
from gpost.spec.approximations import HSGP

MOST_WEIGHTS = {True: 2500, False: 1200}  # in a latent function, with and without a Gaussian likelihood
MOST_AXES = 3  # the number of sines is a product over the axes
CHECKED_SHARE = 0.8  # of the draws, that a basis in use must still serve


class Effort(NamedTuple):
    """How closely a basis is to follow the exact GP."""

    slack: float  # on the tolerances
    share_served: float  # of the draws


EFFORTS = Effort(1, 0.97), Effort(2, 0.85)  # the second, where the first is not affordable


def wants_waves(setting: Setting) -> bool:
    """Whether the term has a basis of waves, and the user asks for it or leaves the choice. Raises if it has none."""
    process = setting.process
    with_spectrum = [
        each for each in (process.smooth_factor, process.season) if each and each.kernel.has_spectrum and each.is_plain
    ]
    has_basis = 0 < len(with_spectrum) == len(process.factors) and not process.has_free_period
    if not isinstance(setting.term.approx, HSGP):
        return setting.is_automatic and has_basis and setting.axes <= (1 if process.season else MOST_AXES)
    if not has_basis:
        raise GpostError(
            f"{setting.name} has no Hilbert-space basis: that needs a squared-exponential or Matérn kernel, a "
            "Periodic with a fixed period, or one of each, on the same plain inputs, and with no correlation "
            "of your own. "
            "Use Exact() or Inducing(), or leave `approx` out."
        )
    return True


def budget(setting: Setting) -> float:
    """The most weights that the term may have, over all its curves."""
    sharing = sum(each.smooth_factor is not None for each in setting.neighbours)
    # The walls alone take ten sines an axis, so three axes get more room where the user asks for them.
    room = 2 if isinstance(setting.term.approx, HSGP) and setting.axes > 2 else 1
    return room * MOST_WEIGHTS[setting.is_conjugate] / max(sharing, 1)


def stated_counts(setting: Setting) -> tuple[int, ...] | None:
    """The user's `m`, for each input."""
    if not setting.states_size:
        return None
    m = setting.term.approx.m
    counts = m if isinstance(m, tuple) else (m,) * setting.axes
    _require_one_each(setting, "m", len(counts))
    return counts


def stated_bounds(setting: Setting) -> Bounds | None:
    """The user's `bounds`, for each input, as numbers."""
    approx = setting.term.approx
    if not isinstance(approx, HSGP) or approx.bounds is None:
        return None
    pairs = approx.bounds if isinstance(approx.bounds[0], tuple) else (approx.bounds,) * setting.axes
    _require_one_each(setting, "bounds", len(pairs))
    bounds = []
    for name, column, pair in zip(setting.process.columns, setting.columns, pairs, strict=True):
        raw = per_row(list(pair), "bounds", Table([0, 0]))
        low, high = to_numbers(raw, "bounds", np.ones(2, bool), "number" if raw.kind == "number" else column.kind)
        if not low < column.low <= column.high < high:
            raise GpostError(
                f"bounds must enclose {name!r}, which runs from {column.show(column.low)} to "
                f"{column.show(column.high)}, but are [{column.show(low)}, {column.show(high)}]. "
                "Widen them, or leave `bounds` out."
            )
        bounds.append((float(low), float(high)))
    return tuple(bounds)


def _require_one_each(setting: Setting, option: str, given: int) -> None:
    if given != setting.axes:
        raise GpostError(f"{setting.name} has {setting.axes} input(s), but `{option}` has {given}. Give one each.")
