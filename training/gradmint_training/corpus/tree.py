"""The stored form of a corpus: manifest -> index pages -> chunks.

Every blob is named by its hash, so the blobs on the way to a chunk are its proof. The tree's shape follows from the
token count alone, which lets a reader know the exact length of each blob before it asks for it.
"""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from gradmint_protocol.hashing import Hash
from gradmint_protocol.records import Digest, Record

HASH_BYTES = 32
CHUNK_TOKENS = 1 << 16
PAGE_HASHES = 1 << 10
MAX_VOCABULARY = 1 << 24

Tokens = NDArray[np.integer]
Positive = Annotated[int, Field(ge=1, lt=2**60)]


class Manifest(Record):
    """Its hash is the corpus's root."""

    version: Literal[1] = 1
    tokenizer: Literal["bytes"] | Digest
    vocabulary: int = Field(ge=1, le=MAX_VOCABULARY)
    documents: Positive
    training_tokens: Positive
    held_out_tokens: Positive
    chunk_tokens: int = Field(ge=1, le=1 << 20)
    page_hashes: int = Field(ge=2, le=1 << 16)
    training_index: Digest
    held_out_index: Digest

    @property
    def tokens(self) -> int:
        return self.training_tokens + self.held_out_tokens


def token_type(vocabulary: int) -> np.dtype:
    return np.dtype("u1" if vocabulary <= 1 << 8 else "<u2" if vocabulary <= 1 << 16 else "<u4")


class TreeWriter:
    """Stores a stream of tokens as chunks and index pages, holding one unfinished blob for each level."""

    def __init__(self, store: Callable[[bytes], Hash], dtype: np.dtype, chunk_tokens: int, page_hashes: int) -> None:
        self.tokens = 0
        self._store, self.dtype = store, dtype
        self._chunk_bytes, self._page_bytes = chunk_tokens * dtype.itemsize, page_hashes * HASH_BYTES
        self._levels = [bytearray()]

    def write(self, tokens: Tokens) -> None:
        self.tokens += len(tokens)
        self._append(0, tokens.astype(self.dtype, copy=False).tobytes())

    def finish(self) -> Hash:
        """The top blob, which is the only chunk when there is just one."""
        level = 0
        while level + 1 < len(self._levels):
            self._append(level + 1, self._store(bytes(self._levels[level])))
            level += 1
        return self._store(bytes(self._levels[level]))

    def _append(self, level: int, data: bytes) -> None:
        if level == len(self._levels):
            self._levels.append(bytearray())
        pending, size = self._levels[level], self._page_bytes if level else self._chunk_bytes
        pending += data
        while len(pending) > size:  # A full blob waits for more, so that `finish` never finds a level empty.
            self._append(level + 1, self._store(bytes(pending[:size])))
            del pending[:size]
