"""Every public name has numpydoc that lists its parameters, and examples that run."""

import doctest
import inspect
import re
import sys
from functools import cached_property
from types import ModuleType

import pytest

import gpost
import gpost.plots
import gpost.sklearn


def public_names():
    names = {name: getattr(gpost, name) for name in gpost.__all__ if name != "Parameter"}  # which is a type alias
    for module in gpost.plots, gpost.sklearn:
        prefix = module.__name__.removeprefix("gpost.")
        own = [name for name, each in vars(module).items() if getattr(each, "__module__", "") == module.__name__]
        listed = getattr(module, "__all__", [name for name in own if not name.startswith("_")])
        names |= {f"{prefix}.{name}": getattr(module, name) for name in listed}
    return names


def members(kind):
    """The public methods and properties that gpost, and not another library, gives the class."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("gpost.")]
    for name in sorted({name for base in own for name in vars(base) if not name.startswith("_")}):
        member = getattr(kind, name)
        function = member.fget if isinstance(member, property) else getattr(member, "func", member)
        if inspect.isroutine(function) and not re.fullmatch(r"set_\w+_request", name):  # scikit-learn adds those
            yield name, property(function) if isinstance(member, cached_property) else member


NAMES = public_names()
MEMBERS = {
    f"{name}.{member_name}": member
    for name, kind in NAMES.items()
    if inspect.isclass(kind)
    for member_name, member in members(kind)
}


def section(text, title):
    match = re.search(rf"^{title}\n-{{{len(title)}}}\n(.*?)(?=^\w[\w ]*\n-{{3,}}\n|\Z)", text, re.MULTILINE | re.DOTALL)
    return match[1] if match else ""


def listed_in(text, title):
    """The names at the head of each entry, as in "low, high : float"."""
    heads = [line.partition(" : ")[0] for line in section(text, title).splitlines() if line[:1].strip()]
    return {name.strip().lstrip("*") for head in heads for name in head.split(",")}


def parameters_of(thing):
    if inspect.isclass(thing):
        thing = thing.__init__
    if not (inspect.isfunction(thing) or inspect.ismethod(thing)):  # a property, or a built-in initialiser
        return set()
    return set(inspect.signature(thing).parameters) - {"self"}


def problems(thing, text):
    """What a numpydoc `text` lacks as the documentation of `thing`."""
    found = []
    if not text:
        found.append("no docstring")
    listed = listed_in(text, "Parameters") | listed_in(text, "Other Parameters")
    is_result = inspect.isclass(thing) and not listed and section(text, "Attributes")  # users never build one
    if not is_result:
        found += [f"{name} is not listed" for name in sorted(parameters_of(thing) - listed)]
    if inspect.isroutine(thing):
        signature = inspect.signature(thing)
        if signature.return_annotation not in (None, "None") and not section(text, "Returns"):
            found.append("no Returns")
        if any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
            return found  # it may list the options that it passes on
    return found + [f"{name} is no parameter" for name in sorted(listed - parameters_of(thing))]


def test_the_check_finds_what_is_missing():
    def scale(x, by) -> float: ...

    text = "Scale.\n\nParameters\n----------\nx, y : float\n    by : not an entry\n"
    assert problems(scale, text) == ["by is not listed", "no Returns", "y is no parameter"]


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_is_documented(name):
    thing = NAMES[name]
    text = inspect.cleandoc(thing.__doc__ or "")
    assert problems(thing, text) == []
    if not (inspect.isclass(thing) and issubclass(thing, Exception)):
        assert ">>>" in section(text, "Examples")
    own = {key: member for key, member in MEMBERS.items() if key.rpartition(".")[0] == name}
    found = [f"{key}: {each}" for key in own for each in problems(documented_version(key), documentation(key))]
    assert found == []


def documented_version(key):
    """The member. A likelihood's methods name their own fields where the interface has `**arguments`."""
    owner, _, name = key.rpartition(".")
    is_interface = issubclass(NAMES[owner], gpost.Likelihood) and hasattr(gpost.Likelihood, name)
    return getattr(gpost.Likelihood, name) if is_interface else MEMBERS[key]


def documentation(key):
    """A member's docstring, or that of the member that it overrides."""
    owner, _, name = key.rpartition(".")
    versions = (getattr(base, name) for base in NAMES[owner].__mro__ if name in vars(base))
    return inspect.cleandoc(next((each.__doc__ for each in versions if each.__doc__), ""))


EXAMPLES = {each.__doc__: name for name, each in (MEMBERS | NAMES).items() if ">>>" in (each.__doc__ or "")}


@pytest.mark.parametrize("text", EXAMPLES, ids=EXAMPLES.values())
def test_the_examples_run(text, tmp_path, monkeypatch):
    import matplotlib.pyplot as plt

    monkeypatch.setitem(sys.modules, "example", ModuleType("example"))  # dataclasses look up the module of a class
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(text, {"__name__": "example"}, EXAMPLES[text], None, 0)
    report = []
    try:
        doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    finally:
        plt.close("all")
    assert not report, "".join(report)
