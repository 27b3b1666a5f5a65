"""A trend whose level and slope wander."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

from gpost.errors import GpostError
from gpost.spec.approximations import Approximation, Automatic
from gpost.spec.priors import Parameter, parameter
from gpost.spec.terms import Linear, Role, Term, Use, check_column


class _OfOneInput(Term):
    on: Any = None

    @property
    def inputs(self) -> tuple[str, ...]:
        return () if self.on is None else (self.on,)

    @property
    def uses(self) -> tuple[Use, ...]:
        return tuple(Use(name, Role.NUMBERS) for name in self.inputs)

    def default_name(self, show: Callable[[str], str]) -> str:
        return f"trend({show(self.on)})"


class Trend(_OfOneInput):
    """A level and a slope that both wander, and never return to a mean. In a formula, ``trend(date)``.

    It is the local linear trend (Harvey 1989) in continuous time, so the rows may lie at any spacing. Its units are
    those of the input, or days for dates.

    Parameters
    ----------
    on : str or int, optional
        The input, by name or position. It may be left out where there is only one.
    level : prior or float, optional
        The sd of the level's own change over one unit of the input. At 0, the trend is smooth, and has a slope.
    slope : prior or float, optional
        The sd of the slope's change over one unit. At 0, the trend is a random walk with a drift.
    drift : prior or float, optional
        The slope at the first row. For all three, a number fixes it, and the default is a prior scaled to the data.
    name : str, optional
        What results call it. By default, one such as "trend(date)".

    Examples
    --------
    >>> import gpost
    >>> gpost.Trend("date", slope=0)
    Trend(on='date', slope=0)
    """

    _: KW_ONLY
    level: Parameter = None
    slope: Parameter = None
    drift: Parameter = None

    may_repeat: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.on is not None:
            check_column(self.on, "on")
        for option in ("level", "slope"):
            stated = getattr(self, option)
            is_off = isinstance(stated, int | float) and not isinstance(stated, bool) and stated == 0
            self._set(option, 0.0 if is_off else parameter(stated, option))
        self._set("drift", parameter(self.drift, "drift", positive=False))

    @classmethod
    def from_formula(cls, columns: Sequence[str], options: Mapping[str, Any]) -> Self:
        return cls(**options)._with_inputs(columns) if columns else cls(**options)

    def _with_inputs(self, names: Sequence[str]) -> Self:
        if len(names) != 1:
            raise GpostError(f"A trend has one input, not {list(names)}. Name it, as in trend(date) or Trend('date').")
        return self.replace(on=names[0])

    @property
    def pieces(self) -> tuple[Term, ...]:
        level = Walk(self.on, amplitude=self.level, order=1, name=f"{self.name}.level")
        slope = Walk(self.on, amplitude=self.slope, order=2, name=f"{self.name}.slope")
        drift = Linear(self.on, coefficients=self.drift, centred=True, name=f"{self.name}.drift")
        return (*(walk for walk in (level, slope) if walk.amplitude != 0), drift)


class Walk(_OfOneInput):
    """A piece of a trend: Brownian motion, or at order 2 its integral."""

    _: KW_ONLY
    amplitude: Parameter = None
    order: int = 1

    approx: ClassVar[Any] = "auto"  # as a GP's
    approximation: ClassVar[Approximation] = Automatic()
