"""Atomic file replacement: after a crash or a write error, the previous file is intact."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Redirected to a file, these look like regular files, but the shell holds the descriptor open.
_DESCRIPTOR_PATHS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception.

    The temporary path has the same suffix, from which some writers infer the format. A symbolic
    link is followed, and an existing file keeps its permissions. A device or a pipe cannot be
    replaced, so its own path is yielded.
    """
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory. Pass the path of a file.")
    if str(path).startswith(_DESCRIPTOR_PATHS) or (path.exists() and not path.is_file()):
        yield path
        return
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{secrets.token_hex(8)}{path.suffix}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        # Copy the mode before writing, so that a private file's content is never readable.
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
