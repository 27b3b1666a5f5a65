"""The records through which a likelihood and the rest of gpost tell each other things."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpost.spec.base import Array
from gpost.spec.likelihoods.links import IDENTITY, Amplitude, Link

MAIN = "f"  # the latent function that follows the model's own terms

Label = bool | int | float | str


class Latent(NamedTuple):
    """A latent function. `MAIN` follows the model's terms, and any other the `Model` in the argument of its name."""

    name: str
    link: Link = IDENTITY  # to the argument that it stands for
    basis: Array | None = None  # (class, copy): independent copies share the terms, and mix into a score per class
    has_intercept: bool = True  # unless one is stated. False where a parameter of the likelihood sets the level.

    @property
    def prefix(self) -> str:
        """Of the names of its terms and parameters."""
        return "" if self.name == MAIN else f"{self.name}."

    @property
    def copies(self) -> int:
        return 1 if self.basis is None else self.basis.shape[1]

    def scores(self, copies: Array) -> Array:
        """(..., copy, entry) as (..., class, entry). With no basis the one copy is the one score."""
        return copies if self.basis is None else self.basis @ copies

    def for_user(self, stack: Array) -> Array:
        """(draw, copy or class, entry) as (draw, entry), with a last axis for the second if there is a basis."""
        return stack[:, 0] if self.basis is None else stack.mT


class Scale(NamedTuple):
    """Where a latent function is expected to lie. The default priors of its terms follow from it."""

    centre: float
    spread: float
    amplitude: Amplitude
    noise_factor: float = 1.0  # the noise at a precision of 1, over that of a typical row


class Vector(NamedTuple):
    """A parameter with several entries. It is stated as one prior for them all, or as a number for each."""

    entries: Callable[[Sequence[Label]], Sequence[str]]  # their names, given the labels of the response
    ordered: bool = False  # the entries rise, as if drawn from the prior and then sorted


class SeenLabels(NamedTuple):
    """What the complete rows of a response hold."""

    labels: tuple[Label, ...]  # in the column's declared order, or else sorted
    declared: tuple[Label, ...]  # the categories of the column's type, used or not
    is_ranked: bool  # whether that type says that their order means something
    rarest: Label  # which is the likeliest to be a slip
    row_of_rarest: int


class Rule(NamedTuple):
    """A condition on the data."""

    broken: Array | bool  # by each row
    words: str
    instead: str = ""  # likelihoods that would suit a response that breaks it


class Unit(NamedTuple):
    """What a mean is per."""

    argument: str  # that holds how many of them each row has
    word: str
