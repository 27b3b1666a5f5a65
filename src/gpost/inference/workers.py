"""Independent jobs, with one progress bar. They run here, in other processes or on a cluster, with the same results."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from gpost.covariance.resources import numerics
from gpost.inference.cluster import current_client, on_cluster

T = TypeVar("T")
WORTH_PROCESSES = 4e10  # operations, about two seconds: starting processes costs about one
WORTH_RUNNING_PROCESSES = 5e9
MOST_DEFAULT_CORES = 8
QUIET_SECONDS = 2.0
WATCH_SECONDS = 0.5


def _end_with(parent: int) -> None:
    """Have this worker end when its parent does. joblib's would live on after a signal that Python does not handle."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(WATCH_SECONDS)
        os._exit(1)

    if os.name == "posix":  # elsewhere a process keeps its parent's number, or is started through a launcher
        threading.Thread(target=watch, daemon=True).start()


def _run(job: Callable[[], T]) -> T:
    with numerics():
        return job()


class Workers:
    def __init__(self, cores: int | None = 1, progress: bool | None = False) -> None:
        """With `cores=None`, long work goes to the current Dask client, or else to this machine's cores.

        With `progress=None`, the bar shows on a terminal or in a notebook. It always waits for long work.
        """
        self.cores = cores
        self.started = time.monotonic()
        self.in_processes = False
        if sys.stderr is None:  # as under pythonw
            progress = False
        self.visible = progress if progress is not None else "ipykernel" in sys.modules or sys.stderr.isatty()
        self._bar: Any = None

    def map(self, jobs: Sequence[Callable[[], T]], operations: float, label: str) -> list[T]:
        results = []
        self.show(label, 0, len(jobs))
        for result in self._results(jobs, operations):
            results.append(result)
            self.show(label, len(results), len(jobs))
        return results

    def _results(self, jobs: Sequence[Callable[[], T]], operations: float) -> Iterable[T]:
        worthwhile = operations > (WORTH_RUNNING_PROCESSES if self.in_processes else WORTH_PROCESSES)
        if worthwhile and self.cores != 1 and len(jobs) > 1:
            if self.cores is None and (client := current_client()):
                self.in_processes = True
                return on_cluster(client, jobs)
            import joblib

            cores = self.cores or min(joblib.cpu_count(only_physical_cores=True), MOST_DEFAULT_CORES)
            if cores > 1:
                self.in_processes = True
                # The backend is named, as joblib would otherwise take the caller's, which may not yield results.
                settings = {"prefer": None, "require": None, "initializer": _end_with, "initargs": (os.getpid(),)}
                with joblib.parallel_config("loky", **settings):
                    parallel = joblib.Parallel(cores, return_as="generator", batch_size=1, max_nbytes=None)
                return parallel(joblib.delayed(_run)(job) for job in jobs)
        return (job() for job in jobs)

    def show(self, label: str, done: int = 0, total: int = 1) -> None:
        if not self.visible or time.monotonic() - self.started < QUIET_SECONDS:
            return
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(leave=False, bar_format="{desc} {percentage:3.0f}%|{bar:30}| {elapsed}")
        self._bar.desc, self._bar.n, self._bar.total = f"gpost: {label}", done, total
        self._bar.refresh()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
