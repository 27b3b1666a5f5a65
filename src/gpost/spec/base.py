"""The immutable record that every description is built on."""

import dataclasses
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from functools import cache
from numbers import Integral, Real
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from gpost.errors import GpostError, OptionError, unknown

Array = NDArray[Any]

type Foreign = Any
"""What a user gave: a frame, a column or its name, from whichever library. Those libraries share no type."""

FLOAT_BITS = 1024  # a whole number of so many bits overflows a float


@dataclass_transform(frozen_default=True)
class Spec:
    """Subclasses become frozen dataclasses that name the nearest option when one is misspelt."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[object]]]
    _title: ClassVar[str] = ""  # what errors call it, if not by the name of its class

    def __init_subclass__(cls, init: bool = True) -> None:
        dataclasses.dataclass(frozen=True, repr=False, eq=False, init=init)(cls)

    def __new__(cls, *args: object, **options: object) -> Self:
        _check_call(cls, args, options)
        return super().__new__(cls)

    def __reduce__(self) -> tuple[object, ...]:
        return object.__new__, (type(self),), vars(self)  # a copy has no options for `__new__` to check

    def replace(self, **changes: Any) -> Self:
        """A copy with some options changed.

        Parameters
        ----------
        **changes
            The new values, by the names that the class takes.

        Returns
        -------
        object
            Of the same class, checked like a new one.
        """
        return dataclasses.replace(self, **changes)

    def _options(self) -> dict[str, object]:
        """Each field's value, by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _key(self) -> tuple[Hashable, ...]:
        return type(self), *map(_hashable, self._options().values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        options = []
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.default is dataclasses.MISSING:
                options.append(show(value))
            elif isinstance(value, np.ndarray) or value != field.default:
                options.append(f"{field.name}={show(value)}")
        return f"{type(self).__name__}({', '.join(options)})"

    def _set(self, name: str, value: object) -> None:
        """Store the checked form of an option, from `__post_init__`."""
        object.__setattr__(self, name, value)


def _hashable(value: object) -> Hashable:
    return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


@cache
def _signature(initialiser: Callable[..., None]) -> inspect.Signature:
    """Without `self`."""
    signature = inspect.signature(initialiser)
    return signature.replace(parameters=list(signature.parameters.values())[1:])


def _check_call(kind: type[Spec], args: tuple[object, ...], options: dict[str, object]) -> None:
    signature = _signature(kind.__init__)
    title = kind._title or kind.__name__
    names = [name for name, each in signature.parameters.items() if each.kind is not each.VAR_POSITIONAL]
    for name in options:
        if name not in names:
            raise unknown(f"{title} option", name, names, OptionError)
    try:
        signature.bind(*args, **options)
    except TypeError as error:
        raise OptionError(f"{title}: {error}. Give its options by name: {', '.join(names)}.") from None


def drop_stale_overrides(kind: type, base: type, source: str, derived: Sequence[str]) -> None:
    """Where `kind` redefines a method that its parent had written out, forget what the parent derived from it.

    Each of `derived` that `kind` only inherits goes back to the general version in `base`.
    """
    parent = next(each for each in kind.__mro__[1:] if issubclass(each, base))
    inherited = getattr(parent, source)
    if inherited is getattr(base, source) or inherited is getattr(kind, source):
        return
    for name in derived:
        if getattr(kind, name) is getattr(parent, name):
            setattr(kind, name, getattr(base, name))


class Remembering:
    """For results that cost much and depend on the object alone. Two threads may both compute one."""

    def remembered[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        memory: dict[Hashable, T] = vars(self).setdefault("_memory", {})
        if key not in memory:
            memory[key] = compute()
        return memory[key]


def show(value: object) -> str:
    """An option as a description prints it."""
    if isinstance(value, float):
        return f"{value:.5g}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(show, value))}]"
    return f"<{len(value)} values>" if isinstance(value, np.ndarray) else repr(value)


def _is_finite(value: Real) -> bool:
    if isinstance(value, int):
        return value.bit_length() < FLOAT_BITS
    return bool(np.isfinite(float(value)))


def number(value: object, name: str, positive: bool = False) -> float:
    """`value` as a finite float, or an error that names the option."""
    if isinstance(value, np.ndarray):
        value = value[()]  # an array of no dimensions becomes a scalar
    if isinstance(value, bool | np.timedelta64) or not isinstance(value, Real) or not _is_finite(value):
        raise GpostError(f"{name} must be a finite number, not {value!r}.")
    if positive and float(value) <= 0:
        raise GpostError(f"{name} must be above zero, not {value!r}.")
    return float(value)


def count(value: object, name: str, least: int = 1) -> int:
    """`value` as a whole number, or an error that names the option."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise GpostError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def fraction(value: object, name: str) -> float:
    """`value` as a float strictly between 0 and 1, or an error that names the option."""
    share = number(value, name)
    if not 0 < share < 1:
        raise GpostError(f"{name} must lie between 0 and 1, such as 0.9, not {value!r}.")
    return share


def flag(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool):
        raise GpostError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def refuse_class(value: object, name: str) -> None:
    if isinstance(value, type):
        raise GpostError(f"{name} got the class {value.__name__}. Write {value.__name__}(), with any options inside.")


def choice(value: object, name: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise unknown(name, value, choices)
    return value


def is_sequence(value: object) -> bool:
    """Whether `value` holds several things in an order."""
    if isinstance(value, str | bytes | Mapping | Set | type):
        return False
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
