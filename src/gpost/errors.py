"""The errors and warnings that gpost raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class GpostError(ValueError):
    """Input that gpost cannot use. The message names the cause and the remedy."""


class OptionError(GpostError, TypeError):
    """An option that does not exist."""


class TooLargeError(GpostError):
    """A request that would not fit in memory, refused before any of it is allocated."""


class GpostWarning(UserWarning):
    """The base of every gpost warning."""


class ConvergenceWarning(GpostWarning):
    """The draws may not represent the posterior."""


class ApproximationWarning(GpostWarning):
    """A basis or a set of inducing points is too small for the data."""


class MissingValuesWarning(GpostWarning):
    """Rows with a missing value were left out."""


class NewLevelsWarning(GpostWarning):
    """New rows have levels that the fit never saw, each of which was drawn from its term's population."""


class LongFitWarning(GpostWarning):
    """The fit that has just begun will take more than ten minutes."""


class ReadingNote(UserWarning):
    """What was assumed in reading a file. It is not a `GpostWarning`, as nothing seems to be wrong."""


def unknown(what: str, name: object, choices: Iterable[object], error: type[GpostError] = GpostError) -> GpostError:
    """The error for a name that is not among the choices, with the nearest one if any is near."""
    names = [str(choice) for choice in choices]
    folded = {each.casefold(): each for each in names}
    nearest = get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    return error(f"Unknown {what} {name!r}.{hint} The choices are: {listed or 'none'}.")
