"""NumPyro's NUTS on a long Matérn 3/2 series, written in ways that are about linear in the rows.

python -m benchmarks.tools.series DATA.npz OUT.npz WAY WARMUP DRAWS
"""

import sys
import time

import jax
import numpy as np

jax.config.update("jax_enable_x64", True)

import jax.numpy as jnp  # noqa: E402
import numpyro  # noqa: E402
from numpyro import distributions as dist  # noqa: E402
from numpyro.infer import MCMC, NUTS, init_to_value  # noqa: E402


def hyperparameters():
    amplitude = numpyro.sample("amplitude", dist.LogNormal(0, 1))
    lengthscale = numpyro.sample("lengthscale", dist.LogNormal(3, 1))
    return amplitude, lengthscale, numpyro.sample("intercept", dist.Normal(0, 1))


def celerite(x, y):
    from celerite2.jax import GaussianProcess, terms

    amplitude, lengthscale, intercept = hyperparameters()
    process = GaussianProcess(terms.Matern32Term(sigma=amplitude, rho=lengthscale), mean=intercept)
    process.compute(x, diag=numpyro.sample("noise", dist.LogNormal(-1, 1)) ** 2, check_sorted=False)
    numpyro.factor("y", process.log_likelihood(y))


def tinygp(x, y):
    from tinygp import GaussianProcess, kernels

    amplitude, lengthscale, intercept = hyperparameters()
    kernel = kernels.quasisep.Matern32(sigma=amplitude, scale=lengthscale)
    variance = numpyro.sample("noise", dist.LogNormal(-1, 1)) ** 2
    numpyro.factor(
        "y", GaussianProcess(kernel, x, diag=variance, mean=intercept, assume_sorted=True).log_probability(y)
    )


def circulant(x, y):
    """One standard normal a row: on an even grid the covariance embeds in a circulant, whose root is two FFTs."""
    amplitude, lengthscale, intercept = hyperparameters()
    gap = jnp.sqrt(3) / lengthscale
    size = len(x) + 240  # room for the circle's ends not to meet
    lags = gap * jnp.minimum(jnp.arange(size), size - jnp.arange(size))
    spectrum = jnp.fft.rfft((1 + lags) * jnp.exp(-lags)).real
    z = numpyro.sample("z", dist.Normal().expand((size,)))
    f = intercept + amplitude * jnp.fft.irfft(jnp.sqrt(jnp.abs(spectrum)) * jnp.fft.rfft(z), size)[: len(x)]
    numpyro.factor("y", y @ f - jnp.exp(f).sum())


def main(data, out, way, warmup, draws):
    x, y = (jnp.asarray(np.load(data)[name]) for name in "xy")
    start = init_to_value(values={"amplitude": 1.0, "lengthscale": 15.0, "intercept": 0.0, "noise": 0.5})
    model = {each.__name__: each for each in (celerite, tinygp, circulant)}[way]
    chain = MCMC(NUTS(model, init_strategy=start), num_warmup=int(warmup), num_samples=int(draws), progress_bar=False)

    def run(key):
        chain.run(key, x, y)
        return {name: values for name, values in chain.get_samples().items() if name != "z"}

    compiled = jax.jit(run).lower(jax.random.key(0)).compile()
    started = time.perf_counter()
    samples = jax.block_until_ready(compiled(jax.random.key(0)))
    np.savez(out, seconds=time.perf_counter() - started, **{name: each[None] for name, each in samples.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
