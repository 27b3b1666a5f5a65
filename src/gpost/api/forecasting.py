"""`Fit.forecast`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpost.errors import GpostError
from gpost.posterior.prediction import Prediction, as_table
from gpost.posterior.record import Posterior
from gpost.spec.base import Array, Foreign, fraction, is_sequence

if TYPE_CHECKING:
    import pandas as pd


class Forecasting:
    """The part of `Fit` that continues a series."""

    posterior: Posterior
    predict: Callable[..., Prediction]

    def forecast(
        self,
        ahead: Foreign = None,
        X: Foreign = None,
        level: float | Sequence[float] = 0.9,
        *,
        kind: str | None = None,
        original: bool = True,
        step: Foreign = None,
        along: str | None = None,
        **options: Foreign,
    ) -> "pd.DataFrame":
        """Predict the observations that follow the last one.

        Parameters
        ----------
        ahead : int or duration
            So many of the data's usual steps, or so long, as in "90D". Monthly dates go by the calendar. Leave it out
            to forecast at every row of `X`.
        X : frame or dict, optional
            The future values of the other inputs: a row for each step, one row for all, or rows with their dates.
            Each level of a column that it does not give gets a forecast of its own.
        level : float or list of float
            The probability of each central interval.
        kind : {"response", "mean", "latent", "noise"}, optional
            As for `predict`. By default a new observation, or for labels their probability.
        original : bool
            For a response such as `log(y)`, whether to forecast y itself.
        step : float or duration, optional
            In place of the data's usual one.
        along : str, optional
            The input to continue. By default the only one that is a date, or else that has a curve.
        **options
            Those of `predict`, such as `exclude`, or the `exposure` of each new response.

        Returns
        -------
        pandas.DataFrame
            A row for each step and level: the inputs, then mean, sd, lower, upper and median. With a list of levels
            the ends are lower_80, upper_80 and so on. `attrs["scale"]` names the response's scale.

        Examples
        --------
        >>> import gpost
        >>> data = {"year": [2020, 2021, 2022, 2023, 2024, 2025], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> forecast = gpost.fit("y ~ year", data, seed=1).forecast(2)
        >>> forecast[["year", "median"]].round().to_dict("list")
        {'year': [2026.0, 2027.0], 'median': [6.0, 7.0]}
        """
        from gpost.posterior.future import future_rows

        levels = [fraction(each, "level") for each in np.array(level, object, ndmin=1)]
        if not levels:
            raise GpostError("level must be a probability, or a list of at least one.")
        rows = future_rows(self.posterior, ahead, X, step, along, options.get("exclude"))
        kind = kind or ("mean" if self.posterior.encoding.labels else "response")
        prediction = self.predict(rows, kind, levels[0], original=original, **options)
        return beside(rows, _answers(prediction, levels, is_list=is_sequence(level)))


def _answers(prediction: Prediction, levels: list[float], is_list: bool) -> "pd.DataFrame":
    tails = [(1 + sign * level) / 2 for level in levels[1:] for sign in (-1, 1)]
    median, *further = prediction.quantile([0.5, *tails])
    ends = np.reshape([prediction.lower, prediction.upper, *further], (len(levels), 2, *median.shape))
    columns: dict[str, Array] = {"mean": prediction.mean, "sd": prediction.sd}
    for level, (lower, upper) in zip(levels, ends, strict=True):
        suffix = f"_{100 * level:g}" if is_list else ""
        columns |= {f"lower{suffix}": lower, f"upper{suffix}": upper}
    return as_table(columns | {"median": median}, prediction.labels, prediction.scale)


def beside(rows: "pd.DataFrame", answers: "pd.DataFrame") -> "pd.DataFrame":
    """The rows with their answers, which give way where a name is taken."""
    import pandas as pd

    scale = answers.attrs
    while answers.columns.isin(rows.columns).any():
        answers = answers.add_prefix("predicted_")
    frame = pd.concat([rows, answers.set_axis(rows.index)], axis=1)
    frame.attrs = scale
    return frame
