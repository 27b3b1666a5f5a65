"""Labels in an order: the cumulative link model (McCullagh 1980)."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy import special

from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign, choice, count, is_sequence
from gpost.spec.likelihoods.arguments import Own, Value
from gpost.spec.likelihoods.base import Likelihood
from gpost.spec.likelihoods.gaussian import normal_log_density
from gpost.spec.likelihoods.labels import counted
from gpost.spec.likelihoods.links import PROBABILITY_SPREADS, softplus
from gpost.spec.likelihoods.records import MAIN, Label, Latent, SeenLabels, Vector
from gpost.spec.priors import Normal, Parameter

SIMULATED_CLASSES = 3  # the fewest that are not Bernoulli's
CUTPOINT_REACH = 2  # in spreads of f: the outer cut points lie beyond most of it


def _pairs(labels: Sequence[Label]) -> list[str]:
    return [f"{below}|{above}" for below, above in pairwise(labels)]


def _require_whole_numbers(labels: Sequence[Label]) -> None:
    for label in labels:
        if not isinstance(label, int):
            raise GpostError(
                f"Ordinal needs labels in an order, but the response has {label!r} and declares none. Code it as "
                "whole numbers, or make it pd.Categorical(y, categories=[lowest, ..., highest], ordered=True) or a "
                "Polars Enum; or list the labels, as in ordinal(order=[low, medium, high])."
            )


def _checked_order(order: Foreign) -> tuple[Label, ...]:
    labels = tuple(np.array(order, dtype=object).tolist()) if is_sequence(order) else ()
    if not all(isinstance(label, Label) for label in labels) or len(set(labels)) < max(len(labels), 2):
        raise GpostError(f"order must list at least two labels, each once, from lowest to highest, not {order!r}.")
    return labels


def _edges(cutpoints: Array) -> Array:
    """(..., class + 1, 1): the cut points, between −∞ and ∞."""
    edges = np.full((*cutpoints.shape[:-2], cutpoints.shape[-2] + 2, 1), np.inf)
    edges[..., 0, :] = -np.inf
    edges[..., 1:-1, :] = cutpoints
    return edges


def _edges_of(y: Array, cutpoints: Array) -> tuple[Array, Array]:
    """The lower and the upper edge of each row's class."""
    edges = _edges(cutpoints)[..., 0]
    codes = y.astype(np.intp)
    return edges[..., codes], edges[..., codes + 1]


def _log_normal_mass(low: Array, high: Array) -> Array:
    """log(Φ(high) − Φ(low)), mirrored into the lower tail, where Φ keeps its digits."""
    log_nearer = special.log_ndtr(np.minimum(high, -low))
    log_further = special.log_ndtr(np.minimum(low, -high))
    return log_nearer + np.log(-np.expm1(log_further - log_nearer))


class Ordinal(Likelihood):
    """Labels in an order, such as ratings: P(y ≤ kth label) = link⁻¹(kth cut point − f).

    The response is an ordered pandas category, a Polars Enum, or whole numbers. The predicted mean is a probability
    for each label, (row, class), and a larger f means a later label. The cut points take the intercept's place.

    Parameters
    ----------
    cutpoints : prior or list of float, optional
        One fewer than the labels, and rising. A prior is that of each before they are sorted. The default is
        Normal(0, 5), or Normal(0, 3) for probit.
    link : {"logit", "probit"}, default "logit"
        The scale on which the terms add up. Logit gives proportional odds.
    classes : int, optional
        How many labels to simulate from the prior; by default 3. A fit takes its own from the response.
    order : list, optional
        The labels from lowest to highest, for a response whose type declares no order, such as text from a file.

    Examples
    --------
    >>> import gpost
    >>> data = {"x": [0, 1, 2, 3, 4, 5, 6, 7], "stars": [1, 2, 1, 2, 3, 2, 3, 3]}
    >>> fit = gpost.fit("stars ~ x", data, likelihood="ordinal", seed=1, cores=1)
    >>> list(fit.summary().index)
    ['cutpoints[1|2]', 'cutpoints[2|3]', 'x']
    >>> fit.predict({"x": [0, 7]}).mean.shape
    (2, 3)
    """

    cutpoints: Foreign = None
    link: str = "logit"
    classes: int | None = None
    order: Foreign = None

    discrete = True
    labelled = True
    per_class = True
    orders_labels = True
    log_concave = True  # Pratt (1981)

    def __post_init__(self) -> None:
        super().__post_init__()
        choice(self.link, "link", tuple(PROBABILITY_SPREADS))
        if self.classes is not None:
            self._set("classes", count(self.classes, "classes", 2))
        if self.order is not None:
            self._set("order", _checked_order(self.order))

    @property
    def vector_parameters(self) -> Mapping[str, Vector]:
        return {"cutpoints": Vector(_pairs, ordered=True)}

    @property
    def _is_fixed(self) -> bool:
        return isinstance(self.cutpoints, tuple)

    def latent_functions(self, classes: int) -> tuple[Latent, ...]:
        return (Latent(MAIN, has_intercept=self._is_fixed),)

    @property
    def labels_are_numbers(self) -> bool:
        return not any(isinstance(label, str) for label in self.order or ())

    @property
    def simulated_classes(self) -> int:
        stated = self.classes or len(self.order or ())
        return stated or (len(self.cutpoints) + 1 if self._is_fixed else SIMULATED_CLASSES)

    def choose_labels(self, seen: SeenLabels) -> Sequence[Label]:
        if self.order:
            for label in seen.labels:
                if label not in self.order:
                    raise GpostError(f"The response has {label!r}, and order lists only {list(self.order)}. Add it.")
            return counted(self.order, self.classes)
        if seen.is_ranked:
            levels = seen.declared  # one that no row has yet keeps its place
        else:
            _require_whole_numbers(seen.labels)
            levels = tuple(sorted(seen.labels))
        if seen.labels != tuple(level for level in levels if level in seen.labels):
            raise GpostError(
                f"The response lists its levels as {list(seen.labels)}, so their order is unclear. Give Ordinal the "
                "plain numbers, or an ordered category."
            )
        return counted(levels, self.classes)

    def describe(self, labels: Sequence[Label]) -> str:
        return f"{self.replace(order=None)!r} over {' < '.join(map(repr, labels))}"

    def _cumulative(self, x: Array) -> Array:
        return special.expit(x) if self.link == "logit" else special.ndtr(x)

    def log_density(self, y: Array, f: Array, cutpoints: Array) -> Array:
        low, high = _edges_of(y, cutpoints)
        if self.link == "probit":
            return _log_normal_mass(low - f, high - f)
        # For the logistic F, F(b) − F(a) = F(b) · (1 − F(a)) · (1 − exp(a − b)).
        return np.log(-np.expm1(low - high)) - softplus(f - high) - softplus(low - f)

    def _edge_slopes(self, y: Array, f: Array, cutpoints: Array) -> tuple[Array, Array]:
        """The derivatives of the log density in the lower and in the upper edge of each row's class."""
        low, high = _edges_of(y, cutpoints)
        if self.link == "logit":
            of_width = np.exp(low - high) / -np.expm1(low - high)
            return -special.expit(low - f) - of_width, special.expit(f - high) + of_width
        log_mass = _log_normal_mass(low - f, high - f)
        return -np.exp(normal_log_density(low - f, 1) - log_mass), np.exp(normal_log_density(high - f, 1) - log_mass)

    def score(self, y: Array, f: Array, cutpoints: Array) -> Array:
        in_low, in_high = self._edge_slopes(y, f, cutpoints)
        return -(in_low + in_high)  # to raise f is to lower both edges

    def slope(self, name: str, y: Array, f: Array, cutpoints: Array) -> Array:
        in_low, in_high = self._edge_slopes(y, f, cutpoints)
        return np.array([in_high * (y == cut) + in_low * (y == cut + 1) for cut in range(cutpoints.shape[-2])])

    def mean(self, f: Array, cutpoints: Array) -> Array:
        return np.diff(self._cumulative(cutpoints - f[..., None, :]), axis=-2, prepend=0, append=1)

    def moments(self, f: Array, cutpoints: Array) -> tuple[Value, Value]:
        probabilities = self.mean(f, cutpoints)
        codes = np.arange(probabilities.shape[-2])
        mean = codes @ probabilities
        return mean, codes**2 @ probabilities - mean**2

    def cdf(self, y: Array, f: Array, cutpoints: Array) -> Array:
        _, high = _edges_of(np.clip(np.floor(y), -1, cutpoints.shape[-2]), cutpoints)
        return self._cumulative(high - f)

    def sample(self, rng: Generator, f: Array, cutpoints: Array) -> Array:
        noise = rng.logistic(size=f.shape) if self.link == "logit" else rng.standard_normal(f.shape)
        return ((f + noise)[..., None, :] > cutpoints).sum(-2)

    def typical(self, y: Array, **arguments: Own) -> tuple[float, float]:
        spread = PROBABILITY_SPREADS[self.link]
        if self._is_fixed:  # then they set the units of f
            return float(np.mean(self.cutpoints)), float(np.hypot(spread, np.std(self.cutpoints)))
        return 0.0, spread

    def default(self, name: str, spread: float) -> Parameter:
        return Normal(0, CUTPOINT_REACH * spread)
