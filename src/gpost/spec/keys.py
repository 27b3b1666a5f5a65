"""Columns as terms and kernels state them: by name or by position."""

from numbers import Integral
from typing import Any

from gpost.errors import GpostError
from gpost.spec.base import is_sequence


def check_column(value: object, option: str) -> None:
    if isinstance(value, bool) or not isinstance(value, str | Integral):
        raise GpostError(f"`{option}` takes a column's name or position, not {value!r}.")


def checked_columns(value: Any, option: str = "on") -> tuple[Any, ...] | None:
    if value is None:
        return None
    keys = tuple(value) if is_sequence(value) else (value,)
    for key in keys:
        check_column(key, option)
    if not keys or len(set(keys)) < len(keys):
        raise GpostError(f"`{option}` must name at least one column, and each only once, not {value!r}.")
    return keys
