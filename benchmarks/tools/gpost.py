"""gpost. Run time is the whole call of `fit`, with default settings unless the method states others."""

from functools import cache

import numpy as np

import gpost

from ..workloads import (
    DETECTION_LIMIT,
    FOLLOW_UP,
    HARMONICS,
    STUDENT_DF,
    TREND_BASIS,
    TRIALS,
    WORKLOADS,
    YEAR,
    watched_rows,
)
from . import ADVI_RATE, ADVI_STEPS, GRADIENTS, HMC_STEP, HMC_STEPS, serve


def make_model(workload):
    p = {name: getattr(gpost, family)(*arguments) for name, (family, *arguments) in workload.priors.items()}

    def scales(term):
        return {name: p[term + name] for name in ("amplitude", "lengthscale")}

    def gp(term="", basis=workload.basis, **options):
        approx = gpost.HSGP(m=basis[0], bounds=(-basis[1], basis[1])) if basis else gpost.Exact()
        kernel = gpost.SquaredExponential(**scales(term), isotropic=workload.form != "ard")
        return gpost.GP(kernel, approx=approx, **options)

    if workload.form == "births":
        season = gpost.Periodic(period=YEAR, **scales("season."))
        terms = [
            gp("trend.", TREND_BASIS, on="day", name="trend"),
            gpost.GP(season, on="day", approx=gpost.HSGP(m=HARMONICS), name="season"),
            gpost.Linear("weekday", coefficients=p["weekday"]),
        ]
    else:
        terms = [gp()]
    likelihood = {
        "gaussian": lambda: gpost.Gaussian(noise=p["noise"]),
        "bernoulli": lambda: gpost.Bernoulli(),
        "binomial": lambda: gpost.Binomial(trials="n"),
        "poisson": lambda: gpost.Poisson(),
        "negbinomial": lambda: gpost.NegativeBinomial(dispersion=p["dispersion"]),
        "student": lambda: gpost.StudentTNoise(noise=p["noise"], df=STUDENT_DF),
        "categorical": lambda: gpost.Categorical(),
        "varying-noise": lambda: gpost.Gaussian(noise=gpost.Model(gp("noise."), intercept=p["noise.intercept"])),
        "ordinal": lambda: gpost.Ordinal(cutpoints=p["cutpoints"]),
        "gamma": lambda: gpost.GammaResponse(shape=p["shape"]),
        "lognormal": lambda: gpost.LogNormalResponse(sigma=p["sigma"]),
        "beta": lambda: gpost.BetaResponse(precision=p["precision"]),
        "beta-binomial": lambda: gpost.BetaBinomial(trials=TRIALS, precision=p["precision"]),
        "tweedie": lambda: gpost.Tweedie(dispersion=p["dispersion"], power=p["power"]),
        "weibull": lambda: gpost.Weibull(event=workload.data()[1] < FOLLOW_UP, shape=p["shape"]),
        "zero-inflated": lambda: gpost.ZeroInflated(gpost.Poisson(), zero=p["zero"]),
        "hurdle": lambda: gpost.Hurdle(gpost.GammaResponse(shape=p["shape"]), zero=p["zero"]),
        "censored": lambda: gpost.Censored(
            gpost.Gaussian(noise=p["noise"]), status=np.where(workload.data()[1] > DETECTION_LIMIT, "none", "left")
        ),
    }[workload.likelihood]()
    return gpost.Model(*terms, intercept=p.get("intercept", 0), likelihood=likelihood)


def inputs(workload, x):
    """The array itself, or a frame where the model names columns."""
    if workload.form != "births" and workload.likelihood != "binomial":
        return x
    import pandas as pd

    if workload.form == "births":
        return pd.DataFrame({"day": x[:, 0], "weekday": x[:, 1].astype(int).astype(str)})
    return pd.DataFrame({"x1": x[:, 0], "x2": x[:, 1], "n": TRIALS})


def settings(job):
    if job.method in ("cold", "threads"):
        return {}
    sizes = {"chains": job.chains, "warmup": job.length, "draws": job.length}
    short = {"chains": 1, "warmup": 0, "draws": 2 * GRADIENTS // HMC_STEPS}
    advi = gpost.ADVI(steps=ADVI_STEPS, samples=1, learning_rate=ADVI_RATE)
    return {"cores": 1} | {
        "auto": {},
        "nuts": {"method": gpost.NUTS(target_accept=job.workload.accept), **sizes},
        "hmc": {"method": gpost.HMC(step_size=HMC_STEP, steps=HMC_STEPS), **sizes},
        "advi": {"method": advi, "chains": 1, "draws": job.length},
        "grad": {"method": gpost.HMC(step_size=1e-3, steps=HMC_STEPS), **short},
    }[job.method]


@cache
def warm_up():
    """Tiny fits, so that what gpost imports on first use is not timed."""
    moons = WORKLOADS["moons50"]
    for method in ("auto", "nuts"):
        make_model(moons).fit(*moons.data(), method=method, chains=2, warmup=20, draws=20, cores=1, progress=False)


def run(job):
    if job.method != "cold":
        warm_up()
    model, x, options = make_model(job.workload), inputs(job.workload, job.x), settings(job)
    with job.timing("run"):
        fit = model.fit(x, job.y, seed=job.seed, progress=False, **options)
    info = fit.info
    if job.method == "grad":
        job.fields |= {"run_s": info.seconds["sampling"], "gradients": int(info.gradients)}
        del job.fields["run_cpu_s"]
    if job.method in ("grad", "cold"):
        return None
    job.fields |= {"converged": bool(info.converged), "divergences": int(info.divergences or 0)}
    if job.method in ("nuts", "hmc", "advi"):  # the default samplers do not spend their time on gradients
        job.fields["gradients"] = int(info.gradients)
    return {**fit.draws, "f": np.asarray(fit.latent(rows=watched_rows(len(job.y))))}


if __name__ == "__main__":
    serve("gpost", run, ["gpost", "numpy", "scipy"])
