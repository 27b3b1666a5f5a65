"""The list of the parts of one kind, from which formulas, saved files and the public names are derived."""

from collections.abc import Iterator
from typing import NamedTuple

from gpost.errors import unknown


class Entry[Part](NamedTuple):
    """One class, and what it is called.

    `name` is its name in saved files, and so never changes. If `public`, it is also `gpost.<name>`.
    `spellings` are its names in formulas and text options. Where there is none, a public class goes by `name`.
    """

    name: str
    kind: type[Part]
    spellings: tuple[str, ...] = ()
    public: bool = True

    @property
    def offered(self) -> tuple[str, ...]:
        """The names that an error lists as choices."""
        if self.spellings:
            return self.spellings
        return (self.name,) if self.public else ()

    def answers_to(self, text: str) -> bool:
        return bool(self.offered) and _folded(text) in map(_folded, (self.name, *self.offered))


def _folded(text: str) -> str:
    """So that negative_binomial, negative-binomial and NegativeBinomial are one name."""
    return text.lower().replace("_", "").replace("-", "")


class Registry[Part]:
    """Every built-in part of one kind. `what` is the word for that kind in errors."""

    def __init__(self, what: str, *entries: Entry[Part]) -> None:
        self.what = what
        self._entries = entries

    def __iter__(self) -> Iterator[Entry[Part]]:
        return iter(self._entries)

    @property
    def spellings(self) -> tuple[str, ...]:
        """Each name that a user may write."""
        return tuple(spelling for entry in self for spelling in entry.offered)

    @property
    def stored(self) -> dict[str, type[Part]]:
        """Each class, under its name in saved files."""
        return {entry.name: entry.kind for entry in self}

    @property
    def public(self) -> dict[str, type[Part]]:
        """The classes that the package exports, by name."""
        return {entry.name: entry.kind for entry in self if entry.public}

    def find(self, text: str) -> type[Part] | None:
        """The class that `text` names, whatever its case, dashes and underscores, or None."""
        return next((entry.kind for entry in self if entry.answers_to(text)), None)

    def lookup(self, name: object) -> type[Part]:
        """The class that `name` names, or an error that offers the nearest spelling."""
        kind = self.find(str(name))
        if kind is None:
            raise unknown(self.what, name, self.spellings)
        return kind
