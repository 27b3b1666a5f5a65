"""Which of a fit's inputs are the coordinates of places, and which is the time at them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from gpost.covariance.geometry import on_sphere
from gpost.data.columns import TIME_KINDS
from gpost.data.expressions import plain_name
from gpost.posterior.record import Posterior
from gpost.spec.base import Array
from gpost.spec.kernels import Stationary

# The word in a name that marks a coordinate, for east and for north. The rest of the two names must agree.
DEGREES = "longitude|long|lon|lng", "latitude|lat"
PLANAR = ("easting|east", "northing|north"), ("x", "y")
TIMES = re.compile(r"t|time|date|year|month|week|day|doy|hour", re.IGNORECASE)
LONGEST = 25  # times its width. Beyond that, x and y are more likely to have different units.


@dataclass(frozen=True)
class Coordinates:
    """Two inputs along which distances compare."""

    names: tuple[str, str]  # east, then north
    stretch: float = 1.0  # the length of a unit north, over that of a unit east
    in_degrees: bool = False

    @property
    def unit(self) -> str:
        """Of a distance `on_the_ground`."""
        return "km" if self.in_degrees else f"units of {' and '.join(map(plain_name, self.names))}"

    def on_the_ground(self, east: Array, north: Array) -> Array:
        """(place, axis), in which distances are straight lines."""
        places = np.array([east, north])
        return (on_sphere(places) if self.in_degrees else places).T


def _spell(names: Sequence[str], words: tuple[str, str]) -> bool:
    rests = [re.subn(word, "", plain_name(name).lower(), count=1) for name, word in zip(names, words, strict=True)]
    return rests[0] == rests[1] and rests[0][1] == 1


def are_named_as_coordinates(names: Sequence[str]) -> bool:
    """Whether they are two, such as lon and lat, in either order."""
    return len(names) == 2 and any(_spell(pair, words) for pair in permutations(names) for words in (DEGREES, *PLANAR))


def _kernels_of(posterior: Posterior, names: Sequence[str]) -> list[Stationary]:
    """Those of just these inputs, in this order."""
    processes = posterior.assembly.layout.processes.values()
    factors = [(factor, process) for process in processes for factor in process.factors]
    return [factor.kernel for factor, process in factors if list(factor.inputs_among(process.columns)) == list(names)]


def as_coordinates(posterior: Posterior, names: Sequence[str]) -> Coordinates | None:
    """Two numeric inputs as coordinates, if their names or their kernel say that they are."""
    columns = posterior.encoding.columns
    if any(columns[name].kind in TIME_KINDS or columns[name].low == columns[name].high for name in names):
        return None
    for east, north in permutations(names):
        latitudes = columns[north].low, columns[north].high
        is_on_sphere = any(kernel.sphere for kernel in _kernels_of(posterior, (east, north)))
        if (is_on_sphere or _spell((east, north), DEGREES)) and max(np.abs(latitudes)) <= 90:
            return Coordinates((east, north), 1 / np.cos(np.radians(np.mean(latitudes))), in_degrees=True)
    extents = [columns[name].high - columns[name].low for name in names]
    if max(extents) > LONGEST * min(extents):
        return None
    for east, north in permutations(names):
        if any(_spell((east, north), words) for words in (DEGREES, *PLANAR)):
            return Coordinates((east, north))
    has_one_metric = any(kernel.isotropic or kernel.rotated for kernel in _kernels_of(posterior, names))
    return Coordinates((names[0], names[1])) if has_one_metric else None


def _pairs(posterior: Posterior) -> Iterator[tuple[str, ...]]:
    """Pairs of inputs, with those of one GP first."""
    for process in posterior.assembly.layout.processes.values():
        yield from permutations(process.columns[:4], 2)
    marked = re.compile("|".join(word for words in (DEGREES, *PLANAR) for word in words), re.IGNORECASE)
    yield from permutations(filter(marked.search, posterior.encoding.columns), 2)


def coordinates_of(posterior: Posterior) -> Coordinates | None:
    return next(filter(None, (as_coordinates(posterior, pair) for pair in _pairs(posterior))), None)


def time_beside(posterior: Posterior, names: Sequence[str]) -> str | None:
    """The time in a GP of these inputs and time."""
    for process in posterior.assembly.layout.processes.values():
        if set(names) < set(process.columns):
            for name in process.columns:
                is_time = posterior.encoding.columns[name].kind in TIME_KINDS or TIMES.fullmatch(plain_name(name))
                if is_time and name not in names:
                    return name
    return None
