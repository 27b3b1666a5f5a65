"""Does the search find the heaviest mode on awkward inputs? Simulated sets, against a brute-force search.

The reference shares only the priors with gpost. It scans a grid of lengthscales, adds the scales that made the data,
and climbs the exact posterior (Laplace's approximation, for counts) from every peak that the fit did not reach.
"""

import argparse
import itertools
import time
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage, optimize, special
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

import gpost
from gpost.covariance.layout import Layout
from gpost.covariance.resources import numerics
from gpost.data.dataset import prepare
from gpost.inference.proposal import Mixture
from gpost.inference.workers import Workers
from gpost.planning.closer import plan
from gpost.planning.defaults import fill_in
from gpost.planning.planner import Planner

LAYOUTS = "bursts", "far", "log-spaced", "duplicated"
# Every 16 sets take each layout, dimension and likelihood once, at one of these sizes.
ROWS = 50, 100, 200, 400, 1000, 50, 100, 200, 70, 3000, 50, 100, 200, 400, 1000, 70, 140, 300, 600, 2000
WHOLE_SCAN_ROWS, BLOCK_ROWS = 200, 64
Z_GRID = np.linspace(-4, 2.5, 27)  # of the amplitude and the noise, as normal scores of their priors
NEAR = 0.5  # in log lengthscale


@dataclass
class Case:
    layout: str
    likelihood: str
    x: np.ndarray
    y: np.ndarray
    scales: list


def inputs(layout, rows, axes, rng):
    if layout == "bursts":
        centres = rng.uniform(0, 1000, (rng.integers(2, 13), axes))
        return rng.choice(centres, rows) + rng.uniform(0, 10 ** rng.uniform(-2, 1.3), (rows, axes))
    if layout == "log-spaced":
        return 10 ** rng.uniform(0, rng.uniform(2, 6), (rows, axes))
    if layout == "duplicated":
        return rng.choice(rng.uniform(0, 10, (max(rows // rng.integers(2, 12), 8), axes)), rows)
    x = rng.uniform(0, 10, (rows, axes))
    far = rng.integers(1, 4)
    x[:far, rng.integers(axes)] = rng.choice([-1, 1], far) * 10 ** rng.uniform(2, 9, far)
    return x


def simulate(index, seed):
    """One or two random fields, each as long as the distance to somewhere between a near and a far neighbour."""
    rng = np.random.default_rng([seed, index])
    layout, axes, likelihood = list(itertools.product(LAYOUTS, (1, 2), ("gaussian", "poisson")))[index % 16]
    rows = ROWS[index // 16 % len(ROWS)]
    x = inputs(layout, rows, axes, rng)
    f, scales = np.zeros(rows), []
    for amplitude in [1.0, rng.uniform(0.15, 1)][: rng.integers(1, 3)]:
        used = np.arange(axes) if rng.random() < 0.7 else rng.integers(axes, size=1)
        places = np.unique(x[:, used], axis=0)
        nearest = max(2, len(places) * len(used) / 150)
        rank = int(np.exp(rng.uniform(np.log(nearest), np.log(max(len(places) / 3, nearest)))))
        lengths = np.full(axes, np.inf)
        distance = np.median(KDTree(places).query(places, [rank + 1])[0])
        lengths[used] = distance * np.exp(rng.normal(0, 0.3, len(used)))
        phases = x / lengths @ rng.standard_normal((axes, 200)) + rng.uniform(0, 2 * np.pi, 200)
        f += amplitude * np.cos(phases).sum(1) / 10
        scales.append(lengths)
    if likelihood == "gaussian":
        return Case(layout, likelihood, x, f + 10 ** rng.uniform(-1.3, 0.2) * rng.standard_normal(rows), scales)
    return Case(layout, likelihood, x, rng.poisson(np.exp(rng.uniform(0, 3) + 0.8 * f)).astype(float), scales)


class Reference:
    """The posterior in z, the normal scores of the lengthscales, the amplitude and any noise under their priors."""

    def __init__(self, case, model):
        self.case, self.intercept, self.axes = case, model.intercept, case.x.shape[1]
        kernel = model.terms[0].kernel
        lengths = np.broadcast_to(np.array(kernel.lengthscale, object), self.axes)
        self.mus, self.sigmas = np.array([(each.mu, each.sigma) for each in lengths]).T
        self.priors = [kernel.amplitude, *[getattr(model.likelihood, "noise", None)] * (case.likelihood == "gaussian")]

    def scores(self, lengths, *others):
        grid = np.linspace(-7, 7, 2000)
        pairs = zip(others, self.priors, strict=True)
        rest = [np.interp(value, prior.quantile(special.ndtr(grid)), grid) for value, prior in pairs]
        return np.column_stack([(np.log(lengths) - self.mus) / self.sigmas, *rest])

    def log_lengths(self, z):
        return self.mus + self.sigmas * z[..., : self.axes]

    def correlation(self, x, z):
        x = (x - np.median(x, axis=0)) / np.exp(self.log_lengths(z))
        return np.exp(-np.minimum(cdist(x, x, "sqeuclidean"), 120) / 2)

    def __call__(self, z):
        y, level = self.case.y, self.intercept.mean
        pairs = zip(z[self.axes :], self.priors, strict=True)
        amplitude, *noise = (prior.quantile(special.ndtr(np.clip(each, -7, 7))) for each, prior in pairs)
        prior = amplitude**2 * self.correlation(self.case.x, z) + self.intercept.sd**2
        target, variance = (y, np.full(len(y), noise[0] ** 2)) if noise else (np.log(y + 0.5), 1 / (y + 0.5))
        for _ in range(20):  # Newton's method for the mode of f
            try:
                factor = linalg.cho_factor(prior + np.diag(variance), check_finite=False)
            except linalg.LinAlgError:
                return -np.inf
            alpha = linalg.cho_solve(factor, target - level)
            value = -np.log(factor[0].diagonal()).sum() - z @ z / 2
            if noise:
                return value - alpha @ (target - level) / 2
            f = target - variance * alpha
            if np.abs(f + np.log(variance)).max() < 0.03:
                break
            variance = np.exp(-f)
            target = f + y * variance - 1
        return value + np.log(variance).sum() / 2 - alpha @ (f - level) / 2 + y @ f - np.exp(f).sum()

    def profile(self, blocks, z_lengths):
        """The best z at these lengthscales, with the blocks of rows taken as independent and counts as normal."""
        y, is_gaussian = self.case.y, len(self.priors) == 2
        target, root = (y, np.ones(len(y))) if is_gaussian else (np.log(y + 0.5), np.sqrt(y + 0.5))
        spectra, squares = [], []
        for rows in blocks:
            matrix = self.correlation(self.case.x[rows], z_lengths) * np.outer(root[rows], root[rows])
            spectrum, vectors = np.linalg.eigh(matrix)
            spectra.append(np.maximum(spectrum, 0))
            squares.append(((target - target.mean())[rows] * root[rows] @ vectors) ** 2)
        z = np.array(list(itertools.product(Z_GRID, repeat=len(self.priors))))
        variances = [prior.quantile(special.ndtr(each)) ** 2 for prior, each in zip(self.priors, z.T, strict=True)]
        spectrum, square = np.concatenate(spectra), np.concatenate(squares)
        bands = np.round(8 * np.log(spectrum + 1e-9) + 200).astype(int)  # like eigenvalues share one term
        counts = np.bincount(bands)
        means, square = np.bincount(bands, spectrum) / np.maximum(counts, 1), np.bincount(bands, square)
        used = counts > 0
        total = np.outer(variances[0], means[used]) + (variances[1][:, None] if is_gaussian else 1)
        heights = -(np.log(total) @ counts[used] + 1 / total @ square[used] + (z * z).sum(1)) / 2
        return heights.max() - z_lengths @ z_lengths / 2, np.r_[z_lengths, z[heights.argmax()]]

    def candidates(self):
        x, rows = self.case.x, len(self.case.x)
        scans = [[np.random.default_rng(0).permutation(rows)[:WHOLE_SCAN_ROWS]]]
        if rows > WHOLE_SCAN_ROWS:
            scans.append(np.array_split(KDTree(x).indices, rows // BLOCK_ROWS))
        grids = []
        for axis, mu, sigma in zip(x.T, self.mus, self.sigmas, strict=True):
            shortest = np.log(np.quantile(np.diff(np.unique(axis)), 0.25))
            grids.append((np.arange(shortest, mu + 3 * sigma, 0.5 * self.axes) - mu) / sigma)
        for blocks in scans:
            heights, points = zip(*(self.profile(blocks, np.array(z)) for z in itertools.product(*grids)), strict=True)
            surface = np.reshape(heights, [len(each) for each in grids])
            peaks = np.flatnonzero(surface == ndimage.maximum_filter(surface, 3, mode="nearest"))
            yield from (points[at] for at in sorted(peaks, key=lambda at: -heights[at])[:3])
        for lengths in self.case.scales:
            z = np.minimum((np.log(lengths) - self.mus) / self.sigmas, 1.5)
            yield self.profile(scans[-1], z)[1]

    def peak(self, z):
        """The nearest mode, and the log of its mass."""
        simplex = np.vstack([z, z + 0.2 * np.eye(len(z))])
        options = {"initial_simplex": simplex, "xatol": 0.03, "fatol": 0.1}
        found = optimize.minimize(lambda z: -self(z), z, method="Nelder-Mead", options=options)
        z, height, steps = found.x, -found.fun, 0.05 * np.eye(len(z))
        hessian = np.diag([2 * height - self(z + step) - self(z - step) for step in steps])
        for i, j in itertools.combinations(range(len(z)), 2):
            both = 2 * height - self(z + steps[i] + steps[j]) - self(z - steps[i] - steps[j])
            hessian[i, j] = hessian[j, i] = (both - hessian[i, i] - hessian[j, j]) / 2
        return z, height - np.log(np.maximum(np.linalg.eigvalsh(hessian) / 0.05**2, 1)).sum() / 2

    def missed_nats(self, draws):
        """By how much the heaviest mode that the draws do not reach outweighs the one that they do."""
        logs = self.log_lengths(draws)

        def is_reached(z):
            return np.mean((np.abs(logs - self.log_lengths(z)) < np.maximum(NEAR, logs.std(0))).all(1)) > 0.03

        rivals = [z for z in self.candidates() if not is_reached(z)]
        if not rivals:
            return -np.inf
        height, own = max(((self(z), z) for z in [np.median(draws, axis=0), draws[0]]), key=lambda pair: pair[0])
        peaks = [self.peak(z) for z in rivals if self(z) > height - 20 - 0.02 * len(self.case.y)]
        masses = [mass for z, mass in peaks if not is_reached(z)]
        return max(masses) - self.peak(own)[1] if masses else -np.inf


def whole_fit(case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gpost.GpostWarning)
        fit = gpost.Model(gpost.GP(gpost.SquaredExponential()), likelihood=case.likelihood).fit(
            case.x, case.y, seed=1, cores=1
        )
    draws = {name: each.reshape(-1, *each.shape[2:]) for name, each in fit.draws.items()}
    return fit.model, draws, not (fit.info.converged and fit.info.resolved), fit.info.approximations


def search_alone(case):
    """Draws from the normals at the modes. A whole fit starts from these, and its chains can only add to them."""
    rng = np.random.default_rng(1)
    with numerics():
        model = gpost.Model(gpost.GP(gpost.SquaredExponential()), likelihood=case.likelihood)
        model, data = prepare(model, case.x, case.y)
        planner = Planner(Layout(fill_in(model, data), data.encoding), data, rng, Workers())
        trial, unexplained = plan(planner)
    parameters = planner.layout.parameters
    values = parameters.values(Mixture.around(trial.modes).draw(rng, 1000, heavy=False))
    draws = {name: values[:, slots].squeeze() for name, slots in parameters.slots.items()}
    forms = {name: type(form).__name__ for name, form in trial.forms.items()}
    return planner.layout.model, draws, bool(unexplained), forms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, nargs="+", default=range(16 * len(ROWS)), help="default: all 320")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--whole-fits", type=int, default=200, metavar="ROWS", help="above this, only the search runs")
    arguments = parser.parse_args()
    tally = Counter()
    for index in arguments.sets:
        case, started = simulate(index, arguments.seed), time.process_time()
        rows, axes = case.x.shape
        model, draws, warned, forms = (whole_fit if rows <= arguments.whole_fits else search_alone)(case)
        fitted = time.process_time()
        with threadpool_limits(1), np.errstate(all="ignore"):
            reference = Reference(case, model)
            others = [draws[name] for name in ("amplitude", "noise") if name in draws]
            nats = reference.missed_nats(reference.scores(draws["lengthscale"].reshape(-1, axes), *others))
        tally.update(sets=1, missed=int(nats > 0), missed_in_silence=int(nats > 0 and not warned), warned=int(warned))
        print(
            f"{index:3} {case.layout:10} {axes}-D {case.likelihood:8} {rows:4} rows {fitted - started:6.1f} s "
            f"(reference {time.process_time() - fitted:5.1f} s) {', '.join(forms.values())[:24]:24} "
            f"{f'MISSED by {nats:.1f} nats' if nats > 0 else 'found'}{', warned' * warned}",
            flush=True,
        )
    print(", ".join(f"{name.replace('_', ' ')}: {count}" for name, count in tally.items()))


if __name__ == "__main__":
    main()
