"""The `gpost` command. Nothing numerical is imported until the arguments have been read."""

import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from gpost.cli.arguments import build_parser
from gpost.errors import GpostError, GpostWarning, TooLargeError


class Exit(IntEnum):
    DONE = 0
    BAD_INPUT = 1
    BAD_USAGE = 2
    NOT_CONVERGED = 3
    TOO_LARGE = 4
    BUG = 70
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def tell(message: object) -> None:
    """One line on stderr."""
    print("gpost:", " ".join(str(message).splitlines()), file=sys.stderr)


def _show_warning(message: Any, *details: Any, **more: Any) -> None:
    tell(f"warning: {message}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a column's letters
    try:
        arguments = build_parser().parse_args(argv)
    except SystemExit as stop:
        return Exit.BAD_USAGE if stop.code else Exit.DONE
    try:
        from gpost.cli import commands

        with warnings.catch_warnings(action="default", category=GpostWarning):
            warnings.showwarning = _show_warning
            code = getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
        return code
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
    except KeyboardInterrupt:
        tell("interrupted.")
        return Exit.INTERRUPTED
    except Exception:
        traceback.print_exc()
        tell("error: This is a fault in gpost, not in your input. Please report it with the lines above.")
        return Exit.BUG
