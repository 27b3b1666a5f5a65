"""Formulas, such as "y ~ gp(x1, x2) + z + group(site)", as model descriptions."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from functools import partial, reduce
from operator import mul
from typing import Any

from gpost.api.distributed import as_source
from gpost.api.syntax import Call, Name, Node, Product, Sum, parse
from gpost.data.dataset import Source, in_use, name_columns
from gpost.data.expressions import FUNCTIONS
from gpost.data.levels import distinct
from gpost.data.table import Table
from gpost.errors import GpostError, OptionError, unknown
from gpost.spec import kernels, priors
from gpost.spec.base import Spec
from gpost.spec.discrete import Bernoulli, Categorical
from gpost.spec.kernels import Kernel, Periodic, SquaredExponential
from gpost.spec.likelihoods import Gaussian, Likelihood
from gpost.spec.methods import METHODS, Method
from gpost.spec.model import LIKELIHOODS, ModelSpec, as_likelihood
from gpost.spec.terms import APPROXIMATIONS, GP, HSGP, Group, Inducing, Linear, Nugget, Term

TERMS = ("gp", "linear", "group", "nugget", "intercept")
KERNELS: dict[str, type[Spec]] = {
    "squared_exponential": SquaredExponential,
    "se": SquaredExponential,
    "rbf": SquaredExponential,
    "matern12": kernels.Matern12,
    "matern32": kernels.Matern32,
    "matern52": kernels.Matern52,
    "rational_quadratic": kernels.RationalQuadratic,
    "periodic": Periodic,
}
PRIORS = {kind.__name__: kind for kind in priors.Prior.__subclasses__() if kind.__module__ == priors.__name__}
KERNEL_OPTIONS = ("amplitude", "lengthscale", "isotropic", "alpha")
GP_OPTIONS = ("kernel", "by", "name", "approx", "m", "bounds", "period", *KERNEL_OPTIONS)
NUMERAL = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")
BINARY_CODINGS = ({0, 1}, {-1, 1}, {1, 2})  # the pairs of numbers that are taken for labels unasked
CONSTANTS = {"true": True, "false": False, "none": None}


def parse_formula(formula: str, data: Any, likelihood: Any = None) -> tuple[ModelSpec, str]:
    """The model that `formula` states for `data`, and the name of its response.

    `likelihood` is an object, a name, or text such as "binomial(trials=n)". Left out, two labels mean Bernoulli,
    more labels Categorical, and numbers Gaussian. Two numbers are labels if they are 0 and 1, −1 and 1, or 1 and 2.
    """
    model, response = read_formula(formula, likelihood)
    data = as_source(data)
    if isinstance(data, Source):
        data = in_use(data, model, response)
    table = Table(data.head() if isinstance(data, Source) else data)
    if not table.named:
        raise GpostError("A formula needs named columns. Pass a dataframe or a dict, or use gpost.Model with arrays.")
    name_columns(model, table, response)  # names the nearest column if one is misspelt
    if likelihood is None:
        model = model.replace(likelihood=_likelihood_for(response, table, data))
    return model, response


def read_formula(formula: str, likelihood: Any = None) -> tuple[ModelSpec, str]:
    """What a formula says before any data is seen. The likelihood, if left out, is Gaussian."""
    if not isinstance(formula, str):
        raise GpostError(f"The formula comes first, as text such as 'y ~ gp(x)', not a {type(formula).__name__}.")
    sides = parse(formula)
    if len(sides) != 2:
        raise GpostError(f"A formula has one ~, with the response on its left, as in 'y ~ gp(x)'. Got {formula!r}.")
    return _model(sides[1]).replace(likelihood=_likelihood(likelihood)), _column(sides[0])


def read_method(text: str) -> Method:
    """A method from text such as "nuts" or "hmc(step_size=0.05, steps=20)"."""
    return _build(_one_tree(text), "method", METHODS)


def _one_tree(text: str) -> Node:
    sides = parse(text)
    if len(sides) != 1:
        raise GpostError(f"{text!r} cannot hold a ~. Write a name with its options, as in gaussian(noise=gp(x)).")
    return sides[0]


def _spelling(name: str) -> str:
    return name.lower().replace("_", "")


def _is_term(node: Node) -> bool:
    return isinstance(node, Call) and node.function.lower() in TERMS


def _model(node: Node) -> ModelSpec:
    terms: list[Term] = []
    intercepts = []
    for sign, part in node.parts if isinstance(node, Sum) else [(1, node)]:
        if isinstance(part, int) and (sign, part) in ((1, 0), (-1, 1), (1, 1)):
            intercepts.append(None if sign * part == 1 else 0)
        elif sign < 0:
            raise GpostError("A formula subtracts only the intercept, as `- 1`. Back-quote a name that holds a dash.")
        elif isinstance(part, Call) and part.function.lower() == "intercept":
            if len(part.arguments) != 1 or part.options:
                raise GpostError("intercept takes one prior or number, as in intercept(Normal(0, 1)).")
            intercepts.append(_value(part.arguments[0]))
        else:
            terms.append(_term(part))
    if len(intercepts) > 1:
        raise GpostError("The formula states the intercept twice. Keep one of 0, 1, - 1 and intercept(...).")
    if not terms:
        raise GpostError("The formula has no term. Add one, as in y ~ gp(x).")
    for term in (term for index, term in enumerate(terms) if term in terms[:index] and isinstance(term, Linear)):
        raise GpostError(f"The formula has {term!r} twice. Keep one.")
    return ModelSpec(*terms, intercept=intercepts[0] if intercepts else None)


def _term(node: Node) -> Term:
    if not isinstance(node, Call) or node.function in FUNCTIONS:
        return Linear(_column(node))
    if not _is_term(node):
        raise unknown("term", node.function, (*TERMS, *FUNCTIONS))
    kind = node.function.lower()
    if "on" in node.options:
        raise OptionError(f"In a formula the columns come first, with no `on=`: {kind}(x).")
    if kind == "nugget":
        return _construct(Nugget, node)
    on = [_column(each) for each in node.arguments]
    if kind == "gp":
        return _gp(on, node.options)
    if kind == "linear":
        return Linear(on or None, **_options(node.options))
    if len(on) != 1:
        raise GpostError("group takes one column, as in group(site). For a slope per level, add by=x.")
    return Group(on[0], **_options(node.options))


def _gp(on: list[str], nodes: dict[str, Node]) -> GP:
    for name in nodes.keys() - GP_OPTIONS:
        raise unknown("gp option", name, GP_OPTIONS, OptionError)
    options = _options({name: node for name, node in nodes.items() if name not in ("kernel", "approx")})
    kernel = _kernel(nodes["kernel"]) if "kernel" in nodes else None
    if "period" in options:
        parts = list(kernel.parts) if kernel else []
        at = next((index for index, part in enumerate(parts) if isinstance(part, Periodic)), None)
        if at is None:  # a kernel named beside a period lets the season drift
            parts, at = [Periodic(), *parts], 0
        parts[at] = _with(parts[at], period=options.pop("period"))
        kernel = reduce(mul, parts)
    kernel = kernel or SquaredExponential()
    if shared := {name: options.pop(name) for name in KERNEL_OPTIONS if name in options}:
        first, *others = kernel.parts
        if others and shared.keys() != {"amplitude"}:
            raise GpostError(
                f"A product of kernels has a {min(shared.keys() - {'amplitude'})} for each factor. Set it inside the "
                "factor, as in kernel=periodic(period=7) * matern32(lengthscale=100)."
            )
        kernel = reduce(mul, others, _with(first, **shared))

    automatic = nodes.get("approx", "auto") in ("auto", Name("auto"))
    approx = "auto" if automatic else _build(nodes["approx"], "approx", APPROXIMATIONS)
    if sizes := {name: options.pop(name) for name in ("m", "bounds") if name in options}:
        if not (automatic or isinstance(approx, HSGP | Inducing)):
            raise GpostError("m and bounds size a basis, and approx=exact has none. Leave out one or the other.")
        approx = _with(HSGP() if isinstance(approx, str) else approx, **sizes)
    return GP(kernel, on=on or None, approx=approx, **options)


def _with(spec: Any, **changes: Any) -> Any:
    """`spec` with options that were written beside it, not inside it."""
    for field in dataclasses.fields(spec):
        if field.name in changes and getattr(spec, field.name) != field.default:
            raise GpostError(f"{field.name} is given twice, in {spec!r} and beside it. Keep one.")
    return spec.replace(**changes)


def _kernel(node: Node) -> Kernel:
    if isinstance(node, Sum):
        raise GpostError("Kernels do not add. Give each its own term: gp(x, kernel=se) + gp(x, kernel=matern32).")
    factors = node.factors if isinstance(node, Product) else [node]
    return reduce(mul, (_build(factor, "kernel", KERNELS) for factor in factors))


def _likelihood(value: Any) -> Likelihood:
    if not isinstance(value, str) or "(" not in value:
        return as_likelihood("gaussian" if value is None else value)
    return _build(_one_tree(value), "likelihood", LIKELIHOODS)


def _build(node: Node, what: str, choices: Mapping[str, type[Spec]]) -> Any:
    """One of `choices`, from its name or a call of it."""
    name = node.text if isinstance(node, Name) else node.function if isinstance(node, Call) else node
    if not isinstance(name, str):
        raise GpostError(f"The {what} must be one of {', '.join(choices)}, with any options in brackets.")
    for key, kind in choices.items():
        if _spelling(name) in (_spelling(key), _spelling(kind.__name__)):
            return _construct(kind, node if isinstance(node, Call) else Call(name, (), {}))
    raise unknown(what, name, choices)


def _construct(kind: type[Spec], call: Call) -> Any:
    fields = dataclasses.fields(kind)
    positional = [field.name for field in fields if not field.kw_only]
    given = dict(zip(positional, call.arguments, strict=False))
    options = _options(given | call.options)
    bare = not options and any(field.default is dataclasses.MISSING for field in fields)
    if bare or len(call.arguments) > len(positional) or given.keys() & call.options.keys():
        usage = ", ".join(positional + [f"{field.name}=" for field in fields if field.kw_only])
        raise GpostError(f"{call.function} has the wrong arguments. It takes {call.function}({usage}).")
    if issubclass(kind, Likelihood) and kind is not Gaussian and isinstance(options.get("noise"), ModelSpec):
        raise GpostError("Only the gaussian likelihood takes a model of its noise. Give a prior, number or column.")
    return kind(**options)


def _options(nodes: dict[str, Node]) -> dict[str, Any]:
    readers: dict[str, Callable[[Node], Any]] = {"by": _column, "noise": _noise}
    return {name: readers.get(name, _value)(node) for name, node in nodes.items()}


def _noise(node: Node) -> Any:
    """A noise is a prior, a number, a column of known values, or terms that model its log."""
    is_model = _is_term(node) or (isinstance(node, Sum) and len(node.parts) > 1)
    return _model(node) if is_model else _value(node)


def _column(node: Node) -> str:
    match node:
        case Name(text) | str(text):
            return text
        case Call(function, (inner,), options) if function in FUNCTIONS and not options:
            return f"{function}({_column(inner)})"
        case Call("factor", (inner,), options) if options.keys() == {"base"}:
            return f"factor({_column(inner)}, base={_base(options['base'])})"
        case Call("factor"):
            raise GpostError("factor takes one column and perhaps a baseline, as in factor(arm, base='placebo').")
        case Call(function) if function not in FUNCTIONS:
            cause = unknown("transform", function, FUNCTIONS)
            raise GpostError(f"{cause} If the brackets are part of a column's name, put the name in back-quotes.")
        case int() | float():
            raise GpostError(f"Expected a column, not the number {node}. If it names one, write `{node}`.")
    raise GpostError(
        "Expected one column, or a transform of one such as log(x). Back-quote a name that holds signs. "
        "For an interaction, write gp(x, z) or gp(x, by=z); other arithmetic belongs in the data."
    )


def _base(node: Node) -> str:
    """A factor's baseline, as it is written inside the column's name."""
    level = node.text if isinstance(node, Name) else _value(node)
    if isinstance(level, int | float):
        return str(level)
    if not isinstance(level, str) or ("'" in level and '"' in level):
        raise GpostError("base takes one level, with at most one kind of quote in it, as in base='placebo'.")
    return f'"{level}"' if "'" in level else f"'{level}'"


def _value(node: Node) -> Any:
    match node:
        case Name(text, quoted):
            if not quoted and text in PRIORS:
                raise GpostError(f"{text} needs its numbers, as in LogNormal(0, 1).")
            return text if quoted else CONSTANTS.get(text.lower(), text)
        case Call(function):
            return _column(node) if function in FUNCTIONS else _build(node, "prior", PRIORS)
        case Sum(((sign, int(number) | float(number)),)):
            return sign * number
        case tuple():
            return tuple(map(_value, node))
        case Sum() | Product():
            raise GpostError("An option takes a number, a prior, a name or a list. Work out any arithmetic first.")
    return node


@dataclasses.dataclass(frozen=True)
class _Labels:
    """Up to three distinct values of the response: enough to tell two from more."""

    values: frozenset[Any]

    def __add__(self, other: "_Labels") -> "_Labels":
        return _Labels(frozenset(list(self.values | other.values)[:3]))


def _labels(response: str, data: Any, index: int = 0) -> _Labels:
    raw = (data if isinstance(data, Table) else Table(data))[response]
    for rows in (slice(1000), slice(None)):  # the first rows usually settle it, and save sorting the rest
        few = raw._replace(values=raw.values[rows], missing=raw.missing[rows])
        if len(values := distinct(few, ~few.missing)[0]) > 2:
            break
    return _Labels(frozenset(values[:3]))


def _likelihood_for(response: str, table: Table, data: Any) -> Likelihood:
    labels = _labels(response, table)
    if len(labels.values) <= 2 and isinstance(data, Source):  # later parts may hold more
        labels = data.sum(partial(_labels, response))
    kind = table[response].kind
    if kind == "number" and len(labels.values) == 2 and labels.values not in BINARY_CODINGS:
        low, high = sorted(labels.values)
        raise GpostError(
            f"{response!r} holds only {low:g} and {high:g}, which could be amounts or labels. State the likelihood: "
            f"'gaussian' for amounts, 'poisson' for counts, or 'bernoulli' for labels, where {high:g} counts as 1."
        )
    if kind == "flag" or (kind in ("number", "text") and len(labels.values) == 2):
        return Bernoulli()
    if kind != "text":
        return Gaussian()
    if response.startswith("factor("):
        return Categorical()
    texts = distinct(table[response], ~table[response].missing)[0]
    words = [text for text in texts if not NUMERAL.fullmatch(str(text))]
    if len(words) < len(texts) / 2:  # a stray "n.d." must not turn measurements into classes
        found = f"numbers mixed with text such as {words[0]!r}" if words else "numbers stored as text"
        raise GpostError(f"{response!r} holds {found}. Convert it to numbers, or state likelihood='categorical'.")
    return Categorical()
