"""The units of lengthscales and periods."""

from collections.abc import Iterator

from gpost.data.columns import TIME_KINDS
from gpost.data.encoding import Column
from gpost.data.expressions import plain_name
from gpost.posterior.named import shared_lengthscales
from gpost.posterior.record import Posterior
from gpost.spec.lengths import YEAR

DAYS = "days"
# For a number of days that is hard to read: each unit, its days, and the most of it that reads well.
READABLE = (("seconds", 1 / 86_400, 120), ("minutes", 1 / 1440, 120), ("hours", 1 / 24, 24), (DAYS, 1, 2 * YEAR))


def unit_of(column: Column, name: str) -> str:
    return DAYS if column.kind in TIME_KINDS else f"units of {plain_name(name)}"


def _by_slot(posterior: Posterior) -> Iterator[tuple[int, str]]:
    for process in posterior.assembly.layout.processes.values():
        for factor in process.factors:
            names = factor.inputs_among(process.columns)
            units = [unit_of(posterior.encoding.columns[name], name) for name in names]
            shared = units[0] if len(set(units)) == 1 else f"units of {' and '.join(map(plain_name, names))}"
            if factor.period is not None:  # and its lengthscale has no unit
                yield factor.period, shared
            elif factor.kernel.sphere:
                yield factor.lengths[0], "km"
            elif factor.angle is not None:
                yield factor.angle, "degrees"
                yield from ((slot, shared) for slot in factor.lengths)
            else:
                yield from zip(factor.lengths, units if len(factor.lengths) == len(units) else [shared], strict=False)


def parameter_units(posterior: Posterior) -> dict[str, tuple[str, ...]]:
    """For each parameter by name, the unit of each entry. It is empty for all but lengthscales and periods."""
    units = dict(_by_slot(posterior))
    named = posterior.assembly.parameters.slots.items()
    own = {name: tuple(units.get(slot, "") for slot in slots) for name, slots in named if units.keys() & set(slots)}
    return own | {name: own[name] * len(inputs) for name, inputs in shared_lengthscales(posterior).items()}


def with_reading(unit: str, value: float) -> str:
    """The unit, and for very many or very few days what they come to."""
    if unit != DAYS:
        return unit
    name, days = next(((name, days) for name, days, most in READABLE if value / days < most), ("years", YEAR))
    return unit if name == DAYS else f"{unit} (about {value / days:.3g} {name})"
