"""The cheapest form of each GP term that gives the exact GP's answer, within what the user stated."""

from math import prod
from typing import Any

import numpy as np

from gpost.covariance.design import Anchors, Dense, Form, Hilbert, Layout, require_weights
from gpost.data.dataset import Dataset
from gpost.data.encoding import per_row, to_numbers
from gpost.data.spacing import Spacing
from gpost.data.table import Table
from gpost.errors import GpostError
from gpost.planning.sizing import Need, has_basis
from gpost.spec.kernels import Periodic, Spectral
from gpost.spec.terms import GP, HSGP, Exact, Inducing, Nugget

PLAIN_ROWS = 150  # up to here nothing beats the dense form
PILOT_ROWS = 800  # up to here the search for modes uses the dense form
EXACT_ROWS = 3000  # up to here the dense form is the fallback when no basis resolves the data
LAST_MARGIN = 1.5  # on the sizes for the last refit, which does not risk a low rank again
PATCHY = 20  # an input's range, over the length that its values would take at their usual gap
MOST_WEIGHTS = {True: 2500, False: 1200}  # in a latent function, with and without a Gaussian likelihood
MOST_ANCHORS = {True: 1000, False: 600}


class Chooser:
    def __init__(self, layout: Layout, data: Dataset) -> None:
        self.layout, self.data, self.conjugate = layout, data, layout.model.conjugate
        self.terms = {str(term.name): term for term in layout.model.all_terms if isinstance(term, GP)}
        self.nuggets = {term.name for term in layout.model.all_terms if isinstance(term, Nugget)}
        self.stated = {name: self._stated(term) for name, term in self.terms.items()}

    def _stated(self, term: GP) -> tuple[Any, Any, int]:
        """The counts, bounds and harmonics that the user gave, checked and spelt out per axis."""
        process, approx, axes = self.layout.processes[str(term.name)], term.approx, len(term.on)
        if isinstance(approx, Inducing) and any(factor.period_is_free for factor in process.factors):
            raise GpostError(f"{term.name} has an unknown period, which needs Exact(). Fix the period, or use that.")
        if isinstance(approx, Inducing):
            require_weights(min(approx.m or 0, self.data.size) * self.curves(str(term.name)))
        if not isinstance(approx, HSGP):
            return None, None, 0
        if not has_basis(process):
            raise GpostError(
                f"{term.name} has no Hilbert-space basis: that needs a squared-exponential or Matérn kernel, a "
                "Periodic with a fixed period, or one of each, and none with a correlation of your own. "
                "Use Exact() or Inducing(), or leave `approx` out."
            )
        counts = approx.m if isinstance(approx.m, tuple) or approx.m is None else (approx.m,) * axes
        bounds = approx.bounds and (approx.bounds if isinstance(approx.bounds[0], tuple) else (approx.bounds,) * axes)
        for option, given in {"m": counts, "bounds": bounds}.items():
            if given and len(given) != axes:
                raise GpostError(f"{term.name} has {axes} input(s), but `{option}` has {len(given)}. Give one each.")
        if not any(isinstance(part, Spectral) for part in term.kernel.parts):
            return (), (), max(counts or [0])
        return counts, bounds and tuple(map(self._interval, term.on, bounds)), 0

    def _interval(self, name: str, pair: Any) -> tuple[float, float]:
        column, raw = self.data.encoding.columns[name], per_row(list(pair), "bounds", Table([0, 0]))
        low, high = to_numbers(raw, "bounds", np.ones(2, bool), "number" if raw.kind == "number" else column.kind)
        if not low < column.low <= column.high < high:
            raise GpostError(
                f"bounds must enclose {name!r}, which runs from {column.show(column.low)} to "
                f"{column.show(column.high)}, but are [{column.show(low)}, {column.show(high)}]. "
                "Widen them, or leave `bounds` out."
            )
        return float(low), float(high)

    def groups(self) -> list[list[str]]:
        """The GP terms of each latent function."""
        return [[name for name in names if name in self.terms] for _, _, names in self.layout.functions]

    def is_settled(self, name: str) -> bool:
        """Whether the user's options leave nothing to choose."""
        (counts, bounds, harmonics), seasonal = self.stated[name], self._is_seasonal(name)
        return bool(harmonics or (counts and bounds and not seasonal))

    def _is_seasonal(self, name: str) -> bool:
        return any(isinstance(part, Periodic) for part in self.terms[name].kernel.parts)

    def prefers_waves(self, name: str) -> bool:
        term = self.terms[name]
        few_axes = len(term.on) <= (1 if self._is_seasonal(name) else 3)
        return isinstance(term.approx, HSGP) or (
            term.approx == "auto" and few_axes and has_basis(self.layout.processes[name])
        )

    def is_patchy(self, name: str) -> bool:
        """Whether the rows fill so little of their box that sines would be spent on empty space."""
        if not any(isinstance(part, Spectral) for part in self.terms[name].kernel.parts):
            return False
        for column in self.terms[name].on:
            spacing = Spacing.of(self.data.sample.numbers[column])
            whole = self.data.encoding.columns[column]
            if whole.high - whole.low > PATCHY * spacing.gap * spacing.distinct > 0:
                return True
        return False

    def must_be_dense(self, name: str) -> bool:
        """Whether the term's function has a dense part that no rank could replace, which makes its own free."""
        names = next(names for _, _, names in self.layout.functions if name in names)
        processes = [self.layout.processes[each] for each in names if each in self.terms]
        forced = self.nuggets.intersection(names) or any(f.period_is_free for p in processes for f in p.factors)
        return bool(forced) and not isinstance(self.terms[name].approx, HSGP | Inducing)

    def budget(self, name: str) -> float:
        """The most weights that one curve of the term may have."""
        group = next(names for names in self.groups() if name in names)
        sharing = sum(any(isinstance(part, Spectral) for part in self.terms[each].kernel.parts) for each in group)
        # The walls alone take ten functions an axis, so three axes get more room where the user asks for sines.
        room = 2 if isinstance(self.terms[name].approx, HSGP) and len(self.terms[name].on) > 2 else 1
        return room * MOST_WEIGHTS[self.conjugate] / max(sharing, 1) / self.curves(name)

    def curves(self, name: str) -> int:
        return len(self.layout.levels_of(self.terms[name])) or 1

    def trial_basis(self, name: str, weights: float, reach: float) -> Hilbert:
        """About `weights` functions on a box `reach` times the data's, for a first look."""
        (counts, bounds, harmonics), term = self.stated[name], self.terms[name]
        harmonics = harmonics or 12 * self._is_seasonal(name)
        if counts == () or not any(isinstance(part, Spectral) for part in term.kernel.parts):
            return Hilbert((), (), harmonics)
        columns = [self.data.encoding.columns[each] for each in term.on]
        margins = [(reach - 1) * (each.high - each.low or 1) / 2 for each in columns]
        box = bounds or tuple((each.low - gap, each.high + gap) for each, gap in zip(columns, margins, strict=True))
        form = Hilbert(counts or (10**4,) * len(box), box, harmonics, not bounds, not counts)
        return form if counts else self.shrunk(form, name, weights)

    def shrunk(self, form: Hilbert, name: str, weights: float) -> Hilbert:
        axes = len(self.terms[name].on)
        if not form.counts:
            return form.replace(harmonics=min(form.harmonics, int(weights ** (1 / axes)) // 2))
        share = min(weights / form.size(axes), 1) ** (1 / axes)
        return form.replace(counts=tuple(max(int(share * count), 2) for count in form.counts))

    def first_forms(self) -> dict[str, Form] | None:
        """Forms for the search for modes, or None where it should look at fewer rows first."""
        forms: dict[str, Form] = {}
        for name, term in self.terms.items():
            dense = self.data.size <= PILOT_ROWS or isinstance(term.approx, Exact) or self.must_be_dense(name)
            if self.is_settled(name) or (not dense and self.prefers_waves(name) and not self.is_patchy(name)):
                weights = min(self.budget(name), 700 if len(term.on) > 1 or self._is_seasonal(name) else 200)
                forms[name] = self.trial_basis(name, weights, 1.6)
            elif dense:
                forms[name] = Dense()
            else:
                return None
        return forms

    def choose(self, needs: dict[str, Need], margin: float) -> dict[str, Form]:
        forms: dict[str, Form] = {}
        for group in self.groups():
            own = {name: self._form(name, needs[name], margin) for name in group}
            free = [name for name in group if not isinstance(self.terms[name].approx, HSGP | Inducing)]
            # Anchors stop paying at about half as many as the rows; sines need no kernel matrix, and are pruned.
            weights = sum(self.layout.weight_count(n, own[n]) * (2 if isinstance(own[n], Anchors) else 1) for n in free)
            crowded = self._exact_fits() and weights > 1.1 * self.data.size
            if crowded or any(isinstance(own[name], Dense) for name in group):
                own |= dict.fromkeys(free, Dense())
            forms |= own
        return forms

    def _exact_fits(self) -> bool:
        return self.data.size <= EXACT_ROWS

    def _form(self, name: str, need: Need, margin: float) -> Form:
        approx, size, curves = self.terms[name].approx, self.data.size, self.curves(name)
        most = max(MOST_ANCHORS[self.conjugate] // curves, 2)
        if self.is_settled(name):
            return self.trial_basis(name, 0, 0)
        if isinstance(approx, Inducing):
            return self._anchors(need, approx.m or most, margin, approx.m is not None) or self._coarse(need, most)
        if need.is_noiseless and self._exact_fits() and not getattr(approx, "m", None):
            return Dense()
        if isinstance(approx, HSGP):
            return self._hilbert(name, need, margin) or self._fallback(name, need, most)
        if size <= PLAIN_ROWS or self.must_be_dense(name):
            return Dense()
        if isinstance(approx, Exact) or size <= PILOT_ROWS:
            low_rank = None
            if margin < LAST_MARGIN:
                low_rank = need.anchors(min(int(0.5 * size / curves), most), True, need.short_reference(2.8 * margin))
            if low_rank or isinstance(approx, Exact):
                return low_rank or Dense()
        waves = self._hilbert(name, need, margin) if self.prefers_waves(name) else None
        weights = self.layout.weight_count(name, waves) if waves else np.inf
        if weights > 700 and size > PILOT_ROWS and (size < 200_000 or not waves):
            # Anchors cost about as much as twice as many sines.
            anchors = self._anchors(need, int(min(most, weights / 3 / curves, 0.5 * size / curves)), margin, False)
            return anchors or waves or self._fallback(name, need, most)
        return waves or Dense()

    def _hilbert(self, name: str, need: Need, margin: float) -> Hilbert | None:
        counts, bounds, _ = self.stated[name]
        for slack, quantile in (1, 0.97), (2, 0.85):
            form = need.hilbert(bounds, slack, quantile, margin)
            if counts:
                return form.replace(counts=counts, trimmed=False)
            if form.size(len(need.columns)) <= self.budget(name) and prod(form.counts) < 10**6:
                return form
        return None

    def _anchors(self, need: Need, most: int, margin: float, all_of_them: bool) -> Anchors | None:
        if all_of_them:
            return self._coarse(need, most)
        return need.anchors(most, False, need.short_reference(1.5 * margin))

    def _coarse(self, need: Need, count: int) -> Anchors:
        anchors = need.anchors(count, False, need.short_reference(0), all_of_them=True)
        assert anchors is not None
        return anchors

    def _fallback(self, name: str, need: Need, most: int) -> Form:
        """Nothing affordable resolves the term: the exact GP where it fits, and otherwise the finest there is."""
        if self._exact_fits():
            return Dense()
        if not self.prefers_waves(name) or (self.is_patchy(name) and self.terms[name].approx == "auto"):
            return self._coarse(need, most)
        return self.shrunk(need.hilbert(self.stated[name][1], 2, 0.75), name, self.budget(name))


def describe(term: GP, form: Form) -> str:
    if isinstance(form, Anchors):
        count = form.points.shape[1]
        return f"exact, at its numerical rank of {count}" if form.exact else f"{count:,} inducing points"
    if not isinstance(form, Hilbert):
        return "exact, as no affordable basis resolves the data" if isinstance(term.approx, HSGP) else "exact"
    box = " × ".join(f"[{low:.5g}, {high:.5g}]" for low, high in form.bounds)
    sines = [f"HSGP with m = {' × '.join(map(str, form.counts))} on {box}"] if form.counts else []
    return ", times ".join(sines + [f"a series of {form.harmonics} harmonics"] * bool(form.harmonics))
