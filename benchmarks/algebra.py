"""A workload's f as a function of its parameters, written once for NumPy, jax.numpy and pytensor.tensor (`xp`).

It is non-centred, with distances and bases precomputed, and an exact f is integrated out under Gaussian noise.
"""

from dataclasses import dataclass

import numpy as np

from .workloads import CLASSES, CUTPOINTS, HARMONICS, TREND_BASIS, YEAR, watched_rows

JITTER = 1e-6
CONTRASTS = np.linalg.svd(np.ones((1, CLASSES)))[2][1:]  # orthonormal rows that sum to zero


def sines(column, m, half):
    """One axis of the Hilbert-space basis on [-half, half], and its squared frequencies."""
    omega = np.pi * np.arange(1, m + 1) / (2 * half)
    return np.sin(np.outer(column + half, omega)) / np.sqrt(half), omega**2


def precompute(workload, x, y):
    """Every array that does not depend on the parameters."""
    if workload.form == "exact":
        return {"y": y, "distances2": ((x[:, None] - x) ** 2).sum(-1)}
    if workload.form == "ard":
        return {"y": y, "x": x}
    if workload.form == "hsgp":
        (a, omega2), (b, _) = (sines(column, *workload.basis) for column in x.T)
        phi = (a[:, :, None] * b[:, None]).reshape(len(x), -1)
        arrays = {"axis1": a, "axis2": b, "omega2": np.add.outer(omega2, omega2).ravel()}
    else:
        trend, omega2 = sines(x[:, 0], *TREND_BASIS)
        phase = np.outer(x[:, 0], 2 * np.pi / YEAR * np.arange(HARMONICS + 1))
        phi = np.hstack([trend, np.cos(phase), np.sin(phase[:, 1:]), x[:, 1:] == np.arange(2, 8)])
        # Harmonic j's variance, ive(j, 1/ℓ²), is a Fourier coefficient of the kernel; JAX has no such Bessel function.
        angle, j = np.linspace(0, 2 * np.pi, 256, endpoint=False), np.r_[: HARMONICS + 1, 1 : HARMONICS + 1]
        fourier = np.cos(np.outer(j, angle)) * np.where(j, 2, 1)[:, None] / len(angle)
        arrays = {"omega2": omega2, "fourier": fourier, "cosine": np.cos(angle)}
    return arrays | {"y": y, "phi": phi, "gram": phi.T @ phi, "phi_y": y @ phi, "y_y": y @ y}


def shapes(workload, x):
    """The shape of each parameter: those in `workload.priors`, and "z", which is standard normal."""
    n, shape = len(x), dict.fromkeys(workload.priors, ())
    if workload.form == "births":
        return shape | {"weekday": (6,), "z": (TREND_BASIS[0] + 2 * HARMONICS + 1,)}
    if workload.form == "hsgp":
        return shape | {"z": (workload.basis[0] ** 2,)}
    if workload.form == "ard":
        shape["lengthscale"] = (x.shape[1],)
    if workload.likelihood == "ordinal":
        shape["cutpoints"] = (len(CUTPOINTS),)
    if workload.likelihood == "categorical":
        return shape | {"intercept": (CLASSES - 1,), "z": (n, CLASSES - 1)}
    return shape if workload.likelihood == "gaussian" else shape | {"z": (n,)}


@dataclass
class Algebra:
    """Methods take `p`, a dict of one value for each parameter."""

    workload: object
    arrays: dict
    xp: object = np

    @property
    def marginal(self):
        """Whether f is integrated out. With varying noise, z then belongs to the log of the noise."""
        return "phi" not in self.arrays and self.workload.likelihood in ("gaussian", "varying-noise")

    def covariance(self, p, diagonal=0, term=""):
        amplitude, lengthscale = p[term + "amplitude"], p[term + "lengthscale"]
        if self.workload.form == "ard":
            scaled = self.arrays["x"] / lengthscale
            half = 0.5 * (scaled**2).sum(1)
            exponent = scaled @ scaled.T - half[:, None] - half[None, :]
        else:
            exponent = -0.5 / lengthscale**2 * self.arrays["distances2"]
        return amplitude**2 * self.xp.exp(exponent) + (diagonal + JITTER) * np.eye(len(self.arrays["y"]))

    def weights(self, p):
        xp, arrays = self.xp, self.arrays

        def spectral_sd(term, dimensions):
            amplitude, lengthscale = p[term + "amplitude"], p[term + "lengthscale"]
            volume = (2 * np.pi * lengthscale**2) ** (dimensions / 4)
            return amplitude * volume * xp.exp(-0.25 * lengthscale**2 * arrays["omega2"])

        if self.workload.form == "hsgp":
            return spectral_sd("", 2) * p["z"]
        variance = arrays["fourier"] @ xp.exp((arrays["cosine"] - 1) / p["season.lengthscale"] ** 2)
        season = p["season.amplitude"] * xp.sqrt(variance + 1e-14)  # the sum's rounding can fall below zero
        return xp.concatenate([xp.concatenate([spectral_sd("trend.", 1), season]) * p["z"], p["weekday"]])

    def latent(self, p, term="", factored=False):
        arrays = self.arrays
        if factored:
            m = self.workload.basis[0]
            f = ((arrays["axis1"] @ self.weights(p).reshape(m, m)) * arrays["axis2"]).sum(1)
        elif "phi" in arrays:
            f = self.xp.dot(arrays["phi"], self.weights(p))
        else:
            f = self.xp.linalg.cholesky(self.covariance(p, term=term)) @ p["z"]
        if term + "intercept" in p:
            f = f + p[term + "intercept"]
        return f @ CONTRASTS if self.workload.likelihood == "categorical" else f

    def sufficient_log_likelihood(self, p):
        """The Gaussian log likelihood of a basis, at a cost that is free of the number of rows."""
        arrays, w = self.arrays, self.weights(p)
        squares = arrays["y_y"] + w @ (self.xp.dot(arrays["gram"], w) - 2 * arrays["phi_y"])
        return -len(arrays["y"]) * self.xp.log(p["noise"]) - squares / (2 * p["noise"] ** 2)


def with_latent(workload, x, y, draws):
    """A peer's draws, shaped (chain, draw, ...), with z replaced by f at the watched rows."""
    if "z" not in draws:
        return draws
    arrays, size = precompute(workload, x, y), draws["z"].shape[:2]
    if "phi" in arrays:
        arrays["phi"] = arrays["phi"][watched_rows(len(y))]
    algebra = Algebra(workload, arrays)
    term = "noise." if algebra.marginal else ""
    f = np.array([algebra.latent({name: value[i] for name, value in draws.items()}, term) for i in np.ndindex(size)])
    return {name: draws[name] for name in workload.priors} | {term + "f": f.reshape(size + f.shape[1:])}
