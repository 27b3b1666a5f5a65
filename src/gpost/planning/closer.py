"""A second look. A fit that calls the finer structure noise can pass every rule on its form, and hide a heavier mode.

Where neighbouring rows have like residuals, the search starts again at their scale, on a form that resolves it.
"""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gpost.covariance.processes import Factor
from gpost.forms.base import MARGIN, UNRESOLVED_SLACK, Form
from gpost.forms.setting import PILOT_ROWS
from gpost.inference.search import NEGLIGIBLE_NATS, Ladder, find_modes
from gpost.planning.ladders import clue_ladder, exchange_ladder, harmonic_ladder, ladders_beside, period_ladders
from gpost.planning.planner import Planner, Trial
from gpost.planning.residuals import Clue, find_clues, scores_at
from gpost.spec.base import Array

MOST_LOOKS = 4  # each at a finer scale than the last
MOST_CLUES = 2  # that are followed in vain
FEWEST_TESTED_ROWS = 20
MUCH_UNEXPLAINED = 0.1  # of the residuals' variance
# Added to the z that chance reaches. A false alarm costs a search, which on few rows is cheap.
CAUTION_ON_FEW_ROWS, CAUTION_ON_MANY = -0.2, 0.8
SWITCHED_OFF = 1e-6  # on an amplitude
WORTH_A_FINER_FORM = 1.4  # times the weights


class Plan(NamedTuple):
    trial: Trial
    unexplained: set[str]  # the terms with structure that no affordable form resolves


def plan(planner: Planner) -> Plan:
    """The modes of θ, under forms that suit them."""
    data = planner.data
    forms = planner.chooser.first_forms()
    if forms is not None and data.size > 2 * len(data.sample) and not any(form.solver for form in forms.values()):
        trial = plan(planner.on_fewer_rows(len(data.sample))).trial
    else:
        trial = planner.first_look()
    look = SecondLook(planner)
    if trial.assembly.data is not data:
        trial = look.at(planner.reconcile(trial))
    elif len(planner.chooser.stated) == len(planner.chooser.settings):
        pass
    elif all(form.holds_everywhere for form in trial.forms.values()):
        trial = planner.reconcile(look.at(trial))
    else:
        trial = look.at(planner.reconcile(trial))
    return Plan(trial, look.unexplained)


class SecondLook:
    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.layout = planner.layout
        self.rows = planner.data.size
        self.unexplained: set[str] = set()

    def at(self, trial: Trial) -> Trial:
        """The trial with any modes that its residuals point to."""
        trial = self._for_exchanges(trial)
        for name, setting in self.planner.chooser.settings.items():
            trial = self._for_periods(trial, name)
            if setting.states_size or not setting.process.factors:
                continue
            for _ in range(MOST_LOOKS):
                before = trial.modes[0].log_mass
                trial = self._once(trial, name)
                if not trial.modes[0].log_mass > before + 1:
                    break
            trial = self._for_twins(trial, name)
        return trial

    def has_missed(self, trial: Trial, name: str) -> bool:
        """Whether much of what the fit calls noise is structure along the term's inputs."""
        return any(clue.share > MUCH_UNEXPLAINED for clue in self._clues(trial, name))

    def _once(self, trial: Trial, name: str) -> Trial:
        before = trial.modes[0].log_mass
        self.unexplained.discard(name)
        for clue in self._clues(trial, name)[:MOST_CLUES]:
            trial = self._follow(trial, name, clue)
            if trial.modes[0].log_mass > before + 1:
                break
        return trial

    def _for_exchanges(self, trial: Trial) -> Trial:
        """A first search on a basis, or on fewer rows, cannot tell which of two kernels suits the finest scale."""
        shared = [
            self.layout.processes[name]
            for name in self.planner.chooser.settings
            if trial.forms[name].solver and not trial.forms[name].holds_everywhere
        ]
        ladders = [
            exchange_ladder(trial.assembly, first, second, trial.modes[0])
            for first, second in combinations(shared, 2)
            if first.columns == second.columns and first.smoothness != second.smoothness
        ]
        found = self._with_modes(trial, ladders)
        return found if found.modes[0] is trial.modes[0] else self.planner.mended(found)

    def _for_twins(self, trial: Trial, name: str) -> Trial:
        """Two modes may lie within one rung of the first ladder, which then shows only one of them."""
        if not trial.forms[name].holds_everywhere:
            return trial
        beside = ladders_beside(self.layout.parameters, self.layout.processes[name], trial.modes[0])
        return self._with_modes(trial, list(beside))

    def _for_periods(self, trial: Trial, name: str) -> Trial:
        for factor in self.layout.processes[name].factors:
            if factor.period_is_free:
                if len(self.layout.model.all_terms) > 1:
                    trial = self._for_drowned_periods(trial, name, factor)
                trial = self._for_harmonics(trial, factor)
        return trial

    def _for_drowned_periods(self, trial: Trial, name: str, factor: Factor) -> Trial:
        """The first periodogram is of the response. This one is of what the other terms leave of it."""
        process = self.layout.processes[name]
        values = trial.best_values
        values[process.amplitude] *= SWITCHED_OFF
        scores = scores_at(trial.assembly, trial.evidence, values).some[0]
        origin = self._restarted(trial, name)
        found = period_ladders(trial.assembly, process, factor, scores, np.ones(len(scores)))
        return self._with_modes(trial, [ladder._replace(origin=origin) for ladder in found])

    def _for_harmonics(self, trial: Trial, factor: Factor) -> Trial:
        for _ in range(MOST_LOOKS):
            best = trial.modes[0]
            trial = self._with_modes(trial, [harmonic_ladder(trial.assembly, factor, best)])
            if trial.modes[0] is best:
                break
        return trial

    def _with_modes(self, trial: Trial, ladders: list[Ladder]) -> Trial:
        """The trial with any new modes along these ladders."""
        return replace(trial, modes=find_modes(trial.evidence, [], ladders, self.planner.workers, trial.modes))

    def _restarted(self, trial: Trial, name: str) -> Array:
        """The best θ, with the term's amplitude back at its prior's median, as it may have shrunk to nothing."""
        parameters = self.layout.parameters
        is_amplitude = np.equal(parameters.free, self.layout.processes[name].amplitude)
        return np.where(is_amplitude, parameters.centre_and_spread()[0], trial.modes[0].theta)

    def _clues(self, trial: Trial, name: str) -> list[Clue]:
        """Those that chance does not explain, and that promise enough to be worth a search."""
        if self.rows < FEWEST_TESTED_ROWS:
            return []
        clues = find_clues(trial.assembly, trial.evidence, trial.best_values, name)
        tests = len(clues) * np.log2(self.rows)
        by_chance = np.sqrt(2 * np.log(tests))  # about the highest of so many normals
        least_z = by_chance + (CAUTION_ON_MANY if self.rows > PILOT_ROWS else CAUTION_ON_FEW_ROWS)
        clear = [clue for clue in clues if clue.z > least_z and clue.share > 0]
        return [clue for clue in clear if self._promise(trial, name, clue, cost_share=0.5) > 0]

    def _promise(self, trial: Trial, name: str, clue: Clue, cost_share: float) -> float:
        """The nats gained by explaining the clue's share of the residuals, less the price of a weight for each cell."""
        signal = self.planner.needs(trial, trial.modes[0].theta[None])[name].signal[0]
        gain = -self.rows / 2 * np.log1p(-min(clue.share, 0.999))
        cost = clue.cells / 2 * np.log1p(signal / clue.cells)
        return float(gain - cost_share * cost)

    def _follow(self, trial: Trial, name: str, clue: Clue) -> Trial:
        """The trial with any new mode that lies at the clue's scale."""
        ladder = clue_ladder(trial.assembly, trial.best_values, clue)
        if not len(ladder.coordinates):
            return trial
        origin = self._restarted(trial, name)
        origin[ladder.coordinates] = ladder.rungs[0]
        if trial.forms[name].holds_everywhere:
            finer = trial
        elif forms := self._forms_at(trial, name, clue, origin):
            finer = Trial.with_forms(self.layout, forms, self.planner.data, trial.modes)
        else:
            return trial
        modes = find_modes(finer.evidence, [], [ladder._replace(origin=origin)], self.planner.workers, trial.modes)
        if all(any(mode is known for known in trial.modes) for mode in modes):
            return trial
        found = replace(finer, modes=modes)
        return found if finer is trial else self.planner.reconcile(found)

    def _forms_at(self, trial: Trial, name: str, clue: Clue, theta: Array) -> dict[str, Form] | None:
        """Forms that resolve the term at θ. None if the present one is already about the finest there is."""
        needs = self.planner.needs(trial, theta[None])
        # With that share of the residuals explained, each row would tell more.
        need = needs[name] = needs[name].with_information(1 / (1 - min(clue.share, 0.9)))
        chosen = self.planner.chooser.choose(needs, MARGIN)
        form = chosen[name]
        if form.shortfall(need, UNRESOLVED_SLACK) > 1:
            if clue.share >= MUCH_UNEXPLAINED or self._promise(trial, name, clue, 1.0) > 2 * NEGLIGIBLE_NATS:
                self.unexplained.add(name)
            if form.weights(need.process) < WORTH_A_FINER_FORM * trial.forms[name].weights(need.process):
                return None
        return chosen if form.solver or trial.forms[name].solver else trial.forms | {name: form}
