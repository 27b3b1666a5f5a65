"""The method of a `Fit` that gives survival curves."""

from numpy.typing import ArrayLike

from gpost.covariance.resources import numerics
from gpost.posterior.query import make_query
from gpost.posterior.record import Posterior
from gpost.posterior.survival import Survival, checked_times, require_times, survival
from gpost.spec.base import Foreign, fraction


class Surviving:
    """A part of `Fit`."""

    posterior: Posterior

    def survival(self, X: Foreign, times: ArrayLike | None = None, level: float = 0.9, **known: Foreign) -> Survival:
        """Each row's survival curve and median time, with their intervals.

        It suits `Weibull`, and any other likelihood of times or amounts, such as "lognormal(censored=status)". For a
        response such as `log(days)`, times are in days.

        Parameters
        ----------
        X : frame, dict or array
            The new rows.
        times : float or list of float, optional
            Where to evaluate the curves. By default, 21 times from 0 to the largest response.
        level : float
            The probability of the central intervals.
        **known
            Any argument of the likelihood that is known for each row, if not a column of `X`.

        Returns
        -------
        Survival
            `mean`, `lower` and `upper` as (row, time), and `median` with its interval as (row,).

        Examples
        --------
        >>> import gpost
        >>> data = {"age": [50, 55, 60, 65, 70, 75], "days": [900, 400, 650, 120, 300, 60], "dead": [0, 1, 0, 1, 1, 1]}
        >>> fit = gpost.fit("days ~ age", data, likelihood="weibull(event=dead)", seed=1, cores=1)
        >>> curves = fit.survival({"age": [55, 70]}, times=[30, 180, 365])
        >>> curves.mean.shape, bool(curves.median[0] > curves.median[1])
        ((2, 3), True)
        """
        require_times(self.posterior)
        with numerics():
            query, complete = make_query(self.posterior, X, "response", None, None, known)
            checked = checked_times(self.posterior, times)
            index = X.index if hasattr(X, "iloc") else None
            return survival(self.posterior, query, complete, checked, fraction(level, "level"), index)
