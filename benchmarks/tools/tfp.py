"""TensorFlow Probability with XLA, on the classifier only. As in example A, NUTS adapts the step size alone."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras

from ..algebra import JITTER, precompute
from . import ADVI_RATE, ADVI_STEPS, HMC_STEP, HMC_STEPS, serve

tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)


def mcmc(job, log_density, size):
    def trace(_, result):
        if job.method == "hmc":
            return tf.constant(HMC_STEPS), tf.constant(False)
        return result.inner_results.leapfrogs_taken, result.inner_results.has_divergence

    def chain(seed):
        step, (start_seed, seed) = tf.constant(HMC_STEP, tf.float64), tfp.random.split_seed(seed)
        if job.method == "hmc":
            kernel = tfp.mcmc.HamiltonianMonteCarlo(log_density, step, HMC_STEPS)
        else:
            nuts, accept = tfp.mcmc.NoUTurnSampler(log_density, step), tf.constant(job.workload.accept, tf.float64)
            kernel = tfp.mcmc.DualAveragingStepSizeAdaptation(nuts, job.length, accept)
        start = tf.random.stateless_normal([size], start_seed, dtype=tf.float64)
        q, (steps, diverged) = tfp.mcmc.sample_chain(2 * job.length, start, kernel=kernel, trace_fn=trace, seed=seed)
        return q[job.length :], steps, diverged[job.length :]

    return chain


def advi(job, log_density, size):
    variables = loc, log_scale = [tf.Variable(np.zeros(size)) for _ in range(2)]
    optimizer = tf_keras.optimizers.Adam(ADVI_RATE)
    optimizer.build(variables)

    def chain(seed):
        fit_seed, draw_seed = tfp.random.split_seed(seed)
        for variable in [loc, *optimizer.variables]:
            variable.assign(tf.zeros_like(variable))
        log_scale.assign(np.full(size, np.log(0.1)))
        guide = tfp.distributions.MultivariateNormalDiag(loc, tfp.util.DeferredTensor(log_scale, tf.exp))
        options = {"trainable_variables": variables, "seed": fit_seed}
        tfp.vi.fit_surrogate_posterior(
            lambda q: log_density(tf.reshape(q, [-1])), guide, optimizer, ADVI_STEPS, **options
        )
        return guide.sample(job.length, seed=draw_seed), tf.constant(ADVI_STEPS), tf.constant(0)

    return chain


def run(job):
    distances2, n = precompute(job.workload, job.x, job.y)["distances2"], len(job.y)

    def log_density(q):
        """Of q = (log amplitude, log lengthscale, intercept, z), which is standard normal under the prior."""
        k = tf.exp(2 * q[0] - 0.5 * tf.exp(-2 * q[1]) * distances2) + JITTER * np.eye(n)
        f = q[2] + tf.linalg.matvec(tf.linalg.cholesky(k), q[3:])
        return tf.reduce_sum(tfp.distributions.Bernoulli(logits=f).log_prob(job.y)) - 0.5 * tf.reduce_sum(q**2)

    program = (advi if job.method == "advi" else mcmc)(job, log_density, n + 3)
    chain = tf.function(program, jit_compile=True, autograph=False)
    seeds = [tf.constant([job.seed, c]) for c in range(job.chains)]
    with job.timing("compile"):  # XLA compiles at the first call, so one chain's run time is taken off below
        chain(seeds[0])[0].numpy()
    with job.timing("run"):
        results = [[value.numpy() for value in chain(seed)] for seed in seeds]
    for clock in ("s", "cpu_s"):
        job.fields[f"compile_{clock}"] -= job.fields[f"run_{clock}"] / job.chains
    q, steps, diverged = map(np.array, zip(*results, strict=True))
    job.fields |= {"gradients": int(steps.sum()), "divergences": int(diverged.sum())}
    return {"amplitude": np.exp(q[..., 0]), "lengthscale": np.exp(q[..., 1]), "intercept": q[..., 2], "z": q[..., 3:]}


if __name__ == "__main__":
    serve("tfp", run, ["tensorflow-probability", "tensorflow", "tf-keras"])
