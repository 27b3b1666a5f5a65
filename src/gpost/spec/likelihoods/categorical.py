"""Several labels in no order."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.random import Generator

from gpost.spec.base import Array, count
from gpost.spec.likelihoods.base import Likelihood
from gpost.spec.likelihoods.labels import counted
from gpost.spec.likelihoods.records import MAIN, Label, Latent, SeenLabels


@cache
def contrasts(classes: int) -> Array:
    """Helmert's orthonormal basis of the vectors that sum to zero: (class, contrast)."""
    order = np.arange(1, classes)
    # Contrast k sets the first k classes against the next one.
    unscaled = np.triu(np.ones((classes, classes - 1))) - np.eye(classes, classes - 1, -1) * order
    return unscaled / np.sqrt(order * (order + 1))


def _class_scores(f: Array) -> Array:
    return contrasts(f.shape[-2] + 1) @ f


def _below_highest(f: Array) -> Array:
    """The class scores, shifted so that their exponentials cannot overflow."""
    scores = _class_scores(f)
    return scores - scores.max(-2, keepdims=True)


class Categorical(Likelihood):
    """A softmax over C labels. The C − 1 orthonormal contrasts of the class scores share one kernel.

    Predictions have shape (row, class): a probability for each label, or with `kind="latent"` its score.

    Parameters
    ----------
    classes : int, optional
        How many labels to simulate from the prior. A fit takes its own from the response.

    Examples
    --------
    >>> import gpost
    >>> model = gpost.Model(gpost.Linear(), likelihood=gpost.Categorical())
    >>> model.fit([0, 1, 2, 3, 4, 5], list("ababcc"), seed=1).predict([1, 4]).mean.shape
    (2, 3)
    """

    classes: int | None = None

    discrete = True
    labelled = True
    per_class = True
    stacked = True
    log_concave = True

    def __post_init__(self) -> None:
        if self.classes is not None:
            self._set("classes", count(self.classes, "classes", 2))

    @property
    def simulated_classes(self) -> int:
        return self.classes or 2

    def choose_labels(self, seen: SeenLabels) -> Sequence[Label]:
        return counted(seen.labels, self.classes)

    def latent_functions(self, classes: int) -> tuple[Latent, ...]:
        return (Latent(MAIN, basis=contrasts(classes)),)

    def mean(self, f: Array) -> Array:
        odds = np.exp(_below_highest(f))
        return odds / odds.sum(-2, keepdims=True)

    def log_density(self, y: Array, f: Array) -> Array:
        scores = _below_highest(f)
        return scores[..., y.astype(np.intp), np.arange(len(y))] - np.log(np.exp(scores).sum(-2))

    def score(self, y: Array, f: Array) -> Array:
        basis = contrasts(f.shape[-2] + 1)
        return basis[y.astype(np.intp)].T - basis.T @ self.mean(f)

    def sample(self, rng: Generator, f: Array) -> Array:
        scores = _class_scores(f)
        return (scores + rng.gumbel(size=scores.shape)).argmax(-2)  # the Gumbel-max trick
