"""The terms of an additive model, and the approximations that a GP term may ask for."""

from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any

from gpost.errors import GpostError, unknown
from gpost.spec.base import Spec, count, flag, is_sequence, refuse_class
from gpost.spec.kernels import Kernel, SquaredExponential
from gpost.spec.priors import Parameter, parameter


class Approximation(Spec):
    """How a GP term is computed."""


class Exact(Approximation):
    """The GP itself. Its cost grows as the cube of the rows."""


class HSGP(Approximation):
    """The Hilbert-space basis: `m` functions on `bounds`, per axis or for all. Either may be left out.

    For a `Periodic` kernel `m` counts harmonics. For a periodic times another kernel it is the other's.
    """

    m: Any = None
    bounds: Any = None

    def __post_init__(self) -> None:
        if self.m is not None:
            several = is_sequence(self.m) and len(self.m) > 0
            self._set("m", tuple(count(m, "m") for m in self.m) if several else count(self.m, "m"))
        if self.bounds is not None:
            nested = is_sequence(self.bounds) and any(map(is_sequence, self.bounds))
            pairs = self.bounds if nested else [self.bounds]
            if not all(is_sequence(pair) and len(pair) == 2 for pair in pairs):
                raise GpostError(f"bounds must be (low, high), or one such pair per input, not {self.bounds!r}.")
            self._set("bounds", tuple(map(tuple, pairs)) if nested else tuple(self.bounds))


class Inducing(Approximation):
    """The GP interpolated from `m` of the rows, chosen by pivoted Cholesky. `m` may be left out."""

    m: int | None = None

    def __post_init__(self) -> None:
        if self.m is not None:
            self._set("m", count(self.m, "m"))


APPROXIMATIONS = {"exact": Exact, "hsgp": HSGP, "inducing": Inducing}


class Term(Spec):
    """One additive part of the latent function."""

    _: KW_ONLY
    name: str | None = None

    def __post_init__(self) -> None:
        if self.name is not None and not (isinstance(self.name, str) and self.name):
            raise GpostError(f"name must be text, not {self.name!r}.")

    def __add__(self, other: object) -> "Term":
        raise GpostError("Terms add inside a model. List them: Model(first, second).")


def column(value: Any, option: str) -> Any:
    if isinstance(value, bool) or not isinstance(value, str | Integral):
        raise GpostError(f"`{option}` takes a column's name or position, not {value!r}.")
    return value


def columns(value: Any) -> Any:
    if value is None:
        return None
    names = tuple(column(each, "on") for each in (value if is_sequence(value) else [value]))
    if not names or len(set(names)) < len(names):
        raise GpostError(f"`on` must name at least one column, and each only once, not {value!r}.")
    return names


class GP(Term):
    """A Gaussian process on the columns `on`: by default, all but the response, trials, exposure and `by`.

    `by` names a text column, for a curve per level, or a numeric one that multiplies the curve. Whole numbers that
    repeat could be either, so say which: `by="factor(id)"` or `by="numeric(dose)"`.
    """

    kernel: Kernel = SquaredExponential()
    _: KW_ONLY
    on: Any = None
    by: Any = None
    approx: Any = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_class(self.kernel, "GP")
        if not isinstance(self.kernel, Kernel):
            raise GpostError(
                f"GP takes a kernel first, such as Matern52(), not {self.kernel!r}. Name its columns with `on=`."
            )
        self._set("on", columns(self.on))
        if self.by is not None:
            column(self.by, "by")
        refuse_class(self.approx, "approx")
        if not isinstance(self.approx, Approximation) and self.approx != "auto":
            if not isinstance(self.approx, str) or self.approx not in APPROXIMATIONS:
                raise unknown("approx", self.approx, ["auto", *APPROXIMATIONS])
            self._set("approx", APPROXIMATIONS[self.approx]())


class Linear(Term):
    """A coefficient for each numeric column of `on`, and for each level but the first of a text column.

    Levels are sorted, unless the column's type declares an order. "factor(arm, base='placebo')" chooses the first.
    `centred` subtracts each numeric column's mean. It is the default when the model's intercept is left out.
    """

    on: Any = None
    _: KW_ONLY
    coefficients: Any = None
    centred: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("on", columns(self.on))
        if self.centred is not None:
            self._set("centred", flag(self.centred, "centred"))
        if is_sequence(self.coefficients):
            self._set("coefficients", tuple(parameter(each, "coefficients", False) for each in self.coefficients))
        else:
            self._set("coefficients", parameter(self.coefficients, "coefficients", False))


class Group(Term):
    """An effect ~ Normal(0, amplitude) for each level of a column, times the numeric column `by` if given."""

    on: Any
    _: KW_ONLY
    amplitude: Parameter = None
    by: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        column(self.on, "on")
        if self.by is not None:
            column(self.by, "by")
        self._set("amplitude", parameter(self.amplitude, "amplitude"))


class Nugget(Term):
    """An independent effect ~ Normal(0, amplitude) for each row, new rows included."""

    amplitude: Parameter = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("amplitude", parameter(self.amplitude, "amplitude"))
