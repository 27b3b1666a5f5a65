"""Run one tool in a subprocess, and turn its draws into one record. ESS and R-hat are computed here for every tool."""

import datetime
import os
import pickle
import platform
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats

from .algebra import with_latent
from .setup import python
from .tools import cpu_seconds
from .workloads import ROOT, WORKLOADS

THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
COMPARED_ROWS = 5  # values of f that are kept for the check of agreement
AXES = {"chain_axis": 0, "draw_axis": 1}


class Timed(NamedTuple):
    seconds: float
    result: object


def timed(call, clock=time.perf_counter):
    started = clock()
    result = call()
    return Timed(clock() - started, result)


def all_cores():
    """The start of a command, and its environment."""
    unset = (*THREADS, "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    return [], {key: value for key, value in os.environ.items() if key not in unset}


def one_core():
    env = all_cores()[1] | dict.fromkeys(THREADS, "1")
    env["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    return ["taskset", "-c", str(max(os.sched_getaffinity(0)))] if hasattr(os, "sched_getaffinity") else [], env


def launch(tool, name, method, seeds):
    """The tool's (fields, draws) for each seed. It gets one core and one thread, unless the method is "threads"."""
    pin, env = all_cores() if method == "threads" else one_core()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.pickle")
        env |= {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        env["XLA_FLAGS"] = f"{WORKLOADS[name].xla_flags} {env.get('XLA_FLAGS', '')}".strip()
        command = [*pin, *python(tool), "-m", f"benchmarks.tools.{tool}", out, name, method, *map(str, seeds)]
        wall, cpu = time.perf_counter(), cpu_seconds()
        subprocess.run(command, cwd=ROOT, env=env, check=True, capture_output=True, text=True)
        whole = {"run_s": time.perf_counter() - wall, "run_cpu_s": cpu_seconds() - cpu}
        return [
            (fields | whole if method == "cold" else fields, draws) for fields, draws in pickle.loads(out.read_bytes())
        ]


def compared(workload, draws):
    """The scalars whose means are compared between tools: hyperparameters (logs of the positive ones) and some of f."""
    for name, value in draws.items():
        value = value.reshape(*value.shape[:2], -1)
        if name == "f":
            yield from ((f"f[{i}]", value[..., i]) for i in range(COMPARED_ROWS))
        elif name in workload.priors and (name, workload.likelihood) != (
            "intercept",
            "categorical",
        ):  # contrasts differ
            label, value = (name, value) if workload.priors[name][0] == "Normal" else (f"log_{name}", np.log(value))
            size = value.shape[-1]
            yield from ((f"{label}[{i}]" if size > 1 else label, value[..., i]) for i in range(size))


def diagnose(draws):
    """The lowest bulk ESS and the highest R-hat (of its two halves, for one chain). NaN if any is NaN."""
    values = np.concatenate([value.reshape(*value.shape[:2], -1) for value in draws.values()], axis=-1)
    chains = values if len(values) > 1 else values[0, : values.shape[1] // 2 * 2].reshape(2, -1, values.shape[-1])
    ess, rhat = array_stats.ess(values, method="bulk", **AXES), array_stats.rhat(chains, **AXES)
    return {"ess": np.min(ess), "rhat": np.max(rhat)}


def cpu_name():
    path = Path("/proc/cpuinfo")
    text = path.read_text() if path.exists() else ""
    found = re.search(r"cpu family\s*: (\d+)\nmodel\s*: (\d+)\nmodel name\s*: (.+)", text)
    return f"{found[3]} (family {found[1]}, model {found[2]})" if found else platform.processor() or platform.machine()


def rounded(value):
    return float(f"{value:.5g}") if np.isfinite(value) else None


def measure(tool, name, method, seeds):
    """One record: each figure's median over the seeds, and the posterior means of the seeds pooled."""
    workload, runs, moments = WORKLOADS[name], [], {}
    batches = [[seed] for seed in seeds] if method == "cold" else [seeds]
    for fields, draws in (run for batch in batches for run in launch(tool, name, method, batch)):
        versions = fields.pop("versions")
        if fields.get("gradients"):
            fields["gradient_ms"] = 1e3 * fields["run_s"] / fields["gradients"]
        if draws is not None:
            if tool != "gpost":
                draws = with_latent(workload, *workload.data(), draws)
            if "amplitude" in draws:
                fields["amplitude"] = draws["amplitude"].mean()
            if method != "advi":
                fields |= diagnose(draws)
                fields["ess_per_s"] = fields["ess"] / fields["run_s"]
            for label, value in compared(workload, draws):
                moments.setdefault(label, []).append((value.mean(), array_stats.mcse(value, method="mean", **AXES)))
        runs.append(fields)
    record = {"workload": name, "tool": tool, "method": method, "seeds": len(seeds)}
    for key, first in runs[0].items():
        if key == "converged":
            record["unconverged"] = sum(not run[key] for run in runs)
        else:  # later seeds find what the first one compiled
            record[key] = rounded(first if key.startswith("compile") else np.median([run[key] for run in runs]))
    record |= {"date": str(datetime.date.today()), "cpu": cpu_name(), "versions": versions, "means": {}}
    for label, pairs in moments.items():
        means, errors = np.transpose(pairs)
        record["means"][label] = [rounded(means.mean()), rounded(np.linalg.norm(errors) / len(errors))]
    return record
