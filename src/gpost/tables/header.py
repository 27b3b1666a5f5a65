"""Which line of a table names its columns, and which column a name in a formula means."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from gpost.data.expressions import TRANSFORMED

HEADER_WITHIN = 1000  # lines
PADDING = " \t\r\n\0\x1a\u00a0\u200b\u3000\ufeff"
FIGURE = re.compile(r"[-+−]?[.,]?\d[\d\s.,:/eET+-]*")  # a number, a date or a time, in any spelling
REMARK = re.compile(r"#+\s")  # the start of a comment
RUNS_AS_FORMULA = re.compile(r"\s*(?:[=@]|[-+](?![-+]*$|[\d.,]+(?:[eE][-+]?\d+)?$))")


def unprotect(text: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running text as a formula."""
    return text[1:] if text.startswith("'") and RUNS_AS_FORMULA.match(text, 1) else text


def plain(name: str) -> str:
    """A name without what people do not count as a difference: case, spacing, and a comment's mark."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().lstrip("#").split())


def _name(cell: object) -> str:
    return "" if cell is None else unprotect(str(cell).strip(PADDING))


def names_in(row: Sequence[object]) -> list[str]:
    return list(map(_name, row))


def filled_width(row: Sequence[object]) -> int:
    """The number of cells up to the last that holds something."""
    return next((width for width in range(len(row), 0, -1) if _name(row[width - 1])), 0)


class Match(NamedTuple):
    column: str
    places: list[int]
    wrapper: str = ""  # the function that the formula applies to the column


def find_column(name: str, header: Sequence[str]) -> Match:
    """The column that `name` reads (x, for log(x)), and its places in the header: exact, or else in plain form."""
    places = [place for place, each in enumerate(header) if each == name]
    places = places or [place for place, each in enumerate(header) if each and plain(each) == plain(name)]
    wrapped = TRANSFORMED.fullmatch(name)
    if places or not wrapped:
        return Match(name, places)
    inner = find_column(wrapped["inner"], header)
    return inner._replace(wrapper=inner.wrapper or wrapped["function"])


class Header(NamedTuple):
    """A row that may be the header. Of two, the greater is the likelier."""

    found: int  # how many of the wanted columns it names
    uncommented: bool
    named: int
    row: int


def find_header(rows: Sequence[Sequence[object]], wanted: Sequence[str]) -> Header:
    """The row that names most of the wanted columns, or failing that the table's top row. Titles name none."""
    best = _top_row(rows)
    for at, row in enumerate(rows if wanted else ()):
        names = [name for name in names_in(row) if name]
        found = sum(bool(find_column(name, names).places) for name in wanted)
        if found:
            header = Header(found, not REMARK.match(names[0]), len(names), at)
            best = header if header[:3] > best[:3] else best
            if header.found == len(wanted) and header.uncommented and header.named > 1:
                break
    return best


def _top_row(rows: Sequence[Sequence[object]]) -> Header:
    """The first row that is over half as full as is usual. If that is like the data, then a comment just above it."""
    filled = [[name for name in names_in(row) if name] for row in rows]
    table = [at for at, names in enumerate(filled) if names and not REMARK.match(names[0])]
    if not table:
        return Header(0, False, 0, -1)
    usual = sorted(len(filled[at]) for at in table)[len(table) // 2]
    top, *below = (at for at in table if len(filled[at]) > usual / 2)
    figures = [[bool(FIGURE.fullmatch(cell)) for cell in names_in(rows[at])] for at in (top, *below[:1])]
    if not any(figures[0]) or figures[0] != figures[-1]:
        return Header(0, True, len(filled[top]), top)
    commented = top > 0 and "".join(filled[top - 1]).startswith("#")
    return Header(0, False, len(filled[top]), top - 1 if commented else -1)
