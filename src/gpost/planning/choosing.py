"""The cheapest form of each GP term that gives the exact GP's answer, within what the user stated."""

from collections.abc import Iterable

import numpy as np

from gpost.covariance.layout import Layout
from gpost.data.dataset import Dataset
from gpost.forms.base import Form
from gpost.forms.registry import FORMS
from gpost.forms.setting import Need, Setting
from gpost.spec.terms import GP

KINDS = list(FORMS.stored.values())


class Chooser:
    """Asks every form about every GP term. It knows none of them."""

    def __init__(self, layout: Layout, data: Dataset) -> None:
        terms = {term.name: term for term in layout.model.all_terms if isinstance(term, GP)}
        self.settings: dict[str, Setting] = {}
        self.groups: list[list[str]] = []  # the GP terms of each sum of terms
        for function in layout.functions:
            processes = [layout.processes[name] for name in function.terms if name in layout.processes]
            self.groups.append([each.term for each in processes if each.term in terms])
            for name in self.groups[-1]:
                process = layout.processes[name]
                columns = [data.encoding.columns[column] for column in process.columns]
                self.settings[name] = Setting(
                    terms[name], process, columns, data.sample, data.size, layout.model.conjugate, processes
                )
        offers = {name: _first(kind.stated(setting) for kind in KINDS) for name, setting in self.settings.items()}
        self.stated = {name: form for name, form in offers.items() if form is not None}

    def first_forms(self) -> dict[str, Form] | None:
        """Forms for the first search, or None where it should look at fewer rows."""
        forms = {}
        for name, setting in self.settings.items():
            form = self.stated.get(name) or _first(kind.first(setting) for kind in KINDS)
            if form is None:
                return None
            forms[name] = form
        return forms

    def choose(self, needs: dict[str, Need], margin: float) -> dict[str, Form]:
        forms: dict[str, Form] = {}
        for group in filter(None, self.groups):
            own = {name: self.stated.get(name) or _cheapest(needs[name], margin) for name in group}
            free = [name for name in group if not self.settings[name].asks_for_approximation]
            cost = sum(own[name].cost(self.settings[name].process) for name in free)
            shared = _first(kind.for_all(self.settings[group[0]], list(own.values()), cost) for kind in KINDS)
            forms |= own | (dict.fromkeys(free, shared) if shared else {})
        return forms


def _cheapest(need: Need, margin: float) -> Form:
    """Of those that are accurate; an exact one is taken at once. With none, the first of the fallbacks."""
    kinds = [kind for kind in KINDS if kind.applies(need.setting)]
    best = None
    cost = np.inf
    for kind in kinds:
        offer = kind.sized(need, margin, cost)
        if offer and offer.is_exact:
            return offer
        if offer and offer.cost(need.process) < cost:
            best = offer
            cost = offer.cost(need.process)
    form = best or _first(kind.finest(need) for kind in kinds)
    assert form is not None, "the dense form or inducing points are the fallback of every term"
    return form


def _first(offers: Iterable[Form | None]) -> Form | None:
    return next((offer for offer in offers if offer is not None), None)
