"""The `gpost` command. Nothing numerical is imported until the arguments have been read."""

import io
import os
import signal
import sys
import threading
import traceback
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum

from gpost.cli.arguments import build_parser
from gpost.errors import GpostError, GpostWarning, ReadingNote, TooLargeError

SIGNALLED = 128  # a shell adds the signal's number to this


class Exit(IntEnum):
    DONE = 0
    BAD_INPUT = 1
    BAD_USAGE = 2
    NOT_CONVERGED = 3
    TOO_LARGE = 4
    BUG = 70
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class Terminated(KeyboardInterrupt):
    """A signal to stop, with its number. It unwinds as Ctrl-C does, so that workers and temporary files go."""


def tell(message: object) -> None:
    """One line on stderr. Work goes on if nobody is listening."""
    if sys.stderr is not None:
        with suppress(OSError):
            print("gpost:", " ".join(str(message).splitlines()), file=sys.stderr)


def _show_warning(message: object, category: type[Warning], *details: object, **more: object) -> None:
    tell(message if category is ReadingNote else f"warning: {message}")


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    def stop(number: int, frame: object) -> None:
        raise Terminated(number)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]  # `nohup` keeps its way
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _run(arguments: Namespace) -> int:
    from gpost.cli import commands

    with warnings.catch_warnings(action="default", category=GpostWarning):
        warnings.simplefilter("ignore" if getattr(arguments, "quiet", False) else "default", ReadingNote)
        warnings.showwarning = _show_warning
        code = getattr(commands, arguments.command.replace("-", "_"))(arguments)
    if sys.stdout is not None:
        sys.stdout.flush()
    return code


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a column's letters
    try:
        arguments = build_parser().parse_args(argv)
    except SystemExit as stop:
        return Exit.BAD_USAGE if stop.code else Exit.DONE
    try:
        with _stopping_cleanly():
            return _run(arguments)
    except BrokenPipeError:  # as in `gpost predict ... | head`; Python would complain again on leaving
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.PIPE_CLOSED
    except (TooLargeError, MemoryError) as error:
        tell(f"error: {str(error) or 'Out of memory.'}")
        return Exit.TOO_LARGE
    except GpostError as error:
        tell(f"error: {error}")
        return Exit.BAD_INPUT
    except OSError as error:
        tell(f"error: {error.filename}: {error.strerror}." if error.filename else f"error: {error}")
        return Exit.BAD_INPUT
    except Terminated as stop:
        tell("terminated.")
        return SIGNALLED + stop.args[0]
    except KeyboardInterrupt:
        tell("interrupted.")
        return Exit.INTERRUPTED
    except Exception:
        traceback.print_exc()
        tell("error: This is a fault in gpost, not in your input. Please report it with the lines above.")
        return Exit.BUG
