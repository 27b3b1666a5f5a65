"""Pyro, on the classifier only. The density is traced with torch.jit, which cannot be timed apart from the run."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import infer, sample

from ..algebra import JITTER, precompute
from . import ADVI_RATE, ADVI_STEPS, HMC_STEP, HMC_STEPS, serve

torch.set_default_dtype(torch.float64)
pyro.enable_validation(False)


def make_model(job):
    distances2 = torch.tensor(precompute(job.workload, job.x, job.y)["distances2"])
    y, n = torch.tensor(job.y), len(job.y)

    def model():
        amplitude, lengthscale = (sample(name, dist.LogNormal(0.0, 1.0)) for name in ("amplitude", "lengthscale"))
        intercept = sample("intercept", dist.Normal(0.0, 1.0))
        z = sample("z", dist.Normal(torch.zeros(n), 1.0).to_event())
        k = amplitude**2 * torch.exp(-0.5 / lengthscale**2 * distances2) + JITTER * torch.eye(n)
        factor, failed = torch.linalg.cholesky_ex(k)
        f = torch.where(failed > 0, torch.nan, intercept + factor @ z)  # NaN makes the sampler reject the step
        sample("y", dist.Bernoulli(logits=f).to_event(), obs=y)

    return model


def advi(job, model):
    guide = infer.autoguide.AutoDiagonalNormal(model)
    svi = infer.SVI(model, guide, pyro.optim.Adam({"lr": ADVI_RATE}), infer.JitTrace_ELBO(ignore_jit_warnings=True))
    for _ in range(ADVI_STEPS):
        svi.step()
    job.fields["gradients"] = ADVI_STEPS
    with torch.no_grad(), pyro.plate("draws", job.length):
        return guide()


def mcmc(job, model):
    jit = {"jit_compile": True, "ignore_jit_warnings": True}
    if job.method == "hmc":
        kernel = infer.HMC(
            model, step_size=HMC_STEP, num_steps=HMC_STEPS, adapt_step_size=False, adapt_mass_matrix=False, **jit
        )
    else:
        kernel = infer.NUTS(model, target_accept_prob=job.workload.accept, **jit)
    sampler = infer.MCMC(kernel, job.length, job.length, disable_progbar=True)
    sampler.run()
    job.fields["divergences"] += len(sampler._diagnostics[0]["divergences"])
    return sampler.get_samples()


def run(job, gradient=pyro.ops.integrator.potential_grad):
    def counted(*arguments):
        job.fields["gradients"] += 1
        return gradient(*arguments)

    pyro.ops.integrator.potential_grad = counted
    job.fields |= {"gradients": 0, "divergences": 0}
    pyro.clear_param_store()
    pyro.set_rng_seed(job.seed)
    model = make_model(job)
    with job.timing("run"):
        chains = [(advi if job.method == "advi" else mcmc)(job, model) for _ in range(job.chains)]
    return {name: np.stack([chain[name].numpy() for chain in chains]) for name in chains[0]}


if __name__ == "__main__":
    serve("pyro", run, ["pyro-ppl", "torch"])
