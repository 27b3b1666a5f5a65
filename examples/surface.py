"""Regression on a surface or a curve: the exact GP and a Hilbert-space basis, each by NUTS, ADVI and gpost's sampler.

After NumPyro's "Hilbert space approximation for Gaussian processes (multidimensional)".
"""

import numpy as np
import pandas as pd
from common import parser, parts, read, save
from matplotlib import pyplot

import gpost
from gpost import plots

command = parser(__doc__)
command.add_argument("--dimensions", type=int, choices=(1, 2), default=2)
command.add_argument("--simulate", action="store_true", help="draw new 2-D data, as is always done in 1-D")
arguments = command.parse_args()
dimensions, quick = arguments.dimensions, arguments.quick
stem = arguments.out / ("surface" if dimensions == 2 else "line")


def regression(amplitude, lengthscale, noise, approx):
    kernel = gpost.SquaredExponential(amplitude=amplitude, lengthscale=lengthscale, isotropic=True)
    return gpost.Model(gpost.GP(kernel, approx=approx), intercept=0, likelihood=gpost.Gaussian(noise=noise))


def simulate(rows):
    """One draw from a GP on [-3, 3] per axis. The training rows are those in the inner 80% of each axis."""
    X = np.random.default_rng(1).uniform(-3, 3, (rows, dimensions))
    grid = np.stack(np.meshgrid(*[np.linspace(-3, 3, 25)] * dimensions), -1).reshape(-1, dimensions)
    drawn = regression(1.0, 2.0, 0.5, "exact").prior(np.r_[X, grid]).simulate(seed=1)
    y, f, inner = drawn.response[0, :rows], drawn.latent[0, rows:], (np.abs(X) < 2.4).all(1)
    return (X[inner], y[inner] - y.mean()), (X[~inner], y[~inner] - y.mean()), (grid, f - y.mean())


if dimensions == 2 and not arguments.simulate:
    train, test, truth = read("surface_train"), read("surface_test"), read("surface_grid")
else:
    train, test, truth = simulate(1000)
if quick:
    train = train[0][:100], train[1][:100]

# The published basis model puts its prior on the variance, and the exact one on the standard deviation.
standard, lengthscale = gpost.LogNormal(0, 1), gpost.Exponential(rate=1)
models = {
    "exact": regression(standard, lengthscale, standard, gpost.Exact()),
    "HSGP": regression(gpost.OnVariance(standard), lengthscale, standard, gpost.HSGP(m=5, bounds=(-7.5, 7.5))),
}
chains = {"chains": 4, "warmup": 100, "draws": 50} if quick else {"chains": 4, "warmup": 500, "draws": 1000}
fits, results = {"NUTS": {}, "ADVI": {}, "auto": {}}, {}
for name, accept, steps in ("exact", 0.8, 5000), ("HSGP", 0.95, 10_000):
    advi = gpost.ADVI(steps=steps // 10 if quick else steps, schedule="one-cycle")
    methods = {"NUTS": {"method": gpost.NUTS(target_accept=accept), **chains}, "ADVI": {"method": advi}, "auto": {}}
    for method, options in methods.items():
        fit = fits[method][name] = models[name].fit(*train, seed=1, cores=1, **options)
        print(f"--- {name} by {method}\n{fit}\n", flush=True)
        row = {key: draws.mean() for key, draws in fit.draws.items()} | {"test_rmse": fit.score(*test)["rmse"]}
        row |= {"ess": fit.info.ess, "converged": fit.info.converged, "seconds": fit.info.seconds["total"]}
        results[name, method] = row

nuts = fits["NUTS"]
figure, rows = parts(nuts, 2, 1, (9, 5))
for name, fit in nuts.items():
    plots.rank(fit, rows[name])
save(figure, f"{stem}-ranks.png")

figure, rows = parts(fits, 3, 1, (9, 7))
axes = np.array([plots.posterior(pair, rows[method], prior=False) for method, pair in fits.items()])
for top, below in zip(np.tile(axes[0], 2), axes[1:].flat, strict=True):
    below.set_xlim(top.get_xlim())  # one range for every method, so that their widths compare
save(figure, f"{stem}-posteriors.png")

draw = plots.surface if dimensions == 2 else plots.curve
for method, pair in fits.items():
    figure, columns = parts(pair, 1, 2, (11, 5.5 if dimensions == 2 else 4))
    for name, fit in pair.items():
        draw(fit, columns[name], limits=(-3, 3), level=0.8, paths=8, test=test, truth=truth)
    save(figure, f"{stem}-draws-{method.lower()}.png")

figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 4.2), layout="constrained")
plots.predicted(nuts, left, X=test[0], y=test[1])
plots.agreement(nuts, right, X=test[0])
save(figure, f"{stem}-predictions.png")

print(f"--- HSGP by NUTS, with its basis weights\n{nuts['HSGP'].summary(weights=True).round(3).to_string()}\n")
summaries = {(name, m): fit.summary(weights=name == "HSGP") for m, pair in fits.items() for name, fit in pair.items()}
pd.concat(summaries, names=["model", "method", "parameter"]).to_csv(f"{stem}-summaries.csv")
table = pd.DataFrame.from_dict(results, orient="index").rename_axis(["model", "method"])
table.to_csv(f"{stem}-results.csv")
print(table.round(4).to_string())
