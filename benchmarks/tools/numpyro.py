"""NumPyro. A whole chain is compiled ahead as one program and reused, so compile and run time are measured apart."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import infer
from numpyro.infer.autoguide import AutoDiagonalNormal

from ..algebra import Algebra, precompute, shapes
from ..workloads import NORMAL, STUDENT_DF, TRIALS
from . import ADVI_RATE, ADVI_STEPS, GRADIENTS, HMC_STEP, HMC_STEPS, serve

numpyro.enable_x64()
numpyro.enable_validation(False)

LIKELIHOODS = {
    "gaussian": lambda f, p: dist.Normal(f, p["noise"]),
    "bernoulli": lambda f, p: dist.Bernoulli(logits=f),
    "binomial": lambda f, p: dist.Binomial(TRIALS, logits=f),
    "poisson": lambda f, p: dist.Poisson(jnp.exp(f)),
    "negbinomial": lambda f, p: dist.NegativeBinomial2(jnp.exp(f), p["dispersion"]),
    "student": lambda f, p: dist.StudentT(STUDENT_DF, f, p["noise"]),
    "categorical": lambda f, p: dist.Categorical(logits=f),
}


def make_model(job):
    workload, rewritten = job.workload, job.method == "rewritten"
    y = job.y.astype(int) if workload.likelihood == "categorical" else job.y

    def model(arrays):
        algebra, p = Algebra(workload, arrays, jnp), {}
        for name, shape in shapes(workload, job.x).items():
            family, *arguments = workload.priors.get(name, NORMAL)
            p[name] = numpyro.sample(name, getattr(dist, family)(*map(float, arguments)).expand(shape).to_event())
        if rewritten and workload.likelihood == "gaussian":
            numpyro.factor("y", algebra.sufficient_log_likelihood(p))
        elif algebra.marginal:
            noise = p["noise"] if "noise" in p else jnp.exp(algebra.latent(p, "noise."))
            factor = jnp.linalg.cholesky(algebra.covariance(p, noise**2))
            numpyro.sample("y", dist.MultivariateNormal(p.get("intercept", 0.0), scale_tril=factor), obs=y)
        else:
            f = algebra.latent(p, factored=rewritten)
            numpyro.sample("y", LIKELIHOODS[workload.likelihood](f, p).to_event(), obs=y)

    return model


def mcmc(job, model, key, arrays):
    if job.method == "hmc":
        fixed = {"trajectory_length": None, "adapt_step_size": False, "adapt_mass_matrix": False}
        kernel = infer.HMC(model, step_size=HMC_STEP, num_steps=HMC_STEPS, **fixed)
    else:
        start = infer.init_to_median(num_samples=25) if "phi" in arrays else infer.init_to_uniform
        kernel = infer.NUTS(model, target_accept_prob=job.workload.accept, init_strategy=start)

    def step(state, _):
        state = kernel.sample(state, (arrays,), {})
        return state, (state.z, state.num_steps, state.diverging)

    state = kernel.init(key, job.length, None, (arrays,), {})
    z, steps, diverged = jax.lax.scan(step, state, length=2 * job.length)[1]
    kept = {name: value[job.length :] for name, value in z.items()}
    return jax.vmap(kernel.postprocess_fn((arrays,), {}))(kept), steps.sum(), diverged[job.length :].sum()


def advi(job, model, key, arrays):
    guide, (fit_key, draw_key) = AutoDiagonalNormal(model), jax.random.split(key)
    svi = infer.SVI(model, guide, numpyro.optim.Adam(ADVI_RATE), infer.Trace_ELBO())
    state = jax.lax.scan(lambda s, _: svi.update(s, arrays), svi.init(fit_key, arrays), length=ADVI_STEPS)[0]
    return guide.sample_posterior(draw_key, svi.get_params(state), arrays, sample_shape=(job.length,)), ADVI_STEPS, 0


def grad(job, model, key, arrays):
    info = infer.util.initialize_model(key, model, model_args=(arrays,), validate_grad=False)

    def step(z, _):
        return jax.tree.map(lambda a, g: a - 1e-12 * g, z, jax.grad(info.potential_fn)(z)), None

    return jax.lax.scan(step, info.param_info.z, length=GRADIENTS)[0], GRADIENTS, 0


def run(job):
    model, key = make_model(job), jax.random.key(job.seed)
    arrays = jax.tree.map(jnp.asarray, precompute(job.workload, job.x, job.y))
    if job.method == "cold":  # the ordinary way
        sizes = {"num_warmup": job.length, "num_samples": job.length, "num_chains": job.chains}
        sampler = infer.MCMC(infer.NUTS(model), chain_method="sequential", progress_bar=False, **sizes)
        sampler.run(key, arrays)
        jax.block_until_ready(sampler.get_samples())
        return None
    program = {"advi": advi, "grad": grad}.get(job.method, mcmc)
    keys = list(jax.random.split(key, job.chains))
    with job.timing("compile"):
        chain = jax.jit(lambda key, arrays: program(job, model, key, arrays)).lower(key, arrays).compile()
    with job.timing("run"):
        z, steps, diverged = zip(*[jax.block_until_ready(chain(key, arrays)) for key in keys], strict=True)
    job.fields |= {"gradients": int(sum(steps)), "divergences": int(sum(diverged))}
    return None if job.method == "grad" else {name: np.stack([c[name] for c in z]) for name in z[0]}


if __name__ == "__main__":
    serve("numpyro", run, ["numpyro", "jax"])
