"""Finding the modes of θ and forms that suit them, each of which depends on the other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from gpost.covariance.design import Anchors, Dense, Form, Hilbert, Layout
from gpost.data.dataset import Dataset
from gpost.inference.evidence import Evidence
from gpost.inference.proposal import Mixture
from gpost.inference.search import NEGLIGIBLE_NATS, Mode, find_modes
from gpost.inference.workers import Workers
from gpost.planning.forms import PILOT_ROWS, Chooser
from gpost.planning.ladders import clue_ladder, ladders, period_ladders
from gpost.planning.residuals import Clue, find_clues, scores_at
from gpost.planning.sizing import Need
from gpost.planning.walls import show_bounds, walls_distort
from gpost.posterior.assembly import Assembly
from gpost.spec.base import Array

ADEQUATE_SLACK = 3  # a form is kept while it meets the tolerances with this slack
MARGIN = 1.08  # on every size, so that the next check seldom asks for more
UNRESOLVED_SLACK = 8  # an automatic form that misses the tolerances even with this slack is reported
MOST_LOOKS = 4  # each at a finer scale than the last
MOST_CLUES = 2  # that are followed in vain
FEWEST_TESTED_ROWS = 20
MUCH_UNEXPLAINED = 0.1  # of the residuals' variance
MOST_SUGGESTED_ANCHORS = 2000


@dataclass
class Trial:
    """The modes of θ under one choice of forms."""

    assembly: Assembly
    evidence: Evidence
    modes: list[Mode]

    @property
    def forms(self) -> dict[str, Form]:
        return dict(self.assembly.forms)

    @property
    def starts(self) -> list[Array]:
        return [mode.theta for mode in self.modes]

    @property
    def best_values(self) -> Array:
        return self.assembly.parameters.values(self.modes[0].theta)


class Planner:
    def __init__(self, layout: Layout, data: Dataset, rng: Generator, workers: Workers) -> None:
        self.layout, self.data, self.rng, self.workers = layout, data, rng, workers
        self.chooser = Chooser(layout, data)
        self.unexplained: set[str] = set()  # terms whose neighbouring residuals stay correlated

    def explore(self, forms: dict[str, Form], starts: Sequence[Array], thorough: bool) -> Trial:
        assembly = Assembly(self.layout, forms, self.data)
        evidence, rungs = assembly.evidence(), ladders(assembly) if thorough else []
        return Trial(assembly, evidence, find_modes(evidence, starts, rungs, self._tick))

    def _tick(self) -> None:
        self.workers.show("searching")

    def needs(self, trial: Trial, thetas: Array | None = None) -> dict[str, Need]:
        """What each term needs at `thetas`, or else at draws from the normal approximation to the modes."""
        if thetas is None:
            weights = np.exp([mode.log_mass - trial.modes[0].log_mass for mode in trial.modes]) ** 0.7
            mixture = replace(Mixture.around(trial.modes), weights=weights / weights.sum())
            thetas = mixture.draw(self.rng, 100, heavy=False)
        values, data = self.layout.parameters.values(thetas), self.data
        information = trial.evidence.precisions(trial.best_values) * data.size / trial.assembly.data.size
        result = {}
        for function, group in enumerate(self.chooser.groups()):
            total = information.max() if trial.assembly.categorical else information[function]
            for name in group:
                process, share = self.layout.processes[name], 1.0
                if process.by and process.by.level is None:
                    share = float(np.mean(process.by.of(data.sample) ** 2))
                elif process.by:
                    share = np.bincount(data.sample.codes[process.by.column]).max() / len(data.sample)
                columns = [data.encoding.columns[each] for each in process.columns]
                result[name] = Need(process, columns, data.sample, data.size, values, total * share)
        return result

    def is_adequate(self, name: str, form: Form, need: Need) -> bool:
        """Whether the form leaves nothing of ours to improve."""
        if not isinstance(form, Hilbert | Anchors) or self.chooser.is_settled(name):
            return True
        if isinstance(form, Hilbert) and form.open and not need.walls_are_far(form):
            return False
        counts = self.chooser.stated[name][0]
        if counts and isinstance(form, Hilbert):
            return need.harmonics(ADEQUATE_SLACK, 0.8) <= form.harmonics
        return need.shortfall(form, ADEQUATE_SLACK) <= 1

    def plan(self) -> Trial:
        """The modes, under forms that suit them."""
        forms = self.chooser.first_forms()
        self.layout.check_sizes(forms or {}, self.data.size)
        if forms is None:
            trial = self._on_fewer_rows(self.layout, PILOT_ROWS).first_look()
        elif self.data.size > 2 * len(self.data.sample) and Dense() not in forms.values():
            trial = self._on_fewer_rows(self.layout, len(self.data.sample)).plan()
        else:
            trial = self.first_look()
            if all(map(self.chooser.is_settled, forms)):
                return trial
            if all(map(is_exact, forms.values())):
                return self.settle(self.look_closer(trial))
        return self.look_closer(self.settle(trial))

    def first_look(self) -> Trial:
        centre = self.layout.parameters.centre_and_spread()[0]
        return self.explore(self.chooser.first_forms() or {}, [centre], thorough=True)

    def _on_fewer_rows(self, layout: Layout, size: int) -> "Planner":
        rows = self.data.sample[np.sort(self.rng.permutation(len(self.data.sample))[:size])]
        return Planner(layout, replace(self.data, size=len(rows), sample=rows, rows=rows), self.rng, self.workers)

    def settle(self, trial: Trial, keep: bool = False, thetas: Array | None = None, margin: float = MARGIN) -> Trial:
        """Choose forms for the modes and find the modes again, until they agree. `keep` accepts the present forms."""
        for attempt in range(6):
            needs, sampled, thetas = self.needs(trial, thetas), thetas is not None, None
            kept = {
                name: form for name, form in trial.forms.items() if keep and self.is_adequate(name, form, needs[name])
            }
            if keep and len(kept) == len(trial.forms):
                break
            forms = self.chooser.choose(needs, margin * 1.25 ** max(attempt - 1, 0))  # stride out if it keeps growing
            forms |= {name: form for name, form in kept.items() if type(forms[name]) is type(form)}
            if trial.assembly.data is self.data and self._alike(forms, trial, not keep, sampled):
                break
            if trial.assembly.data is self.data and all(map(is_exact, [*forms.values(), *trial.forms.values()])):
                assembly = Assembly(self.layout, forms, self.data)  # the same posterior, and so the same modes
                return Trial(assembly, assembly.evidence(), trial.modes)
            became_dense = Dense() in forms.values() and not trial.assembly.dense
            trial, keep = self.explore(forms, trial.starts, thorough=became_dense), True
        return trial

    def _alike(self, forms: dict[str, Form], trial: Trial, strictly: bool, sampled: bool) -> bool:
        """Whether new forms would be no real change, as happens at the limit of size."""
        for name, new in forms.items():
            old = trial.forms[name]
            if isinstance(new, Anchors) and isinstance(old, Anchors):
                lengths = np.concatenate([factor.lengths for factor in self.layout.processes[name].factors])
                moved = np.abs(np.log(new.reference[lengths] / old.reference[lengths])).mean()
                near = moved < (0.5 if sampled else 0.1)  # a run is worth more than a small gain
                alike = new is old or (new.points.shape == old.points.shape and near and not old.exact)
            elif isinstance(new, Hilbert) and isinstance(old, Hilbert) and not strictly:
                sizes = [[*form.counts, form.harmonics, *np.diff(form.bounds).ravel()] for form in (new, old)]
                alike = np.allclose(sizes[0], sizes[1], rtol=0.1, atol=0)
            else:
                alike = type(new) is type(old) and new == old
            if not alike:
                return False
        return True

    def look_closer(self, trial: Trial) -> Trial:
        """A fit that calls the finer structure noise can pass every rule on its form, and hide a heavier mode.

        Where neighbouring rows have like residuals, search again at their scale, on a form that resolves it.
        """
        for name, term in self.chooser.terms.items():
            trial = self._look_for_periods(trial, name)
            if getattr(term.approx, "m", None):
                continue
            for _ in range(MOST_LOOKS):
                before = trial.modes[0].log_mass
                self.unexplained.discard(name)
                for clue in self._clues(trial, name)[:MOST_CLUES]:
                    trial = self._follow(trial, name, clue)
                    if trial.modes[0].log_mass > before + 1:
                        break
                else:
                    break
        return trial

    def _look_for_periods(self, trial: Trial, name: str) -> Trial:
        """The first periodogram is of the response, in which other terms may drown a weak season."""
        process = self.layout.processes[name]
        for factor in process.factors:
            if factor.period_is_free and len(self.layout.model.all_terms) > 1:
                scores = scores_at(trial.assembly, trial.evidence, trial.best_values)[1][0]
                origin = self._restarted(trial, name)
                found = period_ladders(trial.assembly, process, factor, scores, np.ones(len(scores)))
                theta = self.layout.parameters.unconstrain(origin)
                rungs = [ladder._replace(origin=theta) for ladder in found if len(ladder.rungs)]
                trial = replace(trial, modes=find_modes(trial.evidence, [], rungs, self._tick, trial.modes))
        return trial

    def _restarted(self, trial: Trial, name: str) -> Array:
        """The best values, with the term's amplitude back at its prior's median, as it may have shrunk to nothing."""
        parameters = self.layout.parameters
        amplitude = self.layout.processes[name].amplitude
        values = trial.best_values
        values[amplitude] = parameters.values(parameters.centre_and_spread()[0])[amplitude]
        return values

    def _clues(self, trial: Trial, name: str) -> list[Clue]:
        """Those that chance does not explain, and that promise enough to be worth a search."""
        if self.data.size < FEWEST_TESTED_ROWS:
            return []
        clues = find_clues(trial.assembly, trial.evidence, trial.best_values, name)
        # The highest of so many normals. A false alarm costs a search, which on few rows is cheap.
        chance = np.sqrt(2 * np.log(len(clues) * np.log2(self.data.size)))
        least_z = chance + (0.8 if self.data.size > PILOT_ROWS else -0.2)
        clear = [clue for clue in clues if clue.z > least_z and clue.share > 0]
        return [clue for clue in clear if self._promise(trial, name, clue, cost_share=0.5) > 0]

    def _promise(self, trial: Trial, name: str, clue: Clue, cost_share: float) -> float:
        """The nats gained by explaining the clue's share of the residuals, less the price of a weight for each cell."""
        signal = self.needs(trial, trial.modes[0].theta[None])[name].signal[0]
        gain = -self.data.size / 2 * np.log1p(-min(clue.share, 0.999))
        cost = clue.cells / 2 * np.log1p(signal / clue.cells)
        return float(gain - cost_share * cost)

    def _follow(self, trial: Trial, name: str, clue: Clue) -> Trial:
        """The trial with any new mode that lies at the clue's scale."""
        parameters = self.layout.parameters
        ladder = clue_ladder(trial.assembly, trial.best_values, clue)
        if not len(ladder.coordinates):
            return trial
        origin = parameters.unconstrain(self._restarted(trial, name))
        origin[ladder.coordinates] = ladder.rungs[0]

        assembly, evidence = trial.assembly, trial.evidence
        if trial.forms[name] != Dense():
            needs = self.needs(trial, origin[None])
            # With that share of the residuals explained, each row would tell more.
            needs[name] = replace(needs[name], information=needs[name].information / (1 - min(clue.share, 0.9)))
            chosen = self.chooser.choose(needs, MARGIN)
            forms = chosen if chosen[name] == Dense() else trial.forms | {name: chosen[name]}
            form = forms[name]
            if isinstance(form, Hilbert | Anchors) and needs[name].shortfall(form, UNRESOLVED_SLACK) > 1:
                if clue.share >= MUCH_UNEXPLAINED or self._promise(trial, name, clue, 1.0) > 2 * NEGLIGIBLE_NATS:
                    self.unexplained.add(name)
                if self.layout.weight_count(name, form) < 1.4 * self.layout.weight_count(name, trial.forms[name]):
                    return trial  # the form is already about the finest there is
            assembly = Assembly(self.layout, forms, self.data)
            evidence = assembly.evidence()
        modes = find_modes(evidence, [], [ladder._replace(origin=origin)], self._tick, trial.modes)
        if all(any(mode is known for known in trial.modes) for mode in modes):
            return trial
        closer = Trial(assembly, evidence, modes)
        return closer if trial.forms[name] == Dense() else self.settle(closer)

    def sufficient_options(self, trial: Trial, name: str, need: Need) -> dict[str, object]:
        """For an `m` or `bounds` that the user gave: those that would do, or none if theirs do."""
        form = trial.forms[name]
        approx = self.chooser.terms[name].approx
        assert isinstance(form, Hilbert | Anchors)
        stated_m = getattr(approx, "m", None)
        is_cramped = isinstance(form, Hilbert) and not form.open and walls_distort(self.layout, need, form)
        if is_cramped or (stated_m and any(clue.share > MUCH_UNEXPLAINED for clue in self._clues(trial, name))):
            # The fit may have missed structure altogether, so its lengthscale is no guide: plan afresh.
            model = self.layout.model
            terms = [each.replace(approx="auto") if each.name == name else each for each in model.all_terms]
            rows = len(self.data.sample) if self.chooser.prefers_waves(name) else PILOT_ROWS
            fresh = self._on_fewer_rows(Layout(model.with_terms(terms), self.data.encoding), rows)
            need = self.needs(fresh.plan())[name]
        if not (is_cramped or (stated_m and need.shortfall(form, ADEQUATE_SLACK) > 1)):
            return {}
        if isinstance(form, Anchors):
            anchors = need.anchors(MOST_SUGGESTED_ANCHORS, False, need.short_reference(1))
            return {"m": anchors.points.shape[1] if anchors else f"{MOST_SUGGESTED_ANCHORS} or more"}
        wanted = need.hilbert(None if is_cramped else self.chooser.stated[name][1], margin=MARGIN)
        options: dict[str, object] = {}
        if stated_m:
            sizes = wanted.counts or (wanted.harmonics,)
            options["m"] = sizes if len(sizes) > 1 else sizes[0]
        if is_cramped:
            options["bounds"] = show_bounds(need.columns, wanted.bounds)
        return options


def is_exact(form: Form) -> bool:
    return isinstance(form, Dense) or (isinstance(form, Anchors) and form.exact)
