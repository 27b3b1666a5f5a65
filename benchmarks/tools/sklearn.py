"""scikit-learn's point estimate of an exact regression: the floor, with no posterior."""

from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from ..algebra import JITTER
from . import serve


def run(job):
    regressor = GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel(), alpha=JITTER)
    with job.timing("run"):
        regressor.fit(job.x, job.y)
    job.fields["amplitude"] = float(regressor.kernel_.k1.k1.constant_value**0.5)


if __name__ == "__main__":
    serve("sklearn", run, ["scikit-learn"])
