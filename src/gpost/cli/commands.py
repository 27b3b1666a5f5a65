"""What each command does. Each returns its exit code."""

import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from gpost.api.comparing import compare
from gpost.api.files import read
from gpost.api.fit import Fit
from gpost.api.forecasting import beside
from gpost.api.formula import parse_formula, read_formula, read_method
from gpost.api.model import Model, load
from gpost.cli import Exit, tell
from gpost.errors import GpostError
from gpost.posterior.atomic import check_writable
from gpost.posterior.original import transform_of
from gpost.posterior.predictive import KINDS
from gpost.posterior.validation import Validation
from gpost.spec.base import Foreign
from gpost.spec.options import Options
from gpost.tables.doubts import Census
from gpost.tables.needs import future_columns, new_columns, training_columns
from gpost.tables.reading import HABITS, RULES, Reading, note
from gpost.tables.streaming import Parts, load_all, training_data
from gpost.tables.writing import check_format, write_table, write_text

LEVEL = 0.9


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
    options = {name: getattr(arguments, name) for name in ("chains", "warmup", "draws", "seed", "cores", "time_limit")}
    options |= {"method": read_method(arguments.method), "progress": False if arguments.quiet else None}
    Options(**options)  # a wrong option should not wait for a large file to be read
    stated, response = read_formula(arguments.formula, arguments.likelihood, arguments.weights)
    if arguments.scheduler and not stated.conjugate:
        raise GpostError("Only a Gaussian likelihood is fitted on a cluster. This model needs its rows in memory.")
    columns = training_columns(arguments.data, _reading(arguments), stated, response, arguments.likelihood is not None)
    with training_data(columns, stated.conjugate, arguments.scheduler) as data, _naming_lines(data):
        spec, response = parse_formula(arguments.formula, data, arguments.likelihood, arguments.weights)
        if isinstance(data, Parts) and not spec.conjugate:  # the response turned out to hold labels
            data = load_all(columns, data.read())
        note(f"Fitting {len(data):,} rows." if isinstance(data, pd.DataFrame) else "Fitting.")
        result = Model(*spec.terms, intercept=spec.intercept, likelihood=spec.likelihood).fit(data, response, **options)
    return Fit(result.posterior, replace(result.info, reading=columns.remembered()))


def predict(arguments: Namespace) -> Exit:
    if arguments.ahead is None and (not arguments.new or arguments.step or arguments.along or arguments.level[1:]):
        tell(
            "error: Give a file of new rows, or --ahead, without which there is no --step, --along or second --level. "
            "See `gpost predict --help`."
        )
        return Exit.BAD_USAGE
    _check_outputs([arguments.out], [arguments.fit, arguments.new])
    result = load(arguments.fit)
    parts = _predictions(result, arguments) if arguments.ahead is None else [_forecast(result, arguments)]
    _put_table(parts, arguments.out)
    _warn_unless_converged(result, "predictions")
    return Exit.DONE


def _predictions(result: Fit, arguments: Namespace) -> Iterator[pd.DataFrame]:
    settings = _of_prediction(arguments) | {"level": (arguments.level or [LEVEL])[0]}
    _note_scale(result, bool(arguments.original))
    for shown, inputs in _new_rows(result, arguments):
        with _naming_lines(inputs):
            answers = result.predict(inputs, arguments.kind or "mean", original=bool(arguments.original), **settings)
        yield beside(shown, answers.to_frame())


def _of_prediction(arguments: Namespace) -> dict[str, Foreign]:
    return {name: getattr(arguments, name) for name in ("terms", "exclude", "derivative")}


def _forecast(result: Fit, arguments: Namespace) -> pd.DataFrame:
    future = None
    if arguments.new:
        reading = _reading(arguments).following(result.info.reading)
        columns = future_columns(arguments.new, reading, result.model, result.posterior.encoding)
        future = pd.concat(columns.parts())
    kind = arguments.kind
    is_part = bool(arguments.terms or arguments.derivative)
    if kind is None and is_part:
        kind = "mean"
    elif kind is None and future is None and (unknown := result.model.likelihood.known_of_new_rows):
        note(f"Forecasting the mean. A new observation needs its {' and '.join(unknown)}, in a file of new rows.")
        kind = "mean"
    has_original = not is_part and kind in (None, *KINDS)
    original = has_original if arguments.original is None else arguments.original
    _note_scale(result, original)
    levels = arguments.level or [LEVEL]
    settings = _of_prediction(arguments) | {"step": arguments.step, "along": arguments.along}
    level = levels if levels[1:] else levels[0]
    return result.forecast(arguments.ahead, future, level, kind=kind, original=original, **settings)


def _note_scale(result: Fit, original: bool) -> None:
    if not original and (transform := transform_of(result.posterior)):
        note(f"These are predictions of {result.posterior.encoding.response}. For {transform.source}, add --original.")


def _warn_unless_converged(result: Fit, answers: str) -> None:
    if not result.info.converged:
        tell(f"warning: The fit did not converge, so these {answers} may be wrong. See `gpost summary`.")


def cross_validate(arguments: Namespace) -> Exit:
    def validate(result: Fit, **options: Foreign) -> Validation:
        chosen = {name: _from_data(result, arguments.data, getattr(arguments, name)) for name in ("by", "blocks")}
        return result.cross_validate(arguments.folds, seed=arguments.seed, **chosen, **options)

    return _validate_each(arguments, validate, arguments.data)


def _from_data(result: Fit, path: Path | None, names: list[str] | bool | None) -> Foreign:
    """The named columns: from the file that was fitted, if it is given."""
    if not isinstance(names, list):
        return names
    if path:
        return read(path, names, like=result)
    encoding = result.posterior.encoding
    if absent := [name for name in names if encoding.source(name) not in encoding.layout]:
        raise GpostError(f"The fit has no column {absent[0]!r}. Give the file that holds it with --data.")
    return names


def backtest(arguments: Namespace) -> Exit:
    def validate(result: Fit, **options: Foreign) -> Validation:
        return result.backtest(
            arguments.ahead, arguments.origins, step=arguments.step, along=arguments.along, **options
        )

    return _validate_each(arguments, validate)


def _validate_each(arguments: Namespace, validate: Callable[..., Validation], data: Path | None = None) -> Exit:
    _check_outputs([arguments.out], [*arguments.fits, data])
    if arguments.out:
        check_format(arguments.out)
    options = {name: getattr(arguments, name) for name in ("level", "original", "cores")}
    fits = {str(path): load(path) for path in arguments.fits}
    results = {}
    for name, each in fits.items():
        results[name] = validate(each, progress=False if arguments.quiet else None, **options)
        print(f"{name}: {results[name]}\n" if len(fits) > 1 else results[name], flush=True)
    if arguments.out:
        tables = pd.concat({name: each.rows for name, each in results.items()}, names=["fit"])
        write_table([(tables if len(fits) > 1 else tables.droplevel(0)).reset_index()], arguments.out)
    if len(fits) > 1:
        print(compare(results).to_string(float_format="{:.4g}".format))
    return Exit.DONE if all(each.converged for each in results.values()) else Exit.NOT_CONVERGED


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


def _put_table(parts: Iterable[pd.DataFrame], path: Path | None) -> None:
    """In a file, or else on standard output, as UTF-8 whatever its encoding."""
    if path:
        write_table(parts, path)
        return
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
    reading = _reading(arguments).following(result.info.reading)
    read_as = future_columns if arguments.exclude or arguments.terms else new_columns
    columns = read_as(arguments.new, reading, result.model, encoding)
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
