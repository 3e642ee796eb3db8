"""Bytes addressed by their hash, in a folder or an S3 bucket. Names come only from hashes, so none can escape."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from gradmint_network.files import DRAFT_SUFFIX, make_folder, remove_abandoned, write_atomically
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import Hash, digest

LAYOUT = "v1"
CHUNK_BYTES = 256 << 10
BLOB_NAME = re.compile("[0-9a-f]{64}")


class Entry(NamedTuple):
    hash: Hash
    size: int
    modified: float  # seconds since 1970


class Storage(Protocol):
    """Bytes by key. Reading or sizing a missing key raises FileNotFoundError."""

    def write(self, key: str, data: bytes) -> None: ...
    def read(self, key: str) -> bytes: ...
    def chunks(self, key: str, start: int, stop: int) -> Iterator[bytes]: ...
    def size(self, key: str) -> int: ...
    def delete(self, key: str) -> None: ...
    def listing(self) -> Iterator[tuple[str, int, float]]: ...


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root
        make_folder(root / LAYOUT)

    def write(self, key: str, data: bytes) -> None:
        write_atomically(self._root / key, data)

    def read(self, key: str) -> bytes:
        return (self._root / key).read_bytes()

    def chunks(self, key: str, start: int, stop: int) -> Iterator[bytes]:
        with (self._root / key).open("rb") as file:
            file.seek(start)
            while chunk := file.read(min(CHUNK_BYTES, stop - file.tell())):
                yield chunk

    def size(self, key: str) -> int:
        return (self._root / key).stat().st_size

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)

    def listing(self) -> Iterator[tuple[str, int, float]]:
        for shard in (self._root / LAYOUT).glob("[0-9a-f][0-9a-f]"):
            remove_abandoned(shard, DRAFT_SUFFIX)
            for path in shard.iterdir():
                with suppress(FileNotFoundError):
                    status = path.stat()
                    yield path.name, status.st_size, status.st_mtime


def _key(address: Hash) -> str:
    return f"{LAYOUT}/{address[:1].hex()}/{address.hex()}"


def _storage_at(location: str | Path) -> Storage:
    if isinstance(location, Path) or "://" not in location:
        return Folder(Path(location))
    if not location.startswith("s3://"):
        raise BadInput(
            f"blobs can't be kept at a {location.partition(':')[0]} URL; give a folder or s3://BUCKET/PREFIX"
        )
    from gradmint_network.bucket import Bucket

    return Bucket(location, CHUNK_BYTES)


class BlobStore:
    def __init__(self, location: str | Path) -> None:
        self._storage = _storage_at(location)

    def put(self, data: bytes) -> Hash:
        """Durable on return. Putting a blob again mends a damaged copy and renews its modified time."""
        address = digest(data)
        self._storage.write(_key(address), data)
        return address

    def get(self, address: Hash) -> bytes | None:
        """A corrupt blob is dropped, so that it can be fetched afresh."""
        try:
            data = self._storage.read(_key(address))
        except FileNotFoundError:
            return None
        if digest(data) != address:
            self.delete(address)
            return None
        return data

    def chunks(self, address: Hash, start: int, stop: int) -> Iterator[bytes]:
        """Part of a blob, unverified. Ends early if the blob is gone."""
        with suppress(FileNotFoundError):
            if start < stop:
                yield from self._storage.chunks(_key(address), start, stop)

    def size(self, address: Hash) -> int | None:
        try:
            return self._storage.size(_key(address))
        except FileNotFoundError:
            return None

    def has(self, address: Hash) -> bool:
        return self.size(address) is not None

    def delete(self, address: Hash) -> None:
        self._storage.delete(_key(address))

    def entries(self) -> Iterator[Entry]:
        for name, size, modified in self._storage.listing():
            if BLOB_NAME.fullmatch(name):
                yield Entry(Hash(bytes.fromhex(name)), size, modified)


class BlobCache(BlobStore):
    """Evicts the least recently used, but never the blob just put.

    Use is recorded as modified time, so it survives restarts and processes can share a folder. The folder is measured
    only after an eighth of `max_bytes` has been put; each further process can overfill it by that much.
    """

    def __init__(self, folder: Path, max_bytes: int) -> None:
        super().__init__(Path(folder))
        self._folder, self._max_bytes = Path(folder), max_bytes
        self._slack_bytes = max_bytes // 8
        self._room_bytes = 0
        self._lock = threading.Lock()

    def put(self, data: bytes) -> Hash:
        with self._lock:
            if len(data) > self._room_bytes:
                self._make_room(len(data))
            self._room_bytes -= len(data)
            address = super().put(data)
        self._mark_used(address)
        return address

    def get(self, address: Hash) -> bytes | None:
        self._mark_used(address)
        return super().get(address)

    def _mark_used(self, address: Hash) -> None:
        now = time.time_ns()  # finer than the file system's own clock
        with suppress(FileNotFoundError):
            os.utime(self._folder / _key(address), ns=(now, now))

    def _make_room(self, needed_bytes: int) -> None:
        entries = sorted(self.entries(), key=lambda entry: entry.modified, reverse=True)
        free_bytes = self._max_bytes - sum(entry.size for entry in entries)
        self._room_bytes = max(needed_bytes, self._slack_bytes)
        while entries and free_bytes < self._room_bytes:
            oldest = entries.pop()
            self.delete(oldest.hash)
            free_bytes += oldest.size
