"""The cheapest way to compute each latent function that gives the exact GP's answer, within what the user stated.

A latent function has at most one structured part. So each claim that a form makes on some of its terms leads to one
arrangement, with blocks for the rest. The plain arrangement has blocks or the kernel matrix.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from gpost.covariance.layout import Layout, TermSum
from gpost.data.dataset import Dataset
from gpost.errors import GpostError, TooLargeError
from gpost.forms.base import MARGIN, Claim, Form
from gpost.forms.registry import FORMS, PLAIN
from gpost.forms.setting import Need, Setting, Summands
from gpost.solvers.whitened import factor_operations
from gpost.spec.terms import GP
from gpost.spec.trend import Walk

KINDS = list(FORMS.stored.values())
BLOCK_KINDS = [kind for kind in KINDS if kind.solver is None]

# Where f must be sampled, one iteration costs:
MAP_COST = 3.0  # so many factors of a structured part,
PASS_OPERATIONS = 30  # this for each row and weight,
DIFFERENCES_COST = 20.0  # and this many times more under a method that needs a gradient which the solver lacks
UNRESOLVED_WEIGHTS = 1000  # about what a term has whose basis is the finest that is affordable

Offer = Callable[[str, list[type[Form]], float], Form | None]
"""A term's accurate form among some kinds, given the cost to beat."""


class Arrangement(NamedTuple):
    forms: dict[str, Form | None]  # None for a term that has no accurate form in it
    requests: int  # of the user's, that its claim honours
    operations: float
    kinds: list[type[Form]]  # from which a term with no form may take a fallback
    is_short: bool = False  # whether its claim is only the best that is affordable

    @property
    def rank(self) -> tuple[int, float, float]:
        """A claim that falls short is still nearer than a fallback."""
        return -self.requests, list(self.forms.values()).count(None) + self.is_short / 2, self.operations


class Chooser:
    """Asks every form about every term. It knows none of them."""

    def __init__(self, layout: Layout, data: Dataset, needs_pullback: bool = False) -> None:
        self.layout = layout
        self.data = data
        self.needs_pullback = needs_pullback
        self.functions = [self._summands(function) for function in layout.functions]
        self.settings = {setting.name: setting for each in self.functions for setting in each.settings}
        offers = {name: _first(kind.stated(setting) for kind in KINDS) for name, setting in self.settings.items()}
        self.stated = {name: form for name, form in offers.items() if form is not None}

    def _summands(self, function: TermSum) -> Summands:
        layout, data = self.layout, self.data
        pieces = {piece.name: piece for term in layout.model.all_terms for piece in term.pieces}
        processes = [layout.processes[name] for name in function.terms if name in layout.processes]
        held = data.sample if data.rows is None else data.rows
        settings = []
        for process in processes:
            if isinstance(term := pieces[process.term], GP | Walk):
                columns = [data.encoding.columns[column] for column in process.columns]
                is_conjugate = layout.model.conjugate
                settings.append(Setting(term, process, columns, data.sample, data.size, is_conjugate, processes, held))
        return Summands(
            settings,
            groups=[layout.effects[name] for name in function.terms if name in layout.effects],
            nuggets=[process.term for process in processes if process.is_nugget],
            fixed={name: layout.blocks[name].size for name in function.terms if name in layout.blocks},
            data=data,
            typical=layout.parameters.values(layout.parameters.centre_and_spread()[0]),
        )

    def first_forms(self, in_full: Collection[str] = ()) -> dict[str, Form] | None:
        """Forms for the first search, or None where it should look at fewer rows.

        As many as can be of the terms `in_full` get a form that holds everywhere, whatever it costs.
        """

        def rank(arrangement: Arrangement) -> tuple[int, tuple[int, float, float]]:
            wanted = [form for name, form in arrangement.forms.items() if name in in_full]
            return sum(not (form and form.holds_everywhere) for form in wanted), arrangement.rank

        def offer(name: str, kinds: list[type[Form]], cost_to_beat: float) -> Form | None:
            return self.stated.get(name) or _first(kind.first(self.settings[name]) for kind in kinds)

        forms: dict[str, Form | None] = {}
        for summands in self.functions:
            plain = {setting.name: offer(setting.name, KINDS, np.inf) for setting in summands.settings}
            arrangements = [*self._claimed(summands, {}, MARGIN, offer), self._plain(summands, plain)]
            forms |= min(arrangements, key=rank).forms
        complete = {name: form for name, form in forms.items() if form is not None}
        return complete if len(complete) == len(forms) else None

    def choose(self, needs: dict[str, Need], margin: float) -> dict[str, Form]:
        offers: dict[tuple[str, int], Form | None] = {}

        def offer(name: str, kinds: list[type[Form]], cost_to_beat: float) -> Form | None:
            if (name, len(kinds)) not in offers:
                offers[name, len(kinds)] = self.stated.get(name) or _cheapest(needs[name], margin, kinds, cost_to_beat)
            return offers[name, len(kinds)]

        forms: dict[str, Form] = {}
        for summands in self.functions:
            claimed = list(self._claimed(summands, needs, margin, offer))
            to_beat = _weights_that_cost(claimed)
            own = {setting.name: offer(setting.name, KINDS, to_beat) for setting in summands.settings}
            arrangements = [*claimed, self._plain(summands, self._with_shared(summands, own, needs))]
            arrangements += self._dearly_claimed(summands, needs, margin, offer, arrangements)
            completed = (self._completed(each, needs) for each in sorted(arrangements, key=lambda each: each.rank))
            best = next((each for each in completed if each is not None), None)
            if best is None:
                raise _no_arrangement(summands)
            forms |= best
        return forms

    def _with_shared(
        self, summands: Summands, own: dict[str, Form | None], needs: Mapping[str, Need]
    ) -> dict[str, Form | None]:
        """With one structured part for all the free terms, if any term needs it or it is cheaper."""
        exact = [kind for kind in KINDS if kind.holds_everywhere]
        own = {name: form or _fallback(needs[name], exact) for name, form in own.items()}
        free = [setting.name for setting in summands.settings if not setting.asks_for_approximation]
        forms = [form for form in own.values() if form]
        cost = sum(self._cost(name, own[name]) for name in free)
        shared = _first(kind.for_all(summands.settings[0], forms, cost) for kind in KINDS) if own else None
        return own | (dict.fromkeys(free, shared) if shared else {})

    def _plain(self, summands: Summands, forms: dict[str, Form | None]) -> Arrangement:
        weights = self._weights(summands, forms, [])
        is_latent = not self.layout.model.conjugate
        if summands.nuggets or PLAIN in forms.values():
            operations = factor_operations(self.data.size + weights) * (MAP_COST if is_latent else 1)
        else:
            operations = self._block_operations(weights)
        return Arrangement(forms, 0, operations, KINDS)

    def _claimed(
        self, summands: Summands, needs: Mapping[str, Need], margin: float, offer: Offer
    ) -> Iterator[Arrangement]:
        claims = [claim for kind in KINDS for claim in kind.claims(summands, needs, margin)]
        claims = [claim for claim in claims if claim.requests or self._is_possible(claim)]
        whole = [claim for claim in claims if {setting.name for setting in summands.settings} <= set(claim.terms)]
        to_beat = _weights_that_cost(self._arranged(summands, claim, {}) for claim in whole)
        for claim in claims:
            rest = [setting.name for setting in summands.settings if setting.name not in claim.terms]
            yield self._arranged(summands, claim, {name: offer(name, BLOCK_KINDS, to_beat) for name in rest})

    def _dearly_claimed(
        self, summands: Summands, needs: Mapping[str, Need], margin: float, offer: Offer, others: list[Arrangement]
    ) -> list[Arrangement]:
        found: list[Arrangement] = []
        for kind in KINDS:
            accurate = [each.operations for each in [*others, *found] if not each.rank[1]]
            to_beat = min(accurate, default=np.inf) / (1 if self.layout.model.conjugate else MAP_COST)
            for claim in kind.dear_claims(summands, needs, margin, to_beat):
                rest = [setting.name for setting in summands.settings if setting.name not in claim.terms]
                found.append(self._arranged(summands, claim, {name: offer(name, BLOCK_KINDS, np.inf) for name in rest}))
        return found

    def _is_possible(self, claim: Claim) -> bool:
        """Its rows must be in memory, and so must its factor. One that is asked for is refused later, with a remedy."""
        assert claim.form.solver is not None
        processes = [self.layout.processes[name] for name in claim.terms if name in self.layout.processes]
        try:
            claim.form.solver.check_size(0, processes, self.data.size)
        except TooLargeError:
            return False
        return self.data.has_all_rows

    def _arranged(self, summands: Summands, claim: Claim, rest: dict[str, Form | None]) -> Arrangement:
        weights = self._weights(summands, rest, claim.terms)
        operations = claim.operations(weights)
        if not self.layout.model.conjugate:
            assert claim.form.solver is not None
            lacks_pullback = self.needs_pullback and not claim.form.solver.has_pullback
            operations *= MAP_COST * (DIFFERENCES_COST if lacks_pullback else 1)
        forms = dict.fromkeys([*claim.terms, *summands.nuggets], claim.form) | rest
        return Arrangement(
            forms, claim.requests, operations + self._block_operations(weights), BLOCK_KINDS, claim.shortfall > 1
        )

    def _cost(self, name: str, form: Form | None) -> float:
        return form.cost(self.settings[name].process) if form else UNRESOLVED_WEIGHTS

    def _weights(self, summands: Summands, forms: Mapping[str, Form | None], claimed: list[str]) -> float:
        """The number of sines that would cost as much as all the blocks."""
        fixed = sum(size for name, size in summands.fixed.items() if name not in claimed)
        return fixed + sum(self._cost(name, form) for name, form in forms.items())

    def _block_operations(self, weights: float) -> float:
        passes = 0 if self.layout.model.conjugate else PASS_OPERATIONS * self.data.size * weights
        return factor_operations(weights) + passes

    def _completed(self, arrangement: Arrangement, needs: Mapping[str, Need]) -> dict[str, Form] | None:
        """With a fallback for each term that has no accurate form. None if one has no fallback either."""
        forms = {}
        for name, accurate in arrangement.forms.items():
            form = accurate or _fallback(needs[name], arrangement.kinds)
            if form is None:
                return None
            forms[name] = form
        return forms


def _no_arrangement(summands: Summands) -> GpostError:
    names = ", ".join(setting.name for setting in summands.settings)
    return GpostError(
        f"No affordable form computes these terms together: {names}. A state space holds the terms of one input, "
        "and an unknown period needs Exact(). Leave `approx` out, or fix the period."
    )


def _weights_that_cost(arrangements: Iterable[Arrangement]) -> float:
    """No more weights than this could be cheaper than the best of those that are accurate."""
    accurate = [each.operations for each in arrangements if None not in each.forms.values()]
    return float(np.cbrt(3 * min(accurate, default=np.inf)))


def _cheapest(need: Need, margin: float, kinds: list[type[Form]], cost: float) -> Form | None:
    """Of those that are accurate; an exact one is taken at once."""
    best = None
    lowest = np.inf
    for kind in filter(partial(_applies, need), kinds):
        offer = kind.sized(need, margin, min(cost, lowest))
        if offer and offer.is_exact:
            return offer
        if offer and offer.cost(need.process) < lowest:
            best = offer
            lowest = offer.cost(need.process)
    return best


def _fallback(need: Need, kinds: list[type[Form]]) -> Form | None:
    return _first(kind.finest(need) for kind in filter(partial(_applies, need), kinds))


def _applies(need: Need, kind: type[Form]) -> bool:
    return kind.applies(need.setting)


def _first(offers: Iterable[Form | None]) -> Form | None:
    return next((offer for offer in offers if offer is not None), None)
