"""gpost: the full Bayesian posterior of Gaussian-process models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpost.api.public import *  # noqa: F403

__version__ = "0.2.0.dev0"


def __getattr__(name: str) -> Any:
    """Import on first use, so that `gpost --help` loads no numerical library."""
    if name in ("plots", "sklearn"):
        return import_module(f"gpost.{name}")
    if (name == "__all__" or not name.startswith("_")) and name not in ("cli", "errors", "tables"):
        public = import_module("gpost.api.public")
        if name == "__all__" or name in public.__all__:
            return getattr(public, name)
    raise AttributeError(f"module 'gpost' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "plots", "sklearn"]
