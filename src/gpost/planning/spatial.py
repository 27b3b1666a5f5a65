"""The checks and default priors of kernels on the sphere, and of rotated ones."""

import numpy as np

from gpost.data.dataset import Dataset
from gpost.errors import GpostError
from gpost.spec.base import Array
from gpost.spec.kernels import Stationary
from gpost.spec.priors import Prior, Uniform

DIRECTION_ROWS = 3000
DIRECTION_NEIGHBOURS = 12
ROUND_ANGLE = 5  # degrees


def check_geometry(term: str, part: Stationary, names: tuple[str, ...], data: Dataset) -> None:
    if not (part.sphere or part.rotated):
        return
    columns = [data.encoding.columns[name] for name in names]
    if len(names) != 2 or (part.sphere and any(each.kind != "number" for each in columns)):
        wanted = "sphere=True takes longitude and then latitude" if part.sphere else "rotated=True takes two inputs"
        raise GpostError(
            f"{wanted}, but {term} has {list(names)}. Give any others a factor of their own, as in gp(x, y):gp(t)."
        )
    for name, column, meaning, limit in zip(names, columns, ("longitude", "latitude"), (360, 90), strict=True):
        if part.sphere and max(-column.low, column.high) > limit:
            raise GpostError(
                f"With sphere=True, {name!r} is the {meaning} in degrees, but it runs from {column.low:g} to "
                f"{column.high:g}. Put longitude first, or leave `sphere` out for projected coordinates."
            )


def default_angle(part: Stationary, names: tuple[str, ...], data: Dataset) -> Uniform:
    """All directions alike. A quarter turn only swaps the lengthscales, so if they have one prior that is all of them.

    Where the range lies changes no prediction. It is centred on the direction in which the response seems to change
    least, so that the posterior does not wrap round its ends and the first lengthscale is the longer.
    """
    reach = 45 if isinstance(part.lengthscale, Prior | float) else 90
    rows = data.sample[:: max(len(data.sample) // DIRECTION_ROWS, 1)]
    has_response = rows.y.shape == (len(rows),) and len(rows) > DIRECTION_NEIGHBOURS
    centre = _smoothest_direction(rows.matrix(names).T, rows.y) if has_response else 0
    return Uniform(centre - reach, centre + reach)


def _smoothest_direction(x: Array, y: Array) -> int:
    """From the regression of neighbours' differences on the cosine and sine of twice their direction."""
    from scipy.spatial import KDTree

    x, place = np.unique(x, axis=0, return_inverse=True)
    y = np.bincount(place, y) / np.bincount(place)
    near = KDTree(x).query(x, range(1, min(DIRECTION_NEIGHBOURS, len(x)) + 1))[1][:, 1:]
    gaps = (x[near] - x[:, None]).reshape(-1, 2)
    doubled = 2 * np.arctan2(gaps[:, 1], gaps[:, 0])
    design = np.c_[np.cos(doubled), np.sin(doubled), np.ones(len(gaps)), np.log(np.hypot(*gaps.T))]
    with_cos, with_sin = np.linalg.lstsq(design, np.abs(y[near] - y[:, None]).ravel())[0][:2]
    return ROUND_ANGLE * round(np.degrees(np.arctan2(-with_sin, -with_cos)) / 2 / ROUND_ANGLE)
