"""Fetches a blob by its hash from wherever it can be had."""

from collections.abc import Callable, Sequence
from pathlib import Path

from gradmint_network.blobs import BlobStore
from gradmint_network.transport import Damaged, Transport
from gradmint_protocol.errors import GradmintError, Unreachable
from gradmint_protocol.hashing import Hash


class Sources:
    """A local store, then servers. What a server gives is checked, kept in the store, and makes it first next time."""

    def __init__(
        self,
        transport: Transport,
        urls: Callable[[], Sequence[str]],
        store: BlobStore | None = None,
        scratch: Path | None = None,
    ) -> None:
        self._transport, self._urls, self._store, self._scratch = transport, urls, store, scratch
        self._last_good = ""

    def fetch(self, address: Hash, limit_bytes: int) -> bytes:
        data = self._store.get(address) if self._store else None
        if data is None:
            data = self.download(address, limit_bytes, sorted(self._urls(), key=lambda url: url != self._last_good))
        if len(data) > limit_bytes:
            raise Unreachable(f"blob {address.hex()} is larger than the {limit_bytes:,} bytes that it may have")
        return data

    def download(self, address: Hash, limit_bytes: int, urls: Sequence[str]) -> bytes:
        faults = []
        for url in urls:
            try:
                data = self._transport.download(url.rstrip("/"), address, limit_bytes, self._scratch)
            except GradmintError as fault:
                faults.append(fault)
                continue
            if data is not None:
                self._last_good = url
                if self._store:
                    self._store.put(data)
                return data
        if damaged := [fault for fault in faults if isinstance(fault, Damaged)]:
            raise Damaged(f"no validator supplies a true copy of blob {address.hex()}: {damaged[0]}")
        cause = faults[0] if faults else "try again later, or add a --mirror that has it"
        raise Unreachable(f"no validator supplies blob {address.hex()}: {cause}")
