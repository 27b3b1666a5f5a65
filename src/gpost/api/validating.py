"""`Fit.cross_validate` and `Fit.backtest`."""

import warnings
from collections.abc import Mapping

import numpy as np

from gpost.covariance.resources import numerics
from gpost.data import folds as holding
from gpost.errors import ConvergenceWarning, GpostError
from gpost.inference.progress import Progress
from gpost.inference.workers import Workers
from gpost.planning.validating import score_folds
from gpost.posterior.original import to_undo
from gpost.posterior.record import Info, Posterior
from gpost.posterior.scores import Scoring, warn_if_no_rmse
from gpost.posterior.validation import Validation, validation
from gpost.spec.base import Foreign, count, fraction
from gpost.spec.options import Options


class Validating:
    """The part of `Fit` that fits again without some rows."""

    posterior: Posterior
    info: Info

    def cross_validate(
        self,
        folds: int = 10,
        *,
        by: Foreign = None,
        blocks: Foreign = None,
        level: float = 0.9,
        original: bool = True,
        seed: int = 0,
        cores: int | None = None,
        progress: bool | None = None,
    ) -> Validation:
        """Fit again without each fold of the rows, and score the predictions of that fold.

        Parameters
        ----------
        folds : int
            How many. With fewer levels than that, each is a fold.
        by : str, list of str, or values for each row, optional
            Hold out whole levels, to see how the model does on a subject or a village that it has not seen. A column
            that the model does not use is given by its values, as in `by=frame["village"]`.
        blocks : True, list of str, or values for each row, optional
            Hold out boxes of these coordinates, to see how it does across gaps. True takes the first GP's inputs.
        level : float
            The probability of the interval whose coverage is counted.
        original : bool
            For a response such as `log(y)`, whether to score y itself.
        seed : int
            Chooses the folds. Fits of the same rows get the same ones, which lets `gpost.compare` pair them.
        cores : int, optional
            The most processes to use, where that pays. It does not change the result.
        progress : bool, optional
            Whether long work shows a bar. By default it does, on a terminal or in a notebook.

        Returns
        -------
        Validation
            With `scores`, `elpd` and `se`, and the tables `folds` and `rows`.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8]}
        >>> result = gpost.fit("y ~ x", data, seed=1).cross_validate(by=["a", "a", "b", "b", "c", "c"])
        >>> list(result.scores)
        ['log_density', 'rmse', 'crps', 'coverage']
        """
        data = self.posterior.data
        data.require_rows("Cross-validation")
        folds = count(folds, "folds", least=2)
        rng = np.random.default_rng(count(seed, "seed", 0))
        if blocks is not None and blocks is not False:
            if by is not None:
                raise GpostError("Give `by` or `blocks`, not both. Rows at one place always share a block.")
            coordinates = _coordinates(self.posterior) if blocks is True else blocks
            chosen = holding.in_blocks(holding.columns_for(data, coordinates, "blocks", numeric=True), folds)
        elif by is not None:
            chosen = holding.by_level(holding.columns_for(data, by, "by"), folds, rng)
        else:
            chosen = holding.at_random(data.size, folds, rng)
        return self._validate(chosen, level, original, Options(cores=cores, progress=progress))

    def backtest(
        self,
        ahead: Foreign,
        origins: Foreign = 5,
        *,
        level: float = 0.9,
        original: bool = True,
        step: Foreign = None,
        along: str | None = None,
        cores: int | None = None,
        progress: bool | None = None,
    ) -> Validation:
        """Fit again to the rows up to each of some past origins, and score the forecasts of what followed.

        Other inputs take the values that they turned out to have.

        Parameters
        ----------
        ahead : int or duration
            How far each forecast reaches, as for `forecast`.
        origins : int, or list of times
            How many, or which. The last forecast ends with the data. Origins are one forecast apart, or closer if the
            first would otherwise have less than half of the history.
        level : float
            The probability of the interval whose coverage is counted.
        original : bool
            For a response such as `log(y)`, whether to score y itself.
        step, along : optional
            As for `forecast`.
        cores, progress : optional
            As for `cross_validate`.

        Returns
        -------
        Validation
            With `horizons`, a table of the scores by the number of steps ahead. Its `folds` are the origins.

        Examples
        --------
        >>> import gpost
        >>> data = {"x": [0, 1, 2, 3, 4, 5, 6, 7], "y": [0.1, 0.8, 2.2, 2.9, 4.1, 4.8, 6.1, 7.2]}
        >>> result = gpost.fit("y ~ x", data, seed=1).backtest(2, origins=3)
        >>> result.horizons["rows"].to_dict()
        {1: 3, 2: 3}
        """
        from gpost.data.ahead import Timeline
        from gpost.data.origins import rolling
        from gpost.posterior.future import time_of

        rows = self.posterior.data.require_rows("A backtest")
        timeline = Timeline.of(self.posterior.encoding, self.posterior.sample, time_of(self.posterior, along), step)
        times = rows.numbers[timeline.name]
        folds, starts, horizons = rolling(timeline, times, ahead, origins)
        held = np.concatenate([split.held for split in folds.splits])
        keys = {"origin": timeline.decode(starts[folds.units]), "horizon": horizons}
        keys.setdefault(timeline.source, timeline.decode(times[held]))
        return self._validate(folds, level, original, Options(cores=cores, progress=progress), keys)

    def _validate(
        self,
        folds: holding.Folds,
        level: float,
        original: bool,
        options: Options,
        keys: Mapping[str, Foreign] | None = None,
    ) -> Validation:
        scoring = Scoring(fraction(level, "level"), to_undo(self.posterior, original, "response"), with_interval=True)
        with numerics():
            workers = Workers(options.cores, Progress(options.progress))
            by_row, converged = score_folds(self.posterior, self.info, folds, scoring, workers)
            warn_if_no_rmse(by_row)
            if not all(converged):
                text = (
                    f"{converged.count(False)} of {len(converged)} refits did not converge, so their scores may be "
                    "wrong. Hold out fewer rows at a time, or state tighter priors."
                )
                warnings.warn(text, ConvergenceWarning, stacklevel=3)
            return validation(self.posterior, folds, scoring, by_row, all(converged), keys)


def _coordinates(posterior: Posterior) -> list[str]:
    """The inputs of the first GP that has several, less any dates; or else those of the first GP."""
    columns = posterior.encoding.columns
    each = [list(process.columns) for process in posterior.assembly.layout.processes.values() if process.columns]
    if not each:
        raise GpostError("blocks=True takes a GP's inputs, and this model has none. Name them: blocks=['x', 'y'].")
    inputs = next((names for names in each if len(names) > 1), each[0])
    return [name for name in inputs if "date" not in columns[name].kind] or inputs
