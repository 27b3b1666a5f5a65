"""Refit without each fold, and score the fold."""

from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from gpost.data.folds import Folds, Split
from gpost.inference.progress import OPERATIONS_PER_SECOND
from gpost.inference.workers import Workers
from gpost.planning.refitting import refit
from gpost.posterior.record import Info, Posterior
from gpost.posterior.requests import whole_query
from gpost.posterior.scores import Scoring
from gpost.spec.base import Array

# The operations of a refit, for each second that the fit took. It decides only where the folds run.
REFIT_OPERATIONS = 1e10


class Scored(NamedTuple):
    by_row: dict[str, Array]  # for each held-out row in turn
    converged: list[bool]  # for each fold


def _score(posterior: Posterior, info: Info, scoring: Scoring, split: Split, seed: int) -> Scored:
    refitted, converged = refit(posterior, info, split.kept, seed)
    held = posterior.data.require_rows("Holding rows out")[split.held]
    return Scored(scoring.by_row(refitted, whole_query(refitted, held)), [converged])


def score_folds(posterior: Posterior, info: Info, folds: Folds, scoring: Scoring, workers: Workers) -> Scored:
    seeds = np.random.default_rng(posterior.seed).integers(2**32, size=len(folds.splits)).tolist()
    score = partial(_score, posterior, info, scoring)
    jobs = [partial(score, split, seed) for split, seed in zip(folds.splits, seeds, strict=True)]
    operations = len(jobs) * info.seconds["total"] * REFIT_OPERATIONS
    progress = workers.progress
    progress.stage = "refitting"
    progress.guess(operations / OPERATIONS_PER_SECOND)
    each = []
    with closing(progress):
        for scored in workers.each(jobs, operations):
            each.append(scored)
            progress.guess(progress.elapsed * (len(jobs) / len(each) - 1))
    by_row = {name: np.concatenate([fold.by_row[name] for fold in each]) for name in each[0].by_row}
    return Scored(by_row, [fold.converged[0] for fold in each])
