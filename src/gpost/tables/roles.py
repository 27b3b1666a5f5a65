"""What may be made of a column, given its part in a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Role:
    kinds: tuple[str, ...]  # of the spellings to try
    labels: bool = False  # whether cells that fit none of them are labels, and not a fault
    dates_in_digits: bool = False  # whether 201901 may be a month
    codes: bool = False  # whether the cells are labels, unless every one is a plain whole number
    identifiers: bool = False  # whether one cell such as 007 makes them labels
    cyclic: bool = False  # whether it matters whose clock the dates are on
    most_quantities: int = 5  # so many values with one unit may be labels, as doses are; more are measurements

    def __and__(self, other: "Role") -> "Role":
        """For a column that is used twice: one that allows no labels, if either does, and then the narrower."""
        return min(self, other, key=lambda role: (role.labels, len(role.kinds), not role.cyclic))


SCALARS = ("number", "date", "time", "flag")

NUMBER = Role(("number", "time", "flag"))
DATE = Role(("date",), dates_in_digits=True)
TIME = Role(("time",))
LABEL = Role((), labels=True)
VALUE = Role(SCALARS, dates_in_digits=True)  # an input of a GP
CYCLE = Role(SCALARS, dates_in_digits=True, cyclic=True)  # one of a periodic GP
ANY = Role(SCALARS, labels=True, dates_in_digits=True)  # a linear term, or `by`
OUTCOME = Role(SCALARS, labels=True, most_quantities=2)  # a response that is to choose its likelihood
LEVEL = Role(("number", "flag"), labels=True, codes=True)  # a group, a factor or a class
SEEN_LEVEL = Role(("number", "flag"), labels=True)  # one whose levels were numbers in the fit
UNKNOWN = Role(SCALARS, labels=True, dates_in_digits=True, identifiers=True)  # there is no model yet
