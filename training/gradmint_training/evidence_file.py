"""An evidence file: an uncompressed tar of the accusation and every blob that judging it reads."""

import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import Hash, digest
from gradmint_protocol.records import Fetch
from gradmint_protocol.reports import Evidence
from gradmint_training.evidence import judge
from gradmint_training.replay import OnStep
from gradmint_training.task import Workshop

ACCUSATION = "evidence-1.json"
ACCUSATION_LIMIT_BYTES = 1 << 20
MAX_MEMBERS = 1 << 20
ANY_SIZE = 1 << 40  # for a blob that judging has already read within its own limit


def judge_and_list(workshop: Workshop, evidence: Evidence, on_step: OnStep = None) -> tuple[str | None, list[Hash]]:
    """The judgement on commitments that are known to be sealed, and the blobs that it took."""
    used = {workshop.spec.hash(): None}

    def fetch(address: Hash, limit_bytes: int) -> bytes:
        data = workshop.fetch(address, limit_bytes)
        used[address] = None
        return data

    fraud = judge(Workshop(workshop.spec, fetch, workshop.engine), evidence, sealed=True, on_step=on_step)
    return fraud, list(used)


def stream_evidence(evidence: Evidence, blobs: Iterable[bytes]) -> Iterator[bytes]:
    def member(name: str, data: bytes) -> Iterator[bytes]:
        header = tarfile.TarInfo(name)
        header.size = len(data)
        yield from (header.tobuf(tarfile.GNU_FORMAT), data, bytes(-len(data) % tarfile.BLOCKSIZE))

    yield from member(ACCUSATION, evidence.encode())
    for blob in blobs:
        yield from member(f"blobs/{digest(blob).hex()}", blob)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _index(file: BinaryIO, path: Path) -> dict[str, tuple[int, int]]:
    """Where each regular member starts, and its size."""
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            members = islice(archive, MAX_MEMBERS)
            return {each.name: (each.offset_data, each.size) for each in members if each.type == tarfile.REGTYPE}
    # tarfile lets a hostile header's size, or a long chain of headers, through as any of these.
    except (tarfile.TarError, ValueError, OverflowError, OSError, MemoryError, RecursionError):
        raise BadInput(f"{path} is not an evidence file, or is cut short; download it again") from None


@contextmanager
def open_evidence(path: Path) -> Iterator[tuple[Evidence, Fetch]]:
    """Nothing is unpacked to disk."""
    with path.open("rb") as file:
        members = _index(file, path)

        def read(name: str, limit_bytes: int) -> bytes:
            start, size = members.get(name, (0, -1))
            if not 0 <= size <= limit_bytes:
                raise BadInput(f"{path} lacks {name}, so it is not a whole evidence file")
            file.seek(start)
            return file.read(size)

        def fetch(address: Hash, limit_bytes: int) -> bytes:
            if digest(data := read(f"blobs/{address.hex()}", limit_bytes)) != address:
                raise BadInput(f"blob {address.hex()} in {path} has been changed, so the file proves nothing")
            return data

        yield Evidence.decode(read(ACCUSATION, ACCUSATION_LIMIT_BYTES)), fetch
