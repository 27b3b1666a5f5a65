"""One module per tool, each run in its own environment: python -m benchmarks.tools.TOOL OUT WORKLOAD METHOD SEED..."""

import pickle
import resource
import sys
import time
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from ..workloads import FULL, WORKLOADS

# Example A's settings, the same for every tool.
HMC_STEP, HMC_STEPS = 0.05, 20
ADVI_STEPS, ADVI_RATE = 1000, 0.01
GRADIENTS = 200  # timed by the "grad" method


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Job:
    """One run of one tool. The tool fills in `fields`, and returns its draws shaped (chain, draw, ...)."""

    def __init__(self, tool, name, method, seed):
        self.workload, self.method, self.seed = WORKLOADS[name], method, seed
        self.x, self.y = self.workload.data()
        self.chains, self.length = (1, 500) if method in ("advi", "grad") else FULL
        if method in ("nuts", "rewritten"):
            self.chains, self.length = self.workload.peers.get(tool, FULL)
        self.fields = {}
        if method in ("nuts", "rewritten", "hmc", "cold"):
            self.fields = {"chains": self.chains, "length": self.length}

    @contextmanager
    def timing(self, phase):
        wall, cpu = time.perf_counter(), cpu_seconds()
        yield
        self.fields |= {f"{phase}_s": time.perf_counter() - wall, f"{phase}_cpu_s": cpu_seconds() - cpu}


def serve(tool, run, packages):
    out, name, method, *seeds = sys.argv[1:]
    results = []
    for seed in seeds:
        job = Job(tool, name, method, int(seed))
        job.fields["versions"] = {package: version(package) for package in packages}
        draws = run(job)
        results.append((job.fields, draws))
    Path(out).write_bytes(pickle.dumps(results))
