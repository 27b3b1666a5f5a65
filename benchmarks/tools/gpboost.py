"""GPBoost's point estimate with Vecchia's approximation: python -m benchmarks.tools.gpboost FILE.npz

The file holds y, and `inputs` and `covariates` for the training rows and then the new ones. The predictions and the
seconds of the fit replace it.
"""

import sys
import time

import gpboost
import numpy as np


def main(path):
    data = dict(np.load(path))
    y, kernel = data["y"], str(data["kernel"])
    (inputs, new_inputs), (covariates, new_covariates) = (
        np.split(data[name], [len(y)]) for name in ("inputs", "covariates")
    )
    started = time.perf_counter()
    model = gpboost.GPModel(gp_coords=inputs, cov_function=kernel, gp_approx="vecchia", num_parallel_threads=1)
    model.fit(y=y, X=covariates)
    seconds = time.perf_counter() - started
    result = model.predict(gp_coords_pred=new_inputs, X_pred=new_covariates, predict_var=True, predict_response=True)
    np.savez(path, mean=result["mu"], sd=np.sqrt(result["var"]), seconds=seconds)


if __name__ == "__main__":
    main(sys.argv[1])
