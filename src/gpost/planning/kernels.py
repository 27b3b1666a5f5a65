"""The choice of kernel for each term that states none. docs/default-kernel.md gives the rules.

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
from gpost.inference.progress import Stage
from gpost.inference.search import Mode
from gpost.planning.arenas import at_every_scale
from gpost.planning.closer import MUCH_UNEXPLAINED
from gpost.planning.defaults import fill_in, with_names
from gpost.planning.handicaps import handicap
from gpost.planning.planner import Planner, Trial
from gpost.planning.recipes import SECOND, OpenTerm, Recipe, open_terms, with_recipes
from gpost.planning.residuals import find_clues
from gpost.spec.base import Array
from gpost.spec.kernels import Matern12, Matern32, Matern52, SquaredExponential, Stationary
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
BEATEN = 10.0  # nats behind the best
CLEARLY_ROUGH = 4.0  # nats by which the squared exponential must lose on the first rows
# A basis costs the cube of its size, so it is the dearer beyond this many lengthscales times the cube root of the rows.
CELLS_PER_ROOT = 8
CLEAR_CLUE = 5.0  # z
SDS_ACROSS = 3.5  # evenly spread inputs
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
    trial: Trial | None = None

    @property
    def modes(self) -> list[Named]:
        return [_named(self.trial, mode) for mode in self.trial.modes] if self.trial else []

    def pieces_of(self, names: list[str]) -> list[str]:
        return [piece for name in names for piece in self.trial.assembly.layout.pieces[name]] if self.trial else []


def _named(trial: Trial, mode: Mode) -> Named:
    parameters = trial.assembly.parameters
    values = parameters.values(mode.theta)
    return {name: values[slots] for name, slots in parameters.slots.items()}


class Choice(NamedTuple):
    model: ModelSpec  # with every default filled in
    notes: dict[str, Note]  # for each term, as `Info.kernels`
    modes: list[Named]  # those of the winner, on the rows where it won
    in_full: list[str]  # the pieces that it computed there with no basis, if those rows showed every scale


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
        self.beaten: set[tuple[str, type[Stationary] | None]] = set()  # a term's kernels that get no second hearing
        self.in_full: list[str] = []  # the terms that no basis may stand for

    @property
    def best(self) -> Candidate:
        return max(self.tried.values(), key=lambda each: each.score)

    def try_kernels(self) -> None:
        for term in self.terms:
            self._try_kernels(term)

    def try_the_rest(self) -> None:
        grown = {term.name: replace(self._recipe(term), growth=term.growths[-1]) for term in self.terms}
        self.score(grown, self.best.values)  # the swings of a series grow together
        for term in self.terms:
            before = self.best.recipes
            for isotropic in term.isotropies:
                self._try_instead(term, replace(self._recipe(term), isotropic=isotropic))
            for trend in term.trends:
                self._try_instead(term, replace(self._recipe(term), trend=trend))
            if self.best.recipes != before:
                self._try_kernels(term)
            for second_scale in term.second_scales:
                self._try_instead(term, replace(self._recipe(term), second_scale=second_scale))
            self._try_rotated(term)

    def _try_rotated(self, term: OpenTerm) -> None:
        """A rough map may have ridges that run along neither axis."""
        recipe = self._recipe(term)
        if term.may_rotate and recipe.kernel is not SquaredExponential:
            self._try_instead(term, replace(recipe, rotated=True, isotropic=False, second_scale=False))
            if self._recipe(term).rotated:
                self._try_kernels(term.for_roughness(is_rough=True))

    def _recipe(self, term: OpenTerm) -> Recipe:
        return self.best.recipes[term.name]

    def _try_kernels(self, term: OpenTerm) -> None:
        """Matérn 5/2 can win only where the smooth end beats the rough one."""
        running = [kind for kind in term.kernels if (term.name, kind) not in self.beaten]
        ends = [kind for kind in running if kind is not Matern52]
        scores = {kind: self._try_instead(term, replace(self._recipe(term), kernel=kind)) for kind in ends}
        smooth_end = scores.get(SquaredExponential, scores.get(Matern32, np.inf))
        if Matern52 in running and smooth_end > scores.get(Matern12, -np.inf):
            self._try_instead(term, replace(self._recipe(term), kernel=Matern52))
        self.beaten |= {(term.name, kind) for kind in ends if scores[kind] < self.best.score - BEATEN}

    def _try_instead(self, term: OpenTerm, recipe: Recipe) -> float:
        return self.score(self.best.recipes | {term.name: recipe}, self.best.values)

    def score(self, recipes: Recipes, values: Named) -> float:
        """Of a candidate, whose mode is sought from `values`, or with none by a thorough search."""
        key = tuple(recipes.values())
        if key not in self.tried:
            try:
                self.tried[key] = self._evaluate(recipes, values)
            except GpostError:  # it has no form, no density or a name that is taken. If all fail, the fit says why.
                self.tried[key] = Candidate(recipes, -np.inf, values)
            best = self.best  # only its trial is asked for, and the others' may hold much memory
            self.tried = {key: each if each is best else each._replace(trial=None) for key, each in self.tried.items()}
        return self.tried[key].score

    def _evaluate(self, recipes: Recipes, values: Named) -> Candidate:
        layout = Layout(with_recipes(self.model, self.terms, recipes, self.data), self.data.encoding)
        planner = self.make_planner(layout).on_rows(self.rows)
        forms = planner.chooser.first_forms([piece for name in self.in_full for piece in layout.pieces[name]])
        if forms is None or (values and planner.workers.progress.must_end(Stage.SEARCH)):
            return Candidate(recipes, -np.inf, values)
        trial = planner.explore(forms, list(_starts(layout, values)), thorough=not values)
        mode = trial.modes[0]
        evidence = mode.log_mass + len(mode.theta) / 2 * log(2 * pi)
        score = evidence - sum(handicap(term, recipes[term.name], self.data) for term in self.terms)
        return Candidate(recipes, score, _named(trial, mode), trial)

    def rough_terms(self) -> list[str]:
        """Those for which the squared exponential alone has clearly lost."""
        return [term.name for term in self.terms if not term.drift and self._lead_over_smooth(term) > CLEARLY_ROUGH]

    def _lead_over_smooth(self, term: OpenTerm) -> float:
        smooth = [each for each in self.tried.values() if each.recipes[term.name].is_smooth]
        evidences = [each.score + handicap(term, each.recipes[term.name], self.data) for each in (self.best, *smooth)]
        return evidences[0] - max(evidences[1:], default=-np.inf)

    def fine_terms(self) -> list[str]:
        """Those that change too quickly for a small basis, by their lengthscales or by what the best leaves over."""
        trial = self.best.trial
        most_cells = CELLS_PER_ROOT * np.cbrt(self.data.size)
        names = []
        for term in self.terms:
            if trial is None or term.drift or len(term.term.on) > MOST_AXES:
                continue
            clues = find_clues(trial.assembly, trial.evidence, trial.best_values, term.name)
            left = [clue.cells for clue in clues if clue.z > CLEAR_CLUE and clue.share > MUCH_UNEXPLAINED]
            if max([_cells(trial, term), *left]) > most_cells:
                names.append(term.name)
        return names

    def on_a_basis(self, rng: Generator) -> "Contest | None":
        """A sequel on many rows, for smooth terms."""
        sample = self.data.sample
        rows = sample[np.sort(rng.permutation(len(sample))[: BASIS_ROWS[self.model.conjugate]])]
        if len(rows) <= PILOT_ROWS:
            return None
        terms = [term.for_a_basis() for term in self.terms]
        # The squared exponential must have a form on these rows, or it would lose unheard.
        start = {term.name: term.nearest(replace(self._recipe(term), kernel=SquaredExponential)) for term in terms}
        return self._sequel(terms, rows, [], start, self.best.values)

    def in_detail(self, leading: OpenTerm, names: list[str], values: Named, rng: Generator) -> "Contest | None":
        """A sequel on rows at every scale, on which the named terms are computed in full."""
        is_conjugate = self.model.conjugate
        is_series = len(leading.term.on) == 1
        size = SERIES_ROWS[is_conjugate] if is_series else min(FIELD_ROWS[is_conjugate], self.data.size // 2)
        rough = names if is_series else self.rough_terms()  # the squared exponential has no state space
        terms = [
            term.for_roughness(term.name in rough) if term.name in names else term.for_a_basis() for term in self.terms
        ]
        start = {term.name: term.nearest(self._recipe(term)) for term in terms}
        return self._sequel(terms, at_every_scale(self.data, leading.term, size, rng), names, start, values)

    def _sequel(
        self, terms: list[OpenTerm], rows: Rows, in_full: list[str], start: Recipes, values: Named
    ) -> "Contest | None":
        if len(rows) < WORTH_A_SEQUEL * len(self.rows):
            return None
        sequel = Contest(self.model, self.data, self.make_planner, terms, rows)
        sequel.in_full = in_full if self.data.has_all_rows else []
        if sequel.score(start, values) == -np.inf:
            return None
        sequel.try_kernels()
        return sequel

    def note(self, term: OpenTerm) -> Note:
        others = [each for each in self.tried.values() if each.recipes[term.name] != self._recipe(term)]
        note: Note = {"rows": len(self.rows)}
        second = max(others, key=lambda each: each.score, default=None)
        if second is not None and second.score > -np.inf:
            note |= {
                "runner_up": term.formula(second.recipes[term.name]),
                "lead": float(self.best.score - second.score),
            }
        return note


def _cells(trial: Trial, term: OpenTerm) -> float:
    """How many boxes of one lengthscale a side would cover the rows."""
    layout = trial.assembly.layout
    widths = [SDS_ACROSS * layout.encoding.columns[name].sd for name in term.term.on]
    lengths = [layout.processes[term.name].scales(trial.best_values, name).shortest for name in term.term.on]
    return float(np.maximum(np.divide(widths, lengths), 1).prod())


def _last_round(first: Contest, leading: OpenTerm, rng: Generator) -> Contest:
    """The contest on the most rows that are cheap beside the fit."""
    if leading.drift:
        return first
    if rough := first.rough_terms():
        return first.in_detail(leading, rough, first.best.values, rng) or first
    smooth = first.on_a_basis(rng)
    fine = smooth.fine_terms() if smooth and first.data.has_all_rows else []
    return (first.in_detail(leading, fine, {}, rng) if fine else None) or smooth or first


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
        return Choice(fill_in(model, data), {}, [], [])
    rng = np.random.default_rng(0)  # the rows are the same at every seed, and so is the choice
    leading = max(terms, key=lambda term: (not term.drift, term.term.by in data.encoding.levels))
    has_basis = data.size > PILOT_ROWS and all(len(term.term.on) <= MOST_AXES for term in terms)
    size = (GLANCE_ROWS if has_basis else FIRST_ROWS)[model.conjugate]
    first = Contest(model, data, make_planner, terms, at_every_scale(data, leading.term, size, rng))
    first.score({term.name: term.first for term in terms}, {})
    first.try_kernels()
    last = _last_round(first, leading, rng)
    last.try_the_rest()

    recipes = dict(last.best.recipes)
    notes = {}
    for term in terms:
        deciding = first if term.drift else last  # a sequel holds seasons still, to spare their bases
        recipes[term.name] = replace(recipes[term.name], kernel=deciding.best.recipes[term.name].kernel)
        notes[term.name] = deciding.note(term) | {"formula": term.formula(recipes[term.name])}
    modes = [first.best.values | each for each in last.best.modes]
    return Choice(with_recipes(model, terms, recipes, data), notes, modes, last.best.pieces_of(last.in_full))
