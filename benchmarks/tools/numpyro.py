"""NumPyro. A whole chain is compiled ahead as one program and reused, so compile and run time are measured apart."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy import special
from numpyro import infer
from numpyro.infer.autoguide import AutoDiagonalNormal

from ..algebra import Algebra, precompute, shapes
from ..workloads import DETECTION_LIMIT, FOLLOW_UP, NORMAL, STUDENT_DF, TRIALS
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
    "ordinal": lambda f, p: dist.OrderedLogistic(f, p["cutpoints"]),
    "gamma": lambda f, p: dist.Gamma(p["shape"], p["shape"] * jnp.exp(-f)),
    "lognormal": lambda f, p: dist.LogNormal(f, p["sigma"]),
    "beta": lambda f, p: dist.BetaProportion(special.expit(f), p["precision"]),
    "beta-binomial": lambda f, p: dist.BetaBinomial(*(p["precision"] * special.expit(g) for g in (f, -f)), TRIALS),
    "zero-inflated": lambda f, p: dist.ZeroInflatedPoisson(p["zero"], jnp.exp(f)),
}
TWEEDIE_COUNTS = np.arange(1.0, 41)[:, None]  # enough terms of its series for these responses


def tweedie(y, f, p):
    power, dispersion = p["power"], p["dispersion"]
    shape = (2 - power) / (power - 1)
    log_rate = (2 - power) * f - jnp.log(dispersion * (2 - power))
    sizes = y[y > 0] * jnp.exp((1 - power) * f[y > 0]) / (dispersion * (power - 1))
    terms = TWEEDIE_COUNTS * (log_rate[y > 0] + shape * jnp.log(sizes))
    terms -= special.gammaln(TWEEDIE_COUNTS + 1) + special.gammaln(TWEEDIE_COUNTS * shape)
    return (special.logsumexp(terms, 0) - sizes).sum() - jnp.exp(log_rate).sum()


def weibull(y, f, p):
    x = p["shape"] * (np.log(y) - f)
    return ((y < FOLLOW_UP) * (x + jnp.log(p["shape"])) - jnp.exp(x)).sum()


def hurdle(y, f, p):
    of_amounts = LIKELIHOODS["gamma"](f[y > 0], p).log_prob(y[y > 0]).sum()
    return of_amounts + (y == 0).sum() * jnp.log(p["zero"]) + (y > 0).sum() * jnp.log1p(-p["zero"])


def censored(y, f, p):
    seen = y > DETECTION_LIMIT
    below = special.log_ndtr((DETECTION_LIMIT - f[~seen]) / p["noise"])
    return dist.Normal(f[seen], p["noise"]).log_prob(y[seen]).sum() + below.sum()


# The log likelihoods, up to a constant, of those for which NumPyro has no distribution.
WRITTEN_OUT = {"tweedie": tweedie, "weibull": weibull, "hurdle": hurdle, "censored": censored}


def sample_sorted(name, prior):
    value = numpyro.sample(name, dist.ImproperUniform(dist.constraints.ordered_vector, (), prior.event_shape))
    numpyro.factor(f"prior of {name}", prior.log_prob(value))
    return value


def make_prior(shape, family, *arguments):
    if family != "Pooled":
        return getattr(dist, family)(*map(float, arguments)).expand(shape).to_event()
    mean, own_sd, shared_sd = arguments
    logs = dist.MultivariateNormal(jnp.full(shape, mean), own_sd**2 * jnp.eye(*shape) + shared_sd**2)
    return dist.TransformedDistribution(logs, dist.transforms.ExpTransform())


def make_model(job):
    workload, rewritten = job.workload, job.method == "rewritten"
    y = job.y.astype(int) if workload.likelihood in ("categorical", "ordinal") else job.y

    def model(arrays):
        algebra, p = Algebra(workload, arrays, jnp), {}
        for name, shape in shapes(workload, job.x).items():
            prior = make_prior(shape, *workload.priors.get(name, NORMAL))
            p[name] = (sample_sorted if name == "cutpoints" else numpyro.sample)(name, prior)
        if rewritten and workload.likelihood == "gaussian":
            numpyro.factor("y", algebra.sufficient_log_likelihood(p))
        elif algebra.marginal:
            noise = p["noise"] if "noise" in p else jnp.exp(algebra.latent(p, "noise."))
            factor = jnp.linalg.cholesky(algebra.covariance(p, noise**2))
            numpyro.sample("y", dist.MultivariateNormal(p.get("intercept", 0.0), scale_tril=factor), obs=y)
        elif workload.likelihood in WRITTEN_OUT:
            numpyro.factor("y", WRITTEN_OUT[workload.likelihood](y, algebra.latent(p), p))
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
