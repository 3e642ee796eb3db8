"""An evidence file: an uncompressed tar of the accusation and every blob that judging it reads."""

import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import Hash, digest
from gradmint_protocol.records import Fetch
from gradmint_protocol.reports import Evidence
from gradmint_training.evidence import judge
from gradmint_training.task import Workshop

ACCUSATION = "evidence-1.json"
ACCUSATION_LIMIT_BYTES = 1 << 20
MAX_MEMBERS = 1 << 20


def judge_and_list(workshop: Workshop, evidence: Evidence) -> tuple[str | None, list[Hash]]:
    """The judgement, and the blobs that it took."""
    used = {workshop.spec.hash(): None}

    def fetch(address: Hash, limit_bytes: int) -> bytes:
        data = workshop.fetch(address, limit_bytes)
        used[address] = None
        return data

    return judge(Workshop(workshop.spec, fetch, workshop.engine), evidence), list(used)


def stream_evidence(evidence: Evidence, blobs: Iterable[bytes]) -> Iterator[bytes]:
    def member(name: str, data: bytes) -> Iterator[bytes]:
        header = tarfile.TarInfo(name)
        header.size = len(data)
        yield from (header.tobuf(tarfile.GNU_FORMAT), data, bytes(-len(data) % tarfile.BLOCKSIZE))

    yield from member(ACCUSATION, evidence.encode())
    for blob in blobs:
        yield from member(f"blobs/{digest(blob).hex()}", blob)
    yield bytes(2 * tarfile.BLOCKSIZE)


@contextmanager
def open_evidence(path: Path) -> Iterator[tuple[Evidence, Fetch]]:
    """Nothing is unpacked to disk."""
    try:
        with tarfile.open(path, "r:") as archive:
            members = {member.name: member for member, _ in zip(archive, range(MAX_MEMBERS), strict=False)}

            def read(name: str, limit_bytes: int) -> bytes:
                member = members.get(name)
                file = archive.extractfile(member) if member and member.isreg() and member.size <= limit_bytes else None
                if file is None:
                    raise BadInput(f"{path} lacks {name}, so it is not a whole evidence file")
                return file.read()

            def fetch(address: Hash, limit_bytes: int) -> bytes:
                if digest(data := read(f"blobs/{address.hex()}", limit_bytes)) != address:
                    raise BadInput(f"blob {address.hex()} in {path} has been changed, so the file proves nothing")
                return data

            yield Evidence.decode(read(ACCUSATION, ACCUSATION_LIMIT_BYTES)), fetch
    except tarfile.TarError:
        raise BadInput(f"{path} is not an evidence file, or is cut short; download it again") from None
