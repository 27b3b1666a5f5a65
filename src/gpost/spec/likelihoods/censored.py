"""Responses of which only a bound is known, such as readings below a detection limit."""

from collections.abc import Callable, Mapping

import numpy as np

from gpost.errors import GpostError
from gpost.spec.base import Array, Foreign, is_sequence
from gpost.spec.likelihoods.arguments import Own, Value
from gpost.spec.likelihoods.locating import completed
from gpost.spec.likelihoods.records import Rule, Scale
from gpost.spec.likelihoods.wrapper import Wrapper, at_rows

SIDES = {"left": -1.0, "none": 0.0, "right": 1.0}


class Censored(Wrapper):
    """A family's responses, some known only to be at most or at least y. In a formula, ``gaussian(censored=column)``.

    A reading below a detection limit is "left", with the limit as its response. Predictions are of responses that
    are not censored, so new rows need no status.

    Parameters
    ----------
    family : Likelihood or str
        Any whose response is a number.
    status : str or array of shape (row,)
        For each row "left" or −1 (the true value is at most y), "none" or 0, or "right" or 1 (it is at least y).

    Examples
    --------
    >>> import gpost
    >>> data = {"x": [0, 1, 2, 3, 4], "y": [0.5, 0.5, 1.2, 2.3, 2.9], "limit": ["left", "left", "none", "none", "none"]}
    >>> likelihood = gpost.Censored(gpost.Gaussian(), status="limit")
    >>> gpost.fit("y ~ x", data, likelihood=likelihood, seed=1, cores=1).predict({"x": [0, 4]}).mean.shape
    (2,)
    """

    status: Foreign = None

    def __post_init__(self) -> None:
        if not (isinstance(self.status, str) or is_sequence(self.status)):
            raise GpostError("Censored needs `status`: a column's name or an array, holding left, none or right.")
        super().__post_init__()
        if self.family.labelled:
            raise self._refusal("labels have no bounds.")
        if self.family.observed_arguments:
            raise self._refusal(f"give only one of `{self.family.observed_arguments[0]}` and `status`.")
        noise = self.family.stated_arguments.get("noise")
        if isinstance(noise, float) and noise == 0:
            raise self._refusal("censoring needs a noise above zero.")

    @property
    def observed_arguments(self) -> tuple[str, ...]:
        return ("status",)

    @property
    def codes(self) -> Mapping[str, Mapping[str, float]]:
        return {"status": SIDES}

    def censoring(self, known: Mapping[str, Value]) -> Value:
        return known.get("status", 0.0)

    def _with_tails(
        self, result: Array, of_tail: Callable[..., Array], y: Array, f: Array, status: Value, arguments: dict[str, Own]
    ) -> Array:
        """`result`, with each censored row's entry replaced by that of its tail."""
        sides = np.broadcast_to(status, y.shape)
        for side in -1, 1:
            rows = np.flatnonzero(sides == side)
            if len(rows):
                result[..., rows] = of_tail(side, y[rows], f[..., rows], **at_rows(arguments, rows))
        return result

    def log_density(self, y: Array, f: Array, status: Value, **arguments: Own) -> Array:
        uncensored = self.family.log_density(y, f, **arguments)
        return self._with_tails(uncensored, self.family.log_tail, y, f, status, arguments)

    def score(self, y: Array, f: Array, status: Value, **arguments: Own) -> Array:
        return self._with_tails(self.family.score(y, f, **arguments), self.family.tail_score, y, f, status, arguments)

    def violations(self, y: Array, status: Value | None, **arguments: Own) -> list[Rule]:
        rules = self.family.violations(y, **arguments)
        if status is None:
            return rules
        return [Rule(~np.isin(status, (-1, 0, 1)), "status must be left, none or right; or −1, 0 or 1"), *rules]

    def latent_scales(self, y: Array, arguments: Mapping[str, Value | None]) -> tuple[Scale, ...]:
        sides = arguments["status"]
        return super().latent_scales(completed(y, np.asarray(0 if sides is None else sides), self.support), arguments)
