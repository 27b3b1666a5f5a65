"""How a likelihood reads a response: as labels in an order, or as numbers within its support."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from gpost.errors import GpostError
from gpost.spec.base import Array
from gpost.spec.likelihoods.arguments import HasArguments, Own, Value
from gpost.spec.likelihoods.records import Label, Rule, SeenLabels
from gpost.spec.likelihoods.support import COUNTS, REAL, Support

MOST_CLASSES = 50  # each costs a latent function or a parameter, and a response with more is seldom meant as labels


class ReadsResponses(HasArguments):
    """The half of `Likelihood` that the readers of data ask."""

    @property
    def title(self) -> str:
        """What errors call it."""
        return type(self).__name__

    @property
    def support(self) -> Support:
        """The kind of number that a response is."""
        return COUNTS if self.discrete else REAL

    @property
    def discrete(self) -> bool:
        """Whether the response is a whole number or a label."""
        return False

    @property
    def labelled(self) -> bool:
        """Whether the response holds labels. Methods then get each label's position as y."""
        return False

    @property
    def per_class(self) -> bool:
        """Whether the mean is a probability for each label. If not, that of labels is the second one's."""
        return False

    @property
    def labels_are_numbers(self) -> bool:
        """Whether cells such as 1 and 2 in a file are numbers, and never codes that a later row may add letters to."""
        return False

    @property
    def orders_labels(self) -> bool:
        """Whether `choose_labels` sets their order. If not, the response's column does."""
        return False

    @property
    def is_weighted(self) -> bool:
        """Whether a row may count other than once."""
        return False

    @property
    def simulated_classes(self) -> int:
        """How many labels the prior simulates, where there is no response to count them in."""
        return 2

    def choose_labels(self, seen: SeenLabels) -> Sequence[Label]:
        """The labels of the model: all that were seen, and perhaps more.

        Parameters
        ----------
        seen : SeenLabels

        Returns
        -------
        sequence
        """
        return counted(seen.labels)

    def violations(self, y: Array, *args: Own, **arguments: Own) -> list[Rule]:
        """The rules that the data must keep.

        Parameters
        ----------
        y, *args, **arguments : ndarray
            Sampled arguments are None.

        Returns
        -------
        list of pairs
            Which rows break a rule, and the rule in words.
        """
        return []

    def censoring(self, known: Mapping[str, Value]) -> Value:
        """For each row, −1 if the true response is at most the recorded one, 1 if at least, and otherwise 0.

        Parameters
        ----------
        known : dict
            The arguments that are known per row.

        Returns
        -------
        ndarray of shape (row,), or one number for all
        """
        return 0.0

    def frequencies(self, known: Mapping[str, Value]) -> Value:
        """How many times each row counts.

        Parameters
        ----------
        known : dict
            The arguments that are known per row.

        Returns
        -------
        ndarray of shape (row,), or one number for all
        """
        return 1.0

    def once(self, known: Mapping[str, Own]) -> dict[str, Own]:
        """The arguments under which each row counts once.

        Parameters
        ----------
        known : dict
            The arguments that are known per row.

        Returns
        -------
        dict
        """
        return dict(known)

    def cdf_range(self, y: Array, cdf: Callable[[Array], Array], known: Mapping[str, Value]) -> tuple[Array, Array]:
        """The cumulative probabilities between which each recorded response lies. Under a density they are equal.

        Parameters
        ----------
        y : ndarray of shape (row,)
        cdf : callable
            Gives each row's probability of a response of at most its argument.
        known : dict
            The arguments that are known per row.

        Returns
        -------
        low, high : ndarray
        """
        side = self.censoring(known)
        high = cdf(y)
        is_mass = (y == 0) & self.support.has_zero & (side == 0)
        low = cdf(y - 1) if self.discrete else np.where(is_mass, 0, high)
        return np.where(side < 0, 0, low), np.where(side > 0, 1, high)


def counted(labels: Sequence[Label], stated: int | None = None) -> Sequence[Label]:
    """The labels, unless they are too few, too many, or not as many as the user `stated`."""
    if not 2 <= len(labels) <= MOST_CLASSES:
        raise GpostError(
            f"The response has {len(labels)} distinct label(s), and a classifier needs 2 to {MOST_CLASSES}. "
            "For one class alone, code it as 0 or 1 and use Bernoulli; for numbers, use another likelihood."
        )
    if stated not in (None, len(labels)):
        raise GpostError(f"classes is {stated}, but the response has {len(labels)} labels. Leave `classes` out.")
    return labels
