"""Writing a file so that a failure leaves any earlier one as it was."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpost.errors import GpostError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` only if the block ends well."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise GpostError(f"Cannot write {path}: its folder does not exist. Create it, or choose another path.")
    if target.exists() and not target.is_file():
        raise GpostError(f"Cannot write {path}: it is not a plain file. Give a file's name.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".gpost-") as folder:
        yield (temporary := Path(folder) / target.name)
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
