"""CmdStan. Run time is the executable's, reading data and writing draws included; compile time is the first build's."""

import re
import subprocess
import tempfile
from pathlib import Path

import cmdstanpy
import numpy as np

from ..algebra import precompute, shapes
from ..setup import PEERS_DIR, STAN_MAKE
from . import ADVI_STEPS, GRADIENTS, HMC_STEP, HMC_STEPS, serve


def build(job):
    name = "classifier" if job.workload.likelihood == "bernoulli" else job.workload.form
    source = (Path(__file__).parents[1] / "stan" / f"{name}.stan").read_text()
    copy = PEERS_DIR / "stan" / f"{name}.stan"
    seconds = copy.with_suffix(".seconds")
    if not seconds.exists() or copy.read_text() != source:
        seconds.unlink(missing_ok=True)
        copy.write_text(source)
        with job.timing("compile"):
            cmdstanpy.compile_stan_file(copy, force=True, stanc_options={"O1": True}, cpp_options=STAN_MAKE)
        seconds.write_text(str(job.fields["compile_s"]))
    job.fields["compile_s"] = float(seconds.read_text())
    return copy.with_suffix("")


def arguments(job):
    fixed = "adapt engaged=0 algorithm=hmc engine=static"
    sample = f"sample num_warmup={job.length} num_samples={job.length} save_warmup=1"
    return {
        # The tolerance is such that every step is taken.
        "advi": f"variational iter={ADVI_STEPS} elbo_samples=1 tol_rel_obj=1e-12 output_samples={job.length}",
        # One trajectory, with one more gradient at its start.
        "grad": f"sample num_warmup=0 num_samples=1 {fixed} int_time={(GRADIENTS - 0.5) * 1e-7} stepsize=1e-7",
        "hmc": f"{sample} {fixed} int_time={HMC_STEP * HMC_STEPS} metric=unit_e stepsize={HMC_STEP}",
    }.get(job.method, f"{sample} adapt delta={job.workload.accept}")


def run(job):
    workload, executable = job.workload, build(job)
    data = {"N": len(job.y), "x": job.x, "y": job.y.astype(int) if workload.likelihood == "bernoulli" else job.y}
    if workload.basis:
        arrays, sufficient = precompute(workload, job.x, job.y), job.method == "rewritten"
        data |= {name: arrays[name] for name in ("omega2", "gram", "phi_y")}
        data |= {"M": len(arrays["omega2"]), "sufficient": sufficient, "phi": [] if sufficient else arrays["phi"]}
    with tempfile.TemporaryDirectory() as folder:
        cmdstanpy.write_stan_json(f"{folder}/data.json", data)
        with job.timing("run"):
            for chain in range(job.chains):
                files = f"data file=data.json output file={chain}.csv refresh=0"
                options = f"{arguments(job)} id={chain + 1} random seed={job.seed} {files}"
                subprocess.run([executable, *options.split()], cwd=folder, check=True, capture_output=True)
        texts = [Path(folder, f"{chain}.csv").read_text() for chain in range(job.chains)]
    job.fields["versions"]["cmdstan"] = re.search(r"stanc3 v?([\d.]+)", texts[0])[1]
    if job.method == "grad":  # by Stan's own clock, which leaves out reading the data
        job.fields |= {"gradients": GRADIENTS, "run_s": float(re.search(r"([\d.]+) seconds \(Total\)", texts[0])[1])}
        del job.fields["run_cpu_s"]
        return None
    lines = [[line for line in text.splitlines() if line and line[0] != "#"] for text in texts]
    names = np.array([name.split(".")[0] for name in lines[0][0].split(",")])
    table = np.array([np.loadtxt(chain[1:], delimiter=",") for chain in lines])
    kept = table[:, -job.length :]
    if job.method == "hmc":
        job.fields["gradients"] = 2 * job.length * HMC_STEPS
    elif job.method != "advi":
        job.fields["gradients"] = int(table[..., names == "n_leapfrog__"].sum())
        job.fields["divergences"] = int(kept[..., names == "divergent__"].sum())
    size = kept.shape[:2]
    return {name: kept[..., names == name].reshape(size + shape) for name, shape in shapes(workload, job.x).items()}


if __name__ == "__main__":
    serve("stan", run, ["cmdstanpy"])
