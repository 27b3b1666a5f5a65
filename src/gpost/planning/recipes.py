"""What the data may choose for a term that states no kernel, and the terms and the formula that each choice means."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from functools import reduce
from operator import mul

import numpy as np

from gpost.covariance.multipliers import Growing
from gpost.data.dataset import Dataset
from gpost.data.table import TRANSFORMED
from gpost.forms.exact import MOST_DENSE_ROWS
from gpost.forms.setting import PILOT_ROWS
from gpost.planning.defaults import fill_in
from gpost.posterior.geography import are_named_as_coordinates
from gpost.spec.approximations import Approximation
from gpost.spec.automatic import AutoKernel
from gpost.spec.base import show
from gpost.spec.catalogue import KERNELS
from gpost.spec.composite import Composite
from gpost.spec.kernels import Kernel, Matern12, Matern32, Matern52, Periodic, SquaredExponential, Stationary
from gpost.spec.model import ModelSpec
from gpost.spec.priors import LogNormal
from gpost.spec.terms import GP, Linear, Term
from gpost.spec.trend import Trend

SMOOTHNESSES: tuple[type[Stationary], ...] = Matern12, Matern32, Matern52, SquaredExponential
SECOND = ".second"  # ends the name of a second scale
MOST_MAP_INPUTS = 3  # up to so many inputs may be coordinates, and may have a second scale
# Inputs may share one lengthscale if their sds are within this factor: a map may be long and thin.
LIKE_COORDINATES, LIKE_STANDARDISED = 6.0, 2.0
FEWEST_CYCLES, MOST_CYCLES = 3, 100  # for a season to drift: fewer cannot show it, and more would need a huge basis
MANY_CURVES = 20
GROWTHS = 1.0, 1.5, 2.0, 3.0, 5.0, 8.0
CLEAR_GROWTH = 2.0  # nats
DRIFT_SDS = 20  # the median lengthscale of a season's drift, in sds of the input: it changes by a part over the span


class Carried(Enum):
    """The trend that a term of one input carries."""

    NONE = 0
    LINE = 1
    WANDERING = 2  # a line whose slope wanders


@dataclass(frozen=True)
class Recipe:
    kernel: type[Stationary] | None = SquaredExponential  # None for a season that does not drift
    isotropic: bool = False
    trend: Carried = Carried.NONE
    second_scale: bool = False
    growth: float = 1.0
    rotated: bool = False

    @property
    def is_smooth(self) -> bool:
        return self.kernel is SquaredExponential and not self.second_scale and self.trend is not Carried.WANDERING


@dataclass(frozen=True)
class OpenTerm:
    """A term with a name, whose kernel is still to be chosen. Each tuple has options, the likeliest first."""

    term: GP
    kernels: tuple[type[Stationary] | None, ...]
    isotropies: tuple[bool, ...] = (False,)
    trends: tuple[Carried, ...] = (Carried.NONE,)
    second_scales: tuple[bool, ...] = (False,)
    growths: tuple[float, ...] = (1.0,)
    may_rotate: bool = False
    needs_a_basis: bool = False  # and so costs far more if it is rough
    drift: LogNormal | None = None  # the prior of the lengthscale over which a season drifts

    @property
    def name(self) -> str:
        return str(self.term.name)

    @property
    def first(self) -> Recipe:
        return Recipe(self.kernels[0], self.isotropies[0], self.trends[0], growth=self.growths[0])

    def nearest(self, recipe: Recipe) -> Recipe:
        """Among the options."""
        return Recipe(
            recipe.kernel if recipe.kernel in self.kernels else self.kernels[0],
            recipe.isotropic,
            recipe.trend if recipe.trend in self.trends else self.trends[0],
            recipe.second_scale and True in self.second_scales,
            recipe.growth,
        )

    def for_a_basis(self) -> "OpenTerm":
        """With the options that a small basis can compute."""
        trends = tuple(each for each in self.trends if each is not Carried.WANDERING)
        return replace(
            self,
            kernels=(None,) if self.drift else self.kernels,
            trends=trends,
            second_scales=(False,),
            may_rotate=False,
        )

    def for_roughness(self, is_rough: bool) -> "OpenTerm":
        return replace(
            self, kernels=tuple(kind for kind in self.kernels if not is_rough or kind is not SquaredExponential)
        )

    def kernel(self, recipe: Recipe) -> Kernel:
        parts = []
        for part in self.term.kernel.parts:
            if not isinstance(part, AutoKernel):
                parts.append(part)
            elif recipe.kernel:
                geometry = {"isotropic": part.isotropic or recipe.isotropic, "rotated": part.rotated or recipe.rotated}
                options = part._options() | geometry | {"lengthscale": self.drift}
                parts.append(recipe.kernel(**options))  # type: ignore[arg-type]
        return reduce(mul, parts)

    def terms(self, recipe: Recipe) -> list[Term]:
        """As a user would state them."""
        term = self.term.replace(growth=recipe.growth)
        terms: list[Term] = [term.replace(kernel=self.kernel(recipe))]
        if recipe.second_scale:
            other = Matern32 if recipe.kernel is Matern12 else Matern12
            terms.append(term.replace(kernel=self.kernel(replace(recipe, kernel=other)), name=self.name + SECOND))
        if recipe.trend is Carried.LINE:
            terms.append(Linear(term.on, centred=True, name=f"{term.name}.drift"))
        elif recipe.trend is Carried.WANDERING:
            terms.append(Trend(term.on[0], level=0, name=f"{term.name}.trend"))
        return terms

    def formula(self, recipe: Recipe) -> str:
        """That would state the recipe."""
        term = self.term
        columns = ", ".join(map(_quoted, term.on))
        texts = []
        for each in self.terms(recipe):
            if isinstance(each, GP):
                options = [columns, f"kernel={' * '.join(map(_spelt, each.kernel.parts))}"]
                options += [f"by={_quoted(term.by)}"] if term.by else []
                options += [f"growth={each.growth:g}"] if each.growth != 1 else []
                options += [] if term.approx == "auto" else [f"approx={term.approx!r}"]
                texts.append(f"gp({', '.join(options)})")
        trends = {Carried.NONE: [], Carried.LINE: [columns], Carried.WANDERING: [f"trend({columns}, level=0)"]}
        return " + ".join(texts + trends[recipe.trend])


def _quoted(column: str) -> str:
    return column if re.fullmatch(r"[^\W\d][\w.]*", column) or TRANSFORMED.fullmatch(column) else f"`{column}`"


def _spelt(part: Stationary) -> str:
    spellings = next((entry.spellings for entry in KERNELS if entry.kind is type(part)), ())
    stated = [f"{name}={show(value)}" for name, value in part._options().items() if value != getattr(type(part), name)]
    name = "se" if type(part) is SquaredExponential else (*spellings, type(part).__name__)[0]
    return f"{name}({', '.join(stated)})" if stated else name


def with_recipes(model: ModelSpec, opened: list[OpenTerm], recipes: Mapping[str, Recipe], data: Dataset) -> ModelSpec:
    """The model with every default filled in. Each open term stays one term."""
    stated = {each.name: each.terms(recipes[each.name]) for each in opened}
    terms = [each for term in model.terms for each in stated.get(str(term.name), [term])]
    filled = fill_in(model.replace(terms=terms), data)
    by_name = {term.name: term for term in filled.terms}
    folded = [by_name[term.name] for term in model.terms]
    for place, term in enumerate(folded):
        if term.name in stated:
            beside = tuple(by_name[each.name] for each in stated[term.name][1:])
            is_shared = recipes[str(term.name)].isotropic
            choice = {"beside": beside, "shares_lengthscale": is_shared, "as_stated": model.terms[place]}
            folded[place] = Composite(**term._options(), **choice)  # type: ignore[arg-type]
    return filled.replace(terms=folded)


def open_terms(model: ModelSpec, data: Dataset) -> Iterator[OpenTerm]:
    """Those of the main latent function that leave a choice. Every term must have its name."""
    for term in model.terms:
        if not isinstance(term, GP) or term.approximation.m is not None or term.approximation.bounds is not None:
            continue
        automatic = [part for part in term.kernel.parts if isinstance(part, AutoKernel)]
        if not automatic or any(part.lengthscale is not None for part in automatic):
            continue
        growths = _growths(term, model, data)
        if not term.kernel.is_periodic:
            yield replace(_open_term(term, model, data), growths=growths)
        elif (season := _open_season(term, data)) and len(season.kernels) * len(growths) > 1:
            yield replace(season, growths=growths)


def _growths(term: GP, model: ModelSpec, data: Dataset) -> tuple[float, ...]:
    """The stated one and, for a seasonal series, any that clearly explains the sizes of the response's steps."""
    has_season = any(_is_season(each) and each.inputs == term.inputs for each in model.terms)
    if term.growth != 1 or term.by or len(term.on) > 1 or not (has_season and model.conjugate):
        return (term.growth,)
    rows = data.sample[np.argsort(data.sample.numbers[term.on[0]], kind="stable")]
    column = data.encoding.columns[term.on[0]]
    steps = np.diff(rows.y)
    if not (steps.std() and column.sd):
        return (1.0,)
    sds = np.array([Growing(term.on[0], each, column.low, column.high - column.low).of(rows)[1:] for each in GROWTHS])
    # The log likelihood of normal steps whose sds are in proportion to these.
    heights = -np.log(sds).sum(1) - len(steps) / 2 * np.log(np.square((steps - steps.mean()) / sds).mean(1))
    return (1.0, GROWTHS[heights.argmax()]) if heights.max() > heights[0] + CLEAR_GROWTH else (1.0,)


def _open_term(term: GP, model: ModelSpec, data: Dataset) -> OpenTerm:
    is_free = term.approx == "auto" and data.has_all_rows
    kernels = tuple(_computable(term.approximation, data))
    if len(term.kernel.parts) > 1:
        return OpenTerm(term, kernels)
    sds = [data.encoding.columns[name].sd for name in term.on]
    alike = LIKE_COORDINATES if len(sds) <= MOST_MAP_INPUTS else LIKE_STANDARDISED
    (part,) = term.kernel.parts
    is_settled = part.isotropic or part.sphere or part.rotated
    may_share = len(sds) > 1 and 0 < max(sds) <= alike * min(sds) and not is_settled

    others = [each for each in model.terms if each is not term and not _is_season(each)]
    smooths = [each for each in others if isinstance(each, GP | Trend) and each.by == term.by]
    is_alone = all(each.inputs != term.inputs for each in smooths)
    has_line = any(isinstance(each, Linear) and term.on[0] in each.on for each in others)
    trends = [Carried.NONE]
    if len(sds) == 1 and sds[0] and not term.by and is_alone and not has_line:
        trends = [Carried.LINE, Carried.NONE] + [Carried.WANDERING] * (is_free and not smooths)
    may_add_scale = is_free and is_alone and len(sds) <= MOST_MAP_INPUTS and term.amplitude is None
    # Curves for many levels take the one structured part, and leave the other terms to a basis.
    curves = [
        len(data.encoding.levels.get(each.by, ())) for each in others if isinstance(each, GP) and each.by != term.by
    ]
    is_displaced = data.size > PILOT_ROWS and max(curves, default=0) > MANY_CURVES
    return OpenTerm(
        term,
        kernels,
        isotropies=(True, False) if may_share else (False,),
        trends=tuple(trends),
        second_scales=(False, True) if may_add_scale else (False,),
        may_rotate=may_share and is_free and data.size <= MOST_DENSE_ROWS and are_named_as_coordinates(term.on),
        needs_a_basis=Matern12 not in kernels or is_displaced,
    )


def _computable(approximation: Approximation, data: Dataset) -> list[type[Stationary]]:
    """Rows that stream need a basis, and no basis resolves the roughest kernel."""
    lowest, highest = approximation.smoothness
    lowest = lowest if data.has_all_rows else max(lowest, Matern32.smoothness)
    kernels = [kind for kind in SMOOTHNESSES if lowest <= kind.smoothness <= highest]
    return sorted(kernels, key=lambda kind: kind is not Matern32)


def _is_season(term: Term) -> bool:
    return isinstance(term, GP) and term.kernel.is_periodic


def _open_season(term: GP, data: Dataset) -> OpenTerm | None:
    periods = [part.period for part in term.kernel.parts if isinstance(part, Periodic)]
    column = data.encoding.columns[term.on[0]]
    has_amplitude = any(isinstance(part, AutoKernel) and part.amplitude is not None for part in term.kernel.parts)
    if len(term.on) > 1 or has_amplitude or not isinstance(periods[0], float):  # with no drift that would be lost
        return None
    cycles = (column.high - column.low) / periods[0]
    if cycles < FEWEST_CYCLES:
        return None
    drift = LogNormal(float(f"{np.log(DRIFT_SDS * column.sd):.3g}"), 1)
    return OpenTerm(term, (None, Matern12) if cycles <= MOST_CYCLES else (None,), drift=drift)
