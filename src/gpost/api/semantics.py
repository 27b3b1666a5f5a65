"""What the trees of a formula mean: terms, kernels, priors and columns, looked up in their registries."""

import dataclasses
from collections.abc import Mapping
from functools import reduce
from operator import mul
from typing import Any

from gpost.api.crossing import Factors, crossed, expand, key_of
from gpost.api.syntax import Call, Cross, Name, Node, Product, Sum
from gpost.data.expressions import FUNCTIONS, TRANSFORMS, plain_name
from gpost.errors import GpostError, OptionError, unknown
from gpost.spec.approximations import HSGP, Approximation
from gpost.spec.base import Spec
from gpost.spec.catalogue import KERNELS, LIKELIHOODS, PRIORS, TERMS
from gpost.spec.interactions import offset
from gpost.spec.kernels import Kernel, Periodic
from gpost.spec.likelihoods import Likelihood
from gpost.spec.likelihoods.censored import Censored
from gpost.spec.likelihoods.wrapper import Wrapper
from gpost.spec.model import ModelSpec
from gpost.spec.registry import Registry
from gpost.spec.terms import APPROXIMATIONS, GP, Linear, Term

INTERCEPT = "intercept"
OFFSET = "offset"
INTERCEPT_NUMBERS = {(1, 1): None, (1, 0): 0, (-1, 1): 0}  # by sign and number: + 1 is the default; + 0 and - 1 drop it
CONSTANTS = {"true": True, "false": False, "none": None}

# The options of a kernel or an approximation that may be written beside it, as in gp(x, lengthscale=2, m=30).
KERNEL_FIELDS = dict.fromkeys(field.name for kind in KERNELS.public.values() for field in dataclasses.fields(kind))
KERNEL_OPTIONS = tuple(name for name in KERNEL_FIELDS if name != "period")
COLUMN_OPTIONS = ("by", "slopes")
SIZE_OPTIONS = ("m", "bounds")
GP_OPTIONS = ("kernel", "by", "growth", "name", "approx", *SIZE_OPTIONS, "period", *KERNEL_OPTIONS)


def model_from(node: Node) -> ModelSpec:
    """The model that the right side of a formula states."""
    addends = node.parts if isinstance(node, Sum) else ((1, node),)
    expanded: list[Factors] = []  # all, in order
    present = set()  # their keys,
    written = set()  # and those of the ones that stood by themselves, where a repeat may be meant or be a slip
    intercepts: list[Any] = []
    for sign, addend in addends:
        if isinstance(addend, int) and (sign, addend) in INTERCEPT_NUMBERS:
            intercepts.append(INTERCEPT_NUMBERS[sign, addend])
        elif sign < 0:
            expanded = _without(expanded, expand(addend))
            present = set(map(key_of, expanded))
        elif isinstance(addend, Call) and addend.function.lower() == INTERCEPT:
            intercepts.append(_intercept(addend))
        else:
            new = expand(addend)
            keys = [key_of(factors) for factors in new]
            is_repeat = len(new) == 1 and keys[0] in written
            expanded += [factors for factors, key in zip(new, keys, strict=True) if is_repeat or key not in present]
            present.update(keys)
            written.update(keys if len(new) == 1 else [])
    terms = [crossed([_term(factor) for factor in factors]) for factors in expanded]
    if len(intercepts) > 1:
        raise GpostError("The formula states the intercept twice. Keep one of 0, 1, - 1 and intercept(...).")
    if not terms:
        raise GpostError("The formula has no term. Add one, as in y ~ gp(x).")
    for position, term in enumerate(terms):
        if not term.may_repeat and term in terms[:position]:
            raise GpostError(f"The formula has {term!r} twice. Keep one.")
    return ModelSpec(*terms, intercept=intercepts[0] if intercepts else None)


def _without(terms: list[Factors], removed: list[Factors]) -> list[Factors]:
    keys = set(map(key_of, removed))
    if not keys <= set(map(key_of, terms)):
        raise GpostError(
            "A formula subtracts only the intercept, as `- 1`, or a term that it has, as in a * b - a. Back-quote a "
            "name that holds a dash."
        )
    return [factors for factors in terms if key_of(factors) not in keys]


def _offset(call: Call) -> Term:
    if len(call.arguments) != 1 or call.options:
        raise GpostError("offset takes one column, or a transform of one, as in offset(log(area)).")
    (inner,) = call.arguments
    name = column_name(inner)
    is_numeric = isinstance(inner, Call) and inner.function in (*TRANSFORMS, "numeric")
    return offset(name if is_numeric else f"numeric({name})", plain_name(name))


def _intercept(call: Call) -> object:
    if len(call.arguments) != 1 or call.options:
        raise GpostError("intercept takes one prior or number, as in intercept(Normal(0, 1)).")
    return _value(call.arguments[0])


def _term(node: Node) -> Term:
    if not isinstance(node, Call) or node.function in FUNCTIONS:
        return Linear(column_name(node))
    if node.function.lower() == OFFSET:
        return _offset(node)
    kind = TERMS.find(node.function)
    if kind is None:
        raise unknown("term", node.function, (*TERMS.spellings, INTERCEPT, OFFSET, *FUNCTIONS))
    if "on" in node.options:
        raise OptionError(f"In a formula the columns come first, with no `on=`: {node.function.lower()}(x).")
    if not kind.takes_columns:
        return _construct(kind, node)
    columns = [column_name(each) for each in node.arguments]
    read_options = _gp_options if kind is GP else _options  # gp(...) alone has a shorthand
    return kind.from_formula(columns, read_options(node.options))


def _gp_options(nodes: Mapping[str, Node]) -> dict[str, object]:
    """The options of `GP`, with those that belong to its kernel or its approximation moved inside them."""
    for name in nodes:
        if name not in GP_OPTIONS:
            raise unknown("gp option", name, GP_OPTIONS, OptionError)
    options = _options({name: node for name, node in nodes.items() if name not in ("kernel", "approx")})

    kernel = _kernel(nodes["kernel"]) if "kernel" in nodes else None
    if "period" in options:
        kernel = _with_period(kernel, options.pop("period"))
    of_kernel = {name: options.pop(name) for name in KERNEL_OPTIONS if name in options}
    options["kernel"] = stated = _with_kernel_options(kernel or GP.kernel, of_kernel)
    if "kernel" not in nodes and stated.is_periodic and "lengthscale" not in of_kernel:
        options["kernel"] = stated * GP.kernel  # the data choose whether the season drifts

    sizes = {name: options.pop(name) for name in SIZE_OPTIONS if name in options}
    options["approx"] = _approximation(nodes.get("approx", "auto"), sizes)
    return options


def _kernel(node: Node) -> Kernel:
    if isinstance(node, Sum):
        raise GpostError("Kernels do not add. Give each its own term: gp(x, kernel=se) + gp(x, kernel=matern32).")
    factors = node.factors if isinstance(node, Product) else [node]
    return reduce(mul, (build(factor, KERNELS) for factor in factors))


def _with_period(kernel: Kernel | None, period: object) -> Kernel:
    """The period goes to the kernel's periodic factor. A kernel without one gains one, and lets its season drift."""
    parts = list(kernel.parts) if kernel else []
    if not any(part.is_periodic for part in parts):
        parts.insert(0, Periodic())
    position = next(position for position, part in enumerate(parts) if part.is_periodic)
    parts[position] = _with(parts[position], {"period": period})
    return reduce(mul, parts)


def _with_kernel_options(kernel: Kernel, options: Mapping[str, object]) -> Kernel:
    if not options:
        return kernel
    first, *others = kernel.parts
    per_factor = options.keys() - {"amplitude"}
    if others and per_factor:
        raise GpostError(
            f"A product of kernels has a {min(per_factor)} for each factor. Set it inside the "
            "factor, as in kernel=periodic(period=7) * matern32(lengthscale=100)."
        )
    return reduce(mul, others, _with(first, options))


def _approximation(node: Node, sizes: Mapping[str, object]) -> Approximation | str:
    """A size with no approximation named is that of the Hilbert-space basis."""
    if node in ("auto", Name("auto")):
        return _with(HSGP(), sizes) if sizes else "auto"
    approximation = build(node, APPROXIMATIONS)
    if sizes and not approximation.is_sized:
        spelling = type(approximation).__name__.lower()
        raise GpostError(f"m and bounds size a basis, and approx={spelling} has none. Leave out one or the other.")
    return _with(approximation, sizes)


def _with[Part: Spec](spec: Part, changes: Mapping[str, object]) -> Part:
    """`spec` with options that were written beside it, not inside it."""
    for field in dataclasses.fields(spec):
        if field.name in changes and getattr(spec, field.name) != field.default:
            raise GpostError(f"{field.name} is given twice, in {spec!r} and beside it. Keep one.")
    return spec.replace(**changes)


def build[Part: Spec](node: Node, registry: Registry[Part]) -> Part:
    """One of a registry's parts, from its name or a call of it."""
    match node:
        case Call():
            call = node
        case Name(text) | str(text):
            call = Call(text, (), {})
        case _:
            choices = ", ".join(registry.spellings)
            raise GpostError(f"The {registry.what} must be one of {choices}, with any options in brackets.")
    return _construct(registry.lookup(call.function), call)


def likelihood_from(node: Node) -> Likelihood:
    """Any family takes `censored=`, and a wrapper takes its family's options beside its own."""
    if not isinstance(node, Call):
        return build(node, LIKELIHOODS)
    options = dict(node.options)
    if "censored" in options:
        status = column_name(options.pop("censored"))
        return Censored(likelihood_from(dataclasses.replace(node, options=options)), status)
    kind = LIKELIHOODS.lookup(node.function)
    if not issubclass(kind, Wrapper):
        return _construct(kind, node)

    arguments = (options.pop("family"), *node.arguments) if "family" in options else node.arguments
    family = arguments[0] if arguments else None
    if not isinstance(family, Call | Name | str):
        raise GpostError(f"{node.function} takes a family first, as in {node.function}(negative_binomial).")
    if not isinstance(family, Call):
        family = Call(family.text if isinstance(family, Name) else family, (), {})
    own = {field.name: options.pop(field.name) for field in dataclasses.fields(kind) if field.name in options}
    if twice := options.keys() & family.options.keys():
        raise GpostError(f"{min(twice)} is given twice, in {family.function}(...) and beside it. Keep one.")
    inner = likelihood_from(dataclasses.replace(family, options=family.options | options))
    return _construct(kind, Call(node.function, arguments[1:], own), family=inner)


def _construct[Part: Spec](kind: type[Part], call: Call, **built: object) -> Part:
    """`built` has the leading options that are objects already."""
    fields = [field for field in dataclasses.fields(kind) if field.name not in built]
    positional = [field.name for field in fields if not field.kw_only]
    by_position = dict(zip(positional, call.arguments, strict=False))
    options = _options(by_position | call.options, may_be_terms=issubclass(kind, Likelihood))

    too_few = not options and any(field.default is dataclasses.MISSING for field in fields)
    too_many = len(call.arguments) > len(positional)
    given_twice = by_position.keys() & call.options.keys()
    if too_few or too_many or given_twice:
        usage = ", ".join(positional + [f"{field.name}=" for field in fields if field.kw_only])
        raise GpostError(f"{call.function} has the wrong arguments. It takes {call.function}({usage}).")
    return kind(**built, **options)


def _options(nodes: Mapping[str, Node], may_be_terms: bool = False) -> dict[str, object]:
    read = _terms_or_value if may_be_terms else _value
    return {name: _columns(node) if name in COLUMN_OPTIONS else read(node) for name, node in nodes.items()}


def _columns(node: Node) -> str | tuple[str, ...]:
    return tuple(map(column_name, node)) if isinstance(node, tuple) else column_name(node)


def _terms_or_value(node: Node) -> object:
    """A likelihood's argument is a prior, a number, a column of known values, or terms that model it."""
    match node:
        case Call(function) if function.lower() in (INTERCEPT, OFFSET, "factor") or TERMS.find(function):
            return model_from(node)
        case Product() | Cross():
            return model_from(node)
        case Sum(addends) if len(addends) > 1:
            return model_from(node)
    return _value(node)


def column_name(node: Node) -> str:
    """The name of a column, or of a transform of one, as a `Table` reads it."""
    match node:
        case Name(text) | str(text):
            return text
        case Call(function, (inner,), options) if function in FUNCTIONS and not options:
            return f"{function}({column_name(inner)})"
        case Call("factor", (inner,), options) if options.keys() == {"base"}:
            return f"factor({column_name(inner)}, base={_base(options['base'])})"
        case Call("factor"):
            raise GpostError("factor takes one column and perhaps a baseline, as in factor(arm, base='placebo').")
        case Call(function) if function not in FUNCTIONS:
            cause = unknown("transform", function, FUNCTIONS)
            raise GpostError(f"{cause} If the brackets are part of a column's name, put the name in back-quotes.")
        case int() | float():
            raise GpostError(f"Expected a column, not the number {node}. If it names one, write `{node}`.")
    raise GpostError(
        "Expected one column, or a transform of one such as log(x). Back-quote a name that holds signs. "
        "A surface is gp(x, z), and a curve for each level gp(x, by=z); arithmetic belongs in the data."
    )


def _base(node: Node) -> str:
    """A factor's baseline, as it is written inside the column's name."""
    level = node.text if isinstance(node, Name) else _value(node)
    if isinstance(level, int | float):
        return str(level)
    if not isinstance(level, str) or ("'" in level and '"' in level):
        raise GpostError("base takes one level, with at most one kind of quote in it, as in base='placebo'.")
    return f'"{level}"' if "'" in level else f"'{level}'"


def _value(node: Node) -> object:
    """The value of an option: a number, a prior, a constant, a column, text, or a list of those."""
    match node:
        case Name(text, quoted):
            if not quoted and text in PRIORS.spellings:
                raise GpostError(f"{text} needs its numbers, as in LogNormal(0, 1).")
            return text if quoted else CONSTANTS.get(text.lower(), text)
        case Call(function):
            return column_name(node) if function in FUNCTIONS else build(node, PRIORS)
        case Sum(((sign, int(number) | float(number)),)):
            return sign * number
        case tuple():
            return tuple(map(_value, node))
        case Sum() | Product() | Cross():
            raise GpostError("An option takes a number, a prior, a name or a list. Work out any arithmetic first.")
    return node
