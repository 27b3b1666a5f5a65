"""What each command does. Each returns its exit code."""

import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

from gpost.api.fit import Fit
from gpost.api.formula import parse_formula, read_formula, read_method
from gpost.api.model import Model, load
from gpost.cli import Exit, tell
from gpost.cli.files import Reading, find_column, open_file
from gpost.cli.forecast import rows_ahead
from gpost.cli.loading import (
    Columns,
    Parts,
    input_roles,
    load_all,
    training_columns,
    training_data,
    warn_of_doubts,
    with_last,
)
from gpost.cli.writing import write_table
from gpost.errors import GpostError
from gpost.posterior.atomic import replacing
from gpost.spec.methods import Options


def fit(arguments: Namespace) -> Exit:
    _check_outputs([arguments.out, arguments.report], [arguments.data])
    options = {name: getattr(arguments, name) for name in ("chains", "warmup", "draws", "seed", "cores")}
    options |= {"method": read_method(arguments.method), "progress": False if arguments.quiet else None}
    Options(**options)  # a wrong option should not wait for a large file to be read
    stated, response = read_formula(arguments.formula, arguments.likelihood)
    if arguments.scheduler and not stated.conjugate:
        raise GpostError("Only a Gaussian likelihood is fitted on a cluster. This model needs its rows in memory.")
    reading = _reading(arguments)
    columns = training_columns(arguments.data, reading, stated, response, arguments.likelihood is not None)
    with training_data(columns, stated.conjugate, arguments.scheduler) as data, _naming_lines(data):
        spec, response = parse_formula(arguments.formula, data, arguments.likelihood)
        if isinstance(data, Parts) and not spec.conjugate:  # the response turned out to hold labels
            data = load_all(columns, data.read())
        reading.note(f"Fitting {len(data):,} rows." if isinstance(data, pd.DataFrame) else "Fitting.")
        result = Model(*spec.terms, intercept=spec.intercept, likelihood=spec.likelihood).fit(data, response, **options)
    print(result, flush=True)
    with ExitStack() as stack:  # neither file changes unless both are written
        if arguments.out:
            result.save(stack.enter_context(replacing(arguments.out)))
        if arguments.report:
            result.report(stack.enter_context(replacing(arguments.report)))
    return _verdict(result)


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

    write_table(predicted(), arguments.out)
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
    given = {field.name: getattr(arguments, field.name) for field in fields(Reading) if field.name != "note"}
    return Reading(**given) if arguments.quiet else Reading(**given, note=tell)


def _check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Before any work, so that a long fit is not lost to a mistyped folder."""
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if not path.parent.is_dir():
            raise GpostError(f"Cannot write {path}: there is no folder {path.parent}.")
        if path.is_dir():
            raise GpostError(f"Cannot write {path}: it is a folder. Name a file in it.")
        if path.resolve() in taken:
            raise GpostError(f"Writing {path} would replace another of this command's files. Choose a new name.")
        taken.add(path.resolve())


def _new_rows(result: Fit, arguments: Namespace) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Parts of the rows to predict at: as they are to be shown, and as the fit reads them."""
    encoding, reading = result.posterior.encoding, _reading(arguments)
    if arguments.new is None:
        rows = rows_ahead(encoding, result.posterior.sample, arguments.ahead, arguments.step)
        yield rows, rows
        return
    roles = input_roles(encoding)
    file = open_file(arguments.new, reading, list(roles))
    for name in result.model.likelihood.known.values():
        if (
            isinstance(name, str) and find_column(name, file.header)[1]
        ):  # the fit says so if it needs one that is absent
            roles[name] = "value"
    columns, done = Columns(file, roles), 0
    for cells, last in with_last(file.parts(range(len(file.header)))):
        inputs = columns.read(cells)
        if not done:
            warn_of_doubts(inputs)
        yield columns.for_output(cells, inputs, whole=last and not done), inputs
        done += len(cells)
        if not last and sys.stderr.isatty():
            reading.note(f"{done:,} rows done.")


@contextmanager
def _naming_lines(data: Any) -> Iterator[None]:
    """The library counts a frame's rows from 0; someone with the file open needs its line."""

    def line(found: re.Match[str]) -> str:
        row = int(found[2])
        return f"{'Line' if found[1] == 'Row' else 'line'} {data.index[row]}" if row < len(data) else found[0]

    try:
        yield
    except GpostError as error:
        if not isinstance(data, pd.DataFrame):
            raise
        raise type(error)(re.sub(r"(?<!')\b(Row|row) (\d+)\b", line, str(error))) from None
