"""What `cross_validate` and `backtest` return."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpost.data.folds import Folds
from gpost.posterior.comparison import HeldOut
from gpost.posterior.record import Posterior
from gpost.posterior.scores import Scoring, overall
from gpost.spec.base import Array, Foreign

if TYPE_CHECKING:
    import pandas as pd

ROW_NAMES = {"rmse": "error", "coverage": "covered", "accuracy": "correct"}  # of a score, for one row
MOST_PRINTED = 40  # lines of a table


@dataclass(frozen=True, repr=False)
class Validation:
    """How well a model predicts rows that it was not fitted to, as `Fit.cross_validate` and `Fit.backtest` return it.

    Attributes
    ----------
    scores : dict
        Those of `Fit.score`, over all the held-out rows.
    elpd, se : float
        The sum of their log densities, and its standard error. That allows for the errors that the rows of a level,
        a block or an origin share.
    folds : pandas.DataFrame
        The number of rows and the scores, for each fold or origin.
    horizons : pandas.DataFrame or None
        For a backtest, the same for each number of steps ahead.
    rows : pandas.DataFrame
        Each held-out row, indexed by its position in the data: its fold, its response, the prediction and its scores.
    scale : str
        The response on whose scale all this is.
    converged : bool
        Whether every refit drew enough effective draws.

    Examples
    --------
    >>> import gpost
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
    >>> result = gpost.fit("y ~ x", data, seed=1).cross_validate(3)
    >>> list(result.folds["rows"])
    [2, 2, 2]
    """

    scores: dict[str, float]
    elpd: float
    se: float
    folds: "pd.DataFrame"
    horizons: "pd.DataFrame | None"
    rows: "pd.DataFrame"
    scale: str
    converged: bool
    _heading: str
    _held_out: HeldOut

    @property
    def pointwise(self) -> Array:
        """The log density of each of `rows`."""
        return self.rows["log_density"].to_numpy()

    def __repr__(self) -> str:
        table = self.folds if self.horizons is None else self.horizons
        scores = ", ".join(f"{name} {value:.4g}" for name, value in self.scores.items())
        lines = [self._heading, f"elpd {self.elpd:.1f} (se {self.se:.1f}); {scores}", ""]
        text = table.reset_index().to_string(index=False, float_format="{:.4g}".format, max_rows=MOST_PRINTED)
        return "\n".join([*lines, text])


def _grouped(by_row: Mapping[str, Array], name: str, keys: Foreign) -> "pd.DataFrame":
    import pandas as pd

    groups = pd.Series(keys).groupby(keys).indices
    lines = [{"rows": len(at)} | overall({key: each[at] for key, each in by_row.items()}) for at in groups.values()]
    return pd.DataFrame(lines, index=pd.Index(list(groups), name=name))


def _rows_table(posterior: Posterior, by_row: Mapping[str, Array], y: Array) -> dict[str, Array]:
    columns = {"observed": y} | {ROW_NAMES.get(name, name): each for name, each in by_row.items()}
    if labels := posterior.encoding.labels:
        del columns["log_loss"]
        columns |= {name: np.array(labels, object)[columns[name].astype(int)] for name in ("observed", "predicted")}
    flags = ("correct",) if "censored" in columns else ("correct", "covered")  # a censored row has a probability
    return columns | {name: columns[name].astype(bool) for name in flags if name in columns}


def validation(
    posterior: Posterior,
    folds: Folds,
    scoring: Scoring,
    by_row: Mapping[str, Array],
    converged: bool,
    keys: Mapping[str, Foreign] | None = None,
) -> Validation:
    """`keys` are columns that name each held-out row's fold, and then perhaps its horizon and more."""
    import pandas as pd

    sizes = [len(split.held) for split in folds.splits]
    held = np.concatenate([split.held for split in folds.splits])
    fold = np.repeat(np.arange(len(sizes)), sizes)
    keys = keys or {"fold": fold + 1}
    held_out = HeldOut.of(posterior, held, by_row["log_density"], bool(scoring.undone), fold, folds.units)
    scores = overall(by_row)
    if scoring.undone or not held_out.transform:  # or else they would not compare across transforms
        held_out.columns.update({name: value for name, value in scores.items() if name != "log_density"})
    y = held_out.responses if scoring.undone else posterior.data.require_rows("Holding rows out").y[held]
    rows = pd.DataFrame({**keys, **_rows_table(posterior, by_row, y)})
    rows = rows.set_axis(pd.Index(held_out.positions, name="row"))
    scale = posterior.encoding.scale_name(scoring.undone)
    interval = f"; coverage is of {100 * scoring.level:g}% intervals" if "coverage" in scores else ""
    return Validation(
        scores=scores,
        elpd=float(held_out.log_density.sum()),
        se=held_out.standard_error(held_out.log_density),
        folds=_grouped(by_row, *next(iter(keys.items()))),
        horizons=_grouped(by_row, "horizon", keys["horizon"]) if "horizon" in keys else None,
        rows=rows if "horizon" in keys else rows.sort_index(),
        scale=scale,
        converged=converged,
        _heading=f"{scale}, {folds.description} ({len(held):,} rows){interval}",
        _held_out=held_out,
    )
