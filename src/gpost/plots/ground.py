"""What a map shows of the plane: the land inside an outline, and near the data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gpost.errors import GpostError
from gpost.plots.canvas import INK
from gpost.spec.base import Array, Foreign, is_sequence

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.path import Path
    from scipy.spatial import KDTree

# A cell is far from the data beyond this share of the map's size,
FAR_SHARE = 0.1
FAR_SPACINGS = 2.0  # or this many times the distance from an outlying place to its neighbour, if that is more.
OUTLYING = 0.9  # the quantile of those distances
EDGE_POINTS = 250  # along each side of the grid that gives the mask a smooth edge
UNKNOWN_LAND = "#eeeeee"  # inside an outline, but far from the data
OUTLINE_HELP = "outline must be points (east, north), a list of such rings, GeoJSON, or an object that gives GeoJSON."


def rings(outline: Foreign) -> Iterator[Array]:
    """The closed lines (point, axis) in an outline. A row of NaN ends one."""
    outline = getattr(outline, "__geo_interface__", outline)
    if isinstance(outline, Mapping):
        parts = [outline[key] for key in ("features", "geometries", "geometry", "coordinates") if key in outline]
        if not parts:
            raise GpostError(OUTLINE_HELP)
        yield from rings(parts[0]) if parts[0] else ()
        return
    if not is_sequence(outline):
        raise GpostError(OUTLINE_HELP)
    try:
        points = np.array(outline, dtype=float)
    except TypeError, ValueError:
        points = None
    if points is None or points.ndim > 2:
        for part in outline:
            yield from rings(part)
        return
    if points.ndim < 2 or points.shape[1] not in (2, 3):  # GeoJSON may have heights
        raise GpostError(OUTLINE_HELP)
    for run in np.split(points[:, :2], np.flatnonzero(~np.isfinite(points).all(1))):
        ring = run[np.isfinite(run).all(1)]
        if len(ring) >= 3:
            yield ring


@dataclass(frozen=True)
class Outline:
    rings: list[Array]

    @classmethod
    def of(cls, outline: Foreign) -> Outline:
        if not (found := list(rings(outline))):
            raise GpostError(f"{OUTLINE_HELP} A ring needs three points.")
        return cls(found)

    @property
    def limits(self) -> Array:
        """(axis, end)."""
        points = np.concatenate(self.rings)
        return np.stack([points.min(0), points.max(0)], axis=1)

    @cached_property
    def _paths(self) -> list[Path]:
        from matplotlib.path import Path

        return [Path(np.r_[ring, ring[:1]], closed=True) for ring in self.rings]

    def contains(self, points: Array) -> Array:
        """Inside an odd number of rings, so that a ring within another is a hole."""
        return np.logical_xor.reduce([path.contains_points(points) for path in self._paths])

    @cached_property
    def path(self) -> Path:
        """Matplotlib fills by the sense of a ring, and the user's may run either way."""
        from matplotlib.path import Path

        turned = []
        for ring in self.rings:
            x, y = (ring - ring.mean(0)).T
            is_anticlockwise = x @ np.roll(y, -1) > y @ np.roll(x, -1)
            # Neighbours share edges, so a ring is a hole only if all of it lies in another.
            around = sum(
                path.contains_points(ring).all()
                for path, own in zip(self._paths, self.rings, strict=True)
                if own is not ring
            )
            ordered = ring if is_anticlockwise == (around % 2 == 0) else ring[::-1]
            turned.append(Path(np.r_[ordered, ordered[:1]], closed=True))
        return Path.make_compound_path(*turned)

    def draw(self, ax: Axes, clipped: list[Artist]) -> None:
        from matplotlib.patches import PathPatch

        patch = ax.add_patch(PathPatch(self.path, facecolor="none", edgecolor=INK, linewidth=0.7, zorder=1.6))
        for artist in clipped:
            artist.set_clip_path(patch)


@dataclass(frozen=True)
class Mask:
    """Hides what is further than `reach` from every row."""

    places: KDTree  # in `units`
    units: Array  # of each axis, in which distances compare
    reach: float

    @classmethod
    def around(cls, places: Array, units: Array, reach: float | None = None) -> Mask:
        """`places` is (row, axis)."""
        from scipy.spatial import KDTree

        distinct = np.unique(places, axis=0) / units
        tree = KDTree(distinct)
        if reach is None:
            spacing = np.quantile(tree.query(distinct, [2])[0], OUTLYING)
            reach = max(FAR_SHARE * np.sqrt(np.ptp(distinct, axis=0).prod()), FAR_SPACINGS * spacing)
        return cls(tree, units, reach)

    def distances(self, points: Array) -> Array:
        return self.places.query(points / self.units)[0]

    def draw(self, ax: Axes, across: Array, up: Array, on_land: bool) -> Artist:
        """Cover the far parts of the grid with these sides."""
        grid = np.meshgrid(*(np.linspace(side[0], side[-1], EDGE_POINTS) for side in (across, up)))
        distances = self.distances(np.stack(grid, axis=-1))
        levels = [self.reach, self.reach + distances.max()]
        return ax.contourf(
            *grid, distances, levels, colors=[UNKNOWN_LAND if on_land else ax.get_facecolor()], zorder=1.3
        )
