"""What each command does. Each returns its exit code."""

import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from gpost.api.fit import Fit
from gpost.api.formula import parse_formula, read_formula, read_method
from gpost.api.model import Model, load
from gpost.cli import Exit, tell
from gpost.cli.forecast import rows_ahead
from gpost.errors import GpostError
from gpost.posterior.atomic import check_writable
from gpost.spec.options import Options
from gpost.tables.doubts import Census
from gpost.tables.needs import new_columns, training_columns
from gpost.tables.reading import HABITS, RULES, Reading, note
from gpost.tables.streaming import Parts, load_all, training_data
from gpost.tables.writing import write_table, write_text


def fit(arguments: Namespace) -> Exit:
    _check_outputs([arguments.out, arguments.report], [arguments.data])
    result = _fit(arguments)
    try:
        if arguments.out:  # first, so that no other failure can lose the fit
            result.save(arguments.out)
    finally:
        try:
            print(result, flush=True)
        finally:
            if arguments.report and not isinstance(sys.exception(), KeyboardInterrupt):
                result.report(arguments.report)
    return _verdict(result)


def _fit(arguments: Namespace) -> Fit:
    options = {name: getattr(arguments, name) for name in ("chains", "warmup", "draws", "seed", "cores")}
    options |= {"method": read_method(arguments.method), "progress": False if arguments.quiet else None}
    Options(**options)  # a wrong option should not wait for a large file to be read
    stated, response = read_formula(arguments.formula, arguments.likelihood)
    if arguments.scheduler and not stated.conjugate:
        raise GpostError("Only a Gaussian likelihood is fitted on a cluster. This model needs its rows in memory.")
    columns = training_columns(arguments.data, _reading(arguments), stated, response, arguments.likelihood is not None)
    with training_data(columns, stated.conjugate, arguments.scheduler) as data, _naming_lines(data):
        spec, response = parse_formula(arguments.formula, data, arguments.likelihood)
        if isinstance(data, Parts) and not spec.conjugate:  # the response turned out to hold labels
            data = load_all(columns, data.read())
        note(f"Fitting {len(data):,} rows." if isinstance(data, pd.DataFrame) else "Fitting.")
        result = Model(*spec.terms, intercept=spec.intercept, likelihood=spec.likelihood).fit(data, response, **options)
    return Fit(result.posterior, replace(result.info, reading=columns.remembered()))


def predict(arguments: Namespace) -> Exit:
    if (arguments.new is None) == (arguments.ahead is None) or (arguments.step and arguments.new):
        tell("error: Give either a file of new rows, or --ahead with an optional --step. See `gpost predict --help`.")
        return Exit.BAD_USAGE
    _check_outputs([arguments.out], [arguments.fit, arguments.new])
    result = load(arguments.fit)
    settings = {name: getattr(arguments, name) for name in ("kind", "level", "terms", "derivative")}

    def predicted() -> Iterator[pd.DataFrame]:
        for shown, inputs in _new_rows(result, arguments):
            with _naming_lines(inputs if arguments.new else None):
                answers = result.predict(inputs, **settings).to_frame().set_axis(shown.index)
            while answers.columns.isin(shown.columns).any():
                answers = answers.add_prefix("predicted_")
            yield pd.concat([shown, answers], axis=1)

    if arguments.out:
        write_table(predicted(), arguments.out)
    else:
        _print_table(predicted())
    if not result.info.converged:
        tell("warning: The fit did not converge, so these predictions may be wrong. See `gpost summary`.")
    return Exit.DONE


def summary(arguments: Namespace) -> Exit:
    _check_outputs([arguments.out], [arguments.fit])
    result = load(arguments.fit)
    if arguments.out:
        write_table([result.summary().rename_axis("parameter").reset_index()], arguments.out)
    print(result)
    return _verdict(result)


def demo(arguments: Namespace) -> Exit:
    from gpost.cli.demo import run_demo

    _check_outputs([arguments.out], [])
    run_demo(arguments.out)
    return Exit.DONE


def _verdict(result: Fit) -> Exit:
    return Exit.DONE if result.info.converged else Exit.NOT_CONVERGED


def _reading(arguments: Namespace) -> Reading:
    return Reading(**{name: getattr(arguments, name) for name in (*RULES, *HABITS, "sheet", "skip")})


def _print_table(parts: Iterable[pd.DataFrame]) -> None:
    """As UTF-8, whatever the encoding of standard output."""
    if not hasattr(sys.stdout, "buffer"):
        raise GpostError("There is no standard output to write to. Give --out.")
    sys.stdout.flush()
    write_text(parts, sys.stdout.buffer)


def _check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Before any work, so that a long fit is not lost."""
    taken = {path.expanduser().resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.expanduser().resolve() in taken:
            raise GpostError(f"Writing {path} would replace another of this command's files. Choose a new name.")
        taken.add(path.expanduser().resolve())
        check_writable(path)


def _new_rows(result: Fit, arguments: Namespace) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Parts of the rows to predict at: as they are to be shown, and as the fit reads them."""
    encoding = result.posterior.encoding
    if arguments.new is None:
        rows = rows_ahead(encoding, result.posterior.sample, arguments.ahead, arguments.step)
        yield rows, rows
        return
    reading = _reading(arguments).following(result.info.reading)
    columns = new_columns(arguments.new, reading, result.model, encoding)
    census = Census()
    for cells in columns.file.parts(range(len(columns.file.header))):
        if census.rows and sys.stderr and sys.stderr.isatty():
            note(f"{census.rows:,} rows done.")
        inputs = columns.read(cells)
        census += Census.of(inputs)
        yield columns.for_output(cells, inputs), inputs
    census.warn(reading, columns.roles)


@contextmanager
def _naming_lines(data: object) -> Iterator[None]:
    """The library counts a frame's rows from 0; someone with the file open needs its line."""
    try:
        yield
    except GpostError as error:
        if not isinstance(data, pd.DataFrame):
            raise
        lines = data.index

        def line(found: re.Match[str]) -> str:
            row = int(found[2])
            return f"{'Line' if found[1] == 'Row' else 'line'} {lines[row]}" if row < len(lines) else found[0]

        raise type(error)(re.sub(r"(?<!')\b(Row|row) (\d+)\b", line, str(error))) from None
