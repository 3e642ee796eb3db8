"""Files that survive a crash or a power cut whole, or not at all."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gradmint_protocol.errors import BadInput

DRAFT_SUFFIX = ".draft"
ABANDONED_AFTER_S = 24 * 3600


def _sync_folder(folder: Path) -> None:
    if os.name == "nt":  # Windows can't open a folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path, private: bool = False) -> None:
    """With its parents, each durably named in the one above."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(0o700 if private else 0o777, exist_ok=True)
        _sync_folder(folder.parent)


@contextmanager
def _draft(path: Path, data: bytes, private: bool) -> Iterator[Path]:
    """The data on disk under a name of its own, for the caller to move into place."""
    make_folder(path.parent, private)
    draft = path.with_name(f".{secrets.token_hex(8)}{DRAFT_SUFFIX}")
    mode = 0o600 if private else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
    _sync_folder(path.parent)


def write_atomically(path: Path, data: bytes, private: bool = False) -> None:
    """Makes missing folders. A private file is never readable by others, even for a moment."""
    with _draft(path, data, private) as draft:
        draft.replace(path)


def write_secret_once(path: Path, data: bytes) -> None:
    """Raises FileExistsError rather than replace a file, however many processes race."""
    with _draft(path, data, private=True) as draft:
        os.link(draft, path)


def remove_abandoned(folder: Path, suffix: str) -> None:
    """Clears what killed processes and dropped transfers left long ago."""
    for path in folder.glob(f"*{suffix}"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > ABANDONED_AFTER_S:
                path.unlink()


@contextmanager
def lock_folder(path: Path) -> Iterator[None]:
    """The system holds the lock, so it ends with the process however that ends."""
    from filelock import FileLock, Timeout

    make_folder(path)
    lock = FileLock(path / ".lock", timeout=0, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise BadInput(f"{path} is in use by another gradmint process; stop that one or use another folder") from None
    try:
        yield
    finally:
        lock.release()
