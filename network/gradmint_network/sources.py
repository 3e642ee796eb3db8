"""Fetches a blob by its hash from wherever it can be had."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from pathlib import Path

from gradmint_network.blobs import BlobStore
from gradmint_network.calls import Fault, in_background
from gradmint_network.transport import Damaged, Transport
from gradmint_protocol.errors import GradmintError, Unreachable
from gradmint_protocol.hashing import Hash

log = logging.getLogger(__name__)
PATIENCE_S = 3.0
BRISK_BYTES_PER_S = 256 << 10
MAX_RACING = 3
REPORT_S = 15.0
Answer = bytes | Fault | None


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
        for url, answer in self._race(address, limit_bytes, urls):
            if isinstance(answer, OSError):
                raise answer
            if isinstance(answer, GradmintError):
                faults.append(answer)
            elif answer is not None:
                self._last_good = url
                if self._store:
                    self._store.put(answer)
                return answer
        if damaged := [fault for fault in faults if isinstance(fault, Damaged)]:
            raise Damaged(f"no validator supplies a true copy of blob {address.hex()}: {damaged[0]}")
        cause = faults[0] if faults else "try again later, or add a --mirror that has it"
        raise Unreachable(f"no validator supplies blob {address.hex()}: {cause}")

    def _race(self, address: Hash, limit_bytes: int, urls: Sequence[str]) -> Iterator[tuple[str, Answer]]:
        """One server at a time, but the next is asked too while little arrives, so that none can hold a caller up."""
        waiting, running, is_slow = list(urls), dict[Future[Answer], str](), False
        report_at, before = time.monotonic() + REPORT_S, self._transport.received_bytes
        while waiting or running:
            if time.monotonic() > report_at:
                megabytes, report_at = (self._transport.received_bytes - before) / 1e6, report_at + REPORT_S
                log.info("downloading: %.0f MB so far, of at most %.0f", megabytes, limit_bytes / 1e6)
            if waiting and (is_slow or not running):
                url, scratch = waiting.pop(0), None if running else self._scratch
                download = partial(self._transport.download, url.rstrip("/"), address, limit_bytes, scratch)
                running[in_background(download)] = url
            received = self._transport.received_bytes
            ended = wait(running, PATIENCE_S, FIRST_COMPLETED).done
            is_brisk = self._transport.received_bytes - received >= BRISK_BYTES_PER_S * PATIENCE_S
            is_slow = not (ended or is_brisk) and len(running) < MAX_RACING
            for each in ended:
                yield running.pop(each), each.result()
