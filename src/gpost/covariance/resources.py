"""Limits on memory and on BLAS threads."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the thread pools are listed)
from threadpoolctl import ThreadpoolController

from gpost.errors import TooLargeError

_lock = threading.Lock()
_holders: list[Any] = []


def require_memory(floats: float, request: str, remedy: str) -> None:
    """Refuse a request for more than GPOST_MEMORY_GB gigabytes (8 by default), before allocating it."""
    needed = 8 * floats / 1e9
    limit = float(os.environ.get("GPOST_MEMORY_GB", 8))
    if needed > limit:
        raise TooLargeError(
            f"{request} would need about {needed:,.1f} GB, and the limit is {limit:g} GB "
            f"(set by GPOST_MEMORY_GB). {remedy}"
        )


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _keep_freed_memory() -> None:
    """glibc gives freed memory back to the system beyond twice the largest block yet freed, up to 32 MB.

    Matrices made anew for each θ would then be paged in anew, which can take as long as their algebra.
    """
    np.empty(2**25 - 2**16, np.uint8)


def _hand_over() -> None:
    """threadpoolctl lets only the first thread that set a limit change it, until that thread gives way."""
    for library in _blas().lib_controllers:
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


@contextmanager
def numerics() -> Iterator[None]:
    """One BLAS thread, and silence for the overflow of proposals that will be rejected.

    NumPy's and SciPy's thread pools fight each other, and threads change rounding, so parallel work uses
    processes. The limit is process-wide: the first caller in sets it, and the last one out restores it.
    """
    _keep_freed_memory()
    with _lock:
        _holders.append(_holders[0] if _holders else _blas().limit(limits=1))
        _hand_over()
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        with _lock:
            limiter = _holders.pop()
            if not _holders:
                limiter.restore_original_limits()
                _hand_over()
