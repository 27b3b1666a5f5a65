"""GPBoost's point estimate of one rough field, by Vecchia's approximation with its default settings, on one thread."""

import sys
import time

import gpboost
import numpy as np
import pandas as pd


def main(inputs, covariates, cov_function, shape, likelihood, folder):
    train, test = (pd.read_csv(f"{folder}/{name}.csv") for name in ("train", "test"))

    def places(frame):
        return frame[inputs.split(",")].to_numpy(float)

    def design(frame):
        return np.c_[np.ones(len(frame)), frame[list(filter(None, covariates.split(",")))].to_numpy(float)]

    started = time.perf_counter()
    options = {"cov_function": cov_function, "cov_fct_shape": float(shape), "likelihood": likelihood}
    model = gpboost.GPModel(gp_coords=places(train), gp_approx="vecchia", num_parallel_threads=1, **options)
    model.fit(y=train.response.to_numpy(float), X=design(train))
    seconds = time.perf_counter() - started
    is_gaussian = likelihood == "gaussian"  # otherwise it is f that is predicted
    new = model.predict(
        gp_coords_pred=places(test), X_pred=design(test), predict_var=True, predict_response=is_gaussian
    )
    result = pd.DataFrame({"seconds": seconds, "mean": new["mu"], "sd": np.sqrt(new["var"])})
    result.to_csv(f"{folder}/result.csv", index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
