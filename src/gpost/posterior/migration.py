"""From format 1, whose draws are anonymous vectors in the sampler's coordinates, to the named record of format 2.

All that this module says of orders, names, sizes and coordinates is frozen. It describes files that exist, so it asks
nothing of today's layout, forms or solvers, and repeats on purpose what they did when the files were written.
"""

import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from gpost.data.encoding import Encoding
from gpost.forms.base import Form
from gpost.posterior.manifest import NAMES, Unpacker
from gpost.posterior.saved import SHADOWED, SavedDraws, SavedFit, SavedStatistics, Terms, terms_key
from gpost.spec.base import Array
from gpost.spec.kernels import Periodic
from gpost.spec.model import ModelSpec
from gpost.spec.priors import Normal, Parameter, Prior
from gpost.spec.terms import GP, Group, Linear, Nugget

type Node = dict[str, Any]
"""An object of the manifest's JSON."""

SAMPLER_COLUMNS = {
    "lp": float,
    "acceptance_rate": float,
    "diverging": bool,
    "energy": float,
    "step_size": float,
    "tree_depth": int,
    "n_steps": int,
}
NOT_SHAPES = (
    "amplitude",
    "lengthscale",
    "isotropic",
    "on",
    "sphere",
    "rotated",
    "angle",
    "period",
)  # of a kernel
ARGUMENTS = {
    "Gaussian": ("noise",),
    "StudentTNoise": ("noise", "df"),
    "Bernoulli": (),
    "Binomial": ("trials",),
    "Poisson": ("exposure",),
    "NegativeBinomial": ("exposure", "dispersion"),
    "Categorical": (),
}


class _Stated(NamedTuple):
    """A parameter, with a prior or a number for each of its entries."""

    name: str
    entries: Sequence[Parameter]


class _Entry(NamedTuple):
    """One place in the vector of parameter values."""

    name: str
    stated: Parameter


class _Function(NamedTuple):
    """The weights of one latent function: its blocks in this order, and then one for each row if any term is dense."""

    blocks: dict[str, int]
    dense: list[str]

    @property
    def terms(self) -> Terms:
        return terms_key([*self.blocks, *self.dense])


def from_format_1(posterior: Node, unpack: Unpacker) -> SavedFit:
    """`posterior` is that part of the manifest."""
    fields = posterior["fields"]
    _state_old_meanings(fields["data"]["fields"]["encoding"]["fields"])
    model = unpack(fields["model"])
    data = unpack(fields["data"])
    forms = dict(fields["forms"]["items"])
    trace = {name: unpack(node) for name, node in fields["trace"]["fields"].items()}
    information = unpack(fields["information"])

    # A modelled noise is a second latent function. A classifier repeats its only one, once for each contrast.
    models = _models(model)
    contrasts = len(information) // len(models)
    order = _Order(data.encoding, forms, contrasts)
    functions = [order.function(each, prefix) for prefix, each in models.items()]
    parameters = [parameter for prefix, each in models.items() for parameter in order.parameters(each, prefix)]
    if len(models) == 1:
        parameters += _likelihood_parameters(model)
    entries = _entries(parameters)

    sampled = [entry for entry in entries if isinstance(entry.stated, Prior)]
    draws = SavedDraws(
        shape=trace["theta"].shape[:2],
        parameters=_by_name(sampled, _values(sampled, trace["theta"])),
        unconstrained=_by_name(sampled, trace["theta"]),
        weights=_weights(functions, contrasts, data.size, trace["weights"]),
        watched=_watched(functions, contrasts * data.size, trace["watched"]),
        sampler=_sampler_statistics(trace.get("statistics", np.empty((0, 0, 0)))),
    )
    sums = unpack(fields["statistics"])
    pieces = np.split(information, len(functions))
    return SavedFit(
        model=model,
        data=data,
        forms={term: _form(node, entries, unpack) for term, node in forms.items()},
        statistics=SavedStatistics(functions[0].blocks, sums) if sums else None,
        information={function.terms: piece for function, piece in zip(functions, pieces, strict=True)},
        draws=draws,
        seed=fields["seed"],
    )


def _state_old_meanings(encoding: Node) -> None:
    """Fill in the fields that the first files lack, so that their meaning rests on no default of today's."""
    encoding.setdefault("contrasts_share", True)
    for _, column in encoding["columns"]["items"]:
        column["fields"].setdefault("step", 0.0)  # unknown
        column["fields"].setdefault("zone", "UTC")  # seasons kept no local time


def _models(model: ModelSpec) -> dict[str, ModelSpec]:
    """That of the mean and any of the noise, by the prefix of their parameters' names."""
    noise = getattr(model.likelihood, "noise", None)
    return {"": model, "noise.": noise} if isinstance(noise, ModelSpec) else {"": model}


@dataclasses.dataclass(frozen=True)
class _Order:
    """How format 1 laid out the parameters and the weights of one model's terms."""

    encoding: Encoding
    forms: dict[str, Node]
    contrasts: int

    def parameters(self, model: ModelSpec, prefix: str) -> Iterator[_Stated]:
        """Those of each term in turn, and last the intercept's."""
        has_one_gp = sum(isinstance(term, GP) for term in model.terms) == 1
        for term in model.terms:
            match term:
                case GP():
                    yield from _kernel_parameters(term, prefix if has_one_gp else f"{term.name}.")
                case Linear():
                    yield self._not_normal(str(term.name), self._coefficients(term))
                case Group() | Nugget():
                    yield _Stated(f"{term.name}.amplitude", [term.amplitude])
        if isinstance(model.intercept, Prior):
            yield self._not_normal(f"{prefix}intercept", [model.intercept])

    def _coefficients(self, term: Linear) -> list[Parameter]:
        """One for each number, and for each level but the first of each category."""
        if isinstance(term.coefficients, tuple):
            return list(term.coefficients)
        counts = [1 if name in self.encoding.columns else len(self.encoding.levels[name]) - 1 for name in term.on]
        return [term.coefficients] * sum(counts)

    def _not_normal(self, name: str, coefficients: list[Parameter]) -> _Stated:
        """A coefficient with a normal prior is only a weight."""
        entries = [each for each in coefficients if not isinstance(each, Normal)]
        is_sampled = any(isinstance(each, Prior) for each in entries)
        copies = self.contrasts if is_sampled and not self.encoding.contrasts_share else 1
        return _Stated(name, entries * copies)

    def function(self, model: ModelSpec, prefix: str) -> _Function:
        """Among the weights the intercept comes first."""
        blocks = {f"{prefix}intercept": 1} if isinstance(model.intercept, Prior) else {}
        dense = []
        for term in model.terms:
            name = str(term.name)
            match term:
                case Linear():
                    blocks[name] = len(self._coefficients(term))
                case Group():
                    blocks[name] = len(self.encoding.levels[term.on])
                case GP() if self.forms[name]["type"] != "Dense":
                    blocks[name] = self._curves(term) * _basis_size(self.forms[name], len(term.on))
                case _:
                    dense.append(name)
        return _Function(blocks, dense)

    def _curves(self, term: GP) -> int:
        return 1 if term.by is None or term.by in self.encoding.columns else len(self.encoding.levels[term.by])


def _kernel_parameters(term: GP, prefix: str) -> Iterator[_Stated]:
    """The amplitude, and then for each factor its lengthscales, its shape parameters and its period."""
    factors = term.kernel.parts
    yield _Stated(f"{prefix}amplitude", [next(each.amplitude for each in factors if each.amplitude is not None)])
    for number, kernel in enumerate(factors, start=1):
        suffix = number if number > 1 else ""
        lengths = kernel.lengthscale
        if not isinstance(lengths, tuple):
            lengths = (lengths,) * (1 if kernel.isotropic else len(term.on))
        yield _Stated(f"{prefix}lengthscale{suffix}", lengths)
        for field in dataclasses.fields(kernel):
            if field.name not in NOT_SHAPES:
                yield _Stated(f"{prefix}{field.name}{suffix}", [getattr(kernel, field.name)])
        if isinstance(kernel, Periodic):
            yield _Stated(f"{prefix}period{suffix}", [kernel.period])


def _likelihood_parameters(model: ModelSpec) -> list[_Stated]:
    """The arguments of the log density after y and f, less those that are given for each row."""
    likelihood = model.likelihood
    owner = next(kind for kind in type(likelihood).__mro__ if kind in NAMES or "log_density" in vars(kind))
    if owner in NAMES:
        names = list(ARGUMENTS[NAMES[owner]])
    else:
        _y, _f, *arguments = inspect.signature(likelihood.log_density).parameters.values()
        names = [each.name for each in arguments if each.kind is each.POSITIONAL_OR_KEYWORD]
    stated = {name: getattr(likelihood, name) for name in names}
    return [_Stated(name, [each]) for name, each in stated.items() if not isinstance(each, str | np.ndarray)]


def _entries(parameters: list[_Stated]) -> list[_Entry]:
    """The vector of parameter values. Of two parameters with one name, the later has it."""
    holders = {parameter.name: parameter for parameter in parameters}
    entries = []
    for parameter in parameters:
        name = parameter.name if holders[parameter.name] is parameter else SHADOWED
        entries += [_Entry(name, each) for each in parameter.entries]
    return entries


def _basis_size(form: Node, inputs: int) -> int:
    """The weights of one curve."""
    fields = form["fields"]
    if form["type"] == "Anchors":
        return fields["points"]["shape"][1]
    counts = fields["counts"]
    sines = prod(counts)
    if fields["trimmed"] and len(counts) > 1:  # to the frequencies within an ellipsoid
        orders = np.indices(counts).reshape(len(counts), -1).T
        sines = int(np.count_nonzero(np.square(orders / counts).sum(1) < 1))
    return sines * (2 * fields["harmonics"] + 1) ** inputs


def _form(node: Node, entries: list[_Entry], unpack: Unpacker) -> Form:
    """Format 1 had one record for both kinds of inducing points, and one for both kinds of waves."""
    fields = node["fields"]
    if node["type"] == "Anchors":
        kind = "LowRank" if fields["exact"] else "InducingPoints"
        form = unpack({"type": kind, "fields": {"points": fields["points"], "reference": fields["reference"]}})
        named = _by_name(entries, form.reference)
        return form.replace(reference={name: tuple(each.tolist()) for name, each in named.items()})
    if node["type"] == "Hilbert" and not fields["counts"]:
        return unpack({"type": "Harmonics", "fields": {"count": fields["harmonics"]}})
    return unpack(node)


def _by_name(entries: list[_Entry], vectors: Array) -> dict[str, Array]:
    """`vectors` has a place for each entry along its last axis."""
    names = np.array([entry.name for entry in entries], object)
    if len(names) != vectors.shape[-1]:
        raise ValueError("the parameters are not those of the model")
    return {name: vectors.compress(names == name, -1) for name in dict.fromkeys(names)}


def _values(sampled: list[_Entry], theta: Array) -> Array:
    """From the sampler's coordinates to the user's units."""
    values = np.empty(theta.shape)
    for place, (_, prior) in enumerate(sampled):
        assert isinstance(prior, Prior)
        low, high = prior.support
        if low == -inf:
            below, median, above = prior.quantile(ndtr(np.array([-1.0, 0.0, 1.0])))
            values[..., place] = median + (above - below) / 2 * theta[..., place]
        elif high == inf:
            values[..., place] = low + np.exp(theta[..., place])
        else:
            values[..., place] = low + (high - low) * expit(theta[..., place])
    return values


def _weights(functions: list[_Function], contrasts: int, rows: int, vectors: Array) -> dict[Terms, Array]:
    """Under a Gaussian likelihood the dense terms were integrated out, and the vectors end before their weights."""
    vectors = vectors.reshape(*vectors.shape[:2], contrasts, vectors.shape[2] // contrasts)
    weights: dict[Terms, Array] = {}
    start = 0
    for function in functions:
        for term, size in function.blocks.items():
            weights[(term,)] = vectors[..., start : start + size]
            start += size
        if function.dense and start < vectors.shape[-1]:
            weights[terms_key(function.dense)] = vectors[..., start : start + rows]
            start += rows
    if start != vectors.shape[-1]:
        raise ValueError("the weights are not those of the model")
    return weights


def _watched(functions: list[_Function], length: int, watched: Array) -> dict[Terms, Array]:
    """f at places spread evenly over the functions end to end, each of which takes `length` with its contrasts."""
    places = np.linspace(0, len(functions) * length - 1, watched.shape[2]).astype(int)
    return {function.terms: watched[..., places // length == index] for index, function in enumerate(functions)}


def _sampler_statistics(table: Array) -> dict[str, Array]:
    """The first files have no column, and in later ones a statistic that was not recorded is NaN."""
    columns = zip(SAMPLER_COLUMNS.items(), np.moveaxis(table, -1, 0), strict=False)
    return {name: column.astype(kind) for (name, kind), column in columns if not np.isnan(column).all()}
