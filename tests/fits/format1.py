"""How format1.nc and format1.json were made. They stand for users' old files, so they are never made again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import gpost as g

if __name__ == "__main__":
    rng, days = np.random.default_rng(0), np.arange(60)
    site, x, z = rng.choice(["north", "süd", "west"], 60), rng.uniform(0, 4, 60), rng.normal(size=60)
    y = np.sin(days / 9) + np.cos(2 * np.pi * days / 7) + (site == "süd") + np.sin(x) + z + rng.normal(0, 0.2, 60)
    frame = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=60), "site": site, "x": x, "z": z, "y": y})
    model = g.Model(
        g.GP(g.Matern52(), on="date", name="trend", approx="exact"),
        g.GP(g.Periodic(period="7D", lengthscale=2), on="date", name="week", approx=g.HSGP(m=4)),
        g.GP(g.SquaredExponential(lengthscale=1.5), on="x", name="dose", approx=g.Inducing(7)),
        g.Group("site", amplitude=g.Uniform(0, 2)),
        g.Linear("z", coefficients=g.StudentT(4, 0, 2)),
    )
    fit = model.fit(frame, "y", chains=2, draws=100, seed=1, cores=1)
    new = {
        "date": ["2024-01-10", "2024-02-14T12:00", "2024-03-10"],
        "site": ["north", "süd", "west"],
        "x": [0.5, 2.0, 3.5],
        "z": [0.0, 1.0, -1.0],
    }
    prediction = fit.predict(pd.DataFrame(new), draws=200)
    stored = {
        "terms": [term.name for term in fit.model.terms],
        "draws": {name: each.mean((0, 1)).tolist() for name, each in fit.draws.items()},
        "new": new,
        "mean": prediction.mean.tolist(),
        "sd": prediction.sd.tolist(),
    }
    fit.save(Path(__file__).with_suffix(".nc"))
    Path(__file__).with_suffix(".json").write_text(json.dumps(stored) + "\n")
