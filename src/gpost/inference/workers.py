"""Independent jobs. They run here, in other processes or on a cluster, with the same results."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from gpost.covariance.resources import numerics
from gpost.inference.cluster import current_client, on_cluster
from gpost.inference.progress import Progress

WORTH_PROCESSES = 4e10  # operations, about two seconds: starting processes costs about one
WORTH_RUNNING_PROCESSES = 5e9
MOST_DEFAULT_CORES = 8
WATCH_SECONDS = 0.5


def _end_with(parent: int) -> None:
    """Have this worker end when its parent does. joblib's would live on after a signal that Python does not handle."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(WATCH_SECONDS)
        os._exit(1)

    if os.name == "posix":  # elsewhere a process keeps its parent's number, or is started through a launcher
        threading.Thread(target=watch, daemon=True).start()


def _run[T](job: Callable[[], T]) -> T:
    with numerics():
        return job()


class Workers:
    def __init__(self, cores: int | None = 1, progress: Progress | None = None) -> None:
        """With `cores=None`, long work goes to the current Dask client, or else to this machine's cores."""
        self.cores = cores
        self.progress = progress or Progress()
        self.in_processes = False

    def map[T](self, jobs: Sequence[Callable[[], T]], operations: float, stage: str) -> list[T]:
        self.progress.stage = stage
        return list(self.each(jobs, operations))

    def each[T](self, jobs: Sequence[Callable[[], T]], operations: float) -> Iterable[T]:
        """The results in order, as they come."""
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
