"""The frauds that a validator has confirmed, each with the blobs that prove it. These are never pruned."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from gradmint_network.files import write_atomically
from gradmint_protocol.chain import RunId
from gradmint_protocol.hashing import Hash
from gradmint_protocol.records import Digest, Fetch, Record
from gradmint_protocol.reports import Evidence
from gradmint_training.evidence_file import ANY_SIZE, stream_evidence


class Case(Record):
    version: Literal[1] = 1
    evidence: Evidence
    blobs: tuple[Digest, ...]


class EvidenceStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.pinned: set[Hash] = {blob for case in self._cases() for blob in case.blobs}

    def _cases(self) -> Iterator[Case]:
        return (Case.decode(path.read_bytes()) for path in sorted(self._folder.glob("*.json")))

    def of_run(self, run: RunId) -> list[Evidence]:
        return [case.evidence for case in self._cases() if case.evidence.commitments[-1].job.run == run]

    def add(self, evidence: Evidence, blobs: Sequence[Hash], fetch: Fetch) -> None:
        self.pinned.update(blobs)
        for blob in blobs:
            fetch(blob, ANY_SIZE)
        case = Case(evidence=evidence, blobs=tuple(blobs))
        write_atomically(self._folder / f"{evidence.hash().hex()}.json", case.encode())

    def file(self, address: Hash, fetch: Fetch) -> Iterator[bytes] | None:
        path = self._folder / f"{address.hex()}.json"
        if not path.exists():
            return None
        case = Case.decode(path.read_bytes())
        return stream_evidence(case.evidence, (fetch(blob, ANY_SIZE) for blob in case.blobs))
