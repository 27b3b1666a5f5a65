"""Finding the modes of θ and forms that suit them, each of which depends on the other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from gpost.covariance.basis import Basis
from gpost.covariance.design import Anchors, Dense, Form, Hilbert, Layout
from gpost.data.dataset import Dataset
from gpost.data.rows import Rows
from gpost.inference.evidence import Evidence
from gpost.inference.proposal import Mixture
from gpost.inference.search import Mode, find_modes
from gpost.inference.workers import Workers
from gpost.planning.forms import EXACT_ROWS, PILOT_ROWS, Chooser
from gpost.planning.ladders import ladders
from gpost.planning.sizing import Need
from gpost.posterior.assembly import Assembly
from gpost.spec.base import Array
from gpost.spec.terms import HSGP, Inducing

ADEQUATE_SLACK = 3  # a form is kept while it meets the tolerances with this slack
MARGIN = 1.08  # on every size, so that the next check seldom asks for more
CLOSE_REACH = 1.15  # the box of a basis that looks for finer structure, over the data's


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
        return Trial(assembly, evidence, find_modes(evidence, starts, rungs, lambda: self.workers.show("searching")))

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
        forms = self.chooser.first_forms()
        self.layout.check_sizes(forms or {}, self.data.size)
        if forms is None:
            return self.settle(self._on_fewer_rows(self.layout, PILOT_ROWS).first_look())
        if self.data.size > 2 * len(self.data.sample) and Dense() not in forms.values():
            pilot = self._on_fewer_rows(self.layout, len(self.data.sample))
            trial, self.unexplained = pilot.plan(), pilot.unexplained
            return self.settle(trial)
        trial = self.first_look()
        return trial if all(map(self.chooser.is_settled, forms)) else self.look_closer(self.settle(trial))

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
        """A basis can pass every rule on a fit that calls the finer structure noise. Where neighbouring rows have
        like residuals, search again on finer bases, and keep whichever has the higher evidence.
        """
        chooser = self.chooser
        for name, term in chooser.terms.items() if self.data.size > PILOT_ROWS else ():
            form = trial.forms[name]
            if is_exact(form) or getattr(term.approx, "m", None) or not getattr(form, "counts", True):
                continue
            correlation, weights = self.correlation(trial, name), max(self._weights_on_data(name, form), 250.0)
            finest = min(chooser.budget(name), 2.0 * self.data.size)
            while (
                chooser.prefers_waves(name)
                and 1.4 * weights < finest
                and self._could_gain(trial, name, correlation, weights)
            ):
                weights = min(3 * weights, finest)
                finer = self.explore(
                    trial.forms | {name: chooser.trial_basis(name, weights, CLOSE_REACH)}, trial.starts, True
                )
                if finer.modes[0].log_mass > trial.modes[0].log_mass + 2:
                    trial = self.settle(finer)
                    correlation = self.correlation(trial, name)
            if correlation < 0.1 or not self._could_gain(trial, name, correlation, weights):
                continue
            if self.data.size > EXACT_ROWS or isinstance(term.approx, Inducing):
                self.unexplained.add(name)
            elif weights < self.data.size or len(term.on) > 1:
                exact = self.explore(trial.forms | {name: Dense()}, trial.starts, thorough=True)
                trial = exact if exact.modes[0].log_mass > trial.modes[0].log_mass + 2 else trial
        return trial

    def _weights_on_data(self, name: str, form: Form) -> float:
        """How many functions a trial basis would need to be as fine as this form."""
        if not isinstance(form, Hilbert):
            return 0.0
        tight = self.chooser.trial_basis(name, 1, CLOSE_REACH).bounds
        return form.size(len(tight)) * float(np.prod(np.diff(tight) / np.diff(form.bounds)))

    def _could_gain(self, trial: Trial, name: str, correlation: float, weights: float) -> bool:
        """Whether explaining that share of the residuals could pay for so many free weights, with room to spare."""
        if correlation <= 0:
            return False
        need = self.needs(trial, trial.modes[0].theta[None])[name]
        cost = weights * np.log1p(need.signal[0] / weights)
        return bool(-self.data.size * np.log1p(-min(correlation, 0.999)) > cost / 2)

    def correlation(self, trial: Trial, name: str) -> float:
        """The correlation between each row's residual and its nearest neighbour's, or 0 if chance explains it."""
        assembly, rows, values = trial.assembly, self.data.sample, trial.best_values
        if assembly.dense or len(rows) < 20:
            return 0.0
        conditional, observations = trial.evidence.condition(values), assembly.observations(rows)
        coefficients = conditional.coefficients(conditional.weights(np.zeros(assembly.parts[-1].stop)))
        pairs = zip(assembly.predictors, assembly.parts, strict=True)
        f = np.concatenate(
            [Basis(each.features, rows, False).apply(coefficients[at]) + each.level for each, at in pairs]
        )
        informations = trial.evidence.precisions(values) / assembly.data.size
        scores = (rows.y - f) * informations if assembly.model.conjugate else observations.score(f, values)
        function = next(index for index, group in enumerate(self.chooser.groups()) if name in group)
        process, residual = self.layout.processes[name], observations.unflatten(scores)[function]
        residual = np.clip(residual - residual.mean(), -3 * residual.std(), 3 * residual.std())
        products = residual * residual[_neighbours(process.inputs(rows), rows, process.by)]
        significant = products.sum() > 4 * np.sqrt(2 * products @ products)
        total = max(residual @ residual, len(rows) * informations[function] / 4)  # a stated noise may dwarf them all
        return float(products.sum() / total) if significant else 0.0

    def sufficient_size(self, trial: Trial, name: str, need: Need) -> str | None:
        """For a size that the user gave: one that would do, or None if theirs does."""
        form, approx = trial.forms[name], self.chooser.terms[name].approx
        assert isinstance(form, Hilbert | Anchors)
        if self.correlation(trial, name) > 0.1:
            # The fit may have missed structure altogether, so its lengthscale is no guide: plan afresh.
            model = self.layout.model
            terms = [each.replace(approx="auto") if each.name == name else each for each in model.all_terms]
            layout, wave = Layout(model.with_terms(terms), self.data.encoding), self.chooser.prefers_waves(name)
            fresh = self._on_fewer_rows(layout, len(self.data.sample) if wave else PILOT_ROWS)
            need = self.needs(fresh.first_look())[name]
        if need.shortfall(form, ADEQUATE_SLACK) <= 1:
            return None
        if isinstance(approx, HSGP) and isinstance(form, Hilbert):
            wanted = need.hilbert(self.chooser.stated[name][1], quantile=0.8, margin=MARGIN)
            return (
                f"m={(wanted.counts if wanted.counts[1:] else wanted.counts[0]) if wanted.counts else wanted.harmonics}"
            )
        anchors = need.anchors(2000, False, need.short_reference(1))
        return f"m={anchors.points.shape[1]}" if anchors else "more than m=2000"


def is_exact(form: Form) -> bool:
    return isinstance(form, Dense) or (isinstance(form, Anchors) and form.exact)


def _neighbours(x: Array, rows: Rows, by: object) -> Array:
    """The position of each row's nearest other row, on the same curve where there are several."""
    from scipy.spatial import KDTree

    points = (x / np.maximum(x.std(1, keepdims=True), 1e-300)).T
    if getattr(by, "level", None) is not None:
        points = np.c_[points, 1e3 * rows.codes[vars(by)["column"]]]
    nearest = KDTree(points, balanced_tree=False).query(points, 2, eps=0 if len(x) < 4 else 1)[1]
    return np.where(nearest[:, 0] == np.arange(len(points)), nearest[:, 1], nearest[:, 0])
