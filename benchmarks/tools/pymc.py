"""PyMC on the Numba backend, with nutpie for NUTS. Compile time is with empty PyTensor and Numba caches."""

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

from ..algebra import Algebra, precompute, shapes
from ..workloads import NORMAL
from . import ADVI_RATE, ADVI_STEPS, GRADIENTS, HMC_STEP, HMC_STEPS, serve

NUMBA = {"mode": "NUMBA"}


def make_model(job):
    workload, arrays, p = job.workload, precompute(job.workload, job.x, job.y), {}
    with pm.Model() as model:
        if "phi" in arrays:  # as data, or Numba would compile the matrix into the function
            matrix = "gram" if job.method == "rewritten" else "phi"
            arrays[matrix] = pm.Data(matrix, arrays[matrix])
        algebra = Algebra(workload, arrays, pt)
        for name, shape in shapes(workload, job.x).items():
            family, *arguments = workload.priors.get(name, NORMAL)
            p[name] = getattr(pm, family)(name, *arguments, shape=shape)
        if job.method == "rewritten":
            pm.Potential("y", algebra.sufficient_log_likelihood(p))
        elif algebra.marginal:
            pm.MvNormal("y", np.zeros(len(job.y)), cov=algebra.covariance(p, p["noise"] ** 2), observed=job.y)
        elif workload.likelihood == "gaussian":
            pm.Normal("y", algebra.latent(p), p["noise"], observed=job.y)
        else:
            pm.Bernoulli("y", logit_p=algebra.latent(p), observed=job.y.astype(int))
    return model


def nuts(job, model):
    with job.timing("compile"):
        compiled = nutpie.compile_pymc_model(model, backend="numba")
    sizes = {"draws": job.length, "tune": job.length, "chains": job.chains, "cores": 1}
    with job.timing("run"):
        trace = nutpie.sample(compiled, seed=job.seed, target_accept=job.workload.accept, progress_bar=False, **sizes)
    job.fields["gradients"] = int(trace.sample_stats["n_steps"].sum() + trace.warmup_sample_stats["n_steps"].sum())
    job.fields["divergences"] = int(trace.sample_stats["diverging"].sum())
    return {v.name: trace.posterior[v.name].values for v in model.free_RVs}


def hmc(job, model):
    size = sum(value.size for value in model.initial_point().values())
    path = {"path_length": HMC_STEP * (HMC_STEPS + 0.02), "step_scale": HMC_STEP * size**0.25, "step_rand": None}
    with job.timing("compile"):
        step = pm.HamiltonianMC(model=model, adapt_step_size=False, scaling=np.ones(size), compile_kwargs=NUMBA, **path)
        step.step(model.initial_point())
    quiet = {"progressbar": False, "compute_convergence_checks": False}
    with job.timing("run"):
        trace = pm.sample(2 * job.length, tune=0, chains=1, step=step, model=model, random_seed=job.seed, **quiet)
    job.fields["gradients"] = int(trace.sample_stats["n_steps"].sum())
    return {v.name: trace.posterior[v.name].values[:, job.length :] for v in model.free_RVs}


def advi(job, model):
    with job.timing("compile"):
        fit, adam = pm.ADVI(model=model, random_seed=job.seed), pm.adam(learning_rate=ADVI_RATE)
        step = fit.objective.step_function(obj_optimizer=adam, score=True, compile_kwargs=NUMBA)
        step()
        fit.approx.sample(1)
    with job.timing("run"):
        for _ in range(ADVI_STEPS - 1):
            step()
        trace = fit.approx.sample(job.length, return_inferencedata=False)
    job.fields["gradients"] = ADVI_STEPS
    return {v.name: trace[v.name][None] for v in model.free_RVs}


def grad(job, model):
    with job.timing("compile"):
        function, point = model.compile_dlogp(**NUMBA), model.initial_point()
        function(point)
    with job.timing("run"):
        for _ in range(GRADIENTS):
            function(point)
    job.fields["gradients"] = GRADIENTS


def run(job):
    return {"hmc": hmc, "advi": advi, "grad": grad}.get(job.method, nuts)(job, make_model(job))


if __name__ == "__main__":
    serve("pymc", run, ["pymc", "nutpie", "pytensor", "numba"])
