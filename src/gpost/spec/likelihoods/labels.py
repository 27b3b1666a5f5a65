"""How a likelihood reads a response: as labels in an order, or as numbers within its support."""

from collections.abc import Sequence

from gpost.errors import GpostError
from gpost.spec.base import Array
from gpost.spec.likelihoods.arguments import HasArguments, Own
from gpost.spec.likelihoods.records import Label, Rule, SeenLabels

MOST_CLASSES = 50  # each costs a latent function or a parameter, and a response with more is seldom meant as labels


class ReadsResponses(HasArguments):
    """The half of `Likelihood` that the readers of data ask."""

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
