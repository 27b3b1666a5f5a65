"""Large requests, each in a process with capped memory and CPU time: done within the caps, or refused at once."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
PROGRAM = """
import resource, time
import numpy as np
import gpost
from gpost import Model  # the package imports its modules on first use, which is not to be timed

rng = np.random.default_rng(0)

def small_fit(rows, **options):
    x, kernel = np.linspace(0, 1, rows), gpost.Matern52(amplitude=1, lengthscale=0.3)
    model = gpost.Model(gpost.GP(kernel, **options), likelihood=gpost.Gaussian(0.1))
    return model.fit(x, np.sin(5 * x), seed=1)

{setup}
started = time.process_time()
resource.setrlimit(resource.RLIMIT_DATA, [int({gigabytes}e9)] * 2)
resource.setrlimit(resource.RLIMIT_CPU, [int(started) + {seconds}] * 2)
try:
    print({request})
except gpost.TooLargeError as error:
    print(f"Refused in {{int(time.process_time() - started)}} s:", error)
"""


def run(setup, request, gigabytes=1, seconds=3):
    program = PROGRAM.format(setup=setup, request=request, gigabytes=gigabytes, seconds=seconds)
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread's buffer would count towards the cap
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


MANY = "x = rng.random(200_000)"
REFUSALS = {
    "exact": (MANY, "gpost.Model(gpost.GP(gpost.SquaredExponential(), approx='exact')).fit(x, x)", "HSGP"),
    "states": (
        "x = rng.random(500_000)",
        "gpost.Model(*[gpost.GP(gpost.Matern52(), approx='statespace')] * 4).fit(x, x)",
        "fewer rows",
    ),
    "vecchia": (
        "x = rng.random((3_500_000, 2))",
        "gpost.Model(gpost.GP(gpost.Matern12(), approx='vecchia')).fit(x, x[:, 0])",
        "fewer rows",
    ),
    "basis": ("x = rng.random((100, 6))", "gpost.Model(gpost.GP(approx=gpost.HSGP(m=50))).fit(x, x[:, 0])", "Inducing"),
    "inducing": (MANY, "gpost.Model(gpost.GP(approx=gpost.Inducing(m=50_000))).fit(x, x)", "smaller `m`"),
    "crossed levels": (
        "x = rng.random(60_000); codes = {name: rng.integers(0, 15_000, len(x)) for name in 'gh'}",
        "gpost.Model(gpost.Group('g'), gpost.Group('h')).fit(codes, x)",
        "fewer levels",
    ),
    "draws": ("x = rng.random(50)", "gpost.Model().fit(x, x > 0.5, draws=10**9)", "fewer `draws`"),
    "latent": ("fit = small_fit(600_000)", "fit.latent()", "rows="),
    "joint": ("fit = small_fit(30)", "fit.sample(np.linspace(-5, 5, 10**6), n=1000)", "fewer of either"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REFUSALS)
def test_a_request_past_a_limit_is_refused_within_a_second(name):
    setup, request, remedy = REFUSALS[name]
    answer = run(setup, request)
    assert answer.startswith("Refused in 0 s") and "GB" in answer and remedy in answer


@pytest.mark.slow
def test_many_predictions_from_an_exact_gp_take_little_memory():
    request = "np.isfinite(fit.predict(rng.random(200_000), draws=2).sd).sum()"
    assert run("fit = small_fit(500, approx='exact')", request, seconds=100) == "200000"


@pytest.mark.slow
def test_a_hundred_thousand_labels_fit_in_little_memory():
    setup = "x = rng.random((100_000, 2)); y = np.sin(3 * x[:, 0]) + x[:, 1] + rng.logistic(size=len(x)) > 1"
    request = "gpost.Model(likelihood='bernoulli').fit(x, y, seed=1, cores=1).info.converged"
    assert run(setup, request, gigabytes=2, seconds=300) == "True"
