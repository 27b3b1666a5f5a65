"""Finding the modes of θ and forms that suit them, each of which depends on the other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpost.covariance.layout import Layout
from gpost.data.dataset import Dataset
from gpost.data.encoding import Encoding
from gpost.data.rows import Rows
from gpost.forms.base import MARGIN, Form
from gpost.forms.setting import PILOT_ROWS, Need
from gpost.inference.evidence import Evidence
from gpost.inference.proposal import Mixture
from gpost.inference.search import Mode, find_modes
from gpost.inference.workers import Workers
from gpost.planning.arenas import at_every_scale
from gpost.planning.choosing import Chooser
from gpost.planning.ladders import ladders
from gpost.posterior.assembly import Assembly
from gpost.spec.base import Array
from gpost.spec.terms import Role

MOST_ATTEMPTS = 6  # to make forms and modes agree
STRIDE = 1.25  # on the margin, for each attempt after the second: a form that keeps growing should stride out
NEED_DRAWS = 100
ROWS_PER_LEVEL = 5  # with more, a sample of the rows has nearly every level
LIGHT_MODE_POWER = 0.7  # on the modes' masses, which are rough, so that a light one is served too
# How far two forms may differ and still be the same, before sampling and after: a run is worth more than a small gain.
ALIKE, ALIKE_AFTER_A_RUN = 0.1, 0.5


class Hints(NamedTuple):
    """What the choice of kernels has already found."""

    thetas: Sequence[Array] = ()  # near which a mode lies
    in_full: Sequence[str] = ()  # the terms that were too rough for a basis, on rows that showed every scale


@dataclass
class Trial:
    """The modes of θ under one choice of forms."""

    assembly: Assembly
    evidence: Evidence
    modes: list[Mode]

    @classmethod
    def with_forms(cls, layout: Layout, forms: dict[str, Form], data: Dataset, modes: list[Mode]) -> "Trial":
        assembly = Assembly(layout, forms, data)
        return cls(assembly, assembly.evidence(), modes)

    @property
    def forms(self) -> dict[str, Form]:
        return dict(self.assembly.forms)

    @property
    def best_values(self) -> Array:
        return self.assembly.parameters.values(self.modes[0].theta)


class Planner:
    def __init__(
        self, layout: Layout, data: Dataset, rng: Generator, workers: Workers, needs_pullback: bool = False
    ) -> None:
        self.layout = layout
        self.data = data
        self.rng = rng
        self.workers = workers
        self.chooser = Chooser(layout, data, needs_pullback)
        self.hints = Hints()
        self.has_free_period = any(process.has_free_period for process in layout.processes.values())

    def on_fewer_rows(self, size: int, layout: Layout | None = None) -> "Planner":
        return self.on_rows(self.data.sample[np.sort(self.rng.permutation(len(self.data.sample))[:size])], layout)

    def on_rows(self, rows: Rows, layout: Layout | None = None) -> "Planner":
        layout = layout or self.layout
        encoding, rows = _with_fewer_levels(layout, rows)
        data = replace(self.data, encoding=encoding, size=len(rows), sample=rows, rows=rows)
        layout = layout if encoding is layout.encoding else Layout(layout.model, encoding)
        planner = Planner(layout, data, self.rng, self.workers, self.chooser.needs_pullback)
        planner.hints = self.hints
        return planner

    def first_look(self) -> Trial:
        """A thorough search from the prior's centre: on a sample of the rows, if no form serves on them all."""
        if (searched := self._forms_already_searched()) is not None:
            return self.explore(searched, self.hints.thetas, thorough=False)
        forms = self.chooser.first_forms()
        if forms is None:
            return self.on_fewer_rows(PILOT_ROWS).first_look()
        centre = self.layout.parameters.centre_and_spread()[0]
        return self.explore(forms, [*self.hints.thetas, centre], thorough=True)

    def _forms_already_searched(self) -> dict[str, Form] | None:
        """Those under which the choice of kernels found the modes, if they serve on all the rows too."""
        if not self.hints.in_full or self.data.size <= PILOT_ROWS or self.has_free_period:
            return None
        forms = self.chooser.first_forms(self.hints.in_full) or {}
        wanted = [form for name, form in forms.items() if name in self.hints.in_full]  # a trend's drift has no form
        return forms if wanted and all(form.holds_everywhere for form in wanted) else None

    def _pilot_modes(self, forms: dict[str, Form], starts: Sequence[Array]) -> list[Array] | None:
        """From a thorough search of rows at every scale, where an exact structure holds many more."""
        exact = [name for name in self.chooser.settings if forms[name].solver and forms[name].holds_everywhere]
        size = min((forms[name].searched_rows for name in exact), default=self.data.size)
        if self.data.size <= 2 * size or self.has_free_period:
            return None
        rows = at_every_scale(self.data, self.chooser.settings[exact[0]].term, size, self.rng)
        return [mode.theta for mode in self.on_rows(rows).explore(forms, starts, thorough=True).modes]

    def explore(self, forms: dict[str, Form], starts: Sequence[Array], thorough: bool) -> Trial:
        trial = Trial.with_forms(self.layout, forms, self.data, [])
        if thorough and (found := self._pilot_modes(forms, starts)):
            starts, thorough = found, False
        trial.modes = find_modes(trial.evidence, starts, ladders(trial.assembly) if thorough else [], self.workers)
        return trial

    def needs(self, trial: Trial, thetas: Array | None = None) -> dict[str, Need]:
        """What each term needs at `thetas`, or else at draws from the normal approximation to the modes."""
        if thetas is None:
            weights = np.exp([mode.log_mass - trial.modes[0].log_mass for mode in trial.modes]) ** LIGHT_MODE_POWER
            mixture = replace(Mixture.around(trial.modes), weights=weights / weights.sum())
            thetas = mixture.draw(self.rng, NEED_DRAWS, heavy=False)
        values = self.layout.parameters.values(thetas)
        # The trial may be a pilot, on fewer rows.
        informations = trial.evidence.precisions(trial.best_values) * self.data.size / trial.assembly.data.size
        needs = {}
        for name, setting in self.chooser.settings.items():
            information = informations[[name in function.terms for function in trial.assembly.functions]].max()
            share = setting.process.by.share_seen(self.data.sample) if setting.process.by else 1.0
            needs[name] = Need(setting, values, information * share)
        return needs

    def reconcile(self, trial: Trial) -> Trial:
        """Choose forms for the modes and find the modes again, until they agree."""
        needs = self.needs(trial)
        return self._grown(self._moved(trial, self.chooser.choose(needs, MARGIN), 0.0), trial, MARGIN)

    def mended(self, trial: Trial) -> Trial:
        """`trial` itself if its forms serve its modes, and otherwise one whose forms do."""
        return self._grown(self._mended(trial, self.needs(trial), MARGIN, ALIKE), trial, MARGIN)

    def after_sampling(self, trial: Trial, thetas: Array, margin: float) -> Trial:
        """`trial` itself if its forms serve the draws, and otherwise one whose forms do."""
        return self._grown(self._mended(trial, self.needs(trial, thetas), margin, ALIKE_AFTER_A_RUN), trial, margin)

    def _grown(self, trial: Trial, before: Trial, margin: float) -> Trial:
        """Go on mending while the modes move, as they do when a finer form shows finer structure."""
        for attempt in range(MOST_ATTEMPTS - 1):
            if trial is before or trial.modes is before.modes:
                break
            before = trial
            trial = self._mended(trial, self.needs(trial), margin * STRIDE**attempt, ALIKE)
        return trial

    def _mended(self, trial: Trial, needs: dict[str, Need], margin: float, tolerance: float) -> Trial:
        """With new forms for the terms whose own are not adequate."""
        forms = {name: trial.forms[name] for name in needs}
        kept = {
            name: form for name, form in forms.items() if name in self.chooser.stated or form.is_adequate(needs[name])
        }
        if len(kept) == len(forms):
            return trial
        chosen = self.chooser.choose(needs, margin)
        chosen |= {name: form for name, form in kept.items() if type(chosen[name]) is type(form) and not form.solver}
        return self._moved(trial, chosen, tolerance)

    def _moved(self, trial: Trial, forms: dict[str, Form], tolerance: float) -> Trial:
        """The modes under new forms, or `trial` itself if they are no real change, as at the limit of size."""
        olds = {name: trial.forms[name] for name in self.chooser.settings}
        pairs = [(forms[name], old, self.layout.processes[name]) for name, old in olds.items()]
        if trial.assembly.data is self.data:
            is_alike = forms.keys() == trial.forms.keys()
            if is_alike and all(
                type(new) is type(old) and new.is_like(old, process, tolerance) for new, old, process in pairs
            ):
                return trial
            if all(new.shares_modes(old, process) for new, old, process in pairs):
                return Trial.with_forms(self.layout, forms, self.data, trial.modes)
        sees_further = any(new.holds_everywhere and not old.holds_everywhere for new, old, _ in pairs)
        return self.explore(forms, [mode.theta for mode in trial.modes], thorough=sees_further)


def _with_fewer_levels(layout: Layout, rows: Rows) -> tuple[Encoding, Rows]:
    """Without the levels that a sample of the rows lacks, in each column of many that no coefficient depends on."""
    uses = [use for term in layout.model.all_terms for use in term.uses]
    with_coefficients = {use.column for use in uses if use.role is Role.COVARIATE}
    encoding = layout.encoding
    for name, levels in layout.encoding.levels.items():
        if len(levels) > len(rows) / ROWS_PER_LEVEL and name not in with_coefficients:
            present, codes = np.unique(rows.codes[name], return_inverse=True)
            encoding = replace(encoding, levels=encoding.levels | {name: tuple(levels[code] for code in present)})
            rows = replace(rows, codes=rows.codes | {name: codes})
    return encoding, rows
