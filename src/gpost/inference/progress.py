"""The clock of a fit: what it shows of its stage and of the time left, and when it must hurry."""

import sys
import threading
import time
import warnings
from enum import Enum
from math import inf
from typing import Any

from gpost.errors import LongFitWarning

OPERATIONS_PER_SECOND = 2e10
QUIET_SECONDS = 2.0
TICK_SECONDS = 1.0
LONG_SECONDS = 600.0
LEAST_LEFT = 0.1  # of the time so far: a fit that has outrun its estimate is not about to end


class Stage(Enum):
    """With the share of a time limit by which it should be over."""

    SEARCH = 0.35
    WARM_UP = 0.65
    SAMPLING = 1.0


def is_interactive() -> bool:
    return "ipykernel" in sys.modules or hasattr(sys, "ps1")


def in_words(seconds: float) -> str:
    for unit, size in ("h", 3600), ("min", 60):
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


class Progress:
    """With `visible=None` the line shows on a terminal or in a notebook. It always waits for long work."""

    def __init__(self, visible: bool | None = False, time_limit: float | None = None) -> None:
        self.started = time.monotonic()
        self.limit = time_limit or inf
        self.hurried: set[Stage] = set()  # those that were cut short
        self.stage = "reading"
        self.what_is_faster = ""  # for a fit that turns out long; empty once it has been said
        self._expected = inf  # the elapsed seconds at the end
        self._closed = threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)
        if sys.stderr is None:  # as under pythonw
            visible = False
        if visible if visible is not None else "ipykernel" in sys.modules or sys.stderr.isatty():
            self._ticker.start()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def seconds_for(self, stage: Stage) -> float:
        return stage.value * self.limit - self.elapsed

    def must_end(self, stage: Stage) -> bool:
        """Ask this only where the answer cuts work short, as the verdict will say that it did."""
        if self.seconds_for(stage) <= 0:
            self.hurried.add(stage)
        return stage in self.hurried

    def affordable(self, stage: Stage, cost: float, wanted: int, share: float = 1.0) -> int:
        """How many `wanted` iterations, each of this `cost`, fit in a share of the stage's time. At least one."""
        count = int(max(min(share * self.seconds_for(stage) * OPERATIONS_PER_SECOND / cost, wanted), min(wanted, 1)))
        if count < wanted:
            self.hurried.add(stage)
        return count

    def interrupt(self) -> None:
        self.limit = 0.0

    def guess(self, seconds: float) -> None:
        """That so many are left."""
        self._expected = min(self.elapsed + seconds, self.limit)

    def expect(self, seconds: float) -> None:
        """The same, on grounds good enough to warn of a long fit."""
        self.guess(seconds)
        if seconds > LONG_SECONDS and self.limit == inf and self.what_is_faster:
            text = f"This fit will take about {in_words(seconds)} on one core. {self.what_is_faster}"
            self.what_is_faster = ""
            warnings.warn(LongFitWarning(text), stacklevel=2)

    def line(self) -> str:
        left = max(self._expected - self.elapsed, LEAST_LEFT * self.elapsed)
        return f"gpost: {self.stage}" + (f", about {in_words(left)} left" if left < inf else "")

    def _tick(self) -> None:
        if self._closed.wait(QUIET_SECONDS):
            return
        from tqdm import tqdm

        bar: Any = tqdm(desc=self.line(), total=1.0, leave=False, bar_format="{desc} |{bar:20}|")
        while not self._closed.wait(TICK_SECONDS):
            bar.desc, bar.n = self.line(), min(self.elapsed / self._expected, 1 / (1 + LEAST_LEFT))
            bar.refresh()
        bar.close()

    def close(self) -> None:
        self._closed.set()
        if self._ticker.is_alive():
            self._ticker.join()
