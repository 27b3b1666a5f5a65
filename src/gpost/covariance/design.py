"""From a model with every default filled in, to its parameter table and latent functions."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from gpost.covariance.blocks import AnchorBlock, Block, CoefficientBlock, GroupBlock, WaveBlock
from gpost.covariance.features import Covariates, Indicators, Interpolants, Waves
from gpost.covariance.predictor import Predictor
from gpost.covariance.processes import Clock, Factor, Multiplier, Process
from gpost.covariance.resources import require_memory
from gpost.data.clock import UTC, follows_clock
from gpost.data.encoding import Encoding
from gpost.data.expressions import plain_name
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.spec.base import Array, Spec
from gpost.spec.discrete import Categorical
from gpost.spec.kernels import Periodic, amplitude_of
from gpost.spec.model import ModelSpec
from gpost.spec.parameters import Parameters
from gpost.spec.priors import Normal, Prior, quantile_spread
from gpost.spec.terms import GP, Group, Linear, Nugget


class Form(Spec):
    """How one GP term is computed, with every size settled."""


class Dense(Form):
    """The kernel matrix of the training rows."""


class Hilbert(Form):
    """Sines on a box, harmonics of a period, or their products.

    An `open` box is wide enough that the data tell nothing at its walls, so predictions may pass them.
    """

    counts: tuple[int, ...]
    bounds: tuple[tuple[float, float], ...]
    harmonics: int = 0
    open: bool = False
    trimmed: bool = False

    def size(self, dimensions: int) -> float:
        """About how many functions there are."""
        ball = {2: 0.82, 3: 0.6, 4: 0.42}.get(len(self.counts), 1) if self.trimmed else 1
        return ball * prod(self.counts) * (2 * self.harmonics + 1) ** dimensions


class Anchors(Form):
    """Inducing points (input, point) about the centre, and the parameter values that fix the interpolation.

    They are `exact` when what they leave out is too small for the data to detect.
    """

    points: Array
    reference: Array
    exact: bool = False


class Layout:
    """The parameters and processes of a model, which do not depend on how its terms are computed."""

    def __init__(self, model: ModelSpec, encoding: Encoding) -> None:
        self.model, self.encoding, self.parameters = model, encoding, Parameters()
        self.processes: dict[str, Process] = {}
        self.blocks: dict[str, Block] = {}
        self.coefficients: dict[str, list[CoefficientBlock]] = {}  # a block for each contrast, or one for all
        self.labels: dict[str, tuple[str, ...]] = {}  # of the coefficients of each Linear and Group
        self.priors: dict[str, tuple[Prior | None, ...]] = {}  # of each intercept and Linear
        self.contrasts = len(encoding.labels) - 1 if isinstance(model.likelihood, Categorical) else 1
        self.functions = [self._add_function(model, "")]
        if model.noise_model:
            self.functions.append(self._add_function(model.noise_model, "noise."))
        likelihood = model.effective_likelihood
        self.arguments = {
            name: self.parameters.add_one(name, getattr(likelihood, name))
            for name in likelihood.arguments
            if name not in likelihood.known
        }
        self.parameters.finish()

    def _add_function(self, model: ModelSpec, prefix: str) -> tuple[float, str, list[str]]:
        """Returns the function's level, the name of its intercept, and the names of all its terms."""
        alone = sum(isinstance(term, GP) for term in model.terms) == 1
        for term in model.terms:
            name = str(term.name)
            if isinstance(term, GP):
                self.processes[name] = self._process(term, prefix if alone else f"{name}.")
            elif isinstance(term, Linear):
                self._add_linear(term)
            else:
                amplitude = self.parameters.add_one(f"{name}.amplitude", vars(term)["amplitude"])
                if isinstance(term, Nugget):
                    self.processes[name] = Process(name, amplitude)
                elif isinstance(term, Group):
                    self.labels[name] = tuple(map(str, self.encoding.levels[term.on]))
                    features = Indicators(term.on, len(self.labels[name]), term.by and Multiplier(term.by))
                    self.blocks[name] = GroupBlock(name, features, amplitude)
        intercept, names = f"{prefix}intercept", [str(term.name) for term in model.terms]
        if not isinstance(model.intercept, Prior):
            return model.intercept or 0.0, intercept, names
        level = quantile_spread(model.intercept)[0]  # taken out first, so that sums of squares keep their digits
        self._add_coefficients(intercept, Covariates([(None, 0, None)]), [model.intercept], (), level)
        return level, intercept, [intercept, *names]

    def _process(self, term: GP, prefix: str) -> Process:
        amplitude = self.parameters.add_one(f"{prefix}amplitude", amplitude_of(term.kernel))
        columns = [self.encoding.columns[name] for name in term.on]
        centre = tuple((column.low + column.high) / 2 for column in columns)
        clocks = tuple(Clock(axis, centre[axis], each.zone) for axis, each in enumerate(columns) if each.zone != UTC)
        factors = []
        for position, kernel in enumerate(term.kernel.parts):
            suffix = str(position + 1) if position else ""
            entries = kernel.lengthscale
            if not isinstance(entries, tuple):
                entries = (entries,) * (1 if kernel.isotropic else len(term.on))
            labels = [plain_name(name) for name in term.on] if len(entries) > 1 else []
            lengths = self.parameters.add(f"{prefix}lengthscale{suffix}", entries, labels)
            shape = [
                self.parameters.add_one(prefix + name + suffix, getattr(kernel, name)) for name in kernel.shape_names
            ]
            factor = Factor(kernel, lengths, tuple(shape), period=None, period_is_free=False)
            if isinstance(kernel, Periodic):
                period = self.parameters.add_one(f"{prefix}period{suffix}", kernel.period)
                free = isinstance(kernel.period, Prior)
                local = not free and follows_clock(kernel.period)
                factor = replace(factor, period=period, period_is_free=free, clocks=clocks if local else ())
            factors.append(factor)
        by = term.by and Multiplier(term.by, -1 if self.levels_of(term) else None)
        return Process(str(term.name), amplitude, term.on, centre, tuple(factors), by)

    def levels_of(self, term: GP) -> tuple[Any, ...]:
        """The levels that each get a curve, if `by` is not numeric."""
        return () if term.by in self.encoding.columns else self.encoding.levels.get(term.by, ())

    def _add_linear(self, term: Linear) -> None:
        entries, labels = linear_entries(term, self.encoding)
        priors = term.coefficients if isinstance(term.coefficients, tuple) else [term.coefficients] * len(entries)
        self._add_coefficients(str(term.name), Covariates(entries), priors, labels, 0.0)

    def _add_coefficients(self, name: str, features: Covariates, priors: Any, labels: Any, level: float) -> None:
        sds = np.array([prior.sd if isinstance(prior, Normal) else 0.0 for prior in priors])
        means = np.array([prior.mean if isinstance(prior, Normal) else 0.0 for prior in priors]) - level
        # A normal coefficient is a weight, which each contrast has anyway. Any other needs a parameter for each.
        others = [prior for prior in priors if not isinstance(prior, Normal)]
        sampled = any(isinstance(prior, Prior) for prior in others)
        copies = self.contrasts if sampled and not self.encoding.contrasts_share else 1
        slots = np.split(self.parameters.add(name, others * copies), copies)
        self.coefficients[name] = [CoefficientBlock(name, features, sds, means, own) for own in slots]
        self.blocks[name] = self.coefficients[name][0]
        self.labels[name] = tuple(labels)
        self.priors[name] = tuple(prior if isinstance(prior, Prior) else None for prior in priors)

    def gp_blocks(self, name: str, form: Form) -> list[Block]:
        """The blocks of a GP term that is not dense: one, or one for each level of `by`."""
        process = self.processes[name]
        processes = [process]
        if process.by and process.by.level is not None:
            levels = range(len(self.encoding.levels[process.by.column]))
            processes = [replace(process, by=Multiplier(process.by.column, level)) for level in levels]
        if isinstance(form, Anchors):
            return [AnchorBlock(each, Interpolants(each, form.points, form.reference)) for each in processes]
        assert isinstance(form, Hilbert)
        period = next((each.kernel.period for each in process.factors if isinstance(each.kernel, Periodic)), 0.0)
        shape = form.counts, np.reshape(form.bounds, (-1, 2)), form.harmonics, period, form.trimmed
        return [WaveBlock(each, Waves(each, *shape), form.open) for each in processes]

    def predictors(self, forms: Mapping[str, Form], rows: Rows, size: int) -> list[Predictor]:
        """The latent functions. Only the dense form uses `rows`, and it needs all `size` of them."""
        self.check_sizes(forms, size)
        result = []
        for level, intercept, names in self.functions:
            dense = self._dense(names, forms)
            blocks: list[Block] = []
            for name in names:
                if name not in dense:
                    blocks += [self.blocks[name]] if name in self.blocks else self.gp_blocks(name, forms[name])
            if not (dense or sum(block.size for block in blocks)):
                raise GpostError("The model has nothing to fit. Add a term, or give the intercept a prior.")
            result.append(Predictor(level, intercept, blocks, [self.processes[name] for name in dense], rows))
        return self._for_each_contrast(result[0]) if self.contrasts > 1 else result

    def _for_each_contrast(self, first: Predictor) -> list[Predictor]:
        """Contrasts with the same parameters are one object, and so share their factorisations."""
        own = {name: blocks for name, blocks in self.coefficients.items() if len(blocks) > 1}
        if not own:
            return [first] * self.contrasts
        return [
            first.with_blocks([own[each.term][contrast] if each.term in own else each for each in first.blocks])
            for contrast in range(self.contrasts)
        ]

    def weight_count(self, name: str, form: Form) -> float:
        process = self.processes[name]
        copies = len(self.encoding.levels[process.by.column]) if process.by and process.by.level is not None else 1
        if isinstance(form, Hilbert):
            return copies * form.size(len(process.columns))
        return copies * form.points.shape[1] if isinstance(form, Anchors) else 0

    def _dense(self, names: list[str], forms: Mapping[str, Form]) -> list[str]:
        processes = [name for name in names if name in self.processes]
        return [name for name in processes if isinstance(forms.get(name), Dense) or not self.processes[name].factors]

    def check_sizes(self, forms: Mapping[str, Form], rows: int) -> None:
        for _, _, names in self.functions:
            self._check_size(names, forms, self._dense(names, forms), rows)

    def _check_size(self, names: list[str], forms: Mapping[str, Form], dense: list[str], rows: int) -> None:
        weights = sum(self.blocks[name].size for name in names if name in self.blocks)
        weights += int(sum(self.weight_count(name, forms[name]) for name in names if name in forms))
        require_weights(weights)
        if dense:
            axes = sum(len(self.processes[name].columns) + 2 for name in dense)
            remedy = "Leave `approx` out, or use HSGP() or Inducing()."
            if not all(self.processes[name].factors for name in dense):
                remedy = "Nugget needs the exact form: use Gaussian noise or NegativeBinomial in its place."
            require_memory((10.0 + axes) * (rows + weights) ** 2, f"The exact GP on {rows:,} rows", remedy)


def require_weights(count: int) -> None:
    remedy = "Use a smaller `m` or fewer levels, or Inducing() where there are many inputs."
    require_memory(10.0 * count**2, f"A model with {count:,} basis functions", remedy)


def linear_entries(term: Linear, encoding: Encoding) -> tuple[list[tuple[str | None, float, int | None]], list[str]]:
    """The `Covariates` entries of a linear term, and a label for each."""
    entries: list[tuple[str | None, float, int | None]] = []
    labels = []
    for name in term.on:
        if name in encoding.columns:
            entries.append((name, encoding.columns[name].mean if term.centred else 0.0, None))
            labels.append(plain_name(name))
        else:
            for code, level in list(enumerate(encoding.levels[name]))[1:]:
                entries.append((name, 0.0, code))
                labels.append(str(level) if len(term.on) == 1 else f"{plain_name(name)}: {level}")
    return entries, labels
