"""Copies a corpus into a blob store."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from gradmint_network.blobs import BlobStore
from gradmint_protocol.hashing import Hash
from gradmint_training.corpus.reader import Corpus

COPIES_AT_ONCE = 16  # A bucket's round trip is far longer than a chunk's transfer.
BATCH_BLOBS = 256


class Copied(NamedTuple):
    blobs: int
    bytes_sent: int


def copy_corpus(corpus: Corpus, store: BlobStore, progress: Callable[[int, int], None]) -> Copied:
    """Sends what the store lacks. The root goes last, so a store that has it has the whole corpus."""

    def copy(address: Hash, limit_bytes: int) -> int:
        data = corpus.fetch(address, limit_bytes)
        if store.size(address) == len(data):
            return 0
        store.put(data)
        return len(data)

    total = sum(1 for _ in corpus.blobs())
    blobs, done, sent = corpus.blobs(), 0, 0
    with ThreadPoolExecutor(COPIES_AT_ONCE) as pool:
        while batch := list(islice(blobs, min(BATCH_BLOBS, total - 1 - done))):
            limits = dict(batch)
            sent += sum(pool.map(copy, limits, limits.values()))
            done += len(batch)
            progress(done, total)
    return Copied(total, sent + copy(*next(blobs)))
