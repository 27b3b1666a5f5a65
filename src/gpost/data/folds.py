"""Ways to hold rows out: at random, level by level, in blocks of space, or after a moment."""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.data.dataset import Dataset
from gpost.data.encoding import to_numbers
from gpost.data.expressions import plain_name
from gpost.data.levels import distinct
from gpost.data.table import Table
from gpost.errors import GpostError, unknown
from gpost.spec.base import Array, Foreign, is_sequence


class Split(NamedTuple):
    """Positions among the rows that were fitted."""

    kept: Array
    held: Array


@dataclass(frozen=True)
class Folds:
    splits: list[Split]
    units: Array  # for each held-out row in turn, what was held out with it and so may share its error
    description: str

    @classmethod
    def of(cls, fold: Array, units: Array, description: str) -> "Folds":
        """From each row's fold and unit."""
        splits = [Split(np.flatnonzero(fold != each), np.flatnonzero(fold == each)) for each in np.unique(fold)]
        if len(splits) < 2:
            raise GpostError(f"Folds {description} would leave no row to fit. They need at least two distinct values.")
        held = np.concatenate([split.held for split in splits])
        return cls(splits, units[held], f"{len(splits)} folds {description}")


def positions_in_data(data: Dataset) -> Array:
    """Of each row that was fitted, among all that the user gave."""
    return np.delete(np.arange(data.size + len(data.left_out)), data.left_out)


def _is_names(value: Foreign, data: Dataset) -> bool:
    is_short_list = isinstance(value, list | tuple) and len(value) not in (data.size, data.size + data.dropped)
    return isinstance(value, str) or (is_short_list and all(isinstance(each, str) for each in value))


def columns_for(data: Dataset, value: Foreign, option: str, numeric: bool = False) -> dict[str, Array]:
    """At the rows that were fitted: the inputs that `value` names, or the columns that it holds."""
    rows = data.require_rows("Holding rows out")
    if _is_names(value, data):
        stored = rows.numbers if numeric else rows.numbers | rows.codes
        own = {data.encoding.source(name): each for name, each in stored.items()}
        own |= {plain_name(name): each for name, each in stored.items()}
        names = [value] if isinstance(value, str) else value
        for name in names or [""]:
            if plain_name(name) not in own:
                raise GpostError(
                    f"{unknown('numeric input' if numeric else 'input', name, own)} A fit keeps only the columns that "
                    f"it uses. For another, pass its values, as in {option}=frame[{name!r}]."
                )
        return {plain_name(name): own[plain_name(name)] for name in names}
    table = Table(value) if is_sequence(value) or hasattr(value, "keys") else None
    if table is None or table.size not in (data.size, data.size + data.dropped):
        raise GpostError(
            f"{option} must name inputs, or hold a value for each of the {data.size + data.dropped:,} rows."
        )
    fitted = np.ones(table.size, bool)
    if table.size > data.size:
        fitted[data.left_out] = False
    columns = {}
    for name in table.names:
        raw = table[name]
        if (absent := raw.missing & fitted).any():
            raise GpostError(f"{option} is missing in row {absent.argmax()}. Give every row a value.")
        label = name if table.named else f"`{option}`{'' if len(table.names) == 1 else ' ' + name}"
        kind = "number" if raw.kind in ("text", "flag") else raw.kind
        columns[label] = to_numbers(raw, name, fitted, kind) if numeric else distinct(raw, fitted, name)[1]
    return columns


def _deal(units: Array, folds: int, rng: Generator) -> Array:
    """Each row's fold. Its unit goes whole to the fold that has the fewest rows so far, the largest units first."""
    sizes = np.bincount(units)
    shuffled = rng.permutation(len(sizes))
    fold_of = np.empty(len(sizes), int)
    lightest = [(0, fold) for fold in range(min(folds, len(sizes)))]
    for unit in shuffled[np.argsort(-sizes[shuffled], kind="stable")].tolist():
        load, fold = lightest[0]
        fold_of[unit] = fold
        heapq.heapreplace(lightest, (load + sizes[unit], fold))
    return fold_of[units]


def at_random(size: int, folds: int, rng: Generator) -> Folds:
    return Folds.of(rng.permutation(size) % min(folds, size), np.arange(size), "at random")


def by_level(columns: dict[str, Array], folds: int, rng: Generator) -> Folds:
    """Rows that agree in all the columns are held out together."""
    # Levels are numbered as they first appear, so that two fits that code them differently get the same folds.
    _, first, units = np.unique(np.array(list(columns.values())), axis=1, return_index=True, return_inverse=True)
    units = np.argsort(np.argsort(first))[units.ravel()]
    return Folds.of(_deal(units, folds, rng), units, f"by {' and '.join(columns)}")


def in_blocks(columns: dict[str, Array], folds: int) -> Folds:
    """Boxes with about as many rows each, from cutting across the longest side again and again."""
    coordinates = np.array(list(columns.values()))
    places, place_of, counts = np.unique(coordinates, axis=1, return_inverse=True, return_counts=True)
    box_of = np.zeros(len(counts), int)

    def cut(inside: Array, first: int, boxes: int) -> None:
        box_of[inside] = first
        boxes = min(boxes, len(inside))
        if boxes > 1:
            longest = np.ptp(places[:, inside], axis=1).argmax()
            ordered = inside[np.argsort(places[longest, inside], kind="stable")]
            shares = counts[ordered].cumsum() / counts[ordered].sum()
            before = boxes // 2
            middle = np.clip(np.abs(shares - before / boxes).argmin() + 1, before, len(inside) - (boxes - before))
            cut(ordered[:middle], first, before)
            cut(ordered[middle:], first + before, boxes - before)

    cut(np.arange(len(counts)), 0, folds)
    fold = box_of[place_of.ravel()]
    return Folds.of(fold, fold, f"in blocks of {' and '.join(columns)}")
