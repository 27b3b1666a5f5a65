"""`compare`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from gpost.api.fit import Fit
from gpost.covariance.resources import numerics
from gpost.errors import GpostError
from gpost.posterior.comparison import HeldOut, rank
from gpost.posterior.validation import Validation

if TYPE_CHECKING:
    import pandas as pd


def compare(fits: Mapping[str, Fit | Validation]) -> "pd.DataFrame":
    """Rank fits of the same rows by leave-one-out cross-validation, or by the results of `cross_validate`.

    Fits of `y` and of `log(y)` compare too: where transforms differ, every density is taken to the scale of y itself.

    Parameters
    ----------
    fits : dict of str to Fit, or of str to Validation
        Each under the name that it is to have in the table. Validations must have the same folds, or origins.

    Returns
    -------
    pandas.DataFrame
        A row for each fit, best first: elpd, se, difference (from the best) and difference_se. Fits add p_loo and the
        number of rows that are unreliable, and validations their other scores.

    Examples
    --------
    >>> import gpost
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
    >>> fit = gpost.fit("y ~ x", data, seed=1)
    >>> flat = gpost.fit("y ~ linear(x, coefficients=0)", data, seed=1)
    >>> list(gpost.compare({"flat": flat, "line": fit}).index)
    ['line', 'flat']
    """
    if (
        not isinstance(fits, Mapping)
        or not fits
        or not all(isinstance(each, Fit | Validation) for each in fits.values())
    ):
        raise GpostError(
            "compare takes a dict of fits or of their validations, as in compare({'a': fit_a, 'b': fit_b})."
        )
    with numerics():
        return rank({name: _held_out(each) for name, each in fits.items()})


def _held_out(result: Fit | Validation) -> HeldOut:
    return HeldOut.of_loo(result.posterior, result.loo()) if isinstance(result, Fit) else result._held_out
