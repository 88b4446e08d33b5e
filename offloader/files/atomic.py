"""Writing a file so that a reader, or a crash, finds either the old one or the whole new one."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing_file(path: Path, *, keep_owner: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the path's place and mode if the block ends well. A link is followed."""
    target = real_path(path)
    # Hidden, so that whoever lists the folder meanwhile passes over it.
    draft = target.with_name(f".offloader-{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                old = target.stat()
                if keep_owner:
                    with suppress(PermissionError):
                        os.fchown(file.fileno(), -1, old.st_gid)
                        os.fchown(file.fileno(), old.st_uid, -1)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            yield file
            make_durable(file)
        draft.replace(target)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    finally:
        with suppress(OSError):
            draft.unlink()


def real_path(path: Path) -> Path:
    """A loop of links is left for the first use to report. `Path.resolve` raises RuntimeError."""
    return Path(os.path.realpath(path))


def make_durable(file: BinaryIO) -> None:
    """Flush it and, if it is an ordinary file, wait for the disk."""
    file.flush()
    with suppress(ValueError):  # it has no descriptor
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            os.fsync(file.fileno())
