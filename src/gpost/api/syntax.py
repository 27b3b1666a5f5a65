"""The text of a formula as a tree of names, numbers and calls. Python's parser reads it; nothing is executed."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpost.errors import GpostError

LONGEST = 20_000  # characters
LONGEST_WORD = 1000
LONGEST_INTEGER = 20  # digits, as in a 64-bit code that is a factor's base
DEEPEST = 12  # brackets
TOKEN = re.compile(
    r"""(?P<text>'[^']*'|"[^"]*")
      | `(?P<quoted>(?:[^`]|``)+)`
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
      | (?P<word>[^\W\d][\w.]*)
      | (?P<sign>[-+*:~=,()\[\]])
      | (?P<space>\s+)
      | (?P<other>\d[\w.]*|.)""",
    re.VERBOSE | re.DOTALL,
)
HINTS = {
    "|": "For an effect per level, write group(site).",
    "/": "For b within a, write a + a:b.",
    "^": "For a curve, write gp(x).",
    ".": "For every other column, write gp().",
    "`": "Close the back-quote.",
    "'": "Close the quote.",
    '"': "Close the quote.",
}


@dataclass(frozen=True)
class Name:
    """A word of the formula. One in back-quotes can only be a column."""

    text: str
    quoted: bool = False


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple["Node", ...]
    options: dict[str, "Node"]


@dataclass(frozen=True)
class Sum:
    """Addends, each with its sign."""

    parts: tuple[tuple[int, "Node"], ...]


@dataclass(frozen=True)
class Product:
    factors: tuple["Node", ...]


@dataclass(frozen=True)
class Cross:
    """a:b."""

    factors: tuple["Node", ...]


Node = Name | Call | Sum | Product | Cross | tuple["Node", ...] | int | float | str


def parse(text: str) -> list[Node]:
    """A tree for each side of `~`.

    Python sees only brackets, signs and stand-ins, so its keywords, escapes and Unicode rules touch no column's name.
    """
    if len(text) > LONGEST:
        raise GpostError(f"The formula has {len(text):,} characters, over the limit of {LONGEST:,}. Use gpost.Model.")
    atoms: list[Node] = []
    sides = [""]
    depth = 0
    for token in TOKEN.finditer(text):
        if token[0] == "~":
            sides.append("")
        elif token.lastgroup == "sign":
            if token[0] in "([":
                depth += 1
            elif token[0] in ")]":
                depth -= 1
            if depth > DEEPEST:
                raise GpostError(f"The formula nests brackets more than {DEEPEST} deep. Take some out.")
            sides[-1] += " ** " if token[0] == ":" else f" {token[0]} "  # ** binds tighter than *, as : does
        elif token.lastgroup != "space":
            sides[-1] += f" a{len(atoms)} "  # the stand-in for the atom at that position
            atoms.append(_atom(token))
    try:
        return [_tree(ast.parse(side.strip(), mode="eval").body, atoms) for side in sides]
    except SyntaxError, RecursionError, MemoryError:
        cause = "Its brackets do not match." if depth else "Join terms with +, and back-quote names that hold spaces."
        raise GpostError(f"Cannot read {text!r}. {cause} An example: y ~ gp(x1, x2) + `body mass`.") from None


def _atom(token: re.Match[str]) -> Node:
    if len(token[0]) > LONGEST_WORD:
        raise GpostError(f"{token[0][:20]!r}... is longer than {LONGEST_WORD} characters. Shorten it.")
    match token.lastgroup:
        case "text":
            return token[0][1:-1]
        case "quoted":
            return Name(token["quoted"].replace("``", "`"), quoted=True)
        case "word":
            return Name(token[0])
        case "number":
            is_whole = token[0].isdigit() and len(token[0]) <= LONGEST_INTEGER
            return int(token[0]) if is_whole else float(token[0])
    hint = HINTS.get(token[0], "If it is part of a column's name, put the name in back-quotes.")
    raise GpostError(f"A formula cannot hold {token[0]!r}, found at character {token.start() + 1}. {hint}")


def _tree(node: ast.expr, atoms: list[Node]) -> Node:
    """Python's tree as ours, with each stand-in replaced by its atom. Any other syntax is a SyntaxError."""

    def word(stand_in: str | None) -> str:
        atom = atoms[int(stand_in[1:])] if stand_in else None
        if not isinstance(atom, Name) or atom.quoted:
            raise SyntaxError
        return atom.text

    match node:
        case ast.Name():
            return atoms[int(node.id[1:])]
        case ast.Tuple() | ast.List():
            return tuple(_tree(each, atoms) for each in node.elts)
        case ast.Call(func=ast.Name(id=function)):
            options = {word(each.arg): _tree(each.value, atoms) for each in node.keywords}
            if len(options) < len(node.keywords):
                raise GpostError(f"{word(function)}(...) has the same option twice. Give each once.")
            return Call(word(function), tuple(_tree(each, atoms) for each in node.args), options)
        case ast.BinOp(op=ast.Mult()):
            return Product(_factors(_tree(node.left, atoms)) + _factors(_tree(node.right, atoms)))
        case ast.BinOp(op=ast.Pow()):
            right = _tree(node.right, atoms)
            return Cross((_tree(node.left, atoms), *(right.factors if isinstance(right, Cross) else [right])))
        case ast.BinOp(op=ast.Add() | ast.Sub()) | ast.UnaryOp(op=ast.UAdd() | ast.USub()):
            return Sum(tuple((sign, _tree(each, atoms)) for sign, each in _addends(node)))
    raise SyntaxError


def _factors(node: Node) -> tuple[Node, ...]:
    return node.factors if isinstance(node, Product) else (node,)


def _addends(node: ast.expr) -> Iterator[tuple[int, ast.expr]]:
    """A loop, since a sum of a thousand columns is a tree a thousand deep."""
    stack = [(1, node)]
    while stack:
        sign, node = stack.pop()
        match node:
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                stack.append((-sign if isinstance(node.op, ast.Sub) else sign, node.right))
                stack.append((sign, node.left))  # last in, so first out
            case ast.UnaryOp(op=ast.UAdd() | ast.USub()):
                stack.append((-sign if isinstance(node.op, ast.USub) else sign, node.operand))
            case _:
                yield sign, node
