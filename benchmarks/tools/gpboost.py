"""GPBoost's point estimate of one rough field, by Vecchia's approximation with its default settings, on one thread."""

import json
import sys
import time

import gpboost
import numpy as np


def main(folder):
    data = np.load(f"{folder}/data.npz")
    options = json.loads(str(data["options"]))
    started = time.perf_counter()
    model = gpboost.GPModel(gp_coords=data["x"], gp_approx="vecchia", num_parallel_threads=1, **options)
    model.fit(y=data["y"], X=data["design"])
    fitted = time.perf_counter()
    is_gaussian = "likelihood" not in options  # otherwise it is f that is predicted
    new = model.predict(
        gp_coords_pred=data["new_x"], X_pred=data["new_design"], predict_var=True, predict_response=is_gaussian
    )
    seconds = fitted - started, time.perf_counter() - fitted
    np.savez(f"{folder}/result.npz", mean=new["mu"], variance=new["var"], seconds=seconds)


if __name__ == "__main__":
    main(sys.argv[1])
