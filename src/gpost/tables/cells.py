"""A column of cells as numbers, dates or labels. Where two readings differ, the user is asked."""

import datetime
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpost.data.units import have_one_unit
from gpost.errors import GpostError
from gpost.tables import spellings
from gpost.tables.calendar import Calendar
from gpost.tables.file import TEXT
from gpost.tables.header import PADDING, unprotect
from gpost.tables.reading import ORDERS, Reading, note
from gpost.tables.roles import DATE, OUTCOME, Role
from gpost.tables.spellings import MISSING, Spelling, matches

# Missing among numbers and dates. Among labels, these may be labels.
MISSING_VALUE = r"[-–—.?*]+|(?i:na|n/a|n\.a\.|nan|none|null)|#(?:DIV/0!|VALUE!|REF!|NUM!|NULL!|NAME\?)"
WHOLE = r"-?(?:[0-9]{1,18}|[1-8][0-9]{18})"  # fits 64 bits
CODE = r"-?(?:0|[1-9][0-9]{0,14})(?:\.0)?|(?i:true|false)"  # a label that loses nothing as a number
IDENTIFIER = r"0[0-9]{2,}|[0-9]{16,}"  # as a number, it would lose digits
AMOUNT = r"[-+(]?[$€£¥]? ?-?[0-9][0-9., ]*[$€£%)]?"  # taken for labels, each would get its own coefficient
PROBE = 200  # cells that a spelling is tried on before all of them
FEWEST_DATES_IN_DIGITS = 5  # distinct values; a number has such a form at most one time in eight


class Uncalculated(str):
    """A workbook's formula that has no stored result."""


class Candidate(NamedTuple):
    spelling: Spelling
    values: pd.Series


def as_text(cells: pd.Series, decimal: str | None = None) -> pd.Series:
    """Cells of any type as trimmed text. A workbook's column may mix numbers, times and words."""

    def spell(cell: object) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", decimal or ".")
        if isinstance(cell, datetime.timedelta):
            return str(pd.Timedelta(cell))
        return "" if cell is None else str(cell)

    text = cells.map(spell) if cells.dtype == object else cells
    return text.astype(TEXT).fillna("").str.strip(PADDING)


class ColumnReader:
    """Reads one column. Each part narrows the spellings that fit, and later parts must keep to one of them."""

    def __init__(self, name: str, role: Role, reading: Reading, sep: str | None, likely_mark: str | None) -> None:
        """`likely_mark` is the decimal mark to assume for a number such as 1,234."""
        self.name = name
        self.role = role
        self.reading = reading
        self.sep = sep
        self.likely_mark = likely_mark
        self.spellings: list[Spelling] = []
        self.labelled = not role.kinds
        self.in_digits: bool | None = None  # whether a column that is stored as numbers holds dates
        self.calendar = Calendar(name, role, reading)

    def __call__(self, cells: pd.Series) -> pd.Series:
        if isinstance(cells.dtype, pd.ArrowDtype):
            values = self._read_typed(cells)
        elif cells.dtype == object:
            values = self._read_mixed(cells)
        else:
            values = self._read(as_text(cells))
        if self.reading.na and values.dtype.kind in "iuf":  # -200 also marks -200.0
            marks = spellings.NUMBERS["."].read(pd.Series(self.reading.na, dtype=TEXT).str.replace(",", "."))
            values = values if values.dtype.kind == "f" else values.convert_dtypes()  # integers stay exact
            values = values.mask(values.isin(marks.dropna()))
        return values

    def _read_typed(self, cells: pd.Series) -> pd.Series:
        """A column of Parquet."""
        values = _from_arrow(cells)
        held = pd.api.types.infer_dtype(values)
        if held in ("string", "categorical") and self.role.labels:
            return values.mask(values.isin(self.reading.na))
        if held in ("string", "categorical", "time") or (held == "integer" and self.labelled):
            return self._read(as_text(cells))
        return self._as_stored(values)

    def _read_mixed(self, cells: pd.Series) -> pd.Series:
        """A column of a workbook, in which each cell has its own type."""
        self._refuse_uncalculated(cells)
        values = cells.convert_dtypes()
        if values.dtype.kind in "iufM" and not (self.labelled or self.role.codes):
            return self._as_stored(values)
        if any(isinstance(cell, float) for cell in cells):
            self.likely_mark = self.reading.decimal or "."  # as `as_text` spells them
        return self._read(as_text(cells, self.reading.decimal))

    def _as_stored(self, values: pd.Series) -> pd.Series:
        if values.dtype.kind in "iuf" and self.role.dates_in_digits and self._is_dates_in_digits(values):
            return self._read(as_text(values.astype(object).where(values.notna(), None)))
        return values

    def _is_dates_in_digits(self, numbers: pd.Series) -> bool:
        """Decided by the first part that has any number."""
        if self.in_digits is None and numbers.notna().any():
            probe = as_text(_probe(numbers.dropna()).astype(object))
            fitting = (each for each in self._spellings(probe) if each.read(probe).notna().all())
            self.in_digits = next(fitting, spellings.FLAGS).kind == "date"
        return bool(self.in_digits)

    def _refuse_uncalculated(self, cells: pd.Series) -> None:
        for line, cell in cells.items():
            if isinstance(cell, Uncalculated):
                raise GpostError(
                    f"{self.name!r} has the formula {cell} on line {line}, and the workbook does not hold its result. "
                    "Open it in a spreadsheet program and save it again."
                )

    def _read(self, text: pd.Series) -> pd.Series:
        missing = [mark for mark in (*MISSING, *self.reading.na) if mark not in self.reading.not_na]
        text = text.mask(text.isin(missing))
        present = text[:0] if self.labelled else text[text.notna() & ~matches(text, MISSING_VALUE)]
        if len(present) == 0 and not self.labelled:
            if self.spellings:
                return self.spellings[0].read(present).reindex(text.index)
            if text.isna().all() or not self.role.labels:
                return pd.Series(np.nan, text.index)
        candidates = self._candidates(present) if len(present) else []
        if not candidates:
            self.labelled = True
            return _labels(text)
        spelling, values = self._choose(present, candidates)
        if spelling.kind == "date":
            values = self.calendar.complete(values, present, spelling)
        if spelling.kind == "number" and self.role.labels and matches(present, WHOLE).all():
            values = present.astype("Int64")  # as floats, long codes would merge
        return values.reindex(text.index)

    def _spellings(self, probe: pd.Series) -> list[Spelling]:
        """Those that the role and the options allow, with the ones to prefer first."""
        dates = self.reading.dates
        found = [spellings.NUMBERS[mark] for mark in self.reading.decimal or ".,"]
        found += [spellings.DATES, *(spellings.ORDERED[order] for order in ([dates] if dates in ORDERS else ORDERS))]
        found += [spellings.TIMES, spellings.FLAGS]
        telling = probe.nunique() >= FEWEST_DATES_IN_DIGITS or len(probe) >= PROBE / 2
        if self.role == DATE or (self.role.dates_in_digits and telling):
            found = spellings.IN_DIGITS + found
        pattern = dates or (self.reading.habit("dates") if self.role == DATE else None)
        if pattern and self.role.dates_in_digits:
            found = spellings.stated(pattern) + found
        return [each for each in found if each.kind in self.role.kinds]

    def _candidates(self, text: pd.Series) -> list[Candidate]:
        """The rival readings that fit every cell. There are none if the cells are labels."""
        if not self.spellings and self._holds_codes(text):
            return []
        probe = _probe(text)
        tried = self.spellings or self._spellings(probe)
        candidates: list[Candidate] = []
        for spelling in tried:
            if candidates and not _are_rivals(candidates[0].spelling, spelling):
                break
            if spelling.read(probe).notna().all() and (values := spelling.read(text)).notna().all():
                candidates.append(Candidate(spelling, self.calendar.in_century(values, text, spelling)))
        if candidates:
            return candidates
        nearest = max(tried, key=lambda spelling: spelling.read(probe).count())
        mostly = nearest.read(probe).count() >= len(probe) / 2
        must_fit = self.spellings or not self.role.labels or mostly or matches(probe, AMOUNT).all()
        labels = text.unique()[:PROBE]
        if (must_fit or len(labels) > self.role.most_quantities) and have_one_unit(labels):
            raise GpostError(
                f"{self.name!r} holds numbers with a unit, such as {text.iloc[0]!r} on line {text.index[0]}. "
                f"Write them as plain numbers, in one unit. {self._for_labels()}"
            )
        if must_fit:
            raise self._misfit(text, nearest)
        return []

    def _holds_codes(self, text: pd.Series) -> bool:
        """Whether the cells are labels, even if they look like numbers."""
        if self.role.identifiers and "%" not in (self.reading.dates or ""):
            return bool(matches(text, IDENTIFIER).any())
        return self.role.codes and not matches(text, CODE).all()

    def _choose(self, text: pd.Series, candidates: list[Candidate]) -> Candidate:
        first = candidates[0]
        rival = next((each for each in candidates[1:] if not each.values.equals(first.values)), None)
        if rival is None:  # whole numbers show no mark, so a later part may still show either
            unsettled = not self.spellings and first.spelling.kind == "date" and self.role != DATE
            if unsettled and spellings.NUMBERS["."].read(text.head(1)).notna().all():
                self._note(text, first, f" If it holds numbers, use `{self.reading.option('numbers', self.name)}`.")
            self.spellings = [each.spelling for each in candidates]
            return first

        line = (first.values != rival.values).idxmax()
        # Where commas separate the cells and nothing speaks for decimal commas, 1.234 needs no thought.
        commas = "," in (self.likely_mark, self.reading.habit("decimal")) or text.str.contains(",").any()
        usual = self.sep in (",", None) and not commas
        likely = ("." if usual else self.likely_mark, self.reading.habit("dates"))
        for candidate in candidates:
            if candidate.spelling.value in likely:
                if not (usual and candidate.spelling.kind == "number"):
                    self._note(text.loc[[line]], candidate)
                self.spellings = [candidate.spelling]
                return candidate
        options = [self.reading.option(each.spelling.option, each.spelling.value) for each in (first, rival)]
        raise GpostError(
            f"{self.name!r} has {text[line]!r} on line {line}, which may be {_show(first.values[line])} or "
            f"{_show(rival.values[line])}. Say which, with `{options[0]}` or `{options[1]}`."
        )

    def _note(self, text: pd.Series, chosen: Candidate, remedy: str = "") -> None:
        note(f"Read {text.iloc[0]!r} in {self.name!r} as {_show(chosen.values[text.index[0]])}.{remedy}")

    def _misfit(self, text: pd.Series, spelling: Spelling) -> GpostError:
        option = self.reading.option
        failed = spelling.read(text).isna()
        line = int(failed.idxmax())
        cell = text[line]
        kind = f"{spelling.kind} like the others"
        if failed.all():
            kind = " or a ".join(each for each in self.role.kinds if each != "flag")
        message = (
            f"{self.name!r} has {cell!r} on line {line}, which is not a {kind}. Correct it, mark it missing with "
            f"`{option('na', cell)}`, or leave the line out with `{option('skip', line)}`."
        )
        if "date" in kind:
            message += f" Give the order or pattern of dates as in `{option('dates', '%b-%y')}`."
        if "number" in kind and ("," in cell or "." in cell):
            message += f" The decimal mark is set with `{option('decimal')}`."
        if "number" in kind and (self.role.labels or failed.all()):
            message += f" {self._for_labels()}"
        return GpostError(message)

    def _for_labels(self) -> str:
        if self.role == OUTCOME:
            return "If these are classes, give `--likelihood categorical`."
        return f"If these are labels, use `{self.reading.option('labels', self.name)}`."


def _probe(cells: pd.Series) -> pd.Series:
    return cells.iloc[:: len(cells) // PROBE + 1]


def _are_rivals(first: Spelling, other: Spelling) -> bool:
    """Two decimal marks are, and so are two orders of a date. Otherwise the first spelling that fits is taken."""
    return first.option == other.option != ""


def _from_arrow(cells: pd.Series) -> pd.Series:
    import pyarrow as pa

    array = pa.array(cells)
    if cells.dtype.kind in "iu" and array.null_count:  # Arrow would make floats of these
        nullable = pd.Int64Dtype() if cells.dtype.kind == "i" else pd.UInt64Dtype()
        return array.to_pandas(types_mapper=lambda _: nullable).set_axis(cells.index)
    return array.to_pandas(date_as_object=False).set_axis(cells.index)


def _labels(text: pd.Series) -> pd.Series:
    odd = text[matches(text, r"(?s:'.*|.*[^ -~].*)")].unique()
    mended = {label: unprotect(unicodedata.normalize("NFC", label)) for label in odd}
    changed = text.isin([label for label, new in mended.items() if label != new])
    return text.mask(changed, text[changed].map(mended)) if changed.any() else text


def _show(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
