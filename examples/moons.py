"""A GP classifier of 50 two-moons points by ADVI, HMC, NUTS and gpost's own sampler.

After Arthur Lui's "Gaussian Process Classification Model in various PPLs".
"""

import numpy as np
import pandas as pd
from common import parser, parts, read, save

import gpost
from gpost import plots

arguments = parser(__doc__).parse_args()
out, length = arguments.out, 100 if arguments.quick else 500

X, y = read("moons50")
kernel = gpost.SquaredExponential(amplitude=gpost.LogNormal(0, 1), lengthscale=gpost.LogNormal(0, 1), isotropic=True)
model = gpost.Model(gpost.GP(kernel, approx="exact"), intercept=gpost.Normal(0, 1), likelihood=gpost.Bernoulli())

one_chain = {"chains": 1, "warmup": length, "draws": length}
methods = {
    "ADVI": {"method": gpost.ADVI(steps=1000, samples=1), "draws": length},
    "HMC": {"method": gpost.HMC(step_size=0.05, steps=20), **one_chain},
    "NUTS": {"method": gpost.NUTS(target_accept=0.8, max_depth=10), **one_chain},
    "auto": {"draws": length} if arguments.quick else {},
}
fits = {name: model.fit(X, y, seed=1, cores=1, **options) for name, options in methods.items()}

figure, rows = parts(fits, 4, 1, (9, 13))
for name, fit in fits.items():
    plots.maps(fit, rows[name], limits=[(-1.75, 2.75), (-1.25, 1.75)], points=15 if arguments.quick else None)
save(figure, out / "moons-maps.png")
save(plots.posterior(fits)[0].figure, out / "moons-posteriors.png")
save(plots.elbo(fits["ADVI"]).figure, out / "moons-elbo.png")

results = {}
for name, fit in fits.items():
    print(f"--- {name}\n{fit}\n")
    # Each array is (chain, draw, ...). f is the intercept plus the kernel's Cholesky factor times eta.
    np.savez(out / f"moons-draws-{name}.npz", **fit.draws, eta=fit.weights(), f=fit.latent())
    results[name] = {key: draws.mean() for key, draws in fit.draws.items()}
    results[name] |= {"ess": fit.info.ess, "converged": fit.info.converged, "seconds": fit.info.seconds["total"]}
table = pd.DataFrame.from_dict(results, orient="index")
table.to_csv(out / "moons-results.csv")
print(table.round(3).to_string())
