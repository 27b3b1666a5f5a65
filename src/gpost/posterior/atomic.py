"""Writing a file so that a failure leaves any earlier one as it was."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpost.errors import GpostError

PRIVATE = 0o600  # until it has the rights of the file that it replaces, which may be no wider
USUAL = 0o666  # less the umask, as any new file has


def check_writable(path: str | os.PathLike[str]) -> None:
    """Fail now as `replacing` would later, so that long work is not lost to a mistyped or read-only folder."""
    with _temporary_beside(path):
        pass


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` only if the block ends well."""
    with _temporary_beside(path) as temporary:
        yield temporary
        temporary.replace(Path(path).expanduser().resolve())


@contextmanager
def _temporary_beside(path: str | os.PathLike[str]) -> Iterator[Path]:
    """An empty file in the target's own folder: one from `tempfile` would keep rights that only its owner has."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise GpostError(f"Cannot write {path}: its folder does not exist. Create it, or choose another path.")
    exists = target.exists()
    if exists and not target.is_file():
        raise GpostError(f"Cannot write {path}: it is not a plain file. Give a file's name.")
    if exists and _is_read_only(target):
        raise GpostError(f"Cannot write {path}: it is read-only. Make it writable, or choose another name.")
    temporary = target.with_name(f".gpost-{secrets.token_hex(8)}{target.suffix}")
    try:
        temporary.touch(PRIVATE if exists else USUAL, exist_ok=False)
    except OSError as error:
        raise GpostError(f"Cannot write {path}: {error.strerror}. Choose another folder.") from None
    try:
        if exists:
            shutil.copymode(target, temporary)
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def _is_read_only(target: Path) -> bool:
    """The mode counts as well as the access, which root has to every file."""
    return not (os.access(target, os.W_OK) and target.stat().st_mode & stat.S_IWUSR)
