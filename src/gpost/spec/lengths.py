"""Lengthscales and periods as users state them: numbers, priors or durations."""

import datetime
import re
from typing import Any

import numpy as np

from gpost.errors import GpostError
from gpost.spec.base import is_sequence, number
from gpost.spec.priors import parameter


class Days(float):
    """A length that was given as a duration, and so suits only an input of dates or durations."""


def length(value: Any, name: str) -> Any:
    """Check a lengthscale or period: one parameter, or one per input. A duration becomes days."""
    if is_sequence(value):
        if not len(value) or any(map(is_sequence, value)):
            raise GpostError(f"{name} must be a prior or a number, or a flat list with one per input, not {value!r}.")
        return tuple(length(each, name) for each in value)
    if isinstance(value, str | datetime.timedelta | np.timedelta64):
        return Days(number(days(value, name), name, positive=True))
    return value if isinstance(value, Days) else parameter(value, name)


def days(duration: Any, name: str) -> float:
    import pandas as pd

    try:
        spelt = duration
        if isinstance(duration, str):
            if not any(letter.isalpha() for letter in duration):
                raise ValueError("no unit")
            spelt = re.sub(r"(?<![a-zA-Z])[dw]\b", lambda unit: unit[0].upper(), duration)  # pandas wants capitals
        return float(pd.Timedelta(spelt) / pd.Timedelta(days=1))
    except (ValueError, OverflowError):
        raise GpostError(
            f"{name} got {duration!r}, which is not a duration. Write days, hours or minutes, "
            "as in '365.25D', '12h' or '30min'; months and years have no fixed length."
        ) from None
