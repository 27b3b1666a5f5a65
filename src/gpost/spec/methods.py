"""The inference methods that a user may ask for, with their settings."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

from gpost.errors import unknown
from gpost.spec.base import Spec, choice, count, flag, fraction, number, refuse_class


class Method(Spec):
    """A way to draw from the posterior."""


class Auto(Method):
    """gpost's own samplers, or NUTS where they do not suit."""


class NUTS(Method):
    """The No-U-Turn sampler, through nutpie."""

    target_accept: float = 0.8
    max_depth: int = 10

    def __post_init__(self) -> None:
        fraction(self.target_accept, "target_accept")
        count(self.max_depth, "max_depth")


class HMC(Method):
    """Hamiltonian Monte Carlo with a fixed step and unit mass, in the non-centred coordinates."""

    step_size: float = 0.05
    steps: int = 20

    def __post_init__(self) -> None:
        number(self.step_size, "step_size", positive=True)
        count(self.steps, "steps")


class ADVI(Method):
    """A normal approximation in the non-centred coordinates, fitted by Adam.

    `schedule="one-cycle"` climbs to `learning_rate` and then anneals.
    """

    steps: int = 2000
    samples: int = 1
    learning_rate: float = 0.01
    _: KW_ONLY
    full_rank: bool = False
    schedule: str = "constant"

    def __post_init__(self) -> None:
        count(self.steps, "steps")
        count(self.samples, "samples")
        number(self.learning_rate, "learning_rate", positive=True)
        flag(self.full_rank, "full_rank")
        choice(self.schedule, "schedule", ("constant", "one-cycle"))


METHODS: dict[str, type[Method]] = {"auto": Auto, "nuts": NUTS, "hmc": HMC, "advi": ADVI}


def as_method(value: Any) -> Method:
    if isinstance(value, Method):
        return value
    refuse_class(value, "method")
    if str(value).lower() not in METHODS:
        raise unknown("method", value, METHODS)
    return METHODS[value.lower()]()


class Options(Spec):
    """The options of `fit`. Each count is per chain, and None leaves it to the sampler."""

    _title: ClassVar[str] = "fit"
    method: Any = "auto"
    chains: int | None = None
    warmup: int | None = None
    draws: int | None = None
    seed: int | None = None
    cores: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        self._set("method", as_method(self.method))
        for name, least in {"chains": 1, "warmup": 0, "draws": 1, "seed": 0, "cores": 1}.items():
            if getattr(self, name) is not None:
                self._set(name, count(getattr(self, name), name, least))
        if self.progress is not None:
            self._set("progress", flag(self.progress, "progress"))
