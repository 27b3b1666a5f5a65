"""How a file is to be read. Nothing numerical is imported, so that the command line can check its options at once."""

import inspect
import re
import shlex
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any
from zoneinfo import ZoneInfo

from gpost.errors import GpostError, ReadingNote

ORDERS = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}
SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
WRAPPERS = {"labels": "factor", "numbers": "numeric"}  # a formula's way to say what these options of `read` say
ATTRIBUTE = "gpost.reading"  # the key, in a frame's `attrs`, of how it was read

# What a fit remembers. New rows are read by the same rules, whereas habits only settle what a file leaves open.
RULES = ("na", "not_na", "encoding", "first_year", "zone", "join", "fill")
HABITS = ("sep", "decimal", "dates", "names")


def as_flag(name: str, value: object = None) -> str:
    """An option as it is typed on the command line."""
    if name in WRAPPERS:
        return f"{WRAPPERS[name]}({value})"
    flag = "--" + name.replace("_", "-")
    if value is None or value is True:
        return flag
    # A value such as -x would be taken for an option.
    sign = "=" if re.match(r"-(?!\d+$|\d*\.\d+$)", str(value)) else " "
    return flag + sign + shlex.quote(str(value))


def as_keyword(name: str, value: object = None) -> str:
    """An option as it is passed to `gpost.read`."""
    return f"{name}=" if value is None else f"{name}={value!r}"


def note(message: str, category: type[Warning] = ReadingNote) -> None:
    """Say what was assumed about a file, as a warning that points to the caller's own line."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    inside = sum(1 for _ in takewhile(lambda module: module.startswith("gpost."), modules))
    warnings.warn(message, category, stacklevel=inside + 1)


@dataclass(frozen=True)
class Reading:
    """What the user said about a file. `gpost.read` describes the options."""

    na: Sequence[str] = ()
    not_na: Sequence[str] = ()
    sep: str | None = None
    decimal: str | None = None
    dates: str | None = None
    first_year: int | None = None
    zone: str | None = None
    join: Sequence[str] = ()
    encoding: str | None = None
    names: Sequence[str] = ()
    fill: bool = False
    sheet: str | None = None
    skip: Sequence[range] = ()
    habits: "Reading | None" = None  # those of the file that a fit was made from
    option: Callable[..., str] = as_flag  # how a message spells an option

    def __post_init__(self) -> None:
        self._require("decimal", self.decimal in (None, ".", ","), "'.' or ','")
        self._require("sep", self.sep is None or _is_separator(self.sep), "one character, 'tab' or 'space'")
        self._require("encoding", self.encoding is None or _is_encoding(self.encoding), "a name such as cp1251")
        self._require("join", len(self.join) in (0, 2), "a date column and a time column, as in Date,Time")
        self._require("first_year", self.first_year in (None, *range(1700, 2100)), "a year such as 1930")
        self._require("zone", self.zone is None or _is_zone(self.zone), "a name such as Europe/Berlin")
        known = self.dates in (None, "serial", *ORDERS) or "%" in str(self.dates)
        self._require("dates", known, f"{', '.join(ORDERS)}, serial, or a pattern such as %Y%m%d")

    def _require(self, name: str, sound: bool, expected: str) -> None:
        if not sound:
            raise GpostError(f"`{self.option(name)}` takes {expected}, not {getattr(self, name)!r}.")

    def remembered(self) -> dict[str, Any]:
        """The options that also hold for other files of the kind, as plain values."""
        stated = {name: getattr(self, name) for name in (*RULES, *HABITS) if getattr(self, name)}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in stated.items()}

    def following(self, remembered: Mapping[str, Any]) -> "Reading":
        """This reading, with what a fit remembers wherever no option overrides it."""
        rules = {name: remembered[name] for name in RULES if name in remembered and not getattr(self, name)}
        habits = {name: remembered[name] for name in HABITS if name in remembered}
        return replace(self, **rules, habits=Reading(**habits))

    def habit(self, name: str) -> Any:
        return getattr(self.habits, name, None)

    def skips(self, line: int) -> bool:
        return any(line in span for span in self.skip)


def _is_separator(sep: object) -> bool:
    return isinstance(sep, str) and len(sep) == 1 and sep not in '"\r\n'


def _is_encoding(name: str) -> bool:
    try:
        "".encode(name)
    except LookupError, TypeError:
        return False
    return True


def _is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except KeyError, ValueError, TypeError, OSError:
        return False
    return True


def line_spans(text: str) -> list[range]:
    """The lines in text such as "2,40-45"."""
    spans = []
    for piece in text.split(","):
        found = re.fullmatch(r"(\d{1,15})(?:-(\d{1,15}))?", piece.strip())
        if not found:
            raise GpostError(f"Lines to skip are given by number, as in 2 or 2,40-45, not as {text!r}.")
        spans.append(range(int(found[1]), int(found[2] or found[1]) + 1))
    return spans
