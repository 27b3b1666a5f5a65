"""A column of cells as numbers, dates or labels. Where two readings differ, the user is asked."""

import datetime
import unicodedata
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from gpost.cli import spellings
from gpost.cli.files import TEXT, Reading, unprotect
from gpost.cli.spellings import Spelling, matches
from gpost.errors import GpostError

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "null", "<NA>", "#N/A", r"\N")
# Among labels, these may be labels.
MISSING_VALUE = r"[-–—.?*]+|(?i:na|n\.a\.|nan|none|null)|#(?:DIV/0!|VALUE!|REF!|NUM!|NULL!|NAME\?)"
CODE = r"-?(?:0|[1-9][0-9]{0,14})"
AMOUNT = r"[-+(]?[$€£¥]? ?-?[0-9][0-9., ]*[$€£%)]?"  # taken for labels, each would get its own coefficient
ORDERS = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}
PROBE = 200  # cells that a spelling is tried on before all of them

Role = Literal["value", "date", "any", "code", "text"]
"""What a model needs of a column: numbers or times; dates; whichever it holds; whole numbers or labels; labels."""


def as_text(cells: pd.Series, decimal: str | None = None) -> pd.Series:
    """A workbook's cells may mix numbers with text."""

    def spell(cell: Any) -> str:
        if isinstance(cell, float):
            return repr(cell).replace(".", decimal or ".")
        return "" if cell is None else str(cell).strip()

    return (cells.map(spell) if cells.dtype == object else cells).astype(TEXT).fillna("")


def decimal_mark(part: pd.DataFrame) -> str | None:
    """The decimal mark, if the file's cells show one and only one."""
    cells = pd.Series([cell for cell in part.head(PROBE).to_numpy(object).flat if isinstance(cell, str)], dtype=TEXT)
    point, comma = (spellings.read_numbers(mark, cells).notna() for mark in ".,")
    shown = {".": (point & ~comma).any(), ",": (comma & ~point).any()}
    return max(shown, key=shown.__getitem__) if sum(shown.values()) == 1 else None


class ColumnReader:
    """Reads one column. Each part narrows the spellings that fit, and later parts must keep to one of them."""

    def __init__(self, name: str, role: Role, reading: Reading, sep: str, mark: str | None) -> None:
        """`mark` is the decimal mark that the file's other cells show."""
        self.name, self.role, self.reading, self.sep, self.mark = name, role, reading, sep, mark
        self.spellings: list[Spelling] = []
        self.labelled = role == "text"

    def __call__(self, cells: pd.Series) -> pd.Series:
        typed = self._typed(cells)
        values = self._read(as_text(cells, self.reading.decimal)) if typed is None else typed
        marks = [mark.replace(",", ".") for mark in self.reading.na]
        if marks and values.dtype.kind in "iuf":  # -200 also marks -200.0
            values = values.mask(values.isin(pd.to_numeric(pd.Series(marks), errors="coerce").dropna()))
        return values

    def _typed(self, cells: pd.Series) -> pd.Series | None:
        """The column, if the file itself says what it holds."""
        if isinstance(cells.dtype, pd.ArrowDtype):
            values = pa.array(cells).to_pandas().set_axis(cells.index)
            is_text = pd.api.types.infer_dtype(values) == "string"
            if is_text and self.role in ("value", "date"):
                return None
            return values.mask(values.isin(self.reading.na)) if is_text or values.dtype == "category" else values
        if cells.dtype == object and self.role != "text":
            kinds = {type(cell) for cell in cells if cell is not None}
            if kinds and kinds <= {int, float}:
                return cells.astype(float)
            if kinds == {datetime.datetime}:
                return pd.to_datetime(cells)
        return None

    def _read(self, text: pd.Series) -> pd.Series:
        missing = [mark for mark in (*MISSING, *self.reading.na) if mark not in self.reading.not_na]
        text = text.mask(text.isin(missing))
        if self.labelled:
            return self._labels(text)
        present = text[text.notna() & ~matches(text, MISSING_VALUE)]
        if self.spellings:
            readings = [(spelling, spelling.read(present)) for spelling in self.spellings]
            if not (fitting := [each for each in readings if each[1].notna().all()]):
                raise self._misfit(present, self.spellings[0])
            values = self._choose(present, fitting)
        elif len(present) == 0 and (self.role in ("value", "date") or text.isna().all()):
            return pd.Series(np.nan, text.index)
        elif (values := self._settle(present)) is None:
            self.labelled = True
            return self._labels(text)
        return values.reindex(text.index)

    @staticmethod
    def _labels(text: pd.Series) -> pd.Series:
        odd = text[matches(text, r"(?s:'.*|.*[^ -~].*)")].unique()
        mended = {label: unprotect(unicodedata.normalize("NFC", label)) for label in odd}
        changed = text.isin([label for label, new in mended.items() if label != new])
        return text.mask(changed, text[changed].map(mended)) if changed.any() else text

    def _spellings(self) -> list[Spelling]:
        decimal, dates = self.reading.decimal, self.reading.dates
        numbers = [
            Spelling("number", partial(spellings.read_numbers, mark), f"--decimal {mark}") for mark in decimal or ".,"
        ]
        days = [Spelling("date", spellings.read_dates)] + [
            Spelling("date", partial(spellings.read_ordered_dates, order), f"--dates {name}")
            for name, order in ORDERS.items()
            if dates not in ORDERS or dates == name
        ]
        stated = []
        if dates and dates not in ORDERS:
            stated = [Spelling("date", partial(spellings.read_patterned_dates, dates), f"--dates {dates}")]
        if self.role == "date":
            return stated + days
        return [
            *stated,
            *numbers,
            *days,
            Spelling("time", spellings.read_times),
            Spelling("flag", spellings.read_flags),
        ]

    def _settle(self, text: pd.Series) -> pd.Series | None:
        """Choose the spelling and read the cells with it. None means that they are labels."""
        if len(text) == 0 or (self.role == "code" and not matches(text, rf"{CODE}(?:\.0)?|(?i:true|false)").all()):
            return None
        probe, fitting = text.iloc[:: len(text) // PROBE + 1], list[tuple[Spelling, pd.Series]]()
        for spelling in self._spellings():
            if fitting and (spelling.kind != fitting[0][0].kind or "%" in fitting[0][0].option):
                break
            if spelling.read(probe).notna().all() and (values := spelling.read(text)).notna().all():
                fitting.append((spelling, values))
        if fitting:
            values = self._choose(text, fitting)
            self._note(text, values)
            return values
        nearest = max(self._spellings(), key=lambda spelling: spelling.read(probe).count())
        mostly = nearest.read(probe).count() >= len(probe) / 2
        if self.role in ("value", "date") or mostly or matches(probe, AMOUNT).all():
            raise self._misfit(text, nearest)
        return None

    def _choose(self, text: pd.Series, fitting: list[tuple[Spelling, pd.Series]]) -> pd.Series:
        if fitting[0][0].kind == "number" and len(fitting) == 2:
            usual = self.sep == "," and not text.str.contains(",", regex=False).any()
            if mark := "." if usual else self.mark:
                chosen = fitting[".,".index(mark)]
                # Whole numbers show no mark, so a later part may still show the other.
                fitting = fitting if fitting[0][1].equals(fitting[1][1]) else [chosen]
        first, values = fitting[0]
        for rival, others in fitting[1:]:
            for line in text.index[values != others][:1]:
                raise GpostError(
                    f"{self.name!r} has {text[line]!r} on line {line}, which may be {_show(values[line])} or "
                    f"{_show(others[line])}. Say which, with `{first.option}` or `{rival.option}`."
                )
        self.spellings = [spelling for spelling, _ in fitting]
        return values

    def _note(self, text: pd.Series, values: pd.Series) -> None:
        """Show one cell as it was read, where that took a judgement."""
        spelling = self.spellings[0]
        if spelling.kind == "number":
            text = text[text.str.contains("," if spelling.option.endswith(".") else ".", regex=False)]
        if len(text) and (spelling.option or spelling.kind == "time"):
            self.reading.note(f"Read {text.iloc[0]!r} in {self.name!r} as {_show(values[text.index[0]])}.")

    def _misfit(self, text: pd.Series, spelling: Spelling) -> GpostError:
        failed = spelling.read(text).isna()
        line = failed.idxmax()
        cell, like = text[line], "" if failed.all() else " like the others"
        remedy = f"Correct it, mark it missing with --na={cell!r}, or leave the line out with --skip {line}."
        if spelling.kind == "date" or failed.all():
            remedy += " For dates, give their order or pattern with --dates, as in --dates %d%m%Y."
        if spelling.kind == "number" and ("," in cell or "." in cell):
            remedy += " The decimal mark is set with --decimal."
        if spelling.kind == "number" and (self.role == "any" or failed.all()):
            remedy += " For labels, use group() or the categorical likelihood."
        return GpostError(f"{self.name!r} has {cell!r} on line {line}, which is not a {spelling.kind}{like}. {remedy}")


def _show(value: Any) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def doubts(name: str, column: pd.Series) -> Iterator[str]:
    """Numbers that may not be measurements: a placeholder for no reading, or a date in disguise."""
    if column.dtype.kind not in "if":
        return
    values, counts = np.unique(column.dropna(), return_counts=True)
    if len(values) < 5:
        return
    for end, rest in ((0, values[1:]), (-1, values[:-1])):
        value, gap = values[end], abs(values[end] - rest[end])
        nines = set(f"{abs(value):g}") <= set("9.") and abs(value) > 9
        repeated = end == 0 and value < 0 and counts[end] > 1
        if (nines or repeated) and gap > np.ptp(np.quantile(rest, [0.25, 0.75])):
            yield (
                f"{name!r} is {value:g} in {counts[end]:,} of {len(column):,} rows, far from its other values. "
                f"If that marks a missing value, give --na {value:g}."
            )
    if values[0] > 18e6 and values[-1] < 22e6 and (values % 100 <= 31).all() and (values // 100 % 100 <= 12).all():
        yield f"{name!r} was read as numbers, such as {values[0]:.0f}. If they are dates, give --dates %Y%m%d."
    if "date" in name.lower() and values[0] > 20_000 and values[-1] < 60_000:
        yield f"{name!r} seems to hold a spreadsheet's serial dates, and was read as numbers. Save them as dates."
