"""The ways in which a user may ask for a GP term to be computed."""

from abc import ABC, abstractmethod
from math import inf
from typing import Any, ClassVar

from gpost.errors import GpostError
from gpost.spec.base import Spec, count, is_sequence

MOST_NEIGHBOURS = 500


class Approximation(Spec, ABC):
    """A request for how a GP term is computed. The planner turns it into a form, and chooses what it leaves open.

    An implementation can be built with no arguments, which is what its spelling in `approx=` gives. It says whether it
    `is_sized`, and if so has a field `m`. Where it has no field `m` or `bounds`, that attribute is None.
    """

    smoothness: ClassVar[tuple[float, float]] = 0.5, inf  # Matérn's ν, of the roughest and smoothest kernels to choose

    @property
    @abstractmethod
    def is_sized(self) -> bool:
        """Whether it takes a size, `m`."""

    @property
    def m(self) -> int | tuple[int, ...] | None:
        """The stated size, for all inputs or for each."""
        return None

    @property
    def bounds(self) -> Any:
        """The stated (low, high), for all inputs or for each, as numbers, dates or text."""
        return None


class Automatic(Approximation):
    """What `approx="auto"` asks for: the cheapest form that is accurate."""

    @property
    def is_sized(self) -> bool:
        return False


class Exact(Approximation):
    """The GP itself. Its cost grows as the cube of the rows.

    Examples
    --------
    >>> import gpost
    >>> gpost.GP(approx="exact") == gpost.GP(approx=gpost.Exact())
    True
    """

    @property
    def is_sized(self) -> bool:
        return False


class StateSpace(Approximation):
    """A Matérn GP of one input as a Markov process. It is exact, and its cost is linear in the rows.

    It suits long, rough series, at any spacing. The kernel is `Matern12`, `Matern32` or `Matern52`.

    Examples
    --------
    >>> import gpost
    >>> gpost.GP(gpost.Matern32(), on="date", approx="statespace")
    GP(kernel=Matern32(), on=['date'], approx=StateSpace())
    """

    smoothness: ClassVar[tuple[float, float]] = 0.5, 2.5

    @property
    def is_sized(self) -> bool:
        return False


class HSGP(Approximation):
    """The Hilbert-space basis of Solin and Särkkä (2020): sines on a box, weighted by the kernel's spectrum.

    Its cost is linear in the rows. It suits smooth functions of few inputs.

    Parameters
    ----------
    m : int or sequence of int, optional
        The number of basis functions along every input, or along each. Left out, it is chosen from the data.
        For a `Periodic` kernel it counts harmonics. For a periodic times another kernel it is the other's.
    bounds : (low, high) or sequence of (low, high), optional
        The box, for every input or for each, in the inputs' own units. Predictions must lie inside it.
        Left out, it is chosen from the data, and predictions may lie anywhere.

    Examples
    --------
    >>> import gpost
    >>> gpost.GP(on=["x", "y"], approx=gpost.HSGP(m=[20, 10], bounds=(-5, 5)))
    GP(on=['x', 'y'], approx=HSGP(m=[20, 10], bounds=[-5, 5]))
    """

    m: Any = None
    bounds: Any = None

    smoothness: ClassVar[tuple[float, float]] = 1.5, inf

    def __post_init__(self) -> None:
        if is_sequence(self.m) and len(self.m) > 0:
            self._set("m", tuple(count(each, "m") for each in self.m))
        elif self.m is not None:
            self._set("m", count(self.m, "m"))
        if self.bounds is not None:
            self._set("bounds", _checked_bounds(self.bounds))

    @property
    def is_sized(self) -> bool:
        return True


def _checked_bounds(bounds: Any) -> tuple[object, ...]:
    per_input = is_sequence(bounds) and any(map(is_sequence, bounds))
    pairs = bounds if per_input else [bounds]
    if not all(is_sequence(pair) and len(pair) == 2 for pair in pairs):
        raise GpostError(f"bounds must be (low, high), or one such pair per input, not {bounds!r}.")
    return tuple(map(tuple, pairs)) if per_input else tuple(bounds)


class Vecchia(Approximation):
    """The approximation of Vecchia (1988): each place is conditioned on its nearest earlier places, and not on all.

    Its cost is about linear in the rows. It suits rough functions, with any kernel and any number of inputs. The terms
    that ask for it are computed as one sum.

    Parameters
    ----------
    m : int, optional
        The number of neighbours, which a few close places share. Left out, it is chosen from the data.

    Examples
    --------
    >>> import gpost
    >>> gpost.GP(gpost.Matern12(), on=["x", "y"], approx=gpost.Vecchia(30))
    GP(kernel=Matern12(), on=['x', 'y'], approx=Vecchia(m=30))
    """

    m: int | None = None

    def __post_init__(self) -> None:
        if self.m is not None:
            self._set("m", count(self.m, "m"))
        if self.m is not None and self.m > MOST_NEIGHBOURS:
            raise GpostError(f"Vecchia takes at most {MOST_NEIGHBOURS} neighbours. Use fewer, or Exact().")

    @property
    def is_sized(self) -> bool:
        return True


class Inducing(Approximation):
    """The GP interpolated from some of the rows, which pivoted Cholesky chooses.

    Its cost is linear in the rows. It suits any kernel and any number of inputs.

    Parameters
    ----------
    m : int, optional
        The number of inducing points. Left out, it is chosen from the data.

    Examples
    --------
    >>> import gpost
    >>> gpost.GP(gpost.Matern52(), approx=gpost.Inducing(200))
    GP(kernel=Matern52(), approx=Inducing(m=200))
    """

    m: int | None = None

    smoothness: ClassVar[tuple[float, float]] = 1.5, inf

    def __post_init__(self) -> None:
        if self.m is not None:
            self._set("m", count(self.m, "m"))

    @property
    def is_sized(self) -> bool:
        return True
