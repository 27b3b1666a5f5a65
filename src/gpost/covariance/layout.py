"""From a model with every default filled in, to its parameter table, its processes and its fixed blocks."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpost.covariance.blocks import Block, CoefficientBlock, GroupBlock, SlopesBlock
from gpost.covariance.effects import Effects
from gpost.covariance.features import Covariate, Covariates, Indicators
from gpost.covariance.multipliers import AtLevel, ByNumber, Growing, Multiplier, PerLevel
from gpost.covariance.populations import Coefficients, Curves, Population
from gpost.covariance.processes import Clock, Factor, Process, Wander
from gpost.covariance.products import product_covariates
from gpost.data.clock import UTC, follows_clock
from gpost.data.encoding import Encoding
from gpost.data.expressions import plain_name
from gpost.errors import GpostError
from gpost.spec.base import Array
from gpost.spec.interactions import Interaction
from gpost.spec.kernels import Periodic, Stationary, amplitude_of
from gpost.spec.likelihoods.records import Latent, Vector
from gpost.spec.model import ModelSpec
from gpost.spec.parameters import Parameters
from gpost.spec.priors import LKJ, Normal, Parameter, Prior, quantile_spread
from gpost.spec.terms import GP, Group, Linear, Nugget, Term
from gpost.spec.trend import Walk


class TermSum(NamedTuple):
    """The terms of one latent function, by name."""

    level: float  # a constant, taken out first so that sums of squares keep their digits
    intercept: str
    terms: list[str]  # their pieces, and the intercept unless it is fixed
    latent: Latent


class Layout:
    """All of a model that does not depend on the forms of its GP terms."""

    def __init__(self, model: ModelSpec, encoding: Encoding) -> None:
        self.model = model
        self.encoding = encoding
        self.parameters = Parameters()
        self.processes: dict[str, Process] = {}  # of each GP, Walk and Nugget
        self.effects: dict[str, Effects] = {}  # of each Group
        self.populations: dict[str, Population] = {}  # of each term that has a copy for each level
        self.pieces: dict[str, list[str]] = {}  # the names of each term's pieces, by which all else here goes
        self.blocks: dict[str, Block] = {}  # of each intercept, Linear and Group
        self.coefficients: dict[str, list[CoefficientBlock]] = {}  # a block for each copy, or one for all
        self.labels: dict[str, tuple[str, ...]] = {}  # of the coefficients of each Linear and Group
        self.priors: dict[str, tuple[Prior | None, ...]] = {}  # of each intercept and Linear
        self.likelihood = model.likelihood.computed
        latents = self.likelihood.latent_functions(len(encoding.labels))
        self.functions: list[TermSum] = []
        owners: list[int] = []
        for place, latent in enumerate(latents):
            self.functions.append(self._add_function(model.functions[latent.name], latent))
            owners += [place] * (len(self.parameters.entries) - len(owners))
        self.arguments: dict[str, int] = {}  # the place in the values of each scalar parameter of the likelihood
        self.vectors: dict[str, Array] = {}  # and the places of each of its other parameters
        for name, stated in self.likelihood.stated_arguments.items():
            if name in self.likelihood.vector_parameters:
                self.vectors[name] = self._add_vector(name, stated, self.likelihood.vector_parameters[name])
            elif name not in self.likelihood.known:
                self.arguments[name] = self.parameters.add_one(name, stated)
        self.parameters.finish()
        # For each slot, the function whose terms have it. The likelihood's own parameters go with the first.
        self.owners = np.array(owners + [0] * (len(self.parameters.entries) - len(owners)), int)

    def _add_vector(self, name: str, stated: Prior | tuple[float, ...], shape: Vector) -> Array:
        labels = shape.entries(self.encoding.labels)
        if isinstance(stated, Prior) and shape.ordered:
            return self.parameters.add_ordered(name, stated, labels)
        entries = [stated] * len(labels) if isinstance(stated, Prior) else stated
        if len(entries) != len(labels):
            raise GpostError(f"{name} has the entries {labels}, but {len(entries)} were given. Give one for each.")
        return self.parameters.add(name, entries, labels)

    def _add_function(self, model: ModelSpec, latent: Latent) -> TermSum:
        has_one_gp = sum(isinstance(term, GP) for term in model.terms) == 1
        intercept = f"{latent.prefix}intercept"
        self.pieces[intercept] = [intercept]
        names = []
        for term in model.terms:
            for piece in term.pieces:
                is_lone = has_one_gp and piece.name == term.name
                self._add_term(piece, latent.prefix if is_lone else f"{piece.name}.", latent.copies)
            self.pieces[str(term.name)] = [str(piece.name) for piece in term.pieces]
            names += self.pieces[str(term.name)]
        if not isinstance(model.intercept, Prior):
            return TermSum(model.intercept or 0.0, intercept, names, latent)
        level = quantile_spread(model.intercept)[0]
        self._add_coefficients(intercept, Covariates([Covariate()]), [model.intercept], [], level, latent.copies)
        return TermSum(level, intercept, [intercept, *names], latent)

    def _add_term(self, term: Term, gp_prefix: str, copies: int) -> None:
        """The one place where a term's description becomes numbers."""
        name = str(term.name)
        match term:
            case GP():
                process = self.processes[name] = self._process(term, gp_prefix)
                if isinstance(process.by, PerLevel):
                    self.populations[name] = Curves(name, term.by, process.by.levels, replace(process, by=None))
            case Walk():
                column = self.encoding.columns[term.on]
                amplitude = self.parameters.add_one(name, term.amplitude)
                span = column.high - column.low or 1.0
                self.processes[name] = Wander(name, amplitude, (term.on,), (column.low,), order=term.order, span=span)
            case Linear():
                covariates = linear_covariates(term, self.encoding)
                stated = term.coefficients
                priors = list(stated) if isinstance(stated, tuple) else [stated] * len(covariates)
                labels = [label for label, _ in covariates]
                columns = Covariates([covariate for _, covariate in covariates])
                self._add_coefficients(name, columns, priors, labels, 0.0, copies)
            case Group():
                self.labels[name] = tuple(map(str, self.encoding.levels[term.on]))
                effects = self.effects[name] = self._effects(term)
                self.blocks[name] = SlopesBlock(effects) if len(effects.sds) > 1 else GroupBlock(effects)
                self.populations[name] = Coefficients(name, term.on, effects.features.levels, effects)
            case Nugget():
                self.processes[name] = Process(name, self.parameters.add_one(f"{name}.amplitude", term.amplitude))

    def _effects(self, term: Group) -> Effects:
        name = str(term.name)
        sds = self.parameters.add(f"{name}.amplitude", [term.amplitude])
        correlations = np.empty(0, int)
        covariates = [Covariate(ByNumber(term.by) if term.by else None)]
        if slopes := slope_covariates(term, self.encoding):
            labels = [label for label, _ in slopes]
            covariates += [covariate for _, covariate in slopes]
            stated = term.slope_amplitude
            priors = stated if isinstance(stated, tuple) else [stated] * len(slopes)
            sds = np.r_[sds, self.parameters.add(f"{name}.slope_amplitude", priors, labels)]
            correlations = self._add_correlations(f"{name}.correlation", term.correlation, ["effect", *labels])
        features = Indicators(term.on, len(self.labels[name]), Covariates(covariates))
        return Effects(name, features, sds, correlations)

    def _add_correlations(self, name: str, stated: Parameter, labels: list[str]) -> Array:
        """Under LKJ the partial correlations are independent, and the fewer they are given, the narrower."""
        pairs = list(zip(*np.tril_indices(len(labels), -1), strict=True))
        entries = [stated] * len(pairs)
        if isinstance(stated, LKJ):
            entries = [LKJ(stated.eta + (len(labels) - 2 - given) / 2) for _, given in pairs]
        elif len(pairs) > 1 and stated != 0:
            raise GpostError(f"{name} is a matrix, as there are several slopes. Give LKJ(eta), or 0, not {stated!r}.")
        names = [f"{labels[column]}, {labels[row]}" for row, column in pairs]
        return self.parameters.add(name, entries, names if len(pairs) > 1 else ())

    def _process(self, term: GP, prefix: str) -> Process:
        amplitude = self.parameters.add_one(f"{prefix}amplitude", amplitude_of(term.kernel))
        columns = [self.encoding.columns[name] for name in term.on]
        centre = tuple((column.low + column.high) / 2 for column in columns)
        clocks = tuple(Clock(axis, centre[axis], each.zone) for axis, each in enumerate(columns) if each.zone != UTC)
        factors = tuple(
            self._factor(kernel, term.on, centre, f"{prefix}{{}}{position + 1 if position else ''}", clocks)
            for position, kernel in enumerate(term.kernel.parts)
        )
        return Process(str(term.name), amplitude, term.on, centre, factors, self._multiplier(term))

    def _factor(
        self,
        kernel: Stationary,
        columns: tuple[str, ...],
        centre: tuple[float, ...],
        pattern: str,
        clocks: tuple[Clock, ...],
    ) -> Factor:
        """`pattern` is the name of each of its parameters, with {} for the parameter's own."""

        def named(parameter: str) -> str:
            return parameter.join(pattern.rsplit("{}", 1))

        inputs = kernel.inputs_among(columns)
        axes = tuple(columns.index(name) for name in inputs)
        entries = kernel.lengthscale
        if not isinstance(entries, tuple):
            entries = (entries,) * (1 if kernel.has_one_lengthscale else len(inputs))
        labels = [plain_name(name) for name in inputs] if len(entries) > 1 else []
        lengths = self.parameters.add(named("lengthscale"), entries, ["along", "across"] if kernel.rotated else labels)
        shape = tuple(self.parameters.add_one(named(name), getattr(kernel, name)) for name in kernel.shape_names)
        factor = Factor(kernel, lengths, shape, axes=None if inputs == columns else axes)
        if kernel.sphere:
            return replace(factor, origin=tuple(centre[axis] for axis in axes))
        if kernel.rotated:
            return replace(factor, angle=self.parameters.add_one(named("angle"), kernel.angle))
        if not isinstance(kernel, Periodic):
            return factor
        period = self.parameters.add_one(named("period"), kernel.period)
        if isinstance(kernel.period, Prior):
            return replace(factor, period=period, period_is_free=True)
        return replace(factor, period=period, clocks=clocks if follows_clock(kernel.period) else ())

    def _multiplier(self, term: GP) -> Multiplier | None:
        if term.growth != 1:
            if len(term.on) > 1:
                raise GpostError(f"{term.name} has several inputs, and `growth` needs one to grow along. Leave it out.")
            column = self.encoding.columns[term.on[0]]
            return Growing(term.on[0], term.growth, column.low, column.high - column.low or 1.0)
        by = term.by
        if by is None:
            return None
        return ByNumber(by) if by in self.encoding.columns else PerLevel(by, len(self.encoding.levels[by]))

    def _add_coefficients(
        self, name: str, features: Covariates, priors: list[Parameter], labels: list[str], level: float, copies: int
    ) -> None:
        sds = np.array([prior.sd if isinstance(prior, Normal) else 0.0 for prior in priors])
        means = np.array([prior.mean if isinstance(prior, Normal) else 0.0 for prior in priors]) - level
        # A normal coefficient is a weight, which each copy has anyway. Any other needs a parameter for each.
        others = [prior for prior in priors if not isinstance(prior, Normal)]
        is_sampled = any(isinstance(prior, Prior) for prior in others)
        sets = copies if is_sampled and not self.encoding.contrasts_share else 1
        slots = np.split(self.parameters.add(name, others * sets), sets)
        self.coefficients[name] = [CoefficientBlock(name, features, sds, means, own) for own in slots]
        self.blocks[name] = self.coefficients[name][0]
        self.labels[name] = tuple(labels)
        self.priors[name] = tuple(prior if isinstance(prior, Prior) else None for prior in priors)


def slope_covariates(term: Group, encoding: Encoding) -> list[tuple[str, Covariate]]:
    return linear_covariates(Linear(term.slopes, centred=term.centred), encoding) if term.slopes else []


def linear_covariates(term: Linear, encoding: Encoding) -> list[tuple[str, Covariate]]:
    """A label and a covariate for each coefficient of a linear term."""
    if isinstance(term, Interaction):
        return product_covariates(term, encoding)
    covariates = []
    for name in term.on:
        if name in encoding.columns:
            column = encoding.columns[name]
            centre = column.mean if term.centred else 0.0
            covariates.append((plain_name(name), Covariate(ByNumber(name), centre, column.sd or 1.0)))
            continue
        for code, level in enumerate(encoding.levels[name][1:], start=1):
            label = str(level) if len(term.on) == 1 else f"{plain_name(name)}: {level}"
            covariates.append((label, Covariate(AtLevel(name, code))))
    return covariates
