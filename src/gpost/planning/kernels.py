"""The choice of kernel for each term that states none. docs/models-and-priors.md gives the rules.

Candidates are compared by Laplace's estimate of their evidence, plus a handicap. They change in one respect at a time,
each starts from the mode of the best so far, and only the winner is sampled.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import log, pi
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance.layout import Layout
from gpost.data.dataset import Dataset
from gpost.data.rows import Rows
from gpost.errors import GpostError
from gpost.forms.setting import PILOT_ROWS
from gpost.forms.waves import MOST_AXES
from gpost.planning.arenas import at_every_scale
from gpost.planning.defaults import fill_in, with_names
from gpost.planning.handicaps import handicap
from gpost.planning.planner import Planner
from gpost.planning.recipes import SECOND, Carried, OpenTerm, Recipe, open_terms, with_recipes
from gpost.spec.base import Array
from gpost.spec.kernels import Matern12, Matern52, SquaredExponential
from gpost.spec.model import ModelSpec
from gpost.spec.parameters import Parameters

FEWEST_ROWS = 8  # that can tell kernels apart

# The rows on which candidates are compared, with and without a Gaussian likelihood:
FIRST_ROWS = {True: 250, False: 170}  # first, each by its kernel matrix,
GLANCE_ROWS = {True: 160, False: 130}  # or so many where there are sure to be more rows to come;
SERIES_ROWS = {True: 3000, False: 1500}  # then, if they are rough, as a state space
FIELD_ROWS = {True: 700, False: 400}  # or by a larger matrix,
BASIS_ROWS = {True: 30_000, False: 3000}  # and if they are not, on a basis.
WORTH_A_SEQUEL = 1.5  # times the first rows
CLEARLY_ROUGH = 4.0  # nats by which the squared exponential must lose on the first rows
SECOND_SCALE_RATIOS = 8.0, 1 / 8  # to the first's lengthscale, from which the second's is sought

Recipes = dict[str, Recipe]
Note = dict[str, str | float]
Named = dict[str, Array]
"""The value of each parameter, by name."""
MakePlanner = Callable[[Layout], Planner]


class Candidate(NamedTuple):
    recipes: Recipes
    score: float
    values: Named


class Choice(NamedTuple):
    model: ModelSpec  # with every default filled in
    notes: dict[str, Note]  # for each term, as `Info.kernels`
    values: Named  # near which the mode lies, if that is known


def theta_near(values: Named, parameters: Parameters) -> Array:
    """θ from those of the values that these parameters have, and the prior's centre for the others."""
    known = parameters.values(parameters.centre_and_spread()[0])
    for name, slots in parameters.slots.items():
        if name in values:
            own = values[name]
            known[slots] = own if len(own) in (1, len(slots)) else np.exp(np.log(own).mean())
    return parameters.unconstrain(known)


class Contest:
    """Candidates on one sample of the rows."""

    def __init__(
        self, model: ModelSpec, data: Dataset, make_planner: MakePlanner, terms: list[OpenTerm], rows: Rows
    ) -> None:
        self.model = model
        self.data = data
        self.make_planner = make_planner
        self.terms = terms
        self.rows = rows
        self.tried: dict[tuple[Recipe, ...], Candidate] = {}
        self.in_full: list[str] = []  # the terms that no basis may stand for

    @property
    def best(self) -> Candidate:
        return max(self.tried.values(), key=lambda each: each.score)

    def try_kernels(self) -> None:
        for term in self.terms:
            self._try_kernels(term)

    def try_the_rest(self) -> None:
        for term in self.terms:
            before = self.best
            for isotropic in term.isotropies:
                self._try_instead(term, replace(self._recipe(term), isotropic=isotropic))
            for trend in term.trends:
                self._try_instead(term, replace(self._recipe(term), trend=trend))
            if self.best is not before:
                self._try_kernels(term)
            for second_scale in term.second_scales:
                self._try_instead(term, replace(self._recipe(term), second_scale=second_scale))

    def _recipe(self, term: OpenTerm) -> Recipe:
        return self.best.recipes[term.name]

    def _try_kernels(self, term: OpenTerm) -> None:
        """Matérn 5/2 can win only where the smooth end beats the rough one."""
        ends = [kind for kind in term.kernels if kind is not Matern52]
        scores = {kind: self._try_instead(term, replace(self._recipe(term), kernel=kind)) for kind in ends}
        if Matern52 in term.kernels and scores.get(SquaredExponential, np.inf) > scores.get(Matern12, -np.inf):
            self._try_instead(term, replace(self._recipe(term), kernel=Matern52))

    def _try_instead(self, term: OpenTerm, recipe: Recipe) -> float:
        return self.score(self.best.recipes | {term.name: recipe}, self.best.values)

    def score(self, recipes: Recipes, values: Named) -> float:
        """Of a candidate, whose mode is sought from `values`, or with none by a thorough search."""
        key = tuple(recipes.values())
        if key not in self.tried:
            try:
                self.tried[key] = self._evaluate(recipes, values)
            except GpostError:  # it has no form on these rows, or no density. If none has, the fit will say so.
                self.tried[key] = Candidate(recipes, -np.inf, values)
        return self.tried[key].score

    def _evaluate(self, recipes: Recipes, values: Named) -> Candidate:
        layout = Layout(with_recipes(self.model, self.terms, recipes, self.data), self.data.encoding)
        planner = self.make_planner(layout).on_rows(self.rows)
        forms = planner.chooser.first_forms([piece for name in self.in_full for piece in layout.pieces[name]])
        if forms is None:
            return Candidate(recipes, -np.inf, values)
        mode = planner.explore(forms, list(_starts(layout, values)), thorough=not values).modes[0]
        at_mode = layout.parameters.values(mode.theta)
        evidence = mode.log_mass + len(mode.theta) / 2 * log(2 * pi)
        score = evidence - sum(handicap(term, recipes[term.name], self.data) for term in self.terms)
        return Candidate(recipes, score, {name: at_mode[slots] for name, slots in layout.parameters.slots.items()})

    def is_rough(self, term: OpenTerm) -> bool:
        """Whether the squared exponential alone has clearly lost."""
        smooth = [each for each in self.tried.values() if each.recipes[term.name].is_smooth]
        if term.drift or not smooth:
            return not term.drift
        evidences = [each.score + handicap(term, each.recipes[term.name], self.data) for each in (self.best, *smooth)]
        return evidences[0] - max(evidences[1:]) > CLEARLY_ROUGH

    def sequel(self, leading: OpenTerm, rng: Generator) -> "Contest | None":
        """The same on more rows, where that is cheap beside the fit. Seasons are held still, to spare their bases."""
        data = self.data
        is_conjugate = self.model.conjugate
        rough = [term.name for term in self.terms if self.is_rough(term)]
        if rough:
            size = (
                SERIES_ROWS[is_conjugate]
                if len(leading.term.on) == 1
                else min(FIELD_ROWS[is_conjugate], data.size // 2)
            )
            rows = at_every_scale(data, leading.term, size, rng)
        else:
            rows = data.sample[np.sort(rng.permutation(len(data.sample))[: BASIS_ROWS[is_conjugate]])]
        if len(rows) < WORTH_A_SEQUEL * len(self.rows) or not (rough or len(rows) > PILOT_ROWS) or leading.drift:
            return None
        terms = [self._narrowed(term, term.name in rough) for term in self.terms]
        sequel = Contest(self.model, data, self.make_planner, terms, rows)
        sequel.in_full = rough if data.has_all_rows else []
        start = {term.name: term.nearest(self._recipe(term)) for term in terms}
        if not rough:  # the squared exponential must have a form on these rows, or it would lose unheard
            start = {name: replace(each, kernel=each.kernel and SquaredExponential) for name, each in start.items()}
        if sequel.score(start, self.best.values) == -np.inf:
            return None
        sequel.try_kernels()
        sequel.try_the_rest()
        return sequel

    def _narrowed(self, term: OpenTerm, is_rough: bool) -> OpenTerm:
        if term.drift:
            return replace(term, kernels=(None,))
        if is_rough:
            return replace(term, kernels=tuple(kind for kind in term.kernels if kind is not SquaredExponential))
        trends = tuple(each for each in term.trends if each is not Carried.WANDERING)
        return replace(term, trends=trends, second_scales=(False,))

    def note(self, term: OpenTerm) -> Note:
        others = [each for each in self.tried.values() if each.recipes[term.name] != self._recipe(term)]
        note: Note = {"formula": term.formula(self._recipe(term)), "rows": len(self.rows)}
        second = max(others, key=lambda each: each.score, default=None)
        if second is not None and second.score > -np.inf:
            note |= {
                "runner_up": term.formula(second.recipes[term.name]),
                "lead": float(self.best.score - second.score),
            }
        return note


def _starts(layout: Layout, values: Named) -> Iterator[Array]:
    """A second scale that is new may be the longer or the shorter."""
    parameters = layout.parameters
    theta = theta_near(values, parameters)
    new = [name for name in layout.processes if name.endswith(SECOND) and f"{name}.amplitude" not in values]
    if not new:
        yield theta
        return
    first = layout.processes[new[0].removesuffix(SECOND)]
    second = layout.processes[new[0]]
    for ratio in SECOND_SCALE_RATIOS:
        start = parameters.values(theta)
        start[second.lengthscale_slots] = ratio * start[first.lengthscale_slots]
        start[second.amplitude] = start[first.amplitude] * min(ratio, 0.7)
        yield parameters.unconstrain(start)


def choose_kernels(model: ModelSpec, data: Dataset, make_planner: MakePlanner) -> Choice:
    model = with_names(model, data)
    terms = list(open_terms(model, data))
    if data.size < FEWEST_ROWS:
        terms = [term for term in terms if not term.drift and SquaredExponential not in term.kernels]
    if not terms:
        return Choice(fill_in(model, data), {}, {})
    rng = np.random.default_rng(0)  # the rows are the same at every seed, and so is the choice
    leading = max(terms, key=lambda term: (not term.drift, term.term.by in data.encoding.levels))
    has_basis = data.size > PILOT_ROWS and all(len(term.term.on) <= MOST_AXES for term in terms)
    size = (GLANCE_ROWS if has_basis else FIRST_ROWS)[model.conjugate]
    first = Contest(model, data, make_planner, terms, at_every_scale(data, leading.term, size, rng))
    first.score({term.name: term.first for term in terms}, {})
    first.try_kernels()
    sequel = first.sequel(leading, rng) or first
    if sequel is first:
        first.try_the_rest()

    deciding = {term.name: first if term.drift else sequel for term in terms}
    recipes = {name: contest.best.recipes[name] for name, contest in deciding.items()}
    notes = {term.name: deciding[term.name].note(term) for term in terms}
    return Choice(with_recipes(model, terms, recipes, data), notes, first.best.values | sequel.best.values)
