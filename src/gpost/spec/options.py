"""The options of a fit."""

from typing import ClassVar

from gpost.spec.base import Spec, count, flag, number, refuse_class
from gpost.spec.catalogue import METHODS
from gpost.spec.methods import Method


def as_method(value: object) -> Method:
    """A method as it is, or the one that `value` names, with its default options."""
    if isinstance(value, Method):
        return value
    refuse_class(value, "method")
    return METHODS.lookup(value)()


class Options(Spec):
    """The options of `fit`. Each count is per chain, and None leaves it to the sampler."""

    _title: ClassVar[str] = "fit"
    method: Method | str = "auto"
    chains: int | None = None
    warmup: int | None = None
    draws: int | None = None
    seed: int | None = None
    cores: int | None = None
    progress: bool | None = None
    time_limit: float | None = None

    def __post_init__(self) -> None:
        self._set("method", as_method(self.method))
        for name, least in {"chains": 1, "warmup": 0, "draws": 1, "seed": 0, "cores": 1}.items():
            if getattr(self, name) is not None:
                self._set(name, count(getattr(self, name), name, least))
        if self.time_limit is not None:
            self._set("time_limit", number(self.time_limit, "time_limit", positive=True))
        if self.progress is not None:
            self._set("progress", flag(self.progress, "progress"))
